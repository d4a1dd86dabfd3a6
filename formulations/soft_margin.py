"""The soft-margin SVM: a row may enter the margin, at a cost of C for each unit of slack.

    primal   min  ½‖w‖² + C Σξ                     y_i (⟨w, Φ(x_i)⟩ + b) ≥ 1 − ξ_i,  ξ ≥ 0
    hinge    min  ½‖w‖² + C Σ max(0, 1 − y_i (⟨w, Φ(x_i)⟩ + b))
    dual     max  Σα − ½ Σ α_i α_j y_i y_j K_ij    Σ α_i y_i = 0,  0 ≤ α ≤ C

With α for the margin and μ for ξ ≥ 0, stationarity in ξ gives C − α − μ = 0, hence the box.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from formulations.base import Classification
from formulations.conventions import Penalty, named
from formulations.standard import StandardForm

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False, repr=False)
class SoftMargin(Penalty, Classification):
    """SoftMargin(X, y, C=1)."""

    name = "soft-margin"

    def primal(self) -> cp.Problem:
        import cvxpy as cp

        Phi, y, C = self.features(), self.y, self.costs
        w, b = cp.Variable(Phi.shape[1], name="w"), self.bias()
        xi = cp.Variable(self.rows, name="xi")
        return cp.Problem(
            cp.Minimize(self.regulariser(w, b) + C @ xi),
            named(margin=cp.multiply(y, Phi @ w + b) >= 1 - xi, slack=xi >= 0),
        )

    def hinge(self) -> cp.Problem:
        """The primal with the slacks eliminated, and so with no constraint."""
        import cvxpy as cp

        Phi, y, C = self.features(), self.y, self.costs
        w, b = cp.Variable(Phi.shape[1], name="w"), self.bias()
        loss = cp.pos(1 - cp.multiply(y, Phi @ w + b))
        return cp.Problem(cp.Minimize(self.regulariser(w, b) + C @ loss))

    def dual(self) -> cp.Problem:
        import cvxpy as cp

        alpha = cp.Variable(self.rows, name="alpha")
        coef = cp.multiply(self.y, alpha)
        return cp.Problem(
            cp.Maximize(cp.sum(alpha) - self.energy(coef)),
            named(balance=self.balance(coef), nonnegative=alpha >= 0, box=alpha <= self.costs),
        )

    def standard_form(self) -> StandardForm:
        return StandardForm(self.space, self.y, self.signs, self.costs, **self.conventions())
