"""Compare the objective at a point with the optimal value, in each independent subproblem.

The tolerance comes from the objective's terms that differ between the point and an optimum, so a
constant, a translation of the variables or an unrelated large term does not increase it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from duality.bounds.kkt_residuals import PRIMAL, STATIONARITY, Residual
from duality.bounds.linearisation import MIN_TERM_FRACTION, Linearisation
from duality.bounds.problem_proof import ProblemProof
from duality.bounds.residual_scaling import replace_zeros
from duality.expressions.cone_program import compile_cones
from duality.expressions.cvxpy_adapter import set_leaf_value
from duality.results.base import format_value
from duality.results.verdict import Verdict
from duality.solvers.cone_scaling import ROUNDING_TOLERANCE
from duality.solvers.recentred_solve import find_components, generate_steps
from formulations.arrays import Array

# The fraction of `tol` for terms that do not differ: a solver spreads its error over all of them.
UNCHANGED_TERM_FRACTION = 1e-3
REFERENCE_FRACTION = 1e-5  # the same for their scales, at which the reference optimum is computed
CONSTANT_FRACTION = 1e-5  # an argument below this times `tol` times its constant is an exact fit
TERM_FRACTION = 1e-9  # times `tol` and an argument's terms: its rounding error
OBJECTIVE_RESIDUAL = "the objective value"
ERROR_MARGIN = 10  # a refutation must exceed the solver's error by this factor


@dataclass(frozen=True)
class ObjectiveGap:
    """`difference` is the amount by which the objective is worse than the optimal value.

    It is that of the subproblem with the largest `relative_difference`, and negative if the point
    gains by violating constraints. `better_point` is by variable name.
    """

    verdict: Verdict
    difference: float = np.nan
    relative_difference: float = np.nan
    better_point: dict[str, Array] = field(default_factory=dict)
    is_proven: bool = False  # whether the optimum of reference has proven bounds

    def get_residuals(self) -> list[Residual]:
        if self.verdict == "undecided":
            return []
        is_infeasible = self.verdict == "fail" and self.difference < 0
        condition = PRIMAL if is_infeasible else STATIONARITY
        return [Residual(condition, OBJECTIVE_RESIDUAL, self.relative_difference)]

    def format_reason(self) -> str:
        if self.verdict == "undecided":
            return "the residuals are small, but no bound confirms that the objective is optimal"
        amount = format_value(abs(self.difference))
        if self.difference < 0:
            return f"the point is infeasible, and its objective is superoptimal by {amount}"
        return f"a feasible point, objective_gap.better_point, improves the objective by {amount}"


def measure_objective_gap(
    problem: cp.Problem, model: Linearisation, tol: float, proof: ProblemProof
) -> ObjectiveGap:
    """Solve `problem` from `model.point`, and compare. This overwrites the variables' values."""
    weights = model.objective.toarray()[0]
    weights[0] = 0
    max_gap = ObjectiveGap("pass", 0.0, 0.0)
    if not weights.any() or problem.objective.expr.is_constant():
        return max_gap
    labels = model.components
    term_scales = np.abs(weights) * _compute_column_scales(model, tol)
    scales = np.bincount(labels, term_scales)
    values = np.bincount(labels, np.minimum(np.abs(weights * model.point), term_scales))
    min_tolerances = tol * (UNCHANGED_TERM_FRACTION * values + REFERENCE_FRACTION * scales)
    max_errors = tol * values / ERROR_MARGIN + ERROR_MARGIN * min_tolerances
    is_confirmed = scales == 0
    if not proof.is_convex:
        return ObjectiveGap("undecided")
    # One pair of bounds may be too wide for a subproblem with small terms, which is then solved.
    optima = chain(
        _read_proven_optimum(proof, model, np.where(is_confirmed, np.inf, max_errors)),
        _generate_optima(problem, model, scales),
    )
    for optimum, errors, is_proven in optima:
        changes = weights * (model.point - _evaluate_atoms(model, optimum))
        differences, has_converged = np.bincount(labels, changes), np.isfinite(errors)
        # A term counts with at most twice its change, so that it cannot mask another's.
        tolerances = np.bincount(labels, np.minimum(tol * term_scales, 2 * np.abs(changes)))
        tolerances += min_tolerances
        margins = tolerances + ERROR_MARGIN * np.where(has_converged, errors, 0)
        ratios = np.nan_to_num(differences / margins, posinf=0, neginf=0)

        worst = int(ratios.argmax())
        if ratios[worst] > 1:
            witness = _evaluate_atoms(model, np.where(labels == worst, optimum, model.point))
            # An unconverged solve has no estimate of what a small violation gains.
            limit = tol * MIN_TERM_FRACTION if has_converged[worst] else ROUNDING_TOLERANCE
            if _compute_violation(model, witness, worst) <= limit:
                point = _extract_values(model, witness)
                return ObjectiveGap(
                    "fail", differences[worst], tol * ratios[worst], point, is_proven
                )
        worst = int(np.where(has_converged, ratios, 0).argmin())
        is_below_bound = has_converged[worst] and ratios[worst] < -1
        if is_below_bound and _compute_violation(model, model.point, worst) > ROUNDING_TOLERANCE:
            return ObjectiveGap("fail", differences[worst], -tol * ratios[worst], {}, is_proven)

        is_optimal = (errors <= max_errors) & (np.abs(differences) <= tolerances + errors)
        sizes = np.where(is_optimal & ~is_confirmed, tol * np.abs(ratios), 0)
        if sizes.max() > max_gap.relative_difference:
            max_gap = ObjectiveGap("pass", differences[sizes.argmax()], sizes.max())
        is_confirmed |= is_optimal
        if is_confirmed.all():
            return replace(max_gap, is_proven=is_proven)
    return ObjectiveGap("undecided")


def _read_proven_optimum(
    proof: ProblemProof, model: Linearisation, max_errors: Array
) -> Iterator[tuple[Array, Array, bool]]:
    """The proof's optimum, if its bounds are within the `max_errors` of every component."""
    error = proof.details.width + proof.details.rounding_error if proof.details else np.inf
    if error <= max_errors.min() and proof.values:
        optimum = model.point.copy()
        for name, variable in model.variables.items():
            optimum[model.get_columns(variable)] = np.ravel(proof.values[name], order="F")
        yield optimum, np.where(max_errors < np.inf, error, 0), proof.has_both_bounds


def _generate_optima(
    problem: cp.Problem, model: Linearisation, scales: Array
) -> Iterator[tuple[Array, Array, bool]]:
    """Optima in the columns of `model`, with their errors. Errors and `scales` are by component."""
    program = compile_cones(problem)
    variables = {name: v for name, v in model.variables.items() if v.size}
    columns = np.concatenate([model.get_columns(v) for v in variables.values()])
    to_variables = sp.vstack([program.variable_maps[name] for name in variables], format="csr")
    squared_norms = replace_zeros((to_variables**2).sum(axis=0), np.inf)  # 0 if auxiliary
    origin = to_variables.T @ model.point[columns] / squared_norms
    lengths = abs(to_variables).T @ model.lengths[columns] / squared_norms
    # Give each column of the program the label that its component has in `model`.
    column_labels, _ = program_labels = find_components(program)
    entry_indices, column_indices = to_variables.nonzero()
    label_map = np.full(len(origin) + len(program.b), model.components[0])
    label_map[column_labels[column_indices]] = model.components[columns[entry_indices]]
    labels = label_map[column_labels]
    objective_scales = replace_zeros(scales)[labels]
    for step in generate_steps(program, origin, lengths, objective_scales, program_labels):
        if np.isfinite(step.x).all():
            optimum = model.point.copy()
            optimum[columns] = to_variables @ (origin + step.x)
            yield optimum, np.bincount(labels, step.errors, len(scales)), False


def _compute_column_scales(model: Linearisation, tol: float) -> Array:
    """A variable's length; an atom's value, plus its change under an error in its argument."""
    scales = model.lengths + MIN_TERM_FRACTION * np.abs(model.point)
    for node in model.builder.nodes:
        if not len(node.inputs):
            continue
        inputs, outputs = model.slacks[node.inputs], model.point[node.columns]
        constants = model.constants[node.inputs]
        errors = np.minimum(model.sizes[node.inputs], min(1, constants.max() or 1))
        errors += TERM_FRACTION * model.term_sums[node.inputs]
        is_exact_fit = np.abs(inputs) <= tol * CONSTANT_FRACTION * constants
        errors += np.where(is_exact_fit, np.abs(inputs) / tol, 0)
        if node.operands is None:
            errors *= np.where(inputs < 0, -1, 1)  # away from 0, so that the changes add up
        changes = np.abs(node.compute_outputs(inputs + tol * errors) - outputs) / tol
        scales[node.columns] = np.abs(outputs) + np.nan_to_num(changes, posinf=0)
    return scales


def _extract_values(model: Linearisation, point: Array) -> dict[str, Array]:
    return {
        name: point[model.get_columns(variable)].reshape(variable.shape, order="F")
        for name, variable in model.variables.items()
    }


def _evaluate_atoms(model: Linearisation, point: Array) -> Array:
    """Recompute the atoms' outputs in `point` from its variables, in place."""
    for name, value in _extract_values(model, point).items():
        set_leaf_value(model.variables[name], value)
    for node in model.builder.nodes:
        point[node.columns] = node.compute_outputs(model.matrix[node.inputs] @ point)
    return point


def _compute_violation(model: Linearisation, point: Array, label: int) -> float:
    """The largest relative violation at `point` among the constraints of component `label`."""
    violation, is_member = 0.0, model.components == label
    for rows in (*model.constraints, *model.attributes, *model.domains):
        if rows.matrix is not None:
            (cones,) = rows.cones
            sizes = cones.compute_violation(rows.matrix @ point, rows.sizes)
            is_involved = (abs(rows.matrix) @ is_member)[cones.layout].any(axis=1)
            violation = max(violation, np.nan_to_num(sizes[is_involved], nan=np.inf).max(initial=0))
    return violation
