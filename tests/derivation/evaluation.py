"""Evaluate the printed formulas in NumPy, independently of how `.problem` is built."""

import cvxpy as cp
import numpy as np

from duality.derivation.algebra import get_shape
from duality.expressions.formula_functions import Graph


def evaluate_poly(poly, indices, values):
    """An array over `indices`. `values` has the variables and multipliers, by symbol."""
    total = np.zeros(get_shape(indices))
    for term, coefficient in poly:
        axes = {i: k for k, i in enumerate({*indices, *(i for f in term for i in f.indices)})}
        operands = [np.ones(get_shape(indices)), [axes[i] for i in indices]]
        for symbol, subscripts, power in term:
            value = np.reshape(evaluate_symbol(symbol, values), symbol.shape).astype(float)
            operands += [value**power, [axes[i] for i in subscripts]]
        total += float(coefficient) * np.einsum(*operands, [axes[i] for i in indices])
    return total


def evaluate_symbol(symbol, values):
    if not symbol.application:
        if symbol.role == "ones":
            return np.ones(symbol.shape)
        return symbol.get_value() if symbol.role == "data" else values[symbol]
    function, (first, *others), free, inner, is_matrix_valued = symbol.application
    arguments = [evaluate_poly(first, free + inner, values)]
    arguments += [evaluate_poly(argument, free, values) for argument in others]
    if is_matrix_valued:
        return evaluate_function(function, arguments)
    if not inner:
        return evaluate_function(function, map(np.ravel, arguments))
    entries = np.ndindex(get_shape(free))
    return np.array([evaluate_function(function, [a[k] for a in arguments]) for k in entries])


def evaluate_function(function, arguments):
    result = function.build(*map(cp.Constant, arguments))
    if not isinstance(result, Graph):
        return result.value
    for sense in (cp.Maximize, cp.Minimize):  # a hypograph, or else an epigraph
        problem = cp.Problem(sense(cp.sum(result.value)), result.constraints)
        if problem.is_dcp() and np.isfinite(problem.solve(cp.CLARABEL)):
            return result.value.value
    return np.full(result.value.shape, np.nan)


def compute_violation(relation, values):
    difference = evaluate_poly(relation.left - relation.right, relation.indices, values)
    if relation.operator in "⪰⪯":
        assert np.allclose(difference, difference.T)
        difference = np.linalg.eigvalsh(difference)
    if relation.operator == "=":
        return np.max(abs(difference))
    return np.max(difference if relation.operator in "≤⪯" else -difference, initial=0)
