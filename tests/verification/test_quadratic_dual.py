"""The semidefinite dual of a non-convex QCQP, against enumeration and closed forms."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest

from duality import dualize, solve
from formulations import InputError

x = cp.Variable(3, name="x")
TRIANGLE = np.ones((3, 3)) - np.eye(3)


@pytest.mark.parametrize(
    "objective",
    [cp.quad_form(x, TRIANGLE), x @ TRIANGLE @ x, cp.square(cp.sum(x)) - cp.norm(x) ** 2],
)
@pytest.mark.parametrize("squares", [cp.square(x), cp.multiply(x, x)])
def test_partitioning_a_triangle_has_a_duality_gap(objective, squares):
    dual = dualize(cp.Problem(cp.Minimize(objective), [(squares == 1).set_label("signs")]))
    assert min(s @ TRIANGLE @ s for s in map(np.array, product([-1, 1], repeat=3))) == -2
    assert dual.problem.solve(cp.CLARABEL) == pytest.approx(-3, abs=1e-6)
    assert dual.multipliers["signs"].value == pytest.approx([1, 1, 1], abs=1e-3)
    assert not dual.is_convex and "only weak duality" in repr(dual)
    with pytest.raises(InputError, match="not convex"):
        dual.primal_point()


def test_maximum_on_a_shifted_ball_has_no_gap():
    centre = np.array([3, 4, 0])
    problem = cp.Problem(cp.Maximize(cp.sum_squares(x) + 1), [cp.sum_squares(x - centre) <= 4])
    assert solve(dualize(problem).problem).value == pytest.approx((5 + 2) ** 2 + 1)


def test_attributes_are_constraints():
    p = cp.Variable(2, nonneg=True)
    problem = cp.Problem(cp.Minimize(cp.sum(p)), [cp.square(p) == [1, 4], p[0] * p[1] >= 0])
    assert -1e-6 <= dualize(problem).problem.solve(cp.CLARABEL) <= 3 + 1e-6


@pytest.mark.parametrize("objective", [-cp.norm(x), cp.square(x[0]) * x[1], -cp.exp(x[0])])
def test_other_nonconvex_problems_are_refused(objective):
    with pytest.raises(InputError, match="not convex by CVXPY's rules"):
        dualize(cp.Problem(cp.Minimize(objective)))
