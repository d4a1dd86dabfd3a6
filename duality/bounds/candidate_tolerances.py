"""The constraint violations that are attributed to the rounding of a candidate's own numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from duality.bounds.evaluation import CandidateEvaluation
from duality.bounds.interval import Interval
from formulations.arrays import UNIT_ROUNDOFF, Array, to_floats

# A relative change of p* up to the smaller of these two is attributed to rounding.
MAX_ROUNDING_CHANGE, TOL_DIVISOR = 1e-6, 100
INPUT_ROUNDING = 4 * UNIT_ROUNDOFF  # relative, of a float that a few operations produced
MULTIPLIER_ROUNDING = 8 * UNIT_ROUNDOFF  # the same, and a projection on the equalities
MAX_RELAXATION = 1e300  # finite, so that a zero multiplier times it is 0 and not NaN
MIN_CURVATURE = 1e-300  # nonzero, so that an overflow times it is ∞ and not NaN


@dataclass(frozen=True, eq=False)
class CandidateTolerances:
    """Arrays have one entry for each variable, in the units of the decision values.

    Attributes
    ----------
    bounds : Interval
        The narrowest known enclosure of p*.
    multipliers : ndarray of shape (m,)
        The best known |β|: the rate at which p* falls as each constraint is relaxed.
    """

    evaluation: CandidateEvaluation
    tol: float
    bounds: Interval
    multipliers: Array

    @property
    def rounding_change(self) -> float:
        """The relative change that is attributed to rounding."""
        return min(self.tol / TOL_DIVISOR, MAX_ROUNDING_CHANGE)

    @cached_property
    def value_scale(self) -> float:
        """The relaxation of every constraint that would change p* by 2|p*|."""
        form, multiplier_sum = self.evaluation.form, self.multipliers.sum()
        if self.bounds.contains_zero or not multiplier_sum:
            return form.characteristic_scales[0]
        return float(2 * self.bounds.compute_magnitude(form) / form.scale) / multiplier_sum

    @property
    def hard_tolerance(self) -> Array:
        """Floats cannot satisfy a hard constraint exactly, so it may be violated by `tol`."""
        box = self.evaluation.form.box
        return box.hard * self.tol * float(np.abs(box.t).max())

    @property
    def submitted_intercept(self) -> Array:
        """R² or b, as the candidate states it."""
        candidate = self.evaluation.candidate
        if candidate.R2 is not None:
            return to_floats(candidate.R2)
        return to_floats(self.evaluation.b if candidate.intercept is None else candidate.intercept)

    def bound_dual_rounding(self) -> float:
        """The decrease of the dual value from rounding the optimal multipliers to floats."""
        evaluation, form = self.evaluation, self.evaluation.form
        alpha = np.abs(to_floats(evaluation.beta))
        gradient = evaluation.e - form.equalities.spread_intercepts(evaluation.best_intercepts)
        slope = np.abs(to_floats(gradient))[alpha > 0].max(initial=0)
        step, curvature = MULTIPLIER_ROUNDING * alpha.sum(), form.space.diagonal.max()
        return float(form.scale) * step * (slope + step * (curvature + MIN_CURVATURE))

    def compute_rounding_tolerance(self, *, with_intercept: bool) -> Array:
        """The larger of the candidate's rounding and what changes p* by `rounding_change`."""
        relative_change = 0 if self.evaluation.candidate.exact else INPUT_ROUNDING
        rounding = self.bound_value_change(relative_change, with_intercept=with_intercept)
        tolerance = np.maximum(self.rounding_change * self.value_scale / 2, rounding)
        return np.nan_to_num(tolerance, nan=MAX_RELAXATION, posinf=MAX_RELAXATION)

    def bound_value_change(self, relative_change: float, *, with_intercept: bool) -> Array:
        """The change of each residual if the candidate's numbers change by `relative_change`."""
        evaluation, candidate, form = (
            self.evaluation,
            self.evaluation.candidate,
            self.evaluation.form,
        )
        box, abs_origin = form.box, np.abs(form.space.origin)
        # A submitted b belongs to the rows as given, so a change of w acts through their offset.
        is_uncentred = with_intercept and candidate.R2 is None
        if candidate.w is None:
            # α and α* round separately, however small their difference is.
            has_coef = candidate.coef is not None
            coef = evaluation.coef if has_coef else box.sum_by_row(np.abs(evaluation.submitted))
            w_norm = (to_floats(np.abs(coef)).T @ self.bound_row_norms(is_uncentred=False)).max()
            magnitudes = w_norm * self.bound_row_norms(is_uncentred=is_uncentred)
        else:
            w = np.abs(to_floats(candidate.w))
            submitted_w = form.intercept.translate_w(w, abs_origin).reshape(len(w), -1).max(axis=1)
            magnitudes = abs(form.space.points.X) @ submitted_w
            if is_uncentred:
                magnitudes += abs_origin @ submitted_w
            if form.intercept.is_radius:
                magnitudes += w @ submitted_w
            if form.intercept.kernel_shift and not with_intercept:
                magnitudes += np.abs(to_floats(evaluation.coef)).sum()
        b = np.abs(self.submitted_intercept).max() if with_intercept else 0
        constant_error = INPUT_ROUNDING * (b + float(np.abs(box.t).max()))
        return box.spread_rows(relative_change * magnitudes + constant_error)

    def bound_row_norms(self, *, is_uncentred: bool) -> Array:
        """‖Φ(x_i)‖ for each row: as given, or else as measured from `space.origin`."""
        form, space = self.evaluation.form, self.evaluation.form.space
        offset = np.linalg.norm(space.origin) if is_uncentred and space.kernel.linear else 0
        return np.sqrt(np.abs(space.diagonal)) + form.intercept.kernel_shift + offset
