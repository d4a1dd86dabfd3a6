"""An evaluation is immutable, and has bounds only if the errors of its values are proven."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest

from duality.bounds.arithmetic import Float64Arithmetic
from duality.bounds.candidate import Candidate
from duality.bounds.evaluation import evaluate_candidate, evaluate_factor_weights
from formulations import HardMargin

MODEL = HardMargin([-1, 1], [-1, 1])  # w = 1, b = 0, p* = ½
OPTIMUM = Candidate(np.array([-0.5, 0.5]))


def test_factor_weights_give_a_dual_value_but_no_bounds():
    evaluation = evaluate_factor_weights(MODEL, OPTIMUM, np.ones(1))
    assert evaluation.dual.low <= 0.5 <= evaluation.dual.high
    assert not hasattr(evaluation, "bounds") and not hasattr(evaluation, "primal")


@pytest.mark.parametrize("name", ["beta", "values", "b", "bounds"])
def test_evaluation_is_frozen(name):
    evaluation = evaluate_candidate(MODEL, OPTIMUM, Float64Arithmetic())
    with pytest.raises(FrozenInstanceError):
        setattr(evaluation, name, None)


def test_replacing_intercepts_recomputes_the_bounds_of_the_copy_only():
    evaluation = evaluate_candidate(MODEL, OPTIMUM, Float64Arithmetic())
    bounds = evaluation.bounds
    shifted = evaluation.replace_intercepts(np.array([0.5]))
    assert shifted.bounds.high > 1
    assert evaluation.bounds == bounds and bounds.high == pytest.approx(0.5)
