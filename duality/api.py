"""`solve`, `verify`, `certify`, `kkt`, `dualize` and `derive`.

Each takes a formulation, an object with `primal()` and `dual()`, or a `cvxpy.Problem`.
`convert_problem` selects the path, and both paths return the same type. CVXPY loads on first use.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from numpy.typing import ArrayLike

from duality.bounds.candidate import read_candidate
from duality.bounds.certificate import Certificate
from duality.driver.settings import SETTINGS
from duality.driver.solution import Solution
from duality.driver.solve import generate_readings, solve_formulation
from duality.verification.formulation_certification import certify_candidate
from formulations import Formulation, InputError
from formulations.instance_generation import generate_models
from formulations.validation import validate_number

if TYPE_CHECKING:
    import cvxpy as cp

    from duality.derivation.derivation_text import Derivation
    from duality.verification.dualization import Dual
    from duality.verification.problem_kkt import Optimality
    from duality.verification.report import Report

PROBLEM_TOLERANCE = 1e-6  # interior-point methods reach little more on curved cones


@runtime_checkable
class PrimalDualPair(Protocol):
    def primal(self) -> cp.Problem: ...

    def dual(self) -> cp.Problem: ...


type Problem = Formulation | PrimalDualPair | cp.Problem
type ValueMap = Mapping[Any, ArrayLike]  # keys are names, indices or CVXPY objects


@dataclass(frozen=True)
class PlainProblem:
    """A problem without a standard form, and the object that states its dual, if any."""

    problem: cp.Problem
    pair: PrimalDualPair | None = None

    def primal(self) -> cp.Problem:
        return self.problem


def convert_problem(problem: Problem) -> Formulation | PlainProblem:
    if isinstance(problem, Formulation):
        return problem
    import cvxpy as cp

    if isinstance(problem, cp.Problem):
        return PlainProblem(problem)
    if isinstance(problem, PrimalDualPair) and not isinstance(problem, type):
        return PlainProblem(problem.primal(), problem)
    raise InputError(
        "expected a formulation such as SoftMargin(X, y), a cvxpy.Problem, or an object with "
        f"primal() and dual(), not {problem!r:.80}"
    )


def solve(
    model: Problem,
    solver: str = "auto",
    tol: float | None = None,
    exact: bool = False,
    start: Solution | None = None,
) -> Solution:
    """Find an optimum, and prove bounds on it.

    Parameters
    ----------
    solver : str
        "auto", "smo", "interior", "clarabel", "osqp" or "ecos". Its answer is then polished. A
        CVXPY problem takes any installed solver, which runs only if its bounds fall short of `tol`.
    tol : float
        The relative duality gap to prove: by default 1e-9 for a formulation, and otherwise 1e-6.
    exact : bool
        Return fractions with a gap of exactly 0, or for RBF with p* as a ball of 50 digits. A
        float that prints in 15 digits means that decimal. A CVXPY problem must be an LP or a QP.
    start : Solution, optional
        That of a similar formulation on the same rows, to start from.

    Raises
    ------
    NotSeparable
        If a hard margin has no solution.
    """
    subject = convert_problem(model)
    if isinstance(subject, Formulation):
        return solve_formulation(
            subject, solver, SETTINGS.tight_gap if tol is None else tol, exact, start
        )
    from duality.verification.problem_solution import solve_problem

    if start is not None:
        raise InputError("start= needs a formulation")
    tol = PROBLEM_TOLERANCE if tol is None else validate_number(tol, "tol", maximum=1)
    return solve_problem(subject.problem, solver, tol, exact)


def verify(
    model: Problem, solver: str = "clarabel", tol: float = 1e-6, dual: cp.Problem | None = None
) -> Report:
    """Solve the primal and the dual separately with CVXPY, and compare them.

    A formulation is also solved by SMO, and all are compared with its proven optimum. Any other
    problem is compared with its derived dual, and checked for the KKT and Slater conditions.

    Parameters
    ----------
    solver : str
        "clarabel", "osqp", "ecos", or "all" for the three side by side. If the one chosen is wrong
        or fails, the report names it and runs another. A CVXPY problem takes one solver, which
        may be any that CVXPY has installed.
    tol : float
        The relative difference in value that counts as agreement. Points must agree to its root.
    dual : cvxpy.Problem, optional
        A dual derived by hand, to compare as well. It may be negated, with the primal's sense.
    """
    from duality.verification.formulation_verification import verify_formulation
    from duality.verification.problem_verification import verify_problem

    subject = convert_problem(model)
    solver, tol = str(solver).lower(), validate_number(tol, "tol", maximum=1)
    if isinstance(subject, Formulation):
        return verify_formulation(subject, solver, tol, dual)
    if dual is None and subject.pair is not None:
        dual = subject.pair.dual()
    return verify_problem(subject.problem, solver, tol, dual)


def certify(
    model: Problem,
    *,
    alpha: ArrayLike | None = None,
    coef: ArrayLike | None = None,
    w: ArrayLike | None = None,
    b: ArrayLike | None = None,
    rho: ArrayLike | None = None,
    R2: ArrayLike | None = None,
    R: ArrayLike | None = None,
    values: ValueMap | None = None,
    multipliers: ValueMap | None = None,
    tol: float = 1e-3,
    optimum: Solution | None = None,
) -> Certificate:
    """Prove bounds on the optimal value, and judge an answer against them.

    Parameters
    ----------
    alpha : array of shape (n,)
        The multipliers, in the model's convention. Regression takes (α, α*) as two rows, or
        α − α*. Multiclass takes one column per class.
    coef : array of shape (n,) or (n, classes)
        Or the signed coefficients of f = Σ coef_i k(x_i, ·) + b.
    w : array of shape (features,) or (features, classes)
        The weights, for the linear kernel. For SVDD, the centre.
    b, rho, R2, R : float
        The intercept, as at most one of: b; rho = −b; and for SVDD the radius or its square.
    values, multipliers : mapping
        The answer by variable name and by constraint label, as in a `Solution`. A CVXPY problem
        takes only these.
    tol : float
        The relative error in the objective that still passes.
    optimum : Solution, optional
        `solve(model)` of a formulation, if it is available. Otherwise it is computed when needed.
    """
    subject, tol = convert_problem(model), validate_number(tol, "tol", maximum=1)
    keywords = {"alpha": alpha, "coef": coef, "w": w, "b": b, "rho": rho, "R2": R2, "R": R}
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if keywords and (values is not None or multipliers is not None):
        raise InputError(f"{next(iter(keywords))}= cannot be combined with values= or multipliers=")
    if isinstance(subject, Formulation):
        keywords = keywords or _convert_named_answer(subject, values or {}, multipliers or {})
        certificates = (
            certify_candidate(reading, read_candidate(reading, **keywords), tol, optimum)
            for reading in generate_readings(subject, keywords.values(), optimum)
        )
        first = next(certificates)
        return first if first.ok else next((other for other in certificates if other.ok), first)
    from duality.verification.problem_solution import certify_point

    if keywords:
        raise InputError(f"{next(iter(keywords))}= needs a formulation; pass values={{name: ...}}")
    return certify_point(subject.problem, values, multipliers, tol)


def _convert_named_answer(
    model: Formulation, values: ValueMap, multipliers: ValueMap
) -> dict[str, ArrayLike | None]:
    """The keywords of `certify`, from the `values` and `multipliers` of a `Solution`."""
    if unknown := values.keys() - {"w", "b", "rho", "R2", "margin", "epsilon"}:
        raise InputError(f"values has {unknown.pop()!r}; a formulation takes w and b, rho or R2")
    if multipliers and multipliers.keys() != set(model.constraints):
        raise InputError(f"multipliers must have the labels {', '.join(model.constraints)}")
    # b comes first: the others follow from it, and a margin variable is refitted.
    intercept = next((name for name in ("b", "rho", "R2") if name in values), "b")
    alpha = [multipliers[label] for label in model.constraints] if multipliers else None
    return {"alpha": alpha, "w": values.get("w"), intercept: values.get(intercept)}  # type: ignore[dict-item]


def kkt(
    problem: Problem,
    values: ValueMap | None = None,
    multipliers: ValueMap | None = None,
    tol: float = 1e-4,
) -> Optimality:
    """Check the four KKT conditions of a continuous DCP problem, entry by entry.

    Small residuals do not bound the error of the objective, so a pass also needs the objective to
    be near a lower bound. That takes one solve. `problem` is left as it was.

    Parameters
    ----------
    values : mapping, optional
        Values by variable or its name, instead of those that the problem holds. A formulation
        stands for its `primal()`, which is solved first if there are none.
    multipliers : mapping, optional
        Multipliers by constraint, label or index, with CVXPY's signs. If neither mapping is given,
        those that the problem holds are checked. For any that are missing the best are found, so
        `values` alone asks whether that point is optimal.
    tol : float
        The largest residual that counts as zero, relative to its terms.

    Returns
    -------
    Optimality
        With `.ok`, `.violated`, `.gap`, and the largest residual by condition: `["stationarity"]`.
    """
    from duality.verification.problem_kkt import check_kkt

    primal = convert_problem(problem).primal()
    if values is None and primal is not problem:  # its variables are new, and hold no values
        solution = solve(primal)
        if not solution.values:
            raise InputError(f"the primal has no optimum to check: {solution.reason}")
        values, multipliers = solution.values, multipliers or solution.multipliers
    return check_kkt(primal, values, multipliers, validate_number(tol, "tol", maximum=1))


def dualize(problem: Problem) -> Dual:
    """Build the Lagrangian dual of a continuous DCP problem from its data, without solving it.

    Parameters need values, and the dual follows later changes to them. For a non-convex QCQP the
    dual is a semidefinite program, and only weak duality holds.

    Returns
    -------
    Dual
        `.problem` is the dual; once that is solved, `.primal_point()` solves the primal.

    Raises
    ------
    InputError
        If the problem is neither convex nor a QCQP, or has integer variables.
        The message names the expression.
    """
    from duality.expressions.problem_inspection import prepare_problem
    from duality.verification.dualization import build_dual
    from duality.verification.quadratic_dual import NotQuadratic, build_quadratic_dual

    primal = convert_problem(problem).primal()
    try:
        convex = prepare_problem(primal)
    except InputError:
        with suppress(NotQuadratic):
            if not primal.is_dcp():
                return build_quadratic_dual(primal)
        raise
    return build_dual(convex)


def derive(subject: Problem | type[Formulation]) -> Derivation:
    """Derive the dual of a convex problem step by step, in symbols.

    Its variables, parameters and named constants give the symbols; parameters need no values. A
    constraint labelled with the name of a Greek letter gets that letter as its multiplier.

    Returns
    -------
    Derivation
        With `.text`, `.latex`, and the derived dual to solve as `.problem`.

    Raises
    ------
    InputError
        If the problem is not convex, or has an atom without a known conjugate, which is named.
    """
    from duality.derivation.derivation_text import derive_formulation, derive_problem

    if isinstance(subject, type) and issubclass(subject, Formulation):
        return derive_formulation(next(generate_models(subject)))
    converted = convert_problem(subject)
    if isinstance(converted, Formulation):
        return derive_formulation(converted)
    return derive_problem(converted.problem)
