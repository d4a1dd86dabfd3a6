"""Find the edits that give a user's problem the expected optimum, and confirm them."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice

import cvxpy as cp

from duality.diagnosis.problem_edits import Candidate, Edit, EditKind, ProblemEditor
from duality.diagnosis.screening import matches_optimum, screen_optimum
from duality.expressions.problem_inspection import get_objective_sign
from duality.results.status import SolverStatus
from duality.verification.value_comparison import Estimate, compare_estimates, estimate_optimum

MIN_AGREEMENT_COUNT = 20  # further instances on which an edit is screened, if there are so many
CONFIRMATION_COUNT = 3  # further instances on which bounds show that an edit removes the failure
MAX_REPORTED_EDITS = 3
# Processor time. Only large instances reach these limits.
MAX_SCREENING_SECONDS = 4.0
MAX_CONFIRMATION_SECONDS = 3.0


@dataclass(frozen=True)
class EditCase:
    """One instance: `get_value_sign(problem)` times the optimum of `problem` must be `expected`."""

    problem: cp.Problem
    data: Mapping[str, object]
    expected: Estimate
    get_value_sign: Callable[[cp.Problem], float]

    def is_matched_by(self, problem: cp.Problem | None) -> bool:
        if problem is None:
            return False
        return matches_optimum(
            self.get_value_sign(problem) * screen_optimum(problem), self.expected
        )

    def is_confirmed_by(self, problem: cp.Problem, tol: float) -> bool:
        estimate = estimate_optimum(problem, tol)
        estimate = replace(estimate, value=self.get_value_sign(problem) * estimate.value)
        return compare_estimates(self.expected, estimate, tol) == "pass"


def find_correcting_edits(failure: EditCase, others: Iterable[EditCase], tol: float) -> list[Edit]:
    """The edits that correct `failure`, and then agree on all of `others` that are tried."""
    cases = filter(_is_informative, others)
    if len(first_cases := list(islice(cases, CONFIRMATION_COUNT))) < CONFIRMATION_COUNT:
        return []
    editor = ProblemEditor(failure.problem, failure.data)
    edits = _confirm_edits(_screen_edits(editor, failure), chain(first_cases, cases), tol)
    if any(edit.kind is EditKind.NORM for edit in edits):
        # The stronger norm as a further constraint gives the same value, but is not the error.
        edits = [edit for edit in edits if edit.kind is not EditKind.MISSING_CONSTRAINT]
    return [
        replace(edit, target=editor.format_target(edit))
        for index, edit in enumerate(edits)
        if not any(_restates_edit(edit, earlier) for earlier in edits[:index])
    ]


def _restates_edit(edit: Edit, earlier: Edit) -> bool:
    """Whether `edit` changes a number in the node that `earlier` already corrects."""
    if earlier.kind is EditKind.MISSING_TERM:
        return replace(edit, operand=earlier.operand) == earlier
    is_inside = edit.location == earlier.location and edit.path[: len(earlier.path)] == earlier.path
    return is_inside and edit.kind in (EditKind.FACTOR, EditKind.DATA)


def _screen_edits(editor: ProblemEditor, case: EditCase) -> list[Edit]:
    deadline = time.process_time() + MAX_SCREENING_SECONDS
    value, sign = screen_optimum(case.problem), case.get_value_sign(case.problem)
    # A further constraint can only make the optimum worse.
    is_too_tight = get_objective_sign(case.problem) * (value - sign * case.expected.value) > 0
    matches: dict[Edit, Candidate] = {}
    for edit, candidate in editor.generate_edits():
        if time.process_time() > deadline:
            break
        if candidate.offset is not None:
            is_match = matches_optimum(sign * (value + candidate.offset), case.expected)
        elif edit.kind is EditKind.MISSING_CONSTRAINT and is_too_tight:
            is_match = False
        else:
            is_match = case.is_matched_by(_build_candidate(candidate))
        if is_match:
            matches[edit] = candidate
    # An edit that turns the dual into a negated one is correct, but is hardly what was meant.
    direct = [e for e, c in matches.items() if case.get_value_sign(c.build_problem()) > 0]
    return sorted(direct or matches, key=lambda e: (e.kind is EditKind.MISSING_TERM, len(e.path)))


def _confirm_edits(edits: list[Edit], cases: Iterable[EditCase], tol: float) -> list[Edit]:
    deadline = time.process_time() + MAX_CONFIRMATION_SECONDS
    confirmations: Counter[Edit] = Counter()
    for case_count, case in enumerate(cases if edits else (), start=1):
        candidates = dict(ProblemEditor(case.problem, case.data).generate_edits())
        problems = {e: _build_candidate(candidates[e]) for e in edits if e in candidates}
        edits = [edit for edit, problem in problems.items() if case.is_matched_by(problem)]
        # Where the unedited problem agrees too, agreement says nothing in favour of an edit.
        unconfirmed = [
            e for e in edits[:MAX_REPORTED_EDITS] if confirmations[e] < CONFIRMATION_COUNT
        ]
        if unconfirmed and not case.is_matched_by(case.problem):
            confirmations.update(e for e in unconfirmed if case.is_confirmed_by(problems[e], tol))
        is_complete = not unconfirmed and case_count >= MIN_AGREEMENT_COUNT
        if not edits or is_complete or time.process_time() > deadline:
            break
    return [e for e in edits[:MAX_REPORTED_EDITS] if confirmations[e] >= CONFIRMATION_COUNT]


def _is_informative(case: EditCase) -> bool:
    """The dual of an infeasible problem may be unbounded or infeasible."""
    return case.expected.error < math.inf and case.expected.status is not SolverStatus.INFEASIBLE


def _build_candidate(candidate: Candidate) -> cp.Problem | None:
    try:
        return candidate.build_problem()
    except ValueError, TypeError:  # CVXPY rejects the edited argument, such as a negative Huber M
        return None
