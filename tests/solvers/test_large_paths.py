"""The code paths that only large inputs take, compared with other solvers and each other."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from threadpoolctl import threadpool_info, threadpool_limits

import duality
from benchmarks.data import (
    generate_clusters,
    generate_documents,
    generate_friedman,
    generate_noisy_plane,
)
from duality.driver.solve_driver import SolveDriver
from duality.results.status import SolverStatus
from duality.solvers.active_set import ActiveSetArithmetic, polish_candidate_rows, polish_iterate
from duality.solvers.interior import path_following
from duality.solvers.interior.design_matrix import DesignMatrix
from duality.solvers.interior.path_following import CentralPath
from duality.solvers.interior.smoothing import solve_smoothed_primal
from duality.solvers.iterate import Iterate
from duality.solvers.smo import kernel_cache, single_output
from duality.solvers.smo.multiclass import run_multiclass_smo
from formulations import (
    RBF,
    SVDD,
    SVR,
    HardMargin,
    InputError,
    Linear,
    Multiclass,
    NuSVC,
    NuSVR,
    OneClass,
    Polynomial,
    SoftMargin,
)
from formulations._runtime import thread_pool

NARROW_DATA, WIDE_DATA, SPARSE_DATA = (
    generate_clusters(2300, 5),
    generate_clusters(1300, 120),
    generate_documents(1300, 600, per_row=12),
)


def compute_dual_objective(model, beta):
    coef = model.form.box.sum_by_row(beta)
    return model.form.box.t @ beta - np.sum(coef * (model.gram() @ coef)) / 2


@pytest.mark.parametrize(
    "data", [NARROW_DATA, WIDE_DATA, SPARSE_DATA], ids=["on demand", "cached", "sparse"]
)
@pytest.mark.parametrize("C", [1, 100])
def test_smo_alone_matches_libsvm(data, C):
    X, y = data
    gamma = 1.0 if sparse.issparse(X) else 1 / X.shape[1]
    model = SoftMargin(X, y, C, kernel=RBF(gamma))
    reference = svm.SVC(C=C, gamma=gamma, tol=1e-6).fit(X, y)
    reference_beta = np.zeros(len(y))
    reference_beta[reference.support_] = sparse.csr_array(reference.dual_coef_).toarray()
    result = single_output.run_smo(model.form, 1e-8)
    assert result.status is SolverStatus.CONVERGED
    assert compute_dual_objective(model, result.beta) == pytest.approx(
        compute_dual_objective(model, reference_beta), rel=1e-7
    )
    assert result.b[0] == pytest.approx(reference.intercept_[0], abs=2e-3)


LARGE_MODELS = {
    "one-class": lambda k: OneClass(NARROW_DATA[0], 0.2, kernel=k),
    "svdd": lambda k: SVDD(NARROW_DATA[0], 0.003, kernel=k),
    "svr": lambda k: SVR(*generate_friedman(2100, 5), kernel=k),
    "nu-svr": lambda k: NuSVR(*generate_friedman(2100, 5), kernel=k),
    "nu-svc": lambda k: NuSVC(*NARROW_DATA, 0.7, kernel=k),
    "no intercept": lambda k: SoftMargin(*NARROW_DATA, kernel=k, intercept="none"),
    "penalised": lambda k: SoftMargin(*NARROW_DATA, kernel=k, intercept="penalised"),
    "multiclass": lambda k: Multiclass(*generate_clusters(2100, 5, 3), 0.1, kernel=k),
}


@pytest.mark.parametrize("name", LARGE_MODELS)
def test_smo_and_the_interior_point_agree_on_a_low_rank_kernel(name):
    model = LARGE_MODELS[name](Polynomial(2, 0.2, 1))
    first, second = (duality.solve(model, solver, tol=1e-6) for solver in ("smo", "interior"))
    assert first.ok and second.ok and second.status is SolverStatus.CONVERGED
    assert first.value == pytest.approx(second.value, rel=2e-6)


def test_smo_reports_the_iteration_limit():
    form = SoftMargin(*NARROW_DATA, 100, kernel=RBF(0.2)).form
    stopped = single_output.run_smo(form, 1e-9, max_steps=50)
    assert (stopped.status, stopped.steps) == (SolverStatus.ITERATION_LIMIT, 50)
    multiclass_form = Multiclass(*generate_clusters(100, 3, 3), 100, kernel=RBF(0.2)).form
    assert (
        run_multiclass_smo(multiclass_form, 1e-9, max_steps=50).status
        is SolverStatus.ITERATION_LIMIT
    )


def test_smo_reports_a_stall_at_rounding_error():
    form = SoftMargin(*generate_clusters(60, 3), kernel=RBF(0.5)).form
    assert single_output.run_smo(form, 1e-30).status is SolverStatus.STALLED


def test_kernel_cache_is_not_used_above_cache_bytes(monkeypatch):
    model = SoftMargin(*WIDE_DATA, kernel=RBF(0.02))
    cached = duality.solve(model)
    monkeypatch.setattr(kernel_cache, "CACHE_BYTES", 1000)
    monkeypatch.setattr(kernel_cache, "RowCache", None)
    assert duality.solve(model).value == pytest.approx(cached.value, rel=1e-9)


def test_smoothing_and_shrinking_match_cvxpy():
    model = SoftMargin(*generate_noisy_plane(6500, 4))
    solution = duality.solve(model)
    assert solution.ok and solution.solver == "interior"
    assert solution.value == pytest.approx(model.primal().solve("CLARABEL"), rel=1e-7)
    assert ((solution.alpha > 0) & (solution.alpha < 1)).sum() <= 5  # d + 1


@pytest.mark.parametrize("intercept", ["free", "penalised", "none"])
def test_wide_sparse_data_stays_sparse(intercept):
    X, y = generate_documents(1100, 200_000, per_row=8)
    model = SoftMargin(X, y, intercept=intercept)
    solution = duality.solve(model)
    assert solution.ok and solution.solver == "coordinate"
    assert sparse.issparse(model.space.points.X)
    b = solution.b
    loss = np.maximum(0, 1 - model.y * (X @ solution.w + b)).sum()
    objective = (solution.w @ solution.w + b * b * (intercept == "penalised")) / 2 + loss
    assert objective == pytest.approx(solution.value, rel=1e-9)
    assert duality.solve(model, "smo").value == pytest.approx(solution.value, rel=2e-9)


def test_cached_rows_match_the_gram_matrix():
    model, rng = OneClass(WIDE_DATA[0][:700], kernel=RBF(0.01)), np.random.default_rng(0)
    K, cached = model.gram(), kernel_cache.create_kernel_rows(model.kernel, model.space.points)
    assert isinstance(cached, kernel_cache.CachedKernelRows)
    for size in (5, 300, 40, 600):
        rows, change = rng.integers(700, size=size), rng.normal(size=size)
        block = cached.compute_gram(rows, np.empty((size, size)))
        np.testing.assert_allclose(block, K[np.ix_(rows, rows)], atol=1e-13)
        product = cached.multiply_columns(rows, change)
        np.testing.assert_allclose(product, K[:, rows] @ change, atol=1e-12)


@pytest.mark.parametrize("name", LARGE_MODELS)
@pytest.mark.parametrize("kernel", [RBF(0.2), Linear()], ids=repr)
def test_polishing_candidate_rows_needs_no_retry(name, kernel, monkeypatch):
    calls, update_incumbent = [], SolveDriver.update_incumbent
    monkeypatch.setattr(
        SolveDriver,
        "update_incumbent",
        lambda *arguments: calls.append(1) or update_incumbent(*arguments),
    )
    assert duality.solve(LARGE_MODELS[name](kernel)).ok and len(calls) == 1


@pytest.mark.parametrize("kernel", [RBF(0.2), Linear()], ids=repr)
def test_proof_detects_rows_omitted_from_the_polish(kernel, monkeypatch):
    model = SoftMargin(*NARROW_DATA, 10, kernel=kernel)
    expected = duality.solve(model)
    pair = [expected.coef.argmax(), expected.coef.argmin()]  # both at C, so that β stays feasible

    def polish_without_two_support_vectors(arithmetic, start):
        if start.candidate_rows is not None:  # zero them, and remove them from the candidates
            start.beta[pair] = 0
            start = replace(start, candidate_rows=np.setdiff1d(start.candidate_rows, pair))
            corrupted.append(start)
        return polish_candidate_rows(arithmetic, start)

    corrupted = []
    monkeypatch.setattr(
        "duality.driver.solve_driver.polish_candidate_rows", polish_without_two_support_vectors
    )
    result = duality.solve(model)
    assert corrupted and result.ok and result.value == pytest.approx(expected.value, rel=1e-9)


def test_interior_point_recovers_from_premature_shrinking(monkeypatch):
    model = SoftMargin(*generate_noisy_plane(2500, 4))
    remove_inactive_rows = CentralPath.remove_inactive_rows
    expected, corrupted = duality.solve(model), []

    def fix_rows_at_wrong_bound(path, df):
        remove_inactive_rows(path, df)
        if path.checkpoint and not corrupted:
            corrupted.extend(np.setdiff1d(np.arange(300), path.variables))
            path.fixed_beta[corrupted] = model.y[corrupted] - path.fixed_beta[corrupted]

    monkeypatch.setattr(path_following, "solve_smoothed_primal", lambda *_: None)
    monkeypatch.setattr(CentralPath, "remove_inactive_rows", fix_rows_at_wrong_bound)
    point = path_following.run_interior_point(model.form, model.X, 1e-10)
    assert corrupted and point.beta == pytest.approx(expected.coef, abs=1e-4)


@pytest.mark.parametrize("name", ["svdd", "svr", "nu-svr", "no intercept", "penalised"])
def test_the_smoothed_primal_finds_the_rows_near_the_margin(name):
    model = LARGE_MODELS[name](Linear())
    _, e, band = solve_smoothed_primal(DesignMatrix(model.form, model.space.points.X), None)
    optimum = duality.solve(model).evaluation
    is_far, form = np.abs(e) > 1.2 * band, model.form
    assert optimum.bounds.compute_relative_width(form) <= 1e-9 and is_far.mean() > 0.8
    assert np.array_equal(optimum.beta[is_far], np.where(e > 0, form.box.hi, form.box.lo)[is_far])


@pytest.mark.parametrize("shift", [0.3, 3, -1e3])
def test_interior_point_recovers_from_a_wrong_smoothed_estimate(shift, monkeypatch):
    def solve_with_shifted_weight(Z, start):
        v, _, band = solve_smoothed_primal(Z, start)
        v[0] += shift
        return v, Z.form.box.t - Z @ v, band

    model = SoftMargin(*generate_noisy_plane(2500, 4))
    expected = duality.solve(model)
    monkeypatch.setattr(path_following, "solve_smoothed_primal", solve_with_shifted_weight)
    point = path_following.run_interior_point(model.form, model.X, 1e-10)
    assert point.beta == pytest.approx(expected.coef, abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_a_large_problem_with_every_multiplier_at_its_bound(seed):
    X, y = np.random.default_rng(seed).normal(size=(700, 2)) + 1, np.arange(700) % 2
    assert duality.solve(OneClass(X, 1)).w == pytest.approx(X.mean(axis=0))
    assert duality.solve(NuSVC(X + y[:, None], y, 1)).ok


def test_a_large_problem_whose_optimum_is_zero_needs_no_large_polish(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(ActiveSetArithmetic, "factorise_matrix", None)
    solution = duality.solve(NuSVC(rng.random(4000) < 0.1, rng.random(4000) < 0.4, 0.2))
    assert solution.ok and solution.value == 0


def test_incumbent_is_retained_if_the_polish_returns_a_worse_point(monkeypatch):
    model = SoftMargin(*generate_noisy_plane(2500, 4))
    monkeypatch.setattr(
        "duality.driver.solve_driver.polish_candidate_rows",
        lambda _, start: Iterate(0 * start.beta),
    )
    monkeypatch.setattr("duality.driver.stages.choose_precision_bits", None)
    assert duality.solve(model).ok


@pytest.mark.parametrize("seed", range(4))
def test_polish_converges_with_many_flat_directions(seed):
    model = SoftMargin(*generate_noisy_plane(300, 20, seed), 100)
    start = duality.solve(model.replace(C=12.5)).evaluation
    result = polish_iterate(
        ActiveSetArithmetic(model.form), Iterate(8 * start.beta, start.b), max_rounds=500
    )
    assert compute_dual_objective(model, result.beta) == pytest.approx(
        duality.solve(model).value, rel=1e-8
    )


@pytest.mark.parametrize("kernel", [RBF(0.2), None])
def test_results_do_not_depend_on_the_thread_count(kernel):
    model = SoftMargin(*NARROW_DATA, 10, **({"kernel": kernel} if kernel else {}))
    initial_info = threadpool_info()
    first = duality.solve(model, tol=1e-5)
    with threadpool_limits(1):
        with thread_pool.limit_blas_threads() as thread_count:
            assert thread_count == 1
        second = duality.solve(model, tol=1e-5)
    assert np.array_equal(first.alpha, second.alpha) and first.b == second.b
    assert threadpool_info()[: len(initial_info)] == initial_info


PATH_CASES = [
    (SoftMargin(*generate_clusters(300, 4), kernel=RBF(0.3)), "C", [10, 0.1, 1, 30]),
    (SoftMargin(*generate_noisy_plane(2100, 3)), "C", [0.1, 1]),
    (SoftMargin(*generate_clusters(80, 4), lam=1), "lam", [1, 0.01]),
    (OneClass(generate_clusters(300, 4)[0], kernel=RBF(0.3)), "nu", [0.1, 0.5, 1]),
    (SVR(*generate_friedman(200, 5), kernel=RBF(0.2)), "epsilon", [0, 0.2, 5]),
    (Multiclass(*generate_clusters(210, 4, 3), kernel=RBF(0.3)), "C", [0.5, 1]),
]


@pytest.mark.parametrize(("model", "name", "values"), PATH_CASES)
def test_path_matches_cold_starts_in_input_order(model, name, values):
    for value, warm in zip(values, duality.path(model, **{name: values}), strict=True):
        cold = duality.solve(model.replace(**{name: value}))
        assert warm.ok and getattr(warm.model, name) == value
        assert warm.value == pytest.approx(cold.value, rel=2e-9)


def test_warm_start_reduces_steps_and_accepts_another_kernel():
    model = SoftMargin(*generate_clusters(600, 4), 10, kernel=RBF(0.3))
    start = duality.solve(model)
    nearby_model = model.replace(C=10.5)
    assert duality.solve(nearby_model, start=start).steps < duality.solve(nearby_model).steps / 2
    other_kernel_model = model.replace(kernel=Polynomial(2))
    assert duality.solve(other_kernel_model, start=start).value == pytest.approx(
        duality.solve(other_kernel_model).value
    )


def test_path_and_start_reject_incompatible_arguments():
    model = SoftMargin([0, 1, 2], [0, 1, 1])
    with pytest.raises(InputError, match="needs C="):
        duality.path(model, nu=[0.5])
    with pytest.raises(InputError, match="lacks"):
        duality.path(HardMargin([0, 1], [0, 1]), C=[1])
    with pytest.raises(InputError, match="C must be"):
        duality.path(model, C=[1, -1])
    with pytest.raises(InputError, match="start has 2 dual variables"):
        duality.solve(model, start=duality.solve(SoftMargin([0, 1], [0, 1])))


@pytest.mark.parametrize("kernel", [RBF(0.3), Polynomial(2), Linear()])
def test_sparse_rows_may_be_narrower_or_wider_than_the_training_rows(kernel):
    X, y = generate_clusters(40, 4)
    full = duality.solve(SoftMargin(X * [1, 1, 1, 0], y, kernel=kernel))
    narrow = duality.solve(SoftMargin(sparse.csr_array(X[:, :3]), y, kernel=kernel))
    for rows, padded in ((X, X), (X[:, :2], X * [1, 1, 0, 0])):
        result = narrow.decision_function(sparse.csr_array(rows))
        np.testing.assert_allclose(result, full.decision_function(padded), atol=1e-7)
    with pytest.raises(InputError, match="4 columns"):
        narrow.decision_function(X)
