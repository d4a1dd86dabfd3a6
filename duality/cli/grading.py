"""Several targets of `duality test-solver`, each imported only in a worker process of its own."""

import glob
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duality.diagnosis.causes import Explanation, Fault
from duality.files.predictions import predictions_csv
from duality.results.base import Block, Table
from duality.results.verdict import CheckOutcome, CheckResult, combine_verdicts
from duality.testing.base_case import BaseCase
from duality.testing.packing import SolverImportError
from duality.testing.report import Outcome, SolverReport
from duality.testing.suite import run_cases
from duality.testing.target_import import split_target
from formulations import InputError

MAX_UNANSWERED_CASES = 3  # a target whose first cases all hang or crash is not run further
MAX_CELL_LENGTH = 400  # characters of a message; the JSON has all of it


def expand_targets(patterns: Sequence[str]) -> list[str]:
    """Expand the wildcards of each file name, which a shell cannot do before the `:name`."""
    targets = []
    for pattern in patterns:
        source, attribute = split_target(pattern)
        if os.path.exists(source) or glob.escape(source) == source:
            targets.append(pattern)
        elif paths := sorted(glob.glob(source, recursive=True)):
            targets += [f"{path}:{attribute}" for path in paths]
        else:
            raise InputError(f"no file matches {source}.")
    return targets


def grade_solver(
    target: str,
    solver: object,
    selected: Sequence[BaseCase],
    subject: str,
    shrink: bool,
    n_jobs: int,
) -> SolverReport:
    """The report of `run_cases`, named `target`. A failed import is a failed case, not an error."""
    max_unanswered = None if selected[0].baseline_writer else MAX_UNANSWERED_CASES
    try:
        return run_cases(solver, selected, subject, shrink, n_jobs, target, max_unanswered)
    except SolverImportError as error:
        detail = str(error).removeprefix(f"cannot load {target}: ")
        explanation = Explanation(Fault.NOT_IMPORTABLE, detail)
        outcome = Outcome("import", "fail", str(explanation), diagnosis=(explanation,))
    except InputError:
        raise
    except Exception as error:  # One unforeseen answer must not cost the other targets' rows.
        reason = f"a bug in duality, not a verdict: {type(error).__name__}: {error}"
        outcome = Outcome("run", "undecided", reason)
    return SolverReport(target, subject, [outcome])


@dataclass(frozen=True, repr=False, eq=False)
class GradingReport(CheckResult):
    """A report for each target, in order. Its verdict is the worst of theirs."""

    reports: Sequence[SolverReport]

    @property
    def outcome(self) -> CheckOutcome:
        counts = Counter(report.verdict for report in self.reports)
        summary = (
            f"{counts['pass']} passed, {counts['fail']} failed, {counts['undecided']} undecided"
        )
        return CheckOutcome(combine_verdicts(counts), f"of {len(self.reports)} targets, {summary}")

    def render_blocks(self) -> list[Block]:
        header = "target", "verdict", "passed", "failed", "skipped", "reason"
        rows = [[row[name] for name in header] for row in map(_build_row, self.reports)]
        return [self.format_headline(), Table("", header, rows)]

    def get_fields(self) -> dict[str, object]:
        targets = [{"target": report.solver, **report.get_fields()} for report in self.reports]
        return {"verdict": self.verdict, "reason": self.reason, "targets": targets}

    def format_csv(self) -> str:
        """A row for each target. Text that a spreadsheet would evaluate is escaped."""
        rows = list(map(_build_row, self.reports))
        columns = {name: np.array([row[name] for row in rows], dtype=object) for name in rows[0]}
        return predictions_csv(columns)


def _build_row(report: SolverReport) -> dict[str, object]:
    counts, errors = report.counts, [o.error for o in report.outcomes if o.error is not None]
    return {
        "target": _make_printable(report.solver),
        "verdict": report.verdict,
        "passed": counts["pass"],
        "failed": counts["fail"],
        "undecided": counts["undecided"],
        "skipped": counts["skipped"],
        "regressions": len(report.regressions),
        "max_error": max(errors, default=None),
        "not_checked": report.format_unchecked(),
        "reason": _make_printable(_summarise_report(report))[:MAX_CELL_LENGTH],
    }


def _summarise_report(report: SolverReport) -> str:
    """The commonest failure, with its message or figures, and then the report's own notes."""
    notes = report.list_notes()
    if failures := [o for o in report.outcomes if o.effective_status == "fail"]:
        commonest_claims = Counter(o.format_claims() for o in failures).most_common(1)[0][0]
        outcome = next(o for o in failures if o.format_claims() == commonest_claims)
        causes = [outcome.comparison] if outcome.is_regression else []
        summary = "; ".join(map(str, [*causes, *outcome.diagnosis])) or outcome.reason
        notes.insert(0, summary.partition("\n")[0])  # without a traceback
    elif undecided := [o for o in report.outcomes if o.effective_status == "undecided"]:
        notes.insert(0, undecided[0].reason)
    return "; ".join(notes)


def _make_printable(text: str) -> str:
    """Replace control characters, and the surrogates of undecodable file names, by spaces."""
    return "".join(character if character.isprintable() else " " for character in text)
