"""Model files as LIBSVM's `svm-train` writes them and its `svm-predict` reads them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from duality.files.atomic import write_atomically
from duality.files.libsvm_parser import NumberedLine, drop_column_zero, parse_rows
from duality.files.text_parsing import (
    format_count,
    format_number,
    open_lines,
    parse_number,
    quote_text,
)
from formulations import InputError
from formulations.arrays import Array
from formulations.kernels.registry import KERNEL_PARAMETERS, KERNEL_TYPES

CLASSIFIER_TYPES = ("c_svc", "nu_svc")
SVM_TYPES = (*CLASSIFIER_TYPES, "one_class", "epsilon_svr", "nu_svr")
# The header keys of each kernel_type. A file may use the sigmoid, which has no `Kernel`.
KERNEL_KEYS = {name: KERNEL_PARAMETERS.get(name, ()) for name in KERNEL_TYPES}
KERNEL_KEYS["sigmoid"] = ("gamma", "coef0")
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1

_NON_FINITE_FIELDS = {"inf", "-inf", "nan", "-nan"}  # as C's printf writes them
_HEADER_KEYS = {"svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv"}
_HEADER_KEYS |= {"rho", "label", "nr_sv", "probA", "probB", "prob_density_marks"}


@dataclass(frozen=True, eq=False)
class LibsvmModel:
    """The contents of a LIBSVM model file, without any probability calibration.

    A decision function is f(x) = Σ coef_i k(x_i, x) − rho. A classifier has one for each pair of
    classes (see `pairs`); the other types have one, with ``coef[:, 0]`` and ``rho[0]``. The file
    stores neither C, ν nor ε, and LIBSVM rounds its vectors to 8 significant digits.

    Attributes
    ----------
    svm_type : {"c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr"}
    kernel_type : {"linear", "polynomial", "rbf", "sigmoid", "precomputed"}
    vectors : scipy.sparse.csr_array
        The support vectors, grouped by class. Column j is the feature of index ``first_index +
        j``; trailing all-zero columns are absent. For a precomputed kernel there is one column,
        with each vector's serial number in the training file, and `first_index` is 0.
    coef : ndarray of shape (vectors, classes − 1)
    rho : ndarray with one entry for each decision function
        LIBSVM writes an infinity or NaN if no multiplier is free and a bound on rho is missing.
    labels, counts : tuple of int
        A classifier's classes in the file's order, and the number of vectors of each.
    degree, gamma, coef0 : optional
        None unless the kernel has the parameter.
    first_index : {1, 0}
    """

    svm_type: str
    kernel_type: str
    vectors: sparse.csr_array
    coef: Array
    rho: Array
    labels: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()
    degree: int | None = None
    gamma: float | None = None
    coef0: float | None = None
    first_index: int = 1

    def __post_init__(self) -> None:
        if self.svm_type not in SVM_TYPES or self.kernel_type not in KERNEL_KEYS:
            raise InputError(f"LIBSVM has no {self.svm_type} with a {self.kernel_type} kernel.")
        kernel_keys = KERNEL_KEYS[self.kernel_type]
        if any(getattr(self, key) is None for key in kernel_keys):
            raise InputError(f"a {self.kernel_type} kernel needs {', '.join(kernel_keys)}.")
        n, k = self.vectors.shape[0], 2
        if self.svm_type in CLASSIFIER_TYPES:
            k = len(self.labels)
            if len(set(self.labels)) != k or not all(map(is_int32, self.labels)):
                raise InputError("LIBSVM's labels must be distinct 32-bit integers.")
            if len(self.counts) != k or sum(self.counts) != n or min(self.counts, default=-1) < 0:
                raise InputError(f"nr_sv must be {k} non-negative counts that sum to {n:,}.")
        actual, expected = (
            (np.shape(self.coef), np.shape(self.rho)),
            ((n, k - 1), (k * (k - 1) // 2,)),
        )
        if actual != expected:
            raise InputError(f"coef and rho have the shapes {actual}, expected {expected}.")

    def pairs(self) -> Iterator[tuple[int, int, Array, Array, float]]:
        """Yield each binary function of a classifier, as (positive, negative, rows, coef, rho).

        f > 0 votes for the label `positive`, and `rows` index `vectors`. A coefficient is zero
        if its vector is a support vector of other pairs only.
        """
        groups = np.split(np.arange(len(self.coef)), np.cumsum(self.counts)[:-1])
        for i, j, rho in zip(*np.triu_indices(len(self.labels), 1), self.rho, strict=True):
            coef = np.append(self.coef[groups[i], j - 1], self.coef[groups[j], i])
            yield self.labels[i], self.labels[j], np.append(groups[i], groups[j]), coef, float(rho)


def is_int32(value: object) -> bool:
    if not isinstance(value, int | float | np.integer | np.floating):
        return False
    return bool(INT32_MIN <= value <= INT32_MAX and value % 1 == 0)


class _Header:
    """The ``key value …`` lines before ``SV``, which the constructor consumes from `lines`."""

    def __init__(self, lines: Iterator[NumberedLine]) -> None:
        self.entries: dict[str, tuple[int, list[str]]] = {}
        for line_number, text in lines:
            key, *fields = text.split()
            if key == "SV" and not fields:
                return
            if key == "solver_type":
                raise InputError("this is a model of LIBLINEAR, not of LIBSVM.")
            if key == '{"format":':
                raise InputError(
                    "this is a model of svm-duality, not of LIBSVM. It stores the gap that was "
                    "proven in training: print(duality.load_model(path))."
                )
            if key not in _HEADER_KEYS or key in self.entries:
                raise InputError(
                    f"line {line_number}: {quote_text(key)} is an unknown or duplicate key in a "
                    "LIBSVM model."
                )
            self.entries[key] = line_number, fields
        raise InputError("the file is truncated: it ends before the line 'SV'.")

    def get_fields(self, key: str, count: int) -> list[str]:
        if key not in self.entries:
            raise InputError(f"the line {key!r} is missing.")
        fields = self.entries[key][1]
        if len(fields) != count:
            message = f"needs {format_count(count, 'value')}, and has {len(fields)}"
            raise self.build_error(key, message)
        return fields

    def parse_choice(self, key: str, choices: tuple[str, ...]) -> str:
        if (value := self.get_fields(key, 1)[0]) not in choices:
            message = f"must be one of {', '.join(choices)}, not {quote_text(value)}"
            raise self.build_error(key, message)
        return value

    def parse_floats(self, key: str, count: int = 1) -> list[float]:
        values = [v for v in map(parse_number, self.get_fields(key, count)) if v is not None]
        if len(values) != count:
            raise self.build_error(key, "must contain finite numbers")
        return values

    def parse_rho(self, count: int) -> Array:
        """LIBSVM takes the midpoint of the optimal values, which may be infinite or NaN."""
        fields = self.get_fields("rho", count)
        values = [
            float(text) if text in _NON_FINITE_FIELDS else parse_number(text) for text in fields
        ]
        if None in values:
            raise self.build_error("rho", "must contain numbers")
        return np.array(values, dtype=float)

    def parse_integers(self, key: str, count: int = 1, minimum: int = 0) -> tuple[int, ...]:
        values = self.parse_floats(key, count)
        if not all(is_int32(value) and value >= minimum for value in values):
            raise self.build_error(key, f"must contain integers from {minimum} to {INT32_MAX}")
        return tuple(map(int, values))

    def build_error(self, key: str, message: str) -> InputError:
        return InputError(f"line {self.entries[key][0]}: {key} {message}.")


def read_libsvm_model(path: str | Path) -> LibsvmModel:
    """Read a model file of any of LIBSVM's five types.

    The sizes in the header are validated against the file before anything is allocated.
    """
    with open_lines(path) as lines:
        content = ((number, text.strip()) for number, text in enumerate(lines, 1) if text.strip())
        header = _Header(content)
        svm_type = header.parse_choice("svm_type", SVM_TYPES)
        kernel_type = header.parse_choice("kernel_type", tuple(KERNEL_KEYS))
        kernel_keys = KERNEL_KEYS[kernel_type]
        degree = header.parse_integers("degree")[0] if "degree" in kernel_keys else None
        gamma = header.parse_floats("gamma")[0] if "gamma" in kernel_keys else None
        coef0 = header.parse_floats("coef0")[0] if "coef0" in kernel_keys else None
        (class_count,) = header.parse_integers("nr_class", minimum=1)
        (vector_count,) = header.parse_integers("total_sv")
        rho = header.parse_rho(class_count * (class_count - 1) // 2)
        labels: tuple[int, ...] = ()
        counts: tuple[int, ...] = ()
        if svm_type in CLASSIFIER_TYPES:
            labels = header.parse_integers("label", class_count, minimum=INT32_MIN)
            counts = header.parse_integers("nr_sv", class_count)
        body = list(content)
        if len(body) != vector_count:
            message = f"is {vector_count:,}, but the file has {format_count(len(body), 'vector')}"
            raise header.build_error("total_sv", message)
        # LIBSVM terminates every line, so this detects truncation inside the last vector.
        if not lines[-1].endswith("\n") and lines[-1].strip():
            raise InputError("the last line has no newline: the file may be truncated.")
        coef, vectors = parse_rows(body, class_count - 1, "coefficient")
        first_index = 0 if (vectors.indices == 0).any() else 1
        vectors = drop_column_zero(vectors) if first_index else vectors
        kernel_parameters = degree, gamma, coef0
        return LibsvmModel(
            svm_type,
            kernel_type,
            vectors,
            coef,
            rho,
            labels,
            counts,
            *kernel_parameters,
            first_index,
        )


def write_libsvm_model(path: str | Path, model: LibsvmModel) -> None:
    """Write `model` to `path` for `svm-predict`, atomically and at full precision."""
    header: dict[str, list[object]] = {
        "svm_type": [model.svm_type],
        "kernel_type": [model.kernel_type],
        **{key: [format_number(getattr(model, key))] for key in KERNEL_KEYS[model.kernel_type]},
        "nr_class": [model.coef.shape[1] + 1],
        "total_sv": [len(model.coef)],
        "rho": [*map(format_number, model.rho)],
    }
    if model.svm_type in CLASSIFIER_TYPES:
        header |= {"label": [*map(int, model.labels)], "nr_sv": [*model.counts]}
    lines = [" ".join(map(str, [key, *values])) for key, values in header.items()] + ["SV"]
    vectors = sparse.csr_array(model.vectors, copy=True)
    vectors.sum_duplicates()  # also sorts the indices, which LIBSVM's kernels require
    for coef, start, stop in zip(model.coef, vectors.indptr, vectors.indptr[1:], strict=False):
        indices = (vectors.indices[start:stop] + model.first_index).tolist()
        values = map(format_number, vectors.data[start:stop].tolist())
        pairs = map("{}:{}".format, indices, values, strict=True)
        lines.append(" ".join([*map(format_number, coef), *pairs]))
    write_atomically(path, "\n".join(lines) + "\n")
