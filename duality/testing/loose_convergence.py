"""Tell a solver that converges loosely on the right problem from one that solves another.

Where an iteration stops depends on the order of the rows. The optimum of another problem does not,
so its deviation from the right one persists in every order.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from duality.api import solve
from duality.diagnosis.causes import Fault
from duality.diagnosis.evidence import Evidence
from duality.driver.solution import Solution
from duality.testing.experiments import (
    MAX_REFUTATIONS,
    MAX_TIGHTENED_SECONDS,
    Experiments,
)
from duality.testing.model_factory import select_rows
from duality.testing.report import Outcome
from duality.testing.solver_call import Attempt
from duality.testing.verdict import Judgement, judge_attempt
from formulations.arrays import Array

# The tolerances that can be suggested. An answer that needs more than the last is not close.
ROUND_TOLERANCES = [*(float(f"{m}e{e}") for e in range(-15, -1) for m in (1, 2, 5)), 0.1]
PERMUTATION_COUNT = 8
MAX_REMAINING_FRACTION = 0.1  # of a deviation that does not persist, along its own direction


def assess_convergence(
    outcome: Outcome,
    judgement: Judgement,
    attempt: Attempt,
    optima: Sequence[Solution],
    experiments: Experiments,
) -> Outcome:
    """`outcome`, from the `judgement` of `attempt`, with `passing_tol` and `is_loose` set."""
    causes = {explanation.cause for explanation in outcome.diagnosis}
    if causes not in ({Fault.STOPPED_EARLY}, {Fault.UNIDENTIFIED}):
        return outcome

    def passes_with_tol(tol: float) -> bool:
        verdict = judge_attempt(optima[-1], attempt, tol, experiments.is_kernel_declared).status
        return verdict == "pass"

    tolerances = [tol for tol in ROUND_TOLERANCES if tol > experiments.tol]
    if not tolerances or not passes_with_tol(tolerances[-1]):
        return outcome
    is_loose = Fault.STOPPED_EARLY in causes or (
        attempt.seconds <= MAX_TIGHTENED_SECONDS
        and judgement.evidence is not None
        and _depends_on_row_order(judgement.evidence, optima, experiments)
    )
    passing_tol = next(filter(passes_with_tol, tolerances))
    return replace(outcome, passing_tol=passing_tol, is_loose=is_loose)


def _depends_on_row_order(
    evidence: Evidence, optima: Sequence[Solution], experiments: Experiments
) -> bool:
    """Whether the deviation of `evidence` vanishes or reverses for some order of the rows."""
    findings, model = experiments.findings, optima[-1].model
    if findings.persistent_count >= MAX_REFUTATIONS:
        return False
    deviation = _compute_deviation(evidence, optima[-1], np.arange(model.rows))
    for seed in range(PERMUTATION_COUNT):
        rows = np.random.default_rng(seed).permutation(model.rows)
        optimum = solve(select_rows(model, rows))
        other = experiments.judge_solver([*optima[:-1], optimum])
        if other.evidence is None or other.certificate is None:
            continue
        # A wrong bound on α can leave the slacks as they are, but not the dual value.
        multipliers = other.certificate.parts.get("multipliers")
        has_optimal_dual = multipliers is None or multipliers.verdict == "pass"
        projection = _compute_deviation(other.evidence, optimum, rows) @ deviation
        if has_optimal_dual and projection < MAX_REMAINING_FRACTION * (deviation @ deviation):
            return True
    findings.persistent_count += 1
    return False


def _compute_deviation(evidence: Evidence, optimum: Solution, original_rows: Array) -> Array:
    """The answer's slacks minus the optimal ones, sorted by the index in `original_rows`."""
    order = np.argsort(original_rows[optimum.model.form.box.row], kind="stable")
    return (evidence.evaluation.slacks - optimum.evaluation.slacks)[order]
