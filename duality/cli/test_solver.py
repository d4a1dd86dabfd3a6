"""`duality test-solver`."""

import os
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from duality.cli.command_wrapper import CommandError, JsonFlag, raise_on_sigint

if TYPE_CHECKING:
    from duality.results.base import Result
    from duality.testing.suite import Primal

FAMILY_NAMES = {name.lower(): name for name in ("LP", "QP", "Lasso", "Logistic")}


def run(
    targets: Annotated[
        list[str] | None,
        Argument(
            metavar="[TARGET]...",
            help="module:name or file.py:name, a function or estimator. Wildcards match files.",
        ),
    ] = None,
    command: Annotated[
        str | None,
        Option(metavar="'PROGRAM ...'", help="Or a program with the flags and files of svm-train."),
    ] = None,
    model: Annotated[
        str,
        Option(
            metavar="NAME",
            help="One of {models}; the family lp, qp, lasso or logistic; or FILE.py:NAME for your "
            "own primal.",
        ),
    ] = "soft-margin",
    instances: Annotated[
        str | None,
        Option(metavar="FILE.py:NAME", help="A generator or a list of data, instead of a tier."),
    ] = None,
    trials: Annotated[
        int | None, Option(help="The number of those instances. Default: 28, or all of a list.")
    ] = None,
    tier: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="standard (default), basic, degenerate, ill-conditioned, large or all. "
            "May be repeated.",
        ),
    ] = None,
    kernel: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A kernel that the solver supports; may be repeated. Default: linear, "
            "polynomial and rbf. There is also precomputed.",
        ),
    ] = None,
    weights: Annotated[bool, Option("--weights", help="The solver takes weights.")] = False,
    intercept: Annotated[
        Literal["free", "penalised", "none"] | None, Option(help="How the solver treats b.")
    ] = None,
    penalty: Annotated[
        Literal["sum", "mean"] | None,
        Option(help="Whether the solver's C multiplies the sum or mean of slacks."),
    ] = None,
    require: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="An output that every case needs: alpha, w, b, support, decision_function or "
            "predict; for a family, a constraint's label, value or status. May be repeated.",
        ),
    ] = None,
    seed: Annotated[int, Option(help="The seed for a randomised solver.")] = 0,
    repeats: Annotated[int, Option(help="Calls per case, with different seeds.")] = 1,
    baseline: Annotated[
        str | None, Option(metavar="FILE", help="Fail only on regressions from this baseline.")
    ] = None,
    save_baseline: Annotated[
        str | None, Option(metavar="FILE", help="Record each case's outcome as a baseline.")
    ] = None,
    tol: Annotated[float, Option(help="Tolerance on the objective's relative error.")] = 1e-3,
    timeout: Annotated[
        float, Option(help="Seconds per case or import; 30 times that if large.")
    ] = 10.0,
    shrink: Annotated[bool, Option(help="Search for the smallest failing data set.")] = True,
    jobs: Annotated[int, Option(help="Cases to run in parallel; -1 for one per core.")] = 1,
    junit: Annotated[str | None, Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    csv: Annotated[
        str | None, Option(metavar="FILE", help="Also write a row for each target as CSV.")
    ] = None,
    json: JsonFlag = False,
) -> Result:
    """Test a solver on cases with proven optima.

    A failure is diagnosed where possible, and shrunk to a test that you can paste. With several
    targets or --csv, each target is a row, and one that cannot be imported fails only its own.
    """
    from duality.cli.grading import GradingReport, expand_targets, grade_solver
    from duality.files.atomic import write_atomically
    from duality.files.outputs import GRADES_CSV, JUNIT_REPORT, guard_destination
    from duality.testing.case_definitions import DEFAULT_TIER
    from duality.testing.command import Command
    from duality.testing.report import format_junit
    from duality.testing.suite import cases, get_subject, run_cases
    from duality.testing.target_import import TargetSolver, import_target, split_target
    from formulations import InputError

    if bool(targets) == (command is not None):
        raise InputError("give either TARGET, such as my_module:my_solver, or --command.")
    names = expand_targets(targets or [])
    is_table = names != (targets or []) or len(names) > 1
    if save_baseline and len(names) > 1:
        raise InputError(f"--save-baseline records one solver, but there are {len(names)} targets.")
    _require_distinct_paths({"--junit": junit, "--csv": csv, "--save-baseline": save_baseline})
    solvers: list[tuple[str, object]] = [(name, TargetSolver(name, timeout)) for name in names]
    if command is not None:
        solvers = [(command, Command(command))]
    options: dict[str, Any] = {"kernels": kernel or None, "weights": weights, "timeout": timeout}
    options |= {"require": require or (), "seed": seed, "repeats": repeats, "tol": tol}
    options |= {"baseline": baseline, "save_baseline": save_baseline}
    options |= {
        key: value for key, value in [("intercept", intercept), ("penalty", penalty)] if value
    }
    options |= {"instances": import_target(instances) if instances else None, "trials": trials}
    formulation = _load_primal(model)
    selected, subject = (
        cases(formulation, tier or DEFAULT_TIER, **options),
        get_subject(formulation),
    )
    shrink = shrink and (not is_table or json or bool(junit))  # The table shows no tests.
    sources = [split_target(name)[0] for name in (*names, model, instances or "") if ":" in name]
    with (
        raise_on_sigint(),  # the worker processes must be killed
        guard_destination(junit, JUNIT_REPORT, *sources),
        guard_destination(csv, GRADES_CSV, *sources),
    ):
        if is_table or csv:
            reports = [grade_solver(*solver, selected, subject, shrink, jobs) for solver in solvers]
        else:
            reports = [run_cases(solvers[0][1], selected, subject, shrink, jobs)]
    if junit:
        write_atomically(junit, format_junit(reports))
    if csv:
        write_atomically(csv, GradingReport(reports).format_csv())
    return GradingReport(reports) if is_table else reports[0]


def _load_primal(name: str) -> Primal:
    """A formulation, a built-in family, or the user's own."""
    from duality import families
    from duality.testing.target_import import import_target
    from formulations import FORMULATIONS, InputError

    if ":" in name:
        return import_target(name)
    if name.lower() in FAMILY_NAMES:
        return getattr(families, FAMILY_NAMES[name.lower()])
    if name not in FORMULATIONS:
        choices = ", ".join([*FORMULATIONS, *FAMILY_NAMES])
        raise InputError(
            f"there is no model {name!r}. Choose from {choices}, or give FILE.py:NAME."
        )
    return FORMULATIONS[name]


def _require_distinct_paths(paths: dict[str, str | None]) -> None:
    flags: dict[str, str] = {}  # by real path
    for flag, path in paths.items():
        if path and (other_flag := flags.setdefault(os.path.realpath(path), flag)) != flag:
            raise CommandError(f"{other_flag} and {flag} name the same file, {path}.")
