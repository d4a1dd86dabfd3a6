"""Exact witnesses of a cone program near a float proposal. The checker confirms each."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np
from flint import fmpq

from duality.certificate_checker.cone_program import ZERO, ConeProgram, iterate_cones, multiply_rows
from duality.certificate_checker.semidefinite import Matrix, Row
from duality.expressions.exact_affine import ONE, read_binary
from duality.solvers.conic.budget import Budget
from duality.solvers.conic.cone_maps import list_signed_entries
from duality.solvers.conic.feasibility_repair import (
    Polyhedron,
    find_feasible_point,
    project_on_equalities,
)
from duality.solvers.conic.float_program import FloatProgram, Proposal
from formulations.arrays import UNIT_ROUNDOFF, Array

# A row may be relaxed by this fraction of its terms: the rounding of data that took a few steps.
DATA_ROUNDING = 64 * UNIT_ROUNDOFF
RELAXATION_COST = 1e3  # over that of a correction, so that few rows are relaxed
NEGLIGIBLE_ENTRY = 1e-4  # in scaled units: a cone with no larger entry may be at its apex
MAX_APEX_ROUNDS = 3
BLEND_WEIGHTS = [fmpq(1, 3**k) for k in range(1, 11)]


@dataclass
class _Side:
    """Points that satisfy the linear constraints exactly, inside and outside the curved cones."""

    is_dual: bool
    interior: list[fmpq] | None = None
    exterior: list[list[fmpq]] = field(default_factory=list)


class WitnessSearch:
    def __init__(self, program: ConeProgram, floats: FloatProgram, budget: Budget) -> None:
        self.program, self.floats, self.budget = program, floats, budget
        self.primal, self.dual = _Side(is_dual=False), _Side(is_dual=True)
        self.linear_rows = np.flatnonzero(floats.is_linear).tolist()
        self.curved_cones = [
            (block, range(start, start + block.size))
            for block, start in ([] if floats.is_polyhedral else iterate_cones(program))
            if not floats.is_linear[start]
        ]

    def build_primal_polyhedron(self, zero_rows: Collection[int] = ()) -> Polyhedron:
        """The linear constraints, and equalities for `zero_rows`."""
        program, polyhedron = self.program, Polyhedron(len(self.program.c))
        is_equality = self.floats.is_equality.tolist()
        for i in self.linear_rows:
            polyhedron.add_row(program.A[i], program.b[i], is_equality[i])
        for i in zero_rows:
            polyhedron.add_row(program.A[i], program.b[i], True)
        return polyhedron

    def build_dual_polyhedron(
        self, P: Matrix, c: list[fmpq], zero_rows: Collection[int] = ()
    ) -> Polyhedron:
        """In the columns (z, y): Aᵀz − Py = c, z ≥ 0 on inequalities, z = 0 on `zero_rows`."""
        m, n = len(self.program.b), len(c)
        columns: list[Row] = [
            {m + k: -a for k, a in P[j].items()} if j in P else {} for j in range(n)
        ]
        for i, row in enumerate(self.program.A):
            for j, a in row.items():
                columns[j][i] = a
        polyhedron = Polyhedron(m + n if P else m)
        polyhedron.lower = dict.fromkeys(
            [*np.flatnonzero(self.floats.kinds == "nonneg").tolist(), *zero_rows], ZERO
        )
        polyhedron.upper = dict.fromkeys(zero_rows, ZERO)
        for column, cost in zip(columns, c, strict=True):
            polyhedron.add_row(column, -cost, True)
        return polyhedron

    def find_primal_points(self, proposal: Proposal) -> list[list[fmpq]]:
        """Feasible points, from `proposal` and from earlier ones."""
        assert proposal.x is not None
        sizes = np.abs(self.floats.A @ proposal.x + self.floats.b) / proposal.scaling.rows
        costs = 1 / proposal.scaling.columns
        return self._find_points(
            self.primal, self.build_primal_polyhedron, proposal.x, costs, sizes
        )

    def find_dual_points(
        self, proposal: Proposal, P: Matrix
    ) -> list[tuple[list[fmpq], list[fmpq]]]:
        """Points (y, z) of the Wolfe dual, with `P` for the program's own."""
        assert proposal.x is not None and proposal.z is not None and proposal.z_units is not None
        # A correction of z_i costs the bound its size times the slack s_i.
        slacks = np.abs(self.floats.A @ proposal.x + self.floats.b) * self.floats.is_linear
        start, costs = proposal.z, 1 / proposal.z_units + slacks / proposal.scaling.objective
        if P:
            start, costs = np.r_[start, proposal.x], np.r_[costs, 1 / proposal.scaling.columns]
        build_polyhedron, m = (
            partial(self.build_dual_polyhedron, P, self.program.c),
            len(proposal.z),
        )
        sizes = np.abs(proposal.z) / proposal.z_units
        points = self._find_points(self.dual, build_polyhedron, start, costs, sizes)
        return [(point[m:] or [ZERO] * len(proposal.x), point[:m]) for point in points]

    def _find_points(
        self,
        side: _Side,
        build_polyhedron: Callable[[list[int]], Polyhedron],
        start: Array,
        costs: Array,
        sizes: Array,
    ) -> list[list[fmpq]]:
        """`sizes` are those of the cones' entries at `start`, in scaled units."""
        zero_rows, points = list[int](), []
        for _ in range(MAX_APEX_ROUNDS):
            polyhedron = build_polyhedron(zero_rows)
            if (
                "psd" in self.floats.kinds
            ):  # a correction of a few entries moves eigenvalues further
                start = project_on_equalities(polyhedron, start, costs)
            if (point := find_feasible_point(polyhedron, start, costs, self.budget)) is None:
                break
            s = self._compute_entries(side, point)
            if not (violated := list(self._find_violated_cones(side, s))):
                side.interior = point
                points.append(point)
                break
            if not zero_rows:
                side.exterior.append(point)
            # A cone without an interior point usually forces some of its entries to be exactly 0.
            negligible = [
                [i for i in rows if sizes[i] < NEGLIGIBLE_ENTRY and s[i]] for rows in violated
            ]
            if not all(negligible):
                break
            zero_rows += chain.from_iterable(negligible)
        while side.interior is not None and side.exterior:
            points += self._blend_points(side, side.exterior.pop(), side.interior)
        return points

    def _blend_points(
        self, side: _Side, exterior: list[fmpq], interior: list[fmpq]
    ) -> list[list[fmpq]]:
        """The convex combination that is inside the cones and nearest to `exterior`, if any."""
        points: list[list[fmpq]] = []
        for weight in BLEND_WEIGHTS:
            point = [a + weight * (b - a) for a, b in zip(exterior, interior, strict=True)]
            if any(self._find_violated_cones(side, self._compute_entries(side, point))):
                break
            points = [point]
        return points

    def _compute_entries(self, side: _Side, point: list[fmpq]) -> list[fmpq]:
        if side.is_dual or not self.curved_cones:
            return point
        return multiply_rows(self.program.A, point, self.program.b)

    def _find_violated_cones(self, side: _Side, s: list[fmpq]) -> Iterator[range]:
        for block, rows in self.curved_cones:
            self.budget.check_time("checking cones in ball arithmetic")
            if not block.contains(s[rows.start : rows.stop], side.is_dual):
                yield rows

    def find_relaxed_point(self, proposal: Proposal) -> tuple[list[fmpq], Row] | None:
        """A point that violates linear rows only by their rounding, and the amount for each row."""
        assert proposal.x is not None
        program, floats, n = self.program, self.floats, len(self.program.c)
        limits = DATA_ROUNDING * (floats.magnitudes @ np.abs(proposal.x) + np.abs(floats.b))
        polyhedron = Polyhedron(n + len(self.linear_rows))
        for k, i in enumerate(self.linear_rows, start=n):
            polyhedron.add_row(program.A[i] | {k: ONE}, program.b[i], bool(floats.is_equality[i]))
            polyhedron.add_row({k: ONE}, read_binary(limits[i]), False)
            polyhedron.add_row({k: -ONE}, read_binary(limits[i]), False)
        start = np.r_[proposal.x, np.zeros(len(self.linear_rows))]
        costs = np.r_[
            1 / proposal.scaling.columns, RELAXATION_COST / proposal.scaling.rows[self.linear_rows]
        ]
        if (point := find_feasible_point(polyhedron, start, costs, self.budget)) is None:
            return None
        return point[:n], {i: r for i, r in zip(self.linear_rows, point[n:], strict=True) if r}

    def _classify_curved_rows(self) -> tuple[list[int], list[int]]:
        """The entries that are ≥ 0 in each curved cone and in its dual, and all the others.

        With the others at 0, any such entries are in the dual cone.
        """
        signed, others = list[int](), list[int]()
        for block, rows in self.curved_cones:
            indices = set(list_signed_entries(block))
            for k, i in enumerate(rows):
                (signed if k in indices else others).append(i)
        return signed, others

    def find_linear_ray(self) -> list[fmpq] | None:
        """A descent ray in a polyhedral subset of the cones."""
        program, (signed, others) = self.program, self._classify_curved_rows()
        polyhedron = Polyhedron(len(program.c))
        for i in [*self.linear_rows, *signed]:
            polyhedron.add_row(program.A[i], ZERO, bool(self.floats.is_equality[i]))
        exp_starts = {rows.start for block, rows in self.curved_cones if block.kind == "exp"}
        for i in others:  # an exponential cone contains (x, 0, z) for any x ≤ 0 ≤ z
            polyhedron.add_row({j: -a for j, a in program.A[i].items()}, ZERO, i not in exp_starts)
        for row in [*program.P.values(), *(program.A[i + 1] for i in exp_starts)]:
            polyhedron.add_row(row, ZERO, True)
        polyhedron.add_row({j: c for j, c in enumerate(program.c) if c}, ONE, True)
        return find_feasible_point(
            polyhedron, np.zeros(len(program.c)), np.ones(len(program.c)), self.budget
        )

    def find_linear_farkas(self, excluded_rows: Collection[int] = ()) -> list[fmpq] | None:
        """A Farkas vector in a polyhedral subset of the dual cones, at a vertex of those."""
        program, (signed, others) = self.program, self._classify_curved_rows()
        polyhedron = self.build_dual_polyhedron(
            {}, [ZERO] * len(program.c), [*excluded_rows, *others]
        )
        for i in signed:
            polyhedron.add_row({i: ONE}, ZERO, False)
        polyhedron.add_row({i: b for i, b in enumerate(program.b) if b}, ONE, True)
        costs = self.floats.get_default_scaling().rows
        return find_feasible_point(polyhedron, np.zeros(len(costs)), costs, self.budget)

    def find_exact_optimum(self, proposal: Proposal) -> tuple[list[fmpq], list[fmpq]] | None:
        """(x, z) that satisfy the KKT conditions of a polyhedral program exactly."""
        assert proposal.x is not None and proposal.z is not None and proposal.z_units is not None
        program, floats, m = self.program, self.floats, len(proposal.z)
        slacks = np.abs(floats.A @ proposal.x + floats.b) / proposal.scaling.rows
        costs = np.r_[1 / proposal.z_units, 1 / proposal.scaling.columns]
        is_active = floats.is_equality | (proposal.z / proposal.z_units > slacks)
        # In an LP, a zero gap is a linear equation, which needs no guess of the active rows.
        for active_rows in [is_active] if program.P else [is_active, None]:
            inactive = [] if active_rows is None else np.flatnonzero(~active_rows).tolist()
            polyhedron = self.build_dual_polyhedron(program.P, program.c, inactive)
            polyhedron.column_count = len(costs)
            flags = (floats.is_equality if active_rows is None else active_rows).tolist()
            for row, b, is_equality in zip(program.A, program.b, flags, strict=True):
                polyhedron.add_row({m + j: a for j, a in row.items()}, b, is_equality)
            if active_rows is None:
                polyhedron.add_row(
                    {k: a for k, a in enumerate(program.b + program.c) if a}, ZERO, True
                )
            # From 0, the result is a vertex, whose fractions are the simplest.
            for start in (np.zeros(len(costs)), np.r_[proposal.z, proposal.x]):
                if point := find_feasible_point(polyhedron, start, costs, self.budget):
                    return point[m:], point[:m]
        return None
