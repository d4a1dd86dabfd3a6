"""Dense or sparse rows, stored for fast inner products."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from formulations.arrays import Array, Matrix, to_dense

# The CSR values, columns and row starts; then `squared_norms`, the width and `max_nonzeros`.
type JitArrays = tuple[Array, Array, Array, Array, int, int]

BREAK_EVEN_DENSITY = 0.35  # the fraction of nonzeros below which sparse kernel products are faster
MIN_SPARSE_ENTRIES, MAX_DENSE_ENTRIES = 100_000, 100_000_000  # for converting sparse to dense
MIN_SPARSE_ROWS, MIN_SPARSE_FEATURES = 500, 50  # for converting dense to sparse
DENSITY_SAMPLE_ROWS = 200
ORIGIN_SAMPLE_ROWS = 64  # these exclude most columns without a pass over X
MAX_COLUMN_RATIO = 2.9  # below 3, with a margin for the rounding of the midrange
_EMPTY_INDICES = np.zeros(0, np.int32), np.zeros(0, np.int64)


@dataclass(frozen=True)
class RowMatrix:
    """Rows, dense or CSR, with their squared norms."""

    X: Matrix
    squared_norms: Array
    max_nonzeros: int  # an upper bound for any row, and so for the terms of an inner product
    max_squared_norm: float  # an upper bound, which indexing does not update

    @classmethod
    def from_matrix(cls, X: Matrix) -> RowMatrix:
        if sparse.issparse(X):
            norms2 = sparse.csr_array((X.data**2, X.indices, X.indptr), X.shape).sum(axis=1)
            return cls(X, norms2, int(np.diff(X.indptr).max(initial=1)), norms2.max(initial=0))
        norms2 = np.einsum("ij,ij->i", X, X)
        return cls(X, norms2, X.shape[1], norms2.max(initial=0))

    def __len__(self) -> int:
        return len(self.squared_norms)

    def __getitem__(self, rows: Array | slice) -> RowMatrix:
        if isinstance(self.X, np.ndarray) and isinstance(rows, np.ndarray):
            X = self.X.take(rows, axis=0)  # faster than indexing
        else:
            X = self.X[rows]
        return RowMatrix(X, self.squared_norms[rows], self.max_nonzeros, self.max_squared_norm)

    @property
    def is_dense(self) -> bool:
        return isinstance(self.X, np.ndarray)

    @cached_property
    def jit_arrays(self) -> JitArrays:
        return *get_csr_arrays(self.X), self.squared_norms, self.X.shape[1], self.max_nonzeros

    def to_float32(self) -> RowMatrix:
        X, norms2 = self.X.astype(np.float32), self.squared_norms.astype(np.float32)
        return RowMatrix(X, norms2, self.max_nonzeros, self.max_squared_norm)


def select_sparse_columns(X: Matrix, columns: Array) -> Matrix:
    """Return X[:, columns] for a CSR X with no other entries, in time independent of its width."""
    order = np.argsort(columns, kind="stable")
    indices = order[np.searchsorted(columns[order], X.indices)].astype(X.indices.dtype)
    return sparse.csr_array((X.data.copy(), indices, X.indptr.copy()), (X.shape[0], len(columns)))


def get_csr_arrays(X: Matrix) -> tuple[Array, Array, Array]:
    """Return the values, their columns and each row's start. For a dense X the last two are empty.

    The index dtypes are fixed, so that Numba compiles each loop once.
    """
    if isinstance(X, np.ndarray):
        values, columns, row_starts = X.ravel(), *_EMPTY_INDICES
    else:
        values, row_starts = X.data.view(), X.indptr.astype(np.int64, copy=False)
        columns = X.indices.astype(np.int32, copy=False)
    values.flags.writeable = False
    return values, columns, row_starts


def choose_storage(X: Matrix, is_linear: bool) -> Matrix:
    """Return X as a dense or a sparse array, whichever is faster for a linear or another kernel."""
    if not sparse.issparse(X):
        return X if is_linear else sparsify_matrix(X, 0.9 * BREAK_EVEN_DENSITY)
    row_count, feature_count = X.shape
    min_density = BREAK_EVEN_DENSITY / 2 if is_linear else BREAK_EVEN_DENSITY
    is_dense, size = X.nnz >= min_density * row_count * feature_count, row_count * feature_count
    if size <= MIN_SPARSE_ENTRIES or (is_dense and size <= MAX_DENSE_ENTRIES):
        return X.toarray()
    return X


def sparsify_matrix(X: Matrix, max_density: float) -> Matrix:
    """Convert X to CSR if it is large and its sampled fraction of nonzeros is < `max_density`."""
    row_count, feature_count = X.shape
    if sparse.issparse(X) or feature_count < MIN_SPARSE_FEATURES or row_count < MIN_SPARSE_ROWS:
        return X
    sample = X[:: row_count // DENSITY_SAMPLE_ROWS]
    if np.count_nonzero(sample) >= max_density * sample.size:
        return X
    nonzeros = (X != 0).ravel().nonzero()[0]  # several times faster than SciPy's conversion
    dtype = sparse.get_index_dtype(maxval=len(nonzeros) + feature_count)
    row_starts = np.searchsorted(nonzeros, np.arange(row_count + 1) * feature_count).astype(dtype)
    columns = (nonzeros % feature_count).astype(dtype)
    return sparse.csr_array((X.ravel()[nonzeros], columns, row_starts), X.shape)


def find_exact_origin(X: Matrix) -> Array:
    """Return a point near the data that can be subtracted from every row without rounding.

    A column whose values are within a factor 3 of each other gets its midrange, and by
    Sterbenz's lemma each difference is exact. Any other column has no offset worth removing.
    """
    origin, sample = np.zeros(X.shape[1]), X[:ORIGIN_SAMPLE_ROWS]
    if sparse.issparse(X):  # only a column without zeros can qualify
        columns, counts = np.unique(sample.indices, return_counts=True)
        columns = columns[counts == sample.shape[0]]
    else:
        columns = np.flatnonzero(_compute_exact_midranges(sample))
    if len(columns):
        origin[columns] = _compute_exact_midranges(X[:, columns])
    return origin


def _compute_exact_midranges(X: Matrix) -> Array:
    low, high = (to_dense(extreme).ravel() for extreme in (X.min(axis=0), X.max(axis=0)))
    ratio = MAX_COLUMN_RATIO
    is_narrow = ((low > 0) & (high < ratio * low)) | ((high < 0) & (low > ratio * high))
    return np.where(is_narrow, (low + high) / 2, 0.0)


def subtract_origin(X: Matrix, origin: Array) -> Matrix:
    """Return X − origin in every row. A sparse X stays sparse."""
    if not origin.any():
        return X
    if not sparse.issparse(X):
        return X - origin
    return X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(origin[None, :])
