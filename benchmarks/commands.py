"""Measurements that need a separate process: start-up, compilation and peak memory."""

import compileall
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import duality
import formulations
from benchmarks.data import MissingDataError
from benchmarks.peers import measure_time

GROWTH_SCRIPT = """
import re, time, duality
from benchmarks.data import *
from formulations import *
def build_model(rows): return {model}
duality.solve(build_model(1500), tol={tol})
model, start = build_model({rows}), time.perf_counter()
assert duality.solve(model, tol={tol}).ok
seconds = time.perf_counter() - start
# Not ru_maxrss, which a child inherits from its parent.
print(seconds, int(re.search(r"VmHWM:(.*)kB", open("/proc/self/status").read())[1]) / 1024)
"""


def run_python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, check=True, env=os.environ | environment
    ).stdout


def measure_start_up(case, directory):
    arguments, is_cold_cache = case
    if "heart_scale" in arguments:
        if directory is None or not (path := Path(directory, "heart_scale")).exists():
            raise MissingDataError("heart_scale")
        arguments = [str(path) if argument == "heart_scale" else argument for argument in arguments]
    for package in (duality, formulations):  # as pip does on install, also for CVXPY
        compileall.compile_dir(package.__path__[0], quiet=1)
    cvxpy_seconds = measure_time(lambda: run_python("-c", "import cvxpy"), 4)[0]
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = {"NUMBA_CACHE_DIR": cache_directory} if is_cold_cache else {}
        time_budget = 0.01 if is_cold_cache else 6  # only the first run finds the cache empty
        job = partial(run_python, "-m", "duality", *arguments, **environment)
        seconds = measure_time(job, time_budget)[0]
    return f"{seconds:.3g}", seconds / cvxpy_seconds


def measure_growth(case, directory):
    model, rows, tol = case
    small, large = (
        [
            float(x)
            for x in run_python("-c", GROWTH_SCRIPT.format(model=model, rows=n, tol=tol)).split()
        ]
        for n in (rows, 10 * rows)
    )
    cells = [f"{seconds:.3g} s, {memory:.0f} MB" for seconds, memory in (small, large)]
    return f"{rows:,}", *cells, large[0] / small[0]


VERIFY_ARGUMENTS = ["verify", "heart_scale", "--kernel", "rbf"]
START_UP_CASES = {
    "`duality --help`": (["--help"], False),
    "`duality verify`, 270 rows": (VERIFY_ARGUMENTS, False),
    "the same, with an empty JIT cache": (VERIFY_ARGUMENTS, True),
}
GROWTH_CASES = {
    "RBF, 8 features, gap 1e-9": (
        "SoftMargin(*generate_clusters(rows, 8, spread=0.55), kernel=RBF(1/8))",
        10_000,
        1e-9,
    ),
    "RBF, 50 features, gap 1e-4": (
        "SoftMargin(*generate_clusters(rows, 50, spread=0.55), kernel=RBF(1/50))",
        10_000,
        1e-4,
    ),
    "linear, 20 features": ("SoftMargin(*generate_noisy_plane(rows, 20))", 100_000, 1e-9),
    "linear, sparse, 50,000 features": (
        "SoftMargin(*generate_documents(rows, 50_000))",
        30_000,
        1e-6,
    ),
}
PARTS = {
    "start-up": ("command | s | × `import cvxpy`", START_UP_CASES, measure_start_up),
    "growth": ("problem | n | at n | at 10n | time ratio", GROWTH_CASES, measure_growth),
}
