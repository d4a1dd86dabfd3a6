"""SMO for the joint multiclass dual, with a column of T for each class.

    max  ⟨t, T⟩ − ½ tr(TᵀKT)    subject to  lo ≤ T ≤ hi,  T1 = 0,  and with intercepts Tᵀ1 = 0

A step moves an amount between two classes of one row, which preserves T1 = 0. The method of
multipliers enforces Tᵀ1 = 0: the residual S is penalised by ½ρ‖S‖², and the intercepts, which are
the multipliers, are updated as b ← b + ρS.
"""

import numpy as np
from scipy import sparse

from duality.results.status import SolverStatus
from duality.solvers.iterate import DEFAULT_MAX_STEPS, Iterate, compute_gradient
from formulations._runtime.jit import jit_compile
from formulations._runtime.thread_pool import map_parallel, report_progress, split_range
from formulations.arrays import UNIT_ROUNDOFF, Array
from formulations.kernels.gram_products import TILE_SIZE
from formulations.kernels.kernel_operator import KernelOperator, find_nonzero_rows
from formulations.standard import StandardForm
from formulations.standard.multiclass_equalities import centre_rows, solve_class_laplacian

BLOCK_SIZE, FREE_SAMPLE_SIZE = 600, 360  # rows in a working set, and free rows sampled for it
BLOCK_REDUCTION = 0.1  # a working set is solved to this fraction of the largest violation
MAX_INTERCEPT_UPDATES = 12  # for one working set
IMBALANCE_COST = 1e-2  # the least estimated gap per unit of ‖S‖₁
STALL_TOLERANCE = 16 * UNIT_ROUNDOFF  # a violation this small, relative to f, is rounding error
RELATIVE_PENALTY, MAX_PENALTY_REDUCTION = 0.1, 30  # see `_choose_penalty`
MAX_DENSE_OUTPUTS = 12  # with more classes, g is updated by a sparse product


@jit_compile
def run_row_updates(
    K: Array, e: Array, T: Array, lo: Array, hi: Array, tolerance: float, max_steps: int
) -> int:
    """Sweep the rows in place, with a step between the two most violating classes of each.

    e, T, lo and hi have the shape (classes, rows). Returns the number of steps.
    """
    steps = 0
    while steps < max_steps:
        previous_steps = steps
        for i in range(len(K)):
            up, down, e_up, e_down = 0, 0, -np.inf, np.inf
            for j in range(len(T)):
                if e[j, i] > e_up and T[j, i] < hi[j, i]:
                    up, e_up = j, e[j, i]
                if e[j, i] < e_down and T[j, i] > lo[j, i]:
                    down, e_down = j, e[j, i]
            if e_up - e_down <= tolerance:
                continue
            max_rise, max_fall = hi[up, i] - T[up, i], T[down, i] - lo[down, i]
            step = min((e_up - e_down) / (2 * K[i, i]), max_rise, max_fall)
            T[up, i] = hi[up, i] if step == max_rise else T[up, i] + step
            T[down, i] = lo[down, i] if step == max_fall else T[down, i] - step
            row, up_residuals, down_residuals = K[i], e[up], e[down]
            for v in range(len(row)):
                up_residuals[v] -= step * row[v]
            for v in range(len(row)):
                down_residuals[v] += step * row[v]
            steps += 1
        if steps == previous_steps:
            break
    return steps


@jit_compile(fastmath={"nnan", "nsz", "reassoc"})
def _measure_violations(
    g: Array, b: Array, T: Array, lo: Array, hi: Array, violations: Array, is_free: Array
) -> float:
    """Set each row's largest violation and whether it has a free variable. Returns the gap at b."""
    gap = 0.0
    for i in range(len(T)):
        e_up, e_down, e_min, e_true, cap, free_count = -np.inf, np.inf, np.inf, 0.0, 0.0, 0
        for j in range(len(b)):
            e, can_rise, can_fall = g[i, j] - b[j], T[i, j] < hi[i, j], T[i, j] > lo[i, j]
            e_up, e_min = max(e_up, e if can_rise else -np.inf), min(e_min, e)
            e_down = min(e_down, e if can_fall else np.inf)
            e_true, cap = e_true + (e if hi[i, j] > 0 else 0.0), cap + hi[i, j]
            gap, free_count = gap - T[i, j] * e, free_count + (can_rise & can_fall)
        violations[i], is_free[i] = e_up - e_down, free_count > 0
        gap += cap * (e_true - e_min) if e_true > e_min else 0.0
    return gap


def run_multiclass_smo(
    form: StandardForm, tol: float, start: Iterate | None = None, max_steps: int = DEFAULT_MAX_STEPS
) -> Iterate:
    """Run until the estimated relative gap is `tol`, or for `max_steps` steps."""
    space, box, group_count = form.space, form.box, form.equalities.count
    beta, f = (start.beta.copy(), start.f) if start else (np.zeros(len(box.t)), None)
    T, lo, hi, g = map(box.sum_by_row, (beta, box.lo, box.hi, compute_gradient(form, beta, f)))
    b = _fit_intercepts(g, (T > lo) & (T < hi)) if start and group_count else np.zeros(box.outputs)
    rho = _choose_penalty(form) if group_count else 0.0
    block, rng = np.zeros(0, dtype=int), np.random.default_rng(0)
    violations, is_free = np.empty(len(T)), np.empty(len(T), dtype=bool)
    steps, status = 0, SolverStatus.ITERATION_LIMIT
    while steps < max_steps:
        db = rho * (imbalance := T.sum(axis=0))
        gap = _measure_violations(g, b + db, T, lo, hi, violations, is_free)
        violation, objective = max(violations.max(), 0), (beta @ box.t + beta @ g.ravel()) / 2
        gap = min(gap, violation * np.abs(beta).sum() or np.inf)
        if group_count:
            gap += np.abs(imbalance).sum() * (violation + IMBALANCE_COST)
        if gap <= tol * abs(objective):
            status = SolverStatus.CONVERGED
            break
        error = max(violation, np.abs(db).max())
        if error <= STALL_TOLERANCE * (1 + (space.diagonal.max() + rho) * np.abs(T).max()):
            status = SolverStatus.STALLED
            break
        report_progress("SMO: %d steps, gap %.1e", steps, gap / (abs(objective) or 1))
        if len(T) > BLOCK_SIZE or not len(block):
            block = _select_block(violations, is_free, rng)
            K = space.compute_block(block, block) + (rho + form.intercept.kernel_shift)
        e, new_T, *bounds = (np.ascontiguousarray(x[block].T) for x in (g, T, lo, hi))
        e -= (b + db)[:, None]
        imbalance -= new_T.sum(axis=1)  # of the other rows
        tolerance = BLOCK_REDUCTION * error
        for _ in range(MAX_INTERCEPT_UPDATES):
            steps += 1 + run_row_updates(K, e, new_T, *bounds, tolerance, 2 * len(block))
            db = rho * (imbalance + new_T.sum(axis=1))
            if np.abs(db).max() <= tolerance / 2:
                break
            b += db
            e -= db[:, None]
        change, T[block] = new_T.T - T[block], new_T.T
        _update_gradient(form, g, block, change)
    b = form.equalities.centre_intercepts(b + rho * T.sum(axis=0))
    return Iterate(form.equalities.project_to_feasible(beta), b[:group_count], None, status, steps)


def _update_gradient(form: StandardForm, g: Array, block: Array, change: Array) -> None:
    """Update g for a `change` of T on the rows `block`."""
    space, changed = form.space, find_nonzero_rows(change)
    if form.intercept.kernel_shift:
        g -= form.intercept.compute_implied_intercept(change)
    if g.shape[1] <= MAX_DENSE_OUTPUTS or space.kernel.linear or type(space) is not KernelOperator:
        coef = np.zeros_like(g)
        coef[block] = change
        g -= space.multiply_coef(coef)
        return
    weights, sources = sparse.csr_array(change[changed].T), space.points[block[changed]]

    def update_rows(rows: slice) -> None:
        g[rows] -= (weights @ space.kernel.block(sources, space.points[rows])).T

    map_parallel(update_rows, split_range(len(g), TILE_SIZE))


def _select_block(violations: Array, is_free: Array, rng: np.random.Generator) -> Array:
    """The most violating rows, and a random sample of the free ones.

    The violating rows alone would all move b in the same direction, and overshoot.
    """
    scores = violations.copy()
    scores[rng.permutation(np.flatnonzero(is_free))[:FREE_SAMPLE_SIZE]] = np.inf
    return rng.permutation(np.argpartition(-scores, min(BLOCK_SIZE, len(scores)) - 1)[:BLOCK_SIZE])


def _choose_penalty(form: StandardForm) -> float:
    """ρ: small beside K and falling as C grows, but with a lower bound so that b still moves."""
    kernel_scale, width = form.space.diagonal.mean(), form.box.width
    reduction = np.clip(kernel_scale * width.max(), 1, MAX_PENALTY_REDUCTION)
    return max(RELATIVE_PENALTY * kernel_scale / reduction, RELATIVE_PENALTY / width.sum())


def _fit_intercepts(g: Array, is_free: Array) -> Array:
    """The b for which g − b is most nearly constant over the free variables of each row."""
    weights = is_free.astype(float)
    return solve_class_laplacian(weights, (weights * centre_rows(g, weights)).sum(axis=0))
