"""The KKT violation of each variable, measured as an SMO solver measures it."""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from duality.bounds.degeneracy import compute_midpoints
from duality.bounds.evaluation import CandidateEvaluation
from formulations._runtime.thread_pool import map_parallel, split_range
from formulations.arrays import Array, Matrix, Number, to_dense, to_floats

# Distances from a bound that count as 0, relative to the largest multiplier.
RESCALING_ERROR = 1e-9  # rescaling leaves a multiplier a few roundings off its bound
INTERIOR_DISTANCE = 1e-3  # an interior-point or first-order solver never reaches it
# A diagnosis lists at most this many rows, each with more than this fraction of the maximum.
MAX_LISTED_ROWS, MIN_LISTED_FRACTION = 5, 0.25
BLOCK_ENTRIES, MIN_BLOCK_ROWS = 2**21, 64  # of the block of K that one thread holds
# Another problem explains a violation if it divides it by the first number, and leaves at most
# the second number times tol·value_scale.
MIN_VIOLATION_REDUCTION, MAX_REMAINING_VIOLATION = 50, 3
# A recovered problem must satisfy this many more equations than it has unknowns. Any iterate of
# SMO satisfies one.
MIN_SURPLUS_EQUATIONS = 2


def is_violation_explained(size: Number, original_size: float, threshold: float) -> Number:
    """Whether `original_size` exceeds `threshold`, and `size`, scalar or array, is negligible."""
    max_size = min(original_size / MIN_VIOLATION_REDUCTION, MAX_REMAINING_VIOLATION * threshold)
    return (size < max_size) & (original_size > threshold)


def hash_rows(X: Matrix) -> Array:
    """A number for each row that is the same for equal rows, without a dense copy of X."""
    return sparse.csr_array(X) @ np.random.default_rng(0).normal(size=X.shape[1])


def count_distinct(values: Array) -> int:
    """The number of `values` that differ by more than a solver's usual error."""
    resolution = INTERIOR_DISTANCE * np.abs(values).max(initial=0)
    return int((np.diff(np.sort(values), prepend=-np.inf) > resolution).sum())


def snap_to_bounds(evaluation: CandidateEvaluation, relative_distance: float) -> Array:
    """β, with each entry within `relative_distance` of its nearer bound set to that bound."""
    box, beta = evaluation.model.form.box, to_floats(evaluation.submitted)
    bound = np.where(beta - box.lo <= box.hi - beta, box.lo, box.hi)
    return np.where(np.abs(beta - bound) <= relative_distance * np.abs(beta).max(), bound, beta)


def find_largest_indices(sizes: Array) -> Array:
    """The indices of the largest `sizes`, which a diagnosis lists."""
    indices = np.argsort(-sizes, kind="stable")[:MAX_LISTED_ROWS]
    return indices[sizes[indices] > sizes.max() * MIN_LISTED_FRACTION]


class Violations:
    """The violations of a candidate with multipliers and one decision function, in units of f.

    `round_to_float32` rounds K as LIBSVM's cache does. A multiplier within the relative
    `bound_distance` of a bound counts as on it.
    """

    def __init__(
        self,
        evaluation: CandidateEvaluation,
        round_to_float32: bool = False,
        bound_distance: float = RESCALING_ERROR,
    ) -> None:
        self.form = form = evaluation.model.form
        self.beta, self.b = snap_to_bounds(evaluation, bound_distance), to_floats(evaluation.b)
        self.ridge_term = form.box.apply_ridge(to_floats(evaluation.submitted))
        self.e = to_floats(evaluation.e)
        if round_to_float32:
            self.e = self.e - form.box.spread_rows(_compute_float32_error(evaluation))

    @cached_property
    def slack(self) -> Array:
        """At the candidate's intercept: positive where a primal constraint is violated."""
        return self.form.box.sign * (self.e - self.form.equalities.spread_intercepts(self.b))

    @property
    def gradient(self) -> Array:
        """Of the dual objective. At an optimum it equals the intercept at each free variable."""
        return self.e - self.ridge_term

    def count_surplus_equations(self, is_tight: Array, rows: Matrix) -> int:
        """The independent equations of the variables `is_tight`, less the intercepts.

        Equal `rows` give one equation, and so do equal α, which a symmetry of the data may cause.
        """
        box = self.form.box
        equations = np.column_stack([hash_rows(rows)[box.row[is_tight]], box.sign[is_tight]])
        count = min(len(np.unique(equations, axis=0)), count_distinct(np.abs(self.beta[is_tight])))
        return max(count - self.form.equalities.count, 0)

    def replace_residuals(self, e: Array) -> Self:
        """The violations of the same multipliers for other values of t − f."""
        other = self._copy_inputs()
        other.e = e
        return other

    def assign_bounds(self, is_support: Array, is_bounded: Array) -> Self:
        """The violations if exactly the variables `is_bounded` were at their upper bounds."""
        box, other = self.form.box, self._copy_inputs()
        interior = np.minimum(box.width / 2, 1)
        other.beta = box.sign * np.where(is_bounded, box.width, is_support * interior)
        return other

    def _copy_inputs(self) -> Self:
        other = copy(self)
        for name in ("slack", "minimax_sizes"):
            vars(other).pop(name, None)
        return other

    def _compute_sizes(self, b: Array) -> Array:
        box = self.form.box
        e = self.gradient - self.form.equalities.spread_intercepts(b)
        return np.maximum(e * (self.beta < box.hi), -e * (self.beta > box.lo))

    @property
    def max_size(self) -> float:
        """The largest violation at the candidate's intercept."""
        return float(self._compute_sizes(self.b).max())

    @cached_property
    def minimax_sizes(self) -> Array:
        """Each variable's violation at the intercept that minimises the largest one."""
        equalities = self.form.equalities
        if not equalities.count:
            return self._compute_sizes(self.b)
        ranges = equalities.compute_intercept_ranges(self.beta, self.gradient)
        return self._compute_sizes(to_floats(compute_midpoints(ranges)))

    def measure_without_row(self, row: int) -> float:
        """The largest violation of the other rows, at the intercept that minimises it."""
        box, equalities = self.form.box, self.form.equalities
        lower_limits = np.where((box.row != row) & (self.beta < box.hi), self.gradient, -np.inf)
        upper_limits = np.where((box.row != row) & (self.beta > box.lo), self.gradient, np.inf)
        if not equalities.count:
            return float(max(0, lower_limits.max(), -upper_limits.min()))
        overlaps = (lower_limits[m].max() - upper_limits[m].min() for m in equalities.members)
        return float(max(0, *overlaps)) / 2

    def find_worst_rows(self) -> set[int]:
        return set(self.form.box.row[find_largest_indices(self.minimax_sizes)].tolist())


def _compute_float32_error(evaluation: CandidateEvaluation) -> Array:
    """The change in f at each row when every entry of K is rounded to float32."""
    model, coef = evaluation.model, to_floats(evaluation.coef)
    support = np.flatnonzero(coef)
    if not len(support):
        return np.zeros(model.rows)
    vectors = model.X[support]

    def compute_block_error(rows: slice) -> Array:
        if model.kernel.trusted:
            K = model.kernel(model.X[rows], vectors)
        else:
            K = to_dense(model.space.compute_block(np.arange(model.rows)[rows], support))
        return (K.astype(np.float32) - K) @ coef[support]

    blocks = split_range(model.rows, max(MIN_BLOCK_ROWS, BLOCK_ENTRIES // len(support)))
    return np.concatenate(map_parallel(compute_block_error, blocks))
