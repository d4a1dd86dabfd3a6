"""SMO steps on all variables of a problem or on a block of them, with rows loaded on demand."""

from typing import Any

import numpy as np

from duality.batch.row_cache import KernelRows, RowCache, gather_row, load_row
from duality.batch.variables import (
    BARRIER,
    LANES,
    Variables,
    get_limit,
    jit_inner,
    set_multiplier,
)
from formulations._runtime.simd import (
    INDEX_MASK,
    attach_indices,
    create_short_zeros,
    estimate_reciprocal,
    find_max_lane,
    load_short_vector,
    store_vector,
    take_maximum,
)
from formulations.arrays import Array

MIN_CURVATURE = 1e-12  # relative to the diagonal; a smaller curvature is rounding error
MIN_ABSOLUTE_CURVATURE = 1e-100  # for a row of zeros
BOUND_ROUNDING = 1e-13  # a step within this fraction of a limit reaches it


@jit_inner
def load_block_row(block: RowCache, K: KernelRows, v: int) -> int:
    """The start of row v in `block`, which is `K.cache` itself or a submatrix of it."""
    if block.starts[v] < 0:
        if len(block.indices) == len(K.cache.indices):
            return load_row(K, v)
        gather_row(block, v, K.cache.values[load_row(K, block.indices[v]) :])
    return block.starts[v]


@jit_inner
def move_multiplier(x: Variables, v: int, change: float) -> None:
    """Add `change` to β_v, which stops at its next limit."""
    limit = get_limit(x, v, change)
    is_at_limit = abs(change) >= (1 - BOUND_ROUNDING) * abs(limit - x.beta[v])
    set_multiplier(x, v, limit if is_at_limit else x.beta[v] + change)


@jit_inner
def _get_best_index(scores: Any, length: int) -> int:
    """After an overflow the maximum may carry no index, and must still be within `length`."""
    return min(int(np.float64(find_max_lane(scores)).view(np.int64) & INDEX_MASK), length - 1)


@jit_inner
def _update_and_select_first(x: Variables, step: float, K_i: Array, K_j: Array) -> int:
    """Subtract step·(K_i − K_j) from g, and return the variable with the largest rising slope."""
    best = create_short_zeros(x.g) - 2 * BARRIER
    for v in range(0, x.length, LANES):
        difference = load_short_vector(K_i, v) - load_short_vector(K_j, v)
        g = load_short_vector(x.g, v) - difference * step
        store_vector(x.g, v, g)
        best = take_maximum(best, attach_indices(g - load_short_vector(x.rise, v), v))
    return _get_best_index(best, x.length)


@jit_inner
def _select_second(x: Variables, i: int, K_i: Array) -> tuple[int, float]:
    """Of those that can fall with i: the one of about the largest gain, and the largest slope."""
    slope_i, K_ii = x.g[i] - x.rise[i], x.diagonal[i]
    best = max_slope = create_short_zeros(x.g)
    for v in range(0, x.length, LANES):
        slope = (load_short_vector(x.g, v) + load_short_vector(x.fall, v)) * -1.0 + slope_i
        slope = take_maximum(slope, 0.0)
        curvature = load_short_vector(x.diagonal, v) - load_short_vector(K_i, v) * 2.0 + K_ii
        curvature = take_maximum(curvature, MIN_CURVATURE * K_ii + MIN_ABSOLUTE_CURVATURE)
        gain = estimate_reciprocal(curvature) * slope * slope
        best, max_slope = (
            take_maximum(best, attach_indices(gain, v)),
            take_maximum(max_slope, slope),
        )
    return _get_best_index(best, x.length), find_max_lane(max_slope)


@jit_inner
def take_pair_steps(
    x: Variables, block: RowCache, K: KernelRows, tolerance: float, max_steps: int
) -> int:
    """Step until no pair's violation exceeds `tolerance`, and return the number of steps."""
    i = _update_and_select_first(x, 0.0, x.diagonal, x.diagonal)
    for count in range(max_steps):
        if x.rise[i] == BARRIER:
            return count
        K_i = block.values[load_block_row(block, K, i) :]
        j, violation = _select_second(x, i, K_i)
        slope = x.g[i] - x.rise[i] - (x.g[j] + x.fall[j])
        if not (violation > tolerance and slope > 0):
            return count
        K_j = block.values[load_block_row(block, K, j) :]
        trace = x.diagonal[i] + x.diagonal[j]
        step = slope / max(trace - 2 * K_i[j], MIN_CURVATURE * trace)
        step = min(step, get_limit(x, i, 1.0) - x.beta[i], x.beta[j] - get_limit(x, j, -1.0))
        move_multiplier(x, i, step)
        move_multiplier(x, j, -step)
        i = _update_and_select_first(x, step, K_i, K_j)
    return max_steps
