"""An interval that is proven to contain a number."""

import math
from dataclasses import dataclass

from formulations.arrays import UNDERFLOW_ERROR, Number
from formulations.standard import StandardForm

MAX_RATIO = 1e300  # a larger fraction would overflow when it is converted to a float


@dataclass(frozen=True)
class Interval:
    low: Number = -math.inf
    high: Number = math.inf

    @property
    def midpoint(self) -> float:
        return float((self.low + self.high) / 2)

    @property
    def contains_zero(self) -> bool:
        return bool(self.low <= 0 <= self.high)

    def compute_magnitude(self, form: StandardForm) -> Number:
        """The denominator of relative errors in p*: min |p*|, or the data's scale if that is 0."""
        if self.contains_zero:
            return max(math.prod(form.characteristic_scales) * float(form.scale), UNDERFLOW_ERROR)
        return min(abs(self.low), abs(self.high))

    def compute_relative_width(self, form: StandardForm) -> float:
        width = self.high - self.low
        if not 0 <= width < math.inf:
            return math.inf
        return float(min(width / self.compute_magnitude(form), MAX_RATIO))

    def __and__(self, other: Interval) -> Interval:
        return Interval(max(self.low, other.low), min(self.high, other.high))
