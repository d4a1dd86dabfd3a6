import subprocess
import sys

import pytest

from formulations import FORMULATIONS

# With C = 1/4 the optimum is 3/8.
TWO_ROW_CSV = "id,x,Kind\np,-1,cat\nq,1,dog\n"
XOR_LIBSVM = "1 1:1 2:1\n1 1:-1 2:-1\n-1 1:1 2:-1\n-1 1:-1 2:1\n"


def test_json_has_the_known_optimum(run_cli, write_data_file):
    result = run_cli("verify", write_data_file(TWO_ROW_CSV), "--ignore", "id", "-C", 0.25, "--json")
    report = result.json
    assert (result.status, report["verdict"], report["rows"], report["features"]) == (
        0,
        "pass",
        2,
        1,
    )
    assert report["lower"] <= 3 / 8 <= report["upper"]
    assert report["value"] == pytest.approx(3 / 8, rel=1e-6)
    assert report["input"]["label"] == "Kind"


def test_report_describes_the_input(run_cli, write_data_file):
    result = run_cli("verify", write_data_file(TWO_ROW_CSV), "--ignore", "id")
    assert result.status == 0
    for expected in ("2 rows and 1 feature", "label is column 'Kind'", "Left out 1 column: 'id'"):
        assert expected in result.text


def test_slackness_adds_every_row(run_cli):
    default_output, full_output = (
        run_cli("verify", "breast-cancer", *flag).stdout for flag in ([], ["--slackness"])
    )
    assert full_output.count("\n") - default_output.count("\n") >= 569


def test_breast_cancer_is_solved_unscaled(run_cli):
    result = run_cli("verify", "breast-cancer", "--json")
    assert result.status == 0
    assert result.json["value"] == pytest.approx(48.8757257, rel=1e-6)


def test_xor_needs_a_kernel(run_cli, write_data_file):
    command = "verify", write_data_file(XOR_LIBSVM, "xor"), "--model", "hard-margin", "--json"
    result = run_cli(*command)
    assert (result.status, result.stdout) == (2, "")
    assert "separa" in result.stderr
    result = run_cli(
        *command, "--kernel", "polynomial", "--degree", 2, "--coef0", 1, "--solver", "all"
    )
    assert result.json["value"] == pytest.approx(1 / 4, rel=1e-6)


@pytest.mark.parametrize("model", FORMULATIONS)
def test_every_model_runs(run_cli, write_data_file, model):
    result = run_cli(
        "verify", write_data_file(XOR_LIBSVM, "xor"), "--model", model, "--kernel", "rbf", "--json"
    )
    assert (result.status, result.json["input"]["settings"]["model"]) == (0, model)


def test_verify_does_not_import_scikit_learn(write_data_file):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "duality",
        "verify",
        write_data_file(XOR_LIBSVM, "xor"),
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0
    assert "sklearn" not in result.stderr
