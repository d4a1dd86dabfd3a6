"""Linear maps that take each cone onto one of Clarabel's, with all its entries of size 1."""

from collections.abc import Iterator
from dataclasses import dataclass

import clarabel
import numpy as np
from scipy import sparse

from duality.certificate_checker.cones import ConeBlock
from formulations.arrays import Array

type Entries = tuple[Array, Array, Array]  # of a sparse matrix: values, rows, columns


@dataclass(frozen=True)
class ScaledCones:
    """`matrix` maps the cones onto `clarabel_cones`. `factors` is its scale for each entry.

    `interior` lies inside each curved one of those and inside its dual, and is 0 elsewhere.
    """

    matrix: sparse.csr_array
    factors: Array
    interior: Array
    clarabel_cones: list[object]


def iterate_blocks(blocks: list[ConeBlock]) -> Iterator[tuple[ConeBlock, Array]]:
    """Each block with its row indices, of shape (count, size)."""
    start = 0
    for block in blocks:
        yield (
            block,
            np.arange(start, start := start + block.count * block.size).reshape(-1, block.size),
        )


def list_signed_entries(block: ConeBlock) -> list[int]:
    """The entries of one cone that are never negative."""
    diagonal = [k * block.side - k * (k - 1) // 2 for k in range(block.side)]
    bases = list(range(len(block.weights)))
    return {"zero": [], "nonneg": [0], "power": bases, "exp": [1, 2], "psd": diagonal}[block.kind]


def scale_cones(blocks: list[ConeBlock], sizes: Array) -> ScaledCones:
    """`sizes` is the expected size of each entry."""
    factors, interior, targets = 1 / sizes, np.zeros(len(sizes)), np.arange(len(sizes))
    diagonal, extra, cones = np.ones(len(sizes)), list[Entries](), list[object]()
    for block, rows in iterate_blocks(blocks):
        match block.kind:
            case "zero":
                cones.append(clarabel.ZeroConeT(block.count))
            case "nonneg":
                cones.append(clarabel.NonnegativeConeT(block.count))
            case "exp":  # (x − ky, y, z e^−k) is in the cone if (x, y, z) is
                x, y, z = rows.T
                factors[x], interior[rows] = factors[y], (-1, 1, 1)
                extra.append((np.log(factors[z] / factors[y]), x, y))
                cones += [clarabel.ExponentialConeT()] * block.count
            case "psd":  # Clarabel lists the triangle by columns, with √2 off the diagonal
                i, j = np.triu_indices(block.side)
                roots = np.sqrt(factors[rows[:, i == j]])
                factors[rows], targets[rows] = (
                    roots[:, i] * roots[:, j],
                    rows[:, :1] + j * (j + 1) // 2 + i,
                )
                diagonal[rows[:, i != j]], interior[targets[rows[:, i == j]]] = np.sqrt(2), 1
                cones += [clarabel.PSDTriangleConeT(block.side)] * block.count
            case "power":
                weights = [float(weight) for weight in block.weights]
                bases, tail = rows[:, : len(weights)], rows[:, len(weights) :]
                factors[tail] = np.prod(factors[bases] ** weights, axis=1, keepdims=True)
                if weights == [0.5, 0.5]:  # ‖x‖² ≤ ab is ‖((b − a)/2, x)‖ ≤ (a + b)/2
                    a, b = bases.T
                    diagonal[bases], half, weights = 0.5, np.full(len(a), 0.5), [1.0]
                    extra += [(half, a, b), (-half, b, a)]
                interior[bases[:, : len(weights)]] = 1
                cones += [_create_power_cone(weights, block.size)] * block.count
    values, row_indices, columns = map(
        np.concatenate, zip((diagonal, targets, np.arange(len(sizes))), *extra, strict=True)
    )
    matrix = sparse.csr_array(
        (values * factors[columns], (row_indices, columns)), (len(sizes),) * 2
    )
    return ScaledCones(matrix, factors, interior, cones)


def _create_power_cone(weights: list[float], size: int) -> object:
    if len(weights) == 1:
        return clarabel.SecondOrderConeT(size)
    if size == 3:
        return clarabel.PowerConeT(weights[0])
    return clarabel.GenPowerConeT([*weights[:-1], 1 - sum(weights[:-1])], size - len(weights))


def complete_point(blocks: list[ConeBlock], A: sparse.csr_array, b: Array, x: Array) -> Array:
    """Replace the NaN entries of `x`, so that each curved cone's last unknown is on its boundary.

    This guesses the size of each atom's value from a point that satisfies the linear rows alone.
    """
    x = x.copy()
    for block, rows in iterate_blocks(blocks):
        for indices in rows if block.kind in ("power", "exp") else ():
            matrix = A[indices[0] : indices[-1] + 1]
            if not len(unknowns := np.unique(matrix.indices[np.isnan(x[matrix.indices])])):
                continue
            x[unknowns] = 1
            column, s = matrix[:, [unknowns[-1]]].toarray()[:, 0], matrix @ x + b[indices]
            k = np.flatnonzero(column)[0]
            value = 1 + (_solve_boundary(block, s, k) - s[k]) / column[k]
            x[unknowns[-1]] = value if np.isfinite(value) and value else 1
    return np.nan_to_num(x, nan=1)


def _solve_boundary(block: ConeBlock, s: Array, k: int) -> float:
    """The value of entry k with which s is on the boundary of its cone."""
    if block.kind == "exp":
        return [s[1] * np.log(s[2] / s[1]), s[1], s[1] * np.exp(s[0] / s[1])][k]
    weights = np.array([float(weight) for weight in block.weights])
    mean = np.prod(np.abs(s[: len(weights)]) ** weights)
    if k >= len(weights):
        return mean
    return abs(s[k]) * (np.linalg.norm(s[len(weights) :]) / mean) ** (1 / weights[k])
