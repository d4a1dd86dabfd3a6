"""Explicit feature maps: Φ with ⟨Φ(x), Φ(z)⟩ = k(x, z)."""

import math
from functools import singledispatch

import numpy as np

from formulations.arrays import Array, Matrix, to_dense
from formulations.errors import InputError
from formulations.kernels.base import Constant, Kernel, Product, Sum
from formulations.kernels.builtin import RBF, Linear, Polynomial
from formulations.kernels.kernel_operator import MAX_FACTOR_CELLS
from formulations.validation import validate_integer, validate_matrix

MAX_SERIES_DEGREE = 1000
INDEX_ARRAYS = 4  # of one entry for each monomial, which `_compute_monomials` allocates


def feature_map(kernel: Kernel, X: Matrix, degree: int = 10) -> Array:
    """Return Φ(x) for each row of X.

    Parameters
    ----------
    kernel
        Linear, Polynomial, RBF, or sums and products of them.
    degree
        The degree at which RBF's series is truncated. The error of a kernel value is then at most
        the probability that a Poisson variable of mean 2γ‖x‖‖z‖ exceeds `degree`.
    """
    degree = validate_integer(degree, "degree", allow_zero=True, maximum=MAX_SERIES_DEGREE)
    X = validate_matrix(X)
    _require_size(*X.shape)
    return _compute_features(kernel, to_dense(X), degree)


@singledispatch
def _compute_features(kernel: object, X: Array, degree: int) -> Array:
    raise InputError(f"{kernel!r:.80} has no known feature map; model.features() factors its K")


@_compute_features.register
def _(kernel: Linear, X: Array, degree: int) -> Array:
    return X.copy()


@_compute_features.register
def _(kernel: Constant, X: Array, degree: int) -> Array:
    return np.full((len(X), 1), math.sqrt(kernel.value))


@_compute_features.register
def _(kernel: Polynomial, X: Array, degree: int) -> Array:
    """(γ⟨x, z⟩ + c)^p = p!·⟨u, v⟩^p/p!, with u = (√γ x, √c)."""
    U = math.sqrt(kernel.gamma) * X
    if kernel.coef0:
        U = np.column_stack([U, np.full(len(X), math.sqrt(kernel.coef0))])
    scale = np.full(len(X), math.sqrt(math.factorial(kernel.degree)))
    return _compute_monomials(U, scale, kernel.degree)[-1]


@_compute_features.register
def _(kernel: RBF, X: Array, degree: int) -> Array:
    """exp(−γ‖x − z‖²) = exp(−γ‖x‖²) exp(−γ‖z‖²) Σ_j (2γ⟨x, z⟩)^j/j!."""
    scale = np.exp(-kernel.gamma * (X * X).sum(axis=1))
    return np.hstack(_compute_monomials(math.sqrt(2 * kernel.gamma) * X, scale, degree))


@_compute_features.register
def _(kernel: Sum, X: Array, degree: int) -> Array:
    return np.hstack(
        [_compute_features(kernel.left, X, degree), _compute_features(kernel.right, X, degree)]
    )


@_compute_features.register
def _(kernel: Product, X: Array, degree: int) -> Array:
    A, B = _compute_features(kernel.left, X, degree), _compute_features(kernel.right, X, degree)
    _require_size(len(X), A.shape[1] * B.shape[1])
    return (A[:, :, None] * B[:, None, :]).reshape(len(X), -1)


def _compute_monomials(U: Array, scale: Array, degree: int) -> list[Array]:
    """For each j ≤ degree, return scale·u^m/√m! over |m| = j: the features of ⟨u, v⟩^j/j!."""
    width = U.shape[1]
    _require_size(max(len(U), INDEX_ARRAYS), math.comb(width + degree, degree))
    # For each monomial of the current degree: its last variable, and that variable's exponent.
    levels, last, exponent = [scale[:, None]], np.zeros(1, dtype=int), np.zeros(1, dtype=int)
    for _ in range(degree):
        # Multiply only by the last variable or a later one, so that no monomial is repeated.
        parent = np.repeat(np.arange(len(last)), width - last)
        offset = np.arange(len(parent)) - np.searchsorted(parent, parent)
        last, exponent = last[parent] + offset, np.where(offset == 0, exponent[parent] + 1, 1)
        levels.append(levels[-1][:, parent] * U[:, last] / np.sqrt(exponent))
    return levels


def _require_size(row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_FACTOR_CELLS:
        raise InputError(
            f"this feature map has more than {MAX_FACTOR_CELLS:,} entries, which is the limit; "
            "lower the degree, or use the kernel itself or duality.approximate"
        )
