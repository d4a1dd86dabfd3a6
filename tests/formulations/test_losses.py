"""The squared hinge, kernel ridge, logistic regression, and the representer theorem."""

from fractions import Fraction

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn import kernel_ridge, linear_model, svm

import duality
from duality import views
from duality.testing import check_solver
from formulations import (
    RBF,
    InputError,
    KernelLogistic,
    KernelRidge,
    Polynomial,
    SoftMargin,
    SquaredHinge,
)
from formulations.instance_generation import generate_models
from formulations.kernels import feature_map

OPTIONS = [
    {"kernel": RBF(0.5), "intercept": "none"},
    {"intercept": "penalised", "lam": 0.1},
    {"penalty": "mean", "rows": 8, "sample_weight": [0, 1, 2, 3, 1, 1, 0.5, 1]},
]


@pytest.mark.parametrize("kind", [SquaredHinge, KernelRidge])
@pytest.mark.parametrize("options", OPTIONS)
def test_squared_losses_verify_and_solve_exactly(kind, options):
    model = next(generate_models(kind, **options))
    assert duality.verify(model).ok
    exact = duality.solve(model, exact=True)
    assert exact.gap < 1e-50 and duality.certify(model, alpha=exact.alpha).ok
    assert duality.certify(model, alpha=1.3 * exact.alpha.astype(float)).verdict == "fail"


def test_squared_hinge_closed_form():
    solution = duality.solve(SquaredHinge([-1, 1], [-1, 1], C=1), exact=True)
    assert (solution.value, solution.w[0]) == (Fraction(2, 5), Fraction(4, 5))


def test_linear_svc_solves_the_squared_hinge_and_not_the_hinge(overlapping_classes):
    reference = svm.LinearSVC(C=2, tol=1e-10).fit(*overlapping_classes)
    for kind, verdict in ((SquaredHinge, "pass"), (SoftMargin, "fail")):
        model = kind(*overlapping_classes, C=2, intercept="penalised")
        assert duality.certify(model, w=reference.coef_, b=reference.intercept_).verdict == verdict


def test_kernel_ridge_matches_scikit_learn(overlapping_classes):
    X, y = overlapping_classes[0], np.sin(overlapping_classes[0].sum(axis=1))
    reference = kernel_ridge.KernelRidge(alpha=0.25, kernel="rbf", gamma=0.5).fit(X, y)
    solution = duality.solve(KernelRidge(X, y, C=4, kernel=RBF(0.5), intercept="none"))
    assert solution.coef == pytest.approx(reference.dual_coef_, abs=1e-7)
    linear_reference = linear_model.Ridge(alpha=0.25).fit(X, y)
    assert duality.solve(KernelRidge(X, y, C=4)).predict(X) == pytest.approx(
        linear_reference.predict(X)
    )


@pytest.mark.parametrize("options", OPTIONS)
def test_logistic_verifies(options):
    data = next(generate_models(SoftMargin, **options))
    assert duality.verify(KernelLogistic(**data.arguments())).ok


def test_logistic_matches_scikit_learn_on_explicit_features(overlapping_classes):
    (X, y), kernel = overlapping_classes, Polynomial(2, coef0=1)
    Phi, dual = feature_map(kernel, X), KernelLogistic(X, y, C=2, kernel=kernel).dual()
    reference = linear_model.LogisticRegression(alpha=1 / 2, tol=1e-10, max_iter=1000).fit(Phi, y)
    dual.solve("CLARABEL")
    error_probability = reference.predict_proba(Phi)[np.arange(60), (y < 0).astype(int)]
    assert dual.var_dict["p"].value == pytest.approx(error_probability, abs=1e-3)


def test_a_logistic_dual_without_its_equality_fails(overlapping_classes):
    class LogisticWithoutBalance(KernelLogistic):
        def dual(self):
            return KernelLogistic(*overlapping_classes, intercept="none").dual()

    assert duality.verify(LogisticWithoutBalance(*overlapping_classes)).verdict == "fail"


def test_component_orthogonal_to_span_changes_no_prediction(overlapping_classes):
    Phi, y = (
        feature_map(Polynomial(3, coef0=1), overlapping_classes[0][:8]),
        overlapping_classes[1][:8],
    )
    w = np.random.default_rng(0).normal(size=20)
    decomposition = duality.check_representer(Phi, w)
    assert decomposition.verdict == "fail" and decomposition.outside @ decomposition.outside > 1
    assert Phi @ decomposition.inside == pytest.approx(Phi @ w) and decomposition.change < 1e-12
    assert Phi.T @ decomposition.coef == pytest.approx(decomposition.inside)
    assert decomposition.inside @ decomposition.outside == pytest.approx(0, abs=1e-12)
    problem = KernelLogistic(Phi, y).primal()
    problem.solve("CLARABEL")
    assert duality.check_representer(Phi, problem.var_dict["w"].value).ok


def test_representer_check_on_duplicate_tiny_and_nearly_dependent_rows():
    decomposition = duality.check_representer(
        [[1, 0, 0], [1, 0, 0], [0, 1e-30, 0], [0, 0, 0]], [1, 2, 3]
    )
    assert decomposition.outside == pytest.approx([0, 0, 3]) and not decomposition.ok
    assert duality.check_representer([[1, 0], [1, 1e-17]], [0, 1]).verdict == "undecided"
    assert duality.check_representer([[1, 0], [1, 1e-17]], [1, 1]).verdict == "undecided"
    assert duality.check_representer([[0, 0]], [0, 0]).ok
    with pytest.raises(InputError, match="2 features"):
        duality.check_representer([[1, 0]], [1])


def test_squared_hinge_supports_check_solver_and_plots(overlapping_classes):
    def solve_correctly(model):
        return {"alpha": duality.solve(model).alpha}

    def solve_unsquared_hinge(model):
        return solve_correctly(SoftMargin(**model.arguments()))

    options = {"kernels": "linear", "weights": True, "timeout": None}
    assert check_solver(solve_correctly, SquaredHinge, "basic", **options).ok
    assert check_solver(solve_unsquared_hinge, SquaredHinge, "basic", **options).verdict == "fail"
    solution = duality.solve(SquaredHinge(overlapping_classes[0][:, :2], overlapping_classes[1]))
    for plot in (views.plot_boundary, views.plot_slackness):
        assert plot(solution, ax=Figure().subplots()).has_data()
