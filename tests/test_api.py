"""Each public function takes each kind of problem, and returns one type."""

import cvxpy as cp
import numpy as np
import pytest

import duality
from formulations import SVR, InputError, SoftMargin

MODEL = SoftMargin([0, 2], [-1, 1])  # w = 1, b = −1, α = ½ and p* = ½


class Pair:
    primal, dual = MODEL.primal, MODEL.dual


SUBJECTS = {"formulation": lambda: MODEL, "pair": Pair, "problem": MODEL.primal}


@pytest.fixture(params=SUBJECTS)
def subject(request):
    return SUBJECTS[request.param]()


def test_solve(subject):
    solution = duality.solve(subject)
    assert type(solution) is duality.Solution and solution.verdict == "pass"
    assert solution.value == pytest.approx(0.5)
    assert solution.values["w"] == pytest.approx([1]) and solution.values["b"] == pytest.approx(-1)
    assert solution.multipliers["margin"] == pytest.approx([0.5, 0.5])
    assert solution.to_dict()["ok"] and "0.5" in repr(solution)


def test_verify(subject):
    report = duality.verify(subject)
    assert type(report) is duality.Report and report.ok
    assert report.lower <= 0.5 <= report.upper and report.value == pytest.approx(0.5)


def test_verify_compares_a_given_dual(subject):
    assert duality.verify(subject, dual=MODEL.dual()).ok
    report = duality.verify(subject, dual=MODEL.replace(C=0.25).dual())
    assert report.verdict == "fail" and "given dual is wrong" in report.reason
    assert report.get_run("given dual").value == pytest.approx(3 / 8)


def test_certify(subject):
    values = duality.solve(subject).values
    certificate = duality.certify(subject, values=values)
    assert type(certificate) is duality.Certificate and certificate.ok
    assert certificate.primal == pytest.approx(0.5)
    assert duality.certify(subject, values=values | {"b": 0}).verdict == "fail"


def test_certify_reads_the_multipliers_of_a_regression_by_label():
    solution = duality.solve(model := SVR([0, 1, 2], [0, 1, 3]))
    above, below = solution.multipliers.values()
    assert duality.certify(model, multipliers=solution.multipliers).ok
    assert not duality.certify(model, multipliers={"above": below, "below": above}).ok


def test_kkt(subject):
    values = {"w": [1], "b": -1, "xi": np.zeros(2)}
    assert duality.kkt(subject, values).ok
    assert duality.kkt(subject, values | {"w": [2]}).verdict == "fail"


def test_kkt_solves_a_formulation_first():
    assert duality.kkt(MODEL).value == pytest.approx(0.5)


def test_dualize_and_derive(subject):
    for function in (duality.dualize, duality.derive):
        assert function(subject).problem.solve(cp.CLARABEL) == pytest.approx(0.5)


@pytest.mark.parametrize("name", ["solve", "verify", "certify", "kkt", "dualize", "derive"])
def test_anything_else_is_refused(name):
    with pytest.raises(InputError, match="expected a formulation"):
        getattr(duality, name)([1, 2])


def test_a_problem_without_an_optimum_has_a_failed_solution():
    x = cp.Variable()
    solution = duality.solve(cp.Problem(cp.Minimize(x), [x >= 1, x <= 0]))
    assert (solution.verdict, solution.status, solution.value) == ("fail", "infeasible", np.inf)
    with pytest.raises(AttributeError, match="only the solution of a formulation"):
        _ = solution.alpha
