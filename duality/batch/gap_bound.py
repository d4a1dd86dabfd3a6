"""A proven bound on the duality gap of any β in its box. docs/accuracy.md has the argument.

With f = Kβ, e = t − s(f + b) and loss(e) = max {ce − ε|c| : c ∈ {lo, 0, hi}}, the primal at
s·(w, b) exceeds the dual at β by

    Σ (loss(e_v) − β_v e_v + ε|β_v|) + ½(s − 1)²‖w‖² − s·b·Σβ

A row that is safely at a bound adds exactly 0 to that sum, whatever the rounding error of its f.
"""

from typing import NamedTuple

import numpy as np

from duality.batch.row_cache import KernelRows, load_row
from duality.batch.variables import LANES, Variables, jit_inner
from formulations._runtime.simd import create_short_zeros, load_short_vector, store_vector
from formulations.arrays import UNDERFLOW_ERROR, UNIT_ROUNDOFF, Array

SUM_GROUP = 16  # rows that are summed before they are added to f, which shortens the sum
RESIDUAL_ROUNDINGS = 16  # from f to a row's term of the gap
MAX_SCALED_VIOLATION = 1e-3  # s removes violations of the margin up to this fraction of a target


class KernelErrors(NamedTuple):
    """K_ij errs by at most (ρ_i + ρ_j)·B_ij + `underflow`.

    B_ij is K_ij + `entry_floor` if that floor is positive, and otherwise √(K_ii K_jj).
    """

    rho: Array
    entry_floor: float
    underflow: float
    safety_factor: float  # for terms in u², and the rounding of an error bound itself
    box_error: float  # relative, of each bound of β


class ProofBuffers(NamedTuple):
    support: Array
    weights: Array
    f: Array
    f_error: Array


@jit_inner
def _multiply_kernel(
    x: Variables, K: KernelRows, errors: KernelErrors, buffers: ProofBuffers
) -> None:
    """Set `f` to Kβ, and `f_error` to a bound on its error."""
    support, weights, f, f_error = buffers
    indices, count = K.cache.indices, 0
    for v in range(len(indices)):
        if x.beta[v]:
            load_row(K, v)
            support[count], count = v, count + 1
    sum_error = (SUM_GROUP + count // SUM_GROUP + 2) * UNIT_ROUNDOFF
    multiplier_sum, weight_sum, norm_sum, min_rho = 0.0, 0.0, 0.0, np.inf
    for v in support[:count]:
        weights[v] = abs(x.beta[v]) * (errors.rho[indices[v]] + sum_error)
        multiplier_sum, weight_sum = multiplier_sum + abs(x.beta[v]), weight_sum + weights[v]
        norm_sum += weights[v] * np.sqrt(x.diagonal[v] + errors.underflow)
        min_rho = min(min_rho, errors.rho[indices[v]])
    for first in range(0, x.length, LANES):
        store_vector(f, first, create_short_zeros(f))
        store_vector(f_error, first, create_short_zeros(f))
    for group in range(0, count, SUM_GROUP):
        for first in range(0, x.length, LANES):
            values, magnitudes = create_short_zeros(f), load_short_vector(f_error, first)
            for v in support[group : min(group + SUM_GROUP, count)]:
                entries = load_short_vector(K.cache.values, K.cache.starts[np.uint64(v)] + first)
                values = values + entries * x.beta[np.uint64(v)]
                magnitudes = magnitudes + entries * weights[np.uint64(v)]
            store_vector(f, first, load_short_vector(f, first) + values)
            store_vector(f_error, first, magnitudes)
    for v in range(len(indices)):
        if errors.entry_floor:
            magnitude = f_error[v] + errors.entry_floor * weight_sum
        else:
            magnitude = norm_sum * np.sqrt(x.diagonal[v] + errors.underflow)
        error = magnitude * (1 + errors.rho[indices[v]] / (min_rho + sum_error))
        f_error[v] = errors.safety_factor * error + errors.underflow * (multiplier_sum + 1)


@jit_inner
def _bound_row_terms(
    x: Variables, t: Array, f: Array, f_error: Array, b: float, scale: float
) -> tuple[float, float]:
    """An upper bound on the sum over the rows, and the least scale that removes small losses."""
    total, max_violation = 0.0, 0.0
    for v in range(len(t)):
        beta, e = x.beta[v], t[v] - scale * (f[v] + b)
        magnitude = abs(t[v]) + scale * (abs(f[v]) + abs(b)) + x.epsilon
        error, term = scale * f_error[v] + RESIDUAL_ROUNDINGS * UNIT_ROUNDOFF * magnitude, 0.0
        for c in (x.lo[v], 0.0, x.hi[v]):
            gain = (c - beta) * e - x.epsilon * (abs(c) - abs(beta)) + abs(c - beta) * error
            if np.isnan(gain):  # after an overflow; `max` would drop it
                return np.inf, 1.0
            term = max(term, gain)
        total += term + UNDERFLOW_ERROR * (magnitude + error)  # `lo` and `hi` may have underflowed
        # Any scale ≥ 1 gives a valid bound. For t = 0 this is NaN, and the row is skipped.
        violation = (t[v] * e + 2 * error * abs(t[v])) / (t[v] * t[v])
        if term and abs(beta) < x.hi[v] - x.lo[v] and violation < MAX_SCALED_VIOLATION:
            max_violation = max(max_violation, violation)
    return total, 1 / (1 - max_violation)


@jit_inner
def bound_gap(
    x: Variables, t: Array, b: float, K: KernelRows, errors: KernelErrors, buffers: ProofBuffers
) -> tuple[float, float]:
    """(lower, gap) with 0 < lower ≤ p* ≤ lower·(1 + gap), or else (0, ∞).

    Of `x` it reads β, the box, ε and the diagonal.
    """
    for v in range(len(t)):
        if not x.lo[v] <= x.beta[v] <= x.hi[v]:
            return 0.0, np.inf
    _multiply_kernel(x, K, errors, buffers)
    f, f_error = buffers.f, buffers.f_error
    dual, dual_size, norm2, norm2_error = 0.0, 0.0, 0.0, 0.0
    imbalance, multiplier_sum, max_slope, max_diagonal = 0.0, 0.0, 0.0, 0.0
    for v in range(len(t)):
        beta, size = x.beta[v], abs(t[v]) + abs(f[v]) + x.epsilon
        dual += beta * (t[v] - f[v] / 2) - x.epsilon * abs(beta)
        dual_size += abs(beta) * size
        norm2, norm2_error = norm2 + abs(beta * f[v]), norm2_error + abs(beta) * f_error[v]
        imbalance, multiplier_sum = imbalance + beta, multiplier_sum + abs(beta)
        if beta:
            max_slope = max(max_slope, size + f_error[v])
            max_diagonal = max(max_diagonal, x.diagonal[v])
    # Moving some multipliers towards 0 by this much in total makes β exactly feasible.
    sum_error = (len(t) + RESIDUAL_ROUNDINGS) * UNIT_ROUNDOFF
    step = abs(imbalance) + sum_error * multiplier_sum + UNDERFLOW_ERROR
    step_cost = step * (max_slope + step * max_diagonal)
    dual_error = sum_error * dual_size + norm2_error / 2 + errors.box_error * dual + UNDERFLOW_ERROR
    lower = dual - errors.safety_factor * (dual_error + step_cost)
    gap, scale = _bound_row_terms(x, t, f, f_error, b, 1.0)
    scaled_gap = _bound_row_terms(x, t, f, f_error, b, scale)[0]
    scaled_gap += (scale - 1) ** 2 * (norm2 + norm2_error)
    gap = min(gap, scaled_gap) + scale * abs(b) * step + step_cost + 2 * dual_error
    relative_gap = errors.safety_factor * gap / lower
    # `max` and `min` can drop a NaN, but one in β, f or b reaches `lower` or `gap`.
    return (lower, relative_gap) if lower > 0 and relative_gap < 1 else (0.0, np.inf)
