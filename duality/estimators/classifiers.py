"""`SVC` and `NuSVC`."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

import formulations
from duality.estimators.base import (
    SupportAttributes,
    SupportVectorMachine,
    Weights,
    estimator_dataclass,
)
from duality.estimators.subproblem import TrainingResult, train_subproblem
from duality.estimators.training import ClassWeight, train_by_reduction
from formulations import HardMargin, InputError, Multiclass, SoftMargin
from formulations.arrays import Array, Matrix
from formulations.base import Classification
from formulations.kernels import Kernel
from formulations.validation import validate_choice, validate_number

type FormulationSpec = tuple[type[Classification], dict[str, Any]]  # a class and its keywords


@estimator_dataclass
class Classifier(ClassifierMixin, SupportVectorMachine):
    class_weight: ClassWeight = None
    multi_class: str = "ovo"
    decision_function_shape: str = "ovr"
    n_jobs: int | None = None
    break_ties: bool = True
    probability: bool = False
    random_state: object = None  # unused: in scikit-learn it seeds only the probabilities

    def select_formulation(self, class_count: int) -> FormulationSpec:
        """Return the formulation for `class_count` classes, and its hyperparameters."""
        raise NotImplementedError

    def _train(self, X: Matrix, y: Array, kernel: Kernel, weights: Weights) -> TrainingResult:
        validate_choice(self.decision_function_shape, "decision_function_shape", ("ovr", "ovo"))
        pairwise = self.multi_class == "ovo"
        if self.decision_function_shape == "ovo" and not pairwise:
            raise InputError("decision_function_shape='ovo' needs multi_class='ovo'")
        if self.probability not in (False, "deprecated"):
            raise InputError(
                "an SVM's scores are not probabilities; instead of probability=True, use "
                f"CalibratedClassifierCV({type(self).__name__}(), ensemble=False)"
            )
        if y.dtype.kind == "O" or (y.dtype.kind == "f" and (y != np.rint(y)).any()):
            check_classification_targets(y)
        self.classes_ = np.unique(y)
        self.class_weight_, factors = np.ones(len(self.classes_)), None
        if self.class_weight is not None:
            self.class_weight_ = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
            factors = dict(zip(self.classes_.tolist(), self.class_weight_.tolist(), strict=True))
        formulation, keywords = self.select_formulation(len(self.classes_))
        keywords |= {"kernel": kernel, "sample_weight": weights, "class_weight": factors}
        if len(self.classes_) <= 2 or formulation.task == "multiclass":
            return train_subproblem(formulation(X, y, **keywords), self.tol)
        result = train_by_reduction(formulation, X, y, self.tol, pairwise, self.n_jobs, **keywords)
        if self.break_ties:
            return result
        return replace(result, predictor=replace(result.predictor, break_ties=False))

    def _collect_support(self, result: TrainingResult, y: Array) -> SupportAttributes:
        class_indices = np.searchsorted(self.classes_, y[result.support])
        order = np.argsort(class_indices, kind="stable")
        counts = np.bincount(class_indices, minlength=len(self.classes_))
        return result.support[order], result.coef[order].T, counts, result.steps

    def decision_function(self, X: Matrix) -> Array:
        """For two classes, f(x), positive for ``classes_[1]``. For more, a score for each class,
        or with ``decision_function_shape="ovo"`` a value for each pair.
        """
        X = self._prepare_rows(X)
        return self.predictor_.decision_function(X, pairs=self.decision_function_shape == "ovo")

    def predict(self, X: Matrix) -> Array:
        """The first class with the highest score; see `break_ties`."""
        return super().predict(X).astype(self.classes_.dtype, copy=False)


@estimator_dataclass
class SVC(Classifier):
    """The soft-margin SVM, a replacement for `sklearn.svm.SVC`.

    Parameters
    ----------
    C : float
        The penalty on slack. Infinity gives the hard margin.
    kernel : {"rbf", "linear", "poly", "precomputed"}, Kernel or function of two matrices
        With `degree`, `gamma` and `coef0` as in scikit-learn.
    tol : float
        The relative duality gap to prove. The achieved gap is `duality_gap_`.
    class_weight : dict or "balanced", optional
    multi_class : {"ovo", "ovr", "joint"}
        A problem for each pair of classes, for each class against the rest, or one for all.
    break_ties : bool
        Whether tied votes go to the higher score. scikit-learn's default, False, takes the first.
    n_jobs : int, optional
        The number of binary problems that joblib solves in parallel.
    """

    C: float = 1.0
    tol: float = 1e-7

    def select_formulation(self, class_count: int) -> FormulationSpec:
        validate_choice(self.multi_class, "multi_class", ("ovo", "ovr", "joint"))
        if self.multi_class != "joint":
            return (HardMargin, {}) if self.C == np.inf else (SoftMargin, {"C": self.C})
        if class_count > 2:
            return Multiclass, {"C": self.C}
        # The difference of the joint problem's two scores is the binary SVM at 2C.
        return SoftMargin, {"C": 2 * validate_number(self.C, "C")}


@estimator_dataclass
class NuSVC(Classifier):
    """ν-SVC, a replacement for `sklearn.svm.NuSVC`. The other parameters are those of `SVC`.

    Parameters
    ----------
    nu : float
        An upper bound on the fraction of margin errors, and a lower bound on that of support
        vectors.
    multi_class : {"ovo", "ovr"}
    """

    nu: float = 0.5

    def select_formulation(self, class_count: int) -> FormulationSpec:
        validate_choice(self.multi_class, "multi_class", ("ovo", "ovr"))
        return formulations.NuSVC, {"nu": self.nu}
