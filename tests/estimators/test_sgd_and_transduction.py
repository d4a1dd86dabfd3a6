import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import duality
from duality.estimators import SVC, SGDClassifier, TransductiveSVC
from formulations import InputError, RegularisedHinge, SoftMargin

# scikit-learn's SGDClassifier and SVC fail these too: the order of rows, and gamma="scale".
EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{estimator_type}_data": "a weight is not a repeated row"
    for estimator_type in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [SGDClassifier(), TransductiveSVC()], ids=str)
def test_check_estimator(estimator):
    results = check_estimator(estimator, expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("penalty, norm", [("l2", "squared"), ("norm", "l2"), ("l1", "l1")])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_sgd_gap_bounds_true_error(overlapping_classes, penalty, norm, container):
    (X, y), weights = overlapping_classes, np.linspace(0, 4, 60)
    fitted = SGDClassifier(penalty=penalty, alpha=0.1, tol=None, max_iter=300, random_state=0)
    fitted.fit(container(X), y, weights)
    objective = RegularisedHinge(SoftMargin(X, y, C=1 / 6, sample_weight=weights), norm)
    value = objective.compute_objective(fitted.coef_[0], 0, fitted.decision_function(X))
    assert 0 < 1 - objective.primal().solve("CLARABEL") / value <= fitted.duality_gap_ < 0.1


def test_sgd_objective_is_below_scikit_learn_and_translation_invariant(overlapping_classes):
    X, y = overlapping_classes
    objective = RegularisedHinge(SoftMargin(X, y, lam=1e-4))
    fitted, reference = (
        estimator_type(random_state=0).fit(X, y)
        for estimator_type in (SGDClassifier, linear_model.SGDClassifier)
    )
    values = [
        objective.compute_objective(m.coef_[0], 0, m.decision_function(X))
        for m in (fitted, reference)
    ]
    assert values[0] < values[1]
    translated = SGDClassifier(random_state=0).fit(X + 1e4, y)
    assert translated.decision_function(X + 1e4) == pytest.approx(
        fitted.decision_function(X), abs=1e-6
    )


@pytest.mark.parametrize("class_weight", [{0: 5}, "balanced"])
@pytest.mark.parametrize("class_count", [2, 3])
def test_sgd_class_weights_match_scikit_learn(class_weight, class_count):
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = np.digitize(X[:, 0] + np.sin(range(60)), [-0.7, 0.3][: class_count - 1])
    settings = {"class_weight": class_weight, "tol": None, "max_iter": 3000, "random_state": 0}
    actual, expected = (
        estimator_type(alpha=0.1, **settings).fit(X, y, sample_weight=1.0 + y).decision_function(X)
        for estimator_type in (SGDClassifier, linear_model.SGDClassifier)
    )
    assert actual == pytest.approx(expected, abs=0.03)


def test_sgd_rejects_integer_average(overlapping_classes):
    with pytest.raises(InputError, match="average must be"):
        SGDClassifier(average=10).fit(*overlapping_classes)


def test_sgd_stops_at_gap_or_warns(overlapping_classes):
    fitted = SGDClassifier(alpha=0.1, tol=0.01, n_iter_no_change=1000, random_state=0).fit(
        *overlapping_classes
    )
    assert fitted.duality_gap_ <= 0.01 and fitted.n_iter_ < 1000
    with pytest.warns(ConvergenceWarning):
        SGDClassifier(max_iter=2).fit(*overlapping_classes)


def test_sgd_grid_search_on_three_classes():
    pipeline = make_pipeline(StandardScaler(), SGDClassifier(random_state=0, n_jobs=2))
    search = GridSearchCV(pipeline, {"sgdclassifier__alpha": [1e-2, 1e3]}, cv=3)
    search.fit(*load_wine(return_X_y=True))
    assert search.best_score_ > 0.93 and search.best_params_["sgdclassifier__alpha"] == 1e-2


@pytest.mark.parametrize("names", [[0, 1, -1], ["a", "b", "-1"], np.array(["a", "b", -1], object)])
def test_transductive_estimator(elongated_classes, names):
    (X_labelled, X, y), names = elongated_classes, np.asarray(names)
    rows, labels = np.vstack([X, X_labelled]), names[[2] * 60 + [0, 1]]
    fitted = TransductiveSVC(kernel="linear", unlabelled_weight=0.5).fit(rows, labels)
    assert (fitted.transduction_[:60] == names[y]).all() and (fitted.predict(X) == names[y]).all()
    transduction = duality.transduce(SoftMargin(X_labelled, [0, 1]), X, weight=0.5)
    assert fitted.decision_function(X) == pytest.approx(transduction.decision_function(X), abs=1e-3)
    assert fitted.duality_gap_ <= fitted.tol and (labels[:60] == names[2]).all()


def test_labels_of_plus_and_minus_one_are_two_classes(overlapping_classes):
    X, y = overlapping_classes
    actual, expected = (
        estimator_type().fit(X, y).decision_function(X) for estimator_type in (TransductiveSVC, SVC)
    )
    assert actual == pytest.approx(expected, abs=1e-3)
    with pytest.raises(InputError, match="one class"):
        TransductiveSVC().fit(X, np.minimum(y, 0))
