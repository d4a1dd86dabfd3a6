"""Convert user input to read-only arrays and numbers, or raise an InputError that says why not."""

import math
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from formulations.arrays import Array, Matrix, Number, to_floats, to_fractions
from formulations.errors import InputError

type ClassWeight = Mapping[Any, Number] | str | None

MAX_FEATURES = 50_000_000  # w is stored as a dense vector
MAX_CLASSES = 1000
MAX_EXACT_INTEGER = 2**53  # float64 represents every integer below it
MAX_INTEGER_ROWS, MAX_INTEGER_ENTRIES = 2000, 3_000_000  # of data with larger integers
MAX_MAGNITUDE = 1e100  # the square of a value must stay far from overflow


def validate_matrix(X: Matrix, name: str = "X") -> Matrix:
    """Return a read-only float copy of `X`, dense or CSR. A 1-D input is one feature."""
    if sparse.issparse(X):
        if X.ndim != 2 or X.dtype.kind == "c":
            raise InputError(f"a sparse {name} must be a real matrix of rows by features")
        X = sparse.csr_array(X, dtype=float, copy=True)
        X.sum_duplicates()
    else:
        X = _convert_to_floats(X, name)
        X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2:
        raise InputError(f"{name} must be a matrix of rows by features, not of shape {X.shape}")
    if 0 in X.shape:
        raise InputError(f"{name} is empty: it has {X.shape[0]} rows and {X.shape[1]} features")
    if X.shape[1] > MAX_FEATURES:
        raise InputError(
            f"{name} has {X.shape[1]:,} features and the limit is {MAX_FEATURES:,}; "
            "renumber the features that occur consecutively from 1"
        )
    _require_finite(X, name)
    make_read_only(X.data if sparse.issparse(X) else X)
    return X


def validate_prediction_rows(X: Matrix, feature_count: int) -> Matrix:
    """`validate_matrix` for `feature_count` columns. If there are several, a 1-D X is one row."""
    is_single_row = not sparse.issparse(X) and np.ndim(X) == 1 and feature_count > 1
    X = validate_matrix([X] if is_single_row else X)
    if X.shape[1] != feature_count:
        raise InputError(
            f"X has {X.shape[1]} columns, but the model was trained with {feature_count}"
        )
    return X


def validate_vector(values: object, name: str, row_count: int) -> Array:
    """Return a read-only float copy of `values`, of shape (row_count,)."""
    vector = _require_one_per_row(_convert_to_floats(values, name), name, row_count)
    _require_finite(vector, name)
    return make_read_only(vector)


def encode_labels(y: object, row_count: int) -> tuple[Array, Array]:
    """Return the sorted classes of `y`, and each row's index into them."""
    labels = np.asarray(y)
    if labels.dtype.kind in "US" and not isinstance(y, np.ndarray):
        labels = np.asarray(y, dtype=object)  # NumPy would turn a NaN among strings into "nan"
    labels = _require_one_per_row(labels, "y", row_count)
    if labels.dtype.kind in "biuf":  # two classes need no sorting
        low, high = labels.min(), labels.max()
        is_high = labels == high
        if -np.inf < low < high < np.inf and (is_high | (labels == low)).all():
            return make_read_only(np.array([low.item(), high.item()])), is_high.astype(np.intp)
    if labels.dtype == object:
        missing = [i for i, label in enumerate(labels) if not _is_label(label)]
    else:
        missing = np.flatnonzero(~np.isfinite(labels)).tolist() if labels.dtype.kind == "f" else []
    if missing:
        raise InputError(f"y has no label in row {missing[0]}: the value is {labels[missing[0]]}")
    try:
        classes = np.unique(labels)
    except TypeError:
        raise InputError("y has labels that cannot be ordered, such as int and str") from None
    if len(classes) < 2:
        raise InputError(f"y has only one class, {classes.tolist()[0]!r}; at least two are needed")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"y has {len(classes):,} classes and the limit is {MAX_CLASSES:,}; "
            "use SVR for regression"
        )
    return make_read_only(np.array(classes.tolist())), np.searchsorted(classes, labels)


def validate_sample_weights(sample_weight: object, row_count: int) -> Array:
    """Return read-only weights ≥ 0 of shape (row_count,). None gives ones."""
    if sample_weight is None:
        return make_read_only(np.ones(row_count))
    weights = validate_vector(sample_weight, "sample_weight", row_count)
    if weights.min() < 0:
        raise InputError(f"sample_weight is negative in row {weights.argmin()}")
    if not weights.any():
        raise InputError("every sample_weight is zero")
    if (largest := weights.max()) < 1 / MAX_MAGNITUDE:
        raise InputError(f"the largest sample_weight must be at least 1e-100, not {largest:g}")
    return weights


def validate_class_weights(
    class_weight: ClassWeight, classes: Array, totals: list[Number]
) -> list[Number]:
    """Return one factor for each of `classes`, whose sample weights sum to `totals`."""
    labels = classes.tolist()
    if class_weight == "balanced":
        factors = [sum(totals) / (len(labels) * total) if total else 0 for total in totals]
    elif isinstance(class_weight, Mapping):
        if unknown := [label for label in class_weight if label not in labels]:
            raise InputError(f"class_weight has the key {unknown[0]!r}, which is not in {labels}")
        factors = [class_weight.get(label, 1) for label in labels]
    elif class_weight is None:
        factors = [1] * len(labels)
    else:
        raise InputError("class_weight must be a mapping from label to weight, or 'balanced'")
    for label, factor, total in zip(labels, factors, totals, strict=True):
        name = f"the weight of class {label!r}"
        if not validate_number(factor, name, allow_zero=True) or not total:
            raise InputError(f"all weights of class {label!r} are zero")
    return factors


def validate_number(
    value: Number, name: str, *, allow_zero: bool = False, maximum: float = math.inf
) -> float:
    """Return `value` as a finite float in (0, maximum], or in [0, maximum] with `allow_zero`."""
    is_finite = isinstance(value, Real | Decimal) and math.isfinite(value)
    if not (is_finite and (value >= 0 if allow_zero else value > 0) and value <= maximum):
        sign, bracket = ("≥", "[") if allow_zero else (">", "(")
        interval = f"in {bracket}0, {maximum:g}]"
        expected = f"a finite number {sign} 0" if maximum == math.inf else interval
        raise InputError(f"{name} must be {expected}, not {value if is_finite else repr(value)}")
    if value and not 1 / MAX_MAGNITUDE <= float(value) <= MAX_MAGNITUDE:
        raise InputError(f"{name} must lie between 1e-100 and 1e100, not {float(value):g}")
    return float(value)


def validate_integer(
    value: Number, name: str, *, allow_zero: bool = False, maximum: float = math.inf
) -> int:
    """`validate_number` for an integer."""
    if validate_number(value, name, allow_zero=allow_zero, maximum=maximum) % 1:
        raise InputError(f"{name} must be an integer, not {value}")
    return int(value)


def validate_choice(value: object, name: str, options: tuple[str, ...]) -> None:
    if value not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")


def read_typed_entries(original: Matrix, rounded: Matrix) -> Matrix | None:
    """Copy `original` with each entry's type, or return None if floats represent all such types.

    `rounded` is its float copy.
    """
    if getattr(original, "dtype", None) == np.float64:
        return None
    is_sparse = sparse.issparse(original)
    dtype = (original if is_sparse else np.asarray(original)).dtype
    has_exact_type = dtype in (object, np.longdouble)
    if not has_exact_type and abs(rounded).max() < MAX_EXACT_INTEGER:
        return None
    return original.copy() if is_sparse else _read_entries(original).reshape(rounded.shape)


def extract_exact_values(original: Matrix, typed: Matrix) -> Array | None:
    """Return `original` as fractions if float64 rounds it, else None.

    `typed` is the result of `read_typed_entries`.
    """
    is_sparse = sparse.issparse(typed)
    has_exact_type = not is_sparse and np.asarray(original).dtype in (object, np.longdouble)
    entries = typed.tocoo().data if is_sparse else typed
    exact = to_fractions(entries)
    if not (is_rounded := exact != to_floats(entries)).any():
        return None
    is_large = typed.shape[0] > MAX_INTEGER_ROWS or math.prod(typed.shape) > MAX_INTEGER_ENTRIES
    if is_large and typed.ndim == 2 and not has_exact_type:
        raise InputError(
            f"X holds {entries[is_rounded][0]}, which float64 would round. Such data need exact "
            f"arithmetic, which takes up to {MAX_INTEGER_ROWS:,} rows and "
            f"{MAX_INTEGER_ENTRIES:,} entries; pass X.astype(float) to accept the rounding"
        )
    return make_read_only(to_fractions(typed.toarray()) if is_sparse else exact)


def _read_entries(values: Matrix) -> Array:
    """Keep each entry's type: NumPy would round the integers of a table that has floats too."""
    if hasattr(values, "iter_rows"):  # a Polars data frame
        values = list(values.iter_rows())
    return np.array(values.astype(object) if hasattr(values, "astype") else values, dtype=object)


def make_read_only(values: Array) -> Array:
    values.flags.writeable = False
    return values


def _is_label(label: object) -> bool:
    return isinstance(label, str | bytes | np.bool_) or (
        isinstance(label, Real) and math.isfinite(label)
    )


def _require_one_per_row(values: Array, name: str, row_count: int) -> Array:
    values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
    if values.ndim != 1:
        raise InputError(f"{name} must hold one value per row, but has shape {values.shape}")
    if len(values) != row_count:
        raise InputError(f"the lengths differ: X has {row_count} rows but {name} has {len(values)}")
    return values


def _convert_to_floats(values: object, name: str) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length") from None
    if array.dtype.kind in "cmM":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    try:
        return np.array(array, dtype=float, order="C")
    except TypeError, ValueError, OverflowError:
        for index, cell in np.ndenumerate(array):
            try:
                float(cell)
            except TypeError, ValueError, OverflowError:
                location = _format_location(index)
                raise InputError(f"{name} has '{cell}'{location}: not a number") from None
        raise


def _require_finite(values: Matrix, name: str) -> None:
    flat = values.data if sparse.issparse(values) else values.ravel()
    with np.errstate(all="ignore"):
        squared_norm = np.einsum("i,i", flat, flat)  # BLAS would wake its threads, which then spin
        if squared_norm <= MAX_MAGNITUDE**2 or (is_valid := np.abs(flat) <= MAX_MAGNITUDE).all():
            return
    first = int(is_valid.argmin())
    if sparse.issparse(values):
        row = np.searchsorted(values.indptr, first, side="right") - 1
        location = _format_location((row, values.indices[first]))
    else:
        location = _format_location(np.unravel_index(first, values.shape))
    text = "NaN" if np.isnan(flat[first]) else f"{flat[first]:g}"
    raise InputError(f"{name} has {text}{location}; values must be finite and below 1e100")


def _format_location(index: tuple[int | np.integer, ...]) -> str:
    axes = [f"{axis} {i}" for axis, i in zip(("row", "column"), index, strict=False)]
    return f" in {', '.join(axes)} (counted from 0)" if axes else ""
