"""Kernel ridge regression: least squares in feature space.

    primal   min  ½‖w‖² + (C/2) Σ(ξ² + ξ*²)            y_i − f(x_i) ≤ ξ_i,  f(x_i) − y_i ≤ ξ*_i
    dual     max  yᵀβ − ½ βᵀKβ − Σ(α² + α*²)/(2C)      β = α − α*,  Σβ = 0,  α, α* ≥ 0

ξ and ξ* are the two signs of a residual, so the loss is (C/2) Σ(y_i − f(x_i))², and β is C times
the residual. With no intercept, β = (K + I/C)⁻¹y.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from formulations.arrays import Array, like
from formulations.base import Regression
from formulations.conventions import Penalty, named
from formulations.standard import StandardForm

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False, repr=False)
class KernelRidge(Penalty, Regression):
    """KernelRidge(X, y, C=1)."""

    name = "kernel-ridge"
    region_names = ("left out", "on the fit", "off the fit")

    @property
    def dual_ridge(self) -> Array:
        """1/C. A row of weight 0 has β = 0, so its value is arbitrary."""
        return 1 / np.where(self.weights > 0, self.costs, self.costs.max())

    def primal(self) -> cp.Problem:
        import cvxpy as cp

        Phi, y, C = self.features(), self.y, self.costs
        w, b = cp.Variable(Phi.shape[1], name="w"), self.bias()
        xi, xi_star = cp.Variable(self.rows, name="xi"), cp.Variable(self.rows, name="xi_star")
        f = Phi @ w + b
        return cp.Problem(
            cp.Minimize(self.regulariser(w, b) + C @ (cp.square(xi) + cp.square(xi_star)) / 2),
            named(above=y - f <= xi, below=f - y <= xi_star),
        )

    def dual(self) -> cp.Problem:
        import cvxpy as cp

        alpha = cp.Variable(self.rows, name="alpha")
        alpha_star = cp.Variable(self.rows, name="alpha_star")
        beta, is_excluded = alpha - alpha_star, self.weights == 0
        penalty = self.dual_ridge @ (cp.square(alpha) + cp.square(alpha_star))
        return cp.Problem(
            cp.Maximize(self.y @ beta - self.energy(beta) - penalty / 2),
            named(
                balance=self.balance(beta),
                nonnegative=alpha >= 0,
                nonnegative_star=alpha_star >= 0,
                zero_weight=(alpha + alpha_star)[is_excluded] == 0 if is_excluded.any() else None,
            ),
        )

    def standard_form(self) -> StandardForm:
        t, sign = np.tile(self.y, 2), np.repeat([1, -1], self.rows)
        cap = like(np.tile(np.where(self.weights > 0, np.inf, 0), 2), t)
        ridge = np.tile(self.strength * self.dual_ridge, 2)
        return StandardForm(self.space, t, sign, cap, ridge=ridge, **self.conventions())
