"""Detection of a table's separator, title rows, header and decimal mark.

`csv.Sniffer` is not used because it misreads decimal commas and title rows.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from duality.files.dataset import ReadOptions
from duality.files.text_parsing import normalise_text, parse_number, quote_text
from formulations import InputError

SAMPLE_ROWS = 100
SAMPLE_COLUMNS = 50
# With fewer rows, one column of floats below a first row of 0, 1 is common in real data.
MIN_FLOAT_COLUMN_ROWS = 3
# A column is categorical if its values occur more often than this on average.
CATEGORICAL_REPEAT_COUNT = 4

# Permissive, since it must distinguish numbers from text before the decimal mark is known.
_NUMERIC = re.compile(r"\s*[-+−]?[.,]?\d[\d.,\s]*+([eE][-+]?\d+)?\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")
_MISSING_VALUES = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "None", "?"}


class Row(NamedTuple):
    line_number: int  # of the row's first line, from 1
    cells: list[str]


def is_numeric(cell: str) -> bool:
    return _NUMERIC.fullmatch(cell) is not None


def _is_mostly_numeric(cells: Sequence[str]) -> bool:
    return 2 * sum(map(is_numeric, cells)) > len(cells)


def get_trimmed_width(cells: list[str]) -> int:
    """The number of cells up to the last nonempty one."""
    return next(j for j in range(len(cells), 0, -1) if cells[j - 1].strip())


def iterate_rows(lines: Iterable[str], separator: str, keep_empty: bool = False) -> Iterator[Row]:
    """Parse CSV rows, skipping those whose cells are all empty unless `keep_empty` is set."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    # Without strict, an unmatched quote would merge the following rows into one cell.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for cells in reader:
            if keep_empty or any(map(str.strip, cells)):
                yield Row(line_number, cells)
            line_number = reader.line_num + 1
    except csv.Error as error:
        message = f"line {line_number} is not valid CSV ({error}). Check its quotes."
        raise InputError(message) from None


def detect_separator(lines: list[str]) -> str:
    """Choose the separator that yields the most numeric cells. Space is the last resort."""
    # The comma is last so that it loses ties: it may be a decimal mark.
    scores = {separator: _score_separator(lines, separator) for separator in "\t;|,"}
    best = max(scores, key=scores.__getitem__)
    if scores[best] >= 0:
        return best
    return " " if _score_separator(lines, " ") > 0 else ","


def _score_separator(lines: list[str], separator: str) -> int:
    """The number of numeric cells in a sample, or -1 if fewer than half of its rows split."""
    sample = []
    with suppress(InputError):
        for row in islice(iterate_rows(lines, separator), SAMPLE_ROWS):
            sample.append(row.cells)
    split_rows = [cells for cells in sample if len(cells) > 1]
    if not split_rows or 2 * len(split_rows) < len(sample):
        return -1
    return sum(is_numeric(cell) for cells in split_rows for cell in cells[:SAMPLE_COLUMNS])


def detect_table_start(sample: list[Row], options: ReadOptions) -> tuple[int, bool]:
    """Return the number of title rows, and whether the row after them is a header."""
    second_half = sample[len(sample) // 2 :]
    width = Counter(get_trimmed_width(row.cells) for row in second_half).most_common(1)[0][0]
    start = next((i for i, row in enumerate(sample) if not _is_title(row.cells, width)), 0)
    if options.header is not False and _has_header(sample[start:], options):
        # With --header, a data row must not replace a header that lacks the index column's name.
        has_numbers = any(map(is_numeric, sample[start].cells))
        if start and has_numbers and _is_partial_header(sample[start - 1].cells, width):
            return start - 1, True
        return start, True
    # Without a header, only a single cell is a title: more may be a malformed row or header.
    has_numeric_first_column = _is_mostly_numeric([row.cells[0] for row in sample[start:]])

    def is_single_cell_title(cells: list[str]) -> bool:
        if width <= 2 or get_trimmed_width(cells) > 1 or cells[0].strip() in _MISSING_VALUES:
            return False
        # Padded to full width above a text column, it is a record that has only its id.
        return len(cells) < width or has_numeric_first_column

    start = next((i for i in range(start) if not is_single_cell_title(sample[i].cells)), start)
    return start, _has_header(sample[start:], options)


def _is_title(cells: list[str], width: int) -> bool:
    """Whether `cells` can be a title above the header of a table with `width` columns."""
    nonempty = [cell for cell in cells if cell.strip()]
    has_unnamed_index = len(nonempty) == width - 1 > 1 and not cells[0].strip()
    is_data = is_numeric(nonempty[0]) or sum(map(is_numeric, nonempty)) > 1
    return len(nonempty) < width and not has_unnamed_index and not is_data


def _is_partial_header(cells: list[str], width: int) -> bool:
    """Whether `cells` name all but the index, as pandas (empty cell) and R (no cell) write them."""
    if len(cells) == width:
        return not cells[0].strip() and bool(cells[-1].strip())
    lacks_one_cell = len(cells) == get_trimmed_width(cells) == width - 1 > 1
    return lacks_one_cell and not any(map(is_numeric, cells))


def _has_header(sample: list[Row], options: ReadOptions) -> bool:
    """Whether the first row of `sample` is a header. Raise InputError if that is ambiguous."""
    if options.header is not None:
        return options.header
    (line_number, first_row), body = sample[0], [row.cells for row in sample[1:]]
    cells = {j: cell.strip() for j, cell in enumerate(first_row) if cell.strip()}
    numbers = [cell for cell in cells.values() if is_numeric(cell)]
    if not numbers:
        return not _is_record_of_missing_values(first_row, body)
    texts, like = {j: cell for j, cell in cells.items() if not is_numeric(cell)}, options.like
    known_names = filter(None, [options.label, *options.ignore, like.label if like else None])
    if set(map(normalise_text, known_names)) & set(map(normalise_text, texts.values())):
        return True
    is_range = numbers == [str(j) for j in range(len(numbers))]
    has_training_names = like and like.columns and set(like.columns) <= set(cells.values())
    if has_training_names and not is_range:
        return True
    if (
        has_training_names
        or (is_range and _is_default_header(first_row, body))
        or any(_is_column_name(text, j, body) for j, text in texts.items())
    ):
        example = quote_text(next(iter(texts.values()), ", ".join(numbers)))
        raise InputError(
            f"line {line_number}, with {example}, could be column names or data. "
            "Pass --header or --no-header."
        )
    return False


def _is_column_name(text: str, column: int, body: list[list[str]]) -> bool:
    """Whether `column` of `body` is numeric or categorical, and does not contain `text`."""
    values = [cells[column].strip() for cells in body if column < len(cells)]
    is_categorical = CATEGORICAL_REPEAT_COUNT * len(set(values)) < len(values)
    return text not in values and (_is_mostly_numeric(values) or is_categorical)


def _is_record_of_missing_values(first_row: list[str], body: list[list[str]]) -> bool:
    """Whether `first_row` has an empty cell or a missing value above every numeric column."""
    is_missing = [not cell.strip() or cell.strip() in _MISSING_VALUES for cell in first_row]
    if not any(is_missing):
        return False  # avoids scanning the columns of a wide header
    numeric_columns = [
        j
        for j in range(len(first_row))
        if _is_mostly_numeric([row[j] if j < len(row) else "" for row in body])
    ]
    return bool(numeric_columns) and all(is_missing[j] for j in numeric_columns)


def _is_default_header(first_row: list[str], body: list[list[str]]) -> bool:
    """Whether the numbers 0, 1, ... in `first_row` can be a data frame's default column names."""
    indices = [j for j, cell in enumerate(first_row) if is_numeric(cell)]
    if len(indices) > 2 or not first_row[0].strip():
        return True
    # A data frame writes every float with a decimal mark, so data would read 0.0, 1.0.
    is_float_column = [
        all(j < len(row) and is_numeric(row[j]) and {".", ",", "e"} & set(row[j]) for row in body)
        for j in indices
    ]
    if len(body) >= MIN_FLOAT_COLUMN_ROWS:
        return any(is_float_column)
    return bool(body) and all(is_float_column)


def detect_decimal_mark(rows: Iterable[Row], columns: list[int], separator: str) -> str:
    """Return the decimal mark of the first unambiguous number in `columns`."""
    first_ambiguous = None
    for line_number, cells in rows:
        for cell in (cells[j] for j in columns if j < len(cells)):
            mark = "," if "," in cell else "."
            if mark not in cell or parse_number(cell, mark) is None:
                continue
            # A point can group thousands only in a semicolon-separated file.
            if not _THOUSANDS.fullmatch(cell) or (mark == "." and separator != ";"):
                return mark
            first_ambiguous = first_ambiguous or (line_number, cell, mark)
    if first_ambiguous:
        line_number, cell, mark = first_ambiguous
        raise InputError(
            f"line {line_number}: the {mark!r} in {quote_text(cell)} could mark decimals or "
            f"thousands. For decimals pass --decimal {mark!r}; otherwise save without thousands "
            "separators."
        )
    return "."
