from contextlib import suppress
from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.metrics.pairwise import pairwise_kernels
from threadpoolctl import threadpool_limits

from duality.files import LibsvmModel, read_libsvm_model, write_libsvm_model
from duality.files.libsvm_model import CLASSIFIER_TYPES, KERNEL_KEYS, SVM_TYPES
from formulations import InputError
from formulations.arrays import widen

MODEL = """svm_type c_svc
kernel_type rbf
gamma 0.5
nr_class 3
total_sv 4
rho 0.1 0.2 0.3
label 7 -1 2
nr_sv 1 2 1
SV
1 2 1:0.5
-0.25 3 2:1
-0.75 0
-2 -3 1:1 2:-1.25
"""


def get_field_values(model):
    values = (getattr(model, field.name) for field in fields(model))
    return [np.asarray(v.toarray() if sparse.issparse(v) else v).tolist() for v in values]


def test_pairs_follow_coefficient_layout(write_file):
    model = read_libsvm_model(write_file(MODEL, "model"))
    assert model.vectors.toarray().tolist() == [[0.5, 0], [0, 1], [0, 0], [1, -1.25]]
    assert [(p, n, rows.tolist(), c.tolist(), rho) for p, n, rows, c, rho in model.pairs()] == [
        (7, -1, [0, 1, 2], [1, -0.25, -0.75], 0.1),
        (7, 2, [0, 3], [2, -2], 0.2),
        (-1, 2, [1, 2, 3], [3, 0, -3], 0.3),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("total_sv 4", "total_sv 1000000000", "line 5: total_sv is 1,000,000,000, but"),
        ("nr_class 3", "nr_class 1000000000", "line 6: rho needs"),
        ("total_sv 4", "total_sv -4", "integers from 0"),
        ("2:1\n", "1000000000000:1\n", "line 11: .* exceeds the limit"),
        ("nr_sv 1 2 1", "nr_sv 1 2 2", "counts that sum to 4"),
        ("label 7 -1 2", "label 7 7 2", "distinct"),
        ("gamma 0.5\n", "", "'gamma' is missing"),
        ("gamma 0.5", "gamma nan", "finite"),
        ("gamma 0.5", "gamma 0.5\ngamma 1", "duplicate key"),
        ("c_svc", "svdd", "one of c_svc"),
        ("svm_type c_svc", "solver_type L2R_LR", "LIBLINEAR"),
        ("1 2 1:0.5", "1 1:0.5", "line 10: a coefficient is missing"),
    ],
)
def test_invalid_model_reports_cause(write_file, old, new, message):
    with pytest.raises(InputError, match=message):
        read_libsvm_model(write_file(MODEL.replace(old, new), "model"))


def test_every_truncation_is_rejected(write_file):
    for length in range(len(MODEL)):
        with pytest.raises(InputError):
            read_libsvm_model(write_file(MODEL[:length], "model"))


@pytest.mark.parametrize("labels", [("a", "b", "c"), (0.5, 1, 2), (2**31, 1, 2)])
def test_non_int32_labels_are_rejected(write_file, labels):
    with pytest.raises(InputError, match="32-bit integers"):
        replace(read_libsvm_model(write_file(MODEL, "model")), labels=labels)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.data(), st.sampled_from(SVM_TYPES), st.sampled_from(list(KERNEL_KEYS)))
def test_write_and_read_round_trip(write_file, data, svm_type, kernel_type):
    def draw_array(*shape):
        return data.draw(arrays(float, shape, elements=st.floats(-1e300, 1e300)))

    k = data.draw(st.integers(2, 4)) if svm_type in CLASSIFIER_TYPES else 2
    classes = (tuple(range(k, 0, -1)), (2,) * k) if svm_type in CLASSIFIER_TYPES else ()
    vectors = draw_array(2 * k, 3)
    vectors[0] = 1
    kernel = {
        name: 2 if name == "degree" else draw_array(1)[0] for name in KERNEL_KEYS[kernel_type]
    }
    numbers = sparse.csr_array(vectors), draw_array(2 * k, k - 1), draw_array(k * (k - 1) // 2)
    first_index = data.draw(st.integers(0, 1))
    model = LibsvmModel(
        svm_type, kernel_type, *numbers, *classes, **kernel, first_index=first_index
    )
    path = write_file("", "model")
    write_libsvm_model(path, model)
    assert get_field_values(read_libsvm_model(path)) == get_field_values(model)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.integers(0, len(MODEL)), st.integers(0, 4), st.text(": \n019.e-x", max_size=4))
def test_corrupt_model_is_rejected_or_consistent(write_file, offset, deleted_length, inserted_text):
    with suppress(InputError):
        model = read_libsvm_model(
            write_file(MODEL[:offset] + inserted_text + MODEL[offset + deleted_length :], "model")
        )
        assert sum(len(rows) for _, _, rows, _, _ in model.pairs()) == 2 * model.vectors.shape[0]


@pytest.mark.parametrize("kernel_code", range(5))
@pytest.mark.parametrize("svm_type_code", range(5))
def test_round_trip_and_decision_values_match_libsvm(tmp_path, svm_type_code, kernel_code):
    libsvm = pytest.importorskip("libsvm.svmutil")
    X, y = load_iris(return_X_y=True)
    X, y = X[::-3] / 8, y[::-3]
    if (
        svm_type_code == 1
    ):  # LIBSVM 3.37's Python wrapper overruns a buffer on ν-SVC with more classes.
        y = y % 2
    rows = X.tolist()
    if kernel_code == 4:
        rows = [dict(enumerate([i + 1, *row])) for i, row in enumerate((X @ X.T).tolist())]
    problem = libsvm.svm_problem(y.tolist(), rows, isKernel=kernel_code == 4)
    trained = libsvm.svm_train(
        problem, libsvm.svm_parameter(f"-q -s {svm_type_code} -t {kernel_code} -b 1")
    )
    original_path, rewritten_path = str(tmp_path / "original"), str(tmp_path / "rewritten")
    libsvm.svm_save_model(original_path, trained)
    model = read_libsvm_model(original_path)
    write_libsvm_model(rewritten_path, model)
    with threadpool_limits(1):  # LIBSVM's threads sum in a nondeterministic order.
        expected, rewritten_values = (
            libsvm.svm_predict([], rows, libsvm.svm_load_model(path), "-q")[2]
            for path in (original_path, rewritten_path)
        )
    assert rewritten_values == expected

    vectors = model.vectors.toarray()
    if kernel_code == 4:
        K = X @ X[vectors[:, 0].astype(int) - 1].T
    else:
        parameters = {name: getattr(model, name) for name in KERNEL_KEYS[model.kernel_type]}
        K = pairwise_kernels(X, widen(vectors, 4), model.kernel_type, **parameters)
    f = (
        [K[:, rows] @ coef - rho for _, _, rows, coef, rho in model.pairs()]
        if svm_type_code < 2
        else None
    )
    actual = np.transpose(f) if f else K @ model.coef - model.rho
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)
