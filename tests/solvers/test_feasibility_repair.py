"""Exact elimination and feasibility repair, against dense solves and vertex enumeration."""

import signal
import time
from itertools import combinations

import numpy as np
import pytest
from flint import fmpq, fmpq_mat
from scipy import sparse

from duality.solvers.conic import elimination, linear_program
from duality.solvers.conic.budget import Budget, BudgetExceeded
from duality.solvers.conic.elimination import solve_sparse_system
from duality.solvers.conic.feasibility_repair import Polyhedron, find_feasible_point

SECONDS = 60
METHODS = {
    "default": {},
    "sparse": {"MAX_CORE_SIZE": 0},
    "flint": {"MAX_PIVOT_UPDATES": 0, "BITS_PER_UPDATE": 1e-9},
    "lifting": {"MAX_PIVOT_UPDATES": 0, "BITS_PER_UPDATE": 1e-9, "MAX_UNPOLLED_WORK": 0},
}


@pytest.fixture(params=METHODS)
def elimination_method(request, monkeypatch):
    for name, value in METHODS[request.param].items():
        monkeypatch.setattr(elimination, name, value)


def convert_floats(values):
    return [fmpq(*float(value).as_integer_ratio()) for value in values]


def convert_to_rows(matrix):
    return [{j: a for j, a in enumerate(row) if a} for row in matrix]


def solve_densely(matrix, rhs):
    A = fmpq_mat(matrix)
    return A.solve(fmpq_mat(len(rhs), 1, rhs), algorithm="fflu").entries() if A.det() else None


def solve_sparsely(matrix, rhs, seconds=SECONDS):
    x = solve_sparse_system(convert_to_rows(matrix), list(rhs), Budget(seconds))
    return None if x is None else [x[j] for j in range(len(rhs))]


def build_polyhedron(matrix, constants, is_equality):
    polyhedron = Polyhedron(len(matrix[0]))
    for row in zip(convert_to_rows(matrix), constants, is_equality, strict=True):
        polyhedron.add_row(*row)
    return polyhedron


def repair_point(system, start, costs=None, seconds=SECONDS):
    costs = np.ones(len(start)) if costs is None else np.array(costs, float)
    polyhedron = build_polyhedron(*system)
    return find_feasible_point(polyhedron, np.array(start, float), costs, Budget(seconds))


def is_feasible(system, x):
    matrix, constants, is_equality = system
    products = (fmpq_mat(matrix) * fmpq_mat(len(x), 1, x)).entries()
    rows = zip(products, constants, is_equality, strict=True)
    return all(p + b == 0 if is_zero else p + b >= 0 for p, b, is_zero in rows)


def has_feasible_vertex(system):
    matrix, constants, _ = system
    for rows in combinations(range(len(matrix)), len(matrix[0])):
        x = solve_densely([matrix[i] for i in rows], [-constants[i] for i in rows])
        if x is not None and is_feasible(system, x):
            return True
    return False


@pytest.mark.usefixtures("elimination_method")
class TestElimination:
    def test_matches_dense_solve_with_cancellation_and_singular_matrices(self):
        rng, singular_count = np.random.default_rng(0), 0
        for size in rng.integers(1, 10, 150):
            entries = rng.integers(-1, 2, (size, size)) * (rng.random((size, size)) < 0.7)
            matrix = list(map(convert_floats, entries))
            rhs = convert_floats(rng.integers(-2, 3, size))
            expected = solve_densely(matrix, rhs)
            assert solve_sparsely(matrix, rhs) == expected
            singular_count += expected is None
        assert 20 < singular_count < 130

    @pytest.mark.parametrize("rhs_factor", [fmpq(0), fmpq(1), fmpq(7**900, 3**1000)], ids=range(3))
    def test_matches_dense_solve_on_badly_scaled_floats(self, rhs_factor):
        rng, size = np.random.default_rng(1), 25
        pattern = (rng.random((size, size)) < 0.2) | np.eye(size, dtype=bool)
        entries = pattern * rng.normal(size=pattern.shape) * 10.0 ** rng.integers(-9, 9, size)
        matrix = list(map(convert_floats, entries))
        rhs = [rhs_factor * value for value in convert_floats(rng.normal(size=size))]
        assert solve_sparsely(matrix, rhs) == solve_densely(matrix, rhs)

    def test_distinguishes_singular_from_nearly_singular(self):
        rng = np.random.default_rng(2)
        matrix = list(map(convert_floats, rng.normal(size=(7, 8))))
        matrix.append([a / 3 - b for a, b in zip(matrix[0], matrix[1], strict=True)])
        rhs = [fmpq(1)] * 8
        assert solve_sparsely(matrix, rhs) is None
        matrix[-1][0] += fmpq(1, 10**40)
        assert solve_sparsely(matrix, rhs) == solve_densely(matrix, rhs) is not None

    def test_empty_system_has_empty_solution(self):
        assert solve_sparsely([], []) == []


@pytest.mark.parametrize("seed", range(30))
def test_repairs_degenerate_point_with_dependent_rows(seed):
    """More rows are tight than there are variables, and the rows are scaled by up to 1e±6."""
    rng, n = np.random.default_rng(seed), 12
    point = [fmpq(int(k), 21) for k in rng.integers(0, 4, n)]
    entries = rng.normal(size=(18, n)) * (rng.random((18, n)) < 0.4)
    matrix = list(map(convert_floats, entries * 10.0 ** rng.integers(-6, 7, (18, 1))))
    matrix.insert(0, [3 * a for a in matrix[0]])
    constants = (-fmpq_mat(matrix) * fmpq_mat(n, 1, point)).entries()
    constants[-4:] = [b + 1 for b in constants[-4:]]
    matrix += map(convert_floats, np.eye(n)[:8])
    system = matrix, constants + [fmpq(0)] * 8, [i < 5 for i in range(len(matrix))]
    start = np.array(list(map(float, point))) + 1e-12 * rng.normal(size=n)
    assert not is_feasible(system, convert_floats(start))
    x = repair_point(system, start)
    assert is_feasible(system, x)
    assert np.abs(np.array(list(map(float, x))) - start).max() < 1e-8


def test_finds_point_if_and_only_if_a_vertex_is_feasible():
    rng, feasible_count = np.random.default_rng(0), 0
    for _ in range(120):
        entries = np.vstack([rng.integers(-3, 4, (4, 3)), np.eye(3), -np.eye(3)])
        constants = [fmpq(int(k), 3) for k in [*rng.integers(-4, 5, 4), *rng.integers(0, 6, 6)]]
        system = list(map(convert_floats, entries)), constants, [True] + [False] * 9
        x = repair_point(system, rng.normal(size=3))
        assert (x is not None) == has_feasible_vertex(system)
        assert x is None or is_feasible(system, x)
        feasible_count += x is not None
    assert 20 < feasible_count < 100


@pytest.mark.parametrize("width", [fmpq(1, 10**40), fmpq(0), fmpq(-1, 10**40)], ids=range(3))
@pytest.mark.parametrize("row", [[1, 1], [1, 0]], ids=["rows", "bounds"])
def test_resolves_interval_narrower_than_float_precision(row, width):
    matrix = [convert_floats(row), convert_floats(-np.array(row))]
    system = matrix, [fmpq(-1, 3), fmpq(1, 3) + width], [False, False]
    x = repair_point(system, [1 / 3, 0])
    assert x is None if width < 0 else is_feasible(system, x)


def test_rejects_equalities_that_are_inconsistent_only_in_binary():
    matrix = list(map(convert_floats, [[1, 0], [0, 1], [1, 1]]))
    binary, decimal = convert_floats([-0.1, -0.2, -0.3]), [fmpq(-k, 10) for k in (1, 2, 3)]
    assert repair_point((matrix, binary, [True] * 3), [0.1, 0.2]) is None
    assert repair_point((matrix, decimal, [True] * 3), [0.1, 0.2]) == [fmpq(1, 10), fmpq(1, 5)]


def test_moves_cheapest_variable_to_its_bound_before_the_next():
    matrix = list(map(convert_floats, [[1, 1, 1], [0, -1, 0]]))
    system = matrix, [fmpq(-1), fmpq(1, 3)], [False, False]
    assert repair_point(system, [0, 0, 0], costs=[9, 1, 3]) == [0, fmpq(1, 3), fmpq(2, 3)]
    assert repair_point(system, [2, 0.25, 0]) == [2, fmpq(1, 4), 0]  # already feasible


def test_solves_chain_of_definitions_in_dependency_order():
    matrix = list(map(convert_floats, [[1, -3, 0], [0, 1, -3], [0, 0, 3]]))
    system = matrix, [fmpq(-1)] * 3, [True] * 3
    assert repair_point(system, [7, 2, 0.3]) == [7, 2, fmpq(1, 3)]
    assert is_feasible(system, repair_point(system, [0, 0, 0]))


@pytest.mark.parametrize("start", [[0.5, 0.25, 0], [0.5, 3, 0]], ids=["small step", "large step"])
def test_slack_variable_absorbs_residual_only_within_its_bounds(start):
    matrix = list(map(convert_floats, [[1, 1, 0], [1, 0, 0], [0, 1, -1], [0, 1, 1]]))
    system = matrix, [fmpq(-2, 3), fmpq(0), fmpq(0), fmpq(0)], [True, False, False, False]
    assert is_feasible(system, repair_point(system, start))


def test_expired_budget_stops_repair():
    system = [convert_floats([1, 1])], [fmpq(-1)], [False]
    with pytest.raises(BudgetExceeded, match="budget of 0 s ran out"):
        repair_point(system, [0, 0], seconds=0)


def test_budget_refuses_point_that_takes_too_long_to_check():
    system = [convert_floats([1, 1])], [fmpq(-1) - fmpq(1, 2**10_000_000)], [False]
    with pytest.raises(BudgetExceeded, match="too short for checking a point"):
        repair_point(system, [0, 0], seconds=3)


def prepare_slow_elimination():
    rng, size = np.random.default_rng(0), 150
    entries = rng.normal(size=(size, size)) * 10.0 ** rng.integers(-150, 150, (size, size))
    rows = convert_to_rows(map(convert_floats, entries))
    return lambda budget: solve_sparse_system(rows, [fmpq(1)] * size, budget)


def prepare_slow_simplex():
    rng, n = np.random.default_rng(0), 5000
    A, ones = sparse.random_array((n, n), density=10 / n, format="csr", rng=rng), np.ones(n)
    bounds = (-ones, ones), (0 * ones, 100 * ones)
    return lambda budget: linear_program.run_simplex(-ones, A, *bounds, budget, {"presolve": "off"})


@pytest.mark.parametrize("prepare", [prepare_slow_elimination, prepare_slow_simplex])
class TestSlowSteps:
    """Each takes over 10 s if nothing stops it."""

    MAX_SECONDS = 3

    def test_budget_stops_step(self, prepare):
        run_step, start = prepare(), time.process_time()
        with pytest.raises(BudgetExceeded, match="ran out while solving a linear"):
            run_step(Budget(0.3))
        assert time.process_time() - start < self.MAX_SECONDS

    @pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
    def test_keyboard_interrupt_stops_step(self, prepare):
        run_step, start = prepare(), time.process_time()
        previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
            with pytest.raises(KeyboardInterrupt):
                run_step(Budget(SECONDS))
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, previous_handler)
        assert time.process_time() - start < self.MAX_SECONDS
