"""An exactly feasible rational point of a polyhedron, near a float point.

The residual is computed exactly and scaled to size 1. An LP finds the smallest correction, and its
basis is then solved in rationals. That repeats while a constraint is still violated.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np
from flint import fmpq
from scipy import sparse
from scipy.sparse.linalg import lsqr

from duality.certificate_checker.cone_program import ZERO, multiply_rows
from duality.certificate_checker.semidefinite import Row
from duality.expressions.exact_affine import read_binary
from duality.solvers.conic import linear_program
from duality.solvers.conic.budget import Budget
from duality.solvers.conic.elimination import solve_sparse_system
from formulations.arrays import Array

MAX_CORRECTIONS, MAX_DEFINITION_DEPTH = 10, 4
PROJECTION_ITERATIONS = 50
MIN_PIVOT_FRACTION = 1e-2  # of the best column of its row: a smaller pivot magnifies the residual
MIN_INTERIOR_DISTANCE = 1e-6  # from a bound, in units of cost: corrections are far smaller
MAX_SCALED_BOUND = 1e9  # times the residual: a constraint with more slack is left out of the LP
MAX_COST_RATIO = 1e5  # to the median, so that the simplex method resolves all costs
FLOAT_ERROR = 1e-8  # of its terms: a float sum that is larger has its sign and several digits right
TINY_SLACK = 1e-150  # a smaller sum may have lost terms to underflow
# Checking an entry of b bits takes a few gcds: about CHECK_SECONDS · b ** GCD_EXPONENT.
CHECK_SECONDS, GCD_EXPONENT = 1e-10, 1.5
# The LP is already equilibrated, and starts dual feasible. A large one still gets HiGHS's own
# scaling and pricing: without them, pilot87 needs 7 corrections in place of 1.
MAX_QUICK_NONZEROS, DEVEX_PRICING = 20_000, 1
CAREFUL_OPTIONS = {"presolve": "off"}
QUICK_OPTIONS = CAREFUL_OPTIONS | {
    "simplex_scale_strategy": 0,
    "simplex_dual_edge_weight_strategy": DEVEX_PRICING,
}


@dataclass
class Polyhedron:
    """rows · x + constants is 0 where `is_equality` and otherwise ≥ 0, with lower ≤ x ≤ upper."""

    column_count: int
    rows: list[Row] = field(default_factory=list)
    constants: list[fmpq] = field(default_factory=list)
    is_equality: list[bool] = field(default_factory=list)
    lower: Row = field(default_factory=dict)
    upper: Row = field(default_factory=dict)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """`rows` in floats. Read it only after the last `add_row`."""
        return linear_program.convert_to_floats(self.rows, self.column_count)

    @cached_property
    def float_bounds(self) -> tuple[Array, Array]:
        """`lower` and `upper` in floats, with ±∞. Read it only after the last `add_row`."""
        lower, upper = np.full(self.column_count, -np.inf), np.full(self.column_count, np.inf)
        lower[list(self.lower)] = list(map(float, self.lower.values()))
        upper[list(self.upper)] = list(map(float, self.upper.values()))
        return lower, upper

    def add_row(self, row: Row, constant: fmpq, is_equality: bool) -> None:
        """A row with one entry becomes a bound."""
        if len(row) != 1:
            self.rows.append(row)
            self.constants.append(constant)
            self.is_equality.append(is_equality)
            return
        ((j, a),) = row.items()
        end, is_lower = -constant / a if constant else ZERO, a.p > 0
        if is_lower or is_equality:
            self.lower[j] = max(end, self.lower[j]) if j in self.lower else end
        if not is_lower or is_equality:
            self.upper[j] = min(end, self.upper[j]) if j in self.upper else end


def find_feasible_point(
    polyhedron: Polyhedron, start: Array, costs: Array, budget: Budget
) -> list[fmpq] | None:
    """A point whose distance Σ costs_j |x_j − start_j| is small; None if none was found."""
    lower, upper = polyhedron.lower, polyhedron.upper
    if any(lower[j] > upper[j] for j in lower.keys() & upper.keys()):
        return None
    # A variable far from its bounds is first treated as free. That can only enlarge the polyhedron.
    float_lower, float_upper = polyhedron.float_bounds
    distances = costs * np.minimum(start - float_lower, float_upper - start)
    for is_free in (distances > MIN_INTERIOR_DISTANCE, distances == np.inf):
        core, definitions = _split_definitions(polyhedron, costs, is_free)
        if not (repair := _Repair(core, start, costs, budget)).correct_until_feasible():
            return None
        if _solve_definitions(polyhedron, definitions, repair.x, budget):
            return repair.x
    return None


def _solve_definitions(
    polyhedron: Polyhedron, stages: list[dict[int, int]], x: list[fmpq], budget: Budget
) -> bool:
    """Update `x` in place. False if a defined variable leaves its bounds."""
    lower, upper = polyhedron.lower, polyhedron.upper
    for stage in reversed(stages):
        budget.check_time("solving for defined variables exactly")
        rows = [polyhedron.rows[i] for i in stage]
        constants = [polyhedron.constants[i] for i in stage]
        for (i, j), residual in zip(stage.items(), multiply_rows(rows, x, constants), strict=True):
            if residual:
                x[j] -= residual / polyhedron.rows[i][j]
                if (j in lower and x[j] < lower[j]) or (j in upper and x[j] > upper[j]):
                    return False
    return True


def project_on_equalities(polyhedron: Polyhedron, start: Array, costs: Array) -> Array:
    """In floats: the nearest point in the weighted 2-norm, with the bounded variables fixed."""
    rows, units = np.flatnonzero(polyhedron.is_equality), 1 / costs
    units[[*polyhedron.lower, *polyhedron.upper]] = 0
    A = polyhedron.matrix[rows]
    residuals = A @ start + np.array([float(polyhedron.constants[i]) for i in rows])
    A = A @ sparse.diags_array(units)
    norms = np.sqrt((A * A).sum(axis=1))
    scales = 1 / np.where(norms > 0, norms, np.inf)
    step = lsqr(
        sparse.diags_array(scales) @ A, -scales * residuals, iter_lim=PROJECTION_ITERATIONS
    )[0]
    return start + units * step


def _split_definitions(
    polyhedron: Polyhedron, costs: Array, is_free: Array
) -> tuple[Polyhedron, list[dict[int, int]]]:
    """Remove each equality with a free variable of its own, which can absorb its residual.

    Returns the remaining rows, and for each round of removals the variable of each row.
    """
    A, stages = polyhedron.matrix, list[dict[int, int]]()
    rows, columns = linear_program.get_entry_rows(A), A.indices
    leverage = np.abs(A.data) / costs[columns]
    is_pivot = is_free[columns] & np.array(polyhedron.is_equality, dtype=bool)[rows]
    is_pivot &= (
        leverage
        >= MIN_PIVOT_FRACTION * linear_program.compute_maxima(rows, leverage, A.shape[0])[rows]
    )
    is_active = np.ones(A.shape[0], dtype=bool)
    for _ in range(MAX_DEFINITION_DEPTH):
        is_singleton = np.bincount(columns, is_active[rows], A.shape[1]) == 1
        if not len(entries := np.flatnonzero(is_pivot & is_active[rows] & is_singleton[columns])):
            break
        stages.append(dict(zip(rows[entries].tolist(), columns[entries].tolist(), strict=True)))
        is_active[rows[entries]] = False
    if not stages:
        return polyhedron, stages
    core = replace(
        polyhedron,
        rows=list(compress(polyhedron.rows, is_active)),
        constants=list(compress(polyhedron.constants, is_active)),
        is_equality=list(compress(polyhedron.is_equality, is_active)),
    )
    core.matrix, core.float_bounds = polyhedron.matrix[is_active], polyhedron.float_bounds
    return core, stages


class _Repair:
    """Corrects `x` in place. Floats decide what they can, as rationals are slow."""

    def __init__(self, polyhedron: Polyhedron, start: Array, costs: Array, budget: Budget) -> None:
        self.polyhedron, self.costs, self.budget = polyhedron, costs, budget
        self.lower, self.upper = polyhedron.float_bounds
        self.constants = np.array(list(map(float, polyhedron.constants)))
        self.is_equality = np.array(polyhedron.is_equality, dtype=bool)
        self.float_x = np.clip(start, self.lower, self.upper)
        ends = {j: polyhedron.lower[j] for j in np.flatnonzero(start <= self.lower).tolist()}
        ends |= {j: polyhedron.upper[j] for j in np.flatnonzero(start >= self.upper).tolist()}
        self.x = [ends[j] if j in ends else read_binary(v) for j, v in enumerate(start.tolist())]
        self.residuals: Row = {}  # the exact ones that are known at x, by row

    def correct_until_feasible(self) -> bool:
        A = self.polyhedron.matrix
        magnitudes = abs(A)
        for _ in range(MAX_CORRECTIONS):
            slacks = A @ self.float_x + self.constants
            errors = FLOAT_ERROR * (magnitudes @ np.abs(self.float_x) + np.abs(self.constants))
            rows = np.flatnonzero(self.is_equality | ~(slacks > errors + TINY_SLACK)).tolist()
            residuals = self._compute_residuals(rows)
            violated = [
                i
                for i, r in zip(rows, residuals, strict=True)
                if r and (self.polyhedron.is_equality[i] or r < ZERO)
            ]
            if not violated:
                return True
            slacks[rows] = list(map(float, residuals))
            basis = self._find_basis(slacks, violated)
            if basis is None or not self._solve_basis(*basis):
                return False
        return False

    def _compute_residuals(self, rows: list[int]) -> list[fmpq]:
        if missing := [i for i in rows if i not in self.residuals]:
            self.budget.check_time("computing residuals exactly")
            A, b = self.polyhedron.rows, self.polyhedron.constants
            values = multiply_rows([A[i] for i in missing], self.x, [b[i] for i in missing])
            self.residuals.update(zip(missing, values, strict=True))
        return [self.residuals[i] for i in rows]

    def _set_entries(self, entries: Row) -> None:
        for j, value in entries.items():
            self.x[j] = value
        if entries:
            self.float_x[list(entries)] = list(map(float, entries.values()))
            self.residuals = {}

    @cached_property
    def _scaled_program(self) -> tuple[sparse.csc_array, Array, Array, Array]:
        """The equilibrated matrix, its row and column scales, and the cost of each column."""
        A, row_scales, column_scales = linear_program.equilibrate_matrix(self.polyhedron.matrix)
        A = A.tocsc()
        # Sparse columns are preferred, as they keep the exact solution's fractions short.
        costs = self.costs * column_scales * np.maximum(np.diff(A.indptr), 1)
        costs = np.clip(costs / np.median(costs), 1 / MAX_COST_RATIO, MAX_COST_RATIO)
        return A, row_scales, column_scales, costs

    def _compute_distances(self, bounds: Row, float_bounds: Array) -> Array:
        distances = np.abs(float_bounds - self.float_x)
        near = np.flatnonzero(distances <= FLOAT_ERROR * np.abs(self.float_x)).tolist()
        near = [j for j in near if self.x[j] is not bounds[j]]
        distances[near] = [abs(float(bounds[j] - self.x[j])) for j in near]
        return distances

    def _find_basis(self, slacks: Array, violated: list[int]) -> tuple[list[int], set[int]] | None:
        """The tight rows and basic columns of the cheapest correction; None if there is none.

        The LP's variables are the positive and negative parts of the correction. Entries of x
        that it moves to a bound are set here.
        """
        A, row_scales, column_scales, costs = self._scaled_program
        polyhedron, n, slacks = self.polyhedron, len(self.x), slacks * row_scales
        if not 0 < (size := np.abs(slacks[violated]).max()) < np.inf:
            return None
        capacities = np.r_[
            self._compute_distances(polyhedron.upper, self.upper) / column_scales / size,
            self._compute_distances(polyhedron.lower, self.lower) / column_scales / size,
        ]
        capacities[capacities > MAX_SCALED_BOUND] = np.inf
        parts, rows = np.flatnonzero(capacities), np.flatnonzero(slacks <= MAX_SCALED_BOUND * size)
        if not len(parts):
            return None
        columns, capacities, row_lower = parts % n, capacities[parts], -slacks[rows] / size
        A = (A if len(rows) == len(slacks) else A[rows])[:, columns]
        A.data[A.indptr[np.searchsorted(parts, n)] :] *= -1
        row_bounds = row_lower, np.where(self.is_equality[rows], row_lower, np.inf)
        program = costs[columns], A, row_bounds, (np.zeros(len(parts)), capacities)
        options = QUICK_OPTIONS if A.nnz <= MAX_QUICK_NONZEROS else CAREFUL_OPTIONS
        solver = linear_program.run_simplex(*program, self.budget, options)
        if not linear_program.is_decided(solver):
            solver = linear_program.run_simplex(*program, self.budget)
        if not linear_program.is_optimal(solver):
            return None
        is_basic, is_tight = linear_program.read_basis(solver)
        is_moved = ~is_basic & (np.array(solver.getSolution().col_value) > capacities / 2)
        self._set_entries(
            {
                k % n: (polyhedron.upper if k < n else polyhedron.lower)[k % n]
                for k in parts[is_moved].tolist()
            }
        )
        return rows[is_tight].tolist(), set(columns[is_basic].tolist())

    def _solve_basis(self, tight: list[int], basic: set[int]) -> bool:
        """Make the `tight` rows 0, then clip x to its bounds. False if the basis is singular."""
        A, lower, upper = self.polyhedron.rows, self.polyhedron.lower, self.polyhedron.upper
        rows = [{j: a for j, a in A[i].items() if j in basic} for i in tight]
        if (
            error := solve_sparse_system(rows, self._compute_residuals(tight), self.budget)
        ) is None:
            return False
        work = sum([value.height_bits() ** GCD_EXPONENT for value in error.values()])
        work *= len(self.x) / max(len(error), 1)  # defined variables become as long
        self.budget.require_time(CHECK_SECONDS * work, "checking a point with such long fractions")
        self._set_entries({j: self.x[j] - value for j, value in error.items() if value})
        self.residuals = dict.fromkeys(tight, ZERO)
        # Rounding is monotonic, so an entry that is inside its bounds in floats is inside them.
        below = basic.intersection(np.flatnonzero(self.float_x <= self.lower).tolist())
        above = basic.intersection(np.flatnonzero(self.float_x >= self.upper).tolist())
        self._set_entries({j: lower[j] for j in below if self.x[j] < lower[j]})
        self._set_entries({j: upper[j] for j in above if self.x[j] > upper[j]})
        return True
