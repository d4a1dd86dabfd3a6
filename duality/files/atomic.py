"""Atomic file replacement."""

import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from duality.files.compression import get_codec
from duality.files.termination import clean_up_on_exit
from formulations import InputError


def write_atomically(path: str | Path, content: str | bytes) -> None:
    """Replace `path` by `content`, so that an error, Ctrl-C or SIGTERM leaves only the old file.

    Text is written as UTF-8, and compressed if `path` ends in .gz, .bz2 or .xz. An existing file
    keeps its permissions, and a symbolic link is followed. A pipe, a device or a redirected
    standard stream is written to, not replaced.
    """
    data = content.encode() if isinstance(content, str) else content
    if isinstance(content, str) and (codec := get_codec(path)):
        data = codec.compress(data)
    try:
        if descriptor := find_standard_stream(path):
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        elif os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)
        else:
            _replace_file(Path(os.path.realpath(path)), data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None


def find_standard_stream(path: str | Path) -> int | None:
    """The descriptor, 1 or 2, whose file or pipe `path` names, as /dev/stdout does; else None."""
    for descriptor in (1, 2):
        with suppress(OSError):
            status = os.fstat(descriptor)
            if not stat.S_ISCHR(status.st_mode) and os.path.samestat(status, os.stat(path)):
                return descriptor
    return None


def _replace_file(target: Path, data: bytes) -> None:
    temporary_path = target.with_name(f".duality-{secrets.token_hex(8)}.tmp")
    with clean_up_on_exit(lambda: temporary_path.unlink(missing_ok=True)):
        with open(temporary_path, "xb") as file:
            if target.exists():
                temporary_path.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
