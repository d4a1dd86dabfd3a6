"""The decision function of an evaluated optimum, independent of the training problem."""

from dataclasses import replace

import numpy as np

from duality.bounds.arithmetic import RationalArithmetic
from duality.bounds.evaluation import CandidateEvaluation
from duality.models.decision_function import DecisionFunction
from formulations import Precomputed
from formulations.arrays import UNIT_ROUNDOFF, Array, to_floats

EVALUATION_ROUNDINGS = 64  # that a float evaluation loses, relative to its largest term
MAX_FLOAT_ERROR = 1e-7  # relative to a decision value; above it, the function keeps its fractions
BOUNDARY_MARGIN = 1 + 1e-9  # so that the row which sets the boundary is itself inside


def build_decision_function(evaluation: CandidateEvaluation, support: Array) -> DecisionFunction:
    """`support` holds the indices of the rows with a nonzero coefficient."""
    model, form, w = evaluation.model, evaluation.form, evaluation.values.w
    vectors = support if isinstance(model.kernel, Precomputed) else model.X[support]
    coef = evaluation.coef[support] if w is None else w
    b = np.asarray(form.equalities.get_function_intercept(evaluation.b))
    function = DecisionFunction(
        model.kernel,
        form.space.origin if model.kernel.trusted else np.zeros(model.X.shape[1]),
        vectors if w is None else None,
        to_floats(coef),
        to_floats(b),
        model.task,
        getattr(model, "classes", None),
        form.intercept.is_radius,
    )
    float_error = _bound_float_error(evaluation, support, function.b)
    arithmetic = evaluation.arithmetic
    if (
        isinstance(arithmetic, RationalArithmetic)
        and float_error > MAX_FLOAT_ERROR * evaluation.value_scale
    ):
        function, float_error = replace(function, coef=coef, b=b, bits=arithmetic.bits), 0
    if model.task != "novelty":
        return function
    e, error = evaluation.compute_residuals(evaluation.b)
    is_inside = np.abs(evaluation.beta) < form.box.width
    boundary = float((e + 2 * error)[is_inside].max(initial=0)) + float_error
    return replace(function, boundary=form.intercept.score_scale * boundary * BOUNDARY_MARGIN)


def _bound_float_error(evaluation: CandidateEvaluation, support: Array, b: Array) -> float:
    space, w = evaluation.form.space, evaluation.values.w
    if w is None:
        norms = np.sqrt(space.diagonal)
        terms = norms.max() * (np.abs(to_floats(evaluation.coef)).T @ norms).max()
    else:
        terms = (abs(space.points.X[support]) @ np.abs(to_floats(w))).max(initial=0)
    diagonal_term = space.diagonal.max() if evaluation.form.intercept.is_radius else 0
    return EVALUATION_ROUNDINGS * UNIT_ROUNDOFF * (terms + np.abs(b).max() + diagonal_term)
