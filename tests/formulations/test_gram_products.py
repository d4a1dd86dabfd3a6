"""Compare the SIMD kernel loop with NumPy, at the boundaries of its panels and batches."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from duality.bounds.arithmetic import Float64Arithmetic
from formulations import RBF, Linear, OneClass, Polynomial
from formulations.kernels.gram_products import compute_tiled_block, multiply_gram, multiply_tiled
from formulations.kernels.row_matrix import RowMatrix

KERNELS = {
    RBF(0.05): lambda X, Z: np.exp(-0.05 * cdist(X, Z, "sqeuclidean")),
    Polynomial(3, 0.05, 1): lambda X, Z: (0.05 * X @ Z.T + 1) ** 3,
    Linear(): lambda X, Z: X @ Z.T,
    RBF(0.05) + Linear(): lambda X, Z: np.exp(-0.05 * cdist(X, Z, "sqeuclidean")) + X @ Z.T,
}
# (feature count, density)
LAYOUTS = {"planar": (2, 1), "narrow": (11, 1), "wide": (130, 1), "sparse": (300, 0.03)}


def generate_rows(count, layout, seed):
    (features, density), random = LAYOUTS[layout], np.random.default_rng(seed)
    X = random.normal(size=(count, features)) * (random.random((count, features)) < density)
    X[count // 2] = 0
    return X / max(features * density / 10, 1) ** 0.5


def build_row_matrix(X, layout):
    return RowMatrix.from_matrix(sparse.csr_array(X) if layout == "sparse" else X)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_float32", [False, True], ids=["float64", "float32"])
def test_blocks_and_products_match_numpy(kernel, layout, is_float32):
    for m, n in ((1, 1), (17, 64), (65, 33), (257, 700), (700, 257)):
        X, Z, weights = (
            generate_rows(m, layout, 0),
            generate_rows(n, layout, 1),
            generate_rows(n, "planar", 2),
        )
        A, B = build_row_matrix(X, layout), build_row_matrix(Z, layout)
        if is_float32:
            A, B = A.to_float32(), B.to_float32()
        K = KERNELS[kernel](X, Z)
        atol = (1e-5 if is_float32 else 1e-14) * max(np.abs(K).max(), 1)
        np.testing.assert_allclose(compute_tiled_block(kernel, A, B), K, rtol=0, atol=atol)
        actual = multiply_tiled(kernel, A, B, weights)
        np.testing.assert_allclose(actual, K @ weights, rtol=0, atol=10 * atol)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count", [512, 1301])
def test_symmetric_product_matches_numpy(kernel, layout, count):
    X, weights = generate_rows(1400, layout, 0), generate_rows(count, "narrow", 1)[:, :5]
    support = np.sort(np.random.default_rng(2).permutation(1400)[:count])
    actual = multiply_gram(kernel, build_row_matrix(X, layout), support, weights)
    np.testing.assert_allclose(actual, KERNELS[kernel](X, X[support]) @ weights, rtol=0, atol=1e-11)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_block_of_mixed_storage_and_of_very_wide_sparse_rows(kernel):
    X, Z = generate_rows(40, "sparse", 0), generate_rows(70, "sparse", 1)
    A, B = RowMatrix.from_matrix(X), build_row_matrix(Z, "sparse")
    np.testing.assert_allclose(kernel.block(A, B), KERNELS[kernel](X, Z), atol=1e-13)
    np.testing.assert_allclose(kernel.block(B, A), KERNELS[kernel](Z, X), atol=1e-13)
    A, B = (
        RowMatrix.from_matrix(
            sparse.csr_array((M.data, 10**5 * M.indices, M.indptr), (M.shape[0], 3 * 10**7))
        )
        for M in (sparse.csr_array(X), sparse.csr_array(Z))
    )
    np.testing.assert_allclose(kernel.block(A, B), KERNELS[kernel](X, Z), atol=1e-13)


def test_rbf_of_distant_rows_is_exactly_zero():
    X = np.array([[0.0], [30.0], [1e9], [1e99]])
    assert np.array_equal(RBF(1)(X), np.eye(4))


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="needs long doubles")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_long_sum_is_within_error_bound(layout):
    """The first term is so large that a running sum would lose every later term to rounding."""
    X, coef = 1e-3 * generate_rows(1100, layout, 0), np.append(1.0, np.full(1099, 0.99 * 2.0**-53))
    space = OneClass(sparse.csr_array(X) if layout == "sparse" else X, kernel=RBF(0.5)).space
    values, X_long = Float64Arithmetic().evaluate_coef(space, coef), X.astype(np.longdouble)
    norms2 = (X_long * X_long).sum(axis=1)
    expected = np.exp(X_long[::25] @ X_long.T - (norms2[::25, None] + norms2) / 2) @ coef
    assert (np.abs(values.f[::25] - expected) <= values.error[::25]).all()
    assert values.error.max() < 500 * 2.0**-53  # which a plain running sum would exceed
