"""Saving, loading and exporting."""

import json
import shutil
import subprocess
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, make_blobs

import duality
import formulations
from duality.estimators import SVC, SVDD, SVR, NuSVC, NuSVR, OneClassSVM
from formulations import RBF, InputError, Linear, Polynomial

VERSION_1 = Path(__file__).with_name("version-1.model")
X, y = make_blobs(80, 3, centers=4, cluster_std=3, random_state=1)
X[:, 0] += 100  # so that the origin is nonzero
X, y = X / 4, np.array([7, -2, 0, 3])[y]
X_TEST = np.random.default_rng(0).normal(X.mean(axis=0), X.std(axis=0), size=(100, 3))
TARGET = np.sin(X[:, 0]) + X[:, 1]

EXPORTABLE = [
    *(
        (SVC(kernel=kernel, multi_class=multi_class, gamma=0.3), y)
        for multi_class in ("ovo", "ovr", "joint")
        for kernel in ("rbf", "linear", "precomputed")
    ),
    (SVC(kernel="poly", degree=2, coef0=1, gamma=0.01), y % 2),
    (SVC(kernel="linear"), y % 2),
    (NuSVC(gamma=0.3), y % 2),
    (SVR(kernel="linear"), TARGET),
    (SVR(epsilon=100), TARGET),
    (NuSVR(gamma=0.3), TARGET),
    (OneClassSVM(gamma=0.3), None),
    (SVDD(gamma=0.3), None),
]
SAVE_ONLY = [
    (SVC(kernel=RBF(sigma=3) + Fraction(1, 300) * Linear() * Polynomial(1) + np.float32(2)), y),
    (SVC(), np.array(["猫", "=1", 'a"\n', "NA"])[y % 4]),
    (SVC(), y > 0),
    (SVDD(kernel="linear"), None),
]


def build_inputs(estimator):
    return (RBF(0.3)(X), RBF(0.3)(X_TEST, X)) if estimator.kernel == "precomputed" else (X, X_TEST)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.model"


@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(("estimator", "labels"), EXPORTABLE + SAVE_ONLY)
def test_loaded_model_predicts_identical_bits(estimator, labels, container, path):
    rows, test_rows = map(container, build_inputs(estimator))
    estimator.fit(rows, labels).save(path)
    loaded, written = duality.load_model(path), path.read_bytes()
    method = getattr(estimator, "decision_function", estimator.predict)
    assert loaded.decision_function(test_rows).tobytes() == method(test_rows).tobytes()
    assert loaded.predict(test_rows).tolist() == estimator.predict(test_rows).tolist()
    loaded.save(path)
    assert path.read_bytes() == written


def test_multiprecision_model_round_trips(path):
    rows = [[1e8], [1e8 + 1], [1e8 + 2]]
    fitted = SVC(kernel=Polynomial(2), C=100).fit(rows, [0, 1, 2])
    assert any(function.bits > 53 for function in fitted.predictor_.functions)
    fitted.save(path)
    loaded = duality.load_model(path)
    assert loaded.predict(rows).tolist() == [0, 1, 2]
    assert (loaded.decision_function(rows) == fitted.decision_function(rows)).all()
    with pytest.raises(InputError, match="more digits"):
        loaded.export_libsvm(path)


def test_solution_function_can_be_saved(path):
    solution = duality.solve(formulations.OneClass(X, nu=0.2, kernel=RBF(0.3)))
    duality.Predictor([solution.function]).save(path)
    assert (duality.load_model(path).predict(X) == solution.predict(X)).all()


def test_wide_linear_model_is_stored_without_zeros(path):
    rows = sparse.csr_array(([1.0, 1.0], [0, 999_999], [0, 1, 2]))
    SVC(kernel="linear").fit(rows, [0, 1]).save(path)
    assert path.stat().st_size < 1000 and duality.load_model(path).predict(rows).tolist() == [0, 1]


def test_data_frame_columns_are_matched_by_name(path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    fitted = SVC().fit(frame, y)
    fitted.save(path)
    loaded = duality.load_model(path)
    assert (loaded.predict(frame[["c", "a", "b"]]) == fitted.predict(frame)).all()
    with pytest.raises(InputError, match="missing: 'b'"):
        loaded.predict(frame[["c", "a"]])


@pytest.mark.parametrize("kernel", [np.inner, RBF(1) + np.inner])
def test_user_defined_kernel_is_rejected_and_old_file_preserved(kernel, path):
    path.write_text("old")
    with pytest.raises(InputError, match="user-defined kernel"):
        SVC(kernel=kernel).fit(X[:20], y[:20] % 2).save(path)
    assert path.read_text() == "old"


def test_version_1_file_predicts_closed_form():
    """`duality train` wrote it, with --standardize --kernel rbf --gamma 0.5 -C 100 --multi-class
    ovo, for one row per class. Each pair's value is then (k(x, a) − k(x, b))/(1 − k(a, b)).
    """
    rows, test_rows = np.array([[4.0, 25], [30, 60], [0.5, 8]]), np.array([[5.0, 20], [20, 70]])
    model = duality.load_model(VERSION_1)
    K = np.exp(
        -0.5 * (((np.vstack([rows, test_rows])[:, None] - rows) / rows.std(axis=0)) ** 2).sum(2)
    )
    expected = [(K[3:, i] - K[3:, j]) / (1 - K[i, j]) for i, j in [(0, 1), (0, 2), (1, 2)]]
    assert pytest.approx(np.array(expected)) == model.decision_function(test_rows, pairs=True).T
    assert model.predict(test_rows).tolist() == ["cat", "dog"]
    assert model.layout.columns == ("weight", "height") and model.layout.label == "kind"


def test_every_truncation_is_rejected(path):
    content = VERSION_1.read_bytes().rstrip()
    for size in range(0, len(content), 7):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match="truncated" if size > 30 else "empty|not a model"):
            duality.load_model(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3, "functions": None}, "version 3.*Upgrade"),
        ({"features": 10**12}, "features is out of range"),
        ({"features": 3}, "shape"),
        ({"classes": ["cat", "dog"]}, "do not match"),
        ({"columns": [[0, 1], [0, 2], [1, 10**9]]}, "do not match"),
        ({"kernel": {"name": "eval"}}, "kernel is unknown"),
        ({"scaling": {"mean": [0], "scale": [1]}}, "scaling does not match"),
    ],
)
def test_inconsistent_file_is_rejected(change, message, path):
    path.write_text(json.dumps(json.loads(VERSION_1.read_text()) | change))
    with pytest.raises(InputError, match=message):
        duality.load_model(path)


def iterate_json_entries(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iterate_json_entries(node[key])


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    path, texts = tmp_path_factory.mktemp("models") / "model", [VERSION_1.read_text()]
    for estimator in (SVR(), SVC(kernel="linear"), SVDD(kernel=RBF(1) + 1)):
        estimator.fit(sparse.csr_array(X[:3, :2]), [0, 1, 2]).save(path)
        texts.append(path.read_text())
    return path, texts


REPLACEMENT_VALUES = [None, True, -1, 0, 1, 2, 54, 10**9, 10**30, 0.5, np.nan]
REPLACEMENT_VALUES += ["", "x", "0x1/0x0", [], [[]], [1], {}]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.integers(0, 3), st.integers(0, 10**4), st.sampled_from(["delete", *REPLACEMENT_VALUES]))
def test_corrupt_file_is_rejected_or_usable(samples, sample_index, entry_index, value):
    path, texts = samples
    record = json.loads(texts[sample_index])
    node, key = (entries := list(iterate_json_entries(record)))[entry_index % len(entries)]
    node[key] = value
    if value == "delete":
        del node[key]
    path.write_text(json.dumps(record))
    try:
        predictions = duality.load_model(path).predict(np.ones((4, 2)))
    except InputError as error:
        assert len(str(error)) < 500
    else:
        assert predictions.shape == (4,)


@pytest.mark.skipif(not shutil.which("svm-predict"), reason="needs LIBSVM's svm-predict")
@pytest.mark.parametrize(("estimator", "labels"), EXPORTABLE)
def test_export_matches_svm_predict(estimator, labels, path):
    rows, test_rows = build_inputs(estimator)
    estimator.fit(rows, labels).export_libsvm(path)
    expected, data_path, output_path = (
        estimator.predict(test_rows),
        path.with_name("data"),
        path.with_name("output"),
    )
    if getattr(estimator, "multi_class", "") == "ovo" and len(estimator.classes_) > 2:
        # LIBSVM gives tied votes to the first class.
        expected = estimator.classes_[estimator.decision_function(test_rows).round().argmax(axis=1)]
    if is_precomputed := estimator.kernel == "precomputed":
        test_rows = np.column_stack([np.ones(len(test_rows)), test_rows])
    dump_svmlight_file(
        test_rows, np.zeros(len(test_rows)), str(data_path), zero_based=is_precomputed
    )
    subprocess.run(["svm-predict", "-q", data_path, path, output_path], check=True)
    assert np.loadtxt(output_path) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("estimator", "labels", "message"),
    [
        (*SAVE_ONLY[0], "only the kernels"),
        (*SAVE_ONLY[1], "whole numbers"),
        (*SAVE_ONLY[3], "no SVDD"),
    ],
)
def test_unexportable_model_is_rejected(estimator, labels, message, path):
    with pytest.raises(InputError, match=message):
        estimator.fit(X, labels).export_libsvm(path)
    assert not path.exists()


def test_version_2_fixture_holds_linear_support_vectors():
    """The hard margin between each two of e₁, e₂ and e₃ is the difference of two features."""
    model = duality.load_model(VERSION_1.with_name("version-2.model"))
    assert model.decision_function([[5, 3, 2, 0, 7]], pairs=True) == pytest.approx(
        np.array([[2, 3, 1]])
    )
