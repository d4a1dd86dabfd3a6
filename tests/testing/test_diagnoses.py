"""The diagnosis of a fault is true, or else the cause is reported as not identified."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.svm import SVC, LinearSVC

import duality
from benchmarks.reference_solvers import solve_by_cvxpy, solve_by_smo
from duality.testing import Case, check_solver
from duality.testing.failure_pattern import describe_failures
from formulations import RBF, SVDD, SVR, OneClass, Polynomial, SoftMargin, SquaredHinge
from tests.testing.textbook import compute_intercept, run_smo

UNIDENTIFIED, STOPPED = "cause not identified", "stopped early"
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 11)).round(2)
Y = np.sign(X[:, 0] + X[:, -1] + RANDOM.normal(size=40))


def collect_diagnoses(solver, formulation=SoftMargin, kernels="linear", **declared):
    """The explanations of all failures in the basic tier."""
    report = check_solver(
        solver, formulation, "basic", kernels=kernels, timeout=None, shrink=False, **declared
    )
    assert report.failures
    return {explanation for outcome in report.failures for explanation in outcome.diagnosis}


def collect_claims(*arguments, **keywords):
    return {explanation.claim for explanation in collect_diagnoses(*arguments, **keywords)}


def diagnose_model(solver, model, **options):
    (explanation,) = Case(model, timeout=None, **options).run(solver, shrink=False).diagnosis
    return str(explanation)


def create_solver(kernel=None, get_bounds=None, returns_function=False):
    """An SMO that converges, with `kernel(model, A, B)` and the bounds `get_bounds(model)`."""

    def solve_converged(model):
        def evaluate_kernel(Z):
            return kernel(model, Z, model.X) if kernel else model.kernel(Z, model.X)

        C, y = get_bounds(model) if get_bounds else model.C * model.weights, model.y
        lo, hi = np.where(y < 0, -C, 0), np.where(y > 0, C, 0)
        beta, e = run_smo(evaluate_kernel(model.X), y, lo, hi, np.zeros(model.rows))
        b = compute_intercept(beta, e, lo, hi)
        function = {"decision_function": lambda Z: evaluate_kernel(Z) @ beta + b}
        return {"alpha": y * beta, "b": b} | (function if returns_function else {})

    return solve_converged


def drop_repeated_rows(model):
    return model.C * np.isin(range(model.rows), np.unique(model.X, axis=0, return_index=True)[1])


@pytest.mark.parametrize(
    ("solver", "declared", "claim"),
    [
        (
            create_solver(get_bounds=lambda m: m.C * m.weights / m.weights.mean()),
            {"weights": True},
            "optimal for the weights normalised to mean 1",
        ),
        (
            create_solver(lambda m, A, B: np.exp(-m.kernel.gamma * cdist(A, B, "cityblock"))),
            {"kernels": "rbf"},
            "optimal for the RBF of the L1 distance",
        ),
        (create_solver(get_bounds=drop_repeated_rows), {}, "optimal without the repeated rows"),
        (create_solver(get_bounds=lambda m: 2.2 * m.C * m.weights), {}, "optimal for 2.2·C"),
    ],
)
def test_a_solver_of_another_problem_is_told_which(solver, declared, claim):
    assert collect_claims(solver, **declared) == {claim}


@pytest.mark.parametrize(
    "solver",
    [
        create_solver(lambda m, A, B: m.kernel(A.round(), B.round())),
        create_solver(lambda m, A, B: 2 * m.kernel(A, B)),
        create_solver(lambda m, A, B: m.kernel(A, B) + 0.02 * np.eye(m.rows)),
        create_solver(get_bounds=lambda m: m.C * np.where(np.arange(m.rows) % 3, 1, 0.5)),
        lambda m: {"alpha": 0.9 * solve_by_smo(m)["alpha"]},
    ],
    ids=["rounded rows", "2K", "ridge", "bounds by position", "scaled alpha"],
)
def test_an_unlisted_fault_gets_no_cause(solver):
    assert collect_claims(solver) == {UNIDENTIFIED}


@pytest.mark.parametrize(("skipped_row", "position"), [(0, "first"), (-1, "last")])
def test_an_off_by_one_selection_is_not_called_early_stopping(skipped_row, position):
    """One row is selected to decrease its β, but never to increase it."""

    def solve_off_by_one(model):
        K, y, beta = model.gram(), model.y, np.zeros(model.rows)
        lo, hi = np.minimum(y * model.C, 0), np.maximum(y * model.C, 0)
        for _ in range(5000):
            e = y - K @ beta
            increasing = np.where(beta < hi - 1e-12, e, -np.inf)
            increasing[skipped_row] = -np.inf
            i, j = increasing.argmax(), np.where(beta > lo + 1e-12, e, np.inf).argmin()
            if increasing[i] - e[j] < 1e-7:
                break
            curvature = max(K[i, i] + K[j, j] - 2 * K[i, j], 1e-12)
            step = min((e[i] - e[j]) / curvature, hi[i] - beta[i], beta[j] - lo[j])
            beta[[i, j]] += step, -step
        return {"alpha": y * beta}

    explanations = collect_diagnoses(solve_off_by_one)
    assert STOPPED not in {explanation.claim for explanation in explanations}
    assert any(explanation.detail.endswith(f"the {position}") for explanation in explanations)


def test_training_is_not_called_right_if_another_case_shows_a_wrong_kernel():
    """The absolute value changes K on few data sets, and on one only the values at new rows."""
    solver = create_solver(lambda m, A, B: np.abs(m.kernel(A, B)), returns_function=True)
    report = check_solver(solver, SoftMargin, kernels="polynomial", timeout=None, shrink=False)
    # The textbook SMO also reaches its iteration limit on the slowly converging case.
    assert set(report.diagnoses) - {STOPPED} == {"optimal for another kernel"}
    assert all("slow" in o.name for o in report.failures if o.diagnosis[0].claim == STOPPED)
    assert any("the training is wrong too" in o.diagnosis[0].detail for o in report.failures)


def test_a_factor_on_C_is_recovered_from_w_and_b():
    def solve_for_triple_C(model):
        optimum = duality.solve(model.replace(C=3 * model.C))
        return {"w": optimum.w, "b": optimum.b}

    assert collect_claims(solve_for_triple_C) == {"optimal for 3·C"}


def test_a_factor_on_epsilon_is_not_rounded_to_a_named_one():
    claims = collect_claims(lambda m: solve_by_smo(m.replace(epsilon=0.7 * m.epsilon), 1e-6), SVR)
    assert claims - {UNIDENTIFIED} == {"optimal for 0.7·ε"}


def test_a_nearly_constant_kernel_explains_nothing():
    """Under it every feasible α has nearly the optimal One-Class objective."""
    claims = collect_claims(lambda m: solve_by_smo(m.replace(X=m.X.round())), OneClass, "rbf")
    assert claims == {UNIDENTIFIED}


def test_effective_bounds_are_recovered():
    model = SoftMargin(X[:, :2], Y, C=2)
    solver = create_solver(get_bounds=lambda m: m.C * np.where(m.y < 0, 0.7, 1))
    assert diagnose_model(solver, model).endswith("on α: 0.7 times the right one for y = -1")
    solver = create_solver(get_bounds=lambda m: np.full(m.rows, min(m.C, 50)))
    assert diagnose_model(solver, model.replace(C=200)).endswith(": 0.25 times the right one")
    model = SoftMargin(X, Y, kernel=RBF(0.1), C=100)
    solver = create_solver(get_bounds=lambda m: m.C * (np.arange(m.rows) != 32))
    expected = f"{UNIDENTIFIED}: α meets KKT with the upper bound 0 in row 32"
    assert diagnose_model(solver, model) == expected


@pytest.mark.parametrize("returns_function", [False, True])
@pytest.mark.parametrize(
    ("kernel", "faulty_kernel", "detail"),
    [
        (RBF(0.1), lambda m, A, B: m.kernel(A[:, :8], B[:, :8]), "it ignores the last 3 features"),
        (RBF(0.01), lambda m, A, B: RBF(max(m.kernel.gamma, 0.07))(A, B), "RBF(gamma=0.07)"),
        (
            Polynomial(2, 0.1, 0),
            lambda m, A, B: (m.kernel.gamma * A @ B.T + (m.kernel.coef0 or 1)) ** m.kernel.degree,
            "Polynomial(degree=2, gamma=0.1, coef0=1)",
        ),
    ],
)
def test_effective_kernel_is_recovered(kernel, faulty_kernel, detail, returns_function):
    solver = create_solver(faulty_kernel, returns_function=returns_function)
    diagnosis = diagnose_model(solver, SoftMargin(X, Y, C=5, kernel=kernel))
    assert diagnosis == f"optimal for another kernel: {detail}"


def test_an_unlisted_kernel_is_shown_by_the_decision_function_only():
    def evaluate_cauchy(model, A, B):
        return 1 / (1 + model.kernel.gamma * cdist(A, B, "sqeuclidean"))

    model = SoftMargin(X, Y, C=5, kernel=RBF(0.1))
    assert diagnose_model(create_solver(evaluate_cauchy), model).startswith(UNIDENTIFIED)
    diagnosis = diagnose_model(create_solver(evaluate_cauchy, returns_function=True), model)
    assert diagnosis.startswith("optimal for another kernel: α meets KKT with the solver's own")


def test_a_wrong_kernel_in_prediction_is_not_blamed_on_b():
    def solve_with_linear_prediction(model):
        alpha = solve_by_smo(model)["alpha"]
        return {"alpha": alpha, "decision_function": lambda Z: Z @ model.X.T @ (alpha * model.y)}

    diagnosis = diagnose_model(solve_with_linear_prediction, SoftMargin(X, Y, kernel=RBF(0.1)))
    assert diagnosis.endswith("the decision function is not: it uses the linear kernel")


def test_loose_smo_has_stopped_early():
    assert collect_claims(lambda model: solve_by_smo(model, 0.1)) - {UNIDENTIFIED} == {STOPPED}


def test_stopping_parameters_confirm_early_stopping_without_multipliers():
    model = SquaredHinge(X, Y, intercept="penalised")
    assert diagnose_model(LinearSVC(tol=0.9, dual=False), model).startswith(f"{STOPPED}: it passes")
    wrong_estimator = LinearSVC(tol=1e-6, dual=False, penalty="l1")
    assert diagnose_model(wrong_estimator, model) == UNIDENTIFIED


def solve_with_first_support_vector(model):
    alpha = solve_by_cvxpy(model, "CLARABEL")["alpha"]
    alpha[alpha < 1e-10] = 0
    row = np.flatnonzero(alpha)[0]
    return {"alpha": alpha, "b": model.y[row] - model.gram()[row] @ (alpha * model.y)}


def solve_with_predicted_labels(model):
    alpha = solve_by_cvxpy(model, "CLARABEL")["alpha"]
    errors = model.y - np.sign(model.gram() @ (alpha * model.y))
    return {"alpha": alpha, "b": errors[alpha > 1e-9].mean()}


def solve_with_mean_diagonal(model):
    alpha, K = solve_by_cvxpy(model, "CLARABEL")["alpha"], model.gram()
    R2 = K.trace() / len(K) + alpha @ K @ alpha - 2 * (K @ alpha)[alpha > 1e-8].mean()
    return {"alpha": alpha, "R": np.sqrt(R2)}


@pytest.mark.parametrize(
    ("solver", "formulation", "name", "detail"),
    [
        (solve_with_first_support_vector, SoftMargin, "b", "the first support vector"),
        (solve_with_predicted_labels, SoftMargin, "b", "sign(f)"),
        (solve_with_mean_diagonal, SVDD, "the radius", "k(x, x) over all rows"),
    ],
)
def test_intercept_fault_of_an_interior_point_solver_is_named(solver, formulation, name, detail):
    (explanation,) = collect_diagnoses(solver, formulation)
    assert explanation.claim == f"α is right, {name} is not" and detail in explanation.detail


def test_the_optimal_intercept_is_not_blamed_for_inexact_multipliers():
    optimum = duality.solve(SoftMargin(X[:, :2] + 100, Y))
    free = np.flatnonzero((optimum.alpha > 0) & (optimum.alpha < 1))[:2]
    answer = {"alpha": optimum.alpha.copy(), "b": optimum.b}
    answer["alpha"][free] += 0.005 * Y[free] * [1, -1]
    certificate = duality.certify(optimum.model, **answer)
    assert certificate.verdict == "fail" and certificate.parts["multipliers"].verdict == "pass"
    assert "intercept is wrong" not in certificate.reason
    assert diagnose_model(lambda _: answer, optimum.model).startswith(UNIDENTIFIED)


def test_wrong_support_numbering_is_named():
    model = SoftMargin(X, Y, sample_weight=np.arange(40) % 7 > 0)
    assert diagnose_model(SVC(), model) == "the support indices do not count the rows of weight 0"

    def solve_with_one_based_support(model):
        estimator = SVC(kernel="linear").fit(model.X, model.y)
        return {"coef": estimator.dual_coef_, "support": estimator.support_ + 1}

    model = SoftMargin(np.vstack([X, 9 * X[:1]]), np.append(Y, Y[0]))
    assert diagnose_model(solve_with_one_based_support, model) == "the support indices start at 1"


def test_a_stateless_solver_that_fails_at_random_is_not_called_stateful():
    tolerances = iter([1e-6, 0.5, 1e-6] + [1e-6, 0.5, 0.5] * 100)
    model = SoftMargin(X, Y)
    diagnosis = diagnose_model(lambda m: solve_by_smo(m, next(tolerances)), model, after=model)
    assert diagnosis.startswith((STOPPED, UNIDENTIFIED))


def test_report_says_what_the_failures_have_in_common():
    solver = create_solver(lambda m, A, B: m.kernel(A, B) * (1 + (m.rows > 16)))
    report = check_solver(solver, SoftMargin, "basic", timeout=None, shrink=False)
    assert report.diagnoses == [] and UNIDENTIFIED in repr(report)
    assert "failing cases have more than 16 rows. That is true of none" in report.failure_pattern
    assert report.to_dict()["failure_pattern"] == report.failure_pattern
    assert "more than 16 rows" in " ".join(repr(report).split())


def test_failures_without_a_common_trait_get_no_pattern():
    cases = [{"rows": 8.0 * 64 * i} | ({"weights": True} if i % 2 else {}) for i in range(60)]
    assert describe_failures(cases[1::3], cases[::3] + cases[2::3]) == ""
    assert describe_failures(cases[1::2], cases[::2]).startswith(
        "All 30 failing cases have weights"
    )
