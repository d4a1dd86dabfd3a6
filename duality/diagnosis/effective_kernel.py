"""The kernel for which the multipliers meet the KKT conditions and give the decision function."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from duality.diagnosis.alternative_problems import KernelFunction, generate_alternative_kernels
from duality.diagnosis.causes import Explanation, Fault
from duality.diagnosis.evidence import CACHED_ANSWERS, Evidence
from duality.diagnosis.violations import (
    INTERIOR_DISTANCE,
    MIN_SURPLUS_EQUATIONS,
    Violations,
    is_violation_explained,
)
from formulations import RBF, Polynomial
from formulations.arrays import Array, Matrix, to_dense, to_floats
from formulations.kernels import Kernel

MAX_KERNEL_ROWS = 500  # each candidate needs the whole Gram matrix
EXPONENTS = np.arange(-8, 8.1, 0.5)  # log₂ of the factors on a parameter that are tried first
MAX_IGNORED_FEATURES = 32  # the remainder of a loop over blocks
MAX_EXTRA_DEGREE = 2
# A kernel gives f if its error is below this fraction of the error of the model's kernel.
MAX_FUNCTION_MISFIT = 1e-3
MIN_VALUE_RANGE = 0.1  # of f under a kernel that is not nearly constant, over the value scale
MAX_MISFIT_RATIO = 3  # over the best fit, up to which the simplest kernel is named
FITTED_DIGITS = 4


def find_best_factor(measure: Callable[[float], float], exponents: Array = EXPONENTS) -> float:
    """The positive factor that minimises `measure`, near the best of 2**`exponents`."""
    from scipy.optimize import minimize_scalar

    def measure_exponent(exponent: float) -> float:
        return float(np.nan_to_num(measure(2.0**exponent), nan=np.inf))

    start, step = min(exponents, key=measure_exponent), exponents[1] - exponents[0]
    return float(2.0 ** minimize_scalar(measure_exponent, bounds=(start - step, start + step)).x)


def fit_gamma_factor(evidence: Evidence) -> float:
    """The factor on γ that fits the answer best."""
    fit = _KernelFit(evidence)
    return find_best_factor(lambda factor: fit.measure_misfit(_scale_gamma(fit.kernel, factor)))


@lru_cache(CACHED_ANSWERS)
def recover_kernel(evidence: Evidence, tol: float) -> Explanation | None:
    """Another kernel that the multipliers are optimal for, if the answer determines one."""
    model = evidence.model
    if model.rows > MAX_KERNEL_ROWS or not (model.kernel.trusted and evidence.has_scalar_dual):
        return None
    if evidence.find_infeasibilities(tol):
        return None
    fit = _KernelFit(evidence)
    original_size = fit.violations.minimax_sizes.max()
    threshold = tol * (value_scale := evidence.evaluation.value_scale)
    function_error = fit.measure_function_error(model.kernel)
    if original_size <= threshold or (evidence.probe is not None and function_error <= threshold):
        return None
    matches = []
    for description, kernel, fitted_count in fit.generate_candidates():
        size = fit.measure_violation(kernel)
        if not is_violation_explained(size, original_size, threshold):
            continue
        if evidence.probe is None:
            # Under a nearly constant kernel, all rows of a class have the same gradient.
            is_flat = np.ptp(kernel(fit.X, fit.X) @ fit.coef) < MIN_VALUE_RANGE * value_scale
            surplus = 0 if is_flat else fit.count_surplus(kernel) - fitted_count
            is_determined = surplus >= MIN_SURPLUS_EQUATIONS
        else:
            max_error = MAX_FUNCTION_MISFIT * function_error
            is_determined = fit.measure_function_error(kernel) <= max_error
        if is_determined:
            matches.append((description, fitted_count, fit.measure_misfit(kernel)))
    if matches:
        max_misfit = MAX_MISFIT_RATIO * min(misfit for *_, misfit in matches)
        best = {text: count for text, count, misfit in matches if misfit <= max_misfit}
        simplest = (text for text, count in best.items() if count == min(best.values()))
        return Explanation(Fault.OTHER_KERNEL, " or ".join(simplest))
    if evidence.probe is None or model.form.intercept.is_radius:  # A ball's f omits k(x, x).
        return None
    f = evidence.probe[1][: model.rows]
    size = fit.measure_residual_violation(model.form.box.t - model.form.box.spread_rows(f))
    # If f is optimal, the multipliers were changed after the training.
    optimum_distance = np.ptp(f - evidence.optimum.decision_function(model.X))
    if fit.count_surplus(model.kernel) >= MIN_SURPLUS_EQUATIONS and is_violation_explained(
        size, min(original_size, optimum_distance), threshold
    ):
        detail = (
            f"α meets KKT with the solver's own decision function, which is up to "
            f"{function_error:.2g} from the one that α gives under {model.kernel}"
        )
        return Explanation(Fault.OTHER_KERNEL, detail)
    return None


class _KernelFit:
    """Measures how well a kernel fits multipliers with one decision function."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.kernel = evidence, evidence.model.kernel
        self.X = to_dense(evidence.model.X)
        self.kernel_range = float(np.ptp(self.kernel(self.X)))
        evaluation = evidence.multiplier_evaluation
        self.coef = to_floats(evaluation.coef)
        self.violations = Violations(evaluation, bound_distance=INTERIOR_DISTANCE)

    def count_surplus(self, kernel: KernelFunction) -> int:
        """The equations of the free variables under `kernel`, less the intercepts."""
        is_free = self.violations.form.box.find_free(self.violations.beta)
        return self.violations.count_surplus_equations(is_free, kernel(self.X, self.X))

    def measure_residual_violation(self, e: Array) -> float:
        return float(self.violations.replace_residuals(e).minimax_sizes.max())

    def measure_violation(self, kernel: KernelFunction) -> float:
        """The largest KKT violation under `kernel`, at the best intercept."""
        form, K = self.violations.form, kernel(self.X, self.X)
        if not np.isfinite(K).all():
            return np.inf
        t = K.diagonal() / 2 if form.intercept.is_radius else form.box.t
        f = K @ self.coef
        size = self.measure_residual_violation(t - form.box.spread_rows(f))
        if form.intercept.is_radius or not form.box.t.any():
            # Without fixed targets, any α has a small violation under a nearly constant kernel.
            return size * self.kernel_range / np.ptp(K) if np.ptp(K) else np.inf
        return size

    def measure_function_error(self, kernel: KernelFunction) -> float:
        """The range of f less its expansion under `kernel`; 0 without a decision function."""
        if self.evidence.probe is None:
            return 0.0
        Z, f = self.evidence.probe
        error = f - kernel(Z, self.X) @ self.coef
        if self.violations.form.intercept.is_radius:  # f was converted with the model's k(z, z).
            error += (kernel(Z, Z) - self.kernel(Z, Z)).diagonal() / 2
        return float(np.ptp(error))

    def measure_misfit(self, kernel: KernelFunction) -> float:
        if self.evidence.probe is None:
            return self.measure_violation(kernel)
        return self.measure_function_error(kernel)

    def generate_candidates(self) -> Iterator[tuple[str, KernelFunction, int]]:
        """Yield each description, kernel and number of fitted parameters, the simplest first."""
        kernel, feature_count = self.kernel, self.X.shape[1]
        # One case cannot show which formula gave a parameter, so a description has its value.
        for alternative, other in generate_alternative_kernels(kernel):
            yield (repr(other) if isinstance(other, Kernel) else alternative.value), other, 0
        for count in range(1, min(feature_count, MAX_IGNORED_FEATURES) + 1):
            noun = f"{count} features" if count > 1 else "feature"
            is_used = np.arange(feature_count) < feature_count - count
            yield f"it ignores the last {noun}", _mask_features(kernel, is_used), 0
        is_used = np.arange(feature_count) > 0
        yield "it ignores the first feature", _mask_features(kernel, is_used), 0
        if isinstance(kernel, Polynomial):
            for degree in range(1, kernel.degree + MAX_EXTRA_DEGREE):
                other = replace(kernel, degree=degree)
                yield repr(other), other, 0
            coef0 = find_best_factor(lambda c: self.measure_misfit(replace(kernel, coef0=c)))
            other = replace(kernel, coef0=_round_fitted(coef0))
            yield repr(other), other, 1
        if isinstance(kernel, Polynomial | RBF):
            other = _scale_gamma(kernel, fit_gamma_factor(self.evidence))
            gamma = _round_fitted(other.gamma)
            shown = RBF(gamma) if isinstance(other, RBF) else replace(other, gamma=gamma)
            yield repr(shown), other, 1


def _scale_gamma(kernel: Kernel, factor: float) -> Polynomial | RBF:
    if isinstance(kernel, RBF):
        return RBF(factor * kernel.gamma)
    assert isinstance(kernel, Polynomial)
    return replace(kernel, gamma=factor * kernel.gamma)


def _mask_features(kernel: Kernel, is_used: Array) -> KernelFunction:
    def evaluate_masked(A: Matrix, B: Matrix) -> Array:
        return kernel(A * is_used, B * is_used)

    return evaluate_masked


def _round_fitted(value: float) -> float:
    return float(f"{value:.{FITTED_DIGITS}g}")
