"""`check_solver` on a textbook SMO with one injected fault at a time."""

import re

import pytest

from duality.diagnosis.causes import Fault, ScaledParameter
from duality.testing import check_solver
from formulations import RBF, SVDD, SoftMargin
from tests.testing.textbook import TextbookSolver, create_svdd_solver

STOPPED, INTERCEPT = "stopped early", "α is right, b is not"
UNIDENTIFIED = "cause not identified"
RADIUS = "α is right, the radius is not"
PREDICTION = "the training is right, the decision function is not"
# For each fault: the tier that detects it, the expected claim, and a substring of the detail.
FAULTS = {
    "b from a bound row": ("basic", INTERCEPT, "at the bound"),
    "b over all rows": ("basic", INTERCEPT, "mean over all rows"),
    "b over all support vectors": ("basic", INTERCEPT, "mean over all support vectors"),
    "b from sign(f)": ("basic", INTERCEPT, "sign(f)"),
    "b with the wrong sign": ("basic", INTERCEPT, "sign is wrong"),
    "b is NaN without free rows": ("degenerate", "returns NaN or an infinity", "in b"),
    "unbalanced start": ("basic", "Σαy ≠ 0", ""),
    "early exit changes one of a pair": ("basic", "Σαy ≠ 0", ""),
    "stale error cache": ("basic", UNIDENTIFIED, "violate KKT"),
    "wrong clipping bounds": ("basic", "α is negative", "row"),
    "zero curvature skipped": ("degenerate", UNIDENTIFIED, "violate KKT"),
    "divides by zero curvature": ("degenerate", "raises ZeroDivisionError", "textbook.py"),
    "stops on a small step": ("basic", STOPPED, "violate KKT"),
    "too few iterations": ("basic", STOPPED, "violate KKT"),
    "last row never selected": ("basic", "optimal without the last row", ""),
    "C/n": ("basic", "optimal for C/n", ""),
    "C times n": ("basic", "optimal for n·C", ""),
    "2C": ("basic", "optimal for 2C", ""),
    "squared hinge": ("basic", "optimal for the squared hinge", ""),
    "penalised intercept": ("basic", "optimal with a penalised intercept", ""),
    "no intercept": ("basic", "optimal without an intercept", ""),
    "weights ignored": ("basic", "optimal without the weights", ""),
    "kernel ignored": ("basic", "optimal for the linear kernel", ""),
    "unsquared distance": ("basic", "optimal for the RBF of the unsquared distance", ""),
    "gamma is 1/sigma^2": ("basic", "optimal for γ = 1/σ², twice the right γ", ""),
    "gamma for sigma": ("basic", "optimal for σ = γ: γ is used as the width", ""),
    "coef0 is always 1": ("basic", "optimal for a polynomial with coef0 = 1", ""),
    "float32": ("ill-conditioned", "optimal for K rounded to float32", ""),
    "kernel ignored in prediction": ("basic", PREDICTION, "linear kernel"),
    "prediction subtracts b": ("basic", PREDICTION, "subtracts b"),
    "w without labels": ("basic", "α is right, w is not", ""),
    "input changed in place": ("basic", "changes its input", "model.X"),
    "bound rows in the radius": ("basic", RADIUS, "those at the bound too"),
    "R for R2": ("basic", RADIUS, "R where R² is meant"),
}
# Also valid for these faults, where the solver reaches its iteration limit or is too inaccurate
# for the alternative problem to be certified.
SECONDARY_DIAGNOSES = {
    "float32": {STOPPED},
    "C times n": {"α is above its upper bound"},
    "no intercept": {"Σαy ≠ 0"},
    "penalised intercept": {"Σαy ≠ 0"},
}


def run_suite(solver, formulation, tier="basic", **declared):
    return check_solver(solver, formulation, tier, timeout=None, shrink=False, **declared)


def test_the_solvers_without_a_fault_pass():
    assert run_suite(TextbookSolver(), SoftMargin, ["basic", "degenerate"], weights=True).ok
    assert run_suite(create_svdd_solver(), SVDD).ok


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_detected_and_diagnosed(fault):
    tier, claim, detail = FAULTS[fault]
    solver, formulation = (
        (create_svdd_solver(fault), SVDD)
        if claim == RADIUS
        else (TextbookSolver(fault), SoftMargin)
    )
    kernels = None if re.search("kernel|gamma|distance|coef0", fault) else "linear"
    report = run_suite(
        solver, formulation, tier, kernels=kernels, weights=fault == "weights ignored"
    )
    assert report.verdict == "fail"
    assert claim in {d.claim for o in report.failures for d in o.diagnosis}
    assert set(report.diagnoses) <= {claim, *SECONDARY_DIAGNOSES.get(fault, ())}
    details = {d.detail for o in report.failures for d in o.diagnosis if d.claim == claim}
    assert all(detail in text for text in details), details


def test_float32_is_diagnosed_only_where_float64_passes():
    float64_outcomes = run_suite(
        TextbookSolver(), SoftMargin, "ill-conditioned", kernels="linear"
    ).outcomes
    float32_outcomes = run_suite(
        TextbookSolver("float32"), SoftMargin, "ill-conditioned", kernels="linear"
    ).outcomes
    diagnosed_indices = [
        i
        for i, o in enumerate(float32_outcomes)
        if Fault.FLOAT32_GRAM in {e.cause for e in o.diagnosis}
    ]
    assert diagnosed_indices and all(float64_outcomes[i].ok for i in diagnosed_indices)


def test_any_multiple_of_C_or_gamma_is_diagnosed():
    report = run_suite(
        lambda m: TextbookSolver()(m.replace(C=0.34 * m.C)), SoftMargin, kernels="linear"
    )
    assert report.diagnoses == ["optimal for 0.34·C"]
    assert ScaledParameter("C", 0.34) in {e.cause for o in report.failures for e in o.diagnosis}
    report = run_suite(
        lambda m: TextbookSolver()(m.replace(kernel=RBF(3 * m.kernel.gamma))),
        SoftMargin,
        kernels="rbf",
    )
    assert report.diagnoses == ["optimal for 3·γ"]


@pytest.mark.parametrize(
    ("fault", "max_row_count"), [("C/n", 2), ("b over all rows", 3), ("unsquared distance", 3)]
)
def test_a_failure_shrinks_to_a_test_that_fails_until_the_solver_is_fixed(fault, max_row_count):
    report = check_solver(TextbookSolver(fault), SoftMargin, "basic", timeout=None)
    (shrunk,) = (outcome for outcome in report.failures if outcome.test)
    assert shrunk.smallest.rows <= max_row_count
    assert shrunk.test in repr(report)
    namespace = {"solver": TextbookSolver(fault)}
    exec(shrunk.test, namespace)
    (generated_test,) = (value for name, value in namespace.items() if name.startswith("test_"))
    with pytest.raises(AssertionError, match=re.escape(FAULTS[fault][1])):
        generated_test()
    namespace["solver"] = TextbookSolver()
    generated_test()
