"""A convex primal, restated so that each atom is applied to a variable that no other atom has."""

from dataclasses import dataclass, replace

import cvxpy as cp

from duality.derivation.algebra import (
    ZERO,
    Application,
    Indices,
    Poly,
    Relation,
    Symbol,
    create_function_symbol,
    get_shape,
)
from duality.derivation.atom_reader import AtomReader
from duality.derivation.expression_to_polynomial import PolynomialReader, Subscripts, get_indices
from duality.derivation.symbol_table import SymbolTable
from duality.derivation.symbolic_primal import Constraint, SymbolicPrimal
from duality.expressions.conjugates import ConjugateEntry
from formulations import InputError

_VECTOR_MULTIPLIERS = ("u", "v", "theta", "eta", "rho")


@dataclass(frozen=True)
class Atom:
    """The function `symbol` of `variables`, each of which is written with its indices."""

    symbol: Symbol
    application: Application
    entry: ConjugateEntry
    variables: list[tuple[Symbol, Indices]]


class SubstitutedPrimal(SymbolicPrimal):
    """`displayed_f` and `given_constraints` are the user's. `f` and `constraints` are restated."""

    def __init__(self, table: SymbolTable) -> None:
        self._atom_reader = AtomReader(table)
        super().__init__(table)
        self.given_constraints = self.constraints
        self.substitutions: list[Constraint] = []
        self.atoms: list[Atom] = []
        self._replacements: dict[Symbol, Symbol] = {}
        self._entries = self._select_used_entries()
        self._owners = self._assign_variables()
        for symbol, entry in self._entries.items():
            self._substitute_arguments(symbol, entry)
        self.f = self.f.replace_symbols(self._replacements)
        self.constraints = [
            self._restate_constraint(c) for c in self.given_constraints if not self.is_implied(c)
        ]
        self.constraints += self.substitutions

    def _create_readers(
        self, constraints: list[cp.Constraint]
    ) -> tuple[PolynomialReader, PolynomialReader]:
        return self._atom_reader, self._atom_reader

    def _list_subscripts(self, constraint: cp.Constraint) -> list[Subscripts]:
        if isinstance(constraint, cp.SOC):
            return self._reader.list_subscripts((constraint.args[0].size,))
        return self._reader.list_subscripts(constraint.shape)

    def _read_constraint(self, constraint: cp.Constraint, label: str, ij: Subscripts) -> Constraint:
        if isinstance(constraint, cp.SOC):
            t, X = constraint.args
            norms = cp.norm(X, 2, axis=constraint.axis) if X.ndim == 2 else cp.norm(X, 2)
            constraint = norms <= t
        elif isinstance(constraint, cp.PSD) and constraint.size == 1:
            constraint = constraint.args[0] >= 0
        elif isinstance(constraint, cp.PSD) and len(ij) == 2:
            indices = get_indices(ij)
            matrix = self._reader.read(constraint.args[0], ij).symmetrise(indices)
            relation = Relation.from_poly(matrix, "⪰", indices)
            return Constraint(relation, -matrix, -matrix, label, is_pairwise=False)
        return super()._read_constraint(constraint, label, ij)

    def _create_multipliers(self) -> None:
        super()._create_multipliers()
        for constraint in self.constraints:
            constraint.multiplier.is_symmetric = constraint.g.is_symmetric(constraint.indices)

    def _restate_constraint(self, constraint: Constraint) -> Constraint:
        relation = constraint.relation
        g, left, right = (
            poly.replace_symbols(self._replacements)
            for poly in (constraint.g, relation.left, relation.right)
        )
        restated = replace(
            constraint, relation=replace(relation, left=left, right=right), g=g, displayed_g=g
        )
        restated.multiplier = constraint.multiplier
        return restated

    def is_implied(self, constraint: Constraint) -> bool:
        """Whether `constraint` is x ≥ 0 or X ⪰ 0, and the atom on that variable requires it."""
        operator = constraint.dual_feasibility.operator
        return not constraint.is_equality and any(
            atom.entry.domain == operator
            and variable.shape == get_shape(constraint.indices)
            and constraint.g.equals(-variable(*constraint.indices))
            for atom in self.atoms
            for variable, _ in atom.variables[:1]
        )

    def _select_used_entries(self) -> dict[Symbol, ConjugateEntry]:
        """Omit each atom whose coefficient is 0, unless it still restricts the domain."""
        used = self.f.get_symbols().union(*(c.g.get_symbols() for c in self.constraints))
        for symbol, entry in reversed(self._atom_reader.entries.items()):
            assert symbol.application
            if symbol in used:
                used.update(*(argument.get_symbols() for argument in symbol.application.arguments))
            elif entry.domain or entry.needs_symmetry or (entry.axes and len(entry.arguments) > 1):
                text = self.table.describe_expression(entry.arguments[0])
                raise InputError(
                    f"an atom of {text} has the coefficient 0 but restricts the domain"
                )
        return {s: entry for s, entry in self._atom_reader.entries.items() if s in used}

    def _assign_variables(self) -> dict[tuple[Symbol, int], tuple[Symbol, Indices]]:
        """By function symbol and position, the arguments that need no new variable.

        A strictly convex atom has priority: its conjugate also gives a formula for the variable.
        """
        owners: dict[tuple[Symbol, int], tuple[Symbol, Indices]] = {}
        entries = self._entries.items()
        for symbol, entry in sorted(
            entries, key=lambda e: (not e[1].domain, not e[1].is_strictly_convex)
        ):
            application = symbol.application
            assert application
            for position, argument in enumerate(application.arguments[: len(entry.arguments)]):
                if [(len(term), c) for term, c in argument] != [(1, 1)]:
                    continue
                variable, indices, _ = argument.leading_term[0]
                is_variable = variable.role == "primal" and not variable.application
                is_whole = sorted(indices) == sorted(_get_argument_indices(application, position))
                is_unowned = all(variable is not owner for owner, _ in owners.values())
                if variable.is_symmetric:
                    has_valid_symmetry = _is_transpose_invariant(application, position)
                else:
                    has_valid_symmetry = not entry.needs_symmetry
                if is_variable and is_whole and is_unowned and has_valid_symmetry:
                    owners[symbol, position] = variable, indices
        return owners

    def _substitute_arguments(self, symbol: Symbol, entry: ConjugateEntry) -> None:
        application = symbol.application
        assert application
        variables = [
            self._owners.get((symbol, position))
            or self._create_variable(application, entry, position)
            for position in range(len(entry.arguments))
        ]
        fixed = application.arguments[len(variables) :]
        arguments = (*(variable(*indices) for variable, indices in variables), *fixed)
        application = application._replace(arguments=arguments)
        self._replacements[symbol] = restated = create_function_symbol(application)
        self.atoms.append(Atom(restated, application, entry, variables))

    def _create_variable(
        self, application: Application, entry: ConjugateEntry, position: int
    ) -> tuple[Symbol, Indices]:
        """A variable z for an argument, with z = argument, or an inequality if that is not affine.

        The inequality is valid because, by the DCP rules, the atom is monotone in the argument.
        """
        table, indices = self.table, _get_argument_indices(application, position)
        if entry.axes == (0,):  # keep the orientation of a matrix whose columns are reduced
            indices = indices[::-1]
        argument = application.arguments[position].replace_symbols(self._replacements)
        is_matrix, shape = len(indices) > 1, get_shape(indices)
        z = table.create_symbol(
            table.choose_name(*("ZSRT" if is_matrix else "zsrt")), "primal", shape
        )
        u = table.create_symbol(
            table.choose_name(*("UVW" if is_matrix else _VECTOR_MULTIPLIERS)), "dual", shape
        )
        u.is_symmetric = argument.is_symmetric(indices) and _is_transpose_invariant(
            application, position
        )
        z.is_symmetric = u.is_symmetric or entry.needs_symmetry
        if any(s.application for s in argument.get_symbols("primal")):
            expression = entry.arguments[position]
            if not expression.is_convex() and not expression.is_concave():
                text = table.describe_expression(expression)
                raise InputError(f"derive cannot determine the curvature of {text}")
            operator, orientation = ("≥", 1) if expression.is_convex() else ("≤", -1)
        else:
            operator, orientation = "=", _choose_orientation(entry, argument, self.sense)
        g = ((argument - z(*indices)) * orientation).sort_terms(lambda term, c: c < 0)
        constraint = Constraint(Relation(z(*indices), operator, argument, indices), g, g, "", False)
        constraint.multiplier = u
        self.substitutions.append(constraint)
        return z, indices


def _get_argument_indices(application: Application, position: int) -> Indices:
    return application.free_indices + (application.inner_indices if position == 0 else ())


def _is_transpose_invariant(application: Application, position: int) -> bool:
    """Whether the atom reduces a whole matrix. Every such atom has ψ(Z) = ψ(Zᵀ)."""
    return position == 0 and len(application.inner_indices) == 2 and not application.free_indices


def _choose_orientation(entry: ConjugateEntry, argument: Poly, sense: int) -> int:
    """The sign of u(argument − z) that makes u ≥ 0, or else the dual's linear term positive."""
    if not entry.function.is_even:
        return -1 if entry.is_decreasing else 1
    constant = argument.filter_terms(lambda term: all(f.symbol.role != "primal" for f in term))
    return -1 if not constant.equals(ZERO) and constant.leading_coefficient * sense < 0 else 1
