"""The accuracy of `dualize` on Maros-Meszaros problems, and the cost of `dualize` and `kkt`.

python -m benchmarks.derivation [--data DIR] [--sizes 1000 10000 100000]

DIR holds .mat files of min ½xᵀPx + qᵀx + r, l ≤ Ax ≤ u, and optimal.csv (name, optimal).
"""

import argparse
import csv
import time
from pathlib import Path

import cvxpy as cp
import numpy as np
import scipy.io
import scipy.sparse as sp

import duality

INFINITE_BOUND = 9e19  # the files encode infinity as 1e20, some with a rounding error


def build_row_constraints(A, x, low, high):
    """low ≤ Ax ≤ high, without the infinite bounds."""
    is_equality = low == high
    has_lower = ~is_equality & (low > -INFINITE_BOUND)
    has_upper = ~is_equality & (high < INFINITE_BOUND)
    constraints = [A[is_equality] @ x == low[is_equality]] if is_equality.any() else []
    constraints += [A[has_lower] @ x >= low[has_lower]] if has_lower.any() else []
    constraints += [A[has_upper] @ x <= high[has_upper]] if has_upper.any() else []
    return constraints


def read_quadratic_program(path):
    data = scipy.io.loadmat(path, spmatrix=False)
    P, A = (sp.csr_array(data[name], dtype=float) for name in "PA")
    q, r, low, high = (data[name].astype(float).ravel() for name in "qrlu")
    x = cp.Variable(len(q), name="x")
    objective = cp.quad_form(x, P, assume_PSD=True) / 2 + q @ x + r[0]
    return cp.Problem(cp.Minimize(objective), build_row_constraints(A, x, low, high))


def report_accuracy(directory):
    print(f"{'problem':10}{'published':>16}{'through dualize':>18}{'error':>10}  verify")
    with open(directory / "optimal.csv", newline="") as file:
        for row in csv.DictReader(file):
            problem = read_quadratic_program(directory / f"{row['name']}.mat")
            published = float(row["optimal"])
            value = duality.dualize(problem).problem.solve(cp.CLARABEL)
            error = abs(value - published) / max(1, abs(published))
            verdict = duality.verify(problem).verdict
            print(f"{row['name']:10}{published:16.8g}{value:18.8g}{error:10.1e}  {verdict}")


def define_families(nonzeros):
    """Builders of problems whose data matrix has about `nonzeros` nonzero entries."""
    rng = np.random.default_rng(0)
    columns = round((nonzeros / 10) ** 0.5)
    X = rng.normal(size=(10 * columns, columns))
    b = X @ rng.normal(size=columns) + 2 * rng.normal(size=len(X))
    n = nonzeros // 10
    band = sp.diags_array(rng.uniform(size=(10, n)), offsets=range(10), shape=(n, n)).tocsr()
    costs = rng.uniform(1, 2, n)

    def define_dense(build):
        return lambda: cp.Problem(*build(cp.Variable(columns)))

    def compute_residuals(w):
        return 1 - cp.multiply(np.sign(b), X @ w)

    def build_banded_lp():
        x = cp.Variable(n, nonneg=True)
        return cp.Problem(cp.Minimize(costs @ x), [band @ x >= 1])

    def build_slack_svm(w):
        xi = cp.Variable(len(X))
        return cp.Minimize(cp.sum_squares(w) / 2 + cp.sum(xi)), [
            compute_residuals(w) <= xi,
            xi >= 0,
        ]

    return {
        "dense LP": define_dense(lambda w: (cp.Minimize(cp.sum(w)), [X @ w <= 1])),
        "banded LP": build_banded_lp,
        "SVM, slacks": define_dense(build_slack_svm),
        "SVM, hinge": define_dense(
            lambda w: [cp.Minimize(cp.sum_squares(w) / 2 + cp.sum(cp.pos(compute_residuals(w))))]
        ),
        "lasso": define_dense(
            lambda w: [cp.Minimize(cp.sum_squares(X @ w - b) + len(X) * cp.norm1(w))]
        ),
        "SOCP": define_dense(lambda w: (cp.Minimize(cp.norm(X @ w - b)), [cp.norm(w) <= 1])),
        "logistic": define_dense(
            lambda w: [cp.Minimize(cp.sum(cp.logistic(compute_residuals(w))) + cp.sum_squares(w))]
        ),
    }


def time_call(job, problem):
    start = time.perf_counter()
    job(problem)
    return time.perf_counter() - start


def report_cost(sizes, repeats):
    print("family       nonzeros  dualize/compile  kkt/solve  solve, ms  kkt")
    for size in sizes:
        for name, build in define_families(size).items():
            times = []
            for _ in range(repeats):  # each on a new problem, as CVXPY caches what it compiled
                compile_time = time_call(lambda p: p.get_problem_data(cp.CLARABEL), build())
                dualize_time, problem = time_call(duality.dualize, build()), build()
                solve_time = time_call(lambda p: p.solve(cp.CLARABEL), problem)
                times.append(
                    (compile_time, dualize_time, solve_time, time_call(duality.kkt, problem))
                )
            compile_time, dualize_time, solve_time, kkt_time = np.min(times, axis=0)
            verdict = duality.kkt(problem).verdict
            ratios = f"{dualize_time / compile_time:17.2f}{kkt_time / solve_time:11.2f}"
            print(f"{name:12}{size:9}{ratios}{1000 * solve_time:11.1f}  {verdict}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the directory of Maros-Meszaros problems")
    parser.add_argument("--sizes", type=int, nargs="*", default=[1000, 10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.data:
        report_accuracy(arguments.data)
    report_cost(arguments.sizes, arguments.repeats)
