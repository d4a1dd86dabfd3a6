"""Support vector regression: errors inside a tube of half-width ε have no cost.

primal   min  ½‖w‖² + C Σ(ξ + ξ*)          y_i − f(x_i) ≤ ε + ξ_i,  f(x_i) − y_i ≤ ε + ξ*_i,
                                           ξ, ξ* ≥ 0
dual     max  yᵀβ − ε Σ(α + α*) − ½ βᵀKβ   β = α − α*,  Σβ = 0,  0 ≤ α, α* ≤ C
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from formulations.arrays import Number
from formulations.base import Regression
from formulations.conventions import Penalty, named
from formulations.standard import StandardForm

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False, repr=False)
class SVR(Penalty, Regression):
    """SVR(X, y, C=1, epsilon=0.1)."""

    epsilon: Number = 0.1
    name = "svr"

    def validate(self) -> None:
        super().validate()
        self._number("epsilon", allow_zero=True)

    def primal(self) -> cp.Problem:
        import cvxpy as cp

        Phi, y, C, epsilon = self.features(), self.y, self.costs, self.epsilon
        w, b = cp.Variable(Phi.shape[1], name="w"), self.bias()
        xi, xi_star = cp.Variable(self.rows, name="xi"), cp.Variable(self.rows, name="xi_star")
        f = Phi @ w + b
        return cp.Problem(
            cp.Minimize(self.regulariser(w, b) + C @ (xi + xi_star)),
            named(
                above=y - f <= epsilon + xi,
                below=f - y <= epsilon + xi_star,
                slack=xi >= 0,
                slack_star=xi_star >= 0,
            ),
        )

    def dual(self) -> cp.Problem:
        import cvxpy as cp

        y, C, epsilon = self.y, self.costs, self.epsilon
        alpha = cp.Variable(self.rows, name="alpha")
        alpha_star = cp.Variable(self.rows, name="alpha_star")
        beta = alpha - alpha_star
        return cp.Problem(
            cp.Maximize(y @ beta - epsilon * cp.sum(alpha + alpha_star) - self.energy(beta)),
            named(
                balance=self.balance(beta),
                nonnegative=alpha >= 0,
                nonnegative_star=alpha_star >= 0,
                box=alpha <= C,
                box_star=alpha_star <= C,
            ),
        )

    def standard_form(self) -> StandardForm:
        t = np.concatenate([self.y - self.epsilon, self.y + self.epsilon])
        sign, cap = np.repeat([1, -1], self.rows), np.tile(self.costs, 2)
        return StandardForm(self.space, t, sign, cap, **self.conventions())
