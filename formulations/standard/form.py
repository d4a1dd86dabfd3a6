"""A box QP, its equality constraints and its intercept.

Variable v has a multiplier 0 ≤ α_v ≤ cap_v and belongs to row r(v) and group g(v). With
β_v = sign_v α_v in the box [lo_v, hi_v]:

    dual     max  tᵀβ − ½ βᵀ K[r, r] β − ½ Σ ridge_v β_v²      Σ_{v∈g} β_v = Δ_g
    primal   min  ½‖w‖² + Σ Δ_g b_g + Σ loss_v(e_v)            e_v = t_v − ⟨w, Φ(x_r(v))⟩ − b_g(v)

where loss_v(e) = max (βe − ½ ridge_v β²) over the box: with no ridge, max(hi_v e, lo_v e).
The same code runs on floats and on arrays of fractions.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np

from formulations.arrays import Array, Number, to_floats
from formulations.kernels.kernel_operator import KernelOperator
from formulations.standard.box_qp import BoxQP, MulticlassBoxQP
from formulations.standard.equalities import GroupEqualities
from formulations.standard.intercepts import FreeIntercept, InterceptType, NoIntercept
from formulations.standard.multiclass_equalities import MulticlassEqualities


class StandardForm:
    """The problem as solvers and bounds see it.

    In floats, the proofs assume that `cap`, `delta`, `ridge` and the scales are each within 32
    roundings of their true value, and `t` within 4 roundings of its largest entry.

    Parameters
    ----------
    space : KernelOperator
        The n training rows under their kernel.
    t, sign, cap, ridge : ndarray of shape (m,)
        The target, the sign ±1, the upper bound of α and the diagonal term of each variable.
    delta : tuple
        The right side Δ of each group's equality: none, one or two.
    groups : ndarray of shape (m,), optional
        The group of each variable, if there are two.
    intercept : InterceptType, optional
        The default is a free intercept if there is an equality, and otherwise none.
    scale, alpha_scale : number
        The user's objective is `scale` times the form's, and their α and `cap` are `alpha_scale`
        times the form's.
    """

    box_type = BoxQP
    equality_type = GroupEqualities

    def __init__(
        self,
        space: KernelOperator,
        t: Array,
        sign: Array,
        cap: Array,
        delta: tuple[Number, ...] = (),
        groups: Array | None = None,
        ridge: Array | None = None,
        *,
        intercept: InterceptType | None = None,
        scale: Number = 1,
        alpha_scale: Number = 1,
    ) -> None:
        self.space, self.scale = space, scale
        if (sign := np.asarray(sign)).dtype.kind != "i" and (np.abs(sign) == 1).all():
            sign = sign.astype(int)  # integers suit floats and fractions alike
        self.box = self.box_type(len(space), t, sign, cap, ridge, alpha_scale)
        self.equalities = self.equality_type(self.box, delta, groups)
        self.intercept = intercept or (FreeIntercept() if delta else NoIntercept())

    def get_arguments(self) -> dict[str, Any]:
        """The constructor's arguments other than `space`."""
        box_names = "t", "sign", "cap", "ridge", "alpha_scale"
        return {name: getattr(self.box, name) for name in box_names} | {
            "delta": self.equalities.delta,
            "groups": self.equalities.groups,
            "intercept": self.intercept,
            "scale": self.scale,
        }

    def replace(self, **changes: Any) -> Self:
        """The same form with some of the constructor's arguments changed."""
        arguments: dict[str, Any] = self.get_arguments() | {"space": self.space} | changes
        return type(self)(**arguments)

    def select_rows(self, rows: Array) -> tuple[Self, Array]:
        """The form on the sorted `rows`, with the same Δ, and the indices of its variables."""
        is_selected = np.zeros(len(self.space), dtype=bool)
        is_selected[rows] = True
        variables = np.flatnonzero(self.box.spread_rows(is_selected))
        arrays = {
            name: value[variables]
            for name, value in self.get_arguments().items()
            if isinstance(value, np.ndarray)
        }
        return self.replace(space=self.space.select_rows(rows), **arrays), variables

    @cached_property
    def characteristic_scales(self) -> tuple[float, float]:
        """The size of a decision value and of Σ|β| that the data alone suggest."""
        t, diagonal = to_floats(self.box.t), self.space.diagonal
        # The median, so that a few outliers cannot make every other row look like 0.
        median = np.partition(diagonal, len(diagonal) // 2)[len(diagonal) // 2]
        kernel_scale = float(median or diagonal.mean()) + self.intercept.kernel_shift
        target_range = t.max() - t.min() if self.equalities.delta else np.abs(t).max()
        required_sum = float(self.equalities.required_sum)
        value_scale = float(target_range or required_sum * kernel_scale or np.abs(t).max() or 1.0)
        multiplier_sum = min(
            value_scale / kernel_scale if kernel_scale else np.inf,
            float(to_floats(self.box.width).sum()),
        )
        return value_scale, multiplier_sum if multiplier_sum < np.inf else 1.0


class MulticlassForm(StandardForm):
    """One variable T_ij for each row i and class j, which acts on class j's decision function.

    The classes are the groups, and each row has the further equality Σ_j T_ij = 0. T_ij lies in
    [0, C] for the row's true class and in [−C, 0] for the others.
    """

    box_type = MulticlassBoxQP
    equality_type = MulticlassEqualities
