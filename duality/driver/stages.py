"""From a solver's point to a proven optimum: run the first stage that applies, until none does."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from duality.bounds.arithmetic import (
    CentredArithmetic,
    DoubleDoubleArithmetic,
    Float64Arithmetic,
    RationalArithmetic,
    choose_precision_bits,
    is_within_exact_limit,
)
from duality.bounds.evaluation import CandidateEvaluation
from duality.driver.separability import require_separable
from duality.driver.settings import SETTINGS
from duality.driver.solve_driver import FIRST_ORDER_SOLVERS, SolveDriver
from duality.results.status import SolverStatus
from duality.solvers.iterate import Iterate
from formulations.arrays import to_floats
from formulations.kernels.centring import is_nearly_constant

log = logging.getLogger("duality")


@dataclass
class Refinement:
    """The progress of `driver` through the stages. `point` is the latest proposal."""

    driver: SolveDriver
    point: Iterate
    exact: bool = False
    first_arithmetic: Float64Arithmetic | None = None  # may have the first kernel product ready
    evaluation: CandidateEvaluation = field(init=False)  # of `point`, if `is_evaluated`
    is_evaluated: bool = False
    previous_gap: float = np.inf
    retry_count: int = 0
    is_centring_tried: bool = False
    is_separability_checked: bool = False
    is_multiprecision: bool = False
    remaining_precisions: list[int] = field(default_factory=list)  # in bits

    @property
    def is_small(self) -> bool:
        return len(self.driver.form.box.t) <= SETTINGS.small_variable_count

    @property
    def has_retries_left(self) -> bool:
        max_retries = SETTINGS.max_small_retries if self.is_small else SETTINGS.max_retries
        return self.retry_count < max_retries and not (
            self.is_multiprecision or self.driver.is_done
        )

    def begin_retry(self) -> Iterate:
        """Count a retry, and return the evaluated point as its start."""
        self.retry_count, self.is_evaluated = self.retry_count + 1, False
        if self.driver.is_centred:
            return Iterate(to_floats(self.evaluation.submitted))
        return Iterate(self.evaluation.submitted, self.evaluation.b, f=self.evaluation.expansion.f)


def has_new_point(state: Refinement) -> bool:
    return not state.is_evaluated


def evaluate_point(state: Refinement) -> None:
    state.previous_gap = state.driver.gap
    state.evaluation = state.driver.update_incumbent(state.point, state.first_arithmetic)
    state.first_arithmetic, state.is_evaluated = None, True


def has_unpolished_point(state: Refinement) -> bool:
    """A polish can make a point worse where the dual is flat."""
    return state.driver.unpolished is not None and state.has_retries_left


def evaluate_unpolished_point(state: Refinement) -> None:
    assert state.driver.unpolished is not None
    state.driver.update_incumbent(state.driver.unpolished)
    state.driver.unpolished = None


def can_centre_kernel(state: Refinement) -> bool:
    """Whether the kernel is nearly constant, and a free intercept can absorb the constant."""
    driver, form = state.driver, state.driver.form
    if state.is_centring_tried or state.is_small or state.is_multiprecision:
        return False
    if (
        form.box.output_shape
        or not form.equalities.count
        or driver.solver not in ("smo", "interior")
    ):
        return False
    # Bounds around 0 count as converged, but may only mean that float64 sees a constant kernel.
    is_unresolved = driver.incumbent.bounds.contains_zero and driver.gap > 0
    has_failed = not driver.is_done and (state.retry_count > 0 or is_rounding_limited(state))
    space = driver.model.space
    return (is_unresolved or has_failed) and is_nearly_constant(space.kernel, space.points)


def centre_kernel(state: Refinement) -> None:
    driver, state.is_centring_tried = state.driver, True
    if arithmetic := CentredArithmetic.from_model(driver.model):
        driver.centre_form(arithmetic)
        state.point, state.is_evaluated, state.retry_count = driver.run_solver(), False, 0
        if driver.incumbent.bounds.contains_zero:  # its gap is not relative to p*
            driver.gap = np.inf


def is_rounding_limited(state: Refinement) -> bool:
    """Whether rounding in the proof, rather than the point, keeps the bounds apart."""
    driver, evaluation = state.driver, state.evaluation
    if (
        not state.has_retries_left
        or driver.form.space.kernel.linear
        or type(driver.arithmetic) is not Float64Arithmetic
        or len(driver.form.box.t) < SETTINGS.min_double_double_variables
    ):
        return False
    primal_error = (evaluation.primal.high - evaluation.primal.low) / 2
    error = max(
        evaluation.dual.high - evaluation.dual.low, primal_error if primal_error < np.inf else 0
    )
    error /= evaluation.bounds.compute_magnitude(evaluation.form)
    return bool(
        error > SETTINGS.rounding_fraction_of_tol * driver.tol
        and error > SETTINGS.rounding_fraction_of_gap * driver.gap
    )


def switch_to_double_double(state: Refinement) -> None:
    state.driver.arithmetic = DoubleDoubleArithmetic()
    state.evaluation = state.driver.update_incumbent(state.point)


def can_retry(state: Refinement) -> bool:
    return state.has_retries_left and (
        state.retry_count < SETTINGS.unconditional_retries
        or state.driver.gap < SETTINGS.required_gap_reduction * state.previous_gap
    )


def is_smo_converging_slowly(state: Refinement) -> bool:
    """Whether that is so, and K has a factor for which the interior-point method is quick."""
    driver = state.driver
    if not (driver.solver == "smo" and driver.is_automatic and can_retry(state)):
        return False
    has_converged = SolverStatus.CONVERGED in (driver.status, state.point.status)
    is_slow = not has_converged or driver.gap > SETTINGS.slow_convergence_gap
    return is_slow and driver.try_factorise(SETTINGS.max_auto_interior_unknowns)


def switch_to_interior_point(state: Refinement) -> None:
    state.begin_retry()
    state.driver.solver = "interior"
    state.point = state.driver.run_solver(None, state.retry_count)


def can_resume_solver(state: Refinement) -> bool:
    return state.driver.solver in FIRST_ORDER_SOLVERS and can_retry(state)


def resume_solver(state: Refinement) -> None:
    start = state.begin_retry()
    state.point = state.driver.run_solver(start, state.retry_count)


def polish_point(state: Refinement) -> None:
    state.point = state.driver.polish_point(state.begin_retry())


def may_be_inseparable(state: Refinement) -> bool:
    if state.is_separability_checked or state.is_multiprecision or state.driver.is_done:
        return False
    return bool(state.driver.form.box.hard.any())


def check_separability(state: Refinement) -> None:
    require_separable(state.driver.model)
    state.is_separability_checked = True


def needs_multiprecision(state: Refinement) -> bool:
    driver, space = state.driver, state.driver.model.space
    if state.is_multiprecision:
        return False
    if state.exact or space.is_rounded:
        return True
    # Bounds around 0 leave the relative error unknown, and a small problem can settle it.
    may_be_zero = driver.incumbent.bounds.contains_zero and driver.gap > 0 and state.is_small
    beta = driver.incumbent.beta
    return (
        (may_be_zero or not driver.is_done)
        and driver.count_free(beta) <= SETTINGS.max_multiprecision_free
        and is_within_exact_limit(space, int(np.count_nonzero(beta)))
    )


def switch_to_multiprecision(state: Refinement) -> None:
    driver, incumbent = state.driver, state.driver.incumbent
    driver.form, driver.is_centred = driver.model.form, False
    state.point = Iterate(incumbent.submitted, np.nan_to_num(to_floats(incumbent.b)))
    if not driver.gap < SETTINGS.max_start_gap and not driver.form.equalities.required_sum:
        state.point = Iterate(0 * state.point.beta)
    if state.exact or driver.form.space.is_rounded:  # the float bounds are for rounded data
        driver.has_incumbent, driver.gap = False, np.inf
    if state.exact:
        driver.tol = 0 if driver.form.space.kernel.rational else SETTINGS.irrational_exact_gap
    bits = choose_precision_bits(driver.form)
    state.remaining_precisions = [bits * factor for factor in SETTINGS.precision_factors]
    state.is_multiprecision = True


def has_precision_left(state: Refinement) -> bool:
    return bool(state.remaining_precisions)


def solve_in_multiprecision(state: Refinement) -> None:
    from duality.solvers.multiprecision_active_set import (
        polish_in_multiprecision,
        solve_kkt_exactly,
    )

    driver, form, bits = (
        state.driver,
        state.driver.model.exact_form,
        state.remaining_precisions.pop(0),
    )
    log.info("Solving in %d-bit arithmetic", bits)
    state.point = point = polish_in_multiprecision(form, state.point, bits)
    has_converged, sizes = point.status is SolverStatus.CONVERGED, np.abs(point.beta)
    if form.box.hard.any() and not has_converged:
        is_diverging = sizes * SETTINGS.divergence_ratio > sizes.max()
        require_separable(driver.model, point.beta * is_diverging)
    f = driver.update_incumbent(point, RationalArithmetic(bits)).expansion.f
    is_rational = state.exact and form.space.kernel.rational and has_converged
    if is_rational and (exact_point := solve_kkt_exactly(form, point, f, 2.0 ** (-bits // 4))):
        driver.update_incumbent(exact_point, RationalArithmetic(bits))
    # More bits cannot remove the error of a matrix that is semidefinite only to rounding.
    is_matrix_limited = has_converged and form.space.psd_shift.any() and not state.exact
    if driver.is_done or point.status is SolverStatus.WORK_LIMIT or is_matrix_limited:
        state.remaining_precisions.clear()


class Stage(NamedTuple):
    is_applicable: Callable[[Refinement], bool]
    run: Callable[[Refinement], None]


FLOAT_STAGES = (
    Stage(has_new_point, evaluate_point),
    Stage(has_unpolished_point, evaluate_unpolished_point),
    Stage(can_centre_kernel, centre_kernel),
    Stage(is_rounding_limited, switch_to_double_double),
    Stage(is_smo_converging_slowly, switch_to_interior_point),
    Stage(can_resume_solver, resume_solver),
    Stage(can_retry, polish_point),
)
STAGES = (
    *FLOAT_STAGES,
    Stage(may_be_inseparable, check_separability),
    Stage(needs_multiprecision, switch_to_multiprecision),
    Stage(has_precision_left, solve_in_multiprecision),
)


def run_stages(state: Refinement, stages: Sequence[Stage] = STAGES) -> None:
    while stage := next((stage for stage in stages if stage.is_applicable(state)), None):
        log.debug("Stage %s at a relative gap of %.2g", stage.run.__name__, state.driver.gap)
        stage.run(state)
