"""The Lagrangian of one instance in numbers, and multipliers at which its minimiser is known."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from duality.expressions import problem_inspection
from duality.expressions.cones import get_slack_expressions
from duality.expressions.problem_inspection import to_dense_array
from duality.solvers.backends import BackendResult, run_backend
from formulations import InputError
from formulations.arrays import Array

type Values = dict[str, Array]

PERTURBATION_COUNT = 3  # of the constraints, for each instance
MAX_STEP_HALVINGS = 12  # to bring a random point into the domain
TRUST_RADIUS = 10  # of the variables that a partial minimiser omits, in units of the largest value
MIN_RADIUS = 1e-7  # a smaller solution is 0 to a solver's accuracy, and gives no scale
SLACK_FRACTION = 0.1  # of a shifted inequality at its random point, so that it is strictly feasible


class SaddlePoint(NamedTuple):
    """`solution` is optimal for `problem`, which is the primal with shifted constraints.

    Its values therefore minimise the primal's Lagrangian at its multipliers.
    """

    problem: cp.Problem
    solution: BackendResult


class Lagrangian:
    """f + Σ⟨λ, g⟩ for a minimisation, with CVXPY's signs. A maximisation starts from −f."""

    def __init__(self, problem: cp.Problem, seed: int) -> None:
        problem_inspection.require_real(problem)
        self.problem, self.seed = problem, seed
        self.sign = problem_inspection.get_objective_sign(problem)
        self.variables = problem_inspection.get_named_variables(problem)
        self.constraints = problem_inspection.get_named_constraints(problem)
        self.equalities = [
            k for k, c in self.constraints.items() if isinstance(c, Equality | cp.Zero)
        ]
        self.inequalities = [k for k, c in self.constraints.items() if isinstance(c, Inequality)]
        self.functions: dict[str, cp.Expression] = {}  # the g of each constraint
        for label, constraint in self.constraints.items():
            slack = get_slack_expressions(constraint)
            if slack is None or len(slack[1]) > 1:
                raise InputError(
                    f"{label} is a {type(constraint).__name__} constraint, which has no single "
                    "multiplier: write it as an inequality, such as cp.norm(x) <= t"
                )
            self.functions[label] = -slack[0] * slack[1][0]

    @cached_property
    def optimum(self) -> BackendResult:
        return self._solve(self.problem)

    @cached_property
    def saddle_points(self) -> list[SaddlePoint]:
        """The optimum, and the optima after the constraints are shifted to pass random points.

        Their multipliers are not optimal, but lie in the domain of the dual function.
        """
        points = [SaddlePoint(self.problem, self.optimum)]
        random = np.random.default_rng(self.seed)
        for values in self.generate_points() if self.constraints else ():
            constraints = [
                self._shift_constraint(label, value, random)
                for label, value in self._evaluate_functions(values)[1].items()
            ]
            problem = cp.Problem(self.problem.objective, constraints)
            points.append(SaddlePoint(problem, self._solve(problem)))
        return [p for p in points if p.solution.values and p.solution.is_accurate]

    def generate_points(self) -> Iterator[Values]:
        """Random points around the optimum, with the variables' attributes, where L is finite."""
        random = np.random.default_rng(self.seed)
        centre = self.optimum.values
        radius = max(np.abs(value).max(initial=0) for value in centre.values())
        radius = radius if radius > MIN_RADIUS else 1.0
        for _ in range(PERTURBATION_COUNT):
            steps = {name: random.normal(size=v.shape) for name, v in self.variables.items()}
            for halving_count in range(MAX_STEP_HALVINGS):
                length = radius * 0.5**halving_count
                values = {
                    name: to_dense_array(v.project(centre[name] + length * steps[name]))
                    for name, v in self.variables.items()
                }
                if self._is_in_domain(values):
                    yield values
                    break

    def generate_multipliers(self, random: np.random.Generator) -> Values:
        """Random dual feasible multipliers, of about the size of the optimal ones."""
        size = max((np.abs(z).max() for z in self.optimum.multipliers.values()), default=0)
        size, multipliers = size if size > MIN_RADIUS else 1.0, {}
        for label, constraint in self.constraints.items():
            z = np.asarray(random.normal(size=constraint.shape))
            if isinstance(constraint, cp.PSD):
                z = z @ z.mT
            multipliers[label] = size * (z if label in self.equalities else np.abs(z))
        return multipliers

    def compute_terms(self, values: Values, multipliers: Values) -> tuple[float, Values]:
        """The objective's term of L, and each constraint's terms by entry."""
        objective, functions = self._evaluate_functions(values)
        return objective, {label: multipliers[label] * g for label, g in functions.items()}

    def flatten_terms(self, values: Values, multipliers: Values) -> Array:
        objective, terms = self.compute_terms(values, multipliers)
        return np.concatenate([[objective], *map(np.ravel, terms.values())])

    def complete_minimiser(self, values: Values, reference: BackendResult) -> Values:
        """`values`, and the other variables that minimise L near those of `reference`."""
        # L is often affine in the others, with a slope that is 0 only to rounding: hence the box.
        radius = TRUST_RADIUS * max(np.abs(v).max() for v in (reference.values | values).values())
        constraints = [
            v == values[name] if name in values else cp.abs(v - reference.values[name]) <= radius
            for name, v in self.variables.items()
        ]
        objective = self.sign * self.problem.objective.expr
        for label, function in self.functions.items():
            z = reference.multipliers[label]
            objective += cp.sum(cp.multiply(z if function.is_affine() else np.abs(z), function))
        solution = run_backend(cp.Problem(cp.Minimize(objective), constraints))
        return reference.values | solution.values | values

    def has_attributes(self, values: Values, tolerance: float) -> bool:
        """Whether `values` satisfy attributes such as `nonneg=True`, which L does not price."""
        return all(
            np.abs(to_dense_array(self.variables[name].project(value)) - value).max(initial=0)
            <= tolerance * np.abs(value).max(initial=0)
            for name, value in values.items()
        )

    def _solve(self, problem: cp.Problem) -> BackendResult:
        solution = run_backend(problem)
        if solution.values and solution.multipliers.keys() != self.constraints.keys():
            raise InputError("a constraint is listed twice, so it has no multiplier of its own")
        for label, multiplier in solution.multipliers.items():
            solution.multipliers[label] = np.reshape(multiplier, self.constraints[label].shape)
        return solution

    def _shift_constraint(
        self, label: str, value: Array, random: np.random.Generator
    ) -> cp.Constraint:
        """The constraint, shifted so that it holds where its function is `value`."""
        function = self.functions[label] - value
        if label in self.equalities:
            return (function == 0).set_label(label)
        change = value - self._evaluate_functions(self.optimum.values)[1][label]
        slack = random.uniform() * np.abs(change).mean() * SLACK_FRACTION
        if isinstance(self.constraints[label], cp.PSD):
            return (function << slack * np.eye(value.shape[-1])).set_label(label)
        return (function <= slack).set_label(label)

    def _evaluate_functions(self, values: Mapping[str, Array]) -> tuple[float, Values]:
        with (
            problem_inspection.preserve_values(self.problem),
            problem_inspection.suppress_cvxpy_warnings(),
        ):
            problem_inspection.assign_values(self.problem, dict(values))
            functions = {label: to_dense_array(g.value) for label, g in self.functions.items()}
            return self.sign * float(np.sum(self.problem.objective.expr.value)), functions

    def _is_in_domain(self, values: Values) -> bool:
        expressions = [self.problem.objective.expr, *self.functions.values()]
        with (
            problem_inspection.preserve_values(self.problem),
            problem_inspection.suppress_cvxpy_warnings(),
        ):
            problem_inspection.assign_values(self.problem, values)
            is_finite = all(np.isfinite(to_dense_array(e.value)).all() for e in expressions)
            return is_finite and all(c.value() for e in expressions for c in e.domain)
