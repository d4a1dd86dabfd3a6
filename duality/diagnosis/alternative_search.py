"""The alternative problem that a solver solves on every control.

On one data set an answer can match a wrong explanation by chance. Controls are the same solver's
answers to other problems, and an alternative must match those too.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial

import numpy as np

from duality.diagnosis.alternative_problems import (
    ARGUMENT_NAMES,
    build_alternative,
    generate_alternatives,
)
from duality.diagnosis.causes import Alternative, ParameterSymbol, ScaledParameter
from duality.diagnosis.effective_kernel import find_best_factor, fit_gamma_factor
from duality.diagnosis.evidence import Evidence
from duality.diagnosis.multiplier_scaling import normalise_answer

# Multiples of the certificate's tol. A solver solves its own problem only to about tol.
ALTERNATIVE_TOL_FACTOR, CONTROL_TOL_FACTOR = 3, 10
MIN_ERROR_REDUCTION = 20  # an alternative must divide the answer's error by this
DUAL_TOL_DIVISOR = 30  # the dual value's error is of second order, so solvers reach a smaller one
TIE_BREAK_TOL_DIVISORS = (10, 1000)  # stricter tests, if several alternatives match
FITTED_CONTROL_COUNT = 2  # the controls whose multipliers give estimates of a factor
COARSE_EXPONENTS = np.arange(-8, 8.1, 2)  # log₂ of the factors that are tried first
FACTOR_DIGITS = (1, 2, 3)  # a fitted factor is rounded to the first of these that fits as well
MISFIT_RATIO, MISFIT_ROUNDING = 2, 1e-8  # "as well": up to this multiple, plus this
FACTOR_STEPS = (0.9, 1.1)  # multiples of a fitted factor that must fit worse
CACHED_CONTROL_SETS = 16


def solves_controls(controls: Sequence[Evidence], tol: float) -> bool:
    """Whether the multipliers, or else w, are about right on every control."""
    return all(control.is_optimal_for(None, CONTROL_TOL_FACTOR * tol) for control in controls)


@lru_cache(CACHED_CONTROL_SETS)
def find_consistent_alternatives(controls: tuple[Evidence, ...], tol: float) -> list[Alternative]:
    """The alternative problems that the solver solves on every control."""
    # A solver that is merely inexact also solves every problem close to the right one.
    if solves_controls(controls, tol):
        return []

    def is_consistent(alternative: Alternative) -> bool:
        match_count = 0
        for control in controls:
            reduced_error = control.core_error / MIN_ERROR_REDUCTION
            min_tol, max_tol = (
                (tol / DUAL_TOL_DIVISOR, tol)
                if control.has_multipliers
                else (tol, CONTROL_TOL_FACTOR * tol)
            )
            control_tol = min(max(reduced_error, min_tol), max_tol)
            if (is_optimal := control.is_optimal_for(alternative, control_tol)) is False:
                return False
            match_count += bool(is_optimal)  # It may not apply, as when 2ν exceeds 1.
        return match_count > 1

    def select_unanimous(alternatives: Iterable[Alternative], tol: float) -> list[Alternative]:
        return [
            alternative
            for alternative in alternatives
            if all(c.is_optimal_for(alternative, tol) is not False for c in controls)
        ]

    named = dict.fromkeys(a for c in controls for a, _ in generate_alternatives(c.model))
    matches = list(filter(is_consistent, named))
    if exact_matches := select_unanimous(matches, tol / TIE_BREAK_TOL_DIVISORS[-1]):
        return exact_matches
    # 2C is close to optimal for an answer to 2.2·C, so a fitted factor competes with each name.
    matches += filter(is_consistent, _fit_scalings(controls))
    for divisor in TIE_BREAK_TOL_DIVISORS:
        if len(matches) > 1:
            matches = select_unanimous(matches, tol / divisor) or matches
    return [match for match in matches if match in named] or matches[:1]


def _fit_scalings(controls: Sequence[Evidence]) -> Iterator[ScaledParameter]:
    """Estimates of a constant factor on each parameter."""
    controls = sorted(controls, key=lambda control: -control.core_error)  # by sensitivity
    dual_controls = [control for control in controls if control.has_multipliers]
    for symbol, name in ARGUMENT_NAMES.items():
        if symbol == "C" and dual_controls:
            yield ScaledParameter("C", max(map(_compute_largest_fill, dual_controls)))
        elif applicable := [c for c in controls if c.model.arguments().get(name)]:
            yield from _fit_factor(
                symbol, applicable[:FITTED_CONTROL_COUNT] if dual_controls else applicable
            )
    for control in dual_controls[:FITTED_CONTROL_COUNT]:
        if hasattr(control.model.kernel, "gamma") and control.has_scalar_dual:
            yield ScaledParameter("γ", fit_gamma_factor(control))


def _compute_largest_fill(evidence: Evidence) -> float:
    """The largest α relative to its upper bound."""
    width = evidence.model.form.box.width
    return float((np.abs(evidence.evaluation.submitted) / np.where(width > 0, width, np.inf)).max())


def _fit_factor(symbol: ParameterSymbol, controls: Sequence[Evidence]) -> Iterator[ScaledParameter]:
    """The factor on a parameter for which `controls` are closest to optimal, if there is one."""
    scale = partial(ScaledParameter, symbol)

    @cache
    def measure_misfit(scaling: ScaledParameter) -> float:
        models = ((build_alternative(c.model, scaling), c.answer) for c in controls)
        return sum(
            Evidence(m, normalise_answer(m, answer)).core_error if m else np.inf
            for m, answer in models
        )

    best = scale(find_best_factor(lambda factor: measure_misfit(scale(factor)), COARSE_EXPONENTS))
    max_misfit = MISFIT_RATIO * measure_misfit(best) + MISFIT_ROUNDING
    rounded = (scale(float(f"{best.factor:.{digits}g}")) for digits in FACTOR_DIGITS)
    best = next((scaling for scaling in rounded if measure_misfit(scaling) <= max_misfit), best)
    # An answer can be optimal over a range of the parameter.
    if all(measure_misfit(scale(best.factor * step)) > max_misfit for step in FACTOR_STEPS):
        yield best
