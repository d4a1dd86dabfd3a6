"""`check_kernel`: whether a function is symmetric, with positive semidefinite Gram matrices."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from duality.results.base import Block, Table, format_value
from duality.results.verdict import CheckOutcome, CheckResult
from formulations import IndefiniteKernel, InputError, Precomputed
from formulations.arrays import Array, Matrix, to_dense
from formulations.kernels import Custom, Kernel, definiteness
from formulations.kernels.kernel_operator import require_gram_size
from formulations.validation import validate_integer, validate_matrix

SAMPLE_ROW_COUNTS = (2, 2, 3, 3, 5, 10, 40)  # ascending, so that a counterexample is small
SAMPLE_SCALES = (1, 0.3, 3, 0.1, 10, 0.01, 100)
MAX_SAMPLE_FEATURES = 10_000
MIN_OVERFLOWING_ENTRY = 4  # on a sample with an entry this large, a valid kernel may overflow
MAX_PRINTED_ROWS = 10


@dataclass(frozen=True, repr=False, eq=False)
class KernelCheck(CheckResult):
    """A "fail" refutes the kernel. A "pass" holds only for the rows that were tested.

    Attributes
    ----------
    X, K
        The rows of a counterexample, or else the last rows tested; and their Gram matrix.
    witness
        c with cᵀKc < 0; or the pair (i, j) with K_ij ≠ K_ji; or None.
    """

    outcome: CheckOutcome
    X: Array
    K: Array
    symmetric: bool = True
    witness: Array | None = None

    @property
    def eigenvalues(self) -> Array:
        """The eigenvalues of the symmetric part of K, ascending."""
        return np.linalg.eigvalsh((self.K + self.K.T) / 2)

    def render_blocks(self) -> list[Block]:
        headline = f"{self.format_headline()}."
        if (witness := self.witness) is None:
            return [headline]
        if not self.symmetric:
            pair = [(i, format_value(self.X[i])) for i in np.unique(witness)]
            return [headline, Table("Witness", ("row", "x"), pair)]
        count = np.count_nonzero(witness)
        rows = np.sort(np.argsort(-np.abs(witness))[: min(count, MAX_PRINTED_ROWS)])
        cells = [(i, format_value(self.X[i]), witness[i]) for i in rows]
        title = f"Witness ({len(rows)} of its {count} rows)"
        return [headline, Table(title, ("row", "x", "c"), cells)]

    def get_fields(self) -> dict[str, object]:
        names = ("verdict", "reason", "symmetric", "witness", "X")
        return {name: getattr(self, name) for name in names}


def check_kernel(
    kernel: Callable[..., ArrayLike], X: Matrix = None, *, features: int = 2, seed: int = 0
) -> KernelCheck:
    """Search for rows on which a similarity function is not a kernel.

    Parameters
    ----------
    kernel : callable
        A function of two rows or of two matrices, a `Kernel`, or `Precomputed()` with K as X.
    X : array of shape (n, features), optional
        The rows to test. Pass them if the function is defined only for some rows.
    features, seed : int
        The columns and the seed of the default samples: 2 to 40 random rows, at scales from
        0.01 to 100.
    """
    if not callable(kernel) or isinstance(kernel, type):
        raise InputError(f"expected a kernel or a function of two rows, not {kernel!r:.80}")
    if X is None and isinstance(kernel, Precomputed):
        raise InputError("check_kernel(Precomputed(), K) needs the matrix K")
    kernel = kernel if isinstance(kernel, Kernel) else Custom(kernel)
    if X is not None:
        X = validate_matrix(X)
        require_gram_size(X.shape[0], "check_kernel")
        return _check_gram_matrix(kernel, to_dense(X), "these rows")
    features = validate_integer(features, "features", maximum=MAX_SAMPLE_FEATURES)
    sample_count = 0
    for X in _generate_samples(features, validate_integer(seed, "seed", allow_zero=True)):
        try:
            with np.errstate(all="ignore"):
                result = _check_gram_matrix(kernel, X, f"{sample_count + 1} sets of random rows")
        except InputError, OverflowError:
            if np.abs(X).max() < MIN_OVERFLOWING_ENTRY:
                raise
            continue
        sample_count += 1
        if not result.ok:
            break
    return result


def _generate_samples(features: int, seed: int) -> Iterator[Array]:
    rng = np.random.default_rng(seed)
    for row_count in SAMPLE_ROW_COUNTS:
        for scale in SAMPLE_SCALES:
            X = rng.normal(size=(row_count, features)).round(1)
            yield scale * np.where(X == 0, 0.1, X)  # cosine similarity is undefined at 0


def _check_gram_matrix(kernel: Kernel, X: Array, description: str) -> KernelCheck:
    K = X if isinstance(kernel, Precomputed) else validate_matrix(kernel(X), "the Gram matrix")
    try:
        definiteness.compute_psd_shift(definiteness.symmetrise_matrix(K))
    except IndefiniteKernel as error:
        reason = f"the kernel is not positive semidefinite: cᵀKc = {error.value:.4g} < 0"
        return KernelCheck(CheckOutcome("fail", reason), X, K, witness=error.witness)
    except InputError:
        if K.shape[0] != K.shape[1]:
            raise
        i, j = pair = np.array(divmod(np.abs(K - K.T).argmax(), len(K)))
        reason = f"the kernel is not symmetric: K[{i}, {j}] = {K[i, j]} but K[{j}, {i}] = {K[j, i]}"
        return KernelCheck(CheckOutcome("fail", reason), X, K, symmetric=False, witness=pair)
    reason = f"symmetric and positive semidefinite, to rounding, on {description}"
    return KernelCheck(CheckOutcome("pass", reason), X, K)
