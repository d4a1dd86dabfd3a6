"""A problem linearised at a point: affine rows in cones, with the same KKT conditions there.

A smooth atom becomes its tangent. A maximum at a tie becomes an epigraph variable, whose
multipliers select the subgradient. Any other atom keeps the cones that CVXPY models it with.
"""

from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from duality.bounds.residual_scaling import (
    MAX_ENTRY_RATIO,
    compute_characteristic_sizes,
    compute_group_maxima,
    estimate_lengths,
    label_components,
    replace_zeros,
)
from duality.expressions import affine_maps, problem_inspection
from duality.expressions.affine_maps import AtomNode, build_structure_projection
from duality.expressions.atom_evaluation import compute_jacobian, evaluate_atom
from duality.expressions.cone_program import compile_cones
from duality.expressions.cones import (
    Cones,
    build_selection_matrix,
    compute_flat_indices,
    get_constraint_cones,
    get_slack_expressions,
)
from formulations import InputError
from formulations.arrays import Array, Matrix

# A column's unit is at most this multiple of its length, however far the origin is...
MAX_UNIT_FACTOR = 10
# ...plus this fraction of its value: times the default tol, a solver's relative accuracy of 1e-8.
MIN_TERM_FRACTION = 1e-4
BOUNDARY_MARGIN_FACTOR = 10  # within this multiple of tol of a nonsmooth point, use the cones
DIFFERENCE_STEP = 1e-6  # of the finite difference of a Jacobian, relative to the inputs' sizes
GOLDEN_RATIO_STEP = 0.618  # its multiples modulo 1 are a low-discrepancy sequence
STRUCTURE_ATTRIBUTES = ("symmetric", "PSD", "NSD", "diag", "sparsity")


@dataclass(eq=False)
class ConstraintRows:
    """Slacks that must lie in `cones`, whose layouts count from the first of these rows."""

    name: str
    cones: list[Cones]
    slacks: Array
    sizes: Array
    matrix: Matrix = None  # over the columns of the linearisation
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    auxiliary_matrix: Matrix = None  # over an atom's auxiliary variables, whose values count as 0


class _AddedConstraint(NamedTuple):
    name: str
    constraint: cp.Constraint
    row_indices: Array
    shapes: list[tuple[int, ...]]


class Linearisation:
    """`problem` linearised at the values of its variables. Relative residuals up to `tol` are 0.

    Attributes
    ----------
    point, matrix, slacks
        The columns are (1, the variables, the atoms' outputs), and `slacks = matrix @ point`.
    constraints, attributes, kinks, atoms, domains : list of ConstraintRows
        The problem's rows (`attributes` are those of its variables), and the epigraphs of tied
        maxima and of other nonsmooth atoms. `domains` must hold too, but have no multiplier.
    sizes, constants, term_sums : array
        By row: the denominator of its residual, |constant|, and the sum of all |terms|.
    units, lengths, components : array
        By column: its characteristic size, its typical step, and its independent subproblem.
    jacobian, jacobian_terms : sparse array
        `row @ jacobian` is a row's gradient, and `abs(row) @ jacobian_terms` the sum of its
        terms' magnitudes. They are set only if `is_finite`.
    """

    def __init__(self, problem: cp.Problem, tol: float) -> None:
        self.variables = problem_inspection.get_named_variables(problem)
        self.builder = builder = affine_maps.AffineMapBuilder(list(self.variables.values()))
        sign = problem_inspection.get_objective_sign(problem)
        (objective_row,) = builder.add_rows([problem.objective.expr], sign)
        named_constraints = problem_inspection.get_named_constraints(problem)
        constraints = [self._add_constraint(k, c) for k, c in named_constraints.items() if c.size]
        attributes = [
            self._add_constraint(f"the attribute {_get_attribute_name(c, v)} of {name}", c)
            for name, v in self.variables.items()
            for c in v.domain
            if c.size
        ]
        domains = {}
        for node in builder.nodes:  # the list grows if a domain contains further atoms
            name = f"the domain of {_get_atom_name(node).lower()}"
            domains[node] = [self._add_constraint(name, c) for c in node.domain]

        self.matrix, self.point = builder.build_matrix(), builder.values
        self.column_count = len(self.point)
        self.slacks = self.matrix @ self.point
        self.is_finite = bool(np.isfinite(self.slacks).all())
        self.value = sign * float(self.slacks[objective_row])
        cones = [
            get_constraint_cones(constraint, compute_flat_indices(shapes, rows[0]))
            for _, constraint, rows, shapes in chain(constraints, attributes, *domains.values())
        ]
        self._compute_sizes(objective_row, cones, tol)
        self.constraints = list(map(self._build_rows, constraints))
        self.attributes = list(map(self._build_rows, attributes))
        domain_rows = {node: list(map(self._build_rows, added)) for node, added in domains.items()}
        self.domains = list(chain(*domain_rows.values())) + [
            self._build_structure_rows(name, variable)
            for name, variable in self.variables.items()
            if any(variable.attributes[key] for key in STRUCTURE_ATTRIBUTES)
        ]
        self.objective = self.matrix[[objective_row]]
        self.kinks: list[ConstraintRows] = []
        self.atoms: list[ConstraintRows] = []
        if self.is_finite:
            self._linearise_atoms(domain_rows, tol)

    def get_columns(self, variable: cp.Variable) -> Array:
        return self.builder.columns[variable.id]

    def _add_constraint(self, name: str, constraint: cp.Constraint) -> _AddedConstraint:
        if (slack := get_slack_expressions(constraint)) is None:
            raise InputError(
                f"{name} is complex or an approximate cone, and has no multiplier to check: "
                f"{problem_inspection.abbreviate_expression(constraint)}"
            )
        sign, expressions = slack
        row_indices = self.builder.add_rows(expressions, sign)
        return _AddedConstraint(name, constraint, row_indices, [e.shape for e in expressions])

    def _build_rows(self, added: _AddedConstraint) -> ConstraintRows:
        name, constraint, rows, shapes = added
        cones = get_constraint_cones(constraint, compute_flat_indices(shapes))
        matrix = self.matrix[rows[0] : rows[-1] + 1]
        return ConstraintRows(name, [cones], self.slacks[rows], self.sizes[rows], matrix, shapes)

    def _build_structure_rows(self, name: str, variable: cp.Variable) -> ConstraintRows:
        columns = self.get_columns(variable)
        projection = build_structure_projection(variable, columns, self.column_count)
        errors = self.point[columns] - projection @ self.point
        cones = Cones("zero", np.arange(len(columns))[:, None])
        return ConstraintRows(f"the structure of {name}", [cones], errors, self.units[columns])

    def _compute_sizes(self, objective_row: int, all_cones: list[Cones], tol: float) -> None:
        terms, values = abs(self.matrix), np.nan_to_num(np.abs(self.point), posinf=0)
        self.constants = terms @ np.eye(1, self.column_count)[0]
        terms.data[terms.indices == 0] = 0
        terms.data[terms.indptr[objective_row] : terms.indptr[objective_row + 1]] = 0
        self.term_sums = terms @ values + self.constants
        nodes, groups = self.builder.nodes, np.zeros(self.column_count, dtype=int)
        column_groups = [*self.builder.columns.values(), *(node.columns for node in nodes)]
        for index, columns in enumerate(column_groups, start=1):
            groups[columns] = index
        self.components = labels = self._find_components(terms, all_cones)
        # Without this limit, a bound of 1e9 would make every error look small.
        max_values = compute_group_maxima(labels, values, labels.max() + 1)[labels]
        max_sizes = np.maximum(1.0, max_values / MAX_ENTRY_RATIO)
        sizes, units = compute_characteristic_sizes(
            terms, values, self.constants, groups, self._estimate_output_sizes(), max_sizes, 1.0
        )

        slacks = np.nan_to_num(np.abs(self.slacks), posinf=0)
        is_inactive = (slacks > tol * sizes) & (slacks < affine_maps.INFINITE_BOUND / 2)
        for cones in all_cones:  # a violation is an error, and not a distance
            if cones.kind == "zero":
                is_inactive[cones.layout] = False
            elif cones.kind == "nonneg":
                is_inactive[cones.layout] &= self.slacks[cones.layout] > 0
        lengths = estimate_lengths(terms, np.where(is_inactive, slacks, 0))
        for node in nodes:
            lengths[node.columns] = values[node.columns]
        self.lengths = np.minimum(units, np.maximum(lengths, 1))
        self.units = np.minimum(units, MAX_UNIT_FACTOR * self.lengths + MIN_TERM_FRACTION * values)
        limits = terms @ self.units + slacks
        self.sizes = np.where(limits > 0, np.minimum(sizes, limits), sizes)

    def _estimate_output_sizes(self) -> Array:
        """The change of each atom whose inputs have a constant, over their terms; else infinity."""
        sizes = np.full(self.column_count, np.inf)
        for node in self.builder.nodes:
            if not self.constants[node.inputs].any():
                continue
            if node.operands is None:
                inputs = self.slacks[node.inputs] + self.term_sums[node.inputs]
                changes = np.abs(evaluate_atom(node.atom, inputs) - self.point[node.columns])
            else:
                changes = self.term_sums[node.inputs][node.operands].max(axis=1)
            sizes[node.columns] = replace_zeros(changes, np.inf)
        return sizes

    def _find_components(self, terms: Matrix, all_cones: list[Cones]) -> Array:
        """Columns are connected by a shared row, cone or atom, but not by the objective's sum."""
        offset = self.column_count  # the vertices are the columns, and then the rows
        rows, columns = terms.nonzero()
        edges = [(offset + rows, columns)]
        edges += [(offset + cones.layout, offset + cones.layout[:, :1]) for cones in all_cones]
        for node in self.builder.nodes:
            inputs = offset + node.inputs
            if node.operands is not None:
                edges.append((inputs[node.operands], node.columns[:, None]))
            elif len(inputs) == len(node.columns):  # elementwise
                edges.append((inputs, node.columns))
            else:
                variables = [] if len(inputs) else node.atom.variables()
                members = [inputs, node.columns, *map(self.get_columns, variables)]
                edges.append((np.concatenate(members), node.columns[0]))
        return label_components(edges, offset + terms.shape[0])[:offset]

    def _linearise_atoms(self, domains: dict[AtomNode, list[ConstraintRows]], tol: float) -> None:
        leading = np.arange(self.column_count - sum(len(n.columns) for n in self.builder.nodes))
        identity = build_selection_matrix(leading, self.column_count, leading > 0)
        blocks = [(identity, identity)]  # rows of `jacobian`, and of `jacobian_terms`
        for node in self.builder.nodes:
            if node.operands is not None:
                jacobian = self._linearise_maximum(node, tol)
                blocks.append((jacobian, abs(jacobian)))
            elif tangent := self._linearise_smooth_atom(node, domains[node], tol):
                blocks.append(tangent)
            else:
                self.atoms.append(self._build_epigraph_rows(node))
                blocks.append((build_selection_matrix(node.columns, self.column_count),) * 2)
        jacobian, terms = (sp.vstack(rows, format="csr") for rows in zip(*blocks, strict=True))
        is_substituted = jacobian.diagonal() == 0
        while is_substituted[jacobian.indices[jacobian.data != 0]].any():  # nested atoms
            jacobian, terms = jacobian @ jacobian, terms @ terms
        self.jacobian, self.jacobian_terms = jacobian, terms

    def _linearise_maximum(self, node: AtomNode, tol: float) -> Matrix:
        """The Jacobian. An output with tied arguments stays a variable, and extends `kinks`."""
        rows = node.inputs[node.operands]
        max_rows = rows[np.arange(len(rows)), self.slacks[rows].argmax(axis=1)]
        gaps = self.slacks[max_rows, None] - self.slacks[rows]
        # The constant argument 0 of a hinge has no size.
        sizes = np.where(self.slacks[rows] == 0, 0, self.sizes[rows]).max(axis=1, keepdims=True)
        sizes = replace_zeros(sizes, self.units[node.columns, None])
        is_active = gaps <= tol**0.5 * sizes
        is_tied = is_active.sum(axis=1) > 1
        i, j = np.nonzero(is_active & is_tied[:, None])
        if len(i):
            outputs = build_selection_matrix(node.columns[i], self.column_count)
            cones = Cones("nonneg", np.arange(len(i))[:, None])
            matrix = outputs - self.matrix[rows[i, j]]
            self.kinks.append(ConstraintRows("kinks", [cones], gaps[i, j], sizes[i, 0], matrix))
        jacobian = build_selection_matrix(max_rows, len(self.slacks), ~is_tied) @ self.matrix
        return jacobian + build_selection_matrix(node.columns, self.column_count, is_tied)

    def _linearise_smooth_atom(
        self, node: AtomNode, domain: list[ConstraintRows], tol: float
    ) -> tuple[Matrix, Matrix] | None:
        """The Jacobian and its terms' magnitudes, or None at or near a nonsmooth point."""
        atom, inputs, sizes = node.atom, self.slacks[node.inputs], self.sizes[node.inputs]
        margin = BOUNDARY_MARGIN_FACTOR * tol
        if not len(inputs) or any(_is_near_boundary(rows, margin) for rows in domain):
            return None
        outputs = self.point[node.columns]
        if isinstance(atom, cp.Pnorm) and (outputs <= margin * evaluate_atom(atom, sizes)).any():
            return None
        # A gradient is a sum too, such as Px + q, and its change over the inputs' sizes gives its
        # terms. A uniform direction could be one in which the atom has no curvature.
        step = 1.0 if isinstance(atom, cp.Power) and atom.is_atom_convex() else DIFFERENCE_STEP
        direction = 0.5 + np.arange(1, len(inputs) + 1) * GOLDEN_RATIO_STEP % 1
        jacobian, shifted = (
            compute_jacobian(atom, inputs + t * direction * sizes) for t in (0, step)
        )
        if jacobian is None or shifted is None or not np.isfinite(jacobian.data).all():
            return None
        matrix = self.matrix[node.inputs]
        return jacobian @ matrix, (abs(jacobian) + abs(shifted - jacobian) / step) @ abs(matrix)

    def _build_epigraph_rows(self, node: AtomNode) -> ConstraintRows:
        """The atom's cones in auxiliary variables, which equalities link to the columns."""
        output = cp.Variable(node.atom.shape)
        bound = node.atom <= output if node.atom.is_convex() else node.atom >= output
        epigraph = cp.Problem(cp.Minimize(0), [bound])
        program, selections, maps = compile_cones(epigraph), [], []
        for name, variable in problem_inspection.get_named_variables(epigraph).items():
            if variable.size:
                columns = node.columns if variable is output else self.get_columns(variable)
                selections.append(build_structure_projection(variable, columns, self.column_count))
                maps.append(program.variable_maps[name])
        selection, row_count = sp.vstack(selections), len(program.b)
        cones = [replace(b.cones, layout=b.cones.layout + b.start) for b in program.blocks]
        cones.append(Cones("zero", row_count + np.arange(selection.shape[0])[:, None]))
        matrix = sp.vstack([sp.csr_array((row_count, self.column_count)), selection], format="csr")
        auxiliary = -sp.vstack([program.A, *maps], format="csr")
        slacks = np.concatenate([program.b, selection @ self.point])
        sizes = np.ones(len(slacks))
        return ConstraintRows(_get_atom_name(node), cones, slacks, sizes, matrix, [], auxiliary)


def _is_near_boundary(rows: ConstraintRows, margin: float) -> bool:
    (cones,), shifted = rows.cones, rows.slacks.copy()
    cone_sizes = rows.sizes[cones.layout].max(axis=1, keepdims=True)
    shifted[cones.layout] -= margin * cone_sizes * cones.get_interior_point()
    return bool(cones.compute_violation(shifted, rows.sizes).any())


def _get_atom_name(node: AtomNode) -> str:
    return type(node.atom).__name__.removesuffix("Approx")


def _get_attribute_name(constraint: cp.Constraint, variable: cp.Variable) -> str:
    names = ("PSD", "NSD") if isinstance(constraint, cp.PSD) else ("nonneg", "nonpos", "pos", "neg")
    return next((name for name in names if variable.attributes[name]), "bounds")
