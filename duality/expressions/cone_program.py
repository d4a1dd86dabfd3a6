"""A problem as a cone program whose rows and columns keep the user's names."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from duality.expressions.cones import (
    Cones,
    Kind,
    build_selection_matrix,
    build_triangle_expansion,
    compute_flat_indices,
    get_constraint_cones,
    get_slack_expressions,
)
from duality.expressions.cvxpy_adapter import ClarabelData, compile_for_clarabel
from duality.expressions.problem_inspection import (
    get_named_constraints,
    get_named_variables,
    get_objective_sign,
    suppress_cvxpy_warnings,
)
from formulations import InputError
from formulations.arrays import Array


@dataclass(frozen=True, eq=False)
class ConeBlock:
    """Consecutive rows: a user's `constraint`, or cones that model atoms and attributes."""

    name: str
    shapes: list[tuple[int, ...]]
    start: int
    cones: Cones  # its layout is relative to `start`
    constraint: cp.Constraint | None = None

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + self.cones.layout.size)


@dataclass(frozen=True, eq=False)
class ConeProgram:
    """Minimise ½xᵀPx + cᵀx + offset with b − Ax ∈ K. Variables: `variable_maps[name] @ x`."""

    P: sp.csr_array
    c: Array
    offset: float
    A: sp.csr_array
    b: Array
    blocks: list[ConeBlock]
    variable_maps: dict[str, sp.csr_array]


class _Proxy(NamedTuple):
    """Constraints that are compiled only for their rows, which times `sign` give a user's slack.

    CVXPY reorders and scales the rows of a cone, but not those of an equality or an inequality.
    """

    constraint: cp.Constraint
    sign: float
    replacements: list[cp.Constraint]


def compile_cones(problem: cp.Problem) -> ConeProgram:
    """The cone program of the DCP `problem`, at the current values of its parameters."""
    variables = {name: v for name, v in get_named_variables(problem).items() if v.size}
    proxies = _create_constraint_proxies(problem)
    markers = _create_variable_markers(variables)
    tracked = _list_tracked_constraints(proxies, markers)
    data = _compile_with_proxies(problem, tracked)
    _require_finite_data(data)
    blocks, selection = _arrange_blocks(data, proxies, tracked)
    maps = {name: _build_variable_map(data, v, markers.get(name)) for name, v in variables.items()}
    offset = get_objective_sign(problem) * data.objective_constant
    return ConeProgram(data.P, data.c, offset, selection @ data.A, selection @ data.b, blocks, maps)


def _create_constraint_proxies(problem: cp.Problem) -> dict[str, _Proxy]:
    proxies = {}
    for name, constraint in get_named_constraints(problem).items():
        if (slack := get_slack_expressions(constraint)) is None:
            continue
        if isinstance(constraint, cp.Cone):
            proxies[name] = _Proxy(constraint, -1.0, [cp.Zero(argument) for argument in slack[1]])
        else:
            proxies[name] = _Proxy(constraint, 1.0, [constraint])
    return proxies


def _create_variable_markers(variables: dict[str, cp.Variable]) -> dict[str, list[cp.Constraint]]:
    """Equalities whose rows express a variable that CVXPY packs or clips in terms of x."""
    return {
        name: [cp.Zero(cp.real(v)), cp.Zero(cp.imag(v))] if v.is_complex() else [cp.Zero(v)]
        for name, v in variables.items()
        if any(value for attribute, value in v.attributes.items() if attribute != "nonneg")
    }


def _list_tracked_constraints(
    proxies: dict[str, _Proxy], markers: dict[str, list[cp.Constraint]]
) -> list[cp.Constraint]:
    groups = [*(proxy.replacements for proxy in proxies.values()), *markers.values()]
    return list({c.id: c for group in groups for c in group}.values())


def _compile_with_proxies(problem: cp.Problem, tracked: list[cp.Constraint]) -> ClarabelData:
    untracked = [c for c in problem.constraints if get_slack_expressions(c) is None]
    with suppress_cvxpy_warnings():
        return compile_for_clarabel(problem.objective, untracked + tracked)


def _require_finite_data(data: ClarabelData) -> None:
    coefficients = (data.A.data, data.P.data, data.c, data.objective_constant)
    if not ((data.b > -np.inf).all() and all(np.isfinite(v).all() for v in coefficients)):
        raise InputError("the problem's data contain NaN, or an infinity other than an open bound")


def _arrange_blocks(
    data: ClarabelData, proxies: dict[str, _Proxy], tracked: list[cp.Constraint]
) -> tuple[list[ConeBlock], sp.csr_array]:
    """The user's blocks and then the inner ones, and the matrix that takes them from `data.A`."""
    blocks, signs, start = [], [np.zeros(0)], 0
    for name, (constraint, sign, replacements) in proxies.items():
        shapes = [replacement.shape for replacement in replacements]
        cones = get_constraint_cones(constraint, compute_flat_indices(shapes))
        blocks.append(ConeBlock(name, shapes, start, cones, constraint))
        signs.append(np.full(cones.layout.size, sign))
        start += cones.layout.size
    rows = _concatenate_rows(data, (c for proxy in proxies.values() for c in proxy.replacements))
    selections = [build_selection_matrix(rows, len(data.b), np.concatenate(signs))]
    for cones, selection in _select_inner_cones(data, _concatenate_rows(data, tracked)):
        shape = (cones.side,) * 2 if cones.kind == "psd" else (cones.layout.size,)
        blocks.append(ConeBlock(f"inner {cones.kind} {len(selections)}", [shape], start, cones))
        selections.append(selection)
        start += cones.layout.size
    return blocks, sp.vstack(selections, format="csr")


def _concatenate_rows(data: ClarabelData, constraints: Iterable[cp.Constraint]) -> Array:
    return np.concatenate([np.zeros(0, dtype=int), *map(data.get_rows, constraints)])


def _select_inner_cones(
    data: ClarabelData, tracked_rows: Array
) -> Iterator[tuple[Cones, sp.csr_array]]:
    """The cones that CVXPY added, each group with the matrix that selects its rows."""
    is_inner = np.ones(len(data.b), dtype=bool)
    is_inner[tracked_rows] = False
    start = 0
    for kind, row_count, size, alpha in _list_cone_groups(data):
        rows = start + np.flatnonzero(is_inner[start : start + row_count])
        start += row_count
        if len(rows):
            selection = build_selection_matrix(rows, len(is_inner))
            if kind == "psd":
                selection = build_triangle_expansion(math.isqrt(size)) @ selection
            yield Cones(kind, np.arange(selection.shape[0]).reshape(-1, size), alpha), selection


def _list_cone_groups(data: ClarabelData) -> Iterator[tuple[Kind, int, int, Array | None]]:
    """Consecutive like cones: kind, Clarabel's row count, entries per cone, and exponents."""
    yield "zero", data.zero_count, 1, None
    yield "nonneg", data.nonneg_count, 1, None
    for size, sizes in groupby(data.soc_sizes):
        yield "soc", sum(sizes), size, None
    for side in data.psd_sides:
        yield "psd", side * (side + 1) // 2, side**2, None
    yield "exp", 3 * data.exp_count, 3, None
    for base_count, exponents in groupby(data.power_exponents, key=len):
        alpha = np.array(list(exponents))
        yield "power", len(alpha) * (base_count + 1), base_count + 1, alpha


def _build_variable_map(
    data: ClarabelData, variable: cp.Variable, markers: list[cp.Constraint] | None
) -> sp.csr_array:
    if markers is None:
        return build_selection_matrix(data.get_columns(variable), len(data.c))
    real, *imaginary = (data.A[data.get_rows(marker)] for marker in markers)
    return real + 1j * imaginary[0] if imaginary else real
