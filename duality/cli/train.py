"""`duality train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from duality.cli.command_wrapper import JsonFlag
from duality.cli.options import (
    DataOptions,
    DataSource,
    KernelOptions,
    ModelOptions,
    SearchOptions,
    StandardizeFlag,
)

if TYPE_CHECKING:
    from duality.results.base import Result


def run(
    source: DataSource,
    output: Annotated[Path, Argument(metavar="MODEL", help="The model file to write.")],
    model_options: ModelOptions,
    kernel_options: KernelOptions,
    data_options: DataOptions,
    search_options: SearchOptions,
    standardize: StandardizeFlag = False,
    multi_class: Annotated[
        Literal["ovo", "ovr"] | None,
        Option(
            help="How a two-class --model handles more classes: one-vs-one (default) or "
            "one-vs-rest. With no --model it implies soft-margin."
        ),
    ] = None,
    tol: Annotated[float, Option(help="The relative duality gap to prove.")] = 1e-7,
    libsvm: Annotated[
        bool, Option("--libsvm", help="Write MODEL in LIBSVM's format, for svm-predict.")
    ] = False,
    json: JsonFlag = False,
) -> Result:
    """Train a model to a proven duality gap, and save it.

    MODEL stores the labels, the column names and any scaling. It is replaced only once the new
    model is complete.
    """
    from dataclasses import replace

    from duality.cli.output import CombinedResult
    from duality.cli.problem import load_problem
    from duality.cli.training import TrainingReport, train_predictor
    from duality.files.outputs import MODEL, guard_destination
    from formulations import InputError

    has_search, appendices = search_options != SearchOptions(), {}
    if has_search and (model_options.C, kernel_options.gamma) != (None, None):
        raise InputError(
            "a search chooses -C and --gamma. To fix one, give --Cs or --gammas one value."
        )
    if (multi_class or has_search) and not model_options.model:
        model_options = replace(model_options, model="soft-margin")
    with guard_destination(output, MODEL, source):
        problem = load_problem(source, data_options, model_options, kernel_options, standardize)
        if has_search:
            from duality.cli.search import search_parameters  # scikit-learn is slow to import

            problem, appendices["search"] = search_parameters(
                problem, search_options, multi_class, tol, libsvm
            )
        result = train_predictor(problem, multi_class, tol, libsvm)
    if libsvm:
        result.predictor.export_libsvm(output)
    else:
        result.predictor.save(output)
    return CombinedResult(problem, TrainingReport(result, output), appendices)
