"""The problems that a solver may have solved instead: changes to a family's data or constraints."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints import Equality, Inequality

from duality.diagnosis.family_causes import FamilyCause
from duality.diagnosis.family_evidence import get_variable_names
from duality.diagnosis.screening import expose_attributes
from duality.expressions.problem_inspection import get_named_constraints
from formulations.arrays import Matrix, to_dense

COMMON_FACTORS = (2, 0.5, -1)
FACTOR_DIGITS = (1, 2, 3, 4)  # a fitted factor is rounded to each in turn...
MAX_ROUNDING_ERROR = 0.01  # ...if that changes it by at most this fraction

type Data = Mapping[str, Any]
type PrimalBuilder = Callable[[dict[str, Any]], cp.Problem]


class Hypothesis(FamilyCause, ABC):
    @property
    def ignores_data(self) -> bool:
        """Whether the changed problem may be independent of one of the arguments."""
        return False

    @abstractmethod
    def build_problem(self, build_primal: PrimalBuilder, data: Data) -> cp.Problem:
        """The problem that the solver solves for `data`, if this hypothesis is true."""


@dataclass(frozen=True)
class DroppedConstraints(Hypothesis):
    labels: tuple[str, ...]

    @property
    def ignores_data(self) -> bool:
        return True

    def __str__(self) -> str:
        noun = "constraint" if len(self.labels) == 1 else "constraints"
        return f"ignores the {noun} {_join_names([f'`{label}`' for label in self.labels])}"

    def build_problem(self, build_primal: PrimalBuilder, data: Data) -> cp.Problem:
        problem = expose_attributes(build_primal(dict(data)))
        constraints = get_named_constraints(problem).items()
        return cp.Problem(problem.objective, [c for k, c in constraints if k not in self.labels])


@dataclass(frozen=True)
class ChangedRelation(Hypothesis):
    """`relation` is between the constraint's sides, which CVXPY stores as left ≤ right."""

    label: str
    was_equality: bool
    relation: Literal["≤", "≥", "="]

    def __str__(self) -> str:
        if self.was_equality:
            return f"treats the constraint `{self.label}` as an inequality"
        if self.relation == "=":
            return f"treats the constraint `{self.label}` as an equality"
        return f"reverses the constraint `{self.label}`"

    def build_problem(self, build_primal: PrimalBuilder, data: Data) -> cp.Problem:
        problem = expose_attributes(build_primal(dict(data)))
        constraints = get_named_constraints(problem)
        left, right = constraints[self.label].args
        relations = {"≤": left <= right, "≥": left >= right, "=": left == right}
        constraints[self.label] = relations[self.relation]
        return cp.Problem(problem.objective, list(constraints.values()))


@dataclass(frozen=True)
class AddedSignConstraint(Hypothesis):
    """The default bounds of `linprog`, and of the standard form of an LP."""

    variable: str

    def __str__(self) -> str:
        return f"optimal with the additional constraint {self.variable} ≥ 0"

    def build_problem(self, build_primal: PrimalBuilder, data: Data) -> cp.Problem:
        names = get_variable_names(problem := build_primal(dict(data)))
        added = [v >= 0 for v in problem.variables() if names[v.id] == self.variable]
        return cp.Problem(problem.objective, [*problem.constraints, *added])


@dataclass(frozen=True)
class DroppedRow(Hypothesis):
    names: tuple[str, ...]
    position: Literal["first", "last"]

    def __str__(self) -> str:
        return f"ignores the {self.position} row of {_join_names(self.names)}"

    def build_problem(self, build_primal: PrimalBuilder, data: Data) -> cp.Problem:
        rows = slice(1, None) if self.position == "first" else slice(-1)
        return build_primal({**data, **{name: data[name][rows] for name in self.names}})


@dataclass(frozen=True)
class ChangedArgument(Hypothesis):
    name: str

    @abstractmethod
    def compute_value(self, data: Data) -> Matrix: ...

    def build_problem(self, build_primal: PrimalBuilder, data: Data) -> cp.Problem:
        return build_primal({**data, self.name: self.compute_value(data)})


@dataclass(frozen=True)
class Dimension:
    """The length of an axis of the argument `name`."""

    name: str
    axis: int

    def __str__(self) -> str:
        return f"{self.name}.shape[{self.axis}]" if self.axis else f"len({self.name})"

    def get_length(self, data: Data) -> int:
        return np.shape(data[self.name])[self.axis]


@dataclass(frozen=True)
class ScaledArgument(ChangedArgument):
    """The argument times `factor`, and times `dimension` to the power `exponent` of ±1."""

    factor: float
    dimension: Dimension | None = None
    exponent: int = 1

    @property
    def ignores_data(self) -> bool:
        return self.factor == 0

    def __str__(self) -> str:
        if self.factor == 0:
            return f"optimal for {self.name} = 0"
        numerator, denominator, magnitude = [self.name], [], abs(self.factor)
        if self.dimension and self.exponent > 0:
            numerator.insert(0, str(self.dimension))
        if magnitude < 1 and 1 / magnitude == round(1 / magnitude):
            denominator.append(f"{1 / magnitude:g}")
        elif magnitude != 1:
            numerator.insert(0, f"{magnitude:g}")
        if self.dimension and self.exponent < 0:
            denominator.append(str(self.dimension))
        text = ("−" if self.factor < 0 else "") + "·".join(numerator)
        if denominator:
            text += "/" + ("({})" if len(denominator) > 1 else "{}").format("·".join(denominator))
        return f"optimal for {text}"

    def compute_value(self, data: Data) -> Matrix:
        length = self.dimension.get_length(data) if self.dimension else 1
        return scale_value(data[self.name], self.factor * length**self.exponent)


@dataclass(frozen=True)
class ConstantArgument(ChangedArgument):
    value: float

    @property
    def ignores_data(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"optimal for {self.name} = {self.value:g}"

    def compute_value(self, data: Data) -> Matrix:
        value = data[self.name]
        return np.full(np.shape(value), float(self.value)) if np.ndim(value) else float(self.value)


class Transform(Enum):
    """Each value is a template for the name of the argument."""

    SQUARE = "{}²"
    ROOT = "√{}"
    INVERSE = "1/{}"
    COMPLEMENT = "1 − {}"
    TRANSPOSE = "the transpose of {}"
    DIAGONAL = "the diagonal of {}"
    TRIANGLE = "one triangle of {}"


TRANSFORMS: dict[Transform, Callable[[Matrix], Matrix]] = {
    Transform.SQUARE: np.square,
    Transform.ROOT: np.sqrt,
    Transform.INVERSE: lambda value: 1 / value,
    Transform.COMPLEMENT: lambda value: 1 - value,
    Transform.TRANSPOSE: np.transpose,
    Transform.DIAGONAL: lambda M: np.diag(np.diag(M)),
    Transform.TRIANGLE: lambda M: (np.triu(M) + np.triu(M).T) / 2,  # as in a quadratic form
}
ELEMENTWISE_TRANSFORMS = (Transform.SQUARE, Transform.ROOT, Transform.INVERSE, Transform.COMPLEMENT)
MATRIX_TRANSFORMS = (Transform.TRANSPOSE, Transform.DIAGONAL, Transform.TRIANGLE)


@dataclass(frozen=True)
class TransformedArgument(ChangedArgument):
    transform: Transform

    def __str__(self) -> str:
        return f"optimal for {self.transform.value.format(self.name)}"

    def compute_value(self, data: Data) -> Matrix:
        value = data[self.name]
        return TRANSFORMS[self.transform](to_dense(value) if sp.issparse(value) else value)


def scale_value(value: Matrix, factor: float) -> Matrix:
    return (np.asarray(value) if isinstance(value, list | tuple) else value) * float(factor)


def list_numeric_names(data: Data) -> list[str]:
    """The arguments that are numbers or arrays of numbers, with the scalars first."""
    types = int | float | np.number | np.ndarray
    names = [
        name
        for name, value in data.items()
        if sp.issparse(value)
        or (isinstance(value, types) and np.asarray(value).dtype.kind in "fiu")
    ]
    return sorted(names, key=lambda name: np.ndim(data[name]) > 0)


def generate_fixed_hypotheses(problem: cp.Problem, samples: Sequence[Data]) -> Iterator[Hypothesis]:
    """Those without a fitted number, the most plausible first. `problem` is of `samples[0]`."""
    data, constraints = samples[0], get_named_constraints(expose_attributes(problem))
    yield from (DroppedConstraints((label,)) for label in constraints)
    if len(constraints) > 1:
        yield DroppedConstraints(tuple(constraints))
    for label, constraint in constraints.items():
        if isinstance(constraint, Equality):
            yield from (ChangedRelation(label, True, "≤"), ChangedRelation(label, True, "≥"))
        elif isinstance(constraint, Inequality):
            yield from (ChangedRelation(label, False, "="), ChangedRelation(label, False, "≥"))
    yield from map(AddedSignConstraint, get_variable_names(problem).values())
    for name in list_numeric_names(data):
        yield from (ScaledArgument(name, factor) for factor in (0, *COMMON_FACTORS))
        if len(shape := np.shape(data[name])) < 2:
            yield ConstantArgument(name, 1)
            yield from (TransformedArgument(name, t) for t in ELEMENTWISE_TRANSFORMS)
        elif len(shape) == 2 and shape[0] == shape[1]:
            yield from (TransformedArgument(name, t) for t in MATRIX_TRANSFORMS)
    for dimensions in _group_dimensions(samples):
        if names := tuple(dimension.name for dimension in dimensions if dimension.axis == 0):
            yield from (DroppedRow(names, "last"), DroppedRow(names, "first"))


def generate_fitted_hypotheses(
    name: str, factor: float, samples: Sequence[Data]
) -> Iterator[Hypothesis]:
    """Those that multiply `name` by about `factor` on `samples[0]`, the shortest first."""
    data = samples[0]
    # If a length is the same on all samples, nothing distinguishes it from a number.
    dimensions = [
        group[0]
        for group in _group_dimensions(samples)
        if len({group[0].get_length(sample) for sample in samples}) > 1
    ]
    for digits in FACTOR_DIGITS:
        yield from (ScaledArgument(name, rounded) for rounded in _round_factor(factor, digits))
        for dimension in dimensions:
            for exponent in (1, -1) if (length := dimension.get_length(data)) else ():
                for rounded in _round_factor(factor / length**exponent, digits):
                    yield ScaledArgument(name, rounded, dimension, exponent)
        if not np.ndim(data[name]):
            values = _round_factor(factor * data[name], digits)
            yield from (ConstantArgument(name, value) for value in values)


def _round_factor(factor: float, digits: int) -> list[float]:
    """A factor below 1 may also be the reciprocal of an integer, such as 1/3."""
    rounded = [float(f"{factor:.{digits}g}")]
    if 0 < factor < 1 and (divisor := float(f"{1 / factor:.{digits}g}")).is_integer():
        rounded.append(1 / divisor)
    return [value for value in rounded if math.isclose(value, factor, rel_tol=MAX_ROUNDING_ERROR)]


def _group_dimensions(samples: Sequence[Data]) -> list[list[Dimension]]:
    """The axes of the arrays, grouped if their lengths agree on all `samples`."""
    groups = defaultdict(list)
    for name in list_numeric_names(samples[0]):
        for axis in range(min(np.ndim(sample.get(name, 0)) for sample in samples)):
            dimension = Dimension(name, axis)
            groups[tuple(map(dimension.get_length, samples))].append(dimension)
    return [sorted(group, key=lambda dimension: dimension.axis) for group in groups.values()]


def _join_names(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
