"""An estimate of which rows lie near the margin, from Newton's method on a smoothed primal.

    min  ½‖w‖² + Δᵀb + Σ loss_v(e_v),  with the kink of each loss made quadratic over |e| < band

β is then linear in e inside the band, and only the rows in the band enter the Newton matrix. The
band narrows as v = (w, b) converges.
"""

import numpy as np

from duality.solvers.interior.design_matrix import DesignMatrix
from formulations._runtime.jit import jit_compile
from formulations._runtime.thread_pool import report_progress
from formulations.arrays import Array

MAX_STEPS = 30
BASE_COUNT, COUNT_PER_FEATURE = 100, 6  # the target number of variables in the band
# Multiples of that target: in the first band of a warm start, the last band, and a Newton matrix.
WARM_COUNT_FACTOR, FINAL_COUNT_FACTOR, SAMPLE_COUNT_FACTOR = 2, 1.5, 3
# The mean |df| of a step, relative to the band, below which the band narrows, or is final.
NARROWING_CHANGE, FINAL_CHANGE = 0.5, 0.15
MIN_BAND_RATIO = 0.3  # of successive bands
# If the sample could be this many times larger, the rows outside the band get a small weight, which
# keeps the Newton matrix nonsingular.
UNDERFILL_FACTOR, OUTSIDE_WEIGHT = 20, 1e-4
INVERSE_GOLDEN_RATIO = 0.6180339887498949  # its multiples modulo 1 follow no period of the data
MAX_STEP_LENGTH, MAX_LINE_SEARCH_STEPS, LINE_SEARCH_TOLERANCE = 8.0, 20, 0.1
TINY_CURVATURE = 1e-300


def solve_smoothed_primal(
    Z: DesignMatrix, start: Array | None
) -> tuple[Array, Array, float] | None:
    """v, its residuals e, and a band that holds a few times as many variables as v has entries.

    None if the steps do not converge, or the form has a ridge, a hard margin or several outputs.
    """
    box, target_count = Z.form.box, COUNT_PER_FEATURE * Z.feature_count + BASE_COUNT
    if box.output_shape or box.ridge is not None or not box.width.max() < np.inf:
        return None
    if start is None or start.size != Z.shape[0]:
        e = box.t - Z @ (v := Z.build_initial_point())
        band = 2 * np.abs(e).mean() or Z.form.characteristic_scales[0]
    else:
        e = box.t - Z @ (v := start.reshape(Z.shape))
        rank = min(WARM_COUNT_FACTOR * target_count, len(e) - 1)
        band = np.partition(np.abs(e), rank)[rank]
    if not band > 0:
        return None
    beta, theta = np.empty((2, len(e)))
    for step in range(MAX_STEPS):
        report_progress("Smoothed primal: step %d", step)
        _set_derivatives(e, box.lo, box.hi, band, SAMPLE_COUNT_FACTOR * target_count, beta, theta)
        if (solve := Z.factorise_newton_matrix(theta)) is None:
            return None
        gradient = Z.regulariser * v + Z.rhs  # of the terms other than the losses
        dv = solve(Z.multiply_transpose(beta) - gradient)
        derivatives = np.vdot(gradient, dv), np.vdot(Z.regulariser * dv, dv)
        t, change, band_count = _search_line(e, Z @ dv, box.lo, box.hi, band, derivatives)
        v = v + t * dv
        if band_count < FINAL_COUNT_FACTOR * target_count:
            if change < FINAL_CHANGE:
                return v, e, band
        elif change < NARROWING_CHANGE:
            band *= max(MIN_BAND_RATIO, target_count / band_count)
    return None


@jit_compile(fastmath={"contract", "nnan", "nsz"})
def _set_derivatives(
    e: Array, lo: Array, hi: Array, band: float, sample_size: int, beta: Array, theta: Array
) -> None:
    """Set β, and θ = dβ/de. θ is concentrated on about `sample_size` variables of the band."""
    band_count, rate = 0, 0.5 / band
    for v in range(len(e)):
        beta[v] = lo[v] + (hi[v] - lo[v]) * min(max(0.5 + e[v] * rate, 0.0), 1.0)
        band_count += abs(e[v]) < band
    fraction = min(sample_size / (band_count + 1), 1.0)
    outside_weight = OUTSIDE_WEIGHT if UNDERFILL_FACTOR * band_count < sample_size else 0.0
    for v in range(len(e)):
        phase = v * INVERSE_GOLDEN_RATIO
        is_sampled = phase - np.floor(phase) < fraction
        weight = is_sampled / fraction if abs(e[v]) < band else outside_weight
        theta[v] = (hi[v] - lo[v]) * rate * weight


@jit_compile(fastmath={"contract", "reassoc", "nnan", "nsz"})
def _search_line(
    e: Array, df: Array, lo: Array, hi: Array, band: float, derivatives: tuple[float, float]
) -> tuple[float, float, int]:
    """Set e ← e − t·df for the best t. `derivatives` are those of the other terms at t = 0.

    Returns t, the mean |df| in the band relative to `band`, and the number of variables in it.
    """
    t, t_min, t_max, rate = 1.0, 0.0, MAX_STEP_LENGTH, 0.5 / band
    for _ in range(MAX_LINE_SEARCH_STEPS):
        slope, curvature = -derivatives[0] - t * derivatives[1], derivatives[1]
        for v in range(len(e)):
            x, width = 0.5 + (e[v] - t * df[v]) * rate, hi[v] - lo[v]
            slope += (lo[v] + width * min(max(x, 0.0), 1.0)) * df[v]
            curvature += width * rate * df[v] * df[v] if 0 < x < 1 else 0.0
        t_min, t_max = (t, t_max) if slope > 0 else (t_min, t)
        previous_t, t = t, t + slope / (curvature + TINY_CURVATURE)
        t = t if t_min <= t <= t_max else (t_min + t_max) / 2
        if abs(t - previous_t) < LINE_SEARCH_TOLERANCE * t:
            break
    change, old_count, new_count = 0.0, 0, 0
    for v in range(len(e)):
        change += abs(df[v]) if abs(e[v]) < band else 0.0
        old_count += abs(e[v]) < band
        e[v] -= t * df[v]
        new_count += abs(e[v]) < band
    return t, max(t, 1.0) * change / (old_count * band) if old_count else 1.0, new_count
