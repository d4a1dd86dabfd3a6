"""Solve one problem of a batch, in rounds of SMO and Newton steps.

A round works on all variables, or once most are safely at a bound, on a block of the others. Cost
is counted in about nanoseconds, from the sizes alone, so that results do not depend on the clock.
"""

from typing import NamedTuple

import numpy as np

from duality.batch.newton_steps import NewtonWorkspace, list_free, take_newton_steps
from duality.batch.pair_steps import take_pair_steps
from duality.batch.row_cache import KernelRows, RowCache, clear_cache, load_row, subtract_rows
from duality.batch.variables import (
    BARRIER,
    LANES,
    Variables,
    get_fall,
    get_rise,
    is_free,
    jit_estimate,
    jit_inner,
    pad_length,
    set_multiplier,
)
from formulations.arrays import UNIT_ROUNDOFF, Array

MAX_BLOCK_FRACTION = 0.5  # of the variables; a larger block is not worth copying
SHRINK_MARGIN = 0.25  # a bounded variable is left out if it is safe by this times the violation
# The fraction of the violation that a round leaves, and its steps for each variable.
FULL_REDUCTION, FULL_STEPS = 0.1, 0.4
BLOCK_REDUCTION, BLOCK_STEPS = 0.03, 25
FINAL_VIOLATION = 1e-2  # of the largest target; below it, a block is solved to the end
STALL_VIOLATION = 64 * UNIT_ROUNDOFF  # of the largest target
MIN_GAIN, MAX_STALLED_ROUNDS = 1e-13, 8  # rounds that neither halve the gap nor gain this fraction
MAX_NEWTON_SIZE = 1024
NEWTON_WAIT = 2  # SMO runs for this many times the cost of a factorisation before each one...
REMOVAL_WAIT = 0.2  # ...and for this fraction of what the last one's removals cost


class Workspace(NamedTuple):
    block: Variables
    block_cache: RowCache
    newton: NewtonWorkspace
    costs: Array  # in total, and of the SMO steps since the last Newton steps


@jit_estimate
def _summarise_point(x: Variables, t: Array) -> tuple[float, float, float, float]:
    """b, the largest violation of a pair, the estimated duality gap, and the objective."""
    b_min, b_max, total, free_count, objective = -np.inf, np.inf, 0.0, 0, 0.0
    for v in range(len(t)):
        b_min, b_max = max(b_min, x.g[v] - x.rise[v]), min(b_max, x.g[v] + x.fall[v])
        total += x.g[v] - x.rise[v] if is_free(x, v) else 0.0
        free_count += is_free(x, v)
        objective += x.beta[v] * (t[v] + x.g[v]) / 2 - x.epsilon * abs(x.beta[v])
    b, gap = total / free_count if free_count else (b_min + b_max) / 2, 0.0
    for v in range(len(t)):
        e, beta = x.g[v] - b, x.beta[v]
        loss = max(x.hi[v] * (e - x.epsilon), x.lo[v] * (e + x.epsilon), 0.0)
        gap += loss - (beta * e - x.epsilon * abs(beta))
    return b, b_min - b_max, gap, objective


@jit_inner
def _centre_intercept(x: Variables, b: float) -> float:
    """The midpoint of the optimal intercepts if they form an interval, as in LIBSVM, or else `b`.

    A multiplier that misses a limit by the rounding error of Σβ counts as at that limit. Otherwise
    it would fix b at one end of the interval, and predictions would depend on the warm start.
    """
    rounding_error, b_min, b_max = 0.0, -np.inf, np.inf
    for v in range(x.length):
        rounding_error += x.length * UNIT_ROUNDOFF * abs(x.beta[v])
    for v in range(x.length):
        b_min = max(b_min, x.g[v] - get_rise(x, v, x.beta[v] + rounding_error))
        b_max = min(b_max, x.g[v] + get_fall(x, v, x.beta[v] - rounding_error))
    return (b_min + b_max) / 2 if 0 < b_max - b_min < BARRIER / 2 else b


@jit_inner
def _optimise_block(
    x: Variables, block: RowCache, K: KernelRows, work: Workspace, tolerance: float, max_steps: int
) -> int:
    """Alternate the two methods, so that neither can cost much more than the better one."""
    steps, step_cost, costs = 0, 100 + 0.8 * x.length, work.costs
    while steps < max_steps:
        size = list_free(x, work.newton.free)
        newton_cost = 5000 + size * (0.3 * x.length + size * (7 + size / 45))
        wait = NEWTON_WAIT * newton_cost if size <= MAX_NEWTON_SIZE else np.inf
        if costs[1] >= wait:
            removal_cost = take_newton_steps(x, block, K, work.newton) * size * (70 + size / 2)
            costs[0], costs[1] = costs[0] + newton_cost + removal_cost, -REMOVAL_WAIT * removal_cost
        limit = LANES + int(min((wait - costs[1]) / step_cost, max_steps - steps, x.length))
        count = take_pair_steps(x, block, K, tolerance, limit)
        steps += count
        costs[0] += count * step_cost
        costs[1] += count * step_cost
        if count < limit:
            break
    return steps


@jit_inner
def _update_gradient(x: Variables, K: KernelRows, work: Workspace, count: int) -> None:
    """For the changes `weights` of the first `count` variables in `free`, of `work.newton`."""
    starts = work.newton.starts[:count]
    for a in range(count):
        starts[a] = load_row(K, work.newton.free[a])
    subtract_rows(x.g[: x.length], K.cache.values, starts, work.newton.weights)
    work.costs[0] += count * x.length


@jit_inner
def _optimise_members(
    x: Variables, K: KernelRows, work: Workspace, members: Array, tolerance: float
) -> int:
    size = len(members)
    z = Variables(*work.block[:-2], pad_length(size), x.epsilon)
    cache = RowCache(members, *work.block_cache[1:])
    clear_cache(cache)
    for a in range(z.length):
        v, is_member = members[min(a, size - 1)], a < size
        z.g[a], z.diagonal[a] = x.g[v], x.diagonal[v]
        z.lo[a], z.hi[a] = x.lo[v] * is_member, x.hi[v] * is_member
        set_multiplier(z, a, x.beta[v] * is_member)
    steps, count = _optimise_block(z, cache, K, work, tolerance, BLOCK_STEPS * size), 0
    for a in range(size):
        v = members[a]
        if z.beta[a] != x.beta[v]:
            work.newton.free[count], work.newton.weights[count] = v, z.beta[a] - x.beta[v]
            set_multiplier(x, v, z.beta[a])
            count += 1
    _update_gradient(x, K, work, count)
    return steps


@jit_inner
def apply_start(x: Variables, K: KernelRows, work: Workspace) -> None:
    """Given g = t and any β in its box, reduce multipliers until Σβ = 0, and set g."""
    imbalance, count = 0.0, 0
    for v in range(x.length):
        imbalance += x.beta[v]
    for moves_bounded in range(2):
        for v in range(x.length):
            if imbalance * x.beta[v] > 0 and (moves_bounded or is_free(x, v)):
                change = x.beta[v] if abs(x.beta[v]) <= abs(imbalance) else imbalance
                set_multiplier(x, v, x.beta[v] - change)
                imbalance -= change
    for v in range(x.length):
        if x.beta[v]:
            work.newton.free[count], work.newton.weights[count] = v, x.beta[v]
            count += 1
    _update_gradient(x, K, work, count)


@jit_inner
def run_rounds(
    x: Variables, t: Array, K: KernelRows, work: Workspace, tol: float, max_cost: float
) -> tuple[float, int]:
    """Update β and g until the estimated relative gap is `tol`. Returns b and the SMO steps."""
    steps, stalled_rounds, min_gap, max_objective, target_size = 0, 0, np.inf, 0.0, 0.0
    for v in range(len(t)):
        target_size = max(target_size, abs(t[v]))
    while True:
        b, violation, gap, objective = _summarise_point(x, t)
        has_improved = gap < min_gap / 2 or objective > max_objective * (1 + MIN_GAIN)
        stalled_rounds = 0 if has_improved else stalled_rounds + 1
        if has_improved:
            min_gap, max_objective = min(min_gap, gap), max(max_objective, objective)
        can_improve = violation > STALL_VIOLATION * target_size and work.costs[0] < max_cost
        if not (gap > tol * objective and can_improve and stalled_rounds < MAX_STALLED_ROUNDS):
            return _centre_intercept(x, b), steps
        members, size, margin = work.block_cache.indices, 0, SHRINK_MARGIN * violation
        for v in range(len(t)):
            members[size] = v
            size += (x.g[v] - x.rise[v] > b - margin) | (x.g[v] + x.fall[v] < b + margin)
        # The gap is about proportional to the violation.
        needed = max(violation * tol * objective / gap, STALL_VIOLATION * target_size) / 2
        if size > MAX_BLOCK_FRACTION * len(t):
            tolerance, max_steps = max(needed, FULL_REDUCTION * violation), FULL_STEPS * len(t)
            steps += _optimise_block(x, K.cache, K, work, tolerance, int(max_steps) + 1)
        else:
            reduction = BLOCK_REDUCTION if violation > FINAL_VIOLATION * target_size else 0.0
            tolerance = max(needed, reduction * violation)
            steps += _optimise_members(x, K, work, members[:size], tolerance)
        work.costs[0] += 10 * x.length
