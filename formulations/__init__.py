"""The optimisation problems. Each file states one formulation's primal and dual above its code."""

from formulations.base import Formulation
from formulations.errors import InputError
from formulations.hard_margin import HardMargin
from formulations.kernel_logistic import KernelLogistic
from formulations.kernel_ridge import KernelRidge
from formulations.kernels import RBF, IndefiniteKernel, Linear, Polynomial, Precomputed
from formulations.multiclass import Multiclass
from formulations.nu_svc import NuSVC
from formulations.nu_svr import NuSVR
from formulations.one_class import OneClass
from formulations.regularised_hinge import RegularisedHinge
from formulations.soft_margin import SoftMargin
from formulations.squared_hinge import SquaredHinge
from formulations.svdd import SVDD
from formulations.svr import SVR

FORMULATIONS: dict[str, type[Formulation]] = {
    formulation.name: formulation
    for formulation in (
        HardMargin,
        SoftMargin,
        Multiclass,
        OneClass,
        SVDD,
        SVR,
        NuSVC,
        NuSVR,
        SquaredHinge,
        KernelRidge,
    )
}

__all__ = [
    "FORMULATIONS",
    "RBF",
    "SVDD",
    "SVR",
    "Formulation",
    "HardMargin",
    "IndefiniteKernel",
    "InputError",
    "KernelLogistic",
    "KernelRidge",
    "Linear",
    "Multiclass",
    "NuSVC",
    "NuSVR",
    "OneClass",
    "Polynomial",
    "Precomputed",
    "RegularisedHinge",
    "SoftMargin",
    "SquaredHinge",
]
