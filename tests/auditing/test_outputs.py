"""An output that contradicts the certified attributes fails the audit."""

import numpy as np
import pytest
from sklearn import svm

import duality
from duality import estimators

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3)) + 0.5
TARGET = X @ [1, -2, 0.5] + RNG.normal(size=60)
BINARY, MULTICLASS = TARGET > 0, np.digitize(TARGET, [-1.5, 1])
LINEAR = {"kernel": "linear"}
MODELS = [
    (svm.SVC, LINEAR, BINARY),
    (svm.SVC, LINEAR, MULTICLASS),
    (svm.SVC, {"decision_function_shape": "ovo"}, MULTICLASS),
    (svm.NuSVC, LINEAR | {"tol": 1e-6}, BINARY),
    (svm.SVR, LINEAR, TARGET),
    (svm.OneClassSVM, {"tol": 1e-6}, None),
    (svm.LinearSVC, {}, MULTICLASS),
    (estimators.SVC, LINEAR, MULTICLASS),
    (estimators.SVC, {"multi_class": "joint"}, MULTICLASS),
    (estimators.SVDD, {}, None),
]


@pytest.mark.parametrize(("estimator_type", "parameters", "y"), MODELS)
def test_each_corrupted_output_fails(estimator_type, parameters, y):
    fitted = estimator_type(**parameters).fit(X, y)
    assert duality.audit(fitted, X, y).ok
    corruptions = {
        "coef_": lambda: -7 * fitted.coef_,
        "offset_": lambda: fitted.offset_ + 0.5,
        "support_": lambda: 0 * fitted.support_,
        "decision_function": lambda: lambda Z: 2 * fitted.decision_function(Z),
        "predict": lambda: lambda Z: np.roll(fitted.predict(Z), 1),
    }
    for name, corrupt in corruptions.items():
        if hasattr(fitted, name):
            value = corrupt()
            subclass = type("Corrupted", (estimator_type,), {name: property(lambda _, v=value: v)})
            corrupted = object.__new__(subclass)
            vars(corrupted).update(vars(fitted))
            assert duality.audit(corrupted, X, y).verdict == "fail", name


def test_diagnosis_names_the_corrupted_output():
    fitted = svm.SVC().fit(X, BINARY)
    fitted._intercept_ = fitted._intercept_ + 0.5  # the intercept that LIBSVM's predict uses
    result = duality.audit(fitted, X, BINARY)
    assert result.diagnosis == ["the training is right, the decision function is not"]
    assert repr(result).startswith("FAIL") and result.to_dict()["verdict"] == "fail"
