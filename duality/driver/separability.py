"""The proof that a hard margin is infeasible: a point in the convex hulls of both classes."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from duality.bounds.arithmetic import RationalArithmetic
from duality.results.base import format_value
from formulations import Formulation, InputError
from formulations.arrays import Array, to_dense, to_floats, to_fractions

MAX_LP_FEATURES = 1000  # the rank of K up to which a linear program searches for a witness
MAX_IMBALANCE = 1e-12  # |Σβ| that is rounding error, for ‖β‖₁ = 1


class NotSeparable(InputError):
    """No hyperplane separates the classes.

    Attributes
    ----------
    weights
        One fraction per row, summing to 1 in each class, with Σ weights_i y_i Φ(x_i) = 0. (With
        no intercept they sum to 2 in all, and the origin lies in the hull of the y_i Φ(x_i).)
    witness
        The point that lies in both convex hulls: its coordinates for the linear kernel, and for
        another its coefficients c, as in Σ c_i Φ(x_i).
    """

    def __init__(self, message: str, witness: Array, weights: Array) -> None:
        super().__init__(message)
        self.witness, self.weights = witness, weights

    def __reduce__(self) -> tuple[type, tuple[str, Array, Array]]:
        return type(self), (str(self), self.witness, self.weights)


def require_separable(model: Formulation, diverging_beta: Array | None = None) -> None:
    """Raise `NotSeparable` if a witness is proven: near `diverging_beta`, or else by a search."""
    for estimate in _generate_estimates(model) if diverging_beta is None else [diverging_beta]:
        rows = np.flatnonzero(estimate != 0)
        beta = _find_null_vector(model, rows, to_fractions(estimate[rows])) if len(rows) else None
        if beta is not None:
            weights = to_fractions(np.zeros(model.rows))
            weights[rows] = 2 * np.abs(beta) / np.abs(beta).sum()
            raise _build_error(model, weights)


def _build_error(model: Formulation, weights: Array) -> NotSeparable:
    sign = model.form.box.sign
    witness, subject = to_floats(weights * (sign > 0)), "a point in feature space"
    if model.kernel.linear:
        witness = model.X.T @ witness
        subject = f"the point {format_value(witness)}"
    if RationalArithmetic().get_psd_shift(model.space).any():
        subject = f"to the rounding of the Gram matrix, {subject}"
    negative, positive = (np.flatnonzero((weights != 0) & (sign == s)).tolist() for s in (-1, 1))
    sets = "convex hulls" if model.form.intercept.is_present else "cones"
    message = (
        f"the classes are not separable, so the hard margin has no solution: {subject} lies in "
        f"the {sets} of both rows {format_value(negative)} and rows {format_value(positive)}; "
        "use a soft margin or another kernel"
    )
    return NotSeparable(message, witness, weights)


def _generate_estimates(model: Formulation) -> Iterator[Array]:
    """β for equal rows with opposite labels; then a vertex of the set of witnesses, in floats."""
    from scipy.optimize import linprog

    form, sign, X = model.form, model.form.box.sign, sparse.csr_array(model.X)
    rows = np.flatnonzero(form.box.hard)
    first_indices: dict[bytes, int] = {}
    for i in rows.tolist():
        entries = slice(X.indptr[i], X.indptr[i + 1])
        is_nonzero = X.data[entries] != 0
        key = X.indices[entries][is_nonzero].tobytes() + X.data[entries][is_nonzero].tobytes()
        if sign[first := first_indices.setdefault(key, i)] != sign[i]:
            yield sign * np.isin(np.arange(model.rows), (i, first))
    if (
        not form.space.kernel.rational
        or (Phi := form.space.compute_factor(MAX_LP_FEATURES)) is None
    ):
        return
    Phi = sparse.csr_array(Phi[rows])
    scales = to_dense(abs(Phi).max(axis=0)).ravel()
    A = (Phi[:, scales > 0] / scales[scales > 0]).T * sign[rows]
    A = sparse.vstack([A, sparse.csr_array(_build_sum_rows(model, rows) * sign[rows])])
    result = linprog(np.zeros(len(rows)), A_eq=A, b_eq=np.eye(1, A.shape[0], A.shape[0] - 1)[0])
    if result.success:
        beta = np.zeros(model.rows)
        beta[rows] = result.x * sign[rows]
        yield beta


def _build_sum_rows(model: Formulation, rows: Array) -> Array:
    """The coefficients of β[rows] in Σβ = 0, if there is an intercept, and in Σα = 1."""
    sign = model.form.box.sign[rows]
    ones = np.ones(len(rows), dtype=int)
    return np.vstack([ones, sign] if model.form.intercept.is_present else [sign])


def _find_null_vector(model: Formulation, rows: Array, estimate: Array) -> Array | None:
    """β[rows] near `estimate`, with the signs of the labels, for which w and Σβ are exactly 0."""
    from duality.solvers.multiprecision_active_set import solve_linear_system_exactly
    from formulations.kernels.rational import get_midpoint, to_flint

    space, X = model.space, model.arguments()["X"][rows]
    estimate = estimate / np.abs(estimate).sum()
    is_indefinite = RationalArithmetic().get_psd_shift(space).any()
    if is_indefinite and _is_null_to_rounding(model, rows, to_floats(estimate)):
        return estimate
    if space.kernel.linear:
        M = to_fractions(to_dense(X)).T
    elif space.kernel.rational:
        M = get_midpoint(space.compute_exact_block(rows, rows))
    else:  # strictly positive definite: only equal rows are dependent
        X = to_flint(to_dense(X))
        M = np.array([(row == X).all(axis=1) for row in X], dtype=int)
        M[:, (X == 0).all(axis=1) & (space.diagonal[rows] == 0)] = 0  # x = 0 under RBF * Linear
    M = np.vstack([M, _build_sum_rows(model, rows)])
    beta = solve_linear_system_exactly(M, np.eye(1, len(M), len(M) - 1, dtype=int)[0], estimate)
    return beta if beta is not None and (model.form.box.sign[rows] * beta >= 0).all() else None


def _is_null_to_rounding(model: Formulation, rows: Array, beta: Array) -> bool:
    """For a K that is semidefinite only to rounding: whether βᵀKβ is within that rounding."""
    form, space = model.form, model.space
    norm2 = beta @ (space.compute_block(rows, rows) + form.intercept.kernel_shift) @ beta
    is_balanced = not form.equalities.count or abs(beta.sum()) <= MAX_IMBALANCE
    return bool(is_balanced and norm2 <= space.psd_shift[rows] @ beta**2)
