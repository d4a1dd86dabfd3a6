"""`SVCCV` and `SVRCV` against `GridSearchCV` over the plain estimators."""

import joblib
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris, make_classification, make_friedman1
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut, ShuffleSplit
from sklearn.utils.estimator_checks import check_estimator

from duality.estimators import SVC, SVCCV, SVR, SVRCV
from formulations import RBF, InputError, Linear

X, y = make_classification(150, 6, n_informative=4, n_classes=3, weights=[0.5, 0.3], random_state=0)
WIDE = np.hstack([X, np.random.default_rng(0).normal(size=(150, 110)) / 10]) + 50
X_REAL, y_real = make_friedman1(90, 5, noise=1, random_state=0)
WEIGHTS = np.random.default_rng(1).integers(0, 4, 150)
Cs = [10, 0.1, 1000, 1]  # not sorted


def count_support_vectors(estimator, X, y):
    return float(len(estimator.support_))


def assert_same_search(search, estimator, X, y, **fit_keywords):
    grid = {"C": search.Cs} | ({"gamma": search.gammas} if search.kernel in ("rbf", "poly") else {})
    expected = GridSearchCV(estimator, grid, cv=search.cv, scoring=search.scoring)
    expected.fit(X, y, **fit_keywords), search.fit(X, y, **fit_keywords)
    assert search.cv_results_["params"] == expected.cv_results_["params"]
    for name, values in search.cv_results_.items():
        if name.endswith("_test_score"):
            np.testing.assert_allclose(values, expected.cv_results_[name], 1e-6, 1e-7, err_msg=name)
    assert search.best_params_ == expected.best_params_
    assert search.best_score_ == pytest.approx(expected.best_score_)
    assert (search.predict(X) == expected.predict(X)).all()
    assert search.score(X, y) == expected.score(X, y)


@pytest.mark.parametrize(
    ("rows", "labels", "shared", "options"),
    [
        (X, np.array(["b", "c", "a"])[y], {}, {}),
        (X, y == 1, {}, {"scoring": "roc_auc", "gammas": ["scale", "auto"]}),
        (X, y, {"class_weight": "balanced"}, {"scoring": "f1_macro"}),
        (
            X,
            y,
            {"kernel": "linear"},
            {"cv": ShuffleSplit(2, test_size=30, train_size=60, random_state=0)},
        ),
        (X, y, {"kernel": RBF(1) + Linear()}, {}),
        (X, y, {}, {"scoring": count_support_vectors}),
        (X[np.argsort(y)], np.sort(y), {}, {"cv": KFold(3)}),  # one fold lacks a class
        (WIDE, y, {}, {}),
        (sparse.csr_array(WIDE - 50), y, {"kernel": "poly", "degree": 2, "coef0": 1}, {}),
    ],
)
def test_classifier_scores_equal_grid_search(rows, labels, shared, options):
    search = SVCCV(**{"Cs": Cs, "gammas": [0.02, 0.5], "cv": 3} | shared | options)
    assert_same_search(search, SVC(**shared), rows, labels)


def test_weights_and_groups_are_used_as_by_grid_search():
    search = SVCCV(Cs=Cs, gammas=[0.1], cv=GroupKFold(3))
    assert_same_search(search, SVC(), X, y, sample_weight=WEIGHTS, groups=np.arange(150) % 7)


@pytest.mark.parametrize("offset", [0, 1e7], ids=["plain", "rounding needs another solver"])
def test_regressor_scores_equal_grid_search(offset):
    search = SVRCV(Cs=Cs, gammas=[0.1, 2], cv=3, epsilon=0.5)
    assert_same_search(search, SVR(epsilon=0.5), X_REAL, y_real + offset)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_intercept_that_is_not_unique_does_not_depend_on_the_warm_start(kernel):
    """At a small C, balanced classes have every multiplier at its bound."""
    search = SVCCV(Cs=[1e-3, 3e-3, 0.01, 0.03, 0.1], gammas=[0.01, 0.3], kernel=kernel)
    assert_same_search(search, SVC(kernel=kernel), *load_iris(return_X_y=True))


@pytest.mark.filterwarnings("ignore:The scoring .* does not support sample_weight")
@pytest.mark.parametrize("scoring", ["neg_max_error", count_support_vectors])
def test_scorer_without_sample_weight_is_unweighted(scoring):
    search = SVRCV(Cs=[1, 10], gammas=[0.1], cv=3, scoring=scoring)
    with pytest.warns(UserWarning, match="the scores are unweighted"):
        assert_same_search(search, SVR(), X_REAL, y_real, sample_weight=WEIGHTS[:90] + 1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_search_without_any_score_is_an_error():
    with pytest.raises(InputError, match="'r2' is NaN"):
        SVRCV(Cs=2, gammas=1, cv=LeaveOneOut()).fit(X_REAL[:6], y_real[:6])


def test_refit_function_chooses_the_candidate():
    search = SVCCV(Cs=Cs, gammas=1, refit=lambda results: results["mean_test_score"].argmin())
    assert search.fit(X, y).best_estimator_.C == 0.1


def test_dask_gives_the_same_scores():
    distributed = pytest.importorskip("distributed")
    expected = SVCCV(Cs=2, gammas=2).fit(X, y).cv_results_["mean_test_score"]
    client = distributed.Client(processes=False, n_workers=1, dashboard_address=None)
    with client, joblib.parallel_config("dask"):
        actual = SVCCV(Cs=2, gammas=2, n_jobs=2).fit(X, y).cv_results_["mean_test_score"]
    assert (actual == expected).all()


def test_verbose_search_prints_progress(capsys):
    SVCCV(Cs=1, gammas=3, verbose=1).fit(X, y)
    assert "Done" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": []}, "Cs must be"),
        ({"Cs": [1, -1]}, "each of Cs"),
        ({"gammas": 0.5}, "gammas must be"),
        ({"gammas": [0]}, "gamma must be"),
        ({"kernel": "precomputed"}, "kernel must be"),
        ({"cv": []}, "cv must yield"),
        ({"cv": [(np.arange(150), [])]}, "cv must yield"),
        ({"scoring": "neg_log_loss"}, "needs predict_proba"),
    ],
)
def test_invalid_grid_is_named(options, message):
    with pytest.raises(InputError, match=message):
        SVCCV(**options).fit(X, y)


def test_search_without_refit_does_not_predict():
    search = SVCCV(Cs=1, gammas=1).fit(X, y).set_params(refit=False).fit(X, y)
    with pytest.raises(NotFittedError, match="refit=True"):
        search.predict(X)


@pytest.mark.parametrize("search", [SVCCV, SVRCV])
def test_scikit_learn_protocol(search):
    results = check_estimator(search(Cs=[1, 10], gammas=[0.1], cv=2), on_fail=None, on_skip=None)
    failures = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    # That weights equal repeated rows holds only to within tol.
    assert not {name: error for name, error in failures.items() if "equivalence" not in name}
