"""`duality verify`: load a problem, pass it to `duality.api.verify`, and return the report."""

import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from duality.cli.command_wrapper import CommandError, JsonFlag
from duality.cli.options import (
    DataOptions,
    KernelOptions,
    ModelOptions,
    StandardizeFlag,
    format_flag,
)

if TYPE_CHECKING:
    from duality.cli.dual_bound import DualBoundReport
    from duality.cli.mps_problem import MpsReport
    from duality.cli.problem import LoadedProblem
    from duality.results.base import Result
    from duality.verification.report import Report

MPS_SUFFIXES = (".mps", ".qps")


@dataclass(frozen=True)
class _Verification:
    """`summary` of the input and `main` are printed. `save_html` takes (path, about=paragraphs)."""

    summary: Result
    main: Result
    report: Report
    save_html: Callable[..., None]


def run(
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            help="Data: a CSV or LIBSVM file, or one of breast-cancer, diabetes, digits, iris, "
            "wine. Or a problem: FILE.mps, FILE.mps.gz or FILE.py:NAME.",
        ),
    ],
    model_options: ModelOptions,
    kernel_options: KernelOptions,
    data_options: DataOptions,
    standardize: StandardizeFlag = False,
    solver: Annotated[
        Literal["clarabel", "osqp", "ecos", "all"], Option(help="CVXPY's back end.")
    ] = "clarabel",
    tol: Annotated[float, Option(help="Tolerance on the relative gap and residuals.")] = 1e-6,
    slackness: Annotated[
        bool, Option("--slackness", help="Add complementary slackness for every row.")
    ] = False,
    html: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also save the report as one page, with the derivation."),
    ] = None,
    certificate: Annotated[
        Path | None, Option(metavar="FILE", help="Also save the proof, for check-certificate.")
    ] = None,
    json: JsonFlag = False,
) -> Result:
    """Solve primal and dual, and check that they agree.

    CVXPY solves the primal and the dual separately, and for a formulation the built-in solver
    solves the dual again. Bounds on the optimum are proven from the data, and the KKT conditions
    recomputed.
    """
    from duality.cli.output import CombinedResult
    from duality.files.outputs import CERTIFICATE, HTML_REPORT, guard_destination

    is_target, is_mps = ".py:" in source or source.endswith(".py"), _is_mps_file(source)
    if is_target or is_mps:
        options = asdict(model_options) | asdict(kernel_options) | asdict(data_options)
        _reject_options(options | {"standardize": standardize or None}, "data", source)
    if html and certificate and os.path.realpath(html) == os.path.realpath(certificate):
        raise CommandError("--html and --certificate name the same file.")
    formulation_options = {"slackness": slackness or None, "solver all": solver == "all" or None}
    input_path = source.rpartition(":")[0] if is_target else source
    with (
        guard_destination(html, HTML_REPORT, input_path),
        guard_destination(certificate, CERTIFICATE, input_path),
    ):
        if is_mps:
            _reject_options(formulation_options, "a formulation", source)
            result = _verify_mps_file(source, solver, tol)
        elif is_target:
            result = _verify_target(source, solver, tol, formulation_options, certificate)
        else:
            from duality.cli.problem import load_problem

            loaded = load_problem(source, data_options, model_options, kernel_options, standardize)
            result = _verify_data(loaded, solver, tol)
    appendices: dict[str, Result] = {"slackness": result.report.slackness} if slackness else {}
    if html:
        result.save_html(html, about=list(map(str, result.summary.render_blocks())))
    if certificate:
        appendices["certificate"] = _save_certificate(result.report, certificate)
    return CombinedResult(result.summary, result.main, appendices)


def _is_mps_file(source: str) -> bool:
    from duality.files.compression import get_format_suffix

    return get_format_suffix(source) in MPS_SUFFIXES


def _reject_options(options: Mapping[str, object], scope: str, source: str) -> None:
    """Raise if any of `options`, which apply only to `scope`, is not None."""
    for name, value in options.items():
        if value is not None:
            raise CommandError(f"{format_flag(name)} applies only to {scope}, not to {source}.")


def _verify_data(loaded: LoadedProblem, solver: str, tol: float) -> _Verification:
    from duality.api import verify

    report, layout = verify(loaded.build_model(), solver, tol), loaded.dataset.layout
    save_html = partial(
        report.save, names=layout.columns, target_name=layout.label or "y", scaling=loaded.scaling
    )
    return _Verification(loaded, report, report, save_html)


def _verify_target(
    source: str,
    solver: str,
    tol: float,
    formulation_options: Mapping[str, object],
    certificate: Path | None,
) -> _Verification:
    from duality.api import verify
    from duality.cli.dual_bound import find_dual_bound
    from duality.cli.targets import import_problem
    from formulations import Formulation

    imported = import_problem(source)
    logging.getLogger("duality").info("Proving bounds for %s", source)
    if not isinstance(imported.problem, Formulation):
        _reject_options(formulation_options, "a formulation", source)
        if (
            imported.dual is None
            and (bound := find_dual_bound(imported.problem, solver, tol)) is not None
        ):
            _reject_options({"certificate": certificate}, "a convex problem", source)
            return _Verification(imported, bound, bound.report, partial(_save_page, bound))
    report = verify(imported.problem, solver, tol, imported.dual)
    return _Verification(imported, report, report, report.save)


def _verify_mps_file(source: str, solver: str, tol: float) -> _Verification:
    from duality.cli.mps_problem import MpsReport, load_mps_problem
    from duality.verification.problem_verification import verify_problem
    from formulations.validation import validate_number

    tol, loaded = validate_number(tol, "tol", maximum=1), load_mps_problem(source)
    logging.getLogger("duality").info("Proving bounds for %s", source)
    report = verify_problem(loaded.problem, solver, tol, None, decimals=True)
    named_report = MpsReport(loaded, report)
    return _Verification(loaded, named_report, report, partial(_save_page, named_report))


def _save_page(result: MpsReport | DualBoundReport, path: Path, about: Sequence[str]) -> None:
    from duality.files.atomic import write_atomically

    write_atomically(path, result.build_page(about).render_html())


def _save_certificate(report: Report, path: Path) -> Result:
    """A failure is a result and not an error, so that the report is still printed."""
    from duality.cli.certificates import CertificateOutput
    from formulations import InputError

    if (report.lower, report.upper) == (-math.inf, math.inf):
        return CertificateOutput(path, "no bound is proven")
    try:
        report.certificate.save(path)
    except InputError as error:
        return CertificateOutput(path, str(error))
    return CertificateOutput(path)
