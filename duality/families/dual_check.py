"""Search for a counterexample to a dual that was derived by hand."""

from collections.abc import Collection, Sequence
from functools import partial

from duality.diagnosis.dual_mutations import CURVATURE_MUTATIONS, find_matching_mutations
from duality.diagnosis.edit_search import EditCase, find_correcting_edits
from duality.expressions.problem_inspection import get_objective_sign
from duality.families.check_loop import Checker, CheckSettings, rank_failure, run_check
from duality.families.dual_trial import NEGATED_DUAL_LABEL, Fault, FaultKind, run_trial
from duality.families.family import Family, Instance, InstanceSource, ProblemBuilder, get_arguments
from duality.families.family_check import FamilyCheck
from duality.families.trial import Describable, Trial, TrialOutcome
from duality.verification.value_comparison import (
    estimate_optimum,
    get_bound_sign,
    prepare_user_dual,
)
from formulations import Formulation, InputError


class DualCheck(FamilyCheck):
    """The result of `check_dual`."""

    def get_trial_fields(self, trial: Trial) -> dict[str, object]:
        return super().get_trial_fields(trial) | {"primal": trial.primal, "dual": trial.dual}


class DualChecker(Checker):
    def __init__(self, family: Family, settings: CheckSettings, dual: ProblemBuilder) -> None:
        super().__init__(family, settings)
        self.dual, self.needs_all_failures = dual, family.is_formulation

    def run_trial(self, instance: Instance) -> Trial:
        problems = (
            self.family.build_primal(instance),
            self.family.build_problem(self.dual, instance),
        )
        return run_trial(instance, *problems, self.settings.tol)

    def diagnose_failure(self, failure: Trial, trials: Sequence[Trial]) -> Sequence[Describable]:
        if not self.family.is_formulation:
            others = map(self._create_case, self.family.generate_other_instances(failure.instance))
            return find_correcting_edits(
                self._create_case(failure.instance), others, self.settings.tol
            )
        # A formulation states its correct dual, whose terms and constraints have names.
        if failure.fault == Fault(FaultKind.WRONG_CURVATURE):
            return CURVATURE_MUTATIONS
        failed = _get_model_values(sorted(trials, key=rank_failure), TrialOutcome.FAIL)
        return find_matching_mutations(failed, _get_model_values(trials, TrialOutcome.PASS))

    def _create_case(self, instance: Instance) -> EditCase:
        primal = self.family.build_primal(instance)
        return EditCase(
            prepare_user_dual(self.family.build_problem(self.dual, instance)),
            get_arguments(instance),
            estimate_optimum(primal, self.settings.tol),
            partial(get_bound_sign, get_objective_sign(primal)),
        )


def check_dual(
    primal: type[Formulation] | ProblemBuilder,
    my_dual: ProblemBuilder,
    instances: InstanceSource | None = None,
    *,
    trials: int = 28,
    tol: float = 1e-6,
    seed: int = 0,
    shrink: bool = True,
    allow_inactive: Collection[str] | bool = False,
    **options: object,
) -> DualCheck:
    """Compare a dual with its primal, on instances on which each constraint can be active.

    Parameters
    ----------
    primal : type or callable
        A formulation class, or a function from data to a `cvxpy.Problem`.
    my_dual : callable
        From a model, or the same data, to a `cvxpy.Problem`. It may be negated and minimised.
    instances : callable or iterable
        Required if `primal` is a function. `instances(rng)` returns one instance, or an iterator.
        An instance is a dict of keyword arguments or a tuple of arguments; for a class, a model.
    trials : int
        The number of instances.
    tol : float
        The relative difference up to which optimal values agree.
    seed : int
        The seed of the random generator of instances.
    shrink : bool
        Whether to reduce a counterexample to a few small numbers.
    allow_inactive : list of str, or True
        The labels of the primal's inequalities that need not be active on any instance, or all.
    **options
        Arguments for every model, such as `kernel=RBF(gamma=0.5)` or `penalty="mean"`.
        `lam=...`, with a literal ellipsis, varies lam instead of C.
    """
    settings = CheckSettings(trials, tol, shrink, allow_inactive)
    family = Family(primal, instances, seed, options)
    if not callable(my_dual):
        raise InputError(f"my_dual must be a function, not {type(my_dual).__name__}")
    run = run_check(DualChecker(family, settings, my_dual))
    is_negated = any(NEGATED_DUAL_LABEL in trial.labels for trial in run.trials)
    subject = "the dual, read as negated," if is_negated else "the dual"
    return DualCheck(f"{subject} has the primal's value", family.subject, run)


def _get_model_values(
    trials: Sequence[Trial], outcome: TrialOutcome
) -> list[tuple[Formulation, float]]:
    return [
        (trial.instance, float(trial.actual))
        for trial in trials
        if trial.outcome is outcome and isinstance(trial.instance, Formulation)
    ]
