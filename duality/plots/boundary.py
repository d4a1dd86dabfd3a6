"""The solution with the data: boundary and margins, class regions, the ball, or the tube."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from duality.driver.solution import Solution
from duality.plots.labels import format_feature_name
from duality.plots.markers import draw_rows, get_class_indices, get_coordinates, require_solution
from duality.plots.style import (
    FOREGROUND,
    GREY,
    add_legend,
    create_handle,
    get_colour,
    prepare_axes,
    set_axis_limits,
)
from formulations.arrays import Array, to_floats

CONTOUR_GRID_SIZE = 120
CURVE_GRID_SIZE = 400
MAX_SLACK_LINES = 150  # more would hide the rows
MARGIN_STYLE = {"linestyle": "--", "linewidth": 1.0}
SLACK_STYLE = {"color": GREY, "linewidth": 0.9, "linestyle": "-"}


def plot_boundary(
    solution: Solution,
    ax: Axes | None = None,
    names: Sequence[str] = (),
    limits: ArrayLike | None = None,
    target_name: str = "y",
) -> Axes:
    """Draw the decision function with the rows, marked by their KKT case and sized by α.

    With two features this is the boundary with its margins, the class regions, or the region that
    One-Class or SVDD accepts. A grey line joins a row that has slack to the nearest point where it
    would have none. With one feature it is the graph of f. Regression gives the ε-tube: along x
    for one feature, and otherwise along f(x).

    Parameters
    ----------
    names
        The feature names, for the axis labels.
    limits
        ((left, right), (bottom, top)) for two features. The default encloses the rows.
    target_name
        The name of y, for the axis labels of regression.
    """
    require_solution(solution)
    if solution.model.task == "regression":
        ax = prepare_axes(ax)
        handles = _draw_tube(ax, solution, names, format_feature_name([target_name], 0))
    else:
        X = get_coordinates(solution.model, 1, 2)
        ax = prepare_axes(ax)
        if X.shape[1] == 1:
            handles = _draw_curve(ax, solution, X[:, 0], names)
        else:
            handles = _draw_plane(ax, solution, X, names, limits)
    add_legend(ax, handles)
    return ax


def compute_margin(solution: Solution) -> float:
    """The `slackness.value` at which a row's constraint is tight; for regression, ε."""
    task, box = solution.model.task, solution.model.form.box
    if task not in ("regression", "binary"):
        return 1.0 if task == "multiclass" else 0.0
    form, b = solution.evaluation.form, solution.evaluation.b
    equalities = form.equalities
    # For each variable, the value of f at which its constraint is tight.
    tight_f = to_floats(
        form.box.t - equalities.spread_intercepts(b) + equalities.get_function_intercept(b)
    )
    if task == "regression":
        return float(np.mean(-box.sign * (tight_f - box.spread_rows(_get_targets(solution)))))
    return float(np.mean(box.sign * tight_f))


def _get_targets(solution: Solution) -> Array:
    return vars(solution.model)["y"]


def _compute_class_margins(solution: Solution, points: Array) -> Array:
    """Shape (points, classes): positive where that class is predicted."""
    f = solution.decision_function(points)
    if f.ndim == 1:
        return np.column_stack([-f, f] if solution.model.task == "binary" else [f])
    second, first = np.sort(f, axis=1)[:, -2:, None].transpose(1, 0, 2)
    return f - np.where(f == first, second, first)


def _build_contour_grid(low: float, high: float) -> Array:
    """Fine within [low, high], and coarse far outside it, where a wide margin may lie."""
    offsets = (high - low) * np.geomspace(0.02, 50, 10)
    interior = np.linspace(low, high, CONTOUR_GRID_SIZE)
    return np.concatenate([low - offsets[::-1], interior, high + offsets])


def _draw_plane(
    ax: Axes, solution: Solution, X: Array, names: Sequence[str], limits: ArrayLike | None
) -> list[Line2D]:
    centre, visible_points = None, X
    if solution.model.form.intercept.is_radius and solution.w is not None:
        centre, radius = to_floats(solution.w), solution.geometry["radius"]
        visible_points = np.vstack([X, centre - radius, centre + radius])
    limits = set_axis_limits(ax, visible_points, names, limits)
    u, v = np.meshgrid(*(_build_contour_grid(*interval) for interval in limits))
    class_margins = _compute_class_margins(solution, np.column_stack([u.ravel(), v.ravel()]))
    margin, has_slack = compute_margin(solution), solution.slackness.xi > 0
    handles = draw_rows(ax, solution, *X.T)
    zorder = 4 if solution.model.rows > MAX_SLACK_LINES else 2  # many markers would hide the lines
    tight_contours = {}  # by class: where the constraint of its rows is tight
    for k, z in enumerate(class_margins.T.reshape(-1, *u.shape)):
        if z.max() > 0:
            ax.contourf(u, v, z, [0, np.inf], colors=get_colour(k), alpha=0.09)
        if z.min() < 0 < z.max():
            style = {"colors": FOREGROUND, "linewidths": 1.3, "zorder": zorder}
            boundary = ax.contour(u, v, z, [0], gid="boundary", **style)
            if not margin:
                tight_contours[k] = boundary
        if margin and z.min() < margin < z.max():
            style = {"colors": get_colour(k), "linestyles": "--", "linewidths": 1, "zorder": zorder}
            tight_contours[k] = ax.contour(u, v, z, [margin], gid=f"margin-{k}", **style)
    handles.append(create_handle("boundary", linestyle="-"))
    if margin:
        handles.append(create_handle("margin", **MARGIN_STYLE))
    if centre is not None:
        handles += ax.plot(*centre, "+", color=FOREGROUND, ms=10, label="centre")
    if not 0 < np.count_nonzero(has_slack) <= MAX_SLACK_LINES:
        return handles
    unit = np.ptp(limits, axis=1) if ax.get_aspect() == "auto" else 1  # "nearest" is as displayed
    for k, contour in tight_contours.items():
        rows = X[has_slack & (get_class_indices(solution.model) == k)]
        polylines = [line / unit for line in contour.get_paths()[0].to_polygons(closed_only=False)]
        segments = [(row, unit * _project_onto_polylines(row / unit, polylines)) for row in rows]
        ax.add_collection(LineCollection(segments, gid="slack", **SLACK_STYLE), autolim=False)
    return [*handles, create_handle("slack", **SLACK_STYLE)]


def _project_onto_polylines(point: Array, polylines: list[Array]) -> Array:
    starts = np.concatenate([polyline[:-1] for polyline in polylines])
    steps = np.concatenate([np.diff(polyline, axis=0) for polyline in polylines])
    squared_lengths = (steps**2).sum(axis=1)
    t = ((point - starts) * steps).sum(axis=1) / np.where(squared_lengths, squared_lengths, 1)
    projections = starts + np.clip(t, 0, 1)[:, None] * steps
    return projections[((projections - point) ** 2).sum(axis=1).argmin()]


def _build_curve_grid(x: Array) -> Array:
    padding = 0.1 * (np.ptp(x) or max(abs(x[0]), 1))
    return np.linspace(x.min() - padding, x.max() + padding, CURVE_GRID_SIZE)


def _draw_vertical_slacks(
    ax: Axes, solution: Solution, x: Array, y: Array, tight_y: Array
) -> list[Line2D]:
    has_slack = solution.slackness.xi > 0
    if not 0 < np.count_nonzero(has_slack) <= MAX_SLACK_LINES:
        return []
    ax.vlines(x[has_slack], y[has_slack], tight_y[has_slack], gid="slack", **SLACK_STYLE)
    return [create_handle("slack", **SLACK_STYLE)]


def _draw_curve(ax: Axes, solution: Solution, x: Array, names: Sequence[str]) -> list[Line2D]:
    grid, margin, task = _build_curve_grid(x), compute_margin(solution), solution.model.task
    ax.axhline(0, color=GREY, linewidth=0.6)
    if task == "multiclass":
        for k, values in enumerate(_compute_class_margins(solution, grid[:, None]).T):
            ax.plot(grid, values, color=get_colour(k), linewidth=1.2)
    else:
        f = solution.decision_function(grid[:, None])
        ax.plot(grid, f, color=FOREGROUND, linewidth=1.3, gid="f")
    signs = solution.model.form.box.sign if task == "binary" else np.ones(len(x))
    y = signs * solution.slackness.value
    handles = draw_rows(ax, solution, x, y)
    if margin:
        for height in np.unique(signs * margin):
            ax.axhline(height, color=FOREGROUND, **MARGIN_STYLE)
        handles.append(create_handle("margin", **MARGIN_STYLE))
    ylabel = "multiclass margin" if task == "multiclass" else "f(x)"
    ax.set(xlabel=format_feature_name(names, 0), ylabel=ylabel)
    return handles + _draw_vertical_slacks(ax, solution, x, y, signs * margin)


def _draw_tube(
    ax: Axes, solution: Solution, names: Sequence[str], target_name: str
) -> list[Line2D]:
    model, epsilon = solution.model, compute_margin(solution)
    y, residuals = _get_targets(solution), solution.slackness.value
    if model.X.shape[1] == 1 and model.kernel.trusted:
        x, xlabel = get_coordinates(model, 1)[:, 0], format_feature_name(names, 0)
        grid = _build_curve_grid(x)
        f = solution.decision_function(grid[:, None])
    else:
        x, xlabel = y - residuals, f"f(x), predicting {target_name}"
        grid = f = _build_curve_grid(x)
    ax.fill_between(grid, f - epsilon, f + epsilon, color=get_colour(0), alpha=0.1, linewidth=0)
    ax.plot(grid, f, color=FOREGROUND, linewidth=1.3, gid="f", zorder=4)
    for edge in (f - epsilon, f + epsilon):
        ax.plot(grid, edge, color=FOREGROUND, gid="tube", zorder=4, **MARGIN_STYLE)
    ax.set(xlabel=xlabel, ylabel=target_name, xlim=grid[[0, -1]])
    return [
        *draw_rows(ax, solution, x, y),
        create_handle("f", linestyle="-"),
        create_handle(f"f ± ε, ε = {epsilon:.3g}", **MARGIN_STYLE),
        *_draw_vertical_slacks(ax, solution, x, y, y - residuals + np.sign(residuals) * epsilon),
    ]
