"""`seed` and `repeats`, for randomised solvers."""

import random
from functools import partial

import numpy as np
import pytest

from duality.testing import Case, cases, check_solver
from formulations import InputError, SoftMargin
from tests.testing.platt import PlattSolver
from tests.testing.textbook import TextbookSolver

MODEL = SoftMargin([[0], [1], [3], [4]], [-1, 1, -1, 1], C=2)


def solver_failing_at_random(model):
    return TextbookSolver("2C" if random.random() < 0.1 else None)(model)


def test_seed_determines_the_errors_in_any_process():
    def list_errors(seed, timeout=None):
        options = {"kernels": "rbf", "shrink": False, "seed": seed, "timeout": timeout}
        report = check_solver(PlattSolver(1e-4, 1e-9), SoftMargin, "basic", **options)
        return [outcome.error for outcome in report.outcomes]

    assert list_errors(5) == list_errors(5, timeout=10) != list_errors(6)


def test_cases_have_different_seeds():
    selected = cases(SoftMargin, "basic")
    assert len({case.seed for case in selected}) == len(selected)


def test_repeats_find_a_rare_failure_and_its_test_reproduces_it():
    failing_seed = next(seed for seed in range(100) if random.Random(seed).random() < 0.1)
    assert Case(MODEL, timeout=None, repeats=failing_seed).run(solver_failing_at_random).ok
    outcome = Case(MODEL, timeout=None, repeats=100).run(solver_failing_at_random)
    assert (outcome.status, outcome.seed) == ("fail", failing_seed)
    assert f"in repeat {failing_seed + 1}, with seed {failing_seed}" in repr(outcome)
    exec(outcome.test, namespace := {"solver_failing_at_random": solver_failing_at_random})
    with pytest.raises(AssertionError):
        namespace["test_case"]()


def test_seed_parameter_receives_each_seed_unless_it_is_bound():
    received_seeds = []

    def solver(model, seed=None):
        received_seeds.append(seed)
        return TextbookSolver()(model)

    Case(MODEL, timeout=None, seed=7, repeats=3).check(solver)
    Case(MODEL, timeout=None, seed=None).check(solver)
    Case(MODEL, timeout=None).check(partial(solver, seed=42))
    assert received_seeds == [7, 8, 9, None, 42]


def test_global_generators_of_the_caller_are_restored():
    python_state, numpy_key = random.getstate(), np.random.get_state()[1]
    Case(MODEL, timeout=None).check(PlattSolver(1e-6, 1e-9))
    assert random.getstate() == python_state and (np.random.get_state()[1] == numpy_key).all()


@pytest.mark.parametrize("options", [{"seed": -1}, {"seed": 0.5}, {"seed": "1"}, {"repeats": 0}])
def test_invalid_option_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        cases(SoftMargin, "basic", **options)
