"""`descend`: a run of subgradient descent, compared with the optimum of its objective."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from duality.algorithms.history_sampling import sample_history_indices
from duality.api import solve, verify
from duality.models.decision_function import DecisionFunction
from duality.results.base import Block, Result, Table, format_value
from duality.solvers.subgradient import METHODS
from formulations import InputError, Precomputed, SoftMargin
from formulations.arrays import Array
from formulations.regularised_hinge import RegularisedHinge
from formulations.validation import validate_choice, validate_integer

log = logging.getLogger("duality")


@dataclass(frozen=True, repr=False, eq=False)
class Descent(Result):
    """The final point of a run, and the history of its objective.

    Attributes
    ----------
    w, coef, b
        f = ⟨w, x⟩ + b, or Σ coef_i k(x_i, ·) + b for the method "kernel". The other is None.
    passes, values
        The objective after each of these numbers of passes, from 0.
    violated
        For each row, the fraction of passes in which it violated its margin.
    """

    objective: RegularisedHinge
    method: str
    w: Array | None
    coef: Array | None
    b: float
    passes: Array
    values: Array
    violated: Array

    @property
    def value(self) -> float:
        return float(self.values[-1])

    @cached_property
    def optimum(self) -> float:
        """p*: proven for ‖w‖², otherwise by CVXPY from both sides. NaN if it is not confirmed."""
        result = solve(self.objective.model) if self.is_proven else verify(self.objective)
        return max(float(result.value), 0.0) if result.ok else np.nan

    @property
    def is_proven(self) -> bool:
        return self.objective.norm == "squared"

    @property
    def excess(self) -> Array:
        """`values` minus `optimum`."""
        return self.values - self.optimum

    @cached_property
    def function(self) -> DecisionFunction:
        model = self.objective.model
        rows = np.arange(model.rows) if isinstance(model.kernel, Precomputed) else model.X
        vectors, coef = (rows, self.coef) if self.w is None else (None, self.w)
        origin, b = np.zeros(model.X.shape[1]), np.array(self.b)
        return DecisionFunction(
            model.kernel, origin, vectors, np.asarray(coef), b, model.task, model.classes
        )

    def decision_function(self, X: ArrayLike) -> Array:
        return self.function(X)

    def predict(self, X: ArrayLike) -> Array:
        return self.function.predict(X)

    def render_blocks(self) -> list[Block]:
        optimum = f"= {self.optimum:.9g} ({'proven' if self.is_proven else 'by CVXPY'})"
        if np.isnan(self.optimum):
            optimum = "could not be confirmed"
        name, point = ("coef", self.coef) if self.w is None else ("w", self.w)
        indices = sample_history_indices(len(self.values))
        rows = [(self.passes[k], self.values[k], self.values[k] - self.optimum) for k in indices]
        return [
            f"{self.objective.model!r}, method={self.method!r}, norm={self.objective.norm!r}",
            f"  {name} = {format_value(point)}\n  b = {format_value(self.b)}\n  p* {optimum}",
            Table("History", ("pass", "objective", "above p*"), rows),
        ]

    def get_fields(self) -> dict[str, object]:
        names = ("method", "w", "coef", "b", "value", "optimum")
        fields = {"norm": self.objective.norm} | {name: getattr(self, name) for name in names}
        return fields | {"proven": self.is_proven, "passes": self.passes, "values": self.values}


def descend(
    model: SoftMargin,
    method: str = "batch",
    *,
    norm: str = "squared",
    step: str = "decaying",
    rate: float | None = None,
    passes: int = 200,
    average: bool = False,
    seed: int = 0,
    record: bool = True,
) -> Descent:
    """Run subgradient descent from 0 on the hinge loss.

    Parameters
    ----------
    model
        The data, the cost of slack and the intercept. With "penalised", b is regularised like w.
    method
        "batch", "sgd", or "kernel" for descent on the coefficients of a kernel expansion.
    norm
        The regulariser: "squared" for ½‖w‖², "l2" for ‖w‖, "l1" for ‖w‖₁, or "none".
    step, rate
        "constant", "decaying" or "adaptive" (AdaGrad); and the first step size, for the objective
        divided by the total cost of slack. The default is derived from the norms of the rows.
    passes, seed
        The number of passes over the rows, and the seed of their order in "sgd".
    average
        Report a running mean of the iterates instead of the last iterate.
    record
        Evaluate the objective after every pass, and not only at the start and the end.
    """
    validate_choice(method, "method", tuple(METHODS))
    passes, objective = validate_integer(passes, "passes"), RegularisedHinge(model, norm)
    rng = np.random.default_rng(validate_integer(seed, "seed", allow_zero=True))
    run = METHODS[method](objective, step, rate, average, rng)
    history, violation_counts = {0: run.compute_objective()}, np.zeros(model.rows)
    with np.errstate(all="ignore"):
        while run.passes < passes:
            run.run_pass()
            violation_counts += run.violated
            if record or run.passes == passes:
                history[run.passes] = run.compute_objective()
            log.info("Descent: pass %d of %d", run.passes, passes)
    if not np.isfinite(history[passes]):
        raise InputError(f"the objective overflowed with rate={run.rule.rate:g}; reduce rate")
    point, b = run.point
    w, coef = (None, point) if method == "kernel" else (point, None)
    pass_counts, values = np.array(list(history)), np.array(list(history.values()))
    return Descent(objective, method, w, coef, b, pass_counts, values, violation_counts / passes)
