import csv
import io
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from duality.files import predictions_csv, write_atomically
from formulations import InputError


@pytest.mark.parametrize(
    ("failure", "expected_error"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), InputError)],
)
def test_failed_write_preserves_old_file(tmp_path, monkeypatch, failure, expected_error):
    def raise_failure(descriptor):
        raise failure

    path = tmp_path / "model"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", raise_failure)
    with pytest.raises(expected_error):
        write_atomically(path, "new")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("model", "old")]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
def test_signal_during_write_leaves_only_old_file(tmp_path, name):
    script = f"""
import os, signal, sys
from duality.files import write_atomically
signal.signal(signal.{name}, signal.SIG_DFL)
os.fsync = lambda descriptor: signal.raise_signal(signal.{name})
write_atomically(sys.argv[1], "new")
"""
    (path := tmp_path / "model").write_text("old")
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (-signal.Signals[name], b"")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("model", "old")]


def test_write_restores_signal_handlers_and_works_in_a_thread(tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    write_atomically(path := tmp_path / "model", "main")
    assert signal.getsignal(signal.SIGTERM) is handler
    with ThreadPoolExecutor(1) as executor:
        executor.submit(write_atomically, path, "thread").result()
    assert path.read_text() == "thread"


def test_write_preserves_symlink_and_permissions(tmp_path):
    path, link = tmp_path / "model", tmp_path / "link"
    path.touch(mode=0o600)
    link.symlink_to(path)
    write_atomically(link, "猫\n")
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == ("猫\n".encode(), 0o600)


@pytest.mark.parametrize("name", ["absent/model", "."])
def test_unwritable_path_is_rejected(tmp_path, name):
    with pytest.raises(InputError, match="cannot write"):
        write_atomically(tmp_path / name, b"")


def test_predictions_csv_preserves_numbers_and_escapes_formulas():
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\t=1"]
    plain_texts = ["-1", 'a,"b"', "猫", "a-b"]
    values = np.linspace(-1, 1, 10) / 3
    csv_text = predictions_csv({"=label": np.array(formulas + plain_texts), "f": values})
    header, *rows = csv.reader(io.StringIO(csv_text))
    assert header == ["'=label", "f"]
    assert all(row[0].startswith("'") for row in rows[:6])
    assert [row[0] for row in rows[6:]] == plain_texts
    assert [float(row[1]) for row in rows] == values.tolist()
    assert ";'=1" in predictions_csv({"label": ["a;=1"]})
