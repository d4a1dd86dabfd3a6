"""The computation and the report of `duality train`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from duality.cli.problem import LoadedProblem
from duality.estimators.subproblem import TrainingResult, train_subproblem
from duality.estimators.training import train_by_reduction
from duality.models.libsvm_export import require_exportable
from duality.results.base import Block, Table, format_value
from duality.results.verdict import CheckOutcome, CheckResult
from formulations import InputError, Precomputed

REDUCTION_NAMES = {"ovo": "one-vs-one", "ovr": "one-vs-rest"}


@dataclass(frozen=True, repr=False, eq=False)
class TrainingReport(CheckResult):
    result: TrainingResult
    path: Path

    @property
    def outcome(self) -> CheckOutcome:
        if self.result.undecided_reason:
            return CheckOutcome("undecided", self.result.undecided_reason)
        return CheckOutcome("pass", "the proven relative gap is within the tolerance")

    def render_blocks(self) -> list[Block]:
        if reduction := self.result.predictor.about.get("multi_class"):
            rows = [(f"{REDUCTION_NAMES[reduction]} problems", str(len(self.result.values)))]
        else:
            rows = [("p*", format_value(self.result.values[0], 7))]
        rows.append(("support vectors", f"{len(self.result.support):,}"))
        rows.append(("proven relative gap", format_value(self.result.gap, 2)))
        blocks: list[Block] = [f"Saved the model as {self.path}.", Table("", (), rows)]
        return blocks if self.ok else [*blocks, self.format_headline()]

    def get_fields(self) -> dict[str, object]:
        return {
            "verdict": self.verdict,
            "model": str(self.path),
            "values": self.result.values,
            "gap": self.result.gap,
            "support_vectors": len(self.result.support),
        }


def train_predictor(
    problem: LoadedProblem, multi_class: str | None, tol: float, for_libsvm: bool
) -> TrainingResult:
    """Solve `problem`, by the reduction `multi_class` if it is binary and has more classes.

    With `for_libsvm`, a model that LIBSVM's format cannot hold is rejected before training.
    """
    formulation, dataset, kernel = problem.formulation, problem.dataset, problem.keywords["kernel"]
    if multi_class and formulation.task != "binary":
        raise InputError(f"--multi-class applies to a two-class model, not to {formulation.name}.")
    classes, needs_reduction = None, False
    if dataset.y is not None and formulation.task in ("binary", "multiclass"):
        classes = np.unique(dataset.y)
        # Many float labels are regression targets, which the formulation's constructor reports.
        is_multiclass = len(classes) > 2 and classes.dtype.kind != "f"
        needs_reduction = formulation.task == "binary" and is_multiclass
    model = None if needs_reduction else problem.build_model()
    has_radius = model is not None and model.form.intercept.is_radius
    if has_radius and isinstance(kernel, Precomputed):
        raise InputError(
            f"{formulation.name} needs k(x, x) of new rows, which a precomputed kernel lacks."
        )
    if for_libsvm:
        require_exportable(kernel, classes, problem.scaling is not None, has_radius)
    metadata = dict(problem.settings)
    if model is None:
        metadata["multi_class"] = multi_class or "ovo"
        X, y = problem.arrays
        result = train_by_reduction(
            formulation, X, y, tol, multi_class != "ovr", **problem.keywords
        )
    else:
        result = train_subproblem(model, tol)
    metadata |= {"rows": dataset.X.shape[0], "gap": result.gap}
    predictor = replace(result.predictor, narrowing=problem.narrowing, scaling=problem.scaling)
    return replace(result, predictor=replace(predictor, layout=dataset.layout, about=metadata))
