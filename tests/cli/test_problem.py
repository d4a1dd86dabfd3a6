import numpy as np
import pytest

from duality.cli.options import DataOptions, KernelOptions, ModelOptions
from duality.cli.problem import load_problem
from formulations.arrays import to_dense

PETS_CSV = "a,b,kind\n0,100,cat\n2,300,dog\n"


def load_with_options(source, kernel=None, standardize=False, **model):
    kernel = KernelOptions(**kernel or {})
    return load_problem(source, DataOptions(), ModelOptions(**model), kernel, standardize)


def test_default_models():
    assert load_with_options("breast-cancer").build_model().name == "soft-margin"
    assert load_with_options("digits").build_model().name == "multiclass"


def test_data_is_rescaled_only_on_request(write_data_file):
    assert load_with_options(write_data_file(PETS_CSV)).build_model().X.tolist() == [
        [0, 100],
        [2, 300],
    ]
    problem = load_with_options(write_data_file(PETS_CSV), standardize=True)
    assert problem.build_model().X.tolist() == [[-1, -1], [1, 1]]
    assert "standardised" in repr(problem)


def test_default_gamma_is_printed(write_data_file):
    problem = load_with_options(write_data_file(PETS_CSV), {"kernel": "rbf"})
    assert problem.build_model().kernel.gamma == 0.5
    assert "gamma 0.5" in repr(problem)
    assert (
        load_with_options(write_data_file(PETS_CSV), {"kernel": "rbf", "sigma": 2})
        .build_model()
        .kernel.gamma
        == 1 / 8
    )


def test_class_weights(write_data_file):
    assert load_with_options(
        write_data_file(PETS_CSV), class_weight=["dog=3"]
    ).build_model().weights.tolist() == [1, 3]
    libsvm_path = write_data_file("1 1:1\n-1 1:2\n-1 1:3\n", "data")
    assert load_with_options(libsvm_path, class_weight=["+1=4"]).build_model().weights.tolist() == [
        4,
        1,
        1,
    ]
    assert load_with_options(
        libsvm_path, class_weight=["balanced"]
    ).build_model().weights.tolist() == [1.5, 0.75, 0.75]


def test_novelty_detection_uses_only_a_named_label_column(write_data_file):
    assert load_with_options(
        write_data_file("a,b\n1,2\n3,4\n"), model="svdd"
    ).build_model().X.shape == (2, 2)
    problem = load_with_options(write_data_file("a,label\n1,2\n3,4\n"), model="svdd")
    assert problem.build_model().X.shape == (2, 1)
    assert "does not use the label" in repr(problem)


@pytest.mark.parametrize(
    "text", ["2,1,a\n1,3,b\n", "1 1:2 2:1\n-1 1:1 2:3\n", "1 0:1 1:2 2:1\n-1 0:2 1:1 2:3\n"]
)
def test_precomputed_kernels(write_data_file, text):
    model = load_with_options(
        write_data_file(text, "gram"), {"kernel": "precomputed"}
    ).build_model()
    assert np.array_equal(to_dense(model.gram()), [[2, 1], [1, 3]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model perceptron", "no model 'perceptron'"),
        ("--nu 0.5", "--nu does not apply to --model soft-margin, which takes -C"),
        ("--model hard-margin -C 1", "-C does not apply"),
        ("--gamma 1", "--gamma does not apply to --kernel linear"),
        ("--kernel rbf --degree 2", "--degree does not apply"),
        ("--kernel rbf --gamma 1 --sigma 1", "either gamma or sigma"),
        ("--kernel precomputed --standardize", "--standardize does not apply"),
        ("-C 0", "C must"),
        ("-C nan", "C must"),
        ("--model nu-svc --nu 2", "nu must"),
        ("--model svr", "line 2, column 'kind': the label 'cat' is not a number"),
        ("--class-weight cow=2", "'cow', which is not a label"),
        ("--class-weight cat", "LABEL=WEIGHT"),
    ],
)
def test_invalid_options_report_their_cause(run_cli, write_data_file, options, message):
    result = run_cli("verify", write_data_file(PETS_CSV), *options.split())
    assert (result.status, result.stdout) == (2, "")
    assert message in result.stderr


def test_many_distinct_labels_require_model_option(run_cli):
    result = run_cli("verify", "diabetes")
    assert result.status == 2
    assert "--model svr" in result.stderr
