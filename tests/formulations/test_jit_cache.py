"""Cached machine code is used only while all the source that was compiled into it is unchanged."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LOOP = """
from duality.solvers.constants import OFFSET
from formulations._runtime.jit import jit_compile
from formulations.constants import FACTOR

@jit_compile
def evaluate(x):
    return FACTOR * x + OFFSET
"""
SCRIPT = """
from duality.solvers.loop import evaluate
print(evaluate(1), sum(evaluate.stats.cache_hits.values()))
"""


@pytest.fixture
def run_loop(tmp_path):
    """Runs a compiled loop in a new process. Returns its value, the cache hits and stderr."""
    solvers, formulations = tmp_path / "duality/solvers", tmp_path / "formulations"
    for directory in (solvers, formulations / "_runtime"):
        directory.mkdir(parents=True)
    for directory in (solvers.parent, solvers, formulations):
        (directory / "__init__.py").touch()
    shutil.copy(ROOT / "formulations/_runtime/jit.py", formulations / "_runtime")
    (solvers / "loop.py").write_text(LOOP)

    def run_script(factor=2, offset=10, preamble=""):
        (formulations / "constants.py").write_text(f"FACTOR = {factor}")
        (solvers / "constants.py").write_text(f"OFFSET = {offset}")
        command = [sys.executable, "-Bc", preamble + SCRIPT]
        result = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True, check=True)
        return *map(int, result.stdout.split()), result.stderr

    return run_script


def test_an_edit_to_another_file_invalidates_the_cache(run_loop):
    assert run_loop(2, 10)[:2] == (12, 0)
    assert run_loop(2, 10)[:2] == (12, 1)
    assert run_loop(3, 10)[:2] == (13, 0)
    assert run_loop(3, 20)[:2] == (23, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="sets XDG_CACHE_HOME")
def test_read_only_install_uses_only_a_private_cache(run_loop, tmp_path, monkeypatch):
    # A file in place of a directory is unwritable for root too.
    (unwritable := tmp_path / "duality/solvers/__pycache__").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(unwritable))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    assert "is cached" in run_loop()[2]
    assert run_loop() == (12, 1, "")
    next(tmp_path.glob("svm-duality-cache-*")).chmod(0o777)
    value, hit_count, stderr = run_loop()
    assert (value, hit_count) == (12, 0)
    assert "Set NUMBA_CACHE_DIR" in stderr and "is cached" not in stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_failed_cache_write_does_not_fail_the_call(run_loop):
    preamble = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    value, _, stderr = run_loop(preamble=preamble)
    assert value == 12 and "cannot be cached (File too large)" in stderr


def test_compiled_modules_import_only_source_that_keys_their_cache():
    paths = [path for path in ROOT.glob("duality/**/*.py") if "@jit_compile" in path.read_text()]
    assert paths
    for path in paths:
        subpackage = path.relative_to(ROOT).parts[1]
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("duality"):
                if node.module == "duality.results.status":  # an enum that only Python code uses
                    continue
                assert node.module.startswith(f"duality.{subpackage}"), path
