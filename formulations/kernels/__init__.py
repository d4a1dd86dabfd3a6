"""Kernels, their algebra, feature maps, and blocks of the Gram matrix."""

from formulations.kernels.base import Custom, Kernel
from formulations.kernels.builtin import RBF, Linear, Polynomial
from formulations.kernels.definiteness import IndefiniteKernel
from formulations.kernels.features import feature_map
from formulations.kernels.precomputed import Precomputed

__all__ = [
    "RBF",
    "Custom",
    "IndefiniteKernel",
    "Kernel",
    "Linear",
    "Polynomial",
    "Precomputed",
    "feature_map",
]
