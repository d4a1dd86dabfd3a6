"""Every use of undocumented CVXPY API. Each has a contract test in `test_cvxpy_adapter.py`."""

import copy
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from fractions import Fraction
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.binary_operators import DivExpression as DivExpression
from cvxpy.atoms.affine.concatenate import Concatenate as Concatenate
from cvxpy.atoms.affine.diag import diag_mat as diag_mat
from cvxpy.atoms.affine.diag import diag_vec as diag_vec
from cvxpy.atoms.affine.hstack import Hstack as Hstack
from cvxpy.atoms.affine.index import index as index
from cvxpy.atoms.affine.index import special_index as special_index
from cvxpy.atoms.affine.promote import Promote as Promote
from cvxpy.atoms.affine.unary_operators import NegExpression as NegExpression
from cvxpy.atoms.affine.vstack import Vstack as Vstack
from cvxpy.atoms.affine.wraps import Wrap as Wrap
from cvxpy.atoms.affine.wraps import nsd_wrap as nsd_wrap
from cvxpy.atoms.perspective import PerspectiveAtom as PerspectiveAtom
from cvxpy.atoms.suppfunc import SuppFuncAtom as SuppFuncAtom
from cvxpy.reductions.complex2real.complex2real import Complex2Real
from cvxpy.reductions.dcp2cone.canonicalizers import CANON_METHODS
from cvxpy.reductions.solution import Solution
from cvxpy.transforms.partial_optimize import PartialProblem as PartialProblem
from numpy.typing import ArrayLike

from formulations import InputError
from formulations.arrays import Array, Matrix

type Node = cp.Expression | cp.Constraint | cp.Minimize | cp.Maximize

# CVXPY raises these as plain UserWarning or RuntimeWarning, so only the text identifies them.
WARNING_PATTERNS = ("Solution may be inaccurate", "Reading from a sparse", ".*Defaulting to")
_ECOS_INTERRUPTED = -4  # ECOS_SIGINT
# ECOS rejects equalities that are all 0 = 0, and CVXPY rejects data such as ∞ − ∞.
_DATA_REJECTIONS = ("ECOS cannot handle", "Problem data contains NaN")
# What CVXPY's reductions raise for an expression that they do not cover.
_COMPILATION_ERRORS = (AssertionError, AttributeError, NotImplementedError, TypeError, ValueError)


class UnsupportedConeError(InputError):
    """The solver lacks a cone that the problem needs."""


class CompilationError(InputError):
    """CVXPY accepts the problem as DCP, but raises an exception while it compiles it."""


def try_solve(problem: cp.Problem, solver: str, options: Mapping[str, object]) -> bool:
    """Solve `problem` once and silently. Return False if `solver` failed without a status."""
    # OSQP prints its polish status even with verbose=False.
    with suppress_rust_panic(), redirect_stdout(io.StringIO()):
        try:
            problem.solve(solver, warm_start=False, ignore_dpp=True, **options)
            return True
        except cp.SolverError as error:
            if "cannot solve" in str(error):
                message = f"{solver} cannot take the cones of this problem; use clarabel"
                raise UnsupportedConeError(message) from None
            if _is_interrupted(problem):
                raise KeyboardInterrupt from None
        except _COMPILATION_ERRORS as error:
            if not str(error).startswith(_DATA_REJECTIONS) and _is_compilable(problem):
                raise
    return False


def _is_compilable(problem: cp.Problem) -> bool:
    try:
        problem.get_problem_data(cp.CLARABEL, ignore_dpp=True, solver_opts={})
    except _COMPILATION_ERRORS:
        return False
    return True


def _is_interrupted(problem: cp.Problem) -> bool:
    """OSQP and ECOS catch SIGINT, which CVXPY then reports as a SolverError."""
    stats = problem.solver_stats
    if stats is None or stats.solver_name not in (cp.OSQP, cp.ECOS):
        return False
    if stats.solver_name == cp.OSQP:
        return stats.extra_stats.info.status == "interrupted"
    return stats.extra_stats["info"]["exitFlag"] == _ECOS_INTERRUPTED


@contextmanager
def suppress_rust_panic() -> Iterator[None]:
    """Leave the block if Clarabel panics. PyO3's PanicException cannot be imported."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise


def set_leaf_value(leaf: cp.Variable, value: ArrayLike | None) -> None:
    """Assign `value` even if it violates the attributes of `leaf`, which `leaf.value =` refuses."""
    leaf.save_value(value)


def substitute_nodes(node: Node, replacements: Mapping[int, cp.Expression]) -> Node:
    """Copy the tree of `node`, with the subtrees in `replacements`, keyed by `id()`, replaced."""
    return node.tree_copy(replacements)


def replace_arguments(node: Node, arguments: list[cp.Expression]) -> Node:
    """Copy `node` with new `arguments`, keeping its axis, exponent and other data."""
    return node.copy(arguments)


def apply_atom(atom: cp.Expression, values: Sequence[Matrix]) -> Matrix:
    """Evaluate `atom` on `values`, one for each argument, without assigning to any variable."""
    return atom.numeric(values)


def get_constant_value(constant: cp.Expression) -> Matrix:
    """`constant.value`, read beneath any wrappers, which corrupt the value of a sparse matrix."""
    return get_constant_value(constant.args[0]) if isinstance(constant, Wrap) else constant.value


def is_even_power(atom: cp.Expression) -> bool:
    """Whether `atom` is x^p with p = 2, 4, 8, ..., which CVXPY also defines for x < 0."""
    if not isinstance(atom, cp.Power):
        return False
    numerator, denominator = get_given_exponent(atom).as_integer_ratio()
    return numerator > 1 and numerator.bit_count() == denominator == 1


def get_direct_domain(atom: cp.Expression) -> list[cp.Constraint]:
    """`atom.domain` without the domains of the arguments, which CVXPY lists last."""
    domain = atom.domain
    return domain[: len(domain) - sum(len(argument.domain) for argument in atom.args)]


@dataclass(frozen=True, eq=False)
class ClarabelData:
    """Minimise ½xᵀPx + cᵀx with b − Ax in the cones, which follow in the order of their fields."""

    P: sp.csr_array
    c: Array
    A: sp.csr_array
    b: Array
    zero_count: int
    nonneg_count: int
    soc_sizes: list[int]
    psd_sides: list[int]
    exp_count: int
    power_exponents: list[list[float]]
    objective_constant: float  # with the sign that it has in the user's objective
    _solution: SimpleNamespace

    def get_rows(self, constraint: cp.Constraint) -> Array:
        """The rows of A for a real equality or inequality, in column-major order."""
        return np.ravel(self._solution.dual_vars[constraint.id], order="F").real.astype(int)

    def get_columns(self, variable: cp.Variable) -> Array:
        """The columns of A for a variable with no attribute but nonneg, in column-major order."""
        return np.ravel(self._solution.primal_vars[variable.id], order="F").astype(int)


class _SolutionRecorder(cp.Problem):
    """Records a solution, where a plain problem would assign it to the user's variables."""

    def unpack(self, solution: SimpleNamespace) -> None:
        self.recorded_solution = solution


def compile_for_clarabel(objective: Node, constraints: list[cp.Constraint]) -> ClarabelData:
    """Compile a DCP problem at the current parameter values, leaving its variables unchanged.

    CVXPY does not report which rows belong to which constraint. It is therefore given a solver
    result whose entries are the row and column indices, and it distributes them.
    """
    problem = _SolutionRecorder(objective, constraints)
    try:
        data, chain, inverse = problem.get_problem_data(
            cp.CLARABEL, ignore_dpp=True, solver_opts={}
        )
    except _COMPILATION_ERRORS as error:
        raise CompilationError(f"CVXPY cannot compile this problem: {error!r}") from error
    (m, n), dims = data["A"].shape, data["dims"]
    x, z = np.arange(n, dtype=float), np.arange(m, dtype=float)
    result = SimpleNamespace(status="Solved", x=x, z=z, obj_val=0.0, solve_time=0, iterations=0)
    problem.unpack_results(result, chain, inverse)
    P = sp.csr_array(data.get("P", (n, n)))
    P.eliminate_zeros()
    return ClarabelData(
        P=P,
        c=data["c"],
        A=sp.csr_array(data["A"]),
        b=data["b"],
        zero_count=dims.zero,
        nonneg_count=dims.nonneg,
        soc_sizes=dims.soc,
        psd_sides=dims.psd,
        exp_count=dims.exp,
        power_exponents=[[alpha, 1 - alpha] for alpha in dims.p3d] + list(dims.pnd),
        objective_constant=float(problem.recorded_solution.opt_val),
        _solution=problem.recorded_solution,
    )


def has_atom_graph(atom: cp.Expression) -> bool:
    return type(atom) in CANON_METHODS


def build_atom_graph(
    atom: cp.Expression, arguments: list[cp.Variable]
) -> tuple[cp.Expression, list[cp.Constraint]]:
    """CVXPY's epigraph or hypograph of `atom` on `arguments`: an affine expression and cones."""
    return CANON_METHODS[type(atom)](atom.copy(arguments), arguments)


def get_perspective_function(atom: PerspectiveAtom) -> cp.Expression:
    """f in s f(x/s). `atom.args` holds s, and then one argument for each variable of f."""
    return atom.f


def get_support_set(atom: SuppFuncAtom) -> tuple[cp.Variable, list[cp.Constraint]]:
    """The variable and the constraints that define the set of a support function."""
    return atom._parent.x, atom._parent.constraints


def get_given_exponent(atom: cp.Power | cp.Pnorm) -> float | Fraction:
    """p as the user wrote it. `atom.p` may be a rational approximation."""
    if isinstance(atom, cp.Pnorm):
        return atom.original_p
    return atom._p_orig if isinstance(atom._p_orig, Fraction) else float(atom.p.value)


def get_given_weights(atom: cp.GeoMean) -> tuple[Array, list[float | Fraction]]:
    """The mask of the entries with a positive weight, and those weights as the user wrote them."""
    return atom._keep, list(atom.p)


class RealEquivalent:
    """A problem with complex numbers as one in their real and imaginary parts, with its labels."""

    def __init__(
        self,
        problem: cp.Problem,
        labels: Mapping[str, cp.Constraint],
        names: Mapping[str, cp.Variable],
    ) -> None:
        self._reduction, self._labels, self._names = Complex2Real(), labels, names
        try:
            real, self._inverse = self._reduction.apply(problem)
        except _COMPILATION_ERRORS:
            raise CompilationError(
                "CVXPY cannot split this problem into real and imaginary parts; "
                "state it in real variables"
            ) from None
        by_id = {c.id: label for label, c in labels.items()}
        by_id |= {
            self._inverse.real2imag[i]: f"{label} (imaginary part)"
            for i, label in by_id.items()
            if i in self._inverse.real2imag
        }
        constraints = [
            copy.copy(c).set_label(by_id.get(c.id, f"complex cone {k}"))
            for k, c in enumerate(real.constraints)
        ]
        self.problem = cp.Problem(real.objective, constraints)

    def split_value(self, variable: cp.Variable, value: Array) -> dict[int, Array]:
        """The values of the real variables that stand for `variable`, by their ids."""
        if variable.is_real():
            return {variable.id: value.real}
        real, imaginary = self._reduction.canon_methods._variables[variable]
        parts = (
            value.real,
            value.imag[np.triu_indices(len(value), 1)]
            if variable.is_hermitian() and value.ndim == 2
            else value.imag,
        )
        return {
            v.id: part
            for v, part in zip((real, imaginary), parts, strict=True)
            if isinstance(v, cp.Variable)
        }

    def restore_solution(
        self, values: Mapping[int, Array], multipliers: Mapping[str, Array]
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """The user's values by name and multipliers by label. `values` is by real variable id."""
        duals = {
            c.id: multipliers[c.label] for c in self.problem.constraints if c.label in multipliers
        }
        is_complete = len(duals) == len(self.problem.constraints)
        solution = self._reduction.invert(
            Solution(cp.OPTIMAL, 0, dict(values), duals if is_complete else {}, {}), self._inverse
        )
        duals = {
            label: solution.dual_vars[c.id]
            for label, c in self._labels.items()
            if c.id in solution.dual_vars
        }
        return {name: solution.primal_vars[v.id] for name, v in self._names.items()}, duals
