"""The checker confirms the fast bounds of the formulations, and would catch a false one."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import duality
from benchmarks.stress import generate_model
from duality.bounds.arithmetic import Float64Arithmetic
from duality.bounds.candidate import Candidate
from duality.bounds.evaluation import evaluate_candidate
from duality.bounds.objective_bounds import ErrorModel
from duality.certificate_checker.certificate_file import check_certificate_file
from formulations import RBF, SVDD, Linear, SoftMargin
from tests.certificate_checker.generated_models import MODEL_COUNT, generate_composite_model

FILE_ROUNDING = Fraction(1, 10**29)  # relative, of a bound with 30 digits
OFFSET_SVDD = SVDD([1e8 + 0.1, 1e8 + 0.7], kernel=RBF(1) + Linear())


def evaluate_in_floats(certificate):
    """The same multipliers in float64, whose bounds `solve` discards if they are wide."""
    model, beta = certificate.evaluation.model, certificate.evaluation.beta.astype(float)
    evaluation = evaluate_candidate(model, Candidate(beta), Float64Arithmetic())
    return replace(certificate, evaluation=evaluation)


@pytest.fixture
def is_confirmed(path):
    """Whether the file of `certificate` claims the fast bounds of its own point, and is valid."""

    def check_fast_bounds(certificate):
        bounds = certificate.evaluation.bounds
        replace(certificate, bounds=bounds).save(path)
        check = check_certificate_file(path)
        assert check.fault is None
        return all(
            float(text) == bound
            if "inf" in text
            else abs(Fraction(text) - Fraction(bound)) <= FILE_ROUNDING * abs(Fraction(bound))
            for text, bound in ((check.lower, bounds.low), (check.upper, bounds.high))
        )

    return check_fast_bounds


@pytest.mark.parametrize(
    ("generate", "numbers"),
    [(generate_composite_model, range(MODEL_COUNT)), (generate_model, range(1, 616, 41))],
    ids=["composite kernels", "stress sweep"],
)
def test_fast_bounds_are_confirmed(generate, numbers, is_confirmed):
    rng, solved_count = np.random.default_rng(0), 0
    for number in numbers:
        model = generate(number)
        try:
            solution = duality.solve(model, tol=1e-6)
        except duality.NotSeparable:
            continue
        solved_count += 1
        assert is_confirmed(solution.certificate), (number, model)
        if solution.evaluation.form.box.exact:
            assert is_confirmed(evaluate_in_floats(solution.certificate)), (number, model)
        alpha = solution.alpha * (1 + rng.choice([0, 0.1]) * rng.normal(size=solution.alpha.shape))
        certificate = duality.certify(model, alpha=alpha, optimum=solution)
        assert is_confirmed(certificate), (number, model)
    assert solved_count >= 0.9 * len(numbers)


def test_svdd_with_large_offset_is_confirmed(is_confirmed):
    certificate = duality.solve(OFFSET_SVDD).certificate
    distance2 = ((1e8 + 0.7) - (1e8 + 0.1)) ** 2
    assert certificate.lower == pytest.approx((distance2 + 2 - 2 * np.exp(-distance2)) / 4, 1e-9)
    assert is_confirmed(certificate)
    assert is_confirmed(duality.certify(OFFSET_SVDD, alpha=[0.5, 0.5], tol=1e-6))


def test_exact_bounds_with_tiny_rbf_values_are_confirmed(is_confirmed):
    assert is_confirmed(duality.solve(generate_model(288, seed=2), exact=True).certificate)


def test_omitted_rounding_error_is_caught(is_confirmed, monkeypatch, caplog):
    certificate = duality.solve(OFFSET_SVDD).certificate
    assert is_confirmed(evaluate_in_floats(certificate))
    monkeypatch.setattr(Float64Arithmetic, "unit_roundoff", 0.0)
    monkeypatch.setattr(ErrorModel, "from_form", lambda *x: ErrorModel(*x, 0, 0))
    monkeypatch.setattr("duality.bounds.arithmetic._bound_product_error", lambda _, c, *x: 0 * c)
    assert not is_confirmed(evaluate_in_floats(certificate))
    assert "witnesses prove only" in caplog.text


def test_wrong_kernel_value_is_caught(is_confirmed, monkeypatch):
    model, get_spec = SoftMargin([0, 1, 3], [0, 1, 0], kernel=RBF(1)), RBF.get_spec
    assert is_confirmed(duality.solve(model).certificate)
    monkeypatch.setattr(RBF, "get_spec", lambda _, A, B: get_spec(RBF(1 + 1e-9), A, B))
    assert not is_confirmed(duality.solve(model).certificate)
