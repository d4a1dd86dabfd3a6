"""Families of a user's own, and solvers for them that do not use `duality`."""

import clarabel
import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog


def ridge(A, b, lam):
    x = cp.Variable(A.shape[1], name="x")
    return cp.Problem(cp.Minimize(cp.sum_squares(A @ x - b) + lam * cp.sum_squares(x)))


def generate_ridge(rng):
    m, n = rng.integers(4, 12), rng.integers(2, 4)
    return {"A": rng.normal(size=(m, n)), "b": rng.normal(size=m), "lam": rng.uniform(1, 5)}


def solve_ridge(A, b, lam):
    return {"x": np.linalg.solve(A.T @ A + lam * np.eye(A.shape[1]), A.T @ b)}


def projection(target, limit):
    x = cp.Variable(len(target), name="x")
    constraints = [(cp.sum(x) <= limit).set_label("budget"), (x >= 0).set_label("sign")]
    return cp.Problem(cp.Minimize(cp.sum_squares(x - target)), constraints)


def generate_projection(rng):
    return {"target": rng.normal(1, 1.5, rng.integers(3, 7)), "limit": rng.uniform(2, 4)}


def solve_projection(target, limit):
    sums = np.cumsum(np.sort(target)[::-1])
    shift = max(0, ((sums - limit) / np.arange(1, len(target) + 1)).max())
    x = np.maximum(target - shift, 0)
    return {"x": x, "budget": 2 * shift, "sign": 2 * (x - target + shift)}


def solve_lp(c, G, h, A, b):
    return linprog(c, G, h, A, b, bounds=(None, None))


def solve_qp(P, q, G, h, A, b):
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    cones = [clarabel.NonnegativeConeT(len(h)), clarabel.ZeroConeT(len(b))]
    matrices = sp.csc_matrix(np.triu(P)), sp.csc_matrix(np.r_[G, A])
    result = clarabel.DefaultSolver(
        matrices[0], q, matrices[1], np.r_[h, b], cones, settings
    ).solve()
    z, nu = np.split(np.array(result.z), [len(h)])
    return {"x": result.x, "inequality": z, "equality": nu, "status": result.status}
