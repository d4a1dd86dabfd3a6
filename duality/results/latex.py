"""Names and numbers as LaTeX for math mode, which needs the package amsmath."""

import math
from collections.abc import Iterable
from fractions import Fraction
from itertools import batched
from typing import Any

import numpy as np

from duality.results.base import format_integer

FLOAT_DIGITS = 10
ENTRIES_PER_LINE = 8  # of a vector

_NAMES = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau"
_NAMES += " phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
GREEK = dict(zip(_NAMES.split(), "αβγδεζηθικλμνξπρστφχψωΓΔΘΛΞΠΣΦΨΩ", strict=True))
_COMMANDS = {letter: f"\\{name} " for name, letter in GREEK.items()} | {"ε": r"\varepsilon "}
SIGNS = {"≤": r"\le ", "≥": r"\ge ", "−": "-", "∘": r"\circ ", "⇒": r"\Rightarrow ", "≠": r"\ne "}
SIGNS |= {"∂": r"\partial ", "⟨": r"\langle ", "⟩": r"\rangle ", "‖": r"\|", "𝟏": r"\mathbf{1}"}
_MATH_ONLY = {"\\": r"\backslash", "^": r"\wedge", "~": r"\sim", "<": "<", ">": ">", "|": "|"}
_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"}
_ESCAPES |= {character: f"${math}$" for character, math in (_COMMANDS | SIGNS | _MATH_ONLY).items()}


def typeset_text(text: str) -> str:
    """`text` with every character that LaTeX would interpret escaped."""
    printable = (character if character.isprintable() else " " for character in text)
    escaped = "".join(_ESCAPES.get(character, character) for character in printable)
    return rf"\text{{{escaped}}}" if text else ""


def typeset_name(name: str) -> str:
    """A Latin letter or the name of a Greek one as that symbol, and any other name as text."""
    name = GREEK.get(name, name)
    is_letter = len(name) == 1 and name.isascii() and name.isalpha()
    return _COMMANDS.get(name) or (name if is_letter else typeset_text(name))


def typeset_number(value: Any, exact: bool) -> str:
    """A fraction in full if `exact`. Otherwise `value` is rounded, and may be complex or a ball."""
    if exact and isinstance(value, Fraction):
        sign, numerator = "-" if value < 0 else "", format_integer(abs(value.numerator))
        if value.denominator == 1:
            return sign + numerator
        return rf"{sign}\frac{{{numerator}}}{{{format_integer(value.denominator)}}}"
    if isinstance(value, complex):
        real, imaginary = (typeset_number(part, False) for part in (value.real, abs(value.imag)))
        return rf"{real} {'-' if value.imag < 0 else '+'} {imaginary}\,i"
    if math.isinf(value := float(value) + 0.0):
        return r"\infty" if value > 0 else r"-\infty"
    mantissa, _, exponent = f"{value:.{FLOAT_DIGITS}g}".partition("e")
    return rf"{mantissa} \cdot 10^{{{int(exponent)}}}" if exponent else mantissa


def typeset_value(value: Any, exact: bool) -> str:
    """A number, an array or a list of arrays, as the right side of a row of `typeset_equations`."""
    if isinstance(value, list) or np.ndim(value) > 2:
        return r"\Bigl[" + r",\; ".join(typeset_value(part, exact) for part in value) + r"\Bigr]"
    array = np.asarray(value)
    if array.ndim == 0:
        return typeset_number(array.item(), exact)
    rows = [[typeset_number(x, exact) for x in row] for row in np.atleast_2d(array).tolist()]
    if array.ndim == 1:
        lines = (r",\; ".join(line) for line in batched(rows[0], ENTRIES_PER_LINE, strict=False))
        return r"\Bigl(" + ", \\\\\n& & & \\qquad ".join(lines) + r"\Bigr)"
    # Not pmatrix, which takes at most 10 columns.
    body = r" \\[2pt] ".join(map(" & ".join, rows))
    return rf"\left(\begin{{array}}{{{'r' * array.shape[1]}}} {body} \end{{array}}\right)"


def typeset_equations(sections: Iterable[tuple[str, list[tuple[str, str]]]]) -> str:
    """One `align*` from (title, rows). A row is a left side, and a relation with its right side."""
    lines = [
        rf"& {'' if index else rf'\textbf{{{title}}}'} \quad & {left} & {right}"
        for title, rows in sections
        for index, (left, right) in enumerate(rows)
    ]
    return "\\begin{align*}\n" + " \\\\\n".join(lines) + "\n\\end{align*}\n"
