"""Each check of a cone or a witness accepts the boundary, and rejects a point just outside it."""

from dataclasses import replace

import numpy as np
import pytest
from flint import ctx, fmpq

from duality.certificate_checker.cone_program import (
    ConeProgram,
    InvalidWitness,
    Witnesses,
    prove_bounds,
)
from duality.certificate_checker.cones import ConeBlock
from duality.certificate_checker.semidefinite import is_semidefinite

TINY, THIRD = fmpq(1, 10**40), fmpq(1, 3)
E_LOW = fmpq(27182818284590452353602874713526624977572, 10**40)  # e is within TINY above it


@pytest.fixture(autouse=True)
def use_checker_precision():
    with ctx.workprec(256):
        yield


def to_rationals(*numbers):
    return [fmpq(1) * number for number in numbers]


@pytest.mark.parametrize(
    ("block", "is_dual", "inside", "outside"),
    [
        (ConeBlock("power", 1, 3, (fmpq(1),)), False, (5, 3, 4), (5, 3, 4 + TINY)),
        (ConeBlock("power", 1, 3, (THIRD, 1 - THIRD)), False, (8, 1, -2), (8, 1, -2 - TINY)),
        (ConeBlock("power", 1, 3, (THIRD, 1 - THIRD)), True, (1, 2, 3), (1, 2, 3 + TINY)),
        (ConeBlock("power", 1, 3, (THIRD, 1 - THIRD)), False, (0, 1, 0), (0, 1, TINY)),
        (ConeBlock("exp", 1, 3), False, (1, 1, E_LOW + TINY), (1, 1, E_LOW)),
        (ConeBlock("exp", 1, 3), False, (-1, 0, 0), (TINY, 0, 1)),
        (ConeBlock("exp", 1, 3), True, (-1, -2, E_LOW + TINY), (-1, -2, E_LOW)),
        (ConeBlock("psd", 1, 3), False, (1, 2, 4), (1, 2, 4 - TINY)),
        (ConeBlock("psd", 1, 3), True, (1, 4, 4), (1, 4, 4 - TINY)),
        (ConeBlock("psd", 1, 3), False, (0, 0, 1), (0, TINY, 1)),
    ],
)
def test_cone_boundary(block, is_dual, inside, outside):
    assert block.contains(to_rationals(*inside), is_dual)
    assert not block.contains(to_rationals(*outside), is_dual)


@pytest.mark.parametrize(("size", "rank"), [(6, 3), (40, 39), (40, 40)])
def test_semidefiniteness_of_a_gram_matrix(size, rank):
    X = np.random.default_rng(size).integers(-3, 4, (size, rank))

    def build_matrix(shift):
        rows = enumerate((X @ X.T).tolist())
        return {i: {j: a + shift * (i == j) for j, a in enumerate(row) if a} for i, row in rows}

    assert is_semidefinite(build_matrix(fmpq(0)), 1e9)
    assert is_semidefinite(build_matrix(-TINY), 1e9) == (rank == size)


# min x² with 1 ≤ x ≤ 2
ONE = fmpq(1)
PROGRAM = ConeProgram(
    {0: {0: 2 * ONE}},
    to_rationals(0),
    0 * ONE,
    [{0: ONE}, {0: -ONE}],
    to_rationals(-1, 2),
    [ConeBlock("nonneg", 2)],
)
OPTIMUM = Witnesses(x=to_rationals(1), y=to_rationals(1), z=to_rationals(2, 0))


def test_valid_witnesses_prove_their_bounds():
    assert prove_bounds(PROGRAM, OPTIMUM) == (1, 1)
    concave = replace(PROGRAM, P={0: {0: -2 * ONE}})
    shifted = Witnesses(y=to_rationals(0), z=to_rationals(0, 0), shift=to_rationals(3))
    assert prove_bounds(concave, shifted) == (-6, np.inf)


@pytest.mark.parametrize(
    ("changes", "witnesses", "message"),
    [
        ({}, Witnesses(x=to_rationals(1 - TINY)), "row 0 of the point"),
        ({}, replace(OPTIMUM, z=to_rationals(2 + TINY, 0)), "not stationary"),
        ({}, replace(OPTIMUM, z=to_rationals(1, -1)), "row 1 of the multipliers"),
        ({"P": {0: {0: -2 * ONE}}}, replace(OPTIMUM, z=to_rationals(0, 2)), "not proven convex"),
        (
            {"A": [{0: ONE}] * 2},
            replace(OPTIMUM, z=to_rationals(3, 0), shift=to_rationals(1)),
            "no bounds",
        ),
        ({}, Witnesses(farkas=to_rationals(1, 1)), "contradiction"),
        ({}, Witnesses(farkas=to_rationals(-1, -1)), "row 0 of the Farkas"),
        (
            {"c": to_rationals(-1)},
            Witnesses(x=to_rationals(1), ray=to_rationals(1)),
            "does not decrease",
        ),
        (
            {"P": {}, "c": to_rationals(-1)},
            Witnesses(x=to_rationals(1), ray=to_rationals(1)),
            "row 1 of the ray",
        ),
    ],
)
def test_invalid_witness_is_rejected(changes, witnesses, message):
    with pytest.raises(InvalidWitness, match=message):
        prove_bounds(replace(PROGRAM, **changes), witnesses)
