"""What each CVXPY atom is, in one table, and the tree walk that all readers of expressions share.

To support an atom, add its class to `ATOMS`. One that is not listed is still read correctly: an
affine atom through its Jacobian, any other through the cones that CVXPY models it with. Only
`derive` needs more: a conjugate.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from fractions import Fraction
from functools import cache, partial

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from duality.expressions import conjugates
from duality.expressions import cvxpy_adapter as adapter
from duality.expressions.cones import build_selection_matrix
from duality.expressions.conjugates import ConjugateEntry
from formulations.arrays import Array


class AtomKind(Enum):
    LEAF = auto()  # a variable, a parameter or a constant
    AFFINE = auto()
    IDENTITY = auto()
    NEGATION = auto()
    ADDITION = auto()
    SUM = auto()  # along axes
    ELEMENTWISE_PRODUCT = auto()
    DIVISION = auto()
    MATRIX_PRODUCT = auto()
    SELECTION = auto()  # each output is an entry of an argument
    BROADCAST = auto()
    MATRIX_TRANSPOSE = auto()
    INDEXING = auto()  # slicing or stacking
    ARRAY_INDEXING = auto()
    NONLINEAR = auto()
    REWRITE = auto()  # equal to `entry.rewrite(atom)`
    ELEMENTWISE_MAXIMUM = auto()
    MAXIMUM = auto()  # along axes
    SMOOTH = auto()  # differentiable in the interior of its domain
    ONE = auto()  # x⁰
    SQUARE = auto()
    SQUARED_NORM = auto()  # ‖x‖₂²
    SUM_OF_SQUARES = auto()  # Σ x_i² / constant
    QUADRATIC_FORM = auto()
    POWER = auto()
    NORM = auto()
    GEOMETRIC_MEAN = auto()
    QUADRATIC_OVER_LINEAR = auto()
    HUBER = auto()


# A reader without a handler for a kind uses its handler for the parent kind.
_PARENT_KINDS = {
    AtomKind.IDENTITY: AtomKind.AFFINE,
    AtomKind.NEGATION: AtomKind.AFFINE,
    AtomKind.ADDITION: AtomKind.AFFINE,
    AtomKind.SUM: AtomKind.AFFINE,
    AtomKind.ELEMENTWISE_PRODUCT: AtomKind.AFFINE,
    AtomKind.DIVISION: AtomKind.AFFINE,
    AtomKind.MATRIX_PRODUCT: AtomKind.AFFINE,
    AtomKind.SELECTION: AtomKind.AFFINE,
    AtomKind.BROADCAST: AtomKind.SELECTION,
    AtomKind.MATRIX_TRANSPOSE: AtomKind.SELECTION,
    AtomKind.INDEXING: AtomKind.SELECTION,
    AtomKind.ARRAY_INDEXING: AtomKind.INDEXING,
    AtomKind.REWRITE: AtomKind.NONLINEAR,
    AtomKind.ELEMENTWISE_MAXIMUM: AtomKind.NONLINEAR,
    AtomKind.MAXIMUM: AtomKind.NONLINEAR,
    AtomKind.SMOOTH: AtomKind.NONLINEAR,
    AtomKind.ONE: AtomKind.SMOOTH,
    AtomKind.SQUARE: AtomKind.SMOOTH,
    AtomKind.SUM_OF_SQUARES: AtomKind.SMOOTH,
    AtomKind.SQUARED_NORM: AtomKind.SQUARE,
    AtomKind.QUADRATIC_FORM: AtomKind.SMOOTH,
    AtomKind.POWER: AtomKind.SMOOTH,
    AtomKind.NORM: AtomKind.SMOOTH,
    AtomKind.GEOMETRIC_MEAN: AtomKind.SMOOTH,
    AtomKind.QUADRATIC_OVER_LINEAR: AtomKind.SMOOTH,
    AtomKind.HUBER: AtomKind.SMOOTH,
}

type Handlers[Value] = Mapping[AtomKind, Callable[..., Value]]
type ConjugateFactory = Callable[[cp.Expression], ConjugateEntry | None]
type Predicate = Callable[[cp.Expression], bool]


@dataclass(frozen=True)
class AtomEntry:
    """What is known about an atom class, and about its subclasses without an entry."""

    kind: AtomKind
    # The first kind whose predicate holds for an instance replaces `kind`.
    special_cases: Mapping[AtomKind, Predicate] = field(default_factory=dict)
    rewrite: Callable[[cp.Expression], cp.Expression] = lambda atom: atom
    # A closed form that is faster than CVXPY's gradient, or None for an instance without one.
    jacobian: Callable[[cp.Expression, Array], sp.csr_array | None] = lambda atom, inputs: None
    has_valid_gradient: Predicate = lambda atom: True
    # Whether CVXPY's cones for the atom involve no rounding and no approximation.
    is_exact: bool = False
    domain: Callable[[cp.Expression], list[cp.Constraint]] = adapter.get_direct_domain
    # Not inherited, because a subclass such as lambda_sum_largest is another function.
    conjugate: ConjugateFactory | None = None


def _is_affine(atom: cp.Expression) -> bool:
    return hasattr(atom, "is_atom_affine") and atom.is_atom_affine()


def _is_squared_norm(power: cp.Expression) -> bool:
    base = power.args[0]
    is_euclidean = isinstance(base, cp.Pnorm) and adapter.get_given_exponent(base) == 2
    return power.p.value == 2 and power.size == 1 and is_euclidean


def _differentiate_square(power: cp.Expression, x: Array) -> sp.csr_array | None:
    if power.p.value != 2:
        return None
    return build_selection_matrix(np.arange(len(x)), len(x), 2 * x)


def _differentiate_quadratic_form(form: cp.Expression, x: Array) -> sp.csr_array | None:
    if not form.args[1].is_constant():
        return None
    P = adapter.get_constant_value(form.args[1])
    return sp.csr_array((P @ x + x @ P)[None])


def _get_power_domain(power: cp.Expression) -> list[cp.Constraint]:
    """If an even exponent is a float, CVXPY lists x ≥ 0 but does not impose it."""
    is_unrestricted = adapter.get_given_exponent(power) in (0, 1) or adapter.is_even_power(power)
    return [] if is_unrestricted else [power.args[0] >= 0]


def _define_rewrite(
    rewrite: Callable[[cp.Expression], cp.Expression], conjugate: ConjugateFactory | None = None
) -> AtomEntry:
    return AtomEntry(AtomKind.REWRITE, rewrite=rewrite, is_exact=True, conjugate=conjugate)


def _define_exact(kind: AtomKind, conjugate: ConjugateFactory | None = None) -> AtomEntry:
    return AtomEntry(kind, is_exact=True, conjugate=conjugate)


_BILINEAR_CASE = {AtomKind.NONLINEAR: lambda atom: not _is_affine(atom)}
# For an unsymmetric matrix, CVXPY's gradient is not that of the function which it optimises.
_SMOOTH_IF_SYMMETRIC = AtomEntry(
    AtomKind.SMOOTH, has_valid_gradient=lambda atom: atom.args[-1].is_symmetric(), is_exact=True
)
_POWER = AtomEntry(
    AtomKind.POWER,
    {
        AtomKind.ONE: lambda a: a.p.value == 0,
        AtomKind.IDENTITY: lambda a: a.p.value == 1,
        AtomKind.SQUARED_NORM: _is_squared_norm,
        AtomKind.SQUARE: lambda a: a.p.value == 2,
        AtomKind.AFFINE: _is_affine,  # CVXPY's rational approximation of p is 1
    },
    jacobian=_differentiate_square,
    domain=_get_power_domain,
    conjugate=conjugates.define_power,
)
_NORM = AtomEntry(AtomKind.NORM, conjugate=conjugates.define_pnorm)

ATOMS: dict[type, AtomEntry] = {
    object: AtomEntry(AtomKind.NONLINEAR, {AtomKind.AFFINE: _is_affine}),
    cp.Variable: AtomEntry(AtomKind.LEAF),
    cp.Parameter: AtomEntry(AtomKind.LEAF),
    cp.Constant: AtomEntry(AtomKind.LEAF),
    adapter.Wrap: AtomEntry(AtomKind.IDENTITY),
    adapter.NegExpression: AtomEntry(AtomKind.NEGATION),
    cp.AddExpression: AtomEntry(AtomKind.ADDITION),
    cp.Sum: AtomEntry(AtomKind.SUM),
    cp.multiply: AtomEntry(AtomKind.ELEMENTWISE_PRODUCT, _BILINEAR_CASE),
    adapter.DivExpression: AtomEntry(AtomKind.DIVISION, _BILINEAR_CASE),
    cp.MulExpression: AtomEntry(
        AtomKind.MATRIX_PRODUCT,
        {**_BILINEAR_CASE, AtomKind.AFFINE: lambda a: any(x.ndim not in (1, 2) for x in a.args)},
    ),
    cp.reshape: AtomEntry(AtomKind.SELECTION),
    cp.upper_tri: AtomEntry(AtomKind.SELECTION),
    cp.transpose: AtomEntry(
        AtomKind.SELECTION,
        {AtomKind.MATRIX_TRANSPOSE: lambda a: a.ndim == 2 and a.axes in (None, (1, 0), [1, 0])},
    ),
    adapter.Promote: AtomEntry(AtomKind.BROADCAST),
    cp.broadcast_to: AtomEntry(AtomKind.BROADCAST),
    adapter.index: AtomEntry(AtomKind.INDEXING),
    adapter.Hstack: AtomEntry(AtomKind.INDEXING),
    adapter.Vstack: AtomEntry(AtomKind.INDEXING),
    adapter.Concatenate: AtomEntry(AtomKind.INDEXING),
    adapter.special_index: AtomEntry(AtomKind.ARRAY_INDEXING),
    cp.maximum: _define_exact(AtomKind.ELEMENTWISE_MAXIMUM, conjugates.define_maximum),
    cp.max: _define_exact(AtomKind.MAXIMUM, conjugates.define_max),
    cp.abs: _define_rewrite(lambda a: cp.maximum(a.args[0], -a.args[0]), conjugates.define_abs),
    cp.minimum: _define_rewrite(lambda a: -cp.maximum(*(-argument for argument in a.args))),
    cp.min: _define_rewrite(lambda a: -cp.max(-a.args[0], a.axis, a.keepdims)),
    cp.norm1: _define_rewrite(
        lambda a: cp.sum(cp.abs(a.args[0]), a.axis, a.keepdims),
        partial(conjugates.define_norm, p=Fraction(1)),
    ),
    cp.norm_inf: _define_rewrite(
        lambda a: cp.max(cp.abs(a.args[0]), a.axis, a.keepdims),
        partial(conjugates.define_norm, p=None),
    ),
    **dict.fromkeys([cp.Power, cp.PowerApprox], _POWER),
    cp.quad_over_lin: AtomEntry(
        AtomKind.QUADRATIC_OVER_LINEAR,
        {AtomKind.SUM_OF_SQUARES: lambda a: a.size == 1 and a.args[1].is_constant()},
        conjugate=conjugates.define_quad_over_lin,
    ),
    # Never AFFINE, although CVXPY calls it affine if its eigenvalues are below 1e-10.
    cp.QuadForm: AtomEntry(AtomKind.QUADRATIC_FORM, jacobian=_differentiate_quadratic_form),
    cp.log_det: replace(_SMOOTH_IF_SYMMETRIC, conjugate=conjugates.define_log_det),
    cp.MatrixFrac: _SMOOTH_IF_SYMMETRIC,
    cp.exp: _define_exact(AtomKind.SMOOTH, conjugates.define_exp),
    cp.log: _define_exact(AtomKind.SMOOTH, conjugates.define_log),
    cp.log1p: _define_exact(AtomKind.SMOOTH, conjugates.define_log),
    cp.logistic: _define_exact(AtomKind.SMOOTH, conjugates.define_logistic),
    cp.log_sum_exp: _define_exact(AtomKind.SMOOTH, conjugates.define_log_sum_exp),
    cp.entr: _define_exact(AtomKind.SMOOTH, conjugates.define_entropy),
    cp.kl_div: _define_exact(AtomKind.SMOOTH, conjugates.define_divergence),
    cp.rel_entr: _define_exact(AtomKind.SMOOTH, conjugates.define_divergence),
    cp.xexp: _define_exact(AtomKind.SMOOTH),
    cp.HuberAtom: AtomEntry(AtomKind.HUBER, conjugate=conjugates.define_huber),
    **dict.fromkeys([cp.Pnorm, cp.PnormApprox], _NORM),
    cp.GeoMean: AtomEntry(AtomKind.GEOMETRIC_MEAN),
    adapter.PerspectiveAtom: AtomEntry(AtomKind.NONLINEAR),
    cp.sum_largest: _define_exact(AtomKind.NONLINEAR, conjugates.define_sum_largest),
    cp.lambda_max: _define_exact(AtomKind.NONLINEAR, conjugates.define_lambda_max),
    cp.sigma_max: _define_exact(AtomKind.NONLINEAR, conjugates.define_spectral_norm),
    cp.normNuc: _define_exact(AtomKind.NONLINEAR, conjugates.define_nuclear_norm),
    **dict.fromkeys([cp.cummax, cp.tr_inv, cp.von_neumann_entr], _define_exact(AtomKind.NONLINEAR)),
}


def get_atom_entry(atom: cp.Expression) -> AtomEntry:
    """The entry of the first class in the MRO of `atom` that has one."""
    return next(ATOMS[base] for base in type(atom).__mro__ if base in ATOMS)


def classify_atom(atom: cp.Expression) -> AtomKind:
    entry = get_atom_entry(atom)
    return next((kind for kind, holds in entry.special_cases.items() if holds(atom)), entry.kind)


@cache
def _list_ancestors(kind: AtomKind) -> tuple[AtomKind, ...]:
    return (kind, *_list_ancestors(_PARENT_KINDS[kind])) if kind in _PARENT_KINDS else (kind,)


def has_kind(atom: cp.Expression, kind: AtomKind) -> bool:
    """Whether the class of `atom` is of `kind` or of a descendant. Special cases are ignored."""
    return kind in _list_ancestors(get_atom_entry(atom).kind)


def get_atom_domain(atom: cp.Expression) -> list[cp.Constraint]:
    """The constraints that a smooth `atom` itself puts on its arguments."""
    if not has_kind(atom, AtomKind.SMOOTH):
        return []  # the cones that model any other atom include its domain
    return get_atom_entry(atom).domain(atom)


def find_conjugate(atom: cp.Expression) -> ConjugateEntry | None:
    define = ATOMS[type(atom)].conjugate if type(atom) in ATOMS else None
    if define is None or (entry := define(atom)) is None:
        return None
    if entry.function.is_even:  # so its first argument has no sign constraint
        return conjugates.absorb_inner_atom(entry)
    if domain := get_atom_domain(atom):
        return replace(entry, domain="⪰" if isinstance(domain[0], cp.PSD) else "≥")
    return entry


def rewrite_atom(atom: cp.Expression) -> cp.Expression:
    """`min` and `minimum` in terms of atoms that have a conjugate; any other `atom` unchanged."""
    entry = get_atom_entry(atom)
    return atom if entry.conjugate else entry.rewrite(atom)


def visit_node[Value](
    reader: object, handlers: Handlers[Value], node: cp.Expression, *context: object
) -> Value:
    """One step of the tree walk: call `handler(reader, node, *context)` for the kind of `node`.

    A handler visits the arguments that it needs, because their context depends on the atom.
    """
    kind = next(kind for kind in _list_ancestors(classify_atom(node)) if kind in handlers)
    return handlers[kind](reader, node, *context)
