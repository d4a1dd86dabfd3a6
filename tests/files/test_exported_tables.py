"""Tables as NumPy, R, pandas and spreadsheets export them."""

import io

import numpy as np
import pandas as pd
import pytest

from duality.files import Layout, read_data
from duality.files.labels import match_label_spellings
from formulations import InputError

ROW_COUNT = 24
X = np.random.default_rng(0).normal(size=(ROW_COUNT, 2)).round(2)
Y = np.arange(ROW_COUNT) // 12
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y})
COUNTER = np.arange(1, ROW_COUNT + 1)


def format_with_savetxt(array=FRAME, **options):
    np.savetxt(buffer := io.StringIO(), array, **options)
    return buffer.getvalue()


def format_with_write_table(row_names, separator=" "):
    rows = [['"a"', '"b"', '"y"']]
    rows += [
        [f'"{name}"', *map(str, x), f'"{y}"'] for name, x, y in zip(row_names, X, Y, strict=True)
    ]
    return "".join(separator.join(row) + "\n" for row in rows)


def assert_data_is_read(data, columns=("a", "b")):
    assert (data.X.tolist(), data.y.tolist()) == (X.tolist(), Y.tolist())
    assert data.layout.columns == columns


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";"])
@pytest.mark.parametrize("header", ["a b y", "a,b,y", "a, b, y", "a\tb\ty", "My data\n\na b y"])
@pytest.mark.parametrize("footer", ["", "end of data"])
def test_savetxt_header_names_the_columns(write_file, delimiter, header, footer):
    content = format_with_savetxt(delimiter=delimiter, header=header, footer=footer)
    assert_data_is_read(read_data(write_file(content, "data.txt")))


@pytest.mark.parametrize("comments", ["# ", "#", ""])
@pytest.mark.parametrize("delimiter", [" ", ","])
def test_savetxt_label_may_be_first(write_file, comments, delimiter):
    header = delimiter.join(["label", "a", "b"])
    options = {"delimiter": delimiter, "header": header, "comments": comments}
    assert_data_is_read(read_data(write_file(format_with_savetxt(np.c_[Y, X], **options))))


@pytest.mark.parametrize("header", ["a b", "written on 8 May by a script", "0.5 0.25 1"])
def test_other_comments_are_skipped_and_reported(write_file, header):
    data = read_data(write_file(format_with_savetxt(header=header)))
    assert_data_is_read(data, columns=())
    assert "Skipped 1 comment line." in data.notes


def test_header_option_applies_to_comments(write_file):
    path = write_file(format_with_savetxt(header="400 410 y"))
    assert_data_is_read(read_data(path, header=True), columns=("400", "410"))
    path = write_file(format_with_savetxt(header="two class data"))
    assert_data_is_read(read_data(path, header=False), columns=())


def test_comments_preserve_line_numbers_and_record_alignment(write_file):
    with pytest.raises(InputError, match="line 4, column 'b'"):
        read_data(write_file("# my file\n# a b y\n1 2 0\n3 ? 1\n"))
    with pytest.raises(InputError, match="line 2, column 'y': the label is empty"):
        read_data(write_file("# a,b,y\n1,2,\n3,4,\n"))
    path = write_file("# one feature\n#\n1.5\n2.5\n")
    assert read_data(path, like=Layout(1), labels="optional").X.tolist() == [[1.5], [2.5]]


def test_cells_that_start_with_a_hash_are_not_comments(write_file):
    assert read_data(write_file("# of rooms,y\n1,0\n2,1\n")).layout.columns == ("# of rooms",)
    assert read_data(write_file("# 1,5,0\n7,6,1\n# 3,7,1\n"), ignore="1", header=False).X.size == 3
    assert read_data(write_file("a 1 2\nb 3 4\n# 5 6\n"), label="1").y.tolist() == ["a", "b", "#"]
    with pytest.raises(InputError, match="'#' identifies the rows"):
        read_data(write_file("# a y\n1 0.5 0\n2 0.7 1\n"))
    like = Layout(2, ["# a", "b"])
    for content in ("# a,b\n1,2\n", "b,# a\n2,1\n", "a,b\n1,2\n"):
        assert read_data(write_file(content), like=like, labels="optional").X.tolist() == [[1, 2]]


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("row_names", [COUNTER, 3 * COUNTER[::-1], [f"Car {i}" for i in COUNTER]])
def test_r_row_names_are_excluded(write_file, separator, row_names):
    path = write_file(format_with_write_table(row_names, separator), "data.txt")
    assert_data_is_read(data := read_data(path))
    assert "Column 1 holds row names." in data.notes
    assert_data_is_read(read_data(path, like=data.layout))
    assert_data_is_read(read_data(path, like=Layout(2), label="y"))


@pytest.mark.parametrize(
    "content",
    [
        format_with_write_table(COUNTER).replace('"', ""),
        format_with_write_table(COUNTER / 7),
        format_with_write_table(["cat", "dog"] * 12),
    ],
    ids=["unquoted", "measurements", "repeated"],
)
def test_short_header_without_evident_row_names_is_rejected(write_file, content):
    with pytest.raises(InputError, match=r"row\.names=FALSE.* add the missing name"):
        read_data(write_file(content))


@pytest.mark.parametrize(
    ("name", "values", "index"),
    [
        ("", COUNTER - 1, 0),
        ("Unnamed: 0", COUNTER - 1, 0),
        ("Id", COUNTER, 0),
        ("sample", COUNTER, 0),
        ("Obs", COUNTER - 1, 2),
        ("case", np.random.default_rng(0).permutation(COUNTER), 0),
        ("X", 2 * COUNTER + 50, 0),
        (None, COUNTER - 1, 0),
    ],
)
def test_row_counter_is_rejected_unless_ignored_or_kept(write_file, name, values, index):
    frame, number = FRAME.copy(), str(index + 1)
    frame.insert(index, name or "", values)
    path = write_file(frame.to_csv(index=False, header=name is not None))
    with pytest.raises(InputError, match=f"--ignore {number}.*--keep {number}"):
        read_data(path)
    assert read_data(path, ignore=[number]).X.tolist() == X.tolist()
    data = read_data(path, keep=[number])
    assert data.X.tolist() == np.insert(X, index, values, axis=1).tolist()
    assert read_data(path, like=data.layout).X.tolist() == data.X.tolist()


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.assign(a=COUNTER).rename(columns={"a": "day"}),
        FRAME.assign(a=COUNTER + 1990),
        FRAME.assign(b=np.random.default_rng(0).permutation(COUNTER)),
        FRAME.assign(a=COUNTER).drop(columns="b"),
        FRAME.assign(a=COUNTER)[:6],
    ],
    ids=["time axis", "years", "ranks", "only feature", "few rows"],
)
def test_consecutive_feature_is_not_a_row_counter(write_file, frame):
    data = read_data(write_file(frame.to_csv(index=False)))
    assert data.X.tolist() == frame.drop(columns="y").to_numpy().tolist()


@pytest.mark.parametrize("options", [{"keep": "y"}, {"keep": "a", "ignore": "a"}])
def test_keep_must_name_a_feature(write_file, options):
    with pytest.raises(InputError, match="--keep names column"):
        read_data(write_file(FRAME.to_csv(index=False)), **options)


@pytest.mark.parametrize(
    "value",
    "#N/A #DIV/0! #VALUE! #REF! #NAME? #NV #N/D #Н/Д #¡VALOR! ##### Err:502 <NA>".split(),  # noqa: SIM905
)
def test_spreadsheet_error_is_not_a_class(write_file, value):
    with pytest.raises(InputError, match=r"line 3, column 'y': .* missing or error value"):
        read_data(write_file(f"a,y\n1,cat\n2,{value}\n3,dog\n"))


def test_hashtags_and_na_are_classes(write_file):
    labels = ["#happy", "#WOW", "#FF0000", "#1", "#yes!", "NA"]
    data = read_data(write_file("a,y\n" + "".join(f"1,{label}\n" for label in labels)))
    assert data.y.tolist() == labels
    assert data.notes == ["The label 'NA' is read as a class, not as a missing value."]


def test_spellings_of_a_boolean_are_one_class(write_file):
    data = read_data(write_file("a,y\n1,TRUE\n1,TRUE\n1,True\n1,FALSE\n1,false\n"))
    assert data.y.tolist() == ["TRUE"] * 3 + ["FALSE"] * 2


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (["TRUE", "false"], ["True", "False"], {"TRUE": "True", "false": "False"}),
        (["TRUE", "0.0"], ["1", "0"], {"TRUE": "1", "0.0": "0"}),
        (["CAT", "dog", "bird"], ["Cat", "dog"], {"CAT": "Cat"}),
        (["AA"], ["Aa", "aa"], {}),
        (["AA", "Aa"], ["AA", "bb"], {}),
        (["9007199254740993"], ["9007199254740992"], {}),
    ],
)
def test_labels_match_only_unambiguous_spellings(labels, classes, expected):
    assert match_label_spellings(labels, classes) == expected
