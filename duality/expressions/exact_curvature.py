"""Repeat the DCP analysis without the claims that CVXPY accepts unproven.

A cone can stand for an atom only where the DCP rules hold. CVXPY applies them with the signs that
wrappers assert, with tolerances on parameters and eigenvalues, and with every constant as affine.
"""

from collections.abc import Callable, Iterable, Mapping

import cvxpy as cp

from duality.expressions import cvxpy_adapter as adapter
from duality.expressions.cvxpy_adapter import Node
from duality.expressions.exact_affine import UnprovenConvexity, UnsupportedExpression
from duality.expressions.problem_inspection import abbreviate_expression

type Correction = Callable[[cp.Expression], cp.Expression]


def remove_sign(node: cp.Expression) -> cp.Expression:
    """An expression with the curvature of `node` and an unknown sign."""
    return node + cp.Parameter(node.shape)


def remove_constancy(atom: cp.Expression) -> cp.Expression:
    """A constant `atom` with the curvature of the cone that stands for it."""
    first, *others = atom.args
    zero = cp.Variable(first.shape, nonneg=True, nonpos=True)
    return adapter.replace_arguments(atom, [first + zero, *others])


def require_proven_curvature(
    roots: Iterable[Node], corrections: Mapping[int, Correction]
) -> list[cp.Expression]:
    """Raise UnsupportedExpression unless `roots` are DCP after `corrections`, keyed by `id()`.

    Return the nodes that were corrected.
    """
    rebuilt: dict[int, Node] = {}
    causes: list[cp.Expression] = []

    def rebuild_node(node: Node) -> Node:
        if isinstance(node, cp.Problem):  # inside partial_optimize
            return cp.Problem(
                rebuild_node(node.objective), list(map(rebuild_node, node.constraints))
            )
        if id(node) not in rebuilt:
            arguments, copy = list(map(rebuild_node, node.args)), node
            if any(new is not old for new, old in zip(arguments, node.args, strict=True)):
                copy = adapter.replace_arguments(node, arguments)
            _require_monotonicity(copy, node)
            if id(node) in corrections or _has_unproven_sign(copy):
                causes.append(node)
                copy = corrections.get(id(node), remove_sign)(copy)
            rebuilt[id(node)] = copy
        return rebuilt[id(node)]

    for root in roots:
        cause_count = len(causes)
        try:
            is_dcp = rebuild_node(root).is_dcp()
        except ValueError:  # an atom needs an argument to be constant, symmetric or affine
            is_dcp = False
        if not is_dcp:
            raise _build_error(root, causes[cause_count:] or causes, corrections)
    return causes


def _build_error(
    root: Node, causes: list[cp.Expression], corrections: Mapping[int, Correction]
) -> UnsupportedExpression:
    if not causes:
        text = abbreviate_expression(root)
        return UnprovenConvexity(f"{text} is not DCP at the values of its parameters")
    if claims := [cause for cause in causes if corrections.get(id(cause)) is not remove_constancy]:
        text = abbreviate_expression(claims[0])
        return UnprovenConvexity(
            f"convexity depends on the sign or curvature of {text}, which is not proven"
        )
    return UnsupportedExpression(
        f"the constant {abbreviate_expression(causes[0])} may be irrational, and no cone can stand "
        "for it there; pass its value as a number"
    )


def _has_unproven_sign(node: Node) -> bool:
    """Whether a wrapper, or a matrix that may not be semidefinite, gives `node` its sign."""
    if not isinstance(node, adapter.Wrap | cp.Trace | adapter.diag_mat) or node.is_constant():
        return False
    (argument,) = node.args
    if isinstance(argument, cp.Variable) and not isinstance(node, adapter.Wrap):
        return False
    return bool(
        (node.is_nonneg() and not argument.is_nonneg())
        or (node.is_nonpos() and not argument.is_nonpos())
    )


def _require_monotonicity(atom: Node, original: Node) -> None:
    """CVXPY calls x^p increasing for p > 1 and any x, which holds only for x ≥ 0."""
    if not isinstance(atom, cp.Power | cp.GeoMean) or atom.args[0].is_affine():
        return
    base = atom.args[0]
    if isinstance(atom, cp.GeoMean):
        is_valid = base.is_concave() or base.is_nonneg()
    else:
        p = adapter.get_given_exponent(atom)
        is_decreasing = adapter.is_even_power(atom) and base.is_concave() and base.is_nonpos()
        is_valid = p <= 1 or is_decreasing or (base.is_convex() and base.is_nonneg())
    if not is_valid:
        error = UnsupportedExpression if original.args[0].is_affine() else UnprovenConvexity
        raise error(
            f"the argument of {abbreviate_expression(original)} is neither affine nor proven "
            "nonnegative; apply cp.pos to it"
        )
