"""The batch solver and its proof, against bounds in exact arithmetic and against `solve`."""

from fractions import Fraction

import joblib
import numpy as np
import pytest
from scipy import sparse

import duality
from duality.batch.solve import BatchSolver
from duality.bounds.arithmetic import RationalArithmetic
from duality.bounds.candidate import Candidate
from duality.bounds.evaluation import evaluate_candidate
from duality.estimators import SVC
from duality.estimators.subproblem import build_batch, choose_batch_limits
from formulations import RBF, SVR, Linear, Polynomial, SoftMargin


def generate_model(seed):
    """Scales, offsets, duplicates and weights of 0, on both sides of the vector length."""
    rng = np.random.default_rng(seed)
    n, d = rng.choice([2, 5, 15, 16, 17, 33, 48]), rng.choice([1, 3, 7, 101])
    scale = 10.0 ** rng.integers(-3, 4)
    X = scale * (rng.normal(size=(n, d)) + rng.choice([0, 1, 1e4]))
    X[rng.integers(n)] = X[0]
    gamma = 10.0 ** rng.integers(-2, 3) / (d * scale**2)
    kernel = [RBF(gamma), Linear(), Polynomial(3, gamma, 1), RBF(gamma) * RBF(gamma)][seed % 4]
    weights = np.append([1, 1], rng.choice([0, 0.3, 1, 7], n - 2))
    keywords = {"C": 10.0 ** rng.integers(-3, 5), "kernel": kernel, "sample_weight": weights}
    if seed % 3:
        return SoftMargin(X, np.append([0, 1], rng.integers(2, size=n - 2)), **keywords)
    y = 10.0 ** rng.integers(-2, 3) * (rng.normal(size=n) + rng.choice([0, 1e3]))
    return SVR(X, y, epsilon=rng.choice([0, 0.1]) * y.std(), **keywords)


@pytest.mark.parametrize("seed", range(120))
def test_bounds_contain_the_optimum(seed):
    model = generate_model(seed)
    problems, optimum = build_batch(model), duality.solve(model, tol=1e-13).certificate
    solver = BatchSolver(model.space, needs_gram=seed % 5 == 0)
    for tol in (0.3, 1e-3, 1e-12):
        _, _, (lower,), (gap,), _ = solver.solve_problems(problems, tol)
        if gap < np.inf:
            assert lower <= optimum.upper and optimum.lower <= lower * (1 + gap)


@pytest.mark.parametrize("seed", range(0, 120, 3))
def test_gap_bounds_the_exact_primal_objective_of_a_regression(seed):
    model = generate_model(seed)
    beta, b, (lower,), (gap,), _ = BatchSolver(model.space).solve_problems(
        build_batch(model), 1e-10
    )
    candidate = Candidate(model.form.equalities.split_coef(beta), b=b)
    primal = evaluate_candidate(model, candidate, RationalArithmetic()).primal
    assert gap == np.inf or primal.low <= Fraction(lower) * (1 + Fraction(gap))


def test_most_generated_problems_are_proven():
    models = map(generate_model, range(120))
    gaps = [BatchSolver(m.space).solve_problems(build_batch(m), 1e-7).gap[0] for m in models]
    assert np.mean(np.array(gaps) <= 1e-7) > 0.6


@pytest.mark.parametrize("formulation", [SoftMargin, SVR])
def test_proof_rejects_a_point_that_is_not_optimal(formulation):
    X = np.random.default_rng(0).normal(size=(60, 2))
    model = formulation(X, np.sign(X[:, 0] * X[:, 1]), C=5, kernel=RBF(1))
    solver, problems = BatchSolver(model.space), build_batch(model)
    optimum = solver.solve_problems(problems, 1e-10)
    assert optimum.gap[0] <= 1e-10
    for factor, min_gap in [(1, 0), (1 - 1e-6, 1e-8), (0.9, 1e-2), (np.nan, 1)]:
        result = solver.solve_problems(problems, 1e-10, max_cost=0.0, start=factor * optimum.beta)
        assert result.steps[0] == 0 and min_gap < result.gap[0]
        assert (result.gap[0] <= 1e-10) == (factor == 1)


@pytest.mark.parametrize(("kernel", "C"), [(RBF(0.02), 1e4), (RBF(3), 10), (Linear(), 100)])
def test_slowly_converging_problem_is_proven(kernel, C):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 5))
    model = SoftMargin(X, X[:, 0] + rng.normal(size=500) > 0, C=C, kernel=kernel)
    result = BatchSolver(model.space).solve_problems(build_batch(model), 1e-7)
    assert result.gap[0] <= 1e-7
    assert result.value[0] == pytest.approx(duality.solve(model).value, rel=1e-7)


def test_overflow_in_the_loss_of_a_row_proves_nothing():
    """The last row violates its margin by 0.5 at an infinite cost, so its term is NaN."""
    X, y = np.array([[1.0, 0], [-1, 0], [0.5, 1]]), np.array([1, -1, 1])
    model = SoftMargin(X, y)
    problems = build_batch(model)._replace(hi=np.array([1, 0, np.inf]))
    start = np.array([0.5, -0.5, 0])
    result = BatchSolver(model.space).solve_problems(problems, 1e-7, max_cost=0.0, start=start)
    assert result.gap[0] == np.inf


def test_linear_problem_with_many_features_is_limited_to_the_cost_of_an_interior_point():
    X = np.random.default_rng(0).normal(size=(1000, 150))
    model = SVR(X, X[:, 0] + X[::-1, 1], C=10)
    limits = choose_batch_limits(model.space, problem_count=1)
    result = BatchSolver(model.space).solve_problems(build_batch(model), 1e-7, *limits)
    assert 0 < result.steps[0] < 50_000


def test_gram_matrix_can_be_memory_mapped_by_a_process_back_end():
    expected = SVC(multi_class="ovr")
    X, y = np.random.default_rng(0).normal(size=(60, 101)), np.arange(60) % 3
    with joblib.parallel_config("loky", n_jobs=2, max_nbytes=0):
        actual = SVC(multi_class="ovr").fit(X, y)
    assert (actual.dual_coef_ == expected.fit(X, y).dual_coef_).all()


def test_wide_sparse_linear_model_holds_support_vectors(tmp_path):
    X, y = sparse.random_array((200, 50_000), density=4e-4, rng=0).tocsr(), np.arange(200) % 20
    fitted = SVC(kernel="linear", decision_function_shape="ovo").fit(X, y)
    assert all(function.vectors is not None for function in fitted.predictor_.functions)
    f = fitted.decision_function(X)
    np.testing.assert_allclose((X @ fitted.coef_.T).toarray() + fitted.intercept_, f, atol=1e-12)
    pair = SVC(kernel="linear").fit(X[y < 2], y[y < 2])
    np.testing.assert_allclose(-pair.decision_function(X), f[:, 0], atol=1e-6)
    fitted.save(tmp_path / "model")
    assert (duality.load_model(tmp_path / "model").decision_function(X, pairs=True) == f).all()


@pytest.mark.parametrize("options", [{"C": -1}, {"gamma": "none"}, {"class_weight": {0: 0}}])
def test_failed_refit_leaves_the_estimator_unchanged(options):
    X, y = np.random.default_rng(0).normal(size=(30, 3)), np.arange(30) % 3 + 5
    fitted = SVC().fit(X, y)
    expected = fitted.predict(X)
    with pytest.raises(ValueError):
        fitted.set_params(**options).fit(X[:, :2], np.arange(30) % 2)
    assert (fitted.predict(X) == expected).all() and fitted.classes_.tolist() == [5, 6, 7]
