"""Load a problem from the user's Python code, named as `module:name` or `file.py:name`."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from duality.results.base import Block, Result
from duality.testing.target_import import convert_user_errors, import_target
from formulations import Formulation, InputError

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, repr=False, eq=False)
class ImportedProblem(Result):
    """The problem that `target` names, and its `dual()` if it is not a formulation and has one."""

    target: str
    problem: Formulation | cp.Problem
    dual: cp.Problem | None = None

    def render_blocks(self) -> list[Block]:
        suffix = "" if self.dual is None else ", with its dual()"
        return [f"Loaded {self.target}{suffix}."]

    def get_fields(self) -> dict[str, object]:
        return {"source": self.target}


def import_problem(target: str) -> ImportedProblem:
    """Import a problem, or a function without arguments that returns one."""
    import cvxpy as cp

    from duality.api import PrimalDualPair

    subject = import_target(target)
    with convert_user_errors(target):
        if isinstance(subject, type) or (
            callable(subject) and not isinstance(subject, PrimalDualPair)
        ):
            subject = _call_without_arguments(subject)
        if isinstance(subject, Formulation | cp.Problem):
            return ImportedProblem(target, subject)
        if isinstance(subject, PrimalDualPair):
            primal, dual = subject.primal(), subject.dual()
            if not (isinstance(primal, cp.Problem) and isinstance(dual, cp.Problem)):
                raise TypeError("primal() and dual() must each return a cvxpy.Problem")
            return ImportedProblem(target, primal, dual)
    raise InputError(
        f"{target} must be a cvxpy.Problem, a formulation, an object with primal() and dual(), or "
        f"a function without arguments that returns one, but gives {type(subject).__name__}."
    )


def _call_without_arguments(function: Callable[..., object]) -> object:
    signature = inspect.signature(function, annotation_format=Format.STRING)
    try:
        signature.bind()
    except TypeError:
        raise TypeError(
            f"it takes the arguments {', '.join(signature.parameters)}. Call it with your data in "
            "the file, as in `problem = ...`, and name that problem instead."
        ) from None
    return function()
