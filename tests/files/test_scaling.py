import json

import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from duality.files import Standardizer
from formulations import InputError

X = np.random.default_rng(0).normal(3, [1, 100, 0.01], size=(30, 3))


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_scaling_matches_scikit_learn_at_any_magnitude(unit, container):
    data = container(X * unit)
    scaled = Standardizer.fit(data).transform(data)
    np.testing.assert_allclose(scaled, StandardScaler().fit_transform(X), atol=1e-12)
    assert (data != container(X * unit)).sum() == 0


def test_constant_column_becomes_zero_and_extra_column_is_unscaled():
    scaling = Standardizer.fit(np.full((7, 1), 0.1))
    assert scaling.transform([[0.1, 5.0]]).tolist() == [[0, 5]]


def test_to_dict_round_trip_is_exact():
    scaling = Standardizer.fit(X)
    restored = Standardizer(**json.loads(json.dumps(scaling.to_dict())))
    assert np.array_equal(restored.transform(X), scaling.transform(X))


@pytest.mark.parametrize(("mean", "scale"), [([0], [0]), ([0], [1, 1]), (["a"], [1]), (0, 1)])
def test_invalid_scaling_is_rejected(mean, scale):
    with pytest.raises(InputError, match="a scaling needs"):
        Standardizer(mean, scale)


def test_huge_sparse_matrix_is_rejected():
    with pytest.raises(InputError, match="dense"):
        Standardizer.fit(sparse.csr_array((10**5, 10**6)))
