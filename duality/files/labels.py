"""Parsing of a table's label column, as numbers or as text."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal, InvalidOperation

import numpy as np

from duality.files.dataset import (
    MAX_FIXED_WIDTH_LABEL,
    MAX_INFERRED_CLASSES,
    ReadOptions,
    cast_integral_labels,
)
from duality.files.text_parsing import normalise_text, parse_number, quote_text
from formulations import InputError
from formulations.arrays import Array

# A variant spelling that is this many times rarer than the common one is treated as a typo.
TYPO_FREQUENCY_RATIO = 20

# Missing values among numeric labels. Among text labels, "NA" and "None" are ordinary classes.
_MISSING_VALUE = re.compile(r"n/?a|nan|null|none|[-+]?inf(inity)?|[-?.]|#.*")
# A spreadsheet's error value in any language, such as #N/A, #DIV/0!, #NV or #¡VALOR!, a cell too
# narrow for its number, and pandas' missing value. A hashtag is a class.
_ERROR_VALUE = re.compile(r"#\w/\w|#NV|#[¡¿]?[^\Wa-z][^a-z]+[!?]|#{3,}|Err:\d{3}|<NA>")
_BOOLEANS = {"false": 0, "true": 1}
# Codes such as 007, and integers too long for a float, do not round-trip as numbers.
_NUMERIC_CODE = re.compile(r"0\d+|\d{16,}")


def parse_labels(
    cells: list[str], line_numbers: list[int], column: str, decimal: str, options: ReadOptions
) -> tuple[Array, list[str]]:
    """Return the labels and notes on them. `line_numbers` and `column` are for error messages."""
    labels = [unicodedata.normalize("NFC", cell.strip()) for cell in cells]
    counts = Counter(labels)

    def build_error(label: str, message: str) -> InputError:
        return InputError(f"line {line_numbers[labels.index(label)]}, column {column}: {message}")

    if "" in counts:
        hint = f" Exclude the column with --ignore {column}." if len(counts) == 1 else ""
        raise build_error("", "the label is empty." + hint)
    values = {label: parse_number(label, decimal) for label in counts}
    texts = [label for label, value in values.items() if value is None]
    numeric_count = len(values) - len(texts)
    expects_numbers = options.labels == "numbers" or numeric_count > max(
        MAX_INFERRED_CLASSES, len(texts)
    )
    for text in texts:
        if "\n" in text:
            raise build_error(text, f"the label {quote_text(text)} spans lines. Check its quotes.")
        if _ERROR_VALUE.fullmatch(text):
            message = "is a missing or error value, not a class. Correct it, or delete the row."
            raise build_error(text, f"the label {quote_text(text)} {message}")
        if expects_numbers or (numeric_count and _MISSING_VALUE.fullmatch(normalise_text(text))):
            raise build_error(text, f"the label {quote_text(text)} is not a number.")
    was_trained_on_text = options.like is not None and options.like.text_labels
    has_codes = options.labels != "numbers" and any(map(_NUMERIC_CODE.fullmatch, counts))
    if not (texts or was_trained_on_text or has_codes):
        return cast_integral_labels(np.array([values[label] for label in labels])), []

    notes = [
        f"The label {quote_text(text)} is read as a class, not as a missing value."
        for text in texts
        if _MISSING_VALUE.fullmatch(normalise_text(text)) and not text.startswith("#")
    ]
    spelling_notes = []
    common_spellings: dict[str, str] = {}
    for label, count in counts.most_common():
        common = common_spellings.setdefault(normalise_text(label).rstrip("."), label)
        if common == label:
            continue
        if label.casefold() in _BOOLEANS:  # Excel and R write TRUE, pandas True and JSON true
            labels = [common if each == label else each for each in labels]
            continue
        # Frequent variants can be distinct classes, such as the genotypes Aa and AA.
        if counts[common] > 1 and count <= max(1, counts[common] / TYPO_FREQUENCY_RATIO):
            message = f"is the label {quote_text(label)} meant to be {quote_text(common)}?"
            raise build_error(label, message)
        spelling_notes = [
            f"Labels such as {quote_text(common)} and {quote_text(label)} are distinct."
        ]
    dtype = str if max(map(len, counts)) <= MAX_FIXED_WIDTH_LABEL else object
    return np.array(labels, dtype=dtype), notes + spelling_notes


def match_label_spellings(labels: Collection[str], classes: Collection[str]) -> dict[str, str]:
    """Map each of `labels` that is another spelling of exactly one of `classes` to that class.

    Spellings of one value differ in letter case or spacing, or are like 1, 1.0 and TRUE. A label
    is not mapped to a class that occurs in `labels` itself, since the file distinguishes the two.
    """
    classes_by_key = defaultdict(list)
    for name in classes:
        classes_by_key[_compute_label_key(name)].append(name)
    matches = {label: classes_by_key[_compute_label_key(label)] for label in labels}
    return {
        label: names[0]
        for label, names in matches.items()
        if len(names) == 1 and names[0] not in labels
    }


def _compute_label_key(label: str) -> Decimal | int | str:
    text = normalise_text(label)
    with suppress(InvalidOperation):  # a float would merge long codes
        if parse_number(text) is not None:
            return Decimal(text)
    return _BOOLEANS.get(text, text)
