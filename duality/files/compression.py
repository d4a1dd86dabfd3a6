"""Compression by a file's suffix, and a size limit on the decompressed bytes."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from formulations import InputError

CODECS: dict[str, ModuleType] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}


def get_codec(path: str | Path) -> ModuleType | None:
    return CODECS.get(Path(path).suffix.lower())


def get_format_suffix(path: str | Path) -> str:
    """The lower-case suffix before any suffix of compression: ".csv" for DATA.CSV.GZ."""
    return Path(Path(path).stem if get_codec(path) else path).suffix.lower()


@contextmanager
def open_decompressed(
    path: str | Path, max_bytes: int, size_hint: str = ""
) -> Iterator[io.BufferedReader]:
    """Open `path` in binary mode. Raise InputError if it is corrupt or exceeds `max_bytes`.

    `size_hint` is appended to the message about the size.
    """
    codec = get_codec(path)
    try:
        with (codec or io).open(path, "rb") as file:
            if file.seekable():
                # Seeking decompresses without storing, so an oversized file takes no memory.
                file.seek(max_bytes)
                if file.read(1):
                    raise InputError(
                        f"the {'decompressed ' if codec else ''}file is too large: the limit is "
                        f"{max_bytes:,} bytes.{size_hint}"
                    )
                file.seek(0)
            yield file
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if not codec or getattr(error, "errno", None):  # gzip and bz2 raise OSError without errno
            raise
        raise InputError(f"cannot decompress it as {Path(path).suffix}: {error}.") from None
