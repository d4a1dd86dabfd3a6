"""The cases of each tier, written once for every formulation."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike

from duality.api import solve
from duality.testing.case_spec import Builder, CaseSpec, Requirement, derive_builder
from duality.testing.model_factory import (
    DEFAULT_ROW_COUNT,
    SAMPLE_KERNELS,
    ModelFactory,
    select_rows,
)
from duality.testing.standard_cases import generate_standard_cases
from formulations import RBF, Formulation, Polynomial
from formulations.arrays import Array
from formulations.instance_generation import generate_data
from formulations.kernels import Kernel

TIERS = ("basic", "standard", "degenerate", "ill-conditioned", "large")
DEFAULT_TIER = "standard"
LARGE_TIMEOUT_FACTOR = 30
BASIC_ROW_COUNTS = {
    "linear": (5, 8, 10, 13, 16, 20, 25, 30),
    "polynomial": (9, 14, 21),
    "rbf": (7, 11, 15, 19, 24),
    "precomputed": (12, 18),
}


def _use_nondegenerate(seed: int, row_count: int, weighted: bool = False) -> Builder:
    return lambda factory, name: factory.find_nondegenerate_model(seed, row_count, name, weighted)


def _use_random(
    row_count: int = DEFAULT_ROW_COUNT, feature_count: int = 2, **parameters: float
) -> Builder:
    return lambda f, name: f.build_random_model(name, row_count, feature_count, **parameters)


def _use_rows(
    X: ArrayLike, ranks: ArrayLike, kernel: Kernel | None = None, **parameters: float
) -> Builder:
    return lambda factory, _: factory.build_ranked_model(X, ranks, kernel, **parameters)


def _use_kernel(kernel: Kernel) -> Builder:
    return lambda factory, name: factory.build_random_model(name, 20).replace(kernel=kernel)


def _transform_features(
    transform: Callable[[Array], Array], build: Builder | None = None
) -> Builder:
    return derive_builder(build or _use_random(), lambda model: model.replace(X=transform(model.X)))


# The model of which the metamorphic cases are variants.
_build_base: Builder = cache(_use_nondegenerate(2, DEFAULT_ROW_COUNT))


def _find_dominant_row(model: Formulation) -> int:
    """The index of the row with the largest optimal coefficients."""
    return int(np.abs(solve(model).coef).reshape(model.rows, -1).sum(axis=1).argmax())


def _permute_rows(model: Formulation, dominant_last: bool) -> Formulation:
    """The dominant row comes first or last, where an off-by-one error would omit it."""
    row = _find_dominant_row(model)
    others = np.random.default_rng(0).permutation(np.delete(np.arange(model.rows), row))
    return select_rows(model, np.r_[others, row] if dominant_last else np.r_[row, others])


def _flip_labels(model: Formulation) -> Formulation:
    return model.replace(y=-vars(model)["y"])


def _double_dominant_weight(model: Formulation) -> Formulation:
    return model.replace(sample_weight=1.0 + (np.arange(model.rows) == _find_dominant_row(model)))


def _repeat_dominant_row(model: Formulation) -> Formulation:
    return select_rows(model, np.r_[: model.rows, _find_dominant_row(model)])


def _prepend_zero_weight_row(model: Formulation) -> Formulation:
    rows = np.r_[_find_dominant_row(model), : model.rows]
    return select_rows(model, rows, sample_weight=np.r_[0, np.ones(model.rows)])


def _translate_outwards(X: Array) -> Array:
    return (X + 3 * np.sign(X.mean(axis=0) + 1e-9)).round(1)  # A mean of 0 counts as positive.


def _generate_basic() -> Iterator[CaseSpec]:
    spec, vary_base = partial(CaseSpec, "basic"), partial(derive_builder, _build_base)
    for kernel, row_counts in BASIC_ROW_COUNTS.items():
        for n in row_counts:
            yield spec(f"{n}-rows", _use_nondegenerate(n, n), kernel)
    for kernel in ("linear", "rbf"):
        build = _use_nondegenerate(1, DEFAULT_ROW_COUNT, weighted=True)
        yield spec("weights", build, kernel, Requirement.WEIGHTS)
    # Each variant is judged against its own optimum, so the relation holds if all pass.
    for kernel in ("linear", "rbf"):
        yield spec("as-drawn", _build_base, kernel)
        permute = partial(_permute_rows, dominant_last=kernel == "linear")
        yield spec("rows-permuted", vary_base(permute), kernel)
    yield spec("labels-flipped", vary_base(_flip_labels), requirement=Requirement.LABELS)
    yield spec("weight-2", vary_base(_double_dominant_weight), requirement=Requirement.WEIGHTS)
    yield spec("row-twice", vary_base(_repeat_dominant_row))
    build = _transform_features(_translate_outwards, _build_base)
    yield spec("translated", build, requirement=Requirement.TRANSLATION)
    yield spec("fitted-twice", _build_base, build_previous=_build_base)
    build_other = _use_nondegenerate(3, DEFAULT_ROW_COUNT)
    yield spec("fitted-after-other-data", _build_base, build_previous=build_other)


def _generate_degenerate() -> Iterator[CaseSpec]:
    spec = partial(CaseSpec, "degenerate")
    slack_spec = partial(spec, requirement=Requirement.SLACK)
    square = [[-1, -1], [1, 1], [-1, 1], [1, -1]]
    lattice = [[x, y] for x in (1, 3, 4) for y in (0, 1, 2)]
    yield spec("fewest-rows", _use_rows([[1], [3], [4]], [0, 1, 2]))
    yield spec("ties-on-the-margin", _use_rows(lattice, np.repeat([0, 1, 2], 3)))
    yield spec("one-row-in-a-class", _use_rows([[0], [2], [3], [5], [6]], [0, 1, 1, 2, 2]))
    yield spec("row-of-zeros", _use_rows([[0, 0], [1, 0], [2, 3], [3, 1], [5, 4]], [1, 1, 2, 2, 0]))
    yield spec("constant-feature", _transform_features(lambda X: np.c_[X, np.full(len(X), 2.0)]))
    yield spec("collinear-features", _transform_features(lambda X: np.c_[X, 2 * X, 0 * X]))
    yield spec("more-features-than-rows", _use_random(6, 15))
    for kernel in ("linear", "rbf"):
        build = derive_builder(_use_random(), lambda m: select_rows(m, np.arange(m.rows).repeat(2)))
        yield spec("every-row-twice", build, kernel)
        build = _transform_features(lambda X: np.vstack([X[: len(X) // 2]] * 2))
        yield slack_spec("equal-rows-disagree", build, kernel)
        build = derive_builder(_build_base, _prepend_zero_weight_row)
        yield spec("weight-0", build, kernel, Requirement.WEIGHTS)
    yield slack_spec("all-rows-equal", _use_rows([[3]] * 4, [0, 1, 2, 0]))
    build = _use_rows([[-1], [1], [2], [-3]], [0, 1, 2, 0], C=1 / 64, nu=0.5)
    yield slack_spec("no-free-row", build)
    yield slack_spec("w-is-zero", _use_rows([[-1], [0], [1], [-2], [2]], [1, 0, 1, 2, 2]))
    yield slack_spec("xor", _use_rows(square, [0, 0, 1, 2]))
    yield spec("xor", _use_rows(square, [0, 0, 1, 2], Polynomial(2, 1, 1)), "polynomial")
    yield spec("small-C", _use_random(C=0.01), requirement="C")
    build = _use_rows([[1], [2], [4], [3], [6], [7]], [0, 0, 0, 1, 2, 1], nu=1.0)
    yield spec("largest-nu", build, requirement="nu")
    yield spec("nu-below-one-row", _use_random(nu=0.02), requirement="nu")
    yield spec("epsilon-0", _use_random(epsilon=0.0), requirement="epsilon")
    yield spec("no-support-vector", _use_random(epsilon=100.0), requirement="epsilon")
    build = _use_rows([[1], [2], [4]], [1, 1, 1])
    yield spec("constant-target", build, requirement=Requirement.TARGETS)


def _generate_ill_conditioned() -> Iterator[CaseSpec]:
    spec = partial(CaseSpec, "ill-conditioned")
    translation_spec = partial(spec, requirement=Requirement.TRANSLATION)
    yield translation_spec("offset-1e3", _transform_features(lambda X: X + 1e3))
    yield translation_spec("offset-1e4", _transform_features(lambda X: X + 1e4))
    yield spec("offset-1e9", _transform_features(lambda X: X + 1e9), "rbf")
    yield spec("scale-1e-6", _transform_features(lambda X: X * 1e-6))
    yield spec("scale-1e3", _transform_features(lambda X: X * 1e3))
    yield spec("scale-1e6", _transform_features(lambda X: X * 1e6))
    build = _transform_features(lambda X: X * [1e-3, 1, 1e3], _use_random(20, 3))
    yield spec("mixed-scales", build)
    build = _transform_features(lambda X: np.c_[X[:, :1], X[:, :1] + 1e-5 * X[:, 1:]])
    yield spec("nearly-equal-features", build)
    for kernel in ("linear", "rbf"):
        yield spec("C-1e-6", _use_random(C=1e-6), kernel, "C")
        yield spec("C-1e6", _use_random(20, C=1e6), kernel, "C")
    yield spec("gamma-1e-5", _use_kernel(RBF(1e-5)), "rbf")
    yield spec("gamma-1e3", _use_kernel(RBF(1e3)), "rbf")
    yield spec("degree-6", _use_kernel(Polynomial(6, 1, 1)), "polynomial")


def _build_large(n: int, d: int, factory: ModelFactory, kernel_name: str) -> Formulation:
    """n rows of d features, with noise that makes the classes overlap if they may."""
    random = np.random.default_rng(n)
    data = generate_data(factory.formulation.task, random, n, d, True)
    perturbation = 0 if factory.requires_separable_data else random.normal(size=(n, d))
    data["X"] = ((data["X"] + 0.7 * perturbation) / d**0.5).round(3)
    return factory.build_model(data, SAMPLE_KERNELS[kernel_name][0], C=1.0, nu=0.4)


def _generate_large() -> Iterator[CaseSpec]:
    spec = partial(CaseSpec, "large", timeout_factor=LARGE_TIMEOUT_FACTOR)
    yield spec("3000-rows", partial(_build_large, 3000, 10))
    yield spec("300-features", partial(_build_large, 200, 300))
    yield spec("1000-rows", partial(_build_large, 1000, 6), "polynomial")
    yield spec("2000-rows", partial(_build_large, 2000, 2), "rbf")


CASE_SPECS = {
    f"{spec.tier}-{spec.kernel_name}-{spec.name}": spec
    for generate in (
        _generate_basic,
        generate_standard_cases,
        _generate_degenerate,
        _generate_ill_conditioned,
        _generate_large,
    )
    for spec in generate()
}
