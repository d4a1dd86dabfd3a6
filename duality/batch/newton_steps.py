"""Newton's method on the free variables, which ends the slow tail of SMO.

One free variable, the pivot, absorbs the changes of the others, so that Σβ stays constant. A
variable that reaches a limit is removed from the Cholesky factor RᵀR of the reduced Hessian.
"""

from typing import NamedTuple

import numpy as np

from duality.batch.pair_steps import MIN_ABSOLUTE_CURVATURE, load_block_row, move_multiplier
from duality.batch.row_cache import KernelRows, RowCache, subtract_rows
from duality.batch.variables import (
    LANES,
    Variables,
    get_limit,
    is_free,
    jit_inner,
    pad_length,
)
from formulations._runtime.simd import (
    create_short_zeros,
    load_short_vector,
    store_vector,
    sum_lanes,
)
from formulations.arrays import Array

PROXIMAL_WEIGHT = 1e-13  # of the diagonal, per free variable; it keeps the factor nonsingular


class NewtonWorkspace(NamedTuple):
    R: Array  # flat, with padded rows
    free: Array
    starts: Array
    weights: Array
    residual: Array
    direction: Array
    initial_beta: Array


@jit_inner
def list_free(x: Variables, free: Array) -> int:
    """Write the free variables to `free`, and return their number."""
    count = 0
    for v in range(x.length):
        free[count] = v
        count += is_free(x, v)
    return count


@jit_inner
def _factorise_hessian(
    x: Variables, block: RowCache, K: KernelRows, work: NewtonWorkspace, size: int
) -> None:
    """Set R for the first `size` of `work.free`, with the next one as the pivot."""
    free, stride, pivot = work.free, pad_length(size), work.free[size]
    K_pivot = block.values[load_block_row(block, K, pivot) :]
    for a in range(size):
        K_a, first = block.values[load_block_row(block, K, free[a]) :], a - a % LANES
        row, shift = work.R[a * stride : (a + 1) * stride], K_pivot[pivot] - K_a[pivot]
        for c in range(first, stride):
            v = np.uint64(free[min(c, size)])
            row[c] = K_a[v] - K_pivot[v] + shift
        for c in range(a):
            work.starts[c], work.weights[c] = c * stride + first, work.R[c * stride + a]
        subtract_rows(row[first:], work.R, work.starts[:a], work.weights)
        floor = (
            PROXIMAL_WEIGHT * size * (x.diagonal[free[a]] + x.diagonal[pivot])
            + MIN_ABSOLUTE_CURVATURE
        )
        row[a] = max(row[a], 0) + floor
        scale = 1 / np.sqrt(row[a])
        for c in range(np.uint64(first), np.uint64(stride)):
            row[c] = row[c] * scale if c >= a else 0.0


@jit_inner
def _solve_factored(R: Array, size: int, z: Array) -> None:
    """Overwrite z with (RᵀR)⁻¹z."""
    stride = pad_length(size)
    for a in range(size):
        row = R[a * stride :]
        value = z[a] / row[a]
        for c in range(a - a % LANES, stride, LANES):
            store_vector(z, c, load_short_vector(z, c) - load_short_vector(row, c) * value)
        z[a] = value
    for a in range(size - 1, -1, -1):
        row, value, z[a], products = R[a * stride :], z[a], 0.0, create_short_zeros(z)
        for c in range(stride - LANES, a - LANES, -LANES):
            products = products + load_short_vector(row, c) * load_short_vector(z, c)
        z[a] = (value - sum_lanes(products)) / row[a]


@jit_inner
def _remove_variable(R: Array, size: int, j: int) -> None:
    """Replace row and column j of RᵀR by those of the identity, with Givens rotations."""
    stride = pad_length(size)
    removed = R[j * stride :]
    for a in range(j + 1):
        R[a * stride + j] = 0.0
    for a in range(j + 1, size):
        if removed[a]:
            row = R[a * stride :]
            scale = 1 / np.sqrt(row[a] ** 2 + removed[a] ** 2)
            cosine, sine = row[a] * scale, removed[a] * scale
            for c in range(a - a % LANES, stride, LANES):
                upper, lower = load_short_vector(row, c), load_short_vector(removed, c)
                store_vector(row, c, upper * cosine + lower * sine)
                store_vector(removed, c, lower * cosine - upper * sine)
            removed[a] = 0.0
    removed[j] = 1.0


@jit_inner
def take_newton_steps(x: Variables, block: RowCache, K: KernelRows, work: NewtonWorkspace) -> int:
    """Maximise over the free variables, and return the number of steps."""
    free, residual, direction = work.free, work.residual, work.direction
    size, max_distance, pivot_index = list_free(x, free) - 1, 0.0, 0
    if size < 1:
        return 0
    for a in range(size + 1):  # the pivot is the farthest from its limits
        v = free[a]
        distance = min(abs(x.beta[v]), x.hi[v] - x.beta[v], x.beta[v] - x.lo[v])
        if distance > max_distance:
            max_distance, pivot_index = distance, a
    pivot = free[pivot_index]
    free[pivot_index], free[size] = free[size], pivot
    _factorise_hessian(x, block, K, work, size)
    for a in range(size + 1):
        work.initial_beta[a] = x.beta[free[a]]
        residual[a] = x.g[free[a]] - x.rise[free[a]] - (x.g[pivot] - x.rise[pivot])
    step_count = 0
    while step_count <= size:
        step_count += 1
        for a in range(pad_length(size)):
            direction[a] = residual[a] if a < size else 0.0
        _solve_factored(work.R, size, direction)
        total = 0.0
        for a in range(size):
            total += direction[a]
        if not np.isfinite(total):
            break
        direction[size], length, blocking = -total, 1.0, size
        for a in range(size + 1):
            distance = abs(get_limit(x, free[a], direction[a]) - x.beta[free[a]])
            if distance < length * abs(direction[a]):
                length, blocking = distance / abs(direction[a]), a
        for a in range(size + 1):
            residual[a] *= 1 - length
            if direction[a]:
                move_multiplier(x, free[a], length * direction[a])
        if blocking == size:
            break
        residual[blocking] = 0.0
        _remove_variable(work.R, size, blocking)
    for a in range(size + 1):
        work.starts[a], work.weights[a] = (
            block.starts[free[a]],
            x.beta[free[a]] - work.initial_beta[a],
        )
    subtract_rows(x.g[: x.length], block.values, work.starts[: size + 1], work.weights)
    return step_count
