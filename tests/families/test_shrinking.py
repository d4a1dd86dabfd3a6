from itertools import islice

import numpy as np
import pytest

import formulations
from duality import solve
from duality.families.shrinking import format_as_python, shrink_data, shrink_model
from formulations import FORMULATIONS, RBF, InputError, NuSVC, Precomputed, SoftMargin
from formulations.instance_generation import generate_models


@pytest.mark.parametrize("kind", FORMULATIONS.values())
def test_generated_models_are_reproducible_solvable_and_round_trip(kind):
    for model, repeated in islice(
        zip(generate_models(kind), generate_models(kind), strict=True), 8
    ):
        assert format_as_python(model) == format_as_python(repeated)
        reconstructed = eval(format_as_python(model), vars(formulations))
        assert np.isfinite(value := solve(model).value)
        assert solve(reconstructed).value == value


def test_options_invalid_for_every_instance_are_rejected():
    with pytest.raises(InputError, match="nu must be"):
        next(generate_models(NuSVC, nu=2))


def test_model_shrinks_to_a_minimal_failing_model():
    original = next(
        generate_models(SoftMargin, rows=40, kernel=RBF(gamma=1), sample_weight=np.arange(40))
    )
    shrunk = shrink_model(original, lambda m: np.sum(m.y > 0) >= 2 and np.ptp(m.X) > 0)
    assert shrunk.X.shape == (3, 1) and np.abs(shrunk.X).sum() == 1
    assert shrunk.kernel.linear and shrunk.sample_weight is None and shrunk.C == 1


def test_gram_matrix_stays_square():
    X = np.random.default_rng(0).normal(size=(9, 9))
    model = SoftMargin(X @ X.T, np.arange(9) % 2, kernel=Precomputed())
    assert shrink_model(model, lambda m: True, keep_options=True).X.shape == (2, 2)


def test_shrinking_preserves_signs_and_respects_max_evaluations():
    calls = []
    data = {"p": np.array([0.3, 2.5, 7.1]), "y": np.array([1, -1, 1]), "C": 0.37, "note": "text"}
    shrunk = shrink_data(data, lambda d: len(d["p"]) == 3)
    assert list(shrunk["p"]) == [1, 1, 1] and list(shrunk["y"]) == [1, -1, 1] and shrunk["C"] == 1
    shrink_data(data, calls.append, max_evaluations=5)
    assert len(calls) == 5
