"""The reader of CSV and other delimited text files."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched, islice

import numpy as np

from duality.files import dialect, identifiers
from duality.files.columns import ColumnAssignment, assign_columns
from duality.files.comments import remove_comments
from duality.files.dataset import Dataset, Layout, ReadOptions
from duality.files.dialect import Row, get_trimmed_width, is_numeric, iterate_rows
from duality.files.labels import parse_labels
from duality.files.text_parsing import (
    format_count,
    normalise_decimal_mark,
    normalise_text,
    parse_number,
    quote_text,
)
from formulations import InputError
from formulations.arrays import Array

# Cells are converted in batches, so that they are never all in memory as Python strings.
BATCH_CELLS = 10_000

_TOTAL = re.compile(r"((grand )?totals?|sum):?")


@dataclass(frozen=True)
class _Table:
    """The lines of a file, with their detected structure."""

    lines: list[str]
    separator: str
    titles: list[Row]
    has_header: bool
    first_line_number: int  # of the header, or else of the first record
    names: list[str]  # one for each column; all empty without a header
    preamble_length: int  # the number of lines up to the header, or the last title or comment
    comment_count: int
    has_row_names: bool = False  # the header has no cell for the first column, as in R

    def iterate_records(self) -> Iterator[Row]:
        skipped_count = len(self.titles) + self.has_header
        return islice(iterate_rows(self.lines, self.separator), skipped_count, None)

    def require_width(self, row: Row) -> None:
        width = len(self.names)
        actual = len(row.cells) if len(row.cells) < width else get_trimmed_width(row.cells)
        if len(row.cells) < width or actual > width:
            raise InputError(
                f"line {row.line_number}, which starts with {quote_text(row.cells[0])}, has "
                f"{format_count(actual, 'column')}, but line {self.first_line_number} has {width}."
            )


def read_table(lines: list[str], source: str, options: ReadOptions) -> Dataset:
    """Parse `lines`, the contents of the file `source`."""
    table = _detect_structure(lines, options)
    columns, width = assign_columns(table.names, options, table.has_row_names), len(table.names)
    decimal = options.decimal or _detect_decimal_mark(table, columns)

    blocks, label_cells, weights, line_numbers = [], [], [], []
    for batch in batched(table.iterate_records(), BATCH_CELLS // width + 1, strict=False):
        for row in batch:
            if len(row.cells) != width:
                table.require_width(row)
        blocks.append(_parse_features(batch, columns, decimal))
        line_numbers += [row.line_number for row in batch]
        if columns.label is not None:
            label_cells += [row.cells[columns.label] for row in batch]
        if columns.weight is not None:
            weights += [_parse_weight(row, columns.weight, columns, decimal) for row in batch]
        percent = 100 * line_numbers[-1] / len(lines)
        logging.getLogger("duality").info("Reading %s: %d%%", source, percent)
    _reject_totals_row(batch[-1], table.lines, line_numbers[0])

    notes = columns.format_notes() + _check_empty_records(table, line_numbers, options)
    notes += _format_structure_notes(table, decimal, options.like)
    y = None
    if columns.label is not None:
        label_column = columns.format_column(columns.label)
        y, label_notes = parse_labels(label_cells, line_numbers, label_column, decimal, options)
        notes += label_notes
    X, sample_weights = np.concatenate(blocks), np.array(weights) if weights else None
    layout = columns.build_layout(text_labels=y is not None and y.dtype.kind not in "if")
    layout = replace(layout, starts_with_identifiers=identifiers.has_leading_identifiers(X))
    dataset = Dataset(X, y, source, layout, notes, sample_weights, columns.is_label_assumed)
    if not columns.is_matched_by_name:
        _reject_identifiers(dataset, columns, options.like)
    return dataset


def _detect_structure(lines: list[str], options: ReadOptions) -> _Table:
    lines, comment_count, preamble_length = remove_comments(lines, options.header)
    separator = dialect.detect_separator(lines)
    if separator == options.decimal and options.like and options.like.features == 1:
        # A single column of numbers with decimal commas has no separator.
        is_one_column = all(line.count(",") <= 1 and '"' not in line for line in lines)
        separator = ";" if is_one_column else separator
    sample = list(islice(iterate_rows(lines, separator), dialect.SAMPLE_ROWS))
    title_count, has_header = dialect.detect_table_start(sample, options) if sample else (0, False)
    if len(sample) <= title_count + has_header:
        raise InputError("there are no rows of data.")
    titles, rows = sample[:title_count], sample[title_count:]
    line_number, cells = rows[0]
    if has_header:
        names = [cell.strip() for cell in cells[: get_trimmed_width(cells)]]
    else:  # an empty last cell in the first record is a missing value if other records have one
        names = [""] * min(len(cells), max(get_trimmed_width(row.cells) for row in rows))
    if preamble := sample[: title_count + has_header]:
        preamble_length = max(preamble_length, preamble[-1].line_number)
    table = _Table(
        lines, separator, titles, has_header, line_number, names, preamble_length, comment_count
    )
    if has_header and all(get_trimmed_width(row.cells) == len(names) + 1 for row in rows[1:]):
        _require_row_names(table, rows[1:])
        return replace(table, names=["", *names], has_row_names=True)
    if has_header:  # a header of the wrong width would otherwise be reported as missing columns
        table.require_width(rows[1])
    return table


def _require_row_names(table: _Table, records: list[Row]) -> None:
    """Require that `records`, which are one cell wider than the header, start with R's row names.

    Those are distinct, and quoted by default. Otherwise any name could be the missing one.
    """
    row_names = {row.cells[0] for row in records}
    is_quoted = all(table.lines[row.line_number - 1].startswith('"') for row in records)
    has_measurements = any(is_numeric(name) and not name.isdecimal() for name in row_names)
    if not is_quoted or has_measurements or len(row_names) < len(records):
        raise InputError(
            f"line {records[0].line_number} has {len(table.names) + 1} columns, but the header on "
            f"line {table.first_line_number} has {len(table.names)}. If the first column holds row "
            "names, as R's write.table writes them, save the file with row.names=FALSE. Otherwise "
            "add the missing name to the header."
        )


def _detect_decimal_mark(table: _Table, columns: ColumnAssignment) -> str:
    if table.separator != ";":
        # Skip the scan if no cell can contain a comma. In a comma-separated file it needs quotes.
        character = '"' if table.separator == "," else ","
        if not any(character in line for line in table.lines[table.first_line_number - 1 :]):
            return "."
    indices = columns.features + [j for j in (columns.label, columns.weight) if j is not None]
    return dialect.detect_decimal_mark(table.iterate_records(), indices, table.separator)


def _format_structure_notes(table: _Table, decimal: str, like: Layout | None) -> list[str]:
    notes = []
    if table.titles:
        title_rows = format_count(len(table.titles), "row")
        notes.append(f"Skipped {title_rows} of title above line {table.first_line_number}.")
    if table.comment_count:
        notes.append(f"Skipped {format_count(table.comment_count, 'comment line')}.")
    if table.has_row_names:
        notes.append("Column 1 holds row names.")
    if not table.has_header:
        notes.append(f"There is no header: line {table.first_line_number} is data.")
    if like and not (table.has_header and like.columns):
        notes.append("Columns are matched to the training data by position.")
    if decimal == ",":
        notes.append("Commas are decimal marks.")
    return notes


def _reject_totals_row(last_row: Row, lines: list[str], first_line_number: int) -> None:
    for cell in last_row.cells:
        earlier_lines = islice(lines, first_line_number - 1, last_row.line_number - 1)
        is_total = _TOTAL.fullmatch(normalise_text(cell))
        if is_total and not any(cell.strip() in line for line in earlier_lines):
            raise InputError(
                f"line {last_row.line_number} is a row of totals ({quote_text(cell)}). Delete it."
            )


def _check_empty_records(table: _Table, line_numbers: list[int], options: ReadOptions) -> list[str]:
    """Return a note on records whose cells are all empty, or reject them in prediction data.

    `line_numbers` are those of the other records. A blank line is a record only in a one-column
    table.
    """
    if len(line_numbers) >= line_numbers[-1] - table.preamble_length:
        return []
    lines, width = table.lines[: line_numbers[-1] - 1], len(table.names)
    separators_only = table.separator * (width - 1)
    empty_line_numbers = [
        number
        for number, cells in iterate_rows(lines, table.separator, keep_empty=True)
        if number > table.preamble_length
        and not any(map(str.strip, cells))
        and (len(cells) > 1 or width == 1 or lines[number - 1].rstrip("\n") == separators_only)
    ]
    if not empty_line_numbers:
        return []
    if options.like:
        raise InputError(
            f"line {empty_line_numbers[0]} is a record with no values. Skipping it would misalign "
            "the predictions with the rows below: fill it in, or delete it."
        )
    empty_rows = format_count(len(empty_line_numbers), "empty row")
    return [f"Skipped {empty_rows}, the first on line {empty_line_numbers[0]}."]


def _reject_identifiers(dataset: Dataset, columns: ColumnAssignment, like: Layout | None) -> None:
    """Raise InputError if a feature identifies the rows, or may have shifted the other columns."""
    for values, j in zip(dataset.X.T, columns.features, strict=True):
        if j in columns.forced_features:
            continue
        is_named_identifier = (
            identifiers.is_identifier_name(columns.names[j])
            and identifiers.is_integral(values)
            and (columns.is_label_assumed or identifiers.has_distinct_values(values))
        )
        # The only feature is the x axis of a curve.
        can_be_counter = like is None and len(columns.features) > 1
        if is_named_identifier or (
            can_be_counter and identifiers.is_row_counter(columns.names[j], values, j == 0)
        ):
            raise InputError(
                f"column {columns.format_column(j)} identifies the rows. "
                + columns.format_index_hint(j)
            )
    if columns.features[0] in columns.forced_features:
        return
    if like is None or like.starts_with_identifiers or not dataset.layout.starts_with_identifiers:
        return
    # A text label cannot be a shifted feature.
    if columns.is_label_assumed and not dataset.layout.text_labels:
        assert columns.label is not None
        index_number, label_number = columns.features[0] + 1, columns.label + 1
        raise InputError(
            f"column {index_number} could be a row index, or column {label_number} the label. "
            f"Pass --ignore {index_number} or --label {label_number}."
        )


def _parse_weight(row: Row, column: int, columns: ColumnAssignment, decimal: str) -> float:
    if (value := parse_number(row.cells[column], decimal)) is None or value < 0:
        raise InputError(
            f"line {row.line_number}, column {columns.format_column(column)}: a weight must be a "
            f"non-negative number, not {quote_text(row.cells[column])}."
        )
    return value


def _parse_features(batch: tuple[Row, ...], columns: ColumnAssignment, decimal: str) -> Array:
    cells = [row.cells[j] for row in batch for j in columns.features]
    if decimal != ".":
        cells = [normalise_decimal_mark(cell, decimal) for cell in cells]
    with suppress(ValueError):
        values = np.array(cells, dtype=float)
        if np.isfinite(values).all() and "_" not in "".join(cells):
            return values.reshape(len(batch), -1)
    # The slow path, which locates the invalid cell.
    return np.array(
        [[_parse_cell(row, j, batch, columns, decimal) for j in columns.features] for row in batch]
    )


def _parse_cell(
    row: Row, column: int, batch: tuple[Row, ...], columns: ColumnAssignment, decimal: str
) -> float:
    cell, name = row.cells[column].strip(), columns.format_column(column)
    if (value := parse_number(cell, decimal)) is not None:
        return value
    message = f"{quote_text(cell)} is not a finite number." if cell else "the cell is empty."
    if is_numeric(cell):
        message += f" Write it with {decimal!r} as the decimal mark, '-' as the minus sign and no "
        message += "thousands separators."
    elif not any(is_numeric(other.cells[column]) for other in batch):
        message += f" Use --label {name} if this column is the label, or --ignore {name}."
    elif not any(is_numeric(row.cells[j]) for j in columns.features):
        message += " If this line is a second header or a comment, delete it."
    raise InputError(f"line {row.line_number}, column {name}: {message}")
