"""Seeded formulations whose kernels are sums and products, on rows with large offsets."""

from dataclasses import fields

import numpy as np
from scipy import sparse

from formulations import FORMULATIONS, RBF, Linear, Polynomial, Precomputed

# The two lengths share no factor, so every combination occurs once in `MODEL_COUNT` models.
KERNELS = (
    lambda gamma: Linear(),
    lambda gamma: RBF(gamma),
    lambda gamma: Polynomial(3, gamma, 0.7),
    lambda gamma: RBF(1) + Linear(),
    lambda gamma: RBF(gamma) * Linear() + 0.1,
    lambda gamma: 0.3 * RBF(1) + RBF(gamma) * RBF(sigma=3),
    lambda gamma: (Linear() + 1.1) * Polynomial(2, gamma),
    lambda gamma: Precomputed(),
    lambda gamma: RBF(1) + (lambda X, Z: gamma * X @ Z.T),
)
MODEL_COUNT = len(FORMULATIONS) * len(KERNELS)


def generate_composite_model(number, seed=0):
    rng = np.random.default_rng([seed, number])
    formulation = list(FORMULATIONS.values())[number % len(FORMULATIONS)]
    parameters, n, d = (
        {f.name for f in fields(formulation)},
        rng.integers(6, 11),
        rng.integers(2, 4),
    )
    y = np.arange(n) % (3 if formulation.task == "multiclass" else 2)
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < 0.8)
    if formulation.name == "hard-margin":
        X[:, 0] += 10 * y - 5
    X += rng.choice([0, 0, 1e2, 1e5, 1e8])
    kernel = KERNELS[number % len(KERNELS)](1 / (X * X).mean())
    if kernel == Precomputed():
        X = X @ X.T
    options = {"X": sparse.csr_array(X) if rng.random() < 0.3 else X, "kernel": kernel}
    if "y" in parameters:
        is_regression = formulation.task == "regression"
        options["y"] = rng.normal(size=n) + rng.choice([0, 1e6]) if is_regression else y
    if rng.random() < 0.6:
        options["sample_weight"] = np.append(rng.uniform(0.5, 2, n - 1), rng.choice([0, 1e-6, 3]))
    if "nu" in parameters:
        return formulation(**options, nu=rng.uniform(0.05, 0.25))
    if "class_weight" in parameters and rng.random() < 0.3:
        options["class_weight"] = "balanced"
    if "intercept" in parameters:
        options["intercept"] = str(rng.choice(["free", "penalised", "none"]))
    C = 10 ** rng.uniform(-3, 4)
    if "lam" in parameters:
        options |= [{"C": C}, {"C": C, "penalty": "mean"}, {"lam": 1 / C}][rng.integers(3)]
    elif "C" in parameters:
        options["C"] = C
    return formulation(**options)
