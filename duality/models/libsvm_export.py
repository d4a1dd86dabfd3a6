"""Conversion of a trained model to a `LibsvmModel`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from duality.files.libsvm_model import LibsvmModel, is_int32
from duality.models.decision_function import DecisionFunction
from duality.models.model_data import ModelData
from formulations import RBF, InputError, Precomputed
from formulations.arrays import Array, Matrix
from formulations.kernels import Kernel
from formulations.kernels.registry import KERNEL_NAMES, KERNEL_TYPES, get_kernel_parameters


class _Expansion(NamedTuple):
    """The fields of `LibsvmModel` that describe its decision functions."""

    vectors: Matrix
    coef: Array
    rho: Array
    labels: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()


def require_exportable(
    kernel: Kernel, classes: Array | None, is_scaled: bool, is_ball: bool
) -> None:
    """Raise InputError if LIBSVM's format cannot store the model. This needs no training.

    `is_scaled` is whether the model has a scaling, and `is_ball` whether it is an SVDD.
    """
    if type(kernel) not in KERNEL_NAMES:
        raise InputError(f"LIBSVM has only the kernels {', '.join(KERNEL_TYPES)} and sigmoid.")
    if classes is not None and not all(map(is_int32, classes.tolist())):
        raise InputError("LIBSVM's labels are whole numbers. Number the classes and train again.")
    if is_scaled:
        raise InputError("a LIBSVM model stores no scaling. Scale the files, as with svm-scale.")
    if is_ball and not isinstance(kernel, RBF):
        raise InputError("LIBSVM has no SVDD, which is a One-Class model only with the RBF kernel.")


def convert_to_libsvm(model: ModelData) -> LibsvmModel:
    """Return a model with which `svm-predict` predicts as `model` does, except on tied votes."""
    first = model.functions[0]
    require_exportable(first.kernel, model.classes, model.scaling is not None, first.is_ball)
    if any(function.is_multiprecision for function in model.functions):
        raise InputError("this model needs more digits than LIBSVM's float64. Scale the data.")
    if model.classes is None:
        svm_type = "one_class" if first.task == "novelty" else "epsilon_svr"
        expansion = _expand_regression_or_novelty(first)
    elif first.task == "multiclass":
        svm_type, expansion = "c_svc", _expand_multiclass(model, model.classes)
    else:
        svm_type, expansion = "c_svc", _expand_binary(first, model.classes)
    if model.narrowing:
        expansion = expansion._replace(vectors=model.narrowing.restore(expansion.vectors))
    is_zero_based = model.is_precomputed or (model.layout and model.layout.first_index == 0)
    kernel_type, first_index = KERNEL_NAMES[type(first.kernel)], 0 if is_zero_based else 1
    fields: dict[str, Any] = expansion._asdict() | get_kernel_parameters(first.kernel)
    return LibsvmModel(svm_type, kernel_type, first_index=first_index, **fields)


def _expand_function(function: DecisionFunction) -> tuple[Matrix, Array, Array]:
    """Return vectors, coefficients of shape (vectors, outputs) and b, for the origin 0."""
    b = np.atleast_1d(function.b)
    coef = function.coef.reshape(len(function.coef), len(b))
    if function.vectors is None:  # w is the only support vector
        return sparse.csr_array(coef.T), np.eye(len(b)), b - function.origin @ coef
    if isinstance(function.kernel, Precomputed):
        return sparse.csr_array(function.vectors[:, None] + 1.0), coef, b
    return sparse.csr_array(function.vectors), coef, b


def _expand_regression_or_novelty(function: DecisionFunction) -> _Expansion:
    vectors, coef, b = _expand_function(function)
    if function.is_ball:  # 2f(x) − k(x, x), where the RBF kernel has k(x, x) = 1
        coef, b = 2 * coef, 2 * b - 1
    return _Expansion(vectors, coef, -b - function.boundary)


def _expand_binary(function: DecisionFunction, classes: Array) -> _Expansion:
    vectors, coef, b = _expand_function(function)
    order, positive_count = np.argsort(coef[:, 0] <= 0, kind="stable"), np.count_nonzero(coef > 0)
    counts = int(positive_count), len(coef) - int(positive_count)
    return _Expansion(vectors[order], coef[order], -b, tuple(classes[::-1]), counts)


def _expand_multiclass(model: ModelData, classes: Array) -> _Expansion:
    """LIBSVM groups the vectors by class, each with a coefficient against every other class."""
    groups: list[list[tuple[Matrix, Array]]] = [[] for _ in classes]
    b = np.zeros(model.output_count)
    for function, columns in model.iterate_functions():
        vectors, coef, intercepts = _expand_function(function)
        b[columns] += intercepts
        for class_index, class_coef in _split_by_class(model, columns, coef):
            rows = np.flatnonzero(class_coef.any(axis=1))
            groups[class_index].append((vectors[rows], class_coef[rows]))
    first, second = np.triu_indices(len(classes), 1)
    return _Expansion(
        sparse.vstack([vectors for group in groups for vectors, _ in group], format="csr"),
        np.vstack([coef for group in groups for _, coef in group]),
        -b if model.pairwise else b[second] - b[first],
        tuple(classes),
        tuple(sum(len(coef) for _, coef in group) for group in groups),
    )


def _split_by_class(model: ModelData, columns: Array, coef: Array) -> Iterator[tuple[int, Array]]:
    """Yield class indices, each with coefficients of shape (vectors, k − 1) against the others."""
    k = model.class_count
    if not model.pairwise:
        # With f_i − f_j for the pair (i, j), the class with the highest score wins all its votes.
        for j, column in zip(columns, coef.T, strict=True):
            yield j, np.outer(column, np.where(np.arange(k - 1) < j, -1, 1))
        return
    first, second = (indices[columns] for indices in np.triu_indices(k, 1))
    common_classes = [j for j in (first[0], second[0]) if ((first == j) | (second == j)).all()]
    column_classes = np.full(len(columns), common_classes[0]) if common_classes else first
    for j in np.unique(column_classes):
        other_classes = (first + second - j)[column_classes == j]
        class_coef = np.zeros((len(coef), k - 1))
        class_coef[:, other_classes - (other_classes > j)] = coef[:, column_classes == j]
        yield j, class_coef
