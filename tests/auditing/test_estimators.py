"""`audit` on the estimators of scikit-learn."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets, svm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import duality
from formulations import InputError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 4)) + 0.5
TARGET = X @ [1, -2, 0.5, 0] + RNG.normal(size=90)
BINARY = np.where(TARGET > 0.5, "yes", "no")
MULTICLASS = np.digitize(TARGET, [-1.5, 1]) * 10
WEIGHTS = RNG.choice([0, 0.5, 1, 3], 90)
LIBLINEAR_OPTIONS = {"loss": "hinge", "max_iter": 10**6, "tol": 1e-6, "random_state": 0}
MODELS = [
    (svm.SVC(), BINARY),
    (svm.SVC(C=5, kernel="poly", coef0=1, gamma="auto", class_weight="balanced"), MULTICLASS),
    (svm.SVC(kernel="linear", class_weight={0: 3, 20: 0.5}), MULTICLASS),
    (svm.NuSVC(nu=0.4, gamma=0.2, tol=1e-5), BINARY),
    (svm.NuSVC(nu=0.3, kernel="linear", tol=1e-5, class_weight={0: 3}), MULTICLASS),
    (svm.SVR(C=3, epsilon=0.3), TARGET),
    (svm.NuSVR(C=3, nu=0.3, kernel="poly", degree=2), TARGET),
    (svm.OneClassSVM(nu=0.2), None),
    (svm.LinearSVC(class_weight="balanced", intercept_scaling=3, **LIBLINEAR_OPTIONS), BINARY),
    (svm.LinearSVC(class_weight={0: 2}, fit_intercept=False, **LIBLINEAR_OPTIONS), MULTICLASS),
    (
        svm.LinearSVC(multi_class="crammer_singer", class_weight={0: 2}, **LIBLINEAR_OPTIONS),
        MULTICLASS,
    ),
    (svm.LinearSVC(multi_class="crammer_singer", **LIBLINEAR_OPTIONS), BINARY),
    (svm.LinearSVR(**LIBLINEAR_OPTIONS | {"loss": "epsilon_insensitive", "epsilon": 0.2}), TARGET),
    (svm.LinearSVC(), BINARY),
    (svm.LinearSVC(C=3, class_weight={0: 2}, dual=True, max_iter=10**5), MULTICLASS),
]
parametrize_models = pytest.mark.parametrize(
    ("estimator", "y"), MODELS, ids=lambda x: type(x).__name__
)


def fit_clone(estimator, X, y, weights=None, **changes):
    return clone(estimator).set_params(**changes).fit(X, y, sample_weight=weights)


@parametrize_models
@pytest.mark.parametrize("variant", ["dense", "sparse", "weighted"])
def test_converged_model_passes(estimator, y, variant):
    data = sparse.csr_matrix(X * (np.abs(X) > 0.3)) if variant == "sparse" else X
    weights = WEIGHTS if variant == "weighted" else None
    result = duality.audit(fit_clone(estimator, data, y, weights), data, y, sample_weight=weights)
    assert result.ok, result
    assert result.lower <= result.upper
    assert json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize(("estimator", "y"), MODELS[:10])
def test_model_stopped_at_max_iter_fails(estimator, y):
    result = duality.audit(fit_clone(estimator, X, y, max_iter=3), X, y)
    assert result.verdict == "fail" and "max_iter" in repr(result)
    assert "Linear" in repr(estimator) or result.diagnosis[0].startswith("stopped early")


def test_squared_hinge_stopped_at_max_iter_fails():
    assert duality.audit(svm.LinearSVC(max_iter=1).fit(X, BINARY), X, BINARY).verdict == "fail"


def test_infinite_c_is_the_hard_margin():
    fitted = svm.SVC(C=np.inf, gamma=1, tol=1e-6).fit(X, BINARY)
    assert duality.audit(fitted, X, BINARY).worst.model.name == "hard-margin"


def test_unscaled_breast_cancer_fails_with_float32_diagnosis():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    result = duality.audit(svm.SVC(kernel="linear").fit(X, y), X, y)
    assert result.verdict == "fail" and "float32" in result.diagnosis[0]
    assert result.lower == pytest.approx(48.8757257, abs=1e-6) == result.upper
    assert 0.01 < result.worst.excess < 0.05


def test_nested_pipelines_and_searches_are_unwrapped():
    frame = pd.DataFrame(100 * X, columns=list("abcd"))
    search = GridSearchCV(make_pipeline(StandardScaler(), svm.SVC()), {"svc__C": [0.5, 4]}, cv=2)
    outer = make_pipeline("passthrough", search).fit(frame, MULTICLASS)
    result = duality.audit(outer, frame, pd.Series(MULTICLASS))
    assert result.ok and [p.name for p in result.problems] == ["0 vs 10", "0 vs 20", "10 vs 20"]
    assert result.lower == pytest.approx(sum(p.certificate.lower for p in result.problems))


def test_precomputed_and_callable_kernels_pass():
    K = (X @ X.T + 1) ** 2
    assert duality.audit(svm.SVC(kernel="precomputed", C=0.1).fit(K, MULTICLASS), K, MULTICLASS).ok
    fitted = svm.SVR(kernel=lambda A, B: A @ B.T).fit(X, TARGET)
    assert duality.audit(fitted, X, TARGET).ok


def test_permuted_training_rows_are_accepted():
    for estimator, y in (MODELS[0], MODELS[5]):
        assert duality.audit(fit_clone(estimator, X, y), X[::-1], y[::-1]).ok


def test_modified_intercept_fails():
    fitted = fit_clone(svm.SVC(), X, BINARY)
    fitted.intercept_ += 0.5
    assert duality.audit(fitted, X, BINARY).diagnosis == ["α is right, b is not"]


@pytest.mark.parametrize(("estimator", "y"), MODELS[:10])
def test_different_data_raises_input_error(estimator, y):
    fitted = fit_clone(estimator, X, y)
    datasets_to_reject = [(X + 0.3, y), (X[:50], None if y is None else y[:50]), (X[:, :3], y)]
    if y is not None:
        datasets_to_reject.append((X, y[::-1]))
    for data, targets in datasets_to_reject:
        with pytest.raises(InputError, match="not the data"):
            duality.audit(fitted, data, targets)


def test_flipped_label_of_non_support_vector_raises_input_error():
    fitted, y = fit_clone(svm.SVC(), X, BINARY), BINARY.copy()
    row = np.setdiff1d(np.arange(90), fitted.support_)[0]
    y[row] = "no" if y[row] == "yes" else "yes"
    with pytest.raises(InputError, match=f"row {row} violates them"):
        duality.audit(fitted, X, y)


def test_omitted_weights_and_shifted_targets_raise_input_error():
    with pytest.raises(InputError, match="Pass the weights"):
        duality.audit(fit_clone(svm.SVC(), X, BINARY, WEIGHTS + 1), X, BINARY)
    with pytest.raises(InputError, match="these targets"):
        duality.audit(fit_clone(svm.SVR(), X, TARGET), X, TARGET + 1)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (svm.SVC(kernel="sigmoid"), "sigmoid"),
        (svm.SVC(kernel="poly", coef0=-1), "no valid kernel"),
        (svm.LinearSVR(loss="squared_epsilon_insensitive"), "squared_epsilon"),
        (svm.LinearSVC(penalty="l1"), "'l1'"),
        (StandardScaler(), "not StandardScaler"),
        (GridSearchCV(svm.SVC(), {"C": [1]}, cv=2, refit=False), "refit=True"),
    ],
)
def test_unsupported_estimator_raises_input_error(estimator, message):
    with pytest.raises(InputError, match=message):
        duality.audit(estimator.fit(X, TARGET > 0), X, TARGET > 0)


def test_invalid_arguments_raise_input_error():
    with pytest.raises(InputError, match="not fitted"):
        duality.audit(svm.SVC(), X, BINARY)
    with pytest.raises(InputError, match="not fitted"):
        duality.audit(make_pipeline(StandardScaler(), svm.SVC()), X, BINARY)
    with pytest.raises(InputError, match="needs y"):
        duality.audit(fit_clone(svm.SVC(), X, BINARY), X)
    with pytest.raises(InputError, match="for model files"):
        duality.audit(fit_clone(svm.SVC(), X, BINARY), X, BINARY, C=1)
