"""Removal of temporary files when a signal terminates the process."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")


@contextmanager
def clean_up_on_exit(clean_up: Callable[[], object]) -> Iterator[None]:
    """Call `clean_up` after the block, and before a signal during the block kills the process.

    A signal that the program handles or ignores is left alone. Python allows handlers only in the
    main thread, so in any other this is a plain `finally`.
    """

    def handle_signal(number: int, frame: object) -> None:
        try:
            clean_up()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [
        number
        for number in signal.Signals
        if is_main_thread and number.name in SIGNAL_NAMES
        if signal.getsignal(number) is signal.SIG_DFL
    ]
    try:
        for number in numbers:
            signal.signal(number, handle_signal)
        yield
    finally:
        try:
            clean_up()
        finally:
            for number in numbers:
                signal.signal(number, signal.SIG_DFL)
