"""A solver's answer to one instance of a family, and its distance from the proven optimum."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cvxpy as cp

from duality.bounds.kkt_residuals import Residual
from duality.bounds.problem_proof import ProblemProof, ProblemStatus
from duality.diagnosis.family_causes import Claim
from duality.driver.problem_solve import prove_problem
from duality.expressions.problem_inspection import get_named_variables
from duality.results.verdict import CheckOutcome
from duality.verification.problem_kkt import check_feasibility
from duality.verification.problem_solution import REFERENCE_MARGIN, compare_objective
from formulations import InputError
from formulations.arrays import Array

PROOF_GAP = 1e-7  # far below the default tol, so that the errors of two hypotheses can be compared

type Point = Mapping[str, Array]  # by the name of each variable


def get_variable_names(problem: cp.Problem) -> dict[int, str]:
    """By id. CVXPY's default names differ on each build, so only one is allowed, and it is x."""
    names = {v.id: "x" if v.name() == f"var{v.id}" else v.name() for v in problem.variables()}
    if len(set(names.values())) < len(names):
        raise InputError(
            "a solver returns the variables by name, so each needs a distinct one, as in "
            "cp.Variable(n, name='x')"
        )
    return names


def get_shapes(problem: cp.Problem) -> dict[str, tuple[int, ...]]:
    """Of the variables, by name."""
    names = get_variable_names(problem)
    return {names[variable.id]: variable.shape for variable in problem.variables()}


@dataclass(frozen=True)
class Answer:
    """A `point` with any `multipliers` and objective `value`; or else a `claim`."""

    point: Point = field(default_factory=dict)
    multipliers: Mapping[str, Array | list[Array]] = field(default_factory=dict)
    value: float | None = None
    claim: Claim | None = None
    status: str = ""  # in the solver's words


@dataclass(frozen=True)
class PointMeasurement:
    """`violation` is the largest relative residual, and `comparison` is of `value` with p*."""

    value: float
    violation: Residual | None
    comparison: CheckOutcome

    @property
    def error(self) -> float:
        """The larger of the two relative errors, or ∞ if the bounds leave it undecided."""
        objective_error = math.inf if self.comparison.error is None else self.comparison.error
        return max(objective_error, self.violation.size if self.violation else 0)


@dataclass(frozen=True, eq=False)
class Reference:
    """A problem with its proven bounds, against which points are measured at `tol`."""

    problem: cp.Problem
    proof: ProblemProof
    tol: float

    @classmethod
    def from_problem(cls, problem: cp.Problem, tol: float) -> Reference:
        return cls(problem, prove_problem(problem, min(PROOF_GAP, tol / REFERENCE_MARGIN)), tol)

    @property
    def is_solvable(self) -> bool:
        return self.proof.gap <= self.tol

    @property
    def optimum(self) -> dict[str, Any]:
        """The proof's point."""
        names, values = get_variable_names(self.problem), self.proof.values
        return {names[v.id]: values[k] for k, v in get_named_variables(self.problem).items()}

    def bind_variables(self, point: Point) -> dict[cp.Variable, Array]:
        names = get_variable_names(self.problem)
        return {variable: point[names[variable.id]] for variable in self.problem.variables()}

    def measure_point(self, point: Point) -> PointMeasurement:
        """By the rule of `duality.certify`."""
        value, residuals = check_feasibility(
            self.problem, self.bind_variables(point), self.tol**0.5
        )
        violation = max(residuals, key=lambda residual: residual.size, default=None)
        return PointMeasurement(value, violation, compare_objective(value, self.proof, self.tol))

    def measure_answer(self, answer: Answer) -> float:
        """The error of a point, 0 or ∞ for a right or wrong claim, and NaN without a proof."""
        if not self.is_solvable and not self.proof.status.denies_optimum:
            return math.nan if self.proof.is_convex else math.inf
        if answer.claim is None:
            return self.measure_point(answer.point).error if self.is_solvable else math.inf
        return 0.0 if self.proves_claim(answer.claim) else math.inf

    def proves_claim(self, claim: Claim) -> bool:
        if claim is Claim.NO_OPTIMUM:
            return self.proof.status.denies_optimum
        return claim is not Claim.FAILURE and self.proof.status is ProblemStatus(claim)


@dataclass(frozen=True, eq=False)
class Observation:
    """`error` is that of `answer` for the `reference` of `data`."""

    data: dict[str, Any]
    reference: Reference
    answer: Answer
    error: float

    @cached_property
    def with_right_answer(self) -> Observation:
        return replace(self, answer=Answer(self.reference.optimum), error=0.0)

    @property
    def is_wrong_point(self) -> bool:
        reference = self.reference
        return self.answer.claim is None and reference.is_solvable and self.error > reference.tol
