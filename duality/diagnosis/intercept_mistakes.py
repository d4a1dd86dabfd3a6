"""Wrong formulas for the intercept, recognised by the value that they give."""

from collections.abc import Iterator, Sequence
from enum import Enum

import numpy as np

from duality.bounds.evaluation import CandidateEvaluation
from duality.diagnosis.violations import INTERIOR_DISTANCE, snap_to_bounds
from formulations.arrays import Array, to_floats

FORMULA_TOLERANCE = 2e-5  # relative, for a formula that we evaluate on the solver's own α
OPTIMUM_TOLERANCE = 5e-3  # relative, against the optimal b, which solvers only approximate
MIN_WRONG_CONTROLS = 2  # on which a formula must give the same wrong intercept as the solver


class InterceptMistake(Enum):
    MEAN_OVER_ROWS = "it is the mean over all rows"
    MEAN_OVER_SUPPORT = "it is the mean over all support vectors, those at the bound too"
    MEAN_DIAGONAL = "it averages k(x, x) over all rows, and the rest over the support vectors"
    ZERO = "it is 0"
    SIGN_OF_F = "it comes from sign(f), not f"
    FIRST_SUPPORT_VECTOR = "it comes from the first support vector, even one off the margin"
    BOUNDED_ROW = "it comes from a support vector at the bound"
    NEGATED = "its sign is wrong, as if it were LIBSVM's rho"
    UNSQUARED_RADIUS = "it is R where R² is meant"
    SQUARED_RADIUS = "it is R² where R is meant"


def find_confirmed_mistakes(
    evaluation: CandidateEvaluation, controls: Sequence[CandidateEvaluation]
) -> list[InterceptMistake]:
    """The formulas that reproduce the intercept of `evaluation` and those of `controls`."""
    mistakes = _find_mistakes(evaluation)
    wrong_controls = list(filter(_has_wrong_intercept, controls)) if mistakes else []
    if len(wrong_controls) < MIN_WRONG_CONTROLS:  # Only 0 is no coincidence on a single case.
        return [mistake for mistake in mistakes if mistake is InterceptMistake.ZERO]
    for control in controls:
        control_mistakes = _find_mistakes(control)
        if control not in wrong_controls:  # There may be no support vector at the bound.
            control_mistakes.append(InterceptMistake.BOUNDED_ROW)
        mistakes = [mistake for mistake in mistakes if mistake in control_mistakes]
    if InterceptMistake.FIRST_SUPPORT_VECTOR in mistakes:
        return [InterceptMistake.FIRST_SUPPORT_VECTOR]  # `BOUNDED_ROW` is its consequence.
    return mistakes


def _has_wrong_intercept(evaluation: CandidateEvaluation) -> bool:
    error = np.abs(to_floats(evaluation.b - evaluation.best_intercepts)).max()
    return bool(error > OPTIMUM_TOLERANCE * evaluation.value_scale)


def _find_mistakes(evaluation: CandidateEvaluation) -> list[InterceptMistake]:
    """The formulas that reproduce the candidate's intercept."""
    form, box = evaluation.form, evaluation.form.box
    if form.equalities.count != 1 or not evaluation.candidate.has_intercept:
        return []
    shift = float(evaluation.displacement)
    # e_v is the intercept that makes the constraint of variable v tight.
    b, e = evaluation.b[0] - shift, to_floats(evaluation.e) - shift
    alpha = np.abs(snap_to_bounds(evaluation, INTERIOR_DISTANCE))
    is_bounded, is_free = alpha >= box.width, (alpha > 0) & (alpha < box.width)
    best_b = e[is_free].mean() if is_free.any() else evaluation.best_intercepts[0] - shift

    values: list[tuple[InterceptMistake, float]] = [(InterceptMistake.MEAN_OVER_ROWS, e.mean())]
    values += [(InterceptMistake.BOUNDED_ROW, value) for value in e[is_bounded]]
    diagonal = evaluation.model.gram().diagonal() if form.intercept.is_radius else np.zeros(1)
    for support in _generate_supports(evaluation, int(np.count_nonzero(alpha))):
        values.append((InterceptMistake.MEAN_OVER_SUPPORT, e[support].mean()))
        values.append((InterceptMistake.FIRST_SUPPORT_VECTOR, e[support.min()]))
        if not form.intercept.is_radius:
            values.append(
                (InterceptMistake.SIGN_OF_F, (box.t - np.sign(box.t - e))[support].mean())
            )
        elif np.ptp(diagonal) > FORMULA_TOLERANCE * evaluation.value_scale:
            value = e[support].mean() + (diagonal.mean() - diagonal[support].mean()) / 2
            values.append((InterceptMistake.MEAN_DIAGONAL, value))
    if not form.intercept.is_radius:
        values.append((InterceptMistake.ZERO, 0.0))
    tolerance = FORMULA_TOLERANCE * evaluation.value_scale
    mistakes = list(dict.fromkeys(m for m, value in values if abs(value - b) <= tolerance))

    if form.intercept.is_radius:
        R2, best_R2 = (2 * (value + shift) + evaluation.values.norm2 for value in (b, best_b))
        if abs(R2**2 - best_R2) <= OPTIMUM_TOLERANCE * best_R2:
            mistakes.append(InterceptMistake.UNSQUARED_RADIUS)
        if abs(abs(R2) ** 0.5 - best_R2) <= OPTIMUM_TOLERANCE * best_R2:
            mistakes.append(InterceptMistake.SQUARED_RADIUS)
    elif abs(b + best_b) <= OPTIMUM_TOLERANCE * evaluation.value_scale:
        mistakes.append(InterceptMistake.NEGATED)
    return mistakes


def _generate_supports(evaluation: CandidateEvaluation, min_count: int) -> Iterator[Array]:
    """Yield the variables with α above each threshold that an interior-point solver may use."""
    alpha = np.abs(to_floats(evaluation.submitted))
    order = np.argsort(-alpha)
    for count in range(max(min_count, 1), np.count_nonzero(alpha) + 1):
        yield order[:count]
