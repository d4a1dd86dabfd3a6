"""Propose primal-dual points of a cone program in floats, with HiGHS or a rescaled Clarabel.

For curved cones both sides are tightened by a margin, so that the small corrections of an exact
repair leave the point and the multipliers inside their cones.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import highspy
import numpy as np
from scipy import sparse

from duality.certificate_checker.cone_program import ConeProgram
from duality.results.status import SolverStatus
from duality.solvers.cone_solver import solve_cone_program
from duality.solvers.conic import linear_program
from duality.solvers.conic.budget import Budget
from duality.solvers.conic.cone_maps import scale_cones
from formulations.arrays import Array

SOLVER_TOLERANCE = 1e-12
MAX_SCALED_CONSTANT = 1e4  # a larger inactive bound would loosen Clarabel's relative tolerances
MAX_VALUE = 1e150  # products of two values stay finite
HIGHS_STATUSES = {
    highspy.HighsModelStatus.kOptimal: SolverStatus.OPTIMAL,
    highspy.HighsModelStatus.kInfeasible: SolverStatus.INFEASIBLE,
    highspy.HighsModelStatus.kUnbounded: SolverStatus.UNBOUNDED,
    highspy.HighsModelStatus.kUnboundedOrInfeasible: SolverStatus.UNBOUNDED,
}


@dataclass(frozen=True, eq=False)
class Scaling:
    """The solver's variable is (x − origin) / columns, and its objective's unit is `objective`.

    `rows` is the expected size of each entry of Ax + b.
    """

    origin: Array
    columns: Array
    rows: Array
    objective: float


@dataclass(frozen=True, eq=False)
class Proposal:
    """x and z are None without a usable point. `z_units` is the natural size of each multiplier."""

    status: SolverStatus
    scaling: Scaling
    x: Array | None = None
    z: Array | None = None
    z_units: Array | None = None


class FloatProgram:
    def __init__(self, program: ConeProgram) -> None:
        n = len(program.c)
        self.blocks = program.cones
        self.A = linear_program.convert_to_floats(program.A, n)
        self.P = linear_program.convert_to_floats([program.P.get(j, {}) for j in range(n)], n)
        self.b, self.c = (np.fromiter(map(float, v), float, len(v)) for v in (program.b, program.c))
        self.offset = float(program.offset)
        lengths = [block.count * block.size for block in self.blocks]
        self.kinds = np.repeat(np.array([block.kind for block in self.blocks], dtype=str), lengths)
        self.is_equality = self.kinds == "zero"
        self.is_linear = self.is_equality | (self.kinds == "nonneg")
        self.is_polyhedral = bool(self.is_linear.all())

    @cached_property
    def magnitudes(self) -> sparse.csr_array:
        return abs(self.A)

    def evaluate_objective(self, x: Array) -> float:
        return float(x @ (self.P @ x) / 2 + self.c @ x + self.offset)

    def get_default_scaling(self) -> Scaling:
        A, n = self.A, len(self.c)
        rows = linear_program.compute_maxima(
            linear_program.get_entry_rows(A), np.abs(A.data), len(self.b)
        )
        rows = np.where(self.is_linear, np.maximum(rows, np.abs(self.b) / MAX_SCALED_CONSTANT), 1)
        coefficients = np.abs(np.r_[self.c, self.P.data])
        objective = np.median(coefficients[coefficients > 0]) if coefficients.any() else 1
        return Scaling(np.zeros(n), np.ones(n), rows, float(objective))

    def compute_local_scaling(
        self, x: Array, z: Array, max_columns: Array, objective: float
    ) -> Scaling:
        """Units in which a unit step from x changes the Lagrangian by at most `objective`."""
        slopes = np.abs(self.c + self.P @ x) + self.magnitudes.T @ np.abs(z)
        slopes += np.sqrt(np.abs(self.P.diagonal()) * objective)
        with np.errstate(divide="ignore"):  # a slope of 0 does not limit the step
            steps = objective / np.sqrt(len(x)) / slopes
        columns = np.minimum(steps, np.maximum(np.abs(x), max_columns))
        rows = np.abs(self.A @ x + self.b) + self.magnitudes @ columns
        return Scaling(x, columns, np.where(rows > 0, rows, 1), objective)

    def solve_by_simplex(self, budget: Budget) -> Proposal:
        """For a linear program."""
        scaling, free = self.get_default_scaling(), np.full(len(self.c), np.inf)
        row_bounds = -self.b, np.where(self.is_equality, -self.b, np.inf)
        solver = linear_program.run_simplex(
            self.c / scaling.objective, self.A, row_bounds, (-free, free), budget
        )
        status = HIGHS_STATUSES.get(solver.getModelStatus(), SolverStatus.FAILED)
        if status is not SolverStatus.OPTIMAL:
            return Proposal(status, scaling)
        solution = solver.getSolution()
        x, z = np.array(solution.col_value), scaling.objective * np.array(solution.row_dual)
        return Proposal(status, scaling, x, z, scaling.objective / scaling.rows)

    def solve_by_interior_point(self, scaling: Scaling, margin: float, budget: Budget) -> Proposal:
        """`margin` is the distance, in scaled units, from the boundary of each curved cone."""
        poll = partial(budget.check_time, "solving a cone program")
        poll()
        cones = scale_cones(self.blocks, scaling.rows)
        units, origin = scaling.columns, scaling.origin
        A = cones.matrix @ self.A
        A.data *= units[A.indices]
        P = self.P.copy()
        P.data *= units[P.indices] * np.repeat(units, np.diff(P.indptr)) / scaling.objective
        shift = margin * cones.interior
        b = cones.matrix @ (self.A @ origin + self.b) - shift
        dual_shift = shift if self.c.any() or self.P.nnz else 0 * shift  # else z = 0 is optimal
        c = units * (self.c + self.P @ origin) / scaling.objective - A.T @ dual_shift
        # With chordal decomposition, Clarabel calls wrong answers optimal.
        options = {"time_limit": budget.remaining, "chordal_decomposition_enable": False}
        step, z, _, status = solve_cone_program(
            P, c, -A, b, cones.clarabel_cones, SOLVER_TOLERANCE, poll, **options
        )
        x, z = origin + units * step, scaling.objective * (cones.matrix.T @ (z + dual_shift))
        if status.denies_optimum or not np.abs(np.r_[x, z]).max() < MAX_VALUE:
            return Proposal(status, scaling)
        return Proposal(status, scaling, x, z, scaling.objective * cones.factors)
