"""What the suite needs of a case, and what it does with one whatever the kind of problem."""

import atexit
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol
from unittest import SkipTest

from duality.testing.baseline import Baseline, BaselineWriter
from duality.testing.packing import SolverHandle
from duality.testing.report import Outcome
from duality.testing.solver_call import CallOptions, Solver
from duality.testing.subprocess_runner import Runner
from formulations import InputError, validation

DEFAULT_TOL, DEFAULT_TIMEOUT, MAX_TIMEOUT = 1e-3, 10.0, 1e6
SEED_COUNT = 2**31  # so that a seed fits in a C int
STATUS_SEVERITIES = {"pass": 0, "skipped": 1, "undecided": 2, "fail": 3}


class CaseTrial(Protocol):
    """One solver on one case, with one seed. It calls the solver through `Runner.run_solver`."""

    def run_case(self) -> Outcome:
        """The diagnosed outcome, with its `error`, and `unchecked` from the `Attempt`."""

    def shrink_failure(self, outcome: Outcome) -> Outcome:
        """The failed `outcome` of `run_case`, with `smallest` and `test`."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BaseCase(ABC):
    """A subclass is a dataclass that adds the fields `name`, `tol`, `timeout` and `skip_reason`.

    Attributes
    ----------
    require : sequence of str
        The outputs without which the case fails.
    seed : int or None
        The seed of the first call. With None nothing is seeded.
    repeats : int
        The number of calls, with consecutive seeds. The worst outcome counts.
    baseline : Baseline or None
        The records with which the outcome is compared.
    baseline_writer : BaselineWriter or None
        Where `check` records the outcome.
    """

    require: Sequence[str] = ()
    seed: int | None = 0
    repeats: int = 1
    baseline: Baseline | None = None
    baseline_writer: BaselineWriter | None = None

    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...
        @property
        def tol(self) -> float: ...
        @property
        def timeout(self) -> float | None: ...
        @property
        def skip_reason(self) -> str: ...

    @abstractmethod
    def get_output_names(self) -> Sequence[str]:
        """The names that `require` may hold."""

    @abstractmethod
    def create_trial(
        self, handle: SolverHandle, runner: Runner, trial_cache: dict[Any, Any]
    ) -> CaseTrial:
        """`trial_cache` is shared by the trials of one solver, for any use."""

    def adapt_solver(self, solver: object) -> Solver:
        """The callable that stands for the user's `solver`. It must accept its own result."""
        if not callable(solver):
            raise InputError(f"solver must be a function, not {solver!r:.80}")
        return solver

    def __post_init__(self) -> None:
        validation.validate_number(self.tol, "tol", maximum=1)
        if self.timeout is not None:
            validation.validate_number(self.timeout, "timeout", maximum=MAX_TIMEOUT)
        validation.validate_integer(self.repeats, "repeats")
        validate_seed(self.seed)
        is_single_name = isinstance(self.require, str) or not hasattr(self.require, "__iter__")
        object.__setattr__(self, "require", (self.require,) if is_single_name else (*self.require,))
        for name in self.require:
            validation.validate_choice(name, "require", tuple(self.get_output_names()))

    def __repr__(self) -> str:
        return f"<Case {self.name}>"

    def check(self, solver: object, shrink: bool = True) -> None:
        """Raise an AssertionError with the diagnosis and a smaller test, unless `solver` passes.

        A case that is skipped or undecided raises `unittest.SkipTest`, which pytest counts. With
        a baseline, a regression raises AssertionError, and a known failure is pytest's xfail.
        `solver` and `shrink` are as for `check_solver`.
        """
        __tracebackhide__ = True
        outcome = self.run(solver, shrink, _get_shared_runner())
        if self.baseline_writer and outcome.problem:
            self.baseline_writer.save_records({self.name: outcome.to_record()})
        if outcome.effective_status == "fail":
            raise AssertionError(repr(outcome))
        if outcome.status == "fail":
            _raise_expected_failure(f"known failure: {outcome.format_claims() or outcome.reason}")
        if outcome.status == "undecided":
            raise SkipTest(f"undecided: {outcome.reason}")
        if outcome.status == "skipped":
            raise SkipTest(outcome.reason)

    def run(self, solver: object, shrink: bool = True, runner: Runner | None = None) -> Outcome:
        """Like `check`, but return the outcome. `runner` supplies a worker process to reuse."""
        with nullcontext(runner) if runner else Runner() as runner:
            return self.run_trials(SolverHandle(self.adapt_solver(solver)), runner, {}, shrink)

    def run_trials(
        self, handle: SolverHandle, runner: Runner, trial_cache: dict[Any, Any], shrink: bool
    ) -> Outcome:
        """Run a trial for each repeat, and return the worst outcome."""
        if self.skip_reason:
            return Outcome(self.name, "skipped", self.skip_reason, is_declared=False)
        results: list[tuple[Outcome, CaseTrial]] = []
        for index in range(int(self.repeats)):
            seed = None if self.seed is None else (int(self.seed) + index) % SEED_COUNT
            seeded_handle = handle.with_options(CallOptions(seed, self.require))
            trial = self.create_trial(seeded_handle, runner, trial_cache)
            results.append(
                (outcome := replace(trial.run_case(), seed=seed, repeat=index + 1), trial)
            )
            if outcome.status == "fail" and outcome.passing_tol is None:  # No repeat can be worse.
                break
        worst, trial = max(results, key=lambda result: _rank_severity(result[0]))
        unchecked = dict.fromkeys(name for outcome, _ in results for name in outcome.unchecked)
        worst = self._attach_comparison(replace(worst, unchecked=tuple(unchecked)))
        is_new_failure = worst.status == worst.effective_status == "fail"
        return trial.shrink_failure(worst) if shrink and is_new_failure else worst

    def _attach_comparison(self, outcome: Outcome) -> Outcome:
        if self.baseline is None or not outcome.problem:
            return outcome
        comparison = self.baseline.compare_record(self.name, outcome.to_record())
        return replace(outcome, comparison=comparison)

    def format_options(self, handle: SolverHandle) -> list[str]:
        """The keyword arguments with which a generated test repeats the calls of `handle`."""
        arguments = []
        if self.tol != DEFAULT_TOL:
            arguments.append(f"tol={self.tol:g}")
        if self.timeout != DEFAULT_TIMEOUT:
            arguments.append(f"timeout={self.timeout}")
        if self.require:
            arguments.append(f"require={list(self.require)}")
        if handle.is_randomised and handle.options.seed != 0:
            arguments.append(f"seed={handle.options.seed}")
        return arguments


def _rank_severity(outcome: Outcome) -> tuple[int, float, float]:
    return STATUS_SEVERITIES[outcome.status], outcome.passing_tol or math.inf, outcome.error or 0


def validate_seed(seed: int | None) -> None:
    if seed is not None:
        validation.validate_integer(seed, "seed", allow_zero=True, maximum=SEED_COUNT - 1)


def _raise_expected_failure(reason: str) -> None:
    if "PYTEST_CURRENT_TEST" not in os.environ:
        raise SkipTest(reason)
    import pytest

    pytest.xfail(reason)


@cache
def _get_shared_runner() -> Runner:
    """One worker process serves all the tests of a pytest run."""
    atexit.register((runner := Runner()).close)
    return runner
