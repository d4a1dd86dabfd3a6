"""The result that `check_dual`, `check_steps` and `check_equivalent` share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from duality.bounds.certificate import NUMERICAL_NOTE
from duality.families.check_loop import FamilyRun
from duality.families.coverage import ConstraintCoverage
from duality.families.family import Instance
from duality.families.shrinking import format_as_python
from duality.families.trial import Describable, Trial, TrialOutcome
from duality.results.base import Block, Table, format_value
from duality.results.verdict import CheckOutcome, CheckResult

DISPLAY_FRACTION = 1e-6  # an entry below this fraction of its variable's largest is printed as 0
MIN_USABLE_FRACTION = 0.5  # a pass on fewer of the instances is called weak


@dataclass(frozen=True, repr=False)
class FamilyCheck(CheckResult):
    """`claim` states what a pass means, and `subject` names the family."""

    claim: str
    subject: str
    run: FamilyRun

    @property
    def trials(self) -> list[Trial]:
        return self.run.trials

    @property
    def failure(self) -> Trial | None:
        """The counterexample's trial, with `expected` and `actual`."""
        return self.run.failure

    @property
    def original_failure(self) -> Trial | None:
        """`failure` before shrinking."""
        return self.run.original_failure

    @property
    def counterexample(self) -> Instance | None:
        """A model, or the data for the user's primal, on which the check fails."""
        return None if self.failure is None else self.failure.instance

    @property
    def mutations(self) -> Sequence[Describable]:
        """The confirmed diagnoses as data. `slips` is their text."""
        return self.run.diagnoses

    @property
    def slips(self) -> list[str]:
        return [diagnosis.describe() for diagnosis in self.run.diagnoses]

    @property
    def coverage(self) -> dict[str, ConstraintCoverage]:
        """By label, how often each inequality of the primal was active. Empty after a failure."""
        return {} if self.failure else self.run.coverage

    @property
    def outcome(self) -> CheckOutcome:
        if self.failure is not None and self.failure.fault is not None:
            return CheckOutcome("fail", self.failure.fault.describe())
        pass_count, trial_count = len(self.get_trials(TrialOutcome.PASS)), len(self.trials)
        usable_count = trial_count - len(self.get_trials(TrialOutcome.NOT_APPLICABLE))
        if not usable_count:
            return CheckOutcome("undecided", f"none of the {trial_count} instances is usable")
        reason = f"{self.claim} on {pass_count} of {trial_count} instances of {self.subject}"
        if usable_count < MIN_USABLE_FRACTION * trial_count:
            reason = f"weak evidence, with only {usable_count} usable: {reason}"
        if inactive := self.run.inactive:
            verb = "was" if len(inactive) == 1 else "were"
            reason += f", but {', '.join(map(repr, inactive))} {verb} never active"
        elif exempt := [label for label, c in self.coverage.items() if not c.active_count]:
            reason += f", taking {', '.join(map(repr, exempt))} as redundant"
        return CheckOutcome(
            "pass" if pass_count == usable_count and not inactive else "undecided", reason
        )

    @property
    def is_proven(self) -> bool:
        """Whether proven bounds decided the counterexample, or else every instance that agrees."""
        trials = [self.failure] if self.failure else self.get_trials(TrialOutcome.PASS)
        return self.verdict != "undecided" and all(trial.is_proven for trial in trials)

    def get_trials(self, outcome: TrialOutcome) -> list[Trial]:
        return self.run.get_trials(outcome)

    def render_blocks(self) -> list[Block]:
        details = self._render_failure(self.failure) if self.failure else self._render_evidence()
        return [self.format_headline() + ".", *details]

    def get_fields(self) -> dict[str, object]:
        fields: dict[str, object] = {
            "verdict": self.verdict,
            "reason": self.reason,
            "proven": self.is_proven,
            "tried": len(self.trials),
            "agreed": len(self.get_trials(TrialOutcome.PASS)),
            "excluded": len(self.get_trials(TrialOutcome.NOT_APPLICABLE)),
            "coverage": {label: asdict(value) for label, value in self.coverage.items()},
            "counterexample": None,
        }
        if self.failure is None:
            return fields
        original = self.get_trial_fields(self.original_failure or self.failure)
        diagnosis = {"fault": self.reason, "slips": self.slips, "original": original}
        return fields | self.get_trial_fields(self.failure) | diagnosis

    def get_trial_fields(self, trial: Trial) -> dict[str, object]:
        source = format_as_python(trial.instance)
        return {"counterexample": source, "expected": trial.expected, "actual": trial.actual}

    def _render_failure(self, failure: Trial) -> list[Block]:
        blocks = _render_trial(failure)
        blocks.append("Both values have proven bounds." if self.is_proven else NUMERICAL_NOTE)
        if self.slips:
            blocks.append(f"\nLikely error: {'; or '.join(self.slips)}.")
        else:
            blocks.append("\nThe error is not identified: no change was confirmed on other data.")
        if (original := self.original_failure) is not None and original is not failure:
            blocks += ["\nBefore shrinking:", *_render_trial(replace(original, point={}))]
        return blocks

    def _render_evidence(self) -> list[Block]:
        blocks: list[Block] = []
        if undecided := self.get_trials(TrialOutcome.UNDECIDED):
            blocks.append(
                f"On {len(undecided)}, the values neither agree nor are confirmed to differ. "
                "The first is:"
            )
            blocks += _render_trial(undecided[0])
        exclusions = Counter(trial.exclusion for trial in self.trials if trial.exclusion)
        blocks += [f"On {count}, {exclusion}." for exclusion, count in exclusions.items()]
        if self.coverage:
            rows = [(label, _format_coverage(value)) for label, value in self.coverage.items()]
            blocks.append(Table("Coverage", ("inequality", "active on"), rows))
        if self.run.inactive:
            blocks.append(
                "\nAn error in a constraint that is never active cannot show. Add instances that "
                f"activate it, or pass allow_inactive={self.run.inactive!r} if it is redundant."
            )
        passes = self.get_trials(TrialOutcome.PASS)
        is_proven = all(trial.is_proven for trial in passes)
        basis = "proven bounds" if is_proven else "numerical values, where bounds were not proven"
        if passes:
            blocks.append(f"The comparison uses {basis}. It proves nothing about other instances.")
        return blocks


def _format_coverage(coverage: ConstraintCoverage) -> str:
    text = f"{coverage.active_count} of {coverage.tested_count}"
    if coverage.is_implied:
        return f"{text}; the domain of the objective implies it"
    if coverage.is_redundant:
        return f"{text}; redundant also for data of other signs and scales"
    if coverage.tight_count and not coverage.active_count:
        return f"{text}; tight but redundant on {coverage.tight_count}"
    return text


def _render_trial(trial: Trial) -> list[Block]:
    expected_label, actual_label = trial.labels
    # A solver's 0 is only small, unlike a proven optimum, so the other value gives its scale.
    scale = 0 if trial.is_optimal_value else _get_finite_maximum(trial.actual)
    rows = [(expected_label, _format_array(trial.expected, 8, scale))]
    if not np.isnan(trial.actual).all() or not trial.is_optimal_value:
        rows.append((actual_label, _format_array(trial.actual, 8)))
    rows += [(f"  at {name}", _format_array(value, 6)) for name, value in trial.point.items()]
    return [f"\n{format_as_python(trial.instance)}\n", Table("", (), rows)]


def _get_finite_maximum(value: ArrayLike) -> float:
    return float(np.max(np.abs(value), initial=0, where=np.isfinite(value)))


def _format_array(value: ArrayLike, digits: int, scale: float = 0) -> str:
    array, maximum = np.asarray(value), max(_get_finite_maximum(value), scale)
    return format_value(
        np.where(np.abs(array) < DISPLAY_FRACTION * maximum, 0.0, array)[()], digits
    )
