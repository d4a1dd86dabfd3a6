"""The One-Class SVM: the hyperplane farthest from the origin with most rows beyond it.

    primal   min  ½‖w‖² + Σξ/(νn) − ρ    ⟨w, Φ(x_i)⟩ ≥ ρ − ξ_i,  ξ ≥ 0
    dual     max  −½ αᵀKα                Σα = 1,  0 ≤ α ≤ 1/(νn)

The fraction of outliers is at most ν, and that of support vectors at least ν.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from formulations.arrays import Array, Number
from formulations.base import Formulation
from formulations.conventions import named
from formulations.standard import StandardForm

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False, repr=False)
class OneClass(Formulation):
    """OneClass(X, nu=0.5)."""

    nu: Number = 0.5
    name = "one-class"

    def validate(self) -> None:
        super().validate()
        self._number("nu", maximum=1)

    @property
    def costs(self) -> Array:
        return self.weights / (self.nu * self.n)

    def primal(self) -> cp.Problem:
        import cvxpy as cp

        Phi = self.features()
        w, rho = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="rho")
        xi = cp.Variable(self.rows, name="xi")
        return cp.Problem(
            cp.Minimize(cp.sum_squares(w) / 2 + self.costs @ xi - rho),
            named(margin=Phi @ w >= rho - xi, slack=xi >= 0),
        )

    def dual(self) -> cp.Problem:
        import cvxpy as cp

        alpha = cp.Variable(self.rows, name="alpha")
        return cp.Problem(
            cp.Maximize(-cp.sum_squares(self.features().T @ alpha) / 2),
            named(balance=cp.sum(alpha) == 1, nonnegative=alpha >= 0, box=alpha <= self.costs),
        )

    def standard_form(self) -> StandardForm:
        sign = np.ones(self.rows, dtype=int)
        return StandardForm(self.space, 0 * self.weights, sign, self.costs, delta=(1,))

    def offsets(self, b: Array, norm2: Number) -> dict[str, Number]:
        return {"rho": -b[0]}

    def compute_geometry(self, norm: float, offsets: dict[str, float]) -> dict[str, float]:
        return {"distance from the origin": offsets["rho"] / norm if norm else 0.0}
