"""Solvers that hang, crash or retain state; pytest, joblib and Dask."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import joblib
import pytest

import duality
from duality.testing import Case, cases, check_solver
from duality.testing.subprocess_runner import Runner
from formulations import InputError, SoftMargin
from tests.testing.textbook import TextbookSolver

MODEL = SoftMargin([[0], [1], [3], [4]], [-1, 1, -1, 1], C=2)
CALLS = []


def test_crash_exit_and_stdin_read_each_fail_one_case():
    correct_solver = TextbookSolver()

    def failing_solver(model):
        print("output on stdout")
        if model.rows == 5:
            ctypes.string_at(0)
        if model.rows == 8:
            sys.exit(3)
        if model.rows == 10:
            input()
        return correct_solver(model)

    report = check_solver(failing_solver, SoftMargin, "basic", kernels="linear", shrink=False)
    segfault, system_exit, stdin_read = report.failures
    assert "crashes" in segfault.reason and "in failing_solver" in segfault.reason
    assert "SystemExit" in system_exit.reason and "EOFError" in stdin_read.reason
    assert report.counts["pass"] == 12


def test_hangs_are_stopped_even_if_they_ignore_sigalrm():
    def solver_looping_forever(model):
        while model.rows > 2:
            pass
        return TextbookSolver()(model)

    def solver_ignoring_sigalrm(model):
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        time.sleep(60)

    case = Case(MODEL, timeout=0.1)
    with Runner() as runner:
        outcome = case.run(solver_looping_forever, runner=runner)
        assert "hangs" in outcome.reason and "in solver_looping_forever" in outcome.reason
        assert outcome.smallest.rows == 3
        assert "hangs" in case.run(solver_ignoring_sigalrm, False, runner).reason
        assert Case(MODEL).run(lambda model: TextbookSolver()(model), False, runner).ok


def test_state_reused_in_second_fit_is_diagnosed():
    report = check_solver(
        TextbookSolver("state reused in second fit"),
        SoftMargin,
        "basic",
        kernels="linear",
        shrink=False,
    )
    assert [outcome.name for outcome in report.failures] == [
        "basic-linear-fitted-twice",
        "basic-linear-fitted-after-other-data",
    ]
    assert report.diagnoses == ["a first fit is right, a later one is not"]


def solver_reusing_first_model(model):
    CALLS.append(model)
    return TextbookSolver()(CALLS[0])


def test_state_in_a_module_is_detected_in_a_new_process():
    with Runner() as runner:
        assert Case(MODEL.replace(C=0.1)).run(solver_reusing_first_model, runner=runner).ok
        outcome = Case(MODEL).run(solver_reusing_first_model, runner=runner)
    assert "passes in a new process" in str(outcome.diagnosis[0])


def test_unpicklable_solver_error_suggests_no_timeout():
    lock = threading.Lock()
    with pytest.raises(InputError, match="timeout=None"):
        check_solver(lambda model: lock, SoftMargin, "basic")


def test_cases_are_deterministic_and_their_optima_proven():
    first, second = (cases(SoftMargin, ["basic", "degenerate"], C=C) for C in (3, 3.0 + 1e-12))
    assert len({case.name for case in first}) == len(first)
    for first_case, second_case in zip(first, second, strict=True):
        assert (first_case.model.X == second_case.model.X).all() and first_case.optimum.ok


def test_pytest_with_xdist(tmp_path):
    (tmp_path / "test_user_solver.py").write_text(
        "from duality.testing import parametrize_with_cases\n"
        "from formulations import SoftMargin\n"
        "from textbook import TextbookSolver\n"
        "def user_solver(model):\n"
        "    return TextbookSolver('b with the wrong sign' if model.rows == 13 else None)(model)\n"
        "@parametrize_with_cases(SoftMargin, 'basic', kernels='linear')\n"
        "def test_user_solver(case):\n"
        "    case.check(user_solver, shrink=False)\n"
    )
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-n2", "--import-mode=importlib", "-pno:cacheprovider"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)},
        capture_output=True,
        encoding="utf-8",
    )
    assert "2 failed, 13 passed, 15 skipped" in process.stdout, process.stdout
    assert "test_user_solver[basic-linear-13-rows]" in process.stdout
    assert "Diagnosis: α is right, b is not" in process.stdout


def test_package_installs_no_pytest_plugin():
    from importlib.metadata import distribution

    assert not distribution("svm-duality").entry_points.select(group="pytest11")


def test_cases_run_on_a_dask_cluster():
    distributed = pytest.importorskip("distributed")

    def solver(model):
        if model.rows < 10:
            raise RuntimeError(os.getppid())
        return duality.solve(model)

    loopback_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": None,
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback_options) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        report = check_solver(solver, SoftMargin, "basic", kernels="linear", shrink=False)
        worker_pids = set(client.run(os.getpid).values())
    assert [o.name for o in report.outcomes] == [case.name for case in cases(SoftMargin, "basic")]
    assert (report.counts["pass"], report.counts["fail"]) == (13, 2)
    assert {int(o.diagnosis[0].detail.split()[0]) for o in report.failures} <= worker_pids
