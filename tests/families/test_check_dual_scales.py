"""`check_dual` does not depend on units, and its counterexample stays in the family."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest

from duality import check_dual
from formulations import SVR, HardMargin, SoftMargin
from tests.families.example_duals import build_margin_dual, build_svr_dual
from tests.families.primal_dual_pairs import FAMILIES, TRANSFORMATIONS


def build_portfolio(S):
    x = cp.Variable(len(S))
    return cp.Problem(cp.Minimize(cp.quad_form(x, S)), [cp.sum(x) == 1])


def build_portfolio_dual(S, divisor=4):
    v = cp.Variable()
    return cp.Problem(cp.Maximize(v - np.linalg.inv(S).sum() * v**2 / divisor))


@pytest.mark.parametrize("volatility", [1e-6, 3e-4, 1e-2, 1, 1e4])
def test_verdict_is_invariant_under_data_scaling(volatility):
    def generate_instance(rng):
        return {"S": np.cov(volatility * rng.normal(size=(4, 50)))}

    assert check_dual(build_portfolio, build_portfolio_dual, generate_instance, trials=3).ok
    build_incorrect_dual = partial(build_portfolio_dual, divisor=2)
    check = check_dual(build_portfolio, build_incorrect_dual, generate_instance, shrink=False)
    assert check.verdict == "fail"
    assert check.failure.dual == pytest.approx(check.failure.primal / 2)


@pytest.mark.parametrize("name", FAMILIES)
def test_verdict_is_invariant_under_transformations(name):
    build, generate_instance = FAMILIES[name]
    rng = np.random.default_rng(0)
    instances = [generate_instance(rng) for _ in range(2)]
    for transformation in TRANSFORMATIONS:
        build_primal = transformation.transform_builder(build)
        for is_wrong, expected in ((False, "pass"), (True, "fail")):
            build_dual = transformation.transform_builder(build, is_wrong=is_wrong)
            options = {"shrink": False, "allow_inactive": True}
            check = check_dual(build_primal, build_dual, instances, **options)
            assert check.verdict == expected, (transformation, check)


def test_one_mismatch_among_many_instances_prevents_a_pass():
    def build_primal(a, error):
        x = cp.Variable()
        return cp.Problem(cp.Minimize(cp.square(x)), [x >= a])

    def build_dual(a, error):
        u = cp.Variable(nonneg=True)
        return cp.Problem(cp.Maximize((1 + error) * (a * u - u**2 / 4)))

    for error, expected in ((0.05, "fail"), (3e-6, "undecided"), (0.0, "pass")):
        instances = [(1.0 + i, 0.0) for i in range(14)] + [(2.0, error)]
        assert check_dual(build_primal, build_dual, instances, shrink=False).verdict == expected


def add_upper_bound(dual, bound):
    return cp.Problem(dual.objective, [*dual.constraints, *(v <= bound for v in dual.variables())])


@pytest.mark.parametrize(
    ("kind", "build_dual", "bound"),
    [
        (HardMargin, partial(build_margin_dual, omit=["box"]), 2),
        (HardMargin, partial(build_margin_dual, omit=["box"]), 1e6),
        (SoftMargin, build_margin_dual, 1e4),
        (SVR, build_svr_dual, 1e4),
    ],
)
def test_spurious_upper_bound_is_refuted(kind, build_dual, bound):
    check = check_dual(kind, lambda model: add_upper_bound(build_dual(model), bound), shrink=False)
    assert check.verdict == "fail"


def build_divergence(q, c):
    p = cp.Variable(len(q))
    return cp.Problem(cp.Minimize(c @ p + cp.sum(cp.kl_div(p, q))), [cp.sum(p) == 1])


def build_divergence_dual(q, c, sign=1):
    """Its constant term is Σq, which is written as 1: it is correct only for a distribution q."""
    v = cp.Variable()
    return cp.Problem(cp.Maximize(1 - v - q @ cp.exp(-sign * c - v)))


def test_shrunk_counterexample_does_not_refute_the_correct_dual():
    def generate_instance(rng):
        return {"q": rng.dirichlet(np.ones(5)), "c": rng.normal(size=5)}

    check = check_dual(build_divergence, partial(build_divergence_dual, sign=-1), generate_instance)
    assert len(check.counterexample["q"]) < 5
    assert check.counterexample["q"].sum() == pytest.approx(1)
    assert check_dual(build_divergence, build_divergence_dual, [check.counterexample]).ok
    assert len(check.original_failure.instance["q"]) == 5
    assert "Before shrinking" in repr(check)


@pytest.mark.parametrize("error", [AssertionError, KeyError, ZeroDivisionError])
def test_exception_during_shrinking_rejects_the_candidate(error):
    def build_primal(S):
        if len(S) < 3:
            raise error
        return build_portfolio(S)

    def generate_instance(rng):
        return {"S": np.cov(rng.normal(size=(4, 50)))}

    check = check_dual(build_primal, partial(build_portfolio_dual, divisor=2), generate_instance)
    assert check.counterexample["S"].shape == (3, 3)


def test_complex_dual_gets_a_verdict():
    def build_primal(a):
        z = cp.Variable(2, complex=True)
        return cp.Problem(cp.Minimize(cp.norm(z)), [a @ z == 1])

    def build_dual(a, bound=1):
        u = cp.Variable(complex=True)
        return cp.Problem(cp.Maximize(cp.real(u)), [cp.norm(u * a) <= bound])

    def generate_instance(rng):
        return {"a": rng.normal(size=2) + 1j * rng.normal(size=2)}

    assert check_dual(build_primal, build_dual, generate_instance, trials=3).ok
    assert (
        check_dual(build_primal, partial(build_dual, bound=2), generate_instance).verdict == "fail"
    )
