"""An estimator in the style of scikit-learn, as a solver."""

import inspect
from copy import deepcopy
from typing import Any

from duality.testing.solver_call import LinearOnly, Solver, SolverAdapter, Unsupported
from formulations import Formulation, InputError
from formulations.kernels import Kernel
from formulations.kernels.registry import KERNEL_NAMES, SKLEARN_NAMES, get_kernel_parameters

MODEL_PARAMETERS = ("C", "nu", "epsilon", "lam")


def get_sklearn_parameters(kernel: Kernel) -> dict[str, str | float]:
    """The estimator parameters that select `kernel`. Raises `Unsupported` if it has no name."""
    if type(kernel) not in KERNEL_NAMES:
        raise Unsupported(f"{kernel} has no name in scikit-learn or LIBSVM")
    parameters: dict[str, str | float] = {"kernel": SKLEARN_NAMES[KERNEL_NAMES[type(kernel)]]}
    for name, value in get_kernel_parameters(kernel).items():
        parameters[name] = value if name == "degree" else float(value)
    return parameters


def adapt_solver(solver: object) -> Solver:
    """`solver`, a function or an estimator, as a function of a model."""
    if hasattr(solver, "fit"):
        return EstimatorSolver(solver)
    if not callable(solver):
        raise InputError(f"solver must be a function or an estimator, not {solver!r:.80}")
    return solver


class EstimatorSolver(SolverAdapter):
    """Sets each model's parameters on one copy of `estimator`, an instance or a class, and fits."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator() if isinstance(estimator, type) else deepcopy(estimator)
        if isinstance(estimator, type):
            self._source = estimator.__name__
        elif hasattr(estimator, "get_params"):
            self._source = " ".join(repr(estimator).split())
        else:
            self._source = f"{type(estimator).__name__}()"

    def __repr__(self) -> str:
        return self._source

    def __call__(self, model: Formulation) -> object:
        estimator, arguments = self.estimator, model.arguments()
        parameters: dict[str, str | float] = {
            name: float(value)
            for name in MODEL_PARAMETERS
            if (value := arguments.get(name)) is not None
        }
        if hasattr(estimator, "kernel") or not model.kernel.linear:
            parameters |= get_sklearn_parameters(model.kernel)
        if missing := [name for name in parameters if not hasattr(estimator, name)]:
            error_type = LinearOnly if missing[0] == "kernel" else Unsupported
            raise error_type(f"the estimator has no parameter {missing[0]}")
        if hasattr(estimator, "set_params"):
            estimator.set_params(**parameters)
        else:
            vars(estimator).update(parameters)
        fit_options = {}
        if (model.weights != 1).any():
            if "sample_weight" not in inspect.signature(estimator.fit).parameters:
                raise Unsupported("the estimator's fit takes no sample_weight")
            fit_options["sample_weight"] = model.weights
        targets = [] if model.task == "novelty" else [vars(model)["y"]]
        estimator.fit(model.X, *targets, **fit_options)
        return estimator
