import re
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import duality
from duality.views.exercises import check_example, check_optimal, check_result, check_value
from formulations import RBF, SVDD, SVR, HardMargin, Multiclass, NuSVC, OneClass, SoftMargin


@pytest.mark.parametrize(
    ("answer", "truth", "verdict"),
    [
        (Fraction(1, 3), 0.33333, "pass"),
        (0.34, 1 / 3, "fail"),
        (0, 1e-9, "fail"),
        (float("nan"), 1, "fail"),
        (5, -float("inf"), "fail"),
        ([9, float("inf")], [1, float("inf")], "fail"),
        ([1, float("inf")], [1, float("inf")], "pass"),
        ([1, 1], 1, "fail"),
        ("one", 1, "fail"),
        (None, 1, "fail"),
        ([2, 1], {1, 2}, "pass"),
        ({1}, {1, 2}, "fail"),
        (1, {1}, "fail"),
        ("1", 1, "fail"),
        (True, 1, "fail"),
        (np.complex128(1 + 1j), 1, "fail"),
        (10**400, 1, "fail"),
        (Decimal("0.25"), 0.25, "pass"),
        ([np.array(1.0), 2], [1, 2], "pass"),
        (0.1 + 0.2 - 0.3, 0, "pass"),
        ([1, 0], [1, 1e-12], "pass"),
        ([1000, 0.002], [1000, 0.001], "fail"),
        ([True, False], {0, 1}, "fail"),
        ("ab", {"a", "b"}, "fail"),
        (1, {"w": 1}, "fail"),
        ({"w": ...}, {"w": 1}, "undecided"),
        (..., 1, "undecided"),
        ([1, ...], [1, 2], "undecided"),
    ],
)
def test_check_value_verdicts(answer, truth, verdict):
    assert check_value(answer, truth).verdict == verdict


def test_any_optimum_passes():
    model = HardMargin([-1, 1, 1], [-1, 1, 1])
    assert check_optimal(model, alpha=[0.5, 0.25, 0.25]).ok
    assert check_optimal(model, alpha=[0.5, 0.5, 0]).ok
    assert "Σ αᵢyᵢ = 0" in check_optimal(model, alpha=[0.5, 0.5, 0.5]).reason
    assert check_optimal(model, alpha=[0.5]).verdict == "fail"
    assert check_optimal(model, w=..., b=0).verdict == "undecided"


@pytest.mark.parametrize("answer", [{"w": [9], "b": -50}, {"w": [0.1], "b": 0}, {"alpha": [1, 1]}])
def test_feedback_contains_no_number_except_row_index(answer):
    feedback = check_optimal(HardMargin([3, 10], [-1, 1]), **answer)
    assert feedback.verdict == "fail"
    assert not any(map(str.isdigit, re.sub(r"≥ 1|at row \d", "", feedback.reason)))


def test_check_example_reports_first_failed_requirement():
    requirements = {
        "C is valid": lambda C: SoftMargin([0, 1], [0, 1], C=C),
        "C < 1": lambda C: C < 1,
    }
    assert check_example(0.5, requirements).ok
    assert "C &lt; 1" in check_example(2, requirements)._repr_html_()
    assert check_example(-1, requirements).verdict == "fail"


def test_check_result_is_undecided_without_answer():
    assert check_result(..., abs).verdict == "undecided"
    assert check_result(-2, abs) == 2


@pytest.mark.parametrize(
    ("answer", "truth", "expected"),
    [
        (0.614, 0.6137, "Right."),
        (0.613, 0.6137, "is close"),
        (0.61, 0.6137, "is close"),
        (0.11, 0.10501, "is close"),
        (0.5, 0.6137, "is wrong. Hint."),
        (1, 0.9996, "Right."),
        (0.996, 0.99999999, "is close"),
        (1.004, 0.99999999, "Right."),
        (0.123, 0.1235, "Right."),
        (0.124, 0.1235, "Right."),
        (1201, 1200, "is wrong"),
        ([1, 2.5, 3], [1.0, 2.0, 3.0], "at index 1, is wrong"),
        ({"w": 1, "b": 3}, {"w": 1, "b": 2}, "w is right. b is wrong. Hint."),
    ],
)
def test_check_value_requires_three_significant_digits(answer, truth, expected):
    feedback = repr(check_value(answer, truth, "Hint."))
    assert expected in feedback and ("Hint." in feedback) == ("wrong" in expected)


def test_tolerance_replaces_the_digits():
    assert check_value(0.61, 0.6137, tol=0.01).ok
    assert "a relative 1e-06" in check_value(0.614, 0.6137, tol=1e-6).reason


def round_to_three_digits(values):
    return np.vectorize(lambda value: float(f"{value:.3g}"))(values)


# Each row occurs twice, so that α is not unique.
ROWS = np.tile(np.random.default_rng(0).normal(size=(6, 2)), (2, 1))
LABELS = np.tile([0, 1, 2], 4)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (SoftMargin(ROWS + 50, LABELS > 0, C=7), ["alpha", "coef", "w", "b"]),
        (SoftMargin(ROWS, LABELS > 0, C=7, intercept="penalised"), ["alpha", "w", "b"]),
        (HardMargin(ROWS, LABELS > 0, kernel=RBF(gamma=1)), ["alpha", "b"]),
        (NuSVC(ROWS, LABELS > 0, nu=0.3, kernel=RBF(gamma=1)), ["alpha", "b"]),
        (SVR(ROWS, LABELS, C=3), ["alpha", "coef", "w", "b"]),
        (OneClass(ROWS, nu=0.3, kernel=RBF(gamma=1)), ["alpha", "rho"]),
        (SVDD(ROWS, C=0.3), ["alpha", "w", "R2"]),
        (Multiclass(ROWS, LABELS, C=3), ["alpha", "coef", "w", "b"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_rounded_optimum_passes_and_each_changed_part_is_named(model, names):
    solution = duality.solve(model)
    optimum = {name: solution.offsets.get(name, getattr(solution, name, None)) for name in names}
    for name in {"alpha", "coef"} & set(names):  # another optimum: equal rows swap their weights
        axis = list(optimum[name].shape).index(model.rows)
        swapped = np.roll(optimum[name], model.rows // 2, axis)
        optimum[name] = 0.3 * optimum[name] + 0.7 * swapped
    answer = {name: round_to_three_digits(value) for name, value in optimum.items()}
    assert check_optimal(model, **answer).ok
    for index, name in enumerate(names):
        for factor, expected in (1.02, "is close"), (1.5, "is wrong"):
            reason = check_optimal(model, **answer | {name: factor * optimum[name]}).reason
            matches = re.findall(r"is (?:right|close|wrong)", reason)
            assert matches == [expected if i == index else "is right" for i in range(len(names))]


def test_unequal_shares_of_equal_rows_are_compared_digit_by_digit():
    model = HardMargin([-1, 1, 1], [-1, 1, 1])
    assert check_optimal(model, alpha=[0.5, 0.167, 0.333]).ok
    assert "close" in check_optimal(model, alpha=[0.5, 0.17, 0.333]).reason
    assert "α ≥ 0 at row 2" in check_optimal(model, alpha=[0.5, 0.75, -0.25]).reason


def test_line_outside_the_tube_is_not_called_feasible():
    model = SVR([0, 1, 4], [0, 1.5, 3], C=100, epsilon=0.5)
    assert check_optimal(model, w=0.5, b=0).reason == "w is right. b is wrong."


def test_check_example_names_the_condition_that_rejects_the_type():
    reason = check_example("2", {"it is positive": lambda value: value > 0}).reason
    assert reason.endswith("wrong type or size for this condition: it is positive.")


def test_check_result_keeps_the_traceback_of_the_students_function():
    with pytest.raises(ZeroDivisionError):
        check_result(lambda value: 1 / value, lambda function: function(0))
    assert "cannot be called" in check_result(lambda: 1, lambda function: function(0)).reason
    assert "must be a function" in check_result(1, lambda function: function(0)).reason
