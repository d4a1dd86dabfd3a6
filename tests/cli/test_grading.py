"""`duality test-solver` with several targets."""

import csv
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from duality.cli.grading import GradingReport
from duality.testing import Outcome, SolverReport

TEXTBOOK = Path(__file__).parents[1] / "testing" / "textbook.py"
OPTIONS = "--tier=basic", "--kernel=polynomial", "--timeout=1.5", "--no-shrink"
SOLVER = "from helper import TextbookSolver\nfit = TextbookSolver()\n"
# By directory: the source of its file, the verdict, and a part of the reason.
SUBMISSIONS = {
    "a": ("def fit(:\n", "fail", "SyntaxError"),
    "b": ("import time\nwhile True:\n    time.sleep(1)\n", "fail", "the import hangs"),
    "c": (SOLVER, "pass", ""),
    "d": ("import sys\nsys.exit(0)\n", "fail", "SystemExit"),
    "e": ("name = input()\n", "fail", "EOFError"),
    "f": ("import os\nos._exit(0)\n", "fail", "the import crashes"),
    "g": (SOLVER, "fail", "raises KeyError"),  # Its helper.py differs.
}


def test_each_submission_decides_only_its_own_row(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "helper.py").touch()  # as if the file of --model had imported it
    monkeypatch.setitem(sys.modules, "helper", SimpleNamespace(__file__=f"{tmp_path}/helper.py"))
    for name, (source, _, _) in SUBMISSIONS.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "random.py").write_text(source)  # the name of a loaded module
    (tmp_path / "c" / "helper.py").write_text(TEXTBOOK.read_text())
    (tmp_path / "g" / "helper.py").write_text("def TextbookSolver():\n    return lambda _: {}[0]\n")
    outputs = "--csv=grades.csv", "--junit=grades.xml", "--json"
    result = run_cli("test-solver", "*/random.py:fit", *OPTIONS, *outputs)
    rows = list(csv.DictReader(Path("grades.csv").read_text().splitlines()))
    for row, (name, (_, verdict, reason)) in zip(rows, SUBMISSIONS.items(), strict=True):
        assert (row["target"], row["verdict"]) == (f"{name}/random.py:fit", verdict), row
        assert reason in row["reason"]
    assert rows[2]["passed"] == "3" and 0 <= float(rows[2]["max_error"]) < 1e-3
    assert result.status == 1 and len(result.json["targets"]) == len(rows)
    assert len(ElementTree.parse("grades.xml").findall("testsuite")) == len(rows)


def test_solver_that_always_hangs_is_stopped_after_three_cases(run_cli, tmp_path):
    (tmp_path / "smo.py").write_text("import time\ndef fit(model):\n    time.sleep(60)\n")
    (path := tmp_path / "grades.csv").write_text(GradingReport([build_report("old")]).format_csv())
    options = "--tier=basic", "--timeout=0.5", "--no-shrink", "--csv", path
    assert run_cli("test-solver", f"{tmp_path}/smo.py:fit", *options).status == 1
    (row,) = csv.DictReader(path.read_text().splitlines())
    assert row["failed"] == "3" and row["reason"].startswith("hangs")


def test_single_target_that_hangs_at_import_is_bad_input(run_cli, tmp_path):
    (tmp_path / "smo.py").write_text(SUBMISSIONS["b"][0])
    result = run_cli("test-solver", f"{tmp_path}/smo.py:fit", *OPTIONS, "--timeout=0.2")
    assert result.status == 2 and "no answer within 0.2 s" in result.stderr


def build_report(text):
    return SolverReport(text, "SoftMargin", [Outcome("case", "fail", text)])


@pytest.mark.parametrize(
    ("text", "expected_cell"),
    [("=1+1", "'=1+1"), ("@a;-b", "'@a;'-b"), ('a,"b"\x1b\udc80', 'a,"b"  '), ("\t+x", "' +x")],
)
def test_cells_stay_text(text, expected_cell):
    lines = GradingReport([build_report(text)]).format_csv().encode().decode().splitlines()
    (row,) = csv.DictReader(lines)
    assert row["target"] == row["reason"] == expected_cell


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["a:f", "b:f", "--save-baseline=b.json"], "records one solver"),
        (["a:f", "--csv=out", "--junit=./out"], "name the same file"),
        (["a:f", "--csv=marks.csv"], "is not a CSV file of duality test-solver"),
        (["*/smo.py:fit"], "no file matches"),
        (["a:f", "smo.py"], "module:name"),
        (["a:f", "b:f", "--require=bias"], "require must be one of"),
    ],
)
def test_invalid_input_is_refused(run_cli, tmp_path, monkeypatch, arguments, expected_text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "marks.csv").write_text("student,mark\n")
    result = run_cli("test-solver", *arguments)
    assert result.status == 2 and expected_text in result.stderr
