"""Contract tests: each fails if CVXPY changes an undocumented behaviour that the adapter uses."""

import re
import warnings
from fractions import Fraction
from types import SimpleNamespace

import clarabel
import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from cvxpy.transforms.partial_optimize import partial_optimize

from duality.expressions import cvxpy_adapter as adapter

M = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    ("atom_class", "build"),
    [
        (adapter.DivExpression, lambda x: x / 2),
        (adapter.NegExpression, lambda x: -x),
        (adapter.Concatenate, lambda x: cp.concatenate([x, x])),
        (adapter.Hstack, lambda x: cp.hstack([x, x])),
        (adapter.Vstack, lambda x: cp.vstack([x, x])),
        (adapter.index, lambda x: x[:1]),
        (adapter.special_index, lambda x: x[[1, 0]]),
        (adapter.Promote, lambda x: cp.promote(x[0, 0], (3,))),
        (adapter.diag_mat, cp.diag),
        (adapter.diag_vec, lambda x: cp.diag(x[0])),
        (adapter.PerspectiveAtom, lambda x: cp.perspective(cp.sum(x), cp.Variable(nonneg=True))),
        (adapter.PartialProblem, lambda x: partial_optimize(cp.Problem(cp.Minimize(x[0, 0])), [x])),
        (adapter.Wrap, adapter.nsd_wrap),
        (adapter.Wrap, cp.psd_wrap),
        (adapter.Wrap, cp.symmetric_wrap),
    ],
)
def test_public_operations_create_the_unexported_atom_classes(atom_class, build):
    assert isinstance(build(cp.Variable((2, 2))), atom_class)


def test_set_leaf_value_skips_validation():
    x = cp.Variable(2, nonneg=True)
    adapter.set_leaf_value(x, np.array([-1.0, 2.0]))
    assert x.value.tolist() == [-1, 2]
    adapter.set_leaf_value(x, None)
    assert x.value is None


def test_substitute_nodes_copies_expressions_constraints_and_objectives():
    x, p = cp.Variable(value=1.0), cp.Parameter(value=2.0)
    expression, replacements = x + p, {id(p): cp.Constant(5.0)}
    assert adapter.substitute_nodes(expression, replacements).value == 6
    assert adapter.substitute_nodes(expression <= 0, replacements).violation() == 6
    assert adapter.substitute_nodes(cp.Minimize(expression), replacements).value == 6
    assert expression.value == 3


def test_replace_arguments_keeps_the_axis():
    atom = adapter.replace_arguments(cp.max(cp.Variable((2, 3)), axis=1), [cp.Constant(M)])
    assert atom.value.tolist() == [2, 5]


def test_apply_atom_evaluates_without_assigning():
    X = cp.Variable((2, 3))
    np.testing.assert_array_equal(adapter.apply_atom(X.T, [M]), M.T)
    np.testing.assert_array_equal(adapter.apply_atom(cp.exp(X), [M]), np.exp(M))
    assert X.value is None


def test_get_constant_value_unwraps_a_sparse_matrix():
    value = adapter.get_constant_value(cp.psd_wrap(sp.eye_array(2, format="csc")))
    np.testing.assert_array_equal(value.toarray(), np.eye(2))


def test_get_direct_domain_excludes_the_domains_of_arguments():
    x = cp.Variable(value=4.0)
    (constraint,) = adapter.get_direct_domain(cp.log(cp.sqrt(x) - 5))
    assert constraint.violation() == pytest.approx(3)


def test_apply_atom_slices_an_object_array_without_conversion():
    entries = np.array([{0: 1}, {1: 1}, {2: 1}])
    assert adapter.apply_atom(cp.Variable(3)[::-2], [entries]).tolist() == [{2: 1}, {0: 1}]


def test_build_atom_graph_gives_the_epigraph_on_new_arguments():
    x, argument = cp.Variable(2), cp.Variable(2)
    assert adapter.has_atom_graph(cp.max(x)) and not adapter.has_atom_graph(cp.ceil(x))
    result, constraints = adapter.build_atom_graph(cp.max(x), [argument])
    problem = cp.Problem(cp.Minimize(result), [*constraints, argument == [1, 3]])
    assert problem.solve(cp.CLARABEL) == pytest.approx(3)
    assert x.value is None


@pytest.mark.parametrize("p", [2.0001, Fraction(1, 3), -0.3])
def test_get_given_exponent_is_not_approximated(p):
    x = cp.Variable(2)
    assert adapter.get_given_exponent(x**p) == adapter.get_given_exponent(cp.pnorm(x, p)) == p


def test_get_given_weights_are_not_approximated():
    is_weighted, weights = adapter.get_given_weights(cp.geo_mean(cp.Variable(3), [0.1001, 0, 2]))
    assert (is_weighted.tolist(), weights) == ([True, False, True], [0.1001, 2])


def test_perspective_lists_the_scale_and_then_the_variables_of_its_function():
    x, y, s = cp.Variable(), cp.Variable(), cp.Variable(nonneg=True)
    atom = cp.perspective(f := cp.exp(y) + x, s)
    assert adapter.get_perspective_function(atom) is f
    assert [argument.id for argument in atom.args] == [s.id, y.id, x.id]


def test_get_support_set_gives_the_variable_and_its_constraints():
    x = cp.Variable(2)
    atom = cp.suppfunc(x, [constraint := x <= 1])(cp.Variable(2))
    variable, (stored,) = adapter.get_support_set(atom)
    assert isinstance(atom, adapter.SuppFuncAtom) and variable is x and stored is constraint


def test_failure_to_compile_is_recognised():
    problem = cp.Problem(cp.Minimize(cp.Variable() / cp.Constant(0)))
    assert not adapter.try_solve(problem, cp.CLARABEL, {})
    with pytest.raises(adapter.CompilationError, match="Division by zero"):
        adapter.compile_for_clarabel(problem.objective, [])


def test_try_solve_recognises_nan_data():
    x = cp.Variable()
    assert not adapter.try_solve(
        cp.Problem(cp.Minimize(x), [x + np.inf <= np.inf]), cp.CLARABEL, {}
    )


def test_try_solve_raises_for_an_unknown_option():
    with pytest.raises(TypeError):
        adapter.try_solve(cp.Problem(cp.Minimize(cp.Variable() ** 2)), cp.CLARABEL, {"typo": 1})


def test_real_equivalent_splits_and_restores_values_and_multipliers():
    H, value = cp.Variable((2, 2), hermitian=True), np.array([[1, 2 + 3j], [2 - 3j, 4]])
    constraint = H == value
    problem = cp.Problem(cp.Minimize(0), [constraint])
    real = adapter.RealEquivalent(problem, {"fixed": constraint}, {"H": H})
    assert [c.label for c in real.problem.constraints] == ["fixed", "fixed (imaginary part)"]
    multipliers = {"fixed": value.real, "fixed (imaginary part)": value.imag}
    values, multipliers = real.restore_solution(real.split_value(H, value), multipliers)
    np.testing.assert_array_equal(values["H"], value)
    np.testing.assert_array_equal(multipliers["fixed"], value)


def test_compile_for_clarabel_locates_rows_and_columns_without_assigning():
    X, t = cp.Variable((2, 3)), cp.Variable(nonneg=True)
    inequality, equality = X <= M, cp.Zero(2 * t - 7)
    objective = cp.Maximize(5 - cp.square(t) + cp.sum(X))
    data = adapter.compile_for_clarabel(objective, [inequality, equality])
    rows, columns = data.get_rows(inequality), data.get_columns(X)
    np.testing.assert_array_equal(data.b[rows], M.ravel(order="F"))
    np.testing.assert_array_equal(data.A[rows][:, columns].toarray(), np.eye(6))
    (row,), (column,) = data.get_rows(equality), data.get_columns(t)
    assert (data.A[row, column], data.b[row], data.P[column, column]) == (2, 7, 2)
    assert data.c[columns].tolist() == [-1] * 6
    assert data.objective_constant == 5
    assert X.value is None and inequality.dual_value is None


def test_compile_for_clarabel_orders_the_cones_like_its_fields():
    x = cp.Variable(4)
    constraints = [  # the constant of each cone's first entry is its position in the result
        cp.PowConeND(x[:3] + 7, x[3], np.array([0.2, 0.3, 0.5])),
        cp.PowCone3D(x[0] + 6, x[1], x[2], 0.25),
        cp.ExpCone(x[0] + 5, x[1], x[2]),
        cp.reshape(x, (2, 2), order="F") + 4 >> 0,
        cp.SOC(x[0] + 3, x[1:]),
        x[0] <= 2,
        x[1] == 1,
    ]
    data = adapter.compile_for_clarabel(cp.Minimize(0), constraints)
    assert (data.zero_count, data.nonneg_count, data.exp_count) == (1, 1, 1)
    assert (data.soc_sizes, data.psd_sides) == ([4], [2])
    assert [list(alpha) for alpha in data.power_exponents] == [[0.25, 0.75], [0.2, 0.3, 0.5]]
    assert data.b[[0, 1, 2, 6, 9, 12, 15]].tolist() == [1, 2, 3, 4, 5, 6, 7]


def test_try_solve_prints_nothing(capsys):
    x = cp.Variable()
    assert adapter.try_solve(cp.Problem(cp.Minimize(x**2)), cp.OSQP, {"polishing": True})
    assert not capsys.readouterr().out


def test_try_solve_recognises_an_unsupported_cone():
    with pytest.raises(adapter.UnsupportedConeError, match="OSQP cannot take"):
        adapter.try_solve(cp.Problem(cp.Minimize(cp.exp(cp.Variable()))), cp.OSQP, {})


def test_try_solve_recognises_the_ecos_error_for_empty_equalities():
    x = cp.Variable()
    assert not adapter.try_solve(cp.Problem(cp.Minimize(x), [0 * x == 0, x >= 0]), cp.ECOS, {})


@pytest.mark.parametrize("solver", [cp.OSQP, cp.ECOS])
def test_try_solve_raises_keyboard_interrupt_for_an_interrupted_solver(solver, monkeypatch):
    def solve_with_failure(*arguments, **options):
        raise cp.SolverError("failed")

    x = cp.Variable()
    problem = cp.Problem(cp.Minimize(x), [x >= 1])
    problem.solve(solver)
    monkeypatch.setattr(problem, "solve", solve_with_failure)
    assert not adapter.try_solve(problem, solver, {})  # reads the statistics of the real solve
    if solver == cp.OSQP:
        problem.solver_stats.extra_stats = SimpleNamespace(
            info=SimpleNamespace(status="interrupted")
        )
    else:
        problem.solver_stats.extra_stats["info"]["exitFlag"] = -4
    with pytest.raises(KeyboardInterrupt):
        adapter.try_solve(problem, solver, {})


def test_suppress_rust_panic_suppresses_only_a_panic():
    with adapter.suppress_rust_panic():
        cones = [clarabel.GenPowerConeT([0.9, 0.9], 1)]  # the exponents must sum to 1
        P, A = sp.csc_array((3, 3)), sp.eye_array(3, format="csc")
        clarabel.DefaultSolver(P, np.ones(3), A, np.ones(3), cones, clarabel.DefaultSettings())
        pytest.fail("Clarabel did not panic")
    with pytest.raises(KeyboardInterrupt), adapter.suppress_rust_panic():
        raise KeyboardInterrupt


def test_each_warning_pattern_matches_a_cvxpy_warning():
    x, X = cp.Variable(3), cp.Variable((2, 2), sparsity=([0], [1]))
    with warnings.catch_warnings(record=True, action="always") as records:
        cp.Problem(cp.Minimize(cp.log_sum_exp(x)), [x >= 1]).solve(cp.CLARABEL, max_iter=1)
        _ = X.value
        cp.Problem(cp.Minimize(cp.sum(cp.Variable((2, 2, 2), nonneg=True)))).solve(cp.CLARABEL)
    for pattern in adapter.WARNING_PATTERNS:
        assert any(re.match(pattern, str(record.message)) for record in records), pattern
