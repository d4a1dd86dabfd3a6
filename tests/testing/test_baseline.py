"""Baselines: what is a regression, the file, and their use from pytest and the command line."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from duality.testing import Unsupported, cases, check_solver
from duality.testing.baseline import Baseline, CaseRecord, Change, read_baseline
from formulations import SVR, InputError, SoftMargin
from tests.testing.platt import PlattSolver
from tests.testing.textbook import TextbookSolver

FIXTURE = Path(__file__).with_name("version-1-baseline.json")
OPTIONS = {"tier": "basic", "kernels": "rbf", "timeout": None, "shrink": False}


def create_solver(*failing_row_counts):
    def solver(model):
        is_failing = model.rows in failing_row_counts
        return TextbookSolver("b with the wrong sign" if is_failing else None)(model)

    return solver


def run_suite(solver, **options):
    return check_solver(solver, SoftMargin, **OPTIONS | options)


def get_changes(report):
    return {o.name: o.change for o in report.outcomes if o.change not in (None, Change.UNCHANGED)}


def test_known_failures_stay_known_and_a_new_one_is_a_regression(tmp_path):
    path = tmp_path / "baseline.json.gz"
    assert run_suite(create_solver(7, 11), save_baseline=path).verdict == "fail"
    report = run_suite(create_solver(7), baseline=path)
    assert report.ok and "0 regressions, 1 known, 1 fixed" in report.reason
    assert not ElementTree.fromstring(report.junit()).findall(".//failure")
    report = run_suite(create_solver(7, 15), baseline=path, shrink=True)
    assert report.verdict == "fail"
    assert report.to_dict()["regressions"] == ["basic-rbf-15-rows"]
    assert [o.name for o in report.outcomes if o.test] == ["basic-rbf-15-rows"]
    assert len(ElementTree.fromstring(report.junit()).findall(".//failure")) == 1


def test_lost_digits_are_a_regression_but_another_seed_is_not(tmp_path):
    path, precise_solver = tmp_path / "baseline.json", PlattSolver(1e-9, 1e-13)
    run_suite(precise_solver).save_baseline(path)
    assert run_suite(precise_solver, baseline=path, seed=1).ok
    report = run_suite(PlattSolver(1e-4, 1e-9), baseline=path)
    assert report.verdict == "fail" and not report.failures
    assert set(get_changes(report).values()) == {Change.LOST_DIGITS}
    assert "the error grew from" in repr(report) and "<failure" in report.junit()


def test_omissions_are_regressions():
    def solver_with_omissions(model):
        if model.rows == 11:
            raise Unsupported
        return create_solver(7)(model) | ({"b": None} if model.rows == 15 else {})

    assert get_changes(run_suite(solver_with_omissions, baseline=FIXTURE)) == {
        "basic-rbf-7-rows": Change.KNOWN,
        "basic-rbf-11-rows": Change.NEWLY_SKIPPED,
        "basic-rbf-15-rows": Change.LOST_OUTPUT,
    }


def test_failure_under_other_options_is_not_known():
    report = run_suite(create_solver(7), baseline=FIXTURE, C=0.123)
    assert [outcome.name for outcome in report.regressions] == ["basic-rbf-7-rows"]


@pytest.mark.parametrize(
    ("old", "new", "expected_change"),
    [
        (("pass", 1e-8), ("pass", 9e-6), Change.UNCHANGED),
        (("pass", 1e-8), ("pass", 2e-5), Change.LOST_DIGITS),
        (("pass", 0.0), ("pass", 9e-6), Change.UNCHANGED),  # exact by chance
        (("pass", 1e-6), ("pass", 2e-5), Change.UNCHANGED),
        (("skipped", None), ("fail", None), Change.NEW_FAILURE),
        (("undecided", None), ("fail", 1.0), Change.NEW_FAILURE),
        (("undecided", None), ("undecided", None), Change.KNOWN),
        (("pass", 1e-8), ("undecided", None), Change.UNCHANGED),  # so the run is undecided
    ],
)
def test_comparison_of_records(old, new, expected_change):
    old, new, typical = (CaseRecord(s, "model", e, []) for s, e in (old, new, ("pass", 1e-8)))
    baseline = Baseline({"case": old, "second": typical, "third": typical})
    assert baseline.compare_record("case", new).change is expected_change


def test_saving_keeps_the_records_of_other_cases(tmp_path):
    path = shutil.copy(FIXTURE, tmp_path)
    run_suite(create_solver(), kernels="polynomial", save_baseline=path)
    records = read_baseline(path, "SoftMargin").records
    assert records["basic-polynomial-9-rows"].status == "pass"
    assert read_baseline(FIXTURE, "SoftMargin").records.items() <= records.items()


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ('"version": 1', '"version": 2', "has version 2"),
        ("svm-duality baseline", "other", "is not a baseline"),
        ('"fail"', '"failed"', "basic-rbf-7-rows needs a valid status"),
        ('"error": ', '"error": -', "needs a valid"),
        ('"cases": {', '"cases": {"SVR": 1,', "object of objects"),
        ("{", "<<<<<<<", "not valid JSON"),
    ],
)
def test_invalid_file_is_refused_and_kept(tmp_path, old_text, new_text, expected_message):
    path, text = tmp_path / "baseline.json", FIXTURE.read_text().replace(old_text, new_text)
    path.write_text(text)
    with pytest.raises(InputError, match=expected_message):
        cases(SoftMargin, baseline=path)
    with pytest.raises(InputError):
        cases(SoftMargin, save_baseline=path)
    assert path.read_text() == text


def test_missing_file_or_formulation_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot read the baseline"):
        cases(SoftMargin, baseline=tmp_path / "absent.json")
    with pytest.raises(InputError, match="no baseline for SVR, only for SoftMargin"):
        cases(SVR, baseline=FIXTURE)


def test_pytest_compares_and_saves(tmp_path):
    (tmp_path / "test_user_solver.py").write_text(
        "from duality.testing import parametrize_with_cases\n"
        "from formulations import SoftMargin\n"
        "from textbook import TextbookSolver\n"
        "def user_solver(model):\n"
        "    return TextbookSolver('2C' if model.rows in (7, 11) else None)(model)\n"
        "@parametrize_with_cases(SoftMargin, 'basic', kernels='rbf', timeout=None,\n"
        f"                        baseline={str(FIXTURE)!r}, save_baseline='new.json')\n"
        "def test_user_solver(case):\n"
        "    case.check(user_solver, shrink=False)\n"
    )
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-pno:cacheprovider"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(FIXTURE.parent), *sys.path])},
        capture_output=True,
        encoding="utf-8",
    )
    assert "1 failed, 5 passed, 23 skipped, 1 xfailed" in process.stdout, process.stdout
    assert "REGRESSION: basic-rbf-11-rows" in process.stdout
    records = read_baseline(tmp_path / "new.json", "SoftMargin").records
    assert sorted(record.status for record in records.values()) == ["fail"] * 2 + ["pass"] * 5


def test_cli_compares_and_saves(run_cli, tmp_path):
    (tmp_path / "smo.py").write_text("def fit(model):\n    return {'alpha': 0 * model.y}\n")
    options = [f"{tmp_path}/smo.py:fit", "--tier=basic", "--kernel=rbf", "--no-shrink", "--json"]
    path = tmp_path / "baseline.json"
    result = run_cli("test-solver", *options, "--baseline", FIXTURE, "--save-baseline", path)
    assert result.status == 1 and len(result.json["regressions"]) == 6
    # α = 0 has the dual value 0, so its relative error is 1.
    errors = [case["error"] for case in result.json["cases"] if case["status"] == "fail"]
    assert errors == pytest.approx([1] * 7)
    assert json.loads(path.read_text())["version"] == 1
    assert run_cli("test-solver", *options, "--baseline", path).status == 0
