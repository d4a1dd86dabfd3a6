"""The variables of the standard form: their targets, bounds and losses, and their rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formulations.arrays import Array, Number, like
from formulations.validation import make_read_only


@dataclass(frozen=True, eq=False)
class BoxQP:
    """For one decision function. The m variables are whole copies of the rows: r(v) = v mod n."""

    row_count: int
    t: Array
    sign: Array
    cap: Array
    ridge: Array | None
    alpha_scale: Number

    @property
    def outputs(self) -> int:
        """The number of decision functions."""
        return 1

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of the decision values of one row."""
        return ()

    @property
    def exact(self) -> bool:
        return self.t.dtype == object

    @cached_property
    def row(self) -> Array:
        return self.spread_rows(np.arange(self.row_count))

    @cached_property
    def width(self) -> Array:
        """hi − lo."""
        return self.cap if self.alpha_scale == 1 else self.cap / self.alpha_scale

    @cached_property
    def lo(self) -> Array:
        return np.minimum(self.sign * self.width + 0, self.zeros)

    @cached_property
    def hi(self) -> Array:
        return np.maximum(self.sign * self.width + 0, self.zeros)

    @cached_property
    def zeros(self) -> Array:
        return make_read_only(like([0], self.t).repeat(len(self.t)))

    @cached_property
    def hard(self) -> Array:
        """The mask of the variables whose primal constraint has no slack variable."""
        return (self.cap == np.inf) & (self.ridge is None)

    @property
    def has_slack(self) -> Array:
        return ~self.hard

    def find_free(self, beta: Array) -> Array:
        """The mask of the entries of β that are strictly between their bounds."""
        return (beta > self.lo) & (beta < self.hi)

    def apply_ridge(self, beta: Array) -> Number:
        """ridge ∘ β, or the scalar 0 without a ridge."""
        return 0 if self.ridge is None else self.ridge * beta

    def sum_by_row(self, beta: Array) -> Array:
        """The coefficients, of shape (n, *output_shape), from β of shape (m,)."""
        n = self.row_count
        return beta if len(beta) == n else beta.reshape(-1, n).sum(axis=0)

    def spread_rows(self, f: Array) -> Array:
        """A value for each row as a value for each variable."""
        return f if len(f) == len(self.t) else np.tile(f, len(self.t) // len(f))

    def convert_to_alpha(self, beta: Array) -> Array:
        """The user's α, of shape (n,) or (copies, n). One at its bound equals `cap` exactly."""
        alpha = self._rescale_multipliers(self.sign * beta + 0)
        return alpha if len(alpha) == self.row_count else alpha.reshape(-1, self.row_count)

    def _rescale_multipliers(self, sizes: Array) -> Array:
        return np.where(sizes == self.width, self.cap, sizes * self.alpha_scale)

    def convert_from_alpha(self, alpha: Array) -> Array:
        return self.sign * alpha.ravel() / self.alpha_scale

    def decouple_outputs(self, K: Array, variables: Array) -> None:
        """Zero the entries of K whose two `variables` act on different decision functions."""

    def compute_losses(self, e: Array, error: Number = 0) -> Array:
        """The nonzero losses, with each violation raised by `error`. A hard constraint gives ∞."""
        slack = self.sign * e + error
        (violated,) = ((slack > 0) & (self.width > 0)).nonzero()
        slack, alpha = slack[violated], self.width[violated]
        if self.ridge is None:
            return alpha * slack
        alpha = np.minimum(alpha, slack / self.ridge[violated])
        return alpha * (slack - self.ridge[violated] * alpha / 2)


@dataclass(frozen=True, eq=False)
class MulticlassBoxQP(BoxQP):
    """For k decision functions. The variables are in row-major order: v = i·k + j."""

    @property
    def outputs(self) -> int:
        return len(self.t) // self.row_count

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.outputs,)

    @property
    def has_slack(self) -> Array:
        return self.sign > 0

    def sum_by_row(self, beta: Array) -> Array:
        return beta.reshape(-1, self.outputs)

    def spread_rows(self, f: Array) -> Array:
        return f.ravel() if f.ndim == 2 else np.repeat(f, self.outputs)

    def convert_to_alpha(self, beta: Array) -> Array:
        """The multipliers of the margin constraints, of shape (n, k), 0 for a row's true class."""
        sizes = np.where(self.sign > 0, self.zeros, 0 - beta)
        return self.sum_by_row(self._rescale_multipliers(sizes))

    def convert_from_alpha(self, alpha: Array) -> Array:
        """An `alpha` with nonzero entries for the true classes is T itself."""
        T, is_true_class = self.sum_by_row(alpha), self.sum_by_row(self.sign > 0)
        if not T[is_true_class].any():
            T = -T
            T[is_true_class] = -T.sum(axis=1)
        return T.ravel() / self.alpha_scale

    def decouple_outputs(self, K: Array, variables: Array) -> None:
        classes = variables % self.outputs
        K *= (classes[:, None] == classes).astype(int)

    def compute_losses(self, e: Array, error: Number = 0) -> Array:
        worst_case, is_true_class = e + self.sign * error, self.sign > 0
        runner_up = self.sum_by_row(np.where(is_true_class, np.inf, worst_case)).min(axis=1)
        return self.width[is_true_class] * np.maximum(worst_case[is_true_class] - runner_up, 0)
