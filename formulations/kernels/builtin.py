"""The linear, polynomial and RBF kernels."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np
from scipy import sparse

from formulations.arrays import (
    UNDERFLOW_ERROR,
    UNIT_ROUNDOFF,
    Array,
    Number,
    read_decimal,
    to_fraction,
)
from formulations.errors import InputError
from formulations.kernels.base import DIFFERENCES, INNER_PRODUCTS, Kernel, KernelSpec
from formulations.kernels.gram_products import evaluate_spec
from formulations.kernels.row_matrix import RowMatrix
from formulations.validation import validate_integer, validate_number

LOG2_E = 1.4426950408889634
MAX_DEGREE = 100
MAX_DIFFERENCE_FEATURES = 3  # up to this many, differences cost no more than inner products
MAX_SCALED_NORM = 2000.0  # above this γ‖x‖², ‖x‖² + ‖z‖² − 2⟨x, z⟩ cancels too many digits


@dataclass(frozen=True)
class Linear(Kernel):
    """k(x, z) = ⟨x, z⟩."""

    trusted = True
    linear = True

    def block(self, A: RowMatrix, B: RowMatrix) -> Array:
        return evaluate_spec(spec, A, B) if (spec := self.get_spec(A, B)) else A.X @ B.X.T

    def get_spec(self, A: RowMatrix, B: RowMatrix) -> KernelSpec | None:
        return None if A.is_dense and B.is_dense else (INNER_PRODUCTS, 1.0, 0.0, 0.0, 1)

    def diagonal(self, A: RowMatrix) -> Array:
        return A.squared_norms

    def bound_rounding_error(self, A: RowMatrix) -> Array:
        return np.full(len(A), (A.max_nonzeros + 1) * UNIT_ROUNDOFF / 2)

    def evaluate_exactly(self, A: Array, B: Array) -> Array:
        from formulations.kernels.rational import multiply_matrices

        return multiply_matrices(A, B.T)


@dataclass(frozen=True)
class Polynomial(Kernel):
    """k(x, z) = (γ⟨x, z⟩ + coef0)^degree, a kernel for an integer degree and coef0 ≥ 0."""

    degree: int = 3
    gamma: Number = 1
    coef0: Number = 0
    trusted = True

    def __post_init__(self) -> None:
        degree = validate_integer(self.degree, "degree", maximum=MAX_DEGREE)
        object.__setattr__(self, "degree", degree)
        validate_number(self.gamma, "gamma")
        validate_number(self.coef0, "coef0 (a negative one gives no valid kernel)", allow_zero=True)

    def block(self, A: RowMatrix, B: RowMatrix) -> Array:
        return evaluate_spec(self.get_spec(A, B), A, B)

    def get_spec(self, A: RowMatrix, B: RowMatrix) -> KernelSpec:
        return INNER_PRODUCTS, float(self.gamma), 0.0, float(self.coef0), self.degree

    def diagonal(self, A: RowMatrix) -> Array:
        return (float(self.gamma) * A.squared_norms + float(self.coef0)) ** self.degree

    def bound_rounding_error(self, A: RowMatrix) -> Array:
        return np.full(len(A), self.degree * (A.max_nonzeros + 6) * UNIT_ROUNDOFF / 2)

    def bound_underflow(self, A: RowMatrix) -> float:
        slope = self.degree * max(1.0, float(self.gamma))
        return UNDERFLOW_ERROR * slope * float(self.diagonal(A).max(initial=1))

    def evaluate_exactly(self, A: Array, B: Array) -> Array:
        from formulations.kernels.rational import multiply_matrices, to_flint

        products = multiply_matrices(A, B.T)
        return (products * to_flint(self.gamma) + to_flint(self.coef0)) ** self.degree

    def read_decimals(self) -> Self:
        gamma, coef0 = read_decimal(self.gamma), read_decimal(self.coef0)
        return self._replace_attributes(gamma=gamma, coef0=coef0)


@dataclass(frozen=True, init=False)
class RBF(Kernel):
    """k(x, z) = exp(−γ‖x − z‖²). Pass either `gamma`, or `sigma` for γ = 1/(2σ²)."""

    gamma: float
    exact_gamma: Fraction
    trusted = True
    stationary = True
    rational = False

    def __init__(self, gamma: Number = None, *, sigma: Number = None) -> None:
        if (gamma is None) == (sigma is None):
            raise InputError("RBF takes either gamma or sigma, with gamma = 1/(2·sigma²)")
        if gamma is None:
            validate_number(sigma, "sigma")
            gamma = 1 / (2 * to_fraction(sigma) ** 2)
        object.__setattr__(self, "gamma", validate_number(gamma, "gamma"))
        object.__setattr__(self, "exact_gamma", to_fraction(gamma))
        decimal_gamma = read_decimal(gamma) if sigma is None else 1 / (2 * read_decimal(sigma) ** 2)
        object.__setattr__(self, "_decimal_gamma", decimal_gamma)

    def read_decimals(self) -> Self:
        gamma = vars(self)["_decimal_gamma"]  # not a field, so that it does not affect equality
        return self._replace_attributes(gamma=float(gamma), exact_gamma=gamma)

    def __repr__(self) -> str:
        return f"RBF(gamma={self.gamma!r})"

    def block(self, A: RowMatrix, B: RowMatrix) -> Array:
        if spec := self.get_spec(A, B):
            return evaluate_spec(spec, A, B)
        # Sparse rows with large norms need differences, which the loop takes only of dense rows.
        X, Z = sparse.csr_array(A.X), sparse.csr_array(B.X)
        columns = np.union1d(np.append(X.indices, 0), Z.indices)
        return self.block(*(RowMatrix.from_matrix(M[:, columns].toarray()) for M in (X, Z)))

    def get_spec(self, A: RowMatrix, B: RowMatrix) -> KernelSpec | None:
        limit, rate = MAX_SCALED_NORM / self.gamma, self.gamma * LOG2_E
        has_small_norms = any(
            rows.max_squared_norm <= limit or rows.squared_norms.max(initial=0) <= limit
            for rows in (A, B)
        )
        has_few_features = A.max_nonzeros <= MAX_DIFFERENCE_FEATURES
        if A.is_dense and B.is_dense and (has_few_features or not has_small_norms):
            return DIFFERENCES, -rate, 0.0, 0.0, 0
        return (INNER_PRODUCTS, 2 * rate, -rate, 0.0, 0) if has_small_norms else None

    def diagonal(self, A: RowMatrix) -> Array:
        return np.ones(len(A))

    def bound_rounding_error(self, A: RowMatrix) -> Array:
        """The tighter bound (ρ_a + ρ_b)·(k(a, b) + 1e-8) holds too."""
        # Above 1.5·MAX_SCALED_NORM, either differences are used or k(a, b) is negligible.
        scaled_norms = np.minimum(self.gamma * A.squared_norms, 1.5 * MAX_SCALED_NORM)
        return (2 * (A.max_nonzeros + 6) * scaled_norms + 4) * UNIT_ROUNDOFF

    def evaluate_exactly(self, A: Array, B: Array) -> Array:
        from formulations.kernels.rational import compute_decay, multiply_matrices, to_flint

        a2, b2 = (np.array([row.dot(row) for row in M], dtype=object) for M in (A, B))
        squared_distances = a2[:, None] + b2[None, :] - 2 * multiply_matrices(A, B.T)
        return compute_decay(squared_distances * to_flint(self.exact_gamma))

    def compute_exact_diagonal(self, A: Array) -> Array:
        from formulations.kernels.rational import to_flint

        return to_flint(np.ones(len(A)))
