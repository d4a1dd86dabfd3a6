"""Overwrite protection: a command may replace only an earlier output of the same kind."""

import mmap
import os
import re
import stat
import tempfile
from collections.abc import Buffer, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from duality.files.atomic import find_standard_stream
from duality.files.compression import get_codec, open_decompressed
from duality.files.predictions import is_predictions_csv
from duality.files.text_parsing import MAX_FILE_BYTES
from formulations import InputError


@dataclass(frozen=True)
class OutputKind:
    """`matches(content)` is truthy if a `duality` command wrote `content` as this kind of file."""

    description: str
    matches: Callable[[Buffer], object]


MODEL = OutputKind(
    "a model",
    re.compile(
        rb'(?:\xef\xbb\xbf)?\{\s*"format":\s*"svm-duality model"'
        rb"|svm_type (?:c_svc|nu_svc|one_class|epsilon_svr|nu_svr)\r?\nkernel_type "
    ).match,
)
CERTIFICATE = OutputKind(
    "a certificate", re.compile(rb'\{\s*"format":\s*"svm-duality certificate"').match
)
PREDICTIONS = OutputKind("an unedited output of duality predict", is_predictions_csv)
HTML_REPORT = OutputKind(
    "a report of duality verify",
    re.compile(
        rb'<!doctype html>\n<html lang="en">\n<head>\n(?:<meta .*\n)+'
        rb"<title>(?:PASS|FAIL|UNDECIDED): .* duality report</title>\n"
    ).match,
)
JUNIT_REPORT = OutputKind(
    "a report of duality test-solver",
    re.compile(
        rb"<\?xml .*\?>\n<testsuites>\n"
        rb'  <testsuite tests="\d+" failures="\d+" errors="\d+" skipped="\d+" name=".* on '
    ).match,
)
GRADES_CSV = OutputKind(
    "a CSV file of duality test-solver",
    re.compile(rb'"target","verdict",(?:"\w+",)+"reason"\n').match,
)
BASELINE = OutputKind(
    "a baseline", re.compile(rb'(?:\xef\xbb\xbf)?\{\s*"format":\s*"svm-duality baseline"').match
)


def require_destination(path: str | Path, kind: OutputKind, *inputs: str | Path) -> None:
    """Raise InputError unless `path` is writable, is none of `inputs`, and is new or of `kind`.

    An empty file, a pipe, a character device and a redirected standard stream are also accepted.
    """
    try:
        if os.path.isfile(path) and any(
            os.path.isfile(source) and os.path.samefile(source, path) for source in inputs
        ):
            raise InputError(f"writing {path} would overwrite the input. Choose another name.")
        if find_standard_stream(path) is None:
            _require_replaceable(path, kind)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None


@contextmanager
def guard_destination(
    path: str | Path | None, kind: OutputKind, *inputs: str | Path
) -> Iterator[None]:
    """Call `require_destination` before and after the block, during which `path` may appear."""
    if path is not None:
        require_destination(path, kind, *inputs)
    yield
    if path is not None:
        require_destination(path, kind, *inputs)


def _require_replaceable(path: str | Path, kind: OutputKind) -> None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        _require_parent_directory(path)
        return
    if stat.S_ISDIR(status.st_mode):
        raise InputError(f"cannot write {path}: it is a directory.")
    if not os.access(path, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only.")
    if stat.S_ISFIFO(status.st_mode) or stat.S_ISCHR(status.st_mode):
        return
    if not stat.S_ISREG(status.st_mode) or (status.st_size and not _has_kind(path, kind)):
        raise InputError(
            f"{path} exists and is not {kind.description}. Choose another name, or delete it."
        )
    _require_parent_directory(path)


def _require_parent_directory(path: str | Path) -> None:
    directory = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(directory):
        raise InputError(f"cannot write {path}: parent directory {directory} does not exist.")
    try:
        # os.access tests only permissions, which mislead for root and on network file systems.
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(
            f"cannot write {path}: no file can be created in {directory} ({error.strerror})."
        ) from None


def _has_kind(path: str | Path, kind: OutputKind) -> bool:
    if get_codec(path):
        with suppress(InputError), open_decompressed(path, MAX_FILE_BYTES) as decompressed:
            return bool(kind.matches(decompressed.read()))
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return bool(kind.matches(content))
