"""The `duality` command.

Each command is a module here with a function `run`; see `wrap_command`. To keep `--help`
fast, these modules import NumPy, `formulations` and the rest of `duality` only inside functions.
This file imports no library, so that `main` takes over Ctrl-C before the slow imports.
"""

import atexit
import gc
import signal
from collections.abc import Sequence

COMMANDS = [
    "verify",
    "check-certificate",
    "derive",
    "audit",
    "test-solver",
    "train",
    "predict",
    "course",
]
# Allocations between collections. With the default threshold and a final collection, scanning the
# imported modules takes a fifth of a small job's time.
GC_THRESHOLD = 200_000


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, by default the one in `sys.argv`, and exit with its status."""
    if arguments is None:  # the command owns the process
        # Python raises KeyboardInterrupt with a traceback during an import, and only after
        # compiled code returns, which can take minutes. See also `raise_on_sigint`.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)
    from duality.cli.application import create_application

    create_application(COMMANDS)(args=arguments, prog_name="duality")
