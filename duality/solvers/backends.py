"""The one call to CVXPY's solvers, with their settings and statuses."""

from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np

from duality.expressions import problem_inspection
from duality.expressions.cvxpy_adapter import UnsupportedConeError, try_solve
from duality.results.status import SolverStatus
from formulations import InputError
from formulations.arrays import Array

BACKEND_NAMES = {"clarabel": "Clarabel", "osqp": "OSQP", "ecos": "ECOS"}
# Far below the default `tol` of 1e-6, because a point errs by the root of the error in value.
TIGHT_SETTINGS: dict[str, dict[str, float]] = {
    "clarabel": {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11},
    "osqp": {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 20_000, "polishing": True},
    "ecos": {"abstol": 1e-10, "reltol": 1e-10, "feastol": 1e-10, "max_iters": 200},
    "scs": {"eps_abs": 1e-9, "eps_rel": 1e-9},
}
STATUSES = {
    cp.OPTIMAL: SolverStatus.OPTIMAL,
    cp.OPTIMAL_INACCURATE: SolverStatus.OPTIMAL,
    cp.INFEASIBLE: SolverStatus.INFEASIBLE,
    cp.INFEASIBLE_INACCURATE: SolverStatus.INFEASIBLE,
    cp.UNBOUNDED: SolverStatus.UNBOUNDED,
    cp.UNBOUNDED_INACCURATE: SolverStatus.UNBOUNDED,
    cp.USER_LIMIT: SolverStatus.ITERATION_LIMIT,
}


@dataclass(frozen=True, eq=False)
class BackendResult:
    """`value` is infinite without an optimum, and NaN without an answer.

    `values` are by variable name, and `multipliers` and `violations` by constraint label.
    """

    status: SolverStatus
    value: float = np.nan
    values: dict[str, Array] = field(default_factory=dict)
    multipliers: dict[str, Array] = field(default_factory=dict)
    violations: dict[str, Array] = field(default_factory=dict)
    is_accurate: bool = True  # False if the solver met only its reduced tolerances


def validate_solver_name(solver: str) -> str:
    name = str(solver).lower()
    if name != "clarabel" and name.upper() not in (installed := cp.installed_solvers()):
        raise InputError(f"solver must be one of {', '.join(installed).lower()}, not {solver!r}")
    return name


def run_backend(problem: cp.Problem, solver: str = "clarabel") -> BackendResult:
    """Solve a copy of `problem`. Its variables and constraints keep the values that they had.

    A solver that does not reach the tight tolerances is run again at its own defaults.
    """
    if not problem.is_dcp():
        return BackendResult(SolverStatus.NOT_CONVEX)
    result = _run_once(problem, solver, TIGHT_SETTINGS.get(solver, {}))
    has_failed = result.status is SolverStatus.FAILED
    if solver in TIGHT_SETTINGS and (has_failed or not result.is_accurate):
        retry = _run_once(problem, solver, {})
        if has_failed or (retry.is_accurate and retry.status is not SolverStatus.FAILED):
            return retry
    return result


def _run_once(problem: cp.Problem, solver: str, settings: dict[str, float]) -> BackendResult:
    copy = cp.Problem(problem.objective, problem.constraints)
    with problem_inspection.preserve_values(problem), problem_inspection.suppress_cvxpy_warnings():
        try:
            if not try_solve(copy, solver.upper(), settings) or copy.status not in STATUSES:
                return BackendResult(SolverStatus.FAILED)
        except UnsupportedConeError:
            return BackendResult(SolverStatus.UNSUPPORTED)
        status, is_accurate = STATUSES[copy.status], copy.status not in cp.settings.INACCURATE
        if status.denies_optimum:
            return BackendResult(status, float(copy.value), is_accurate=is_accurate)
        # Just outside its domain the objective has no value, but the solver's has.
        value = copy.value if np.isfinite(copy.value) else copy.solution.opt_val
        values = problem_inspection.get_values(copy)
        multipliers = problem_inspection.get_multipliers(copy)
        return BackendResult(status, float(value), values, multipliers, is_accurate=is_accurate)
