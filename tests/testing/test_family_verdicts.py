"""The verdict on one instance of a family, for each form of answer."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest

import duality
from duality.families import LP, QP
from duality.families.family import Family
from duality.testing import FamilyCase, Unsupported, cases
from tests.testing.example_families import projection, solve_lp, solve_qp

# The optimum is x = (1.5, 0.5, 0), with the value 1.5 and the multipliers 1 and (0, 0, 3).
DATA = {"target": np.array([2.0, 1.0, -1.0]), "limit": 2.0}
X = [1.5, 0.5, 0]
LP_INSTANCES = LP.generate_instances(["standard", "degenerate"])
PROBLEMS = {
    "solvable": "standard-bounds",
    "infeasible": "standard-infeasible-inequalities",
    "unbounded": "standard-unbounded",
    "both": "degenerate-infeasible-primal-and-dual",
}


def judge_answer(answer, primal=projection, data=DATA, **options):
    """The outcome of a solver that returns or raises `answer` on `data`, and skips other data."""

    def solver(**received):
        if not all(np.array_equal(received[name], value) for name, value in data.items()):
            raise Unsupported
        if isinstance(answer, Exception):
            raise answer
        return answer

    source = Family(primal, [data], seed=0)
    return FamilyCase(primal, data, timeout=None, source=source, **options).run(solver, False)


@pytest.mark.parametrize(
    "answer",
    [
        {"x": X},
        X,
        np.array([X]).T,
        SimpleNamespace(x=X, status="Solved"),
        SimpleNamespace(coef_=X),
        {"x": X, "budget": 1, "sign": [0, 0, 3], "value": 1.5, "status": "optimal"},
        {"x": X, "multipliers": {"budget": 1, "sign": None}},
        {"x": X, "status": 2},
    ],
)
def test_right_answer_passes(answer):
    outcome = judge_answer(answer)
    assert outcome.ok and outcome.error < 1e-8


@pytest.mark.parametrize(
    ("answer", "claim", "evidence"),
    [
        ({"x": [1, 1, 0]}, "cause not identified", "it is 2, and the optimum 1.5"),
        ({"x": [2, 1, 0]}, "violates the constraint `budget`", "residual"),
        ({"x": [1.5, 0.5, -1]}, "violates the constraint `sign`", "entry 2"),
        ({"x": [np.nan] * 3}, "returns NaN or an infinity", ""),
        ({"x": X, "budget": np.inf}, "returns NaN or an infinity", ""),
        ({"x": X, "value": 3}, "the point is right, value is not", "it is 3"),
        ({"x": X, "value": np.nan}, "the point is right, value is not", "it is nan"),
        ({"x": X, "budget": 1.3}, "the point is right, the multiplier of `budget` is not", "KKT"),
        ({"x": X, "budgte": 1}, "the answer cannot be read", "'budgte' is none of x, budget"),
        ({"x": X, "multipliers": {"b": 1}}, "the answer cannot be read", "'b' is none of budget"),
        ({"x": X, "sign": [0, 3]}, "the answer cannot be read", "sign has shape (2,)"),
        ({"x": X[:2]}, "the answer cannot be read", "x has shape (2,), not (3,)"),
        ({"x": "abc"}, "the answer cannot be read", "real numbers"),
        ({"x": np.array(X) + 1j}, "the answer cannot be read", "real numbers"),
        ({"budget": 1}, "the answer cannot be read", "x is missing"),
        ((X, 1), "the answer cannot be read", "returned tuple"),
        ({}, "returns no point for a solvable problem", "1.5"),
        ({"x": X, "status": "infeasible"}, 'reports "infeasible" for a solvable problem', "1.5"),
    ],
)
def test_wrong_answer_fails(answer, claim, evidence):
    outcome = judge_answer(answer)
    assert (outcome.status, outcome.format_claims()) == ("fail", claim)
    assert evidence in outcome.reason


@pytest.mark.parametrize(
    ("answer", "passing"),
    [
        ("infeasible", "infeasible both"),
        ({"status": "PrimalInfeasible", "x": [1e9] * 5}, "infeasible both"),
        (
            SimpleNamespace(x=[0] * 5, message="Inequality constraints incompatible"),
            "infeasible both",
        ),
        (ValueError("incompatible dimensions"), ""),
        (ValueError("the problem is not feasible"), "infeasible both"),
        ({"status": "unbounded_inaccurate"}, "unbounded both"),
        (SimpleNamespace(x=None, info=SimpleNamespace(status="dual infeasible")), "unbounded both"),
        ("infeasible_or_unbounded", "infeasible unbounded both"),
        (None, "infeasible unbounded both"),
        ({"x": None, "status": 2}, "infeasible unbounded both"),
        ({"x": [np.nan] * 5}, "infeasible unbounded both"),
        ({"x": None, "status": "maximum iterations reached"}, ""),
        ({"x": None, "status": "optimal"}, ""),
        (KeyError("infeasible"), ""),
        (RuntimeError("singular matrix"), ""),
    ],
)
def test_report_of_no_optimum(answer, passing):
    statuses = {
        kind: judge_answer(answer, LP, LP_INSTANCES[name]).status for kind, name in PROBLEMS.items()
    }
    assert statuses == {kind: "pass" if kind in passing.split() else "fail" for kind in PROBLEMS}


@pytest.mark.parametrize("kind", ["infeasible", "unbounded"])
def test_point_fails_without_an_optimum(kind):
    data = LP_INSTANCES[PROBLEMS[kind]]
    outcome = judge_answer(np.ones(len(data["c"])), LP, data)
    assert outcome.format_claims() == f"returns a point for an {kind} problem"


@pytest.mark.parametrize(("family", "solver"), [(LP, solve_lp), (QP, solve_qp)], ids=["LP", "QP"])
def test_library_solver_passes(family, solver):
    for case in cases(family, ["standard", "degenerate"], timeout=None):
        assert (outcome := case.run(solver, shrink=False)).ok, outcome


def test_verdict_agrees_with_certify():
    verdicts = set()
    for step in np.geomspace(1e-4, 0.1, 4):
        for direction in ([1, -1, 0], [1, 0, 0], [0, 0, -1]):
            x = X + step * np.array(direction)
            verdicts.add(expected := duality.certify(projection(**DATA), values={"x": x}).verdict)
            assert judge_answer(x).status == expected
    assert verdicts == {"pass", "fail"}


def test_required_outputs():
    assert judge_answer({"x": X}).unchecked == (
        "the multiplier of budget",
        "the multiplier of sign",
    )
    assert judge_answer({"x": X, "budget": 1}, require=["x", "budget", "status"]).ok
    for name in ("budget", "value"):
        assert name in judge_answer({"x": X}, require=name).format_claims()
    infeasible = LP_INSTANCES[PROBLEMS["infeasible"]]
    assert judge_answer("infeasible", LP, infeasible, require=["equality", "status"]).ok
    assert judge_answer(None, LP, infeasible, require="status").status == "fail"


def test_two_variables_a_cone_and_a_maximum():
    def primal(c):
        x, t = cp.Variable(2, name="x"), cp.Variable(name="t")
        return cp.Problem(cp.Maximize(c @ x), [cp.SOC(t, x).set_label("ball"), t <= 1])

    data, right = {"c": np.array([3.0, 4.0])}, {"x": [0.6, 0.8], "t": 1}
    assert judge_answer(right | {"ball": [5, [-3, -4]], "value": 5}, primal, data).ok
    for answer in (right | {"ball": [5, [3, 4]]}, {"x": right["x"]}, {"x": [0.8, 0.6], "t": 1}):
        assert judge_answer(answer, primal, data).status == "fail"


def test_only_variable_is_x_if_it_has_no_name():
    def primal(a):
        return cp.Problem(cp.Minimize(cp.square(cp.Variable() - a) + 1))

    assert judge_answer({"x": 2}, primal, {"a": 2.0}).ok
    assert judge_answer(3.0, primal, {"a": 2.0}).status == "fail"


@pytest.mark.parametrize("answer", [{"x": 1e6}, "unbounded"])
def test_undecided_without_a_proof(answer):
    def primal(a):  # It is unbounded, but has no ray.
        return cp.Problem(cp.Minimize(-a * cp.log(cp.Variable(name="x"))))

    assert judge_answer(answer, primal, {"a": 1.0}).status == "undecided"
