"""Arrays of python-flint rationals and balls."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction

import numpy as np
from flint import arb, arb_mat, ctx, fmpq, fmpq_mat

from formulations.arrays import Array, Number, to_fraction

_precision_lock = threading.RLock()


@contextmanager
def set_precision(bits: int) -> Iterator[None]:
    """Set python-flint's precision to `bits`. It is global to all threads, so a lock is held."""
    with _precision_lock, ctx.workprec(bits):
        yield


def _to_flint(value: Number) -> fmpq:
    return fmpq(*(value if type(value) is float else to_fraction(value)).as_integer_ratio())


def _get_midpoint(value: arb | fmpq | int) -> Fraction:
    value = value.mid().fmpq() if isinstance(value, arb) else fmpq(value)
    return Fraction(int(value.p), int(value.q))


def _compute_decay(exponent: fmpq) -> arb:
    if exponent > 2 * ctx.prec:  # as a fraction, the exact value could exhaust the memory
        return arb(0, arb(2) ** (-2 * ctx.prec))
    return arb(-exponent).exp()


to_flint = np.frompyfunc(_to_flint, 1, 1)
get_midpoint = np.frompyfunc(_get_midpoint, 1, 1)
get_radius = np.frompyfunc(lambda x: _get_midpoint(x.rad() if isinstance(x, arb) else 0), 1, 1)
compute_decay = np.frompyfunc(_compute_decay, 1, 1)  # exp(−x)


def to_matrix(values: Array, matrix_type: type[arb_mat | fmpq_mat]) -> arb_mat | fmpq_mat:
    return matrix_type(*values.shape, values.ravel().tolist())


def to_array(matrix: arb_mat | fmpq_mat) -> Array:
    entries = np.fromiter(matrix.entries(), dtype=object, count=matrix.nrows() * matrix.ncols())
    return entries.reshape(matrix.nrows(), matrix.ncols())


def multiply_matrices(A: Array, B: Array) -> Array:
    """Return A @ B, which is exact unless A holds balls."""
    matrix_type = arb_mat if A.size and isinstance(A.flat[0], arb) else fmpq_mat
    return to_array(to_matrix(A, matrix_type) * to_matrix(B, matrix_type))
