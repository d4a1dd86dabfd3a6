"""Diagnose a wrong dual: mutate the correct dual, and find the mutants with the same values."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.unary_operators import NegExpression

from duality.expressions.cvxpy_adapter import substitute_nodes
from duality.expressions.problem_inspection import get_named_constraints, walk_expression
from duality.verification.value_comparison import estimate_optimum
from formulations import Formulation, InputError, Linear
from formulations.arrays import Array

MATCH_TOLERANCE = 1e-5  # the relative difference up to which a mutant reproduces a value
# A mutant must match this many failed and passed trials. Further failures only break ties.
FAILED_TRIAL_COUNT = 4
PASSED_TRIAL_COUNT = 3


class MutationKind(Enum):
    """Each value is the template of an entry of `DualCheck.slips`."""

    NEGATED_VALUE = "the value has the wrong sign: a negated dual must be minimised"
    SWAPPED_SENSE = "Minimize and Maximize are swapped"
    IGNORED_KERNEL = "the kernel is ignored"
    IGNORED_WEIGHTS = "the sample weights are ignored"
    WRONG_INTERCEPT = "this is the dual for a {operand} intercept"
    SUBSTITUTED = "{operand} is used for {target}"
    DOUBLED = "{target} is twice too large: a factor ½ is missing"
    HALVED = "{target} has a factor ½ too many"
    NEGATED = "{target} has the wrong sign"
    NEGATED_VARIABLE = "{target} has the wrong sign on {operand}"
    OMITTED = "{target} is missing"
    OMITTED_LABELS = "{target} lacks the labels y"
    RELAXED_EQUALITY = "{target} has {operand} for ="
    REVERSED_INEQUALITY = "{target} points the wrong way"
    SCALED_RIGHT_SIDE = "the right side of {target} has a stray factor {operand}"


class Mutation(NamedTuple):
    """`target` names the mutated term, constraint or parameter, and `operand` what it gets."""

    kind: MutationKind
    target: str = ""
    operand: str = ""

    def describe(self) -> str:
        return self.kind.value.format(target=self.target, operand=self.operand)


class Mutant(NamedTuple):
    """A dual whose value is `factor` times the optimum of `problem`."""

    problem: cp.Problem
    factor: float = 1

    def has_value(self, value: float) -> bool:
        if not self.problem.is_dcp():
            return False
        estimate = estimate_optimum(self.problem, MATCH_TOLERANCE)
        if value == 0:
            return estimate.is_zero
        return bool(np.isclose(self.factor * estimate.value, value, rtol=MATCH_TOLERANCE, atol=0))


SCALE_FACTORS = {MutationKind.DOUBLED: 2, MutationKind.HALVED: 0.5}
# Either gives an objective with the wrong curvature, which has no optimum to compare.
CURVATURE_MUTATIONS = (
    Mutation(MutationKind.NEGATED, "the curved term"),
    Mutation(MutationKind.SWAPPED_SENSE),
)


def find_matching_mutations(
    failed: Sequence[tuple[Formulation, float]], passed: Sequence[tuple[Formulation, float]]
) -> list[Mutation]:
    """The mutations that reproduce the user's dual, given as (model, value) for each trial."""
    trials = [*failed[:FAILED_TRIAL_COUNT], *passed[:PASSED_TRIAL_COUNT]]
    matches: list[Mutation] = []
    for count, (model, value) in enumerate([*trials, *failed[FAILED_TRIAL_COUNT:]], start=1):
        mutants = dict(_generate_mutants(model))
        candidates = matches or list(mutants)
        matches = [m for m in candidates if m not in mutants or mutants[m].has_value(value)]
        if not matches or (len(matches) == 1 and count >= FAILED_TRIAL_COUNT + PASSED_TRIAL_COUNT):
            break
    return matches


def _generate_mutants(model: Formulation) -> Iterator[tuple[Mutation, Mutant]]:
    dual, mutated_arguments = model.dual(), set()
    yield Mutation(MutationKind.NEGATED_VALUE), Mutant(dual, -1)
    for kind, factor in SCALE_FACTORS.items():
        yield Mutation(kind, "the whole objective"), Mutant(dual, factor)
    for mutation, changes in _mutate_arguments(model):
        with suppress(InputError):
            yield mutation, Mutant(model.replace(**changes).dual())
            mutated_arguments |= set(changes)
    labels = getattr(model, "y", None) if model.task == "binary" else None
    for mutation, objective in _mutate_objective(dual.objective.expr, labels):
        yield mutation, Mutant(cp.Problem(type(dual.objective)(objective), dual.constraints))
    scale_bounds = "C" not in mutated_arguments  # or it would duplicate the mutations of C
    for mutation, constraints in _mutate_constraints(dual, labels, model.rows, scale_bounds):
        yield mutation, Mutant(cp.Problem(dual.objective, constraints))


def _mutate_arguments(model: Formulation) -> Iterator[tuple[Mutation, dict[str, object]]]:
    arguments = model.arguments()
    if C := arguments.get("C"):
        times_n = ("C/n", "C") if arguments.get("penalty") == "mean" else ("C", "Cn")
        yield Mutation(MutationKind.SUBSTITUTED, "C", "C/n"), {"C": C / model.n}
        yield Mutation(MutationKind.SUBSTITUTED, *times_n), {"C": C * model.n}
        yield Mutation(MutationKind.SUBSTITUTED, "C", "2C"), {"C": C * 2}
        yield Mutation(MutationKind.SUBSTITUTED, "C", "C/2"), {"C": C * 0.5}
    if not model.kernel.linear:
        yield Mutation(MutationKind.IGNORED_KERNEL), {"kernel": Linear()}
    if model.sample_weight is not None:
        yield Mutation(MutationKind.IGNORED_WEIGHTS), {"sample_weight": None}
    for intercept in ("free", "penalised"):
        if arguments.get("intercept", intercept) != intercept:
            yield Mutation(MutationKind.WRONG_INTERCEPT, "", intercept), {"intercept": intercept}


def _mutate_objective(
    objective: cp.Expression, labels: Array | None
) -> Iterator[tuple[Mutation, cp.Expression]]:
    terms = objective.args if isinstance(objective, cp.AddExpression) else [objective]
    linear_count = sum(term.is_affine() for term in terms)
    for index, term in enumerate(terms):
        target = "the linear term" if term.is_affine() else "the quadratic term"
        if term.is_affine() and linear_count > 1:
            target = f"linear term {index + 1} of {linear_count}"
        mutants = {}
        if len(terms) > 1:
            mutants[Mutation(MutationKind.NEGATED, target)] = -term
            mutants[Mutation(MutationKind.OMITTED, target)] = 0 * term
            mutants |= {Mutation(kind, target): k * term for kind, k in SCALE_FACTORS.items()}
        mutants |= _mutate_subexpressions(term, target, labels)
        for mutation, mutant in mutants.items():
            yield mutation, sum([*terms[:index], *terms[index + 1 :]], mutant)


def _mutate_constraints(
    dual: cp.Problem, labels: Array | None, n: int, scale_bounds: bool
) -> Iterator[tuple[Mutation, list[cp.Constraint]]]:
    constraints = get_named_constraints(dual)
    groups: dict[str, list[cp.Constraint]] = {}  # the constraints on α and α* are mutated together
    for label, constraint in constraints.items():
        groups.setdefault(label.removesuffix("_star"), []).append(constraint)
    for label, group in groups.items():
        others = [c for c in constraints.values() if all(c is not member for member in group)]
        target = f"the {label} constraint"
        yield Mutation(MutationKind.OMITTED, target), others
        if is_equality := isinstance(group[0], cp.constraints.Equality):
            left, right = group[0].args
            yield Mutation(MutationKind.RELAXED_EQUALITY, target, "≤"), [*others, left <= right]
            yield Mutation(MutationKind.RELAXED_EQUALITY, target, "≥"), [*others, left >= right]
            for mutation, mutant in _mutate_subexpressions(left, target, labels):
                yield mutation, [*others, mutant == right]
        else:
            mutants = [c.expr >= 0 for c in group]
            yield Mutation(MutationKind.REVERSED_INEQUALITY, target), others + mutants
        has_constants = all(c.args[-1].is_constant() and np.any(c.args[-1].value) for c in group)
        if has_constants and (is_equality or scale_bounds):
            for name, factor in {"2": 2, "½": 0.5, "n": n, "1/n": 1 / n, "−1": -1}.items():
                mutants = [type(c)(c.args[0], factor * c.args[1]) for c in group]
                yield Mutation(MutationKind.SCALED_RIGHT_SIDE, target, name), others + mutants


def _mutate_subexpressions(
    expression: cp.Expression, target: str, labels: Array | None
) -> Iterator[tuple[Mutation, cp.Expression]]:
    for node in walk_expression(expression):
        if isinstance(node, cp.Constant) and labels is not None and node.shape == labels.shape:
            if np.array_equal(node.value, labels):
                mutant = substitute_nodes(expression, {id(node): cp.Constant(np.ones(node.shape))})
                yield Mutation(MutationKind.OMITTED_LABELS, target), mutant
        elif isinstance(node, NegExpression) and isinstance(node.args[0], cp.Variable):
            mutant = substitute_nodes(expression, {id(node): node.args[0]})
            yield Mutation(MutationKind.NEGATED_VARIABLE, target, node.args[0].name()), mutant
