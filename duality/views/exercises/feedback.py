"""The result of an exercise's check."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape

import numpy as np

from duality.results.base import Block
from duality.results.verdict import CheckOutcome, CheckResult

_HEADINGS = {"pass": "Right", "fail": "Not yet", "undecided": "Open"}
_COLOURS = {"pass": "#009E73", "fail": "#D55E00", "undecided": "#999999"}


@dataclass(frozen=True, repr=False)
class Feedback(CheckResult):
    """The verdict is "undecided" while there is no answer, or if the check is inconclusive."""

    outcome: CheckOutcome

    def render_blocks(self) -> list[Block]:
        return [f"{_HEADINGS[self.verdict]}. {self.reason}".strip()]

    def get_fields(self) -> dict[str, object]:
        return {"verdict": self.verdict, "message": self.reason}

    def _repr_html_(self) -> str:
        style = f"border-left:4px solid {_COLOURS[self.verdict]};padding-left:.6em"
        return f'<p style="{style}"><b>{_HEADINGS[self.verdict]}.</b> {escape(self.reason)}</p>'


CORRECT = Feedback(CheckOutcome("pass", ""))
UNANSWERED = Feedback(
    CheckOutcome("undecided", "Replace the ... with your answer, and run the cell again.")
)


def reject_answer(*sentences: str) -> Feedback:
    """A fail whose reason is the non-empty `sentences`."""
    return Feedback(CheckOutcome("fail", " ".join(filter(None, sentences))))


def has_placeholder(answer: object) -> bool:
    """Whether `answer` is `...` or contains it."""
    if isinstance(answer, Mapping):
        answer = list(answer.values())
    elif isinstance(answer, np.ndarray):
        answer = answer.tolist()
    if isinstance(answer, list | tuple | set):
        return any(map(has_placeholder, answer))
    return answer is ...
