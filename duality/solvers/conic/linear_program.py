"""HiGHS's simplex method, and the equilibration that precedes it."""

from collections.abc import Mapping
from functools import partial
from itertools import chain

import highspy
import numpy as np
from scipy import sparse

from duality.bounds.residual_scaling import compute_group_maxima, replace_zeros
from duality.certificate_checker.semidefinite import Row
from duality.solvers.conic.budget import Budget
from duality.solvers.interruption import run_interruptibly
from formulations.arrays import Array

type Options = Mapping[str, object]

RUIZ_ITERATIONS = 3  # each halves the exponent of the imbalance
MIN_POLLED_NONZEROS = 10_000  # a smaller LP rarely takes a second
ACTIVITY = "solving a linear program"
OPTIONS = {
    "output_flag": False,
    "solver": "simplex",
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
    "small_matrix_value": 1e-12,  # the least that HiGHS allows
}


def convert_to_floats(rows: list[Row], column_count: int) -> sparse.csr_array:
    ends = np.cumsum([0, *map(len, rows)])
    columns = np.fromiter(chain.from_iterable(rows), int, ends[-1])
    values = np.fromiter(map(float, chain.from_iterable(map(dict.values, rows))), float, ends[-1])
    return sparse.csr_array((values, columns, ends), (len(rows), column_count))


def get_entry_rows(A: sparse.csr_array) -> Array:
    return np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))


def compute_maxima(indices: Array, values: Array, length: int) -> Array:
    """The largest of `values` at each index, or 1 if that is not positive."""
    return replace_zeros(compute_group_maxima(indices, values, length))


def equilibrate_matrix(A: sparse.csr_array) -> tuple[sparse.csr_array, Array, Array]:
    """diag(r) A diag(c) with a largest entry near 1 in each row and column, then r and c."""
    rows, columns, sizes = get_entry_rows(A), A.indices, np.abs(A.data)
    r, c = np.ones(A.shape[0]), np.ones(A.shape[1])
    for _ in range(RUIZ_ITERATIONS):
        c /= np.sqrt(compute_maxima(columns, sizes * r[rows] * c[columns], len(c)))
        r /= compute_maxima(rows, sizes * r[rows] * c[columns], len(r))
    return sparse.csr_array((A.data * r[rows] * c[columns], columns, A.indptr), A.shape), r, c


def run_simplex(
    cost: Array,
    A: sparse.csr_array | sparse.csc_array,
    row_bounds: tuple[Array, Array],
    column_bounds: tuple[Array, Array],
    budget: Budget,
    options: Options | None = None,
) -> highspy.Highs:
    """Minimise costᵀx with Ax and x within their (lower, upper) bounds."""
    budget.check_time(ACTIVITY)
    solver = highspy.Highs()
    for name, value in {**OPTIONS, "time_limit": budget.remaining, **(options or {})}.items():
        solver.setOptionValue(name, value)
    layout = highspy.MatrixFormat.kRowwise if A.format == "csr" else highspy.MatrixFormat.kColwise
    sizes, integrality = (A.shape[1], A.shape[0], A.nnz), np.zeros(len(cost), np.int32)
    matrix = A.indptr[:-1].astype(np.int32), A.indices.astype(np.int32), A.data
    minimise = int(highspy.ObjSense.kMinimize)
    solver.passModel(
        *sizes, int(layout), minimise, 0.0, cost, *column_bounds, *row_bounds, *matrix, integrality
    )
    if A.nnz < MIN_POLLED_NONZEROS:
        solver.run()
    else:
        _run_interruptibly(solver, budget)
    if solver.getModelStatus() == highspy.HighsModelStatus.kTimeLimit:
        raise budget.create_error(ACTIVITY)
    return solver


def _run_interruptibly(solver: highspy.Highs, budget: Budget) -> None:
    solver.HandleUserInterrupt = True
    stop_workers = partial(solver.resetGlobalScheduler, False)
    run_interruptibly(
        solver.run, solver.cancelSolve, partial(budget.check_time, ACTIVITY), stop_workers
    )
    solver.HandleUserInterrupt = False  # the callback is a reference cycle


def read_basis(solver: highspy.Highs) -> tuple[Array, Array]:
    """Whether each column is basic, and whether each row is not."""
    indices = np.asarray(solver.getBasicVariables()[1])  # row i is listed as −1 − i
    is_basic, is_tight = np.zeros(solver.getNumCol(), bool), np.ones(solver.getNumRow(), bool)
    is_basic[indices[indices >= 0]], is_tight[-1 - indices[indices < 0]] = True, False
    return is_basic, is_tight


def is_decided(solver: highspy.Highs) -> bool:
    return is_optimal(solver) or solver.getModelStatus() == highspy.HighsModelStatus.kInfeasible


def is_optimal(solver: highspy.Highs) -> bool:
    return bool(solver.getModelStatus() == highspy.HighsModelStatus.kOptimal)
