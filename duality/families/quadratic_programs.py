"""The families LP and QP.

    minimise ½xᵀPx + qᵀx   subject to   Gx ≤ h,  Ax = b

An instance is built backwards from its solution. Given x, z ≥ 0 and ν, the choice
q = −(Px + Gᵀz + Aᵀν) makes them a KKT point if the rows with z > 0 have no slack.
"""

from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np
from numpy.random import Generator

from duality.families.built_in import (
    BuiltInFamily,
    InstanceGenerator,
    draw_normal,
    draw_positive,
    draw_scales,
)
from duality.families.shrinking import Data
from formulations.arrays import Array

MIN_OPTIMUM_FRACTION = 0.2  # of the objective's terms: cancellation would magnify a relative error
BASIC_SIZES = ((2, 3, 1), (3, 5, 1), (4, 6, 2), (5, 9, 1), (6, 8, 3), (7, 12, 2))  # n, m, p
STANDARD_SIZES = ((9, 17, 3), (17, 33, 5), (33, 40, 9), (12, 70, 2))
LARGE_SIZES = ((60, 130, 20), (30, 520, 5))


def build_lp(c: Array, G: Array, h: Array, A: Array, b: Array) -> cp.Problem:
    """Minimise cᵀx subject to Gx ≤ h ("inequality") and Ax = b ("equality"). x is free."""
    x = cp.Variable(len(c), name="x")
    return cp.Problem(cp.Minimize(c @ x), _build_constraints(x, G, h, A, b))


def build_qp(P: Array, q: Array, G: Array, h: Array, A: Array, b: Array) -> cp.Problem:
    """Minimise ½xᵀPx + qᵀx subject to Gx ≤ h ("inequality") and Ax = b ("equality")."""
    x = cp.Variable(len(q), name="x")
    objective = cp.quad_form(x, cp.psd_wrap(P)) / 2 + q @ x  # a proof checks P itself
    return cp.Problem(cp.Minimize(objective), _build_constraints(x, G, h, A, b))


def _build_constraints(
    x: cp.Variable, G: Array, h: Array, A: Array, b: Array
) -> list[cp.Constraint]:
    return [(G @ x <= h).set_label("inequality"), (A @ x == b).set_label("equality")]


def _draw_solvable(
    random: Generator,
    is_linear: bool,
    n: int = 5,
    m: int = 8,
    p: int = 1,
    rank: int | None = None,
    active_count: int | None = None,
    weakly_active_count: int = 0,
) -> Data:
    """n variables, m inequalities and p equalities. A weakly active row has z = 0 and no slack."""
    rank = 0 if is_linear else 2 * n if rank is None else rank
    if active_count is None:  # enough to make the solution unique
        active_count = min(m, max(n - p - rank, (n - p + 1) // 2))
    while True:
        F, G, A = (draw_normal(random, row_count, n) for row_count in (rank, m, p))
        P, x = F.T @ F / 2 ** rank.bit_length(), draw_normal(random, n)
        order = random.permutation(m)
        z = draw_positive(random, m) * (order < active_count)
        slack = draw_positive(random, m) * (order >= active_count + weakly_active_count)
        q = -(P @ x + G.T @ z + A.T @ draw_normal(random, p))
        terms = np.array([x @ P @ x / 2, *(q * x)])
        if abs(terms.sum()) > MIN_OPTIMUM_FRACTION * np.abs(terms).sum():
            return {"P": P, "q": q, "G": G, "h": G @ x + slack, "A": A, "b": A @ x}


def _append_rows(data: Data, matrix: str, vector: str, rows: Array, sides: Array) -> Data:
    return data | {matrix: np.vstack([data[matrix], rows]), vector: np.r_[data[vector], sides]}


def _repeat_inequalities(data: Data, random: Generator) -> Data:
    return _append_rows(data, "G", "h", data["G"], data["h"])


def _combine_equalities(data: Data, random: Generator, offset: float = 0) -> Data:
    """Add a combination of the equalities, which contradicts them unless `offset` is 0."""
    weights = draw_positive(random, len(data["b"]))
    return _append_rows(data, "A", "b", weights @ data["A"], weights @ data["b"] + offset)


def _contradict_inequalities(data: Data, random: Generator) -> Data:
    weights = draw_positive(random, len(data["h"]))
    return _append_rows(data, "G", "h", -weights @ data["G"], -weights @ data["h"] - weights.sum())


def _contradict_equality(data: Data, random: Generator) -> Data:
    return _append_rows(data, "G", "h", data["A"][0], data["b"][0] - 1)


def _split_equalities(data: Data, random: Generator) -> Data:
    """Write each equality as two inequalities, so that no point is strictly feasible."""
    A, b = data["A"], data["b"]
    return _append_rows(data, "G", "h", np.r_[A, -A], np.r_[b, -b]) | {"A": A[:0], "b": b[:0]}


def _add_zero_row(data: Data, random: Generator, side: float) -> Data:
    return _append_rows(data, "G", "h", np.zeros_like(data["q"]), np.array([side]))


def _add_bounds(data: Data, random: Generator, bound: float) -> Data:
    identity = np.eye(len(data["q"]))
    sides = np.full(2 * len(identity), bound)
    return _append_rows(data, "G", "h", np.r_[identity, 0 - identity], sides)


def _add_unused_variable(data: Data, random: Generator) -> Data:
    padded = {name: np.pad(data[name], ((0, 0), (0, 1))) for name in ("G", "A")}
    return data | padded | {name: np.pad(data[name], (0, 1)) for name in ("P", "q")}


def _add_ray(data: Data, random: Generator, slope: float = 1) -> Data:
    """Add a variable and a direction d with Pd = 0, Ad = 0, Gd = −slope and qᵀd = −1."""
    n = len(data["q"])
    extension = np.c_[np.eye(n), draw_normal(random, n)]  # d spans its null space
    G, q, A = (data[name] @ extension for name in ("G", "q", "A"))
    G[:, -1] -= slope
    q[-1] -= 1
    return data | {"P": extension.T @ data["P"] @ extension, "q": q, "G": G, "A": A}


def _add_conflict_and_ray(data: Data, random: Generator) -> Data:
    return _add_ray(_contradict_inequalities(data, random), random, slope=0)


def _scale_objective(data: Data, random: Generator, exponent: int) -> Data:
    return data | {name: data[name] * 2.0**exponent for name in ("P", "q")}


def _scale_solution(data: Data, random: Generator, exponent: int) -> Data:
    return data | {name: data[name] * 2.0**exponent for name in ("q", "h", "b")}


def _scale_rows(data: Data, random: Generator, exponent: int) -> Data:
    for matrix, vector in (("G", "h"), ("A", "b")):
        scales = draw_scales(random, len(data[vector]), exponent)
        data = data | {matrix: scales[:, None] * data[matrix], vector: scales * data[vector]}
    return data


def _scale_columns(data: Data, random: Generator, exponent: int) -> Data:
    scales = draw_scales(random, len(data["q"]), exponent)
    scaled = {name: data[name] * scales for name in ("q", "G", "A")}
    return data | scaled | {"P": scales[:, None] * data["P"] * scales}


def _list_generators(is_linear: bool) -> dict[str, dict[str, InstanceGenerator]]:
    def define_case(*edits: Callable[[Data, Generator], Data], **sizes: int) -> InstanceGenerator:
        def generate_instance(random: Generator) -> Data:
            data = _draw_solvable(random, is_linear, **sizes)
            for edit in edits:
                data = edit(data, random)
            if not is_linear:
                return data
            return {"c": data["q"]} | {name: data[name] for name in ("G", "h", "A", "b")}

        return generate_instance

    def define_sizes(sizes: tuple[tuple[int, int, int], ...]) -> dict[str, InstanceGenerator]:
        return {f"{n}-variables": define_case(n=n, m=m, p=p) for n, m, p in sizes}

    def define_scales(exponent: int) -> dict[str, InstanceGenerator]:
        return {
            "small-objective": define_case(partial(_scale_objective, exponent=-exponent)),
            "large-objective": define_case(partial(_scale_objective, exponent=exponent)),
            "small-solution": define_case(partial(_scale_solution, exponent=-exponent)),
            "large-solution": define_case(partial(_scale_solution, exponent=exponent)),
            "scaled-rows": define_case(partial(_scale_rows, exponent=exponent), p=2),
            "scaled-columns": define_case(partial(_scale_columns, exponent=exponent // 2)),
        }

    standard = define_sizes(STANDARD_SIZES) | define_scales(3)
    standard |= {
        "no-equalities": define_case(p=0),
        "bounds": define_case(partial(_add_bounds, bound=4)),
        "repeated-inequalities": define_case(_repeat_inequalities),
        "weakly-active-rows": define_case(weakly_active_count=2),
        "infeasible-inequalities": define_case(_contradict_inequalities),
        "infeasible-with-equality": define_case(_contradict_equality),
        "unbounded": define_case(_add_ray),
    }
    degenerate = {
        "1-variable": define_case(n=1, m=2, p=0),
        "no-inequalities": define_case(m=0, p=2),
        "no-active-inequality": define_case(active_count=0),
        "one-feasible-point": define_case(p=5),
        "many-solutions": define_case(rank=1, active_count=1),
        "dependent-equalities": define_case(_combine_equalities, p=2),
        "no-interior": define_case(_split_equalities),
        "zero-row": define_case(partial(_add_zero_row, side=0)),
        "unused-variable": define_case(_add_unused_variable),
        "infeasible-equalities": define_case(partial(_combine_equalities, offset=1), p=2),
        "infeasible-zero-row": define_case(partial(_add_zero_row, side=-1)),
        "infeasible-primal-and-dual": define_case(_add_conflict_and_ray),
        "unbounded-along-a-face": define_case(partial(_add_ray, slope=0)),
    }
    if not is_linear:
        standard["singular-P"] = define_case(rank=2)
        degenerate["zero-P"] = define_case(rank=0)
        degenerate["unconstrained"] = define_case(m=0, p=0)
    scale_rows = partial(_scale_rows, exponent=20)
    return {
        "basic": define_sizes(BASIC_SIZES),
        "standard": standard,
        "degenerate": degenerate,
        "ill-conditioned": define_scales(20)
        | {
            "distant-bounds": define_case(partial(_add_bounds, bound=2.0**30)),
            "infeasible-scaled-rows": define_case(_contradict_inequalities, scale_rows),
            "unbounded-small-objective": define_case(
                _add_ray, partial(_scale_objective, exponent=-20)
            ),
        },
        "large": define_sizes(LARGE_SIZES),
    }


LP = BuiltInFamily(build_lp, "LP", _list_generators(is_linear=True))
QP = BuiltInFamily(build_qp, "QP", _list_generators(is_linear=False))
