"""The compiled work of the interior-point method on each variable, in `path_following`'s notation.

The rows of `x` hold the iterate, those of `data` the problem, and those of `work` a step. α is
constant at 1 for a variable of width 0, and u is for a variable with no upper bound.
"""

from duality.solvers.iterate import TINY
from formulations._runtime.jit import jit_compile
from formulations.arrays import Array

ALPHA, U, S, XI, E = range(5)  # rows of x; E is t − Zv
SIGN, HAS_WIDTH, HAS_CAP, RIDGE, PROXIMAL, T = range(6)  # rows of data
WORK_ROWS = 8  # θ = dβ/de; the targets of s and ξ; the right side; the target of β; the steps
THETA, TARGET_S, TARGET_XI, RHS, TARGET_BETA, DA, DS, DXI = range(WORK_ROWS)
MIN_INVERSE_STEP = 1e-9  # limits the length of a step that meets no bound
TINY_SLACK = 1e-300  # avoids 0/0 for a bound that does not exist
jit_vectorised = jit_compile(fastmath={"contract", "reassoc", "nsz"})


@jit_vectorised
def multiply_theta(theta: Array, r: Array, output_count: int) -> None:
    """r ← θ ∘ r. With several outputs, each row's θ-weighted mean is first subtracted from r."""
    if output_count == 1:
        for v in range(len(r)):
            r[v] *= theta[v]
        return
    for start in range(0, len(r), output_count):
        # Relative to the variable with the largest θ, so that this multiplies no rounding error.
        pivot, theta_sum, weighted_sum = start, TINY, 0.0
        for v in range(start, start + output_count):
            pivot = v if theta[v] > theta[pivot] else pivot
        offset = r[pivot]
        for v in range(start, start + output_count):
            r[v] -= offset
            theta_sum, weighted_sum = theta_sum + theta[v], weighted_sum + theta[v] * r[v]
        for v in range(start, start + output_count):
            r[v] = theta[v] * (r[v] - weighted_sum / theta_sum)


@jit_vectorised
def prepare_step(x: Array, data: Array, work: Array, output_count: int) -> tuple[float, ...]:
    """Set θ, and the predictor's targets s = ξ = 0.

    Returns the complementarity αᵀs + uᵀξ; the infeasibility αᵀ|e − sign·(ξ − s)|; tᵀβ; and βᵀZv.
    """
    complementarity, infeasibility, linear_term, quadratic_term = 0.0, 0.0, 0.0, 0.0
    for v in range(x.shape[1]):
        alpha, u, s, xi, sign = x[ALPHA, v], x[U, v], x[S, v], x[XI, v], data[SIGN, v]
        beta = sign * alpha * data[HAS_WIDTH, v]
        complementarity = complementarity + alpha * s + u * xi
        linear_term += data[T, v] * beta
        quadratic_term += beta * (data[T, v] - x[E, v])
        work[DA, v] = x[E, v] - data[RIDGE, v] * beta - sign * (xi - s)
    for v in range(x.shape[1]):
        curvature = x[S, v] / x[ALPHA, v] + x[XI, v] / x[U, v] + data[PROXIMAL, v]
        work[THETA, v] = data[HAS_WIDTH, v] / (curvature + data[RIDGE, v])
    if output_count > 1:
        for start in range(0, x.shape[1], output_count):
            row_multiplier = work[DA, start]
            for v in range(start, start + output_count):
                row_multiplier = min(row_multiplier, work[DA, v])
            for v in range(start, start + output_count):
                work[DA, v] -= row_multiplier
    for v in range(x.shape[1]):
        infeasibility += x[ALPHA, v] * data[HAS_WIDTH, v] * abs(work[DA, v])
    work[TARGET_S], work[TARGET_XI] = 0, 0
    return complementarity, infeasibility, linear_term, quadratic_term


@jit_vectorised
def set_corrector_targets(x: Array, data: Array, work: Array, mu: float, t: float) -> None:
    """Target α·s = u·ξ = μ, with the second-order term of a predictor step of length t."""
    for v in range(x.shape[1]):
        work[TARGET_S, v] = (mu - t * work[DA, v] * work[DS, v]) * data[HAS_WIDTH, v] / x[ALPHA, v]
    for v in range(x.shape[1]):
        work[TARGET_XI, v] = (mu + t * work[DA, v] * work[DXI, v]) * data[HAS_CAP, v] / x[U, v]


@jit_vectorised
def compute_target_multipliers(x: Array, data: Array, work: Array, output_count: int) -> None:
    """Set the β of a full step in which the decision values do not change."""
    beta = work[TARGET_BETA]
    for v in range(len(beta)):
        target = work[TARGET_S, v] - work[TARGET_XI, v] - data[RIDGE, v] * x[ALPHA, v]
        beta[v] = x[E, v] + data[SIGN, v] * target
    for v in range(len(beta)):
        work[RHS, v] = beta[v]
    multiply_theta(work[THETA], beta, output_count)
    for v in range(len(beta)):
        beta[v] += data[SIGN, v] * x[ALPHA, v] * data[HAS_WIDTH, v]


@jit_compile(fastmath={"contract", "reassoc", "nsz", "nnan"})
def complete_direction(
    x: Array, data: Array, work: Array, df: Array, output_count: int
) -> tuple[float, float]:
    """Set dα, ds and dξ from `df`. Returns the longest feasible step length, and dαᵀ(ds − dξ)."""
    da, ds, dxi, inverse_step, second_order = work[DA], work[DS], work[DXI], MIN_INVERSE_STEP, 0.0
    for v in range(len(df)):
        da[v] = work[RHS, v] - df[v]
    multiply_theta(work[THETA], da, output_count)
    for v in range(len(df)):
        da[v] *= data[SIGN, v]
    for v in range(len(df)):
        ds[v] = da[v] / x[ALPHA, v]
        inverse_step = max(inverse_step, -ds[v])
        ds[v] = work[TARGET_S, v] - x[S, v] * (1 + ds[v])
    for v in range(len(df)):
        dxi[v] = da[v] * data[HAS_CAP, v] / x[U, v]
        inverse_step = max(inverse_step, dxi[v])
        dxi[v] = work[TARGET_XI, v] - x[XI, v] * (1 - dxi[v])
    for v in range(len(df)):
        s, xi = x[S, v] + TINY_SLACK, x[XI, v] + TINY_SLACK
        inverse_step = max(inverse_step, -ds[v] / s, -dxi[v] / xi)
        second_order += da[v] * (ds[v] - dxi[v])
    return 1 / inverse_step, second_order


@jit_vectorised
def apply_step(x: Array, data: Array, work: Array, df: Array, t: float, new_x: Array) -> None:
    for row, step_row in ((ALPHA, DA), (S, DS), (XI, DXI)):
        for v in range(len(df)):
            new_x[row, v] = x[row, v] + t * work[step_row, v]
    for v in range(len(df)):
        new_x[U, v] = x[U, v] - t * work[DA, v] * data[HAS_CAP, v]
    for v in range(len(df)):
        new_x[E, v] = x[E, v] - t * df[v]
