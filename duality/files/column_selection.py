"""Removal of all-zero columns from very wide sparse data, such as hashed features."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from formulations.arrays import Array, Matrix
from formulations.kernels.row_matrix import select_sparse_columns

MAX_UNNARROWED_FEATURES = 100_000  # up to this width, all-zero columns have negligible cost


@dataclass(frozen=True, eq=False)
class Narrowing:
    """Selects the `occurring` columns out of `features`, which changes no built-in kernel."""

    features: int
    occurring: Array  # sorted indices of the columns with a stored entry

    @classmethod
    def fit(cls, X: Matrix) -> Narrowing | None:
        """Return None unless `X` is sparse and so wide that its column count dominates the cost."""
        if not sparse.issparse(X) or X.shape[1] <= max(MAX_UNNARROWED_FEATURES, X.nnz):
            return None
        return cls(X.shape[1], np.unique(X.indices) if X.nnz else np.array([0]))

    def transform(self, X: Matrix) -> Matrix:
        """Select the `occurring` columns, followed by any other nonempty columns of `X`."""
        X = sparse.csr_array(X)
        return select_sparse_columns(
            X, np.append(self.occurring, np.setdiff1d(X.indices, self.occurring))
        )

    def restore(self, X: Matrix) -> Matrix:
        """Map the columns of a narrowed `X` back to their original indices."""
        X = sparse.csr_array(X)
        csr_arrays = X.data, self.occurring[X.indices], X.indptr
        return sparse.csr_array(csr_arrays, shape=(X.shape[0], self.features))
