"""The baseline file, which records each case's outcome, and the comparison of a run with it."""

import hashlib
import json
import math
import os
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from duality.files.atomic import find_standard_stream, write_atomically
from duality.files.compression import open_decompressed
from duality.files.outputs import BASELINE, require_destination
from duality.files.text_parsing import MAX_FILE_BYTES
from duality.results.verdict import Verdict
from formulations import InputError

type CaseStatus = Verdict | Literal["skipped"]

STATUSES = ("pass", "fail", "undecided", "skipped")
FORMAT, VERSION = "svm-duality baseline", 1
MIN_LOST_DIGITS = 3  # by which the error of a passing case must grow to be a regression
MIN_REFERENCE_ERROR = 1e-12  # smaller errors differ by rounding alone


class Change(Enum):
    """How the outcome of a case differs from its baseline."""

    UNCHANGED = "unchanged"
    NOT_RECORDED = "not in the baseline"
    FIXED = "fixed"
    KNOWN = "known"
    NEW_FAILURE = "new failure"
    NEWLY_SKIPPED = "newly skipped"
    LOST_OUTPUT = "lost an output"
    LOST_DIGITS = "lost digits"

    def __str__(self) -> str:
        return self.value

    @property
    def is_regression(self) -> bool:
        return self not in (Change.UNCHANGED, Change.NOT_RECORDED, Change.FIXED, Change.KNOWN)


@dataclass(frozen=True)
class CaseRecord:
    """The fields of an `Outcome` that a baseline stores."""

    status: CaseStatus
    problem: str
    error: float | None
    unchecked: Sequence[str]


@dataclass(frozen=True)
class Comparison:
    change: Change
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.change}: {self.detail}" if self.detail else str(self.change)


@dataclass(frozen=True)
class Baseline:
    """The records of one formulation or family, by the name of the case."""

    records: Mapping[str, CaseRecord]

    @cached_property
    def typical_error(self) -> float:
        errors = [r.error for r in self.records.values() if r.status == "pass" and r.error]
        return max(statistics.median(errors or [0.0]), MIN_REFERENCE_ERROR)

    def compare_record(self, case_name: str, new: CaseRecord) -> Comparison:
        old = self.records.get(case_name)
        if old is None or old.problem != new.problem:  # as under other options
            if new.status == "fail":
                return Comparison(Change.NEW_FAILURE, "the case is not in the baseline")
            return Comparison(Change.NOT_RECORDED)
        match old.status, new.status:
            case ("fail", "fail" | "undecided") | ("undecided", "undecided"):
                return Comparison(Change.KNOWN)
            case _, "fail":
                return Comparison(Change.NEW_FAILURE, f"its status was {old.status}")
            case "pass", "skipped":
                return Comparison(Change.NEWLY_SKIPPED, "the case passed before")
            case "fail", "pass":
                return Comparison(Change.FIXED)
            case "pass", "pass":
                return self._compare_passes(old, new)
        return Comparison(Change.UNCHANGED)

    def _compare_passes(self, old: CaseRecord, new: CaseRecord) -> Comparison:
        if lost_names := [name for name in new.unchecked if name not in old.unchecked]:
            return Comparison(Change.LOST_OUTPUT, f"{', '.join(lost_names)} is no longer returned")
        if old.error is None or new.error is None:
            return Comparison(Change.UNCHANGED)
        # An iterative solver reaches some optima exactly by chance, which it need not repeat.
        if new.error >= 10**MIN_LOST_DIGITS * max(old.error, self.typical_error):
            detail = f"the error grew from {old.error:.2g} to {new.error:.2g}"
            return Comparison(Change.LOST_DIGITS, detail)
        return Comparison(Change.UNCHANGED)


def read_baseline(path: str | os.PathLike[str], subject: str) -> Baseline:
    """The records of the formulation or family named `subject`."""
    subjects = _read_subjects(Path(path))
    if subject not in subjects:
        raise InputError(f"{path} has no baseline for {subject}, only for {', '.join(subjects)}.")
    return Baseline(subjects[subject])


@dataclass(frozen=True)
class BaselineWriter:
    """Writes the records of `subject` to the file `path`."""

    path: Path
    subject: str

    def __post_init__(self) -> None:
        self._read_existing()  # A path that will be refused must not cost a run.

    def _read_existing(self) -> dict[str, dict[str, CaseRecord]]:
        require_destination(self.path, BASELINE)
        is_regular_file = self.path.is_file() and find_standard_stream(self.path) is None
        return _read_subjects(self.path) if is_regular_file and self.path.stat().st_size else {}

    def save_records(self, records: Mapping[str, CaseRecord]) -> None:
        """Replace or add `records`, and keep the others: pytest saves one case at a time."""
        from filelock import FileLock

        digest = hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()
        with FileLock(Path(tempfile.gettempdir(), f"duality-{digest}.lock")):  # for pytest-xdist
            subjects = self._read_existing()
            subjects.setdefault(self.subject, {}).update(records)
            content = {
                subject: {name: asdict(record) for name, record in sorted(cases.items())}
                for subject, cases in sorted(subjects.items())
            }
            document = {"format": FORMAT, "version": VERSION, "cases": content}
            write_atomically(self.path, json.dumps(document, indent=1, ensure_ascii=False) + "\n")


def _read_subjects(path: Path) -> dict[str, dict[str, CaseRecord]]:
    try:
        with open_decompressed(path, MAX_FILE_BYTES) as file:
            document = json.load(file)
    except OSError as error:
        raise InputError(f"cannot read the baseline {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"cannot read the baseline {path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"the baseline {path} is not valid JSON: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path} is not a baseline: its format is not {FORMAT!r}.")
    if (version := document.get("version")) != VERSION:
        raise InputError(
            f"the baseline {path} has version {version}, and this release reads version {VERSION}."
        )
    subjects = document.get("cases")
    if not (isinstance(subjects, dict) and all(isinstance(c, dict) for c in subjects.values())):
        raise InputError(f"the baseline {path} is damaged: 'cases' must be an object of objects.")
    return {
        subject: {name: _parse_record(fields, name, path) for name, fields in cases.items()}
        for subject, cases in subjects.items()
    }


def _parse_record(fields: Any, case_name: str, path: Path) -> CaseRecord:
    match fields:
        case {
            "status": status,
            "problem": str(problem),
            "error": (None | float() | int()) as error,
            "unchecked": list(unchecked),
        } if status in STATUSES and 0 <= (error or 0) < math.inf:
            return CaseRecord(status, problem, error, unchecked)
    raise InputError(
        f"the baseline {path} is damaged: the case {case_name} needs a valid status, problem, "
        f"error and unchecked, but is {json.dumps(fields):.200}."
    )
