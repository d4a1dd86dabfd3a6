"""An active-set method that polishes a nearly optimal point, in float64 or in multiprecision.

    max  tᵀβ − ½ βᵀQβ    subject to  lo ≤ β ≤ hi,  Aβ = Δ

A round solves the KKT system of the free variables and of the bounded ones that violate the KKT
conditions. A variable that reaches a bound during the step is fixed there by a rank-one correction.
A tiny proximal term keeps the system nonsingular, and gives a long step along a flat direction.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from duality.results.status import SolverStatus
from duality.solvers.iterate import Iterate, build_hessian, multiply_hessian
from formulations._runtime.thread_pool import report_progress
from formulations.arrays import UNIT_ROUNDOFF, Array, Number, to_floats
from formulations.standard import StandardForm

type LinearSolver = Callable[[Array], Array]

MAX_CANDIDATE_FRACTION = 0.7  # of the rows; with more, copying the candidates saves no time
ROUNDING_ERROR_FACTOR = 16  # the rounding error of a sum, in units of epsilon times its terms
MIN_ENTERING_COUNT = 8  # bounded variables that may enter the system in a round
MAX_MULTIPLIER = 1e140  # the square of a larger one could overflow
# The least curvature of a variable, in units of (decision value) / (typical multiplier). It keeps
# the rounding error of e from moving a multiplier far along a flat direction.
CURVATURE_FLOOR = 100
MIN_TYPICAL_MULTIPLIER = 1e-9  # relative to the characteristic Σ|β|
# For `operation_count`: the cost of a kernel value, and of a correction per entry of the matrix.
KERNEL_COST, CORRECTION_COST = 5, 8


class ActiveSetArithmetic:
    """The number type of the method, with kernel products and linear solves in it: float64."""

    epsilon: Number = UNIT_ROUNDOFF
    proximal_weight: Number = 1e-13
    # A result that is this much smaller than its terms requires a new factorisation. It must be
    # well above epsilon / proximal_weight, the relative error of a step along a flat direction.
    cancellation_limit: Number = 0.03
    max_free_variables = 4000  # free variables in one KKT system
    max_operations = 1e12
    operation_count = 0  # approximately the multiplications so far

    def __init__(self, form: StandardForm) -> None:
        self.form = form

    @property
    def is_over_budget(self) -> bool:
        return self.operation_count > self.max_operations

    def convert_array(self, values: ArrayLike) -> Array:
        return to_floats(values)

    def compute_gram(self, rows: Array) -> Array:
        return self.form.space.compute_block(rows, rows)

    def multiply_coef(self, coef: Array) -> tuple[Array, Number]:
        """K @ coef, and w = Xᵀcoef for the linear kernel or else 0."""
        space = self.form.space
        if not space.kernel.linear:
            return space.multiply_coef(coef), 0
        support = np.flatnonzero(coef.reshape(len(coef), -1).any(axis=1))
        w = space.points.X[support].T @ coef[support]
        return space.points.X @ w, w

    def factorise_matrix(self, M: Array) -> LinearSolver:
        """A solver of Mx = rhs for a symmetric M, which is overwritten."""
        lu, pivots, _ = linalg.lapack.dgetrf(M.T, overwrite_a=True)
        return lambda rhs: linalg.lapack.dgetrs(lu, pivots, rhs)[0]


def polish_candidate_rows(arithmetic: ActiveSetArithmetic, start: Iterate) -> Iterate:
    """Polish with β fixed outside `start.candidate_rows`. Replaces `arithmetic.form`."""
    form, rows = arithmetic.form, start.candidate_rows
    box, space, equalities = form.box, form.space, form.equalities
    if rows is None or not 0 < len(rows) < MAX_CANDIDATE_FRACTION * len(space):
        return polish_iterate(arithmetic, start)
    (subproblem, variables), beta = form.select_rows(rows), np.clip(start.beta, box.lo, box.hi)
    coef, w = box.sum_by_row(beta), None
    if space.kernel.linear:
        w = space.points.X.T @ coef
        f = subproblem.space.points.X @ w
    else:
        f = space.multiply_coef(coef, rows) if start.f is None else start.f[rows]
    candidate_beta, beta[variables] = beta[variables], 0
    delta = tuple(-equalities.compute_imbalance(beta)[: equalities.count])
    arithmetic.form = subproblem.replace(delta=delta)
    f = f + form.intercept.compute_implied_intercept(box.sum_by_row(beta))
    result = polish_iterate(arithmetic, replace(start, beta=candidate_beta, w=w, f=f))
    beta[variables] = result.beta
    return replace(result, beta=beta, f=None)


def polish_iterate(
    arithmetic: ActiveSetArithmetic, start: Iterate, max_rounds: int = 60
) -> Iterate:
    """Improve `start` until the KKT conditions of `arithmetic.form` hold to rounding error."""
    form = arithmetic.form
    box, equalities, is_linear = form.box, form.equalities, form.space.kernel.linear
    lo, hi, group_count = box.lo, box.hi, equalities.count
    beta = np.minimum(np.maximum(arithmetic.convert_array(start.beta), lo), hi)
    f = start.f
    w: Number = start.w if is_linear else 0
    if f is None or w is None:
        f, w = arithmetic.multiply_coef(box.sum_by_row(beta))
    g = box.t - multiply_hessian(form, beta, f)
    b = np.zeros(group_count) if start.b is None else start.b[:group_count]
    b = arithmetic.convert_array(b)
    basis = np.zeros(0, dtype=int)  # the variables that the last round did not fix at a bound
    history: dict[bytes, list[float]] = {}  # the largest violation at each visit to an active set
    status = SolverStatus.ITERATION_LIMIT
    for round_index in range(max_rounds):
        e = equalities.subtract_pivot_residuals(beta, g - equalities.spread_intercepts(b))
        is_free = box.find_free(beta)
        can_move = is_free | (((e > 0) == (beta < hi)) & (lo < hi))
        violation = to_floats(abs(e) * can_move) - _estimate_residual_error(arithmetic, beta, g)
        deficit = -equalities.compute_imbalance(beta)
        deficit_error = ROUNDING_ERROR_FACTOR * arithmetic.epsilon * abs(beta).sum()
        deficit = deficit * (abs(deficit) > deficit_error)
        if violation.max() <= 0 and not deficit.any():
            status = SolverStatus.CONVERGED
            break
        is_free[basis] = True  # at a degenerate vertex, these determine the multipliers
        visits = history.setdefault(np.packbits([is_free, beta == hi]).tobytes(), [])
        visits.append(violation.max())
        is_cycling = len(visits) > 2 and not visits[-1] < visits[-3] / 2
        if is_cycling or arithmetic.is_over_budget:
            status = SolverStatus.WORK_LIMIT if arithmetic.is_over_budget else SolverStatus.STALLED
            break
        report_progress("Polishing: round %d, %d free multipliers", round_index, is_free.sum())
        working = select_most_violating(is_free, violation, arithmetic.max_free_variables)
        if round_index or not len(working):
            entering_count = MIN_ENTERING_COUNT + round_index + len(working) // 3
            entering = select_most_violating(~is_free & (violation > 0), violation, entering_count)
            working = np.append(working, entering)
        if deficit.any():
            working = np.union1d(working, select_balancing_variables(form, beta, e, deficit))
        working = equalities.add_row_pivots(beta, e, working)
        if not len(working):  # every variable is at a bound, and the deficit is rounding error
            status = SolverStatus.CONVERGED
            break
        arithmetic.operation_count += KERNEL_COST * len(form.space) * len(working)
        equality_indices, A = equalities.build_matrix(working)
        new_beta, db, is_basic = solve_working_set(
            arithmetic, working, beta[working], e[working], A, deficit[equality_indices]
        )
        change, basis = box.zeros.copy(), working[is_basic]
        change[working], beta[working] = new_beta - beta[working], new_beta
        df, dw = arithmetic.multiply_coef(box.sum_by_row(change))
        g, f, w, b = g - multiply_hessian(form, change, df), f + df, w + dw, b + db[:group_count]
        if not abs(new_beta).max() < MAX_MULTIPLIER:
            status = SolverStatus.DIVERGED
            break
    w = w if is_linear else None
    return Iterate(beta, b, w, status, start.steps, f, start.approximate_product)


def _estimate_residual_error(arithmetic: ActiveSetArithmetic, beta: Array, g: Array) -> Array:
    form, space = arithmetic.form, arithmetic.form.space
    term_size = form.characteristic_scales[0] + 4 * to_floats(abs(g))
    if not space.kernel.linear or form.box.exact:  # else f comes from w, and not from β
        norms = form.box.spread_rows(np.sqrt(space.diagonal + form.intercept.kernel_shift))
        term_size = term_size + norms * np.linalg.norm(to_floats(beta) * norms)
    return ROUNDING_ERROR_FACTOR * float(arithmetic.epsilon) * term_size


def select_most_violating(is_eligible: Array, violation: Array, max_count: int) -> Array:
    variables = np.flatnonzero(is_eligible)
    if len(variables) <= max_count:
        return variables
    return variables[np.argpartition(-violation[variables], max_count)[:max_count]]


def select_balancing_variables(form: StandardForm, beta: Array, e: Array, deficit: Array) -> Array:
    """For each group with a deficit, the variable that reduces it at the least cost."""
    selected = []
    for group in np.flatnonzero(deficit[: form.equalities.count]):
        can_move = beta < form.box.hi if deficit[group] > 0 else beta > form.box.lo
        movable = np.flatnonzero((form.equalities.group == group) & can_move)
        cost = -to_floats(e[movable]) * np.sign(float(deficit[group]))
        selected += movable[np.argsort(cost)[:1]].tolist()
    return np.array(selected, dtype=int)


def _compute_scaling(form: StandardForm, Q: Array, A: Array, beta: Array, width: Array) -> Array:
    """Powers of two that scale the KKT matrix to entries of about 1 without rounding error."""
    value_scale, multiplier_sum = form.characteristic_scales
    sizes = np.sort(to_floats(abs(beta[beta != 0])))
    typical = sizes[len(sizes) // 2] if len(sizes) else multiplier_sum
    typical = np.minimum(to_floats(width), max(typical, MIN_TYPICAL_MULTIPLIER * multiplier_sum))
    curvature = to_floats(Q.diagonal()) + CURVATURE_FLOOR * value_scale / typical
    scale = 2.0 ** np.round(-np.log2(curvature) / 2)
    row_maxima = (A * scale).max(axis=1, initial=0)
    return np.concatenate([scale, 1 / np.where(row_maxima, row_maxima, scale.min())])


def solve_working_set(
    arithmetic: ActiveSetArithmetic, working: Array, beta: Array, e: Array, A: Array, deficit: Array
) -> tuple[Array, Array, Array]:
    """The new β on `working`, the change of b, and the mask of the variables that are not fixed."""
    form, size, convert_array = arithmetic.form, len(working), arithmetic.convert_array
    Q = build_hessian(form, working, arithmetic.compute_gram(form.box.row[working]))
    lo, hi = form.box.lo[working], form.box.hi[working]
    scale = convert_array(_compute_scaling(form, Q, A, beta, hi - lo))
    M = np.zeros((len(scale), len(scale)), Q.dtype)
    M[:size, :size], M[:size, size:], M[size:, :size] = Q, A.T, A
    M *= scale
    M *= scale[:, None]
    signs = np.where(np.arange(len(M)) < size, 1, -1)
    M[np.diag_indices(len(M))] += signs * arithmetic.proximal_weight
    unbounded = np.full(len(A), np.inf)
    x_min = convert_array(np.concatenate([lo - beta, -unbounded])) / scale
    x_max = convert_array(np.concatenate([hi - beta, unbounded])) / scale
    rhs = scale * np.concatenate([e, deficit])
    x, is_free, is_done = 0 * scale, np.ones(len(M), dtype=bool), False
    while not is_done and is_free[:size].any() and not arithmetic.is_over_budget:
        free = np.flatnonzero(is_free)
        solve = arithmetic.factorise_matrix(M.copy() if is_free.all() else M[np.ix_(free, free)])
        residual = (rhs if is_free.all() else rhs - M.dot(x))[free]
        x[free], is_free[free], is_done = _follow_newton_step(
            arithmetic, solve, residual, x[free], x_min[free], x_max[free]
        )
        fixed_count = int(np.sum(~is_free[free]))
        arithmetic.operation_count += len(free) ** 2 * (len(free) + CORRECTION_COST * fixed_count)
    new_beta = np.minimum(np.maximum(beta + (x * scale)[:size], lo), hi)
    new_beta = np.where((x == x_min)[:size], lo, np.where((x == x_max)[:size], hi, new_beta))
    return new_beta, (x * scale)[size:], is_free[:size]


def _follow_newton_step(
    arithmetic: ActiveSetArithmetic, solve: LinearSolver, rhs: Array, x: Array, lo: Array, hi: Array
) -> tuple[Array, Array, bool]:
    """Move x along Newton's step, and correct the step for each variable that reaches a bound.

    Returns x, the mask of its free entries, and False if cancellation ended the step early.
    """
    step, is_free, limit = solve(rhs), np.ones(len(x), dtype=bool), arithmetic.cancellation_limit
    corrections = np.empty((16, len(x)), dtype=step.dtype)  # doubled when it is full
    fixed: list[int] = []
    max_step = abs(step).max()
    while True:
        bound = np.where(step > 0, hi, lo)
        blocking = np.flatnonzero(is_free & (abs(step) > abs(bound - x)))
        if not len(blocking):
            return np.where(is_free, x + step, x), is_free, True
        fractions = (bound[blocking] - x[blocking]) / step[blocking]
        first = np.lexsort((-to_floats(abs(step[blocking])), to_floats(fractions)))[0]
        j, fraction = blocking[first], fractions[first]
        x = np.where(is_free, np.minimum(np.maximum(x + fraction * step, lo), hi), x)
        x[j], is_free[j] = bound[j], False
        inverse_column = column = solve(arithmetic.convert_array(np.eye(1, len(x), j)[0]))
        if count := len(fixed):
            weights = corrections[:count, j] / corrections[np.arange(count), fixed]
            column = inverse_column - weights.dot(corrections[:count])
        if not column[j] > limit * abs(inverse_column[j]):
            return x, is_free, False
        step = (1 - fraction) * (step - column * (step[j] / column[j]))
        if not limit * max_step < abs(step).max() < max_step / limit:
            return x, is_free, False
        max_step = max(max_step, abs(step).max())
        if count == len(corrections):
            corrections = np.vstack([corrections, corrections])
        corrections[count] = column
        fixed.append(j)
