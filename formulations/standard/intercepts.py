"""What the standard form's b means: nothing, a free or a penalised intercept, or a radius."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from formulations.arrays import Array, Number, like


@dataclass(frozen=True)
class InterceptType:
    """The defaults are those of a free intercept."""

    name: ClassVar[str] = "b"
    is_present: ClassVar[bool] = True
    is_radius: ClassVar[bool] = False
    kernel_shift: ClassVar[int] = 0  # the dual has K + kernel_shift for K
    score_scale: ClassVar[int] = 1  # the user's decision value and ξ over the form's

    @property
    def radius_cost(self) -> Number:
        """The cost of R² beyond the form's objective. If it is positive, R = 0 is optimal."""
        return 0

    def compute_implied_intercept(self, coef: Array) -> Number:
        """The intercept that is a part of w, of shape `output_shape`, or the scalar 0."""
        return 0

    def compute_penalty(self, b: Array) -> Number:
        """What b adds to ‖w‖² in the primal."""
        return 0

    def translate_w(self, w: Array, origin: Array) -> Array:
        """The user's w, from the w for rows that are measured from `origin`."""
        return w

    def compute_displacement(self, w: Array, origin: Array) -> Number:
        """What the form's intercept gains when the rows are measured from `origin`."""
        return origin.dot(w)

    def clip_ranges(self, ranges: Array, norm2: Number) -> Array:
        """Restrict the (low, high) of each b_g to the feasible values, given ‖w‖² = `norm2`."""
        return ranges


@dataclass(frozen=True)
class FreeIntercept(InterceptType):
    """b is the multiplier of an equality."""


@dataclass(frozen=True)
class NoIntercept(InterceptType):
    """b = 0."""

    is_present = False


@dataclass(frozen=True)
class PenalisedIntercept(InterceptType):
    """b = Σ coef costs ½b², like the weight of a constant feature."""

    kernel_shift = 1

    def compute_implied_intercept(self, coef: Array) -> Number:
        return coef.sum(axis=0)

    def compute_penalty(self, b: Array) -> Number:
        return b.dot(b)


@dataclass(frozen=True)
class SquaredRadius(InterceptType):
    """With t = diag(K)/2, w is the centre of a ball and R² = 2b + ‖w‖².

    `multiplier_sum` is the user's Σα, which is below 1 if the bounds on α do not allow more.
    """

    multiplier_sum: Number
    name = "the radius"
    is_radius = True
    score_scale = 2

    @property
    def radius_cost(self) -> Number:
        return 1 - self.multiplier_sum

    def translate_w(self, w: Array, origin: Array) -> Array:
        return w + like(origin, w)

    def compute_displacement(self, w: Array, origin: Array) -> Number:
        return origin.dot(w) + origin.dot(origin) / 2

    def clip_ranges(self, ranges: Array, norm2: Number) -> Array:
        zero_radius = -norm2 / 2
        if self.radius_cost:
            return np.array([[zero_radius, zero_radius]])
        return np.maximum(ranges, zero_radius)
