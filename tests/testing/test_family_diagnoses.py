"""A planted fault in a solver of a family gets its own diagnosis, or none."""

import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn import linear_model

from duality.families import LP, Lasso
from duality.testing import check_solver
from tests.testing.example_families import (
    generate_projection,
    generate_ridge,
    projection,
    ridge,
    solve_lp,
    solve_projection,
    solve_ridge,
)


@pytest.fixture(autouse=True)
def use_fewer_controls(monkeypatch):
    """That is quicker, and makes a false diagnosis more likely."""
    monkeypatch.setattr("duality.testing.family_checker.MIN_CONTROL_COUNT", 4)


def diagnose_solver(solver, primal, instances):
    report = check_solver(solver, primal, instances=instances, trials=2, timeout=None, shrink=False)
    assert report.verdict == "fail"
    return report.diagnoses


def descend_briefly(A, b, lam):
    x, step = np.zeros(A.shape[1]), 0.2 / (np.linalg.norm(A, 2) ** 2 + lam)
    for _ in range(5):
        x -= step * (A.T @ (A @ x - b) + lam * x)
    return x


@pytest.mark.parametrize(
    ("solver", "expected"),
    [
        (lambda A, b, lam: solve_ridge(A, b, 2.05 * lam), ["optimal for 2.05·lam"]),
        (lambda A, b, lam: solve_ridge(A, b, lam / 300), ["optimal for lam/300"]),
        (lambda A, b, lam: solve_ridge(A, b, lam**2), ["optimal for lam²"]),
        (lambda A, b, lam: solve_ridge(A, b, 0), ["optimal for lam = 0"]),
        (lambda A, b, lam: solve_ridge(A[:-1], b[:-1], lam), ["ignores the last row of A and b"]),
        (lambda A, b, lam: np.zeros(A.shape[1]), ["returns 0 here and on other instances"]),
        (descend_briefly, []),  # Stopping early resembles a larger lam.
    ],
)
def test_ridge_fault(solver, expected):
    assert diagnose_solver(solver, ridge, generate_ridge) == expected


def test_fault_on_some_instances_is_described_but_not_named():
    def solver(A, b, lam):
        return solve_ridge(A, b, 9 * lam if len(b) > 7 else lam)

    report = check_solver(
        solver, ridge, instances=generate_ridge, trials=20, timeout=None, shrink=False
    )
    assert not report.diagnoses and "len(A) above 7" in report.failure_pattern


def test_argument_without_effect_on_the_family_is_not_called_ignored():
    def solver(A, b, lam):
        return solve_ridge(A, b, lam if lam > 10 else 0)

    assert diagnose_solver(solver, ridge, generate_ridge) == []


def test_probe_separates_a_constant_from_a_factor():
    def generate_with_fixed_lam(rng):
        return generate_ridge(rng) | {"lam": 1.5}

    diagnoses = diagnose_solver(
        lambda A, b, lam: solve_ridge(A, b, 3), ridge, generate_with_fixed_lam
    )
    assert diagnoses == ["optimal for lam = 3"]


def scale_budget_multiplier(factor):
    def solver(target, limit):
        answer = solve_projection(target, limit)
        return answer | {"budget": factor * answer["budget"]}

    return solver


@pytest.mark.parametrize(
    ("solver", "expected"),
    [
        (lambda target, limit: np.maximum(target, 0), "ignores the constraint `budget`"),
        (lambda target, limit: target, "ignores the constraints `budget` and `sign`"),
        # 10·limit is never active on this family either.
        (lambda target, limit: solve_projection(target, 10 * limit)["x"], "optimal for 10·limit"),
        (
            scale_budget_multiplier(-1),
            "the point is right, the multiplier of `budget` has the opposite sign",
        ),
        (scale_budget_multiplier(2.2), "the point is right, the multiplier of `budget` is not"),
    ],
)
def test_projection_fault(solver, expected):
    assert diagnose_solver(solver, projection, generate_projection) == [expected]


def test_rarely_active_constraint_is_activated(monkeypatch):
    monkeypatch.setattr("duality.testing.family_checker.MAX_CONTROL_COUNT", 4)

    def generate_with_loose_limit(rng):
        return {"target": rng.normal(0, 1, 4), "limit": rng.uniform(4, 6)}

    report = check_solver(
        lambda target, limit: np.maximum(target, 0),
        projection,
        instances=generate_with_loose_limit,
        trials=4,
        timeout=None,
        shrink=False,
    )
    assert [outcome.name for outcome in report.failures] == ["active-constraints"]
    assert report.diagnoses == ["ignores the constraint `budget`"]


@pytest.mark.parametrize(
    ("solver", "family", "expected"),
    [
        (
            lambda c, G, h, A, b: linprog(c, G, h, A, b),
            LP,
            ["optimal with the additional constraint x ≥ 0"],
        ),
        # Any feasible point is optimal for c = 0, which therefore explains nothing.
        (lambda c, **data: solve_lp(0 * c, **data), LP, []),
        (
            lambda X, y, lam: linear_model.Lasso(lam, fit_intercept=False).fit(X, y),
            Lasso,
            ["optimal for len(X)·lam"],
        ),
    ],
)
def test_fault_on_a_built_in_family(solver, family, expected):
    report = check_solver(solver, family, "basic", timeout=None, shrink=False)
    assert (report.verdict, report.diagnoses) == ("fail", expected)
