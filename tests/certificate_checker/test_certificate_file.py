"""The file format: old files still check, and a damaged file is refused."""

import ast
import json
import sys
from functools import reduce
from pathlib import Path

import pytest

from duality import certificate_checker
from duality.certificate_checker.certificate_file import (
    MAX_FILE_BYTES,
    MalformedCertificate,
    check_certificate_file,
)

CONE, FORM = KINDS = "cone-program", "standard-form"
FIXTURES = {kind: Path(__file__).parent / f"version-1-{kind}.json" for kind in KINDS}
DEGREE_100 = ["polynomial", 100, "1", "1"]
MATRIX = {"problem.kernel": ["matrix"], "problem.shift": ["0", "0"]}


def test_checker_imports_only_flint_and_standard_library():
    allowed = sys.stdlib_module_names - {"importlib", "pickle", "subprocess"} | {"flint"}
    for source in Path(certificate_checker.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            assert getattr(node, "id", None) not in ("eval", "exec", "compile", "__import__")
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else modules:
                is_internal = name.startswith("duality.certificate_checker.")
                assert is_internal or name.split(".")[0] in allowed, (source.name, name)


@pytest.mark.parametrize(("kind", "optimum"), [(CONE, 0.5), (FORM, 0.75 - 0.5 / 2.718281828459045)])
def test_version_1_file_is_confirmed(kind, optimum):
    check = check_certificate_file(FIXTURES[kind])
    assert check.fault is None
    assert [float(check.lower), float(check.upper)] == pytest.approx([optimum] * 2, rel=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_truncated_file_is_refused(kind, path):
    data = FIXTURES[kind].read_bytes().rstrip()
    for length in range(0, len(data), 23):
        path.write_bytes(data[:length])
        with pytest.raises(MalformedCertificate, match="truncated"):
            check_certificate_file(path)


@pytest.mark.parametrize("kind", KINDS)
def test_altered_file_is_refused(kind, path):
    path.write_text(FIXTURES[kind].read_text().replace('"1"', '"2"', 1))
    with pytest.raises(MalformedCertificate, match="altered"):
        check_certificate_file(path)


def test_oversized_file_is_refused(path):
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(MalformedCertificate, match="exceeds 200,000,000 bytes"):
        check_certificate_file(path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x80\x04K\x01.", "not JSON"),
        (b"[]", "no certificate"),
        (b'{"format": "model"}', "no certificate"),
        (b'{"format": "svm-duality certificate"}', "missing"),
        (b"[" * 1_000_000, "nested too deeply"),
    ],
    ids=["binary", "list", "other format", "no fields", "nested"],
)
def test_other_file_is_refused(data, message, path):
    path.write_bytes(data)
    with pytest.raises(MalformedCertificate, match=message):
        check_certificate_file(path)


MALFORMED = [
    (CONE, {"version": 2}, "version 2"),
    (CONE, {"kind": "other"}, "kind 'other' is unknown"),
    (CONE, {"lower": "nan"}, "not a decimal"),
    (CONE, {"upper": "1e999999999"}, "not a decimal"),
    (CONE, {"problem.offset": 0.5}, "not a string"),
    (CONE, {"problem.offset": "1/0"}, "not a string"),
    (CONE, {"problem.offset": "9" * 100_001}, "100,000 digits"),
    (CONE, {"problem.c": "11"}, "c is not a list"),
    (CONE, {"problem.A.0": [[-1, "1"]]}, "a column of A is -1"),
    (CONE, {"problem.A.0": [[10**9, "1"]]}, "a column of A is 1000000000"),
    (CONE, {"problem.A.0": [[0, "1"], [0, "1"]]}, "repeated"),
    (CONE, {"problem.P.1": [[0, "1"]]}, "upper triangle"),
    (CONE, {"problem.cones.0.count": 10**18}, "a cone's count"),
    (CONE, {"problem.cones.0.kind": "other"}, "a cone's kind"),
    (CONE, {"problem.cones": []}, "cones do not have"),
    (CONE, {"problem.sign": 2}, "sign"),
    (CONE, {"witnesses.x": []}, "x has 0 entries"),
    (FORM, {"problem.kernel": ["sigmoid"]}, "unknown"),
    (FORM, {"problem.kernel": ["sum", ["matrix"], ["linear"]]}, "unknown"),
    (FORM, {"problem.kernel": ["rbf", "-1"]}, "< 0"),
    (FORM, {"problem.kernel": ["constant", "-1"]}, "< 0"),
    (FORM, {"problem.kernel": ["polynomial", 2, "1", "-1"]}, "< 0"),
    (FORM, {"problem.kernel": ["polynomial", 10**12, "1", "1"]}, "degree is"),
    (FORM, {"problem.kernel": ["polynomial", 1.5, "1", "1"]}, "degree is"),
    (FORM, {"problem.kernel": ["polynomial", 100, "9" * 100_000, "1"]}, "operations"),
    (
        FORM,
        {
            "problem.kernel": reduce(lambda k, _: ["product", k, k], range(10), DEGREE_100),
            "problem.rows.0": [[0, "9" * 1000]],
        },
        "operations",
    ),
    (FORM, {"problem.rows.0": [[j, f"1/{10**4000 + j}"] for j in range(100)]}, "denominators"),
    (FORM, MATRIX | {"problem.rows.0": [[1, "7"]]}, "not symmetric"),
    (FORM, MATRIX | {"problem.rows.0": [[2, "1"]]}, "a column of rows is 2"),
    (FORM, {"problem.outputs": 10**12}, "outputs is"),
    (FORM, {"problem.outputs": 2}, "do not fit"),
    (FORM, {"problem.rows": []}, "number of rows"),
    (FORM, {"problem.group.0": -1}, "a group is -1"),
    (FORM, {"problem.sign.0": 0}, "sign"),
    (FORM, {"problem.cap.0": "-1"}, "non-negative"),
    (FORM, {"problem.ridge.0": "-1"}, "non-negative"),
    (FORM, {"problem.scale": "-1"}, "positive"),
    (FORM, {"problem.intercept": "none"}, "delta has 1 entries"),
    (FORM, {"witnesses.precision": 10**12}, "precision is"),
    (FORM, {"witnesses.w.0": [[2, "1"]]}, "a column of w is 2"),
    (FORM, {"witnesses.beta": ["1"]}, "beta has 1 entries"),
]


@pytest.mark.parametrize(("kind", "edits", "message"), MALFORMED)
def test_malformed_field_is_refused(kind, edits, message, check_edited):
    with pytest.raises(MalformedCertificate, match=message):
        check_edited(kind, edits)


@pytest.mark.parametrize("kind", KINDS)
def test_field_of_wrong_type_is_refused(kind, check_edited):
    record = json.loads(FIXTURES[kind].read_text())
    names = [f"{section}.{key}" for section in ("problem", "witnesses") for key in record[section]]
    for name in [*names, *(record.keys() - {"sha256"})]:
        for value in ("text", 2.5, [[None]]):
            with pytest.raises(MalformedCertificate):
                check_edited(kind, {name: value})
