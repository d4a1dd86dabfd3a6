"""Merging of two-class solutions, so that a prediction evaluates each kernel value once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from duality.estimators.class_splits import ClassSplits
from duality.estimators.subproblem import TrainingResult
from duality.models.decision_function import DecisionFunction
from duality.models.predictor import Predictor
from formulations import Precomputed
from formulations.arrays import Array, Matrix, to_dense
from formulations.kernels import Kernel
from formulations.kernels.row_matrix import find_exact_origin, subtract_origin

# Limit on |w|·|Δorigin|. Translation adds an error of about 1e-16 times this, for a margin of 1.
MAX_TRANSLATION = 1e5


@dataclass(frozen=True, eq=False)
class Reduction:
    """Validated data, and their two-class problems."""

    X: Matrix
    kernel: Kernel
    classes: Array
    weights: Array | None
    splits: ClassSplits
    uses_w: bool  # whether the functions hold w, and not their support vectors


class FunctionMerger:
    """The solutions of all problems: `beta` by entry, and `b` for rows measured from `origin`."""

    def __init__(
        self, reduction: Reduction, origin: Array, beta: Array, b: Array, values: Array,
        gaps: Array, steps: Array,
    ) -> None:  # fmt: skip
        self.reduction, self.origin, self.beta, self.b = reduction, origin, beta, b
        self.values, self.gaps, self.steps, self.undecided_reason = values, gaps, steps, ""
        self.w, self.intercepts = np.zeros(0), b.copy()  # the latter for untranslated rows
        self.separate_functions: dict[int, DecisionFunction] = {}
        if reduction.uses_w:
            splits, X = reduction.splits, subtract_origin(reduction.X, origin)
            coef = sparse.csr_array((beta, splits.rows, splits.starts), (len(b), X.shape[0]))
            self.w = to_dense(coef @ X).T
            self.intercepts -= origin @ self.w

    @classmethod
    def from_unsolved(cls, reduction: Reduction, has_free_intercept: bool) -> FunctionMerger:
        X, count = reduction.X, len(reduction.splits.splits)
        is_centred = reduction.kernel.stationary or (reduction.uses_w and has_free_intercept)
        origin = find_exact_origin(X) if is_centred else np.zeros(X.shape[1])
        beta, (b, values) = np.zeros(len(reduction.splits.signs)), np.zeros((2, count))
        return cls(reduction, origin, beta, b, values, np.full(count, np.inf), np.zeros(count, int))

    def replace_problem(self, p: int, result: TrainingResult) -> None:
        """`result.support` counts within the entries of problem `p`."""
        beta, (f,) = self.beta[self.reduction.splits.get_entries(p)], result.predictor.functions
        beta[:] = 0
        beta[result.support] = result.coef[:, 0]
        self.values[p], self.steps[p], self.gaps[p] = result.values[0], result.steps[0], result.gap
        self.b[p] = self.intercepts[p] = result.b[0]
        self.undecided_reason = max(self.undecided_reason, result.undecided_reason)
        if f.is_multiprecision or (
            self.reduction.uses_w
            and np.abs(f.coef) @ np.abs(self.origin - f.origin) > MAX_TRANSLATION
        ):
            self.separate_functions[p] = replace(f, coef=f.coef[:, None], b=f.b[None])
        elif self.reduction.uses_w:
            self.w[:, p], self.b[p] = f.coef, f.b + f.coef @ (self.origin - f.origin)

    def build_result(self) -> TrainingResult:
        splits, classes = self.reduction.splits, self.reduction.classes
        coef = splits.arrange_coefficients(self.beta)
        (support,) = coef.any(axis=1).nonzero()
        functions = [
            replace(function, task="multiclass", classes=classes)
            for function in self.separate_functions.values()
        ]
        columns = [np.array([p]) for p in self.separate_functions]
        is_merged = np.ones(len(self.b), dtype=bool)
        is_merged[list(self.separate_functions)] = False
        for vectors, values, b, problems in self._generate_groups(coef, support):
            if (is_used := is_merged[problems]).any():
                arguments = vectors, values.compress(is_used, axis=1), b[is_used]
                kernel = self.reduction.kernel
                functions.append(
                    DecisionFunction(kernel, self.origin, *arguments, "multiclass", classes)
                )
                columns.append(problems[is_used])
        predictor, gap = Predictor(functions, columns, splits.pairwise), float(self.gaps.max())
        return TrainingResult(
            predictor, support, coef[support], self.intercepts, self.values, self.steps, gap,
            self.undecided_reason,
        )  # fmt: skip

    def _generate_groups(
        self, coef: Array, support: Array
    ) -> Iterator[tuple[Matrix | None, Array, Array, Array]]:
        """Vectors, coefficients, intercepts and problems: of all, or one-vs-one of each class."""
        splits, X, all_problems = self.reduction.splits, self.reduction.X, np.arange(len(self.b))
        if isinstance(self.reduction.kernel, Precomputed):
            X = np.arange(len(X))
        if self.reduction.uses_w:
            yield None, self.w, self.b, all_problems
        elif not splits.pairwise:
            yield X[support], coef[support], self.b, all_problems
        else:
            support_classes = splits.class_indices[support]
            for j, problems in enumerate(np.array(splits.list_class_pairs())):
                rows, b = support[support_classes == j], self.b[problems]
                b[:j] = 0  # the function of a pair's first class carries the intercept
                yield X[rows], coef[rows], b, problems
