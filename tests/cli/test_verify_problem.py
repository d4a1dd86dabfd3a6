"""`duality verify` of an MPS file or a Python object, and `duality check-certificate`."""

import json
import re
import subprocess
import sys
from fractions import Fraction
from html import unescape
from pathlib import Path

import pytest

# min x + 1 with 0.3 − 0.1 ≤ x ≤ 0.3, where that difference is below 0.2 in floats.
RANGE_MPS = """NAME
ROWS
 N COST
 L CAP
COLUMNS
 X COST 1 CAP 1
RHS
 RHS CAP 0.3 COST -1
RANGES
 RNG CAP 0.1
ENDATA
"""
# max 3x − x² with x ≤ 1 is 2.
QUADRATIC_MPS = """NAME
OBJSENSE MAXIMIZE
ROWS
 N COST
COLUMNS
 X COST 3
BOUNDS
 UP BND X 1
QUADOBJ
 X X -2
ENDATA
"""
INFEASIBLE_MPS = """NAME
ROWS
 N COST
 G SPARE
 G DEMAND
COLUMNS
 IDLE SPARE 1
 STEEL COST 1 DEMAND 1
RHS
 RHS DEMAND 5
BOUNDS
 UP BND IDLE 9
 UP BND STEEL 4
ENDATA
"""
PROBLEMS = """
import cvxpy as cp
import numpy as np
from formulations import SoftMargin

print("output of the user's file")
x, y = cp.Variable(name="x"), cp.Variable(name="y")
problem = cp.Problem(cp.Minimize(x**2), [x >= 2])
model = SoftMargin([-1, 1], [-1, 1], C=0.25)
nonconvex = cp.Problem(cp.Maximize(x**2))
signs = cp.Variable(3)
cut_value = cp.quad_form(signs, 1 - np.eye(3))
cut = cp.Problem(cp.Minimize(cut_value), [cp.square(signs) == 1])
negated_cut = cp.Problem(cp.Maximize(-cut_value), cut.constraints)
number = 3

def build_problem():
    return problem

def raise_error():
    raise KeyError("missing")

class Pair:
    slope = 2
    def primal(self):
        return problem
    def dual(self):
        return cp.Problem(cp.Maximize(self.slope * y - y**2 / 4), [y >= 0])

pair, wrong_pair = Pair(), Pair()
wrong_pair.slope = 3
"""


@pytest.fixture
def python_file(write_data_file, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield write_data_file(PROBLEMS, "user_problems.py")
    sys.modules.pop("user_problems", None)


@pytest.fixture
def mps_file(write_data_file):
    return write_data_file(RANGE_MPS, "range.mps")


@pytest.fixture
def certificate(run_cli, mps_file, tmp_path):
    path = tmp_path / "certificate.json"
    result = run_cli("verify", mps_file, "--certificate", path, "--json")
    assert (result.status, result.json["certificate"]["written"]) == (0, True)
    return path


def test_mps_numbers_are_decimals(run_cli, certificate):
    result = run_cli("check-certificate", certificate, "--json")
    assert result.status == 0
    assert Fraction(result.json["lower"]) == Fraction(6, 5) <= Fraction(result.json["upper"])
    assert "1 variable" in result.json["problem"]


def test_quadratic_mps_has_the_known_optimum(run_cli, write_data_file):
    report = run_cli("verify", write_data_file(QUADRATIC_MPS, "a.MPS"), "--json").json
    assert 2 - 1e-8 < report["lower"] <= 2 <= report["upper"] < 2 + 1e-8
    assert report["point"] == {"X": pytest.approx(1)}
    result = run_cli("verify", write_data_file(QUADRATIC_MPS.replace("-2", "2"), "a.mps"))
    assert result.status == 2 and "not convex" in result.stderr


def test_conflict_has_the_names_of_the_file(run_cli, write_data_file):
    path = write_data_file(INFEASIBLE_MPS, "a.mps")
    result = run_cli("verify", path)
    assert result.status == 1
    assert "conflict: row DEMAND >= 5, column STEEL <= 4" in result.text
    conflict = run_cli("verify", path, "--json").json["conflict"]
    assert conflict == [["row >=", "DEMAND"], ["column <=", "STEEL"]]


def test_relaxed_row_has_the_name_of_the_file(run_cli, write_data_file):
    text = "NAME\nROWS\n N COST\n E FIRST\n E SECOND\nCOLUMNS\n X COST 1 FIRST 1\n X SECOND 1\n"
    path = write_data_file(text + f"RHS\n RHS FIRST 0.3 SECOND {0.1 + 0.2}\nENDATA\n", "a.mps")
    report = run_cli("verify", path, "--json").json
    _, name, amount = report["relaxations"][0]
    assert name in ("FIRST", "SECOND") and 0 < amount < 1e-15
    assert f"row {name} = 0.3 by" in run_cli("verify", path).text


@pytest.mark.parametrize(
    ("name", "status", "optimum"),
    [
        ("problem", 0, 4),
        ("build_problem", 0, 4),
        ("model", 0, 3 / 8),
        ("pair", 0, 4),
        ("Pair", 0, 4),
        ("wrong_pair", 1, 4),
    ],
)
def test_python_object_is_verified(run_cli, python_file, name, status, optimum):
    result = run_cli("verify", f"{python_file}:{name}", "--json")
    assert result.status == status
    assert optimum - 1e-5 < result.json["lower"] <= optimum <= result.json["upper"]


@pytest.mark.parametrize(
    ("suffix", "cause"),
    [
        ("", "file.py:name"),
        (":absent", "has no attribute 'absent'"),
        (":number", "but gives int"),
        (":raise_error", "KeyError"),
        (":nonconvex", "not convex"),
    ],
)
def test_bad_python_object_is_refused(run_cli, python_file, suffix, cause):
    result = run_cli("verify", python_file + suffix)
    assert (result.status, result.stdout) == (2, "")
    assert cause in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "option",
    ["-C 0", "--kernel linear", "--no-header", "--standardize", "--slackness", "--solver all"],
)
def test_option_that_does_not_apply_is_refused(run_cli, mps_file, python_file, option):
    for source in (mps_file, f"{python_file}:problem"):
        result = run_cli("verify", source, *option.split())
        assert result.status == 2 and "applies only to" in result.stderr


def test_certificate_replaces_only_a_certificate(run_cli, mps_file, certificate, write_data_file):
    assert run_cli("verify", mps_file, "--certificate", certificate).status == 0
    other = write_data_file('{"format": "notes"}', "notes.json")
    for path, cause in [(other, "is not a certificate"), (mps_file, "overwrite the input")]:
        content = Path(path).read_text()
        result = run_cli("verify", mps_file, "--certificate", path)
        assert result.status == 2 and cause in result.stderr
        assert Path(path).read_text() == content


def test_no_certificate_is_written_without_a_proof(run_cli, mps_file, tmp_path, monkeypatch):
    monkeypatch.setattr("duality.driver.problem_solve.MAX_PROOF_ENTRIES", 0)
    result = run_cli("verify", mps_file, "--certificate", tmp_path / "none.json")
    assert result.status == 3 and "was not written: no bound is proven" in result.text
    assert not (tmp_path / "none.json").exists()


def test_false_bound_is_refuted(run_cli, certificate):
    certificate.write_text(json.dumps(json.loads(certificate.read_text()) | {"lower": "1.21"}))
    result = run_cli("check-certificate", certificate, "--json")
    assert (result.status, result.json["verdict"], result.json["lower"]) == (1, "fail", None)


def test_malformed_certificate_is_bad_input(run_cli, certificate):
    certificate.write_text(certificate.read_text()[:-30])
    for path, cause in [(certificate, "truncated"), (certificate.parent / "absent", "No such")]:
        result = run_cli("check-certificate", path)
        assert (result.status, result.stdout) == (2, "") and cause in result.stderr


def test_checker_imports_no_solver(certificate):
    command = [sys.executable, "-X", "importtime", "-m", "duality", "check-certificate"]
    result = subprocess.run([*command, certificate], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0 and "confirmed: 1.2 ≤ p* ≤ 1.2" in result.stdout
    for package in ("cvxpy", "numba", "scipy", "highspy", "formulations"):
        assert f" {package}" not in result.stderr


def read_table_rows(path):
    """The cells of each row of the tables in the HTML file `path`."""
    rows = re.findall("<tr>(.*)</tr>", path.read_text(encoding="utf-8"))
    return [list(map(unescape, re.findall("<td[^>]*>([^<]*)</td>", row))) for row in rows]


def test_html_report_of_an_mps_file_has_its_names(run_cli, write_data_file, tmp_path):
    page = tmp_path / "report.html"
    assert run_cli("verify", write_data_file(INFEASIBLE_MPS, "a.mps"), "--html", page).status == 1
    assert ["row DEMAND >= 5"] in (rows := read_table_rows(page))
    assert ["column STEEL <= 4", "1"] in rows
    assert run_cli("verify", write_data_file(QUADRATIC_MPS, "b.mps"), "--html", page).status == 0
    assert ["X", "1"] in (rows := read_table_rows(page)) and ["column X <= 1", "1"] in rows


def test_html_report_of_a_python_problem(run_cli, python_file, tmp_path):
    page = tmp_path / "report.html"
    assert run_cli("verify", f"{python_file}:problem", "--html", page).status == 0
    assert ["x", "2"] in (rows := read_table_rows(page)) and ["constraint 0", "4"] in rows


@pytest.mark.parametrize("name, side, bound", [("cut", "lower", -3), ("negated_cut", "upper", 3)])
def test_non_convex_qcqp_gets_only_its_dual_bound(
    run_cli, python_file, certificate, tmp_path, name, side, bound
):
    target, page = f"{python_file}:{name}", tmp_path / "report.html"
    result = run_cli("verify", target, "--json", "--html", page)
    assert (result.status, result.json["proven"]) == (3, False)
    assert result.json[side] == pytest.approx(bound) and abs(result.json[side]) >= 3
    assert result.json["upper" if side == "lower" else "lower"] in ("inf", "-inf")
    assert "UNDECIDED:</strong> the problem is not convex" in page.read_text(encoding="utf-8")
    multipliers = [float(row[1]) for row in read_table_rows(page) if row]
    assert multipliers == pytest.approx([1, 1, 1], abs=1e-3)
    assert run_cli("verify", target, "--certificate", certificate).status == 2
