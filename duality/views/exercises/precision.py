"""Read the numbers of an answer, and compare them with the expected ones digit by digit."""

import reprlib
from collections.abc import Mapping
from enum import Enum
from typing import SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from formulations import InputError
from formulations.arrays import Array

SIGNIFICANT_DIGITS = 3
CLOSE_ERROR = 0.05  # relative; it covers every correct rounding to two digits
SOLVER_ERROR = 1e-7  # of a computed number, relative to the largest in its array
ZERO_ERROR = 1e-12  # absolute, if every expected entry is exactly 0


class Match(Enum):
    RIGHT = "is right"
    CLOSE = f"is close, but not right to {SIGNIFICANT_DIGITS} significant digits"
    WRONG = "is wrong"


def read_numbers(answer: object, name: str, size: int) -> Array:
    """`answer` as floats in its own shape. Raises `InputError` unless it is `size` real numbers."""
    expected = "one number" if size == 1 else f"a list of {size} numbers"
    try:
        entries = np.array(answer, dtype=object)
        if not all(map(_is_real_number, entries.flat)):
            raise TypeError
        numbers = entries.astype(float)
    except TypeError, ValueError, OverflowError:
        is_quoted = isinstance(answer, str)
        actual = "text in quotes" if is_quoted else reprlib.repr(answer)
        raise InputError(f"{name} must be {expected}, not {actual}") from None
    if numbers.size != size:
        raise InputError(f"{name} must be {expected}, but you gave {numbers.size}")
    return numbers


def _is_real_number(entry: object) -> bool:
    if isinstance(entry, np.ndarray) and not entry.ndim:
        entry = entry.item()
    if isinstance(entry, bool | np.bool_ | complex | np.flexible | np.ndarray):
        return False
    return isinstance(entry, SupportsFloat) and not np.isnan(float(entry))


def compute_rounding_error(values: Array) -> Array:
    """Half a unit in the last required digit of each of `values`. It is 0 for 0."""
    with np.errstate(divide="ignore"):
        # A computed 0.9999999 has the digits of 1.
        exponents = np.floor(np.log10(np.abs(values)) + SOLVER_ERROR)
    return 10.0 ** (exponents + 1 - SIGNIFICANT_DIGITS) / 2


def compare_entries(
    actual: Array, truth: ArrayLike, tol: float | None = None, min_scale: float = 0
) -> list[Match]:
    """The match of each entry of `actual` with that of `truth`.

    The scale is the largest finite magnitude in `truth`, or else `min_scale` if that is more. It
    decides which entries count as 0, and `tol`, which replaces the digits, is relative to it.
    """
    actual, expected = actual.ravel(), np.asarray(truth, dtype=float).ravel()
    is_finite = np.isfinite(expected)
    is_equal, expected = actual == expected, np.where(is_finite, expected, 0)
    error, size = np.where(is_finite, np.abs(actual - expected), np.inf), np.abs(expected)
    scale = size.max(initial=min_scale)
    zero_error = SOLVER_ERROR * scale if scale else ZERO_ERROR
    is_zero = size <= zero_error
    if tol is None:
        rounding_error = compute_rounding_error(np.minimum(np.abs(actual), size))
        allowed = rounding_error + np.where(is_zero, zero_error, SOLVER_ERROR * size)
    else:
        allowed = np.maximum(tol * scale, zero_error)
    is_right = is_equal | (error <= allowed)
    close_error = (CLOSE_ERROR + SOLVER_ERROR) * size
    is_close = error <= np.where(is_zero, compute_rounding_error(scale), close_error)
    if np.asarray(truth).dtype.kind in "iu":  # a miscount is not a rounding error
        is_miscounted = (actual == np.round(actual)) & ~is_equal
        is_right, is_close = is_right & ~is_miscounted, is_close & ~is_miscounted
    return [
        Match.RIGHT if right else Match.CLOSE if close else Match.WRONG
        for right, close in zip(is_right, is_close, strict=True)
    ]


def get_worst_match(matches: list[Match]) -> Match:
    return max(matches, key=list(Match).index, default=Match.RIGHT)


def describe_matches(matches: Mapping[str, Match], tol: float | None = None) -> str:
    """A sentence for each named part of an answer."""
    text = {match: match.value for match in Match}
    if tol is not None:
        text[Match.CLOSE] = f"is close, but not right to a relative {tol:g}"
    return " ".join(f"{name} {text[match]}." for name, match in matches.items())
