"""Predictions as CSV, escaped against formula injection in spreadsheets."""

import csv
import io
import re
from collections.abc import Buffer, Mapping

import numpy as np
from numpy.typing import ArrayLike

from duality.files.text_parsing import parse_number

# Spreadsheets evaluate a cell that starts like this, quoted or not. They may also split at
# semicolons or tabs, so a formula can start after one.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠])")

# Cells exactly as `predictions_csv` formats them.
_TEXT = rb'"(?:[^"]|"")*+"'
_FLOAT = rb"(?:-?(?:0|[1-9]\d*+)(?:\.0|\.\d*[1-9]|(?:\.\d++)?e[-+]\d++)|-?inf|nan)"
_PREDICTION_TYPES = (_TEXT, _FLOAT, rb"0|-?[1-9]\d*+", rb"True|False")
_HEADER = re.compile(rb'"prediction"(,"score"|(?:,(?="score )%b){2,})?\n' % _TEXT)


def predictions_csv(columns: Mapping[str, ArrayLike]) -> str:
    """Format `columns`, a mapping from names to sequences of equal length, as CSV with a header.

    Numbers have full precision. Text that a spreadsheet would evaluate as a formula gets a leading
    apostrophe. Save the result with `write_atomically`.
    """
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_escape_formula, columns))
    writer.writerows(zip(*map(_escape_column, columns.values()), strict=True))
    return output.getvalue()


def is_predictions_csv(content: Buffer) -> bool:
    """Whether the header and every row of `content` are as `duality predict` writes them."""
    if not (header := _HEADER.match(content)):
        return False
    scores = rb"(?:,%b){%d}" % (_FLOAT, len(re.findall(_TEXT, header[1] or b"")))
    bodies = (re.compile(rb"(?:(?:%b)%b\n)++" % (cell, scores)) for cell in _PREDICTION_TYPES)
    return any(body.fullmatch(content, header.end()) for body in bodies)


def _escape_column(column: ArrayLike) -> list[object]:
    cells = np.asarray(column).tolist()
    escaped = {text: _escape_formula(text) for text in set(cells) if isinstance(text, str)}
    return [escaped.get(cell, cell) for cell in cells] if escaped else cells


def _escape_formula(text: str) -> str:
    return text if parse_number(text) is not None else _FORMULA_START.sub(r"\1'", text)
