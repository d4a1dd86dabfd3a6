"""Check an answer against a computed value, a list of conditions, or a check of the library."""

from collections.abc import Callable, Iterable, Mapping, Set
from traceback import walk_tb
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from duality.results.base import format_value
from duality.views.exercises.feedback import (
    CORRECT,
    UNANSWERED,
    Feedback,
    has_placeholder,
    reject_answer,
)
from duality.views.exercises.precision import (
    Match,
    compare_entries,
    describe_matches,
    get_worst_match,
    read_numbers,
)
from formulations import InputError
from formulations.arrays import Array

type Hint = str | Callable[..., str]

SINGLE_PART_NAME = "Your answer"
# What Python and NumPy raise for an argument of the wrong type, shape or range.
ARGUMENT_ERRORS = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)


def check_value(
    answer: Any,
    truth: ArrayLike | Set[object] | Mapping[str, ArrayLike],
    hint: Hint = "",
    tol: float | None = None,
) -> Feedback:
    """Compare each number of `answer` with that of `truth`, to three significant digits.

    Parameters
    ----------
    answer, truth
        Two numbers, arrays or sets; or two dicts of numbers and arrays, whose keys name the parts.
    hint : str or callable
        Shown if a part is wrong, and not just close. A function gets each part, as finite floats.
    tol : float, optional
        Replaces the three digits by a tolerance, relative to the largest finite entry of the part.
    """
    if has_placeholder(answer):
        return UNANSWERED
    if isinstance(truth, Set):
        return _check_set(answer, truth, hint)
    if not isinstance(truth, Mapping):
        answer, truth = {SINGLE_PART_NAME: answer}, {SINGLE_PART_NAME: truth}
    elif not isinstance(answer, Mapping) or answer.keys() != truth.keys():
        return reject_answer(f"Your answer must be a dict with the keys {list(truth)}.")
    try:
        parts = {name: _read_part(answer[name], name, truth[name]) for name in truth}
    except InputError as error:
        return reject_answer(f"{error}.")
    matches = {}
    for name, part in parts.items():
        entries = compare_entries(part, truth[name], tol)
        worst = get_worst_match(entries)
        indices = [str(i) for i, match in enumerate(entries) if match is not Match.RIGHT]
        # Indices are named only if the sentence is true of each of them.
        has_indices = part.ndim == 1 and set(entries) == {Match.RIGHT, worst} and indices
        matches[f"{name}, at index {' and '.join(indices)}," if has_indices else name] = worst
    worst = get_worst_match(list(matches.values()))
    if worst is Match.RIGHT:
        return CORRECT
    is_finite = all(np.isfinite(part).all() for part in parts.values())
    has_hint = worst is Match.WRONG and (is_finite or isinstance(hint, str))
    explanation = _render_hint(hint, *parts.values()) if has_hint else ""
    return reject_answer(describe_matches(matches, tol), explanation)


def _read_part(answer: object, name: str, truth: ArrayLike) -> Array:
    return read_numbers(answer, name, np.size(truth)).reshape(np.shape(truth))[()]


def _render_hint(hint: Hint, *arguments: object) -> str:
    with np.errstate(all="ignore"):
        return hint if isinstance(hint, str) else hint(*arguments)


def _check_set(answer: object, truth: Set[object], hint: Hint) -> Feedback:
    try:
        if isinstance(answer, str) or not isinstance(answer, Iterable):
            raise TypeError
        actual = set(answer)
    except TypeError:
        return reject_answer("Your answer must be a set, with its elements in braces.")
    # True equals 1, so a mask would otherwise be read as the indices 0 and 1.
    if _has_booleans(actual) and not _has_booleans(truth):
        return reject_answer("Your answer must hold the elements themselves, not True and False.")
    if actual == truth:
        return CORRECT
    if surplus := sorted(map(format_value, actual - truth)):
        has_text = any(isinstance(element, str) for element in actual - truth)
        quotes = " in quotes" if has_text and not any(isinstance(e, str) for e in truth) else ""
        reason = f"The set must not contain {' or '.join(surplus)}{quotes}."
    else:
        reason = "The set is incomplete."
    return reject_answer(reason, _render_hint(hint, actual))


def _has_booleans(elements: Iterable[object]) -> bool:
    return any(isinstance(element, bool | np.bool_) for element in elements)


def check_example(
    answer: Any,
    requirements: Mapping[str, Callable[[Any], object]],
    hint: Hint = "",
    size: int | None = None,
) -> Feedback:
    """Accept an answer that satisfies every predicate in `requirements`.

    Parameters
    ----------
    requirements : dict
        Predicates, tested in order. The feedback quotes the key of the first that is false.
    hint : str or callable
        Shown after that key. A function gets the answer.
    size : int, optional
        The answer must be this many numbers, and is passed on as a float or a vector of floats.
    """
    if has_placeholder(answer):
        return UNANSWERED
    try:
        if size is not None:
            answer = read_numbers(answer, SINGLE_PART_NAME, size).ravel().squeeze()[()]
        for description, predicate in requirements.items():
            if reason := _explain_unmet_requirement(answer, description, predicate):
                return reject_answer(reason, _render_hint(hint, answer))
    except InputError as error:
        return reject_answer(f"{error}.")
    return CORRECT


def _explain_unmet_requirement(
    answer: object, description: str, predicate: Callable[[Any], object]
) -> str:
    """Empty if `predicate` holds. Raises `InputError` if it cannot be evaluated."""
    try:
        with np.errstate(all="ignore"):
            return "" if predicate(answer) else f"This condition is not met: {description}."
    except InputError:
        raise
    except ARGUMENT_ERRORS as error:
        message = f"Your answer has the wrong type or size for this condition: {description}"
        raise InputError(message) from error


def check_result[T, R](answer: T, check: Callable[[T], R]) -> R | Feedback:
    """Return `check(answer)` once there is an answer, such as a solver or a dual.

    An exception inside the student's function keeps its traceback, which shows the line at fault.
    """
    if has_placeholder(answer):
        return UNANSWERED
    try:
        return check(answer)
    except InputError as error:
        if callable(answer):
            return reject_answer(f"Your function cannot be checked: {error}.")
    except ARGUMENT_ERRORS as error:
        if _is_raised_within(error, answer):
            raise
        if callable(answer):
            return reject_answer(f"Your function cannot be called as the exercise asks: {error}.")
    return reject_answer(
        f"Your answer must be a function, not a value of the type {type(answer).__name__}.",
        "Give its name, without quotes or parentheses.",
    )


def _is_raised_within(error: Exception, function: object) -> bool:
    code = getattr(function, "__code__", None)
    return any(frame.f_code is code for frame, _ in walk_tb(error.__traceback__))
