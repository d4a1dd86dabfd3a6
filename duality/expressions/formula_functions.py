"""The functions that occur in derived formulas, each with its text, LaTeX and CVXPY form."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import cvxpy as cp
import numpy as np

_MAX_DENOMINATOR = 1000  # a number that needs a larger one is read as a decimal


class Graph(NamedTuple):
    """The epigraph or hypograph of a function for which CVXPY has no atom."""

    value: cp.Expression
    constraints: list[cp.Constraint]


@dataclass(frozen=True)
class Function:
    """A function in a formula: its templates for text and LaTeX, and its CVXPY expression.

    In a template, #0 is argument 0, @0 is the same in parentheses unless it is one symbol, and $
    is the index that the function reduces over.
    """

    text: str
    latex: str
    build: Callable[..., cp.Expression | Graph]
    is_even: bool = False  # in each entry of argument 0, and nondecreasing in its magnitude


def to_short_fraction(value: float | Fraction) -> Fraction:
    fraction = Fraction(value).limit_denominator(_MAX_DENOMINATOR)
    return fraction if float(fraction) == float(value) else Fraction(repr(float(value)))


def _format_exponent(p: Fraction) -> str:
    return str(p) if p.denominator <= _MAX_DENOMINATOR else f"{float(p):.6g}"


def _build_exp_perspective(a: cp.Expression, w: cp.Expression) -> Graph:
    t = cp.Variable(a.shape)
    return Graph(t, [cp.ExpCone(a, w, t)])


def _build_log_det_perspective(A: cp.Expression, w: cp.Expression) -> Graph:
    """det A is the maximum of Π Z_ii over the triangular Z with A ⪰ Zᵀ Diag(Z)⁻¹ Z."""
    n = A.shape[0]
    Z = cp.vec_to_upper_tri(cp.Variable(n * (n + 1) // 2))
    block = cp.bmat([[cp.diag(cp.diag(Z)), Z], [Z.T, A]])
    return Graph(-cp.sum(cp.rel_entr(w, cp.diag(Z))), [block >> 0])


GROUP = Function("(#0)", r"\bigl(#0\bigr)", lambda a: a)
ABS = Function("|#0|", r"\lvert #0\rvert ", cp.abs, is_even=True)
POS = Function("max(#0, 0)", r"\max\bigl(#0, 0\bigr)", cp.pos)
EXP = Function("exp(#0)", r"\exp\bigl(#0\bigr)", cp.exp)
LOG = Function("log @0", r"\log @0", cp.log)
X_LOG_X = Function("@0 log @0", r"@0\log @0", lambda a: -cp.entr(a))
REL_ENTR = Function("@0 log(@0/@1)", r"@0\log\frac{#0}{#1}", cp.rel_entr)
LOG_DET = Function("log det @0", r"\log\det @0", cp.log_det)
INVERSE = Function("@0⁻¹", "@0^{-1}", lambda A: cp.Constant(np.linalg.inv(A.value)))
NUCLEAR_NORM = Function("‖#0‖_*", r"\|#0\|_{*}", cp.normNuc)
SPECTRAL_NORM = Function("σ_max(#0)", r"\sigma_{\max}\bigl(#0\bigr)", cp.sigma_max)
EXP_PERSPECTIVE = Function("@1 exp(@0/@1)", r"@1\exp\frac{#0}{#1}", _build_exp_perspective)
LOG_DET_PERSPECTIVE = Function(
    "@1 log det(@0/@1)", r"@1\log\det\frac{#0}{#1}", _build_log_det_perspective
)


def create_norm(p: Fraction | None, rank: int) -> Function:
    """The p-norm of the entries of an array with `rank` axes. None stands for p = ∞."""
    if rank == 0:
        return ABS if p is None or p >= 1 else GROUP

    def build(a: cp.Expression) -> cp.Expression:
        return cp.pnorm(cp.vec(a, order="C"), "inf" if p is None else p, approx=p == 2)

    if p == 2 and rank > 1:
        return Function("‖#0‖_F", r"\|#0\|_{F}", build, is_even=True)
    name = r"\infty " if p is None else _format_exponent(p)
    subscript = {None: "∞", 1: "₁", 2: "₂"}.get(p, f"_({name})" if len(name) > 1 else f"_{name}")  # type: ignore[arg-type]
    text, latex = ("vec @0", r"\mathrm{vec}\,@0") if rank > 1 else ("#0", "#0")
    return Function(f"‖{text}‖{subscript}", rf"\|{latex}\|_{{{name}}}", build, p is None or p >= 1)


def create_square(rank: int) -> Function:
    if rank == 0:
        return Function("@0²", "@0^{2}", cp.square, is_even=True)
    text, latex = ("_F", "_{F}") if rank > 1 else ("", "")
    return Function(f"‖#0‖{text}²", rf"\|#0\|{latex}^{{2}}", cp.sum_squares, is_even=True)


def create_quotient(rank: int) -> Function:
    def build(a: cp.Expression, w: cp.Expression) -> cp.Expression:
        if rank:
            return cp.quad_over_lin(a, w)
        return cp.hstack([cp.quad_over_lin(a[i], w[i]) for i in range(a.size)])

    square = create_square(rank)
    return Function(f"{square.text}/@1", rf"\frac{{{square.latex}}}{{#1}}", build, is_even=True)


def create_power(p: Fraction) -> Function:
    def build(a: cp.Expression) -> cp.Expression:
        return cp.power(a, p, approx=False)

    if p == Fraction(1, 2):
        return Function("√@0", r"\sqrt{#0}", build)
    if p == -1:
        return Function("@0⁻¹", "@0^{-1}", build)
    name = _format_exponent(p)
    return Function(f"@0^({name})" if len(name) > 1 else f"@0^{name}", f"@0^{{{name}}}", build)


def create_power_perspective(q: Fraction) -> Function:
    def build(a: cp.Expression, w: cp.Expression) -> Graph:
        t, bound = cp.Variable(a.shape), cp.Variable(a.shape)
        if q > 1:
            return Graph(t, [bound >= a, cp.PowCone3D(t, w, bound, float(1 / q))])
        if q > 0:
            return Graph(t, [cp.PowCone3D(a, w, t, float(q))])
        return Graph(t, [cp.PowCone3D(t, a, w, float(1 / (1 - q)))])

    name = _format_exponent(q)
    return Function(f"@1 (@0/@1)^({name})", rf"@1\Bigl(\frac{{#0}}{{#1}}\Bigr)^{{{name}}}", build)
