"""The `Kernel` base class, and the kernels that its operators `+` and `*` create.

A combination with an RBF in it is irrational. It is also strictly positive definite on distinct
rows, by Schur's product theorem, except at x = 0 if k(0, 0) = 0, as for RBF * Linear.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from formulations.arrays import (
    UNDERFLOW_ERROR,
    UNIT_ROUNDOFF,
    Array,
    Matrix,
    Number,
    read_decimal,
    to_dense,
    to_floats,
)
from formulations.errors import InputError
from formulations.kernels.row_matrix import (
    RowMatrix,
    choose_storage,
    find_exact_origin,
    subtract_origin,
)
from formulations.validation import validate_matrix, validate_number

# What a kernel's `prepare_rows` returns: a RowMatrix, or PrecomputedRows for `Precomputed`. The
# kernel decides which at run time, and each subclass annotates its methods with its own type.
type KernelRows = Any
type KernelFunction = Callable[[Array, Array], ArrayLike]
type Operand = KernelFunction | Number
# The parameters of the SIMD loop: (method, factor, scale, shift, degree). With
# x = factor·s + scale·(‖a‖² + ‖b‖²) + shift, the kernel is x^degree, or 2^x for degree 0.
type KernelSpec = tuple[int, float, float, float, int]

# The method: the loop computes s = ⟨a, b⟩ or s = ‖a − b‖², or reads s = ⟨a, b⟩ as BLAS computed it.
INNER_PRODUCTS, DIFFERENCES, BLAS_PRODUCTS = range(3)
# What the loop does with the kernel values: see `simd_evaluation.evaluate_panels`.
STORE, MULTIPLY, MULTIPLY_SYMMETRIC = range(3)

SECOND_ORDER_FACTOR = 1.001  # covers the product of two relative errors
DIAGONAL_BLOCK_ROWS = 16  # a function gives whole blocks, so small ones waste the least


class Kernel(ABC):
    """A kernel k(x, z). Call it on one or two matrices of rows to get their Gram matrix.

    Kernels, functions and non-negative numbers combine with `+` and `*`.

    A subclass defines `block` and `diagonal`. It is then treated like a function: its Gram matrix
    is evaluated once and checked. The proofs use the other methods, and only of a class that
    itself sets `trusted`, which is never inherited.
    """

    trusted = False  # positive semidefinite by construction, with proven rounding bounds
    linear = False  # the features are the rows themselves
    stationary = False  # k ≥ 0 depends on x − z alone, and its rounding error is relative to k
    rational = True  # rational on rational rows
    can_combine = True  # may be an operand of `+` and `*`

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not vars(cls).get("trusted"):
            cls.trusted = cls.linear = cls.stationary = False

    def __call__(self, X: Matrix, Z: Matrix = None) -> Array:
        X = validate_matrix(X)
        Z = X if Z is None else validate_matrix(Z, "Z")
        if X.shape[1] != Z.shape[1]:
            raise InputError(f"X has {X.shape[1]} features but Z has {Z.shape[1]}")
        origin = find_exact_origin(Z) if self.stationary else np.zeros(0)
        return self.block(self.prepare_rows(X, origin), self.prepare_rows(Z, origin))

    def __add__(self, other: Operand) -> Kernel:
        return _combine_operands(Sum, self, other)

    def __radd__(self, other: Operand) -> Kernel:
        return _combine_operands(Sum, other, self)

    def __mul__(self, other: Operand) -> Kernel:
        return _combine_operands(Product, self, other)

    def __rmul__(self, other: Operand) -> Kernel:
        return _combine_operands(Product, other, self)

    def prepare_rows(self, X: Matrix, origin: Array) -> KernelRows:
        """Return X − origin as the type that `block` takes."""
        return RowMatrix.from_matrix(subtract_origin(choose_storage(X, self.linear), origin))

    @abstractmethod
    def block(self, A: KernelRows, B: KernelRows) -> Array:
        """Return k(a, b) for every row of A and of B, as a new array of shape (len(A), len(B))."""

    @abstractmethod
    def diagonal(self, A: KernelRows) -> Array:
        """Return k(a, a) for every row of A."""

    def get_spec(self, A: KernelRows, B: KernelRows) -> KernelSpec | None:
        """Return the parameters with which the SIMD loop computes `block(A, B)`, if it can."""
        return None

    def bound_rounding_error(self, A: KernelRows) -> Array:
        """Return ρ such that `block` has an error of at most (ρ_a + ρ_b)·√(k(a, a) k(b, b))."""
        raise NotImplementedError

    def bound_underflow(self, A: KernelRows) -> float:
        """Return the absolute error that underflow adds to an entry of `block(A, A)`."""
        return UNDERFLOW_ERROR

    def evaluate_exactly(self, A: Array, B: Array) -> Array:
        """`block` for arrays of python-flint rationals. Return rationals, or enclosing balls."""
        raise NotImplementedError

    def compute_exact_diagonal(self, A: Array) -> Array:
        """`diagonal` for an array of python-flint rationals. Return rationals."""
        return np.array([self.evaluate_exactly(row, row)[0, 0] for row in A[:, None]])

    def read_decimals(self) -> Self:
        """Return the kernel of exact mode, with `read_decimal` applied to each parameter."""
        return self

    def _replace_attributes(self, **values: object) -> Self:
        kernel = copy.copy(self)
        vars(kernel).update(values)
        return kernel


@dataclass(frozen=True)
class Custom(Kernel):
    """A `function` of two matrices that returns their Gram matrix, or of two rows."""

    function: KernelFunction

    def prepare_rows(self, X: Matrix, origin: Array) -> RowMatrix:
        return RowMatrix.from_matrix(to_dense(X))

    def block(self, A: RowMatrix, B: RowMatrix) -> Array:
        X, Z = to_dense(A.X), to_dense(B.X)
        if self._is_vectorised(X):
            K = np.array(self.function(X, Z), dtype=float)
        else:
            K = to_floats([[self.function(x, z) for z in Z] for x in X])
        if K.size != len(A) * len(B):
            raise InputError(f"the kernel returned shape {K.shape} for {len(A)} and {len(B)} rows")
        if not np.isfinite(K).all():
            raise InputError("the kernel function returned NaN or an infinity")
        return K.reshape(len(A), len(B))

    def diagonal(self, A: RowMatrix) -> Array:
        starts = range(0, len(A), DIAGONAL_BLOCK_ROWS)
        chunks = [A[start : start + DIAGONAL_BLOCK_ROWS] for start in starts]
        return np.concatenate([self.block(chunk, chunk).diagonal() for chunk in chunks])

    def _is_vectorised(self, X: Array) -> bool:
        # On two rows against three, a function of single rows raises or returns another shape.
        try:
            return np.shape(self.function(X[[0, 0]], X[[0, 0, 0]])) == (2, 3)
        except ValueError, TypeError, IndexError:
            return False


@dataclass(frozen=True)
class Constant(Kernel):
    """k(x, z) = value. A number in a sum or a product of kernels is converted to this."""

    value: Number
    trusted = True
    stationary = True

    def __post_init__(self) -> None:
        validate_number(self.value, "a number in a sum or product of kernels", allow_zero=True)

    def __repr__(self) -> str:
        return str(self.value)

    def block(self, A: RowMatrix, B: RowMatrix) -> Array:
        return np.full((len(A), len(B)), float(self.value), A.squared_norms.dtype)

    def diagonal(self, A: RowMatrix) -> Array:
        return np.full(len(A), float(self.value))

    def bound_rounding_error(self, A: RowMatrix) -> Array:
        return np.full(len(A), UNIT_ROUNDOFF / 2)

    def evaluate_exactly(self, A: Array, B: Array) -> Array:
        from formulations.kernels.rational import to_flint

        return np.full((len(A), len(B)), to_flint(self.value), object)

    def read_decimals(self) -> Self:
        return self._replace_attributes(value=read_decimal(self.value))


@dataclass(frozen=True, repr=False)
class Combination(Kernel):
    """Two kernels combined entry by entry. A flag is set only if both operands have it."""

    left: Kernel
    right: Kernel

    combine_values: ClassVar[np.ufunc]
    combine_errors: ClassVar[np.ufunc]

    def __post_init__(self) -> None:
        for flag in ("stationary", "trusted", "rational"):
            object.__setattr__(self, flag, getattr(self.left, flag) and getattr(self.right, flag))

    def block(self, A: RowMatrix, B: RowMatrix) -> Array:
        K = self.left.block(A, B)
        return self.combine_values(K, self.right.block(A, B), out=K)

    def diagonal(self, A: RowMatrix) -> Array:
        return self.combine_values(self.left.diagonal(A), self.right.diagonal(A))

    def bound_rounding_error(self, A: RowMatrix) -> Array:
        """The bound (ρ_a + ρ_b)·(k(a, b) + 1e-8·k(a, a)) holds too, if it does for each operand."""
        left, right = self.left.bound_rounding_error(A), self.right.bound_rounding_error(A)
        return SECOND_ORDER_FACTOR * self.combine_errors(left, right) + UNIT_ROUNDOFF

    def bound_underflow(self, A: RowMatrix) -> float:
        """In a product, each factor multiplies the other's error."""
        left, right = self.left.bound_underflow(A), self.right.bound_underflow(A)
        left_maximum = float(self.left.diagonal(A).max(initial=1))
        right_maximum = float(self.right.diagonal(A).max(initial=1))
        return left * (right_maximum + right) + right * left_maximum

    def evaluate_exactly(self, A: Array, B: Array) -> Array:
        left, right = self.left.evaluate_exactly(A, B), self.right.evaluate_exactly(A, B)
        return self.combine_values(left, right)

    def compute_exact_diagonal(self, A: Array) -> Array:
        left, right = self.left.compute_exact_diagonal(A), self.right.compute_exact_diagonal(A)
        return self.combine_values(left, right)

    def read_decimals(self) -> Self:
        left, right = self.left.read_decimals(), self.right.read_decimals()
        return self._replace_attributes(left=left, right=right)


class Sum(Combination):
    """k₁ + k₂, whose features are the concatenation of theirs."""

    combine_values = np.add
    combine_errors = np.maximum  # by Cauchy–Schwarz, Σ √(k_p(a, a) k_p(b, b)) ≤ √(k(a, a) k(b, b))

    def __repr__(self) -> str:
        return f"{self.left} + {self.right}"


class Product(Combination):
    """k₁ · k₂, whose features are the Kronecker product of theirs."""

    combine_values = np.multiply
    combine_errors = np.add

    def __repr__(self) -> str:
        factors = self.left, self.right
        return " * ".join(f"({k})" if isinstance(k, Sum) else str(k) for k in factors)


def _to_kernel(operand: Operand) -> Kernel:
    if isinstance(operand, Kernel):
        if not operand.can_combine:
            raise InputError(f"{operand} cannot be combined: add or multiply the matrices instead")
        return operand
    is_function = callable(operand) and not isinstance(operand, type)
    return Custom(operand) if is_function else Constant(operand)


def _combine_operands(operation: type[Combination], left: Operand, right: Operand) -> Kernel:
    first, second, zero = _to_kernel(left), _to_kernel(right), Constant(0)
    if zero not in (first, second):
        return operation(first, second)
    # Simplify, so that the result does not have the flags of a term that is multiplied by 0.
    if operation is Product:
        return zero
    return second if first == zero else first
