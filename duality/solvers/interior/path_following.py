"""Mehrotra's predictor-corrector method for the standard form with explicit features Φ.

    max  tᵀβ − ½‖Φᵀcoef‖² − ½ Σ ridge_v β_v²    subject to  0 ≤ α = sign·β ≤ cap,  Aβ = Δ

With u = cap − α, the surplus s and the slack ξ, it follows α·s = u·ξ = μ down to 0, subject to
w = Φᵀcoef, Aβ = Δ and sign·e = ξ − s. The multipliers are eliminated from each Newton system, which
leaves one unknown per feature and intercept: a step costs O(nd²), and the number of steps barely
depends on the scale of the data.

A large problem starts on the rows that `solve_smoothed_primal` finds near the margin, and removes
more as they converge to a bound. The result is then checked on all rows.
"""

import copy
import math
from collections.abc import Iterator

import numpy as np

from duality.results.status import SolverStatus
from duality.solvers.interior import newton_step
from duality.solvers.interior.design_matrix import DesignMatrix
from duality.solvers.interior.newton_step import ALPHA, HAS_CAP, HAS_WIDTH, RIDGE, THETA, E
from duality.solvers.interior.smoothing import solve_smoothed_primal
from duality.solvers.iterate import TINY, Iterate, assign_active_bounds
from formulations._runtime.thread_pool import report_progress
from formulations.arrays import Array, Matrix
from formulations.kernels.row_matrix import sparsify_matrix
from formulations.standard import StandardForm

MAX_SPARSE_DENSITY = 0.15  # below this fraction of nonzeros, sparse Newton systems are faster
MAX_STEPS = 150
STEP_FRACTION = 0.995  # of the distance to the boundary
PROXIMAL_WEIGHT = 1e-14  # times K_vv: bounds θ, so that the small terms are not lost to rounding
MIN_MAGNITUDE = 1e-14  # of the objective, relative to its characteristic scale
MAX_MULTIPLIER = 1e100  # beyond this, the path diverges
# Relative errors. Above the first, the error need not fall monotonically. Above the second, it may
# rise for `MAX_UNIMPROVED_STEPS` steps. Below the third, a path that stalls has converged.
MONOTONE_ERROR, ROUNDING_ERROR, ACCEPTABLE_ERROR = 1e-3, 1e-8, 1e-6
MAX_UNIMPROVED_STEPS = 4
# A multiclass path is expensive to restart, and the polish frees a few wrongly fixed variables.
MAX_POLISHED_COUNT, MAX_POLISHED_ERROR = 10, 1e-4

# Starting on the rows near the margin.
MIN_SMOOTHING_ROWS = 700
BAND_FACTOR = 1.2  # a row is a candidate if |e| is within this many smoothing bands
BAND_TO_ERROR_RATIO = 5  # the smoothed v gives e to within the band divided by this
MAX_CANDIDATE_FRACTION = 0.6  # with more candidates, a restart uses all rows
# Shrinking: fixing the rows that have converged to a bound. An attempt shrinks once its relative
# error is below its entry here, so 0 disables that.
SMOOTHED_SHRINK_ERRORS, COLD_SHRINK_ERROR, RETRY_SHRINK_ERROR = (3, 0, 0, 0), 0.3, 0.01
MIN_COLD_SHRINK_ROWS, MIN_SHRINK_ROWS = 2000, 250
SPARE_ROWS = 10  # retained beyond twice the number of features
MAX_RETAINED_FRACTION = 0.75  # of the rows; with more, copying them saves no time
DF_FACTOR, MEAN_DF_FACTOR = 2, 6  # a row is retained if |e| is within this sum of |df| and mean|df|
MAX_BOUND_DISTANCE = 0.1  # or if β is farther from its bound than this times min(cap, max α)


def run_interior_point(
    form: StandardForm, Phi: Matrix, tol: float, start: Array | None = None
) -> Iterate:
    """Run until the estimated relative gap is `tol`, then put the multipliers on their bounds.

    `Phi` is a factor with ΦΦᵀ = K, and `start` is v = (w, b) of a similar problem.
    """
    box, Z = form.box, DesignMatrix(form, sparsify_matrix(Phi, MAX_SPARSE_DENSITY))
    is_candidate = np.zeros(len(box.t), dtype=bool)
    for path, shrink_error in _generate_attempts(Z, start, is_candidate):
        status = path.run_steps(tol, shrink_error)
        beta, e = path.fixed_beta, form.equalities.subtract_row_multipliers(box.t - Z @ path.v)
        gaps = np.maximum((box.hi - beta) * e, (box.lo - beta) * e)
        gaps[path.variables] = 0
        violators = np.flatnonzero(gaps > 0)
        is_candidate[violators] = True
        can_polish = box.output_shape and len(violators) <= MAX_POLISHED_COUNT
        max_gap = (MAX_POLISHED_ERROR if can_polish else tol) * path.magnitude
        if status is SolverStatus.CONVERGED and gaps[violators].sum() <= max_gap:
            break
    beta[path.variables], rows = path.round_multipliers(), None
    if len(path.variables) < len(beta):
        rows = np.bincount(box.row[np.append(path.variables, violators)]).nonzero()[0]
    w, b = np.split(path.v, [Z.feature_count])
    w = w.reshape(len(w), *box.output_shape)
    return Iterate(beta, b.ravel(), w, status, path.steps, candidate_rows=rows)


def _generate_attempts(
    Z: DesignMatrix, start: Array | None, is_candidate: Array
) -> Iterator[tuple[CentralPath, float]]:
    """Paths on more and more rows, each with the relative error below which it may shrink.

    The caller marks in `is_candidate` the variables that an attempt fixed at the wrong bound.
    """
    if len(Z.form.space) >= MIN_SMOOTHING_ROWS and (estimate := solve_smoothed_primal(Z, start)):
        v, e, band = estimate
        is_candidate |= np.abs(e) <= BAND_FACTOR * band
        for shrink_error in SMOOTHED_SHRINK_ERRORS:
            candidate_count = np.count_nonzero(is_candidate)
            if candidate_count > len(is_candidate) * MAX_CANDIDATE_FRACTION and not shrink_error:
                break
            yield CentralPath.from_candidates(Z, is_candidate, v, e, band), shrink_error
            if np.count_nonzero(is_candidate) == candidate_count and not shrink_error:
                break
    if len(Z.form.space) >= MIN_COLD_SHRINK_ROWS:
        yield (path := CentralPath(Z)), COLD_SHRINK_ERROR
        if not path.checkpoint:
            return
        yield (path := path.checkpoint), RETRY_SHRINK_ERROR
        if path.checkpoint:
            yield path.checkpoint, 0
            return
    yield CentralPath(Z), 0


class CentralPath:
    """The iterate: v, and the arrays of `newton_step` for the `variables` that are not fixed."""

    def __init__(self, Z: DesignMatrix, v: Array | None = None, error: float = 0.0) -> None:
        """Start in the middle of the box, or on the central path for a v whose e has `error`."""
        form, box, m = Z.form, Z.form.box, len(Z.form.box.t)
        self.Z, self.steps, self.magnitude = Z, 0, 1.0
        self.variables, self.fixed_beta, self.fixed_objective = np.arange(m), np.zeros(m), 0.0
        self.checkpoint: CentralPath | None = None  # the last iterate before any shrinking
        has_width = box.width > 0
        # In a multiclass row, the cap of the true class implies those of the others.
        has_cap = has_width & np.isfinite(box.width) & box.has_slack
        self.v = Z.build_initial_point() if v is None else v
        e = box.t - Z @ self.v
        violation, (value_scale, multiplier_sum) = box.sign * e, form.characteristic_scales
        if v is None:
            s, xi = np.maximum(-violation, 0) + value_scale, np.maximum(violation, 0) + value_scale
            alpha = np.where(has_width & np.isfinite(box.width), box.width / 2, multiplier_sum)
            alpha = np.where(box.has_slack | box.hard, alpha, alpha / max(box.outputs - 1, 1))
        else:
            root = np.sqrt(violation * violation + 4 * error * error)
            s, xi = error + (root - violation) / 2, error + (root + violation) / 2
            alpha = box.width * error / s
        u = np.where(has_cap, box.width - alpha, 1.0)
        self.x = np.array([np.where(has_width, alpha, 1.0), u, s * has_width, xi * has_cap, e])
        ridge = box.zeros if box.ridge is None else np.where(has_width, box.ridge, 0)
        diagonal = box.spread_rows(form.space.diagonal) + form.intercept.kernel_shift
        proximal = PROXIMAL_WEIGHT * diagonal + ~has_width
        self.data = np.array([box.sign, has_width, has_cap, ridge, proximal, box.t], dtype=float)
        self._allocate_work()

    @classmethod
    def from_candidates(
        cls, Z: DesignMatrix, is_candidate: Array, v: Array, e: Array, band: float
    ) -> CentralPath:
        """A path on the candidates' rows. The sign of e selects the bound of each other row."""
        box = Z.form.box
        beta = box.lo + box.width * (e > 0)
        restricted, variables = Z.restrict_rows(np.flatnonzero(box.sum_by_row(is_candidate)), beta)
        path = cls(restricted, v, band / BAND_TO_ERROR_RATIO)
        path.variables, path.fixed_beta, path.fixed_objective = variables, beta, box.t @ beta
        return path

    def _allocate_work(self) -> None:
        self.work = np.empty((newton_step.WORK_ROWS, len(self.variables)))
        self.bound_count = int(np.count_nonzero(self.data[HAS_WIDTH : HAS_CAP + 1]))

    @property
    def beta(self) -> Array:
        return self.Z.form.box.sign * self.x[ALPHA] * self.data[HAS_WIDTH]

    def compute_residual(self, beta: Array) -> Array:
        """The residuals of Φᵀcoef = w and of the groups' equalities, in the shape of v."""
        return self.Z.multiply_transpose(beta) - self.Z.regulariser * self.v - self.Z.rhs

    def round_multipliers(self) -> Array:
        """β on its active bounds, with the free entries corrected to reduce `compute_residual`."""
        Z, box = self.Z, self.Z.form.box
        beta = assign_active_bounds(Z.form, self.beta, self.x[E] - self.data[RIDGE] * self.beta)
        newton_step.prepare_step(self.x, self.data, self.work, Z.output_count)
        theta = self.work[THETA] * box.find_free(beta)
        if (solve := Z.factorise_newton_matrix(theta)) is None:
            return beta
        corrected = beta
        if box.output_shape:  # first restore the equality of each row
            excess = box.sum_by_row(beta).sum(axis=1) / (box.sum_by_row(theta).sum(axis=1) + TINY)
            corrected = beta - theta * box.spread_rows(excess)
        change = Z @ solve(self.compute_residual(corrected))
        newton_step.multiply_theta(theta, change, Z.output_count)
        corrected = np.clip(corrected - change, box.lo, box.hi)
        before, after = (np.abs(self.compute_residual(x)).max() for x in (beta, corrected))
        return corrected if after < before else beta

    def run_steps(self, tol: float, shrink_error: float) -> SolverStatus:
        """Step until the estimated relative error is `tol`, and shrink below `shrink_error`.

        A path that stalls returns to its best iterate.
        """
        best_state, best_error = dict(vars(self)), np.inf
        min_magnitude = MIN_MAGNITUDE * math.prod(self.Z.form.characteristic_scales)
        while self.steps < MAX_STEPS:
            Z, w = self.Z, (self.Z.regulariser * self.v).ravel()
            gap, infeasibility, linear_term, quadratic_term = newton_step.prepare_step(
                self.x, self.data, self.work, Z.output_count
            )
            norm2 = w @ w
            self.magnitude = max(abs(self.fixed_objective + linear_term - norm2 / 2), min_magnitude)
            residual = abs(quadratic_term - norm2 - Z.rhs.ravel() @ self.v.ravel())
            error = (gap + infeasibility + residual) / self.magnitude
            if error <= best_error or error > MONOTONE_ERROR:
                best_state, best_error = dict(vars(self)), error
            # Fixed rows increase the magnitude, but do not help to identify the free variables.
            if error <= tol * len(self.variables) / len(self.fixed_beta):
                return SolverStatus.CONVERGED
            report_progress("Interior point: step %d, gap %.1e", self.steps, error)
            max_unimproved = MAX_UNIMPROVED_STEPS if best_error > ROUNDING_ERROR else 0
            has_stalled = self.steps > best_state["steps"] + max_unimproved
            has_diverged = not self.x[ALPHA].max() < MAX_MULTIPLIER
            if has_stalled or has_diverged or (df := self.take_step(gap)) is None:
                vars(self).update(best_state)
                is_acceptable = best_error < ACCEPTABLE_ERROR
                return SolverStatus.CONVERGED if is_acceptable else SolverStatus.STALLED
            min_rows = max(MIN_SHRINK_ROWS, 2 * Z.feature_count)
            if error < shrink_error and len(Z.form.space) > min_rows:
                self.remove_inactive_rows(df)
        return SolverStatus.ITERATION_LIMIT

    def take_step(self, gap: float) -> Array | None:
        """Returns the change of f in a full step, or None if the Newton matrix is indefinite."""
        Z, arrays = self.Z, (self.x, self.data, self.work)
        if (solve := Z.factorise_newton_matrix(self.work[THETA])) is None:
            return None

        def compute_direction() -> tuple[Array, Array, float, float]:
            newton_step.compute_target_multipliers(*arrays, Z.output_count)
            dv = solve(self.compute_residual(self.work[newton_step.TARGET_BETA]))
            df = Z @ dv
            max_length, second_order = newton_step.complete_direction(*arrays, df, Z.output_count)
            return dv, df, max_length, second_order

        _, _, max_length, second_order = compute_direction()
        t = min(1.0, max_length)
        predicted_gap = np.float64(gap * (1 - t) + t * t * second_order)
        mu = (predicted_gap / gap) ** 3 * gap / self.bound_count
        newton_step.set_corrector_targets(*arrays, mu, t)
        dv, df, max_length, _ = compute_direction()
        t = min(1.0, STEP_FRACTION * max_length)
        self.v, self.x, self.steps = self.v + t * dv, np.empty_like(self.x), self.steps + 1
        newton_step.apply_step(*arrays, df, t, self.x)
        return df

    def remove_inactive_rows(self, df: Array) -> None:
        """Fix at their bounds the rows whose distance to the margin is large beside the step df."""
        Z, form, box = self.Z, self.Z.form, self.Z.form.box
        if box.ridge is not None:
            return
        e, step_size = form.equalities.subtract_row_multipliers(self.x[E]), np.abs(df)
        is_retained = np.abs(e) <= DF_FACTOR * step_size + MEAN_DF_FACTOR * step_size.mean()
        if np.count_nonzero(is_retained) > MAX_RETAINED_FRACTION * len(e) and not box.output_shape:
            return
        bound, scale = np.where(e > 0, box.hi, box.lo), np.minimum(box.width, self.x[ALPHA].max())
        is_retained |= ~(np.abs(bound - self.beta) <= MAX_BOUND_DISTANCE * scale)
        counts = np.bincount(box.row, is_retained * self.data[HAS_WIDTH], box.row_count)
        if box.output_shape:  # the variable with e = 0 only balances the others of its row
            counts, bound = counts - 1, np.where(e == 0, 0, bound)
            bound = np.where(e == 0, -box.spread_rows(box.sum_by_row(bound).sum(axis=1)), bound)
        rows = np.flatnonzero(counts > 0)
        if not 2 * Z.feature_count + SPARE_ROWS < len(rows) < MAX_RETAINED_FRACTION * len(counts):
            return
        self.checkpoint = self.checkpoint or copy.copy(self)
        self.Z, retained = Z.restrict_rows(rows, bound)
        self.fixed_beta = self.fixed_beta.copy()
        self.fixed_beta[self.variables] = bound
        self.fixed_objective += box.t @ bound
        self.variables = self.variables[retained]
        self.x, self.data = self.x.take(retained, axis=1), self.data.take(retained, axis=1)
        self._allocate_work()
