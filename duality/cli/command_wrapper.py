"""What all commands share: option groups, output, errors, SIGINT and the exit status."""

import dataclasses
import inspect
import os
import signal
import sys
from annotationlib import Format
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

if TYPE_CHECKING:
    from duality.results.base import Result

# The parameters of a command's `run` that name a file to write.
OUTPUT_PARAMETERS = ("output", "html", "junit", "certificate", "csv", "save_baseline")
STDOUT_DESCRIPTOR = 1

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]


class ExitStatus(IntEnum):
    PASS = 0
    FAIL = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    CRASH = 70  # Python's own status for an uncaught exception is 1, which would mean FAIL
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class CommandError(Exception):
    """Bad input. Unlike `InputError`, it can be raised without importing `formulations`."""


class LazyHelpCommand(TyperCommand):
    """Substitutes {models} only when the help is shown, because the registry imports NumPy."""

    def get_help(self, ctx: Any) -> str:
        for parameter in self.params:
            if "{models}" in (text := vars(parameter).get("help") or ""):
                from formulations import FORMULATIONS

                vars(parameter)["help"] = text.replace("{models}", ", ".join(FORMULATIONS))
        return super().get_help(ctx)


def wrap_command(run: Callable[..., Result | str]) -> Callable[..., None]:
    """Convert `run` to a Typer command, which prints its result and exits with its verdict.

    A parameter of `run` that is annotated with a dataclass expands to that class's fields, so that
    commands can share options. `run` prints nothing. It returns text or a `Result`, which is
    printed as JSON if the parameter `json` is true.
    """
    option_groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    # The return annotation of `run` is not imported at run time, so it cannot be evaluated.
    signature = inspect.signature(run, annotation_format=Format.FORWARDREF)
    for name, parameter in signature.parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            option_groups[name] = parameter.annotation
            parameters += inspect.signature(option_groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    def invoke_command(**arguments: Any) -> None:
        for name, group in option_groups.items():
            arguments[name] = group(*(arguments.pop(f.name) for f in dataclasses.fields(group)))
        paths = [arguments[name] for name in OUTPUT_PARAMETERS if arguments.get(name)]
        raise typer.Exit(_run_job(lambda: run(**arguments), arguments.get("json", False), paths))

    invoke_command.__doc__ = run.__doc__
    invoke_command.__annotations__ = {p.name: p.annotation for p in parameters}
    keywords = [p.replace(kind=p.KEYWORD_ONLY) for p in parameters]
    vars(invoke_command)["__signature__"] = inspect.Signature(keywords)
    return invoke_command


def _run_job(job: Callable[[], Result | str], as_json: bool, output_paths: list[str | Path]) -> int:
    from duality.cli.output import get_verdict, log_to_stderr, print_result

    try:
        # The output of a library or of a user's solver must not mix with the result.
        with log_to_stderr(), redirect_stdout(sys.stderr):
            result = job()
        # Nor must the result mix with an output file that is stdout itself.
        with redirect_stdout(sys.stderr if any(map(_is_stdout, output_paths)) else sys.stdout):
            print_result(result, as_json)
        return ExitStatus[get_verdict(result).upper()].value
    except BrokenPipeError:
        # Python flushes stdout again on exit, which would raise the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitStatus.BROKEN_PIPE.value
    except (CommandError, OSError) as error:
        status, message = ExitStatus.BAD_INPUT, f"Error: {error}"
    except MemoryError:
        status, message = ExitStatus.BAD_INPUT, "Error: out of memory. Try fewer rows or features."
    except KeyboardInterrupt:
        status, message = ExitStatus.INTERRUPTED, "Interrupted."
    except Exception as error:
        from traceback import format_exc

        from formulations import InputError  # only now, because it loads SciPy

        status, message = ExitStatus.BAD_INPUT, f"Error: {error}"
        if not isinstance(error, InputError):
            status = ExitStatus.CRASH
            message = f"{format_exc()}This is a bug in duality, not a verdict."
    print(message, file=sys.stderr)
    return status.value


def _is_stdout(path: str | Path) -> bool:
    from duality.files.atomic import find_standard_stream

    return find_standard_stream(path) == STDOUT_DESCRIPTOR


@contextmanager
def raise_on_sigint() -> Iterator[None]:
    """Make SIGINT raise KeyboardInterrupt instead of killing the process, for work with cleanup."""
    if signal.getsignal(signal.SIGINT) is not signal.SIG_DFL:
        yield
        return
    is_interrupted = False

    def handle_sigint(number: int, frame: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handle_sigint)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if is_interrupted:  # an extension module that is loading converts it to ImportError
            raise KeyboardInterrupt
