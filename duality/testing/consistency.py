"""Checks of the outputs that `certify` does not take, against those that it has certified."""

from collections.abc import Iterator

import numpy as np

from duality.diagnosis.causes import (
    WRONG_PREDICT,
    WRONG_W,
    Explanation,
    Fault,
    InconsistentIntercept,
)
from duality.diagnosis.evidence import Evidence
from duality.diagnosis.multiplier_scaling import Keywords
from duality.driver.solution import Solution
from duality.testing.decision_function_checks import ROUNDING_ERROR
from duality.testing.output_normalisation import INTERCEPT_NAMES, read_support
from duality.testing.solver_call import Outputs
from formulations import Formulation
from formulations.arrays import UNIT_ROUNDOFF, Array, to_dense, to_floats

FLOAT32_ERROR = 1e-7  # relative: support vectors may be stored in float32
SUM_ERROR = 1e-9  # relative: the same sum, in another order
TERM_ERROR = 4 * UNIT_ROUNDOFF  # per term of a sum, relative to the sum of the magnitudes


def check_support_vectors(model: Formulation, outputs: Outputs) -> Explanation | None:
    """Check that `support_vectors` are the rows that `support` lists."""
    if not {"support", "support_vectors"} <= outputs.keys():
        return None
    actual, expected = outputs["support_vectors"], to_dense(model.X)[read_support(model, outputs)]
    if actual.size == expected.size and np.allclose(
        to_floats(actual).reshape(expected.shape), expected, rtol=FLOAT32_ERROR, atol=0
    ):
        return None
    return Explanation(Fault.WRONG_SUPPORT_VECTORS)


def is_weighted_sum(evidence: Evidence, w: Array, rows: Array, tol: float = SUM_ERROR) -> bool:
    """Whether w = Σ coef_i rows_i, within the relative tolerance `tol`."""
    coef = to_floats(evidence.evaluation.coef)
    expected = rows.T @ coef
    if w.size != expected.size:
        return False
    rounding_error = len(rows) * TERM_ERROR * np.linalg.norm(np.abs(rows).T @ np.abs(coef))
    tolerance = tol * np.linalg.norm(expected) + rounding_error
    layouts = [w.reshape(expected.shape)]
    if w.T.shape == expected.shape:
        layouts.append(w.T)
    return any(np.linalg.norm(layout - expected) <= tolerance for layout in layouts)


def check_nonlinear_w(evidence: Evidence, w: Array, tol: float) -> Iterator[Explanation]:
    """`w` must be Σ coef_i Φ(x_i), or Σ coef_i x_i, which many solvers compute for any kernel."""
    model = evidence.model
    if not (
        is_weighted_sum(evidence, w, to_dense(model.X), tol)
        or is_weighted_sum(evidence, w, to_dense(model.features()), tol)
    ):
        yield WRONG_W


def check_intercepts(evidence: Evidence, intercepts: Keywords, tol: float) -> Iterator[Explanation]:
    """Check each of `intercepts` against the intercept of `evidence`."""
    evaluation, equalities = evidence.evaluation, evidence.evaluation.form.equalities
    without_b = {k: v for k, v in evidence.answer.items() if k not in INTERCEPT_NAMES}
    for name, value in intercepts.items():
        b = Evidence(evidence.model, without_b | {name: value}).evaluation.b
        difference = value
        if evaluation.form.intercept.is_present:
            expected = equalities.get_function_intercept(evaluation.b)
            difference = to_floats(equalities.get_function_intercept(b) - expected)
        error = np.abs(equalities.centre_intercepts(difference)).max()
        if error > tol * evaluation.value_scale + ROUNDING_ERROR * np.abs(value).max():
            detail = f"as an intercept it is off by {error:.3g}"
            yield Explanation(InconsistentIntercept(name), detail)


def check_support(
    optimum: Solution, evidence: Evidence, outputs: Outputs, tol: float
) -> Iterator[Explanation]:
    """Check the support rows against the answer's multipliers, or else against the optimum."""
    model, form, box = optimum.model, optimum.model.form, optimum.model.form.box
    is_listed = np.isin(np.arange(model.rows), read_support(model, outputs))
    # A relative error of tol in the objective moves f by about √tol·value_scale.
    slack, threshold = optimum.evaluation.slacks, tol**0.5 * optimum.evaluation.value_scale
    is_inactive = np.bincount(box.row, form.equalities.drop_row_pivots(slack >= -threshold)) == 0
    if evidence.evaluation.candidate.beta is not None:
        magnitude = _compute_row_magnitudes(evidence.evaluation.coef)
        is_required, is_inactive = magnitude > tol * magnitude.max(), is_inactive & (magnitude == 0)
    elif optimum.alpha_unique:
        magnitude = _compute_row_magnitudes(optimum.coef)
        is_required = magnitude > tol**0.5 * magnitude.max()
    else:
        is_violated = (slack > threshold) & (box.width > 0) & (box.outputs == 1)
        is_required = np.bincount(box.row, is_violated) > 0
    if "support" not in outputs:  # Vectors do not identify one of several equal rows.
        group = np.unique(to_dense(model.X), axis=0, return_inverse=True)[1]
        is_required &= ~np.isin(group, group[is_listed])
        is_inactive &= ~np.isin(group, group[~is_inactive])
    if (rows := np.flatnonzero(is_required & ~is_listed)).size:
        yield Explanation(Fault.WRONG_SUPPORT, f"row {rows[0]} is an unlisted support vector")
    if (rows := np.flatnonzero(is_inactive & is_listed)).size:
        yield Explanation(Fault.WRONG_SUPPORT, f"row {rows[0]} is listed, but its α must be 0")


def _compute_row_magnitudes(coef: Array) -> Array:
    return np.abs(to_floats(coef)).reshape(len(coef), -1).max(axis=1)


def check_predictions(
    model: Formulation, f: Array, predicted: Array, tolerance: float
) -> Iterator[Explanation]:
    """Check `predicted` against the decision values f, whose error is at most `tolerance`."""
    if predicted.size != len(f):
        yield Explanation(WRONG_PREDICT, f"it has shape {predicted.shape} for {len(f)} rows")
        return
    predicted = predicted.ravel()
    if model.task == "regression":
        is_wrong = np.abs(to_floats(predicted) - f) > tolerance
    else:
        scores = f if f.ndim > 1 else np.column_stack([0 * f, f])
        labels = np.unique([-1, 1] if model.task == "novelty" else vars(model)["y"])
        is_near_best = scores >= scores.max(axis=1, keepdims=True) - tolerance
        is_wrong = ~(is_near_best & (predicted[:, None] == labels)).any(axis=1)
        if model.task == "binary":  # np.sign gives 0 on the boundary
            is_wrong &= ~(is_near_best.all(axis=1) & (predicted == 0))
    if is_wrong.any():
        noun = "values" if model.task == "regression" else "labels"
        yield Explanation(WRONG_PREDICT, f"{is_wrong.sum()} of {len(f)} {noun} differ")
