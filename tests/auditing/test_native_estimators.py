"""`audit` on `duality.estimators`."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import duality
from duality import estimators
from duality.estimators import SVC, SVDD, SVR, NuSVC, NuSVR, OneClassSVM, SGDClassifier
from formulations import RBF, InputError, Linear

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3)) + 2
TARGET = X @ [1, -2, 0.5] + RNG.normal(size=60)
BINARY = np.where(TARGET > -1, "yes", "no")
MULTICLASS = np.digitize(TARGET, [-2, 0]) * 10
WEIGHTS = RNG.choice([0, 0.5, 1, 3], 60)
parametrize_models = pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (SVC(), BINARY),
        (SVC(kernel="linear", class_weight="balanced"), MULTICLASS),
        (SVC(kernel=RBF(0.3) + Linear(), multi_class="ovr", class_weight={0: 3}), MULTICLASS),
        (SVC(multi_class="joint", class_weight={0: 3}), MULTICLASS),
        (SVC(multi_class="joint", kernel="linear"), MULTICLASS),
        (SVC(multi_class="joint"), BINARY),
        (SVC(C=np.inf, gamma=1), BINARY),
        (NuSVC(nu=0.3, class_weight={0: 2}), MULTICLASS),
        (NuSVC(nu=0.3, multi_class="ovr"), MULTICLASS),
        (SVR(kernel="poly", degree=2), TARGET),
        (NuSVR(kernel="linear"), TARGET),
        (OneClassSVM(nu=0.2), None),
        (SVDD(nu=0.2), None),
        (SVDD(kernel="linear", C=0.1), None),
    ],
    ids=lambda value: str(value) if hasattr(value, "fit") else "",
)


@parametrize_models
@pytest.mark.parametrize(("convert", "weights"), [(np.array, None), (sparse.csr_array, WEIGHTS)])
def test_fitted_model_passes(estimator, y, convert, weights):
    fitted = clone(estimator).fit(convert(X), y, weights)
    result = duality.audit(fitted, convert(X), y, sample_weight=weights, tol=1e-5)
    assert result.ok, result


@parametrize_models
def test_modified_coefficients_fail_and_different_rows_raise_input_error(estimator, y):
    fitted = clone(estimator).fit(X, y)
    with pytest.raises(InputError, match="not the data"):
        duality.audit(fitted, X + 0.3, y)
    fitted.dual_coef_ = np.roll(fitted.dual_coef_, 1, axis=1)
    fitted.duality_gap_ = 1  # disables the detection of different targets or weights
    assert duality.audit(fitted, X, y).verdict == "fail"


def test_modified_intercept_fails_despite_reported_gap():
    fitted = SVC().fit(X, BINARY)
    fitted.intercept_ += 0.5
    assert duality.audit(fitted, X, BINARY).diagnosis == ["α is right, b is not"]


def test_precomputed_and_callable_kernels_pass_with_zero_weights():
    for kernel, rows in (("precomputed", X @ X.T), (np.inner, X)):
        for estimator_type, y in ((SVR, TARGET), (SVC, MULTICLASS)):
            fitted = estimator_type(kernel=kernel).fit(rows, y, WEIGHTS)
            assert duality.audit(fitted, rows, y, sample_weight=WEIGHTS).ok


def test_badly_scaled_data_passes():
    cancer = load_breast_cancer(return_X_y=True)
    assert duality.audit(SVC(kernel="linear").fit(*cancer), *cancer).ok
    for kernel in ("linear", "rbf"):
        assert duality.audit(SVC(kernel=kernel).fit(X + 1e9, MULTICLASS), X + 1e9, MULTICLASS).ok
    with pytest.raises(InputError, match="more digits"):
        duality.audit(SVC(kernel="linear").fit(X + 1e14, MULTICLASS), X + 1e14, MULTICLASS)


def test_pipeline_passes_and_omitted_weights_raise_input_error():
    fitted = make_pipeline(StandardScaler(), SVC()).fit(X, MULTICLASS)
    assert duality.audit(fitted, X, MULTICLASS).ok
    with pytest.raises(InputError, match="Pass the weights"):
        duality.audit(SVC().fit(X, BINARY, WEIGHTS + 1), X, BINARY)


@pytest.mark.parametrize("y", [BINARY, MULTICLASS])
def test_sgd_excess_is_bounded_by_its_duality_gap(y):
    settings = {"alpha": 0.1, "class_weight": "balanced", "tol": None, "random_state": 0}
    fitted = SGDClassifier(**settings).fit(X, y, WEIGHTS)
    assert duality.audit(fitted, X, y, sample_weight=WEIGHTS, tol=0.02).ok
    result = duality.audit(fitted.set_params(max_iter=2).fit(X, y), X, y)
    assert result.verdict == "fail"
    assert result.worst.excess / (1 + result.worst.excess) <= fitted.duality_gap_


@pytest.mark.parametrize(
    ("estimator", "message"),
    [(estimators.TransductiveSVC(), "local optimum"), (SGDClassifier(penalty="l1"), "'l1'")],
)
def test_unsupported_estimator_raises_input_error(estimator, message):
    with pytest.raises(InputError, match=message):
        duality.audit(estimator.fit(X, BINARY), X, BINARY)
