"""An MPS file as a vectorised CVXPY problem, and its report by the file's own names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import cvxpy as cp
import numpy as np

from duality.bounds.kkt_residuals import KKT
from duality.files.mps import MpsProgram, read_mps
from duality.files.text_parsing import format_count, format_name_list
from duality.results.base import Block, Result
from duality.results.verdict import CheckOutcome, CheckResult
from duality.verification.report import Report
from formulations.arrays import Array

if TYPE_CHECKING:
    from duality.plots.html_page import Page

VARIABLE_NAME = "x"
_ENTRY = re.compile(r"((?:row|column) [<>]?=)\[(\d+)\]")  # `format_row` of one of our constraints


@dataclass(frozen=True)
class NamedConstraint:
    """A vector constraint, with the file's name and the right-hand side of each entry."""

    constraint: cp.Constraint
    names: list[str]
    right_sides: Array


@dataclass(frozen=True, repr=False, eq=False)
class MpsProblem(Result):
    """`constraints` has the labels "row =", "row >=" and "row <=", and the same for "column"."""

    source: str
    program: MpsProgram
    problem: cp.Problem
    constraints: dict[str, NamedConstraint]

    def get_name(self, label: str, index: int) -> str:
        is_variable = label == VARIABLE_NAME
        return (self.program.column_names if is_variable else self.constraints[label].names)[index]

    def substitute_names(self, text: str) -> str:
        """Replace each entry such as "row >=[3]" by one such as "row DEMAND >= 20"."""

        def format_entry(match: re.Match[str]) -> str:
            label, index = match[1], int(match[2])
            (kind, relation), value = label.split(), self.constraints[label].right_sides[index]
            return f"{kind} {_escape_name(self.get_name(label, index))} {relation} {value:.15g}"

        return _ENTRY.sub(format_entry, text)

    def generate_notes(self) -> Iterator[str]:
        """What the format allows, but is more often a mistake."""
        program, names = self.program, np.array(self.program.column_names)
        is_used = abs(program.A).sum(axis=0) + abs(program.P).sum(axis=0) + abs(program.c) > 0
        if unused := names[~is_used].tolist():
            yield f"These columns are in no row and have no cost: {format_name_list(unused)}."
        if negative := names[(program.column_lower == 0) & (program.column_upper < 0)].tolist():
            yield (
                "A negative upper bound leaves the lower bound at 0, unless there is an MI bound: "
                f"{format_name_list(negative)}."
            )

    def render_blocks(self) -> list[Block]:
        program, (row_count, column_count) = self.program, self.program.A.shape
        summary = (
            f"Read {format_count(row_count, 'row')}, {format_count(column_count, 'column')} and "
            f"{format_count(program.A.nnz, 'nonzero')} from {self.source}.\n"
            f"The objective is {'quadratic' if program.P.nnz else 'linear'}, and is "
            f"{'maximised' if program.is_maximised else 'minimised'}."
        )
        return [summary, *self.generate_notes()]

    def get_fields(self) -> dict[str, object]:
        return {
            "source": self.source,
            "rows": self.program.A.shape[0],
            "columns": self.program.A.shape[1],
            "nonzeros": self.program.A.nnz,
            "quadratic": bool(self.program.P.nnz),
            "sense": "maximise" if self.program.is_maximised else "minimise",
            "notes": list(self.generate_notes()),
        }


def load_mps_problem(source: str) -> MpsProblem:
    program = read_mps(source)
    x = cp.Variable(len(program.c), name=VARIABLE_NAME)
    objective = program.c @ x + program.offset
    if program.P.nnz:
        objective += cp.quad_form(x, program.P) / 2
    constraints = dict(_generate_constraints(program, x))
    problem = cp.Problem(
        (cp.Maximize if program.is_maximised else cp.Minimize)(objective),
        [named.constraint.set_label(label) for label, named in constraints.items()],
    )
    return MpsProblem(source, program, problem, constraints)


def _generate_constraints(
    program: MpsProgram, x: cp.Variable
) -> Iterator[tuple[str, NamedConstraint]]:
    zeros = np.zeros(x.size)
    rows = program.row_lower, program.row_upper, program.lower_range, program.upper_range
    columns = program.column_lower, program.column_upper, zeros, zeros
    for kind, names, (lower, upper, lower_range, upper_range) in [
        ("row", program.row_names, rows),
        ("column", program.column_names, columns),
    ]:
        is_equality = (lower == upper) & (lower_range == 0) & (upper_range == 0)
        for relation, build_constraint, mask, bound, shift in [
            ("=", cp.Expression.__eq__, is_equality, lower, lower_range),
            (">=", cp.Expression.__ge__, ~is_equality, lower, -lower_range),
            ("<=", cp.Expression.__le__, ~is_equality, upper, upper_range),
        ]:
            if not len(indices := np.flatnonzero(mask & np.isfinite(bound))):
                continue
            left = program.A[indices] @ x if kind == "row" else x[indices]
            right = cp.Constant(bound[indices])
            if shift.any():  # an expression, which the proof evaluates without rounding
                right = right + shift[indices]
            constraint, entry_names = build_constraint(left, right), [names[i] for i in indices]
            yield f"{kind} {relation}", NamedConstraint(constraint, entry_names, right.value + 0.0)


@dataclass(frozen=True, repr=False, eq=False)
class MpsReport(CheckResult):
    """`report`, with the names of rows and columns instead of indices into vector constraints."""

    source: MpsProblem
    report: Report

    @property
    def outcome(self) -> CheckOutcome:
        return self.report.outcome

    def build_page(self, about: Sequence[str]) -> Page:
        def rename(text: str) -> str:
            if match := re.fullmatch(rf"{VARIABLE_NAME}\[(\d+)\]", text):
                return _escape_name(self.source.get_name(VARIABLE_NAME, int(match[1])))
            return self.source.substitute_names(text)

        return self.report.build_problem_page(about, self.build_named_kkt(), rename)

    def build_named_kkt(self) -> KKT:
        kkt, residuals = self.report.kkt, []
        for residual in kkt.residuals:
            if residual.name == VARIABLE_NAME or residual.name in self.source.constraints:
                names = (self.source.get_name(residual.name, i) for i in residual.worst)
                residual = replace(residual, worst=tuple(map(_escape_name, names)))
            residuals.append(residual)
        return replace(kkt, residuals=residuals)

    def render_blocks(self) -> list[Block]:
        indexed_table, blocks = self.report.kkt.render_table(), list[Block]()
        for block in self.report.render_blocks():
            if isinstance(block, str):
                block = self.source.substitute_names(block)
            elif block.title == indexed_table.title:
                block = self.build_named_kkt().render_table()
            blocks.append(block)
        return blocks

    def get_fields(self) -> dict[str, object]:
        report, source, point = self.report, self.source, self.report.solution.point
        assert point is not None
        values = np.ravel(point.values.get(VARIABLE_NAME, []))
        return report.get_fields() | {
            "notes": [source.substitute_names(note) for note in report.notes],
            "conflict": [(label, self._get_row_name(label, i)) for label, i in report.conflict],
            "relaxations": [
                (label, self._get_row_name(label, i), amount)
                for (label, i), amount in point.proof.relaxations.items()
            ],
            "point": dict(zip(source.program.column_names, values, strict=False)),
            "kkt": self.build_named_kkt() if report.kkt.residuals else None,
        }

    def _get_row_name(self, label: str, index: int | tuple[int, ...]) -> str:
        is_named = label in self.source.constraints and isinstance(index, int)
        return self.source.get_name(label, int(np.ravel(index)[0])) if is_named else str(index)


def _escape_name(name: str) -> str:
    return name if name.isprintable() else repr(name)
