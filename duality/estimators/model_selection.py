"""`SVCCV` and `SVRCV`: a grid search over C and γ that shares its work."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from scipy import stats
from sklearn import base, metrics
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

import formulations
from duality.batch.solve import MMAP_MODE, is_supported
from duality.batch.variables import Problems
from duality.estimators.base import (
    SupportVectorMachine,
    Weights,
    compute_scale_gamma,
    estimator_dataclass,
    restore_on_error,
)
from duality.estimators.class_splits import ClassSplits
from duality.estimators.classifiers import SVC
from duality.estimators.regressors import SVR
from duality.estimators.shared_gram import SharedGram
from duality.estimators.subproblem import choose_batch_limits
from duality.estimators.training import ClassWeight, build_problems
from duality.models.decision_function import select_classes
from duality.models.predictor import compute_class_scores
from formulations import Formulation, InputError, validation
from formulations._runtime.thread_pool import map_parallel, report_progress
from formulations.arrays import Array, Matrix
from formulations.kernels import Kernel
from formulations.kernels.gram_products import MAX_SIMD_FEATURES, fill_gram
from formulations.kernels.kernel_operator import KernelOperator

type Fold = tuple[Array, Array]  # the training rows and the test rows
type Scorer = Callable[..., float]

C_EXPONENTS, GAMMA_EXPONENTS = (-2, 3), (-2, 2)  # of 10, for a grid that is given by its size
_RESPONSE_SCORER = type(metrics.get_scorer("accuracy"))  # it reads only an estimator's outputs


@dataclass(frozen=True, eq=False)
class _Search:
    """What every γ shares. `order` and `problems` are as in `ClassSplits`."""

    X: Matrix
    y: Array
    weights: Array | None
    Cs: list[float]  # increasing
    scorer: Scorer
    score_weights: Array | None  # None if `scorer` takes no sample_weight
    order: Array
    problems: Problems
    inner_products: Array | None

    def compute_score(self, estimator: base.BaseEstimator, rows: Array, X: Matrix) -> float:
        keywords = {} if self.score_weights is None else {"sample_weight": self.score_weights[rows]}
        return self.scorer(estimator, X, self.y[rows], **keywords)


class _StoredOutputs:
    """Stands for a fitted `estimator` on the rows whose decision values are `f`."""

    def __init__(self, estimator: SupportVectorMachine, classes: Array | None, f: Array) -> None:
        self.__sklearn_tags__, self.classes_, self.f = estimator.__sklearn_tags__, classes, f

    def decision_function(self, X: Matrix) -> Array:
        return self.f

    def predict(self, X: Matrix) -> Array:
        return self.f if self.classes_ is None else select_classes(self.classes_, self.f)


@estimator_dataclass
class CrossValidatedMachine(base.BaseEstimator):
    """docs/estimators.md lists the parameters and the fitted attributes."""

    Cs: int | Sequence[float] = 6
    gammas: int | Sequence[float | str] = 5
    cv: Any = None
    scoring: str | Scorer | None = None
    kernel: str | Kernel = "rbf"
    degree: int = 3
    coef0: float = 0.0
    refit: bool | Callable[[dict[str, Any]], int] = True
    n_jobs: int | None = None
    verbose: int = 0

    estimator_type: ClassVar[type[SupportVectorMachine]]
    default_scoring: ClassVar[str]

    def _describe_problems(self, y: Array) -> tuple[Array, Problems]:
        """An order of the rows, and the problems on them with a cost of 1."""
        raise NotImplementedError

    def _get_formulation(self, kernel: Kernel) -> Callable[..., Formulation]:
        raise NotImplementedError

    def _compute_row_weights(self, y: Array, weights: Array, rows: Array) -> Array | None:
        """The weight of every row when training on `rows`, or None if they pose other problems."""
        return np.bincount(rows, weights[rows], len(y))

    def _convert_values(self, estimator: SupportVectorMachine, f: Array) -> _StoredOutputs:
        return _StoredOutputs(estimator, None, f[0])

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: Weights = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Score each pair of C and γ on each fold, and refit the best on all rows."""
        with restore_on_error(self):
            rows, targets = validate_data(self, X, y, accept_sparse="csr", dtype=float)
            rows, weights = validation.validate_matrix(rows), None
            if sample_weight is not None:
                weights = validation.validate_sample_weights(sample_weight, len(targets))
            order, problems = self._describe_problems(targets)
            folds, scorer = self._list_folds(rows, targets, groups), self._get_scorer()
            Cs, kernels = self._list_Cs(), self._list_kernel_settings(rows)
            products = self._share_inner_products(rows, order, kernels)
            score_weights = _select_score_weights(scorer, weights)
            search = _Search(
                rows, targets, weights, sorted(Cs), scorer, score_weights, order, problems, products
            )
            jobs = (delayed(self._score_kernel)(search, folds, settings) for settings in kernels)
            parallel = Parallel(
                self.n_jobs, prefer="threads", verbose=50 * self.verbose, mmap_mode=MMAP_MODE
            )
            # From (kernels, folds, increasing Cs) to (Cs, kernels, folds).
            scores = np.array(parallel(jobs)).transpose(2, 0, 1)[np.searchsorted(search.Cs, Cs)]
            candidates = [{"C": C} | settings for C in Cs for settings in kernels]
            self._store_results(candidates, scores.reshape(len(candidates), len(folds)))
            self.__dict__.pop("best_estimator_", None)
            if self.refit:
                estimator = self._build_estimator(self.best_params_)
                self.best_estimator_ = estimator.fit(X, y, sample_weight)
        return self

    def _list_folds(self, X: Matrix, y: Array, groups: ArrayLike | None) -> list[Fold]:
        splitter, rows = (
            check_cv(self.cv, y, classifier=base.is_classifier(self)),
            np.arange(len(y)),
        )
        folds = [(rows[train], rows[test]) for train, test in splitter.split(X, y, groups)]
        if not (folds and all(len(train) and len(test) for train, test in folds)):
            raise InputError("cv must yield at least one fold, each with training and test rows")
        return folds

    def _get_scorer(self) -> Scorer:
        scorer = metrics.get_scorer(self.scoring or self.default_scoring)
        if getattr(scorer, "_response_method", None) == "predict_proba":
            raise InputError(
                f"scoring={self.scoring!r} needs predict_proba, which an SVM does not have"
            )
        return scorer

    def _list_Cs(self) -> list[float]:
        Cs = _expand_grid(self.Cs, "Cs", C_EXPONENTS, 1.0)
        return [validation.validate_number(C, "each of Cs") for C in Cs]

    def _list_kernel_settings(self, X: Matrix) -> list[dict[str, Any]]:
        if not isinstance(self.kernel, Kernel):
            validation.validate_choice(self.kernel, "kernel", ("rbf", "poly", "linear"))
        elif not self.kernel.trusted:
            raise InputError("kernel must be built in; use GridSearchCV for any other")
        if self.kernel not in ("rbf", "poly"):
            return [{}]
        gammas = _expand_grid(self.gammas, "gammas", GAMMA_EXPONENTS, compute_scale_gamma(X))
        return [{"gamma": gamma} for gamma in gammas]

    def _build_estimator(self, settings: dict[str, Any]) -> SupportVectorMachine:
        shared = {f.name for f in fields(self.estimator_type)} - {"n_jobs", "verbose"}
        parameters = {
            name: value for name, value in self.get_params(False).items() if name in shared
        }
        return self.estimator_type(**parameters, **settings)

    def _share_inner_products(
        self, X: Matrix, order: Array, kernels: Sequence[object]
    ) -> Array | None:
        """With many features they cost more than the kernel's function, and every γ reuses them."""
        if len(kernels) == 1 or X.shape[1] <= MAX_SIMD_FEATURES:
            return None
        kernel = self._build_estimator({"gamma": 1.0}).build_kernel(X)
        space = KernelOperator(kernel, X[order], True, None)
        if not is_supported(space, needs_gram=True):
            return None
        fill_gram(formulations.Linear(), space.points, products := np.empty((len(space),) * 2))
        return products

    def _score_kernel(self, search: _Search, folds: list[Fold], settings: dict[str, Any]) -> Array:
        """The scores of shape (folds, Cs)."""
        if settings.get("gamma") == "scale" and len(folds) > 1:  # it depends on the fold
            return np.vstack([self._score_kernel(search, [fold], settings) for fold in folds])
        estimator, X, order = self._build_estimator(settings), search.X[search.order], search.order
        kernel = estimator.build_kernel(search.X[folds[0][0]])
        space = KernelOperator(kernel, X, True, None)
        limits = choose_batch_limits(space, len(folds))
        can_share = isinstance(search.scorer, _RESPONSE_SCORER) and is_supported(
            space, needs_gram=True
        )
        if not can_share or (kernel.linear and search.problems.sizes.max() > limits.max_size):
            return np.array([self._score_by_fitting(search, fold, settings) for fold in folds])
        tol = validation.validate_number(estimator.tol, "tol", maximum=1)
        positions = np.argsort(order)
        gram = SharedGram(
            X, space, search.problems, self._get_formulation(kernel), tol, search.inner_products
        )
        sample_weights = np.ones(len(order)) if search.weights is None else search.weights

        def score_fold(fold: Fold) -> list[float]:
            train, test = fold
            if (weights := self._compute_row_weights(search.y, sample_weights, train)) is None:
                return self._score_by_fitting(search, fold, settings)
            scores: list[float] = []
            for f in gram.generate_values(
                weights[order], positions[test], search.Cs, limits.max_cost
            ):
                report_progress("Cross-validating %s, C = %g", kernel, search.Cs[len(scores)])
                scores.append(search.compute_score(self._convert_values(estimator, f), test, test))
            return scores

        return np.array(map_parallel(score_fold, folds))

    def _score_by_fitting(
        self, search: _Search, fold: Fold, settings: dict[str, Any]
    ) -> list[float]:
        (train, test), scores = fold, []
        weights = None if search.weights is None else search.weights[train]
        for C in search.Cs:
            report_progress("Cross-validating %s", settings | {"C": C})
            fitted = self._build_estimator(settings | {"C": C}).fit(
                search.X[train], search.y[train], weights
            )
            scores.append(search.compute_score(fitted, test, search.X[test]))
        return scores

    def _store_results(self, candidates: list[dict[str, Any]], scores: Array) -> None:
        means = scores.mean(axis=1)
        if np.isnan(means).all():
            raise InputError(
                f"scoring={self.scoring or self.default_scoring!r} is NaN on a fold for every "
                "candidate, so none can be chosen; use larger test folds or another scoring"
            )
        ranks = stats.rankdata(-np.nan_to_num(means, nan=-np.inf), "min").astype(np.int32)
        self.cv_results_ = {
            **{
                f"param_{name}": np.array([c[name] for c in candidates], object)
                for name in candidates[0]
            },
            "params": candidates,
            **{f"split{k}_test_score": column for k, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": ranks,
        }
        best_index = self.refit(self.cv_results_) if callable(self.refit) else ranks.argmin()
        self.best_index_, self.n_splits_ = int(best_index), scores.shape[1]
        self.best_params_, self.best_score_ = candidates[self.best_index_], means[self.best_index_]

    def _get_best_estimator(self) -> Any:
        check_is_fitted(
            self, "best_estimator_", msg="%(name)s must first be fitted with refit=True"
        )
        return self.best_estimator_

    def predict(self, X: Matrix) -> Array:
        return self._get_best_estimator().predict(X)

    def score(self, X: Matrix, y: ArrayLike, sample_weight: Weights = None) -> float:
        """The score of `best_estimator_` by `scoring`."""
        keywords = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._get_scorer()(self._get_best_estimator(), X, y, **keywords)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _select_score_weights(scorer: Scorer, weights: Array | None) -> Array | None:
    """`weights` if the metric of `scorer` takes them, as in `GridSearchCV`."""
    metric = getattr(scorer, "_score_func", scorer)
    if weights is None or "sample_weight" in inspect.signature(metric).parameters:
        return weights
    warnings.warn(f"{scorer} takes no sample_weight, so the scores are unweighted", stacklevel=3)
    return None


def _expand_grid(grid: Any, name: str, exponents: tuple[int, int], scale: float) -> list[Any]:
    if isinstance(grid, Integral):
        count = validation.validate_integer(grid, name)
        return (scale * np.logspace(*exponents, count)).tolist() if count > 1 else [scale]
    if np.ndim(grid) != 1 or not len(grid):
        raise InputError(f"{name} must be a number of values or a list of them, not {grid!r}")
    return list(grid)


@estimator_dataclass
class SVCCV(base.ClassifierMixin, CrossValidatedMachine):
    """`SVC` with C and γ chosen by cross-validation. It scores as `GridSearchCV` over `SVC` does.

    Parameters
    ----------
    Cs : int or list
        The values of C, or how many to space evenly in the logarithm from 0.01 to 1000.
    gammas : int or list
        Likewise, from 0.01 to 100 times the γ of ``"scale"`` on all rows.
    cv, scoring, refit, n_jobs, verbose
        As in `GridSearchCV`, with one score. A job is one γ.
    kernel, degree, coef0, tol, class_weight
        As in `SVC`, with a built-in kernel.
    """

    tol: float = SVC.tol
    class_weight: ClassWeight = None

    estimator_type = SVC
    default_scoring = "accuracy"
    score = CrossValidatedMachine.score  # not that of the mixin, which ignores `scoring`

    def _describe_problems(self, y: Array) -> tuple[Array, Problems]:
        check_classification_targets(y)
        class_indices = validation.encode_labels(y, len(y))[1]
        self.classes_ = np.unique(y)
        splits = ClassSplits.from_labels(class_indices, len(self.classes_), pairwise=True)
        return splits.order, build_problems(splits, 1.0)

    def _get_formulation(self, kernel: Kernel) -> Callable[..., Formulation]:
        return partial(formulations.SoftMargin, kernel=kernel)

    def _compute_row_weights(self, y: Array, weights: Array, rows: Array) -> Array | None:
        if len(np.unique(y[rows])) < len(self.classes_):
            return None
        weights = weights[rows] * compute_sample_weight(self.class_weight, y[rows])
        is_valid = (
            weights.min() >= 0
            and np.bincount(np.searchsorted(self.classes_, y[rows]), weights).all()
        )
        return np.bincount(rows, weights, len(y)) if is_valid else None

    def _convert_values(self, estimator: SupportVectorMachine, f: Array) -> _StoredOutputs:
        scores = -f[0] if len(f) == 1 else compute_class_scores(f, len(self.classes_)).T
        return _StoredOutputs(estimator, self.classes_, scores)

    def decision_function(self, X: Matrix) -> Array:
        return self._get_best_estimator().decision_function(X)


@estimator_dataclass
class SVRCV(base.RegressorMixin, CrossValidatedMachine):
    """`SVR` with C and γ chosen by cross-validation. See `SVCCV`, and `SVR` for `epsilon`."""

    tol: float = SVR.tol
    epsilon: float = SVR.epsilon

    estimator_type = SVR
    default_scoring = "r2"
    score = CrossValidatedMachine.score

    def _describe_problems(self, y: Array) -> tuple[Array, Problems]:
        t, order = validation.validate_vector(y, "y", len(y)).copy(), np.arange(len(y))
        epsilon = validation.validate_number(self.epsilon, "epsilon", allow_zero=True)
        ones = np.ones(len(y))
        return order, Problems(np.array([0, len(y)]), order, t, -ones, ones, epsilon)

    def _get_formulation(self, kernel: Kernel) -> Callable[..., Formulation]:
        return partial(formulations.SVR, kernel=kernel, epsilon=self.epsilon)
