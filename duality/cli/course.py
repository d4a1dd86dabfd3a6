"""`duality course`."""

import shutil
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument

from duality.cli.command_wrapper import CommandError

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The wheel has these in `duality/_course`; see pyproject.toml. The notebooks link to the manual.
COURSE_PATTERNS = ("notebooks/*.ipynb", "notebooks/*.md", "docs/*.md", "docs/images/*")


def run(
    output_directory: Annotated[
        Path, Argument(metavar="DIRECTORY", help="It must not exist, or must be empty.")
    ],
) -> str:
    """Copy the notebooks and the manual to a new directory.

    To run the notebooks, install svm-duality with the extra [notebooks], which adds JupyterLab.
    """
    if output_directory.exists() and (
        not output_directory.is_dir() or any(output_directory.iterdir())
    ):
        raise CommandError(f"{output_directory} exists and is not an empty directory.")
    source_directory = PACKAGE_DIRECTORY / "_course"
    if not source_directory.is_dir():  # an editable install
        source_directory = PACKAGE_DIRECTORY.parent
    # Not `copytree`, which would copy the permissions of a read-only install.
    for source in chain.from_iterable(map(source_directory.glob, COURSE_PATTERNS)):
        destination = output_directory / source.relative_to(source_directory)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, destination)
    return (
        f"Copied the course to {output_directory}. Run `jupyter lab` there, and open "
        "notebooks/README.md.\nJupyterLab is installed by the extra [notebooks]; see "
        "docs/teaching.md.\n"
    )
