"""`solve(..., exact=True)`: decimals, closed forms of LPs and QPs, and typesetting."""

import json
from fractions import Fraction as F

import cvxpy as cp
import numpy as np
import pytest
from latex2mathml.converter import convert
from scipy import sparse

import duality
from duality.results.base import to_json_value
from formulations import (
    RBF,
    SVDD,
    SVR,
    HardMargin,
    InputError,
    Linear,
    Polynomial,
    Precomputed,
    SoftMargin,
)

X, Y = [-1, 1], [-1, 1]


def compute_two_point_optimum(squared_distance):
    """The hard margin's p* for two points of opposite classes."""
    return 2 / F(squared_distance)


def compute_soft_optimum(C):
    """The soft margin's p* on X and Y, for C ≤ 1/2."""
    return 2 * C - 2 * C**2


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (SoftMargin(X, Y, C=0.1), F(9, 50)),
        (SoftMargin(X, Y, sample_weight=[0.1, 0.1]), F(9, 50)),
        (SoftMargin(X, Y, sample_weight=[0.1, F(1, 10)]), F(9, 50)),
        (SoftMargin(X, Y, class_weight={-1: 0.1, 1: 0.1}), F(9, 50)),
        (SoftMargin(X, Y, C=0.1 + 0.2), compute_soft_optimum(F(0.1 + 0.2))),
        (SoftMargin(X, Y, C=F(0.1)), compute_soft_optimum(F(0.1))),
        (HardMargin([0.1, 0.4], Y), compute_two_point_optimum("0.09")),
        (HardMargin([1000.1, 1000.4], Y), compute_two_point_optimum("0.09")),
        (HardMargin([F(1, 3), 0.1], Y), compute_two_point_optimum(F(7, 30) ** 2)),
        (HardMargin([F(0.1), 0], Y), compute_two_point_optimum(F(0.1) ** 2)),
        (HardMargin(sparse.csr_array([[0], [0.3]]), Y), compute_two_point_optimum("0.09")),
        (HardMargin(X, Y, kernel=0.1 * Linear()), compute_two_point_optimum("0.4")),
        (HardMargin([0, 1], Y, kernel=Polynomial(2, 0.1, 0.3)), compute_two_point_optimum("0.07")),
        (HardMargin([[0.1, 0.3], [0.3, 0.9]], Y, kernel=Precomputed()), 5),
        (SVR(X, [-0.3, 0.3], epsilon=0.1), F(1, 50)),
        (SVDD([0.1, 0.7], C=0.6), F(9, 100)),
    ],
    ids=repr,
)
def test_short_float_is_a_decimal(model, expected):
    solution = duality.solve(model, exact=True)
    assert solution.value == solution.certificate.lower == solution.certificate.upper == expected
    assert duality.solve(solution.model, exact=True, start=solution).value == expected


@pytest.mark.parametrize("kernel", [RBF(0.02), RBF(sigma=5.0), RBF(gamma=F(1, 50))])
def test_rbf_parameter_is_a_decimal(kernel):
    solution = duality.solve(HardMargin([0, 1], Y, kernel=kernel), exact=True)
    assert solution.model.kernel.exact_gamma == F(1, 50)
    assert RBF(sigma=0.1).read_decimals().exact_gamma == 50


def test_model_is_unchanged_outside_exact_mode():
    model = HardMargin([0.1, 0.4], Y)
    start = duality.solve(model, exact=True)
    certificate = duality.solve(model, tol=1e-40, start=start).certificate
    binary_optimum = compute_two_point_optimum((F(0.4) - F(0.1)) ** 2)
    assert certificate.bounds.low <= binary_optimum <= certificate.bounds.high < start.value


@pytest.mark.parametrize(
    "model",
    [
        SoftMargin(X, Y, C=0.3),
        HardMargin([0.1, 0.4], Y),
        SVR([0.1, 0.2, 0.3], [0.1, 0.2, 0.3], epsilon=0.1),  # p* is 0 only in decimals
        SVDD([0.1, 0.7], C=0.6),
    ],
    ids=repr,
)
def test_certify_accepts_the_exact_solution_and_rejects_a_wrong_one(model):
    solution = duality.solve(model.replace(), exact=True)
    answer = {"values": solution.values, "multipliers": solution.multipliers}
    for optimum in (None, solution):
        for tol in (1e-3, 1e-30):
            assert duality.certify(model, **answer, tol=tol, optimum=optimum).ok
        wrong = duality.certify(model, w=solution.w + 1, b=solution.b, optimum=optimum)
        assert wrong.verdict == "fail"


def test_certify_takes_an_exact_optimum_only_for_the_same_problem():
    model = SoftMargin(X, Y, C=0.1)
    optimum = duality.solve(model, exact=True)
    assert duality.certify(model, alpha=[0.1, 0.1], optimum=optimum).ok
    with pytest.raises(InputError, match="same problem"):
        duality.certify(model.replace(C=0.2), alpha=[0.1, 0.1], optimum=optimum)


def test_singular_matrix_that_decimals_make_indefinite_is_accepted():
    K = 0.1 * np.outer([1, 2**-30], [1, 2**-30])  # only 0.1 prints in 15 digits
    solution = duality.solve(HardMargin(K, Y, kernel=Precomputed()), exact=True)
    assert solution.value == compute_two_point_optimum(F(0.1) * (1 - F(1, 2**30)) ** 2)


def build_problem(objective, **constraints):
    return cp.Problem(objective, [c.set_label(label) for label, c in constraints.items()])


def generate_programs():
    """(problem, p*, x or None if it is not unique, the multipliers that are unique)."""
    x = cp.Variable(2, name="x")
    rows = np.array([[3, 1], [1, 2]]) @ x <= 1
    yield (
        build_problem(cp.Maximize(0.1 * cp.sum(x)), rows=rows, sign=x >= 0),
        F(3, 50),
        [F(1, 5), F(2, 5)],
        {"rows": [F(1, 50), F(1, 25)], "sign": [0, 0]},
    )
    # Three rows meet at the optimum, as decimals but not as floats.
    constraints = {"box": x <= [0.1, 0.2], "total": cp.sum(x) >= 0.3}
    yield build_problem(cp.Minimize(x[0]), **constraints), F(1, 10), [F(1, 10), F(1, 5)], {}
    # A whole edge is optimal.
    constraints = {"total": 3 * cp.sum(x) >= 1, "sign": x >= 0}
    yield build_problem(cp.Minimize(cp.sum(x)), **constraints), F(1, 3), None, {"total": F(1, 3)}
    objective = cp.Minimize(cp.quad_form(x, np.diag([1, 2])))
    yield (
        build_problem(objective, total=cp.sum(x) == 1),
        F(2, 3),
        [F(2, 3), F(1, 3)],
        {"total": F(-4, 3)},
    )
    # The constraint is active with a multiplier of 0.
    objective = cp.Minimize(cp.sum_squares(x - np.array([0.1, 0.2])))
    yield build_problem(objective, total=cp.sum(x) <= 0.3), 0, [F(1, 10), F(1, 5)], {"total": 0}
    # A singular Hessian, and a repeated row.
    constraints = {"first": x[1] <= 0.7, "second": x[1] <= 0.7}
    objective = cp.Minimize(3 * cp.square(x[0]) - x[0] - x[1])
    yield build_problem(objective, **constraints), F(-47, 60), [F(1, 6), F(7, 10)], {}


@pytest.mark.parametrize(("problem", "optimum", "point", "multipliers"), list(generate_programs()))
def test_program_has_its_closed_form(problem, optimum, point, multipliers):
    solution = duality.solve(problem, exact=True)
    assert isinstance(solution.value, F) and solution.value == optimum
    assert point is None or solution.values["x"].tolist() == point
    for label, expected in multipliers.items():
        assert np.all(solution.multipliers[label] == expected)
    assert json.loads(json.dumps(solution.to_dict(), allow_nan=False))["value"] == str(optimum)
    answer = {"values": solution.values, "multipliers": solution.multipliers}
    assert duality.kkt(problem, **answer).ok
    assert duality.certify(problem, **answer).ok
    wrong = {"x": solution.values["x"] + F(1, 7)}
    assert duality.kkt(problem, wrong).verdict == "fail"
    assert duality.certify(problem, values=wrong).verdict == "fail"


def test_formulation_typesets_its_fractions():
    solution = duality.solve(SoftMargin(X, Y, C=0.1), exact=True)
    assert solution._repr_html_() is None and solution._repr_latex_() == solution.latex
    for expected in (
        r"p^* & = \frac{9}{50}",
        r"w & = \Bigl(\frac{1}{5}\Bigr)",
        r"or any in } \Bigl[-\frac{4}{5},\; \frac{4}{5}\Bigr]",
        r"\Bigl(\frac{1}{10},\; \frac{1}{10}\Bigr)",
    ):
        assert expected in solution.latex


def test_matrix_is_typeset_by_rows_and_names_are_text():
    M = cp.Variable((2, 2), name=r"a_b\input{c}")
    constraints = {"50% & $": M >= np.array([[0.5, -2], [3, 4]])}
    latex = duality.solve(build_problem(cp.Minimize(cp.sum(M)), **constraints), exact=True).latex
    assert r"\frac{1}{2} & -2 \\[2pt] 3 & 4" in latex
    assert r"\text{50\% \& \$}" in latex and r"\input" not in latex
    assert "<mfrac>" in convert(latex)


def test_rounded_numbers_are_not_typeset_as_equal():
    model, x = HardMargin([0, 1], Y, kernel=RBF(1)), cp.Variable()
    for solution in (duality.solve(model), duality.solve(model, exact=True)):
        assert r"p^* & \approx 1.581976707" in solution.latex and r"\frac" not in solution.latex
        assert solution._repr_latex_() is None and "<table" in solution._repr_html_()
    infeasible = duality.solve(cp.Problem(cp.Minimize(x), [x >= 1, x <= 0]), exact=True)
    assert "infeasible" in infeasible.latex


def test_long_fraction_converts_to_json():
    assert to_json_value(F(-1, 10**5000)) == "-1/1" + "0" * 5000
