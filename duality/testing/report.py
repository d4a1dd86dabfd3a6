"""The results of a solver's tests: as text, as JSON, and as JUnit XML."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from duality.diagnosis.causes import Explanation, Fault
from duality.results.base import Block, Result, Table
from duality.results.verdict import CheckOutcome, CheckResult, combine_verdicts
from duality.testing.baseline import STATUSES, BaselineWriter, CaseRecord, Change, Comparison
from duality.testing.baseline import CaseStatus as CaseStatus
from duality.testing.failure_pattern import Traits, describe_failures

MAX_SKIPPED_FRACTION = 0.5  # of the declared cases; a run that skips more is undecided
# An undecided case is an error in JUnit, so that no tool counts it as a pass.
JUNIT_TAGS = {"fail": "failure", "undecided": "error", "skipped": "skipped"}


@dataclass(frozen=True, repr=False, eq=False)
class Outcome(Result):
    """One solver on one case. After shrinking, `smallest` also fails, and `test` is its source.

    It is no `CheckResult`, because a skipped case has no verdict.
    """

    name: str
    status: CaseStatus
    reason: str
    problem: str = ""
    diagnosis: Sequence[Explanation] = ()
    seconds: float = 0.0
    smallest: Any = None  # a model, or the data of a family's instance
    test: str = ""
    error: float | None = None  # relative: at most this on a pass, at least this on a failure
    unchecked: Sequence[str] = ()  # the parts of a complete answer that were not returned
    is_declared: bool = True  # False if what the solver supports rules the case out
    seed: int | None = None  # of the call that was judged
    repeat: int = 1  # the number of that call
    traits: Traits | None = None  # of the problem, for `describe_failures`
    passing_tol: float | None = None  # a small, round `tol` with which this failure would pass
    is_loose: bool = False  # the failure is small, and not that of a solver of another problem
    comparison: Comparison | None = None  # with the baseline, if there is one

    @property
    def ok(self) -> bool:
        return self.status == "pass"

    @property
    def change(self) -> Change | None:
        return self.comparison.change if self.comparison else None

    @property
    def is_regression(self) -> bool:
        return self.change is not None and self.change.is_regression

    @property
    def effective_status(self) -> CaseStatus:
        """`status`, except that a regression fails and what the baseline knows is skipped."""
        if self.change is Change.KNOWN:
            return "skipped"
        return "fail" if self.is_regression else self.status

    def to_record(self) -> CaseRecord:
        # With two digits, rounding errors seldom change a file under version control.
        is_finite = self.error is not None and math.isfinite(self.error)
        error = float(f"{self.error:.2g}") if is_finite else None
        return CaseRecord(self.status, self.problem, error, list(self.unchecked))

    def format_claims(self) -> str:
        return "; ".join(explanation.claim for explanation in self.diagnosis)

    def render_blocks(self) -> list[Block]:
        label = "REGRESSION" if self.is_regression else self.status.upper()
        blocks: list[Block] = [f"{label}: {self.name}, {self.problem}".rstrip(", ")]
        if self.comparison and self.change is not Change.UNCHANGED:
            blocks.append(f"Baseline: {self.comparison}")
        if self.repeat > 1 and self.status == "fail":
            seed = "" if self.seed is None else f", with seed {self.seed}"
            blocks.append(f"It failed in repeat {self.repeat}{seed}.")
        blocks += [f"Diagnosis: {explanation}" for explanation in self.diagnosis]
        if self.reason not in map(str, self.diagnosis):  # Print no sentence twice.
            blocks.append(f"Evidence: {self.reason}")
        if self.passing_tol:
            blocks.append(f"This answer passes with tol={self.passing_tol:g}.")
        if self.test:
            blocks += ["The smallest failure found, as a test:", f"\n{self.test}"]
        return blocks

    def get_fields(self) -> dict[str, object]:
        names = "name status reason problem seconds test error unchecked seed change passing_tol"
        diagnosis = [{"claim": e.claim, "detail": e.detail} for e in self.diagnosis]
        return {name: getattr(self, name) for name in names.split()} | {"diagnosis": diagnosis}


@dataclass(frozen=True, repr=False, eq=False)
class SolverReport(CheckResult):
    """One solver on many cases.

    It passes if no case failed or is undecided, and at least half of the declared cases were
    judged. With a baseline, the failures that count are the regressions.
    """

    solver: str
    formulation: str
    outcomes: Sequence[Outcome]

    @property
    def counts(self) -> dict[str, int]:
        return {status: sum(o.status == status for o in self.outcomes) for status in STATUSES}

    @property
    def outcome(self) -> CheckOutcome:
        summary = "{pass} passed, {fail} failed, {undecided} undecided, {skipped} skipped"
        headline = f"{self.solver} on {self.formulation}: {summary.format_map(self.counts)}"
        verdicts = [s for o in self.outcomes if (s := o.effective_status) != "skipped"]
        skipped_count, declared_count = self._count_declared_skips()
        if not declared_count or skipped_count > MAX_SKIPPED_FRACTION * declared_count:
            verdicts.append("undecided")
        return CheckOutcome(combine_verdicts(verdicts), "; ".join([headline, *self.list_notes()]))

    def _count_declared_skips(self) -> tuple[int, int]:
        statuses = [outcome.status for outcome in self.outcomes if outcome.is_declared]
        return statuses.count("skipped"), len(statuses)

    def list_notes(self) -> list[str]:
        """How close the failures are, the changes from the baseline, and what was not checked."""
        notes = []
        if tol := self.passing_tol:
            notes.append(
                f"converges to the right problem, loosely: it passes with tol={tol:g}"
                if self.is_loose
                else f"its answers pass with tol={tol:g}, but may be optimal for a nearby problem"
            )
        if any(outcome.comparison for outcome in self.outcomes):
            notes.append(f"against the baseline: {self._format_changes()}")
        skipped_count, declared_count = self._count_declared_skips()
        if skipped_count:
            notes.append(f"{skipped_count} of the {declared_count} declared cases were skipped")
        if inferred := [
            o for o in self.outcomes if o.problem and o.status == "skipped" and not o.is_declared
        ]:
            notes.append(f"{len(inferred)} cases were not checked, as {inferred[0].reason}")
        if self.unchecked:
            notes.append(f"not returned, so not checked: {self.format_unchecked()}")
        return notes

    @property
    def passing_tol(self) -> float | None:
        """A round `tol` with which every failure would pass, unless one has a known fault."""
        tolerances = [outcome.passing_tol for outcome in self.failures]
        return max(filter(None, tolerances), default=None) if all(tolerances) else None

    @property
    def is_loose(self) -> bool:
        """Whether the solver converges to the right problem, and fails only by stopping early."""
        causes = {e.cause for outcome in self.failures for e in outcome.diagnosis}
        return Fault.STOPPED_EARLY in causes and all(o.is_loose for o in self.failures)

    def _format_changes(self) -> str:
        counts, regression_count = Counter(o.change for o in self.outcomes), len(self.regressions)
        changes = (Change.KNOWN, Change.FIXED, Change.NOT_RECORDED)
        return ", ".join(
            [f"{regression_count} regression{'' if regression_count == 1 else 's'}"]
            + [f"{counts[change]} {change}" for change in changes if counts[change]]
        )

    @property
    def unchecked(self) -> dict[str, int]:
        """The outputs that the solver did not return, each with the number of judged cases."""
        judged = (outcome for outcome in self.outcomes if outcome.status != "skipped")
        return dict(Counter(name for outcome in judged for name in outcome.unchecked))

    def format_unchecked(self) -> str:
        judged_count = len(self.outcomes) - self.counts["skipped"]
        return ", ".join(
            name if count == judged_count else f"{name} (on {count} of {judged_count} cases)"
            for name, count in self.unchecked.items()
        )

    @property
    def regressions(self) -> list[Outcome]:
        """The cases that are worse than in the baseline. Without one there are none."""
        return [outcome for outcome in self.outcomes if outcome.is_regression]

    def save_baseline(self, path: str | os.PathLike[str]) -> None:
        """Record the cases of this run in the file `path`, which keeps any other records."""
        records = {o.name: o.to_record() for o in self.outcomes if o.problem}
        BaselineWriter(Path(path), self.formulation).save_records(records)

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == "fail"]

    @property
    def diagnoses(self) -> list[str]:
        """The confirmed explanations, the most frequent first."""
        causes = Counter(e.cause for outcome in self.failures for e in outcome.diagnosis)
        return [str(cause) for cause, _ in causes.most_common() if cause is not Fault.UNIDENTIFIED]

    @property
    def failure_pattern(self) -> str:
        """What the failing cases have in common, or "" if nothing sets them apart."""
        failing = [o.traits for o in self.failures if o.traits]
        return describe_failures(failing, [o.traits for o in self.outcomes if o.ok and o.traits])

    def render_blocks(self) -> list[Block]:
        groups: dict[tuple[CaseStatus, str], list[str]] = defaultdict(list)
        for outcome in self.outcomes:
            if outcome.effective_status != "pass" or outcome.change is Change.FIXED:
                groups[outcome.status, _format_group_reason(outcome)].append(outcome.name)
        rows = [
            (status, len(names), reason, f"{names[0]}, …" if len(names) > 1 else names[0])
            for (status, reason), names in groups.items()
        ]
        rows.sort(key=lambda row: (STATUSES.index(row[0]), -row[1]))
        blocks: list[Block] = [self.format_headline()]
        if rows:
            blocks.append(Table("", ("", "cases", "why", "which"), rows))
        if pattern := self.failure_pattern:
            blocks.append(pattern)
        failures = [outcome for outcome in self.outcomes if outcome.effective_status == "fail"]
        for outcome in [o for o in failures if o.smallest is not None] or failures[:1]:
            blocks += ["", *outcome.render_blocks()]
        return blocks

    def get_fields(self) -> dict[str, object]:
        names = "verdict", "reason", "solver", "formulation", "counts", "diagnoses", "unchecked"
        regressions = [outcome.name for outcome in self.regressions]
        fields = {
            name: getattr(self, name)
            for name in (*names, "failure_pattern", "passing_tol", "is_loose")
        }
        return fields | {"regressions": regressions, "cases": self.outcomes}

    def junit(self) -> str:
        """The report as JUnit XML."""
        return format_junit([self])


def _format_group_reason(outcome: Outcome) -> str:
    """The text by which the table groups cases, so without the figures of a failure."""
    reasons = {"pass": "", "fail": outcome.format_claims() or str(Fault.UNIDENTIFIED)}
    reason = reasons.get(outcome.status, outcome.reason)
    if outcome.change in (None, Change.UNCHANGED, Change.NOT_RECORDED):
        return reason
    change = f"regression, {outcome.change}" if outcome.is_regression else str(outcome.change)
    return f"{change}: {reason}" if reason else change


def format_junit(reports: Sequence[SolverReport]) -> str:
    """JUnit XML with a test suite for each report. A known failure is skipped."""
    from xml.etree import ElementTree as xml

    root = xml.Element("testsuites")
    for report in reports:
        outcomes = list(report.outcomes)
        counts = Counter(outcome.effective_status for outcome in outcomes)
        if report.verdict == "undecided" and not counts["undecided"]:  # Too many were skipped.
            outcomes.append(Outcome("declared-cases", "undecided", report.reason))
            counts["undecided"] = 1
        attributes = {
            "tests": str(len(outcomes)),
            "failures": str(counts["fail"]),
            "errors": str(counts["undecided"]),
            "skipped": str(counts["skipped"]),
            "name": _sanitise_xml(f"{report.solver} on {report.formulation}"),
        }
        suite = xml.SubElement(root, "testsuite", attributes)
        for outcome in outcomes:
            attributes = {"classname": report.formulation, "name": outcome.name}
            case = xml.SubElement(suite, "testcase", attributes, time=f"{outcome.seconds:.3f}")
            if tag := JUNIT_TAGS.get(outcome.effective_status):
                message = outcome.format_claims() or outcome.reason
                if outcome.is_regression or outcome.change is Change.KNOWN:
                    message = f"{outcome.comparison}; {message}"
                element = xml.SubElement(case, tag, message=_sanitise_xml(message))
                element.text = _sanitise_xml(repr(outcome))
    xml.indent(root)
    return xml.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def _sanitise_xml(text: str) -> str:
    """Replace the characters that XML 1.0 forbids, such as most control characters."""
    return re.sub("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]", "\ufffd", text)
