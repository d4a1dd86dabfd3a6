"""A trained model that predicts, saves and exports. It imports neither scikit-learn nor CVXPY."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from scipy import sparse

from duality.files import Dataset, Layout, Narrowing, write_libsvm_model
from duality.files.text_parsing import (
    format_count,
    format_name_list,
    normalise_column_name,
    parse_number,
)
from duality.models.libsvm_export import convert_to_libsvm
from duality.models.model_data import ModelData
from duality.models.model_writer import save_model
from duality.results.base import Block, Result, format_value
from formulations import InputError
from formulations._runtime.thread_pool import limit_blas_threads, map_parallel, split_range
from formulations.arrays import Array, Matrix
from formulations.kernels.gram_products import multiply_tiled
from formulations.validation import validate_prediction_rows

log = logging.getLogger("duality")

MAX_WEIGHTS = 500_000_000  # entries in all the dense w of a linear model
MIN_BATCH_ROWS, MAX_BATCH_ROWS = 64, 20_000
MAX_BATCH_VALUES = 4_000_000  # one-vs-one has k(k − 1)/2 decision values per row
MIN_PARALLEL_ROWS = 100  # fewer rows take less time than waking a thread
LABEL_CHECK_ROWS = 200  # enough to tell whether a regression fits the first column or the last


class Predictor(ModelData, Result):
    """A trained model. `ModelData` documents its attributes.

    ``Predictor([solution.function])`` creates one from any solution.
    """

    def decision_function(self, X: Matrix | Dataset, pairs: bool = False) -> Array:
        """Return one value per row of `X`, or a score for each class.

        Under one-vs-one a class's score is its votes plus s/(3(|s| + 1)), which breaks ties, where
        s is the sum of its pairs' values. With `pairs`, those values are returned instead.
        """
        return np.concatenate(list(self._evaluate_input(X, pairs)))

    def predict(self, X: Matrix | Dataset) -> Array:
        """Return labels, values, or +1 inside and −1 outside. `X` may also be a data frame."""
        return np.concatenate(
            [self.convert_to_predictions(f) for f in self._evaluate_input(X, pairs=False)]
        )

    def convert_to_predictions(self, f: Array) -> Array:
        """Convert the values `f` of `decision_function` to predictions."""
        uses_votes_only = self.pairwise and not self.break_ties
        return self.functions[0].convert_to_predictions(np.rint(f) if uses_votes_only else f)

    def save(self, path: str | Path) -> None:
        """Write a model file, which `duality.load_model` and `duality predict` read."""
        save_model(path, self)

    def export_libsvm(self, path: str | Path) -> None:
        """Write a model file for LIBSVM's `svm-predict`."""
        write_libsvm_model(path, convert_to_libsvm(self))

    def _evaluate_input(self, X: Matrix | Dataset, pairs: bool) -> Iterator[Array]:
        """Align the columns of `X` with the training data, and evaluate it in batches."""
        has_extra_features = False  # a LIBSVM file may use features that were zero in training
        if isinstance(X, Dataset):
            self._require_same_order(X.layout)
            if X.is_label_assumed and not X.layout.text_labels:
                self._require_plausible_label(X)
            X, is_libsvm = X.X, X.layout.first_index is not None
            has_extra_features = (
                is_libsvm and X.shape[1] > self.features and not self.is_precomputed
            )
        elif self.layout and self.layout.columns and hasattr(X, "columns"):
            if missing := [name for name in self.layout.columns if name not in X.columns]:
                names = format_name_list(missing)
                raise InputError(f"columns of the training data are missing: {names}.")
            X = X[list(self.layout.columns)]
        if not (has_extra_features or self.narrowing):
            return self._evaluate_batches(X, pairs)
        X = X if has_extra_features else validate_prediction_rows(X, self.features)
        X = (self.narrowing or Narrowing(self.features, np.arange(self.features))).transform(X)
        functions = [function.pad_features(X.shape[1]) for function in self.functions]
        return replace(self, functions=functions, narrowing=None)._evaluate_batches(X, pairs)

    def _evaluate_batches(self, X: Matrix, pairs: bool) -> Iterator[Array]:
        if self.functions[0].vectors is None and not (self.scaling or self.columns):
            yield self.functions[0](X)  # the one product X @ w is faster than another copy of X
            return
        X = validate_prediction_rows(X, self.features)
        X = self.scaling.transform(X) if self.scaling else X
        batch_size = max(MIN_BATCH_ROWS, min(MAX_BATCH_ROWS, MAX_BATCH_VALUES // self.output_count))
        batches = split_range(X.shape[0], batch_size)
        for rows in batches:
            log.info("Predicting: %d%%", 100 * rows.start / X.shape[0])
            batch = X[rows] if len(batches) > 1 else X
            if not self.columns:
                yield self.functions[0](batch)
            else:
                f = self._sum_functions(batch)
                yield (
                    compute_class_scores(f, self.class_count) if self.pairwise and not pairs else f
                ).T

    def _require_same_order(self, layout: Layout) -> None:
        """A `Dataset` read without `like` has its own file's column order."""
        expected = [*map(normalise_column_name, self.layout.columns)] if self.layout else []
        actual = [*map(normalise_column_name, layout.columns)]
        if actual != expected and set(actual) & set(expected):
            raise InputError(
                f"the data's features are {format_name_list(actual)}, and the model's are "
                f"{format_name_list(expected)}. Read the file with like=model.layout."
            )

    def _require_plausible_label(self, dataset: Dataset) -> None:
        """If the column assumed to be the label is a feature, the others are shifted."""
        assert dataset.y is not None
        labels = np.unique(dataset.y).tolist()
        if self.classes is not None:
            classes = {parse_number(c) if isinstance(c, str) else c for c in self.classes.tolist()}
            is_plausible = 2 * len(classes.intersection(labels)) > len(labels)
        elif self.layout and self.layout.roles:  # the training table had the label there too
            is_plausible = True
        elif self.functions[0].task == "novelty":
            is_plausible = set(labels) <= {-1, 0, 1}
        else:
            table = np.column_stack([dataset.X, dataset.y])[:LABEL_CHECK_ROWS]
            last_error = np.abs(self.predict(table[:, :-1]) - table[:, -1]).sum()
            is_plausible = last_error <= np.abs(self.predict(table[:, 1:]) - table[:, 0]).sum()
        if not is_plausible:
            raise InputError(
                f"{dataset.source}: by position {dataset.label} would be the label, but its "
                "values do not match the model. Name the label column with --label, and exclude "
                "any index column with --ignore."
            )

    def _sum_functions(self, X: Matrix) -> Array:
        """Return shape (outputs, rows). Functions with the same origin share the translated X."""
        last, can_share = self.functions[-1], self._can_share_points
        points = last.kernel.prepare_rows(X, last.origin) if can_share[-1] else None

        def evaluate_function(index: int) -> Array:
            function = self.functions[index]
            if points is None or not can_share[index]:
                return function(X)
            support_points = function.support_points
            return (
                multiply_tiled(function.kernel, points, support_points, function.coef) + function.b
            )

        f, indices = np.zeros((self.output_count, X.shape[0])), range(len(self.functions))
        # python-flint's precision is global, so multiprecision functions cannot run in parallel.
        is_multiprecision = any(function.is_multiprecision for function in self.functions)
        apply = map if X.shape[0] < MIN_PARALLEL_ROWS or is_multiprecision else map_parallel
        with limit_blas_threads():
            for columns, values in zip(
                self.columns, apply(evaluate_function, indices), strict=True
            ):
                f[columns] += values.T
        return f

    @cached_property
    def _can_share_points(self) -> list[bool]:
        """Whether each function is a float64 kernel expansion with the origin of the last."""
        return [
            getattr(function.vectors, "ndim", 0) == 2
            and not function.is_multiprecision
            and np.array_equal(function.origin, self.functions[-1].origin)
            for function in self.functions
        ]

    def render_blocks(self) -> list[Block]:
        noun = "standardised feature" if self.scaling else "feature"
        text = f"A model with {format_count(self.features, noun)}"
        if self.classes is not None:
            text += f" and the classes {format_value(self.classes)}"
        if self.about:
            text += ": " + ", ".join(f"{k} {format_value(v)}" for k, v in self.about.items())
        return [text + "."]

    def get_fields(self) -> dict[str, object]:
        return {"features": self.features, "classes": self.classes, **self.about}


@lru_cache(maxsize=8)
def _build_pair_signs(class_count: int) -> sparse.csr_array:
    """Shape (classes, pairs): +1 where the class is first in the pair, −1 where second."""
    one_hot = sparse.eye_array(class_count, format="csr")
    first, second = np.triu_indices(class_count, 1)
    return (one_hot[first] - one_hot[second]).T.tocsr()


def compute_class_scores(f: Array, class_count: int) -> Array:
    """Shape (classes, rows), from the values `f` of shape (pairs, rows)."""
    signs = _build_pair_signs(class_count)
    # Class j is second in j pairs, and wins those in which f < 0.
    votes, s = signs @ (f >= 0).astype(float) + np.arange(class_count)[:, None], signs @ f
    return votes + s / (3 * (np.abs(s) + 1))
