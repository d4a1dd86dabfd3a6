"""Solve a formulation: the cheapest solver first, and more precision only if the proof needs it."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from duality.bounds import degeneracy
from duality.bounds.arithmetic import (
    MAX_EXACT_DEFINITENESS,
    MAX_EXACT_ENTRIES,
    is_within_exact_limit,
)
from duality.bounds.certificate import Certificate
from duality.bounds.evaluation import CandidateEvaluation, evaluate_candidate
from duality.bounds.interval import Interval
from duality.driver.settings import SETTINGS
from duality.driver.solution import Solution
from duality.driver.solve_driver import SolveDriver
from duality.driver.stages import Refinement, run_stages
from duality.results.verdict import CheckOutcome
from duality.solvers.iterate import Iterate, transfer_warm_start
from formulations import Formulation, IndefiniteKernel, InputError, validation
from formulations._runtime.thread_pool import limit_blas_threads
from formulations.arrays import to_floats
from formulations.kernels.kernel_operator import KernelOperator

log = logging.getLogger("duality")

BACKENDS = ("clarabel", "osqp", "ecos")
SOLVERS = ("auto", "smo", "interior", *BACKENDS)
MAX_EXACT_ROWS = 2000


def solve_formulation(
    model: Formulation,
    solver: str = "auto",
    tol: float = SETTINGS.tight_gap,
    exact: bool = False,
    start: Solution | Iterate | None = None,
    decimals: bool = True,
) -> Solution:
    """`duality.solve` for a formulation. Without `decimals`, exact mode reads floats as binary."""
    require_formulation(model)
    model = _read_exact_model(model, decimals) if exact else model
    driver = create_driver(model, solver, tol)
    if exact:
        driver.tol = SETTINGS.tight_gap
    with limit_blas_threads(), np.errstate(all="ignore"):
        if not (start is None or isinstance(start, Iterate)):
            start = _read_warm_start(model, start)
        point = driver.run_solver(start)
        return refine_to_solution(Refinement(driver, point, exact))


def create_driver(
    model: Formulation, solver: str, tol: float, space: KernelOperator | None = None
) -> SolveDriver:
    require_formulation(model)
    validation.validate_choice(solver := str(solver).lower(), "solver", SOLVERS)
    return SolveDriver(model, validation.validate_number(tol, "tol", maximum=1), solver, space)


def require_formulation(model: object) -> None:
    if not isinstance(model, Formulation):
        raise InputError(f"expected a formulation, such as SoftMargin(X, y), not {model!r:.80}")


def refine_to_solution(state: Refinement) -> Solution:
    driver = state.driver
    try:
        run_stages(state)
        evaluation, parts = _select_primal_point(driver), {"solution": _build_outcome(driver)}
    except (OverflowError, ZeroDivisionError) as error:
        raise InputError(
            f"{driver.model!r} has an optimum or an intermediate value beyond the range of "
            "float64; scale the data and the parameters"
        ) from error
    bounds, sources = driver.incumbent.bounds, (driver.incumbent,)
    certificate = Certificate(parts, bounds, driver.tol, evaluation, state.exact, sources=sources)
    return Solution(certificate, driver.solver, driver.status, driver.steps)


def _select_primal_point(driver: SolveDriver) -> CandidateEvaluation:
    """The (w, b) that attains the upper bound, with b in the middle of its optimal range."""
    evaluation, form = driver.incumbent, driver.incumbent.form
    tol = max(driver.tol, SETTINGS.tight_gap)
    unscaled_gap = Interval(evaluation.bounds.low, evaluation.primal.high).compute_relative_width(
        form
    )
    if evaluation.values.w is not None and unscaled_gap > tol:
        scale = evaluation.compute_feasibility_scale()
        scaled = replace(
            evaluation.candidate, w=scale * evaluation.values.w, b=scale * evaluation.b
        )
        evaluation = evaluate_candidate(driver.model, scaled, evaluation.arithmetic)
    b = evaluation.b
    if driver.gap <= tol:
        b = degeneracy.compute_midpoints(degeneracy.compute_intercept_ranges(evaluation))
    b = form.equalities.centre_intercepts(b)
    return evaluation.replace_intercepts(b) if (b != evaluation.b).any() else evaluation


def _build_outcome(driver: SolveDriver) -> CheckOutcome:
    if driver.is_done:
        return CheckOutcome(
            "pass", f"the relative gap is proven to be {driver.gap:.2g}", driver.gap
        )
    bounds, tol = driver.incumbent.bounds, driver.target_gap
    cause = "the problem is too ill-conditioned for floats and too large for high precision"
    if driver.form.space.psd_shift.any():
        cause = "the given matrix is valid only to rounding, which C magnifies"
    digits = next(n for n in range(3, 18) if float(f"{driver.gap:.{n}g}") > tol or n == 17)
    reason = (
        f"could not prove a relative gap of {tol:g}, only {driver.gap:.{digits}g}: "
        f"{float(bounds.low):.12g} ≤ p* ≤ {float(bounds.high):.12g}; {cause}"
    )
    log.warning("%r: %s", driver.model, reason)
    return CheckOutcome("undecided", reason)


def generate_readings(
    model: Formulation, answer: Iterable[ArrayLike | None], optimum: Solution | None
) -> Iterator[Formulation]:
    """The problems against which `certify` checks `answer`, in order, until it passes.

    An `optimum` fixes the reading, because its bounds are not valid for the other. Without one, an
    answer that holds a `Fraction` may also be that of exact mode.
    """
    is_exact_optimum = isinstance(optimum, Solution) and optimum.certificate.exact
    if is_exact_optimum and getattr(optimum, "model", None) is not model:
        yield model.decimal_reading if _is_within_exact_mode(model) else model
        return
    yield model
    may_be_exact = optimum is None and any(map(_has_fraction, answer))
    if may_be_exact and _is_within_exact_mode(model) and model.decimal_reading is not model:
        yield model.decimal_reading


def _has_fraction(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and _has_fraction(value.tolist())
    if isinstance(value, list | tuple):
        return any(map(_has_fraction, value))
    return isinstance(value, Fraction)


def _get_max_exact_rows(model: Formulation) -> int:
    return MAX_EXACT_DEFINITENESS if model.space.psd_shift.any() else MAX_EXACT_ROWS


def _is_within_exact_mode(model: Formulation) -> bool:
    return model.rows <= _get_max_exact_rows(model) and is_within_exact_limit(model.space, 1)


def _read_exact_model(model: Formulation, decimals: bool) -> Formulation:
    """The problem that exact mode solves. Raises if it is too large or its kernel is indefinite."""
    if not _is_within_exact_mode(model):
        raise InputError(
            f"exact mode takes up to {_get_max_exact_rows(model):,} rows here and "
            f"{MAX_EXACT_ENTRIES:,} entries, not {model.rows:,} × {model.X.shape[1]:,}; "
            "without it, solve proves a gap of 1e-9"
        )
    model = model.decimal_reading if decimals else model
    space = model.space
    if (witness := space.exact_witness) is not None:
        from formulations.kernels.rational import get_midpoint

        K = get_midpoint(space.compute_exact_block(np.arange(model.rows), np.arange(model.rows)))
        raise IndefiniteKernel(witness, float(witness.dot(K).dot(witness)))
    return model


def _read_warm_start(model: Formulation, start: Solution) -> Iterate:
    if not isinstance(start, Solution) or start.point is not None:
        raise InputError(f"start must be the Solution of a formulation, not {type(start).__name__}")
    old_signs, new_signs = start.model.form.box.sign, model.form.box.sign
    if len(old_signs) != len(new_signs):
        raise InputError(
            f"start is incompatible with model: start has {len(old_signs)} dual variables, "
            f"model has {len(new_signs)}"
        )
    if (differing := np.flatnonzero(old_signs != new_signs)).size:
        row = model.form.box.row[differing[0]]
        raise InputError(f"start is incompatible with model: their labels differ in row {row}")
    evaluation = start.evaluation
    w = None if evaluation.values.w is None else to_floats(evaluation.values.w)
    point = Iterate(to_floats(evaluation.submitted), to_floats(evaluation.b), w)
    return transfer_warm_start(point, start.model.form, model.form)
