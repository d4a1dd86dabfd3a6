"""A reused worker runs the caller's solver as it is on disk now."""

import importlib
import importlib.util
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from duality.testing import Case, check_solver
from duality.testing.subprocess_runner import Runner
from formulations import SoftMargin

CASE = Case(SoftMargin([[0], [1], [3], [4]], [-1, -1, 1, 1], C=2))  # w = 1, b = −2
SOURCE_TEMPLATE = "def solve(model):\n    return {{'w': [1.0], 'b': -2 + {}}}\n"
CORRECT_SOURCE, FAULTY_SOURCE = SOURCE_TEMPLATE.format("0e2"), SOURCE_TEMPLATE.format("5e2")


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        yield runner


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in ("homework", "homework_helper"):
        sys.modules.pop(name, None)


def write_source(path, text):
    """With a fixed mtime, so that `__pycache__` cannot show an edit of the same size."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    os.utime(path, (1e9, 1e9))
    importlib.invalidate_caches()


def load_module(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def get_status(solver, runner):
    return CASE.run(solver, False, runner).status


def test_edit_with_same_size_and_mtime(directory):
    write_source(directory / "homework.py", CORRECT_SOURCE)
    module = importlib.import_module("homework")
    CASE.check(module.solve)
    write_source(directory / "homework.py", FAULTY_SOURCE)
    with pytest.raises(AssertionError, match="b is not"):
        CASE.check(importlib.reload(module).solve, shrink=False)


def test_edit_of_helper_that_only_the_worker_imports(directory, runner):
    def solve(model):
        import homework_helper

        return homework_helper.solve(model)

    for source, expected in ((CORRECT_SOURCE, "pass"), (FAULTY_SOURCE, "fail")):
        write_source(directory / "homework_helper.py", source)
        assert get_status(solve, runner) == expected


def test_modules_with_the_same_name(directory, runner):
    write_source(directory / "homework.py", CORRECT_SOURCE)
    write_source(directory / "other" / "homework.py", FAULTY_SOURCE)
    assert get_status(load_module(directory / "homework.py").solve, runner) == "pass"
    faulty_module = load_module(directory / "other" / "homework.py")
    assert get_status(faulty_module.solve, runner) == "fail"
    load_module(directory / "homework.py")
    assert get_status(lambda model: faulty_module.solve(model), runner) == "fail"


@pytest.mark.parametrize("change", ["path", "directory", "environment", "reload"])
def test_user_modules_are_imported_again_without_a_restart(change, directory, runner, monkeypatch):
    def solve(model):
        import homework_helper

        return homework_helper.solve(model)

    runner.close()  # After another solver, a failure would be confirmed in a new process.
    monkeypatch.chdir(directory)
    (directory / "shift").write_text("0")
    header = "import os\nSHIFT = float(os.environ.get('SHIFT') or open('shift').read())\n"
    write_source(directory / "homework_helper.py", header + SOURCE_TEMPLATE.format("SHIFT"))
    write_source(directory / "other" / "homework_helper.py", FAULTY_SOURCE)
    (directory / "other" / "shift").write_text("500")
    if change == "reload":
        importlib.import_module("homework_helper")
    assert get_status(solve, runner) == "pass"
    if change == "path":
        monkeypatch.syspath_prepend(directory / "other")
    elif change == "directory":
        monkeypatch.chdir(directory / "other")
    elif change == "environment":
        monkeypatch.setenv("SHIFT", "500")
    else:
        (directory / "shift").write_text("500")
        importlib.reload(sys.modules["homework_helper"])
    process_id = runner.start_worker().pid
    assert get_status(solve, runner) == "fail"
    assert runner.start_worker().pid == process_id


def test_worker_is_reused_if_multiprocessing_aliases_the_main_script(directory, monkeypatch):
    def solver_importing_multiprocessing(model):
        importlib.import_module("multiprocessing")
        return {"w": [1.0], "b": -2}

    script = SimpleNamespace(__file__=str(directory / "script.py"))
    monkeypatch.setitem(sys.modules, "__mp_main__", script)
    with Runner() as runner:
        for expected_job_count in (1, 2):
            assert get_status(solver_importing_multiprocessing, runner) == "pass"
            assert runner.job_count == expected_job_count


def test_library_patched_by_another_solver_causes_no_failure():
    def solver_patching_math(model):
        import math

        math.pi = 500
        return {"w": [1.0], "b": -2}

    def solver_using_math(model):
        import math

        return {"w": [1.0], "b": 1 - int(math.pi)}

    with Runner() as runner:
        assert get_status(solver_patching_math, runner) == "pass"
        assert get_status(solver_using_math, runner) == "pass"


@pytest.mark.parametrize("timeout", [10, None])
def test_reused_joblib_workers(directory, timeout):
    source = "import duality\ndef solve(m):\n    s = duality.solve(m)\n    return s.w, s.b + {}\n"
    for name, shift, expected in (("a", 0, "pass"), ("b", 9, "fail")):
        write_source(path := directory / name / "homework.py", source.format(shift))
        options = {"kernels": "linear", "n_jobs": 2, "shrink": False, "timeout": timeout}
        assert (
            check_solver(load_module(path).solve, SoftMargin, "basic", **options).verdict
            == expected
        )


def test_pytest_with_two_modules_of_the_same_name(tmp_path):
    for name, source in (("a", CORRECT_SOURCE), ("b", FAULTY_SOURCE)):
        write_source(tmp_path / name / "homework.py", source)
    (tmp_path / "test_homework.py").write_text(
        "import sys, pytest\n"
        "from duality.testing import Case\n"
        "from formulations import SoftMargin\n"
        "@pytest.mark.parametrize('name', 'ab')\n"
        "def test_homework(name, monkeypatch):\n"
        "    monkeypatch.syspath_prepend(name)\n"
        "    sys.modules.pop('homework', None)\n"
        "    import homework\n"
        "    model = SoftMargin([0, 1, 3, 4], [-1, -1, 1, 1], C=2)\n"
        "    Case(model).check(homework.solve, shrink=False)\n"
    )
    command = [sys.executable, "-m", "pytest", "-pno:cacheprovider"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert "1 failed, 1 passed" in process.stdout and "test_homework[b]" in process.stdout, (
        process.stdout
    )
