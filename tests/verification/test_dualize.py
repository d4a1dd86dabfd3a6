import json

import cvxpy as cp
import numpy as np
import pytest

from duality import dualize, kkt
from formulations import InputError
from tests.verification.example_problems import (
    INFEASIBLE,
    NO_SLATER,
    SOLVABLE,
    UNBOUNDED,
    A,
    S,
    b,
    c,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:Reading from a sparse")


def solve_problem(problem):
    return problem.solve(cp.CLARABEL)


@pytest.mark.parametrize("name", SOLVABLE)
def test_the_dual_and_its_dual_have_the_primal_value(name):
    problem = SOLVABLE[name]()
    dual = dualize(problem)
    assert problem.status is None and problem.variables()[0].value is None
    assert type(dual.problem.objective) is not type(problem.objective)
    value = pytest.approx(solve_problem(problem), rel=1e-6, abs=1e-6)
    assert solve_problem(dual.problem) == value
    assert solve_problem(dualize(dual.problem).problem) == value

    if name != "listed twice":
        for constraint, multiplier in zip(
            problem.constraints, dual.multipliers.values(), strict=True
        ):
            variables = multiplier if isinstance(multiplier, list) else [multiplier]
            for actual, expected in zip(variables, constraint.dual_variables, strict=True):
                assert actual.shape == expected.shape
                np.testing.assert_allclose(actual.value, expected.value, atol=1e-3)
    assert kkt(problem, dual.primal_point(), tol=1e-3).ok


@pytest.mark.parametrize("name", [*INFEASIBLE, *UNBOUNDED])
def test_dual_swaps_infeasible_and_unbounded(name):
    dual = dualize((INFEASIBLE | UNBOUNDED)[name]())
    solve_problem(dual.problem)
    assert dual.problem.status == ("unbounded" if name in INFEASIBLE else "infeasible")
    with pytest.raises(InputError, match="gives no primal point"):
        dual.primal_point()


def test_duality_gap_is_preserved():
    dual = dualize(NO_SLATER["duality gap"]())
    # By hand: Z₁₁ = 0 forces Z₀₁ = 0, and so the multiplier 1 on the second constraint.
    Z = dual.multipliers["constraint 2"]
    exact = cp.Problem(dual.problem.objective, [*dual.problem.constraints, Z[0, 1] == 0])
    assert solve_problem(exact) == pytest.approx(-1, abs=1e-6)


def test_multiplier_name_and_sign_match_the_closed_form():
    x = cp.Variable(name="x")
    problem = cp.Problem(cp.Minimize(x**2 / 2 + 5), [(x >= 3).set_label("lower bound")])
    dual = dualize(problem)
    assert solve_problem(dual.problem) == pytest.approx(9.5)
    assert dual.problem.var_dict["lower bound"].value == pytest.approx(3)
    assert dual.primal_point()["x"] == pytest.approx(3)
    assert "lower bound" in repr(dual)
    assert json.loads(json.dumps(dual.to_dict()))["sense"] == "maximize"


def test_dual_tracks_parameter_changes():
    x = cp.Variable(4)
    weight, bound = cp.Parameter(nonneg=True, value=0.0), cp.Parameter(7, value=np.ones(7))
    matrix, P = cp.Parameter((7, 4), value=A * (A > 0)), cp.Parameter((3, 3), PSD=True, value=S)
    for quadratic_term in (0, cp.quad_form(x[:3], P)):
        weight.value, matrix.value = 0.0, A * (A > 0)
        objective = cp.Minimize(weight * cp.sum_squares(x) + c @ x + weight**2 + quadratic_term)
        problem = cp.Problem(objective, [matrix @ x <= bound, cp.abs(x) <= 2])
        dual = dualize(problem).problem
        assert solve_problem(dual) == pytest.approx(solve_problem(problem), abs=1e-6)
        weight.value, matrix.value, bound.value, P.value = 0.7, A, 1 + b**2, 2 * S
        assert solve_problem(dual) == pytest.approx(solve_problem(problem), abs=1e-6)


def test_dual_tracks_a_parameter_in_variable_bounds():
    upper_bound = cp.Parameter(value=1.0)
    x = cp.Variable(bounds=[0, upper_bound])
    dual = dualize(cp.Problem(cp.Maximize(3 * x))).problem
    upper_bound.value = 2.0
    assert solve_problem(dual) == pytest.approx(6)


def test_parameter_change_that_alters_the_structure_is_rejected():
    x, bound = cp.Variable(2), cp.Parameter(2, value=[1.0, 2.0])
    dual = dualize(cp.Problem(cp.Minimize(cp.sum_squares(x - 3)), [x <= bound])).problem
    bound.value = np.array([1.0, np.inf])
    with pytest.raises(InputError, match="call dualize again"):
        solve_problem(dual)


def test_dual_recovers_complex_variables():
    z = cp.Variable(2, complex=True, name="z")
    problem = cp.Problem(cp.Minimize(cp.norm(z - np.array([1j, 2]))), [z[0] + z[1] == 1 - 1j])
    dual = dualize(problem)
    assert solve_problem(dual.problem) == pytest.approx(solve_problem(problem))
    np.testing.assert_allclose(dual.primal_point()["z"], z.value, atol=1e-4)


x, n = cp.Variable(name="x"), cp.Variable(name="count", integer=True)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (cp.Problem(cp.Minimize(cp.sum(cp.exp(cp.multiply(x, x))))), r"x \* x is neither"),
        (cp.Problem(cp.Maximize(cp.exp(x))), r"the objective .* exp\(x\) is convex"),
        (
            cp.Problem(cp.Minimize(x), [(cp.abs(x) >= 1).set_label("outside")]),
            r"outside .* abs\(x\)",
        ),
        (cp.Problem(cp.Minimize(n)), "count is integer"),
        (cp.Problem(cp.Minimize(x), [cp.FiniteSet(x, [1, 2])]), "finite set"),
        (cp.Problem(cp.Minimize(x), [x >= cp.Parameter(name="lower")]), "lower has no value"),
        (cp.Problem(cp.Minimize(x), [x >= np.nan]), "NaN"),
        (cp.Problem(cp.Minimize(1)), "no variables"),
        (x, "expected a formulation"),
    ],
)
def test_input_error_names_the_invalid_expression(problem, message):
    with pytest.raises(InputError, match=message):
        dualize(problem)
