"""`duality test-solver`, and programs with the flags of svm-train."""

import shlex
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from duality.testing import Case, Command, SolverReport, check_solver
from formulations import SVDD, SVR, NuSVC, NuSVR, OneClass, SoftMargin

needs_libsvm = pytest.mark.skipif(not shutil.which("svm-train"), reason="svm-train is not on PATH")
CASE = Case(SoftMargin([[0], [1], [3], [4]], [-1, 1, -1, 1], C=2), timeout=None)


def run_suite(command, formulation, tier="basic", **declared):
    return check_solver(Command(command), formulation, tier, timeout=None, shrink=False, **declared)


@needs_libsvm
@pytest.mark.parametrize("formulation", [SoftMargin, NuSVC, OneClass, SVR, NuSVR])
def test_svm_train_passes_the_basic_tier(formulation):
    report = run_suite(
        "svm-train -q", formulation, kernels=["linear", "polynomial", "rbf", "precomputed"]
    )
    assert report.ok and report.counts["skipped"] == 3, report


@needs_libsvm
def test_float32_kernel_cache_of_svm_train_is_diagnosed():
    report = run_suite("svm-train -q", SoftMargin, "ill-conditioned", kernels="linear")
    assert "optimal for K rounded to float32" in report.diagnoses


@needs_libsvm
def test_cli_writes_json_and_junit(run_cli, tmp_path):
    report_path = tmp_path / "report.xml"
    options = ["--tier=basic", "--kernel", "polynomial", "--json", "--junit", report_path]
    result = run_cli("test-solver", "--command", "svm-train -e 1.5", *options)
    assert result.status == 1 and result.json["diagnoses"] == ["stopped early"]
    assert any("Command('svm-train -e 1.5')" in case["test"] for case in result.json["cases"])
    suite = ElementTree.parse(report_path).find("testsuite")
    assert len(suite.findall("testcase/failure")) == result.json["counts"]["fail"]
    assert len(suite.findall("testcase/skipped")) == int(suite.get("skipped")) == 27


def test_arguments_are_passed_without_shell_expansion(tmp_path):
    script = tmp_path / "a program; $HOME.py"
    script.write_text("import sys\nprint(sys.argv[1:-2], '\\x1b<&')\nsys.exit(4)\n")
    command = shlex.join([sys.executable, str(script)]) + " $HOME * ; x"
    outcome = CASE.run(Command(command), shrink=False)
    assert "exit status 4" in outcome.reason
    assert "['$HOME', '*', ';', 'x', '-s', '0', '-t', '0', '-c', '2']" in outcome.reason
    xml = ElementTree.fromstring(SolverReport("mine", "SoftMargin", [outcome]).junit())
    assert "<&" in xml.find("testsuite/testcase/failure").text


def test_a_program_that_writes_nothing_fails():
    outcome = CASE.run(Command([sys.executable, "-c", "pass"]), shrink=False)
    assert outcome.status == "fail" and "no model file" in outcome.reason


def test_a_formulation_without_flags_is_undecided():
    assert run_suite([sys.executable], SVDD).verdict == "undecided"


def test_cli_loads_target_from_file(run_cli, tmp_path):
    shutil.copy(Path(__file__).with_name("textbook.py"), tmp_path)
    (tmp_path / "target_solver.py").write_text(
        "from textbook import TextbookSolver\nprint('loading')\nsolve = TextbookSolver()\n"
    )
    result = run_cli(
        "test-solver",
        f"{tmp_path}/target_solver.py:solve",
        "--tier=basic",
        "--kernel=linear",
        "--json",
    )
    assert result.status == 0 and result.json["counts"]["pass"] == 15


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ([], "give either"),
        (["json"], "module:name"),
        (["json:nothing"], "AttributeError"),
        (["absent.py:f"], "no such file"),
        (["--command", "'open"], "cannot be split"),
        (["--command", "./no-such-program"], "no program"),
        (["json:loads", "--model", "svm"], "no model"),
        (["json:loads", "--junit", "absent/report.xml"], "does not exist"),
    ],
)
def test_invalid_input_exits_with_status_2(run_cli, monkeypatch, arguments, expected_text):
    monkeypatch.setattr(sys, "path", list(sys.path))
    result = run_cli("test-solver", *arguments)
    assert result.status == 2 and expected_text in result.stderr


def test_the_junit_report_does_not_overwrite_the_solver(run_cli, tmp_path):
    solver = tmp_path / "protected_solver.py"
    solver.write_text(text := "def fit(model):\n    return None\n")
    result = run_cli("test-solver", f"{solver}:fit", "--junit", solver, "--no-shrink")
    assert result.status == 2 and solver.read_text() == text
