"""A thread pool with BLAS's thread count, so that threadpoolctl's and joblib's limits apply to it.

It is a plain `ThreadPoolExecutor`. On eight solves with two idle cores, workers that spin between
jobs took the same time, and Numba's `prange`, which cannot run the jobs that call Python, 4% less.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

log = logging.getLogger("duality")
_blas_lock, _thread_state = threading.Lock(), threading.local()
_limiting_threads: set[int] = set()  # the identifiers of the threads inside `limit_blas_threads`
_saved_thread_counts: list[tuple[Any, int]] = []  # (BLAS library, its count before the limit)
_max_threads = 1


@cache
def _find_blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (loads SciPy's copy of BLAS, so that it is found too)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def limit_blas_threads() -> Iterator[int]:
    """Limit BLAS to one thread, since its idle threads spin, and yield its previous count."""
    global _max_threads
    thread_id = threading.get_ident()
    if thread_id in _limiting_threads:  # a nested call has no cleanup that Ctrl-C could interrupt
        yield _max_threads
        return
    try:
        with _blas_lock:
            if not _saved_thread_counts:
                _saved_thread_counts[:] = [(lib, lib.num_threads) for lib in _find_blas_libraries()]
                counts = [count for _, count in _saved_thread_counts]
                _max_threads = min(
                    counts or [int(os.getenv("OMP_NUM_THREADS") or os.cpu_count() or 1)]
                )
                for library, _ in _saved_thread_counts:
                    library.set_num_threads(1)
            _limiting_threads.add(thread_id)
        yield _max_threads
    finally:
        _limiting_threads.discard(thread_id)
        with _blas_lock:
            if not _limiting_threads:
                for library, count in _saved_thread_counts:
                    library.set_num_threads(count)
                _saved_thread_counts.clear()


@cache
def _get_executor(worker_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(worker_count, thread_name_prefix="duality")


if hasattr(os, "register_at_fork"):  # threads do not survive a fork
    os.register_at_fork(after_in_child=_get_executor.cache_clear)


def map_parallel[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job]
) -> list[Result]:
    """Return `[function(job) for job in jobs]`, computed by the calling thread and the workers."""
    if len(jobs) < 2:
        return [function(job) for job in jobs]
    pending, results = list(enumerate(jobs))[::-1], cast(list[Result], [None] * len(jobs))
    # The calls in which this one is nested, and itself. Each is set once that call has ended.
    end_flags = (*getattr(_thread_state, "end_flags", ()), [False])

    def run_jobs() -> None:
        try:
            while True:
                try:
                    index, job = pending.pop()
                except IndexError:
                    return
                results[index] = function(job)
        finally:
            pending.clear()  # after an exception, the other threads stop too

    def run_worker() -> None:
        _thread_state.end_flags = end_flags
        run_jobs()

    with limit_blas_threads() as thread_count:
        try:
            futures = [
                _get_executor(thread_count - 1).submit(run_worker)
                for _ in range(min(thread_count, len(jobs)) - 1)
            ]
            run_jobs()
            for future in futures:
                if not future.cancel():  # a worker that has not started is not waited for
                    future.result()
            return results
        finally:
            end_flags[-1][0] = True


def report_progress(message: str, *values: object) -> None:
    """Log `message % values`. On a worker whose caller was interrupted, raise KeyboardInterrupt."""
    if any(has_ended for (has_ended,) in getattr(_thread_state, "end_flags", ())):
        raise KeyboardInterrupt
    log.info(message, *values)


def split_range(size: int, max_length: int) -> list[slice]:
    """Split range(size) into nearly equal slices of at most `max_length`."""
    count = -(-size // max_length)
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]
