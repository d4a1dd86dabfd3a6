"""The base class of the support vector estimators: scikit-learn's protocol around `training`."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from duality.estimators.gram_regularisation import RegularisedGram
from duality.estimators.subproblem import TrainingResult
from duality.files import Layout, Narrowing
from duality.files.identifiers import has_leading_identifiers
from duality.models.predictor import Predictor
from formulations import IndefiniteKernel, InputError, Precomputed
from formulations.arrays import Array, Matrix, to_dense, to_floats
from formulations.kernels import Kernel
from formulations.kernels.kernel_operator import require_gram_size
from formulations.kernels.registry import KERNEL_PARAMETERS, SKLEARN_NAMES, build_kernel
from formulations.validation import make_read_only, validate_choice, validate_matrix

type Weights = ArrayLike | None
type SupportAttributes = tuple[Array, Array, Array, Array | int]

# Fields become keywords of __init__, which is where scikit-learn looks for parameters.
estimator_dataclass = dataclass(kw_only=True, eq=False, repr=False)

_REGISTRY_NAMES = {sklearn_name: name for name, sklearn_name in SKLEARN_NAMES.items()}


@estimator_dataclass
class SupportVectorMachine(BaseEstimator):
    """docs/estimators.md lists the parameters and the fitted attributes."""

    kernel: str | Kernel | Callable[..., Matrix] = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-9  # LIBSVM's absolute rule is about this tight for ν-problems and large targets
    # These configure LIBSVM's solver, and are accepted for compatibility with scikit-learn. Only
    # max_iter would change the model, so only it causes a warning.
    shrinking: bool = True
    cache_size: float = 200
    verbose: bool = False
    max_iter: int = -1

    def _train(self, X: Matrix, y: Array, kernel: Kernel, weights: Weights) -> TrainingResult:
        """Build and solve the problem for validated data, with the sample weights `weights`."""
        raise NotImplementedError

    def fit(self, X: Matrix, y: ArrayLike | None = None, sample_weight: Weights = None) -> Self:
        """Solve until the relative duality gap is proven to be at most `tol`."""
        if self.max_iter != -1:
            message = f"max_iter={self.max_iter} has no effect: the fit runs until tol is proven"
            warnings.warn(message, stacklevel=2)
        with restore_on_error(self):
            if reason := self._fit_attributes(X, y, sample_weight).undecided_reason:
                warnings.warn(reason, ConvergenceWarning, stacklevel=2)
        return self

    def _fit_attributes(self, X: Matrix, y: Matrix, sample_weight: Weights) -> TrainingResult:
        self._training_rows, input_shape = None, None
        if self._uses_callable_gram:
            self._training_rows, input_shape = X, X.shape if hasattr(X, "shape") else (len(X),)
            require_gram_size(input_shape[0], "a callable kernel")
            X = self._evaluate_callable_kernel(X)
        X, targets = self._validate_training_data(X, y)
        kernel = self.build_kernel(X)
        narrowing = Narrowing.fit(X) if isinstance(self.kernel, str) and kernel.trusted else None
        rows = narrowing.transform(X) if narrowing else X
        try:
            result = self._train(rows, targets, kernel, sample_weight)
        except IndefiniteKernel:
            if not isinstance(kernel, Precomputed):
                raise
            if (regularised := RegularisedGram.from_indefinite(rows)) is None:
                raise
            result = regularised.restore_model(
                self._train(regularised.gram, targets, kernel, sample_weight)
            )
        predictor, self.duality_gap_, self.intercept_ = result.predictor, result.gap, result.b
        self.fit_status_ = int(bool(result.undecided_reason))
        self.shape_fit_ = input_shape or X.shape
        self.support_, coef, self.n_support_, self.n_iter_ = self._collect_support(result, targets)
        self.dual_coef_ = sparse.csr_array(coef) if sparse.issparse(X) else coef
        self.support_vectors_ = np.empty((0, 0)) if predictor.is_precomputed else X[self.support_]
        layout = Layout(
            X.shape[1],
            getattr(self, "feature_names_in_", ()),
            text_labels=predictor.classes is not None and predictor.classes.dtype.kind == "U",
            starts_with_identifiers=has_leading_identifiers(X),
        )
        about = {"estimator": self._format_constructor_call(), "gap": self.duality_gap_}
        self.predictor_ = replace(predictor, layout=layout, about=about, narrowing=narrowing)
        return result

    def _validate_training_data(self, X: Matrix, y: Matrix) -> tuple[Matrix, Array]:
        # validate_matrix checks that X is finite.
        options = {"accept_sparse": "csr", "dtype": float, "ensure_all_finite": False}
        needs_y = self.__sklearn_tags__().target_tags.required
        if _is_plain_array(X, 2) and (not needs_y or (_is_plain_array(y, 1) and len(y) == len(X))):
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        elif needs_y:
            X, y = validate_data(self, X, y, **options)
        else:
            X = validate_data(self, X, **options)
        if self._uses_callable_gram:
            del self.n_features_in_  # the rows may be any objects, such as strings
        return validate_matrix(X), y

    def _collect_support(self, result: TrainingResult, y: Array) -> SupportAttributes:
        """Return `support_`, `dual_coef_`, `n_support_` and `n_iter_`."""
        return result.support, result.coef.T, np.array([len(result.support)]), int(result.steps[0])

    def _format_constructor_call(self) -> str:
        """A one-line `repr`, which is much faster than scikit-learn's."""
        arguments = [
            f"{field.name}={value!r}"
            for field in fields(self)
            if repr(value := getattr(self, field.name)) != repr(getattr(type(self), field.name))
        ]
        return " ".join(f"{type(self).__name__}({', '.join(arguments)})".split())

    @property
    def _uses_callable_gram(self) -> bool:
        """Whether `kernel` is a function, whose values are used as a precomputed kernel."""
        return callable(self.kernel) and not isinstance(self.kernel, Kernel | type)

    def _evaluate_callable_kernel(self, X: Matrix) -> Array:
        assert callable(self.kernel)
        K = self.kernel(X, self._training_rows)
        return to_dense(K) if sparse.issparse(K) else to_floats(K)

    def build_kernel(self, X: Matrix) -> Kernel:
        if isinstance(self.kernel, Kernel):
            return self.kernel
        if self._uses_callable_gram:
            return Precomputed()
        if self.kernel != "sigmoid":  # which build_kernel rejects with its own message
            validate_choice(self.kernel, "kernel", tuple(_REGISTRY_NAMES))
        name = _REGISTRY_NAMES.get(str(self.kernel), "sigmoid")
        gamma = self._compute_gamma(X) if "gamma" in KERNEL_PARAMETERS.get(name, ()) else None
        return build_kernel(name, degree=self.degree, gamma=gamma, coef0=self.coef0)

    def _compute_gamma(self, X: Matrix) -> float:
        if not isinstance(self.gamma, str):
            return self.gamma
        validate_choice(self.gamma, "gamma, if not a number,", ("scale", "auto"))
        return compute_scale_gamma(X) if self.gamma == "scale" else 1 / X.shape[1]

    def _prepare_rows(self, X: Matrix) -> Matrix:
        """Validate new rows, and convert them to the input of `predictor_`."""
        check_is_fitted(self)
        if self._training_rows is not None:
            return self._evaluate_callable_kernel(X)
        has_names = hasattr(self, "feature_names_in_")
        if not has_names and _is_plain_array(X, 2) and X.shape[1] == self.n_features_in_:
            return X
        return validate_data(self, X, reset=False, accept_sparse="csr", dtype=float)

    def predict(self, X: Matrix) -> Array:
        X = self._prepare_rows(X)
        return self.predictor_.predict(X)

    @property
    def coef_(self) -> Matrix:
        """w, one row for each decision function. Only the linear kernel has it."""
        check_is_fitted(self)
        model = self.predictor_
        if not model.functions[0].kernel.linear:
            raise AttributeError("coef_ is only available with the linear kernel")
        w = sparse.csr_array((model.output_count, len(model.functions[0].origin)))
        outputs = sparse.eye_array(model.output_count, format="csc")
        for function, columns in model.iterate_functions():
            # The centre of a ball is a point, so it moves with the origin.
            coef = to_floats(function.coef).T + (function.origin if function.is_ball else 0)
            term = outputs[:, columns] @ sparse.csr_array(np.atleast_2d(coef))
            w += term if function.vectors is None else term @ function.vectors
        if model.narrowing:
            return model.narrowing.restore(w)
        return w if sparse.issparse(self.dual_coef_) else make_read_only(w.toarray())

    def save(self, path: str | Path) -> None:
        """Write a model file, which `duality.load_model` and `duality predict` read."""
        self._get_standalone_predictor().save(path)

    def export_libsvm(self, path: str | Path) -> None:
        """Write a model file for LIBSVM's `svm-predict`."""
        self._get_standalone_predictor().export_libsvm(path)

    def _get_standalone_predictor(self) -> Predictor:
        check_is_fitted(self)
        if self._training_rows is not None:
            raise InputError(
                "a user-defined kernel cannot be saved, since a model file stores no code. Use "
                "pickle, or save predictor_, which takes kernel values instead of rows."
            )
        return self.predictor_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        is_precomputed = self.kernel == "precomputed" or isinstance(self.kernel, Precomputed)
        tags.input_tags.pairwise, tags.input_tags.sparse = is_precomputed, True
        return tags


@contextmanager
def restore_on_error(estimator: BaseEstimator) -> Iterator[None]:
    """A fit that fails or is interrupted leaves `estimator` as it was."""
    attributes = vars(estimator).copy()
    try:
        yield
    except BaseException:
        estimator.__dict__ = attributes
        raise


def _is_plain_array(values: object, ndim: int) -> bool:
    """Whether `values` can skip scikit-learn's validation, which takes as long as a small fit."""
    if type(values) is not np.ndarray:
        return False
    return values.ndim == ndim and values.size > 0 and values.dtype.kind in "fiub"


def compute_scale_gamma(X: Matrix) -> float:
    variance = _compute_variance(X)
    return 1 / (X.shape[1] * variance) if variance else 1.0


def _compute_variance(X: Matrix) -> float:
    """The variance of all entries, without cancellation if they have a common offset."""
    if not sparse.issparse(X):
        return float(X.var())
    entry_count = X.shape[0] * X.shape[1]
    mean = X.data.sum() / entry_count
    return float((((X.data - mean) ** 2).sum() + (entry_count - X.nnz) * mean**2) / entry_count)
