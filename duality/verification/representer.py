"""The representer theorem for one w: its component orthogonal to the rows only increases ‖w‖."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from duality.results.base import Block, Table
from duality.results.verdict import CheckOutcome, CheckResult
from formulations import InputError
from formulations.arrays import Array, Matrix, to_dense
from formulations.kernels.kernel_operator import MAX_FACTOR_CELLS
from formulations.validation import validate_matrix, validate_number, validate_vector

EPSILON = np.finfo(float).eps
SVD_ERROR = 8 * EPSILON  # the backward error of the SVD, relative to the largest singular value
MIN_COLUMN_SCALE = 1e-300  # avoids a division by 0


@dataclass(frozen=True, repr=False, eq=False)
class RepresenterCheck(CheckResult):
    """w = inside + outside, with inside = Σ coef_i Φ(x_i) and outside ⟂ every Φ(x_i).

    Attributes
    ----------
    outcome
        "pass" if w lies in the span. "fail" if it does not, so that it minimises no objective
        that increases with ‖w‖. "undecided" if the rows are too nearly dependent.
    change
        The largest change of a training prediction when `outside` is removed.
    """

    outcome: CheckOutcome
    inside: Array
    outside: Array
    coef: Array
    change: float

    def render_blocks(self) -> list[Block]:
        w = self.inside + self.outside
        vectors = {"w": w, "in the span": self.inside, "orthogonal": self.outside}
        rows = [(name, vector @ vector, vector) for name, vector in vectors.items()]
        return [f"{self.format_headline()}.", Table("", ("", "‖·‖²", "vector"), rows)]

    def get_fields(self) -> dict[str, object]:
        names = ("verdict", "reason", "inside", "outside", "coef", "change")
        return {name: getattr(self, name) for name in names}


def check_representer(Phi: Matrix, w: ArrayLike, tol: float = 1e-6) -> RepresenterCheck:
    """Split w into its components in, and orthogonal to, the span of the rows of Φ.

    Parameters
    ----------
    Phi : array of shape (n, features)
        The training rows' features: X itself, or `formulations.kernels.feature_map(kernel, X)`.
    w : array of shape (features,)
    tol : float
        The largest norm of the orthogonal component that passes, relative to ‖w‖.
    """
    Phi, tol = validate_matrix(Phi, "Phi"), validate_number(tol, "tol", maximum=1)
    if np.size(w) != Phi.shape[1]:
        raise InputError(f"w has {np.size(w)} entries but Phi has {Phi.shape[1]} features")
    if Phi.shape[0] * Phi.shape[1] > MAX_FACTOR_CELLS:
        raise InputError(f"Phi has shape {Phi.shape}; the limit is {MAX_FACTOR_CELLS:,} entries")
    Phi, w = to_dense(Phi), validate_vector(w, "w", Phi.shape[1])
    row_norms = np.linalg.norm(Phi, axis=1)
    row_norms[row_norms == 0] = 1
    A = Phi / row_norms[:, None]
    U, sigma, V = np.linalg.svd(A, full_matrices=False)
    is_nonzero = sigma > sigma[0] * max(Phi.shape) * EPSILON
    coordinates, rank = V[is_nonzero] @ w, is_nonzero.sum()
    inside = coordinates @ V[is_nonzero]
    coef = U[:, is_nonzero] @ (coordinates / sigma[is_nonzero]) / row_norms
    change = float(np.abs(Phi @ w - Phi @ inside).max())
    distance = np.linalg.norm(w - inside) / (np.linalg.norm(w) or 1)
    # Rounding rotates a proper subspace by an angle that grows with its condition number. It can
    # also drop the direction of a tiny feature, which scaling the columns reveals.
    error = SVD_ERROR * sigma[0] / sigma[is_nonzero].min(initial=np.inf) if rank < len(w) else 0
    scaled_rank = np.linalg.matrix_rank(A / np.abs(A).max(axis=0).clip(MIN_COLUMN_SCALE))
    if distance + error <= tol:
        outcome = CheckOutcome("pass", "w lies in the span of the rows")
    elif distance - error > tol and scaled_rank <= rank:
        reason = (
            "w is not in the span of the rows: removing its orthogonal component lowers ‖w‖² from "
            f"{w @ w:.6g} to {inside @ inside:.6g}, and changes no training prediction by more "
            f"than {change:.1g}"
        )
        outcome = CheckOutcome("fail", reason)
    else:
        reason = "the rows are too nearly dependent to determine their span in floating point"
        outcome = CheckOutcome("undecided", reason)
    return RepresenterCheck(outcome, inside, w - inside, coef, change)
