"""The compiled loops of block SMO: the KKT violations, the next working set, and its solve."""

from typing import NamedTuple

import numpy as np

from duality.solvers.smo.pair_update import run_pair_updates
from formulations._runtime.jit import jit_compile
from formulations.arrays import Array, Number

MAX_POOL_FACTOR = 8  # a working set is sampled from up to this many times its size
POOL_TOLERANCE, MAX_BISECTIONS = 1.1, 40  # for the score threshold of that pool
jit_vectorised = jit_compile(fastmath={"nnan", "nsz", "reassoc"})  # for estimates only


class Variables(NamedTuple):
    beta: Array
    g: Array
    lo: Array
    hi: Array
    group: Array
    norms: Array  # √K_vv


class ViolationSummary(NamedTuple):
    b: Array  # the mean g of each group's free variables, or else the midpoint of b's range
    rise: Array  # g − b for the variables that can rise, else −∞
    fall: Array  # b − g for those that can fall, else −∞
    max_violation: float  # of a pair
    mean_violation: float  # the mean of the positive entries of `rise` and `fall`
    gap: float  # the duality gap at b
    free_width: float  # Σ (hi − lo) over the free variables
    multiplier_sum: float  # Σ|β|
    squared_norm: float  # Σ β² K_vv
    support_count: int
    free_count: int

    def find_violators(self, threshold: float) -> Array:
        """The variables whose violation exceeds `threshold`, which may be negative."""
        return (np.maximum(self.rise, self.fall) > threshold).nonzero()[0]


def summarise_violations(variables: Variables, group_count: int) -> ViolationSummary:
    arrays = np.zeros(max(group_count, 1)), np.empty(len(variables.g)), np.empty(len(variables.g))
    return ViolationSummary(*arrays, *_fill_summary(*variables, group_count, *arrays))


@jit_vectorised
def _fill_summary(
    beta: Array, g: Array, lo: Array, hi: Array, group: Array, norms: Array, group_count: int,
    b: Array, rise: Array, fall: Array,
) -> tuple[Number, ...]:  # fmt: skip
    max_violation, free_width, free_count = 0.0, 0.0, 0
    for k in range(len(b)):
        b_min, b_max, total, count = -np.inf, np.inf, 0.0, 0
        for v in range(len(g)):
            is_member, slope, width = group[v] == k, g[v], hi[v] - lo[v]
            can_rise, can_fall = is_member & (beta[v] < hi[v]), is_member & (beta[v] > lo[v])
            b_min = max(b_min, slope if can_rise else -np.inf)
            b_max = min(b_max, slope if can_fall else np.inf)
            total += slope if can_rise & can_fall else 0.0
            free_width += width if can_rise & can_fall else 0.0
            count += can_rise & can_fall
        if not group_count:
            b_min, b_max = max(b_min, 0.0), min(b_max, 0.0)
        elif count:
            b[k] = total / count
        elif b_min > -np.inf:
            b[k] = (b_min + b_max) / 2 if b_max < np.inf else b_min
        elif b_max < np.inf:
            b[k] = b_max
        max_violation, free_count = max(max_violation, b_min - b_max), free_count + count
    first_b, last_b, violation_sum, violator_count = b[0], b[-1], 0.0, 0
    gap, multiplier_sum, squared_norm, support_count = 0.0, 0.0, 0.0, 0
    for v in range(len(g)):
        e = g[v] - (last_b if group[v] else first_b)
        max_rise, max_fall = hi[v] - beta[v], beta[v] - lo[v]
        rise[v], fall[v] = e if max_rise > 0 else -np.inf, -e if max_fall > 0 else -np.inf
        max_step = max_fall if e < 0 else 0.0
        max_step = max_rise if e > 0 else max_step
        gap += abs(e) * max_step
        violation_sum += abs(e) if max_step > 0 else 0.0
        violator_count += max_step > 0
        multiplier_sum += abs(beta[v])
        squared_norm += (beta[v] * norms[v]) ** 2
        support_count += beta[v] != 0
    return (
        max_violation, violation_sum / max(violator_count, 1), gap, free_width, multiplier_sum,
        squared_norm, support_count, free_count,
    )  # fmt: skip


@jit_vectorised
def select_violators(scores: Array, count: int, is_selected: Array) -> None:
    """Select the highest unselected score, and about `count` high ones above −∞.

    If many scores are positive, a sample of them gains more than the highest, which are correlated.
    """
    low, high, violator_count, pool_size = np.inf, -np.inf, 0, 0
    for v in range(len(scores)):
        scores[v] = -np.inf if is_selected[v] else scores[v]
        low, high = min(low, scores[v] if scores[v] > -np.inf else np.inf), max(high, scores[v])
        violator_count += scores[v] > 0
        pool_size += scores[v] > -np.inf
    target_size = count * min(max(violator_count // (2 * count), 1), MAX_POOL_FACTOR)
    max_score = high
    for iteration in range(MAX_BISECTIONS):  # the pool is the scores from `low` upwards
        if pool_size <= POOL_TOLERANCE * target_size:
            break
        middle, size = 0.0 if low < 0 < high and not iteration else (low + high) / 2, 0
        for v in range(len(scores)):
            size += scores[v] >= middle
        if size >= target_size:
            low, pool_size = middle, size
        else:
            high = middle
    accumulator = 0  # systematic sampling at a rate of count / pool_size
    for v in range(len(scores)):
        if scores[v] >= low:
            accumulator += count
            if accumulator >= pool_size or scores[v] == max_score:
                is_selected[v], accumulator = True, accumulator - pool_size
                max_score = np.inf if scores[v] == max_score else max_score


@jit_compile
def solve_block(
    Q: Array, block: Array, group_starts: Array, variables: Variables, b: Array, tolerance: float,
    max_steps: int, changes: Array,
) -> tuple[int, float]:  # fmt: skip
    """Update β by pair steps on `block`, whose matrix Q may be padded.

    Returns the number of steps and the increase of the objective, and sets `changes` to (dβ, dg).
    With no equality, Q's last row is 0: a free dummy variable lets each other one move alone.
    """
    size = len(Q)
    beta, lo, hi, g = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size, Q.dtype)
    if not len(b):
        lo[-1], hi[-1] = -np.inf, np.inf
    for k, v in enumerate(block):
        beta[k], lo[k], hi[k] = variables.beta[v], variables.lo[v], variables.hi[v]
        g[k] = variables.g[v] - (b[variables.group[v]] if len(b) else 0.0)
    initial_g = g.copy()
    steps, _, _, last_step = run_pair_updates(
        Q, g, beta, lo, hi, group_starts, tolerance, max_steps
    )
    gain, dbeta, dg = 0.0, changes[0], changes[1]
    for k, v in enumerate(block):
        dbeta[k], dg[k] = beta[k] - variables.beta[v], np.float64(g[k]) - initial_g[k]
        variables.beta[v], gain = beta[k], gain + dbeta[k] * (initial_g[k] + dg[k] / 2)
    return steps, gain if last_step < np.inf else last_step
