"""The dual as geometry: the nearest points of the two classes' convex hulls."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from duality.driver.separability import NotSeparable
from duality.driver.solution import Solution
from duality.driver.solve import require_formulation, solve_formulation
from duality.plots.markers import create_class_handles, get_class_indices, get_coordinates
from duality.plots.style import (
    FOREGROUND,
    GREY,
    add_legend,
    create_handle,
    get_colour,
    get_marker,
    prepare_axes,
    set_axis_limits,
)
from formulations import Formulation, InputError
from formulations.arrays import Array

# Relative to the range of X. Nearest points closer than this coincide, and w has no direction.
MIN_HULL_DISTANCE = 1e-9
# Relative to the area of the bounding box. A vertex that adds less area is not visible.
HULL_AREA_TOLERANCE = 1e-6


def plot_hulls(model: Formulation, ax: Axes | None = None, names: Sequence[str] = ()) -> Axes:
    """Draw both classes' convex hulls and their nearest points, whose difference is along w.

    With slack the hulls are reduced: the bound on α limits the weight of each row. If a hard
    margin has no solution, a point that lies in both hulls is drawn. `names` label the axes.
    """
    require_formulation(model)
    box = model.form.box
    is_linear_binary = model.task == "binary" and model.kernel.linear
    if not is_linear_binary or not model.form.equalities.count or box.ridge is not None:
        raise InputError("hulls need two classes, the linear kernel, a free b and no squared loss")
    X = get_coordinates(model, 2)
    class_masks = [get_class_indices(model) == k for k in (0, 1)]
    ax, handles = prepare_axes(ax), create_class_handles(model)
    set_axis_limits(ax, X, names)
    for k, mask in enumerate(class_masks):
        rows, colour = X[mask & (box.cap > 0)], get_colour(k)
        ax.fill(*compute_hull(rows, np.ones(len(rows))).T, fc=(colour, 0.13), ec=colour, gid="hull")
        ax.scatter(*X[mask].T, 22, marker=get_marker(k), color=colour, zorder=3)
    try:
        solution = solve_formulation(model)
    except NotSeparable as error:
        style = {"color": FOREGROUND, "ms": 13, "zorder": 4}
        handles += ax.plot(*error.witness, "*", label="in both hulls", **style)
    else:
        handles += _draw_nearest_points(ax, solution, X, class_masks)
    add_legend(ax, handles)
    return ax


def _draw_nearest_points(
    ax: Axes, solution: Solution, X: Array, class_masks: list[Array]
) -> list[Line2D]:
    """Draw them with the reduced hulls and the boundary, and return the legend handles."""
    alpha, cap, handles = solution.alpha, solution.model.form.box.cap, []
    class_sum = alpha.sum() / 2  # Σα of either class
    nearest = np.array([alpha[mask] @ X[mask] / class_sum for mask in class_masks])
    if (cap[cap > 0] < class_sum).any():
        for k, mask in enumerate(class_masks):
            vertices = compute_hull(X[mask], cap[mask] / class_sum)
            ax.fill(*vertices.T, color=get_colour(k), alpha=0.35, gid="reduced hull")
        handles.append(create_handle("reduced hulls", marker="s", color=GREY, alpha=0.6, ms=9))
    style = {"color": FOREGROUND, "mfc": "white", "ms": 6, "zorder": 4}
    handles += ax.plot(*nearest.T, "o-", label="nearest points", **style)
    if np.linalg.norm(nearest[1] - nearest[0]) > MIN_HULL_DISTANCE * np.ptp(X):
        w, midpoint = np.asarray(solution.w), nearest.mean(axis=0)
        point = midpoint - solution.decision_function([midpoint])[0] * w / (w @ w)
        tangent = np.ptp(X) * np.array([w[1], -w[0]]) / np.linalg.norm(w)
        handles.append(ax.axline(point, point + tangent, color=GREY, linewidth=1, label="boundary"))
    return handles


def compute_hull(X: Array, max_weights: Array) -> Array:
    """The ordered vertices of {Σ λ_i x_i : Σλ = 1, 0 ≤ λ ≤ max_weights}, for X of shape (n, 2)."""
    centre = X.mean(axis=0)
    X = X - centre
    tolerance = HULL_AREA_TOLERANCE * np.ptp(X, axis=0).prod()

    def find_extreme_point(direction: Array) -> Array:
        order = np.argsort(-X @ direction, kind="stable")
        return np.diff(np.minimum(np.cumsum(max_weights[order]), 1), prepend=0) @ X[order]

    def find_vertices(a: Array, b: Array) -> list[Array]:
        """Quickhull from a, inclusive, to b, exclusive."""
        normal = np.array([b[1] - a[1], a[0] - b[0]])
        c = find_extreme_point(normal)
        return [a] if (c - a) @ normal <= tolerance else find_vertices(a, c) + find_vertices(c, b)

    axis = np.eye(2)[np.ptp(X, axis=0).argmax()]
    first, last = find_extreme_point(-axis), find_extreme_point(axis)
    return centre + np.array(find_vertices(first, last) + find_vertices(last, first))
