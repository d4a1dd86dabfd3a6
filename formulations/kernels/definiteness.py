"""Check that a matrix is symmetric and positive semidefinite."""

from typing import Self

import numpy as np

from formulations.arrays import UNIT_ROUNDOFF, Array, to_floats, to_fractions
from formulations.errors import InputError

# The relative errors that are attributed to the rounding of a matrix computed in each precision.
FLOAT64_TOLERANCE, FLOAT32_TOLERANCE = 1e-11, 1e-6
EXACT_DENOMINATOR = 1024  # a matrix of multiples of 1/1024 is exact, not rounded to float32
MIN_RELATIVE_DIAGONAL = 1e-9  # a zero row may hold the others' rounding error, as after centring
TIE_TOLERANCE = 1e-9  # between the largest entries of a witness, so that its sign is reproducible
MAX_PRINTED_ENTRIES = 8
CANDIDATE_EIGENVECTORS = 8  # tried as witnesses before exact elimination


class IndefiniteKernel(InputError):
    """K is not positive semidefinite: `witness` is a vector c with `value` = cᵀKc < 0."""

    def __init__(self, witness: Array, value: float) -> None:
        self.witness, self.value = witness, value
        entries = ", ".join(f"{entry:.4g}" for entry in to_floats(witness[:MAX_PRINTED_ENTRIES]))
        super().__init__(
            f"the kernel is indefinite (not positive semidefinite), so the dual is not concave: "
            f"cᵀKc = {value:.4g} < 0 for c = ({entries}"
            f"{', …' if len(witness) > MAX_PRINTED_ENTRIES else ''})"
        )

    def __reduce__(self) -> tuple[type[Self], tuple[Array, float]]:
        return type(self), (self.witness, self.value)


def symmetrise_matrix(K: Array) -> Array:
    """Return (K + Kᵀ)/2. Raise InputError if K and Kᵀ differ by more than rounding error."""
    if K.shape[0] != K.shape[1]:
        raise InputError(f"a precomputed Gram matrix must be square, not of shape {K.shape}")
    if np.array_equal(K, K.T):
        return K
    norms = _compute_feature_norms(K)
    asymmetry = np.abs(K - K.T) / norms / norms[:, None]
    if asymmetry.max() > FLOAT64_TOLERANCE and asymmetry.max() > _infer_tolerance(K):
        i, j = np.unravel_index(asymmetry.argmax(), K.shape)
        raise InputError(
            f"the kernel is not symmetric: K[{i}, {j}] = {K[i, j]} but K[{j}, {i}] = {K[j, i]}"
        )
    return (K + K.T) / 2


def compute_psd_shift(K: Array) -> Array:
    """Return σ ≥ 0 such that K + diag(σ) is positive semidefinite.

    Rounding makes most valid Gram matrices slightly indefinite; beyond that, IndefiniteKernel is
    raised. K is scaled to a unit diagonal, so that large entries cannot mask errors in small ones.
    """
    from scipy.linalg import eigh

    norms = _compute_feature_norms(K)
    scaled = K / norms / norms[:, None]
    if _is_provably_definite(scaled):
        return np.zeros(len(K))
    eigenvalues = eigh(scaled, eigvals_only=True)
    smallest, radius = eigenvalues[0], np.abs(eigenvalues).max()
    if smallest < -FLOAT64_TOLERANCE * radius and smallest < -_infer_tolerance(K) * radius:
        c = eigh(scaled, subset_by_index=(0, 0))[1][:, 0] / norms
        c /= c[np.flatnonzero(np.abs(c) >= np.abs(c).max() * (1 - TIE_TOLERANCE))[0]]
        raise IndefiniteKernel(c, float(c @ K @ c))
    eigenvalue_error = (8 + np.sqrt(len(K))) * UNIT_ROUNDOFF * radius
    return max(0.0, eigenvalue_error - smallest) * norms**2


def _is_provably_definite(S: Array) -> bool:
    """Try a Cholesky factorisation of S − τI, which costs a fraction of the eigenvalues.

    If it succeeds, then LLᵀ = S − τI + E with |E| ≤ (n + 1)·u·|L||Lᵀ| to first order in the unit
    roundoff u, and so ‖E‖ ≤ (n + 1)·u·trace. Four times that also covers the rounding of S, of the
    shift, and of a blocked factorisation, which leaves S definite.
    """
    from scipy.linalg import lapack

    shifted = S.copy()
    shifted.flat[:: len(S) + 1] -= 4 * (len(S) + 4) * UNIT_ROUNDOFF * np.abs(S.diagonal()).sum()
    L, error_code = lapack.dpotrf(shifted.T, overwrite_a=True, clean=False)
    return not error_code and bool(np.isfinite(L.diagonal()).all())


def find_exact_witness(K: Array) -> Array | None:
    """For a symmetric matrix of fractions, return c with cᵀKc < 0, or None if there is none."""
    from flint import fmpq_mat

    from formulations.kernels import rational

    candidates = rational.to_flint(np.linalg.eigh(to_floats(K))[1][:, :CANDIDATE_EIGENVECTORS])
    K = rational.to_flint(K)
    # Elimination is slow on long fractions, and an eigenvector in floats is usually a witness.
    values = (rational.multiply_matrices(K, candidates) * candidates).sum(axis=0)
    if values.min() < 0:
        return to_fractions(rational.get_midpoint(candidates[:, values.argmin()]))
    S, remaining, pivots = K, np.arange(len(K)), []  # S is the Schur complement of the pivots
    while len(remaining) and S.diagonal().min() >= 0 and S.diagonal().max() > 0:
        p = int(S.diagonal().argmax())
        mask = np.arange(len(remaining)) != p
        S = S[np.ix_(mask, mask)] - np.outer(S[mask, p], S[p, mask] / S[p, p])
        pivots.append(remaining[p])
        remaining = remaining[mask]
    if not (S != 0).any():
        return None
    c = rational.to_flint(np.zeros(len(K)))
    if S.diagonal().min() < 0:
        c[remaining[S.diagonal().argmin()]] += 1
    else:
        i, j = np.argwhere(S != 0)[0]
        c[remaining[[i, j]]] += [1, -1 if S[i, j] > 0 else 1]
    if pivots:
        pivot_block = rational.to_matrix(K[np.ix_(pivots, pivots)], fmpq_mat)
        right_side = rational.to_matrix(K[pivots].dot(c)[:, None], fmpq_mat)
        c[pivots] = -rational.to_array(pivot_block.solve(right_side))[:, 0]
    return to_fractions(rational.get_midpoint(c))


def _compute_feature_norms(K: Array) -> Array:
    minimum = MIN_RELATIVE_DIAGONAL * np.abs(K).max() or 1.0
    return np.sqrt(np.maximum(np.abs(K.diagonal()), minimum))


def _infer_tolerance(K: Array) -> float:
    """Return the tolerance of the precision in which K appears to have been computed."""
    with np.errstate(over="ignore"):
        if (K.astype(np.float32) != K).any():
            return FLOAT64_TOLERANCE
        is_exact = (np.rint(K * EXACT_DENOMINATOR) == K * EXACT_DENOMINATOR).all()
    return FLOAT64_TOLERANCE if is_exact else FLOAT32_TOLERANCE
