"""K @ coef in double-double arithmetic: each value is an unevaluated sum high + low of floats."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from scipy import sparse

from formulations import RBF, Linear, Polynomial
from formulations._runtime.jit import jit_compile
from formulations._runtime.thread_pool import map_parallel, split_range
from formulations.arrays import UNIT_ROUNDOFF, Array, Number, to_dense, to_fraction
from formulations.kernels.gram_products import TILE_SIZE
from formulations.kernels.kernel_operator import KernelOperator
from formulations.kernels.row_matrix import RowMatrix

type DoubleDouble = tuple[float, float]

ENTRY_ERROR = 1e-21  # relative, of an entry of K given its inner product: 10 times that of `_exp`
EXACT_SUM_BITS = 51  # of the 53 in a float, for 2⟨x, z⟩ and the squared norms of the heads

# exp(x) = 2ᵏ exp(r), with k = round(x / ln 2).
LOG2_E = 1.4426950408889634
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # k · LN2_HIGH is exact
ROUNDING_OFFSET = 1.5 * 2**52 + 1023  # rounds to k, and leaves k's biased exponent in the low bits
MIN_EXPONENT = -300  # below it, exp is taken as 0, which errs by far less than ENTRY_ERROR
# The Taylor coefficients times 7!. Those up to degree 7 are integers, and so exact. The terms of
# a higher degree are small enough for float64.
SERIES_DEGREE, EXACT_DEGREE = 18, 7
SERIES_SCALE = float(math.factorial(EXACT_DEGREE))
SERIES = tuple(math.factorial(EXACT_DEGREE) / math.factorial(j) for j in range(SERIES_DEGREE + 1))


def multiply_gram_precisely(
    space: KernelOperator, coef: Array, support: Array
) -> tuple[Array, Array]:
    """K @ coef, and the ρ of `Kernel.bound_rounding_error` for the entries of K that it used.

    `coef` has the shape (n, k) and the nonzero rows `support`. Only RBF and polynomial entries
    are in double-double; for other kernels only the sums are.
    """
    kernel, points = space.kernel, space.points
    if isinstance(kernel, RBF | Polynomial):
        points, product_error = _split_mantissas(points)
        # How much the entry magnifies the relative error of an inner product.
        sensitivity: Array | int
        if isinstance(kernel, RBF):
            gamma = _to_double_double(kernel.exact_gamma)
            sensitivity = 4 * gamma[0] * points.squared_norms[0]
        else:
            gamma, sensitivity = _to_double_double(kernel.gamma), kernel.degree
        rho = np.expm1(product_error * sensitivity) * 3 + np.full(len(space), ENTRY_ERROR)
    else:
        rho = kernel.bound_rounding_error(points)

    def compute_block(A: Any, B: Any) -> tuple[Array, Array]:
        if not isinstance(kernel, RBF | Polynomial):
            return kernel.block(A, B), np.zeros((len(A), len(B)))
        inner = Linear().block
        high, low = inner(A.head, B.head), inner(A.head, B.tail) + inner(A.tail, B.rows)
        if isinstance(kernel, RBF):
            _apply_rbf(high, low, gamma, *A.squared_norms, *B.squared_norms)
        else:
            _apply_polynomial(high, low, gamma, _to_double_double(kernel.coef0), kernel.degree)
        return high, low

    tiles = [
        (points[support[s]], coef[support[s]]) for s in split_range(len(support), TILE_SIZE // 2)
    ]

    def multiply_rows(rows: slice) -> Array:
        B = points[rows]
        high, low = np.zeros((2, coef.shape[1], rows.stop - rows.start))
        for A, weights in tiles:
            _accumulate_products(*compute_block(A, B), weights, high, low)
        return (high + low).T

    return np.vstack(map_parallel(multiply_rows, split_range(len(space), TILE_SIZE))), rho


@dataclass(frozen=True, eq=False)
class _SplitRows:
    """rows = head + tail, where the heads have so few bits that their inner products are exact."""

    rows: RowMatrix
    head: RowMatrix
    tail: RowMatrix
    squared_norms: tuple[Array, Array]  # the high and the low part of each ‖x‖²

    def __getitem__(self, index: Array | slice) -> _SplitRows:
        squared_norms = self.squared_norms[0][index], self.squared_norms[1][index]
        return _SplitRows(self.rows[index], self.head[index], self.tail[index], squared_norms)


def _split_mantissas(points: RowMatrix) -> tuple[_SplitRows, float]:
    """Also returns the error of an inner product ⟨x, z⟩, relative to ‖x‖‖z‖."""
    X, terms = points.X, points.max_nonzeros
    bits = (EXACT_SUM_BITS - terms.bit_length()) // 2
    spacing = np.ldexp(1.0, np.frexp(to_dense(abs(X).max(axis=1)).ravel())[1] - bits)
    if sparse.issparse(X):
        head, spacing = X.copy(), np.repeat(spacing, np.diff(X.indptr))
        head.data = np.rint(X.data / spacing) * spacing
    else:
        head = np.rint(X / spacing[:, None]) * spacing[:, None]
    tail = X - head
    squared_norms = (head * head).sum(axis=1), (head * tail + tail * X).sum(axis=1)
    # Only the sums that involve a tail round, and ‖tail‖ ≤ √terms · 2^−bits · ‖x‖.
    error = 3 * (terms + 8) * UNIT_ROUNDOFF * terms**0.5 / 2**bits
    return _SplitRows(
        points, RowMatrix.from_matrix(head), RowMatrix.from_matrix(tail), squared_norms
    ), error


def _to_double_double(value: Number) -> DoubleDouble:
    return float(value), float(to_fraction(value) - Fraction(float(value)))


@intrinsic
def _fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c with one rounding."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), generate_code


@jit_compile
def _add_exactly(a: float, b: float) -> DoubleDouble:
    """Knuth's TwoSum: a + b rounded, and its exact error."""
    total = a + b
    b_rounded = total - a
    return total, (a - (total - b_rounded)) + (b - b_rounded)


@jit_compile
def _multiply_pairs(a: float, a_low: float, b: float, b_low: float) -> DoubleDouble:
    product = a * b
    return product, _fma(a, b_low, _fma(a_low, b, _fma(a, b, -product)))


@jit_compile(inline="always")
def _exp(x: float, x_low: float) -> DoubleDouble:
    """exp(x + x_low) for x ≤ 0, to a relative error of 1e-22."""
    shifted = x * LOG2_E + ROUNDING_OFFSET
    k = shifted - ROUNDING_OFFSET
    r, r_low = _add_exactly(x - k * LN2_HIGH, x_low - k * LN2_LOW)
    value, low = SERIES[SERIES_DEGREE], 0.0
    for j in range(SERIES_DEGREE - 1, EXACT_DEGREE, -1):
        value = _fma(value, r, SERIES[j])
    for j in range(EXACT_DEGREE, -1, -1):
        value, low = _multiply_pairs(value, low, r, r_low)
        value, error = _add_exactly(value, SERIES[j])
        low += error
    high = value * (1 / SERIES_SCALE)
    low = (_fma(high, -SERIES_SCALE, value) + low) * (1 / SERIES_SCALE)
    power = np.int64(np.float64(shifted).view(np.int64) << 52).view(np.float64)  # 2ᵏ
    return (high * power if x > MIN_EXPONENT else 0.0), (low * power if x > MIN_EXPONENT else 0.0)


@jit_compile
def _apply_rbf(
    S: Array, S_low: Array, gamma: DoubleDouble, a: Array, a_low: Array, b: Array, b_low: Array
) -> None:
    """In place, S_ij ← exp(γ(2 S_ij − a_i − b_j)), for inner products S and squared norms a, b."""
    for i in range(S.shape[0]):
        row, row_low, square, square_low = S[i], S_low[i], a[i], a_low[i]
        for j in range(len(row)):
            x, first_error = _add_exactly(2 * row[j], -square)
            x, second_error = _add_exactly(x, -b[j])
            low = (first_error + second_error) + (2 * row_low[j] - square_low - b_low[j])
            x, x_low = _add_exactly(x, low)
            x, x_low = _multiply_pairs(x, x_low, gamma[0], gamma[1])
            row[j], row_low[j] = _exp(x, x_low)


@jit_compile
def _apply_polynomial(
    S: Array, S_low: Array, gamma: DoubleDouble, coef0: DoubleDouble, degree: int
) -> None:
    """In place, S_ij ← (γ S_ij + coef0)^degree."""
    base, base_low = np.empty(S.shape[1]), np.empty(S.shape[1])
    for i in range(S.shape[0]):
        row, row_low = S[i], S_low[i]
        for j in range(len(row)):
            x, x_low = _add_exactly(row[j], row_low[j])
            x, x_low = _multiply_pairs(x, x_low, gamma[0], gamma[1])
            x, error = _add_exactly(x, coef0[0])
            base[j], base_low[j] = row[j], row_low[j] = _add_exactly(x, x_low + error + coef0[1])
        for _ in range(degree - 1):
            for j in range(len(row)):
                row[j], row_low[j] = _multiply_pairs(row[j], row_low[j], base[j], base_low[j])


@jit_compile
def _accumulate_products(
    K: Array, K_low: Array, weights: Array, sums: Array, sums_low: Array
) -> None:
    """sums += weightsᵀ K."""
    for i in range(K.shape[0]):
        for c in range(weights.shape[1]):
            row, row_low, high, low, weight = K[i], K_low[i], sums[c], sums_low[c], weights[i, c]
            for j in range(len(row)):
                term, term_low = _multiply_pairs(row[j], row_low[j], weight, 0.0)
                high[j], error = _add_exactly(high[j], term)
                low[j] += error + term_low
