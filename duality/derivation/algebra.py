"""Polynomials in indexed symbols, with sums over indices. A function value is a symbol."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from itertools import count, groupby, permutations, product
from typing import Literal, NamedTuple

import numpy as np

from duality.expressions.formula_functions import Function
from formulations.arrays import Array

type Role = Literal["primal", "dual", "data", "ones"]
type Indices = tuple[Index, ...]
type Term = tuple[Factor, ...]

_serial_numbers = count()


class Index(NamedTuple):
    is_bound: bool  # summed over within its term
    number: int
    length: int


def create_indices(shape: Iterable[int]) -> Indices:
    """A new free index for each length in `shape`."""
    return tuple(Index(False, next(_serial_numbers), length) for length in shape)


def get_shape(indices: Iterable[Index]) -> tuple[int, ...]:
    return tuple(index.length for index in indices)


class Square(NamedTuple):
    """Σ base² over `summed_indices`, left unexpanded for display."""

    base: Poly
    free_indices: Indices
    summed_indices: Indices


class Application(NamedTuple):
    """`function` of `arguments`, for each value of `free_indices`.

    The first argument is an array over `inner_indices`, which the function reduces. If
    `is_matrix_valued`, it is the matrix over `free_indices` instead.
    """

    function: Function
    arguments: tuple[Poly, ...]
    free_indices: Indices = ()
    inner_indices: Indices = ()
    is_matrix_valued: bool = False


@dataclass(eq=False)
class Symbol:
    """A named array. `shape` has no axis of length 1."""

    name: str
    role: Role
    shape: tuple[int, ...] = ()
    get_value: Callable[[], Array | None] = lambda: None
    subscript: str = ""
    superscript: str = ""
    is_symmetric: bool = False
    row_notation: Literal["x", "Phi"] | None = None  # row i is written x_i or Φ(x_i)
    is_one_hot: bool = False
    is_identity: bool = False
    unit_index: int | None = None  # k, for the unit vector e_k
    square: Square | None = None
    application: Application | None = None
    order: int = field(default_factory=lambda: next(_serial_numbers))

    def __call__(self, *indices: Index, power: int = 1) -> Poly:
        return Poly([((Factor(self, indices, power),), Fraction(1))])


class Factor(NamedTuple):
    symbol: Symbol
    indices: Indices
    power: int


@cache
def _get_ones_symbol(length: int) -> Symbol:
    return Symbol("ones", "ones", (length,))


@cache
def get_identity_symbol(length: int) -> Symbol:
    shape = (length, length)
    return Symbol("I", "data", shape, lambda: np.eye(length), is_symmetric=True, is_identity=True)


def _create_ones(indices: Iterable[Index]) -> Term:
    """A factor 𝟏_i for each index, so that a sum over i remains if no other factor has i."""
    return tuple(Factor(_get_ones_symbol(i.length), (i,), 1) for i in indices)


def _get_bound_indices(term: Iterable[Factor]) -> list[Index]:
    return sorted({index for factor in term for index in factor.indices if index.is_bound})


def _rename_indices(term: Iterable[Factor], renames: Mapping[Index, Index]) -> Term:
    return tuple(f._replace(indices=tuple(renames.get(i, i) for i in f.indices)) for f in term)


def _rebind_indices(term: Term, indices: Iterable[Index]) -> Term:
    """Bind `indices` under negative numbers, which no canonical term uses."""
    return _rename_indices(term, {i: Index(True, -1 - i.number, i.length) for i in indices})


def unbind_indices(term: Term) -> tuple[Term, Indices]:
    """`term` without its sums, and the free indices that replace its bound ones."""
    bound = _get_bound_indices(term)
    free = create_indices(get_shape(bound))
    return _rename_indices(term, dict(zip(bound, free, strict=True))), free


def _contract_identities(term: Term) -> Term:
    """Apply Σ_j I_ij f_j = f_i, I_ii = 1, and I_ij f_j = I_ij f_i."""
    for k, (symbol, indices, _) in enumerate(term):
        if symbol.is_identity:
            i, j = sorted(indices)  # a bound index is last
            if j.is_bound or i == j:
                others = (*term[:k], *term[k + 1 :], *_create_ones([i]))
                return _contract_identities(_rename_indices(others, {j: i}))
    identities = tuple(f for f in term if f.symbol.is_identity)
    renames = {max(f.indices): min(f.indices) for f in identities}
    return identities + _rename_indices((f for f in term if not f.symbol.is_identity), renames)


def _canonicalise_term(term: Term) -> Term:
    """The same result for terms that differ only in factor order and in bound indices."""
    term = _contract_identities(term)
    powers: dict[tuple[Symbol, Indices], int] = {}
    for symbol, indices, power in term:
        powers[symbol, indices] = powers.get((symbol, indices), 0) + power
    factors = [Factor(s, i, p) for (s, i), p in powers.items() if p and s.role != "ones"]
    bound = _get_bound_indices(term)
    factors += _create_ones(i for i in bound if i not in _get_bound_indices(factors))

    def get_sort_key(factor: Factor) -> tuple[int, Indices, int]:
        return factor.symbol.order, factor.indices, factor.power

    def renumber_indices(order: Indices) -> list[Factor]:
        renamed = _rename_indices(factors, {i: i._replace(number=k) for k, i in enumerate(order)})
        normalised = (
            f._replace(indices=tuple(sorted(f.indices))) if f.symbol.is_symmetric else f
            for f in renamed
        )
        return sorted(normalised, key=get_sort_key)

    def get_signature(index: Index) -> list[tuple[int, int, int]]:
        return sorted(
            (symbol.order, 0 if symbol.is_symmetric else indices.index(index), power)
            for symbol, indices, power in factors
            if index in indices
        )

    # Only indices with equal signatures need to be tried in every order.
    groups = groupby(sorted(bound, key=get_signature), get_signature)
    orders = (sum(choice, ()) for choice in product(*(permutations(tied) for _, tied in groups)))
    return tuple(min(map(renumber_indices, orders), key=lambda fs: list(map(get_sort_key, fs))))


class Poly:
    """A sum of terms with rational coefficients, in insertion order."""

    def __init__(
        self, terms: Iterable[tuple[Term, Fraction]] = (), is_canonical: bool = False
    ) -> None:
        sums: dict[Term, Fraction] = {}
        for term, coefficient in terms:
            term = term if is_canonical else _canonicalise_term(term)
            sums[term] = sums.get(term, 0) + coefficient
        self.terms = {term: c for term, c in sums.items() if c}

    @classmethod
    def from_number(cls, value: Fraction | int) -> Poly:
        return cls([((), Fraction(value))])

    @property
    def leading_term(self) -> Term:
        return next(iter(self.terms))

    @property
    def leading_coefficient(self) -> Fraction:
        return next(iter(self.terms.values()))

    def __iter__(self) -> Iterator[tuple[Term, Fraction]]:
        return iter(self.terms.items())

    def __len__(self) -> int:
        return len(self.terms)

    def __add__(self, other: Poly) -> Poly:
        return sum_polys([self, other])

    def __neg__(self) -> Poly:
        return self * -1

    def __sub__(self, other: Poly) -> Poly:
        return self + -other

    def __mul__(self, other: Poly | Fraction | int) -> Poly:
        if not isinstance(other, Poly):
            return Poly(((term, c * other) for term, c in self), is_canonical=True)
        return Poly(
            (left + _rebind_indices(right, _get_bound_indices(right)), a * b)
            for left, a in self
            for right, b in other
        )

    def __truediv__(self, divisor: Fraction | int) -> Poly:
        return self * (1 / Fraction(divisor))

    def equals(self, other: Poly) -> bool:
        return self.terms == other.terms

    def sum_over(self, *indices: Index) -> Poly:
        ones = _create_ones(indices)
        return Poly((_rebind_indices(term + ones, indices), c) for term, c in self)

    def replace_indices(self, old: Indices, new: Indices) -> Poly:
        renames = dict(zip(old, new, strict=True))
        return Poly((_rename_indices(term, renames), c) for term, c in self)

    def filter_terms(self, predicate: Callable[[Term], bool]) -> Poly:
        return Poly(((term, c) for term, c in self if predicate(term)), is_canonical=True)

    def select_terms_with(self, symbol: Symbol) -> Poly:
        return self.filter_terms(lambda term: any(factor.symbol is symbol for factor in term))

    def sort_terms(self, key: Callable[[Term, Fraction], int | tuple[int, ...]]) -> Poly:
        return Poly(sorted(self, key=lambda item: key(*item)), is_canonical=True)

    def get_symbols(self, role: Role | None = None) -> set[Symbol]:
        return {f.symbol for term in self.terms for f in term if role in (None, f.symbol.role)}

    def get_leaf_symbols(self) -> set[Symbol]:
        """The symbols, with each function value replaced by the symbols in its arguments."""
        leaves: set[Symbol] = set()
        for symbol in self.get_symbols():
            if symbol.application and symbol.role != "data":
                leaves.update(*(a.get_leaf_symbols() for a in symbol.application.arguments))
            else:
                leaves.add(symbol)
        return leaves

    def replace_symbols(self, replacements: Mapping[Symbol, Symbol]) -> Poly:
        return Poly(
            (tuple(f._replace(symbol=replacements.get(f.symbol, f.symbol)) for f in term), c)
            for term, c in self
        )

    def has_index(self, index: Index) -> bool:
        return any(index in factor.indices for term in self.terms for factor in term)

    def is_symmetric(self, indices: Indices) -> bool:
        """Whether this is a symmetric matrix over `indices`, for all values of its symbols."""
        is_square = len(indices) == 2 and indices[0].length == indices[1].length
        return is_square and self.equals(self.replace_indices(indices, indices[::-1]))

    def symmetrise(self, indices: Indices) -> Poly:
        return (self + self.replace_indices(indices, indices[::-1])) / 2

    def differentiate(self, symbol: Symbol, indices: Indices) -> Poly:
        """∂/∂symbol[indices]. Each index of `symbol` in a term must be bound or in `indices`."""
        terms = []
        for term, c in self:
            for k, factor in enumerate(term):
                if factor.symbol is symbol:
                    lowered = (*term[:k], factor._replace(power=factor.power - 1), *term[k + 1 :])
                    lowered += _create_ones(factor.indices)
                    renames: dict[Index, Index] = {}
                    diagonal = []  # I_ij, if `factor` is a diagonal entry
                    for old, new in zip(factor.indices, indices, strict=True):
                        if (first := renames.setdefault(old, new)) != new:
                            diagonal.append(
                                Factor(get_identity_symbol(new.length), (first, new), 1)
                            )
                    terms.append(
                        ((*_rename_indices(lowered, renames), *diagonal), c * factor.power)
                    )
        return Poly(terms)

    def invert(self) -> Poly | None:
        """The reciprocal of a single term without a sum, or else None."""
        if len(self) != 1 or _get_bound_indices(self.leading_term):
            return None
        term = tuple(f._replace(power=-f.power) for f in self.leading_term)
        return Poly([(term, 1 / self.leading_coefficient)])


ZERO = Poly()


def sum_polys(polys: Iterable[Poly]) -> Poly:
    return Poly((item for poly in polys for item in poly), is_canonical=True)


def get_degree(term: Term, role: Role) -> int:
    return sum(factor.power for factor in term if factor.symbol.role == role)


def create_square(base: Poly, free_indices: Indices, summed_indices: Indices) -> Poly:
    square = Square(base, free_indices, summed_indices)
    return Symbol("square", "primal", get_shape(free_indices), square=square)(*free_indices)


def create_function_symbol(application: Application) -> Symbol:
    is_primal = any(argument.get_symbols("primal") for argument in application.arguments)
    shape = get_shape(application.free_indices)
    return Symbol("function", "primal" if is_primal else "dual", shape, application=application)


_REVERSED_OPERATORS = {"≤": "≥", "≥": "≤", "⪰": "⪯", "⪯": "⪰"}


@dataclass(frozen=True)
class Relation:
    """`left operator right`, such as left ≤ right, for all values of `indices`.

    ⪰ and ⪯ compare the symmetric matrices over `indices`.
    """

    left: Poly
    operator: str
    right: Poly
    indices: Indices = ()

    @classmethod
    def from_poly(cls, poly: Poly, operator: str, indices: Indices) -> Relation:
        """`poly operator 0`, with the unknowns on the left and the first of them positive."""
        left = poly.filter_terms(
            lambda term: any(f.symbol.role in ("primal", "dual") for f in term)
        )
        if left and left.leading_coefficient < 0:
            return cls(-left, _REVERSED_OPERATORS.get(operator, operator), poly - left, indices)
        return cls(left, operator, left - poly, indices)


@dataclass(frozen=True)
class Program:
    sense: int  # 1 to minimise, −1 to maximise
    objective: Poly
    constraints: list[Relation]
