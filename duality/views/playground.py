"""A Jupyter widget: move points, change C and the kernel, and see the solution update."""

from collections.abc import Sequence
from html import escape
from threading import RLock
from typing import cast

import ipywidgets as widgets
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import duality
from duality.bounds.kkt_residuals import CONDITIONS
from duality.driver.solution import Solution
from duality.plots.labels import shorten_labels
from duality.plots.markers import create_class_handles, get_coordinates
from duality.plots.style import add_legend, get_colour, get_marker, set_axis_limits
from duality.results.base import Table, format_value
from duality.views import plot_boundary, plot_hulls, plot_slackness
from duality.views.pointer_canvas import PointerCanvas, PointerEvent, render_png
from formulations import RBF, Formulation, HardMargin, InputError, Linear, Polynomial, SoftMargin
from formulations.arrays import Array

_LOCK = RLock()  # JupyterLab may serve a widget on one thread while a cell runs on another
MAX_ROWS = 300
DEFAULT_POINTS = (
    [(-2.6, 1.2), (-2, -0.8), (-1.4, 1.9), (-1, 0.3), (-0.2, 1.5), (0.9, 0.1), (-3, -0.2)],
    [(2.6, -1), (2, 0.9), (1.3, -1.8), (1, -0.8), (0, -1.3), (-0.4, -0.3), (3, 0.2)],
)
REMOVE_TOOL = 0  # the other tools are the y that they add
MAX_RANGE_RATIO = 10  # of the two features, above which one dominates a kernel
FIGURE_DPI = 130
FIGURE_HEIGHT, BOUNDARY_WIDTH, SLACKNESS_WIDTH = 4.1, 5.5, 3.1  # inches
LEFT_MARGIN, RIGHT_MARGIN, BOTTOM_MARGIN, TOP_MARGIN = 0.85, 0.2, 1.1, 0.2  # inches
MIN_PIXELS_PER_INCH, MAX_PIXELS_PER_INCH = 60, 100  # below the minimum, the plots are stacked
TABLE_STYLE = """<style>
.duality {display:flex; flex-wrap:wrap; gap:.5em 2em; align-items:start; line-height:1.5}
.duality td, .duality th {padding-right:1em}
</style>"""


class Playground(widgets.VBox):
    """Click or tap to add a point, drag to move one, and right-click to remove one.

    Parameters
    ----------
    X, y
        The initial points, of shape (n, 2), and their labels of two classes.
    names
        The names of the two features. The default is the columns of a DataFrame `X`.

    Attributes
    ----------
    X, y
        The current points, with y = −1 for `classes[0]` and y = 1 for `classes[1]`.
    solution
        Their `Solution`, which predicts `classes`, or None if they have none.
    message
        Why there is no proven solution, and what to click; empty if there is one.
    """

    def __init__(
        self, X: ArrayLike | None = None, y: ArrayLike | None = None, names: Sequence[str] = ()
    ) -> None:
        if (X is None) != (y is None):
            raise InputError("pass both X and y, or neither")
        if X is None:
            X, y = np.concatenate(DEFAULT_POINTS), np.repeat([-1, 1], len(DEFAULT_POINTS[0]))
        self._initial_model = model = SoftMargin(X, cast(Array, y))
        if model.rows > MAX_ROWS:
            raise InputError(f"the playground takes up to {MAX_ROWS} rows, not {model.rows:,}")
        if model.X.shape[1] != 2:
            raise InputError(f"the playground needs 2 features, but X has {model.X.shape[1]}")
        if len(names) not in (0, 2):
            raise InputError(f"got {len(names)} names for 2 features")
        self.X, self.y, self.classes = (
            get_coordinates(model, 2).copy(),
            model.y.copy(),
            model.classes,
        )
        self._names = list(names) or list(getattr(X, "columns", ()))
        self._dragged_index: int | None = None
        self._drag_offset = np.zeros(2)
        self._solution: Solution | None = None
        self._message, self._is_stale, self._is_frame_stale = "", True, True
        self._has_hulls = False  # whether the convex hulls show why there is no solution
        self._boundary_ax = _create_axes(BOUNDARY_WIDTH)
        self._slackness_ax = _create_axes(SLACKNESS_WIDTH)
        self._limits = set_axis_limits(self._boundary_ax, self.X, self._names)
        self.notice, self.tables = widgets.HTML(), widgets.HTML()
        super().__init__([*self._create_controls(), self._create_plots(), self.notice, self.tables])
        self._draw_frame()

    @property
    def solution(self) -> Solution | None:
        self._update_solution()
        return self._solution

    @property
    def message(self) -> str:
        self._update_solution()
        return self._message

    def _create_plots(self) -> widgets.HBox:
        description = "The points and the decision boundary"
        self.canvas = PointerCanvas(description, self._handle_pointer, self._draw_frame)
        self._slackness_image = widgets.Image()
        plots = {self.canvas: BOUNDARY_WIDTH, self._slackness_image: SLACKNESS_WIDTH}
        for plot, width in plots.items():
            plot.layout = widgets.Layout(
                flex=f"{width} 1 {width * MIN_PIXELS_PER_INCH:.0f}px",
                min_width="0",
                max_width=f"{width * MAX_PIXELS_PER_INCH:.0f}px",
                margin="0",
            )
        return widgets.HBox(list(plots), layout={"flex_flow": "wrap", "align_items": "flex-start"})

    def _create_controls(self) -> list[widgets.HBox]:
        button_style, slider_style = {"button_width": "auto"}, {"description_width": "auto"}
        self.C = widgets.FloatLogSlider(1, min=-2, max=3, description="C", style=slider_style)
        self.hard = widgets.Checkbox(description="hard margin", indent=False)
        self.kernel = widgets.ToggleButtons(
            options=["linear", "quadratic", "RBF"], style=button_style
        )
        # γ multiplies squared distances, so its range follows the variance of the points.
        exponent = -round(np.log10(self.X.var(axis=0).mean() or 1))
        self.gamma = widgets.FloatLogSlider(
            0.5 * 10.0**exponent, min=exponent - 2, max=exponent + 1.5, description="γ"
        )
        self.gamma.style = slider_style
        is_signed = self.classes.tolist() == [-1, 1]
        labels = ("−1", "+1") if is_signed else shorten_labels(self.classes)
        self._add_labels = {-1: f"add class {labels[0]}", 1: f"add class {labels[1]}"}
        options = [(label, sign) for sign, label in self._add_labels.items()]
        self.tool = widgets.ToggleButtons(
            options=[*options, ("remove", REMOVE_TOOL)],
            tooltips=["y = −1", "y = +1", "Click a point to remove it"],
            style=button_style,
        )
        self.reset = widgets.Button(description="reset the points")
        self.reset.on_click(self._reset_points)
        for control in (self.C, self.hard, self.kernel, self.gamma):
            control.observe(self._request_redraw, "value")
        for control in (self.C, self.gamma):
            control.layout.max_width = "95%"
        self.hard.layout.width = "auto"
        layout = {"flex_flow": "row wrap", "grid_gap": "0 1.5em"}
        rows = [self.tool, self.reset], [self.kernel, self.gamma], [self.C, self.hard]
        return [widgets.HBox(row, layout=layout) for row in rows]

    def _handle_pointer(self, event: PointerEvent) -> None:
        with _LOCK:
            ax = self._boundary_ax
            pixel = ax.figure.transFigure.transform((event.x, event.y))
            point = ax.transData.inverted().transform(pixel)
            if event.type == "press":
                distances = np.hypot(*(ax.transData.transform(self.X) - pixel).T)
                is_hit = distances.min(initial=np.inf) <= event.radius * ax.figure.bbox.width
                index = int(distances.argmin()) if is_hit else None
                self._handle_press(point, index, event.is_secondary)
            elif self._dragged_index is not None:
                self.X[self._dragged_index] = np.clip(point + self._drag_offset, *self._limits.T)
                self._request_redraw()

    def _handle_press(self, point: Array, index: int | None, is_secondary: bool) -> None:
        """`index` is that of the row under the pointer, if there is one."""
        self._dragged_index = None
        if is_secondary or self.tool.value == REMOVE_TOOL:
            if index is not None:
                self._set_points(np.delete(self.X, index, axis=0), np.delete(self.y, index))
        elif index is not None:
            self._dragged_index, self._drag_offset = index, self.X[index] - point
        elif (point != np.clip(point, *self._limits.T)).any():
            return
        elif len(self.X) < MAX_ROWS:
            self._set_points(np.vstack([self.X, point]), np.append(self.y, self.tool.value))
            self._dragged_index, self._drag_offset = len(self.X) - 1, np.zeros(2)
        else:
            self._show_notice(f"The limit is {MAX_ROWS} points. Click “remove”, and then a point.")

    def _set_points(self, X: Array, y: Array) -> None:
        with _LOCK:
            self.X, self.y, self._dragged_index = X.copy(), y.copy(), None
            self._request_redraw()

    def _reset_points(self, button: widgets.Button) -> None:
        self._set_points(get_coordinates(self._initial_model, 2), self._initial_model.y)

    def _request_redraw(self, change: object = None) -> None:
        self._is_stale = True
        self.canvas.request_frame()

    def _build_model(self) -> Formulation:
        gamma = self.gamma.value
        kernels = Linear(), Polynomial(degree=2, gamma=gamma, coef0=1), RBF(gamma=gamma)
        kernel, labels = kernels[self.kernel.index], self.classes[(self.y > 0).astype(int)]
        if self.hard.value:
            return HardMargin(self.X.copy(), labels, kernel=kernel)
        return SoftMargin(self.X.copy(), labels, C=self.C.value, kernel=kernel)

    def _update_solution(self) -> None:
        with _LOCK:
            if not self._is_stale:
                return
            self._is_stale, self._is_frame_stale = False, True
            self._solution, self._has_hulls = None, False
            self.C.disabled, self.gamma.disabled = self.hard.value, self.kernel.value == "linear"
            self._solution, self._message = self._solve_model()
            self._show_notice(self._message or self._write_scale_warning())
            self.tables.value = "" if self._solution is None else _render_tables(self._solution)

    def _solve_model(self) -> tuple[Solution | None, str]:
        if missing := [label for sign, label in self._add_labels.items() if sign not in self.y]:
            return None, (
                f"No solution: each class needs a point. Click “{missing[0]}” and then the plot, "
                "or click “reset the points”."
            )
        advice = "Untick “hard margin”" if self.hard.value else "Lower C"
        try:
            solution = duality.solve(self._build_model())
        except duality.NotSeparable:
            self._has_hulls = self.kernel.value == "linear"
            alternative = "" if self.kernel.value == "RBF" else "click “RBF”, "
            return None, (
                f"No solution: the classes are not separable with the {self.kernel.value} kernel. "
                f"{advice}, {alternative}or drag the classes apart."
            )
        except InputError as error:
            return None, f"No solution: {error}. {advice}, or choose another kernel."
        if not solution.ok:
            return solution, f"Not proven optimal: {solution.reason}. {advice}, or change γ."
        return solution, ""

    def _write_scale_warning(self) -> str:
        spans = np.ptp(self._limits, axis=1)
        if self.kernel.value == "linear" or spans.max() <= MAX_RANGE_RATIO * spans.min():
            return ""
        name = self._names[spans.argmax()] if self._names else ("x₁", "x₂")[spans.argmax()]
        return f"{name} has the larger range by far, so it dominates this kernel. Standardise X."

    def _show_notice(self, text: str) -> None:
        self.notice.value = text and f'<p style="line-height:1.5"><b>{escape(text)}</b></p>'

    def _draw_frame(self) -> None:
        with _LOCK:
            solution = self.solution
            if not self._is_frame_stale:
                return
            self._is_frame_stale = False
            _remove_artists(self._boundary_ax)
            _remove_artists(self._slackness_ax)
            if solution is None:
                self._draw_points()
            else:
                plot_boundary(solution, self._boundary_ax, self._names, self._limits)
                plot_slackness(solution, self._slackness_ax).get_legend().remove()
            self._slackness_ax.set_visible(solution is not None)
            self.canvas.png = render_png(self._boundary_ax.figure)
            self._slackness_image.value = render_png(self._slackness_ax.figure)

    def _draw_points(self) -> None:
        """For a state without a solution."""
        ax = self._boundary_ax
        if self._has_hulls:
            plot_hulls(self._build_model(), ax)
        else:
            for k, mask in enumerate((self.y < 0, self.y > 0)):
                ax.scatter(*self.X[mask].T, color=get_colour(k), marker=get_marker(k))
            add_legend(ax, create_class_handles(self._initial_model))
        set_axis_limits(ax, self._limits.T, self._names, self._limits)


def _create_axes(figure_width: float) -> Axes:
    """With fixed margins, so that the axes do not move under the pointer."""
    figure = FigureCanvasAgg(
        Figure((figure_width, FIGURE_HEIGHT), FIGURE_DPI, layout="none")
    ).figure
    left, right = LEFT_MARGIN / figure_width, 1 - RIGHT_MARGIN / figure_width
    bottom, top = BOTTOM_MARGIN / FIGURE_HEIGHT, 1 - TOP_MARGIN / FIGURE_HEIGHT
    return figure.add_axes((left, bottom, right - left, top - bottom))


def _remove_artists(ax: Axes) -> None:
    """`ax.clear()` would also rebuild the ticks, which is slow."""
    for artist in filter(None, [*ax.collections, *ax.lines, *ax.patches, ax.get_legend()]):
        artist.remove()
    ax.relim()


def _render_tables(solution: Solution) -> str:
    certificate = solution.certificate
    values = [
        ("primal", format_value(certificate.primal, 9)),
        ("dual", format_value(certificate.dual, 9)),
        ("relative gap, proven", format_value(solution.gap, 1)),
        ("margin width", format_value(solution.geometry["margin width"], 4)),
    ]
    residuals = [(name, format_value(certificate.kkt[name], 1)) for name in CONDITIONS]
    tables = (
        Table("", ("Duality", ""), values),
        Table("", ("KKT condition", "residual"), residuals),
        solution.slackness.render_summary(),
    )
    body = "".join(table.render_html() for table in tables)
    return f'{TABLE_STYLE}<div class="duality">{body}</div>'
