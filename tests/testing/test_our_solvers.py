"""The built-in solvers pass every formulation. test_standard_tier.py has the standard tier."""

from functools import partial

import pytest

import duality
from duality.testing import TIERS, check_solver
from formulations import FORMULATIONS
from formulations.kernels.registry import KERNEL_TYPES


@pytest.mark.parametrize("solver", ["auto", "smo", "interior"])
@pytest.mark.parametrize("tier", [tier for tier in TIERS if tier != "standard"])
@pytest.mark.parametrize("name", FORMULATIONS)
def test_builtin_solver_passes_tier(name, tier, solver):
    solve = partial(duality.solve, solver=solver)
    declared = {"kernels": list(KERNEL_TYPES), "weights": True, "tol": 1e-6, "timeout": None}
    report = check_solver(solve, FORMULATIONS[name], tier, shrink=False, **declared)
    assert report.ok and not report.counts["skipped"], report
