from functools import partial

import cvxpy as cp
import pytest

from duality import check_equivalent
from duality.families import coverage
from tests.families.test_check_steps import QUICK, build_svm, draw_instances, generate_classes


def build_hinge(X, y, C, loss_factor=1, w_factor=1, b_sign=1):
    w, b = cp.Variable(X.shape[1], name="w"), cp.Variable(name="b")
    loss = cp.sum(cp.pos(1 - cp.multiply(y, X @ (w_factor * w) + b_sign * b)))
    return cp.Problem(cp.Minimize(cp.sum_squares(w_factor * w) / 2 + loss_factor * C * loss))


def test_hinge_is_equivalent_to_slacks():
    check = check_equivalent(build_svm, build_hinge, generate_classes, trials=6)
    assert check.ok and "optimal w, b" in check.reason
    assert check.coverage["first: alpha"].active_count == 6


def test_different_optimum_is_refuted_and_diagnosed():
    second = partial(build_hinge, loss_factor=2)
    check = check_equivalent(build_svm, second, draw_instances(generate_classes), **QUICK)
    assert check.reason == "the optimal values differ"
    assert check.failure.actual == pytest.approx(second(**check.counterexample).solve(cp.CLARABEL))
    assert "must be multiplied by 1/2" in check.slips[0]


@pytest.mark.parametrize(("keywords", "name"), [({"w_factor": 2}, "w"), ({"b_sign": -1}, "b")])
def test_equal_values_with_different_variables_are_refuted(keywords, name):
    check = check_equivalent(build_svm, partial(build_hinge, **keywords), generate_classes, **QUICK)
    assert check.verdict == "fail" and check.failure.fault.variable == name


def test_huber_is_equivalent_to_its_split_form_with_redundant_bounds(monkeypatch):
    monkeypatch.setattr(coverage, "MAX_ACTIVATION_SOLVES", 8)

    def build_huber(A, b, M):
        x = cp.Variable(A.shape[1], name="x")
        return cp.Problem(cp.Minimize(cp.sum(cp.huber(A @ x - b, M))))

    def build_split(A, b, M, cap=None):
        x, u, v = cp.Variable(A.shape[1], name="x"), cp.Variable(len(b)), cp.Variable(len(b))
        constraints = [cp.abs(A @ x - b) <= u + v, u >= 0, u <= M, v >= 0]
        constraints += [v <= cap] if cap else []
        return cp.Problem(cp.Minimize(cp.sum_squares(u) + 2 * M * cp.sum(v)), constraints)

    def generate_instance(rng):
        return {"A": rng.normal(size=(6, 2)), "b": rng.normal(0, 3, 6), "M": rng.uniform(0.5, 2)}

    instances = draw_instances(generate_instance)
    check = check_equivalent(build_huber, build_split, instances)
    assert check.ok and "as redundant" in check.reason
    check = check_equivalent(build_huber, partial(build_split, cap=50), instances)
    assert check.verdict == "undecided" and check.run.inactive == ["second: constraint 4"]


def test_optima_need_not_be_unique():
    def build_problem(a, upper):
        x = cp.Variable(2, name="x")
        return cp.Problem(cp.Minimize(cp.abs(cp.sum(x) - a) + 1), [x[0] >= 0, x[0] <= upper])

    problems = partial(build_problem, upper=1), partial(build_problem, upper=1.5)
    assert check_equivalent(*problems, [1.0], allow_inactive=True).ok
