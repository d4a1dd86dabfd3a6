"""Claims of infeasibility and unboundedness, on problems whose status is known by construction."""

import cvxpy as cp
import numpy as np
import pytest

from duality import solve, verify

x, t, v = cp.Variable(name="x"), cp.Variable(name="t"), cp.Variable(3, name="v")
X = cp.Variable((3, 3), name="X", symmetric=True)
Min, Max = cp.Minimize, cp.Maximize

SOLVABLE = {
    "cube": lambda s: (Min(x**3), x >= 3 * s, x <= 6 * s),
    "exact cube": lambda s: (Min(cp.power(x, 3, approx=False)), x >= 3 * s, x <= 6 * s),
    "fourth power": lambda s: (Min(t), x**4 <= t, x >= s),
    "square": lambda s: (Min(t), x**2 <= t, x == s),
    "inverse": lambda s: (Min(cp.inv_pos(x)), x <= 1 / s),
    "exp": lambda s: (Min(cp.exp(x)), x >= 3 * np.log(s)),
    "log": lambda s: (Max(cp.log(x)), x <= s**2),
    "log bound": lambda s: (Min(x), cp.log(x) >= 3 * np.log(s)),
    "entropy": lambda s: (Max(cp.entr(x) + 2 * np.log(s) * x),),
    "sqrt": lambda s: (Max(cp.sqrt(x) - x / s),),
    "log utility": lambda s: (Max(cp.log(x) - x / s**2),),
    "power utility": lambda s: (Max(s * x - cp.power(x, 1.5, approx=False)),),
    "parabola": lambda s: (Max(s * x - t), x**2 <= t),
    "geo_mean": lambda s: (Min(v[0]), cp.geo_mean(v) >= s, v[1:] <= 1),
    "ball": lambda s: (Max(v[0]), cp.norm(v - s) <= s / 2),
    "schur": lambda s: (Min(X[0, 0]), X >> 0, X[0, 1] == s, X[1, 1] == 1),
    "schur utility": lambda s: (Max(s * X[0, 1] - X[0, 0]), X >> 0, X[1, 1] == 1),
}
INFEASIBLE = {
    "cube": lambda s: (Min(x**3), x >= 6 * s, x <= 3 * s),
    "exp objective": lambda s: (Min(cp.exp(x / s)), x >= 2 * s, x <= s),
    "balls": lambda s: (Min(v[0]), cp.norm(v - s) <= s, cp.norm(v + s) <= s),
    "square": lambda s: (Min(x), cp.square(x / s) <= 1, x >= 2 * s),
    "negative square": lambda s: (Min(x), x**2 <= -s),
    "exp": lambda s: (Min(x), cp.exp(x / s) <= 1, x >= s),
    "negative exp": lambda s: (Min(x), cp.exp(x) <= -s),
    "domain": lambda s: (Max(cp.log(x)), x <= -s),
    "power": lambda s: (Min(x), cp.PowCone3D(v[0], v[1], x, 0.3), v <= s, x >= 2 * s),
    "rank one": lambda s: (Min(cp.trace(X)), X >> 0, cp.sum(X) == -s),
    "correlation": lambda s: (Min(X[0, 2]), X >> 0, cp.diag(X) == s, X[0, 1] == 2 * s),
}
UNBOUNDED = {
    "parabola": lambda s: (Max(s * t), x**2 <= t, x >= 1),
    "cone": lambda s: (Max(v[0]), cp.norm(v) <= t + s),
    "exp": lambda s: (Min(x), cp.exp(x) <= s),
    "exp objective": lambda s: (Min(cp.exp(x) + s * x),),
    "log": lambda s: (Max(cp.log(x) + s * x),),
    "logistic": lambda s: (Min(cp.logistic(x) - (1 + s) * x),),
    "power": lambda s: (Max(x), cp.PowCone3D(v[0], v[1], x, 0.3), v[0] >= s),
    "bounded subproblem": lambda s: (Min(x**3 - s * t), x >= 1, cp.norm(v - 1) <= 1),
    "psd": lambda s: (Max(X[0, 1]), X >> 0, X[2, 2] == s),
}


def build_problem(build, scale):
    objective, *constraints = build(scale)
    return cp.Problem(objective, constraints)


@pytest.mark.parametrize("scale", [1e-6, 1e3, 1e6, 1e9])
@pytest.mark.parametrize("name", SOLVABLE)
def test_problem_with_an_optimum_has_no_ray(name, scale):
    problem = build_problem(SOLVABLE[name], scale)
    assert not solve(problem).status.denies_optimum


@pytest.mark.parametrize("scale", [1e-3, 1, 1e6])
@pytest.mark.parametrize(
    ("status", "name"),
    [("infeasible", name) for name in INFEASIBLE] + [("unbounded", name) for name in UNBOUNDED],
)
def test_valid_ray_is_confirmed(status, name, scale):
    problem = build_problem((INFEASIBLE if status == "infeasible" else UNBOUNDED)[name], scale)
    assert solve(problem).status == status


def test_empty_domain_is_not_unbounded():
    problem = cp.Problem(Max(cp.log(x) + t), [x <= -1])
    assert solve(problem).status == "infeasible"


def test_verify_does_not_report_a_large_cube_as_infeasible():
    report = verify(build_problem(SOLVABLE["cube"], 1e3))
    assert report.verdict != "fail" and report.slater.holds
