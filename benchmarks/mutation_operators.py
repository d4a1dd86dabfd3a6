"""Every first-order mutant of a Python module, under the usual mutation operators."""

import ast
from copy import deepcopy
from typing import NamedTuple

OPERATOR_SWAPS = {
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Div],
    ast.Div: [ast.Mult],
    ast.Pow: [ast.Mult],
    ast.Mod: [ast.FloorDiv],
    ast.BitAnd: [ast.BitOr],
    ast.BitOr: [ast.BitAnd],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.Lt: [ast.LtE, ast.Gt],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq, ast.Lt],
    ast.NotIn: [ast.In],
    ast.Is: [ast.IsNot],
}
NAME_PAIRS = "min max, argmax argmin, maximum minimum, any all, sum mean, zeros ones, i j, lo hi"
NAME_SWAPS = {
    name: other
    for pair in NAME_PAIRS.split(", ")
    for name, other in (pair.split(), pair.split()[::-1])
}
CONSTANT_FACTORS = (1e-3, 0.1, 10, 1e3, 1e6)  # for tolerances and limits


class Mutant(NamedTuple):
    description: str
    source: str


def list_constants(value):
    if isinstance(value, bool):
        return [not value]
    if not isinstance(value, int | float):
        return []
    is_tunable = isinstance(value, float) or value > 2
    factors = CONSTANT_FACTORS if is_tunable else ()
    values = [0, value + 1, value - 1, *(type(value)(value * factor) for factor in factors)]
    return [other for other in dict.fromkeys(values) if other != value]


def generate_replacements(node):
    """Yield the nodes that may replace `node`."""

    def change(**fields):
        return type(node)(**dict(ast.iter_fields(node)) | fields)

    match node:
        case ast.BinOp() | ast.BoolOp() | ast.AugAssign():
            yield from (change(op=swap()) for swap in OPERATOR_SWAPS.get(type(node.op), ()))
        case ast.Compare(ops=[operator]):
            yield from (change(ops=[swap()]) for swap in OPERATOR_SWAPS.get(type(operator), ()))
        case ast.Constant(value):
            yield from map(ast.Constant, list_constants(value))
        case ast.Name(name, ast.Load()) if name in NAME_SWAPS:
            yield change(id=NAME_SWAPS[name])
        case ast.Attribute(attr=name) if name in NAME_SWAPS:
            yield change(attr=NAME_SWAPS[name])
        case ast.If() | ast.IfExp():
            yield from (change(test=ast.Constant(value)) for value in (True, False))
    match node:  # Omissions.
        case ast.BinOp(left, _, right):
            yield from (left, right)
        case ast.BoolOp(_, values):
            yield from (change(values=[*values[:k], *values[k + 1 :]]) for k in range(len(values)))
        case ast.Tuple(items, ast.Load()) if len(items) > 2:
            yield from (change(elts=[*items[:k], *items[k + 1 :]]) for k in range(len(items)))
        case ast.UnaryOp(_, operand) | ast.Call(
            ast.Attribute(attr="abs" | "maximum"), [operand, *_]
        ):
            yield operand
        case ast.AugAssign() | ast.Assign([ast.Subscript()]) | ast.Break() | ast.Continue():
            yield ast.Pass()


class NodeReplacer(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = old, new

    def visit(self, node):
        return self.new if node is self.old else self.generic_visit(node)


def generate_mutants(source):
    tree, seen_sources = ast.parse(source), set()
    for node in ast.walk(tree):
        for replacement in generate_replacements(node):
            tree_copy, old, new = deepcopy((tree, node, replacement))
            mutated_source = ast.unparse(NodeReplacer(old, new).visit(tree_copy))
            if mutated_source not in seen_sources:
                seen_sources.add(mutated_source)
                before, after = (ast.unparse(n).splitlines()[0] for n in (node, replacement))
                yield Mutant(f"{node.lineno}:{node.col_offset}: {before} → {after}", mutated_source)
