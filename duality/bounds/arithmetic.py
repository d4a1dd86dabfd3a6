"""Decision values and ‖w‖² with bounds on their rounding errors, at three precisions.

u is the unit roundoff. docs/accuracy.md has the argument.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from formulations import Formulation
from formulations._runtime.thread_pool import map_parallel, split_range
from formulations.arrays import (
    UNDERFLOW_ERROR,
    UNIT_ROUNDOFF,
    Array,
    Matrix,
    Number,
    sum_accurately,
    to_floats,
    to_fractions,
)
from formulations.kernels.centring import CentredRows, KernelCentring, is_nearly_constant
from formulations.kernels.gram_products import count_roundings, multiply_gram
from formulations.kernels.kernel_operator import KernelOperator, find_nonzero_rows
from formulations.standard import StandardForm

# Constants of the proofs.
SECOND_ORDER_FACTOR = 1.01  # covers the terms in u², and the rounding of an error bound itself
NORM_ROUNDINGS = 12  # in ‖w‖²: at most 9 in `sum_accurately`, 1 in each product, and a margin
STATIONARY_ENTRY_FLOOR = 1e-8  # for RBF, K_ij errs by (ρ_i + ρ_j)(K_ij + this · max K_ii)

# Limits on the cost. None affects a proof.
MAX_EXACT_ENTRIES = 3_000_000  # of K, or of X for the linear kernel
MAX_EXACT_PRODUCTS = 300 * MAX_EXACT_ENTRIES  # rows × features × support vectors
MAX_EXACT_DEFINITENESS = 400  # rows of a precomputed K whose definiteness is decided exactly
MAX_QUICK_EXACT_ENTRIES = 3000  # of K; up to it, double-double saves no time over fractions
EXACT_BLOCK_ROWS = 256
DENSE_CHUNK_ENTRIES, MIN_DENSE_CHUNK_ROWS = 100_000, 256  # a chunk of X fits in the CPU cache
SPARSE_CHUNK_COUNT, MIN_SPARSE_CHUNK_ROWS = 4, 4096  # slicing a sparse X copies it
MAX_SUM_CHUNK_ROWS = 2048  # a shorter sum has a smaller rounding error

# The precision of a ball: `BASE_WORDS`, and one more for each `BITS_PER_EXTRA_WORD` that cancel.
WORD_BITS, BASE_WORDS, BITS_PER_EXTRA_WORD = 64, 4, 24
UNBOUNDED_MULTIPLIER_FACTOR = 1e16  # stands in for C = ∞, relative to the data's scale of Σ|β|


@dataclass(frozen=True)
class FunctionValues:
    """f_i = ⟨w, Φ(x_i)⟩ for every row, and ‖w‖², each with a bound on its absolute error."""

    f: Array
    error: Array
    norm2: Number
    norm2_error: Number
    w: Array | None = None  # for the linear kernel
    is_zero: bool = False  # w or its coefficients are exactly 0, so nothing has underflowed


class Float64Arithmetic:
    """float64 with a priori bounds: a sum of m terms errs by at most m·u·Σ|terms|."""

    name = "float64"
    unit_roundoff: Number = UNIT_ROUNDOFF

    def get_form(self, model: Formulation) -> StandardForm:
        return model.form

    def convert_array(self, values: ArrayLike) -> Array:
        return to_floats(values)

    def get_psd_shift(self, space: KernelOperator) -> Array:
        """The diagonal σ for which K + diag(σ) is known to be positive semidefinite."""
        return space.psd_shift

    def evaluate_coef(self, space: KernelOperator, coef: Array) -> FunctionValues:
        """The values of w = Σ coef_i Φ(x_i), for `coef` of shape (n, *output_shape)."""
        if space.kernel.linear:
            return self._evaluate_linear_coef(space, coef)
        columns = coef.reshape(len(coef), -1)
        f, error = self.multiply_kernel(space, columns, find_nonzero_rows(coef))
        error = error + self.get_psd_shift(space)[:, None] * np.abs(columns)
        terms = columns * f
        norm2_error = sum_accurately(np.abs(columns) * error)
        norm2_error += NORM_ROUNDINGS * self.unit_roundoff * sum_accurately(np.abs(terms))
        f, error = f.reshape(coef.shape), error.reshape(coef.shape)
        return FunctionValues(f, error, sum_accurately(terms), norm2_error, is_zero=not coef.any())

    def multiply_kernel(
        self, space: KernelOperator, coef: Array, support: Array
    ) -> tuple[Array, Array]:
        """K @ coef and its error, for `coef` of shape (n, k) with the nonzero rows `support`."""
        kernel, points, k = space.kernel, space.points, coef.shape[1]
        rho = kernel.bound_rounding_error(points)[:, None]
        sum_error = count_roundings(kernel, points, len(support)) * UNIT_ROUNDOFF
        if not kernel.stationary:
            f = multiply_gram(kernel, points, support, coef[support])
            return f, _bound_product_error(space, np.abs(coef), rho, sum_error)
        # K_ij errs in proportion to its value, so k more columns give the error in the same pass.
        weights = np.abs(coef) * (rho + sum_error)
        sums = multiply_gram(kernel, points, support, np.concatenate([coef, weights], 1)[support])
        error = sums[:, k:] + STATIONARY_ENTRY_FLOOR * space.diagonal.max() * weights.sum(axis=0)
        return sums[:, :k], SECOND_ORDER_FACTOR * error * (1 + rho / (rho.min() + sum_error))

    def evaluate_w(self, space: KernelOperator, w: Array) -> FunctionValues:
        """The values of `w`, of shape (features, *output_shape), for the linear kernel."""
        X, abs_w = space.points.X, np.abs(w)
        f, magnitudes = np.empty((2, len(space), *w.shape[1:]))

        def evaluate_chunk(rows: slice) -> None:
            chunk = X[rows]
            f[rows], magnitudes[rows] = chunk @ w, abs(chunk) @ abs_w

        map_parallel(evaluate_chunk, _split_rows(X, len(space)))
        norm2, underflow = sum_accurately(w * w), UNDERFLOW_ERROR if w.any() else 0.0
        error = SECOND_ORDER_FACTOR * (space.points.max_nonzeros + 1) * UNIT_ROUNDOFF * magnitudes
        norm2_error = NORM_ROUNDINGS * UNIT_ROUNDOFF * norm2 + underflow
        return FunctionValues(f, error + underflow, norm2, norm2_error, w, not w.any())

    def _evaluate_linear_coef(self, space: KernelOperator, coef: Array) -> FunctionValues:
        X, support = space.points.X, find_nonzero_rows(coef)
        chunks = _split_rows(X, len(support), MAX_SUM_CHUNK_ROWS)

        def sum_chunk(rows: slice) -> tuple[Array, Array]:
            """The chunk's term of w, and its error in units of u."""
            A, weights = space.points[support[rows]].X.T, coef[support[rows]]
            terms = np.bincount(A.indices).max(initial=0) if sparse.issparse(X) else len(weights)
            return A @ weights, (terms + len(chunks) + 1) * (abs(A) @ np.abs(weights))

        w, w_error = np.zeros((2, X.shape[1], *coef.shape[1:]))
        for partial_sum, roundings in map_parallel(sum_chunk, chunks):
            w += partial_sum
            w_error += SECOND_ORDER_FACTOR * UNIT_ROUNDOFF * roundings + UNDERFLOW_ERROR
        values = self.evaluate_w(space, w)
        # Cauchy-Schwarz. Squares of tiny rows or errors underflow, so neither norm is taken as 0.
        row_norms = np.sqrt(space.diagonal + UNDERFLOW_ERROR)
        error_norm = np.sqrt((w_error * w_error).sum() + (UNDERFLOW_ERROR if coef.any() else 0))
        error = (values.error.T + SECOND_ORDER_FACTOR * row_norms * error_norm).T
        norm2_change = SECOND_ORDER_FACTOR * sum_accurately(w_error * (2 * np.abs(w) + w_error))
        norm2_error = values.norm2_error + norm2_change
        return FunctionValues(values.f, error, values.norm2, norm2_error, w, values.is_zero)


class BatchedArithmetic(Float64Arithmetic):
    """float64 that computes K @ coef for all `coefs` in advance, in one pass over the kernel."""

    def __init__(self, space: KernelOperator, coefs: Iterable[Array]) -> None:
        self._products: dict[bytes, tuple[Array, Array]] = {}
        if not space.kernel.linear and (coefs := list(coefs)):
            columns = np.column_stack(coefs)
            products = super().multiply_kernel(space, columns, find_nonzero_rows(columns))
            values, errors = (np.hsplit(matrix, len(coefs)) for matrix in products)
            for coef, f, error in zip(coefs, values, errors, strict=True):
                self._products[coef.tobytes()] = f, error

    def multiply_kernel(
        self, space: KernelOperator, coef: Array, support: Array
    ) -> tuple[Array, Array]:
        product = self._products.pop(coef.tobytes(), None)
        return product or super().multiply_kernel(space, coef, support)


class DoubleDoubleArithmetic(Float64Arithmetic):
    """Kernel sums in pairs of floats: about five times slower, with errors 1e5 times smaller."""

    name = "double-double"

    def multiply_kernel(
        self, space: KernelOperator, coef: Array, support: Array
    ) -> tuple[Array, Array]:
        from duality.bounds.double_double import multiply_gram_precisely

        f, rho = multiply_gram_precisely(space, coef, support)
        # A compensated dot product of m terms errs by (m·u)²·Σ|terms|, and by its last rounding.
        sum_error = ((len(support) + 4) * 2 * UNIT_ROUNDOFF) ** 2
        error = _bound_product_error(space, np.abs(coef), rho[:, None], sum_error)
        return f, 2 * UNIT_ROUNDOFF * np.abs(f) + error


@dataclass(frozen=True)
class RationalArithmetic(Float64Arithmetic):
    """Exact fractions. An irrational kernel value is a ball of `bits` bits."""

    bits: int = WORD_BITS * BASE_WORDS
    name = "rational"
    unit_roundoff = Fraction(0)

    def get_form(self, model: Formulation) -> StandardForm:
        return model.exact_form

    def convert_array(self, values: ArrayLike) -> Array:
        return to_fractions(values)

    def get_psd_shift(self, space: KernelOperator) -> Array:
        is_semidefinite = len(space) <= MAX_EXACT_DEFINITENESS and space.exact_witness is None
        return to_fractions(np.zeros(len(space)) if is_semidefinite else space.psd_shift)

    def multiply_kernel(
        self, space: KernelOperator, coef: Array, support: Array
    ) -> tuple[Array, Array]:
        from formulations.kernels import rational

        weights = rational.to_flint(coef[support])
        with rational.set_precision(self.bits):
            blocks = (
                space.compute_exact_block(np.arange(len(space))[rows], support)
                for rows in split_range(len(space), EXACT_BLOCK_ROWS)
            )
            f = np.vstack([rational.multiply_matrices(block, weights) for block in blocks])
            return rational.get_midpoint(f), rational.get_radius(f)

    def evaluate_w(self, space: KernelOperator, w: Array) -> FunctionValues:
        f = _multiply_exactly(space.exact_points, w)
        return FunctionValues(f, 0 * f, sum_accurately(w * w), Fraction(0), w, not w.any())

    def _evaluate_linear_coef(self, space: KernelOperator, coef: Array) -> FunctionValues:
        return self.evaluate_w(space, _multiply_exactly(space.exact_points.T, coef))


@dataclass(frozen=True, eq=False, kw_only=True)
class CentredArithmetic(RationalArithmetic):
    """For the nearly constant kernel of `source`: O(n) operations on fractions, not O(n²)."""

    source: KernelOperator
    centring: KernelCentring
    rows: CentredRows

    @classmethod
    def from_model(cls, model: Formulation) -> Self | None:
        """None unless the kernel is nearly constant on all rows."""
        space = model.space
        if not (is_within_exact_limit(space, 1) and is_nearly_constant(space.kernel, space.points)):
            return None
        bits = choose_precision_bits(model.form)
        centring = KernelCentring.from_rows(space.kernel, space.points, space.exact_points, bits)
        rows = centring.transform_rows(space.exact_points)
        is_complete = len(rows.indices) == len(space) and rows.points.X.any()
        return cls(bits, source=space, centring=centring, rows=rows) if is_complete else None

    def multiply_kernel(
        self, space: KernelOperator, coef: Array, support: Array
    ) -> tuple[Array, Array]:
        if space is not self.source or not len(support):
            return super().multiply_kernel(space, coef, support)
        f, error = self.centring.multiply_kernel(self.rows, self.rows[support], coef[support])
        return f, to_fractions(error)


def generate_arithmetics(
    model: Formulation, support_count: int, exact: bool = False
) -> Iterator[Float64Arithmetic]:
    """The arithmetics that are valid for `model` and within the cost limits, cheapest first.

    An `exact` candidate skips the floats if it can.
    """
    space = model.space
    can_use_fractions = space.is_rounded or is_within_exact_limit(space, support_count)
    is_large = len(space) * support_count > MAX_QUICK_EXACT_ENTRIES
    if not space.is_rounded and not (exact and can_use_fractions):
        yield Float64Arithmetic()
        if not space.kernel.linear and is_large:
            yield DoubleDoubleArithmetic()
    if is_large and (centred := CentredArithmetic.from_model(model)):
        yield centred
    if can_use_fractions:
        yield RationalArithmetic(choose_precision_bits(model.form))


def is_within_exact_limit(space: KernelOperator, support_count: int) -> bool:
    data_entries = len(space) * len(space.origin)
    entries = data_entries if space.kernel.linear else max(data_entries, len(space) * support_count)
    return entries <= MAX_EXACT_ENTRIES and data_entries * support_count <= MAX_EXACT_PRODUCTS


def choose_precision_bits(form: StandardForm) -> int:
    """Over twice the bits that cancel in a decision value with every multiplier at its bound."""
    (value_scale, multiplier_sum), width = form.characteristic_scales, to_floats(form.box.width)
    cap = width[np.isfinite(width)].max(initial=0) or UNBOUNDED_MULTIPLIER_FACTOR * multiplier_sum
    lost_bits = np.log2(cap) + np.log2(form.space.diagonal.max() or 1.0) - np.log2(value_scale)
    return WORD_BITS * (BASE_WORDS + int(max(lost_bits, 0) / BITS_PER_EXTRA_WORD))


def _bound_product_error(
    space: KernelOperator, abs_coef: Array, rho: Array, sum_error: float
) -> Array:
    """The error of K @ coef, from |K_ij| ≤ √(K_ii K_jj) and `Kernel.bound_rounding_error`."""
    underflow = space.underflow_error * (abs_coef.sum(axis=0) + abs_coef.any())
    row_norms = np.sqrt(space.diagonal + space.psd_shift + space.underflow_error)[:, None]
    weights = abs_coef * row_norms
    bound = row_norms * ((rho + sum_error) * weights.sum(axis=0) + (rho * weights).sum(axis=0))
    return SECOND_ORDER_FACTOR * bound + underflow


def _multiply_exactly(A: Array, x: Array) -> Array:
    """A @ x in fractions, for A of python-flint rationals and x of fractions."""
    from formulations.kernels import rational

    product = rational.multiply_matrices(A, rational.to_flint(x.reshape(len(x), -1)))
    return rational.get_midpoint(product).reshape(-1, *x.shape[1:])


def _split_rows(X: Matrix, row_count: int, max_rows: int = DENSE_CHUNK_ENTRIES) -> list[slice]:
    if sparse.issparse(X):
        return split_range(row_count, max(row_count // SPARSE_CHUNK_COUNT, MIN_SPARSE_CHUNK_ROWS))
    chunk_rows = min(max_rows, DENSE_CHUNK_ENTRIES // X.shape[1])
    return split_range(row_count, max(MIN_DENSE_CHUNK_ROWS, chunk_rows))
