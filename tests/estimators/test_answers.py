"""The estimators against scikit-learn, closed forms and `certify`."""

from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_breast_cancer, load_diabetes, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.multiclass import OneVsRestClassifier

import duality
import formulations
from duality import estimators
from duality.estimators import SVC, SVDD, SVR, NuSVC, OneClassSVM
from formulations import RBF, IndefiniteKernel, InputError
from formulations.arrays import to_dense

X, y = make_blobs(120, 3, centers=4, cluster_std=3.5, random_state=1)
X /= 4
TEXT_LABELS = np.array(["d", "b", "a", "c"])[y]
TARGET = np.sin(X[:, 0]) + X[:, 1]
X_TEST = np.random.default_rng(0).normal(X.mean(axis=0), X.std(axis=0), size=(400, 3))
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, size=120)


def assert_close(actual, expected, tol=2e-3):
    assert np.shape(actual) == np.shape(expected) and sparse.issparse(actual) == sparse.issparse(
        expected
    )
    np.testing.assert_allclose(to_dense(actual), to_dense(expected), rtol=tol, atol=tol)


@pytest.mark.parametrize(
    ("name", "settings", "labels"),
    [
        ("SVC", {}, y % 2),
        ("SVC", {"class_weight": "balanced"}, y == 0),
        ("SVC", {"class_weight": {"a": 3}, "decision_function_shape": "ovo"}, TEXT_LABELS),
        ("NuSVC", {"nu": 0.61}, y % 2),
        ("NuSVC", {"nu": 0.61, "decision_function_shape": "ovo"}, TEXT_LABELS),
        ("SVR", {"epsilon": 0.2}, TARGET),
        ("NuSVR", {"C": 0.3}, TARGET),
        ("OneClassSVM", {"nu": 0.3}, None),
    ],
)
@pytest.mark.parametrize(
    ("kernel", "container", "weights"),
    [
        ({}, np.array, None),
        ({"kernel": "linear"}, np.array, WEIGHTS),
        ({"kernel": "poly", "degree": 2, "coef0": 1}, sparse.csr_array, None),
    ],
)
def test_attributes_match_scikit_learn(name, settings, labels, kernel, container, weights):
    shift = 3 if labels is None else 0  # otherwise the linear One-Class optimum is w = 0
    fitted, reference = (
        getattr(module, name)(**settings, **kernel, tol=1e-8).fit(
            container(X + shift), labels, weights
        )
        for module in (estimators, svm)
    )
    assert fitted.support_.tolist() == reference.support_.tolist()
    assert fitted.duality_gap_ <= 1e-8 and np.shape(fitted.n_iter_) == np.shape(reference.n_iter_)
    attributes = "support_vectors_ n_support_ dual_coef_ intercept_ coef_ class_weight_ offset_"
    for attribute in attributes.split():
        assert hasattr(fitted, attribute) == hasattr(reference, attribute)
        if hasattr(fitted, attribute):
            assert_close(getattr(fitted, attribute), getattr(reference, attribute), 5e-3)
    method = "predict" if name.endswith("SVR") else "decision_function"
    assert_close(*(getattr(e, method)(container(X_TEST + shift)) for e in (fitted, reference)))


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_parameters_and_defaults_match_scikit_learn(name):
    fitted, reference = (getattr(module, name)().get_params() for module in (estimators, svm))
    assert {key for key in reference if fitted[key] != reference[key]} <= {
        "tol",
        "probability",
        "break_ties",
    }


@pytest.mark.parametrize(
    ("name", "formulation"),
    [
        ("SVC", formulations.SoftMargin),
        ("NuSVC", formulations.NuSVC),
        ("SVR", formulations.SVR),
        ("NuSVR", formulations.NuSVR),
        ("OneClassSVM", formulations.OneClass),
    ],
)
def test_default_fit_is_at_least_as_accurate_as_scikit_learn(name, formulation):
    X, y = (load_diabetes if formulation.task == "regression" else load_breast_cancer)(
        return_X_y=True
    )
    X = X / X.std(axis=0)
    data = (X,) if formulation.task == "novelty" else (X, y)
    model = formulation(*data, kernel=RBF(0.05))

    def compute_relative_gap(module):
        fitted, coef = getattr(module, name)(gamma=0.05).fit(X, y), np.zeros(len(X))
        coef[fitted.support_] = fitted.dual_coef_[0]
        scale = {"NuSVC": 0.5, "OneClassSVM": 1}.get(name, abs(coef).sum()) / abs(coef).sum()
        certificate = duality.certify(model, coef=scale * coef, b=scale * fitted.intercept_, tol=1)
        return certificate.evaluation.bounds.compute_relative_width(model.form)

    assert compute_relative_gap(estimators) <= min(compute_relative_gap(svm), 1e-7)


def test_tied_votes_go_to_larger_sum_of_values():
    rng = np.random.default_rng(0)
    rows, labels, test_rows = rng.normal(size=(60, 2)), np.arange(60) % 5, rng.normal(size=(500, 2))
    fitted = SVC(C=30, decision_function_shape="ovo").fit(rows, labels)
    votes, sums = np.zeros((2, 5, 500))
    for (i, j), f in zip(
        combinations(range(5), 2), fitted.decision_function(test_rows).T, strict=True
    ):
        votes[[i, j]] += [f >= 0, f < 0]
        sums[[i, j]] += [f, -f]
    expected = np.where(votes == votes.max(axis=0), sums, -np.inf).argmax(axis=0)
    assert (expected != votes.argmax(axis=0)).any()
    assert (fitted.predict(test_rows) == expected).all()
    scores = fitted.set_params(decision_function_shape="ovr").decision_function(test_rows)
    assert_close(scores, (votes + sums / (3 * (abs(sums) + 1))).T, 1e-12)


def test_labels_match_scikit_learn_without_break_ties(tmp_path):
    rng = np.random.default_rng(0)
    rows, labels, test_rows = rng.normal(size=(60, 2)), np.arange(60) % 5, rng.normal(size=(200, 2))
    expected = svm.SVC(C=30, tol=1e-8).fit(rows, labels).predict(test_rows)
    assert (SVC(C=30).fit(rows, labels).predict(test_rows) != expected).any()
    fitted = SVC(C=30, break_ties=False).fit(rows, labels)
    fitted.save(tmp_path / "model")
    for model in (fitted, duality.load_model(tmp_path / "model")):
        assert (model.predict(test_rows) == expected).all()


def test_max_iter_warns_that_it_has_no_effect():
    with pytest.warns(UserWarning, match="max_iter=3 has no effect"):
        assert SVR(max_iter=3).fit(X, TARGET).duality_gap_ <= 1e-9


def test_exact_tie_goes_to_first_class():
    fitted = SVC(kernel="linear", tol=1e-9).fit([[-1], [1]], ["b", "a"])
    assert fitted.decision_function([[0]]) == 0 and fitted.predict([[0]]) == "a"


def test_one_vs_one_evaluates_each_kernel_value_once(monkeypatch):
    fitted, sizes, original_method = SVC().fit(X, y), [], RBF.get_spec
    monkeypatch.setattr(
        RBF, "get_spec", lambda k, A, B: sizes.append(len(A) * len(B)) or original_method(k, A, B)
    )
    fitted.predict(X_TEST)
    assert sum(sizes) == len(X_TEST) * len(fitted.support_)


def test_batch_size_does_not_change_scores(monkeypatch):
    fitted = SVC().fit(X, y)
    expected = fitted.decision_function(X_TEST)
    monkeypatch.setattr("duality.models.predictor.MAX_BATCH_VALUES", 1)
    assert_close(fitted.decision_function(X_TEST), expected, 1e-12)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_one_vs_rest_and_joint(kernel):
    fitted = SVC(kernel=kernel, gamma=0.5, multi_class="ovr", tol=1e-9).fit(X, TEXT_LABELS)
    reference = OneVsRestClassifier(svm.SVC(kernel=kernel, gamma=0.5, tol=1e-8)).fit(X, TEXT_LABELS)
    assert_close(fitted.decision_function(X_TEST), reference.decision_function(X_TEST))
    k = RBF(0.5) if kernel == "rbf" else formulations.Linear()
    joint = SVC(kernel=k, multi_class="joint", tol=1e-9).fit(X, TEXT_LABELS)
    for estimator in (fitted, joint):
        f = k(X_TEST, estimator.support_vectors_) @ estimator.dual_coef_.T + estimator.intercept_
        assert_close(estimator.decision_function(X_TEST), f, 1e-6)
    T = np.zeros((120, 4))
    T[joint.support_] = joint.dual_coef_.T
    assert duality.certify(
        formulations.Multiclass(X, TEXT_LABELS, kernel=k), coef=T, b=joint.intercept_
    ).ok


def test_binary_joint_model_is_difference_of_scores():
    scores = duality.solve(formulations.Multiclass(X, y % 2, C=0.1)).decision_function(X_TEST)
    fitted = SVC(kernel="linear", C=0.1, multi_class="joint", tol=1e-9).fit(X, y % 2)
    assert_close(fitted.decision_function(X_TEST), scores[:, 1] - scores[:, 0], 1e-5)


@pytest.mark.parametrize("offset", [0, 1e4, 1e15])
def test_close_classes_far_from_origin(offset):
    rows = [[-10], [offset], [offset + 1]]
    fitted = SVC(kernel="linear", C=10, decision_function_shape="ovo").fit(rows, [0, 1, 2])
    assert fitted.predict(rows).tolist() == [0, 1, 2]
    assert fitted.decision_function(rows)[1:, 2] == pytest.approx([1, -1], abs=1e-6)
    assert fitted.coef_[2, 0] == pytest.approx(-2)


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(),
        SVC(multi_class="ovr"),
        SVC(multi_class="joint"),
        NuSVC(),
        SVR(),
        OneClassSVM(),
        SVDD(),
    ],
    ids=str,
)
def test_sample_weight_equals_repeated_rows(estimator):
    repeat_counts = np.random.default_rng(2).integers(4, size=120)
    method = getattr(
        estimator.set_params(gamma=0.5, tol=1e-9), "decision_function", estimator.predict
    )
    estimator.fit(X, y, repeat_counts)
    weighted = method(X_TEST)
    estimator.fit(X.repeat(repeat_counts, axis=0), y.repeat(repeat_counts))
    assert_close(weighted, method(X_TEST), 1e-3)


def test_support_indices_count_zero_weight_rows():
    fitted = SVC(kernel="linear", tol=1e-9).fit([[-9], [-1], [1], [9]], [0, 0, 1, 1], [0, 1, 1, 1])
    assert fitted.support_.tolist() == [1, 2]


def test_infinite_c_gives_hard_margin():
    assert SVC(kernel="linear", C=np.inf).fit([[0], [1e-3]], [0, 1]).coef_ == pytest.approx(2000)
    with pytest.raises(duality.NotSeparable, match="rows of 'a' against those of 'c'"):
        SVC(kernel="linear", C=np.inf).fit([[0], [9], [0]], ["a", "b", "c"])


def test_regression_without_support_vectors():
    fitted = SVR(epsilon=1).fit([[0], [1], [2]], [1, 1.5, 2])
    assert fitted.dual_coef_.shape == (1, 0) and fitted.predict([[7]]) == pytest.approx(1.5)


@pytest.mark.parametrize("estimator_type", [OneClassSVM, SVDD])
@pytest.mark.parametrize("tol", [1e-3, 1e-9])
def test_nu_bounds_outlier_fraction(estimator_type, tol):
    assert (estimator_type(nu=0.02, gamma=5, tol=tol).fit_predict(X_TEST) < 0).sum() <= 8
    assert 60 < (estimator_type(nu=0.2, tol=tol).fit_predict(X_TEST) < 0).sum() <= 80


@pytest.mark.parametrize("kernel", ["linear", np.inner])
def test_svdd_of_two_points(kernel):
    ball = SVDD(kernel=kernel, C=1).fit([[100, 0], [106, 0]])
    assert ball.radius_ == pytest.approx(3)
    assert ball.score_samples([[103, 4]]) == pytest.approx([-16])
    assert ball.predict([[106, 0], [106.01, 0]]).tolist() == [1, -1]
    assert kernel != "linear" or ball.coef_[0] == pytest.approx([103, 0])


def test_callable_kernel_accepts_strings():
    def count_common_letters(A, B):
        return [[len(set(a) & set(b)) for b in B] for a in A]

    fitted = SVC(kernel=count_common_letters).fit(
        ["ab", "bc", "mn", "no", "xy", "yz"], [0, 0, 1, 1, 2, 2]
    )
    assert fitted.predict(["zy", "cab", "mon"]).tolist() == [2, 0, 1]
    assert fitted.shape_fit_ == (6,)


@pytest.mark.parametrize(
    ("name", "labels"), [("SVC", y), ("NuSVC", y % 2), ("SVR", TARGET), ("OneClassSVM", None)]
)
def test_shifted_gram_matrix_gives_same_model_without_proof(name, labels, tmp_path):
    K, test_rows = RBF(0.5)(X) - 3, RBF(0.5)(X_TEST, X) - 3
    with pytest.warns(ConvergenceWarning, match="indefinite"):
        fitted = getattr(estimators, name)(kernel="precomputed").fit(K, labels)
    reference = getattr(svm, name)(kernel="precomputed", tol=1e-8).fit(K, labels)
    method = "predict" if name == "SVR" else "decision_function"
    assert_close(getattr(fitted, method)(test_rows), getattr(reference, method)(test_rows))
    for attribute in {"intercept_", "offset_"} & vars(reference).keys():
        assert_close(getattr(fitted, attribute), getattr(reference, attribute))
    assert fitted.duality_gap_ == np.inf and fitted.fit_status_ == 1
    fitted.save(tmp_path / "model")
    assert (
        duality.load_model(tmp_path / "model").predict(test_rows) == fitted.predict(test_rows)
    ).all()


@pytest.mark.parametrize("digits", [0, 3])
def test_rounded_gram_matrix_gives_similar_model_without_proof(digits):
    K = 1000 * RBF(0.1)(X)
    with pytest.warns(ConvergenceWarning, match="indefinite"):
        fitted = SVC(kernel="precomputed", C=1e-3).fit(K.round(digits), y % 2)
    assert fitted.duality_gap_ == np.inf
    assert_close(
        fitted.decision_function(K), SVC(gamma=0.1).fit(X, y % 2).decision_function(X), 0.02
    )


@pytest.mark.parametrize("K", [np.tanh(X @ X.T), -RBF(0.5)(X), np.rint(RBF(0.5)(X))])
def test_other_indefinite_matrix_is_rejected(K):
    with pytest.raises(IndefiniteKernel):
        SVC(kernel="precomputed").fit(K, y)


def test_unproven_gap_warns():
    K = (X @ X.T).astype(np.float32)[:30, :30]
    with pytest.warns(ConvergenceWarning, match="could not prove"):
        fitted = SVC(kernel="precomputed", tol=1e-13).fit(K, y[:30] % 2)
    assert fitted.fit_status_ == 1 and fitted.duality_gap_ > 1e-13


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SVC(kernel="sigmoid"), "not positive semidefinite"),
        (SVC(kernel="gauss"), "kernel must be one of"),
        (SVC(kernel="precomputed"), "square"),
        (SVC(gamma="wide"), "'scale', 'auto'"),
        (SVC(C=-1), "C must be"),
        (SVC(tol=0), "tol must be"),
        (SVC(probability=True), "CalibratedClassifierCV"),
        (SVC(class_weight={2: 0}), "class 2 are zero"),
        (SVC(multi_class="ovr", decision_function_shape="ovo"), "needs multi_class"),
        (NuSVC(multi_class="joint"), "multi_class must be"),
        (NuSVC(kernel="linear", nu=0.01), "nu is too small"),
        (SVDD(kernel="precomputed"), "as a function"),
    ],
    ids=str,
)
def test_invalid_parameters_are_rejected(estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(X, y)


def test_oversized_problem_is_rejected_before_training():
    with pytest.raises(InputError, match="use one-vs-rest"):
        SVC(kernel="linear").fit(np.eye(1000, 1100), np.arange(1000))
    with pytest.raises(InputError, match="limit is 1,000"):
        SVC().fit(np.zeros((2002, 1)), np.arange(2002) // 2)
