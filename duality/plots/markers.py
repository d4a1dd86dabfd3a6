"""Rows as markers: colour and shape show the class, the fill the KKT case, and the area α."""

from enum import IntEnum

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D

from duality.driver.solution import Solution
from duality.plots.labels import escape_labels
from duality.plots.style import (
    COLOURS,
    FOREGROUND,
    GREY,
    create_handle,
    get_colour,
    get_marker,
)
from formulations import Formulation, InputError, Precomputed
from formulations.arrays import Array, to_dense

MAX_MARKERS = 1500  # more would overlap and hide the smaller class
MAX_VECTOR_ARTISTS = 500  # more are rasterised, which keeps SVG and PDF files small
FULL_SIZE_MARKER_COUNT = 40  # with more markers than this, each is smaller
BOUND_TOLERANCE = 1e-9  # α is at its bound if μ = bound − α is at most this fraction of α


class KKTCase(IntEnum):
    ZERO = 0
    FREE = 1
    AT_BOUND = 2


def require_solution(solution: object) -> None:
    if not isinstance(solution, Solution):
        type_name = type(solution).__name__
        raise InputError(f"this plot takes the result of duality.solve(model), not a {type_name}")


def get_coordinates(model: Formulation, *feature_counts: int) -> Array:
    """X as a dense array. Its number of features must be among `feature_counts`."""
    hint = "plot_slackness works for any data"
    if isinstance(model.kernel, Precomputed):
        raise InputError(f"rows of a precomputed kernel have no coordinates; {hint}")
    if model.X.shape[1] not in feature_counts:
        expected = " or ".join(map(str, feature_counts))
        raise InputError(f"this plot needs {expected} features, not {model.X.shape[1]}; {hint}")
    return to_dense(model.X)


def get_class_indices(model: Formulation) -> Array:
    """The index of each row's class, or zeros if `model` has no classes."""
    return getattr(model, "class_index", np.zeros(model.rows, dtype=int))


def create_class_handles(model: Formulation) -> list[Line2D]:
    classes = getattr(model, "classes", ())
    if len(classes) > len(COLOURS):
        return [create_handle(f"{len(classes):,} classes, so colours repeat", gid="class")]
    labels = [f"class {name}" for name in escape_labels(classes)]
    return [
        create_handle(label, color=get_colour(k), marker=get_marker(k), gid="class")
        for k, label in enumerate(labels)
    ]


def classify_rows(solution: Solution) -> Array:
    """The `KKTCase` of each row."""
    alpha, mu = solution.slackness.alpha, solution.slackness.mu
    conditions = [alpha == 0, mu <= BOUND_TOLERANCE * alpha]
    return np.select(conditions, [KKTCase.ZERO, KKTCase.AT_BOUND], KKTCase.FREE)


def _format_case_labels(solution: Solution) -> tuple[str, str, str]:
    bounds = solution.slackness.alpha + solution.slackness.mu
    if np.isinf(bounds).any():
        return "α = 0", "α > 0", ""
    C = getattr(solution.model, "C", None)
    bound = "C" if C and np.allclose(bounds, C, atol=0) else "bound"
    return "α = 0", f"0 < α < {bound}", f"α = {bound}"


def _get_case_style(case: KKTCase, colour: str) -> tuple[object, str, float]:
    """The face colour, the edge colour and the edge width."""
    return {
        KKTCase.ZERO: (to_rgba(colour, 0.5), "none", 0.0),
        KKTCase.FREE: ("white", colour, 1.6),
        KKTCase.AT_BOUND: (colour, FOREGROUND, 0.6),
    }[case]


def draw_rows(
    ax: Axes, solution: Solution, x: Array, y: Array, size_by_alpha: bool = True
) -> list[Line2D]:
    """Draw row i at (x_i, y_i), and return the legend handles.

    With `size_by_alpha`, more than `MAX_MARKERS` rows are subsampled, except for the free ones.
    """
    model, alpha, cases = solution.model, solution.slackness.alpha, classify_rows(solution)
    case_counts = np.bincount(cases, minlength=len(KKTCase))
    is_drawn = np.ones(model.rows, dtype=bool)
    if size_by_alpha and model.rows > MAX_MARKERS:
        is_drawn = np.random.default_rng(0).permutation(model.rows) < MAX_MARKERS
        if case_counts[KKTCase.FREE] <= MAX_MARKERS:
            is_drawn |= cases == KKTCase.FREE
    if size_by_alpha:
        marker_counts, areas = (
            np.full(len(KKTCase), model.rows),
            24 + 80 * alpha / (alpha.max() or 1),
        )
    else:  # each case has its own scale, so that the rows of a rare case stay visible
        marker_counts, areas = case_counts + FULL_SIZE_MARKER_COUNT, 42
    scales = np.clip(np.sqrt(FULL_SIZE_MARKER_COUNT / marker_counts), 0.16, 1.2)
    areas = scales[cases] * areas
    style_indices = get_class_indices(model) % len(COLOURS)
    for case in (KKTCase.ZERO, KKTCase.AT_BOUND, KKTCase.FREE):
        for k in np.unique(style_indices[cases == case]):
            mask = is_drawn & (cases == case) & (style_indices == k)
            face, edge, width = _get_case_style(case, get_colour(k))
            ax.scatter(
                x[mask],
                y[mask],
                areas[mask],
                marker=get_marker(k),
                facecolors=face,
                edgecolors=edge,
                linewidths=width * min(1.5 * scales[case], 1),
                zorder=3,
                rasterized=model.rows > MAX_VECTOR_ARTISTS,
                gid=f"rows-{case}-{k}",
            )
    handles, labels = create_class_handles(model), _format_case_labels(solution)
    for case in map(KKTCase, np.unique(cases)):
        face, edge, width = _get_case_style(case, GREY if hasattr(model, "classes") else COLOURS[0])
        style = {"mfc": face, "mec": edge, "mew": width, "ms": 5 if case is KKTCase.ZERO else 7}
        label = f"{labels[case]} ({case_counts[case]:,})"
        handles.append(create_handle(label, marker="o", gid="case", **style))
    if not is_drawn.all():
        handles.append(create_handle(f"{np.count_nonzero(is_drawn):,} rows drawn"))
    return handles
