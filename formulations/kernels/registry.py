"""The one map between kernels and their names in the CLI, scikit-learn, LIBSVM and model files."""

from formulations.errors import InputError
from formulations.kernels.base import Kernel
from formulations.kernels.builtin import RBF, Linear, Polynomial
from formulations.kernels.precomputed import Precomputed
from formulations.validation import validate_choice

KERNEL_TYPES: dict[str, type[Kernel]] = {
    "linear": Linear,
    "polynomial": Polynomial,
    "rbf": RBF,
    "precomputed": Precomputed,
}
KERNEL_NAMES = {kernel_type: name for name, kernel_type in KERNEL_TYPES.items()}
KERNEL_PARAMETERS = {"polynomial": ("degree", "gamma", "coef0"), "rbf": ("gamma",)}
SKLEARN_NAMES = {name: name for name in KERNEL_TYPES} | {"polynomial": "poly"}


def build_kernel(name: str, **parameters: float | None) -> Kernel:
    """The kernel of LIBSVM's or scikit-learn's `name`. It ignores `parameters` that it lacks."""
    if name == "sigmoid":
        raise InputError(
            "the sigmoid kernel is not positive semidefinite, so its problem is not convex and has "
            "no duality gap; use 'rbf' or 'poly'"
        )
    name = "polynomial" if name == "poly" else name
    validate_choice(name, "kernel", tuple(KERNEL_TYPES))
    return KERNEL_TYPES[name](**{key: parameters[key] for key in KERNEL_PARAMETERS.get(name, ())})


def get_kernel_parameters(kernel: Kernel) -> dict[str, float]:
    """The keywords with which `build_kernel` gives `kernel`, whose type is in `KERNEL_NAMES`."""
    keys = KERNEL_PARAMETERS.get(KERNEL_NAMES[type(kernel)], ())
    return {key: getattr(kernel, key) for key in keys}
