"""Membership of a rational vector in a cone or in its dual. A True answer is a proof."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from flint import arb, fmpq

from duality.certificate_checker.semidefinite import Matrix, is_semidefinite

MAX_EXACT_DENOMINATOR = 64  # of the weights of a power cone whose boundary is decided exactly
MAX_BOUNDARY_WORK = 2e8  # bit operations for a singular matrix: about ten seconds


@dataclass(frozen=True)
class ConeBlock:
    """`count` consecutive cones with `size` entries each.

    zero, nonneg   s = 0, s ≥ 0
    power          Π s_i^weights_i ≥ ‖the remaining entries‖₂, with those s_i ≥ 0. The weights are
                   positive and sum to 1, so (1,) is the second-order cone.
    exp            s_1 exp(s_0 / s_1) ≤ s_2, and its closure
    psd            the upper triangle, by rows, of a positive semidefinite matrix
    """

    kind: str
    count: int
    size: int = 1
    weights: tuple[fmpq, ...] = ()

    @property
    def side(self) -> int:
        return math.isqrt(2 * self.size)

    @property
    def is_valid(self) -> bool:
        if self.kind == "power":
            return (
                sum(self.weights) == 1 and min(self.weights) > 0 and len(self.weights) <= self.size
            )
        sizes = {"zero": 1, "nonneg": 1, "exp": 3, "psd": self.side * (self.side + 1) // 2}
        return self.size == sizes.get(self.kind)

    def contains(self, s: Sequence[fmpq], is_dual: bool = False) -> bool:
        """For one cone. The dual is that for the plain inner product of the entries."""
        match self.kind:
            case "zero":
                return is_dual or s[0] == 0
            case "nonneg":
                return s[0] >= 0
            case "power":
                bases = [x / w if is_dual else x for x, w in zip(s, self.weights, strict=False)]
                return _is_in_power_cone(bases, self.weights, s[len(bases) :])
            case "exp":
                return _is_in_exp_cone(s[0] - s[1], -s[0], s[2]) if is_dual else _is_in_exp_cone(*s)
        matrix: Matrix = {i: {} for i in range(self.side)}
        pairs = ((i, j) for i in range(self.side) for j in range(i, self.side))
        for (i, j), x in zip(pairs, s, strict=True):
            if x:  # an entry off the diagonal occurs twice in the inner product of matrices
                matrix[i][j] = matrix[j][i] = x / 2 if is_dual and i != j else x
        return is_semidefinite(matrix, MAX_BOUNDARY_WORK)


def _is_in_power_cone(bases: list[fmpq], weights: Sequence[fmpq], tail: Sequence[fmpq]) -> bool:
    if min(bases) <= 0 or not any(tail):
        return min(bases) >= 0 and not any(tail)
    pairs = list(zip(bases, weights, strict=True))
    if math.prod(arb(x) ** (2 * w) for x, w in pairs) > sum(arb(x) * x for x in tail):
        return True
    if (q := math.lcm(*(int(w.q) for w in weights))) > MAX_EXACT_DENOMINATOR:
        return False
    return bool(
        math.prod(x ** int((2 * q * w).p) for x, w in pairs) >= sum(x * x for x in tail) ** q
    )


def _is_in_exp_cone(x: fmpq, y: fmpq, z: fmpq) -> bool:
    if y <= 0:
        return bool(y == 0 and x <= 0 <= z)
    return bool(y <= z if x == 0 else z > 0 and arb(x / y) < arb(z / y).log())
