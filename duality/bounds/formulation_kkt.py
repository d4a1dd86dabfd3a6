"""The KKT residuals of a candidate, named after the constraints of its formulation."""

import numpy as np

from duality.bounds.evaluation import PointEvaluation
from duality.bounds.kkt_residuals import DUAL, PRIMAL, SLACKNESS, STATIONARITY, Residual
from formulations.arrays import Array, Matrix, to_floats


def check_multiplier_feasibility(evaluation: PointEvaluation, scale: float) -> list[Residual]:
    """The residuals of the dual's constraints, relative to a multiplier of size `scale`."""
    box, equalities, beta = evaluation.form.box, evaluation.form.equalities, evaluation.submitted
    alpha, norm = box.sign * beta, max(np.linalg.norm(to_floats(beta)), scale)
    imbalance = np.abs(to_floats(equalities.compute_imbalance(beta))) / norm
    by_group, by_row = np.split(imbalance, [equalities.count])
    residuals = [Residual.from_sizes(DUAL, "nonnegative", to_floats(-alpha) / scale, box.row)]
    if (box.cap < np.inf).any():
        excess = to_floats(alpha - box.width) / scale
        residuals.append(Residual.from_sizes(DUAL, "box", excess, box.row))
    if len(by_group):
        residuals.append(Residual(STATIONARITY, "balance", float(by_group.max())))
    if len(by_row):
        residuals.append(Residual.from_sizes(STATIONARITY, "rows", by_row))
    if evaluation.candidate.coef is not None:
        mismatch = np.abs(to_floats(evaluation.coef - box.sum_by_row(beta)))
        mismatch = mismatch.reshape(box.row_count, -1).max(axis=1)
        residuals.append(Residual.from_sizes(STATIONARITY, "coef", mismatch / scale))
    return residuals


def check_slackness(
    evaluation: PointEvaluation, e: Array, error: Array | float = 0.0, value_scale: float = 0.0
) -> list[Residual]:
    """Primal feasibility and complementary slackness, with each ξ at its minimum.

    A product such as α·surplus is measured by the smaller of its two factors, each relative to
    its scale, so that neither a large C nor a small one hides a violation.

    Parameters
    ----------
    e, error : ndarray of shape (m,)
        The residuals t − f − b, and the amount by which each violation is raised.
    value_scale : float
        The scale of `e`; by default that of `evaluation`.
    """
    box, scale = evaluation.form.box, evaluation.multiplier_scale
    value_scale = value_scale or evaluation.value_scale
    alpha, width = to_floats(box.sign * evaluation.submitted), to_floats(box.width)
    slack = to_floats(evaluation.compute_slacks(e)) - to_floats(box.apply_ridge(alpha))
    xi, surplus = (slack + error) / value_scale, (error - slack) / value_scale
    infeasibility = np.where(box.hard, xi, 0)
    alpha_surplus = np.minimum(np.abs(alpha) / scale, surplus)
    names, residuals = evaluation.model.constraints, []
    for name, indices in zip(names, np.split(np.arange(len(e)), len(names)), strict=True):
        residuals += [
            Residual.from_sizes(PRIMAL, name, infeasibility[indices], box.row[indices]),
            Residual.from_sizes(SLACKNESS, name, alpha_surplus[indices], box.row[indices]),
        ]
    if box.has_slack.any():
        mu_xi = np.where(box.has_slack, np.minimum(np.abs(width - alpha) / scale, xi), 0)
        residuals.append(Residual.from_sizes(SLACKNESS, "slack", mu_xi, box.row))
    return residuals


def check_w_stationarity(w: Array, Phi: Matrix, coef: Array) -> Residual:
    """w − Φᵀ coef, relative to ‖w‖ and the magnitude of the terms in each feature."""
    scale = np.linalg.norm(w) + abs(Phi).T @ np.abs(coef)
    sizes = np.abs(w - Phi.T @ coef) / np.where(scale, scale, 1)
    return Residual.from_sizes(STATIONARITY, "w", sizes.max())


def compute_kkt_residuals(evaluation: PointEvaluation) -> list[Residual]:
    """All residuals that the candidate's variables determine."""
    form, candidate = evaluation.form, evaluation.candidate
    residuals = check_slackness(evaluation, evaluation.compute_residuals(evaluation.b)[0])
    if candidate.beta is None:
        return [residual for residual in residuals if residual.condition == PRIMAL]
    residuals += check_multiplier_feasibility(evaluation, evaluation.multiplier_scale)
    if candidate.w is not None:
        w, coef = to_floats(candidate.w), to_floats(evaluation.coef)
        residuals.append(check_w_stationarity(w, form.space.points.X, coef))
    if form.intercept.kernel_shift and candidate.has_intercept:
        b_error = np.abs(to_floats(evaluation.b - evaluation.best_intercepts)).max()
        residuals.append(Residual(STATIONARITY, "b", float(b_error / evaluation.value_scale)))
    return residuals


def compute_gap_by_row(evaluation: PointEvaluation) -> Array:
    """Each row's term of the duality gap, which is its violation of complementary slackness."""
    box, slack = evaluation.form.box, evaluation.slacks
    alpha, width = to_floats(box.sign * evaluation.beta), to_floats(box.width)
    if box.ridge is not None:
        ridge = to_floats(box.ridge)
        best_alpha = np.clip(slack / np.where(width, ridge, 1), 0, width)
        terms = (best_alpha - alpha) * (slack - ridge * (best_alpha + alpha) / 2)
    else:
        # A violated hard constraint costs as much as scaling (w, b) up until it holds.
        cost = np.where(box.hard, alpha.sum(), width)
        terms = np.where(slack > 0, cost - alpha, -alpha) * slack
    return np.bincount(box.row, terms) * float(evaluation.form.scale)
