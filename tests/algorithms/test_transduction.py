from itertools import combinations, pairwise

import numpy as np
import pytest
from scipy import sparse
from sklearn.svm import SVC

import duality
from formulations import RBF, InputError, SoftMargin


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_unlabelled_rows_move_the_boundary_into_the_gap(elongated_classes, container):
    labelled, X, y = elongated_classes
    names = np.array(["no", "yes"])
    result = duality.transduce(SoftMargin(labelled, names), container(X))
    assert (result.supervised.predict(X) == names[y]).mean() < 0.95
    assert result.ok and (result.labels == names[y]).all() and (result.predict(X) == names[y]).all()
    assert "local optimum" in repr(result)


@pytest.mark.parametrize("method", ["switching", "self-training"])
def test_objective_decreases_at_a_fixed_weight_and_positives_is_respected(
    elongated_classes, method
):
    labelled, X, _ = elongated_classes
    result = duality.transduce(
        SoftMargin(labelled, [0, 1], C=0.05), X, method, weight=2, positives=25
    )
    same_weight_pairs = [(a, b) for a, b in pairwise(result.history) if a.weight == b.weight]
    assert same_weight_pairs and all(b.value < a.value and b.switched for a, b in same_weight_pairs)
    assert result.labels.sum() == 25 and result.history[-1].weight == 2
    f = result.decision_function(X)
    assert f[result.labels == 1].min() >= f[result.labels == 0].max()


def test_enumeration_against_scikit_learn_and_the_heuristics(overlapping_classes):
    X, y = overlapping_classes[0][:14], overlapping_classes[1][:8]
    model, weights = SoftMargin(X[:8], y, C=3, kernel=RBF(0.5)), np.repeat([1, 0.5], [8, 6])
    values = []
    for positive_rows in combinations(range(6), 2):
        labels = np.append(y, 2 * np.isin(range(6), positive_rows) - 1)
        reference = SVC(C=3, gamma=0.5, tol=1e-8).fit(X, labels, sample_weight=weights)
        coef = reference.dual_coef_[0]
        values.append(np.abs(coef).sum() - coef @ RBF(0.5)(reference.support_vectors_) @ coef / 2)
    enumerated, *heuristics = (
        duality.transduce(model, X[8:], method, weight=0.5, positives=2)
        for method in ("enumeration", "switching", "self-training")
    )
    assert enumerated.value == pytest.approx(min(values), rel=1e-6)
    for result in heuristics:
        assert np.abs(np.array(values) / result.value - 1).min() < 1e-6


def test_labels_do_not_depend_on_the_scaling_convention(overlapping_classes):
    X, y = overlapping_classes
    unscaled, scaled = (
        duality.transduce(SoftMargin(X[:10], y[:10], **options), X[10:], "self-training")
        for options in ({"C": 2}, {"lam": 0.05})
    )
    assert (unscaled.labels == scaled.labels).all()
    assert scaled.value == pytest.approx(0.05 * unscaled.value)
    assert (unscaled.labels > 0).sum() == 5 * (y[:10] > 0).sum()


def test_verdict_is_undecided_if_a_subproblem_is_unproven(overlapping_classes, monkeypatch):
    model, unlabelled = (
        SoftMargin(overlapping_classes[0][:10], overlapping_classes[1][:10]),
        overlapping_classes[0][10:14],
    )
    assert duality.transduce(model, unlabelled).verdict == "pass"
    monkeypatch.setattr(duality.Solution, "ok", False)
    result = duality.transduce(model, unlabelled)
    assert result.verdict == "undecided" and result.to_dict()["ok"] is False
    assert "UNDECIDED: a subproblem could not be proven" in repr(result)


def test_transduce_rejects_invalid_input(elongated_classes):
    labelled, X, _ = elongated_classes
    model = SoftMargin(labelled, [0, 1])
    with pytest.raises(InputError, match="5,000 labellings"):
        duality.transduce(model, X, "enumeration")
    with pytest.raises(InputError, match="1 features"):
        duality.transduce(model, X[:, :1])
    with pytest.raises(InputError, match="positives"):
        duality.transduce(model, X, positives=61)
