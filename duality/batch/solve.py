"""Solve and prove problems on subsets of the same rows, in parallel."""

from itertools import accumulate, pairwise

import numpy as np

from duality.batch.gap_bound import KernelErrors
from duality.batch.problem_loop import (
    INDEX_VECTOR_COUNT,
    VECTOR_COUNT,
    Buffers,
    solve_next_problems,
)
from duality.batch.rounds import MAX_BLOCK_FRACTION, MAX_NEWTON_SIZE
from duality.batch.row_cache import KernelSource
from duality.batch.variables import LANES, Problems, Solutions, pad_length
from duality.bounds.arithmetic import SECOND_ORDER_FACTOR, STATIONARY_ENTRY_FLOOR
from duality.bounds.objective_bounds import ROUNDING_ERROR_FACTOR
from formulations._runtime.simd import INDEX_MASK
from formulations._runtime.thread_pool import limit_blas_threads, map_parallel, report_progress
from formulations.arrays import UNIT_ROUNDOFF, Array
from formulations.kernels.base import INNER_PRODUCTS, KernelSpec
from formulations.kernels.gram_products import MAX_SIMD_FEATURES, fill_gram
from formulations.kernels.kernel_operator import KernelOperator
from formulations.kernels.row_matrix import RowMatrix

MAX_GRAM_ROWS = INDEX_MASK + 1 - LANES  # 535 MB
MAX_COST = 1e9  # of one problem: about two seconds, which bounds the delay of Ctrl-C
MIN_PARALLEL_ENTRIES = 150_000  # of all kernel matrices; fewer take less time than waking a thread
MMAP_MODE = "c"  # for joblib: copy-on-write, since the compiled loop takes only writable arrays
ALIGNMENT = 8  # floats in a cache line
_pad_length = pad_length.py_func  # the compiled function has no wrapper for Python
_NO_MATRIX, _LINEAR_SPEC = np.empty((0, 0)), (INNER_PRODUCTS, 1.0, 0.0, 0.0, 1)


def get_row_spec(space: KernelOperator) -> KernelSpec | None:
    """The spec with which single rows of K are computed, or None if that would be slow."""
    points = space.points
    if not points.is_dense or points.max_nonzeros > MAX_SIMD_FEATURES:
        return None
    return _LINEAR_SPEC if space.kernel.linear else space.kernel.get_spec(points, points)


def is_supported(space: KernelOperator, needs_gram: bool = False) -> bool:
    if not isinstance(space.points, RowMatrix) or space.is_rounded:
        return False
    return len(space) <= MAX_GRAM_ROWS or (not needs_gram and get_row_spec(space) is not None)


class BatchSolver:
    """For a `space` that `is_supported`.

    Parameters
    ----------
    needs_gram : bool
        Whether to compute all of K in advance, even if single rows are cheap.
    inner_products : ndarray, optional
        Of the rows, if other kernels share them. See `fill_gram`.
    """

    def __init__(
        self, space: KernelOperator, needs_gram: bool = False, inner_products: Array | None = None
    ) -> None:
        points, n, X, gram = space.points, len(space), _NO_MATRIX, _NO_MATRIX
        if needs_gram or (spec := get_row_spec(space)) is None:
            gram, spec = _allocate_aligned([n * _pad_length(n)])[0].reshape(n, -1), _LINEAR_SPEC
            fill_gram(space.kernel, points, gram, inner_products)
            gram[:, n:] = 0  # afterwards, since it touches every page while Numba may still load
        else:
            X = np.require(points.X, requirements=["C", "W"])  # one array type, so one compilation
        self.source = KernelSource(gram, X, points.squared_norms, space.diagonal, spec)
        self.errors = KernelErrors(
            space.kernel.bound_rounding_error(points),
            STATIONARY_ENTRY_FLOOR * float(space.diagonal.max()) * space.kernel.stationary,
            float(space.underflow_error),
            SECOND_ORDER_FACTOR,
            ROUNDING_ERROR_FACTOR * UNIT_ROUNDOFF,
        )

    def solve_problems(
        self,
        problems: Problems,
        tol: float,
        max_size: int = MAX_GRAM_ROWS,
        max_cost: float = np.inf,
        start: Array | None = None,
    ) -> Solutions:
        """Solve each problem of at most `max_size` rows, from the multipliers `start` or 0.

        The gap of any other is infinite. That of one which reached `max_cost`, or whose rounding
        errors are too large, is above `tol`.
        """
        sizes = problems.sizes
        beta = np.zeros(len(problems.t)) if start is None else np.nan_to_num(start)
        count, order = len(sizes), np.argsort(-sizes, kind="stable")
        solutions = Solutions(
            beta, np.zeros(count), np.zeros(count), np.full(count, np.inf), np.zeros(count, int)
        )
        if not len(order := order[sizes[order] <= min(max_size, MAX_GRAM_ROWS)]):
            return solutions
        position, size = np.zeros(1, np.int64), int(sizes[order[0]])
        max_cost = min(max_cost, MAX_COST)
        arguments = problems, self.source, self.errors, tol, max_cost, order, position

        def run_thread(_: int) -> None:
            buffers = self._allocate_buffers(size, int(sizes[order[-1]]))
            while solve_next_problems(*arguments, buffers, solutions):
                report_progress("Solving problem %d of %d", min(position[0], count), count)

        if len(order) == 1 or len(order) * size**2 < MIN_PARALLEL_ENTRIES:
            run_thread(0)
        else:
            with limit_blas_threads() as thread_count:
                map_parallel(run_thread, range(min(thread_count, len(order))))
        return solutions

    def _allocate_buffers(self, max_size: int, min_size: int) -> Buffers:
        """Pages that are never written take no memory."""
        gram, length = self.source.gram, _pad_length(max_size)
        is_whole = max_size == len(gram)
        assert min_size == max_size or not is_whole
        vectors, kernel_values, *others = _allocate_aligned(
            [
                VECTOR_COUNT * length,
                0 if is_whole else length**2,
                length * (self.source.X.shape[1] + 1),
                _pad_length(int(MAX_BLOCK_FRACTION * max_size)) ** 2,
                min(length, MAX_NEWTON_SIZE) ** 2,
            ]
        )
        return Buffers(
            vectors.reshape(VECTOR_COUNT, length),
            np.empty((INDEX_VECTOR_COUNT, length + 1), np.intp),
            gram.ravel() if is_whole else kernel_values,
            *others,
        )


def _allocate_aligned(lengths: list[int]) -> list[Array]:
    """Arrays that start on a cache line, for `lengths` that are multiples of `ALIGNMENT`."""
    buffer = np.empty(sum(lengths) + ALIGNMENT)
    offset = -buffer.__array_interface__["data"][0] // buffer.itemsize % ALIGNMENT
    return [buffer[start:end] for start, end in pairwise(accumulate(lengths, initial=offset))]
