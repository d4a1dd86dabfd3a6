"""Whether two problems have the same optimum on a family of instances."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import cvxpy as cp

from duality.diagnosis.edit_search import EditCase, find_correcting_edits
from duality.diagnosis.screening import expose_attributes
from duality.expressions.problem_inspection import get_named_variables, prepare_problem
from duality.families.check_loop import Checker, CheckSettings, run_check
from duality.families.coverage import PrimalBuilder, get_inequalities
from duality.families.dual_trial import compare_optima
from duality.families.family import Family, Instance, InstanceSource, ProblemBuilder, get_arguments
from duality.families.family_check import FamilyCheck
from duality.families.point_comparison import (
    check_point,
    find_most_different_name,
    is_accurate_solution,
)
from duality.families.trial import Describable, Exclusion, Trial, TrialOutcome
from duality.results.status import SolverStatus
from duality.solvers.backends import run_backend
from duality.verification.value_comparison import estimate_optimum
from formulations import Formulation, InputError

EXCLUSIONS = {
    SolverStatus.INFEASIBLE: Exclusion.BOTH_INFEASIBLE,
    SolverStatus.UNBOUNDED: Exclusion.BOTH_UNBOUNDED,
}


@dataclass(frozen=True)
class ValueFault:
    first_status: SolverStatus
    second_status: SolverStatus

    def describe(self) -> str:
        statuses = {"first": self.first_status, "second": self.second_status}
        causes = [f"the {side} problem is {s}" for side, s in statuses.items() if s.denies_optimum]
        return "the optimal values differ" + (f", as {' and '.join(causes)}" if causes else "")


@dataclass(frozen=True)
class VariableFault:
    """The optimal `variable` of the problem `source` is not optimal in `target`."""

    variable: str
    source: str
    target: str

    def describe(self) -> str:
        return (
            f"the optimal values agree, but {self.variable} from the {self.source} problem "
            f"is not optimal in the {self.target}"
        )


@dataclass(frozen=True)
class SecondProblemEdit:
    edit: Describable

    def describe(self) -> str:
        return f"in the second problem, {self.edit.describe()}"


class EquivalenceCheck(FamilyCheck):
    """The result of `check_equivalent`."""


class EquivalenceChecker(Checker):
    def __init__(self, family: Family, settings: CheckSettings, second: ProblemBuilder) -> None:
        super().__init__(family, settings)
        self.second = second
        self.shared_names: dict[str, None] = {}  # an ordered set

    def build_second(self, instance: Instance) -> cp.Problem:
        return prepare_problem(self.family.build_problem(self.second, instance))

    def run_trial(self, instance: Instance) -> Trial:
        problems = self.family.build_primal(instance), self.build_second(instance)
        first, second = (estimate_optimum(problem, self.settings.tol) for problem in problems)
        if first.status is second.status and first.status in EXCLUSIONS:
            return Trial.from_exclusion(instance, EXCLUSIONS[first.status])
        trial = compare_optima(instance, first, second, self.settings.tol)
        trial = replace(trial, labels=("first optimum", "second optimum"))
        if trial.outcome is TrialOutcome.FAIL:
            return replace(trial, fault=ValueFault(first.status, second.status))
        if trial.outcome is TrialOutcome.PASS and (names := _find_shared_names(*problems)):
            self.shared_names |= dict.fromkeys(names)
            return self._compare_variables(trial, *problems, names)
        return trial

    def diagnose_failure(self, failure: Trial, trials: Sequence[Trial]) -> Sequence[Describable]:
        if not isinstance(failure.fault, ValueFault):
            return ()
        others = map(self._create_case, self.family.generate_other_instances(failure.instance))
        edits = find_correcting_edits(
            self._create_case(failure.instance), others, self.settings.tol
        )
        return [SecondProblemEdit(edit) for edit in edits]

    def get_covered_problems(self) -> dict[str, PrimalBuilder]:
        first = {"first: ": self.family.build_primal} if super().get_covered_problems() else {}
        return first | {"second: ": self.build_second}

    def is_auxiliary_constraint(self, build_primal: PrimalBuilder, label: str) -> bool:
        problem = expose_attributes(build_primal(next(iter(self.family))))
        if (constraint := get_inequalities(problem).get(label)) is None:
            return False
        names = {variable.name() for variable in constraint.variables()}
        return bool(self.shared_names) and names.isdisjoint(self.shared_names)

    def _compare_variables(
        self, trial: Trial, first: cp.Problem, second: cp.Problem, names: list[str]
    ) -> Trial:
        problems, tolerance = {"first": first, "second": second}, self.settings.tol**0.5
        solutions = {side: run_backend(problem) for side, problem in problems.items()}
        if not all(solution.values for solution in solutions.values()):
            return replace(trial, outcome=TrialOutcome.UNDECIDED)
        for source, target in (("second", "first"), ("first", "second")):
            values = {name: solutions[source].values[name] for name in names}
            verdict = check_point(problems[target], solutions[target], values, tolerance)
            if verdict == "pass":
                continue
            if not is_accurate_solution(problems[source], solutions[source], tolerance):
                verdict = "undecided"
            name = find_most_different_name(values, solutions[target].values)
            return Trial(
                trial.instance,
                TrialOutcome(verdict),
                solutions["first"].values[name],
                solutions["second"].values[name],
                fault=VariableFault(name, source, target) if verdict == "fail" else None,
                labels=(f"{name} in the first", f"{name} in the second"),
            )
        return replace(trial, is_proven=False)

    def _create_case(self, instance: Instance) -> EditCase:
        optimum = estimate_optimum(self.family.build_primal(instance), self.settings.tol)
        return EditCase(self.build_second(instance), get_arguments(instance), optimum, lambda _: 1)


def check_equivalent(
    first: type[Formulation] | ProblemBuilder,
    second: ProblemBuilder,
    instances: InstanceSource,
    *,
    trials: int = 28,
    tol: float = 1e-6,
    seed: int = 0,
    shrink: bool = True,
    allow_inactive: Collection[str] | bool = False,
) -> EquivalenceCheck:
    """Compare the optimal values of two problems, and their variables of the same name and shape.

    Those variables need not be equal: each problem's values must be optimal in the other.

    Parameters
    ----------
    first, second : callable
        Functions from the same data to a `cvxpy.Problem`. If `first` is a formulation class, the
        instances are its models, and `second` takes one.
    instances, trials, tol, seed, shrink, allow_inactive
        As for `check_dual`. A label starts with "first: " or "second: ".
    """
    settings, family = (
        CheckSettings(trials, tol, shrink, allow_inactive),
        Family(first, instances, seed),
    )
    if not callable(second):
        raise InputError(f"second must be a function, not {type(second).__name__}")
    run = run_check(checker := EquivalenceChecker(family, settings, second))
    claim = "both problems have the same optimal value"
    if checker.shared_names:
        claim += f" and optimal {', '.join(checker.shared_names)}"
    return EquivalenceCheck(claim, family.subject, run)


def _find_shared_names(first: cp.Problem, second: cp.Problem) -> list[str]:
    shapes = {name: variable.shape for name, variable in get_named_variables(second).items()}
    return [name for name, v in get_named_variables(first).items() if shapes.get(name) == v.shape]
