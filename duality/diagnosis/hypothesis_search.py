"""Find the problem for which a solver's wrong answers are optimal.

A hypothesis is confirmed if all of these hold:

1. Every observed answer, right or wrong, is optimal for the changed problem, wherever that has
   proven bounds.
2. It removes nearly all of the error, and no other hypothesis is much more accurate.
3. It is falsifiable: the right answers are not optimal for the changed problem. Any feasible point
   is optimal for c = 0, so that explains nothing. A factor must also be determined by the answers.
4. It predicts the solver's answers to probes: data changed so as to separate it from its rivals.
"""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from duality.diagnosis import data_hypotheses
from duality.diagnosis.causes import Explanation
from duality.diagnosis.data_hypotheses import (
    ChangedArgument,
    DroppedConstraints,
    Hypothesis,
    PrimalBuilder,
    ScaledArgument,
    list_numeric_names,
    scale_value,
)
from duality.diagnosis.family_causes import ZeroAnswer
from duality.diagnosis.family_evidence import PROOF_GAP, Answer, Observation, Reference, get_shapes
from duality.expressions.problem_inspection import prepare_problem

MIN_FAILURE_COUNT = 3  # of wrong points, which a hypothesis must all explain
MAX_REMAINING_FRACTION = 1e-3  # of the total error of the observations
MAX_CASE_FRACTION = 0.1  # of the error on one case
TIE_RATIO = 4  # total errors within this factor of the smallest are equally good
NEIGHBOUR_RATIO = 1.5  # a factor is determined if one that differs by this ratio is worse
FIT_EXPONENTS = (
    -4,
    -3,
    -2,
    -1,
    -0.5,
    0,
    0.5,
    1,
    2,
    3,
    4,
)  # of 10: the grid on which the fit of a factor starts
FIT_OPTIONS = {"xatol": 1e-5, "maxiter": 20}
MAX_FIT_FRACTION = 0.1  # of the distance to the right optimum, which a fitted factor may leave
SCALAR_PROBE_FACTOR = 0.7
IGNORED_PROBE_FACTORS = (
    1 / 64,
    64,
)  # one of them shows a term or constraint that was only weakened
MAX_ROUND_COUNT = 3  # a probe that refutes a hypothesis starts another round
MAX_SEARCH_SECONDS = 20.0  # of processor time. Only large instances reach it.

type Observer = Callable[[dict[str, Any]], Observation | None]


@dataclass(eq=False)
class HypothesisSearch:
    """`controls` are one solver's answers on a family, and `observe` runs it on other data."""

    build_primal: PrimalBuilder
    observe: Observer
    controls: Sequence[Observation]
    tol: float
    _errors: dict[tuple[Hypothesis, Observation], float] = field(default_factory=dict)
    _deadline: float = math.inf

    def explain_failure(self, failure: Observation) -> Explanation | None:
        answers = [observation.answer for observation in (failure, *self.controls)]
        if len(answers) > MIN_FAILURE_COUNT and all(map(_is_zero, answers)):
            return Explanation(ZeroAnswer())  # it is optimal for y = 0, for a large lam, and so on
        hypotheses = [h for h in self._confirmed_hypotheses if self.predicts_failure(h, failure)]
        if sum(control.is_wrong_point for control in self.controls) < MIN_FAILURE_COUNT:
            hypotheses = self._find_rarely_active_constraint(failure)
        if not hypotheses:
            return None
        detail = "the answer is proven optimal for that problem, as are those on other instances"
        if equivalents := list(dict.fromkeys(map(str, hypotheses)))[1:]:
            detail += f". These fit the answers equally well: {'; '.join(equivalents)}"
        return Explanation(hypotheses[0], detail)

    def predicts_failure(self, hypothesis: Hypothesis, failure: Observation) -> bool:
        max_error = min(self.tol, MAX_CASE_FRACTION * failure.error)
        return self._measure_error(hypothesis, failure) <= max_error

    @cached_property
    def _confirmed_hypotheses(self) -> list[Hypothesis]:
        """The simplest one, and then those that the answers do not distinguish from it."""
        observations = sorted(self.controls, key=lambda control: not control.is_wrong_point)
        if sum(observation.is_wrong_point for observation in observations) < MIN_FAILURE_COUNT:
            return []
        self._deadline = time.process_time() + MAX_SEARCH_SECONDS
        for _ in range(MAX_ROUND_COUNT):
            hypotheses = self._find_best_hypotheses(observations)
            # After the deadline, a better hypothesis may not have been tried.
            if not hypotheses or time.process_time() > self._deadline:
                break
            if (probe := self._find_refuting_probe(hypotheses[0], observations[0])) is None:
                return hypotheses
            observations.insert(0 if probe.is_wrong_point else len(observations), probe)
        return []

    def _find_rarely_active_constraint(self, failure: Observation) -> list[Hypothesis]:
        """An ignored constraint has no parameter to fit, so one failure and the probes suffice."""
        if not failure.is_wrong_point or len(self.controls) < MIN_FAILURE_COUNT:
            return []
        observations, problem = [failure, *self.controls], failure.reference.problem
        return [
            hypothesis
            for hypothesis in data_hypotheses.generate_fixed_hypotheses(problem, [failure.data])
            if isinstance(hypothesis, DroppedConstraints)
            and len(hypothesis.labels) == 1
            and self._is_confirmed(hypothesis, observations, min_failure_count=1)
            and self._find_refuting_probe(hypothesis, failure) is None
        ]

    def _find_best_hypotheses(self, observations: Sequence[Observation]) -> list[Hypothesis]:
        totals = self._score_hypotheses(observations)
        max_total = TIE_RATIO * min(totals.values(), default=0) + PROOF_GAP * len(observations)
        best: dict[object, Hypothesis] = {}
        for hypothesis in (h for h, total in totals.items() if total <= max_total):
            # Only the shortest rounding of a factor is reported.
            key = hypothesis.name if isinstance(hypothesis, ScaledArgument) else hypothesis
            if key not in best and self._is_confirmed(hypothesis, observations):
                best[key] = hypothesis
        return list(best.values())

    def _score_hypotheses(self, observations: Sequence[Observation]) -> dict[Hypothesis, float]:
        """The total error of each falsifiable hypothesis that fits, the most plausible first."""
        first, samples = observations[0], [observation.data for observation in observations]
        totals: dict[Hypothesis, float] = {}

        def add_hypothesis(hypothesis: Hypothesis) -> bool:
            """Return whether it is so accurate that no fitted factor can be better."""
            total = self._compute_total_error(hypothesis, observations)
            if total == math.inf or not self._is_falsifiable(hypothesis, observations, 1):
                return False
            totals[hypothesis] = total
            is_exact = total <= PROOF_GAP * len(observations)
            return is_exact and self._is_confirmed(hypothesis, observations)

        fixed = data_hypotheses.generate_fixed_hypotheses(first.reference.problem, samples)
        if sum(map(add_hypothesis, fixed)):
            return totals
        for name in list_numeric_names(first.data):
            if fit := self._fit_factor(name, observations):
                ordered = [observations[fit[0]].data, *samples]
                fitted = data_hypotheses.generate_fitted_hypotheses(name, fit[1], ordered)
                if any(map(add_hypothesis, fitted)):
                    break
        return totals

    def _is_confirmed(
        self,
        hypothesis: Hypothesis,
        observations: Sequence[Observation],
        min_failure_count: int = MIN_FAILURE_COUNT,
    ) -> bool:
        total = self._compute_total_error(hypothesis, observations)
        if total > MAX_REMAINING_FRACTION * sum(min(o.error, 1) for o in observations):
            return False
        if not self._is_falsifiable(hypothesis, observations, min_failure_count):
            return False
        if not isinstance(hypothesis, ScaledArgument) or hypothesis.factor in (0, -1):
            return True
        max_total = TIE_RATIO * total + PROOF_GAP * len(observations)
        return all(
            self._compute_total_error(replace(hypothesis, factor=factor), observations) > max_total
            for factor in (hypothesis.factor * NEIGHBOUR_RATIO, hypothesis.factor / NEIGHBOUR_RATIO)
        )

    def _is_falsifiable(
        self, hypothesis: Hypothesis, observations: Sequence[Observation], min_count: int
    ) -> bool:
        """Whether a right answer would have refuted `hypothesis` on `min_count` of the failures."""
        right_answers = (o.with_right_answer for o in observations if o.is_wrong_point)
        refutations = (o for o in right_answers if self._measure_error(hypothesis, o) > self.tol)
        return len(list(islice(refutations, min_count))) == min_count

    def _compute_total_error(
        self, hypothesis: Hypothesis, observations: Sequence[Observation]
    ) -> float:
        """∞ if an answer is proven not to be within `tol`, and after the deadline."""
        if time.process_time() > self._deadline:
            return math.inf
        total = 0.0
        for observation in observations:
            if (error := self._measure_error(hypothesis, observation)) > self.tol:
                return math.inf
            total += 0 if math.isnan(error) else error
        return total

    def _measure_error(self, hypothesis: Hypothesis, observation: Observation) -> float:
        if (key := (hypothesis, observation)) not in self._errors:
            reference = self._prove_hypothesis(hypothesis, observation)
            self._errors[key] = (
                reference.measure_answer(observation.answer) if reference else math.inf
            )
        return self._errors[key]

    def _prove_hypothesis(
        self, hypothesis: Hypothesis, observation: Observation
    ) -> Reference | None:
        """None if the changed problem is invalid, or has variables that the original lacks."""
        data, original = observation.data, observation.reference
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                problem = prepare_problem(hypothesis.build_problem(self.build_primal, data))
            if not get_shapes(problem).items() <= get_shapes(original.problem).items():
                return None
            return Reference.from_problem(problem, self.tol)
        except Exception:  # The user's primal may raise anything for data outside its family.
            return None

    def _fit_factor(
        self, name: str, observations: Sequence[Observation]
    ) -> tuple[int, float] | None:
        """An index, and the factor of `name` that moves the optimum there to the solver's point.

        A second failure is tried if the first leaves the factor undetermined, as when w = 0.
        """
        for index, failure in enumerate(observations[:MIN_FAILURE_COUNT]):

            def compute_loss(exponent: float, failure: Observation = failure) -> float:
                """Squared, so that it is smooth at its minimum."""
                return self._measure_distance(ScaledArgument(name, 10.0**exponent), failure) ** 2

            losses = [compute_loss(exponent) for exponent in FIT_EXPONENTS]
            max_loss = MAX_FIT_FRACTION**2 * losses[FIT_EXPONENTS.index(0)]
            if sum(loss < PROOF_GAP * max_loss for loss in losses) > 1:
                continue
            best = int(np.argmin(losses))
            bounds = FIT_EXPONENTS[max(best - 1, 0)], FIT_EXPONENTS[min(best + 1, len(losses) - 1)]
            fit = minimize_scalar(compute_loss, bounds=bounds, options=FIT_OPTIONS)
            return (index, float(10**fit.x)) if fit.fun < max_loss else None
        return None

    def _measure_distance(self, hypothesis: Hypothesis, failure: Observation) -> float:
        """From the solver's point to the optimum under `hypothesis`: relative, and at most 1."""
        if time.process_time() > self._deadline:
            return 1.0
        reference = self._prove_hypothesis(hypothesis, failure)
        if reference is None or not reference.is_solvable:
            return 1.0
        optimum = reference.optimum
        x, y = (
            np.concatenate([np.ravel(p[k]) for k in optimum])
            for p in (optimum, failure.answer.point)
        )
        return float(np.linalg.norm(x - y) / (np.linalg.norm(x) + np.linalg.norm(y) or 1))

    def _find_refuting_probe(
        self, hypothesis: Hypothesis, failure: Observation
    ) -> Observation | None:
        probes = filter(None, map(self.observe, self._generate_probe_data(hypothesis, failure)))
        return next((p for p in probes if self._measure_error(hypothesis, p) > self.tol), None)

    def _generate_probe_data(
        self, hypothesis: Hypothesis, failure: Observation
    ) -> Iterator[dict[str, Any]]:
        data = failure.data
        if isinstance(hypothesis, ChangedArgument) and not np.ndim(data[hypothesis.name]):
            # If the family always has lam = 0.5, then lam², lam/2 and 0.25 all look the same.
            yield data | {hypothesis.name: scale_value(data[hypothesis.name], SCALAR_PROBE_FACTOR)}
        # Data that the changed problem does not depend on must not affect the solver, at any scale.
        for name in list_numeric_names(data) if hypothesis.ignores_data else ():
            for factor in IGNORED_PROBE_FACTORS:
                probe = data | {name: scale_value(data[name], factor)}
                if self._measure_error(hypothesis, replace(failure, data=probe)) <= self.tol:
                    yield probe


def _is_zero(answer: Answer) -> bool:
    return answer.claim is None and not any(np.any(value) for value in answer.point.values())
