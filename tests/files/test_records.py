"""Reading a prediction file neither drops nor adds a record."""

import pytest
from scipy import sparse

from duality.files import Layout, read_data
from formulations import InputError

ONE_FEATURE, TWO_FEATURES = Layout(1), Layout(2)
WITH_ID = Layout(2, roles="-xx")


@pytest.mark.parametrize(
    ("like", "content", "line"),
    [
        (TWO_FEATURES, "a,b\n1,2\n,\n3,4\n", 3),
        (TWO_FEATURES, "a,b\n,\n3,4\n", 2),
        (TWO_FEATURES, ",\n3,4\n", 1),
        (TWO_FEATURES, 'a,b\n1,2\n"",""\n3,4\n', 3),
        (TWO_FEATURES, "a,b\n1,2\n\n , ,,\n3,4\n", 4),
        (TWO_FEATURES, "a\tb\n1\t2\n\t\n3\t4\n", 3),
        (TWO_FEATURES, "a;b\r\n1;2\r\n;\r\n3;4\r\n", 3),
        (TWO_FEATURES, "a b\n1 2\n \n3 4\n", 3),
        (TWO_FEATURES, "NA,NA\n3,4\n", 1),
        (TWO_FEATURES, "nan,nan,cat\n3,4,cat\n", 1),
        (TWO_FEATURES, ",,cat\n3,4,cat\n5,6,dog\n", 1),
        (TWO_FEATURES, "NA,,\n3,4,cat\n5,6,dog\n", 1),
        (WITH_ID, "p1,,\np2,3,4\np3,5,6\n", 1),
        (WITH_ID, "p1,NA,NA\np2,3,4\n", 1),
        (TWO_FEATURES, "Title\n1,2\n3,4\n", 2),
        (ONE_FEATURE, "a\n1\n\n2\n", 3),
        (ONE_FEATURE, 'a\n1\n""\n2\n', 3),
        (ONE_FEATURE, "a\n  \n2\n", 2),
        (ONE_FEATURE, "\n1\n2\n", 1),
        (ONE_FEATURE, "NaN\n1\n2\n", 1),
        (ONE_FEATURE, "0\n0.5\n1.5\n", 1),
        (Layout(2, ["0", "1"]), "0,1\n3,4\n", 1),
        (Layout(1, first_index=1), "\n1:1\n1:2\n", 1),
    ],
)
def test_record_that_would_shift_rows_is_rejected(write_file, like, content, line):
    with pytest.raises(InputError, match=rf"line {line}\b"):
        read_data(write_file(content, "data"), like=like, labels="optional")


@pytest.mark.parametrize(
    ("like", "content", "expected"),
    [
        (TWO_FEATURES, "a,b\n1,2\n3,4\n,\n\n,\n", [[1, 2], [3, 4]]),
        (TWO_FEATURES, "\n,\na,b\n\n1,2\n  \n3,4\n", [[1, 2], [3, 4]]),
        (TWO_FEATURES, "0,1\n1,0\n", [[0, 1], [1, 0]]),
        (TWO_FEATURES, "Na,K\n1,2\n", [[1, 2]]),
        (Layout(2, ["a", "b"]), 'a,b,note\n1,2,"x\n,,\ny"\n3,4,z\n', [[1, 2], [3, 4]]),
        (Layout(2, ["400", "410"]), "410,400\n2,1\n", [[1, 2]]),
        (ONE_FEATURE, '\na\n1\n2\n\n""\n', [[1], [2]]),
        (Layout(1, first_index=1), "1:1\n1:2\n\n", [[1], [2]]),
    ],
)
def test_empty_rows_outside_records_are_ignored(write_file, like, content, expected):
    dataset = read_data(write_file(content, "data"), like=like, labels="optional")
    assert sparse.csr_array(dataset.X).toarray().tolist() == expected
    assert "empty" not in repr(dataset)


def test_decimal_comma_does_not_split_single_column(write_file):
    dataset = read_data(write_file("1,5\n2,25\n"), like=ONE_FEATURE, labels="optional", decimal=",")
    assert dataset.X.tolist() == [[1.5], [2.25]]


def test_training_reports_skipped_empty_records(write_file):
    dataset = read_data(write_file("a,y\n1,0\n,\n2,1\n,\n"))
    assert dataset.X.tolist() == [[1], [2]]
    assert "Skipped 1 empty row, the first on line 3." in dataset.notes
