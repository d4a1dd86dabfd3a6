"""Run `solve`, `certify`, `verify` and the peers on one problem, and grade them by the oracle."""

import math
import warnings
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from flint import fmpq

import duality
from benchmarks.oracle import Oracle, round_to_floats, to_fraction, to_rationals
from duality.driver.solve import solve_formulation
from formulations.kernels.registry import KERNEL_NAMES, SKLEARN_NAMES, get_kernel_parameters

# Errors in the objective, relative to p*.
CERTIFY_TOLERANCE = 1e-3
PEER_TOLERANCE = 1e-6
SOLVE_TOLERANCE = 1e-9
ORACLE_TOLERANCE = 1e-30  # RBF values are rounded, so the oracle's gap need not be 0
MAX_ERROR = 1e300  # keeps an error representable as a float
ZERO_THRESHOLD = fmpq(1, 10**30)  # of the data's scale: a smaller p* may be treated as 0
AMBIGUOUS_BAND = 0.01  # an error within this fraction of the tolerance may pass or fail
FLOAT_ROUNDING = 1e-15  # bounds the relative error of rounding a value to float64
MIN_RELAXATION = fmpq(1, 10**6)  # of a unit step in b: `certify` may accept such a violation
SKLEARN_CLASSES = {
    "soft-margin": "SVC",
    "nu-svc": "NuSVC",
    "svr": "SVR",
    "nu-svr": "NuSVR",
    "one-class": "OneClassSVM",
}


@dataclass
class TrialLog:
    counts: Counter = field(default_factory=Counter)
    faults: list = field(default_factory=list)  # wrong bounds or verdicts, and crashes
    misses: list = field(default_factory=list)  # inconclusive results

    def record(self, subject, outcome, detail="", is_fault=False, is_miss=False):
        self.counts[f"{subject}: {outcome}"] += 1
        if is_fault or is_miss:
            (self.faults if is_fault else self.misses).append(f"{subject}: {outcome}: {detail}")


class Trial:
    """Exact mode only proposes the optimum. It is accepted once the oracle's gap is closed."""

    def __init__(self, model):
        self.model, self.oracle, self.log = model, Oracle(model), TrialLog()
        self.intercept_name = "R2" if model.name == "svdd" else "b"
        self.is_proven = False
        try:
            optimum = solve_formulation(model, exact=True, decimals=False)
        except duality.NotSeparable as error:
            is_valid = self.oracle.is_inseparability_witness(to_rationals(error.weights))
            outcome = "not separable" if is_valid else "invalid witness"
            self.log.record("optimum", outcome, is_fault=not is_valid)
            return
        # Under an RBF kernel, only the projected multipliers satisfy their equalities exactly.
        self.alpha = to_rationals(
            optimum.evaluation.form.box.convert_to_alpha(optimum.evaluation.beta)
        )
        self.b = to_rationals(optimum.offsets.get("R2", optimum.b))
        self.f, self.norm2 = self.oracle.compute_function_values(self.alpha)
        self.lower = self.oracle.compute_dual(self.alpha)
        self.upper = self.oracle.compute_primal(self.f, self.norm2, self.b)
        data_scale = to_rationals(
            math.prod(model.form.characteristic_scales) * float(model.form.scale)
        )
        # Where the proven bounds contain 0, errors are relative to the scale of the data.
        is_tiny = abs(self.lower) < data_scale * ZERO_THRESHOLD
        self.is_zero = (
            is_tiny and self.solution.certificate.bounds.contains_zero
        ) or not self.lower
        self.magnitude = data_scale if self.is_zero else abs(self.lower)
        if self.is_zero:
            self.log.record("optimum", "treated as 0" if self.lower else "exactly 0")
        is_feasible = self.oracle.compute_dual_violation(self.alpha) == 0
        self.is_proven = is_feasible and self.compute_error(self.upper) < ORACLE_TOLERANCE
        if self.is_proven:
            self.log.record("optimum", "proven")
        else:
            self.log.record("optimum", "unproven", is_fault=optimum.ok, is_miss=True)

    def compute_error(self, value):
        """The error of an objective value, relative to p*."""
        if isinstance(value, float) and not math.isfinite(value):
            return math.inf
        return float(
            min(to_fraction(abs(to_rationals(value) - self.lower) / self.magnitude), MAX_ERROR)
        )

    def compute_excess(self, f, norm2, b, relaxation):
        """The relative amount by which the relaxed primal objective exceeds p*."""
        is_radius = self.intercept_name == "R2"
        if is_radius and relaxation and -self.magnitude * to_rationals(CERTIFY_TOLERANCE) <= b < 0:
            b = fmpq(0)
        value = self.oracle.compute_primal(f, norm2, b, relaxation)
        return self.compute_error(value) if isinstance(value, float) or value > self.lower else 0

    def check_bounds(self, subject, certificate):
        lower, upper = to_fraction(self.lower), to_fraction(self.upper)
        is_valid = certificate.lower <= upper and lower <= certificate.upper
        self.log.record("bounds", "held" if is_valid else "violated", subject, not is_valid)

    @cached_property
    def solution(self):
        return duality.solve(self.model)

    def check_solve(self):
        solution = self.solution
        self.check_bounds("solve", solution.certificate)
        detail = f"gap {solution.gap:.2g}"
        if not solution.ok:
            self.log.record("solve", "not converged", detail, is_miss=True)
        elif self.compute_error(solution.value) > SOLVE_TOLERANCE:
            self.log.record("solve", "wrong", detail, is_fault=True)
        else:
            self.log.record("solve", "right")

    def check_verify(self):
        report = duality.verify(self.model)
        verdict = report.verdict
        self.log.record("verify", verdict, report.reason, verdict == "fail", verdict == "undecided")

    def check_certify(self):
        for name, is_correct, keywords in self.generate_candidates():
            # Cover both calls, with and without `optimum`, by an arbitrary but fixed rule.
            optimum = self.solution if len(name) % 3 else None
            result = duality.certify(self.model, **keywords, tol=CERTIFY_TOLERANCE, optimum=optimum)
            self.check_bounds(name, result)
            if is_correct is not None:
                subject = "right answers" if is_correct else "wrong answers"
                verdict, detail = result.verdict, f"{name}: {result.reason}"
                is_fault = verdict == ("fail" if is_correct else "pass")
                self.log.record(subject, verdict, detail, is_fault, verdict == "undecided")

    def generate_candidates(self):
        """Yield (name, is_correct, keywords). `is_correct` is None if either verdict is valid."""
        oracle, alpha, tol = self.oracle, round_to_floats(self.alpha), CERTIFY_TOLERANCE
        coef, intercept = (
            oracle.compute_coef(self.alpha),
            {self.intercept_name: round_to_floats(self.b)},
        )
        yield "α", True, {"alpha": alpha}
        yield "α and b", True, {"alpha": alpha} | intercept
        yield "coef and b", True, {"coef": round_to_floats(coef)} | intercept
        for fraction in (fmpq(1, 2), fmpq(1, 30), fmpq(1, 3000)):
            mixed = self.alpha + (oracle.build_uniform_alpha() - self.alpha) * fraction
            error = self.compute_error(oracle.compute_dual(mixed))
            is_correct = None if abs(error / tol - 1) < AMBIGUOUS_BAND else error < tol
            yield f"α mixed by {fraction}", is_correct, {"alpha": round_to_floats(mixed)}
        if not self.is_zero and alpha.any() and self.model.task != "multiclass":
            yield "−α", False, {"alpha": -alpha}
        # A step in b that changes the objective by about p*.
        unit = to_rationals(self.model.form.characteristic_scales[0])
        if (multiplier_sum := abs(coef).sum() * oracle.lam) and not self.is_zero:
            unit = 2 * self.magnitude / multiplier_sum
        direction = to_rationals(np.eye(len(self.b))[0]) if np.ndim(self.b) else 1
        steps = [] if oracle.intercept == "none" else [direction * unit, direction * (-unit / 20)]
        for i, step in enumerate(steps):
            b = round_to_floats(self.b + step)
            relaxation = unit * to_rationals(2 * tol) + to_rationals(
                FLOAT_ROUNDING * np.abs(b).max()
            )
            is_wrong = (
                self.compute_excess(self.f, self.norm2, to_rationals(b), relaxation) > 2 * tol
            )
            keywords = {"alpha": alpha, self.intercept_name: b}
            yield f"α and b moved {i}", False if is_wrong else None, keywords
        if self.model.kernel.linear:
            yield from self.generate_primal_candidates(oracle.X.T.dot(coef), unit, steps)

    def generate_primal_candidates(self, optimal_w, unit, steps):
        optimum = {"w": round_to_floats(optimal_w), self.intercept_name: round_to_floats(self.b)}
        yield "w and b", True, optimum
        yield "α, w and b", True, {"alpha": round_to_floats(self.alpha)} | optimum
        if self.oracle.intercept != "penalised":
            yield "w", True, {"w": round_to_floats(optimal_w)}
        factors = to_rationals(np.random.default_rng(0).normal(1, 0.03, optimal_w.shape))
        perturbed = [
            (optimal_w * k, self.b * k) for k in map(to_rationals, (-1, 0.9, 1.01, 1.0001))
        ]
        perturbed += [(optimal_w * factors, self.b), *((optimal_w, self.b + s) for s in steps)]
        margin_tolerance = CERTIFY_TOLERANCE if self.model.name == "hard-margin" else 0
        for i, (w, b) in enumerate(map(round_to_floats, pair) for pair in perturbed):
            f, norm2 = self.oracle.X.dot(to_rationals(w)), (to_rationals(w) ** 2).sum()
            f_bound = (np.abs(self.model.X) @ np.abs(w)).max() + np.abs(b).max()
            f_error = to_rationals(2 * FLOAT_ROUNDING * f_bound + margin_tolerance)
            relaxation, is_correct = max(unit * MIN_RELAXATION, f_error), None
            if self.compute_excess(f, norm2, to_rationals(b), 0) < CERTIFY_TOLERANCE:
                is_correct = True
            elif self.compute_excess(f, norm2, to_rationals(b), relaxation) > CERTIFY_TOLERANCE:
                is_correct = False
            yield f"w and b changed {i}", is_correct, {"w": w, self.intercept_name: b}

    def check_peers(self):
        import cvxpy as cp

        with warnings.catch_warnings(action="ignore"):
            for name in ("Clarabel", "OSQP", "ECOS"):
                problem = self.model.dual()
                try:
                    problem.solve(solver=name.upper())
                except cp.SolverError:
                    self.grade_peer(name, None)
                else:
                    is_conclusive = problem.status in ("optimal", "infeasible", "unbounded")
                    self.grade_peer(name, problem.value if is_conclusive else None)
            if self.oracle.intercept == "free" and self.model.name in SKLEARN_CLASSES:
                self.grade_peer("scikit-learn", self.solve_with_sklearn())

    def grade_peer(self, name, value):
        if value is None:
            self.log.record(name, "not converged")
        elif (error := self.compute_error(value)) > CERTIFY_TOLERANCE:
            self.log.record(name, "wrong")
        else:
            self.log.record(name, "right" if error <= PEER_TOLERANCE else "inaccurate")

    def solve_with_sklearn(self):
        """The dual value of scikit-learn's multipliers, or None if it does not converge."""
        from sklearn import svm

        model, oracle = self.model, self.oracle
        if model.name == "one-class" and model.nu == 1 and model.sample_weight is not None:
            return None  # OneClassSVM corrupts the heap on such input, which ends the whole sweep
        costs = round_to_floats(oracle.C / oracle.lam)
        rows = np.flatnonzero(costs)
        options = {"kernel": SKLEARN_NAMES[KERNEL_NAMES.get(type(model.kernel), "precomputed")]}
        if options["kernel"] == "precomputed":
            X = model.gram()[np.ix_(rows, rows)]
        else:
            X, options = model.X[rows], options | get_kernel_parameters(model.kernel)
        options |= {key: getattr(model, key) for key in ("nu", "epsilon") if hasattr(model, key)}
        estimator = getattr(svm, SKLEARN_CLASSES[model.name])(**options, max_iter=200_000)
        y = model.y[rows] if hasattr(model, "y") else None
        is_rescaled = model.name in ("nu-svc", "one-class")  # by LIBSVM
        weights = model.weights if is_rescaled else costs
        try:
            if estimator.fit(X, y, sample_weight=weights[rows]).fit_status_:
                return None
        except ValueError:
            return None
        coef = np.zeros(model.rows)
        coef[rows[estimator.support_]] = estimator.dual_coef_[0]
        alpha = np.maximum([coef, -coef], 0) if model.task == "regression" else np.abs(coef)
        alpha = to_rationals(alpha) * oracle.lam
        if is_rescaled and coef.any():
            alpha = alpha / alpha.sum() * self.alpha.sum()
        return oracle.compute_dual(alpha)
