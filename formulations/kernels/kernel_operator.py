"""The Gram matrix of the training rows, as an operator that never stores all n×n entries."""

from functools import cached_property

import numpy as np

from formulations.arrays import UNIT_ROUNDOFF, Array, Matrix, to_dense, to_fractions
from formulations.errors import InputError
from formulations.kernels.base import Kernel
from formulations.kernels.definiteness import (
    compute_psd_shift,
    find_exact_witness,
    symmetrise_matrix,
)
from formulations.kernels.gram_products import compute_tiled_block, multiply_gram, multiply_tiled
from formulations.kernels.precomputed import Precomputed
from formulations.kernels.row_matrix import find_exact_origin
from formulations.validation import validate_matrix

MAX_GRAM_ROWS = 15_000  # for anything that needs the whole Gram matrix
MAX_FACTOR_CELLS = 50_000_000
MAX_KERNEL_VALUE = 1e250  # leaves its products with multipliers within the range of float64
# For the pivoted Cholesky factorisation of K, scaled to a unit diagonal:
OVERSAMPLING = 64  # sampled rows beyond the maximum rank, so that a higher rank is detected
MAX_SAMPLE_UPDATES = 8
PIVOT_TOLERANCE = 64 * UNIT_ROUNDOFF  # a smaller pivot is rounding error
RESIDUAL_TOLERANCE = 1e-11  # of the diagonal of K − ΦΦᵀ


class KernelOperator:
    """The rows X under a kernel.

    A kernel that is not `trusted` is evaluated once, checked, and replaced by `Precomputed`.

    Parameters
    ----------
    is_translation_invariant : bool
        Whether the problem allows subtracting an `origin` from the rows under the linear kernel.
    exact_X : ndarray of fractions, optional
        The input, if X is a rounded copy of it.

    Attributes
    ----------
    psd_shift : ndarray of shape (n,)
        σ such that K + diag(σ) is positive semidefinite.
    """

    def __init__(
        self, kernel: Kernel, X: Matrix, is_translation_invariant: bool, exact_X: Array | None
    ) -> None:
        self.is_rounded = exact_X is not None
        self._exact_X = X if exact_X is None else exact_X
        self.psd_shift = np.zeros(X.shape[0])
        if not kernel.trusted:
            require_gram_size(X.shape[0], "checking a precomputed or callable kernel")
            if type(kernel) is not Precomputed:
                X = validate_matrix(kernel(X), "the Gram matrix")
                kernel, self.is_rounded = Precomputed(), False
            X = symmetrise_matrix(to_dense(X))
            if not self.is_rounded:  # float and exact arithmetic must use the same matrix
                self._exact_X = X
            self.psd_shift = compute_psd_shift(X)
        can_translate = kernel.stationary or (is_translation_invariant and kernel.linear)
        self.kernel = kernel
        self.origin = find_exact_origin(X) if can_translate else np.zeros(X.shape[1])
        self.points = kernel.prepare_rows(X, self.origin)
        with np.errstate(over="ignore"):
            self.diagonal = kernel.diagonal(self.points)
        maximum = self.diagonal.max()
        if not maximum < MAX_KERNEL_VALUE:
            raise InputError(f"{kernel} overflows on row {self.diagonal.argmax()}; scale the data")
        if maximum < 1 / MAX_KERNEL_VALUE and self._has_nonzero_features():
            raise InputError(
                f"{kernel} underflows: k(x, x) < {1 / MAX_KERNEL_VALUE:g} on every row; "
                "scale the data"
            )

    def _has_nonzero_features(self) -> bool:
        has_nonzero_rows = not self.kernel.trusted or abs(self.points.X).max() > 0
        return bool(has_nonzero_rows and self.exact_diagonal.any())

    def __len__(self) -> int:
        return len(self.points)

    def select_rows(self, rows: Array) -> KernelOperator:
        """Return the operator on `rows`, without the attributes for exact arithmetic."""
        subset = object.__new__(KernelOperator)
        subset.kernel, subset.origin, subset.points = self.kernel, self.origin, self.points[rows]
        subset.diagonal, subset.psd_shift = self.diagonal[rows], self.psd_shift[rows]
        return subset

    def compute_block(self, rows: Array, columns: Array) -> Array:
        return compute_tiled_block(self.kernel, self.points[rows], self.points[columns])

    def multiply_coef(self, coef: Array, rows: Array | None = None) -> Array:
        """Return K[rows] @ coef."""
        A = self.points if rows is None else self.points[rows]
        if self.kernel.linear:
            return A.X @ (self.points.X.T @ coef)
        support = find_nonzero_rows(coef)
        if rows is None:
            weights = coef.reshape(len(coef), -1)[support]
            return multiply_gram(self.kernel, A, support, weights).reshape(coef.shape)
        return multiply_tiled(self.kernel, A, self.points[support], coef[support])

    def compute_factor(self, max_rank: int | None = None) -> Matrix | None:
        """Return Φ with ΦΦᵀ = K up to rounding, or None if it needs over `max_rank` columns."""
        if self.kernel.linear and self.points.X.shape[1] <= (max_rank or np.inf):
            return self.points.X
        return self._compute_cholesky(min(max_rank or len(self), MAX_FACTOR_CELLS // len(self)))

    def _compute_cholesky(self, max_rank: int) -> Array | None:
        """Factor a sample of rows and extend to all. Resample the rows with large residuals."""
        from scipy.linalg import lapack, solve_triangular

        n = len(self)
        norms = np.sqrt(np.maximum(self.diagonal, self.psd_shift / UNIT_ROUNDOFF**0.5))
        norms[norms == 0] = 1
        tolerance = PIVOT_TOLERANCE + (self.psd_shift / norms**2).max()
        all_rows = np.arange(n)
        sample = all_rows[:: max(1, n // (max_rank + OVERSAMPLING))]
        for _ in range(MAX_SAMPLE_UPDATES):
            K = self.compute_block(sample, sample) / norms[sample] / norms[sample, None]
            L, order, rank, _ = lapack.dpstrf(K, tol=tolerance, lower=True)
            if rank > max_rank:
                return None
            order, L = sample[order - 1], np.tril(L[:, :rank])
            if len(sample) == n or not rank:
                Phi = np.zeros((n, max(rank, 1)))
                Phi[order, :rank] = L * norms[order, None]
                return Phi
            columns = self.compute_block(all_rows, order[:rank]) / norms[order[:rank]]
            Phi = solve_triangular(L[:rank], columns.T, lower=True, check_finite=False).T
            residuals = np.abs(self.diagonal - np.einsum("ij,ij->i", Phi, Phi)) / norms**2
            worst_rows = np.argsort(-residuals)[:max_rank]
            if residuals[worst_rows[0]] < RESIDUAL_TOLERANCE:
                return np.ascontiguousarray(Phi)
            sample = np.union1d(order[:rank], worst_rows)
        return None

    @cached_property
    def exact_points(self) -> Array:
        """The unrounded rows minus `origin`, as python-flint rationals."""
        from formulations.kernels.rational import to_flint

        X = to_flint(to_dense(self._exact_X))
        return X - to_flint(self.origin) if self.origin.any() else X

    def compute_exact_block(self, rows: Array, columns: Array) -> Array:
        X = self.exact_points
        if isinstance(self.kernel, Precomputed):
            return (X[np.ix_(rows, columns)] + X[np.ix_(columns, rows)].T) / 2
        return self.kernel.evaluate_exactly(X[rows], X[columns])

    @cached_property
    def exact_diagonal(self) -> Array:
        from formulations.kernels.rational import get_midpoint

        if isinstance(self.kernel, Precomputed):
            return to_fractions(self._exact_X.diagonal())
        return get_midpoint(self.kernel.compute_exact_diagonal(self.exact_points))

    @cached_property
    def underflow_error(self) -> float:
        """The absolute error that underflow adds to an entry of K."""
        return self.kernel.bound_underflow(self.points)

    def has_same_gram(self, other: KernelOperator) -> bool:
        """For equal kernels on equal rows: whether a callable returned the same values for both."""
        return self.kernel.trusted or np.array_equal(self.points.matrix, other.points.matrix)

    @cached_property
    def exact_witness(self) -> Array | None:
        """c with cᵀKc < 0 in exact arithmetic, if there is one."""
        if not self.psd_shift.any():
            return None
        K = to_dense(self._exact_X)
        # Duplicate rows make a matrix singular, but not indefinite.
        floats = self.points.matrix
        _, rows, copies = np.unique(floats, axis=0, return_index=True, return_inverse=True)
        are_duplicates_exact = (K == K[np.ix_(rows[copies], rows[copies])]).all()
        if are_duplicates_exact and not compute_psd_shift(floats[np.ix_(rows, rows)]).any():
            return None
        K = to_fractions(K)
        return find_exact_witness(K + K.T if self.is_rounded else K)


def find_nonzero_rows(coef: Array) -> Array:
    return (coef != 0 if coef.ndim == 1 else (coef != 0).any(axis=1)).nonzero()[0]


def require_gram_size(row_count: int, purpose: str) -> None:
    """Raise an InputError that starts with `purpose` if `row_count` exceeds MAX_GRAM_ROWS."""
    if row_count > MAX_GRAM_ROWS:
        raise InputError(
            f"{purpose} needs the whole Gram matrix, which is limited to {MAX_GRAM_ROWS:,} rows, "
            f"not {row_count:,}; duality.solve and duality.verify take more with a built-in kernel"
        )
