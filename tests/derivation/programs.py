"""Linear and quadratic programs as users write them, for `derive`."""

import cvxpy as cp
import numpy as np

data_rng = np.random.default_rng(3)


def create_parameter(name, shape=(), value=None, **attributes):
    value = data_rng.uniform(0.5, 2, shape) if value is None else value
    return cp.Parameter(shape, name=name, value=value, **attributes)


A, b, c = create_parameter("A", (3, 4)), create_parameter("b", 3), create_parameter("c", 4)
root = data_rng.normal(size=(4, 4))
P = create_parameter("P", (4, 4), root @ root.T + np.eye(4), PSD=True)
singular_Q = create_parameter("Q", (4, 4), root[:, :2] @ root[:, :2].T, PSD=True)
gamma = create_parameter("gamma", nonneg=True)
X, y = (
    create_parameter("X", (6, 4), data_rng.normal(size=(6, 4))),
    create_parameter("y", 6, np.tile([1, -1], 3)),
)
x, u, v = cp.Variable(4, name="x"), cp.Variable(name="u"), cp.Variable(name="v")
z, xi = cp.Variable(4, name="z", nonneg=True), cp.Variable(6, name="xi")
F, long_x = cp.Variable((3, 4), name="F"), cp.Variable(12, name="x")
Min, Max = cp.Minimize, cp.Maximize
margin = (cp.multiply(y, X @ x + u) >= 1 - xi).set_label("alpha")

PROGRAMS = {
    name: cp.Problem(objective, constraints)
    for name, (objective, *constraints) in {
        "standard lp": (Min(c @ x), A @ x == A.value @ np.ones(4), x >= 0),
        "packing lp": (Max(c @ z), A @ z <= b),
        "scalar lp": (Max(3 * u + 2.5 * v + 1), u + v <= 4, u + 3 * v <= 6, u >= 0, v >= 0),
        "indexed": (
            Min(2 * x[0] + x[1] + cp.sum(x[2:])),
            x[0] + x[3] >= b[0],
            x[1] >= 0.37,
            x >= 0,
        ),
        "arrays": (Min(c.value @ x), A.value @ x >= 1, cp.NonNeg(x), cp.sum(x) <= 9),
        "qp": (Min(cp.quad_form(x, P) / 2 + c @ x), A @ x <= b),
        "singular qp": (Min(cp.quad_form(x, singular_Q) / 2 + c @ x), x >= -1, x <= 1),
        "concave qp": (Max(c @ x - gamma * cp.quad_form(x, P)), cp.sum(x) == 1),
        "least norm": (Min(cp.sum_squares(x)), A @ x == b),
        "ridge": (Min(cp.sum_squares(xi) + gamma * cp.norm(x) ** 2), X @ x - y == xi),
        "least squares": (Min(cp.sum_squares(X @ z - y)),),
        "weighted squares": (Min(cp.sum(cp.multiply(c.value, cp.square(x - 1)))), A @ x <= b),
        "scalar qp": (Min((u - 1) ** 2 + 2 * v**2), u + v >= 3),
        "coupled": (Min((u - v) ** 2 + u**2), u + 2 * v == 3),
        "ball": (Min(c @ x + cp.sum_squares(x)), cp.sum_squares(x) <= 0.1),
        "squared hinge": (Min(cp.sum_squares(x) / 2 + gamma * cp.sum_squares(xi)), margin),
        "transport": (Min(cp.sum(cp.multiply(A, F))), F.sum(axis=0) == 3, F.T.sum(0) == 4, F >= 0),
        "differences": (
            Min(cp.sum_squares(long_x)),
            cp.diff(long_x) >= 1,
            long_x[0] == cp.sqrt(gamma),
        ),
        "trace": (Min(cp.sum_squares(F) + cp.trace(A.T @ F)), cp.hstack([F[0], 1]) >= 0),
    }.items()
}


def create_random_program(seed):
    """A bounded LP or QP with a feasible origin, composed at random from affine atoms."""
    rng = np.random.default_rng(seed)
    n = int(rng.choice([1, 2, 3]))
    x, W = cp.Variable(n, name="x"), cp.Variable((n, int(rng.choice([1, 2, n]))), name="W")
    t = cp.Variable(name="t", nonneg=bool(rng.integers(2)))

    def draw_data(*shape):
        value = rng.uniform(0.5, 2, shape).round(1)
        return cp.Parameter(shape, value=value, nonneg=True) if rng.integers(2) else value

    def draw_affine():
        e = [x, W, t][rng.integers(3)]
        for _ in range(rng.integers(3)):
            operations = [
                lambda e: -e + t,
                lambda e: cp.multiply(draw_data(*e.shape), e),
                lambda e: e / draw_data(),
            ]
            if e.ndim:
                operations += [
                    cp.sum,
                    lambda e: e.T,
                    lambda e: e[0],
                    lambda e: cp.cumsum(e, axis=0),
                ]
                operations += [
                    lambda e: draw_data(2, e.shape[0]) @ e,
                    lambda e: e @ draw_data(e.shape[-1]),
                ]
                operations += [
                    lambda e: cp.sum(e, axis=-1, keepdims=True),
                    lambda e: cp.vec(e, order="C"),
                ]
            e = operations[rng.integers(len(operations))](e)
        return e

    objective = sum(cp.sum(draw_affine()) for _ in range(2))
    for _ in range(rng.integers(3)):
        objective += (
            draw_data() * cp.sum_squares(draw_affine() - 1)
            if rng.integers(2)
            else cp.sum(draw_affine() ** 2)
        )
    constraints = [c for v in (x, W, t) for c in (v <= 2, v >= -3)]
    constraints += [draw_affine() <= 0.5, draw_affine() == 0][: rng.integers(3)]
    return cp.Problem(Min(objective) if rng.integers(2) else Max(-objective), constraints)
