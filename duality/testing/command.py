"""A program that takes the flags of LIBSVM's `svm-train` and writes its model file."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from duality.auditing.from_file import find_support_rows
from duality.auditing.support_vector_lookup import NotTrainingData
from duality.auditing.trained_model import split_class_pairs
from duality.diagnosis.multiplier_scaling import Keywords, scatter_support_values
from duality.files import LibsvmModel, read_libsvm_model
from duality.files.libsvm_model import SVM_TYPES
from duality.files.text_parsing import format_number
from duality.testing.estimators import get_sklearn_parameters
from duality.testing.solver_call import AmbiguousAnswer, SolverAdapter, Unsupported
from formulations import RBF, Formulation, InputError, Linear, Polynomial, Precomputed
from formulations.arrays import Array, to_dense
from formulations.kernels.registry import KERNEL_NAMES, get_kernel_parameters

MODEL_NAMES = ("soft-margin", "nu-svc", "one-class", "svr", "nu-svr")  # indexed by -s
KERNEL_CODES = {Linear: "0", Polynomial: "1", RBF: "2", Precomputed: "4"}  # the values of -t
FLAGS = {"degree": "-d", "gamma": "-g", "coef0": "-r", "C": "-c", "nu": "-n", "epsilon": "-p"}
FIXED_OPTIONS = {"intercept": "free", "penalty": "sum", "lam": None}  # no flag changes these
HEADER_TOLERANCE = 1e-5  # relative: older versions of LIBSVM write γ and coef0 with six digits
OUTPUT_TAIL_LENGTH = 500  # characters of a failed program's output that are reported


class ProgramFailed(Exception):
    """The program wrote no model file, or one for another problem."""


class Command(SolverAdapter):
    """Runs ``PROGRAM [its own arguments] -s TYPE -t KERNEL ... DATA MODEL``, with no shell.

    Parameters
    ----------
    command : str or sequence of str
        A string is split into arguments as a shell would, but nothing in it is expanded.
    """

    required_imports = ("Command",)

    def __init__(self, command: str | Sequence[str | os.PathLike[str]]) -> None:
        try:
            arguments = shlex.split(command) if isinstance(command, str) else command
        except ValueError as error:
            raise InputError(f"the command cannot be split into arguments: {error}.") from None
        self.argv = [os.fspath(argument) for argument in arguments]
        if not shutil.which(program := self.argv[0] if self.argv else ""):
            raise InputError(f"there is no program {program!r} to run.")

    def __repr__(self) -> str:
        return f"Command({shlex.join(self.argv)!r})"

    def __call__(self, model: Formulation) -> Keywords:
        y = getattr(model, "y", np.ones(model.rows))
        stored = self._run_program(_build_flags(model), _format_data(model, y))
        _validate_header(stored, model)
        try:
            support = find_support_rows(stored, model.X, y)
        except NotTrainingData:
            raise ProgramFailed("the model file's vectors are not rows of the data") from None
        except InputError:
            raise AmbiguousAnswer("the rows differ only past the model file's 8 digits") from None
        if stored.labels:
            return next(split_class_pairs(stored, support, model.X, y, model.kernel))[-1]
        coef = scatter_support_values(stored.coef[:, 0], support, model.rows)
        return {"coef": coef, "rho": stored.rho[0]}

    def _run_program(self, flags: list[str], data: str) -> LibsvmModel:
        with tempfile.TemporaryDirectory(prefix="duality-") as directory:
            data_path, model_path = Path(directory, "data"), Path(directory, "model")
            data_path.write_text(data)
            process = subprocess.run(
                [*self.argv, *flags, str(data_path), str(model_path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
            if not process.returncode and model_path.exists():
                return read_libsvm_model(model_path)
        cause = f"exit status {process.returncode}" if process.returncode else "no model file"
        output_tail = process.stdout[-OUTPUT_TAIL_LENGTH:]
        raise ProgramFailed(f"{cause}, with {' '.join(flags)}\n{output_tail}".strip())


def _build_flags(model: Formulation) -> list[str]:
    arguments = model.arguments()
    if model.name not in MODEL_NAMES:
        raise Unsupported(f"LIBSVM's flags can state only {', '.join(MODEL_NAMES)}")
    has_other_option = any(arguments.get(n, value) != value for n, value in FIXED_OPTIONS.items())
    if has_other_option or (model.weights != 1).any():
        raise Unsupported("LIBSVM has no flag for sample weights, intercept, penalty or lam")
    arguments |= get_sklearn_parameters(model.kernel)
    flags = ["-s", str(MODEL_NAMES.index(model.name)), "-t", KERNEL_CODES[type(model.kernel)]]
    for name, flag in FLAGS.items():
        if name in arguments:
            flags += [flag, format_number(arguments[name])]
    return flags


def _validate_header(stored: LibsvmModel, model: Formulation) -> None:
    """Predictions are made from the file, so it must state the requested type and kernel."""
    if stored.svm_type != (svm_type := SVM_TYPES[MODEL_NAMES.index(model.name)]):
        raise ProgramFailed(f"the model file is of type {stored.svm_type}, not {svm_type}")
    if stored.kernel_type != (kernel_name := KERNEL_NAMES[type(model.kernel)]):
        raise ProgramFailed(f"the model file's kernel is {stored.kernel_type}, not {kernel_name}")
    for name, value in get_kernel_parameters(model.kernel).items():
        actual, expected = getattr(stored, name), float(value)
        if not np.isclose(actual, expected, rtol=HEADER_TOLERANCE, atol=0):
            raise ProgramFailed(f"the model file's {name} is {actual:g}, not {expected:g}")


def _format_data(model: Formulation, y: Array) -> str:
    """LIBSVM's data format. A row of a precomputed K starts with its number and keeps its zeros."""
    lines, is_gram = [], not model.kernel.trusted
    for i, (label, row) in enumerate(zip(y, to_dense(model.X), strict=True), 1):
        cells = [f"0:{i}"] if is_gram else []
        cells += [f"{j}:{format_number(x)}" for j, x in enumerate(row, 1) if x or is_gram]
        lines.append(" ".join([format_number(label), *(cells or ["1:0"])]) + "\n")
    return "".join(lines)
