"""The symbolic reader: CVXPY expressions as polynomials in symbols."""

from collections.abc import Callable
from itertools import product
from typing import ClassVar, cast

import cvxpy as cp
import numpy as np

from duality.derivation.algebra import (
    Application,
    Index,
    Indices,
    Poly,
    Symbol,
    create_indices,
    create_square,
    get_degree,
    sum_polys,
)
from duality.derivation.symbol_table import SymbolTable, is_named_constant, squeeze_shape
from duality.expressions.atom_evaluation import compute_jacobian
from duality.expressions.atoms import AtomKind, Handlers, find_conjugate, has_kind, visit_node
from duality.expressions.cones import compute_flat_indices
from duality.expressions.cvxpy_adapter import apply_atom, get_constant_value
from duality.expressions.formula_functions import GROUP
from duality.expressions.problem_inspection import to_dense_array, walk_expression
from formulations import InputError
from formulations.arrays import Array, Matrix

# For each axis an Index; or an integer, if the axis has length 1 or is written entry by entry; or
# two indices, if it runs over (row, class) pairs.
type Subscripts = tuple[Index | int | Indices, ...]

MAX_MATRIX_ENTRIES = 4_000_000  # of the dense matrix that replaces a general affine atom
_MAX_INSPECTED_ENTRIES = 1_000_000  # a larger constant gets a letter without being read


class NotQuadraticError(InputError):
    """The dual does not follow from the stationarity of a polynomial, and needs conjugates."""


def has_indexing(expression: cp.Expression) -> bool:
    """Whether `expression` indexes or stacks anywhere, other than to add or drop a unit axis."""
    nodes = walk_expression(expression)
    return any(has_kind(e, AtomKind.INDEXING) and not _is_unit_axis_change(e) for e in nodes)


def _is_unit_axis_change(atom: cp.Expression) -> bool:
    if len(atom.args) != 1 or squeeze_shape(atom.shape) != squeeze_shape(atom.args[0].shape):
        return False
    (indices,) = compute_flat_indices([atom.args[0].shape])
    return np.array_equal(np.squeeze(apply_atom(atom, [indices])), indices.squeeze())


def _to_finite_array(value: Matrix) -> Array:
    if not np.isfinite(array := np.asarray(to_dense_array(value), dtype=float)).all():
        raise InputError("derive needs finite data: omit the bounds that are infinite")
    return array


def _remove_broadcast(expression: cp.Expression) -> cp.Expression:
    is_broadcast = has_kind(expression, AtomKind.BROADCAST)
    return _remove_broadcast(expression.args[0]) if is_broadcast else expression


def get_indices(subscripts: Subscripts) -> Indices:
    groups = ([s] if isinstance(s, Index) else s for s in subscripts if not isinstance(s, int))
    return tuple(index for group in groups for index in group)


class PolynomialReader:
    """With `is_entrywise`, each entry of an array is a symbol. With `keeps_squares`, the square
    of a sum is not expanded, for display."""

    def __init__(self, table: SymbolTable, is_entrywise: bool, keeps_squares: bool) -> None:
        self.table, self.is_entrywise, self.keeps_squares = table, is_entrywise, keeps_squares

    def list_subscripts(self, shape: tuple[int, ...]) -> list[Subscripts]:
        """Subscripts that cover an array of `shape`: one per entry, or one of new indices."""
        if self.is_entrywise:
            return list(product(*map(range, shape)))
        return [tuple(0 if length == 1 else create_indices([length])[0] for length in shape)]

    def read(self, expression: cp.Expression, ij: Subscripts) -> Poly:
        """The entry `expression[ij]`, with NumPy's broadcasting."""
        trailing = ij[len(ij) - expression.ndim :]
        ij = tuple(0 if n == 1 else i for n, i in zip(expression.shape, trailing, strict=True))
        return visit_node(self, self._HANDLERS, expression, ij)

    def _sum_entries(self, shape: tuple[int, ...], read: Callable[[Subscripts], Poly]) -> Poly:
        return sum_polys(read(k).sum_over(*get_indices(k)) for k in self.list_subscripts(shape))

    def _read_array(self, array: Array, ij: Subscripts) -> Poly:
        array = array[tuple(slice(None) if isinstance(i, Index) else i for i in ij)]
        return self.table.represent_constant(_to_finite_array(array), get_indices(ij))

    def _read_leaf(self, leaf: cp.Expression, ij: Subscripts) -> Poly:
        if isinstance(leaf, cp.Constant) and not is_named_constant(leaf):
            if leaf.size <= _MAX_INSPECTED_ENTRIES:
                return self._read_array(to_dense_array(leaf.value), ij)
            value = get_constant_value(leaf)
            symbol = self.table.get_derived_symbol(
                id(value), leaf.shape, lambda: _to_finite_array(value)
            )
            return symbol(*get_indices(ij))
        if self.is_entrywise and leaf.size > 1:
            entry = (i for i, length in zip(ij, leaf.shape, strict=True) if length > 1)
            symbol = self.table.get_symbol(leaf)
            return self.table.get_entry_symbol(symbol, tuple(cast("int", i) for i in entry))()
        return self.table.get_symbol(leaf)(*get_indices(ij))

    def _read_elementwise_product(self, atom: cp.Expression, ij: Subscripts) -> Poly:
        return self.read(atom.args[0], ij) * self.read(atom.args[1], ij)

    def _read_division(self, atom: cp.Expression, ij: Subscripts) -> Poly:
        return self.read(atom.args[0], ij) * self._read_reciprocal(atom.args[1], ij)

    def _read_reciprocal(self, expression: cp.Expression, ij: Subscripts) -> Poly:
        inverse = self.read(expression, ij).invert()
        inverse = inverse or self._read_function_of_data(_remove_broadcast(expression), ij).invert()
        if inverse is None:
            raise InputError(f"the divisor {self.table.describe_expression(expression)} is 0")
        return inverse

    def _read_matrix_product(self, atom: cp.Expression, ij: Subscripts) -> Poly:
        left, right = atom.args
        i, j = ij[: left.ndim - 1], ij[len(ij) - right.ndim + 1 :]
        return self._sum_entries(
            right.shape[:1], lambda k: self.read(left, i + k) * self.read(right, k + j)
        )

    def _read_sum(self, atom: cp.Expression, ij: Subscripts) -> Poly:
        (summand,) = atom.args
        axes = range(summand.ndim) if atom.axis is None else np.atleast_1d(atom.axis) % summand.ndim
        axes = sorted(axes)

        def read_summand(summed: Subscripts) -> Poly:
            subscripts = [i for axis, i in enumerate(ij) if not (atom.keepdims and axis in axes)]
            for axis, index in zip(axes, summed, strict=True):
                subscripts.insert(axis, index)
            return self.read(summand, tuple(subscripts))

        return self._sum_entries(tuple(summand.shape[axis] for axis in axes), read_summand)

    def _square_poly(self, base: Poly, free: Indices, summed: Indices) -> Poly:
        if any(get_degree(term, "primal") > 1 for term, _ in base):
            raise NotQuadraticError("the square of a quadratic is not quadratic")
        if self.keeps_squares and (len(base) > 1 or any(len(term) > 1 for term, _ in base)):
            return create_square(base, free, summed)
        return (base * base).sum_over(*summed)

    def _read_square(self, atom: cp.Expression, ij: Subscripts) -> Poly:
        return self._square_poly(self.read(atom.args[0], ij), get_indices(ij), ())

    def _sum_squares(self, base: cp.Expression) -> Poly:
        return sum_polys(
            self._square_poly(self.read(base, k), (), get_indices(k))
            for k in self.list_subscripts(base.shape)
        )

    def _read_sum_of_squares(self, atom: cp.Expression, ij: Subscripts) -> Poly:
        return self._sum_squares(atom.args[0]) * self._read_reciprocal(atom.args[1], (*ij, 0, 0))

    def _read_quadratic_form(self, atom: cp.Expression, ij: Subscripts) -> Poly:
        x, P = atom.args

        def read_summand(kl: Subscripts) -> Poly:
            left, right = ((k, 0)[: x.ndim] for k in kl)  # x may be a column
            return self.read(x, left) * self.read(P, kl) * self.read(x, right)

        return self._sum_entries((x.size, x.size), read_summand)

    def _read_selection(self, atom: cp.Expression, ij: Subscripts) -> Poly:
        if _is_unit_axis_change(atom):
            nonunit = (i for i, length in zip(ij, atom.shape, strict=True) if length > 1)
            (argument,) = atom.args
            return self.read(argument, tuple(next(nonunit) if n > 1 else 0 for n in argument.shape))
        if self.table.one_hot and has_kind(atom, AtomKind.ARRAY_INDEXING) and len(ij) == 1:
            return self._read_class_pair(atom, self.table.one_hot, *get_indices(ij))
        if not self.is_entrywise:
            is_slice = has_kind(atom, AtomKind.INDEXING) and hasattr(atom, "key")
            is_slice &= not has_kind(atom, AtomKind.ARRAY_INDEXING) and not self.table.gram
            return self._read_slice(atom, ij) if is_slice else self._read_affine(atom, ij)
        indices = compute_flat_indices([argument.shape for argument in atom.args])
        selected = np.reshape(apply_atom(atom, indices), atom.shape)[ij]
        return next(
            self.read(argument, tuple(map(int, match)))
            for argument, argument_indices in zip(atom.args, indices, strict=True)
            for match in np.argwhere(argument_indices == selected)
        )

    def _read_slice(self, atom: cp.Expression, ij: Subscripts) -> Poly:
        """Each axis that is indexed is multiplied by a unit vector, or by some rows of I."""
        (array,) = atom.args
        subscripts: list[Index | int] = []
        selector, summed = Poly.from_number(1), []
        for length, grid in zip(array.shape, np.indices(array.shape, sparse=True), strict=True):
            selected = np.asarray(apply_atom(atom, [np.broadcast_to(grid, array.shape)]))
            # The selected indices vary along at most one axis of the result.
            rows, row_index = selected.flat[:1], None
            for axis, index in enumerate(ij):
                line = selected[tuple(slice(None) if a == axis else 0 for a in range(len(ij)))]
                if isinstance(index, Index) and line[0] != line[1]:
                    rows, row_index = line, index
            if length == 1 or np.array_equal(rows, np.arange(length)):
                subscripts.append(row_index or 0)
                continue
            (k,) = create_indices([length])
            subscripts.append(k)
            summed.append(k)
            if row_index is None:
                selector *= self.table.represent_unit_vector(int(rows[0]), k)
            else:
                selector *= self._get_selection_symbol(rows, length)(row_index, k)
        return (selector * self.read(array, tuple(subscripts))).sum_over(*summed)

    def _get_selection_symbol(self, rows: Array, length: int) -> Symbol:
        first, second, last = (int(rows[k]) for k in (0, 1, -1))
        listed = f"{first}, {second}, ..., {last}" if len(rows) > 3 else ", ".join(map(str, rows))
        return self.table.get_derived_symbol(
            (listed, length),
            (len(rows), length),
            lambda: (rows[:, None] == np.arange(length)).astype(float),
            f"the rows {listed} of the identity matrix",
            names="STR",
        )

    def _read_class_pair(self, atom: cp.Expression, Y: Symbol, i: Index, k: Index) -> Poly:
        """Array indexing over the rows i and classes k ≠ y_i, as in f[i, y[i]] − f[i, k]."""
        labels = self.table.labels
        rows, classes = np.nonzero(np.arange(k.length) != labels[:, None])
        (label,) = create_indices([k.length])
        candidates = [(rows, i), (classes, k), (labels[rows], label)]
        subscripts = []
        for key in atom.key if isinstance(atom.key, tuple) else (atom.key,):
            subscripts += [index for array, index in candidates if np.array_equal(key, array)][:1]
        if len(subscripts) != atom.args[0].ndim:
            raise InputError(
                f"derive cannot read the indexing in {self.table.describe_expression(atom)}"
            )
        entry = self.read(atom.args[0], tuple(subscripts))
        return (Y(i, label) * entry).sum_over(label) if label in subscripts else entry

    def _read_affine(self, atom: cp.Expression, ij: Subscripts) -> Poly:
        """Any affine atom, as a constant matrix times its arguments."""
        if not atom.variables():
            return self._read_function_of_data(atom, ij)
        varying = [argument for argument in atom.args if argument.variables()]
        input_size = sum(argument.size for argument in varying)
        has_parameters = any(a.parameters() for a in atom.args if not a.variables())
        if has_parameters or atom.size * input_size > MAX_MATRIX_ENTRIES:
            text = self.table.describe_expression(atom)
            raise InputError(f"derive cannot represent {text} as a matrix: write it with @")
        jacobian = to_dense_array(compute_jacobian(atom, np.zeros(input_size)))
        (rows,) = compute_flat_indices([atom.shape])
        column_indices = compute_flat_indices([argument.shape for argument in varying])
        polys = []
        for argument, columns in zip(varying, column_indices, strict=True):
            block = jacobian[rows][..., columns]
            for k in self.list_subscripts(argument.shape):
                summand = self._read_array(block, ij + k) * self.read(argument, k)
                polys.append(summand.sum_over(*get_indices(k)))
        for position, argument in enumerate(atom.args):
            if has_kind(atom, AtomKind.SELECTION) and not argument.variables():
                values = [np.zeros(a.shape) for a in atom.args]
                values[position] = to_dense_array(argument.value)
                polys.append(self._read_array(np.reshape(apply_atom(atom, values), atom.shape), ij))
        return sum_polys(polys)

    def _read_nonlinear(self, atom: cp.Expression, ij: Subscripts) -> Poly:
        if atom.variables():
            raise NotQuadraticError(f"{self.table.describe_expression(atom)} is not quadratic")
        return self._read_function_of_data(atom, ij)

    def _read_function_of_data(self, expression: cp.Expression, ij: Subscripts) -> Poly:
        """An expression without variables, such as the root of a parameter, as one symbol."""
        if not expression.parameters():
            return self.read(cp.Constant(expression.value), ij)
        nodes = list(walk_expression(expression))
        # The printed form omits the entries of a large constant, and parameters may share a name.
        leaves = [id(n) for n in nodes if not n.args and (n.size > 1 or n.parameters())]
        key = str(expression), *leaves
        if all(n.size == 1 for n in nodes) and (formula := self._read_formula(expression)):
            symbol = Symbol("function", "data", (), lambda: expression.value, application=formula)
            return self.table.get_cached_symbol(key, symbol)()
        symbol = self.table.get_derived_symbol(
            key,
            expression.shape,
            lambda: expression.value,
            self.table.describe_expression(expression),
        )
        trailing = zip(ij[len(ij) - expression.ndim :], expression.shape, strict=True)
        entry = tuple(i for i, length in trailing if length > 1)
        if self.is_entrywise and entry:
            return self.table.get_entry_symbol(symbol, cast("tuple[int, ...]", entry))()
        return symbol(*get_indices(entry))

    def _read_formula(self, scalar: cp.Expression) -> Application | None:
        """A sum or an elementwise atom of scalar data, to be printed as a formula."""
        if has_kind(scalar, AtomKind.ADDITION):
            return Application(GROUP, (self.read(scalar, (0,) * scalar.ndim),))
        if isinstance(scalar, cp.Power | cp.exp | cp.log | cp.abs) and (
            entry := find_conjugate(scalar)
        ):
            return Application(entry.function, (self.read(entry.arguments[0], (0,) * scalar.ndim),))
        return None

    _HANDLERS: ClassVar[Handlers[Poly]] = {
        AtomKind.LEAF: _read_leaf,
        AtomKind.AFFINE: _read_affine,
        AtomKind.IDENTITY: lambda self, atom, ij: self.read(atom.args[0], ij),
        AtomKind.BROADCAST: lambda self, atom, ij: self.read(atom.args[0], ij),
        AtomKind.NEGATION: lambda self, atom, ij: -self.read(atom.args[0], ij),
        AtomKind.ADDITION: lambda self, atom, ij: sum_polys(self.read(a, ij) for a in atom.args),
        AtomKind.SUM: _read_sum,
        AtomKind.ELEMENTWISE_PRODUCT: _read_elementwise_product,
        AtomKind.DIVISION: _read_division,
        AtomKind.MATRIX_PRODUCT: _read_matrix_product,
        AtomKind.MATRIX_TRANSPOSE: lambda self, atom, ij: self.read(atom.args[0], ij[::-1]),
        AtomKind.SELECTION: _read_selection,
        AtomKind.NONLINEAR: _read_nonlinear,
        AtomKind.ONE: lambda self, atom, ij: Poly.from_number(1),
        AtomKind.SQUARE: _read_square,
        AtomKind.SQUARED_NORM: lambda self, atom, ij: self._sum_squares(atom.args[0].args[0]),
        AtomKind.SUM_OF_SQUARES: _read_sum_of_squares,
        AtomKind.QUADRATIC_FORM: _read_quadratic_form,
    }
