"""The conjugates that the table in `atoms` lists, each with its domain and its typeset form.

An entry describes ψ = `sign` × atom, which is convex. For a weight w ≥ 0 it gives
(wψ)*(y) = sup_z ⟨y, z⟩ − wψ(z), the perspective of ψ*. The weight is data for an atom in the
objective, and contains a multiplier for one in a constraint or inside another atom.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple, Protocol, Self

import cvxpy as cp
import numpy as np

from duality.expressions import cvxpy_adapter as adapter
from duality.expressions.formula_functions import (
    ABS,
    EXP,
    EXP_PERSPECTIVE,
    GROUP,
    INVERSE,
    LOG,
    LOG_DET,
    LOG_DET_PERSPECTIVE,
    NUCLEAR_NORM,
    POS,
    REL_ENTR,
    SPECTRAL_NORM,
    X_LOG_X,
    Function,
    create_norm,
    create_power,
    create_power_perspective,
    create_quotient,
    create_square,
    to_short_fraction,
)


class Term(Protocol):
    """A symbolic expression."""

    def __add__(self, other: Self, /) -> Self: ...
    def __sub__(self, other: Self, /) -> Self: ...
    def __neg__(self) -> Self: ...
    def __mul__(self, other: Self | Fraction | int, /) -> Self: ...
    def __truediv__(self, divisor: Fraction | int, /) -> Self: ...


class Scope[T: Term](Protocol):
    """One entry of an atom's value. Its arguments have `rank` axes, which the atom reduces."""

    w: T
    inverse_weight: T | None  # 1/w, if w is positive data
    slopes: list[T]  # y, for each argument that is not fixed
    fixed: list[T]  # the constant arguments
    zero: T
    one: T
    identity: T
    rank: int

    def is_one(self, term: T) -> bool: ...
    def apply(self, function: Function, *arguments: T) -> T:
        """`function` of each entry."""

    def reduce(self, function: Function, array: T, *scalars: T) -> T:
        """`function` of the whole `array`."""

    def apply_to_matrix(self, function: Function, matrix: T) -> T: ...
    def sum(self, array: T) -> T: ...


class Conjugate[T: Term](NamedTuple):
    value: T
    domain: list[tuple[T, str, T]]  # left, operator, right
    maximiser: T | None = None  # the z that attains the supremum, if it is unique


class Rule(Protocol):
    def __call__[T: Term](self, s: Scope[T], /) -> Conjugate[T]: ...


@dataclass(frozen=True)
class ConjugateEntry:
    """`sign` × `function` of `arguments` is convex, and `rule` is its conjugate."""

    function: Function
    rule: Rule
    arguments: Sequence[cp.Expression]
    sign: int = 1
    fixed: Sequence[cp.Expression] = ()  # constant arguments, which follow the others
    axes: tuple[int, ...] = ()  # of arguments[0], which the atom reduces
    is_decreasing: bool = False  # so that y ≤ 0
    needs_symmetry: bool = False
    is_strictly_convex: bool = False
    domain: str = ""  # from the table: "≥" or "⪰", if arguments[0] must have that relation to 0


def _compute_entropy[T: Term](s: Scope[T], a: T) -> T:
    """a log(a/w)."""
    return s.apply(X_LOG_X, a) if s.is_one(s.w) else s.apply(REL_ENTR, a, s.w)


def _compute_exponential[T: Term](s: Scope[T], a: T) -> T:
    """w exp(a/w)."""
    if s.inverse_weight is None:
        return s.apply(EXP_PERSPECTIVE, a, s.w)
    return s.w * s.apply(EXP, a * s.inverse_weight)


def _compute_logarithm[T: Term](s: Scope[T], a: T) -> T:
    """w log(a/w)."""
    if s.inverse_weight is None:
        return -s.apply(REL_ENTR, s.w, a)
    return s.w * s.apply(LOG, a * s.inverse_weight)


def _apply_to_ratio[T: Term](s: Scope[T], function: Function, a: T) -> T | None:
    """function(a/w), if w is positive data."""
    return None if s.inverse_weight is None else s.apply(function, a * s.inverse_weight)


def _conjugate_square[T: Term](s: Scope[T]) -> Conjugate[T]:
    y = s.slopes[0]
    if s.inverse_weight is None:
        return Conjugate(s.reduce(create_quotient(s.rank), y, s.w) / 4, [])
    value = s.reduce(create_square(s.rank), y) * s.inverse_weight / 4
    return Conjugate(value, [], y * s.inverse_weight / 2)


def _conjugate_quad_over_lin[T: Term](s: Scope[T]) -> Conjugate[T]:
    return Conjugate(s.zero, [(_conjugate_square(s).value, "≤", -s.slopes[1])])


def _conjugate_huber[T: Term](s: Scope[T]) -> Conjugate[T]:
    bound = s.fixed[0] * s.w * 2
    return Conjugate(_conjugate_square(s).value, [(s.apply(ABS, s.slopes[0]), "≤", bound)])


def _conjugate_exp[T: Term](s: Scope[T]) -> Conjugate[T]:
    (y,) = s.slopes
    return Conjugate(_compute_entropy(s, y) - y, [(y, "≥", s.zero)], _apply_to_ratio(s, LOG, y))


def _conjugate_log[T: Term](s: Scope[T]) -> Conjugate[T]:
    u = -s.slopes[0]
    maximiser = _apply_to_ratio(s, create_power(Fraction(-1)), u)
    return Conjugate(-_compute_logarithm(s, u) - s.w, [(u, "≥", s.zero)], maximiser)


def _conjugate_entropy[T: Term](s: Scope[T]) -> Conjugate[T]:
    exponent = s.slopes[0] - s.w
    return Conjugate(_compute_exponential(s, exponent), [], _apply_to_ratio(s, EXP, exponent))


def _conjugate_logistic[T: Term](s: Scope[T]) -> Conjugate[T]:
    (y,) = s.slopes
    value = _compute_entropy(s, y) + _compute_entropy(s, s.w - y)
    maximiser = None if s.inverse_weight is None else s.apply(LOG, y) - s.apply(LOG, s.w - y)
    return Conjugate(value, [(y, "≥", s.zero), (y, "≤", s.w)], maximiser)


def _conjugate_max[T: Term](s: Scope[T]) -> Conjugate[T]:
    (y,) = s.slopes
    return Conjugate(s.zero, [(s.sum(y), "=", s.w), (y, "≥", s.zero)])


def _conjugate_log_sum_exp[T: Term](s: Scope[T]) -> Conjugate[T]:
    return _conjugate_max(s)._replace(value=s.sum(_compute_entropy(s, s.slopes[0])))


def _conjugate_maximum[T: Term](s: Scope[T]) -> Conjugate[T]:
    total, signs = sum(s.slopes, s.zero), [(y, "≥", s.zero) for y in s.slopes]
    if s.fixed:
        return Conjugate(s.fixed[0] * (total - s.w), [*signs, (total, "≤", s.w)])
    return Conjugate(s.zero, [*signs, (total, "=", s.w)])


def _conjugate_log_det[T: Term](s: Scope[T]) -> Conjugate[T]:
    U, constant = -s.slopes[0], s.sum(s.identity) * s.w
    if s.inverse_weight is None:
        return Conjugate(-s.reduce(LOG_DET_PERSPECTIVE, U, s.w) - constant, [(U, "⪰", s.zero)])
    value = -s.w * s.reduce(LOG_DET, U * s.inverse_weight) - constant
    return Conjugate(value, [(U, "⪰", s.zero)], s.w * s.apply_to_matrix(INVERSE, U))


def _conjugate_lambda_max[T: Term](s: Scope[T]) -> Conjugate[T]:
    (Y,) = s.slopes
    return Conjugate(s.zero, [(s.sum(Y * s.identity), "=", s.w), (Y, "⪰", s.zero)])


def _create_norm_rule(dual_norm: Function) -> Rule:
    def conjugate[T: Term](s: Scope[T]) -> Conjugate[T]:
        return Conjugate(s.zero, [(s.reduce(dual_norm, s.slopes[0]), "≤", s.w)])

    return conjugate


def _remove_flattening(array: cp.Expression) -> cp.Expression:
    """The array beneath a reshape, for an atom that ignores the order of the entries."""
    return _remove_flattening(array.args[0]) if isinstance(array, cp.reshape) else array


def _get_reduction(atom: cp.Expression) -> tuple[cp.Expression, tuple[int, ...], int]:
    """The argument of `atom`, the axes that it reduces, and how many are longer than 1."""
    array = atom.args[0]
    if atom.size == 1:
        array = _remove_flattening(array)
        axes = tuple(range(array.ndim))
    else:
        axes = tuple(sorted(int(axis) % array.ndim for axis in np.atleast_1d(atom.axis)))
    return array, axes, sum(array.shape[axis] > 1 for axis in axes)


def _define_reduction(function: Function, rule: Rule, atom: cp.Expression) -> ConjugateEntry:
    array, axes, rank = _get_reduction(atom)
    is_identity = rank == 0 and "$" in function.text
    return ConjugateEntry(GROUP if is_identity else function, rule, [array], axes=axes)


def define_norm(atom: cp.Expression, p: Fraction | None) -> ConjugateEntry:
    rank = _get_reduction(atom)[2]
    q = Fraction(1) if p is None else None if p == 1 else p / (p - 1)
    norm, dual_norm = create_norm(p, rank), create_norm(q, rank)
    if p is None or p >= 1:
        return _define_reduction(norm, _create_norm_rule(dual_norm), atom)

    def conjugate[T: Term](s: Scope[T]) -> Conjugate[T]:  # by the reverse Hölder inequality
        u = -s.slopes[0]
        return Conjugate(s.zero, [(s.reduce(dual_norm, u), "≥", s.w), (u, "≥", s.zero)])

    entry = _define_reduction(norm, conjugate, atom)
    return replace(entry, sign=-1, is_decreasing=True)


def _is_magnitude(atom: cp.Expression) -> bool:
    """Whether `atom` is |z| or max(z, 0)."""
    if type(atom) is cp.maximum and len(atom.args) == 2 and atom.args[0].shape == atom.shape:
        return isinstance(atom.args[1], cp.Constant) and atom.args[1].is_zero()
    return type(atom) is cp.abs


def define_power(atom: cp.Expression) -> ConjugateEntry | None:
    if atom.p.parameters():
        return None
    p = to_short_fraction(adapter.get_given_exponent(atom))
    if p == 2:
        return ConjugateEntry(
            create_square(0), _conjugate_square, atom.args, is_strictly_convex=True
        )
    q = p / (p - 1)
    is_even = p > 1 and (_is_magnitude(atom.args[0]) or adapter.is_even_power(atom))

    def conjugate[T: Term](s: Scope[T]) -> Conjugate[T]:
        (y,) = s.slopes
        base = -y / abs(p) if p < 1 else s.apply(ABS if is_even else POS, y / p)
        domain = [(-y, "≥", s.zero)] if p < 1 else []
        factor = 1 - p if 0 < p < 1 else p - 1
        if s.inverse_weight is None:
            return Conjugate(s.apply(create_power_perspective(q), base, s.w) * factor, domain)
        value = s.w * s.apply(create_power(q), base * s.inverse_weight) * factor
        maximiser = None if is_even else _apply_to_ratio(s, create_power(q - 1), base)
        return Conjugate(value, domain, maximiser)

    return ConjugateEntry(
        replace(create_power(p), is_even=is_even),
        conjugate,
        atom.args,
        sign=-1 if 0 < p < 1 else 1,
        is_decreasing=p < 1,
        is_strictly_convex=True,
    )


def define_quad_over_lin(atom: cp.Expression) -> ConjugateEntry:
    """With a constant denominator, the entry of the numerator alone: the caller divides."""
    array, axes, rank = _get_reduction(atom)
    if not atom.args[1].variables():
        square = create_square(rank)
        return ConjugateEntry(
            square, _conjugate_square, [array], axes=axes, is_strictly_convex=True
        )
    arguments = [array, atom.args[1]]
    return ConjugateEntry(create_quotient(rank), _conjugate_quad_over_lin, arguments, axes=axes)


def define_maximum(atom: cp.Expression) -> ConjugateEntry:
    constants = [argument for argument in atom.args if not argument.variables()]
    arguments = [argument for argument in atom.args if argument.variables()]
    fixed = [cp.maximum(*constants)] if len(constants) > 1 else constants
    slots = ", ".join(f"#{k}" for k in range(len(arguments) + len(fixed)))
    function = Function(f"max({slots})", rf"\max\bigl({slots}\bigr)", cp.maximum)
    return ConjugateEntry(function, _conjugate_maximum, arguments, fixed=fixed)


def define_sum_largest(atom: cp.Expression) -> ConjugateEntry:
    array, axes, _ = _get_reduction(atom)
    k = to_short_fraction(min(float(atom.k), array.size // atom.size))

    def conjugate[T: Term](s: Scope[T]) -> Conjugate[T]:
        (y,) = s.slopes
        return Conjugate(s.zero, [(s.sum(y), "=", s.w * k), (y, "≥", s.zero), (y, "≤", s.w)])

    function = Function(
        f"sum_largest(#0, {float(k):g})",
        rf"\text{{sum largest}}\bigl(#0, {float(k):g}\bigr)",
        lambda a: cp.sum_largest(a, float(k)),
    )
    return ConjugateEntry(function, conjugate, [array], axes=axes)


def define_divergence(atom: cp.Expression) -> ConjugateEntry:
    """a log(a/b), plus b − a for `kl_div`. Either a or b may be constant."""
    a, has_linear_terms = atom.args[0], isinstance(atom, cp.kl_div)
    shift = int(has_linear_terms)

    def conjugate[T: Term](s: Scope[T]) -> Conjugate[T]:
        exponent, u = s.slopes[0] + s.w * (shift - 1), s.w * shift - s.slopes[-1]
        if not s.fixed:
            return Conjugate(s.zero, [(_compute_exponential(s, exponent), "≤", u)])
        (constant,) = s.fixed
        if not a.variables():
            value = constant * (s.w * (shift - 1) - _compute_logarithm(s, u))
            return Conjugate(value, [(u, "≥", s.zero)])
        ratio = _apply_to_ratio(s, EXP, exponent)
        value = constant * (_compute_exponential(s, exponent) - s.w * shift)
        return Conjugate(value, [], None if ratio is None else constant * ratio)

    function = REL_ENTR
    if has_linear_terms:
        latex = rf"\bigl({function.latex} - @0 + @1\bigr)"
        function = Function(f"({function.text} − @0 + @1)", latex, cp.kl_div)
    if not a.variables():
        swap = str.maketrans("01", "10")
        text, latex, build = function.text, function.latex, function.build
        function = Function(text.translate(swap), latex.translate(swap), lambda b, a: build(a, b))
    arguments = [argument for argument in atom.args if argument.variables()]
    fixed = [argument for argument in atom.args if not argument.variables()]
    return ConjugateEntry(function, conjugate, arguments, fixed=fixed, is_strictly_convex=True)


_HUBER = Function(
    "huber(#0, #1)",
    r"\mathrm{huber}\bigl(#0, #1\bigr)",
    lambda a, M: cp.huber(a, np.max(M.value)),
    is_even=True,
)
_LOGISTIC = Function("log(1 + exp(#0))", r"\log\bigl(1 + \exp(#0)\bigr)", cp.logistic)
_MAX = Function("max_$ @0", r"\max_{$} @0", cp.max)
_LOG_SUM_EXP = Function("log Σ_$ exp(#0)", r"\log\sum_{$}\exp\bigl(#0\bigr)", cp.log_sum_exp)
_LAMBDA_MAX = Function("λ_max(#0)", r"\lambda_{\max}\bigl(#0\bigr)", cp.lambda_max)


def define_abs(atom: cp.Expression) -> ConjugateEntry:
    return ConjugateEntry(ABS, _create_norm_rule(ABS), atom.args)


def define_huber(atom: cp.Expression) -> ConjugateEntry:
    return ConjugateEntry(_HUBER, _conjugate_huber, atom.args, fixed=[atom.M])


def define_log(atom: cp.Expression) -> ConjugateEntry:
    z = 1 + atom.args[0] if isinstance(atom, cp.log1p) else atom.args[0]
    return ConjugateEntry(LOG, _conjugate_log, [z], -1, is_decreasing=True, is_strictly_convex=True)


def define_pnorm(atom: cp.Expression) -> ConjugateEntry:
    return define_norm(atom, to_short_fraction(adapter.get_given_exponent(atom)))


def define_log_det(atom: cp.Expression) -> ConjugateEntry:
    entry = _define_matrix_function(LOG_DET, _conjugate_log_det, atom, needs_symmetry=True)
    return replace(entry, sign=-1, is_decreasing=True, is_strictly_convex=True)


def _define_elementwise(function: Function, rule: Rule, atom: cp.Expression) -> ConjugateEntry:
    return ConjugateEntry(function, rule, atom.args, is_strictly_convex=True)


def _define_matrix_function(
    function: Function, rule: Rule, atom: cp.Expression, needs_symmetry: bool = False
) -> ConjugateEntry:
    return ConjugateEntry(function, rule, atom.args, axes=(0, 1), needs_symmetry=needs_symmetry)


define_exp = partial(_define_elementwise, EXP, _conjugate_exp)
define_logistic = partial(_define_elementwise, _LOGISTIC, _conjugate_logistic)
define_entropy = partial(_define_elementwise, X_LOG_X, _conjugate_entropy)  # the negated atom
define_max = partial(_define_reduction, _MAX, _conjugate_max)
define_log_sum_exp = partial(_define_reduction, _LOG_SUM_EXP, _conjugate_log_sum_exp)
define_lambda_max = partial(
    _define_matrix_function, _LAMBDA_MAX, _conjugate_lambda_max, needs_symmetry=True
)
define_nuclear_norm = partial(
    _define_matrix_function, NUCLEAR_NORM, _create_norm_rule(SPECTRAL_NORM)
)
define_spectral_norm = partial(
    _define_matrix_function, SPECTRAL_NORM, _create_norm_rule(NUCLEAR_NORM)
)


def absorb_inner_atom(entry: ConjugateEntry) -> ConjugateEntry:
    """For an even ψ, ψ(|z|) has the conjugate of ψ, and ψ(max(z, 0)) has it on y ≥ 0."""
    inner, *others = entry.arguments
    if not _is_magnitude(inner):
        return entry
    is_hinge = type(inner) is cp.maximum
    outer, function = entry.function, POS if is_hinge else ABS

    def conjugate[T: Term](s: Scope[T]) -> Conjugate[T]:
        value, domain, _ = entry.rule(s)
        return Conjugate(value, [(s.slopes[0], "≥", s.zero), *domain])

    composition = Function(
        re.sub("[#@]0", lambda _: function.text, outer.text),
        re.sub("[#@]0", lambda _: function.latex, outer.latex),
        lambda a, *rest: outer.build(function.build(a), *rest),
        function.is_even,
    )
    rule = conjugate if is_hinge else entry.rule
    arguments = [inner.args[0], *others]
    return replace(
        entry, function=composition, rule=rule, arguments=arguments, is_strictly_convex=False
    )
