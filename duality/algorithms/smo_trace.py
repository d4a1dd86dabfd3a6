"""SMO one step at a time, with proven bounds on p* after each."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched

import numpy as np

from duality.algorithms.history_sampling import sample_history_indices
from duality.bounds.arithmetic import BatchedArithmetic
from duality.bounds.candidate import Candidate
from duality.bounds.evaluation import CandidateEvaluation, evaluate_candidate
from duality.driver.separability import require_separable
from duality.results.base import Block, Result, Table, format_value
from duality.solvers.iterate import build_hessian, compute_gradient
from duality.solvers.smo.pair_update import run_pair_updates
from duality.solvers.smo.single_output import build_cold_start
from formulations import Formulation, InputError
from formulations._runtime.thread_pool import limit_blas_threads
from formulations.arrays import Array
from formulations.validation import validate_integer, validate_number

log = logging.getLogger("duality")
BATCH_SIZE = 64  # steps whose bounds are computed together
MAX_VARIABLES = 4000
MAX_HISTORY_ENTRIES = 50_000_000  # multipliers × steps


@dataclass(frozen=True, repr=False, eq=False)
class Trace(Result):
    """The steps of SMO.

    Attributes
    ----------
    pairs, amounts
        For each step, the row whose coefficient rose, the row whose coefficient fell, and by how
        much. Without a free intercept one coefficient moves alone, and the other row is −1.
    alphas, dual, primal
        At the start and after each step: α, and the bounds dual ≤ p* ≤ primal that it proves.
        `primal` is the objective of the w from α, at its best b: ∞ while a hard margin is violated.
    converged
        Whether the last bounds are within the tolerance.
    """

    model: Formulation
    pairs: Array
    amounts: Array
    alphas: Array
    dual: Array
    primal: Array
    converged: bool

    def render_blocks(self) -> list[Block]:
        steps = [(None, None), *zip(map(format_value, self.pairs), self.amounts, strict=True)]
        indices = sample_history_indices(len(steps))
        rows = [(k, *steps[k], self.primal[k], self.dual[k]) for k in indices]
        status = "converged" if self.converged else "had not converged"
        return [
            f"{self.model!r}\nSMO {status} at step {len(self.amounts)}.",
            Table("", ("step", "pair", "amount", "primal", "dual"), rows),
        ]

    def get_fields(self) -> dict[str, object]:
        names = ("converged", "pairs", "amounts", "primal", "dual")
        return {name: getattr(self, name) for name in names} | {"alpha": self.alphas[-1]}


def trace_smo(model: Formulation, tol: float = 1e-6, steps: int = 2000) -> Trace:
    """Run SMO until the proven relative gap is `tol`, or for `steps` steps, and record each."""
    if not isinstance(model, Formulation) or model.form.box.output_shape:
        raise InputError(f"model must be a formulation with one decision function: {model!r:.80}")
    form, box, size = model.form, model.form.box, len(model.form.box.t)
    if size > MAX_VARIABLES:
        raise InputError(
            f"trace_smo takes up to {MAX_VARIABLES:,} multipliers, but model has {size:,}; "
            "use duality.solve(model, solver='smo')"
        )
    tol = validate_number(tol, "tol", maximum=1)
    steps = validate_integer(steps, "steps", maximum=MAX_HISTORY_ENTRIES // size)
    order, start = np.argsort(form.equalities.group, kind="stable"), build_cold_start(form)
    rows, inverse_order = box.row[order], np.argsort(order)
    # With no equality, a free dummy variable lets each other variable move alone.
    padding = (0, 0 if form.equalities.count else 1)
    Q = np.pad(build_hessian(form, order, form.space.compute_block(rows, rows)), padding)

    def sort_and_pad(values: Array, dummy_value: float = 0) -> Array:
        return np.pad(values[order], padding, constant_values=dummy_value)

    g, beta = sort_and_pad(compute_gradient(form, start)), sort_and_pad(start)
    lo, hi = sort_and_pad(box.lo, -np.inf), sort_and_pad(box.hi, np.inf)
    rows = sort_and_pad(box.row, -1)
    group_starts = np.flatnonzero(np.diff(form.equalities.group[order], prepend=-1))
    group_starts = np.append(group_starts, len(beta))
    pairs: list[Array] = []
    amounts: list[float] = []

    def generate_iterates() -> Iterator[Array]:
        yield beta[inverse_order]
        for step in range(steps):
            step_count, i, j, amount = run_pair_updates(Q, g, beta, lo, hi, group_starts, 0.0, 1)
            if not step_count or amount == np.inf:
                return
            pairs.append(rows[[i, j]])
            amounts.append(amount)
            log.info("SMO: step %d", step + 1)
            yield beta[inverse_order]

    history = []
    with limit_blas_threads(), np.errstate(all="ignore"):
        for evaluation in _evaluate_in_batches(model, generate_iterates()):
            bounds = evaluation.bounds
            history.append((box.convert_to_alpha(evaluation.submitted), bounds.low, bounds.high))
            if converged := bounds.compute_relative_width(form) <= tol:
                break
    del pairs[len(history) - 1 :], amounts[len(history) - 1 :]  # the rest of the last batch
    if box.hard.any() and not converged:
        require_separable(model)
    alphas, dual, primal = map(np.array, zip(*history, strict=True))
    row_pairs = np.array(pairs, dtype=int).reshape(-1, 2)
    return Trace(model, row_pairs, np.array(amounts), alphas, dual, primal, converged)


def _evaluate_in_batches(
    model: Formulation, betas: Iterator[Array]
) -> Iterator[CandidateEvaluation]:
    """One pass over the kernel computes K @ coef for a whole batch."""
    for batch in batched(betas, BATCH_SIZE, strict=False):
        arithmetic = BatchedArithmetic(model.space, map(model.form.box.sum_by_row, batch))
        yield from (evaluate_candidate(model, Candidate(beta), arithmetic) for beta in batch)
