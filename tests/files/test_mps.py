import gzip

import numpy as np
import pytest

from duality.files import mps
from duality.files.mps import read_mps
from formulations import InputError

TEXT = """\
* A comment.
NAME          EXAMPLE
ROWS
 N  COST
 L  LESS
 G  MORE
 E  SAME
COLUMNS
    X         COST               1.0   LESS               1.0
    X         MORE               3.0
    Y         COST               2.0   LESS               4.0
    Y         SAME              -5.0
RHS
    RHS       LESS               0.3   MORE               0.1
    RHS       COST               7.0   SAME               0.7
BOUNDS
 UP BND       X                  4.0
 FR BND       Y
ENDATA
"""
QUADOBJ = "QUADOBJ\n X X 2\n X Y 1\n Y Y 6\n"
QMATRIX = "QMATRIX\n X X 2\n X Y 1\n Y X 1\n Y Y 6\n"


@pytest.fixture
def read_text(write_data_file):
    return lambda text: read_mps(write_data_file(text, "problem.mps"))


@pytest.mark.parametrize(
    "text",
    [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n"), TEXT.replace("LESS", "LE S"), TEXT.rstrip()],
    ids=["plain", "windows", "fixed format", "no final newline"],
)
def test_numbers_are_those_of_the_file(read_text, text, capfd):
    program = read_text(text)
    assert (program.c.tolist(), program.offset, program.is_maximised) == ([1, 2], -7, False)
    assert program.A.toarray().tolist() == [[1, 4], [3, 0], [0, -5]]
    assert program.row_lower.tolist() == [-np.inf, 0.1, 0.7]
    assert program.row_upper.tolist() == [0.3, np.inf, 0.7]
    assert program.column_lower.tolist() == [0, -np.inf]
    assert program.column_upper.tolist() == [4, np.inf]
    assert (program.row_names[1:], program.column_names) == (["MORE", "SAME"], ["X", "Y"])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("section", [QUADOBJ, QMATRIX])
def test_quadratic_objective_is_symmetric(read_text, section):
    program = read_text(TEXT.replace("ENDATA", section + "ENDATA"))
    assert program.P.toarray().tolist() == [[2, 1], [1, 6]]


@pytest.mark.parametrize("sense", ["OBJSENSE\n MAX", "OBJSENSE MAX", "OBJSENSE MAXIMIZE"])
def test_every_spelling_of_the_sense_maximises(read_text, sense):
    assert read_text(TEXT.replace("ROWS", f"{sense}\nROWS")).is_maximised


@pytest.mark.parametrize(
    ("entry", "row", "expected"),
    [
        ("LESS 0.1", 0, (0.3, 0.3, 0.1, 0)),
        ("LESS -0.1", 0, (0.3, 0.3, 0.1, 0)),
        ("LESS 0", 0, (0.3, 0.3, 0, 0)),
        ("LESS 1e30", 0, (-np.inf, 0.3, 0, 0)),
        ("MORE -0.2", 1, (0.1, 0.1, 0, 0.2)),
        ("SAME 0.1", 2, (0.7, 0.7, 0, 0.1)),
        ("SAME -1e-30", 2, (0.7, 0.7, 1e-30, 0)),
        ("SAME 1e30", 2, (0.7, np.inf, 0, 0)),
        ("SAME 0.1", 0, (-np.inf, 0.3, 0, 0)),
    ],
)
def test_ranges_are_not_rounded(read_text, entry, row, expected):
    program = read_text(TEXT.replace("BOUNDS", f"RANGES\n RNG {entry}\nBOUNDS"))
    arrays = program.row_lower, program.row_upper, program.lower_range, program.upper_range
    assert tuple(array[row] for array in arrays) == expected


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("ENDATA\n", "", "no ENDATA line"),
        ("ENDATA\n", "ENDATA\n UP BND X 1\n", "line 20"),
        ("ROWS", "OBJNAME\n COST\nROWS", "'OBJNAME', is not in a supported section"),
        ("ROWS", "OBJSENSE\n MXA\nROWS", "OBJSENSE must be MIN or MAX, not 'MXA'"),
        ("BOUNDS", "RHS\n RHS LESS 1\nBOUNDS", "second RHS"),
        ("0.3", "0,3", "Illegal RHS"),
        ("MORE               0.1", "MORE", "does not end in a number"),
        ("Y         SAME", "Y         TYPO", '"TYPO" in COLUMNS section is not defined'),
        ("X         MORE", "X         LESS", "duplicate nonzero"),
        (" E  SAME", " E  SAME\n E  SAME", "same name"),
        ("-5.0", "1e-13", "would alter the problem"),
        (" UP ", " UI ", "integer or semi-continuous columns: 'X'"),
        (" UP ", " SC ", "integer or semi-continuous columns: 'X'"),
        ("    Y         COST", " M 'MARKER' 'INTORG'\n    Y         COST", "columns: 'Y'"),
        ("ENDATA", "QCMATRIX LESS\n X X 1\nENDATA", "Quadratic rows"),
        (TEXT, "", "is not MPS"),
    ],
)
def test_malformed_file_is_refused_with_the_cause(read_text, old, new, cause):
    with pytest.raises(InputError, match=rf"problem\.mps: .*{cause}"):
        read_text(TEXT.replace(old, new))


def test_gzip_is_read_up_to_the_limit(tmp_path, monkeypatch):
    path, content = tmp_path / "problem.mps.gz", gzip.compress(TEXT.encode())
    path.write_bytes(content[:-20])
    with pytest.raises(InputError, match="cannot decompress"):
        read_mps(path)
    path.write_bytes(content)
    assert read_mps(path).column_names == ["X", "Y"]
    monkeypatch.setattr(mps, "MAX_MPS_BYTES", len(TEXT) - 1)
    with pytest.raises(InputError, match="the limit is"):
        read_mps(path)
