"""Read a fitted estimator, scikit-learn's or ours, from its public attributes."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from duality import estimators
from duality.auditing.from_linear import read_liblinear, read_sgd
from duality.auditing.stored_kernel import build_stored_kernel
from duality.auditing.support_vector_lookup import NotTrainingData, locate_support_vectors
from duality.auditing.trained_model import (
    LIBSVM_TOLERANCE,
    MAX_ITER_NOTE,
    REGRESSOR_TYPES,
    Estimator,
    TrainedModel,
    TrainedSubproblem,
    split_class_pairs,
)
from duality.diagnosis.multiplier_scaling import Keywords, normalise_answer, scatter_support_values
from duality.files import LibsvmModel
from formulations import SVR, HardMargin, InputError, NuSVC, NuSVR, OneClass, SoftMargin
from formulations.arrays import Array, Matrix, to_dense
from formulations.kernels import Kernel
from formulations.validation import encode_labels

KERNEL_ESTIMATOR_TYPES = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
LIBLINEAR_TYPES = ("LinearSVC", "LinearSVR")
SKLEARN_TYPES = (*KERNEL_ESTIMATOR_TYPES, *LIBLINEAR_TYPES)
NATIVE_TYPES = (*KERNEL_ESTIMATOR_TYPES, "SVDD", "SGDClassifier")
MAX_CONVERGED_GAP = 1e-7  # up to this relative gap, a native fit also meets `LIBSVM_TOLERANCE`
MAX_CANCELLATION = 1e10  # |origin|·|w| over the scale of f; beyond it, a float b has few digits
FLOAT64_BITS = 53


def unwrap_estimator(estimator: Estimator, X: Matrix) -> tuple[Estimator, Matrix]:
    """The estimator inside pipelines and searches, and X as that estimator receives it."""
    from sklearn.exceptions import NotFittedError
    from sklearn.pipeline import Pipeline

    while True:
        if isinstance(estimator, Pipeline):
            try:
                for _, step in estimator.steps[:-1]:
                    X = X if step in (None, "passthrough") else step.transform(X)
            except NotFittedError:
                raise InputError("the pipeline is not fitted.") from None
            except (ValueError, KeyError) as error:
                raise NotTrainingData(f"the pipeline rejects X ({error})") from None
            estimator = estimator.steps[-1][1]
        elif hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        elif hasattr(estimator, "refit"):
            raise InputError("the search has no best_estimator_: fit it, with refit=True.")
        else:
            return estimator, X


def get_estimator_type(estimator: Estimator) -> str:
    """The name of the supported class of which the fitted `estimator` is an instance."""
    from sklearn import svm

    for module, names in ((svm, SKLEARN_TYPES), (estimators, NATIVE_TYPES)):
        for name in names:
            if isinstance(estimator, getattr(module, name)):
                if not hasattr(estimator, "intercept_"):
                    raise InputError(f"this {name} is not fitted.")
                return name
    if isinstance(estimator, estimators.TransductiveSVC):
        raise InputError("TransductiveSVC finds a local optimum, so there is no optimum to prove.")
    raise InputError(
        "audit takes the estimators of sklearn.svm and duality.estimators, and LIBSVM model files, "
        f"not {type(estimator).__name__}. For any other answer, use duality.certify."
    )


def is_native(estimator: Estimator) -> bool:
    """Whether it is from `duality.estimators`."""
    return hasattr(estimator, "duality_gap_")


def get_kernel(estimator: Estimator, X: Matrix) -> Kernel:
    """The kernel that `estimator` used for the training rows X. A callable is returned as it is."""
    if callable(estimator.kernel):
        return estimator.kernel
    if is_native(estimator):
        return estimator.predictor_.functions[0].kernel
    gamma = estimator.gamma
    if gamma == "auto":
        gamma = 1 / X.shape[1]
    elif gamma == "scale":
        variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
        gamma = 1 / (X.shape[1] * variance) if variance else 1.0
    return build_stored_kernel(estimator.kernel, estimator.degree, gamma, estimator.coef0)


def read_estimator(
    estimator: Estimator, X: Matrix, y: Array, weights: Array | None
) -> TrainedModel:
    """The problems that `estimator` solved on the validated data, with its answers."""
    type_name, is_classifier = get_estimator_type(estimator), hasattr(estimator, "classes_")
    shape = tuple(getattr(estimator, "shape_fit_", None) or (X.shape[0], estimator.n_features_in_))
    if X.shape[: len(shape)] != shape:
        raise NotTrainingData(f"X has shape {X.shape}, and the model's had shape {shape}")
    if is_classifier:
        classes, y = encode_labels(y, X.shape[0])
        if (actual := classes.tolist()) != (expected := estimator.classes_.tolist()):
            raise NotTrainingData(f"its labels are {expected!s:.80}, not {actual!s:.80}")
    if type_name == "SGDClassifier":
        return read_sgd(estimator, X, y, weights)
    if type_name in LIBLINEAR_TYPES:
        return read_liblinear(estimator, type_name, X, y, weights)
    support = _find_support_rows(estimator, X, y, weights)
    read_subproblems = _read_classifier if is_classifier else _read_single_problem
    subproblems = read_subproblems(estimator, type_name, support, X, y, weights)
    model, notes = subproblems[0].model, []
    if is_native(estimator):
        _require_float_precision(estimator, float(np.std(y)) if type_name in REGRESSOR_TYPES else 1)
        subproblems = _attach_w(estimator, subproblems) if model.kernel.linear else subproblems
        has_kkt_bound = estimator.duality_gap_ <= MAX_CONVERGED_GAP and model.form.box.outputs == 1
        library, tol = "svm-duality", LIBSVM_TOLERANCE if has_kkt_bound else None
    elif estimator.fit_status_:
        library, tol, notes = "scikit-learn", None, [MAX_ITER_NOTE]
    else:
        library, tol = "scikit-learn", estimator.tol
    subproblems = [
        replace(
            s,
            answer=normalise_answer(s.model, s.answer),
            solver_tolerance=tol,
            has_reached_max_iter=MAX_ITER_NOTE in notes,
        )
        for s in subproblems
    ]
    return TrainedModel(f"{library} {type_name}", subproblems, notes, support)


def _require_float_precision(estimator: Estimator, value_scale: float) -> None:
    """A native estimator may predict with more digits than its float attributes have."""
    for f in estimator.predictor_.functions:
        offset = np.max(np.abs(f.origin) @ np.abs(f.coef)) if f.vectors is None else 0
        if offset > MAX_CANCELLATION * value_scale or f.bits > FLOAT64_BITS:
            raise InputError(
                "this model needs more digits than its attributes hold, so they cannot be "
                "audited. Centre and scale the data, or rely on duality_gap_."
            )


def _attach_w(
    estimator: Estimator, subproblems: list[TrainedSubproblem]
) -> list[TrainedSubproblem]:
    """A native estimator predicts with w: far from the origin, rounded α gives too few digits."""
    W = to_dense(estimator.coef_) * (-1 if estimator.predictor_.pairwise else 1)
    pairs = zip(subproblems, W if len(W) == len(subproblems) else [W.T], strict=True)
    return [replace(s, answer=s.answer | {"w": w}) for s, w in pairs]


def _find_support_rows(estimator: Estimator, X: Matrix, y: Array, weights: Array | None) -> Array:
    """The row of X for each support vector: from `support_` if that fits, or else by a search."""
    row_mask = np.ones(X.shape[0], dtype=bool) if weights is None else weights > 0
    labels = None
    if hasattr(estimator, "classes_"):
        labels = np.repeat(np.arange(len(estimator.classes_)), estimator.n_support_)
    indices, vectors = estimator.support_, estimator.support_vectors_
    has_vectors = vectors.shape[1] > 0
    numberings = [np.arange(X.shape[0])]
    if not is_native(estimator):  # scikit-learn's `support_` does not count rows of weight 0
        numberings.insert(0, np.flatnonzero(row_mask))
    for rows in numberings:
        if len(indices) != estimator.dual_coef_.shape[1] or indices.max(initial=0) >= len(rows):
            continue
        support = rows[indices]
        if has_vectors and (sparse.csr_array(X[support]) != sparse.csr_array(vectors)).nnz:
            continue
        if labels is None or (y[support] == labels).all():
            return support
    if not has_vectors:
        raise NotTrainingData("a support vector has a different label in y")
    coef = to_dense(estimator.dual_coef_)[0] if labels is None and len(y) else None
    return locate_support_vectors(vectors, X, labels, y, coef, row_mask)


def _read_single_problem(
    estimator: Estimator, type_name: str, support: Array, X: Matrix, y: Array, weights: Array | None
) -> list[TrainedSubproblem]:
    keywords: Keywords = {"kernel": get_kernel(estimator, X), "sample_weight": weights}
    intercept = {"b": estimator.intercept_[0]}
    if type_name == "SVDD":
        model, intercept = estimator.build_problem(X, **keywords), {"R": estimator.radius_}
    elif type_name == "OneClassSVM":
        model = OneClass(X, nu=estimator.nu, **keywords)
    elif type_name == "SVR":
        model = SVR(X, y, C=estimator.C, epsilon=estimator.epsilon, **keywords)
    else:
        model = NuSVR(X, y, C=estimator.C, nu=estimator.nu, **keywords)
    coef = scatter_support_values(to_dense(estimator.dual_coef_)[0], support, X.shape[0])
    return [TrainedSubproblem("", model, {"coef": coef} | intercept)]


def _read_classifier(
    estimator: Estimator, type_name: str, support: Array, X: Matrix, y: Array, weights: Array | None
) -> list[TrainedSubproblem]:
    """`y` has each row's index in `classes_`."""
    classes, factors, kernel = estimator.classes_, estimator.class_weight_, get_kernel(estimator, X)
    k, labels = len(classes), classes.tolist()
    coef, b = to_dense(estimator.dual_coef_).T, estimator.intercept_
    if is_native(estimator):
        formulation, keywords = estimator.select_formulation(k)
    elif type_name == "NuSVC":  # scikit-learn's solver ignores its class weights
        formulation, keywords, factors = NuSVC, {"nu": estimator.nu}, np.ones(k)
    elif np.isinf(estimator.C):
        formulation, keywords = HardMargin, {}
    else:
        formulation, keywords = SoftMargin, {"C": estimator.C}
    build_model = partial(formulation, kernel=kernel, sample_weight=weights, **keywords)

    def get_class_weight(class_indices: Iterable[int]) -> dict[object, float] | None:
        class_weight = {labels[c]: float(factors[c]) for c in class_indices}
        return class_weight if set(class_weight.values()) != {1} else None

    subproblems = []
    if k > 2 and getattr(estimator, "multi_class", "ovo") != "ovo":
        coef = scatter_support_values(coef, support, len(y))
        if estimator.multi_class == "joint":
            model = build_model(X, classes[y], class_weight=get_class_weight(range(k)))
            return [TrainedSubproblem("", model, {"coef": coef, "b": b})]
        weights = factors[y] * (1 if weights is None else weights)
        for c, label in enumerate(labels):
            model = build_model(X, y == c, sample_weight=weights)
            answer = {"coef": coef[:, c], "b": b[c]}
            subproblems.append(TrainedSubproblem(f"{label} vs the rest", model, answer))
        return subproblems
    sign = -1 if k == 2 else 1  # for two classes, scikit-learn negates LIBSVM's values
    vectors, counts = sparse.csr_array(support[:, None]), tuple(estimator.n_support_)
    stored = LibsvmModel(
        "c_svc", "precomputed", vectors, sign * coef, -sign * b, tuple(range(k)), counts
    )
    for pair in split_class_pairs(stored, support, X, y, kernel):
        model = build_model(
            pair.X,
            classes[pair.y],
            sample_weight=None if weights is None else weights[pair.rows],
            class_weight=get_class_weight(pair.labels),
        )
        name = " vs ".join(str(labels[c]) for c in pair.labels)
        subproblems.append(TrainedSubproblem(name, model, pair.answer))
    return subproblems
