"""`verify` for a CVXPY problem: its bounds, a solver on both sides, and Slater's condition."""

import math

import cvxpy as cp

from duality.driver.solution import Solution
from duality.expressions import problem_inspection
from duality.expressions.cvxpy_adapter import CompilationError
from duality.results.verdict import CheckOutcome
from duality.solvers.backends import BACKEND_NAMES, run_backend
from duality.verification import value_comparison
from duality.verification.dualization import build_dual
from duality.verification.problem_solution import solve_problem
from duality.verification.report import Report
from duality.verification.run import Run, Side
from duality.verification.slater import SlaterCheck, check_slater
from formulations import InputError


def verify_problem(
    problem: cp.Problem, solver: str, tol: float, dual: cp.Problem | None, decimals: bool = False
) -> Report:
    problem = problem_inspection.prepare_problem(problem)
    dual = None if dual is None else value_comparison.prepare_user_dual(dual)
    proof_tol = tol if dual is None else tol / value_comparison.PROOF_MARGIN
    solution = solve_problem(problem, solver, proof_tol, decimals=decimals)
    try:
        sides = {Side.PRIMAL: problem, Side.DERIVED_DUAL: build_dual(problem).problem}
    except CompilationError as error:
        if not solution.is_proven:
            raise
        sides = {}
        solution.certificate.notes.append(f"no solver ran, because {error}")
    runs = [_run_solver(solution, side, each, tol) for side, each in sides.items()]
    slater = (
        SlaterCheck(False, "no point is feasible")
        if solution.status == "infeasible"
        else check_slater(problem)
    )
    outcome = _decide_outcome(solution, runs, slater, tol)
    if dual is not None:
        sign = problem_inspection.get_objective_sign(problem)
        run, dual_outcome = value_comparison.compare_user_dual(sign, solution, dual, tol)
        runs.append(run)
        if (
            outcome.verdict != "fail"
            and dual_outcome.verdict != "pass"
            and (solution.ok or dual_outcome.verdict == "fail")
        ):
            outcome = dual_outcome
    return Report(outcome, solution, runs, tol, solution.certificate.notes, slater, problem)


def _run_solver(solution: Solution, side: Side, problem: cp.Problem, tol: float) -> Run:
    result, name = (
        run_backend(problem, solution.solver),
        BACKEND_NAMES.get(solution.solver, solution.solver.upper()),
    )
    if result.status.is_rejection and side is Side.PRIMAL:
        raise InputError(f"{name} {result.status.describe()}; use clarabel")
    error = value_comparison.compute_relative_error(result.value, solution.value)
    agrees = result.value == solution.value or (error is not None and error <= tol)
    value = None if math.isnan(result.value) else result.value
    return Run(
        side, name, result.status, value, error, faults=[] if agrees else ["its value is not p*"]
    )


def _decide_outcome(
    solution: Solution, runs: list[Run], slater: SlaterCheck, tol: float
) -> CheckOutcome:
    assert solution.point is not None
    if solution.verdict == "fail":
        return solution.outcome
    if solution.point.proof.gap <= tol:
        subject = "problem" if solution.point.proof.is_for_given_data else "corrected data"
        return CheckOutcome(
            "pass", f"the primal and dual bounds of the {subject} agree within {tol:g}"
        )
    if solution.ok and runs[-1].ok:
        return CheckOutcome(
            "pass", "the primal and dual values agree, and the KKT conditions hold numerically"
        )
    reason = (
        f"the derived dual does not reach the primal's value to {tol:g}"
        if solution.ok
        else solution.reason
    )
    hint = "the data may be badly scaled, or the optimum not attained"
    if slater.holds is False:
        hint = "without Slater's condition there may be a duality gap, or no multipliers"
    return CheckOutcome("undecided", f"{reason}; {hint}")
