"""Check an estimator's other outputs against the attributes that the audit has certified."""

import copy
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import sparse

from duality.auditing.from_estimator import get_estimator_type, get_kernel, is_native
from duality.auditing.trained_model import REGRESSOR_TYPES, Estimator
from duality.diagnosis.causes import (
    WRONG_DECISION_FUNCTION,
    WRONG_PREDICT,
    Explanation,
    Fault,
    WrongOutput,
)
from formulations import Precomputed
from formulations._runtime.thread_pool import split_range
from formulations.arrays import UNIT_ROUNDOFF, Array, Matrix, to_dense, to_floats

MAX_ROWS = 1000  # on which the methods are called: LIBSVM predicts about as slowly as it trains
BLOCK_ENTRIES = 2**22  # of the kernel matrix, in memory at a time
ROUNDING_FACTOR = 1000 * UNIT_ROUNDOFF  # relative to the sum of the terms' magnitudes
TOL_DIVISOR = 100  # the outputs describe one model, so they must agree far more closely than `tol`


def check_outputs(
    estimator: Estimator, X: Matrix, support: Array | None, tol: float
) -> list[Explanation]:
    """The faults of the outputs. `support` has the support vectors' rows in X, if there are any."""
    Z = X[np.unique(np.linspace(0, X.shape[0] - 1, MAX_ROWS).astype(int))]
    type_name, b, tol = (
        get_estimator_type(estimator),
        to_floats(estimator.intercept_),
        tol / TOL_DIVISOR,
    )
    w = np.atleast_2d(to_dense(estimator.coef_)).T if hasattr(estimator, "coef_") else None
    if support is None or (is_native(estimator) and w is not None):
        f, magnitude = _multiply_with_magnitudes(Z, w)
    else:
        f, magnitude = _evaluate_expansion(estimator, X, Z, support)
    if type_name == "SVDD":
        squares = to_dense(get_kernel(estimator, X)(Z, Z)).diagonal()[:, None]
        f, magnitude, b = 2 * f - squares, 2 * magnitude + squares, 2 * b
    f_tol = tol * np.ptp(f, axis=0) + ROUNDING_FACTOR * (magnitude.max(axis=0) + np.abs(b))

    faults = []
    if support is not None:
        indices = np.asarray(estimator.support_)
        if len(np.unique(indices)) != len(support) or not np.isin(indices, range(X.shape[0])).all():
            faults.append(Explanation(Fault.MALFORMED_SUPPORT))
        if w is not None and not is_native(estimator):
            expected, terms = _multiply_with_magnitudes(X[support].T, _get_coefficients(estimator))
            w_tol = tol * np.linalg.norm(expected, axis=0) + ROUNDING_FACTOR * terms
            if not (_is_close(w, expected, w_tol) and _is_close(Z @ w, f, f_tol)):
                faults.append(Explanation(WrongOutput("coef_", "α"), "it is not Σ α_i y_i x_i"))
    if hasattr(estimator, "offset_"):
        expected = -(estimator.radius_**2) if type_name == "SVDD" else -b
        if not _is_close(to_floats(estimator.offset_).ravel(), np.atleast_1d(expected), f_tol):
            faults.append(Explanation(WrongOutput("offset_", "the training")))
    return [*faults, *_check_methods(estimator, Z, f + b, f_tol)]


def _check_methods(estimator: Estimator, Z: Matrix, f: Array, tol: Array) -> Iterator[Explanation]:
    """`f` has the values at Z, in a column for each problem or class; `tol` is per column."""
    estimator = copy.copy(estimator)
    estimator.__dict__.pop("feature_names_in_", None)  # Z has no column names
    if getattr(estimator, "decision_function_shape", None) == "ovo":
        estimator.break_ties = False  # scikit-learn's predict rejects the combination
    if sparse.issparse(Z):
        indices, indptr = Z.indices.astype(np.int32), Z.indptr.astype(np.int32)
        Z = sparse.csr_array((Z.data, indices, indptr), Z.shape)
        if hasattr(estimator, "dual_coef_") and not sparse.issparse(estimator.dual_coef_):
            Z = to_dense(Z)  # scikit-learn rejects sparse rows after a dense fit
    predicted = np.asarray(estimator.predict(Z))
    if get_estimator_type(estimator) in REGRESSOR_TYPES:
        if not _is_close(predicted.reshape(-1, 1), f, tol):
            yield Explanation(WrongOutput("predict", "the training"))
        return
    labels = getattr(estimator, "classes_", np.array([-1, 1]))
    expected, error = f, tol
    if f.shape[1] == 1:
        is_possible = np.column_stack([f <= tol, f >= -tol])
    elif _is_pairwise(estimator):
        first, second = np.eye(len(labels))[np.array(np.triu_indices(len(labels), 1))]
        min_votes = (f > tol) @ first + (f < -tol) @ second
        max_votes = (f >= -tol) @ first + (f <= tol) @ second
        is_possible = max_votes >= min_votes.max(axis=1, keepdims=True)
        if estimator.decision_function_shape == "ovr":  # votes, and a term below ⅓ that breaks ties
            sums = f @ (first - second)
            expected = (min_votes + max_votes) / 2 + sums / (3 * (np.abs(sums) + 1))
            error = (max_votes - min_votes) / 2 + tol.sum()
    else:
        is_possible = f + tol >= (f - tol).max(axis=1, keepdims=True)
    if not _is_close(
        to_floats(estimator.decision_function(Z)).reshape(len(f), -1), expected, error
    ):
        yield Explanation(WRONG_DECISION_FUNCTION)
    elif (
        predicted.shape != (len(f),)
        or not (is_possible & (predicted[:, None] == labels)).any(axis=1).all()
    ):
        yield Explanation(WRONG_PREDICT)


def _is_close(actual: Array, expected: Array, tol: Array) -> bool:
    return actual.shape == expected.shape and bool((np.abs(actual - expected) <= tol).all())


def _is_pairwise(estimator: Estimator) -> bool:
    is_multiclass = len(getattr(estimator, "classes_", ())) > 2 and hasattr(estimator, "dual_coef_")
    return is_multiclass and getattr(estimator, "multi_class", "ovo") == "ovo"


def _multiply_with_magnitudes(A: Matrix, B: Matrix) -> tuple[Array, Array]:
    return A @ B, abs(A) @ np.abs(B)


def _get_coefficients(estimator: Estimator) -> Array:
    """A row for each support vector, and a column for each decision function."""
    coef = to_dense(estimator.dual_coef_).T
    if not _is_pairwise(estimator):
        return coef
    classes = np.repeat(np.arange(len(estimator.classes_)), estimator.n_support_)
    pairs = combinations(range(len(estimator.classes_)), 2)
    columns = [(classes == i) * coef[:, j - 1] + (classes == j) * coef[:, i] for i, j in pairs]
    return np.column_stack(columns)


def _evaluate_expansion(
    estimator: Estimator, X: Matrix, Z: Matrix, support: Array
) -> tuple[Array, Array]:
    """Σ coef_i k(x_i, z) for each row z of Z, and the sum of its terms' magnitudes."""
    kernel, coef, vectors = get_kernel(estimator, X), _get_coefficients(estimator), X[support]
    if not len(support):
        return _multiply_with_magnitudes(np.zeros((Z.shape[0], 0)), coef)
    blocks = []
    for rows in split_range(Z.shape[0], max(1, BLOCK_ENTRIES // len(support))):
        K = Z[rows][:, support] if isinstance(kernel, Precomputed) else kernel(Z[rows], vectors)
        blocks.append(_multiply_with_magnitudes(K, coef))
    values, magnitudes = zip(*blocks, strict=True)
    return np.vstack(values), np.vstack(magnitudes)
