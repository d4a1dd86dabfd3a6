"""Call a user's NumPy function with its arguments bound by name, and validate its result."""

import re
from collections.abc import Callable, Mapping
from inspect import Parameter, signature

import numpy as np

from duality.expressions.problem_inspection import to_dense_array, validate_shape
from formulations import InputError
from formulations.arrays import Array

type StepFunction = Callable[..., object]
type Scopes = Mapping[str, Mapping[str, object]]  # the values by name, under the name of their kind


def call_step(step: str, function: StepFunction, scopes: Scopes) -> object:
    """A name such as "constraint 0" is bound as `constraint_0`. Arrays are passed as copies."""
    values: dict[str, dict[str, object]] = {}
    for kind, scope in scopes.items():
        for name, value in scope.items():
            values.setdefault(re.sub(r"\W", "_", name), {})[kind] = value
    parameters = signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            names += [name for name, kinds in values.items() if len(kinds) == 1]
        elif parameter.name in set(names) - values.keys() and parameter.default is Parameter.empty:
            raise InputError(
                f"{step} takes {parameter.name!r}, but the available names are "
                f"{', '.join(values)}. Name a variable with name=, and a multiplier with "
                "its constraint's set_label()"
            )
    arguments = {}
    for name in filter(values.__contains__, names):
        if len(values[name]) > 1:
            raise InputError(
                f"{step} takes {name!r}, which is {' and '.join(values[name])}: rename one"
            )
        (value,) = values[name].values()
        arguments[name] = value.copy()[()] if isinstance(value, np.ndarray) else value
    with np.errstate(all="ignore"):
        return function(**arguments)


def validate_scalar(step: str, result: object) -> float:
    return float(_validate_array(f"the result of {step}", result, ()))


def validate_point(
    step: str, result: object, shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, Array]:
    if not isinstance(result, Mapping) and len(shapes) == 1:
        result = dict.fromkeys(shapes, result)
    if not isinstance(result, Mapping) or not result:
        raise InputError(f"{step} must return a dict with values for any of {', '.join(shapes)}")
    for name in result.keys() - shapes.keys():
        raise InputError(f"{step} returns {name!r}, but the variables are {', '.join(shapes)}")
    return {k: _validate_array(f"{k} from {step}", v, shapes[k]) for k, v in result.items()}


def _validate_array(subject: str, value: object, shape: tuple[int, ...]) -> Array:
    array = to_dense_array(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{subject} must be real numbers from NumPy, not {type(value).__name__}")
    return validate_shape(array.astype(float), shape, subject)
