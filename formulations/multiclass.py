"""The joint multiclass SVM: a score f_j(x) = ⟨w_j, Φ(x)⟩ + b_j for each class, and one slack a row.

    primal   min  ½ Σ_j ‖w_j‖² + C Σξ    f_{y_i}(x_i) ≥ f_j(x_i) + 1 − ξ_i for j ≠ y_i,  ξ ≥ 0
    dual     max  ⟨Y, T⟩ − ½ tr(TᵀKT)    T ≤ CY,  T1 = 0,  Tᵀ1 = 0

Y is the one-hot matrix of the labels, and w_j = Σ_i T_ij Φ(x_i). Tᵀ1 = 0 comes from the biases,
which are fixed only up to a common shift. The prediction is argmax_j f_j(x).
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from formulations.arrays import Array, like
from formulations.base import Classification
from formulations.conventions import Penalty, named
from formulations.errors import InputError
from formulations.standard import MulticlassForm

if TYPE_CHECKING:
    import cvxpy as cp

MAX_MULTIPLIERS = 50_000_000  # a solver stores about 12 numbers for each


@dataclass(frozen=True, eq=False, repr=False)
class Multiclass(Penalty, Classification):
    """Multiclass(X, y, C=1)."""

    name = "multiclass"
    task = "multiclass"

    def validate(self) -> None:
        super().validate()
        if self.rows * len(self.classes) > MAX_MULTIPLIERS:
            raise InputError(
                f"{self.rows:,} rows of {len(self.classes):,} classes exceed the limit of "
                f"{MAX_MULTIPLIERS:,} multipliers; use one-vs-rest: --multi-class ovr, or "
                'duality.estimators.SVC(multi_class="ovr")'
            )

    @property
    def Y(self) -> Array:
        return np.eye(len(self.classes), dtype=int)[self.y]

    def primal(self) -> cp.Problem:
        import cvxpy as cp

        Phi, C, k = self.features(), self.costs, len(self.classes)
        w, b = cp.Variable((Phi.shape[1], k), name="w"), self.bias(k)
        xi = cp.Variable(self.rows, name="xi")
        i, j = np.nonzero(1 - self.Y)  # every row with every other class
        f = Phi @ w + b[None, :]
        return cp.Problem(
            cp.Minimize(self.regulariser(w, b) + C @ xi),
            named(margin=f[i, self.y[i]] >= f[i, j] + 1 - xi[i], slack=xi >= 0),
        )

    def dual(self) -> cp.Problem:
        import cvxpy as cp

        Y, C = self.Y, self.costs[:, None]
        T = cp.Variable(Y.shape, name="T")
        return cp.Problem(
            cp.Maximize(cp.sum(cp.multiply(Y, T)) - self.energy(T)),
            named(balance=self.balance(T), rows=cp.sum(T, axis=1) == 0, box=T <= C * Y),
        )

    def standard_form(self) -> MulticlassForm:
        Y, k = self.Y.ravel(), len(self.classes)
        cap = np.repeat(self.costs, k)
        return MulticlassForm(self.space, like(Y, cap), 2 * Y - 1, cap, **self.conventions(k))
