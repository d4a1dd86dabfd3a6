"""The options and the result of `read_data`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from duality.files.text_parsing import MAX_LISTED_ITEMS, format_count, format_name_list, quote_text
from duality.results.base import Block, Result, format_value
from formulations.arrays import Array, Matrix

type LabelRequirement = Literal["any", "numbers", "optional"]

# A column with more distinct values is not inferred to hold classes.
MAX_INFERRED_CLASSES = 30
# With a longer label, use dtype object: a fixed-width dtype pads every row to the longest label.
MAX_FIXED_WIDTH_LABEL = 100


@dataclass(frozen=True)
class Layout:
    """The column layout of a training file, to which the columns of later files are matched.

    It is stored as ``dataclasses.asdict(layout)`` and restored as ``Layout(**stored)``.

    Attributes
    ----------
    features : int
        The number of feature columns.
    columns : sequence of str
        Their names, if the file had a header.
    label : str or None
        The label column's name, if it had one.
    roles : str
        One character for each column of a table: ``x`` feature, ``y`` label, ``-`` excluded.
    first_index : {0, 1} or None
        The index of the first feature in a LIBSVM file.
    text_labels : bool
        Whether the labels were text.
    starts_with_identifiers : bool
        Whether the first feature's values resembled row identifiers, as a time axis does.
    """

    features: int
    columns: Sequence[str] = ()
    label: str | None = None
    roles: str = ""
    first_index: int | None = None
    text_labels: bool = False
    starts_with_identifiers: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", tuple(self.columns))


@dataclass(frozen=True)
class ReadOptions:
    """The keyword arguments of `read_data`, which documents them."""

    label: str | None
    ignore: Sequence[str]
    keep: Sequence[str]
    labels: LabelRequirement
    header: bool | None
    decimal: str | None
    zero_based: bool | None
    like: Layout | None
    weight: str | None


@dataclass(frozen=True, repr=False, eq=False)
class Dataset(Result):
    """Features and labels, with notes on how they were read.

    Attributes
    ----------
    X : ndarray or scipy.sparse.csr_array
        One row per example.
    y : ndarray or None
        Integers, floats or text; None if there is no label column.
    source : str
        The file's path or the data set's name.
    layout : Layout
        Pass it as `like` to read another file with the same columns.
    notes : sequence of str
        What the reader skipped or inferred.
    weights : ndarray or None
        The sample weights, if a weight column was specified.
    is_label_assumed : bool
        Whether the label column was inferred only from its position in `like`.
    """

    X: Matrix
    y: Array | None
    source: str
    layout: Layout
    notes: Sequence[str] = ()
    weights: Array | None = None
    is_label_assumed: bool = False

    @property
    def label(self) -> str | None:
        """A description of the label column, for messages."""
        if self.y is None:
            return None
        if self.layout.label:
            return f"column {quote_text(self.layout.label)}"
        if "y" in self.layout.roles:
            return f"column {self.layout.roles.index('y') + 1}"
        return "the first field of each line"

    def render_blocks(self) -> list[Block]:
        row_count, feature_count = self.X.shape
        contents = f"{format_count(row_count, 'row')} and {format_count(feature_count, 'feature')}"
        if self.layout.columns and 0 < feature_count <= MAX_LISTED_ITEMS:
            contents += f" ({format_name_list(self.layout.columns)})"
        label_summary = "No column is the label."
        if self.y is not None:
            label_summary = f"The label is {self.label}: {_summarise_labels(self.y)}."
        return [f"Read {contents} from {self.source}.", label_summary, *self.notes]

    def get_fields(self) -> dict[str, object]:
        return {
            "source": self.source,
            "rows": self.X.shape[0],
            "features": self.X.shape[1],
            "label": None if self.y is None else self.layout.label or self.label,
            "notes": self.notes,
        }


def _summarise_labels(y: Array) -> str:
    values, counts = np.unique(y, return_counts=True)
    is_text = y.dtype.kind not in "if"
    if len(values) <= MAX_LISTED_ITEMS:
        format_label = quote_text if is_text else format_value
        pairs = zip(values.tolist(), counts.tolist(), strict=True)
        return ", ".join(f"{format_label(value)} ({format_count(n, 'row')})" for value, n in pairs)
    if is_text:
        return f"{len(values):,} distinct strings"
    minimum, maximum = format_value(values[0]), format_value(values[-1])
    return f"{len(values):,} distinct values from {minimum} to {maximum}"


def cast_integral_labels(y: Array) -> Array:
    """Cast `y` to int64 if that is exact, so that 1.0 and -1.0 are written back as 1 and -1."""
    return y.astype(np.int64) if np.all((y == np.rint(y)) & (np.abs(y) < 2**53)) else y
