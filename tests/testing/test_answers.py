"""Each supported format of a solver's result passes if it is optimal, and fails otherwise."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn import svm

import duality
from duality.testing import Case, Unsupported, cases, check_solver
from duality.testing.solver_call import call_solver
from duality.testing.verdict import judge_attempt
from formulations import (
    FORMULATIONS,
    RBF,
    SVDD,
    SVR,
    InputError,
    Multiclass,
    NuSVC,
    NuSVR,
    OneClass,
    SoftMargin,
)
from tests.testing.textbook import TextbookSolver, compute_gram


def run_suite(solver, formulation=SoftMargin, tier="basic", **declared):
    return check_solver(solver, formulation, tier, timeout=None, shrink=False, **declared)


def get_sample_cases(formulation):
    """A linear and an RBF case, whose optima both depend on C and ν."""
    return [
        case for case in cases(formulation, "basic", timeout=None) if case.name.endswith("as-drawn")
    ]


def get_support_alpha(solution):
    return solution.alpha[solution.support]


# Each function converts a Solution s to one format of result.
ANSWER_FORMATS = {
    "all alpha": (SoftMargin, lambda s: {"alpha": s.alpha, "b": s.b}),
    "alpha array": (SoftMargin, lambda s: s.alpha),
    "tuple": (SoftMargin, lambda s: (list(s.alpha), s.b)),
    "column": (SoftMargin, lambda s: {"alpha": s.alpha[:, None], "b": np.array([[s.b]])}),
    "signed": (SoftMargin, lambda s: {"alpha": s.coef, "rho": -s.b}),
    "support": (
        SoftMargin,
        lambda s: {"alpha": get_support_alpha(s), "support": s.support, "b": s.b},
    ),
    "mask": (
        SoftMargin,
        lambda s: {"alpha": get_support_alpha(s), "support": s.alpha > 0, "b": s.b},
    ),
    "vectors": (
        SoftMargin,
        lambda s: {"alpha": get_support_alpha(s), "support_vectors": s.model.X[s.support]},
    ),
    "w for any kernel": (
        SoftMargin,
        lambda s: {"alpha": s.alpha, "w": s.model.X.T @ s.coef, "b": s.b},
    ),
    "no b": (SoftMargin, lambda s: {"coef": s.coef, "decision_function": s.decision_function}),
    "labels": (SoftMargin, lambda s: {"alpha": s.alpha, "b": s.b, "predict": s.predict}),
    "R": (SVDD, lambda s: {"alpha": s.alpha, "R": s.offsets["R2"] ** 0.5}),
    "R2": (SVDD, lambda s: {"alpha": s.alpha, "R2": s.offsets["R2"]}),
    "score": (SVDD, lambda s: {"alpha": s.alpha, "decision_function": s.decision_function}),
    "sum is 1": (OneClass, lambda s: {"alpha": s.alpha, "rho": -s.b}),
    "sum is nu n": (OneClass, lambda s: {"alpha": s.alpha / s.model.costs[0]}),
    "margin is 1": (NuSVC, lambda s: {"coef": s.coef / s.offsets["margin"]}),
    "two rows": (SVR, lambda s: {"alpha": s.alpha[:, s.support], "support": s.support}),
    "columns": (Multiclass, lambda s: {"coef": s.coef[s.support], "support": s.support}),
} | {
    f"function of {name}": (formulation, lambda s: s.decision_function)
    for name, formulation in FORMULATIONS.items()
}


def perturb_features(model):
    """`model` with random errors in X, so that its optimum differs."""
    return model.replace(X=model.X + np.random.default_rng(0).normal(size=model.X.shape))


@pytest.mark.parametrize("format_name", ANSWER_FORMATS)
def test_each_answer_format_is_judged(format_name):
    formulation, format_answer = ANSWER_FORMATS[format_name]
    for case in get_sample_cases(formulation):
        outcome = case.run(lambda model: format_answer(duality.solve(model)))
        assert outcome.ok, outcome
        wrong_attempt = call_solver(
            lambda model: format_answer(duality.solve(perturb_features(model))), case.model
        )
        assert judge_attempt(case.optimum, wrong_attempt, case.tol).status == "fail"


def test_alpha_sum_matching_no_convention_fails():
    report = run_suite(lambda model: {"alpha": 0.9 * duality.solve(model).alpha}, OneClass)
    assert report.diagnoses == ["Σα ≠ 1"]


def test_w_alone_skips_nonlinear_cases_unless_kernels_are_declared():
    def solver(model):
        solution = duality.solve(model.replace(kernel=lambda a, b: a @ b.T))
        return model.X.T @ solution.coef, solution.b

    report = run_suite(solver)
    assert report.ok and report.counts["pass"] == 15
    assert "only w" in repr(report)
    assert run_suite(solver, kernels="rbf").verdict == "fail"


def test_a_function_that_is_right_only_on_the_training_rows_fails():
    def solver(model):
        f = duality.solve(model).decision_function
        return lambda Z: f(Z) + 5 * (np.arange(len(Z)) >= model.rows)

    assert "wrong on new ones" in get_sample_cases(SoftMargin)[1].run(solver, shrink=False).reason


def solve_with_cvxpy(model):
    K, y, alpha = model.gram(), model.y, cp.Variable(model.rows)
    objective = cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), cp.psd_wrap(K)) / 2
    cp.Problem(cp.Maximize(objective), [alpha >= 0, alpha <= model.C, y @ alpha == 0]).solve()
    free = (alpha.value > 1e-4) & (alpha.value < model.C - 1e-4)
    return {"alpha": alpha.value, "b": np.mean((y - K @ (alpha.value * y))[free])}


def test_cvxpy_solver_passes_the_basic_tier():
    report = run_suite(solve_with_cvxpy)
    assert report.ok and report.counts["pass"] == 25, report


@pytest.mark.parametrize(
    ("estimator", "formulation"),
    [
        (svm.SVC, SoftMargin),
        (svm.NuSVC(), NuSVC),
        (svm.SVR(), SVR),
        (svm.NuSVR(), NuSVR),
        (svm.OneClassSVM(), OneClass),
    ],
)
def test_scikit_learn_passes_the_basic_tier_at_its_defaults(estimator, formulation):
    report = run_suite(
        estimator, formulation, weights=True, kernels=["linear", "polynomial", "rbf", "precomputed"]
    )
    assert report.ok and not report.counts["skipped"], report


def test_linear_svc_passes_only_if_its_penalised_intercept_is_declared():
    estimator = svm.LinearSVC(loss="hinge", max_iter=10**6, random_state=0)
    assert run_suite(estimator).diagnoses == ["optimal with a penalised intercept"]
    assert run_suite(estimator, intercept="penalised").ok
    squared_report = run_suite(svm.LinearSVC(tol=1e-8), intercept="penalised")
    assert squared_report.diagnoses == ["optimal for the squared hinge"]
    assert not hasattr(estimator, "coef_")


class MinimalEstimator:
    def __init__(self, label_sign=1):
        self.C, self.label_sign = 1.0, label_sign

    def fit(self, X, y):
        self.model = SoftMargin(X, y, C=self.C)
        self.answer = TextbookSolver()(self.model)

    def decision_function(self, Z):
        return (
            compute_gram(self.model, Z) @ (self.answer["alpha"] * self.model.y) + self.answer["b"]
        )

    def predict(self, Z):
        return self.label_sign * np.sign(self.decision_function(Z))


def test_an_estimator_needs_only_fit_and_a_decision_function():
    report = run_suite(MinimalEstimator(), weights=True)
    assert report.ok and report.counts["pass"] == 15
    assert "no parameter kernel" in repr(report) and "no sample_weight" in repr(report)
    assert run_suite(MinimalEstimator(-1)).diagnoses == [
        "the decision function is right, predict is not"
    ]


@pytest.mark.parametrize(
    ("result", "expected_text"),
    [
        (None, "returned NoneType"),
        ({"alphas": [1]}, "'alphas' is none of"),
        ({"alpha": [1, 2]}, "needs (12,)"),
        ({"alpha": "abc"}, "real numbers"),
        ({"b": 1}, "needs alpha"),
        ({"alpha": [1], "support": [12]}, "row numbers"),
        (lambda Z: [1, 2], "decision function gave"),
    ],
)
def test_an_unreadable_answer_fails_with_its_cause(result, expected_text):
    outcome = get_sample_cases(SoftMargin)[0].run(lambda model: result, shrink=False)
    assert outcome.status == "fail" and expected_text in outcome.reason


def test_report_is_undecided_if_every_case_is_skipped():
    def solver(model):
        raise Unsupported("not yet")

    report = run_suite(solver)
    assert report.verdict == "undecided" and "not yet" in repr(report)
    assert report.reason.startswith(
        "solver on SoftMargin: 0 passed, 0 failed, 0 undecided, 30 skip"
    )
    assert report.reason.endswith("25 of the 25 declared cases were skipped")


def test_user_defined_case():
    case = Case(SoftMargin([0, 1, 3], [1, -1, 1], C=2, kernel=RBF(0.5)), timeout=None)
    case.check(TextbookSolver())
    with pytest.raises(AssertionError, match="optimal for γ = 1/σ²"):
        case.check(TextbookSolver("gamma is 1/sigma^2"))


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ({"tier": "hard"}, "tier must be one of"),
        ({"kernels": ["sigmoid"]}, "kernels must be one of"),
        ({"kernels": []}, "kernels must be one of"),
        ({"tol": 0}, "tol must be"),
        ({"timeout": -1}, "timeout must be"),
        ({"kernel": "rbf"}, "neither an option"),
        ({"intercept": "big"}, "intercept must be"),
        ({"formulation": "svm"}, "expected a class"),
        ({"solver": 3}, "a function or an estimator"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, expected_text):
    with pytest.raises(InputError, match=expected_text):
        check_solver(**{"solver": TextbookSolver(), "formulation": SoftMargin} | arguments)
