import cvxpy as cp
import numpy as np
import pytest

from duality.expressions.affine_maps import AffineMapBuilder
from duality.expressions.atom_evaluation import compute_jacobian, evaluate_atom
from duality.expressions.atoms import AtomKind, classify_atom, get_atom_domain, visit_node

rng = np.random.default_rng(0)
x = cp.Variable(3, value=rng.uniform(1, 2, 3))
X = cp.Variable((3, 3), value=rng.uniform(1, 2, (3, 3)))
A = rng.normal(size=(3, 3))

EXAMPLES = {
    AtomKind.LEAF: [x],
    AtomKind.AFFINE: [cp.cumsum(x), cp.trace(X), np.ones((2, 3, 3)) @ X],
    AtomKind.IDENTITY: [x**1, cp.psd_wrap(X)],
    AtomKind.NEGATION: [-x],
    AtomKind.ADDITION: [x + 1],
    AtomKind.SUM: [cp.sum(X, axis=1)],
    AtomKind.ELEMENTWISE_PRODUCT: [cp.multiply(A, X)],  # a subclass of the matrix product
    AtomKind.DIVISION: [X / A],
    AtomKind.MATRIX_PRODUCT: [A @ X, X @ A, x @ A],
    AtomKind.SELECTION: [cp.vec(X, order="C"), cp.upper_tri(X)],
    AtomKind.BROADCAST: [cp.broadcast_to(x, (2, 3))],
    AtomKind.MATRIX_TRANSPOSE: [X.T],
    AtomKind.INDEXING: [X[1:], cp.hstack([x, 1]), cp.vstack([x, X])],
    AtomKind.ARRAY_INDEXING: [x[[2, 0]]],
    AtomKind.NONLINEAR: [cp.sum_largest(x, 2), cp.multiply(x, x)],
    AtomKind.REWRITE: [cp.abs(x), cp.minimum(x, 1.5), cp.min(X, 0), cp.norm1(x), cp.norm_inf(x)],
    AtomKind.ELEMENTWISE_MAXIMUM: [cp.maximum(x, 1.5)],
    AtomKind.MAXIMUM: [cp.max(X, axis=1)],
    AtomKind.SMOOTH: [cp.log1p(x)],
    AtomKind.POWER: [x**3],
    AtomKind.NORM: [cp.pnorm(x, 3)],
    AtomKind.GEOMETRIC_MEAN: [cp.geo_mean(x)],
    AtomKind.QUADRATIC_OVER_LINEAR: [cp.quad_over_lin(x[1:], x[0])],
    AtomKind.HUBER: [cp.huber(x)],
    AtomKind.ONE: [x**0],
    AtomKind.SQUARE: [x**2],
    AtomKind.SQUARED_NORM: [cp.norm(x) ** 2],
    AtomKind.SUM_OF_SQUARES: [cp.sum_squares(x)],
    AtomKind.QUADRATIC_FORM: [cp.quad_form(x, A @ A.T), cp.quad_form(x, 1e-12 * np.eye(3))],
}


@pytest.mark.parametrize("kind", AtomKind)
def test_examples_have_their_kind(kind):
    assert {classify_atom(expression) for expression in EXAMPLES[kind]} == {kind}


@pytest.mark.parametrize("kind", AtomKind)
def test_numeric_reader_agrees_with_cvxpy(kind):
    for expression in EXAMPLES[kind]:
        builder = AffineMapBuilder([x, X])
        matrix = builder.read(expression)
        np.testing.assert_allclose(matrix @ builder.values, np.ravel(expression.value, order="F"))


@pytest.mark.parametrize("kind", AtomKind)
def test_three_handlers_cover_every_kind(kind):
    roots = (AtomKind.LEAF, AtomKind.AFFINE, AtomKind.NONLINEAR)
    handlers = dict.fromkeys(roots, lambda reader, node: node)
    assert all(visit_node(None, handlers, example) is example for example in EXAMPLES[kind])


def test_lookup_uses_the_class_and_not_its_name():
    subclass, namesake = type("Softplus", (cp.logistic,), {}), type("exp", (cp.sigma_max,), {})
    assert classify_atom(subclass(x)) is AtomKind.SMOOTH
    assert classify_atom(namesake(X)) is AtomKind.NONLINEAR


@pytest.mark.parametrize("atom", [x**2, x**3, cp.quad_form(x, A @ A.T), cp.log_sum_exp(x)])
def test_jacobian_matches_finite_differences(atom):
    step = 1e-6
    differences = [
        evaluate_atom(atom, x.value + offset) - evaluate_atom(atom, x.value - offset)
        for offset in step * np.eye(3)
    ]
    expected = np.transpose(differences) / (2 * step)
    np.testing.assert_allclose(compute_jacobian(atom, x.value).toarray(), expected, atol=1e-7)


def test_even_power_has_no_domain_even_with_a_float_exponent():
    assert [len(get_atom_domain(x**p)) for p in (2.0, 4, 4.0, 3, 6.0)] == [0, 0, 0, 1, 1]


def test_unsymmetric_log_det_has_no_jacobian():
    assert compute_jacobian(cp.log_det(X), np.eye(3).ravel()) is None
