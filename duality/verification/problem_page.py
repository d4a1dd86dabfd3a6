"""The content of the HTML report of a CVXPY problem."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cvxpy as cp
import numpy as np

from duality.bounds.certificate import Certificate
from duality.bounds.kkt_residuals import KKT
from duality.bounds.problem_proof import ConflictRow, ProblemStatus, format_row
from duality.derivation.derivation_text import derive_problem
from duality.plots.html_page import Page, Section
from duality.results.base import Block, Table, format_value
from duality.results.verdict import CheckOutcome
from duality.verification.slater import SlaterCheck
from formulations.arrays import Number

MAX_TABLE_ROWS = 100
VALUE_DIGITS = 9


@dataclass(frozen=True)
class ProblemPageWriter:
    """`rename` replaces entries such as "x[3]" in a text by the names that the user knows."""

    problem: cp.Problem
    certificate: Certificate
    kkt: KKT
    kkt_notes: Sequence[str]
    value_table: Table
    slater: SlaterCheck
    rename: Callable[[str], str] = str

    def build_page(self, outcome: CheckOutcome, about: Sequence[str]) -> Page:
        summary = [self.certificate.format_proof_claim(), *self.certificate.format_notes()]
        return Page(
            "problem",
            outcome,
            [self.rename(line[0].upper() + line[1:]) for line in summary],
            about,
            [*self._write_witnesses(), *self._write_point(), *self._write_checks()],
            partial(derive_problem, self.problem),
        )

    def _write_witnesses(self) -> Iterator[Section]:
        assert self.certificate.point is not None
        proof = self.certificate.point.proof
        if proof.conflict:
            rows = [(self.rename(format_row(row)),) for row in proof.conflict]
            text = "No point satisfies all of these rows. Indices start at 0."
            yield Section("Conflict", text, [Table("", (), rows)])
        if not proof.direction:
            return
        if proof.status is ProblemStatus.INFEASIBLE:
            text = (
                "The constraints, added with these weights, contradict each other or the domains "
                "of the variables and atoms. Weights are rounded, and zeros are omitted."
            )
            blocks = render_entries(
                proof.direction, ("constraint", "weight"), self.rename, omit_zeros=True
            )
            yield Section("Farkas vector", text, blocks)
        else:
            text = (
                "A feasible point stays feasible along this direction, while the objective "
                "improves without bound. Entries are rounded, and zeros are omitted."
            )
            blocks = render_entries(
                proof.direction, ("variable", "direction"), self.rename, omit_zeros=True
            )
            yield Section("Ray", text, blocks)

    def _write_checks(self) -> Iterator[Section]:
        if self.value_table.rows:
            text = (
                "What a solver reports for each side, and its relative error against the best "
                "estimate of p*. These values are not proven."
            )
            yield Section("Optimal values", text, [self.value_table])
        if residuals := self.kkt.residuals:
            indices, notes = _select_largest([residual.size for residual in residuals])
            table = replace(self.kkt, residuals=[residuals[i] for i in indices]).render_table()
            text = f"Scale-free residuals at the point above, with tolerance {self.kkt.tol:g}."
            yield Section("KKT conditions", text, [table, *notes, *self.kkt_notes])
        text = "With a strictly feasible point, a convex problem has no duality gap."
        point = render_entries(self.slater.point, ("variable", "value"), self.rename)
        yield Section("Slater's condition", text, [self.slater.describe(), *point])

    def _write_point(self) -> Iterator[Section]:
        point = self.certificate.point
        assert point is not None
        text = f"Rounded to {VALUE_DIGITS} digits, not all of which need be accurate."
        if not self.certificate.ok:
            text = "The best estimate that was found. It is not confirmed to be optimal."
        if point.values:
            yield Section(
                "Point", text, render_entries(point.values, ("variable", "value"), self.rename)
            )
        if point.multipliers and not point.proof.direction:  # a Farkas vector has its own section
            blocks = render_entries(point.multipliers, ("constraint", "multiplier"), self.rename)
            yield Section("Multipliers", f"{text} Signs are those of CVXPY's dual_value.", blocks)


def render_entries(
    arrays: Mapping[str, Number],
    header: tuple[str, str],
    rename: Callable[[str], str] = str,
    omit_zeros: bool = False,
) -> list[Block]:
    """A table with a row for each entry of `arrays`, or nothing if there is none."""
    entries = [entry for entry in _generate_entries(arrays) if entry[1] or not omit_zeros]
    indices, notes = _select_largest([abs(value) for _, value in entries])
    rows = [
        (rename(format_row(row)) if row[1] else row[0], format_value(value, VALUE_DIGITS))
        for row, value in (entries[i] for i in indices)
    ]
    return [Table("", header, rows), *notes] if rows else []


def _generate_entries(arrays: Mapping[str, Number]) -> Iterator[tuple[ConflictRow, Number]]:
    for name, array in arrays.items():
        if isinstance(array, list):  # a cone constraint has a multiplier for each argument
            parts = {f"{name}, argument {k}": part for k, part in enumerate(array)}
            yield from _generate_entries(parts)
        else:
            yield from (((name, index), value) for index, value in np.ndenumerate(array))


def _select_largest(sizes: Sequence[float]) -> tuple[list[int], list[str]]:
    """The ascending indices of the `MAX_TABLE_ROWS` largest sizes, and a note if there are more."""
    indices = sorted(np.argsort(np.negative(sizes), kind="stable")[:MAX_TABLE_ROWS].tolist())
    note = f"These are the {MAX_TABLE_ROWS} largest in magnitude of {len(sizes):,} entries."
    return indices, [note] if len(sizes) > MAX_TABLE_ROWS else []
