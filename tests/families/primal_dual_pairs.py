"""Primal-dual pairs as a user writes them, under changes of units that preserve the verdict."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np


def build_lp(variable, A, b, c, is_wrong=None):
    if is_wrong is None:
        x = variable(len(c))
        return cp.Minimize(c @ x), [A @ x >= b, x >= 0]
    u = variable(len(b))
    return cp.Maximize(b @ u), [A.T @ u <= c * (1.01 if is_wrong else 1), u >= 0]


def build_variance(variable, S, is_wrong=None):
    if is_wrong is None:
        x = variable(len(S))
        return cp.Minimize(cp.quad_form(x, S)), [cp.sum(x) == 1]
    v = variable(1)[0]
    return cp.Maximize(v - np.linalg.inv(S).sum() * v**2 / (2 if is_wrong else 4)), []


def build_lasso(variable, A, b, lam, is_wrong=None):
    if is_wrong is None:
        x = variable(A.shape[1])
        return cp.Minimize(cp.sum_squares(A @ x - b) / 2 + lam * cp.norm1(x)), []
    u, norm = variable(len(b)), cp.norm1 if is_wrong else cp.norm_inf
    return cp.Maximize(b @ u - cp.sum_squares(u) / 2), [norm(A.T @ u) <= lam]


def build_entropy(variable, A, b, is_wrong=None):
    if is_wrong is None:
        x = variable(A.shape[1])
        return cp.Maximize(cp.sum(cp.entr(x))), [A @ x == b]
    u = variable(len(b))
    return cp.Minimize(b @ u + cp.sum(cp.exp(-A.T @ u - (0 if is_wrong else 1)))), []


def build_projection(variable, A, b, is_wrong=None):
    """The squared distance from b to the cone of A's columns."""
    if is_wrong is None:
        x = variable(A.shape[1])
        return cp.Minimize(cp.sum_squares(A @ x - b)), [x >= 0]
    u = variable(len(b))
    return cp.Maximize(b @ u - cp.sum_squares(u) / 4), [A.T @ u <= (0.1 if is_wrong else 0)]


def build_eigenvalue(variable, S, is_wrong=None):
    if is_wrong is None:
        t = variable(1)[0]
        return cp.Minimize(t), [t * np.eye(len(S)) >> S]
    Z = cp.Variable(S.shape, PSD=True)
    return cp.Maximize(cp.trace(S @ Z)), [cp.trace(Z) == (2 if is_wrong else 1)]


def generate_lp(rng):
    return {"A": rng.uniform(0.1, 2, (4, 6)), "b": rng.uniform(1, 2, 4), "c": rng.uniform(1, 2, 6)}


def generate_lasso(rng):
    return {"A": rng.normal(size=(8, 5)), "b": rng.normal(size=8), "lam": rng.uniform(0.1, 2)}


def generate_covariance(rng, volatility=1):
    return {"S": np.cov(volatility * rng.normal(size=(4, 50)))}


def generate_attainable_target(rng):
    A = rng.uniform(0.1, 1, (3, 5))
    return {"A": A, "b": A @ rng.uniform(0.1, 1, 5)}


FAMILIES = {
    "lp": (build_lp, generate_lp),
    "variance": (build_variance, generate_covariance),
    "lasso": (build_lasso, generate_lasso),
    "entropy": (build_entropy, generate_attainable_target),
    "zero optimum": (build_projection, generate_attainable_target),
    "eigenvalue": (build_eigenvalue, generate_covariance),
}


@dataclass(frozen=True)
class Transformation:
    """Multiplies the optimal value by `objective_factor`, and otherwise preserves it."""

    shift: float = 0
    variable_factor: float = 1
    row_factor: float = 1
    objective_factor: float = 1
    unrelated_value: float = 0

    def create_variable(self, size):
        return self.variable_factor * (cp.Variable(size) - self.shift)

    def transform_builder(self, build, **keywords):
        def build_problem(**data):
            objective, constraints = build(self.create_variable, **data, **keywords)
            expression = objective.expr
            if constraints:
                first = constraints[0]
                constraints[0] = type(first)(*(self.row_factor * side for side in first.args))
            if self.unrelated_value:
                z = cp.Variable()
                penalty = cp.square(z - self.unrelated_value)
                expression += penalty if isinstance(objective, cp.Minimize) else -penalty
                constraints.append(z <= 2 * self.unrelated_value)
            return cp.Problem(type(objective)(self.objective_factor * expression), constraints)

        return build_problem


TRANSFORMATIONS = [
    Transformation(),
    Transformation(shift=1e4),
    Transformation(unrelated_value=1e6),
    *(
        Transformation(**{name: factor})
        for name in ("variable_factor", "row_factor", "objective_factor")
        for factor in (1e-6, 1e6)
    ),
]
