"""The symbolic reader of any convex expression: each nonlinear atom becomes a function symbol."""

from dataclasses import replace
from typing import ClassVar

import cvxpy as cp
import numpy as np

from duality.derivation.algebra import (
    Application,
    Index,
    Indices,
    Poly,
    Symbol,
    create_function_symbol,
    create_indices,
    get_identity_symbol,
)
from duality.derivation.expression_to_polynomial import PolynomialReader, Subscripts, get_indices
from duality.derivation.symbol_table import SymbolTable
from duality.expressions import cvxpy_adapter as adapter
from duality.expressions.atoms import (
    AtomKind,
    Handlers,
    classify_atom,
    find_conjugate,
    rewrite_atom,
)
from duality.expressions.conjugates import ConjugateEntry
from duality.expressions.problem_inspection import (
    EIGENVALUE_TOLERANCE,
    is_convex_form,
    to_dense_array,
)
from formulations import InputError
from formulations.arrays import Array


class AtomReader(PolynomialReader):
    """`entries` has the conjugate of each function symbol, with inner atoms before outer ones."""

    def __init__(self, table: SymbolTable) -> None:
        super().__init__(table, is_entrywise=False, keeps_squares=False)
        self.entries: dict[Symbol, ConjugateEntry] = {}
        # By id() of the atom, which the value keeps alive.
        self._atom_values: dict[int, tuple[cp.Expression, Poly, Indices]] = {}

    def _read_array(self, array: Array, ij: Subscripts) -> Poly:
        indices = get_indices(ij)
        if len(indices) == array.ndim == 2 and array.shape[0] == array.shape[1]:
            scale = array[0, 0]
            if (
                scale
                and np.count_nonzero(array) == len(array)
                and np.all(array.diagonal() == scale)
            ):
                return get_identity_symbol(len(array))(*indices) * super()._read_array(scale, ())
        return super()._read_array(array, ij)

    def _read_matrix_atom(self, atom: cp.Expression, ij: Subscripts) -> Poly:
        array, is_main_diagonal = atom.args[0], not getattr(atom, "k", 0)
        if isinstance(atom, cp.conj | cp.real):
            return self.read(array, ij)
        if isinstance(atom, cp.Trace) and array.ndim == 2:
            return self._sum_entries(array.shape[:1], lambda k: self.read(array, k + k))
        if isinstance(atom, adapter.diag_mat) and is_main_diagonal:
            return self.read(array, ij + ij)
        if isinstance(atom, adapter.diag_vec) and is_main_diagonal and atom.size > 1:
            identity = get_identity_symbol(atom.shape[0])(*get_indices(ij))
            return identity * self.read(array, (ij[0], 0)[: array.ndim])
        return self._read_affine(atom, ij)

    def _read_atom(self, atom: cp.Expression, ij: Subscripts) -> Poly:
        if not atom.variables():
            return self._read_function_of_data(atom, ij)
        if id(atom) not in self._atom_values:
            (subscripts,) = self.list_subscripts(atom.shape)
            value = self._compute_atom_value(atom, subscripts)
            self._atom_values[id(atom)] = atom, value, get_indices(subscripts)
        _, value, indices = self._atom_values[id(atom)]
        return value.replace_indices(indices, get_indices(ij))

    def _compute_atom_value(self, atom: cp.Expression, ij: Subscripts) -> Poly:
        if (rewritten := rewrite_atom(atom)) is not atom:
            return self.read(rewritten, ij)
        if classify_atom(atom) is AtomKind.SQUARED_NORM:
            return self.read(cp.sum_squares(atom.args[0].args[0]), ())
        if isinstance(atom, cp.QuadForm) and not atom.args[1].variables():
            return self._read_form_as_norm(atom)
        entry = find_conjugate(atom)
        is_matrix_atom = isinstance(atom, cp.log_det | cp.lambda_max | cp.sigma_max | cp.normNuc)
        if entry is None or (
            is_matrix_atom and (atom.args[0].ndim != 2 or 1 in atom.args[0].shape)
        ):
            name = type(atom).__name__.removesuffix("Approx")
            raise InputError(
                f"derive has no conjugate for the atom {name} in "
                f"{self.table.describe_expression(atom)}; dualize takes any atom"
            )
        subscripts, inner = _insert_reduced_axes(entry, ij)
        first, *others = *entry.arguments, *entry.fixed
        array = self.read(first, subscripts)
        if entry.domain == "⪰":  # CVXPY applies log_det to the symmetric part
            array = array.symmetrise(inner)
        scalars = (self.read(argument, (0,) * argument.ndim + ij) for argument in others)
        value = self._create_function_value(entry, (array, *scalars), get_indices(ij), inner)
        if isinstance(atom, cp.quad_over_lin) and len(entry.arguments) == 1:
            return value * self._read_reciprocal(atom.args[1], (0, 0))
        return -value if isinstance(atom, cp.entr) else value

    def _create_function_value(
        self, entry: ConjugateEntry, arguments: tuple[Poly, ...], free: Indices, inner: Indices
    ) -> Poly:
        symbol = create_function_symbol(Application(entry.function, arguments, free, inner))
        symbol.role = "primal"  # even if the variables cancel in its arguments
        self.entries[symbol] = entry
        return symbol(*free)

    def _read_form_as_norm(self, atom: cp.Expression) -> Poly:
        """xᵀPx = ±‖(±P)^½ x‖², which holds for a singular P too."""
        x, P = atom.args
        if x.size == 1:
            return self.read(cp.sum_squares(x), ()) * self.read(P, (0, 0))
        sign = 1 if is_convex_form(atom) else -1
        i, j = create_indices([x.size] * 2)
        matrix = self.read(P, (i, j)) * sign
        symbol = next(iter(matrix.get_symbols()), None)
        if symbol is None or not matrix.equals(symbol(i, j)) or symbol.superscript:
            description = self.table.describe_expression(P if sign > 0 else -P)
            symbol = self.table.get_derived_symbol(
                (id(P), sign),
                P.shape,
                lambda: None if P.value is None else sign * to_dense_array(P.value),
                description,
                names="PQ",
            )
        root = self.table.get_cached_symbol(("root", symbol), _create_root(symbol))
        product = (root(i, j) * self.read(x, (j, 0)[: x.ndim])).sum_over(j)
        entry = find_conjugate(cp.sum_squares(cp.Variable(x.size)))
        assert entry
        return (
            self._create_function_value(replace(entry, arguments=[x]), (product,), (), (i,)) * sign
        )

    _HANDLERS: ClassVar[Handlers[Poly]] = {
        **PolynomialReader._HANDLERS,
        AtomKind.AFFINE: _read_matrix_atom,
        AtomKind.SQUARED_NORM: _read_atom,
        **dict.fromkeys(
            [AtomKind.NONLINEAR, AtomKind.SQUARE, AtomKind.SUM_OF_SQUARES, AtomKind.QUADRATIC_FORM],
            _read_atom,
        ),
    }


def _insert_reduced_axes(entry: ConjugateEntry, ij: Subscripts) -> tuple[Subscripts, Indices]:
    """The subscripts of the first argument for `atom[ij]`, and the indices that are reduced."""
    if not entry.axes:
        return ij, ()
    free, subscripts, inner = iter(get_indices(ij)), list[Index | int](), list[Index]()
    for axis, length in enumerate(entry.arguments[0].shape):
        if length == 1:
            subscripts.append(0)
        elif axis in entry.axes:
            inner += create_indices([length])
            subscripts.append(inner[-1])
        else:
            subscripts.append(next(free))
    return tuple(subscripts), tuple(inner)


def _create_root(P: Symbol) -> Symbol:
    if P.is_identity:
        return P

    def compute_root() -> Array | None:
        if (value := P.get_value()) is None:
            return None
        eigenvalues, eigenvectors = np.linalg.eigh((value + value.T) / 2)
        if eigenvalues[0] < -EIGENVALUE_TOLERANCE * abs(eigenvalues[-1]):
            raise InputError(
                f"{P.name} is declared PSD, but has the eigenvalue {eigenvalues[0]:.3g}"
            )
        return (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))) @ eigenvectors.T

    return Symbol(P.name, "data", P.shape, compute_root, P.subscript, "½", is_symmetric=True)
