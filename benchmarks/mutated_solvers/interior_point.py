"""A correct ε-SVR solver: a primal-dual interior-point method on a Gram matrix built in blocks.

It minimises ½βᵀKβ − yᵀβ + εΣa over 0 ≤ a ≤ u with Σβ = 0, where a = (α, α*) and β = α − α*.
The multipliers of the two bounds are `lower` and `upper`, and that of the equality is b.
"""

import numpy as np

from formulations import RBF, Polynomial

TOLERANCE = 1e-8
MAX_STEPS = 100
CENTRING = 0.1
BOUNDARY_FRACTION = 0.99
SUPPORT_THRESHOLD = 1e-9  # relative to the largest coefficient
ROW_BLOCK = 64


def compute_gram(kernel, Z, X):
    if isinstance(kernel, RBF):
        centre = X.mean(axis=0)
        Z, X = Z - centre, X - centre
    K = np.zeros((len(Z), len(X)))
    for start in range(0, len(Z), ROW_BLOCK):
        stop = min(start + ROW_BLOCK, len(Z))
        K[start:stop] = Z[start:stop] @ X.T
    if isinstance(kernel, RBF):
        return np.exp(kernel.gamma * (2 * K - (Z**2).sum(axis=1)[:, None] - (X**2).sum(axis=1)))
    if isinstance(kernel, Polynomial):
        return (kernel.gamma * K + kernel.coef0) ** kernel.degree
    return K


def solve_newton_system(K, barrier, residual, imbalance):
    """The steps in a and b, from a system in β and b alone."""
    n, sign = len(K), np.array([[1], [-1]])
    compliance = (1 / barrier).sum(axis=0)
    system = np.ones((n + 1, n + 1))
    system[:n, :n] = K + np.diag(1 / compliance)
    system[n, n] = 0
    target = (sign * residual / barrier).sum(axis=0) / compliance
    step = np.linalg.solve(system, np.append(target, -imbalance))
    common = residual.sum(axis=0) / barrier.sum(axis=0)
    return common + sign * step[:n] * barrier[::-1] / barrier.sum(axis=0), step[n]


def run_interior_point(K, y, epsilon, u):
    a, b = np.array([u, u]) / 2, y.mean()
    lower = upper = np.full(a.shape, np.abs(y - b).mean() + 1)
    for _ in range(MAX_STEPS):
        beta, capacity = a[0] - a[1], u - a
        error = K @ beta + b - y
        gradient = np.array([epsilon + error, epsilon - error])
        gap = (a * lower + capacity * upper).sum()
        value = beta @ K @ beta / 2 + u @ np.maximum(np.abs(error) - epsilon, 0)
        if gap < TOLERANCE * value:
            break
        mu = CENTRING * gap / (2 * a.size)
        barrier, residual = lower / a + upper / capacity, mu / a - mu / capacity - gradient
        a_step, b_step = solve_newton_system(K, barrier, residual, beta.sum())
        lower_step = (mu - lower * a_step) / a - lower
        upper_step = (mu + upper * a_step) / capacity - upper
        rates = [-a_step / a, a_step / capacity, -lower_step / lower, -upper_step / upper]
        size = BOUNDARY_FRACTION / max(np.max(rates), BOUNDARY_FRACTION)
        a, b = a + size * a_step, b + size * b_step
        lower, upper = lower + size * lower_step, upper + size * upper_step
    return a[0] - a[1], b


class Solver:
    """It keeps K for a refit on the same X with the same kernel."""

    key = None

    def __call__(self, model):
        X, kernel, u = model.X, model.kernel, model.C * model.weights
        key = X.shape, X.tobytes(), kernel
        if key != self.key:
            self.key, self.K = key, compute_gram(kernel, X, X)
        rows, coef = np.flatnonzero(u > 0), np.zeros(len(X))
        K = self.K[np.ix_(rows, rows)]
        coef[rows], b = run_interior_point(K, model.y[rows], model.epsilon, u[rows])
        coef[np.abs(coef) < SUPPORT_THRESHOLD * np.abs(coef).max()] = 0
        support = np.flatnonzero(coef)

        def predict_targets(Z):
            return compute_gram(kernel, Z, X[support]) @ coef[support] + b

        return {"coef": coef, "b": b, "predict": predict_targets}
