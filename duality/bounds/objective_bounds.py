"""Enclosures of the primal and dual objectives, as pure functions. docs/accuracy.md has the proofs.

They hold for any point, so no heuristic that chooses one can make them false. Every interval that
they return is in the user's convention.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from duality.bounds.arithmetic import Float64Arithmetic, FunctionValues
from duality.bounds.interval import Interval
from formulations.arrays import UNDERFLOW_ERROR, Array, Number, sum_accurately
from formulations.standard import StandardForm

ROUNDING_ERROR_FACTOR = 128  # roundings: of the form's numbers, and the few operations on each term


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """A standard form in one arithmetic, with the errors of its numbers."""

    form: StandardForm
    arithmetic: Float64Arithmetic
    term_error: Number  # relative, of one term of an objective
    target_error: Number  # absolute, of one entry of t

    @classmethod
    def from_form(cls, form: StandardForm, arithmetic: Float64Arithmetic) -> Self:
        space, target_error, kernel_error = form.space, 0, 0
        if form.intercept.is_radius:  # t = diag(K)/2 shares the errors of K
            target_error = arithmetic.get_psd_shift(space).max() / 2
            if not form.box.exact:
                target_error += space.underflow_error
                kernel_error = space.kernel.bound_rounding_error(space.points).max()
        if not form.box.exact:
            target_error += (4 * arithmetic.unit_roundoff + 2 * kernel_error) * np.abs(
                form.box.t
            ).max()
        return cls(form, arithmetic, ROUNDING_ERROR_FACTOR * arithmetic.unit_roundoff, target_error)


def bound_dual_objective(errors: ErrorModel, beta: Array, values: FunctionValues) -> Interval:
    """The dual objective of a projected `beta`, whose function has `values`. Its low end ≤ p*."""
    form = errors.form
    square, error, intercept_bound = values.norm2, values.norm2_error / 2, 0
    if form.intercept.kernel_shift:
        sums = np.abs([sum_accurately(c) for c in np.atleast_2d(form.box.sum_by_row(beta).T)])
        sums_error = errors.term_error * np.abs(beta).sum()
        square, intercept_bound = square + (sums * sums).sum(), sums.max() + sums_error
        error += (sums_error * (sums + sums_error)).sum()
    separable, separable_error = _bound_separable_terms(errors, beta, values, intercept_bound)
    error += separable_error + errors.term_error * abs(square)
    value = separable - square / 2
    return _scale_interval(errors, value - error, value + error, is_trivial=not beta.any())


def _bound_separable_terms(
    errors: ErrorModel, beta: Array, values: FunctionValues, intercept_bound: Number
) -> tuple[Number, Number]:
    """tᵀβ − ½Σ ridge β², and the error from rounding and from the step to an exactly feasible β."""
    form, box, multiplier_sum = errors.form, errors.form.box, sum_accurately(np.abs(beta))
    terms = box.t * beta
    slope = np.abs(box.t - box.spread_rows(values.f)).max() + values.error.max() + intercept_bound
    curvature = float(form.space.diagonal.max() + form.space.psd_shift.max())
    curvature += form.intercept.kernel_shift
    if box.ridge is not None:
        terms = terms - box.ridge * beta * beta / 2
        slope += np.abs(box.ridge * beta).max()
        curvature += float(box.ridge.max())
    error = errors.term_error * sum_accurately(np.abs(terms)) + errors.target_error * multiplier_sum
    imbalance = sum_accurately(np.abs(form.equalities.compute_imbalance(beta)))
    step = form.equalities.projection_norm_bound * (imbalance + errors.term_error * multiplier_sum)
    if step:
        slope_change = step * errors.arithmetic.convert_array([curvature])[0]
        error += 2 * step * (slope + errors.target_error + slope_change)
    return sum_accurately(terms), error


def bound_residuals(
    errors: ErrorModel, values: FunctionValues, b: Array, scale: Number = 1
) -> tuple[Array, Array]:
    """e = t − scale·(f + b) for each variable, and its absolute error."""
    box = errors.form.box
    f, intercepts = box.spread_rows(values.f), errors.form.equalities.spread_intercepts(b)
    e = box.t - f - intercepts if scale == 1 else box.t - scale * (f + intercepts)
    error = box.spread_rows(values.error)
    if not box.exact:
        error = error + 5 * errors.arithmetic.unit_roundoff * (np.abs(f) + np.abs(intercepts))
    return e, scale * error + 2 * errors.target_error


def bound_primal_objective(
    errors: ErrorModel,
    values: FunctionValues,
    b: Array,
    scale: Number = 1,
    relaxation: Array | None = None,
) -> Interval:
    """The primal objective of scale·(w, b), with each constraint relaxed by `relaxation`.

    Without a relaxation, its high end ≥ p*.
    """
    form, box, term_error = errors.form, errors.form.box, errors.term_error
    e, error = bound_residuals(errors, values, b, scale)
    if relaxation is not None:
        e = e - box.sign * errors.arithmetic.convert_array(relaxation)
    square = scale * scale * (values.norm2 + form.intercept.compute_penalty(b)) / 2
    delta = errors.arithmetic.convert_array(form.equalities.delta)
    linear_terms = scale * delta * b[: len(delta)]
    smooth = square + linear_terms.sum()
    smooth_error = scale * scale * values.norm2_error + term_error * (
        abs(square) + abs(linear_terms).sum()
    )
    low_loss = sum_accurately(box.compute_losses(e, -error))
    high_loss = sum_accurately(box.compute_losses(e, error))
    low = smooth + low_loss * (1 - term_error) - smooth_error
    high = smooth + high_loss * (1 + term_error) + smooth_error
    is_trivial = not (
        high
        or any(form.equalities.delta)
        or (form.intercept.kernel_shift and b.any())
        or not values.is_zero
        or (box.sign * e + error > 0).any()
    )
    return _scale_interval(errors, low, high, is_trivial)


def bound_primal_over_intercepts(
    errors: ErrorModel, values: FunctionValues, beta: Array, relaxation: Array
) -> Number:
    """A lower bound on the relaxed primal objective of w, whatever its free intercepts are.

    By weak duality the loss is at least βᵀe, for any b and any projected `beta`.
    """
    box = errors.form.box
    separable, error = _bound_separable_terms(errors, beta, values, 0)
    terms = beta * box.spread_rows(values.f)
    allowance = box.spread_rows(values.error) + errors.arithmetic.convert_array(relaxation)
    error += sum_accurately(np.abs(beta) * allowance)
    error += errors.term_error * sum_accurately(np.abs(terms))
    square = (values.norm2 * (1 - errors.term_error) - values.norm2_error) / 2
    low = square + separable - sum_accurately(terms) - error
    return _scale_interval(errors, low, low).low


def _scale_interval(
    errors: ErrorModel, low: Number, high: Number, is_trivial: bool = False
) -> Interval:
    """Multiply by `form.scale`, rounding outwards. `is_trivial`: all terms are exactly 0."""
    if not low <= high:  # NaN, after an overflow
        return Interval()
    form = errors.form
    low, high = low * form.scale, high * form.scale
    if form.box.exact:
        assert all(isinstance(end, Fraction) or abs(end) == np.inf for end in (low, high))
        return Interval(low, high)
    low, high, underflow = float(low), float(high), 0.0
    if not is_trivial:
        largest_target = max(1.0, float(np.abs(form.box.t).max()))
        underflow = UNDERFLOW_ERROR * largest_target * max(1.0, float(form.scale))
    return Interval(
        low * (1 - math.copysign(errors.term_error, low)) - underflow,
        high * (1 + math.copysign(errors.term_error, high)) + underflow,
    )
