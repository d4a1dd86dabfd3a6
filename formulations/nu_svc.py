"""ν-SVC: the margin ρ is a variable, and ν replaces C.

    primal   min  ½‖w‖² − νρ + Σξ/n           y_i (⟨w, Φ(x_i)⟩ + b) ≥ ρ − ξ_i,  ξ ≥ 0
    dual     max  −½ Σ α_i α_j y_i y_j K_ij    Σ α_i y_i = 0,  Σα = ν,  0 ≤ α ≤ 1/n

The fraction of rows inside the margin is at most ν, and that of support vectors at least ν.
Each class must have a fraction ν/2 of the rows. ρ ≥ 0 is redundant: it holds at an optimum.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from formulations.arrays import Array, Number, sum_accurately
from formulations.base import Classification
from formulations.conventions import named
from formulations.errors import InputError
from formulations.standard import StandardForm

if TYPE_CHECKING:
    import cvxpy as cp

NU_TOLERANCE = 1e-15  # the relative rounding error of the largest feasible ν


@dataclass(frozen=True, eq=False, repr=False)
class NuSVC(Classification):
    """NuSVC(X, y, nu=0.5)."""

    nu: Number = 0.5
    name = "nu-svc"
    is_translation_invariant = True

    def validate(self) -> None:
        super().validate()
        self._number("nu", maximum=1)
        if self.nu > self._max_nu * (1 + NU_TOLERANCE):
            raise InputError(
                f"nu = {self.nu:g} is infeasible: it can be at most {self._max_nu:.6g}, "
                "twice the fraction of rows in the smaller class"
            )

    @property
    def _max_nu(self) -> Number:
        class_totals = (sum_accurately(self.weights[mask]) for mask in (self.y > 0, self.y < 0))
        return 2 * min(class_totals) / self.n

    @property
    def costs(self) -> Array:
        return self.weights / self.n

    def primal(self) -> cp.Problem:
        import cvxpy as cp

        Phi, y = self.features(), self.y
        w, b = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b")
        rho, xi = cp.Variable(name="rho"), cp.Variable(self.rows, name="xi")
        return cp.Problem(
            cp.Minimize(cp.sum_squares(w) / 2 - self.nu * rho + self.costs @ xi),
            named(margin=cp.multiply(y, Phi @ w + b) >= rho - xi, slack=xi >= 0),
        )

    def dual(self) -> cp.Problem:
        import cvxpy as cp

        alpha = cp.Variable(self.rows, name="alpha")
        coef = cp.multiply(self.y, alpha)
        return cp.Problem(
            cp.Maximize(-cp.sum_squares(self.features().T @ coef) / 2),
            named(
                balance=cp.sum(coef) == 0,
                budget=cp.sum(alpha) == self.nu,
                nonnegative=alpha >= 0,
                box=alpha <= self.costs,
            ),
        )

    def standard_form(self) -> StandardForm:
        # A float ν that exceeds the largest feasible value only by rounding is clipped to it.
        half = min(self.nu, self._max_nu) / 2
        return StandardForm(
            self.space, 0 * self.weights, self.signs, self.costs, (-half, half), self.class_index
        )

    def offsets(self, b: Array, norm2: Number) -> dict[str, Number]:
        return {"margin": (b[0] - b[1]) / 2}
