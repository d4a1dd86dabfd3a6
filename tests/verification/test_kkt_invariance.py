"""The verdict of `kkt` depends on the point, and not on origins, units or unrelated terms."""

import json

import cvxpy as cp
import numpy as np
import pytest
import scipy.linalg

from duality import kkt
from duality.bounds.kkt_residuals import DUAL, PRIMAL
from duality.results.status import SolverStatus
from duality.solvers import recentred_solve
from formulations import InputError, SoftMargin
from tests.verification.transformations import (
    FAMILIES,
    SIZE,
    TRANSFORMATIONS,
    build_family,
    compute_optimum,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FEATURE = np.arange(10.0)
TARGETS = 2 * FEATURE + np.array([1, -1] * 5)
LABELS = np.array([-1, -1, -1, 1, -1, 1, -1, 1, 1, 1])
LOSSES = {
    "squares": lambda f, w: cp.sum_squares(f - TARGETS),
    "exact fit": lambda f, w: cp.sum_squares(f - 2 * FEATURE),
    "lasso": lambda f, w: cp.sum_squares(f - TARGETS) + cp.abs(w),
    "logistic": lambda f, w: cp.sum(cp.logistic(-cp.multiply(LABELS, f))),
    "huber": lambda f, w: cp.sum(cp.huber(f - TARGETS)),
    "deviations": lambda f, w: cp.norm1(f - TARGETS),
    "norm": lambda f, w: cp.norm(f - TARGETS),
    "hinge": lambda f, w: cp.sum(cp.pos(1 - cp.multiply(LABELS, f))) + w**2 / 2,
}


@pytest.mark.parametrize(("seed", "name"), list(enumerate(FAMILIES)))
def test_verdict_is_invariant_under_transformations(seed, name):
    family = build_family(name, seed)
    optimum = compute_optimum(family)
    wrong_point = optimum + 0.2 * np.random.default_rng(seed).normal(size=SIZE)
    for label, transformation in TRANSFORMATIONS.items():
        problem = transformation.build_problem(family)
        assert kkt(problem, transformation.map_point(optimum)).verdict == "pass", label
        assert kkt(problem, transformation.map_point(wrong_point)).verdict == "fail", label


@pytest.mark.parametrize("offset", [2015, 1e6, 1.7e9])
@pytest.mark.parametrize("loss", LOSSES)
def test_feature_far_from_the_origin_does_not_mask_wrong_slope(loss, offset):
    w, b = cp.Variable(name="w"), cp.Variable(name="b")
    cp.Problem(cp.Minimize(LOSSES[loss](w * (FEATURE - 4.5) + b, w))).solve(
        cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11
    )
    problem = cp.Problem(cp.Minimize(LOSSES[loss](w * (FEATURE + offset) + b, w)))
    for factor, expected in ((1, "pass"), (-1, "fail"), (0.8, "fail")):
        slope = factor * w.value
        result = kkt(problem, {w: slope, b: b.value - slope * (offset + 4.5)})
        assert result.verdict == expected, (factor, result)


@pytest.mark.parametrize("extra_term", ["none", "constant", "term"])
@pytest.mark.parametrize("sign", [1, -1])
def test_better_point_is_the_least_squares_solution(extra_term, sign):
    w, b, t = cp.Variable(name="w"), cp.Variable(name="b"), cp.Variable(name="t")
    feature = FEATURE + 1e6
    loss = cp.sum_squares(w * feature + b - TARGETS)
    loss += {"none": 0, "constant": 1e15, "term": 1e15 * t}[extra_term]
    problem = cp.Problem(cp.Minimize(loss) if sign > 0 else cp.Maximize(-loss), [t >= 1])
    result = kkt(problem, {w: -2, b: TARGETS.mean() + 2 * feature.mean(), t: 1})
    assert result.verdict == "fail" and not result.ok
    assert result.objective_gap.difference == pytest.approx(1290 - 320 / 33)
    assert result.objective_gap.better_point["w"] == pytest.approx(64 / 33)
    assert "improves the objective by 1280.3" in repr(result)
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize("C", [1, 1e3, 1e6])
def test_large_penalty_does_not_mask_narrow_margin(C):
    problem = SoftMargin([[1e6], [1e6 + 1], [1e6 + 3]], [0, 1, 1], C=10 * C).primal()
    assert kkt(problem, {"w": [2], "b": -2e6 - 1, "xi": np.zeros(3)}).ok
    for w in (1, 3):
        assert not kkt(problem, {"w": [w], "b": -w * (1e6 + 0.5), "xi": np.zeros(3)}).ok


INFEASIBLE_POINTS = {
    "row": (lambda x: [x[0] <= 1], 2, {}),
    "equality": (lambda x: [x[0] == 1], 1.01, {}),
    "sign": (lambda x: [x >= 0], -0.01, {}),
    "sign and loose bound": (lambda x: [x >= 0, x <= 1e13], -0.01, {}),
    "row and loose sum": (lambda x: [x[0] <= 1, cp.sum(x) <= 1e13], 2, {}),
    "nonneg": (lambda x: [], -0.01, {"nonneg": True}),
    "bounds": (lambda x: [], 1.01, {"bounds": [0, np.array([1, 1e13])]}),
    "abs": (lambda x: [cp.abs(x) <= np.array([1, 1e13])], 1.01, {}),
    "square": (lambda x: [cp.square(x) <= np.array([1, 1e26])], 1.01, {}),
    "soc": (lambda x: [cp.SOC(np.array([1, 1e13]), x[None], axis=0)], 1.01, {}),
    "exp": (lambda x: [cp.ExpCone(x[0], 1, x[1])], 40, {}),
    "power": (lambda x: [cp.PowCone3D(x[0], x[1], 1, 0.5)], -0.01, {}),
    "psd": (lambda x: [cp.diag(x) >> 0], -0.01, {}),
}


@pytest.mark.parametrize("large_value", [1e5, 1e9, 1e12])
@pytest.mark.parametrize("name", INFEASIBLE_POINTS)
def test_large_entry_does_not_mask_violation(name, large_value):
    build_constraints, value, attributes = INFEASIBLE_POINTS[name]
    x, point = cp.Variable(2, **attributes), np.array([value, large_value])
    for objective in (cp.sum_squares(x - point), 0 * cp.sum(x)):
        result = kkt(cp.Problem(cp.Minimize(objective), build_constraints(x)), {x: point})
        assert result.verdict == "fail" and result.violated[0].condition == PRIMAL


@pytest.mark.parametrize("large_value", [1e5, 1e9])
@pytest.mark.parametrize("has_attribute", [False, True])
def test_large_block_does_not_mask_negative_eigenvalue(large_value, has_attribute):
    Z = cp.Variable((3, 3), PSD=has_attribute)
    target = scipy.linalg.block_diag(large_value, [[1, 2], [2, 1]])
    problem = cp.Problem(cp.Minimize(cp.sum_squares(Z - target)), [] if has_attribute else [Z >> 0])
    assert kkt(problem, {Z: target})[PRIMAL] > 0.01
    assert kkt(problem, {Z: scipy.linalg.block_diag(large_value, np.full((2, 2), 1.5))}).ok
    assert kkt(problem, {Z: scipy.linalg.block_diag(large_value, np.eye(2))}).verdict == "fail"


def test_rotated_negative_eigenvalue_is_detected_by_the_objective():
    Z, rotation = cp.Variable((2, 2)), np.array([[0.6, 0.8], [-0.8, 0.6]])
    target, projection = (
        rotation @ np.diag([1e5, eigenvalue]) @ rotation.T for eigenvalue in (-1, 0)
    )
    problem = cp.Problem(cp.Minimize(cp.sum_squares(Z - target)), [Z >> 0])
    result = kkt(problem, {Z: target})
    assert result.verdict == "fail" and result.violated[0].condition == PRIMAL
    assert kkt(problem, {Z: projection}).ok


def test_large_block_does_not_mask_indefinite_multiplier():
    Z, cost = cp.Variable((2, 2), symmetric=True), np.diag([1e9, -1])
    problem = cp.Problem(cp.Minimize(cp.trace(cost @ Z)), [Z >> 0])
    assert kkt(problem, {Z: np.zeros((2, 2))}, {0: cost})[DUAL] > 0.1


@pytest.mark.parametrize("shift", [0, 1e3, 1e6])
def test_translation_does_not_mask_wrong_multiplier(shift):
    x = cp.Variable()
    problem = cp.Problem(cp.Minimize(cp.square(x - shift - 2)), [x <= shift + 1])
    assert [kkt(problem, {x: shift + 1}, {0: z}).ok for z in (2, 1, 3)] == [True, False, False]


def test_failed_reference_solve_is_undecided(monkeypatch):
    def solve_without_progress(P, c, A, b, cones):
        return 0 * c, 0 * b, 0 * b, SolverStatus.FAILED

    monkeypatch.setattr("duality.driver.problem_solve.BUDGET_SECONDS", 0)
    monkeypatch.setattr(recentred_solve, "solve_cone_program", solve_without_progress)
    x = cp.Variable()
    result = kkt(cp.Problem(cp.Minimize(cp.square(x - 1))), {x: 1})
    assert result.verdict == "undecided" and not result.ok and not result.violated
    assert result.to_dict()["ok"] is False


def test_tiny_quadratic_form_keeps_its_curvature():
    x, S = cp.Variable(2), 1e-12 * np.diag([1.0, 3.0])
    problem = cp.Problem(cp.Minimize(cp.quad_form(x, S)), [cp.sum(x) == 1])
    assert kkt(problem, {x: [0.75, 0.25]}).ok
    assert kkt(problem, {x: [0.5, 0.5]}).verdict == "fail"
    with pytest.raises(InputError, match="not convex"):
        kkt(cp.Problem(cp.Maximize(cp.quad_form(x, S)), [cp.sum(x) == 1]), {x: [0.75, 0.25]})
