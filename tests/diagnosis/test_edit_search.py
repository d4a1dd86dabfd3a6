"""Diagnoses of the dual of a user's own primal, on problems that the benchmark does not have."""

import numpy as np
import pytest

from benchmarks.diagnosis import Family, compile_builder
from duality import check_dual

PACKING = Family(
    "A=rng.uniform(0.1, 2, (3, 3)), b=rng.uniform(0.5, 2, 3), c=rng.uniform(0.5, 2, 3)",
    "x = Variable(len(c), nonneg=True); Maximize(c @ x); A @ x <= b",
    "u = Variable(len(b), nonneg=True); Minimize(b @ u); A.T @ u >= c",
)
BASIS_PURSUIT = Family(
    "A=rng.normal(size=(2, 4)), b=rng.normal(size=2)",
    "x = Variable(A.shape[1]); Minimize(norm1(x)); A @ x == b",
    "u = Variable(len(b)); Maximize(b @ u); norm_inf(A.T @ u) <= 1",
)
WEIGHTED_NORM = Family(
    "a=rng.uniform(0.5, 3, 3), z=rng.normal(size=3)",
    "x = Variable(len(z)); Minimize(a @ square(x) / 2); x >= z",
    "u = Variable(len(z), nonneg=True); Maximize(z @ u - (1 / a) @ square(u) / 2)",
)


def scale_primal(family, factor):
    return family._replace(primal=family.primal.replace("Minimize(", f"Minimize({factor} * "))


def check_variant(family, correct, incorrect, instances=None):
    builders = map(compile_builder, (family.primal, family.dual.replace(correct, incorrect)))
    rng = np.random.default_rng(0)
    instances = instances or [family.generate_instance(rng) for _ in range(6)]
    return check_dual(*builders, instances, shrink=False)


@pytest.mark.parametrize(
    ("family", "correct", "incorrect", "expected"),
    [
        (PACKING, "Minimize", "Maximize", "Minimize and Maximize are swapped"),
        (PACKING, "A.T", "A", "`A` in the constraint `A @ u >= c` must be transposed"),
        (BASIS_PURSUIT, "(b))", "(b), nonneg=True)", "the constraint `u >= 0` must be removed"),
        (BASIS_PURSUIT, "b @ u", "b @ u + 1", "`1` in the objective must be removed"),
        (WEIGHTED_NORM, "(1 / a)", "a", "`a` in the objective must be replaced by its reciprocal"),
    ],
)
def test_error_is_named(family, correct, incorrect, expected):
    assert check_variant(family, correct, incorrect).slips[0] == expected


def test_error_outside_the_search_is_not_named():
    check = check_variant(scale_primal(BASIS_PURSUIT, "1.3"), "", "")
    assert check.verdict == "fail" and not check.slips
    assert "not identified" in repr(check)


def test_wrong_bound_is_not_called_a_missing_constraint():
    (text,) = check_variant(BASIS_PURSUIT, "<= 1", "<= 1.3").slips
    assert text == "`1.3` in the constraint `norm_inf(A.T @ u) <= 1.3` must be replaced by 1"


def test_edit_that_fits_only_the_first_instance_is_not_named():
    # The dual lacks a factor that is 2 on the first instance only.
    rng = np.random.default_rng(0)
    instances = [BASIS_PURSUIT.generate_instance(rng) for _ in range(6)]
    instances[0]["b"][0] = 1
    assert not check_variant(
        scale_primal(BASIS_PURSUIT, "(1 + b[0] ** 2)"), "", "", instances
    ).slips


def test_edit_is_not_named_without_fresh_instances():
    instances = [BASIS_PURSUIT.generate_instance(np.random.default_rng(0))]
    check = check_variant(BASIS_PURSUIT, "<= 1", "<= 2", instances)
    assert check.verdict == "fail" and not check.slips


def test_reason_explains_a_dual_with_the_sense_of_the_primal():
    assert "has the primal's sense" in check_variant(PACKING, "Minimize", "Maximize").reason
