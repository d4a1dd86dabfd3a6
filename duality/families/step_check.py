"""Find the first incorrect step of a derivation by hand."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from duality.families import step_trials
from duality.families.check_loop import Checker, CheckSettings, FamilyRun, run_check
from duality.families.family import Family, InstanceSource, ProblemBuilder
from duality.families.family_check import FamilyCheck
from duality.families.step_functions import StepFunction
from duality.results.base import Block, Table
from duality.results.verdict import CheckOutcome, Verdict, combine_verdicts
from formulations import Formulation, InputError

CHECKERS: dict[str, Callable[..., Checker]] = {
    "lagrangian": step_trials.LagrangianChecker,
    "minimiser": step_trials.MinimiserChecker,
    "dual_function": step_trials.DualFunctionChecker,
    "dual": step_trials.DualStepChecker,
    "recover": step_trials.RecoveryChecker,
}
NOT_CHECKED = "not checked"


@dataclass(frozen=True, repr=False)
class StepCheck(FamilyCheck):
    """The result of `check_steps`. Its trials are those of `step`, which decides the verdict.

    Attributes
    ----------
    steps : dict
        The verdict on each given step, which is "not checked" after an incorrect one.
    negated_multipliers : list of str
        The equalities to whose multipliers the Lagrangian gives the opposite of CVXPY's sign.
    """

    step: str
    steps: dict[str, str]
    negated_multipliers: list[str]

    @property
    def first_incorrect_step(self) -> str | None:
        return self.step if self.failure else None

    @property
    def outcome(self) -> CheckOutcome:
        outcome = super().outcome
        if outcome.verdict == "fail":
            return CheckOutcome("fail", f"the step {self.step} is incorrect: {outcome.reason}")
        return outcome

    def render_blocks(self) -> list[Block]:
        headline, *details = super().render_blocks()
        blocks = [headline, Table("", (), list(self.steps.items()))]
        if self.negated_multipliers:
            labels = ", ".join(self.negated_multipliers)
            blocks.append(f"Your Lagrangian gives {labels} the opposite of CVXPY's sign.")
        return blocks + details

    def get_fields(self) -> dict[str, object]:
        return super().get_fields() | {
            "first_incorrect_step": self.first_incorrect_step,
            "steps": self.steps,
            "negated_multipliers": self.negated_multipliers,
        }


def check_steps(
    primal: type[Formulation] | ProblemBuilder,
    instances: InstanceSource,
    *,
    lagrangian: StepFunction | None = None,
    minimiser: StepFunction | None = None,
    dual_function: StepFunction | None = None,
    dual: ProblemBuilder | None = None,
    recover: StepFunction | None = None,
    trials: int = 28,
    tol: float = 1e-6,
    seed: int = 0,
    shrink: bool = True,
    allow_inactive: Collection[str] | bool = False,
) -> StepCheck:
    """Check any of the steps of a derivation, in order, and report the first incorrect one.

    Each step but `dual` is a NumPy function. Its arguments are bound by name: the data, the
    variables, and the multipliers by their constraints' labels.

    Parameters
    ----------
    lagrangian : callable
        Returns L. It may give the multiplier of an equality either sign, which the later steps
        must then use. Without it, the signs are CVXPY's.
    minimiser : callable
        Returns a dict with values for any of the variables, which minimise L.
    dual_function : callable
        Returns the minimum of L. It is called only where that is finite.
    dual : callable
        As for `check_dual`. A variable that is named like a label must be that multiplier.
    recover : callable
        Returns a dict with the optimal values of any of the variables, from optimal multipliers
        and the variables of `dual`.
    primal, instances, trials, tol, seed, shrink, allow_inactive
        As for `check_dual`.
    """
    arguments = zip(CHECKERS, (lagrangian, minimiser, dual_function, dual, recover), strict=True)
    if not (functions := {step: f for step, f in arguments if f is not None}):
        raise InputError(f"check_steps needs at least one of {', '.join(CHECKERS)}")
    for step, function in functions.items():
        if not callable(function):
            raise InputError(f"{step} must be a function, not {type(function).__name__}")
    settings, family = (
        CheckSettings(trials, tol, shrink, allow_inactive),
        Family(primal, instances, seed),
    )
    derivation = step_trials.Derivation(family, dual)
    verdicts: dict[str, Verdict] = {}
    runs: dict[str, FamilyRun] = {}
    for step, function in functions.items():
        checker = CHECKERS[step](derivation, settings, function)
        if isinstance(checker, step_trials.LagrangianChecker):
            checker.infer_conventions()
        runs[step] = run_check(checker)
        verdicts[step] = FamilyCheck("", "", runs[step]).verdict
        if runs[step].failure:
            break
    worst = combine_verdicts(verdicts.values())
    step = [step for step in runs if verdicts[step] == worst][0 if worst == "undecided" else -1]
    claim = "every step is correct" if worst == "pass" else f"the step {step} is correct"
    negated_labels = sorted(derivation.negated_labels)
    steps = {name: verdicts.get(name, NOT_CHECKED) for name in functions}
    return StepCheck(claim, family.subject, runs[step], step, steps, negated_labels)
