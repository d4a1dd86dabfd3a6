"""The families Lasso and Logistic, without an intercept. Both always have an optimum.

    minimise ½‖Xw − y‖² + lam·‖w‖₁            minimise Σ log(1 + exp(−yᵢxᵢᵀw)) + ½·lam·‖w‖²

lam is drawn relative to the data, so that both terms of the objective matter at any scale.
"""

from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np
from numpy.random import Generator

from duality.families.built_in import (
    BuiltInFamily,
    InstanceGenerator,
    draw_normal,
    draw_positive,
    draw_scales,
    round_to_grid,
)
from duality.families.shrinking import Data, round_significant
from formulations.arrays import Array

BASIC_SIZES = ((6, 2), (8, 3), (11, 4), (14, 3), (17, 5), (20, 6))  # rows, features
STANDARD_SIZES = ((7, 1), (33, 9), (70, 17), (130, 5), (12, 33))
LARGE_SIZES = ((1000, 20), (60, 300))
LAM_DIGITS = 3

type MatrixEdit = Callable[[Array, Generator], Array]


def build_lasso(X: Array, y: Array, lam: float) -> cp.Problem:
    """Minimise ½‖Xw − y‖² + lam·‖w‖₁."""
    w = cp.Variable(np.shape(X)[1], name="w")
    return cp.Problem(cp.Minimize(cp.sum_squares(X @ w - y) / 2 + lam * cp.norm1(w)))


def build_logistic(X: Array, y: Array, lam: float) -> cp.Problem:
    """Minimise Σ log(1 + exp(−yᵢxᵢᵀw)) + ½·lam·‖w‖², with labels yᵢ = ±1."""
    w = cp.Variable(np.shape(X)[1], name="w")
    loss = cp.sum(cp.logistic(-cp.multiply(y, X @ w)))
    return cp.Problem(cp.Minimize(loss + lam / 2 * cp.sum_squares(w)))


def _draw_instance(
    random: Generator,
    is_lasso: bool,
    size: tuple[int, int] = (20, 5),
    edit: MatrixEdit = lambda X, _: X,
    lam_fraction: float = 0.2,
    noise: float = 0.5,
    target_scale: float = 1,
) -> Data:
    """`noise` is relative to the signal. `edit` changes X after the targets are drawn."""
    X = draw_normal(random, *size)
    w = draw_positive(random, size[1]) * random.choice([-1, 1], size[1])
    w[2::3] = 0
    y: Array = X @ w + round_to_grid(noise * np.linalg.norm(w) * random.normal(size=len(X)))
    X = edit(X, random)
    if is_lasso:
        y = target_scale * y
        lam_unit = np.abs(X.T @ y).max()  # the smallest lam at which w = 0
    else:
        y = np.where(y > np.median(y), 1.0, -1.0) if noise else np.where(y > 0, 1.0, -1.0)
        lam_unit = np.median((X**2).sum(axis=0)) / 4  # the curvature of the loss at w = 0
    lam = float(round_significant(lam_fraction * (lam_unit or 1), LAM_DIGITS))
    return {"X": X, "y": y, "lam": lam}


def _correlate_columns(X: Array, random: Generator, exponent: int) -> Array:
    return X[:, :1] + X * 2.0**-exponent


def _scale_columns(X: Array, random: Generator, exponent: int) -> Array:
    return X * draw_scales(random, X.shape[1], exponent)


def _list_generators(is_lasso: bool) -> dict[str, dict[str, InstanceGenerator]]:
    define_case = partial(partial, _draw_instance, is_lasso=is_lasso)

    def define_sizes(sizes: tuple[tuple[int, int], ...]) -> dict[str, InstanceGenerator]:
        return {f"{n}-rows-{d}-features": define_case(size=(n, d)) for n, d in sizes}

    def define_scales(exponent: int) -> dict[str, InstanceGenerator]:
        factor = 2.0**exponent
        targets: dict[str, InstanceGenerator] = {
            "small-y": define_case(target_scale=1 / factor),
            "large-y": define_case(target_scale=factor),
        }
        return (targets if is_lasso else {}) | {
            "small-X": define_case(edit=lambda X, _: X / factor),
            "large-X": define_case(edit=lambda X, _: X * factor),
            "scaled-columns": define_case(
                edit=partial(_scale_columns, exponent=exponent // 2),
                lam_fraction=0.2 / factor**0.5,
            ),
            "correlated-columns": define_case(
                edit=partial(_correlate_columns, exponent=exponent // 3),
                lam_fraction=0.2 / factor**0.5,
            ),
        }

    # With this lam, a solver of the Lasso for n·lam, as for a mean loss, still has w ≠ 0.
    basic: dict[str, InstanceGenerator] = {
        f"{n}-rows": define_case(size=(n, d), lam_fraction=0.5 / n if is_lasso else 0.2)
        for n, d in BASIC_SIZES
    }
    standard = define_sizes(STANDARD_SIZES) | define_scales(4)
    standard |= {
        "small-lam": define_case(lam_fraction=0.002),
        "large-lam": define_case(lam_fraction=0.7 if is_lasso else 10),
        "off-centre": define_case(edit=lambda X, _: X + 1),
        "sparse-X": define_case(edit=lambda X, random: X * (random.random(X.shape) < 0.4) + 0.0),
        "no-noise": define_case(noise=0, lam_fraction=0.02),
    }
    degenerate: dict[str, InstanceGenerator] = {
        "zero-column": define_case(edit=lambda X, _: np.c_[X, np.zeros(len(X))]),
        "constant-column": define_case(edit=lambda X, _: np.c_[X, np.ones(len(X))]),
        "repeated-columns": define_case(edit=lambda X, _: np.c_[X, X]),
        "repeated-rows": define_case(edit=lambda X, _: X[np.arange(len(X)) % 7]),
        "zero-X": define_case(edit=lambda X, _: np.zeros_like(X)),
        "2-rows": define_case(size=(2, 3)),
        # So many noisy labels are not separable, which would leave the infimum unattained.
        "zero-lam": define_case(size=(60, 2), noise=2, lam_fraction=0),
    }
    if is_lasso:
        degenerate["zero-y"] = define_case(target_scale=0)
        degenerate["lam-at-threshold"] = define_case(lam_fraction=1)
        degenerate["zero-solution"] = define_case(lam_fraction=3)
    return {
        "basic": basic,
        "standard": standard,
        "degenerate": degenerate,
        "ill-conditioned": define_scales(20)
        | {
            "distant-rows": define_case(edit=lambda X, _: X + 2.0**10, lam_fraction=1e-6),
            "tiny-lam-no-noise": define_case(noise=0, lam_fraction=1e-6),
            "tiny-lam-wide": define_case(size=(10, 30), lam_fraction=1e-5),
        },
        "large": define_sizes(LARGE_SIZES),
    }


Lasso = BuiltInFamily(build_lasso, "Lasso", _list_generators(is_lasso=True))
Logistic = BuiltInFamily(build_logistic, "Logistic", _list_generators(is_lasso=False))
