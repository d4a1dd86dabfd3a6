"""The content of the HTML report of a formulation."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.polynomial import Polynomial

from duality.derivation.derivation_text import derive_formulation
from duality.driver.solution import Solution
from duality.files.scaling import Standardizer
from duality.plots.boundary import plot_boundary
from duality.plots.html_page import Page, Section
from duality.plots.multipliers import plot_slackness
from duality.plots.style import COLOURS, FIGURE_SIZE, RESIZABLE_GID
from duality.results.base import Table
from duality.results.verdict import CheckOutcome
from formulations import InputError

WORST_ROW_COUNT = 10
MAX_PLOTTED_CLASSES = len(COLOURS)


class FormulationReport(Protocol):
    """What this module reads of a `duality.Report`, which is in a higher layer."""

    @property
    def outcome(self) -> CheckOutcome: ...
    @property
    def solution(self) -> Solution: ...
    @property
    def notes(self) -> Sequence[str]: ...
    @property
    def gaps(self) -> Mapping[str, float]: ...
    @property
    def geometry(self) -> Mapping[str, object]: ...
    def render_value_table(self) -> Table: ...
    def render_kkt_table(self) -> Table: ...


def render_html_report(
    report: FormulationReport,
    names: Sequence[str] = (),
    about: Sequence[str] = (),
    target_name: str = "y",
    scaling: Standardizer | None = None,
) -> str:
    """The page's text. `Report.save` documents the parameters."""
    solution, model = report.solution, report.solution.model
    if len(names) not in (0, model.X.shape[1]):
        raise InputError(f"got {len(names)} names for {model.X.shape[1]} features")
    return Page(
        model.name,
        report.outcome,
        [f"Proven, with rounding accounted for: {solution.certificate.format_bounds(14)}"],
        [repr(model), *about],
        list(_write_sections(report)),
        partial(derive_formulation, model),
        list(_render_figures(solution, names, target_name, scaling)),
    ).render_html()


def _write_sections(report: FormulationReport) -> Iterator[Section]:
    solution, kkt_table = report.solution, report.render_kkt_table()
    gaps = "; ".join(f"{name} = {gap:.1e}" for name, gap in report.gaps.items())
    yield Section(
        "Optimal values",
        "The primal and the dual were solved separately, and strong duality says that their values "
        "are equal. Errors are relative to the proven optimum: of the value, of the dual value of "
        "the multipliers α, of the intercept b, and of the decision function f.",
        [
            report.render_value_table(),
            *([f"Relative gaps: {gaps}."] if gaps else []),
            *report.notes,
        ],
    )
    yield Section(
        "KKT conditions",
        f"{kkt_table.title}, recomputed from the data. Row indices start at 0. A dash marks a "
        "condition that does not apply to that answer.",
        [kkt_table],
    )
    geometry = [*solution.format_scalars(), *report.geometry.items()]
    yield Section(
        "Complementary slackness",
        "ξ is a row's slack, α the multiplier of its constraint, and μ the multiplier of ξ ≥ 0.",
        [solution.slackness.render_summary(), Table("", (), geometry)],
    )
    yield Section(
        "Worst rows",
        "Those with the most slack, and then those with the largest α.",
        [_render_worst_rows(solution)],
    )


def _render_worst_rows(solution: Solution) -> Table:
    """The rows with the most slack, and then those with the largest multipliers."""
    slackness, model = solution.slackness, solution.model
    table = slackness.render_table(np.lexsort((-slackness.alpha, -slackness.xi))[:WORST_ROW_COUNT])
    if (labels := getattr(model, "labels", getattr(model, "y", None))) is None:
        return table
    rows = [(index, labels[index], *cells) for index, *cells in table.rows]
    return replace(table, header=(table.header[0], "label", *table.header[1:]), rows=rows)


def _render_figures(
    solution: Solution, names: Sequence[str], target_name: str, scaling: Standardizer | None
) -> Iterator[tuple[str, str]]:
    """The data URL and the caption of each plot."""
    model = solution.model
    max_features = 1 if model.task == "regression" else 2
    has_feature_axes = model.X.shape[1] <= max_features and model.kernel.trusted

    def plot_solution(ax: Axes) -> None:
        plot_boundary(solution, ax, names, target_name=target_name)
        if scaling and has_feature_axes:
            _show_original_units(ax, scaling)

    is_planar = has_feature_axes and model.form.box.outputs <= MAX_PLOTTED_CLASSES
    if model.task == "regression" or is_planar:
        caption = "The solution and the data. The area of a marker grows with its multiplier α."
        if scaling and has_feature_axes:
            caption += " The model uses standardised features; the axes show the original units."
        yield _render_data_url(plot_solution), caption
    caption = "Complementary slackness: a row's decision value restricts its multiplier."
    yield _render_data_url(partial(plot_slackness, solution)), caption


def _show_original_units(ax: Axes, scaling: Standardizer) -> None:
    """Replace the axis of each feature, which has z-scores, by one that undoes `scaling`."""
    axes = (ax.xaxis, ax.secondary_xaxis, "bottom"), (ax.yaxis, ax.secondary_yaxis, "left")
    for (axis, create_axis, side), mean, scale in zip(
        axes, scaling.mean, scaling.scale, strict=False
    ):
        to_original, to_z_score = Polynomial([mean, scale]), Polynomial([-mean / scale, 1 / scale])
        secondary = create_axis(side, functions=(to_original, to_z_score))
        secondary.set(**{f"{axis.axis_name}label": axis.get_label_text()})
        axis.set_visible(False)


def _render_data_url(plot: Callable[[Axes], object]) -> str:
    # Text is not converted to paths, so the browser can draw glyphs that Matplotlib's fonts lack.
    settings = {"svg.fonttype": "none", "svg.hashsalt": "duality"}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure, svg = Figure(FIGURE_SIZE, layout="constrained"), io.BytesIO()
        figure.set_gid(RESIZABLE_GID)
        plot(figure.subplots())
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None}, bbox_inches="tight")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
