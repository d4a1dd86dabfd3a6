"""The check of each step of a derivation on one instance."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from itertools import islice

import numpy as np

from duality.diagnosis import step_corrections
from duality.diagnosis.step_corrections import NO_CORRECTION, VALUE, Correction, CorrectionKind
from duality.expressions.problem_inspection import prepare_problem
from duality.families.check_loop import Checker, CheckSettings
from duality.families.coverage import PrimalBuilder
from duality.families.dual_check import DualChecker
from duality.families.family import Family, Instance, ProblemBuilder, get_arguments
from duality.families.lagrangian import Lagrangian, SaddlePoint, Values
from duality.families.point_comparison import (
    check_multipliers,
    check_point,
    find_most_different_name,
    is_accurate_solution,
    is_close,
)
from duality.families.step_functions import StepFunction, call_step, validate_point, validate_scalar
from duality.families.trial import Describable, Exclusion, Trial, TrialOutcome
from duality.results.status import SolverStatus
from duality.results.verdict import Verdict
from duality.solvers.backends import run_backend
from duality.verification.value_comparison import prepare_user_dual
from formulations import Formulation
from formulations.arrays import Number

CONFIRMATION_COUNT = 3  # further instances on which a correction must remove the failure
MIN_AGREEMENT_COUNT = 8  # further instances on which it must hold, if there are so many
MAX_REPORTED_CORRECTIONS = 3
SOLVER_ERROR_FACTOR = 10  # a value of the dual function rests on a solver, so `tol` grows by this
ROUNDING_FRACTION = 1e-8  # of the terms of L: a smaller excess over its minimum is a solver's error
# A multiplier on the boundary of the dual function's domain may lie outside it by a solver's error.
BOUNDARY_STEP = 1e-8
EXCLUSIONS = {
    SolverStatus.INFEASIBLE: Exclusion.INFEASIBLE,
    SolverStatus.UNBOUNDED: Exclusion.UNBOUNDED,
}


class StepFault(Enum):
    LAGRANGIAN = "its value differs from the primal's Lagrangian"
    MINIMISER = "it does not minimise the Lagrangian"
    DUAL_FUNCTION = "its value differs from the minimum of the Lagrangian"
    DOMAIN = (
        "it is not finite where the Lagrangian has a minimum (conditions on its domain must "
        "allow for rounding)"
    )
    MULTIPLIERS = "it has the primal's value, but its variables are not the optimal multipliers"
    RECOVERY = "it does not give an optimal point at the optimal multipliers"

    def describe(self) -> str:
        return self.value


@dataclass
class Derivation:
    """What the steps share: the user's sign conventions, and each instance's reference solutions.

    Attributes
    ----------
    negated_labels : set of str
        The equalities whose multipliers have the opposite of CVXPY's sign.
    value_sign : float or None
        −1 if the Lagrangian of a maximisation starts from +f; None if no Lagrangian shows which.
    """

    family: Family
    dual: ProblemBuilder | None
    negated_labels: set[str] = field(default_factory=set)
    value_sign: float | None = None
    _lagrangians: dict[int, tuple[Instance, Lagrangian]] = field(default_factory=dict)

    def get_lagrangian(self, instance: Instance) -> Lagrangian:
        if id(instance) not in self._lagrangians:  # the entry keeps the instance, and so its id
            lagrangian = Lagrangian(self.family.build_primal(instance), self.family.seed)
            self._lagrangians[id(instance)] = instance, lagrangian
        return self._lagrangians[id(instance)][1]

    def convert_signs(self, multipliers: Values) -> Values:
        """From CVXPY's signs to the user's, or back."""
        return {k: -z if k in self.negated_labels else z for k, z in multipliers.items()}

    def solve_dual(self, instance: Instance) -> Values:
        """The optimal variables of the user's dual, if there is one."""
        if self.dual is None:
            return {}
        dual = prepare_user_dual(self.family.build_problem(self.dual, instance))
        return run_backend(prepare_problem(dual)).values


class StepChecker(Checker):
    """A step that is compared with reference solutions. `step` is its keyword."""

    step: str

    def __init__(
        self, derivation: Derivation, settings: CheckSettings, function: StepFunction
    ) -> None:
        super().__init__(derivation.family, settings)
        self.derivation, self.function = derivation, function
        self.point_tolerance = settings.tol**0.5  # a point errs by the root of the error in value

    @abstractmethod
    def generate_trials(
        self, instance: Instance, lagrangian: Lagrangian, correction: Correction
    ) -> Iterator[Trial]:
        """The comparison at each sample of multipliers."""

    def generate_corrections(self, lagrangian: Lagrangian) -> Iterator[Correction]:
        return step_corrections.generate_corrections(
            [VALUE, *lagrangian.variables], lagrangian.constraints
        )

    def run_trial(self, instance: Instance, correction: Correction = NO_CORRECTION) -> Trial:
        lagrangian = self.derivation.get_lagrangian(instance)
        trial = Trial.from_exclusion(
            instance, EXCLUSIONS.get(lagrangian.optimum.status, Exclusion.INACCURATE)
        )
        if lagrangian.optimum.values:
            for trial in self.generate_trials(instance, lagrangian, correction):
                if trial.outcome is not TrialOutcome.PASS:
                    break
        return trial

    def diagnose_failure(self, failure: Trial, trials: Sequence[Trial]) -> Sequence[Describable]:
        candidates = self.generate_corrections(self.derivation.get_lagrangian(failure.instance))
        corrections = [c for c in candidates if self._is_corrected(failure.instance, c)]
        others, confirmation_count = self.family.generate_other_instances(failure.instance), 0
        for instance_count, instance in enumerate(others if corrections else (), start=1):
            outcome = self.run_trial(instance).outcome
            if outcome in (TrialOutcome.PASS, TrialOutcome.FAIL):
                corrections = [c for c in corrections if self._is_corrected(instance, c)]
            confirmation_count += outcome is TrialOutcome.FAIL
            is_confirmed = confirmation_count >= CONFIRMATION_COUNT
            if not corrections or (is_confirmed and instance_count >= MIN_AGREEMENT_COUNT):
                break
        if confirmation_count < CONFIRMATION_COUNT:
            return ()
        return corrections[:MAX_REPORTED_CORRECTIONS]

    def get_covered_problems(self) -> dict[str, PrimalBuilder]:
        return {}  # the samples of multipliers exercise inactive constraints too

    def call_function(
        self, instance: Instance, values: Values, multipliers: Values, correction: Correction
    ) -> object:
        multipliers = correction.scale_multipliers(self.derivation.convert_signs(multipliers))
        data = get_arguments(instance)
        if isinstance(instance, Formulation):
            data = data | {"y": getattr(instance, "y", None), "model": instance}
        scopes = {"data": data, "a variable": values, "a multiplier": multipliers}
        return call_step(self.step, self.function, scopes)

    def compute_point(
        self, instance: Instance, values: Values, multipliers: Values, correction: Correction
    ) -> Values:
        shapes = {k: v.shape for k, v in self.derivation.get_lagrangian(instance).variables.items()}
        result = self.call_function(instance, values, multipliers, correction)
        return correction.scale_results(validate_point(self.step, result, shapes))

    def compute_value(
        self, instance: Instance, values: Values, multipliers: Values, correction: Correction
    ) -> float:
        result = self.call_function(instance, values, multipliers, correction)
        return correction.scale_results({VALUE: validate_scalar(self.step, result)})[VALUE]

    def create_trial(
        self,
        instance: Instance,
        verdict: Verdict,
        fault: StepFault,
        compared: tuple[str, Number, Number],
        point: Values,
    ) -> Trial:
        """`compared` is (name, expected, actual), and `point` has CVXPY's signs."""
        name, expected, actual = compared
        return Trial(
            instance,
            TrialOutcome(verdict),
            expected,
            actual,
            fault if verdict == "fail" else None,
            self.derivation.convert_signs(point),
            labels=(f"expected {name}", f"your {name}"),
        )

    def compare_points(self, values: Values, expected: Values) -> tuple[str, Number, Number]:
        name = find_most_different_name(values, expected)
        return name, expected[name], values[name]

    def judge_sample(self, is_correct: bool, saddle: SaddlePoint) -> Verdict:
        if is_correct:
            return "pass"
        return "fail" if is_accurate_solution(*saddle, self.point_tolerance) else "undecided"

    def _is_corrected(self, instance: Instance, correction: Correction) -> bool:
        try:
            return self.run_trial(instance, correction).outcome is TrialOutcome.PASS
        except ValueError, ArithmeticError:  # the user's function rejects the changed multipliers
            return False


class LagrangianChecker(StepChecker):
    step = "lagrangian"

    def infer_conventions(self) -> None:
        """Read from the function the signs that are a matter of convention."""
        instances = islice(self.family, self.settings.trials)
        usable = (i for i in instances if self.derivation.get_lagrangian(i).optimum.values)
        if (instance := next(usable, None)) is None:
            return
        lagrangian = self.derivation.get_lagrangian(instance)
        for values, multipliers in islice(self._generate_samples(lagrangian), 1):
            zeros = {label: np.zeros_like(z) for label, z in multipliers.items()}
            objective, terms = lagrangian.compute_terms(values, multipliers)
            base = self.compute_value(instance, values, zeros, NO_CORRECTION)
            sign = -1.0 if lagrangian.sign < 0 and base * objective < 0 else 1.0
            negated_labels = set()
            for label in lagrangian.equalities:
                single = zeros | {label: multipliers[label]}
                term = self.compute_value(instance, values, single, NO_CORRECTION) - base
                if np.isclose(-sign * term, terms[label].sum(), self.point_tolerance, atol=0):
                    negated_labels.add(label)
            self.derivation.value_sign, self.derivation.negated_labels = sign, negated_labels

    def generate_trials(
        self, instance: Instance, lagrangian: Lagrangian, correction: Correction
    ) -> Iterator[Trial]:
        for values, multipliers in self._generate_samples(lagrangian):
            actual = self.compute_value(instance, values, multipliers, correction)
            terms = lagrangian.flatten_terms(values, multipliers)
            if correction.kind is CorrectionKind.OBJECTIVE_FACTOR:
                terms[0] /= correction.factor
            elif correction.kind is CorrectionKind.MISSING_TERM:
                terms = lagrangian.flatten_terms(
                    values, multipliers | {correction.target: np.zeros(())}
                )
            expected = (self.derivation.value_sign or 1) * terms.sum()
            is_equal = abs(actual - expected) <= self.settings.tol * np.abs(terms).sum()
            verdict: Verdict = "pass" if is_equal else "fail"
            compared = "L", expected, actual
            yield self.create_trial(
                instance, verdict, StepFault.LAGRANGIAN, compared, values | multipliers
            )

    def generate_corrections(self, lagrangian: Lagrangian) -> Iterator[Correction]:
        yield from super().generate_corrections(lagrangian)
        yield from step_corrections.generate_lagrangian_corrections(lagrangian.constraints)

    def _generate_samples(self, lagrangian: Lagrangian) -> Iterator[tuple[Values, Values]]:
        random = np.random.default_rng([self.family.seed, 1])
        for values in lagrangian.generate_points():
            yield values, lagrangian.generate_multipliers(random)


class MinimiserChecker(StepChecker):
    step = "minimiser"

    def generate_trials(
        self, instance: Instance, lagrangian: Lagrangian, correction: Correction
    ) -> Iterator[Trial]:
        for saddle in lagrangian.saddle_points:
            expected, multipliers = saddle.solution.values, saddle.solution.multipliers
            values = self.compute_point(instance, expected, multipliers, correction)
            verdict = self.judge_sample(self._is_minimiser(lagrangian, saddle, values), saddle)
            compared = self.compare_points(values, expected)
            yield self.create_trial(instance, verdict, StepFault.MINIMISER, compared, multipliers)

    def _is_minimiser(self, lagrangian: Lagrangian, saddle: SaddlePoint, values: Values) -> bool:
        reference = saddle.solution
        if is_close(values, reference.values, self.settings.tol):
            return True
        is_finite = all(np.isfinite(value).all() for value in values.values())
        if not is_finite or not lagrangian.has_attributes(values, self.point_tolerance):
            return False
        # The minimiser need not be unique, so the values of L decide.
        minimum = lagrangian.flatten_terms(reference.values, reference.multipliers)
        others = (p.solution.value for p in lagrangian.saddle_points)
        rounding_error = ROUNDING_FRACTION * max(np.abs(minimum).sum(), *map(abs, others))

        def is_minimal(point: Values) -> bool:
            changes = lagrangian.flatten_terms(point, reference.multipliers) - minimum
            allowed = SOLVER_ERROR_FACTOR * self.settings.tol * np.abs(changes).sum()
            return bool(np.isfinite(allowed) and abs(changes.sum()) <= allowed + rounding_error)

        if is_minimal(reference.values | values):
            return True
        is_partial = values.keys() != reference.values.keys()
        return is_partial and is_minimal(lagrangian.complete_minimiser(values, reference))


class DualFunctionChecker(StepChecker):
    step = "dual_function"

    @cached_property
    def value_sign(self) -> float:
        """Without a Lagrangian, the function bounds the optimum as the user states it."""
        first = self.derivation.get_lagrangian(next(iter(self.family)))
        return self.derivation.value_sign or first.sign

    def generate_trials(
        self, instance: Instance, lagrangian: Lagrangian, correction: Correction
    ) -> Iterator[Trial]:
        samples = [
            (s, lagrangian.flatten_terms(s.solution.values, s.solution.multipliers))
            for s in lagrangian.saddle_points
        ]
        for saddle, terms in samples:
            multipliers, expected = saddle.solution.multipliers, self.value_sign * terms.sum()
            actual = self.compute_value(instance, {}, multipliers, correction)
            if not np.isfinite(actual):
                actual = self.compute_value(
                    instance, {}, _move_inwards(lagrangian, multipliers), correction
                )
            # The other samples give the scale where the optimal value is 0.
            size = max(np.abs(t).sum() for _, t in samples)
            allowed = SOLVER_ERROR_FACTOR * self.settings.tol * size
            verdict = self.judge_sample(abs(actual - expected) <= allowed, saddle)
            fault = StepFault.DUAL_FUNCTION if np.isfinite(actual) else StepFault.DOMAIN
            yield self.create_trial(instance, verdict, fault, ("g", expected, actual), multipliers)


class MultiplierChecker(StepChecker):
    """The variables of the user's dual that have the label and the shape of a constraint."""

    step = "dual"

    def generate_trials(
        self, instance: Instance, lagrangian: Lagrangian, correction: Correction
    ) -> Iterator[Trial]:
        reference = lagrangian.optimum
        if not (values := self.derivation.solve_dual(instance)):
            return
        multipliers = {
            label: values[label].reshape(z.shape)
            for label, z in reference.multipliers.items()
            if label in values and values[label].size == z.size
        }
        if not multipliers:
            yield Trial(instance, TrialOutcome.PASS)
            return
        multipliers = correction.scale_results(multipliers)
        signed = self.derivation.convert_signs(multipliers)
        verdict = check_multipliers(lagrangian.problem, reference, signed, self.point_tolerance)
        compared = self.compare_points(
            multipliers, self.derivation.convert_signs(reference.multipliers)
        )
        yield self.create_trial(instance, verdict, StepFault.MULTIPLIERS, compared, {})

    def generate_corrections(self, lagrangian: Lagrangian) -> Iterator[Correction]:
        return step_corrections.generate_corrections(lagrangian.constraints, ())


class DualStepChecker(DualChecker):
    """The optimal value of the user's dual, and then its multipliers."""

    def __init__(
        self, derivation: Derivation, settings: CheckSettings, dual: ProblemBuilder
    ) -> None:
        super().__init__(derivation.family, settings, dual)
        self.multiplier_checker = MultiplierChecker(derivation, settings, dual)

    def run_trial(self, instance: Instance) -> Trial:
        if (trial := super().run_trial(instance)).outcome is not TrialOutcome.PASS:
            return trial
        if (second := self.multiplier_checker.run_trial(instance)).outcome is TrialOutcome.PASS:
            return replace(trial, is_proven=False)
        return second

    def diagnose_failure(self, failure: Trial, trials: Sequence[Trial]) -> Sequence[Describable]:
        if failure.fault is StepFault.MULTIPLIERS:
            return self.multiplier_checker.diagnose_failure(failure, trials)
        return super().diagnose_failure(failure, [t for t in trials if t.is_optimal_value])


class RecoveryChecker(StepChecker):
    step = "recover"

    def generate_trials(
        self, instance: Instance, lagrangian: Lagrangian, correction: Correction
    ) -> Iterator[Trial]:
        reference, data = lagrangian.optimum, get_arguments(instance)
        # The user's dual may have variables that are the multiplier of no listed constraint.
        dual_values = self.derivation.solve_dual(instance)
        reserved = reference.values.keys() | data.keys()
        multipliers = {
            k: v for k, v in dual_values.items() if k not in reserved
        } | reference.multipliers
        values = self.compute_point(instance, reference.values, multipliers, correction)
        verdict = check_point(lagrangian.problem, reference, values, self.point_tolerance)
        compared = self.compare_points(values, reference.values)
        yield self.create_trial(instance, verdict, StepFault.RECOVERY, compared, multipliers)

    def get_covered_problems(self) -> dict[str, PrimalBuilder]:
        return Checker.get_covered_problems(self)


def _move_inwards(lagrangian: Lagrangian, multipliers: Values) -> Values:
    """`multipliers`, slightly smaller, and with no negative entry for an entrywise inequality."""
    return {
        label: (1 - BOUNDARY_STEP) * (np.abs(z) if label in lagrangian.inequalities else z)
        for label, z in multipliers.items()
    }
