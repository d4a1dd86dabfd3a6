"""Reduce the support of a Farkas vector to an irreducible infeasible subset."""

from collections.abc import Mapping, Sequence

from flint import fmpq, nmod_mat

from duality.certificate_checker.cone_program import ConeProgram
from duality.driver.prover import Prover

PRIME = 2**61 - 1
MAX_RANK_ENTRIES = 25_000_000


def find_irreducible_subset[Key](
    prover: Prover, groups: Mapping[Key, list[int]], farkas: Sequence[fmpq]
) -> list[Key]:
    """Groups of rows that are infeasible together, and are not once any one is removed.

    Rows in no group model atoms, and are always present.
    """
    grouped_rows, necessary = {i for rows in groups.values() for i in rows}, set[Key]()
    while True:
        support = [i for i, multiplier in enumerate(farkas) if multiplier]
        conflict = [key for key, rows in groups.items() if any(farkas[i] for i in rows)]
        is_linear = prover.floats.is_linear[support].all() and _is_self_contained(
            prover, support, grouped_rows
        )
        if is_linear and _is_circuit(prover.program, support):
            return conflict
        for key in (key for key in conflict if key not in necessary):
            retained = {i for other in conflict if other != key for i in groups[other]}
            if (smaller := prover.find_farkas(frozenset(grouped_rows - retained))) is not None:
                farkas = smaller
                break
            necessary.add(key)
        else:
            return conflict


def _is_self_contained(prover: Prover, support: list[int], grouped_rows: set[int]) -> bool:
    """Whether the rows that model atoms share no variable with `support`."""
    A = prover.program.A
    columns = {j for i in support for j in A[i]}
    return all(columns.isdisjoint(row) for i, row in enumerate(A) if i not in grouped_rows)


def _is_circuit(program: ConeProgram, rows: list[int]) -> bool:
    """Whether these dependent rows have no dependent proper subset, by rank modulo a prime."""
    columns = {j: k for k, j in enumerate({j for i in rows for j in program.A[i]})}
    if len(rows) * len(columns) > MAX_RANK_ENTRIES:
        return False
    matrix = nmod_mat(len(rows), len(columns), PRIME)
    for k, i in enumerate(rows):
        for j, a in program.A[i].items():
            matrix[k, columns[j]] = int(a.p) * pow(int(a.q), -1, PRIME) % PRIME
    return bool(matrix.rank() == len(rows) - 1)
