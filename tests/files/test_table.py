import csv
import io
import json
import re
from contextlib import suppress
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import datasets

from duality.files import BUNDLED, Layout, read_data, table, text_parsing
from formulations import InputError

CONTENT = "width,height,kind\n1.5,-2,cat\n0.25,1e3,dog\n3,4.125,cat\n7,8,dog\n"
BODY = CONTENT.partition("\n")[2]
X = [[1.5, -2], [0.25, 1000], [3, 4.125], [7, 8]]
Y = ["cat", "dog", "cat", "dog"]
SEMICOLONS = CONTENT.replace(",", ";")

EQUIVALENT_TABLES = {
    "clean": CONTENT,
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": re.sub(r"(\d)\.(\d+)", r'"\1,\2"', CONTENT),
    "tabs": CONTENT.replace(",", "\t"),
    "tabs and decimal commas": CONTENT.replace(",", "\t").replace(".", ","),
    "pipes": CONTENT.replace(",", "|"),
    "aligned": CONTENT.replace(",", "   ").replace("\n", " \n "),
    "byte-order mark": "\ufeff" + CONTENT,
    "CRLF": CONTENT.replace("\n", "\r\n"),
    "CR": CONTENT.replace("\n", "\r"),
    "no final newline": CONTENT.strip(),
    "empty rows": CONTENT.replace("\n", "\n\n,,\n  \n"),
    "padded": CONTENT.replace(",", " , "),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CONTENT),
    "trailing separator": CONTENT.replace("\n", ",\n"),
    "title": "Pets, 2024\n\n" + CONTENT,
    "padded title": "Pets,,\nRows,4,\n,,\n" + CONTENT,
    "separator line": "sep=;\n" + SEMICOLONS,
    "no header": BODY,
    "title and no header": "Pets\n" + BODY,
}


@pytest.mark.parametrize("variant", EQUIVALENT_TABLES)
def test_equivalent_formats_give_same_data(write_file, variant):
    data = read_data(write_file(EQUIVALENT_TABLES[variant]))
    assert data.X.tolist() == X
    assert data.y.tolist() == Y
    assert data.layout.columns == (() if "no header" in variant else ("width", "height"))
    assert ("title" in repr(data)) == ("title" in variant or variant == "separator line")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (",,\n,,\n", "no rows"),
        ("a,b,c\n", "no rows"),
        ("a\n1\n2\n", "no column is left"),
        (CONTENT.replace("4.125", ""), "line 4, column 'height': the cell is empty"),
        (CONTENT.replace("4.125", "nan"), "line 4, column 'height': 'nan' is not"),
        (CONTENT.replace("4.125", "1e999"), "'1e999' is not a finite"),
        (CONTENT.replace("4.125", "4_1"), "'4_1' is not"),
        (CONTENT.replace("4.125", '"4,125.5"'), "thousands"),
        (CONTENT.replace("4.125,", ""), "line 4, .* has 2 columns, but line 1 has 3"),
        (CONTENT.replace("4.125", "4,125"), "line 4, .* has 4 columns"),
        (CONTENT.replace("1e3,dog", "1e3,"), "line 3, column 'kind': the label is empty"),
        (CONTENT.replace("1e3,dog", '1e3,"dog'), "line 3 is not valid CSV"),
        (CONTENT.replace("dog", '"dog', 1).replace("8,dog", '8,dog"'), "spans lines"),
        (CONTENT + "1,2,Dog\n", "line 6, .* 'Dog' meant to be 'dog'"),
        (CONTENT + "11.75,1014,Total\n", "line 6 is a row of totals"),
        (CONTENT.replace("\n", "\ncm,cm,-\n", 1), "line 2, .* second header"),
        (BODY.replace("1.5", ""), "line 1, column 1: the cell is empty"),
        (BODY.replace("-2,cat", "-2,"), "line 1, column 3: the label is empty"),
        (BODY.replace("-2", "n/a"), "line 1, with 'n/a', could be column names or data"),
        ("cat,1,\ndog,2,3\ncat,4,5\n", "line 1"),
        ("0,1,2\n5,6,1\n7,8,0\n", "--header or --no-header"),
        ("400,410,kind\n" + BODY * 3, "--header or --no-header"),
        ("kind,a,b\ncat,1,2\ndog,3,4\n", "line 2, column 'kind': .* --label 'kind'"),
        (",a,b\n0,1,2\n1,3,4\n", "column 1 has no name .* --ignore 1"),
        ("a,,c\n5,1,2\n1,3,4\n", "column 2 has no name"),
        ("a,a,c\n0,1,2\n", "2 columns are named 'a'"),
        ("class,a,label\n0,1,2\n", "could be the label"),
        ("a;b\n1,234;x\n2;y\n", "line 2: .* decimals or thousands"),
        ("a;b\n1.234;x\n2;y\n", "decimals or thousands"),
        ("a;b\n1,5;x\n1.234;y\n", "line 3, column 'a': '1.234'"),
        ("a,b\n1,0\n2,1\n3,NA\n", "line 4, column 'b': the label 'NA' is not a number"),
        ("a,b\n" + "".join(f"1,{i}.5\n" for i in range(40)) + "1,about 3\n", "'about 3' is not"),
        (CONTENT.replace("cat", "café").encode("cp1252"), "not UTF-8"),
        (CONTENT.encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_table_reports_cause(write_file, content, message):
    with pytest.raises(InputError, match=f"data.csv: .*{message}"):
        read_data(write_file(content))


def test_options_resolve_ambiguity(write_file):
    assert read_data(write_file("a;b\n1,234;x\n2;y\n"), decimal=",").X.tolist() == [[1.234], [2]]
    numbered = write_file("0,1,2\n5,6,1\n7,8,0\n")
    assert [len(read_data(numbered, header=header).y) for header in (True, False)] == [2, 3]
    assert read_data(write_file("400,410,kind\n" + BODY), label="kind").X.tolist() == X


@pytest.mark.parametrize("label", ["Pet Kind", " pet  KIND ", "2"])
def test_label_and_ignored_columns(write_file, label):
    data = read_data(write_file("id,Pet Kind ,a\nx1,cat,1\nx2,dog,2\n"), label=label, ignore=["ID"])
    assert (data.X.tolist(), data.y.tolist()) == ([[1], [2]], ["cat", "dog"])
    for expected_text in (
        "2 rows and 1 feature",
        "label is column 'Pet Kind'",
        "Left out 1 column: 'id'",
    ):
        assert expected_text in " ".join(data.render_blocks())


def test_default_label(write_file):
    assert read_data(write_file("Label,a,b\n1,2,3\n")).y.tolist() == [1]
    assert read_data(write_file("x,y,z\n1,2,3\n")).y.tolist() == [3]
    unlabelled = read_data(write_file("x,y,z\n1,2,3\n"), labels="optional")
    assert (unlabelled.y, unlabelled.X.tolist()) == (None, [[1, 2, 3]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "colour"}, "no column 'colour' for --label. The columns are 'width'"),
        ({"ignore": ["4"]}, "no column '4' for --ignore"),
        ({"label": "kind", "ignore": ["3"]}, "same column"),
        ({"labels": "numbers"}, "line 2, column 'kind': the label 'cat' is not a number"),
        ({"zero_based": True}, "does not apply"),
        ({"decimal": ";"}, "decimal mark"),
    ],
)
def test_invalid_options_are_rejected(write_file, options, message):
    with pytest.raises(InputError, match=message):
        read_data(write_file(CONTENT), **options)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["+1", "-1.0", "1"], [1, -1, 1]),
        (["0.5", "2"], [0.5, 2.0]),
        (["NA", "None", "nan"], ["NA", "None", "nan"]),
        (["1", "2", "3+"], ["1", "2", "3+"]),
        (["007", "7"], ["007", "7"]),
        (["1_0", "10"], ["1_0", "10"]),
        (["9007199254740993", "9007199254740992"], ["9007199254740993", "9007199254740992"]),
        (["猫", "e\u0301", "é"], ["猫", "é", "é"]),
        (["total", "partial", "total"], ["total", "partial", "total"]),
        (["AA", "Aa", "AA", "Aa"], ["AA", "Aa", "AA", "Aa"]),
    ],
)
def test_label_values_and_types_are_preserved(write_file, cells, labels):
    y = read_data(write_file("a,b\n" + "".join(f"1,{cell}\n" for cell in cells))).y.tolist()
    assert [(type(v), v) for v in y] == [(type(v), v) for v in labels]


def test_batches_preserve_rows_and_line_numbers(write_file, monkeypatch):
    monkeypatch.setattr(table, "BATCH_CELLS", 4)
    assert read_data(write_file(CONTENT + BODY)).X.tolist() == X + X
    with pytest.raises(InputError, match="line 11, column 'width'"):
        read_data(write_file(CONTENT + BODY + "\n?,1,cat\n"))


@pytest.mark.parametrize(
    ("content", "label"),
    [
        ("id,a,b,kind\n9,1,2,1\n", ["1"]),
        ("KIND,b,note,A\n1,2,hello,1\n", ["1"]),
        ("b,a\n2,1\n", None),
        ("1,2\n", None),
        ("9,1,2,1\n", ["1"]),
    ],
)
def test_prediction_columns_align_with_training(write_file, content, label):
    training_layout = read_data(
        write_file("id,a,b,kind\n7,3,4,1\n8,5,6,other\n"), ignore=["id"]
    ).layout
    like = Layout(**json.loads(json.dumps(asdict(training_layout))))
    assert like == training_layout
    data = read_data(write_file(content), like=like, labels="optional")
    assert data.X.tolist() == [[1, 2]]
    assert (None if data.y is None else data.y.tolist()) == label


def test_mismatched_prediction_columns_are_rejected(write_file):
    like = read_data(write_file(CONTENT)).layout
    with pytest.raises(InputError, match="missing: 'height'"):
        read_data(write_file("width,depth\n1,2\n"), like=like, labels="optional")
    with pytest.raises(InputError, match="has 2 features, and this table has 4"):
        read_data(write_file("1,2,3,4\n"), like=like, labels="optional")
    with pytest.raises(InputError, match="label column is missing"):
        read_data(write_file("width,height\n1,2\n"), like=like)


def test_missing_and_oversized_files_are_rejected(write_file, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"no such file.*breast-cancer"):
        read_data(tmp_path / "absent.csv")
    with pytest.raises(InputError, match=tmp_path.name):
        read_data(tmp_path)
    monkeypatch.setattr(text_parsing, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="the limit is"):
        read_data(write_file(CONTENT))


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_data_is_unscaled(name):
    options = {"scaled": False} if name == "diabetes" else {}
    X, y = getattr(datasets, "load_" + name.replace("-", "_"))(return_X_y=True, **options)
    data = read_data(name)
    assert np.array_equal(data.X, X)
    assert len(set(zip(data.y, y, strict=True))) == len(set(y)) == len(set(data.y))


def test_file_takes_precedence_over_bundled_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "iris").write_text(CONTENT)
    assert read_data("iris").X.tolist() == X


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.data(),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (";", ".")]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 4),
)
def test_csv_writer_output_round_trips(
    write_file, data, delimiters, line_terminator, quoting, width
):
    separator, decimal = delimiters
    floats = st.floats(allow_nan=False, allow_infinity=False)
    X = data.draw(
        st.lists(st.lists(floats, min_size=width, max_size=width), min_size=1, max_size=5)
    )
    y = ["k" + data.draw(st.text('ab ,;"#:猫|', max_size=4)) + "k" for _ in X]
    order = data.draw(st.permutations(range(width + 1)))
    rows = [[*(f"x{j}" for j in range(width)), "class"]]
    rows += [[*(repr(v).replace(".", decimal) for v in x), k] for x, k in zip(X, y, strict=True)]
    buffer = io.StringIO()
    writer = csv.writer(
        buffer, delimiter=separator, lineterminator=line_terminator, quoting=quoting
    )
    writer.writerows([row[j] for j in order] for row in rows)
    like = Layout(width, rows[0][:-1], "class")
    dataset = read_data(write_file(buffer.getvalue()), like=like, decimal=decimal)
    assert (dataset.X.tolist(), dataset.y.tolist()) == (X, y)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.integers(0, len(CONTENT)), st.integers(0, 3), st.text(',;"\t 1.e-_x\0\x1c²', max_size=3))
def test_corrupt_line_is_rejected_or_retained(write_file, offset, deleted_length, inserted_text):
    corrupt_content = CONTENT[:offset] + inserted_text + CONTENT[offset + deleted_length :]
    with suppress(InputError):
        data = read_data(write_file(corrupt_content))
        assert np.isfinite(data.X).all()
        assert (
            len(data.X) == len(data.y) >= len(corrupt_content.strip(", \t\x1c\n").split("\n")) - 1
        )


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.text(',;"\t\n 01.:-#ax\0\x1c²', max_size=25), st.sampled_from(["any", "optional"]))
def test_random_text_raises_only_input_error(write_file, random_text, labels):
    with suppress(InputError):
        data = read_data(write_file(random_text, "random"), labels=labels)
        assert data.X.shape[0] == data.to_dict()["rows"] > 0
