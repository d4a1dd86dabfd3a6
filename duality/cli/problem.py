"""From a data file and command-line options to a formulation."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from duality.cli.options import DataOptions, KernelOptions, ModelOptions, format_flag
from duality.files import Dataset, Narrowing, Standardizer
from duality.files.dataset import MAX_INFERRED_CLASSES, LabelRequirement
from duality.files.serial_numbers import read_serial_numbers
from duality.files.text_parsing import parse_number, quote_text
from duality.results.base import Block, Result, format_value
from formulations import FORMULATIONS, Formulation, InputError
from formulations.arrays import Matrix, widen
from formulations.kernels.registry import KERNEL_TYPES

LABELS_BY_TASK: dict[str, LabelRequirement] = {"novelty": "optional", "regression": "numbers"}
# The most distinct labels for which the default model is multiclass, by the labels' dtype kind.
# Integers with more values are as likely to be counts or ages, and floats are never classes.
MAX_DEFAULT_CLASSES = {"i": 10, "f": 0}
POLYNOMIAL_DEFAULTS = {"degree": 3, "gamma": 1.0, "coef0": 0.0}


@dataclass(frozen=True, repr=False, eq=False)
class LoadedProblem(Result):
    """A formulation's class and arguments, with the data and the settings that they came from.

    `dataset` is as it was read. `arrays` is (X, y), or (X,) for novelty detection, where X has
    been transformed by `narrowing` and `scaling`.
    """

    formulation: type[Formulation]
    arrays: Sequence[Matrix]
    keywords: Mapping[str, Any]
    dataset: Dataset
    settings: Mapping[str, object]
    narrowing: Narrowing | None
    scaling: Standardizer | None

    def build_model(self) -> Formulation:
        return self.formulation(*self.arrays, **self.keywords)

    def render_blocks(self) -> list[Block]:
        blocks = list(self.dataset.render_blocks())
        if self.scaling:
            blocks.append("Each feature is standardised to mean 0 and variance 1.")
        settings = (f"{name} {format_value(value)}" for name, value in self.settings.items())
        return [*blocks, f"Settings: {', '.join(settings)}."]

    def get_fields(self) -> dict[str, object]:
        fields = dict(self.dataset.get_fields())
        if self.narrowing:
            fields["occurring"] = self.narrowing.occurring
        return fields | {"standardized": self.scaling is not None, "settings": self.settings}


def load_problem(
    source: str,
    data_options: DataOptions,
    model_options: ModelOptions,
    kernel_options: KernelOptions,
    standardize: bool,
) -> LoadedProblem:
    """Read the file or bundled data set `source`, and apply the options to it."""
    task = get_formulation(model_options.model).task if model_options.model else ""
    dataset = data_options.read_dataset(source, labels=LABELS_BY_TASK.get(task, "any"))
    kernel_name = kernel_options.name
    if kernel_name == "precomputed":
        if standardize:
            raise InputError("--standardize does not apply to a precomputed kernel.")
        dataset = extract_gram_matrix(dataset)
    model_name = model_options.model or _select_default_model(dataset)
    formulation = FORMULATIONS[model_name]
    keywords = _collect_keywords(model_options, "model", model_name, formulation)
    if "class_weight" in keywords:
        keywords["class_weight"] = parse_class_weights(keywords["class_weight"], dataset)
    kernel_keywords = _collect_kernel_keywords(kernel_options, dataset.X.shape[1])
    settings = {"model": model_name, **keywords, "kernel": kernel_name, **kernel_keywords}

    X, notes = dataset.X, list(dataset.notes)
    if narrowing := None if kernel_name == "precomputed" else Narrowing.fit(X):
        X = narrowing.transform(X)
        notes.append(
            f"Only the {X.shape[1]:,} features that occur are used, and w refers to those."
        )
    if scaling := Standardizer.fit(X) if standardize else None:
        X = scaling.transform(X)
    arrays = (X,) if task == "novelty" else (X, dataset.y)
    if task == "novelty" and dataset.y is not None:
        notes.append(f"{model_name} does not use the label.")
    dataset = replace(dataset, notes=notes)
    kernel = KERNEL_TYPES[kernel_name](**kernel_keywords)
    keywords |= {"kernel": kernel, "sample_weight": dataset.weights}
    return LoadedProblem(formulation, arrays, keywords, dataset, settings, narrowing, scaling)


def get_formulation(name: str) -> type[Formulation]:
    if name not in FORMULATIONS:
        choices = ", ".join(FORMULATIONS)
        raise InputError(f"there is no model {quote_text(name)}. Choose from {choices}.")
    return FORMULATIONS[name]


def _collect_kernel_keywords(options: KernelOptions, feature_count: int) -> dict[str, Any]:
    """The keywords of the kernel's constructor, with the command line's defaults."""
    keywords = _collect_keywords(options, "kernel", options.name, KERNEL_TYPES[options.name])
    if options.name == "rbf":
        return keywords or {"gamma": 1 / max(feature_count, 1)}
    if options.name == "polynomial":
        return POLYNOMIAL_DEFAULTS | keywords
    return keywords


def _collect_keywords(
    options: ModelOptions | KernelOptions, selector: str, name: str, constructor: type
) -> dict[str, Any]:
    """The options that are set, all of which `constructor` must accept.

    `selector` is the option that chose `constructor` by its `name`, and is left out.
    """
    values = asdict(options)
    del values[selector]
    accepted = [key for key in values if key in inspect.signature(constructor).parameters]
    keywords = {key: value for key, value in values.items() if value is not None}
    if rejected := [key for key in keywords if key not in accepted]:
        raise InputError(
            f"{format_flag(rejected[0])} does not apply to --{selector} {name}, which takes "
            f"{', '.join(map(format_flag, accepted)) or 'no options'}."
        )
    return keywords


def _select_default_model(dataset: Dataset) -> str:
    assert dataset.y is not None
    class_count, row_count = len(np.unique(dataset.y)), len(dataset.y)
    if class_count <= 2:
        return "soft-margin"
    max_classes = MAX_DEFAULT_CLASSES.get(dataset.y.dtype.kind, MAX_INFERRED_CLASSES)
    if class_count <= max_classes and class_count < row_count:
        return "multiclass"
    raise InputError(
        f"the label, {dataset.label}, has {class_count:,} distinct values in {row_count:,} rows. "
        "Choose --model svr for regression, --model multiclass for classes, or another --label."
    )


def parse_class_weights(arguments: list[str], dataset: Dataset) -> Any:
    """The formulation's `class_weight`, "balanced" or a dict, from the --class-weight options."""
    if arguments == ["balanced"]:
        return "balanced"
    weights = {}
    for argument in arguments:
        label_text, separator, weight_text = argument.rpartition("=")
        label = label_text.strip() if dataset.layout.text_labels else parse_number(label_text)
        if not separator or (weight := parse_number(weight_text)) is None:
            raise InputError(
                f"--class-weight takes LABEL=WEIGHT or balanced, not {quote_text(argument)}."
            )
        if dataset.y is None or label not in dataset.y.tolist():
            raise InputError(
                f"--class-weight names {quote_text(label_text)}, which is not a label in the data."
            )
        weights[label] = weight
    return weights


def extract_gram_matrix(dataset: Dataset) -> Dataset:
    """Drop feature 0 if it holds serial numbers, as in LIBSVM's format for a Gram matrix."""
    if dataset.layout.first_index is None:
        return dataset
    K, n = dataset.X, dataset.X.shape[0]
    serial_numbers = read_serial_numbers(K) if dataset.layout.first_index == 0 else None
    if serial_numbers is not None and set(serial_numbers) == set(range(1, n + 1)):
        # The columns of this and of later files are in the order of the serial numbers.
        order, note = np.argsort(serial_numbers), "Feature 0 numbers the rows."
        y = None if dataset.y is None else dataset.y[order]
        return replace(dataset, X=K[order][:, 1:], y=y, notes=[note])
    return replace(dataset, X=widen(K, n))
