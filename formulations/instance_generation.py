"""Small random problems on which every constraint of a formulation affects the optimum.

A wrong dual or solver often agrees with the correct one on centred, symmetric data. These instances
are off-centre, overlapping and unbalanced, have small and large parameters, and are reproducible.
"""

from collections.abc import Iterator
from dataclasses import fields
from itertools import count
from typing import Any

import numpy as np

from formulations.base import Formulation
from formulations.errors import InputError
from formulations.hard_margin import HardMargin

# The lengths are coprime, so that the combinations have a long period.
PARAMETER_VALUES = {
    "C": (2.0, 0.1, 30.0, 0.5, 5.0, 0.02, 1.0),
    "nu": (0.4, 0.15, 0.7, 0.3, 0.55),
    "epsilon": (0.5, 0.1, 2.0, 0.0),
}
MAX_CONSECUTIVE_ERRORS = 50  # more than this means that the fixed arguments are invalid


def generate_data(
    task: str, random: np.random.Generator, rows: int, features: int, is_separable: bool
) -> dict[str, Any]:
    """Return "X" of shape (rows, features), and "y" unless `task` is "novelty".

    With `is_separable`, the two classes of a binary task are linearly separable.
    """
    scales = random.uniform(0.5, 2.5, features)
    X = random.normal(size=(rows, features)) * scales + random.uniform(-3, 3, features)
    direction = random.normal(size=features)
    direction /= np.linalg.norm(direction)
    score = X @ direction
    if task == "novelty":
        return {"X": X.round(1)}
    if task == "regression":
        y = 2 * score + random.uniform(-5, 5) + 2 * random.standard_t(3, rows)
        return {"X": X.round(1), "y": y.round(1)}
    rank = np.argsort(np.argsort(score if is_separable else score + 2 * random.normal(size=rows)))
    if task == "multiclass":
        return {"X": X.round(1), "y": np.digitize(rank, [max(1, rows // 5), max(2, rows // 2)])}
    y = np.where(rank < max(1, round(rows * random.uniform(0.25, 0.45))), -1, 1)
    if is_separable:
        X += np.outer(y, direction) * random.uniform(0.3, 1)
    return {"X": X.round(1), "y": y * random.choice([-1, 1])}


def generate_models(
    kind: type[Formulation], seed: int = 0, rows: int | None = None, **fixed_arguments: Any
) -> Iterator[Formulation]:
    """Yield an infinite sequence of models that have a solution.

    Parameters
    ----------
    kind : type
        A subclass of `Formulation`. Its `task` decides the data, and whichever of C, nu and
        epsilon it has are varied.
    seed : int
    rows : int, optional
        By default from 5 to 14.
    **fixed_arguments
        Arguments of every model, such as `kernel=RBF(gamma=0.5)`.
    """
    random = np.random.default_rng(seed)
    names = {f.name for f in fields(kind)} & PARAMETER_VALUES.keys()
    if "lam" in fixed_arguments:
        names.discard("C")
    error_count = 0
    for k in count():
        row_count, feature_count = rows or int(random.integers(5, 15)), int(random.integers(1, 4))
        is_separable = issubclass(kind, HardMargin) or k % 4 == 3
        arguments = generate_data(kind.task, random, row_count, feature_count, is_separable)
        for name in names:
            arguments[name] = PARAMETER_VALUES[name][k % len(PARAMETER_VALUES[name])]
        try:
            model = kind(**arguments | fixed_arguments)
        except InputError:  # such as a ν too large for these classes
            error_count += 1
            if error_count > MAX_CONSECUTIVE_ERRORS:
                raise
        else:
            error_count = 0
            yield model
