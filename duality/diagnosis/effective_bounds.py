"""The upper bounds on α for which the multipliers meet the KKT conditions."""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from duality.diagnosis.causes import Explanation, Fault
from duality.diagnosis.evidence import Evidence
from duality.diagnosis.violations import (
    INTERIOR_DISTANCE,
    MAX_LISTED_ROWS,
    MIN_SURPLUS_EQUATIONS,
    Violations,
    count_distinct,
    is_violation_explained,
)
from formulations.arrays import Array, to_floats

BOUND_TOLERANCE = 1e-4  # relative: two α within this share one bound


class Partition(Enum):
    """The sets of variables whose bounds have one unknown factor."""

    ALL_ROWS = auto()
    BY_SIGN = auto()
    BY_WEIGHT = auto()


def recover_bounds(
    evidence: Evidence, controls: Sequence[Evidence], tol: float
) -> Explanation | None:
    """Other bounds, with one factor for all rows, for each class or for each weight.

    Each control must meet the KKT conditions for some factors on the same partition.
    """
    for partition in Partition:
        fit = _fit_factors(evidence, partition, tol)
        if fit is None or fit[1] < MIN_SURPLUS_EQUATIONS or not fit[0]:
            continue
        if all(
            control.is_optimal_for(None, tol) or _fit_factors(control, partition, tol)
            for control in controls
        ):
            return Explanation(Fault.OTHER_BOUNDS, _format_factors(evidence, partition, fit[0]))
    return None


def _fit_factors(
    evidence: Evidence, partition: Partition, tol: float
) -> tuple[dict[float, float], int] | None:
    """The wrong factors by key, and the number of equations beyond the unknowns; or None."""
    infeasibilities = {residual.name for residual in evidence.find_infeasibilities(tol)}
    if not evidence.has_multipliers or infeasibilities - {"box"}:
        return None
    evaluation, box = evidence.multiplier_evaluation, evidence.model.form.box
    violations = Violations(evaluation, bound_distance=INTERIOR_DISTANCE)
    alpha, width = np.abs(to_floats(evaluation.submitted)) * (violations.beta != 0), box.width
    if not np.isfinite(width).all() or alpha[width == 0].any():
        return None
    keys = {
        Partition.ALL_ROWS: 0 * width,
        Partition.BY_SIGN: box.sign,
        Partition.BY_WEIGHT: box.spread_rows(evidence.model.weights),
    }[partition]
    key_values, group = np.unique(keys, return_inverse=True)
    fill, factors = alpha / np.where(width, width, 1), np.zeros(len(key_values))
    np.maximum.at(factors, group, fill)
    is_bounded = (alpha > 0) & (fill >= (1 - BOUND_TOLERANCE) * factors[group])
    threshold = tol * evaluation.value_scale

    def measure_violation(is_bounded: Array) -> float:
        return float(violations.assign_bounds(alpha > 0, is_bounded).minimax_sizes.max())

    original_size = np.inf if infeasibilities else violations.minimax_sizes.max()
    if not is_violation_explained(size := measure_violation(is_bounded), original_size, threshold):
        return None
    # The largest α of a set shows its bound only if the KKT conditions fail without one.
    active_groups = [
        g
        for g in np.unique(group[is_bounded])
        if measure_violation(is_bounded & (group != g)) > size + threshold
    ]
    is_bounded &= np.isin(group, active_groups)
    surplus = count_distinct(violations.gradient[is_bounded]) - len(active_groups)
    surplus += violations.count_surplus_equations((alpha > 0) & ~is_bounded, evidence.model.X)
    wrong_groups = (g for g in active_groups if abs(factors[g] - 1) > INTERIOR_DISTANCE)
    return {float(key_values[g]): float(factors[g]) for g in wrong_groups}, surplus


def _format_factors(evidence: Evidence, partition: Partition, factors: dict[float, float]) -> str:
    def format_rows(key: float) -> str:
        if partition is Partition.BY_WEIGHT:
            return f" at weight {key:.4g}"
        if partition is Partition.ALL_ROWS:
            return ""
        if evidence.model.task == "binary":
            return f" for y = {key:+g}"
        return " for α" if key > 0 else " for α*"

    listed = list(factors.items())[:MAX_LISTED_ROWS]
    return ", ".join(f"{factor:.4g} times the right one{format_rows(k)}" for k, factor in listed)


def describe_row_bounds(evidence: Evidence, tol: float) -> str:
    """The rows whose bounds would have to differ, if the solver converged on the others; or ""."""
    evaluation, box = evidence.multiplier_evaluation, evidence.model.form.box
    violations = Violations(evaluation, bound_distance=INTERIOR_DISTANCE)
    is_support, original_size = violations.beta != 0, violations.minimax_sizes.max()
    is_free = box.find_free(violations.beta)
    if evaluation.form.equalities.count > 1 or not is_free.any():
        return ""
    # No support vector can have a negative slack, so the free ones have the smallest.
    signed_gradients = (
        sign * violations.gradient[is_free & (box.sign == sign)] for sign in (1, -1)
    )
    levels = [s * g.min() for s, g in zip((1, -1), signed_gradients, strict=True) if len(g)]
    for b in levels if evaluation.form.equalities.count else [0.0]:
        slack = box.sign * (violations.gradient - b)
        is_tight = is_violation_explained(
            np.abs(slack), original_size, tol * evaluation.value_scale
        )
        surplus = violations.count_surplus_equations(is_free & is_tight, evidence.model.X)
        if surplus < MIN_SURPLUS_EQUATIONS or (is_support & ~is_tight & (slack < 0)).any():
            continue
        bounded = np.flatnonzero(~is_tight & (slack > 0) & (np.abs(violations.beta) < box.width))
        if len(bounded):
            bounds = np.abs(violations.beta[bounded]) * box.alpha_scale
            return f"α meets KKT with the upper bound {_format_bounds(box.row[bounded], bounds)}"
    return ""


def _format_bounds(rows: Array, bounds: Array) -> str:
    items = [f"{bound:.4g} in row {row}" for row, bound in zip(rows, bounds, strict=True)]
    omitted_count = len(items) - MAX_LISTED_ROWS
    suffix = f", and other bounds in {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(items[:MAX_LISTED_ROWS]) + suffix
