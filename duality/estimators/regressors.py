"""`SVR` and `NuSVR`."""

from sklearn.base import RegressorMixin

import formulations
from duality.estimators.base import SupportVectorMachine, Weights, estimator_dataclass
from duality.estimators.subproblem import TrainingResult, train_subproblem
from formulations.arrays import Array, Matrix
from formulations.kernels import Kernel


@estimator_dataclass
class SVR(RegressorMixin, SupportVectorMachine):
    """ε-SVR, a replacement for `sklearn.svm.SVR`. `kernel` and `tol` are as in `SVC`.

    Parameters
    ----------
    C : float
        The penalty on errors outside the tube.
    epsilon : float
        The half-width of the tube.
    """

    C: float = 1.0
    epsilon: float = 0.1

    def _train(self, X: Matrix, y: Array, kernel: Kernel, weights: Weights) -> TrainingResult:
        model = formulations.SVR(
            X, y, C=self.C, epsilon=self.epsilon, kernel=kernel, sample_weight=weights
        )
        return train_subproblem(model, self.tol)


@estimator_dataclass
class NuSVR(RegressorMixin, SupportVectorMachine):
    """ν-SVR, a replacement for `sklearn.svm.NuSVR`. `kernel` and `tol` are as in `SVC`.

    Parameters
    ----------
    C : float
        The penalty on errors outside the tube.
    nu : float
        An upper bound on the fraction of rows outside the tube.
    """

    C: float = 1.0
    nu: float = 0.5

    def _train(self, X: Matrix, y: Array, kernel: Kernel, weights: Weights) -> TrainingResult:
        model = formulations.NuSVR(X, y, C=self.C, nu=self.nu, kernel=kernel, sample_weight=weights)
        return train_subproblem(model, self.tol)
