"""Further calls of a solver that has failed, each of which tests a hypothesis about the cause."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from duality.api import solve
from duality.diagnosis.alternative_search import solves_controls
from duality.diagnosis.causes import Explanation, Fault, WrongOutput
from duality.diagnosis.evidence import Evidence
from duality.diagnosis.explanation import (
    confirm_output_fault,
    explain_failure,
    withdraw_output_fault,
)
from duality.driver.solution import Solution
from duality.testing.model_factory import ModelFactory, select_rows
from duality.testing.output_normalisation import has_duplicate_rows
from duality.testing.packing import SolverHandle
from duality.testing.solver_call import Attempt
from duality.testing.stopping_parameters import LIMIT_FACTOR, TOLERANCE_DIVISOR
from duality.testing.subprocess_runner import Runner
from duality.testing.verdict import Judgement, judge_attempt
from formulations import Formulation, InputError
from formulations.kernels.registry import KERNEL_NAMES

CONTROL_ROW_COUNTS = {70: 9, 71: 10, 73: 12, 74: 13, 75: 14}  # by seed
CONTROL_C_DIVISORS = (10, 30, 100, 300)  # of further controls, for a solver without multipliers
LOOSENING_FACTOR, MAX_LOOSENED_ROWS = 7, 500  # of the bounds on α, in a variant of a failed case
# A failure depends on state if so many more later fits fail, and so many more first fits pass.
# A stateless solver that fails at random does that with a probability below 1e-3.
LATER_FIT_COUNT, FIRST_FIT_COUNT = 6, 3
MAX_FIRST_FIT_FAILURES = 3  # after so many, no further process is started to test for state
TIGHTENED_ROUNDS = 3  # of a solver whose error varies between calls
MIN_TIGHTENED_REDUCTION = 10  # of the error, if the tightened solver does not pass
MAX_TIGHTENED_SECONDS = 0.3  # of the original call, since the tightened one is slower
MAX_REFUTATIONS = 3  # after so many cases that tightening does not help, it is not tried again

# The factory, the kernel's name, and whether the rows have weights and repetitions.
type ControlKey = tuple[ModelFactory, str, bool, bool]


@dataclass
class Findings:
    """What the experiments have shown about one solver so far."""

    controls: dict[ControlKey, list[Evidence]] = field(default_factory=dict)
    is_stateful: bool = False
    first_fit_failure_count: int = 0  # of the failed refits that fail in a new process too
    refutation_count: int = 0
    persistent_count: int = 0  # of the small errors that were alike in every order of the rows


@dataclass(frozen=True)
class Experiments:
    """Runs and judges one solver, with the settings of one case."""

    handle: SolverHandle
    runner: Runner
    findings: Findings
    tol: float
    timeout: float | None
    is_kernel_declared: bool

    def run_solver(self, optima: Sequence[Solution]) -> tuple[Judgement, Attempt]:
        """Give one solver object each model in turn, and judge its last answer."""
        attempt = self.runner.run_solver(self.handle, [o.model for o in optima], self.timeout)[-1]
        return judge_attempt(optima[-1], attempt, self.tol, self.is_kernel_declared), attempt

    def judge_solver(self, optima: Sequence[Solution]) -> Judgement:
        return self.run_solver(optima)[0]

    def passes_in_new_process(self, optima: Sequence[Solution]) -> bool:
        self.runner.close()
        return self.judge_solver(optima).status == "pass"

    def depends_on_state(self, optima: Sequence[Solution]) -> bool:
        """Whether the last of `optima`, which has failed, passes only when it is solved first.

        Each repetition permutes the rows, so that a randomised solver takes another path.
        """
        if len(optima) < 2 or self.findings.first_fit_failure_count >= MAX_FIRST_FIT_FAILURES:
            return False
        if not self.passes_in_new_process(optima[-1:]):
            self.findings.first_fit_failure_count += 1
            return False
        if not self.findings.is_stateful:
            variants = [
                [solve(_permute_rows(optimum.model, seed)) for optimum in optima]
                for seed in range(LATER_FIT_COUNT)
            ]
            self.findings.is_stateful = all(
                self.judge_solver(variant).status == "fail" for variant in variants
            ) and all(self.passes_in_new_process(v[-1:]) for v in variants[:FIRST_FIT_COUNT])
        return self.findings.is_stateful

    def diagnose_failure(
        self, optimum: Solution, judgement: Judgement, factory: ModelFactory
    ) -> list[Explanation]:
        """The explanations of a failed `judgement`. `factory` builds the controls."""
        evidence, explanation = judgement.evidence, judgement.explanation
        if evidence is None:
            assert explanation is not None
            return [explanation]
        controls = self._collect_controls(optimum.model, factory)
        if explanation is not None:
            diagnosis = [confirm_output_fault(explanation, controls, self.tol)]
        else:
            assert judgement.certificate is not None
            diagnosis = explain_failure(evidence, judgement.certificate, controls)
        if isinstance(diagnosis[0].cause, WrongOutput):
            # The controls are small, and a fault of the training may need this case's rows.
            variants = self._collect_evidence(map(solve, _loosen_bounds(optimum)))
            if not solves_controls(variants, self.tol):
                return [withdraw_output_fault(diagnosis[0])]
        return diagnosis

    def _collect_controls(self, model: Formulation, factory: ModelFactory) -> list[Evidence]:
        """The solver's answers to other problems of the same kind as `model`."""
        kernel_name, controls = (
            KERNEL_NAMES.get(type(model.kernel), "linear"),
            self.findings.controls,
        )
        key = factory, kernel_name, bool((model.weights != 1).any()), has_duplicate_rows(model)
        if key not in controls:
            controls[key] = []
            with suppress(InputError):  # as when no generated data set is separable
                optima = _solve_controls(*key)
                controls[key] = self._collect_evidence(optima)
                if factory.can_set("C") and not any(c.has_multipliers for c in controls[key]):
                    # w shows C only where it varies with C, which it does for a small C.
                    pairs = zip((o.model for o in optima), CONTROL_C_DIVISORS, strict=False)
                    models = (m.replace(C=m.arguments()["C"] / divisor) for m, divisor in pairs)
                    controls[key] += self._collect_evidence(map(solve, models))
        return controls[key]

    def _collect_evidence(self, optima: Iterable[Solution]) -> list[Evidence]:
        judgements = (self.judge_solver([optimum]) for optimum in optima)
        return [judgement.evidence for judgement in judgements if judgement.evidence]

    def explain_by_tightening(
        self, optima: Sequence[Solution], judgement: Judgement, seconds: float
    ) -> Explanation | None:
        """`STOPPED_EARLY` if stricter stopping parameters correct a call that took `seconds`."""
        if seconds > MAX_TIGHTENED_SECONDS or self.findings.refutation_count >= MAX_REFUTATIONS:
            return None
        options = replace(self.handle.options, is_tightened=True)
        tightened, error = replace(self, handle=self.handle.with_options(options)), judgement.error
        max_error = (error or 0) / MIN_TIGHTENED_REDUCTION
        for _ in range(TIGHTENED_ROUNDS):
            result = tightened.judge_solver(optima)
            is_improved = result.status == "pass" or (result.error or np.inf) < max_error
            if not is_improved or (repetition := self.judge_solver(optima)).status != "fail":
                self.findings.refutation_count += 1
                return None
            if repetition.error == error:  # The solver is deterministic.
                break
        effect = "it passes" if result.status == "pass" else f"its error is {result.error:.2g}"
        detail = (
            f"{effect} with its tolerance divided by {TOLERANCE_DIVISOR} and its iteration limit "
            f"multiplied by {LIMIT_FACTOR}"
        )
        return Explanation(Fault.STOPPED_EARLY, detail)


@cache
def _solve_controls(
    factory: ModelFactory, kernel_name: str, weighted: bool, has_repetitions: bool
) -> list[Solution]:
    if has_repetitions:
        optima = _solve_controls(factory, kernel_name, weighted, False)
        return [solve(_repeat_support_vectors(optimum)) for optimum in optima]
    optima = []
    for index, (seed, row_count) in enumerate(CONTROL_ROW_COUNTS.items()):
        model = factory.find_nondegenerate_model(seed, row_count, kernel_name, weighted)
        if weighted and factory.can_set("C"):
            # The same problem, but normalised weights no longer look like one factor on C.
            C, factor = model.arguments()["C"], 2.0 ** (index - 2)
            model = model.replace(sample_weight=factor * model.sample_weight, C=C / factor)
        optima.append(solve(model))
    return optima


def _loosen_bounds(optimum: Solution) -> list[Formulation]:
    """The model with larger bounds on α, under which α depends more on the kernel."""
    model, arguments = optimum.model, optimum.model.arguments()
    if model.rows > MAX_LOOSENED_ROWS:
        return []
    if arguments.get("nu"):
        return [model.replace(nu=arguments["nu"] / LOOSENING_FACTOR)]
    if not arguments.get("C"):
        return []
    # Some α are free once the bound times k(x, x) exceeds the scale of f.
    unit_C = optimum.evaluation.value_scale / (model.space.diagonal.max() or 1)
    return [model.replace(C=LOOSENING_FACTOR * max(arguments["C"], unit_C))]


def _repeat_support_vectors(optimum: Solution) -> Formulation:
    """The model with a second copy of every other row, from the largest coefficient down."""
    model = optimum.model
    order = np.argsort(-np.abs(optimum.coef).reshape(model.rows, -1).sum(axis=1), kind="stable")
    return select_rows(model, np.r_[: model.rows, order[::2]])


def _permute_rows(model: Formulation, seed: int) -> Formulation:
    return select_rows(model, np.random.default_rng(seed).permutation(model.rows))
