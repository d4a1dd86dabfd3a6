"""`solve` and `certify` for a CVXPY problem: by proven bounds, or else numerically."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial

import cvxpy as cp

from duality.bounds.certificate import Certificate, ProblemPoint
from duality.bounds.interval import Interval
from duality.bounds.kkt_residuals import KKT, PRIMAL
from duality.bounds.problem_proof import ProblemProof, ProblemStatus
from duality.driver.problem_solve import prove_problem
from duality.driver.solution import Solution
from duality.expressions import problem_inspection
from duality.results.status import SolverStatus
from duality.results.verdict import CheckOutcome
from duality.solvers.backends import run_backend, validate_solver_name
from duality.verification.objective_gap import OBJECTIVE_RESIDUAL
from duality.verification.problem_kkt import ValueMap, check_kkt
from formulations import InputError

REFERENCE_MARGIN = 100  # `certify` proves the optimum this much tighter than `tol`


def solve_problem(
    problem: cp.Problem, solver: str, tol: float, exact: bool = False, decimals: bool = False
) -> Solution:
    """`solver` runs only if the bounds do not reach `tol`."""
    problem = problem_inspection.prepare_problem(problem)
    solver = validate_solver_name("clarabel" if solver == "auto" else solver)
    proof = prove_problem(problem, tol, exact, decimals, find_conflict=True)
    is_exact = isinstance(proof.value, Fraction)
    if exact and not is_exact and not proof.status.denies_optimum:
        proof.notes.append("no exact optimum was found, so the numbers are floats")
    point = ProblemPoint(proof, proof.value, proof.values, proof.multipliers)
    if proof.status.denies_optimum:
        witness = "a Farkas vector" if proof.status is ProblemStatus.INFEASIBLE else "a ray"
        outcome = CheckOutcome("fail", f"the problem is {proof.status}, as {witness} proves")
        farkas = proof.direction if proof.status is ProblemStatus.INFEASIBLE else {}
        point = replace(point, multipliers=farkas, is_proven=True)
    elif proof.gap <= tol:
        reason = f"the relative gap is proven to be {proof.gap:.2g}"
        if not proof.is_for_given_data:
            reason = f"the relative gap is {proof.gap:.2g} once rounding in the data is corrected"
        outcome = CheckOutcome("pass", reason, proof.gap)
        if exact and not is_exact:
            outcome = CheckOutcome("undecided", f"{outcome.reason}, but not 0")
        point = replace(point, is_proven=proof.is_proven, compute_kkt=_defer_kkt(problem, point))
    else:
        point, outcome = _solve_numerically(problem, solver, point, tol)
    certificate = Certificate(
        {"solution": outcome}, Interval(proof.lower, proof.upper), tol, exact=is_exact, point=point
    )
    status = (
        SolverStatus.FAILED if point.status is ProblemStatus.UNKNOWN else SolverStatus(point.status)
    )
    return Solution(certificate, solver, status)


def _defer_kkt(problem: cp.Problem, point: ProblemPoint) -> Callable[[], KKT]:
    """The residuals cost more than a small proof, so they are computed when they are read."""
    copy = problem_inspection.freeze_parameters(problem)
    return partial(check_kkt, copy, point.values, point.multipliers, proof=point.proof)


def _solve_numerically(
    problem: cp.Problem, solver: str, point: ProblemPoint, tol: float
) -> tuple[ProblemPoint, CheckOutcome]:
    """Confirm a back end's answer, or our own float point, by the KKT conditions."""
    proof, result = point.proof, run_backend(problem, solver)
    if result.status.is_rejection:
        raise InputError(f"{solver.upper()} {result.status.describe()}; use clarabel")
    answers = [(result.values, result.multipliers), (proof.values, None)]
    missing_evidence = None
    for values, multipliers in (answer for answer in answers if answer[0]):
        kkt = check_kkt(problem, values, multipliers, proof=proof)
        missing_evidence = missing_evidence or kkt.missing_evidence
        allowance = tol * abs(kkt.value)
        is_consistent = proof.lower - allowance <= kkt.value <= proof.upper + allowance
        is_confirmed = kkt.ok and is_consistent and proof.is_convex
        if is_confirmed or (not math.isfinite(point.value) and math.isfinite(kkt.value)):
            multipliers = multipliers or proof.multipliers
            point = ProblemPoint(proof, kkt.value, values, multipliers, lambda kkt=kkt: kkt)  # type: ignore[misc]
        if is_confirmed:
            return replace(point, is_numerical_optimum=True), CheckOutcome(
                "pass", "the KKT conditions hold numerically"
            )
    if not math.isfinite(point.value):  # without any point, the dual bound is the best estimate
        is_minimised = problem_inspection.get_objective_sign(problem) > 0
        point = replace(point, value=float(proof.lower if is_minimised else proof.upper))
    reason = "neither bounds nor the KKT conditions confirm an optimum"
    if missing_evidence:
        reason = missing_evidence
    elif result.status.denies_optimum:
        reason = f"the solver says {result.status}, but no proof confirms it"
    elif proof.gap < math.inf:
        reason = f"the relative gap is proven only to be {proof.gap:.2g}"
    return point, CheckOutcome("undecided", reason)


def certify_point(
    problem: cp.Problem, values: ValueMap | None, multipliers: ValueMap | None, tol: float
) -> Certificate:
    problem = problem_inspection.prepare_problem(problem)
    proof = prove_problem(problem, tol / REFERENCE_MARGIN, find_conflict=True)
    # An error of `tol` in value allows about √tol in the point and in its multipliers.
    kkt = check_kkt(problem, values, multipliers, tol**0.5 if proof.gap <= tol else tol, proof)
    parts, is_proven = {"point": kkt.outcome}, False
    if proof.status.denies_optimum:
        parts, is_proven = (
            {
                "point": CheckOutcome(
                    "fail", f"no answer can be right: the problem is {proof.status}"
                )
            },
            True,
        )
    elif violated := [
        r
        for r in KKT(kkt.residuals, tol).violated
        if r.condition == PRIMAL and r.name != OBJECTIVE_RESIDUAL
    ]:
        parts = {"point": KKT(violated, tol).outcome}
    elif (
        outcome := compare_objective(kkt.value, proof, tol)
    ).verdict != "undecided" or proof.gap <= tol:
        parts, is_proven = {"point": outcome}, proof.has_both_bounds
        if multipliers and outcome.verdict == "pass":
            parts["multipliers"] = kkt.outcome
    point = ProblemPoint(proof, kkt.value, {}, kkt.multipliers, lambda: kkt, is_proven)
    return Certificate(parts, Interval(proof.lower, proof.upper), tol, point=point)


def compare_objective(value: float, proof: ProblemProof, tol: float) -> CheckOutcome:
    """Whether the objective `value` is proven to be within `tol` of p*, or beyond it."""
    if (details := proof.details) is None or not math.isfinite(details.magnitude):
        return CheckOutcome("undecided", "p* has no proven bound")
    lower, upper = details.float_bounds
    value, unit = details.program.sign * value, details.magnitude
    if (error := max(abs(value - lower), abs(value - upper)) / unit) <= tol:
        return CheckOutcome("pass", f"the objective is within {error:.2g} of the optimum", error)
    if (error := max(lower - value, value - upper) / max(unit, abs(lower), abs(upper))) > tol:
        return CheckOutcome(
            "fail", f"the objective is off by {error:.3g} of the optimal value", error
        )
    return CheckOutcome("undecided", "the error of the objective is too close to tol to decide")
