"""Compare the optimal value of a primal with that of a dual."""

import math
from dataclasses import dataclass, field, replace
from enum import Enum

import cvxpy as cp

from duality.driver.solution import Solution
from duality.expressions import problem_inspection
from duality.results.status import SolverStatus
from duality.results.verdict import CheckOutcome, Verdict
from duality.verification.problem_solution import solve_problem
from duality.verification.run import Run, Side
from formulations import InputError
from formulations.arrays import Number

# Values that are between 1 and this many times `tol` apart neither agree nor differ: a user's
# dual is built in floats, so it may differ a little from the exact dual.
REFUTATION_FACTOR = 10
PROOF_MARGIN = 10  # each value is bounded this much tighter than `tol`
NUMERICAL_ERROR = 1e-7  # relative, of a value that only the KKT conditions confirm


class Discrepancy(Enum):
    WEAK_DUALITY_VIOLATION = "weak duality is broken"
    LOOSE_BOUND = "the bound is loose"

    @classmethod
    def from_values(cls, primal_sign: float, primal: float, dual: float) -> Discrepancy:
        return cls.WEAK_DUALITY_VIOLATION if primal_sign * (dual - primal) > 0 else cls.LOOSE_BOUND


@dataclass(frozen=True, eq=False)
class Estimate:
    """An optimal value with its absolute error, which is infinite if nothing confirms the value."""

    value: float
    error: float
    status: SolverStatus
    is_proven: bool
    is_zero: bool = False  # whether the data's rounding or the bounds cannot tell it from 0
    values: dict[str, Number] = field(default_factory=dict)


def convert_to_estimate(solution: Solution) -> Estimate:
    value, point = float(solution.value), solution.point
    if point is None:
        return Estimate(value, solution.gap * abs(value), SolverStatus.OPTIMAL, True, value == 0)
    details, error, is_zero = point.proof.details, math.inf, False
    if solution.status.denies_optimum:
        error = 0.0
    elif point.is_numerical_optimum:
        error = NUMERICAL_ERROR * abs(value)
    elif details is not None and details.width < math.inf:
        error = max(abs(details.program.sign * value - end) for end in details.float_bounds)
        error, is_zero = error + details.rounding_error, solution.ok and details.may_be_zero
    return Estimate(
        value,
        error,
        solution.status,
        point.proof.has_both_bounds and not point.is_numerical_optimum,
        is_zero,
        point.values,
    )


def estimate_optimum(problem: cp.Problem, tol: float) -> Estimate:
    return convert_to_estimate(solve_problem(problem, "auto", tol / PROOF_MARGIN))


def estimate_bound(primal_sign: float, dual: cp.Problem, tol: float) -> Estimate:
    """The optimum of `dual`, negated if it has the primal's sense, which is 1 for Minimize."""
    estimate = estimate_optimum(dual, tol)
    return replace(estimate, value=get_bound_sign(primal_sign, dual) * estimate.value)


def get_bound_sign(primal_sign: float, dual: cp.Problem) -> float:
    return -primal_sign * problem_inspection.get_objective_sign(dual)


def prepare_user_dual(dual: cp.Problem) -> cp.Problem:
    if not isinstance(dual, cp.Problem):
        raise InputError(f"a dual must be a cvxpy.Problem, not {type(dual).__name__}")
    return problem_inspection.declare_problem_curvature(dual)


def compare_estimates(primal: Estimate, dual: Estimate, tol: float) -> Verdict:
    if (error := primal.error + dual.error) == math.inf:
        return "undecided"
    if primal.value == dual.value and not math.isfinite(primal.value):
        return "pass"
    if not math.isfinite(difference := abs(primal.value - dual.value)):
        return "fail"
    allowed = tol * max(abs(primal.value), abs(dual.value))
    if difference + error <= allowed or (primal.is_zero and dual.is_zero and difference <= error):
        return "pass"
    return "fail" if difference - error > REFUTATION_FACTOR * allowed else "undecided"


def compare_user_dual(
    primal_sign: float, solution: Solution, dual: cp.Problem, tol: float
) -> tuple[Run, CheckOutcome]:
    optimum, bound = convert_to_estimate(solution), estimate_bound(primal_sign, dual, tol)
    match verdict := compare_estimates(optimum, bound, tol):
        case "pass":
            reason = "the given dual has the primal's value"
        case "fail":
            discrepancy = Discrepancy.from_values(primal_sign, optimum.value, bound.value)
            reason = f"the given dual is wrong: {discrepancy.value}"
        case _:
            reason = f"the given dual is not confirmed to reach the primal's value to {tol:g}"
    error = compute_relative_error(bound.value, optimum.value)
    faults = [] if verdict == "pass" else [reason]
    run = Run(
        Side.GIVEN_DUAL,
        "proof" if bound.is_proven else "Clarabel",
        bound.status,
        bound.value,
        error,
        faults=faults,
    )
    return run, CheckOutcome(verdict, reason)


def compute_relative_error(value: float, optimum: float) -> float | None:
    """The absolute error if `optimum` is 0, and None if either is not finite."""
    return abs(value - optimum) / (abs(optimum) or 1) if math.isfinite(value - optimum) else None
