"""A candidate evaluated on the data. This chooses points; `objective_bounds` proves the bounds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from duality.bounds import objective_bounds
from duality.bounds.arithmetic import Float64Arithmetic, FunctionValues
from duality.bounds.candidate import Candidate
from duality.bounds.interval import Interval
from duality.bounds.objective_bounds import ErrorModel
from formulations import Formulation
from formulations.arrays import UNIT_ROUNDOFF, Array, Number, to_floats, to_fractions
from formulations.standard import StandardForm

DEFAULT_TARGET_GAP = 1e-12  # below this relative gap, a better upper bound is not worth a search
BALANCE_ROUNDINGS = 32  # of Σ|coef|, that a float solver's own projection can leave in Σcoef
# Scaling (w, b) up removes the violations up to the first fraction of the largest target. It is
# skipped past the second, where the factor would exceed 10.
MAX_SCALED_VIOLATION, MAX_FEASIBILITY_STEP = 0.8, 0.9
FEASIBILITY_MARGIN = 1.001  # so that the scaled point is feasible in spite of rounding
_INTERCEPT_DEPENDENT = {"b", "slacks", "_objective", "bounds"}


@dataclass(frozen=True, eq=False)
class PointEvaluation:
    """The residuals of a candidate and its dual value. It has no upper bound on p*.

    Attributes
    ----------
    submitted, beta : ndarray of shape (m,)
        The candidate's multipliers, and their projection on the feasible set.
    coef : ndarray of shape (n, *output_shape)
        The candidate's coefficients.
    expansion, values : FunctionValues
        Those of the function that `beta` gives, and of the candidate's own function.
    """

    model: Formulation
    candidate: Candidate
    errors: ErrorModel
    submitted: Array
    beta: Array
    coef: Array
    expansion: FunctionValues
    values: FunctionValues

    @property
    def form(self) -> StandardForm:
        return self.errors.form

    @property
    def arithmetic(self) -> Float64Arithmetic:
        return self.errors.arithmetic

    @cached_property
    def e(self) -> Array:
        """t − f for each variable, with no intercept."""
        return self.form.box.t - self.form.box.spread_rows(self.values.f)

    @cached_property
    def dual(self) -> Interval:
        """The dual objective of `beta`. Its low end is a lower bound on p*."""
        return objective_bounds.bound_dual_objective(self.errors, self.beta, self.expansion)

    @cached_property
    def projection_distance(self) -> float:
        """‖beta − submitted‖₁, relative to the larger of their norms."""
        distance = np.abs(self.beta - self.submitted).sum()
        norm = max(np.abs(self.beta).sum(), np.abs(self.submitted).sum())
        return float(distance / norm) if distance else 0.0

    @cached_property
    def _intercept_solution(self) -> tuple[Array, Array]:
        form, convert = self.form, self.arithmetic.convert_array
        if form.equalities.count:
            # The search is in floats, in which a part common to all of e could hide the rest.
            shift = self.e[0] if form.box.exact and not form.box.output_shape else 0
            b, beta = form.equalities.find_best_intercepts(self.e - shift if shift else self.e)
            return convert(b) + shift, convert(beta)
        implied = np.atleast_1d(form.intercept.compute_implied_intercept(self.coef))
        return convert(implied if form.intercept.is_present else []), form.box.zeros

    @property
    def best_intercepts(self) -> Array:
        """The form's intercepts that are best for the candidate's w."""
        return self._intercept_solution[0]

    @cached_property
    def b(self) -> Array:
        """The form's intercepts: the candidate's if it has any, and otherwise the best ones."""
        candidate, form, convert = self.candidate, self.form, self.arithmetic.convert_array
        if candidate.b is not None:
            return convert(candidate.b)
        if candidate.R2 is not None:
            return (convert([candidate.R2]) - self.values.norm2) / 2
        if candidate.intercept is None or not form.intercept.is_present:
            return self.best_intercepts
        b = np.atleast_1d(to_fractions(candidate.intercept) + self.displacement)
        if form.equalities.has_margin_variable:
            return convert(form.equalities.find_best_intercepts(self.e, float(b[0]))[0])
        return convert(b)

    @cached_property
    def displacement(self) -> Number:
        """What the intercept gains, exactly, when the rows are measured from `space.origin`."""
        origin, w = self.form.space.origin, self.values.w
        if w is None or not len(columns := np.flatnonzero(origin)):
            return 0
        return self.form.intercept.compute_displacement(
            to_fractions(w[columns]), to_fractions(origin[columns])
        )

    def compute_residuals(self, b: Array) -> tuple[Array, Array]:
        """t − f − b for each variable, and its absolute error."""
        return objective_bounds.bound_residuals(self.errors, self.values, b)

    def compute_slacks(self, e: Array) -> Array:
        """From residuals `e`: ξ where positive, and minus the constraint's surplus elsewhere."""
        return self.form.box.sign * self.form.equalities.subtract_row_multipliers(e)

    @cached_property
    def slacks(self) -> Array:
        """`compute_slacks` at `b`, in floats."""
        return to_floats(self.compute_slacks(self.compute_residuals(self.b)[0]))

    @cached_property
    def _objective(self) -> Interval:
        return objective_bounds.bound_primal_objective(self.errors, self.values, self.b)

    @cached_property
    def _scales(self) -> tuple[float, float]:
        sizes, value = (
            np.abs(to_floats(self.beta)),
            abs(self.dual.midpoint / float(self.form.scale)),
        )
        value_scale, multiplier_sum = self.form.characteristic_scales
        if not sizes.any() or self.dual.low <= 0 <= self._objective.high:
            return value_scale, max(sizes.max(), multiplier_sum / len(sizes))
        return 2 * value / sizes.sum() or value_scale, sizes.max()

    @property
    def value_scale(self) -> float:
        """The shift of every target that changes the objective by about its own size."""
        return self._scales[0]

    @property
    def multiplier_scale(self) -> float:
        return self._scales[1]


@dataclass(frozen=True, eq=False)
class CandidateEvaluation(PointEvaluation):
    """An evaluation whose `values` have proven errors, so that it also bounds p* from above."""

    target_gap: float = DEFAULT_TARGET_GAP

    @property
    def primal(self) -> Interval:
        """The primal objective of the candidate, with the best intercepts if it has none."""
        return self._objective

    def estimate_primal(self, tol: float) -> float:
        """`primal` as a float, which is ∞ only if a hard constraint is violated by over `tol`."""
        box, objective = self.form.box, self.primal
        if objective.high == np.inf:
            relaxation = box.hard * tol * float(np.abs(box.t).max())
            objective = self.bound_objective(self.b, relaxation=relaxation)
        is_violation_unproven = objective.high == np.inf and box.hard.any()
        return float(objective.low) if is_violation_unproven else objective.midpoint

    def bound_objective(
        self, b: Array, scale: Number = 1, relaxation: Array | None = None
    ) -> Interval:
        """The primal objective of scale·(w, b), with each constraint relaxed by `relaxation`."""
        return objective_bounds.bound_primal_objective(
            self.errors, self.values, b, scale, relaxation
        )

    def bound_over_intercepts(self, relaxation: Array) -> Number:
        """A lower bound on the relaxed primal objective of w with any free intercepts."""
        beta = self.form.equalities.project_to_feasible(self._intercept_solution[1])
        return objective_bounds.bound_primal_over_intercepts(
            self.errors, self.values, beta, relaxation
        )

    @cached_property
    def bounds(self) -> Interval:
        """lower ≤ p* ≤ upper, from this candidate alone."""
        bounds = Interval(self.dual.low, self.primal.high)
        if bounds.compute_relative_width(self.form) <= self.target_gap:
            return bounds
        if (scale := self.compute_feasibility_scale()) == 1:
            return bounds
        return bounds & Interval(high=self.bound_objective(self.b, scale).high)

    def compute_feasibility_scale(self) -> Number:
        """The factor ≥ 1 for (w, b) with which the rows near their margin satisfy it.

        That leaves the boundary unchanged, and removes a loss that C magnifies.
        """
        box, (e, error) = self.form.box, self.compute_residuals(self.b)
        slacks, largest_target = self.compute_slacks(e), np.abs(box.t).max()
        is_near = (slacks <= MAX_SCALED_VIOLATION * largest_target) & (box.sign * box.t > 0)
        is_near &= np.abs(self.beta) < box.width
        violation = float((slacks + 2 * error)[is_near].max(initial=0) / (largest_target or 1))
        if not 0 < violation < MAX_FEASIBILITY_STEP:
            return 1
        step = violation * FEASIBILITY_MARGIN + self.errors.term_error
        one, step = self.arithmetic.convert_array([1, step]).tolist()
        return one / (one - step)

    def refit_margin(self, b: Array, relaxation: Array) -> Array:
        """b with the ρ or ε that is best for relaxed constraints, if the candidate has none."""
        box, equalities, convert = (
            self.form.box,
            self.form.equalities,
            self.arithmetic.convert_array,
        )
        if not equalities.has_margin_variable or self.candidate.b is not None:
            return b
        e = self.e - box.sign * convert(relaxation + box.spread_rows(self.values.error))
        intercept = float(equalities.get_function_intercept(b))
        return convert(equalities.find_best_intercepts(e, intercept)[0])

    def replace_intercepts(
        self, b: Array | None, intercept: Number = None, R2: Number = None
    ) -> Self:
        """The same with other intercepts, as in `Candidate`, without a pass over the data."""
        other = replace(self, candidate=replace(self.candidate, b=b, intercept=intercept, R2=R2))
        for name in vars(self).keys() - vars(other).keys() - _INTERCEPT_DEPENDENT:
            vars(other)[name] = vars(self)[name]
        return other

    @cached_property
    def coef_imbalance(self) -> Number:
        """Σcoef less its feasible value, exactly. Centring the rows takes it to be 0."""
        return to_fractions(self.coef).sum(axis=0) - to_fractions(self.form.equalities.delta).sum()

    @property
    def is_balanced_to_rounding(self) -> bool:
        rounding = 0 if self.candidate.exact else BALANCE_ROUNDINGS * UNIT_ROUNDOFF
        return bool(np.all(abs(self.coef_imbalance) <= rounding * np.abs(self.coef).sum(axis=0)))

    def restore_origin_term(self) -> Self | None:
        """The same with w = Σ coef_i x_i on the rows as given; None if that changes nothing."""
        candidate, space, centred = self.candidate, self.form.space, self.values
        has_intercept = candidate.intercept is not None or candidate.R2 is not None
        if centred.w is None or candidate.w is not None or not has_intercept:
            return None
        if not (space.origin.any() and np.any(self.coef_imbalance)):
            return None
        term = np.multiply.outer(to_fractions(space.origin), self.coef_imbalance)
        values = self.arithmetic.evaluate_w(space, centred.w + self.arithmetic.convert_array(term))
        error, norm2_error = values.error + centred.error, values.norm2_error + centred.norm2_error
        return replace(self, values=replace(values, error=error, norm2_error=norm2_error))


def evaluate_candidate(
    model: Formulation,
    candidate: Candidate,
    arithmetic: Float64Arithmetic,
    target_gap: float = DEFAULT_TARGET_GAP,
) -> CandidateEvaluation:
    """Evaluate `candidate` on all rows. `bounds` is refined only if wider than `target_gap`."""
    errors, submitted, beta, coef, expansion = _expand_multipliers(model, candidate, arithmetic)
    form = errors.form
    if candidate.w is not None:
        values = arithmetic.evaluate_w(form.space, arithmetic.convert_array(candidate.w))
    elif (coef == form.box.sum_by_row(beta)).all():
        values = expansion
    else:
        values = arithmetic.evaluate_coef(form.space, coef)
    return CandidateEvaluation(
        model, candidate, errors, submitted, beta, coef, expansion, values, target_gap
    )


def evaluate_factor_weights(model: Formulation, candidate: Candidate, w: Array) -> PointEvaluation:
    """For `w` in the coordinates of `model.features()`, a factor of K with no error bound."""
    f = model.features() @ w
    values = FunctionValues(f, 0 * f, float((w * w).sum()), 0.0, is_zero=not w.any())
    multipliers = _expand_multipliers(model, candidate, Float64Arithmetic())
    return PointEvaluation(model, candidate, *multipliers, values)


def _expand_multipliers(
    model: Formulation, candidate: Candidate, arithmetic: Float64Arithmetic
) -> tuple[ErrorModel, Array, Array, Array, FunctionValues]:
    form, convert = arithmetic.get_form(model), arithmetic.convert_array
    submitted = form.box.zeros if candidate.beta is None else convert(candidate.beta)
    beta = form.equalities.project_to_feasible(submitted)
    coef = form.box.sum_by_row(submitted) if candidate.coef is None else convert(candidate.coef)
    expansion = arithmetic.evaluate_coef(form.space, form.box.sum_by_row(beta))
    return ErrorModel.from_form(form, arithmetic), submitted, beta, coef, expansion
