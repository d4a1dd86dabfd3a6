"""Solve a formulation's textbook problem with a back end, in units that suit floating point."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import cvxpy as cp
import numpy as np

from duality.expressions import problem_inspection
from duality.results.status import SolverStatus
from duality.solvers.backends import BACKEND_NAMES, BackendResult, run_backend
from duality.solvers.iterate import Iterate, assign_active_bounds, compute_gradient
from formulations import Formulation, InputError
from formulations.arrays import Array

MAX_VALUE = 1e100  # of a variable; a larger one means that the back end has diverged


@dataclass(frozen=True)
class ProblemScales:
    """The typical sizes of the objective, of the constraints, and of variables by name."""

    objective: float
    default: float  # of the constraints, and of the variables that are not named
    variables: Mapping[str, Array] = field(default_factory=dict)
    squared_norm_argument: float = 1.0  # of a vector whose squares are summed


def solve_scaled_problem(problem: cp.Problem, backend: str, scales: ProblemScales) -> BackendResult:
    """Solve for x/scale. The result is in the problem's units, but `violations` are relative."""
    if backend == "osqp" and problem.is_dcp() and not problem.is_qp():
        return BackendResult(SolverStatus.UNSUPPORTED)
    variables = problem_inspection.get_named_variables(problem)
    substitutes = {
        x.id: _create_scaled_variable(x, name, scales.variables.get(name, scales.default))
        for name, x in variables.items()
    }

    def substitute_variables(expression: cp.Expression) -> cp.Expression:
        if isinstance(expression, cp.Variable):
            return substitutes[expression.id]
        if expression.is_constant():
            return expression
        arguments = [substitute_variables(argument) for argument in expression.args]
        if isinstance(expression, cp.quad_over_lin):
            scale = scales.squared_norm_argument
            return scale**2 * expression.copy([arguments[0] / scale, arguments[1]])
        return expression.copy(arguments)

    constraints = {
        label: c.copy([substitute_variables(side) / scales.default for side in c.args]).set_label(
            label
        )
        for label, c in problem_inspection.get_named_constraints(problem).items()
    }
    objective = type(problem.objective)(
        substitute_variables(problem.objective.expr) / scales.objective
    )
    scaled = cp.Problem(objective, list(constraints.values()))
    result = run_backend(scaled, backend)
    if not result.values or not all(np.abs(x).max() < MAX_VALUE for x in result.values.values()):
        return BackendResult(result.status, is_accurate=result.is_accurate)
    problem_inspection.assign_values(scaled, result.values)
    multiplier_scale = scales.objective / scales.default
    return replace(
        result,
        value=result.value * scales.objective,
        values={name: np.asarray(substitutes[x.id].value) for name, x in variables.items()},
        multipliers={
            label: multiplier_scale * np.asarray(multiplier)
            for label, multiplier in result.multipliers.items()
            if len(constraints[label].dual_variables) == 1
        },
        violations={label: np.asarray(c.violation()) for label, c in constraints.items()},
    )


def _create_scaled_variable(x: cp.Variable, name: str, scale: Array | float) -> cp.Expression:
    """A new variable times `scale`. Attributes other than a sign do not survive scaling."""
    attributes = {k: v for k, v in x.attributes.items() if v is not None and v is not False}
    variable = cp.Variable(x.shape, name=name, **attributes)
    is_broadcastable = np.shape(scale) in ((), x.shape, (*x.shape[:1], 1)[: x.ndim])
    if attributes.keys() - {"nonneg", "nonpos"} or not is_broadcastable:
        return variable
    return cp.multiply(scale, variable)


def centre_model(model: Formulation) -> Formulation:
    """The same problem with the rows measured from `space.origin`, which is exact."""
    if model.kernel.linear and model.space.origin.any():
        return model.replace(X=model.space.points.X)
    return model


def read_dual_point(model: Formulation, result: BackendResult) -> tuple[Array, Array | None]:
    """β from the dual's variables, and b from the multiplier of its `balance` constraint."""
    box = model.form.box
    alpha = np.concatenate([result.values[name].ravel() for name in sorted(result.values)])
    if "balance" not in result.multipliers:
        return box.convert_from_alpha(alpha), None
    b = result.multipliers["balance"] * float(box.alpha_scale / model.form.scale)
    return box.convert_from_alpha(alpha), b


def solve_dual(model: Formulation, backend: str) -> Iterate:
    form, (value_scale, multiplier_sum) = model.form, model.form.characteristic_scales
    objective_scale, alpha_scale = value_scale * multiplier_sum, form.box.alpha_scale
    scales = ProblemScales(
        objective_scale * form.scale,
        multiplier_sum * alpha_scale,
        squared_norm_argument=objective_scale**0.5 * alpha_scale,
    )
    result = solve_scaled_problem(centre_model(model).dual(), backend, scales)
    if result.status.is_rejection:
        raise InputError(f"{BACKEND_NAMES[backend]} {result.status.describe()}")
    if not result.values:
        beta = form.equalities.project_to_feasible(np.zeros(len(form.box.t)))
        return Iterate(beta, status=result.status)
    beta, b = read_dual_point(model, result)
    gradient = compute_gradient(form, beta)
    if form.equalities.has_margin_variable:
        b = form.equalities.find_best_intercepts(gradient)[0]
    b = np.zeros(0) if b is None else np.atleast_1d(b)
    e = gradient - form.equalities.spread_intercepts(b)
    return Iterate(assign_active_bounds(form, beta, e), b)
