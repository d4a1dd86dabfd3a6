"""The outcome of a check on one instance."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Protocol

import numpy as np

from duality.families.family import Instance
from formulations.arrays import Array, Number


class TrialOutcome(StrEnum):
    PASS = auto()
    FAIL = auto()
    UNDECIDED = auto()
    NOT_APPLICABLE = auto()


class Exclusion(StrEnum):
    """Why an instance tests nothing. Each value completes "On k of them, ..."."""

    INFEASIBLE = "the primal is infeasible"
    UNBOUNDED = "the primal is unbounded"
    BOTH_INFEASIBLE = "both problems are infeasible"
    BOTH_UNBOUNDED = "both problems are unbounded"
    INACCURATE = "the solver found no accurate reference solution"
    SVDD_BOUND = "the dual does not apply: it needs C ≥ 1/n, as the usual SVDD dual does"


class Describable(Protocol):
    """A fault or a diagnosis: comparable data, which becomes text when a result is rendered."""

    def describe(self) -> str: ...


@dataclass(frozen=True)
class Trial:
    """A comparison of `expected` with `actual`. `point` holds the values at which it was made."""

    instance: Instance
    outcome: TrialOutcome
    expected: Number | Array = np.nan
    actual: Number | Array = np.nan
    fault: Describable | None = None
    point: dict[str, Array] = field(default_factory=dict)
    is_proven: bool = False  # whether both values have proven bounds
    exclusion: Exclusion | None = None
    is_optimal_value: bool = False  # whether `actual` is the optimum of a user's problem
    labels: tuple[str, str] = ("primal optimum", "your dual")  # of `expected` and `actual`

    @classmethod
    def from_exclusion(cls, instance: Instance, exclusion: Exclusion) -> Trial:
        return cls(instance, TrialOutcome.NOT_APPLICABLE, exclusion=exclusion)

    @property
    def primal(self) -> Number | Array:
        return self.expected

    @property
    def dual(self) -> Number | Array:
        return self.actual
