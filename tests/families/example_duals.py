"""Duals as a user writes them. They are correct by default, and keywords inject errors."""

import operator

import cvxpy as cp
import numpy as np


def select_constraints(omit, **constraints):
    return [constraint for name, constraint in constraints.items() if name not in omit]


def build_margin_dual(model, omit=(), quadratic=0.5, linear=1, C=None, balance_labels=None):
    """The soft-margin dual, or with `omit=["box"]` the hard-margin dual."""
    alpha = cp.Variable(model.rows)
    Q = model.gram() * (1 if "labels" in omit else np.outer(model.y, model.y))
    y = model.y if balance_labels is None else balance_labels
    constraints = select_constraints(omit, balance=y @ alpha == 0, nonnegative=alpha >= 0)
    if "box" not in omit:
        constraints.append(alpha <= (C or model.C))
    objective = linear * cp.sum(alpha) - quadratic * cp.quad_form(alpha, Q)
    return cp.Problem(cp.Maximize(objective), constraints)


def build_one_class_dual(model, quadratic=0.5, total=1, bound=None):
    alpha = cp.Variable(model.rows, nonneg=True)
    constraints = [cp.sum(alpha) == total, alpha <= (bound or 1 / (model.nu * model.rows))]
    return cp.Problem(cp.Maximize(-quadratic * cp.quad_form(alpha, model.gram())), constraints)


def build_svdd_dual(model, omit=(), quadratic=1, linear=1):
    alpha, K = cp.Variable(model.rows, nonneg=True), model.gram()
    objective = linear * np.diag(K) @ alpha - quadratic * cp.quad_form(alpha, K)
    constraints = select_constraints(omit, balance=cp.sum(alpha) == 1, box=alpha <= model.C)
    return cp.Problem(cp.Maximize(objective), constraints)


def build_svr_dual(model, omit=(), epsilon_factor=1, star_sign=1):
    alpha, alpha_star = (cp.Variable(model.rows, nonneg=True) for _ in range(2))
    beta, total = alpha - alpha_star, cp.sum(alpha + star_sign * alpha_star)
    objective = model.y @ beta - epsilon_factor * model.epsilon * total
    constraints = select_constraints(
        omit, box=alpha <= model.C, box_star=alpha_star <= model.C, balance=cp.sum(beta) == 0
    )
    return cp.Problem(cp.Maximize(objective - cp.quad_form(beta, model.gram()) / 2), constraints)


def build_multiclass_dual(model, omit=()):
    T = cp.Variable(model.Y.shape)
    constraints = select_constraints(
        omit, box=model.C * model.Y >= T, balance=T.sum(axis=0) == 0, rows=T.sum(axis=1) == 0
    )
    objective = cp.trace(model.Y.T @ T) - cp.sum_squares(model.X.T @ T) / 2
    return cp.Problem(cp.Maximize(objective), constraints)


def build_nu_svc_dual(model, relation=operator.eq, bound=None):
    alpha = cp.Variable(model.rows, bounds=[0, bound or 1 / model.rows])
    objective = -cp.sum_squares(model.X.T @ cp.multiply(model.y, alpha)) / 2
    constraints = [model.y @ alpha == 0, relation(cp.sum(alpha), model.nu)]
    return cp.Problem(cp.Maximize(objective), constraints)


def negate_problem(problem):
    return cp.Problem(cp.Minimize(-problem.objective.expr), problem.constraints)


def build_signed_dual(model):
    beta = cp.Variable(model.rows, name="beta")
    constraints = [cp.sum(beta) == 0, cp.multiply(model.y, beta) >= 0, cp.abs(beta) <= model.C]
    objective = model.y @ beta - cp.sum_squares(model.X.T @ beta) / 2
    return cp.Problem(cp.Maximize(objective), constraints)


def build_dual_with_mu_and_w(model):
    X, y = model.X, model.y
    alpha, mu, w = cp.Variable(model.rows), cp.Variable(model.rows), cp.Variable(X.shape[1])
    stationarity = [w == X.T @ cp.multiply(y, alpha), y @ alpha == 0, alpha + mu == model.C]
    objective = cp.Maximize(cp.sum(alpha) - cp.sum_squares(w) / 2)
    return cp.Problem(objective, [*stationarity, alpha >= 0, mu >= 0])


def build_dual_in_units_of_c(model):
    t, C = cp.Variable(model.rows, bounds=[0, 1]), model.C
    objective = C * cp.sum(t) - C**2 * cp.sum_squares(model.X.T @ cp.multiply(model.y, t)) / 2
    return cp.Problem(cp.Maximize(objective), [model.y @ t == 0])


def build_svr_dual_with_norms(model):
    beta, K = cp.Variable(model.rows), model.gram()
    objective = model.y @ beta - model.epsilon * cp.norm1(beta) - cp.quad_form(beta, K) / 2
    return cp.Problem(cp.Maximize(objective), [cp.sum(beta) == 0, cp.norm_inf(beta) <= model.C])
