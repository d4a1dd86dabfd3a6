"""Format polynomials as plain text. `latex_typesetting` overrides the primitives for LaTeX.

An index is either explicit, a letter under a Σ, or implicit in a product of vectors and matrices.
All indices of one length become explicit as soon as one term cannot be written otherwise.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction

from duality.derivation.algebra import Factor, Index, Indices, Poly, Relation, Symbol, Term
from duality.expressions.formula_functions import GROUP, Function
from duality.results.base import format_value
from duality.results.latex import GREEK
from formulations.arrays import Array

type Letters = Mapping[Index, str]

NO_LETTERS: Letters = {}
_SUPERSCRIPTS = str.maketrans("0123456789-T", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻ᵀ")
_FRACTION_CHARACTERS = {("1", "2"): "½", ("1", "4"): "¼"}
_FRACTION_DENOMINATORS = (1, 2, 4, 8)  # never written as decimals
# A decimal or another fraction with a larger denominator is printed to 6 digits.
_MAX_EXACT_DENOMINATOR, _MAX_FRACTION_DENOMINATOR = 10**9, 1000
_FACTOR_ORDER = ("dual", "data", "primal", "ones")
# Which vector of a product is written first: ⟨w, x⟩ in textbook notation, or else cᵀx.
_TEXTBOOK_VECTOR_ORDER = ("primal", "dual", "data", "ones")
_MATRIX_VECTOR_ORDER = _TEXTBOOK_VECTOR_ORDER[::-1]


class IndexRequiredError(Exception):
    """The indices of `length` cannot be implicit."""

    def __init__(self, length: int) -> None:
        self.length = length


def join_subscripts(subscripts: list[str]) -> str:
    are_letters = all(len(subscript) == 1 and subscript.isalpha() for subscript in subscripts)
    return ("" if are_letters else ",").join(subscripts)


def _is_operand(poly: Poly, text: str) -> bool:
    """Whether `poly`, formatted as `text`, needs no parentheses under a power or in a quotient."""
    if text.isdigit() or re.fullmatch(r"(\\bigl)?\([^()]*\)_\{?\w+\}?", text):  # or (Ax)_i
        return True
    if len(poly) != 1 or poly.leading_coefficient != 1 or len(poly.leading_term) != 1:
        return False
    symbol, indices, power = poly.leading_term[0]
    if symbol.application:
        return symbol.application.function.text in ("|#0|", "max(#0, 0)") and power == 1
    is_broadcast = "𝟏" in text or r"\mathbf" in text
    is_summed = any(index.is_bound for index in indices)
    is_transposed = "ᵀ" in text or "^" in text
    return power == 1 and not (symbol.superscript or is_summed or is_broadcast or is_transposed)


class Text:
    """Plain text. `index_letters` has the letters for each length whose indices are explicit.

    In the methods, `letters` names the explicit indices in scope, and `vector_index` is the
    implicit free index of a vector expression.
    """

    def __init__(self, index_letters: Mapping[int, str], is_textbook: bool) -> None:
        self.index_letters, self.is_textbook = index_letters, is_textbook

    def format_text(self, text: str) -> str:
        return text

    def format_sign(self, sign: str) -> str:
        return sign

    def format_name(self, name: str) -> str:
        return GREEK.get(name, name)

    def attach_scripts(self, base: str, subscripts: list[str], superscript: str) -> str:
        subscript = join_subscripts(subscripts)
        if "," in subscript or "_" in subscript:
            subscript = f"{{{subscript}}}"
        marks = superscript.rstrip("0123456789-T")  # stars and primes belong to the name
        exponent = superscript[len(marks) :].translate(_SUPERSCRIPTS)
        return base + marks.replace("½", "^½") + (f"_{subscript}" if subscript else "") + exponent

    def format_fraction(self, numerator: str, denominator: str, is_standalone: bool) -> str:
        if character := _FRACTION_CHARACTERS.get((numerator, denominator)):
            return character
        if len(denominator) != 1 and not re.fullmatch(r"\d+|\([^()]*\)", denominator):
            denominator = f"({denominator})"
        return f"{numerator}/{denominator}" if is_standalone else f"({numerator}/{denominator})"

    def format_sum_sign(self, letters: list[str]) -> str:
        return f"Σ_{''.join(letters)}"

    def parenthesise(self, text: str) -> str:
        return f"({text})"

    def format_array(self, value: Array) -> str:
        return format_value(value)

    def format_number(self, value: float, digit_count: int) -> str:
        return f"{value:.{digit_count}g}"

    def get_template(self, function: Function) -> str:
        return function.text

    def format_function(
        self, function: Function, arguments: Sequence[Poly], texts: list[str], letters: str = ""
    ) -> str:
        """`texts` are the formatted `arguments`, and `letters` the indices that are reduced."""

        def fill_slot(slot: re.Match[str]) -> str:
            if slot[0] == "$":
                return letters
            k = int(slot[2])
            is_bare = slot[1] == "#" or _is_operand(arguments[k], texts[k])
            return texts[k] if is_bare else self.parenthesise(texts[k])

        return re.sub(r"([#@])(\d+)|\$", fill_slot, self.get_template(function))

    def join_factors(self, factors: list[str]) -> str:
        are_letters = all(len(factor.rstrip("ᵀ⁻¹")) == 1 for factor in factors[:-1])
        return ("" if are_letters else " ").join(factors)

    def join_term(self, coefficient: str, body: list[str]) -> str:
        text, *factors = body if coefficient == "1" and body else [coefficient, *body]
        for factor in factors:  # adjacent digits would read as one number
            are_digits = text[-1] in "0123456789" and re.match(r"[0-9]|\\mathbf", factor)
            text += f" {self.format_sign('·')} {factor}" if are_digits else f" {factor}"
        return text

    def assign_letters(
        self, indices: Iterable[Index], scope: Letters = NO_LETTERS
    ) -> dict[Index, str]:
        """`scope`, extended by a letter for each explicit index in `indices`."""
        letters = dict(scope)
        for index in indices:
            if index.length in self.index_letters and index not in letters:
                pool = self.index_letters[index.length] + "pqrstuvabc"
                letters[index] = next(letter for letter in pool if letter not in letters.values())
        return letters

    def assign_indices(self, indices: Indices) -> tuple[Letters, Index | None]:
        """The `letters` and the `vector_index` for an expression with the free `indices`."""
        implicit = [index for index in indices if index.length not in self.index_letters]
        if len(implicit) > 1:
            raise IndexRequiredError(implicit[0].length)
        return self.assign_letters(indices), next(iter(implicit), None)

    def format_symbol(
        self, symbol: Symbol, subscripts: Iterable[str] = (), superscript: str = ""
    ) -> str:
        if symbol.role == "ones":
            return self.format_sign("𝟏")
        subscripts = list(filter(None, [symbol.subscript, *subscripts]))
        if symbol.row_notation == "Phi" and subscripts:
            return f"{self.format_name('Phi')}({self.attach_scripts('x', subscripts, '')})"
        is_row = symbol.row_notation and len(subscripts) == 1
        base = "x" if is_row else self.format_name(symbol.name)
        if len(subscripts) > 1 and symbol.superscript.endswith(("-1", "½")):
            # An entry of a power of a matrix, which is not a power of its entry.
            matrix = self.attach_scripts(base, subscripts[:-2], symbol.superscript)
            return self.attach_scripts(self.parenthesise(matrix), subscripts[-2:], superscript)
        if superscript and symbol.superscript:
            base = self.parenthesise(self.attach_scripts(base, subscripts, symbol.superscript))
            return self.attach_scripts(base, [], superscript)
        return self.attach_scripts(base, subscripts, symbol.superscript + superscript)

    def format_entry(self, factors: Collection[Factor]) -> str | None:
        """The product of a named array and a unit vector for each axis as one entry, or None."""
        units = {
            f.indices[0]: f.symbol.unit_index for f in factors if f.symbol.unit_index is not None
        }
        arrays = [f for f in factors if f.symbol.unit_index is None]
        if len(arrays) != 1 or len(units) != len(factors) - 1 or arrays[0].power != 1:
            return None
        symbol, indices, _ = arrays[0]
        # A multiplier u_2 may be another symbol than u.
        if symbol.role in ("ones", "dual") or sorted(indices) != sorted(units):
            return None
        return self.format_symbol(symbol, [str(units[index]) for index in indices])

    def format_relation(self, relation: Relation) -> str:
        scope = self.assign_indices(relation.indices)
        left, right = (self.format_poly(side, *scope) for side in (relation.left, relation.right))
        return f"{left} {self.format_sign(relation.operator)} {right}"

    def format_poly(
        self, poly: Poly, letters: Letters = NO_LETTERS, vector_index: Index | None = None
    ) -> str:
        result, minus = "", self.format_sign("−")
        while poly:
            term, c = next(iter(poly))
            group = Poly([(term, c)], is_canonical=True)
            text = self._format_term(term, abs(c), letters, vector_index)
            for factor in term:  # extract a factor such as y_i that is common to several terms
                symbol, indices, power = factor
                if symbol.role != "data" or not indices or any(i not in letters for i in indices):
                    continue
                if len(common := Poly(item for item in poly if factor in item[0])) > 1:
                    group = common
                    quotient = common * symbol(*indices, power=-power) * (1 if c > 0 else -1)
                    text = self._format_factor(factor, letters)
                    text += self.parenthesise(self.format_poly(quotient, letters, vector_index))
                    break
            if result:
                result += f" {'+' if c > 0 else minus} {text}"
            else:
                result = text if c > 0 else minus + text
            poly -= group
        return result or "0"

    def _format_term(
        self, term: Term, c: Fraction, letters: Letters, vector_index: Index | None
    ) -> str:
        scalars = [f for f in term if not f.indices and (f.symbol.role == "data" or f.power < 0)]
        # Σ_k Y_ik g_k is written as g with the subscript y_i.
        one_hots = [f for f in term if f.symbol.is_one_hot and f.indices[1].is_bound]
        label_rows = {f.indices[1]: f.indices[0] for f in one_hots}
        factors = [f for f in term if f not in scalars and f not in one_hots]
        factors.sort(key=lambda f: (f.power < 0, _FACTOR_ORDER.index(f.symbol.role)))
        bound = dict.fromkeys(i for f in factors + one_hots for i in f.indices if i.is_bound)
        summed = [i for i in bound if i.length in self.index_letters and i not in label_rows]
        letters = self.assign_letters(summed, letters)
        letters |= {k: self.attach_scripts("y", [letters[i]], "") for k, i in label_rows.items()}
        arrays = [f for f in factors if any(i not in letters for i in f.indices)]
        entries = [f for f in factors if f not in arrays and f.symbol.role != "ones"]
        body = [self._format_factor(f, letters) for f in entries]
        body += self._format_products(arrays, letters, vector_index)
        if summed:
            body = [self.format_sum_sign(sorted(letters[i] for i in summed)), *(body or ["1"])]
        is_broadcast = vector_index and term and all(vector_index not in f.indices for f in term)
        if is_broadcast and not self.is_textbook:
            body.append(self.format_sign("𝟏"))
        coefficient = self.format_coefficient(c, scalars, is_standalone=not body)
        return self.join_term(coefficient, body)

    def format_coefficient(self, c: Fraction, scalars: list[Factor], is_standalone: bool) -> str:
        def format_product(number: str, sign: int) -> str:
            factors = [f._replace(power=abs(f.power)) for f in scalars if f.power * sign > 0]
            texts = [self._format_factor(f, {}) for f in factors]
            are_letters = all(len(GREEK.get(f.symbol.name, f.symbol.name)) == 1 for f in factors)
            separator = "" if are_letters else " "
            return separator.join(texts if number == "1" else [number, *texts]) or "1"

        is_decimal = Fraction(repr(float(c))) == c
        if c.denominator > _MAX_EXACT_DENOMINATOR or (
            c.denominator > _MAX_FRACTION_DENOMINATOR and not is_decimal
        ):
            numerator, denominator = self.format_number(float(c), 6), "1"
        elif c.denominator not in _FRACTION_DENOMINATORS and is_decimal:
            numerator, denominator = self.format_number(float(c), 15), "1"
        else:
            numerator, denominator = str(c.numerator), str(c.denominator)
        numerator, denominator = format_product(numerator, 1), format_product(denominator, -1)
        if denominator == "1":
            return numerator
        return self.format_fraction(numerator, denominator, is_standalone)

    def _format_squared_norm(self, text: str) -> str:
        return self.attach_scripts(self.format_sign("‖") + text + self.format_sign("‖"), [], "2")

    def _format_factor(self, factor: Factor, letters: Letters) -> str:
        symbol, indices, power = factor
        if symbol.application:  # of scalar data
            function, arguments, *_ = symbol.application
            text = self.format_function(function, arguments, [*map(self.format_poly, arguments)])
            if function is not GROUP and (power != 1 or function.text[0] not in "√|e"):
                text = self.parenthesise(text)
            return text if power == 1 else self.attach_scripts(text, [], str(power))
        if symbol.square is None:
            exponent = "" if power == 1 else str(power)
            return self.format_symbol(symbol, (letters[i] for i in indices), exponent)
        base, free, summed = symbol.square
        scope = {i: letter for i, letter in letters.items() if not i.is_bound}
        scope |= {i: letters[j] for i, j in zip(free, indices, strict=True)}
        scope = self.assign_letters(summed, scope)
        _, vector_index = self.assign_indices(summed)
        text = self.format_poly(base, scope, vector_index)
        if vector_index:
            text = self._format_squared_norm(text)
        else:
            text = self.attach_scripts(self.parenthesise(text), [], "2")
        sum_letters = [scope[i] for i in summed if i in scope]
        return f"{self.format_sum_sign(sum_letters)} {text}" if sum_letters else text

    def _format_products(
        self, factors: list[Factor], letters: Letters, vector_index: Index | None
    ) -> list[str]:
        """`factors` as inner products xᵀAB…y, and last a vector AB…y along `vector_index`."""

        def get_implicit(factor: Factor) -> list[Index]:
            return [index for index in factor.indices if index not in letters]

        remaining = [f._replace(power=1) for f in factors for _ in range(f.power)]
        uses = Counter([vector_index, *(index for f in remaining for index in get_implicit(f))])
        for factor in factors:
            implicit = get_implicit(factor)
            is_matrix = len(implicit) <= 2 and len(set(implicit)) == len(implicit)
            is_slice = len(implicit) < len(factor.indices) and not self.is_textbook
            is_linear = factor.power >= 0 and not factor.symbol.square
            for index in implicit:
                if uses[index] > 2 or is_slice or not is_matrix or not is_linear:
                    raise IndexRequiredError(index.length)

        def format_operand(factor: Factor, superscript: str = "") -> str:
            subscripts = (letters[i] for i in factor.indices if i in letters)
            return self.format_symbol(factor.symbol, subscripts, superscript)

        def pop_chain(index: Index) -> list[str]:
            """Remove and format the matrices, and the final vector, that follow `index`."""
            factor = next((f for f in remaining if index in f.indices), None)
            if factor is None:
                return [self.format_sign("𝟏")]
            remaining.remove(factor)
            if len(implicit := get_implicit(factor)) == 1:
                return [format_operand(factor)]
            row, column = implicit
            if row == index:
                return [format_operand(factor), *pop_chain(column)]
            return [
                format_operand(factor, "" if factor.symbol.is_symmetric else "T"),
                *pop_chain(row),
            ]

        inner_products, vectors = [], []
        if vector_index and any(vector_index in f.indices for f in remaining):
            vectors.append(self.join_factors(pop_chain(vector_index)))
        order = _TEXTBOOK_VECTOR_ORDER if self.is_textbook else _MATRIX_VECTOR_ORDER
        while remaining:
            endpoints = [f for f in remaining if len(get_implicit(f)) == 1]
            if not endpoints:
                indices = [index for f in remaining for index in get_implicit(f)]
                if (start := next((i for i in indices if uses[i] == 1), None)) is None:
                    raise IndexRequiredError(indices[0].length)  # a trace
                ones = self.attach_scripts(self.format_sign("𝟏"), [], "T")
                inner_products.append(ones + self.join_factors(pop_chain(start)))
                continue
            first = min(endpoints, key=lambda f: order.index(f.symbol.role))
            before = set(remaining)
            remaining.remove(first)
            left, chain = format_operand(first), pop_chain(get_implicit(first)[0])
            operands = before - set(remaining)
            is_implicit = all(i not in letters for f in operands for i in f.indices)
            if (
                len(chain) + 1 == len(operands)
                and is_implicit
                and (entry := self.format_entry(operands))
            ):
                text = entry
            elif chain == [left]:
                text = self._format_squared_norm(left)
            elif self.is_textbook:
                pair = f"{left}, {self.join_factors(chain)}"
                text = self.format_sign("⟨") + pair + self.format_sign("⟩")
            elif chain == [self.format_sign("𝟏")]:
                text = self.attach_scripts(chain[0], [], "T") + left
            else:
                text = format_operand(first, "T") + self.join_factors(chain)
            inner_products.append(text)
        return inner_products + vectors
