"""A solver that converges loosely is told so, and a solver of a nearby problem is not."""

import pytest

from duality.testing import cases, check_solver
from formulations import RBF, Polynomial, SoftMargin
from tests.testing.platt import PlattSolver
from tests.testing.textbook import TextbookSolver

OPTIONS = {"tier": "basic", "timeout": None, "shrink": False}


def solver_with_published_tolerances(model):
    return PlattSolver()(model)  # A function hides the tolerances, so none can be tightened.


def solver_with_wrong_polynomial_C(model):
    is_polynomial = isinstance(model.kernel, Polynomial)
    return PlattSolver(C_factor=0.99 if is_polynomial else 1)(model)


def solver_with_wrong_gamma(model):
    if isinstance(model.kernel, RBF):
        model = model.replace(kernel=RBF(1.01 * model.kernel.gamma))
    return PlattSolver()(model)


def test_platt_is_loose_and_passes_with_the_stated_tolerance():
    def run_suite(**options):
        return check_solver(solver_with_published_tolerances, SoftMargin, **OPTIONS, **options)

    report = run_suite()
    assert report.verdict == "fail" and report.to_dict()["passing_tol"] == 0.02
    assert "converges to the right problem, loosely: it passes with tol=0.02" in report.reason
    assert run_suite(tol=0.02).ok and run_suite(tol=0.01).verdict == "fail"


def test_platt_passes_with_a_smaller_minimum_step():
    assert check_solver(PlattSolver(eps=1e-8), SoftMargin, **OPTIONS).ok


def test_stated_tolerance_covers_every_repeat():
    def run_case(**options):
        selected = cases(SoftMargin, "basic", timeout=None, repeats=8, **options)
        (case,) = [case for case in selected if case.name == "basic-polynomial-9-rows"]
        return case.run(solver_with_published_tolerances, shrink=False)

    outcome = run_case()
    assert f"passes with tol={outcome.passing_tol:g}" in repr(outcome)
    assert run_case(tol=outcome.passing_tol).ok


@pytest.mark.parametrize("solver", [solver_with_wrong_polynomial_C, solver_with_wrong_gamma])
def test_loose_solver_of_a_nearby_problem_is_not_called_right(solver):
    report = check_solver(solver, SoftMargin, **OPTIONS)
    assert "stopped early" in report.diagnoses and "right problem" not in report.reason


@pytest.mark.parametrize(
    "solver", [PlattSolver(C_factor=0.98), TextbookSolver("too few iterations")]
)
def test_no_tolerance_is_suggested_for_a_known_fault_or_a_large_error(solver):
    report = check_solver(solver, SoftMargin, kernels="rbf", **OPTIONS)
    assert report.verdict == "fail" and report.passing_tol is None and not report.is_loose
