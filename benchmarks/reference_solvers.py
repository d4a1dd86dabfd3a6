"""Correct solvers, with a free intercept, that share no code with `duality.solvers`."""

import numpy as np

MAX_STEPS = 100_000


def solve_by_cvxpy(model, solver=None):
    """The formulation's textbook dual, at CVXPY's default settings."""
    problem = model.dual()
    problem.solve(solver=solver)
    values = {name: variable.value for name, variable in problem.var_dict.items()}
    if "T" in values:
        return {"coef": values["T"]}
    if "alpha_star" in values:
        return {"alpha": [values["alpha"], values["alpha_star"]]}
    return values


def solve_by_smo(model, tol=1e-3):
    """Maximal violating pairs on the standard form, for any formulation with one output.

    As in LIBSVM, `tol` applies to One-Class and ν-SVC after scaling α to [0, 1].
    """
    box, equalities = model.form.box, model.form.equalities
    K = model.gram()[np.ix_(box.row, box.row)] + box.apply_ridge(np.eye(len(box.t)))
    groups = [np.arange(len(K))[members] for members in equalities.members]
    beta = np.zeros(len(K))
    for group, total in zip(groups, equalities.delta, strict=True):
        if total:
            beta[group] = total * box.width[group] / box.width[group].sum()
    if not box.t.any():
        tol *= box.cap.max() / model.weights.max()
    is_ball = model.form.intercept.is_radius  # Its targets in the form are for centred rows.
    e = (K.diagonal() / 2 if is_ball else box.t) - K @ beta
    for _ in range(MAX_STEPS):
        rising, falling = np.where(beta < box.hi, e, -np.inf), np.where(beta > box.lo, e, np.inf)
        pairs = [
            (group[rising[group].argmax()], group[falling[group].argmin()]) for group in groups
        ]
        violation, i, j = max((rising[i] - falling[j], i, j) for i, j in pairs)
        if violation < tol:
            break
        curvature = max(K[i, i] + K[j, j] - 2 * K[i, j], 1e-12)
        capacity_i, capacity_j = box.hi[i] - beta[i], beta[j] - box.lo[j]
        size = min(violation / curvature, capacity_i, capacity_j)
        beta[i] = box.hi[i] if size == capacity_i else beta[i] + size
        beta[j] = box.lo[j] if size == capacity_j else beta[j] - size
        e -= size * (K[i] - K[j])
    answer = {"alpha": box.sign * beta * box.alpha_scale}
    if len(groups) == 1 and not is_ball:
        endpoints = np.array([rising[i], falling[j]])
        answer["b"] = endpoints[np.isfinite(endpoints)].mean()
    return answer
