"""The transductive SVM, in which the labels u of some rows are variables too:

    min over w, b, u    ½‖w‖² + C Σ hinge(y_i f(x_i)) + C* Σ hinge(u_j f(x_j))     Σ[u_j = +1] = r

For fixed u this is a soft margin, which is solved with proof. For fixed f the best u gives +1 to
the r largest values of f. The joint problem is not convex: alternation finds a local optimum.
"""

import logging
import math
from dataclasses import asdict, astuple, dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from duality.algorithms.history_sampling import sample_history_indices
from duality.api import solve
from duality.driver.solution import Solution
from duality.results.base import Block, Table, format_value
from duality.results.verdict import CheckOutcome, CheckResult
from formulations import InputError, Precomputed, SoftMargin
from formulations.arrays import Array, Matrix
from formulations.validation import (
    validate_choice,
    validate_integer,
    validate_matrix,
    validate_number,
)

log = logging.getLogger("duality")
MAX_LABELLINGS = 5000
MAX_COUNTED_SUBSET = 20  # (m choose 20) > MAX_LABELLINGS for m ≥ 40; larger binomials are slow
WEIGHT_DOUBLINGS = 10  # of C* in the method "switching"


@dataclass(frozen=True)
class Round:
    """An accepted labelling: C*/C, the number of pairs of labels that it switched, and its p*."""

    weight: float
    switched: int
    value: float


@dataclass(frozen=True, repr=False, eq=False)
class Transduction(CheckResult):
    """Labels for the unlabelled rows, and the classifier that is trained with them.

    Attributes
    ----------
    solution
        Of the last subproblem: the labelled rows, then the others, with each row's cost of slack
        as its weight.
    supervised
        Of the labelled rows alone.
    history
        `value` falls from round to round while `weight` stays the same.
    outcome
        A pass if every subproblem was proven to the tolerance, and otherwise undecided.
    """

    method: str
    labels: Array
    solution: Solution
    supervised: Solution
    history: list[Round]
    outcome: CheckOutcome

    @property
    def value(self) -> float:
        return self.history[-1].value

    def decision_function(self, X: ArrayLike) -> Array:
        return self.solution.decision_function(X)

    def predict(self, X: ArrayLike) -> Array:
        return self.solution.predict(X)

    def render_blocks(self) -> list[Block]:
        claim = "a local optimum; other labels may have a lower objective"
        if self.method == "enumeration":
            claim = "the best of all labellings with this balance"
        rounds = [(k, *astuple(self.history[k])) for k in sample_history_indices(len(self.history))]
        return [
            f"{self.supervised.model!r} and {len(self.labels)} unlabelled rows, by {self.method}",
            *([] if self.ok else [self.format_headline()]),
            f"  objective = {self.value:.9g} ({claim})\n  labels = {format_value(self.labels)}",
            Table("History", ("round", "C*/C", "pairs switched", "objective"), rounds),
        ]

    def get_fields(self) -> dict[str, object]:
        fields = {name: getattr(self, name) for name in ("method", "ok", "value", "labels")}
        return fields | {"history": [asdict(entry) for entry in self.history]}


def transduce(
    model: SoftMargin,
    unlabelled: ArrayLike,
    method: str = "switching",
    *,
    weight: float = 1.0,
    positives: int | None = None,
    tol: float = 1e-9,
) -> Transduction:
    """Label the rows `unlabelled` so that the margin is wide on them too.

    Parameters
    ----------
    model
        The problem on the labelled rows.
    method
        "self-training" labels by the current classifier and refits, until no label changes.
        "switching" does the same while C* doubles from a thousandth of its value, so that labels
        can first switch at a low cost. "enumeration" tries every labelling of a few rows.
    weight
        C*/C, where C is the cost of slack in a labelled row of weight 1.
    positives
        r, the number of unlabelled rows that get the larger label. The default gives that label
        the fraction that it has in `model`.
    tol
        The relative duality gap of each subproblem.
    """
    validate_choice(method, "method", ("switching", "self-training", "enumeration"))
    weight = validate_number(weight, "weight")
    search = LabelSearch(model, validate_matrix(unlabelled, "unlabelled"), tol)
    m = search.unlabelled.shape[0]
    if positives is None:
        positives = round(m * np.average(model.y > 0, weights=model.sample_weight))
    positives = validate_integer(positives, "positives", allow_zero=True, maximum=m)
    subset_size = min(positives, m - positives, MAX_COUNTED_SUBSET)
    if method == "enumeration" and math.comb(m, subset_size) > MAX_LABELLINGS:
        raise InputError(
            f'method="enumeration" takes up to {MAX_LABELLINGS:,} labellings, but {m} rows with '
            f'positives={positives} have more; use method="switching"'
        )
    supervised = solve(model, tol=tol)
    if method == "enumeration":
        for positive_rows in combinations(range(m), positives):
            search.try_labels(np.isin(np.arange(m), positive_rows), weight)
    else:
        u = search.assign_labels(supervised, positives)
        for exponent in range(WEIGHT_DOUBLINGS if method == "switching" else 0, -1, -1):
            while search.try_labels(u, weight / 2**exponent):
                u = search.assign_labels(search.incumbent, positives)
                if (u == search.u).all():
                    break
            u = search.u
    labels, solution = model.classes[search.u.astype(int)], search.incumbent
    return Transduction(method, labels, solution, supervised, search.history, search.outcome)


class LabelSearch:
    """Solves the soft margin for given labels u, and retains the best at the current weight."""

    incumbent: Solution
    u: Array

    def __init__(self, model: SoftMargin, unlabelled: Matrix, tol: float) -> None:
        if not isinstance(model, SoftMargin) or isinstance(model.kernel, Precomputed):
            raise InputError(f"transduce takes a SoftMargin on rows of features, not {model!r:.80}")
        if unlabelled.shape[1] != model.X.shape[1]:
            raise InputError(
                f"unlabelled has {unlabelled.shape[1]} features, but model.X has {model.X.shape[1]}"
            )
        blocks = [model.X, unlabelled]
        self.X = sparse.vstack(blocks) if any(map(sparse.issparse, blocks)) else np.vstack(blocks)
        self.model, self.unlabelled, self.tol = model, unlabelled, tol
        self.outcome = CheckOutcome("pass", "every subproblem was proven to the tolerance")
        self.history: list[Round] = []

    def assign_labels(self, solution: Solution, positive_count: int) -> Array:
        """The u that minimises the loss of `solution`: True for the largest decision values."""
        f = solution.decision_function(self.unlabelled)
        return np.isin(np.arange(len(f)), np.argsort(-f, kind="stable")[:positive_count])

    def try_labels(self, u: Array, weight: float) -> bool:
        """Accept the labels u if `weight` is new, or if their p* is proven to be lower."""
        model = self.model
        costs = np.append(model.costs, np.full(len(u), weight * model.costs.sum() / model.n))
        y, C = np.append(model.labels, model.classes[u.astype(int)]), 1 / model.strength
        problem = SoftMargin(
            self.X, y, C, kernel=model.kernel, intercept=model.intercept, sample_weight=costs
        )
        has_same_labels = bool(self.history) and (u == self.u).all()
        solution = solve(problem, tol=self.tol, start=self.incumbent if has_same_labels else None)
        log.info("Transduction: C*/C = %.3g, objective %.6g", weight, solution.value)
        if not solution.ok:
            reason = "a subproblem could not be proven to the tolerance"
            self.outcome = CheckOutcome("undecided", reason)
        is_new_weight = not self.history or weight != self.history[-1].weight
        if not (is_new_weight or solution.certificate.upper < self.incumbent.certificate.lower):
            return False
        switched_count = int(np.count_nonzero(u & ~self.u)) if self.history else 0
        self.history.append(Round(weight, switched_count, model.strength * solution.value))
        self.incumbent, self.u = solution, u
        return True
