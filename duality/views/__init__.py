"""Plots of duality. Each function draws on `ax`, or on a new figure, and returns the axes."""

from duality.plots.boundary import plot_boundary
from duality.plots.hulls import plot_hulls
from duality.plots.multipliers import plot_path, plot_slackness
from duality.plots.objectives import plot_convergence, plot_dual_function
from duality.plots.spectrum import plot_spectrum

__all__ = [
    "plot_boundary",
    "plot_convergence",
    "plot_dual_function",
    "plot_hulls",
    "plot_path",
    "plot_slackness",
    "plot_spectrum",
]
