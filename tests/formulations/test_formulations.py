"""The primal, the dual and the standard form have the same optimum for every kind of input."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse

import duality
from formulations import (
    RBF,
    SVR,
    HardMargin,
    IndefiniteKernel,
    InputError,
    Linear,
    Multiclass,
    NuSVC,
    OneClass,
    Polynomial,
    Precomputed,
    SoftMargin,
)

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(1, 1, (15, 3))
SCORE = X @ [1, -2, 0.5] + RANDOM.normal(size=15)
LABELS = np.where(np.median(SCORE) < SCORE, 1, -1)
PENALTY_CASES = [(SoftMargin, LABELS), (Multiclass, np.arange(15) % 3), (SVR, SCORE)]


def compute_optimum(model):
    solution = duality.solve(model)
    assert solution.ok
    return solution.value


def assert_optima_agree(model):
    """CVXPY is called directly, so that the reference values do not depend on `duality`."""
    optimum = approx(compute_optimum(model), rel=1e-5, abs=1e-7)
    assert model.primal().solve("CLARABEL") == optimum
    assert model.dual().solve("CLARABEL") == optimum


@pytest.mark.parametrize("kernel", [Linear(), Polynomial(2, 0.1, 1), RBF(sigma=2)], ids=repr)
def test_every_formulation_with_every_kernel(model, kernel):
    model = model.replace(kernel=kernel)
    assert_optima_agree(model)
    report = duality.verify(model, solver="all")
    assert report.ok, report


@pytest.mark.parametrize("intercept", ["free", "penalised", "none"])
@pytest.mark.parametrize("cost", [{"C": 2}, {"C": 9, "penalty": "mean"}, {"lam": 0.05}], ids=str)
@pytest.mark.parametrize(("kind", "y"), PENALTY_CASES)
def test_every_convention_with_weights(kind, y, cost, intercept):
    model = kind(X, y, intercept=intercept, sample_weight=np.arange(15) % 4, **cost)
    assert_optima_agree(model)
    assert duality.verify(model).ok


@pytest.mark.parametrize(("kind", "y"), PENALTY_CASES)
def test_penalty_conventions_have_same_minimiser(kind, y):
    costs = {"C": 2}, {"C": 30, "penalty": "mean"}, {"lam": 1 / 30}
    sum_solution, mean_solution, lam_solution = (
        duality.solve(kind(X, y, **cost)) for cost in costs
    )
    assert mean_solution.w == approx(sum_solution.w) and lam_solution.w == approx(sum_solution.w)
    assert (mean_solution.value, 30 * lam_solution.value) == approx(
        (sum_solution.value, sum_solution.value)
    )


def test_penalised_intercept_changes_solution():
    free = duality.solve(SoftMargin([10, 12], [-1, 1]))
    penalised = duality.solve(SoftMargin([10, 12], [-1, 1], intercept="penalised"))
    assert (free.w[0], free.b) == approx((1, -11))
    assert (penalised.w[0], penalised.b) == approx((0.097, -0.159), abs=1e-3)


def test_hinge_form_matches_slack_form():
    model = SoftMargin(X, LABELS, C=3, kernel=RBF(0.3), class_weight={1: 2})
    assert model.hinge().solve("CLARABEL") == approx(compute_optimum(model), rel=1e-6)


def test_user_defined_kernel_matches_built_in_kernel(model):
    built_in = model.replace(kernel=RBF(0.5))
    K, optimum = built_in.gram(), duality.solve(built_in)
    f = optimum.decision_function(model.X)
    for data, kernel, tolerance in [
        (K, Precomputed(), 1e-8),
        (K.astype(np.float32), Precomputed(), 1e-4),
        (model.X, lambda x, z: np.exp(-0.5 * (x - z) @ (x - z)), 1e-8),
        (model.X, lambda A, B: np.exp(-0.5 * ((A[:, None] - B) ** 2).sum(axis=2)), 1e-8),
    ]:
        report = duality.verify(model.replace(X=data, kernel=kernel))
        assert report.ok, report
        assert report.value == approx(optimum.value, rel=tolerance)
        assert report.solution.decision_function(data) == approx(f, abs=100 * tolerance)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_gram_matrix_indefinite_by_rounding_is_accepted(dtype):
    model = SoftMargin((X @ X.T).astype(dtype), LABELS, kernel=Precomputed())
    assert model.dual().solve("CLARABEL") == approx(
        compute_optimum(SoftMargin(X, LABELS)), rel=1e-4
    )
    assert duality.verify(model, tol=1e-3).ok


def test_indefinite_function_is_rejected():
    with pytest.raises(IndefiniteKernel) as error_info:
        SoftMargin(X, LABELS, kernel=lambda A, B: np.tanh(A @ B.T - 1))
    c = error_info.value.witness
    assert c @ np.tanh(X @ X.T - 1) @ c < 0


def test_integer_weight_matches_repeated_rows(model):
    weights = np.ones(model.rows, dtype=int)
    weights[[0, 3, 5]] = 2, 3, 0
    rows = np.repeat(np.arange(model.rows), weights)
    repeated_data = {k: v[rows] for k, v in model.arguments().items() if k in ("X", "y")}
    assert compute_optimum(model.replace(sample_weight=weights)) == approx(
        compute_optimum(model.replace(**repeated_data))
    )


@pytest.mark.parametrize("kernel", [Linear(), RBF(0.3)], ids=repr)
@pytest.mark.parametrize("container", [np.ndarray.tolist, pd.DataFrame, sparse.csr_matrix])
def test_container_type_does_not_change_solution(container, kernel):
    report = duality.verify(SoftMargin(container(X), pd.Series(LABELS), kernel=kernel))
    expected = duality.solve(SoftMargin(X, LABELS, kernel=kernel))
    assert report.ok
    assert report.solution.decision_function(container(X)) == approx(expected.decision_function(X))


@pytest.mark.parametrize("names", [("no", "yes"), (0, 1), (2, 4), (False, True)], ids=str)
def test_label_type_does_not_change_solution(names):
    expected, solution = (
        duality.solve(SoftMargin(X, y)) for y in (LABELS, [names[int(s > 0)] for s in LABELS])
    )
    assert solution.w == approx(expected.w)
    assert solution.predict(X).tolist() == [names[int(s > 0)] for s in expected.predict(X)]


@pytest.mark.parametrize("solver", ["smo", "interior", "clarabel", "osqp", "ecos"])
def test_every_solver_gives_a_polished_optimum(model, solver):
    solution = duality.solve(model, solver=solver)
    assert solution.ok
    assert solution.value == approx(compute_optimum(model), rel=2e-9)


def test_multipliers_lie_exactly_on_their_bounds():
    solution = duality.solve(SoftMargin(X, LABELS, C=0.3))
    margins = LABELS * solution.decision_function(X)
    assert set(solution.alpha[margins > 1 + 1e-9]) == {0}
    assert set(solution.alpha[margins < 1 - 1e-9]) == {0.3}


@pytest.mark.parametrize(
    ("trigger_error", "message"),
    [
        (lambda: SoftMargin(np.where(np.eye(15, 3, -6), np.nan, X), LABELS), "NaN in row 6, col"),
        (lambda: SoftMargin([], []), "empty"),
        (lambda: HardMargin(X, np.ones(15)), "only one class"),
        (lambda: SoftMargin(X, LABELS[1:]), "15 rows but y has 14"),
        (lambda: SoftMargin(X, LABELS, C=0), "C must be .* > 0"),
        (lambda: SoftMargin(X, LABELS, C=-1), "C must be .* > 0"),
        (lambda: SoftMargin(X, LABELS, sample_weight=LABELS < 0), "class 1 are zero"),
        (lambda: SoftMargin(X, np.arange(15) % 3), "two classes"),
        (lambda: OneClass(X, nu=0), r"nu must be in \(0, 1\]"),
        (lambda: OneClass(X, nu=1.1), r"nu must be in \(0, 1\]"),
        (lambda: NuSVC(X, np.arange(15) < 2, nu=0.5), "infeasible"),
        (lambda: SVR(X, SCORE, epsilon=-1), "epsilon"),
        (lambda: SVR([[1, 0], [1, 1]], [0, 1], kernel=Precomputed()), "not symmetric"),
        (lambda: duality.solve(SVR(X, SCORE), solver="cplex"), "solver must be one of"),
        (lambda: duality.verify(X), "expected a formulation"),
    ],
)
def test_invalid_input_error_names_cause(trigger_error, message):
    with pytest.raises(InputError, match=message):
        trigger_error()
