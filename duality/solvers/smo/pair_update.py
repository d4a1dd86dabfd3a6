"""Sequential minimal optimisation on a dense block, with second-order selection of the pair.

    max  tᵀβ − ½ βᵀQβ    subject to  lo ≤ β ≤ hi,  Σβ constant within each group

With the gradient g = t − Qβ, β is optimal if, in each group, no variable that can rise has a larger
g than one that can fall. Otherwise a step raises one and lowers the other by the same amount.
"""

from collections.abc import Callable

import numpy as np
from numba import types
from numba.extending import overload

from formulations._runtime.jit import jit_compile
from formulations._runtime.simd import INDEX_MASK
from formulations.arrays import Array

MIN_CURVATURE = 1e-12  # relative to Q_ii + Q_jj; a smaller curvature is rounding error


@jit_compile(fastmath={"contract"})
def update_pair(Q: Array, g: Array, beta: Array, lo: Array, hi: Array, i: int, j: int) -> float:
    """Raise β_i and lower β_j by the optimal amount, and return it."""
    curvature = max(Q[i, i] + Q[j, j] - 2 * Q[i, j], MIN_CURVATURE * (Q[i, i] + Q[j, j]))
    max_rise, max_fall = hi[i] - beta[i], beta[j] - lo[j]
    step = min((g[i] - g[j]) / curvature, max_rise, max_fall)
    if step == np.inf:
        return step
    beta[i] = hi[i] if step == max_rise else beta[i] + step
    beta[j] = lo[j] if step == max_fall else beta[j] - step
    for v in range(len(g)):
        g[v] -= g.dtype.type(step) * (Q[i, v] - Q[j, v])
    return step


def pack_key(score: float, index: int) -> int:
    """An integer that sorts as `score` does, with `index` in the bits of `INDEX_MASK`.

    The searches compare these keys, since a maximum of integers vectorises and an argmax does not.
    """
    raise NotImplementedError("pack_key is only available in compiled code")


@overload(pack_key, strict=False)
def _overload_pack_key(score: types.Float, index: types.Integer) -> Callable[[float, int], int]:
    real, integer = getattr(np, f"float{score.bitwidth}"), getattr(np, f"int{score.bitwidth}")

    def compute_key(score: float, index: int) -> int:
        bits = real(abs(score)).view(integer)
        signed_bits = integer(integer(-bits) if score < 0 else bits)
        return integer(signed_bits & ~INDEX_MASK | integer(index))

    return compute_key


@jit_compile(fastmath={"contract"})
def select_first(g: Array, rise_barrier: Array, start: int, end: int) -> int:
    """The variable in [start, end) with the largest g of those that can rise."""
    best = pack_key(g[start] - rise_barrier[start], start)
    for v in range(start, end):
        best = max(best, pack_key(g[v] - rise_barrier[v], v))
    return best & INDEX_MASK


@jit_compile(fastmath={"contract"})
def select_second(
    Q: Array, diagonal: Array, g: Array, fall_barrier: Array, i: int, start: int, end: int
) -> tuple[int, int]:
    """Of those that can fall: the j that maximises (g_i − g_j)²/curvature, and that of least g."""
    real, g_i, Q_ii = g.dtype.type, g[i], diagonal[i]
    best = steepest = pack_key(real(0), start)
    for v in range(start, end):
        slope, trace = g_i - g[v] - fall_barrier[v], Q_ii + diagonal[v]
        slope = slope if slope > 0 else real(0)
        curvature = abs(trace - real(2) * Q[i, v]) + real(MIN_CURVATURE) * trace
        best = max(best, pack_key(abs(slope * slope / (curvature + np.finfo(g.dtype).tiny)), v))
        steepest = max(steepest, pack_key(abs(slope), v))
    return best & INDEX_MASK, steepest & INDEX_MASK


@jit_compile(fastmath={"contract"})
def run_pair_updates(
    Q: Array, g: Array, beta: Array, lo: Array, hi: Array, group_starts: Array, tolerance: float,
    max_steps: int,
) -> tuple[int, int, int, float]:  # fmt: skip
    """Update β and g until no pair's violation exceeds `tolerance`, or for `max_steps` steps.

    Q and g may be float32. Group k is the variables group_starts[k] to group_starts[k + 1]. Returns
    the number of steps, and the last step's i, j and amount, which is ∞ if the dual is unbounded.
    """
    diagonal, rise_barrier, fall_barrier = np.empty_like(g), np.empty_like(g), np.empty_like(g)
    for v in range(len(g)):
        diagonal[v] = Q[v, v]
        rise_barrier[v] = 0.0 if beta[v] < hi[v] else np.inf
        fall_barrier[v] = 0.0 if beta[v] > lo[v] else np.inf
    i, j, step = 0, 0, 0.0
    for count in range(max_steps):
        max_violation = tolerance
        for k in range(len(group_starts) - 1):
            start, end = np.uint64(group_starts[k]), np.uint64(group_starts[k + 1])
            up = select_first(g, rise_barrier, start, end)
            down, steepest = select_second(Q, diagonal, g, fall_barrier, up, start, end)
            g_up = g[up] - rise_barrier[up]
            violation = g_up - g[steepest] - fall_barrier[steepest]
            if violation > max_violation:
                max_violation, i = violation, up
                j = down if g_up > g[down] + fall_barrier[down] else steepest
        if max_violation == tolerance or step == np.inf:
            return count, i, j, step
        step = update_pair(Q, g, beta, lo, hi, i, j)
        for v in (i, j):
            rise_barrier[v] = 0.0 if beta[v] < hi[v] else np.inf
            fall_barrier[v] = 0.0 if beta[v] > lo[v] else np.inf
    return max_steps, i, j, step
