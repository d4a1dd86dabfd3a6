"""Bounds on the optimum of a cone program, from witnesses, in exact arithmetic.

minimise ½ xᵀPx + cᵀx + offset    subject to    s = Ax + b in the cones
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flint import fmpq, fmpz

from duality.certificate_checker.cones import ConeBlock
from duality.certificate_checker.semidefinite import Matrix, Row, is_semidefinite

type Vector = Sequence[fmpq]
type Bound = fmpq | float  # a float is ±∞

ZERO = fmpq(0)
MIN_SHARED_BITS = 400
MAX_CONVEXITY_WORK = 2e9  # bit operations for a singular P: about a minute


class InvalidWitness(ValueError):
    """A witness does not prove its claim."""


@dataclass(frozen=True)
class ConeProgram:
    """`sign` is −1 if the user's problem maximises the negated objective."""

    P: Matrix
    c: list[fmpq]
    offset: fmpq
    A: list[Row]
    b: list[fmpq]
    cones: list[ConeBlock]
    sign: int = 1


@dataclass(frozen=True)
class Witnesses:
    """Each is optional.

    x        a feasible point
    y, z     a point of the Wolfe dual: (P + S) y + c = Aᵀz, with z in the dual cones
    shift    the diagonal S ≥ 0 that makes P + S semidefinite, on variables that have bounds
    farkas   a z in the dual cones with Aᵀz = 0 and bᵀz < 0, so that no point is feasible
    ray      a d with Ad in the cones, Pd = 0 and cᵀd < 0, along which x stays feasible
    """

    x: Vector | None = None
    y: Vector | None = None
    z: Vector | None = None
    shift: Vector | None = None
    farkas: Vector | None = None
    ray: Vector | None = None


def prove_bounds(program: ConeProgram, witnesses: Witnesses) -> tuple[Bound, Bound]:
    """lower ≤ p* ≤ upper for the minimisation. Raises InvalidWitness."""
    if witnesses.farkas is not None:
        check_farkas(program, witnesses.farkas)
        return math.inf, math.inf
    upper = math.inf if witnesses.x is None else bound_from_above(program, witnesses.x)
    if witnesses.ray is not None and witnesses.x is not None:
        check_ray(program, witnesses.ray)
        return -math.inf, -math.inf
    if witnesses.y is None or witnesses.z is None:
        return -math.inf, upper
    shift = witnesses.shift or []
    is_convex = is_semidefinite(add_diagonal(program.P, shift), MAX_CONVEXITY_WORK)
    _require(is_convex, "the quadratic term is not proven convex")
    return bound_from_below(program, witnesses.y, witnesses.z, shift), upper


def bound_from_above(program: ConeProgram, x: Vector) -> fmpq:
    _require_membership(program, multiply_rows(program.A, x, program.b), "the point")
    return evaluate_objective(program, x)


def evaluate_objective(program: ConeProgram, x: Vector) -> fmpq:
    return _evaluate_quadratic(program.P, x) + _dot_dense(program.c, x) + program.offset


def bound_from_below(program: ConeProgram, y: Vector, z: Vector, shift: Vector) -> fmpq:
    """Weak duality, given that P + diag(shift) is semidefinite."""
    P = add_diagonal(program.P, shift)
    gradient = multiply_rows([P.get(j, {}) for j in range(len(y))], y, program.c)
    _require(gradient == _multiply_transpose(program, z), "the multipliers are not stationary")
    _require_membership(program, z, "the multipliers", is_dual=True)
    bound = program.offset - _evaluate_quadratic(P, y) - _dot_dense(program.b, z)
    radii = find_variable_radii(program) if any(shift) else {}
    for j, amount in enumerate(shift):
        if amount:  # the shift raised the objective by at most this much
            _require(amount > 0 and j in radii, f"variable {j} is shifted, but has no bounds")
            bound -= amount * radii[j] ** 2 / 2
    return bound


def check_farkas(program: ConeProgram, z: Vector) -> None:
    is_contradiction = not any(_multiply_transpose(program, z)) and _dot_dense(program.b, z) < 0
    _require(is_contradiction, "the Farkas vector does not combine the rows to a contradiction")
    _require_membership(program, z, "the Farkas vector", is_dual=True)


def check_ray(program: ConeProgram, d: Vector) -> None:
    is_linear = not any(multiply_rows(list(program.P.values()), d))
    _require(is_linear and _dot_dense(program.c, d) < 0, "the ray does not decrease the objective")
    _require_membership(program, multiply_rows(program.A, d), "the ray")


def find_variable_radii(program: ConeProgram) -> dict[int, fmpq]:
    """A bound on |x_j| for each variable that rows with one entry bound on both sides."""
    lower: Row = {}
    upper: Row = {}
    for block, start in iterate_cones(program):
        if block.kind in ("zero", "nonneg") and len(program.A[start]) == 1:
            ((j, a),) = program.A[start].items()
            end = -program.b[start] / a
            if a > 0 or block.kind == "zero":
                lower[j] = max(end, lower.get(j, end))
            if a < 0 or block.kind == "zero":
                upper[j] = min(end, upper.get(j, end))
    return {j: max(abs(lower[j]), abs(upper[j])) for j in lower.keys() & upper.keys()}


def iterate_cones(program: ConeProgram) -> Iterator[tuple[ConeBlock, int]]:
    """Each cone with the index of its first row."""
    start = 0
    for block in program.cones:
        for _ in range(block.count):
            yield block, start
            start += block.size


def add_diagonal(P: Matrix, shift: Vector) -> Matrix:
    rows = {j: P.get(j, {}) for j, amount in enumerate(shift) if amount}
    return P | {j: row | {j: row.get(j, ZERO) + shift[j]} for j, row in rows.items()}


def multiply_rows(rows: Sequence[Row], x: Vector, constants: Vector = ()) -> list[fmpq]:
    """rows · x + constants."""
    scaled, denominator = _extract_denominator(x)
    products = [sum([a * v for j, a in row.items() if (v := scaled[j])], ZERO) for row in rows]
    products = products if denominator == 1 else [p / denominator for p in products]
    return (
        [p + b if b else p for p, b in zip(products, constants, strict=True)]
        if constants
        else products
    )


def _extract_denominator(x: Vector) -> tuple[Vector, fmpz]:
    """Factor out a long denominator that the entries share, which spares a gcd for each term."""
    longest = max([entry.q for entry in x if entry], default=fmpz(1))
    if longest.bit_length() < MIN_SHARED_BITS:
        return x, fmpz(1)
    return [entry and entry * longest for entry in x], longest


def _dot_dense(u: Vector, v: Vector) -> fmpq:
    return multiply_rows([{j: a for j, a in enumerate(u) if a}], v)[0]


def _evaluate_quadratic(P: Matrix, x: Vector) -> fmpq:
    scaled, denominator = _extract_denominator(x)
    terms = (scaled[i] * sum([a * scaled[j] for j, a in row.items()], ZERO) for i, row in P.items())
    return sum(terms, ZERO) / (2 * denominator**2)


def _multiply_transpose(program: ConeProgram, z: Vector) -> list[fmpq]:
    (scaled, denominator), product = _extract_denominator(z), [ZERO] * len(program.c)
    for row, multiplier in zip(program.A, scaled, strict=True):
        for j, a in row.items() if multiplier else ():
            product[j] += a * multiplier
    return [entry / denominator for entry in product]


def _require_membership(program: ConeProgram, s: Vector, name: str, is_dual: bool = False) -> None:
    for block, start in iterate_cones(program):
        if not block.contains(s[start : start + block.size], is_dual):
            raise InvalidWitness(
                f"row {start} of {name} is not proven inside its {block.kind} cone"
            )


def _require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidWitness(message)
