"""Quick floating-point solves, which select the hypotheses that are worth a proof."""

import math

import cvxpy as cp
import numpy as np

from duality.diagnosis.expression_text import get_stable_names
from duality.expressions import problem_inspection
from duality.expressions.cvxpy_adapter import substitute_nodes, try_solve
from duality.verification.value_comparison import Estimate

SCREENING_TOLERANCE = 1e-4  # relative
ZERO_TOLERANCE = 1e-7  # absolute, for an optimal value of 0
SOLVER_OPTIONS = {"tol_gap_abs": 1e-10, "max_iter": 60}
EXPOSED_ATTRIBUTES = ("nonneg", "pos", "nonpos", "neg", "PSD", "NSD", "bounds")


def screen_optimum(problem: cp.Problem) -> float:
    """The unconfirmed optimal value of `problem`, or NaN. Its variables keep their values."""
    if not problem.variables() or not problem.is_dcp():
        return math.nan
    with problem_inspection.preserve_values(problem), problem_inspection.suppress_cvxpy_warnings():
        try:
            is_solved = try_solve(problem, cp.CLARABEL, SOLVER_OPTIONS)
        except ValueError, TypeError, NotImplementedError:  # CVXPY cannot compile an edited atom
            return math.nan
    return float(problem.solution.opt_val) if is_solved else math.nan


def matches_optimum(value: float, optimum: Estimate) -> bool:
    if optimum.is_zero:
        return abs(value) <= ZERO_TOLERANCE
    return math.isclose(value, optimum.value, rel_tol=SCREENING_TOLERANCE)


def expose_attributes(problem: cp.Problem) -> cp.Problem:
    """A copy in which attributes such as `nonneg=True` are constraints, after the listed ones.

    `problem` is returned unchanged if it is DCP only because of those attributes.
    """
    replacements, constraints = {}, []
    for variable, name in zip(problem.variables(), get_stable_names(problem).values(), strict=True):
        attributes = variable.attributes
        active = {key for key, value in attributes.items() if value not in (None, False)}
        if not active or not active <= {*EXPOSED_ATTRIBUTES, "symmetric"}:
            continue
        is_symmetric = bool(active & {"symmetric", "PSD", "NSD"})
        plain = cp.Variable(variable.shape, name=name, symmetric=is_symmetric)
        replacements[id(variable)] = plain
        for label, constraint in _convert_attributes(variable, plain).items():
            constraints.append(constraint.set_label(f"{name} {label}"))
    if not constraints:
        return problem
    listed = [
        substitute_nodes(constraint, replacements).set_label(constraint.label)
        for constraint in problem.constraints
    ]
    exposed = cp.Problem(substitute_nodes(problem.objective, replacements), listed + constraints)
    return exposed if exposed.is_dcp() or not problem.is_dcp() else problem


def _convert_attributes(variable: cp.Variable, plain: cp.Variable) -> dict[str, cp.Constraint]:
    attributes, constraints = variable.attributes, {}
    if attributes["nonneg"] or attributes["pos"]:
        constraints["≥ 0"] = plain >= 0
    if attributes["nonpos"] or attributes["neg"]:
        constraints["≤ 0"] = plain <= 0
    if attributes["PSD"]:
        constraints["⪰ 0"] = plain >> 0
    if attributes["NSD"]:
        constraints["⪯ 0"] = plain << 0
    for label, sign, bound in zip(("≥", "≤"), (-1, 1), variable.bounds or (), strict=False):
        bound = np.broadcast_to(getattr(bound, "value", bound), plain.shape)
        if (is_finite := np.isfinite(bound)).all():
            constraints[f"{label} its bound"] = sign * plain <= sign * bound
        elif is_finite.any():
            constraints[f"{label} its bound"] = sign * plain[is_finite] <= sign * bound[is_finite]
    return constraints
