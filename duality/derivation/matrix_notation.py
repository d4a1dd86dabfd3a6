"""Format polynomials with function symbols in matrix notation.

An index gets a letter only in the term or the relation that needs one, as in Σ_i exp((Ax)_i).
"""

from collections.abc import Collection, Iterable, Iterator
from fractions import Fraction
from itertools import chain, count
from typing import NamedTuple

from duality.derivation.algebra import Factor, Index, Indices, Poly, Relation, Term, unbind_indices
from duality.derivation.typesetting import NO_LETTERS, Letters, Text

_ROLE_ORDER = ("ones", "data", "dual", "primal")


class LetterRequiredError(Exception):
    """`index` cannot be implicit."""

    def __init__(self, index: Index) -> None:
        self.index = index


class _Operand(NamedTuple):
    """A formatted vector or matrix."""

    text: str
    is_symbol: bool = False
    is_elementwise_product: bool = False


class _Component(NamedTuple):
    """Factors that are joined by summed indices, and the other indices that they have."""

    factors: list[Factor]
    open_indices: set[Index]


def _split_components(
    factors: Iterable[Factor], open_indices: Collection[Index]
) -> list[_Component]:
    groups: list[list[Factor]] = []
    for factor in factors:
        summed = set(factor.indices).difference(open_indices)
        joined = [group for group in groups if any(summed & set(f.indices) for f in group)]
        groups = [group for group in groups if all(group is not other for other in joined)]
        groups.append([*chain(*joined), factor])
    return [
        _Component(group, {i for f in group for i in f.indices if i in open_indices})
        for group in groups
    ]


def _remove_factor(factors: list[Factor], factor: Factor) -> list[Factor]:
    position = factors.index(factor)
    return factors[:position] + factors[position + 1 :]


def _get_other_index(matrix: Factor, index: Index) -> Index:
    return matrix.indices[matrix.indices[0] == index]


class MatrixNotation:
    """In the methods, `letters` names the explicit indices, and `axes` are the other free ones."""

    def __init__(self, style: Text, index_names: Iterable[str]) -> None:
        self.style, self.index_names = style, list(index_names)
        self._ones = _Operand(style.format_sign("𝟏"), is_symbol=True)

    def assign_letters(self, indices: Iterable[Index], scope: Letters = NO_LETTERS) -> Letters:
        letters = dict(scope)
        for index in indices:
            names = chain(self.index_names, ("i" + "′" * k for k in count(1)))
            letters[index] = next(name for name in names if name not in letters.values())
        return letters

    def format_relation(self, relation: Relation, letters: Letters = NO_LETTERS) -> str:
        sides, axes = (relation.left, relation.right), relation.indices
        if relation.operator in ("⪰", "⪯"):
            left, right = (self.format_array(side, axes, letters) for side in sides)
        else:
            axes = tuple(index for index in axes if index not in letters)
            # A scalar side is compared with each entry, but "X = 1" would read as X = I.
            is_matrix_equation = len(axes) == 2 and relation.operator == "="
            side_axes = [
                axes if is_matrix_equation or any(map(side.has_index, axes)) else ()
                for side in sides
            ]
            try:
                left, right = map(self.format_poly, sides, [letters] * 2, side_axes, strict=True)
            except LetterRequiredError:
                letters = self.assign_letters(axes, letters)
                left, right = (self.format_poly(side, letters) for side in sides)
        return f"{left} {self.style.format_sign(relation.operator)} {right}"

    def format_array(self, poly: Poly, axes: Indices, letters: Letters = NO_LETTERS) -> str:
        """`poly` as a vector or a matrix, or else as [entry]_ij."""
        try:
            return self.format_poly(poly, letters, axes)
        except LetterRequiredError:
            letters = self.assign_letters(axes, letters)
            entry = f"[{self.format_poly(poly, letters)}]"
            return self.style.attach_scripts(entry, [letters[i] for i in axes], "")

    def format_poly(self, poly: Poly, letters: Letters = NO_LETTERS, axes: Indices = ()) -> str:
        """Raises LetterRequiredError only for one of `axes`."""
        if len(axes) > 2:
            raise LetterRequiredError(axes[0])
        result, minus = "", self.style.format_sign("−")
        for term, c in poly:
            text = self._format_term(term, abs(c), letters, axes)
            if result:
                result += f" {'+' if c > 0 else minus} {text}"
            else:
                result = text if c > 0 else minus + text
        return result or "0"

    def format_inner_product(self, left: Poly, right: Poly, indices: Indices) -> str:
        """Σ left × right over `indices`, where `left` is one symbol and `right` is not expanded."""
        style, symbol = self.style, left.leading_term[0].symbol
        try:
            text = self.format_poly(right, axes=indices)
        except LetterRequiredError:
            letters = self.assign_letters(indices)
            text = style.parenthesise(self.format_poly(right, letters))
            sum_sign = style.format_sum_sign(list(letters.values()))
            return f"{sum_sign} {self.format_poly(left, letters)} {text}"
        if len(indices) == 2:
            return self._format_brackets(style.format_symbol(symbol), text)
        return style.format_symbol(symbol, (), "T" if indices else "") + style.parenthesise(text)

    def _format_brackets(self, left: str, right: str) -> str:
        return f"{self.style.format_sign('⟨')}{left}, {right}{self.style.format_sign('⟩')}"

    def _format_call(self, name: str, argument: str) -> str:
        return self.style.format_sign(name) + self.style.parenthesise(argument)

    def _format_term(self, term: Term, c: Fraction, letters: Letters, axes: Indices) -> str:
        term, _ = unbind_indices(term)
        scalars = [f for f in term if not f.indices and f.symbol.role == "data"]
        factors = [f for f in term if f not in scalars]
        for ones in [f for f in factors if f.symbol.role == "ones"]:  # Σ_i 1 is a number
            factors.remove(ones)
            c *= ones.indices[0].length
        factors.sort(key=lambda f: _ROLE_ORDER.index(f.symbol.role))
        explicit: list[Index] = []
        while True:
            scope = self.assign_letters(explicit, letters)
            try:
                body = list(self._format_factors(factors, scope, axes))
                break
            except LetterRequiredError as error:
                if error.index in axes:
                    raise
                explicit.append(error.index)
        if explicit:
            body.insert(0, self.style.format_sum_sign([scope[index] for index in explicit]))
        coefficient = self.style.format_coefficient(c, scalars, is_standalone=not body)
        return self.style.join_term(coefficient, body)

    def _format_factors(
        self, factors: list[Factor], letters: Letters, axes: Indices
    ) -> Iterator[str]:
        """Scalars, then function values, then the vector or matrix over `axes`."""
        functions, arrays = list[Factor](), list[Factor]()
        for factor in factors:
            symbol, indices, power = factor
            implicit = [index for index in indices if index not in letters]
            if symbol.application and symbol.application.is_matrix_valued and indices == axes:
                function, (matrix,), free, *_ = symbol.application
                text = self.format_array(matrix, free, letters)
                yield from self._format_factors(_remove_factor(factors, factor), letters, ())
                yield self.style.format_function(function, [matrix], [text])
                return
            if implicit and (symbol.application or power != 1 or len(indices) > 2):
                raise LetterRequiredError(implicit[0])
            (functions if symbol.application else arrays).append(factor)
        along_axes = []
        arrays.sort(key=lambda f: bool(f.indices))
        for component in _split_components(arrays, [*letters, *axes]):
            if component.open_indices.isdisjoint(axes):
                yield self._format_entry(component, letters)
            else:
                along_axes.append(component)
        for factor in functions:
            yield self._format_function(factor, letters)
        if len(axes) == 1:
            operands = [self._format_row(c, axes[0], letters) for c in along_axes]
            product = self._multiply_elementwise(operands)
            yield product.text
        elif axes:
            if any(not c.open_indices <= set(axes) for c in along_axes):
                raise LetterRequiredError(axes[0])
            yield self._format_matrix([f for c in along_axes for f in c.factors], *axes).text

    def _format_function(self, factor: Factor, letters: Letters) -> str:
        assert factor.symbol.application
        function, arguments, free, inner, _ = factor.symbol.application
        scope = {**letters, **{i: letters[j] for i, j in zip(free, factor.indices, strict=True)}}
        reduced = ""
        if "$" in function.text:
            scope = dict(self.assign_letters(inner, scope))
            reduced, inner = "".join(scope[index] for index in inner), ()
        texts = [self.format_array(arguments[0], inner, scope)]
        texts += [self.format_poly(argument, scope) for argument in arguments[1:]]
        return self.style.format_function(function, arguments, texts, reduced)

    def _format_entry(self, component: _Component, letters: Letters) -> str:
        """A component whose open indices are all explicit."""
        factors, open_indices = component
        symbol, indices, power = factors[0]
        if len(factors) == 1 and set(indices) == open_indices:
            exponent = "" if power == 1 else str(power)
            return self.style.format_symbol(symbol, [letters[i] for i in indices], exponent)
        if not open_indices:
            return self._format_scalar(factors)
        ordered = [index for index in letters if index in open_indices]
        try:
            if len(ordered) > 2 or sum(ordered[0] in f.indices for f in factors) > 1:
                raise LetterRequiredError(ordered[0])
            format_operand = self._format_vector if len(ordered) == 1 else self._format_matrix
            text = self.style.parenthesise(format_operand(factors, *ordered).text)  # type: ignore[operator]
        except LetterRequiredError:
            summed = next(i for f in factors[::-1] for i in f.indices if i not in letters)
            raise LetterRequiredError(summed) from None
        return self.style.attach_scripts(text, [letters[index] for index in ordered], "")

    def _format_row(self, component: _Component, axis: Index, letters: Letters) -> _Operand:
        """A vector along `axis`, which is a row or a column if it has an explicit index too."""
        factors, open_indices = component
        explicit = list(open_indices - {axis})
        if not explicit:
            return self._format_vector(factors, axis)
        if len(explicit) > 1:
            raise LetterRequiredError(axis)
        if len(factors) == 1:
            subscripts = [letters.get(index, ":") for index in factors[0].indices]
            return _Operand(self.style.format_symbol(factors[0].symbol, subscripts))
        try:
            text = self.style.parenthesise(self._format_matrix(factors, explicit[0], axis).text)
        except LetterRequiredError:
            raise LetterRequiredError(axis) from None
        return _Operand(self.style.attach_scripts(text, [letters[explicit[0]], ":"], ""))

    def _format_scalar(self, factors: list[Factor]) -> str:
        style = self.style
        if entry := style.format_entry(factors):
            return entry
        if vector := next((f for f in factors if len(f.indices) == 1), None):
            if len(factors) == 1:
                return style.attach_scripts(self._ones.text, [], "T") + style.format_symbol(
                    vector.symbol
                )
            rest = self._format_vector(_remove_factor(factors, vector), vector.indices[0])
            return self._multiply(
                [_Operand(style.format_symbol(vector.symbol, (), "T")), rest]
            ).text
        first, *others = factors
        i, j = first.indices
        if i == j and not others:
            return self._format_call("tr", style.format_symbol(first.symbol))
        if i == j:
            raise LetterRequiredError(i)
        matrix = self._format_matrix(others, i, j)
        return self._format_brackets(style.format_symbol(first.symbol), matrix.text)

    def _multiply(self, operands: list[_Operand]) -> _Operand:
        if len(operands) == 1:
            return operands[0]
        texts = [
            self.style.parenthesise(o.text) if o.is_elementwise_product else o.text
            for o in operands
        ]
        return _Operand(self.style.join_factors(texts))

    def _multiply_elementwise(self, operands: list[_Operand]) -> _Operand:
        if len(operands) <= 1:
            return operands[0] if operands else self._ones
        texts = [o.text if o.is_symbol else self.style.parenthesise(o.text) for o in operands]
        return _Operand(self.style.format_sign("∘").join(texts), is_elementwise_product=True)

    def _format_oriented(self, matrix: Factor, row: Index) -> _Operand:
        is_transposed = matrix.indices[0] != row and not matrix.symbol.is_symmetric
        text = self.style.format_symbol(matrix.symbol, (), "T" if is_transposed else "")
        return _Operand(text, is_symbol=True)

    def _format_vector(self, factors: list[Factor], index: Index) -> _Operand:
        operands = []
        for component, _ in _split_components(factors, [index]):
            first, *others = (f for f in component if index in f.indices)
            name = self.style.format_symbol(first.symbol)
            if set(first.indices) == {index}:
                is_vector = len(first.indices) == 1
                operands.append(
                    _Operand(name if is_vector else self._format_call("diag", name), True)
                )
            elif others:
                matrix = self._format_matrix(component, index, _get_other_index(first, index))
                operands.append(self._multiply([matrix, self._ones]))
            else:
                rest = _remove_factor(component, first)
                vector = self._format_vector(rest, _get_other_index(first, index))
                operands.append(self._multiply([self._format_oriented(first, index), vector]))
        return self._multiply_elementwise(operands)

    def _format_matrix(self, factors: list[Factor], row: Index, column: Index) -> _Operand:
        left, right, matrices = list[Factor](), list[Factor](), list[_Operand]()
        is_diagonal = False
        for component, open_indices in _split_components(factors, [row, column]):
            first, *others = [f for f in component if row in f.indices] or component
            if len(open_indices) == 1:
                (left if row in open_indices else right).extend(component)
            elif others:
                raise LetterRequiredError(row)
            elif len(component) == 1:
                is_diagonal = first.symbol.is_identity
                matrices.append(self._format_oriented(first, row))
            else:
                rest = _remove_factor(component, first)
                tail = self._format_matrix(rest, _get_other_index(first, row), column)
                matrices.append(self._multiply([self._format_oriented(first, row), tail]))
        u, v = self._format_vector(left, row), self._format_vector(right, column)
        if not matrices:
            is_plain = v.is_symbol and not any(f.symbol.superscript for f in right)
            text = v.text if is_plain else self.style.parenthesise(v.text)
            return self._multiply([u, _Operand(self.style.attach_scripts(text, [], "T"))])
        operands = [_Operand(self._format_call("Diag", u.text))] if left else []
        if not (is_diagonal and len(matrices) == 1 and (left or right)):
            operands.append(self._multiply_elementwise(matrices))
        operands += [_Operand(self._format_call("Diag", v.text))] if right else []
        return self._multiply(operands)
