"""Comment lines above and below a table, and the header that `numpy.savetxt` writes as one."""

import csv
import io
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from duality.files.dialect import detect_separator, get_trimmed_width, is_numeric, iterate_rows
from formulations import InputError

HEADER_SEPARATORS = ",;\t "  # space is last, since it also follows the others

# "#1", "#ff0000" and "#N/A" are cells, and "#," or "# of rooms" starts a plain header.
_COMMENT_MARK = re.compile(r"#+( (?!of\b)|\s*$)")


class UncommentedLines(NamedTuple):
    lines: list[str]  # comments are blank, so that line numbers are preserved
    comment_count: int = 0
    preamble_length: int = 0  # the number of lines up to the last comment above the table


def remove_comments(lines: list[str], header: bool | None) -> UncommentedLines:
    """Blank the leading and trailing comments, but convert one that names the columns to a header.

    `header` is the option of `read_data`.
    """
    start, end = _count_comment_lines(lines), len(lines) - _count_comment_lines(reversed(lines))
    leading = [i for i in range(start) if lines[i].strip()]
    trailing = [i for i in range(end, len(lines)) if lines[i].strip()]
    if start >= end or not (leading or trailing):
        return UncommentedLines(lines)
    blanked = ["\n"] * start + lines[start:end]
    separator = detect_separator(blanked)
    if (first_row := next(iterate_rows(blanked, separator), None)) is None:
        return UncommentedLines(lines)
    cells = first_row.cells
    if any(_is_record(lines[i], separator, cells) for i in leading + trailing):
        return UncommentedLines(lines)
    if header is not False and any(map(is_numeric, cells)):
        for i in reversed(leading):
            if names := _parse_names(lines[i], separator, cells, header):
                blanked[i] = _format_row(names, separator)
                leading.remove(i)
                break
    return UncommentedLines(blanked, len(leading + trailing), leading[-1] + 1 if leading else 0)


def _count_comment_lines(lines: Iterable[str]) -> int:
    return sum(1 for _ in takewhile(lambda s: _COMMENT_MARK.match(s) or s.isspace(), lines))


def _split_line(line: str, separator: str) -> list[str]:
    with suppress(InputError):
        for _, cells in iterate_rows([line], separator):
            return [cell.strip() for cell in cells[: get_trimmed_width(cells)]]
    return []


def _has_same_width(cells: list[str], first_row: list[str]) -> bool:
    """Empty cells at the end of `first_row` may be missing values or trailing separators."""
    return get_trimmed_width(first_row) <= len(cells) <= len(first_row)


def _is_record(line: str, separator: str, first_row: list[str]) -> bool:
    """Whether `line` can be a row of data whose first cell is text, such as "# 1".

    It may also be a header with numeric names, which `detect_table_start` decides.
    """
    cells = _split_line(line, separator)
    if separator == " " and is_numeric(first_row[0]):  # any sentence splits into cells
        return False
    return _has_same_width(cells, first_row) and any(map(is_numeric, cells))


def _parse_names(line: str, separator: str, first_row: list[str], header: bool | None) -> list[str]:
    """One name for each column of `first_row`, or none if `line` is some other comment."""
    text = line.lstrip("#")
    # The header of numpy.savetxt is free text, so its separator may differ from that of the data.
    candidates = [_split_line(text, each) for each in separator.strip(" ") + HEADER_SEPARATORS]
    if separator == " " and first_row[0].isdecimal():  # "#" may name a column of row numbers
        candidates.append(_split_line(line, separator))
    for names in candidates:
        is_text = not any(map(is_numeric, names))
        if _has_same_width(names, first_row) and (header or is_text):
            return names
    return []


def _format_row(cells: list[str], separator: str) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator="\n").writerow(cells)
    return buffer.getvalue()
