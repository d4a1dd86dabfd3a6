"""Detection of row-identifier columns, which must not be read as features."""

import re

import numpy as np
from scipy import sparse

from formulations.arrays import Array, Matrix

# Two consecutive integers, or a few distinct ones, are common in a real feature.
MIN_CONSECUTIVE_ROWS = 3
MIN_DISTINCT_ROWS = 20

# The names that pandas, readr and Arrow generate for an unnamed column.
_PLACEHOLDER = re.compile(r"|Unnamed: ?\d+(\.\d+|_level_\d+)?|\.\.\.\d+|__index_level_\d+__")
_IDENTIFIER = re.compile(
    r"(?i:id|idx|index|level_\d+|#|nr\.?|row[ _.]?(id|names?|no|num|number|index)?"
    r"|.*[ _.-]id|id[ _.-].*)|.*[a-z](Id|ID)|[Nn]o\.?"
)
# The name that R's read.csv generates, which is also common for a real feature.
_R_PLACEHOLDER = re.compile(r"X(\.\d+)?")
_TIME_NAME = re.compile(
    r"(?i)t|(.*[\W_])?(time|timestep|step|period|trend|epoch|(second|minute|hour|day|week|month"
    r"|quarter|year)s?)([\W_].*)?"
)


def is_placeholder_name(name: str) -> bool:
    return _PLACEHOLDER.fullmatch(name) is not None


def is_identifier_name(name: str) -> bool:
    return _IDENTIFIER.fullmatch(name) is not None


def is_integral(values: Array) -> bool:
    return bool(np.all(values == np.rint(values)))


def has_distinct_values(values: Array) -> bool:
    return len(np.unique(values)) == len(values)


def is_row_counter(name: str, values: Array, is_first_column: bool) -> bool:
    """Whether `values` number the rows from 0 or 1, and `name` is not that of a time axis.

    In the first column the rows may have been shuffled since, or under R's name also filtered.
    """
    if len(values) < MIN_DISTINCT_ROWS or _TIME_NAME.fullmatch(name):
        return False
    if is_first_column and _R_PLACEHOLDER.fullmatch(name):
        is_increasing = np.all(np.diff(values) > 0)
        if is_increasing and is_integral(values):
            return True
    numbers = np.sort(values) if is_first_column else values
    return numbers[0] in (0, 1) and bool(np.all(np.diff(numbers) == 1))


def has_leading_identifiers(X: Matrix) -> bool:
    """Whether the first column of `X` holds consecutive integers, or many distinct ones."""
    if X.shape[0] < MIN_CONSECUTIVE_ROWS or not X.shape[1]:
        return False
    values = X[:, :1].toarray().ravel() if sparse.issparse(X) else X[:, 0]
    if not (is_integral(values) and has_distinct_values(values)):
        return False
    return len(values) >= MIN_DISTINCT_ROWS or bool(values.min() == values.max() - len(values) + 1)
