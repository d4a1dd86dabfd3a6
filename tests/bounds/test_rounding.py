"""Every stated rounding error holds against exact arithmetic, and is not vacuous."""

import numpy as np
import pytest
from flint import arb, ctx
from scipy import sparse

from benchmarks.oracle import compute_gram, round_to_floats, to_rationals
from duality.bounds import double_double
from duality.bounds.arithmetic import DoubleDoubleArithmetic, Float64Arithmetic
from formulations import RBF, Linear, OneClass, Polynomial
from formulations.arrays import UNIT_ROUNDOFF
from formulations.kernels.base import INNER_PRODUCTS
from formulations.kernels.gram_products import evaluate_spec
from formulations.kernels.row_matrix import RowMatrix

RNG = np.random.default_rng(0)
BASE = RNG.normal(size=(24, 5))
DATA = {
    "standard normal": BASE,
    "mixed scales": BASE * [1e-6, 1e-3, 1, 10, 1e3],
    "offset": BASE + 1e9,
    "clusters": BASE + 1e5 * (np.arange(24) % 2)[:, None],
    "limit of the norm expansion": BASE * 0.1 + np.linspace(-50, 50, 24)[:, None] * [1, 0, 0, 0, 0],
    "sparse": sparse.random_array((24, 5000), density=0.002, rng=RNG).tocsr()[:, :4200],
}
EXPONENTS = np.concatenate([-RNG.uniform(0, 299, 2000), -(10 ** RNG.uniform(-20, 0, 500))])


def compute_exp_errors(values):
    with ctx.workprec(200):
        return [float(abs(v / arb(x).exp() - 1)) for v, x in zip(values, EXPONENTS, strict=True)]


def test_float64_exp_is_within_four_roundoffs():
    powers = np.append(EXPONENTS * 1.44, -np.linspace(0, 1, 501))
    one, x = RowMatrix.from_matrix(np.ones((1, 1))), RowMatrix.from_matrix(powers[:, None])
    (values,) = evaluate_spec((INNER_PRODUCTS, 1.0, 0.0, 0.0, 0), one, x)
    with ctx.workprec(200):
        errors = [abs(arb(v) / 2 ** arb(x) - 1) for v, x in zip(values, powers, strict=True)]
    assert max(map(float, errors)) < 4 * UNIT_ROUNDOFF


def test_double_double_exp_is_within_its_stated_error():
    high, low, zeros = EXPONENTS[None, :] / 2, np.zeros((1, EXPONENTS.size)), 0 * EXPONENTS
    double_double._apply_rbf(high, low, (1.0, 0.0), np.zeros(1), np.zeros(1), zeros, zeros)
    assert max(compute_exp_errors(arb(a) + b for a, b in zip(high[0], low[0], strict=True))) < 1e-22


@pytest.mark.parametrize("kernel", [Linear(), Polynomial(3, 0.3, 0.7), RBF(sigma=0.7)], ids=repr)
@pytest.mark.parametrize("name", DATA)
def test_decision_values_lie_within_their_error(name, kernel):
    X = DATA[name]
    space = OneClass(X, kernel=kernel).space
    K = compute_gram(
        kernel, to_rationals(X.toarray()[:, np.unique(X.indices)] if name == "sparse" else X)
    )
    row_norms, rho = (
        np.sqrt(round_to_floats(K.diagonal())),
        kernel.bound_rounding_error(space.points),
    )
    entry_errors = abs(to_rationals(space.compute_block(np.arange(24), np.arange(24))) - K)
    assert (
        round_to_floats(entry_errors) <= (rho[:, None] + rho) * np.outer(row_norms, row_norms)
    ).all()
    coef = RNG.normal(size=24) * 10 ** RNG.uniform(-3, 8, 24)
    f = K.dot(to_rationals(coef))
    for arithmetic in (Float64Arithmetic(), DoubleDoubleArithmetic()):
        values = arithmetic.evaluate_coef(space, coef)
        assert (abs(to_rationals(values.f) - f) <= to_rationals(values.error)).all()
        assert abs(to_rationals(values.norm2) - to_rationals(coef).dot(f)) <= to_rationals(
            values.norm2_error
        )
        assert (values.error <= 1e-8 * row_norms * (np.abs(coef) @ row_norms) + 1e-280).all()
