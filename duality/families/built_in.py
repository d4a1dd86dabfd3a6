"""A primal that comes with named instances in tiers, as LP, QP, Lasso and Logistic do."""

import zlib
from collections.abc import Callable, Collection, Mapping
from functools import update_wrapper
from inspect import signature
from itertools import chain, count

import cvxpy as cp
import numpy as np

from duality.families.family import Family
from duality.families.shrinking import Data
from formulations.arrays import Array

# Random entries are multiples of this, so that the few products which build an instance are exact.
# A singular matrix is then exactly singular, and a redundant row exactly consistent.
GRID_STEP = 2.0**-6

type InstanceGenerator = Callable[[np.random.Generator], Data]


class BuiltInFamily:
    """Calling it builds the primal. `generators` are by tier, and then by the name of the case."""

    def __init__(
        self,
        primal: Callable[..., cp.Problem],
        name: str,
        generators: Mapping[str, Mapping[str, InstanceGenerator]],
    ) -> None:
        update_wrapper(self, primal)
        self._primal, self.__name__, self.generators = primal, name, generators

    def __call__(self, *arguments: object, **data: object) -> cp.Problem:
        # CVXPY would read a nested list by columns.
        bound = signature(self._primal).bind(*arguments, **data).arguments
        return self._primal(**convert_lists(bound))

    def __repr__(self) -> str:
        return self.__name__

    def __reduce__(self) -> str:
        """Pickle it by name, as a function is."""
        return self.__name__

    def generate_instances(self, tiers: Collection[str], seed: int = 0) -> dict[str, Data]:
        """The instances of `tiers` by name. Each depends only on its name and on `seed`."""
        return {
            f"{tier}-{name}": generate(np.random.default_rng([seed, zlib.crc32(name.encode())]))
            for tier, generators in self.generators.items()
            if tier in tiers
            for name, generate in generators.items()
        }


class BuiltInSample(Family):
    """The `basic` instances of `primal` under other seeds, on which diagnoses are confirmed."""

    def __init__(self, primal: BuiltInFamily) -> None:
        batches = (primal.generate_instances(["basic"], seed).values() for seed in count(1))
        super().__init__(primal, chain.from_iterable(batches), seed=0)

    def constrain_data(self, data: Data) -> Data:
        """Shrinking keeps signs, labels of ±1 and semidefiniteness, and nothing else is needed."""
        return data


def convert_lists(data: Mapping[str, object]) -> Data:
    return {k: np.array(v, dtype=float) if isinstance(v, list) else v for k, v in data.items()}


def draw_normal(random: np.random.Generator, *shape: int) -> Array:
    return round_to_grid(random.normal(size=shape))


def draw_positive(random: np.random.Generator, size: int) -> Array:
    return round_to_grid(random.uniform(0.5, 2, size))


def draw_scales(random: np.random.Generator, size: int, max_exponent: int) -> Array:
    """Powers of 2, which scale exactly, spread evenly from 2^−max_exponent to 2^max_exponent."""
    return 2.0 ** random.permutation(np.linspace(-max_exponent, max_exponent, size).round())


def round_to_grid(values: Array) -> Array:
    return np.round(values / GRID_STEP) * GRID_STEP + 0.0  # adding 0.0 turns −0.0 into 0.0
