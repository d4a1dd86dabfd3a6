"""Problems that a solver may be solving by mistake."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from duality.diagnosis.causes import (
    Alternative,
    AlternativeKernel,
    AlternativeProblem,
    ParameterSymbol,
    ScaledParameter,
)
from formulations import (
    RBF,
    Formulation,
    HardMargin,
    InputError,
    Linear,
    Polynomial,
    SoftMargin,
    SquaredHinge,
)
from formulations.arrays import Array, Matrix, to_dense
from formulations.kernels import Kernel

type KernelFunction = Callable[[Matrix, Matrix], Array]

# The alternatives that are of another formulation than the model's.
_FORMULATIONS: dict[Alternative, type[Formulation]] = {
    AlternativeProblem.SQUARED_HINGE: SquaredHinge,
    AlternativeProblem.SQUARED_HINGE_HALF_C: SquaredHinge,
    AlternativeProblem.HARD_MARGIN: HardMargin,
    AlternativeProblem.PLAIN_HINGE: SoftMargin,
}
_INTERCEPTS = {
    AlternativeProblem.FREE_INTERCEPT: "free",
    AlternativeProblem.PENALISED_INTERCEPT: "penalised",
    AlternativeProblem.NO_INTERCEPT: "none",
}
ARGUMENT_NAMES: dict[ParameterSymbol, str] = {"C": "C", "ε": "epsilon", "ν": "nu"}
_OMITTED_ROWS = {AlternativeProblem.NO_FIRST_ROW: 0, AlternativeProblem.NO_LAST_ROW: -1}


def try_replace_arguments(
    model: Formulation, formulation: type[Formulation] | None = None, **changes: object
) -> Formulation | None:
    """`model` with `changes`, as a `formulation`. None if they are invalid, as for ν > 1."""
    formulation, arguments = formulation or type(model), model.arguments()
    arguments.update(changes)
    names = arguments.keys() & formulation.__dataclass_fields__.keys()
    try:
        return formulation(**{name: arguments[name] for name in names})
    except InputError:
        return None


def build_alternative(model: Formulation, alternative: Alternative) -> Formulation | None:
    """The variant of `model` that `alternative` names, or None if it has no such variant."""
    if isinstance(alternative, ScaledParameter):
        return _scale_parameter(model, alternative)
    for candidate, changes in generate_alternatives(model):
        if candidate is alternative:
            return try_replace_arguments(model, _FORMULATIONS.get(alternative), **changes)
    return None


def _scale_parameter(model: Formulation, scaled: ScaledParameter) -> Formulation | None:
    factor, kernel = scaled.factor, model.kernel
    if not np.isfinite(factor):
        return None
    if (name := ARGUMENT_NAMES.get(scaled.name)) is not None:
        value = model.arguments().get(name)
        return try_replace_arguments(model, None, **{name: factor * value}) if value else None
    if isinstance(kernel, RBF):
        return try_replace_arguments(model, kernel=RBF(factor * kernel.gamma))
    if isinstance(kernel, Polynomial):
        return try_replace_arguments(model, kernel=replace(kernel, gamma=factor * kernel.gamma))
    return None


def generate_alternatives(model: Formulation) -> Iterator[tuple[Alternative, dict[str, object]]]:
    """Yield each alternative that applies to `model`, with the arguments that it changes."""
    arguments, n = model.arguments(), model.rows
    if (C := arguments.get("C")) is not None:
        yield AlternativeProblem.C_OVER_N, {"C": C / n}
        yield AlternativeProblem.C_TIMES_N, {"C": C * n}
        yield AlternativeProblem.HALF_C, {"C": C / 2}
        yield AlternativeProblem.DOUBLE_C, {"C": 2 * C}
        yield AlternativeProblem.INVERSE_C, {"C": 1 / C}
        yield AlternativeProblem.INVERSE_NC, {"C": 1 / (n * C)}
        yield AlternativeProblem.UNIT_C, {"C": 1.0}
        if model.name == SoftMargin.name:
            yield AlternativeProblem.SQUARED_HINGE, {}
            yield AlternativeProblem.SQUARED_HINGE_HALF_C, {"C": 0.5 * C}
            yield AlternativeProblem.HARD_MARGIN, {"C": None}
        if model.name == SquaredHinge.name:
            yield AlternativeProblem.PLAIN_HINGE, {}
    if (epsilon := arguments.get("epsilon")) is not None:
        yield AlternativeProblem.ZERO_EPSILON, {"epsilon": 0.0}
        yield AlternativeProblem.HALF_EPSILON, {"epsilon": epsilon / 2}
        yield AlternativeProblem.DOUBLE_EPSILON, {"epsilon": 2 * epsilon}
    if (nu := arguments.get("nu")) is not None:
        yield AlternativeProblem.COMPLEMENT_NU, {"nu": 1 - nu}
        yield AlternativeProblem.HALF_NU, {"nu": nu / 2}
        yield AlternativeProblem.DOUBLE_NU, {"nu": 2 * nu}
    for alternative, intercept in _INTERCEPTS.items():
        if arguments.get("intercept", intercept) != intercept:
            yield alternative, {"intercept": intercept}
    for weighting, weights in _generate_alternative_weights(model):
        yield weighting, {"sample_weight": weights, "class_weight": None}
    if model.kernel.trusted and model.form.box.outputs == 1:
        X = to_dense(model.X)
        deviations = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
        yield AlternativeProblem.STANDARDISED_FEATURES, {"X": (X - X.mean(axis=0)) / deviations}
    if model.task == "binary":
        yield AlternativeProblem.SWAPPED_LABELS, {"y": -vars(model)["y"]}
    for kernel_alternative, kernel in generate_alternative_kernels(model.kernel):
        yield kernel_alternative, {"kernel": kernel}


def find_repeated_rows(model: Formulation) -> Array:
    """The mask of the rows of X that equal an earlier row."""
    first_indices = np.unique(to_dense(model.X), axis=0, return_index=True)[1]
    return ~np.isin(np.arange(model.rows), first_indices)


def _generate_alternative_weights(model: Formulation) -> Iterator[tuple[Alternative, Array | None]]:
    weights = model.weights
    if (weights != 1).any():
        yield AlternativeProblem.NO_WEIGHTS, None
        if model.arguments().get("C"):  # The other formulations normalise the weights themselves.
            yield AlternativeProblem.UNIT_MEAN_WEIGHTS, weights / weights.mean()
            yield AlternativeProblem.UNIT_SUM_WEIGHTS, weights / weights.sum()
    if (classes := vars(model).get("class_index")) is not None:
        counts = np.bincount(classes)
        yield AlternativeProblem.BALANCED_CLASSES, weights * counts.mean() / counts[classes]
    if (is_repeated := find_repeated_rows(model)).any():
        yield AlternativeProblem.NO_REPEATED_ROWS, weights * ~is_repeated
    for alternative, row in _OMITTED_ROWS.items():
        yield alternative, weights * (np.arange(model.rows) != row % model.rows)


def generate_alternative_kernels(
    kernel: Kernel,
) -> Iterator[tuple[AlternativeKernel, KernelFunction]]:
    """Yield the kernels that a solver may compute in place of `kernel`."""
    if isinstance(kernel, RBF):
        gamma = kernel.gamma

        def build_decay(metric: str, power: int = 1) -> KernelFunction:
            from scipy.spatial.distance import cdist

            return lambda A, B: np.exp(-gamma * cdist(to_dense(A), to_dense(B), metric) ** power)

        yield AlternativeKernel.DOUBLE_GAMMA, RBF(2 * gamma)
        yield AlternativeKernel.HALF_GAMMA, RBF(gamma / 2)
        yield AlternativeKernel.GAMMA_AS_SIGMA, RBF(sigma=gamma)
        yield AlternativeKernel.SIGMA_AS_GAMMA, RBF((2 * gamma) ** -0.5)
        yield AlternativeKernel.INVERSE_GAMMA, RBF(1 / gamma)
        yield AlternativeKernel.UNSQUARED_DISTANCE, build_decay("euclidean")
        yield AlternativeKernel.L1_DISTANCE, build_decay("cityblock")
        yield AlternativeKernel.SQUARED_L1_DISTANCE, build_decay("cityblock", 2)
    elif isinstance(kernel, Polynomial):
        yield AlternativeKernel.ZERO_COEF0, Polynomial(kernel.degree, kernel.gamma, 0)
        yield AlternativeKernel.UNIT_COEF0, Polynomial(kernel.degree, kernel.gamma, 1)
        yield AlternativeKernel.UNIT_GAMMA, Polynomial(kernel.degree, 1, kernel.coef0)
    if kernel.trusted and not kernel.linear:
        yield AlternativeKernel.LINEAR, Linear()
