import logging
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version

import pytest

from duality.cli import COMMANDS
from duality.cli.command_wrapper import raise_on_sigint
from duality.files import BUNDLED
from duality.results.base import Result
from formulations import FORMULATIONS, InputError

LOGGER = logging.getLogger("duality")


@dataclass(repr=False)
class MockResult(Result):
    verdict: str = "pass"

    def save(self, path, **options):
        raise AssertionError("no test passes --html")

    def render_blocks(self):
        return [self.verdict]

    def get_fields(self):
        return {"verdict": self.verdict, "upper": float("inf")}


@pytest.fixture
def run_job(run_cli, write_data_file, monkeypatch):
    """Runs `duality verify` with `job` as a mock of `duality.api.verify`."""

    def run_verify(job, *options):
        monkeypatch.setattr("duality.api.verify", lambda *arguments, **options: job())
        return run_cli("verify", write_data_file("x,kind\n0,a\n1,b\n"), *options)

    return run_verify


@pytest.mark.parametrize(("verdict", "status"), [("pass", 0), ("fail", 1), ("undecided", 3)])
def test_verdict_determines_exit_status(run_job, verdict, status):
    assert run_job(lambda: MockResult(verdict)).status == status


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (InputError("[red]no[/red]"), 2, "Error: [red]no[/red]"),
        (MemoryError(), 2, "out of memory"),
        (KeyboardInterrupt(), 130, "Interrupted"),
        (ZeroDivisionError(), 70, "not a verdict"),
    ],
)
def test_errors_have_distinct_exit_statuses(run_job, error, status, message):
    def raise_error():
        raise error

    result = run_job(raise_error, "--json")
    assert (result.status, result.stdout) == (status, "")
    assert message in result.stderr
    assert ("Traceback" in result.stderr) == (status == 70)


def run_verbose_job():
    print("from a library")
    LOGGER.info("step %d", 1)
    LOGGER.warning("compiling")
    LOGGER.info("step 2")
    return MockResult()


def test_library_output_and_logs_go_to_stderr(run_job):
    result = run_job(run_verbose_job, "--json")
    assert (result.json["verdict"], result.json["upper"]) == ("pass", "inf")
    assert result.stderr == "from a library\ncompiling\n"


def test_terminal_shows_and_clears_progress(run_job, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    stderr = run_job(run_verbose_job, "--json").stderr
    assert "\rstep 1" in stderr
    assert stderr.endswith("\rcompiling\n\rstep 2\r\r      \r")


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], text=True, timeout=60, **options)


def test_help_does_not_import_slow_libraries():
    result = run_python("-X", "importtime", "-m", "duality", "--help", capture_output=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "rich", "formulations"}
    assert all(name in result.stdout for name in COMMANDS)


def test_help_lists_every_model_and_dataset(run_cli):
    text = "".join(run_cli("verify", "--help").stdout.split())
    assert all(name in text for name in [*FORMULATIONS, *BUNDLED])


@pytest.mark.parametrize("command", ["verify", "train", "derive", "test-solver"])
def test_help_lists_newly_registered_model(run_cli, monkeypatch, command):
    monkeypatch.setitem(FORMULATIONS, "brandnew", None)
    assert "brandnew" in run_cli(command, "--help").stdout


def test_version_and_usage(run_cli):
    assert run_cli("--version").stdout == f"duality {version('svm-duality')}\n"
    assert run_cli("verify", "iris", "--no-such-option").status == 2


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_sigint_terminates_compiled_code(write_data_file):
    script = """
import signal, duality.api, duality.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
duality.api.verify = lambda *a, **k: print("busy", flush=True) or sum(range(10**11))
duality.cli.main()
"""
    command = [sys.executable, "-c", script, "verify", write_data_file("x,kind\n0,a\n1,b\n")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.stderr.readline() not in ("busy\n", ""):
                pass
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == -signal.SIGINT
            assert process.stderr.read() == ""
        finally:
            process.kill()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("module", ["typer", "numpy"])
def test_sigint_during_import_prints_nothing(module):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt_import(event, arguments):
    if event == "import" and arguments[0].startswith("{module}"):
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt_import)
from duality.cli import main
main()
"""
    result = run_python("-c", script, "derive", "soft-margin", capture_output=True)
    assert (result.returncode, result.stderr) == (-signal.SIGINT, "")


def test_sigint_raises_during_work_with_cleanup():
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with pytest.raises(KeyboardInterrupt), raise_on_sigint():
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError from None
        assert signal.getsignal(signal.SIGINT) is signal.SIG_DFL
    finally:
        signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_sigint_kills_the_worker_of_test_solver(tmp_path):
    (tmp_path / "solver.py").write_text(f"""
import os, pathlib, signal, time
def solve(problem):
    pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(os.getpid()))
    os.kill(os.getppid(), signal.SIGINT)
    time.sleep(30)
""")
    script = """
import signal, duality.cli
signal.signal(signal.SIGINT, signal.SIG_DFL)
duality.cli.main()
"""
    target = f"{tmp_path / 'solver.py'}:solve"
    result = run_python("-c", script, "test-solver", target, capture_output=True)
    assert result.returncode == 130 and result.stderr.endswith("Interrupted.\n")
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes")
def test_broken_pipe_exits_without_message():
    script = """
import typer
from duality.cli.command_wrapper import wrap_command
typer.run(wrap_command(lambda: "text"))
"""
    reader, writer = os.pipe()
    os.close(reader)
    result = run_python("-c", script, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, "")
