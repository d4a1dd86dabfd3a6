"""`OneClassSVM` and `SVDD`."""

import numpy as np
from sklearn.base import OutlierMixin

import formulations
from duality.estimators.base import SupportVectorMachine, Weights, estimator_dataclass
from duality.estimators.subproblem import TrainingResult, train_subproblem
from formulations import InputError, Precomputed
from formulations.arrays import Array, Matrix
from formulations.kernels import Custom, Kernel
from formulations.validation import validate_number, validate_sample_weights


class NoveltyDetector(OutlierMixin, SupportVectorMachine):
    """`predict` returns +1 inside and on the boundary, and −1 outside."""

    def decision_function(self, X: Matrix) -> Array:
        """One value per row of `X`, negative for outliers."""
        X = self._prepare_rows(X)
        return self.predictor_.decision_function(X)

    def score_samples(self, X: Matrix) -> Array:
        """The decision function plus `offset_`."""
        return self.decision_function(X) + self.offset_


@estimator_dataclass
class OneClassSVM(NoveltyDetector):
    """A replacement for `sklearn.svm.OneClassSVM`. `kernel` and `tol` are as in `SVC`.

    Parameters
    ----------
    nu : float
        An upper bound on the fraction of training rows that are outliers.
    """

    nu: float = 0.5

    def _train(self, X: Matrix, y: object, kernel: Kernel, weights: Weights) -> TrainingResult:
        model = formulations.OneClass(X, nu=self.nu, kernel=kernel, sample_weight=weights)
        return train_subproblem(model, self.tol)

    @property
    def offset_(self) -> Array:
        return -self.intercept_


@estimator_dataclass
class SVDD(NoveltyDetector):
    """The smallest ball that encloses most of the rows. `kernel` and `tol` are as in `SVC`.

    The decision function is R² − ‖Φ(x) − a‖². `radius_` is R, and for the linear kernel `coef_`
    is the centre a.

    Parameters
    ----------
    nu : float
        An upper bound on the fraction of training rows that are outliers. It sets C = 1/(νn).
    C : float, optional
        The penalty on slack, which overrides `nu`.
    """

    nu: float = 0.5
    C: float | None = None

    # Distances need k(x, x), which is not among the kernel values against the training rows.
    _uses_callable_gram = False

    def build_kernel(self, X: Matrix) -> Kernel:
        if callable(self.kernel) and not isinstance(self.kernel, Kernel | type):
            return Custom(self.kernel)
        kernel = super().build_kernel(X)
        if isinstance(kernel, Precomputed):
            raise InputError("SVDD needs k(x, x) for new rows: pass the kernel as a function")
        return kernel

    def build_problem(self, X: Matrix, kernel: Kernel, sample_weight: Weights) -> formulations.SVDD:
        C = self.C
        if C is None:
            n = validate_sample_weights(sample_weight, X.shape[0]).sum()
            C = 1 / (validate_number(self.nu, "nu", maximum=1) * n)
        return formulations.SVDD(X, C=C, kernel=kernel, sample_weight=sample_weight)

    def _train(self, X: Matrix, y: object, kernel: Kernel, weights: Weights) -> TrainingResult:
        result = train_subproblem(self.build_problem(X, kernel, weights), self.tol)
        self.radius_ = result.offsets["R2"] ** 0.5
        return result

    @property
    def offset_(self) -> Array:
        return np.array([-(self.radius_**2)])
