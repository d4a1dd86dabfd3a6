"""`path`: solutions along a sequence of one parameter, each warm-started from an earlier one."""

from collections.abc import Iterable
from functools import partial
from itertools import batched

import numpy as np

from duality.bounds.arithmetic import BatchedArithmetic
from duality.driver.solution import Solution
from duality.driver.solve import create_driver, refine_to_solution, require_formulation
from duality.driver.solve_driver import SolveDriver
from duality.driver.stages import Refinement
from duality.results.status import SolverStatus
from duality.solvers.iterate import Iterate, transfer_warm_start
from duality.solvers.smo.kernel_cache import CachedKernelOperator
from formulations import Formulation, InputError
from formulations._runtime.thread_pool import limit_blas_threads, map_parallel

PATH_PARAMETERS = ("C", "lam", "nu", "epsilon")
# Up to this many rows, the single-threaded pair steps and polish take most of the time. Two points
# are then solved in parallel, unless they share a kernel cache.
MAX_PARALLEL_ROWS = 8000


def path(
    model: Formulation, *, solver: str = "auto", tol: float = 1e-9, **varied: Iterable[float]
) -> list[Solution]:
    """Solve `model` for each value of one of C, lam, nu and epsilon, as in `path(model, C=[1, 2])`.

    `solver` and `tol` are those of `solve`. The solutions are in the order of the values, and each
    has its own proof.
    """
    require_formulation(model)
    names = [name for name in PATH_PARAMETERS if model.arguments().get(name) is not None]
    if not names:
        raise InputError(f"{type(model).__name__} lacks a parameter that a path can vary")
    if len(varied) != 1 or not varied.keys() <= set(names):
        choices = " or ".join(f"{name}=[...]" for name in names)
        raise InputError(f"a path of this {type(model).__name__} needs {choices}")
    ((name, values),) = varied.items()
    if not isinstance(values, Iterable):
        raise InputError(f"{name} must be a sequence of values, not {values!r}")
    space = CachedKernelOperator.wrap_operator(model.space)
    drivers = [create_driver(model.replace_parameter(name, x), solver, tol, space) for x in values]
    ordered = sorted(drivers, key=lambda driver: getattr(driver.model, name))
    can_parallelise = model.rows <= MAX_PARALLEL_ROWS and space is model.space
    batch_size = 2 if can_parallelise and all(driver.solver == "smo" for driver in drivers) else 1
    points: dict[SolveDriver, Iterate] = {}

    def run_solver(previous: SolveDriver | None, driver: SolveDriver) -> Iterate:
        with np.errstate(all="ignore"):  # the error state is per thread
            if previous is None:
                return driver.run_solver()
            point = points[previous]
            if point.approximate_product and previous.status is SolverStatus.CONVERGED:
                point = previous.solver_point  # SMO has its product with K, which a polish outdates
            return driver.run_solver(transfer_warm_start(point, previous.form, driver.form))

    with limit_blas_threads(), np.errstate(all="ignore"):
        previous = None
        for batch in batched(ordered, batch_size, strict=False):
            results = map_parallel(partial(run_solver, previous), batch)
            points.update(zip(batch, results, strict=True))
            previous = batch[-1]
        # One pass over the kernel computes K @ coef for the proofs of all points.
        coefs = (d.form.box.sum_by_row(d.project_point(points[d])) for d in drivers)
        arithmetic = BatchedArithmetic(model.space, coefs)
        return [
            refine_to_solution(Refinement(driver, points[driver], first_arithmetic=arithmetic))
            for driver in drivers
        ]
