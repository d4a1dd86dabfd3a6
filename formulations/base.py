"""The base classes of formulations: validated data, weights and a kernel."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy import sparse

from formulations.arrays import (
    Array,
    Matrix,
    Number,
    like,
    read_decimal,
    read_decimals,
    sum_accurately,
    to_dense,
    to_fraction,
    to_fractions,
)
from formulations.errors import InputError
from formulations.kernels import Custom, Kernel, Linear, Precomputed
from formulations.kernels.kernel_operator import KernelOperator, require_gram_size
from formulations.standard import StandardForm
from formulations.standard.validation import validate_form
from formulations.validation import (
    ClassWeight,
    encode_labels,
    extract_exact_values,
    make_read_only,
    read_typed_entries,
    validate_class_weights,
    validate_matrix,
    validate_number,
    validate_sample_weights,
    validate_vector,
)

if TYPE_CHECKING:
    import cvxpy as cp

MAX_FULL_RANK_ROWS = 7000  # for a dense factor of K of any rank
MAX_LOW_RANK = 1000  # of the factor for more rows


@dataclass(frozen=True, eq=False, repr=False)
class Formulation(ABC):
    """A problem on fixed data, stated three times: by `primal`, `dual` and `standard_form`."""

    X: Matrix
    _: KW_ONLY
    kernel: Kernel = field(default_factory=Linear)
    sample_weight: Any = None  # any array-like as given, and an ndarray once validated

    name: ClassVar[str]
    task: ClassVar[str] = "novelty"
    # The label of the primal's constraint for each copy of the rows in the standard form.
    constraints: ClassVar[tuple[str, ...]] = ("margin",)
    # Where a row lies when its constraint is inactive, active, or violated.
    region_names: ClassVar[tuple[str, ...]] = ("inside", "on the boundary", "outlier")

    if TYPE_CHECKING:  # instance attributes that are not dataclass fields
        weights: ClassVar[Array]  # sample weight times class weight
        exact_inputs: ClassVar[dict[str, Number]]  # the arguments that float64 rounds, as fractions
        typed_inputs: ClassVar[dict[str, Number]]  # as given, if they may hold other numbers
        space: ClassVar[KernelOperator]

    @abstractmethod
    def primal(self) -> cp.Problem:
        """The textbook primal, with named variables and constraints."""

    @abstractmethod
    def dual(self) -> cp.Problem:
        """The textbook dual, with named variables and constraints."""

    @abstractmethod
    def standard_form(self) -> StandardForm:
        """The problem for solvers and bounds. It must also work if the fields are fractions."""

    def validate(self) -> None:
        """Check the parameters. An override calls this first."""
        self._set_attributes(weights=validate_sample_weights(self.sample_weight, self.rows))

    def offsets(self, b: Array, norm2: Number) -> dict[str, Number]:
        """The primal's other scalar variables, from the form's intercepts `b` and ‖w‖²."""
        return {}

    def compute_geometry(self, norm: float, offsets: dict[str, float]) -> dict[str, float]:
        """The distances that describe a solution with ‖w‖ = `norm` and these `offsets`."""
        return {}

    @property
    def is_translation_invariant(self) -> bool:
        """Whether translating the features leaves the problem the same."""
        return False

    def __post_init__(self) -> None:
        if not callable(self.kernel) or isinstance(self.kernel, type):
            raise InputError(
                "kernel must be Linear(), Polynomial(...), RBF(...), Precomputed() or a function, "
                f"not {self.kernel!r}"
            )
        if not isinstance(self.kernel, Kernel):
            self._set_attributes(kernel=Custom(self.kernel))
        self._set_attributes(exact_inputs={}, typed_inputs={})
        self._store_array("X", validate_matrix(self.X))
        self._validate_parameters()
        exact_X = self.exact_inputs.get("X")
        space = KernelOperator(self.kernel, self.X, self.is_translation_invariant, exact_X)
        self._set_attributes(space=space)

    def _validate_parameters(self) -> None:
        if self.sample_weight is not None:
            weights = validate_sample_weights(self.sample_weight, self.rows)
            self._store_array("sample_weight", weights)
        self.validate()

    def _set_attributes(self, **values: object) -> None:
        self.__dict__.update(values)  # the dataclass is frozen

    def _store_array(self, name: str, rounded: Matrix) -> None:
        """Replace the field `name` by its float copy. Keep the exact values if they differ."""
        original = getattr(self, name)
        if (typed := read_typed_entries(original, rounded)) is not None:
            self.typed_inputs[name] = typed
            if (exact := extract_exact_values(original, typed)) is not None:
                self.exact_inputs[name] = exact
        self._set_attributes(**{name: rounded})

    def _number(self, name: str, *, allow_zero: bool = False, maximum: float = np.inf) -> None:
        """Check the field `name` with `validate_number`, and store it as `_store_array` does."""
        value = getattr(self, name)
        rounded = validate_number(value, name, allow_zero=allow_zero, maximum=maximum)
        self.typed_inputs[name] = value
        # Python compares its own int and float exactly, and faster than a Fraction.
        if (value if type(value) in (int, float) else to_fraction(value)) != rounded:
            self.exact_inputs[name] = to_fraction(value)
        self._set_attributes(**{name: rounded})

    def _get_input(self, name: str) -> Any:
        return self.exact_inputs.get(name, getattr(self, name))

    @property
    def rows(self) -> int:
        return self.X.shape[0]

    @property
    def n(self) -> Number:
        """The number of rows, each counted by its weight."""
        return sum_accurately(self.weights)

    @cached_property
    def form(self) -> StandardForm:
        return validate_form(self.standard_form())

    @cached_property
    def exact_form(self) -> StandardForm:
        """The standard form in fractions, for the unrounded inputs."""
        model = copy.copy(self)
        for name in (f.name for f in fields(self) if f.name != "X"):
            value = self._get_input(name)
            if isinstance(value, float):
                model._set_attributes(**{name: to_fraction(value)})
            elif name in self.exact_inputs or getattr(value, "dtype", None) == np.float64:
                model._set_attributes(**{name: to_fractions(value) if np.ndim(value) else value})
        model._set_attributes(weights=model._compute_exact_weights())
        return validate_form(model.standard_form(), exact=True)

    @cached_property
    def decimal_reading(self) -> Self:
        """The problem of exact mode, in which each float of the arguments is a `read_decimal`.

        It is `self` if that changes no number. It holds `X` as a dense array of fractions.
        """
        changes = {}
        for name in (f.name for f in fields(self)):
            value = self.typed_inputs.get(name, getattr(self, name))
            value = to_dense(value) if sparse.issparse(value) else value
            if (decimal := _read_argument(value)) is not None and np.any(decimal != value):
                changes[name] = decimal
        exact_X = changes.pop("X", None)
        kernel = self.kernel.read_decimals() if self.kernel.trusted else self.kernel
        space = self.space
        # A function's Gram matrix is evaluated in floats, whatever its rows stand for.
        is_exactly_evaluated = kernel.trusted or type(kernel) is Precomputed
        if is_exactly_evaluated and (exact_X is not None or kernel != self.kernel):
            exact_X = self.exact_inputs.get("X") if exact_X is None else exact_X
            space = KernelOperator(kernel, self.X, self.is_translation_invariant, exact_X)
            # The entries of a computed singular K can print in few digits by coincidence.
            if space.exact_witness is not None and self.space.exact_witness is None:
                space = self.space
        if space is self.space:
            return self._replace_parameters(changes) if changes else self
        model = self._replace_parameters(changes | {"kernel": kernel})
        model._set_attributes(space=space)
        if exact_X is not None:
            model.exact_inputs["X"] = model.typed_inputs["X"] = make_read_only(exact_X)
        return model

    def _compute_exact_weights(self) -> Array:
        weights = np.ones(self.rows) if self.sample_weight is None else self.sample_weight
        return to_fractions(weights)

    def gram(self) -> Array:
        """The Gram matrix K of the training rows."""
        require_gram_size(self.rows, "gram()")
        return self.kernel(self.X) if self.kernel.trusted else self.space.points.matrix.copy()

    def features(self) -> Matrix:
        """Φ with ΦΦᵀ = K: X itself for the linear kernel, and otherwise a factor of K."""
        return self.X if self.kernel.linear else self._factor

    @cached_property
    def _factor(self) -> Array:
        max_rank = None if self.rows <= MAX_FULL_RANK_ROWS else MAX_LOW_RANK
        if (Phi := self.space.compute_factor(max_rank)) is None:
            raise InputError(
                f"a CVXPY problem for {self.rows:,} rows under {self.kernel} needs a dense factor "
                f"of K, which is limited to {MAX_FULL_RANK_ROWS:,} rows; duality.solve and "
                "duality.verify accept more"
            )
        return make_read_only(to_dense(Phi))

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, unrounded."""
        return {f.name: self._get_input(f.name) for f in fields(self)}

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the constructor's arguments in `changes` replaced."""
        return type(self)(**self.arguments() | changes)

    def replace_parameter(self, name: str, value: Number) -> Self:
        """Like `replace(name=value)`, but the copy shares `X` and `space` if it can."""
        if name not in ("X", "kernel") and name in self.arguments():
            model = self._replace_parameters({name: value})
            if model.is_translation_invariant == self.is_translation_invariant:
                return model
        return self.replace(**{name: value})

    def _replace_parameters(self, changes: Mapping[str, object]) -> Self:
        """A validated copy that shares `X` and `space`."""
        model = object.__new__(type(self))
        model._set_attributes(**{**self.arguments(), **self.typed_inputs, "X": self.X, **changes})
        for name in ("exact_inputs", "typed_inputs"):
            inputs = {key: value for key, value in getattr(self, name).items() if key == "X"}
            model._set_attributes(**{name: inputs})
        model._set_attributes(space=self.space)
        model._validate_parameters()
        return model

    def __repr__(self) -> str:
        sizes = zip(self.X.shape, ("row", "feature"), strict=True)
        items = [f"1 {noun}" if count == 1 else f"{count} {noun}s" for count, noun in sizes]
        for f in sorted(fields(self), key=lambda f: bool(f.kw_only)):
            value = self._get_input(f.name)
            if f.name in ("X", "y") or value is None:
                continue
            if f.name == "sample_weight":
                items.append("weighted")
            elif not f.kw_only or value != f.default:
                items.append(f"{f.name}={_format_value(value)}")
        return f"{type(self).__name__}({', '.join(items)})"


def _read_argument(value: Any) -> Any:
    """`value` with each float read as a decimal, or None if it cannot hold a float."""
    if isinstance(value, Mapping):
        return {key: read_decimal(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return read_decimals(value) if value.dtype in (np.float64, object) else None
    return read_decimal(value) if isinstance(value, float) else None


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return repr(value) if isinstance(value, str) else f"{value}"


@dataclass(frozen=True, eq=False, repr=False)
class Regression(Formulation):
    """A formulation with a real target y for each row."""

    y: Array
    task = "regression"
    constraints = ("above", "below")
    region_names = ("inside the tube", "on the tube", "outside the tube")

    def validate(self) -> None:
        super().validate()
        self._store_array("y", validate_vector(self.y, "y", self.rows))


@dataclass(frozen=True, eq=False, repr=False)
class Classification(Formulation):
    """A formulation with labels. y is ±1, the larger label +1; or for multiclass 0, 1, 2, ..."""

    y: Array
    class_weight: ClassWeight = field(default=None, kw_only=True)
    task = "binary"
    region_names = ("outside", "on the margin", "inside", "misclassified")

    if TYPE_CHECKING:
        classes: ClassVar[Array]  # the distinct labels, sorted
        class_index: ClassVar[Array]  # each row's index into `classes`

    def validate(self) -> None:
        super().validate()
        classes, index = encode_labels(self.y, self.rows)
        if self.task == "binary" and len(classes) > 2:
            raise InputError(
                f"{type(self).__name__} needs two classes but y has {len(classes)}; "
                "use Multiclass for more classes, or SVR for regression"
            )
        y = make_read_only(2.0 * index - 1 if self.task == "binary" else index)
        self._set_attributes(y=y, classes=classes, class_index=index)
        self._set_attributes(class_weight=copy.copy(self.class_weight))
        self._set_attributes(weights=make_read_only(self._apply_class_weights(self.weights)))

    @property
    def labels(self) -> Array:
        """y with its original labels."""
        return self.classes[self.class_index]

    @property
    def signs(self) -> Array:
        """y as integers, which combine with both floats and fractions."""
        return 2 * self.class_index - 1

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"y": self.labels}

    def compute_geometry(self, norm: float, offsets: dict[str, float]) -> dict[str, float]:
        width = 2 * offsets.get("margin", 1) / norm if norm else np.inf
        return {"margin width": width} if self.task == "binary" else {}

    def _apply_class_weights(self, weights: Array) -> Array:
        if self.class_weight is None and self.sample_weight is None:
            return weights
        totals = [sum_accurately(weights[self.class_index == j]) for j in range(len(self.classes))]
        factors = validate_class_weights(self.class_weight, self.classes, totals)
        return weights * like(np.array(factors, dtype=object), weights)[self.class_index]

    def _compute_exact_weights(self) -> Array:
        return self._apply_class_weights(super()._compute_exact_weights())
