"""The kernel that a trained model's parameters describe, some of which make it constant."""

from dataclasses import dataclass

import numpy as np

from formulations.arrays import Array, Number
from formulations.kernels import Kernel
from formulations.kernels.registry import build_kernel
from formulations.kernels.row_matrix import RowMatrix


@dataclass(frozen=True)
class Constant(Kernel):
    """k(x, z) = 1."""

    trusted = True

    def block(self, A: RowMatrix, B: RowMatrix) -> Array:
        return np.ones((len(A), len(B)))

    def diagonal(self, A: RowMatrix) -> Array:
        return np.ones(len(A))

    def bound_rounding_error(self, A: RowMatrix) -> Array:
        return np.zeros(len(A))

    def evaluate_exactly(self, A: Array, B: Array) -> Array:
        from formulations.kernels.rational import to_flint

        return to_flint(np.ones((len(A), len(B))))


def build_stored_kernel(name: str, degree: Number, gamma: Number, coef0: Number) -> Kernel:
    """`build_kernel`, and also the degree 0 and the RBF with γ = 0, which LIBSVM accepts."""
    if (name in ("poly", "polynomial") and degree == 0) or (name == "rbf" and gamma == 0):
        return Constant()
    return build_kernel(name, degree=degree, gamma=gamma, coef0=coef0)
