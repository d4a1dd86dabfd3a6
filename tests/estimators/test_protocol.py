"""Compatibility with scikit-learn's estimator checks and meta-estimators."""

import pickle

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from duality.estimators import SVC, SVDD, SVR, NuSVC, NuSVR, OneClassSVM
from formulations import RBF

X, y = load_iris(return_X_y=True)

# scikit-learn's versions fail these too: gamma="scale" ignores weights, and they require seven
# digits of f, where a gap of 1e-9 guarantees four. test_answers.py tests the same property.
WEIGHT_CHECKS = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")}


def collect_failed_checks(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 40
    return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "expected_failures"),
    [
        (SVC(), WEIGHT_CHECKS),
        # The class weights of that check make ν infeasible.
        (NuSVC(), WEIGHT_CHECKS | {"check_class_weight_classifiers"}),
        (SVR(), WEIGHT_CHECKS),
        (NuSVR(), WEIGHT_CHECKS),
        (OneClassSVM(), WEIGHT_CHECKS),
        (SVDD(), WEIGHT_CHECKS),
        (SVC(multi_class="ovr"), WEIGHT_CHECKS),
        (SVC(kernel="linear", multi_class="joint"), WEIGHT_CHECKS),
        (SVC(kernel="precomputed"), set()),
        (SVR(kernel="precomputed"), set()),
    ],
    ids=lambda value: "" if isinstance(value, set) else str(value),
)
def test_check_estimator(estimator, expected_failures):
    assert set(collect_failed_checks(estimator)) <= expected_failures


def test_grid_search_over_pipeline_selects_best_gamma():
    grid = {"svc__gamma": [1e4, 0.1]}
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=3).fit(X, y)
    assert search.best_params_ == {"svc__gamma": 0.1} and search.best_score_ > 0.93


def test_calibration_gives_probabilities():
    p = CalibratedClassifierCV(SVC(), ensemble=False, cv=3).fit(X, y).predict_proba(X)
    assert p.sum(axis=1) == pytest.approx(1) and p[np.arange(150), y].mean() > 0.8


def test_cross_validation_slices_gram_rows_and_columns():
    predictions = cross_val_predict(SVC(kernel="precomputed"), RBF(0.5)(X), y, cv=2)
    assert (predictions == cross_val_predict(SVC(gamma=0.5), X, y, cv=2)).all()


def test_pickle_and_clone_preserve_kernel_object():
    fitted = SVC(kernel=RBF(0.5) + 1).fit(X, y)
    f = fitted.decision_function(X)
    assert (pickle.loads(pickle.dumps(fitted)).decision_function(X) == f).all()
    assert (clone(fitted).fit(X, y).decision_function(X) == f).all()


def test_subproblems_use_joblib_backend_and_give_identical_bits():
    submitted_jobs = []

    class PicklingBackend(joblib.parallel.ThreadingBackend):
        """Pickles each batch, as a cluster would."""

        def submit(self, batch, callback=None):
            submitted_jobs.extend(batch.items)
            batch.items = pickle.loads(pickle.dumps(batch.items))
            return super().submit(batch, callback)

        apply_async = submit

    with joblib.parallel_config(backend=PicklingBackend(), n_jobs=2):
        f = SVC().fit(X, y).decision_function(X)
    assert len(submitted_jobs) == 3
    for n_jobs in (None, 1, 2):
        assert (SVC(n_jobs=n_jobs).fit(X, y).decision_function(X) == f).all()
