"""A candidate solution in the standard form's variables, and its conversion from the user's."""

import math
from dataclasses import dataclass

import numpy as np

from formulations import Formulation, InputError
from formulations.arrays import Array, Number, to_dense, to_floats, to_fractions
from formulations.standard import StandardForm


@dataclass(frozen=True)
class Candidate:
    """Any field may be None. Entries are floats or fractions."""

    beta: Array | None = None
    coef: Array | None = None  # only if `beta` does not reproduce it
    w: Array | None = None  # for rows measured from `space.origin`
    b: Array | None = None  # the form's intercepts, for the same rows
    intercept: Number = None  # or the decision function's b, for the rows as given
    R2: Number = None  # or a squared radius

    @property
    def has_intercept(self) -> bool:
        return any(value is not None for value in (self.b, self.intercept, self.R2))

    @property
    def exact(self) -> bool:
        values = (self.beta, self.coef, self.w, self.b, self.intercept)
        return any(np.asarray(value).dtype == object for value in values if value is not None)


def read_candidate(model: Formulation, **keywords: object) -> Candidate:
    """Convert the `keywords` of `certify`. NaN and infinity are retained, and fail the check."""
    arrays = {name: _to_real_array(v, name) for name, v in keywords.items() if v is not None}
    if not arrays.keys() & {"alpha", "coef", "w"}:
        raise InputError("an answer needs alpha, coef or w; an intercept alone cannot be checked")
    has_fractions = any(array.dtype == object for array in arrays.values())
    is_exact = has_fractions and all(np.isfinite(to_floats(a)).all() for a in arrays.values())
    form, convert = (model.exact_form, to_fractions) if is_exact else (model.form, to_floats)
    arrays = {name: convert(array) for name, array in arrays.items()}
    beta, coef = _read_multipliers(form, arrays.get("alpha"), arrays.get("coef"))
    if (w := arrays.get("w")) is not None:
        if not model.kernel.linear:
            raise InputError(
                f"w requires the linear kernel, not {model.kernel}; pass alpha or coef"
            )
        w = reshape_input(w, "w", (model.X.shape[1], *form.box.output_shape))
        w = form.intercept.translate_w(w, -model.space.origin)
    return Candidate(beta, coef, w, **_read_intercept(model, arrays))


def _read_multipliers(
    form: StandardForm, alpha: Array | None, coef: Array | None
) -> tuple[Array | None, Array | None]:
    """The fields `beta` and `coef` of a candidate."""
    box, coef_shape = form.box, (form.box.row_count, *form.box.output_shape)
    if coef is not None:
        coef = reshape_input(coef, "coef", coef_shape)
    if alpha is None:
        signed = coef
    elif alpha.size == math.prod(coef_shape) < len(box.t):  # α − α*, one entry for each row
        signed = alpha.ravel() / box.alpha_scale
    else:
        alpha = reshape_input(alpha, "alpha", box.convert_to_alpha(box.zeros).shape)
        return box.convert_from_alpha(alpha), coef
    if signed is None:
        return None, None
    beta = form.equalities.split_coef(signed)
    if alpha is None or coef is None:  # the split into two multipliers can round
        coef = None if np.array_equal(box.sum_by_row(beta), signed) else signed
    return beta, coef


def _read_intercept(model: Formulation, arrays: dict[str, Array]) -> dict[str, Number]:
    names = [name for name in ("R2", "R", "b", "rho") if name in arrays]
    if not names:
        return {}
    if len(names) > 1:
        raise InputError(f"{' and '.join(names)} each specify the intercept; pass one of them")
    name = names[0]
    value = reshape_input(arrays[name], name, model.form.box.output_shape)[()]
    if name in ("b", "rho"):
        return {"intercept": value if name == "b" else -value}
    if not model.form.intercept.is_radius:
        raise InputError(f"{type(model).__name__} has no radius {name}; pass b")
    return {"R2": value if name == "R2" else value * abs(value)}


def _to_real_array(value: object, name: str) -> Array:
    try:
        array = to_dense(value) if hasattr(value, "toarray") else np.asarray(value)
        if array.dtype.kind not in "biufO":
            raise TypeError
        to_floats(array)
    except TypeError, ValueError:
        raise InputError(f"{name} must hold real numbers, not {type(value).__name__}") from None
    return array


def reshape_input(array: Array, name: str, shape: tuple[int, ...]) -> Array:
    """Also accepts a flat vector, extra axes of length 1, and the transpose of a non-square."""
    squeezed, expected = array.squeeze(), tuple(size for size in shape if size != 1)
    if squeezed.shape in (expected, (math.prod(shape),)):
        return squeezed.reshape(shape)
    if squeezed.shape == expected[::-1]:
        return squeezed.T.reshape(shape)
    raise InputError(f"{name} has shape {array.shape}, but this problem needs {expected}")
