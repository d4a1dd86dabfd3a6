"""A trained model as answers to formulations, and the evidence that it had other training data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from duality.auditing.support_vector_lookup import NotTrainingData
from duality.bounds.certificate import Certificate
from duality.diagnosis.multiplier_scaling import (
    Keywords,
    compute_libsvm_scale,
    is_homogeneous,
    scatter_support_values,
)
from duality.diagnosis.violations import Violations
from duality.files import LibsvmModel
from formulations import Formulation, Precomputed
from formulations.arrays import Array, Matrix
from formulations.kernels import Kernel

type Estimator = Any  # scikit-learn is untyped

# Class names of estimators, and LIBSVM's `svm_type`.
NOVELTY_TYPES = ("OneClassSVM", "SVDD", "one_class")
REGRESSOR_TYPES = ("SVR", "NuSVR", "LinearSVR", "epsilon_svr", "nu_svr")
MAX_ITER_NOTE = "Its solver stopped at max_iter."

LIBSVM_TOLERANCE = 1e-3  # the KKT violation at which LIBSVM stops by default
# A solver's stopping rule only approximates the violation and the gap that we measure.
VIOLATION_SAFETY_FACTOR, GAP_SAFETY_FACTOR = 5, 10
BOUND_ROUNDING = 1e-6  # relative: a multiplier may exceed its bound by this after rescaling


@dataclass(frozen=True, eq=False)
class TrainedSubproblem:
    """One optimisation problem of a trained model, and the model's answer to it."""

    name: str
    model: Formulation
    answer: Keywords
    solver_tolerance: float | None = None  # the KKT violation that it is known to have reached
    is_tolerance_assumed: bool = False  # `solver_tolerance` is only LIBSVM's default
    has_user_bounds: bool = False  # the user passed C or ν, so other bounds on α are a failure
    rounded_rows: Matrix | None = None  # the rows as a model file stores them, if they differ
    has_reached_max_iter: bool = False

    @property
    def stopping_violation(self) -> float:
        """`solver_tolerance` in the units of the formulation's f; 0 if it is unknown."""
        scale = compute_libsvm_scale(self.model) if is_homogeneous(self.model) else 1
        return (self.solver_tolerance or 0) / scale


@dataclass(frozen=True, eq=False)
class TrainedModel:
    description: str
    subproblems: list[TrainedSubproblem]
    notes: list[str]
    support: Array | None = None  # the row indices of an estimator's support vectors


class ClassPair(NamedTuple):
    """The binary problem of two classes."""

    labels: tuple[int, int]  # ascending; the second is the positive class
    rows: Array
    X: Matrix
    y: Array
    answer: Keywords


def split_class_pairs(
    stored: LibsvmModel, support: Array, X: Matrix, y: Array, kernel: Kernel
) -> Iterator[ClassPair]:
    """The problems of the classifier `stored`, whose vectors are the rows `support` of X."""
    for positive, negative, indices, coef, rho in stored.pairs():
        rows = np.flatnonzero((y == positive) | (y == negative))
        sign = 1 if positive > negative else -1
        coef = sign * scatter_support_values(coef, support[indices], len(y))[rows]
        pair_X = X[rows][:, rows] if isinstance(kernel, Precomputed) else X[rows]
        labels = min(positive, negative), max(positive, negative)
        yield ClassPair(labels, rows, pair_X, y[rows], {"coef": coef, "b": -sign * rho})


def require_training_data(subproblem: TrainedSubproblem, certificate: Certificate) -> None:
    """Raise `NotTrainingData` for a failure that the solver's stopping rule would have detected."""
    evaluation, tol = certificate.evaluation, subproblem.solver_tolerance
    if tol is None or evaluation is None:
        return
    if evaluation.candidate.beta is None:
        # If no row's violation exceeds `tol`, the gap is at most tol · Σ C_i.
        max_gap = GAP_SAFETY_FACTOR * tol * evaluation.form.box.cap.sum()
        if evaluation.primal.low - certificate.upper > max_gap:
            raise NotTrainingData(
                "its solver converged, yet on these rows and weights it is far from optimal",
                may_be_altered=True,
            )
        return
    max_violation = VIOLATION_SAFETY_FACTOR * subproblem.stopping_violation
    # The evidence must hold for K in float64, and in float32 as LIBSVM caches it.
    reasons = [
        _describe_mismatch(subproblem, violations, max_violation)
        for violations in (Violations(evaluation), Violations(evaluation, round_to_float32=True))
    ]
    if reasons[0] is not None and reasons[1] is not None:
        raise NotTrainingData(reasons[0], may_be_altered=True)


def _describe_mismatch(
    subproblem: TrainedSubproblem, violations: Violations, tol: float
) -> str | None:
    """The evidence of other data or weights, from the KKT violations above `tol`."""
    box, model, slack = violations.form.box, subproblem.model, violations.slack
    alpha = box.sign * violations.beta
    is_support, is_violated = alpha > 0, slack > tol
    if (np.abs(slack[is_support]) <= tol).any() and not (slack[is_support] < -tol).any():
        if len(rows := box.row[is_violated & ~is_support & (box.width > 0)]):
            return (
                f"its support vectors meet the KKT conditions, but row {rows[0]} violates them "
                "with α = 0. That row was absent in training, or had weight 0"
            )
        exceeds_bound = alpha > box.width * (1 + BOUND_ROUNDING)
        rows = box.row[exceeds_bound | (is_violated & (alpha < box.width))]
        if len(rows) and not subproblem.has_user_bounds:
            return (
                f"it meets the KKT conditions for other bounds on α, as in row {rows[0]}. Pass the "
                "weights that it was trained with"
            )
    if model.task != "regression":
        return None
    if subproblem.is_tolerance_assumed:  # it may have been far looser, so require gross evidence
        violation, name = violations.minimax_sizes.max(), "likely tolerance"
        tol = max(tol, float(np.std(model.y)) / 2)  # type: ignore[attr-defined]
    else:
        violation, name = violations.max_size, "tolerance"
    if violation > tol:
        return f"for these targets the KKT violation is {violation:.3g}, far beyond its {name}"
    return None
