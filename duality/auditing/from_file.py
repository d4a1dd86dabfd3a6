"""Read a LIBSVM model file. It stores neither C, ν nor ε, so the coefficients must imply them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from duality.auditing.stored_kernel import build_stored_kernel
from duality.auditing.support_vector_lookup import (
    LIBSVM_DIGITS,
    NotTrainingData,
    locate_support_vectors,
)
from duality.auditing.trained_model import (
    LIBSVM_TOLERANCE,
    REGRESSOR_TYPES,
    TrainedModel,
    TrainedSubproblem,
    split_class_pairs,
)
from duality.bounds.certificate import Certificate
from duality.bounds.degeneracy import compute_midpoints
from duality.diagnosis.evidence import Evidence
from duality.diagnosis.multiplier_scaling import normalise_answer, scatter_support_values
from duality.diagnosis.violations import Violations
from duality.files import LibsvmModel
from duality.files.libsvm_model import CLASSIFIER_TYPES
from duality.files.serial_numbers import read_serial_numbers
from duality.models.decision_function import DecisionFunction
from duality.results.verdict import CheckOutcome
from formulations import SVR, Formulation, InputError, NuSVC, NuSVR, OneClass, SoftMargin
from formulations.arrays import Array, Matrix, to_dense, widen
from formulations.kernels import Kernel, Precomputed

type FileOptions = dict[str, Any]  # those of C, nu, epsilon and class_weight that the user passed

INFINITE_RHO_NOTE = (
    "The file's rho is infinite, so its decision values are too and it predicts one label. Every "
    "rho beyond a finite value is optimal, and the model is judged as the limit of those."
)
OPTIONS_BY_TYPE = {
    "c_svc": ("C", "class_weight"),
    "nu_svc": ("nu",),
    "one_class": ("nu",),
    "epsilon_svr": ("C", "epsilon"),
    "nu_svr": ("C", "nu"),
}


def find_support_rows(stored: LibsvmModel, X: Matrix, y: Array) -> Array:
    """The row index in X of each support vector of `stored`."""
    labels = (
        np.repeat(stored.labels, stored.counts) if stored.svm_type in CLASSIFIER_TYPES else None
    )
    coef = stored.coef[:, 0] if stored.svm_type in REGRESSOR_TYPES else None
    if stored.kernel_type != "precomputed":
        return locate_support_vectors(stored.vectors, X, labels, y, coef)
    if read_serial_numbers(X) is not None:
        return locate_support_vectors(stored.vectors, X[:, :1], labels, y, coef)
    support = to_dense(widen(stored.vectors, 1))[:, 0].astype(int) - 1
    if not ((support >= 0) & (support < X.shape[0])).all():
        raise NotTrainingData(f"the model refers to rows beyond the {X.shape[0]} given")
    if labels is not None and (y[support] != labels).any():
        raise NotTrainingData("a support vector has a different label in y")
    return support


def read_model_file(
    stored: LibsvmModel, X: Matrix, y: Array, weights: Array | None, options: FileOptions
) -> TrainedModel:
    """The problems that `stored` solves on the validated data, with its answers."""
    svm_type, option_names = stored.svm_type, OPTIONS_BY_TYPE[stored.svm_type]
    kernel = build_stored_kernel(stored.kernel_type, stored.degree, stored.gamma, stored.coef0)
    if unexpected := [name for name in options if name not in option_names]:
        raise InputError(f"{unexpected[0]} does not apply to a model of type {svm_type}.")
    if weights is not None:
        raise InputError("LIBSVM takes no sample_weight.")
    if svm_type in CLASSIFIER_TYPES and set(labels := np.unique(y).tolist()) != set(stored.labels):
        raise NotTrainingData(f"its labels are {sorted(stored.labels)}, not {labels!s:.80}")
    support = find_support_rows(stored, X, y)
    if stored.kernel_type == "precomputed" and (columns := read_serial_numbers(X)) is not None:
        X = X[:, columns]
    read_subproblems = _read_classifier if svm_type in CLASSIFIER_TYPES else _read_single_problem
    subproblems = [
        replace(
            subproblem,
            answer=normalise_answer(subproblem.model, subproblem.answer),
            solver_tolerance=LIBSVM_TOLERANCE,
            is_tolerance_assumed=True,
            has_user_bounds="C" in options or "nu" in options,
        )
        for subproblem in read_subproblems(stored, support, X, y, kernel, options)
    ]
    notes = []
    if any(is_limit := list(map(_has_optimal_infinite_rho, subproblems))):
        notes.append(INFINITE_RHO_NOTE)
        subproblems = [
            replace(subproblem, answer={"coef": subproblem.answer["coef"]})
            if omits_b
            else subproblem
            for subproblem, omits_b in zip(subproblems, is_limit, strict=True)
        ]
    if missing := [name for name in option_names if name not in {*options, "class_weight"}]:
        notes.append(
            f"The file does not hold {' or '.join(missing)}. The value shown is the one that the "
            "coefficients imply; pass your own to check against it."
        )
    return TrainedModel(f"LIBSVM {svm_type}", subproblems, notes)


def _has_optimal_infinite_rho(subproblem: TrainedSubproblem) -> bool:
    """Whether b is infinite, and so is that end of its optimal range, as for One-Class at ν = 1."""
    b, equalities = subproblem.answer["b"], subproblem.model.form.equalities
    if not np.isinf(b) or equalities.count != 1:
        return False
    violations = Violations(
        Evidence(subproblem.model, {"coef": subproblem.answer["coef"]}).evaluation
    )
    return b in equalities.compute_intercept_ranges(violations.beta, violations.e)


def check_rounded_vectors(
    subproblem: TrainedSubproblem, certificate: Certificate, excess: float
) -> Certificate:
    """`certificate` passes for the rows as given, but the file predicts with rounded rows.

    The pass remains only if `excess` and the relative increase of the objective from that
    rounding, computed in floats, sum to at most its tolerance.
    """
    assert certificate.evaluation
    model, form, coef = subproblem.model, subproblem.model.form, subproblem.answer["coef"]
    support = np.flatnonzero(coef)
    origin = model.space.origin if model.kernel.stationary else np.zeros(model.X.shape[1])

    def evaluate_function(rows: Matrix) -> tuple[Array, float]:
        """f − b at the training rows, and ‖w‖²."""
        vectors, c = rows[support], coef[support]
        f = DecisionFunction(model.kernel, origin, vectors, c, np.zeros(()), "regression")
        return f(model.X), c @ f(vectors)

    f, norm2 = evaluate_function(model.X)
    rounded_f, rounded_norm2 = evaluate_function(subproblem.rounded_rows)
    slack = Violations(certificate.evaluation).slack
    rounded_slack = slack - form.box.sign * form.box.spread_rows(rounded_f - f)
    loss_change = form.box.cap @ (np.maximum(rounded_slack, 0) - np.maximum(slack, 0))
    increase = ((rounded_norm2 - norm2) / 2 + loss_change) * form.scale
    increase = float(increase / certificate.bounds.compute_magnitude(form))
    if excess + increase <= certificate.tol:
        return certificate
    reason = (
        f"the coefficients are optimal, but the file stores only {LIBSVM_DIGITS} digits of each "
        f"vector, which adds about {increase:.2g} of p* to the objective. Centre and scale the data"
    )
    outcome = CheckOutcome("undecided", reason)
    return replace(certificate, parts={**certificate.parts, "file": outcome})


def _scatter_rounded_rows(stored: LibsvmModel, support: Array, X: Matrix) -> Matrix | None:
    """The file's vectors at the rows `support` of a zero matrix; None if they equal those of X."""
    if stored.kernel_type == "precomputed":
        return None
    vectors = widen(stored.vectors, X.shape[1])[:, : X.shape[1]]
    if not (vectors != sparse.csr_array(X[support])).nnz:
        return None
    return sparse.eye_array(X.shape[0], format="csc")[:, support].tocsr() @ vectors


def _read_classifier(
    stored: LibsvmModel, support: Array, X: Matrix, y: Array, kernel: Kernel, options: FileOptions
) -> Iterator[TrainedSubproblem]:
    if len(stored.labels) < 2:
        raise InputError("the model has one class, so nothing was optimised.")
    (C, factors), rounded = _infer_costs(stored, options), _scatter_rounded_rows(stored, support, X)
    for pair in split_class_pairs(stored, support, X, y, kernel):
        model: Formulation
        if stored.svm_type == "c_svc":
            weights = {label: factors[label] for label in pair.labels if factors[label] != 1}
            model = SoftMargin(pair.X, pair.y, C=C, kernel=kernel, class_weight=weights or None)
        else:
            # If no coefficient is at its bound, the ν for which one would be has the same optimum.
            alpha = np.abs(pair.answer["coef"])
            nu = min(alpha.mean() / alpha.max(), 1.0) if alpha.any() else 1.0
            max_nu = 2 * min((pair.y == label).mean() for label in pair.labels)
            model = NuSVC(pair.X, pair.y, nu=options.get("nu", min(nu, max_nu)), kernel=kernel)
        name, rows = (
            "{} vs {}".format(*pair.labels),
            None if rounded is None else rounded[pair.rows],
        )
        yield TrainedSubproblem(name, model, pair.answer, rounded_rows=rows)


def _infer_costs(stored: LibsvmModel, options: FileOptions) -> tuple[float, dict[int, float]]:
    """C and the class weights. A class has its own bound only if several multipliers reach it."""
    groups = np.split(np.abs(stored.coef), np.cumsum(stored.counts)[:-1])
    alphas = dict(zip(stored.labels, groups, strict=True))
    if "C" in options or "class_weight" in options:
        factors = options.get("class_weight", {})
        if not isinstance(factors, dict) or factors.keys() - alphas.keys():
            raise InputError(f"class_weight must map some of {sorted(stored.labels)} to weights.")
        factors = {label: factors.get(label, 1) for label in alphas}
        C = max(alpha.max(initial=0) / (factors[label] or 1) for label, alpha in alphas.items())
        return options.get("C", C or 1.0), factors
    bounds = dict.fromkeys(alphas, np.abs(stored.coef).max(initial=0) or 1.0)
    for label, alpha in alphas.items():
        if (largest := alpha.max(initial=0)) and (alpha == largest).sum(axis=0).max() > 1:
            bounds[label] = largest
    C = min(bounds.values())
    return C, {label: bound / C for label, bound in bounds.items()}


def _read_single_problem(
    stored: LibsvmModel, support: Array, X: Matrix, y: Array, kernel: Kernel, options: FileOptions
) -> Iterator[TrainedSubproblem]:
    coef, b = scatter_support_values(stored.coef[:, 0], support, X.shape[0]), -stored.rho[0]
    alpha = np.abs(coef)
    C = options.get("C", alpha.max() or 1.0)
    model: Formulation
    if stored.svm_type == "one_class":
        model = OneClass(X, nu=options.get("nu", min(alpha.mean(), 1) or 1.0), kernel=kernel)
    elif stored.svm_type == "nu_svr":
        nu = options.get("nu", min(alpha.mean() / C, 1) or 1.0)
        model = NuSVR(X, y, C=C, nu=nu, kernel=kernel)
    else:
        if (epsilon := options.get("epsilon")) is None:
            epsilon = _infer_epsilon(X, y, kernel, coef, b if np.isfinite(b) else 0.0, C)
        model = SVR(X, y, C=C, epsilon=epsilon, kernel=kernel)
    rounded = _scatter_rounded_rows(stored, support, X)
    yield TrainedSubproblem("", model, {"coef": coef, "b": b}, rounded_rows=rounded)


def _infer_epsilon(X: Matrix, y: Array, kernel: Kernel, coef: Array, b: float, C: float) -> float:
    """Of the ε that minimise the KKT violation for some intercept, the best one for `b`."""
    support = np.flatnonzero(coef)
    if not len(support):
        return float(np.abs(y - b).max())
    vectors = support if isinstance(kernel, Precomputed) else sparse.csr_array(X[support])
    origin = np.zeros(X.shape[1])
    e = y - DecisionFunction(kernel, origin, vectors, coef[support], np.zeros(()), "regression")(X)
    ranges = [
        (error[alpha < C].max(initial=-np.inf), error[alpha > 0].min(initial=np.inf))
        for alpha, error in ((coef, e), (-coef, -e))
    ]  # of ε + b and of ε − b
    at_b = np.array(ranges) + np.array([[-b], [b]])
    epsilon = compute_midpoints(np.array([[at_b[:, 0].max(), at_b[:, 1].min()]]))[0]
    low, high = np.mean(ranges, axis=0)
    return max(float(np.clip(epsilon, low, high) if low < high else (low + high) / 2), 0.0)
