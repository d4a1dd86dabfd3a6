"""Reduce a counterexample to a few rows of small integers."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import MISSING, fields
from itertools import product, takewhile
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from formulations import Formulation, InputError
from formulations.arrays import Array, to_dense

DEFAULT_MAX_EVALUATIONS = 150
CONSTRAIN_CALL_FACTOR = 10  # `constrain` is cheap, so its limit is this times `max_evaluations`
SIMPLE_SCALARS = (1, 2, 0.5, 3, 4, 0.25, 10, 0.1)  # replacements for a scalar, simplest first
SIMPLE_MAXIMA = (2, 5)  # the largest entry of an array that is rescaled and rounded
DIGIT_COUNTS = (1, 2)  # the decimal or significant digits to which an entry is rounded
MIN_DECIMAL_VALUE = 0.01  # a smaller entry would round to 0, so its significant digits count
MAX_INTEGER_LITERAL = 1e15  # a larger float is printed with an exponent
EIGENVALUE_TOLERANCE = 1e-12  # a negative eigenvalue within this fraction is a rounding error

type Data = dict[str, Any]  # a user's arguments by name
type DataFilter = Callable[[Data], Data | None]


def shrink_data(
    data: Mapping[str, object],
    is_failing: Callable[[Data], bool],
    max_evaluations: int = DEFAULT_MAX_EVALUATIONS,
    label_names: Collection[str] = (),
    defaults: Mapping[str, object] | None = None,
    constrain: DataFilter | None = None,
) -> Data:
    """Greedily simplify `data` while `is_failing` holds.

    Axes of equal length are reduced together. An array that is positive, nonnegative, made of ±1,
    or symmetric and semidefinite stays so, since the data may be invalid otherwise.

    Parameters
    ----------
    data : mapping
        Arrays, numbers and other values, by name.
    is_failing : callable
        Whether the failure occurs on a candidate. An `InputError` counts as False.
    max_evaluations : int
        The maximum number of calls of `is_failing`.
    label_names : collection of str
        Arrays that may lose rows, but whose entries are not changed.
    defaults : mapping, optional
        Values to try instead of those in `data`.
    constrain : callable, optional
        Maps a candidate to the data to test instead, or to None to skip it.
    """
    best, visited = dict(data), {format_as_python(data)}
    constrain_calls = iter(range(CONSTRAIN_CALL_FACTOR * max_evaluations))

    def constrain_candidates(candidates: Iterator[Data]) -> Iterator[Data]:
        if constrain is None:
            yield from candidates
            return
        for candidate, _ in zip(candidates, constrain_calls, strict=False):
            valid = constrain(candidate)
            if valid is not None and _measure_data(valid) < _measure_data(best):
                yield valid

    def is_new_failure(candidate: Data) -> bool:
        if (key := format_as_python(candidate)) in visited:
            return False
        visited.add(key)
        try:
            return is_failing(candidate)
        except InputError:
            return False

    def find_failure(changes: Iterator[Data]) -> Data | None:
        candidates = constrain_candidates(best | change for change in changes)
        candidates = takewhile(lambda _: len(visited) <= max_evaluations, candidates)
        return next(filter(is_new_failure, candidates), None)

    passes: list[Callable[[Data], Iterator[Data]]] = [
        lambda _: ({name: value} for name, value in (defaults or {}).items()),
        _delete_slices,
        lambda current: _simplify_values(current, label_names, _round_array),
        lambda current: _simplify_values(current, label_names, _reduce_entries),
    ]
    previous = None
    while previous is not best:
        previous = best
        for generate_changes in passes:
            while failure := find_failure(generate_changes(best)):
                best = failure
    return best


def shrink_model[Model: Formulation](
    model: Model,
    is_failing: Callable[[Model], bool],
    max_evaluations: int = DEFAULT_MAX_EVALUATIONS,
    keep_options: bool = False,
    constrain: DataFilter | None = None,
) -> Model:
    """`shrink_data` for a model. Unless `keep_options`, its options may become the defaults."""
    kind, data = type(model), model.arguments() | {"X": to_dense(model.X)}
    label_names = ["y"] if model.task in ("binary", "multiclass") else []
    defaults = {} if keep_options else _get_default_options(model)
    data = shrink_data(
        data, lambda d: is_failing(kind(**d)), max_evaluations, label_names, defaults, constrain
    )
    return kind(**data)


def format_as_python(data: Mapping[str, object] | Formulation) -> str:
    """Source code: the constructor call of a model, or the keyword arguments of a mapping."""
    if isinstance(data, Formulation):
        defaults = {name: repr(value) for name, value in _get_default_options(data).items()}
        items = (data.arguments() | {"X": to_dense(data.X)}).items()
        arguments = {k: v for k, v in items if v is not None and repr(v) != defaults.get(k)}
        return f"{type(data).__name__}({format_as_python(arguments)})"
    return ", ".join(f"{name}={_format_literal(value)}" for name, value in data.items())


def round_significant(value: ArrayLike, digits: int) -> Array:
    """Round each entry of `value` to `digits` significant decimal digits."""
    rounded = [float(f"{entry:.{digits}g}") for entry in np.ravel(value)]
    return np.reshape(rounded, np.shape(value))


def _get_default_options(model: Formulation) -> Data:
    return {
        f.name: f.default if f.default_factory is MISSING else f.default_factory()
        for f in fields(model)
        if f.kw_only and (f.default is not MISSING or f.default_factory is not MISSING)
    }


def _format_literal(value: object) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return f"[{', '.join(map(_format_literal, value))}]"
    if isinstance(value, float) and value.is_integer() and abs(value) < MAX_INTEGER_LITERAL:
        value = int(value)
    return repr(value)


def _delete_slices(data: Data) -> Iterator[Data]:
    """Delete halves, then quarters and so on down to single rows or columns."""
    arrays = {name: value for name, value in data.items() if isinstance(value, np.ndarray)}
    lengths = {(name, k): length for name, a in arrays.items() for k, length in enumerate(a.shape)}
    for length in sorted(set(lengths.values()), reverse=True):
        axes = [axis for axis in lengths if lengths[axis] == length]
        # The numbers of rows and of columns may be equal by chance.
        groups = [[a for a in axes if a[1] == 0], [a for a in axes if a[1] > 0], axes]
        step = length
        while step := step // 2:
            for group, start in product(filter(None, groups), range(0, length, step)):
                reduced = dict(arrays)
                for name, axis in group:
                    reduced[name] = np.delete(reduced[name], slice(start, start + step), axis)
                if all(_is_psd(reduced[name]) for name, _ in group if _is_psd(arrays[name])):
                    yield reduced


def _simplify_values(
    data: Data, label_names: Collection[str], simplify: Callable[[Array], Iterator[Array]]
) -> Iterator[Data]:
    for name, value in data.items():
        if name in label_names or not isinstance(value, float | np.ndarray):
            continue
        old = np.asarray(value)
        if old.dtype.kind not in "fi" or np.isin(old, (-1, 0, 1)).all():
            continue
        for new in simplify(old):
            if _measure_array(new) < _measure_array(old) and _has_same_signs(old, new):
                yield {name: (new + 0).astype(old.dtype) if old.ndim else float(new)}  # no −0.0


def _round_array(array: Array) -> Iterator[Array]:
    variants, minimum = [array], 1 if (array > 0).all() else -np.inf
    if array.ndim:
        variants.append(array - np.round(np.median(array, axis=0)))
    else:
        yield from (np.array(scalar, dtype=float) for scalar in SIMPLE_SCALARS)
    for variant in variants:
        if maximum := np.abs(variant).max(initial=0):
            for factor in (*(target / maximum for target in SIMPLE_MAXIMA), 1, 0.5):
                yield np.maximum(np.round(variant * factor), minimum)
    yield from (np.round(array, digits) for digits in DIGIT_COUNTS)
    yield from (round_significant(array, digits) for digits in DIGIT_COUNTS)


def _reduce_entries(array: Array) -> Iterator[Array]:
    if not array.ndim:
        return
    for index, entry in np.ndenumerate(array):
        for value in (0, np.sign(entry), np.trunc(entry / 2), np.round(entry), np.ceil(entry)):
            reduced = array.copy()
            reduced[index] = value
            yield reduced


def _measure_data(data: Data) -> tuple[float, ...]:
    """The number of entries, and then the sum of `_measure_array`."""
    arrays = [np.asarray(v) for v in data.values() if isinstance(v, float | np.ndarray)]
    measures = [_measure_array(a) for a in arrays if a.dtype.kind in "fi"]
    return sum(a.size for a in arrays), *map(sum, zip(*measures, strict=True))


def _measure_array(array: Array) -> tuple[int, int, int, float]:
    """Complexity, in lexicographic order: decimals, non-integers, significant digits, 1-norm."""
    decimal_count = sum(int(np.sum(array != np.round(array, n))) for n in DIGIT_COUNTS)
    small = array[np.abs(array) < MIN_DECIMAL_VALUE]
    digit_count = sum(int(np.sum(small != round_significant(small, n))) for n in DIGIT_COUNTS)
    non_integer_count = int(np.sum(array != np.round(array)))
    return decimal_count, non_integer_count, digit_count, float(np.abs(array).sum())


def _has_same_signs(old: Array, new: Array) -> bool:
    """Whether `new` is positive, nonnegative and semidefinite if `old` is."""
    predicates = (lambda a: (a > 0).all(), lambda a: (a >= 0).all(), _is_psd)
    return all(predicate(new) for predicate in predicates if predicate(old))


def _is_psd(a: Array) -> bool:
    if a.ndim != 2 or a.dtype.kind not in "fi" or not np.array_equal(a, a.T):
        return False
    return bool(np.linalg.eigvalsh(a)[0] >= -EIGENVALUE_TOLERANCE * np.abs(a).max())
