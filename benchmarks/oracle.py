"""The textbook primal and dual in exact arithmetic, from X, y and the parameters alone.

Nothing here uses the standard form, the kernels' code or the checks. A candidate optimum may come
from anywhere: when its primal and dual values are equal, weak duality proves it.
"""

import math
from fractions import Fraction

import numpy as np
from flint import arb, ctx, fmpq

from formulations import RBF, Linear, Polynomial, Precomputed
from formulations.arrays import to_dense

RBF_BITS = 700  # an RBF value is rounded to this many fractional bits
# The rounding of RBF values may leave a hard margin short of 1 by this much.
MARGIN_TOLERANCE = fmpq(1, 10**40)

_to_fmpq = np.frompyfunc(lambda x: x if isinstance(x, fmpq) else fmpq(*x.as_integer_ratio()), 1, 1)


def to_rationals(values):
    return _to_fmpq(np.asarray(values).astype(object))


def round_to_floats(values):
    return np.asarray(np.frompyfunc(lambda x: int(x.p) / int(x.q), 1, 1)(values), dtype=float)


def to_fraction(value):
    return Fraction(int(value.p), int(value.q))


def compute_gram(kernel, X):
    if isinstance(kernel, Precomputed):
        return X
    if not isinstance(kernel, Linear | Polynomial | RBF):
        return to_rationals(kernel.function(round_to_floats(X), round_to_floats(X)))
    inner_products = X.dot(X.T)
    if isinstance(kernel, Linear):
        return inner_products
    if isinstance(kernel, Polynomial):
        return (
            inner_products * to_rationals(kernel.gamma) + to_rationals(kernel.coef0)
        ) ** kernel.degree
    distances = inner_products.diagonal()[:, None] + inner_products.diagonal() - 2 * inner_products

    def compute_scaled_exp(x):
        return fmpq(0) if x > RBF_BITS else (arb(-x).exp() * 2**RBF_BITS).mid().floor().mid().fmpq()

    with ctx.workprec(RBF_BITS + 100):
        return (
            np.frompyfunc(compute_scaled_exp, 1, 1)(distances * to_rationals(kernel.exact_gamma))
            / 2**RBF_BITS
        )


def clip_negative(values):
    return np.where(values > 0, values, fmpq(0))


class Oracle:
    """One problem. α is in the user's convention, and f holds ⟨w, Φ(x_i)⟩ without b."""

    def __init__(self, model):
        arguments = model.arguments()
        self.name, self.X = model.name, to_rationals(to_dense(arguments["X"]))
        self.K, self.intercept = (
            compute_gram(model.kernel, self.X),
            arguments.get("intercept", "free"),
        )
        weights = arguments["sample_weight"]
        weights = to_rationals(np.ones(model.rows) if weights is None else weights)
        if model.task == "regression":
            self.y = to_rationals(arguments["y"])
        elif model.task != "novelty":
            labels, indices = np.unique(arguments["y"], return_inverse=True)
            self.Y, self.y = (
                to_rationals(np.eye(len(labels))[indices]),
                to_rationals(2 * indices - 1),
            )
            self.class_indices, class_weights = indices, arguments["class_weight"] or {}
            if class_weights == "balanced":
                weights = weights * (weights.sum() / len(labels)) / weights.dot(self.Y)[indices]
            else:
                weights = (
                    weights
                    * to_rationals([class_weights.get(c, 1) for c in labels.tolist()])[indices]
                )
        self.nu, self.epsilon = (to_rationals(arguments.get(name, 0)) for name in ("nu", "epsilon"))
        n, self.lam = weights.sum(), to_rationals(arguments.get("lam") or 1)
        if arguments.get("lam") or self.name == "nu-svc":
            self.C = weights / n
        elif self.name == "one-class":
            self.C = weights / (self.nu * n)
        else:
            self.C = (
                weights
                * to_rationals(arguments.get("C", 1))
                / (n if arguments.get("penalty") == "mean" else 1)
            )
        self.alpha_sum = min(fmpq(1), self.C.sum())  # Σα of SVDD

    def compute_coef(self, alpha):
        """The coefficients of w = Σ coef_i Φ(x_i), by stationarity."""
        if self.name == "multiclass":
            return (self.Y * alpha.sum(axis=1)[:, None] - alpha) / self.lam
        if self.name.endswith("svr"):
            return (alpha[0] - alpha[1]) / self.lam
        if self.name in ("one-class", "svdd"):
            return alpha / self.alpha_sum if self.name == "svdd" else alpha
        return alpha * self.y / self.lam

    def compute_function_values(self, alpha):
        """f and ‖w‖²."""
        coef = self.compute_coef(alpha)
        f = self.K.dot(coef)
        return f, (coef * f).sum()

    def compute_dual(self, alpha):
        norm2 = self.compute_function_values(alpha)[1]
        if self.name == "svdd":
            return alpha.dot(self.K.diagonal()) - norm2 * self.alpha_sum
        if self.intercept == "penalised":
            norm2 += np.sum(self.compute_coef(alpha).sum(axis=0) ** 2)
        linear_term = 0 if self.name in ("one-class", "nu-svc") else alpha.sum()
        if self.name.endswith("svr"):
            linear_term = self.y.dot(alpha[0] - alpha[1]) - self.epsilon * linear_term
        return linear_term - self.lam * norm2 / 2

    def compute_dual_violation(self, alpha):
        """The largest violation of a constraint of the dual."""
        row_sums = alpha.sum(axis=1) if self.name == "multiclass" else alpha
        upper_bounds = (
            np.where(self.C > 0, row_sums, fmpq(0)) if self.name == "hard-margin" else self.C
        )
        residuals = [0]
        if self.name in ("one-class", "svdd"):
            residuals.append(alpha.sum() - (self.alpha_sum if self.name == "svdd" else 1))
        elif self.intercept == "free":
            residuals.extend(np.atleast_1d(self.compute_coef(alpha).sum(axis=0) * self.lam))
        if self.name.startswith("nu"):
            residuals.append(alpha.sum() - self.nu * self.C.sum())
        return max(-alpha.min(), (row_sums - upper_bounds).max(), *map(abs, residuals))

    def build_uniform_alpha(self):
        """Feasible multipliers that ignore the features."""
        C = self.C
        if self.name in ("one-class", "svdd"):
            return C / C.sum() * (self.alpha_sum if self.name == "svdd" else 1)
        if self.name == "nu-svc":
            return C * self.nu / 2 / C.dot(self.Y)[self.class_indices]
        if self.name.endswith("svr"):
            return np.array([C, C]) * self.nu / 2
        return 0 * (self.Y if self.name == "multiclass" else C)

    def compute_primal(self, f, norm2, b, relaxation=0):
        """The objective at the optimal slacks, ρ of ν-SVC and ε of ν-SVR.

        For SVDD, b is R². Each constraint is loosened by `relaxation`, in units of f.
        """
        C = self.C
        if self.name == "svdd":
            violations = self.K.diagonal() - 2 * f + norm2 - b - 2 * relaxation
            return b + C.dot(clip_negative(violations)) if b >= 0 else math.inf
        if self.intercept == "penalised":
            norm2 = norm2 + np.sum(b * b)
        f, regulariser = f + b, self.lam * norm2 / 2
        if self.name == "one-class":
            return regulariser + b + C.dot(clip_negative(-f - relaxation))
        if self.name == "multiclass":
            margins = f[np.arange(len(f)), self.class_indices][:, None] - f
            return regulariser + C.dot(
                clip_negative((1 - margins - 2 * relaxation) * (1 - self.Y)).max(axis=1)
            )
        if self.name == "svr":
            return regulariser + C.dot(clip_negative(abs(self.y - f) - self.epsilon - relaxation))
        if self.name == "nu-svr":
            residuals, cost = abs(self.y - f) - relaxation, self.nu * C.sum()
            epsilon = max(self._compute_quantile(residuals, cost), -relaxation)
            return regulariser + cost * epsilon + C.dot(clip_negative(residuals - epsilon))
        margins = self.y * f + relaxation
        if self.name == "nu-svc":
            rho = -self._compute_quantile(-margins, self.nu)
            return regulariser - self.nu * rho + C.dot(clip_negative(rho - margins))
        if self.name == "soft-margin":
            return regulariser + C.dot(clip_negative(1 - margins))
        min_margin = margins[C > 0].min()
        return (
            regulariser / min(min_margin, 1) ** 2 if min_margin > 1 - MARGIN_TOLERANCE else math.inf
        )

    def _compute_quantile(self, values, cost):
        """The t that minimises cost·t + Σ C_i max(values_i − t, 0)."""
        order = np.argsort(-values)
        return values[order][np.flatnonzero(np.cumsum(self.C[order]) >= cost)[0]]

    def is_inseparability_witness(self, weights):
        """Whether `weights` prove that a hard margin has no solution."""
        coef = weights * self.y
        is_balanced = self.intercept == "none" or coef.sum() == 0
        is_valid = (
            weights.min() >= 0 and weights.max() > 0 and not (weights[self.C == 0] != 0).any()
        )
        return bool(is_balanced and is_valid and coef.dot(self.K.dot(coef)) == 0)
