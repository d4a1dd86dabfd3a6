"""Run a solver in a worker process under a timeout, and restart that process if it dies."""

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

import cloudpickle

from duality.diagnosis.causes import Explanation, Fault
from duality.testing.packing import (
    PICKLING_ERRORS,
    SolverHandle,
    SolverImportError,
    create_load_error,
)
from duality.testing.solver_call import (
    Attempt,
    LoadStatus,
    SolverInput,
    call_solver,
    convert_to_input,
)
from formulations import Formulation

KILL_DELAY = 1.0  # seconds after the timeout, in which the worker may stop the solver itself
LOAD_TIMEOUT = 120.0  # seconds for the worker to start, or to import what the caller has
LOG_READ_BYTES = 50_000  # from the end of the log: more than a faulthandler dump
LOG_TAIL_LENGTH = 1500  # characters that a crash report shows


class Runner:
    """Owns one worker process, which starts on demand."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self.job_count = 0  # of the current process
        self._payload_hashes: set[int] = set()  # of the solvers that it has run

    @property
    def has_run_several_solvers(self) -> bool:
        return len(self._payload_hashes) > 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start_worker(self, preload: bool = False) -> subprocess.Popen[bytes]:
        """With `preload`, a new worker loads our compiled kernels before its first job arrives."""
        if self._process is None:
            self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", str(Path(__file__).with_name("worker.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                start_new_session=True,  # so that its children can be killed with it
            )
            self._send_message((sys.path, preload))
        return self._process

    def _send_message(self, message: object) -> None:
        assert self._process and self._process.stdin
        with suppress(BrokenPipeError):  # `_receive_reply` reports a dead worker.
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def close(self) -> None:
        """Kill the worker. The next job starts a new one."""
        if self._process is None or self._log is None:
            return
        process, self._process, self.job_count = self._process, None, 0
        self._payload_hashes.clear()
        _kill_process_group(process)
        with suppress(BrokenPipeError), self._log, process:
            process.wait()

    def run_solver(
        self,
        handle: SolverHandle,
        problems: Sequence[Formulation | SolverInput],
        timeout: float | None,
    ) -> list[Attempt]:
        """Call one new copy of the solver on each of `problems`, with `timeout` seconds for each.

        With no `timeout`, the original solver runs in this process, if this process has it.
        """
        if timeout is None and handle.solver is not None:
            attempts = [call_solver(handle.solver, each, handle.options) for each in problems]
        else:
            try:
                pickled_inputs = cloudpickle.dumps(list(map(convert_to_input, problems)))
            except PICKLING_ERRORS as error:
                raise create_load_error(error) from None
            try:
                attempts = self._run_job(handle, pickled_inputs, len(problems), timeout)
            except BaseException:  # After a Ctrl-C, an unread reply may remain in the pipe.
                self.close()
                raise
        handle.is_randomised |= any(attempt.is_randomised for attempt in attempts)
        return attempts

    def _run_job(
        self, handle: SolverHandle, pickled_inputs: bytes, input_count: int, timeout: float | None
    ) -> list[Attempt]:
        process = self.start_worker()
        assert self._log
        self._log.truncate(0)
        self.job_count += 1
        is_reused = self.job_count > 1
        self._payload_hashes.add(hash(handle.packed.payload))
        self._send_message((handle.packed, pickled_inputs, handle.options, timeout))
        import_timeout, reply = handle.packed.import_timeout, self._receive_reply(LOAD_TIMEOUT)
        is_ready = reply is LoadStatus.READY
        if is_ready:
            reply = self._receive_reply(import_timeout or LOAD_TIMEOUT)
        if reply is not LoadStatus.LOADED:
            # In a used worker, an earlier solver may have caused the load error.
            if reply is LoadStatus.STALE or is_reused:
                self.close()
                return self._run_job(handle, pickled_inputs, input_count, timeout)
            cause = reply if isinstance(reply, str) else f"the import {reply.failure}"
            raise (
                SolverImportError(cause)
                if is_ready and import_timeout
                else create_load_error(cause)
            )
        attempts: list[Attempt] = []
        for _ in range(input_count):
            is_alive = self._process is process
            attempts.append(self._receive_reply(timeout, KILL_DELAY) if is_alive else attempts[-1])
        return attempts

    def _receive_reply(self, timeout: float | None, kill_delay: float = 0.0) -> Any:
        """The unpickled reply, or a failed `Attempt` if the worker dies or times out."""
        process, timed_out = self._process, threading.Event()
        assert process and process.stdout

        def kill_on_timeout() -> None:
            timed_out.set()
            _kill_process_group(process)

        interval = threading.TIMEOUT_MAX if timeout is None else timeout + kill_delay
        timer = threading.Timer(interval, kill_on_timeout)
        timer.daemon = True
        timer.start()
        try:
            return pickle.load(process.stdout)
        except EOFError, pickle.UnpicklingError:
            status, log_lines = process.wait(), self._read_log_tail()
            self.close()
        finally:
            timer.cancel()
        if timed_out.is_set():
            return Attempt(failure=Explanation(Fault.TIMEOUT, f"no answer within {timeout:g} s"))
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        detail = "\n".join([f"its process ended: {cause}", *log_lines])
        return Attempt(failure=Explanation(Fault.CRASH, detail))

    def _read_log_tail(self) -> list[str]:
        """The last lines of the worker's output, without this package's stack frames."""
        assert self._log
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - LOG_READ_BYTES, 0))
        log = self._log.read().decode(errors="replace")
        # faulthandler ends with long lists, which would displace the Python stack.
        tail = re.split("Current thread's C stack|Extension modules", log)[0][-LOG_TAIL_LENGTH:]
        package_directory = str(Path(__file__).parent)
        return [line for line in tail.splitlines() if line and package_directory not in line]


def _kill_process_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()
