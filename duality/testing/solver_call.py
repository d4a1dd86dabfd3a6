"""Call a solver once, and record its outputs or its failure as picklable data."""

import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from duality.diagnosis.causes import Explanation, Fault, MissingOutput, UncaughtException
from duality.testing.seeding import bind_seed, seed_global_generators
from duality.testing.stopping_parameters import tighten_solver
from formulations import Formulation, InputError
from formulations.arrays import Array, Matrix, to_dense

type Solver = Callable[..., object]
type Arguments = tuple[Sequence[Any], Mapping[str, Any]]  # positional, and by keyword
type Outputs = dict[str, Array]

CERTIFY_KEYWORDS = ("alpha", "coef", "w", "b", "rho", "R2", "R")
FUNCTION_NAMES = ("decision_function", "predict")
SUPPORT_NAMES = ("support", "support_vectors")
OUTPUT_NAMES = (*CERTIFY_KEYWORDS, *SUPPORT_NAMES, *FUNCTION_NAMES)
# The outputs that can be required, each with the names under which it may be returned.
EQUIVALENT_OUTPUTS = {
    "alpha": {"alpha", "coef"},
    "w": {"w", "coef_"},
    "b": {"b", "rho", "R2", "R"},
    "support": set(SUPPORT_NAMES),
    **{name: {name} for name in FUNCTION_NAMES},
}
INPUT_NAMES = ("X", "y", "sample_weight", "weights")
NEW_ROW_COUNT = 10  # probe rows that are not training rows
MAX_FRAMES = 4  # of a traceback: half from each end


class Unsupported(Exception):
    """Raise it in a solver to skip a case. Skipped cases are counted and shown."""


class AmbiguousAnswer(Unsupported):
    """The solver answered, in a form that cannot be read on this case."""


class LinearOnly(Unsupported):
    """The solver has no way to take a kernel."""


class SolverTimeout(BaseException):
    """Raised inside a solver at its timeout. `except Exception` does not catch it."""


class SolverAdapter:
    """A solver whose repr is its source, given `required_imports` from `duality.testing`."""

    required_imports: ClassVar[tuple[str, ...]] = ()
    import_timeout: float | None = None  # seconds, if this process has not imported the solver


class LoadStatus(Enum):
    """The worker's replies before it calls the solver, unless it sends a load error's message."""

    READY = auto()  # it has the inputs, and starts to load the solver
    LOADED = auto()
    STALE = auto()  # it holds outdated modules, and exits


@dataclass(frozen=True)
class Attempt:
    """The result of one call: `outputs`, or else a `failure` or a `skip_reason`."""

    outputs: Outputs = field(default_factory=dict)
    failure: Explanation | None = None
    skip_reason: str = ""
    seconds: float = 0.0
    unchecked: Sequence[str] = ()  # the parts of a complete answer that `outputs` lacks
    is_linear_only: bool = False  # the solver takes no kernel, or returned only w
    is_refusal: bool = False  # the solver chose to skip the case
    is_randomised: bool = False  # the solver took the seed, or drew from a seeded generator


@dataclass(frozen=True)
class CallOptions:
    """The `seed` of a call, and the names of the outputs without which it fails."""

    seed: int | None = None
    require: Sequence[str] = ()
    is_tightened: bool = False  # call the result of `tighten_solver` instead


class SolverInput(ABC):
    """A problem as the solver receives it. It is sent to the worker by cloudpickle."""

    def preload(self) -> None:  # noqa: B027
        """Do the work that must not count towards the solver's timeout."""

    @abstractmethod
    def copy_arguments(self) -> Arguments:
        """The arguments of one call, which the solver may modify."""

    @abstractmethod
    def list_modified(self, arguments: Arguments) -> list[str]:
        """The names of the `arguments` that differ from the originals."""

    @abstractmethod
    def extract_outputs(self, result: object) -> dict[str, Any]:
        """The outputs in `result` that are not None. Raises InputError if it is unreadable."""

    @abstractmethod
    def list_unchecked(self, outputs: Outputs) -> list[str]:
        """The parts of a complete answer that `outputs` lacks."""

    def list_missing(self, outputs: Outputs, required_names: Sequence[str]) -> list[str]:
        return [name for name in required_names if name not in outputs]


@dataclass(frozen=True)
class ModelInput(SolverInput):
    """A formulation, which is the solver's one argument."""

    model: Formulation

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuild_model_input, (type(self.model), self.model.arguments())

    def preload(self) -> None:
        first_row = self.model.form.box.row[:1]
        self.model.space.compute_block(first_row, first_row)  # loads our compiled kernels

    def copy_arguments(self) -> Arguments:
        model_copy = self.model.replace()
        if isinstance(X := model_copy.X, np.ndarray):
            vars(model_copy)["X"] = _reuse_equal_array(X)
        for array in _get_input_arrays(model_copy).values():
            array.flags.writeable = True  # as compiled code may require
        return (model_copy,), {}

    def list_modified(self, arguments: Arguments) -> list[str]:
        (model_copy,), _ = arguments
        return [
            f"model.{name}"
            for name, array in _get_input_arrays(self.model).items()
            if not np.array_equal(array, getattr(model_copy, name))
        ]

    def extract_outputs(self, result: object) -> dict[str, Any]:
        outputs = _extract_outputs(result, self.model)
        for name in outputs.keys() & FUNCTION_NAMES:
            outputs[name] = outputs[name](build_probe_rows(self.model))
        return outputs

    def list_unchecked(self, outputs: Outputs) -> list[str]:
        function_name = "predict" if self.model.task == "regression" else "decision_function"
        includes_intercept = outputs.keys() & {"decision_function", function_name}
        return self.list_missing(outputs, ["alpha"] if includes_intercept else ["alpha", "b"])

    def list_missing(self, outputs: Outputs, required_names: Sequence[str]) -> list[str]:
        exists = {"w": self.model.kernel.linear, "b": self.model.form.intercept.is_present}
        return [
            name
            for name in required_names
            if exists.get(name, True) and not outputs.keys() & EQUIVALENT_OUTPUTS[name]
        ]


_previous_arrays: list[Array] = []


def _reuse_equal_array(X: Array) -> Array:
    """The previous call's X if it is equal: a grid search refits on one array object."""
    if not (_previous_arrays and np.array_equal(_previous_arrays[0], X)):
        _previous_arrays[:] = [X]
    return _previous_arrays[0]


def _rebuild_model_input(formulation: type[Formulation], arguments: dict[str, Any]) -> ModelInput:
    return ModelInput(formulation(**arguments))


def _get_input_arrays(model: Formulation) -> dict[str, Array]:
    attributes = {name: getattr(model, name, None) for name in INPUT_NAMES}
    return {name: value for name, value in attributes.items() if isinstance(value, np.ndarray)}


def convert_to_input(problem: Formulation | SolverInput) -> SolverInput:
    return problem if isinstance(problem, SolverInput) else ModelInput(problem)


def build_probe_rows(model: Formulation) -> Array:
    """The rows at which functions are evaluated: the training rows, then some new ones.

    New row i is a convex combination that is close to training row i.
    """
    X = to_dense(model.X)
    if not model.kernel.trusted:
        return X.copy()
    return np.vstack([X, 0.7 * X[:NEW_ROW_COUNT] + 0.3 * X[::-1][:NEW_ROW_COUNT]])


def call_solver(
    solver: Solver, problem: Formulation | SolverInput, options: CallOptions | None = None
) -> Attempt:
    """Call `solver` on a copy of `problem`."""
    problem, options = convert_to_input(problem), options or CallOptions()
    if options.is_tightened:
        if (tightened_solver := tighten_solver(solver)) is None:
            return Attempt(skip_reason="the solver has no stopping parameter")
        solver = tightened_solver
    seeded_solver = bind_seed(solver, options.seed)
    with seed_global_generators(options.seed) as has_drawn_numbers:
        attempt = _record_call(seeded_solver, problem)
        attempt = replace(attempt, is_randomised=seeded_solver is not solver or has_drawn_numbers())
    if attempt.failure or (attempt.skip_reason and not attempt.is_refusal):
        return attempt
    if missing := problem.list_missing(attempt.outputs, options.require):
        detail = f"it is required, and the outputs are {', '.join(attempt.outputs) or 'empty'}"
        if attempt.skip_reason:
            detail = f"it is required, so the solver may not skip the case ({attempt.skip_reason})"
        failure = Explanation(MissingOutput(missing[0]), detail)
        return replace(attempt, outputs={}, failure=failure, skip_reason="")
    return attempt


def _record_call(solver: Solver, problem: SolverInput) -> Attempt:
    positional, keywords = arguments = problem.copy_arguments()
    start = time.perf_counter()
    try:
        result = solver(*positional, **keywords)
        seconds = time.perf_counter() - start
        modified_names = problem.list_modified(arguments)
        try:
            outputs = problem.extract_outputs(result)
        except InputError as error:
            return Attempt(failure=Explanation(Fault.UNREADABLE_ANSWER, str(error)))
        arrays = {name: _convert_to_array(value) for name, value in outputs.items()}
    except Unsupported as error:
        reason = str(error) or "the solver raised Unsupported"
        is_linear_only = isinstance(error, LinearOnly)
        is_refusal = not (is_linear_only or isinstance(error, AmbiguousAnswer))
        return Attempt(skip_reason=reason, is_linear_only=is_linear_only, is_refusal=is_refusal)
    except SolverTimeout as error:  # The last frame is the signal handler's.
        return Attempt(failure=Explanation(Fault.TIMEOUT, _format_exception(error, -1)))
    except (Exception, SystemExit) as error:
        cause = UncaughtException(type(error).__name__)
        return Attempt(failure=Explanation(cause, _format_exception(error)))
    if modified_names:
        failure = Explanation(Fault.INPUT_MUTATED, f"{modified_names[0]} was modified")
        return Attempt(failure=failure, seconds=seconds)
    has_only_w = arrays.keys() & {"alpha", "coef", "w", "decision_function"} == {"w"}
    unchecked = problem.list_unchecked(arrays)
    return Attempt(arrays, seconds=seconds, unchecked=unchecked, is_linear_only=has_only_w)


def _convert_to_array(value: Matrix) -> Array:
    array = np.array(value.toarray() if hasattr(value, "toarray") else value)
    # The class of an object entry may not be importable outside the solver's process.
    return array.astype(float) if array.dtype == object else array


def _format_exception(error: BaseException, end: int | None = None) -> str:
    """The message, and the traceback up to the frame index `end` without this package's frames."""
    frames = traceback.extract_tb(error.__traceback__)[:end]
    frames = [frame for frame in frames if Path(frame.filename).parent != Path(__file__).parent]
    if len(frames) > MAX_FRAMES:
        del frames[MAX_FRAMES // 2 : -MAX_FRAMES // 2]
    return str(error) + "".join(["\n", *traceback.format_list(frames)]).rstrip()


def _extract_outputs(result: object, model: Formulation) -> dict[str, Any]:
    if isinstance(result, Mapping):
        if unknown := [name for name in result if name not in OUTPUT_NAMES]:
            raise InputError(f"the key {unknown[0]!r} is none of {', '.join(OUTPUT_NAMES)}")
        return {name: value for name, value in result.items() if value is not None}
    if hasattr(result, "certificate") and not hasattr(result, "fit"):  # a `Solution`
        return {n: value for n in ("alpha", "w", "b") if (value := getattr(result, n)) is not None}
    if any(hasattr(result, name) for name in ("fit", "decision_function", "dual_coef_", "coef_")):
        return _extract_estimator_outputs(result, model)
    if callable(result):
        return {"decision_function": result}
    if isinstance(result, tuple) and len(result) == 2:
        return {_infer_array_name(result[0], model): result[0], "b": result[1]}
    if isinstance(result, np.ndarray | list):
        return {_infer_array_name(result, model): result}
    raise InputError(
        f"the solver returned {type(result).__name__}; return a dict such as "
        "{'alpha': alpha, 'b': b}"
    )


def _infer_array_name(values: ArrayLike, model: Formulation) -> str:
    size, box = np.size(values), model.form.box
    if size != model.X.shape[1] * box.outputs or not model.kernel.trusted:
        return "alpha"
    if size in (model.rows, len(box.t)):
        raise AmbiguousAnswer("α and w have the same length here; return a dict to say which it is")
    return "w"


def _extract_estimator_outputs(estimator: object, model: Formulation) -> dict[str, Any]:
    """The fitted attributes, with scikit-learn's meanings, and the prediction methods."""
    outputs: dict[str, Any] = {"support": getattr(estimator, "support_", None)}
    is_ball = model.form.intercept.is_radius
    if model.kernel.trusted:  # Otherwise scikit-learn stores no vectors.
        outputs["support_vectors"] = getattr(estimator, "support_vectors_", None)
    outputs["coef"] = getattr(estimator, "dual_coef_", None)
    if model.kernel.linear and (w := getattr(estimator, "coef_", None)) is not None:
        outputs["w" if outputs["coef"] is None else "coef_"] = np.transpose(w)
    if is_ball:  # No convention defines its intercept_, or its offset_ without a radius_.
        outputs["R"] = getattr(estimator, "radius_", None)
        if outputs["R"] is not None and hasattr(estimator, "offset_"):
            outputs["R2"] = np.negative(estimator.offset_)
    else:
        b = getattr(estimator, "intercept_", None)
        if b is not None and np.size(b) == 1:
            b = np.broadcast_to(np.ravel(b), model.form.box.outputs)
        outputs["b"] = b
        outputs["rho"] = getattr(estimator, "offset_", None) if model.task == "novelty" else None
    if model.kernel.trusted or not is_ball:  # A ball needs k(z, z), which K does not hold.
        outputs |= {name: getattr(estimator, name, None) for name in FUNCTION_NAMES}
    outputs = {name: value for name, value in outputs.items() if value is not None}
    method = "predict" if model.task == "regression" else "decision_function"
    if not outputs.keys() & {"coef", "w", "decision_function", method}:
        raise InputError(f"the estimator has none of dual_coef_ with support_, coef_, {method}")
    return outputs
