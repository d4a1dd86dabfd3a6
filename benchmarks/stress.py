"""Seeded problems that are small but numerically hard, for every formulation and kernel.

Problem i depends only on i and the seed, so `generate_model(i)` reproduces it.
"""

from dataclasses import dataclass, fields

import numpy as np

from formulations import FORMULATIONS, RBF, Formulation, Linear, Polynomial, Precomputed

SWEEP_FORMULATIONS = tuple(FORMULATIONS.values())[:8]
# The three lengths share no factor, so every combination occurs once in 8·7·11 = 616 problems.
KERNELS = ("linear", "rbf", "polynomial", "linear", "precomputed", "rbf", "callable")
DIFFICULTIES = (
    "plain",
    "scaled",
    "mixed scales",
    "offset",
    "duplicates",
    "conflicts",
    "low rank",
    "wide",
    "two rows",
    "thin margin",
    "grid",
)
PROBLEM_COUNT = len(SWEEP_FORMULATIONS) * len(KERNELS) * len(DIFFICULTIES)
NU_MARGIN = 1e-12  # keeps ν below its largest feasible value in spite of rounding error


def generate_model(number: int, seed: int = 0) -> Formulation:
    """Problem `number` of the sweep. If it has a hard margin, it may be infeasible."""
    rng, formulation = (
        np.random.default_rng([seed, number]),
        SWEEP_FORMULATIONS[number % len(SWEEP_FORMULATIONS)],
    )
    X, y = _draw_data(formulation, DIFFICULTIES[number % len(DIFFICULTIES)], rng)
    arguments = _draw_kernel(KERNELS[number % len(KERNELS)], X, rng)
    if y is not None:
        arguments["y"] = y
    return formulation(**arguments, **_draw_options(formulation, X, y, rng))


@dataclass(frozen=True)
class LaplaceKernel:
    """k(x, z) = exp(−‖x − z‖₁/width), as a function of two matrices."""

    width: float

    def __call__(self, X: np.ndarray, Z: np.ndarray) -> np.ndarray:
        return np.exp(-np.abs(X[:, None, :] - Z[None, :, :]).sum(axis=2) / self.width)


def _draw_power_of_ten(
    rng: np.random.Generator, min_exponent: int, max_exponent: int, size: int | None = None
):
    return 10.0 ** rng.integers(min_exponent, max_exponent + 1, size)


def _draw_data(formulation: type[Formulation], difficulty: str, rng: np.random.Generator):
    n, d = int(rng.integers(6, 31)), int(rng.integers(1, 6))
    if difficulty == "two rows":
        n = 2
    elif difficulty == "wide":
        n = int(rng.integers(3, 11))
        d = n + int(rng.integers(1, 20))
    elif difficulty in ("mixed scales", "low rank"):
        d += 1
    X = rng.normal(size=(n, d)) + rng.normal(size=d)
    if difficulty == "low rank":
        X = X[:, : d // 2] @ rng.integers(-2, 3, (d // 2, d))
    elif difficulty == "grid":  # many ties, and many rows exactly on the margin
        X = np.rint(X)
    direction = rng.normal(size=d)
    direction /= np.linalg.norm(direction)
    separable_probability = 0.8 if formulation.name == "hard-margin" else 0.3
    is_separable = difficulty == "thin margin" or rng.random() < separable_probability
    score = X @ direction + (0 if is_separable else rng.normal(size=n))
    rank = np.argsort(np.argsort(score))
    y = np.where(rank < max(1, round(n * rng.uniform(0.25, 0.5))), -1, 1)
    if difficulty == "thin margin":
        gap = score[y > 0].min() - score[y < 0].max()
        X = X + np.outer(y > 0, direction) * (_draw_power_of_ten(rng, -8, -2) - gap)
    if formulation.task == "multiclass":
        y = np.where(y < 0, 0, 1 + (rank >= max(2, 0.7 * n)) + (rank >= max(12, 0.9 * n)))
    elif formulation.task == "regression":
        y = np.rint(score) if difficulty == "grid" else score * _draw_power_of_ten(rng, -2, 3)
        y = y + (_draw_power_of_ten(rng, 2, 6) if difficulty == "offset" else 0)
    if difficulty in ("duplicates", "conflicts"):
        repeated = rng.integers(0, n, n // 2)
        X = np.vstack([X, X[repeated]])
        y = np.append(y, y[repeated if difficulty == "duplicates" else rng.integers(0, n, n // 2)])
    elif difficulty == "scaled":
        X = X * _draw_power_of_ten(rng, -6, 6)
    elif difficulty == "mixed scales":
        X = X * _draw_power_of_ten(rng, -6, 6, d)
    elif difficulty == "offset":
        X = X + _draw_power_of_ten(rng, 3, 9) * rng.choice([-1, 1], d)
    return X, None if formulation.task == "novelty" else y


def _draw_kernel(name: str, X: np.ndarray, rng: np.random.Generator) -> dict:
    variance = float(X.var(axis=0).sum()) or 1.0
    if name == "rbf":
        factor = _draw_power_of_ten(rng, -6, 6) if rng.random() < 0.4 else 1
        return {"X": X, "kernel": RBF(gamma=float(factor / variance))}
    if name == "polynomial":
        gamma = 1 / (float((X**2).sum(axis=1).mean()) or 1.0) * _draw_power_of_ten(rng, -1, 1)
        degree, coef0 = int(rng.integers(2, 5)), int(rng.integers(0, 2))
        return {"X": X, "kernel": Polynomial(degree, float(gamma), coef0)}
    if name == "precomputed":  # with 20 bits per value, K is computed exactly and is PSD
        step = 2.0 ** np.ceil(np.log2(np.abs(X).max() or 1.0) - 20)
        Phi = np.rint(X / step) * step
        return {"X": Phi @ Phi.T, "kernel": Precomputed()}
    return {"X": X, "kernel": LaplaceKernel(variance**0.5) if name == "callable" else Linear()}


def _draw_options(
    formulation: type[Formulation], X: np.ndarray, y, rng: np.random.Generator
) -> dict:
    parameters, n = {f.name for f in fields(formulation)}, len(X)
    options: dict = {}
    weights = np.ones(n)
    if rng.random() < 0.3:
        weights = rng.choice([0, 0.1, 1, 2, 7.5], n)
        weights[np.unique(np.zeros(n) if y is None else y, return_index=True)[1]] = 1
        options["sample_weight"] = weights
    if "class_weight" in parameters and "nu" not in parameters and rng.random() < 0.15:
        options["class_weight"] = "balanced" if rng.random() < 0.5 else {int(y[0]): 3.0}
    if "intercept" in parameters and "nu" not in parameters:
        options["intercept"] = str(rng.choice(["free", "penalised", "none"], p=[0.6, 0.2, 0.2]))
    if "C" in parameters:
        C, convention = (
            float(_draw_power_of_ten(rng, -6, 8)),
            rng.random() if "lam" in parameters else 0,
        )
        options |= {"lam": 1 / C} if convention > 0.85 else {"C": C}
        if 0.7 < convention <= 0.85:
            options["penalty"] = "mean"
    if "nu" in parameters:
        options["nu"] = float(rng.choice([1e-6, 0.01, 0.1, 0.3, 0.5, 0.8, 0.999999, 1]))
        if formulation.task == "binary":
            max_nu = 2 * min(weights[y > 0].sum(), weights[y < 0].sum()) / weights.sum()
            options["nu"] *= float(max_nu) * (1 - NU_MARGIN)
    if "epsilon" in parameters:
        options["epsilon"] = float(rng.choice([0, 1e-6, 0.01, 0.1, 0.3, 2]) * np.ptp(y))
    return options
