"""`approximate`: a kernel problem as a linear one on a few features, and the error of that."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from duality.api import solve
from duality.driver.solution import Solution
from duality.driver.solve import require_formulation
from duality.results.base import Block, Result, Table
from formulations import RBF, Formulation, InputError, Linear, Precomputed
from formulations.arrays import Array
from formulations.kernels.row_matrix import subtract_origin
from formulations.validation import validate_choice, validate_integer, validate_prediction_rows

MAX_FEATURE_ENTRIES = 250_000_000
MAX_LANDMARKS = 10_000  # their Gram matrix is decomposed
MAX_SEED = 2**32 - 1  # scikit-learn's limit
TOLERANCE = 1e-6  # the relative gap of both solves


@dataclass(frozen=True, repr=False, eq=False)
class Approximation(Result):
    """`solution` solves `model` with K replaced by ΦΦᵀ, where Φ = `features(model.X)`."""

    model: Formulation
    method: str
    features: FeatureMap
    solution: Solution

    @property
    def value(self) -> float:
        return self.solution.value

    @cached_property
    def exact(self) -> Solution:
        """The solution under the kernel itself, computed on first use."""
        return solve(self.model, tol=TOLERANCE)

    @property
    def optimum(self) -> float:
        """p* under the kernel itself, or NaN if it could not be proven."""
        return self.exact.value if self.exact.ok else np.nan

    @property
    def distance(self) -> float:
        """(value − optimum)/|optimum|."""
        magnitude = self.exact.certificate.bounds.compute_magnitude(self.model.form)
        return (self.value - self.optimum) / magnitude

    def decision_function(self, X: ArrayLike) -> Array:
        return self.solution.decision_function(self.features(X))

    def predict(self, X: ArrayLike) -> Array:
        return self.solution.predict(self.features(X))

    def render_blocks(self) -> list[Block]:
        rows = [
            (f"p* on {self.solution.model.X.shape[1]} {self.method} features", self.value),
            ("p* under the kernel", self.optimum),
            ("relative distance", f"{self.distance:+.2g}"),
        ]
        return [repr(self.model), Table("", (), rows)]

    def get_fields(self) -> dict[str, object]:
        fields = {name: getattr(self, name) for name in ("method", "value", "optimum", "distance")}
        return fields | {"components": self.solution.model.X.shape[1]}


class FeatureMap:
    """scikit-learn's Nyström or random Fourier features for a model's kernel. Call it on rows."""

    def __init__(self, model: Formulation, method: str, components: int, seed: int) -> None:
        from sklearn.kernel_approximation import Nystroem, RBFSampler

        self.kernel, self.column_count, self.landmarks = model.kernel, model.X.shape[1], None
        if method == "fourier":
            if type(model.kernel) is not RBF:
                raise InputError(
                    f'method="fourier" requires an RBF kernel, not {model.kernel}; '
                    'use method="nystroem"'
                )
            self.origin, gamma = model.space.origin, model.kernel.gamma
            self.transformer = RBFSampler(gamma=gamma, n_components=components, random_state=seed)
            self.transformer.fit(model.X)
        else:
            # Precomputed blocks support every kernel, and are accurate far from the origin.
            order = np.random.default_rng(seed).permutation(model.rows)
            self.landmarks = model.X[order[:components]]
            K = self.kernel(self.landmarks)
            self.kernel_scale = K.diagonal().max() or 1.0  # Nystroem's eigenvalue floor is absolute
            self.transformer = Nystroem("precomputed", n_components=len(K), random_state=seed)
            self.transformer.fit(K / self.kernel_scale)

    def __call__(self, X: ArrayLike) -> Array:
        X = validate_prediction_rows(X, self.column_count)
        if self.landmarks is None:
            return self.transformer.transform(subtract_origin(X, self.origin))
        return self.transformer.transform(self.kernel(X, self.landmarks)) / self.kernel_scale**0.5


def approximate(
    model: Formulation, method: str = "nystroem", components: int = 100, seed: int = 0
) -> Approximation:
    """Solve the kernel problem `model` as a linear one on explicit features.

    Parameters
    ----------
    method : {"nystroem", "fourier"}
        Project on the span of a random sample of the rows, or use random Fourier features, which
        require an RBF kernel.
    components, seed : int
        The number of features, and the seed of their random sample.
    """
    require_formulation(model)
    validate_choice(method, "method", ("nystroem", "fourier"))
    if isinstance(model.kernel, Precomputed):
        raise InputError("approximate requires rows and a kernel, not a precomputed matrix")
    max_components = min(MAX_LANDMARKS, MAX_FEATURE_ENTRIES // model.rows)
    components = validate_integer(components, "components", maximum=max_components)
    seed = validate_integer(seed, "seed", allow_zero=True, maximum=MAX_SEED)
    features = FeatureMap(model, method, components, seed)
    solution = solve(model.replace(X=features(model.X), kernel=Linear()), tol=TOLERANCE)
    return Approximation(model, method, features, solution)
