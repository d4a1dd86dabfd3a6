"""The stationarity residual of a linearisation, minimised over the multipliers that are missing."""

from collections.abc import Mapping
from itertools import accumulate

import clarabel
import numpy as np
import scipy.sparse as sp

from duality.bounds.linearisation import ConstraintRows, Linearisation
from duality.bounds.residual_scaling import compute_characteristic_sizes
from duality.expressions.cones import build_selection_matrix
from duality.results.status import SolverStatus
from duality.solvers.cone_solver import solve_cone_program
from formulations.arrays import Array, Matrix

MAX_SOLVE_COUNT = 4  # the weights depend on the solution, so the solve is repeated...
MAX_WEIGHT_DECADES = 1  # ...while one changes by more than this power of 10...
TARGET_FRACTION = 0.1  # ...and a residual exceeds this fraction of tol
SOLVER_TOLERANCE = 1e-8  # Clarabel's default
STEP_FRACTIONS = (0.99, 0.7)  # the shorter step avoids the boundary of a power cone
# A unit step in one column changes the Lagrangian's terms by at most this many times what unit
# steps in all columns change the objective. Otherwise large multipliers that cancel each other
# would mask the objective's gradient.
MAX_TERM_RATIO = 100


class MultiplierSearch:
    """Complete `user_multipliers`, which are flat arrays by constraint name, for `model`.

    Attributes
    ----------
    z, units : array
        All multipliers and their characteristic sizes, indexed by `slices[rows]`.
    residuals : array
        The Lagrangian's gradient over the size of its terms: first for the columns of `model`,
        and then for the auxiliary variables of its atoms.
    has_converged : bool
        False if the solver failed.
    """

    def __init__(
        self, model: Linearisation, user_multipliers: Mapping[str, Array], tol: float
    ) -> None:
        self.model, self.tol, self.has_converged = model, tol, True
        self.groups = groups = [*model.constraints, *model.attributes, *model.kinks, *model.atoms]
        offsets = list(accumulate((len(rows.slacks) for rows in groups), initial=0))
        self.slices = {rows: slice(*offsets[k : k + 2]) for k, rows in enumerate(groups)}
        self.labels = np.repeat(np.arange(len(groups)), np.diff(offsets))
        self.z = np.zeros(offsets[-1])
        known = [rows for rows in model.constraints if rows.name in user_multipliers]
        for rows in known:
            self.z[self.slices[rows]] = user_multipliers[rows.name]

        matrix = sp.vstack([model.objective, *(rows.matrix for rows in groups)], format="csr")
        gradients, terms = matrix @ model.jacobian, abs(matrix) @ model.jacobian_terms
        if model.atoms:
            auxiliary = sp.block_diag([rows.auxiliary_matrix for rows in model.atoms], format="csr")
            padding = sp.csr_array((matrix.shape[0] - auxiliary.shape[0], auxiliary.shape[1]))
            auxiliary = sp.vstack([padding, auxiliary], format="csr")
            gradients, terms = sp.hstack([gradients, auxiliary]), sp.hstack([terms, abs(auxiliary)])
        self.gradient, self.gradient_terms = gradients[:1].toarray()[0], terms[:1].toarray()[0]
        self.row_gradients, self.row_gradient_terms = gradients[1:].T, terms[1:].T

        self.objective_change = float(self.gradient_terms[: model.column_count] @ model.units)
        term_sum = float((abs(model.objective) @ np.abs(np.r_[0, model.point[1:]]))[0])
        self.objective_size = term_sum + self.objective_change / MAX_TERM_RATIO or 1.0
        self._update_residuals()
        if missing := [rows for rows in groups if rows not in known]:
            target = self.gradient - self.row_gradients @ self.z
            for _ in range(MAX_SOLVE_COUNT):
                previous_sizes = self.sizes
                self._fit_multipliers(missing, target)
                self._update_residuals()
                change = np.abs(np.log10(self.sizes / previous_sizes)).max()
                is_stationary = np.abs(self.residuals).max() <= TARGET_FRACTION * tol
                if is_stationary or not change > MAX_WEIGHT_DECADES:
                    break

    def compute_products(self, rows: ConstraintRows) -> Array:
        """⟨z, s⟩ for each cone of a constraint, or for a whole atom."""
        products = self.z[self.slices[rows]] * rows.slacks
        if rows.auxiliary_matrix is not None:
            return products.sum(keepdims=True)
        return products[rows.cones[0].layout].sum(axis=1)

    def _update_residuals(self) -> None:
        self.sizes, self.units = compute_characteristic_sizes(
            self.row_gradient_terms, np.abs(self.z), self.gradient_terms, self.labels
        )
        if self.objective_change:
            limits = MAX_TERM_RATIO * self.objective_change / self.model.units
            self.sizes[: len(limits)] = np.minimum(self.sizes[: len(limits)], limits)
        self.residuals = (self.gradient - self.row_gradients @ self.z) / self.sizes

    def _fit_multipliers(self, missing: list[ConstraintRows], target: Array) -> None:
        """Least squares on the stationarity and slackness residuals, over the dual cones."""
        count, column_count = len(self.z), self.model.column_count
        is_free, units, penalties = np.zeros(count, dtype=bool), self.units.copy(), np.zeros(count)
        gap_rows, cone_maps, cones = [], [], []

        def add_gap_row(indices: Array, slacks: Array) -> None:
            weights = slacks * units[indices] / self.objective_size
            gap_rows.append(sp.csr_array((weights, indices, [0, len(indices)]), (1, count)))

        for rows in missing:
            indices, is_atom = np.arange(count)[self.slices[rows]], rows in self.model.atoms
            if is_atom or not rows.cones[0].is_polyhedral:
                units[indices] = np.median(units[indices])
                add_gap_row(indices, rows.slacks)
                if not is_atom:  # one more row for each cone's relative slackness
                    layout = rows.cones[0].layout
                    weights = rows.slacks[layout] / rows.sizes[layout].max(axis=1, keepdims=True)
                    starts = np.arange(len(layout) + 1) * layout.shape[1]
                    entries = (weights.ravel(), indices[layout.ravel()], starts)
                    gap_rows.append(sp.csr_array(entries, (len(layout), count)))
                for block in rows.cones:
                    G, block_cones = block.convert_dual_to_clarabel(len(indices))
                    cone_maps.append(G @ build_selection_matrix(indices, count))
                    cones += block_cones
            elif rows.cones[0].kind == "nonneg":
                penalties[indices] = np.maximum(rows.slacks / rows.sizes, 0)
                is_active = penalties[indices] <= self.tol**0.5
                indices = indices[is_active]
                add_gap_row(indices, np.maximum(rows.slacks[is_active], 0))
                cone_maps.append(build_selection_matrix(indices, count))
                cones.append(clarabel.NonnegativeConeT(len(indices)))
            is_free[indices] = True
        if not is_free.any():
            return
        selection = build_selection_matrix(np.flatnonzero(is_free), count).T
        B = sp.csr_array(self.row_gradients @ (selection * units[is_free]) / self.sizes[:, None])
        fitted_rows = np.flatnonzero(np.diff(B.indptr)[:column_count])
        fitted = sp.vstack([B[fitted_rows], *(row @ selection for row in gap_rows)], format="csr")
        G = sp.vstack(cone_maps, format="csr") @ selection if cone_maps else B[:0]
        # An auxiliary variable has no value by which to weight an error, so its row is exact.
        exact, target = B[column_count:], (target / self.sizes)[fitted_rows]
        solution = self._solve_least_squares(fitted, target, exact, penalties[is_free], G, cones)
        self.z[is_free] = solution * units[is_free]

    def _solve_least_squares(
        self, B: Matrix, target: Array, E: Matrix, penalties: Array, G: Matrix, cones: list[object]
    ) -> Array:
        """Minimise ‖Bz − (target, 0)‖² + ‖penalties∘z‖², with Ez = 0 and Gz in `cones`."""
        (m, n), unit = B.shape, self.tol**0.5
        A = sp.vstack([B, E, -G], format="csr").tocsc()
        A = sp.hstack([A, -unit * sp.eye_array(A.shape[0], m, format="csc")], format="csc")
        P = sp.diags_array(np.r_[(penalties / unit) ** 2, np.ones(m)], format="csc")
        b, c = np.pad(target, (0, A.shape[0] - len(target))), np.zeros(n + m)
        cones = [clarabel.ZeroConeT(m + E.shape[0]), *cones]
        for fraction in STEP_FRACTIONS:
            solution = solve_cone_program(
                P,
                c,
                A,
                b,
                cones,
                SOLVER_TOLERANCE,
                direct_solve_method="qdldl",
                max_step_fraction=fraction,
            )
            if solution.status is SolverStatus.OPTIMAL:
                return solution.x[:n]
        self.has_converged = False
        return np.zeros(n)
