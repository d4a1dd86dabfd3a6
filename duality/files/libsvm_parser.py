"""The parser of lines ``number … index:value …``, shared by LIBSVM's data and model files.

scikit-learn's reader is not used because it reports no line numbers, accepts NaN, and takes longer
to import than a small problem takes to verify. The tests compare the results of the two.
"""

import logging
import re
from collections.abc import Iterable, Sequence
from itertools import batched

import numpy as np
from scipy import sparse

from duality.files.text_parsing import format_count, parse_number, quote_text
from formulations import InputError
from formulations.arrays import Array
from formulations.validation import MAX_FEATURES

type NumberedLine = tuple[int, str]

BATCH_LINES = 500

_PAIRS = re.compile(r"(?:[0-9]++:[^\s:_]++\s*+)*+")


def parse_rows(
    lines: Iterable[NumberedLine], prefix_length: int, prefix_name: str
) -> tuple[Array, sparse.csr_array]:
    """Return the first `prefix_length` numbers of each line, and a matrix with index j in column j.

    `prefix_name`, such as "label", denotes one of those numbers in error messages.
    """
    batches = [_parse_batch([], prefix_length)]
    for batch in batched(lines, BATCH_LINES, strict=False):
        try:
            batches.append(_parse_batch(batch, prefix_length))
        except ValueError:
            for line_number, text in batch:
                if message := _find_syntax_error(text, prefix_length, prefix_name):
                    raise InputError(f"line {line_number}: {message}") from None
            raise
        logging.getLogger("duality").info("Read %s", format_count(batch[-1][0], "line"))
    prefixes, lengths, indices, values = map(np.concatenate, zip(*batches, strict=True))
    indptr = np.append(0, np.cumsum(lengths))
    indptr = indptr.astype(np.int32 if indptr[-1] < 2**31 else np.int64)
    shape = (len(prefixes), int(indices.max(initial=0)) + 1)
    return prefixes, sparse.csr_array((values, indices, indptr), shape=shape)


def drop_column_zero(X: sparse.csr_array) -> sparse.csr_array:
    """Remove the empty column 0 that `parse_rows` returns for a one-based file."""
    return sparse.csr_array((X.data, X.indices - 1, X.indptr), (X.shape[0], X.shape[1] - 1))


def _parse_batch(batch: Sequence[NumberedLine], prefix_length: int) -> tuple[Array, ...]:
    """Return prefixes, row lengths, indices and values. A ValueError has no line number."""
    split_lines = [text.split(None, prefix_length) for _, text in batch]
    prefix_fields = [field for fields in split_lines for field in fields[:prefix_length]]
    tails = [fields[-1] if len(fields) > prefix_length else "" for fields in split_lines]
    if "_" in "".join(prefix_fields) or not all(map(_PAIRS.fullmatch, tails)):
        raise ValueError
    lengths = np.array([tail.count(":") for tail in tails], dtype=np.int64)
    prefixes = np.array(prefix_fields, dtype=float).reshape(len(batch), prefix_length)
    pairs = np.array(" ".join(tails).replace(":", " ").split(), dtype=float).reshape(-1, 2)
    indices, values = pairs.T
    rows = np.repeat(np.arange(len(batch)), lengths)
    is_increasing = (np.diff(rows) > 0) | (indices[1:] > indices[:-1])
    is_finite = np.isfinite(prefixes).all() and np.isfinite(values).all()
    if not (is_finite and is_increasing.all() and indices.max(initial=0) <= MAX_FEATURES):
        raise ValueError
    return prefixes, lengths, indices.astype(np.int32), values.copy()


def _find_syntax_error(text: str, prefix_length: int, prefix_name: str) -> str | None:
    fields = text.split()
    if len(fields) < prefix_length or any(":" in field for field in fields[:prefix_length]):
        return f"a {prefix_name} is missing."
    for field in fields[:prefix_length]:
        if parse_number(field) is None:
            is_list = re.fullmatch(r"[-+\d.]+(,[-+\d.]+)+", field)
            hint = " Multilabel data and decimal commas are not supported." if is_list else ""
            return f"the {prefix_name} {quote_text(field)} is not a finite number.{hint}"
    previous_index = -1.0
    for field in fields[prefix_length:]:
        digits, colon, value = field.partition(":")
        if not (colon and digits.isascii() and digits.isdecimal()):
            return f"{quote_text(field)} is not of the form index:value."
        index = float(digits)  # int() raises on very long digit strings
        if index > MAX_FEATURES:
            return (
                f"the feature index {quote_text(digits)} exceeds the limit of {MAX_FEATURES:,}. "
                "Renumber the features consecutively."
            )
        if index <= previous_index:
            return f"indices must increase, but {index:.0f} follows {previous_index:.0f}."
        if parse_number(value) is None:
            return f"the value {quote_text(value)} of feature {index:.0f} is not a finite number."
        previous_index = index
    return None
