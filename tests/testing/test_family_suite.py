"""A family in the suite: isolation, shrinking, selection, baselines and the command line."""

import json
import os
import sys
import time
from pathlib import Path

import cloudpickle
import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

from duality.families import QP, Lasso
from duality.testing import cases, check_solver, parametrize_with_cases
from formulations import InputError, SoftMargin
from tests.testing.example_families import (
    generate_projection,
    generate_ridge,
    projection,
    ridge,
    solve_projection,
    solve_ridge,
)


def check_ridge(solver, **options):
    options = {"trials": 3, "timeout": None, "shrink": False} | options
    return check_solver(solver, ridge, instances=generate_ridge, **options)


@parametrize_with_cases(projection, instances=generate_projection, trials=4, require="budget")
def test_right_solver_passes(case):
    case.check(solve_projection)


def test_failure_is_shrunk_to_a_test_that_fails():
    def solver(A, b, lam):
        return solve_ridge(A, b, 2 * lam)

    (outcome,) = [o for o in check_ridge(solver, shrink=True).failures if o.test]
    assert outcome.smallest["A"].size <= 4 and outcome.format_claims() == "optimal for 2·lam"
    namespace = {"ridge": ridge, "solver": solver}
    exec(outcome.test, namespace)
    with pytest.raises(AssertionError, match="the objective is off"):
        namespace[f"test_{outcome.name.replace('-', '_')}"]()
    namespace["solver"] = solve_ridge
    namespace[f"test_{outcome.name.replace('-', '_')}"]()


def test_each_fault_of_a_call_affects_one_case():
    def solver(A, b, lam):
        if lam == 1:
            time.sleep(60)
        elif lam == 2:
            os._exit(3)
        elif lam == 3:
            A *= 2
        return np.linalg.solve(A.T @ A + lam * np.eye(2), A.T @ b) + 0 / (4 - lam)

    instances = [{"A": np.eye(2), "b": np.ones(2), "lam": lam} for lam in range(1, 6)]
    report = check_solver(solver, ridge, instances=instances, timeout=1, shrink=False)
    claims = [outcome.format_claims() for outcome in report.outcomes]
    assert claims == ["hangs", "crashes", "changes its input", "raises ZeroDivisionError", ""]
    assert report.outcomes[-1].ok


def test_state_from_an_earlier_call_is_caught():
    class CachingSolver:
        def __call__(self, A, b, lam):
            matrix = vars(self).setdefault(str(A), A.T @ A + lam * np.eye(A.shape[1]))
            return np.linalg.solve(matrix, A.T @ b)

    (case,) = [c for c in cases(ridge, instances=generate_ridge) if c.name == "second-call"]
    outcome = case.run(CachingSolver())
    assert outcome.format_claims() == "the answer depends on earlier calls or on chance"
    assert "FamilyCase(ridge, data, after)" in outcome.test


def test_constraint_that_is_never_active_is_reported():
    def generate_with_distant_limit(rng):
        return {"target": rng.uniform(-1, 1, 3), "limit": 100.0}

    *_, case = cases(projection, instances=generate_with_distant_limit, trials=3, timeout=None)
    outcome = case.run(solve_projection)
    assert (outcome.status, outcome.reason) == ("skipped", "never active, so not tested: `budget`")


def test_repeats_catch_a_randomised_fault():
    def solver(A, b, lam, seed):
        return solve_ridge(A, b, lam)["x"] + (seed % 4 == 0)

    report = check_ridge(solver, repeats=4)
    assert len(report.failures) == len(report.outcomes)
    assert all(outcome.seed % 4 == 0 for outcome in report.failures)


def test_inaccurate_solver_is_told_the_tolerance_that_passes():
    def solver(target, limit):
        return solve_projection(target, limit)["x"] + 0.002 * np.arange(len(target))

    options = {"instances": generate_projection, "trials": 2, "timeout": None, "shrink": False}
    report = check_solver(solver, projection, **options)
    assert report.verdict == "fail" and not report.is_loose
    assert check_solver(solver, projection, tol=report.passing_tol, **options).ok


def test_seed_selects_the_instances():
    first, same, other = (cases(ridge, instances=generate_ridge, seed=s)[0] for s in (1, 1, 2))
    assert first.data["lam"] == same.data["lam"] != other.data["lam"]


def test_baseline_separates_known_failures_from_regressions(tmp_path):
    def create_solver(max_lam):
        return lambda A, b, lam: solve_ridge(A, b, lam) if lam < max_lam else ()

    path = tmp_path / "baseline.json"
    saved = check_ridge(create_solver(3), trials=6, save_baseline=path)
    assert saved.failures and saved.counts["pass"]
    assert check_ridge(create_solver(3), trials=6, baseline=path).ok
    regressions = check_ridge(create_solver(0), trials=6, baseline=path).regressions
    assert len(regressions) == saved.counts["pass"]


def test_cases_survive_pickling_for_joblib():
    case = cases(ridge, instances=generate_ridge, trials=1, timeout=None)[0]
    outcome = cloudpickle.loads(cloudpickle.dumps(case)).run(
        lambda A, b, lam: solve_ridge(A, b, lam / 2), shrink=False
    )
    assert outcome.format_claims() == "optimal for lam/2"


def test_sparse_data_and_models_as_instances():
    data = {"A": sp.csr_array(np.eye(2)), "b": np.ones(2), "lam": 1.0}
    assert check_solver(lambda **_: [0.5, 0.5], ridge, instances=[data], timeout=None).ok
    models = [SoftMargin([[1], [-1]], [1, -1], C=1)]
    for alpha, verdict in ((0.5, "pass"), (0.2, "fail")):
        report = check_solver(
            lambda _, a=alpha: {"alpha": [a, a]},
            SoftMargin,
            instances=models,
            timeout=None,
            shrink=False,
        )
        assert report.verdict == verdict


def test_standard_tier_includes_basic_and_problems_without_an_optimum():
    names = [case.name for case in cases(QP)]
    assert {"basic-2-variables", "standard-unbounded", "standard-second-call"} < set(names)
    assert {case.timeout for case in cases(Lasso, "large")} == {300}


@pytest.mark.parametrize(
    ("primal", "options", "message"),
    [
        (ridge, {}, "needs instances="),
        (ridge, {"tier": generate_ridge}, "pass the generator as instances="),
        (ridge, {"instances": generate_ridge, "tier": "large"}, "tier cannot be combined"),
        (ridge, {"instances": generate_ridge, "trials": 0}, "trials"),
        (ridge, {"instances": generate_projection}, "keys are target, limit, the primal raises"),
        (ridge, {"instances": ridge}, "instances raises TypeError"),
        (ridge, {"instances": generate_ridge, "require": "y"}, "require"),
        (QP, {"kernels": "rbf"}, "kernels is not an option"),
        (QP, {"trials": 3}, "trials needs instances="),
        (lambda a: cp.Problem(cp.Maximize(cp.Variable() ** 2)), {"instances": [1]}, "not convex"),
        (
            lambda a: cp.Problem(cp.Minimize(cp.Variable() + cp.Variable())),
            {"instances": [1]},
            "name=",
        ),
    ],
)
def test_bad_input(primal, options, message):
    with pytest.raises(InputError, match=message):
        cases(primal, **options)


def test_command_line(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])  # importing a target extends it
    module = Path(__file__).with_name("example_families.py")
    result = run_cli(
        "test-solver", f"{module}:solve_lp", "--model", "lp", "--tier", "basic", "--json"
    )
    assert (result.status, json.loads(result.stdout)["counts"]["pass"]) == (0, 6)
    (path := tmp_path / "zero_solver.py").write_text("def solve(A, b, lam):\n    return 0 * A[0]\n")
    family = "--model", f"{module}:ridge", "--instances", f"{module}:generate_ridge"
    result = run_cli("test-solver", f"{path}:solve", *family, "--trials", "2", "--no-shrink")
    assert result.status == 1 and "returns 0 here and on other instances" in result.stdout
