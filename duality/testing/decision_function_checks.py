"""Checks of a decision function: against the solver's other outputs, or as its only output.

Z holds the probe rows, and f the affine values ⟨w, Φ(z)⟩ + b at those rows.
"""

import numpy as np

from duality.diagnosis.alternative_problems import KernelFunction, generate_alternative_kernels
from duality.diagnosis.causes import WRONG_DECISION_FUNCTION, Explanation
from duality.diagnosis.evidence import Evidence
from duality.driver.solution import Solution
from formulations import RBF, Formulation, Linear, Polynomial
from formulations.arrays import UNIT_ROUNDOFF, Array, to_dense, to_floats
from formulations.kernels import Custom, Kernel

ROUNDING_ERROR = 1000 * UNIT_ROUNDOFF  # of a solver's sum, relative to the terms' magnitudes
EVALUATION_ERROR = 1e-9  # of a solver's decision values, relative to the largest one
MIN_ERROR_REDUCTION = 100  # a wrong formula is named if it fits f this many times better
# Relative singular values that count as 0. A factor of K has half the digits of X.
LINEAR_RCOND, FACTOR_RCOND = 1e-13, 1e-7


def convert_to_affine(model: Formulation, Z: Array, values: Array) -> Array:
    """f from the decision `values`, which for a ball are 2f − k(z, z)."""
    return (values + _compute_diagonal(model, Z)) / 2 if model.form.intercept.is_radius else values


def convert_from_affine(model: Formulation, Z: Array, f: Array) -> Array:
    """The inverse of `convert_to_affine`."""
    return 2 * f - _compute_diagonal(model, Z) if model.form.intercept.is_radius else f


def _compute_diagonal(model: Formulation, Z: Array) -> Array:
    kernel = model.kernel
    return kernel.diagonal(kernel.prepare_rows(Z, np.zeros(0))) if kernel.trusted else Z.diagonal()


def evaluate_expansion(
    evidence: Evidence, Z: Array, kernel: KernelFunction | None = None
) -> tuple[Array, float]:
    """The answer's ⟨w, Φ(z)⟩ and its rounding error, under `kernel` or else the model's."""
    model, evaluation = evidence.model, evidence.evaluation
    if kernel is not None:
        kernel = kernel if isinstance(kernel, Kernel) else Custom(kernel)
        K, coef = kernel(Z, model.X), to_floats(evaluation.coef)
    elif "w" in evidence.answer:
        w = to_floats(evaluation.candidate.w)
        K, coef = Z, model.form.intercept.translate_w(w, model.space.origin)
    else:
        K = model.kernel(Z, model.X) if model.kernel.trusted else Z
        coef = to_floats(evaluation.coef)
    return K @ coef, ROUNDING_ERROR * float((np.abs(K) @ np.abs(coef)).max())


def compute_intercept(evidence: Evidence) -> Array:
    """The answer's b for the untranslated rows, or the best b if it has none."""
    evaluation = evidence.evaluation
    b = evaluation.form.equalities.get_function_intercept(evaluation.b)
    return to_floats(b - evaluation.displacement)


def check_decision_function(
    evidence: Evidence, Z: Array, f: Array, tol: float
) -> Explanation | None:
    """Check f against the function that the multipliers or w, and the intercept, define."""
    expansion, rounding_error = evaluate_expansion(evidence, Z)
    b, value_scale = compute_intercept(evidence), evidence.evaluation.value_scale
    tolerance = tol * max(value_scale, float(np.ptp(expansion))) + rounding_error

    def measure_error(expected: Array) -> float:
        difference = f - expected
        if f.ndim > 1:  # A shift that is common to a row's scores changes no prediction.
            difference = difference - difference.mean(axis=1, keepdims=True)
        return float(np.nan_to_num(np.abs(difference), nan=np.inf).max())

    if (error := measure_error(expansion + b)) <= tolerance:
        return None
    mistakes = {
        "it subtracts b": expansion - b,
        "it omits b": expansion,
        "it is negated": -expansion - b,
    }
    model = evidence.model
    if model.form.intercept.is_radius:
        R2 = 2 * evidence.evaluation.b[0] + evidence.evaluation.values.norm2
        distances = np.sqrt(np.abs(R2 - convert_from_affine(model, Z, expansion + b)))
        unsquared = convert_to_affine(model, Z, np.sqrt(abs(R2)) - distances)
        mistakes["it is R − distance where R² − distance² is meant"] = unsquared
    if evidence.evaluation.candidate.beta is not None:
        for alternative, kernel in generate_alternative_kernels(model.kernel):
            values = evaluate_expansion(evidence, Z, kernel)[0]
            # One case cannot show which formula gave a parameter, so the text has its value.
            name = repr(kernel) if isinstance(kernel, RBF | Polynomial) else alternative.value
            mistakes[f"it uses {name}"] = values + np.median(f - values, axis=0)
    max_error = min(tolerance, error / MIN_ERROR_REDUCTION)
    matches = [text for text, values in mistakes.items() if measure_error(values) <= max_error]
    detail = " or ".join(matches) or f"it is off by up to {error:.3g}"
    return Explanation(WRONG_DECISION_FUNCTION, detail)


def fit_weights(model: Formulation, f: Array) -> tuple[Evidence, float]:
    """The best (w, b) with the values f at the training rows, and the fit's largest residual.

    (w, b) is an answer to `model` restated with a linear kernel on its features.
    """
    linear_model, rcond = model, LINEAR_RCOND
    if not model.kernel.linear:
        linear_model = model.replace(X=to_dense(model.features()), kernel=Linear())
        rcond = FACTOR_RCOND
    Phi, form = to_dense(linear_model.X), linear_model.form

    def solve_least_squares(A: Array, values: Array) -> Array:
        return np.linalg.lstsq(A, values, rcond=rcond)[0]

    if form.intercept.kernel_shift:
        solution = solve_least_squares(np.column_stack([Phi, np.ones(len(f))]), f)
        w, b = solution[:-1], solution[-1]
    elif not form.equalities.count:
        w, b = solve_least_squares(Phi, f), 0 * f[0]
    else:  # With b = mean f − ⟨w, mean⟩, the objective is ½‖w − Δ·mean‖² plus a constant.
        mean, delta = Phi.mean(axis=0), float(sum(form.equalities.delta))
        centre = np.multiply.outer(mean, np.full(f.shape[1:], delta))
        w = centre + solve_least_squares(Phi - mean, f - f.mean(axis=0) - (Phi - mean) @ centre)
        b = f.mean(axis=0) - mean @ w
    return Evidence(linear_model, {"w": w, "b": b}), float(np.abs(Phi @ w + b - f).max())


def is_wrong_on_new_rows(optimum: Solution, Z: Array, f: Array, tol: float) -> bool:
    """Whether f at the new rows is impossible for a w that is within `tol` of the optimal value.

    The primal is strongly convex, so ‖w − w*‖² ≤ 2·tol·|p*|. Between two rows, f − f* changes by
    at most ‖w − w*‖ times their distance in feature space.
    """
    model, form = optimum.model, optimum.model.form
    if (count := len(Z) - model.rows) == 0:
        return False
    rows = np.r_[:count, model.rows : len(Z)]  # New row i is close to training row i.
    K = model.kernel(Z[rows])
    distances = np.sqrt(np.abs(K.diagonal()[:count] + K.diagonal()[count:] - 2 * K.diagonal(count)))
    error = f[rows] - convert_to_affine(model, Z[rows], optimum.decision_function(Z[rows]))
    magnitude = float(optimum.certificate.bounds.compute_magnitude(form) / form.scale)
    radius, value_scale = (2 * tol * magnitude) ** 0.5, optimum.evaluation.value_scale
    tolerance = 2 * radius * distances + tol * value_scale + EVALUATION_ERROR * np.abs(f).max()
    return not (np.abs(error[count:] - error[:count]).T <= tolerance).all()
