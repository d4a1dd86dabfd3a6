"""Assignment of a table's columns to features, label and sample weight."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from duality.files.dataset import Layout, ReadOptions
from duality.files.identifiers import is_placeholder_name
from duality.files.text_parsing import (
    format_count,
    format_name_list,
    normalise_column_name,
    quote_text,
)
from formulations import InputError

LABEL_NAMES = ("label", "class", "target")
MAX_COLUMN_NUMBER_DIGITS = 9  # int() raises on very long digit strings


@dataclass(frozen=True)
class ColumnAssignment:
    """Zero-based column indices. Without a header, every name is empty."""

    names: Sequence[str]
    features: list[int]
    label: int | None
    weight: int | None = None
    is_label_assumed: bool = False  # `label` was inferred from its position alone
    is_matched_by_name: bool = False
    forced_features: frozenset[int] = frozenset()  # exempt from the checks for a row index

    @property
    def roles(self) -> str:
        """See `Layout.roles`."""
        roles = dict.fromkeys(self.features, "x") | {self.label: "y"}
        return "".join(roles.get(j, "-") for j in range(len(self.names)))

    def format_column(self, column: int) -> str:
        return quote_text(self.names[column]) if self.names[column] else str(column + 1)

    def format_index_hint(self, column: int) -> str:
        return f"Exclude it with --ignore {column + 1}, or use it with --keep {column + 1}."

    def build_layout(self, text_labels: bool) -> Layout:
        names = [self.names[j] for j in self.features] if any(self.names) else []
        label = None if self.label is None else self.names[self.label] or None
        return Layout(len(self.features), names, label, self.roles, text_labels=text_labels)

    def format_notes(self) -> list[str]:
        notes = []
        if unused := [j for j, role in enumerate(self.roles) if role == "-" and j != self.weight]:
            names = ", ".join(map(self.format_column, unused))
            notes.append(f"Left out {format_count(len(unused), 'column')}: {names}.")
        if self.weight is not None:
            notes.append(f"The weights are column {self.format_column(self.weight)}.")
        return notes


class _ColumnIndex:
    """Looks up a column by its exact name, or else by its normalised name."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.by_normalised_name = defaultdict(list)
        for j, name in enumerate(names if any(names) else ()):
            self.by_normalised_name[normalise_column_name(name)].append(j)

    def find_column(self, name: str) -> int | None:
        matches = self.by_normalised_name.get(normalise_column_name(name), [])
        matches = [j for j in matches if self.names[j] == name.strip()] or matches
        if len(matches) > 1:
            raise InputError(
                f"columns {matches[0] + 1} and {matches[1] + 1} are both named "
                f"{quote_text(name)}. Rename one."
            )
        return matches[0] if matches else None

    def resolve_option(self, option: str, value: str) -> int:
        """The index of the column whose name or one-based number is `value`."""
        if (column := self.find_column(value)) is not None:
            return column
        digits = value.strip()
        is_number = digits.isdecimal() and len(digits) <= MAX_COLUMN_NUMBER_DIGITS
        if is_number and 1 <= int(digits) <= len(self.names):
            return int(digits) - 1
        hint = f"The columns are {format_name_list(self.names)}"
        if not self.by_normalised_name:
            hint = f"There is no header, so pass a number from 1 to {len(self.names)}"
        raise InputError(f"there is no column {quote_text(value)} for {option}. {hint}.")


def assign_columns(
    names: Sequence[str], options: ReadOptions, has_row_names: bool = False
) -> ColumnAssignment:
    """Assign a role to each column of the header `names`, matching `options.like` if it is set.

    With `has_row_names`, the first column is excluded unless an option names it.
    """
    index = _ColumnIndex(names)
    ignored = {index.resolve_option("--ignore", name) for name in options.ignore}
    weight = None if options.weight is None else index.resolve_option("--weight", options.weight)
    label = None if options.label is None else index.resolve_option("--label", options.label)
    if label in ignored:
        raise InputError("the same column is given to --label and to --ignore.")
    if weight is not None and weight in {label, *ignored}:
        raise InputError("the column given to --weight is also given to --label or --ignore.")
    forced_features = frozenset(index.resolve_option("--keep", name) for name in options.keep)
    if has_row_names and 0 not in {label, weight, *forced_features}:
        ignored.add(0)
    candidates = [j for j in range(len(names)) if j not in ignored and j != weight]
    if options.like is None:
        columns = _assign_for_training(names, candidates, label, options)
    elif options.like.columns and any(names):
        columns = _match_by_name(index, candidates, label, options.like)
    else:
        columns = _match_by_position(names, candidates, label, options.like)
    columns = replace(columns, weight=weight, forced_features=forced_features)
    if non_features := forced_features.difference(columns.features):
        column = columns.format_column(min(non_features))
        raise InputError(f"--keep names column {column}, which is the label or is not used.")
    if any(names) and not columns.is_matched_by_name:
        _require_names(columns, is_label_explicit=label is not None)
    if not columns.features:
        raise InputError("no column is left for the features.")
    if columns.label is None and options.labels != "optional":
        raise InputError("the label column is missing. Name it with --label.")
    return columns


def _require_names(columns: ColumnAssignment, is_label_explicit: bool) -> None:
    """Reject an unnamed column, which is usually a data frame's index."""
    implicit_label = [] if is_label_explicit or columns.label is None else [columns.label]
    for j in sorted(columns.features + implicit_label):
        if j not in columns.forced_features and is_placeholder_name(name := columns.names[j]):
            placeholder = f", only the placeholder {quote_text(name)}" if name else ""
            hint = columns.format_index_hint(j)
            if j == columns.label:
                hint = hint.replace("--keep", "--label")
            raise InputError(f"column {j + 1} has no name in the header{placeholder}. {hint}")


def _find_label_by_name(names: Sequence[str], candidates: list[int]) -> int | None:
    matches = [j for j in candidates if normalise_column_name(names[j]) in LABEL_NAMES]
    if len(matches) > 1:
        name_list = format_name_list([names[j] for j in matches])
        raise InputError(f"any of {name_list} could be the label. Choose with --label.")
    return matches[0] if matches else None


def _assign_for_training(
    names: Sequence[str], candidates: list[int], label: int | None, options: ReadOptions
) -> ColumnAssignment:
    if label is None:
        label = _find_label_by_name(names, candidates)
    if label is None and candidates and options.labels != "optional":
        label = candidates[-1]
    for name, count in Counter(names[j] for j in candidates if names[j]).items():
        if count > 1:
            raise InputError(f"{count} columns are named {quote_text(name)}. Rename them.")
    return ColumnAssignment(names, [j for j in candidates if j != label], label)


def _match_by_name(
    index: _ColumnIndex, candidates: list[int], label: int | None, like: Layout
) -> ColumnAssignment:
    if label is None and like.label and (column := index.find_column(like.label)) in candidates:
        label = column
    unassigned = set(candidates) - {label}
    features, missing = [], []
    for name in like.columns:
        column = index.find_column(name)
        if column is not None and column in unassigned:
            unassigned.remove(column)
            features.append(column)
        else:
            missing.append(name)
    if missing:
        raise InputError(f"columns of the training data are missing: {format_name_list(missing)}.")
    return ColumnAssignment(index.names, features, label, is_matched_by_name=True)


def _match_by_position(
    names: Sequence[str], candidates: list[int], label: int | None, like: Layout
) -> ColumnAssignment:
    if label is None:
        label = _find_label_by_name(names, candidates)
    unassigned = [j for j in candidates if j != label]
    if len(unassigned) == like.features:
        return ColumnAssignment(names, unassigned, label)
    roles = like.roles or "x" * like.features + "y"
    if label is not None:
        roles = roles.replace("y", "")
    if len(unassigned) != len(roles):
        label_note = "" if label is None else f" besides the label (column {label + 1})"
        raise InputError(
            f"the model has {format_count(like.features, 'feature')}, and this table has "
            f"{format_count(len(unassigned), 'column')}{label_note}, which cannot be matched by "
            "name. Specify the columns that are not features with --label and --ignore."
        )
    features = [j for j, role in zip(unassigned, roles, strict=True) if role == "x"]
    if "y" not in roles:
        return ColumnAssignment(names, features, label)
    return ColumnAssignment(names, features, unassigned[roles.index("y")], is_label_assumed=True)
