"""Models whose data, margin and parameters span many orders of magnitude."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np

from duality.api import solve
from duality.driver.solution import Solution
from duality.families.shrinking import round_significant
from formulations import Formulation, HardMargin, InputError
from formulations.arrays import Array
from formulations.conventions import Penalty
from formulations.instance_generation import PARAMETER_VALUES, generate_data, generate_models

# Powers of 10, used cyclically. The lengths differ, so that the combinations have a long period.
EXPONENTS = {
    "X": (-4, 4, -2, 0, 2, -3, 3),
    "y": (3, -3, 0, 5, -5, 1),
    "margin": (0, -1, -3, 0, -2),
    "C": (1, -1, 4, -4, 2, 0, -2, 3),  # relative to 1 / (the variance of the rows in feature space)
    "nu": (0, -2, 0, -4, -1, 0, -6, 0, -3),
    "epsilon": (0, -2, 0, -4, 1),  # relative to the scale of y
    "other": (2, -2, 4, -4, 0, 6, -6),  # the float fields of a user's formulation
}
# max K_ii (Σ|coef|)² / |p*| magnifies the rounding error of K. Up to this limit, a dual written
# with K in floating point still has the value p* to 1e-7.
MAX_CONDITION_NUMBER = 1e9
# The exponents are multiplied by each of these in turn until the model is well conditioned.
DAMPING_FACTORS = (1, 1, 0.75, 0.75, 0.5, 0.5, 0.25, 0)
MAX_FEATURE_COUNT = 3
# Significant digits, few enough for a counterexample to be legible.
DATA_DIGITS = 6
PARAMETER_DIGITS = 2


def generate_instances(kind: type[Formulation], seed: int, **options: Any) -> Iterator[Formulation]:
    """Models of class `kind`: each one of `generate_models`, followed by a rescaled one.

    `options` are arguments for every model, except that `lam=...` varies lam instead of C.
    """
    random = np.random.default_rng([seed, 1])
    varies_lam = options.get("lam") is ...
    fixed = {name: value for name, value in options.items() if name != "lam" or not varies_lam}
    for index, model in enumerate(generate_models(kind, seed, **fixed)):
        yield _convert_to_lam(model) if varies_lam else model
        for damping in DAMPING_FACTORS:
            factors = {
                name: 10.0 ** round(damping * exponents[index % len(exponents)])
                for name, exponents in EXPONENTS.items()
            }
            with suppress(InputError):  # such as a nu too large for these classes
                scaled = _rescale_model(model, factors, fixed, random)
                if _is_well_conditioned(scaled):
                    yield _convert_to_lam(scaled) if varies_lam else scaled
                    break


def solve_without_logging(model: Formulation) -> Solution:
    """`solve` without its warning about an unproven gap. The caller checks `ok`."""

    def reject_record(record: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("duality")
    logger.addFilter(reject_record)
    try:
        return solve(model)
    finally:
        logger.removeFilter(reject_record)


def _convert_to_lam(model: Formulation) -> Formulation:
    if not isinstance(model, Penalty):
        raise InputError(f"{type(model).__name__} has no parameter lam")
    lam = round_significant(1 / (model.C * model.n), PARAMETER_DIGITS)
    return model.replace(C=None, lam=float(lam))


def _rescale_model(
    model: Formulation,
    factors: dict[str, float],
    fixed: dict[str, object],
    random: np.random.Generator,
) -> Formulation:
    is_separable = isinstance(model, HardMargin) or factors["margin"] < 1
    feature_count = int(random.integers(1, MAX_FEATURE_COUNT + 1))
    changes = generate_data(model.task, random, model.rows, feature_count, is_separable)
    if model.task == "binary" and is_separable:
        changes["X"] = _narrow_margin(changes["X"], changes["y"], factors["margin"])
    changes["X"] = round_significant(changes["X"] * factors["X"], DATA_DIGITS)
    target_scale = factors["y"] if model.task == "regression" else 1
    if model.task == "regression":
        changes["y"] = round_significant(changes["y"] * target_scale, DATA_DIGITS)
    parameters = {}
    for name in {f.name for f in fields(model)} - fixed.keys():
        if isinstance(value := getattr(model, name), float):
            parameters[name] = value * factors[name if name in PARAMETER_VALUES else "other"]
    if "epsilon" in parameters:
        parameters["epsilon"] *= target_scale
    if "C" in parameters and isinstance(model, Penalty):
        K = model.kernel(changes["X"])
        if (variance := K.diagonal().mean() - K.mean()) > 0:
            parameters["C"] = factors["C"] * random.uniform(1, 10) * target_scale / variance
    rounded = {k: float(round_significant(v, PARAMETER_DIGITS)) for k, v in parameters.items()}
    return model.replace(**changes | rounded | fixed)


def _narrow_margin(X: Array, y: Array, factor: float) -> Array:
    """Multiply the margin by `factor`, and move the separating hyperplane to the origin."""
    solution = solve_without_logging(HardMargin(X, y))
    assert solution.w is not None
    normal = solution.w / (solution.w @ solution.w)
    return X + np.outer(solution.b - (1 - factor) * y, normal)


def _is_well_conditioned(model: Formulation) -> bool:
    solution = solve_without_logging(model)
    magnitude = model.gram().diagonal().max() * np.abs(solution.coef).sum() ** 2 * model.form.scale
    value = abs(solution.value)
    return solution.ok and (value == 0 or magnitude <= MAX_CONDITION_NUMBER * value)
