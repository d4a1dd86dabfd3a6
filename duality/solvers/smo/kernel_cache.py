"""Kernel rows for SMO: computed on demand, or cached if they are expensive and fit in memory."""

import numpy as np

from formulations._runtime.jit import jit_compile
from formulations._runtime.thread_pool import map_parallel, split_range
from formulations.arrays import Array
from formulations.kernels import Kernel
from formulations.kernels.gram_products import TILE_SIZE, compute_tiled_block, multiply_tiled
from formulations.kernels.kernel_operator import KernelOperator
from formulations.kernels.row_matrix import RowMatrix

CACHE_BYTES = 600_000_000  # of one cache; a float32 and a float64 cache can exist together
MAX_UNCACHED_TERMS = 100  # of an inner product, up to which computing a row is as fast as loading
COPY_JOBS, MIN_ROWS_PER_JOB = 4, 64  # for parallel copies of cached rows
MIN_ENTRIES_PER_JOB = 200_000  # for parallel products with them
COPY_CHUNK = 16  # rows that are transposed together, to fill whole cache lines


class KernelRows:
    """Blocks of K on `points` and products with them, computed on demand."""

    def __init__(self, kernel: Kernel, points: RowMatrix) -> None:
        self.kernel, self.points = kernel, points

    def select_rows(self, rows: Array) -> KernelRows:
        return create_kernel_rows(self.kernel, self.points[rows])

    def compute_gram(self, rows: Array, out: Array) -> Array:
        """K[rows, rows], written to `out`."""
        points = self.points[rows]
        return compute_tiled_block(self.kernel, points, points, out)

    def multiply_columns(self, columns: Array, weights: Array, rows: Array | None = None) -> Array:
        """K[rows, columns] @ weights, by default for all rows."""
        targets, sources = self.points if rows is None else self.points[rows], self.points[columns]
        if self.kernel.linear:
            return targets.X @ (sources.X.T @ weights)
        return multiply_tiled(self.kernel, targets, sources, weights)


def create_kernel_rows(kernel: Kernel, points: RowMatrix) -> KernelRows:
    if _should_cache(kernel, points):
        return CachedKernelRows(RowCache(kernel, points), np.arange(len(points)))
    return KernelRows(kernel, points)


def _should_cache(kernel: Kernel, points: object) -> bool:
    if kernel.linear or not isinstance(points, RowMatrix):
        return False
    n = len(points)
    is_expensive = points.X.size > MAX_UNCACHED_TERMS * n or not kernel.get_spec(points, points)
    return is_expensive and n * n * points.X.dtype.itemsize <= CACHE_BYTES


class RowCache:
    """Whole rows of K, in the order of their first use. Unwritten pages take no memory."""

    def __init__(self, kernel: Kernel, points: RowMatrix) -> None:
        self.kernel, self.points, self.row_count = kernel, points, 0
        self.slots = np.full(len(points), -1)  # each point's row of K, or −1
        self.K = np.empty((len(points), len(points)), dtype=points.X.dtype)

    def load_rows(self, rows: Array) -> Array:
        """Cache `rows`, and return their slots. Entries that symmetry gives are not recomputed."""
        new = np.flatnonzero(np.bincount(rows[self.slots[rows] < 0]))
        if not len(new):
            return self.slots[rows]
        cached, uncached = np.flatnonzero(self.slots >= 0), np.flatnonzero(self.slots < 0)
        new_slots = np.arange(self.row_count, self.row_count + len(new))
        tiles = [(new_slots[s], self.points[new[s]]) for s in split_range(len(new), 2 * TILE_SIZE)]

        def compute_columns(columns: Array) -> None:
            points = self.points[columns]
            for slots, A in tiles:
                _scatter_block(self.kernel.block(A, points), slots, columns, self.K)

        map_parallel(
            compute_columns, np.array_split(uncached, 2 * -(-len(uncached) // (2 * TILE_SIZE)))
        )
        map_parallel(
            lambda columns: _copy_transposed(self.K, self.slots, columns, new, new_slots),
            np.array_split(cached, COPY_JOBS),
        )
        self.slots[new], self.row_count = new_slots, self.row_count + len(new)
        return self.slots[rows]


class CachedKernelRows(KernelRows):
    """The points of `cache` at `indices`."""

    def __init__(self, cache: RowCache, indices: Array) -> None:
        super().__init__(cache.kernel, cache.points)
        self.cache, self.indices = cache, indices

    def select_rows(self, rows: Array) -> KernelRows:
        return CachedKernelRows(self.cache, self.indices[rows])

    def compute_gram(self, rows: Array, out: Array) -> Array:
        rows = self.indices[rows]
        K, slots = self.cache.K, self.cache.slots[rows]
        cached, uncached = (slots >= 0).nonzero()[0], (slots < 0).nonzero()[0]
        jobs = split_range(len(cached), max(len(cached) // COPY_JOBS + 1, MIN_ROWS_PER_JOB))
        map_parallel(lambda job: _gather_block(K, slots, cached[job], uncached, rows, out), jobs)
        if len(uncached):
            points = self.points[rows[uncached]]
            block = compute_tiled_block(self.kernel, points, points)
            _scatter_block(block, uncached, uncached, out)
        return out

    def multiply_columns(self, columns: Array, weights: Array, rows: Array | None = None) -> Array:
        K, slots = self.cache.K, self.cache.load_rows(self.indices[columns])
        jobs = split_range(len(slots), max(len(slots) // 2 + 1, MIN_ENTRIES_PER_JOB // len(K)))
        sums, weights = np.zeros((len(jobs), len(K)), K.dtype), weights.astype(K.dtype)
        map_parallel(
            lambda k: _accumulate_rows(K, slots[jobs[k]], weights[jobs[k]], sums[k]),
            range(len(jobs)),
        )
        return sums.sum(axis=0, dtype=float)[self.indices if rows is None else self.indices[rows]]


class CachedKernelOperator(KernelOperator):
    """An operator whose cached rows several solves can share. The proofs never use it."""

    def __init__(self, space: KernelOperator) -> None:
        vars(self).update(vars(space))
        self.kernel_rows = create_kernel_rows(space.kernel, space.points)

    @staticmethod
    def wrap_operator(space: KernelOperator) -> KernelOperator:
        """`space` with a cache, or `space` itself if a cache would not help."""
        return CachedKernelOperator(space) if _should_cache(space.kernel, space.points) else space

    def compute_block(self, rows: Array, columns: Array) -> Array:
        if rows is not columns:
            return super().compute_block(rows, columns)
        return self.kernel_rows.compute_gram(rows, np.empty((len(rows), len(rows))))

    def multiply_coef(self, coef: Array, rows: Array | None = None) -> Array:
        if coef.ndim > 1:
            return np.column_stack([self.multiply_coef(column, rows) for column in coef.T])
        support = np.flatnonzero(coef)
        if not len(support):
            return np.zeros(len(self if rows is None else rows))
        return self.kernel_rows.multiply_columns(support, coef[support], rows)


@jit_compile
def _gather_block(
    K: Array, slots: Array, cached: Array, uncached: Array, columns: Array, Q: Array
) -> None:
    """Fill the rows `cached` of the symmetric block Q, and those columns of the rows `uncached`."""
    for start in range(0, len(cached), COPY_CHUNK):
        chunk = cached[start : start + COPY_CHUNK]
        for i in chunk:
            for j in range(len(Q)):
                Q[np.uint64(i), j] = K[np.uint64(slots[i]), np.uint64(columns[j])]
        for j in uncached:
            for i in chunk:
                Q[np.uint64(j), np.uint64(i)] = Q[np.uint64(i), np.uint64(j)]


@jit_compile
def _scatter_block(block: Array, rows: Array, columns: Array, K: Array) -> None:
    for i in range(len(rows)):
        for j in range(len(columns)):
            K[np.uint64(rows[i]), np.uint64(columns[j])] = block[i, j]


@jit_compile
def _copy_transposed(K: Array, slots: Array, cached: Array, new: Array, new_slots: Array) -> None:
    """Fill the columns `cached` of the rows `new` from the cached rows, by symmetry."""
    for start in range(0, len(cached), COPY_CHUNK):
        chunk = cached[start : start + COPY_CHUNK]
        for i in range(len(new)):
            for j in chunk:
                K[np.uint64(new_slots[i]), np.uint64(j)] = K[np.uint64(slots[j]), np.uint64(new[i])]


@jit_compile(fastmath={"contract"})
def _accumulate_rows(K: Array, slots: Array, weights: Array, total: Array) -> None:
    for i in range(len(slots)):
        row, weight = K[slots[i]], weights[i]
        for j in range(len(total)):
            total[j] += weight * row[j]
