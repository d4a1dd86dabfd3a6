"""Data whose feature indices are much larger than the number of features that occur."""

import json
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import duality
from duality.estimators import SVC
from duality.files import read_libsvm_model
from formulations import RBF, InputError

TRAIN = "1 1:1 {b}:2\n2 {a}:1\n3 1:-1 {a}:2 {b}:1\n1 {b}:3\n"
# Feature 2 and the one past the last never occur in training.
TEST = "1 1:1 2:1 {b}:1\n2 {a}:1 {c}:2\n3 {a}:2\n"
SMALL_INDICES, LARGE_INDICES = (
    {"a": 3, "b": 4, "c": 5},
    {"a": 70_000, "b": 40_000_000, "c": 45_000_000},
)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--standardize",
        "--multi-class ovo",
        "--kernel rbf --gamma 0.3 --multi-class ovo",
        "--model svdd",
        "--model svr --kernel polynomial",
    ],
)
def test_scores_do_not_depend_on_feature_indices(run_cli, write_data_file, tmp_path, options):
    def compute_scores(indices):
        model = tmp_path / "model"
        train_data = write_data_file(TRAIN.format(**indices), "train")
        assert run_cli("train", train_data, model, *options.split()).status == 0
        test_data = write_data_file(TEST.format(**indices), "test")
        report = run_cli("predict", model, test_data, "--scores", "--json").json
        return np.array([report[key] for key in report if key.startswith("score")])

    expected = compute_scores(SMALL_INDICES)
    tracemalloc.start()
    try:
        assert compute_scores(LARGE_INDICES) == pytest.approx(expected, abs=1e-6) and expected.any()
        assert (
            tracemalloc.get_traced_memory()[1] < LARGE_INDICES["b"]
        )  # less than a byte per feature
    finally:
        tracemalloc.stop()


def test_verify_reports_occurring_features(run_cli, write_data_file):
    narrow, wide = (
        run_cli("verify", write_data_file(TRAIN.format(**indices), "train"), "--json").json
        for indices in (SMALL_INDICES, LARGE_INDICES)
    )
    assert wide["verdict"] == "pass" and wide["value"] == pytest.approx(narrow["value"])
    assert wide["input"]["features"] == LARGE_INDICES["b"]
    assert wide["input"]["occurring"] == [0, LARGE_INDICES["a"] - 1, LARGE_INDICES["b"] - 1]


def test_export_restores_feature_indices(run_cli, write_data_file, tmp_path):
    run_cli(
        "train",
        write_data_file(TRAIN.format(**LARGE_INDICES), "train"),
        tmp_path / "m",
        "--kernel",
        "rbf",
        "--libsvm",
    )
    assert set(read_libsvm_model(tmp_path / "m").vectors.indices) == {0, 69_999, 39_999_999}


def scatter_columns(X, columns, width=10**7):
    X = sparse.csr_array(X)
    return sparse.csr_array((X.data, np.array(columns)[X.indices], X.indptr), (X.shape[0], width))


def test_estimator_and_model_file_on_wide_data(tmp_path):
    X, columns = np.random.default_rng(0).normal(size=(30, 3)), [5, 77, 9_000_000]
    y, wide_X = X.sum(axis=1) > 0, scatter_columns(X, columns)
    narrow, wide = SVC(kernel="linear").fit(X, y), SVC(kernel="linear").fit(wide_X, y)
    assert wide.coef_.shape == (1, 10**7) and wide.coef_.indices.tolist() == columns
    assert wide.coef_.data == pytest.approx(narrow.coef_[0])
    wide.save(path := tmp_path / "model")
    model = duality.load_model(path)
    assert model.decision_function(wide_X) == pytest.approx(narrow.decision_function(X))
    with pytest.raises(InputError, match="3 columns"):
        model.predict(X)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"occurring": [77, 5, 6]}))
    with pytest.raises(InputError, match="out of order"):
        duality.load_model(path)


def test_kernel_values_on_wide_rows():
    X = np.random.default_rng(0).normal(size=(9, 3)) * (np.arange(27).reshape(9, 3) % 4 > 0)
    assert RBF(0.2)(scatter_columns(X, [1, 500, 8_000_000])) == pytest.approx(RBF(0.2)(X))
