"""The hinge loss under a choice of regulariser, as the primal methods minimise it.

    primal   min  R(w) + C Σ max(0, 1 − y_i f(x_i))
    dual     max  Σα − R*(v)      v = Σ α_i y_i Φ(x_i),  Σ α_i y_i = 0,  0 ≤ α ≤ C

    norm        R(w)      R*(v)
    "squared"   ½‖w‖²     ½‖v‖²
    "l2"        ‖w‖       0 if ‖v‖ ≤ 1
    "l1"        ‖w‖₁      0 if ‖v‖∞ ≤ 1
    "none"      0         0 if v = 0

With `lam`, R is multiplied by λ. A penalised b counts as one more entry of w.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from formulations.arrays import Array
from formulations.conventions import named
from formulations.errors import InputError
from formulations.soft_margin import SoftMargin
from formulations.validation import validate_choice

if TYPE_CHECKING:
    import cvxpy as cp

NORMS = ("squared", "l2", "l1", "none")
PRIMAL_ORDERS, DUAL_ORDERS = {"l2": 2, "l1": 1}, {"l2": 2, "l1": np.inf}


@dataclass(frozen=True)
class RegularisedHinge:
    """The data, costs and intercept of a `SoftMargin`, with `norm` as the regulariser."""

    model: SoftMargin
    norm: str = "squared"

    def __post_init__(self) -> None:
        if not isinstance(self.model, SoftMargin):
            raise InputError(f"the hinge loss needs a SoftMargin(X, y), not {self.model!r:.80}")
        validate_choice(self.norm, "norm", NORMS)
        if self.norm == "l1" and not self.model.kernel.linear:
            raise InputError("norm='l1' needs the linear kernel: ‖w‖₁ depends on explicit features")

    def primal(self) -> cp.Problem:
        import cvxpy as cp

        model, Phi = self.model, self.model.features()
        if self.norm == "squared":
            return model.hinge()
        w, b = cp.Variable(Phi.shape[1], name="w"), model.bias()
        cost = model.costs @ cp.pos(1 - cp.multiply(model.y, Phi @ w + b))
        if self.norm != "none":
            penalised = cp.hstack([w, b]) if model.intercept == "penalised" else w
            cost += model.strength * cp.norm(penalised, PRIMAL_ORDERS[self.norm])
        return cp.Problem(cp.Minimize(cost))

    def dual(self) -> cp.Problem:
        import cvxpy as cp

        model = self.model
        if self.norm == "squared":
            return model.dual()
        alpha = cp.Variable(model.rows, name="alpha")
        coef = cp.multiply(model.y, alpha)
        v = model.features().T @ coef
        v = cp.hstack([v, cp.sum(coef)]) if model.intercept == "penalised" else v
        ball = (
            v == 0 if self.norm == "none" else cp.norm(v, DUAL_ORDERS[self.norm]) <= model.strength
        )
        return cp.Problem(
            cp.Maximize(cp.sum(alpha)),
            named(
                ball=ball,
                balance=model.balance(coef),
                nonnegative=alpha >= 0,
                box=alpha <= model.costs,
            ),
        )

    def compute_objective(self, w: Array, b: float, f: Array) -> float:
        """Evaluate the primal at w, b with decision values f. For "squared", w may be [‖w‖]."""
        model = self.model
        w = np.append(w, b) if model.intercept == "penalised" else w
        if self.norm in PRIMAL_ORDERS:
            R = np.linalg.norm(w, PRIMAL_ORDERS[self.norm])
        else:
            R = w @ w / 2 if self.norm == "squared" else 0.0
        return float(model.strength * R + model.costs @ np.maximum(1 - model.y * f, 0))

    def compute_lower_bound(self, alpha: Array) -> float:
        """For the linear kernel: make `alpha` feasible, and maximise the dual over its scale."""
        model = self.model
        beta = model.form.equalities.project_to_feasible(model.y * alpha / model.strength)
        coef = model.strength * beta
        v, alpha_sum = model.X.T @ coef, np.abs(coef).sum()
        v = np.append(v, coef.sum()) if model.intercept == "penalised" else v
        if self.norm == "squared":
            curvature = v @ v / model.strength
            scale = alpha_sum / curvature if curvature > alpha_sum else 1.0
            return float(scale * alpha_sum - scale**2 * curvature / 2)
        if self.norm == "none":
            return 0.0
        return float(alpha_sum / max(1, np.linalg.norm(v, DUAL_ORDERS[self.norm]) / model.strength))
