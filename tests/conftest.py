"""Fixtures that the tests of several packages share."""

import json
import os
import shutil
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from threading import Thread

import numpy as np
import pytest
from matplotlib.figure import Figure

from benchmarks.stress import SWEEP_FORMULATIONS
from duality.cli import main
from formulations.instance_generation import generate_models


@dataclass
class CommandResult:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def text(self):
        """Standard output with each run of whitespace replaced by one space."""
        return " ".join(self.stdout.split())


@pytest.fixture
def run_cli(capfd):
    """Runs `duality ARGUMENTS` in this process."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_request:
            main([str(argument) for argument in arguments])
        return CommandResult(exit_request.value.code, *capfd.readouterr())

    return run_command


@pytest.fixture
def write_data_file(tmp_path):
    """Writes `text` to the file `name` in a temporary directory, and returns its path."""

    def write_file(text, name="data.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return str(tmp_path / name)

    return write_file


@pytest.fixture(params=SWEEP_FORMULATIONS, ids=lambda kind: kind.name)
def formulation_class(request):
    return request.param


@pytest.fixture
def model(formulation_class):
    """A random problem with the linear kernel, whose optimal value is far from 0."""
    return next(islice(generate_models(formulation_class, seed=1, rows=14), 3, None))


@pytest.fixture
def overlapping_classes():
    """(X, y) of two overlapping, unbalanced classes with three features."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    return X, np.sign(X[:, 0] + 0.5 * X[:, 1] + 0.7 * rng.normal(size=60) + 0.3)


@pytest.fixture
def elongated_classes():
    """(labelled rows, X, y): two elongated classes, both cut by the labelled rows' bisector."""
    rng = np.random.default_rng(1)
    y = np.repeat([0, 1], 30)
    X = np.column_stack([rng.uniform(-3, 3, 60), 3 * y - 1.5 + 0.15 * rng.normal(size=60)])
    return np.array([[-0.9, -1.5], [0.9, 1.5]]), X, y


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


@pytest.fixture
def find_artists(ax):
    """The artists on `ax` whose gid starts with `prefix`."""
    return lambda prefix: [
        artist for artist in ax.get_children() if (artist.get_gid() or "").startswith(prefix)
    ]


@pytest.fixture
def planar_classes():
    """(X, y) of two overlapping classes with two features."""
    y = np.repeat([-1, 1], 12)
    return np.random.default_rng(0).normal(size=(24, 2)) + 0.7 * y[:, None], y


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium from PATH."""
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # the sandbox cannot start as root
    options = {"executable_path": path, "chromium_sandbox": not is_root, "args": ["--disable-gpu"]}
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright, playwright.chromium.launch(**options) as chromium:
        yield chromium


@pytest.fixture
def open_page(browser, tmp_path):
    """Serves `html` from `tmp_path` on localhost, and opens it with Playwright's page `options`."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=partial(server.serve_forever, poll_interval=0.02), daemon=True).start()

        def open_html(html, **options):
            (tmp_path / "index.html").write_text(html, encoding="utf-8")
            page = browser.new_page(**options)
            page.goto(f"http://127.0.0.1:{server.server_port}/")
            return page

        yield open_html
        for context in browser.contexts:
            context.close()
        server.shutdown()
