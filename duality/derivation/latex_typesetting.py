"""Format polynomials as LaTeX."""

import re
from collections.abc import Iterable

from duality.derivation.algebra import Symbol
from duality.derivation.typesetting import Text, join_subscripts
from duality.expressions.formula_functions import Function
from duality.results.base import format_value
from duality.results.latex import SIGNS, typeset_name, typeset_text
from formulations.arrays import Array

_SIGNS = SIGNS | {"⪰": r"\succeq ", "⪯": r"\preceq ", "∞": r"\infty ", "·": r"\cdot "}
_SIGNS |= {name: rf"\mathrm{{{name}}}" for name in ("Diag", "diag", "tr")}
_SIGNS |= {"inf": r"\inf", "sup": r"\sup"}


class Latex(Text):
    """LaTeX math mode. The user's names and labels are escaped."""

    def format_text(self, text: str) -> str:
        return typeset_text(text)

    def format_sign(self, sign: str) -> str:
        return _SIGNS.get(sign, sign)

    def format_name(self, name: str) -> str:
        return typeset_name(name)

    def attach_scripts(self, base: str, subscripts: list[str], superscript: str) -> str:
        if subscript := join_subscripts(subscripts):
            base += f"_{{{subscript}}}"
        superscript = superscript.replace("T", r"\top").replace("'", r"\prime ")
        superscript = superscript.replace("½", "1/2")
        return f"{base}^{{{superscript}}}" if superscript else base

    def format_symbol(
        self, symbol: Symbol, subscripts: Iterable[str] = (), superscript: str = ""
    ) -> str:
        text = super().format_symbol(symbol, subscripts, superscript)
        # Adjacent words would run together. The braces let a further script attach.
        return rf"{{\,{text}\,}}" if r"\text" in text else text

    def format_number(self, value: float, digit_count: int) -> str:
        text = super().format_number(value, digit_count)
        return re.sub(r"e\+?(-?)0*(\d+)", r"\\cdot 10^{\1\2}", text)

    def get_template(self, function: Function) -> str:
        return function.latex

    def format_fraction(self, numerator: str, denominator: str, is_standalone: bool) -> str:
        denominator = re.sub(r"^\\bigl\(([^()]*)\\bigr\)$", r"\1", denominator)
        return rf"\frac{{{numerator}}}{{{denominator}}}"

    def format_sum_sign(self, letters: list[str]) -> str:
        return rf"\sum_{{{','.join(letters)}}}"

    def parenthesise(self, text: str) -> str:
        return rf"\bigl({text}\bigr)"

    def format_array(self, value: Array) -> str:
        if value.ndim != 2:
            return self.format_text(format_value(value))
        rows = (" & ".join(map(format_value, row)) for row in value)
        return r"\begin{pmatrix}" + r" \\ ".join(rows) + r"\end{pmatrix}"

    def join_factors(self, factors: list[str]) -> str:
        return " ".join(factors)
