"""Import an object from the user's Python code, named as `module:name` or `file.py:name`."""

import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from duality.testing.estimators import adapt_solver
from duality.testing.importing import UncachedLoader
from duality.testing.solver_call import Solver, SolverAdapter
from formulations import InputError


def split_target(target: str) -> tuple[str, str]:
    """The module or file, and the attribute."""
    source, _, attribute = target.rpartition(":")
    if not source or not attribute:
        raise InputError(f"TARGET must be module:name or file.py:name, not {target!r}.")
    return source, attribute


def import_target(target: str) -> Any:
    source, attribute = split_target(target)
    path = Path(source).resolve() if source.endswith(".py") else None
    if path and not path.is_file():
        raise InputError(f"{source}: there is no such file.")
    if sys.path[:1] != [directory := str(path.parent) if path else os.getcwd()]:
        sys.path.insert(0, directory)
    with convert_user_errors(target):
        return attrgetter(attribute)(_import_file(path) if path else import_module(source))


def _import_file(path: Path) -> ModuleType:
    """Import `path` once, under its stem unless that names another module or a submodule."""
    name, file = path.stem, str(path)
    if "." in name or (name in sys.modules and getattr(sys.modules[name], "__file__", "") != file):
        name = f"duality_target_{zlib.crc32(os.fsencode(path)):x}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, file, loader=(loader := UncachedLoader(name, file)))
        assert spec is not None
        sys.modules[name] = module = module_from_spec(spec)
        try:
            loader.exec_module(module)
        except BaseException:
            sys.modules.pop(name, None)
            raise
    return sys.modules[name]


@contextmanager
def convert_user_errors(target: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load {target}: {type(error).__name__}: {error}") from None


class TargetSolver(SolverAdapter):
    """The solver that `target` names. Unpickling imports it, so only a worker runs its code."""

    def __init__(self, target: str, import_timeout: float) -> None:
        self.target, self.import_timeout = target, import_timeout

    def __repr__(self) -> str:
        return split_target(self.target)[1]

    def __reduce__(self) -> tuple[object, ...]:
        return _load_solver, (self.target,)

    def __call__(self, *arguments: object, **keywords: object) -> object:
        return _load_solver(self.target)(*arguments, **keywords)


def _load_solver(target: str) -> Solver:
    # As in `check_solver`, each case gets a new copy of a callable object.
    return deepcopy(adapt_solver(import_target(target)))
