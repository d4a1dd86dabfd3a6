"""The two-class problems of one-vs-one or one-vs-rest, as flat arrays."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from formulations.arrays import Array

type ClassSplit = tuple[int, ...]  # class indices: (i, j) for i against j, or (i,) against the rest


@dataclass(frozen=True, eq=False)
class ClassSplits:
    """An entry is a row in one problem. Problem p has the entries starts[p] to starts[p + 1].

    Under one-vs-one `order` sorts the rows by class, so that each pair reads two runs of a Gram
    matrix, and `positions` index into `order`.
    """

    class_indices: Array
    pairwise: bool
    splits: list[ClassSplit]
    order: Array
    starts: Array
    positions: Array
    signs: Array  # +1 for the first class of the split
    columns: Array  # in `TrainingResult.coef`

    @classmethod
    def from_labels(cls, class_indices: Array, class_count: int, pairwise: bool) -> ClassSplits:
        n, splits = len(class_indices), list(combinations(range(class_count), 1 + pairwise))
        if pairwise:
            order, counts = np.argsort(class_indices, kind="stable"), np.bincount(class_indices)
            pairs = np.array(splits)
            lengths = counts[pairs.ravel()]  # of the runs, two for each pair
            ends = lengths.cumsum()
            starts = np.concatenate([[0], ends[1::2]])
            positions = np.arange(ends[-1]) + (counts.cumsum()[pairs.ravel()] - ends).repeat(
                lengths
            )
            signs = np.array([1.0, -1.0] * len(pairs)).repeat(lengths)
            columns = (pairs[:, ::-1] - [1, 0]).ravel().repeat(lengths)
        else:
            order, starts = np.arange(n), np.arange(class_count + 1) * n
            positions, columns = np.tile(order, class_count), np.arange(class_count).repeat(n)
            signs = np.where(class_indices[positions] == columns, 1.0, -1.0)
        return cls(class_indices, pairwise, splits, order, starts, positions, signs, columns)

    @cached_property
    def rows(self) -> Array:
        """Each entry's row of the training data."""
        return self.order[self.positions]

    def get_entries(self, p: int) -> slice:
        return slice(self.starts[p], self.starts[p + 1])

    def arrange_coefficients(self, beta: Array) -> Array:
        """The entries `beta`, with a row for each training row, as in `TrainingResult.coef`."""
        coef = np.zeros((len(self.order), len(beta) // len(self.order)))
        coef[self.rows, self.columns] = beta
        return coef

    def list_class_pairs(self) -> list[list[int]]:
        """For each class, the problem in which it meets each other class."""
        pairs: list[list[int]] = [[] for _ in range(self.splits[-1][-1] + 1)]
        for p, split in enumerate(self.splits):
            for j in split:
                pairs[j].append(p)
        return pairs
