"""The small changes to a user's problem that could correct it.

An `Edit` addresses a node by its path in the expression tree, so that the same edit applies to the
problem that the user's function builds from any instance.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from itertools import chain, product
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints import Equality, Inequality

from duality.diagnosis.expression_text import ExpressionFormatter
from duality.diagnosis.screening import expose_attributes
from duality.expressions import cvxpy_adapter
from duality.expressions.cvxpy_adapter import Node, replace_arguments
from duality.expressions.problem_inspection import (
    declare_problem_curvature,
    get_objective_sign,
    to_dense_array,
)
from formulations.arrays import Array

type Location = str | int | None  # OBJECTIVE, the index of a constraint, or None for a new one
type Path = tuple[int, ...]  # indices into `args`, from the root
type Entries = Iterator[tuple[Edit, Candidate]]

OBJECTIVE = "objective"
NUMERIC_FACTORS = {"2": 2, "1/2": 0.5, "4": 4, "1/4": 0.25}
TERM_COEFFICIENTS = {"{}": 1, "{}/2": 0.5, "{}/4": 0.25, "2*{}": 2}
RELATIONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq}
VECTOR_NORMS = {"1": 1, "2": 2, "∞": math.inf}
MATRIX_NORMS: dict[str, float | str] = {"nuclear": "nuc", "spectral": 2, "Frobenius": "fro"}


class EditKind(Enum):
    """Each value is a category, and the template of an entry of `slips`."""

    SENSE = "sense", "Minimize and Maximize are swapped"
    NEGATED_PROBLEM = "sense", "the objective is negated and its sense is swapped"
    SIGN = "sign", "{target} has the wrong sign"
    FACTOR = "factor", "{target} must be multiplied by {operand}"
    MISSING_TERM = "missing term", "{target} lacks the term {operand}"
    SURPLUS_TERM = "surplus term", "{target} must be removed"
    MISSING_CONSTRAINT = "missing constraint", "the constraint {operand} is missing"
    SURPLUS_CONSTRAINT = "surplus constraint", "{target} must be removed"
    REVERSED = "relation", "{target} is reversed"
    RELATION = "relation", "{target} must be {operand}"
    TRANSPOSE = "transpose", "{target} must be transposed"
    NORM = "norm", "{target} must be {operand}"
    DATA = "data", "{target} must be replaced by {operand}"

    def __init__(self, category: str, template: str) -> None:
        self.category, self.template = category, template


@dataclass(frozen=True)
class Edit:
    """`target` is the text of the node, with the numbers of one instance, so it is not compared."""

    kind: EditKind
    location: Location
    path: Path = ()
    operand: str = ""
    target: str = field(default="", compare=False)

    def describe(self) -> str:
        return self.kind.template.format(target=self.target, operand=self.operand)


class Candidate(NamedTuple):
    """`offset` is set if the edit only adds that constant, so that it needs no solve."""

    build_problem: Callable[[], cp.Problem]
    offset: float | None = None


class ProblemEditor:
    """Generates the edits of `problem`, which the user's function built from `data`."""

    def __init__(self, problem: cp.Problem, data: Mapping[str, object]) -> None:
        self.problem, self.arrays = expose_attributes(problem), _extract_real_arrays(data)
        self.scalars = {name: float(a) for name, a in self.arrays.items() if not a.ndim}
        self.lengths: dict[str, int] = {}
        for name, array in sorted(self.arrays.items(), key=lambda item: item[1].ndim):
            for axis, length in enumerate(array.shape):
                self.lengths[f"{name}.shape[{axis}]" if axis else f"len({name})"] = length
        self.format_node = ExpressionFormatter(self.problem, self.arrays).format_node
        self.roots: dict[Location, Node] = {OBJECTIVE: self.problem.objective}
        self.roots |= enumerate(self.problem.constraints)
        self.nodes = [
            (location, path, node)
            for location, root in self.roots.items()
            for path, node in _walk_arguments(root)
        ]

    def generate_edits(self) -> Entries:
        """The edits, with the simplest first."""
        data_factors: dict[str, float] = {}
        for name, value in (self.scalars | self.lengths).items():
            if value:
                data_factors |= {name: value, f"1/{name}": 1 / value}
            if value and name in self.scalars:
                data_factors |= {f"{name}²": value**2, f"1/{name}²": value**-2}
        return chain(
            self._edit_sense(),
            self._edit_signs(),
            self._edit_relations(),
            self._edit_factors(NUMERIC_FACTORS),
            self._edit_norms(),
            self._edit_matrices(),
            self._add_constants(),
            self._add_constraints(),
            self._edit_factors(data_factors),
            self._remove_terms(),
            self._add_terms(),
            self._exchange_data(),
            self._invert_vectors(),
        )

    def _edit_sense(self) -> Entries:
        sense = cp.Maximize if get_objective_sign(self.problem) > 0 else cp.Minimize
        value = self.problem.objective.expr
        yield self._replace(EditKind.SENSE, OBJECTIVE, (), lambda _: sense(value))
        yield self._replace(EditKind.NEGATED_PROBLEM, OBJECTIVE, (), lambda _: sense(-value))

    def _edit_signs(self) -> Entries:
        for location, path, node in self.nodes:
            parent = self._get_node(location, path[:-1])
            if isinstance(parent, cp.Constraint):
                # Against 0 this is a reversal, and in an equality either side has the same effect.
                is_redundant = isinstance(parent, Equality) and path == (0,)
                is_editable = not is_redundant and not any(map(_is_zero, parent.args))
            elif isinstance(parent, cp.Expression):
                is_argument = not parent.is_atom_affine() and not node.is_constant()
                is_editable = is_argument or isinstance(parent, cp.AddExpression)
            else:
                is_editable = True
            if is_editable and not _is_zero(node):
                yield self._replace(EditKind.SIGN, location, path, operator.neg)

    def _edit_relations(self) -> Entries:
        for index, constraint in enumerate(self.problem.constraints):
            replace = partial(self._replace, location=index, path=())
            yield replace(EditKind.SURPLUS_CONSTRAINT, transform=lambda _: None)
            if isinstance(constraint, Inequality):
                yield replace(EditKind.REVERSED, transform=lambda c: c.args[0] >= c.args[1])
                relations = {"an equality": lambda c: c.args[0] == c.args[1]}
                if constraint.expr.ndim == 2 and len(set(constraint.shape)) == 1:
                    relations["a semidefinite inequality"] = lambda c: c.expr << 0
            elif isinstance(constraint, Equality):
                relations = {
                    "an inequality, with <=": lambda c: c.args[0] <= c.args[1],
                    "an inequality, with >=": lambda c: c.args[0] >= c.args[1],
                }
            elif isinstance(constraint, cp.PSD):
                yield replace(EditKind.REVERSED, transform=lambda c: c.expr << 0)
                relations = {"an entrywise inequality": lambda c: c.expr >= 0}
            else:
                continue
            for text, transform in relations.items():
                yield replace(EditKind.RELATION, transform=transform, operand=text)

    def _edit_factors(self, factors: Mapping[str, float]) -> Entries:
        for location, path, node in self.nodes:
            parent = self._get_node(location, path[:-1])
            if isinstance(parent, Equality | Inequality):  # one side suffices: the bound, if any
                is_bound = path == ((0,) if parent.args[0].is_constant() else (1,))
                is_editable = is_bound and not any(map(_is_zero, parent.args))
            else:
                is_editable = isinstance(parent, cp.AddExpression | cp.Minimize | cp.Maximize)
            if is_editable and not _is_zero(node):
                for text, factor in factors.items():
                    scale = partial(operator.mul, factor)
                    yield self._replace(EditKind.FACTOR, location, path, scale, text)

    def _edit_norms(self) -> Entries:
        for location, path, node in self.nodes:
            replace = partial(self._replace, EditKind.NORM, location, path)
            norms: dict[str, float | str] = {}
            if isinstance(node, cp.Pnorm | cp.norm1 | cp.norm_inf):
                norms |= VECTOR_NORMS
                if isinstance(node, cp.Pnorm) and node.p > 1:
                    norms[f"{float(node.p / (node.p - 1)):g}"] = node.p / (node.p - 1)
                for text, p in norms.items():
                    yield replace(partial(_replace_vector_norm, p), f"the {text}-norm")
                yield replace(cp.square, "squared")
            elif isinstance(node, cp.normNuc | cp.sigma_max):
                for text, p in MATRIX_NORMS.items():
                    yield replace(
                        partial(lambda p, n: cp.norm(n.args[0], p), p), f"the {text} norm"
                    )
            elif isinstance(node, cp.quad_over_lin) and not node.shape:
                yield replace(lambda n: cp.pnorm(n.args[0], 2), "the 2-norm, not its square")

    def _edit_matrices(self) -> Entries:
        for location, path, node in self.nodes:
            if _is_data(node) and node.ndim == 2 and len(set(node.shape)) == 1:
                yield self._replace(EditKind.TRANSPOSE, location, path, lambda n: n.T)
                yield self._replace(EditKind.DATA, location, path, _invert_matrix, "its inverse")

    def _invert_vectors(self) -> Entries:
        for location, path, node in self.nodes:
            if _is_data(node) and node.ndim == 1:
                vector = to_dense_array(cvxpy_adapter.get_constant_value(node))
                if vector.all():
                    transform = partial(lambda value, _: cp.Constant(value), 1 / vector)
                    yield self._replace(EditKind.DATA, location, path, transform, "its reciprocal")

    def _exchange_data(self) -> Entries:
        arrays = self.arrays | {"1": np.array(1.0)}
        for (location, path, node), (name, array) in product(self.nodes, arrays.items()):
            if _is_data(node) and node.shape == array.shape:
                transform = partial(lambda value, _: cp.Constant(value), array)
                yield self._replace(EditKind.DATA, location, path, transform, name)

    def _add_constants(self) -> Entries:
        constants = {"1": 1.0} | self.scalars | self.lengths
        constants |= {f"log({name})": math.log(n) for name, n in self.lengths.items()}
        for name, array in self.arrays.items():
            constants[f"sum_squares({name})"] = float(np.sum(array**2))
            if array.ndim:
                constants[f"sum({name})"] = float(array.sum())
        for text, offset in _generate_multiples(constants, TERM_COEFFICIENTS):
            edit, candidate = self._add_term(OBJECTIVE, (0,), text, offset)
            yield edit, candidate._replace(offset=offset)
        for location, path, node in self.nodes:  # as in the conjugates of log and entr
            parent = self._get_node(location, path[:-1])
            is_argument = isinstance(parent, cp.Expression) and not parent.is_atom_affine()
            if is_argument and not node.is_constant():
                for text, offset in _generate_multiples({"1": 1.0}, {"{}": 1}):
                    yield self._add_term(location, path, text, offset)

    def _add_terms(self) -> Entries:
        for variable in self.problem.variables():
            name = self.format_node(variable)
            linear = {f"sum({name})": cp.sum(variable)}
            linear |= {t: e for t, e in self._generate_products(variable) if not e.shape}
            quadratic = {f"sum_squares({name})": cp.sum_squares(variable)}
            for text, term in chain(
                _generate_multiples(linear, {"{}": 1}),
                _generate_multiples(quadratic, TERM_COEFFICIENTS),
            ):
                yield self._add_term(OBJECTIVE, (0,), text, term)

    def _remove_terms(self) -> Entries:
        for location, path, node in self.nodes:
            if isinstance(self._get_node(location, path[:-1]), cp.AddExpression):
                zero = partial(lambda shape, _: cp.Constant(np.zeros(shape)), node.shape)
                yield self._replace(EditKind.SURPLUS_TERM, location, path, zero)

    def _add_constraints(self) -> Entries:
        for text, constraint in chain.from_iterable(
            self._generate_constraints(v) for v in self.problem.variables() if v.is_real()
        ):
            if any(self._bounds_same_expression(constraint, c) for c in self.problem.constraints):
                continue  # that constraint has a wrong bound, and none is missing
            constraints = [*self.problem.constraints, constraint]
            build = partial(cp.Problem, self.problem.objective, constraints)
            yield Edit(EditKind.MISSING_CONSTRAINT, None, (), text), Candidate(build)

    def _bounds_same_expression(self, first: cp.Constraint, second: cp.Constraint) -> bool:
        return (
            isinstance(first, Inequality)
            and isinstance(second, Inequality)
            and any(
                type(a) is type(b)
                and not a.is_constant()
                and self.format_node(a) == self.format_node(b)
                for a, b in zip(first.args, second.args, strict=True)
            )
        )

    def _generate_constraints(self, variable: cp.Variable) -> Iterator[tuple[str, cp.Constraint]]:
        """The constraints that stationarity and the domain of a conjugate usually give."""
        name, bounds = self.format_node(variable), {"1": 1.0} | self.scalars
        forms = {name: variable, **dict(self._generate_products(variable))}
        if variable.ndim:
            forms[f"sum({name})"] = cp.sum(variable)
        if variable.ndim == 2 and len(set(variable.shape)) == 1:
            forms |= {f"trace({name})": cp.trace(variable), f"diag({name})": cp.diag(variable)}
            yield f"{name} >> 0", variable >> 0
        for text, form in forms.items():
            sides: dict[str, float | Array] = {"0": 0.0, **bounds}
            if form is variable:
                sides |= {f"-{key}": -bound for key, bound in bounds.items()}
            sides |= {k: a for k, a in self.arrays.items() if a.ndim and a.shape == form.shape}
            for (key, side), (symbol, relate) in product(sides.items(), RELATIONS.items()):
                yield f"{text} {symbol} {key}", relate(form, side)
            if form.ndim == 1:
                for (key, bound), (order, p) in product(bounds.items(), VECTOR_NORMS.items()):
                    yield f"norm({text}, {order}) <= {key}", cp.norm(form, p) <= bound

    def _generate_products(self, variable: cp.Variable) -> Iterator[tuple[str, cp.Expression]]:
        for name, array in self.arrays.items():
            factors = {name: array, f"{name}.T": array.T} if array.ndim == 2 else {name: array}
            for text, factor in factors.items():
                if variable.ndim == 1 and factor.shape[-1:] == variable.shape:
                    yield f"{text} @ {self.format_node(variable)}", factor @ variable

    def _add_term(
        self, location: Location, path: Path, text: str, term: cp.Expression | float
    ) -> tuple[Edit, Candidate]:
        return self._replace(EditKind.MISSING_TERM, location, path, lambda n: n + term, text)

    def _replace(
        self,
        kind: EditKind,
        location: Location,
        path: Path,
        transform: Callable[[Node], Node | None],
        operand: str = "",
    ) -> tuple[Edit, Candidate]:
        def build_problem() -> cp.Problem:
            root = _transform_node(self.roots[location], path, transform)
            objective, *constraints = (self.roots | {location: root}).values()
            problem = cp.Problem(objective, [c for c in constraints if c is not None])
            return problem if problem.is_dcp() else declare_problem_curvature(problem)

        return Edit(kind, location, path, operand), Candidate(build_problem)

    def format_target(self, edit: Edit) -> str:
        if edit.location is None:
            return ""
        root, text = self.roots[edit.location], self.format_node
        if edit.location == OBJECTIVE:
            subject, is_whole = "the objective", len(edit.path) <= 1
        else:
            subject, is_whole = f"the constraint `{text(root)}`", not edit.path
        if is_whole:
            return subject
        return f"`{text(self._get_node(edit.location, edit.path))}` in {subject}"

    def _get_node(self, location: Location, path: Path) -> Node:
        node = self.roots[location]
        for index in path:
            node = node.args[index]
        return node


def _extract_real_arrays(data: Mapping[str, object]) -> dict[str, Array]:
    arrays = {
        name: to_dense_array(value)
        for name, value in data.items()
        if isinstance(value, int | float | np.generic | np.ndarray) or sp.issparse(value)
    }
    return {
        name: array.astype(float)
        for name, array in arrays.items()
        if array.dtype.kind in "iuf" and array.size and np.isfinite(array).all()
    }


def _walk_arguments(node: Node, path: Path = ()) -> Iterator[tuple[Path, cp.Expression]]:
    """The expressions below `node`, down to the roots of the constant subtrees."""
    for index, argument in enumerate(getattr(node, "args", ())):
        if isinstance(argument, cp.Expression):
            yield (*path, index), argument
            if not argument.is_constant() or isinstance(argument, cp.AddExpression):
                yield from _walk_arguments(argument, (*path, index))


def _transform_node(
    node: Node, path: Sequence[int], transform: Callable[[Node], Node | None]
) -> Node | None:
    if not path:
        return transform(node)
    arguments = list(node.args)
    arguments[path[0]] = _transform_node(arguments[path[0]], path[1:], transform)
    return replace_arguments(node, arguments)


def _generate_multiples[Term: (float, cp.Expression)](
    terms: Mapping[str, Term], coefficients: Mapping[str, float]
) -> Iterator[tuple[str, Term]]:
    for (template, coefficient), (name, term) in product(coefficients.items(), terms.items()):
        yield template.format(name), coefficient * term
        yield "-" + template.format(name), -coefficient * term


def _replace_vector_norm(p: float | str, norm: cp.Expression) -> cp.Expression:
    if norm.axis is None:
        return cp.norm(cp.vec(norm.args[0], order="F"), p)
    return cp.norm(norm.args[0], p, axis=norm.axis, keepdims=norm.keepdims)


def _invert_matrix(node: cp.Expression) -> cp.Expression:
    matrix = to_dense_array(cvxpy_adapter.get_constant_value(node))
    inverse = np.linalg.pinv(matrix)
    return cp.Constant((inverse + inverse.T) / 2 if np.allclose(matrix, matrix.T) else inverse)


def _is_data(node: cp.Expression) -> bool:
    return isinstance(node, cp.Constant | cp.Parameter | cvxpy_adapter.Wrap) and node.is_constant()


def _is_zero(node: cp.Expression) -> bool:
    return node.is_constant() and node.is_zero()
