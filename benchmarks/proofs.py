"""The width and the cost of the bounds that `duality.solve` proves on CVXPY problems.

python -m benchmarks.proofs [--data DIR] [--only TEXT] [--budget SECONDS] [PART ...]

DIR holds lp/ and infeasible/ (MPS), qp/ (see benchmarks.derivation) and sdp/ (sparse SDPA).
An optimal.csv beside the files has the columns name, and optimal or lower and upper.
The exit status is 1 if a bound excludes a known optimum or a proven status is false.
"""

import argparse
import csv
import math
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path

import cvxpy as cp
import highspy
import numpy as np
import scipy.sparse as sp

import duality
from benchmarks.derivation import build_row_constraints, read_quadratic_program
from duality.driver import problem_solve

DEFAULT_TOLERANCE = 1e-6  # that of `duality.solve`
MIN_REFERENCE_ERROR = 1e-12  # a published 0 is often printed as rounding noise
MAX_REPEATED_SECONDS = 0.1  # a shorter call is timed as the minimum of several
REPEAT_COUNT = 3
ATOM_SIZES = ((30, 5), (1000, 50))  # the shape of the data matrix
MAX_MATRIX_ORDER = 20
SDPLIB_OPTIMA = {
    "truss1": "-8.999996",
    "truss3": "-9.109996",
    "control1": "17.78463",
    "theta1": "23.00000",
    "qap5": "-436.0000",
}
SDPLIB_STATUSES = {"infp": "infeasible", "infd": "unbounded"}  # by the prefix of the name


@dataclass(frozen=True)
class Case:
    name: str
    build_problem: Callable[[], cp.Problem]
    status: str = "optimal"
    optimum: tuple[float, float] = (-math.inf, math.inf)


@dataclass(frozen=True)
class Measurement:
    """`gap` is relative to max(1, |p*|), and `cost_ratio` is NaN if `problem.solve()` failed."""

    status: str
    gap: float
    is_on_target: bool
    is_false: bool
    seconds: float
    cost_ratio: float


def read_linear_program(path):
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    if solver.readModel(str(path)) == highspy.HighsStatus.kError:
        raise ValueError(f"HiGHS cannot read {path}")
    lp = solver.getLp()
    entries = lp.a_matrix_.value_, lp.a_matrix_.index_, lp.a_matrix_.start_
    A = sp.csc_array(entries, (lp.num_row_, lp.num_col_)).tocsr()
    x = cp.Variable(lp.num_col_, name="x")
    constraints = build_row_constraints(
        sp.vstack([A, sp.eye_array(lp.num_col_)], format="csr"),
        x,
        np.r_[lp.row_lower_, lp.col_lower_],
        np.r_[lp.row_upper_, lp.col_upper_],
    )
    sense = cp.Maximize if lp.sense_ == highspy.ObjSense.kMaximize else cp.Minimize
    return cp.Problem(sense(np.array(lp.col_cost_) @ x + lp.offset_), constraints)


def read_semidefinite_program(path):
    """Minimise cᵀx with Σ x_i F_i − F_0 ⪰ 0. A block of negative order is diagonal."""
    text = re.sub(r"[{}(),]", " ", path.read_text())
    lines = [line.split() for line in text.splitlines() if line.strip() and line[0] not in '"*']
    variable_count, block_count = int(lines[0][0]), int(lines[1][0])
    x, entries, constraints = cp.Variable(variable_count, name="x"), np.array(lines[4:], float), []
    for block, signed_order in enumerate(map(int, lines[2][:block_count]), start=1):
        upper = entries[entries[:, 1] == block]
        lower = upper[upper[:, 2] != upper[:, 3]][:, [0, 1, 3, 2, 4]]
        matrix_indices, _, i, j, values = np.vstack([upper, lower]).T
        order = abs(signed_order)
        rows = (i - 1) * order + j - 1 if signed_order > 0 else i - 1
        shape = (order**2 if signed_order > 0 else order, variable_count + 1)
        F = sp.csr_array((values, (rows.astype(int), matrix_indices.astype(int))), shape)
        slack = F[:, 1:] @ x - F[:, [0]].toarray().ravel()
        constraints.append(
            cp.reshape(slack, (order, order), order="C") >> 0 if signed_order > 0 else slack >= 0
        )
    return cp.Problem(cp.Minimize(np.array(lines[3][:variable_count], float) @ x), constraints)


def parse_interval(lower, upper):
    """From published decimals, widened by one unit in their last digit."""
    errors = (10.0 ** Decimal(text).as_tuple().exponent for text in (lower, upper))
    error = max(MIN_REFERENCE_ERROR, *errors)
    return float(lower) - error, float(upper) + error


def read_optima(path):
    if not path.exists():
        return {}
    with open(path, newline="") as file:
        return {
            row["name"]: parse_interval(*(row.get(k) or row["optimal"] for k in ("lower", "upper")))
            for row in csv.DictReader(file)
            if all(math.isfinite(float(value)) for key, value in row.items() if key != "name")
        }


def generate_file_cases(directory, pattern, read_problem, status="optimal"):
    optima = {name: parse_interval(value, value) for name, value in SDPLIB_OPTIMA.items()}
    optima |= read_optima(directory / "optimal.csv")
    for path in sorted(directory.glob(pattern), key=lambda path: path.stat().st_size):
        name = path.name.partition(".")[0]
        expected_status = SDPLIB_STATUSES.get(name[:4], status)
        yield Case(
            name, partial(read_problem, path), expected_status, optima.get(name, Case.optimum)
        )


def define_atom_problems(row_count, column_count):
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(row_count, column_count)), rng.normal(size=row_count)
    w, p, order = (
        cp.Variable(column_count),
        cp.Variable(row_count),
        min(column_count, MAX_MATRIX_ORDER),
    )
    S, W = cp.Variable((order, order), symmetric=True), cp.Variable((order, order))
    residuals, margins = A @ w - b, cp.multiply(np.sign(b), A @ w)
    moments, covariance = A.T @ rng.dirichlet(np.ones(row_count)), np.cov(A[:, :order].T)
    return {
        "lasso": (cp.sum_squares(residuals) / 2 + 2 * cp.norm1(w), []),
        "Huber": (cp.sum(cp.huber(residuals)), []),
        "hinge": (cp.sum_squares(w) / 2 + cp.sum(cp.pos(1 - margins)), []),
        "logistic": (cp.sum(cp.logistic(-margins)), []),
        "log-sum-exp": (cp.log_sum_exp(residuals), []),
        "entropy": (-cp.sum(cp.entr(p)), [cp.sum(p) == 1, A.T @ p == moments]),
        "SOCP": (cp.norm(residuals) + cp.norm(w, 3), [cp.norm(w) <= 0.1]),
        "log-det": (cp.trace(covariance @ S) - cp.log_det(S) + cp.sum(cp.abs(S)) / 10, []),
        "nuclear": (cp.normNuc(W) + cp.sum_squares(W - A[:order, :order]), []),
    }


def generate_atom_cases():
    def build_problem(objective, constraints):
        return cp.Problem(cp.Minimize(objective), constraints)

    for shape in ATOM_SIZES:
        for name, parts in define_atom_problems(*shape).items():
            yield Case(f"{name} {shape[0]}", partial(build_problem, *parts))


def time_solver(solve, build_problem):
    """The result and CPU seconds. Each call gets a new problem, as CVXPY caches compilations."""
    times = []
    while len(times) < REPEAT_COUNT and min(times, default=0) < MAX_REPEATED_SECONDS:
        problem, start = build_problem(), time.process_time()
        result = solve(problem)
        times.append(time.process_time() - start)
    return result, min(times)


def measure_case(case, target):
    solution, seconds = time_solver(duality.solve, case.build_problem)
    try:
        cost_ratio = seconds / time_solver(cp.Problem.solve, case.build_problem)[1]
    except cp.SolverError:
        cost_ratio = math.nan
    proof = solution.certificate.point.proof
    lower, upper, gap = proof.lower, proof.upper, math.inf
    if math.isfinite(lower) and math.isfinite(upper):
        gap = float((upper - lower) / max(1, min(abs(lower), abs(upper))))
    is_false = lower > case.optimum[1] or upper < case.optimum[0] or lower > upper
    is_false |= proof.is_proven and proof.status != case.status
    is_on_target = proof.is_proven and not is_false and (case.status != "optimal" or gap <= target)
    status = "relaxed" if proof.relaxations else str(proof.status)
    return Measurement(status, gap, is_on_target, is_false, seconds, cost_ratio)


def report_cases(cases, target):
    print(f"{'problem':18}{'status':12}{'gap':>8}{'seconds':>9}{'ratio':>7}")
    measurements = []
    for case in cases:
        measurements.append(result := measure_case(case, target))
        remark = "FALSE" if result.is_false else "" if result.is_on_target else "off target"
        numbers = f"{result.gap:8.0e}{result.seconds:9.3f}{result.cost_ratio:7.1f}"
        print(f"{case.name:18}{result.status:12}{numbers}  {remark}".rstrip(), flush=True)
    return measurements


def format_summary(name, target, measurements):
    count, on_target = len(measurements), sum(m.is_on_target for m in measurements)
    ratios = [m.cost_ratio for m in measurements if math.isfinite(m.cost_ratio)] or [math.nan]
    cells = [
        name,
        f"{target:g}" if target else "proven",
        f"{on_target} of {count} ({on_target / count:.0%})",
        sum(m.status == "relaxed" for m in measurements),
        sum(m.is_false for m in measurements),
        f"{statistics.median(ratios):.1f}",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def define_parts(data_directory):
    """By name, the target gap and the cases."""
    parts = {"atoms": (DEFAULT_TOLERANCE, generate_atom_cases())}
    for name, target, *arguments in [
        ("lp", 1e-9, "*.mps*", read_linear_program),
        ("infeasible", 0, "*.mps*", read_linear_program, "infeasible"),
        ("qp", 1e-8, "*.mat", read_quadratic_program),
        ("sdp", DEFAULT_TOLERANCE, "*.dat-s", read_semidefinite_program),
    ]:
        if data_directory and (data_directory / name).is_dir():
            parts[name] = target, generate_file_cases(data_directory / name, *arguments)
    return parts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=["lp", "infeasible", "qp", "sdp", "atoms"])
    parser.add_argument("--data", type=Path, help="the parent of lp/, infeasible/, qp/ and sdp/")
    parser.add_argument("--only", default="", help="run the problems whose name contains this")
    parser.add_argument("--budget", type=float, default=problem_solve.BUDGET_SECONDS)
    arguments = parser.parse_args()
    parts = define_parts(arguments.data)
    if missing := [name for name in arguments.parts if name not in parts]:
        parser.error(f"--data must be a directory that contains {missing[0]}/")
    problem_solve.BUDGET_SECONDS = arguments.budget
    warnings.simplefilter("ignore")  # CVXPY's, about the accuracy of `problem.solve()`
    summaries, has_false_result = [], False
    for name in arguments.parts or parts:
        target, cases = parts[name]
        if measurements := report_cases((c for c in cases if arguments.only in c.name), target):
            summaries.append(format_summary(name, target, measurements))
            has_false_result |= any(m.is_false for m in measurements)
    print("\n| Set | Target | On target | Relaxed | False | Median time / `problem.solve()` |")
    print("|---" * 6 + "|", *summaries, sep="\n")
    return int(has_false_result)


if __name__ == "__main__":
    sys.exit(main())
