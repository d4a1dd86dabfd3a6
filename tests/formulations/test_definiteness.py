"""The floating-point definiteness check must agree with exact arithmetic."""

import numpy as np
import pytest

from formulations import RBF, IndefiniteKernel
from formulations.arrays import to_fractions
from formulations.kernels.definiteness import compute_psd_shift, find_exact_witness


@pytest.mark.parametrize(
    "min_eigenvalue", [1e-3, 1e-11, 1e-13, 1e-15, 1e-17, 0, -1e-17, -1e-15, -1e-13]
)
def test_psd_shift_makes_matrix_semidefinite(min_eigenvalue):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        Q, scales = np.linalg.qr(rng.normal(size=(8, 8)))[0], 10 ** rng.uniform(-2, 2, 8)
        K = (Q * [min_eigenvalue, *rng.uniform(0.1, 1, 7)]) @ Q.T * scales * scales[:, None]
        K = (K + K.T) / 2
        shifted = to_fractions(K) + to_fractions(np.diag(compute_psd_shift(K)))
        assert find_exact_witness(shifted) is None


def test_well_conditioned_matrix_skips_eigendecomposition(monkeypatch):
    monkeypatch.setattr("scipy.linalg.eigh", None)
    assert not compute_psd_shift(RBF(0.1)(np.random.default_rng(0).normal(size=(200, 10)))).any()


def test_small_negative_eigenvalue_is_rejected():
    with pytest.raises(IndefiniteKernel):
        compute_psd_shift(np.eye(50) - (1 + 1e-8) / 50)
