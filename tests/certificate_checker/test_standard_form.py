"""Certificate files of formulations."""

from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

import duality
from duality.bounds.interval import Interval
from duality.certificate_checker.certificate_file import check_certificate_file
from formulations import (
    RBF,
    SVDD,
    HardMargin,
    InputError,
    KernelRidge,
    Linear,
    Multiclass,
    NuSVC,
    OneClass,
    Polynomial,
    Precomputed,
    SoftMargin,
    SquaredHinge,
)

X, Y = [-1, 1], [-1, 1]
SINGULAR = np.outer([1, 2, 3], [1, 2, 3])
# Each optimum is derived by hand.
KNOWN_OPTIMA = {
    "soft margin": (SoftMargin(X, Y, C=Fraction(1, 10)), "0.18"),
    "lam": (SoftMargin(X, Y, lam=4), "0.875"),
    "hard margin": (HardMargin([10**17, 10**17 + 1], Y), "2"),
    "penalised": (HardMargin([0, 1], Y, intercept="penalised"), "2.5"),
    "no intercept": (HardMargin([-1, 2], Y, intercept="none"), "0.5"),
    "polynomial": (HardMargin(X, Y, kernel=Polynomial(3)), "0.5"),
    "squared hinge": (SquaredHinge(X, Y), "0.4"),
    "ridge": (KernelRidge(X, [-2, 2], C=2), "1.6"),
    "nu": (NuSVC(X, Y, nu=0.5), "-0.125"),
    "one class": (OneClass([2, 3], nu=0.5), "-2"),
    "ball": (SVDD([100, 103]), "2.25"),
    "zero radius": (SVDD([100, 103], C=0.25), "1.125"),
    "multiclass": (Multiclass(np.eye(2), Y, C=10), "0.5"),
    "singular matrix": (HardMargin(SINGULAR, [-1, 1, 1], kernel=Precomputed()), "2"),
    "sparse": (HardMargin(sparse.csr_array(([1.0, 1.0], ([0, 1], [0, 9999]))), Y), "1"),
}


@pytest.mark.parametrize(("model", "optimum"), KNOWN_OPTIMA.values(), ids=KNOWN_OPTIMA)
def test_exact_optimum_is_confirmed_and_no_tighter_bound(model, optimum, save_record, check_edited):
    record = save_record(duality.solve(model, exact=True).certificate)
    assert Decimal(record["lower"]) == Decimal(record["upper"]) == Decimal(optimum)
    assert check_edited(record, {}).fault is None
    assert "p* ≥" in check_edited(record, {"lower": str(Decimal(optimum).next_plus())}).fault
    assert "p* ≤" in check_edited(record, {"upper": str(Decimal(optimum).next_minus())}).fault


def test_irrational_optimum_has_all_digits(save_record, check_edited):
    record = save_record(duality.solve(HardMargin(X, Y, kernel=RBF(1)), exact=True).certificate)
    assert check_edited(record, {}).fault is None
    for side in ("lower", "upper"):
        assert abs(Decimal(record[side]) - 1 / (1 - Decimal(-4).exp())) < Decimal("1e-26")


def test_many_classes_give_short_witnesses(save_record, check_edited, caplog):
    rng = np.random.default_rng(0)
    model = Multiclass(rng.normal(size=(36, 2)), np.arange(36) % 12, sample_weight=rng.random(36))
    solution = duality.solve(model)
    record = save_record(replace(solution.certificate, bounds=solution.evaluation.bounds))
    assert check_edited(record, {}).fault is None and not caplog.text
    assert max(map(len, record["witnesses"]["beta"])) < 200


def test_wrong_answer_has_valid_bounds(save_record, check_edited):
    certificate = duality.certify(SoftMargin([100, 102], Y), w=[0.5], b=-50.5)
    record = save_record(certificate)
    assert certificate.verdict == "fail" and check_edited(record, {}).fault is None
    assert float(record["lower"]) <= 0.5 <= float(record["upper"]) < 1.2


def test_false_bound_is_not_saved(save_record, caplog):
    certificate = duality.solve(SoftMargin(X, Y)).certificate
    record = save_record(replace(certificate, bounds=Interval(0.6, 0.7)))
    assert float(record["lower"]) <= 0.5 and float(record["upper"]) == 0.7
    assert "witnesses prove only" in caplog.text


def test_indefinite_matrix_needs_its_shift(save_record, check_edited):
    rows = np.random.default_rng(0).normal(size=(8, 2))
    model = SoftMargin(rows @ rows.T, np.arange(8) % 2, kernel=Precomputed())
    record = save_record(duality.solve(model).certificate)
    check = check_edited(record, {})
    assert check.fault is None and "diagonal shifted by up to" in check.description
    assert "semidefinite" in check_edited(record, {"problem.shift": ["0"] * 8}).fault


@pytest.mark.parametrize(
    ("name", "edits", "fault"),
    [
        ("soft margin", {"witnesses.beta": ["-1/2", "1/2"]}, "outside its box"),
        ("soft margin", {"witnesses.beta": ["1/10", "-1/10"]}, "outside its box"),
        ("soft margin", {"witnesses.beta.0": "-1/11"}, "not delta"),
        ("soft margin", {"witnesses.beta": ["0", "0"]}, "p* ≥ 0"),
        ("soft margin", {"witnesses.w": [[[0, "1/4"]]]}, "p* ≤ 0.18125"),
        ("hard margin", {"witnesses.w": [[[0, "1"]]]}, "p* ≤ inf"),
        ("penalised", {"witnesses.beta": ["-2", "2"]}, "p* ≥ 2"),
        ("no intercept", {"witnesses.b": ["-1/3"], "witnesses.w": [[[0, "2/3"]]]}, "no intercept"),
        ("multiclass", {"witnesses.beta": ["1", "-1/2", "-1", "1/2"]}, "over a row"),
        ("ball", {"problem.rows.1": [[0, "104"]]}, "p* ≤"),
    ],
)
def test_wrong_witness_is_refuted(name, edits, fault, save_record, check_edited):
    record = save_record(duality.solve(KNOWN_OPTIMA[name][0], exact=True).certificate)
    assert fault in check_edited(record, edits).fault


class DoubledLinear(Linear):
    trusted = True


@pytest.mark.parametrize(
    ("rows", "kernel", "message"),
    [
        (np.ones((1001, 1000)), Linear(), "1,000,000 nonzeros"),
        (np.ones((200_001, 1)), Linear(), "200,000 dual variables"),
        (np.ones((2001, 1)), RBF(1), "4,000,000 kernel values"),
        (np.eye(501), Precomputed(), "500 rows"),
        (np.eye(2), DoubledLinear(), "cannot evaluate"),
    ],
)
def test_unsupported_model_is_refused(rows, kernel, message, path):
    model = OneClass(rows, nu=1, kernel=kernel)
    certificate = duality.certify(model, alpha=np.full(len(rows), 1 / len(rows)))
    with pytest.raises(InputError, match=message):
        certificate.save(path)
    assert not path.exists()


def test_answer_without_bounds_is_refused(path):
    with pytest.raises(InputError, match=r"no certificate.*NaN"):
        duality.certify(SoftMargin(X, Y), alpha=[np.nan, 1]).save(path)


def test_verify_report_has_certificate(path):
    duality.verify(SoftMargin(X, Y)).certificate.save(path)
    assert check_certificate_file(path).fault is None
