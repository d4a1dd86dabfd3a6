"""`audit` on LIBSVM model files."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.svm import SVC

import duality
from duality.files import read_libsvm_model
from formulations import InputError

RNG = np.random.default_rng(1)
# Twelve digits, of which a model file stores eight. The last ten rows repeat the first ten.
X = np.tile(RNG.normal(size=(70, 3)).round(12) + 0.5, (2, 1))[:80]
TARGET = (X @ [1, -2, 0.5] + RNG.normal(size=80)).round(6)
MULTICLASS = np.digitize(TARGET, [-1.5, 1]) * 3 - 2
BINARY = np.where(TARGET > 0, 0, 5)
MODEL_TEMPLATE = "svm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho {}\nlabel -1 1\n"
MODEL_TEMPLATE += "nr_sv 1 1\nSV\n0.5 1:1\n-0.5 1:3\n"


@pytest.fixture
def train_libsvm(tmp_path):
    if not shutil.which("svm-train"):
        pytest.skip("svm-train is not on PATH")

    def run_svm_train(flags, y, X=X, zero_based=False):
        data, model = tmp_path / "data", tmp_path / "model"
        dump_svmlight_file(X, y, str(data), zero_based=zero_based)
        subprocess.run(["svm-train", "-q", *flags.split(), data, model], check=True)
        return data, model

    return run_svm_train


def test_minimal_model_file_gives_each_exit_status(run_cli, tmp_path):
    """x = (1, 3, 5) with y = (−, +, +) has w = 1, b = −2 and p* = ½. The first label is f > 0."""
    data, model = tmp_path / "data.csv", tmp_path / "model"
    data.write_text("x,label\n1,-1\n3,1\n5,1\n")
    model.write_text(MODEL_TEMPLATE.format(-2))
    run = run_cli("audit", data, model, "-C", 10, "--json")
    assert run.status == 0 and run.json["lower"] == pytest.approx(0.5) == run.json["upper"]
    model.write_text(MODEL_TEMPLATE.format(-2.5))
    run = run_cli("audit", data, model, "-C", 10)
    assert run.status == 1 and "α is right, b is not" in run.text
    run = run_cli("audit", "iris", model)
    assert run.status == 2 and "not the data" in run.stderr and not run.stdout


@pytest.mark.parametrize("kernel", ["-t 0", "-t 1 -d 2 -r 1", "-t 2 -g 0.4"])
@pytest.mark.parametrize(
    ("flags", "y", "parameters"),
    [
        ("-s 0 -c 3", BINARY, {"C": 3}),
        ("-s 0 -c 0.5", MULTICLASS, {"C": 0.5}),
        ("-s 1 -n 0.45", MULTICLASS, {"nu": 0.45}),
        ("-s 2 -n 0.3", BINARY, {"nu": 0.3}),
        ("-s 3 -c 2 -p 0.4", TARGET, {"C": 2, "epsilon": 0.4}),
        ("-s 4 -c 2 -n 0.3", TARGET, {"C": 2, "nu": 0.3}),
    ],
)
def test_all_svm_types_pass_with_inferred_parameters(train_libsvm, kernel, flags, y, parameters):
    _, model = train_libsvm(f"{flags} {kernel} -e 1e-5", y)
    for options in ({}, parameters):
        result = duality.audit(model, X, y, **options)
        assert result.ok, result
        for name, value in parameters.items():
            assert getattr(result.worst.model, name) == pytest.approx(value, rel=1e-3)


@pytest.mark.parametrize(
    ("svm_type", "y"), [(0, MULTICLASS), (1, BINARY), (2, BINARY), (3, TARGET), (4, TARGET)]
)
def test_loose_solver_tolerance_fails(train_libsvm, svm_type, y):
    result = duality.audit(train_libsvm(f"-s {svm_type} -e 0.9", y)[1], X, y)
    # Only in the first model did the last step leave both of its multipliers free.
    claim = "cause not identified" if svm_type else "stopped early"
    assert result.verdict == "fail" and result.diagnosis[0].startswith(claim)


def test_class_weights_are_inferred_and_wrong_C_fails(train_libsvm, run_cli):
    data, model = train_libsvm("-c 0.5 -w5 4", BINARY)
    assert duality.audit(model, X, BINARY).worst.model.class_weight == {5: 4}
    assert run_cli("audit", data, model, "-C", 0.5, "--class-weight", "5=4").status == 0
    assert run_cli("audit", data, model, "-C", 2).status == 1


def test_precomputed_kernel_and_zero_based_features_pass(train_libsvm, run_cli):
    gram = np.column_stack([np.arange(1, 81), X @ X.T])
    assert run_cli("audit", *train_libsvm("-t 4", MULTICLASS, gram, zero_based=True)).status == 0
    assert run_cli("audit", *train_libsvm("-t 2", MULTICLASS, zero_based=True)).status == 0


def test_unsupported_problem_or_different_data_raises_input_error(train_libsvm):
    with pytest.raises(InputError, match="sigmoid"):
        duality.audit(train_libsvm("-t 3", BINARY)[1], X, BINARY)
    stored = read_libsvm_model(train_libsvm("", BINARY)[1])
    extended = np.vstack([X, X[:5] + 0.1]), np.append(BINARY, 5 - BINARY[:5])
    for data in ((X + 1e-3, BINARY), (X, 5 - BINARY), (X, MULTICLASS), extended):
        with pytest.raises(InputError, match="not the data"):
            duality.audit(stored, *data)
    with pytest.raises(InputError, match="nu does not apply"):
        duality.audit(stored, X, BINARY, nu=0.5)
    assert not duality.audit(replace(stored, coef=0.7 * stored.coef), X, BINARY).ok
    regression = train_libsvm("-s 3", TARGET)[1]
    for y in (TARGET[::-1], 10 * TARGET):
        with pytest.raises(InputError, match="not the data"):
            duality.audit(regression, X, y)


@pytest.mark.parametrize(
    ("flags", "y"), [("-c 4", BINARY), ("-c 4", MULTICLASS), ("-s 3 -c 20", TARGET)]
)
def test_large_rounding_error_of_stored_vectors_is_undecided(train_libsvm, flags, y):
    """The coefficients are optimal for X, but svm-predict has only eight digits of each row."""
    assert duality.audit(train_libsvm(f"{flags} -g 1", y, X + 100)[1], X + 100, y).ok
    result = duality.audit(train_libsvm(f"{flags} -g 1", y, X + 3e5)[1], X + 3e5, y)
    assert result.verdict == "undecided" and "8 digits" in result.reason


def test_native_model_file_is_rejected_by_name(run_cli, tmp_path):
    run_cli("train", "iris", tmp_path / "model")
    run = run_cli("audit", "iris", tmp_path / "model")
    assert run.status == 2 and "model of svm-duality" in run.stderr


@pytest.mark.parametrize("row_count", [80, 50])
@pytest.mark.parametrize(("svm_type", "y"), [(0, MULTICLASS), (3, TARGET)])
def test_precomputed_lines_are_read_by_serial_number(train_libsvm, run_cli, svm_type, y, row_count):
    rows = np.random.default_rng(0).permutation(80)[:row_count]
    lines = np.column_stack([np.arange(1, 81), X @ X.T])[rows]
    data, model = train_libsvm(f"-t 4 -s {svm_type} -e 1e-5", y[rows], lines, zero_based=True)
    run = run_cli("audit", data, model, "--json")
    linear = duality.audit(
        train_libsvm(f"-t 0 -s {svm_type}", y[rows], X[rows])[1], X[rows], y[rows]
    )
    assert run.status == 0 and run.json["lower"] == pytest.approx(linear.lower, rel=1e-2)
    stored = read_libsvm_model(train_libsvm(f"-t 4 -s {svm_type}", y[rows], lines, True)[1])
    assert duality.audit(stored, lines[::-1], y[rows][::-1]).ok
    assert duality.audit(replace(stored, coef=stored.coef + 0.01), lines, y[rows]).verdict == "fail"


def test_verify_sorts_precomputed_lines_by_serial_number(run_cli, tmp_path):
    lines, values = np.column_stack([np.arange(1, 13), X[:12] @ X[:12].T]), []
    for rows in (np.arange(12), np.roll(np.arange(12), 5)):
        dump_svmlight_file(lines[rows], BINARY[rows], str(tmp_path / "data"), zero_based=True)
        run = run_cli("verify", tmp_path / "data", "--kernel", "precomputed", "--json")
        values.append(run.json["lower"])
    assert values[0] == values[1]


def test_infinite_rho_passes_only_at_an_open_end_of_its_range(train_libsvm):
    stored = read_libsvm_model(train_libsvm("-s 2 -n 1 -t 0", BINARY)[1])
    assert stored.rho[0] == np.inf
    result = duality.audit(stored, X)
    assert result.ok and "rho is infinite" in repr(result)
    assert result.lower == pytest.approx(-(X.mean(axis=0) ** 2).sum() / 2)
    half_nu = read_libsvm_model(train_libsvm("-s 2 -n 0.5 -t 0", BINARY)[1])
    for model, rho in ((stored, -np.inf), (stored, np.nan), (half_nu, np.inf)):
        result = duality.audit(replace(model, rho=np.array([rho])), X)
        assert result.verdict == "fail"
        assert result.diagnosis == ["returns NaN or an infinity: in b"]


def test_polynomial_of_degree_0_is_the_constant_kernel(train_libsvm):
    """With w = 0, each row of the smaller class costs 2C."""
    stored = read_libsvm_model(train_libsvm("-t 1 -d 0 -c 3", BINARY)[1])
    expected = 2 * 3 * min((BINARY == 0).sum(), (BINARY == 5).sum())
    for model in (stored, SVC(C=3, kernel="poly", degree=0).fit(X, BINARY)):
        result = duality.audit(model, X, BINARY)
        assert result.ok and result.lower == pytest.approx(expected)
    assert duality.audit(replace(stored, rho=stored.rho + 3), X, BINARY).verdict == "fail"
    assert duality.audit(train_libsvm("-t 1 -d 0 -s 3", TARGET)[1], X, TARGET).ok


@pytest.mark.parametrize("svm_type", [3, 4])
def test_altered_regression_model_is_not_blamed_on_the_data_alone(train_libsvm, svm_type):
    stored = read_libsvm_model(train_libsvm(f"-s {svm_type} -c 10 -g 0.4", TARGET)[1])
    options = {"C": 10} | ({"epsilon": 0.1} if svm_type == 3 else {"nu": 0.5})
    result = duality.audit(replace(stored, gamma=3.0), X, TARGET, **options)
    assert result.verdict == "fail"
    assert result.diagnosis == ["optimal for another kernel: RBF(gamma=0.4)"]
    unbalanced = replace(stored, coef=np.where(stored.coef > 0, stored.coef / 2, stored.coef))
    assert duality.audit(unbalanced, X, TARGET).verdict == "fail"
    with pytest.raises(InputError, match=r"not the data .* or the model was altered"):
        duality.audit(replace(stored, coef=-stored.coef), X, TARGET)
