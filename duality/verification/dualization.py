"""The Lagrangian dual of any DCP problem, as a CVXPY problem.

primal   min  ½xᵀPx + cᵀx + r      b − Ax ∈ K
dual     max −½uᵀPu − bᵀz + r      Pu + c + Aᵀz = 0,   z ∈ K*
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from duality.expressions.cone_program import ConeBlock, ConeProgram, compile_cones
from duality.expressions.cones import build_selection_matrix
from duality.expressions.cvxpy_adapter import substitute_nodes
from duality.expressions.problem_inspection import (
    get_dense_value,
    get_named_variables,
    get_objective_sign,
    require_convex,
)
from duality.results.base import Block, Result, Table
from formulations import InputError
from formulations.arrays import Array, Matrix

type Getter = Callable[[ConeProgram], Matrix]

_DUAL_CONE_NAMES = {
    "zero": "free",
    "nonneg": "≥ 0",
    "soc": "second-order cone",
    "rsoc": "rotated second-order cone",
    "psd": "semidefinite cone",
    "exp": "dual exponential cone",
    "power": "dual power cone",
}
# Added to a parameter with zero entries: any nonzero values reveal the sparsity pattern.
_PERTURBATION_RANGE = (0.1, 0.2)


@dataclass(frozen=True, repr=False, eq=False)
class Dual(Result):
    """The result of `dualize`.

    Attributes
    ----------
    problem : cvxpy.Problem
        The dual. It maximises if the primal minimises, and vice versa.
    multipliers : dict
        The dual's variable for each constraint, by label, with the shape and sign of CVXPY's
        `dual_value`; a list of variables for a cone with several arguments.
    """

    problem: cp.Problem
    multipliers: dict[str, cp.Variable | list[cp.Variable]]
    multiplier_table: list[dict[str, str]]
    constraint_summary: str
    recover_point: Callable[[], dict[str, Array]] | None = None

    @property
    def is_convex(self) -> bool:
        """Whether the primal is convex. If not, only weak duality holds."""
        return self.recover_point is not None

    def primal_point(self) -> dict[str, Array]:
        """The primal solution by variable name, read from the solved dual's multipliers."""
        if self.recover_point is None:
            raise InputError("the primal is not convex, so its dual gives a bound but no point")
        if self.problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            status = self.problem.status or "not solved yet"
            raise InputError(f"the dual is {status}, so it gives no primal point")
        return self.recover_point()

    def render_blocks(self) -> list[Block]:
        sense = "Minimises" if get_objective_sign(self.problem) > 0 else "Maximises"
        text = f"The Lagrangian dual. {sense} over these multipliers, "
        text += f"subject to {self.constraint_summary}."
        if not self.is_convex:
            text += " The primal is not convex, so only weak duality holds: there may be a gap."
        rows = [tuple(row.values()) for row in self.multiplier_table]
        return [text, Table("", ("multiplier of", "shape", "lies in"), rows)]

    def get_fields(self) -> dict[str, object]:
        return {
            "sense": self.problem.objective.NAME,
            "convex": self.is_convex,
            "multipliers": self.multiplier_table,
            "status": self.problem.status,
            "value": self.problem.value,
        }


def build_dual(problem: cp.Problem) -> Dual:
    """The dual of the DCP `problem`, which tracks later changes to its parameters."""
    require_convex(problem)
    data = _ParametricData(problem)
    program = data.program
    multipliers, constraints, vectors = {}, [], []
    for block in program.blocks:
        variables, vector, feasibility = _create_multiplier(block)
        vectors.append(vector)
        constraints += [c.set_label(f"{block.name} dual feasibility") for c in feasibility]
        if block.constraint is not None:
            multipliers[block.name] = variables if len(variables) > 1 else variables[0]

    gradient = data.build_constant(lambda p: p.c)
    value = data.build_constant(lambda p: np.array(p.offset))
    if vectors:
        z = _concatenate_vectors(vectors)
        gradient = gradient + data.build_product(lambda p: p.A.T, z)
        value = value + data.build_constant(lambda p: np.where(p.b == np.inf, 0, -p.b)) @ z
        if len(infinite_rows := np.flatnonzero(program.b == np.inf)):
            constraints.append((z[infinite_rows] == 0).set_label("infinite bounds"))
    D = data.build_quadratic_scaling()
    if D.shape[0]:
        u = cp.Variable(D.shape[0], name="scaled point")
        gradient = gradient + data.build_product(lambda p: p.P @ D.T, u)
        value = value - data.build_quadratic_form(lambda p: D @ p.P @ D.T / 2, u)
    elif not vectors:
        gradient = gradient + 0 * cp.Variable(name="unused")  # a solver needs a variable
    stationarity = cp.Zero(gradient).set_label("stationarity")
    objective = cp.Maximize(value) if get_objective_sign(problem) > 0 else cp.Minimize(-value)
    dual = cp.Problem(objective, [stationarity, *constraints])
    table = [
        {
            "name": block.name,
            "shape": ", ".join(map(str, block.shapes)),
            "cone": _DUAL_CONE_NAMES[block.cones.kind],
        }
        for block in program.blocks
    ]
    recover_point = partial(_recover_point, problem, program, stationarity)
    return Dual(
        dual, multipliers, table, f"{stationarity.size} stationarity equations", recover_point
    )


def _recover_point(
    primal: cp.Problem, program: ConeProgram, stationarity: cp.Constraint
) -> dict[str, Array]:
    x, maps = -np.atleast_1d(stationarity.dual_value), program.variable_maps
    return {
        name: (maps[name] @ x if v.size else x[:0]).reshape(v.shape, order="F")
        for name, v in get_named_variables(primal).items()
    }


def _create_multiplier(
    block: ConeBlock,
) -> tuple[list[cp.Variable], cp.Expression, list[cp.Constraint]]:
    """The dual variables of `block`, their concatenation, and their dual feasibility."""
    cones, count = block.cones, len(block.shapes)
    names = [f"{block.name}[{k}]" for k in range(count)] if count > 1 else [block.name]
    variables = [
        cp.Variable(shape, name, symmetric=cones.kind == "psd")
        for name, shape in zip(names, block.shapes, strict=True)
    ]
    vector = _concatenate_vectors([v if v.ndim == 1 else cp.vec(v, order="F") for v in variables])
    match cones.kind:
        case "zero":
            return variables, vector, []
        case "nonneg":
            return variables, vector, [variables[0] >= 0]
        case "psd":
            return variables, vector, [cp.PSD(variables[0])]
    return variables, vector, cones.build_constraints(cones.gather_entries(vector, dual=True))


def _concatenate_vectors(vectors: list[cp.Expression]) -> cp.Expression:
    return cp.hstack(vectors) if len(vectors) > 1 else vectors[0]


class _ParametricData:
    """The data of a cone program, as constants or as parameters that track the user's."""

    def __init__(self, problem: cp.Problem) -> None:
        self.problem, self.parameters = problem, problem.parameters()
        self.values = [np.copy(get_dense_value(p)) for p in self.parameters]
        self.program = self.latest = self.perturbed = compile_cones(problem)
        if not all(value.all() for value in self.values):
            # CVXPY drops the entries of A and P that are zero at the current values.
            perturbed = compile_cones(_perturb_parameters(problem))
            if perturbed.A.shape == self.program.A.shape:
                self.perturbed = perturbed

    def refresh_program(self) -> ConeProgram:
        """The program at the current parameter values, recompiled if they have changed."""
        values = [np.copy(get_dense_value(p)) for p in self.parameters]
        if not all(map(np.array_equal, values, self.values, strict=True)):
            require_convex(self.problem)
            latest = compile_cones(self.problem)
            if not self._has_same_structure(latest):
                raise InputError(
                    "the new parameter values change the problem's cones, infinite bounds or "
                    "sparsity pattern: call dualize again"
                )
            self.latest, self.values = latest, values
        return self.latest

    def _has_same_structure(self, other: ConeProgram) -> bool:
        def is_within_pattern(get_matrix: Getter) -> bool:
            pattern = self._compute_pattern(get_matrix)
            return (pattern + abs(get_matrix(other))).count_nonzero() == pattern.nnz

        new_alphas, old_alphas = (
            [np.asarray(b.cones.alpha) for b in p.blocks] for p in (other, self.program)
        )
        return (
            other.A.shape == self.program.A.shape
            and np.array_equal(np.isinf(other.b), np.isinf(self.program.b))
            and all(map(np.array_equal, new_alphas, old_alphas, strict=False))
            and is_within_pattern(lambda p: p.A)
            and is_within_pattern(lambda p: p.P)
        )

    def _compute_pattern(self, get_matrix: Getter) -> sp.coo_array:
        return sp.coo_array(abs(get_matrix(self.program)) + abs(get_matrix(self.perturbed)))

    def build_quadratic_scaling(self) -> sp.csr_array:
        """D such that DPDᵀ has a unit diagonal, without which solvers lose accuracy."""
        P, perturbed_P = self.program.P, self.perturbed.P
        rows = np.flatnonzero(np.diff(P.indptr) + np.diff(perturbed_P.indptr))
        diagonal = np.maximum(P.diagonal(), perturbed_P.diagonal())[rows]
        return build_selection_matrix(rows, P.shape[0], np.where(diagonal > 0, diagonal, 1) ** -0.5)

    def build_constant(self, get_value: Getter, **attributes: bool) -> cp.Expression:
        value = get_value(self.program)
        if not self.parameters:
            return cp.Constant(value)
        return cp.CallbackParam(
            lambda: get_value(self.refresh_program()), value.shape, **attributes
        )

    def build_product(self, get_matrix: Getter, vector: cp.Expression) -> cp.Expression:
        if not self.parameters:
            return sp.csc_array(get_matrix(self.program)) @ vector
        pattern = self._compute_pattern(get_matrix)
        if not pattern.nnz:
            return pattern @ vector
        entries = self.build_constant(
            lambda p: sp.csr_array(get_matrix(p))[pattern.row, pattern.col]
        )
        row_sums = build_selection_matrix(pattern.row, pattern.shape[0]).T
        return row_sums @ cp.multiply(entries, vector[pattern.col])

    def build_quadratic_form(self, get_matrix: Getter, u: cp.Variable) -> cp.Expression:
        if not self.parameters:
            # CVXPY accepted the primal, so this matrix is semidefinite up to rounding.
            return cp.quad_form(u, sp.csc_array(get_matrix(self.program)), assume_PSD=True)
        if self._compute_pattern(get_matrix).nnz == u.size:
            diagonal = self.build_constant(lambda p: get_matrix(p).diagonal(), nonneg=True)
            return diagonal @ cp.square(u)
        return cp.sum_squares(self.build_constant(lambda p: _factorise_psd(get_matrix(p))) @ u)


def _factorise_psd(matrix: sp.csr_array) -> Array:
    """R with RᵀR = `matrix`."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix.toarray())
    return (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T


def _perturb_parameters(problem: cp.Problem) -> cp.Problem:
    """A copy of `problem` with constants for parameters, and their zero entries perturbed."""
    rng = np.random.default_rng(0)
    constants = {}
    for parameter in problem.parameters():
        value = get_dense_value(parameter)
        perturbation = rng.uniform(*_PERTURBATION_RANGE, parameter.shape)
        if parameter.is_symmetric() and parameter.ndim == 2:
            perturbation = perturbation @ perturbation.T
        if parameter.attributes["diag"]:
            perturbation = np.diag(np.diag(perturbation))
        if parameter.is_nonpos() or parameter.attributes["NSD"]:
            perturbation = -perturbation
        constants[id(parameter)] = cp.Constant(
            value + perturbation if np.any(value == 0) else value
        )
    constraints = [substitute_nodes(c, constants) for c in problem.constraints]
    return cp.Problem(substitute_nodes(problem.objective, constants), constraints)
