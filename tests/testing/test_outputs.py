"""Every output is checked, in every combination and scaling convention."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import svm

import duality
from duality import estimators
from duality.testing import cases, check_solver
from duality.testing.estimators import EstimatorSolver
from duality.testing.solver_call import call_solver
from duality.testing.verdict import judge_attempt
from formulations import SVDD, SVR, Multiclass, NuSVC, OneClass, SoftMargin


def get_case(formulation, name):
    return next(case for case in cases(formulation, "all", timeout=None) if case.name == name)


def get_status(case, answer):
    return judge_attempt(
        case.optimum, call_solver(lambda model: answer, case.model), case.tol
    ).status


def corrupt_output(name, value):
    if callable(value):
        return lambda Z: 1 - 2 * value(Z)
    if name.startswith("support"):
        return value[1:]
    return -7 * value if name in ("w", "coef_", "alpha", "coef", "dual_coef_") else value + 5


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("formulation", [SoftMargin, NuSVC, SVR, OneClass, SVDD, Multiclass])
def test_each_key_is_checked_in_each_combination(formulation, kernel):
    case = get_case(formulation, f"basic-{kernel}-as-drawn")
    optimum, X = case.optimum, case.model.X
    shift = np.arange(3) if formulation is Multiclass else 0
    outputs = {
        "alpha": optimum.alpha,
        "coef": optimum.coef,
        "w": X.T @ optimum.coef,
        "b": optimum.b,
        "rho": -optimum.b,
    }
    outputs |= {"support": optimum.support, "support_vectors": X[optimum.support]}
    outputs |= {"decision_function": optimum.decision_function, "predict": optimum.predict}
    if formulation is SVDD:
        outputs |= {"R2": optimum.offsets["R2"], "R": optimum.offsets["R2"] ** 0.5}
    for names in [*combinations(outputs, 2), outputs]:
        has_multipliers = {"alpha", "coef"} & set(names)
        if "w" in names and kernel == "rbf" and not has_multipliers:
            continue
        if not {"alpha", "coef", "w", "decision_function"} & set(names):
            continue
        answer = {name: outputs[name] for name in names}
        assert get_status(case, answer) == "pass", names
        for name in names:
            corrupted = corrupt_output(name, answer[name])
            corrupted = corrupted + shift if name in ("b", "rho") else corrupted
            assert get_status(case, answer | {name: corrupted}) == "fail", (name, names)


@pytest.mark.parametrize(
    ("estimator", "formulation"),
    [(svm.SVC, SoftMargin), (svm.NuSVC, NuSVC), (svm.SVR, SVR), (svm.OneClassSVM, OneClass)],
)
def test_each_attribute_of_an_estimator_is_checked(estimator, formulation):
    case = get_case(formulation, "basic-linear-as-drawn")
    fitted = EstimatorSolver(estimator(tol=1e-6))(case.model)
    names = (
        "coef_ intercept_ offset_ support_ support_vectors_ dual_coef_ decision_function predict"
    )
    outputs = {name: getattr(fitted, name) for name in names.split() if hasattr(fitted, name)}
    assert get_status(case, SimpleNamespace(**outputs)) == "pass"
    for name, value in outputs.items():
        assert (
            get_status(case, SimpleNamespace(**outputs | {name: corrupt_output(name, value)}))
            == "fail"
        )


def test_wrong_coef_of_a_subclass_is_diagnosed():
    class WrongCoefSVC(svm.SVC):
        @property
        def coef_(self):
            return -7 * super().coef_

    report = check_solver(
        WrongCoefSVC(), SoftMargin, "basic", kernels="linear", timeout=None, shrink=False
    )
    assert report.diagnoses == ["α is right, w is not"] and not report.counts["pass"]


def test_builtin_svdd_passes_with_its_radius():
    assert check_solver(estimators.SVDD(), SVDD, "basic", timeout=None, shrink=False).ok


def generate_answer_formats(optimum, factor):
    def evaluate_scaled(Z):
        return factor * optimum.decision_function(Z)

    yield evaluate_scaled
    yield {
        "decision_function": evaluate_scaled,
        "b": factor * optimum.b,
        "predict": optimum.predict,
    }
    yield {
        "alpha": factor * optimum.alpha,
        "b": factor * optimum.b,
        "decision_function": evaluate_scaled,
    }
    if optimum.w is not None:
        yield {"w": factor * optimum.w, "b": factor * optimum.b}
        yield {"w": factor * optimum.w, "decision_function": evaluate_scaled}


@pytest.mark.parametrize("formulation", [OneClass, NuSVC])
def test_scaling_conventions_pass_on_degenerate_cases(formulation):
    for case in cases(formulation, "degenerate", timeout=None):
        factor = 1 / case.model.costs.max() if formulation is OneClass else 1e4
        for scale in (1, factor):
            for answer in generate_answer_formats(case.optimum, scale):
                assert get_status(case, answer) == "pass", (case, scale, answer)


def test_wrong_answers_fail_under_every_convention():
    for case in cases(OneClass, "degenerate", timeout=None):
        optimum, factor = case.optimum, 1 / case.model.costs.max()
        if optimum.value != 0 and abs(factor - 7) > 1:
            for answer in generate_answer_formats(optimum, 7):
                is_zero = callable(answer) and np.abs(answer(case.model.X)).max() < 1e-9
                assert is_zero or get_status(case, answer) == "fail", (case, answer)
    case = get_case(NuSVC, "basic-linear-as-drawn")
    for answer in [
        *generate_answer_formats(case.optimum, -3),
        *generate_answer_formats(case.optimum, 0),
    ]:
        assert get_status(case, answer) == "fail"


def test_nonzero_function_is_skipped_where_the_optimum_is_zero():
    assert get_status(get_case(NuSVC, "degenerate-linear-xor"), lambda Z: Z[:, 0]) == "skipped"


def test_one_class_function_of_scikit_learn_on_xor():
    solver = EstimatorSolver(svm.OneClassSVM(tol=1e-9))
    get_case(OneClass, "degenerate-polynomial-xor").check(lambda m: solver(m).decision_function)


def solve_with_interior_point(model):
    dual = model.dual()
    dual.solve(solver="CLARABEL")
    return dual.var_dict["alpha"].value


@pytest.mark.parametrize(
    "get_alpha", [lambda m: duality.solve(m).alpha * (1 - 1e-6), solve_with_interior_point]
)
def test_multipliers_off_their_bounds_are_diagnosed_correctly(get_alpha):
    def collect_diagnoses(solver):
        report = check_solver(solver, SoftMargin, "basic", timeout=None, shrink=False)
        return {str(explanation) for o in report.failures for explanation in o.diagnosis}

    def solver_averaging_b(model):
        alpha = get_alpha(model)
        residuals = model.y - model.gram() @ (alpha * model.y)
        return {"alpha": alpha, "b": residuals[alpha > 1e-4 * alpha.max()].mean()}

    assert collect_diagnoses(lambda m: {"alpha": get_alpha(m), "b": 0.0}) == {
        "α is right, b is not: it is 0"
    }
    (diagnosis,) = collect_diagnoses(solver_averaging_b)
    assert "mean over all support vectors" in diagnosis
    halved = collect_diagnoses(lambda m: {"alpha": get_alpha(m) / 2})
    assert {text.partition(":")[0] for text in halved} == {"cause not identified"}
