import json

import numpy as np
import pytest
from scipy import sparse

import duality
from formulations import RBF, SVR, InputError, Precomputed, RegularisedHinge, SoftMargin


@pytest.mark.parametrize("method", ["batch", "sgd"])
@pytest.mark.parametrize(
    "norm, options",
    [
        ("squared", {"C": 0.3}),
        ("squared", {"lam": 0.05, "intercept": "penalised", "class_weight": {1: 2}}),
        ("l2", {"C": 20, "penalty": "mean", "intercept": "penalised"}),
        ("l1", {"lam": 0.05}),
        ("none", {"intercept": "none"}),
    ],
)
def test_descent_converges_to_the_optimum_of_its_objective(
    overlapping_classes, method, norm, options
):
    model = SoftMargin(*overlapping_classes, **options)
    runs = [
        duality.descend(model, method, norm=norm, passes=2000, record=False, **step_options)
        for step_options in ({}, {"step": "adaptive", "average": True})
    ]
    for run in runs:
        assert -1e-7 <= run.value / runs[0].optimum - 1 < 5e-3
    problem = run.objective.primal()
    for variable in problem.variables():
        variable.value = {"w": run.w, "b": run.b}[variable.name()]
    assert problem.objective.value == pytest.approx(run.value, rel=1e-12)


def test_sgd_takes_the_textbook_direction(overlapping_classes):
    X, y = overlapping_classes
    lam, eta, w, b = 0.1, 0.05, np.zeros(3), 0.0
    for i in np.random.default_rng(3).permutation(60):
        is_violated = y[i] * (X[i] @ w + b) < 1
        w, b = (
            w - eta / (1 + eta * lam) * (lam * w - is_violated * y[i] * X[i]),
            b + eta * is_violated * y[i],
        )
    for rows in (X, sparse.csr_array(X)):
        model = SoftMargin(rows, y, lam=lam)
        run = duality.descend(model, "sgd", step="constant", rate=eta, passes=1, seed=3)
        assert [*run.w, run.b] == pytest.approx([*w, b])


@pytest.mark.parametrize("options", [{}, {"norm": "l1"}, {"step": "adaptive", "average": True}])
def test_sgd_on_wide_sparse_rows(options):
    rng = np.random.default_rng(0)
    X = sparse.random_array((200, 150), density=0.02, rng=rng)
    X = sparse.hstack([sparse.csr_array((200, 400)), X])
    model = SoftMargin(X, X @ rng.normal(size=550) > 0, C=2)
    run = duality.descend(model, "sgd", passes=2000, record=False, **options)
    assert -1e-7 <= run.value / run.optimum - 1 < 0.01
    assert not run.w[:400].any()


def test_averaging_reduces_error_with_constant_step_size(overlapping_classes):
    last, mean = (
        duality.descend(
            SoftMargin(*overlapping_classes), "sgd", step="constant", rate=0.1, average=average
        )
        for average in (False, True)
    )
    assert mean.excess[-50:].max() < last.excess[-50:].mean()
    assert mean.values[-50:].std() < last.values[-50:].std() / 5


def test_the_norm_and_its_square_are_different_penalties():
    model = SoftMargin([-1, 1], [-1, 1], lam=3)
    assert duality.descend(model, passes=2000).w == pytest.approx([1 / 3], abs=1e-3)
    assert duality.descend(model, norm="l2").w == 0


def test_penalised_intercept_changes_the_optimum():
    model = SoftMargin([10, 12], [-1, 1], intercept="penalised")
    run = duality.descend(
        model, step="constant", rate=5e-4, passes=30_000, average=True, record=False
    )
    assert (run.w[0], run.b) == pytest.approx((0.097, -0.159), abs=5e-3)
    assert run.predict([10]) == [1]


def test_every_margin_is_violated_in_the_first_pass(overlapping_classes):
    assert duality.descend(SoftMargin(*overlapping_classes), passes=1).violated.all()


@pytest.mark.parametrize("intercept", ["free", "penalised"])
def test_descent_on_coefficients(overlapping_classes, intercept):
    X, y = overlapping_classes
    model = SoftMargin(X, y, C=0.5, kernel=RBF(1), intercept=intercept)
    run = duality.descend(model, "kernel", step="adaptive", average=True, passes=2000)
    assert -1e-7 <= run.excess[-1] / run.optimum < 5e-3
    assert run.decision_function(X) == pytest.approx(model.gram() @ run.coef + run.b)
    precomputed = model.replace(X=model.gram(), kernel=Precomputed())
    first, second = (duality.descend(m, "kernel", passes=5) for m in (model, precomputed))
    assert second.decision_function(precomputed.X) == pytest.approx(first.decision_function(X))


def test_without_the_regulariser_rbf_fits_random_labels(overlapping_classes):
    X, y = overlapping_classes[0], np.random.default_rng(0).choice([-1, 1], 60)
    model = SoftMargin(X, y, C=0.05, kernel=RBF(5))
    unregularised, regularised = (
        duality.descend(model, "kernel", norm=n, passes=3000) for n in ("none", "squared")
    )
    assert (unregularised.predict(X) == y).all() and unregularised.optimum < 1e-6
    assert (regularised.predict(X) == y).mean() < 0.8


def test_a_strong_regulariser_does_not_make_descent_diverge(overlapping_classes):
    for method in ("batch", "sgd", "kernel"):
        run = duality.descend(
            SoftMargin(*overlapping_classes, lam=1e4), method, step="constant", average=True
        )
        assert run.value < 1.001


@pytest.mark.parametrize("norm", ["squared", "l2", "l1"])
def test_multipliers_give_a_lower_bound_that_is_tight_at_the_optimum(overlapping_classes, norm):
    objective = RegularisedHinge(SoftMargin(*overlapping_classes, lam=0.02), norm)
    dual = objective.dual()
    optimum = dual.solve("CLARABEL")
    assert objective.compute_lower_bound(dual.var_dict["alpha"].value) == pytest.approx(
        optimum, rel=1e-5
    )
    for alpha in np.random.default_rng(0).uniform(0, 0.03, (20, 60)):
        assert 0 < objective.compute_lower_bound(alpha) < optimum


def test_history_prints_and_serialises(overlapping_classes):
    run = duality.descend(SoftMargin(*overlapping_classes), passes=20)
    assert run.values[0] == 60 and len(run.values) == 21 and "proven" in repr(run)
    assert json.loads(json.dumps(run.to_dict()))["optimum"] == run.optimum


@pytest.mark.parametrize(
    "model, options, message",
    [
        (SVR([0, 1], [0, 1]), {}, "SoftMargin"),
        (SoftMargin([0, 1], [0, 1], kernel=RBF(1)), {}, 'method="kernel"'),
        (SoftMargin([0, 1], [0, 1]), {"method": "kernel", "norm": "l1"}, "squared"),
        (SoftMargin([0, 1], [0, 1]), {"passes": 1.5}, "an integer"),
        (SoftMargin([0, 1], [0, 1]), {"rate": 0}, "rate"),
    ],
)
def test_descend_rejects_invalid_input(model, options, message):
    with pytest.raises(InputError, match=message):
        duality.descend(model, **options)
