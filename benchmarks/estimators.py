"""The estimator, the function and the command on real data, each against its peers.

    python -m benchmarks.estimators [PART ...] [--sets NAME ...] [--interfaces NAME ...]

The parts are `tuning` and `held-out`, the halves of `benchmarks.real_data`; `examples`, the jobs
that users try first; `memory`; and `search`, a grid of C and γ. `held-out` and `search`
run only when they are named.

Every party runs at its defaults, after warm-up, and the peers with a 2 GB cache. A ratio is the
peer's time over ours. The peer of `SVC`, `SVR` and `duality.solve` is the faster of scikit-learn
and scikit-learn-intelex. `duality.solve` has no one-vs-one, so it skips sets with many classes.
`duality train` and `svm-train` are timed as whole processes on the same file. Gaps are what
`duality.certify` proves from the fitted attributes, the largest over the pairs of classes.
"""

# ruff: noqa: E402
import os

# These variables force an old, slow OpenBLAS kernel, and are read on import.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

import argparse
import importlib
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from sklearn import svm
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import GridSearchCV

import duality
import formulations
from benchmarks.commands import run_python
from benchmarks.peers import CACHE_MB, compute_gap, measure_time
from benchmarks.real_data import HALVES, TASKS, list_half, load_dataset
from duality import estimators

PEER_MODULES = {"scikit-learn": "sklearn.svm", "intelex": "sklearnex.svm"}
TIME_BUDGET = 0.3  # seconds of repeats for each measurement
PREDICTION_ROW_COUNT = 1000
PREDICTION_TOLERANCE = 0.01  # regression outputs this close count as equal
SEARCH_ROW_COUNT, SEARCH_CS = 3000, [0.1, 0.3, 1, 3, 10, 30, 100]
SEARCH_SETS = "mlc-churn", "hpc-jobs", "computers"  # held out
SEARCH_GAMMAS = np.array([0.1, 0.3, 1, 3, 10])  # times that of "scale"
MEMORY_SCRIPT = """
import re, time
import numpy as np
from benchmarks.data import generate_documents
from {module} import SVC
X = generate_documents(2500, 120_000)[0]
start = time.perf_counter()
SVC(kernel="{kernel}").fit(X, np.arange(2500) % 30)
seconds = time.perf_counter() - start
print(seconds, int(re.search(r"VmHWM:(.*)kB", open("/proc/self/status").read())[1]) / 1024)
"""


class Job(NamedTuple):
    dataset_name: str
    kernel: str = "rbf"
    C: float = 1

    @property
    def is_regression(self):
        return TASKS.get(self.dataset_name) == "regression"

    def format_title(self):
        settings = [
            f"{name}={getattr(self, name)}"
            for name, default in self._field_defaults.items()
            if getattr(self, name) != default
        ]
        return ", ".join([self.dataset_name, *settings])

    def create_estimator(self, module, **keywords):
        estimator_class = module.SVR if self.is_regression else module.SVC
        return estimator_class(kernel=self.kernel, C=self.C, **keywords)

    def build_model(self, X, y, gamma):
        kernel = formulations.RBF(gamma) if self.kernel == "rbf" else formulations.Linear()
        formulation = formulations.SVR if self.is_regression else formulations.SoftMargin
        return formulation(X, y, C=self.C, kernel=kernel)


JOBS = {half: [Job(name) for name in list_half(half)] for half in HALVES} | {
    "examples": [
        Job("digits"),
        Job("digits", kernel="linear"),
        Job("iris"),
        Job("wine"),
        Job("mnist"),
        *(Job(name, C=C) for name in ("telco-churn", "health-insurance") for C in (1, 10, 100)),
    ]
}


def measure_warm_time(function):
    """`measure_time` after one untimed call, which loads the compiled code."""
    function()
    return measure_time(function, TIME_BUDGET)


def compute_max_gap(job, X, y, gamma, fitted):
    coef = np.zeros((len(fitted.dual_coef_), len(X)))
    coef[:, fitted.support_] = fitted.dual_coef_
    intercepts = np.ravel(fitted.intercept_)
    if len(coef) == 1:
        return compute_gap(job.build_model(X, y, gamma), {"coef": coef[0], "b": intercepts[0]})
    gaps = []
    for (i, j), b in zip(combinations(range(len(coef) + 1), 2), intercepts, strict=True):
        rows = np.flatnonzero((y == i) | (y == j))
        is_first_class = y[rows] == i
        candidate = {"coef": coef[np.where(is_first_class, j - 1, i), rows], "b": b}
        gaps.append(compute_gap(job.build_model(X[rows], is_first_class, gamma), candidate))
    return max(gaps)


def time_peers(job, X, y):
    """The seconds, the name and the fitted estimator of each peer, fastest first."""
    results = []
    for name, module in PEER_MODULES.items():
        estimator = job.create_estimator(importlib.import_module(module), cache_size=CACHE_MB)
        seconds, fitted = measure_time(partial(estimator.fit, X, y), TIME_BUDGET)
        results.append((seconds, name, fitted))
    return sorted(results, key=lambda result: result[0])


def measure_estimator(job, X, y, gamma, peers):
    peer_seconds, peer_name, peer = peers[0]
    seconds, fitted = measure_warm_time(partial(job.create_estimator(estimators).fit, X, y))
    rows = X[:: max(1, len(X) // PREDICTION_ROW_COUNT)].copy()
    predict_seconds, predictions = measure_warm_time(partial(fitted.predict, rows))
    peer_predict_seconds = min(
        measure_time(partial(estimator.predict, rows), TIME_BUDGET)[0] for *_, estimator in peers
    )
    is_equal = np.isclose(predictions, peer.predict(rows), rtol=0, atol=PREDICTION_TOLERANCE)
    return {
        "peer": peer_name,
        "peer, ms": f"{1e3 * peer_seconds:,.1f}",
        "fit, ms": f"{1e3 * seconds:,.1f}",
        "fit ratio": peer_seconds / seconds,
        "predict ratio": peer_predict_seconds / predict_seconds,
        "gap": f"{compute_max_gap(job, X, y, gamma, fitted):.0e}",
        "peer's gap": f"{compute_max_gap(job, X, y, gamma, peer):.0e}",
        "equal predictions": f"{is_equal.mean():.1%}",
    }


def measure_function(job, X, y, gamma, peers):
    if not job.is_regression and y.max() > 1:
        return {"solve, ms": "", "solve ratio": ""}
    seconds, solution = measure_warm_time(lambda: duality.solve(job.build_model(X, y, gamma)))
    assert solution.ok, solution
    return {"solve, ms": f"{1e3 * seconds:,.1f}", "solve ratio": peers[0][0] / seconds}


def measure_command(job, X, y, gamma, peers):
    options = ["--kernel", job.kernel, "-C", job.C]
    options += ["--model", "svr"] if job.is_regression else ["--multi-class", "ovo"]
    peer_options = ["-q", "-m", CACHE_MB, "-c", job.C, "-s", 3 if job.is_regression else 0]
    if job.kernel == "rbf":
        options += ["--gamma", gamma]
        peer_options += ["-g", gamma]
    else:
        peer_options += ["-t", 0]

    def run_command(*arguments):
        subprocess.run(list(map(str, arguments)), check=True, stdout=subprocess.DEVNULL)

    with tempfile.TemporaryDirectory() as directory:
        data_path, model_path, peer_path = (Path(directory, name) for name in ("data", "a", "b"))
        dump_svmlight_file(X, y, str(data_path), zero_based=False)
        train = sys.executable, "-m", "duality", "train", data_path, model_path, *options
        seconds = measure_warm_time(partial(run_command, *train))[0]
        peer_train = "svm-train", *peer_options, data_path, peer_path
        peer_seconds = measure_time(partial(run_command, *peer_train), TIME_BUDGET)[0]
    return {
        "svm-train, s": f"{peer_seconds:.3g}",
        "train, s": f"{seconds:.3g}",
        "train ratio": peer_seconds / seconds,
    }


INTERFACES = {
    "estimator": measure_estimator,
    "function": measure_function,
    "command": measure_command,
}


def measure_job(job, interfaces):
    X, y = load_dataset(job.dataset_name)
    gamma = 1 / (X.shape[1] * X.var())  # gamma="scale"
    peers = time_peers(job, X, y) if interfaces != ["command"] else None
    row = {
        "data": job.format_title(),
        "size": f"{len(X):,} × {X.shape[1]}",
        "classes": "" if job.is_regression else str(y.max() + 1),
    }
    for interface in interfaces:
        row |= INTERFACES[interface](job, X, y, gamma, peers)
    return row


def measure_memory(kernel):
    """The peak memory of a whole process that fits 30 classes on sparse 2,500 × 120,000 data."""
    row, peaks = {"kernel": kernel}, []
    for name, module in {"scikit-learn": "sklearn.svm", "ours": "duality.estimators"}.items():
        output = run_python("-c", MEMORY_SCRIPT.format(module=module, kernel=kernel))
        seconds, megabytes = map(float, output.split())
        row[name] = f"{megabytes:,.0f} MB, {seconds:.2f} s"
        peaks.append(megabytes)
    return row | {"memory ratio": peaks[0] / peaks[1]}


def measure_search(dataset_name):
    """`SVCCV` or `SVRCV` against `GridSearchCV` on all cores, whose workers are already started."""
    job, (X, y) = Job(dataset_name), load_dataset(dataset_name)
    rows = np.random.default_rng(0).permutation(len(y))[:SEARCH_ROW_COUNT]
    X, y, Cs, gammas = X[rows], y[rows], SEARCH_CS, list(SEARCH_GAMMAS / (X.shape[1] * X.var()))
    searches = (
        GridSearchCV(job.create_estimator(svm), {"C": Cs, "gamma": gammas}, n_jobs=-1),
        (estimators.SVRCV if job.is_regression else estimators.SVCCV)(Cs=Cs, gammas=gammas),
    )
    times = []
    for search in searches:
        search.fit(X[:200], y[:200])
        start = time.perf_counter()
        search.fit(X, y)
        times.append(time.perf_counter() - start)
    first, second = (search.cv_results_["mean_test_score"] for search in searches)
    return {
        "data": dataset_name,
        "GridSearchCV, s": f"{times[0]:.3g}",
        "ours, s": f"{times[1]:.3g}",
        "search ratio": times[0] / times[1],
        "largest difference in score": f"{np.abs(first - second).max():.0e}",
    }


def print_table(title, rows):
    """Print `rows` in Markdown as they arrive, then the geometric mean of each column of ratios."""
    ratios = defaultdict(list)
    for index, row in enumerate(rows):
        if index == 0:
            print(f"\n### {title}\n\n| {' | '.join(row)} |\n|{'---|' * len(row)}")
        cells = [cell if isinstance(cell, str) else f"{cell:.3g}" for cell in row.values()]
        print(f"| {' | '.join(cells)} |", flush=True)
        for column, cell in row.items():
            if not isinstance(cell, str):
                ratios[column].append(cell)
    for column, values in ratios.items():
        print(
            f"\n{column}: geometric mean {geometric_mean(values):.3g}, minimum {min(values):.3g}."
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", choices=[*JOBS, "memory", "search"])
    dataset_names = sorted({job.dataset_name for jobs in JOBS.values() for job in jobs})
    parser.add_argument("--sets", nargs="+", choices=dataset_names, metavar="NAME")
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    options = parser.parse_args()
    parts = options.parts or ["tuning", "examples", *([] if options.sets else ["memory"])]
    available_names = {job.dataset_name for part in parts for job in JOBS.get(part, ())}
    available_names |= set(dataset_names) if "search" in parts else set()
    if missing_names := set(options.sets or ()) - available_names:
        parser.error(f"not in the parts {', '.join(parts)}: {', '.join(sorted(missing_names))}")
    for part in parts:
        if part == "memory":
            print_table(part, map(measure_memory, ("rbf", "linear")))
            continue
        if part == "search":
            print_table(part, map(measure_search, options.sets or SEARCH_SETS))
            continue
        jobs = [job for job in JOBS[part] if job.dataset_name in (options.sets or dataset_names)]
        print_table(part, (measure_job(job, options.interfaces) for job in jobs))


if __name__ == "__main__":
    main()
