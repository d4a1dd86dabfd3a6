"""Block SMO: working sets, shrinking, and the change from float32 to float64.

Each round solves a dense block of the most violating variables, and updates the gradient with one
tiled product. Shrinking continues in a nested subproblem without the variables that are safely at a
bound, and updates their gradient afterwards. Once the rounding error of a float32 kernel is
significant, the variables near the margin get a new gradient and finish in float64. If the pair
steps converge slowly, as on unscaled data, Newton steps on the free variables alternate with them.
"""

import copy
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from duality.results.status import SolverStatus
from duality.solvers.active_set import ActiveSetArithmetic, select_most_violating, solve_working_set
from duality.solvers.iterate import build_hessian, multiply_hessian
from duality.solvers.smo import working_set
from duality.solvers.smo.kernel_cache import KernelRows, create_kernel_rows
from duality.solvers.smo.working_set import Variables, ViolationSummary
from formulations._runtime.thread_pool import report_progress
from formulations.arrays import UNIT_ROUNDOFF, Array
from formulations.kernels.gram_products import get_float_type
from formulations.standard import StandardForm

MIN_BLOCK_SIZE, BLOCK_SIZE, MAX_BLOCK_SIZE = 192, 512, 1536  # see `_choose_block_size`
MAX_SINGLE_BLOCK = 1100  # a subproblem of up to this many variables is one block...
MAX_DENSE_BLOCK, MAX_SIZE_PER_FREE = 4100, 3  # ...and so is a larger one with many free variables
BLOCK_ALIGNMENT = 32  # at a multiple of this size, vectorised loops have no remainder
STEPS_PER_VARIABLE = 4  # in a round
# A Newton step on m free variables costs about as much as a + b·m + c·m² pair steps.
NEWTON_BASE_COST, NEWTON_LINEAR_COST, NEWTON_QUADRATIC_COST = 2000, 20, 0.17
MAX_NEWTON_IMBALANCE = 1e-10  # that a Newton step may add to the equalities, relative to Σ|β|
NEWTON_ENTERING = 32  # bounded variables in a Newton step
MIN_MAGNITUDE = 1e-12  # of the objective, relative to its characteristic scale
STALL_TOLERANCE = 8 * UNIT_ROUNDOFF  # a violation this small, relative to f, is rounding error
# The fraction of the largest violation to which a round reduces its block: the maximum, and the
# minima for a part of a subproblem, and for a whole one in float32 and in float64.
MAX_REDUCTION, PARTIAL_REDUCTION, FLOAT32_REDUCTION, FLOAT64_REDUCTION = 0.5, 0.1, 1e-3, 1e-4
SWEEP_REDUCTION_FACTOR = 10  # a round of the random sweep divides the violation by this
MIN_SWEEP_YIELD = 0.15  # the sweep ends once a smaller fraction of a block reaches |β| = cap
SHRINK_MARGIN = 0.25  # a bounded variable is removed if it is safe by this times the violation
MAX_RETAINED_FRACTION = 0.6  # with more variables, shrinking saves no time
SHRINK_REDUCTION_FACTOR = 15  # a shrunk subproblem divides the violation by this
FLOAT32_MARGIN = 10  # float32 is used while the violation is this many times the error of g
FLOAT64_SHRINK_MARGIN = 3  # `SHRINK_MARGIN` for the change to float64


class RunState:
    """What the nested subproblems of one run share."""

    def __init__(self, form: StandardForm, tol: float, objective: float, max_steps: int) -> None:
        self.tol, self.objective, self.max_steps, self.steps = tol, objective, max_steps, 0
        self.pair_steps, self.pair_gain = 0, 0.0  # since the last Newton step
        value_scale, multiplier_sum = form.characteristic_scales
        self.min_magnitude = MIN_MAGNITUDE * value_scale * multiplier_sum
        self.max_norm = form.space.diagonal.max() ** 0.5
        # Rescaling the classifier, or moving ρ, then removes a violation at a cost of Σ|β|, not C.
        self.can_rescale = any(form.equalities.delta) or (form.box.sign * form.box.t >= 0).all()
        self._buffer = np.empty(0)

    def get_matrix_buffer(self, size: int, dtype: DTypeLike) -> Array:
        """A reused square array, since page faults cost more than the kernel values of a block."""
        if self._buffer.size < size * size:
            max_padded_size = MAX_DENSE_BLOCK + 2 * BLOCK_ALIGNMENT
            self._buffer = np.empty(max(size, min(2 * size, max_padded_size)) ** 2)
        return self._buffer.view(dtype)[: size * size].reshape(size, size)


class Subproblem:
    """Some of the variables, with the others fixed. β and g are updated in place."""

    def __init__(
        self, form: StandardForm, kernel_rows: KernelRows, beta: Array, g: Array, state: RunState,
        relative_error: float,
    ) -> None:  # fmt: skip
        self.form, self.kernel_rows, self.state, box = form, kernel_rows, state, form.box
        self.indices, self.row = np.arange(len(beta)), box.row  # in `form`, and in `kernel_rows`
        self.has_shared_rows = len(beta) > box.row_count
        norms = np.sqrt(form.space.diagonal)[box.row]
        self.variables = Variables(beta, g, box.lo, box.hi, form.equalities.group, norms)
        self.kernel_error = relative_error * norms.sum() / len(norms)  # of g, per unit of √Σβ²K_vv
        self.fixed_multiplier_sum = self.fixed_squared_norm = 0.0
        self.last_block = np.zeros(0, dtype=int)
        self.Q: Array | None = None  # retained while one block has all variables

    def summarise_violations(self) -> ViolationSummary:
        return working_set.summarise_violations(self.variables, self.form.equalities.count)

    def find_rows(self, variables: Array) -> tuple[Array, Array]:
        """The distinct rows of the sorted `variables`, and each variable's index among them."""
        if not self.has_shared_rows:
            return variables, np.arange(len(variables))
        is_present = np.bincount(self.row[variables]) > 0
        return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[self.row[variables]]

    def build_child(self, retained: Array, summary: ViolationSummary) -> Self:
        child = copy.copy(self)
        child.indices = self.indices[retained]
        child.variables = Variables(*(array[retained] for array in self.variables))
        rows, child.row = self.find_rows(retained)
        child.kernel_rows = self.kernel_rows.select_rows(rows)
        child_summary = child.summarise_violations()
        child.fixed_multiplier_sum += max(summary.multiplier_sum - child_summary.multiplier_sum, 0)
        child.fixed_squared_norm += max(summary.squared_norm - child_summary.squared_norm, 0)
        child_index = np.full(len(self.row), -1)
        child_index[retained] = np.arange(len(retained))
        child.last_block = child_index[self.last_block][child_index[self.last_block] >= 0]
        child.Q = self.Q = None
        return child

    def build_float64_child(self, retained: Array, summary: ViolationSummary) -> Self:
        """A child of the whole problem, with its gradient recomputed in float64."""
        child, form, space = self.build_child(retained, summary), self.form, self.form.space
        rows, beta, f = self.find_rows(retained)[0], self.variables.beta, np.zeros(len(space))
        f[rows] = space.multiply_coef(form.box.sum_by_row(beta), rows)
        child.variables.g[:] = (form.box.t - multiply_hessian(form, beta, f))[retained]
        child.kernel_rows = create_kernel_rows(space.kernel, space.points[rows])
        child.kernel_error = 0.0
        return child

    def run_random_sweep(self) -> None:
        """Solve disjoint random blocks, while many of their variables reach their upper bound.

        At the start the most violating variables are correlated, so that a block of them would add
        few support vectors.
        """
        remaining = np.random.default_rng(1).permutation(len(self.row))
        while len(remaining):
            summary = self.summarise_violations()
            size = _choose_block_size(summary)
            block, remaining = np.sort(remaining[:size]), remaining[size:]
            tolerance = min(summary.max_violation / SWEEP_REDUCTION_FACTOR, summary.mean_violation)
            self.solve_block(block, summary.b, tolerance)
            is_bounded = np.abs(self.variables.beta[block]) == self.form.box.width[block]
            if np.count_nonzero(is_bounded) < MIN_SWEEP_YIELD * size:
                return
            report_progress("SMO: first pass, %d variables remaining", len(remaining))

    def run_rounds(self, target_violation: float) -> SolverStatus:
        """Run until the estimated gap is `state.tol`, or the violation is `target_violation`."""
        state, size, uses_float64_children = self.state, len(self.row), False
        status = SolverStatus.CONVERGED  # of the last round or child
        while status is SolverStatus.CONVERGED:
            summary = self.summarise_violations()
            violation = summary.max_violation
            norm = (summary.squared_norm + self.fixed_squared_norm) ** 0.5
            g_error = self.kernel_error * norm
            gap = self._estimate_gap(summary, 0 if uses_float64_children else g_error)
            target_gap = state.tol * max(abs(state.objective), state.min_magnitude)
            needs_float64 = violation <= FLOAT32_MARGIN * g_error
            if gap <= target_gap or violation <= target_violation:
                break
            if needs_float64 and target_violation:  # only the whole problem can recompute g
                break
            if state.objective == np.inf or state.steps >= state.max_steps:
                is_finite = state.objective < np.inf
                return SolverStatus.ITERATION_LIMIT if is_finite else SolverStatus.DIVERGED
            relative_gap = gap / (abs(state.objective) or 1)
            report_progress("SMO: %d steps, gap %.1e", state.steps, relative_gap)
            if needs_float64 or uses_float64_children:
                margin = FLOAT64_SHRINK_MARGIN * max(violation, FLOAT32_MARGIN * g_error)
                retained, uses_float64_children = summary.find_violators(-margin), True
                status = self._solve_child(self.build_float64_child(retained, summary), retained)
                continue
            if violation <= STALL_TOLERANCE * (state.max_norm * norm + np.abs(summary.b).max()):
                return SolverStatus.STALLED
            if state.pair_steps > _estimate_newton_cost(summary.free_count):
                self.take_newton_step(summary)
                continue
            retained = summary.find_violators(-SHRINK_MARGIN * violation)
            is_large = size > (BLOCK_SIZE if target_violation else MAX_SINGLE_BLOCK)
            if is_large and len(retained) < MAX_RETAINED_FRACTION * size:
                target = max(target_violation, violation / SHRINK_REDUCTION_FACTOR)
                status = self._solve_child(self.build_child(retained, summary), retained, target)
                continue
            if size > max(
                MAX_SINGLE_BLOCK, min(MAX_DENSE_BLOCK, MAX_SIZE_PER_FREE * summary.free_count)
            ):
                block, min_reduction = self._select_block(summary), PARTIAL_REDUCTION
            else:
                block = np.arange(size)
                min_reduction = FLOAT32_REDUCTION if g_error else FLOAT64_REDUCTION
            reduction = max(min(MAX_REDUCTION * target_gap / gap, MAX_REDUCTION), min_reduction)
            tolerance = max(reduction * violation, target_violation / 2, g_error)
            if not self.solve_block(block, summary.b, tolerance):
                return SolverStatus.STALLED
        return status

    def _estimate_gap(self, summary: ViolationSummary, g_error: float) -> float:
        gap = summary.gap + g_error * summary.free_width / 4 if g_error else summary.gap
        multiplier_sum = summary.multiplier_sum + self.fixed_multiplier_sum
        if self.state.can_rescale and multiplier_sum:
            return min(gap, (summary.max_violation + g_error) * multiplier_sum)
        return gap

    def _solve_child(self, child: Self, retained: Array, target: float = 0.0) -> SolverStatus:
        """Solve `child` to the violation `target`, and update g for the variables that it lacks."""
        beta, g = self.variables.beta, self.variables.g
        has_new_gradient = (child.variables.g != g[retained]).any()
        status = child.run_rounds(target)
        change = child.variables.beta - beta[retained]
        (changed,) = change.nonzero()
        (removed,) = (np.bincount(retained, minlength=len(g)) == 0).nonzero()
        if len(changed) and len(removed):
            rows, row_index = self.find_rows(removed)
            g[removed] -= self._compute_df(retained[changed], change[changed], rows)[row_index]
        beta[retained], g[retained] = child.variables.beta, child.variables.g
        self.last_block = retained[child.last_block]
        if status is SolverStatus.CONVERGED and not (len(changed) or has_new_gradient):
            return SolverStatus.STALLED
        return status

    def _compute_df(self, variables: Array, change: Array, rows: Array | None = None) -> Array:
        """The change of the decision values at `rows` for a `change` of β at `variables`."""
        df = self.kernel_rows.multiply_columns(self.row[variables], change, rows)
        return df + change.sum() if self.form.intercept.kernel_shift else df

    def _select_block(self, summary: ViolationSummary) -> Array:
        """Up to half a block of the last block's free variables, and each group's violators."""
        (beta, _, lo, hi, group, _), last = self.variables, self.last_block
        size, group_count = _choose_block_size(summary), len(summary.b)
        free = last[(beta[last] > lo[last]) & (beta[last] < hi[last])]
        retained = free[:: 1 + len(free) // (size // 2 + 1)]
        is_selected = np.zeros(len(beta), dtype=bool)
        is_selected[retained] = True
        count = (size - len(retained)) // (2 * group_count) - 1
        for k in range(group_count):
            for scores in (summary.rise, summary.fall):
                scores = scores if group_count == 1 else np.where(group == k, scores, -np.inf)
                working_set.select_violators(scores, count, is_selected)
        return is_selected.nonzero()[0]

    def _build_block_hessian(self, block: Array) -> Array:
        """Q on `block`, padded to `BLOCK_ALIGNMENT`, with a dummy row if there is no equality."""
        dummy_count = 0 if self.form.equalities.count else 1
        padding = dummy_count + -(len(block) + dummy_count) % BLOCK_ALIGNMENT
        padded = np.concatenate([block, block[:1].repeat(padding)])
        buffer = self.state.get_matrix_buffer(len(padded), get_float_type(self.kernel_rows.points))
        K = self.kernel_rows.compute_gram(self.row[padded], buffer)
        Q = build_hessian(self.form, self.indices[padded], K)
        if dummy_count:
            Q[-1] = Q[:, -1] = 0
        return Q

    def solve_block(self, block: Array, b: Array, tolerance: float) -> int:
        """Take pair steps in `block`, and update g. Returns the number of changed variables."""
        form, state, variables = self.form, self.state, self.variables
        is_whole, starts = len(block) == len(self.row), [0]
        if len(b) > 1:
            block = block[np.argsort(variables.group[block], kind="stable")]
            starts = np.unique(variables.group[block], return_index=True)[1].tolist()
        Q = self.Q if is_whole and self.Q is not None else self._build_block_hessian(block)
        self.Q, self.last_block = Q if is_whole else None, block
        max_steps = STEPS_PER_VARIABLE * max(BLOCK_SIZE, len(block))
        dbeta, dg = changes = np.empty((2, len(block)))
        steps, gain = working_set.solve_block(
            Q, block, np.array([*starts, len(Q)]), variables, b[: form.equalities.count],
            tolerance, min(max_steps, state.max_steps - state.steps), changes,
        )  # fmt: skip
        state.steps, state.objective = state.steps + steps, state.objective + gain
        state.pair_steps, state.pair_gain = state.pair_steps + steps, state.pair_gain + gain
        if is_whole:
            variables.g[block] += dg
        else:
            variables.g[:] += self._compute_dg(block, dbeta)
        return int(np.count_nonzero(dbeta))

    def take_newton_step(self, summary: ViolationSummary) -> None:
        """Maximise over the free variables and the most violating bounded ones at once.

        The number of pair steps grows with the condition number of Q. The cost of this does not.
        """
        (beta, g, lo, hi, group, _), state = self.variables, self.state
        is_free, violation = (beta > lo) & (beta < hi), np.maximum(summary.rise, summary.fall)
        entering = select_most_violating(~is_free & (violation > 0), violation, NEWTON_ENTERING)
        block = np.union1d(is_free.nonzero()[0], entering)
        working, e = self.indices[block], g[block] - summary.b[group[block]]
        A, arithmetic = (
            self.form.equalities.build_matrix(working)[1],
            ActiveSetArithmetic(self.form),
        )
        new_beta = solve_working_set(arithmetic, working, beta[block], e, A, np.zeros(len(A)))[0]
        dg = self._compute_dg(block, dbeta := new_beta - beta[block])
        gain, imbalance = dbeta @ (e + dg[block] / 2), np.abs(A @ dbeta).sum()
        # Rounding can spoil the step if Q is singular.
        is_valid = gain > 0 and imbalance <= MAX_NEWTON_IMBALANCE * np.abs(new_beta).sum()
        if is_valid:
            beta[block], state.objective = new_beta, state.objective + gain
            g += dg
        if not (is_valid and gain > state.pair_gain > 0):  # else another one follows at once
            state.pair_steps, state.pair_gain = 0, 0.0

    def _compute_dg(self, variables: Array, dbeta: Array) -> Array:
        """The change of g for a change `dbeta` of β at `variables`."""
        (changed,), ridge = dbeta.nonzero(), self.form.box.ridge
        if not len(changed):
            return np.zeros(len(self.row))
        df = self._compute_df(variables[changed], dbeta[changed])
        dg = -df[self.row] if self.has_shared_rows else -df
        if ridge is not None:
            dg[variables] -= ridge[self.indices[variables]] * dbeta
        return dg


def _estimate_newton_cost(free_count: int) -> float:
    """In pair steps. A Newton step follows that many, so it can at most double the time."""
    return (
        NEWTON_BASE_COST + NEWTON_LINEAR_COST * free_count + NEWTON_QUADRATIC_COST * free_count**2
    )


def _choose_block_size(summary: ViolationSummary) -> int:
    """A block costs the square of its size, but should hold most of the free variables."""
    size = max(MIN_BLOCK_SIZE, min(2 * summary.support_count, BLOCK_SIZE))
    size = max(size, min(2 * summary.free_count, MAX_BLOCK_SIZE))
    return size - size % BLOCK_ALIGNMENT
