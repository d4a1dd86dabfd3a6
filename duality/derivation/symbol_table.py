"""The symbols for a problem's arrays: the user's names, or the textbook's for a formulation."""

import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import fields
from fractions import Fraction
from itertools import chain, count, product
from operator import attrgetter
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from duality.derivation.algebra import Index, Indices, Poly, Role, Symbol, create_indices, get_shape
from duality.expressions.cvxpy_adapter import Node
from duality.expressions.formula_functions import to_short_fraction
from duality.expressions.problem_inspection import (
    abbreviate_expression,
    get_dense_value,
    to_dense_array,
)
from formulations import Formulation, InputError, Linear
from formulations.arrays import Array
from formulations.instance_generation import generate_data

_MATCH_TOLERANCE = 1e-10  # relative, between a constant and the product that it is identified with
_MAX_MULTIPLE = 4  # bounds the magnitude and the denominator of the rational factor in that product
_DEFAULT_NAME = r"\b(var|param)\d+\b"
_SYMBOL_NAMES = {"lam": "lambda"}


class MultiplierLetters(NamedTuple):
    inequality: str
    sign: str  # for x ≥ 0 on an array
    scalar_sign: str
    equality: str


class GramSymbols(NamedTuple):
    X: Symbol
    K: Symbol  # XXᵀ


def squeeze_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def describe_shape(shape: tuple[int, ...]) -> str:
    return f"an array of shape {' x '.join(map(str, shape))}"


def has_default_name(leaf: cp.Expression) -> bool:
    return bool(re.fullmatch(_DEFAULT_NAME, leaf.name()))


def is_named_constant(constant: cp.Constant) -> bool:
    name = constant.name()
    # The default name is the printed value. Computing it copies the data, so test for "[" first.
    return not name.startswith("[") and name != cp.Constant(constant.value).name()


class SymbolTable:
    """For a user's problem. An unnamed array gets a letter, and is listed in `legend`."""

    multiplier_letters = MultiplierLetters("lambda", "mu", "mu", "nu")
    # These are set only for a formulation.
    gram: GramSymbols | None = None
    weights: Symbol | None = None
    one_hot: Symbol | None = None  # encodes `labels`, of a multiclass formulation
    labels: Array

    def __init__(self, problem: cp.Problem) -> None:
        self.problem = problem
        self.legend: dict[Symbol, Array] = {}
        self.descriptions: dict[Symbol, str] = {}  # of the arrays that are defined in words
        self.index_letters: dict[int, str] = {}  # by axis length, for indices that are written
        self.actual_lengths: dict[int, int] = {}  # by axis length, if `problem` is a surrogate
        # Keyed by id(): `problem` keeps each leaf alive.
        self._symbols: dict[tuple[int, ...], Symbol] = {}
        self._derived_symbols: dict[Hashable, Symbol] = {}
        self._used_names: set[tuple[str, str, str]] = set()  # name, subscript, superscript
        leaves = problem.variables() + problem.parameters()
        leaves += filter(is_named_constant, problem.constants())
        self._array_names = {leaf.name() for leaf in leaves if leaf.size > 1}
        self._default_names: dict[str, str] = {}  # from CVXPY's, such as var12, to the symbol's
        for leaf in sorted(leaves, key=has_default_name):  # the user's names take precedence
            self.get_symbol(leaf)

    def create_symbol(self, name: str, role: Role, shape: tuple[int, ...]) -> Symbol:
        """A symbol for a `name` such as x, x1 or x_star, with primes added until it is unique."""
        match = re.fullmatch(r"([^\W\d_]+)_?(\d*)(_star|\*)?", name)
        if match and match[2] and match[1] in self._array_names:
            name, match = match[1] + match[2] + (match[3] or ""), None  # x_1 would read as x[1]
        name, subscript, star = match.groups("") if match else (name, "", "")
        superscript = "*" if star else ""
        while (name, subscript, superscript) in self._used_names:
            superscript += "'"
        self._used_names.add((name, subscript, superscript))
        return Symbol(
            name, role, squeeze_shape(shape), subscript=subscript, superscript=superscript
        )

    def choose_name(self, *names: str) -> str:
        """The first of `names` that is unused, or else the first with a number."""
        candidates = chain(((name, "") for name in names), ((names[0], str(k)) for k in count(2)))
        return next(name + k for name, k in candidates if (name, k, "") not in self._used_names)

    def is_unused(self, name: str) -> bool:
        return all(name != used for used, _, _ in self._used_names)

    def get_symbol(self, leaf: cp.Expression) -> Symbol:
        """The symbol of a variable, a parameter or a named constant."""
        if (key := (id(leaf),)) not in self._symbols:
            name, is_data = leaf.name(), not isinstance(leaf, cp.Variable)
            if has_default_name(leaf):
                letters = "pqr" if is_data else "xyz"
                name = self.choose_name(*(letters.upper() if leaf.ndim > 1 else letters))
                self._default_names[leaf.name()] = name
                if leaf.size > 1:
                    self._array_names.add(name)
            symbol = self.create_symbol(name, "data" if is_data else "primal", leaf.shape)
            symbol.get_value = lambda: get_dense_value(leaf)
            symbol.is_symmetric = len(symbol.shape) == 2 and leaf.is_symmetric()
            self._symbols[key] = symbol
        return self._symbols[key]

    def get_entry_symbol(self, array: Symbol, entry: tuple[int, ...]) -> Symbol:
        """The scalar symbol of `array[entry]`."""

        def get_value() -> Array | None:
            value = array.get_value()
            return None if value is None else np.squeeze(value)[entry]

        if (key := (id(array), *entry)) not in self._symbols:
            subscript = ",".join(filter(None, [array.subscript, *map(str, entry)]))
            self._symbols[key] = Symbol(
                array.name, array.role, (), get_value, subscript, array.superscript
            )
        return self._symbols[key]

    def describe_expression(self, node: Node) -> str:
        """`node` as CVXPY prints it, with the symbols' names and without broadcasts."""
        text = re.sub(r"Promote\(([^()]*), \([\d, ]*\)\)", r"(\1)", abbreviate_expression(node))
        text = re.sub(r"(?<!\w)\(([\w.]+)\)", r"\1", text).replace("Approx(", "(")
        return re.sub(_DEFAULT_NAME, lambda m: self._default_names.get(m[0], m[0]), text)

    def get_derived_symbol(
        self,
        key: Hashable,
        shape: tuple[int, ...],
        get_value: Callable[[], Array | None],
        description: str = "",
        names: str = "",
    ) -> Symbol:
        """A data symbol whose value is computed on demand. Equal `key`s give the same symbol."""
        if key not in self._derived_symbols:
            names = names or ("cbdh" if len(squeeze_shape(shape)) < 2 else "ABDGH")
            symbol = self.create_symbol(self.choose_name(*names), "data", shape)
            symbol.get_value = get_value
            self.descriptions[symbol] = description or describe_shape(symbol.shape)
            self._derived_symbols[key] = symbol
        return self._derived_symbols[key]

    def get_cached_symbol(self, key: Hashable, symbol: Symbol) -> Symbol:
        """`symbol`, or the one that was first given for `key`."""
        return self._derived_symbols.setdefault(key, symbol)

    def represent_unit_vector(self, k: int, index: Index) -> Poly:
        length = index.length
        if ("unit", k, length) not in self._derived_symbols:
            name = "e" if self.is_unused("e") else "unit"
            symbol = Symbol(name, "data", (length,), lambda: np.eye(1, length, k)[0], str(k))
            symbol.unit_index = k
            generic = self.get_cached_symbol("unit", Symbol(name, "data", subscript="k"))
            self.descriptions[generic] = "the unit vector of index k, counted from 0"
            self._derived_symbols["unit", k, length] = symbol
        return self._derived_symbols["unit", k, length](index)

    def represent_constant(self, value: Array, indices: Indices) -> Poly:
        """`value[indices]` as a number, as ± a symbol of the legend, or as a new symbol."""
        if np.all(value == value.flat[0]):
            return Poly.from_number(to_short_fraction(value.flat[0]))
        for (symbol, array), sign in product(self.legend.items(), (1, -1)):
            if np.array_equal(sign * value, array):
                return symbol(*indices) * sign
            if np.array_equal(sign * value.T, array):
                return symbol(*indices[::-1]) * sign
        is_symmetric = value.ndim == 2 and np.array_equal(value, value.T)
        matrix_letters = "PQ" if is_symmetric else "ABDGH"
        name = self.choose_name(*("cbdh" if value.ndim == 1 else matrix_letters))
        symbol = self.create_symbol(name, "data", value.shape)
        symbol.get_value, symbol.is_symmetric = lambda: value, is_symmetric
        self.legend[symbol] = value
        return symbol(*indices)


class TextbookSymbolTable(SymbolTable):
    """For a formulation, whose primal contains only unnamed constants.

    The primal is rebuilt on a surrogate with distinct sizes and random parameters, so that each
    constant can be identified as one product of C, ν, n, X, y and so on.
    """

    multiplier_letters = MultiplierLetters("alpha", "mu", "eta", "beta")
    ROW_COUNT, FEATURE_COUNT, CLASS_COUNT = 11, 2, 3  # of the surrogate

    def __init__(self, model: Formulation) -> None:
        parameters = [f.name for f in fields(model) if isinstance(getattr(model, f.name), float)]
        is_weighted = bool(np.any(model.weights != 1))
        surrogate = self._create_surrogate(model, parameters, is_weighted)
        super().__init__(surrogate.primal())
        self.index_letters = {self.ROW_COUNT: "ijlm", self.CLASS_COUNT: "krst"}
        row_mask = model.weights > 0  # a row of weight 0 is not part of the problem
        self.actual_lengths = {self.ROW_COUNT: int(row_mask.sum())}
        for symbol in map(self.get_symbol, self.problem.variables()):
            if (symbol.name, symbol.subscript) == ("R", "2"):
                symbol.subscript, symbol.superscript = "", "2"
        # The values of the symbols in the surrogate.
        self._scalars: dict[Symbol, Array] = {}
        self._arrays: dict[Symbol, Array] = {}

        def register_data(name: str, get_value: Callable[[Formulation], Array]) -> Symbol:
            value = get_value(surrogate)
            symbol = self.create_symbol(name, "data", np.shape(value))
            if np.ndim(value):
                self._arrays[symbol], symbol.get_value = value, lambda: get_value(model)[row_mask]
            else:
                self._scalars[symbol], symbol.get_value = value, lambda: get_value(model)
            return symbol

        for name in [*parameters, "n"]:
            register_data(_SYMBOL_NAMES.get(name, name), attrgetter(name))
        if is_weighted:
            self.weights = register_data("s", attrgetter("weights"))
        if model.task == "multiclass":
            get_classes, get_y = attrgetter("classes"), attrgetter("y")
            self.one_hot = register_data("Y", lambda m: np.eye(len(get_classes(m)))[get_y(m)])
            self.one_hot.is_one_hot, self.labels = True, get_y(surrogate)
            self.actual_lengths[self.CLASS_COUNT] = len(get_classes(model))
        elif "y" in model.arguments():
            register_data("y", attrgetter("y"))
        X = register_data("X", lambda m: to_dense_array(m.features()))
        X.row_notation = "x" if model.kernel.linear else "Phi"
        K = self.create_symbol("K", "data", (self.ROW_COUNT,) * 2)
        K.get_value, K.is_symmetric = lambda: model.gram()[np.ix_(row_mask, row_mask)], True
        self.gram = GramSymbols(X, K)

    def _create_surrogate(
        self, model: Formulation, parameters: list[str], is_weighted: bool
    ) -> Formulation:
        rng = np.random.default_rng(0)
        changes = generate_data(
            model.task, rng, self.ROW_COUNT, self.FEATURE_COUNT, is_separable=True
        )
        changes |= {name: rng.uniform(0.1, 0.2) for name in parameters}  # valid for each, ν too
        changes["sample_weight"] = rng.uniform(1, 1.5, self.ROW_COUNT) if is_weighted else None
        if "class_weight" in model.arguments():
            changes["class_weight"] = None
        return model.replace(kernel=Linear(), **changes)

    def represent_constant(self, value: Array, indices: Indices) -> Poly:
        if not value.any():
            return Poly()
        for poly, array in self._list_candidates(indices):
            if array.shape == value.shape:
                ratio = np.vdot(array, value) / np.vdot(array, array)
                if np.allclose(ratio * array, value, rtol=_MATCH_TOLERANCE, atol=0):
                    return self._identify_scalar(ratio) * poly
        raise InputError("a constant in the primal is not a product of its data and parameters")

    def _list_candidates(self, indices: Indices) -> Iterator[tuple[Poly, Array]]:
        """The arrays that a constant may be a multiple of, with their values in the surrogate."""
        yield Poly.from_number(1), np.ones(get_shape(indices))
        for symbol, array in self._arrays.items():
            if array.ndim == len(indices):
                yield symbol(*indices), array
                yield symbol(*indices[::-1]), array.T
            if array.ndim == 2 and len(indices) == 1:
                (column,) = create_indices(array.shape[1:])
                yield symbol(*indices, column, power=2).sum_over(column), (array**2).sum(axis=1)

    def _identify_scalar(self, value: float) -> Poly:
        for powers in product((0, 1, -1), repeat=len(self._scalars)):
            factors = list(zip(self._scalars, powers, strict=True))
            ratio = value / np.prod([self._scalars[symbol] ** power for symbol, power in factors])
            multiple = Fraction(ratio).limit_denominator(_MAX_MULTIPLE)
            is_match = abs(multiple - ratio) < _MATCH_TOLERANCE * abs(ratio)
            if is_match and abs(multiple) <= _MAX_MULTIPLE:
                poly = Poly.from_number(multiple)
                for symbol, power in factors:
                    poly *= symbol(power=power)
                return poly
        raise InputError("a scalar in the primal is not a product of its parameters")
