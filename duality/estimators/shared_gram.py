"""Decision values for every C and fold of a cross-validation, from one Gram matrix.

Each fold is the problem on all rows with a cost of 0 outside its training set, so that no kernel
row is copied. Each C starts from the solution for the one before it.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from duality.batch.solve import BatchSolver
from duality.batch.variables import Problems, Solutions
from duality.estimators.subproblem import solve_subproblem
from formulations import Formulation
from formulations.arrays import Array, Matrix
from formulations.kernels.kernel_operator import KernelOperator


class SharedGram:
    """The kernel matrix of all rows, and the problems on it.

    Parameters
    ----------
    X, space
        The rows, and the same under the kernel.
    problems : Problems
        With a cost of 1 for each row.
    build_model : callable
        The same problem as a formulation, from X, t, `C` and `sample_weight`.
    """

    def __init__(
        self,
        X: Matrix,
        space: KernelOperator,
        problems: Problems,
        build_model: Callable[..., Formulation],
        tol: float,
        inner_products: Array | None,
    ) -> None:
        self.X, self.problems, self.build_model, self.tol = X, problems, build_model, tol
        self.solver = BatchSolver(space, needs_gram=True, inner_products=inner_products)

    def generate_values(
        self, weights: Array, test_rows: Array, Cs: Sequence[float], max_cost: float
    ) -> Iterator[Array]:
        """For each of the increasing `Cs`, the values of shape (problems, test rows)."""
        unit, n = self.problems, len(weights)
        K = np.ascontiguousarray(self.solver.source.gram[test_rows, :n].T)
        start, entry_weights = None, weights[unit.rows]
        for C, next_C in zip(Cs, [*Cs[1:], Cs[-1]], strict=True):
            costs = C * entry_weights
            problems = unit._replace(lo=costs * unit.lo, hi=costs * unit.hi)
            solutions = self.solver.solve_problems(
                problems, self.tol, max_cost=max_cost, start=start
            )
            coef = sparse.csr_array(
                (solutions.beta, unit.rows, unit.starts), (len(unit.sizes), n), copy=True
            )
            coef.eliminate_zeros()
            f = coef @ K + solutions.b[:, None]
            for p in np.flatnonzero(~(solutions.gap <= self.tol)).tolist():
                f[p] = self._solve_alone(p, C, weights, solutions.beta, test_rows)
            yield f
            start = _scale_multipliers(problems, solutions, next_C / C)

    def _solve_alone(
        self, p: int, C: float, weights: Array, beta: Array, test_rows: Array
    ) -> Array:
        _, rows, t, *_ = self.problems.select_problem(p)
        is_used, start = weights[rows] > 0, beta[self.problems.get_entries(p)]
        rows = rows[is_used]
        model = self.build_model(self.X[rows], t[is_used], C=C, sample_weight=weights[rows])
        result = solve_subproblem(model, self.tol, start[is_used])
        if result.undecided_reason:
            warnings.warn(result.undecided_reason, ConvergenceWarning, stacklevel=1)
        return result.predictor.decision_function(self.X[test_rows])


def _scale_multipliers(problems: Problems, solutions: Solutions, max_factor: float) -> Array:
    """Each problem's β times the factor up to `max_factor` that maximises the dual objective."""
    terms = problems.t * solutions.beta - problems.epsilon * np.abs(solutions.beta)
    linear = np.add.reduceat(terms, problems.starts[:-1])
    with np.errstate(all="ignore"):
        factors = linear / (2 * (linear - solutions.value))  # over ‖w‖²
    factors = np.where(factors > 0, np.clip(factors, 1, max_factor), 1)
    return solutions.beta * factors.repeat(problems.sizes)
