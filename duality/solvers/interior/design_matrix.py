"""The linear algebra of the interior-point method: the map Z from v = (w, b) to decision values."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from duality.solvers.iterate import TINY
from formulations._runtime.jit import jit_compile
from formulations._runtime.thread_pool import map_parallel, split_range
from formulations.arrays import Array, Matrix
from formulations.kernels.row_matrix import get_csr_arrays
from formulations.standard import StandardForm

DIAGONAL_SHIFTS = 0, 1e-14, 1e-11  # relative; added in turn until Cholesky's method succeeds
PARALLEL_ENTRIES = 1_000_000  # a product with a larger dense Φ uses two threads
PARALLEL_OPERATIONS = 4_000_000  # as does a Gram matrix that costs more than this
MAX_SERIAL_OUTPUTS = 3  # with more, the pairs of outputs already occupy the threads
SPARSE_COST = 10  # of a sparse multiplication, relative to a dense one
COMPRESSION_ROWS = 500  # with more rows, those of weight 0 are removed if they are the majority
MAX_PRODUCT_ENTRIES = 1_000_000  # products of pairs of features that are stored at a time
MAX_FLOAT32_TRACE, MIN_FLOAT32_WEIGHT = 1e6, 1e-2  # of a class's block of the Newton matrix
CHUNK_ENTRIES = 40_000  # of Φ that are scaled at a time, to stay in the processor's cache


class DesignMatrix:
    """Z = [Φ, group indicators]. v has a row per feature and intercept, and a column per output."""

    def __init__(self, form: StandardForm, Phi: Matrix) -> None:
        self.form, self.Phi, self.Phi_transpose = form, Phi, Phi.T
        (n, d), k, kernel_shift = Phi.shape, form.box.outputs, form.intercept.kernel_shift
        self.feature_count, self.output_count = d, k
        self.intercept_count = form.equalities.count // k + kernel_shift  # of each output
        self.shape = (d + self.intercept_count, k)
        self.regulariser = np.zeros(self.shape)  # 1 for the entries of v that are penalised
        self.regulariser[: d + kernel_shift] = 1
        self.rhs = np.zeros(self.shape)  # Zᵀβ − regulariser ∘ v at an optimum
        if form.equalities.count:
            self.rhs[d:] = np.reshape(form.equalities.delta, (-1, k))
        self.is_dense = not sparse.issparse(Phi)
        is_parallel = self.is_dense and Phi.size > PARALLEL_ENTRIES
        self.row_slices = split_range(n, n // 2 + 1 if is_parallel else n)

    def restrict_rows(self, rows: Array, beta: Array) -> tuple[DesignMatrix, Array]:
        """The matrix of the form on `rows` with the others fixed at `beta`, and its variables.

        The entries of `beta` for those variables are set to 0.
        """
        form, variables = self.form.select_rows(rows)
        uses_input_features = self.Phi is getattr(self.form.space.points, "X", None)
        Z = DesignMatrix(form, form.space.points.X if uses_input_features else self.Phi[rows])
        beta[variables] = 0
        Z.rhs = self.rhs - self.multiply_transpose(beta)
        return Z, variables

    def build_initial_point(self) -> Array:
        """The v with w = 0 and each intercept at the median of its group's targets."""
        box, v = self.form.box, np.zeros(self.shape)
        if not box.output_shape:
            for g, members in enumerate(self.form.equalities.members):
                v[self.feature_count + g] = np.median(box.t[members])
        return v

    def __matmul__(self, v: Array) -> Array:
        d = self.feature_count
        w = v[:d] if self.output_count > 1 else v[:d, 0]
        if len(self.row_slices) == 1:
            f = self.Phi @ w
        else:
            f = np.concatenate(map_parallel(lambda rows: self.Phi[rows] @ w, self.row_slices))
        if self.intercept_count > 1:
            return self.form.box.spread_rows(f) + self.form.equalities.spread_intercepts(v[d:, 0])
        if self.intercept_count:
            f += v[d]
        return self.form.box.spread_rows(f)

    def multiply_transpose(self, beta: Array) -> Array:
        """Zᵀβ, in the shape of v."""
        d, k, coef = self.feature_count, self.output_count, self.form.box.sum_by_row(beta)
        result = np.empty(self.shape)
        result[:d] = self._combine_rows(coef).reshape(d, k)
        if self.intercept_count > 1:
            result[d:, 0] = np.bincount(self.form.equalities.group, beta, self.intercept_count)
        else:
            result[d:] = coef.sum() if k == 1 else np.einsum("ij->j", coef)
        return result

    def _combine_rows(self, coef: Array) -> Matrix:
        if len(self.row_slices) == 1:
            return self.Phi_transpose @ coef
        return sum(map_parallel(lambda rows: self.Phi[rows].T @ coef[rows], self.row_slices))

    def factorise_newton_matrix(
        self, theta: Array, allow_float32: bool = True
    ) -> Callable[[Array], Array] | None:
        """A solver for diag(regulariser) + Zᵀ diag(θ) Z, or None if rounding made it indefinite.

        With several outputs, the equality of each row is eliminated. θ then has no effect on the
        mean of the outputs, so only their differences from the last are unknowns, and the mean
        intercept is fixed.
        """
        size, k = self.shape
        if k == 1:
            M = self._compute_gram(theta)
            M.ravel()[:: size + 1] += self.regulariser[:, 0]
        else:
            M = self._build_multiclass_matrix(theta, allow_float32)
        diagonal = M.ravel()[:: len(M) + 1]
        factorise, substitute = lapack.get_lapack_funcs(("potrf", "potrs"), dtype=M.dtype)
        for shift in DIAGONAL_SHIFTS:
            diagonal += shift * diagonal + TINY
            factor, error_code = factorise(M.T, clean=False)
            if not error_code:
                break
            if M.dtype == np.float32:
                return self.factorise_newton_matrix(theta, allow_float32=False)
        else:
            return None

        def solve(rhs: Array) -> Array:
            if self.output_count == 1:
                return substitute(factor, rhs)[0]
            x, mean = np.zeros(self.shape), rhs.mean(axis=1, keepdims=True)
            x[:, :-1] = substitute(factor, (rhs - mean).T[:-1].ravel())[0].reshape(-1, size).T
            return x - x.mean(axis=1, keepdims=True) + self.regulariser * mean

        return solve

    def _compute_gram(self, theta: Array) -> Array:
        """Zᵀ diag(θ) Z for one output."""
        box = self.form.box
        if self.intercept_count > 1:
            group = self.form.equalities.group
            return self._compute_block([box.sum_by_row(theta * (group == g)) for g in (0, 1)])
        return self._compute_block([box.sum_by_row(theta)])

    def _build_multiclass_matrix(self, theta: Array, allow_float32: bool) -> Array:
        """The Newton matrix: a Laplacian of the classes with a block for each edge.

        Row i gives the edge between classes j and m the weight θ_ij θ_il / Σθ_i.
        """
        (size, k), theta = self.shape, np.ascontiguousarray(self.form.box.sum_by_row(theta).T)
        fraction, (j, m) = theta / (theta.sum(axis=0) + TINY), np.tril_indices(k, -1)
        entries = np.tril_indices(size)
        if self.is_dense and len(j) > size:
            if allow_float32 and self._is_float32_sufficient(theta * (1 - fraction)):
                theta, fraction = theta.astype(np.float32), fraction.astype(np.float32)
            edges = self._compute_edges_together(theta, fraction)
        else:
            edges = np.array(map_parallel(
                lambda pair: self._compute_block([theta[j[pair]] * fraction[m[pair]]])[entries],
                range(len(j)),
            ))  # fmt: skip
        edges[:, entries[0] == entries[1]] += self.regulariser[:, 0] / k
        M = np.zeros((k - 1, size, k - 1, size), edges.dtype)
        _assemble_laplacian(edges, M)
        return M.reshape((k - 1) * size, -1)

    def _is_float32_sufficient(self, degrees: Array) -> bool:
        """Whether its rounding is small beside the regulariser, for each class's weights by row."""
        traces, totals = degrees @ (self.form.space.diagonal + 1), degrees.sum(axis=1)
        return bool(traces.max() < MAX_FLOAT32_TRACE and totals.min() > MIN_FLOAT32_WEIGHT)

    def _compute_edges_together(self, theta: Array, fraction: Array) -> Array:
        """The lower triangle of each edge's block, from the products of all pairs of features."""
        (size, k), n = self.shape, len(self.Phi)
        a, c = np.tril_indices(size)
        edges = np.zeros((k * (k - 1) // 2, len(a)), theta.dtype)

        def add_edges(products: Array, rows: slice, j: int) -> None:
            edges[j * (j - 1) // 2 :][:j] += (fraction[:j, rows] * theta[j, rows]) @ products.T

        for rows in split_range(n, MAX_PRODUCT_ENTRIES // len(a)):
            columns = np.ones((size, rows.stop - rows.start), theta.dtype)
            columns[: self.feature_count] = self.Phi[rows].T
            map_parallel(partial(add_edges, columns[a] * columns[c], rows), range(1, k))
        return edges

    def _compute_block(self, group_weights: list[Array]) -> Array:
        """Zᵀ diag(θ) Z for one output, from each group's θ by row."""
        Phi, d, weights = self.Phi, self.feature_count, sum(group_weights[1:], group_weights[0])
        entry_count, n = Phi.size, len(weights)
        if n > COMPRESSION_ROWS and 2 * len(support := (weights > 0).nonzero()[0]) < n:
            entry_count = entry_count * len(support) // n
            if self.is_dense:
                Phi, weights, n = Phi.take(support, axis=0), weights[support], len(support)
                group_weights = [values[support] for values in group_weights]

        def compute_partial_gram(rows: slice) -> Array:
            G = np.zeros((d, d))
            if not self.is_dense:
                values, features, starts = get_csr_arrays(Phi)
                _compute_sparse_gram((values, features, starts[rows.start :]), weights[rows], G)
                return G
            X, roots = Phi[rows], np.sqrt(weights[rows])
            for chunk in split_range(len(X), max(CHUNK_ENTRIES // d, 4 * d)):
                scaled = np.einsum("ij,i->ij", X[chunk], roots[chunk])
                G += scaled.T @ scaled
            return G

        M = np.zeros((self.shape[0], self.shape[0]))
        operation_count = entry_count * (d if self.is_dense else SPARSE_COST * Phi.size / n)
        if self.output_count <= MAX_SERIAL_OUTPUTS and operation_count > PARALLEL_OPERATIONS:
            halves = slice(0, n // 2), slice(n // 2, n)
            M[:d, :d] = sum(map_parallel(compute_partial_gram, halves))
        else:
            M[:d, :d] = compute_partial_gram(slice(0, n))
        for row, values in enumerate(group_weights[: self.intercept_count], start=d):
            border = self._combine_rows(values) if Phi is self.Phi else values @ Phi
            M[row, :d], M[:d, row], M[row, row] = border, border, values.sum()
        return M


@jit_compile
def _assemble_laplacian(edges: Array, M: Array) -> None:
    """Add the `edges` to the lower triangle of M[j, :, m, :], which omits the last class."""
    class_count, size, edge = len(M), M.shape[1], 0
    for j in range(class_count + 1):
        for m in range(j):
            for a in range(size):
                for c in range(size):
                    weight = edges[edge, max(a, c) * (max(a, c) + 1) // 2 + min(a, c)]
                    M[m, a, m, c] += weight
                    if j < class_count:
                        M[j, a, j, c] += weight
                        M[j, a, m, c] = -weight
            edge += 1


@jit_compile(fastmath={"contract"})
def _compute_sparse_gram(X: tuple[Array, Array, Array], weights: Array, G: Array) -> None:
    """G ← Xᵀ diag(weights) X over the first len(weights) rows. Needs G = 0 and sorted indices."""
    values, features, starts = X
    for i in range(len(weights)):
        if not weights[i]:
            continue
        start = np.uint64(starts[i])
        for a in range(start, np.uint64(starts[i + 1])):
            weight, row = weights[i] * values[a], np.uint32(features[a])
            for c in range(start, a + np.uint64(1)):
                G[row, np.uint32(features[c])] += weight * values[c]
    for a in range(len(G)):
        for c in range(a):
            G[c, a] = G[a, c]
