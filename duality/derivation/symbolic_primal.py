"""The objective and the constraints of a problem as polynomials, with named multipliers."""

from collections import Counter
from dataclasses import dataclass, field

import cvxpy as cp

from duality.derivation.algebra import (
    ZERO,
    Indices,
    Poly,
    Relation,
    Symbol,
    create_indices,
    create_square,
    get_degree,
    get_shape,
)
from duality.derivation.expression_to_polynomial import (
    NotQuadraticError,
    PolynomialReader,
    Subscripts,
    get_indices,
    has_indexing,
)
from duality.derivation.symbol_table import MultiplierLetters, SymbolTable, squeeze_shape
from duality.expressions.cones import get_slack_expressions
from duality.expressions.problem_inspection import get_objective_sign
from duality.results.latex import GREEK
from formulations import InputError

MAX_CONSTRAINTS = 200  # a vector constraint counts as one
# A problem that indexes its variables is written entry by entry, up to these total sizes.
_MAX_ENTRYWISE_VARIABLES, _MAX_ENTRYWISE_CONSTRAINTS = 10, 30
_FALLBACK_LETTERS = MultiplierLetters("alpha", "gamma", "gamma", "beta")


@dataclass(eq=False)
class Constraint:
    """g ≤ 0 or g = 0. `displayed_g` and `relation`, the user's form, keep squares unexpanded."""

    relation: Relation
    g: Poly
    displayed_g: Poly
    label: str
    is_pairwise: bool  # one for each row i and class k ≠ y_i
    multiplier: Symbol = field(init=False)

    @property
    def indices(self) -> Indices:
        return self.relation.indices

    @property
    def is_equality(self) -> bool:
        return self.relation.operator == "="

    @property
    def z(self) -> Poly:
        return self.multiplier(*self.indices)

    @property
    def dual_feasibility(self) -> Relation:
        return Relation(self.z, "⪰" if self.is_semidefinite else "≥", ZERO, self.indices)

    @property
    def is_semidefinite(self) -> bool:
        return self.relation.operator in ("⪰", "⪯")


class SymbolicPrimal:
    def __init__(self, table: SymbolTable) -> None:
        self.table, problem = table, table.problem
        self.sense = int(get_objective_sign(problem))
        labelled, objective = _list_constraints(problem), problem.objective.expr
        self._reader, self._display_reader = self._create_readers([c for c, _ in labelled])
        self.f = self._reader.read(objective, (0,) * objective.ndim)
        self.displayed_f = self._display_reader.read(objective, (0,) * objective.ndim)
        self.constraints = [
            self._read_constraint(constraint, label, subscripts)
            for constraint, label in labelled
            for subscripts in self._list_subscripts(constraint)
        ]
        self._create_multipliers()

    def _create_readers(
        self, constraints: list[cp.Constraint]
    ) -> tuple[PolynomialReader, PolynomialReader]:
        """The readers for computation and for display."""
        table = self.table
        if any(
            len(v.shape) == 2 and v.is_symmetric() and v.size > 1 for v in table.problem.variables()
        ):
            raise NotQuadraticError("a symmetric variable needs matrix notation")
        is_entrywise = not table.gram and _is_entrywise(table.problem, constraints)
        return (
            PolynomialReader(table, is_entrywise, keeps_squares=False),
            PolynomialReader(table, is_entrywise, keeps_squares=True),
        )

    def _list_subscripts(self, constraint: cp.Constraint) -> list[Subscripts]:
        if self.table.one_hot and any(map(has_indexing, constraint.args)):
            return [(create_indices(self.table.one_hot.shape),)]
        return self._reader.list_subscripts(constraint.shape)

    def _read_constraint(self, constraint: cp.Constraint, label: str, ij: Subscripts) -> Constraint:
        if isinstance(constraint, cp.Cone) or get_slack_expressions(constraint) is None:
            text = self.table.describe_expression(constraint)
            raise NotQuadraticError(f"derive takes no cone such as {text}; dualize does")
        sides, indices = [*constraint.args, cp.Constant(0)][:2], get_indices(ij)
        if isinstance(constraint, cp.NonNeg):
            sides.reverse()
        g = self._reader.read(sides[0], ij) - self._reader.read(sides[1], ij)
        left, right = (_complete_square(self._display_reader.read(s, ij), indices) for s in sides)
        if isinstance(constraint, cp.Zero | cp.constraints.Equality):
            relation = Relation(left, "=", right, indices)
        elif _measure_complexity(right) > _measure_complexity(left):
            # CVXPY stores a ≥ b as b ≤ a. The more complex side was probably written first.
            relation = Relation(right, "≥", left, indices)
        else:
            relation = Relation(left, "≤", right, indices)
        return Constraint(relation, g, left - right, label, is_pairwise=len(indices) > len(ij))

    def _choose_letter(self, constraint: Constraint) -> str:
        if constraint.label in GREEK and self.table.is_unused(constraint.label):
            return constraint.label
        if constraint.is_semidefinite:
            return next(filter(self.table.is_unused, ("Z", "Lambda", "Gamma")), "Z")
        preferred = _select_letter(self.table.multiplier_letters, constraint)
        candidates = (preferred, _select_letter(_FALLBACK_LETTERS, constraint), "zeta")
        return next(filter(self.table.is_unused, candidates), preferred)

    def _create_multipliers(self) -> None:
        letters = [self._choose_letter(constraint) for constraint in self.constraints]
        totals, counts = Counter(letters), Counter[str]()
        for constraint, name in zip(self.constraints, letters, strict=True):
            counts[name] += 1
            if self.table.gram and totals[name] == 2:  # α and α*, as in regression
                name += "*" if counts[name] == 2 else ""
            elif totals[name] > 1:
                name += str(counts[name])
            shape = get_shape(constraint.indices)
            constraint.multiplier = self.table.create_symbol(name, "dual", shape)


def _list_constraints(problem: cp.Problem) -> list[tuple[cp.Constraint, str]]:
    """The constraints with their labels, and then those that the variables' attributes imply."""
    labelled = [(constraint, constraint.label or "") for constraint in problem.constraints]
    for variable in problem.variables():
        for kind in ("diag", "sparsity"):
            if variable.attributes[kind]:
                name = variable.name()
                raise InputError(f"derive takes no {kind} variable such as {name}; dualize does")
        labelled += [(constraint, "") for constraint in variable.domain]
    if len(labelled) > MAX_CONSTRAINTS:
        raise InputError(
            f"derive takes at most {MAX_CONSTRAINTS} constraints, got {len(labelled)}: use vectors"
        )
    return labelled


def _is_entrywise(problem: cp.Problem, constraints: list[cp.Constraint]) -> bool:
    expressions = [problem.objective.expr, *(side for c in constraints for side in c.args)]
    return (
        sum(variable.size for variable in problem.variables()) <= _MAX_ENTRYWISE_VARIABLES
        and sum(constraint.size for constraint in constraints) <= _MAX_ENTRYWISE_CONSTRAINTS
        and any(map(has_indexing, expressions))
        # A product with a matrix would expand to a term for each of its entries.
        and all(
            len(squeeze_shape(data.shape)) < 2
            for data in problem.parameters() + problem.constants()
        )
    )


def _select_letter(letters: MultiplierLetters, constraint: Constraint) -> str:
    if constraint.is_equality:
        return letters.equality
    if len(constraint.g) != 1 or len(constraint.g.leading_term) != 1:
        return letters.inequality
    return letters.sign if constraint.indices else letters.scalar_sign


def _complete_square(poly: Poly, free_indices: Indices) -> Poly:
    """Rewrite ‖x‖² − 2⟨a, x⟩ + ‖a‖² as ‖x − a‖²."""
    for variable in poly.get_symbols("primal"):
        if len(variable.shape) == 1 and not variable.square and not variable.application:
            summed = create_indices(variable.shape)
            difference = poly.differentiate(variable, summed) / -2
            if len(poly) == 3 and poly.equals((difference * difference).sum_over(*summed)):
                return create_square(difference, free_indices, summed)
    return poly


def _measure_complexity(poly: Poly) -> tuple[bool, int]:
    """Of the terms with a primal variable: whether one is quadratic, and the largest length."""
    terms = [term for term, _ in poly if get_degree(term, "primal")]
    is_quadratic = any(
        f.symbol.square or f.symbol.application or f.power > 1
        for term in terms
        for f in term
        if f.symbol.role == "primal" or f.power > 1
    )
    return is_quadratic, max(map(len, terms), default=0)
