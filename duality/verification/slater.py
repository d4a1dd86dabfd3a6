"""Slater's condition: a feasible point strictly inside every constraint that is not affine."""

from dataclasses import dataclass, field, replace

import cvxpy as cp
import numpy as np

from duality.expressions.atoms import get_atom_domain
from duality.expressions.cones import (
    compute_flat_indices,
    get_constraint_cones,
    get_slack_expressions,
)
from duality.expressions.problem_inspection import (
    convert_to_real,
    get_named_variables,
    is_complex,
    walk_expression,
)
from duality.results.status import SolverStatus
from duality.verification.problem_solution import solve_problem
from formulations.arrays import Array

MIN_MARGIN = 1e-6  # a smaller margin is within the solver's error
MARGIN_TOLERANCE = 1e-2  # only the sign of the margin matters


@dataclass(frozen=True)
class SlaterCheck:
    """`holds` is None if the solver failed. `point` is the interior point, by variable name."""

    holds: bool | None
    reason: str
    margin: float = np.nan
    point: dict[str, Array] = field(default_factory=dict)

    def describe(self) -> str:
        state = {True: "holds", False: "does not hold", None: "is undecided"}[self.holds]
        return f"Slater's condition {state}: {self.reason}."


def check_slater(problem: cp.Problem) -> SlaterCheck:
    """Maximise the margin, up to 1, of all inequalities or else of the nonlinear ones."""
    if is_complex(problem):  # its point would be in the real and imaginary parts
        return replace(check_slater(convert_to_real(problem).problem), point={})
    constraints = [*problem.constraints, *(c for v in problem.variables() for c in v.domain)]
    expressions = [problem.objective.expr, *(e for c in problem.constraints for e in c.args)]
    domains = [c for e in expressions for atom in walk_expression(e) for c in get_atom_domain(atom)]
    # A domain that is not DCP, such as |x| ≥ 0, always holds.
    domains = [c for c in domains if c.variables() and c.is_dcp()]
    result = _maximise_margin(problem, constraints, domains, include_affine=True)
    if result.holds:
        return result
    return _maximise_margin(problem, constraints, domains, include_affine=False)


def _maximise_margin(
    problem: cp.Problem,
    constraints: list[cp.Constraint],
    domains: list[cp.Constraint],
    include_affine: bool,
) -> SlaterCheck:
    margin, variables = cp.Variable(), get_named_variables(problem)
    tightened = [t for c in constraints for t in _tighten_constraint(c, margin, include_affine)]
    # The boundary of a domain may be affine too, but an atom can lack a subgradient there.
    tightened += [t for c in domains for t in _tighten_constraint(c, margin, include_affine=True)]
    zero = 0 * sum(cp.sum(variable) for variable in variables.values())  # gives each one a value
    margin_problem = cp.Problem(cp.Maximize(margin + zero), [*tightened, margin <= 1])
    solution = solve_problem(margin_problem, "auto", MARGIN_TOLERANCE)
    if solution.status is SolverStatus.INFEASIBLE:
        return SlaterCheck(False, "no point is feasible")
    if solution.certificate.upper <= MIN_MARGIN or (solution.ok and solution.value <= MIN_MARGIN):
        return SlaterCheck(False, f"no feasible point is inside the constraints by {MIN_MARGIN:g}")
    if not (solution.ok or solution.certificate.lower > 0):
        return SlaterCheck(None, solution.reason)
    values = {
        v.id: solution.values[name] for name, v in get_named_variables(margin_problem).items()
    }
    point = {name: values[variable.id] for name, variable in variables.items()}
    if not any(variable is margin for c in tightened for variable in c.variables()):
        return SlaterCheck(
            True, "the constraints are affine, so this feasible point suffices", 0, point
        )
    scope = "inequality" if include_affine else "inequality that is not affine"
    return SlaterCheck(True, f"this point is strictly inside every {scope}", solution.value, point)


def _tighten_constraint(
    constraint: cp.Constraint, margin: cp.Variable, include_affine: bool
) -> list[cp.Constraint]:
    if (slack := get_slack_expressions(constraint)) is None or not constraint.variables():
        return [constraint]
    sign, expressions = slack
    cones = get_constraint_cones(constraint, compute_flat_indices([e.shape for e in expressions]))
    is_affine = cones.is_polyhedral and all(e.is_affine() for e in expressions)
    if cones.kind == "zero" or (is_affine and not include_affine):
        return [constraint]
    # The margin is relative to the constraint's constant side, if that is below 1.
    sizes = [np.abs(side.value).max() for side in constraint.args if side.is_constant()]
    unit = min([1.0, *(size for size in sizes if size > 0)])
    slacks = sign * cp.hstack([cp.vec(e, order="F") for e in expressions])
    return cones.build_constraints(
        cones.gather_entries(slacks) - margin * unit * cones.get_interior_point()
    )
