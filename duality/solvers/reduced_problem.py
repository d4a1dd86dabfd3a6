"""For CVXPY at large n: the standard form on the rows near the margin, with the others fixed."""

import cvxpy as cp
import numpy as np
from scipy.linalg import lapack

from duality.solvers.iterate import build_hessian, compute_gradient
from formulations.arrays import Array
from formulations.conventions import named
from formulations.standard import StandardForm


class ReducedProblem:
    """β is fixed at `beta` outside `rows`. The fixed part adds a constant and shifts t and Δ."""

    def __init__(self, form: StandardForm, beta: Array, rows: Array) -> None:
        self.form, self.rows, box = form, rows, form.box
        self.variables = variables = np.flatnonzero(np.isin(box.row, rows) & (box.width > 0))
        self.fixed_beta = beta.copy()
        self.fixed_beta[variables] = 0
        g = compute_gradient(form, self.fixed_beta)
        self.constant, self.t = self.fixed_beta @ (box.t + g) / 2, g[variables]
        equality_indices, self.A = form.equalities.build_matrix(variables)
        self.delta = -form.equalities.compute_imbalance(self.fixed_beta)[equality_indices]
        K = form.space.compute_block(box.row[variables], box.row[variables])
        L, order, rank, _ = lapack.dpstrf(build_hessian(form, variables, K), lower=True)
        self.Phi = np.tril(L[:, :rank])[np.argsort(order)] if rank else np.zeros((len(L), 1))
        self.sign, self.width = box.sign[variables], box.width[variables]

    def primal(self) -> cp.Problem:
        w, xi = cp.Variable(self.Phi.shape[1], name="w"), cp.Variable(len(self.t), name="xi")
        objective, e = self.constant + cp.sum_squares(w) / 2, self.t - self.Phi @ w
        if len(self.A):
            b = cp.Variable(len(self.A), name="b")
            objective, e = objective + self.delta @ b, e - self.A.T @ b
        has_slack = np.isfinite(self.width)
        return cp.Problem(
            cp.Minimize(self.form.scale * (objective + np.where(has_slack, self.width, 0) @ xi)),
            named(margin=cp.multiply(self.sign, e) <= cp.multiply(has_slack, xi), slack=xi >= 0),
        )

    def dual(self) -> cp.Problem:
        alpha = cp.Variable(len(self.t), name="alpha")
        beta, bounded = cp.multiply(self.sign, alpha), np.flatnonzero(np.isfinite(self.width))
        objective = self.constant + self.t @ beta - cp.sum_squares(self.Phi.T @ beta) / 2
        return cp.Problem(
            cp.Maximize(self.form.scale * objective),
            named(
                balance=self.A @ beta == self.delta if len(self.A) else None,
                nonnegative=alpha >= 0,
                box=alpha[bounded] <= self.width[bounded] if len(bounded) else None,
            ),
        )

    def expand_multipliers(self, alpha: Array) -> Array:
        """The β of the whole problem, from the reduced problem's `alpha`."""
        beta = self.fixed_beta.copy()
        beta[self.variables] = self.sign * alpha
        return beta
