"""A solver cannot pass by leaving out an output or by skipping cases."""

import pytest
from sklearn.svm import SVC, LinearSVC

import duality
from duality.testing import Case, Unsupported, cases, check_solver
from formulations import RBF, SVDD, InputError, SoftMargin
from tests.testing.textbook import TextbookSolver, create_svdd_solver

MODEL = SoftMargin([[0], [1], [3], [4]], [-1, 1, -1, 1], C=2)
OPTIONS = {"tier": "basic", "timeout": None, "shrink": False}


def solver_without_b(model):
    return TextbookSolver()(model) | {"b": None}


def solver_skipping_most_cases(model):
    if model.rows != 5:
        raise Unsupported("too hard")
    return TextbookSolver()(model)


def test_summary_names_the_outputs_that_were_not_checked():
    report = check_solver(solver_without_b, SoftMargin, kernels="rbf", **OPTIONS)
    assert report.ok and report.reason.endswith("not returned, so not checked: b")
    assert report.to_dict()["unchecked"] == {"b": 7}

    def solver_omitting_b_once(model):
        return (solver_without_b if model.rows == 7 else TextbookSolver())(model)

    report = check_solver(solver_omitting_b_once, SoftMargin, kernels="rbf", **OPTIONS)
    assert report.reason.endswith("b (on 1 of 7 cases)")
    assert "not checked" not in check_solver(SVC(), SoftMargin, kernels="rbf", **OPTIONS).reason


def test_missing_required_output_fails_and_shrinks():
    outcome = Case(MODEL, timeout=None, require=["alpha", "b"]).run(solver_without_b)
    assert outcome.format_claims() == "does not return b"
    assert outcome.smallest.rows == 2 and "require=['alpha', 'b']" in outcome.test


@pytest.mark.parametrize(
    ("model", "solver"),
    [
        (MODEL, SVC()),  # dual_coef_, coef_ and intercept_
        (MODEL.replace(kernel=RBF(1)), TextbookSolver()),  # There is no w.
        (MODEL.replace(kernel=RBF(1), intercept="none"), lambda m: duality.solve(m).alpha),
        (SVDD(MODEL.X, C=0.4, kernel=RBF(1)), create_svdd_solver()),  # R² stands for b.
    ],
)
def test_equivalent_or_inapplicable_outputs_satisfy_require(model, solver):
    assert Case(model, timeout=None, require=["alpha", "w", "b"]).run(solver).ok


def test_ambiguous_answer_is_no_omission():
    case = Case(SoftMargin([[0, 1], [1, 0]], [-1, 1]), timeout=None, require="alpha")
    assert case.run(lambda model: ([1.0, 1.0], 0.0)).status == "skipped"


def test_summary_says_that_a_linear_solver_was_not_given_kernels():
    def solver_returning_w(model):
        return {"w": duality.solve(model).w if model.kernel.linear else 0 * model.X[0]}

    report = check_solver(solver_returning_w, SoftMargin, **OPTIONS)
    assert report.ok and "10 cases were not checked, as the solver returns only w" in report.reason


def test_unknown_required_name_is_refused():
    with pytest.raises(InputError, match="require must be one of 'alpha'"):
        cases(SoftMargin, require="bias")


def test_mostly_skipped_run_is_undecided():
    report = check_solver(solver_skipping_most_cases, SoftMargin, **OPTIONS)
    assert report.verdict == "undecided" and "24 of the 25 declared cases" in report.reason
    assert 'errors="1"' in report.junit()


def test_skipping_fails_if_outputs_are_required():
    report = check_solver(solver_skipping_most_cases, SoftMargin, require="alpha", **OPTIONS)
    assert (report.verdict, report.counts["fail"]) == ("fail", 24)


@pytest.mark.parametrize("solver", [LinearSVC(), lambda m: {"w": 0 * m.X[0], "b": 0}])
def test_nonlinear_cases_of_a_linear_solver_are_not_declared(solver):
    def run_nonlinear_case(**declared):
        return Case(MODEL.replace(kernel=RBF(1)), timeout=None, **declared).run(solver, False)

    outcome = run_nonlinear_case(require="b")
    assert outcome.status == "skipped" and not outcome.is_declared
    assert run_nonlinear_case(kernels=["rbf"]).is_declared
