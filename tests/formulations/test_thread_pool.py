"""`map_parallel` returns the results of a sequential loop, and leaves no worker running."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from formulations._runtime import thread_pool
from formulations._runtime.thread_pool import limit_blas_threads, map_parallel

ROOT = Path(__file__).parents[2]


def compute_squares(count):
    return map_parallel(lambda k: time.sleep(0) or k * k, range(count))


def test_batches_may_nest_and_come_from_several_threads():
    expected = [[k * k for k in range(count)] for count in range(12)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: map_parallel(compute_squares, range(12)), range(30)))
    assert results == [expected] * 30


def test_worker_exception_propagates_to_caller():
    caller, failed = threading.current_thread(), threading.Event()

    def run_job(_):
        if threading.current_thread() is caller:
            failed.wait(20)
        else:
            failed.set()
            raise ZeroDivisionError

    with threadpool_limits(2), limit_blas_threads() as thread_count:
        if thread_count < 2:
            pytest.skip("BLAS has one thread")
        with pytest.raises(ZeroDivisionError):
            map_parallel(run_job, range(2))
    assert compute_squares(5) == [0, 1, 4, 9, 16]


def test_worker_stops_when_caller_is_interrupted():
    caller, started, interrupted = threading.current_thread(), threading.Event(), threading.Event()

    def run_job(_):
        if threading.current_thread() is caller:
            started.wait(20)
            raise KeyboardInterrupt
        started.set()
        with contextlib.suppress(KeyboardInterrupt):
            for _ in range(3000):
                thread_pool.report_progress("working")
                time.sleep(0.01)
            return
        interrupted.set()

    with threadpool_limits(2), limit_blas_threads() as thread_count:
        if thread_count < 2:
            pytest.skip("BLAS has one thread")
        with pytest.raises(KeyboardInterrupt):
            map_parallel(run_job, range(2))
    assert interrupted.wait(20)


def test_limit_of_one_thread_applies_immediately():
    for _ in range(30):
        compute_squares(8)
        with threadpool_limits(1):
            thread_ids = map_parallel(lambda _: time.sleep(1e-4) or threading.get_ident(), range(8))
        assert set(thread_ids) == {threading.get_ident()}


FORK_AND_INTERRUPT_SCRIPT = """
import os, signal, duality
from benchmarks.data import generate_clusters
from formulations import RBF, SoftMargin
X, y = generate_clusters(2500, 6)
RBF(1)(X)
if not (child := os.fork()):  # while a worker may still be busy
    signal.alarm(100)
    os._exit(not duality.solve(SoftMargin(X, y, kernel=RBF(1)), tol=1e-3).ok)
assert os.waitpid(child, 0)[1] == 0
signal.signal(signal.SIGALRM, signal.default_int_handler)
for model in SoftMargin(X, y, 100, kernel=RBF(1)), SoftMargin(X, y):
    value = duality.solve(model).value
    for k in range(40):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001 + k / 4000)
            while True:
                duality.solve(model)
        except KeyboardInterrupt:
            pass
    assert duality.solve(model).value == value
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and alarms")
def test_solvers_work_after_fork_and_keyboard_interrupt():
    subprocess.run(
        [sys.executable, "-c", FORK_AND_INTERRUPT_SCRIPT], check=True, cwd=ROOT, timeout=200
    )
