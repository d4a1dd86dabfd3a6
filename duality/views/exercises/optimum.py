"""Check an answer against the nearest optimum of a formulation, which need not be unique."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import linprog

import duality
from duality.bounds.candidate import reshape_input
from duality.bounds.degeneracy import find_active_constraints, find_null_directions
from duality.bounds.kkt_residuals import DUAL, PRIMAL, STATIONARITY, Residual
from duality.driver.solution import Solution
from duality.results.verdict import CheckOutcome
from duality.views.exercises.feedback import (
    CORRECT,
    UNANSWERED,
    Feedback,
    has_placeholder,
    reject_answer,
)
from duality.views.exercises.precision import (
    SOLVER_ERROR,
    Match,
    compare_entries,
    compute_rounding_error,
    describe_matches,
    get_worst_match,
    read_numbers,
)
from formulations import Formulation, InputError
from formulations.arrays import Array

SYMBOLS = {"alpha": "α", "coef": "coef", "w": "w", "b": "b", "rho": "ρ", "R2": "R²", "R": "R"}
BALANCE_FORMULAS = {"binary": "Σ αᵢyᵢ = 0", "regression": "Σ (αᵢ − αᵢ*) = 0"}
# Between these residuals the cause may be rounding, so no constraint is called met or broken.
MAX_FEASIBLE_RESIDUAL, MIN_BROKEN_RESIDUAL = 1e-9, 0.01


def check_optimal(model: Formulation, *, tol: float | None = None, **answer: Any) -> Feedback:
    """Accept any optimum of `model`, to three significant digits in each number.

    `answer` holds keywords of `duality.certify`, such as `alpha`, `w` and `b`. The feedback says
    which of them is wrong, and names a constraint that it breaks. `tol` is as for `check_value`.
    """
    if unknown := answer.keys() - SYMBOLS.keys():
        raise InputError(f"check_optimal takes {', '.join(SYMBOLS)}, not {min(unknown)}")
    if has_placeholder(answer):
        return UNANSWERED
    solution = duality.solve(model)
    if not solution.ok:
        return Feedback(CheckOutcome("undecided", f"The optimum is unknown: {solution.reason}."))
    try:
        parts: dict[str, Any] = {key: _read_part(solution, key, answer[key]) for key in answer}
        residuals = duality.certify(model, optimum=solution, **parts).kkt.residuals
    except InputError as error:
        return reject_answer(f"{error}.")
    matches = {}
    for name, part in parts.items():
        nearest = _find_nearest_optimum(solution, name, part)
        min_scale = solution.evaluation.value_scale if name in ("b", "rho") else 0
        matches[name] = get_worst_match(compare_entries(part, nearest, tol, min_scale))
    if get_worst_match(list(matches.values())) is Match.RIGHT:
        return CORRECT
    if parts.keys() & {"alpha", "coef"} and solution.alpha_unique is None:
        reason = "The model has too many support vectors to compare with every optimal α."
        return Feedback(CheckOutcome("undecided", reason))
    return reject_answer(
        describe_matches({SYMBOLS[name]: match for name, match in matches.items()}, tol),
        _explain_error(solution, matches, residuals) if residuals else "",
    )


def _read_part(solution: Solution, name: str, value: object) -> Array:
    """The keyword `name` of the answer, in the shape that `solution` has for it."""
    shape = np.shape(solution.b)
    if name == "w":
        shape = (solution.model.X.shape[1], *shape)
    elif name == "coef" or (name == "alpha" and _is_alpha_difference(solution, value)):
        shape = solution.coef.shape
    elif name == "alpha":
        shape = solution.alpha.shape
    return reshape_input(read_numbers(value, SYMBOLS[name], math.prod(shape)), name, shape)


def _is_alpha_difference(solution: Solution, alpha: object) -> bool:
    """Whether `alpha` is α − α*, with one entry for each row where the model has two."""
    return np.array(alpha, dtype=object).size == solution.coef.size < solution.alpha.size


def _find_nearest_optimum(solution: Solution, name: str, part: Array) -> Array:
    """Among the optimal values of the keyword `name`, the one nearest to `part`."""
    if name == "w":
        assert solution.w is not None  # or `certify` has raised
        return solution.w
    if name in ("alpha", "coef"):
        return _find_nearest_multipliers(solution, name, part)
    if name == "R2":
        return np.clip(part, *solution.intervals["R2"])
    if name == "R":
        return np.clip(part, *np.sqrt(solution.intervals["R2"]))
    sign = -1 if name == "rho" else 1
    return sign * _find_nearest_intercept(solution, sign * part)


def _find_nearest_intercept(solution: Solution, b: Array) -> Array:
    low, high = solution.intervals["b"].T
    if not b.ndim or not solution.model.form.equalities.count:
        return np.clip(b, low, high)
    if not np.isfinite(b).all():
        return solution.b
    # With a bias for each class, any common shift is optimal too.
    rounding_error = compute_rounding_error(b)
    shift = ((b - rounding_error - high).max() + (b + rounding_error - low).min()) / 2
    nearest = np.clip(b - shift, low, high)
    # Each range is for one class, so their product can hold points that are not optimal.
    certificate = duality.certify(
        solution.model, coef=solution.coef, b=nearest, tol=SOLVER_ERROR, optimum=solution
    )
    return shift + (nearest if certificate.ok else solution.b)


def _find_nearest_multipliers(solution: Solution, name: str, part: Array) -> Array:
    """Minimise the largest error of `part`, in units of its last digits, over the optimal β."""
    form, beta = solution.model.form, solution.evaluation.submitted
    is_coef = name == "coef" or _is_alpha_difference(solution, part)
    optimum = solution.coef if is_coef else solution.alpha
    if solution.alpha_unique is not False or not np.isfinite(part).all():
        return optimum
    active = np.flatnonzero(find_active_constraints(solution.evaluation))
    basis, scale = find_null_directions(form, active), solution.evaluation.multiplier_scale
    directions = np.zeros((len(beta), basis.shape[1]))  # the changes of β that preserve w
    directions[active] = scale * basis
    convert = form.box.sum_by_row if is_coef else form.box.convert_to_alpha
    changes = np.array([convert(direction).ravel() for direction in directions.T]).T
    units = compute_rounding_error(part.ravel())[:, None] + SOLVER_ERROR * scale
    errors, ones = (part - optimum).reshape(-1, 1) / units, np.ones_like(units)
    lower, upper = (form.box.lo - beta)[:, None], (form.box.hi - beta)[:, None]
    rows = np.block(  # the coefficients of the step and of the largest error, then the bound
        [
            [changes / units, -ones, errors],
            [-changes / units, -ones, -errors],
            [directions / scale, np.zeros_like(upper), upper / scale],
            [-directions / scale, np.zeros_like(lower), -lower / scale],
        ]
    )
    rows = rows[np.isfinite(rows[:, -1])]
    objective = np.append(np.zeros(changes.shape[1]), 1)
    result = linprog(objective, rows[:, :-1], rows[:, -1], bounds=(None, None))
    return optimum.ravel() + changes @ result.x[:-1] if result.success else optimum


def _explain_error(
    solution: Solution, matches: Mapping[str, Match], residuals: Sequence[Residual]
) -> str:
    """A constraint that the wrong part breaks, or that it breaks none. Empty if neither is sure."""
    model, sizes = solution.model, {(r.condition, r.name): r for r in residuals}
    wrong_parts = {name for name, match in matches.items() if match is Match.WRONG}
    if "alpha" in wrong_parts:
        broken = "α breaks"
        feasible = "α meets every constraint, but another α gives a larger lower bound."
        constraints = {
            (DUAL, "nonnegative"): "α ≥ 0",
            (STATIONARITY, "balance"): _format_balance(solution),
            (STATIONARITY, "rows"): "the constraint that each row of T sums to 0",
            (DUAL, "box"): "the upper bound on α",
        }
    elif wrong_parts and matches.keys() >= {"w", "b"} and model.form.box.hard.any():
        broken = "Together they break"
        feasible = "Together they meet every constraint, but so does a pair with a smaller ‖w‖."
        constraints = {(PRIMAL, model.constraints[0]): "yᵢ f(xᵢ) ≥ 1"}
    else:
        return ""
    checked = [(sizes[key], formula) for key, formula in constraints.items() if key in sizes]
    for residual, formula in checked:
        if residual.size >= MIN_BROKEN_RESIDUAL:
            location = f" at row {residual.worst[0]}" if residual.worst else ""
            return f"{broken} {formula}{location}."
    return feasible if all(r.size <= MAX_FEASIBLE_RESIDUAL for r, _ in checked) else ""


def _format_balance(solution: Solution) -> str:
    model = solution.model
    if model.form.equalities.count > 1:
        return "an equality constraint of the dual"
    return BALANCE_FORMULAS.get(model.task) or f"Σ αᵢ = {solution.alpha.sum():.6g}"
