"""The built-in families state the documented problems, and each case is what its name says."""

import pickle

import numpy as np
import pytest
from scipy.optimize import linprog

import duality
from duality.families import LP, QP, Lasso, Logistic
from duality.testing import TIERS

SMALL_TIERS = [tier for tier in TIERS if tier != "large"]


def get_expected_status(name):
    return next((status for status in ("infeasible", "unbounded") if status in name), "optimal")


@pytest.mark.parametrize("family", [LP, QP, Lasso, Logistic], ids=repr)
def test_every_case_has_a_proven_status(family):
    assert tuple(family.generators) == TIERS
    assert pickle.loads(pickle.dumps(family)) is family
    for name, data in family.generate_instances(SMALL_TIERS).items():
        proof = duality.solve(family(**data)).certificate.point.proof
        assert (proof.status, proof.is_proven) == (get_expected_status(name), True), name


def test_lp_statuses_agree_with_linprog():
    for name, data in LP.generate_instances(["standard", "degenerate"]).items():
        result = linprog(*data.values(), bounds=(None, None))
        assert {0: "optimal", 2: "infeasible", 3: "unbounded"}[result.status] == (
            get_expected_status(name)
        )


@pytest.mark.parametrize(
    ("family", "data", "expected"),
    [
        (LP, {"c": [1, 2], "G": [[-1, 0], [1, -1]], "h": [0, 0], "A": [[1, 1]], "b": [2]}, 3),
        (QP, {"P": [[2]], "q": [-6], "G": [[1]], "h": [1], "A": np.zeros((0, 1)), "b": []}, -5),
        (Lasso, {"X": [[1], [1]], "y": [2, 4], "lam": 2}, 6),  # at w = 2
        # The gradient −1/(1 + e) + lam·w is 0 at w = 1.
        (
            Logistic,
            {"X": [[-1]], "y": [-1], "lam": 1 / (1 + np.e)},
            np.log1p(1 / np.e) + 0.5 / (1 + np.e),
        ),
    ],
)
def test_optimal_value_by_hand(family, data, expected):
    assert duality.solve(family(**data)).value == pytest.approx(expected, rel=1e-6)


def test_degenerate_matrices_are_singular():
    instances = QP.generate_instances(["standard", "degenerate"])
    assert np.linalg.matrix_rank(instances["standard-singular-P"]["P"]) == 2
    assert np.linalg.matrix_rank(instances["degenerate-dependent-equalities"]["A"]) == 2
    assert instances["degenerate-unconstrained"]["G"].shape == (0, 5)
