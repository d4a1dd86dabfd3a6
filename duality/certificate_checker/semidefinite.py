"""Prove that a symmetric rational matrix is positive semidefinite, by Gaussian elimination."""

import heapq
import math

from flint import arb, arb_mat, fmpq

type Row = dict[int, fmpq]  # a sparse vector
type Matrix = dict[int, Row]  # by row index, with both triangles

MAX_SPARSE_DEGREE = 24  # a longer pivot row is eliminated faster in dense ball arithmetic
MAX_DENSE_ROWS = 2000  # about 1 GB of balls


class _Indefinite(Exception):
    """A pivot is proven negative."""


def is_semidefinite(matrix: Matrix, max_work: float) -> bool:
    """Ball arithmetic decides a regular matrix. A singular one gets `max_work` bit operations."""
    balls = {i: {j: arb(x) for j, x in row.items()} for i, row in matrix.items() if row}
    try:
        if _eliminate(balls, MAX_SPARSE_DEGREE, math.inf) is not None and (
            not balls
            or (
                len(balls) <= MAX_DENSE_ROWS
                and _is_dense_definite([[balls[i].get(j, 0) for j in balls] for i in balls])
            )
        ):
            return True
    except _Indefinite:
        return False
    return factorise_exactly(matrix, max_work) is not None


def factorise_exactly(matrix: Matrix, max_work: float) -> list[tuple[fmpq, Row]] | None:
    """Pairs (d > 0, v) with matrix = Σ v vᵀ / d, or None."""
    try:
        return _eliminate({i: dict(row) for i, row in matrix.items()}, math.inf, max_work)
    except _Indefinite:
        return None


def _eliminate(matrix: Matrix, max_degree: float, max_work: float) -> list[tuple[fmpq, Row]] | None:
    """Replace `matrix` by its Schur complement, shortest row first. None at a bad pivot."""
    queue, factors = sorted((len(row), i) for i, row in matrix.items()), []
    while queue and queue[0][0] <= max_degree:
        degree, i = heapq.heappop(queue)
        if i not in matrix or len(matrix[i]) != degree:
            continue
        if not (row := matrix.pop(i)):
            continue
        if not _is_positive(pivot := row.get(i, 0)):
            return None
        if max_work < math.inf and (max_work := max_work - degree**2 * pivot.height_bits()) < 0:
            return None
        factors.append((pivot, row))
        others = [j for j in row if j != i]
        for index, j in enumerate(others):
            ratio = matrix[j].pop(i) / pivot
            for k in others[index:]:
                matrix[j][k] = matrix[k][j] = matrix[j].get(k, 0) - ratio * row[k]
                if matrix[j][k] == 0:
                    del matrix[j][k]
                    matrix[k].pop(j, None)
            heapq.heappush(queue, (len(matrix[j]), j))
    return factors


def _is_positive(pivot: arb | fmpq) -> bool:
    if pivot < 0:
        raise _Indefinite
    return bool(pivot > 0)


def _is_dense_definite(M: list[list[arb]]) -> bool:
    """[[A, B], [Bᵀ, D]] is definite exactly if A and D − Bᵀ A⁻¹ B are."""
    if (half := len(M) // 2) == 0:
        return _is_positive(M[0][0])
    A = [row[:half] for row in M[:half]]
    if not _is_dense_definite(A):
        return False
    B, D = arb_mat([row[half:] for row in M[:half]]), arb_mat([row[half:] for row in M[half:]])
    return _is_dense_definite((D - B.transpose() * arb_mat(A).solve(B, nonstop=True)).tolist())
