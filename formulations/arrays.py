"""Array types, and conversions between floats and exact fractions."""

import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

Array = np.ndarray[Any, Any]
Matrix = Any  # a dense array, or a SciPy sparse array in CSR format; SciPy is untyped
# A float, or a Fraction in exact arithmetic. Which one follows from an array's dtype at run time,
# so a union would need a cast at almost every use.
Number = Any

UNIT_ROUNDOFF = 2.0**-53  # the relative error of one rounded float64 operation
UNDERFLOW_ERROR = 1e-290  # bounds the absolute error of all underflows in one sum of products
MAX_DECIMAL_DIGITS = 15  # every decimal of this length survives a round trip through a float
MAX_PAIRWISE_LEVELS = 8  # in `sum_accurately`; each level rounds every term once
MIN_PAIRWISE_LENGTH = 70  # for shorter halves, math.fsum alone is faster


def to_dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def widen(X: Matrix, features: int) -> Matrix:
    """Pad `X` on the right with columns of zeros, until it has at least `features` columns."""
    if X.shape[1] >= features:
        return X
    if sparse.issparse(X):
        X = X.tocsr()
        return sparse.csr_array((X.data, X.indices, X.indptr), shape=(X.shape[0], features))
    return np.pad(X, ((0, 0), (0, features - X.shape[1])))


def to_fraction(value: Number) -> Number:
    """Convert `value` to a Fraction exactly. An infinity stays a float."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, np.floating):  # a long double
        return Fraction(*value.as_integer_ratio())
    return value if isinstance(value, float) and math.isinf(value) else Fraction(value)


def to_fractions(values: ArrayLike) -> Array:
    values = np.asarray(values)
    fractions = [to_fraction(value) for value in values.ravel().tolist()]
    return np.array(fractions, dtype=object).reshape(values.shape)


def read_decimal_ratio(value: float) -> tuple[int, int]:
    """The decimal that a finite `value` prints as, if that is short, and else its binary value."""
    text = f"{value:.{MAX_DECIMAL_DIGITS}g}"
    return (Decimal(text) if float(text) == value else value).as_integer_ratio()


def read_decimal(value: Number) -> Number:
    """`to_fraction`, but a float is read by `read_decimal_ratio`, as exact mode does."""
    if isinstance(value, float) and math.isfinite(value):
        return Fraction(*read_decimal_ratio(value))
    return to_fraction(value)


def read_decimals(values: Array) -> Array:
    """`read_decimal` for each entry."""
    if values.dtype == object:
        return np.frompyfunc(read_decimal, 1, 1)(values)
    distinct, indices = np.unique(values, return_inverse=True)
    return np.array(list(map(read_decimal, distinct.tolist())), dtype=object)[indices]


def to_floats(values: object) -> Array:
    return np.asarray(values, dtype=float)


def like(values: ArrayLike, example: Array) -> Array:
    """Convert `values` to fractions if `example` holds fractions, and otherwise to floats."""
    return to_fractions(values) if example.dtype == object else to_floats(values)


def sum_accurately(values: Array) -> Number:
    """Sum fractions exactly, and any number of floats within 9·UNIT_ROUNDOFF·Σ|values|."""
    values = values.ravel()
    if values.dtype == object:
        return sum(values[1:].tolist(), values[0]) if len(values) else Fraction(0)
    unpaired = []
    for _ in range(MAX_PAIRWISE_LEVELS):
        if (half := len(values) // 2) < MIN_PAIRWISE_LENGTH:
            break
        unpaired += values[2 * half :].tolist()
        values = values[:half] + values[half : 2 * half]
    terms = values.tolist() + unpaired
    try:
        return math.fsum(terms)
    except OverflowError, ValueError:  # ∞ − ∞
        return float(sum(terms))
