"""python -m benchmarks.family_solvers: other people's solvers, at their defaults, on the families.

Each failure is checked again without `duality`, against a reference that is solved by another
route: the data are equilibrated, and then given to Clarabel at tight tolerances.
"""

import warnings
from importlib.metadata import version

import cvxpy as cp
import ecos
import numpy as np
import osqp
import scipy.sparse as sp
from scipy.optimize import linprog
from sklearn import linear_model

from duality.families import LP, QP, Lasso, Logistic
from duality.testing import TIERS, cases, check_solver

TOL = 1e-3
EQUILIBRATION_STEPS = 40
TIGHT_SETTINGS = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}


def solve_with_osqp(P, q, G, h, A, b, **settings):
    solver = osqp.OSQP()
    lower, upper = np.r_[np.full(len(h), -np.inf), b], np.r_[h, b]
    matrices = sp.csc_matrix(np.triu(P)), sp.csc_matrix(np.r_[G, A])
    solver.setup(matrices[0], q, matrices[1], lower, upper, verbose=False, **settings)
    result = solver.solve(raise_error=False)
    z, nu = np.split(result.y, [len(h)])
    return {"x": result.x, "inequality": z, "equality": nu, "status": result.info.status}


def solve_with_tight_osqp(**data):
    return solve_with_osqp(**data, eps_abs=1e-7, eps_rel=1e-7, max_iter=100_000)


def solve_with_ecos(c, G, h, A, b):
    G, h = (sp.csc_matrix(G), h) if len(h) else (None, None)
    equalities = (sp.csc_matrix(A), b) if len(b) else ()
    dimensions = {"l": 0 if h is None else len(h), "q": []}
    result = ecos.solve(c, G, h, dimensions, *equalities, verbose=False)
    multipliers = {"inequality": result["z"], "equality": result["y"]}
    return {"x": result["x"], "status": result["info"]["infostring"], **multipliers}


def solve_with_linprog(c, G, h, A, b):
    result = linprog(c, G, h, A, b, bounds=(None, None))
    if not result.success:
        return result
    # Its marginals are derivatives of the optimal value, which are minus the multipliers.
    multipliers = {"inequality": -result.ineqlin.marginals, "equality": -result.eqlin.marginals}
    return {"x": result.x, **multipliers}


def solve_with_lasso(X, y, lam):
    return linear_model.Lasso(alpha=lam / len(y), fit_intercept=False).fit(X, y)


def solve_with_logistic_regression(X, y, lam):
    return linear_model.LogisticRegression(alpha=lam, fit_intercept=False).fit(X, y)


RUNS = (  # label, distribution, solver, family
    ("OSQP", "osqp", solve_with_osqp, QP),
    ("OSQP at eps = 1e-7", "osqp", solve_with_tight_osqp, QP),
    ("ECOS", "ecos", solve_with_ecos, LP),
    ("linprog", "scipy", solve_with_linprog, LP),
    ("Lasso", "scikit-learn", solve_with_lasso, Lasso),
    ("LogisticRegression", "scikit-learn", solve_with_logistic_regression, Logistic),
)


def equilibrate_program(P, q, G, h, A, b):
    """Ruiz's scaling of the data. Also return the units of x."""
    units = np.ones(len(q))
    for _ in range(EQUILIBRATION_STEPS):
        rows = [np.sqrt(np.abs(M).max(axis=1, initial=0)) for M in (G, A)]
        rows = [np.where(r > 0, r, 1) for r in rows]
        G, h, A, b = G / rows[0][:, None], h / rows[0], A / rows[1][:, None], b / rows[1]
        columns = np.sqrt(np.abs(np.r_[G, A]).max(axis=0, initial=0))
        columns = np.where(columns > 0, columns, 1)
        P, q, G, A = P / np.outer(columns, columns), q / columns, G / columns, A / columns
        units /= columns
    length = np.quantile(np.abs(np.r_[h, b, 0]), 0.25) or 1.0
    objective_unit = np.abs(q).max() * length
    P, q = P * length**2 / objective_unit, q * length / objective_unit
    return (P, q, G, h / length, A, b / length), units * length


def recheck_program(data, answer):
    """The reference's status, and the objective error and violation of the answer's point."""
    q = data.get("q", data.get("c"))
    arrays = data.get("P", np.zeros((len(q), len(q)))), q, *(data[name] for name in "GhAb")
    (P, q, G, h, A, b), units = equilibrate_program(*arrays)
    x = cp.Variable(len(q))
    objective = cp.quad_form(x, cp.psd_wrap(P)) / 2 + q @ x
    problem = cp.Problem(cp.Minimize(objective), [G @ x <= h, A @ x == b])
    optimum = problem.solve(cp.CLARABEL, **TIGHT_SETTINGS)
    text = (
        f"status {answer.get('message') or answer.get('status')!r:.40}, reference {problem.status}"
    )
    if not np.isfinite(optimum) or answer["x"] is None:
        return text
    size, x.value = np.abs(x.value).max(), np.nan_to_num(answer["x"].astype(float)) / units
    violation = np.r_[G @ x.value - h, np.abs(A @ x.value - b), 0].max() / size
    error = (objective.value - optimum) / abs(optimum)
    return f"{text}, objective {error:+.1e}, violation {violation:.1e}"


def recheck_linear_model(family, data, estimator):
    """How much a point from Clarabel improves the objective, which needs no trust in Clarabel."""
    X, y, lam = data.values()
    units = 1 / np.maximum(np.linalg.norm(X, axis=0), np.finfo(float).tiny ** 0.25)
    v = cp.Variable(len(units))
    w = cp.multiply(units, v)
    if family is Lasso:
        objective = cp.sum_squares(X @ w - y) / 2 + lam * cp.norm1(w)
    else:
        objective = cp.sum(cp.logistic(-cp.multiply(y, X @ w))) + cp.sum_squares(lam**0.5 * w) / 2
    cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    reference, v.value = objective.value, estimator.coef_.ravel() / units
    iterations = np.max(estimator.n_iter_)
    return f"{iterations} iterations, objective {objective.value / reference - 1:+.1e}"


def main():
    warnings.simplefilter("ignore")
    print(f"| Solver | Family | {' | '.join(TIERS)} |\n|{'---|' * (2 + len(TIERS))}")
    findings = []
    for label, distribution, solver, family in RUNS:
        report = check_solver(solver, family, "all", tol=TOL, shrink=False)
        cells = []
        for tier in TIERS:
            outcomes = [o for o in report.outcomes if o.name.startswith(tier)]
            cells.append(f"{sum(o.ok for o in outcomes)} of {len(outcomes)}")
        print(f"| {label} ({version(distribution)}) | {family} | {' | '.join(cells)} |", flush=True)
        for case, outcome in zip(cases(family, "all"), report.outcomes, strict=True):
            if outcome.ok:
                continue
            try:
                with warnings.catch_warnings(record=True, action="always") as caught:
                    answer = solver(**case.data)
            except Exception as error:
                recheck = f"raises {error!r:.80}"
            else:
                is_program = family in (LP, QP)
                recheck = (
                    recheck_program(case.data, answer)
                    if is_program
                    else recheck_linear_model(family, case.data, answer)
                )
            recheck += "".join(f", {warning.category.__name__}" for warning in caught)
            finding = outcome.format_claims() or outcome.reason.partition(":")[0]
            error = f" ({outcome.error:.1e})" if outcome.error else ""
            findings.append(f"| {label} | {case.name} | {finding}{error} | {recheck} |")
    print(
        "\n| Solver | Case | Finding | Independent check |\n|---|---|---|---|", *findings, sep="\n"
    )


if __name__ == "__main__":
    main()
