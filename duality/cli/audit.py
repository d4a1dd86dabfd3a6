"""`duality audit`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from duality.cli.command_wrapper import JsonFlag
from duality.cli.options import DataOptions, DataSource

if TYPE_CHECKING:
    from duality.results.base import Result


def run(
    source: DataSource,
    model: Annotated[str, Argument(metavar="MODEL", help="A model file of LIBSVM's svm-train.")],
    data_options: DataOptions,
    C: Annotated[float | None, Option("-C", help="svm-train's -c.")] = None,
    nu: Annotated[float | None, Option(help="svm-train's -n.")] = None,
    epsilon: Annotated[float | None, Option(help="svm-train's -p.")] = None,
    class_weight: Annotated[
        list[str] | None, Option(metavar="LABEL=WEIGHT", help="svm-train's -w; may be repeated.")
    ] = None,
    tol: Annotated[float, Option(help="Tolerance on the objective's relative error.")] = 1e-3,
    json: JsonFlag = False,
) -> Result:
    """Prove how far a trained model is from its optimum.

    DATA must be the training data. A model file holds neither C, nu nor epsilon; those that are
    omitted are inferred from its coefficients.
    """
    from duality.auditing.audit import audit
    from duality.cli.output import CombinedResult
    from duality.cli.problem import extract_gram_matrix, parse_class_weights
    from duality.files import read_libsvm_model
    from duality.files.serial_numbers import read_serial_numbers
    from formulations.arrays import widen

    trained = read_libsvm_model(model)
    is_unsupervised = trained.svm_type == "one_class"
    dataset = data_options.read_dataset(source, "optional" if is_unsupervised else "any")
    if trained.kernel_type == "precomputed":
        if read_serial_numbers(dataset.X) is None:  # Otherwise `audit` needs them.
            dataset = extract_gram_matrix(dataset)
    elif dataset.layout.first_index == 0 and trained.first_index == 1:
        # Feature 0 is in the data, but in none of the support vectors.
        from scipy import sparse

        zero_column = sparse.csr_array((trained.vectors.shape[0], 1))
        vectors = sparse.hstack([zero_column, widen(trained.vectors, 1)], "csr")
        trained = replace(trained, vectors=vectors, first_index=0)
    keywords: dict[str, Any] = {"C": C, "nu": nu, "epsilon": epsilon, "tol": tol}
    if class_weight:
        keywords["class_weight"] = parse_class_weights(class_weight, dataset)
    report = audit(trained, dataset.X, dataset.y, sample_weight=dataset.weights, **keywords)
    return CombinedResult(dataset, report)
