import bz2
import gzip
import lzma
from pathlib import Path

import pytest

from duality.files import read_data, text_parsing, write_atomically
from formulations import InputError

CODECS = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".GZ": gzip}
TABLE = "\ufeffa,b,kind\r\n1,2,cat\r\n3,4,dog\r\n"
LIBSVM = "1 1:1 2:2\n-1 1:3 2:4\n"


@pytest.fixture(params=CODECS)
def suffix(request):
    return request.param


def test_compressed_data_is_read(write_file, suffix):
    compress = CODECS[suffix].compress
    table = read_data(write_file(compress(TABLE.encode()), "data.csv" + suffix))
    assert (table.X.tolist(), table.y.tolist()) == ([[1, 2], [3, 4]], ["cat", "dog"])
    # Parallel compressors write several streams.
    streams = b"".join(compress(line.encode()) for line in LIBSVM.splitlines(keepends=True))
    data = read_data(write_file(streams, "data.t" + suffix))
    assert (data.X.toarray().tolist(), data.y.tolist()) == ([[1, 2], [3, 4]], [1, -1])


def test_limit_applies_to_decompressed_bytes(write_file, suffix, monkeypatch):
    content = LIBSVM.encode() * 1000
    path = write_file(CODECS[suffix].compress(content), "data" + suffix)
    monkeypatch.setattr(text_parsing, "MAX_FILE_BYTES", len(content))
    assert len(read_data(path).y) == 2000
    monkeypatch.setattr(text_parsing, "MAX_FILE_BYTES", len(content) - 1)
    with pytest.raises(InputError, match="decompressed file is too large"):
        read_data(path)


def test_corrupt_file_is_rejected(write_file, suffix):
    content = CODECS[suffix].compress(LIBSVM.encode() * 1000)
    middle = len(content) // 2
    for corrupt in (content[:-5], content[:middle] + b"xxxx" + content[middle:], LIBSVM.encode()):
        with pytest.raises(InputError, match=f"cannot decompress it as {suffix}"):
            read_data(write_file(corrupt, "data" + suffix))


@pytest.mark.parametrize(
    ("name", "message"),
    [("data.tar.gz", "archive"), ("data.zip", "archive"), ("data.csv", "its suffix: .gz")],
)
def test_unsupported_name_reports_cause(write_file, name, message):
    with pytest.raises(InputError, match=message):
        read_data(write_file(gzip.compress(TABLE.encode()), name))


def test_text_is_compressed_and_bytes_are_not(tmp_path, suffix):
    write_atomically(path := tmp_path / f"out{suffix}", "猫")
    assert CODECS[suffix].decompress(path.read_bytes()).decode() == "猫"
    write_atomically(path, b"raw")
    assert path.read_bytes() == b"raw"


def test_commands_read_and_replace_compressed_outputs(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv.xz").write_bytes(lzma.compress(TABLE.encode()))
    for _ in range(2):
        assert run_cli("train", "data.csv.xz", "model.bz2").status == 0
        assert run_cli("predict", "model.bz2", "data.csv.xz", "-o", "out.csv.gz").status == 0
    assert gzip.decompress(Path("out.csv.gz").read_bytes()) == b'"prediction"\n"cat"\n"dog"\n'
    assert "is not a model" in run_cli("train", "data.csv.xz", "out.csv.gz").stderr
    assert run_cli("verify", "data.csv.xz", "--certificate", "proof.json.gz").status == 0
    assert run_cli("check-certificate", "proof.json.gz").status == 0
    Path("proof.json.gz").write_bytes(Path("proof.json.gz").read_bytes()[:-20])
    assert run_cli("check-certificate", "proof.json.gz").status == 2
