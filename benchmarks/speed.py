"""Training, proofs and prediction against the peers.

Each `compare_` function returns the cells of a table row, and last the peer's time over ours.
"""

from functools import partial

import numpy as np

import duality
from benchmarks import peers
from benchmarks.data import (
    generate_clusters,
    generate_documents,
    generate_friedman,
    generate_noisy_plane,
    read_dataset,
)
from benchmarks.kernel_problems import (
    HELD_OUT,
    SMALL,
    TUNED,
    define_problem,
    from_file,
    from_generator,
)
from benchmarks.peers import measure_time
from formulations import RBF, SVR, Multiclass, OneClass, Polynomial, SoftMargin


def warm_up_jit():
    """Load every compiled loop, so that no first call is timed."""
    for X, y in (
        generate_clusters(1500, 30),
        generate_clusters(1500, 120),
        generate_documents(1500, 2000),
    ):
        for kernel in (RBF(0.05), Polynomial(2, 0.05)):
            duality.solve(SoftMargin(X, y, 100, kernel=kernel))
        duality.solve(SoftMargin(X, y))
    duality.solve(Multiclass(*generate_clusters(300, 5, 3), kernel=RBF(0.2)))


def time_solve(build, tol=1e-9):
    """The seconds from arrays to a solution with a proven gap of `tol`, and that solution."""
    seconds, solution = measure_time(lambda: duality.solve(build(), tol=tol))
    assert solution.ok, solution.certificate.reason
    return seconds, solution


def compare_kernel_training(prepare, directory):
    build = prepare(directory)
    model = build()
    peer_time, candidate, name = peers.run_fastest_kernel_peer(model)
    gap = peers.compute_gap(model, candidate)
    seconds, solution = time_solve(build, min(gap, 1e-3))
    peer_cells = name, f"{peer_time:.3g}", f"{gap:.0e}"
    cells = format_size(model), *peer_cells, f"{seconds:.3g}", f"{solution.gap:.0e}"
    return *cells, peer_time / seconds


def format_size(model):
    return f"{model.rows:,} × {model.X.shape[1]}"


def build_gram_dual(model):
    """The dual with K itself, as it is usually written. It is faster than with a factor of K."""
    import cvxpy as cp

    problem, K = model.dual(), cp.psd_wrap(model.gram())
    (x,) = problem.variables()
    if x.ndim == 1:
        Q = cp.psd_wrap(model.gram() * np.outer(model.y, model.y))
        objective = cp.sum(x) - cp.quad_form(x, Q) / 2
    else:
        objective = cp.sum(cp.multiply(model.Y, x)) - sum(cp.quad_form(c, K) for c in x.T) / 2
    return cp.Problem(cp.Maximize(objective), problem.constraints)


def compare_with_cvxpy(prepare, directory):
    build = prepare(directory)
    model = build()
    primal, dual = type(model).primal, type(model).dual
    methods = [(build_gram_dual, "CLARABEL"), (build_gram_dual, "OSQP")]
    if model.kernel.linear:
        methods = [(side, solver) for solver in ("CLARABEL", "OSQP") for side in (dual, primal)]
        methods.append((dual, "ECOS"))
    peer_time, name = peers.time_fastest_cvxpy(model, methods)
    seconds, _ = time_solve(build)
    return format_size(model), name, f"{peer_time:.3g}", f"{seconds:.3g}", peer_time / seconds


def compare_with_svc(prepare, directory):
    build = prepare(directory)
    peer_time, candidate = peers.train_estimator("sklearn", model := build())
    seconds, _ = time_solve(build)
    gap = peers.compute_gap(model, candidate)
    return f"{peer_time:.3g}", f"{gap:.0e}", f"{seconds:.3g}", peer_time / seconds


def compare_with_liblinear(prepare, directory):
    """Dense data to 1e-9; sparse data to the objective that LIBLINEAR reached."""
    build = prepare(directory)
    peer_time, candidate = peers.train_liblinear(model := build())
    seconds, optimum = time_solve(build)
    excess = duality.certify(model, **candidate, optimum=optimum).primal / optimum.value - 1
    if optimum.solver == "coordinate":
        seconds, optimum = time_solve(build, excess)
    cells = f"{peer_time:.3g}", f"{excess:.0e}", f"{seconds:.3g}", f"{optimum.gap:.0e}"
    return *cells, peer_time / seconds


def define_linear(source, formulation=SoftMargin, **options):
    return lambda directory: partial(formulation, *source(directory), **options)


def from_file_sample(row_count, name, standardise=True):
    def load_data(directory):
        X, y = read_dataset(directory, name, standardise)
        indices = np.random.default_rng(0).permutation(len(y))[:row_count]
        return X[indices], y[indices]

    return load_data


def compare_prediction(prepare, directory):
    from sklearnex import svm

    model = prepare(directory)()
    solution, X = duality.solve(model, tol=1e-4), peers.copy_features(model)
    fitted = peers.create_estimator(svm, model).fit(X, model.y)
    peer_time = measure_time(lambda: getattr(fitted, "decision_function", fitted.predict)(X))[0]
    seconds = measure_time(lambda: solution.decision_function(X))[0]
    certify = partial(duality.certify, model, alpha=solution.alpha, b=solution.b)
    certify_ratio = measure_time(certify)[0] / seconds
    return f"{certify_ratio:.2f}", f"{peer_time:.3g}", f"{seconds:.3g}", peer_time / seconds


def compare_path(case, directory):
    prepare, name, values = case
    model = prepare(directory)()
    cold_time, _ = measure_time(lambda: [duality.solve(model.replace(**{name: v})) for v in values])
    warm_time, solutions = measure_time(lambda: duality.path(model, **{name: values}))
    assert all(solution.ok for solution in solutions)
    return f"{cold_time:.3g}", f"{warm_time:.3g}", cold_time / warm_time


LINEAR = {
    "plane 50": define_linear(from_generator(generate_noisy_plane, 10_000, 50)),
    "magic04": define_linear(from_file_sample(10_000, "magic04")),
    "a1a.t": define_linear(from_file_sample(10_000, "a1a.t", False)),
    "clusters 200": define_linear(from_generator(generate_clusters, 10_000, 200, seed=5)),
    "plane 120 C=10 (held out)": define_linear(
        from_generator(generate_noisy_plane, 10_000, 120, seed=26), C=10
    ),
}
LIBLINEAR = {
    "plane 100,000 × 50": define_linear(
        from_generator(generate_noisy_plane, 100_000, 50), intercept="penalised"
    ),
    "clusters 1,000,000 × 20 (held out)": define_linear(
        from_generator(generate_clusters, 1_000_000, 20, seed=6), intercept="penalised"
    ),
    "words 100,000 × 50,000": define_linear(
        from_generator(generate_documents, 100_000, 50_000), intercept="penalised"
    ),
    "words, longer rows (held out)": define_linear(
        from_generator(generate_documents, 100_000, 50_000, per_row=100, seed=7),
        intercept="penalised",
        C=0.3,
    ),
}
PROVEN = {
    "magic04 RBF C=1": define_problem(from_file_sample(2000, "magic04"), C=1),
    "magic04 RBF C=100": define_problem(from_file_sample(2000, "magic04"), C=100),
    "spambase RBF C=10 (held out)": define_problem(from_file_sample(2000, "spambase"), C=10),
}
MULTICLASS = {
    "dna linear": define_linear(from_file("dna.scale", False), Multiclass),
    "satimage linear": define_linear(from_file("satimage.scale", False), Multiclass),
    "dna RBF": define_problem(from_file("dna.scale", False), "rbf", Multiclass),
    "clusters linear (held out)": define_linear(
        from_generator(generate_clusters, 3000, 60, 5, seed=27), Multiclass, C=0.3
    ),
}
PREDICTION = {
    "magic04 C=1": TUNED["magic04 C=1"],
    "a1a.t C=1": TUNED["a1a.t C=1"],
    "clusters 784 C=10": TUNED["clusters 784 C=10"],
    "satimage C=10": TUNED["satimage C=10"],
    "abalone cubic SVR C=1": TUNED["abalone cubic SVR C=1"],
    "plane 50, linear": LINEAR["plane 50"],
}
PATHS = {
    "magic04 2,000 RBF, C": (PROVEN["magic04 RBF C=1"], "C", np.geomspace(0.1, 100, 20)),
    "plane 10,000 × 50 linear, C": (LINEAR["plane 50"], "C", np.geomspace(0.01, 100, 20)),
    "satimage One-Class, ν": (
        define_problem(from_file("satimage.scale", False), "rbf", OneClass),
        "nu",
        np.linspace(0.05, 0.6, 20),
    ),
    "friedman 4,000 SVR, ε": (
        define_problem(from_generator(generate_friedman, 4000), "rbf", SVR),
        "epsilon",
        np.linspace(0.02, 0.5, 20),
    ),
    "spambase RBF, C (held out)": (TUNED["spambase C=10"], "C", np.geomspace(0.1, 10, 20)),
}

TRAINING_HEADER = "problem | size | fastest peer | peer s | peer gap | our s | our gap | ratio"
CVXPY_HEADER = "problem | size | best method | peer s | our s | ratio"
PARTS = {
    "tuned": (TRAINING_HEADER, TUNED, compare_kernel_training),
    "held-out": (TRAINING_HEADER, HELD_OUT, compare_kernel_training),
    "small": (TRAINING_HEADER, SMALL, compare_kernel_training),
    "linear": (CVXPY_HEADER, LINEAR, compare_with_cvxpy),
    "linear-svc": ("problem | peer s | peer gap | our s | ratio", LINEAR, compare_with_svc),
    "liblinear": (
        "problem | peer s | peer excess | our s | our gap | ratio",
        LIBLINEAR,
        compare_with_liblinear,
    ),
    "proven": (CVXPY_HEADER, PROVEN, compare_with_cvxpy),
    "joint": (CVXPY_HEADER, MULTICLASS, compare_with_cvxpy),
    "prediction": (
        "problem | proof / prediction | intelex s | our s | ratio",
        PREDICTION,
        compare_prediction,
    ),
    "path": ("20 points | cold s | path s | ratio", PATHS, compare_path),
}
