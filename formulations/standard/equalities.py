"""The equality constraints Σ_{v∈g} β_v = Δ_g, whose multipliers are the intercepts b_g."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formulations.arrays import UNIT_ROUNDOFF, Array, Number, sum_accurately, to_floats
from formulations.standard.box_qp import BoxQP
from formulations.standard.optimal_intercept import find_optimal_intercept

# An imbalance up to this fraction of Σ|β| is the rounding error of the sum itself.
IMBALANCE_ROUNDING = 8 * UNIT_ROUNDOFF


@dataclass(frozen=True, eq=False)
class GroupEqualities:
    """None, one or two equalities on one decision function.

    With two, b_0 = b + h and b_1 = b − h, where h is the margin variable ρ or ε.
    """

    box: BoxQP
    delta: tuple[Number, ...]
    groups: Array | None

    @property
    def count(self) -> int:
        """The number of groups."""
        return len(self.delta)

    @property
    def has_margin_variable(self) -> bool:
        return self.count > self.box.outputs

    @property
    def required_sum(self) -> Number:
        """Σ|Δ_g|, a lower bound on Σ|β|."""
        return sum(map(abs, self.delta))

    @property
    def projection_norm_bound(self) -> int:
        """An upper bound on the ‖Δβ‖₁ that removes an equality residual of 1."""
        return 1

    @cached_property
    def group(self) -> Array:
        """g(v) for each variable."""
        return np.zeros(len(self.box.t), dtype=np.int64) if self.groups is None else self.groups

    @cached_property
    def members(self) -> list[Array | slice]:
        """An index of each group's variables."""
        if self.count == 1:
            return [slice(None)]
        return [np.flatnonzero(self.group == g) for g in range(self.count)]

    def spread_intercepts(self, b: Array) -> Number:
        """b_g(v) for each variable, or one scalar for all."""
        return b[self.group] if len(b) > 1 else b.sum()

    def get_function_intercept(self, b: Array) -> Number:
        """The intercept of the decision function, of shape `output_shape`, from the b_g."""
        return b.sum() / len(b) if len(b) else self.box.zeros[0]

    def get_common_shift(self, b: Array) -> Number:
        """The part of b that the problem leaves open. `compute_intercept_ranges` takes it as 0."""
        return 0

    def centre_intercepts(self, b: Array) -> Array:
        """The equivalent intercepts of least norm."""
        return b

    def subtract_row_multipliers(self, e: Array) -> Array:
        """e less the multipliers of the equalities on single rows, of which there are none."""
        return e

    def subtract_pivot_residuals(self, beta: Array, e: Array) -> Array:
        """`subtract_row_multipliers` with the multipliers that the active set of β implies."""
        return e

    def add_row_pivots(self, beta: Array, e: Array, variables: Array) -> Array:
        """`variables`, and those that must move with them to satisfy the equalities on rows."""
        return variables

    def drop_row_pivots(self, is_tight: Array) -> Array:
        """`is_tight` without the variables that only define the multiplier of their row."""
        return is_tight

    def compute_imbalance(self, beta: Array) -> Array:
        """The left side less the right side of each equality, the groups' first."""
        pairs = zip(self.members, self.delta, strict=True)
        sums = [sum_accurately(beta[members]) - delta for members, delta in pairs]
        return np.array(sums, dtype=beta.dtype)

    def build_matrix(self, variables: Array) -> tuple[Array, Array]:
        """The indices of the equalities that involve `variables`, and their 0/1 matrix."""
        indices = np.arange(self.count)
        return indices, (self.group[variables] == indices[:, None]).astype(int)

    def split_coef(self, coef: Array) -> Array:
        """A β whose sums by row are `coef`."""
        box = self.box
        if coef.size == len(box.t):
            return coef.ravel()
        beta = np.where(box.sign * box.spread_rows(coef) > 0, box.spread_rows(coef), box.zeros)
        if self.has_margin_variable:  # `coef` omits the part that α and α* have in common
            capacity = np.maximum((box.width - np.abs(beta)).reshape(2, -1).min(axis=0), 0)
            deficit = self.required_sum - sum_accurately(np.abs(beta))
            beta = beta + box.sign * box.spread_rows(allocate_proportionally(deficit / 2, capacity))
        return beta

    def project_to_feasible(self, beta: Array) -> Array:
        """A feasible β close to `beta`. Variables at a bound are the last to move."""
        beta = np.minimum(np.maximum(beta, self.box.lo), self.box.hi)
        for members, delta in zip(self.members, self.delta, strict=True):
            values, lo, hi = beta[members], self.box.lo[members], self.box.hi[members]
            rounding_error = 0 if self.box.exact else IMBALANCE_ROUNDING * np.abs(values).sum()
            for is_movable in ((values > lo) & (values < hi), values != 0, lo < hi):
                deficit = delta - sum_accurately(values)
                if abs(deficit) <= rounding_error:
                    break
                capacity = np.where(is_movable, hi - values if deficit > 0 else values - lo, 0)
                step = allocate_proportionally(abs(deficit), capacity) * (1 if deficit > 0 else -1)
                values = np.minimum(np.maximum(values + step, lo), hi)
            beta[members] = values
        return beta

    def compute_intercept_ranges(self, beta: Array, e: Array) -> Array:
        """The optimal (low, high) of each b_g, for an optimal β and e = t − f − ridge ∘ β."""
        can_rise, can_fall = beta < self.box.hi, beta > self.box.lo
        ranges = [
            (
                e[members].compress(can_rise[members]).max(initial=-np.inf),
                e[members].compress(can_fall[members]).min(initial=np.inf),
            )
            for members in self.members
        ]
        return np.array(ranges, dtype=e.dtype).reshape(-1, 2)

    def find_best_intercepts(self, e: Array, b: float | None = None) -> tuple[Array, Array]:
        """In floats: the b_g that minimise the primal for e = t − f, and a β that proves it.

        Given the decision function's intercept `b`, only the margin variable is chosen.
        """
        e, lo, hi, delta = map(to_floats, (e, self.box.lo, self.box.hi, self.delta))
        ridge = np.zeros(len(e)) if self.box.ridge is None else to_floats(self.box.ridge)
        if b is not None:
            side = 1 - 2 * self.group
            bounds = np.minimum(side * lo, side * hi), np.maximum(side * lo, side * hi)
            h, beta = find_optimal_intercept(side * (e - b), *bounds, ridge, delta[0] - delta[1])
            return np.array([b + h, b - h]), side * beta
        intercepts, beta = np.zeros(self.count), np.zeros(len(e))
        for g, members in enumerate(self.members):
            arrays = e[members], lo[members], hi[members], ridge[members]
            intercepts[g], beta[members] = find_optimal_intercept(*arrays, delta[g])
        return intercepts, beta


def allocate_proportionally(amount: Number, capacity: Array) -> Array:
    """`amount`, or as much of it as fits, split in proportion to `capacity`."""
    capacity = np.minimum(capacity, max(amount, 0))
    available = sum_accurately(capacity)
    return capacity if available <= max(amount, 0) else capacity * (amount / available)
