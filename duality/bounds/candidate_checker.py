"""The verdict on each part of a candidate: "pass" and "fail" each need a proof.

docs/accuracy.md states the rules. `candidate_tolerances` has the allowances for rounding.
"""

from dataclasses import dataclass, replace

import numpy as np

from duality.bounds import formulation_kkt
from duality.bounds.candidate_tolerances import INPUT_ROUNDING, CandidateTolerances
from duality.bounds.evaluation import CandidateEvaluation
from duality.bounds.interval import MAX_RATIO, Interval
from duality.bounds.kkt_residuals import KKT, PRIMAL, Residual
from duality.results.base import format_value
from duality.results.verdict import CheckOutcome
from formulations.arrays import UNIT_ROUNDOFF, Array, to_floats

MAX_ZERO_WIDTH = 1e-9  # if a solve leaves bounds around 0 of at most this relative width, p* = 0
INTERCEPT_ROUNDING = 2 * UNIT_ROUNDOFF  # relative: the optimal b, rounded to a float
MAX_W_DISTANCE = 1e100  # so that its product with ‖Φ(x)‖ is finite
INTERCEPT_EXCESS_RATIO = 4  # b is the cause if the best b reduces the primal excess by this factor


@dataclass(frozen=True)
class ReferenceOptimum:
    """The result of our own solve of the same problem."""

    bounds: Interval
    evaluation: CandidateEvaluation


def describe_residual(residual: Residual) -> str:
    rows = f", worst in row {', '.join(map(str, residual.worst))}" if residual.worst else ""
    return f"{residual.condition} ({residual.name}) is off by {residual.size:.2g}{rows}"


class CandidateChecker:
    """Decides if `evaluation` is within the relative `tol` of p*. `optimum` narrows the bounds."""

    def __init__(
        self, evaluation: CandidateEvaluation, tol: float, optimum: ReferenceOptimum | None
    ) -> None:
        self.evaluation, self.tol, self.optimum = evaluation, tol, optimum
        self.candidate, self.form = evaluation.candidate, evaluation.form
        self.bounds, beta = evaluation.bounds, evaluation.beta
        if optimum:
            self.bounds &= optimum.bounds
            if optimum.evaluation.dual.low > evaluation.dual.low:
                beta = optimum.evaluation.beta
        self.tolerances = CandidateTolerances(evaluation, tol, self.bounds, np.abs(to_floats(beta)))

    def check_parts(self) -> dict[str, CheckOutcome]:
        """The `parts` of a `Certificate`."""
        candidate, parts = self.candidate, {}
        if candidate.beta is not None:
            parts["multipliers"] = self._check_multipliers()
        if candidate.w is not None:
            parts["w"] = self._check_w()
        if not candidate.has_intercept:
            return parts
        if not self.form.intercept.is_present:
            if candidate.intercept is not None and np.any(candidate.intercept):
                reason = "this problem has no intercept, but b ≠ 0"
                return parts | {"intercept": CheckOutcome("fail", reason)}
            if candidate.w is not None or candidate.intercept is None:
                return parts
        return parts | self._check_decision_function(parts)

    def _check_multipliers(self) -> CheckOutcome:
        evaluation, bounds, dual = self.evaluation, self.bounds, self.evaluation.dual
        scale = evaluation.multiplier_scale
        residuals = formulation_kkt.check_multiplier_feasibility(evaluation, scale)
        if violated := KKT(residuals, self.tol).violated:
            reason = f"the multipliers are infeasible: {describe_residual(violated[0])}"
            return CheckOutcome("fail", reason)
        min_distance = bounds.low - dual.high - self.tolerances.bound_dual_rounding()
        distance = Interval(min_distance, bounds.high - dual.low)
        outcome = self._check_distance(distance, "the dual value of the multipliers")
        return self._append_worst_residual(outcome) if outcome.verdict == "fail" else outcome

    def _check_w(self) -> CheckOutcome:
        """w passes if some intercept makes it optimal, and fails if none can."""
        evaluation, candidate = self.evaluation, self.candidate
        if self.form.intercept.kernel_shift:
            if candidate.has_intercept or candidate.beta is not None:
                return self._check_primal(evaluation.b, "the primal value of w and its penalised b")
            return CheckOutcome("undecided", "a penalised intercept is part of w: pass b too")
        if not self.form.equalities.count:
            return self._check_primal(evaluation.best_intercepts, "the primal value of w")
        if (
            candidate.has_intercept
            and (outcome := self._check_primal(evaluation.b)).verdict == "pass"
        ):
            return outcome
        subject = "the primal value of w with its best intercept"
        outcome = self._check_primal(evaluation.best_intercepts, subject)
        if outcome.verdict == "pass" or self.form.box.hard.any():
            return outcome
        if self.optimum:
            optimal_b = evaluation.arithmetic.convert_array(self.optimum.evaluation.b)
            if (outcome := self._check_primal(optimal_b, subject)).verdict == "pass":
                return outcome
        relaxation = self.tolerances.compute_rounding_tolerance(with_intercept=False)
        return self._check_excess(Interval(evaluation.bound_over_intercepts(relaxation)), subject)

    def _check_decision_function(self, parts: dict[str, CheckOutcome]) -> dict[str, CheckOutcome]:
        """The outcome of the candidate with its intercept, under the name of the part at fault."""
        outcome, checker = self._check_primal(self.evaluation.b), self
        may_pass_by_kkt = self.candidate.w is None and parts["multipliers"].verdict != "fail"
        if outcome.verdict != "pass" and may_pass_by_kkt:
            outcome, checker = self._check_by_kkt(outcome)
        if outcome.verdict != "fail" and self.form.intercept.is_radius:
            radius_outcome = self._check_radius()
            outcome = outcome if radius_outcome.verdict == "pass" else radius_outcome
        has_intercept = self.form.intercept.is_present
        if outcome.verdict != "fail":
            return {"intercept" if has_intercept else "decision function": outcome}
        fails_with_optimal_w = checker is not self
        if has_intercept and (fails_with_optimal_w or self._is_only_intercept_wrong(parts)):
            subject = "the multipliers are" if self.candidate.w is None else "w is"
            return {"intercept": checker._explain_wrong_intercept(outcome, subject)}
        return {"decision function": self._append_worst_residual(outcome)}

    def _check_by_kkt(self, primal: CheckOutcome) -> tuple[CheckOutcome, CandidateChecker]:
        """Check (α, b) whose `primal` outcome is not a pass.

        Multipliers within `tol` in value determine the function only to about √tol. So the KKT
        conditions may excuse a primal error up to √tol, but never one that is proven larger.
        The checker returned is `self`, unless b fails even with the optimal w.
        """
        coarse = self._check_primal(self.evaluation.b, tol=self.tol**0.5)
        if coarse.verdict != "fail" and self._satisfies_kkt(self.evaluation.b):
            verdicts = {coarse.verdict, self._check_relaxed_primal().verdict}
            if verdicts == {"pass"}:
                reason = "the intercept and the multipliers meet the KKT conditions"
                return CheckOutcome("pass", reason), self
            if "fail" not in verdicts and self.optimum is None:
                return CheckOutcome("undecided", "the bounds on p* are too wide to check b"), self
        if not self._satisfies_kkt_to_rounding():
            return primal, self
        if self.optimum is None:
            reason = "the multipliers have too few digits to determine b"
            return CheckOutcome("undecided", reason), self
        outcome, checker = self._check_intercept_at_optimum(self.optimum)
        if outcome.verdict == "fail":
            return outcome, checker
        return (primal if coarse.verdict == "fail" else outcome), self

    def _check_intercept_at_optimum(
        self, optimum: ReferenceOptimum
    ) -> tuple[CheckOutcome, CandidateChecker]:
        """The outcome and the checker of the optimal w with the candidate's intercept."""
        candidate, reference = self.candidate, optimum.evaluation
        combined = reference.replace_intercepts(candidate.b, candidate.intercept, candidate.R2)
        checker = CandidateChecker(combined, self.tol, optimum)
        rounding = INTERCEPT_ROUNDING * np.abs(self.tolerances.submitted_intercept).max()
        satisfies_kkt = checker._satisfies_kkt(combined.b, rounding)
        if satisfies_kkt and checker._check_relaxed_primal().verdict == "pass":
            return CheckOutcome("pass", "the intercept is an optimal one"), checker
        # ½‖w − w*‖² ≤ gap. The distance is doubled, since the optimal b depends on w too.
        gap = float((reference.bounds.high - reference.bounds.low) / reference.form.scale)
        w_distance = min(2 * (2 * abs(gap)) ** 0.5, MAX_W_DISTANCE)
        row_norms = self.tolerances.bound_row_norms(is_uncentred=candidate.R2 is None)
        value_error = self.form.box.spread_rows(w_distance * row_norms)
        return checker._check_primal(combined.b, value_error=value_error), checker

    def _check_radius(self) -> CheckOutcome:
        """The standard form allows R² < 0, and omits a part of the cost of R² if Σ C_i < 1."""
        evaluation, cost = self.evaluation, self.form.intercept.radius_cost
        R2, error = self.candidate.R2, 0
        if R2 is None:
            R2 = 2 * evaluation.b[0] + evaluation.values.norm2
            rounding = self.tolerances.bound_value_change(INPUT_ROUNDING, with_intercept=True)
            error = evaluation.values.norm2_error + 2 * rounding.max()
        slope = cost if R2 > 0 else 1
        low, high = slope * max(abs(R2) - error, 0), slope * (abs(R2) + error)
        if cost and R2 > error:  # the omitted cost adds to the excess of the form's objective
            low += max(evaluation.primal.low - self.bounds.high, 0)
            high += evaluation.primal.high - self.bounds.low
        outcome = self._check_distance(Interval(low, high), "the radius")
        if outcome.verdict != "fail":
            return outcome
        cause = "negative (primal feasibility)" if R2 < 0 else "not 0, as it must be when nC < 1"
        return replace(outcome, reason=f"R² = {format_value(float(R2))} is {cause}")

    def _check_primal(
        self,
        b: Array,
        subject: str = "the primal value",
        tol: float | None = None,
        value_error: Array | int = 0,
    ) -> CheckOutcome:
        """Check (w, b). C magnifies their rounding errors, so the constraints are relaxed by those.

        A pass adds Σ multiplier × relaxation to the objective, so it still bounds ‖w − w*‖.
        A fail must hold even if each decision value errs by a further `value_error`.
        """
        evaluation, box, tolerances = self.evaluation, self.form.box, self.tolerances
        outcome = self._check_excess(evaluation.bound_objective(b), subject, tol)
        if outcome.verdict == "pass":
            return outcome
        is_submitted_b = b is evaluation.b and self.candidate.has_intercept
        rounding = tolerances.compute_rounding_tolerance(with_intercept=is_submitted_b)
        relaxation = rounding + tolerances.hard_tolerance
        max_relaxation = relaxation + value_error
        refitted_b = evaluation.refit_margin(b, max_relaxation)
        low = evaluation.bound_objective(refitted_b, relaxation=max_relaxation).low
        if low == np.inf and box.hard.any():
            slack = to_floats(evaluation.compute_slacks(evaluation.compute_residuals(b)[0]))
            name = evaluation.model.constraints[0]
            residual = Residual.from_sizes(PRIMAL, name, slack * box.hard, box.row)
            return CheckOutcome("fail", describe_residual(residual), residual.size)
        penalty = float(self.form.scale) * float(tolerances.multipliers @ rounding)
        high = evaluation.bound_objective(b, relaxation=relaxation).high + penalty
        return self._check_excess(Interval(low, high), subject, tol)

    def _check_relaxed_primal(self) -> CheckOutcome:
        """Check the primal value with each constraint relaxed by the KKT tolerance.

        Residuals are per row, so they cannot detect many small multipliers with a large sum.
        """
        evaluation, tolerances = self.evaluation, self.tolerances
        rounding = tolerances.compute_rounding_tolerance(with_intercept=True)
        relaxation = rounding + tolerances.hard_tolerance + self.tol * tolerances.value_scale
        objective = evaluation.bound_objective(evaluation.b, relaxation=relaxation)
        return self._check_excess(objective, "the primal value")

    def _check_excess(
        self, value: Interval, subject: str, tol: float | None = None
    ) -> CheckOutcome:
        """Check value − p*, for an enclosure of a primal `value`."""
        low = value.low - self.bounds.high if self.bounds.high < np.inf else -np.inf
        return self._check_distance(Interval(low, value.high - self.bounds.low), subject, tol)

    def _check_distance(
        self, distance: Interval, subject: str, tol: float | None = None
    ) -> CheckOutcome:
        """Compare an enclosure of the `distance` of an objective from p* with tol·|p*|."""
        magnitude, bounds, tol = self._bound_optimum_magnitude(), self.bounds, tol or self.tol
        if magnitude.low and distance.high / magnitude.low <= tol:
            error = max(float(distance.high / magnitude.low), 0.0)
            return CheckOutcome("pass", f"{subject} is within {error:.2g} of the optimum", error)
        if magnitude.high < np.inf and distance.low / magnitude.high > tol:
            error = float(min(distance.low / magnitude.high, MAX_RATIO))
            reason = f"{subject} is off by {error:.3g} of the optimal value"
            return CheckOutcome("fail", reason, error)
        width = bounds.compute_relative_width(self.form)
        if magnitude.low and width < self.tolerances.rounding_change:
            cause = "the verdict depends on the answer's rounding errors"
        else:
            low, high = (format_value(float(end), 12) for end in (bounds.low, bounds.high))
            cause = f"p* is only known to lie in [{low}, {high}]"
        return CheckOutcome("undecided", f"{subject} cannot be decided: {cause}")

    def _bound_optimum_magnitude(self) -> Interval:
        """The denominator of relative errors: |p*|, or the scale of the data if p* = 0."""
        bounds = self.bounds
        magnitude = bounds.compute_magnitude(self.form)
        if not bounds.contains_zero:
            return Interval(magnitude, max(abs(bounds.low), abs(bounds.high)))
        if bounds.compute_relative_width(self.form) <= (MAX_ZERO_WIDTH if self.optimum else 0):
            return Interval(magnitude, magnitude)
        return Interval(0, max(magnitude, abs(bounds.low), abs(bounds.high)))  # p* may be tiny

    def _satisfies_kkt(self, b: Array, allowance: Array | float = 0.0) -> bool:
        """Whether the multipliers and b do so within `tol`, less `allowance` on each residual."""
        evaluation, value_scale = self.evaluation, self.tolerances.value_scale
        if self.form.intercept.kernel_shift:
            b_error = np.abs(to_floats(b - evaluation.best_intercepts)).max()
            if b_error > self.tol * value_scale + np.max(allowance):
                return False
        e, error = evaluation.compute_residuals(b)
        error = to_floats(error) - allowance
        return KKT(formulation_kkt.check_slackness(evaluation, e, error, value_scale), self.tol).ok

    def _satisfies_kkt_to_rounding(self) -> bool:
        """Whether rounding of the multipliers explains the violations at b and at the best b."""
        evaluation, tolerances = self.evaluation, self.tolerances
        allowance = tolerances.bound_value_change(tolerances.rounding_change, with_intercept=True)
        if not self._satisfies_kkt(evaluation.b, allowance):
            return False
        allowance = tolerances.bound_value_change(tolerances.rounding_change, with_intercept=False)
        return self._satisfies_kkt(evaluation.best_intercepts, 2 * allowance)  # the best b errs too

    def _is_only_intercept_wrong(self, parts: dict[str, CheckOutcome]) -> bool:
        if "w" in parts:
            return parts["w"].verdict == "pass"
        if parts["multipliers"].verdict != "pass":
            return False
        # Far from the origin, a small error in the multipliers makes even the optimal b fail.
        if self.optimum and self._check_intercept_at_optimum(self.optimum)[0].verdict == "pass":
            return False
        evaluation, lower = self.evaluation, self.bounds.low
        if self._satisfies_kkt(evaluation.best_intercepts):
            return True
        min_excess = evaluation.bound_objective(evaluation.best_intercepts).high - lower
        return bool(evaluation.primal.low - lower > INTERCEPT_EXCESS_RATIO * min_excess)

    def _explain_wrong_intercept(self, outcome: CheckOutcome, subject: str) -> CheckOutcome:
        evaluation, form = self.evaluation, self.form
        b = form.equalities.get_function_intercept(evaluation.best_intercepts)
        if self.candidate.R2 is None:
            name, best = "b", b - evaluation.displacement
        else:
            name = "R2"
            best = 0 if form.intercept.radius_cost else max(2 * b + evaluation.values.norm2, 0)
        reason = (
            f"{subject} right but the intercept is wrong: "
            f"{name} = {format_value(self.tolerances.submitted_intercept)}, "
            f"where {format_value(to_floats(best))} is best; {outcome.reason}"
        )
        return self._append_worst_residual(replace(outcome, reason=reason))

    def _append_worst_residual(self, outcome: CheckOutcome) -> CheckOutcome:
        violated = KKT(formulation_kkt.compute_kkt_residuals(self.evaluation), 0).violated
        if not violated:
            return outcome
        worst = max(violated, key=lambda residual: residual.size)
        return replace(outcome, reason=f"{outcome.reason}; {describe_residual(worst)}")
