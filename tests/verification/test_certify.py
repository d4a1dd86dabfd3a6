"""Optimal answers pass in every form, and wrong ones fail with the violated condition named."""

import numpy as np
import pytest

import duality
from benchmarks.accuracy import run_trial
from formulations import (
    RBF,
    SVDD,
    SVR,
    HardMargin,
    InputError,
    KernelRidge,
    OneClass,
    SoftMargin,
    SquaredHinge,
)

RNG = np.random.default_rng(0)
X = np.rint(RNG.normal(size=(30, 3)) * 64) / 64  # few bits, so that translating is exact
Y = np.where(X[:, 0] + RNG.normal(size=30) > 0.3, 1, -1)
MODEL = SoftMargin(X, Y, C=2)


@pytest.fixture(scope="module")
def optimum():
    return duality.solve(MODEL)


@pytest.mark.parametrize("number", [*range(3, 616, 23), 80, 200, 310])
def test_stress_sweep_sample_has_no_faults(number):
    result = run_trial(number, ("solve", "certify", "verify"))
    assert result["faults"] == []
    assert result["counts"]["solve: right"] or result["counts"]["optimum: not separable"]


def test_an_optimal_answer_passes_in_every_form(model):
    solution = duality.solve(model)
    b = {"R2": solution.offsets["R2"]} if "R2" in solution.offsets else {"b": solution.b}
    for variables in (
        {"alpha": solution.alpha},
        {"coef": solution.coef},
        {"w": solution.w},
        {"alpha": solution.alpha, "w": solution.w},
    ):
        for answer in (variables, variables | b):
            certificate = duality.certify(model, **answer, tol=1e-7)
            assert certificate.ok, certificate
            assert certificate.lower <= solution.certificate.upper
            assert certificate.upper >= solution.certificate.lower


def test_a_wrong_intercept_fails_only_the_intercept_part(model):
    solution = duality.solve(model)
    b = {"R2": solution.offsets["R2"] + 20} if "R2" in solution.offsets else {"b": solution.b + 20}
    if np.ndim(solution.b):
        assert duality.certify(
            model, alpha=solution.alpha, **b
        ).ok  # a common shift changes nothing
        b["b"][0] += 20
    for name, answer in (("multipliers", {"alpha": solution.alpha}), ("w", {"w": solution.w})):
        certificate = duality.certify(model, **answer, **b)
        verdicts = {part: outcome.verdict for part, outcome in certificate.parts.items()}
        assert verdicts == {name: "pass", "intercept": "fail"}
        assert "the intercept is wrong" in certificate.reason


def test_each_fault_names_its_condition(optimum):
    alpha, row = optimum.alpha, int(np.flatnonzero(optimum.alpha == 0)[0])
    unit_vector = np.eye(30)[row]
    for answer, expected_reason in [
        ({"alpha": alpha + unit_vector}, "stationarity (balance)"),
        (
            {"alpha": alpha - unit_vector},
            f"dual feasibility (nonnegative) is off by 0.5, worst in row {row}",
        ),
        ({"alpha": alpha * 1.5}, "dual feasibility (box)"),
        ({"alpha": alpha * 0.9}, "complementary slackness"),
        ({"alpha": alpha * Y}, "dual feasibility (nonnegative)"),
        ({"coef": -optimum.coef}, "the multipliers"),
        ({"alpha": alpha, "b": -optimum.b}, "the intercept is wrong"),
        ({"alpha": alpha, "w": -optimum.w}, "the primal value of w"),
        ({"alpha": alpha, "coef": -optimum.coef}, "stationarity (coef)"),
        ({"alpha": alpha * np.nan}, "NaN"),
    ]:
        certificate = duality.certify(MODEL, **answer)
        assert certificate.verdict == "fail"
        assert expected_reason in certificate.reason


def test_a_violated_hard_margin_names_its_row():
    certificate = duality.certify(HardMargin([-1, 3, 1], [-1, 1, 1]), w=[0.5], b=-0.5)
    assert "primal feasibility (margin) is off by 1, worst in row 2" in certificate.reason


def test_gap_rows_and_projection_distance_are_reported(optimum):
    alpha = optimum.alpha.copy()
    alpha[alpha.argmax()] = 2.5
    assert duality.certify(MODEL, alpha=alpha).moved == pytest.approx(0.5 / alpha.sum())
    model = SoftMargin([-1, 1, 5], [-1, 1, 1])
    certificate = duality.certify(model, alpha=[0.5, 0.4, 0.1], w=[1], b=0)
    assert certificate.gap_rows == {2: pytest.approx(1)}


@pytest.mark.parametrize("change", ["translate", "units", "permute"])
def test_verdicts_are_invariant(optimum, change):
    order = RNG.permutation(30) if change == "permute" else np.arange(30)
    shift = 2.0**30 if change == "translate" else 0.0
    scale = 2.0**20 if change == "units" else 1.0
    model = SoftMargin((X[order] + shift) * scale, Y[order], C=2 / scale**2)
    for factor, b_error, verdict in [(1, 0, "pass"), (1, 0.2, "fail"), (0.9, 0, "fail")]:
        alpha, w = factor * optimum.alpha, factor**3 * optimum.w
        for name, value, transformed, weights in [
            ("alpha", alpha, alpha[order] / scale**2, factor * optimum.w),
            ("w", w, w / scale, w),
        ]:
            b = optimum.b + b_error
            assert duality.certify(MODEL, **{name: value}, b=b).verdict == verdict
            b -= shift * weights.sum()
            assert duality.certify(model, **{name: transformed}, b=b).verdict == verdict


def test_an_optimum_rounded_to_floats_passes_at_large_C():
    model = SVR(RNG.normal(size=(5, 9)) * 1e6, RNG.normal(size=5), C=1e8, epsilon=0)
    solution = duality.solve(model, exact=True)
    w, b = solution.w.astype(float), float(solution.b)
    certificate = duality.certify(model, w=w, b=b)
    assert certificate.ok
    assert certificate.primal > 100 * solution.value  # C magnifies the rounding errors
    assert duality.certify(model, w=w * 1.0001, b=b).verdict == "fail"


def test_a_small_optimum_does_not_hide_a_wrong_intercept():
    model = OneClass([[1e-3, 1], [1e-3, -1]], nu=0.5)
    assert duality.certify(model, alpha=[0.5, 0.5], rho=1e-6).ok
    assert duality.certify(model, alpha=[0.5, 0.5], rho=1e-4).verdict == "fail"


def test_a_slight_imbalance_with_its_own_intercept_passes(optimum):
    model, coef = SoftMargin(X + 1000, Y, C=2), optimum.coef + 1e-7 * (optimum.alpha > 0)
    b = optimum.b - 1000 * (coef @ model.X).sum()
    assert duality.certify(model, coef=coef, b=b).ok


def test_R_and_R2_are_distinguished():
    model = SVDD([-2, 2], C=1)
    assert duality.certify(model, w=[0], R=2).ok
    assert duality.certify(model, w=[0], R2=2).verdict == "fail"


@pytest.mark.parametrize("factor", [1e30, 1e149, 1e200])
def test_a_diverged_answer_fails(factor):
    for model in (HardMargin([-1e9, 1e9], [-1, 1]), HardMargin([0, 1], [-1, 1], kernel=RBF(1))):
        certificate = duality.certify(model, alpha=[factor, factor], b=factor)
        assert certificate.verdict != "pass"
        assert certificate.verdict == "fail" or factor == 1e149
        assert certificate.to_dict()["verdict"] in repr(certificate).lower()


def test_invalid_answers_and_a_mismatched_optimum_raise_input_error(optimum):
    for answer, message in [
        ({"b": 1}, "needs alpha, coef or w"),
        ({"alpha": optimum.alpha[1:]}, "shape"),
        ({"alpha": "high"}, "real numbers"),
        ({"w": optimum.w, "b": 1, "rho": 1}, "pass one"),
        ({"w": optimum.w, "optimum": duality.solve(MODEL.replace(C=3))}, "same problem"),
    ]:
        with pytest.raises(InputError, match=message):
            duality.certify(MODEL, **answer)
    assert duality.certify(MODEL.replace(), w=optimum.w, optimum=optimum).ok


@pytest.mark.parametrize("intercept", ["free", "penalised"])
@pytest.mark.parametrize("model_type", [SquaredHinge, KernelRidge])
def test_squared_losses_are_certified(model_type, intercept):
    model = model_type(X, Y, C=2, intercept=intercept)
    solution = duality.solve(model)
    for name, value in (("alpha", solution.alpha), ("w", solution.w)):
        assert duality.certify(model, **{name: value}, b=solution.b, tol=1e-7).ok
        assert duality.certify(model, **{name: value}, b=solution.b + 0.2).verdict == "fail"
        assert duality.certify(model, **{name: value * 0.7}, b=solution.b).verdict == "fail"


@pytest.mark.parametrize("gamma", [0.1, 0.5, 3])
def test_primal_value_of_a_hard_margin_is_finite_in_spite_of_rounding(gamma):
    model = HardMargin(X, Y, kernel=RBF(gamma=gamma))
    solution = duality.solve(model)
    K = np.exp(-gamma * ((X[:, None] - X) ** 2).sum(axis=2))
    expected = solution.coef @ K @ solution.coef / 2
    for certificate in (solution.certificate, duality.certify(model, alpha=solution.alpha)):
        assert certificate.to_dict()["primal"] == pytest.approx(expected, rel=1e-9)


def test_primal_value_is_infinite_only_if_a_hard_margin_is_violated():
    model = HardMargin([[-1, 0], [1, 0]], [-1, 1])
    assert duality.certify(model, w=[0.99, 0], b=0).primal == np.inf
    suboptimal = duality.certify(model, w=[1 - 1e-15, 2], b=0)
    assert suboptimal.verdict == "fail" and suboptimal.primal == pytest.approx(2.5)
