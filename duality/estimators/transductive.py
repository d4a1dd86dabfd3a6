"""`TransductiveSVC`."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from duality.algorithms.transduction import transduce
from duality.estimators.base import SupportVectorMachine, Weights, estimator_dataclass
from duality.estimators.subproblem import TrainingResult, train_subproblem
from formulations import InputError, SoftMargin
from formulations.arrays import Array, Matrix
from formulations.kernels import Kernel
from formulations.validation import validate_number, validate_sample_weights


@estimator_dataclass
class TransductiveSVC(ClassifierMixin, SupportVectorMachine):
    """A binary SVM that also learns from unlabelled rows. It finds a local optimum.

    The label −1 marks an unlabelled row, as in `sklearn.semi_supervised`, except that a y of only
    −1 and +1 is two classes. `duality_gap_` is that of the convex problem with the final labels.

    Parameters
    ----------
    C, kernel, degree, gamma, coef0, tol
        As for `SVC`, but the kernel cannot be precomputed.
    unlabelled_weight : float
        The penalty on the slack of an unlabelled row, as a multiple of C.
    positive_share : float, optional
        The fraction of the unlabelled rows that are assigned ``classes_[1]``. The default is the
        fraction among the labelled rows.
    method : {"switching", "self-training", "enumeration"}

    Attributes
    ----------
    transduction_ : array
        A label for every training row.
    """

    C: float = 1.0
    unlabelled_weight: float = 1.0
    positive_share: float | None = None
    method: str = "switching"

    def _train(self, X: Matrix, y: Array, kernel: Kernel, weights: Weights) -> TrainingResult:
        unlabelled = _get_unlabelled_mask(y)
        labelled = ~unlabelled
        check_classification_targets(y[labelled])
        self.classes_, self.transduction_ = np.unique(y[labelled]), y.copy()
        if len(self.classes_) > 2:
            raise InputError(
                f"Only binary classification is supported, but y has {len(self.classes_)} classes"
            )
        weights = validate_sample_weights(weights, len(y)).copy()
        if (weights[unlabelled] != 1).any():
            raise InputError("sample_weight must be 1 in unlabelled rows; see unlabelled_weight")
        build_model, is_proven = partial(SoftMargin, C=self.C, kernel=kernel), True
        if unlabelled.any():
            transduction = transduce(
                build_model(X[labelled], y[labelled], sample_weight=weights[labelled]),
                X[unlabelled],
                self.method,
                weight=self.unlabelled_weight,
                positives=self._compute_positive_count(int(unlabelled.sum())),
                tol=self.tol,
            )
            self.transduction_[unlabelled] = transduction.labels
            weights[unlabelled], is_proven = self.unlabelled_weight, transduction.ok
        model = build_model(X, self.transduction_, sample_weight=weights)
        result = train_subproblem(model, self.tol)
        if not (is_proven or result.undecided_reason):
            result = replace(
                result, undecided_reason=f"a subproblem could not be proven to tol={self.tol}"
            )
        return result

    def _compute_positive_count(self, unlabelled_count: int) -> int | None:
        if self.positive_share is None:
            return None
        fraction = validate_number(
            self.positive_share, "positive_share", allow_zero=True, maximum=1
        )
        return round(unlabelled_count * fraction)

    def decision_function(self, X: Matrix) -> Array:
        """f(x), positive for ``classes_[1]``."""
        X = self._prepare_rows(X)
        return self.predictor_.decision_function(X)

    def predict(self, X: Matrix) -> Array:
        return super().predict(X).astype(self.classes_.dtype, copy=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _get_unlabelled_mask(y: Array) -> Array:
    minus_one, plus_one = ("-1", "1") if y.dtype.kind == "U" else (-1, 1)
    is_minus_one = y == minus_one
    has_only_signs = (is_minus_one | (y == plus_one)).all()
    return is_minus_one & ~has_only_signs
