"""A user's class and column names as plot text: short, distinct, and never parsed as TeX."""

from collections.abc import Iterable, Sequence

from duality.results.base import format_value

MAX_LABEL_LENGTH = 28  # characters; exceeded only to keep labels distinct
MAX_AXIS_LABEL_LENGTH = 42
MIN_EXCERPT_LENGTH = 6
MAX_WORD_PREFIX = 10  # an excerpt starts this far before a difference, if its word starts there
LABEL_DIGITS = 15


def shorten_labels(values: Iterable[object], max_length: int = MAX_LABEL_LENGTH) -> list[str]:
    """Each value as text. A long one keeps its start, and each part that differs from another.

    Labels that are still equal get their position as a suffix.
    """
    texts = [
        "".join(c if c.isprintable() else repr(c)[1:-1] for c in format_value(value, LABEL_DIGITS))
        for value in values
    ]
    labels = [_shorten_label(text, texts, max_length) for text in texts]
    return [
        f"{label} ({index + 1})" if labels.count(label) > 1 else label
        for index, label in enumerate(labels)
    ]


def _shorten_label(text: str, texts: Sequence[str], max_length: int) -> str:
    if len(text) <= max_length:
        return text
    prefix_lengths = {_measure_common_prefix(text, other) for other in texts if other != text}
    differences = {min(length, len(text) - 1) for length in prefix_lengths}
    if max(differences, default=0) < max_length - MIN_EXCERPT_LENGTH:
        return text[: max_length - 1] + "…"
    anchors = differences | {0}
    length = max(max_length // len(anchors) - 1, MIN_EXCERPT_LENGTH)
    retained_indices: set[int] = set()
    for index in anchors:
        word_start = max(text.rfind(separator, 0, index) for separator in " _-/") + 1
        start = max(word_start, index - MAX_WORD_PREFIX)
        retained_indices.update(range(start, max(start + length, index + 2)))
    return "".join(
        character if index in retained_indices else "…"
        for index, character in enumerate(text)
        if index in retained_indices or index - 1 in retained_indices
    )


def _measure_common_prefix(first: str, second: str) -> int:
    differences = (k for k, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def escape_labels(values: Iterable[object], max_length: int = MAX_LABEL_LENGTH) -> list[str]:
    return [text.replace("$", r"\$") for text in shorten_labels(values, max_length)]


def escape_label(value: object) -> str:
    return escape_labels([value])[0]


def format_feature_name(names: Sequence[str], index: int) -> str:
    return escape_labels(names, MAX_AXIS_LABEL_LENGTH)[index] if len(names) else ("x₁", "x₂")[index]
