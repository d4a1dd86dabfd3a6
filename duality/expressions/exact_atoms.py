"""Read a CVXPY problem into an exact cone program: the cones of each nonlinear atom."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import cvxpy as cp
import numpy as np
from flint import fmpq

from duality.certificate_checker.cone_program import iterate_cones
from duality.certificate_checker.semidefinite import Matrix, Row
from duality.expressions import cvxpy_adapter as adapter
from duality.expressions import exact_affine as affine
from duality.expressions import exact_curvature as curvature
from duality.expressions import problem_inspection
from duality.expressions.atoms import (
    AtomKind,
    Handlers,
    get_atom_domain,
    get_atom_entry,
    visit_node,
)
from duality.expressions.exact_affine import (
    CONSTANT,
    ONE,
    NumberReader,
    UnprovenConvexity,
    UnsupportedExpression,
)
from duality.expressions.exact_linear import LINEAR_HANDLERS
from duality.expressions.exact_program import HALF, ExactProblem, ProgramBuilder
from duality.expressions.exact_reader import ExactReader
from duality.expressions.problem_inspection import abbreviate_expression
from formulations.arrays import Array

UNIT: Row = {CONSTANT: ONE}
MAX_RATIONAL_EXPONENT = 1024  # numerator or denominator, for a power of a constant


def read_exact_problem(problem: cp.Problem, read_number: NumberReader) -> ExactProblem:
    """`problem` is real and DCP. Raises UnsupportedExpression."""
    try:
        return _read_problem(ExactReader(ProgramBuilder(read_number), _read_node), problem)
    except RecursionError:
        raise UnsupportedExpression("an expression is nested too deeply") from None


def _read_problem(reader: ExactReader, problem: cp.Problem) -> ExactProblem:
    variables = problem_inspection.get_named_variables(problem)
    forms = {name: reader.add_variable(variable) for name, variable in variables.items()}
    labelled = problem_inspection.get_named_constraints(problem).items()
    constraints = [rows for label, c in labelled if (rows := reader.read_constraint(c, label))]
    roots = [problem.objective, *problem.constraints]
    for name, variable in variables.items():
        for label, constraint in _list_attribute_constraints(variable):
            roots.append(constraint)
            if rows := reader.read_constraint(constraint, f"{name} {label}"):
                constraints.append(replace(rows, is_attribute=True))
    sign = int(problem_inspection.get_objective_sign(problem))
    objective = affine.scale_form(reader.read(problem.objective.expr).item(), sign * ONE)
    curvature.require_proven_curvature(roots, reader.corrections)
    return ExactProblem(reader.builder.build_program(objective, sign), forms, constraints)


def _list_attribute_constraints(variable: cp.Variable) -> list[tuple[str, cp.Constraint]]:
    """With array bounds as whole constraints, so that a row's index is that of its entry."""
    bounds, attributes = variable.bounds, variable.attributes
    has_array_bounds = bounds is not None and all(isinstance(end, np.ndarray) for end in bounds)
    others = (value for name, value in attributes.items() if name != "bounds")
    if has_array_bounds and all(value is None or value is False for value in others):
        return [("(lower bound)", variable >= bounds[0]), ("(upper bound)", variable <= bounds[1])]
    return [(f"(attribute {k})" if k else "(attribute)", c) for k, c in enumerate(variable.domain)]


def _read_node(reader: ExactReader, node: cp.Expression) -> Array | Row:
    if not node.is_constant() or isinstance(node, cp.transforms.indicator | adapter.PartialProblem):
        return visit_node(reader, _HANDLERS, node)
    forms = np.asarray(visit_node(reader, _CONSTANT_HANDLERS, node), dtype=object)
    if not isinstance(node, cp.Constant) and id(node) not in reader.corrections:
        reader.check_sign(
            node, (form for form in forms.flat if CONSTANT in form and len(form) == 1)
        )
    return forms


def _read_constant_atom(reader: ExactReader, node: cp.Expression) -> Array | Row:
    """The value of a nonlinear function of constants if that is rational, or else its cones."""
    if isinstance(node, cp.Power) and node.p.value == 0:
        return _read_power(reader, node)
    has_rational_arguments = all(map(reader.is_rational, node.args))
    if has_rational_arguments and (value := _evaluate_atom(reader, node)) is not None:
        return affine.scale_forms(np.array(UNIT), value)
    try:
        is_defined = node.value is not None and np.isfinite(node.value).all()
    except ValueError:
        is_defined = False
    if not is_defined:
        raise UnsupportedExpression(f"the constant {abbreviate_expression(node)} is not finite")
    reader.corrections[id(node)] = curvature.remove_constancy
    return visit_node(reader, _HANDLERS, node)


def _evaluate_atom(reader: ExactReader, node: cp.Expression) -> Array | fmpq | None:
    """The value of `node` at its rational arguments, or None if that may be irrational."""
    values = [affine.get_constants(reader.read(argument)) for argument in node.args]
    if not all(value.size for value in values):
        if isinstance(node, cp.Pnorm | cp.norm1 | cp.quad_over_lin):
            return np.zeros(node.shape, dtype=object)
        raise UnsupportedExpression(f"an argument of {abbreviate_expression(node)} is empty")
    match node:
        case cp.Power():
            return _compute_powers(
                values[0], reader.read_exponent(adapter.get_given_exponent(node))
            )
        case cp.Pnorm() if adapter.get_given_exponent(node) == 2:
            return _compute_powers(np.sum(values[0] ** 2, axis=node.axis), HALF)
        case cp.quad_over_lin() if values[1].item() > 0:
            return np.sum(values[0] ** 2, axis=node.axis) / values[1].item()
        case cp.QuadForm():
            return values[0].ravel() @ values[1] @ values[0].ravel()
        case cp.norm1() | cp.norm_inf():
            return affine.get_constants(reader.read(get_atom_entry(node).rewrite(node)))
        case cp.Prod():
            return np.prod(values[0], axis=node.axis)
        case cp.abs():
            return np.abs(values[0])
        case cp.maximum() | cp.minimum():
            return reduce(np.maximum if isinstance(node, cp.maximum) else np.minimum, values)
        case cp.max() | cp.min():
            return (np.max if isinstance(node, cp.max) else np.min)(values[0], axis=node.axis)
    return None


def _compute_powers(bases: Array | fmpq, p: fmpq) -> Array | None:
    """`bases` to the power `p`, if all of them are defined and rational."""
    if max(abs(p.p), p.q) > MAX_RATIONAL_EXPONENT:
        return None
    bases, degree, powers = np.asarray(bases, dtype=object), int(p.q), []
    for base in bases.flat:
        if (base < 0 and degree > 1) or (base == 0 and p < 0):
            return None
        root = base if degree == 1 else fmpq(base.p.root(degree), base.q.root(degree))
        if root**degree != base:
            return None
        powers.append(root ** int(p.p))
    return np.fromiter(powers, dtype=object).reshape(bases.shape)


def _read_by_graph(reader: ExactReader, node: cp.Expression) -> Array:
    """CVXPY's own graph implementation, for atoms whose rule computes nothing in floats."""
    if not get_atom_entry(node).is_exact or not adapter.has_atom_graph(node):
        raise UnsupportedExpression(f"the atom {type(node).__name__} has no exact cone form")
    arguments = []
    for argument in node.args:
        forms = reader.read(argument)
        if isinstance(node, cp.kl_div | cp.rel_entr):
            forms = np.broadcast_to(forms, node.shape)
        # Of a matrix that it calls symmetric, even to a tolerance, CVXPY takes the symmetric part.
        is_square = forms.ndim >= 2 and forms.shape[-1] == forms.shape[-2]
        is_symmetric = is_square and bool(argument.is_symmetric())
        arguments.append(reader.bind(cp.Variable(forms.shape, symmetric=is_symmetric), forms))
    result, constraints = adapter.build_atom_graph(node, arguments)
    for constraint in constraints:
        reader.read_constraint(constraint)
    return reader.read(result)


def _read_power(reader: ExactReader, node: cp.Expression) -> Array:
    builder, x = reader.builder, reader.read(node.args[0])
    p = reader.read_exponent(adapter.get_given_exponent(node))
    if p in (0, 1):
        return x if p else np.full(node.shape, UNIT, dtype=object)
    if p == 2:
        return affine.build_forms((builder.add_quadratic([form]) for form in x.flat), x.shape)
    t = builder.add_columns(node.shape)
    if p > 1:
        builder.add_power_cones((1 / p, 1 - 1 / p), t, UNIT, x)
        if get_atom_domain(node):
            builder.add_cones("nonneg", x)
    elif p > 0:
        builder.add_power_cones((p, 1 - p), x, UNIT, t)
    else:
        builder.add_power_cones((1 / (1 - p), -p / (1 - p)), t, x, UNIT)
    return t


def _read_norm(reader: ExactReader, node: cp.Expression) -> Array:
    builder, p = reader.builder, reader.read_exponent(adapter.get_given_exponent(node))
    x = affine.group_by_axis(reader.read(node.args[0]), node.axis)
    t = builder.add_columns((len(x), 1))
    if p == 2:
        builder.add_cones("power", np.hstack([t, x]), (ONE,))
        return t
    r = builder.add_columns(x.shape)  # the terms |x_i|^p / t^(p − 1), which sum to t
    builder.add_cones("zero", affine.sum_forms(np.hstack([affine.negate_forms(t), r]), 1, (-1,)))
    if p > 1:
        builder.add_power_cones((1 / p, 1 - 1 / p), r, t, x)
    elif p > 0:
        builder.add_power_cones((p, 1 - p), x, t, r)
    else:
        builder.add_power_cones((1 / (1 - p), -p / (1 - p)), r, x, t)
    return t


def _read_geometric_mean(reader: ExactReader, node: cp.Expression) -> Array:
    # The weights are in column-major order over the axes.
    axes = range(node.args[0].ndim) if node.axis is None else np.atleast_1d(node.axis).tolist()
    is_weighted, given_weights = adapter.get_given_weights(node)
    x = affine.group_by_axis(reader.read(node.args[0]), tuple(axes)[::-1])[:, is_weighted]
    weights = list(map(reader.read_exponent, given_weights))
    if len(weights) == 1:  # CVXPY treats this as affine, so a hypograph cannot stand for it
        reader.builder.add_cones("nonneg", x)
        return x
    t, total = reader.builder.add_columns((len(x), 1)), sum(weights)
    reader.builder.add_cones("power", np.hstack([x, t]), tuple(w / total for w in weights))
    return t


def _read_quad_over_lin(reader: ExactReader, node: cp.Expression) -> Array:
    builder, x = reader.builder, affine.group_by_axis(reader.read(node.args[0]), node.axis)
    y = reader.read(node.args[1]).item()
    if y.keys() == {CONSTANT} and y[CONSTANT] > 0:
        sums = affine.build_forms((builder.add_quadratic(row) for row in x.tolist()), node.shape)
        return affine.scale_forms(sums, 1 / y[CONSTANT])
    t = builder.add_columns((len(x), 1))
    builder.add_cones("power", np.hstack([t, np.full(t.shape, y, dtype=object), x]), (HALF, HALF))
    return t


def _read_quad_form(reader: ExactReader, node: cp.Expression) -> Row:
    x, matrix = node.args
    rows, columns = reader.read_matrix(matrix), reader.read_matrix(matrix, transpose=True)
    sign = ONE if problem_inspection.is_convex_form(node) else -ONE
    if sign < 0 or rows != columns:
        rows = [
            affine.combine_forms([(sign * HALF, a), (sign * HALF, b)])
            for a, b in zip(rows, columns, strict=True)
        ]
    Q: Matrix = {i: row for i, row in enumerate(rows) if row}
    if not x.is_affine() and any(q < 0 for row in rows for q in row.values()):
        raise UnprovenConvexity(f"{abbreviate_expression(node)} is not monotone")
    if Q and node.is_atom_affine() and not node.is_constant():  # by a tolerance on eigenvalues
        wrap = cp.psd_wrap if sign > 0 else adapter.nsd_wrap
        reader.corrections[id(node)] = lambda form: cp.QuadForm(form.args[0], wrap(form.args[1]))
    forms = reader.read(x).ravel().tolist()
    return affine.scale_form(reader.builder.add_quadratic(forms, Q), sign) if Q else {}


def _read_squared_norm(reader: ExactReader, node: cp.Expression) -> Row:
    return reader.builder.add_quadratic(reader.read(node.args[0].args[0]).ravel().tolist())


def _read_huber(reader: ExactReader, node: cp.Expression) -> Array:
    """huber(x, M, t) = min u²/t + 2M|x − u|, where t is 1 by default."""
    if affine.get_constant(reader.read(node.M).item()) < 0:  # within CVXPY's tolerance
        raise UnprovenConvexity(f"M is negative in {abbreviate_expression(node)}")
    u, t = cp.Variable(node.shape), node.args[1] if len(node.args) > 1 else 1
    squares = cp.quad_over_lin(cp.reshape(u, (u.size, 1), order="C"), t, axis=1)
    linear = 2 * cp.multiply(node.M, cp.abs(node.args[0] - u))
    return reader.read(cp.reshape(squares, u.shape, order="C") + linear)


def _read_dotsort(reader: ExactReader, node: cp.Expression) -> Array:
    """The dual of the assignment of each weight w_j to a different entry x_i."""
    x, w = (cp.vec(argument, order="F") for argument in node.args)
    t, q = cp.Variable((x.size, 1), nonneg=True), cp.Variable((1, w.size))
    reader.read_constraint(cp.outer(x, w) <= t + q)
    return reader.read(cp.sum(t) + cp.sum(q))


def _read_eigenvalue_sum(reader: ExactReader, node: cp.Expression) -> Array:
    """CVXPY's graph is unbounded below if k exceeds the order of the matrix."""
    (X,) = node.args
    return _read_by_graph(reader, cp.lambda_sum_largest(X, min(node.k, X.shape[-1])))


def _read_matrix_entropy(reader: ExactReader, node: cp.Expression) -> Array:
    """Without the quadrature that `node` may ask for."""
    return _read_by_graph(reader, cp.von_neumann_entr(node.args[0]))


def _read_indicator(reader: ExactReader, node: cp.Expression) -> Row:
    for constraint in node.args:
        reader.read_constraint(constraint)
    return {}


def _read_partial_problem(reader: ExactReader, node: cp.Expression) -> Array:
    (problem,) = node.args
    for constraint in problem.constraints:
        reader.read_constraint(constraint)
    return reader.read(problem.objective.expr)


def _read_perspective(reader: ExactReader, node: cp.Expression) -> Row:
    """s f(x/s) has the cones of f, with s in place of the constant 1."""
    builder, (s, *arguments) = reader.builder, map(reader.read, node.args)
    f = adapter.get_perspective_function(node)
    inner = ExactReader(ProgramBuilder(builder.read_number, builder.column_count), _read_node)
    inputs = [inner.read(variable) for variable in f.variables()]
    value = inner.read(f).item()
    if curvature.require_proven_curvature([f], inner.corrections):
        text = abbreviate_expression(f)
        raise UnsupportedExpression(f"the sign or curvature of {text} is not proven")
    value = builder.append_homogenised(inner.builder, value, s.item())
    for x, argument in zip(inputs, arguments, strict=True):
        builder.add_cones("zero", affine.add_forms(x, affine.negate_forms(argument)))
    return value


def _read_support_function(reader: ExactReader, node: cp.Expression) -> Row:
    """sup {yᵀx : Ax + b in the cones} = min {bᵀz : Aᵀz + y = 0, z in the dual cones}.

    Strong duality is proven only for a polyhedron that contains 0.
    """
    builder, (x, constraints) = reader.builder, adapter.get_support_set(node)
    inner = ExactReader(ProgramBuilder(builder.read_number), _read_node)
    entries = inner.read(x).ravel(order="F")
    for constraint in constraints:
        inner.read_constraint(constraint)
    curvature.require_proven_curvature(constraints, inner.corrections)
    program, equations = inner.builder.build_program({}, 1), defaultdict[int, Row](dict)
    z = builder.add_columns((len(program.b),))
    for block, i in iterate_cones(program):
        if block.kind not in ("zero", "nonneg") or not block.contains([program.b[i]]):
            raise UnsupportedExpression("a support function needs a polyhedron that contains 0")
        if block.kind == "nonneg":
            builder.add_cones("nonneg", z[i : i + 1])
    y = reader.read(node.args[0]).ravel(order="F")
    for row, multiplier in zip([*program.A, *entries], [*z, *y], strict=True):
        for j, a in row.items():
            equations[j] = affine.combine_forms([(ONE, equations[j]), (a, multiplier)])
    builder.add_cones("zero", affine.build_forms(equations.values(), (-1,)))
    return affine.combine_forms((b, form) for b, form in zip(program.b, z, strict=True) if b)


_RULES: dict[type, Callable[[ExactReader, cp.Expression], Array | Row]] = {
    cp.dotsort: _read_dotsort,
    cp.HuberPerspectiveAtom: _read_huber,
    cp.lambda_sum_largest: _read_eigenvalue_sum,
    cp.von_neumann_entr: _read_matrix_entropy,
    cp.transforms.indicator: _read_indicator,
    adapter.PartialProblem: _read_partial_problem,
    adapter.SuppFuncAtom: _read_support_function,
    adapter.PerspectiveAtom: _read_perspective,
}
_CONSTANT_HANDLERS = {**LINEAR_HANDLERS, AtomKind.NONLINEAR: _read_constant_atom}
_HANDLERS: Handlers[Array | Row] = {
    **LINEAR_HANDLERS,
    AtomKind.NONLINEAR: lambda reader, node: _RULES.get(type(node), _read_by_graph)(reader, node),
    **dict.fromkeys([AtomKind.POWER, AtomKind.ONE, AtomKind.SQUARE], _read_power),
    **dict.fromkeys([AtomKind.QUADRATIC_OVER_LINEAR, AtomKind.SUM_OF_SQUARES], _read_quad_over_lin),
    AtomKind.SQUARED_NORM: _read_squared_norm,
    AtomKind.QUADRATIC_FORM: _read_quad_form,
    AtomKind.NORM: _read_norm,
    AtomKind.GEOMETRIC_MEAN: _read_geometric_mean,
    AtomKind.HUBER: _read_huber,
}
