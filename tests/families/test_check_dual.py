import operator
from functools import partial

import cvxpy as cp
import numpy as np
import pytest

import formulations
from duality import check_dual, dualize
from duality.families.dual_trial import Fault, FaultKind
from duality.families.trial import TrialOutcome
from formulations import (
    RBF,
    SVDD,
    SVR,
    HardMargin,
    InputError,
    Multiclass,
    NuSVC,
    OneClass,
    SoftMargin,
)
from tests.families import example_duals
from tests.families.example_duals import (
    build_margin_dual,
    build_multiclass_dual,
    build_nu_svc_dual,
    build_one_class_dual,
    build_signed_dual,
    build_svdd_dual,
    build_svr_dual,
    negate_problem,
)

VIOLATION, LOOSE = FaultKind.WEAK_DUALITY_VIOLATION, FaultKind.LOOSE_BOUND
# By formulation and dual: the keywords that inject an error, the fault, and text of the diagnosis.
INJECTED_ERRORS = {
    (SoftMargin, build_margin_dual): [
        ({"omit": ["balance"]}, VIOLATION, "balance constraint is missing"),
        ({"omit": ["box"]}, VIOLATION, "box constraint is missing"),
        ({"omit": ["nonnegative"]}, VIOLATION, "nonnegative constraint is missing"),
        ({"quadratic": 1}, LOOSE, "a factor ½ is missing"),
        ({"quadratic": 0.25}, VIOLATION, "a factor ½ too many"),
        ({"quadratic": -0.5}, FaultKind.WRONG_CURVATURE, "wrong sign"),
        ({"linear": -1}, LOOSE, "linear term has the wrong sign"),
        ({"omit": ["labels"]}, None, "quadratic term lacks the labels"),
    ],
    (HardMargin, build_margin_dual): [
        ({"omit": ["box", "balance"]}, VIOLATION, "balance constraint is missing"),
        ({"omit": ["box"], "quadratic": 1}, LOOSE, "a factor ½ is missing"),
    ],
    (OneClass, build_one_class_dual): [
        ({"quadratic": 1}, LOOSE, "a factor ½ is missing"),
        ({"total": 0.5}, VIOLATION, "balance constraint has a stray factor ½"),
    ],
    (SVDD, build_svdd_dual): [
        ({"quadratic": 0.5}, VIOLATION, "a factor ½ too many"),
        ({"linear": 0}, LOOSE, "linear term is missing"),
        ({"omit": ["box"]}, VIOLATION, None),
    ],
    (SVR, build_svr_dual): [
        ({"epsilon_factor": -1}, VIOLATION, "linear term 2 of 2 has the wrong sign"),
        ({"epsilon_factor": 0}, VIOLATION, "linear term 2 of 2 is missing"),
        ({"star_sign": -1}, VIOLATION, ""),
        ({"omit": ["balance"]}, VIOLATION, "balance constraint is missing"),
    ],
    (Multiclass, build_multiclass_dual): [
        ({"omit": ["balance"]}, VIOLATION, "balance constraint is missing"),
        ({"omit": ["rows"]}, VIOLATION, "rows constraint is missing"),
    ],
    (NuSVC, build_nu_svc_dual): [
        ({"relation": operator.le}, VIOLATION, "has ≤ for ="),
        ({"bound": 1}, VIOLATION, "box constraint"),
    ],
}
INCORRECT_DUALS = [
    (kind, partial(build_dual, **keywords), fault, diagnosis)
    for (kind, build_dual), errors in INJECTED_ERRORS.items()
    for keywords, fault, diagnosis in errors
] + [
    (
        SoftMargin,
        lambda m: build_margin_dual(m, balance_labels=np.ones(m.rows)),
        LOOSE,
        "balance constraint lacks the labels",
    ),
    (SoftMargin, lambda m: build_margin_dual(m, C=m.C / m.rows), LOOSE, "C/n is used for C"),
    (SoftMargin, lambda m: build_margin_dual(m, C=2 * m.C), VIOLATION, "2C is used for C"),
    (SoftMargin, lambda m: build_margin_dual(m, C=1.001 * m.C), VIOLATION, None),
    (SoftMargin, lambda m: build_margin_dual(m, C=min(m.C, 10)), LOOSE, None),
    (
        SoftMargin,
        lambda m: m.replace(intercept="penalised").dual(),
        VIOLATION,
        "penalised intercept",
    ),
    (OneClass, lambda m: build_one_class_dual(m, bound=1 / m.nu), VIOLATION, "box constraint"),
]
CORRECT_DUALS = [
    (SoftMargin, build_margin_dual),
    (SoftMargin, lambda m: negate_problem(build_margin_dual(m))),
    (SoftMargin, build_signed_dual),
    (SoftMargin, example_duals.build_dual_with_mu_and_w),
    (SoftMargin, example_duals.build_dual_in_units_of_c),
    (HardMargin, partial(build_margin_dual, omit=["box"])),
    (OneClass, lambda m: negate_problem(build_one_class_dual(m))),
    (SVDD, build_svdd_dual),
    (SVR, build_svr_dual),
    (SVR, example_duals.build_svr_dual_with_norms),
    (Multiclass, build_multiclass_dual),
    (NuSVC, partial(build_nu_svc_dual, relation=operator.ge)),
    (formulations.NuSVR, lambda m: dualize(m.primal()).problem),
]


@pytest.mark.parametrize(("kind", "build_dual", "fault", "diagnosis"), INCORRECT_DUALS)
def test_incorrect_dual_is_refuted_and_diagnosed(kind, build_dual, fault, diagnosis):
    check = check_dual(kind, build_dual, shrink=False)
    assert check.verdict == "fail"
    assert fault is None or check.failure.fault.kind is fault
    if diagnosis is None:
        assert not check.slips or "box" in check.slips[0]
    else:
        assert diagnosis in "; ".join(check.slips)
        # Several mutations force α = 0, and optimal values cannot distinguish those.
        assert len(check.slips) <= (2 if abs(check.failure.dual) > 1e-8 else 4)


@pytest.mark.parametrize(("kind", "build_dual"), CORRECT_DUALS)
def test_correct_dual_passes(kind, build_dual):
    check = check_dual(kind, build_dual)
    assert check.ok
    assert check.counterexample is None
    assert not check.get_trials(TrialOutcome.UNDECIDED)


def test_report_counts_the_passed_trials():
    check = check_dual(SoftMargin, build_margin_dual, trials=3)
    assert "on 3 of 3 instances" in check.reason and check.reason in repr(check)
    assert check.to_dict()["agreed"] == check.to_dict()["tried"] == 3


def test_counterexample_is_minimal_and_valid_python():
    check = check_dual(SoftMargin, partial(build_margin_dual, omit=["balance"]))
    model = eval(check.to_dict()["counterexample"], vars(formulations))
    assert model.X.shape == (2, 1)
    assert np.array_equal(model.X, model.X.round()) and np.abs(model.X).max() <= 3
    assert (
        build_margin_dual(model, omit=["balance"]).solve("CLARABEL")
        > model.primal().solve("CLARABEL") + 1e-3
    )
    assert "Likely error: the balance constraint is missing." in repr(check)


def test_options_are_passed_to_the_models():
    assert check_dual(SoftMargin, build_margin_dual, kernel=RBF(gamma=0.5), trials=7).ok
    check = check_dual(SoftMargin, build_signed_dual, kernel=RBF(gamma=0.5), shrink=False)
    assert check.slips == ["the kernel is ignored"]
    assert check_dual(SoftMargin, build_margin_dual, penalty="mean", shrink=False).slips == [
        "C is used for C/n"
    ]


def test_report_states_the_condition_of_the_standard_svdd_dual():
    assert "C ≥ 1/n" in repr(check_dual(SVDD, build_svdd_dual, trials=7))


def test_difference_slightly_above_tol_is_undecided():
    assert (
        check_dual(SoftMargin, partial(build_margin_dual, linear=1 + 2e-6), trials=7).verdict
        == "undecided"
    )


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_ill_conditioning_does_not_refute_a_correct_dual(scale):
    models = [SoftMargin([[0], [scale], [2 * scale]], [0, 1, 0], C=C) for C in (1e-6, 1, 1e8)]
    models.append(SoftMargin([[1e4], [1e4 + 1]], [0, 1], C=10))
    assert check_dual(SoftMargin, build_margin_dual, models).verdict != "fail"
    assert check_dual(SoftMargin, build_signed_dual, models).verdict != "fail"
    hard_models = [HardMargin([[-scale], [scale]], [0, 1])]
    assert (
        check_dual(HardMargin, partial(build_margin_dual, omit=["box"]), hard_models).verdict
        != "fail"
    )


def build_lasso(A, b, lam):
    x = cp.Variable(A.shape[1])
    return cp.Problem(cp.Minimize(cp.sum_squares(A @ x - b) / 2 + lam * cp.norm1(x)))


def build_lasso_dual(A, b, lam, norm=cp.norm_inf):
    u = cp.Variable(len(b))
    return cp.Problem(cp.Maximize(b @ u - cp.sum_squares(u) / 2), [norm(A.T @ u) <= lam])


def generate_lasso_data(rng):
    return {"A": rng.normal(size=(8, 5)), "b": rng.normal(size=8), "lam": rng.uniform(0.1, 2)}


def test_user_defined_primal():
    assert check_dual(build_lasso, build_lasso_dual, generate_lasso_data, trials=8).ok
    assert check_dual(
        build_lasso,
        build_lasso_dual,
        lambda rng: tuple(generate_lasso_data(rng).values()),
        trials=2,
    ).ok
    check = check_dual(build_lasso, partial(build_lasso_dual, norm=cp.norm1), generate_lasso_data)
    assert check.failure.fault == Fault(LOOSE)
    assert check.counterexample["A"].shape == (2, 2)  # every instance has independent columns
    assert check.counterexample["lam"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((build_lasso, build_lasso_dual), "needs instances="),
        ((build_lasso, build_lasso_dual, []), "empty"),
        ((SoftMargin, lambda m: 3.0), "must be a cvxpy.Problem"),
        ((SoftMargin([[0], [1]], [0, 1]), build_margin_dual), "formulation class"),
        (
            (SoftMargin, build_margin_dual, [{"X": [[0], [1]]}]),
            "instances must be models, not dict",
        ),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        check_dual(*arguments)


def test_finite_bound_on_an_unbounded_primal_is_refuted():
    x, u = cp.Variable(), cp.Variable()

    def build_primal(c):
        return cp.Problem(cp.Minimize(c * x), [x >= 1])

    def build_dual(c, is_nonnegative=True):
        return cp.Problem(cp.Maximize(u), [u == c, u >= 0] if is_nonnegative else [u == c])

    assert check_dual(build_primal, build_dual, [2.0, -2.0]).ok
    check = check_dual(build_primal, partial(build_dual, is_nonnegative=False), [2.0, -2.0])
    assert check.reason == "weak duality is broken, as the primal is unbounded"
    assert "-inf" in repr(check)


def test_minimised_dual_function_is_diagnosed_as_swapped_sense():
    def build_minimised_dual(model):
        return cp.Problem(cp.Minimize(build_margin_dual(model).objective.expr))

    assert (
        "Maximize" in check_dual(SoftMargin, build_minimised_dual, trials=1, shrink=False).slips[-1]
    )


def check_norm_dual(build_dual):
    def build_primal(A, b):
        x = cp.Variable(3)
        return cp.Problem(cp.Minimize(cp.norm(A @ x - b) + cp.norm_inf(x)))

    return check_dual(
        build_primal,
        lambda A, b: build_dual(A, b, cp.Variable(6, name="u")),
        lambda rng: {"A": rng.normal(size=(6, 3)), "b": rng.normal(size=6)},
    )


def test_wrong_dual_norm_is_not_called_a_missing_constraint():
    check = check_norm_dual(
        lambda A, b, u: cp.Problem(cp.Maximize(b @ u), [cp.norm(u) <= 1, cp.norm_inf(A.T @ u) <= 1])
    )
    assert [slip.endswith("must be the 1-norm") for slip in check.slips] == [True]


def test_pass_of_a_negated_dual_says_so():
    check = check_norm_dual(
        lambda A, b, u: cp.Problem(cp.Minimize(-b @ u), [cp.norm(u) <= 1, cp.norm1(A.T @ u) <= 1])
    )
    assert check.ok
    assert "read as negated" in check.reason
