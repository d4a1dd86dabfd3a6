"""What can be observed in a wrong answer to a problem of any family."""

from dataclasses import dataclass
from enum import StrEnum


class Claim(StrEnum):
    """What a solver says when it returns no point."""

    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    NO_OPTIMUM = "no optimum"  # either of the two
    FAILURE = "failure"  # it gave up, which says nothing about the problem


class FamilyCause:
    """A subclass is a frozen dataclass whose `__str__` is the diagnosis."""


@dataclass(frozen=True)
class WrongStatus(FamilyCause):
    """`claim` is None for a point. `actual` is "infeasible", "unbounded" or "solvable"."""

    claim: Claim | None
    actual: str

    def __str__(self) -> str:
        actions = {
            None: "returns a point for",
            Claim.NO_OPTIMUM: "returns no point for",
            Claim.FAILURE: "gives up on",
        }
        action = actions.get(self.claim, f'reports "{self.claim}" for')
        return f"{action} {'a' if self.actual == 'solvable' else 'an'} {self.actual} problem"


@dataclass(frozen=True)
class ViolatedConstraint(FamilyCause):
    label: str

    def __str__(self) -> str:
        return f"violates the constraint `{self.label}`"


@dataclass(frozen=True)
class WrongMultiplier(FamilyCause):
    """`label` is None if only the combination is wrong. `factor` is given if it is confirmed."""

    label: str | None
    factor: float | None = None

    def __str__(self) -> str:
        if self.label is None:
            return "the point is right, the multipliers are not"
        subject = f"the point is right, the multiplier of `{self.label}`"
        if self.factor is None:
            return f"{subject} is not"
        if self.factor == -1:
            return f"{subject} has the opposite sign"
        return f"{subject} is {self.factor:g} times the right one"


@dataclass(frozen=True)
class ZeroAnswer(FamilyCause):
    def __str__(self) -> str:
        return "returns 0 here and on other instances"
