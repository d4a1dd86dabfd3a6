"""`check_steps` accepts derivations from textbooks, and finds the first step with an error."""

import json

import cvxpy as cp
import numpy as np
import pytest

from duality import check_steps
from formulations import InputError, SoftMargin

QUICK = {"trials": 2, "shrink": False}


def draw_instances(generate_instance, count=4):
    return [generate_instance(np.random.default_rng(seed)) for seed in range(count)]


def build_least_norm(A, b):
    x = cp.Variable(A.shape[1], name="x")
    return cp.Problem(cp.Minimize(cp.sum_squares(x)), [(A @ x == b).set_label("nu")])


def build_least_norm_dual(A, b, factor=1):
    nu = cp.Variable(len(b), name="nu")
    return cp.Problem(cp.Maximize(-cp.sum_squares(factor * A.T @ nu) / 4 - factor * b @ nu))


def generate_system(rng, scale=1):
    return {"A": rng.normal(size=(2, 4)), "b": scale * rng.normal(size=2)}


LEAST_NORM_STEPS = {
    "lagrangian": lambda A, b, x, nu: x @ x + nu @ (A @ x - b),
    "minimiser": lambda A, nu: {"x": -A.T @ nu / 2},
    "dual_function": lambda A, b, nu: -nu @ A @ A.T @ nu / 4 - b @ nu,
    "dual": build_least_norm_dual,
    "recover": lambda A, nu: {"x": -A.T @ nu / 2},
}


def build_svm(X, y, C):
    w, b = cp.Variable(X.shape[1], name="w"), cp.Variable(name="b")
    xi = cp.Variable(len(y), name="xi")
    margin = (cp.multiply(y, X @ w + b) >= 1 - xi).set_label("alpha")
    objective = cp.Minimize(cp.sum_squares(w) / 2 + C * cp.sum(xi))
    return cp.Problem(objective, [margin, (xi >= 0).set_label("mu")])


def build_svm_dual(X, y, C):
    alpha = cp.Variable(len(y), name="alpha")
    objective = cp.Maximize(cp.sum(alpha) - cp.sum_squares(X.T @ cp.multiply(y, alpha)) / 2)
    return cp.Problem(objective, [alpha >= 0, alpha <= C, y @ alpha == 0])


def generate_classes(rng):
    y = np.array([1.0, 1, 1, -1, -1, -1])
    return {"X": rng.normal(y[:, None] / 2, 1, (6, 2)), "y": y, "C": rng.uniform(0.5, 3)}


def compute_svm_lagrangian(X, y, C, w, b, xi, alpha, mu):
    return w @ w / 2 + C * xi.sum() + alpha @ (1 - xi - y * (X @ w + b)) - mu @ xi


SVM_STEPS = {
    "lagrangian": compute_svm_lagrangian,
    "minimiser": lambda X, y, alpha: {"w": X.T @ (alpha * y)},
    "dual_function": lambda X, y, alpha: alpha.sum() - np.sum((X.T @ (alpha * y)) ** 2) / 2,
    "dual": build_svm_dual,
    "recover": lambda X, y, alpha: {"w": X.T @ (alpha * y)},
}


def build_entropy(A, b):
    x = cp.Variable(A.shape[1], name="x")
    return cp.Problem(cp.Maximize(cp.sum(cp.entr(x))), [A @ x == b])


def generate_moments(rng):
    A = rng.uniform(0.1, 1, (2, 4))
    return {"A": A, "b": A @ rng.uniform(0.1, 1, 4)}


ENTROPY_STEPS = {
    "lagrangian": lambda A, b, x, constraint_0: -x @ np.log(x) - constraint_0 @ (A @ x - b),
    "minimiser": lambda A, constraint_0: np.exp(-A.T @ constraint_0 - 1),
    "dual_function": lambda A, b, constraint_0: (
        b @ constraint_0 + np.exp(-A.T @ constraint_0 - 1).sum()
    ),
}


def build_lp(A, b, c):
    x = cp.Variable(len(c), name="x", nonneg=True)
    return cp.Problem(cp.Minimize(c @ x), [(A @ x >= b).set_label("u")])


def generate_lp(rng):
    return {"A": rng.uniform(0.1, 2, (2, 4)), "b": rng.uniform(1, 2, 2), "c": rng.uniform(1, 2, 4)}


LP_STEPS = {
    "minimiser": lambda c: {"x": np.zeros(len(c))},  # one of many
    "dual_function": lambda A, b, c, u: b @ u if (A.T @ u <= c).all() else -np.inf,
}


def build_eigenvalue(S):
    t = cp.Variable(name="t")
    return cp.Problem(cp.Minimize(t), [(t * np.eye(len(S)) >> S).set_label("Z")])


EIGENVALUE_STEPS = {
    "lagrangian": lambda S, t, Z: t - np.trace(Z @ (t * np.eye(len(S)) - S)),
    "dual_function": lambda S, Z: np.trace(S @ Z),
}
LEAST_NORM = build_least_norm, generate_system, LEAST_NORM_STEPS
SVM = build_svm, generate_classes, SVM_STEPS
ENTROPY = build_entropy, generate_moments, ENTROPY_STEPS
LP = build_lp, generate_lp, LP_STEPS
EIGENVALUE = build_eigenvalue, lambda rng: {"S": np.cov(rng.normal(size=(3, 5)))}, EIGENVALUE_STEPS


@pytest.mark.parametrize("derivation", [LEAST_NORM, SVM, ENTROPY, LP, EIGENVALUE])
def test_correct_derivation_passes(derivation):
    primal, instances, steps = derivation
    check = check_steps(primal, instances, **steps, **QUICK)
    assert check.ok and check.first_incorrect_step is None, check
    assert check.steps == dict.fromkeys(steps, "pass")


@pytest.mark.parametrize(
    ("derivation", "step", "function", "diagnosis"),
    [
        (LEAST_NORM, "lagrangian", lambda A, b, x, nu: x @ x / 2 + nu @ (A @ x - b), "objective's"),
        (LEAST_NORM, "lagrangian", lambda A, b, x, nu: x @ x + nu @ (A @ x + b), None),
        (LEAST_NORM, "minimiser", lambda A, nu: {"x": -A.T @ nu}, "x must be multiplied by 1/2"),
        (LEAST_NORM, "minimiser", lambda A, nu: {"x": A.T @ nu / 2}, "x has the wrong sign"),
        # The optimal x, which minimises L only at the optimal multipliers.
        (LEAST_NORM, "minimiser", lambda A, b: {"x": np.linalg.pinv(A) @ b}, None),
        (
            LEAST_NORM,
            "dual_function",
            lambda A, b, nu: -nu @ A @ A.T @ nu / 4 + b @ nu,
            "nu has the wrong sign",
        ),
        (
            LEAST_NORM,
            "dual",
            lambda A, b: build_least_norm_dual(A, b, 2),
            "nu must be multiplied by 2",
        ),
        (
            SVM,
            "lagrangian",
            lambda **values: compute_svm_lagrangian(**values | {"mu": 0 * values["mu"]}),
            "mu is missing",
        ),
        (SVM, "minimiser", lambda X, alpha: {"w": X.T @ alpha}, None),
        (SVM, "recover", lambda X, y, alpha: {"w": X.T @ (alpha * y), "b": np.nan}, None),
        (SVM, "recover", lambda X, y, alpha: {"w": -X.T @ (alpha * y)}, "w has the wrong sign"),
        (ENTROPY, "minimiser", lambda A, constraint_0: np.exp(-A.T @ constraint_0), None),
        (LP, "minimiser", lambda c: {"x": np.ones(len(c))}, None),
        (LP, "dual_function", lambda A, b, c, u: b @ u if (A.T @ u >= c).all() else -np.inf, None),
    ],
)
def test_incorrect_step_is_found_and_diagnosed(derivation, step, function, diagnosis):
    primal, instances, steps = derivation
    steps = {name: f for name, f in steps.items() if name != "dual"} | {step: function}
    check = check_steps(primal, draw_instances(instances), **steps, trials=1, shrink=False)
    assert check.first_incorrect_step == step and check.verdict == "fail"
    assert diagnosis in check.slips[0] if diagnosis else not check.slips


def test_report_has_a_small_instance_with_both_values():
    steps = LEAST_NORM_STEPS | {
        "minimiser": lambda A, nu: {"x": -A.T @ nu},
        "recover": lambda: 1 / 0,
    }
    check = check_steps(build_least_norm, generate_system, **steps, trials=3)
    A, nu = check.counterexample["A"], check.failure.point["nu"]
    assert A.size < 8
    assert check.failure.expected == pytest.approx(-A.T @ nu / 2, abs=1e-8)
    assert check.failure.actual == pytest.approx(-A.T @ nu)
    assert check.steps["recover"] == "not checked"
    assert "expected x" in repr(check) and "your x" in repr(check)
    assert json.loads(json.dumps(check.to_dict()))["first_incorrect_step"] == "minimiser"


def test_lagrangian_sets_the_sign_of_an_equality_multiplier():
    def check_minimiser(sign):
        return check_steps(
            build_least_norm,
            generate_system,
            lagrangian=lambda A, b, x, nu: x @ x + nu @ (b - A @ x),
            minimiser=lambda A, nu: sign * A.T @ nu / 2,
            **QUICK,
        )

    assert check_minimiser(1).ok and check_minimiser(1).negated_multipliers == ["nu"]
    assert check_minimiser(-1).first_incorrect_step == "minimiser"


def test_inequality_multiplier_has_one_sign():
    check = check_steps(
        build_lp, generate_lp, lagrangian=lambda A, b, c, x, u: c @ x + u @ (A @ x - b), **QUICK
    )
    assert check.slips == ["u has the wrong sign wherever it occurs"]


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_verdict_is_invariant_under_data_scaling(scale):
    instances = [generate_system(np.random.default_rng(seed), scale) for seed in range(2)]
    assert check_steps(build_least_norm, instances, **LEAST_NORM_STEPS).ok
    for step in ("minimiser", "recover"):
        steps = {step: lambda A, nu: -A.T @ nu / 2.02}
        assert check_steps(build_least_norm, instances, **steps, **QUICK).verdict == "fail"


def test_recovery_uses_the_variables_of_the_dual():
    def build_ridge(A, b):
        x = cp.Variable(A.shape[1], name="x")
        return cp.Problem(cp.Minimize(cp.sum_squares(A @ x - b) + cp.sum_squares(x)))

    def build_dual(A, b):
        u = cp.Variable(len(b), name="u")
        return cp.Problem(cp.Maximize(2 * b @ u - cp.sum_squares(u) - cp.sum_squares(A.T @ u)))

    for factor, expected in ((1, None), (2, "recover")):
        steps = {"dual": build_dual, "recover": lambda A, u, k=factor: k * A.T @ u}
        assert (
            check_steps(build_ridge, generate_system, **steps, **QUICK).first_incorrect_step
            == expected
        )


def test_dual_function_must_price_a_constraint_that_is_never_active():
    def build_primal(a):
        x = cp.Variable(2, name="x")
        return cp.Problem(cp.Minimize(cp.sum_squares(x - a)), [(x <= 100).set_label("z")])

    def check_function(function):
        return check_steps(build_primal, [np.array([1.0, 2.0])], dual_function=function, **QUICK)

    assert check_function(lambda a, z: z @ (a - 100) - z @ z / 4).ok
    assert check_function(lambda: 0).verdict == "fail"


def test_formulation_is_a_primal():
    models = [SoftMargin(**generate_classes(np.random.default_rng(seed))) for seed in range(2)]
    assert check_steps(
        SoftMargin, models, recover=lambda X, y, margin: {"w": X.T @ (margin * y)}
    ).ok
    check = check_steps(SoftMargin, models, recover=lambda X, margin: {"w": X.T @ margin}, **QUICK)
    assert check.verdict == "fail"


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({}, "at least one of"),
        ({"recover": 3}, "recover must be a function"),
        ({"lagrangian": lambda lam: 0}, "takes 'lam', but the available names are A, b, x, nu"),
        ({"dual_function": lambda x: 0}, "takes 'x'"),
        ({"lagrangian": lambda x: x}, r"has shape \(4,\)"),
        ({"lagrangian": lambda x: cp.sum(x)}, "real numbers from NumPy"),
        ({"minimiser": lambda nu: {"w": nu}}, "returns 'w'"),
    ],
)
def test_invalid_step_is_rejected(steps, message):
    with pytest.raises(InputError, match=message):
        check_steps(build_least_norm, generate_system, **steps)
