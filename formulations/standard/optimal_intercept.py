"""The best intercept for a fixed w: a weighted quantile of the residuals."""

import numpy as np

from formulations.arrays import Array

BISECTION_STEPS = 70  # more than the 53 bits of a float, for a root near 0


def find_optimal_intercept(
    e: Array, lo: Array, hi: Array, ridge: Array, delta: float
) -> tuple[float, Array]:
    """The b that minimises Δb + Σ loss(e − b), and the β that solves the dual of that problem."""
    if ridge.any():
        return _bisect_intercept(e, lo, hi, ridge, delta)
    # Hard constraints bound b. If they conflict, the midpoint violates them least.
    b_min, b_max = e[hi == np.inf].max(initial=-np.inf), e[lo == -np.inf].min(initial=np.inf)
    lo, hi = np.where(np.isinf(lo), 0, lo), np.where(np.isinf(hi), 0, hi)
    order = np.argsort(-e)
    cumulative_width, required = np.cumsum((hi - lo)[order]), delta - lo.sum()
    rank = min(int(np.searchsorted(cumulative_width, required)), len(e) - 1)
    beta = lo.copy()
    beta[order[:rank]] = hi[order[:rank]]
    beta[order[rank]] = hi[order[rank]] - max(cumulative_width[rank] - required, 0)
    if np.isfinite(b_min - b_max) and (b_min > b_max or not cumulative_width[-1]):
        return (b_min + b_max) / 2, beta
    return min(max(e[order[rank]], b_min), b_max), beta


def _bisect_intercept(
    e: Array, lo: Array, hi: Array, ridge: Array, delta: float
) -> tuple[float, Array]:
    """Bisect on the slope Δ − Σβ(b), which rises with b."""
    padding = abs(delta) * ridge.max()
    left, right = e.min() - padding, e.max() + padding
    for _ in range(BISECTION_STEPS):
        b = (left + right) / 2
        beta = np.clip((e - b) / ridge, lo, hi)
        left, right = (b, right) if beta.sum() > delta else (left, b)
    return b, beta
