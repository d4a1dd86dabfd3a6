"""The multipliers: against each row's decision value, and along a regularisation path."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from duality.driver.solution import Solution
from duality.plots import markers
from duality.plots.boundary import compute_margin
from duality.plots.style import GREY, add_legend, get_colour, prepare_axes
from formulations import InputError
from formulations.arrays import Array

MAX_BOUND_RATIO = 3  # a bound above this multiple of the largest α would flatten the plot
MIN_LOG_SCALE_RATIO = 20  # of the largest to the smallest value on an axis
PADDING_FRACTION = 0.05
RELATIVE_SUFFIX = ", as a fraction of its bound"
VALUE_LABELS = {"multiclass": "multiclass margin", "novelty": "f(x)"}  # by task
PARAMETER_SYMBOLS = {"nu": "ν", "epsilon": "ε", "lam": "λ"}


def plot_slackness(solution: Solution, ax: Axes | None = None) -> Axes:
    """Draw α against y·f: complementary slackness puts every row on a step function.

    It works in any dimension. Regression has α − α* against y − f, multiclass the sum of a row's
    multipliers against its margin, and novelty detection α against f. If the rows' bounds differ,
    α is shown as a fraction of its bound.
    """
    markers.require_solution(solution)
    ax, slackness, task = prepare_axes(ax), solution.slackness, solution.model.task
    alpha, bounds, ylabel = slackness.alpha, slackness.alpha + slackness.mu, "α"
    if task == "regression":
        alpha, ylabel = np.subtract(*np.asarray(solution.alpha, dtype=float)), "α − α*"
    bound = bounds.max()
    if bound < np.inf and not np.allclose(bounds, bound, atol=0):
        alpha, bound, ylabel = alpha / np.where(bounds, bounds, 1), 1, ylabel + RELATIVE_SUFFIX
    handles = markers.draw_rows(ax, solution, slackness.value, alpha, size_by_alpha=False)
    if solution.model.form.box.ridge is None:  # with a squared loss, α is linear in the slack
        corners = _compute_step_function(solution, np.abs(alpha).max(), bound)
        handles += ax.plot(*corners.T, label="KKT conditions", gid="steps", color=GREY, linewidth=1)
    _extend_data_limits(ax, solution)
    ax.set(xlabel=VALUE_LABELS.get(task, f"{slackness.value_name}(x)"), ylabel=ylabel)
    add_legend(ax, handles)
    return ax


def _extend_data_limits(ax: Axes, solution: Solution) -> None:
    """Include α = 0 and both sides of the margin, or the axes could span only rounding errors."""
    margin, padding = compute_margin(solution), _compute_padding(solution)
    ax.update_datalim([(margin - padding, 0), (margin + padding, 0)])
    ax.autoscale_view()


def _compute_padding(solution: Solution) -> float:
    """The distance that the value axis extends beyond the rows."""
    margin = compute_margin(solution)
    span = np.ptp(np.append(solution.slackness.value, margin))
    return PADDING_FRACTION * max(span, abs(margin) or solution.evaluation.value_scale)


def _compute_step_function(solution: Solution, max_alpha: float, bound: float) -> Array:
    """The corners of the set of (value, α) that satisfy complementary slackness."""
    margin, is_two_sided = compute_margin(solution), solution.model.task == "regression"
    values = np.append(solution.slackness.value, (margin, -margin) if is_two_sided else margin)
    padding = _compute_padding(solution)
    left, right, top = values.min() - padding, values.max() + padding, bound
    is_bound_active = (markers.classify_rows(solution) == markers.KKTCase.AT_BOUND).any()
    if not is_bound_active and bound > MAX_BOUND_RATIO * max_alpha > 0:
        top = 1.15 * max_alpha  # omit the step at the bound
        left, right = (-margin, margin) if is_two_sided else (margin, right)
    if is_two_sided:
        lower_half = [(left, -top), (-margin, -top), (-margin, 0)]
        return np.array([*lower_half, (margin, 0), (margin, top), (right, top)])
    return np.array([(left, top), (margin, top), (margin, 0), (right, 0)])


def plot_path(
    solutions: Sequence[Solution], ax: Axes | None = None, relative: bool = False
) -> Axes:
    """Draw each row's α along `duality.path(model, C=[...])`, or along ν, ε or λ.

    With `relative`, α is shown as a fraction of its bound: 1 inside the margin, and 0 outside.
    """
    for solution in solutions:
        markers.require_solution(solution)
    name, x = _find_path_parameter(solutions)
    ax, model = prepare_axes(ax), solutions[0].model
    alpha = np.array([solution.slackness.alpha for solution in solutions])
    bounds = alpha + np.array([solution.slackness.mu for solution in solutions])
    max_bounds = bounds.max(axis=1)
    y = alpha / np.where(bounds, bounds, 1) if relative else alpha
    order, support = np.argsort(x), np.flatnonzero(alpha.any(axis=0))
    lines = LineCollection(
        [np.column_stack([x[order], y[order, i]]) for i in support],
        colors=[get_colour(k) for k in markers.get_class_indices(model)[support]],
        linewidths=1.2,
        alpha=float(np.clip(30 / max(len(support), 1), 0.1, 0.85)),
        rasterized=len(support) > markers.MAX_VECTOR_ARTISTS,
    )
    ax.set_xscale("log" if x.max() > MIN_LOG_SCALE_RATIO * x.min() > 0 else "linear")
    if not relative and np.inf > max_bounds.max() > MIN_LOG_SCALE_RATIO * max_bounds.min():
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(max_bounds.min())), linscale=0.5)
    ax.add_collection(lines)
    ax.autoscale_view()
    handles = markers.create_class_handles(model)
    for handle in handles:
        handle.set(marker="", linestyle="-")
    if not relative and np.isfinite(bounds).all():
        ax.set_ylim(ax.get_ylim())  # the bound must not extend the axis
        style = {"color": "#DDDDDD", "linewidth": 6, "zorder": 1}
        handles += ax.plot(x[order], max_bounds[order], label="upper bound", **style)
    ylabel = "α of each row" + (RELATIVE_SUFFIX if relative else "")
    ax.set(xlabel=PARAMETER_SYMBOLS.get(name, name), ylabel=ylabel)
    if handles:
        add_legend(ax, handles)
    return ax


def _find_path_parameter(solutions: Sequence[Solution]) -> tuple[str, Array]:
    """The name and the values of the one parameter that varies among `solutions`."""
    varying = {}
    for name in solutions[0].model.arguments() if solutions else ():
        values = [vars(solution.model).get(name) for solution in solutions]
        if all(isinstance(value, float) for value in values) and len(set(values)) > 1:
            varying[name] = np.array(values)
    if len(varying) != 1 or len({solution.model.rows for solution in solutions}) > 1:
        raise InputError(
            "plot_path takes solutions on the same rows that differ in one parameter, "
            "such as duality.path(model, C=[0.1, 1, 10])"
        )
    return varying.popitem()
