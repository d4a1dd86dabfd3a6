"""The Lagrangian dual of a non-convex QCQP, as a semidefinite program.

With each function written as (1, x)ᵀ Q (1, x), the Lagrangian is at least γ for all x exactly if

    Q_0 + Σ λ_i Q_i − γ e_0 e_0ᵀ ⪰ 0.
"""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from duality.expressions import problem_inspection
from duality.expressions.atom_evaluation import (
    compute_jacobian,
    evaluate_atom,
    get_varying_arguments,
)
from duality.expressions.atoms import AtomKind, Handlers, classify_atom, visit_node
from duality.expressions.cones import build_selection_matrix, compute_flat_indices
from duality.expressions.cvxpy_adapter import get_constant_value
from duality.verification.dualization import Dual
from formulations import InputError
from formulations.arrays import Array

MAX_QUADRATIC_VARIABLES = 1000  # the dual has a matrix inequality of this order


class NotQuadratic(Exception):
    """An expression is not a polynomial of degree 2 at most."""


class _QuadraticReader:
    """Gives each entry of an expression, in column-major order, as a row that holds its Q."""

    def __init__(self, variables: list[cp.Variable]) -> None:
        indices = compute_flat_indices([variable.shape for variable in variables], start=1)
        self.indices = {v.id: i.ravel(order="F") for v, i in zip(variables, indices, strict=True)}
        self.order = 1 + sum(variable.size for variable in variables)

    def read(self, node: cp.Expression) -> sp.csr_array:
        if not node.variables():
            return self._build_constants(problem_inspection.flatten_array(get_constant_value(node)))
        return visit_node(self, _HANDLERS, node)

    def _build_constants(self, values: Array) -> sp.csr_array:
        return build_selection_matrix(np.zeros(len(values), dtype=int), self.order**2, values)

    def _read_variable(self, node: cp.Variable) -> sp.csr_array:
        return build_selection_matrix(self.indices[node.id], self.order**2)

    def _read_affine(self, node: cp.Expression) -> sp.csr_array:
        rows = sp.vstack([self.read(argument) for argument in get_varying_arguments(node)])
        linear = compute_jacobian(node, np.ones(rows.shape[0])) @ rows
        return linear + self._build_constants(evaluate_atom(node, np.zeros(rows.shape[0])))

    def _read_linear_form(self, node: cp.Expression, shape: tuple[int, ...]) -> sp.csr_array:
        rows = self.read(node)
        if rows[:, self.order :].count_nonzero():
            raise NotQuadratic
        entries = np.broadcast_to(compute_flat_indices([node.shape])[0], shape).ravel(order="F")
        return rows[:, : self.order][entries]

    def _multiply(self, left: cp.Expression, right: cp.Expression) -> sp.csr_array:
        """Elementwise."""
        shape = np.broadcast_shapes(left.shape, right.shape)
        a, b = (self._read_linear_form(factor, shape) for factor in (left, right))
        return sp.vstack([sp.kron(a[[k]], b[[k]]) for k in range(a.shape[0])], format="csr")

    def _sum_products(self, left: cp.Expression, right: cp.Expression) -> sp.csr_array:
        a, b = (self._read_linear_form(factor, factor.shape) for factor in (left, right))
        return (a.T @ b).reshape((1, -1)).tocsr()

    def _read_square(self, node: cp.Expression) -> sp.csr_array:
        if classify_atom(node) is AtomKind.SQUARED_NORM:
            return self._sum_products(*node.args[0].args * 2)
        return self._multiply(*node.args * 2)

    def _read_sum_of_squares(self, node: cp.Expression) -> sp.csr_array:
        return self._sum_products(node.args[0], node.args[0]) / float(node.args[1].value)

    def _read_quadratic_form(self, node: cp.Expression) -> sp.csr_array:
        if node.args[1].variables():
            raise NotQuadratic
        x = cp.vec(node.args[0], order="F")
        return self._sum_products(x, cp.Constant(get_constant_value(node.args[1])) @ x)

    def _read_product(self, node: cp.Expression) -> sp.csr_array:
        if isinstance(node, cp.multiply):
            return self._multiply(*node.args)
        if not isinstance(node, cp.MulExpression) or max(a.ndim for a in node.args) > 2:
            raise NotQuadratic
        left, right = node.args
        rows = [left] if left.ndim == 1 else [left[i] for i in range(left.shape[0])]
        columns = [right] if right.ndim == 1 else [right[:, j] for j in range(right.shape[1])]
        return sp.vstack([self._sum_products(a, b) for b in columns for a in rows], format="csr")


_HANDLERS: Handlers[sp.csr_array] = {
    AtomKind.LEAF: _QuadraticReader._read_variable,
    AtomKind.AFFINE: _QuadraticReader._read_affine,
    AtomKind.SQUARE: _QuadraticReader._read_square,
    AtomKind.SUM_OF_SQUARES: _QuadraticReader._read_sum_of_squares,
    AtomKind.QUADRATIC_FORM: _QuadraticReader._read_quadratic_form,
    AtomKind.NONLINEAR: _QuadraticReader._read_product,
}


def build_quadratic_dual(problem: cp.Problem) -> Dual:
    """Raises NotQuadratic unless `problem` is a real, continuous QCQP."""
    variables = problem_inspection.get_named_variables(problem)
    constraints = problem_inspection.get_named_constraints(problem)
    for name, variable in variables.items():
        attributes = {k for k, v in variable.attributes.items() if v is not None and v is not False}
        if attributes - {"nonneg", "nonpos", "bounds"}:
            raise NotQuadratic
        constraints |= {f"{name} (attribute {k})": c for k, c in enumerate(variable.domain)}
    kinds = cp.constraints.Equality, cp.constraints.Inequality
    if problem_inspection.is_complex(problem) or not all(
        isinstance(c, kinds) for c in constraints.values()
    ):
        raise NotQuadratic
    if parameters := problem.parameters():
        raise InputError(
            f"the problem is not convex, so its dual cannot follow the "
            f"parameter {parameters[0].name()}; pass its value"
        )
    reader, sign = (
        _QuadraticReader(list(variables.values())),
        problem_inspection.get_objective_sign(problem),
    )
    if (order := reader.order) - 1 > MAX_QUADRATIC_VARIABLES:
        raise InputError(
            f"the dual of a non-convex problem takes up to {MAX_QUADRATIC_VARIABLES:,} "
            f"variables, not {order - 1:,}"
        )
    bound, multipliers, rows = cp.Variable(name="bound"), {}, []
    entries = sign * (
        reader.read(problem.objective.expr).toarray()[0] - bound * np.eye(1, order**2)[0]
    )
    for label, constraint in constraints.items():
        is_inequality = isinstance(constraint, cp.constraints.Inequality)
        multipliers[label] = multiplier = cp.Variable(
            constraint.shape, name=label, nonneg=is_inequality
        )
        entries += reader.read(constraint.expr).T @ cp.vec(multiplier, order="F")
        rows.append(
            {
                "name": label,
                "shape": str(constraint.shape),
                "cone": "≥ 0" if is_inequality else "free",
            }
        )
    Q = cp.reshape(entries, (order, order), order="F")
    objective = cp.Maximize(bound) if sign > 0 else cp.Minimize(bound)
    dual = cp.Problem(objective, [(Q + Q.T >> 0).set_label("bounded Lagrangian")])
    return Dual(dual, dict(multipliers), rows, f"a matrix inequality of order {order}")
