"""Standardisation that is fitted on training data and stored with the model."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from formulations import InputError
from formulations.arrays import Array, Matrix

# Centring makes a sparse matrix dense. This many entries take 2 GB.
MAX_DENSE_ENTRIES = 250_000_000


@dataclass(frozen=True, eq=False)
class Standardizer:
    """The map x ↦ (x − mean) / scale, column by column.

    It is stored as ``to_dict()`` and restored, bit for bit, as ``Standardizer(**stored)``.
    """

    mean: Array
    scale: Array

    def __post_init__(self) -> None:
        try:
            mean, scale = stacked = np.array([self.mean, self.scale], dtype=float)
        except TypeError, ValueError:
            raise InputError("a scaling needs as many numbers in mean as in scale.") from None
        if stacked.ndim != 2 or not np.isfinite(stacked).all() or (scale <= 0).any():
            raise InputError("a scaling needs a finite mean and a positive scale for each column.")
        object.__setattr__(self, "mean", mean)
        object.__setattr__(self, "scale", scale)

    @classmethod
    def fit(cls, X: Matrix) -> Standardizer:
        """Fit the map that gives each column of `X` mean 0 and variance 1, or 0 if constant."""
        X = _copy_as_dense(X)
        minimum, maximum = X.min(axis=0), X.max(axis=0)
        # Dividing by a power of two is exact, and prevents overflow and underflow in the squares.
        unit = np.ldexp(0.5, np.frexp(np.maximum(-minimum, maximum))[1])
        X /= unit
        mean, scale = X.mean(axis=0) * unit, X.std(axis=0) * unit
        is_constant = (minimum == maximum) | (scale == 0)
        return cls(np.where(is_constant, minimum, mean), np.where(is_constant, 1.0, scale))

    def transform(self, X: Matrix) -> Array:
        """Return a scaled dense copy of `X`. Extra columns, zero in training, are not scaled."""
        X = _copy_as_dense(X)
        if X.shape[1] < len(self.mean):
            raise InputError(f"the scaling has {len(self.mean)} features, but X has {X.shape[1]}.")
        fitted_columns = X[:, : len(self.mean)]
        fitted_columns -= self.mean
        fitted_columns /= self.scale
        return X

    def to_dict(self) -> dict[str, list[float]]:
        return {"mean": self.mean.tolist(), "scale": self.scale.tolist()}


def _copy_as_dense(X: Matrix) -> Array:
    if not sparse.issparse(X):
        return np.array(X, dtype=float, order="C")
    row_count, feature_count = X.shape
    if (entry_count := row_count * feature_count) > MAX_DENSE_ENTRIES:
        raise InputError(
            f"standardising would make this sparse {row_count:,} × {feature_count:,} matrix dense "
            f"({8e-9 * entry_count:,.1f} GB). Leave it unscaled, or scale it without centring."
        )
    return X.astype(float).toarray(order="C")
