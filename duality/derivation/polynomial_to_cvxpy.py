"""Convert a derived dual to a CVXPY problem, from the same terms that are printed."""

import math
from collections.abc import Mapping, Sequence

import cvxpy as cp
import numpy as np

from duality.derivation.algebra import Indices, Poly, Program, Relation, Symbol, Term, get_shape
from duality.expressions.formula_functions import Graph
from duality.expressions.problem_inspection import get_dense_value
from formulations import InputError
from formulations.arrays import Array, Matrix

MAX_UNKNOWNS = 4000  # the coefficients are dense
# Relative to the largest eigenvalue of a quadratic form:
_CONVEXITY_TOLERANCE = 1e-9  # a negative eigenvalue beyond this is not a rounding error
_RANK_TOLERANCE = 1e-15  # a smaller eigenvalue is dropped


class DerivedProblem(cp.Problem):
    """A derived dual, which is rebuilt on the same variables when one of `parameters` changes.

    `actual_lengths` maps the lengths of the symbols' axes to those of their values.
    """

    def __init__(
        self,
        program: Program,
        actual_lengths: Mapping[int, int],
        parameters: Sequence[cp.Parameter] = (),
    ) -> None:
        sides = [side for r in program.constraints for side in (r.left, r.right)]
        symbols = program.objective.get_leaf_symbols().union(*(p.get_leaf_symbols() for p in sides))
        unknowns = [symbol for symbol in symbols if symbol.role in ("primal", "dual")]
        self._builder = _ExpressionBuilder(sorted(unknowns, key=lambda s: s.order), actual_lengths)
        self._program, self._primal_parameters = program, parameters
        self._parameter_values: list[Array] | None = None
        self.update_parameters()

    def update_parameters(self) -> None:
        values = [np.array(get_dense_value(parameter)) for parameter in self._primal_parameters]
        previous = self._parameter_values
        if previous is None or not all(map(np.array_equal, previous, values, strict=True)):
            objective, constraints = self._builder.build_program(self._program)
            state = self._builder, self._program, self._primal_parameters
            self.__dict__.clear()  # CVXPY caches the variables, the curvature and the compilation
            super().__init__(objective, constraints)
            self._builder, self._program, self._primal_parameters = state
            self._parameter_values = values

    def solve(self, *args: object, **kwargs: object) -> float:
        self.update_parameters()
        return super().solve(*args, **kwargs)

    @property
    def value(self) -> float | None:
        """CVXPY re-evaluates the objective, which is infinite at u log u for u = −1e-12."""
        value = super().value
        return value if value is None or np.isfinite(value) else self.solution.opt_val


def _is_function(symbol: Symbol) -> bool:
    return symbol.application is not None and symbol.role != "data"


def _require_size(count: int) -> None:
    if count > MAX_UNKNOWNS:
        raise InputError(
            f"a derived dual is evaluated for up to {MAX_UNKNOWNS:,} unknowns, and this has "
            f"{count:,}; dualize takes any size"
        )


class _ExpressionBuilder:
    """Builds expressions in `vector`, which concatenates all unknowns and a final 1."""

    def __init__(self, unknowns: list[Symbol], actual_lengths: Mapping[int, int]) -> None:
        self.actual_lengths, self.variables, self.slices, self.size = actual_lengths, {}, {}, 0
        for symbol in unknowns:
            scripts = [symbol.subscript, symbol.superscript.replace("*", "star")]
            name = "_".join(filter(None, [symbol.name, *scripts]))
            variable = cp.Variable(
                self._resize(symbol.shape), name=name, symmetric=symbol.is_symmetric
            )
            self.variables[symbol] = variable
            self.slices[symbol] = slice(self.size, self.size + variable.size)
            self.size += variable.size
        _require_size(self.size)
        self._graph_constraints: list[cp.Constraint] = []
        flattened = [cp.vec(variable, order="C") for variable in self.variables.values()]
        self.vector = cp.hstack([*flattened, cp.Constant([1.0])])

    def _resize(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(self.actual_lengths.get(length, length) for length in shape)

    def _count_rows(self, indices: Indices) -> int:
        return math.prod(self._resize(get_shape(indices)))

    def _compute_coefficients(self, term: Term, free: Indices) -> tuple[Array, list[slice]]:
        """An array with an axis for `free` and one for each unknown, and the unknowns' slices."""
        axes = {i: k for k, i in enumerate({*free, *(i for f in term for i in f.indices)})}
        operands: list[Matrix] = [1.0, []]  # for einsum: arrays, each followed by its axes
        for index, axis in axes.items():
            operands += [np.ones(self._count_rows((index,))), [axis]]
        output_axes, slices = [axes[index] for index in free], []
        for symbol, indices, power in term:
            if symbol.role == "data":
                if (value := symbol.get_value()) is None:
                    raise InputError(f"the parameter {symbol.name} has no value")
                value = np.reshape(value, self._resize(get_shape(indices))).astype(float)
                if power < 0 and not value.all():
                    name = "a function of the parameters" if symbol.application else symbol.name
                    raise InputError(f"the derived dual divides by {name}, which is 0")
                operands += [value**power, [axes[index] for index in indices]]
            elif symbol.role != "ones":
                for _ in range(power):
                    slices.append(self.slices.get(symbol) or slice(0, math.prod(symbol.shape)))
                    for index in indices:
                        output_axes.append(len(axes) + len(output_axes))
                        identity = np.eye(self._count_rows((index,)))
                        operands += [identity, [axes[index], output_axes[-1]]]
        array = np.einsum(*operands, output_axes, optimize="greedy")
        shape = (self._count_rows(free), *(s.stop - s.start for s in slices))
        return np.reshape(array, shape), slices

    def build_program(self, program: Program) -> tuple[cp.Objective, list[cp.Constraint]]:
        self._graph_constraints = []
        constraints = [self._build_constraint(relation) for relation in program.constraints]
        functions = program.objective.filter_terms(lambda t: any(_is_function(f.symbol) for f in t))
        value = self.build_quadratic(program.objective - functions, program.sense)
        if functions:
            value += self._build_entries(functions, ())[0]
        sense = cp.Minimize if program.sense > 0 else cp.Maximize
        return sense(value), constraints + self._graph_constraints

    def _build_constraint(self, relation: Relation) -> cp.Constraint:
        value = self._build_entries(relation.left - relation.right, relation.indices)
        if relation.operator in ("⪰", "⪯"):
            matrix = cp.reshape(value, get_shape(relation.indices), order="C")
            return matrix >> 0 if relation.operator == "⪰" else matrix << 0
        return {"=": value == 0, "≤": value <= 0, "≥": value >= 0}[relation.operator]

    def _build_entries(self, poly: Poly, free: Indices) -> cp.Expression:
        """A vector over `free`. `poly` is affine in the unknowns and in the function values."""
        matrix, function_terms = np.zeros((self._count_rows(free), self.size + 1)), []
        for term, c in poly:
            function = next((f.symbol for f in term if _is_function(f.symbol)), None)
            _require_size(math.prod(function.shape) if function else 0)
            array, slices = self._compute_coefficients(term, free)
            if function:
                function_terms.append((float(c) * array) @ self._build_function(function))
            else:
                matrix[:, slices[0] if slices else -1] += float(c) * array
        return sum(function_terms, matrix @ self.vector)

    def _build_function(self, symbol: Symbol) -> cp.Expression:
        """The values of a function symbol, as a vector."""
        assert symbol.application
        function, (first, *others), free, inner, _ = symbol.application
        array = self._build_entries(first, free + inner)
        scalars = [self._build_entries(argument, free) for argument in others]
        results = []
        if inner:
            size, shape = self._count_rows(inner), get_shape(inner)
            for row in range(self._count_rows(free)):
                block = cp.reshape(array[row * size : (row + 1) * size], shape, order="C")
                results.append(function.build(block, *(scalar[row] for scalar in scalars)))
        else:
            results.append(function.build(array, *scalars))
        graphs = [r if isinstance(r, Graph) else Graph(r, []) for r in results]
        self._graph_constraints += [c for graph in graphs for c in graph.constraints]
        return cp.hstack([graph.value for graph in graphs])

    def build_quadratic(self, poly: Poly, sense: int) -> cp.Expression:
        """`poly` has terms of degree up to 2, each optionally divided by one unknown."""
        forms: dict[Symbol | None, Array] = {}  # by divisor
        for term, c in poly:
            divisor = next((s for s, _, power in term if power < 0 and s in self.slices), None)
            array, slices = self._compute_coefficients(term, ())
            form = forms.setdefault(divisor, np.zeros((self.size + 1,) * 2))
            rows, columns, *_ = *slices, -1, -1
            form[rows, columns] += float(c) * array[0]
        value = cp.Constant(0.0)
        for divisor, form in forms.items():
            if divisor is None:
                value += form[:, -1] @ self.vector
                form[:, -1] = 0
            support = np.flatnonzero(form.any(axis=0) | form.any(axis=1))
            if len(support):
                root = _factorise_psd(sense * (form + form.T)[np.ix_(support, support)] / 2)
                denominator = 1 if divisor is None else self.variables[divisor]
                value += sense * cp.quad_over_lin(root @ self.vector[support], denominator)
        return value


def _factorise_psd(matrix: Array) -> Array:
    """R of full row rank with RᵀR = `matrix`."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    if eigenvalues[0] < -_CONVEXITY_TOLERANCE * abs(eigenvalues[-1]):
        raise InputError("the problem is not convex at the current parameter values")
    is_positive = eigenvalues > _RANK_TOLERANCE * eigenvalues[-1]
    return (eigenvectors[:, is_positive] * np.sqrt(eigenvalues[is_positive])).T
