"""The outcome of a check, and the base class of every result that has one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from duality.results.base import Result

Verdict = Literal["pass", "fail", "undecided"]


@dataclass(frozen=True)
class CheckOutcome:
    verdict: Verdict
    reason: str
    error: float | None = None  # relative to p*: at most this on a pass, at least this on a fail


class CheckResult(Result):
    """A subclass defines `outcome`, as a field or as a property."""

    if TYPE_CHECKING:

        @property
        def outcome(self) -> CheckOutcome: ...

    @property
    def verdict(self) -> Verdict:
        return self.outcome.verdict

    @property
    def ok(self) -> bool:
        return self.verdict == "pass"

    @property
    def reason(self) -> str:
        return self.outcome.reason

    def format_headline(self) -> str:
        return f"{self.verdict.upper()}: {self.reason}"


def combine_verdicts(verdicts: Iterable[Verdict]) -> Verdict:
    """The worst of `verdicts`: "fail", then "undecided", then "pass"."""
    return min(verdicts, key=["fail", "undecided", "pass"].index, default="pass")
