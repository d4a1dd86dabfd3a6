"""The HTML report of a CVXPY problem, for each status."""

import re
from html import unescape
from xml.etree import ElementTree

import cvxpy as cp
import numpy as np
import pytest

import duality
from duality.derivation.derivation_text import derive_problem
from duality.plots.mathml import typeset_derivation
from tests.derivation.textbook_problems import PROBLEMS

MARKUP = r"</math><b>$a_1$ & \b{"
x = cp.Variable(2, name="x")


@pytest.fixture
def render_page(tmp_path):
    def render_problem(objective, *constraints):
        duality.verify(cp.Problem(objective, list(constraints))).save(tmp_path / "report.html")
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return render_problem


def read_entries(html, title):
    """The numbers of the two-column table in the section `title`, by name."""
    section = html.partition(f"<h2>{title}</h2>")[2].partition("<h2>")[0]
    cells = re.findall("<tr><td[^>]*>([^<]*)</td><td[^>]*>([^<]*)</td></tr>", section)
    return {unescape(name): float(value) for name, value in cells}


def test_farkas_weights_cancel_the_variables(render_page):
    demand, capacity = (x >= 1).set_label("demand"), (x @ [2, 4] <= 1).set_label("capacity")
    html = render_page(cp.Minimize(cp.sum(x)), demand, capacity)
    expected = {"demand[0]": 0.5, "demand[1]": 1, "capacity": 0.25}
    assert read_entries(html, "Farkas vector") == pytest.approx(expected)
    assert "FAIL:" in html and "<td>demand[1]</td>" in html and "<h2>Point" not in html


@pytest.mark.parametrize("objective", [cp.Minimize(x[0]), cp.Maximize(-x[0])])
def test_ray_stays_feasible_and_improves_the_objective(render_page, objective):
    ray = read_entries(render_page(objective, x[1] == 3 - 2 * x[0]), "Ray")
    assert ray["x[0]"] < 0 and ray["x[1]"] == pytest.approx(-2 * ray["x[0]"])


def test_unproven_point_is_not_called_optimal(render_page, monkeypatch):
    monkeypatch.setattr("duality.driver.problem_solve.MAX_PROOF_ENTRIES", 0)
    html = render_page(cp.Minimize(cp.sum_squares(x)), x >= 1)
    assert "Proven: -inf ≤ p* ≤ inf" in html and "numerical, in floating point, and not" in html


def test_names_stay_text_in_tables_and_formulas(render_page):
    z = cp.Variable(name=MARKUP)
    html = render_page(cp.Minimize(z**2), (z >= 2).set_label(MARKUP + "!"))
    assert "<b>" not in html
    assert read_entries(html, "Point") == {MARKUP: 2}
    assert read_entries(html, "Multipliers") == {MARKUP + "!": 4}
    texts = [unescape(text).replace("\xa0", " ") for text in re.findall("<mtext>(.*?)</", html)]
    assert MARKUP in texts


def test_long_table_keeps_the_largest_entries(render_page):
    z = cp.Variable(150, name="z")
    html = render_page(cp.Minimize(cp.sum(z)), z >= -np.arange(150))
    assert read_entries(html, "Point") == {f"z[{k}]": -k for k in range(50, 150)}
    assert "100 largest in magnitude of 150" in html


def test_problem_without_a_derivation_still_has_a_page(render_page):
    z = cp.Variable(complex=True, name="z")
    html = render_page(cp.Minimize(cp.abs(z - 1j)), cp.real(z) >= 1)
    assert "PASS:" in html and "No symbolic derivation: z is complex" in html


@pytest.mark.parametrize("name", PROBLEMS)
def test_derivation_is_well_formed_mathml(name):
    for _, lines in typeset_derivation(derive_problem(PROBLEMS[name])):
        for fragment in (fragment for line in lines for cell in line for fragment in cell):
            text = "".join(ElementTree.fromstring(fragment).itertext())
            assert "\\" not in text and "hex" not in text
