import json
import re
from dataclasses import dataclass, fields
from itertools import islice

import cvxpy as cp
import numpy as np
import pytest

from duality import derive, dualize
from duality.cli import main
from duality.derivation.polynomial_to_cvxpy import DerivedProblem
from formulations import FORMULATIONS, RBF, SVDD, SVR, InputError, OneClass, SoftMargin
from formulations.instance_generation import generate_models
from tests.derivation.programs import PROGRAMS, create_random_program

OPTIONS = [{}, {"kernel": RBF(gamma=0.3)}, {"sample_weight": [1, 2, 0, 0.5, 1, 3, 1, 1, 2]}]
OPTIONS += [{"intercept": "penalised"}, {"intercept": "none"}, {"penalty": "mean"}, {"lam": 0.3}]
MODELS = [
    pytest.param(model_class, options, id="-".join([name, *options]))
    for name, model_class in FORMULATIONS.items()
    for options in OPTIONS
    if set(options) <= {f.name for f in fields(model_class)}
    and not (name == "nu-svr" and "intercept" in options)
]


def solve_problem(problem):
    return problem.solve(cp.CLARABEL)


def derive_formulas(subject, section):
    return derive(subject).to_dict()["sections"][section]


@pytest.mark.parametrize(("model_class", "options"), MODELS)
def test_derived_and_textbook_duals_and_the_primal_agree(model_class, options):
    for model in islice(generate_models(model_class, seed=2, rows=9, **options), 2):
        expected = pytest.approx(solve_problem(model.primal()), rel=1e-6, abs=1e-7)
        assert solve_problem(derive(model).problem) == expected
        assert solve_problem(dualize(model.primal()).problem) == expected
        assert solve_problem(model.dual()) == expected
    assert not re.search(r"\d\.\d", derive(model).text)


@pytest.mark.filterwarnings("ignore:You are solving a parameterized")
@pytest.mark.parametrize("name", PROGRAMS)
def test_derived_dual_has_the_primal_value(name):
    derivation = derive(PROGRAMS[name])
    assert solve_problem(derivation.problem) == pytest.approx(
        solve_problem(PROGRAMS[name]), abs=1e-6
    )
    assert derivation.latex.count("{") == derivation.latex.count("}")


@pytest.mark.parametrize("seed", range(40))
def test_derived_dual_of_a_random_program_has_the_primal_value(seed):
    problem = create_random_program(seed)
    derivation = derive(problem)
    expected = problem.solve(cp.CLARABEL, ignore_dpp=True)
    assert solve_problem(derivation.problem) == pytest.approx(expected, rel=1e-5, abs=1e-5)
    assert "Dual" in derivation.text and "Dual" in derivation.latex


def test_formulas_match_the_textbook():
    assert derive_formulas(SoftMargin, "Stationarity") == [
        "w − Σ_i α_i y_i x_i = 0",
        "−Σ_i α_i y_i = 0",
        "C − α_i − μ_i = 0",
    ]
    assert derive_formulas(SoftMargin, "Dual")[:3] == [
        "Σ_i α_i − ½ Σ_ij α_i α_j y_i y_j K_ij",
        "Σ_i α_i y_i = 0",
        "0 ≤ α_i ≤ C",
    ]
    assert "0 ≤ α_i ≤ 1/(νn)" in derive_formulas(OneClass, "Dual")
    assert {"β_i = α_i − α*_i", "Σ_i β_i = 0"} <= set(derive_formulas(SVR, "Dual"))


def test_derivation_is_independent_of_the_data():
    identity_model = SoftMargin(np.eye(2), [0, 1], C=1)
    assert derive(identity_model).text == derive(SoftMargin).text


def test_svdd_has_the_textbook_dual_and_a_dual_valid_for_every_c():
    assert derive_formulas(SVDD, "Primal")[1] == "‖x_i − a‖² ≤ R² + ξ_i"
    assert derive_formulas(SVDD, "The usual form")[1:] == [
        "Σ_i α_i K_ii − Σ_ij α_i α_j K_ij",
        "Σ_i α_i = 1",
        "0 ≤ α_i ≤ C",
    ]
    assert solve_problem(derive(SVDD([[-1], [1]], C=0.25)).problem) == pytest.approx(0.5)
    lagrangian = derive(SVDD([[-1], [1], [0.5]], C=0.75)).lagrangian
    _, program = lagrangian.build_usual_form()
    assert solve_problem(DerivedProblem(program, lagrangian.table.actual_lengths)) == pytest.approx(
        1
    )


def test_a_new_formulation_is_derived_from_its_primal():
    @dataclass(frozen=True, eq=False, repr=False)
    class SquaredHinge(SoftMargin):
        def primal(self):
            w, xi = cp.Variable(self.X.shape[1], name="w"), cp.Variable(self.rows, name="xi")
            objective = cp.Minimize(cp.sum_squares(w) / 2 + self.C * cp.sum_squares(xi))
            return cp.Problem(objective, [cp.multiply(self.y, self.X @ w) >= 1 - xi])

    model = next(generate_models(SquaredHinge))
    assert derive_formulas(model, "Dual")[0].endswith("− (1/(4C)) Σ_i α_i²")
    assert solve_problem(derive(model).problem) == pytest.approx(solve_problem(model.primal()))


def test_matrix_notation_and_parameters_without_values():
    assert derive_formulas(PROGRAMS["qp"], "Dual") == ["−bᵀλ − ½ uᵀP⁻¹u", "u = −c − Aᵀλ", "λ ≥ 0"]
    x = cp.Variable(3, name="x")
    A, b, c = (cp.Parameter(shape, name=n) for n, shape in {"A": (2, 3), "b": 2, "c": 3}.items())
    problem = cp.Problem(cp.Maximize(c @ x), [A @ x <= b, x >= 0])
    assert derive_formulas(problem, "Dual") == ["bᵀλ", "Aᵀλ ≥ c", "λ ≥ 0"]
    with pytest.raises(InputError, match="has no value"):
        _ = derive(problem).problem


def test_latex_escapes_names_and_labels():
    x = cp.Variable(name=r"a_b}\input{x}$%")
    latex = derive(cp.Problem(cp.Minimize(x), [(x >= 1).set_label("50% & #1")])).latex
    assert r"\input" not in latex
    assert r"50\% \& \#1" in latex


@pytest.mark.parametrize(
    ("arguments", "status", "expected_text"),
    [
        ("soft-margin", 0, "C − α_i − μ_i = 0"),
        ("soft-margin --penalty mean --kernel", 0, "0 ≤ α_i ≤ C/n"),
        ("svr --penalty lambda --latex", 0, r"\frac{\lambda }{2}"),
        ("svdd --json", 0, json.dumps("The usual form")),
        ("svm", 2, "Choose from hard-margin"),
        ("svdd --intercept none", 2, "svdd has no --intercept"),
    ],
)
def test_derive_command_output_and_exit_status(arguments, status, expected_text, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(["derive", *arguments.split()])
    assert exit_info.value.code == status
    assert expected_text in "".join(capsys.readouterr())


def test_powers_0_and_1_are_read_as_affine():
    x = cp.Variable(name="x")
    problem = cp.Problem(cp.Minimize(sum(k * x**p for p, k in enumerate([5, -2, 1]))), [x >= 2])
    assert derive(problem).problem.solve(cp.CLARABEL) == pytest.approx(5)


def test_complex_data_are_rejected():
    with pytest.raises(InputError, match="complex"):
        derive(cp.Problem(cp.Minimize(cp.sum_squares(cp.Variable(2) - np.array([1j, 2])))))
