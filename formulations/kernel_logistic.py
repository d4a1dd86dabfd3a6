"""Kernel logistic regression.

    primal   min  ½‖w‖² + C Σ log(1 + exp(−y_i f(x_i)))
    dual     max  C Σ H(p_i) − ½ Σ α_i α_j y_i y_j K_ij     α = Cp,  Σ α_i y_i = 0

H(p) = −p log p − (1 − p) log(1 − p) keeps p in [0, 1]. At the optimum p_i is the probability
that the model gives to the wrong label, and w = Σ α_i y_i Φ(x_i). The dual is not quadratic, so
there is no standard form: `duality.verify` checks the pair numerically.
"""

from typing import TYPE_CHECKING, Any

from formulations.arrays import Array, Matrix, Number
from formulations.conventions import named
from formulations.soft_margin import SoftMargin

if TYPE_CHECKING:
    import cvxpy as cp


class KernelLogistic:
    """KernelLogistic(X, y, C=1), with the arguments of `SoftMargin`."""

    def __init__(self, X: Matrix, y: Array, C: Number = None, **options: Any) -> None:
        self.model = SoftMargin(X, y, C, **options)

    def __repr__(self) -> str:
        return repr(self.model).replace("SoftMargin", "KernelLogistic", 1)

    def primal(self) -> cp.Problem:
        import cvxpy as cp

        model, Phi = self.model, self.model.features()
        w, b = cp.Variable(Phi.shape[1], name="w"), model.bias()
        loss = cp.logistic(-cp.multiply(model.y, Phi @ w + b))
        return cp.Problem(cp.Minimize(model.regulariser(w, b) + model.costs @ loss))

    def dual(self) -> cp.Problem:
        import cvxpy as cp

        model, p = self.model, cp.Variable(self.model.rows, name="p")
        coef = cp.multiply(model.y * model.costs, p)
        return cp.Problem(
            cp.Maximize(model.costs @ (cp.entr(p) + cp.entr(1 - p)) - model.energy(coef)),
            named(balance=model.balance(coef)),
        )
