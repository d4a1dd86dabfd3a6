"""A command replaces only an earlier output of the same kind."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from duality.cli import prediction

DATA = "x,y\n0,a\n1,a\n5,b\n6,b\n"
SOLVER = "def fit(model):\n    raise NotImplementedError\n"
COMMANDS = {
    "model": ["train", "data.csv"],
    "predictions": ["predict", "saved.model", "data.csv", "-o"],
    "html": ["verify", "data.csv", "--html"],
    "junit": [
        "test-solver",
        "failing.py:fit",
        "--tier=basic",
        "--kernel=linear",
        "--no-shrink",
        "--junit",
    ],
}
# The start of each kind of file as version 1 wrote it.
EARLIER_OUTPUTS = {
    "model": '{"format": "svm-duality model",\n "version": 1,\n',
    "predictions": '"prediction","score"\n"a",-1.5\n"b",1e-05\n',
    "html": '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    "<title>PASS: soft-margin duality report</title>\n",
    "junit": "<?xml version='1.0' encoding='utf-8'?>\n<testsuites>\n"
    '  <testsuite tests="1" failures="0" errors="0" skipped="0" name="fit on soft-margin">\n',
}
UNRELATED_FILES = [
    DATA,
    "\n",
    "svm_type,C,accuracy\nc_svc,1,0.9\n",
    "Notes on my svm-duality model\n",
    "prediction\n1\n0\n",
    '"prediction","actual"\n1,0\n',
    '"prediction","score"\n1,3\n0,4\n',
    '"prediction"\n"a"\n"b","checked"\n',
    '<!doctype html>\n<html lang="en">\n<head>\n<title>My duality report</title>\n',
    '<?xml version="1.0"?><testsuites><testsuite name="pytest" errors="0"/></testsuites>',
]


@pytest.fixture(autouse=True)
def working_directory(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("data.csv").write_text(DATA)
    Path("failing.py").write_text(SOLVER)
    assert run_cli("train", "data.csv", "saved.model").status == 0
    yield
    sys.modules.pop("failing", None)


@pytest.mark.parametrize("output_kind", COMMANDS)
def test_unrelated_destination_is_rejected_before_input_is_read(run_cli, output_kind):
    Path("data.csv").write_text("unreadable")
    Path("failing.py").write_text("unreadable")
    Path("out").touch()
    os.symlink("out", "symbolic")
    os.link("out", "hard")
    for content in UNRELATED_FILES + [
        text for other_kind, text in EARLIER_OUTPUTS.items() if other_kind != output_kind
    ]:
        Path("out").write_text(content)
        for name in ("out", "symbolic", "hard"):
            result = run_cli(*COMMANDS[output_kind], name)
            assert result.status == 2 and f"{name} exists and is not" in result.stderr
            assert Path(name).read_text() == content


@pytest.mark.parametrize("output_kind", COMMANDS)
def test_earlier_output_is_replaced(run_cli, output_kind):
    Path("out").write_text(EARLIER_OUTPUTS[output_kind])
    os.symlink("out", "link")
    for name in ("out", "link"):
        inode = Path("out").stat().st_ino
        assert run_cli(*COMMANDS[output_kind], name).status == (1 if output_kind == "junit" else 0)
        assert Path("out").stat().st_ino != inode and Path("link").is_symlink()


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["=a", '"b,""c"""', "猫"], []),
        ([-1, 0, 20], []),
        ([-1, 1, 1], []),
        ([0.5, 1e-7, 3e20], ["--model=kernel-ridge"]),
        ([1, 2, 3], ["--model=one-class"]),
    ],
)
def test_predictions_of_every_task_are_recognised(run_cli, labels, options):
    Path("data.csv").write_text(
        "x,y\n" + "".join(map("{},{}\n".format, [0, 3, 7] * 2, labels * 2, strict=True))
    )
    run_cli("train", "data.csv", "saved.model", *options)
    Path("out").touch()
    for scores in ([], ["--scores"], []):
        assert run_cli(*COMMANDS["predictions"], "out", *scores).status == 0


def test_file_created_during_the_job_is_not_overwritten(run_cli, monkeypatch):
    load_model = prediction.load_model

    def create_file_and_load(path):
        Path("out").write_text(DATA)
        return load_model(path)

    monkeypatch.setattr(prediction, "load_model", create_file_and_load)
    assert run_cli(*COMMANDS["predictions"], "out").status == 2
    assert Path("out").read_text() == DATA


@pytest.mark.parametrize("name", [".", "absent/out", "data.csv/out", "loop", "x" * 300])
def test_unwritable_path_is_rejected_before_input_is_read(run_cli, name):
    os.symlink("loop", "loop")
    result = run_cli("train", "absent.csv", name)
    assert result.status == 2 and "cannot write" in result.stderr


def test_directory_that_rejects_files_is_reported_before_input_is_read(run_cli, monkeypatch):
    def raise_quota_error(path, *arguments, **keywords):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", raise_quota_error)
        result = run_cli("train", "absent.csv", "out")
    assert result.status == 2 and "no file can be created" in result.stderr


def test_redirected_stdout_is_appended_to_without_the_summary(run_cli):
    Path("log").write_text("earlier\n")
    command = [sys.executable, "-m", "duality", *COMMANDS["predictions"], "/dev/stdout"]
    with open("log", "a") as log:
        result = subprocess.run(command, stdout=log, stderr=subprocess.PIPE, text=True, check=True)
    assert Path("log").read_text() == 'earlier\n"prediction"\n"a"\n"a"\n"b"\n"b"\n'
    assert "Accuracy" in result.stderr
    assert "Accuracy" in run_cli(*COMMANDS["predictions"], os.devnull).stdout
