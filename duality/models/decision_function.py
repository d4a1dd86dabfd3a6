"""A trained decision function, which retains only the support vectors of the training data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from formulations import InputError, Precomputed
from formulations._runtime.thread_pool import split_range
from formulations.arrays import Array, Matrix, to_dense, to_floats, to_fractions, widen
from formulations.kernels import Kernel
from formulations.kernels.centring import KernelCentring, is_nearly_constant
from formulations.kernels.gram_products import multiply_tiled
from formulations.kernels.precomputed import PrecomputedRows
from formulations.kernels.row_matrix import RowMatrix, subtract_origin
from formulations.validation import MAX_FEATURES, validate_prediction_rows, validate_vector

FLOAT64_BITS = 53
MULTIPRECISION_BATCH_ROWS = 512  # limits the memory of a kernel matrix of python-flint numbers
MIN_CENTRED_VECTORS = 50  # with fewer, multiprecision is about as fast as centring the kernel
MAX_CENTRED_ERROR = 1e-10  # relative to a decision value


@dataclass(frozen=True, eq=False)
class DecisionFunction:
    """f(x) = Σ coef_i k(vector_i, x) + b, or ⟨w, x⟩ + b, with x measured from `origin`.

    If `is_ball` is set, the decision value is R² − ‖Φ(x) − a‖² = 2f(x) − k(x, x). If float64 is not
    accurate enough, `coef` and `b` are fractions and the sum has a precision of `bits`.
    """

    kernel: Kernel
    origin: Array  # one entry per feature
    vectors: Matrix | None  # untranslated support vectors; row indices if precomputed; None with w
    coef: Array  # w if `vectors` is None
    b: Array
    task: str
    classes: Array | None = None
    is_ball: bool = False
    boundary: float = 0.0  # a value in [−boundary, 0] is indistinguishable from 0
    bits: int = FLOAT64_BITS

    @property
    def is_multiprecision(self) -> bool:
        return self.bits > FLOAT64_BITS

    def __call__(self, X: Matrix, diagonal: ArrayLike | None = None) -> Array:
        """Return the decision values of the rows of `X`.

        A sparse `X` may be narrower or wider than the training data, as LIBSVM files often are:
        missing features are 0. `diagonal` is k(x, x), which a ball with a precomputed kernel needs.
        """
        if sparse.issparse(X) and X.ndim == 2 and self.kernel.trusted:
            if len(self.origin) < X.shape[1] <= MAX_FEATURES:
                return self.pad_features(X.shape[1])(X)
            X = widen(X, len(self.origin))
        X = validate_prediction_rows(X, len(self.origin))
        if self.is_ball and isinstance(self.kernel, Precomputed):
            if diagonal is None:
                raise InputError("the distance to the centre needs k(x, x): pass it as diagonal=")
            diagonal = validate_vector(diagonal, "diagonal", X.shape[0])
        if self.is_multiprecision:
            f = self._evaluate_centred(X)
            (remaining,) = np.isnan(f).reshape(len(f), -1).any(axis=1).nonzero()
            for batch in split_range(len(remaining), MULTIPRECISION_BATCH_ROWS):
                f[remaining[batch]] = self._evaluate_multiprecision(X, remaining[batch], diagonal)
            return f
        if self.vectors is None:
            X = subtract_origin(X, self.origin)
            f, points = X @ self.coef, RowMatrix.from_matrix(X) if self.is_ball else None
        else:
            points = self.kernel.prepare_rows(X, self.origin)
            f = multiply_tiled(self.kernel, points, self.support_points, self.coef)
        if not self.is_ball:
            return f + self.b
        return 2 * (f + self.b) - (self.kernel.diagonal(points) if diagonal is None else diagonal)

    def pad_features(self, feature_count: int) -> Self:
        """Extend the function to `feature_count` features. The new ones were zero in training."""
        origin = widen(self.origin[None], feature_count)[0]
        if self.vectors is not None:
            vectors = widen(sparse.csr_array(self.vectors), feature_count)
            return replace(self, origin=origin, vectors=vectors)
        zeros = np.zeros((feature_count - len(self.coef), *self.coef.shape[1:]), self.coef.dtype)
        return replace(self, origin=origin, coef=np.concatenate([self.coef, zeros]))

    def predict(self, X: Matrix, diagonal: ArrayLike | None = None) -> Array:
        return self.convert_to_predictions(self(X, diagonal))

    def convert_to_predictions(self, f: Array) -> Array:
        """Convert decision values. A tie goes to the first class, and the boundary is inside."""
        if self.classes is not None:
            return select_classes(self.classes, f)
        return f if self.task == "regression" else np.where(f >= -self.boundary, 1, -1)

    @cached_property
    def support_points(self) -> RowMatrix | PrecomputedRows:
        """`vectors` in the form that the kernel evaluates."""
        if isinstance(self.kernel, Precomputed):
            return PrecomputedRows(np.zeros(0), np.asarray(self.vectors))
        return self.kernel.prepare_rows(self.vectors, self.origin)

    def _convert_rows(self, X: Matrix) -> Array:
        """X − `origin`, as python-flint rationals."""
        from formulations.kernels.rational import to_flint

        return to_flint(to_dense(X)) - to_flint(self.origin)

    def _evaluate_centred(self, X: Matrix) -> Array:
        """The values that centring a nearly constant kernel gives accurately, and NaN elsewhere."""
        from formulations.kernels.rational import get_midpoint

        kernel, values = self.kernel, np.full((X.shape[0], *self.coef.shape[1:]), np.nan)
        is_large = self.vectors is not None and len(self.coef) >= MIN_CENTRED_VECTORS
        points = self.support_points if is_large and self.coef.ndim == 1 else None
        if not (isinstance(points, RowMatrix) and is_nearly_constant(kernel, points)):
            return values
        exact_vectors = self._convert_rows(self.vectors)
        centring = KernelCentring.from_rows(kernel, points, exact_vectors, self.bits)
        vectors, exact_X = centring.transform_rows(exact_vectors), self._convert_rows(X)
        rows = centring.transform_rows(exact_X)
        if len(vectors.indices) < len(points) or not len(rows.indices):
            return values
        f, error = centring.multiply_kernel(rows, vectors, self.coef[:, None])
        f = f[:, 0] + self.b
        if self.is_ball:
            f = 2 * f - get_midpoint(kernel.compute_exact_diagonal(exact_X[rows.indices]))
        f = to_floats(f)
        values[rows.indices] = np.where(error[:, 0] <= MAX_CENTRED_ERROR * np.abs(f), f, np.nan)
        return values

    def _evaluate_multiprecision(self, X: Matrix, rows: Array, diagonal: ArrayLike | None) -> Array:
        from formulations.kernels.rational import (
            get_midpoint,
            multiply_matrices,
            set_precision,
            to_flint,
        )

        X = X[rows]
        exact_X = self._convert_rows(X)
        with set_precision(self.bits):
            if self.vectors is None:
                K = exact_X
            elif isinstance(self.kernel, Precomputed):
                K = exact_X[:, self.vectors]
            elif self.kernel.trusted:
                K = self.kernel.evaluate_exactly(exact_X, self._convert_rows(self.vectors))
            else:
                K = to_flint(self.kernel(X, self.vectors))
            f = get_midpoint(multiply_matrices(K, to_flint(self.coef.reshape(len(self.coef), -1))))
            f = f.reshape(len(f), *self.coef.shape[1:]) + self.b
            if not self.is_ball:
                return to_floats(f)
            if diagonal is not None:
                diagonal = np.asarray(diagonal)[rows]
            elif self.kernel.trusted:
                diagonal = get_midpoint(self.kernel.compute_exact_diagonal(exact_X))
            else:
                diagonal = self.kernel.diagonal(RowMatrix.from_matrix(X))
        return to_floats(2 * f - to_fractions(diagonal))


def select_classes(classes: Array, f: Array) -> Array:
    """The class with the highest score, or for one value per row ``classes[1]`` where f > 0."""
    return classes[f.argmax(axis=1) if f.ndim > 1 else (f > 0).astype(int)]
