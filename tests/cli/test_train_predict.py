import csv
import math
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.datasets import load_iris

import duality
from duality.estimators import SVCCV
from duality.files import read_libsvm_model
from formulations import RBF, SoftMargin

PETS_CSV = "id,weight,height,kind\nA,4,25,cat\nB,5,20,cat\nC,30,60,dog\nD,20,70,dog\nE,0.5,8,=rat\n"


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "saved.model"


@pytest.fixture
def pets_model(run_cli, write_data_file, model_path):
    assert (
        run_cli(
            "train",
            write_data_file(PETS_CSV),
            model_path,
            "--ignore=id",
            "--standardize",
            "-C",
            100,
        ).status
        == 0
    )
    return model_path


@pytest.mark.parametrize("model_options", [[], ["--multi-class", "ovr"], ["--model", "nu-svc"]])
def test_model_file_stores_names_labels_and_scaling(
    run_cli, write_data_file, model_path, model_options
):
    options = "--ignore", "id", "--standardize", "--kernel", "rbf", "--gamma", 10, *model_options
    training = run_cli("train", write_data_file(PETS_CSV), model_path, *options)
    assert training.status == 0 and "Read 5 rows and 2 features" in training.text
    result = run_cli(
        "predict", model_path, write_data_file("Height;note;WEIGHT\n61;x;29,5\n24;y;4\n", "new.csv")
    )
    assert (
        result.stdout == '"prediction"\n"dog"\n"cat"\n'
        and "No column is the label" in result.stderr
    )


def test_labels_in_the_data_are_scored(run_cli, write_data_file, pets_model):
    data = write_data_file(PETS_CSV.replace("70,dog", "70,wolf"))
    report = run_cli("predict", pets_model, data, "--json").json
    assert report["accuracy"] == 0.8 and report["prediction"][3:] == ["dog", "=rat"]
    assert "does not know: 'wolf'" in run_cli("predict", pets_model, data).stderr


def test_output_file_escapes_formulas_and_has_consistent_scores(
    run_cli, write_data_file, pets_model, tmp_path
):
    result = run_cli(
        "predict", pets_model, write_data_file(PETS_CSV), "--scores", "-o", tmp_path / "out.csv"
    )
    assert "Accuracy: 100.00%" in result.stdout
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["prediction", "score =rat", "score cat", "score dog"]
    assert rows[4][0] == "'=rat" and float(rows[4][1]) > max(map(float, rows[4][2:]))


def test_regression_and_novelty(run_cli, write_data_file, model_path):
    data = write_data_file("x,y\n0,1\n1,3\n2,5\n")
    run_cli("train", data, model_path, "--model", "svr", "--epsilon", 0, "-C", 100)
    report = run_cli(
        "predict", model_path, write_data_file("y,x\n20,10\n", "new.csv"), "--json"
    ).json
    assert report["prediction"] == pytest.approx([21]) and report["rmse"] == pytest.approx(1, 1e-4)
    run_cli("train", data, model_path, "--model", "svdd")
    report = run_cli(
        "predict", model_path, write_data_file("x,y\n2,5\n2,5.1\n", "new.csv"), "--json"
    ).json
    assert report["prediction"] == [1, -1] and report["outliers"] == 1


@pytest.mark.parametrize("scaling", [[], ["--standardize"]])
def test_libsvm_file_may_have_fewer_or_more_features(run_cli, write_data_file, model_path, scaling):
    data = write_data_file("-1 1:-1 2:0\n1 1:1 2:0\n", "train")
    for kernel, narrow_score, wide_score in [("linear", 1, 1), ("rbf", 1, math.exp(-0.5 * 4))]:
        run_cli("train", data, model_path, "--kernel", kernel, "-C", 100, *scaling)
        for text, expected in [("1 1:1\n", narrow_score), ("1 1:1 5:2\n", wide_score)]:
            report = run_cli(
                "predict", model_path, write_data_file(text, "test"), "--scores", "--json"
            ).json
            assert report["score"] == pytest.approx([expected], 1e-5)


def test_gram_matrix_in_libsvm_format(run_cli, write_data_file, model_path):
    data = write_data_file("-1 0:1 1:1 2:-1\n1 0:2 1:-1 2:1\n", "train")
    run_cli("train", data, model_path, "--kernel", "precomputed", "-C", 100)
    report = run_cli(
        "predict", model_path, write_data_file("1 0:1 1:-3 2:3\n", "test"), "--scores", "--json"
    ).json
    assert report["score"] == pytest.approx([3], 1e-5)
    assert run_cli("predict", model_path, write_data_file("1 0:1 1:-3 3:3\n", "test")).status == 2


def test_weight_is_equivalent_to_repeated_rows(run_cli, write_data_file, model_path):
    weighted = write_data_file("x,y,w\n0,a,3\n1,b,1\n2,a,0\n3,b,2\n")
    repeated = write_data_file("x,y\n0,a\n0,a\n0,a\n1,b\n3,b\n3,b\n", "repeated.csv")
    expected = run_cli("train", repeated, model_path, "--json").json["values"]
    report = run_cli("train", weighted, model_path, "--weight", "w", "--json").json
    assert report["values"] == pytest.approx(expected) and report["input"]["label"] == "y"
    test_data = write_data_file("x,y,w\n0,a,3\n9,a,1\n", "test.csv")
    assert (
        run_cli("predict", model_path, test_data, "--weight", "w", "--json").json["accuracy"]
        == 0.75
    )
    result = run_cli(
        "train", write_data_file("x,y,w\n0,a,3\n1,b,-1\n"), model_path, "--weight", "w"
    )
    assert result.status == 2 and "line 3, column 'w'" in result.stderr


def test_model_saved_from_python_normalises_labels_and_rejects_extra_columns(
    run_cli, write_data_file, model_path
):
    solution = duality.solve(SoftMargin([0, 1], ["e\u0301", "z "], kernel=RBF(1)))
    duality.Predictor([solution.function]).save(model_path)
    assert (
        run_cli("predict", model_path, write_data_file("x,y\n0,\u00e9\n1,z\n"), "--json").json[
            "accuracy"
        ]
        == 1
    )
    assert run_cli("predict", model_path, write_data_file("x,y,z\n0,1,2\n1,1,2\n")).status == 2


def test_libsvm_export(run_cli, write_data_file, model_path):
    assert (
        run_cli(
            "train", write_data_file("x,y\n1,3\n3,8\n"), model_path, "--libsvm", "-C", 10
        ).status
        == 0
    )
    exported = read_libsvm_model(model_path)
    assert exported.labels == (8, 3) and exported.rho == pytest.approx([2], 1e-5)
    assert "svm-predict" in run_cli("predict", model_path, "iris").stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "column 'id'"),
        (["--ignore=id", "--libsvm"], "whole numbers"),
        (["--ignore=id", "--tol=0"], "tol must be"),
        (["--ignore=id", "--model=multiclass", "--multi-class=ovo"], "two-class model"),
        (["--ignore=id", "--ignore=kind", "--label=weight", "--multi-class=ovo"], "SVR"),
        (["--ignore=id", "--weight=kind", "--label=kind"], "also given"),
    ],
)
def test_failed_training_preserves_existing_model(
    run_cli, write_data_file, pets_model, options, cause
):
    original_bytes = pets_model.read_bytes()
    result = run_cli("train", write_data_file(PETS_CSV), pets_model, *options)
    assert (
        result.status == 2 and cause in result.stderr and pets_model.read_bytes() == original_bytes
    )


def test_interrupted_save_preserves_existing_model(
    run_cli, write_data_file, pets_model, monkeypatch
):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    original_bytes = pets_model.read_bytes()
    monkeypatch.setattr("os.fsync", raise_interrupt)
    assert run_cli("train", write_data_file(PETS_CSV), pets_model, "--ignore=id").status == 130
    assert pets_model.read_bytes() == original_bytes and len(list(pets_model.parent.iterdir())) == 2


def test_no_input_is_overwritten(run_cli, write_data_file, pets_model):
    data, other = write_data_file(PETS_CSV), write_data_file(PETS_CSV, "other.csv")
    original_bytes = pets_model.read_bytes()
    for arguments in [
        ("train", data, data, "--ignore=id"),
        ("train", data, other, "--ignore=id"),
        ("predict", pets_model, data, "-o", data),
        ("predict", pets_model, data, "-o", pets_model),
        ("predict", data, pets_model),
    ]:
        assert run_cli(*arguments).status == 2
    assert Path(data).read_text() == Path(other).read_text() == PETS_CSV
    assert pets_model.read_bytes() == original_bytes


def test_predict_imports_no_solver(write_data_file, pets_model):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "duality",
        "predict",
        pets_model,
        write_data_file(PETS_CSV),
    ]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    slow_modules = "sklearn", "cvxpy", "duality.solvers"
    assert "numpy" in log and not any(name in log for name in slow_modules)


def test_search_saves_the_model_that_svccv_selects(run_cli, model_path):
    options = "--kernel=rbf", "--Cs=0.01,10", "--gammas=1e-5,0.1", "--cv=3"
    result = run_cli("train", "iris", model_path, *options)
    X, y = load_iris(return_X_y=True)
    expected = SVCCV(Cs=[0.01, 10], gammas=[1e-5, 0.1], cv=3).fit(X, y)
    assert f"{expected.best_score_:.4f} *" in result.stdout
    model = duality.load_model(model_path)
    assert {name: model.about[name] for name in ("C", "gamma")} == expected.best_params_
    assert model.decision_function(X) == pytest.approx(expected.decision_function(X))


def test_search_with_the_linear_kernel_chooses_only_C(run_cli, model_path):
    report = run_cli("train", "iris", model_path, "--Cs=1e-4,1", "--json").json
    assert report["search"]["best_params"] == {"C": 1}


def test_search_takes_two_fractional_labels_and_their_weights(run_cli, write_data_file, model_path):
    path = write_data_file("x,y\n" + "".join(f"{x},{0.5 + (x > 3)}\n" for x in range(12)))
    options = "--cv=2", "--Cs=1e-6", "--json"
    report = run_cli("train", path, model_path, *options, "--class-weight=0.5=100").json
    assert report["search"]["best_score"] == pytest.approx(1 / 3)  # it predicts only 0.5


@pytest.mark.parametrize(
    ("labels", "option", "message"),
    [
        ([0.1, 0.2, 0.3, 0.4], "--cv=2", "SVR for regression"),
        (["a", "a", "b", "c"], "--cv=2", "instead of a search"),
        (["a", "a", "b", "c"], "--libsvm", "labels are whole numbers"),
    ],
)
def test_search_names_unsuitable_labels(
    run_cli, write_data_file, model_path, labels, option, message
):
    path = write_data_file("x,y\n" + "".join(f"{x},{y}\n" for x, y in enumerate(labels)))
    result = run_cli("train", path, model_path, "--Cs=1", option)
    assert result.status == 2 and message in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--Cs=1,x"], "--Cs takes positive numbers"),
        (["--cv=3", "-C", "1"], "a search chooses -C"),
        (["--gammas=1"], "does not apply to --kernel linear"),
        (["--cv=51"], "51 folds are too many"),
        (["--cv=3", "--model=nu-svc"], "a search takes --model"),
        (["--cv=3", "--intercept=none"], "--intercept cannot be combined"),
    ],
)
def test_invalid_search_is_refused(run_cli, model_path, options, message):
    result = run_cli("train", "iris", model_path, *options)
    assert result.status == 2 and message in " ".join(result.stderr.split())
