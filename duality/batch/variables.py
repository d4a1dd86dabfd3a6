"""The problem that a batch holds, with one variable for each row.

    max  tᵀβ − ε‖β‖₁ − ½ βᵀKβ    subject to  lo ≤ β ≤ hi,  Σβ = 0,  where lo ≤ 0 ≤ hi

It is the dual of the soft-margin SVM if t = y, ε = 0 and one bound of each row is 0, and that of
SVR with β = α − α*.
"""

from typing import Any, NamedTuple

import numpy as np

from formulations._runtime.jit import jit_compile
from formulations._runtime.simd import SHORT_VECTOR_BYTES
from formulations.arrays import Array

BARRIER = 1e280  # acts as ∞, but is still a number if its last bits change
LANES = SHORT_VECTOR_BYTES // 8  # arrays are padded to a multiple, so that no loop has a remainder

# Such a function allocates nothing, so it can skip the atomic reference counts of its arrays.
_INNER_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
jit_inner = jit_compile(**_INNER_OPTIONS)
jit_estimate = jit_compile(**_INNER_OPTIONS, fastmath={"nnan", "nsz", "reassoc"})  # not for proofs


class Problems(NamedTuple):
    """Problem p has the entries starts[p] to starts[p + 1] of the other arrays."""

    starts: Array
    rows: Array  # distinct within a problem, and in order if it has all rows
    t: Array
    lo: Array
    hi: Array
    epsilon: float

    @property
    def sizes(self) -> Array:
        return self.starts[1:] - self.starts[:-1]

    def get_entries(self, p: int) -> slice:
        return slice(self.starts[p], self.starts[p + 1])

    def select_problem(self, p: int) -> Problems:
        rows, t, lo, hi = (array[self.get_entries(p)] for array in self[1:-1])
        return Problems(np.array([0, len(t)]), rows, t, lo, hi, self.epsilon)


class Solutions(NamedTuple):
    beta: Array  # by entry, and the others by problem
    b: Array
    value: Array  # a lower bound on p*
    gap: Array  # proven, and relative to `value`
    steps: Array


class Variables(NamedTuple):
    """With g = t − Kβ, the objective has the slope g − rise to the right, g + fall to the left."""

    beta: Array
    g: Array
    lo: Array
    hi: Array
    diagonal: Array
    rise: Array  # ±ε, or BARRIER at the upper bound
    fall: Array  # ±ε, or BARRIER at the lower bound
    length: int  # of the part of the arrays that is in use, with padding
    epsilon: float


@jit_inner
def pad_length(length: int) -> int:
    return -(-length // LANES) * LANES


@jit_inner
def get_rise(x: Variables, v: int, value: float) -> float:
    return BARRIER if value >= x.hi[v] else x.epsilon if value >= 0 else -x.epsilon


@jit_inner
def get_fall(x: Variables, v: int, value: float) -> float:
    return BARRIER if value <= x.lo[v] else x.epsilon if value <= 0 else -x.epsilon


@jit_inner
def set_multiplier(x: Variables, v: int, value: float) -> None:
    x.beta[v], x.rise[v], x.fall[v] = value, get_rise(x, v, value), get_fall(x, v, value)


@jit_inner
def get_limit(x: Variables, v: int, direction: float) -> float:
    """The next bound or kink of the objective, as β_v moves in `direction`."""
    if direction * x.beta[v] < 0:
        return 0.0
    return x.hi[v] if direction > 0 else x.lo[v]


@jit_inner
def is_free(x: Variables, v: int) -> bool:
    """Whether β_v is at neither a bound nor the kink."""
    return (x.beta[v] != 0) & (x.beta[v] > x.lo[v]) & (x.beta[v] < x.hi[v])
