"""Every public function, estimator and command, at three sizes.

A job takes a number of rows, prepares its input, and returns the call to time. The last column is
the time at ten times the default size over the default time: 10 is linear, and 100 quadratic.
"""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

import duality
import formulations
from benchmarks.data import (
    generate_clusters,
    generate_documents,
    generate_friedman,
    generate_noisy_plane,
)
from benchmarks.peers import measure_time
from duality import cli
from formulations import FORMULATIONS, RBF, HardMargin, Precomputed, SoftMargin

MIN_ROWS = 30
KERNEL = RBF(0.2)


def generate_data(task, rows):
    if task == "regression":
        return generate_friedman(rows, 6, seed=7)
    X, y = generate_clusters(rows, 6, classes=4 if task == "multiclass" else 2, seed=7, spread=0.6)
    return (X,) if task == "novelty" else (X, y)


def build_model(rows, formulation=SoftMargin):
    X, *y = generate_data(formulation.task, rows)
    if formulation is HardMargin:
        X[:, 0] += 8 * y[0]  # so that there is a margin
    return formulation(X, *y, kernel=KERNEL)


def build_linear_model(rows, features=6):
    return SoftMargin(*generate_noisy_plane(rows, features, seed=7))


def define_job(build, function, *arguments, **keywords):
    """The job `function(build(rows), ...)`."""
    return lambda rows: partial(function, build(rows), *arguments, **keywords)


def build_solution(rows):
    return duality.solve(build_model(rows))


def build_solved_primal(rows):
    problem = build_linear_model(rows).primal()
    problem.solve("CLARABEL")
    return problem


def prepare_certify(rows):
    solution = build_solution(rows)
    return partial(duality.certify, solution.model, alpha=solution.alpha, b=solution.b)


def prepare_audit(rows):
    from sklearn.svm import SVC

    X, y = generate_data("binary", rows)
    return partial(duality.audit, SVC().fit(X, y), X, y)


def define_precomputed_job(features):
    def prepare_job(rows):
        X, y = generate_clusters(rows, features, seed=7)
        return partial(SoftMargin, RBF(1 / features)(X), y, kernel=Precomputed())

    return prepare_job


def prepare_representer(rows):
    X = generate_noisy_plane(rows, 50)[0]
    return partial(duality.check_representer, X, X[0])


def prepare_transduce(rows):
    X, y = generate_noisy_plane(rows, 6, seed=7)
    return partial(duality.transduce, SoftMargin(X[:20], y[:20]), X[20:])


def prepare_check_dual(rows):
    models = [build_linear_model(rows)]
    return partial(duality.check_dual, SoftMargin, SoftMargin.dual, instances=models)


def prepare_case(rows):
    def solve_dual(model):
        return {"alpha": duality.solve(model).alpha}

    return partial(duality.testing.Case(build_model(rows), timeout=None).run, solve_dual)


def prepare_wide_fit(rows):
    X, y = generate_documents(rows, 5000)
    X = sparse.csr_array((X.data, X.indices * 8000, X.indptr), (rows, 40_000_000))
    return partial(duality.estimators.SVC(kernel="linear").fit, X, y)


def define_estimator_job(name, task, method):
    def prepare_job(rows):
        fitted, (X, *y) = getattr(duality.estimators, name)(), generate_data(task, rows)
        if name == "TransductiveSVC":
            y = [np.where(np.arange(rows) < 20, y[0], -1)]
        if method == "fit":
            return partial(fitted.fit, X, *y)
        return partial(fitted.fit(X[:300], *(array[:300] for array in y)).predict, X)

    return prepare_job


def define_plot_job(name, build):
    def prepare_job(rows):
        from matplotlib.figure import Figure

        arguments = build(rows)

        def draw_figure():
            figure = Figure()
            getattr(duality.views, name)(*arguments, ax=figure.subplots())
            figure.savefig(io.BytesIO(), format="png")

        return draw_figure

    return prepare_job


def run_command(command):
    """Run `command` in this process. The start-up time is measured separately."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        try:
            cli.main(command.split())
        except SystemExit as exit_request:
            assert exit_request.code == 0, f"duality {command}: exit status {exit_request.code}"


def define_file_job(command, setup_command=None):
    """A job on data files. `command` is a command line or a function."""

    def prepare_job(rows):
        from sklearn.datasets import dump_svmlight_file

        X, y = generate_data("binary", rows)
        np.savetxt("data.csv", np.c_[X, y], "%.6g", ",", header="a,b,c,d,e,f,label", comments="")
        np.savetxt("few.csv", np.c_[X, y][:300], "%.6g", ",")
        dump_svmlight_file(X.round(4), y, "data", zero_based=False)
        if setup_command:
            run_command(setup_command)
        return partial(run_command, command) if isinstance(command, str) else command

    return prepare_job


def save_model(rows):
    duality.Predictor([build_solution(rows).function]).save("saved")
    return Path("saved")


def build_planar_model(rows):
    return build_linear_model(rows, 2)


def solve_path(rows):
    return duality.path(build_model(rows), C=np.geomspace(0.1, 10, 5))


ESTIMATORS = {
    "SVC": "multiclass",
    "NuSVC": "binary",
    "SVR": "regression",
    "NuSVR": "regression",
    "OneClassSVM": "novelty",
    "SVDD": "novelty",
    "SGDClassifier": "binary",
    "TransductiveSVC": "binary",
}
PLOTS = {
    "plot_boundary": lambda rows: [duality.solve(build_planar_model(rows))],
    "plot_slackness": lambda rows: [build_solution(rows)],
    "plot_convergence": lambda rows: [duality.descend(build_linear_model(rows)), 1.0],
    "plot_path": lambda rows: [solve_path(rows)],
    "plot_dual_function": lambda rows: [build_solution(rows)],
    "plot_hulls": lambda rows: [build_planar_model(rows)],
    "plot_spectrum": lambda rows: [build_model(rows)],
}
# name: (default row count, job)
JOBS = {
    **{
        f"solve {name}": (
            300,
            define_job(partial(build_model, formulation=formulation), duality.solve),
        )
        for name, formulation in FORMULATIONS.items()
    },
    "solve, linear": (5000, define_job(build_linear_model, duality.solve)),
    "solve, exact": (100, define_job(build_linear_model, duality.solve, exact=True)),
    "path": (300, lambda rows: partial(solve_path, rows)),
    "verify, linear": (300, define_job(build_linear_model, duality.verify)),
    "verify, RBF": (300, define_job(build_model, duality.verify)),
    "verify, CVXPY problem": (300, define_job(build_solved_primal, duality.verify)),
    "certify": (300, prepare_certify),
    "audit": (300, prepare_audit),
    "Precomputed, definite": (200, define_precomputed_job(30)),
    "Precomputed, nearly singular": (200, define_precomputed_job(2)),
    "dualize": (300, define_job(build_solved_primal, duality.dualize)),
    "kkt": (300, define_job(build_solved_primal, duality.kkt)),
    "derive": (300, define_job(build_linear_model, duality.derive)),
    "check_dual": (300, prepare_check_dual),
    "check_kernel": (
        100,
        lambda n: partial(duality.check_kernel, KERNEL, *generate_data("novelty", n)),
    ),
    "check_representer": (300, prepare_representer),
    "feature_map": (
        300,
        lambda n: partial(formulations.kernels.feature_map, KERNEL, build_planar_model(n).X),
    ),
    "approximate": (1000, define_job(build_model, duality.approximate)),
    "descend": (1000, define_job(build_linear_model, duality.descend)),
    "trace_smo": (300, define_job(build_model, duality.trace_smo)),
    "transduce": (100, prepare_transduce),
    "testing.Case": (300, prepare_case),
    "load_model": (300, define_job(save_model, duality.load_model)),
    "read_data, CSV": (5000, define_file_job(lambda: duality.files.read_data("data.csv"))),
    "read_data, LIBSVM": (5000, define_file_job(lambda: duality.files.read_data("data"))),
    **{
        f"{name}.{method}": (
            100 if name == "TransductiveSVC" else 300,
            define_estimator_job(name, task, method),
        )
        for name, task in ESTIMATORS.items()
        for method in ("fit", "predict")
    },
    "SVC.fit, 40,000,000 features": (300, prepare_wide_fit),
    **{name: (200, define_plot_job(name, build)) for name, build in PLOTS.items()},
    "duality verify": (300, define_file_job("verify data.csv --slackness --json")),
    "duality verify --html": (300, define_file_job("verify data.csv --html report.html")),
    "duality train": (300, define_file_job("train data.csv model --kernel rbf")),
    "duality predict": (5000, define_file_job("predict model data.csv", "train few.csv model")),
    "duality audit": (
        300,
        define_file_job("audit data model", "train data model --kernel rbf --libsvm"),
    ),
}
# These take no data.
FIXED_SIZE_JOBS = {
    "duality derive": partial(run_command, "derive soft-margin"),
    "duality test-solver": partial(
        run_command, "test-solver sklearn.svm:SVC --tier basic --kernel rbf"
    ),
}


def measure_scaling(case, directory):
    default_rows, job = case
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        contextlib.chdir(temporary_directory),
    ):
        job(MIN_ROWS)()  # imports and compilation
        times = [
            measure_time(job(rows), 0.1)[0] for rows in (MIN_ROWS, default_rows, 10 * default_rows)
        ]
    return (
        f"{default_rows:,}",
        *(f"{1000 * seconds:,.1f}" for seconds in times),
        times[2] / times[1],
    )


PARTS = {
    "breadth": (
        f"job | n | ms at {MIN_ROWS} rows | at n | at 10n | time ratio",
        JOBS,
        measure_scaling,
    ),
    "fixed": ("command | s", FIXED_SIZE_JOBS, lambda job, directory: [measure_time(job, 1)[0]]),
}
