"""The active-set method in binary floats of any precision, and an exact solve of its result."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
from flint import arb, arb_mat, arf, ctx, fmpq_mat
from numpy.typing import ArrayLike

from duality.solvers.active_set import ActiveSetArithmetic, LinearSolver, polish_iterate
from duality.solvers.iterate import Iterate, build_hessian, multiply_hessian
from formulations.arrays import Array, Number, to_floats, to_fractions
from formulations.kernels import rational
from formulations.kernels.kernel_operator import find_nonzero_rows
from formulations.standard import StandardForm

FLOAT_BOUND_TOLERANCE = Fraction(1, 10**14)  # a float start this close to a bound is on it
MAX_EPSILON_BITS = 1000  # epsilon must also be a normal float64
BASE_ROUNDS, ROUNDS_PER_VARIABLE = 200, 2
# An undetermined unknown is rounded to a small denominator if its relative change is this small.
MAX_DENOMINATOR, MAX_SIMPLIFICATION_ERROR = 10**6, Fraction(1, 10**12)


def _convert_to_arf(value: Number) -> arf:
    if isinstance(value, arb):
        mantissa, exponent = value.mid().man_exp()
        return arf((int(mantissa), int(exponent)))
    return arf(rational.to_flint(value) if isinstance(value, Fraction) else value)


_to_arfs = np.frompyfunc(_convert_to_arf, 1, 1)
_from_arfs = np.frompyfunc(lambda value: Fraction(*arf(value).as_integer_ratio()), 1, 1)


class MultiprecisionArithmetic(ActiveSetArithmetic):
    """Floats of the precision `flint.ctx.prec`, which must not change while this is in use."""

    max_free_variables = 320
    max_operations = 2e8

    def __init__(self, exact_form: StandardForm) -> None:
        box = exact_form.box
        form = exact_form.replace(
            t=_to_arfs(box.t),
            cap=_to_arfs(box.width),
            ridge=None if box.ridge is None else _to_arfs(box.ridge),
            delta=tuple(map(_convert_to_arf, exact_form.equalities.delta)),
            alpha_scale=1,
        )
        vars(form.box).update(zeros=_to_arfs(np.zeros(len(box.t))))
        form.characteristic_scales = exact_form.characteristic_scales
        super().__init__(form)
        self.epsilon = arf(2.0 ** -min(ctx.prec * 5 // 8, MAX_EPSILON_BITS))
        self.proximal_weight = arf((1, -(ctx.prec * 7 // 16)))
        self.cancellation_limit = arf((1, -(ctx.prec // 4)))
        self.space = form.space
        self.row_cache: dict[int, Array] = {}
        if self.space.kernel.linear:
            self.X = rational.to_matrix(self.space.exact_points, arb_mat)

    def convert_array(self, values: ArrayLike) -> Array:
        return _to_arfs(np.asarray(values, dtype=object))

    def _get_kernel_rows(self, rows: Array) -> Array:
        n = len(self.space)
        if missing := sorted(set(rows.tolist()) - self.row_cache.keys()):
            block = _to_arfs(self.space.compute_exact_block(np.array(missing), np.arange(n)))
            self.row_cache.update(zip(missing, block, strict=True))
        return np.array([self.row_cache[i] for i in rows], dtype=object).reshape(-1, n)

    def compute_gram(self, rows: Array) -> Array:
        if self.space.kernel.linear:
            return _to_arfs(self.space.compute_exact_block(rows, rows))
        return self._get_kernel_rows(rows)[:, rows]

    def multiply_coef(self, coef: Array) -> tuple[Array, Number]:
        support = find_nonzero_rows(coef)
        if not len(support):
            return coef, 0
        if not self.space.kernel.linear:
            return self._get_kernel_rows(support).T.dot(coef[support]), 0
        weights = rational.to_matrix(coef[support].reshape(len(support), -1), arb_mat)
        w = rational.to_matrix(self.space.exact_points[support].T, arb_mat) * weights
        return _to_arfs(rational.to_array(self.X * w)).reshape(coef.shape), 0

    def factorise_matrix(self, M: Array) -> LinearSolver:
        matrix, inverse, call_count = rational.to_matrix(M, arb_mat), None, 0

        def solve(rhs: Array) -> Array:
            nonlocal inverse, call_count
            column, call_count = rational.to_matrix(rhs[:, None], arb_mat), call_count + 1
            if call_count == 2:  # python-flint stores no factorisation, and one call often suffices
                identity = rational.to_matrix(np.eye(len(M)), arb_mat)
                inverse = matrix.solve(identity, algorithm="approx")
            x = matrix.solve(column, algorithm="approx") if inverse is None else inverse * column
            return _to_arfs(rational.to_array(x))[:, 0]

        return solve


def polish_in_multiprecision(exact_form: StandardForm, start: Iterate, bits: int) -> Iterate:
    """Polish `start` at a precision of `bits`. The result is in fractions, with exact bounds."""
    beta = _round_to_bounds(exact_form, to_fractions(start.beta), FLOAT_BOUND_TOLERANCE)
    start = replace(start, beta=exact_form.equalities.project_to_feasible(beta))
    max_rounds = BASE_ROUNDS + ROUNDS_PER_VARIABLE * len(beta)
    with rational.set_precision(bits):
        result = polish_iterate(MultiprecisionArithmetic(exact_form), start, max_rounds)
        beta, b = _from_arfs(result.beta), _from_arfs(result.b)
    beta = _round_to_bounds(exact_form, beta, Fraction(1, 2 ** (bits * 3 // 8)))
    return Iterate(beta, b, None, result.status, result.steps)


def _round_to_bounds(form: StandardForm, beta: Array, tolerance: Fraction) -> Array:
    max_distance = np.minimum(np.abs(beta).max(), form.box.width) * tolerance
    for bound in (form.box.lo, form.box.hi):
        beta = np.where(np.abs(beta - bound) <= max_distance, bound, beta)
    return beta


def solve_kkt_exactly(
    form: StandardForm, point: Iterate, f: Array, tolerance: float
) -> Iterate | None:
    """Solve the KKT equations that `point` satisfies to the relative `tolerance`, in fractions.

    `f` is K @ coef at `point`. Returns None if the equations are inconsistent.
    """
    assert point.b is not None
    box, equalities, group_count = form.box, form.equalities, form.equalities.count
    beta, b = point.beta.copy(), point.b[:group_count]
    e = box.t - multiply_hessian(form, beta, f) - equalities.spread_intercepts(b)
    row_multipliers = 0 * e
    if box.output_shape:
        row_multipliers = box.sum_by_row(np.where(beta > box.lo, e, np.inf)).min(axis=1)
        row_multipliers = np.where(box.width > 0, box.spread_rows(row_multipliers), 0)
    is_small = to_floats(np.abs(e - row_multipliers)) <= tolerance * form.characteristic_scales[0]
    is_free = box.find_free(beta)
    is_tight = equalities.drop_row_pivots(is_free | (is_small & (box.width > 0)))
    tight, free = np.flatnonzero(is_tight), np.flatnonzero(is_tight & is_free)
    equality_indices, A = equalities.build_matrix(tight)
    rows, equality_rows = box.row[tight], equality_indices[group_count:] - group_count
    estimate = np.concatenate([beta[free], b, row_multipliers[equality_rows * box.outputs]])

    beta[free] *= 0  # the other variables move to the right side
    coef = box.sum_by_row(beta)
    support, f = find_nonzero_rows(coef), 0 * coef
    weights = rational.to_flint(coef[support]).reshape(len(support), box.outputs)
    product = rational.multiply_matrices(form.space.compute_exact_block(rows, support), weights)
    f[rows] = rational.get_midpoint(product).reshape(len(rows), *box.output_shape)
    g = box.t - multiply_hessian(form, beta, f)
    rhs = np.concatenate([g[tight], -equalities.compute_imbalance(beta)[equality_indices]])

    K = rational.get_midpoint(form.space.compute_exact_block(rows, rows))
    Q, is_unknown = build_hessian(form, tight, K), is_free[tight]
    M = np.block([[Q[:, is_unknown], A.T], [A[:, is_unknown], np.zeros((len(A), len(A)), int)]])
    if (x := solve_linear_system_exactly(M, rhs, estimate)) is None:
        return None
    beta[free] = x[: len(free)]
    return replace(point, beta=beta, b=x[len(free) : len(free) + group_count])


def solve_linear_system_exactly(M: Array, rhs: Array, estimate: Array) -> Array | None:
    """An exact x with Mx = rhs, whose undetermined entries are close to `estimate`; or None."""
    if not M.size:
        return estimate
    augmented = rational.to_matrix(rational.to_flint(np.column_stack([M, rhs])), fmpq_mat)
    echelon, rank = augmented.rref()
    echelon = rational.to_array(echelon)[:rank]
    pivots = (echelon != 0).argmax(axis=1)
    if len(estimate) in pivots:
        return None
    x = np.array([_simplify_fraction(Fraction(value)) for value in estimate], dtype=object)
    free = np.setdiff1d(np.arange(len(x)), pivots)
    free_terms = echelon[:, free].dot(rational.to_flint(x[free])) if len(free) else 0
    x[pivots] = rational.get_midpoint(echelon[:, -1] - free_terms)
    return x


def _simplify_fraction(value: Fraction) -> Fraction:
    rounded = value.limit_denominator(MAX_DENOMINATOR)
    return rounded if abs(rounded - value) <= MAX_SIMPLIFICATION_ERROR * abs(value) else value
