"""Prove bounds on a cone program: propose a point, repair it exactly, and ask the checker."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
from flint import fmpq

from duality.bounds.problem_proof import ProgramProof
from duality.certificate_checker import cone_program as checker
from duality.certificate_checker.cone_program import (
    ZERO,
    ConeProgram,
    InvalidWitness,
    Witnesses,
)
from duality.certificate_checker.cones import ConeBlock
from duality.certificate_checker.semidefinite import factorise_exactly, is_semidefinite
from duality.expressions.exact_affine import ONE, read_binary
from duality.expressions.exact_program import SHIFT_UNIT
from duality.results.status import SolverStatus
from duality.solvers.cone_scaling import fit_units
from duality.solvers.conic.budget import Budget, BudgetExceeded
from duality.solvers.conic.cone_maps import complete_point, iterate_blocks, list_signed_entries
from duality.solvers.conic.float_program import FloatProgram, Proposal, Scaling
from duality.solvers.conic.witness_search import DATA_ROUNDING, WitnessSearch
from formulations.arrays import Array

# The margin from the cones' boundaries in each round. Rounds after the first are rescaled.
MARGINS = (1e-9, 1e-9, 1e-6, 0.0, 1e-4, 1e-10)
ZERO_ROUNDS = 2
MAX_ZOOM = 1e6  # the largest factor by which one round reduces the objective's unit
ZERO_SCALE = 1e-2  # times the objective's natural size: the unit of a gap if p* may be 0
QUICK_CONVEXITY_WORK, CONVEXITY_WORK = 2e7, 3e8  # bit operations: about 0.3 and 5 seconds


class Prover:
    """Narrows `proof` until its gap is at most `tol`, or `max_gap` if that avoids a shift of P."""

    def __init__(
        self, program: ConeProgram, tol: float, budget: Budget, max_gap: float = 0.0
    ) -> None:
        self.program, self.tol, self.budget = program, tol, budget
        self.max_gap = max(max_gap, tol)
        self.floats = FloatProgram(program)
        self.search = WitnessSearch(program, self.floats, budget)
        self.proof = ProgramProof(program, Witnesses(), cache(self._compute_zero_scale))
        self.is_convexity_decided = not program.P
        self.tried_statuses: set[SolverStatus] = set()

    def prove_optimum(self, exact: bool = False) -> ProgramProof:
        """With `exact`, the bounds of a polyhedral program are made equal."""
        proof = self.proof
        try:
            for round_index, proposal in enumerate(self._generate_proposals()):
                if proposal.x is None:
                    self._prove_no_optimum(proposal.status)
                elif not (exact and self._solve_exactly(proposal)):
                    self._improve_bounds(proposal)
                if type(proof.lower) is type(proof.upper) and proof.lower == proof.upper:
                    return proof
                if not exact and self._is_gap_reached(round_index):
                    return proof
            if proof.gap == math.inf:
                self._prove_no_optimum(SolverStatus.UNBOUNDED)
        except BudgetExceeded as error:
            proof.interruption = str(error)
        return proof

    def _is_gap_reached(self, round_index: int) -> bool:
        """Bounds around 0 may hide a tiny optimum, which further rounds magnify."""
        proof = self.proof
        is_resolved = not proof.may_be_zero or proof.width <= proof.rounding_error
        return proof.gap <= self.tol and (is_resolved or round_index >= ZERO_ROUNDS)

    def _generate_proposals(self) -> Iterator[Proposal]:
        floats = self.floats
        if floats.is_polyhedral and not self.program.P and self.program.b:
            yield floats.solve_by_simplex(self.budget)
        guesses = [self._guess_scaling, self._fit_scaling]
        restarts = filter(
            None, (guess() for guess in (guesses[::-1] if floats.is_polyhedral else guesses))
        )
        scaling, margins = floats.get_default_scaling(), list(MARGINS)
        while margins:
            proposal = floats.solve_by_interior_point(scaling, margins[0], self.budget)
            yield proposal
            if proposal.status is not SolverStatus.OPTIMAL and (restart := next(restarts, None)):
                scaling = restart
                continue
            del margins[0]
            if proposal.x is not None and proposal.z is not None:
                width = self.proof.width if self.proof.width < math.inf else 0
                objective = max(
                    abs(floats.evaluate_objective(proposal.x)), width, scaling.objective / MAX_ZOOM
                )
                scaling = floats.compute_local_scaling(
                    proposal.x, proposal.z, scaling.columns, objective
                )
            elif floats.is_polyhedral:
                return
        # Without an interior point the margins are infeasible, and rescaling follows divergence.
        if not floats.is_polyhedral and self.proof.witnesses.x is None:
            yield floats.solve_by_interior_point(floats.get_default_scaling(), 0.0, self.budget)

    def _fit_units(self) -> tuple[Array, float]:
        """Of the columns and the objective, from the data alone, whatever the user's units."""
        floats, starts = self.floats, np.arange(len(self.program.b))
        for _, rows in iterate_blocks(floats.blocks):
            starts[rows] = rows[:, :1]
        return fit_units(floats.P, floats.c, floats.A, floats.b, starts)

    def _fit_scaling(self) -> Scaling:
        columns, objective = self._fit_units()
        return self.floats.compute_local_scaling(0 * columns, 0 * self.floats.b, columns, objective)

    def _compute_zero_scale(self) -> float:
        """From the least coefficient, or the objective's fitted unit if the variables are small."""
        coefficients = np.abs(np.r_[self.floats.c, self.floats.P.data])
        if not coefficients.any():
            return ZERO_SCALE
        return ZERO_SCALE * float(min(coefficients[coefficients > 0].min(), self._fit_units()[1]))

    def _guess_scaling(self) -> Scaling | None:
        """From a point that satisfies the linear rows, and the values of the atoms there."""
        floats, n = self.floats, len(self.program.c)
        linear = FloatProgram(remove_objective(select_cones(self.program, floats.is_linear)))
        if (
            x := linear.solve_by_interior_point(linear.get_default_scaling(), 0, self.budget).x
        ) is None:
            return None
        x[np.bincount(linear.A.indices, minlength=n) == 0] = np.nan
        x = complete_point(floats.blocks, floats.A, floats.b, x)
        units = np.where(x != 0, np.abs(x), 1)
        objective = float(np.abs(floats.c) @ units + units @ (abs(floats.P) @ units)) or 1.0
        return floats.compute_local_scaling(x, np.zeros(len(floats.b)), units, objective)

    def _improve_bounds(self, proposal: Proposal) -> None:
        proof, previous_width = self.proof, self.proof.width
        if proof.x is None:
            self._record_point(proposal)
        self._decide_convexity(proposal)
        for x in self.search.find_primal_points(proposal):
            self._accept_primal_point(x)
        if (
            proof.upper == math.inf
            and proposal.status is SolverStatus.OPTIMAL
            and not self.search.primal.exterior
        ):
            self._try_relaxation(proposal)
        P = checker.add_diagonal(proof.program.P, proof.witnesses.shift or [])
        if proof.is_convex and not self.floats.c.any():  # then 0 is dual feasible
            self._accept_dual_point([ZERO] * len(self.program.c), [ZERO] * len(self.program.b))
        for point in self.search.find_dual_points(proposal, P) if proof.is_convex else ():
            self._accept_dual_point(*point)
        if proof.width < previous_width or (
            proof.gap == math.inf and proposal.status is SolverStatus.OPTIMAL
        ):
            self._record_point(proposal)

    def _record_point(self, proposal: Proposal) -> None:
        assert proposal.x is not None and proposal.z is not None
        floats, witnesses = self.floats, self.proof.witnesses
        # A diverged proposal can still yield witnesses, and its size must not excuse their gap.
        x, z = (
            np.fmin(np.abs(proposed), [abs(float(v)) for v in witness] if witness else np.inf)
            for proposed, witness in ((proposal.x, witnesses.x), (proposal.z, witnesses.z))
        )
        terms = abs(floats.offset) + np.abs(floats.c) @ x + x @ (abs(floats.P) @ x)
        terms += z @ (np.abs(floats.b) + floats.magnitudes @ x)
        self.proof.x, self.proof.z = proposal.x, proposal.z
        self.proof.rounding_error = DATA_ROUNDING * float(terms)

    def _accept_primal_point(self, x: list[fmpq]) -> None:
        proof, upper = self.proof, checker.bound_from_above(self.proof.program, x)
        if proof.witnesses.x is None or upper <= proof.upper:
            proof.upper, proof.witnesses = upper, replace(proof.witnesses, x=x)
            proof.relaxations, proof.relaxed_value = {}, math.inf

    def _accept_dual_point(self, y: list[fmpq], z: list[fmpq]) -> None:
        proof = self.proof
        lower = checker.bound_from_below(proof.program, y, z, proof.witnesses.shift or [])
        if proof.witnesses.z is None or lower >= proof.lower:
            proof.lower, proof.witnesses = lower, replace(proof.witnesses, y=y, z=z)

    def _try_relaxation(self, proposal: Proposal) -> None:
        if not (relaxed := self.search.find_relaxed_point(proposal)):
            return
        x, amounts = relaxed
        b = [b + amounts.get(i, ZERO) for i, b in enumerate(self.program.b)]
        try:
            value = float(checker.bound_from_above(replace(self.proof.program, b=b), x))
        except InvalidWitness:
            return
        if not amounts:
            self._accept_primal_point(x)
        elif value < self.proof.relaxed_value:
            self.proof.relaxations, self.proof.relaxed_value = amounts, value

    def _solve_exactly(self, proposal: Proposal) -> bool:
        if not (optimum := self.search.find_exact_optimum(proposal)):
            return False
        self._record_point(proposal)
        self._decide_convexity(proposal, allow_shift=False)
        self._accept_primal_point(optimum[0])
        if self.proof.is_convex and self.proof.shift is None:
            self._accept_dual_point(*optimum)
        return True

    def _decide_convexity(self, proposal: Proposal, allow_shift: bool = True) -> None:
        """Prove P semidefinite, or find a small diagonal shift that makes it so."""
        proof, P = self.proof, self.program.P
        if self.is_convexity_decided:
            return
        self.is_convexity_decided = True
        if is_semidefinite(P, QUICK_CONVEXITY_WORK):
            return
        diagonal, shift = np.abs(self.floats.P.diagonal()), None
        for multiple in sorted({1, math.isqrt(len(P)), len(P)}) if allow_shift else ():
            self.budget.check_time("proving the quadratic term convex")
            candidate = list(map(read_binary, (multiple * float(SHIFT_UNIT) * diagonal).tolist()))
            if is_semidefinite(checker.add_diagonal(P, candidate), 0):
                shift = candidate
                break
        if shift is not None and proposal.x is not None:
            radii = checker.find_variable_radii(self.program)
            loss = sum(
                float(s * radii[j] ** 2) if j in radii else math.inf
                for j, s in enumerate(shift)
                if s
            )
            objective = abs(self.floats.evaluate_objective(proposal.x))
            if loss and 2 * loss <= self.max_gap * objective:
                self.tol = max(self.tol, 2 * loss / objective)
                proof.shift, proof.witnesses = shift, replace(proof.witnesses, shift=shift)
                return
        if factorise_exactly(P, CONVEXITY_WORK) is not None:
            return
        proof.is_convex = shift is not None
        if shift is not None:
            proof.program = replace(self.program, P=checker.add_diagonal(P, shift))
            proof.shift, proof.is_modified = shift, True

    def _prove_no_optimum(self, status: SolverStatus) -> None:
        """Infeasibility comes first, whatever the status: an infeasible problem can have a ray."""
        proof = self.proof
        if not status.denies_optimum:
            return
        if (
            proof.witnesses.x is None
            and not proof.relaxations
            and SolverStatus.INFEASIBLE not in self.tried_statuses
        ):
            self.tried_statuses.add(SolverStatus.INFEASIBLE)
            if (z := self.find_farkas()) is not None and not _is_rounding_level(self.program.b, z):
                checker.check_farkas(self.program, z)
                proof.lower, proof.upper, proof.witnesses = math.inf, math.inf, Witnesses(farkas=z)
                return
        if (
            status is SolverStatus.UNBOUNDED
            and proof.witnesses.z is None
            and status not in self.tried_statuses
        ):
            self.tried_statuses.add(status)
            ray = self.find_ray()
            if ray is None or _is_rounding_level(self.program.c, ray):
                return
            if (x := proof.witnesses.x or self.find_point(self.program)) is not None:
                witnesses = Witnesses(x=x, ray=ray)
                proof.lower, proof.upper = checker.prove_bounds(self.program, witnesses)
                proof.witnesses = witnesses

    def find_farkas(self, excluded_rows: frozenset[int] = frozenset()) -> list[fmpq] | None:
        """A Farkas vector that is 0 on `excluded_rows`, which consist of whole cones."""
        if not self.program.b:
            return None
        if (
            z := self.search.find_linear_farkas(excluded_rows)
        ) is not None or self.floats.is_polyhedral:
            return z
        is_used = np.ones(len(self.program.b), dtype=bool)
        is_used[list(excluded_rows)] = False
        is_used = _drop_unconstraining_cones(self.floats, is_used)
        phase_one = _build_phase_one(select_cones(self.program, is_used))
        prover = Prover(phase_one, self.tol, self.budget)
        for proposal in prover._generate_proposals():
            if (
                proposal.x is not None
                and proposal.x[-1] < 0
                and proposal.status is SolverStatus.OPTIMAL
            ):
                return None  # a strictly feasible point
            for point in [] if proposal.x is None else prover.search.find_dual_points(proposal, {}):
                if checker.bound_from_below(phase_one, *point, []) > 0:
                    entries = iter(point[1])
                    return [next(entries) if used else ZERO for used in is_used]
        return None

    def find_point(self, program: ConeProgram) -> list[fmpq] | None:
        prover = Prover(remove_objective(program), self.tol, self.budget)
        for proposal in prover._generate_proposals():
            if proposal.x is None:
                continue  # without a margin, a set with no interior may still have a point
            if points := prover.search.find_primal_points(proposal):
                return points[0]
        return None

    def find_ray(self) -> list[fmpq] | None:
        """A direction of unbounded descent, whether or not the program is feasible."""
        if (ray := self.search.find_linear_ray()) is not None or self.floats.is_polyhedral:
            return ray
        program = self.program
        rows = [*program.P.values(), {j: c for j, c in enumerate(program.c) if c}]
        b = [ZERO] * (len(program.b) + len(program.P)) + [ONE]
        return self.find_point(
            replace(
                program,
                A=program.A + rows,
                b=b,
                cones=[*program.cones, ConeBlock("zero", len(rows))],
            )
        )


def _is_rounding_level(data: list[fmpq], witness: list[fmpq]) -> bool:
    """Whether the negative product of the two could be due to the rounding of `data`."""
    terms = [a * b for a, b in zip(data, witness, strict=True)]
    return bool(-sum(terms) <= read_binary(DATA_ROUNDING) * sum(map(abs, terms)))


def remove_objective(program: ConeProgram) -> ConeProgram:
    return replace(program, P={}, c=[ZERO] * len(program.c), offset=ZERO)


def select_cones(program: ConeProgram, is_selected: Array) -> ConeProgram:
    """The program with only the selected rows, which consist of whole cones."""
    cones, start = [], 0
    for block in program.cones:
        if count := int(is_selected[start : (start := start + block.count * block.size)].sum()):
            cones.append(replace(block, count=count // block.size))
    rows = np.flatnonzero(is_selected).tolist()
    return replace(
        program, A=[program.A[i] for i in rows], b=[program.b[i] for i in rows], cones=cones
    )


def _drop_unconstraining_cones(floats: FloatProgram, is_used: Array) -> Array:
    """Drop the cones that a variable which occurs nowhere else can satisfy, such as an epigraph.

    Their multipliers are 0 in any Farkas vector, which would leave the dual no interior point.
    """
    pattern = (floats.magnitudes > 0).astype(int)
    while True:
        has_singleton = is_used & (pattern @ (pattern.T @ is_used == 1) > 0)
        previous_count = is_used.sum()
        for block, rows in iterate_blocks(floats.blocks):
            entries = {"power": slice(len(block.weights)), "exp": slice(0, 3, 2), "psd": slice(0)}
            is_used[rows[has_singleton[rows[:, entries.get(block.kind, slice(1))]].any(axis=1)]] = (
                False
            )
        if is_used.sum() == previous_count:
            return is_used


def get_interior_direction(block: ConeBlock) -> dict[int, fmpq]:
    """The nonzero entries of a point inside one cone of `block`, and inside its dual."""
    direction = dict.fromkeys(list_signed_entries(block), ONE)
    return direction | {0: -ONE} if block.kind == "exp" else direction


def _build_phase_one(program: ConeProgram) -> ConeProgram:
    """Minimise t ≥ −1 with Ax + b + te in the cones, for an interior direction e. t is last."""
    t, A = len(program.c), list(program.A)
    for block, start in checker.iterate_cones(program):
        for k, weight in get_interior_direction(block).items():
            A[start + k] = A[start + k] | {t: weight}
    cones = [*program.cones, ConeBlock("nonneg", 1)]
    return ConeProgram({}, [ZERO] * t + [ONE], ZERO, [*A, {t: ONE}], [*program.b, ONE], cones)
