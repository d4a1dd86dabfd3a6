"""The hard-margin SVM: the separating hyperplane with the widest margin.

    primal   min  ½‖w‖²                            y_i (⟨w, Φ(x_i)⟩ + b) ≥ 1
    dual     max  Σα − ½ Σ α_i α_j y_i y_j K_ij    Σ α_i y_i = 0,  α ≥ 0

At the optimum w = Σ α_i y_i Φ(x_i), and the margin is 2/‖w‖ wide.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from formulations.arrays import Array, like
from formulations.base import Classification
from formulations.conventions import Intercept, named
from formulations.standard import StandardForm

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False, repr=False)
class HardMargin(Intercept, Classification):
    """HardMargin(X, y). A weight of 0 excludes a row; other weights have no effect."""

    name = "hard-margin"

    def primal(self) -> cp.Problem:
        import cvxpy as cp

        Phi, (y, one) = self.features(), self._get_margin_terms()
        w, b = cp.Variable(Phi.shape[1], name="w"), self.bias()
        return cp.Problem(
            cp.Minimize(self.regulariser(w, b)),
            named(margin=cp.multiply(y, Phi @ w + b) >= one),
        )

    def dual(self) -> cp.Problem:
        import cvxpy as cp

        y, one = self._get_margin_terms()
        alpha = cp.Variable(self.rows, name="alpha")
        coef = cp.multiply(y, alpha)
        return cp.Problem(
            cp.Maximize(cp.sum(cp.multiply(one, alpha)) - self.energy(coef)),
            named(balance=self.balance(coef), nonnegative=alpha >= 0),
        )

    def standard_form(self) -> StandardForm:
        cap = like(np.where(self.weights > 0, np.inf, 0), self.y)
        return StandardForm(self.space, self.y, self.signs, cap, **self.conventions())

    def _get_margin_terms(self) -> tuple[Array, Array | int]:
        """Return y and 1, changed for each row of weight 0 so that its constraint is 0 ≥ −1."""
        mask = self.weights > 0
        return (self.y, 1) if mask.all() else (self.y * mask, np.where(mask, 1, -1))
