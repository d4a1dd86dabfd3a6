"""A solver, with what another process needs to import it as the caller would."""

import io
import os
import pickle
import sys
import uuid
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.machinery import ModuleSpec
from types import ModuleType

import cloudpickle

from duality.testing.importing import is_user_file
from duality.testing.solver_call import CallOptions, Solver, SolverAdapter
from formulations import InputError

PICKLING_ERRORS = (pickle.PicklingError, TypeError, ValueError)
# A reload gives a module a new spec. Retaining each one keeps its id() unique.
_SPECS: dict[int, ModuleSpec | None] = {}


class SolverImportError(InputError):
    """The import of a solver that only the worker imports raised, crashed or timed out."""


@dataclass(frozen=True)
class PackedSolver:
    """The pickled solver, and the state of the caller that its imports depend on."""

    payload: bytes
    path: list[str]
    directory: str
    environment: dict[str, str]
    module_files: dict[str, str | None]  # None for a namespace package
    spec_ids: dict[str, int]  # of the user modules
    check_id: uuid.UUID  # the worker checks for stale modules when this changes
    import_timeout: float | None  # as in `SolverAdapter`

    def get_context(self) -> tuple[object, ...]:
        """User modules are imported again when this changes."""
        return self.payload, self.path, self.directory, self.environment, self.spec_ids


class SolverHandle:
    """The solver for the duration of one check.

    It is pickled in packed form, so a joblib worker, whose modules may be stale, never imports it:
    `solver` is None there. `shares_environment` is False for a cluster, which must not receive
    environment variables.
    """

    def __init__(self, solver: Solver | None, shares_environment: bool = False) -> None:
        self.solver, self.shares_environment = solver, shares_environment
        self.options = CallOptions()
        self.is_randomised = False  # whether a call has depended on the seed
        self._original: SolverHandle | None = None

    def with_options(self, options: CallOptions) -> SolverHandle:
        """A handle of the same solver, in the same check, whose calls have `options`."""
        handle = SolverHandle(self.solver, self.shares_environment)
        handle.options, handle._original = options, self
        return handle

    @cached_property
    def packed(self) -> PackedSolver:
        if self._original:
            return self._original.packed
        stream = io.BytesIO()
        try:
            _Pickler(stream).dump(self.solver)
        except PICKLING_ERRORS as error:
            raise create_load_error(error) from None
        files, spec_ids = {}, {}
        for name, module in list(sys.modules.items()):
            attributes = getattr(module, "__dict__", {})
            if (file := attributes.get("__file__")) or "__path__" in attributes:
                files[name] = file
            if file and is_user_file(file):
                spec_ids[name] = id(spec := attributes.get("__spec__"))
                _SPECS[id(spec)] = spec
        context = list(sys.path), os.getcwd(), _get_environment()
        timeout = self.solver.import_timeout if isinstance(self.solver, SolverAdapter) else None
        return PackedSolver(stream.getvalue(), *context, files, spec_ids, uuid.uuid4(), timeout)

    def __reduce__(self) -> tuple[object, ...]:
        packed = self.packed if self.shares_environment else replace(self.packed, environment={})
        return _receive_handle, (packed,)


def _receive_handle(packed: PackedSolver) -> SolverHandle:
    """Unpickle a handle in a joblib worker, whose machine may lack the caller's directories."""
    environment = _get_environment()
    thread_limits = {k: v for k, v in environment.items() if k.endswith("_THREADS")}  # joblib's
    handle = SolverHandle(None)
    handle.packed = replace(
        packed,
        path=[*packed.path, *sys.path],
        directory=packed.directory if os.path.isdir(packed.directory) else os.getcwd(),
        environment=(packed.environment or environment) | thread_limits,
    )
    return handle


def _get_environment() -> dict[str, str]:
    # pytest changes this variable for every test.
    return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: object) -> object:
        """Pickle a user module by value if its name now refers to another module."""
        if (
            type(obj) is ModuleType
            and sys.modules.get(obj.__name__) is not obj
            and is_user_file(getattr(obj, "__file__", None) or "")
        ):
            excluded = ("__builtins__", "__loader__", "__spec__")
            state = {name: value for name, value in vars(obj).items() if name not in excluded}
            return ModuleType, (obj.__name__,), state
        return super().reducer_override(obj)


def create_load_error(cause: Exception | str) -> InputError:
    return InputError(
        f"the solver cannot be loaded in another process ({cause}). With timeout=None it runs in "
        "the calling process."
    )
