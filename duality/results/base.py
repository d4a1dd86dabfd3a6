"""The base class of results, which print as tables, render in Jupyter and have `to_dict()`."""

import io
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderableType

VERDICT_COLOURS = {"pass": "green", "fail": "red", "undecided": "yellow"}
TEXT_WIDTH = 100
MAX_PRINTED_ENTRIES = 8  # of a vector
MAX_PRINTED_DENOMINATOR = 10**15  # a fraction with a larger one is printed as a decimal


@dataclass(frozen=True)
class Table:
    """`rows` of cells under a `title`. Cells are text or numbers, and are never read as markup."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def render_html(self) -> str:
        caption = _render_elements("caption", [self.title]) if self.title else ""
        header = f"<tr>{_render_elements('th', self.header)}</tr>" if self.header else ""
        body = "".join(f"<tr>{_render_elements('td', row)}</tr>" for row in self.rows)
        return f"<table>{caption}{header}{body}</table>"

    def __rich__(self) -> RenderableType:
        from rich import table
        from rich.text import Text

        grid = table.Table(box=None, show_header=bool(self.header), padding=(0, 0, 0, 2))
        for name in self.header or [""] * len(self.rows[0] if self.rows else ()):
            grid.add_column(Text(name), overflow="fold")
        for row in self.rows:
            grid.add_row(*(Text(c, VERDICT_COLOURS.get(c, "")) for c in map(format_value, row)))
        return grid


Block = Table | str


class Result(ABC):
    """A subclass that is a dataclass needs `repr=False`, or its `__repr__` replaces this one."""

    @abstractmethod
    def render_blocks(self) -> Sequence[Block]:
        """The paragraphs and tables of the printed report, in order."""

    @abstractmethod
    def get_fields(self) -> Mapping[str, object]:
        """The entries of `to_dict`, before their conversion to JSON values."""

    def to_dict(self) -> dict[str, Any]:
        """The result as data that is valid strict JSON."""
        return to_json_value(self.get_fields())

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> Iterator[RenderableType]:
        from rich.text import Text

        for block in self.render_blocks():
            if isinstance(block, str):
                yield Text(block, style=VERDICT_COLOURS.get(block.partition(":")[0].lower(), ""))
                continue
            if block.title:
                yield Text("\n" + block.title, style="bold")
            yield block

    def __repr__(self) -> str:
        from rich.console import Console

        buffer = io.StringIO()
        Console(file=buffer, width=TEXT_WIDTH, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines()).strip("\n")

    def _repr_html_(self) -> str | None:
        paragraph = '<p style="white-space:pre-wrap">{}</p>'
        return "\n".join(
            paragraph.format(escape(block)) if isinstance(block, str) else block.render_html()
            for block in self.render_blocks()
        )


def _render_elements(tag: str, cells: Sequence[object]) -> str:
    return "".join(
        f'<{tag} style="text-align:left">{escape(format_value(c))}</{tag}>' for c in cells
    )


def format_value(value: object, digits: int = 6) -> str:
    """`value` as text, with `digits` significant digits for a float. A long vector is truncated."""
    if value is None:
        return "-"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, np.ndarray) and value.size == 1:
        return format_value(value.item(), digits)
    if isinstance(value, np.ndarray | list | tuple):
        entries = ", ".join(format_value(entry, digits) for entry in value[:MAX_PRINTED_ENTRIES])
        return f"({entries}, …)" if len(value) > MAX_PRINTED_ENTRIES else f"({entries})"
    if isinstance(value, Fraction) and value.denominator > MAX_PRINTED_DENOMINATOR:
        return f"≈{float(value):.15g}"
    if isinstance(value, float | np.floating):
        return f"{value + 0.0:.{digits}g}"  # adding 0.0 turns -0.0 into 0.0
    return str(value)


def format_integer(value: int) -> str:
    """All digits of `value`, of which `str` allows only 4,300."""
    return f"{Decimal(value):f}"


def to_json_value(value: object) -> Any:
    """Convert `value` recursively. JSON has no infinity, NaN or fraction, so those become text."""
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return to_json_value(value.tolist())
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, Fraction):
        return "/".join(map(format_integer, value.as_integer_ratio())).removesuffix("/1")
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, int | str) else str(value)
