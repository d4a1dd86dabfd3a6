"""The equalities of the joint multiclass problem: one for each class, and one for each row."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from formulations.arrays import Array, Number, to_floats
from formulations.standard.equalities import (
    IMBALANCE_ROUNDING,
    GroupEqualities,
    allocate_proportionally,
)

LEAST_SQUARES_ROUNDS = 2  # of the projection, before it balances one pair of classes at a time
RANK_TOLERANCE = 1e-10  # the Laplacian of the classes is singular


def centre_rows(values: Array, weights: Array) -> Array:
    """`values`, of shape (k,) or (n, k), less their mean in each row under the (n, k) `weights`."""
    totals = weights.sum(axis=1)
    return values - ((weights * values).sum(axis=1) / np.where(totals, totals, 1))[:, None]


def solve_class_laplacian(weights: Array, column_sums: Array) -> Array:
    """The least-squares b for which weights ∘ centre_rows(b, weights) has the `column_sums`."""
    totals = weights.sum(axis=1)
    adjacency = (weights / np.where(totals, totals, 1)[:, None]).T @ weights
    np.fill_diagonal(adjacency, 0)
    laplacian = np.diag(adjacency.sum(axis=0)) - adjacency
    return np.linalg.lstsq(laplacian, column_sums, rcond=RANK_TOLERANCE)[0]


@dataclass(frozen=True, eq=False)
class MulticlassEqualities(GroupEqualities):
    """Σ_j T_ij = 0 for each row i and, with free intercepts, Σ_i T_ij = 0 for each class j."""

    @property
    def projection_norm_bound(self) -> int:
        # An imbalance is a flow between rows and classes, along paths that visit a class once.
        return 2 * self.box.outputs

    @cached_property
    def group(self) -> Array:
        return np.arange(len(self.box.t)) % self.box.outputs

    @cached_property
    def members(self) -> list[Array | slice]:
        return [slice(j, None, self.count) for j in range(self.count)]

    def _as_matrix(self, values: Array) -> Array:
        return values.reshape(self.box.row_count, -1)

    def spread_intercepts(self, b: Array) -> Number:
        return b[self.group] if len(b) else 0

    def get_function_intercept(self, b: Array) -> Number:
        return b if len(b) else self.box.zeros[: self.box.outputs].copy()

    def get_common_shift(self, b: Array) -> Number:
        return b[0] if self.count else 0

    def centre_intercepts(self, b: Array) -> Array:
        return b - b.sum() / len(b) if self.count else b

    def subtract_row_multipliers(self, e: Array) -> Array:
        """ξ for a row's true class, and the surplus of the margin constraint for each other."""
        return e - self.box.spread_rows(self._as_matrix(e).min(axis=1))

    def _find_row_pivots(self, beta: Array, e: Array) -> Array:
        """For each row a free variable, or else the one with the least e that can fall."""
        falling = self._as_matrix(np.where(beta > self.box.lo, to_floats(e), np.inf))
        is_free = self._as_matrix(self.box.find_free(beta))
        classes = np.where(is_free.any(axis=1), is_free.argmax(axis=1), falling.argmin(axis=1))
        return np.arange(len(classes)) * self.box.outputs + classes

    def subtract_pivot_residuals(self, beta: Array, e: Array) -> Array:
        return e - self.box.spread_rows(e[self._find_row_pivots(beta, e)])

    def add_row_pivots(self, beta: Array, e: Array, variables: Array) -> Array:
        return np.union1d(variables, self._find_row_pivots(beta, e)[self.box.row[variables]])

    def drop_row_pivots(self, is_tight: Array) -> Array:
        return is_tight & self.box.spread_rows(self._as_matrix(is_tight).sum(axis=1) > 1)

    def compute_imbalance(self, beta: Array) -> Array:
        return np.concatenate([super().compute_imbalance(beta), self._as_matrix(beta).sum(axis=1)])

    def build_matrix(self, variables: Array) -> tuple[Array, Array]:
        classes, by_class = super().build_matrix(variables)
        rows = np.unique(self.box.row[variables])
        by_row = (self.box.row[variables] == rows[:, None]).astype(int)
        return np.concatenate([classes, len(classes) + rows]), np.vstack([by_class, by_row])

    def project_to_feasible(self, beta: Array) -> Array:
        """Make each row feasible, then move multipliers between classes until those balance."""
        if self.box.exact:
            return self._balance_exactly(beta)
        lo, hi, k = self._as_matrix(self.box.lo), self._as_matrix(self.box.hi), self.box.outputs
        T = np.minimum(np.maximum(self._as_matrix(beta), lo), hi)
        self._balance_rows(T)
        if not self.count:
            return T.ravel()
        rounding_error = IMBALANCE_ROUNDING * np.abs(T).sum()
        for index in range(4 * k**3):
            excess = np.ascontiguousarray(T.T).sum(axis=1)  # so that NumPy sums pairwise
            if excess.max() <= rounding_error or excess.min() >= -rounding_error / k:
                break
            if index < LEAST_SQUARES_ROUNDS:
                self._balance_free_variables(T, excess)
                continue
            path, is_movable, flow = self._find_widest_path(T, excess)
            amount = min(excess[path[0]], -excess[path[-1]], flow)
            for a, b in pairwise(path):
                capacity = np.minimum(T[:, a] - lo[:, a], hi[:, b] - T[:, b])
                capacity = np.where(is_movable[:, a] & is_movable[:, b], capacity, 0)
                step = allocate_proportionally(amount, capacity)
                T[:, a] = np.maximum(T[:, a] - step, lo[:, a])
                T[:, b] = np.minimum(T[:, b] + step, hi[:, b])
        return T.ravel()

    def _balance_rows(self, T: Array) -> None:
        """Set each row's true class to minus the sum of the others, which shrink to fit its cap."""
        (rows,) = (np.abs(T.sum(axis=1)) > IMBALANCE_ROUNDING * np.abs(T).sum(axis=1)).nonzero()
        entries = rows, self._as_matrix(self.box.sign)[rows].argmax(axis=1)
        T[entries] = 0
        row_sums, caps = 0 - T[rows].sum(axis=1), self._as_matrix(self.box.hi)[entries]
        is_over = row_sums > caps
        T[rows[is_over]] *= (caps[is_over] / row_sums[is_over])[:, None]
        T[entries] = np.minimum(row_sums, caps)

    def _balance_free_variables(self, T: Array, excess: Array) -> None:
        """Reduce the `excess` of all classes at once, by a least-squares step within the box.

        Each variable is weighted by its distance to a bound, so that bounded ones do not move.
        """
        lo, hi = self._as_matrix(self.box.lo), self._as_matrix(self.box.hi)
        weights = np.minimum(T - lo, hi - T)
        rates = centre_rows(solve_class_laplacian(weights, excess), weights)
        T -= weights * rates / max(np.abs(rates[weights > 0]).max(initial=0), 1)
        np.clip(T, lo, hi, out=T)
        self._balance_rows(T)

    def _balance_exactly(self, beta: Array) -> Array:
        """Make β feasible by subtraction alone: divisions would lengthen the fractions.

        The multiplier α_ij is a flow from row i's class to class j. The classes must balance.
        """
        box, k = self.box, self.box.outputs
        is_true_class, caps = box.sum_by_row(box.sign > 0), box.width[box.sign > 0]
        alpha = np.maximum(np.where(is_true_class, 0, -box.sum_by_row(beta)), 0)
        alpha = np.diff(np.minimum(alpha.cumsum(axis=1), caps[:, None]), prepend=0)
        members = [np.flatnonzero(column) for column in is_true_class.T]
        excess = np.array([alpha[rows].sum() for rows in members], dtype=object) - alpha.sum(axis=0)
        while self.count and excess.max() > 0:
            # Prim's method finds the widest path to a class with a deficit. One is reachable.
            widest_rows = [rows[alpha[rows].argmax(axis=0)] for rows in members]
            source = target = int(excess.argmax())
            paths: dict[int, list[tuple[int, int]]] = {source: []}
            while excess[target] >= 0:
                edges = ((a, j) for a in paths for j in range(k) if j not in paths)
                _, a, target = max((alpha[widest_rows[a][j], j], a, j) for a, j in edges)
                paths[target] = [*paths[a], (widest_rows[a][target], target)]
            amount = min(
                excess[source], -excess[target], *(alpha[entry] for entry in paths[target])
            )
            for entry in paths[target]:
                alpha[entry] -= amount
            excess[[source, target]] += [-amount, amount]
        return np.where(is_true_class, alpha.sum(axis=1, keepdims=True), -alpha).ravel()

    def _find_widest_path(self, T: Array, excess: Array) -> tuple[list[int], Array, Number]:
        """From the class with the largest excess to one with a deficit, by Dijkstra's method.

        Returns the classes on the path, the mask of the variables that it may move, and its flow.
        Free variables are tried first.
        """
        k, source = self.box.outputs, int(excess.argmax())
        max_fall, max_rise = T - self._as_matrix(self.box.lo), self._as_matrix(self.box.hi) - T
        for is_movable in ((max_fall > 0) & (max_rise > 0), T != 0):
            paths, flows, is_unvisited = {source: [source]}, np.zeros(k), np.ones(k, dtype=bool)
            flows[source] = np.inf
            while (frontier := np.where(is_unvisited, flows, 0)).any():
                is_unvisited[a := int(frontier.argmax())] = False
                if excess[a] < 0 and excess[a] * k <= excess.min():
                    break
                (rows,) = is_movable[:, a].nonzero()
                capacity = np.minimum(max_fall[rows, a, None], max_rise[rows])
                new_flows = np.minimum(capacity.sum(axis=0, where=is_movable[rows]), flows[a])
                for b in np.flatnonzero(is_unvisited & (new_flows > flows)).tolist():
                    paths[b], flows[b] = [*paths[a], b], new_flows[b]
            if excess[a] < 0 and flows[a] >= min(excess[source], -excess[a]):
                break
        return paths[a], is_movable, flows[a]

    def compute_intercept_ranges(self, beta: Array, e: Array) -> Array:
        """The optimal range of each b_j − b_0, by longest paths through the KKT inequalities."""
        rising = self._as_matrix(np.where(beta < self.box.hi, e, -np.inf))
        falling = self._as_matrix(np.where(beta > self.box.lo, e, np.inf))
        lower = np.array([(column[:, None] - falling).max(axis=0) for column in rising.T])
        np.fill_diagonal(lower, 0)
        for j in range(self.box.outputs):  # lower[j, l] ≤ b_j − b_l
            lower = np.maximum(lower, lower[:, j, None] + lower[j])
        return np.stack([lower[:, 0], 0 - lower[0]], axis=1)[: self.count]

    def find_best_intercepts(self, e: Array, b: float | None = None) -> tuple[Array, Array]:
        from scipy.optimize import linprog

        m, k = len(e), self.box.outputs
        if not self.count:
            return np.zeros(0), np.zeros(m)
        indices = np.concatenate([self.group, k + self.box.row]), np.tile(np.arange(m), 2)
        A = sparse.csr_array((np.ones(2 * m), indices))
        beta_scale, e_scale = float(self.box.width.max()), float(np.abs(e).max()) or 1.0
        bounds = np.stack([to_floats(self.box.lo), to_floats(self.box.hi)], axis=1) / beta_scale
        result = linprog(-to_floats(e) / e_scale, A_eq=A, b_eq=np.zeros(A.shape[0]), bounds=bounds)
        if not result.success:  # any b gives a valid bound, and β = 0 is feasible
            return np.zeros(k), np.zeros(m)
        intercepts = -result.eqlin.marginals[:k] * e_scale
        return intercepts - intercepts.mean(), result.x * beta_scale
