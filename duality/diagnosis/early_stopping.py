"""Evidence that a solver stopped while it was still converging on the right problem.

A KKT violation alone is no such evidence: a solver that converged on another problem has one too.
But a step of SMO minimises over two variables exactly, which leaves their gradients equal to
rounding. If two gradients of the right problem are equal, the last step used the right kernel
and targets. If another free α should be smaller, the solver had not converged for any upper
bounds on α. Without an equality constraint, a step sets one gradient to 0 instead.

A loop that is off by one leaves the same trace, so a violation at only the first or the last row
is no evidence.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from duality.diagnosis.evidence import CACHED_ANSWERS, Evidence
from duality.diagnosis.violations import (
    INTERIOR_DISTANCE,
    MIN_VIOLATION_REDUCTION,
    Violations,
    count_distinct,
    hash_rows,
)
from formulations.arrays import Array

MAX_COINCIDENCE = 1e-4  # about the probability that two free gradients agree so closely by chance
MAX_TIE_CHANCE = 1e-2  # the same for any two gradients, at which they count as equal
MIN_DEVIATION_FRACTION = 0.05  # of the largest violation, for a deviation that accounts for it
MIN_VIOLATION = 1e-9  # relative to the value scale: a smaller one is rounding error
FLOAT32_MARGIN = 1.5  # the violation for K itself may exceed that for the rounded K
# A stopping rule that leaves a violation on one problem can leave this multiple on another.
STOPPING_RULE_FACTOR = 2
MAX_INTERCEPT_FACTOR = 5  # the violation at the solver's own b, over that of its stopping rule


def has_stopped_early(
    evidence: Evidence, controls: Sequence[Evidence] = (), solver_tolerance: float = 0.0
) -> bool:
    """Whether the KKT violation of feasible multipliers is known to come from the stopping rule.

    Parameters
    ----------
    controls
        The same solver's answers to other problems, which may show its stopping rule.
    solver_tolerance
        The KKT violation at which the solver is known to stop, in units of f.
    """
    if not evidence.has_scalar_dual:
        return False
    violations = Violations(evidence.multiplier_evaluation)
    limit = solver_tolerance
    if find_skipped_row(evidence) is None:
        control_violation = max(map(measure_interruption, controls), default=0)
        limit = max(limit, STOPPING_RULE_FACTOR * control_violation, measure_interruption(evidence))
    # A solver takes b from some of its gradients, so b is about as inaccurate as they are.
    has_gradient_b = not evidence.evaluation.candidate.has_intercept or (
        violations.form.equalities.has_margin_variable
        or violations.max_size <= MAX_INTERCEPT_FACTOR * limit
    )
    return bool(0 < violations.minimax_sizes.max() <= limit and has_gradient_b)


@lru_cache(CACHED_ANSWERS)
def measure_interruption(evidence: Evidence) -> float:
    """The KKT violation that an unconverged iterate of SMO accounts for; 0 if α is none."""
    if not evidence.has_scalar_dual or find_skipped_row(evidence) is not None:
        return 0.0
    evaluation = evidence.multiplier_evaluation
    for round_to_float32 in (False, True):  # LIBSVM's steps are exact for its rounded K.
        violations = Violations(evaluation, round_to_float32, INTERIOR_DISTANCE)
        size = float(violations.minimax_sizes.max())
        if size > MIN_VIOLATION * evaluation.value_scale and _is_interrupted(evidence, violations):
            return FLOAT32_MARGIN * size
    return 0.0


def find_skipped_row(evidence: Evidence) -> int | None:
    """The last or the first row, if the KKT conditions fail but hold on all the other rows."""
    violations = Violations(evidence.multiplier_evaluation)
    max_size = violations.minimax_sizes.max() / MIN_VIOLATION_REDUCTION
    for row in (evidence.model.rows - 1, 0):
        if violations.measure_without_row(row) < max_size:
            return row
    return None


def _is_interrupted(evidence: Evidence, violations: Violations) -> bool:
    box, gradient = violations.form.box, violations.gradient
    min_deviation = MIN_DEVIATION_FRACTION * violations.minimax_sizes.max()
    for members in violations.form.equalities.members or [slice(None)]:
        variables = _select_distinct(evidence, violations, np.arange(len(gradient))[members])
        free = variables[box.find_free(violations.beta)[variables]]
        if (step := _find_last_step(violations, free)) is None:
            continue
        stepped, level, error = step
        others = np.setdiff1d(free, stepped)
        if len(stepped) > 1 and not np.ptp(box.sign[stepped]):
            # A multiple of K, or a wrong margin, also leaves the gradients of one sign equal.
            others = others[box.sign[others] == box.sign[stepped[0]]]
        slack = box.sign[others] * (gradient[others] - level)
        # A positive slack could mean that α is at another upper bound, but a negative one cannot.
        if not (slack <= -min_deviation).any():
            continue
        # The median, since a solver that ignores some variables converges on the rest.
        deviation = np.quantile(np.abs(slack), 0.5, method="lower")
        # On a lattice, or under a symmetry, gradients are equal without any step.
        differences = np.diff(np.sort(gradient[variables]))
        tie_count = (differences * len(variables) ** 2 <= MAX_TIE_CHANCE * deviation).sum()
        is_exact = error * len(free) ** 2 <= MAX_COINCIDENCE * deviation
        if is_exact and deviation >= min_deviation and tie_count < len(stepped):
            return True
    return False


def _select_distinct(evidence: Evidence, violations: Violations, variables: Array) -> Array:
    """One of `variables` for each row and target, if possible a free one."""
    box = violations.form.box
    variables = variables[np.argsort(~box.find_free(violations.beta)[variables], kind="stable")]
    keys = np.column_stack([hash_rows(evidence.model.X)[box.row[variables]], box.t[variables]])
    return variables[np.unique(keys, axis=0, return_index=True)[1]]


def _find_last_step(violations: Violations, free: Array) -> tuple[Array, float, float] | None:
    """The likeliest variables of the last step among `free`, their gradient, and its error."""
    gradient = violations.gradient
    if len(free) < 2:
        return None
    if not violations.form.equalities.count:
        last = free[np.abs(gradient[free]).argmin()]
        return np.array([last]), 0.0, abs(gradient[last])
    order = free[np.argsort(gradient[free])]
    index = np.diff(gradient[order]).argmin()
    pair = order[index : index + 2]
    if count_distinct(violations.beta[pair]) < 2:  # as for two rows that a symmetry exchanges
        return None
    return pair, gradient[pair[0]], gradient[pair[1]] - gradient[pair[0]]
