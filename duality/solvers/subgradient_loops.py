"""The compiled steps of subgradient descent on λR(w) + the mean hinge loss.

A point is one vector z = (w, b). A step moves z against the loss's subgradient and then applies the
proximal operator of R. For R = ½‖w‖² that is z − η'(λz − y x) with η' = η/(1 + ηλ): the textbook
direction, with a step size that cannot overshoot.
"""

import math
from typing import NamedTuple

import numpy as np

from formulations._runtime.jit import jit_compile, prefetch
from formulations.arrays import Array

type Index = int | np.uint64

SQUARED, L2, L1, NONE = range(4)
CONSTANT, DECAYING, ADAPTIVE = range(3)
STATE_ROWS = 4  # z, its running mean, and AdaGrad's sums of squares and step factors
POINT, MEAN, SQUARES, GAINS = range(STATE_ROWS)
BATCH_DECAY_STEPS = 30  # a batch subgradient has no sampling error, so its step may decay later
TINY = 1e-300  # added to a divisor that may be 0
PREFETCH_DISTANCE = 4  # steps ahead for a row of X, and twice as many for its offset
CACHE_LINE, MAX_PREFETCH = 8, 64  # float64 values
jit_vectorised = jit_compile(fastmath={"reassoc", "contract", "nsz", "arcp"})


class StepRule(NamedTuple):
    norm: int
    schedule: int
    rate: float
    lam: float
    regularised_count: int  # the leading entries of z that R applies to
    bias: float  # the value of the constant feature: 1, or 0 with no intercept
    average: bool


@jit_vectorised
def compute_step_size(rule: StepRule, t: float, n: float) -> float:
    """η after t steps. It decays as √(n/t), and finally as 1/(λt) if R is strongly convex."""
    if rule.schedule != DECAYING:
        return rule.rate
    divisor = math.sqrt(1 + t / n)
    if rule.norm == SQUARED:
        divisor += rule.rate * rule.lam * t
    return rule.rate / divisor


@jit_vectorised
def apply_proximal(w: Array, norm: int, amount: float, gains: Array, is_adaptive: bool) -> None:
    """The proximal operator of `amount`·R, in place. AdaGrad multiplies `amount` by `gains`."""
    if norm == SQUARED:
        for j in range(len(w)):
            w[j] /= 1 + (amount * gains[j] if is_adaptive else amount)
    elif norm == L1:
        for j in range(len(w)):
            threshold = amount * gains[j] if is_adaptive else amount
            w[j] -= min(max(w[j], -threshold), threshold)
    elif norm == L2:
        squared_norm = TINY
        for j in range(len(w)):
            squared_norm += w[j] * w[j]
        amount /= math.sqrt(squared_norm)
        for j in range(len(w)):
            w[j] *= max(1 - (amount * gains[j] if is_adaptive else amount), 0.0)


@jit_vectorised
def update_mean(mean: Array, z: Array, count: float) -> None:
    """Add the `count`-th point to a running mean in which point k has a weight of about k³."""
    weight = 4 / (count + 3)
    for j in range(len(z)):
        mean[j] += weight * (z[j] - mean[j])


@jit_vectorised
def scale_entry(value: float, squares: Array, gains: Array, j: Index, is_adaptive: bool) -> float:
    """AdaGrad divides entry j's step by the root of the sum of its squared subgradients."""
    if not is_adaptive:
        return value
    squares[j] += value * value
    gains[j] = 1 / math.sqrt(squares[j]) if squares[j] > 0 else 0.0
    return gains[j] * value


@jit_vectorised
def run_stochastic_pass(
    values: Array, columns: Array | None, starts: Array, y: Array, weights: Array, order: Array,
    state: Array, is_violated: Array, rule: StepRule, pass_index: int, interval: int,
) -> float:  # fmt: skip
    """Take a step for each row of `order`. Returns the mean of the rows' losses before their steps.

    The rows are in CSR form, with no `columns` if they are dense. The proximal operator and the
    mean access all of z, so they run once in `interval` rows: a sparse row costs only its entries.
    """
    z, mean, squares, gains = state[POINT], state[MEAN], state[SQUARES], state[GAINS]
    w, n, last = z[: rule.regularised_count], len(order), len(z) - 1
    is_adaptive = rule.schedule == ADAPTIVE
    mean_count = pass_index * ((n + interval - 1) // interval)
    loss, pending_amount, pending_count = 0.0, 0.0, 0
    for t in range(n):
        later_row = order[min(t + 2 * PREFETCH_DISTANCE, n - 1)]
        next_row = order[min(t + PREFETCH_DISTANCE, n - 1)]
        prefetch(starts, later_row)
        prefetch(y, later_row)
        prefetch(weights, later_row)
        prefetch_end = min(starts[next_row + 1], starts[next_row] + MAX_PREFETCH)
        for offset in range(starts[next_row], prefetch_end, CACHE_LINE):
            prefetch(values, offset)
            if columns is not None:
                prefetch(columns, offset)
        i, eta, f = order[t], compute_step_size(rule, pass_index * n + t, n), z[last]
        start, end = np.uint64(starts[i]), np.uint64(starts[i + 1])  # no test for negative indices
        for k in range(start, end):
            f += values[k] * z[k - start if columns is None else np.uint64(columns[k])]
        is_violated[i] = y[i] * f < 1
        if is_violated[i]:
            loss += weights[i] * (1 - y[i] * f)
            direction = weights[i] * y[i]
            for k in range(start, end):
                j = k - start if columns is None else np.uint64(columns[k])
                z[j] += eta * scale_entry(direction * values[k], squares, gains, j, is_adaptive)
            z[last] += eta * scale_entry(direction * rule.bias, squares, gains, last, is_adaptive)
        pending_amount, pending_count = pending_amount + eta * rule.lam, pending_count + 1
        if pending_count == interval or t == n - 1:
            apply_proximal(w, rule.norm, pending_amount, gains, is_adaptive)
            pending_amount, pending_count, mean_count = 0.0, 0, mean_count + 1
            if rule.average:
                update_mean(mean, z, mean_count)
    return loss / n


@jit_vectorised
def take_batch_step(direction: Array, state: Array, rule: StepRule, pass_index: int) -> None:
    """One step along `direction`, the negative subgradient of the mean loss."""
    z, gains, is_adaptive = state[POINT], state[GAINS], rule.schedule == ADAPTIVE
    eta = compute_step_size(rule, pass_index, BATCH_DECAY_STEPS)
    for j in range(len(z)):
        z[j] += eta * scale_entry(direction[j], state[SQUARES], gains, j, is_adaptive)
    apply_proximal(z[: rule.regularised_count], rule.norm, eta * rule.lam, gains, is_adaptive)
    update_mean(state[MEAN], z, pass_index + 1)
