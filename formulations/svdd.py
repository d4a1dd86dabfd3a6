"""Support vector data description: the smallest ball that contains most of the rows.

    primal   min  R² + C Σξ                ‖Φ(x_i) − a‖² ≤ R² + ξ_i,  ξ ≥ 0,  R² ≥ 0
    dual     max  Σ α_i K_ii − αᵀKα/s      Σα = s,  0 ≤ α ≤ C,  with s = min(1, nC)

The variable is R², since the problem is not convex in R. For C ≥ 1/n, s = 1 gives the usual
dual. Below that the usual dual is infeasible: R = 0, and the centre a is the mean.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from formulations.arrays import Array, Number, sum_accurately
from formulations.base import Formulation
from formulations.conventions import named
from formulations.kernels.row_matrix import RowMatrix
from formulations.standard import StandardForm
from formulations.standard.intercepts import SquaredRadius

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False, repr=False)
class SVDD(Formulation):
    """SVDD(X, C=1)."""

    C: Number = 1.0
    name = "svdd"
    constraints = ("ball",)
    is_translation_invariant = True

    def validate(self) -> None:
        super().validate()
        self._number("C")

    @property
    def costs(self) -> Array:
        return self.weights * self.C

    @property
    def multiplier_sum(self) -> Number:
        """s = Σα."""
        return min(1, sum_accurately(self.costs))

    def primal(self) -> cp.Problem:
        import cvxpy as cp

        Phi = self.features()
        a, R2 = cp.Variable(Phi.shape[1], name="a"), cp.Variable(name="R2")
        xi = cp.Variable(self.rows, name="xi")
        distance2 = RowMatrix.from_matrix(Phi).squared_norms - 2 * Phi @ a + cp.sum_squares(a)
        return cp.Problem(
            cp.Minimize(R2 + self.costs @ xi),
            named(ball=distance2 <= R2 + xi, slack=xi >= 0, radius=R2 >= 0),
        )

    def dual(self) -> cp.Problem:
        import cvxpy as cp

        Phi, s = self.features(), self.multiplier_sum
        alpha = cp.Variable(self.rows, name="alpha")
        diagonal = RowMatrix.from_matrix(Phi).squared_norms
        return cp.Problem(
            cp.Maximize(diagonal @ alpha - cp.sum_squares(Phi.T @ alpha) / s),
            named(balance=cp.sum(alpha) == s, nonnegative=alpha >= 0, box=alpha <= self.costs),
        )

    def standard_form(self) -> StandardForm:
        space, s, sign = self.space, self.multiplier_sum, np.ones(self.rows, dtype=int)
        t = (space.exact_diagonal if self.weights.dtype == object else space.diagonal) / 2
        return StandardForm(
            space, t, sign, self.costs, (1,), intercept=SquaredRadius(s), scale=2 * s, alpha_scale=s
        )

    def offsets(self, b: Array, norm2: Number) -> dict[str, Number]:
        return {"R2": max(2 * b[0] + norm2, 0 * norm2)}

    def compute_geometry(self, norm: float, offsets: dict[str, float]) -> dict[str, float]:
        return {"radius": offsets["R2"] ** 0.5}
