"""Diagonal scaling of cone programs.

The rows of one cone must share a factor. `starts` gives each row the first row of its cone.
"""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from duality.bounds.residual_scaling import compute_group_maxima, replace_zeros
from duality.expressions.cone_program import ConeProgram
from formulations.arrays import Array, Matrix

ROUNDING_TOLERANCE = 1e-14  # the error of a sum whose exact value is 0, relative to its terms
RUIZ_ITERATION_COUNT = 6  # each halves the exponent of the imbalance
REWEIGHTING_COUNT = 4  # iterations of the reweighted least-squares fit of `fit_units`
FIT_TOLERANCE = 1e-6  # of LSQR: units need few digits
OUTLIER_THRESHOLD = 2  # a scaled coefficient whose logarithm is below −2 gets a smaller weight
MAX_LOG_UNIT = 300  # the product of two units must not overflow


def find_cone_starts(program: ConeProgram) -> Array:
    starts = np.arange(len(program.b))
    for block in program.blocks:
        indices = block.start + block.cones.layout
        starts[indices] = indices[:, :1]
    return starts


def compute_cone_maxima(values: Array, starts: Array) -> Array:
    """For each row, the maximum of `values` over its cone."""
    return compute_group_maxima(starts, values, len(values))[starts]


def replace_infinite_rows(program: ConeProgram, bound: float) -> tuple[Matrix, Array]:
    """A and b, with 0 ≤ `bound` for each row whose bound is infinite."""
    is_finite = np.isfinite(program.b)
    A = scale_matrix(program.A, is_finite, np.ones(len(program.c)))
    return A, np.where(is_finite, program.b, bound)


def scale_matrix(matrix: Matrix, row_factors: Array, column_factors: Array) -> Matrix:
    """diag(row_factors) @ matrix @ diag(column_factors), with the sparsity pattern of `matrix`."""
    matrix = matrix.tocsr()
    data = matrix.data * np.repeat(row_factors, np.diff(matrix.indptr))
    data = data * column_factors[matrix.indices]
    # SciPy sorts indices in place, which would corrupt `matrix` if they were shared.
    return sp.csr_array((data, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)


def equilibrate_matrix(A: Matrix, starts: Array, columns: Array) -> tuple[Array, Array]:
    """Ruiz's row and column factors for `A`, from the initial column factors `columns`."""
    entries, rows = sp.coo_array(abs(A)), np.ones(A.shape[0])
    for iteration in range(RUIZ_ITERATION_COUNT):
        power = 0.5 if iteration else 1.0  # a full first step removes the rows' units
        scaled = entries.data * rows[entries.row] * columns[entries.col]
        maxima = compute_cone_maxima(compute_group_maxima(entries.row, scaled, len(rows)), starts)
        rows = rows / replace_zeros(maxima) ** power
        scaled = entries.data * rows[entries.row] * columns[entries.col]
        maxima = compute_group_maxima(entries.col, scaled, len(columns))
        columns = columns / replace_zeros(maxima) ** power
    return rows, columns


def fit_units(P: Matrix, c: Array, A: Matrix, b: Array, starts: Array) -> tuple[Array, float]:
    """Units of the columns and of the objective that bring all coefficients close to 1.

    This is a least-squares fit of log |coefficient| (Curtis-Reid scaling), so the scaled program
    is the same for any units of the input.
    """
    # The unknowns are the log units of the columns, the cones and the objective, and then a 0.
    cones, objective = len(c) + starts, len(c) + len(b)
    constant = objective + 1
    A, P = sp.coo_array(A), sp.coo_array(P)
    groups = [  # coefficients, the two units that multiply them, and the unit that divides them
        (A.data, A.col, constant, cones[A.row]),
        (b, constant, constant, cones),
        (c, np.arange(len(c)), constant, objective),
        (P.data, P.row, P.col, objective),
    ]
    table = np.hstack([np.broadcast_arrays(*group) for group in groups])
    table = table[:, table[0] != 0]
    logs, count = np.log(np.abs(table[0])), table.shape[1]
    indices = np.tile(np.arange(count), 3), table[1:].ravel().astype(int)
    design = sp.csr_array((np.repeat([-1.0, -1.0, 1.0], count), indices), (count, constant + 1))
    design, weights = design[:, :constant], np.ones(count)
    for _ in range(REWEIGHTING_COUNT):
        weighted = sp.diags_array(weights) @ design
        fit = lsqr(weighted, weights * logs, atol=FIT_TOLERANCE, btol=FIT_TOLERANCE)[0]
        # Coefficients far below 1, such as rounding errors, must not determine the units.
        weights = 1 / np.maximum(1, (design @ fit - logs) / OUTLIER_THRESHOLD) ** 2
    units = np.exp(np.clip(fit, -MAX_LOG_UNIT, MAX_LOG_UNIT))
    return units[: len(c)], float(units[objective])
