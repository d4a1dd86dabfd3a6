"""A Unix timestamp column under gamma="scale", which makes every kernel value nearly the same."""

import logging

import numpy as np
import pytest

import duality
from duality.bounds.arithmetic import CentredArithmetic, RationalArithmetic
from duality.models import decision_function
from formulations import RBF, SVDD, NuSVC, OneClass, Polynomial, SoftMargin
from formulations.arrays import to_fractions

KERNELS = {
    "rbf": RBF,
    "cubic": lambda gamma: Polynomial(3, gamma),
    "quintic": lambda gamma: Polynomial(5, gamma, 2),
}


def generate_timestamped_rows(row_count, interval):
    """Rows whose last column is a time in steps of `interval` seconds, and gamma="scale"."""
    rng = np.random.default_rng(0)
    times = 1.7e9 + interval * rng.permutation(row_count)
    X = np.column_stack([rng.normal(size=(row_count, 3)), times])
    return X, 1 / (X.shape[1] * X.var())


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("interval", [0, 1, 2e5])
def test_centred_product_encloses_the_exact_product(kernel, interval):
    X, gamma = generate_timestamped_rows(30, interval)
    model = SVDD(X, kernel=KERNELS[kernel](gamma))
    space, support = model.space, np.arange(len(X))
    coef = to_fractions(np.random.default_rng(1).normal(size=(len(X), 1))) / 3
    f, error = CentredArithmetic.from_model(model).multiply_kernel(space, coef, support)
    expected, expected_error = RationalArithmetic(512).multiply_kernel(space, coef, support)
    assert (abs(f - expected) + expected_error <= error).all()
    assert error.max() < 1e-11 * (expected.max() - expected.min())


@pytest.mark.parametrize("kernel", KERNELS)
def test_kernel_on_spread_rows_is_not_centred(kernel):
    X = np.random.default_rng(0).normal(size=(30, 3))
    assert CentredArithmetic.from_model(SVDD(X, kernel=KERNELS[kernel](0.3))) is None


@pytest.mark.parametrize("kernel", ["rbf", "cubic"])
@pytest.mark.parametrize("interval", [0, 1, 3600])
@pytest.mark.parametrize("name", ["svdd", "one-class", "nu-svc", "large C"])
def test_timestamp_column_needs_no_multiprecision(name, interval, kernel, caplog):
    X, gamma = generate_timestamped_rows(220, interval)
    y, kernel = (X[:, 3] - X[:, 3].mean() + X[:, 0] > 0), KERNELS[kernel](gamma)
    model = {
        "svdd": lambda: SVDD(X, C=0.01, kernel=kernel),
        "one-class": lambda: OneClass(X, kernel=kernel),
        "nu-svc": lambda: NuSVC(X, y, kernel=kernel),
        "large C": lambda: SoftMargin(X, y, C=1e12, kernel=kernel),
    }[name]()
    with caplog.at_level(logging.DEBUG, logger="duality"):
        assert duality.solve(model).ok
    assert "multiprecision" not in caplog.text


def test_svdd_with_a_tiny_gamma_matches_the_linear_kernel():
    """‖Φ(x) − Φ(z)‖² = 2γ‖x − z‖², to a relative error of γ‖x − z‖² < 1e-13."""
    X, gamma = generate_timestamped_rows(220, 1)
    solution, linear = (
        duality.solve(SVDD(X, C=0.0123, **kernel)) for kernel in ({"kernel": RBF(gamma)}, {})
    )
    assert solution.value == pytest.approx(2 * gamma * linear.value, rel=1e-9, abs=0)
    assert solution.offsets["R2"] == pytest.approx(
        2 * gamma * linear.offsets["R2"], rel=1e-7, abs=0
    )


@pytest.mark.parametrize("kernel", ["rbf", "cubic"])
def test_centred_prediction_matches_multiprecision(kernel, monkeypatch):
    X, gamma = generate_timestamped_rows(220, 1)
    function = duality.solve(SVDD(X, C=0.0123, kernel=KERNELS[kernel](gamma))).function
    rows = np.vstack([X[:30], 0 * X[:1], 2 * X[:1]])  # the last two are too far to be centred
    is_centred = ~np.isnan(function._evaluate_centred(rows))
    assert is_centred.sum() > 25 and not is_centred[-2:].any()
    values = function(rows)
    monkeypatch.setattr(decision_function, "MIN_CENTRED_VECTORS", len(X) + 1)
    np.testing.assert_allclose(values, function(rows), rtol=1e-10)


def test_certify_decides_on_a_nearly_constant_kernel_without_the_exact_kernel():
    X, gamma = generate_timestamped_rows(220, 60)
    model = SVDD(X, C=0.0123, kernel=RBF(gamma))
    optimum = duality.solve(model)
    certificate = duality.certify(model, alpha=optimum.alpha, optimum=optimum)
    assert certificate.ok and isinstance(certificate.evaluation.arithmetic, CentredArithmetic)
    assert (
        duality.certify(model, alpha=np.roll(optimum.alpha, 1), optimum=optimum).verdict == "fail"
    )


@pytest.mark.parametrize("C", [0.01, 1 / 110, 0.0123])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_rows_at_the_bound_are_predicted_to_be_outliers(C, is_weighted):
    X, gamma = generate_timestamped_rows(220, 60)
    weights = np.random.default_rng(1).uniform(0.5, 1.5, len(X)) if is_weighted else np.ones(len(X))
    solution = duality.solve(SVDD(X, C=C, kernel=RBF(gamma), sample_weight=weights))
    assert weights[solution.predict(X) < 0].sum() == pytest.approx(1 / C, abs=3)
