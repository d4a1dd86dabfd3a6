"""The cases of a family: a primal with one instance of its data."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from duality.diagnosis.causes import Explanation, Fault
from duality.diagnosis.data_hypotheses import Dimension, list_numeric_names
from duality.diagnosis.family_causes import ViolatedConstraint
from duality.expressions.problem_inspection import require_real
from duality.families.built_in import BuiltInFamily, BuiltInSample, convert_lists
from duality.families.check_loop import CheckSettings, run_check, shrink_failure
from duality.families.family import Family, get_arguments
from duality.families.shrinking import Data
from duality.families.trial import TrialOutcome
from duality.testing.base_case import DEFAULT_TIMEOUT, DEFAULT_TOL, BaseCase
from duality.testing.case import MAX_PRINTED_ENTRIES, SHRINK_HANG_TIMEOUT, WRAPPER, format_solver
from duality.testing.command import Command
from duality.testing.failure_pattern import Traits
from duality.testing.family_checker import Finding, SolverChecker, SolverTrial
from duality.testing.family_verdict import create_input, judge_attempt
from duality.testing.loose_convergence import ROUND_TOLERANCES
from duality.testing.packing import SolverHandle
from duality.testing.report import Outcome
from duality.testing.solver_call import Solver
from duality.testing.subprocess_runner import Runner
from formulations import InputError


@dataclass(frozen=True, eq=False, repr=False)
class FamilyCase(BaseCase):
    """An instance to solve. `cases` makes them; `FamilyCase(primal, data)` makes one of your own.

    Attributes
    ----------
    primal : callable
        A function from data to a `cvxpy.Problem`, or a built-in family such as `QP`.
    data : dict
        The arguments of `primal`, and of the solver.
    after : dict, optional
        Data that the same solver object is given first.
    tol, timeout, require, seed, repeats
        As for `Case`.
    source : Family, optional
        The other instances, on which a diagnosis is confirmed.
    coverage_count : int
        If positive, the case is that many instances of `source` instead of `data`, and then others
        that activate the inequalities which were never active.
    """

    primal: Callable[..., cp.Problem]
    data: Mapping[str, Any]
    after: Mapping[str, Any] | None = None
    tol: float = DEFAULT_TOL
    timeout: float | None = DEFAULT_TIMEOUT
    name: str = "case"
    skip_reason: str = ""
    source: Family | None = field(default=None, kw_only=True)
    coverage_count: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.data, Mapping):
            raise InputError(f"data must be a dict of arguments, not {type(self.data).__name__}")
        if isinstance(self.primal, BuiltInFamily):
            object.__setattr__(self, "data", convert_lists(self.data))
        super().__post_init__()

    @cached_property
    def family(self) -> Family:
        if self.source is not None:
            return self.source
        if isinstance(self.primal, BuiltInFamily):
            return BuiltInSample(self.primal)
        return Family(self.primal, [self.data], seed=0)

    @property
    def problem(self) -> cp.Problem:
        return self.family.build_primal(dict(self.data))

    def describe_problem(self) -> str:
        """A baseline compares a case only with a record that has the same description."""
        parts = [_describe_argument(*item) for item in self.data.items()]
        if self.coverage_count:
            parts = [f"{self.coverage_count} instances and more"]
        suffix = f", seed {self.family.seed}" if self.family.seed else ""
        return f"{self.family.subject}({', '.join(parts)}){suffix}"

    def get_output_names(self) -> Sequence[str]:
        """Also those of the family's first instance, since a constraint may be absent here."""
        samples = dict(self.data), get_arguments(next(iter(self.family)))
        inputs = (create_input(self.family.build_primal(data), data) for data in samples)
        return list(dict.fromkeys(name for each in inputs for name in each.output_names))

    def adapt_solver(self, solver: object) -> Solver:
        if isinstance(solver, Command):
            raise InputError("a command takes the flags of svm-train, which cannot state a family")
        return super().adapt_solver(solver)

    def create_trial(
        self, handle: SolverHandle, runner: Runner, trial_cache: dict[Any, Any]
    ) -> FamilyTrial:
        settings = CheckSettings(self.coverage_count or 1, self.tol, False, allow_inactive=False)
        after = None if self.after is None else dict(self.after)
        return FamilyTrial(
            self,
            SolverChecker(self.family, settings, handle, runner, self.timeout, trial_cache, after),
        )


@dataclass(eq=False)
class FamilyTrial:
    """One solver on one case."""

    case: FamilyCase
    checker: SolverChecker
    failure: SolverTrial | None = None  # set by `run_case`

    def run_case(self) -> Outcome:
        case, runner = self.case, self.checker.runner
        require_real(case.problem)
        instances = None if case.coverage_count else [dict(case.data)]
        run = run_check(self.checker, instances)
        if run.failure and runner.has_run_several_solvers:  # One may have patched a library.
            runner.close()
            self.checker.searches.clear()
            run = run_check(self.checker, instances)
        # In a case of many instances, one that is skipped or undecided has a case of its own.
        passes = [t for t in run.get_trials(TrialOutcome.PASS) if isinstance(t, SolverTrial)]
        worst_pass = max(passes, key=lambda trial: trial.judgement.error or 0, default=None)
        trial = run.failure or worst_pass or run.trials[0]
        assert isinstance(trial, SolverTrial)
        if run.inactive:
            reason = f"never active, so not tested: {', '.join(f'`{k}`' for k in run.inactive)}"
            return Outcome(case.name, "skipped", reason, case.describe_problem())
        self.failure = trial if run.failure else None
        diagnosis = [
            Explanation(d.cause, d.detail) for d in run.diagnoses if isinstance(d, Finding)
        ]
        if run.failure and case.after is not None and self._passes_in_new_process(trial, None):
            diagnosis = [Explanation(Fault.FLAKY, "it passes without the earlier call")]
        return Outcome(
            case.name,
            trial.judgement.status,
            trial.judgement.reason,
            case.describe_problem(),
            tuple(diagnosis),
            trial.attempt.seconds,
            error=trial.judgement.error,
            unchecked=trial.attempt.unchecked,
            passing_tol=_find_passing_tol(trial, diagnosis),
            traits=None if case.coverage_count else _extract_traits(trial),
        )

    def shrink_failure(self, outcome: Outcome) -> Outcome:
        checker, failure = self.checker, self.failure
        assert failure is not None
        logging.getLogger("duality").info("Shrinking %s", self.case.name)
        if any(explanation.cause is Fault.FLAKY for explanation in outcome.diagnosis):
            data = get_arguments(failure.instance)
            return replace(outcome, smallest=data, test=self._format_test(data, checker.after))
        is_worker_reused = checker.timeout and checker.runner.job_count > 1
        if is_worker_reused and self._passes_in_new_process(failure, checker.after):
            explanation = Explanation(Fault.FLAKY, "this case passes in a new process")
            return replace(outcome, diagnosis=(explanation,))
        checker = quick_checker = replace(checker, after=None)
        if checker.timeout and failure.fault == Finding(Fault.TIMEOUT):
            quick_checker = replace(checker, timeout=min(checker.timeout, SHRINK_HANG_TIMEOUT))
        smallest = shrink_failure(quick_checker, failure).instance
        if smallest is not failure.instance:
            checker.runner.close()  # The test must not depend on earlier calls, or a short timeout.
            if checker.run_trial(smallest).fault != failure.fault:
                smallest = failure.instance
        data = get_arguments(smallest)
        return replace(outcome, smallest=data, test=self._format_test(data, None))

    def _passes_in_new_process(self, failure: SolverTrial, after: Data | None) -> bool:
        self.checker.runner.close()
        trial = replace(self.checker, after=after).run_trial(failure.instance)
        return trial.outcome is TrialOutcome.PASS

    def _format_test(self, data: Data, after: Data | None) -> str:
        case, handle = self.case, self.checker.handle
        if sum(getattr(value, "size", 1) for value in data.values()) > MAX_PRINTED_ENTRIES:
            return ""
        primal = getattr(case.primal, "__name__", "")
        arguments = [primal if primal.isidentifier() else "primal", "data"]
        body = [f"data = {_format_data(data)}"]
        if after is not None:
            body.append(f"after = {_format_data(after)}")
            arguments.append("after")
        body.append(f"case = FamilyCase({', '.join(arguments + case.format_options(handle))})")
        body.append(f"case.check({format_solver(handle.solver)})")
        lines = ["import numpy as np"]
        if any(map(sp.issparse, data.values())):
            lines.append("import scipy.sparse as sp")
        if isinstance(case.primal, BuiltInFamily):
            lines.append(f"from duality.families import {primal}")
        lines.append("from duality.testing import FamilyCase")
        lines.append(f"\n\ndef test_{''.join(c if c.isalnum() else '_' for c in case.name)}():")
        return "\n".join([*lines, *map(WRAPPER.fill, body)])


def _find_passing_tol(trial: SolverTrial, diagnosis: Sequence[Explanation]) -> float | None:
    """The smallest round `tol` that passes an inaccurate point, unless its cause is known."""
    causes = [explanation.cause for explanation in diagnosis]
    if not any(c is Fault.UNIDENTIFIED or isinstance(c, ViolatedConstraint) for c in causes):
        return None
    given = create_input(trial.reference.problem, get_arguments(trial.instance))
    min_tol = max(trial.reference.tol, trial.judgement.error or math.inf)
    for tol in (tol for tol in ROUND_TOLERANCES if tol >= min_tol):
        if judge_attempt(replace(trial.reference, tol=tol), given, trial.attempt).status == "pass":
            return tol
    return None


def _extract_traits(trial: SolverTrial) -> Traits:
    """The properties of an instance that a bug may depend on."""
    traits: dict[str, float | bool] = {}
    if trial.reference.proof.status.denies_optimum:
        traits |= {f"an {trial.reference.proof.status} problem": True, "no optimum": True}
    for name in list_numeric_names(data := get_arguments(trial.instance)):
        if not (shape := np.shape(value := data[name])):
            traits[name] = float(value)
            continue
        traits |= {str(Dimension(name, axis)): length for axis, length in enumerate(shape)}
        if all(shape):
            traits[f"the largest entry of |{name}|"] = float(abs(value).max())
    return traits


def _describe_argument(name: str, value: object) -> str:
    if shape := getattr(value, "shape", ()):
        return f"{name}: {'×'.join(map(str, shape))}"
    if isinstance(value, int | float | np.number):
        return f"{name}={value:g}"
    return f"{name}: {type(value).__name__}"


def _format_data(data: Data) -> str:
    return f"{{{', '.join(f'{name!r}: {_format_value(value)}' for name, value in data.items())}}}"


def _format_value(value: Any) -> str:
    """Source code that gives the same type, since a solver may depend on it."""
    if sp.issparse(value):
        return f"sp.{type(value).__name__}({_format_value(value.toarray())})"
    if isinstance(value, np.ndarray):
        dtype = "" if value.dtype in (float, int) else f", dtype={str(value.dtype)!r}"
        if not value.size:
            return f"np.zeros({value.shape}{dtype})"
        return f"np.array({_format_value(value.tolist())}{dtype})"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, float) and not np.isfinite(value):
        return f"float('{value}')"
    return repr(value)
