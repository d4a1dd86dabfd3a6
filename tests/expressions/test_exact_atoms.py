"""The bounds for each atom, at a point that equalities fix, contain its independent value."""

import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from cvxpy.atoms.affine.wraps import nonneg_wrap, nsd_wrap
from cvxpy.transforms.partial_optimize import partial_optimize

from duality.driver.problem_solve import prove_problem
from duality.expressions.exact_affine import read_binary
from duality.expressions.exact_atoms import read_exact_problem
from duality.expressions.problem_inspection import prepare_problem

pytestmark = pytest.mark.filterwarnings("ignore")
TOL = 1e-6
rng = np.random.default_rng(0)
POINTS = {
    (t := cp.Variable(nonneg=True)): 1.5,
    (x := cp.Variable(3)): np.array([0.5, 2.0, 1.25]),
    (y := cp.Variable(3)): np.array([-1.5, 0.25, 1.0]),
    (X := cp.Variable((2, 3))): rng.uniform(0.5, 2, (2, 3)),
    (T := cp.Variable((2, 3, 2))): rng.uniform(0.5, 2, (2, 3, 2)),
    (S := cp.Variable((2, 2), symmetric=True)): np.array([[2.0, 0.5], [0.5, 1.0]]),
    (z := cp.Variable(2, complex=True)): np.array([1 + 2j, -0.5 + 1j]),
    (Z := cp.Variable((2, 2), complex=True)): np.array([[1 + 2j, 3j], [-0.5 + 1j, 2]]),
    (H := cp.Variable((2, 2), hermitian=True)): np.array([[2, 0.5j], [-0.5j, 1]]),
}
A, Q = rng.normal(size=(3, 3)), np.array([[2.0, 1, 0], [1, 2, 1], [0, 1, 2]])
HERMITIAN = np.array([[2, 1 - 1j], [1 + 1j, 3]])
p, P = cp.Parameter(nonneg=True, value=0.3), cp.Parameter((3, 3), value=A)

# Source text, so that a failure names its expression.
EXPRESSIONS = """
X.T; X[::-1, 1:]; X[[1, 0], [2, 2]]; X[np.eye(2, 3) > 0]; T[1, :, None, -1]; x[1]; T[..., 0]
cp.reshape(T, (3, 4), order="C"); cp.reshape(T, (3, 4), order="F"); cp.transpose(T, (1, 2, 0))
cp.hstack([x, 1, y]); cp.vstack([X, x]); cp.concatenate([T, T], axis=1); cp.stack([x, y], axis=1)
cp.broadcast_to(x, (2, 3)); X + x; X + x + t; X / x.value; cp.multiply(T, A[:, :1])
cp.diff(X, axis=1); cp.sum(T, axis=(0, 2)); cp.sum(T, axis=-1, keepdims=True); cp.mean(X, axis=0)
cp.sum(x[:0]) + t; cp.diag(x, 1); cp.diag(X.T @ A[:2], -1); cp.upper_tri(X.T @ A[:2])
cp.vec_to_upper_tri(x); cp.trace(S); cp.trace(T[:, :2]); cp.cumsum(T, axis=1)
cp.cumsum(X, axis=None); cp.cumsum(P, 1) @ x; cp.kron(A[:2], X); cp.kron(X, p * P)
cp.convolve(p * A[0], x); cp.real(x) + cp.imag(x) + cp.conj(y); A @ T; T @ A[:2]; T @ A[0, :2]
x @ rng.normal(size=(2, 3, 4)); cp.einsum("ij,kjl->ikl", A, T)
cp.partial_trace(cp.kron(A[:2, :2], S), (2, 2), 1)
cp.partial_transpose(cp.kron(A[:2, :2], S), (2, 2)); X @ A; x @ A; A[0] @ x; P @ P.T @ x; x @ (-P).T
(p * cp.Constant(sp.csr_array(A))).T @ x; A @ x[[0, 0, 1]]; cp.multiply(sp.csr_array(A[:2]), X)
A.astype("float32") @ x; (A > 0) @ x; sp.eye_array(3, dtype=int) @ x; cp.outer(x, A[0])
cp.vdot(A[:2], X); np.ones((2, 0)) @ x[:0] + t; x**1; x**0 + y; cp.abs(y); cp.pos(y)
cp.maximum(X, y, 1); cp.minimum(X, x); cp.maximum(y, -np.inf); cp.scalene(y, 2, 3)
cp.max(T, axis=(0, 2)); cp.min(T, axis=-1, keepdims=True); cp.ptp(X, axis=1); cp.cummax(X, axis=1)
cp.norm1(X, axis=0); cp.norm_inf(X, axis=1); cp.norm(X, 1); cp.tv(X); cp.mixed_norm(X, 2, 1)
cp.sum_largest(X, 1.5, axis=1); cp.sum_smallest(y, 5); cp.dotsort(y, [2, -1])
cp.dotsort(X, p * P[0]); cp.exp(X); cp.log(X); cp.log1p(x); cp.logistic(y); cp.entr(X); cp.xexp(t)
cp.log_sum_exp(T, axis=1); cp.kl_div(X, x); cp.rel_entr(t, X); cp.huber(y, p)
cp.huber(X - 1, 0.25, t); cp.cvar(y, 0.5); y**2; y**4; y**4.0; x**3; x**1.7; x**2.0001; cp.sqrt(X)
x**-0.3; cp.inv_pos(x); x ** Fraction(1, 3); cp.power(y, 4, approx=False); cp.abs(y) ** 3
(-cp.abs(y)) ** 4; cp.norm(y) ** 2; cp.norm(X, axis=0); cp.pnorm(T, 2, axis=1, keepdims=True)
cp.pnorm(y, 3); cp.pnorm(x, 0.5); cp.harmonic_mean(x); cp.inv_prod(x); cp.std(X, axis=1)
cp.var(X, axis=0); cp.geo_mean(X, axis=1); cp.geo_mean(X, [1, 2, 3, 4, 0, 6])
cp.geo_mean(T, [1, 2, 3, 4], axis=(0, 2)); cp.geo_mean(x, [0, 1, 0]); cp.sum_squares(T, axis=(0, 1))
cp.quad_over_lin(X, t, axis=0, keepdims=True); cp.quad_over_lin(y, p); cp.quad_form(y, Q)
cp.quad_form(2 * y - x, -sp.csr_array(Q)); cp.quad_form(cp.abs(y), Q); cp.quad_form(y[[0, 0, 1]], Q)
cp.quad_form(y, 0 * Q) + t; cp.sqrt(20 - cp.quad_form(y, Q)); cp.lambda_max(S); cp.lambda_min(S)
cp.lambda_sum_largest(S, 1.5); cp.lambda_sum_largest(S, 3)
cp.lambda_max(S + np.array([[0, 1], [1 + 1e-9, 0]])); cp.sigma_max(X); cp.normNuc(X); cp.log_det(S)
cp.tr_inv(S); cp.matrix_frac(X, S); cp.von_neumann_entr(S); cp.perspective(cp.sum_squares(y) + 1, t)
cp.perspective(cp.log(x[0]), t); cp.perspective(y[0] + 2, t); cp.sqrt(t) + cp.sqrt(2)
cp.exp(t) + 2 * cp.exp(p); cp.log(p) + cp.log(t); cp.sqrt(2.25) * x
cp.norm(cp.Constant([3, 4])) * x; cp.norm1(P, axis=0) + x; cp.max(P) * x; p**-2 * x
cp.sum_squares(P) * t; cp.maximum(p, 0.1, cp.abs(-p)) * x; cp.min(P, axis=1, keepdims=True) @ x[:1]
cp.minimum(P, 0) @ x; cp.norm(x[:0]) + cp.sum_squares(x[:0]) + t; cp.prod(P, axis=0) @ x; cp.abs(z)
cp.real(z / (1 + 2j)); cp.imag(HERMITIAN @ cp.conj(z)); cp.norm1(z); cp.sum_squares(Z)
cp.sum_squares(Z, axis=0); cp.quad_over_lin(1j * x, t); cp.quad_form(z, HERMITIAN)
cp.quad_form(z, -HERMITIAN); 1e6 * cp.real((1e-6 + 1j) * t); cp.lambda_max(H); cp.log_det(H)
cp.normNuc(Z); cp.real(cp.trace(HERMITIAN @ H))
"""


def prove(objective, constraints=(), **options):
    return prove_problem(prepare_problem(cp.Problem(objective, list(constraints))), TOL, **options)


def assert_bounds(proof, expected):
    allowance = 1e-9 * max(1, abs(expected))  # for the float `expected`
    assert proof.lower - allowance <= expected <= proof.upper + allowance
    assert proof.gap <= 100 * TOL, proof.notes


@pytest.mark.parametrize("source", EXPRESSIONS.strip().replace("\n", "; ").split("; "))
def test_bounds_contain_the_numpy_value(source):
    for variable, point in POINTS.items():
        variable.value = point
    expression = eval(source)
    weights = np.arange(1.0, expression.size + 1).reshape(expression.shape)
    value = expression.value.toarray() if sp.issparse(expression.value) else expression.value
    total = cp.sum(cp.multiply(weights, expression))
    constraints = [variable == POINTS[variable] for variable in total.variables()]
    sense = cp.Minimize if total.is_convex() else cp.Maximize
    assert_bounds(prove(sense(total), constraints), np.vdot(weights, value))


u, v = cp.Variable(), cp.Variable()
F = Fraction


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (0.1 * (3 * u), F(0.1) * 3),
        (u / 3, F(1, 3)),
        (p * p * p * u, F(0.3) ** 3),
        (np.float32(0.1) * u, F(float(np.float32(0.1)))),
        (cp.sum(cp.kron(p * np.full((1, 1), 0.1), u * np.ones((1, 1)))), F(0.3) * F(0.1)),
        (cp.quad_form(cp.hstack([u, u / 3]), np.diag([0.1, 0.7])), F(0.1) + F(0.7) / 9),
    ],
)
def test_arithmetic_is_not_rounded(expression, expected):
    proof = prove(cp.Minimize(expression), [u == 1])
    assert proof.lower <= expected <= proof.upper
    assert proof.upper == expected


negative = cp.Parameter(nonneg=True, value=-1e-11)  # within CVXPY's tolerance
INDEFINITE = np.diag([1.0, -1.0])


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        (cp.square(nonneg_wrap(cp.abs(u) - 2)), "nonnegative"),
        (cp.abs(nonneg_wrap(cp.abs(u) - 2)), "sign or curvature"),
        (nonneg_wrap(cp.Constant(-1)) * cp.abs(u), "sign or curvature"),
        (cp.abs(cp.trace(cp.psd_wrap(cp.abs(S) - 9))), "sign or curvature"),
        (cp.huber(u, negative), "M is negative"),
        (negative * cp.abs(u), "sign or curvature"),
        (cp.power(cp.Constant(-2), 3) * cp.abs(u), "sign or curvature"),
        (cp.power(cp.abs(u) - 2, 2, approx=False), "nonnegative"),
        ((cp.abs(u) - 2) ** 3, "nonnegative"),
        ((u + cp.exp(1)) ** 3, "nonnegative"),
        (-(u**1.0001), "no exact affine form"),
        (cp.exp(cp.quad_form(S[0], INDEFINITE, assume_PSD=True)), "not proven semidefinite"),
        (-cp.quad_form(cp.minimum(t, 1) * np.ones(2), nsd_wrap(np.eye(2))), "not monotone"),
        (u + cp.sqrt(2), "pass its value"),
        (u - cp.exp(u**0), "constant"),
        (cp.sqrt(2) * u, "irrational"),
        (u - cp.log(-1), "not finite"),
        (u / cp.Constant(0), "divisor is 0"),
        (cp.maximum(u + np.inf - np.inf, 0), "opposite signs"),
        (cp.suppfunc(x, [cp.norm(x) <= 1])(y), "polyhedron"),
        (cp.suppfunc(x, [x >= 1, x <= 0])(y), "contains 0"),
        (cp.quantum_rel_entr(S, np.eye(2)), "quantum_rel_entr"),
    ],
)
def test_unproven_claim_gives_no_bound(expression, reason):
    proof = prove(cp.Minimize(expression), [u == 1])
    assert (proof.lower, proof.upper) == (-math.inf, math.inf)
    assert reason in proof.notes[0]


def test_false_psd_claim_in_the_objective_gives_no_lower_bound():
    w = cp.Variable(2, bounds=[-1, 1])
    assert prove(cp.Minimize(cp.quad_form(w, INDEFINITE, assume_PSD=True))).lower <= -1


def build_attribute_cases():
    C, pattern = np.array([[1.0, 2.0], [4.0, -3.0]]), ([0, 1], [1, 1])
    sparse_bound = sp.coo_array(([1.0, 2.0], pattern), shape=(2, 2))
    for attributes, expected in [
        ({"symmetric": True}, 2),
        ({"diag": True}, 20),
        ({"diag": True, "nonneg": True}, 29),
        ({"sparsity": pattern}, 17),
        ({"sparsity": pattern, "bounds": [-sparse_bound, sparse_bound]}, 19),
        ({"nonpos": True}, 21),
        ({"bounds": [0, None]}, 9),
        ({"bounds": [np.array([[-np.inf, 3], [0, 0]]), np.inf]}, 10),
        ({"bounds": [-p / 0.3, cp.Parameter(value=np.inf)]}, 4),
        ({"PSD": True}, 2 + (1 + math.sqrt(13)) ** 2),
        ({"NSD": True}, 2 + (1 - math.sqrt(13)) ** 2),
        ({"complex": True, "diag": True}, 20),
        ({"complex": True, "symmetric": True}, 2),
        ({"complex": True, "sparsity": pattern}, 17),
        ({"imag": True}, 30),
    ]:
        yield cp.Minimize(cp.sum_squares(cp.Variable((2, 2), **attributes) - C)), [], expected


inner = cp.Problem(cp.Minimize(cp.abs(u - v) + v), [v >= 3])


@pytest.mark.parametrize(
    ("objective", "constraints", "expected"),
    [
        *build_attribute_cases(),
        (cp.Minimize(u + cp.transforms.indicator([u >= 2])), [], 2),
        (cp.Minimize(partial_optimize(inner, opt_vars=[v])), [u == 1], 5),
        (cp.Minimize(cp.geo_mean(cp.hstack([u]))), [u >= 2], 2),
        (cp.Minimize(u), [repeated := u >= 2, repeated, x[:0] >= 1, cp.Constant(1) >= 0], 2),
        (cp.Minimize(shared := cp.exp(u)), [shared <= 9, u >= 1, u <= np.inf], math.e),
        (cp.Minimize(cp.pnorm(y, 2.0001) ** 2), [y == 1], 3 ** (2 / 2.0001)),
        (cp.Minimize(cp.suppfunc(x, [cp.norm1(x) <= 2, x[0] == 0])(y)), [y == [9, -3, 1]], 6),
        (cp.Maximize(u), [u <= cp.sqrt(2)], math.sqrt(2)),
        (cp.Minimize(u), [cp.quad_form(y, -Q) >= -u, y == 1], 10),
    ],
)
def test_bounds_contain_the_closed_form_optimum(objective, constraints, expected):
    assert_bounds(prove(objective, constraints), expected)


@pytest.mark.parametrize("constraint", [u <= -np.inf, u == np.inf, cp.Constant(1) <= 0])
def test_unsatisfiable_constraint_is_infeasible(constraint):
    proof = prove(cp.Minimize(u), [u >= 0, constraint], find_conflict=True)
    assert proof.status == "infeasible"
    assert proof.conflict == [("constraint 1", 0)]


w, W = cp.Variable(2), cp.Variable((2, 3))
ALPHA = np.array([[0.25, 0.5, 0.125], [0.75, 0.5, 0.875]])


@pytest.mark.parametrize(
    "constraint",
    [
        X <= W,
        X == W.T.T + 1,
        cp.NonNeg(X - x),
        cp.Zero(T - 1),
        cp.SOC(u, x),
        cp.SOC(x, X),
        cp.SOC(w, X, axis=1),
        cp.constraints.RSOC(x, y, X),
        cp.constraints.RSOC(w, S[0], X, axis=1),
        cp.ExpCone(X, W, T[..., 0]),
        cp.PowCone3D(X, W, T[..., 0], ALPHA),
        cp.PowCone3D(u, v, x[0], 0.3),
        cp.PowConeND(X, x, ALPHA),
        cp.PowConeND(X.T, x, ALPHA.T, axis=1),
        X[:, :2] >> 0,
        cp.PSD(T[:, :2]),
        Z == HERMITIAN,
        H >> HERMITIAN,
    ],
    ids=lambda constraint: type(constraint).__name__,
)
def test_values_and_multipliers_match_cvxpy(constraint):
    generator = np.random.default_rng(1)
    distances = (cp.sum_squares(a - generator.normal(size=a.shape)) for a in constraint.variables())
    problem = cp.Problem(cp.Minimize(sum(distances)), [constraint])
    proof = prove_problem(problem, TOL)
    problem.solve(cp.CLARABEL)
    assert proof.lower - TOL <= problem.value <= proof.upper + TOL and proof.gap <= TOL
    pairs = [(proof.values[a.name()], a.value) for a in problem.variables()]
    multiplier, expected = proof.multipliers["constraint 0"], constraint.dual_value
    is_cone = isinstance(expected, list)
    pairs += zip(multiplier, expected, strict=True) if is_cone else [(multiplier, expected)]
    for actual, expected in pairs:
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(actual, expected, atol=5e-3)


def test_sparse_matrix_stays_sparse_under_transposes_and_scalar_factors():
    n = 20_000  # a dense copy would take 3 GB
    long, identity = cp.Variable(n), cp.Constant(sp.eye_array(n))
    problem = cp.Problem(cp.Minimize(0), [-(p * identity).T @ long <= 1])
    program = read_exact_problem(problem, read_binary).program
    assert program.A[-1] == {n - 1: read_binary(0.3)}
