"""From a symbolic primal to its dual: the Lagrangian, stationarity, and the eliminations."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from duality.derivation.algebra import (
    ZERO,
    Factor,
    Indices,
    Poly,
    Program,
    Relation,
    Symbol,
    create_indices,
    get_degree,
    get_shape,
    sum_polys,
    unbind_indices,
)
from duality.derivation.expression_to_polynomial import NotQuadraticError
from duality.derivation.symbolic_primal import Constraint, SymbolicPrimal
from formulations import InputError
from formulations.arrays import Array

MAX_VARIABLES = 100  # a vector variable counts as one
_MAX_CONDITION_NUMBER = 1e10  # of a matrix whose inverse may appear in the dual
_MAX_INVERSE_SIDE = 300  # the condition number of a larger matrix takes too long to compute

type LinearMap = Callable[[Poly], Poly]


@dataclass
class Elimination:
    """The stationarity equation of `variable`, and the `result` that follows from it."""

    variable: Symbol
    stationarity: Relation
    result: Relation
    removed: Constraint | None = None  # the constraint whose multiplier `result` eliminates


class Lagrangian:
    """L = f ± Σ z g, with − for a maximisation, so that each z has CVXPY's sign."""

    def __init__(self, primal: SymbolicPrimal) -> None:
        self.table, self.primal = primal.table, primal
        penalty = sum_polys((c.z * c.g).sum_over(*c.indices) for c in primal.constraints)
        self.L = primal.f + penalty * primal.sense
        variables = sorted(self._list_variables(), key=self._get_elimination_key)
        if len(variables) > MAX_VARIABLES:
            raise InputError(
                f"derive takes at most {MAX_VARIABLES} variables, got {len(variables)}: use vectors"
            )
        self.definitions: list[Relation] = []
        self.divisors: list[Poly] = []  # assumed to be nonzero
        self.retained_variables: list[Symbol] = []  # primal variables that appear in the dual
        self.domain: list[Relation] = []  # of the conjugates in the dual
        self._objective = self.L.filter_terms(lambda term: not get_degree(term, "primal"))
        self.eliminations = [self._eliminate_variable(variable) for variable in variables]
        self.dual = self._build_dual()

    def _list_variables(self) -> set[Symbol]:
        """The variables to eliminate by their stationarity equations."""
        return self.L.get_symbols("primal")

    def _get_elimination_key(self, variable: Symbol) -> tuple[bool, bool, int]:
        """For a formulation: first w, then b and other scalars, then the slacks."""
        if not self.table.gram:
            return False, False, variable.order
        row_count, feature_count = self.table.gram.X.shape
        return feature_count not in variable.shape, row_count in variable.shape, variable.order

    def _eliminate_variable(self, v: Symbol) -> Elimination:
        """Solve ∂L/∂v = Hv − rhs = 0 for v if possible, and update the dual objective."""
        indices = create_indices(v.shape)
        gradient = self.L.differentiate(v, indices)
        if v.is_symmetric:
            gradient = gradient.symmetrise(indices)
        result = Relation.from_poly(gradient, "=", indices)
        Hv = gradient.filter_terms(lambda term: get_degree(term, "primal") != 0)
        if Hv and (apply_inverse := self._invert_hessian(v, indices, Hv)):
            rhs = self._abbreviate_sum(Hv - gradient, indices)
            self._objective -= (rhs * apply_inverse(rhs)).sum_over(*indices) / 2
            result = Relation(v(*indices), "=", apply_inverse(rhs), indices)
        elif Hv.get_symbols("dual"):
            raise NotQuadraticError(f"the Hessian in {v.name} has no inverse in closed form")
        elif Hv:  # Dorn's dual: v remains, and its equation becomes a constraint
            self.retained_variables.append(v)
            self._objective -= (v(*indices) * Hv).sum_over(*indices) / 2
        return Elimination(v, Relation(gradient, "=", ZERO, indices), result)

    def _invert_hessian(self, v: Symbol, indices: Indices, Hv: Poly) -> LinearMap | None:
        """H⁻¹, if H is diagonal or a multiple of one symmetric matrix, and is invertible."""
        if Hv.get_symbols("primal") != {v}:
            return None
        if all(f.indices == indices for term, _ in Hv for f in term if f.symbol is v):
            return self._invert_diagonal(Hv.differentiate(v, indices))
        if len(indices) != 1 or len(Hv) != 1:
            return None
        (i,), (j,), scale = indices, create_indices(v.shape), Hv.leading_coefficient
        for P in Hv.get_symbols("data"):
            if P.is_symmetric and Hv.equals((P(i, j) * v(j)).sum_over(j) * scale):
                if (inverse := _create_inverse(P)) is None:
                    return None
                return lambda rhs: (
                    (inverse(i, j) * rhs.replace_indices((i,), (j,))).sum_over(j) / scale
                )
        return None

    def _invert_diagonal(self, diagonal: Poly) -> LinearMap | None:
        values = (symbol.get_value() for symbol in diagonal.get_symbols("data"))
        if not all(value is None or np.all(value) for value in values):
            return None
        if diagonal.invert() is None:
            if any(not i.is_bound for term, _ in diagonal for f in term for i in f.indices):
                return None
            scale = diagonal.leading_coefficient
            diagonal = self._define_symbol(("t", "tau"), diagonal / scale, ()) * scale
        # The parameters of a formulation are known to be positive.
        if diagonal.get_symbols("dual" if self.table.gram else None):
            self.divisors.append(diagonal / diagonal.leading_coefficient)
        inverse = diagonal.invert()
        assert inverse is not None
        return lambda rhs: rhs * inverse

    def _define_symbol(self, names: tuple[str, ...], poly: Poly, indices: Indices) -> Poly:
        symbol = self.table.create_symbol(
            self.table.choose_name(*names), "dual", get_shape(indices)
        )
        positive_first = poly.sort_terms(lambda term, c: c < 0)
        self.definitions.append(Relation(symbol(*indices), "=", positive_first, indices))
        return symbol(*indices)

    def _abbreviate_sum(self, poly: Poly, indices: Indices) -> Poly:
        """Name a sum that will be squared, or its coefficients if it combines the rows of X."""
        poly = self._apply_definitions(poly)
        if len(poly) <= 1 or not indices:
            return poly
        if self.table.gram:
            X, (feature, *outputs) = self.table.gram.X, indices
            (row,) = create_indices(X.shape[:1])
            if feature.length == X.shape[1] and poly.equals(poly.select_terms_with(X)):
                coefficients = poly.differentiate(X, (row, feature))
                beta = self._define_symbol(
                    ("T" if outputs else "beta",), coefficients, (row, *outputs)
                )
                return (beta * X(row, feature)).sum_over(row)
        return self._define_symbol(("u", "v"), poly, indices)

    def _apply_definitions(self, poly: Poly) -> Poly:
        """Substitute the defined symbols wherever that reduces the number of terms."""
        for definition in self.definitions:
            pivots = [
                (term[0].symbol, c)
                for term, c in definition.right
                if len(term) == 1 and term[0].indices == definition.indices
            ]
            if not pivots or not definition.indices:
                continue
            pivot, pivot_coefficient = pivots[0]
            for term, c in list(poly):
                factors, summed = unbind_indices(term)
                for factor in (f for f in factors if f.symbol is pivot and f.power == 1):
                    others = tuple(f for f in factors if f is not factor)
                    cofactor = Poly([(others, c / pivot_coefficient)])
                    zero = definition.left - definition.right
                    zero = zero.replace_indices(definition.indices, factor.indices)
                    poly = min(poly, poly + (cofactor * zero).sum_over(*summed), key=len)
        return poly

    def _build_dual(self) -> Program:
        objective = self._apply_definitions(self._objective)
        objective = objective.sort_terms(lambda term, c: get_degree(term, "dual") > 1)
        if self.table.gram:
            objective = _substitute_gram_matrix(objective, *self.table.gram)
        unsolved = [
            e
            for e in self.eliminations
            if e.result.left.get_symbols("primal") != {e.variable}
            or e.variable in self.retained_variables
        ]
        inequalities = self._eliminate_slack_multipliers(unsolved, objective)
        constraints = [
            *self.definitions,
            *(e.result for e in unsolved if not is_trivial(e.result)),
            *self.domain,
        ]
        constraints += [constraint.dual_feasibility for constraint in inequalities]
        for constraint in self.primal.constraints:
            if constraint.is_pairwise and (Y := self.table.one_hot):  # z[i, y_i] = 0
                i, k = constraint.indices
                constraints.append(Relation((Y(i, k) * constraint.z).sum_over(k), "=", ZERO, (i,)))
        return Program(-self.primal.sense, objective, constraints)

    def _eliminate_slack_multipliers(
        self, unsolved: list[Elimination], objective: Poly
    ) -> list[Constraint]:
        """Replace h + z = 0 and z ≥ 0 by h ≤ 0, for each z that appears nowhere else.

        Returns the inequalities whose multipliers remain.
        """
        use_counts = Counter(z for e in unsolved for z in e.stationarity.left.get_symbols("dual"))
        sides = [side for r in self.definitions + self.domain for side in (r.left, r.right)]
        required = objective.get_leaf_symbols().union(*(side.get_leaf_symbols() for side in sides))
        inequalities = [c for c in self.primal.constraints if not c.is_equality]
        for elimination in unsolved:
            gradient = self._apply_definitions(elimination.stationarity.left)
            indices = elimination.stationarity.indices
            elimination.result = Relation.from_poly(gradient, "=", indices)
            for constraint in reversed(inequalities):
                z = constraint.multiplier
                if use_counts[z] != 1 or z in required or z.shape != elimination.variable.shape:
                    continue
                z_terms = gradient.select_terms_with(z)
                coefficient = z_terms.terms.get(z(*indices).leading_term)
                if z.is_symmetric and not gradient.is_symmetric(indices):
                    continue  # the equation also requires h to be symmetric
                if coefficient and len(z_terms) == 1 and len(gradient) > 1:
                    operators = "⪯⪰" if constraint.is_semidefinite else "≤≥"
                    operator = operators[0] if coefficient > 0 else operators[1]
                    elimination.result = Relation.from_poly(gradient - z_terms, operator, indices)
                    elimination.removed = constraint
                    inequalities.remove(constraint)
                    break
        return inequalities

    def build_usual_form(self) -> tuple[Constraint, Program] | None:
        """If the dual divides by a bounded sum, as in SVDD, its form when that bound is attained.

        Returns the constraint that is then assumed to be inactive, and the simplified dual.
        """
        for definition, elimination in product(self.definitions, self.eliminations):
            bound = elimination.result
            if definition.indices or not elimination.removed:
                continue
            if (inverse := bound.right.invert()) and bound.left.equals(definition.right):
                (t,) = definition.left.get_symbols()
                quotient = self.dual.objective.select_terms_with(t)
                objective = self.dual.objective - quotient + quotient * t() * inverse
                constraints = [
                    replace(c, operator="=") if c is bound else c
                    for c in self.dual.constraints
                    if c is not definition
                ]
                return elimination.removed, Program(self.dual.sense, objective, constraints)
        return None


def _create_inverse(P: Symbol) -> Symbol | None:
    def is_invertible() -> bool:
        value = P.get_value()
        return value is not None and np.linalg.cond(value) <= _MAX_CONDITION_NUMBER

    if P.shape[0] > _MAX_INVERSE_SIDE or not is_invertible():
        return None

    def compute_inverse() -> Array:
        if not is_invertible():
            raise InputError(f"{P.name} is no longer invertible: call derive again")
        return np.linalg.inv(np.asarray(P.get_value()))

    superscript = P.superscript + "-1"
    return Symbol(
        P.name, P.role, P.shape, compute_inverse, P.subscript, superscript, P.is_symmetric
    )


def is_trivial(relation: Relation) -> bool:
    """Whether `relation` is a true comparison of two numbers."""
    difference = relation.left - relation.right
    value = difference.terms.get((), 0)
    holds = {"≤": value <= 0, "≥": value >= 0}.get(relation.operator, value == 0)
    return holds and not difference.get_symbols()


def _substitute_gram_matrix(poly: Poly, X: Symbol, K: Symbol) -> Poly:
    """Replace each inner product of two rows of X by an entry of K."""
    terms = []
    for term, c in poly:
        entries = [f.indices for f in term if f.symbol is X for _ in range(f.power)]
        if len(entries) == 2 and entries[0][1] == entries[1][1]:
            K_ij = Factor(K, (entries[0][0], entries[1][0]), 1)
            term = (*(f for f in term if f.symbol is not X), K_ij)
        terms.append((term, c))
    return Poly(terms)
