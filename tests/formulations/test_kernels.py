import math
from fractions import Fraction

import numpy as np
import pytest
from flint import ctx
from scipy import sparse, stats
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

import duality
from duality.bounds.arithmetic import DoubleDoubleArithmetic, Float64Arithmetic, RationalArithmetic
from formulations import (
    RBF,
    SVDD,
    SVR,
    HardMargin,
    IndefiniteKernel,
    InputError,
    Linear,
    Polynomial,
    Precomputed,
    SoftMargin,
)
from formulations.arrays import to_floats, to_fractions
from formulations.kernels import feature_map, rational

COMBINED_KERNEL = RBF(0.5) + 0.3 * Linear() * Polynomial(2, coef0=1) + 2
KERNELS = [
    COMBINED_KERNEL,
    1e12 * RBF(3),
    RBF(1) * RBF(0.1) + Fraction(1, 3),
    0.1 * Linear() * Linear() + 1,
]


def test_operators_act_entry_by_entry(overlapping_classes):
    X = overlapping_classes[0]
    K = rbf_kernel(X, gamma=0.5) + 0.3 * (X @ X.T) * polynomial_kernel(X, degree=2, gamma=1) + 2
    assert COMBINED_KERNEL(X) == pytest.approx(K) and COMBINED_KERNEL(
        sparse.csr_array(X)
    ) == pytest.approx(K)
    assert sum([RBF(1), Linear()]) == RBF(1) + Linear()
    assert np.float64(2) * RBF(1) == 2 * RBF(1)
    assert repr((Linear() + 1) * RBF(1)) == "(Linear() + 1) * RBF(gamma=1.0)"


def test_combination_flags_follow_operands():
    def get_flags(k):
        return {
            name for name in ("linear", "stationary", "trusted", "rational") if getattr(k, name)
        }

    assert get_flags(2 * RBF(1) + 1) == {"stationary", "trusted"}
    assert get_flags(RBF(1) * Linear()) == {"trusted"}
    assert get_flags(Linear() + 1) == {"trusted", "rational"}
    assert 0 * RBF(1) + Linear() == Linear()
    assert "trusted" not in get_flags(Linear() + np.dot)


@pytest.mark.parametrize(
    "combine", [lambda k: -1 * k, lambda k: k + "a", lambda k: k + Precomputed()]
)
def test_invalid_operand_is_rejected(combine):
    with pytest.raises(InputError):
        combine(RBF(1))


def test_a_function_in_a_sum_is_still_checked(overlapping_classes):
    X, y = overlapping_classes
    with pytest.raises(IndefiniteKernel):
        SoftMargin(X, y, kernel=Linear() + (lambda A, B: -2 * A @ B.T))
    user_defined, built_in = (
        duality.solve(SoftMargin(X, y, kernel=RBF(1) + k)) for k in (lambda A, B: A @ B.T, Linear())
    )
    assert user_defined.decision_function(X + 1) == pytest.approx(built_in.decision_function(X + 1))


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize("scale, offset", [(1, 0), (30, 0), (1e-3, 0), (1, 1e7)])
def test_rounding_bounds_hold_against_exact_arithmetic(overlapping_classes, kernel, scale, offset):
    X = scale * overlapping_classes[0][:12] + offset
    X[0] *= -1  # so that `find_exact_origin` cannot remove the offset
    space, rows = SVDD(X, kernel=kernel).space, np.arange(12)
    with ctx.workprec(256):
        expected = rational.get_midpoint(space.compute_exact_block(rows, rows))
    rho, norms = kernel.bound_rounding_error(space.points), np.sqrt(space.diagonal)
    error = to_floats(abs(to_fractions(space.compute_block(rows, rows)) - expected))
    assert error.any() and (error <= (rho + rho[:, None]) * norms * norms[:, None]).all()
    for coef in (np.eye(12)[3], overlapping_classes[0][:12, 0]):
        exact = RationalArithmetic(2048).evaluate_coef(space, to_fractions(coef)).f
        for arithmetic in (Float64Arithmetic(), DoubleDoubleArithmetic()):
            result = arithmetic.evaluate_coef(space, coef)
            assert (to_floats(abs(to_fractions(result.f) - exact)) <= result.error).all()


@pytest.mark.parametrize("kind", [SoftMargin, SVDD])
def test_a_combination_verifies_and_a_wrong_kernel_fails(overlapping_classes, kind):
    data = overlapping_classes if kind is SoftMargin else overlapping_classes[:1]
    model = kind(*data, C=0.5, kernel=COMBINED_KERNEL)
    assert duality.verify(model).ok
    other = duality.solve(model.replace(kernel=RBF(0.5)))
    assert duality.certify(model, alpha=other.alpha).verdict == "fail"


def test_closed_forms_in_exact_mode():
    xor = [[1, 1], [-1, -1], [1, -1], [-1, 1]], [1, 1, -1, -1]
    kernel = Fraction(1, 3) * (Linear() + 1) * (Linear() + 1)
    assert duality.solve(HardMargin(*xor, kernel=kernel), exact=True).value == Fraction(3, 4)
    offset_model = HardMargin([1e9, 1e9 + 1], [-1, 1], kernel=4 * RBF(1) + 7)
    assert float(duality.solve(offset_model, exact=True).value) == pytest.approx(
        1 / (4 - 4 / math.e)
    )


def test_rbf_times_linear_maps_origin_to_zero():
    options = {"kernel": RBF(1) * Linear(), "intercept": "none"}
    with pytest.raises(duality.NotSeparable):
        duality.solve(HardMargin([0, 1], [-1, 1], **options))
    assert duality.solve(SVR([0, 1], [0.5, 3], epsilon=0.5, **options)).alpha_unique is False


def test_textbook_feature_maps():
    assert feature_map(Polynomial(2), [[2, 3]])[0] == pytest.approx([4, 6 * 2**0.5, 9])
    series = [math.exp(-2) * 2**j / math.sqrt(math.factorial(j)) for j in range(6)]
    assert feature_map(RBF(sigma=1), [2], degree=5)[0] == pytest.approx(series)


@pytest.mark.parametrize(
    "kernel", [Polynomial(5, 0.3, 2), Polynomial(1), KERNELS[3], COMBINED_KERNEL], ids=str
)
def test_features_reproduce_the_kernel(overlapping_classes, kernel):
    X = overlapping_classes[0] / 2
    Phi = feature_map(kernel, X, degree=22)
    assert Phi @ Phi.T == pytest.approx(kernel(X), abs=1e-10)


def test_truncation_error_is_poisson_tail(overlapping_classes):
    X, norms = overlapping_classes[0], np.linalg.norm(overlapping_classes[0], axis=1)
    Phi, tail = feature_map(RBF(0.5), X, degree=4), stats.poisson.sf(4, np.outer(norms, norms))
    error = np.abs(RBF(0.5)(X) - Phi @ Phi.T)
    assert (error <= tail + 1e-14).all() and error.diagonal() == pytest.approx(tail.diagonal())


def test_oversized_feature_map_is_rejected():
    with pytest.raises(InputError, match="limit"):
        feature_map(RBF(1), np.ones((2, 100)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, z: np.tanh(x @ z),
        lambda x, z: (x @ z - 1) ** 2,
        lambda A, B: -1e-12 * np.abs(A[:, None] - B).sum(axis=2),
        lambda x, z: float(np.linalg.norm(x - z) < 1),
    ],
)
def test_indefinite_function_has_witness(function):
    result = duality.check_kernel(function)
    assert result.verdict == "fail" and result.eigenvalues[0] < 0 and "Witness" in repr(result)
    K = (Linear() * 0 + function)(result.X)
    assert result.witness @ K @ result.witness < 0


def test_known_eigenvalue_and_precomputed_matrices():
    result = duality.check_kernel(lambda x, z: (x @ z - 1) ** 2, [0, 1])
    assert result.eigenvalues[0] == pytest.approx((1 - 5**0.5) / 2)
    assert duality.check_kernel(Precomputed(), [[1, 2], [2, 1]]).witness == pytest.approx([1, -1])
    with pytest.raises(InputError, match="square"):
        duality.check_kernel(Precomputed(), [[1, 2, 3], [2, 1, 3]])


def test_asymmetry_witness_is_pair_of_rows():
    result = duality.check_kernel(lambda x, z: x @ z + x[0])
    i, j = result.witness
    assert not result.ok and not result.symmetric and result.X[i, 0] != result.X[j, 0]
    assert "not symmetric" in repr(result)


@pytest.mark.parametrize(
    "kernel",
    [
        COMBINED_KERNEL,
        rbf_kernel,
        lambda A, B: np.exp(A @ B.T),
        lambda A, B: np.exp(-np.abs(A[:, None] - B).sum(axis=2)),
        lambda A, B: np.cos(A[:, :1] - B[:, 0]),
        lambda A, B: (A @ B.T) ** 3,
        lambda x, z: x @ z / np.linalg.norm(x) / np.linalg.norm(z),
    ],
)
def test_valid_kernels_pass(kernel):
    assert duality.check_kernel(kernel).ok and duality.check_kernel(kernel, features=1).ok


@pytest.mark.parametrize("kernel", [RBF(0.5), 1e-15 * COMBINED_KERNEL], ids=str)
def test_nystroem_converges_from_above(overlapping_classes, kernel):
    X, y = overlapping_classes
    model = SoftMargin(X, y, C=1 / kernel(X).max(), kernel=kernel)
    coarse, finer, full_rank = (duality.approximate(model, components=m) for m in (3, 15, 100))
    assert coarse.distance > finer.distance > 1e-6 > abs(full_rank.distance)
    assert full_rank.decision_function(X) == pytest.approx(
        full_rank.exact.decision_function(X), abs=1e-2
    )


def test_fourier_features_converge(overlapping_classes):
    X, y = overlapping_classes
    model = SoftMargin(X + 1e9, y, kernel=RBF(0.5))
    coarse, fine = (duality.approximate(model, "fourier", m) for m in (5, 2000))
    assert abs(fine.distance) < 0.03 < coarse.distance
    assert (fine.predict(model.X) == fine.exact.predict(model.X)).mean() > 0.95
    with pytest.raises(InputError, match="RBF"):
        duality.approximate(model.replace(kernel=COMBINED_KERNEL), "fourier")
