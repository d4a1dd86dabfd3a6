"""Read a fitted linear estimator, which stores w and b but neither multipliers nor rows."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from duality.auditing.trained_model import MAX_ITER_NOTE, Estimator, TrainedModel, TrainedSubproblem
from formulations import SVR, Formulation, InputError, Multiclass, SoftMargin, SquaredHinge
from formulations.arrays import Array, Matrix, to_dense
from formulations.validation import validate_class_weights, validate_sample_weights

FORMULATIONS_BY_LOSS: dict[str, Callable[..., Formulation]] = {
    "hinge": SoftMargin,
    "squared_hinge": SquaredHinge,
    "epsilon_insensitive": SVR,
}
UNVERIFIED_DATA_NOTE = "It stores no training rows, so these are assumed to be its training data."


def _get_formulation_type(estimator: Estimator) -> Callable[..., Formulation]:
    loss, penalty = estimator.loss, getattr(estimator, "penalty", "l2")
    if loss not in FORMULATIONS_BY_LOSS or penalty != "l2":
        raise InputError(
            f"this {type(estimator).__name__} has loss={loss!r} and penalty={penalty!r}; audit "
            f"supports the l2 penalty with the losses {', '.join(FORMULATIONS_BY_LOSS)}."
        )
    return FORMULATIONS_BY_LOSS[loss]


def read_sgd(estimator: Estimator, X: Matrix, y: Array, weights: Array | None) -> TrainedModel:
    """Read our `SGDClassifier`. `y` has each row's index in `classes_`."""
    _get_formulation_type(estimator)
    models = estimator.build_problems(
        X, estimator.classes_, y, validate_sample_weights(weights, len(y))
    )
    labels, subproblems = estimator.classes_.tolist()[-len(estimator.coef_) :], []
    for label, model, w, b in zip(
        labels, models, estimator.coef_, estimator.intercept_, strict=True
    ):
        answer = {"w": w, "b": b} if estimator.fit_intercept else {"w": w}
        subproblems.append(TrainedSubproblem(f"{label} vs the rest", model, answer))
    return TrainedModel("svm-duality SGDClassifier", subproblems, [UNVERIFIED_DATA_NOTE])


def read_liblinear(
    estimator: Estimator, type_name: str, X: Matrix, y: Array, weights: Array | None
) -> TrainedModel:
    """Read `LinearSVR`, or `LinearSVC` with each row's index in `classes_` as `y`."""
    is_joint = getattr(estimator, "multi_class", "") == "crammer_singer"
    formulation = SoftMargin if is_joint else _get_formulation_type(estimator)
    W, notes = np.atleast_2d(to_dense(estimator.coef_)), []
    if estimator.fit_intercept:
        constant = np.full((X.shape[0], 1), float(estimator.intercept_scaling))
        X = sparse.hstack([X, constant], "csr") if sparse.issparse(X) else np.hstack([X, constant])
        W = np.column_stack([W, estimator.intercept_ / estimator.intercept_scaling])
        notes.append("Its intercept is penalised: it is the weight of a last, constant feature.")
    has_converged = estimator.n_iter_ < estimator.max_iter
    if not has_converged:
        notes.append(MAX_ITER_NOTE)
    # LIBLINEAR's stopping rule bounds the gap only for a loss that is neither squared nor joint.
    is_gap_bounded = has_converged and not is_joint and formulation is not SquaredHinge
    if not is_gap_bounded:
        notes.append(UNVERIFIED_DATA_NOTE)
    create = partial(
        TrainedSubproblem,
        solver_tolerance=estimator.tol if is_gap_bounded else None,
        has_reached_max_iter=not has_converged,
    )
    description = f"scikit-learn {type_name}"
    keywords = {"C": estimator.C, "intercept": "none", "sample_weight": weights}
    if type_name == "LinearSVR":
        model: Formulation = SVR(X, y, epsilon=estimator.epsilon, **keywords)
        return TrainedModel(description, [create("", model, {"w": W[0]})], notes)
    class_totals = np.bincount(y, weights).tolist()
    factors = validate_class_weights(estimator.class_weight, estimator.classes_, class_totals)
    keywords["class_weight"] = dict(enumerate(factors)) if set(factors) != {1} else None
    if len(factors) == 2:
        if is_joint:  # the joint problem for two classes is the binary one at 2C
            keywords["C"] = 2 * estimator.C
        subproblems = [create("", formulation(X, y, **keywords), {"w": W[0]})]
    elif is_joint:
        subproblems = [create("", Multiclass(X, y, **keywords), {"w": W.T})]
    else:
        subproblems = []
        for c, label in enumerate(estimator.classes_.tolist()):
            keywords["class_weight"] = {True: factors[c]}  # the other classes are not weighted
            model = formulation(X, y == c, **keywords)
            subproblems.append(create(f"{label} vs the rest", model, {"w": W[c]}))
    return TrainedModel(description, subproblems, notes)
