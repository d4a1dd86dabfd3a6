"""Training of a multiclass `Predictor` from two-class problems."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from math import comb
from typing import TYPE_CHECKING, Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from numpy.typing import ArrayLike
from scipy import sparse

from duality.estimators.class_splits import ClassSplits
from duality.estimators.merging import FunctionMerger, Reduction
from duality.estimators.subproblem import (
    MULTIPLE_LIMITS,
    TrainingResult,
    choose_batch_limits,
    has_usual_conventions,
    solve_subproblem,
)
from duality.models.predictor import MAX_WEIGHTS, Predictor
from formulations import Formulation, InputError, Precomputed, SoftMargin, validation
from formulations._runtime.thread_pool import map_parallel
from formulations.arrays import Array, Matrix, to_dense, to_floats
from formulations.kernels import Kernel
from formulations.kernels.kernel_operator import KernelOperator, require_gram_size

if TYPE_CHECKING:
    from duality.batch.variables import Problems

type ClassWeight = Mapping[object, float] | str | None

log = logging.getLogger("duality")

# Subproblems with at most this many entries of X run serially: threads would contend for the GIL.
MAX_SERIAL_LINEAR_ENTRIES = 2_000_000
MAX_SERIAL_KERNEL_ENTRIES = 20_000
MAX_SPARSE_DATA_WEIGHTS = 4_000_000  # with more, sparse support vectors stand for all the w


def train_by_reduction(
    formulation: Callable[..., Formulation],
    X: Matrix,
    y: Array,
    tol: float,
    pairwise: bool,
    n_jobs: int | None = None,
    *,
    kernel: Kernel,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    **parameters: Any,
) -> TrainingResult:
    """Train a multiclass predictor from binary problems, one-vs-one if `pairwise` else one-vs-rest.

    Each problem is a `formulation` with `kernel` and `parameters`, solved to the relative gap
    `tol`: in one batch if it can be, and otherwise alone. `n_jobs` is passed to joblib.
    """
    tol = validation.validate_number(tol, "tol", maximum=1)
    reduction = _validate_data(X, y, pairwise, kernel, sample_weight, class_weight)
    has_free_intercept = parameters.get("intercept", "free") == "free"
    batch = None
    if formulation is SoftMargin and has_usual_conventions(parameters) and kernel.trusted:
        C = validation.validate_number(parameters.get("C", 1), "C")
        batch = _solve_batch(reduction, C, tol, n_jobs)
    merger = batch or FunctionMerger.from_unsolved(reduction, has_free_intercept)
    remaining = np.flatnonzero(~(merger.gaps <= tol)).tolist()
    train = partial(_train_split, partial(formulation, **parameters), reduction, tol, merger.beta)
    for p, result in zip(remaining, _map_splits(train, remaining, reduction, n_jobs), strict=True):
        merger.replace_problem(p, result)
    return merger.build_result()


def _validate_data(
    X: Matrix,
    y: Array,
    pairwise: bool,
    kernel: Kernel,
    sample_weight: ArrayLike | None,
    class_weight: ClassWeight,
) -> Reduction:
    X = validation.validate_matrix(X)
    classes, class_indices = validation.encode_labels(y, X.shape[0])
    if isinstance(kernel, Precomputed):
        if X.shape[0] != X.shape[1]:
            raise InputError(f"a precomputed Gram matrix must be square, not of shape {X.shape}")
        if sparse.issparse(X):
            require_gram_size(X.shape[0], "a precomputed kernel")
            X = to_dense(X)
    weights = None
    if sample_weight is not None or class_weight is not None:
        weights = validation.validate_sample_weights(sample_weight, X.shape[0])
        class_totals = np.bincount(class_indices, weights).tolist()
        factors = validation.validate_class_weights(class_weight, classes, class_totals)
        weights = weights * to_floats(factors)[class_indices]
    count = comb(len(classes), 1 + pairwise)
    is_w_larger = sparse.issparse(X) and count * X.shape[1] > max(
        MAX_SPARSE_DATA_WEIGHTS, X.nnz + X.shape[0] * len(classes)
    )
    uses_w = kernel.linear and not (pairwise and is_w_larger)
    if uses_w and count * X.shape[1] > MAX_WEIGHTS:
        raise InputError(
            f"{count:,} linear functions of {X.shape[1]:,} features exceed the limit of "
            f"{MAX_WEIGHTS:,} weights" + "; use one-vs-rest" * pairwise
        )
    splits = ClassSplits.from_labels(class_indices, len(classes), pairwise)
    return Reduction(X, kernel, classes, weights, splits, uses_w)


def build_problems(splits: ClassSplits, costs: Array | float) -> Problems:
    """The soft-margin problems on the rows `splits.order`, with `costs` by entry."""
    from duality.batch.variables import Problems

    limits = splits.signs * costs
    lo, hi = np.minimum(limits, 0), np.maximum(limits, 0)
    return Problems(splits.starts, splits.positions, splits.signs, lo, hi, 0.0)


def _solve_batch(
    reduction: Reduction, C: float, tol: float, n_jobs: int | None
) -> FunctionMerger | None:
    """None if no problem suits the batch solver."""
    splits, weights = reduction.splits, reduction.weights
    if np.diff(splits.starts).min() > MULTIPLE_LIMITS.max_size:
        return None
    from duality.batch.solve import MMAP_MODE, BatchSolver, is_supported
    from duality.batch.variables import Solutions

    space = KernelOperator(reduction.kernel, reduction.X[splits.order], reduction.uses_w, None)
    if not is_supported(space):
        return None
    problems = build_problems(splits, C if weights is None else C * weights[splits.rows])
    limits = choose_batch_limits(space, len(splits.splits))
    if problems.sizes.min() > limits.max_size:
        return None
    solve = BatchSolver(space).solve_problems
    if effective_n_jobs(None) == 1:
        solutions = solve(problems, tol, *limits)
    else:
        jobs = (
            delayed(solve)(problems.select_problem(p), tol, *limits)
            for p in range(len(splits.splits))
        )
        results = Parallel(n_jobs, prefer="threads", mmap_mode=MMAP_MODE)(jobs)
        solutions = Solutions(*map(np.concatenate, zip(*results, strict=True)))
    return FunctionMerger(reduction, space.origin, *solutions)


def _map_splits(
    train: Callable[[int], TrainingResult],
    problems: list[int],
    reduction: Reduction,
    n_jobs: int | None,
) -> list[TrainingResult]:
    if problems and (n_jobs is not None or effective_n_jobs(None) != 1):
        return Parallel(n_jobs, prefer="threads")(map(delayed(train), problems))
    # joblib is not configured, so use the thread pool that a single problem would use.
    entry_count = reduction.X.size * (
        2 / len(reduction.classes) if reduction.splits.pairwise else 1
    )
    limit = MAX_SERIAL_LINEAR_ENTRIES if reduction.kernel.linear else MAX_SERIAL_KERNEL_ENTRIES
    return map_parallel(train, problems) if entry_count > limit else list(map(train, problems))


def _train_split(
    build_model: Callable[..., Formulation], reduction: Reduction, tol: float, start: Array, p: int
) -> TrainingResult:
    """Solve problem `p` alone. The result's `support` counts within that problem's entries."""
    splits, X, weights = reduction.splits, reduction.X, reduction.weights
    names = [*map(repr, reduction.classes[list(splits.splits[p])].tolist()), "the rest"]
    log.info("Training %s against %s", *names[:2])
    entries, is_precomputed = splits.get_entries(p), isinstance(reduction.kernel, Precomputed)
    rows = splits.rows[entries]
    if splits.pairwise:
        X = X[np.ix_(rows, rows)] if is_precomputed else X[rows]
    keywords = {
        "kernel": reduction.kernel,
        "sample_weight": None if weights is None else weights[rows],
    }
    try:
        model = build_model(X, splits.signs[entries], **keywords)
        result = solve_subproblem(model, tol, start[entries])
    except InputError as error:
        error.args = (f"for the rows of {names[0]} against those of {names[1]}: {error}",)
        raise
    (function,) = result.predictor.functions
    if is_precomputed:
        origin, vectors = np.zeros(len(splits.order)), rows[result.support]
        function = replace(function, origin=origin, vectors=vectors)
    if not (reduction.uses_w or function.is_multiprecision):  # `coef` and `b` are all that is used
        function = replace(function, origin=np.zeros(0), vectors=np.zeros(0), coef=np.zeros(0))
    return replace(result, predictor=Predictor([function]))
