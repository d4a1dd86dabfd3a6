"""`verify` for a formulation: do its primal, its dual and SMO all reach the proven optimum?"""

import logging
from dataclasses import replace
from itertools import combinations

import cvxpy as cp
import numpy as np

from duality.driver.settings import SETTINGS
from duality.driver.solve import BACKENDS, solve_formulation
from duality.results.status import SolverStatus
from duality.results.verdict import CheckOutcome
from duality.verification.report import Report
from duality.verification.run import Run, Side
from duality.verification.solver_comparison import SolverComparison
from duality.verification.value_comparison import (
    REFUTATION_FACTOR,
    compare_user_dual,
    prepare_user_dual,
)
from formulations import RBF, Formulation, InputError, Precomputed, validation
from formulations._runtime.thread_pool import limit_blas_threads
from formulations.arrays import UNIT_ROUNDOFF, to_dense
from formulations.instance_generation import PARAMETER_VALUES, generate_models
from formulations.kernels.row_matrix import subtract_origin

log = logging.getLogger("duality")

SAMPLE_ROWS = 60
REFERENCE_MARGIN = 100  # the optimum is proven this much tighter than `tol`
BACKEND_ROUNDINGS = 1e6  # times the condition number: the relative error of a correct back end
# Above these errors, a back end's status or its value refutes nothing.
MAX_STATUS_ERROR, MAX_VALUE_ERROR = 1e-4, 0.1
AGREEMENT_FACTOR = 1000  # two back ends must be this much closer to each other than to p*


def verify_formulation(
    model: Formulation, solver: str, tol: float, dual: cp.Problem | None
) -> Report:
    validation.validate_choice(solver, "solver", (*BACKENDS, "all"))
    dual = None if dual is None else prepare_user_dual(dual)
    report, comparison = _compare_solvers(model, solver, tol)
    if report.ok and (comparison.model is not model or comparison.reduced):
        outcome = _verify_on_few_rows(model, solver, tol, is_reduced=bool(comparison.reduced))
        report = replace(report, outcome=outcome or report.outcome)
    if dual is None:
        return report
    run, outcome = compare_user_dual(1, report.solution, dual, tol)
    is_decisive = outcome.verdict == "fail" or (report.ok and outcome.verdict != "pass")
    return replace(
        report, outcome=outcome if is_decisive else report.outcome, runs=[*report.runs, run]
    )


def _verify_on_few_rows(
    model: Formulation, solver: str, tol: float, is_reduced: bool
) -> CheckOutcome | None:
    """A reduced or a centred problem can hide a fault in primal() or dual(). None confirms them."""
    is_confirmed = False
    for origin, build_small_model in {"sampled": _sample_rows, "generated": _generate_rows}.items():
        try:
            report = _compare_solvers(build_small_model(model), solver, tol)[0]
        except InputError:  # such as a ν that these rows do not allow
            continue
        if report.verdict == "fail":
            return CheckOutcome("fail", f"on {report.model.rows} {origin} rows, {report.reason}")
        is_confirmed |= report.ok
        if is_confirmed and not is_reduced:  # a sample of a large problem can miss every slack
            break
    reason = "p* is proven, but the primal and the dual as written were not confirmed on a few rows"
    return None if is_confirmed else CheckOutcome("undecided", reason)


def _sample_rows(model: Formulation) -> Formulation:
    """The same formulation on a few rows of each class, near the origin but not centred."""
    arguments, weighted_rows = model.arguments(), np.flatnonzero(model.weights)
    classes = getattr(model, "class_index", np.zeros(model.rows))[weighted_rows]
    sorted_rows = weighted_rows[np.argsort(classes, kind="stable")]
    first_rows = weighted_rows[np.unique(classes, return_index=True)[1]]
    rows = np.union1d(sorted_rows[:: -(-len(sorted_rows) // SAMPLE_ROWS)], first_rows)
    X = model.X[rows]
    if isinstance(model.kernel, Precomputed):
        X = X[:, rows]
    elif model.kernel.linear:
        X = subtract_origin(X, to_dense(X.min(axis=0)).ravel() * (model.space.origin != 0))
    names = [name for name in ("y", "sample_weight") if arguments.get(name) is not None]
    return model.replace(X=X, **{name: arguments[name][rows] for name in names})


def _generate_rows(model: Formulation) -> Formulation:
    """The same formulation and conventions on well-scaled rows whose classes overlap."""
    excluded = {"X", "y", "sample_weight", "class_weight", *PARAMETER_VALUES}
    options = {k: v for k, v in model.arguments().items() if k not in excluded and v is not None}
    if not model.kernel.linear:
        options["kernel"] = RBF(gamma=0.5)
    return next(generate_models(type(model), rows=SAMPLE_ROWS // 2, **options))


def _compare_solvers(
    model: Formulation, solver: str, tol: float
) -> tuple[Report, SolverComparison]:
    solution = solve_formulation(model, tol=min(SETTINGS.tight_gap, tol / REFERENCE_MARGIN))
    with limit_blas_threads(), np.errstate(all="ignore"):
        comparison, runs = SolverComparison(solution, tol), []
        for side in (Side.PRIMAL, Side.DUAL):
            for backend in sorted(BACKENDS, key=lambda name: (name != solver, name == "osqp")):
                log.info("Solving the %s with %s", side, backend)
                runs.append(comparison.run_backend(side, backend))
                if runs[-1].ok and solver != "all":
                    break
        runs.append(comparison.run_smo())
    outcome, notes = _decide_outcome(comparison, runs), _write_notes(comparison, runs)
    return Report(outcome, solution, runs, tol, notes), comparison


def _decide_outcome(comparison: SolverComparison, runs: list[Run]) -> CheckOutcome:
    tol, smo = comparison.tol, runs[-1]
    if not comparison.optimum.gap <= tol / 2:
        return CheckOutcome("undecided", comparison.optimum.reason)
    runs_by_side = {side: [r for r in runs if r.side is side] for side in (Side.PRIMAL, Side.DUAL)}
    unconfirmed = [
        side for side, side_runs in runs_by_side.items() if not any(r.ok for r in side_runs)
    ]
    refutations = {side: _find_refutation(comparison, runs_by_side[side]) for side in unconfirmed}
    primal, dual = (side_runs[0].value for side_runs in runs_by_side.values())
    if (
        all(map(refutations.get, runs_by_side))
        and primal
        and dual
        and abs(primal - dual) <= tol * abs(primal)
    ):
        reason = f"primal() and dual() agree on {primal:.9g}, but standard_form() has the optimum "
        return CheckOutcome("fail", f"{reason}{comparison.value:.9g}")
    for side, evidence in refutations.items():
        if evidence:
            reason = (
                f"the {side} as written {evidence}, but p* is proven to be {comparison.value:.9g}"
            )
            return CheckOutcome("fail", reason)
    if unconfirmed:
        reason = (
            f"p* is proven, but no back end solved the {' or the '.join(unconfirmed)} accurately, "
            "and their results do not prove a wrong derivation either"
        )
        return CheckOutcome("undecided", reason)
    if smo.status is not SolverStatus.CONVERGED:
        reason = f"the primal and the dual agree within {tol:g}; SMO {smo.status.describe()}"
        return CheckOutcome("pass", reason)
    if smo.ok:
        return CheckOutcome("pass", f"the primal, the dual and SMO agree within {tol:g}")
    return CheckOutcome("undecided", "the primal and the dual agree, but SMO's answer does not")


def _find_refutation(comparison: SolverComparison, runs: list[Run]) -> str | None:
    """What two back ends agree on instead of p*, if rounding cannot be the cause."""
    form = comparison.form
    quadratic_terms = form.space.diagonal.max() * np.abs(comparison.beta).sum() ** 2 * form.scale
    largest_bound = form.box.width[np.isfinite(form.box.width)].max(initial=0)
    condition = max(
        quadratic_terms / comparison.magnitude, largest_bound / comparison.multiplier_scale
    )
    error_bound = BACKEND_ROUNDINGS * UNIT_ROUNDOFF * condition
    has_no_value = all(run.value is None for run in runs)
    for a, b in combinations(runs, 2):
        if a.status is not b.status or a.is_accurate != b.is_accurate:
            continue
        if (
            a.status.denies_optimum
            and a.is_accurate
            and has_no_value
            and error_bound <= MAX_STATUS_ERROR
        ):
            return f"is {a.status}"
        if a.value is None or b.value is None or a.status is not SolverStatus.OPTIMAL:
            continue
        threshold = max(REFUTATION_FACTOR * comparison.tol, error_bound) * comparison.magnitude
        threshold = max(threshold, AGREEMENT_FACTOR * abs(a.value - b.value))
        if error_bound <= MAX_VALUE_ERROR and abs(a.value - comparison.value) > threshold:
            return f"has the value {a.value:.9g} by {a.solver} and {b.solver}"
    return None


def _write_notes(comparison: SolverComparison, runs: list[Run]) -> list[str]:
    notes = []
    if comparison.reduced:
        notes.append(
            "Too large for CVXPY whole: it solved the standard form on the "
            f"{len(comparison.reduced.rows)} rows nearest the margin, with the others fixed, and "
            "the textbook problems on a few rows. Gap and KKT are checked on all rows."
        )
    for run in runs:
        subject = "SMO" if run.side is Side.SMO else f"{run.solver}, on the {run.side},"
        if run.value is None:
            notes.append(f"{subject} {run.status.describe()}.")
        elif run.faults:
            notes.append(f"{subject} {run.status.describe()}, and {run.faults[0]}.")
        elif run.kkt is None:
            notes.append(f"The {run.side} has names of its own, so only its value is compared.")
        elif run.polished is not None:
            notes.append(
                f"{subject} had the right value, but f(x) could be rebuilt from its α only after "
                f"a correction of {run.polished:.1g} on its free set."
            )
        elif run.side is Side.SMO and run.status is not SolverStatus.CONVERGED:
            notes.append(
                f"SMO {run.status.describe()}. Its column shows the point after a polish, which "
                "solves the KKT system on the free set."
            )
    return notes
