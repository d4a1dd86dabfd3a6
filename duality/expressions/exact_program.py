"""A DCP problem as a cone program with rational data, about which bounds can be proven.

CVXPY's own compilation rounds. Here all arithmetic on the user's numbers is exact, and each
nonlinear atom is replaced by a variable in its epigraph or hypograph.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

import cvxpy as cp
import numpy as np
from flint import fmpq
from scipy import sparse

from duality.certificate_checker.cone_program import ZERO, ConeProgram
from duality.certificate_checker.cones import ConeBlock
from duality.certificate_checker.semidefinite import Matrix, Row, factorise_exactly, is_semidefinite
from duality.expressions import exact_affine as affine
from duality.expressions.cones import (
    compute_flat_indices,
    get_constraint_cones,
)
from duality.expressions.exact_affine import (
    CONSTANT,
    INFINITY,
    ONE,
    NumberReader,
    UnprovenConvexity,
    UnsupportedExpression,
)
from formulations.arrays import Array

HALF = ONE / 2
MAX_FACTORISATION_WORK = 2e9  # bit operations for a quad_form in a constraint: about a minute
ELIMINATION_BITS = 5  # dense elimination on n rows of floats takes about 5n⁴ bit operations
# A matrix that is indefinite by rounding becomes definite with this times its diagonal, times at
# most its number of rows.
SHIFT_UNIT = ONE / 2**47
WEIGHT_SUM_TOLERANCE = 1e-14  # the weights of a power cone sum to 1 only up to rounding


@dataclass(frozen=True)
class ConstraintRows:
    """The rows of the program for a user's constraint, or for an attribute of a variable."""

    label: str
    rows: range
    cone_size: int
    shapes: list[tuple[int, ...]]  # of the parts of its multiplier
    multiplier_map: sparse.csr_array | None  # from z[rows] to those parts; None if elementwise
    is_attribute: bool = False

    def get_index(self, row: int) -> int | tuple[int, ...]:
        """The entry of an elementwise constraint, or else the cone, that `row` belongs to."""
        index = (row - self.rows.start) // self.cone_size
        if self.multiplier_map is not None or len(self.shapes[0]) < 2:
            return index
        return tuple(map(int, np.unravel_index(index, self.shapes[0], order="F")))


@dataclass(frozen=True)
class ExactProblem:
    """`variables` holds the user's variables by name, as forms in the columns of `program`."""

    program: ConeProgram
    variables: dict[str, Array]
    constraints: list[ConstraintRows]


@dataclass
class ProgramBuilder:
    """Collects columns and cones. `exact_atoms` has the rule for each atom."""

    read_number: NumberReader
    column_count: int = 0
    rows: list[Row] = field(default_factory=list)
    blocks: list[ConeBlock] = field(default_factory=list)
    # Columns t that stand for uᵀQu, as (t, the forms u, Q or None for the identity).
    quadratics: list[tuple[int, list[Row], Matrix | None]] = field(default_factory=list)

    def add_columns(self, shape: tuple[int, ...]) -> Array:
        start, self.column_count = self.column_count, self.column_count + int(np.prod(shape))
        return affine.build_forms(({j: ONE} for j in range(start, self.column_count)), shape)

    def add_cones(self, kind: str, forms: Array, weights: tuple[fmpq, ...] = ()) -> None:
        """One cone for each row of the 2-dimensional `forms`, or each entry if it is polyhedral."""
        count, size = (forms.size, 1) if kind in ("zero", "nonneg") else forms.shape
        for form in forms.ravel().tolist():
            if INFINITY in form and (kind != "nonneg" or form[INFINITY] < 0):
                raise UnsupportedExpression("an atom or a cone has an infinite argument")
            self.rows.append({CONSTANT: ONE} if INFINITY in form else form)
        if count:
            self.blocks.append(ConeBlock(kind, count, size, weights))

    def add_power_cones(self, weights: tuple[fmpq, ...], *entries: Array | Row) -> None:
        """Elementwise: Π entries_i^weights_i ≥ |entries_last|."""
        arrays = np.broadcast_arrays(*(np.asarray(entry, dtype=object) for entry in entries))
        self.add_cones("power", np.stack([array.ravel() for array in arrays], axis=1), weights)

    def add_quadratic(self, forms: list[Row], Q: Matrix | None = None) -> Row:
        """A form that is at least uᵀQu, with u = `forms`."""
        self.column_count += 1
        self.quadratics.append((self.column_count - 1, forms, Q))
        return {self.column_count - 1: ONE}

    def add_constraint(
        self, label: str, constraint: cp.Constraint, parts: list[Array]
    ) -> ConstraintRows:
        """`parts` are the forms of `get_slack_expressions(constraint)`, times its sign."""
        shapes, start = [part.shape for part in parts], len(self.rows)
        slack = np.concatenate([part.ravel(order="F") for part in parts])
        cones = get_constraint_cones(constraint, compute_flat_indices(shapes))
        indices, factors = [cones.layout], np.ones(cones.layout.shape, dtype=int)
        match cones.kind:
            case "psd":  # only the symmetric part is constrained
                i, j = np.triu_indices(cones.side)
                indices = [cones.layout[:, i * cones.side + j], cones.layout[:, j * cones.side + i]]
                self.add_cones(
                    "psd", affine.scale_forms(affine.add_forms(*(slack[k] for k in indices)), HALF)
                )
            case "soc":
                self.add_cones("power", slack[cones.layout], (ONE,))
            case "rsoc":  # 2 s_0 s_1 ≥ ‖the rest‖²
                factors[:, 0] = 2
                self.add_cones(
                    "power",
                    affine.scale_forms(slack[cones.layout], factors.astype(object)),
                    (HALF, HALF),
                )
            case "power":
                exponents = np.broadcast_to(cones.exponents, cones.layout[:, 1:].shape)
                for layout, alpha in zip(cones.layout, exponents, strict=True):
                    self.add_cones("power", slack[layout[None]], self._read_weights(alpha))
            case "zero" | "nonneg" as kind:
                forms = (_replace_unsatisfiable(kind, form) for form in slack)
                self.add_cones(kind, affine.build_forms(forms, slack.shape))
            case kind:
                self.add_cones(kind, slack[cones.layout])
        rows = range(start, len(self.rows))
        if cones.is_polyhedral:
            return ConstraintRows(label, rows, 1, shapes, None)
        entries = (
            np.concatenate([k.ravel() for k in indices]),
            np.tile(range(len(rows)), len(indices)),
        )
        coefficients = factors.ravel() if len(indices) == 1 else np.full(len(entries[0]), 0.5)
        multiplier_map = sparse.csr_array((coefficients, entries), (len(slack), len(rows)))
        return ConstraintRows(label, rows, indices[0].shape[1], shapes, multiplier_map)

    def _read_weights(self, alpha: Array) -> tuple[fmpq, ...]:
        """The last weight is 1 minus the others."""
        weights = [self.read_number(weight) for weight in alpha[:-1].tolist()]
        last = ONE - sum(weights)
        if min(*weights, last) <= 0 or abs(float(last) - alpha[-1]) > WEIGHT_SUM_TOLERANCE:
            raise UnsupportedExpression(f"alpha of a power cone sums to {alpha.sum()}, not to 1")
        return *weights, last

    def append_homogenised(self, inner: ProgramBuilder, value: Row, s: Row) -> Row:
        """Add the cones of `inner`, and return `value`, both with the constant 1 replaced by `s`.

        The columns of `inner` continue those of this builder.
        """

        def homogenise_form(form: Row) -> Row:
            linear = {j: a for j, a in form.items() if j != CONSTANT}
            return affine.add_pair(linear, affine.scale_form(s, form.get(CONSTANT, ZERO)))

        if INFINITY in value:
            raise UnsupportedExpression("the function of a perspective is infinite")
        for quadratic in inner.quadratics:
            inner._add_quadratic_cones(*quadratic)
        self.column_count = inner.column_count
        self.rows += map(homogenise_form, inner.rows)
        self.blocks += inner.blocks
        return homogenise_form(value)

    def build_program(self, objective: Row, sign: int) -> ConeProgram:
        """Move each quadratic that only the objective uses into P. The others become cones."""
        if INFINITY in objective:
            raise UnsupportedExpression("the objective has an infinite constant")
        constrained = set[int]()
        if self.quadratics:
            constrained.update(*self.rows, *(u for _, forms, _ in self.quadratics for u in forms))
        objective, P, removed = dict(objective), dict[int, Row](), set[int]()
        for t, forms, Q in self.quadratics:
            if t in constrained:
                self._add_quadratic_cones(t, forms, Q)
                continue
            removed.add(t)
            if weight := 2 * objective.pop(t, ZERO):
                self._accumulate_quadratic(P, weight, forms, Q)
        retained = [j for j in range(self.column_count) if j not in removed]
        index = {j: k for k, j in enumerate(retained)}
        first_removed = min(removed, default=self.column_count)

        def renumber_columns(form: Row) -> Row:
            if removed and max(form, default=0) > first_removed:
                return {index[j]: a for j, a in form.items() if j != CONSTANT}
            row = form.copy()
            row.pop(CONSTANT, None)
            return row

        return ConeProgram(
            {index[i]: renumber_columns(row) for i, row in P.items() if row},
            [objective.get(j, ZERO) for j in retained],
            objective.get(CONSTANT, ZERO),
            list(map(renumber_columns, self.rows)),
            [row.get(CONSTANT, ZERO) for row in self.rows],
            list(_merge_blocks(self.blocks)),
            sign,
        )

    def _accumulate_quadratic(
        self, P: Matrix, weight: fmpq, forms: list[Row], Q: Matrix | None
    ) -> None:
        """Add the matrix of `weight` · uᵀQu to P, with u = `forms`."""
        columns = [self._isolate_form(form) for form in forms]
        if Q is None:
            terms = [(j, {j: weight * a * a}) for j, a in columns]
        else:
            products = affine.multiply_vector(list(Q.values()), [{j: a} for j, a in columns])
            terms = [
                (columns[i][0], affine.scale_form(row, weight * columns[i][1]))
                for i, row in zip(Q, products, strict=True)
            ]
        for j, row in terms:
            P[j] = affine.add_pair(P.get(j, {}), row)

    def _isolate_form(self, form: Row) -> tuple[int, fmpq]:
        """A column and a factor whose product equals `form`."""
        if len(form) == 1 and min(form) >= 0:
            return next(iter(form.items()))
        self.column_count += 1
        self.add_cones("zero", np.array([form | {self.column_count - 1: -ONE}]))
        return self.column_count - 1, ONE

    def _add_quadratic_cones(self, t: int, forms: list[Row], Q: Matrix | None) -> None:
        if Q is None:
            self.add_cones("power", np.array([[{t: ONE}, {CONSTANT: ONE}, *forms]]), (HALF, HALF))
            return
        work = ELIMINATION_BITS * sum(len(row) ** 3 for row in Q.values())
        # A matrix of low rank needs much less than that estimate.
        max_work = MAX_FACTORISATION_WORK / (1 if work <= MAX_FACTORISATION_WORK else 100)
        if (factors := factorise_exactly(Q, max_work)) is None:
            factor = 1 + len(Q) * SHIFT_UNIT
            shifted = {i: row | {i: factor * row.get(i, ZERO)} for i, row in Q.items() if row}
            if is_semidefinite(shifted, 0):
                raise UnsupportedExpression(
                    "the matrix of a quad_form in a constraint is singular to rounding, or too "
                    "large to factorise exactly; for a proof, write it as sum_squares(F @ x)"
                )
            raise UnprovenConvexity(
                "the matrix of a quad_form in a constraint is not proven semidefinite"
            )
        terms, products = self.add_columns((len(factors),)), []
        for term, (pivot, row) in zip(terms, factors, strict=True):
            product = affine.combine_forms((a / pivot, forms[j]) for j, a in row.items())
            self.add_power_cones((HALF, HALF), term, {CONSTANT: ONE}, product)
            products.append((-pivot, term))
        self.add_cones("nonneg", np.array([affine.combine_forms([(ONE, {t: ONE}), *products])]))


def _replace_unsatisfiable(kind: str, form: Row) -> Row:
    """An entry such as x ≤ −∞ or x = ∞ becomes the infeasible constant −1."""
    if INFINITY in form and (kind == "zero" or form[INFINITY] < 0):
        return {CONSTANT: -ONE}
    return form


def _merge_blocks(blocks: list[ConeBlock]) -> Iterator[ConeBlock]:
    for (kind, size, weights), run in groupby(blocks, lambda b: (b.kind, b.size, b.weights)):
        yield ConeBlock(kind, sum(block.count for block in run), size, weights)
