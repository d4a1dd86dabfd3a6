"""Plots of weak duality: primal values above p*, dual values below, and the gap between."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from duality.bounds.arithmetic import Float64Arithmetic
from duality.bounds.candidate import Candidate
from duality.bounds.evaluation import evaluate_candidate
from duality.driver.solution import Solution
from duality.plots.labels import escape_label
from duality.plots.style import (
    DUAL_COLOUR,
    FOREGROUND,
    GREY,
    PRIMAL_COLOUR,
    add_legend,
    get_colour,
    prepare_axes,
)
from formulations import InputError
from formulations.arrays import Array, to_floats
from formulations.validation import validate_vector

if TYPE_CHECKING:
    import cvxpy as cp

MAX_MARKED_STEPS = 39  # a longer history is drawn without a marker at each step
SIDE_STYLES = {"primal": (PRIMAL_COLOUR, "-"), "dual": (DUAL_COLOUR, "--")}
LINE_POSITIONS = np.arange(49) / 32  # on the line from the start (0) to the optimum (1)


def plot_convergence(
    runs: object, optimum: float, ax: Axes | None = None, distance: bool = False
) -> Axes:
    """Draw the primal and dual values as they converge to p*.

    Parameters
    ----------
    runs
        A result of `duality.trace_smo` or `duality.descend`, or a dict of them by name. Any object
        with the sequences `primal` and `dual`, or `values`, is accepted.
    optimum
        p*, as from `duality.solve(model).value`.
    distance
        Draw |value − p*| on a logarithmic scale, which shows the rate of convergence.
    """
    named_runs = runs if isinstance(runs, Mapping) else {"": runs}
    histories = {name: _read_history(run) for name, run in named_runs.items()}
    ax, optimum = prepare_axes(ax), float(optimum)
    for k, (name, history) in enumerate(histories.items()):
        for side, values in history.items():
            colour, linestyle = SIDE_STYLES[side]
            ax.plot(
                np.abs(values - optimum) if distance else values,
                color=get_colour(k) if len(histories) > 1 else colour,
                linestyle=linestyle,
                linewidth=1.3,
                marker="." if len(values) <= MAX_MARKED_STEPS else "",
                # Matplotlib omits a label that starts with an underscore, hence the space.
                label=f" {escape_label(name)}"
                + (f" {side}" if len(history) > 1 or not name else ""),
                gid=side,
            )
    units = sorted({"step" if len(history) > 1 else "pass" for history in histories.values()})
    ax.set(xlabel=" or ".join(units), ylabel="distance from p*" if distance else "objective")
    ax.locator_params(axis="x", integer=True)
    if distance:
        ax.set_yscale("log", nonpositive="mask")
    else:
        _draw_optimum(ax, optimum)
        endpoints = [v[[0, -1]] for history in histories.values() for v in history.values()]
        highest = np.max(endpoints, where=np.isfinite(endpoints), initial=optimum)
        if highest > optimum:  # clip an early overshoot, which would flatten the rest
            bottom, top = ax.dataLim.y0, min(ax.get_ylim()[1], optimum + 1.5 * (highest - optimum))
            ax.set_ylim(bottom - 0.05 * (top - bottom), top)
    add_legend(ax)
    return ax


def _read_history(run: object) -> dict[str, Array]:
    if hasattr(run, "values"):
        return {"primal": np.asarray(run.values, dtype=float)}
    if hasattr(run, "primal") and np.ndim(getattr(run, "dual", 0)) == 1:
        return {side: np.asarray(getattr(run, side), dtype=float) for side in ("primal", "dual")}
    raise InputError(f"expected a result of trace_smo or descend, not a {type(run).__name__}")


def _draw_optimum(ax: Axes, value: float) -> None:
    ax.axhline(value, color=FOREGROUND, linewidth=0.8, linestyle=":", label=f"p* = {value:.6g}")


def plot_dual_function(
    subject: Solution | cp.Problem,
    multipliers: ArrayLike | None = None,
    ax: Axes | None = None,
    constraint: int = 0,
) -> Axes:
    """Draw a dual function as a lower bound on the primal.

    Parameters
    ----------
    subject
        A `Solution`: both objectives are drawn along the line from the projection of 0 onto the
        feasible α through the optimal α, each α with its own w and the best b.
        Or a convex `cvxpy.Problem`: g(λ) is drawn with one constraint relaxed.
    multipliers
        For a problem, the values of λ. Where g(λ) is infinite nothing is drawn.
    constraint
        For a problem, the index of a scalar inequality or equality in `subject.constraints`.
    """
    if isinstance(subject, Solution):
        (t, primal, dual), optimum = _evaluate_along_line(subject), float(subject.value)
        ax = prepare_axes(ax)
        ax.fill_between(t, dual, primal, color=GREY, alpha=0.12, linewidth=0, label="duality gap")
        ax.plot(t, primal, color=PRIMAL_COLOUR, label="primal at w(α)", gid="primal")
        ax.plot(t, dual, "--", color=DUAL_COLOUR, label="dual at α", gid="dual")
        ax.set(xlabel="α, from a feasible start (0) to the optimum (1)", ylabel="objective")
    else:
        lambdas, g, optimum = _evaluate_relaxations(subject, multipliers, constraint)
        ax = prepare_axes(ax)
        ax.plot(lambdas, g, "--", color=DUAL_COLOUR, label="dual function g(λ)", gid="dual")
        ax.set(xlabel="multiplier λ", ylabel="objective")
    _draw_optimum(ax, optimum)
    add_legend(ax)
    return ax


def _evaluate_along_line(solution: Solution) -> Array:
    """Three rows: the feasible `LINE_POSITIONS`, and the primal and dual values there."""
    form, optimal_beta = solution.model.form, to_floats(solution.evaluation.submitted)
    start = form.equalities.project_to_feasible(np.zeros(len(optimal_beta)))
    points = []
    for t in LINE_POSITIONS:
        beta = start + t * (optimal_beta - start)
        if t > 1 and ((beta < form.box.lo) | (beta > form.box.hi)).any():
            break
        with np.errstate(all="ignore"):
            evaluation = evaluate_candidate(solution.model, Candidate(beta), Float64Arithmetic())
            primal = evaluation.estimate_primal(solution.certificate.kkt.tol)
            points.append((t, primal, evaluation.dual.midpoint))
    return np.transpose(points)


def _evaluate_relaxations(
    problem: cp.Problem, multipliers: ArrayLike | None, index: int
) -> tuple[Array, Array, float]:
    """λ, g(λ) and p*, where g relaxes `problem.constraints[index]`."""
    import cvxpy as cp
    from cvxpy.constraints import Equality, Inequality

    from duality.expressions.problem_inspection import get_objective_sign, require_convex
    from duality.solvers.backends import run_backend

    require_convex(problem)
    relaxed = problem.constraints[index] if 0 <= index < len(problem.constraints) else None
    if not isinstance(relaxed, Inequality | Equality) or relaxed.size != 1:
        raise InputError(f"constraint {index} is not a single scalar inequality or equality")
    if multipliers is None:
        raise InputError("multipliers must hold the values of λ, such as np.linspace(0, 4, 41)")
    lambdas = validate_vector(multipliers, "multipliers", np.size(multipliers))
    if isinstance(relaxed, Inequality) and lambdas.min() < 0:
        raise InputError(f"the multiplier of an inequality cannot be negative, got {lambdas.min()}")
    objective, retained = problem.objective, [c for c in problem.constraints if c is not relaxed]
    residual = get_objective_sign(problem) * cp.sum(relaxed.expr)
    lagrangians = (type(objective)(objective.expr + value * residual) for value in lambdas)
    g = [run_backend(cp.Problem(lagrangian, retained)).value for lagrangian in lagrangians]
    return lambdas, np.array(g), run_backend(problem).value
