"""`duality predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from duality.cli.command_wrapper import JsonFlag
from duality.cli.options import DataOptions, DataSource

if TYPE_CHECKING:
    from duality.results.base import Result


def run(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file that duality train wrote.")],
    source: DataSource,
    data_options: DataOptions,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="FILE", help="Save the CSV here instead of printing it."),
    ] = None,
    scores: Annotated[
        bool, Option("--scores", help="Add the values of the decision function.")
    ] = False,
    json: JsonFlag = False,
) -> Result | str:
    """Predict each row of DATA with a saved model, as CSV.

    Columns are matched to the training data by name, or else by position. If DATA has labels,
    the predictions are scored against them.
    """
    import logging

    from duality.cli.prediction import predict_file
    from duality.files import predictions_csv
    from duality.files.atomic import write_atomically
    from duality.files.outputs import PREDICTIONS, guard_destination

    with guard_destination(output, PREDICTIONS, model, source):
        report = predict_file(model, source, data_options, scores)
    if output:
        write_atomically(output, predictions_csv(report.columns))
    if output or json:
        return report
    # Standard output holds only the CSV, so the report goes to stderr.
    logging.getLogger("duality").warning("%s", report)
    return predictions_csv(report.columns)
