"""Why an answer is wrong. A cause is named only if the numbers confirm it.

Controls are the same solver's answers to other problems. They show whether a cause that fits one
answer is a property of the solver.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from duality.bounds import formulation_kkt
from duality.bounds.certificate import Certificate
from duality.diagnosis.alternative_search import (
    ALTERNATIVE_TOL_FACTOR,
    MIN_ERROR_REDUCTION,
    find_consistent_alternatives,
    solves_controls,
)
from duality.diagnosis.causes import WRONG_W, Explanation, Fault, WrongOutput
from duality.diagnosis.early_stopping import (
    find_skipped_row,
    has_stopped_early,
    measure_interruption,
)
from duality.diagnosis.effective_bounds import describe_row_bounds, recover_bounds
from duality.diagnosis.effective_kernel import recover_kernel
from duality.diagnosis.evidence import Evidence
from duality.diagnosis.intercept_mistakes import find_confirmed_mistakes
from duality.diagnosis.violations import (
    INTERIOR_DISTANCE,
    MAX_REMAINING_VIOLATION,
    MIN_VIOLATION_REDUCTION,
    Violations,
    find_largest_indices,
)
from duality.results.base import format_value
from duality.results.verdict import Verdict

MAX_ALTERNATIVE_ROWS = 2000  # each alternative problem may have to be solved
# b is at fault if the KKT violation there is this many times that at the best intercept.
MIN_INTERCEPT_VIOLATION_RATIO = 5
MIN_INTERCEPT_GAP_RATIO = 2  # without multipliers: the gap at the answer's b over that at the best
# float32 is the cause if rounding K divides the violation by the first number, and leaves at
# most the second number times tol·value_scale.
FLOAT32_MIN_REDUCTION, FLOAT32_TOL_FACTOR = 10, 10
MIN_LISTED_VIOLATION = 1e-6  # relative to the value scale

STOPPING_ADVICE = "Look for a loose tolerance, an iteration limit or a step that stalls"

_FEASIBILITY_FAULTS = {
    "nonnegative": Fault.NEGATIVE_ALPHA,
    "coef": Fault.COEF_MISMATCH,
    "rows": Fault.ROW_IMBALANCE,
    "box": Fault.ALPHA_ABOVE_BOUND,
}
_IMBALANCE_FAULTS = {
    "binary": Fault.BINARY_IMBALANCE,
    "novelty": Fault.NOVELTY_IMBALANCE,
    "regression": Fault.REGRESSION_IMBALANCE,
}
_SOURCE_SYMBOLS = {"multipliers": "α", "w": "w"}


def explain_failure(
    evidence: Evidence,
    certificate: Certificate,
    controls: Sequence[Evidence] | None = None,
    solver_tolerance: float = 0.0,
) -> list[Explanation]:
    """The confirmed explanations of a failure, or else one with `Fault.UNIDENTIFIED`.

    Parameters
    ----------
    evidence, certificate
        The answer, and its failed certificate.
    controls : sequence of Evidence, optional
        Without them, another kernel is the only other problem that is named, and no
        intercept formula is.
    solver_tolerance : float
        The KKT violation at which the solver is known to stop, in units of f.
    """
    if certificate.evaluation is None:
        names = [name for name, value in evidence.answer.items() if not np.isfinite(value).all()]
        if names:
            return [Explanation(Fault.NOT_FINITE, f"in {names[0]}")]
        return [Explanation(Fault.UNIDENTIFIED)]
    tol = certificate.tol
    with np.errstate(all="ignore"):
        if controls and (explanations := _explain_by_problem(evidence, certificate, controls)):
            return explanations
        if controls is None and (explanation := recover_kernel(evidence, tol)):
            return [explanation]
        if explanations := list(_explain_infeasibility(evidence, tol)):
            return explanations
        if explanation := _explain_float32(evidence, tol):
            return [explanation]
        if explanation := _explain_output(evidence, certificate, controls):
            return [confirm_output_fault(explanation, controls or (), tol)]
        detail = _describe_violations(evidence)
        # Any SMO stops short of its own optimum, which is no cause if that is another problem's.
        is_other_problem = controls and find_consistent_alternatives(tuple(controls), tol)
        if not is_other_problem and has_stopped_early(evidence, controls or (), solver_tolerance):
            return [Explanation(Fault.STOPPED_EARLY, f"{detail}. {STOPPING_ADVICE}")]
        if evidence.has_scalar_dual:
            if detail and (row := find_skipped_row(evidence)) is not None:
                detail += f". KKT holds without row {row}, the {'last' if row else 'first'}"
            detail = describe_row_bounds(evidence, tol) or detail
    return [Explanation(Fault.UNIDENTIFIED, detail)]


def confirm_output_fault(
    explanation: Explanation, controls: Sequence[Evidence], tol: float
) -> Explanation:
    """`explanation` says that the training is right, which must hold on the controls too.

    If every α is at a bound, the multipliers of a wrong problem can be right by chance.
    """

    def is_converged(control: Evidence) -> bool:
        if not control.has_scalar_dual or measure_interruption(control):
            return True
        violations = Violations(control.multiplier_evaluation, bound_distance=INTERIOR_DISTANCE)
        threshold = tol * control.evaluation.value_scale
        return bool(violations.minimax_sizes.max() < MAX_REMAINING_VIOLATION * threshold)

    if solves_controls(controls, tol) and all(map(is_converged, controls)):
        return explanation
    return withdraw_output_fault(explanation)


def withdraw_output_fault(explanation: Explanation) -> Explanation:
    """What remains of `explanation` if the solver's training is wrong on another problem."""
    detail = f"on this case {explanation.claim}, but on other data the training is wrong too"
    return Explanation(Fault.UNIDENTIFIED, detail)


def _get_verdict(certificate: Certificate, part: str) -> Verdict | None:
    return certificate.parts[part].verdict if part in certificate.parts else None


def _explain_by_problem(
    evidence: Evidence, certificate: Certificate, controls: Sequence[Evidence]
) -> list[Explanation]:
    """The other problem that the answer solves: a named one, or one recovered from the answer."""
    tol = certificate.tol
    if evidence.model.rows <= MAX_ALTERNATIVE_ROWS:
        alternatives = find_consistent_alternatives(tuple(controls), tol)
        max_error = ALTERNATIVE_TOL_FACTOR * tol
        if _get_verdict(certificate, "multipliers" if evidence.has_multipliers else "w") == "pass":
            # An answer to both problems explains the failure only if its other parts match too.
            matches = [a for a in alternatives if evidence.is_wholly_optimal_for(a, max_error)]
        elif matches := [a for a in alternatives if evidence.is_optimal_for(a, max_error)]:
            max_error = min(max_error, max(evidence.core_error, tol) / MIN_ERROR_REDUCTION)
            matches = [a for a in matches if evidence.is_optimal_for(a, max_error)]
        if matches:
            return [Explanation(alternative) for alternative in matches]
    if not evidence.has_scalar_dual:
        return []
    if explanation := recover_bounds(evidence, controls, tol):
        return [explanation]
    # A solver that fails the controls for another reason may fit a kernel by chance.
    if (explanation := recover_kernel(evidence, tol)) and (
        solves_controls(controls, tol) or any(recover_kernel(c, tol) for c in controls)
    ):
        return [explanation]
    return []


def _explain_infeasibility(evidence: Evidence, tol: float) -> Iterator[Explanation]:
    evaluation, form = evidence.evaluation, evidence.evaluation.form
    for residual in evidence.find_infeasibilities(tol):
        if residual.name == "balance":
            imbalance = form.equalities.compute_imbalance(evaluation.submitted)
            sums = imbalance[: form.equalities.count] * form.box.alpha_scale
            has_usual_sum = len(sums) == 1 and not form.intercept.radius_cost
            fault = _IMBALANCE_FAULTS.get(evidence.model.task) if has_usual_sum else None
            yield Explanation(fault or Fault.GROUP_IMBALANCE, f"off by {format_value(sums, 3)}")
        else:
            noun = "rows" if len(residual.worst) > 1 else "row"
            detail = f"in {noun} {_format_indices(residual.worst)}" if residual.worst else ""
            fault = _FEASIBILITY_FAULTS[residual.name]
            # The solver's α may be positive, and stored for other rows or other labels.
            is_signed = evidence.model.task == "binary" and "alpha" not in evidence.answer
            is_sign_fault = fault is Fault.NEGATIVE_ALPHA and is_signed
            yield Explanation(Fault.WRONG_SIGN if is_sign_fault else fault, detail)


def _explain_output(
    evidence: Evidence, certificate: Certificate, controls: Sequence[Evidence] | None
) -> Explanation | None:
    """A wrong w or intercept beside a part that passes."""
    verdicts = _get_verdict(certificate, "multipliers"), _get_verdict(certificate, "w")
    if verdicts == ("pass", "fail") and any(r.name == "w" for r in certificate.kkt.violated):
        return WRONG_W
    sources = [
        s for part, s in _SOURCE_SYMBOLS.items() if _get_verdict(certificate, part) == "pass"
    ]
    if "fail" in verdicts or not sources or not _is_intercept_fault(evidence, certificate):
        return None
    evaluations = [control.evaluation for control in controls or ()]
    mistakes = find_confirmed_mistakes(evidence.evaluation, evaluations) if controls else []
    cause = WrongOutput(evidence.evaluation.form.intercept.name, sources[0])
    return Explanation(cause, " and ".join(mistake.value for mistake in mistakes))


def _is_intercept_fault(evidence: Evidence, certificate: Certificate) -> bool:
    """Whether the intercept is further off than the inaccuracy of the other parts explains."""
    evaluation, intercept = evidence.evaluation, evidence.evaluation.form.intercept
    has_failed = _get_verdict(certificate, "intercept") == "fail"
    if has_failed and (intercept.radius_cost or not intercept.is_present):
        return True  # The form's objective shows neither a forbidden R² nor a forbidden b.
    if not evaluation.candidate.has_intercept or not intercept.is_present:
        return False
    if evidence.has_scalar_dual:
        if intercept.kernel_shift:
            return has_failed
        threshold = certificate.tol * evaluation.value_scale
        violations = Violations(evidence.multiplier_evaluation, bound_distance=INTERIOR_DISTANCE)
        size, best_size = violations.max_size, violations.minimax_sizes.max()
        is_corrected = best_size < MAX_REMAINING_VIOLATION * threshold
        min_ratio = MIN_INTERCEPT_VIOLATION_RATIO if is_corrected else MIN_VIOLATION_REDUCTION
        is_wrong_for_alpha = (has_failed or size > threshold) and size > min_ratio * best_size
        return is_wrong_for_alpha and not _has_optimal_intercept(evidence, size)
    if not has_failed:
        return False
    best_b, lower = evaluation.best_intercepts, certificate.lower
    best_gap = evaluation.bound_objective(best_b).high - lower
    is_negative_radius = intercept.is_radius and 2 * evaluation.b[0] + evaluation.values.norm2 < 0
    return is_negative_radius or evaluation.primal.low - lower > MIN_INTERCEPT_GAP_RATIO * best_gap


def _has_optimal_intercept(evidence: Evidence, violation: float) -> bool:
    """Whether the `violation` at the answer's b vanishes with the optimal multipliers.

    Far from the origin, a small error in α is enough to make the right b look wrong.
    """
    if evidence.model.rows > MAX_ALTERNATIVE_ROWS:
        return False
    candidate, optimum = evidence.evaluation.candidate, evidence.optimum.evaluation
    combined = optimum.replace_intercepts(candidate.b, candidate.intercept, candidate.R2)
    return Violations(combined).max_size < violation / MIN_INTERCEPT_VIOLATION_RATIO


def _explain_float32(evidence: Evidence, tol: float) -> Explanation | None:
    if not evidence.has_scalar_dual:
        return None
    evaluation = evidence.multiplier_evaluation
    exact = Violations(evaluation, bound_distance=INTERIOR_DISTANCE)
    rounded = Violations(evaluation, round_to_float32=True, bound_distance=INTERIOR_DISTANCE)
    sizes = [(exact.minimax_sizes.max(), rounded.minimax_sizes.max())]
    if evaluation.candidate.has_intercept:  # Far from the origin, the rounding mainly shifts b.
        sizes.insert(0, (exact.max_size, rounded.max_size))
    threshold = tol * evaluation.value_scale
    for size, rounded_size in sizes:
        # The violation that rounding removes must be enough to fail, and most of the total.
        is_material = size > max(threshold, exact.max_size / MIN_INTERCEPT_VIOLATION_RATIO)
        max_size = min(size / FLOAT32_MIN_REDUCTION, FLOAT32_TOL_FACTOR * threshold)
        if is_material and rounded_size < max_size:
            detail = f"KKT holds to {rounded_size:.2g} there, and to {size:.2g} for K itself"
            return Explanation(Fault.FLOAT32_GRAM, detail)
    return None


def _describe_violations(evidence: Evidence) -> str:
    """The rows that violate the KKT conditions most at the best intercept; "" without α."""
    if not evidence.has_multipliers:
        return ""
    evaluation = evidence.multiplier_evaluation
    if evaluation.form.box.outputs > 1:
        with_best_b = evaluation.replace_intercepts(evaluation.best_intercepts)
        rows = find_largest_indices(formulation_kkt.compute_gap_by_row(with_best_b))
        return f"these rows violate KKT: {_format_indices(rows)}" if len(rows) else ""
    # An α near its bound counts as on it, unless that hides the whole error.
    for violations in (Violations(evaluation, False, INTERIOR_DISTANCE), Violations(evaluation)):
        if (size := violations.minimax_sizes.max()) > MIN_LISTED_VIOLATION * evaluation.value_scale:
            worst_rows = _format_indices(violations.find_worst_rows())
            return f"these rows violate KKT, by up to {size:.2g}: {worst_rows}"
    return ""


def _format_indices(indices: Iterable[int]) -> str:
    return ", ".join(map(str, sorted(indices)))
