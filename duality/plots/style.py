"""Colours, axes and legends that all plots share."""

from collections.abc import Sequence
from itertools import batched, groupby
from math import ceil

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation
from numpy.typing import ArrayLike

from duality.plots.labels import format_feature_name
from formulations.arrays import Array

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS: tuple[str, ...]
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# Then colours of medium lightness, each the farthest in CIELAB from all that precede it.
COLOURS += ("#661199", "#88BB11", "#FF3366", "#665500", "#2277FF", "#882222", "#DD9977", "#CC0088")
COLOURS += ("#DD88FF", "#005500", "#99AA66", "#664488", "#00BB55", "#005544", "#663344", "#9999EE")
COLOURS += ("#BB0011", "#66BBBB", "#FF7766", "#AA9922", "#881155", "#AA6622", "#334466")
MARKERS = "os^DvPXp"
DUAL_COLOUR, PRIMAL_COLOUR, FOREGROUND, GREY = COLOURS[0], COLOURS[1], "#222222", "#777777"
FIGURE_SIZE = (5.6, 4.4)  # inches
LEGEND_OFFSET = 0.48  # inches below the axes, which clears the axis label
LEGEND_GROUPS = ("class", "case")  # the gids of the handles that get a column of their own
LEGEND_ROW_COUNT = 4  # that FIGURE_SIZE has space for
LEGEND_ROW_HEIGHT = 0.175  # inches
LEGEND_CLASS_WIDTH = 45  # characters, for all columns of classes
LEGEND_HANDLE_WIDTH = 6  # characters
RESIZABLE_GID = "resizable"  # of a figure that may grow to fit its legend
MAX_EQUAL_ASPECT_RATIO = 5  # of the two features' ranges; above it, the axes scale separately


def get_colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def get_marker(index: int) -> str:
    return MARKERS[index % len(MARKERS)]


def prepare_axes(ax: Axes | None) -> Axes:
    """Style `ax`, or the axes of a new figure if it is None."""
    if ax is None:
        from matplotlib import pyplot

        figure, ax = pyplot.subplots(figsize=FIGURE_SIZE, layout="constrained")
        figure.set_gid(RESIZABLE_GID)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def create_handle(label: str, **style: object) -> Line2D:
    """A legend entry, with the `Line2D` properties in `style`."""
    return Line2D([], [], label=label, **{"color": FOREGROUND, "linestyle": "none"} | style)


def add_legend(ax: Axes, handles: Sequence[Artist] | None = None) -> None:
    """Put the legend below the axes, where it hides no data, with a column for each group."""
    if handles is None:
        handles, column_count = ax.get_legend_handles_labels()[0], 2
    else:
        groups = groupby(handles, lambda h: h.get_gid() if h.get_gid() in LEGEND_GROUPS else None)
        columns = [column for _, group in groups for column in _split_group(list(group))]
        row_count, column_count = max(map(len, columns)), len(columns)
        blank = create_handle("")
        handles = [h for column in columns for h in column + [blank] * (row_count - len(column))]
        if ax.figure.get_gid() == RESIZABLE_GID:
            extra_height = LEGEND_ROW_HEIGHT * max(row_count - LEGEND_ROW_COUNT, 0)
            ax.figure.set_figheight(FIGURE_SIZE[1] + extra_height)
    offset = ScaledTranslation(0, -LEGEND_OFFSET, ax.figure.dpi_scale_trans)
    ax.legend(
        handles,
        [handle.get_label() for handle in handles],
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + offset,
        ncols=column_count,
        frameon=False,
        fontsize="small",
        columnspacing=1.2,
        handletextpad=0.5,
        borderaxespad=0,
    )


def _split_group(handles: Sequence[Artist]) -> list[list[Artist]]:
    """Divide a long group into as many columns as its labels leave space for."""
    width = max(len(handle.get_label()) for handle in handles) + LEGEND_HANDLE_WIDTH
    row_count = max(ceil(len(handles) / max(LEGEND_CLASS_WIDTH // width, 1)), LEGEND_ROW_COUNT)
    return list(map(list, batched(handles, row_count, strict=False)))


def set_axis_limits(
    ax: Axes, X: Array, names: Sequence[str], limits: ArrayLike | None = None
) -> Array:
    """Set and return `limits`, ((left, right), (bottom, top)), by default around the rows of X."""
    centre, span = (X.max(axis=0) + X.min(axis=0)) / 2, np.ptp(X, axis=0)
    span = np.where(span > 0, span, span.max() or max(np.abs(centre).max(), 1))
    if limits is not None:
        span = np.ptp(np.asarray(limits), axis=1)
    is_equal_aspect = span.max() <= MAX_EQUAL_ASPECT_RATIO * span.min()
    if is_equal_aspect:  # keep width / height between 1.3 and 1.6
        span = np.maximum(span, span[::-1] * (1.3, 1 / 1.6))
    if limits is None:
        limits = centre[:, None] + np.outer(span, (-0.65, 0.65))
    limits = np.asarray(limits, dtype=float)
    ax.set(xlim=limits[0], ylim=limits[1], aspect="equal" if is_equal_aspect else "auto")
    ax.set(xlabel=format_feature_name(names, 0), ylabel=format_feature_name(names, 1))
    return limits
