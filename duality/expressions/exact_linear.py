"""The exact forms of leaves and affine atoms."""

from collections.abc import Callable

import cvxpy as cp
import numpy as np

from duality.certificate_checker.semidefinite import Row
from duality.expressions import cvxpy_adapter as adapter
from duality.expressions import exact_affine as affine
from duality.expressions.atoms import AtomKind, Handlers
from duality.expressions.cones import compute_flat_indices
from duality.expressions.exact_affine import ONE, UnsupportedExpression
from duality.expressions.exact_reader import ExactReader, get_leaf_value
from duality.expressions.problem_inspection import abbreviate_expression, to_dense_array
from formulations.arrays import Array


def _read_leaf(reader: ExactReader, node: cp.Expression) -> Array:
    if isinstance(node, cp.Variable):  # one that an atom introduces
        forms = reader.add_variable(node)
        for constraint in node.domain:
            reader.read_constraint(constraint)
        return forms
    value, read_number = to_dense_array(get_leaf_value(node)), reader.builder.read_number
    if value.size == 1:
        return np.array(affine.build_constant_form(value.item(), read_number))
    distinct, inverse = np.unique(value, return_inverse=True)
    constants = (affine.build_constant_form(x, read_number) for x in distinct.tolist())
    return affine.build_forms(constants, distinct.shape)[inverse]


def _read_argument(reader: ExactReader, node: cp.Expression) -> Array:
    return reader.read(node.args[0])


def _read_selection(reader: ExactReader, node: cp.Expression) -> Array:
    """An atom that rearranges entries, and may insert zeros."""
    if isinstance(node, adapter.index):  # in time that is independent of the argument's size
        return adapter.apply_atom(node, [reader.read(node.args[0])])
    indices = compute_flat_indices([argument.shape for argument in node.args], start=1)
    forms = np.concatenate([[{}], *(reader.read(a).ravel(order="F") for a in node.args)])
    return forms[to_dense_array(adapter.apply_atom(node, indices)).astype(int)]


def _read_addition(reader: ExactReader, node: cp.Expression) -> Array:
    terms = [reader.read(term) for term in node.args]
    if len(terms) == 2:
        return affine.add_forms(*terms)
    return affine.sum_forms(np.stack(np.broadcast_arrays(*terms)), 0, node.shape)


def _read_negation(reader: ExactReader, node: cp.Expression) -> Array:
    return affine.negate_forms(reader.read(node.args[0]))


def _read_sum(reader: ExactReader, node: cp.Expression) -> Array:
    return affine.sum_forms(reader.read(node.args[0]), node.axis, node.shape)


def _read_elementwise_product(reader: ExactReader, node: cp.Expression) -> Array:
    return affine.multiply_entries(*map(reader.read, node.args))


def _read_division(reader: ExactReader, node: cp.Expression) -> Array:
    divisors = affine.get_constants(reader.read(node.args[1]))
    if not all(divisors.ravel()):
        raise UnsupportedExpression("a divisor is 0")
    return affine.scale_forms(reader.read(node.args[0]), 1 / divisors)


def _read_matrix_product(reader: ExactReader, node: cp.Expression) -> Array:
    left, right = node.args
    if not right.size:
        return np.full(node.shape, {}, dtype=object)
    if left.is_constant() and (not right.is_constant() or reader.is_rational(left)):
        forms = reader.read(right).reshape(right.shape[0], -1)
        return affine.multiply_forms(reader.read_matrix(left), forms)
    forms = np.atleast_2d(reader.read(left)).T
    return affine.multiply_forms(reader.read_matrix(right, transpose=True), forms).T


def _read_batched_product(reader: ExactReader, node: cp.Expression) -> Array:
    """CVXPY has broadcast the factors to the same batch dimensions, unless one is a scalar."""
    left, right = map(reader.read, node.args)
    if not (left.ndim and right.ndim):
        return affine.multiply_entries(left, right)
    products = affine.multiply_entries(left[..., None], right[..., None, :, :])
    return affine.sum_forms(products, -2, node.shape)


def _read_trace(reader: ExactReader, node: cp.Expression) -> Array:
    return affine.sum_forms(np.linalg.diagonal(reader.read(node.args[0])), -1, node.shape)


def _read_cumulative_sum(reader: ExactReader, node: cp.Expression) -> Array:
    """Each partial sum is a new column, since their forms would take quadratic memory."""
    builder, terms = reader.builder, reader.read(node.args[0]).reshape(node.shape)
    if not terms.ndim:
        return terms
    terms = np.moveaxis(terms, node.axis or 0, 0)
    if node.is_constant():
        sums = np.frompyfunc(affine.add_pair, 2, 1).accumulate(terms)
    else:
        sums = np.concatenate([terms[:1], builder.add_columns(terms[1:].shape)])
        increments = affine.add_forms(sums[:-1], terms[1:])
        builder.add_cones("zero", affine.add_forms(increments, affine.negate_forms(sums[1:])))
    return np.moveaxis(sums, 0, node.axis or 0)


def _read_kronecker_product(reader: ExactReader, node: cp.Expression) -> Array:
    left, right = map(reader.read, node.args)
    return affine.multiply_entries(left[:, None, :, None], right[None, :, None, :])


def _read_convolution(reader: ExactReader, node: cp.Expression) -> Array:
    kernel, x = affine.get_constants(reader.read(node.args[0])), reader.read(node.args[1])
    rows: list[Row] = [{} for _ in range(node.size)]
    for i, a in enumerate(kernel.flat):
        for j in range(x.size) if a else ():
            rows[i + j][j] = a
    return affine.multiply_forms(rows, x.reshape(-1, 1))


_RULES: dict[type, Callable[[ExactReader, cp.Expression], Array]] = {
    cp.MulExpression: _read_batched_product,
    cp.Trace: _read_trace,
    cp.cumsum: _read_cumulative_sum,
    cp.kron: _read_kronecker_product,
    cp.imag: lambda reader, node: affine.scale_forms(_read_argument(reader, node), 0 * ONE),
    **dict.fromkeys([cp.real, cp.conj], _read_argument),
    **dict.fromkeys([cp.conv, cp.convolve], _read_convolution),
    **dict.fromkeys([adapter.diag_mat, adapter.diag_vec], _read_selection),
}


def _read_by_class(reader: ExactReader, node: cp.Expression) -> Array:
    if type(node) not in _RULES:
        raise UnsupportedExpression(
            f"CVXPY treats {abbreviate_expression(node)} as affine, but it has no exact affine form"
        )
    return _RULES[type(node)](reader, node)


LINEAR_HANDLERS: Handlers[Array | Row] = {
    AtomKind.LEAF: _read_leaf,
    AtomKind.AFFINE: _read_by_class,
    AtomKind.IDENTITY: _read_argument,
    AtomKind.NEGATION: _read_negation,
    AtomKind.ADDITION: _read_addition,
    AtomKind.SUM: _read_sum,
    AtomKind.ELEMENTWISE_PRODUCT: _read_elementwise_product,
    AtomKind.DIVISION: _read_division,
    AtomKind.MATRIX_PRODUCT: _read_matrix_product,
    AtomKind.SELECTION: _read_selection,
}
