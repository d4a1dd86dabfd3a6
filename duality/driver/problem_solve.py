"""Prove bounds on a CVXPY problem, and state them by the user's variables and labels."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
from flint import fmpq

from duality.bounds.problem_proof import (
    ConflictRow,
    ProblemProof,
    ProblemStatus,
    ProgramProof,
    format_row,
)
from duality.certificate_checker.certificate_file import PRECISION_BITS
from duality.certificate_checker.cone_program import Bound, multiply_rows
from duality.driver.conflict import find_irreducible_subset
from duality.driver.prover import Prover
from duality.expressions import problem_inspection
from duality.expressions.cones import compute_flat_indices
from duality.expressions.exact_affine import (
    UnprovenConvexity,
    UnsupportedExpression,
    read_binary,
    read_decimal,
)
from duality.expressions.exact_atoms import read_exact_problem
from duality.expressions.exact_program import ExactProblem
from duality.solvers.conic.budget import Budget, BudgetExceeded
from formulations import InputError
from formulations.arrays import Array, Number
from formulations.kernels.rational import set_precision

BUDGET_SECONDS = 60
MAX_PROOF_ENTRIES = 5_000_000  # stored numbers of the problem; each takes about 200 bytes
POLYHEDRAL_GAP = 1e-10  # an LP or a QP usually reaches this at no extra cost
ZERO_GAP = 1e-6  # bounds this close around 0 are reported as the value 0
MAX_LISTED_ROWS = 5
DOMAIN_LABEL = "the domain of an atom"


def prove_problem(
    problem: cp.Problem,
    tol: float,
    exact: bool = False,
    decimals: bool = False,
    find_conflict: bool = False,
) -> ProblemProof:
    """Bound the optimum of a DCP problem to the relative gap `tol`, as far as that is possible.

    `exact` makes the bounds of an LP or a QP equal, and its point rational. With `exact` or
    `decimals`, a float that prints in 15 digits means that decimal.
    """
    if problem_inspection.count_entries(problem) > MAX_PROOF_ENTRIES:
        return ProblemProof(notes=[f"a proof takes up to {MAX_PROOF_ENTRIES:,} numbers"])
    budget = Budget(BUDGET_SECONDS)
    with set_precision(PRECISION_BITS), problem_inspection.suppress_cvxpy_warnings():
        real = (
            problem_inspection.convert_to_real(problem)
            if problem_inspection.is_complex(problem)
            else None
        )
        try:
            read_number = read_decimal if exact or decimals else read_binary
            source = read_exact_problem(real.problem if real else problem, read_number)
            is_polyhedral = all(block.kind in ("zero", "nonneg") for block in source.program.cones)
            if exact and (real or not is_polyhedral):
                raise InputError("exact=True needs a real linear or quadratic program")
            target_gap = min(tol, POLYHEDRAL_GAP) if is_polyhedral else tol
            prover = Prover(source.program, target_gap, budget, max_gap=tol)
            details = prover.prove_optimum(exact)
            proof = replace(_convert_proof(source, details, exact), tol=tol)
        except UnsupportedExpression as error:
            is_convex = not isinstance(error, UnprovenConvexity)
            return ProblemProof(notes=[str(error)], is_convex=is_convex)
        except OverflowError:
            return ProblemProof(notes=["a number of the problem is beyond the range of float64"])
        if find_conflict and details.witnesses.farkas is not None:
            proof = _add_conflict(proof, source, prover, details.witnesses.farkas)
            if not _is_conflict_complete(problem, proof.conflict, source, tol, decimals or exact):
                proof.conflict.append((DOMAIN_LABEL, 0))
        if real and proof.values:
            variables = problem_inspection.get_named_variables(real.problem)
            real_values = {variable.id: proof.values[name] for name, variable in variables.items()}
            values, multipliers = real.restore_solution(real_values, proof.multipliers)
            return replace(proof, values=values, multipliers=multipliers)
    return replace(proof, direction={}) if real else proof  # it would name the real parts


def _convert_proof(source: ExactProblem, details: ProgramProof, exact: bool) -> ProblemProof:
    sign, x, z = source.program.sign, details.witnesses.x, details.witnesses.z
    lower, upper = _widen_for_rounded_matrix(details)
    lower, upper = (lower, upper) if sign > 0 else (-upper, -lower)
    relaxations = {_locate_row(source, i): abs(float(r)) for i, r in details.relaxations.items()}
    proof = ProblemProof(
        lower, upper, relaxations=relaxations, details=details, is_convex=details.is_convex
    )
    proof.notes.extend(_write_notes(proof, details))
    if details.status.denies_optimum:
        return replace(proof, value=lower, direction=_read_direction(source, details, exact))
    is_exact = exact and lower == upper
    if x is None and details.x is not None:
        x = list(map(read_binary, details.x.tolist()))
    if x is None:
        return proof
    values = _read_values(source, x, is_exact)
    z_array = details.z if z is None else _convert_numbers(z, is_exact)
    value = lower if is_exact else sign * _estimate_value(details)
    return replace(
        proof, value=value, values=values, multipliers=_read_multipliers(source, z_array)
    )


def _read_values(source: ExactProblem, x: Sequence[fmpq], exact: bool) -> dict[str, Number]:
    return {
        name: _convert_numbers(multiply_rows(forms.ravel().tolist(), x), exact).reshape(
            forms.shape
        )[()]
        for name, forms in source.variables.items()
    }


def _read_direction(source: ExactProblem, details: ProgramProof, exact: bool) -> dict[str, Number]:
    """The Farkas vector or the ray, scaled so that no entry overflows a float."""
    farkas = details.witnesses.farkas
    vector = farkas or details.witnesses.ray or []
    largest = max(map(abs, vector))
    vector = [entry / largest for entry in vector]
    if farkas:
        return _read_multipliers(source, _convert_numbers(vector, exact))
    return _read_values(source, vector, exact=False)


def _estimate_value(details: ProgramProof) -> float:
    """The objective at the feasible point, or 0 if the bounds allow that."""
    lower, upper = details.float_bounds
    if upper == math.inf:
        return math.nan
    return 0.0 if lower <= 0 <= upper and details.gap <= ZERO_GAP else upper


def _widen_for_rounded_matrix(details: ProgramProof) -> tuple[Fraction | float, Fraction | float]:
    """Also cover the semidefinite matrix that P was rounded from, to first order."""
    lower, upper = _convert_bound(details.lower), _convert_bound(details.upper)
    if details.shift is None or details.x is None:
        return lower, upper
    allowance = Fraction(float(np.array(list(map(float, details.shift))) @ details.x**2))
    return lower - allowance, upper + allowance


def _convert_bound(bound: Bound) -> Fraction | float:
    return bound if isinstance(bound, float) else Fraction(int(bound.p), int(bound.q))


def _convert_numbers(numbers: Iterable[fmpq], exact: bool) -> Array:
    return np.fromiter(map(_convert_bound if exact else float, numbers), object if exact else float)


def _read_multipliers(source: ExactProblem, z: Array | None) -> dict[str, Number]:
    if z is None:
        return {}
    multipliers = {}
    for rows in source.constraints:
        if rows.is_attribute:
            continue
        entries = z[rows.rows.start : rows.rows.stop]
        entries = entries if rows.multiplier_map is None else rows.multiplier_map @ entries
        parts = [entries[indices] for indices in compute_flat_indices(rows.shapes)]
        multipliers[rows.label] = parts if len(parts) > 1 else parts[0]
    return multipliers


def _locate_row(source: ExactProblem, row: int) -> ConflictRow:
    for rows in source.constraints:
        if row in rows.rows:
            return rows.label, rows.get_index(row)
    return DOMAIN_LABEL, row


def _add_conflict(
    proof: ProblemProof, source: ExactProblem, prover: Prover, farkas: Sequence[fmpq]
) -> ProblemProof:
    groups: dict[ConflictRow, list[int]] = {}
    for rows in source.constraints:
        for row in rows.rows:
            groups.setdefault((rows.label, rows.get_index(row)), []).append(row)
    conflict = [key for key, rows in groups.items() if any(farkas[i] for i in rows)]
    with suppress(BudgetExceeded):
        return replace(proof, conflict=find_irreducible_subset(prover, groups, farkas))
    notes = [*proof.notes, "the budget ran out before the conflict was shown to be irreducible"]
    return replace(proof, conflict=conflict, notes=notes)


def _is_conflict_complete(
    problem: cp.Problem,
    conflict: list[ConflictRow],
    source: ExactProblem,
    tol: float,
    decimals: bool,
) -> bool:
    """False if it also needs the domain of an atom in the objective or in another constraint."""
    if sum(len(rows.rows) for rows in source.constraints) == len(source.program.b):
        return True
    labels = {label for label, _ in conflict}
    constraints = problem_inspection.get_named_constraints(problem)
    # Each variable stays, because its attributes may be in the conflict.
    objective = cp.Minimize(
        sum(0 * cp.sum(cp.real(x) if x.is_complex() else x) for x in problem.variables())
    )
    subset = cp.Problem(objective, [c for label, c in constraints.items() if label in labels])
    return prove_problem(subset, tol, decimals=decimals).status is ProblemStatus.INFEASIBLE


def _write_notes(proof: ProblemProof, details: ProgramProof) -> Iterator[str]:
    primal_side, dual_side = ("upper", "lower") if details.program.sign > 0 else ("lower", "upper")
    if details.status.denies_optimum:
        return
    if proof.relaxations:
        amounts = [f"{format_row(row)} by {size:.2g}" for row, size in proof.relaxations.items()]
        if (omitted := len(amounts) - MAX_LISTED_ROWS) > 0:
            amounts[MAX_LISTED_ROWS:] = [f"{omitted} more"]
        yield (
            f"no {primal_side} bound is proven for the data as given, which are inconsistent by "
            f"their own rounding; the optimum is that after relaxing {', '.join(amounts)}; "
            "exact=True reads short decimals without rounding"
        )
    elif details.witnesses.x is None:
        yield f"no {primal_side} bound is proven: no exactly feasible point was found"
    if not details.is_convex:
        yield f"no {dual_side} bound is proven: a quad_form's matrix is not proven semidefinite"
    elif details.witnesses.z is None:
        yield f"no {dual_side} bound is proven: no exactly feasible multipliers were found"
    if details.is_modified and details.shift:
        yield (
            "the matrix of a quad_form is semidefinite only to rounding, so the proof is for that "
            f"matrix with up to {float(max(details.shift)):.2g} added to its diagonal"
        )
    if details.interruption:
        yield details.interruption
