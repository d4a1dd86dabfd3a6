"""A user's standard form is validated, and an error in it is not blamed on the primal."""

import numpy as np
import pytest

import duality
from formulations import InputError, SoftMargin

X, Y = [0, 1, 3], [-1, 1, 1]


def build_model(**changes):
    class Changed(SoftMargin):
        def standard_form(self):
            form = super().standard_form()
            return form.replace(**{name: change(form.box) for name, change in changes.items()})

    return Changed(X, Y)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cap": lambda box: -box.cap}, "cap must not be negative"),
        ({"cap": lambda box: 1}, r"cap must be an array of shape \(3,\)"),
        ({"t": lambda box: box.t[:2]}, "t has shape"),
        ({"sign": lambda box: 2 * box.sign}, "sign must hold"),
        ({"ridge": lambda box: np.array([1, np.inf, 1])}, "ridge must be finite"),
        ({"delta": lambda box: (3,)}, "sum to 3"),
        ({"cap": lambda box: 0.5 * box.cap}, "cap holds floats"),
    ],
)
def test_invalid_form_is_rejected(changes, message):
    with pytest.raises(InputError, match=message):
        duality.solve(build_model(**changes), exact=True)


def test_signs_may_be_floats():
    model = build_model(sign=lambda box: box.sign * 1.0)
    assert (
        duality.solve(model, exact=True).value == duality.solve(SoftMargin(X, Y), exact=True).value
    )


def test_wrong_standard_form_is_named():
    report = duality.verify(build_model(cap=lambda box: box.cap / 2))
    assert report.verdict == "fail" and "but standard_form() has the optimum" in report.reason
