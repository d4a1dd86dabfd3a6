"""Test models of any formulation, built from its task and its parameters."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from duality.api import solve
from duality.diagnosis.alternative_problems import try_replace_arguments
from duality.diagnosis.multiplier_scaling import compute_libsvm_scale, is_homogeneous
from duality.driver.separability import NotSeparable
from duality.driver.solution import Solution
from formulations import RBF, Formulation, HardMargin, InputError, Linear, Polynomial, Precomputed
from formulations.arrays import Array, to_floats
from formulations.instance_generation import generate_data, generate_models
from formulations.kernels import Kernel

DEFAULT_ROW_COUNT = 12
DEFAULT_PARAMETERS = {"C": 2.0, "nu": 0.3}
SAMPLE_KERNELS: dict[str, list[Kernel]] = {
    "linear": [Linear()],
    "polynomial": [Polynomial(2, 0.25, 2.0), Polynomial(3, 0.1, 0.5)],
    "rbf": [RBF(0.3), RBF(0.08), RBF(0.2)],
    "precomputed": [RBF(0.3)],  # evaluated to give K
}
SKIP_PERIOD = 7  # seed mod this many models are skipped, so that seeds differ in their parameters
BOUND_EXEMPT_PERIOD = 4  # one seed in this many needs no α at its bound
MAX_GENERATED_MODELS, MAX_SOLVED_MODELS = 100, 30  # in one search for a nondegenerate model

# The limits of a nondegenerate optimum. Those on f are relative to its `value_scale`.
MIN_VALUE_RANGE = 0.05  # max f − min f
# Textbook solvers stop at an absolute KKT violation of 1e-3, which must be small beside the value
# scale, and cost little of p* when it is multiplied by the bounds of the free α.
MIN_VALUE_SCALE, MAX_FREE_COST_RATIO = 0.8, 4
MAX_CANCELLATION = 300  # |K||coef|: first-order solvers stall if f is a difference of large terms
MIN_BOUND_DISTANCE = 0.01  # of a free α, relative to the largest α
MIN_RESIDUAL = 0.01  # of a variable at a bound


@dataclass(frozen=True)
class ModelFactory:
    """Builds models of one `formulation`, each with the (name, value) pairs in `options`."""

    formulation: type[Formulation]
    options: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def from_model(cls, model: Formulation) -> ModelFactory:
        """The factory with the conventions of `model`."""
        arguments, names = model.arguments(), ("intercept", "penalty", "lam")
        options = ((name, arguments[name]) for name in names if arguments.get(name) is not None)
        return cls(type(model), tuple(options))

    @property
    def requires_separable_data(self) -> bool:
        return issubclass(self.formulation, HardMargin)

    @property
    def has_free_intercept(self) -> bool:
        return bool(dict(self.options).get("intercept", "free") == "free")

    def can_set(self, name: str) -> bool:
        """Whether the formulation has the parameter `name`, and `options` does not fix it."""
        options = dict(self.options)
        is_fixed = name in options or (name == "C" and "lam" in options)
        return not is_fixed and any(field.name == name for field in fields(self.formulation))

    def generate_models(
        self, seed: int, row_count: int, kernel_name: str = "linear"
    ) -> Iterator[Formulation]:
        """Yield random models with distinct rows, without end."""
        kernels = SAMPLE_KERNELS[kernel_name]
        options = {"kernel": kernels[seed % len(kernels)]} | dict(self.options)
        models = generate_models(self.formulation, seed, row_count, **options)
        for model in islice(models, seed % SKIP_PERIOD, None):
            if len(np.unique(model.X, axis=0)) < row_count:
                continue
            if kernel_name == "precomputed":
                model = model.replace(X=model.gram(), kernel=Precomputed())
            yield model

    def find_nondegenerate_model(
        self, seed: int, row_count: int, kernel_name: str = "linear", weighted: bool = False
    ) -> Formulation:
        """A random model with a free row, no tie and no tiny α, or else the closest one found."""
        models = self.generate_models(seed, row_count, kernel_name)
        if weighted:
            weights = np.random.default_rng(seed).choice([0.5, 1, 2, 3], row_count)
            models = filter(None, (try_replace_arguments(m, sample_weight=weights) for m in models))
        models = _defer_unpromising(islice(models, MAX_GENERATED_MODELS))
        nondegenerate, degenerate = [], []
        for model in islice(models, MAX_SOLVED_MODELS):
            with suppress(NotSeparable):
                solution = solve(model)
                if not _is_nondegenerate(solution):
                    degenerate.append(model)
                # Most cases need an α at its bound, or else a wrong C would pass.
                elif seed % BOUND_EXEMPT_PERIOD == 0 or has_active_bound(solution):
                    return model
                else:
                    nondegenerate.append(model)
        if not (fallbacks := nondegenerate or degenerate):
            raise InputError("none of the generated data sets is separable")
        return fallbacks[0]

    def build_random_model(
        self,
        kernel_name: str,
        row_count: int = DEFAULT_ROW_COUNT,
        feature_count: int = 2,
        **parameters: float,
    ) -> Formulation:
        """`build_model` on random data, whose seed is `row_count`."""
        task, random = self.formulation.task, np.random.default_rng(row_count)
        data = generate_data(task, random, row_count, feature_count, self.requires_separable_data)
        return self.build_model(data, SAMPLE_KERNELS[kernel_name][0], **parameters)

    def build_ranked_model(
        self, X: ArrayLike, ranks: ArrayLike, kernel: Kernel | None = None, **parameters: float
    ) -> Formulation:
        """`build_model` on X. `ranks`, from 0 to 2, gives the labels or targets for any task."""
        data, task, ranks = {"X": np.array(X, dtype=float)}, self.formulation.task, np.array(ranks)
        if task != "novelty":
            labels = {"binary": np.where(ranks > 0, 1, -1), "multiclass": ranks}
            data["y"] = labels.get(task, 1.5 * ranks)
        return self.build_model(data, kernel or Linear(), **parameters)

    def build_model(
        self, data: dict[str, Array], kernel: Kernel, **parameters: float
    ) -> Formulation:
        """The model on `data`, which holds X and y. It ignores `parameters` that it cannot set."""
        parameters = {k: v for k, v in (DEFAULT_PARAMETERS | parameters).items() if self.can_set(k)}
        arguments: dict[str, Any] = {**data, **parameters, "kernel": kernel, **dict(self.options)}
        return self.formulation(**arguments)


def select_rows(model: Formulation, rows: Array, **changes: object) -> Formulation:
    """`model` on the rows with the indices `rows`, and with the arguments in `changes`."""
    arguments = model.arguments()
    names = [name for name in ("X", "y", "sample_weight") if arguments.get(name) is not None]
    selected = {name: arguments[name][rows] for name in names}
    if isinstance(model.kernel, Precomputed):
        selected["X"] = selected["X"][:, rows]
    return model.replace(**selected | changes)


def _defer_unpromising(models: Iterator[Formulation]) -> Iterator[Formulation]:
    """Yield last the models in which a fixed Σα puts no α, or every α, at its bound."""
    deferred = []
    for model in models:
        form = model.form
        largest_sum = max(map(abs, form.equalities.delta), default=0)
        if form.intercept.radius_cost or 0 < largest_sum <= form.box.width.min():
            deferred.append(model)
        else:
            yield model
    yield from deferred


def has_active_bound(solution: Solution) -> bool:
    """Whether some α is at its upper bound. True too if α is unbounded."""
    width = solution.model.form.box.width
    return bool(np.isinf(width).any() or (np.abs(solution.evaluation.submitted) == width).any())


def find_free_variables(solution: Solution) -> Array:
    """The mask of the α that lie strictly between their bounds."""
    alpha = np.abs(to_floats(solution.evaluation.submitted))
    return (alpha > 0) & (alpha < to_floats(solution.model.form.box.width))


def measure_sensitivity(solution: Solution) -> float:
    """How much a textbook stopping rule matters to the verdict: up to 1, it suffices."""
    model, form, evaluation = solution.model, solution.model.form, solution.evaluation
    if solution.certificate.bounds.contains_zero:
        return np.inf
    width = to_floats(form.box.width)[find_free_variables(solution)]
    scale = compute_libsvm_scale(model) if is_homogeneous(model) else form.intercept.score_scale
    free_cost = width[width < np.inf].sum() * float(form.scale) / form.box.outputs
    return max(
        MIN_VALUE_SCALE / (evaluation.value_scale * scale),
        free_cost / (MAX_FREE_COST_RATIO * scale * abs(solution.value)),
    )


def measure_cancellation(solution: Solution) -> float:
    """max |K||coef| over the value scale. SMO's step count grows about in proportion."""
    largest_sum = (np.abs(solution.model.gram()) @ np.abs(solution.coef)).max()
    return float(largest_sum / solution.evaluation.value_scale)


def _is_nondegenerate(solution: Solution) -> bool:
    form, evaluation = solution.model.form, solution.evaluation
    alpha, width = np.abs(to_floats(evaluation.submitted)), to_floats(form.box.width)
    is_free = find_free_variables(solution)
    if (
        np.ptp(to_floats(evaluation.values.f)) < MIN_VALUE_RANGE * evaluation.value_scale
        or measure_sensitivity(solution) > 1
        or measure_cancellation(solution) > MAX_CANCELLATION
        or not all(is_free[members].any() for members in form.equalities.members or [slice(None)])
        or np.minimum(alpha, width - alpha)[is_free].min() < MIN_BOUND_DISTANCE * alpha.max()
    ):
        return False
    if form.box.outputs > 1:
        return True
    e = to_floats(evaluation.compute_residuals(evaluation.b)[0])
    return bool((np.abs(e[~is_free]) > MIN_RESIDUAL * evaluation.value_scale).all())
