"""Whether a user's values are optimal, where the optimum and its multipliers need not be unique."""

from collections.abc import Mapping

import cvxpy as cp
import numpy as np

from duality.expressions import problem_inspection
from duality.expressions.cvxpy_adapter import substitute_nodes
from duality.results.verdict import Verdict
from duality.solvers.backends import BackendResult, run_backend
from duality.verification.problem_kkt import check_kkt
from formulations.arrays import Array

ACCURACY_MARGIN = 10  # a reference must be this much more accurate than the values that it refutes


def is_close(actual: Mapping[str, Array], expected: Mapping[str, Array], tol: float) -> bool:
    """A shortcut to a pass, with a `tol` so small that an offset in the values hides no error."""
    return all(
        np.all(np.abs(value - expected[name]) <= tol * np.abs(expected[name]).max(initial=0))
        for name, value in actual.items()
    )


def find_most_different_name(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> str:
    differences = {name: np.abs(value - expected[name]) for name, value in actual.items()}
    return max(actual, key=lambda name: np.nan_to_num(differences[name], nan=np.inf).max(initial=0))


def check_point(
    problem: cp.Problem, reference: BackendResult, values: Mapping[str, Array], tolerance: float
) -> Verdict:
    """Whether some optimum of `problem` has `values` for those variables that they name."""
    if is_close(values, reference.values, tolerance**2):
        return "pass"
    if not all(np.isfinite(value).all() for value in values.values()):
        return "fail"
    verdict = check_kkt(problem, reference.values | dict(values), {}, tolerance).verdict
    is_partial = values.keys() != reference.values.keys()
    if verdict != "pass" and is_partial and (completion := _complete_point(problem, values)):
        verdict = check_kkt(problem, completion | dict(values), {}, tolerance).verdict
    return _require_accurate_reference(verdict, problem, reference, tolerance)


def check_multipliers(
    problem: cp.Problem,
    reference: BackendResult,
    multipliers: Mapping[str, Array],
    tolerance: float,
) -> Verdict:
    """Whether `multipliers` are optimal for the constraints whose labels they have."""
    if is_close(multipliers, reference.multipliers, tolerance**2):
        return "pass"
    verdict = check_kkt(problem, reference.values, multipliers, tolerance).verdict
    return _require_accurate_reference(verdict, problem, reference, tolerance)


def _require_accurate_reference(
    verdict: Verdict, problem: cp.Problem, reference: BackendResult, tolerance: float
) -> Verdict:
    """A difference from the reference refutes nothing if the solver was inaccurate."""
    if verdict == "fail" and not is_accurate_solution(problem, reference, tolerance):
        return "undecided"
    return verdict


def is_accurate_solution(problem: cp.Problem, solution: BackendResult, tolerance: float) -> bool:
    return check_kkt(problem, solution.values, solution.multipliers, tolerance / ACCURACY_MARGIN).ok


def _complete_point(problem: cp.Problem, values: Mapping[str, Array]) -> dict[str, Array]:
    """The best values of the other variables, or an empty dict if none are feasible."""
    variables = problem_inspection.get_named_variables(problem)
    constants = {id(variables[name]): cp.Constant(value) for name, value in values.items()}
    constraints = [substitute_nodes(c, constants) for c in problem.constraints]
    objective = substitute_nodes(problem.objective, constants)
    with problem_inspection.suppress_cvxpy_warnings():
        if objective.expr.is_constant():
            objective = cp.Minimize(0)  # its value may be NaN, outside its domain
        # The constraints on `values` alone hold only to rounding, so `check_kkt` tests those.
        remainder = cp.Problem(objective, [c for c in constraints if c.variables()])
        try:
            return run_backend(remainder).values if remainder.variables() else {}
        except ValueError:  # NaN in the data, as `values` are outside the domain of an atom
            return {}
