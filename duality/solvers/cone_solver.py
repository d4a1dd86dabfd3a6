"""The one direct interface to Clarabel, for cone programs that are given as matrices."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import clarabel
import numpy as np
import scipy.sparse as sp

from duality.expressions.cone_program import ConeBlock
from duality.expressions.cvxpy_adapter import suppress_rust_panic
from duality.results.status import SolverStatus
from duality.solvers.interruption import run_interruptibly
from formulations.arrays import Array, Matrix

DEFAULT_TOLERANCE = 1e-10  # of the gap and the residuals: a reference for answers at 1e-8
MIN_POLLED_SIZE = 1000  # rows and columns; a smaller program takes under a second
STATUSES = {
    clarabel.SolverStatus.Solved: SolverStatus.OPTIMAL,
    clarabel.SolverStatus.AlmostSolved: SolverStatus.OPTIMAL,
    clarabel.SolverStatus.PrimalInfeasible: SolverStatus.INFEASIBLE,
    clarabel.SolverStatus.AlmostPrimalInfeasible: SolverStatus.INFEASIBLE,
    clarabel.SolverStatus.DualInfeasible: SolverStatus.UNBOUNDED,
    clarabel.SolverStatus.AlmostDualInfeasible: SolverStatus.UNBOUNDED,
}


class ConeSolution(NamedTuple):
    """The last iterate, whatever the status. Its entries are NaN if Clarabel panicked."""

    x: Array
    z: Array
    s: Array
    status: SolverStatus


def solve_cone_program(
    P: Matrix,
    c: Array,
    A: Matrix,
    b: Array,
    cones: Sequence[object],
    tol: float = DEFAULT_TOLERANCE,
    poll: Callable[[], object] = lambda: None,
    **options: object,
) -> ConeSolution:
    """Minimise ½xᵀPx + cᵀx with s = b − Ax in Clarabel's `cones`. `options` are its settings.

    `poll` is called regularly during a long solve, which ends if it raises.
    """
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tol
    for name, value in options.items():
        setattr(settings, name, value)
    data, cancellation = (sp.triu(P, format="csc"), c, sp.csc_array(A), b), threading.Event()
    is_small = len(b) + len(c) < MIN_POLLED_SIZE

    def run_solver() -> clarabel.DefaultSolution:
        solver = clarabel.DefaultSolver(*data, cones, settings)
        if not is_small:
            solver.set_termination_callback(lambda _: cancellation.is_set())
        return solver.solve()

    with suppress_rust_panic():
        result = run_solver() if is_small else run_interruptibly(run_solver, cancellation.set, poll)
        status = STATUSES.get(result.status, SolverStatus.FAILED)
        return ConeSolution(np.array(result.x), np.array(result.z), np.array(result.s), status)
    return ConeSolution(c * np.nan, b * np.nan, b * np.nan, SolverStatus.FAILED)


def convert_blocks(blocks: Sequence[ConeBlock]) -> tuple[Matrix, list[object]]:
    """G with orthonormal rows, and Clarabel's cones, which contain Gs if s lies in the blocks."""
    conversions = [block.cones.convert_to_clarabel() for block in blocks]
    G = sp.block_diag([sp.csr_array((0, 0)), *(G for G, _ in conversions)], format="csr")
    return G, [cone for _, cones in conversions for cone in cones]
