"""`Derivation`, the result of `derive`, and the choice between its two methods."""

from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp

from duality.derivation.conjugate_sections import ConjugateSectionWriter
from duality.derivation.conjugation import ConjugateLagrangian
from duality.derivation.expression_to_polynomial import NotQuadraticError
from duality.derivation.lagrangian import Lagrangian
from duality.derivation.latex_typesetting import Latex
from duality.derivation.line_wrapping import wrap_latex
from duality.derivation.parameter_attributes import require_parameter_attributes
from duality.derivation.polynomial_to_cvxpy import DerivedProblem
from duality.derivation.section_writer import Section, SectionWriter
from duality.derivation.substitution import SubstitutedPrimal
from duality.derivation.symbol_table import SymbolTable, TextbookSymbolTable
from duality.derivation.symbolic_primal import SymbolicPrimal
from duality.derivation.typesetting import IndexRequiredError, Text
from duality.expressions.problem_inspection import (
    declare_problem_curvature,
    require_convex,
    require_real,
)
from duality.results.base import Block, Result, Table
from formulations import Formulation


@dataclass(frozen=True, repr=False, eq=False)
class Derivation(Result):
    """The result of `derive`. It prints as text, and Jupyter typesets it."""

    lagrangian: Lagrangian

    @property
    def text(self) -> str:
        return repr(self)

    @cached_property
    def latex(self) -> str:
        """An `align*` environment for each section, which needs the package amsmath."""
        environments = []
        for title, lines in self.render_sections(Latex):
            rows = [rf"& \textbf{{{title}}}"]
            for prefix, formula, remark in lines:
                first, *continuations = wrap_latex(formula)
                rows.append(rf"{prefix} \quad & {first} && {remark}")
                rows += [rf"& \qquad {{}} {continuation}" for continuation in continuations]
            environments.append("\\begin{align*}\n" + " \\\\\n".join(rows) + "\n\\end{align*}\n")
        return "".join(environments)

    @cached_property
    def _problem(self) -> DerivedProblem:
        table = self.lagrangian.table
        return DerivedProblem(
            self.lagrangian.dual, table.actual_lengths, table.problem.parameters()
        )

    @property
    def problem(self) -> cp.Problem:
        """The printed dual. It follows later changes to the parameters."""
        self._problem.update_parameters()
        return self._problem

    def render_sections(self, style: type[Text]) -> list[Section]:
        """The titles and lines of the derivation, in the `style` `Text` or `Latex`."""
        if isinstance(self.lagrangian, ConjugateLagrangian):
            writer = ConjugateSectionWriter(self.lagrangian, style({}, is_textbook=False))
            return list(writer.write_sections())
        table = self.lagrangian.table
        index_letters = dict(table.index_letters)
        while True:
            notation = style(index_letters, bool(table.gram))
            try:
                return list(SectionWriter(self.lagrangian, notation).write_sections())
            except IndexRequiredError as error:
                index_letters[error.length] = "ijklm"

    def render_blocks(self) -> list[Block]:
        return [Table(title, (), lines) for title, lines in self.render_sections(Text)]

    def get_fields(self) -> dict[str, object]:
        sections = {
            title: [line[1] for line in lines] for title, lines in self.render_sections(Text)
        }
        return {"sections": sections, "text": self.text, "latex": self.latex}

    def _repr_html_(self) -> None:  # type: ignore[override]
        """None, so that Jupyter uses the LaTeX."""

    def _repr_latex_(self) -> str:
        return self.latex


def derive_formulation(model: Formulation) -> Derivation:
    """Derive the dual of `model.primal()`, in textbook notation."""
    try:
        return Derivation(Lagrangian(SymbolicPrimal(TextbookSymbolTable(model))))
    except NotQuadraticError:
        return derive_problem(model.primal())


def derive_problem(problem: cp.Problem) -> Derivation:
    """Derive the dual of the convex `problem`, whose parameters need no values."""
    if not problem.is_dcp():
        problem = declare_problem_curvature(problem)
        require_parameter_attributes(problem)
    require_convex(problem, require_values=False)
    require_real(problem)
    try:
        return Derivation(Lagrangian(SymbolicPrimal(SymbolTable(problem))))
    except NotQuadraticError:
        return Derivation(ConjugateLagrangian(SubstitutedPrimal(SymbolTable(problem))))
