"""Problems whose residuals tend to 0 along a diverging sequence, and well-posed relatives."""

import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest

import duality
from duality.driver.problem_solve import prove_problem
from duality.driver.prover import Prover
from duality.expressions.rational_conversion import compile_rational_program
from duality.solvers.conic.budget import Budget
from duality.verification import problem_regularity
from duality.verification.problem_regularity import BOUNDEDNESS_REASON, FEASIBILITY_REASON


def compute_norm(*entries):
    return cp.norm(cp.hstack(entries))


def build_tangent_discs(x, y):
    return [(x - 1) ** 2 + y**2 <= 1, (x + 1) ** 2 + y**2 <= 1]


# Each case maps (x, y, z) to the objective and the constraints, and has a point with small
# residuals or else the optimal value.
WEAKLY_INFEASIBLE = {
    "exp": (lambda x, y, z: (0, [cp.exp(x) <= 0]), (-40, 0, 0)),
    "exp underflow": (lambda x, y, z: (y**2, [cp.exp(x) <= 0]), (-800, 0, 0)),
    "exp absorbed": (lambda x, y, z: (0, [1e-9 * cp.exp(x) + 1 <= y, y <= 1]), (-40, 1, 0)),
    "inv_pos": (lambda x, y, z: (0, [cp.inv_pos(x) <= 0]), (1e12, 0, 0)),
    "psd": (lambda x, y, z: (0, [cp.bmat([[x, 1], [1, 0]]) >> 0]), (1e12, 0, 0)),
    "soc": (lambda x, y, z: (0, [compute_norm(x, 1) <= x]), (1e9, 0, 0)),
    "log_sum_exp": (lambda x, y, z: (0, [cp.log_sum_exp(cp.hstack([x, y])) <= x]), (1, -50, 0)),
    "coupled": (lambda x, y, z: (0, [*build_tangent_discs(x, y), cp.exp(z) <= x]), (0, 0, -40)),
}
UNBOUNDED_WITHOUT_RAY = {
    "log": (lambda x, y, z: (-cp.log(x), []), (1e14, 0, 0)),
    "sqrt": (lambda x, y, z: (-cp.sqrt(x), []), (1e20, 0, 0)),
    "log with offset": (lambda x, y, z: (y + 1e9, [-cp.log(x) <= y]), (1e14, -math.log(1e14), 0)),
    "parabola": (lambda x, y, z: (y, [y**2 <= x]), (1e16, -1e8, 0)),
}
DUALITY_GAP = {  # p* = 0, and the point has the dual's value of −1
    "soc gap": (lambda x, y, z: (x, [compute_norm(x, z) <= z, x >= -1]), (-1, 0, 1e9)),
    "psd gap": (
        lambda x, y, z: (x, [cp.bmat([[0, x, 0], [x, y, 0], [0, 0, x + 1]]) >> 0]),
        (-1, 1e12, 0),
    ),
    "domain gap": (
        lambda x, y, z: (cp.exp(-cp.geo_mean(cp.hstack([x, y]))) - 1, [x <= 0]),
        (1e-12, 1e16, 0),
    ),
}
NO_INTERIOR = {
    "discs": (lambda x, y, z: (1, build_tangent_discs(x, y)), 1),
    "tangent": (lambda x, y, z: (1, [cp.exp(x) <= 1 + x]), 1),
    "psd face": (lambda x, y, z: (x, [cp.bmat([[x, y], [y, 0]]) >> 0, x >= 1]), 1),
    "unbounded set": (
        lambda x, y, z: (2, [compute_norm(x, y) <= 5, 3 * x + 4 * y >= 25, cp.inv_pos(z) <= 3]),
        2,
    ),
}
ILL_POSED = WEAKLY_INFEASIBLE | UNBOUNDED_WITHOUT_RAY | DUALITY_GAP
# The scale and the offset of each variable, and whether the exact reader accepts the problem.
TRANSFORMS = [(1, 0, True), (1e3, 7, True), (1e-3, -300, False)]


def build_problem(define_problem, scale=1, offset=0, is_readable=True):
    variables = [cp.Variable(name=name) for name in "xyz"]
    objective, constraints = define_problem(*(scale * v + offset for v in variables))
    if not is_readable:
        w = cp.Variable(name="w")
        constraints += [cp.exp(cp.Constant(1)) * w <= 1, w >= 0]
    return cp.Problem(cp.Minimize(objective), constraints)


@pytest.mark.parametrize("transform", TRANSFORMS, ids=str)
@pytest.mark.parametrize("name", ILL_POSED)
def test_ill_posed_problem_does_not_pass(name, transform):
    (define_problem, point), (scale, offset, _) = ILL_POSED[name], transform
    problem = build_problem(define_problem, *transform)
    point = dict(zip("xyz", (np.array(point) - offset) / scale, strict=True)) | {"w": 0.1}
    values = {key: point[key] for key in problem.var_dict}
    assert duality.solve(problem).verdict == "undecided"
    assert not duality.kkt(problem, values=values).ok
    assert not duality.certify(problem, values=values).ok


@pytest.mark.parametrize("name", ["exp", "inv_pos", "psd"])
def test_reason_names_the_unproven_feasibility(name):
    report = duality.verify(build_problem(WEAKLY_INFEASIBLE[name][0]))
    assert report.verdict == "undecided" and report.status == "unknown"
    assert FEASIBILITY_REASON in report.reason


@pytest.mark.parametrize("name", UNBOUNDED_WITHOUT_RAY)
def test_boundedness_needs_a_witness(name):
    problem = build_problem(UNBOUNDED_WITHOUT_RAY[name][0])
    proof = prove_problem(problem, 1e-6)
    reason = problem_regularity.find_missing_evidence(problem, proof, proof.value)
    assert reason == BOUNDEDNESS_REASON


@pytest.mark.parametrize("transform", TRANSFORMS, ids=str)
@pytest.mark.parametrize("name", NO_INTERIOR)
def test_feasible_problem_without_interior_passes(name, transform):
    define_problem, optimum = NO_INTERIOR[name]
    solution = duality.solve(problem := build_problem(define_problem, *transform))
    assert solution.ok and solution.value == pytest.approx(optimum)
    assert duality.certify(problem, values=solution.values).ok


@pytest.mark.parametrize("transform", TRANSFORMS[:2], ids=str)
def test_unattained_optimum_passes_for_its_value_only(transform):
    problem = build_problem(lambda x, y, z: (cp.exp(x), []), *transform)
    solution = duality.solve(problem)
    assert solution.ok and solution.is_proven and solution.value == 0
    assert not duality.kkt(problem, values=solution.values).ok


def test_kkt_does_not_pass_a_problem_that_is_proven_infeasible():
    problem = build_problem(lambda x, y, z: (0, [x >= 1, x <= 1 - 1e-9]))
    result = duality.kkt(problem, values={"x": 1})
    assert result.verdict == "undecided" and "proven infeasible" in result.reason


def test_exhausted_budget_is_no_evidence(monkeypatch):
    monkeypatch.setattr(problem_regularity, "BUDGET_SECONDS", 0)
    solution = duality.solve(build_problem(NO_INTERIOR["unbounded set"][0], is_readable=False))
    assert solution.verdict == "undecided" and solution.reason == FEASIBILITY_REASON


def test_rational_conversion_keeps_the_optimum_with_each_cone():
    x, S = cp.Variable(3), cp.Variable((2, 2), symmetric=True)
    objective = cp.log(x[0]) + cp.log_det(S) - cp.norm(x - 1) - cp.sum_squares(x) + 3
    constraints = [cp.trace(S) == x[1], S[0, 1] >= 0.1, cp.PowCone3D(x[0], x[1], x[2] + 2, 0.3)]
    reference = cp.Problem(cp.Maximize(objective), [*constraints, x[1] <= 1])
    problem = cp.Problem(reference.objective, [*constraints, x <= np.array([np.inf, 1, np.inf])])
    proof = Prover(compile_rational_program(problem), 1e-6, Budget(60)).prove_optimum()
    assert proof.float_bounds == pytest.approx([-reference.solve("CLARABEL")] * 2, rel=1e-5)


@pytest.mark.parametrize("exact", [False, True])
def test_multipliers_of_an_infeasible_problem_are_a_farkas_vector(exact):
    x = cp.Variable(2)
    constraints = [(x[0] + 3 * x[1] <= 2).set_label("budget"), (x >= 1).set_label("floor")]
    solution = duality.solve(cp.Problem(cp.Minimize(x[0]), constraints), exact=exact)
    weights = [solution.multipliers["budget"], *solution.multipliers["floor"]]
    expected = [Fraction(1, 3), Fraction(1, 3), 1]
    assert weights == (expected if exact else pytest.approx(expected))
    assert "Farkas vector" in repr(solution) and "Farkas vector" in solution.latex
