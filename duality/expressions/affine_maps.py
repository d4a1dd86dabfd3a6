"""The numeric reader: expressions as sparse matrices over (1, variables, nonlinear outputs)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from duality.expressions.atom_evaluation import (
    compute_jacobian,
    evaluate_atom,
    get_varying_arguments,
    stack_rows,
)
from duality.expressions.atoms import (
    AtomKind,
    Handlers,
    get_atom_domain,
    get_atom_entry,
    visit_node,
)
from duality.expressions.cones import build_selection_matrix, compute_flat_indices
from duality.expressions.cvxpy_adapter import apply_atom, get_constant_value
from duality.expressions.problem_inspection import flatten_array, get_dense_value, to_dense_array
from formulations.arrays import Array

INFINITE_BOUND = 1e30  # replaces an infinite bound, so that a zero multiplier cancels it
_MIN_POSITIVE_INPUT = 1e-300  # replaces an input that a solver left just outside the domain x > 0


@dataclass(eq=False)
class AtomNode:
    """A nonlinear atom, whose outputs are `columns` and whose `inputs` are rows of the matrix."""

    atom: cp.Expression
    columns: Array
    inputs: Array
    operands: Array | None  # of a maximum: row k indexes the inputs whose maximum is output k
    domain: list[cp.Constraint]

    def compute_outputs(self, inputs: Array) -> Array:
        """The outputs at the values `inputs`, or without inputs at the variables' values."""
        if self.operands is not None:
            return inputs[self.operands].max(axis=1)
        if not len(inputs):
            return flatten_array(self.atom.value)
        outputs = evaluate_atom(self.atom, inputs)
        if np.isfinite(outputs).all():
            return outputs
        # The violation of the domain is checked separately.
        return evaluate_atom(self.atom, np.maximum(inputs, _MIN_POSITIVE_INPUT))


class AffineMapBuilder:
    """Collects the rows of a matrix. `values` is the value of each column at the current point."""

    def __init__(self, variables: list[cp.Variable]) -> None:
        self.values = np.concatenate(
            [[1.0], *(flatten_array(get_dense_value(v)) for v in variables)]
        )
        indices = compute_flat_indices([v.shape for v in variables], start=1)
        self.columns = {v.id: flatten_array(i) for v, i in zip(variables, indices, strict=True)}
        self.nodes: list[AtomNode] = []
        self.row_count = 0
        self._blocks: list[sp.csr_array] = []
        # Keyed by id(). The value holds the expression, so that its id is not reused.
        self._cache: dict[int, tuple[cp.Expression, sp.csr_array]] = {}

    def add_rows(self, expressions: list[cp.Expression], sign: float = 1.0) -> Array:
        """Append a row for each entry of `expressions`, times `sign`, and return their indices."""
        return self._append_rows([m if sign == 1 else sign * m for m in self.read_all(expressions)])

    def build_matrix(self) -> sp.csr_array:
        return sp.vstack(self._pad_columns(self._blocks), format="csr")

    def read(self, expression: cp.Expression) -> sp.csr_array:
        """The matrix that maps the columns to the entries of `expression`, column-major."""
        return self.read_all([expression])[0]

    def read_all(self, expressions: Sequence[cp.Expression]) -> list[sp.csr_array]:
        """The matrices of `expressions`, with the same number of columns."""
        for expression in expressions:
            if id(expression) in self._cache:
                continue
            if expression.is_constant() or not expression.size:
                matrix = self._read_constant(expression)
            else:
                matrix = visit_node(self, self._HANDLERS, expression)
            self._cache[id(expression)] = (expression, matrix)
        return self._pad_columns([self._cache[id(expression)][1] for expression in expressions])

    def _append_rows(self, blocks: list[sp.csr_array]) -> Array:
        start = self.row_count
        self._blocks += blocks
        self.row_count += sum(block.shape[0] for block in blocks)
        return np.arange(start, self.row_count)

    def _pad_columns(self, blocks: list[sp.csr_array]) -> list[sp.csr_array]:
        for block in blocks:
            if block.shape[1] != len(self.values):
                block.resize((block.shape[0], len(self.values)))
        return blocks

    def _read_broadcast(
        self, arguments: Sequence[cp.Expression], shape: tuple[int, ...]
    ) -> list[sp.csr_array]:
        blocks = self.read_all(arguments)
        for k, argument in enumerate(arguments):
            if argument.shape != shape:
                (indices,) = compute_flat_indices([argument.shape])
                blocks[k] = blocks[k][flatten_array(np.broadcast_to(indices, shape))]
        return blocks

    def _read_constant(self, constant: cp.Expression) -> sp.csr_array:
        values = flatten_array(constant.value) if constant.size else np.zeros(0)
        values = np.clip(values, -INFINITE_BOUND, INFINITE_BOUND)
        return build_selection_matrix(np.zeros(constant.size, dtype=int), len(self.values), values)

    def _read_variable(self, variable: cp.Variable) -> sp.csr_array:
        return build_structure_projection(variable, self.columns[variable.id], len(self.values))

    def _read_affine(self, atom: cp.Expression) -> sp.csr_array:
        inputs = stack_rows(self.read_all(get_varying_arguments(atom)))
        # At 1, because CVXPY gives x**1 no gradient at 0.
        return compute_jacobian(atom, np.ones(inputs.shape[0])) @ inputs

    def _read_addition(self, atom: cp.Expression) -> sp.csr_array:
        first, *others = self._read_broadcast(atom.args, atom.shape)
        return sum(others, first)

    def _read_selection(self, atom: cp.Expression) -> sp.csr_array:
        indices = compute_flat_indices([argument.shape for argument in atom.args])
        selected = flatten_array(apply_atom(atom, indices)).astype(int)
        return stack_rows(self.read_all(atom.args))[selected]

    def _read_sum(self, atom: cp.Expression) -> sp.csr_array:
        groups = _compute_reduction_groups(atom)
        indptr = np.arange(len(groups) + 1) * groups.shape[1]
        summation = sp.csr_array((np.ones(groups.size), groups.ravel(), indptr))
        return summation @ self.read(atom.args[0])

    def _read_scaling(self, atom: cp.Expression, divide: bool = False) -> sp.csr_array:
        varying, constant = atom.args[::-1] if atom.args[0].is_constant() else atom.args
        factors = flatten_array(np.broadcast_to(to_dense_array(constant.value), atom.shape))
        (rows,) = self._read_broadcast([varying], atom.shape)
        factors = np.repeat(1 / factors if divide else factors, np.diff(rows.indptr))
        return sp.csr_array((rows.data * factors, rows.indices, rows.indptr), rows.shape)

    def _read_matrix_product(self, atom: cp.Expression) -> sp.csr_array:
        left, right = atom.args
        if right.is_constant():  # vec(XB) = (Bᵀ ⊗ I) vec(X)
            factor = sp.csr_array(get_constant_value(right).reshape(left.shape[-1], -1).T)
            if (row_count := left.size // left.shape[-1]) != 1:
                factor = sp.kron(factor, sp.eye_array(row_count), format="csr")
            return factor @ self.read(left)
        factor = sp.csr_array(get_constant_value(left).reshape(-1, right.shape[0]))
        if (column_count := right.size // right.shape[0]) != 1:  # vec(AX) = (I ⊗ A) vec(X)
            factor = sp.kron(sp.eye_array(column_count), factor, format="csr")
        return factor @ self.read(right)

    def _read_sum_of_squares(self, atom: cp.Expression) -> sp.csr_array:
        # One output per square, so that a large entry does not set the scale of the others.
        base, denominator = atom.args
        weights = np.full((1, base.size), 1 / to_dense_array(denominator.value).item())
        return sp.csr_array(weights) @ self.read(cp.square(base))

    def _read_elementwise_maximum(self, atom: cp.Expression) -> sp.csr_array:
        operands = np.arange(len(atom.args) * atom.size).reshape(-1, atom.size).T
        return self._add_node(atom, self._read_broadcast(atom.args, atom.shape), operands)

    def _read_maximum(self, atom: cp.Expression) -> sp.csr_array:
        return self._add_node(atom, self.read_all(atom.args), _compute_reduction_groups(atom))

    def _read_smooth(self, atom: cp.Expression) -> sp.csr_array:
        return self._add_node(atom, self.read_all(get_varying_arguments(atom)))

    def _add_node(
        self, atom: cp.Expression, blocks: list[sp.csr_array], operands: Array | None = None
    ) -> sp.csr_array:
        """Append the rows `blocks` for the inputs of `atom`, and a column for each output."""
        inputs = np.concatenate([np.zeros(0), *(block @ self.values for block in blocks)])
        columns = np.arange(atom.size) + len(self.values)
        domain = [constraint for constraint in get_atom_domain(atom) if constraint.variables()]
        node = AtomNode(atom, columns, self._append_rows(blocks), operands, domain)
        self.nodes.append(node)
        self.values = np.concatenate([self.values, node.compute_outputs(inputs)])
        return build_selection_matrix(columns, len(self.values))

    _HANDLERS: ClassVar[Handlers[sp.csr_array]] = {
        AtomKind.LEAF: _read_variable,
        AtomKind.AFFINE: _read_affine,
        AtomKind.NEGATION: lambda self, atom: -self.read(atom.args[0]),
        AtomKind.ADDITION: _read_addition,
        AtomKind.SUM: _read_sum,
        AtomKind.ELEMENTWISE_PRODUCT: _read_scaling,
        AtomKind.DIVISION: lambda self, atom: self._read_scaling(atom, divide=True),
        AtomKind.MATRIX_PRODUCT: _read_matrix_product,
        AtomKind.SELECTION: _read_selection,
        AtomKind.NONLINEAR: lambda self, atom: self._add_node(atom, []),
        AtomKind.REWRITE: lambda self, atom: self.read(get_atom_entry(atom).rewrite(atom)),
        AtomKind.ELEMENTWISE_MAXIMUM: _read_elementwise_maximum,
        AtomKind.MAXIMUM: _read_maximum,
        AtomKind.SMOOTH: _read_smooth,
        AtomKind.SUM_OF_SQUARES: _read_sum_of_squares,
    }


def build_structure_projection(variable: cp.Variable, columns: Array, width: int) -> sp.csr_array:
    """Project `variable`, at `columns` of `width`, on the matrices that its attributes allow."""
    attributes, mask = variable.attributes, np.ones(variable.shape)
    if attributes["symmetric"] or attributes["PSD"] or attributes["NSD"]:
        transposed = flatten_array(columns.reshape(variable.shape, order="F").mT)
        half = build_selection_matrix(columns, width, 0.5)
        return half + build_selection_matrix(transposed, width, 0.5)
    if attributes["diag"]:
        mask = np.eye(variable.shape[0])
    elif attributes["sparsity"]:
        mask = np.zeros(variable.shape)
        mask[tuple(attributes["sparsity"])] = 1
    return build_selection_matrix(columns, width, flatten_array(mask))


def _compute_reduction_groups(atom: cp.Expression) -> Array:
    """Row k holds the flat indices of the argument's entries that reduce to output k."""
    (indices,) = compute_flat_indices([atom.args[0].shape])
    axes = range(indices.ndim) if atom.axis is None else np.atleast_1d(atom.axis)
    return np.moveaxis(indices, axes, range(-len(axes), 0)).reshape(atom.size, -1, order="F")
