"""`verify` refutes a wrong derivation, accepts a correct one, and names a faulty back end."""

from dataclasses import replace

import cvxpy as cp
import ecos
import numpy as np
import osqp
import pytest
from sklearn.datasets import load_breast_cancer

import duality
from duality.results.status import SolverStatus
from duality.solvers import scaled_backends
from duality.verification import solver_comparison
from formulations import RBF, SVDD, SoftMargin
from formulations.instance_generation import generate_models

RNG = np.random.default_rng(0)
X = RNG.normal(0.5, 1, (40, 2))
Y = np.where(X[:, 0] + RNG.normal(size=40) > 1, 1, -1)


def remove_constraint(problem, label):
    return cp.Problem(problem.objective, [c for c in problem.constraints if c.label != label])


class DualWithoutBalance(SoftMargin):
    def dual(self):
        return remove_constraint(super().dual(), "balance")


class DualWithoutBox(SoftMargin):
    def dual(self):
        return remove_constraint(super().dual(), "box")


class PrimalWithNegativeSlack(SoftMargin):
    def primal(self):
        return remove_constraint(super().primal(), "slack")


class PrimalWithWrongCost(SoftMargin):
    def primal(self):
        return SoftMargin(**self.arguments() | {"C": 1.01 * self.C}).primal()


class EquivalentDerivation(SoftMargin):
    def primal(self):
        return self.hinge()

    def dual(self):
        alpha = cp.Variable(self.rows, nonneg=True)
        quadratic_term = cp.sum_squares(self.X.T @ cp.multiply(self.y, alpha)) / 2
        return cp.Problem(
            cp.Maximize(cp.sum(alpha) - quadratic_term), [alpha <= self.C, self.y @ alpha == 0]
        )


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(solver_comparison, "MAX_CVXPY_VARIABLES", 100)
    monkeypatch.setattr(solver_comparison, "REDUCED_VARIABLES", 50)


@pytest.mark.parametrize(
    ("model_type", "side"),
    [
        (DualWithoutBalance, "dual"),
        (DualWithoutBox, "dual"),
        (PrimalWithNegativeSlack, "primal"),
        (PrimalWithWrongCost, "primal"),
    ],
)
def test_a_wrong_derivation_fails_and_its_side_is_named(model_type, side):
    report = duality.verify(model_type(X, Y))
    assert report.verdict == "fail"
    assert f"the {side} as written" in report.reason


def test_a_dual_without_its_equality_is_refuted_by_value():
    assert "has the value 1.125" in duality.verify(DualWithoutBalance([0, 2], [-1, 1])).reason


def test_centring_the_data_does_not_hide_a_wrong_dual():
    assert duality.verify(DualWithoutBalance([10, 12], [-1, 1])).verdict == "fail"


def test_reducing_the_problem_does_not_hide_a_wrong_dual(small_limits):
    assert duality.verify(DualWithoutBalance(np.tile(X, (4, 1)), np.tile(Y, 4))).verdict == "fail"


def test_an_equivalent_derivation_passes():
    report = duality.verify(EquivalentDerivation(X, Y))
    assert report.ok
    assert "only its value is compared" in repr(report)


def test_the_reduced_problem_has_the_optimum_of_the_full_problem(formulation_class, small_limits):
    model = next(generate_models(formulation_class, seed=2, rows=150, kernel=RBF(0.5)))
    report = duality.verify(model)
    assert report.ok, report
    assert "Too large for CVXPY whole" in report.notes[0]
    expected = model.dual().solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12)
    assert report.get_run("dual").value == pytest.approx(expected, rel=1e-5)


def test_a_wrong_back_end_is_named_and_not_the_derivation(monkeypatch):
    def solve_with_wrong_clarabel_value(
        problem, backend, scales, original=scaled_backends.solve_scaled_problem
    ):
        result = original(problem, backend, scales)
        return replace(result, value=result.value * 1.1) if backend == "clarabel" else result

    monkeypatch.setattr(scaled_backends, "solve_scaled_problem", solve_with_wrong_clarabel_value)
    report = duality.verify(SoftMargin(X, Y))
    assert report.ok
    assert "Clarabel, on the dual, reported an optimum, and the value is off by 0.1" in repr(report)


def test_failure_of_all_back_ends_is_undecided(monkeypatch):
    monkeypatch.setattr(
        scaled_backends,
        "solve_scaled_problem",
        lambda *_: scaled_backends.BackendResult(SolverStatus.FAILED),
    )
    assert duality.verify(SoftMargin(X, Y)).verdict == "undecided"


def test_osqp_reports_the_svdd_primal_as_unsupported():
    report = duality.verify(SVDD(X, C=0.1), solver="osqp")
    assert report.ok
    assert "OSQP, on the primal, cannot take this form" in report.notes[0]


def test_rows_are_assigned_to_regions_by_their_slack():
    model = SoftMargin([-9, -1, 1, 0.5, -0.5], [-1, -1, 1, 1, 1], sample_weight=[1, 9, 9, 0, 0])
    slackness = duality.verify(model).slackness
    assert slackness.counts == {"outside": 1, "on the margin": 2, "inside": 1, "misclassified": 1}
    assert slackness.xi == pytest.approx([0, 0, 0, 0.5, 1.5])
    assert slackness.mu == pytest.approx([1, 8.5, 8.5, 0, 0])


def test_smo_converges_on_the_unscaled_example_of_the_readme():
    report = duality.verify(SoftMargin(*load_breast_cancer(return_X_y=True)))
    assert report.reason.startswith("the primal, the dual and SMO agree")


def test_smo_stopping_early_on_unscaled_data_is_reported(monkeypatch):
    monkeypatch.setattr(solver_comparison, "MAX_UNLIMITED_SMO_VARIABLES", 100)
    monkeypatch.setattr(solver_comparison, "SMO_TRIAL_STEPS", 1000)
    report = duality.verify(SoftMargin(*load_breast_cancer(return_X_y=True), C=100))
    assert report.ok
    assert report.reason.endswith(f"SMO {report.get_run('SMO').status.describe()}")
    assert not report.get_run("SMO").ok


class NonConcaveDual(SoftMargin):
    def dual(self):
        alpha = cp.Variable(self.rows, name="alpha")
        return cp.Problem(cp.Maximize(cp.sum(alpha) + self.energy(cp.multiply(self.y, alpha))))


def test_a_large_non_dcp_dual_is_undecided(small_limits):
    report = duality.verify(NonConcaveDual(np.tile(X, (4, 1)), np.tile(Y, 4)))
    assert report.verdict == "undecided"
    assert "as written" in report.reason


def test_a_missing_box_fails_when_the_sample_has_no_row_at_the_bound(small_limits):
    x = np.r_[np.linspace(-9, -3, 90), np.linspace(3, 9, 90)]
    y = np.sign(x)
    x[1] = 5
    assert duality.verify(DualWithoutBox(x, y)).verdict == "fail"


def test_a_back_end_panic_is_reported_as_a_failure(monkeypatch):
    def solve_with_clarabel_panic(problem, solver, original=cp.Problem.solve, **options):
        if solver == "CLARABEL":
            raise type("PanicException", (BaseException,), {})
        return original(problem, solver, **options)

    monkeypatch.setattr(cp.Problem, "solve", solve_with_clarabel_panic)
    report = duality.verify(SoftMargin(X, Y))
    assert report.ok
    assert "Clarabel, on the primal, failed." in report.notes


@pytest.mark.parametrize("solver", ["ecos", "osqp"])
def test_sigint_caught_by_a_back_end_raises_keyboard_interrupt(monkeypatch, solver):
    def solve_ecos_interrupted(*data, original=ecos.solve, **options):
        result = original(*data, **options)
        result["info"]["exitFlag"] = -4
        return result

    def solve_osqp_interrupted(self, original=osqp.OSQP.solve, **options):
        result = original(self, **options)
        result.info.status, result.info.status_val = "interrupted", osqp.SolverStatus.OSQP_SIGINT
        return result

    monkeypatch.setattr(ecos, "solve", solve_ecos_interrupted)
    monkeypatch.setattr(osqp.OSQP, "solve", solve_osqp_interrupted)
    with pytest.raises(KeyboardInterrupt):
        duality.verify(SoftMargin(X, Y), solver=solver)
