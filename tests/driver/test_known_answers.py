"""Small inputs with closed-form optima, many of them ill-conditioned or degenerate."""

import json
import math
import pickle
from fractions import Fraction as F

import numpy as np
import pytest
from flint import arb, ctx
from pytest import approx
from sklearn.datasets import load_breast_cancer

import duality
from formulations import (
    RBF,
    SVDD,
    SVR,
    HardMargin,
    IndefiniteKernel,
    Multiclass,
    NuSVC,
    OneClass,
    Polynomial,
    Precomputed,
    SoftMargin,
)

Y = [-1, 1]
XOR = [[1, 1], [-1, -1], [1, -1], [-1, 1]], [1, 1, -1, -1]
OPTIMA = [
    (HardMargin([-1e-6, 1e-6], Y), 5e11),
    (HardMargin([-1e6, 1e6], Y), 5e-13),
    (SoftMargin([1e4, 1e4 + 1], Y, C=10), 2),
    (SoftMargin([0, 1, 2], [-1, 1, -1], C=1e-6), 2e-6),
    (SoftMargin([0, 1, 2], [-1, 1, -1], C=1e8), 2e8),
    (SoftMargin([-1, 1], Y, C=0.25), 3 / 8),
    (HardMargin([-1, 1, 1], [-1, 1, 1]), 1 / 2),
    (SoftMargin([3, 3], Y, C=2), 4),
    (HardMargin(*XOR, kernel=Polynomial(2, coef0=1)), 1 / 4),
    (HardMargin([1e9, 1e9 + 1], Y, kernel=RBF(gamma=1)), 1 / (1 - 1 / math.e)),
    (OneClass([1, 2], nu=1), -9 / 8),
    (OneClass([1, 2], nu=0.5), -1 / 2),
    (SVDD([-1, 1], C=0.25), 1 / 2),
    (SVDD([-1, 1], C=0.5), 1),
    (SVDD([0, 1e6], C=1), 2.5e11),
    (SVR([0, 1, 2], [1, 1.5, 2], epsilon=1), 0),
]


@pytest.mark.parametrize(("model", "optimum"), OPTIMA, ids=repr)
def test_optimum_is_solved_verified_and_certified(model, optimum):
    report = duality.verify(model)
    assert report.ok, report
    solution = report.solution
    assert solution.gap <= 1e-9
    assert solution.value == approx(optimum, rel=1e-9, abs=0)
    assert duality.certify(model, alpha=solution.alpha, b=solution.b).ok


def test_offset_data_gives_the_exact_hyperplane():
    solution = duality.solve(SoftMargin([1e4, 1e4 + 1], Y, C=10))
    assert (solution.w[0], solution.b) == approx((2, -20001), rel=1e-12)
    assert solution.predict([1e4, 1e4 + 1]).tolist() == Y


@pytest.mark.parametrize(
    ("model", "name", "interval", "default"),
    [
        (SoftMargin([-1, 1], Y, C=0.25), "b", (-0.5, 0.5), 0),
        (OneClass([1, 2], nu=1), "rho", (3, math.inf), 3),
        (OneClass([1, 2], nu=0.5), "rho", (1, 2), 1.5),
        (SVDD([-1, 1], C=0.25), "R2", (0, 0), 0),
        (SVDD([-1, 1], C=0.5), "R2", (0, 1), 0.5),
        (SVR([0, 1, 2], [1, 1.5, 2], epsilon=1), "b", (1, 2), 1.5),
    ],
    ids=repr,
)
def test_only_intercepts_in_the_reported_interval_pass(model, name, interval, default):
    solution = duality.solve(model)
    assert solution.intervals[name] == approx(interval)
    assert (solution.offsets | {"b": solution.b})[name] == approx(default)
    low, high = interval
    outside = [end for end in (low - 0.1, high + 0.1) if math.isfinite(end)]
    for value in (low, default, min(high, 100), *outside):
        verdict = duality.certify(model, alpha=solution.alpha, **{name: value}).verdict
        assert verdict == ("pass" if low <= value <= high else "fail"), value


def test_multipliers_need_not_be_unique():
    model = HardMargin([-1, 1, 1], [-1, 1, 1])
    assert duality.solve(model).alpha_unique is False
    for alpha in ([0.5, 0.25, 0.25], [0.5, 0.5, 0]):
        assert duality.certify(model, alpha=alpha, b=0).ok


def test_a_row_on_the_margin_may_have_no_multiplier():
    solution = duality.solve(HardMargin([[-1, 0], [1, 0], [1, 1]], [-1, 1, 1]))
    assert solution.alpha == approx([0.5, 0.5, 0])
    assert (solution.idle.tolist(), solution.alpha_unique) == ([2], True)


def test_large_epsilon_gives_no_support_vectors():
    for kernel in (Polynomial(1), RBF(1)):
        solution = duality.solve(SVR([0, 1, 2], [1, 1.5, 2], epsilon=1, kernel=kernel))
        assert (solution.support.size, solution.predict([7])[0]) == (0, approx(1.5))


def test_zero_w_has_infinite_margin_width():
    for model in (SoftMargin([0.1, 1.1, 2.1], [-1, 1, -1]), NuSVC(*XOR, nu=0.3)):
        assert duality.solve(model).geometry["margin width"] == np.inf


def test_support_indices_count_rows_of_weight_zero():
    model = SoftMargin([-9, -1, 1, 9], [-1, -1, 1, 1], sample_weight=[0, 1, 1, 1])
    assert duality.solve(model).support.tolist() == [1, 2]


@pytest.mark.parametrize("kernel", [Polynomial(1), RBF(0.5)], ids=repr)
def test_one_class_outlier_fraction_is_at_most_nu(kernel):
    X = np.random.default_rng(0).normal(3, 1, (200, 3))
    assert (duality.solve(OneClass(X, nu=0.02, kernel=kernel)).predict(X) < 0).sum() <= 4


def test_unscaled_breast_cancer_is_verified():
    report = duality.verify(SoftMargin(*load_breast_cancer(return_X_y=True)))
    assert report.ok
    assert report.value == approx(48.8757257, abs=1e-7)


def test_two_class_multiclass_is_half_the_binary_problem_at_twice_the_cost():
    X, y = np.random.default_rng(1).normal(size=(12, 2)), np.arange(12) % 2
    joint, binary = duality.solve(Multiclass(X, y, C=3)), duality.solve(SoftMargin(X, y, C=6))
    assert joint.value == approx(binary.value / 2, rel=1e-9)


@pytest.mark.parametrize(("X", "y", "point"), [(*XOR, [0, 0]), ([3, 3], Y, [3])])
def test_inseparable_classes_raise_with_a_point_in_both_hulls(X, y, point):
    model = HardMargin(X, y)
    with pytest.raises(duality.NotSeparable, match="convex hulls") as error_info:
        duality.solve(model)
    error = pickle.loads(pickle.dumps(error_info.value))
    assert error.witness.tolist() == point
    for is_in_class in (model.y > 0, model.y < 0):
        assert sum(error.weights[is_in_class]) == 1
        assert (error.weights[is_in_class] @ model.X[is_in_class]).tolist() == point
    assert duality.certify(model, alpha=np.ones(len(y)), b=0).verdict == "fail"


@pytest.mark.parametrize("kernel", [Polynomial(1), RBF(1)], ids=repr)
def test_classes_with_a_tiny_margin_are_solved(kernel):
    model = HardMargin([0, 1, 1 + 2.0**-30, 2], [-1, -1, 1, 1], kernel=kernel)
    solution = duality.solve(model)
    assert solution.ok
    assert solution.predict(model.X).tolist() == [-1, -1, 1, 1]


@pytest.mark.parametrize("scale", [1, 1e-12])
def test_indefinite_matrix_is_rejected_with_a_witness(scale):
    with pytest.raises(IndefiniteKernel) as error_info:
        SoftMargin(scale * np.array([[1, 2], [2, 1]]), Y, kernel=Precomputed())
    assert error_info.value.witness == approx([1, -1])


def test_exact_solution_prints_in_fractions():
    solution = duality.solve(SoftMargin([-1, 1], Y, C=F(1, 4)), exact=True)
    assert (solution.value, solution.gap, solution.alpha.tolist()) == (F(3, 8), 0, [F(1, 4)] * 2)
    assert "w = 1/2" in repr(solution) and "p* = 3/8" in repr(solution)


def test_exact_mode_preserves_inputs_that_floats_would_round():
    thirds = duality.solve(HardMargin([F(1, 3), F(2, 3)], Y), exact=True)
    assert (thirds.value, thirds.w[0], thirds.b) == (18, 6, -3)
    assert duality.solve(HardMargin([2**60, 2**60 + 1], Y)).value == approx(2)
    K = [[F(1, 3), 0], [0, F(1, 7)]]
    assert duality.solve(HardMargin(K, Y, kernel=Precomputed()), exact=True).value == F(21, 5)
    xor = duality.solve(HardMargin(*XOR, kernel=Polynomial(2, coef0=1)), exact=True)
    assert xor.alpha.tolist() == [F(1, 8)] * 4
    assert duality.certify(xor.model, alpha=xor.alpha, b=0, tol=1e-60).ok


def test_exact_mode_solves_300_rows():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(300, 4))
    solution = duality.solve(SoftMargin(X, X[:, 0] > rng.normal(size=300)), exact=True)
    assert solution.certificate.lower == solution.certificate.upper == solution.value


def test_exact_mode_gives_a_ball_for_rbf():
    value = duality.solve(HardMargin([0, 1], Y, kernel=RBF(1)), exact=True).value
    with ctx.workprec(1000):
        assert value.contains(1 / (1 - arb(-1).exp()))
    assert value.rad() < 1e-50


@pytest.mark.parametrize("model", [OPTIMA[i][0] for i in (5, 9, 10, 12, 15)], ids=repr)
def test_results_print_pickle_and_give_strict_json(model):
    report = duality.verify(model)
    failing = duality.certify(model, alpha=report.solution.alpha * np.nan)
    passing = duality.certify(model, alpha=report.solution.alpha)
    exact = duality.solve(model, exact=True)
    for result in (report, report.solution, report.slackness, exact, passing, failing):
        text = json.dumps(result.to_dict(), allow_nan=False)
        unpickled = pickle.loads(pickle.dumps(result))
        assert (repr(unpickled), json.dumps(unpickled.to_dict())) == (repr(result), text)
        if result is exact and model.kernel.rational:
            assert r"\begin{align*}" in result._repr_latex_()
        else:
            assert "<table" in result._repr_html_()
