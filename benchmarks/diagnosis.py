"""How many of 40 plausible errors in a dual `check_dual` names, and how long that takes.

python -m benchmarks.diagnosis [--only TEXT] [--seed N]

An error is a text replacement in a correct dual, with the category and the location that a correct
diagnosis has. It is misnamed if changes are reported and none of them has both.
"""

import argparse
import time
from collections import Counter
from functools import partial
from typing import NamedTuple

import cvxpy as cp
import numpy as np

import duality

NAMESPACE = {name: getattr(cp, name) for name in dir(cp)} | {"np": np, "len": len}


class Family(NamedTuple):
    """`primal` and `dual` are statements: variables, then the objective, then the constraints."""

    data: str
    primal: str
    dual: str

    def generate_instance(self, rng):
        return eval(f"dict({self.data})", {"np": np, "rng": rng})


def compile_builder(source):
    def build_problem(**data):
        scope, statements = NAMESPACE | data, source.split("; ")
        while " = Variable(" in statements[0]:
            name, call = statements.pop(0).split(" = ", 1)
            scope[name] = eval(f"{call[:-1]}, name={name!r})", scope)
        objective, *constraints = (eval(statement, scope) for statement in statements)
        return cp.Problem(objective, constraints)

    return build_problem


REGRESSION = "A=rng.normal(size=(7, 3)), b=rng.normal(1, 2, 7), lam=rng.uniform(0.2, 3)"
LABELLED = "X=rng.normal(1, 1, (8, 2)), y=rng.permutation([1.0] * 5 + [-1.0] * 3)"
COVARIANCE = "np.cov(rng.normal(size=(4, 9)))"
FAMILIES = {
    "LP": Family(
        "A=rng.uniform(0.1, 2, (4, 4)), b=rng.uniform(0.5, 2, 4), c=rng.uniform(0.5, 2, 4)",
        "x = Variable(len(c)); Minimize(c @ x); A @ x >= b; x >= 0",
        "u = Variable(len(b)); Maximize(b @ u); A.T @ u <= c; u >= 0",
    ),
    "standard LP": Family(
        "A=(A := rng.normal(size=(3, 6))), b=A @ rng.uniform(0, 1, 6), c=rng.uniform(0.5, 2, 6)",
        "x = Variable(len(c)); Minimize(c @ x); A @ x == b; x >= 0",
        "u = Variable(len(b)); Maximize(b @ u); A.T @ u <= c",
    ),
    "lasso": Family(
        REGRESSION,
        "x = Variable(A.shape[1]); Minimize(sum_squares(A @ x - b) / 2 + lam * norm1(x))",
        "u = Variable(len(b)); Maximize(sum_squares(b) / 2 - sum_squares(b - u) / 2); "
        "norm_inf(A.T @ u) <= lam",
    ),
    "ridge": Family(
        REGRESSION,
        "x = Variable(A.shape[1]); Minimize(sum_squares(A @ x - b) + lam * sum_squares(x))",
        "u = Variable(len(b)); "
        "Maximize(b @ u - sum_squares(u) / 4 - sum_squares(A.T @ u) / (4 * lam))",
    ),
    "SVM": Family(
        LABELLED + ", C=rng.uniform(0.2, 5)",
        "w = Variable(X.shape[1]); b = Variable(()); "
        "Minimize(sum_squares(w) / 2 + C * sum(pos(1 - multiply(y, X @ w + b))))",
        "a = Variable(len(y)); Maximize(sum(a) - sum_squares(X.T @ multiply(y, a)) / 2); "
        "a >= 0; a <= C; y @ a == 0",
    ),
    "QP": Family(
        f"P={COVARIANCE}, q=rng.normal(size=4), G=rng.normal(size=(3, 4)), h=rng.normal(size=3)",
        "x = Variable(len(q)); Minimize(quad_form(x, P) / 2 + q @ x); G @ x <= h",
        "u = Variable(len(h)); "
        "Maximize(-quad_form(q + G.T @ u, np.linalg.inv(P), True) / 2 - h @ u); u >= 0",
    ),
    "entropy": Family(
        "A=(A := rng.uniform(0.1, 1, (2, 5))), b=A @ rng.uniform(0.1, 1, 5)",
        "x = Variable(A.shape[1]); Maximize(sum(entr(x))); A @ x == b",
        "u = Variable(len(b)); Minimize(b @ u + sum(exp(-A.T @ u - 1)))",
    ),
    "logistic": Family(
        LABELLED + ", lam=rng.uniform(0.2, 3)",
        "w = Variable(X.shape[1]); "
        "Minimize(sum(logistic(-multiply(y, X @ w))) + lam * sum_squares(w) / 2)",
        "a = Variable(len(y)); Maximize(sum(entr(a)) + sum(entr(1 - a)) "
        "- sum_squares(X.T @ multiply(y, a)) / (2 * lam))",
    ),
    "3-norm": Family(
        "A=rng.normal(size=(6, 2)), b=rng.normal(size=6)",
        "x = Variable(A.shape[1]); Minimize(norm(A @ x - b, 3))",
        "u = Variable(len(b)); Maximize(b @ u); norm(u, 1.5) <= 1; A.T @ u == 0",
    ),
    "Huber": Family(
        "A=rng.normal(size=(7, 2)), b=rng.normal(0, 3, 7), M=rng.uniform(0.3, 2)",
        "x = Variable(A.shape[1]); Minimize(sum(huber(A @ x - b, M)))",
        "u = Variable(len(b)); Maximize(b @ u - sum_squares(u) / 4); abs(u) <= 2 * M; A.T @ u == 0",
    ),
    "max-cut": Family(
        "W=(B := rng.normal(size=(4, 4))) + B.T",
        "X = Variable(W.shape, symmetric=True); Minimize(trace(W @ X)); diag(X) == 1; X >> 0",
        "v = Variable(len(W)); Maximize(-sum(v)); W + diag(v) >> 0",
    ),
    "game": Family(
        "P=rng.normal(0.5, 1, (4, 4))",
        "x = Variable(len(P)); Minimize(max(P.T @ x)); sum(x) == 1; x >= 0",
        "v = Variable(P.shape[1]); Maximize(min(P @ v)); sum(v) == 1; v >= 0",
    ),
    "portfolio": Family(
        f"S={COVARIANCE}, mu=rng.normal(size=4), gamma=rng.uniform(0.5, 3)",
        "x = Variable(len(mu)); Maximize(mu @ x - gamma * quad_form(x, S)); sum(x) == 1; x >= 0",
        "v = Variable(()); z = Variable(len(mu)); "
        "Minimize(v + quad_form(mu + z - v, np.linalg.inv(S), True) / (4 * gamma)); z >= 0",
    ),
    "quantile": Family(
        "X=rng.normal(1, 1, (6, 2)), y=rng.normal(2, 1, 6), tau=rng.uniform(0.1, 0.9)",
        "w = Variable(X.shape[1]); b = Variable(()); Minimize(sum_squares(w) / 2 "
        "+ sum(maximum(tau * (y - X @ w - b), (tau - 1) * (y - X @ w - b))))",
        "u = Variable(len(y)); Maximize(y @ u - sum_squares(X.T @ u) / 2); "
        "u <= tau; u >= tau - 1; sum(u) == 0",
    ),
}

# (family, correct text, incorrect text, category, location). The location is "objective", the index
# of a constraint of the incorrect dual, or None for a constraint that it lacks.
ERRORS = [
    ("LP", "Maximize", "Minimize", "sense", "objective"),
    ("LP", "A.T @ u", "A @ u", "transpose", 0),
    ("LP", "<= c", ">= c", "relation", 0),
    ("LP", "; u >= 0", "", "missing constraint", None),
    ("LP", "<= c", "== c", "relation", 0),
    ("LP", "b @ u); A.T @ u <= c", "c @ u); A.T @ u <= b", "data", "objective"),
    ("standard LP", "<= c", "<= c; u >= 0", "surplus constraint", 1),
    ("standard LP", "b @ u", "-b @ u", "sign", "objective"),
    ("lasso", "norm_inf", "norm1", "norm", 0),
    ("lasso", "norm_inf", "norm2", "norm", 0),
    ("lasso", "<= lam", "<= lam / 2", "factor", 0),
    ("lasso", "sum_squares(b) / 2 - ", "-", "missing term", "objective"),
    ("lasso", "<= lam", "<= 1", "factor", 0),
    ("ridge", "sum_squares(u) / 4", "sum_squares(u) / 2", "factor", "objective"),
    ("ridge", "/ (4 * lam)", "* lam / 4", "factor", "objective"),
    ("ridge", " - sum_squares(u) / 4", "", "missing term", "objective"),
    ("SVM", "; y @ a == 0", "", "missing constraint", None),
    ("SVM", "; a <= C", "", "missing constraint", None),
    ("SVM", "a)) / 2", "a))", "factor", "objective"),
    ("SVM", "a <= C", "a <= C / len(y)", "factor", 1),
    ("SVM", "multiply(y, a)", "a", "data", "objective"),
    ("SVM", "sum(a) - ", "sum(a) + ", "sign", "objective"),
    ("QP", "- h @ u", "+ h @ u", "sign", "objective"),
    ("QP", "np.linalg.inv(P)", "P", "data", "objective"),
    ("QP", "q + G.T", "q - G.T", "sign", "objective"),
    ("QP", "u >= 0", "u <= 0", "relation", 0),
    ("entropy", " - 1)", ")", "missing term", "objective"),
    ("entropy", " - 1)", " + 1)", "sign", "objective"),
    ("logistic", " + sum(entr(1 - a))", "", "missing term", "objective"),
    ("logistic", "(2 * lam)", "2", "factor", "objective"),
    ("3-norm", "1.5", "3", "norm", 0),
    ("3-norm", "; A.T @ u == 0", "", "missing constraint", None),
    ("Huber", "2 * M", "M", "factor", 0),
    ("Huber", "abs(u)", "u", "missing constraint", None),
    ("max-cut", "-sum(v)", "sum(v)", "sign", "objective"),
    ("max-cut", ">> 0", ">= 0", "relation", 0),
    ("game", "P @ v", "P.T @ v", "transpose", "objective"),
    ("portfolio", "(4 * gamma)", "(2 * gamma)", "factor", "objective"),
    ("quantile", "; sum(u) == 0", "", "missing constraint", None),
    ("quantile", "tau - 1", "1 - tau", "sign", 1),
]


def run_check(family, dual, seed):
    start = time.perf_counter()
    builders = compile_builder(family.primal), compile_builder(dual)
    check = duality.check_dual(*builders, family.generate_instance, seed=seed)
    return check, time.perf_counter() - start


def score_diagnosis(check, category, location):
    if check.verdict != "fail":
        return "not refuted"
    if not check.mutations:
        return "not identified"
    is_named = any((m.kind.category, m.location) == (category, location) for m in check.mutations)
    return "named" if is_named else "misnamed"


def report_other_checks(seed):
    """The time of `check_steps` and `check_equivalent` on the SVM, with and without an error."""
    family = FAMILIES["SVM"]
    slack_form = compile_builder(
        "w = Variable(X.shape[1]); b = Variable(()); xi = Variable(len(y)); "
        "Minimize(sum_squares(w) / 2 + C * sum(xi)); "
        "(multiply(y, X @ w + b) >= 1 - xi).set_label('a'); xi >= 0"
    )
    for factor in (1, 2):
        checks = {
            "check_steps": partial(
                duality.check_steps,
                slack_form,
                minimiser=lambda X, y, a: {"w": X.T @ (a * y)},
                dual=compile_builder(family.dual),
                recover=lambda X, y, a, factor=factor: {"w": factor * X.T @ (a * y)},
            ),
            "check_equivalent": partial(
                duality.check_equivalent,
                slack_form,
                compile_builder(family.primal.replace("C *", f"{factor} * C *")),
            ),
        }
        for name, run in checks.items():
            start = time.perf_counter()
            check = run(family.generate_instance, seed=seed)
            print(f"{name}: {check.verdict}, {time.perf_counter() - start:.1f} s", *check.slips)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="run the families whose name contains this text")
    parser.add_argument("--seed", type=int, default=0)
    options, scores, times = parser.parse_args(), Counter(), []
    for name, family in FAMILIES.items():
        if options.only not in name:
            continue
        check, seconds = run_check(family, family.dual, options.seed)
        scores[f"correct duals with the verdict {check.verdict}"] += 1
        times.append(seconds)
        print(f"{name}: the correct dual: {check.verdict}, {seconds:.1f} s", flush=True)
        for _, correct, incorrect, *expected in (error for error in ERRORS if error[0] == name):
            assert family.dual.count(correct) == 1, correct
            check, seconds = run_check(
                family, family.dual.replace(correct, incorrect), options.seed
            )
            scores[score := score_diagnosis(check, *expected)] += 1
            times.append(seconds)
            print(f"  {incorrect!r} for {correct!r}: {score}, {seconds:.1f} s", flush=True)
            print("".join(f"      {text}\n" for text in check.slips), end="")
    print(", ".join(f"{count} {score}" for score, count in scores.items()))
    print(f"seconds: median {np.median(times):.1f}, maximum {max(times):.1f}")
    report_other_checks(options.seed)


if __name__ == "__main__":
    main()
