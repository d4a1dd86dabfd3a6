"""Conversion of a solver's outputs to the keywords of `certify`."""

from collections.abc import Iterator

import numpy as np

from duality.auditing.support_vector_lookup import locate_support_vectors
from duality.diagnosis.alternative_problems import find_repeated_rows
from duality.diagnosis.causes import Fault
from duality.diagnosis.multiplier_scaling import (
    MULTIPLIER_NAMES,
    Keywords,
    compute_libsvm_scale,
    detect_scale_factor,
    is_homogeneous,
    normalise_answer,
    round_to_convention,
    scatter_support_values,
)
from duality.driver.solution import Solution
from duality.testing.solver_call import CERTIFY_KEYWORDS, SUPPORT_NAMES, Outputs, Unsupported
from formulations import Formulation, InputError
from formulations.arrays import Array, to_dense, to_floats

INTERCEPT_NAMES = ("R2", "R", "b", "rho")  # Of several, the first is certified.
ANSWER_NAMES = (*CERTIFY_KEYWORDS, "coef_")
REAL_DTYPE_KINDS = "biuf"


def read_answer(model: Formulation, outputs: Outputs) -> Keywords:
    """The outputs among `ANSWER_NAMES`, for all rows, in the solver's scaling convention."""
    for name in (*ANSWER_NAMES, *SUPPORT_NAMES):
        if name in outputs and outputs[name].dtype.kind not in REAL_DTYPE_KINDS:
            raise InputError(f"{name} must hold real numbers, not {outputs[name].dtype}")
    answer = {name: to_floats(outputs[name]) for name in ANSWER_NAMES if name in outputs}
    if outputs.keys() & SUPPORT_NAMES:
        for name in sorted(answer.keys() & MULTIPLIER_NAMES):
            answer[name] = _expand_to_all_rows(model, answer[name], outputs)
    if "alpha" in answer and _is_signed(model, answer["alpha"]):
        answer["alpha"] = model.form.box.sign * answer["alpha"].ravel()
    return answer


def read_multipliers(model: Formulation, outputs: Outputs) -> Keywords:
    """The multipliers of `read_answer`, in the scaling convention of `model`."""
    answer = read_answer(model, outputs)
    return normalise_answer(
        model, {name: answer[name] for name in answer.keys() & MULTIPLIER_NAMES}
    )


def generate_other_numberings(
    model: Formulation, outputs: Outputs
) -> Iterator[tuple[Fault, Array]]:
    """Yield each wrong way to number the rows, with the rows that `support` would then mean."""
    support, weighted_rows = read_support(model, outputs), np.flatnonzero(model.weights)
    if support.max(initial=0) < len(weighted_rows) < model.rows:
        yield Fault.SHIFTED_SUPPORT, weighted_rows[support]
    if support.all():
        yield Fault.ONE_BASED_SUPPORT, support - 1


def list_scale_factors(optimum: Solution, answer: Keywords, f: Array | None) -> list[float]:
    """The factors by which a convention may have scaled `answer` and f, the likeliest first."""
    model, values = optimum.model, optimum.evaluation.values
    if answer.keys() & MULTIPLIER_NAMES or not is_homogeneous(model):
        return [detect_scale_factor(model, answer)]
    if "w" in answer and model.kernel.linear:
        actual, expected = float(np.linalg.norm(answer["w"])), max(values.norm2, 0) ** 0.5
    else:
        actual = 0 if f is None else float(np.std(f[: model.rows]))
        expected = np.std(to_floats(values.f))
    is_measurable = actual > 0 and expected > 0 and not optimum.certificate.bounds.contains_zero
    estimate = round_to_convention(model, float(actual / expected)) if is_measurable else 1.0
    # A nearly constant f does not show One-Class's convention, so both are tried.
    return list(dict.fromkeys([estimate, 1.0, compute_libsvm_scale(model)]))


def read_support(model: Formulation, outputs: Outputs) -> Array:
    """The indices of the support rows, from `support` or else from `support_vectors`."""
    if "support" not in outputs:
        X, vectors = to_dense(model.X), to_floats(outputs["support_vectors"])
        if vectors.size % X.shape[1]:
            raise InputError(f"support_vectors has shape {vectors.shape}, but X has {X.shape}")
        return locate_support_vectors(vectors.reshape(-1, X.shape[1]), X, None, None)
    support = outputs["support"].ravel()
    if support.dtype == bool:
        if len(support) != model.rows:
            raise InputError(f"support is a mask of length {len(support)}, not {model.rows}")
        return np.flatnonzero(support)
    if (support % 1).any() or not ((support >= 0) & (support < model.rows)).all():
        raise InputError(f"support must hold row numbers from 0 to {model.rows - 1}")
    return support.astype(int)


def has_duplicate_rows(model: Formulation) -> bool:
    return bool(find_repeated_rows(model).any())


def _expand_to_all_rows(model: Formulation, multipliers: Array, outputs: Outputs) -> Array:
    """`multipliers` may cover all rows already, or only the support rows."""
    support, n, box = read_support(model, outputs), model.rows, model.form.box
    has_full_size = multipliers.size in (n, len(box.t))
    if has_full_size and len(support) < n and n in multipliers.shape:
        return multipliers
    if "support" not in outputs and has_duplicate_rows(model):
        raise Unsupported("support_vectors is ambiguous where X has equal rows; return support")
    if not len(support) and not multipliers.size:
        return np.zeros(n * box.outputs)
    if multipliers.size == len(support):
        return scatter_support_values(multipliers.ravel(), support, n)
    variables_per_row = len(box.t) // n
    if multipliers.size == len(support) * variables_per_row:
        # Multiclass has a column for each class, and regression the two rows α and α*.
        if box.outputs == 1 or multipliers.shape[0] != len(support):
            multipliers = multipliers.reshape(variables_per_row, -1).T
        expanded = scatter_support_values(multipliers, support, n)
        return expanded if box.outputs > 1 else expanded.T
    if has_full_size:
        return multipliers
    raise InputError(
        f"there are {len(support)} support rows, but multipliers of shape {multipliers.shape}"
    )


def _is_signed(model: Formulation, alpha: Array) -> bool:
    """Whether `alpha` is y·α rather than α. For other tasks `certify` accepts both."""
    sign = model.form.box.sign
    if model.task != "binary" or alpha.size != len(sign):
        return False
    alpha = alpha.ravel()
    return np.minimum(sign * alpha, 0).sum() > np.minimum(alpha, 0).sum()


def read_decision_values(model: Formulation, values: Array, row_count: int) -> Array:
    """The decision function's `values` as floats of shape (row_count, *output_shape)."""
    box = model.form.box
    if (
        values.dtype.kind not in REAL_DTYPE_KINDS
        or values.size != row_count * box.outputs
        or (box.output_shape and values.shape[0] != row_count)
    ):
        raise InputError(
            f"for {row_count} rows the decision function gave {values.dtype} {values.shape}"
        )
    return to_floats(values).reshape(row_count, *box.output_shape)
