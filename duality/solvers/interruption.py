"""Keep Ctrl-C and progress reports working during a call to a compiled solver."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

POLL_SECONDS = 0.1


def run_interruptibly[T](
    run: Callable[[], T],
    cancel: Callable[[], object],
    poll: Callable[[], object],
    clean_up: Callable[[], object] = lambda: None,
) -> T:
    """Call `run` and then `clean_up` on a thread. `cancel` must make `run` return.

    A solver's own callback cannot do this, as it discards a KeyboardInterrupt.
    """
    with ThreadPoolExecutor(1) as executor:
        try:
            future = executor.submit(run)
            while not wait([future], POLL_SECONDS).done:
                poll()
        finally:
            cancel()
            executor.submit(clean_up)
    return future.result()
