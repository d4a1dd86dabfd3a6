"""Regularisation of Gram matrices that are indefinite only by a constant or by rounding."""

from dataclasses import dataclass, replace

import numpy as np

from duality.estimators.subproblem import TrainingResult
from duality.models.predictor import Predictor
from formulations.arrays import Array, Matrix, to_dense

# These are relative to the largest entry of K.
MAX_CONSTANT = 1e3  # the largest entry then retains 13 digits
MAX_ASYMMETRY = 1e-6
ENTRY_ERROR = 1e-5  # of a matrix rounded to six digits
EIGENVALUE_ERROR = 1e-13  # per row, of the float64 eigendecomposition

MIN_ROUNDED_INTEGER = 10  # a matrix of smaller integers, such as 0 and 1, is not a rounded one
RIDGE_SAFETY_FACTOR = 1.1  # times the most negative eigenvalue


@dataclass(frozen=True, eq=False)
class RegularisedGram:
    """`gram` is K + constant + ridge·I, which is positive semidefinite.

    The constant changes no optimal coefficient, since their sum is fixed. The ridge perturbs the
    problem, and does not apply to new rows. Nothing is proven about K itself.
    """

    gram: Array
    constant: float
    ridge: float

    @classmethod
    def from_indefinite(cls, K: Matrix) -> RegularisedGram | None:
        """Return None if `K` is indefinite for another reason than a constant or rounding."""
        K = to_dense(K)
        n, max_entry = len(K), np.abs(K).max()
        entry_error = ENTRY_ERROR * max_entry
        if max_entry >= MIN_ROUNDED_INTEGER and (K == np.rint(K)).all():
            entry_error = max(1, entry_error)
        if np.abs(K - K.T).max() > MAX_ASYMMETRY * max_entry:
            return None
        K = (K + K.T) / 2
        mean = K.mean()
        v = K.mean(axis=0) - mean
        eigenvalues, basis = np.linalg.eigh(K - v - v[:, None] - mean)
        # Independent errors in the entries move an eigenvalue by less than √n times as much.
        if eigenvalues[0] < -(n**0.5 * entry_error):
            return None
        ridge = RIDGE_SAFETY_FACTOR * max(-eigenvalues[0], 0) + EIGENVALUE_ERROR * n * max_entry
        # The constant must offset the minimum of cᵀ(K + ridge·I)c subject to Σc = 1.
        constant = max((v @ basis) ** 2 @ (1 / (eigenvalues + ridge)) - mean, 0) + max_entry / n
        if constant > MAX_CONSTANT * max_entry:
            return None
        K += constant
        K.flat[:: n + 1] += ridge
        return cls(K, float(constant), float(ridge))

    def restore_model(self, result: TrainingResult) -> TrainingResult:
        """Convert a model trained on `gram` to one that takes the original kernel's values."""
        reason = (
            "the kernel is indefinite, so nothing is proven. The model was trained on "
            f"K + {self.constant:.3g} + {self.ridge:.2g}·I, which is positive semidefinite"
        )
        result = replace(result, gap=np.inf, undecided_reason=reason)
        if (function := result.predictor.functions[0]).task != "novelty":
            return result  # Σcoef = 0, so f does not depend on the constant
        shift = self.constant * result.coef.sum()
        function = replace(function, b=np.asarray(function.b + shift))
        return replace(result, predictor=Predictor([function]), b=result.b + shift)
