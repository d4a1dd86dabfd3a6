"""Solve a cone program for the step from a point, in units that do not depend on the user's."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from duality.bounds.residual_scaling import (
    compute_geometric_means,
    compute_group_maxima,
    estimate_lengths,
    label_components,
    replace_zeros,
)
from duality.expressions.cone_program import ConeProgram
from duality.results.status import SolverStatus
from duality.solvers import cone_scaling
from duality.solvers.cone_scaling import ROUNDING_TOLERANCE, find_cone_starts, scale_matrix
from duality.solvers.cone_solver import convert_blocks, solve_cone_program
from formulations.arrays import Array, Matrix

# Thresholds for the sine of the angle between a column and the span of the preceding columns.
MAX_COLLINEAR_SINE = 1e-2  # below it, the column is orthogonalised
MIN_SOLVER_SINE = 1e-4  # below it, only a solve in the orthogonalised basis is trusted
MIN_INDEPENDENT_SINE = 100 * ROUNDING_TOLERANCE  # below it, the column is linearly dependent
MIN_DENSITY = 0.05  # a combination of sparser columns would cause fill-in
MAX_QR_OPERATIONS = 2e9  # rows × columns² of the dense factorisation
MIN_DISTANCE = 1e-3  # a smaller slack, relative to a row's smallest term, belongs to an active row
MAX_SLACK = 1e3  # a larger slack, in scaled units, would loosen the solver's relative tolerances


class Step(NamedTuple):
    """A solver's step in the program's columns, and by column the error of its objective value.

    The error is the duality gap plus the residuals' effect on it, and is infinite if the solver
    did not converge. Only its sum over a connected component has a meaning.
    """

    x: Array
    errors: Array


def find_components(program: ConeProgram) -> tuple[Array, Array]:
    """The labels of the columns and of the rows, by independent subproblem."""
    (row_count, column_count), (rows, columns) = program.A.shape, program.A.nonzero()
    edges = [(column_count + rows, columns), program.P.nonzero()]
    edges.append((column_count + np.arange(row_count), column_count + find_cone_starts(program)))
    labels = label_components(edges, column_count + row_count)
    return labels[:column_count], labels[column_count:]


def generate_steps(
    program: ConeProgram,
    origin: Array,
    lengths: Array,
    objective_scales: Array,
    labels: tuple[Array, Array],
) -> Iterator[Step]:
    """Steps from `origin` to an optimum, one for each scaling of `program`.

    Parameters
    ----------
    origin, lengths : array
        By column, the point and its typical step. Both are 0 for CVXPY's auxiliary variables.
    objective_scales : array
        By column, the scale of its component's objective.
    labels : tuple
        The result of `find_components`.
    """
    A, b = cone_scaling.replace_infinite_rows(program, 1.0)
    b = b - A @ origin
    # Rounding errors would make redundant equalities inconsistent.
    b[np.abs(b) <= ROUNDING_TOLERANCE * (abs(A) @ np.abs(origin))] = 0
    P, c = program.P, program.c + program.P @ origin
    is_inactive = np.abs(b) > MIN_DISTANCE * _compute_min_terms(A, lengths)
    distances = np.where(is_inactive & np.isfinite(program.b), np.abs(b), 0)
    starts, (G, cones) = find_cone_starts(program), convert_blocks(program.blocks)
    column_labels, row_labels = labels
    label_count = np.max(np.r_[column_labels, row_labels]) + 1
    column_counts = np.bincount(column_labels, minlength=label_count)[column_labels]

    def solve_scaled(A: Matrix, P: Matrix, c: Array, rows: Array, columns: Array) -> Step:
        max_slacks = cone_scaling.compute_cone_maxima(np.abs(rows * b), starts)
        rows, weights = rows / np.maximum(1, max_slacks / MAX_SLACK), columns / objective_scales
        A, P, c = scale_matrix(A, rows, columns), scale_matrix(P, weights, columns), weights * c
        x, z, s, status = solve_cone_program(P, c, G @ A, G @ (rows * b), cones)
        if status is not SolverStatus.OPTIMAL:
            return Step(columns * x, np.full(len(x), np.inf))
        slacks = rows * b - A @ x
        # A semidefinite cone leaves the skew-symmetric part of its slack free.
        z, s = G.T @ z, G.T @ s + (slacks - G.T @ (G @ slacks))
        gaps = np.abs(np.bincount(starts, z * s, len(b))) + np.abs(z * (A @ x + s - rows * b))
        gradient = P @ x + c + A.T @ z
        # A solver that stalls takes a short step, so the Newton step's decrease counts as well.
        errors = np.abs(x * gradient) + gradient**2 / replace_zeros(P.diagonal(), np.inf)
        errors += np.bincount(row_labels, gaps, label_count)[column_labels] / column_counts
        return Step(columns * x, errors * objective_scales)

    def generate_scalings(A: Matrix) -> Iterator[tuple[Array, Array]]:
        default_lengths, has_distance = replace_zeros(lengths), abs(A).T @ distances > 0
        estimates = np.where(has_distance, estimate_lengths(abs(A), distances), default_lengths)
        for initial in (estimates, default_lengths):
            rows, columns = cone_scaling.equilibrate_matrix(A, starts, initial)
            # Equilibration leaves one factor free in each component: make its typical slack 1.
            indices = np.flatnonzero(distances)
            slacks = (rows * distances)[indices]
            factors = compute_geometric_means(row_labels[indices], slacks, label_count)
            yield rows / factors[row_labels], columns * factors[column_labels]
        yield rows, columns
        yield np.ones(len(b)), np.ones(len(c))

    basis, sine = _orthogonalise_columns(sp.vstack([A, P], format="csr"), np.flatnonzero(lengths))
    if basis is not None:
        data = A @ basis, basis.T @ P @ basis, basis.T @ c
        for scaling in generate_scalings(data[0]):
            step = solve_scaled(*data, *scaling)
            yield Step(basis @ step.x, step.errors)
    if sine > MIN_SOLVER_SINE:
        yield from (solve_scaled(A, P, c, *scaling) for scaling in generate_scalings(A))


def _compute_min_terms(A: Matrix, lengths: Array) -> Array:
    """For each row i, the smallest nonzero |A[i, j]| * lengths[j], or 0 if there is none."""
    entries = sp.coo_array(A)
    terms = np.abs(entries.data) * lengths[entries.col]
    inverses = compute_group_maxima(entries.row[terms > 0], 1 / terms[terms > 0], A.shape[0])
    return 1 / replace_zeros(inverses, np.inf)


def _orthogonalise_columns(matrix: Matrix, columns: Array) -> tuple[Matrix | None, float]:
    """A basis that separates nearly collinear `columns` (None if none are), and the minimum sine.

    A feature such as a timestamp is nearly collinear with the intercept. The solver's
    regularisation would suppress the direction in which the two cancel.
    """
    matrix, width = matrix.copy(), matrix.shape[1]
    matrix.eliminate_zeros()
    coupling = matrix[:, columns]
    is_coupling = np.diff(coupling.indptr) > 1
    is_bounded = abs(coupling).T @ ~is_coupling > 0
    coupling = coupling[np.flatnonzero(is_coupling)]
    entry_counts = np.bincount(coupling.indices, minlength=len(columns))
    is_dense = entry_counts > MIN_DENSITY * coupling.shape[0]
    columns = columns[is_dense]
    if len(columns) < 2 or coupling.shape[0] * len(columns) ** 2 > MAX_QR_OPERATIONS:
        return None, 1.0
    dense = coupling[:, np.flatnonzero(is_dense)].toarray()
    maxima = np.abs(dense / np.abs(dense).max(axis=0)).max(axis=1)
    dense = dense[maxima > 0] / maxima[maxima > 0, None]
    # Pivoting takes the longest columns first. Halving the bounded ones puts free columns, such as
    # an intercept, before them, so that bounds and penalties stay on single columns.
    norms = np.linalg.norm(dense, axis=0) * np.where(is_bounded[is_dense], 2, 1)
    R, order = scipy.linalg.qr(dense / norms, mode="r", pivoting=True)
    sines = np.abs(np.diag(R))
    rank, first = int(np.sum(sines > MIN_INDEPENDENT_SINE)), int(np.sum(sines > MAX_COLLINEAR_SINE))
    if first == rank:
        return None, 1.0
    block = scipy.linalg.solve_triangular(R[:rank, :rank], np.diag(np.diag(R))[:rank, first:rank])
    scales, columns = norms[order], columns[order]
    block = np.triu(block, 1 - first) * scales[first:rank] / scales[:rank, None]
    i, j = np.nonzero(block)
    offsets = sp.csr_array((block[i, j], (columns[i], columns[first + j])), (width, width))
    return sp.eye_array(width, format="csr") + offsets, sines[rank - 1]
