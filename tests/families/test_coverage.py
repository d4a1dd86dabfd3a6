"""A dual does not pass while an inequality of its primal was never active."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest

from duality import check_dual
from formulations import InputError

SIGNS = np.array([1, 1, 1, -1, -1, -1])


def build_projection(a, is_attribute=False):
    x = cp.Variable(len(a), name="x", nonneg=is_attribute)
    constraints = [] if is_attribute else [(x >= 0).set_label("x ≥ 0")]
    return cp.Problem(cp.Minimize(cp.sum_squares(x - a) + 1), constraints)


def build_projection_dual(a, ignores_constraint=False):
    z = cp.Variable(len(a))
    objective = cp.Maximize(1 - a @ z - cp.sum_squares(z) / 4)
    return cp.Problem(objective, [z == 0 if ignores_constraint else z >= 0])


def generate_positive(rng):
    return {"a": rng.uniform(1, 2, 3)}


@pytest.mark.parametrize("is_attribute", [False, True])
def test_inactive_constraint_prevents_a_pass(is_attribute):
    primal = partial(build_projection, is_attribute=is_attribute)
    dual = partial(build_projection_dual, ignores_constraint=True)
    check = check_dual(primal, dual, generate_positive, trials=3)
    assert check.verdict == "undecided" and "'x ≥ 0' was never active" in check.reason
    assert "allow_inactive=['x ≥ 0']" in repr(check)
    assert check_dual(primal, dual, generate_positive, trials=3, allow_inactive=["x ≥ 0"]).ok


@pytest.mark.parametrize("scale", [1e-2, 1, 1e4])
def test_active_count_is_that_of_the_closed_form(scale):
    instances = [{"a": scale * np.array(a)} for a in ([1, 2], [-10, 2], [3, 1], [-10, -20])]
    check = check_dual(build_projection, build_projection_dual, instances)
    assert check.ok
    assert check.to_dict()["coverage"]["x ≥ 0"]["active_count"] == 2


def build_budget(a):
    x = cp.Variable(len(a))
    return cp.Problem(cp.Minimize(cp.sum_squares(x - a) + 1), [(SIGNS @ x <= 2.4).set_label("cap")])


def build_budget_dual(a, ignores_constraint=False):
    z = cp.Variable()
    objective = cp.Maximize(1 + (SIGNS @ a - 2.4) * z - len(a) * z**2 / 4)
    return cp.Problem(objective, [z == 0 if ignores_constraint else z >= 0])


def test_constraint_is_activated_within_the_ranges_of_the_family():
    def generate_instance(rng):
        return {"a": rng.uniform(0, 1, 6)}  # SIGNS @ a exceeds 2.4 once in 15,000 draws

    check = check_dual(build_budget, build_budget_dual, generate_instance, trials=3)
    assert check.ok and check.coverage["cap"].active_count == 1
    dual = partial(build_budget_dual, ignores_constraint=True)
    check = check_dual(build_budget, dual, generate_instance, trials=3, shrink=False)
    assert "without the constraint 'cap'" in check.slips[0]
    assert SIGNS @ check.counterexample["a"] > 2.4 and check.counterexample["a"].max() < 1


def test_perturbation_that_breaks_a_hidden_relation_refutes_nothing():
    def generate_instance(rng):
        a = rng.uniform(0, 1, 6)
        return {"a": a, "total": SIGNS @ a}

    def build_dual(a, total):
        z = cp.Variable(nonneg=True)
        return cp.Problem(cp.Maximize(1 + 2 * (total - SIGNS @ a) + (total - 2.4) * z - 1.5 * z**2))

    check = check_dual(lambda a, total: build_budget(a), build_dual, generate_instance, trials=3)
    assert check.verdict == "undecided"


def test_constraint_that_restates_the_domain_is_exempt():
    def build_primal(a):
        x = cp.Variable(len(a))
        return cp.Problem(cp.Minimize(a @ x - cp.sum(cp.log(x))), [x >= 0])

    def build_dual(a):
        u = cp.Variable(len(a))
        return cp.Problem(cp.Maximize(cp.sum(cp.log(u) + 1)), [u <= a])

    assert check_dual(build_primal, build_dual, generate_positive, trials=2).ok


def test_small_slack_beside_a_large_one_is_not_tight():
    instances = [{"a": np.array([1e6, a])} for a in (1.0, 2.0, 3.0)]
    check = check_dual(build_projection, build_projection_dual, instances)
    assert check.coverage["x ≥ 0"].tight_count == 0 and not check.ok


def test_attribute_of_an_unnamed_variable_has_one_label():
    def build_primal(a):
        return cp.Problem(cp.Minimize(cp.sum_squares(cp.Variable(2, nonneg=True) - a) + 1))

    instances = [{"a": np.array([1.0, a])} for a in (1, -1)]
    check = check_dual(build_primal, build_projection_dual, instances)
    assert check.ok and list(check.coverage) == ["var1 ≥ 0"]


def test_unknown_label_is_rejected():
    with pytest.raises(InputError, match="unknown label 'y'; they are 'x ≥ 0'"):
        check_dual(
            build_projection, build_projection_dual, [{"a": -np.ones(2)}], allow_inactive=["y"]
        )


def test_pass_on_few_usable_instances_says_so():
    x, u = cp.Variable(), cp.Variable()
    check = check_dual(
        lambda c: cp.Problem(cp.Minimize(c * x), [x >= 1]),
        lambda c: cp.Problem(cp.Maximize(u), [u == c, u >= 0]),
        [2.0, -1.0, -2.0],
    )
    assert check.reason.startswith("weak evidence, with only 1 usable")
    assert "On 2, the primal is unbounded." in repr(check) and "SVDD" not in repr(check)
