"""The standard tier: each axis of the input space is swept, and then several are combined.

The axes are the row and feature counts, the parameters, the kind of features, the labels, the
weights, the number of iterations, and what the solver was given before.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from duality.testing import data_edits
from duality.testing.case_spec import CaseSpec, Requirement, derive_builder
from duality.testing.model_factory import select_rows
from duality.testing.model_spec import ModelSpec, find_model, has_no_free_row
from formulations import RBF, Formulation, Linear, Polynomial
from formulations.kernels.registry import KERNEL_NAMES

LINEAR = ModelSpec()
POLYNOMIAL = ModelSpec(Polynomial(2, 0.3, 1.5), C=0.2, offset=1)
GAUSSIAN = ModelSpec(RBF(0.15), C=1.6, nu=0.7)
PRECOMPUTED = replace(GAUSSIAN, is_precomputed=True)

# Around the powers of two that are used for blocks, caches, bit masks and narrow index types.
ROW_COUNTS = {
    LINEAR: (2, 3, 32, 33, 63, 65, 128, 257, 1030),
    POLYNOMIAL: (31, 67, 259),
    GAUSSIAN: (2, 33, 64, 127, 129, 256, 515),
    PRECOMPUTED: (35, 131),
}
# Every remainder of a loop that is unrolled by 8, and both sides of longer blocks. No count equals
# a row count or twice one, where the length of an array would not tell α from w.
FEATURE_COUNTS = {
    LINEAR: (1, 4, 7, 8, 9, 16, 21, 33, 64, 130, 1027),
    POLYNOMIAL: (1, 6, 13, 32, 67, 259),
    GAUSSIAN: (1, 5, 8, 15, 17, 27, 38, 65, 128, 515),
}
MAX_QUICK_ROW_COUNT, SLOW_TIMEOUT_FACTOR = 200, 6


def _create_case(
    name: str, base: ModelSpec, requirement: Requirement | str | None = None, /, **changes: Any
) -> CaseSpec:
    spec = replace(base, **changes)
    kernel_name = "precomputed" if spec.is_precomputed else KERNEL_NAMES[type(spec.kernel)]
    find = partial(find_model, spec, f"{kernel_name}-{name}")
    is_slow = spec.row_count > MAX_QUICK_ROW_COUNT or spec.max_cancellation
    return CaseSpec(
        "standard",
        name,
        lambda factory, _: find(factory),
        kernel_name,
        requirement,
        timeout_factor=SLOW_TIMEOUT_FACTOR if is_slow else 1,
    )


def _accept_any(_: object) -> bool:
    return True


def _generate_sizes() -> Iterator[CaseSpec]:
    for base, row_counts in ROW_COUNTS.items():
        for n in row_counts:
            changes: dict[str, Any] = {"row_count": n, "has_influential_ends": True}
            if n <= base.feature_count:
                changes["feature_count"] = 2 * n + 1
            if n > MAX_QUICK_ROW_COUNT:  # Otherwise Σα, and with it the step count, grows with n.
                changes |= {"C": base.C * base.row_count / n, "offset": base.offset / 4}
            yield _create_case(f"{n}-rows", base, **changes)
    for base, feature_counts in FEATURE_COUNTS.items():
        for d in feature_counts:
            C = base.C / (3 if d > base.row_count / 2 else 1)  # Such rows are separable.
            yield _create_case(f"{d}-features", base, feature_count=d, C=C)


def _generate_parameters() -> Iterator[CaseSpec]:
    for base, kernel in ((LINEAR, Linear()), (POLYNOMIAL, Polynomial()), (GAUSSIAN, RBF(1))):
        scale = 1 if base is LINEAR else 0.5
        defaults = {"C": 1.0, "nu": 0.5, "epsilon": 0.1}
        yield _create_case("defaults", base, kernel=kernel, feature_scale=scale, **defaults)
    # C·scale² sets the difficulty, so the scale lets C and α vary over many orders of magnitude.
    for C, scale in ((8e-6, 300), (4e-4, 30), (60, 0.1), (2e4, 0.007)):
        yield _create_case(
            f"C-{C:g}-scale-{scale:g}", LINEAR, Requirement.COST, C=C, feature_scale=scale
        )
    for base, values in ((LINEAR, (3e-4, 0.03, 20)), (GAUSSIAN, (5e-4, 0.05, 12))):
        for C in values:
            yield _create_case(
                f"C-{C:g}", base, Requirement.COST, C=C, noise=1.2, is_suitable=_accept_any
            )
    # A small ν needs distant classes, or else the margin is below a textbook tolerance.
    small_nu = {
        "is_separable": True,
        "feature_scale": 4,
        "row_count": 44,
        "is_suitable": _accept_any,
    }
    for nu in (0.007, 0.06, 0.2):
        yield _create_case(f"nu-{nu:g}", LINEAR, Requirement.FRACTION, nu=nu, **small_nu)
    yield _create_case(
        "nu-0.25", GAUSSIAN, Requirement.FRACTION, nu=0.25, is_separable=True, row_count=102
    )
    for base, nu in ((LINEAR, 0.96), (GAUSSIAN, 0.9)):
        yield _create_case(
            f"nu-{nu:g}", base, Requirement.FRACTION, nu=nu, negative_fraction=0.5, row_count=44
        )
    for base, epsilon in zip(cycle([LINEAR, GAUSSIAN]), (0, 0, 0.008, 0.03, 2.5, 1.5, 100)):
        yield _create_case(f"epsilon-{epsilon:g}", base, "epsilon", epsilon=epsilon)


def _generate_kernels() -> Iterator[CaseSpec]:
    for gamma, scale in ((1e-7, 1000), (3e-3, 8), (30, 0.1), (2e5, 0.001)):
        name = f"gamma-{gamma:g}-scale-{scale:g}"
        changes = {"feature_scale": scale, "is_float32_exact": scale > 1}  # large integers
        yield _create_case(name, GAUSSIAN, kernel=RBF(gamma), **changes)
    yield _create_case("nearly-constant", GAUSSIAN, kernel=RBF(0.01), C=15, row_count=110)
    yield _create_case("nearly-diagonal", GAUSSIAN, kernel=RBF(4), C=0.9)
    yield _create_case("exp-underflows", GAUSSIAN, kernel=RBF(150), C=0.9, feature_count=1)
    for kernel, scale, C in (
        (Polynomial(1, 2.5, 0), 1, 0.3),
        (Polynomial(1, 0.5, 3), 1, 1),
        (Polynomial(2, 1, 0), 0.6, 0.3),
        (Polynomial(2, 40, 0.05), 0.1, 0.3),
        (Polynomial(2, 1e-4, 1), 50, 0.4),
        (Polynomial(2, 0.5, 12), 1, 0.03),
        (Polynomial(3, 0.2, 0.3), 1, 0.3),
        (Polynomial(4, 0.1, 1), 1, 0.3),
        (Polynomial(5, 0.08, 0.8), 1, 0.5),
        (Polynomial(6, 0.04, 1.1), 1, 0.4),
        (Polynomial(7, 0.03, 0.9), 1, 1),
        (Polynomial(12, 0.015, 1), 1, 0.5),
    ):
        name = f"degree-{kernel.degree}-gamma-{kernel.gamma:g}-coef0-{kernel.coef0:g}"
        yield _create_case(name, POLYNOMIAL, kernel=kernel, feature_scale=scale, C=C)
    yield _create_case("low-rank", PRECOMPUTED, kernel=Linear(), is_float32_exact=True)
    yield _create_case("uneven-diagonal", POLYNOMIAL, is_precomputed=True, feature_count=8)


def _generate_features() -> Iterator[CaseSpec]:
    for base in (LINEAR, GAUSSIAN):
        create = partial(_create_case, feature_count=9)
        yield create("sparse", base, transform_features=data_edits.sparsify)
        yield create("binary", base, transform_features=data_edits.binarise)
        yield _create_case("lattice", base, feature_count=2, transform_features=np.round)
        yield _create_case("uneven-scales", base, column_scales=(0.1, 1, 3))
        yield create("redundant-features", base, edit_data=data_edits.add_redundant_features)
        yield _create_case("repeated-rows", base, edit_data=data_edits.repeat_rows)
        edit = data_edits.repeat_features
        yield _create_case("conflicting-rows", base, Requirement.SLACK, edit_data=edit, nu=0.8)
        yield _create_case("heavy-tails", base, transform_features=data_edits.lengthen_tails)
    yield _create_case(
        "sparse", POLYNOMIAL, feature_count=9, transform_features=data_edits.sparsify
    )
    yield _create_case("centred", POLYNOMIAL, offset=0, kernel=Polynomial(3, 0.25, 0.1))
    yield _create_case(
        "offset-25", LINEAR, Requirement.TRANSLATION, offset=25, is_float32_exact=True
    )
    yield _create_case("offset-3000", GAUSSIAN, offset=3000)
    yield _create_case("scale-30", LINEAR, Requirement.SCALING, feature_scale=30, C=1e-3)


def _generate_labels() -> Iterator[CaseSpec]:
    for base, fraction in ((LINEAR, 0.02), (LINEAR, 0.9), (GAUSSIAN, 0.12)):
        name = f"imbalance-{fraction:g}"
        changes = {"negative_fraction": fraction, "row_count": 70, "noise": 0.3}
        yield _create_case(name, base, Requirement.CLASSES, **changes)
    for base, is_descending in ((LINEAR, False), (GAUSSIAN, True)):
        edit = partial(data_edits.sort_by_label, is_descending=is_descending)
        yield _create_case(
            "sorted-by-label", base, Requirement.LABELS, edit_data=edit, row_count=90
        )
    for base, count in ((LINEAR, 4), (GAUSSIAN, 5), (LINEAR, 11)):
        name = f"{count}-classes"
        yield _create_case(name, base, Requirement.MANY_CLASSES, class_count=count, row_count=44)
    yield _create_case("target-offset", LINEAR, Requirement.TARGETS, target_offset=-2000)
    yield _create_case("centred-targets", GAUSSIAN, Requirement.TARGETS, target_offset=0)
    yield _create_case(
        "target-scale", LINEAR, Requirement.TARGETS, target_scale=400, C=8, epsilon=150
    )
    for base in (LINEAR, GAUSSIAN):
        yield _create_case(
            "separable", base, Requirement.CLASSES, is_separable=True, is_suitable=_accept_any
        )
    # With νn a power of two, the α at their bounds sum to 1 without rounding.
    no_free_row = {"is_suitable": has_no_free_row, "negative_fraction": 0.5, "nu": 0.5}
    for base, n, C in (
        (LINEAR, 8, 0.125),
        (LINEAR, 16, 0.06),
        (POLYNOMIAL, 8, 0.03),
        (GAUSSIAN, 8, 1),
    ):
        name = f"no-free-row-of-{n}"
        changes = {"row_count": n, "C": C, "offset": 2 * base.offset, "noise": 1.5}
        yield _create_case(name, base, Requirement.SLACK, **changes, **no_free_row)


def _generate_weights() -> Iterator[CaseSpec]:
    for base, name, edit in (
        (LINEAR, "weights-over-decades", data_edits.draw_wide_weights),
        (POLYNOMIAL, "weights-over-decades", data_edits.draw_wide_weights),
        (GAUSSIAN, "weights-over-decades", data_edits.draw_wide_weights),
        (LINEAR, "equal-weights", data_edits.set_equal_weights),
        (LINEAR, "zero-weights", data_edits.zero_last_weights),
        (GAUSSIAN, "zero-weights", data_edits.zero_last_weights),
    ):
        yield _create_case(name, base, Requirement.WEIGHTS, edit_data=edit, row_count=70)


def _generate_combinations() -> Iterator[CaseSpec]:
    """Each case leaves the defaults on several axes, for faults that need two conditions."""
    features = cycle([data_edits.sparsify, None, None, data_edits.lengthen_tails, np.round])
    edits = cycle([None, data_edits.draw_wide_weights, data_edits.repeat_rows, None])
    sizes = [(77, 19), (150, 12), (45, 70), (180, 6), (58, 43), (99, 27), (37, 11), (110, 2)]
    for base, (n, d) in zip(cycle([LINEAR, GAUSSIAN, POLYNOMIAL]), sizes):
        transform, edit = next(features), next(edits)
        requirement = Requirement.WEIGHTS if edit is data_edits.draw_wide_weights else None
        spec = replace(base, transform_features=transform, edit_data=edit, C=base.C / 3)
        yield _create_case(
            f"{n}-rows-{d}-features", spec, requirement, row_count=n, feature_count=d
        )


def _generate_slow_convergence() -> Iterator[CaseSpec]:
    """Thousands of SMO steps, in which variables leave their bounds again.

    LIBSVM's float32 cache limits the cancellation unless K is exact in it.
    """
    exact = ModelSpec(is_float32_exact=True, noise=1.2, max_cancellation=9000)
    polynomial = replace(exact, kernel=Polynomial(2, 0.5, 1), offset=1)
    gaussian = replace(GAUSSIAN, kernel=RBF(0.25), noise=1.2, max_cancellation=1500)
    for base, n, d, C in (
        (exact, 40, 3, 12),
        (exact, 120, 8, 30),
        (exact, 190, 20, 4),
        (polynomial, 100, 3, 10),
        (gaussian, 200, 2, 240),
        (gaussian, 150, 3, 120),
    ):
        yield _create_case(f"slow-{n}-rows", base, row_count=n, feature_count=d, C=C)
    uneven = replace(exact, row_count=80, feature_count=4, column_scales=(1, 2, 8), C=1)
    yield _create_case("slow-uneven-scales", uneven)
    # Without a C to raise, a problem is slow if many rows are free and K is ill-conditioned.
    wide = replace(exact, row_count=100, feature_count=60, column_scales=(1, 4, 16), offset=0.5)
    changes = {"feature_scale": 8, "nu": 0.05, "noise": 0.6}
    yield _create_case("slow-many-free-rows", wide, Requirement.NO_COST, **changes)
    weighted = replace(
        exact, row_count=110, feature_count=5, edit_data=data_edits.draw_wide_weights
    )
    yield _create_case("slow-weighted", weighted, Requirement.WEIGHTS, C=4)


def _replace_parameter(name: str, factor: float, model: Formulation) -> Formulation:
    return model.replace(**{name: factor * model.arguments()[name]})


def _create_refit(
    name: str,
    base: ModelSpec,
    change: Callable[[Formulation], Formulation],
    requirement: Requirement | str | None = None,
) -> CaseSpec:
    """A case whose solver is first given `change` of the model."""
    case = _create_case(f"refit-{name}", base, requirement)
    return replace(case, build_previous=derive_builder(case.build, change))


def _generate_refits() -> Iterator[CaseSpec]:
    for base, name, parameter, factor in (
        (LINEAR, "larger-C", "C", 0.1),
        (LINEAR, "smaller-C", "C", 5),
        (GAUSSIAN, "smaller-C", "C", 5),
        (LINEAR, "larger-nu", "nu", 0.6),
        (GAUSSIAN, "smaller-nu", "nu", 1.15),
        (LINEAR, "smaller-epsilon", "epsilon", 4),
    ):
        yield _create_refit(name, base, partial(_replace_parameter, parameter, factor), parameter)
    for base, name, kernel in (
        (GAUSSIAN, "gamma", RBF(0.6)),
        (replace(GAUSSIAN, kernel=RBF(4e-5), feature_scale=100), "small-gamma", RBF(1e-5)),
        (GAUSSIAN, "kernel", Linear()),
        (POLYNOMIAL, "degree", Polynomial(1, 0.3, 1.5)),
        (POLYNOMIAL, "gamma", Polynomial(2, 0.1, 1.5)),
        (POLYNOMIAL, "coef0", Polynomial(2, 0.3, 0.2)),
        (POLYNOMIAL, "kernel", RBF(0.3)),
        (LINEAR, "kernel", RBF(0.3)),
    ):
        case = _create_refit(name, base, partial(Formulation.replace, kernel=kernel))
        yield replace(case, previous_kernel_name=KERNEL_NAMES[type(kernel)])
    for base in (LINEAR, GAUSSIAN):
        yield _create_refit("labels", base, data_edits.reassign_labels, Requirement.LABELS)
    for base in (LINEAR, replace(GAUSSIAN, kernel=RBF(2e5), feature_scale=0.001)):
        yield _create_refit("features", base, data_edits.stretch_inner_rows)
    yield _create_refit("weights", LINEAR, data_edits.alternate_weights, Requirement.WEIGHTS)
    yield _create_refit("row-order", LINEAR, lambda m: select_rows(m, np.arange(m.rows)[::-1]))
    yield _create_refit("more-rows", LINEAR, lambda m: select_rows(m, np.arange(m.rows - 3)))
    yield _create_refit("fewer-rows", LINEAR, lambda m: select_rows(m, np.r_[: m.rows, : m.rows]))
    yield _create_refit("fewer-features", LINEAR, lambda m: m.replace(X=np.c_[m.X, m.X**2 / 4]))


def generate_standard_cases() -> Iterator[CaseSpec]:
    yield from _generate_parameters()
    yield from _generate_kernels()
    yield from _generate_features()
    yield from _generate_labels()
    yield from _generate_weights()
    yield from _generate_refits()
    yield from _generate_sizes()
    yield from _generate_combinations()
    yield from _generate_slow_convergence()
