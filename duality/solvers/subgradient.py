"""Subgradient descent from 0 on a `RegularisedHinge`: batch, stochastic, and kernelised.

    min  λR(w) + the weighted mean of max(0, 1 − y_i (⟨w, x_i⟩ + b))

This is the objective divided by the total cost of slack, so that a step size has the same meaning
in every scaling convention.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy import sparse

from duality.solvers import subgradient_loops as loops
from formulations import InputError
from formulations.arrays import Array, Matrix
from formulations.kernels.row_matrix import RowMatrix
from formulations.regularised_hinge import NORMS, RegularisedHinge
from formulations.validation import validate_choice, validate_number

SCHEDULES = ("constant", "decaying", "adaptive")
ENTRY_COST = 4  # of a nonzero of X in a step, relative to an entry of w in the proximal operator


class SubgradientMethod(ABC):
    """The state of a run. `descend` documents `step`, `rate` and `average`."""

    def __init__(
        self, objective: RegularisedHinge, step: str, rate: float | None, average: bool,
        rng: np.random.Generator | None,
    ) -> None:  # fmt: skip
        validate_choice(step, "step", SCHEDULES)
        self.objective, self.model, self.rng = objective, objective.model, rng
        model, self.total_cost = self.model, float(objective.model.costs.sum())
        self.weights = model.costs * (model.rows / self.total_cost)
        self.X = self._build_features()
        feature_count, bias = self.X.shape[1], float(model.intercept != "none")
        if rate is None:  # one step then changes a typical decision value by about 1
            squared_norm = np.average(
                RowMatrix.from_matrix(self.X).squared_norms, weights=self.weights
            )
            rate = (squared_norm + bias or 1.0) ** (-0.5 if step == "adaptive" else -1)
        self.rule = loops.StepRule(
            norm=NORMS.index(objective.norm),
            schedule=SCHEDULES.index(step),
            rate=validate_number(rate, "rate"),
            lam=0.0 if objective.norm == "none" else model.strength / self.total_cost,
            regularised_count=feature_count + (model.intercept == "penalised"),
            bias=bias,
            average=bool(average),
        )
        self.state = np.zeros((loops.STATE_ROWS, feature_count + 1))
        self.violated = np.zeros(model.rows, dtype=bool)  # margins, in the last pass
        self.passes = 0

    def _build_features(self) -> Matrix:
        if not self.model.kernel.linear:
            raise InputError('descent on w requires the linear kernel; use method="kernel"')
        return self.model.X

    @abstractmethod
    def run_pass(self) -> None:
        """Take one pass over the rows."""

    @property
    def point(self) -> tuple[Array, float]:
        z = self.state[loops.MEAN if self.rule.average else loops.POINT]
        return z[:-1].copy(), float(z[-1])

    def compute_objective(self) -> float:
        w, b = self.point
        return self.objective.compute_objective(w, b, self.model.X @ w + b)

    def _compute_row_directions(self) -> Array:
        """The negative subgradient of the mean loss in each decision value. Sets `violated`."""
        z, y = self.state[loops.POINT], self.model.y
        self.violated = y * (self.X @ z[:-1] + z[-1]) < 1
        return self.violated * self.weights * y / len(y)


class BatchSubgradient(SubgradientMethod):
    """One step in each pass, along the subgradient of all rows."""

    def run_pass(self) -> None:
        row_directions = self._compute_row_directions()
        direction = np.append(self.X.T @ row_directions, self.rule.bias * row_directions.sum())
        loops.take_batch_step(direction, self.state, self.rule, self.passes)
        self.passes += 1


class StochasticSubgradient(SubgradientMethod):
    """One step for each row, in a new random order in each pass unless `rng` is None."""

    used_columns: Array | None = None  # of a sparse X in which most columns are empty
    proximal_interval = 1

    def _build_features(self) -> Matrix:
        X = super()._build_features()
        if sparse.issparse(X):
            counts = np.bincount(X.indices, minlength=X.shape[1])
            if 0 < np.count_nonzero(counts) < X.shape[1] / 2:
                self.used_columns = np.flatnonzero(counts)
                X = X[:, self.used_columns]
            n, d = X.shape
            self.proximal_interval = max(1, n * d // (ENTRY_COST * X.nnz + n))
        return X

    def run_pass(self) -> None:
        X, n = self.X, self.model.rows
        order = np.arange(n) if self.rng is None else self.rng.permutation(n)
        if sparse.issparse(X):
            csr_arrays = X.data, X.indices, X.indptr
        else:
            csr_arrays = X.ravel(), None, np.arange(n + 1) * X.shape[1]
        self.loss = self.total_cost * loops.run_stochastic_pass(
            *csr_arrays, self.model.y, self.weights, order, self.state, self.violated,
            self.rule, self.passes, self.proximal_interval,
        )  # fmt: skip
        self.passes += 1

    @property
    def point(self) -> tuple[Array, float]:
        w, b = super().point
        if self.used_columns is not None:
            w = np.bincount(self.used_columns, w, self.model.X.shape[1])
        return w, b


class KernelSubgradient(SubgradientMethod):
    """Batch descent on α in f = Kα + b, where ½‖w‖² = ½αᵀKα.

    The subgradient is K times that of descent on w, so the steps differ from those of
    `BatchSubgradient` even for the linear kernel.
    """

    def _build_features(self) -> Array:
        if (norm := self.objective.norm) not in ("squared", "none"):
            raise InputError(f'method="kernel" requires norm="squared" or "none", not {norm!r}')
        return self.model.gram()

    def run_pass(self) -> None:
        K, z, rule = self.X, self.state[loops.POINT], self.rule
        row_directions, rate = self._compute_row_directions(), rule.rate
        direction = K @ (row_directions - rule.lam * z[:-1])
        direction = np.append(direction, rule.bias * row_directions.sum())
        if rule.regularised_count == len(z):
            direction[-1] -= rule.lam * z[-1]
        # ½λαᵀKα has a curvature of up to λ·trace(K), and a step above its inverse would diverge.
        if rule.schedule != loops.ADAPTIVE:
            rate /= 1 + rate * rule.lam * (K.trace() + 1)
        rule = rule._replace(norm=loops.NONE, rate=rate)
        loops.take_batch_step(direction, self.state, rule, self.passes)
        self.passes += 1

    def compute_objective(self) -> float:
        alpha, b = self.point
        f = self.X @ alpha
        return self.objective.compute_objective(np.sqrt([max(alpha @ f, 0)]), b, f + b)


METHODS: dict[str, type[SubgradientMethod]] = {
    "batch": BatchSubgradient,
    "sgd": StochasticSubgradient,
    "kernel": KernelSubgradient,
}
