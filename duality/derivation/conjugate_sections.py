"""The derivation of a dual by conjugates as titled sections of formulas."""

from collections.abc import Iterator

from duality.derivation.algebra import Indices, Poly, Relation
from duality.derivation.conjugation import ConjugateLagrangian, Conjugation
from duality.derivation.lagrangian import Elimination
from duality.derivation.matrix_notation import MatrixNotation
from duality.derivation.section_writer import Line, Section, SectionWriter
from duality.derivation.substitution import SubstitutedPrimal
from duality.derivation.symbolic_primal import Constraint
from duality.derivation.typesetting import Text


class ConjugateSectionWriter(SectionWriter):
    lagrangian: ConjugateLagrangian
    primal: SubstitutedPrimal

    def __init__(self, lagrangian: ConjugateLagrangian, style: Text) -> None:
        super().__init__(lagrangian, style)
        self.notation = MatrixNotation(style, filter(self.table.is_unused, "ijklmnpqrabc"))
        self.format_relation = self.notation.format_relation
        self.format_poly = self.notation.format_poly

    def write_sections(self) -> Iterator[Section]:
        lagrangian = self.lagrangian
        sections = {
            "Primal": [*self._write_primal(), *self._write_legend()],
            "Substitution": self._write_substitution() if self.primal.substitutions else [],
            "Lagrangian": self._write_lagrangian(self.primal.f),
            "Conjugates": [
                *(line for c in lagrangian.conjugations for line in self._write_conjugation(c)),
                *self._write_divisors(),
            ],
            "Stationarity": self._write_stationarity(),
            "Eliminations": map(self._write_elimination, lagrangian.eliminations),
            "Dual": self._write_program(lagrangian.dual),
            "KKT conditions": self._write_kkt_conditions(),
            "Primal point": self._write_recovery() if lagrangian.conjugations else [],
        }
        for title, lines in sections.items():
            if lines := list(lines):
                yield title, lines

    def _format_multiplier(self, constraint: Constraint) -> str:
        return self.style.format_symbol(constraint.multiplier)

    def _format_variable(self, elimination: Elimination) -> str:
        return self.style.format_symbol(elimination.variable)

    def _write_constraints(self, constraints: list[Constraint]) -> Iterator[Line]:
        for k, c in enumerate(constraints):
            remark = self.format_text(c.label and f"{c.label}: ") + self._format_multiplier(c)
            if self.primal.is_implied(c):
                remark = self.format_text("implied by the domain")
            yield self.format_text("" if k else "subject to"), self._format_constraint(c), remark

    def _write_primal(self) -> Iterator[Line]:
        yield self._write_objective(self.primal.sense, self.primal.displayed_f)
        yield from self._write_constraints(self.primal.given_constraints)

    def _write_substitution(self) -> Iterator[Line]:
        yield self._write_objective(self.primal.sense, self.primal.f)
        yield from self._write_constraints(self.primal.constraints)

    def _format_product(self, z: Poly, g: Poly, indices: Indices, sign: int) -> str:
        """± Σ z g, with its sign."""
        if len(g) == 1:
            sign *= 1 if g.leading_coefficient > 0 else -1
            text = self.format_poly(
                (z * g).sum_over(*indices) * (1 if g.leading_coefficient > 0 else -1)
            )
        else:
            text = self.notation.format_inner_product(z, g, indices)
        return f"{'+' if sign > 0 else self.style.format_sign('−')} {text}"

    def _format_penalty(self, constraint: Constraint) -> str:
        return self._format_product(
            constraint.z, constraint.g, constraint.indices, self.primal.sense
        )

    def _format_slackness(self, constraint: Constraint) -> str:
        # Every summand has the same sign, so the sum is 0 only if each summand is.
        slack = (-constraint.g).sort_terms(lambda term, c: c < 0)
        return self._format_product(constraint.z, slack, constraint.indices, 1)[2:] + " = 0"

    def _write_conjugation(self, conjugation: Conjugation) -> Iterator[Line]:
        style, letters = self.style, self.notation.assign_letters(conjugation.indices)
        variables = [
            style.format_symbol(variable, [letters.get(i, ":") for i in indices] if letters else [])
            for variable, indices in conjugation.variables
        ]
        is_minimum = self.primal.sense > 0
        operator = style.format_sign("inf" if is_minimum else "sup")
        terms = style.parenthesise(self.notation.format_poly(conjugation.terms, letters))
        value = self.notation.format_poly(conjugation.value, letters)
        yield self.format_text("over ") + ", ".join(variables), f"{operator} {terms} = {value}", ""
        if conditions := [self.notation.format_relation(r, letters) for r in conjugation.domain]:
            infinity = (style.format_sign("−") if is_minimum else "+") + style.format_sign("∞")
            remark = self.format_text("or else ") + infinity
            yield self.format_text("if"), self.format_text(" and ").join(conditions), remark

    def _write_elimination(self, elimination: Elimination) -> Line:
        prefix = self.format_text("from ") + self._format_variable(elimination)
        remark = self._explain_elimination(elimination)
        return prefix, self.format_relation(elimination.result), remark

    def _list_stationarity_conditions(self) -> list[str]:
        relations: list[Relation] = []
        for conjugation in self.lagrangian.conjugations:
            relations += [conjugation.recovery or conjugation.optimality, *conjugation.domain]
        formulas = [*map(self.format_relation, relations), *super()._list_stationarity_conditions()]
        return list(dict.fromkeys(formulas))

    def _write_recovery(self) -> Iterator[Line]:
        recoveries = [c.recovery for c in self.lagrangian.conjugations if c.recovery]
        yield from self._write_list("from the dual", map(self.format_relation, recoveries))
        known = {symbol for r in recoveries for symbol in r.left.get_symbols()}
        variables = map(self.table.get_symbol, self.table.problem.variables())
        if unknown := [self.style.format_symbol(v) for v in variables if v not in known]:
            equations = [c.relation for c in self.primal.substitutions if c.is_equality]
            equations = [r for r in equations if r.left.get_symbols() <= known]
            conditions = "the other KKT conditions" if recoveries else "the KKT conditions"
            formulas = [*map(self.format_relation, equations), self.format_text(conditions)]
            for k, formula in enumerate(formulas):
                prefix = ", ".join(unknown) + self.format_text(" from")
                yield self.format_text("and") if k else prefix, formula, ""
