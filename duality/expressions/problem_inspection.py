"""Validate a user's problem, name its variables and constraints, and access their values."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from textwrap import shorten
from typing import Any, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from duality.expressions.cvxpy_adapter import (
    WARNING_PATTERNS,
    Node,
    RealEquivalent,
    Wrap,
    nsd_wrap,
    replace_arguments,
    set_leaf_value,
    substitute_nodes,
)
from formulations import InputError
from formulations.arrays import Array, Matrix

# An eigenvalue of the wrong sign up to this fraction of the largest one is a rounding error.
EIGENVALUE_TOLERANCE = 1e-11
_MAX_EXPRESSION_LENGTH = 100  # characters, in an error message


def require_convex(problem: cp.Problem, require_values: bool = True) -> None:
    """Raise InputError unless `problem` is continuous and DCP.

    With `require_values`, every parameter must also have a value.
    """
    if not isinstance(problem, cp.Problem):
        raise InputError(f"expected a cvxpy.Problem, got {type(problem).__name__}")
    if not problem.variables():
        raise InputError("the problem has no variables")
    for variable in problem.variables():
        for kind in ("boolean", "integer"):
            if variable.attributes[kind] is not False:
                raise InputError(f"the variable {variable.name()} is {kind}: not a convex problem")
    for constraint in problem.constraints:
        if isinstance(constraint, cp.FiniteSet):
            text = abbreviate_expression(constraint.args[0])
            raise InputError(f"{text} is constrained to a finite set: not convex")
    nodes = {"the objective": problem.objective, **get_named_constraints(problem)}
    for name, node in nodes.items():
        node = _map_quadratic_forms(node, _normalise_quadratic_form)
        if not node.is_dcp():
            cause = _describe_dcp_violation(node)
            if problem.is_dgp():
                cause += (
                    ". This is a geometric program: restate it in the logarithms of its "
                    "variables, where a posynomial becomes a cp.log_sum_exp"
                )
            raise InputError(f"{name} is not convex by CVXPY's rules (DCP): {cause}")
    if require_values:
        for parameter in problem.parameters():
            if parameter.value is None:
                raise InputError(f"the parameter {parameter.name()} has no value")


def _map_quadratic_forms(
    node: Node, transform: Callable[[cp.QuadForm, Matrix], cp.Expression]
) -> Node:
    """Replace each quad_form of a constant matrix by `transform(quad_form, matrix)`."""
    if not hasattr(node, "args"):  # the constraint list inside partial_optimize
        return node
    arguments = [_map_quadratic_forms(argument, transform) for argument in node.args]
    if any(new is not old for new, old in zip(arguments, node.args, strict=True)):
        node = replace_arguments(node, arguments)
    if isinstance(node, cp.QuadForm) and isinstance(node.args[1], cp.Constant):
        return transform(node, node.args[1].value)
    return node


def _normalise_quadratic_form(form: cp.QuadForm, matrix: Matrix) -> cp.Expression:
    """Scale up a matrix so small that CVXPY calls its quad_form both convex and concave."""
    if not form.is_atom_affine():
        return form
    return cp.QuadForm(form.args[0], matrix / (abs(matrix).max() or 1))


def _declare_curvature(node: Node) -> Node:
    """Declare the curvature of each quad_form in `node` from its eigenvalues."""

    def wrap_matrix(form: cp.QuadForm, matrix: Matrix) -> cp.Expression:
        for sign in (1, -1):
            eigenvalues = np.linalg.eigvalsh(signed := sign * to_dense_array(matrix))
            if eigenvalues[0] >= -EIGENVALUE_TOLERANCE * abs(eigenvalues[-1]):
                wrapped = cp.QuadForm(form.args[0], cp.psd_wrap(signed))
                return wrapped if sign > 0 else -wrapped
        return form

    return _map_quadratic_forms(node, wrap_matrix)


def require_real(problem: cp.Problem) -> None:
    for leaf in problem.variables() + problem.parameters() + problem.constants():
        if leaf.is_complex():
            raise InputError(f"{abbreviate_expression(leaf)} is complex; use real numbers")


def _describe_dcp_violation(node: Node) -> str:
    for argument in node.args:
        if not argument.is_dcp():
            return _describe_dcp_violation(argument)
    if isinstance(node, cp.Expression):
        hints = (
            f"; {abbreviate_expression(a)} has no known sign, so if it is nonnegative, make it "
            "one Parameter with nonneg=True"
            for a in node.args
            if isinstance(node, cp.multiply | cp.MulExpression)
            and a.is_constant()
            and a.parameters()
            and not (a.is_nonneg() or a.is_nonpos())
        )
        return f"{abbreviate_expression(node)} is neither convex nor concave{''.join(hints)}"
    nonaffine = [argument for argument in node.args if not argument.is_affine()]
    curvatures = (f"{abbreviate_expression(a)} is {a.curvature.lower()}" for a in nonaffine)
    return f"in {abbreviate_expression(node)}, {' and '.join(curvatures)}"


def abbreviate_expression(node: Node) -> str:
    return shorten(str(node), _MAX_EXPRESSION_LENGTH, placeholder=" …")


def _make_unique(names: Iterable[str]) -> Iterator[str]:
    """Append a number to each repeated name: x, x (2), x (3)."""
    counts: Counter[str] = Counter()
    for name in names:
        counts[name] += 1
        while counts[name] > 1:
            name = f"{name} ({counts[name]})"
            counts[name] += 1
        yield name


def get_named_constraints(problem: cp.Problem) -> dict[str, cp.Constraint]:
    """The constraints by label. An unlabelled one at index k is named "constraint k"."""
    names = (c.label or f"constraint {k}" for k, c in enumerate(problem.constraints))
    return dict(zip(_make_unique(names), problem.constraints, strict=True))


def get_named_variables(problem: cp.Problem) -> dict[str, cp.Variable]:
    variables = problem.variables()
    return dict(zip(_make_unique(v.name() for v in variables), variables, strict=True))


def get_objective_sign(problem: cp.Problem) -> float:
    """1 for a minimisation and −1 for a maximisation."""
    return -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0


def to_dense_array(value: ArrayLike | sp.sparray) -> Array:
    return cast("sp.sparray", value).toarray() if sp.issparse(value) else np.asarray(value)


def flatten_array(value: ArrayLike | sp.sparray) -> Array:
    """`value` as a dense vector, in CVXPY's column-major order."""
    return to_dense_array(value).ravel(order="F")


def get_dense_value(leaf: cp.Expression) -> Any:
    """The value of a variable or parameter as an array, or None: as untyped as `leaf.value`."""
    value = leaf.value_sparse if leaf.attributes["sparsity"] else leaf.value
    return None if value is None else to_dense_array(value)


def get_values(problem: cp.Problem) -> dict[str, Array]:
    """The current values of the variables, by name."""
    return {name: get_dense_value(v) for name, v in get_named_variables(problem).items()}


def validate_shape(array: Array, shape: tuple[int, ...], subject: str) -> Array:
    """`array` in `shape`, from which it may differ only by axes of length 1."""
    if np.squeeze(array).shape != tuple(length for length in shape if length != 1):
        raise InputError(f"{subject} has shape {array.shape}, not {shape}")
    return array.reshape(shape)


def assign_values(problem: cp.Problem, values: dict[str, Array]) -> None:
    """The inverse of `get_values`. The values need not satisfy the variables' attributes."""
    for name, variable in get_named_variables(problem).items():
        set_leaf_value(variable, values[name])


def get_multipliers(problem: cp.Problem) -> dict[str, Any]:
    """The `dual_value` of each constraint that has one, by label."""
    # A constraint listed twice holds the multiplier of only one of its copies.
    copies = Counter(c.id for c in problem.constraints)
    return {
        name: c.dual_value
        for name, c in get_named_constraints(problem).items()
        if copies[c.id] == 1 and all(v.value is not None for v in c.dual_variables)
    }


@contextmanager
def preserve_values(problem: cp.Problem) -> Iterator[None]:
    """Restore the values of the variables and multipliers of `problem` on exit."""
    leaves = problem.variables() + [v for c in problem.constraints for v in c.dual_variables]
    saved_values = [
        get_dense_value(leaf) if leaf.attributes["sparsity"] else leaf.value for leaf in leaves
    ]
    try:
        yield
    finally:
        for leaf, value in zip(leaves, saved_values, strict=True):
            set_leaf_value(leaf, value)


@contextmanager
def suppress_cvxpy_warnings() -> Iterator[None]:
    """Hide the warnings that internal solves cause, on which the user cannot act."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        for message in WARNING_PATTERNS:
            warnings.filterwarnings("ignore", message)
        yield


def walk_expression(expression: Node) -> Iterator[Node]:
    """`expression` and all its subexpressions, in pre-order."""
    yield expression
    for argument in getattr(expression, "args", ()):
        yield from walk_expression(argument)


def is_complex(problem: cp.Problem) -> bool:
    return any(
        leaf.is_complex()
        for leaf in problem.variables() + problem.parameters() + problem.constants()
    )


def convert_to_real(problem: cp.Problem) -> RealEquivalent:
    problem = freeze_parameters(problem)
    labels = get_named_constraints(problem)
    try:
        labels = {label: _rewrite_complex(c) for label, c in labels.items()}
        objective = _rewrite_complex(problem.objective)
    except ValueError as error:
        raise InputError(
            f"a constant that is nearly imaginary is used as imaginary: {error}"
        ) from None
    variables = get_named_variables(problem)
    structure = [c for v in variables.values() if v.is_complex() for c in _list_structure(v)]
    return RealEquivalent(cp.Problem(objective, [*labels.values(), *structure]), labels, variables)


def _rewrite_complex(node: Node) -> Node:
    """Replace the nodes that CVXPY's split into real and imaginary parts rounds or rejects."""
    if not hasattr(node, "args"):  # the constraint list inside partial_optimize
        return node
    if isinstance(node, cp.Constant) and node.is_imag() and abs(node.value.real).max():
        # CVXPY drops a real part below 1e-5.
        return cp.Constant(node.value.real) + cp.Constant(1j * node.value.imag)
    arguments = [_rewrite_complex(argument) for argument in node.args]
    if any(new is not old for new, old in zip(arguments, node.args, strict=True)):
        node = replace_arguments(node, arguments)
    if isinstance(node, cp.quad_over_lin) and arguments[0].is_complex():
        parts = (cp.real(arguments[0]), cp.imag(arguments[0]))
        if node.axis is not None:
            return sum(replace_arguments(node, [part, arguments[1]]) for part in parts)
        stacked = cp.hstack([cp.vec(part, order="F") for part in parts])
        return cp.reshape(cp.quad_over_lin(stacked, arguments[1]), node.shape, order="F")
    if isinstance(node, cp.QuadForm) and arguments[1].is_complex():
        x, P = cp.vec(arguments[0], order="F"), arguments[1]
        while isinstance(P, Wrap):
            (P,) = P.args
        blocks = cp.bmat([[cp.real(P), -cp.imag(P)], [cp.imag(P), cp.real(P)]])
        wrap = cp.psd_wrap if is_convex_form(node) else nsd_wrap
        return cp.QuadForm(cp.hstack([cp.real(x), cp.imag(x)]), wrap(blocks))
    return node


def _list_structure(variable: cp.Variable) -> list[cp.Constraint]:
    """The attributes of a complex variable that its real and imaginary parts do not inherit."""
    attributes, is_absent = variable.attributes, np.ones(variable.shape, dtype=bool)
    if attributes["symmetric"]:
        return [cp.upper_tri(variable) == cp.upper_tri(cp.swapaxes(variable, -1, -2))]
    if variable.is_imag() and variable.is_hermitian():
        raise InputError(f"the variable {variable.name()} is both imaginary and Hermitian")
    if attributes["diag"]:
        is_absent = np.triu(is_absent, 1) | np.tril(is_absent, -1)
    elif attributes["sparsity"]:
        is_absent[tuple(attributes["sparsity"])] = False
    else:
        return []
    return [variable[is_absent] == 0] if is_absent.any() else []


def count_entries(problem: cp.Problem) -> int:
    """The stored entries of all constants, parameters and variables."""
    leaves = problem.constants() + problem.parameters()
    return sum(np.size(leaf.value) for leaf in leaves) + sum(v.size for v in problem.variables())


def freeze_parameters(problem: cp.Problem) -> cp.Problem:
    """The problem with each parameter replaced by its current value."""
    if not (constants := {id(p): cp.Constant(get_dense_value(p)) for p in problem.parameters()}):
        return problem
    constraints = [
        substitute_nodes(c, constants).set_label(label)
        for label, c in get_named_constraints(problem).items()
    ]
    return declare_problem_curvature(
        cp.Problem(substitute_nodes(problem.objective, constants), constraints)
    )


def is_convex_form(form: cp.QuadForm) -> bool:
    """Whether a DCP quad_form is convex and not concave, however small its matrix is."""
    return bool(_map_quadratic_forms(form, _normalise_quadratic_form).is_atom_convex())


def declare_problem_curvature(problem: cp.Problem) -> cp.Problem:
    """Wrap the Gram matrices that CVXPY would refuse because rounding left them indefinite."""
    constraints = []
    for constraint in problem.constraints:
        declared = _declare_curvature(constraint)
        constraints.append(
            declared if declared is constraint else declared.set_label(constraint.label)
        )
    return cp.Problem(_declare_curvature(problem.objective), constraints)


def prepare_problem(problem: cp.Problem) -> cp.Problem:
    """`problem` with its Gram matrices declared, if it needs that. Raises unless it is convex."""
    if isinstance(problem, cp.Problem) and not problem.is_dcp():
        problem = declare_problem_curvature(problem)
    require_convex(problem)
    return problem
