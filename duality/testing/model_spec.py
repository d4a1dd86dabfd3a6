"""A point of the input space, and the search for a model there that correct solvers can solve."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from duality.api import solve
from duality.driver.separability import NotSeparable
from duality.driver.solution import Solution
from duality.testing.model_factory import (
    MAX_CANCELLATION,
    ModelFactory,
    find_free_variables,
    has_active_bound,
    measure_cancellation,
    measure_sensitivity,
    select_rows,
)
from formulations import Formulation, InputError, Linear, Precomputed
from formulations.arrays import Array, to_floats
from formulations.kernels import Kernel

type Data = dict[str, Array]  # X, and perhaps y and sample_weight

MAX_ATTEMPTS = 8  # data sets that are solved for one spec
MULTICLASS_ALLOWANCE = 2  # with a variable for each class, both measures are larger on any data
NOISE_DECAY = 0.75  # per attempt: less overlap makes an optimum less sensitive
SEPARABLE_OVERSAMPLING = 1.5  # the surplus rows, nearest to the boundary, are dropped
MAX_NU_FRACTION = 0.97  # of the largest feasible ν, at which b is unbounded
ROW_NORM = 2.0  # root mean square, about the centre and before `feature_scale`
END_FEATURE_FRACTION = 0.4  # the least standard deviation of the first and last feature over it
FEATURE_DIGITS = 4  # decimals before `feature_scale`: LIBSVM's model files keep eight digits
CLASS_SIZE_POWER = 1.3  # above 1, later classes are larger
MIN_INTERCEPT_DISTANCE = 0.1  # from 0 to the optimal intercepts, relative to the value scale


def has_free_and_bounded_rows(solution: Solution) -> bool:
    """Whether the optimum depends on the upper bounds, and an equation determines b."""
    return has_active_bound(solution) and bool(find_free_variables(solution).any())


def has_no_free_row(solution: Solution) -> bool:
    """Whether only inequalities determine b, and exclude 0 by more than their own range."""
    form = solution.model.form
    if not form.equalities.count or form.box.outputs > 1 or np.isinf(form.box.width).any():
        return True  # Such a formulation has no b, or nearly always a free variable.
    low, high = to_floats(solution.intervals["b"])
    min_distance = max(MIN_INTERCEPT_DISTANCE * solution.evaluation.value_scale, high - low)
    return not find_free_variables(solution).any() and max(low, -high) > min_distance


@dataclass(frozen=True)
class ModelSpec:
    """The properties of a random model. A formulation ignores those that it does not have.

    Attributes
    ----------
    feature_scale, offset : float
        The rows have a spread of about 2·feature_scale, around a centre of norm about
        offset·feature_scale.
    transform_features : callable, optional
        Applied to X before `feature_scale`, and before the labels are derived from it.
    column_scales : tuple of float
        Repeated across the columns. The labels do not depend on them.
    is_float32_exact : bool
        Round X to eighths of `feature_scale`. A linear K is then exact in LIBSVM's float32 cache.
    noise : float
        Relative to the signal in y.
    is_separable : bool
        Whether a margin separates two classes, in place of the noise.
    max_cancellation : float, optional
        For slow convergence: C is halved until `measure_cancellation` is at most this.
    edit_data : callable, optional
        Changes the finished data in place.
    has_influential_ends : bool
        Put the rows that matter most first and last, where a wrong loop bound omits them.
    is_suitable : callable
        The property of the optimum that the search looks for.
    """

    kernel: Kernel = Linear()  # noqa: RUF009
    is_precomputed: bool = False
    row_count: int = 26
    feature_count: int = 3
    C: float = 0.7
    nu: float = 0.55
    epsilon: float = 0.3
    feature_scale: float = 1
    offset: float = 2
    transform_features: Callable[[Array], Array] | None = None
    column_scales: tuple[float, ...] = (1,)
    is_float32_exact: bool = False
    noise: float = 0.6
    is_separable: bool = False
    max_cancellation: float | None = None
    negative_fraction: float = 0.42
    class_count: int = 3
    target_scale: float = 1
    target_offset: float = 3
    edit_data: Callable[[Data, np.random.Generator], None] | None = None
    has_influential_ends: bool = False
    is_suitable: Callable[[Solution], bool] = has_free_and_bounded_rows


@cache
def find_model(spec: ModelSpec, name: str, factory: ModelFactory) -> Formulation:
    """The first suitable model on which a textbook stopping rule suffices, or else the closest.

    `name` is the seed, so that no two cases share their data.
    """
    random = np.random.default_rng(zlib.crc32(name.encode()))
    candidates: list[tuple[float, bool, Solution]] = []
    for _ in range(MAX_ATTEMPTS):
        try:
            solution = solve(_build_model(spec, factory, _generate_data(spec, factory, random)))
        except NotSeparable:
            continue
        cancellation = measure_cancellation(solution) / (spec.max_cancellation or MAX_CANCELLATION)
        allowance = MULTICLASS_ALLOWANCE if solution.model.task == "multiclass" else 1
        difficulty = max(1, max(measure_sensitivity(solution), cancellation) / allowance)
        is_suitable = spec.is_suitable(solution)
        candidates.append((difficulty, not is_suitable, solution))
        if difficulty == 1 and is_suitable:
            break
        if spec.max_cancellation and cancellation > 1:
            spec = replace(spec, C=spec.C / 2)
        elif difficulty > 1:
            spec = replace(spec, noise=NOISE_DECAY * spec.noise)
    if not candidates:
        raise InputError(f"none of the {MAX_ATTEMPTS} generated data sets is separable")
    solution = min(candidates, key=lambda candidate: candidate[:2])[-1]
    model = _move_influential_rows(solution) if spec.has_influential_ends else solution.model
    return model.replace(X=model.gram(), kernel=Precomputed()) if spec.is_precomputed else model


def _generate_data(spec: ModelSpec, factory: ModelFactory, random: np.random.Generator) -> Data:
    task, n, d = factory.formulation.task, spec.row_count, spec.feature_count
    is_separable = task == "binary" and (factory.requires_separable_data or spec.is_separable)
    sample_count = round(SEPARABLE_OVERSAMPLING * n) if is_separable else n
    # A kernel that omits the first or the last of many features must still change the optimum.
    deviations = np.full(d, ROW_NORM / d**0.5)
    deviations[[0, -1]] = max(deviations[0], END_FEATURE_FRACTION * ROW_NORM)
    centre = random.choice([-1, 1], d) * random.uniform(0.7, 1.3, d) * spec.offset / d**0.5
    X = random.normal(size=(sample_count, d)) * deviations + centre
    X = spec.transform_features(X) if spec.transform_features else X
    X = np.round(8 * X) / 8 if spec.is_float32_exact else X.round(FEATURE_DIGITS)
    direction = random.choice([-1, 1], d) * deviations / np.linalg.norm(deviations)
    signal = (X - X.mean(axis=0)) @ direction
    score = signal + (0 if is_separable else spec.noise * signal.std() * random.normal(size=len(X)))
    data = {"X": X}
    if task == "regression":
        data["y"] = (2 * score + spec.target_offset).round(FEATURE_DIGITS) * spec.target_scale
    elif task == "multiclass":
        # Uneven classes, whose order in space is not that of their labels.
        class_count = min(spec.class_count, n)
        surplus = (n - class_count) * np.linspace(0, 1, class_count + 1)[1:-1] ** CLASS_SIZE_POWER
        boundaries = np.arange(1, class_count) + surplus.astype(int)
        ranks = np.argsort(np.argsort(score))
        data["y"] = random.permutation(class_count)[np.digitize(ranks, boundaries)]
    elif task == "binary":
        negative_count = int(np.clip(round(spec.negative_fraction * n), 1, n - 1))
        order = np.argsort(score)
        negatives, positives = order[:negative_count], order[negative_count - n :]
        if is_separable and not factory.has_free_intercept:  # The boundary goes through 0.
            midpoint = (X[negatives[-1]] + X[positives[0]]) @ direction / 2
            X = (X - midpoint * direction).round(FEATURE_DIGITS)
        rows = np.sort(np.r_[negatives, positives])
        data = {"X": X[rows], "y": np.where(np.isin(rows, negatives), -1, 1)}
    data["X"] = data["X"] * spec.feature_scale * np.resize(spec.column_scales, d)
    if spec.edit_data:
        spec.edit_data(data, random)
    return data


def _build_model(spec: ModelSpec, factory: ModelFactory, data: Data) -> Formulation:
    task, C, nu = factory.formulation.task, spec.C, spec.nu
    weights = data.get("sample_weight", np.ones(spec.row_count))
    total_weight = float(weights.sum())
    if task == "novelty":  # Σα = 1, so C acts as 1/(νn). Below 1/n, the usual dual is infeasible.
        C = 1 / (nu * total_weight)
    elif task == "binary":
        positive_fraction = float(weights[data["y"] > 0].sum()) / total_weight
        nu = min(nu, MAX_NU_FRACTION * 2 * min(positive_fraction, 1 - positive_fraction))
    if dict(factory.options).get("penalty") == "mean":
        C *= total_weight
    return factory.build_model(data, spec.kernel, C=C, nu=nu, epsilon=spec.epsilon)


def _move_influential_rows(solution: Solution) -> Formulation:
    """The model with its most influential row last, and the next one first."""
    model, evaluation = solution.model, solution.evaluation
    residuals = np.abs(to_floats(evaluation.compute_residuals(evaluation.b)[0]))
    # Omitting a variable costs the dual about its α times its residual. Among free ones, α decides.
    costs = np.abs(to_floats(evaluation.submitted)) * (residuals + evaluation.value_scale)
    second, first = np.argsort(np.bincount(model.form.box.row, costs))[-2:]
    others = np.delete(np.arange(model.rows), [first, second])
    return select_rows(model, np.r_[second, others, first])
