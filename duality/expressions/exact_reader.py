"""The state of one exact reading: the forms of each node, and the cones collected so far."""

from collections.abc import Callable, Iterable
from fractions import Fraction
from itertools import pairwise

import cvxpy as cp
import numpy as np
from flint import fmpq
from scipy import sparse

from duality.certificate_checker.semidefinite import Row
from duality.expressions import cvxpy_adapter as adapter
from duality.expressions import exact_affine as affine
from duality.expressions.atoms import AtomKind, classify_atom
from duality.expressions.cones import get_slack_expressions
from duality.expressions.exact_affine import CONSTANT, ONE, UnsupportedExpression
from duality.expressions.exact_curvature import Correction, remove_sign
from duality.expressions.exact_program import ConstraintRows, ProgramBuilder
from duality.expressions.problem_inspection import get_dense_value, to_dense_array
from formulations.arrays import Array, Matrix

type NodeReader = Callable[[ExactReader, cp.Expression], Array | Row]


class ExactReader:
    """Gives the affine forms of expressions, and adds the cones of their atoms to `builder`.

    `corrections` holds, by `id()`, the nodes whose sign or curvature CVXPY overstates.
    """

    def __init__(self, builder: ProgramBuilder, read_node: NodeReader) -> None:
        self.builder, self._read_node = builder, read_node
        self.corrections: dict[int, Correction] = {}
        self._forms: dict[int, tuple[cp.Expression, Array]] = {}  # holding a node reserves its id

    def read(self, expression: cp.Expression) -> Array:
        if id(expression) not in self._forms:
            forms = self._read_node(self, expression) if expression.size else np.empty(0)
            self.bind(expression, np.asarray(forms, dtype=object).reshape(expression.shape))
        return self._forms[id(expression)][1]

    def bind(self, expression: cp.Expression, forms: Array) -> cp.Expression:
        self._forms[id(expression)] = expression, forms
        return expression

    def read_constraint(self, constraint: cp.Constraint, label: str = "") -> ConstraintRows | None:
        if not constraint.size:
            return None
        if (slack := get_slack_expressions(constraint)) is None:
            raise UnsupportedExpression(f"{type(constraint).__name__} has no exact cone form")
        if isinstance(constraint, cp.PowCone3D | cp.PowConeND):
            alpha = constraint.alpha
            if (self.read(alpha) != self.read(cp.Constant(alpha.value))).any():
                raise UnsupportedExpression("alpha of a power cone is rounded; pass it as a number")
        sign, parts = slack[0], [self.read(part) for part in slack[1]]
        parts = parts if sign > 0 else [affine.negate_forms(part) for part in parts]
        return self.builder.add_constraint(label, constraint, parts)

    def add_variable(self, variable: cp.Variable) -> Array:
        """New columns for the independent entries of `variable`, without its sign or bounds."""
        attributes, is_present = variable.attributes, np.ones(variable.shape, dtype=bool)
        is_symmetric = attributes["symmetric"] or attributes["PSD"] or attributes["NSD"]
        if is_symmetric:
            is_present = np.triu(is_present)
        elif attributes["diag"]:
            is_present = np.triu(np.tril(is_present))
        elif attributes["sparsity"]:
            is_present[:] = False
            is_present[tuple(attributes["sparsity"])] = True
        forms = np.full(variable.shape, {}, dtype=object)
        forms[is_present] = self.builder.add_columns((int(is_present.sum()),))
        forms = np.where(is_present, forms, forms.mT) if is_symmetric else forms
        self.bind(variable, forms)
        return forms

    def read_matrix(self, constant: cp.Expression, transpose: bool = False) -> list[Row]:
        """The rows of a constant matrix, which stays sparse. A vector is one row."""
        transpose, kind = transpose and constant.ndim == 2, classify_atom(constant)
        if kind is AtomKind.LEAF:
            rows = self._read_stored_matrix(get_leaf_value(constant), transpose)
        elif kind is AtomKind.IDENTITY:
            rows = self.read_matrix(constant.args[0], transpose)
        elif kind is AtomKind.MATRIX_TRANSPOSE:
            rows = self.read_matrix(constant.args[0], not transpose)
        elif multiple := self._split_scalar_factor(constant, kind):
            factor, matrix = multiple
            rows = [affine.scale_form(row, factor) for row in self.read_matrix(matrix, transpose)]
        else:
            values = np.atleast_2d(affine.get_constants(self.read(constant)))
            rows = affine.build_rows(values.T if transpose else values)
        if isinstance(constant, cp.Parameter | adapter.Wrap):
            self.check_sign(constant, rows)
        return rows

    def _split_scalar_factor(
        self, constant: cp.Expression, kind: AtomKind
    ) -> tuple[fmpq, cp.Expression] | None:
        if kind is AtomKind.NEGATION:
            return -ONE, constant.args[0]
        if kind is AtomKind.ELEMENTWISE_PRODUCT:
            for factor, matrix in (constant.args, constant.args[::-1]):
                if isinstance(factor, adapter.Promote) and matrix.shape == constant.shape:
                    return affine.get_constant(self.read(factor.args[0]).item()), matrix
        return None

    def _read_stored_matrix(self, value: Matrix, transpose: bool) -> list[Row]:
        value = value if value.ndim == 2 else to_dense_array(value).reshape(1, -1)
        matrix = sparse.csr_array(value.T if transpose else value, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        if not np.isfinite(matrix.data).all():
            raise UnsupportedExpression("a factor is infinite or NaN")
        distinct, inverse = np.unique(matrix.data, return_inverse=True)
        numbers = np.fromiter(map(self.builder.read_number, distinct.tolist()), dtype=object)
        columns, entries = matrix.indices.tolist(), numbers[inverse].tolist()
        ends = pairwise(matrix.indptr.tolist())
        return [dict(zip(columns[a:b], entries[a:b], strict=True)) for a, b in ends]

    def read_exponent(self, value: float | Fraction) -> fmpq:
        if isinstance(value, Fraction):
            return affine.read_binary(value)
        if not np.isfinite(value):
            raise UnsupportedExpression(f"the exponent {value} is not finite")
        return self.builder.read_number(float(value))

    def check_sign(self, constant: cp.Expression, rows: Iterable[Row]) -> None:
        """Record it if CVXPY's sign of `constant` is false for the exact numbers in `rows`."""
        is_nonneg, is_nonpos = constant.is_nonneg(), constant.is_nonpos()
        numbers = (a for row in rows for a in row.values()) if is_nonneg or is_nonpos else ()
        if any(is_nonneg if a < 0 else is_nonpos for a in numbers):
            self.corrections[id(constant)] = remove_sign

    def is_rational(self, expression: cp.Expression) -> bool:
        return all(form.keys() <= {CONSTANT} for form in self.read(expression).flat)


def get_leaf_value(leaf: cp.Constant | cp.Parameter) -> Matrix:
    value = get_dense_value(leaf) if leaf.attributes["sparsity"] else leaf.value
    if value is None:
        raise UnsupportedExpression(f"the parameter {leaf.name()} has no value")
    return value if sparse.issparse(value) else np.asarray(value)
