"""The printed matrix notation, parsed and evaluated, equals the polynomial that it came from."""

import re
from itertools import product

import numpy as np
import pytest

from duality.derivation.algebra import Poly, Symbol, create_indices, get_identity_symbol
from duality.derivation.matrix_notation import MatrixNotation
from duality.derivation.typesetting import Text
from tests.derivation.evaluation import evaluate_poly

N = 2
rng = np.random.default_rng(0)
VALUES = {name: rng.normal(size=(N, N if name.isupper() else 1)) for name in "ABCuvw"}
VALUES |= {"I": np.eye(N), "𝟏": np.ones((N, 1))}
FUNCTIONS = {
    "Diag": lambda v: np.diag(v[:, 0]),
    "diag": lambda M: np.diag(M)[:, None],
    "tr": lambda M: np.trace(M).reshape(1, 1),
}


def evaluate_product(tokens, scope):
    """Consume factors up to a closing bracket. Vectors are columns, and scalars are 1 x 1."""
    result = np.ones((1, 1))
    while tokens and tokens[0] not in ")],⟩":
        factor = evaluate_factor(tokens, scope)
        while tokens and tokens[0] == "∘":
            tokens.pop(0)
            other = evaluate_factor(tokens, scope)
            assert factor.shape == other.shape
            factor = factor * other
        result = result * factor if result.size == 1 else result @ factor
    return result


def evaluate_scopes(tokens, scope, letters):
    """Consume one product, for each value of the indices `letters`."""
    results = []
    for entry in product(range(N), repeat=len(letters)):
        remaining = list(tokens)
        results.append(evaluate_product(remaining, scope | dict(zip(letters, entry, strict=True))))
    tokens[:] = remaining
    return np.array(results)


def evaluate_factor(tokens, scope):
    token = tokens.pop(0)
    if token == "Σ":
        return evaluate_scopes(tokens, scope, tokens.pop(0)[1:]).sum(axis=0)
    if token == "[":
        entries = evaluate_scopes(tokens, scope, tokens[-1][1:])
        tokens.clear()
        return entries.reshape(N, -1)
    if token == "⟨":
        left, _, right = (
            evaluate_product(tokens, scope),
            tokens.pop(0),
            evaluate_product(tokens, scope),
        )
        assert tokens.pop(0) == "⟩" and left.shape == right.shape
        return np.vdot(left, right).reshape(1, 1)
    if token in FUNCTIONS:
        tokens.pop(0)
    if token == "(" or token in FUNCTIONS:
        value = FUNCTIONS.get(token, np.asarray)(evaluate_product(tokens, scope))
        tokens.pop(0)
    else:
        value = np.array([[int(token)]]) if token.isascii() and token.isdigit() else VALUES[token]
    while tokens and tokens[0][0] in "_ᵀ²³":
        script = tokens.pop(0)
        if script[0] == "_":
            key = tuple(scope.get(letter, slice(None)) for letter in re.findall("[a-z:]", script))
            value = value[key].reshape(-1, 1)
        else:
            value = value.T if script == "ᵀ" else value ** (2 + "²³".index(script))
    return value


def evaluate_text(text):
    return evaluate_product(re.findall(r"[Dd]iag|tr|_\{.*?\}|_[i-n]+|[0-9]+|\S", text), {})


def create_random_term(rng):
    indices, axis_count = create_indices([N] * 4), rng.integers(3)
    poly = Poly.from_number(1)
    for name in rng.choice(list("ABCuvwI"), rng.integers(1, 6), replace=False):
        value = VALUES[name].squeeze()
        symbol = Symbol(str(name), "data", value.shape, value.copy)
        symbol = get_identity_symbol(N) if name == "I" else symbol
        poly *= symbol(*(indices[k] for k in rng.integers(4, size=value.ndim)))
    summed = [index for index in indices[axis_count:] if poly.has_index(index)]
    return poly.sum_over(*summed), indices[:axis_count]


def test_printed_products_have_the_value_of_their_polynomial():
    rng, notation = np.random.default_rng(1), MatrixNotation(Text({}, False), "ijklmn")
    for _ in range(500):
        poly, axes = create_random_term(rng)
        text = notation.format_array(poly, axes)
        expected = evaluate_poly(poly, axes, {})
        assert evaluate_text(text).squeeze() == pytest.approx(expected), text


def test_parser_distinguishes_a_missing_transpose():
    assert evaluate_text("uᵀA(v∘w)") != pytest.approx(evaluate_text("uᵀAᵀ(v∘w)"))
