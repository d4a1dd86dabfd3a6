"""Arrays of affine forms with rational coefficients."""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction

import numpy as np
from flint import fmpq

from duality.certificate_checker.cone_program import ZERO
from duality.certificate_checker.semidefinite import Row
from formulations.arrays import Array, read_decimal_ratio

# A form maps column indices to coefficients. These two keys stand for the constants 1 and +∞.
CONSTANT, INFINITY = -1, -2
ONE = fmpq(1)

type NumberReader = Callable[[float], fmpq]


class UnsupportedExpression(Exception):
    """The problem has no exact cone form here, so nothing can be proven about it."""


class UnprovenConvexity(UnsupportedExpression):
    """Convexity depends on an unproven claim, so the KKT conditions confirm no optimum either."""


def read_binary(value: float | Fraction) -> fmpq:
    return fmpq(*value.as_integer_ratio())


def read_decimal(value: float) -> fmpq:
    return fmpq(*read_decimal_ratio(value))


def build_forms(forms: Iterable[Row], shape: tuple[int, ...]) -> Array:
    """An object array of `forms`, in C order. Forms are shared, so none is ever modified."""
    return np.fromiter(forms, dtype=object).reshape(shape)


def build_constant_form(value: float, read_number: NumberReader) -> Row:
    if value != value:
        raise UnsupportedExpression("a constant is NaN")
    if abs(value) == np.inf:
        return {INFINITY: ONE if value > 0 else -ONE}
    return {CONSTANT: read_number(value)} if value else {}


def get_constant(form: Row) -> fmpq:
    if len(form) > (CONSTANT in form):
        raise UnsupportedExpression(
            "a factor is irrational or infinite; pass its value as a number"
        )
    return form.get(CONSTANT, ZERO)


def combine_forms(terms: Iterable[tuple[fmpq, Row]]) -> Row:
    """Σ coefficient · form, with no coefficient 0."""
    total: Row = {}
    for coefficient, form in terms:
        for j, a in form.items():
            term = coefficient if a is ONE else a if coefficient is ONE else coefficient * a
            if j in total:
                _add_term(total, j, term)
            else:
                total[j] = term
    return total


def _add_term(form: Row, j: int, term: fmpq) -> None:
    if j == INFINITY and form[j] * term < 0:
        raise UnsupportedExpression("infinite constants of opposite signs are added")
    form[j] += term
    if not form[j]:
        del form[j]


def add_pair(first: Row, second: Row) -> Row:
    if not (first and second):
        return first or second
    if first.keys().isdisjoint(second.keys()):
        return first | second
    return combine_forms([(ONE, first), (ONE, second)])


def scale_form(form: Row, factor: fmpq) -> Row:
    if factor == 1:
        return form
    return {j: factor if a is ONE else a * factor for j, a in form.items()} if factor else {}


def _negate_form(form: Row) -> Row:
    return {j: -a for j, a in form.items()}


def _multiply_pair(first: Row, second: Row) -> Row:
    if not (first and second):
        return {}
    if first.keys() <= {CONSTANT}:
        first, second = second, first
    return scale_form(first, get_constant(second))


def _apply_elementwise(function: Callable[..., object], *arrays: object) -> Array:
    arguments = [np.asarray(array, dtype=object) for array in arrays]
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arguments), dtype=object)


def add_forms(first: Array, second: Array) -> Array:
    return _apply_elementwise(add_pair, first, second)


def scale_forms(forms: Array, factors: Array | fmpq | int) -> Array:
    return _apply_elementwise(scale_form, forms, factors)


def negate_forms(forms: Array) -> Array:
    return _apply_elementwise(_negate_form, forms)


def multiply_entries(first: Array, second: Array) -> Array:
    """The elementwise product, where one factor of each pair is a rational constant."""
    return _apply_elementwise(_multiply_pair, first, second)


def build_rows(matrix: Array) -> list[Row]:
    return [{j: a for j, a in enumerate(row) if a} for row in matrix.tolist()]


def get_constants(forms: Array) -> Array:
    return _apply_elementwise(get_constant, forms)


def sum_forms(forms: Array, axis: int | tuple[int, ...] | None, shape: tuple[int, ...]) -> Array:
    groups = group_by_axis(forms, axis)
    return build_forms((combine_forms((ONE, form) for form in group) for group in groups), shape)


def group_by_axis(forms: Array, axis: int | tuple[int, ...] | None) -> Array:
    """One row for each output of a reduction along `axis`, in C order."""
    axes = [*range(forms.ndim)] if axis is None or not forms.ndim else np.atleast_1d(axis).tolist()
    moved, split = np.moveaxis(forms, axes, range(-len(axes), 0)), forms.ndim - len(axes)
    return moved.reshape(math.prod(moved.shape[:split]), math.prod(moved.shape[split:]))


def multiply_forms(matrix: list[Row], forms: Array) -> Array:
    """The product of a sparse matrix, by rows, and a 2-dimensional array of forms."""
    products = np.empty((len(matrix), forms.shape[1]), dtype=object)
    for k, x in enumerate(forms.T.tolist()):
        products[:, k] = multiply_vector(matrix, x)
    return products


def multiply_vector(matrix: list[Row], x: list[Row]) -> list[Row]:
    columns = [j for form in x if len(form) == 1 for j, a in form.items() if a is ONE]
    if len(set(columns)) < len(x):
        return [combine_forms((a, x[j]) for j, a in row.items()) for row in matrix]
    if columns == list(range(len(x))):
        return matrix
    # Distinct entries of variables: the product only renames the columns.
    return [{columns[j]: a for j, a in row.items()} for row in matrix]
