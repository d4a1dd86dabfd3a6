"""Judge a solver's answer to an instance of a family by the proven bounds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from duality.bounds.problem_proof import ProblemStatus
from duality.diagnosis.causes import Cause, Explanation, Fault, UncaughtException, WrongOutput
from duality.diagnosis.family_causes import Claim, ViolatedConstraint, WrongMultiplier, WrongStatus
from duality.diagnosis.family_evidence import Answer, Reference, get_shapes
from duality.driver.problem_solve import BUDGET_SECONDS
from duality.driver.prover import Prover
from duality.expressions.cones import get_slack_expressions
from duality.expressions.problem_inspection import get_named_constraints, validate_shape
from duality.families.shrinking import Data
from duality.results.base import format_value
from duality.results.verdict import Verdict, combine_verdicts
from duality.solvers.conic.budget import Budget
from duality.testing.family_input import STATUS_KEY, VALUE_KEY, FamilyInput, parse_claim
from duality.testing.report import CaseStatus
from duality.testing.solver_call import Attempt, Outputs
from duality.verification.problem_kkt import check_kkt
from duality.verification.problem_solution import compare_objective
from formulations import InputError
from formulations.arrays import Array

# Their messages quote names from the code, so "infeasible" in one says nothing about the problem.
PROGRAMMING_ERRORS = ("AttributeError", "KeyError", "NameError", "TypeError", "UnboundLocalError")


@dataclass(frozen=True)
class FamilyJudgement:
    """A failure has a `symptom`. `answer` is None if the solver gave none that can be read."""

    status: CaseStatus
    reason: str
    symptom: Explanation | None = None
    error: float | None = None
    answer: Answer | None = None
    value: float = math.nan  # the objective at the answer's point


def create_input(problem: cp.Problem, data: Data) -> FamilyInput:
    counts = {label: len(shapes) for label, shapes in _get_multiplier_shapes(problem).items()}
    return FamilyInput(data, list(get_shapes(problem)), counts)


def judge_attempt(reference: Reference, given: FamilyInput, attempt: Attempt) -> FamilyJudgement:
    if attempt.skip_reason:
        return FamilyJudgement("skipped", attempt.skip_reason)
    if attempt.failure:
        return _judge_exception(reference, attempt.failure)
    try:
        answer = _read_answer(reference, given, attempt.outputs)
    except InputError as error:
        return _create_failure(Fault.UNREADABLE_ANSWER, str(error))
    arrays = [*answer.point.values(), *map(_flatten_multiplier, answer.multipliers.values())]
    if not all(np.isfinite(array).all() for array in arrays):
        return _create_failure(Fault.NOT_FINITE, "")
    judge_answer = _judge_claim if answer.claim else _judge_point
    return replace(judge_answer(reference, answer), answer=answer)


def check_multipliers(
    reference: Reference, answer: Answer, multipliers: Mapping[str, Array | list[Array]]
) -> Verdict:
    """Whether they meet the KKT conditions to √tol. Those that are not given are computed.

    Right multipliers fit every optimum, so they also pass if only the error of the point fails.
    """
    verdicts = []
    for point in (answer.point, reference.optimum):
        values, tol = reference.bind_variables(point), reference.tol**0.5
        verdicts.append(
            check_kkt(reference.problem, values, multipliers, tol, reference.proof).verdict
        )
        if verdicts[-1] == "pass":
            return "pass"
    return verdicts[-1]


def _create_failure(cause: Cause, detail: str, error: float | None = None) -> FamilyJudgement:
    symptom = Explanation(cause, detail)
    reason = detail if cause is Fault.NOT_OPTIMAL else str(symptom)
    return FamilyJudgement("fail", reason, symptom, error)


def _get_multiplier_shapes(problem: cp.Problem) -> dict[str, list[tuple[int, ...]]]:
    return {
        label: [expression.shape for expression in slack[1]]
        for label, constraint in get_named_constraints(problem).items()
        if (slack := get_slack_expressions(constraint))
    }


def _flatten_multiplier(multiplier: Array | list[Array]) -> Array:
    return np.concatenate(multiplier, axis=None) if isinstance(multiplier, list) else multiplier


def _read_answer(reference: Reference, given: FamilyInput, outputs: Outputs) -> Answer:
    status = str(outputs.get(STATUS_KEY, ""))
    point = {name: outputs[name] for name in given.variable_names if name in outputs}
    if reference.proof.status.denies_optimum and all(np.isnan(x).all() for x in point.values()):
        point = {}
    if not point:
        claim = parse_claim(status) or (Claim.FAILURE if status else Claim.NO_OPTIMUM)
        return Answer(claim=claim, status=status)
    for name, shape in get_shapes(reference.problem).items():
        point[name] = validate_shape(point[name], shape, name)
    multipliers: dict[str, Array | list[Array]] = {}
    for label, shapes in _get_multiplier_shapes(reference.problem).items():
        pairs = zip(given.get_multiplier(outputs, label), shapes, strict=False)
        subject = f"the multiplier of {label}"
        if arrays := [validate_shape(*pair, subject) for pair in pairs]:
            multipliers[label] = arrays if len(arrays) > 1 else arrays[0]
    value = float(validate_shape(outputs[VALUE_KEY], (), "value")) if VALUE_KEY in outputs else None
    return Answer(point, multipliers, value, status=status)


def _judge_exception(reference: Reference, failure: Explanation) -> FamilyJudgement:
    """An exception is a status too, if its type or its message says that there is no optimum."""
    cause, judgement = failure.cause, _create_failure(failure.cause, failure.detail)
    if not isinstance(cause, UncaughtException) or cause.type_name in PROGRAMMING_ERRORS:
        return judgement
    status = f"{cause.type_name}: {failure.detail.partition('\n')[0]}"
    if claim := parse_claim(status):
        answer = Answer(claim=claim, status=status)
        return replace(_judge_claim(reference, answer), answer=answer)
    return judgement


def _judge_claim(reference: Reference, answer: Answer) -> FamilyJudgement:
    proof, claim = reference.proof, answer.claim
    assert claim is not None
    if reference.proves_claim(claim):
        return FamilyJudgement("pass", f"the problem is proven to be {proof.status}", error=0.0)
    if (
        claim is Claim.UNBOUNDED
        and proof.status is ProblemStatus.INFEASIBLE
        and _has_ray(reference)
    ):
        # Solvers report an infeasible dual as "unbounded", without testing the primal.
        return FamilyJudgement("pass", "the problem and its dual are both infeasible", error=0.0)
    # Data that are corrected for rounding may, as given, be infeasible or unbounded.
    is_rounded = proof.relaxations or (claim is Claim.UNBOUNDED and not proof.is_for_given_data)
    if proof.status.denies_optimum or (math.isfinite(proof.gap) and not is_rounded):
        return _create_status_failure(reference, answer)
    return _create_undecided(reference, f'no proof confirms or refutes the report "{claim}"')


def _has_ray(reference: Reference) -> bool:
    assert reference.proof.details is not None
    prover = Prover(reference.proof.details.program, reference.tol, Budget(BUDGET_SECONDS))
    return prover.find_ray() is not None


def _create_status_failure(reference: Reference, answer: Answer) -> FamilyJudgement:
    proof = reference.proof
    actual, detail = "solvable", f"the optimal value is {format_value(proof.value)}"
    if proof.status.denies_optimum:
        witness = "a Farkas vector" if proof.status is ProblemStatus.INFEASIBLE else "a ray"
        actual, detail = str(proof.status), f"{witness} proves that it is {proof.status}"
    if answer.status:
        detail += f", and the solver's status is {answer.status!r}"
    return _create_failure(WrongStatus(answer.claim, actual), detail)


def _create_undecided(reference: Reference, reason: str) -> FamilyJudgement:
    return FamilyJudgement("undecided", "; ".join([reason, *reference.proof.notes]))


def _judge_point(reference: Reference, answer: Answer) -> FamilyJudgement:
    if reference.proof.status.denies_optimum:
        return _create_status_failure(reference, answer)
    measurement = reference.measure_point(answer.point)
    violation, comparison = measurement.violation, measurement.comparison
    error = measurement.error if math.isfinite(measurement.error) else None
    if violation and violation.size > reference.tol:
        entry = f", worst in entry {violation.worst[0]}" if violation.worst else ""
        detail = f"the relative residual is {violation.size:.3g}{entry}"
        judgement = _create_failure(ViolatedConstraint(violation.name), detail, error)
    elif comparison.verdict == "fail":
        values = map(format_value, (measurement.value, reference.proof.value))
        detail = "{}: it is {}, and the optimum {}".format(comparison.reason, *values)
        judgement = _create_failure(Fault.NOT_OPTIMAL, detail, error)
    elif comparison.verdict == "undecided":
        reason = comparison.reason if reference.is_solvable else "the bounds on p* are too wide"
        judgement = _create_undecided(reference, reason)
    else:
        judgement = _judge_other_outputs(reference, answer) or FamilyJudgement(
            "pass", comparison.reason, error=error
        )
    return replace(judgement, value=measurement.value)


def _judge_other_outputs(reference: Reference, answer: Answer) -> FamilyJudgement | None:
    """None if the value and the multipliers that accompany a right point are right too."""
    verdicts: list[Verdict] = []
    if answer.value is not None:
        verdicts.append(compare_objective(answer.value, reference.proof, reference.tol).verdict)
        if verdicts[-1] == "fail" or not math.isfinite(answer.value):
            detail = (
                f"it is {answer.value:g}, and the optimum {format_value(reference.proof.value)}"
            )
            return _create_failure(WrongOutput("value", "the point"), detail)
    if answer.multipliers:
        verdicts.append(check_multipliers(reference, answer, answer.multipliers))
        if verdicts[-1] == "fail":
            wrong_labels = (
                label
                for label, multiplier in answer.multipliers.items()
                if check_multipliers(reference, answer, {label: multiplier}) == "fail"
            )
            detail = "the KKT conditions fail at that point, and at the proven optimum"
            return _create_failure(WrongMultiplier(next(wrong_labels, None)), detail)
    if combine_verdicts(verdicts) == "undecided":
        return _create_undecided(reference, "the point is right, and its other outputs undecided")
    return None
