"""The state of one solve: its solver, and the incumbent point with the narrowest proven bounds."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from duality.bounds.arithmetic import CentredArithmetic, DoubleDoubleArithmetic, Float64Arithmetic
from duality.bounds.candidate import Candidate
from duality.bounds.evaluation import DEFAULT_TARGET_GAP, CandidateEvaluation, evaluate_candidate
from duality.driver.separability import require_separable
from duality.driver.settings import SETTINGS
from duality.results.status import SolverStatus
from duality.solvers.active_set import (
    ActiveSetArithmetic,
    polish_candidate_rows,
    select_balancing_variables,
)
from duality.solvers.iterate import Iterate, compute_gradient, round_to_bounds
from formulations import Formulation, InputError, Polynomial
from formulations.arrays import Array, Matrix, to_floats, to_fractions
from formulations.kernels.kernel_operator import KernelOperator
from formulations.standard import StandardForm

FIRST_ORDER_SOLVERS = ("smo", "coordinate")


class SolveDriver:
    """Runs solvers and evaluates their points. `stages` decides what to run next.

    Parameters
    ----------
    tol : float
        The relative gap to prove.
    space : KernelOperator, optional
        Gives the solvers their kernel values. Several drivers may share one that caches rows.
    """

    incumbent: CandidateEvaluation  # set by the first `update_incumbent`
    solver_point: Iterate  # set by `run_solver`: its result before any polish

    def __init__(
        self, model: Formulation, tol: float, solver: str, space: KernelOperator | None = None
    ) -> None:
        self.model, self.form, self.tol = model, model.form, tol
        if space is None and self.form.box.output_shape:  # each class needs the same kernel rows
            from duality.solvers.smo.kernel_cache import CachedKernelOperator

            space = CachedKernelOperator.wrap_operator(model.space)
        if space is not None and space is not model.space:
            self.form = self.form.replace(space=space)
        self.is_automatic = solver == "auto"
        self.solver = _select_solver(self.form) if self.is_automatic else solver
        self.factor: Matrix | None = None  # of K, once the interior-point method needs it
        self.unpolished: Iterate | None = None  # an interior point that is yet to be evaluated
        self.arithmetic = Float64Arithmetic()
        self.is_centred = False  # `form` has another kernel than the model, and so another f and b
        self.has_incumbent, self.gap = False, np.inf
        self.steps, self.status = 0, SolverStatus.CONVERGED

    @property
    def target_gap(self) -> float:
        """`tol`, or less for bounds around 0, whose relative error is unknown."""
        if self.has_incumbent and self.incumbent.bounds.contains_zero:
            return min(self.tol, SETTINGS.tight_gap)
        return self.tol

    @property
    def is_done(self) -> bool:
        return self.gap <= self.target_gap

    @property
    def needs_polish(self) -> bool:
        return self.tol < SETTINGS.max_unpolished_tol

    def run_solver(self, start: Iterate | None = None, retry_count: int = 0) -> Iterate:
        """The solver's point, polished if `tol` requires that or the solver did not converge."""
        is_interior = self.solver == "interior"
        if is_interior:
            point = self._run_interior_point(start)
        elif self.solver in FIRST_ORDER_SOLVERS:
            point = self._run_to_polish_gap(start, retry_count)
        else:
            from duality.solvers.scaled_backends import solve_dual

            point = solve_dual(self.model, self.solver)
        self.solver_point = point
        self.status, has_failed = point.status, point.status is not SolverStatus.CONVERGED
        if has_failed and not retry_count and self.form.box.hard.any():
            require_separable(self.model)
        limit = SETTINGS.max_quick_interior_polish if is_interior else SETTINGS.max_quick_polish
        is_quick = (self.needs_polish or has_failed) and self.count_free(point.beta) <= limit
        # An interior point also stalls near p* = 0, where it may need no polish.
        if not (is_quick or (has_failed and not is_interior) or retry_count > 1):
            return point
        self.unpolished = point if is_interior else None
        return self.polish_point(
            replace(point, candidate_rows=None) if has_failed or retry_count else point
        )

    def _run_to_polish_gap(self, start: Iterate | None, retry_count: int) -> Iterate:
        if not self.needs_polish:
            return self._run_first_order(start, SETTINGS.estimate_margin * self.tol, retry_count)
        if start is None:
            polish_start_gap = SETTINGS.cold_polish_gap
        elif 0 < start.steps <= SETTINGS.max_fast_steps:
            polish_start_gap = SETTINGS.fast_polish_gap
        else:
            polish_start_gap = SETTINGS.warm_polish_gap
        point = self._run_first_order(start, polish_start_gap, retry_count)
        if point.status is SolverStatus.CONVERGED and self._is_polish_slow(point):
            return self._run_first_order(point, self.tol / SETTINGS.unpolished_margin, retry_count)
        return point

    def _is_polish_slow(self, point: Iterate) -> bool:
        """Whether `point` has many free multipliers, or most of its bounded ones are in doubt."""
        free_count, rows = self.count_free(point.beta), point.candidate_rows
        uncertain_count = 0 if rows is None else len(rows) - free_count
        max_uncertain = max(
            SETTINGS.max_uncertain_fraction * len(self.form.space), SETTINGS.small_variable_count
        )
        return free_count > SETTINGS.max_quick_polish or uncertain_count > max_uncertain

    def _run_first_order(self, start: Iterate | None, tol: float, retry_count: int) -> Iterate:
        max_steps = SETTINGS.base_iterations
        max_steps += SETTINGS.iterations_per_variable * len(self.form.box.t)
        max_steps *= SETTINGS.retry_iteration_factor**retry_count
        return self.run_first_order(
            start, tol / SETTINGS.retry_tolerance_factor**retry_count, max_steps
        )

    def run_first_order(self, start: Iterate | None, tol: float, max_steps: int) -> Iterate:
        """Run SMO or coordinate ascent to an estimated gap of `tol`, with no polish."""
        if self.solver == "coordinate":
            from duality.solvers.coordinate_ascent import run_coordinate_ascent

            point = run_coordinate_ascent(self.form, tol, start, max_steps)
        elif self.form.box.output_shape:
            from duality.solvers.smo.multiclass import run_multiclass_smo

            point = run_multiclass_smo(self.form, tol, start, max_steps)
        else:
            from duality.solvers.smo.single_output import run_smo

            point = run_smo(self.form, tol, start, max_steps)
        self.steps += point.steps
        return point

    def _run_interior_point(self, start: Iterate | None) -> Iterate:
        from duality.solvers.interior.path_following import run_interior_point

        limit, low_rank_limit = SETTINGS.max_interior_unknowns, SETTINGS.max_auto_interior_unknowns
        unknown_count = _bound_rank(self.model) * self.form.box.outputs
        # Only a factorisation finds the rank, and up to `limit` that takes seconds and gigabytes.
        if not self.try_factorise(limit if unknown_count <= limit else low_rank_limit):
            raise InputError(
                f"solver='interior' takes up to {limit:,} unknowns (the rows, or the kernel's "
                f"features if they are fewer, times the classes), not {unknown_count:,}, unless "
                f"the rank of K times the classes is at most {low_rank_limit:,}; use solver='smo'"
            )
        uses_input_features = self.factor is getattr(self.form.space.points, "X", None)
        initial = None
        if uses_input_features and start and start.w is not None and start.b is not None:
            initial = np.append(start.w, start.b)
        if self.form.box.output_shape:
            tol = min(self.tol, SETTINGS.multiclass_interior_gap)
            tol /= SETTINGS.multiclass_interior_margin
        else:
            tol = min(self.tol, SETTINGS.interior_gap) / SETTINGS.interior_margin
        point = run_interior_point(self.form, self.factor, tol, initial)
        self.steps += point.steps
        return point if uses_input_features else replace(point, w=None)

    def centre_form(self, arithmetic: CentredArithmetic) -> None:
        """Give the solvers the centred kernel, and targets that leave the dual objective equal."""
        exact, centring, rows = self.model.exact_form, arithmetic.centring, arithmetic.rows
        space = self.model.space.select_rows(rows.indices)
        space.kernel, space.points = centring.build_kernel(rows), rows.points
        space.diagonal, t = space.kernel.diagonal(rows.points), exact.box.t
        if total := sum(exact.equalities.delta):
            t = t - exact.box.spread_rows(total * (rows.offsets + centring.scale / 2))
        self.form = self.model.form.replace(space=space, t=to_floats(t))
        self.arithmetic, self.is_centred, self.factor = arithmetic, True, None

    def try_factorise(self, max_unknowns: int) -> bool:
        """Whether K has a factor that gives the Newton system at most `max_unknowns`."""
        if self.factor is None:
            self.factor = self.form.space.compute_factor(max_unknowns // self.form.box.outputs)
        return self.factor is not None

    def count_free(self, beta: Array) -> int:
        return int(np.count_nonzero(self.form.box.find_free(beta)))

    def polish_point(self, point: Iterate) -> Iterate:
        if self.count_free(point.beta) > ActiveSetArithmetic.max_free_variables:
            return point
        arithmetic = ActiveSetArithmetic(self.form)
        if isinstance(self.arithmetic, DoubleDoubleArithmetic):
            arithmetic.epsilon /= SETTINGS.double_double_refinement
        return self._reset_if_diverged(
            polish_candidate_rows(arithmetic, self._reset_if_diverged(point))
        )

    def _reset_if_diverged(self, point: Iterate) -> Iterate:
        if np.abs(point.beta).max() < SETTINGS.max_multiplier:
            return point
        return Iterate(self.form.equalities.project_to_feasible(np.zeros(len(point.beta))))

    def project_point(self, point: Iterate) -> Array:
        """The multipliers of `point`, made feasible."""
        if point.beta.dtype == object:
            return point.beta
        beta = self.form.equalities.project_to_feasible(self._reset_if_diverged(point).beta)
        beta = round_to_bounds(self.form, beta)
        return self._convert_to_exact(beta) if self.is_centred else beta

    def _convert_to_exact(self, beta: Array) -> Array:
        """β in fractions, with its bounded entries on their exact bounds.

        One variable of each group takes the imbalance, which a projection could spread over all.
        """
        box, exact = self.form.box, self.model.exact_form
        result = np.where(beta == box.hi, exact.box.hi, to_fractions(beta))
        result = np.where(beta == box.lo, exact.box.lo, result)
        g, deficit = compute_gradient(self.form, beta), -exact.equalities.compute_imbalance(result)
        variables = select_balancing_variables(self.form, beta, g, deficit)
        result[variables] += deficit[exact.equalities.group[variables]]
        return result

    def update_incumbent(
        self, point: Iterate, arithmetic: Float64Arithmetic | None = None
    ) -> CandidateEvaluation:
        """Evaluate `point`, and retain it if its proven bounds are the narrowest so far."""
        has_free_intercepts = bool(self.form.equalities.count)
        # A penalised b follows from β, unless the solver maintained it beside w.
        uses_b = (
            point.b is not None and len(point.b) and (has_free_intercepts or point.w is not None)
        )
        uses_b = uses_b and not self.is_centred
        candidate = Candidate(self.project_point(point), w=point.w, b=point.b if uses_b else None)
        target_gap = DEFAULT_TARGET_GAP if self.needs_polish else self.tol
        evaluation = evaluate_candidate(
            self.model, candidate, arithmetic or self.arithmetic, target_gap
        )
        form, gap = evaluation.form, evaluation.bounds.compute_relative_width(evaluation.form)
        can_refit = has_free_intercepts and not form.box.output_shape  # else it takes an LP
        if gap > self.tol and can_refit and evaluation.dual.low > -np.inf:
            refitted = evaluation.replace_intercepts(evaluation.best_intercepts)
            if (refitted_gap := refitted.bounds.compute_relative_width(form)) < gap:
                evaluation, gap = refitted, refitted_gap
        if (
            not self.has_incumbent
            or gap < self.gap
            or gap <= self.tol
            or (gap == self.gap and evaluation.dual.low > self.incumbent.dual.low)
        ):
            self.incumbent, self.gap, self.has_incumbent = evaluation, gap, True
        return evaluation


def _bound_rank(model: Formulation) -> int:
    """An upper bound on the rank of K, from the shape of the data."""
    kernel, (row_count, feature_count) = model.space.kernel, model.X.shape
    if isinstance(kernel, Polynomial):
        variable_count = feature_count + bool(kernel.coef0)
        return min(row_count, math.comb(variable_count + kernel.degree - 1, kernel.degree))
    return min(row_count, feature_count) if kernel.linear else row_count


def _select_solver(form: StandardForm) -> str:
    if not form.space.kernel.linear:
        return "smo"
    X = form.space.points.X
    max_unknowns = 2 * len(form.box.t) + SETTINGS.extra_interior_unknowns
    if X.shape[1] * form.box.outputs <= min(SETTINGS.max_auto_interior_unknowns, max_unknowns):
        return "interior"
    is_large = len(form.space) >= SETTINGS.min_coordinate_rows
    return "coordinate" if is_large and sparse.issparse(X) and not form.box.output_shape else "smo"
