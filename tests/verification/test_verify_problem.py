import json

import cvxpy as cp
import numpy as np
import pytest

from duality import dualize, verify
from formulations import HardMargin, InputError, SoftMargin
from tests.families.example_duals import build_margin_dual, negate_problem
from tests.verification.example_problems import INFEASIBLE, NO_SLATER, SOLVABLE, UNBOUNDED


@pytest.mark.parametrize("name", SOLVABLE)
def test_solvable_problems_pass(name):
    report = verify(SOLVABLE[name]())
    assert report.ok, report
    assert report.slater.holds


@pytest.mark.parametrize("name", [*INFEASIBLE, *UNBOUNDED])
def test_problem_without_an_optimum_fails(name):
    report = verify((INFEASIBLE | UNBOUNDED)[name]())
    assert report.verdict == "fail"
    assert ("infeasible" if name in INFEASIBLE else "unbounded") in report.reason
    json.dumps(report.to_dict(), allow_nan=False)


@pytest.mark.parametrize("name", NO_SLATER)
def test_problem_without_a_slater_point_is_undecided(name):
    report = verify(NO_SLATER[name]())
    assert report.verdict == "undecided"
    assert report.slater.holds is False
    assert "Slater's condition does not hold" in repr(report)


def test_slater_point_is_interior_and_problem_is_unmodified():
    x = cp.Variable(2, name="x", value=[7, 7])
    problem = cp.Problem(cp.Minimize(x[0]), [cp.sum_squares(x - 3) <= 1e-4, x[1] >= 3])
    point = verify(problem).slater.point["x"]
    assert np.sum((point - 3) ** 2) < 1e-4 and point[1] > 3
    assert list(x.value) == [7, 7] and problem.constraints[0].dual_value is None


def test_affine_constraints_need_no_interior():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(x[1]), [x[0] >= 1, x[0] <= 1, cp.norm(x) <= 2])
    report = verify(problem)
    assert report.ok and report.slater.holds
    assert report.value == pytest.approx(-(3**0.5))


def test_boundary_of_a_domain_is_not_interior():
    x = cp.Variable()
    assert verify(cp.Problem(cp.Maximize(cp.sqrt(x)), [x <= 0])).slater.holds is False


def test_user_dual_is_compared():
    model = SoftMargin([[0], [2]], [-1, 1], C=1)
    assert verify(model.primal(), dual=negate_problem(build_margin_dual(model))).ok
    report = verify(model.primal(), dual=build_margin_dual(model, omit=["balance"]))
    assert report.verdict == "fail" and "weak duality" in report.reason
    assert report.get_run("given dual").value == pytest.approx(9 / 8)


@pytest.mark.parametrize(
    ("model", "value"),
    [
        (HardMargin([[-1e-6], [1e-6]], [0, 1]), 5e11),
        (HardMargin([[-1e6], [1e6]], [0, 1]), 5e-13),
        (HardMargin([[1e7], [1e7 + 1]], [0, 1]), 2),
        (SoftMargin([[1e4], [1e4 + 1]], [0, 1], C=10), 2),
        (SoftMargin([[0], [1], [2]], [0, 1, 0], C=1e-6), 2e-6),
        (SoftMargin([[0], [1], [2]], [0, 1, 0], C=1e8), 2e8),
    ],
)
@pytest.mark.parametrize("solver", ["clarabel", "osqp", "ecos"])
def test_inaccurate_solver_result_is_not_trusted(model, value, solver):
    report = verify(model.primal(), solver, dual=model.dual())
    assert report.verdict != "fail"
    assert not report.ok or report.value == pytest.approx(value, rel=1e-5, abs=0)


def test_unsupported_solvers_are_rejected():
    with pytest.raises(InputError, match="OSQP cannot take"):
        verify(SOLVABLE["soc"](), "osqp")
    with pytest.raises(InputError, match="solver must be one of"):
        verify(SOLVABLE["lp"](), "smo")
    assert verify(SOLVABLE["lp"](), "scs").ok


@pytest.mark.parametrize("angle", [1e-9, 1e-12, 1e-13])
def test_approximate_ray_is_rejected(angle):
    x = cp.Variable(2)
    solvable = [
        HardMargin([[1 / angle], [1 / angle + 1]], [0, 1]).dual(),
        cp.Problem(cp.Maximize(x[0]), [x[0] - x[1] <= 1, (1 + angle) * x[1] - x[0] <= 1]),
        cp.Problem(cp.Minimize(x[0]), [x[0] - x[1] >= 1, (1 + angle) * x[1] - x[0] >= 1]),
        cp.Problem(cp.Minimize(cp.quad_form(x, np.array([[1, 1], [1, 1 + angle]])) + x[0])),
    ]
    assert "fail" not in [verify(problem).verdict for problem in solvable]


@pytest.mark.parametrize("seed", range(3))
def test_rays_are_found_in_larger_problems(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(80, 6)) * 10.0 ** random.integers(-2, 3, 6)
    model = HardMargin(X, random.random(80) < 0.5)
    assert "is infeasible, as a Farkas vector" in verify(model.primal()).reason
    assert "is unbounded, as a ray" in verify(model.dual()).reason


def test_solver_output_and_exceptions_do_not_propagate(capsys):
    x = cp.Variable(2)
    assert verify(cp.Problem(cp.Minimize(cp.sum_squares(x))), "osqp").ok
    assert not capsys.readouterr().out
    empty_row = cp.Problem(cp.Minimize(cp.sum(x)), [x >= 1, np.zeros(2) @ x == 0])
    assert verify(empty_row, "ecos").verdict != "fail"
    with pytest.raises(InputError, match="infinit"):
        verify(cp.Problem(cp.Minimize(x[0]), [x <= -np.inf]))


def test_value_misreported_by_cvxpy_does_not_refute_a_dual():
    X = cp.Variable((3, 3))  # in CVXPY 1.10 the value of upper_tri has the wrong shape
    cost = cp.sum(cp.multiply(np.array([[1], [2], [3]]), cp.upper_tri(X)))
    problem = cp.Problem(cp.Minimize(cost + cp.sum_squares(X)))
    assert verify(problem, dual=dualize(problem).problem).verdict != "fail"


def test_complex_and_hermitian_problems_are_proven():
    z, H = cp.Variable(2, complex=True, name="z"), cp.Variable((2, 2), hermitian=True, name="H")
    projection = cp.Problem(cp.Minimize(cp.norm(z - np.array([3j, 0]))), [cp.abs(z) <= 1])
    C = np.array([[2, 1j], [-1j, 2]])  # with the eigenvalues 1 and 3
    eigenvalue = cp.Problem(cp.Minimize(cp.real(cp.trace(C @ H))), [H >> 0, cp.trace(H) == 1])
    for problem, value in ((projection, 2), (eigenvalue, 1)):
        report = verify(problem)
        assert report.ok and report.is_proven and report.lower <= value <= report.upper
        assert report.slater.holds and report.kkt.ok
    assert verify(projection).solution.values["z"] == pytest.approx([1j, 0], abs=1e-4)
    assert verify(eigenvalue).solution.values["H"] == pytest.approx(
        (3 * np.eye(2) - C) / 2, abs=1e-4
    )
