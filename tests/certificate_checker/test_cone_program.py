"""Certificate files of CVXPY problems."""

import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest

import duality

x, S = cp.Variable(2, name="x"), cp.Variable((2, 2), symmetric=True, name="S")
PROBLEMS = {
    "LP": (cp.Minimize(x[0] + 2 * x[1]), [x >= 0, cp.sum(x) == 3], 3),
    "QP": (cp.Minimize(cp.sum_squares(x - [1, 2])), [cp.sum(x) <= 2], 0.5),
    "SOCP": (cp.Minimize(cp.sum(x)), [cp.norm(x) <= 1], -math.sqrt(2)),
    "exp": (cp.Minimize(cp.sum(cp.exp(x))), [cp.sum(x) >= 2], 2 * math.e),
    "power": (cp.Minimize(cp.sum(cp.power(x, 1.5))), [cp.sum(x) >= 4], 2 * 2**1.5),
    "SDP": (cp.Minimize(cp.trace(np.diag([1, 2]) @ S)), [S >> 0, S[0, 1] == 1], math.sqrt(8)),
    "maximisation": (cp.Maximize(cp.sum(cp.log(x))), [cp.sum(x) <= 4], math.log(4)),
    "infeasible": (cp.Minimize(x[0]), [x >= 1, cp.sum(x) <= 1], math.inf),
    "unbounded": (cp.Minimize(x[0]), [x <= 1], -math.inf),
    "infeasible maximisation": (cp.Maximize(x[0]), [x >= 1, cp.sum(x) <= 1], -math.inf),
    "unbounded maximisation": (cp.Maximize(x[0]), [x >= 1], math.inf),
}


@pytest.mark.parametrize(("objective", "constraints", "optimum"), PROBLEMS.values(), ids=PROBLEMS)
def test_saved_bounds_hold_and_need_witnesses(
    objective, constraints, optimum, save_record, check_edited
):
    record = save_record(duality.solve(cp.Problem(objective, constraints)).certificate)
    check = check_edited(record, {})
    assert check.fault is None
    assert check.description.startswith("max" if isinstance(objective, cp.Maximize) else "min")
    assert float(check.lower) <= optimum <= float(check.upper)
    assert [float(check.lower), float(check.upper)] == pytest.approx([optimum] * 2, rel=1e-6)
    if math.isfinite(optimum):
        assert "p* ≥" in check_edited(record, {"lower": str(optimum + 1e-12)}).fault
        assert "p* ≤" in check_edited(record, {"upper": str(optimum - 1e-12)}).fault
    assert check_edited(record, {"witnesses": {}}).fault
    for name in ("x", "z") if math.isfinite(optimum) else ("farkas", "ray"):
        if (vector := record["witnesses"][name]) is not None:
            negated = [str(-Fraction(entry)) for entry in vector]
            assert check_edited(record, {f"witnesses.{name}": negated}).fault, name


def test_nonconvex_objective_is_refuted(check_edited):
    assert "convex" in check_edited("cone-program", {"problem.P.0": [[0, "-2"]]}).fault
