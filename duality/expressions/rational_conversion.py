"""CVXPY's compiled cone program in rationals, for a problem that the exact reader refuses.

Its data are rounded, so a witness for it is numerical evidence and not a proof.
"""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from duality.certificate_checker.cone_program import ConeProgram
from duality.certificate_checker.cones import ConeBlock
from duality.certificate_checker.semidefinite import Row
from duality.expressions.cone_program import compile_cones
from duality.expressions.cones import Cones, build_selection_matrix
from duality.expressions.exact_affine import ONE, read_binary
from duality.expressions.problem_inspection import get_objective_sign
from formulations.arrays import Matrix


def compile_rational_program(problem: cp.Problem) -> ConeProgram:
    program = compile_cones(problem)
    width, blocks = len(program.b), list[ConeBlock]()
    selections = [sp.csr_array((0, width))]
    for block in program.blocks:
        layout = block.cones.layout + block.start
        if block.cones.kind == "nonneg":  # an infinite bound is no constraint
            layout = layout[np.isfinite(program.b[layout[:, 0]])]
        if block.cones.kind == "psd":  # the upper triangle of the symmetric part
            side = block.cones.side
            i, j = np.triu_indices(side)
            upper, lower = layout[:, i * side + j], layout[:, j * side + i]
            halves = (build_selection_matrix(rows.ravel(), width) / 2 for rows in (upper, lower))
            selections.append(next(halves) + next(halves))
            layout = upper
        else:
            selections.append(build_selection_matrix(layout.ravel(), width))
        blocks += _convert_cones(block.cones, *layout.shape) if layout.size else ()
    selection = sp.vstack(selections, format="csr")
    return ConeProgram(
        {j: row for j, row in enumerate(_convert_rows(program.P)) if row},
        list(map(read_binary, program.c.tolist())),
        read_binary(float(program.offset)),
        _convert_rows(-selection @ program.A),
        list(map(read_binary, (selection @ program.b).tolist())),
        blocks,
        int(get_objective_sign(problem)),
    )


def _convert_cones(cones: Cones, count: int, size: int) -> Iterator[ConeBlock]:
    if cones.kind == "power":
        for exponents in cones.exponents.tolist():
            weights = list(map(read_binary, exponents[:-1]))
            yield ConeBlock("power", 1, size, (*weights, ONE - sum(weights)))
    elif cones.kind == "soc":
        yield ConeBlock("power", count, size, (ONE,))
    else:
        yield ConeBlock(cones.kind, count, size)


def _convert_rows(matrix: Matrix) -> list[Row]:
    rows = sp.lil_array(matrix)
    return [
        {j: read_binary(a) for j, a in zip(columns, entries, strict=True) if a}
        for columns, entries in zip(rows.rows, rows.data, strict=True)
    ]
