"""The verdict on one call of a solver."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from duality.api import certify, solve
from duality.bounds.certificate import Certificate
from duality.diagnosis.causes import Cause, Explanation, Fault
from duality.diagnosis.evidence import Evidence
from duality.diagnosis.multiplier_scaling import (
    MULTIPLIER_NAMES,
    Keywords,
    divide_answer,
    has_arbitrary_scale,
)
from duality.driver.solution import Solution
from duality.testing import consistency
from duality.testing.decision_function_checks import (
    check_decision_function,
    compute_intercept,
    convert_from_affine,
    convert_to_affine,
    evaluate_expansion,
    fit_weights,
    is_wrong_on_new_rows,
)
from duality.testing.output_normalisation import (
    INTERCEPT_NAMES,
    generate_other_numberings,
    list_scale_factors,
    read_answer,
    read_decision_values,
    read_multipliers,
)
from duality.testing.report import CaseStatus
from duality.testing.solver_call import (
    SUPPORT_NAMES,
    Attempt,
    Outputs,
    Unsupported,
    build_probe_rows,
)
from formulations import InputError
from formulations.arrays import Array, to_dense

FACTOR_TOL_DIVISOR = 10  # replacing K by its factor may change p* by tol over this


@dataclass(frozen=True, eq=False)
class Judgement:
    """A failure has an `explanation`, or else a failed `certificate` for `explain_failure`."""

    status: CaseStatus
    reason: str = ""
    explanation: Explanation | None = None
    certificate: Certificate | None = None
    evidence: Evidence | None = None

    @classmethod
    def from_explanation(
        cls, explanation: Explanation, evidence: Evidence | None = None
    ) -> Judgement:
        """`evidence` holds the parts of the answer that `explanation` says are right."""
        return cls("fail", str(explanation), explanation, evidence=evidence)

    @property
    def symptom(self) -> Cause | None:
        """The kind of failure, which shrinking must preserve."""
        if self.explanation is not None:
            return self.explanation.cause
        return Fault.NOT_OPTIMAL if self.status == "fail" else None

    @property
    def error(self) -> float | None:
        """The largest relative error of the certified parts, or None if there is no measure."""
        certificate = self.certificate
        if certificate is None or certificate.evaluation is None or self.status == "undecided":
            return None
        parts = [part for part in certificate.parts.values() if part.verdict == self.status]
        errors = [part.error for part in parts if part.error is not None]
        if len(errors) < len(parts) and self.status == "fail":
            errors.append(certificate.moved or 0.0)  # infeasible multipliers have no dual value
        elif len(errors) < len(parts):  # The KKT conditions excused a primal error above tol.
            errors.append(certificate.tol)
        return float(max(errors)) or (0.0 if self.status == "pass" else None)


def judge_attempt(
    optimum: Solution, attempt: Attempt, tol: float, is_kernel_declared: bool = False
) -> Judgement:
    """Judge `attempt` against `optimum`, within the relative tolerance `tol`.

    w alone under a nonlinear kernel fails if `is_kernel_declared`, and is otherwise skipped.
    """
    model, outputs = optimum.model, attempt.outputs
    if attempt.skip_reason:
        return Judgement("skipped", attempt.skip_reason)
    if attempt.failure:
        return Judgement.from_explanation(attempt.failure)
    if model.task == "regression" and "predict" in outputs:
        outputs = {"decision_function": outputs["predict"]} | outputs
    has_only_w = outputs.keys() & {"alpha", "coef", "w", "decision_function"} == {"w"}
    if has_only_w and not (model.kernel.linear or is_kernel_declared):
        return Judgement("skipped", "the solver returns only w, which needs the linear kernel")
    for name, value in outputs.items():
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            return Judgement.from_explanation(Explanation(Fault.NOT_FINITE, f"in {name}"))
    try:
        with np.errstate(all="ignore"):
            judgement = _judge_all_scales(optimum, outputs, tol)
            if judgement.status == "fail" and "support" in outputs:
                return _judge_other_numberings(optimum, outputs, tol) or judgement
            return judgement
    except Unsupported as error:
        return Judgement("skipped", str(error))
    except InputError as error:
        return Judgement.from_explanation(Explanation(Fault.UNREADABLE_ANSWER, str(error)))


def _judge_other_numberings(optimum: Solution, outputs: Outputs, tol: float) -> Judgement | None:
    """A failure of the indices in `support`, if the answer is right with other row numbers."""
    # scikit-learn's vectors are the rows that its shifted indices select.
    other_outputs = {name: value for name, value in outputs.items() if name != "support_vectors"}
    if not outputs.keys() & MULTIPLIER_NAMES:
        return None
    original = Evidence(optimum.model, read_multipliers(optimum.model, other_outputs))
    for fault, support in generate_other_numberings(optimum.model, outputs):
        renumbered = other_outputs | {"support": support}
        evidence = Evidence(optimum.model, read_multipliers(optimum.model, renumbered))
        is_made_feasible = original.find_infeasibilities(tol) and not evidence.find_infeasibilities(
            tol
        )
        if (is_made_feasible and fault is Fault.SHIFTED_SUPPORT) or (
            evidence.is_optimal_for(None, tol) and not original.is_optimal_for(None, tol)
        ):
            return Judgement.from_explanation(Explanation(fault))
    return None


def _judge_all_scales(optimum: Solution, outputs: Outputs, tol: float) -> Judgement:
    """The best judgement under any scaling convention that the answer may follow."""
    model = optimum.model
    answer, f = read_answer(model, outputs), None
    if explanation := consistency.check_support_vectors(model, outputs):
        return Judgement.from_explanation(explanation)
    if "decision_function" in outputs:
        Z = build_probe_rows(model)
        values = read_decision_values(model, outputs["decision_function"], len(Z))
        f = convert_to_affine(model, Z, values)
    judgements = []
    for factor in list_scale_factors(optimum, answer, f):
        scaled_f = None if f is None else f / factor
        judgement = _judge_outputs(optimum, divide_answer(answer, factor), scaled_f, outputs, tol)
        if judgement.status == "pass":
            return judgement
        judgements.append(judgement)
    # A failure with another symptom may have the right scale and one faulty output.
    best = min(judgements, key=lambda j: (j.status == "fail", j.symptom is Fault.NOT_OPTIMAL))
    is_scale_free = has_arbitrary_scale(model) and not answer.keys() & MULTIPLIER_NAMES
    is_zero_optimal = optimum.certificate.bounds.contains_zero
    if best.symptom is Fault.NOT_OPTIMAL and is_scale_free and is_zero_optimal:
        reason = "the optimum has w = 0, so a small enough multiple of any answer is right"
        return Judgement("skipped", reason)
    return best


def _judge_outputs(
    optimum: Solution, answer: Keywords, f: Array | None, outputs: Outputs, tol: float
) -> Judgement:
    """Certify one complete answer, and check every other output against it."""
    model = optimum.model
    certified = {name: value for name, value in answer.items() if name in MULTIPLIER_NAMES}
    if "w" in answer and (model.kernel.linear or (not certified and f is None)):
        certified["w"] = answer["w"]
    # If coef_ only repeats the multipliers, it adds no stricter test.
    if "coef_" in answer and not consistency.is_weighted_sum(
        Evidence(model, certified), answer["coef_"], to_dense(model.X)
    ):
        certified["w"] = answer["coef_"]
    intercepts = {name: answer[name] for name in INTERCEPT_NAMES if name in answer}
    if not certified and f is not None:
        judgement = _judge_function(optimum, f, tol)
    else:
        if intercepts:
            name = next(iter(intercepts))
            certified[name] = intercepts.pop(name)
        elif f is not None and model.form.intercept.is_present:
            expansion, _ = evaluate_expansion(Evidence(model, certified), build_probe_rows(model))
            certified["b"] = np.median(f - expansion, axis=0)
        Z = build_probe_rows(model)
        evidence = Evidence(model, certified, None if f is None else (Z, f))
        judgement = _certify_evidence(evidence, optimum, tol)
        # If b was read off f, an f of the wrong shape is the cause of a wrong b.
        is_b_implied = not answer.keys() & INTERCEPT_NAMES
        if (
            f is not None
            and (
                judgement.status != "fail" or (is_b_implied and evidence.is_optimal_for(None, tol))
            )
            and (explanation := check_decision_function(evidence, Z, f, tol))
        ):
            return Judgement.from_explanation(explanation, evidence)
    if judgement.status != "pass" or judgement.evidence is None:
        return judgement
    evidence, has_nonlinear_w = judgement.evidence, "w" in answer and not model.kernel.linear
    explanations = list(consistency.check_intercepts(evidence, intercepts, tol))
    if has_nonlinear_w and certified:
        explanations += consistency.check_nonlinear_w(evidence, answer["w"], tol)
    if outputs.keys() & SUPPORT_NAMES:
        explanations += consistency.check_support(optimum, evidence, outputs, tol)
    if "predict" in outputs:
        explanations += _check_predict(optimum, evidence, f, outputs["predict"], tol)
    if explanations:
        return Judgement.from_explanation(explanations[0])
    if has_nonlinear_w and not certified:
        return Judgement("skipped", "w under a nonlinear kernel cannot be checked without α")
    return judgement


def _check_predict(
    optimum: Solution, evidence: Evidence, f: Array | None, predicted: Array, tol: float
) -> Iterator[Explanation]:
    model, tolerance = optimum.model, tol * optimum.evaluation.value_scale
    Z = build_probe_rows(model)
    if f is None:
        expansion, rounding_error = evaluate_expansion(evidence, Z)
        f, tolerance = expansion + compute_intercept(evidence), tolerance + rounding_error
        if not evidence.evaluation.candidate.has_intercept:  # The solver may use any optimal b.
            widths = np.ptp(optimum.intervals["b"], axis=-1)
            tolerance += float(np.nan_to_num(widths, nan=np.inf).max())
    values, score_scale = convert_from_affine(model, Z, f), model.form.intercept.score_scale
    return consistency.check_predictions(model, values, predicted, tolerance * score_scale)


def _judge_function(optimum: Solution, f: Array, tol: float) -> Judgement:
    """Judge a decision function that came with neither multipliers nor w."""
    model = optimum.model
    evidence, residual = fit_weights(model, f[: model.rows])
    if residual > tol * max(optimum.evaluation.value_scale, float(np.ptp(f))):
        detail = f"the nearest one that does is off by {residual:.3g}"
        return Judgement.from_explanation(Explanation(Fault.OUTSIDE_FUNCTION_SPACE, detail))
    linear_optimum = optimum if evidence.model is model else solve(evidence.model)
    judgement = _certify_evidence(evidence, linear_optimum, tol)
    Z = build_probe_rows(model)
    if judgement.status == "pass" and is_wrong_on_new_rows(optimum, Z, f, tol):
        return Judgement.from_explanation(Explanation(Fault.WRONG_ON_NEW_ROWS))
    magnitude = optimum.certificate.bounds.compute_magnitude(model.form)
    if abs(linear_optimum.value - optimum.value) > tol / FACTOR_TOL_DIVISOR * magnitude:
        return Judgement("undecided", "K is too ill-conditioned to judge f without multipliers")
    return judgement


def _certify_evidence(evidence: Evidence, optimum: Solution, tol: float) -> Judgement:
    certificate = certify(evidence.model, **evidence.answer, tol=tol, optimum=optimum)
    return Judgement(certificate.verdict, certificate.reason, None, certificate, evidence)
