"""Blocks of a kernel matrix, and products with it that never store it, computed in parallel."""

import math

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from formulations._runtime.thread_pool import (
    limit_blas_threads,
    map_parallel,
    report_progress,
    split_range,
)
from formulations.arrays import Array
from formulations.kernels.base import (
    BLAS_PRODUCTS,
    INNER_PRODUCTS,
    MULTIPLY,
    MULTIPLY_SYMMETRIC,
    STORE,
    Kernel,
    KernelRows,
    KernelSpec,
)
from formulations.kernels.row_matrix import RowMatrix, select_sparse_columns

TILE_SIZE = 256  # columns in a tile of K, which should fit in the CPU cache
MIN_TILE_COLUMNS = 16  # a narrower tile gets no more rows than one of this width
PARTIAL_SUMS = 8  # of a symmetric product; fixed, so that the thread count cannot change the result
MAX_SIMD_FEATURES = 100  # with more dense features, BLAS is faster at inner products
MAX_SIMD_ROUNDINGS = 64  # of a term before the SIMD loop adds it to `sums`
MAX_ROWS_PER_SUPPORT = 6  # with more rows for each support row, symmetry saves too little
MAX_VECTOR_PRODUCTS = 3  # a matrix product first repacks K, which costs this many with a vector
# Sparse rows are reduced to their nonempty columns if they are wider than 4·nonzeros + 100,000.
MAX_COLUMNS_PER_NONZERO, MAX_EXTRA_COLUMNS = 4, 100_000
# Work is counted in vector operations.
WORK_PER_VALUE = 15  # from an inner product to a kernel value
MIN_THREAD_WORK = 80_000  # about 0.15 ms, the cost of using another thread
MAX_UNINTERRUPTED_WORK = 100_000_000  # Python handles Ctrl-C only between compiled calls


def evaluate_spec(spec: KernelSpec, A: RowMatrix, B: RowMatrix) -> Array:
    """Return k(A, B) for the kernel that `spec` describes."""
    if _is_blas_faster(spec, A, B):
        return _run_simd_loop((BLAS_PRODUCTS, *spec[1:]), A, B, A.X @ B.X.T, STORE)
    return _run_simd_loop(spec, A, B, np.empty((len(A), len(B)), A.X.dtype), STORE)


def compute_tiled_block(
    kernel: Kernel, A: KernelRows, B: KernelRows, out: Array | None = None
) -> Array:
    """Return k(A, B), in `out` if it is passed."""
    if spec := _get_fused_spec(kernel, A, B):
        return evaluate_spec(spec, A, B) if out is None else _run_simd_loop(spec, A, B, out, STORE)
    if out is None and len(A) * len(B) <= TILE_SIZE**2:
        return kernel.block(A, B)
    K = np.empty((len(A), len(B)), get_float_type(A)) if out is None else out
    A_tiles = [(rows, A[rows]) for rows in split_range(len(A), 2 * TILE_SIZE)]

    def fill_columns(columns: slice) -> None:
        B_tile = B[columns]
        for rows, A_tile in A_tiles:
            K[rows, columns] = kernel.block(A_tile, B_tile)

    map_parallel(fill_columns, split_range(len(B), TILE_SIZE))
    return K


def fill_gram(
    kernel: Kernel, points: RowMatrix, out: Array, inner_products: Array | None = None
) -> None:
    """Write k(points, points) to the first columns of `out`, evaluating each pair once.

    A kernel of `inner_products`, those of `points`, is computed from them if they are passed.
    """
    spec = kernel.get_spec(points, points)
    tiles = [(rows, points[rows]) for rows in split_range(len(points), TILE_SIZE)]

    def fill_tiles(first: int) -> None:
        columns, B = tiles[first]
        for rows, A in tiles[first:]:
            if inner_products is not None and spec and spec[0] == INNER_PRODUCTS:
                products = inner_products[rows, columns].copy()
                block = _run_simd_loop((BLAS_PRODUCTS, *spec[1:]), A, B, products, STORE)
            else:
                block = kernel.block(A, B)
            out[columns, rows], out[rows, columns] = block.T, block
        report_progress("Kernel matrix: %d%%", 100 - 100 * (1 - first / len(tiles)) ** 2)

    with limit_blas_threads():
        map_parallel(fill_tiles, range(len(tiles)))


def multiply_tiled(kernel: Kernel, A: KernelRows, B: KernelRows, weights: Array) -> Array:
    """Return k(A, B) @ weights, summed tile by tile in float64."""
    shape = (len(A), *weights.shape[1:])
    weights = weights.reshape(len(weights), math.prod(shape[1:]))
    weights = np.array(weights, get_float_type(A), order="C")
    if spec := _get_fused_spec(kernel, A, B):
        return _run_simd_loop(spec, B, A, weights, MULTIPLY).reshape(shape)
    B_tiles = [(B[columns], weights[columns]) for columns in split_range(len(B), TILE_SIZE)]
    sums = np.zeros((len(A), weights.shape[1]))

    def fill_rows(rows: slice) -> None:
        A_tile = A[rows]
        for B_tile, tile_weights in B_tiles:
            sums[rows] += _multiply_tile(kernel.block(A_tile, B_tile), tile_weights)

    map_parallel(fill_rows, _split_rows(len(A), min(len(B), TILE_SIZE)))
    return sums.reshape(shape)


def multiply_gram(kernel: Kernel, points: KernelRows, support: Array, weights: Array) -> Array:
    """Return k(points, points[support]) @ weights, evaluating each pair of support rows once."""
    vectors = points[support]
    if len(support) < 2 * TILE_SIZE or len(support) < len(points) / MAX_ROWS_PER_SUPPORT:
        return multiply_tiled(kernel, points, vectors, weights)
    result, is_other = np.empty((len(points), weights.shape[1])), np.ones(len(points), dtype=bool)
    result[support], is_other[support] = _multiply_symmetric(kernel, vectors, weights), False
    result[is_other] = multiply_tiled(kernel, points[np.flatnonzero(is_other)], vectors, weights)
    return result


def count_roundings(kernel: Kernel, points: KernelRows, term_count: int) -> int:
    """Bound the roundings of one term in the blocked sum of `term_count` in `multiply_gram`."""
    is_fused = kernel.get_spec(points, points) and not _is_dense_and_wide(points)
    within_tile = min(term_count, MAX_SIMD_ROUNDINGS if is_fused else TILE_SIZE)
    return within_tile + 2 * term_count // TILE_SIZE + PARTIAL_SUMS + 2


def get_float_type(A: KernelRows) -> DTypeLike:
    return A.X.dtype if isinstance(A, RowMatrix) else float


def _multiply_symmetric(kernel: Kernel, A: KernelRows, weights: Array) -> Array:
    weights = np.array(weights, get_float_type(A), order="C")
    if spec := _get_fused_spec(kernel, A, A):
        return _run_simd_loop(spec, A, A, weights, MULTIPLY_SYMMETRIC)
    tiles = [(rows, A[rows]) for rows in split_range(len(A), TILE_SIZE)]

    def compute_partial_sum(first_tile: int) -> Array:
        sums = np.zeros(weights.shape)
        for i in range(first_tile, len(tiles), PARTIAL_SUMS):
            rows, row_tile = tiles[i]
            for columns, column_tile in tiles[i:]:
                K = kernel.block(row_tile, column_tile)
                sums[rows] += _multiply_tile(K, weights[columns])
                if columns != rows:
                    sums[columns] += _multiply_tile(K.T, weights[rows])
        return sums

    return np.sum(map_parallel(compute_partial_sum, range(PARTIAL_SUMS)), axis=0)


def _run_simd_loop(spec: KernelSpec, A: RowMatrix, B: RowMatrix, matrix: Array, mode: int) -> Array:
    """Run `evaluate_panels` on all of B. Return `matrix` for STORE, and otherwise the product."""
    from formulations._runtime.simd import VECTOR_BYTES
    from formulations.kernels.simd_evaluation import evaluate_panels

    A, B = _match_storage(A, B)
    has_products, is_symmetric = spec[0] == BLAS_PRODUCTS, mode == MULTIPLY_SYMMETRIC
    panel_count = -(-len(B) * matrix.itemsize // VECTOR_BYTES)
    work = panel_count * ((0 if has_products else A.X.size) + WORK_PER_VALUE * len(A))
    sum_count = min(PARTIAL_SUMS, 2 * (work // (8 * MIN_THREAD_WORK)) + 2) if is_symmetric else 1
    sums = np.zeros((sum_count, len(B), 0 if mode == STORE else matrix.shape[1]))

    def run_job(job: tuple[Array, Array]) -> None:
        schedule, partial_sums = job
        evaluate_panels(A.jit_arrays, B.jit_arrays, spec, schedule, matrix, partial_sums, mode)

    if work < MIN_THREAD_WORK or has_products:
        run_job((np.array([0, 1, panel_count]), sums[0]))
    else:
        max_panels = max(panel_count * MAX_UNINTERRUPTED_WORK // work, 4 * PARTIAL_SUMS)
        with limit_blas_threads() as thread_count:
            for panels in split_range(panel_count, max_panels):
                jobs = [
                    (np.array([panels.start + k, sum_count, panels.stop]), sums[k])
                    for k in range(sum_count)
                ]
                if not is_symmetric:  # panels write to disjoint rows, so threads share a schedule
                    jobs *= min(thread_count, work // MIN_THREAD_WORK + 1)
                map_parallel(run_job, jobs)
    if mode == STORE:
        return matrix
    return sums[0] if sum_count == 1 else sums.sum(axis=0)


def _is_dense_and_wide(A: RowMatrix) -> bool:
    return A.is_dense and A.max_nonzeros > MAX_SIMD_FEATURES


def _is_blas_faster(spec: KernelSpec, A: RowMatrix, B: RowMatrix) -> bool:
    return spec[0] == INNER_PRODUCTS and _is_dense_and_wide(A) and B.is_dense


def _get_fused_spec(kernel: Kernel, A: KernelRows, B: KernelRows) -> KernelSpec | None:
    """Return the kernel's spec if the SIMD loop alone is the fastest way to compute k(A, B)."""
    spec = kernel.get_spec(A, B) if kernel.trusted else None  # a subclass may override `block`
    return None if spec is None or _is_blas_faster(spec, A, B) else spec


def _match_storage(A: RowMatrix, B: RowMatrix) -> tuple[RowMatrix, RowMatrix]:
    """Make both dense or both sparse, and drop empty columns if they would dominate the cost."""
    if A.is_dense and B.is_dense:
        return A, B
    A, B = (RowMatrix.from_matrix(sparse.csr_array(M.X)) if M.is_dense else M for M in (A, B))
    if A.X.shape[1] > MAX_COLUMNS_PER_NONZERO * (A.X.nnz + B.X.nnz) + MAX_EXTRA_COLUMNS:
        columns = np.union1d(A.X.indices, B.X.indices)
        A, B = (RowMatrix.from_matrix(select_sparse_columns(M.X, columns)) for M in (A, B))
    return A, B


def _multiply_tile(K: Array, weights: Array) -> Array:
    if weights.shape[1] > MAX_VECTOR_PRODUCTS:
        return K @ weights
    return np.array([K @ column.copy() for column in weights.T]).T


def _split_rows(row_count: int, column_count: int) -> list[slice]:
    """Split the rows into tiles of about 2·TILE_SIZE² entries, an even number for the threads."""
    tile_columns = min(max(column_count, MIN_TILE_COLUMNS), TILE_SIZE)
    max_rows = 2 * TILE_SIZE * 2 ** int(math.log2(TILE_SIZE / tile_columns) + 0.5)
    tile_count = -(-row_count // max_rows)
    if row_count * column_count > TILE_SIZE**2:
        tile_count += tile_count % 2
    return split_range(row_count, -(-row_count // max(tile_count, 1)) or 1)
