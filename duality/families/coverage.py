"""Count the instances on which each inequality is active, and search for one if there is none.

A dual that ignores a constraint has the right value wherever removing that constraint leaves the
optimum unchanged. A constraint is therefore active if its removal changes the optimum.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from duality.diagnosis.screening import expose_attributes, matches_optimum, screen_optimum
from duality.expressions import problem_inspection
from duality.families.family import SAMPLE_COUNT, Family, Instance, get_arguments
from duality.solvers.backends import run_backend
from duality.verification.value_comparison import Estimate, compare_estimates, estimate_optimum
from formulations import Formulation
from formulations.arrays import Array

MAX_COUNTING_SOLVES = 300  # after so many, a constraint that has been active is no longer counted
MAX_ACTIVATION_SOLVES = 400  # shared by the constraints that were never active
MAX_PERTURBATION_ATTEMPTS = 5  # for each solve, since most perturbations may break an invariant
# A slack is 0 below this fraction of the constraint's largest slack, or of its right side.
SLACK_FRACTION, SIDE_FRACTION = 1e-8, 1e-9
PROBE_COUNT, MIN_USABLE_PROBE_COUNT = 40, 10  # of instances outside the family
MAX_PROBE_EXPONENT = 3  # each argument of a probe is multiplied by up to 10 to this power
MIN_TIGHT_COUNT = 2  # one slack may be that small by chance

type PrimalBuilder = Callable[[Instance], cp.Problem]


@dataclass
class ConstraintCoverage:
    """How often one inequality of a primal was exercised.

    Attributes
    ----------
    active_count, tested_count : int
        The instances on which its removal changes the optimum, and those on which that was tested.
    tight_count : int
        If it was never active, the instances on which it holds with equality even when removed.
    is_implied : bool
        Whether it restates the domain of the objective, as x ≥ 0 does for log(x).
    is_redundant : bool
        Whether it is on a reformulation's own variables, and no data of any sign or scale made it
        active.
    """

    active_count: int = 0
    tested_count: int = 0
    tight_count: int = 0
    is_implied: bool = False
    is_redundant: bool = False

    @property
    def is_exercised(self) -> bool:
        is_tight = self.tight_count >= min(MIN_TIGHT_COUNT, max(self.tested_count, 1))
        return self.active_count > 0 or is_tight or self.is_implied or self.is_redundant


def get_inequalities(problem: cp.Problem) -> dict[str, cp.Constraint]:
    constraints = problem_inspection.get_named_constraints(problem)
    return {
        k: c for k, c in constraints.items() if not isinstance(c, Equality | cp.Zero) and c.size
    }


def remove_constraint(problem: cp.Problem, constraint: cp.Constraint) -> cp.Problem:
    return cp.Problem(problem.objective, [c for c in problem.constraints if c is not constraint])


class CoverageCounter:
    """The coverage of the problems that `build_primal` makes, by label in `constraints`."""

    def __init__(self, family: Family, build_primal: PrimalBuilder, tol: float) -> None:
        self.family, self.build_primal, self.tol = family, build_primal, tol
        self.constraints: dict[str, ConstraintCoverage] = {}
        self._solve_count = 0

    def add_instance(self, instance: Instance) -> None:
        problem = expose_attributes(self.build_primal(instance))
        if not (inequalities := get_inequalities(problem)):
            return
        optimum = estimate_optimum(problem, self.tol)
        is_well_scaled = matches_optimum(screen_optimum(problem), optimum)
        for label, constraint in inequalities.items():
            if label not in self.constraints:
                is_implied = _restates_domain(problem, constraint)
                self.constraints[label] = ConstraintCoverage(is_implied=is_implied)
            coverage = self.constraints[label]
            if coverage.active_count and self._solve_count >= MAX_COUNTING_SOLVES:
                continue
            self._solve_count += 1
            coverage.tested_count += 1
            relaxed = remove_constraint(problem, constraint)
            if self._changes_optimum(relaxed, optimum, is_well_scaled, coverage.active_count == 0):
                coverage.active_count += 1
            elif is_well_scaled and not coverage.active_count:
                coverage.tight_count += self._compute_relaxed_slack(instance, label) == 0

    def generate_activating_instances(self, label: str, start: int) -> Iterator[Instance]:
        """Instances that probably activate `label`: the family's from `start`, then perturbed ones.

        The perturbations keep the family's invariants, and climb towards a violation of the
        constraint by the optimum of the problem without it.
        """
        inactive_count = sum(not c.active_count for c in self.constraints.values())
        solve_count = MAX_ACTIVATION_SOLVES // (2 * max(inactive_count, 2))
        samples = list(islice(self.family, SAMPLE_COUNT))
        best, minimum = samples[0], math.inf
        for instance in samples[start : start + solve_count] or samples[:solve_count]:
            if (slack := self._compute_relaxed_slack(instance, label)) < 0:
                yield instance
            elif slack < minimum:
                best, minimum = instance, slack
        random = np.random.default_rng(self.family.seed)
        attempts = range(solve_count * MAX_PERTURBATION_ATTEMPTS)
        candidates = (self._perturb_instance(best, samples, random) for _ in attempts)
        for instance in islice(filter(None, candidates), solve_count):
            if (slack := self._compute_relaxed_slack(instance, label)) < 0:
                yield instance
            elif slack <= minimum:
                best, minimum = instance, slack

    def is_inactive_outside_family(self, label: str) -> bool:
        """Whether `label` stays inactive when the data get random signs and scales."""
        random, usable_count = np.random.default_rng(self.family.seed), 0
        for instance in islice(cycle(islice(self.family, PROBE_COUNT)), PROBE_COUNT):
            if isinstance(instance, Formulation):
                return False
            probe = {name: _distort_value(value, random) for name, value in instance.items()}
            slack = self._compute_relaxed_slack(probe, label)
            if math.isnan(slack) or not math.isfinite(screen_optimum(self.build_primal(probe))):
                continue
            usable_count += 1
            if slack < 0:
                optimum = estimate_optimum(self.build_primal(probe), self.tol)
                relaxed = self.estimate_relaxed_optimum(probe, label)
                if compare_estimates(optimum, relaxed, self.tol) == "fail":
                    return False
        return usable_count >= MIN_USABLE_PROBE_COUNT

    def estimate_relaxed_optimum(self, instance: Instance, label: str) -> Estimate:
        problem = expose_attributes(self.build_primal(instance))
        return estimate_optimum(
            remove_constraint(problem, get_inequalities(problem)[label]), self.tol
        )

    def _changes_optimum(
        self, relaxed: cp.Problem, optimum: Estimate, is_well_scaled: bool, needs_proof: bool
    ) -> bool:
        if not relaxed.variables():
            return False
        value = screen_optimum(relaxed) if is_well_scaled else math.nan
        if matches_optimum(value, optimum):
            return False
        if not needs_proof and not math.isnan(value):
            return True
        verdict = compare_estimates(optimum, estimate_optimum(relaxed, self.tol), self.tol)
        # An optimum that is unbounded along no ray, as that of −log x, has no proof.
        return verdict == "fail" or (verdict == "undecided" and not math.isnan(value))

    def _compute_relaxed_slack(self, instance: Instance, label: str) -> float:
        """The smallest slack of `label` at the optimum without it, or NaN if there is none."""
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                problem = expose_attributes(self.build_primal(instance))
            constraint = get_inequalities(problem)[label]
            solution = run_backend(remove_constraint(problem, constraint))
        except Exception:
            return math.nan  # the user's function rejects this instance: it is outside the family
        if solution.value == -problem_inspection.get_objective_sign(problem) * math.inf:
            return -math.inf
        if solution.values.keys() != problem_inspection.get_named_variables(problem).keys():
            return math.nan
        slacks = _compute_slacks(problem, constraint, solution.values)
        return 0.0 if _is_tight(constraint, slacks) else float(slacks.min())

    def _perturb_instance(
        self, instance: Instance, samples: Sequence[Instance], random: np.random.Generator
    ) -> Instance | None:
        """Replace some entries of one argument by another sample's, or by extreme values."""
        data = get_arguments(instance)
        names = [name for name, value in data.items() if isinstance(value, float | np.ndarray)]
        if not names:
            return None
        name = names[random.integers(len(names))]
        old = np.asarray(data[name])
        if (limits := self.family.invariants.ranges.get((name, "entries", None))) is None:
            return None
        other = np.asarray(get_arguments(samples[int(random.integers(len(samples)))]).get(name))
        if other.shape != old.shape or random.integers(2):
            is_replaced = random.random(old.shape) < random.uniform(1 / old.size, 1) ** 2
            other = np.where(is_replaced, random.choice(limits, old.shape), old).astype(old.dtype)
        if np.array_equal(other, old):
            return None
        changed = self.family.constrain_data(data | {name: other if old.ndim else float(other)})
        if changed is None or not isinstance(instance, Formulation):
            return changed
        try:
            return type(instance)(**changed)
        except ValueError:
            return None


def _distort_value(value: object, random: np.random.Generator) -> object:
    if not isinstance(value, float | np.ndarray) or np.asarray(value).dtype.kind != "f":
        return value
    sign = random.choice((1, 1, -1)) if np.ndim(value) else 1  # a negative weight is not convex
    return sign * 10 ** random.uniform(-MAX_PROBE_EXPONENT, MAX_PROBE_EXPONENT) * value


def _compute_slacks(
    problem: cp.Problem, constraint: cp.Constraint, values: dict[str, Array]
) -> Array:
    """Negative where `values` violate `constraint`. For other cones, only violation is measured."""
    with problem_inspection.preserve_values(problem), problem_inspection.suppress_cvxpy_warnings():
        problem_inspection.assign_values(problem, values)
        if isinstance(constraint, Inequality):
            return -problem_inspection.flatten_array(constraint.expr.value)
        if isinstance(constraint, cp.PSD):
            matrix = problem_inspection.to_dense_array(constraint.expr.value)
            return np.linalg.eigvalsh(matrix + matrix.conj().mT).ravel()
        violation = np.max(constraint.violation())
        return np.array([-violation if violation > 0 else math.inf])


def _is_tight(constraint: cp.Constraint, slacks: Array) -> bool:
    if not (slacks := slacks[np.isfinite(slacks)]).size:
        return False
    sides = [problem_inspection.flatten_array(a.value) for a in constraint.args if a.is_constant()]
    side = max((np.abs(s).max(initial=0, where=np.isfinite(s)) for s in sides), default=0)
    return bool(abs(slacks.min()) <= max(SLACK_FRACTION * slacks.max(), SIDE_FRACTION * side))


def _restates_domain(problem: cp.Problem, constraint: cp.Constraint) -> bool:
    """Whether `constraint` equals one of the objective's domain, as tested at a random point."""
    domain = [d for d in problem.objective.expr.domain if type(d) is type(constraint)]
    if not domain or not isinstance(constraint, Inequality | cp.PSD):
        return False
    random = np.random.default_rng(0)
    variables = problem_inspection.get_named_variables(problem)
    point = {name: random.normal(size=variable.shape) for name, variable in variables.items()}
    slacks = _compute_slacks(problem, constraint, point)
    others = (_compute_slacks(problem, d, point) for d in domain)
    return any(other.shape == slacks.shape and np.allclose(other, slacks) for other in others)
