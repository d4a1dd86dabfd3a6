"""Coordinate ascent on the dual, for a linear kernel on wide, sparse data.

    max  tᵀβ − ½‖w‖² − ½ Σ ridge_v β_v²    subject to  lo ≤ β ≤ hi,  Aβ = Δ,  w = Xᵀcoef

Since w is maintained, a step on one variable costs one sparse row. The equalities are enforced by
the method of multipliers: the residual S = Aβ − Δ is penalised by ½ρ‖S‖², and after each pass the
intercepts, which are the multipliers, are updated as b ← b + ρS.
"""

import numpy as np

from duality.results.status import SolverStatus
from duality.solvers.iterate import DEFAULT_MAX_STEPS, TINY, Iterate
from formulations._runtime.jit import jit_compile, prefetch
from formulations._runtime.thread_pool import report_progress
from formulations.arrays import UNIT_ROUNDOFF, Array
from formulations.kernels.row_matrix import get_csr_arrays
from formulations.standard import StandardForm

CACHE_LINE = 8  # float64 values
BETA = 5  # a variable's row of `state` is one cache line: t, lo, hi, curvature, ridge, β
PREFETCH_DISTANCE = 3  # steps ahead for a row of X, and twice as many for its offset
RELATIVE_PENALTY = 0.03  # ρ over the mean ‖x‖²
STEPS_PER_SMO_STEP = 20  # of equal cost
STALL_TOLERANCE = 16 * UNIT_ROUNDOFF  # a violation this small, relative to f, is rounding error
UNSHRINK_GAP_RATIO = 300  # all variables are restored whenever the gap has fallen by this factor


@jit_compile(fastmath={"reassoc", "contract"})
def run_pass(
    X: tuple[Array, Array, Array], state: Array, group: Array, order: Array, w: Array, b: Array,
    rho: float, shrink_threshold: float,
) -> tuple[int, float, float]:  # fmt: skip
    """Take a step on each variable of `order`. `b` holds each group's b + ρS.

    Bounded variables with |e| ≥ `shrink_threshold` are removed from `order`. Returns the number
    that remain, the largest violation, and the sum of each variable's gap at its own step.
    """
    values, features, starts = X
    retained_count, max_violation, gap = 0, 0.0, 0.0
    n, last, flat_state = len(starts) - 1, len(order) - 1, state.reshape(-1)
    for position, v in enumerate(order):
        next_variable = order[min(position + 2 * PREFETCH_DISTANCE, last)]
        next_row = order[min(position + PREFETCH_DISTANCE, last)] % n
        prefetch(flat_state, CACHE_LINE * next_variable)
        prefetch(starts, next_variable % n)
        prefetch(group, next_variable)
        for offset in range(starts[next_row], starts[next_row + 1], CACHE_LINE):
            prefetch(values, offset)
            prefetch(features, offset)
        t, lo, hi, curvature, ridge, beta = state[v, : BETA + 1]
        entries = range(np.uint64(starts[v % n]), np.uint64(starts[v % n + 1]))
        e = t - b[group[v]] - ridge * beta
        for k in entries:
            e -= values[k] * w[np.uint32(features[k])]
        max_step = (hi if e > 0 else lo) - beta
        if max_step != 0 or abs(e) < shrink_threshold:
            order[retained_count], retained_count = v, retained_count + 1
        if max_step == 0 or e == 0:
            continue
        new_beta = min(max(beta + e / curvature, lo), hi)
        step, state[v, BETA] = new_beta - beta, new_beta
        max_violation, gap = max(max_violation, abs(e)), gap + max_step * e
        b[group[v]] += rho * step
        for k in entries:
            w[np.uint32(features[k])] += step * values[k]
    return retained_count, max_violation, gap


def run_coordinate_ascent(
    form: StandardForm, tol: float, start: Iterate | None = None, max_steps: int = DEFAULT_MAX_STEPS
) -> Iterate:
    """Run until the estimated relative gap is `tol`, or for the cost of `max_steps` SMO steps."""
    box, equalities, kernel_shift = form.box, form.equalities, form.intercept.kernel_shift
    X, m, squared_norms = form.space.points.X, len(box.t), box.spread_rows(form.space.diagonal)
    rho = RELATIVE_PENALTY * (squared_norms.mean() or 1) if form.intercept.is_present else 0.0
    if kernel_shift:
        rho = min(rho, 1.0)
    decay = 1 - rho * kernel_shift  # a penalised b converges to Σβ
    ridge, state = box.apply_ridge(np.ones(m)), np.zeros((m, CACHE_LINE))
    curvature, initial_beta = squared_norms + rho + ridge + TINY, start.beta if start else 0
    for k, column in enumerate((box.t, box.lo, box.hi, curvature, ridge, initial_beta)):
        state[:, k] = column
    beta, delta = state[:, BETA], np.array(equalities.delta or (0,), dtype=float)
    w, b = X.T @ box.sum_by_row(beta), np.zeros(len(delta))
    if kernel_shift:
        b[0] = beta.sum()
    elif start and equalities.count:
        b = equalities.find_best_intercepts(box.t - box.spread_rows(X @ w))[0]
    next_b = decay * b + rho * (np.bincount(equalities.group, beta, len(b)) - delta)
    csr_arrays, rng, order = get_csr_arrays(X), np.random.default_rng(0), np.arange(m)
    shrink_threshold = unshrink_gap = np.inf
    steps, status = 0, SolverStatus.ITERATION_LIMIT
    while steps < STEPS_PER_SMO_STEP * max_steps:
        rng.shuffle(order)
        is_full_pass, steps = len(order) == m, steps + len(order)
        retained_count, violation, gap = run_pass(
            csr_arrays, state, equalities.group, order, w, next_b, rho, shrink_threshold
        )
        order, b_change = order[:retained_count], np.abs(next_b - b).max()
        b, next_b = next_b.copy(), next_b + decay * (next_b - b)
        magnitude = max(abs(box.t @ beta - w @ w / 2), TINY)
        gap = min(gap, 2 * violation * np.abs(beta).sum()) / magnitude
        penalty = b_change * b_change / rho / magnitude if b_change else 0
        has_converged = max(gap, penalty) <= tol
        has_stalled = max(violation, b_change) <= STALL_TOLERANCE * form.characteristic_scales[0]
        report_progress("Coordinate ascent: %d steps, gap %.1e", steps, gap)
        if is_full_pass and (has_converged or has_stalled):
            status = SolverStatus.CONVERGED if has_converged else SolverStatus.STALLED
            break
        if has_converged or has_stalled or gap < unshrink_gap:
            order, unshrink_gap = np.arange(m), gap / UNSHRINK_GAP_RATIO
        shrink_threshold = violation + b_change
    return Iterate(beta.copy(), b[: equalities.count + kernel_shift], w, status, steps)
