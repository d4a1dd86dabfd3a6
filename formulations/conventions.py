"""The three intercepts and the three penalty conventions, stated once for every formulation."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from formulations.arrays import Array, Number
from formulations.base import Formulation
from formulations.errors import InputError
from formulations.standard.intercepts import FreeIntercept, NoIntercept, PenalisedIntercept
from formulations.validation import validate_choice

if TYPE_CHECKING:
    import cvxpy as cp

INTERCEPT_TYPES = {
    "free": FreeIntercept(),
    "penalised": PenalisedIntercept(),
    "none": NoIntercept(),
}


def named(**constraints: cp.Constraint | None) -> list[cp.Constraint]:
    """Label each constraint with its keyword, and omit those that are None."""
    return [c.set_label(name) for name, c in constraints.items() if c is not None]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Intercept(Formulation):
    """b is "free"; or "penalised", like the weight of a constant feature; or "none"."""

    intercept: str = "free"

    def validate(self) -> None:
        super().validate()
        validate_choice(self.intercept, "intercept", tuple(INTERCEPT_TYPES))

    @property
    def is_translation_invariant(self) -> bool:
        return self.intercept == "free"

    @property
    def strength(self) -> Number:
        """The factor of ½‖w‖² in the objective."""
        return 1

    def bias(self, *shape: int) -> cp.Expression:
        """The variable b of this `shape`, or 0 without an intercept."""
        import cvxpy as cp

        if self.intercept == "none":
            return cp.Constant(np.zeros(shape))
        return cp.Variable(shape, name="b")

    def regulariser(self, w: cp.Variable, b: cp.Expression) -> cp.Expression:
        """½‖w‖², with a penalised b counted as part of w."""
        import cvxpy as cp

        norm2 = cp.sum_squares(w)
        if self.intercept == "penalised":
            norm2 += cp.sum_squares(b)
        return self.strength / 2 * norm2

    def energy(self, coef: cp.Expression) -> cp.Expression:
        """½ coefᵀ K coef, written with a factor of K so that it is convex by construction."""
        import cvxpy as cp

        norm2 = cp.sum_squares(self.features().T @ coef)
        if self.intercept == "penalised":
            norm2 += cp.sum_squares(cp.sum(coef, axis=0))
        return 1 / (2 * self.strength) * norm2

    def balance(self, coef: cp.Expression) -> cp.Constraint | None:
        """Σ coef = 0, the stationarity condition of a free intercept; otherwise None."""
        import cvxpy as cp

        if self.intercept != "free":
            return None
        return (cp.sum(coef) if coef.ndim == 1 else cp.sum(coef, axis=0)) == 0

    def conventions(self, outputs: int = 1) -> dict[str, Any]:
        """The matching keywords of `StandardForm`, for `outputs` decision functions."""
        return {
            "delta": (0,) * outputs if self.intercept == "free" else (),
            "intercept": INTERCEPT_TYPES[self.intercept],
            "scale": self.strength,
            "alpha_scale": self.strength,
        }


@dataclass(frozen=True, eq=False, repr=False)
class Penalty(Intercept):
    """The cost of slack, with n the total weight of the rows:

        C=...                    ½‖w‖² + C Σξ
        C=..., penalty="mean"    ½‖w‖² + (C/n) Σξ
        lam=...                  (λ/2)‖w‖² + (1/n) Σξ

    They have the same minimiser if C_sum = C_mean/n = 1/(λn).
    """

    C: Number = None
    _: KW_ONLY
    penalty: str = "sum"
    lam: Number = None

    def validate(self) -> None:
        super().validate()
        validate_choice(self.penalty, "penalty", ("sum", "mean"))
        if self.lam is not None and self.C is not None:
            raise InputError("pass either C or lam, not both: they are alternative conventions")
        if self.lam is None and self.C is None:
            self._set_attributes(C=1.0)
        self._number("C" if self.lam is None else "lam")

    @property
    def strength(self) -> Number:
        return 1 if self.lam is None else self.lam

    @property
    def costs(self) -> Array:
        """The cost of a unit of slack in each row, which is also the bound on its multiplier."""
        if self.lam is not None:
            return self.weights / self.n
        return self.weights * (self.C if self.penalty == "sum" else self.C / self.n)
