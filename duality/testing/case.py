"""A problem with a proven optimum, and how a solver is run, diagnosed and shrunk on it."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from textwrap import TextWrapper
from typing import Any

from duality.api import solve
from duality.diagnosis.alternative_problems import try_replace_arguments
from duality.diagnosis.alternative_search import ALTERNATIVE_TOL_FACTOR
from duality.diagnosis.causes import Alternative, Cause, Explanation, Fault
from duality.driver.solution import Solution
from duality.driver.solve import require_formulation
from duality.families.shrinking import format_as_python, shrink_model
from duality.testing.base_case import DEFAULT_TIMEOUT, DEFAULT_TOL, BaseCase
from duality.testing.case_definitions import CASE_SPECS
from duality.testing.estimators import adapt_solver
from duality.testing.experiments import Experiments, Findings
from duality.testing.failure_pattern import extract_traits
from duality.testing.loose_convergence import assess_convergence
from duality.testing.model_factory import ModelFactory
from duality.testing.output_normalisation import has_duplicate_rows
from duality.testing.packing import SolverHandle
from duality.testing.report import Outcome
from duality.testing.solver_call import EQUIVALENT_OUTPUTS, Attempt, Solver, SolverAdapter
from duality.testing.subprocess_runner import Runner
from duality.testing.verdict import Judgement
from formulations import Formulation, InputError, Linear

SHRINK_SECONDS, SHRINK_BUDGET = 15.0, 300  # shrinking stops after this time or this many data sets
SHRINK_HANG_TIMEOUT = 0.3  # seconds: on small data, a call that takes longer is taken to hang
MAX_PRINTED_ENTRIES = 2000  # of X, in a generated test
INDIRECT_FAULTS = {Fault.STOPPED_EARLY, Fault.OTHER_BOUNDS, Fault.OTHER_KERNEL}
WRAPPER = TextWrapper(88, " " * 4, " " * 8, break_long_words=False, break_on_hyphens=False)


@dataclass(frozen=True, eq=False, repr=False)
class Case(BaseCase):
    """A model to solve. `cases` makes them by tier; `Case(model)` makes one of your own.

    Attributes
    ----------
    problem : Formulation
    after : Formulation, optional
        A model that the same solver object is given first.
    tol : float
        The largest relative error in the objective that passes.
    timeout : float or None
        Seconds for one call, in another process. With None the solver runs in this process.
    require, seed, repeats
        As for `BaseCase`.
    """

    problem: Formulation | ModelFactory
    after: Formulation | None = None
    tol: float = DEFAULT_TOL
    timeout: float | None = DEFAULT_TIMEOUT
    name: str = "case"
    skip_reason: str = ""
    kernels: Sequence[str] | None = None  # as declared for the solver

    def __post_init__(self) -> None:
        if not isinstance(self.problem, ModelFactory):
            require_formulation(self.problem)
        super().__post_init__()

    @cached_property
    def optima(self) -> tuple[Solution, ...]:
        """The optimum of each model that the solver is given, in order. The last is judged."""
        if isinstance(self.problem, ModelFactory):
            return _solve_case(self.problem, self.name)
        return tuple(solve(model) for model in (self.after, self.problem) if model is not None)

    @property
    def optimum(self) -> Solution:
        return self.optima[-1]

    @property
    def model(self) -> Formulation:
        return self.optimum.model

    def get_output_names(self) -> Sequence[str]:
        return list(EQUIVALENT_OUTPUTS)

    def create_trial(
        self, handle: SolverHandle, runner: Runner, trial_cache: dict[Any, Any]
    ) -> Trial:
        return Trial(self, handle, runner, trial_cache.setdefault(Findings, Findings()))

    def adapt_solver(self, solver: object) -> Solver:
        return adapt_solver(solver)


def format_solver(solver: object) -> str:
    """The expression for `solver` in a generated test."""
    if isinstance(solver, SolverAdapter):
        return repr(solver)
    name = getattr(solver, "__name__", "")
    return name if name.isidentifier() else "solver"


@cache
def _solve_case(factory: ModelFactory, name: str) -> tuple[Solution, ...]:
    return tuple(map(solve, CASE_SPECS[name].build_models(factory)))


@dataclass(eq=False)
class Trial:
    """One solver on one case. Trials of the same solver may share `findings`."""

    case: Case
    handle: SolverHandle
    runner: Runner
    findings: Findings
    symptom: Cause | None = None  # set by `run_case`

    def run_case(self) -> Outcome:
        case = self.case
        if case.timeout:  # The worker starts while this process solves the case.
            self.runner.start_worker(preload=True)
        try:
            optima = case.optima
        except InputError as error:
            if not isinstance(case.problem, ModelFactory):
                raise
            reason = f"the options rule out this case: {error}"
            return Outcome(case.name, "skipped", reason, is_declared=False)
        judgement, attempt = self.experiments.run_solver(optima)
        if judgement.status == "fail" and self.runner.has_run_several_solvers:
            self.runner.close()  # Another solver may have patched a library.
            judgement, attempt = self.experiments.run_solver(optima)
        self.symptom = judgement.symptom
        diagnosis = self._diagnose_failure(judgement, attempt) if self.symptom else []
        is_taken_as_linear = attempt.is_linear_only and case.kernels is None
        outcome = Outcome(
            case.name,
            judgement.status,
            judgement.reason,
            repr(case.model),
            tuple(diagnosis),
            attempt.seconds,
            error=judgement.error,
            unchecked=attempt.unchecked,
            traits=extract_traits(case.optimum, is_refit=len(optima) > 1),
            is_declared=case.model.kernel.linear or not is_taken_as_linear,
        )
        return assess_convergence(outcome, judgement, attempt, optima, self.experiments)

    @cached_property
    def experiments(self) -> Experiments:
        case, is_declared = self.case, self.case.kernels is not None
        return Experiments(
            self.handle, self.runner, self.findings, case.tol, case.timeout, is_declared
        )

    @cached_property
    def factory(self) -> ModelFactory:
        problem = self.case.problem
        return problem if isinstance(problem, ModelFactory) else ModelFactory.from_model(problem)

    def _diagnose_failure(self, judgement: Judgement, attempt: Attempt) -> list[Explanation]:
        optima, experiments = self.case.optima, self.experiments
        if experiments.depends_on_state(optima):
            self.symptom = Fault.STATEFUL
            return [Explanation(Fault.STATEFUL)]
        diagnosis = experiments.diagnose_failure(optima[-1], judgement, self.factory)
        if diagnosis[0].cause is Fault.UNIDENTIFIED and (
            explanation := experiments.explain_by_tightening(optima, judgement, attempt.seconds)
        ):
            return [explanation]
        return diagnosis

    def shrink_failure(self, outcome: Outcome) -> Outcome:
        """`outcome` with the smallest model found that fails in the same way, and its test."""
        case, causes = self.case, {explanation.cause for explanation in outcome.diagnosis}
        logging.getLogger("duality").info("Shrinking %s", case.name)
        is_worker_reused = case.timeout and self.runner.job_count > 1
        if (
            self.symptom is Fault.NOT_OPTIMAL
            and is_worker_reused
            and self.experiments.passes_in_new_process(case.optima)
        ):
            explanation = Explanation(Fault.FLAKY, "this case passes in a new process")
            return replace(outcome, diagnosis=(explanation,))
        timeout, deadline = case.timeout, time.monotonic() + SHRINK_SECONDS
        if timeout and self.symptom is Fault.TIMEOUT:
            timeout = min(timeout, SHRINK_HANG_TIMEOUT)

        def has_same_failure(model: Formulation, timeout: float | None) -> bool:
            optimum, experiments = solve(model), replace(self.experiments, timeout=timeout)
            judgement = experiments.judge_solver([*case.optima[:-1], optimum])
            return judgement.symptom == self.symptom and self._has_causes(
                optimum, judgement, causes
            )

        def is_acceptable(model: Formulation) -> bool:
            # New duplicate rows could trigger a second fault, which would hide the first.
            if has_duplicate_rows(model) and not has_duplicate_rows(case.model):
                return False
            return time.monotonic() < deadline and has_same_failure(model, timeout)

        model = case.model if self.symptom is Fault.STATEFUL else _shrink_case(case, is_acceptable)
        needs_confirmation = model is not case.model and timeout != case.timeout
        if needs_confirmation and not has_same_failure(model, case.timeout):
            model = case.model
        return replace(outcome, smallest=model, test=self._format_test(model))

    def _has_causes(self, optimum: Solution, judgement: Judgement, causes: set[Cause]) -> bool:
        """Whether `causes`, from the original failure, also explain that on a smaller model."""
        evidence, certificate = judgement.evidence, judgement.certificate
        if evidence is None or certificate is None:
            return True
        tol, unconfirmed = ALTERNATIVE_TOL_FACTOR * certificate.tol, set()
        for cause in causes:
            is_optimal = None
            if isinstance(cause, Alternative):
                is_optimal = evidence.is_optimal_for(cause, tol)
            if is_optimal is None:
                unconfirmed.add(cause)
            elif not is_optimal:
                return False
        if not unconfirmed:
            return True
        diagnosis = self.experiments.diagnose_failure(optimum, judgement, self.factory)
        found = {explanation.cause for explanation in diagnosis}
        # A few rows often lack the evidence for a cause, which is no evidence against it.
        return unconfirmed <= found or (found == {Fault.UNIDENTIFIED} and causes <= INDIRECT_FAULTS)

    def _format_test(self, model: Formulation) -> str:
        case, solver = self.case, self.handle.solver
        if model.X.size > MAX_PRINTED_ENTRIES:
            return ""
        arguments = ["model"]
        if self.symptom is Fault.STATEFUL:
            arguments += [f"after={format_as_python(o.model)}" for o in case.optima[:-1]]
        arguments += case.format_options(self.handle)
        solver_imports = solver.required_imports if isinstance(solver, SolverAdapter) else ()
        lines = [f"from duality.testing import {', '.join(['Case', *solver_imports])}"]
        class_names = {type(model.kernel).__name__} - {Linear.__name__}
        if type(model).__module__.startswith("formulations."):
            class_names.add(type(model).__name__)
        if class_names:
            lines.append(f"from formulations import {', '.join(sorted(class_names))}")
        lines += [
            f"\n\ndef test_{''.join(c if c.isalnum() else '_' for c in case.name)}():",
            WRAPPER.fill(f"model = {format_as_python(model)}"),
            WRAPPER.fill(f"case = Case({', '.join(arguments)})"),
            f"    case.check({format_solver(solver)})",
        ]
        return "\n".join(lines)


def _shrink_case(case: Case, is_acceptable: Callable[[Formulation], bool]) -> Formulation:
    """Try to drop the weights and the kernel, then shrink the data."""
    model, kernel = case.model, case.model.kernel
    simplifications: dict[str, Linear | None] = {}
    if model.sample_weight is not None:
        simplifications["sample_weight"] = None
    if kernel.trusted and not kernel.linear and "linear" in (case.kernels or ["linear"]):
        simplifications["kernel"] = Linear()
    for name, value in simplifications.items():
        with suppress(InputError):
            simpler = try_replace_arguments(model, None, **{name: value})
            if simpler and is_acceptable(simpler):
                model = simpler
    return shrink_model(model, is_acceptable, max_evaluations=SHRINK_BUDGET, keep_options=True)
