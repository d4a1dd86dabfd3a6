"""A textbook SMO. Its `fault` argument injects one bug that is common in such solvers."""

import numpy as np

from formulations import RBF, Polynomial


def compute_gram(model, Z, fault=None):
    X, kernel = model.X, model.kernel
    if fault == "kernel ignored":
        return Z @ X.T
    if isinstance(kernel, RBF):
        squared_distances = ((Z[:, None] - X) ** 2).sum(axis=2)
        gamma = {
            "gamma is 1/sigma^2": 2 * kernel.gamma,
            "gamma for sigma": 1 / (2 * kernel.gamma**2),
        }.get(fault, kernel.gamma)
        return np.exp(
            -gamma
            * (np.sqrt(squared_distances) if fault == "unsquared distance" else squared_distances)
        )
    if isinstance(kernel, Polynomial):
        coef0 = 1 if fault == "coef0 is always 1" else kernel.coef0
        return (kernel.gamma * Z @ X.T + coef0) ** kernel.degree
    return Z @ X.T


def run_smo(K, t, lo, hi, beta, fault=None):
    """max tᵀβ − ½βᵀKβ over lo ≤ β ≤ hi with Σβ fixed, by maximal violating pairs."""
    e = t - K @ beta
    is_selectable = np.ones(len(t), dtype=bool)
    is_selectable[-1] = fault != "last row never selected"
    for iteration in range(5 if fault == "too few iterations" else 5000):
        can_increase, can_decrease = is_selectable & (beta < hi), is_selectable & (beta > lo)
        if not (can_increase.any() and can_decrease.any()):
            break
        i, j = (
            np.where(can_increase, e, -np.inf).argmax(),
            np.where(can_decrease, e, np.inf).argmin(),
        )
        if e[i] - e[j] < 1e-5:
            break
        curvature = K[i, i] + K[j, j] - 2 * K[i, j]
        if fault == "zero curvature skipped" and curvature <= 0:
            break
        if fault == "divides by zero curvature":
            step_size = float(e[i] - e[j]) / float(curvature)
        else:
            step_size = (e[i] - e[j]) / max(curvature, 1e-12)
        max_decrease = (
            np.inf if fault == "wrong clipping bounds" and lo[j] == 0 else beta[j] - lo[j]
        )
        step_size = min(step_size, hi[i] - beta[i], max_decrease)
        if fault == "stops on a small step" and step_size < 0.03:
            break
        beta[i] = hi[i] if step_size == hi[i] - beta[i] else beta[i] + step_size
        if fault == "early exit changes one of a pair" and iteration == 2:
            continue
        beta[j] = lo[j] if step_size == beta[j] - lo[j] else beta[j] - step_size
        if fault == "stale error cache":
            e[[i, j]] -= step_size * (K[[i, j], i] - K[[i, j], j])
        else:
            e = t - K @ beta
    return beta, t - K @ beta


def solve_box_qp(K, t, lo, hi):
    """The problem of `run_smo` without the equality constraint, by L-BFGS-B."""
    from scipy.optimize import minimize

    def evaluate_objective(beta):
        return beta @ K @ beta / 2 - t @ beta, K @ beta - t

    bounds, options = list(zip(lo, hi, strict=True)), {"ftol": 1e-14, "gtol": 1e-9}
    return minimize(evaluate_objective, 0 * t, jac=True, bounds=bounds, options=options).x


def compute_intercept(beta, e, lo, hi):
    """The midpoint of the interval of optimal intercepts, or its finite endpoint."""
    endpoints = np.array([e[beta < hi].max(initial=-np.inf), e[beta > lo].min(initial=np.inf)])
    return endpoints[np.isfinite(endpoints)].mean()


class TextbookSolver:
    """A soft-margin solver."""

    def __init__(self, fault=None):
        self.fault, self.previous_alpha = fault, None

    def __call__(self, model):
        fault, y, n = self.fault, model.y, model.rows
        K = compute_gram(model, model.X, fault)
        C = model.C * (1 if fault == "weights ignored" else model.weights) * np.ones(n)
        C = C * {"C/n": 1 / n, "C times n": n, "2C": 2}.get(fault, 1)
        if fault == "float32":
            K = K.astype(np.float32).astype(float)
        if fault == "squared hinge":
            K, C = K + np.diag(1 / (2 * C)), np.full(n, np.inf)
        lo, hi = np.where(y < 0, -C, 0), np.where(y > 0, C, 0)
        if fault in ("penalised intercept", "no intercept"):
            kernel_shift = 1 if fault == "penalised intercept" else 0
            beta = solve_box_qp(K + kernel_shift, y, lo, hi)
            return {"alpha": y * beta, "b": kernel_shift * beta.sum()}
        beta = y * C / 2 if fault == "unbalanced start" else np.zeros(n)
        if fault == "state reused in second fit" and self.previous_alpha is not None:
            beta += self.previous_alpha
        beta, e = run_smo(K, y, lo, hi, beta, fault)
        self.previous_alpha = np.abs(beta)
        b, is_support, is_bounded = compute_intercept(beta, e, lo, hi), beta != 0, np.abs(beta) == C
        if fault == "b from a bound row" and is_bounded.any():
            b = e[is_bounded][0]
        elif fault == "b over all rows":
            b = e.mean()
        elif fault == "b over all support vectors":
            b = e[is_support].mean()
        elif fault == "b from sign(f)":
            b = (y - np.sign(y - e))[is_support].mean()
        elif fault == "b with the wrong sign":
            b = -b
        elif fault == "b is NaN without free rows":
            b = e[is_support & ~is_bounded].mean() if (is_support & ~is_bounded).any() else np.nan
        answer = {"alpha": y * beta, "b": b}
        if fault == "w without labels" and model.kernel.linear:
            answer["w"] = model.X.T @ np.abs(beta)
        if fault == "kernel ignored in prediction":
            answer["decision_function"] = lambda Z: Z @ model.X.T @ beta + b
        elif fault == "prediction subtracts b":
            answer["decision_function"] = lambda Z: compute_gram(model, Z) @ beta - b
        elif fault == "input changed in place":
            model.X[:] -= model.X.mean(axis=0)
        return answer


def create_svdd_solver(fault=None):
    """An SVDD solver."""

    def solve_svdd(model):
        K, n = compute_gram(model, model.X), model.rows
        lo, hi = np.zeros(n), np.full(n, model.C)
        alpha, e = run_smo(K, K.diagonal() / 2, lo, hi, np.full(n, 1 / n))
        squared_distances = 2 * e + alpha @ K @ alpha  # from the centre
        R2 = compute_intercept(alpha, squared_distances, lo, hi)
        if fault == "bound rows in the radius":
            R2 = squared_distances[alpha > 0].mean()
        return {"alpha": alpha, "R2": R2**0.5 if fault == "R for R2" else R2}

    return solve_svdd
