"""Evidence that small KKT residuals mean an optimum, where the bounds on p* do not prove one.

With curved cones, residuals can tend to 0 along a diverging sequence although no point is feasible
(exp(x) ≤ 0), or none comes near its objective (a duality gap), or p* is infinite. No tolerance
detects that. It needs cones that have both no interior point and a recession direction, and exact
witnesses can exclude either, whatever the units and the origin.
"""

from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import numpy as np
from flint import fmpq

from duality.bounds.problem_proof import ProblemProof, ProgramProof
from duality.certificate_checker.certificate_file import PRECISION_BITS
from duality.certificate_checker.cone_program import ZERO, ConeProgram, iterate_cones, multiply_rows
from duality.certificate_checker.cones import ConeBlock
from duality.certificate_checker.semidefinite import Row
from duality.driver.problem_solve import MAX_PROOF_ENTRIES
from duality.driver.prover import Prover, get_interior_direction, remove_objective, select_cones
from duality.expressions.exact_affine import ONE, UnsupportedExpression, read_binary
from duality.expressions.exact_atoms import read_exact_problem
from duality.expressions.problem_inspection import count_entries
from duality.expressions.rational_conversion import compile_rational_program
from duality.solvers.conic.budget import Budget, BudgetExceeded
from formulations.kernels.rational import set_precision

BUDGET_SECONDS = 30  # for each of the three searches
VALUE_TOLERANCE = 1e-6  # relative: an exactly feasible point this close confirms the objective
INTERIOR_MARGIN = fmpq(1, 2**100)  # times a cone's largest entry; any positive margin suffices
TIGHT_MARGIN = fmpq(1, 1000)  # the same at a solver's central point, below which a cone is tight
FEASIBILITY_REASON = (
    "the residuals are small, but no point with this objective value is proven feasible: "
    "the constraints may hold only in a limit"
)
BOUNDEDNESS_REASON = "the residuals are small, but the objective is not proven bounded"


def find_missing_evidence(problem: cp.Problem, proof: ProblemProof, value: float) -> str | None:
    """Why a point with small residuals and the objective `value` is not confirmed, if it is not."""
    if proof.status.denies_optimum:
        return f"the residuals are small, but the problem is proven {proof.status}"
    if problem.is_qp():  # its optimal value is continuous in the constraints' constants
        return None
    with set_precision(PRECISION_BITS):
        details = proof.details
        if details is None and count_entries(problem) <= MAX_PROOF_ENTRIES:
            details = _create_prover(compile_rational_program(problem)).prove_optimum()
        if not (details and _is_value_reached(details, value)) and not _is_regular(problem):
            return FEASIBILITY_REASON
        # Past the limits of a proof, the solver's convergence is the evidence of boundedness.
        if details and not details.interruption and not _is_bounded(details):
            return BOUNDEDNESS_REASON
    return None


def _create_prover(program: ConeProgram, budget: Budget | None = None) -> Prover:
    return Prover(program, VALUE_TOLERANCE, budget or Budget(BUDGET_SECONDS))


def _is_value_reached(details: ProgramProof, value: float) -> bool:
    excess = details.float_bounds[1] - details.program.sign * value
    return excess <= VALUE_TOLERANCE * max(abs(value), details.compute_zero_scale())


def _is_bounded(details: ProgramProof) -> bool:
    if details.witnesses.z is not None:
        return True
    program = details.program
    descent = {j: -c for j, c in enumerate(program.c) if c}
    program = _add_rows(program, "nonneg", [descent], ZERO)
    program = _add_rows(program, "zero", list(program.P.values()), ZERO)
    with suppress(BudgetExceeded):
        return _has_no_recession(program, _list_curved_cones(program), Budget(BUDGET_SECONDS))
    return False


def _is_regular(problem: cp.Problem) -> bool:
    """Whether nearly feasible points are near the feasible set, in its objective values too."""
    if not any(c.variables() for c in problem.objective.expr.domain):
        # Convex quadratic inequalities that hold to any tolerance also hold exactly.
        if all(map(_is_quadratic, problem.constraints)) and not _has_matrix_cone(problem):
            return True
        problem = cp.Problem(cp.Minimize(0), problem.constraints)
    if count_entries(problem) > MAX_PROOF_ENTRIES:
        return False
    try:
        program = read_exact_problem(problem, read_binary).program
    except UnsupportedExpression:
        program = compile_rational_program(problem)
    program, budget = remove_objective(program), Budget(BUDGET_SECONDS)
    cones = _list_curved_cones(program)
    with suppress(BudgetExceeded):
        if _has_interior_point(program, budget) or _has_no_recession(program, cones, budget):
            return True
        # Otherwise each cone may still meet one of the two conditions.
        tight_cones = _find_tight_cones(program, budget)
        is_selected = np.ones(len(program.b), dtype=bool)
        for block, start in tight_cones:
            is_selected[start : start + block.size] = False
        return (
            0 < len(tight_cones) < len(cones)
            and _has_no_recession(program, tight_cones, budget)
            and _has_interior_point(select_cones(program, is_selected), budget)
        )
    return False


def _is_quadratic(constraint: cp.Constraint) -> bool:
    is_conic = isinstance(constraint, cp.Cone)
    return not is_conic and all(side.is_qpwa() for side in constraint.args)


def _has_matrix_cone(problem: cp.Problem) -> bool:
    return any(v.attributes["PSD"] or v.attributes["NSD"] for v in problem.variables())


def _list_curved_cones(program: ConeProgram) -> list[tuple[ConeBlock, int]]:
    return [cone for cone in iterate_cones(program) if cone[0].kind not in ("zero", "nonneg")]


def _list_boundary_cones(
    program: ConeProgram, x: list[fmpq], margin: fmpq
) -> list[tuple[ConeBlock, int]]:
    """The curved cones whose slack at `x` is not inside by `margin` times its largest entry."""
    slacks, cones = multiply_rows(program.A, x, program.b), []
    for block, start in _list_curved_cones(program):
        entries = slacks[start : start + block.size]
        step = margin * (max(map(abs, entries)) or ONE)
        for k, weight in get_interior_direction(block).items():
            entries[k] -= step * weight
        if not block.contains(entries):
            cones.append((block, start))
    return cones


def _has_interior_point(program: ConeProgram, budget: Budget) -> bool:
    x = _create_prover(program, budget).find_point(program)
    return x is not None and not _list_boundary_cones(program, x, INTERIOR_MARGIN)


def _find_tight_cones(program: ConeProgram, budget: Budget) -> list[tuple[ConeBlock, int]]:
    floats = _create_prover(program, budget).floats
    x = floats.solve_by_interior_point(floats.get_default_scaling(), 0, budget).x
    if x is None:
        return []
    return _list_boundary_cones(program, list(map(read_binary, x.tolist())), TIGHT_MARGIN)


def _has_no_recession(
    program: ConeProgram, cones: list[tuple[ConeBlock, int]], budget: Budget
) -> bool:
    """Whether a Farkas vector proves that no recession direction moves the slacks of `cones`."""
    trace: Row = {}  # positive for a nonzero slack, as each direction is inside the dual cone too
    for block, start in cones:
        for k, weight in get_interior_direction(block).items():
            for j, a in program.A[start + k].items():
                trace[j] = trace.get(j, ZERO) + weight * a
    homogeneous = replace(remove_objective(program), b=[ZERO] * len(program.b))
    directions = _add_rows(homogeneous, "zero", [{j: a for j, a in trace.items() if a}], -ONE)
    return _create_prover(directions, budget).find_farkas() is not None


def _add_rows(program: ConeProgram, kind: str, rows: list[Row], constant: fmpq) -> ConeProgram:
    cones = [*program.cones, ConeBlock(kind, len(rows))] if rows else program.cones
    return replace(program, A=program.A + rows, b=program.b + [constant] * len(rows), cones=cones)
