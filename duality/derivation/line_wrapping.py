"""Break a long LaTeX formula into lines."""

import re

_MAX_WIDTH = 70  # visible characters, with an operator counted as 3
_TOKEN = re.compile(r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+|\\.|.", re.DOTALL)
_BREAK_TOKENS = ("+", "-", "=", r"\le", r"\ge", r"\succeq", r"\preceq")
_INVISIBLE_TOKENS = ("{", "}", "_", "^", " ", r"\bigl", r"\bigr", r"\,", r"\text", r"\mathbf")


def wrap_latex(formula: str, max_width: int = _MAX_WIDTH) -> list[str]:
    """Break before binary operators that are outside all braces and environments."""
    pieces, widths, depth, previous = [""], [0], 0, ""
    for token in _TOKEN.findall(formula):
        is_break = token in _BREAK_TOKENS and previous == " " and depth == 0
        if is_break:
            pieces.append("")
            widths.append(0)
        depth += token == "{" or token.startswith(r"\begin")
        depth -= token == "}" or token.startswith(r"\end")
        pieces[-1] += token
        widths[-1] += 3 if is_break else token not in _INVISIBLE_TOKENS
        previous = token
    lines, line_width = [pieces[0]], widths[0]
    for piece, width in zip(pieces[1:], widths[1:], strict=True):
        if line_width + width > max_width and not piece.startswith(r"= \begin"):
            lines.append("")
            line_width = 0
        lines[-1] += piece
        line_width += width
    return lines
