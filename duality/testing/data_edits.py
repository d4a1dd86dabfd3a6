"""Changes that give random data one property of real data, or make a variant of a model."""

import numpy as np

from duality.testing.model_spec import Data
from formulations import Formulation
from formulations.arrays import Array

SPARSE_QUANTILE = 0.65  # of each column's magnitudes, below which an entry becomes 0
REPEATED_FRACTION = 0.25  # of the rows
WEIGHT_DECADES = (-2.0, 0.7)  # the range of log₁₀ of a weight
ZERO_WEIGHT_FRACTION = 0.2  # of the rows


def sparsify(X: Array) -> Array:
    """Mostly zeros, with one row that has no other entry."""
    magnitudes = np.abs(X - X.mean(axis=0))
    X = np.where(magnitudes > np.quantile(magnitudes, SPARSE_QUANTILE, axis=0), X, 0)
    X[len(X) // 2] = 0
    return X


def binarise(X: Array) -> Array:
    return 1.0 * (X > X.mean(axis=0))


def lengthen_tails(X: Array) -> Array:
    """Positive and skewed features, with a few rows far from the others."""
    return np.exp((X - X.mean(axis=0)) / X.std(axis=0))


def add_redundant_features(data: Data, _: np.random.Generator) -> None:
    """A constant, a copy and, where a sparse format loses it, a column of zeros."""
    X = data["X"]
    data["X"] = np.c_[np.ones(len(X)), X, X[:, 0], np.zeros(len(X))]


def repeat_rows(data: Data, random: np.random.Generator) -> None:
    """Overwrite some rows, with their labels, by copies of others."""
    row_count = len(data["X"])
    count = int(REPEATED_FRACTION * row_count)
    targets, sources = random.permutation(row_count)[: 2 * count].reshape(2, count)
    for values in data.values():
        values[targets] = values[sources]


def repeat_features(data: Data, random: np.random.Generator) -> None:
    """Like `repeat_rows`, but the labels stay, so that equal rows may disagree."""
    repeat_rows({"X": data["X"]}, random)


def sort_by_label(data: Data, _: np.random.Generator, is_descending: bool) -> None:
    order = np.argsort(-data["y"] if is_descending else data["y"], kind="stable")
    data.update({name: values[order] for name, values in data.items()})


def draw_wide_weights(data: Data, random: np.random.Generator) -> None:
    data["sample_weight"] = (10 ** random.uniform(*WEIGHT_DECADES, len(data["X"]))).round(3)


def set_equal_weights(data: Data, _: np.random.Generator) -> None:
    data["sample_weight"] = np.full(len(data["X"]), 0.25)


def zero_last_weights(data: Data, random: np.random.Generator) -> None:
    """The zeros come last, because scikit-learn's `support_` does not count such rows."""
    weights = data["sample_weight"] = random.choice([0.5, 1, 2], len(data["X"]))
    weights[-int(ZERO_WEIGHT_FRACTION * len(weights)) :] = 0


def reassign_labels(model: Formulation) -> Formulation:
    """The same X and label counts, with the labels ordered along another direction."""
    ranks = np.argsort(np.argsort(model.X @ np.cos(np.arange(model.X.shape[1]))))
    return model.replace(y=np.sort(vars(model)["y"])[ranks])


def stretch_inner_rows(model: Formulation) -> Formulation:
    """Another X with the same shape, labels, and first and last rows."""
    X = model.X.copy()
    X[1:-1] *= 1.25
    return model.replace(X=X)


def alternate_weights(model: Formulation) -> Formulation:
    return model.replace(sample_weight=np.resize([1, 1.5, 0.5], model.rows))
