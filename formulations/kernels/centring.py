"""A nearly constant kernel with its constant part removed, so that float64 resolves the rest.

An unscaled timestamp under gamma="scale" gives K = 1 − 1e-13·(…), and an optimum as small as the
second term. For a point o, with s = k(o, o) and 1 + a_i = k(x_i, o)/s,

    K_ij = s (1 + a_i)(1 + a_j)(1 + g(⟨y_i, y_j⟩)) = K'_ij + s (1 + a_i + a_j)

where K'_ij = s ((1 + a_i)(1 + a_j) g(⟨y_i, y_j⟩) + a_i a_j) is the kernel of Φ(x) − Φ(o), and

    RBF          g(q) = exp(q) − 1           y = √(2γ) (x − o)
    polynomial   g(q) = (1 + q)^degree − 1   y = z ‖z_o‖/⟨z, z_o⟩ − z_o/‖z_o‖,  z = (√γ x, √coef0)

K' has no cancellation in floats. The other term has rank two, and is applied in fractions.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from formulations.arrays import UNDERFLOW_ERROR, UNIT_ROUNDOFF, Array, to_floats, to_fractions
from formulations.kernels.base import Kernel
from formulations.kernels.builtin import RBF, Polynomial
from formulations.kernels.gram_products import count_roundings, multiply_tiled
from formulations.kernels.row_matrix import RowMatrix

MAX_SQUARED_DISTANCE = 2e-3  # of Φ(x_i) from Φ(x_0), relative to K_00, in a nearly constant kernel
# Constants of the proof. With |a| and g'(0)‖y‖² within these limits, the series of g needs at most
# 8 terms, and g' and the factors 1 + a amplify an error by under 1.25 relative to √(K'_ii K'_jj).
MAX_RATIO_OFFSET, MAX_SERIES_ARGUMENT, MAX_SERIES_TERMS = Fraction(1, 20), 1e-2, 8
ERROR_MARGIN = 1.01  # covers the terms in u², and the rounding of an error bound itself
EXTRA_ROUNDINGS = 32  # of y, a, s and the coefficients, in the series, and of its truncation


@dataclass(frozen=True)
class CentredKernel(Kernel):
    """K' on the rows (a_i, y_i). `series` holds the coefficients of q, q², … in g."""

    scale: float
    series: tuple[float, ...]
    trusted = True

    def _combine_terms(self, q: Array, a: Array, b: Array) -> Array:
        g = self.series[-1] * q
        for coefficient in self.series[-2::-1]:
            g += coefficient
            g *= q
        g *= 1 + a
        g *= 1 + b
        g += a * b
        g *= self.scale
        return g

    def block(self, A: RowMatrix, B: RowMatrix) -> Array:
        return self._combine_terms(A.X[:, 1:] @ B.X[:, 1:].T, A.X[:, :1], B.X[:, 0])

    def diagonal(self, A: RowMatrix) -> Array:
        return self._combine_terms((A.X[:, 1:] ** 2).sum(axis=1), A.X[:, 0], A.X[:, 0])

    def bound_rounding_error(self, A: RowMatrix) -> Array:
        return np.full(len(A), (A.max_nonzeros + EXTRA_ROUNDINGS) * UNIT_ROUNDOFF)

    def bound_underflow(self, A: RowMatrix) -> float:
        return UNDERFLOW_ERROR * max(1.0, self.scale) * self.series[0]


@dataclass(frozen=True, eq=False)
class CentredRows:
    """The rows at `indices` of some X: those that are near enough to o for the proof."""

    indices: Array
    points: RowMatrix  # (a, y)
    offsets: Array  # s·a in fractions...
    offset_error: float  # ...to within this

    def __getitem__(self, rows: Array) -> CentredRows:
        offsets, points = self.offsets[rows], self.points[rows]
        return CentredRows(self.indices[rows], points, offsets, self.offset_error)


class KernelCentring:
    """The split of an RBF or polynomial `kernel` at `centre`, a row of python-flint rationals."""

    def __init__(self, kernel: RBF | Polynomial, centre: Array, bits: int) -> None:
        from formulations.kernels.rational import get_midpoint

        self.kernel, self.centre, self.bits = kernel, centre[None], bits
        self.scale = get_midpoint(kernel.compute_exact_diagonal(self.centre))[0]
        powers = range(1, MAX_SERIES_TERMS + 1)
        if isinstance(kernel, Polynomial):
            self.series = [float(math.comb(kernel.degree, m)) for m in powers[: kernel.degree]]
        else:
            self.series = [1 / math.factorial(m) for m in powers]

    @classmethod
    def from_rows(cls, kernel: Kernel, points: RowMatrix, exact_X: Array, bits: int) -> Self:
        """Centred at the row nearest to the mean, for a kernel that `is_nearly_constant`."""
        assert isinstance(kernel, RBF | Polynomial)
        distances = points.squared_norms - 2 * (points.X @ points.X.mean(axis=0))
        return cls(kernel, exact_X[distances.argmin()], bits)

    def transform_rows(self, X: Array) -> CentredRows:
        """For an X of python-flint rationals."""
        from formulations.kernels import rational

        kernel, centre = self.kernel, self.centre
        with rational.set_precision(self.bits):
            balls = kernel.evaluate_exactly(X, centre)[:, 0] - rational.to_flint(self.scale)
            offsets, error = rational.get_midpoint(balls), rational.get_radius(balls).max()
        (rows,) = (abs(offsets) <= MAX_RATIO_OFFSET * self.scale).nonzero()
        if isinstance(kernel, Polynomial):
            gamma, coef0 = rational.to_flint(kernel.gamma), rational.to_flint(kernel.coef0)
            norm2 = gamma * centre[0].dot(centre[0]) + coef0
            factors = norm2 / (rational.multiply_matrices(X[rows], centre.T) * gamma + coef0)
            y = np.hstack([
                to_floats(X[rows] * factors - centre) * math.sqrt(gamma / norm2),
                to_floats(factors - 1) * math.sqrt(coef0 / norm2),
            ])  # fmt: skip
        else:
            y = to_floats(X[rows] - centre) * math.sqrt(2 * kernel.gamma)
        is_near = self.series[0] * (y * y).sum(axis=1) <= MAX_SERIES_ARGUMENT
        rows, y = rows[is_near], y[is_near]
        points = RowMatrix.from_matrix(np.column_stack([to_floats(offsets[rows] / self.scale), y]))
        return CentredRows(rows, points, offsets[rows], float(error))

    def build_kernel(self, *row_sets: CentredRows) -> CentredKernel:
        """K' with enough terms of g that its truncation is one rounding, on these rows."""
        norm2 = max((rows.points.X[:, 1:] ** 2).sum(axis=1).max(initial=0) for rows in row_sets)
        argument = max(self.series[0] * norm2, UNIT_ROUNDOFF)
        term_count = math.ceil(math.log(UNIT_ROUNDOFF) / math.log(argument))
        return CentredKernel(float(self.scale), tuple(self.series[:term_count]))

    def multiply_kernel(self, A: CentredRows, B: CentredRows, coef: Array) -> tuple[Array, Array]:
        """k(A, B) @ coef in fractions, and its error in floats. `coef` is 2-D, of fractions."""
        kernel, weights = self.build_kernel(A, B), to_floats(coef)
        f, sizes = multiply_tiled(kernel, A.points, B.points, weights), np.abs(weights)
        underflow = kernel.bound_underflow(B.points)
        A_norms, B_norms = (np.sqrt(kernel.diagonal(rows.points) + underflow) for rows in (A, B))
        relative_error = 2 * kernel.bound_rounding_error(A.points)
        relative_error += count_roundings(kernel, B.points, len(coef)) * UNIT_ROUNDOFF
        error = np.outer(relative_error * A_norms, B_norms @ sizes)
        error += (A.offset_error + B.offset_error + underflow) * sizes.sum(axis=0)
        error += underflow * (coef != 0).any(axis=0)
        total = coef.sum(axis=0)
        constant = self.scale * total + B.offsets.dot(coef)
        return to_fractions(f) + (A.offsets[:, None] * total + constant), ERROR_MARGIN * error


def is_nearly_constant(kernel: Kernel, points: RowMatrix) -> bool:
    """Whether `KernelCentring` applies to `points`. It costs one column of K."""
    if type(kernel) not in (RBF, Polynomial):
        return False
    column, diagonal = kernel.block(points, points[:1])[:, 0], kernel.diagonal(points)
    return bool((diagonal + diagonal[0] - 2 * column).max() < MAX_SQUARED_DISTANCE * diagonal[0])
