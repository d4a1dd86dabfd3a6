"""Problems on which pair steps alone, or a loop over pairs of classes, would be too slow."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_wine

import duality
from benchmarks.data import generate_clusters
from duality.results.status import SolverStatus
from duality.solvers.interior.design_matrix import DesignMatrix
from duality.solvers.smo.single_output import run_smo
from formulations import Multiclass, NuSVC, Polynomial, SoftMargin


@pytest.mark.parametrize("load_data", [load_breast_cancer, load_wine])
@pytest.mark.parametrize("formulation", [SoftMargin, NuSVC])
def test_smo_converges_on_unscaled_data_without_a_polish(formulation, load_data):
    X, y = load_data(return_X_y=True)
    model = formulation(X, y == 1)
    result, box = run_smo(model.form, 1e-7, max_steps=70_000), model.form.box
    assert result.status is SolverStatus.CONVERGED
    dual = box.t @ result.beta - np.sum((X.T @ result.beta) ** 2) / 2
    expected = duality.solve(model, "interior").value
    assert model.form.scale * dual == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("intercept", ["free", "penalised"])
@pytest.mark.parametrize("class_count", [3, 12], ids=["by edge", "together"])
def test_multiclass_newton_solve_matches_the_dense_system(class_count, intercept):
    rng, (X, y) = np.random.default_rng(0), generate_clusters(200, 4, class_count)
    Z = DesignMatrix(Multiclass(X, y, intercept=intercept).form, X)
    theta, rhs = rng.exponential(size=(len(X), class_count)), rng.normal(size=Z.shape)
    rhs[-1] -= rhs[-1].mean()
    M = np.diag(Z.regulariser.ravel())
    for z, weights in zip(np.column_stack([X, np.ones(len(X))]), theta, strict=True):
        M += np.kron(np.outer(z, z), np.diag(weights) - np.outer(weights, weights) / weights.sum())
    for allow_float32, tolerance in ((False, 1e-9), (True, 1e-5)):
        x = Z.factorise_newton_matrix(theta.ravel(), allow_float32)(rhs)
        np.testing.assert_allclose(M @ x.ravel(), rhs.ravel(), atol=tolerance)


@pytest.mark.parametrize("intercept", ["free", "penalised"])
def test_smo_and_the_interior_point_agree_on_many_classes(intercept):
    model = Multiclass(
        *generate_clusters(150, 4, 14), kernel=Polynomial(2, 0.3, 1), intercept=intercept
    )
    smo, interior = duality.solve(model, "smo", 1e-6), duality.solve(model, "interior")
    assert smo.ok and interior.ok
    assert smo.value == pytest.approx(interior.value, rel=1e-6)


@pytest.mark.parametrize("scale", [1e-3, 0.1, 10])
def test_projection_balances_many_classes(scale):
    form = Multiclass(*generate_clusters(400, 2, 30)).form
    rng = np.random.default_rng(0)
    start = scale * rng.normal(size=len(form.box.t)) * (rng.random(len(form.box.t)) < 0.3)
    beta = form.equalities.project_to_feasible(start)
    T = beta.reshape(400, 30)
    assert beta.any() and (form.box.lo <= beta).all() and (beta <= form.box.hi).all()
    assert np.abs(np.append(T.sum(axis=0), T.sum(axis=1))).max() < 1e-13 * np.abs(T).sum()
