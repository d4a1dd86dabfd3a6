"""The time that `derive` takes to derive and typeset a dual, by the size of the data.

python -m benchmarks.symbolic [--rows 100 10000 1000000]
"""

import argparse
import time

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from duality import derive

FEATURE_COUNT = 20
TIME_LIMIT = 1.0  # seconds


def create_problems(row_count):
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(row_count, FEATURE_COUNT)), rng.normal(size=row_count)
    sparse_A = sp.diags_array([b, b[1:]], offsets=[0, 1], format="csr")
    side = int(np.sqrt(row_count))
    W = rng.normal(size=(side, side))
    x, p = cp.Variable(FEATURE_COUNT, name="x"), cp.Variable(row_count, name="p")
    X = cp.Variable((side, side), name="X", PSD=True)
    margin, residual = cp.multiply(np.sign(b), A @ x), A @ x - b
    Min, Max = cp.Minimize, cp.Maximize
    programs = {
        "LP": (Min(cp.sum(x)), A @ x <= b),
        "lasso": (Min(cp.sum_squares(residual) / 2 + cp.norm1(x)),),
        "sparse fused lasso": (Min(cp.sum_squares(sparse_A @ p - b) + cp.tv(p)),),
        "hinge SVM": (Min(cp.sum_squares(x) / 2 + cp.sum(cp.pos(1 - margin))),),
        "logistic regression": (Min(cp.sum(cp.logistic(-margin)) + cp.sum_squares(x)),),
        "Huber regression": (Min(cp.sum(cp.huber(residual))),),
        "maximum entropy": (Max(cp.sum(cp.entr(p))), A.T @ p == 0, cp.sum(p) == 1),
        "max-cut": (Max(cp.trace((W + W.T) @ X)), cp.diag(X) == 1),
    }
    return {name: cp.Problem(objective, rest) for name, (objective, *rest) in programs.items()}


def measure_seconds(problem):
    start = time.perf_counter()
    derive(problem).to_dict()  # the text and the LaTeX
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 10_000, 1_000_000])
    row_counts = parser.parse_args().rows
    measure_seconds(create_problems(4)["lasso"])  # imports
    columns = [
        {name: measure_seconds(problem) for name, problem in create_problems(count).items()}
        for count in row_counts
    ]
    print(f"| Seconds | {' | '.join(f'{count:,} rows' for count in row_counts)} |")
    print("|---" * (len(columns) + 1) + "|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(f'{column[name]:.2f}' for column in columns)} |")
    slowest = max(max(column.values()) for column in columns)
    print(f"\nThe slowest took {slowest:.2f} s; the limit is {TIME_LIMIT:g} s.")
    raise SystemExit(slowest > TIME_LIMIT)


if __name__ == "__main__":
    main()
