"""Select the cases and run them, in one call or as pytest tests."""

import logging
import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from duality.diagnosis.causes import AlternativeKernel, Explanation, Fault, WrongOutput
from duality.diagnosis.explanation import withdraw_output_fault
from duality.testing.base_case import (
    DEFAULT_TIMEOUT,
    DEFAULT_TOL,
    SEED_COUNT,
    BaseCase,
    validate_seed,
)
from duality.testing.baseline import BaselineWriter, read_baseline
from duality.testing.case import Case, format_solver
from duality.testing.case_definitions import CASE_SPECS, DEFAULT_TIER, TIERS
from duality.testing.case_spec import Requirement
from duality.testing.failure_pattern import get_kernel_name
from duality.testing.model_factory import DEFAULT_ROW_COUNT, ModelFactory
from duality.testing.packing import SolverHandle
from duality.testing.report import Outcome, SolverReport
from duality.testing.subprocess_runner import Runner
from formulations import Formulation, InputError, validation
from formulations.kernels.registry import KERNEL_TYPES

if TYPE_CHECKING:
    import cvxpy as cp
    import pytest

    from duality.families.family import InstanceSource

type Primal = Callable[..., cp.Problem]

logger = logging.getLogger("duality")

DEFAULT_KERNELS = ("linear", "polynomial", "rbf")
DATA_ARGUMENTS = {"X", "y", "kernel", "sample_weight", "class_weight"}  # the cases set these


def cases(
    formulation: type[Formulation] | Primal,
    tier: str | Iterable[str] = DEFAULT_TIER,
    *,
    instances: InstanceSource | None = None,
    trials: int | None = None,
    kernels: str | Iterable[str] | None = None,
    weights: bool = False,
    tol: float = DEFAULT_TOL,
    timeout: float | None = DEFAULT_TIMEOUT,
    require: str | Iterable[str] = (),
    seed: int | None = 0,
    repeats: int = 1,
    baseline: str | os.PathLike[str] | None = None,
    save_baseline: str | os.PathLike[str] | None = None,
    **options: object,
) -> Sequence[BaseCase]:
    """The cases for a formulation or a family. Nothing is solved until a case is used.

    Parameters
    ----------
    formulation : type or callable
        Such as `SoftMargin`; a built-in family such as `duality.families.QP`; or a function from
        data to a `cvxpy.Problem`, with `instances`.
    tier : {"standard", "basic", "degenerate", "ill-conditioned", "large", "all"}, or several
    instances : callable or iterable, optional
        Instead of a tier: a function from a NumPy generator to data, or a list of data.
    trials : int, optional
        The number of `instances`. By default 28, or all of a list.
    kernels : names, optional
        Those that the solver supports, of "linear", "polynomial", "rbf" and "precomputed". By
        default the first three, or only the first for a solver that returns only w.
    weights : bool
        Whether the solver supports `sample_weight`.
    tol : float
        The largest relative error in the objective that passes.
    timeout : float or None
        Seconds for one call, 30 times as many in the large tier. With None the solver runs in
        this process, where a debugger works and a hang or crash ends the run.
    require : names
        The outputs that the solver must return on every declared case, such as ["alpha", "b"].
    seed : int or None
        The seed from which each case's own is derived. That seeds `random` and `numpy.random`,
        and is passed to a solver that has a parameter `seed`. With None nothing is seeded. It also
        seeds the generator of `instances`.
    repeats : int
        The number of calls for each case, with different seeds. The worst outcome counts.
    baseline : path, optional
        A file from `save_baseline`. Only regressions from it then fail.
    save_baseline : path, optional
        The file in which `check_solver` and `case.check` record each outcome.
    **options
        Arguments that every model gets, such as ``intercept="penalised"``.
    """
    if not callable(formulation) or isinstance(formulation, Formulation):
        raise InputError(
            f"expected a class such as SoftMargin, or a primal, not {formulation!r:.80}"
        )
    if callable(tier):
        raise InputError("the next argument is the tier; pass the generator as instances=")
    tiers = _validate_choices(tier, "tier", (*TIERS, "all"))
    selected: Sequence[BaseCase]
    if isinstance(formulation, type) and issubclass(formulation, Formulation) and instances is None:
        if trials is not None:
            raise InputError(
                "trials needs instances=; the cases of a formulation are chosen by tier"
            )
        selected = _list_tier_cases(formulation, tiers, kernels, weights, tol, timeout, options)
    else:
        from duality.testing.family_suite import list_family_cases  # It imports CVXPY.

        if names := [*options, *(k for k, v in [("kernels", kernels), ("weights", weights)] if v)]:
            raise InputError(f"{names[0]} is not an option for a family, or with instances=")
        validate_seed(seed)
        selected = list_family_cases(formulation, tiers, instances, trials, seed or 0, tol, timeout)
    selected = configure_cases(selected, seed, require=require, repeats=repeats)
    return attach_baseline(selected, get_subject(formulation), baseline, save_baseline)


def get_subject(formulation: type[Formulation] | Primal) -> str:
    """The name by which reports and baselines refer to a formulation or a family."""
    name = getattr(formulation, "__name__", "")
    return name if name.isidentifier() else "the primal"


def _list_tier_cases(
    formulation: type[Formulation],
    tiers: tuple[str, ...],
    kernels: str | Iterable[str] | None,
    weights: bool,
    tol: float,
    timeout: float | None,
    options: dict[str, object],
) -> list[Case]:
    if kernels is not None:
        kernels = _validate_choices(kernels, "kernels", tuple(KERNEL_TYPES))
    option_names = {field.name for field in fields(formulation)} - DATA_ARGUMENTS
    if unknown := sorted(options.keys() - option_names):
        raise InputError(
            f"{unknown[0]} is neither an option of the suite (tier, kernels, weights, tol, "
            "timeout, require, seed, repeats, baseline, save_baseline) nor one of "
            f"{formulation.__name__} ({', '.join(sorted(option_names))})"
        )
    factory = ModelFactory(formulation, tuple(sorted(options.items())))
    # An invalid option must raise InputError here, not skip or fail a case later.
    next(factory.generate_models(0, DEFAULT_ROW_COUNT))
    selected = []
    for name, spec in CASE_SPECS.items():
        if not (spec.is_in_tiers(tiers) and spec.is_applicable(factory)):
            continue
        skip_reason = ""
        if undeclared := [k for k in spec.kernel_names if k not in (kernels or DEFAULT_KERNELS)]:
            skip_reason = f"the {undeclared[0]} kernel is not among kernels="
        elif spec.requirement is Requirement.WEIGHTS and not weights:
            skip_reason = "sample weights need weights=True"
        case_timeout = None if timeout is None else timeout * spec.timeout_factor
        selected.append(Case(factory, None, tol, case_timeout, name, skip_reason, kernels))
    return selected


def attach_baseline[T: BaseCase](
    selected: Iterable[T],
    subject: str,
    baseline: str | os.PathLike[str] | None,
    save_baseline: str | os.PathLike[str] | None,
) -> list[T]:
    """`selected` with the baseline files of the formulation or family named `subject`."""
    for name, path in (("baseline", baseline), ("save_baseline", save_baseline)):
        if not isinstance(path, str | os.PathLike | None):
            raise InputError(f"{name} must be the path of a file, not {path!r:.80}")
    records = None if baseline is None else read_baseline(baseline, subject)
    # A test may change the working directory.
    writer = (
        None if save_baseline is None else BaselineWriter(Path(save_baseline).absolute(), subject)
    )
    return [replace(case, baseline=records, baseline_writer=writer) for case in selected]


def configure_cases[T: BaseCase](selected: Iterable[T], seed: int | None, **values: Any) -> list[T]:
    """`selected` with `values` for the fields of `BaseCase`, and each with a seed of its own.

    Under one seed for all, a fault that depends on the first random draw would show on all or none.
    """
    validate_seed(seed)
    if isinstance(require := values.get("require"), Iterator):
        values["require"] = tuple(require)
    return [
        replace(case, seed=None if seed is None else _derive_seed(seed, case.name), **values)
        for case in selected
    ]


def _derive_seed(seed: int, case_name: str) -> int:
    return zlib.crc32(f"{seed} {case_name}".encode()) % SEED_COUNT


def _validate_choices(
    value: str | Iterable[str], name: str, choices: tuple[str, ...]
) -> tuple[str, ...]:
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    for item in items or [None]:
        validation.validate_choice(item, name, choices)
    return items


def parametrize_with_cases(
    formulation: type[Formulation] | Primal,
    tier: str | Iterable[str] = DEFAULT_TIER,
    **declared: Any,
) -> pytest.MarkDecorator:
    """A pytest decorator that gives a test the argument `case`. It takes the arguments of `cases`.

    Examples
    --------
    >>> @parametrize_with_cases(SoftMargin)  # doctest: +SKIP
    ... def test_my_solver(case):
    ...     case.check(my_solver)
    """
    import pytest

    parameters = []
    for case in cases(formulation, tier, **declared):
        marks = [pytest.mark.skip(case.skip_reason)] if case.skip_reason else []
        parameters.append(pytest.param(case, id=case.name, marks=marks))
    return pytest.mark.parametrize("case", parameters)


def check_solver(
    solver: object,
    formulation: type[Formulation] | Primal,
    tier: str | Iterable[str] = DEFAULT_TIER,
    *,
    shrink: bool = True,
    n_jobs: int | None = None,
    **declared: Any,
) -> SolverReport:
    """Run a solver on the cases of a tier, explain its failures, and shrink the commonest one.

    Parameters
    ----------
    solver
        A function from a model to the keywords of `certify`, a scikit-learn-style estimator, or
        a `Command`. For a family, a function from the data's keywords to {variable: value}.
    formulation, tier
        As for `cases`.
    shrink : bool
        Whether to search for the smallest data set that still fails.
    n_jobs : int, optional
        For joblib. By default one, or the value in `joblib.parallel_config`.
    **declared
        What the solver supports: the keywords of `cases`.
    """
    return run_cases(
        solver, cases(formulation, tier, **declared), get_subject(formulation), shrink, n_jobs
    )


def run_cases(
    solver: object,
    selected: Sequence[BaseCase],
    subject: str,
    shrink: bool,
    n_jobs: int | None,
    solver_name: str = "",
    max_unanswered: int | None = None,
) -> SolverReport:
    """`check_solver` on the cases `selected`, of the formulation or family named `subject`.

    A job whose first `max_unanswered` cases all hang or crash skips the others.
    """
    from joblib import Parallel, delayed, effective_n_jobs
    from joblib.parallel import LokyBackend, get_active_backend

    solver = selected[0].adapt_solver(solver)
    solver_name = solver_name or format_solver(solver)
    if n_jobs == 0:
        raise InputError("n_jobs must not be 0")
    # Each batch starts a process for the solver, so there is one batch for each job.
    count = min(effective_n_jobs(n_jobs), len(selected))
    handle = SolverHandle(solver, isinstance(get_active_backend()[0], LokyBackend))
    if any(case.timeout for case in selected):
        _ = handle.packed  # Inside joblib, an InputError would become a PicklingError.
    jobs = (
        delayed(_run_batch)(handle, selected[i::count], solver_name, max_unanswered)
        for i in range(count)
    )
    batches = Parallel(n_jobs)(jobs)
    outcomes = [batches[i % count][i // count] for i in range(len(selected))]
    if shrink and (index := _find_typical_failure(outcomes)) is not None:
        rerun = selected[index].run(solver)
        outcomes[index] = rerun if rerun.status == "fail" else _mark_flaky(outcomes[index])
    report = SolverReport(solver_name, subject, _withdraw_refuted_diagnoses(outcomes))
    if writer := selected[0].baseline_writer:
        report.save_baseline(writer.path)
    return report


def _run_batch(
    handle: SolverHandle, batch: Sequence[BaseCase], solver_name: str, max_unanswered: int | None
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    trial_cache: dict[Any, Any] = {}
    with Runner() as runner:
        for i, case in enumerate(batch, 1):
            if (
                max_unanswered
                and not case.skip_reason
                and _is_unresponsive(outcomes, max_unanswered)
            ):
                reason = f"not run, because the first {max_unanswered} cases hung or crashed"
                outcomes.append(Outcome(case.name, "skipped", reason))
                continue
            logger.info("%s, case %d of %d: %s", solver_name, i, len(batch), case.name)
            outcomes.append(case.run_trials(handle, runner, trial_cache, shrink=False))
    return outcomes


def _is_unresponsive(outcomes: Sequence[Outcome], min_case_count: int) -> bool:
    judged = [outcome for outcome in outcomes if outcome.status != "skipped"]
    return len(judged) >= min_case_count and all(
        outcome.effective_status == "fail"
        and any(e.cause in (Fault.TIMEOUT, Fault.CRASH) for e in outcome.diagnosis)
        for outcome in judged
    )


def _find_typical_failure(outcomes: Sequence[Outcome]) -> int | None:
    """The index of the first failure with the commonest diagnosis, known failures aside."""
    causes = {
        i: tuple(explanation.cause for explanation in outcome.diagnosis)
        for i, outcome in enumerate(outcomes)
        if outcome.status == outcome.effective_status == "fail"
    }
    counts = Counter(causes.values())
    return max(causes, key=lambda i: (bool(causes[i]), counts[causes[i]]), default=None)


def _withdraw_refuted_diagnoses(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """No case may say that the training is right if another shows that its kernel is wrong."""
    diagnosed = {
        index: (get_kernel_name(outcome.traits), outcome.diagnosis[0])
        for index, outcome in enumerate(outcomes)
        if outcome.traits and outcome.diagnosis
    }
    wrong_kernels = {
        kernel_name
        for kernel_name, explanation in diagnosed.values()
        if explanation.cause is Fault.OTHER_KERNEL
        or isinstance(explanation.cause, AlternativeKernel)
    }
    revised = list(outcomes)
    for index, (kernel_name, explanation) in diagnosed.items():
        if kernel_name in wrong_kernels and isinstance(explanation.cause, WrongOutput):
            revised[index] = replace(
                outcomes[index], diagnosis=(withdraw_output_fault(explanation),)
            )
    return revised


def _mark_flaky(outcome: Outcome) -> Outcome:
    return replace(outcome, diagnosis=(Explanation(Fault.FLAKY, "a second run did not fail"),))
