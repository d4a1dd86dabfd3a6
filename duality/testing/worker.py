"""The process in which a solver runs, so that a hang or a crash affects only one case.

It is a plain subprocess: a fork can deadlock in a library's threads, and a Dask worker may not
start `multiprocessing` children. It imports our packages only after it receives `sys.path`.
"""

import faulthandler
import os
import pickle
import signal
import sys
from importlib import invalidate_caches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duality.testing.solver_call import Attempt, CallOptions, Solver, SolverInput


def serve_jobs() -> None:
    """For each job, send each `LoadStatus` or an error, then an `Attempt` for each input."""
    # Move the two pipes off stdin and stdout, which the solver may use.
    jobs, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable(all_threads=False)

    def send_reply(message: object) -> None:
        pickle.dump(message, replies)
        replies.flush()

    sys.path[:], should_preload = pickle.load(jobs)
    from duality.testing.importing import ModuleTracker

    tracker, previous = ModuleTracker(), None
    sys.meta_path.insert(0, tracker)
    import duality.testing.target_import  # noqa: F401  (before a target's import is timed)
    from duality.testing.solver_call import LoadStatus
    from formulations import RBF, InputError

    if should_preload:
        RBF(1)([0.0])
    while True:
        try:
            packed, pickled_inputs, options, timeout = pickle.load(jobs)
        except EOFError:
            return
        is_new_context = previous is None or packed.get_context() != previous.get_context()
        if previous and packed.check_id != previous.check_id:
            # A restart costs a second of library imports, so unloading is preferred if it suffices.
            is_stale = tracker.has_stale_module(packed.module_files)
            if is_stale or (is_new_context and not tracker.unload_user_modules()):
                send_reply(LoadStatus.STALE)
                return
        # A target that the caller has not imported may reuse the names of the caller's modules.
        previous, tracker.caller_files = (
            packed,
            {} if packed.import_timeout else packed.module_files,
        )
        try:
            os.chdir(packed.directory)
            if is_new_context:  # Otherwise keep what user modules changed at import.
                sys.path[:] = packed.path
                os.environ.clear()
                os.environ.update(packed.environment)
            invalidate_caches()
            problems = pickle.loads(pickled_inputs)
            for problem in problems:
                problem.preload()
            send_reply(LoadStatus.READY)
            solver = pickle.loads(packed.payload)
        except Exception as error:
            prefix = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            send_reply(f"{prefix}{error}")
            continue
        send_reply(LoadStatus.LOADED)
        for problem in problems:
            attempt = _call_with_timeout(solver, problem, options, timeout)
            tracker.record_imports()
            send_reply(attempt)


def _call_with_timeout(
    solver: Solver, problem: SolverInput, options: CallOptions, timeout: float | None
) -> Attempt:
    """SIGALRM stops Python code with a traceback. The parent kills a solver that ignores it."""
    from duality.diagnosis.causes import Explanation, Fault
    from duality.testing.solver_call import Attempt, SolverTimeout, call_solver

    if timeout is None or not hasattr(signal, "setitimer"):
        return call_solver(solver, problem, options)

    def raise_timeout(*_: object) -> None:
        raise SolverTimeout(f"no answer within {timeout:g} s")

    signal.signal(signal.SIGALRM, raise_timeout)
    try:
        signal.setitimer(signal.ITIMER_REAL, timeout)
        attempt = call_solver(solver, problem, options)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except SolverTimeout as error:
        return Attempt(failure=Explanation(Fault.TIMEOUT, str(error)))
    return attempt


if __name__ == "__main__":
    serve_jobs()
