"""Conversion of other solvers' scaling conventions to that of `certify`."""

from typing import Any

import numpy as np

from formulations import Formulation
from formulations.arrays import Array

Keywords = dict[str, Any]  # for `certify(**answer)`, whose keywords differ in type
MULTIPLIER_NAMES = {"alpha", "coef"}


def is_homogeneous(model: Formulation) -> bool:
    """Whether all targets are 0, so that a multiple of f decides the same: One-Class and ν-SVC."""
    form = model.form
    return (
        model.task != "regression"
        and not form.intercept.is_radius
        and form.equalities.required_sum > 0
        and not form.box.t.any()
    )


def compute_libsvm_scale(model: Formulation) -> float:
    """The factor by which LIBSVM scales a homogeneous problem, so that α lies in [0, weight]."""
    return float(model.weights.max() / model.form.box.cap.max())


def has_arbitrary_scale(model: Formulation) -> bool:
    """Whether any positive multiple of an answer is valid: LIBSVM scales ν-SVC's margin to 1."""
    return model.form.equalities.has_margin_variable and is_homogeneous(model)


def divide_answer(answer: Keywords, factor: float) -> Keywords:
    return {name: value / factor for name, value in answer.items()}


def round_to_convention(model: Formulation, factor: float) -> float:
    """The scale of the convention that an answer `factor` times too large follows, or 1."""
    if not is_homogeneous(model) or not 0 < factor < np.inf:
        return 1.0
    if has_arbitrary_scale(model):
        return factor
    scale = compute_libsvm_scale(model)
    return scale if abs(factor - scale) < min(abs(factor - 1), scale / 2) else 1.0


def detect_scale_factor(model: Formulation, answer: Keywords) -> float:
    """LIBSVM's factor if the sum of the multipliers shows it, and otherwise 1."""
    multipliers = answer.get("alpha", answer.get("coef"))
    if multipliers is None or not is_homogeneous(model):
        return 1.0
    required_sum = float(model.form.equalities.required_sum)
    return round_to_convention(model, float(np.abs(multipliers).sum()) / required_sum)


def normalise_answer(model: Formulation, answer: Keywords) -> Keywords:
    """`answer` in the scaling convention of `model`."""
    return divide_answer(answer, detect_scale_factor(model, answer))


def scatter_support_values(values: Array, support: Array, row_count: int) -> Array:
    """An array of `row_count` rows with `values` at the indices `support`, and 0 elsewhere."""
    scattered = np.zeros((row_count, *values.shape[1:]))
    np.add.at(scattered, support, values)
    return scattered
