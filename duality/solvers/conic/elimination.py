"""Solve a sparse square system in rationals: Markowitz elimination, then p-adic lifting."""

import heapq
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import mul

from flint import fmpq, fmpq_mat, fmpz, fmpz_poly, nmod_mat

from duality.certificate_checker.cone_program import ZERO
from duality.certificate_checker.semidefinite import Row
from duality.solvers.conic.budget import Budget

type ScaledVector = tuple[list[fmpz], fmpz]  # numerators, and their common denominator

# Dixon's method on the remaining core avoids the growth of intermediate fractions. It takes over
# once a pivot needs more updates than this, and more than half the core's size.
MAX_PIVOT_UPDATES = 8
BITS_PER_UPDATE = 1000  # an update of longer fractions counts as several
MAX_CORE_SIZE = 1500  # its inverse modulo PRIME takes 3 seconds, and cannot be interrupted
MAX_UNPOLLED_WORK = 1e9  # size² times the bits of x: FLINT solves that in under a second
PRIME = 2**60 - 93  # not a Mersenne prime, which could divide a determinant of powers of 2
MIN_DIGIT_BATCH, MIN_QUOTIENT_BITS = 8, 50
ACTIVITY = "solving a linear system exactly"


def solve_sparse_system(rows: list[Row], rhs: list[fmpq], budget: Budget) -> Row | None:
    """x with rows · x = rhs, by column index; None if singular. The arguments are overwritten."""
    active, users = dict(enumerate(rows)), dict[int, set[int]]()
    for i, row in active.items():
        for j in row:
            users.setdefault(j, set()).add(i)
    if len(users) != len(rows):
        return None
    queue = sorted((len(row), i) for i, row in active.items())
    singletons, pivots = [j for j, indices in users.items() if len(indices) == 1], []
    while active:
        budget.check_time(ACTIVITY)
        if singletons:
            if len(users.get(j := singletons.pop(), ())) != 1:
                continue
            (i,) = users[j]
        else:
            length, i = heapq.heappop(queue)
            if i not in active or len(active[i]) != length:
                continue
            if not length:
                return None
            j = min(active[i], key=lambda j: len(users[j]))
            updates = (length - 1) * (len(users[j]) - 1)
            if updates > MAX_PIVOT_UPDATES and len(active) <= MAX_CORE_SIZE:
                bit_count = max(active[i][j].height_bits(), rhs[i].height_bits())
                if updates * (1 + bit_count / BITS_PER_UPDATE) > len(active) / 2:
                    break
        row = active.pop(i)
        pivot = row.pop(j)
        pivots.append((j, pivot, row, rhs[i]))
        for k in users.pop(j) - {i}:
            ratio = (target := active[k]).pop(j) / pivot
            rhs[k] -= ratio * rhs[i]
            for column, a in row.items():
                if entry := target.get(column, ZERO) - ratio * a:
                    target[column] = entry
                    users[column].add(k)
                else:
                    del target[column]
                    users[column].remove(k)
            heapq.heappush(queue, (len(target), k))
        for column in row:
            users[column].remove(i)
            if len(users[column]) == 1:
                singletons.append(column)
    indices = {j: index for index, j in enumerate(users)}
    core = [{indices[j]: a for j, a in row.items()} for row in active.values()]
    if (solution := _solve_core(core, [rhs[i] for i in active], budget)) is None:
        return None
    # Without the core's long denominator, back substitution needs no long gcd for each term.
    numerators, denominator = solution
    x = dict(zip(users, map(fmpq, numerators), strict=True))
    for j, pivot, row, value in reversed(pivots):
        budget.check_time(ACTIVITY)
        x[j] = (value * denominator - sum([a * x[k] for k, a in row.items()], ZERO)) / pivot
    for j in x if denominator != 1 else ():
        budget.check_time(ACTIVITY)
        x[j] /= denominator
    return x


def _solve_core(rows: list[Row], rhs: list[fmpq], budget: Budget) -> ScaledVector | None:
    """Dixon's method, for columns that are numbered from 0."""
    if not (size := len(rows)):
        return [], fmpz(1)
    bit_count = sum(max((a.height_bits() for a in row.values()), default=0) for row in rows)
    if size**2 * (bit_count + max(b.height_bits() for b in rhs)) > MAX_UNPOLLED_WORK:
        return _lift_solution(rows, rhs, budget)
    matrix = fmpq_mat(size, size, [row.get(j, ZERO) for row in rows for j in range(size)])
    try:
        x = matrix.solve(fmpq_mat(size, 1, rhs), algorithm="dixon")
    except ZeroDivisionError:
        return None
    numerators, denominator = x.numer_denom()
    return numerators.entries(), denominator


def _lift_solution(rows: list[Row], rhs: list[fmpq], budget: Budget) -> ScaledVector | None:
    """Find the digits of x in base PRIME. Unlike FLINT's, this loop is sparse and interruptible."""
    size, scales = len(rows), [_compute_denominator(row.values()) for row in rows]
    A = [
        [int((a * scale).p) for a in row.values()] for row, scale in zip(rows, scales, strict=True)
    ]
    rhs = list(map(mul, rhs, scales, strict=True))
    rhs_scale = _compute_denominator(rhs)
    b = residual = [(value * rhs_scale).p for value in rhs]

    def multiply(x: Sequence[int | fmpz]) -> list[int | fmpz]:
        pairs = zip(A, rows, strict=True)
        return [
            sum(map(mul, values, map(x.__getitem__, columns), strict=True))
            for values, columns in pairs
        ]

    matrix = nmod_mat(size, size, PRIME)
    for i, row in enumerate(rows):
        for j, a in zip(row, A[i], strict=True):
            matrix[i, j] = a % PRIME
    try:
        inverse = matrix.inv()
    except ZeroDivisionError:
        return None
    x, modulus, digit_count = [fmpz(0)] * size, fmpz(1), 0
    while True:
        digits = []
        for _ in range(max(size // 4, digit_count // 4, MIN_DIGIT_BATCH)):
            budget.check_time(ACTIVITY)
            digits.append(list(map(int, (inverse * nmod_mat(size, 1, residual, PRIME)).entries())))
            residual = [
                (r - p) // PRIME for r, p in zip(residual, multiply(digits[-1]), strict=True)
            ]
        batches = zip(*digits, strict=True)
        x = [u + modulus * fmpz_poly(list(d))(PRIME) for u, d in zip(x, batches, strict=True)]
        modulus, digit_count = modulus * fmpz(PRIME) ** len(digits), digit_count + len(digits)
        if (denominator := _reconstruct_denominator(x, modulus, budget)) is None:
            continue
        numerators = [(u * denominator + modulus // 2) % modulus - modulus // 2 for u in x]
        if multiply(numerators) == [value * denominator for value in b]:
            return numerators, denominator * rhs_scale


def _compute_denominator(values: Iterable[fmpq]) -> fmpz:
    return reduce(fmpz.lcm, (value.q for value in values), fmpz(1))


def _reconstruct_denominator(x: list[fmpz], modulus: fmpz, budget: Budget) -> fmpz | None:
    """The common denominator of short fractions that equal `x` modulo `modulus`, if there are any.

    Such a fraction shows as a large quotient in the extended Euclidean algorithm.
    """
    denominator = fmpz(1)
    for entry in x:
        previous, remainder = modulus, entry * denominator % modulus
        previous_factor, factor = fmpz(0), fmpz(1)
        while remainder and previous.bit_length() - remainder.bit_length() < MIN_QUOTIENT_BITS:
            budget.check_time(ACTIVITY)
            quotient, next_remainder = divmod(previous, remainder)
            if not next_remainder:
                return None
            previous, remainder = remainder, next_remainder
            previous_factor, factor = factor, previous_factor - quotient * factor
        denominator *= abs(factor)
    return denominator
