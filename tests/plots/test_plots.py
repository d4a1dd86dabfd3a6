"""The artists are read back from the axes, and compared with the geometry."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import ConvexHull

import duality
from duality import views
from duality.plots.hulls import compute_hull
from formulations import (
    FORMULATIONS,
    RBF,
    SVDD,
    SVR,
    HardMargin,
    InputError,
    Multiclass,
    NuSVC,
    Precomputed,
    SoftMargin,
    SquaredHinge,
)


def get_vertices(artists):
    return np.concatenate([path.vertices for a in artists for path in a.get_paths()])


def get_offsets(artists):
    return np.concatenate([np.asarray(a.get_offsets()) for a in artists])


def get_legend_labels(ax):
    return [text.get_text().strip() for text in ax.get_legend().get_texts()]


def build_model(formulation, X, y, **options):
    if formulation.task == "multiclass":
        y = np.arange(len(y)) % 3
    if formulation is HardMargin:
        X = X + 3 * y[:, None]
    target = {"novelty": [], "regression": [np.sin(X[:, 0])]}.get(formulation.task, [y])
    return formulation(X, *target, **options)


def test_boundary_and_margins_of_two_points(ax, find_artists):
    solution = duality.solve(HardMargin([[0, 0], [2, 2], [4, 3]], [-1, 1, 1]))
    assert views.plot_boundary(solution, ax) is ax
    for name, total in (("boundary", 2), ("margin-0", 0), ("margin-1", 4)):
        assert get_vertices(find_artists(name)).sum(axis=1) == pytest.approx(total, abs=1e-6)
    assert get_offsets(find_artists("rows-0")).tolist() == [[4, 3]]
    assert get_offsets(find_artists("rows-1")).tolist() == [[0, 0], [2, 2]]


@pytest.mark.parametrize("C", [1, 0.004])
def test_slack_line_length_is_xi_over_norm_w_even_outside_the_axes(
    ax, find_artists, planar_classes, C
):
    X, y = planar_classes
    solution = duality.solve(SoftMargin(sparse.csr_array(X), y, C=C))
    views.plot_boundary(solution, ax)
    lengths = [
        np.linalg.norm(b - a) for artist in find_artists("slack") for a, b in artist.get_segments()
    ]
    xi = 1 - y * (X @ solution.w + solution.b)
    assert sorted(lengths) == pytest.approx(sorted(xi[xi > 1e-6] / np.linalg.norm(solution.w)))


def test_marker_area_grows_with_alpha(ax, find_artists):
    views.plot_boundary(duality.solve(HardMargin([[0, 0], [2, 1], [2, -3]], [-1, 1, 1])), ax)
    (single_size,), (near_size, far_size) = (artist.get_sizes() for artist in find_artists("rows"))
    assert single_size > near_size > far_size


def test_the_margin_of_nu_svc_is_rho(ax, find_artists, planar_classes):
    solution = duality.solve(NuSVC(*planar_classes, nu=0.7))
    views.plot_boundary(solution, ax)
    f = get_vertices(find_artists("margin-1")) @ solution.w + solution.b
    assert f == pytest.approx(solution.offsets["margin"])


def test_the_ball_is_a_circle(ax, find_artists):
    views.plot_boundary(duality.solve(SVDD([[1, 5], [5, 5], [3, 6]])), ax)
    assert np.hypot(*(get_vertices(find_artists("boundary")) - (3, 5)).T) == pytest.approx(
        2, rel=1e-3
    )
    assert ax.get_aspect() == 1


def test_tube_edges_are_f_plus_minus_epsilon(ax, find_artists):
    views.plot_boundary(duality.solve(SVR([0, 1, 2], [0, 1, 2], C=100, epsilon=0.5)), ax)
    for line, b in zip(find_artists("tube"), (0, 1), strict=True):
        assert line.get_ydata() == pytest.approx(line.get_xdata() / 2 + b)


def test_multiclass_boundaries_are_ties(ax, find_artists):
    X = np.array([[0, 2], [-2, -1], [2, -1]])
    solution = duality.solve(Multiclass(X, ["a", "b", "c"]))
    views.plot_boundary(solution, ax)
    points = get_vertices(find_artists("boundary"))
    scores = np.sort(solution.decision_function(points[np.abs(points).max(axis=1) < 2]))
    assert len(scores) > 100 and scores[:, 2] - scores[:, 1] == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("formulation", FORMULATIONS.values())
@pytest.mark.parametrize("features", [1, 2])
def test_every_row_of_every_formulation_is_drawn(
    ax, find_artists, planar_classes, formulation, features
):
    X, y = planar_classes
    views.plot_boundary(
        duality.solve(build_model(formulation, X[:, :features], y, kernel=RBF(gamma=1))), ax
    )
    assert len(get_offsets(find_artists("rows"))) == len(X)


@pytest.mark.parametrize("formulation", FORMULATIONS.values())
@pytest.mark.parametrize("weights", [None, np.linspace(0.5, 2, 24)])
def test_every_row_lies_on_the_step_function(
    ax, find_artists, planar_classes, formulation, weights
):
    model = build_model(formulation, *planar_classes, kernel=RBF(gamma=1), sample_weight=weights)
    views.plot_slackness(duality.solve(model), ax)
    points = get_offsets(find_artists("rows"))
    assert len(points) == model.rows
    if model.form.box.ridge is not None:
        assert not find_artists("steps")
        return
    corners = find_artists("steps")[0].get_xydata()
    low, high = np.minimum(corners[:-1], corners[1:]), np.maximum(corners[:-1], corners[1:])
    on_step = ((points[:, None] > low - 1e-6) & (points[:, None] < high + 1e-6)).all(axis=2)
    assert on_step.any(axis=1).all()


def test_exact_solutions_can_be_drawn(ax, find_artists):
    solution = duality.solve(SoftMargin([[0, 0], [2, 2], [1, 0]], [-1, 1, 1]), exact=True)
    for plot in (views.plot_boundary, views.plot_slackness):
        plot(solution, ax)
    assert len(get_offsets(find_artists("rows"))) == 6


def test_large_dataset_is_subsampled_and_counted_in_legend(ax, find_artists):
    y = np.repeat([-1, 1], 2000)
    X = np.random.default_rng(0).normal(size=(4000, 2)) + y[:, None]
    solution = duality.solve(SoftMargin(X, y))
    views.plot_boundary(solution, ax)
    count = len(get_offsets(find_artists("rows")))
    assert count < 1510 and f"{count:,} rows drawn" in get_legend_labels(ax)
    assert len(get_offsets(find_artists("rows-1"))) == np.sum(
        (solution.alpha > 0) & (solution.alpha < 1)
    )


def test_labels_are_not_parsed_as_tex(ax):
    model = SoftMargin([[0, 0], [1, 1]], [r"$\nonsense$", "_hidden"])
    views.plot_boundary(duality.solve(model), ax, names=["$^$", "a\0b"])
    ax.figure.draw_without_rendering()
    assert "class _hidden" in get_legend_labels(ax)


def test_nearest_points_of_the_hulls(ax):
    views.plot_hulls(HardMargin([[0, 0], [-1, 1], [2, 1], [2, -3], [4, 0]], [0, 0, 1, 1, 1]), ax)
    (line,) = (line for line in ax.lines if line.get_label() == "nearest points")
    assert line.get_xydata() == pytest.approx(np.array([[0, 0], [2, 0]]))


def test_intersecting_hulls_show_the_witness(ax):
    views.plot_hulls(HardMargin([[0, 0], [2, 2], [0, 2], [2, 0]], [0, 0, 1, 1]), ax)
    assert ax.lines[0].get_xydata().tolist() == [[1, 1]] and "in both hulls" in get_legend_labels(
        ax
    )


def test_nearest_points_touch_the_reduced_hulls(ax, find_artists, planar_classes):
    solution = duality.solve(model := SoftMargin(*planar_classes, C=0.3))
    views.plot_hulls(model, ax)
    low, high = (patch.get_xy() @ solution.w for patch in find_artists("reduced"))
    assert ax.lines[0].get_xydata() @ solution.w == pytest.approx([low.max(), high.min()])


def test_hull_agrees_with_qhull_and_accepts_collinear_points(planar_classes):
    X = planar_classes[0]
    expected = X[ConvexHull(X).vertices]
    assert np.sort(compute_hull(X, np.ones(24)), axis=0) == pytest.approx(np.sort(expected, axis=0))
    line = np.outer(np.arange(5), (0.1, 0.3))
    assert compute_hull(line, np.ones(5)) == pytest.approx(line[[0, -1]])
    assert compute_hull(np.ones((2, 2)), np.ones(2)).tolist() == [[1, 1], [1, 1]]


def test_path_of_two_points(ax):
    Cs = np.array([4, 0.1, 1, 0.3])
    views.plot_path([duality.solve(SoftMargin([-1, 1], [-1, 1], C=C)) for C in Cs], ax)
    expected = np.column_stack([np.sort(Cs), np.minimum(np.sort(Cs), 0.5)])
    assert np.array(ax.collections[0].get_segments()) == pytest.approx(np.array([expected] * 2))


def test_dual_function_of_a_problem(ax, find_artists):
    x, multipliers = cp.Variable(), np.linspace(0, 4, 5)
    for sign, objective in ((1, cp.Minimize(x**2)), (-1, cp.Maximize(-(x**2)))):
        views.plot_dual_function(
            cp.Problem(objective, [x <= 9, x >= 1]), multipliers, ax, constraint=1
        )
        g = find_artists("dual")[-1].get_ydata()
        assert g == pytest.approx(sign * (multipliers - multipliers**2 / 4), abs=1e-6)
    assert x.value is None


@pytest.mark.parametrize("formulation", FORMULATIONS.values())
def test_primal_minimum_and_dual_maximum_equal_the_optimum(
    ax, find_artists, planar_classes, formulation
):
    solution = duality.solve(build_model(formulation, *planar_classes))
    views.plot_dual_function(solution, ax=ax)
    primal, dual = (find_artists(side)[0].get_ydata() for side in ("primal", "dual"))
    assert [np.nanmin(primal), dual.max()] == pytest.approx([solution.value] * 2, 1e-5, 1e-8)


def test_convergence(ax, find_artists):
    runs = {"SMO": SimpleNamespace(primal=[5, 2], dual=[0, 1]), "SGD": SimpleNamespace(values=[9])}
    views.plot_convergence(runs, 1.5, ax, distance=True)
    assert [line.get_ydata().tolist() for line in ax.lines] == [[3.5, 0.5], [1.5, 0.5], [7.5]]
    assert get_legend_labels(ax) == ["SMO primal", "SMO dual", "SGD"]


def test_spectrum_marks_negative_eigenvalues_at_any_scale(ax):
    views.plot_spectrum(1e-12 * np.array([[1, 2], [2, 1]]), ax, "K")
    sizes = [line.get_ydata().item() for line in ax.lines]
    assert sizes == pytest.approx([3e-12, 1e-12], 1e-9, 0) and "K: 1 negative" in get_legend_labels(
        ax
    )


def test_spectrum_counts_rounding_errors_as_zero(ax, planar_classes):
    views.plot_spectrum(SoftMargin(*planar_classes), ax, "linear")
    assert get_legend_labels(ax) == ["linear (22 are 0)"]


def test_invalid_arguments_are_rejected(ax, planar_classes):
    X, y = planar_classes
    model, x = SoftMargin(X, y), cp.Variable()
    wide = duality.solve(SoftMargin(np.tile(X, 2), y))
    precomputed = duality.solve(SoftMargin(np.eye(2), [0, 1], kernel=Precomputed()))
    problem = cp.Problem(cp.Minimize(x), [x >= 0])
    for plot, arguments, cause in [
        (views.plot_boundary, [model], "duality.solve"),
        (views.plot_boundary, [wide], "1 or 2 features"),
        (views.plot_boundary, [precomputed], "no coordinates"),
        (views.plot_hulls, [model.replace(kernel=RBF(gamma=1))], "linear kernel"),
        (views.plot_path, [[wide, wide]], "one parameter"),
        (views.plot_spectrum, [[[1, 2], [3, 4]]], "symmetric"),
        (views.plot_convergence, [model, 1], "trace_smo"),
        (views.plot_dual_function, [problem, [-1]], "negative"),
        (views.plot_dual_function, [problem], "values of λ"),
    ]:
        with pytest.raises(InputError, match=cause):
            plot(*arguments, ax=ax)


@pytest.mark.parametrize("class_count", [10, 30])
def test_each_class_has_a_colour_and_a_legend_entry(ax, class_count):
    X = np.random.default_rng(0).normal(size=(class_count, 2))
    views.plot_slackness(duality.solve(Multiclass(X, np.arange(class_count))), ax)
    handles = [h for h in ax.get_legend().legend_handles if h.get_label().startswith("class")]
    assert [h.get_label() for h in handles] == [f"class {k}" for k in range(class_count)]
    assert len({h.get_color() for h in handles}) == class_count


@pytest.mark.parametrize("kernel", [RBF(gamma=30), RBF(gamma=1000)])
def test_slackness_axis_does_not_span_only_rounding_errors(ax, kernel):
    X, y = [[0, 0], [1, 0], [0, 1.1], [3, 3]], [-1, 1, 1, -1]
    for model in (HardMargin(X, y, kernel=kernel), SquaredHinge(X, y, kernel=kernel)):
        ax.clear()
        views.plot_slackness(duality.solve(model), ax).figure.draw_without_rendering()
        assert ax.xaxis.get_offset_text().get_text() == ax.yaxis.get_offset_text().get_text() == ""


def test_given_limits_of_unequal_ranges_keep_the_plot_wide(ax, planar_classes):
    X, y = planar_classes
    solution = duality.solve(SoftMargin(X * (1, 1e4), y))
    views.plot_boundary(solution, ax, limits=[(-4, 4), (-4e4, 4e4)]).figure.draw_without_rendering()
    assert ax.bbox.width > ax.bbox.height
