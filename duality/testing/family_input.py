"""An instance of a family as its solver receives it, and the forms in which the solver may answer.

The solver's process imports this module, so it must not import CVXPY.
"""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from duality.diagnosis.family_causes import Claim
from duality.testing.solver_call import Arguments, Outputs, SolverInput
from formulations import InputError
from formulations.arrays import Array, to_dense

# Keys of the outputs. The parentheses keep them apart from the names of variables.
STATUS_KEY, VALUE_KEY, MULTIPLIER_KEY = "(status)", "(value)", "{label} (multiplier {index})"
POINT_ATTRIBUTES = ("x", "coef_")  # of a result object, for a problem with one variable


@dataclass(frozen=True)
class FamilyInput(SolverInput):
    """`array_counts` is the number of arrays in the multiplier of each constraint, by label."""

    data: Mapping[str, Any]
    variable_names: Sequence[str]
    array_counts: Mapping[str, int]

    @property
    def output_names(self) -> list[str]:
        return list(dict.fromkeys([*self.variable_names, *self.array_counts, "status", "value"]))

    def copy_arguments(self) -> Arguments:
        return (), deepcopy(dict(self.data))

    def list_modified(self, arguments: Arguments) -> list[str]:
        _, copies = arguments
        return [name for name, value in self.data.items() if _is_modified(value, copies[name])]

    def extract_outputs(self, result: object) -> dict[str, Any]:
        entries = {k: v for k, v in self._read_entries(result).items() if _is_present(v)}
        if unknown := [k for k in entries if k not in (*self.output_names, "multipliers")]:
            raise InputError(f"the key {unknown[0]!r} is none of {', '.join(self.output_names)}")
        point = {name: entries.pop(name) for name in self.variable_names if name in entries}
        multipliers = {label: entries.pop(label) for label in self.array_counts if label in entries}
        status = _format_status(entries.get("status"))
        outputs: dict[str, Any] = {STATUS_KEY: status} if status else {}
        if parse_claim(status):  # The arrays then hold a certificate, or arbitrary numbers.
            return outputs
        if "value" in entries:
            outputs[VALUE_KEY] = _convert_to_floats(entries["value"], "value")
        if point and (missing := [name for name in self.variable_names if name not in point]):
            raise InputError(f"the variable {missing[0]} is missing")
        if multipliers and not point:
            raise InputError(f"there are multipliers, but {self.variable_names[0]} is missing")
        if not isinstance(nested := entries.get("multipliers", {}), Mapping):
            raise InputError("multipliers must be a dict from the constraints' labels to arrays")
        outputs |= {name: _convert_to_floats(value, name) for name, value in point.items()}
        return outputs | self._convert_multipliers({**nested, **multipliers})

    def list_unchecked(self, outputs: Outputs) -> list[str]:
        labels = [label for label in self.array_counts if not self.get_multiplier(outputs, label)]
        has_point = self.variable_names[0] in outputs
        return [f"the multiplier of {label}" for label in labels] if has_point else []

    def list_missing(self, outputs: Outputs, required_names: Sequence[str]) -> list[str]:
        """An answer without a point needs only its status, and one with a point needs none."""
        if not any(np.isfinite(outputs.get(name, np.nan)).any() for name in self.variable_names):
            is_missing = "status" in required_names and STATUS_KEY not in outputs
            return ["status"] if is_missing else []
        present = {label for label in self.array_counts if self.get_multiplier(outputs, label)}
        present |= {"status", "value"} if VALUE_KEY in outputs else {"status"}
        present |= {*self.variable_names} - self.array_counts.keys()
        return [
            name for name in required_names if name in self.output_names and name not in present
        ]

    def get_multiplier(self, outputs: Outputs, label: str) -> list[Array]:
        keys = (
            MULTIPLIER_KEY.format(label=label, index=i) for i in range(self.array_counts[label])
        )
        return [outputs[key] for key in keys if key in outputs]

    def _read_entries(self, result: Any) -> Mapping[str, Any]:
        names = self.variable_names
        if result is None or isinstance(result, str):
            return {"status": result}
        # SciPy's result is a dict too, whose numeric status depends on the function.
        if isinstance(result, Mapping) and not hasattr(result, "message"):
            return result
        if len(names) == 1:
            if isinstance(result, np.ndarray | list | Real):
                return {names[0]: result}
            attributes = [a for a in (*names, *POINT_ATTRIBUTES) if hasattr(result, a)][:1]
        else:
            attributes = [name for name in names if hasattr(result, name)]
        if len(attributes) < len(names):
            example = ", ".join(f"{name!r}: ..." for name in names)
            raise InputError(
                f"the solver returned {type(result).__name__}; return a dict such as {{{example}}}"
            )
        status = getattr(getattr(result, "info", result), "status", None)  # OSQP's is in `info`
        point = {name: getattr(result, a) for name, a in zip(names, attributes, strict=True)}
        return {"status": getattr(result, "message", status)} | point

    def _convert_multipliers(self, multipliers: Mapping[str, Any]) -> Outputs:
        outputs = {}
        for label, value in multipliers.items():
            if not _is_present(value):
                continue
            if (count := self.array_counts.get(label)) is None:
                raise InputError(f"the label {label!r} is none of {', '.join(self.array_counts)}")
            arrays, subject = value if count > 1 else [value], f"the multiplier of {label}"
            if not isinstance(arrays, list | tuple) or len(arrays) != count:
                raise InputError(f"{subject} must be a list of {count} arrays")
            for index, array in enumerate(arrays):
                key = MULTIPLIER_KEY.format(label=label, index=index)
                outputs[key] = _convert_to_floats(array, subject)
        return outputs


def parse_claim(status: str) -> Claim | None:
    """What `status` says about the problem, in the words of any of the usual solvers."""
    # SciPy appends the internal statuses of HiGHS in parentheses.
    letters = re.sub("[^a-z]", "", status.partition("(")[0].lower())
    letters = letters.replace("dualinfeasib", "unbounded")
    is_infeasible = re.search(
        "infeasib|not?feasible|constraints(are)?in(compatible|consistent)", letters
    )
    is_unbounded = "unbounded" in letters
    if (is_infeasible and is_unbounded) or re.search("no(solution|optimum)", letters):
        return Claim.NO_OPTIMUM
    if is_infeasible:
        return Claim.INFEASIBLE
    return Claim.UNBOUNDED if is_unbounded else None


def _is_present(value: object) -> bool:
    """A constraint without rows has no multiplier, for which a solver returns an empty array."""
    if isinstance(value, np.ndarray):
        return value.size > 0
    return bool(value) if isinstance(value, list) else value is not None


def _format_status(status: object) -> str:
    """A number is dropped, since solvers disagree on what each means."""
    status = getattr(status, "name", status)  # of an enum
    return "" if status is None or isinstance(status, Real | np.bool_) else str(status)


def _convert_to_floats(value: Any, subject: str) -> Array:
    try:
        array = np.asarray(to_dense(value) if sp.issparse(value) else value)
        if array.dtype.kind in "biufO":
            return array.astype(float)
    except TypeError, ValueError:
        pass
    raise InputError(f"{subject} must be an array of real numbers, not {value!r:.60}")


def _is_modified(original: Any, copy: Any) -> bool:
    if sp.issparse(original):
        return original.shape != copy.shape or bool((original != copy).nnz)
    if isinstance(original, np.ndarray) and original.dtype.kind in "biufc":
        return not np.array_equal(original, copy, equal_nan=True)
    if isinstance(original, list | tuple):
        return len(original) != len(copy) or any(map(_is_modified, original, copy, strict=True))
    return isinstance(original, Real) and repr(original) != repr(copy)
