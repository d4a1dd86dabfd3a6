"""Read the fields of a certificate file, which are not trusted."""

import re
from collections.abc import Callable
from typing import Any

from flint import fmpq

from duality.certificate_checker.semidefinite import Row

type Record = dict[str, Any]  # a JSON object

MAX_DIGITS = 100_000  # of a numerator or a denominator
_RATIONAL = re.compile(rf"-?[0-9]{{1,{MAX_DIGITS}}}(/(?!0)[0-9]{{1,{MAX_DIGITS}}})?")


class MalformedCertificate(ValueError):
    """The file is not a complete, unaltered certificate within the limits on size."""


def require_form(condition: object, message: str) -> None:
    if not condition:
        raise MalformedCertificate(message)


def parse_integer(value: int, name: str, low: int, high: int) -> int:
    if not (type(value) is int and low <= value <= high):
        raise MalformedCertificate(f"{name} is {value!r:.40}, not an integer in [{low}, {high}]")
    return value


def parse_rational(text: str) -> fmpq:
    if not (type(text) is str and _RATIONAL.fullmatch(text)):
        raise MalformedCertificate(
            f'{text!r:.40} is not a string such as "-1/3" with up to {MAX_DIGITS:,} digits'
        )
    return fmpq(text)


def parse_list[T = fmpq](
    record: Record, name: str, length: int | None = None, parse: Callable[[Any], T] = parse_rational
) -> list[T]:
    require_form(type(items := record[name]) is list, f"{name} is not a list")
    require_form(length in (None, len(items)), f"{name} has {len(items)} entries, not {length}")
    return [parse(item) for item in items]


def parse_rows(record: Record, name: str, length: int | None, column_count: int) -> list[Row]:
    """A sparse matrix, whose rows are lists of pairs [column, nonzero value]."""

    def parse_row(pairs: list[tuple[int, str]]) -> Row:
        row = {parse_integer(j, label, 0, column_count - 1): parse_rational(x) for j, x in pairs}
        require_form(all(row.values()) and len(row) == len(pairs), f"{label} is repeated or has 0")
        return row

    label = f"a column of {name}"
    return parse_list(record, name, length, parse_row)
