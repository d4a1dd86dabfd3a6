import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from duality.files import libsvm_parser, read_data
from formulations import InputError
from formulations.arrays import widen

CONTENT = "+1 1:0.5 3:-2\n-1 2:1e3\n1\n"
X = [[0.5, 0, -2], [0, 1000, 0], [0, 0, 0]]


@pytest.fixture(scope="module")
def read_content(write_file):
    return lambda content, **options: read_data(write_file(content, "data"), **options)


@pytest.mark.parametrize(
    "content",
    [
        CONTENT,
        "\ufeff" + CONTENT.replace("\n", " \r\n"),
        CONTENT.replace(" ", " \t"),
        "# comment, 1:2\n\n" + CONTENT.replace("\n", " # row\n\n"),
        "+1 0:0.5 2:-2\n-1 1:1e3\n1\n",
        "+1 qid:1 1:0.5 3:-2\n-1 qid:1 2:1e3\n1 qid:2",
    ],
)
def test_equivalent_formats_give_same_data(read_content, content):
    data = read_content(content)
    assert (data.X.toarray().tolist(), data.y.tolist()) == (X, [1, -1, 1])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cat 1:2", "the label 'cat' is not"),
        ("nan 1:2", "the label 'nan' is not"),
        ("1,2 1:2", "Multilabel"),
        ("1:2 2:3", "a label is missing"),
        ("1 5:1 2:1", "2 follows 5"),
        ("1 2:1 2:1", "2 follows 2"),
        ("1 -1:1", "not of the form"),
        ("1 1:2:3 4", "'2:3' of feature 1"),
        ("1 1: 2", "value '' of feature 1"),
        ("1 1.5:2", "not of the form"),
        ("1 2:inf", "'inf' of feature 2"),
        ("1 2:1,5", "'1,5' of feature 2"),
        ("1 2:1_5", "'1_5' of feature 2"),
        (f"1 {10**12}:1", "exceeds the limit"),
        ("1 " + "9" * 5000 + ":1", "exceeds the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_syntax_error_reports_line_number(read_content, monkeypatch, line, message):
    monkeypatch.setattr(libsvm_parser, "BATCH_LINES", 2)
    with pytest.raises(InputError, match=f"line 5: .*{message}"):
        read_content(f"{CONTENT}\n{line}\n")


def test_table_options_are_rejected(read_content):
    with pytest.raises(InputError, match="--label does not apply to a LIBSVM file"):
        read_content(CONTENT, label="kind")


@pytest.mark.parametrize(
    ("train", "test", "options", "row"),
    [
        ("1 1:1 3:1", "1 2:7", {}, [0, 7, 0]),
        ("1 1:1 3:1", "1 2:7 5:8", {}, [0, 7, 0, 0, 8]),
        ("1 1:1 3:1", "2:7", {}, [0, 7, 0]),
        ("1 0:1 2:1", "1 1:7", {}, [0, 7, 0]),
        ("1 1:1 3:1", "1 0:7", {"zero_based": True}, [7, 0, 0]),
        ("1 0:1 2:1", "1 3:7", {"zero_based": False}, [0, 0, 7]),
    ],
)
def test_prediction_columns_align_with_training(read_content, train, test, options, row):
    training_data = read_content(train)
    data = read_content(test, like=training_data.layout, labels="optional", **options)
    assert data.X.toarray().tolist() == [row]
    padded = [[1, 0, 1] + [0] * (len(row) - 3)]
    assert widen(training_data.X, len(row)).toarray().tolist() == padded
    assert widen(training_data.X.toarray(), len(row)).tolist() == padded


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        ("1 1:1 3:1", "1 0:7", "--zero-based"),
        ("1 0:1 2:1", "1 3:7", "--one-based"),
        ("1 1:1", "1:1\n\n1:2", "line 2 is empty"),
        ("a,b\n1,2", "1 2:7", "trained on a table"),
    ],
)
def test_ambiguous_prediction_file_is_rejected(read_content, train, test, message):
    like = read_content(train).layout
    with pytest.raises(InputError, match=message):
        read_content(test, like=like, labels="optional")


def is_equal_to_scikit_learn(data, content):
    X, y = load_svmlight_file(io.BytesIO(content))
    return data.X.shape == X.shape and (data.X != X).nnz == 0 and np.array_equal(data.y, y)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e300, 1e300)),
    st.booleans(),
)
def test_dumped_file_matches_scikit_learn(read_content, X, zero_based):
    X[0, -1] = 1
    buffer = io.BytesIO()
    dump_svmlight_file(X, X[:, 0], buffer, zero_based=zero_based, comment="a, b")
    assert is_equal_to_scikit_learn(read_content(buffer.getvalue()), buffer.getvalue())


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.integers(0, len(CONTENT)), st.integers(0, 3), st.text(": \n#012.e-x", max_size=3))
def test_corrupt_file_is_rejected_or_matches_scikit_learn(
    read_content, offset, deleted_length, inserted_text
):
    content = (
        "1 1:1\n" + CONTENT[:offset] + inserted_text + CONTENT[offset + deleted_length :]
    ).encode()
    try:
        data = read_content(content)
    except InputError as error:
        assert "line" in str(error)
    else:
        assert is_equal_to_scikit_learn(data, content)


def test_libsvm_file_with_csv_extension_gets_hint(tmp_path):
    (path := tmp_path / "data.csv").write_text("1 1:1 4:2\n2 3:1\n")
    with pytest.raises(InputError, match="If this is a LIBSVM file"):
        read_data(path)
