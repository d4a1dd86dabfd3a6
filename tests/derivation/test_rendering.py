"""The LaTeX of derivations: its line breaks, and its size when a browser renders it."""

import re

import cvxpy as cp
import numpy as np
from latex2mathml.converter import convert

from duality import derive
from duality.derivation.line_wrapping import wrap_latex
from formulations import Multiclass
from tests.derivation.textbook_problems import PROBLEMS

MAX_WIDTH = 700  # pixels, of one line of a formula
MEASURE_FORMULAS = "formulas => formulas.map(e => [e.textContent, e.getBoundingClientRect().width])"


def create_long_problem():
    variables = [cp.Variable(name=f"x{k}", nonneg=True) for k in range(30)]
    total = sum(np.sqrt(k + 2) * x for k, x in enumerate(variables))
    return cp.Problem(cp.Minimize(total), [sum(variables) >= 1])


def test_wrapping_keeps_the_formula_and_its_braces():
    formula = " + ".join([r"\frac{a + b}{c - d} \text{ one + two }"] * 12)
    lines = wrap_latex(formula)
    assert len(lines) > 1 and "".join(lines) == formula
    assert all(line.count("{") == line.count("}") for line in lines)


def test_browser_renders_every_formula_within_the_page_width(open_page):
    names = ["lasso", "logistic regression", "transaction costs", "graphical lasso", "max-cut"]
    subjects = [*map(PROBLEMS.get, names), Multiclass, create_long_problem()]
    rows = [row for subject in subjects for row in derive(subject).latex.splitlines()]
    formulas = [
        row.split(" && ")[0].split("& ", 1)[1].removesuffix(r"\\") for row in rows if "&" in row
    ]
    body = "".join(f"<p>{convert(rf'\displaystyle {formula}')}</p>" for formula in formulas)
    boxes = (
        open_page(f'<meta charset="utf-8">{body}').locator("math").evaluate_all(MEASURE_FORMULAS)
    )
    assert len(boxes) == len(formulas)
    for text, width in boxes:
        assert 0 < width < MAX_WIDTH and not re.search(r"\\[a-zA-Z]", text), text
