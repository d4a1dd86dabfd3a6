"""The stages that a solve runs, as `driver/stages.py` logs them."""

import logging

import numpy as np
import pytest

import duality
from duality.driver.solve import _build_outcome
from duality.driver.solve_driver import SolveDriver
from formulations import RBF, HardMargin, Polynomial, SoftMargin


@pytest.fixture
def get_stages(caplog):
    """Returns the names of the stages that have run so far, in order."""
    caplog.set_level(logging.DEBUG, logger="duality")
    return lambda: [record.args[0] for record in caplog.records if record.funcName == "run_stages"]


@pytest.mark.parametrize("options", [{}, {"kernel": RBF(0.5)}], ids=["linear", "rbf"])
def test_well_conditioned_problem_needs_one_evaluation(planar_classes, get_stages, options):
    assert duality.solve(SoftMargin(*planar_classes, **options)).ok
    assert get_stages() == ["evaluate_point"]


def test_slow_smo_switches_to_interior_point(get_stages):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y = X[:, 0] > rng.normal(size=60)
    solution = duality.solve(SoftMargin(1e3 * X, y, C=1e8, kernel=Polynomial(1)))
    assert solution.ok and solution.solver == "interior"
    assert "switch_to_interior_point" in get_stages()


def test_tiny_hard_margin_checks_separability_before_multiprecision(get_stages):
    model = HardMargin([0, 1, 1 + 2.0**-30, 2], [-1, -1, 1, 1], kernel=RBF(1))
    assert duality.solve(model).ok
    stages = get_stages()
    assert stages.count("check_separability") == 1
    assert stages.index("check_separability") < stages.index("solve_in_multiprecision")


def test_tol_below_float_precision_switches_to_multiprecision(planar_classes, get_stages):
    assert duality.solve(SoftMargin(*planar_classes), tol=1e-30).gap <= 1e-30
    stages = get_stages()
    assert stages[-2:] == ["switch_to_multiprecision", "solve_in_multiprecision"]
    assert "check_separability" not in stages


def test_unproven_gap_is_printed_with_enough_digits_to_exceed_tol(planar_classes):
    driver = SolveDriver(SoftMargin(*planar_classes), 1e-9, "auto")
    driver.update_incumbent(driver.run_solver())
    driver.gap = 1.00004e-9
    assert "gap of 1e-09, only 1.00004e-09" in _build_outcome(driver).reason
