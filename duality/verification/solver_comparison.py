"""Run each solver on a formulation, and check its answer against the proven optimum."""

from dataclasses import replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from duality.bounds import formulation_kkt
from duality.bounds.arithmetic import Float64Arithmetic
from duality.bounds.candidate import Candidate
from duality.bounds.candidate_checker import describe_residual
from duality.bounds.evaluation import PointEvaluation, evaluate_candidate, evaluate_factor_weights
from duality.bounds.kkt_residuals import DUAL, KKT, PRIMAL, STATIONARITY, Residual
from duality.driver.solution import Solution
from duality.driver.solve_driver import SolveDriver
from duality.driver.stages import FLOAT_STAGES, Refinement, run_stages
from duality.results.status import SolverStatus
from duality.solvers import scaled_backends
from duality.solvers.active_set import ActiveSetArithmetic, polish_iterate
from duality.solvers.backends import BACKEND_NAMES, BackendResult
from duality.solvers.iterate import Iterate, assign_active_bounds
from duality.solvers.reduced_problem import ReducedProblem
from duality.solvers.scaled_backends import ProblemScales
from duality.verification.run import Run, Side
from formulations.arrays import Array, to_dense, to_floats

MAX_CVXPY_ROWS = 1500  # with a dense kernel; CVXPY's time grows as rows × rank²
MAX_CVXPY_VARIABLES = 30_000
REDUCED_VARIABLES, MIN_REDUCED_ROWS = 600, 50
SMO_MARGIN = 1000  # SMO's target gap is this much below `tol`
# SMO can need millions of steps on unscaled data. With more variables than this, it must reach
# the trial gap within a fixed number of steps plus some for each variable.
MAX_UNLIMITED_SMO_VARIABLES = 3000
SMO_TRIAL_GAP, SMO_TRIAL_STEPS, SMO_TRIAL_STEPS_PER_VARIABLE = 1e-4, 50_000, 5
CORRECTION_ROUNDS = 10  # of the polish that corrects a back end's α
TINY = np.finfo(float).tiny  # avoids a division by the size of an all-zero feature


class SolverComparison:
    """Errors are relative to the optimum's `magnitude`, `value_scale` and `multiplier_scale`.

    `reduced` is the problem on the rows near the margin, if the whole is too large for CVXPY.
    """

    def __init__(self, optimum: Solution, tol: float) -> None:
        self.optimum, self.tol = optimum, tol
        self.model = scaled_backends.centre_model(optimum.model)
        self.form = form = self.model.form
        evaluation, self.value = optimum.evaluation, float(optimum.value)
        self.magnitude = float(optimum.certificate.bounds.compute_magnitude(evaluation.form))
        self.value_scale, self.multiplier_scale = (
            evaluation.value_scale,
            evaluation.multiplier_scale,
        )
        self.beta, self.f, self.b = map(
            to_floats, (evaluation.submitted, evaluation.values.f, evaluation.b)
        )
        self.reduced = None
        max_rank = int((MAX_CVXPY_ROWS**3 / len(self.beta) / form.box.outputs) ** 0.5)
        if len(self.beta) > MAX_CVXPY_VARIABLES or (
            self.model.rows > max_rank and form.space.compute_factor(max_rank) is None
        ):
            self.reduced = ReducedProblem(form, self.beta, self._select_margin_rows())

    def _select_margin_rows(self) -> Array:
        box, distances = self.form.box, np.abs(self.optimum.evaluation.slacks)
        if box.output_shape:  # one variable of each row has a slack of 0 by definition
            distances = np.sort(box.sum_by_row(distances), axis=1)[:, 1]
        else:
            distances = distances.reshape(-1, self.model.rows).min(axis=0)
        distances[self.model.weights == 0] = np.inf
        row_count = REDUCED_VARIABLES * self.model.rows // len(box.t) * min(box.outputs, 2)
        rows = np.argsort(distances, kind="stable")[: max(row_count, MIN_REDUCED_ROWS)]
        for members in self.form.equalities.members:  # each intercept needs a bound on both sides
            for can_move in (self.beta < box.hi, self.beta > box.lo):
                candidates = box.row[members][can_move[members]]
                rows = np.append(rows, candidates[np.argsort(distances[candidates])[:2]])
        return np.unique(rows)

    @cached_property
    def problems(self) -> dict[Side, cp.Problem]:
        source = self.reduced or self.model
        return {Side.PRIMAL: source.primal(), Side.DUAL: source.dual()}

    def _compute_scales(self, side: Side) -> ProblemScales:
        norm = (self.magnitude / self.form.scale) ** 0.5
        if side is Side.DUAL:
            factor = 1 if self.reduced else self.form.box.alpha_scale
            return ProblemScales(self.magnitude, self.multiplier_scale * factor, {}, norm * factor)
        Phi = self.reduced.Phi if self.reduced else self.model.features()
        w = np.minimum(norm, self.value_scale / (to_dense(abs(Phi).max(axis=0)).ravel() + TINY))
        w = w[:, None] if self.form.box.output_shape and not self.reduced else w
        return ProblemScales(self.magnitude, self.value_scale, {"w": w, "a": w}, norm)

    def run_backend(self, side: Side, backend: str) -> Run:
        result = scaled_backends.solve_scaled_problem(
            self.problems[side], backend, self._compute_scales(side)
        )
        run = Run(side, BACKEND_NAMES[backend], result.status, is_accurate=result.is_accurate)
        if not result.values:
            return replace(run, faults=[result.status.describe()])
        run = self._check_value(run, result.value)
        if self.reduced:
            return self._check_dual_point(run, self._read_reduced_point(self.reduced, side, result))
        if not self._has_expected_variables(side, result):
            return run
        if side is Side.PRIMAL:
            return self._check_primal_point(run, result)
        beta, b = scaled_backends.read_dual_point(self.model, result)
        return self._check_dual_point(run, Candidate(beta, intercept=b))

    def run_smo(self) -> Run:
        evaluation, status, is_polished = self.optimum.evaluation, self.optimum.status, True
        if self.optimum.solver != "smo":
            driver, start = SolveDriver(self.model, self.tol / SMO_MARGIN, "smo"), None
            if len(self.beta) > MAX_UNLIMITED_SMO_VARIABLES:
                max_steps = SMO_TRIAL_STEPS + SMO_TRIAL_STEPS_PER_VARIABLE * len(self.beta)
                start = driver.run_first_order(None, SMO_TRIAL_GAP, max_steps)
            if start is not None and start.status is not SolverStatus.CONVERGED:
                evaluation, status, is_polished = (
                    driver.update_incumbent(start),
                    start.status,
                    False,
                )
            else:
                run_stages(Refinement(driver, driver.run_solver(start)), FLOAT_STAGES)
                evaluation, status = driver.incumbent, driver.status
        run = Run(Side.SMO, "SMO + polish" if is_polished else "SMO", status)
        return self._check_point(self._check_value(run, evaluation.dual.midpoint), evaluation)

    def _has_expected_variables(self, side: Side, result: BackendResult) -> bool:
        """Whether the problem has the names and shapes by which its point is read."""
        values, variable_count = result.values, len(self.beta)
        if side is Side.DUAL:
            size = sum(value.size for value in values.values())
            return size == variable_count and values.keys() <= {"alpha", "alpha_star", "T"}
        w = values.get("w", values.get("a", np.zeros(())))
        count = sum(np.size(result.multipliers.get(name, ())) for name in self.model.constraints)
        expected_count = variable_count - (self.model.rows if self.form.box.output_shape else 0)
        return w.shape[:1] == self.model.features().shape[1:] and count == expected_count

    def _read_reduced_point(
        self, reduced: ReducedProblem, side: Side, result: BackendResult
    ) -> Candidate:
        scale, count = self.form.scale, self.form.equalities.count
        if side is Side.PRIMAL:
            alpha, b = result.multipliers["margin"] / scale, result.values.get("b")
        else:
            alpha, b = (
                result.values["alpha"],
                result.multipliers["balance"] / scale if count else None,
            )
        return Candidate(
            reduced.expand_multipliers(alpha), b=b[:count] if b is not None and count else None
        )

    def _check_value(self, run: Run, value: float) -> Run:
        error = abs(value - self.value) / self.magnitude
        faults = [] if error <= self.tol else [f"the value is off by {error:.2g}"]
        return replace(run, value=value, error=error, faults=faults)

    def _check_primal_point(self, run: Run, result: BackendResult) -> Run:
        model, box, values = self.model, self.form.box, result.values
        alpha = np.concatenate([result.multipliers[name] for name in model.constraints])
        if box.output_shape:  # a row has no constraint against its true class
            alpha, margin_multipliers = np.zeros(len(box.t)), alpha
            alpha[box.sign < 0] = margin_multipliers
        Phi, w = model.features(), values["w" if "w" in values else "a"]
        b = -values["rho"] if "rho" in values and "b" not in values else values.get("b")
        candidate = Candidate(box.convert_from_alpha(alpha), intercept=b, R2=values.get("R2"))
        evaluation = evaluate_factor_weights(model, candidate, w)
        residuals = [
            r for r in formulation_kkt.compute_kkt_residuals(evaluation) if r.condition != PRIMAL
        ]
        for label, sizes in result.violations.items():
            rows = np.arange(sizes.size) * model.rows // sizes.size
            residuals.append(Residual.from_sizes(PRIMAL, label, sizes, rows))
        residuals.append(formulation_kkt.check_w_stationarity(w, Phi, evaluation.coef))
        return self._check_point(
            run, evaluation, residuals + self._check_slack_multipliers(result, evaluation)
        )

    def _check_slack_multipliers(
        self, result: BackendResult, evaluation: PointEvaluation
    ) -> list[Residual]:
        """α + μ = C and μ ≥ 0, if the primal has one constraint labelled "slack…" for each ξ."""
        box = self.form.box
        arrays = [mu for label, mu in result.multipliers.items() if label.startswith("slack")]
        if not arrays or box.ridge is not None or sum(map(np.size, arrays)) != box.has_slack.sum():
            return []
        mask, mu = box.has_slack & (box.cap > 0), np.zeros(len(box.t))
        mu[box.has_slack] = np.concatenate(arrays)
        ratios = (box.sign * evaluation.submitted * box.alpha_scale + mu)[mask] / box.cap[mask]
        return [
            Residual.from_sizes(STATIONARITY, "xi", np.abs(1 - ratios), box.row[mask]),
            Residual.from_sizes(DUAL, "slack", -mu[mask] / box.cap[mask], box.row[mask]),
        ]

    def _check_dual_point(self, run: Run, candidate: Candidate) -> Run:
        """Rebuilding f from α loses digits on unscaled data. So a point with the right value may
        be corrected on its own free set first, by no more than the tolerance.
        """
        form, evaluation = self.form, evaluate_candidate(self.model, candidate, Float64Arithmetic())
        uncorrected = self._check_point(run, evaluation)
        if uncorrected.ok or not run.ok:
            return uncorrected
        b = evaluation.b[: form.equalities.count]
        e = form.box.t - form.box.spread_rows(self.f) - form.equalities.spread_intercepts(self.b)
        start = Iterate(assign_active_bounds(form, evaluation.submitted, e), b)
        point = polish_iterate(ActiveSetArithmetic(form), start, max_rounds=CORRECTION_ROUNDS)
        correction = float(np.abs(point.beta - evaluation.submitted).max() / self.multiplier_scale)
        if not correction <= self.tol**0.5:
            return uncorrected
        candidate = Candidate(point.beta, w=point.w, b=point.b if len(b) else None)
        evaluation = evaluate_candidate(self.model, candidate, Float64Arithmetic())
        corrected = self._check_point(replace(run, polished=correction), evaluation)
        return corrected if corrected.ok else uncorrected

    def _check_point(
        self, run: Run, evaluation: PointEvaluation, residuals: list[Residual] | None = None
    ) -> Run:
        point_tol = self.tol**0.5  # the error of a point is the root of that of its value
        kkt = KKT(residuals or formulation_kkt.compute_kkt_residuals(evaluation), point_tol)
        f_scale = max(self.value_scale, np.abs(self.f).max())
        dual_error = abs(evaluation.dual.midpoint - self.value) / self.magnitude
        f_error = float(np.abs(to_floats(evaluation.values.f) - self.f).max() / f_scale)
        b_error = None
        if self.form.equalities.count and not self.form.intercept.radius_cost:  # else R = 0
            b_error = self._measure_intercept_distance(to_floats(evaluation.b)) / f_scale
        checks = [
            ("the dual value of the multipliers", dual_error, self.tol),
            ("the decision function", f_error, point_tol),
            # Where the objective is nearly flat in b, the KKT conditions are the fairer test.
            ("the intercept", b_error or 0, np.inf if kkt.ok else point_tol),
        ]
        faults = [
            f"{name} is off by {error:.2g}" for name, error, tol in checks if not error <= tol
        ]
        faults = [*run.faults, *faults, *map(describe_residual, kkt.violated[:1])]
        return replace(
            run,
            kkt=kkt,
            faults=faults,
            multipliers_error=dual_error,
            decision_error=f_error,
            b_error=b_error,
        )

    def _measure_intercept_distance(self, b: Array) -> float:
        """The distance of `b` from the optimal intercepts."""
        optimum = self.optimum.evaluation
        equalities, e = (
            optimum.form.equalities,
            optimum.e - optimum.form.box.apply_ridge(optimum.beta),
        )
        low, high = to_floats(equalities.compute_intercept_ranges(optimum.submitted, e)).T
        b, optimal_b = (x - equalities.get_common_shift(x) for x in (b, self.b))
        distances = np.maximum(np.minimum(low, optimal_b) - b, b - np.maximum(high, optimal_b))
        return float(distances.max(initial=0))
