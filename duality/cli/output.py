"""Results go to stdout; warnings and progress go to stderr."""

import io
import json
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from duality.results.base import Block, Result
from duality.results.verdict import Verdict, combine_verdicts

if TYPE_CHECKING:
    from rich.console import Console


@dataclass(frozen=True, repr=False, eq=False)
class CombinedResult(Result):
    """A summary of the input, the main result, and appendices, printed in that order.

    The top-level JSON keys are those of `main`. Each other part has its own key.
    """

    input_summary: Result
    main: Result
    appendices: Mapping[str, Result] = field(default_factory=dict)

    def render_blocks(self) -> list[Block]:
        blocks = [*self.input_summary.render_blocks(), "", *self.main.render_blocks()]
        for appendix in self.appendices.values():
            blocks += appendix.render_blocks()
        return blocks

    def get_fields(self) -> dict[str, object]:
        return {**self.main.get_fields(), "input": self.input_summary, **self.appendices}


def get_verdict(result: Result | str) -> Verdict:
    """The worst verdict of the parts of `result`, or "pass" if none is that of a check."""
    if isinstance(result, CombinedResult):
        return combine_verdicts(map(get_verdict, [result.main, *result.appendices.values()]))
    return getattr(result, "verdict", "pass")


def print_result(result: Result | str, as_json: bool) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if isinstance(result, str):
        sys.stdout.write(result)
    elif as_json:
        print(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    elif sys.stdout.isatty():
        _create_console().print(result)
    else:
        print(result)
    sys.stdout.flush()


def _create_console(stderr: bool = False) -> Console:
    from rich.console import Console  # output to a file or a pipe does not need it

    return Console(stderr=stderr)


class _StderrHandler(logging.Handler):
    """Prints warnings. On a terminal, each progress message overwrites the previous one."""

    def __init__(self) -> None:
        super().__init__()
        self.console = _create_console(stderr=True) if sys.stderr.isatty() else None
        self.status_length = 0

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self.set_status_line("")
            print(record.getMessage(), file=sys.stderr)
        elif self.console and not self.console.is_dumb_terminal:
            text = "".join(c if c.isprintable() else " " for c in record.getMessage())
            self.set_status_line(text[: self.console.width - 1])

    def set_status_line(self, text: str) -> None:
        # Rich's live display hides the cursor, which a process killed by SIGINT cannot restore.
        if text or self.status_length:
            print(f"\r{text:<{self.status_length}}\r", end="", file=sys.stderr, flush=True)
        self.status_length = len(text)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Show the records of the logger "duality", from level INFO."""
    logger, handler = logging.getLogger("duality"), _StderrHandler()
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        handler.set_status_line("")
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
