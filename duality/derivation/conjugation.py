"""The Lagrangian of a convex problem, minimised over each atom's variables by its conjugate."""

from dataclasses import dataclass

import numpy as np

from duality.derivation.algebra import (
    ZERO,
    Application,
    Indices,
    Poly,
    Program,
    Relation,
    Symbol,
    create_function_symbol,
    get_identity_symbol,
    get_shape,
)
from duality.derivation.lagrangian import Lagrangian, is_trivial
from duality.derivation.substitution import Atom, SubstitutedPrimal
from duality.expressions.formula_functions import Function


@dataclass(frozen=True)
class Conjugation:
    """The optimum of `terms` over `variables` is `value` on `domain`, for each of `indices`."""

    variables: list[tuple[Symbol, Indices]]
    indices: Indices
    terms: Poly
    value: Poly
    domain: list[Relation]
    recovery: Relation | None  # the variable that attains the optimum, if it is unique

    @property
    def optimality(self) -> Relation:
        """The Fenchel-Young equality, which on `domain` is the stationarity condition."""
        return Relation(self.terms, "=", self.value, self.indices)


class ConjugateLagrangian(Lagrangian):
    primal: SubstitutedPrimal

    def _list_variables(self) -> set[Symbol]:
        owned = {variable for atom in self.primal.atoms for variable, _ in atom.variables}
        return {v for v in self.L.get_symbols("primal") if not v.application} - owned

    def _build_dual(self) -> Program:
        self.conjugations = [self._conjugate_atom(atom) for atom in self.primal.atoms]
        for conjugation in self.conjugations:
            self._objective += conjugation.value.sum_over(*conjugation.indices)
            self.domain += conjugation.domain
        dual = super()._build_dual()
        constraints: list[Relation] = []
        for relation in dual.constraints:
            if not any(_is_same_relation(relation, other) for other in constraints):
                constraints.append(relation)
        objective = dual.objective.sort_terms(
            lambda term, c: (
                any(f.symbol.application for f in term if f.symbol.role == "dual"),
                c < 0,
            )
        )
        return Program(dual.sense, objective, constraints)

    def _conjugate_atom(self, atom: Atom) -> Conjugation:
        """With L = ±(wψ(z) − ⟨y, z⟩) + …, the optimum over z is ∓(wψ)*(y)."""
        sense, free = self.primal.sense, atom.application.free_indices
        coefficient = self.L.differentiate(atom.symbol, free)
        slopes, terms = [], coefficient * atom.symbol(*free)
        for variable, indices in atom.variables:
            gradient = self.L.differentiate(variable, indices)
            gradient = gradient.symmetrise(indices) if variable.is_symmetric else gradient
            slopes.append(gradient * -sense)
            terms += (gradient * variable(*indices)).sum_over(*(set(indices) - set(free)))
        scope = _Scope(atom, coefficient * sense * atom.entry.sign, slopes)
        value, conditions, maximiser = atom.entry.rule(scope)
        has_quotient = any(f.power < 0 for term, _ in scope.inverse_weight or ZERO for f in term)
        if has_quotient and (maximiser or any(s.application for s in value.get_symbols("dual"))):
            self.divisors.append(scope.w / scope.w.leading_coefficient)
        domain = [scope.create_relation(*condition) for condition in conditions]
        variable, indices = atom.variables[0]
        recovery = None
        if maximiser is not None:
            recovery = Relation(variable(*indices), "=", _sort_positive_first(maximiser), indices)
        domain = [relation for relation in domain if not is_trivial(relation)]
        return Conjugation(atom.variables, free, terms, value * -sense, domain, recovery)


class _Scope:
    """The polynomial algebra in which a rule of `duality.expressions.conjugates` is evaluated."""

    def __init__(self, atom: Atom, w: Poly, slopes: list[Poly]) -> None:
        self.free, self.inner = atom.application.free_indices, atom.application.inner_indices
        self._indices = atom.variables[0][1]  # both kinds, in the order of the variable's axes
        self.w, self.slopes, self.rank = w, slopes, len(self.inner)
        self.fixed = list(atom.application.arguments[len(slopes) :])
        self.zero, self.one, self.identity = ZERO, Poly.from_number(1), ZERO
        if atom.entry.needs_symmetry:
            self.identity = get_identity_symbol(self.inner[0].length)(*self.inner)
        self.inverse_weight = w.invert() if _is_nonzero_data(w) else None

    def is_one(self, term: Poly) -> bool:
        return term.equals(self.one)

    def _create_value(self, application: Application) -> Poly:
        first, *others = application.arguments
        if application.function.is_even and first and all(c < 0 for _, c in first):
            first = -first
        arguments = tuple(map(_sort_positive_first, (first, *others)))
        symbol = create_function_symbol(application._replace(arguments=arguments))
        return symbol(*application.free_indices)

    def apply(self, function: Function, *arguments: Poly) -> Poly:
        return self._create_value(Application(function, arguments, self.free + self.inner))

    def reduce(self, function: Function, array: Poly, *scalars: Poly) -> Poly:
        return self._create_value(Application(function, (array, *scalars), self.free, self.inner))

    def apply_to_matrix(self, function: Function, matrix: Poly) -> Poly:
        return self._create_value(Application(function, (matrix,), self.inner, (), True))

    def sum(self, array: Poly) -> Poly:
        return array.sum_over(*self.inner)

    def create_relation(self, left: Poly, operator: str, right: Poly) -> Relation:
        if operator == "⪰":
            return Relation(_sort_positive_first(left - right), operator, ZERO, self.inner)
        indices = tuple(i for i in self._indices if left.has_index(i) or right.has_index(i))
        if right.get_symbols("dual") or not left.get_symbols("dual"):
            return Relation(
                _sort_positive_first(left), operator, _sort_positive_first(right), indices
            )
        return Relation.from_poly(_sort_positive_first(left) - right, operator, indices)


def _sort_positive_first(poly: Poly) -> Poly:
    return poly.sort_terms(lambda term, c: (c < 0, not term))


def _is_nonzero_data(poly: Poly) -> bool:
    """Whether `poly` has only data, none of which is known to have an entry that is 0."""
    if poly.get_symbols("dual") or any(s.is_identity for s in poly.get_symbols()):
        return False
    values = (symbol.get_value() for symbol in poly.get_symbols("data") if len(poly) == 1)
    return all(value is None or np.all(value) for value in values)


def _is_same_relation(first: Relation, second: Relation) -> bool:
    if first.operator != second.operator or get_shape(first.indices) != get_shape(second.indices):
        return False
    difference = (first.left - first.right).replace_indices(first.indices, second.indices)
    return difference.equals(second.left - second.right)
