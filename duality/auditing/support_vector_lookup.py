"""Find a model's support vectors among the rows of the data."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np
from scipy import sparse

from formulations import InputError
from formulations.arrays import Array, Matrix, widen

LIBSVM_DIGITS = 8  # significant digits of each feature in a model file


class NotTrainingData(InputError):
    """`may_be_altered` says that a change to the model after training would look the same."""

    def __init__(self, reason: str, *, may_be_altered: bool = False) -> None:
        claim = "this is not the data that the model was trained on"
        if may_be_altered:
            claim = f"either {claim}, or the model was altered after training"
        super().__init__(f"{claim}: {reason}.")


def locate_support_vectors(
    vectors: Matrix,
    X: Matrix,
    labels: Array | None,
    y: Array | None,
    coef: Array | None = None,
    row_mask: Array | None = None,
) -> Array:
    """A distinct row index of X for each of `vectors`: with its label, and equal to 8 digits.

    Parameters
    ----------
    labels, y
        The classes of the vectors and of the rows. For regression, None and the targets.
    coef
        For regression, the vectors' coefficients. Among equal rows, the largest coefficients are
        assigned to the largest targets, as at an optimum.
    row_mask
        The rows that may be used; by default all.
    """
    feature_count = max(vectors.shape[1], X.shape[1])
    vectors, X = (_to_canonical_csr(widen(M, feature_count)) for M in (vectors, X))
    for digits in (None, LIBSVM_DIGITS):  # exact keys first: rounding is slow
        row_groups, vector_groups = defaultdict(list), defaultdict(list)
        for i, key in enumerate(_build_keys(X, None if labels is None else y, digits)):
            if row_mask is None or row_mask[i]:
                row_groups[key].append(i)
        for i, key in enumerate(_build_keys(vectors, labels, digits)):
            vector_groups[key].append(i)
        unmatched = [v[-1] for key, v in vector_groups.items() if len(v) > len(row_groups[key])]
        if not unmatched:
            break
    else:
        fields = "features" if labels is None else "features and label"
        raise NotTrainingData(
            f"no row has the {fields} of support vector {min(unmatched) + 1} of {vectors.shape[0]}",
            may_be_altered=len(unmatched) < len(vector_groups),
        )
    support = np.zeros(vectors.shape[0], dtype=int)
    for key, indices in vector_groups.items():
        rows = row_groups[key]
        are_equal = not digits or len(rows) == 1 or len(set(_build_keys(X[rows], None, None))) == 1
        if len(rows) > len(indices) and not are_equal:
            raise InputError(
                f"rows {rows[0]} and {rows[1]} agree in the {LIBSVM_DIGITS} digits that the model "
                "file stores, so the support vector is ambiguous."
            )
        if coef is not None and y is not None and are_equal:
            indices.sort(key=coef.__getitem__)
            rows.sort(key=y.__getitem__)
            negative_count = int((coef[indices] < 0).sum())
            rows = rows[:negative_count] + rows[len(rows) - len(indices) + negative_count :]
        support[indices] = rows[: len(indices)]
    return support


def _to_canonical_csr(X: Matrix) -> sparse.csr_array:
    X = sparse.csr_array(X, dtype=float, copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    return X


def _build_keys(X: sparse.csr_array, labels: Array | None, digits: int | None) -> list[Hashable]:
    """For each row, its label and its features, rounded to `digits` significant digits."""
    data, columns = X.data, X.indices.astype(np.int64)
    if digits:
        values, inverse = np.unique(data, return_inverse=True)
        data = np.array([float(f"{value:.{digits}g}") for value in values.tolist()])[inverse]
    row_labels = [None] * X.shape[0] if labels is None else np.asarray(labels).tolist()
    rows = zip(row_labels, X.indptr, X.indptr[1:], strict=False)
    return [(label, columns[a:b].tobytes(), data[a:b].tobytes()) for label, a, b in rows]
