"""The state of a trained model, which the writers serialise and `Predictor` evaluates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from duality.files import Layout, Narrowing, Standardizer
from duality.models.decision_function import DecisionFunction
from formulations import Precomputed
from formulations.arrays import Array


@dataclass(frozen=True, eq=False, repr=False)
class ModelData:
    """Decision functions and their preprocessing. The names are those of the model file's keys.

    Attributes
    ----------
    functions
        One function, or several whose values are summed.
    columns
        For several functions: the indices of the decision values to which each contributes.
    pairwise
        Whether there is a value for each pair of classes (0, 1), (0, 2), ..., (1, 2), ...,
        positive for the first of the two. Otherwise there is one for each class, or just one.
    layout
        The columns of the training data, for ``read_data(path, like=layout)``.
    scaling
        Applied to new rows before the functions.
    about
        The training settings and the duality gap.
    narrowing
        For very wide sparse data, the features that `scaling` and `functions` refer to.
    break_ties
        If False, tied votes go to the first class, as in LIBSVM, and not to the higher score.
    """

    functions: Sequence[DecisionFunction]
    columns: Sequence[Array] = ()
    pairwise: bool = False
    layout: Layout | None = None
    scaling: Standardizer | None = None
    about: Mapping[str, Any] = field(default_factory=dict)
    narrowing: Narrowing | None = None
    break_ties: bool = True

    @property
    def classes(self) -> Array | None:
        """The sorted labels; None for regression and novelty detection."""
        return self.functions[0].classes

    @property
    def class_count(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def features(self) -> int:
        """The number of input features."""
        return self.narrowing.features if self.narrowing else len(self.functions[0].origin)

    @property
    def is_precomputed(self) -> bool:
        return isinstance(self.functions[0].kernel, Precomputed)

    @cached_property
    def output_count(self) -> int:
        """The number of decision values per row."""
        if not self.columns:
            return np.size(self.functions[0].b)
        k = self.class_count
        return k * (k - 1) // 2 if self.pairwise else k

    def iterate_functions(self) -> Iterator[tuple[DecisionFunction, Array]]:
        """Pair each function with the indices of the decision values to which it contributes."""
        return zip(self.functions, self.columns or [np.arange(self.output_count)], strict=True)
