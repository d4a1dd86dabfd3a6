"""SMO for a standard form with one decision function: its start, its precision and its result.

    max  tᵀβ − ½ βᵀQβ    subject to  lo ≤ β ≤ hi,  Σ_{v∈g} β_v = Δ_g for up to two groups g

`subproblem` selects the working sets, and `pair_update` solves each.
"""

import numpy as np

from duality.solvers.iterate import (
    DEFAULT_MAX_STEPS,
    Iterate,
    allocate_greedily,
    compute_gradient,
    multiply_hessian,
)
from duality.solvers.smo.kernel_cache import CachedKernelOperator, KernelRows, create_kernel_rows
from duality.solvers.smo.subproblem import BLOCK_SIZE, MAX_SINGLE_BLOCK, RunState, Subproblem
from formulations import RBF, Polynomial
from formulations.arrays import UNIT_ROUNDOFF, Array
from formulations.standard import StandardForm

MIN_SWEEP_VARIABLES = 4 * BLOCK_SIZE  # with more, a cold start begins with a random sweep
NEGLIGIBLE_CHANGE = 1e-14  # of a warm start's coefficient, relative to max|β|
CANDIDATE_MARGIN = 10  # rows within this many times the error of g from the margin are polished
FLOAT32_ROUNDOFF = 2**-24
MIN_FLOAT32_VARIABLES = 320  # with fewer, float32 saves no time
MIN_FLOAT32_SCALE, MAX_FLOAT32_SCALE = 1e-9, 1e9  # their products must not overflow or underflow
MAX_MEAN_CONDITION, MAX_CONDITION = 100, 2000  # of the kernel's values, for float32
EXTRA_ROUNDINGS = 6  # of a kernel value, beyond one for each term of its inner product


def run_smo(
    form: StandardForm, tol: float, start: Iterate | None = None, max_steps: int = DEFAULT_MAX_STEPS
) -> Iterate:
    """Run until the estimated relative gap is `tol`, or for `max_steps` steps."""
    space, box, n = form.space, form.box, len(form.space)
    beta, f = (start.beta.copy(), start.f) if start else (build_cold_start(form), None)
    if isinstance(space, CachedKernelOperator):
        kernel_rows, kernel_error = space.kernel_rows, 0.0
    else:
        kernel_error = _estimate_float32_error(form) if f is None else 0.0  # f is in float64
        points = space.points.to_float32() if kernel_error else space.points
        create_rows = KernelRows if len(beta) <= MAX_SINGLE_BLOCK else create_kernel_rows
        kernel_rows = create_rows(space.kernel, points)
    if f is None and beta.any():
        start_coef, f = (start and start.approximate_product) or (0, np.zeros(n))
        change = box.sum_by_row(beta) - start_coef
        if len(changed := np.flatnonzero(np.abs(change) > NEGLIGIBLE_CHANGE * np.abs(beta).max())):
            f = f + kernel_rows.multiply_columns(changed, change[changed])
    g = compute_gradient(form, beta, f)
    state = RunState(form, tol, beta @ (box.t + g) / 2, max_steps)
    problem = Subproblem(form, kernel_rows, beta, g, state, kernel_error)
    if start is None and len(beta) > MIN_SWEEP_VARIABLES:
        problem.run_random_sweep()
    status = problem.run_rounds(0.0)
    summary = problem.summarise_violations()
    error = max(summary.max_violation, problem.kernel_error * summary.squared_norm**0.5)
    rows = problem.find_rows(summary.find_violators(-CANDIDATE_MARGIN * error))[0]
    f = (box.t - g - multiply_hessian(form, beta, np.zeros(n)))[:n]
    b, product = summary.b[: form.equalities.count], (box.sum_by_row(beta).copy(), f)
    return Iterate(beta, b, None, status, state.steps, None if kernel_error else f, product, rows)


def _estimate_float32_error(form: StandardForm) -> float:
    """The typical relative error of a kernel value in float32, or 0 if float64 is to be used."""
    space = form.space
    if len(form.box.t) < MIN_FLOAT32_VARIABLES or not isinstance(space.kernel, RBF | Polynomial):
        return 0.0
    rounding_count = space.points.max_nonzeros + EXTRA_ROUNDINGS
    condition = space.kernel.bound_rounding_error(space.points) / UNIT_ROUNDOFF / rounding_count
    scales = space.diagonal.max(), space.points.max_squared_norm, *form.characteristic_scales
    is_in_range = all(MIN_FLOAT32_SCALE < scale < MAX_FLOAT32_SCALE for scale in scales)
    if is_in_range and condition.mean() < MAX_MEAN_CONDITION and condition.max() < MAX_CONDITION:
        return FLOAT32_ROUNDOFF * (2 + condition.mean())
    return 0.0


def build_cold_start(form: StandardForm) -> Array:
    """A feasible β with the fewest nonzero entries, at pseudorandom rows."""
    beta = np.zeros(len(form.box.t))
    for members, delta in zip(form.equalities.members, form.equalities.delta, strict=True):
        if delta:
            capacity = (form.box.hi if delta > 0 else -form.box.lo)[members]
            order = np.random.default_rng(0).permutation(len(capacity))
            beta[members] = np.sign(delta) * allocate_greedily(abs(delta), capacity, order)
    return beta
