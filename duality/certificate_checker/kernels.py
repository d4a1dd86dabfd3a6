"""Gram matrices that are proven positive semidefinite, evaluated in rationals or balls."""

from collections.abc import Callable, Iterable, Sequence
from itertools import batched, chain
from typing import Any

from flint import arb, arb_mat, ctx, fmpq, fmpq_mat, fmpz

from duality.certificate_checker.cone_program import ZERO, InvalidWitness, add_diagonal
from duality.certificate_checker.fields import (
    MalformedCertificate,
    Record,
    parse_integer,
    parse_list,
    parse_rational,
    parse_rows,
    require_form,
)
from duality.certificate_checker.semidefinite import Row, is_semidefinite

type Kernel = Callable[[fmpq, fmpq], fmpq | arb]  # k(x, z), from ⟨x, z⟩ and ‖x‖² + ‖z‖²
type Enclosure = tuple[fmpq, fmpq]  # a midpoint and a radius

MAX_DEGREE, MAX_FEATURES, MAX_MATRIX_ROWS = 100, 2**63, 500
MAX_COMMON_BITS = 1_000_000  # of the common denominator of an array
MAX_DEFINITENESS_WORK = 2e8  # bit operations for a singular matrix: about ten seconds
OPERATION_BITS = 1000  # an operation on shorter numbers costs about as much as calling it
DENSE_ENTRY_WORK, DENSE_PRODUCT_WORK = 4, 0.02  # in operations
BLOCK_ROWS = 64


class Gram:
    """The `rows` under a `kernel`. Under the kernel ["matrix"], K is `rows` + diag(`shift`).

    A function is a sparse vector of weights: of the features if `is_linear`, else of the Φ(x_i).
    """

    def __init__(self, problem: Record, precision: int) -> None:
        spec, n = problem["kernel"], len(problem["rows"])
        self.is_linear, self.is_matrix = spec == ["linear"], spec == ["matrix"]
        self.weight_count = MAX_FEATURES if self.is_linear else n
        self.rows = rows = parse_rows(problem, "rows", n, n if self.is_matrix else MAX_FEATURES)
        self.description = f"{n:,} rows, {sum(map(len, rows)):,} nonzeros, kernel {spec[0]!r:.12}"
        if self.is_matrix:
            parse_integer(n, "the number of rows of a matrix", 1, MAX_MATRIX_ROWS)
            is_symmetric = all(rows[j].get(i) == x for i in range(n) for j, x in rows[i].items())
            require_form(is_symmetric, "the matrix is not symmetric")
            shift = parse_list(problem, "shift", n, _parse_parameter)
            self.rows = list(add_diagonal(dict(enumerate(rows)), shift).values())
            if any(shift):
                self.description += f", diagonal shifted by up to {float(max(shift)):.2g}"
        self.bits = 2 * count_bits(chain.from_iterable(row.values() for row in self.rows))
        if not self.is_matrix:
            self.kernel, self.bits = _parse_kernel(spec, self.bits, precision)

    def estimate_work(self, support_count: int, outputs: int, weight_bits: int) -> float:
        n, bits = len(self.rows), self.bits + weight_bits
        if self.is_linear or self.is_matrix:
            return estimate_work(2 * outputs * sum(map(len, self.rows)), bits)
        dense_entries = n * (len(set().union(*self.rows)) + 2 * outputs)
        dense_work = dense_entries * (DENSE_ENTRY_WORK + DENSE_PRODUCT_WORK * support_count)
        return estimate_work(n * support_count + dense_work, bits)

    def compute_diagonal(self, i: int) -> fmpq:
        if self.is_matrix:
            return self.rows[i].get(i, ZERO)
        norm2 = _multiply_sparse(self.rows[i], self.rows[i])
        return self.kernel(norm2, 2 * norm2)

    def evaluate_functions(
        self, coef: list[Row], w: list[Row]
    ) -> tuple[fmpq, fmpq, list[Sequence[Enclosure]]]:
        """Upper bounds on Σ_j coef_jᵀ K coef_j and Σ_j ‖w_j‖², and each ⟨w_j, Φ(x_i)⟩."""
        if self.is_linear:
            expansions = [self._combine_rows(c) for c in coef]
            norms = [sum(_multiply_sparse(u, u) for u in vectors) for vectors in (expansions, w)]
            return norms[0], norms[1], self._multiply_rows(w)
        matrix = dict(enumerate(self.rows))
        if self.is_matrix and not is_semidefinite(matrix, MAX_DEFINITENESS_WORK):
            raise InvalidWitness("the matrix is not proven positive semidefinite")
        f, k = (self._multiply_rows if self.is_matrix else self._multiply_gram)(coef + w), len(w)
        norms = [
            sum((x * values[i][0] + abs(x) * values[i][1] for i, x in c.items()), ZERO)
            for c, values in zip(coef + w, f, strict=True)
        ]
        return sum(norms[:k]), sum(norms[k:]), f[k:]

    def _combine_rows(self, coef: Row) -> Row:
        combination: Row = {}
        for i, weight in coef.items():
            for j, x in self.rows[i].items():
                combination[j] = combination.get(j, ZERO) + weight * x
        return combination

    def _multiply_rows(self, vectors: list[Row]) -> list[Sequence[Enclosure]]:
        return [[(_multiply_sparse(row, u), ZERO) for row in self.rows] for u in vectors]

    def _multiply_gram(self, vectors: list[Row]) -> list[Sequence[Enclosure]]:
        rows, support = self.rows, sorted(set().union(*vectors))
        norms, features = [_multiply_sparse(x, x) for x in rows], sorted(set().union(*rows))
        Z = _to_dense([rows[j] for j in support], features).transpose()
        C, values = _to_dense(vectors, support).transpose(), []
        for block in batched(range(len(rows)), BLOCK_ROWS, strict=False):
            products = (_to_dense([rows[i] for i in block], features) * Z).entries()
            norm_sums = (norms[i] + norms[j] for i in block for j in support)
            K = list(map(self.kernel, products, norm_sums, strict=True))
            matrix_type = arb_mat if arb in map(type, K) else fmpq_mat
            values += (matrix_type(len(block), len(support), K) * matrix_type(C)).entries()
        pairs = [(x.mid().fmpq(), x.rad().fmpq()) if type(x) is arb else (x, ZERO) for x in values]
        return [pairs[index :: len(vectors)] for index in range(len(vectors))]


def count_bits(numbers: Iterable[fmpq]) -> int:
    """About the length of `numbers` over their common denominator, which bounds that of a sum."""
    numbers, common = list(numbers), fmpz(1)
    for denominator in {x.q for x in numbers}:
        common = common.lcm(denominator)
        require_form(common.bit_length() <= MAX_COMMON_BITS, "the denominators are too long")
    return common.bit_length() + max(map(abs, numbers), default=ZERO).ceil().bit_length()


def estimate_work(operation_count: float, bits: int) -> float:
    """The equivalent number of operations on short numbers. A gcd takes superlinear time."""
    return operation_count * (1 + bits / OPERATION_BITS) ** 1.5


def _parse_kernel(spec: list[Any], product_bits: int, precision: int) -> tuple[Kernel, int]:
    """A kernel that is valid by construction, and the length of a value given that of ⟨x, z⟩."""
    match spec:
        case ["linear"]:
            return (lambda product, _: product), product_bits
        case ["constant", text]:
            value = _parse_parameter(text)
            return (lambda *_: value), count_bits([value])
        case ["polynomial", degree, gamma_text, coef0_text]:
            parse_integer(degree, "degree", 1, MAX_DEGREE)
            gamma, coef0 = _parse_parameter(gamma_text), _parse_parameter(coef0_text)
            bits = degree * (product_bits + count_bits([gamma, coef0]))
            return (lambda product, _: (gamma * product + coef0) ** degree), bits
        case ["rbf", text]:
            gamma = _parse_parameter(text)
            bits = product_bits + count_bits([gamma]) + 2 * precision
            return (lambda product, norms: _compute_decay(gamma * (norms - 2 * product))), bits
        case ["sum" | "product" as operation, _, _]:
            (f, f_bits), (g, g_bits) = (_parse_kernel(k, product_bits, precision) for k in spec[1:])
            bits = f_bits + g_bits + OPERATION_BITS
            if operation == "sum":
                return (lambda *x: f(*x) + g(*x)), bits
            return (lambda *x: f(*x) * g(*x)), bits
    raise MalformedCertificate(f"the kernel {spec!r:.40} is unknown")


def _parse_parameter(text: str) -> fmpq:
    require_form((value := parse_rational(text)) >= 0, f"the kernel parameter {text:.40} is < 0")
    return value


def _compute_decay(x: fmpq) -> fmpq | arb:
    """exp(−x) for x ≥ 0. A tiny value becomes a ball around 0, so that its fraction is short."""
    if x > 2 * ctx.prec:
        return arb(0, arb(2) ** (-2 * ctx.prec))
    return arb(-x).exp() if x else fmpq(1)


def _multiply_sparse(u: Row, v: Row) -> fmpq:
    return sum([x * v[j] for j, x in u.items() if j in v], ZERO)


def _to_dense(rows: list[Row], columns: list[int]) -> fmpq_mat:
    return fmpq_mat(len(rows), len(columns), [row.get(j, 0) for row in rows for j in columns])
