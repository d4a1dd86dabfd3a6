"""The writer of model files: one JSON object, described in docs/files.md."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from scipy import sparse

from duality.files import write_atomically
from duality.models.decision_function import DecisionFunction
from duality.models.model_data import ModelData
from duality.results.base import to_json_value
from formulations import RBF, InputError
from formulations.arrays import Array, to_fraction
from formulations.kernels import Kernel
from formulations.kernels.base import Constant, Product, Sum
from formulations.kernels.kernel_operator import find_nonzero_rows
from formulations.kernels.registry import KERNEL_NAMES, get_kernel_parameters

FORMAT, VERSION = "svm-duality model", 2  # 2 allows the linear kernel to have vectors


def save_model(path: str | Path, model: ModelData) -> None:
    """Write `model` to `path`, atomically and at full precision."""
    first = model.functions[0]
    classes = None if model.classes is None else model.classes.tolist()
    if not all(isinstance(label, str | int | float) for label in classes or ()):
        raise InputError("only labels that are numbers or strings can be saved.")
    has_linear_vectors = first.kernel.linear and any(f.vectors is not None for f in model.functions)
    record = {
        "format": FORMAT,
        "version": VERSION if has_linear_vectors else 1,  # the oldest that can hold the model
        "about": to_json_value(model.about),
        "task": first.task,
        "classes": classes,
        "features": model.features,
        "layout": model.layout and asdict(model.layout),
        "scaling": model.scaling and model.scaling.to_dict(),
        "kernel": _serialise_kernel(first.kernel),
        "ball": first.is_ball,
        "pairwise": model.pairwise,
        "columns": model.columns,
        "functions": [_serialise_function(function) for function in model.functions],
    }
    if model.narrowing:
        record["occurring"] = model.narrowing.occurring
    if not model.break_ties:
        record["break_ties"] = False
    encoder = json.JSONEncoder(allow_nan=False, separators=(",", ":"), default=_serialise_numbers)
    lines = [f'"{key}": {encoder.encode(value)}' for key, value in record.items()]
    write_atomically(path, "{" + ",\n ".join(lines) + "}\n")


def _serialise_numbers(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    # Python limits the length of decimal integer strings, but not of hexadecimal ones.
    return "{:#x}/{:#x}".format(*to_fraction(value).as_integer_ratio())


def _serialise_kernel(kernel: Kernel) -> dict[str, object]:
    # Types are compared exactly, since a subclass is user code.
    if type(kernel) is Sum or type(kernel) is Product:
        left, right = _serialise_kernel(kernel.left), _serialise_kernel(kernel.right)
        return {"name": "sum" if type(kernel) is Sum else "product", "left": left, "right": right}
    if type(kernel) is Constant:
        return {"name": "constant", "value": kernel.value}
    if type(kernel) not in KERNEL_NAMES:
        raise InputError(
            "a user-defined kernel cannot be saved, since a model file stores no code. Use the "
            "built-in kernels with their sums and products, a precomputed kernel, or pickle."
        )
    record = {"name": KERNEL_NAMES[type(kernel)], **get_kernel_parameters(kernel)}
    if isinstance(kernel, RBF) and kernel.exact_gamma != kernel.gamma:
        record["gamma"] = kernel.exact_gamma
    return record


def _serialise_function(function: DecisionFunction) -> dict[str, object]:
    record: dict[str, object] = {
        "b": function.b,
        "boundary": function.boundary,
        "bits": function.bits,
        "origin": _serialise_nonzeros(function.origin),
    }
    if (vectors := function.vectors) is None:
        return record | {"w": _serialise_nonzeros(function.coef)}
    if sparse.issparse(vectors):
        vectors = {"indptr": vectors.indptr, "indices": vectors.indices, "data": vectors.data}
    return record | {"coef": function.coef, "vectors": vectors}


def _serialise_nonzeros(values: Array) -> dict[str, Array]:
    indices = find_nonzero_rows(values)
    return {"features": indices, "values": values[indices]}
