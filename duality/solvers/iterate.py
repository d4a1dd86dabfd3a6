"""The result of a solver, and the operations on the dual that all solvers use.

Every solver takes the dual of the standard form, with the Hessian Q = K[r, r] + diag(ridge):

    max  tᵀβ − ½ βᵀQβ    subject to  lo ≤ β ≤ hi,  Aβ = Δ

g = t − Qβ is its gradient, b holds the multipliers of the equalities, and e = g − Aᵀb.
"""

from dataclasses import dataclass

import numpy as np

from duality.results.status import SolverStatus
from formulations.arrays import UNIT_ROUNDOFF, Array, to_floats
from formulations.standard import StandardForm

DEFAULT_MAX_STEPS = 10**9
TINY = 1e-290  # added to a divisor that may be 0
BOUND_ROUNDING = 64 * UNIT_ROUNDOFF  # the rounding error of a multiplier, relative to max|β|
MAX_BOUND_ROUNDING = 1e-9  # its limit, relative to the multiplier's box width
NEGLIGIBLE_MULTIPLIER = 1e-11  # of an interior point, relative to min(box width, max|β|)
# If the bounded multipliers have this fraction of Σ|β|, the free ones also scale with the bounds.
MIN_BOUNDED_FRACTION = 0.1


@dataclass(frozen=True)
class Iterate:
    """A point and the status that its solver reports. Neither is verified."""

    beta: Array
    b: Array | None = None  # the multipliers of the groups' equalities
    w: Array | None = None  # if it is more accurate than Xᵀcoef
    status: SolverStatus = SolverStatus.CONVERGED
    steps: int = 0
    f: Array | None = None  # K @ coef, if the solver maintained it
    approximate_product: tuple[Array, Array] | None = None  # a nearby coef, and its K @ coef
    candidate_rows: Array | None = None  # the rows whose active bound may still change


def compute_gradient(form: StandardForm, beta: Array, f: Array | None = None) -> Array:
    """t − Qβ. `f` is K @ coef, if it is known."""
    if not beta.any():
        return form.box.t.copy()
    if f is None:
        f = form.space.multiply_coef(form.box.sum_by_row(beta))
    return form.box.t - multiply_hessian(form, beta, f)


def multiply_hessian(form: StandardForm, beta: Array, f: Array) -> Array:
    """Qβ from f = K @ coef. Zero terms are skipped, since each costs a pass over β."""
    if form.intercept.kernel_shift:
        f = f + form.intercept.compute_implied_intercept(form.box.sum_by_row(beta))
    product = form.box.spread_rows(f)
    return product if form.box.ridge is None else product + form.box.apply_ridge(beta)


def build_hessian(form: StandardForm, variables: Array, K: Array) -> Array:
    """Q on `variables`, from K on their rows. K is overwritten."""
    if form.intercept.kernel_shift:
        K += form.intercept.kernel_shift
    form.box.decouple_outputs(K, variables)
    if form.box.ridge is not None:
        K[np.diag_indices(len(K))] += form.box.ridge[variables]
    return K


def round_to_bounds(form: StandardForm, beta: Array) -> Array:
    """A copy of β in which each entry within rounding error of a bound equals that bound."""
    box, beta = form.box, beta.copy()
    (free,) = box.find_free(beta).nonzero()
    error = np.minimum(BOUND_ROUNDING * np.abs(beta).max(), MAX_BOUND_ROUNDING * box.width[free])
    for bound in (box.lo[free], box.hi[free]):
        is_close = np.abs(beta[free] - bound) <= error
        beta[free[is_close]] = bound[is_close]
    return beta


def assign_active_bounds(form: StandardForm, beta: Array, e: Array) -> Array:
    """An interior point's β, with each entry on its bound if the residual e exceeds the distance.

    Both are compared relative to their typical size.
    """
    box = form.box
    beta, e = np.clip(beta, box.lo, box.hi), form.equalities.subtract_row_multipliers(e)
    size = np.abs(beta)
    e_scale = abs(to_floats(box.t) @ beta - e @ beta / 2) / (size.sum() or 1)
    e_scale = e_scale or form.characteristic_scales[0]
    beta_scale = np.minimum(box.width, size.max())
    bound = np.where(e > 0, box.hi, box.lo)
    is_active = np.abs(bound - beta) * e_scale <= np.abs(e) * beta_scale
    return np.where(is_active, bound, np.where(size <= NEGLIGIBLE_MULTIPLIER * beta_scale, 0, beta))


def allocate_greedily(amount: float, capacity: Array, order: Array) -> Array:
    """Split `amount` by filling the entries of `capacity` in the given `order`."""
    ordered, allocation = np.minimum(capacity[order], amount), np.empty(len(capacity))
    allocation[order] = np.clip(amount - (np.cumsum(ordered) - ordered), 0, ordered)
    return allocation


def transfer_warm_start(point: Iterate, old: StandardForm, new: StandardForm) -> Iterate:
    """A feasible start for `new` from an optimum of `old`. Bounded multipliers stay bounded."""
    box, old_width = new.box, old.box.width
    is_bounded = (np.abs(point.beta) >= old_width) & (old_width > 0) & np.isfinite(box.width)
    ratio = 1.0
    if np.abs(point.beta[is_bounded]).sum() > MIN_BOUNDED_FRACTION * np.abs(point.beta).sum():
        ratio = float(np.median(box.width[is_bounded] / old_width[is_bounded]))
    beta = np.where(is_bounded, box.sign * box.width, ratio * point.beta)
    if product := point.approximate_product:
        product = ratio * product[0], ratio * product[1]
    if product and not box.output_shape:  # balance each group with its steepest variables
        g, deficits = box.t - box.spread_rows(product[1]), -new.equalities.compute_imbalance(beta)
        for members, deficit in zip(new.equalities.members, deficits, strict=True):
            order = np.argsort(-np.sign(deficit) * g[members])
            capacity = np.maximum((box.hi - beta if deficit > 0 else beta - box.lo)[members], 0)
            beta[members] += np.sign(deficit) * allocate_greedily(abs(deficit), capacity, order)
    can_reuse_w = point.w is not None and np.array_equal(new.space.origin, old.space.origin)
    beta, w = new.equalities.project_to_feasible(beta), point.w if can_reuse_w else None
    return Iterate(beta, point.b, w, steps=point.steps, approximate_product=product)
