"""A linear SVM trained by stochastic subgradient descent."""

import logging
import warnings
from collections.abc import Iterator
from typing import Self

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from duality.estimators.base import Weights, estimator_dataclass
from duality.estimators.training import ClassWeight
from duality.models.decision_function import select_classes
from duality.solvers.subgradient import StochasticSubgradient
from formulations import RegularisedHinge, SoftMargin, validation
from formulations.arrays import Array, Matrix

log = logging.getLogger("duality")

# From scikit-learn's names to those of `RegularisedHinge` and `StochasticSubgradient`.
PENALTIES = {"l2": "squared", "norm": "l2", "l1": "l1", None: "none"}
LEARNING_RATES = {"optimal": "decaying", "constant": "constant", "adagrad": "adaptive"}
GAP_CHECK_INTERVAL = 10  # in passes; computing the gap costs about one pass


@estimator_dataclass
class SGDClassifier(ClassifierMixin, BaseEstimator):
    """Minimises alpha·R(w) + the mean hinge loss, with an unpenalised intercept.

    More than two classes are trained one-vs-rest, and a tie goes to the first class.

    Parameters
    ----------
    penalty
        R: "l2" for ½‖w‖² as in scikit-learn, "norm" for ‖w‖, "l1" for ‖w‖₁, or None.
    tol, n_iter_no_change
        Stop at a relative duality gap of `tol`, or, usually earlier, when the loss has not
        decreased by that fraction for `n_iter_no_change` passes. With `tol=None`, run all
        `max_iter` passes.
    learning_rate, eta0
        "optimal" (decaying), "constant" or "adagrad"; and the initial step size, by default
        estimated from X.
    average
        Return a running mean of the iterates.

    Attributes
    ----------
    coef_, intercept_, classes_, n_iter_
        As in scikit-learn.
    duality_gap_
        An upper bound on the objective's relative distance from its minimum. Its multipliers are
        estimated from how often each row violated its margin.
    """

    loss: str = "hinge"
    penalty: str | None = "l2"
    alpha: float = 1e-4
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 1e-3
    shuffle: bool = True
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None
    learning_rate: str = "optimal"
    eta0: float | None = None
    n_iter_no_change: int = 5
    class_weight: ClassWeight = None
    average: bool = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Matrix, y: ArrayLike, sample_weight: Weights = None) -> Self:
        self._validate_parameters()
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float)
        check_classification_targets(y)
        classes, class_indices = validation.encode_labels(y, X.shape[0])
        weights = validation.validate_sample_weights(sample_weight, X.shape[0])
        centre = np.zeros(X.shape[1])
        # A free intercept makes centring exact, and descent is slow far from the origin.
        if self.fit_intercept and not sparse.issparse(X):
            centre = weights @ X / weights.sum()
            X = X - centre
        problem_count = 1 if len(classes) == 2 else len(classes)
        seeds = check_random_state(self.random_state).randint(2**31, size=problem_count)
        models = self.build_problems(X, classes, class_indices, weights)
        results = Parallel(self.n_jobs, prefer="threads")(
            map(delayed(self._run_descent), models, seeds, strict=True)
        )
        coef, b, passes, gaps, has_converged = map(np.array, zip(*results, strict=True))
        self.classes_, self.coef_, self.intercept_ = np.unique(y), coef, b - coef @ centre
        self.n_iter_, self.duality_gap_ = int(passes.max()), float(gaps.max())
        if self.tol is not None and not has_converged.all():
            message = f"the loss was still decreasing after max_iter={self.max_iter} passes"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _validate_parameters(self) -> None:
        choices: dict[str, tuple] = {
            "loss": ("hinge",),
            "penalty": tuple(PENALTIES),
            "learning_rate": tuple(LEARNING_RATES),
            "average": (False, True),  # scikit-learn also takes the step at which averaging starts
        }
        for name, values in choices.items():
            validation.validate_choice(getattr(self, name), name, values)
        validation.validate_integer(self.max_iter, "max_iter")
        validation.validate_integer(self.n_iter_no_change, "n_iter_no_change")
        validation.validate_number(self.alpha, "alpha")
        validation.validate_number(self.tol or 0, "tol", allow_zero=True)

    def build_problems(
        self, X: Matrix, classes: Array, class_indices: Array, weights: Array
    ) -> Iterator[SoftMargin]:
        """Yield a problem for each row of `coef_`, weighted as in scikit-learn.

        There, "balanced" counts rows, the negative rows of one-vs-rest have no class weight, and
        the mean loss divides by the number of rows and not by their total weight.
        """
        class_counts = np.bincount(class_indices).tolist()
        factors = validation.validate_class_weights(self.class_weight, classes, class_counts)
        intercept, is_binary = "free" if self.fit_intercept else "none", len(classes) == 2
        negative_factor = factors[0] if is_binary else 1
        for positive_class in [1] if is_binary else range(len(classes)):
            y = class_indices == positive_class
            row_weights = weights * np.where(y, factors[positive_class], negative_factor).astype(
                float
            )
            lam = self.alpha / row_weights.mean()
            yield SoftMargin(X, y, lam=lam, sample_weight=row_weights, intercept=intercept)

    def _run_descent(self, model: SoftMargin, seed: int) -> tuple[Array, float, int, float, bool]:
        """Return w, b, the number of passes, the relative gap, and whether it converged."""
        objective = RegularisedHinge(model, PENALTIES[self.penalty])
        rng = np.random.default_rng(seed) if self.shuffle else None
        schedule = LEARNING_RATES[self.learning_rate]
        solver = StochasticSubgradient(objective, schedule, self.eta0, self.average, rng)
        violation_rate, best_loss = np.zeros(model.rows), np.inf
        stalled_passes, has_converged = 0, False

        def compute_gap() -> float:
            if not (value := solver.compute_objective()):
                return 0.0
            return max(1 - objective.compute_lower_bound(violation_rate * model.costs) / value, 0.0)

        while solver.passes < self.max_iter and not has_converged:
            solver.run_pass()
            violation_rate += 2 / (solver.passes + 1) * (solver.violated - violation_rate)
            log.info("SGD: pass %d, loss %.6g", solver.passes, solver.loss)
            if self.tol is None:
                continue
            stalled_passes = 0 if solver.loss < best_loss * (1 - self.tol) else stalled_passes + 1
            best_loss = min(best_loss, solver.loss)
            has_converged = stalled_passes >= self.n_iter_no_change or (
                solver.passes % GAP_CHECK_INTERVAL == 0 and compute_gap() <= self.tol
            )
        return *solver.point, solver.passes, compute_gap(), has_converged

    def decision_function(self, X: Matrix) -> Array:
        """⟨w, x⟩ + b: one value per row for two classes, else one per class."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)
        f = X @ self.coef_.T + self.intercept_
        return f[:, 0] if len(self.classes_) == 2 else f

    def predict(self, X: Matrix) -> Array:
        f = self.decision_function(X)
        return select_classes(self.classes_, f)
