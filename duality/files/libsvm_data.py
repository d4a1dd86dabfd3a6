"""The reader of data files in the format of LIBSVM and SVMlight."""

import re
from collections.abc import Iterator
from itertools import islice

from scipy import sparse

from duality.files.dataset import Dataset, Layout, ReadOptions, cast_integral_labels
from duality.files.identifiers import has_leading_identifiers
from duality.files.libsvm_parser import NumberedLine, drop_column_zero, parse_rows
from duality.files.text_parsing import format_count
from formulations import InputError
from formulations.arrays import widen

SAMPLE_LINES = 1000  # searched for an index:value pair, since an all-zero row has none

_LINE_START = re.compile(r"(\S+\s+)?(qid|-?\d+):[^\s:]*(\s|$)")
_QUERY_ID = re.compile(r"\sqid:\d+")


def _iterate_records(lines: list[str]) -> Iterator[NumberedLine]:
    """The lines that are nonempty once comments are removed."""
    for line_number, text in enumerate(lines, 1):
        if text := text.partition("#")[0].strip():
            yield line_number, text


def is_libsvm_data(lines: list[str]) -> bool:
    return any(_LINE_START.match(text) for _, text in islice(_iterate_records(lines), SAMPLE_LINES))


def read_libsvm_data(lines: list[str], source: str, options: ReadOptions) -> Dataset:
    """Parse `lines`, the contents of the file `source`."""
    records, notes = _iterate_records(lines), []
    if any("qid:" in text for text in lines):
        records = ((number, _QUERY_ID.sub("", text, count=1)) for number, text in records)
        notes.append("Query ids (qid) are ignored.")
    _, first_record = next(_iterate_records(lines))
    has_labels = options.labels != "optional" or ":" not in first_record.split()[0]
    if not has_labels:
        _reject_blank_lines(lines)
    labels, X = parse_rows(records, int(has_labels), "label")
    first_index = _detect_first_index(X, options)
    if first_index:
        X = drop_column_zero(X)
    else:
        notes.append("Feature indices start at 0.")
    if like := options.like:
        if X.shape[1] > like.features:
            if like.first_index is None:
                raise InputError(
                    f"there are {X.shape[1]} features, but the model was trained on a table "
                    f"with {like.features}."
                )
            extra_features = format_count(X.shape[1] - like.features, "feature")
            notes.append(f"The training data had {extra_features} fewer, treated as zero.")
        X = widen(X, like.features)
    X.eliminate_zeros()
    y = cast_integral_labels(labels[:, 0]) if has_labels else None
    layout = Layout(
        X.shape[1], first_index=first_index, starts_with_identifiers=has_leading_identifiers(X)
    )
    return Dataset(X, y, source, layout, notes)


def _reject_blank_lines(lines: list[str]) -> None:
    last_line_number = max(number for number, _ in _iterate_records(lines))
    for line_number, text in enumerate(lines[:last_line_number], 1):
        if not text.strip():
            raise InputError(
                f"line {line_number} is empty, which without labels could be a row of zeros. "
                "Write 1:0 there, or delete it."
            )


def _detect_first_index(X: sparse.csr_array, options: ReadOptions) -> int:
    has_index_zero = bool((X.indices == 0).any())
    if options.zero_based is not None:
        if has_index_zero and not options.zero_based:
            raise InputError("the feature index 0 occurs, so the file is not one-based.")
        return 0 if options.zero_based else 1
    like = options.like
    if like is None or like.first_index is None:
        return 0 if has_index_zero else 1
    # An index denotes the same feature as in training, unless this file appears shifted by one.
    if like.first_index == 1 and has_index_zero:
        raise InputError(
            "this file is zero-based, but the training file was read as one-based. If it was "
            "one-based, pass --zero-based now. If it was zero-based and never used index 0, train "
            "again with --zero-based."
        )
    if like.first_index == 0 and not has_index_zero and X.shape[1] == like.features + 1:
        raise InputError(
            "the training file was zero-based, but this file appears to be one-based. "
            "Pass --zero-based or --one-based."
        )
    return like.first_index
