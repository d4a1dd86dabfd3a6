"""Convex problems with atoms and cones, as users write them, for `derive`."""

import cvxpy as cp
import numpy as np

from tests.derivation.programs import create_parameter

rng = np.random.default_rng(5)
m, n = 6, 3
A, b = (
    create_parameter("A", (m, n), rng.normal(size=(m, n))),
    create_parameter("b", m, rng.normal(size=m)),
)
X, y = (
    create_parameter("X", (m, n), rng.normal(size=(m, n))),
    create_parameter("y", m, np.tile([1, -1], 3)),
)
G = create_parameter("G", (2, n), rng.uniform(0.5, 2, (2, n)), nonneg=True)
h, c = (
    create_parameter("h", 2, G.value @ [0.2, 0.3, 0.5]),
    create_parameter("c", n, rng.normal(size=n)),
)
q = create_parameter("q", n, np.array([0.5, 0.3, 0.2]), nonneg=True)
lam, C = (
    create_parameter("lambda", (), 0.4, nonneg=True),
    create_parameter("C", (), 1.5, nonneg=True),
)
gamma = create_parameter("gamma", (), 0.7, nonneg=True)
root = rng.normal(size=(n, n))
S = create_parameter("S", (n, n), root @ root.T / n + np.eye(n) / 2, PSD=True)
W = create_parameter("W", (n, n), root + root.T, symmetric=True)
B = create_parameter("B", (m, 2), rng.normal(size=(m, 2)))
M = create_parameter("M", (n, 2), rng.normal(size=(n, 2)))
R = create_parameter("R", (m, n), rng.uniform(0.5, 1.6, (m, n)), nonneg=True)
channel = rng.dirichlet(np.ones(4), n).T
x, w, p = (cp.Variable(n, name=name) for name in "xwp")
t, bias, weights = cp.Variable(name="t"), cp.Variable(name="beta"), cp.Variable(m, name="d")
Theta, F = cp.Variable((n, n), name="Theta", PSD=True), cp.Variable((n, 2), name="F")
Y, N = cp.Variable((n, n), name="Y", symmetric=True), cp.Variable((n, n), name="N")
margin, residual = cp.multiply(y, X @ w + bias), A @ x - b
ridge, loss = cp.sum_squares(w) / 2, cp.sum_squares(residual) / 2
Min, Max = cp.Minimize, cp.Maximize

PROBLEMS = {
    name: cp.Problem(objective, constraints)
    for name, (objective, *constraints) in {
        # Statistics and machine learning
        "hinge svm": (Min(ridge + C * cp.sum(cp.pos(1 - margin))),),
        "squared hinge svm": (Min(ridge + C * cp.sum(cp.square(cp.pos(1 - margin)))),),
        "1-norm svm": (Min(cp.norm1(w) + C * cp.sum_squares(cp.pos(1 - margin))),),
        "support vector regression": (Min(ridge + C * cp.sum(cp.pos(cp.abs(A @ w - b) - gamma))),),
        "lasso": (Min(loss + lam * cp.norm1(x)),),
        "constrained lasso": (Min(loss), cp.norm1(x) <= lam),
        "nonnegative lasso": (Min(loss + lam * cp.norm1(x)), x >= 0),
        "square-root lasso": (Min(cp.norm(residual) + lam * cp.norm1(x)),),
        "elastic net": (Min(loss + lam * cp.norm1(x) + gamma * cp.sum_squares(x)),),
        "fused lasso": (Min(cp.sum_squares(weights - b) / 2 + lam * cp.tv(weights)),),
        "group lasso": (Min(cp.sum_squares(A @ F - B) / 2 + lam * cp.sum(cp.norm(F, 2, axis=1))),),
        "basis pursuit": (Min(cp.norm1(x)), G @ x == h),
        "dantzig selector": (Min(cp.norm1(x)), cp.norm_inf(A.T @ residual) <= lam),
        "chebyshev approximation": (Min(cp.norm_inf(residual)),),
        "3-norm regression": (Min(cp.norm(residual, 3)),),
        "huber regression": (Min(cp.sum(cp.huber(residual, 0.5))),),
        "quantile regression": (Min(cp.sum(cp.maximum(0.3 * residual, -0.7 * residual))),),
        "logistic regression": (Min(cp.sum(cp.logistic(-margin)) + lam * ridge),),
        "sparse logistic regression": (Min(cp.sum(cp.logistic(-margin)) / m + cp.norm1(w) / 50),),
        "softmax regression": (
            Min(cp.sum(cp.log_sum_exp(A @ F, axis=1)) - cp.trace(B.T @ A @ F) + cp.sum_squares(F)),
        ),
        "poisson regression": (
            Min(cp.sum(cp.exp(A @ x)) - np.arange(m) @ A @ x + cp.sum_squares(x)),
        ),
        "boosting": (Min(cp.log_sum_exp(-cp.multiply(y, X @ w))), cp.norm1(w) <= 1),
        "graphical lasso": (Min(-cp.log_det(Theta) + cp.trace(S @ Theta) + lam * cp.norm1(Theta)),),
        "matrix denoising": (Min(cp.norm(F - M, "fro") ** 2 / 2 + lam * cp.normNuc(F)),),
        "matrix completion": (Min(cp.normNuc(F)), F[0, 1] == 1, F[2, 0] == 2, F[1] == h),
        "experiment design": (
            Max(cp.log_det(A.T @ cp.diag(weights) @ A)),
            cp.sum(weights) == 1,
            weights >= 0,
        ),
        "norm inside a hinge": (Min(C * cp.pos(cp.norm(residual) - lam) + cp.sum_squares(x)),),
        # Finance
        "risk-limited portfolio": (Max(c @ w), cp.quad_form(w, S) <= 2, cp.sum(w) == 1, w >= 0),
        "transaction costs": (
            Max(c @ w - gamma * cp.quad_form(w, S) - lam * cp.sum(cp.power(cp.abs(w - q), 1.5))),
            cp.sum(w) == 1,
            w[0] + w[1] <= 0.3,
        ),
        "kelly betting": (Max(cp.sum(cp.log(R @ w))), cp.sum(w) == 1, w >= 0),
        "expected shortfall": (Min(cp.sum_largest(-R @ w, 2) / 2), cp.sum(w) == 1, w >= 0),
        "worst-case return": (Max(cp.min(R @ w)), cp.sum(w) == 1, w >= 0),
        "power utility": (Max(q @ cp.sqrt(x)), G @ x <= h),
        "quadratic over linear": (Min(cp.quad_over_lin(residual, t) + t),),
        # Information theory
        "maximum entropy": (Max(cp.sum(cp.entr(p))), G[0] @ p == h[0], cp.sum(p) == 1, p >= 0),
        "relative entropy": (Min(cp.sum(cp.rel_entr(p, q))), G @ p <= h, cp.sum(p) == 1),
        "entropy ball": (Max(c @ p), cp.sum(cp.kl_div(p, q)) <= 0.1, cp.sum(p) == 1),
        "water filling": (Max(cp.sum(cp.log(q + p))), cp.sum(p) == 1, p >= 0),
        "channel capacity": (
            Max(np.sum(channel * np.log(channel), axis=0) @ p + cp.sum(cp.entr(channel @ p))),
            cp.sum(p) == 1,
            p >= 0,
        ),
        "entropic transport": (
            Min(cp.sum(cp.multiply(M, F)) - gamma * cp.sum(cp.entr(F))),
            cp.sum(F, axis=1) == q,
            cp.sum(F, axis=0) == 0.5,
        ),
        # Geometry and combinatorial relaxations
        "max-cut": (Max(cp.trace(W @ Y)), cp.diag(Y) == 1, Y >> 0),
        "lovasz theta": (Max(cp.sum(Theta)), cp.trace(Theta) == 1, Theta[0, 1] == 0),
        "eigenvalue bound": (Min(cp.lambda_max(W + cp.diag(x))), cp.sum(x) == 0),
        "matrix inequality": (Min(q @ x), cp.diag(x) + W >> 0),
        "unsymmetric inequality": (Min(cp.sum_squares(N - root)), N >> 0),
        "unsymmetric eigenvalue": (Min(cp.lambda_max(N) + cp.sum_squares(N - root)),),
        "nearest correlation matrix": (Min(cp.norm(Theta - W, "fro")), cp.diag(Theta) == 1),
        "spectral norm": (Min(cp.sigma_max(A @ F - B)),),
        "second-order cone": (Min(c @ x), cp.SOC(q @ x + 4, residual)),
        "cone for each column": (Min(cp.sum(cp.norm(F - M, 2, axis=0))), cp.SOC(h / 9, F)),
        "ellipsoid": (Min(c @ x), cp.sum_squares(residual) <= 9),
        "analytic centre": (Min(-cp.sum(cp.log(1 - A @ x)) - cp.sum(cp.log1p(A @ x))),),
        "geometric program": (
            Min(cp.log_sum_exp(residual)),
            cp.log_sum_exp(G @ x - h) <= 0,
            x >= -3,
        ),
        "log-determinant constraint": (Min(cp.trace(S @ Y)), cp.log_det(Y) >= 0),
    }.items()
}


def create_random_problem(seed):
    """A bounded problem with a strictly feasible origin, composed at random by the DCP rules."""
    rng = np.random.default_rng(seed)
    n = int(rng.choice([1, 2, 3]))
    variables = [
        cp.Variable(n),
        cp.Variable((n, 2)),
        cp.Variable((2, 2), symmetric=True),
        cp.Variable(),
    ]

    def choose(options):
        return options[rng.integers(len(options))]

    def draw_weights(shape):
        value = rng.uniform(0.5, 1.5, shape).round(1)
        return choose([value, cp.Parameter(shape, value=value, nonneg=True)])

    def draw_affine():
        e = choose(variables)
        operations = [lambda e: e, lambda e: variables[-1] - e, lambda e: e - draw_weights(e.shape)]
        if e.ndim:
            operations += [
                lambda e: e.T,
                lambda e: e[-1],
                lambda e: draw_weights((2, e.shape[0])) @ e,
            ]
        return choose(operations)(e)

    def reduce_axis(atom):
        return lambda e: atom(e, axis=choose([None, *range(e.ndim)]) if e.ndim == 2 else None)

    increasing = [cp.pos, cp.logistic, lambda e: cp.exp(e / 4), lambda e: cp.pos(e) ** 2]
    increasing += [
        lambda e: cp.maximum(e, variables[-1] + np.zeros(e.shape), 0.3),
        lambda e: cp.norm(cp.vec(cp.pos(e), "F")),
    ]
    increasing += [reduce_axis(cp.max), reduce_axis(cp.log_sum_exp), lambda e: -cp.log(40 - e)]
    increasing += [
        lambda e: cp.inv_pos(40 - e),
        lambda e: -cp.sqrt(40 - e),
        lambda e: -cp.minimum(1, -e),
    ]
    others = [cp.abs, cp.square, cp.huber, lambda e: cp.abs(e) ** 1.5, lambda e: -cp.entr(e + 2)]
    others += [reduce_axis(cp.norm1), reduce_axis(cp.norm_inf), cp.sum_squares]
    others += [lambda e: cp.kl_div(e + 2, draw_weights(e.shape)), lambda e: cp.rel_entr(1, e + 2)]

    def draw_convex():
        e = choose(increasing + others)(draw_affine())
        e = choose(increasing)(e - 1) if rng.integers(2) else e
        return cp.multiply(draw_weights(e.shape), e) if rng.integers(2) else e

    objective = cp.sum(draw_convex()) + cp.sum(draw_convex()) + cp.sum(draw_affine())
    for variable in variables:
        variable.value = np.zeros(variable.shape)
    bounded = draw_convex()
    constraints = [bounded <= bounded.value + 0.2, *(cp.abs(v) <= 1 for v in variables)]
    constraints += [variables[2] + np.eye(2) / 2 >> 0][: rng.integers(2)]
    return cp.Problem(Min(objective) if rng.integers(2) else Max(-objective), constraints)
