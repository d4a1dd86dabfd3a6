"""The SVM with the squared hinge loss.

    primal   min  ½‖w‖² + C Σξ²                             y_i (⟨w, Φ(x_i)⟩ + b) ≥ 1 − ξ_i
    dual     max  Σα − ½ Σ α_i α_j y_i y_j K_ij − Σα²/(4C)    Σ α_i y_i = 0,  α ≥ 0

A negative slack is never optimal, so ξ ≥ 0 is redundant. Stationarity in ξ gives
α = 2Cξ, so α has no upper bound, and the dual gains a term as if K were K + I/(2C).
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from formulations.arrays import Array, like
from formulations.base import Classification
from formulations.conventions import Penalty, named
from formulations.standard import StandardForm

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False, repr=False)
class SquaredHinge(Penalty, Classification):
    """SquaredHinge(X, y, C=1)."""

    name = "squared-hinge"

    @property
    def dual_ridge(self) -> Array:
        """1/(2C). A row of weight 0 has α = 0, so its value is arbitrary."""
        return 1 / (2 * np.where(self.weights > 0, self.costs, self.costs.max()))

    def primal(self) -> cp.Problem:
        import cvxpy as cp

        Phi, y, C = self.features(), self.y, self.costs
        w, b = cp.Variable(Phi.shape[1], name="w"), self.bias()
        xi = cp.Variable(self.rows, name="xi")
        return cp.Problem(
            cp.Minimize(self.regulariser(w, b) + C @ cp.square(xi)),
            named(margin=cp.multiply(y, Phi @ w + b) >= 1 - xi),
        )

    def dual(self) -> cp.Problem:
        import cvxpy as cp

        alpha, is_excluded = cp.Variable(self.rows, name="alpha"), self.weights == 0
        coef = cp.multiply(self.y, alpha)
        penalty = self.dual_ridge @ cp.square(alpha)
        return cp.Problem(
            cp.Maximize(cp.sum(alpha) - self.energy(coef) - penalty / 2),
            named(
                balance=self.balance(coef),
                nonnegative=alpha >= 0,
                zero_weight=alpha[is_excluded] == 0 if is_excluded.any() else None,
            ),
        )

    def standard_form(self) -> StandardForm:
        cap = like(np.where(self.weights > 0, np.inf, 0), self.y)
        ridge = self.strength * self.dual_ridge
        return StandardForm(self.space, self.y, self.signs, cap, ridge=ridge, **self.conventions())
