"""A primal and the source of its instances."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from inspect import signature
from itertools import count, islice
from typing import Any

import cvxpy as cp
import numpy as np

from duality.expressions.problem_inspection import prepare_problem
from duality.families.invariants import Invariants
from duality.families.scaled_instances import generate_instances
from duality.families.shrinking import Data
from formulations import Formulation, InputError

SAMPLE_COUNT = 128  # instances from which invariants are inferred, and diagnoses confirmed

type Instance = Formulation | Data  # a model, or the arguments of the user's functions
type ProblemBuilder = Callable[..., cp.Problem]
type InstanceSource = Callable[[np.random.Generator], object] | Iterable[object]


def get_arguments(instance: Instance) -> Data:
    return instance.arguments() if isinstance(instance, Formulation) else instance


class Family:
    """Iteration yields the same instances every time, and draws more as they are needed.

    `options` are arguments of the models that are generated for a formulation class.
    """

    def __init__(
        self,
        primal: Callable[..., Any],
        instances: InstanceSource | None,
        seed: int,
        options: Mapping[str, object] | None = None,
    ) -> None:
        if not callable(primal):
            raise InputError(
                "the primal must be a formulation class or a function from data to a "
                f"cvxpy.Problem, not {type(primal).__name__}"
            )
        self.primal, self.seed, self.options = primal, seed, options or {}
        self.is_formulation = isinstance(primal, type) and issubclass(primal, Formulation)
        self.is_generated = instances is None
        self._is_positional = False  # whether the user's instances are positional arguments
        self.drawn_instances: list[Instance] = []
        self._source: Iterator[Instance]
        if instances is not None:
            if self.options:
                raise InputError(f"{', '.join(self.options)} cannot be combined with instances=")
            self._source = self._draw_instances(instances)
        elif isinstance(primal, type) and self.is_formulation:
            self._source = generate_instances(primal, seed, **self.options)
        else:
            raise InputError("a primal function needs instances=, such as lambda rng: {'A': ...}")
        if next(iter(self), None) is None:
            raise InputError("instances is empty")

    def __iter__(self) -> Iterator[Instance]:
        for index in count():
            if index == len(self.drawn_instances):
                if (instance := next(self._source, None)) is None:
                    return
                self.drawn_instances.append(instance)
            yield self.drawn_instances[index]

    def __getstate__(self) -> dict[str, object]:
        """An iterator cannot be pickled, so a copy has only the instances that a check samples."""
        list(islice(self, SAMPLE_COUNT))
        return vars(self) | {"_source": iter(())}

    @property
    def subject(self) -> str:
        name = getattr(self.primal, "__name__", "the primal")
        if isinstance(first := self.drawn_instances[0], Formulation):
            return f"{name} with the kernel {first.kernel!r}"
        return name if name.isidentifier() else "the primal"

    @cached_property
    def invariants(self) -> Invariants:
        sample_count = max(SAMPLE_COUNT, len(self.drawn_instances))
        return Invariants([get_arguments(instance) for instance in islice(self, sample_count)])

    def generate_other_instances(self, excluded: Instance) -> Iterator[Instance]:
        return (instance for instance in islice(self, SAMPLE_COUNT) if instance is not excluded)

    def constrain_data(self, data: Data) -> Data | None:
        """`data` as an instance of this family, or None if it is outside the family."""
        if not self.is_generated:
            return self.invariants.constrain(data)
        arguments = get_arguments(self.drawn_instances[0])
        return data | {k: v for k, v in arguments.items() if self.options.get(k, ...) is not ...}

    def build_primal(self, instance: Instance) -> cp.Problem:
        if isinstance(instance, Formulation):
            return prepare_problem(instance.primal())
        return prepare_problem(self.build_problem(self.primal, instance))

    def build_problem(self, builder: ProblemBuilder, instance: Instance) -> cp.Problem:
        if isinstance(instance, Formulation):
            return builder(instance)
        return builder(*instance.values()) if self._is_positional else builder(**instance)

    def _draw_instances(self, source: InstanceSource) -> Iterator[Instance]:
        if callable(source):
            random = np.random.default_rng(self.seed)
            while not isinstance(result := source(random), Iterator):
                yield self._convert_instance(result)
            source = result
        if isinstance(source, Mapping) or not isinstance(source, Iterable):
            raise InputError(
                "instances must be a function of a random generator or a list of instances, "
                f"not {type(source).__name__}"
            )
        yield from map(self._convert_instance, source)

    def _convert_instance(self, instance: object) -> Instance:
        """A model, or arguments by name, as shrinking requires."""
        if self.is_formulation:
            if not isinstance(instance, Formulation):
                raise InputError(f"instances must be models, not {type(instance).__name__}")
            return instance
        self._is_positional = not isinstance(instance, Mapping)
        if isinstance(instance, Mapping):
            return dict(instance)
        arguments = instance if isinstance(instance, tuple) else (instance,)
        return signature(self.primal).bind(*arguments).arguments
