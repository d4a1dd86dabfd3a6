"""A solver as a `Checker`, so that the loop of `check_dual` runs, diagnoses and shrinks it."""

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np

from duality.diagnosis.causes import Cause, Explanation, Fault, WrongOutput
from duality.diagnosis.data_hypotheses import COMMON_FACTORS, Hypothesis
from duality.diagnosis.family_causes import ViolatedConstraint, WrongMultiplier
from duality.diagnosis.family_evidence import Observation, Reference
from duality.diagnosis.hypothesis_search import MIN_FAILURE_COUNT, HypothesisSearch
from duality.families.check_loop import Checker, CheckSettings, try_trial
from duality.families.coverage import CoverageCounter
from duality.families.family import Family, Instance, get_arguments
from duality.families.shrinking import Data
from duality.families.trial import Describable, Trial, TrialOutcome
from duality.testing.family_verdict import (
    FamilyJudgement,
    check_multipliers,
    create_input,
    judge_attempt,
)
from duality.testing.packing import SolverHandle
from duality.testing.solver_call import Attempt
from duality.testing.subprocess_runner import Runner

# A diagnosis must hold on other instances. More are drawn until enough of them fail.
MIN_CONTROL_COUNT, MAX_CONTROL_COUNT, MAX_CONTROL_SECONDS = 8, 64, 20.0
FACTOR_TOL_RATIO = 100  # a multiplier's factor is tested this much tighter, so 2.1 is not called 2
SHRINK_SECONDS = 15.0


@dataclass(frozen=True)
class Finding:
    """An `Explanation` as the loop takes it. Two are equal if their causes are."""

    cause: Cause
    detail: str = field(default="", compare=False)

    def describe(self) -> str:
        return str(self.cause)


@dataclass(frozen=True, kw_only=True)
class SolverTrial(Trial):
    reference: Reference
    attempt: Attempt
    judgement: FamilyJudgement

    @cached_property
    def observation(self) -> Observation | None:
        """None without an answer, or without a proof to compare it with."""
        answer = self.judgement.answer
        if answer is None or math.isnan(error := self.reference.measure_answer(answer)):
            return None
        return Observation(get_arguments(self.instance), self.reference, answer, error)


@dataclass(eq=False)
class SolverChecker(Checker):
    """`after` is data that the same solver object is given before each instance.

    The checkers of one solver share `searches`, so that it is diagnosed once for each family.
    """

    family: Family
    settings: CheckSettings
    handle: SolverHandle
    runner: Runner
    timeout: float | None
    searches: dict[Family, HypothesisSearch]
    after: Data | None = None
    diagnoses: Sequence[Finding] = ()  # the latest, which shrinking preserves

    # The solver's time is not this process's.
    max_shrink_seconds, read_clock = SHRINK_SECONDS, staticmethod(time.monotonic)

    def run_trial(self, instance: Instance) -> SolverTrial:
        if self.timeout:  # The worker starts while this process proves the bounds.
            self.runner.start_worker()
        reference = Reference.from_problem(self.family.build_primal(instance), self.settings.tol)
        inputs = [create_input(reference.problem, get_arguments(instance))]
        if self.after is not None:
            inputs.insert(0, create_input(self.family.build_primal(self.after), self.after))
        with warnings.catch_warnings():  # The loop makes them errors, to reject invalid data.
            warnings.simplefilter("default", RuntimeWarning)
            attempt = self.runner.run_solver(self.handle, inputs, self.timeout)[-1]
        judgement = judge_attempt(reference, inputs[-1], attempt)
        is_skipped, symptom = judgement.status == "skipped", judgement.symptom
        return SolverTrial(
            instance,
            TrialOutcome.NOT_APPLICABLE if is_skipped else TrialOutcome(judgement.status),
            expected=reference.proof.value,
            actual=judgement.value,
            fault=Finding(symptom.cause) if symptom else None,
            reference=reference,
            attempt=attempt,
            judgement=judgement,
        )

    def diagnose_failure(self, failure: Trial, trials: Sequence[Trial]) -> Sequence[Describable]:
        assert isinstance(failure, SolverTrial) and failure.judgement.symptom is not None
        explanation = self._explain_symptom(failure.judgement.symptom, failure.observation)
        self.diagnoses = [Finding(explanation.cause, explanation.detail)]
        return self.diagnoses

    def is_same_failure(self, trial: Trial, original: Trial) -> bool:
        assert isinstance(trial, SolverTrial) and isinstance(original, SolverTrial)
        statuses = trial.reference.proof.status, original.reference.proof.status
        if trial.fault != original.fault or statuses[0] is not statuses[1]:
            return False
        return all(self._has_cause(trial.observation, d.cause) for d in self.diagnoses)

    def is_due_to_constraint(self, failure: Trial, counter: CoverageCounter, label: str) -> bool:
        return failure.fault == Finding(ViolatedConstraint(label))

    def observe_solver(self, data: Data) -> Observation | None:
        trial = try_trial(self, data)
        return trial.observation if isinstance(trial, SolverTrial) else None

    def _explain_symptom(self, symptom: Explanation, failure: Observation | None) -> Explanation:
        if failure is None:
            return symptom
        search = self._get_search()
        if isinstance(symptom.cause, WrongMultiplier | WrongOutput):
            if sum(control.is_wrong_point for control in search.controls) >= MIN_FAILURE_COUNT:
                detail = f"on this case {symptom.claim}, but on other data the point is wrong too"
                return Explanation(Fault.UNIDENTIFIED, detail)
            return replace(symptom, cause=self._find_multiplier_factor(symptom.cause, failure))
        if explanation := search.explain_failure(failure):
            return explanation
        return Explanation(Fault.UNIDENTIFIED) if symptom.cause is Fault.NOT_OPTIMAL else symptom

    def _has_cause(self, observation: Observation | None, cause: Cause) -> bool:
        if observation and isinstance(cause, Hypothesis):
            return self._get_search().predicts_failure(cause, observation)
        if observation and isinstance(cause, WrongMultiplier) and cause.label and cause.factor:
            return _is_right_multiplier(observation, cause.label, cause.factor)
        return True

    def _get_search(self) -> HypothesisSearch:
        if self.family not in self.searches:
            checker = replace(self, after=None)
            controls, failure_count, deadline = [], 0, time.monotonic() + MAX_CONTROL_SECONDS
            for instance in islice(self.family, MAX_CONTROL_COUNT):
                trial = try_trial(checker, instance)
                if isinstance(trial, SolverTrial) and trial.observation:
                    controls.append(trial.observation)
                    has_point = trial.observation.answer.claim is None
                    is_failure = trial.outcome is TrialOutcome.FAIL and trial.reference.is_solvable
                    failure_count += has_point and is_failure
                is_enough = (
                    len(controls) >= MIN_CONTROL_COUNT and failure_count >= MIN_FAILURE_COUNT
                )
                if is_enough or time.monotonic() > deadline:
                    break
            self.searches[self.family] = HypothesisSearch(
                self.family.build_primal, checker.observe_solver, controls, self.settings.tol
            )
        return self.searches[self.family]

    def _find_multiplier_factor(self, cause: Cause, failure: Observation) -> Cause:
        if not isinstance(cause, WrongMultiplier) or (label := cause.label) is None:
            return cause
        for factor in COMMON_FACTORS:
            if not _is_right_multiplier(failure, label, factor):
                continue
            controls = [o for o in self._get_search().controls if label in o.answer.multipliers]
            if len(controls) >= MIN_FAILURE_COUNT and all(
                _is_right_multiplier(control, label, factor) for control in controls
            ):
                return replace(cause, factor=factor)
        return cause


def _is_right_multiplier(observation: Observation, label: str, factor: float) -> bool:
    """Whether the multiplier of `label` is right once it is divided by `factor`."""
    value = observation.answer.multipliers[label]
    corrected = [a / factor for a in value] if isinstance(value, list) else np.divide(value, factor)
    reference = replace(observation.reference, tol=observation.reference.tol / FACTOR_TOL_RATIO)
    return check_multipliers(reference, observation.answer, {label: corrected}) == "pass"
