"""The loop that every check of a family runs: generate, check, shrink and diagnose."""

import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from duality.diagnosis.screening import matches_optimum
from duality.families.coverage import ConstraintCoverage, CoverageCounter, PrimalBuilder
from duality.families.family import Family, Instance
from duality.families.shrinking import shrink_data, shrink_model
from duality.families.trial import Describable, Trial, TrialOutcome
from formulations import FORMULATIONS, Formulation, InputError
from formulations.validation import validate_number

MAX_MODERATE_VALUE = 1e3  # an instance whose optimum is within this factor of 1 shrinks best
MAX_ACTIVATION_TRIALS = 6  # for each constraint that was never active


@dataclass(frozen=True)
class CheckSettings:
    """The options that all checks of a family share."""

    trials: int
    tol: float
    shrink: bool
    allow_inactive: Collection[str] | bool

    def __post_init__(self) -> None:
        validate_number(self.tol, "tol", maximum=1)
        if not isinstance(self.trials, int) or self.trials < 1:
            raise InputError(f"trials must be a positive integer, not {self.trials!r}")
        allowed = self.allow_inactive
        if isinstance(allowed, str) or not isinstance(allowed, bool | Collection):
            raise InputError(f"allow_inactive must be a list of labels or True, not {allowed!r}")

    def allows_inactive(self, label: str) -> bool:
        allowed = self.allow_inactive
        return allowed if isinstance(allowed, bool) else label in allowed


class Checker(ABC):
    """What one check does with an instance of `family`, and with a failure."""

    needs_all_failures = False  # whether the diagnosis uses more failures than the first
    # The limit on shrinking, and its clock. Only large instances reach it.
    max_shrink_seconds, read_clock = 3.0, staticmethod(time.process_time)

    def __init__(self, family: Family, settings: CheckSettings) -> None:
        self.family, self.settings = family, settings

    @abstractmethod
    def run_trial(self, instance: Instance) -> Trial: ...

    @abstractmethod
    def diagnose_failure(self, failure: Trial, trials: Sequence[Trial]) -> Sequence[Describable]:
        """The confirmed explanations of `failure`, which is one of `trials` and is not shrunk."""

    def is_same_failure(self, trial: Trial, original: Trial) -> bool:
        """Whether `trial`, on a smaller instance, may replace the diagnosed failure `original`."""
        return trial.fault == original.fault

    def is_due_to_constraint(self, failure: Trial, counter: CoverageCounter, label: str) -> bool:
        """Whether the constraint `label` explains `failure`."""
        relaxed = counter.estimate_relaxed_optimum(failure.instance, label)
        return failure.is_optimal_value and matches_optimum(float(failure.actual), relaxed)

    def get_covered_problems(self) -> dict[str, PrimalBuilder]:
        """The problems whose inequalities must be active, by the prefix of their labels."""
        is_built_in = self.family.primal in FORMULATIONS.values()
        return {} if is_built_in else {"": self.family.build_primal}

    def is_auxiliary_constraint(self, build_primal: PrimalBuilder, label: str) -> bool:
        """Whether `label` constrains only variables that a reformulation introduces."""
        return False


@dataclass(frozen=True)
class IgnoredConstraint:
    label: str

    def describe(self) -> str:
        return f"the value is the optimum without the constraint {self.label!r}, which is ignored"


@dataclass
class FamilyRun:
    """`failure` is `original_failure` after shrinking. `inactive` labels prevent a pass."""

    trials: list[Trial] = field(default_factory=list)
    failure: Trial | None = None
    original_failure: Trial | None = None
    diagnoses: Sequence[Describable] = ()
    coverage: dict[str, ConstraintCoverage] = field(default_factory=dict)
    inactive: list[str] = field(default_factory=list)

    def get_trials(self, outcome: TrialOutcome) -> list[Trial]:
        return [trial for trial in self.trials if trial.outcome is outcome]


def run_check(checker: Checker, instances: Iterable[Instance] | None = None) -> FamilyRun:
    """Check `instances`; or by default those of the family, and cover its constraints."""
    run = FamilyRun()
    for instance in islice(instances or checker.family, checker.settings.trials):
        run.trials.append(checker.run_trial(instance))
        if run.trials[-1].outcome is TrialOutcome.FAIL and not checker.needs_all_failures:
            break
    if instances is None and not run.get_trials(TrialOutcome.FAIL):
        _cover_constraints(checker, run)
    if failures := run.get_trials(TrialOutcome.FAIL):
        run.failure = run.original_failure = failure = min(failures, key=rank_failure)
        run.diagnoses = run.diagnoses or checker.diagnose_failure(failure, run.trials)
        if checker.settings.shrink:
            run.failure = shrink_failure(checker, failure)
    return run


def rank_failure(trial: Trial) -> tuple[bool, bool]:
    """A finite value comes first, since it is more informative, and then an optimum near 1."""
    magnitude = np.abs(trial.expected).max()
    is_moderate = 1 / MAX_MODERATE_VALUE < magnitude < MAX_MODERATE_VALUE
    return not np.isfinite(trial.actual).all(), not is_moderate


def _cover_constraints(checker: Checker, run: FamilyRun) -> None:
    """Fill in `run.coverage`, and add the trials that activate further constraints."""
    settings = checker.settings
    for prefix, build_primal in checker.get_covered_problems().items():
        counter = CoverageCounter(checker.family, build_primal, settings.tol)
        for trial in run.get_trials(TrialOutcome.PASS):
            counter.add_instance(trial.instance)
        for label, coverage in list(counter.constraints.items()):
            is_exempt = coverage.is_implied or settings.allows_inactive(prefix + label)
            if not coverage.active_count and not is_exempt:
                _activate_constraint(checker, counter, label, prefix, run)
                if run.get_trials(TrialOutcome.FAIL):
                    return
                if not coverage.is_exercised and checker.is_auxiliary_constraint(
                    build_primal, label
                ):
                    coverage.is_redundant = counter.is_inactive_outside_family(label)
        run.coverage |= {prefix + label: value for label, value in counter.constraints.items()}
    if run.coverage and not isinstance(settings.allow_inactive, bool):
        for label in set(settings.allow_inactive) - run.coverage.keys():
            labels = ", ".join(map(repr, run.coverage))
            raise InputError(f"allow_inactive has the unknown label {label!r}; they are {labels}")
    run.inactive = [
        label
        for label, coverage in run.coverage.items()
        if not coverage.is_exercised and not settings.allows_inactive(label)
    ]


def _activate_constraint(
    checker: Checker, counter: CoverageCounter, label: str, prefix: str, run: FamilyRun
) -> None:
    instances = counter.generate_activating_instances(label, checker.settings.trials)
    for instance in islice(instances, MAX_ACTIVATION_TRIALS):
        if (trial := try_trial(checker, instance)) is None:
            continue
        if trial.outcome is TrialOutcome.PASS:
            run.trials.append(trial)
            counter.add_instance(instance)
            if counter.constraints[label].active_count:
                return
        elif trial.outcome is TrialOutcome.FAIL:
            is_explained = checker.is_due_to_constraint(trial, counter, label)
            if is_explained and trial.is_optimal_value:
                run.diagnoses = [IgnoredConstraint(prefix + label)]
            # A perturbed instance may break a relation between the data that is not a known
            # invariant, so it refutes only if the constraint explains the failure.
            if is_explained or any(instance is x for x in checker.family.drawn_instances):
                run.trials.append(trial)
                return


def try_trial(checker: Checker, instance: Instance) -> Trial | None:
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            return checker.run_trial(instance)
    except Exception:
        return None  # the user's functions reject this instance: it is outside the family


def shrink_failure(checker: Checker, failure: Trial) -> Trial:
    smallest, constrain = failure, checker.family.constrain_data
    # Generated models are small, so their shrinking has no time limit and is repeatable.
    seconds = np.inf if checker.family.is_generated else checker.max_shrink_seconds
    deadline = checker.read_clock() + seconds

    def is_failing(instance: Instance) -> bool:
        nonlocal smallest
        trial = try_trial(checker, instance) if checker.read_clock() < deadline else None
        if trial is None or not checker.is_same_failure(trial, failure):
            return False
        smallest = trial
        return True

    if isinstance(failure.instance, Formulation):
        # The options are the user's, and the dual need not be correct under others.
        shrink_model(failure.instance, is_failing, keep_options=True, constrain=constrain)
    else:
        shrink_data(failure.instance, is_failing, constrain=constrain)
    return smallest
