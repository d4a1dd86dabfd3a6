"""The compiled loop that takes the next problem of a batch, solves it and bounds its gap."""

from typing import NamedTuple

from duality.batch.gap_bound import KernelErrors, ProofBuffers, bound_gap
from duality.batch.newton_steps import NewtonWorkspace
from duality.batch.rounds import Workspace, apply_start, run_rounds
from duality.batch.row_cache import KernelRows, KernelSource, RowCache, prepare_kernel_rows
from duality.batch.variables import Problems, Solutions, Variables, pad_length, set_multiplier
from formulations._runtime.jit import fetch_add, jit_compile
from formulations.arrays import Array

ESTIMATE_MARGIN = 0.7  # the solver's estimate of the gap must be this fraction of `tol`
BASE_COST, COST_PER_ENTRY = 3e6, 300  # a problem that costs more is ill-conditioned
MAX_UNINTERRUPTED_COST = 5e7  # Python handles Ctrl-C only between compiled calls
VECTOR_COUNT, INDEX_VECTOR_COUNT = 19, 7


class Buffers(NamedTuple):
    """The memory of one thread."""

    vectors: Array
    index_vectors: Array
    kernel_values: Array
    panels: Array
    block_values: Array
    R: Array


@jit_compile(_nrt=False)
def solve_next_problems(
    problems: Problems, source: KernelSource, errors: KernelErrors, tol: float, max_cost: float,
    order: Array, position: Array, buffers: Buffers, solutions: Solutions,
) -> bool:  # fmt: skip
    """Solve `order[position[0]]` and so on, from `solutions.beta`. Returns whether any remain.

    `position` is advanced atomically, so threads may share it.
    """
    V, N, epsilon = buffers.vectors, buffers.index_vectors, problems.epsilon
    work = Workspace(
        Variables(V[7], V[8], V[9], V[10], V[11], V[12], V[13], V.shape[1], epsilon),
        RowCache(N[0], buffers.block_values, N[1], N[2]),
        NewtonWorkspace(buffers.R, N[3], N[4], V[14], V[15], V[16], V[17]),
        V[18],
    )
    proof_buffers, cost = ProofBuffers(N[3], V[14], V[15], V[16]), 0.0
    while cost < MAX_UNINTERRUPTED_COST:
        index = fetch_add(position, 1)
        if index >= len(order):
            return False
        p = order[index]
        entries = slice(problems.starts[p], problems.starts[p + 1])
        rows, t, beta = problems.rows[entries], problems.t[entries], solutions.beta[entries]
        lo, hi = problems.lo[entries], problems.hi[entries]
        K = KernelRows(RowCache(rows, buffers.kernel_values, N[5], N[6]), source, buffers.panels)
        prepare_kernel_rows(K)
        x = Variables(V[0], V[1], V[2], V[3], V[4], V[5], V[6], pad_length(len(t)), epsilon)
        for v in range(x.length):
            u, is_member = min(v, len(t) - 1), v < len(t)
            x.g[v], x.diagonal[v] = t[u], source.diagonal[rows[u]]
            x.lo[v], x.hi[v] = lo[u] * is_member, hi[u] * is_member
            set_multiplier(x, v, min(max(beta[u], x.lo[v]), x.hi[v]))
        work.costs[0] = work.costs[1] = 0.0
        apply_start(x, K, work)
        cost_limit = min(max_cost, BASE_COST + COST_PER_ENTRY * len(t) ** 2)
        b, solutions.steps[p] = run_rounds(x, t, K, work, ESTIMATE_MARGIN * tol, cost_limit)
        solutions.value[p], solutions.gap[p] = bound_gap(x, t, b, K, errors, proof_buffers)
        solutions.b[p], cost = b, cost + work.costs[0] + 4 * K.cache.end[0]
        for v in range(len(t)):
            beta[v] = x.beta[v]
    return True
