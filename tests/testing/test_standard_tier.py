"""The standard tier: correct solvers pass it, and faults that `basic` misses fail it."""

import shutil
from functools import partial

import numpy as np
import pytest
from sklearn import svm

import duality
from benchmarks.reference_solvers import solve_by_cvxpy, solve_by_smo
from duality.testing import Command, cases, check_solver, parametrize_with_cases
from formulations import FORMULATIONS, SVR, NuSVC, NuSVR, OneClass, Precomputed, SoftMargin
from formulations.kernels.registry import KERNEL_TYPES

CASE_STRIDE = 11  # `python -m benchmarks.correct_solvers` runs every case.


def select_cases(formulation, text="", **options):
    selected = cases(formulation, kernels=list(KERNEL_TYPES), weights=True, timeout=None, **options)
    return [case for case in selected if case.name.startswith("standard") and text in case.name]


def test_default_tier_is_standard_and_includes_basic():
    names = [case.name for case in cases(SoftMargin)]
    assert names == [case.name for case in cases(SoftMargin, ["basic", "standard"])]
    assert {case.name for case in cases(SoftMargin, "basic")} < set(names)


def test_scikit_learn_passes_every_case():
    declared = {"kernels": list(KERNEL_TYPES), "weights": True, "timeout": None}
    report = check_solver(svm.SVC(), SoftMargin, **declared)
    assert report.ok and not report.counts["skipped"], report


SOLVER_PAIRS = [
    *[(formulation, duality.solve) for formulation in FORMULATIONS.values()],
    *[(formulation, solve_by_smo) for formulation in (SoftMargin, OneClass)],
    (SoftMargin, partial(solve_by_cvxpy, solver="CLARABEL")),
    (NuSVC, svm.NuSVC()),
    (NuSVR, svm.NuSVR()),
]


@pytest.mark.parametrize("index", range(len(SOLVER_PAIRS)))
def test_correct_solver_passes_a_slice_of_the_cases(index):
    formulation, solver = SOLVER_PAIRS[index]
    for case in select_cases(formulation)[index % CASE_STRIDE :: CASE_STRIDE]:
        assert (outcome := case.run(solver, shrink=False)).ok, outcome


@pytest.mark.skipif(not shutil.which("svm-train"), reason="needs LIBSVM's svm-train")
def test_svm_train_passes_extreme_scales():
    for case in select_cases(SVR, "scale-"):
        assert (outcome := case.run(Command("svm-train -q"), shrink=False)).ok, outcome


def test_array_length_distinguishes_alpha_from_w():
    for case in select_cases(SoftMargin):
        row_count, feature_count = case.model.X.shape
        is_ambiguous = case.model.kernel.trusted and feature_count in (row_count, 2 * row_count)
        assert not is_ambiguous, case


def test_refit_across_kernels_needs_both_declared():
    def get_skip_reason(*kernels):
        named_cases = {case.name: case for case in cases(SoftMargin, kernels=kernels)}
        return named_cases["standard-linear-refit-kernel"].skip_reason

    assert "rbf" in get_skip_reason("linear") and not get_skip_reason("linear", "rbf")


def solve_on_gram(model, K):
    return solve_by_smo(model.replace(X=K, kernel=Precomputed()))


def solver_dropping_feature_remainder(model):
    feature_count = model.X.shape[1]
    return solve_by_smo(model.replace(X=model.X[:, : feature_count // 8 * 8 or feature_count]))


def solver_with_colliding_cache(model):
    slots = np.arange(model.rows) % 32
    return solve_on_gram(model, model.gram()[np.ix_(slots, slots)])


def solver_with_zero_fallback_intercept(model):
    answer = solve_by_smo(model)
    has_free_row = ((answer["alpha"] > 0) & (answer["alpha"] < model.costs)).any()
    return answer if has_free_row else answer | {"b": 0}


def solver_pruning_small_multipliers(model):
    answer = solve_by_smo(model)
    return answer | {"alpha": np.where(answer["alpha"] < 1e-5, 0, answer["alpha"])}


def solver_replacing_zero_coef0(model):
    kernel = model.kernel
    return solve_by_smo(
        model.replace(kernel=type(kernel)(kernel.degree, kernel.gamma, kernel.coef0 or 1))
    )


@pytest.mark.parametrize(
    ("solver", "formulation", "text"),
    [
        (solver_dropping_feature_remainder, SoftMargin, "linear-9-features"),
        (solver_dropping_feature_remainder, SVR, "rbf-65-features"),
        (solver_with_colliding_cache, SoftMargin, "linear-33-rows"),
        (solver_with_zero_fallback_intercept, SoftMargin, "linear-no-free-row"),
        (solver_with_zero_fallback_intercept, OneClass, "linear-no-free-row"),
        (solver_pruning_small_multipliers, SoftMargin, "scale-300"),
        (solver_replacing_zero_coef0, SoftMargin, "coef0-0"),
        (svm.SVC(max_iter=5000), SoftMargin, "slow"),
        (svm.SVR(max_iter=5000), SVR, "slow"),
        (svm.NuSVC(max_iter=5000), NuSVC, "slow-many"),
        (svm.OneClassSVM(max_iter=1000), OneClass, "slow-many"),
    ],
)
@pytest.mark.filterwarnings("ignore:Solver terminated early")
def test_fault_fails_on_its_axis(solver, formulation, text):
    outcomes = (case.run(solver, shrink=False) for case in select_cases(formulation, text))
    assert any(o.status == "fail" and "raises" not in o.reason for o in outcomes)


@pytest.mark.parametrize("formulation", [SoftMargin, SVR, NuSVC])
def test_previous_answer_is_wrong_in_every_refit(formulation):
    for case in select_cases(formulation, "refit"):
        previous, optimum = case.optima
        if previous.model.rows == optimum.model.rows:
            certificate = duality.certify(case.model, alpha=previous.alpha, b=previous.b)
            assert certificate.verdict == "fail", case


def test_refit_passes_the_same_array_object():
    arrays = []

    def recording_solver(model):
        arrays.append(model.X)
        return solve_by_smo(model)

    (case,) = select_cases(SoftMargin, "rbf-refit-gamma")
    case.check(recording_solver)
    assert len(arrays) == 2 and arrays[0] is arrays[1]


GRAM_CACHE = {}


def solver_caching_gram_by_rows(model):
    return solve_on_gram(model, GRAM_CACHE.setdefault(model.X.tobytes(), model.gram()))


def test_refit_is_one_test_under_the_decorator():
    """A test that runs alone, as under pytest-xdist or -k, still makes both fits."""
    (parameter,) = (
        parameter
        for parameter in parametrize_with_cases(SoftMargin, timeout=None).args[1]
        if parameter.id == "standard-rbf-refit-gamma"
    )
    with pytest.raises(AssertionError, match="FAIL: standard-rbf-refit-gamma"):
        parameter.values[0].check(solver_caching_gram_by_rows, shrink=False)
