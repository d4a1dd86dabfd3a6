"""The cones behind CVXPY's constraints.

Every constraint reads s ∈ K for a slack s, and enters the Lagrangian as −⟨z, s⟩ with z in the dual
cone. That gives z the sign of CVXPY's `dual_value`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import clarabel
import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints import Equality, Inequality

from formulations.arrays import Array

type Kind = Literal["zero", "nonneg", "soc", "rsoc", "psd", "exp", "power"]
type ClarabelCones = tuple[sp.csr_array, list[object]]

# Without a closed form, a violation is found by bisection on its base-2 logarithm, to 2%.
_MIN_LOG_VIOLATION, _MAX_LOG_VIOLATION = -60.0, 20.0
_BISECTION_STEPS = 12


@dataclass(frozen=True, eq=False)
class Cones:
    """Cones of one kind and size. Row k of `layout` holds the indices of cone k in a vector.

    A semidefinite cone lists its full matrix. A power cone lists its bases, with the exponents
    in `alpha`, and then the entry that their product bounds.
    """

    kind: Kind
    layout: Array
    alpha: Array | None = None

    @property
    def is_polyhedral(self) -> bool:
        return self.kind in ("zero", "nonneg")

    @property
    def exponents(self) -> Array:
        assert self.alpha is not None, "only power cones have exponents"
        return self.alpha

    @property
    def side(self) -> int:
        """The order of the matrix in a semidefinite cone."""
        return round(self.layout.shape[1] ** 0.5)

    def get_interior_point(self) -> Array:
        """A point in the interior of each cone, with the shape of `layout`."""
        point = np.zeros(self.layout.shape)
        match self.kind:
            case "nonneg" | "soc":
                point[:, 0] = 1
            case "rsoc":
                point[:, :2] = 1
            case "psd":
                point[:] = np.eye(self.side).ravel()
            case "exp":
                point[:] = (-1, 1, 1)
            case "power":
                point[:, :-1] = 1
        return point

    def gather_entries(
        self, vector: Array | cp.Expression, dual: bool = False
    ) -> Array | cp.Expression:
        """`vector` as one row per cone. With `dual`, the dual cone is mapped onto the cone."""
        layout, weights = self.get_mapping(dual)
        if isinstance(vector, np.ndarray):
            return vector[layout] * weights
        rows = cp.reshape(vector[layout.ravel()], layout.shape, order="C")
        return rows if np.all(weights == 1) else cp.multiply(weights, rows)

    def get_mapping(self, dual: bool) -> tuple[Array, Array]:
        """Indices and weights such that `vector[indices] * weights` has one row per cone."""
        layout, weights = self.layout, np.ones(self.layout.shape)
        if dual and self.kind == "exp":
            layout, weights[:] = layout[:, [1, 0, 2]], (-1, -1, np.e)
        if dual and self.kind == "power":
            weights[:, :-1] /= self.exponents
        return layout, weights

    def build_constraints(self, rows: cp.Expression) -> list[cp.Constraint]:
        """CVXPY constraints that each of `rows` lies in its cone."""
        match self.kind:
            case "zero":
                return [rows == 0]
            case "nonneg":
                return [rows >= 0]
            case "soc":
                return [cp.SOC(rows[:, 0], rows[:, 1:], axis=1)]
            case "rsoc":
                t, u = rows[:, :1], rows[:, 1:2]
                return [cp.SOC((t + u)[:, 0], cp.hstack([t - u, 2**0.5 * rows[:, 2:]]), axis=1)]
            case "psd":
                shape = (self.side, self.side)
                return [cp.reshape(rows[k], shape, order="C") >> 0 for k in range(rows.shape[0])]
            case "exp":
                return [cp.ExpCone(rows[:, 0], rows[:, 1], rows[:, 2])]
        if rows.shape[1] == 3:
            return [cp.PowCone3D(rows[:, 0], rows[:, 1], rows[:, 2], self.exponents[:, 0])]
        return [cp.PowConeND(rows[:, :-1], rows[:, -1], self.alpha, axis=1)]

    def compute_violation(self, vector: Array, sizes: Array, dual: bool = False) -> Array:
        """For each cone, the step towards its interior that `vector` needs, in units of `sizes`."""
        rows, scales = self.gather_entries(vector, dual), np.abs(self.gather_entries(sizes, dual))
        if self.is_polyhedral or self.kind == "soc":
            rows = rows / scales.max(axis=1, keepdims=True)
        if self.kind == "zero":
            return np.abs(rows[:, 0]) * (0.0 if dual else 1.0)  # a NaN remains a violation
        if self.kind == "nonneg":
            return np.maximum(-rows[:, 0], 0)
        if not np.isfinite(rows).all():
            return np.full(len(rows), np.inf)
        if self.kind == "psd":
            roots = np.sqrt(scales[:, :: self.side + 1])
            matrices = rows.reshape(-1, self.side, self.side) / (roots[:, None] * roots[..., None])
            return np.maximum(-np.linalg.eigvalsh(matrices + matrices.mT)[:, 0] / 2, 0)
        if self.kind == "soc":
            return np.maximum(np.linalg.norm(rows[:, 1:], axis=1) - rows[:, 0], 0)
        low, high = np.full(len(rows), _MIN_LOG_VIOLATION), np.full(len(rows), _MAX_LOG_VIOLATION)
        direction = self.get_interior_point() * scales
        for _ in range(_BISECTION_STEPS):
            middle = (low + high) / 2
            is_inside = self.test_membership(rows + 2 ** middle[:, None] * direction)
            low, high = np.where(is_inside, low, middle), np.where(is_inside, middle, high)
        return np.where(low == _MIN_LOG_VIOLATION, 0, 2**high)

    def test_membership(self, rows: Array) -> Array:
        """Whether each of `rows` lies in its exponential, rotated or power cone."""
        first, second, last = rows[:, 0], rows[:, 1], rows[:, -1]
        with np.errstate(all="ignore"):
            if self.kind == "exp":
                return (second > 0) & (second * np.exp(first / second) <= last)
            if self.kind == "rsoc":
                return (first + second >= 0) & (2 * first * second >= (rows[:, 2:] ** 2).sum(1))
            bases = rows[:, :-1]
            return (bases >= 0).all(1) & (np.prod(bases**self.exponents, axis=1) >= np.abs(last))

    def convert_dual_to_clarabel(self, width: int) -> ClarabelCones:
        """G and Clarabel's cones, which contain Gz if z, of length `width`, is dual feasible."""
        layout, weights = self.get_mapping(dual=True)
        G = build_selection_matrix(layout.ravel(), width, weights.ravel())
        if self.kind == "zero":
            return G[:0], []
        if self.kind != "psd":
            return self._map_to_clarabel(G)
        (count, size), n = self.layout.shape, self.side
        i, j = np.triu_indices(n, 1)
        skew = build_selection_matrix(i * n + j, size) - build_selection_matrix(j * n + i, size)
        cones = [clarabel.ZeroConeT(len(i)), clarabel.PSDTriangleConeT(n)] * count
        return sp.kron(sp.eye(count), sp.vstack([skew, build_triangle_expansion(n).T])) @ G, cones

    def convert_to_clarabel(self) -> ClarabelCones:
        """G with orthonormal rows, and Clarabel's cones, which contain Gs if these contain s."""
        selection = build_selection_matrix(self.layout.ravel(), self.layout.size)
        G, cones = self._map_to_clarabel(selection)
        return G.tocsr(), cones

    def _map_to_clarabel(self, G: sp.csr_array) -> ClarabelCones:
        count, size = self.layout.shape
        match self.kind:
            case "zero":
                return G, [clarabel.ZeroConeT(count)]
            case "nonneg":
                return G, [clarabel.NonnegativeConeT(count)]
            case "soc":
                return G, [clarabel.SecondOrderConeT(size)] * count
            case "rsoc":
                rotation = np.array([[1, 1], [1, -1]]) / 2**0.5
                to_soc = sp.kron(sp.eye(count), sp.block_diag([rotation, sp.eye(size - 2)]))
                return to_soc @ G, [clarabel.SecondOrderConeT(size)] * count
            case "exp":
                return G, [clarabel.ExponentialConeT()] * count
            case "power" if size == 3:
                return G, [clarabel.PowerConeT(alpha[0]) for alpha in self.exponents]
            case "power":
                return G, [clarabel.GenPowerConeT(list(alpha), 1) for alpha in self.exponents]
        cones = [clarabel.PSDTriangleConeT(self.side)] * count
        return sp.kron(sp.eye(count), build_triangle_expansion(self.side).T) @ G, cones


def build_selection_matrix(
    indices: Array, width: int, weights: Array | float = 1.0
) -> sp.csr_array:
    """The matrix of `width` columns whose row k is `weights[k]` at column `indices[k]`."""
    count = len(indices)
    return sp.csr_array((np.ones(count) * weights, indices, np.arange(count + 1)), (count, width))


def build_triangle_expansion(side: int) -> sp.csr_array:
    """The isometry from Clarabel's scaled triangle to the full symmetric matrix."""
    i, j = np.tril_indices(side)
    indices = np.zeros((side, side), dtype=int)
    indices[i, j] = indices[j, i] = np.arange(len(i))
    weights = np.where(np.eye(side), 1, 0.5**0.5)
    return build_selection_matrix(indices.ravel(), len(i), weights.ravel())


def compute_flat_indices(shapes: Sequence[tuple[int, ...]], start: int = 0) -> list[Array]:
    """The indices of arrays of `shapes` in their column-major concatenation, from `start`."""
    indices = []
    for shape in shapes:
        size = int(np.prod(shape))
        indices.append(np.arange(start, start + size).reshape(shape, order="F"))
        start += size
    return indices


def get_slack_expressions(constraint: cp.Constraint) -> tuple[float, list[cp.Expression]] | None:
    """The slack as a sign and expressions, or None if CVXPY defines no real multiplier."""
    if constraint.is_complex() or not constraint.size:
        return None
    if isinstance(constraint, Equality | Inequality | cp.Zero | cp.NonPos):
        return -1.0, [constraint.expr]
    supported = cp.NonNeg | cp.PSD | cp.SOC | cp.RSOC | cp.ExpCone | cp.PowCone3D | cp.PowConeND
    return (1.0, list(constraint.args)) if isinstance(constraint, supported) else None


def get_constraint_cones(constraint: cp.Constraint, indices: Sequence[Array]) -> Cones:
    """The cones of `constraint`. `indices` has an array for each of its slack expressions."""
    flat = [array.reshape(-1, 1, order="F") for array in indices]

    def orient_by_cone(array: Array) -> Array:
        return np.atleast_2d(array if constraint.axis else array.T)

    if isinstance(constraint, Equality | cp.Zero):
        return Cones("zero", flat[0])
    if isinstance(constraint, cp.PSD):
        return Cones("psd", indices[0].reshape(-1, indices[0].shape[-1] ** 2))
    if isinstance(constraint, cp.SOC | cp.RSOC):
        layout = np.hstack([*flat[:-1], orient_by_cone(indices[-1]).reshape(len(flat[0]), -1)])
        return Cones("soc" if isinstance(constraint, cp.SOC) else "rsoc", layout)
    if isinstance(constraint, cp.ExpCone):
        return Cones("exp", np.hstack(flat))
    if isinstance(constraint, cp.PowCone3D):
        alpha = np.reshape(constraint.alpha.value, (-1, 1), order="F")
        return Cones("power", np.hstack(flat), np.hstack([alpha, 1 - alpha]))
    if isinstance(constraint, cp.PowConeND):
        layout = np.hstack([orient_by_cone(indices[0]), flat[1]])
        return Cones("power", layout, orient_by_cone(constraint.alpha.value))
    return Cones("nonneg", flat[0])
