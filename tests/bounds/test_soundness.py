"""Inputs on which an omitted error term would give a false bound or a wrong pass."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm

import duality
from benchmarks.oracle import Oracle, to_fraction, to_rationals
from duality.driver.solve import solve_formulation
from formulations import (
    RBF,
    SVDD,
    SVR,
    HardMargin,
    IndefiniteKernel,
    InputError,
    Linear,
    OneClass,
    Polynomial,
    Precomputed,
    SoftMargin,
)
from formulations.kernels import Kernel


def assert_bounds_contain(certificate, optimum, relative_error=0):
    error = abs(optimum) * relative_error
    assert certificate.lower <= optimum + error and optimum - error <= certificate.upper


@pytest.mark.parametrize("offset", [0, 1e4, 1e8, 1e12])
@pytest.mark.parametrize("is_exact", [False, True])
def test_svdd_with_an_irrational_sum_of_kernels_has_the_closed_form_optimum(offset, is_exact):
    x = [offset + 0.1, offset + 0.7]
    distance = 0.6 if is_exact else x[1] - x[0]  # exact mode reads the decimals
    expected = (distance**2 + 2 - 2 * math.exp(-(distance**2))) / 4  # ‖Φ(x₀) − Φ(x₁)‖²/4
    solution = duality.solve(SVDD(x, kernel=RBF(1) + Linear()), exact=is_exact)
    assert solution.ok
    assert_bounds_contain(solution.certificate, expected, 1e-14)


def test_svdd_with_an_irrational_product_of_kernels_has_the_closed_form_optimum():
    x = [Fraction(1e8 + 0.1), Fraction(1e8 + 0.7)]
    exponent = float(Fraction(1e-16) * (x[1] - x[0]) ** 2)
    expected = (float((x[1] - x[0]) ** 2) - 2 * float(x[0] * x[1]) * math.expm1(-exponent)) / 4
    solution = duality.solve(SVDD(np.array(x, float), kernel=RBF(1e-16) * Linear()))
    assert solution.ok
    assert_bounds_contain(solution.certificate, expected, 1e-14)


@pytest.mark.parametrize("b", [-1e6, -10, -1.05, -1.02])
def test_many_small_multipliers_do_not_hide_a_wrong_intercept(b):
    model = SoftMargin(np.zeros(2001), np.r_[1, -np.ones(2000)])
    alpha = np.r_[1, np.full(2000, 1 / 2000)]
    assert duality.certify(model, alpha=alpha, b=-1).ok
    certificate = duality.certify(model, alpha=alpha, b=b)
    assert certificate.parts["multipliers"].verdict == "pass"
    assert certificate.parts["intercept"].verdict == "fail"


@pytest.mark.parametrize("shift", [-100, 100])
def test_audit_fails_a_shifted_intercept_on_skewed_classes(shift):
    X, y = np.random.default_rng(0).normal(size=(2500, 2)), np.arange(2500) < 2
    fitted = svm.SVC(C=1e-3, class_weight="balanced").fit(X, y)
    assert duality.audit(fitted, X, y).ok
    fitted.intercept_ += shift
    fitted._intercept_ -= shift
    assert duality.audit(fitted, X, y).verdict == "fail"


@pytest.mark.parametrize("intercept", ["free", "none"])
def test_kkt_conditions_do_not_excuse_a_primal_value_far_from_the_optimum(intercept):
    model = SoftMargin([-1, 1], [-1, 1], C=1e6, intercept=intercept)
    alpha = np.full(2, 0.5 * (1 - 1e-4))  # its primal value is 200.5, and p* = 0.5
    assert duality.certify(model, alpha=alpha).ok
    assert duality.certify(model, alpha=alpha, b=0).verdict == "fail"
    assert duality.certify(model, alpha=[0.5, 0.5], b=0).ok


@pytest.mark.parametrize(("offset", "imbalance"), [(1e4, 1e-4), (1e6, 1e-8), (1e7, 1e-12)])
def test_an_imbalance_far_from_the_origin_is_part_of_the_function(offset, imbalance):
    model, b = SoftMargin([offset, offset + 1], [-1, 1], C=10), -2 * offset - 1
    assert duality.certify(model, coef=[-2, 2], b=b).ok
    for name, sign in (("coef", -1), ("alpha", 1)):
        answer = {name: [sign * (2 - imbalance), 2 + imbalance]}
        certificate = duality.certify(model, **answer, b=b)
        assert certificate.parts["decision function"].verdict == "fail"
        assert "Σcoef is off" in certificate.reason
        assert certificate.primal > 1000


def test_an_imbalance_far_from_the_origin_moves_the_centre_of_a_ball():
    model = SVDD([1e6, 1e6 + 2])
    assert duality.certify(model, alpha=[0.5, 0.5], R2=1).ok
    assert duality.certify(model, alpha=[0.5, 0.50001], R2=1).verdict == "fail"


def test_an_optimum_from_a_kernel_function_that_has_changed_is_rejected():
    factor = [1.0]

    def scaled_linear(A, B):
        return factor[0] * A @ B.T

    def build_model():
        return HardMargin([-1, 1], [0, 1], kernel=scaled_linear)

    optimum = duality.solve(build_model())
    assert duality.certify(build_model(), alpha=[0.5, 0.5], b=0, optimum=optimum).ok
    factor[0] = 4.0
    with pytest.raises(InputError, match="same problem"):
        duality.certify(build_model(), alpha=[0.125, 0.125], b=0, optimum=optimum)


def build_indefinite_kernel(base, **attributes):
    """K = [[1, 2], [2, 1]] on the rows 0 and 1."""
    methods = {
        "block": lambda self, A, B: 1 + np.abs(A.X - B.X.T),
        "diagonal": lambda self, A: np.ones(len(A)),
    }
    subclass = type("Indefinite", (base,), methods | attributes)
    return subclass(1.0) if base is RBF else subclass()


@pytest.mark.parametrize("base", [Kernel, Linear, Polynomial, RBF])
def test_a_subclass_of_a_kernel_is_checked_for_definiteness(base):
    for kernel in (build_indefinite_kernel(base), 2 * build_indefinite_kernel(base)):
        with pytest.raises(IndefiniteKernel):
            OneClass([0, 1], kernel=kernel)


def test_a_subclass_of_a_builtin_kernel_trains_and_predicts_with_its_own_block():
    class Laplacian(RBF):
        def block(self, A, B):
            return np.exp(-self.gamma * np.abs(A.X - B.X.T))

    solution = duality.solve(HardMargin([0, 2], [-1, 1], kernel=Laplacian(1)))
    assert solution.value == pytest.approx(1 / (1 - math.exp(-2)))
    assert solution.decision_function([[0], [2]]) == pytest.approx([-1, 1])


def test_contradictory_bounds_never_pass():
    rounding = {"trusted": True, "bound_rounding_error": lambda self, A: np.zeros(len(A))}
    model = HardMargin([0, 1], [0, 1], kernel=build_indefinite_kernel(Kernel, **rounding))
    vars(model)["space"].kernel.evaluate_exactly = lambda A, B: 1 + np.abs(A - B.T)
    assert not duality.certify(model, alpha=[1, 1], b=0).ok


@pytest.mark.parametrize("seed", range(3))
def test_svdd_bounds_cover_the_regularised_gram_matrix(seed):
    X = np.random.default_rng(seed).normal(size=(60, 3)).astype(np.float32)
    model = SVDD(X @ X.T, C=1 / 30, kernel=Precomputed())
    assert model.space.psd_shift.any()
    regularised = model.replace(X=model.gram() + np.diag(1.0001 * model.space.psd_shift))
    optimum = duality.solve(regularised, tol=1e-11).certificate
    certificate = duality.solve(model).certificate
    assert certificate.lower <= optimum.lower and optimum.upper <= certificate.upper


LARGE_INTEGERS = [[2**53, 0], [2**53 + 3, 0]]  # float64 makes their distance 4


@pytest.mark.parametrize(
    "X",
    [
        np.array(LARGE_INTEGERS),
        [[2**53, 0.5], [2**53 + 3, 0.5]],
        [[2**63, -1], [2**63 + 3, -1]],
        sparse.csr_array(LARGE_INTEGERS),
        sparse.lil_array(LARGE_INTEGERS),
        pd.DataFrame({"time": [2**53, 2**53 + 3], "level": [0.5, 0.5]}),
        pd.DataFrame({"time": [2**53, 2**53 + 3], "level": [0.5, 0.5]}).convert_dtypes(),
    ],
)
def test_large_integers_are_not_rounded(X):
    solution = duality.solve(HardMargin(X, [0, 1]))
    assert solution.ok
    assert_bounds_contain(solution.certificate, Fraction(2, 9))


def test_large_integer_targets_among_floats_are_not_rounded():
    model = SVR([0, 0], [float(2**53), 2**53 + 3], epsilon=0)
    assert duality.solve(model, exact=True).value == 3


def test_too_many_rows_of_large_integers_are_rejected():
    frame = pd.DataFrame({"time": 2**53 + np.arange(2001), "level": 0.5})
    with pytest.raises(InputError, match=r"9007199254740993.*astype\(float\)"):
        OneClass(frame)
    assert OneClass(frame.astype(float)).rows == 2001


@pytest.mark.parametrize(
    "build_model",
    [
        lambda: SoftMargin([-1, 1], [0, 1], penalty="mean", sample_weight=[1e-310] * 2),
        lambda: OneClass([1e-170] * 2, kernel=Polynomial(1, 1e100)),
        lambda: HardMargin([-1e-150, 1e-150], [0, 1]),
        lambda: HardMargin([-1e-160, 1e-160, 1], [0, 1, 1]),
    ],
)
def test_values_beyond_the_range_of_floats_are_rejected(build_model):
    with pytest.raises(InputError, match=r"scale the data|at least 1e-100"):
        duality.solve(build_model())


@pytest.mark.parametrize(
    "model",
    [
        OneClass([1e-170, 1], kernel=Polynomial(1, 1e100)),
        OneClass([1e-170, 1]),
        OneClass([1e-160] * 2, kernel=Polynomial(1, 1e100)),
        SVDD([0, 1e-160], kernel=Polynomial(1, 1e100)),
        SVR([0, 1], [0, 1e-200], epsilon=0),
        SVR([0, 0], [0, 1e-250], C=1e-100, epsilon=0),
    ],
    ids=repr,
)
def test_bounds_hold_in_spite_of_underflow(model):
    oracle, optimum = Oracle(model), solve_formulation(model, exact=True, decimals=False)
    alpha = to_rationals(optimum.alpha)
    value = oracle.compute_dual(alpha)
    assert value == oracle.compute_primal(
        *oracle.compute_function_values(alpha), to_rationals(optimum.offsets.get("R2", optimum.b))
    )
    assert_bounds_contain(duality.solve(model).certificate, to_fraction(value))
    certificate = duality.certify(model, alpha=optimum.alpha.astype(float))
    assert certificate.verdict != "fail"
    assert_bounds_contain(certificate, to_fraction(value))


@pytest.mark.parametrize(
    ("name", "value"),
    [("intercept", "none"), ("intercept", "penalised"), ("kernel", RBF(1)), ("X", [1, 5])],
)
def test_with_parameter_gives_the_same_problem_as_replace(name, value):
    model = SoftMargin([10, 12], [0, 1])
    expected = duality.solve(model.replace(**{name: value})).value
    assert expected != pytest.approx(duality.solve(model).value)
    assert duality.solve(model.replace_parameter(name, value)).value == pytest.approx(expected)
