"""The standard form, against which solvers and bounds are written."""

from formulations.standard.form import MulticlassForm, StandardForm

__all__ = ["MulticlassForm", "StandardForm"]
