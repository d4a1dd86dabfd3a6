"""Compare a user's dual with its primal on one instance."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum

import cvxpy as cp

from duality.expressions.problem_inspection import (
    get_objective_sign,
    require_convex,
)
from duality.families.family import Instance
from duality.families.scaled_instances import solve_without_logging
from duality.families.trial import Exclusion, Trial, TrialOutcome
from duality.results.status import SolverStatus
from duality.verification import value_comparison
from duality.verification.value_comparison import Discrepancy, Estimate, estimate_optimum
from formulations import FORMULATIONS, SVDD, Formulation, InputError

NEGATED_DUAL_LABEL = "your dual, negated"


class FaultKind(Enum):
    WRONG_CURVATURE = "the objective has the wrong curvature for a dual function"
    WEAK_DUALITY_VIOLATION = Discrepancy.WEAK_DUALITY_VIOLATION.value
    LOOSE_BOUND = Discrepancy.LOOSE_BOUND.value


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    primal_status: SolverStatus = SolverStatus.OPTIMAL
    dual_status: SolverStatus = SolverStatus.OPTIMAL
    is_negated: bool = False  # whether the dual has the primal's sense

    def describe(self) -> str:
        statuses = {"primal": self.primal_status, "dual": self.dual_status}
        causes = [f"the {side} is {s}" for side, s in statuses.items() if s.denies_optimum]
        text = f"{self.kind.value}, as {' and '.join(causes)}" if causes else self.kind.value
        if self.is_negated:
            return f"the dual has the primal's sense, so it is read as a negated dual, and {text}"
        return text


def run_trial(instance: Instance, primal: cp.Problem, dual: cp.Problem, tol: float) -> Trial:
    """Compare the optima of `primal` and `dual`, both built from `instance`, to relative `tol`."""
    dual, sign = value_comparison.prepare_user_dual(dual), get_objective_sign(primal)
    optimum = _estimate_primal(instance, primal, tol)
    opposite_sense = cp.Maximize if get_objective_sign(dual) > 0 else cp.Minimize
    if not dual.objective.is_dcp() and opposite_sense(dual.objective.expr).is_dcp():
        fault, value = Fault(FaultKind.WRONG_CURVATURE), _get_reported_value(optimum)
        return Trial(instance, TrialOutcome.FAIL, value, fault=fault, is_optimal_value=True)
    require_convex(dual)
    bound = value_comparison.estimate_bound(sign, dual, tol)
    if exclusion := _find_exclusion(instance, optimum, bound):
        return Trial.from_exclusion(instance, exclusion)
    trial = compare_optima(instance, optimum, bound, tol)
    if is_negated := get_objective_sign(dual) == sign:
        trial = replace(trial, labels=(trial.labels[0], NEGATED_DUAL_LABEL))
    if trial.outcome is not TrialOutcome.FAIL:
        return trial
    kind = FaultKind(Discrepancy.from_values(sign, optimum.value, bound.value).value)
    return replace(trial, fault=Fault(kind, optimum.status, bound.status, is_negated))


def compare_optima(instance: Instance, expected: Estimate, actual: Estimate, tol: float) -> Trial:
    """The trial, without a fault."""
    return Trial(
        instance,
        TrialOutcome(value_comparison.compare_estimates(expected, actual, tol)),
        _get_reported_value(expected),
        _get_reported_value(actual),
        point=actual.values,
        is_proven=expected.is_proven and actual.is_proven,
        is_optimal_value=True,
    )


def _get_reported_value(estimate: Estimate) -> float:
    return 0.0 if estimate.is_zero else estimate.value


def _estimate_primal(instance: Instance, primal: cp.Problem, tol: float) -> Estimate:
    """A built-in formulation has a faster proof than its primal."""
    # A subclass of a built-in formulation may override primal().
    if isinstance(instance, Formulation) and type(instance) in FORMULATIONS.values():
        with suppress(InputError):  # such as a hard margin on inseparable data
            if (solution := solve_without_logging(instance)).ok:
                return value_comparison.convert_to_estimate(solution)
    return estimate_optimum(primal, tol)


def _find_exclusion(instance: Instance, optimum: Estimate, bound: Estimate) -> Exclusion | None:
    """Why a correct dual can have these statuses, so that the instance tests nothing."""
    is_infeasible = bound.status is SolverStatus.INFEASIBLE
    if is_infeasible and isinstance(instance, SVDD) and instance.multiplier_sum < 1:
        return Exclusion.SVDD_BOUND
    # Weak duality excludes only that both sides are unbounded.
    if optimum.status is SolverStatus.INFEASIBLE and bound.status.denies_optimum:
        return Exclusion.INFEASIBLE
    return (
        Exclusion.UNBOUNDED if optimum.status is SolverStatus.UNBOUNDED and is_infeasible else None
    )
