import base64
import io
import re
from dataclasses import replace
from fractions import Fraction
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import duality
from duality.plots.html_report import render_html_report
from duality.results.verdict import CheckOutcome
from formulations import FORMULATIONS, HardMargin, InputError, Multiclass, SoftMargin
from formulations.instance_generation import generate_models

CSV_WITH_MARKUP = (
    "<i>a</i>,$\\bad$,kind\n0,0,<script>\n1,0,<script>\n3,1,$x&y$\n0.5,0.1,$x&y$\n4,4,$x&y$\n"
)


def extract_plot_texts(text):
    """The text of each embedded SVG image."""
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', text)
    return ["".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in images]


@pytest.fixture
def data_path(tmp_path):
    (path := tmp_path / "data.csv").write_text(CSV_WITH_MARKUP)
    return path


def test_html_option_writes_page_with_escaped_names(run_cli, data_path, tmp_path):
    assert run_cli("verify", data_path, "--html", tmp_path / "report.html").status == 0
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in text and "<i>" not in text
    assert ">&lt;script&gt;</td>" in text
    for name in ("<i>a</i>", "$\\bad$", "class <script>", "class $x&y$"):
        assert name in extract_plot_texts(text)[0]
    assert set(re.findall(r'(?:src|href)="(\w+)', text)) == {"data"} and "url(" not in text
    markers = "PASS", "Optimal values", "KKT conditions", "Worst rows", "<img", "<math"
    offsets = [text.index(marker, text.index("<body>")) for marker in markers]
    assert offsets == sorted(offsets)
    assert '<tr><td data-label="row">3</td>' in text.partition("Worst rows")[2].split("\n")[3]


@pytest.mark.parametrize("target", ["data.csv", "link.csv", "no/report.html", "."])
def test_invalid_html_destination_is_rejected(run_cli, data_path, tmp_path, target):
    (tmp_path / "link.csv").symlink_to(data_path)
    result = run_cli("verify", data_path, "--html", tmp_path / target)
    assert result.status == 2
    assert data_path.read_text() == CSV_WITH_MARKUP and "Error" in result.stderr


@pytest.mark.parametrize("formulation", FORMULATIONS.values())
def test_every_formulation_has_a_typeset_page(formulation):
    text = render_html_report(duality.verify(next(generate_models(formulation))))
    formulas = re.findall("<math.*?</math>", text)
    assert len(formulas) > 15 and extract_plot_texts(text)
    for formula in formulas:  # the converter leaves an unknown LaTeX command in the text
        assert "\\" not in "".join(ElementTree.fromstring(formula).itertext())


def test_page_shows_the_verdict_of_the_report(planar_classes, tmp_path):
    report = replace(
        duality.verify(SoftMargin(*planar_classes)), outcome=CheckOutcome("fail", "a < b")
    )
    report.save(tmp_path / "r.html")
    text = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "FAIL:</strong> a < b" in unescape(text) and "PASS" not in text
    with pytest.raises(InputError, match="1 names for 2 features"):
        report.save(tmp_path / "r.html", names=["a"])


def test_the_page_stays_small_at_50_000_rows(planar_classes):
    y = np.repeat([-1, 1], 25_000)
    X = np.random.default_rng(0).normal(size=(50_000, 2)) + y[:, None]
    solution = duality.solve(SoftMargin(X, y))
    report = replace(duality.verify(SoftMargin(*planar_classes)), solution=solution)
    assert len(render_html_report(report)) < 300_000


def test_printed_bounds_are_rounded_outwards():
    text = render_html_report(duality.verify(HardMargin([0, 3], [-1, 1])))
    lower, upper = map(Fraction, re.search(r"for: (\S+) ≤ p\* ≤ (\S+)</p>", text).groups())
    assert lower < Fraction(2, 9) < upper


@pytest.mark.parametrize(
    "options, expected_labels",
    [
        ("--model svr --ignore rooms", ["area (m²)", "price (€)"]),
        ("--model svr", ["f(x), predicting price (€)", "price (€)"]),
        ("--model multiclass", ["area (m²)", "rooms"]),
    ],
)
def test_standardised_axes_have_original_names_and_units(
    run_cli, write_data_file, tmp_path, options, expected_labels
):
    path = write_data_file("area (m²),rooms,price (€)\n500,2,7\n700,6,8\n900,3,9\n800,5,9\n")
    run_cli("verify", path, "--standardize", *options.split(), "--html", tmp_path / "r.html")
    plot_text = extract_plot_texts((tmp_path / "r.html").read_text(encoding="utf-8"))[0]
    lines = [line.strip() for line in plot_text.splitlines()]
    assert set(expected_labels) <= set(lines)
    assert ({"600", "800"} <= set(lines)) == ("area (m²)" in expected_labels)
    assert not any(line.startswith("−") for line in lines)  # as half of all z-scores would


@pytest.fixture(scope="module")
def report_html():
    X = np.random.default_rng(0).normal(size=(12, 2))
    return render_html_report(duality.verify(Multiclass(X, np.arange(12) % 3)))


def test_nothing_is_cut_off_on_a_phone(open_page, report_html):
    page = open_page(report_html, viewport={"width": 390, "height": 800})
    script = "elements => elements.map(e => e.getBoundingClientRect().right)"
    right_edges = page.locator("td, math, img").evaluate_all(script)
    assert len(right_edges) > 200 and max(right_edges) <= 390 - 16


@pytest.mark.parametrize("scheme, background", [("light", 255), ("dark", 20)])
def test_page_and_plots_follow_the_colour_scheme(open_page, report_html, scheme, background):
    page = open_page(report_html, color_scheme=scheme)
    for selector in ("table", "img"):
        pixels = Image.open(io.BytesIO(page.locator(selector).first.screenshot())).convert("L")
        assert pixels.getpixel((1, 1)) == pytest.approx(background, abs=3)
        assert np.ptp(pixels) > 180
