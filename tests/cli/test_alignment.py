"""Prediction i is computed from the features of record i, and from no other column."""

import json

import numpy as np
import pandas as pd
import pytest

import duality
from duality.estimators import SVC, SVR, OneClassSVM
from duality.files import read_data
from formulations import InputError

X = np.random.default_rng(0).normal(size=(24, 2)).round(2)
CLASSES, TARGETS = (X[:, 0] > X[:, 1]).astype(int), X @ [3, -1]
FRAME = pd.DataFrame(X, columns=["a", "b"])
SHUFFLED = FRAME.set_axis(np.random.default_rng(1).permutation(1000)[:24])


def format_csv(*columns):
    return pd.DataFrame(dict(enumerate(columns))).to_csv(index=False, header=False)


@pytest.fixture(params=["svc", "svr", "one-class", "headerless table", "libsvm"])
def model_path(request, run_cli, write_data_file, tmp_path):
    """The path of a model with two features and no column names."""
    path = tmp_path / "saved.model"
    if request.param == "headerless table":
        run_cli(
            "train", write_data_file(format_csv(*X.T, TARGETS), "train.csv"), path, "--model=svr"
        )
    elif request.param == "libsvm":
        lines = (f"{y} 1:{a} 2:{b}\n" for y, (a, b) in zip(CLASSES, X, strict=True))
        run_cli("train", write_data_file("".join(lines), "train"), path)
    else:
        estimator = {"svc": SVC(), "svr": SVR(), "one-class": OneClassSVM()}[request.param]
        estimator.fit(X, TARGETS if request.param == "svr" else CLASSES).save(path)
    return path


CSV_WITH_INDEX = {
    "pandas": FRAME.to_csv(),
    "pandas, one row": FRAME[:1].to_csv(),
    "pandas, saved twice": FRAME.to_csv(index_label="Unnamed: 0"),
    "reset_index": FRAME.reset_index().to_csv(index=False),
    "R write.csv": '""' + FRAME.set_axis(range(1, 25)).to_csv(),
    "R, saved twice": FRAME.to_csv(index_label="X"),
    "readr": FRAME.to_csv(index_label="...1"),
    "id": SHUFFLED[:2].to_csv(index_label="CustomerID"),
    "no header": FRAME.to_csv(header=False),
    "no header, shuffled": SHUFFLED.to_csv(header=False),
}
ROW_COUNTS = {"pandas, one row": 1, "id": 2}


def test_index_column_is_rejected_unless_ignored(run_cli, write_data_file, model_path):
    expected = duality.load_model(model_path).predict(X).tolist()
    for variant, content in CSV_WITH_INDEX.items():
        result = run_cli("predict", model_path, write_data_file(content))
        assert result.status == 2 and "--ignore 1" in result.stderr, variant
        actual = run_cli(
            "predict", model_path, write_data_file(content), "--ignore=1", "--json"
        ).json["prediction"]
        assert actual == pytest.approx(expected[: ROW_COUNTS.get(variant, len(X))]), variant


def test_non_feature_columns_are_not_used_as_features(run_cli, write_data_file, model_path):
    r_table = FRAME.to_csv(index_label=False)
    for content, options in [
        (FRAME[["a"]].to_csv(), []),
        (FRAME[["a"]].to_csv(), ["--header"]),
        (FRAME[["a"]].assign(label=CLASSES).to_csv(index=False), []),
        (FRAME[["a"]].to_csv(index_label="id"), []),
        (FRAME.to_csv(index_label="id").replace("\n1,", "\n0,"), []),
        (pd.DataFrame(X).to_csv(index=False), []),
        (pd.DataFrame(X).to_csv(), ["--ignore=1"]),
        (r_table, []),
        (r_table, ["--header", "--ignore=1"]),
    ]:
        assert run_cli("predict", model_path, write_data_file(content), *options).status == 2, (
            content[:30]
        )


@pytest.mark.parametrize(
    ("estimator", "y"),
    [(SVC(), CLASSES), (SVR(kernel="linear"), TARGETS), (OneClassSVM(), CLASSES)],
)
def test_unnamed_label_must_be_last_or_specified(run_cli, write_data_file, tmp_path, estimator, y):
    estimator.fit(X, y).save(model_path := tmp_path / "saved.model")
    expected = pytest.approx(estimator.predict(X).tolist())
    assert (
        run_cli("predict", model_path, write_data_file(format_csv(*X.T, y)), "--json").json[
            "prediction"
        ]
        == expected
    )
    label_first = write_data_file(format_csv(y, *X.T))
    result = run_cli("predict", model_path, label_first)
    assert result.status == 2 and "--label" in result.stderr
    assert (
        run_cli("predict", model_path, label_first, "--label=1", "--json").json["prediction"]
        == expected
    )


def test_consecutive_integer_feature_is_not_treated_as_index(run_cli, write_data_file, tmp_path):
    data, model_path = write_data_file("0,1\n1,3\n2,5\n3,7\n"), tmp_path / "saved.model"
    run_cli("train", data, model_path, "--model=svr", "--epsilon=0", "-C", 100)
    assert run_cli("predict", model_path, data, "--json").json["prediction"] == pytest.approx(
        [1, 3, 5, 7]
    )


def test_model_trained_on_index_column_matches_by_name(run_cli, write_data_file, tmp_path):
    model_path = tmp_path / "saved.model"
    frame = FRAME.rename_axis("Unnamed: 0").reset_index()
    expected = (estimator := SVC().fit(frame, CLASSES)).predict(frame).tolist()
    estimator.save(model_path)
    record = json.loads(model_path.read_text())
    del record["layout"]["starts_with_identifiers"]
    model_path.write_text(json.dumps(record))
    result = run_cli("predict", model_path, write_data_file(frame.to_csv()), "--json")
    assert result.json["prediction"] == expected


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "id", "index", "row_id"])
def test_training_rejects_index_column(run_cli, write_data_file, tmp_path, name):
    data = write_data_file(FRAME.assign(y=CLASSES).to_csv(index_label=name))
    SVC().fit(X, CLASSES).export_libsvm(exported := tmp_path / "exported.model")
    for arguments in [
        ("train", data, tmp_path / "out"),
        ("verify", data),
        ("audit", data, exported),
    ]:
        result = run_cli(*arguments)
        assert result.status == 2 and "--ignore 1" in result.stderr
    assert read_data(data, ignore=["1"]).X.tolist() == X.tolist()


def test_dataset_with_different_column_order_is_rejected(write_data_file):
    model_path = SVC().fit(FRAME, CLASSES).predictor_
    data = write_data_file(FRAME[["b", "a"]].to_csv(index=False))
    with pytest.raises(InputError, match=r"like=model\.layout"):
        model_path.predict(read_data(data, labels="optional"))
    dataset = read_data(data, like=model_path.layout, labels="optional")
    assert model_path.predict(dataset).tolist() == model_path.predict(X).tolist()


@pytest.mark.parametrize("name", ["", "Id", "sample"])
def test_kept_row_counter_is_a_feature_of_the_model(run_cli, write_data_file, tmp_path, name):
    is_late = np.arange(len(X)) >= 12
    data = write_data_file(FRAME.assign(y=is_late).to_csv(index_label=name))
    assert run_cli("train", data, tmp_path / "out", "--keep=1", "-C", 100).status == 0
    assert duality.load_model(tmp_path / "out").features == 3
    assert run_cli("predict", tmp_path / "out", data, "--json").json["accuracy"] == 1


@pytest.mark.parametrize("classes", [[False, True], ["False", "True"], [0, 1], [0.0, 1.0]])
@pytest.mark.parametrize("spellings", [["FALSE", "TRUE"], ["false", "true"], ["0", "1"]])
def test_boolean_labels_are_scored_in_any_spelling(
    run_cli, write_data_file, tmp_path, classes, spellings
):
    SVC(kernel="linear", C=1e4).fit(FRAME, np.take(classes, CLASSES)).save(tmp_path / "out")
    for labels, expected in [(CLASSES, 1), (1 - CLASSES, 0)]:
        data = write_data_file(FRAME.assign(y=np.take(spellings, labels)).to_csv(index=False))
        result = run_cli("predict", tmp_path / "out", data, "--label=y", "--json")
        assert result.json["accuracy"] == expected
