"""Redraw docs/images and rerun the notebooks, so that the stored output matches the code.

Usage: python docs/refresh.py [images] [NOTEBOOK ...], or with no arguments for everything.
"""

import base64
import io
import sys
from pathlib import Path

import nbformat
import numpy as np
from matplotlib.figure import Figure
from nbclient import NotebookClient
from PIL import Image
from sklearn.datasets import make_blobs, make_moons

import duality
from duality import views
from formulations import RBF, SVDD, SVR, Multiclass, Polynomial, SoftMargin

ROOT = Path(__file__).parents[1]
MIN_WHITE_LEVEL = 248  # lighter colours become white, so that the background stays white


def compress_png(png: bytes) -> bytes:
    """Convert to a 256-colour palette, which makes a plot much smaller."""
    image, output = Image.open(io.BytesIO(png)).convert("RGB"), io.BytesIO()
    # One method keeps the pale colours of large areas, and the other those of small markers.
    quantised = (
        image.quantize(128, method)
        for method in (Image.Quantize.MEDIANCUT, Image.Quantize.MAXCOVERAGE)
    )
    colours = np.concatenate([variant.getpalette()[:384] for variant in quantised]).reshape(-1, 3)
    colours[colours.min(axis=1) >= MIN_WHITE_LEVEL] = 255
    palette = Image.new("P", (1, 1))
    palette.putpalette(colours.ravel().tolist())
    image.quantize(palette=palette, dither=Image.Dither.NONE).save(output, "png", optimize=True)
    return output.getvalue()


def save_figure(figure: Figure, name: str, dpi: int) -> None:
    figure.savefig(png := io.BytesIO(), dpi=dpi)
    (ROOT / "docs" / "images" / name).write_bytes(compress_png(png.getvalue()))


def draw_images() -> None:
    moons = SoftMargin(*make_moons(60, noise=0.25, random_state=1), C=5, kernel=RBF(gamma=1))
    solution = duality.solve(moons)
    figure = Figure((12.5, 4.2), layout="constrained")
    boundary_ax, slackness_ax, convergence_ax = figure.subplots(1, 3, width_ratios=(1.45, 1, 1))
    views.plot_boundary(solution, boundary_ax).set_title("The primal, with each row sized by α")
    views.plot_slackness(solution, slackness_ax).set_title("Complementary slackness")
    slackness_ax.get_legend().remove()
    views.plot_convergence(duality.trace_smo(moons, tol=1e-3), solution.value, convergence_ax)
    convergence_ax.set_title("SMO closes the duality gap")
    save_figure(figure, "duality.png", 120)

    X, y = make_blobs(45, centers=[(0, 2), (-2, -1), (2, -1)], cluster_std=1.2, random_state=0)
    binary_model, x = SoftMargin(X[y < 2], y[y < 2], C=0.1), np.linspace(0, 6, 30)
    wave = np.sin(x) + 0.2 * np.random.default_rng(0).normal(size=30)
    regression_model = SVR(x, wave, epsilon=0.2, kernel=RBF(gamma=1))
    runs = {method: duality.descend(binary_model, method) for method in ("batch", "sgd")}
    figure = Figure((12.5, 11.5), layout="constrained")
    panels = iter(figure.subplots(3, 3).flat)
    for model in Multiclass(X, y), SVDD(X, C=0.15), regression_model:
        ax = views.plot_boundary(duality.solve(model), next(panels))
        ax.set_title(f"plot_boundary, {type(model).__name__}")
    for plot, *arguments in (
        (views.plot_hulls, binary_model),
        (views.plot_dual_function, duality.solve(binary_model)),
        (views.plot_slackness, duality.solve(regression_model)),
        (views.plot_path, duality.path(binary_model, C=np.geomspace(0.003, 30, 60))),
        (views.plot_convergence, runs, duality.solve(binary_model).value),
    ):
        options = {"distance": True} if plot is views.plot_convergence else {}
        plot(*arguments, ax=next(panels), **options).set_title(plot.__name__)
    ax = views.plot_spectrum(RBF(gamma=0.2)(X), next(panels), "RBF")
    views.plot_spectrum(Polynomial(degree=3, coef0=1)(X), ax, "cubic").set_title("plot_spectrum")
    save_figure(figure, "gallery.png", 90)


def rerun_notebook(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    options = {"record_timing": False, "store_widget_state": False, "coalesce_streams": True}
    NotebookClient(notebook, **options).execute()
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        for data in (output.get("data", {}) for output in cell.get("outputs", ())):
            if "image/png" in data:
                png = compress_png(base64.b64decode(data["image/png"]))
                data["image/png"] = base64.b64encode(png).decode()
            # A widget lives only as long as its kernel.
            if data.pop("application/vnd.jupyter.widget-view+json", None):
                data["text/plain"] = "Run the notebook in Jupyter to use this widget."
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["images", *sorted(map(str, ROOT.glob("notebooks/*.ipynb")))]:
        print(name)
        if name == "images":
            draw_images()
        else:
            rerun_notebook(Path(name))
