"""The derivation of an LP's or a QP's dual as titled sections of formulas."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import batched

from duality.derivation.algebra import ZERO, Poly, Program, Relation, create_indices, get_shape
from duality.derivation.lagrangian import Elimination, Lagrangian
from duality.derivation.symbol_table import describe_shape
from duality.derivation.symbolic_primal import Constraint
from duality.derivation.typesetting import Text

type Line = tuple[str, str, str]  # prefix, formula, remark
type Section = tuple[str, list[Line]]

_MAX_LEGEND_ENTRIES, _MAX_LEGEND_AXIS = 16, 8  # of a larger array, only the shape is printed
_SIGN_CONDITIONS_PER_LINE = 4


class SectionWriter:
    def __init__(self, lagrangian: Lagrangian, style: Text) -> None:
        self.lagrangian, self.primal, self.table = lagrangian, lagrangian.primal, lagrangian.table
        self.style, self.format_text = style, style.format_text
        self.format_relation: Callable[[Relation], str] = style.format_relation
        self.format_poly: Callable[[Poly], str] = style.format_poly

    def write_sections(self) -> Iterator[Section]:
        yield "Primal", [*self._write_primal(), *self._write_legend()]
        yield "Lagrangian", list(self._write_lagrangian(self.primal.displayed_f))
        yield "Stationarity", list(self._write_stationarity())
        if lines := list(self._write_eliminations()):
            yield "Eliminations", lines
        yield "Dual", [*self._write_program(self.lagrangian.dual), *self._write_kernel()]
        if usual_form := self.lagrangian.build_usual_form():
            yield "The usual form", list(self._write_usual_form(*usual_form))
        yield "KKT conditions", list(self._write_kkt_conditions())

    def _write_list(self, prefix: str, formulas: Iterable[str]) -> Iterator[Line]:
        for k, formula in enumerate(formulas):
            yield self.format_text("" if k else prefix), formula, ""

    def _write_objective(self, sense: int, objective: Poly) -> Line:
        prefix = self.format_text("minimise" if sense > 0 else "maximise")
        return prefix, self.format_poly(objective), ""

    def _format_multiplier(self, constraint: Constraint) -> str:
        return self.style.format_poly(constraint.z, *self.style.assign_indices(constraint.indices))

    def _format_variable(self, elimination: Elimination) -> str:
        indices = elimination.stationarity.indices
        return self.style.format_poly(
            elimination.variable(*indices), *self.style.assign_indices(indices)
        )

    def _format_class_range(self, separator: str, constraint: Constraint) -> str:
        """`separator` and k ≠ y_i for a pairwise constraint, and nothing for any other."""
        if not constraint.is_pairwise:
            return ""
        i, k = self.style.assign_letters(constraint.indices).values()
        label = self.style.attach_scripts("y", [i], "")
        return f"{self.format_text(separator)}{k} {self.style.format_sign('≠')} {label}"

    def _format_constraint(self, constraint: Constraint) -> str:
        class_range = self._format_class_range(" for ", constraint)
        return self.format_relation(constraint.relation) + class_range

    def _write_primal(self) -> Iterator[Line]:
        yield self._write_objective(self.primal.sense, self.primal.displayed_f)
        for k, c in enumerate(self.primal.constraints):
            remark = self.format_text(c.label and f"{c.label}: ") + self._format_multiplier(c)
            yield self.format_text("" if k else "subject to"), self._format_constraint(c), remark

    def _write_legend(self) -> Iterator[Line]:
        formulas = []
        for symbol, value in self.table.legend.items():
            if value.size <= _MAX_LEGEND_ENTRIES and max(value.shape) <= _MAX_LEGEND_AXIS:
                text = self.style.format_array(value)
            else:
                text = self.format_text(describe_shape(value.shape))
            formulas.append(f"{self.style.format_symbol(symbol)} = {text}")
        for symbol, description in self.table.descriptions.items():
            formulas.append(f"{self.style.format_symbol(symbol)} = {self.format_text(description)}")
        if Y := self.table.one_hot:
            label = self.style.attach_scripts("y", ["i"], "")
            cases = f"1{self.format_text(' if ')}{label} = k{self.format_text(', and otherwise ')}0"
            formulas.append(f"{self.style.format_symbol(Y, 'ik')} = {cases}")
        if self.table.weights:
            weight = self.style.format_symbol(self.table.weights, "i")
            meaning = self.format_text(" the weight of a row, and ")
            formulas.append(f"{weight}{meaning}n{self.format_text(' their sum')}")
        yield from self._write_list("with", formulas)

    def _write_lagrangian(self, objective: Poly) -> Iterator[Line]:
        yield "L =", self.format_poly(objective), ""
        for c in self.primal.constraints:
            if c.is_equality:
                remark = self._format_multiplier(c) + self.format_text(" free")
            else:
                remark = self.format_relation(c.dual_feasibility) + self._format_class_range(
                    ", ", c
                )
            yield "", self._format_penalty(c), remark

    def _format_penalty(self, constraint: Constraint) -> str:
        """The term ± Σ z g of the Lagrangian."""
        style, g, sense = self.style, constraint.displayed_g, self.primal.sense
        letters, vector_index = style.assign_indices(constraint.indices)
        if len(g) == 1:
            penalty = (constraint.z * g).sum_over(*constraint.indices) * sense
            is_positive = penalty.leading_coefficient > 0
            text = style.format_poly(penalty if is_positive else -penalty)
        else:
            is_positive, subscripts = sense > 0, list(letters.values())
            if vector_index:
                text = style.format_symbol(constraint.multiplier, subscripts, "T")
            else:
                text = style.format_symbol(constraint.multiplier, subscripts) + " "
            text += style.parenthesise(style.format_poly(g, letters, vector_index))
            if subscripts:
                text = f"{style.format_sum_sign(subscripts)} {text}"
        return f"{'+' if is_positive else style.format_sign('−')} {text}"

    def _write_stationarity(self) -> Iterator[Line]:
        d = self.style.format_sign("∂")
        for e in self.lagrangian.eliminations:
            yield f"{d}L/{d}{self._format_variable(e)} =", self.format_relation(e.stationarity), ""

    def _write_eliminations(self) -> Iterator[Line]:
        yield from self._write_list("let", map(self.format_relation, self.lagrangian.definitions))
        for e in self.lagrangian.eliminations:
            prefix = self.format_text("from ") + self._format_variable(e)
            yield prefix, self.format_relation(e.result), self._explain_elimination(e)
        yield from self._write_divisors()

    def _write_divisors(self) -> Iterator[Line]:
        formulas = []
        for divisor in self.lagrangian.divisors:
            indices = tuple(
                dict.fromkeys(i for term, _ in divisor for f in term for i in f.indices)
            )
            formulas.append(self.format_relation(Relation(divisor, "≠", ZERO, indices)))
        yield from self._write_list("provided", dict.fromkeys(formulas))

    def _explain_elimination(self, elimination: Elimination) -> str:
        if elimination.removed:
            indices = elimination.stationarity.indices
            operator = elimination.removed.dual_feasibility.operator
            sign = Relation(elimination.removed.multiplier(*indices), operator, ZERO, indices)
            return self.format_text("since ") + self.format_relation(sign)
        if elimination.variable in self.lagrangian.retained_variables:
            return self._format_variable(elimination) + self.format_text(" stays in the dual")
        if elimination.result.left.get_symbols("primal"):
            return self.format_text("put into ") + "L"
        return self.format_text("or else ") + "L" + self.format_text(" is unbounded")

    def _write_program(self, program: Program) -> Iterator[Line]:
        yield self._write_objective(program.sense, program.objective)
        formulas, remaining = [], list(program.constraints)
        while remaining:
            relation = remaining.pop(0)
            if any(_is_box(relation, upper) for upper in remaining):
                remaining.append(relation)  # it is written with its upper bound
                continue
            text = self.format_relation(relation)
            if lower_bound := next((r for r in remaining if _is_box(r, relation)), None):
                remaining.remove(lower_bound)
                text = f"0 {self.style.format_sign('≤')} {text}"
            formulas.append(text)
        yield from self._write_list("subject to", formulas)

    def _write_kernel(self) -> Iterator[Line]:
        if self.table.gram:
            X, K = self.table.gram
            i, j, feature = create_indices([X.shape[0], *X.shape])
            inner_product = (X(i, feature) * X(j, feature)).sum_over(feature)
            definition = Relation(K(i, j), "=", inner_product, (i, j))
            yield self.format_text("with"), self.format_relation(definition), ""

    def _write_usual_form(self, inactive: Constraint, program: Program) -> Iterator[Line]:
        strict = replace(
            inactive.relation, operator={"≥": ">", "≤": "<"}[inactive.relation.operator]
        )
        assumption = self.format_relation(strict) + self.format_text(", so that ")
        assumption += self.format_relation(Relation(inactive.z, "=", ZERO))
        yield self.format_text("if"), assumption, ""
        yield from self._write_program(program)

    def _format_slackness(self, constraint: Constraint) -> str:
        letters, vector_index = self.style.assign_indices(constraint.indices)
        slack = (-constraint.displayed_g).sort_terms(lambda term, c: (c < 0, -len(term)))
        text = self.style.format_poly(slack, letters, vector_index)
        if [c for _, c in slack] != [1]:
            text = self.style.parenthesise(text)
        if vector_index:
            text = f"{self.style.format_sign('∘')} {text}"
        return f"{self._format_multiplier(constraint)} {text} = 0"

    def _list_stationarity_conditions(self) -> list[str]:
        return [self.format_relation(e.stationarity) for e in self.lagrangian.eliminations]

    def _write_kkt_conditions(self) -> Iterator[Line]:
        constraints, separator = self.primal.constraints, self.format_text(", ")
        inequalities = [c for c in constraints if not c.is_equality]
        signs = [self.format_relation(c.dual_feasibility) for c in inequalities]
        slackness = [self._format_slackness(c) for c in inequalities]
        sign_lines = map(separator.join, batched(signs, _SIGN_CONDITIONS_PER_LINE, strict=False))
        yield from self._write_list("primal feasibility", map(self._format_constraint, constraints))
        yield from self._write_list("dual feasibility", sign_lines)
        yield from self._write_list("stationarity", self._list_stationarity_conditions())
        yield from self._write_list("slackness", slackness)


def _is_box(lower: Relation, upper: Relation) -> bool:
    """Whether `lower` is p ≥ 0 and `upper` is p ≤ q, for the same p."""
    return (
        (lower.operator, upper.operator) == ("≥", "≤")
        and not lower.right
        and get_shape(lower.indices) == get_shape(upper.indices)
        and lower.left.replace_indices(lower.indices, upper.indices).equals(upper.left)
    )
