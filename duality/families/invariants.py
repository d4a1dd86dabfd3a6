"""Properties that all instances of a family share, which shrinking must preserve.

A dual need only be correct on its family, so data that violates one of them refutes nothing.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import Literal

import numpy as np
import scipy.sparse as sp

from duality.families.shrinking import Data
from formulations.arrays import Array, Number, to_dense

type Norm = Literal["1-norm", "2-norm", "max-norm", "spectral norm"]
type Reduction = Literal["sum", "mean", "minimum", "deviation", "trace"]
type Statistic = Norm | Reduction | Literal["entries", "diagonal", "first", "last"]
type StatisticKey = tuple[str, Statistic, int | None]  # (array name, statistic, axis)
type Predicates = Iterator[tuple[Hashable, bool | np.bool_ | Array]]  # (identifier, truth value)

TOLERANCE = 1e-9  # relative, of an equality that holds up to rounding
MAX_CATEGORY_COUNT = 5  # an array with this few distinct values over all instances is categorical
MAX_MAGNITUDE = 1e150  # replaces infinity; its square does not overflow
NORMS = ("1-norm", "2-norm", "max-norm", "spectral norm")
# Statistics proportional to the array, so that a multiplication restores their values.
HOMOGENEOUS_STATISTICS = ("sum", "mean", "trace", *NORMS)
IMPLIED_STATISTICS: dict[Statistic, Statistic] = {"sum": "mean", "mean": "sum"}


class Invariants:
    """Inferred from `samples`, each a mapping from argument names to values."""

    def __init__(self, samples: Sequence[Mapping[str, object]]) -> None:
        arrays = [_extract_arrays(sample) for sample in samples]
        self.predicates = set.intersection(*map(_find_true_predicates, arrays))
        statistics = [dict(_compute_statistics(sample)) for sample in arrays]
        self.ranges: dict[StatisticKey, tuple[float, float]] = {}
        self.constants: dict[StatisticKey, float] = {}
        for key in statistics[0]:
            if all(key in sample for sample in statistics):
                values = np.concatenate([np.ravel(sample[key]) for sample in statistics])
                self.ranges[key] = values.min(), values.max()
                if _is_close(values, values[0]):
                    self.constants[key] = values[0]
        # At a fixed length, a sum of 1 fixes the mean too, and the reverse. Only the 1 is intended.
        for (name, statistic, axis), value in list(self.constants.items()):
            if statistic in IMPLIED_STATISTICS and _is_close(value, 1):
                self.ranges.pop((name, IMPLIED_STATISTICS[statistic], axis), None)
                self.constants.pop((name, IMPLIED_STATISTICS[statistic], axis), None)
        self.fixed_arrays, self.categories = {}, {}
        for name in set.intersection(*map(set, arrays)):
            if all(np.array_equal(sample[name], arrays[0][name]) for sample in arrays):
                self.fixed_arrays[name] = arrays[0][name]
            values = np.unique(np.concatenate([sample[name].ravel() for sample in arrays]))
            if len(values) <= MAX_CATEGORY_COUNT:
                self.categories[name] = values

    def constrain(self, data: Data) -> Data | None:
        """`data`, renormalised to any constant sum or norm; or None if it violates an invariant."""
        data = dict(data)
        for (name, statistic, axis), target in self.constants.items():
            array = data.get(name)
            if statistic in HOMOGENEOUS_STATISTICS and isinstance(array, np.ndarray) and array.ndim:
                actual = dict(_compute_statistics({name: array})).get((name, statistic, axis), 0)
                if array.dtype.kind in "fc" and np.all(actual) and not _is_close(actual, target):
                    data[name] = array * (target / actual)
        return data if self.is_satisfied_by(data) else None

    def is_satisfied_by(self, data: Mapping[str, object]) -> bool:
        arrays = _extract_arrays(data)
        if not all(np.array_equal(arrays.get(k, ()), a) for k, a in self.fixed_arrays.items()):
            return False
        if not all(np.isin(arrays[name], values).all() for name, values in self.categories.items()):
            return False
        statistics = dict(_compute_statistics(arrays))
        for key, (minimum, maximum) in self.ranges.items():
            if (values := statistics.get(key)) is None:
                continue
            _, statistic, _ = key
            if key in self.constants:
                is_valid = _is_close(values, self.constants[key])
            elif statistic in ("entries", "diagonal"):
                is_valid = minimum <= values.min() and values.max() <= maximum
            else:  # Deleting entries lowers a norm, so only its upper bound is an invariant.
                is_valid = statistic not in NORMS or values.max() <= maximum
            if not is_valid:
                return False
        return self.predicates <= _find_true_predicates(arrays)


def _extract_arrays(data: Mapping[str, object]) -> dict[str, Array]:
    """The finite, numeric values of `data`, as dense floating-point arrays."""
    arrays = {}
    for name, value in data.items():
        try:
            array = to_dense(value) if sp.issparse(value) else np.asarray(value)
        except ValueError:  # a ragged list
            continue
        if array.dtype.kind in "biufc" and array.size:
            arrays[name] = np.nan_to_num(array * 1.0, posinf=MAX_MAGNITUDE, neginf=-MAX_MAGNITUDE)
    return arrays


def _is_close(a: Array | Number, b: Array | Number) -> bool:
    return bool(np.abs(a - b).max() <= TOLERANCE * max(np.abs(a).max(), np.abs(b).max()))


def _compute_statistics(
    arrays: Mapping[str, Array],
) -> Iterator[tuple[StatisticKey, Array | Number]]:
    """Real statistics. The homogeneous ones broadcast against their array."""
    for name, a in arrays.items():
        yield (name, "entries", None), np.abs(a) if np.iscomplexobj(a) else a
        if not a.ndim:
            continue
        for axis in [None, *range(a.ndim)] if a.ndim > 1 else [None]:
            statistics: dict[Statistic, Array] = {
                "sum": a.real.sum(axis, keepdims=True),
                "mean": a.real.mean(axis, keepdims=True),
                "1-norm": np.abs(a).sum(axis, keepdims=True),
                "2-norm": np.sqrt((np.abs(a) ** 2).sum(axis, keepdims=True)),
                "max-norm": np.abs(a).max(axis, keepdims=True),
                "minimum": a.real.min(axis, keepdims=True),
                "deviation": a.std(axis, keepdims=True),
            }
            if axis is not None or a.ndim == 1:
                statistics["first"] = a.real.take(0, axis or 0)
                statistics["last"] = a.real.take(-1, axis or 0)
            yield from (((name, key, axis), value) for key, value in statistics.items())
        if a.ndim == 2:
            yield (name, "spectral norm", None), np.linalg.norm(a, 2)
            if a.shape[0] == a.shape[1]:
                yield (name, "diagonal", None), a.real.diagonal()
                yield (name, "trace", None), a.real.trace()


def _find_true_predicates(arrays: Mapping[str, Array]) -> set[Hashable]:
    predicates: set[Hashable] = set()
    for name, a in arrays.items():
        predicates |= {(name, key) for key, is_true in _test_array(a) if is_true}
    for (first, a), (second, b) in permutations(arrays.items(), 2):
        predicates |= {(first, second, key) for key, is_true in _test_pair(a, b) if is_true}
    return predicates


def _test_array(a: Array) -> Predicates:
    tolerance = TOLERANCE * np.abs(a).max()
    yield "integral", np.array_equal(a, a.round())
    yield "nonzero", a.any()
    yield "zero sum", abs(a.sum()) <= tolerance
    if len(np.unique(a)) <= MAX_CATEGORY_COUNT and np.array_equal(a, a.round()):
        yield from ((("contains", value), True) for value in np.unique(a).tolist())
    for axis in range(a.ndim):
        yield ("zero sum", axis), (np.abs(a.sum(axis)) <= tolerance).all()
        yield ("no zero slice", axis), a.any(axis).all()
        for sign in (1, -1):
            steps = sign * np.diff(a.real, axis=axis)
            yield ("sorted", axis, sign), (steps >= 0).all()
            yield ("strictly sorted", axis, sign), (steps > 0).all()
    if a.ndim != 2:
        return
    rank = np.linalg.matrix_rank(a, rtol=TOLERANCE)
    yield ("rank", rank if rank < min(a.shape) else "full"), True
    for axis, matrix in enumerate((a, a.conj().T)):
        yield ("independent", axis), rank == len(matrix)
        yield ("orthonormal", axis), _is_close(matrix @ matrix.conj().T, np.eye(len(matrix)))
        yield ("triangular", axis), not np.tril(matrix, -1).any()
        yield ("banded", axis), not np.tril(matrix, -2).any()
    if a.shape[0] == a.shape[1]:
        yield "square", True
        yield "skew-symmetric", _is_close(a, -a.conj().T)
        yield "Hermitian", _is_close(a, a.conj().T)
        yield "diagonally dominant", (2 * np.abs(a.diagonal()) >= np.abs(a).sum(1)).all()
        eigenvalues = np.linalg.eigvalsh(a + a.conj().T)
        for sign in (1, -1):
            yield ("semidefinite", sign), (sign * eigenvalues).min() >= -tolerance
            yield ("definite", sign), (sign * eigenvalues).min() > tolerance
            yield ("off-diagonal sign", sign), (sign * (a - np.diag(a.diagonal())).real >= 0).all()


def _test_pair(a: Array, b: Array) -> Predicates:
    yield "equal sums", _is_close(a.sum(), b.sum())
    yield "smaller sum", a.real.sum() < b.real.sum()
    if a.shape == b.shape or not a.ndim or not b.ndim:
        yield "at most", (a.real <= b.real).all()
        yield "less", (a.real < b.real).all()
    if a.shape == b.shape and a.ndim:
        yield "orthogonal", abs(np.vdot(a, b)) <= TOLERANCE * np.vdot(np.abs(a), np.abs(b))
    if not a.ndim and b.ndim:
        yield "below the maximum", a.real < b.real.max()
        yield "above the minimum", a.real > b.real.min()
    for axis, length in enumerate(b.shape):
        yield from ((("same length", k, axis), n == length) for k, n in enumerate(a.shape))
        if not a.ndim:
            yield ("is the length", axis), a == length
            yield ("at most the length", axis), a.real <= length
            yield ("at least 1/length", axis), a.real * length >= 1
        elif a.shape == (length,) and b.ndim == 2:
            matrix = b.T if axis else b
            yield ("in the range", axis), _is_close(matrix @ np.linalg.lstsq(matrix, a)[0], a)
    if a.ndim == b.ndim == 2 and a.shape == b.shape[::-1]:
        yield "inverse", _is_close(a @ b, np.eye(len(a)))
