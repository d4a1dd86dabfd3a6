"""A copy of a solver that runs for longer, by the usual names of its stopping parameters."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial

from duality.files.text_parsing import parse_number

TOLERANCE_NAMES = {"tol", "tolerance", "eps"}
LIMIT_NAMES = {"max_iter", "max_iters", "max_iterations", "max_passes", "max_steps", "epochs"}
LIMIT_NAMES |= {"n_iter", "n_iters", "n_iterations", "n_epochs", "iterations"}
TOLERANCE_DIVISOR, LIMIT_FACTOR = 1000, 30


def tighten_solver(solver: Callable[..., object]) -> Callable[..., object] | None:
    """`solver` with smaller tolerances and larger iteration limits; None if it has neither.

    They are keyword parameters of a function, or attributes of an object or of its `estimator`.
    For a `Command`, the tolerance is the value of its flag -e.
    """
    if "-e" in getattr(solver, "argv", ())[:-1]:
        return _tighten_command(solver)
    if changes := _tighten_values(_get_keyword_defaults(solver)):
        return partial(solver, **changes)
    attributes = getattr(getattr(solver, "estimator", solver), "__dict__", {})
    if inspect.isroutine(solver) or not (changes := _tighten_values(attributes)):
        return None
    solver = deepcopy(solver)
    vars(getattr(solver, "estimator", solver)).update(changes)
    return solver


def _tighten_command(command: Callable[..., object]) -> Callable[..., object] | None:
    command = deepcopy(command)
    argv = vars(command)["argv"] = list(vars(command)["argv"])
    index = argv.index("-e") + 1
    if (tolerance := parse_number(str(argv[index]))) is None:  # as for the code in `perl -e`
        return None
    argv[index] = repr(tolerance / TOLERANCE_DIVISOR)
    return command


def _get_keyword_defaults(solver: Callable[..., object]) -> dict[str, object]:
    try:
        parameters = inspect.signature(solver, annotation_format=Format.STRING).parameters
    except ValueError:  # A compiled function may have no signature.
        return {}
    return {name: p.default for name, p in parameters.items() if p.kind is not p.POSITIONAL_ONLY}


def _tighten_values(parameters: Mapping[str, object]) -> dict[str, float]:
    numbers = {k: v for k, v in parameters.items() if isinstance(v, int | float) and v > 0}
    changes = {name: numbers[name] / TOLERANCE_DIVISOR for name in numbers.keys() & TOLERANCE_NAMES}
    return changes | {name: numbers[name] * LIMIT_FACTOR for name in numbers.keys() & LIMIT_NAMES}
