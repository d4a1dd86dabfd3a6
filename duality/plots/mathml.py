"""A derivation as MathML, in which a user's names and labels stay text."""

import re

from latex2mathml.converter import convert
from markupsafe import Markup, escape

from duality.derivation.derivation_text import Derivation
from duality.derivation.latex_typesetting import Latex
from duality.derivation.line_wrapping import wrap_latex

# A title, and lines of (prefix, formula, remark). A browser may break a line between fragments.
type TypesetSection = tuple[str, list[list[list[Markup]]]]

_ENCODED_TEXT = re.compile("<mtext>hex([0-9a-f]*)</mtext>")
_CORRECTIONS = {  # of latex2mathml's output, for browsers
    "<mrow />": "<mi></mi>",  # an empty row is no operand
    ' mathvariant="bold">1<': ">𝟏<",  # Chromium ignores that attribute
    "(>&#x02016;</mo>)": r' lspace="0" rspace="0"\1',  # Firefox spaces ‖ as a relation
    "<mi>(&#x02AB0;|&#x02AAF;)</mi>": r"<mo>\1</mo>",  # ⪰ and ⪯ are relations
}


class _EncodedLatex(Latex):
    """Text is hexadecimal, because latex2mathml neither reads LaTeX's escapes nor adds HTML's."""

    def format_text(self, text: str) -> str:
        printable = "".join(character if character.isprintable() else " " for character in text)
        return rf"\text{{hex{printable.encode().hex()}}}" if text else ""

    def format_name(self, name: str) -> str:
        latex = super().format_name(name)
        return self.format_text(name) if latex.startswith(r"\text") else latex


def typeset_derivation(derivation: Derivation) -> list[TypesetSection]:
    return [
        (title, [list(map(_convert_formula, line)) for line in lines])
        for title, lines in derivation.render_sections(_EncodedLatex)
    ]


def _convert_formula(latex: str) -> list[Markup]:
    first, *continuations = wrap_latex(latex, max_width=0)
    # The empty operand keeps the spacing of a leading binary operator.
    fragments = filter(None, [first, *(f"{{}} {fragment}" for fragment in continuations)])
    return list(map(_convert_fragment, fragments))


def _convert_fragment(latex: str) -> Markup:
    element = convert(rf"\displaystyle {latex}")
    for pattern, replacement in _CORRECTIONS.items():
        element = re.sub(pattern, replacement, element)
    return Markup(_ENCODED_TEXT.sub(_decode_text, element))


def _decode_text(match: re.Match[str]) -> str:
    text = bytes.fromhex(match[1]).decode().replace(" ", "\N{NO-BREAK SPACE}")
    return f"<mtext>{escape(text)}</mtext>"
