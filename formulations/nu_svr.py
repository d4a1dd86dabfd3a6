"""ν-SVR: the tube's half-width ε is a variable, with the coefficient Cνn.

    primal   min  ½‖w‖² + Cνnε + C Σ(ξ + ξ*)    y_i − f(x_i) ≤ ε + ξ_i,  f(x_i) − y_i ≤ ε + ξ*_i,
                                                ξ, ξ* ≥ 0
    dual     max  yᵀβ − ½ βᵀKβ                  β = α − α*,  Σβ = 0,  Σ(α + α*) = Cνn,
                                                0 ≤ α, α* ≤ C

The fraction of rows outside the tube is at most ν. If ε > 0, that on or outside it is at least ν.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from formulations.arrays import Array, Number, sum_accurately
from formulations.base import Regression
from formulations.conventions import Penalty, named
from formulations.standard import StandardForm
from formulations.validation import validate_choice

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False, repr=False)
class NuSVR(Penalty, Regression):
    """NuSVR(X, y, C=1, nu=0.5)."""

    nu: Number = 0.5
    name = "nu-svr"

    def validate(self) -> None:
        super().validate()
        self._number("nu", maximum=1)
        validate_choice(self.intercept, "the intercept of NuSVR", ("free",))

    def primal(self) -> cp.Problem:
        import cvxpy as cp

        Phi, y, C = self.features(), self.y, self.costs
        w, b = cp.Variable(Phi.shape[1], name="w"), self.bias()
        epsilon = cp.Variable(name="epsilon")
        xi, xi_star = cp.Variable(self.rows, name="xi"), cp.Variable(self.rows, name="xi_star")
        f = Phi @ w + b
        return cp.Problem(
            cp.Minimize(
                self.regulariser(w, b) + self.multiplier_sum * epsilon + C @ (xi + xi_star)
            ),
            named(
                above=y - f <= epsilon + xi,
                below=f - y <= epsilon + xi_star,
                slack=xi >= 0,
                slack_star=xi_star >= 0,
            ),
        )

    def dual(self) -> cp.Problem:
        import cvxpy as cp

        y, C = self.y, self.costs
        alpha = cp.Variable(self.rows, name="alpha")
        alpha_star = cp.Variable(self.rows, name="alpha_star")
        beta = alpha - alpha_star
        return cp.Problem(
            cp.Maximize(y @ beta - self.energy(beta)),
            named(
                balance=self.balance(beta),
                budget=cp.sum(alpha + alpha_star) == self.multiplier_sum,
                nonnegative=alpha >= 0,
                nonnegative_star=alpha_star >= 0,
                box=alpha <= C,
                box_star=alpha_star <= C,
            ),
        )

    @property
    def multiplier_sum(self) -> Number:
        """Σ(α + α*) = Cνn."""
        return self.nu * sum_accurately(self.costs)

    def standard_form(self) -> StandardForm:
        half, groups = self.multiplier_sum / self.strength / 2, np.repeat([0, 1], self.rows)
        options: dict[str, Any] = self.conventions() | {"delta": (half, -half), "groups": groups}
        t, cap = np.tile(self.y, 2), np.tile(self.costs, 2)
        return StandardForm(self.space, t, 1 - 2 * groups, cap, **options)

    def offsets(self, b: Array, norm2: Number) -> dict[str, Number]:
        return {"epsilon": (b[0] - b[1]) / 2}
