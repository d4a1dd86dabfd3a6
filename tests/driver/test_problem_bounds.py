"""Proven bounds on CVXPY problems, against closed forms and exact arithmetic."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.atoms.affine.wraps import nonneg_wrap
from scipy.optimize import linprog

from duality import certify, solve, verify
from duality.driver import problem_solve
from formulations import InputError, SoftMargin
from tests.verification.example_problems import SOLVABLE

x, v = cp.Variable(name="x"), cp.Variable(2, name="v")
Min, Max = cp.Minimize, cp.Maximize
BADLY_SCALED = {
    "fourth power": (Min(x**4), [x >= 30, x <= 60], 30**4),
    "cube": (Min(x**3), [x >= 3000, x <= 6000], 3000**3),
    "exp": (Min(cp.exp(x)), [x >= 20, x <= 40], np.exp(20)),
    "inverse": (Min(cp.inv_pos(x)), [x >= 1e-4, x <= 2e-4], 1 / Fraction(2e-4)),
    "root": (Max(cp.sqrt(x)), [x <= 1e6], 1000),
    "tiny factor": (Min(1e-18 * x**3), [x >= 1e6, x <= 2e6], Fraction(1e-18) * 10**18),
    "loose bounds": (Min(cp.sum_squares(v - [1, 2])), [cp.sum(v) <= 2, cp.abs(v) <= 1e12], 0.5),
    "tiny optimum": (Min(cp.square(x)), [1e9 * x >= 1], Fraction(1, 10**18)),
    "rounded product": (Min(0.1 * (3 * x)), [x / 3 >= 1], 9 * Fraction(0.1)),
}


@pytest.mark.parametrize("name", BADLY_SCALED)
def test_bounds_enclose_the_closed_form(name):
    objective, constraints, optimum = BADLY_SCALED[name]
    report = verify(cp.Problem(objective, constraints))
    assert report.ok and report.is_proven and report.status == "optimal"
    assert report.lower <= optimum <= report.upper
    assert report.upper - report.lower <= 1e-6 * optimum


@pytest.mark.parametrize("name", [name for name in SOLVABLE if name != "partial_optimize"])
@pytest.mark.filterwarnings("ignore:.*Defaulting to", "ignore:Reading from a sparse")
def test_bounds_agree_with_clarabel(name):
    solution = solve(problem := SOLVABLE[name]())
    assert solution.ok and solution.is_proven
    problem.solve(cp.CLARABEL)
    assert solution.value == pytest.approx(problem.solution.opt_val, rel=1e-5, abs=1e-6)


def test_values_and_multipliers_have_cvxpy_signs():
    constraints = [(cp.sum(v) == 1).set_label("budget"), (v[0] >= 2).set_label("floor")]
    solution = solve(cp.Problem(Max(-cp.sum_squares(v)), constraints))
    assert solution.values["v"] == pytest.approx([2, -1])
    assert solution.multipliers == pytest.approx({"budget": 2, "floor": 6})


@pytest.mark.parametrize("has_box", [True, False])
def test_gram_matrix_that_is_indefinite_by_rounding(has_box):
    random = np.random.default_rng(0)
    X = 1e3 * random.normal(size=(40, 3))
    y = np.sign(X[:, 0] + has_box * 1e3 * random.normal(size=40))
    alpha, Q = cp.Variable(40), np.outer(y, y) * (X @ X.T)
    constraints = [alpha >= 0, y @ alpha == 0] + [alpha <= 1] * has_box
    report = verify(cp.Problem(Max(cp.sum(alpha) - cp.quad_form(alpha, Q) / 2), constraints))
    assert report.ok and report.lower <= solve(SoftMargin(X, y), tol=1e-13).value <= report.upper


def test_false_claim_of_semidefiniteness_proves_no_lower_bound():
    objective = Min(cp.quad_form(v, cp.psd_wrap(np.diag([1.0, -1.0]))))
    solution = solve(cp.Problem(objective, [cp.abs(v) <= 1]))
    assert not solution.ok and solution.certificate.lower == -np.inf
    assert "not proven semidefinite" in repr(solution)


def test_data_that_are_inconsistent_by_rounding_are_relaxed():
    T, supply, demand = cp.Variable((2, 2), nonneg=True), [0.1, 0.2], [0.15, 0.15]
    assert sum(map(Fraction, supply)) != sum(map(Fraction, demand))
    constraints = [cp.sum(T, axis=1) == supply, cp.sum(T, axis=0) == demand]
    report = verify(problem := cp.Problem(Min(T[0, 1] + T[1, 0]), constraints))
    assert report.ok and report.status == "optimal" and not report.is_proven
    assert report.value == pytest.approx(0.05) and report.lower <= 0.05 + 1e-16
    assert report.upper == np.inf and "relaxing constraint" in report.notes[0]
    assert solve(problem, exact=True).value == Fraction(1, 20)


def test_infeasibility_takes_precedence_over_a_ray():
    floor, cap = (v[1] >= 1).set_label("floor"), (v[1] <= 0).set_label("cap")
    report = verify(cp.Problem(Min(v[0]), [floor, (v <= 5).set_label("other"), cap]))
    assert (report.verdict, report.status, report.is_proven) == ("fail", "infeasible", True)
    assert report.value == report.lower == np.inf
    assert report.conflict == [("floor", 0), ("cap", 0)] and "floor[0], cap[0]" in repr(report)


@pytest.mark.parametrize("seed", range(5))
def test_conflict_is_infeasible_and_irreducible(seed):
    random, z = np.random.default_rng(seed), cp.Variable(4)
    A, b = random.integers(-3, 4, (30, 4)), random.integers(-3, 2, 30)
    rows = [index for _, index in verify(cp.Problem(Min(z[0]), [A @ z <= b])).conflict]

    def is_feasible(rows):
        return linprog(np.zeros(4), A[rows], b[rows], bounds=(None, None)).success

    assert not is_feasible(rows)
    assert all(is_feasible([i for i in rows if i != omitted]) for omitted in rows)


def test_conflict_names_cones_entries_and_bounds():
    X = cp.Variable((2, 2), name="X", bounds=[np.array([[0, 3], [0, 0]]), np.full((2, 2), 9)])
    constraints = [(cp.norm(X[0]) <= 2).set_label("ball"), (cp.abs(X) <= 4).set_label("box")]
    report = verify(cp.Problem(Min(cp.exp(X[1, 1])), constraints))
    assert report.conflict == [("ball", 0), ("X (lower bound)", (0, 1))]


def test_certify_decides_from_the_bounds():
    problem = cp.Problem(Min(cp.sum_squares(v)), [cp.sum(v) >= 1])

    def get_verdict(*point, **options):
        certificate = certify(problem, values={"v": point}, **options)
        assert certificate.lower <= 0.5 <= certificate.upper
        return certificate.verdict

    assert get_verdict(Fraction(1, 2), Fraction(1, 2)) == get_verdict(0.51, 0.49) == "pass"
    assert get_verdict(0.51, 0.49, tol=1e-4) == get_verdict(0.6, 0.4) == "fail"
    assert get_verdict(0.5**0.5, 0) == "fail"  # infeasible, with the optimal value
    assert get_verdict(0.5, 0.5, multipliers={0: 1}) == "pass"
    assert get_verdict(0.5, 0.5, multipliers={0: 2}) == "fail"
    assert certify(problem, values={"v": [0.5, 0.5]}).is_proven


def test_exhausted_budget_leaves_the_numerical_verdict(monkeypatch):
    monkeypatch.setattr(problem_solve, "BUDGET_SECONDS", 0)
    report = verify(cp.Problem(Min(cp.square(x - 1) + 1)))
    assert report.ok and not report.is_proven and report.value == pytest.approx(1)
    assert (report.lower, report.upper) == (-np.inf, np.inf)
    assert "budget" in repr(report) and "numerical" in repr(report)


def test_geometric_program_is_named():
    p = cp.Variable(2, pos=True)
    with pytest.raises(InputError, match=r"geometric program.*log_sum_exp"):
        solve(cp.Problem(Min(p[0] / p[1]), [p[0] * p[1] >= 1, p[1] <= 2]))


def test_matrix_that_is_indefinite_beyond_rounding_has_no_lower_bound():
    Q = np.array([[1, 1], [1, 1 - 1e-12]])  # the minimum is about −1e6, at ±(1e9, −1e9)
    solution = solve(cp.Problem(Min(cp.quad_form(v, Q) + 1), [v >= -1e9, v <= 1e9]))
    assert solution.verdict == "undecided"
    assert solution.certificate.lower == -np.inf


def test_bounds_for_a_shifted_matrix_are_not_called_proven():
    Q = np.array([[1, 1], [1, 1 - 2.0**-53]])
    report = verify(cp.Problem(Min(cp.quad_form(v, Q) + 1), [v >= 0]))
    assert report.ok
    assert not report.is_proven
    assert "proven for the shifted matrix" in repr(report)


@pytest.mark.parametrize("unit", [1, 1e-3, 1e-6, 1e-12])
def test_zero_optimum_is_judged_in_the_units_of_the_variables(unit):
    linear = cp.Problem(Min(x), [x >= 0, x <= unit])
    assert certify(linear, values={"x": unit}).verdict == "fail"
    assert certify(linear, values={"x": 0}).ok
    quadratic = cp.Problem(Min(cp.sum_squares(v - unit)))
    assert certify(quadratic, values={"v": [-unit, 0]}).verdict == "fail"
    assert certify(quadratic, values={"v": [unit, unit]}).ok


def test_false_claim_of_convexity_prevents_a_numerical_pass():
    problem = cp.Problem(Min(nonneg_wrap(cp.Constant(-1)) * cp.square(x)), [cp.abs(x) <= 1])
    assert not solve(problem).ok
    assert not certify(problem, values={"x": 0}).ok


def test_singular_covariance_in_a_constraint_is_checked_numerically():
    F, weights = np.random.default_rng(0).normal(size=(3, 8)), cp.Variable(8, nonneg=True)
    objective, budget = Max(np.arange(8) @ weights), cp.sum(weights) == 1
    factored = solve(cp.Problem(objective, [budget, cp.sum_squares(F @ weights) <= 0.3]))
    solution = solve(cp.Problem(objective, [budget, cp.quad_form(weights, F.T @ F) <= 0.3]))
    assert factored.is_proven
    assert solution.ok
    assert not solution.is_proven
    assert solution.value == pytest.approx(factored.value, rel=1e-5)


def test_conflict_names_a_domain_only_if_it_needs_one():
    assert verify(cp.Problem(Min(-cp.log(x)), [x <= -1])).conflict == [
        ("constraint 0", 0),
        ("the domain of an atom", 0),
    ]
    assert verify(cp.Problem(Min(0), [cp.exp(x) <= 1, x >= 1])).conflict == [
        ("constraint 0", 0),
        ("constraint 1", 0),
    ]


def test_verify_needs_no_compilation_by_cvxpy_once_the_bounds_are_proven():
    report = verify(cp.Problem(Min(cp.quad_form(cp.abs(v), np.eye(2))), [v >= 1]))
    assert report.ok
    assert report.lower <= 2 <= report.upper


@pytest.mark.parametrize("sign", [1, -1])
def test_printed_bounds_are_rounded_outwards(sign):
    certificate = solve(cp.Problem(Min(x), [3 * x >= 2 * sign])).certificate
    lower, upper = map(Fraction, certificate.format_bounds(5).split(" ≤ p* ≤ "))
    assert lower < Fraction(2 * sign, 3) < upper


@pytest.mark.parametrize("infimum", [0, 1])
def test_diverging_solver_does_not_widen_the_tolerance(infimum):
    problem = cp.Problem(Min(cp.inv_pos(x) + infimum))
    solution = solve(problem)
    lower, upper = solution.certificate.lower, solution.certificate.upper
    assert lower <= infimum < upper and solution.gap >= (upper - lower) / 2
    assert certify(problem, values={"x": 1}).verdict == "fail"
