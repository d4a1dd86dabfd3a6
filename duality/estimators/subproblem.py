"""Training of one convex problem, with the result on LIBSVM's scale."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from duality.driver.solution import Solution
from duality.driver.solve import solve_formulation
from duality.models.decision_function import DecisionFunction
from duality.models.predictor import Predictor
from duality.solvers.iterate import Iterate
from formulations import SVR, Formulation, InputError, OneClass, SoftMargin
from formulations.arrays import Array, like
from formulations.kernels.kernel_operator import KernelOperator
from formulations.validation import validate_number

if TYPE_CHECKING:
    from duality.batch.variables import Problems


class BatchLimits(NamedTuple):
    """Beyond these, `solve` was measured to be faster than the batch solver."""

    max_size: int
    max_cost: float = np.inf


# For one problem, `solve` uses all threads and the batch solver one. With the linear kernel and few
# features, it has the interior-point method, whose cost does not depend on the data's scale.
SINGLE_LIMITS, MULTIPLE_LIMITS = BatchLimits(2500), BatchLimits(3500)
SINGLE_LINEAR_LIMITS, MULTIPLE_LINEAR_LIMITS = BatchLimits(800, 6e6), BatchLimits(2000, 1e7)
# Both grow with the features d: that method costs about rows·d², and the Gram matrix rows²·d.
LINEAR_ROWS_PER_FEATURE, LINEAR_COST_FRACTION = 8, 0.25

# The formulations that a batch can hold, with t, lo, hi and ε as in `duality.batch.variables`.
BATCH_FORMS: dict[type, Callable[[Any, Array], tuple[Array, Array, Array, float]]] = {
    SoftMargin: lambda m, C: (m.y, np.minimum(m.y * C, 0), np.maximum(m.y * C, 0), 0.0),
    SVR: lambda m, C: (m.y, -C, C, m.epsilon),
}


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """A predictor, and what else an estimator needs from the solutions of its problems."""

    predictor: Predictor
    support: Array  # sorted row indices
    coef: Array  # of `support`, with a column for each output, or one-vs-one for each other class
    b: Array  # by output, for untranslated rows
    values: Array  # p*, by problem
    steps: Array  # by problem
    gap: float  # the largest
    undecided_reason: str = ""  # why `tol` was not proven; empty if it was
    offsets: dict[str, float] = field(default_factory=dict)


def train_subproblem(model: Formulation, tol: float) -> TrainingResult:
    """Train a predictor by solving the single problem `model` to the relative gap `tol`."""
    space, tol = model.space, validate_number(tol, "tol", maximum=1)
    if model.rows > MULTIPLE_LIMITS.max_size or (problems := build_batch(model)) is None:
        return solve_subproblem(model, tol)
    from duality.batch.solve import BatchSolver

    limits = choose_batch_limits(space, problem_count=1)
    if model.rows > limits.max_size:
        return solve_subproblem(model, tol)
    beta, b, values, (gap,), steps = BatchSolver(space).solve_problems(problems, tol, *limits)
    if not gap <= tol:
        return solve_subproblem(model, tol, beta)
    (support,), classes = beta.nonzero(), getattr(model, "classes", None)
    vectors, coef, intercept = model.X[support], beta[support], b
    if model.kernel.linear:
        vectors, coef = None, space.points.X.T @ beta
        intercept = b - space.origin @ coef
    function = DecisionFunction(
        model.kernel, space.origin, vectors, coef, b.reshape(()), model.task, classes
    )
    return TrainingResult(
        Predictor([function]), support, beta[support, None], intercept, values, steps, float(gap)
    )


def build_batch(model: Formulation) -> Problems | None:
    """`model` as a batch of one, or None if the batch solver cannot take it."""
    if (
        type(model) not in BATCH_FORMS
        or model.exact_inputs
        or not has_usual_conventions(vars(model))
    ):
        return None
    from duality.batch.solve import is_supported
    from duality.batch.variables import Problems

    if not is_supported(model.space):
        return None
    t, lo, hi, epsilon = BATCH_FORMS[type(model)](model, model.weights * vars(model)["C"])
    return Problems(np.array([0, len(t)]), np.arange(len(t)), t.copy(), lo, hi, epsilon)


def has_usual_conventions(keywords: dict[str, Any]) -> bool:
    """Whether a formulation's `keywords` mean a free intercept and a cost of C for each row."""
    usual = {"intercept": "free", "penalty": "sum", "lam": None}
    return all(keywords.get(name, value) == value for name, value in usual.items())


def choose_batch_limits(space: KernelOperator, problem_count: int) -> BatchLimits:
    from duality.batch.solve import get_row_spec

    if space.kernel.linear:
        size, cost = SINGLE_LINEAR_LIMITS if problem_count == 1 else MULTIPLE_LINEAR_LIMITS
        feature_count = len(space.origin)
        return BatchLimits(
            min(max(size, LINEAR_ROWS_PER_FEATURE * feature_count), MULTIPLE_LIMITS.max_size),
            max(cost, LINEAR_COST_FRACTION * len(space) * feature_count**2),
        )
    if get_row_spec(space) is None:  # all threads compute the Gram matrix, which costs the most
        return MULTIPLE_LIMITS
    return SINGLE_LIMITS if problem_count == 1 else MULTIPLE_LIMITS


def solve_subproblem(model: Formulation, tol: float, start: Array | None = None) -> TrainingResult:
    """`train_subproblem` by `solve`, from the coefficients `start` if they are not all 0."""
    point = None
    if start is not None and start.any() and np.isfinite(start).all():
        equalities = model.form.equalities
        point = Iterate(equalities.project_to_feasible(equalities.split_coef(start)))
    solution = solve_formulation(model, tol=tol, start=point)
    function, scale = solution.function, _compute_libsvm_scale(model, solution)
    # Rows on the boundary are inside, so the intercept absorbs the boundary's error bound.
    shift = function.boundary / model.form.intercept.score_scale
    factor, intercept_shift = like([scale, shift], function.coef)
    function = replace(
        function,
        coef=np.ascontiguousarray(factor * function.coef),
        b=np.asarray(factor * (function.b + intercept_shift)),
        boundary=0.0,
    )
    b = scale * (np.atleast_1d(solution.b) + shift)
    return TrainingResult(
        Predictor([function]),
        solution.support,
        scale * solution.coef[solution.support].reshape(-1, len(b)),
        b,
        np.array([float(solution.value)]),
        np.array([solution.steps]),
        solution.gap,
        "" if solution.ok else solution.certificate.reason,
        solution.offsets,
    )


def _compute_libsvm_scale(model: Formulation, solution: Solution) -> float:
    """The factor that gives One-Class Σα = νn and ν-SVC a margin of 1, as in LIBSVM."""
    if isinstance(model, OneClass):
        return float(model.nu * model.n)
    if (margin := solution.offsets.get("margin")) is None:
        return 1.0
    if solution.certificate.bounds.contains_zero or margin <= 0:
        raise InputError(
            "nu is too small for classes that overlap this much: the optimum is w = 0, which "
            "predicts nothing; increase nu, or use another kernel"
        )
    return 1 / margin
