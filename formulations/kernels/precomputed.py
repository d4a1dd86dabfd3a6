"""The kernel whose values the user supplies as a matrix."""

from dataclasses import dataclass

import numpy as np

from formulations.arrays import Array, Matrix, to_dense
from formulations.kernels.base import Kernel


@dataclass(frozen=True)
class PrecomputedRows:
    """The rows `indices` of a `matrix` that has one column for each training row."""

    matrix: Array
    indices: Array

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Array | slice) -> PrecomputedRows:
        return PrecomputedRows(self.matrix, self.indices[rows])


@dataclass(frozen=True)
class Precomputed(Kernel):
    """X is the Gram matrix itself. A new row is its kernel values against the training rows."""

    can_combine = False

    def prepare_rows(self, X: Matrix, origin: Array) -> PrecomputedRows:
        return PrecomputedRows(to_dense(X), np.arange(X.shape[0]))

    def block(self, A: PrecomputedRows, B: PrecomputedRows) -> Array:
        return A.matrix[np.ix_(A.indices, B.indices)]

    def diagonal(self, A: PrecomputedRows) -> Array:
        return A.matrix[A.indices, A.indices]

    def bound_rounding_error(self, A: PrecomputedRows) -> Array:
        return np.zeros(len(A))
