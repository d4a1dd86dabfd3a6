"""Reading text files, parsing numbers, and formatting values for messages."""

import io
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from duality.files.compression import CODECS, get_format_suffix, open_decompressed
from formulations import InputError

MAX_FILE_BYTES = 4 * 10**9  # after decompression
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".7z")
MAX_QUOTED_LENGTH = 40  # characters of user text in a message
MAX_LISTED_ITEMS = 8  # names or labels in a message

_NUMBER = re.compile(r"\s*[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d++)?\s*")


@contextmanager
def open_lines(path: str | Path) -> Iterator[list[str]]:
    """Yield the lines of a UTF-8 file, and prefix `path` to any InputError from the block.

    The file is decompressed if its suffix is one of `CODECS`.
    """
    try:
        if get_format_suffix(path) in ARCHIVE_SUFFIXES:
            raise InputError("this is an archive. Extract the file from it first.")
        size_hint = " Take a sample of its rows, or load it in Python and pass the arrays."
        with (
            open_decompressed(path, MAX_FILE_BYTES, size_hint) as binary_file,
            io.TextIOWrapper(binary_file, encoding="utf-8-sig") as file,
        ):
            lines = file.readlines()
        if not any(map(str.strip, lines)):
            raise InputError("the file is empty.")
        yield lines
    except UnicodeDecodeError:
        raise InputError(
            f"{path}: this is not UTF-8 text. Save a spreadsheet as 'CSV UTF-8', and give a "
            f"compressed file its suffix: {', '.join(CODECS)}."
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_number(text: str, decimal: str = ".") -> float | None:
    """Parse a finite number, or return None. Unlike `float`, this rejects 1_0 and nan."""
    text = normalise_decimal_mark(text, decimal)
    if not _NUMBER.fullmatch(text):
        return None
    value = float(text.strip())
    return value if math.isfinite(value) else None


def normalise_decimal_mark(text: str, decimal: str) -> str:
    """Convert decimal commas to points. A point, which may group thousands, becomes invalid."""
    return text if decimal == "." else text.replace(".", "_").replace(",", ".")


def normalise_text(text: str) -> str:
    """Normalise case, whitespace and Unicode form, for comparing names."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def normalise_column_name(name: str) -> str:
    """`normalise_text` without a comment mark, which the first name of a header may have."""
    return normalise_text(name).removeprefix("#").lstrip() or name.strip()


def format_number(value: float) -> str:
    """Format at full precision, and an integer without ".0", as C's `atoi` and `%d` expect."""
    return repr(float(value)).removesuffix(".0")


def quote_text(text: str) -> str:
    """Quote and truncate user text for a message, escaping control characters."""
    return repr(text if len(text) <= MAX_QUOTED_LENGTH else text[: MAX_QUOTED_LENGTH - 1] + "…")


def format_name_list(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_ITEMS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(map(quote_text, names[:MAX_LISTED_ITEMS])) + suffix


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
