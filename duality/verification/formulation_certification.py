"""`certify` for a formulation. It solves the problem only if the candidate's gap cannot decide."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from duality.bounds.arithmetic import generate_arithmetics
from duality.bounds.candidate import Candidate
from duality.bounds.candidate_checker import CandidateChecker, ReferenceOptimum
from duality.bounds.certificate import Certificate
from duality.bounds.evaluation import CandidateEvaluation, evaluate_candidate
from duality.bounds.interval import Interval
from duality.driver.separability import NotSeparable
from duality.driver.solution import Solution
from duality.driver.solve import solve_formulation
from duality.results.base import format_value
from duality.results.verdict import CheckOutcome
from formulations import Formulation, InputError
from formulations._runtime.thread_pool import limit_blas_threads
from formulations.arrays import Matrix, to_floats

MAX_CANDIDATE_VALUE = 1e150  # the square of a larger number can overflow
# The relative gap of the reference optimum: a fraction of `tol`, and tight if that is cheap.
REFERENCE_TOL_DIVISOR = 1000
TIGHT_REFERENCE_GAP, MAX_TIGHT_REFERENCE_ROWS = 1e-9, 3000
# A small problem that is still undecided is solved again, in multiprecision.
REFINED_REFERENCE_GAP, MAX_REFINED_VARIABLES = 1e-40, 200


def certify_candidate(
    model: Formulation, candidate: Candidate, tol: float, optimum: Solution | None = None
) -> Certificate:
    """Check `candidate` against the relative `tol`. `optimum` is a solution of the same `model`."""
    if optimum is not None and not _is_same_problem(model, getattr(optimum, "model", None)):
        raise InputError("optimum must be the result of solve on this same problem")
    arrays = (to_floats(value) for value in vars(candidate).values() if value is not None)
    if not all((np.abs(array) < MAX_CANDIDATE_VALUE).all() for array in arrays):
        reason = f"the answer holds NaN, an infinity or a number above {MAX_CANDIDATE_VALUE:g}"
        return Certificate({"answer": CheckOutcome("fail", reason)}, Interval(), tol)
    try:
        with limit_blas_threads(), np.errstate(all="ignore"):
            return _raise_precision_until_decided(model, candidate, tol, optimum)
    except OverflowError, ZeroDivisionError:  # from converting a fraction to a float
        reason = "the answer's objective lies beyond the range of floats"
        return Certificate({"answer": CheckOutcome("undecided", reason)}, Interval(), tol)


def _raise_precision_until_decided(
    model: Formulation, candidate: Candidate, tol: float, optimum: Solution | None
) -> Certificate:
    support_count = 0 if candidate.beta is None else int(np.count_nonzero(candidate.beta))
    reference_gap = tol / REFERENCE_TOL_DIVISOR
    if model.rows <= MAX_TIGHT_REFERENCE_ROWS:
        reference_gap = min(reference_gap, TIGHT_REFERENCE_GAP)
    for arithmetic in generate_arithmetics(model, support_count, candidate.exact):
        evaluation = evaluate_candidate(model, candidate, arithmetic)
        certificate = _certify_evaluation(evaluation, tol, optimum)
        # Even if one part fails, each other part gets a verdict.
        if optimum is None and any(p.verdict == "undecided" for p in certificate.parts.values()):
            try:
                optimum = solve_formulation(model, tol=reference_gap)
            except NotSeparable as error:
                outcome = CheckOutcome("fail", f"no answer can be right: {error}")
                return Certificate({"answer": outcome}, Interval(math.inf, math.inf), tol)
            certificate = _certify_evaluation(evaluation, tol, optimum)
        if certificate.verdict != "undecided":
            return certificate
    can_refine = len(model.form.box.t) <= MAX_REFINED_VARIABLES and not model.space.psd_shift.any()
    if can_refine and optimum and optimum.gap > REFINED_REFERENCE_GAP:
        optimum = solve_formulation(model, tol=REFINED_REFERENCE_GAP, start=optimum)
        return _certify_evaluation(evaluation, tol, optimum)
    return certificate


def _is_same_problem(model: Formulation, other: Formulation | None) -> bool:
    if other is None or model is other or type(model) is not type(other):
        return model is other
    if not all(
        map(_are_equal, model.arguments().values(), other.arguments().values(), strict=True)
    ):
        return False
    # Equal arguments can hold code or state that has changed, so compare their results too.
    forms = model.form.get_arguments().values(), other.form.get_arguments().values()
    return all(map(_are_equal, *forms, strict=True)) and model.space.has_same_gram(other.space)


def _are_equal(a: Matrix, b: Matrix) -> bool:
    if np.shape(a) != np.shape(b) or sparse.issparse(a) != sparse.issparse(b):
        return False
    return not (a != b).nnz if sparse.issparse(a) else bool(np.all(a == b))


def _certify_evaluation(
    evaluation: CandidateEvaluation, tol: float, optimum: Solution | None
) -> Certificate:
    """Certify the function on the uncentred rows, as given.

    The centred rows replace them only if Σcoef is feasible to rounding. Far from the origin, no
    float coefficients are more accurate than that.
    """
    centred = _build_certificate(evaluation, tol, optimum)
    if (uncentred_evaluation := evaluation.restore_origin_term()) is None:
        return centred
    if centred.ok and evaluation.is_balanced_to_rounding:
        return centred
    uncentred = _build_certificate(uncentred_evaluation, tol, optimum)
    if evaluation.is_balanced_to_rounding:
        uses_centred = centred.verdict == "undecided" or uncentred.verdict == "fail"
        return centred if uses_centred else uncentred
    if not (centred.ok and uncentred.verdict == "fail"):
        return uncentred
    reason = (
        f"Σcoef is off by {format_value(to_floats(evaluation.coef_imbalance), 3)}, which the rows' "
        "distance from the origin magnifies: the primal value of Σ coef_i ⟨x_i, x⟩ + b is "
        f"{format_value(uncentred.primal)}"
    )
    error = max(part.error or 0 for part in uncentred.parts.values() if part.verdict == "fail")
    outcome = CheckOutcome("fail", reason, error)
    parts = {"multipliers": centred.parts["multipliers"], "decision function": outcome}
    return replace(uncentred, parts=parts)


def _build_certificate(
    evaluation: CandidateEvaluation, tol: float, optimum: Solution | None
) -> Certificate:
    reference = (
        ReferenceOptimum(optimum.certificate.bounds, optimum.evaluation) if optimum else None
    )
    checker = CandidateChecker(evaluation, tol, reference)
    if checker.bounds.low > checker.bounds.high:
        reason = "the bounds contradict each other: a trusted kernel or a standard form is invalid"
        return Certificate({"answer": CheckOutcome("undecided", reason)}, Interval(), tol)
    sources = optimum.certificate.sources if optimum else ()
    return Certificate(checker.check_parts(), checker.bounds, tol, evaluation, sources=sources)
