"""A job that cannot fit is refused, with advice, before it takes any memory to speak of."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import duality
from duality.estimators import SVC, SGDClassifier
from formulations import RBF, InputError, Multiclass, SoftMargin

ROWS = 200_000
X, INDEX = np.random.default_rng(0).normal(size=(ROWS, 10)), np.arange(ROWS)
HUGE = SoftMargin(X, INDEX % 2, kernel=RBF(0.1))
FAR = sparse.csr_array(([1.0, 1.0], ([0, 1], [0, 10**12])))


def dot(A, B):
    return A @ B.T


JOBS = {
    "primal": (HUGE.primal, "duality.solve"),
    "gram": (HUGE.gram, "duality.solve"),
    "exact": (lambda: duality.solve(HUGE, exact=True), "without it"),
    "interior": (lambda: duality.solve(HUGE, "interior"), "smo"),
    "index": (lambda: SoftMargin(FAR, [0, 1]), "number the features"),
    "callable": (lambda: HUGE.replace(kernel=dot), "built-in kernel"),
    "callable estimator": (lambda: SVC(kernel=dot).fit(X, INDEX % 2), "built-in kernel"),
    "sparse Gram": (
        lambda: SVC(kernel="precomputed").fit(sparse.eye_array(ROWS), INDEX % 3),
        "built-in kernel",
    ),
    "classes": (lambda: Multiclass(X, INDEX % 5000), "SVR"),
    "classes of SVC": (lambda: SVC().fit(X, INDEX % 5000), "SVR"),
    "classes of SGD": (lambda: SGDClassifier().fit(X, INDEX % 5000), "SVR"),
    "rows by classes": (lambda: Multiclass(X, INDEX % 900), "one-vs-rest"),
}


@pytest.mark.parametrize("name", JOBS)
def test_refusal(name):
    job, advice = JOBS[name]
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=advice):
            job()
        assert tracemalloc.get_traced_memory()[1] < 10 * X.nbytes
    finally:
        tracemalloc.stop()


def test_interior_point_is_refused_without_a_large_factorisation():
    model = SoftMargin(X[:8000], INDEX[:8000] % 2, kernel=RBF(0.1))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"up to 6,000 unknowns .* not 8,000"):
            duality.solve(model, "interior")
        assert tracemalloc.get_traced_memory()[1] < 100e6  # the Gram matrix has 512 MB
    finally:
        tracemalloc.stop()


def test_interior_point_takes_many_rows_of_a_low_rank_kernel():
    model = SoftMargin(X[:8000, :1], X[:8000, 0] > X[:8000, 1], kernel=RBF(0.1))
    assert duality.solve(model, "interior").ok
