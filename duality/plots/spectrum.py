"""The eigenvalues of a Gram matrix."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from duality.plots.labels import escape_label
from duality.plots.style import GREY, add_legend, get_colour, get_marker, prepare_axes
from formulations import Formulation, InputError
from formulations.arrays import to_dense
from formulations.validation import validate_matrix

MAX_ROWS = 5000  # the eigenvalues take O(n³) time
SYMMETRY_TOLERANCE = 1e-6  # relative to the largest entry; it admits a K computed in float32


def plot_spectrum(
    gram: Formulation | ArrayLike, ax: Axes | None = None, label: str = "eigenvalues"
) -> Axes:
    """Draw the eigenvalues of a symmetric matrix, or of a model's Gram matrix, largest first.

    The scale is logarithmic. A negative eigenvalue, which no kernel can have, is drawn as a cross
    at its magnitude. Those within rounding error of 0 are counted in the legend, after `label`.
    Call it again with the same `ax` to compare kernels.
    """
    K = gram.X if isinstance(gram, Formulation) else validate_matrix(gram, "K")
    if K.shape[0] > MAX_ROWS:
        raise InputError(f"the spectrum takes up to {MAX_ROWS:,} rows, not {K.shape[0]:,}")
    K = gram.gram() if isinstance(gram, Formulation) else to_dense(K)
    if K.shape[0] != K.shape[1] or np.abs(K - K.T).max() > SYMMETRY_TOLERANCE * np.abs(K).max():
        raise InputError(f"gram, of shape {K.shape}, is not square and symmetric")
    eigenvalues, ranks = np.linalg.eigvalsh(K)[::-1], np.arange(1, len(K) + 1)
    rounding_error = len(K) * np.finfo(float).eps * np.abs(eigenvalues).max()
    is_positive, is_negative = eigenvalues > rounding_error, eigenvalues < -rounding_error
    ax, label = prepare_axes(ax), f" {escape_label(label)}"
    series_index = sum(line.get_gid() == "positive" for line in ax.lines)
    colour, marker = get_colour(series_index), get_marker(series_index)
    zero_count = np.count_nonzero(~is_positive & ~is_negative)
    text = f"{label} ({zero_count} are 0)" if zero_count else label
    style = {"color": colour, "marker": marker, "linewidth": 1, "ms": 3.5}
    ax.plot(ranks[is_positive], eigenvalues[is_positive], label=text, gid="positive", **style)
    if is_negative.any():
        text = f"{label}: {np.count_nonzero(is_negative)} negative"
        ax.plot(ranks[is_negative], -eigenvalues[is_negative], "x", color=colour, label=text)
    ax.set(yscale="log" if rounding_error else "linear", xlabel="rank", ylabel="|eigenvalue|")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(True, axis="y", color=GREY, alpha=0.15)
    add_legend(ax)
    return ax
