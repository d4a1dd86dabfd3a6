"""The computation and the report of `duality predict`."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from duality.cli.options import DataOptions
from duality.files import Dataset, Layout
from duality.files.labels import match_label_spellings
from duality.files.text_parsing import format_count, format_name_list
from duality.models.model_reader import load_model
from duality.models.predictor import Predictor
from duality.results.base import Block, Result, format_value
from formulations import InputError
from formulations.arrays import Array, widen


@dataclass(frozen=True, repr=False, eq=False)
class PredictionReport(Result):
    dataset: Dataset
    columns: Mapping[str, Array]  # "prediction", then any scores
    metrics: Mapping[str, float]
    notes: list[str]

    def render_blocks(self) -> list[Block]:
        return [*self.dataset.render_blocks(), *self.notes]

    def get_fields(self) -> dict[str, object]:
        return {**self.metrics, "input": self.dataset, **self.columns}


def predict_file(
    model_path: Path, source: str, data_options: DataOptions, with_scores: bool
) -> PredictionReport:
    """Apply the saved model to the rows of `source`, and score it if they have labels."""
    model = load_model(model_path)
    layout = model.layout or Layout(model.features)
    dataset = data_options.read_dataset(source, labels="optional", like=layout)
    if model.is_precomputed and dataset.layout.first_index is not None:
        # In LIBSVM's format for a Gram matrix, feature 0 holds the row numbers.
        first_column = 1 if layout.features > model.features else 0
        dataset = replace(dataset, X=widen(dataset.X[:, first_column:], model.features))
    f = model.decision_function(dataset)
    columns = {"prediction": model.convert_to_predictions(f)}
    if with_scores and f.ndim == 1:
        columns["score"] = f
    elif with_scores and model.classes is not None:
        columns |= {f"score {c}": column for c, column in zip(model.classes, f.T, strict=True)}
    metrics, notes = _score_predictions(model, dataset, columns["prediction"])
    return PredictionReport(dataset, columns, metrics, notes)


def _score_predictions(
    model: Predictor, dataset: Dataset, predictions: Array
) -> tuple[dict[str, float], list[str]]:
    """The metrics by their JSON keys, and the sentences that report them."""
    y, weights, row_count = dataset.y, dataset.weights, format_count(len(predictions), "row")
    if weights is not None and not weights.any():
        raise InputError("every weight is zero.")
    if model.functions[0].task == "novelty":
        outlier_count = int((predictions < 0).sum())
        return {"outliers": outlier_count}, [f"Outliers: {outlier_count:,} of {row_count}."]
    if y is None:
        return {}, []
    qualifier = "" if weights is None else " by weight"
    if (classes := model.classes) is None:
        if dataset.layout.text_labels:
            return {}, ["The labels are not all numbers, so the predictions are not scored."]
        rmse = float(np.average((predictions - y) ** 2, weights=weights)) ** 0.5
        return {"rmse": rmse}, [f"Root mean squared error{qualifier}: {format_value(rmse)}."]
    spellings = {}
    if dataset.layout.text_labels or classes.dtype.kind in "UO":
        y, predictions, classes = map(_normalise_labels, (y, predictions, classes))
        spellings = match_label_spellings(dict.fromkeys(y), set(classes))
        y = np.array([spellings.get(label, label) for label in y], dtype=object)
    is_correct = predictions == y
    accuracy = float(np.average(is_correct, weights=weights))
    notes = [f"Accuracy{qualifier}: {accuracy:.2%} ({is_correct.sum():,} of {row_count})."]
    if spellings:
        labels, matches = (format_name_list([*each]) for each in (spellings, spellings.values()))
        notes.append(f"The labels {labels} are scored as the model's {matches}.")
    if unknown_labels := [str(label) for label in np.setdiff1d(y, classes)]:
        notes.append(f"Labels that the model does not know: {format_name_list(unknown_labels)}.")
    return {"accuracy": accuracy}, notes


def _normalise_labels(labels: Array) -> Array:
    """Strip and NFC-normalise as the CSV reader does. A model fitted in Python has raw labels."""
    distinct, indices = np.unique(labels, return_inverse=True)
    texts = [unicodedata.normalize("NFC", str(label).strip()) for label in distinct]
    return np.array(texts, dtype=object)[indices]
