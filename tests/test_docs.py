"""The manual's examples run, its links lead somewhere, and its lists are complete."""

import importlib
import re
import sys
from operator import attrgetter
from pathlib import Path
from types import ModuleType

import matplotlib
import pytest

from duality.cli import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "notebooks/README.md"]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PUBLIC = [
    "formulations",
    "formulations.kernels",
    "duality",
    "duality.estimators",
    "duality.families",
    "duality.files",
    "duality.testing",
    "duality.views",
]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def name(page):
    return page.relative_to(ROOT).as_posix()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in read(page)], ids=name)
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    # As in a script, so that dataclasses and pickling treat what the page defines alike.
    monkeypatch.setitem(sys.modules, "__main__", script := ModuleType("__main__"))
    text = read(page)
    for block in FENCED.finditer(text):
        if block[1] == "python":
            padding = "\n" * text.count(
                "\n", 0, block.start(2)
            )  # a traceback names the page's line
            exec(compile(padding + block[2], page, "exec"), vars(script))


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_resolve(page):
    prose = re.sub(r"`[^`]*`", "", FENCED.sub("", read(page)))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("package", PUBLIC)
def test_every_public_name_exists_and_is_listed(package):
    module, page = importlib.import_module(package), read("docs/api.md")
    for public in module.__all__:
        assert hasattr(module, public)
        assert re.search(rf"`(\w+\.)?{public}[`(]", page), public


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_a_section(command):
    assert re.search(rf"^## .*\b{command}\b", read("docs/cli.md"), re.MULTILINE)


@pytest.mark.parametrize(
    ("module", "constant", "row"),
    [
        ("formulations.validation", "MAX_FEATURES", "LIBSVM index"),
        ("formulations.validation", "MAX_CLASSES", "Classes"),
        ("formulations.multiclass", "MAX_MULTIPLIERS", "`Multiclass`"),
        ("formulations.kernels.kernel_operator", "MAX_GRAM_ROWS", "gram()"),
        ("formulations.kernels.kernel_operator", "MAX_FACTOR_CELLS", "feature_map"),
        ("duality.files.scaling", "MAX_DENSE_ENTRIES", "standardise"),
        ("duality.models.predictor", "MAX_WEIGHTS", "of a linear model"),
        ("duality.driver.settings", "SETTINGS.max_interior_unknowns", "interior"),
        ("duality.driver.solve", "MAX_EXACT_ROWS", "Rows in exact mode"),
        ("duality.bounds.arithmetic", "MAX_EXACT_DEFINITENESS", "Rows in exact mode"),
        ("duality.bounds.arithmetic", "MAX_EXACT_ENTRIES", "features in exact mode"),
        ("duality.derivation.polynomial_to_cvxpy", "MAX_UNKNOWNS", "derived dual"),
        ("duality.algorithms.smo_trace", "MAX_VARIABLES", "trace_smo"),
        ("duality.algorithms.approximation", "MAX_LANDMARKS", "Components"),
        ("duality.algorithms.transduction", "MAX_LABELLINGS", "Labellings"),
        ("duality.verification.solver_comparison", "MAX_CVXPY_VARIABLES", "CVXPY's problems"),
        ("duality.verification.solver_comparison", "MAX_CVXPY_ROWS", "CVXPY's problems"),
    ],
)
def test_limits_are_those_of_the_code(module, constant, row):
    line = next(line for line in read("docs/limits.md").splitlines() if row in line)
    assert f"{attrgetter(constant)(importlib.import_module(module)):,}" in re.findall(
        r"[\d,]+", line
    )
