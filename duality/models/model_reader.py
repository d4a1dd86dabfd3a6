"""The reader of model files, which validates every field. docs/files.md describes the format."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from duality.files import Layout, Narrowing, Standardizer
from duality.files.dataset import MAX_FIXED_WIDTH_LABEL
from duality.files.text_parsing import open_lines
from duality.models.decision_function import FLOAT64_BITS, DecisionFunction
from duality.models.model_writer import FORMAT, VERSION
from duality.models.predictor import MAX_WEIGHTS, Predictor
from formulations import InputError, Precomputed
from formulations.arrays import Array, Matrix, Number
from formulations.kernels import Kernel
from formulations.kernels.base import Constant, Product, Sum
from formulations.kernels.registry import KERNEL_PARAMETERS, KERNEL_TYPES, build_kernel
from formulations.validation import MAX_FEATURES

type Json = Any  # a value from `json.loads`, not yet validated

MAX_BITS = 100_000
MAX_COLUMN_INDEX = 2**31 - 1  # `columns` are compared with the number of outputs later
MAX_MESSAGE_LENGTH = 200  # a library's error message may quote a whole array of the file


def load_model(path: str | Path) -> Predictor:
    """Read the model file at `path`. It contains only numbers and text, and no code is run.

    Raises
    ------
    InputError
        If the file is not a model, is truncated or corrupt, or has a newer format version.
    """
    with open_lines(path) as lines:
        text = "".join(lines)
        if text.startswith("svm_type"):
            raise InputError("this is a model of LIBSVM. Use its svm-predict, or duality audit.")
        if FORMAT not in text:
            raise InputError("this is not a model file. Create one with duality train.")
        with _report_corruption():
            record = json.loads(text)
            version = record["version"]
            _require(type(version) is int and version >= 1, "version is not a positive integer")
        if version > VERSION:
            raise InputError(
                f"the file has format version {version}, and this svm-duality reads up to "
                f"{VERSION}. Upgrade it, or train again."
            )
        with _report_corruption():
            return _parse_predictor(record)


@contextmanager
def _report_corruption() -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        raise InputError(f"the model is truncated or corrupt at line {error.lineno}.") from None
    except KeyError as error:
        raise InputError(f"the model is corrupt: the key {error} is missing.") from None
    except (ValueError, TypeError, ArithmeticError, IndexError, RecursionError) as error:
        message = str(error).rstrip(".")[:MAX_MESSAGE_LENGTH]
        raise InputError(f"the model is corrupt: {message}.") from None


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _parse_predictor(record: Json) -> Predictor:
    width, task = record["features"], record["task"]
    _require(type(width) is int and 0 < width <= MAX_FEATURES, "features is out of range")
    _require(task in ("binary", "multiclass", "regression", "novelty"), "task is unknown")
    has_classes = record["classes"] is not None
    _require(has_classes == (task in ("binary", "multiclass")), "classes do not match task")
    classes = _parse_classes(record["classes"]) if has_classes else None
    layout = None if record["layout"] is None else _parse_layout(record["layout"], width)
    narrowing = None
    if "occurring" in record:
        indices = _parse_indices(record["occurring"], width)
        _require(
            len(indices) and (np.diff(indices) > 0).all(), "occurring is empty or out of order"
        )
        narrowing, width = Narrowing(width, indices), len(indices)
    entries = record["functions"]
    weight_count = width * sum(np.size(entry["b"]) for entry in entries if "w" in entry)
    _require(weight_count <= MAX_WEIGHTS, f"{weight_count:,} weights exceed {MAX_WEIGHTS:,}")
    kernel, is_ball = _parse_kernel(record["kernel"]), record["ball"] is True
    model = Predictor(
        [_parse_function(entry, kernel, width, task, classes, is_ball) for entry in entries],
        [_parse_indices(columns, MAX_COLUMN_INDEX + 1) for columns in record["columns"]],
        record["pairwise"] is True,
        layout,
        None if record["scaling"] is None else Standardizer(**record["scaling"]),
        dict(record["about"]),
        narrowing,
        record.get("break_ties") is not False,
    )
    if model.scaling:
        _require(len(model.scaling.mean) == width, "scaling does not match features")
    _require(_has_consistent_outputs(model, task), "functions do not match classes")
    return model


def _has_consistent_outputs(model: Predictor, task: str) -> bool:
    shapes = [function.b.shape for function in model.functions]
    if task != "multiclass":
        has_one_output = shapes == [()] and not model.columns and not model.pairwise
        return has_one_output and (task != "binary" or model.class_count == 2)
    if not model.columns:
        return not model.pairwise and shapes == [(model.class_count,)]
    if shapes != [columns.shape for columns in model.columns]:
        return False
    indices = np.unique(np.concatenate(model.columns))
    return len(indices) == model.output_count == indices[-1] + 1


def _parse_classes(labels: Json) -> Array:
    is_scalar = all(isinstance(label, str | int | float) for label in labels)
    _require(is_scalar, "a label is neither a number nor a string")
    has_long_label = any(len(str(label)) > MAX_FIXED_WIDTH_LABEL for label in labels)
    classes = np.array(labels, dtype=object if has_long_label else None)
    is_valid = classes.ndim == 1 and len(set(classes)) == len(classes) > 1
    _require(is_valid, "classes is not a list of two or more distinct labels")
    return classes


def _parse_layout(record: Json, width: int) -> Layout:
    record = {"starts_with_identifiers": False, **record}  # optional in version 1
    layout = Layout(**{field.name: record[field.name] for field in fields(Layout)})
    _require(
        all(isinstance(text, str) for text in [*layout.columns, layout.label or "", layout.roles])
        and type(layout.features) is int
        and 0 < layout.features <= width + 1  # a Gram matrix may have a column of row numbers
        and len(layout.columns) in (0, layout.features)
        and layout.first_index in (None, 0, 1),
        "layout is invalid or does not match features",
    )
    return layout


def _parse_kernel(record: Json) -> Kernel:
    name = record["name"]
    if name == "constant":
        return Constant(_parse_number(record["value"]))
    if name in ("sum", "product"):
        left, right = _parse_kernel(record["left"]), _parse_kernel(record["right"])
        kernel = Sum(left, right) if name == "sum" else Product(left, right)
        _require(kernel.trusted, f"a {name} contains a precomputed kernel")
        return kernel
    _require(name in KERNEL_TYPES, "kernel is unknown")
    keys = KERNEL_PARAMETERS.get(name, ())
    return build_kernel(name, **{key: _parse_number(record[key]) for key in keys})


def _parse_function(
    record: Json, kernel: Kernel, width: int, task: str, classes: Array | None, is_ball: bool
) -> DecisionFunction:
    bits, boundary = record["bits"], record["boundary"]
    _require(type(bits) is int and FLOAT64_BITS <= bits <= MAX_BITS, "bits is out of range")
    _require(0 <= boundary < math.inf, "boundary is out of range")
    is_exact = bits > FLOAT64_BITS
    b = _parse_array(record["b"], np.shape(record["b"]), is_exact)
    origin = _parse_nonzeros(record["origin"], (width,))
    if "w" in record:
        _require(kernel.linear, "w must be present only for the linear kernel")
        vectors, coef = None, _parse_nonzeros(record["w"], (width, *b.shape), is_exact)
    else:
        coef = _parse_array(record["coef"], (len(record["coef"]), *b.shape), is_exact)
        vectors = _parse_vectors(record["vectors"], kernel, (len(coef), width))
        _require(vectors.shape[0] == len(coef), "vectors and coef differ in length")
    return DecisionFunction(
        kernel, origin, vectors, coef, b, task, classes, is_ball, boundary, bits
    )


def _parse_vectors(record: Json, kernel: Kernel, shape: tuple[int, int]) -> Matrix:
    if isinstance(kernel, Precomputed):
        return _parse_indices(record, shape[1])
    if isinstance(record, list):
        return _parse_array(record, shape)
    indices = _parse_indices(record["indices"], shape[1])
    indptr = _parse_indices(record["indptr"], len(indices) + 1)
    _require(indptr[-1] == len(indices), "indptr does not match indices")
    data = _parse_array(record["data"], indices.shape)
    vectors = sparse.csr_array((data, indices, indptr), shape)
    vectors.check_format(full_check=True)
    return vectors


def _parse_nonzeros(record: Json, shape: tuple[int, ...], is_exact: bool = False) -> Array:
    indices = _parse_indices(record["features"], shape[0])
    values = np.zeros(shape, object if is_exact else float)
    values[indices] = _parse_array(record["values"], (len(indices), *shape[1:]), is_exact)
    return values


def _parse_array(values: Json, shape: tuple[int, ...], is_exact: bool = False) -> Array:
    array = np.array(values, dtype=object if is_exact else float)
    if array.size == math.prod(shape) == 0:  # [] has no record of its other dimensions
        array = array.reshape(shape)
    _require(array.shape == shape, f"an array has shape {array.shape}, expected {shape}")
    if is_exact:
        return np.array([Fraction(_parse_number(v)) for v in array.flat], object).reshape(shape)
    _require(np.isfinite(array).all(), "a number is not finite")
    return array


def _parse_number(value: Json) -> Number:
    """Convert a hexadecimal fraction such as "0x1/0x3", and return any other value unchanged."""
    if not isinstance(value, str):
        return value
    return Fraction(*(int(digits, 16) for digits in value.split("/")))


def _parse_indices(values: Json, stop: int) -> Array:
    indices = np.array(values)
    is_integer_list = indices.ndim == 1 and (indices.dtype.kind == "i" or not indices.size)
    is_valid = is_integer_list and ((indices >= 0) & (indices < stop)).all()
    _require(is_valid, f"an index is not an integer from 0 to {stop - 1:,}")
    return indices.astype(np.int64)
