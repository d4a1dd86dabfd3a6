"""Reject a standard form that violates the assumptions of the proofs."""

import numpy as np

from formulations.arrays import to_floats
from formulations.errors import InputError
from formulations.standard.form import StandardForm

FEASIBILITY_ROUNDING = 1e-12  # relative: a Δ at the limit of its box may be rounded past it


def validate_form(form: StandardForm, exact: bool = False) -> StandardForm:
    """Return `form`. With `exact`, none of its finite numbers may be a float."""
    box, n = form.box, len(form.space)
    if np.ndim(box.t) != 1 or not len(box.t) or len(box.t) % n:
        raise InputError(
            f"standard_form(): t has shape {np.shape(box.t)}, not a multiple of ({n},)"
        )
    arrays = {"t": box.t, "sign": box.sign, "cap": box.cap, "ridge": box.ridge}
    for name, array in arrays.items():
        if array is not None and not (isinstance(array, np.ndarray) and array.shape == box.t.shape):
            raise InputError(f"standard_form(): {name} must be an array of shape {box.t.shape}")
    conditions = {
        "t must be finite": np.abs(box.t).max() < np.inf,
        "sign must hold the integers 1 and −1": box.sign.dtype.kind == "i"
        and (np.abs(box.sign) == 1).all(),
        "cap must not be negative": box.cap.min() >= 0,
        "ridge must be finite and not negative, also in a row of weight 0": box.ridge is None
        or 0 <= box.ridge.min() <= box.ridge.max() < np.inf,
        "scale and alpha_scale must be positive": form.scale > 0 and box.alpha_scale > 0,
    }
    for requirement, holds in conditions.items():
        if not holds:
            raise InputError(f"standard_form(): {requirement}")
    for members, delta in zip(form.equalities.members, form.equalities.delta, strict=True):
        limit = abs(to_floats((box.hi if delta > 0 else box.lo)[members]).sum()) if delta else 0
        if abs(delta) > limit * (1 + FEASIBILITY_ROUNDING):
            raise InputError(f"standard_form(): no multipliers within cap sum to {float(delta):g}")
    for name, value in form.get_arguments().items() if exact else ():
        if any(isinstance(x, float) and abs(x) < np.inf for x in np.ravel(value).tolist()):
            raise InputError(
                f"standard_form(): {name} holds floats in exact arithmetic; write x / 2 for "
                "0.5 * x, and wrap other arrays in formulations.arrays.like"
            )
    return form
