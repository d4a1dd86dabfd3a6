"""Derivations by conjugates: their values, their formulas, and their errors."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

from duality import derive, solve, verify
from formulations import InputError, Multiclass
from tests.derivation.evaluation import compute_violation, evaluate_poly
from tests.derivation.textbook_problems import PROBLEMS, S, c, create_random_problem, w

pytestmark = pytest.mark.filterwarnings("ignore:You are solving a parameterized")
KKT_TOLERANCE = 2e-3  # a point has about half the digits of its value


def derive_formulas(problem, section):
    return derive(problem).to_dict()["sections"][section]


@pytest.mark.parametrize("name", PROBLEMS)
def test_printed_dual_has_the_proven_optimum_and_the_printed_conditions_hold(name):
    derivation, solution = derive(PROBLEMS[name]), solve(PROBLEMS[name])
    lagrangian, certificate, dual = derivation.lagrangian, solution.certificate, derivation.problem
    value = dual.solve(cp.CLARABEL)
    assert [certificate.lower, certificate.upper] == pytest.approx([value] * 2, rel=2e-6, abs=2e-6)

    primal = lagrangian.primal
    values = {symbol: variable.value for symbol, variable in dual._builder.variables.items()}
    for variable in PROBLEMS[name].variables():
        values[lagrangian.table.get_symbol(variable)] = solution.values[variable.name()]
    for substitution in primal.substitutions:
        (z,) = substitution.relation.left.get_symbols()
        values[z] = evaluate_poly(substitution.relation.right, substitution.indices, values)
    for objective in (primal.displayed_f, primal.f, lagrangian.dual.objective):
        assert evaluate_poly(objective, (), values) == pytest.approx(value, abs=1e-5)
    relations = [constraint.relation for constraint in primal.given_constraints]
    relations += lagrangian.dual.constraints
    relations += [c.recovery or c.optimality for c in lagrangian.conjugations]
    assert all(compute_violation(relation, values) < KKT_TOLERANCE for relation in relations)


# With seed 18 the solver returns a point that is just outside the domain of u log u.
@pytest.mark.parametrize("seed", [*range(8), 18])
def test_derived_dual_of_a_random_composition_has_the_primal_value(seed):
    problem = create_random_problem(seed)
    derivation = derive(problem)
    expected = solve(problem).value
    assert derivation.problem.solve(cp.CLARABEL) == pytest.approx(expected, rel=1e-5, abs=1e-5)
    assert "Dual" in derivation.text and "Dual" in derivation.latex


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lasso", ["bᵀu − ½ ‖u‖²", "‖Aᵀu‖∞ ≤ λ"]),
        ("hinge svm", ["𝟏ᵀu − ½ ‖Xᵀ(y∘u)‖²", "yᵀu = 0", "0 ≤ u ≤ C"]),
        ("squared hinge svm", ["𝟏ᵀu − ½ ‖Xᵀ(y∘u)‖² − (1/(4C)) Σ_i u_i²", "yᵀu = 0", "u ≥ 0"]),
        (
            "logistic regression",
            [
                "−Σ_i u_i log u_i − Σ_i (1 − u_i) log (1 − u_i) − (1/(2λ)) ‖Xᵀ(y∘u)‖²",
                "yᵀu = 0",
                "0 ≤ u ≤ 1",
            ],
        ),
        ("relative entropy", ["−hᵀλ − ν − Σ_i q_i exp(−(Gᵀλ)_i − ν − 1)", "λ ≥ 0"]),
        ("max-cut", ["𝟏ᵀν", "Diag(ν) ⪰ W"]),
        ("graphical lasso", ["3 + log det (S + U)", "S + U ⪰ 0", "‖vec U‖∞ ≤ λ"]),
        ("group lasso", ["⟨B, U⟩ − ½ ‖U‖_F²", "‖(AᵀU)_{i,:}‖₂ ≤ λ"]),
        ("second-order cone", ["bᵀu − 4 λ", "λ q + Aᵀu = c", "‖u‖₂ ≤ λ", "λ ≥ 0"]),
    ],
)
def test_dual_is_that_of_the_textbook(name, expected):
    assert derive_formulas(PROBLEMS[name], "Dual") == expected


@pytest.mark.parametrize(
    ("atom", "name"),
    [
        (-cp.geo_mean(cp.Variable(3)), "GeoMean"),
        (cp.lambda_sum_largest(cp.Variable((3, 3), symmetric=True), 2), "lambda_sum_largest"),
    ],
)
def test_atom_outside_the_table_is_named(atom, name):
    with pytest.raises(InputError, match=rf"the atom {name} in .*\([xX]\b.*dualize"):
        derive(cp.Problem(cp.Minimize(atom)))


def test_atom_with_coefficient_zero_is_omitted_unless_it_has_a_domain():
    problem = cp.Problem(cp.Minimize(cp.norm1(w - 1) + 0 * cp.sum_squares(w)), [w <= 0])
    assert derive(problem).problem.solve(cp.CLARABEL) == pytest.approx(3)
    with pytest.raises(InputError, match="coefficient 0"):
        derive(cp.Problem(cp.Minimize(cp.norm1(w + 1) - 0 * cp.sum(cp.log(w)))))


@pytest.mark.parametrize("penalty", [cp.norm1, cp.sum_squares])
def test_derived_problem_follows_a_parameter(penalty):
    k, target = cp.Parameter(nonneg=True, value=1), cp.Parameter(3, value=[1, 2, 3])
    primal = cp.Problem(cp.Minimize(cp.sum_squares(w - target) + k * penalty(w)), [w <= 2])
    derivation = derive(primal)
    dual = derivation.problem
    for k.value, target.value in [(1, [1, 2, 3]), (3, [1, 2, 3]), (3, [5, 0, -1])]:
        assert dual.solve(cp.CLARABEL) == pytest.approx(primal.solve(cp.CLARABEL), abs=1e-6)
        assert derivation.problem is dual


def test_parameter_value_that_invalidates_the_formula_is_rejected():
    P, k = cp.Parameter((3, 3), name="P", PSD=True), cp.Parameter(name="k", nonneg=True, value=1)
    P.value = np.eye(3)
    inverse = derive(cp.Problem(cp.Minimize(cp.quad_form(w, P)), [cp.sum(w) == 1])).problem
    quotient = derive(cp.Problem(cp.Minimize(k * cp.sum_squares(w) + cp.norm1(w - 1)))).problem
    P.value, k.value = np.ones((3, 3)), 0
    with pytest.raises(InputError, match="P is no longer invertible"):
        inverse.solve(cp.CLARABEL)
    with pytest.raises(InputError, match="divides by k, which is 0"):
        quotient.solve(cp.CLARABEL)


def test_indefinite_matrix_that_is_declared_psd_is_rejected():
    form = cp.quad_form(w, np.diag([1, 2, -1]), assume_PSD=True)
    with pytest.raises(InputError, match="declared PSD, but has the eigenvalue -1"):
        _ = derive(cp.Problem(cp.Minimize(form + cp.norm1(w)))).problem


def test_derived_problem_is_accepted_as_a_dual_by_verify():
    lasso = PROBLEMS["lasso"]
    assert verify(lasso, dual=derive(lasso).problem).verdict == "pass"


def test_factor_of_unknown_sign_is_named():
    tau = cp.Parameter(name="tau", nonneg=True, value=0.3)
    with pytest.raises(InputError, match=r"1\.0 \+ -tau has no known sign"):
        derive(cp.Problem(cp.Minimize((1 - tau) * cp.norm1(w))))


def test_missing_parameter_attribute_is_named():
    k, P = cp.Parameter(name="k"), cp.Parameter((3, 3), name="P", symmetric=True)
    objective = cp.Minimize(k * cp.norm1(w) + cp.quad_form(w, P) + c @ w)
    with pytest.raises(
        InputError, match=r"k needs nonneg=True, and the parameter P needs PSD=True$"
    ):
        derive(cp.Problem(objective))
    k.value = -1
    with pytest.raises(InputError, match="not convex"):
        derive(cp.Problem(objective))


def test_functions_of_parameters_and_irrational_numbers_are_legible():
    k = cp.Parameter(name="k", nonneg=True, value=2)
    objective = cp.Minimize(cp.sum_squares(w) / np.sqrt(2))
    problem = cp.Problem(objective, [w / (k + 1) >= cp.sqrt(k), w >= cp.exp(c) / (k + 1)])
    assert derive_formulas(problem, "Primal") == [
        "0.707107 ‖w‖²",
        "(1/(k + 1)) w ≥ √k 𝟏",
        "w ≥ (1/(k + 1)) b",
        "b = exp(c)",
    ]
    assert derive(problem).problem.solve(cp.CLARABEL) == pytest.approx(problem.solve(cp.CLARABEL))


def test_names_are_distinguishable():
    x, x1, unnamed = cp.Variable(2, name="x"), cp.Variable(name="x1"), cp.Variable()
    problem = cp.Problem(cp.Minimize(x[1] + 2 * x1 + 3 * unnamed), [x >= 0, x1 >= 0, unnamed >= 0])
    assert derive_formulas(problem, "Primal")[0] == "x_1 + 2 x1 + 3 y"
    lam, weights = cp.Parameter(name="lam", nonneg=True), cp.Variable(3, name="weights")
    covariance = cp.Parameter((3, 3), name="cov", PSD=True)
    latex = derive(cp.Problem(cp.Minimize(lam * cp.quad_form(weights, covariance)))).latex
    assert r"2 {\,\text{lam}\,} {\,\text{cov}\,} {\,\text{weights}\,}" in latex


def test_indexed_constraint_keeps_the_matrix_form():
    constraints = [cp.sum(w) == 1, w[0] + w[1] <= 0.3, w[::-1][:2] >= 0.1]
    problem = cp.Problem(cp.Maximize(c @ w - cp.quad_form(w, S)), constraints)
    assert derive_formulas(problem, "Primal")[:3] == ["cᵀw − wᵀSw", "𝟏ᵀw = 1", "w_0 + w_1 ≤ 0.3"]
    assert derive(problem).problem.solve(cp.CLARABEL) == pytest.approx(problem.solve(cp.CLARABEL))


def test_sum_of_a_matrix_keeps_the_matrix_form():
    problem = cp.Problem(cp.Minimize(cp.quad_form(w, S)), [cp.sum(w) == 1])
    assert derive_formulas(problem, "Dual") == ["−ν − ¼ ν² 𝟏ᵀS⁻¹𝟏"]


def test_one_hot_matrix_is_defined():
    assert "Y_ik = 1 if y_i = k, and otherwise 0" in derive_formulas(Multiclass, "Primal")


def test_large_sparse_data_are_not_made_dense():
    n = 300_000  # a dense matrix would need 720 GB
    x = cp.Variable(n, name="x")
    objective = cp.sum_squares(sp.eye_array(n, k=1, format="csr") @ x - 1) + cp.norm1(x[1:])
    derivation = derive(cp.Problem(cp.Minimize(objective)))
    assert "‖Ax − 𝟏‖² + ‖Sx‖₁" in derivation.text
    with pytest.raises(InputError, match="up to 4,000 unknowns"):
        _ = derivation.problem
