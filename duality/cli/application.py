"""The Typer application and its global options."""

from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from duality.cli.command_wrapper import LazyHelpCommand, wrap_command


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"duality {version('svm-duality')}")
        raise typer.Exit


def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Solve support vector machines, prove the answers, and check derivations and solvers.

    Exit status: 0 pass, 1 fail, 2 bad input, 3 undecided.
    """


def create_application(command_names: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        callback=_parse_global_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,  # Importing Rich would double the time of --help.
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in command_names:
        module = import_module(f"{__package__}.{name.replace('-', '_')}")
        app.command(name, cls=LazyHelpCommand)(wrap_command(module.run))
    return app
