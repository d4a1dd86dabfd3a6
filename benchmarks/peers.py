"""The peers, each as a function that trains on a model's data and returns `certify`'s keywords."""

import contextlib
import logging
import multiprocessing
import time
import warnings
from functools import partial
from importlib import import_module

import numpy as np
from scipy import sparse

import duality
from formulations import SVDD, SVR, OneClass
from formulations.kernels.registry import KERNEL_NAMES, SKLEARN_NAMES, get_kernel_parameters

CACHE_MB = 2000
MAX_REPEATS = 30
VALUE_TOLERANCE = 1e-6  # the relative error up to which a CVXPY solve counts as correct


def measure_time(job, time_budget=1.5):
    """The minimum time of as many runs as start within `time_budget` seconds, and the result."""
    times = []
    while len(times) < MAX_REPEATS and sum(times) < time_budget:
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def run_with_timeout(timeout, job):
    """The result of `job` in a forked process, or None after `timeout` seconds."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe()
    process = context.Process(target=lambda: sender.send(job()))
    process.start()
    result = receiver.recv() if receiver.poll(timeout) else None
    process.kill()
    process.join()
    return result


def run_fastest_kernel_peer(model):
    """The seconds, the candidate and the name of the fastest of `KERNEL_PEERS`."""
    results = []
    for name, peer in KERNEL_PEERS.items():
        job = partial(peer, model)
        if results:  # stop a peer once it is clearly slower, allowing for its start-up
            job = partial(run_with_timeout, min(r[0] for r in results) * 1.2 + 4, job)
        if result := job():
            results.append((*result, name))
    return min(results, key=lambda result: result[0])


def compute_gap(model, candidate):
    """The relative gap that our certificate proves from `candidate` alone."""
    bounds = duality.certify(model, **candidate, tol=1).evaluation.bounds
    return bounds.compute_relative_width(model.form)


def get_kernel_arguments(kernel):
    return {"kernel": SKLEARN_NAMES[KERNEL_NAMES[type(kernel)]], **get_kernel_parameters(kernel)}


def compute_nu(model):
    """ν; under RBF, SVDD is the One-Class problem with ν = 1/(nC)."""
    return model.nu if isinstance(model, OneClass) else 1 / (model.rows * model.C)


def build_candidate(model, support, coef, b):
    coef_by_row = np.zeros(model.rows)
    coef_by_row[support] = np.ravel(coef.toarray() if sparse.issparse(coef) else coef)
    if isinstance(model, OneClass | SVDD):
        total = compute_nu(model) * model.rows
        coef_by_row, b = coef_by_row / total, b / total
    return {"coef": coef_by_row, "b": b + 0.5 if isinstance(model, SVDD) else b}


def copy_features(model):
    X = model.X.copy()
    if sparse.issparse(X):
        arrays = X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return sparse.csr_matrix(arrays, X.shape)
    return X


def create_estimator(svm, model):
    keywords = {**get_kernel_arguments(model.kernel), "cache_size": CACHE_MB}
    if isinstance(model, OneClass | SVDD):
        estimator_class = getattr(svm, "OneClassSVM", None)
        return estimator_class and estimator_class(nu=compute_nu(model), **keywords)
    if isinstance(model, SVR):
        return svm.SVR(C=model.C, epsilon=model.epsilon, **keywords)
    return svm.SVC(C=model.C, **keywords)


def train_estimator(module, model):
    svm = import_module(f"{module}.svm")
    if create_estimator(svm, model) is None:
        return None
    X, y = copy_features(model), getattr(model, "y", None)
    seconds, fitted = measure_time(lambda: create_estimator(svm, model).fit(X, y))
    return seconds, build_candidate(model, fitted.support_, fitted.dual_coef_, fitted.intercept_[0])


def train_libsvm(model):
    from libsvm import svmutil

    kernel = get_kernel_arguments(model.kernel)
    flags = f"-q -m {CACHE_MB} -t {['linear', 'poly', 'rbf'].index(kernel.pop('kernel'))}"
    flag_names = {"gamma": "g", "degree": "d", "coef0": "r"}
    flags += "".join(f" -{flag_names[name]} {value}" for name, value in kernel.items())
    if isinstance(model, OneClass | SVDD):
        flags += f" -s 2 -n {compute_nu(model)}"
    else:
        flags += f" -c {model.C}" + (f" -s 3 -p {model.epsilon}" if isinstance(model, SVR) else "")
    y = np.array(getattr(model, "y", np.ones(model.rows)))
    problem = svmutil.svm_problem(y, sparse.csr_matrix(copy_features(model)))
    seconds, fitted = measure_time(lambda: svmutil.svm_train(problem, flags))
    support, coef = np.array(fitted.get_sv_indices()) - 1, np.array(fitted.get_sv_coef())
    return seconds, build_candidate(model, support, coef, -fitted.rho[0])  # LIBSVM puts +1 first


def train_liblinear(model, tol=1e-4):
    """scikit-learn's LIBLINEAR with the hinge loss. It solves the penalised-intercept problem."""
    from sklearn.svm import LinearSVC

    X, estimator = copy_features(model), LinearSVC(C=model.C, loss="hinge", tol=tol, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # the gap shows if it did not converge
        seconds, fitted = measure_time(lambda: estimator.fit(X, model.y))
    return seconds, {"w": fitted.coef_, "b": fitted.intercept_[0]}


def time_fastest_cvxpy(model, methods, timeout=45):
    """The seconds, with compilation, and the name of the fastest correct one of `methods`."""
    import cvxpy as cp

    def time_method(build_problem, back_end):
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(cp.SolverError):
            return build_problem(model).solve(solver=back_end), time.perf_counter() - start

    optimum, best = duality.solve(model).value, (timeout, f"none correct in {timeout} s")
    for build_problem, back_end in methods:
        job = partial(time_method, build_problem, back_end)
        value, seconds = run_with_timeout(best[0], job) or (None, None)
        if value is not None and abs(value - optimum) <= VALUE_TOLERANCE * abs(optimum):
            best = min(best, (seconds, f"{back_end}, {build_problem.__name__}"))
    return best


logging.getLogger("sklearnex").setLevel(logging.ERROR)
KERNEL_PEERS = {
    "intelex": partial(train_estimator, "sklearnex"),
    "scikit-learn": partial(train_estimator, "sklearn"),
    "LIBSVM": train_libsvm,
}
