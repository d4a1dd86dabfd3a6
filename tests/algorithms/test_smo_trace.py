import numpy as np
import pytest

import duality
from formulations import FORMULATIONS, RBF, HardMargin, InputError, Multiclass, SoftMargin
from formulations.instance_generation import generate_models

CASES = [
    (formulation, {}) for formulation in FORMULATIONS.values() if formulation is not Multiclass
]
CASES += [(SoftMargin, {"intercept": "none"}), (SoftMargin, {"intercept": "penalised", "lam": 0.1})]


@pytest.mark.parametrize("formulation, options", CASES)
def test_dual_increases_to_the_optimum_and_primal_is_an_upper_bound(formulation, options):
    model = next(generate_models(formulation, kernel=RBF(0.5), **options))
    trace, optimum = duality.trace_smo(model), model.dual().solve("CLARABEL")
    box, tolerance = model.form.box, 1e-7 * abs(optimum)
    assert trace.converged and len(trace.dual) == len(trace.amounts) + 1 > 1
    assert (np.diff(trace.dual) > -tolerance).all() and (trace.primal >= optimum - tolerance).all()
    assert trace.dual[-1] == pytest.approx(optimum, rel=2e-6)
    for k, (pair, amount) in enumerate(zip(trace.pairs, trace.amounts, strict=True)):
        change = np.zeros(model.rows + 1)
        np.add.at(change, pair, [amount, -amount])
        coef_change = box.sum_by_row(box.convert_from_alpha(trace.alphas[k + 1] - trace.alphas[k]))
        assert coef_change == pytest.approx(change[:-1], abs=1e-12)


def test_two_points_take_one_step():
    trace = duality.trace_smo(SoftMargin([-1, 1], [-1, 1]))
    assert trace.pairs.tolist() == [[1, 0]] and trace.amounts.tolist() == [0.5]
    assert trace.primal == pytest.approx([2, 0.5]) and trace.dual == pytest.approx([0, 0.5])


def test_trace_reports_the_step_limit(overlapping_classes):
    trace = duality.trace_smo(SoftMargin(*overlapping_classes), steps=3)
    assert not trace.converged and "had not converged at step 3" in repr(trace)


def test_trace_smo_rejects_invalid_input():
    with pytest.raises(duality.NotSeparable):
        duality.trace_smo(HardMargin([0, 1, 2], [0, 1, 0]), steps=20)
    with pytest.raises(InputError, match="one decision function"):
        duality.trace_smo(Multiclass([0, 1, 2], [0, 1, 2]))
    with pytest.raises(InputError, match="4,000"):
        duality.trace_smo(SoftMargin(np.arange(5000), np.arange(5000) % 2))
