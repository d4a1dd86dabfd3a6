"""The certificate file of a formulation: its standard form, and exact witnesses of its bounds."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from flint import fmpq
from scipy import sparse

from duality.bounds.arithmetic import WORD_BITS, RationalArithmetic, choose_precision_bits
from duality.bounds.evaluation import CandidateEvaluation
from duality.bounds.interval import Interval
from duality.certificate_checker.certificate_file import (
    MAX_FILE_BYTES,
    PRECISION_BITS,
    format_certificate,
    is_at_most,
)
from duality.certificate_checker.cone_program import Bound, InvalidWitness
from duality.certificate_checker.fields import MalformedCertificate, Record
from duality.certificate_checker.kernels import MAX_DEFINITENESS_WORK, MAX_MATRIX_ROWS
from duality.certificate_checker.semidefinite import is_semidefinite
from duality.certificate_checker.standard_form import MAX_VARIABLES, StandardFormProof
from formulations import RBF, Formulation, InputError, Linear, Polynomial
from formulations.arrays import Array, Matrix, Number, to_fraction, to_fractions
from formulations.kernels.base import Constant, Kernel, Product, Sum
from formulations.kernels.kernel_operator import find_nonzero_rows
from formulations.kernels.rational import set_precision, to_flint

log = logging.getLogger("duality")

MAX_NONZEROS = 1_000_000  # of X
MAX_KERNEL_ENTRIES = 4_000_000  # rows × support vectors, under a nonlinear kernel


def format_formulation_certificate(
    bounds: Interval, evaluations: Sequence[CandidateEvaluation]
) -> str:
    """The file's text, with witnesses from the best of `evaluations`, which share one model.

    It claims each of `bounds` that the checker confirms, and otherwise what the witnesses prove.
    """
    model = evaluations[0].model
    _require_size(model, evaluations)
    log.info("Checking the certificate in exact arithmetic")
    with np.errstate(all="ignore"), set_precision(PRECISION_BITS):
        problem, witnesses = _export_problem(model), _export_witnesses(evaluations)
        try:
            lower, upper = StandardFormProof(problem, witnesses).prove_bounds()
        except (MalformedCertificate, InvalidWitness) as error:
            raise InputError(f"cannot save a certificate of {model!r}: {error}") from None
    fast_lower, fast_upper = _convert_bound(bounds.low), _convert_bound(bounds.high)
    is_lower_confirmed = is_at_most(fast_lower, lower)
    is_upper_confirmed = is_at_most(upper, fast_upper)
    lower = fast_lower if is_lower_confirmed else lower
    upper = fast_upper if is_upper_confirmed else upper
    if not (is_lower_confirmed and is_upper_confirmed):
        message = "%r: the file's witnesses prove only %s ≤ p* ≤ %s, not %s ≤ p* ≤ %s"
        log.warning(message, model, *map(float, (lower, upper, bounds.low, bounds.high)))
    text = format_certificate("standard form", problem, witnesses, lower, upper)
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"the certificate of {model!r} exceeds {MAX_FILE_BYTES:,} bytes")
    return text


def _require_size(model: Formulation, evaluations: Sequence[CandidateEvaluation]) -> None:
    nonzeros = model.X.nnz if sparse.issparse(model.X) else int(np.count_nonzero(model.X))
    sizes = {"dual variables": (len(model.form.box.t), MAX_VARIABLES)}
    if model.kernel.trusted:
        sizes["nonzeros in X"] = nonzeros, MAX_NONZEROS
    else:
        sizes["rows with a precomputed or callable kernel"] = model.rows, MAX_MATRIX_ROWS
    if not model.kernel.linear:
        support_count = max(len(find_nonzero_rows(e.coef)) for e in evaluations)
        entries = model.rows * support_count
        sizes["kernel values (rows × support vectors)"] = entries, MAX_KERNEL_ENTRIES
    for name, (size, limit) in sizes.items():
        if size > limit:
            raise InputError(f"a certificate file takes up to {limit:,} {name}, not {size:,}")


def _export_problem(model: Formulation) -> Record:
    form, box = model.exact_form, model.exact_form.box
    intercept = "penalised" if form.intercept.kernel_shift else "none"
    return _export_gram(model) | {
        "outputs": box.outputs,
        "t": "diag(K)/2" if form.intercept.is_radius else _format_numbers(box.t),
        "sign": [int(sign) for sign in box.sign],
        "cap": _format_numbers(box.width),
        "ridge": _format_numbers(box.zeros if box.ridge is None else box.ridge),
        "group": form.equalities.group.tolist(),
        "delta": _format_numbers(form.equalities.delta),
        "intercept": "free" if form.equalities.count else intercept,
        "scale": _format_number(form.scale),
    }


def _export_gram(model: Formulation) -> Record:
    if model.kernel.trusted:
        rows = _format_rows(model.exact_inputs.get("X", model.X))
        return {"kernel": _export_kernel(model.kernel), "rows": rows}
    indices, shift = np.arange(model.rows), model.space.psd_shift
    K = model.space.compute_exact_block(indices, indices)
    matrix = {i: {j: x for j, x in enumerate(row) if x} for i, row in enumerate(K)}
    if shift.any() and is_semidefinite(matrix, MAX_DEFINITENESS_WORK):
        shift = 0 * shift
    return {"kernel": ["matrix"], "rows": _format_rows(K), "shift": _format_numbers(shift)}


def _export_kernel(kernel: Any) -> list[object]:
    """By exact type, since a subclass may compute another function."""
    kernel_type: type[Kernel] = type(kernel)
    if kernel_type is Linear:
        return ["linear"]
    if kernel_type is Constant:
        return ["constant", _format_number(kernel.value)]
    if kernel_type is Polynomial:
        return ["polynomial", kernel.degree, *map(_format_number, (kernel.gamma, kernel.coef0))]
    if kernel_type is RBF:
        return ["rbf", _format_number(kernel.exact_gamma)]
    if kernel_type in (Sum, Product):
        operation = "sum" if kernel_type is Sum else "product"
        return [operation, _export_kernel(kernel.left), _export_kernel(kernel.right)]
    raise InputError(f"the checker cannot evaluate {kernel}; pass its matrix with Precomputed()")


def _export_witnesses(evaluations: Sequence[CandidateEvaluation]) -> Record:
    form = evaluations[0].model.exact_form
    best_dual = max(evaluations, key=lambda evaluation: evaluation.dual.low)
    beta = form.equalities.project_to_feasible(to_fractions(best_dual.beta))
    w, b = _select_primal_point(evaluations)
    # The radius of a tiny RBF value in `RationalArithmetic` is 2^(−2·bits).
    arithmetics = [evaluation.arithmetic for evaluation in evaluations]
    bits = [2 * a.bits for a in arithmetics if isinstance(a, RationalArithmetic)]
    return {
        "precision": max([choose_precision_bits(form), *bits]) + WORD_BITS,
        "beta": _format_numbers(beta),
        "w": _format_rows(w.reshape(len(w), -1).T),
        "b": _format_numbers(b if len(b) else [0] * form.box.outputs),
    }


def _select_primal_point(evaluations: Sequence[CandidateEvaluation]) -> tuple[Array, Array]:
    """The (w, b) with the least fast upper bound, in fractions, for the rows as given."""
    refitted = [e.replace_intercepts(e.best_intercepts) for e in evaluations]
    points = [(e, s) for e in (*evaluations, *refitted) for s in {1, e.compute_feasibility_scale()}]
    evaluation, scale = min(points, key=lambda p: p[0].bound_objective(p[0].b, p[1]).high)
    w = evaluation.coef if evaluation.values.w is None else evaluation.values.w
    w, b = (to_fractions(values) * to_fraction(scale) for values in (w, evaluation.b))
    intercept, origin = evaluation.form.intercept, evaluation.form.space.origin
    if evaluation.values.w is None or not origin.any():
        return w, b
    displacement = intercept.compute_displacement(w, to_fractions(origin))
    return intercept.translate_w(w, origin), b - displacement


def _convert_bound(value: Number) -> Bound:
    return to_flint(value) if abs(value) < math.inf else float(value)


def _format_number(value: Number) -> str:
    return str(value if isinstance(value, fmpq) else _convert_bound(value))


def _format_numbers(values: Sequence[Number] | Array) -> list[str]:
    return [_format_number(value) for value in values]


def _format_rows(matrix: Matrix) -> list[list[tuple[int, str]]]:
    """Each row as pairs (column, nonzero value)."""
    if sparse.issparse(matrix):
        matrix = matrix.tocoo(copy=True)
        matrix.sum_duplicates()
        indices, values = matrix.coords, matrix.data
    else:
        indices = np.nonzero(matrix)
        values = matrix[indices]
    rows: list[list[tuple[int, str]]] = [[] for _ in range(matrix.shape[0])]
    for i, j, value in zip(indices[0].tolist(), indices[1].tolist(), values.tolist(), strict=True):
        if value:
            rows[i].append((j, _format_number(value)))
    return rows
