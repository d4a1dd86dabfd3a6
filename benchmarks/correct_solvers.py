"""Correct solvers on the test kit's standard tier, for each formulation that they can solve.

python -m benchmarks.correct_solvers [FORMULATION ...]
"""

import argparse
from functools import partial

from sklearn import svm

import duality
from benchmarks.reference_solvers import solve_by_cvxpy, solve_by_smo
from duality.testing import Command, check_solver
from formulations import FORMULATIONS
from formulations.kernels.registry import KERNEL_TYPES

ESTIMATORS = {
    "soft-margin": svm.SVC,
    "nu-svc": svm.NuSVC,
    "one-class": svm.OneClassSVM,
    "svr": svm.SVR,
    "nu-svr": svm.NuSVR,
}


def list_solvers(name):
    solvers = {
        "duality.solve": duality.solve,
        "Clarabel": partial(solve_by_cvxpy, solver="CLARABEL"),
        "OSQP": partial(solve_by_cvxpy, solver="OSQP"),
    }
    if name != "multiclass":
        solvers["NumPy SMO"] = solve_by_smo
    if name in ESTIMATORS:
        solvers |= {"scikit-learn": ESTIMATORS[name](), "svm-train": Command("svm-train -q")}
    return solvers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=FORMULATIONS, metavar="FORMULATION")
    declared = {"kernels": list(KERNEL_TYPES), "timeout": None, "shrink": False}
    for name in parser.parse_args().names or FORMULATIONS:
        for label, solver in list_solvers(name).items():
            weights = not isinstance(solver, Command)
            report = check_solver(solver, FORMULATIONS[name], weights=weights, **declared)
            others = [o.name for o in report.outcomes if o.status in ("fail", "undecided")]
            print(f"{name}, {label}: {report.counts['pass']} pass", *others, sep="; ", flush=True)


if __name__ == "__main__":
    main()
