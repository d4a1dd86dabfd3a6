import json

import cvxpy as cp
import numpy as np
import pytest

from duality import kkt
from duality.bounds.kkt_residuals import DUAL, PRIMAL, SLACKNESS, STATIONARITY
from duality.expressions.problem_inspection import get_dense_value
from formulations import HardMargin, InputError, SoftMargin
from tests.verification.example_problems import SOLVABLE, A, b, c

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:Reading from a sparse")


def get_violations(result):
    return {(residual.condition, residual.name) for residual in result.violated}


@pytest.mark.parametrize("name", SOLVABLE)
def test_optimum_passes_and_perturbed_point_fails(name):
    problem = SOLVABLE[name]()
    problem.solve(cp.CLARABEL)
    x = problem.variables()[0]
    optimum = get_dense_value(x)
    result = kkt(problem)
    assert result.ok, result
    assert result.value == pytest.approx(problem.value, abs=1e-6)
    assert kkt(problem, {x: optimum}).ok

    step = 0.01 * np.random.default_rng(1).normal(size=x.shape)
    if x.attributes["diag"] or x.attributes["sparsity"]:
        step *= optimum != 0
    step = (step + step.T) / 2 if x.is_symmetric() else step
    assert kkt(problem, {x: optimum + step}).verdict == "fail"
    assert np.array_equal(get_dense_value(x), optimum)


def test_each_condition_fails_independently():
    x = cp.Variable(name="x")
    problem = cp.Problem(cp.Minimize(x**2 / 2), [(x <= 1).set_label("upper")])
    assert kkt(problem, {"x": 0}, {"upper": 0}).ok
    assert get_violations(kkt(problem, {"x": 1}, {"upper": -1})) == {(DUAL, "upper")}
    assert get_violations(kkt(problem, {"x": 0.5}, {0: 0})) == {(STATIONARITY, "x")}
    assert {condition for condition, _ in get_violations(kkt(problem, {x: -2}, {"upper": 2}))} == {
        SLACKNESS
    }
    shifted = cp.Problem(cp.Minimize((x - 2) ** 2), problem.constraints)
    assert get_violations(kkt(shifted, {x: 2}, {problem.constraints[0]: 0})) == {(PRIMAL, "upper")}


@pytest.mark.parametrize("atom", [cp.abs, cp.norm1, lambda x: cp.pos(x) + cp.neg(x), cp.norm2])
@pytest.mark.parametrize(
    ("slope", "is_optimal"), [(0, True), (0.999, True), (-1, True), (1.01, False)]
)
def test_kink_accepts_exactly_its_subgradients(atom, slope, is_optimal):
    x = cp.Variable(1)
    assert kkt(cp.Problem(cp.Minimize(cp.sum(atom(x) - slope * x))), {x: [0]}).ok == is_optimal


def test_three_way_tie_passes_and_near_tie_fails():
    x = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.max(x) - np.array([0.2, 0.3, 0.5]) @ x))
    assert kkt(problem, {x: [1, 1, 1]}).ok
    assert not kkt(problem, {x: [1, 1, 0.995]}).ok


def test_multiplier_of_an_attribute_is_computed():
    x = cp.Variable(2, name="x", nonneg=True)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - np.array([1, -2]))))
    result = kkt(problem, {x: [1, 0]})
    assert result.ok
    assert result.multipliers["the attribute nonneg of x"] == pytest.approx([0, 4], abs=1e-4)
    assert kkt(problem, {x: [0, 0]}).violated[0].worst[0] == 0
    assert get_violations(kkt(problem, {x: [1, -2]})) == {(PRIMAL, "the attribute nonneg of x")}


def test_products_of_opposite_sign_do_not_cancel():
    X = cp.Variable((2, 2), name="X")
    problem = cp.Problem(cp.Minimize(cp.sum(X)), [(X >= 1).set_label("lower")])
    result = kkt(problem, {X: [[1, 1.5], [0.5, 1]]}, {"lower": np.ones((2, 2))})
    assert result.gap == 0
    assert (SLACKNESS, "lower") in get_violations(result)
    assert result.violated[0].worst == ((1, 0),)


def test_large_cancelling_multipliers_do_not_mask_a_violation():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x)), [cp.sum(x) == 2, 2 * cp.sum(x) == 4])
    assert kkt(problem, {x: [1, 1]}, {0: 2e9 - 2, 1: -1e9}).ok
    assert not kkt(problem, {x: [2, 0]}, {0: 2e9 - 2, 1: -1e9}).ok


def test_loose_bound_does_not_mask_a_violation():
    x = cp.Variable()
    problem = cp.Problem(cp.Minimize(x), [x >= 0, x <= 1e9])
    assert [kkt(problem, {x: value}).ok for value in (1e-9, 0.01, -0.01)] == [True, False, False]


def test_point_outside_a_domain_fails():
    x = cp.Variable(name="x")
    assert kkt(cp.Problem(cp.Minimize(cp.inv_pos(x) + x)), {x: -1})[PRIMAL] > 0.1
    assert kkt(cp.Problem(cp.Minimize(x - cp.log(x))), {x: -1}).verdict == "fail"


@pytest.mark.parametrize("scale", [1e-9, 1e-6, 1, 1e6, 1e9])
def test_verdict_is_invariant_under_data_scaling(scale):
    problem = HardMargin([[-scale], [scale], [3 * scale]], [0, 1, 1]).primal()
    alpha = np.array([0.5, 0.5, 0]) / scale**2
    assert kkt(problem, {"w": [1 / scale], "b": 0}, {"margin": alpha}).ok
    assert kkt(problem, {"w": [1 / scale], "b": 0}).ok
    assert not kkt(problem, {"w": [1.01 / scale], "b": 0}).ok
    assert not kkt(problem, {"w": [1 / scale], "b": 0}, {"margin": 1.01 * alpha}).ok


@pytest.mark.parametrize("seed", range(12))
def test_verdict_is_invariant_under_row_column_and_objective_scaling(seed):
    random = np.random.default_rng(seed)
    x = cp.Variable(4)
    original = cp.Problem(cp.Minimize(cp.sum_squares(x - 3 * c)), [A @ x <= b**2, x >= -0.5])
    original.solve(cp.CLARABEL)
    row_factors, units, objective_factor = (
        10.0 ** random.integers(-6, 7, size) for size in (7, 4, None)
    )
    u = cp.Variable(4)
    objective = cp.Minimize(objective_factor * cp.sum_squares(cp.multiply(units, u) - 3 * c))
    scaled = cp.Problem(
        objective, [(row_factors[:, None] * A * units) @ u <= row_factors * b**2, u >= -0.5 / units]
    )
    first, second = (
        objective_factor * constraint.dual_value for constraint in original.constraints
    )
    multipliers = {0: first / row_factors, 1: second * units}
    assert kkt(scaled, {u: x.value / units}, multipliers).ok
    for k in range(4):
        assert not kkt(scaled, {u: (x.value + 0.02 * np.eye(4)[k]) / units}, multipliers).ok


def test_verdict_is_correct_for_data_far_from_the_origin():
    problem = SoftMargin([[1e4], [1e4 + 1]], [0, 1], C=10).primal()
    assert kkt(problem, {"w": [2], "b": -20001, "xi": [0, 0]}).ok
    assert not kkt(problem, {"w": [10], "b": -100005, "xi": [0, 0]}).ok
    assert not kkt(problem, {"w": [1], "b": -10000.5, "xi": [0, 0]}).ok
    assert not kkt(problem, {"w": [2], "b": -20000.5, "xi": [0, 0]}).ok


def test_multipliers_are_computed_for_badly_scaled_features():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 3))
    y = X[:, 0] + random.normal(size=60) > 0
    model = SoftMargin(X * [1, 1e3, 1e6], y)
    problem = model.primal()
    problem.solve(cp.CLARABEL)
    point = {name: variable.value for name, variable in problem.var_dict.items()}
    assert kkt(problem, point).ok
    assert kkt(model.replace(C=2).primal(), point).verdict == "fail"


def test_result_says_what_is_proven():
    problem = SOLVABLE["lasso"]()
    problem.solve()
    result = kkt(problem)
    assert "numerical" in repr(result) and "<table>" in result._repr_html_()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["proven"] is True


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "x has no value"),
        ({"values": {"y": 1}}, "unknown variable 'y'; the names are x"),
        ({"values": {"x": [1, 2]}}, r"shape \(2,\), not \(4,\)"),
        ({"values": {"x": [1, 2, 3, np.nan]}}, "NaN"),
        ({"values": {"x": list("abcd")}}, "real numbers"),
        ({"multipliers": {"upper": 1}}, "unknown constraint 'upper'"),
        ({"tol": 0}, "tol"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        kkt(SOLVABLE["lp"](), **arguments)


def test_large_variable_does_not_mask_an_error_in_an_independent_one():
    x, y = cp.Variable(), cp.Variable()
    for objective, signs in ((cp.square(x), []), (x, [x >= 0])):
        problem = cp.Problem(cp.Minimize(objective), [*signs, y == 1e9])
        is_ok = [kkt(problem, {x: value, y: 1e9}).ok for value in (1e-9, -0.01, 100)]
        assert is_ok == [True, False, False]
