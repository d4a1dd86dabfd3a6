"""The data sets that are installed with scikit-learn, in their original units."""

import numpy as np

from duality.files.columns import assign_columns
from duality.files.dataset import Dataset, ReadOptions, cast_integral_labels
from formulations import InputError

# The keywords of each data set's scikit-learn loader.
BUNDLED: dict[str, dict[str, bool]] = {
    "breast-cancer": {},
    "diabetes": {"scaled": False},
    "digits": {},
    "iris": {},
    "wine": {},
}


def read_bundled(name: str, options: ReadOptions) -> Dataset:
    from sklearn import datasets

    bunch = getattr(datasets, "load_" + name.replace("-", "_"))(**BUNDLED[name])
    names = [*map(str, bunch.feature_names), "target"]
    columns = assign_columns(names, options)
    table = np.column_stack([bunch.data, bunch.target])
    y = None if columns.label is None else cast_integral_labels(table[:, columns.label])
    if columns.label == len(names) - 1 and "target_names" in bunch:
        y = bunch.target_names[bunch.target]
    has_text_labels = y is not None and y.dtype.kind == "U"
    if has_text_labels and options.labels == "numbers":
        raise InputError(f"the target of {name} is a class, not a number. Choose a --label.")
    layout = columns.build_layout(has_text_labels)
    return Dataset(table[:, columns.features], y, name, layout, columns.format_notes())
