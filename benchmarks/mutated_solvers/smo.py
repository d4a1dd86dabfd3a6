"""A correct soft-margin SMO, with second-order selection, shrinking and a cache of kernel rows.

It maximises yᵀβ − ½βᵀKβ over lo ≤ β ≤ hi with Σβ = 0, where β = yα and e = y − Kβ.
"""

import numpy as np

from formulations import RBF, Polynomial

TOLERANCE = 1e-4
MIN_CURVATURE = 1e-12
MAX_STEPS = 1_000_000
SHRINK_PERIOD = 100
CACHE_ROWS = 128
FEATURE_BLOCK = 16


def compute_inner_products(X, z):
    blocked_count = len(z) - len(z) % FEATURE_BLOCK
    total = X[:, blocked_count:] @ z[blocked_count:]
    for start in range(0, blocked_count, FEATURE_BLOCK):
        total += X[:, start : start + FEATURE_BLOCK] @ z[start : start + FEATURE_BLOCK]
    return total


def evaluate_kernel(kernel, products, left_norms, right_norms):
    if isinstance(kernel, RBF):
        return np.exp(-kernel.gamma * np.maximum(left_norms + right_norms - 2 * products, 0))
    if isinstance(kernel, Polynomial):
        return (kernel.gamma * products + kernel.coef0) ** kernel.degree
    return products


class KernelRows:
    """A direct-mapped cache of the rows of K."""

    def __init__(self, X, kernel):
        self.X, self.kernel, self.norms = X, kernel, (X * X).sum(axis=1)
        self.diagonal = evaluate_kernel(kernel, self.norms, self.norms, self.norms)
        self.slots = {}

    def compute_row(self, z):
        return evaluate_kernel(self.kernel, compute_inner_products(self.X, z), self.norms, z @ z)

    def get_row(self, i):
        slot = i % CACHE_ROWS
        if slot not in self.slots or self.slots[slot][0] != i:
            self.slots[slot] = i, self.compute_row(self.X[i])
        return self.slots[slot][1]


def run_smo(rows, y, lo, hi):
    beta, e = np.zeros(len(y)), y.copy()
    is_active = np.ones(len(y), dtype=bool)
    for step in range(1, MAX_STEPS):
        rising = np.where(is_active & (beta < hi), e, -np.inf)
        falling = np.where(is_active & (beta > lo), e, np.inf)
        i, lowest = rising.argmax(), falling.min()
        if rising[i] - lowest < TOLERANCE:
            if is_active.all():
                break
            is_active[:] = True
            continue
        if step % SHRINK_PERIOD == 0:
            is_active &= ~((beta == lo) & (e < lowest) | (beta == hi) & (e > rising[i]))
        row_i = rows.get_row(i)
        curvatures = np.maximum(rows.diagonal[i] + rows.diagonal - 2 * row_i, MIN_CURVATURE)
        violations = np.maximum(e[i] - falling, 0)
        j = (violations**2 / curvatures).argmax()
        capacity_i, capacity_j = hi[i] - beta[i], beta[j] - lo[j]
        size = min(violations[j] / curvatures[j], capacity_i, capacity_j)
        beta[i] = hi[i] if size == capacity_i else beta[i] + size
        beta[j] = lo[j] if size == capacity_j else beta[j] - size
        e -= size * (row_i - rows.get_row(j))
    return beta, e


def compute_intercept(beta, e, lo, hi):
    is_free = (beta > lo) & (beta < hi)
    if is_free.any():
        return e[is_free].mean()
    return (e[beta < hi].max() + e[beta > lo].min()) / 2


class Solver:
    """It keeps its cache for a refit on the same X with the same kernel."""

    rows = None

    def __call__(self, model):
        X, y, rows = model.X, model.y, self.rows
        if rows is None or rows.kernel != model.kernel or not np.array_equal(rows.X, X):
            rows = self.rows = KernelRows(X, model.kernel)
        costs = model.C * model.weights
        lo, hi = np.where(y < 0, -costs, 0), np.where(y > 0, costs, 0)
        beta, e = run_smo(rows, y, lo, hi)
        b = compute_intercept(beta, e, lo, hi)

        def evaluate_decision_function(Z):
            return np.array([rows.compute_row(z) @ beta for z in Z]) + b

        return {"alpha": y * beta, "b": b, "decision_function": evaluate_decision_function}
