"""Non-uniqueness of an optimum: the range of the intercept, and whether α is unique."""

import numpy as np

from duality.bounds.evaluation import CandidateEvaluation
from formulations.arrays import Array, to_dense, to_floats
from formulations.standard import StandardForm

MAX_ACTIVE_CONSTRAINTS = 1500  # the test of uniqueness takes cubic time in their number
FLOAT_RESOLUTION = 1e-11  # of `value_scale`: a smaller residual is the solver's rounding error
MIN_COLUMN_SCALE = 1e-300  # avoids a division by 0
# For columns of unit size and orthonormal directions, a value below these counts as 0.
NULL_SPACE_RCOND, RANK_TOLERANCE, MIN_FEASIBLE_STEP = 1e-12, 1e-9, 1e-6


def _get_resolution(evaluation: CandidateEvaluation) -> float:
    return 0 if evaluation.form.box.exact else FLOAT_RESOLUTION * evaluation.value_scale


def compute_slack_tolerance(evaluation: CandidateEvaluation) -> float:
    """The largest slack that counts as 0: twice the KKT violation and the rounding error."""
    box, alpha = evaluation.form.box, np.abs(evaluation.beta)
    error = evaluation.compute_residuals(evaluation.b)[1]
    slack = evaluation.slacks - to_floats(box.apply_ridge(alpha))
    violations = np.where(np.where(slack > 0, alpha < box.width, alpha > 0), np.abs(slack), 0)
    return 2 * float(violations.max() + error.max()) + _get_resolution(evaluation)


def compute_intercept_ranges(evaluation: CandidateEvaluation) -> Array:
    """The optimal (low, high) of each of the form's intercepts, or the candidate's if unique."""
    form, b = evaluation.form, evaluation.b
    single_points = b[:, None].repeat(2, axis=1)
    if not form.equalities.count:
        return single_points
    e = evaluation.e - form.box.apply_ridge(evaluation.beta)
    ranges = form.equalities.compute_intercept_ranges(evaluation.submitted, e)
    ranges = ranges + form.equalities.get_common_shift(b)
    ranges = form.intercept.clip_ranges(ranges, evaluation.values.norm2)
    if form.intercept.radius_cost:
        return ranges
    is_interval = ranges[:, 1] - ranges[:, 0] > _get_resolution(evaluation)
    return np.where(is_interval[:, None], ranges, single_points)


def compute_midpoints(ranges: Array) -> Array:
    """The midpoint of each (low, high), or its finite end, or else 0."""
    ends = [[end for end in pair if abs(end) < np.inf] for pair in ranges.tolist()]
    return np.array([sum(pair) / len(pair) if pair else 0 for pair in ends], dtype=ranges.dtype)


def find_active_constraints(evaluation: CandidateEvaluation) -> Array:
    """The mask of the variables whose primal constraint has neither surplus nor slack."""
    box = evaluation.form.box
    is_active = np.abs(evaluation.slacks) <= compute_slack_tolerance(evaluation)
    is_active = (is_active | box.find_free(evaluation.beta)) & (box.width > 0)
    return evaluation.form.equalities.drop_row_pivots(is_active)


def find_idle_rows(evaluation: CandidateEvaluation) -> Array:
    """The rows that have an active constraint and no nonzero multiplier."""
    row = evaluation.form.box.row
    return np.setdiff1d(row[find_active_constraints(evaluation)], row[evaluation.beta != 0])


def are_multipliers_unique(evaluation: CandidateEvaluation) -> bool | None:
    """Whether no feasible change of the active multipliers preserves w. None if undetermined."""
    box, active = evaluation.form.box, np.flatnonzero(find_active_constraints(evaluation))
    if box.ridge is not None or not len(active):
        return True
    if len(active) > MAX_ACTIVE_CONSTRAINTS:
        return None
    directions = find_null_directions(evaluation.form, active)
    if not directions.size:
        return True
    # A step z along the directions stays in the box if and only if A z ≥ 0.
    beta = evaluation.beta[active]
    inward = (beta == box.lo[active]).astype(float) - (beta == box.hi[active])
    A = inward[inward != 0, None] * directions[inward != 0]
    if not len(A) or np.linalg.matrix_rank(A, tol=RANK_TOLERANCE) < directions.shape[1]:
        return False
    from scipy.optimize import linprog  # slow to import, and seldom needed

    result = linprog(-A.sum(axis=0), A_ub=-A, b_ub=np.zeros(len(A)), bounds=(-1, 1))
    return bool(-result.fun < MIN_FEASIBLE_STEP) if result.success else None


def find_null_directions(form: StandardForm, variables: Array) -> Array:
    """An orthonormal basis of the changes of β[variables] that preserve w and the equalities."""
    from scipy.linalg import null_space

    space, rows, k = form.space, form.box.row[variables], form.box.outputs
    if space.kernel.linear:
        X = space.points.X[rows]
        Phi = to_dense(X[:, np.flatnonzero(abs(X).sum(axis=0))])
    elif space.kernel.rational:
        Phi = space.compute_block(rows, rows)
    else:  # strictly positive definite: only equal rows are dependent
        inverse = np.unique(to_dense(space.points.X[rows]), axis=0, return_inverse=True)[1]
        Phi = np.eye(len(rows))[inverse]
        Phi[space.diagonal[rows] == 0] = 0  # except x = 0 under RBF * Linear
    Phi = np.column_stack([Phi, np.ones((len(rows), form.intercept.kernel_shift))])
    Phi = Phi / np.maximum(np.abs(Phi).max(axis=0), MIN_COLUMN_SCALE)
    by_output = [Phi.T * (variables % k == j) for j in range(k)]
    M = np.vstack([*by_output, form.equalities.build_matrix(variables)[1]])
    if not len(M):
        return np.eye(len(rows))
    return null_space(np.linalg.qr(M, mode="r"), rcond=NULL_SPACE_RCOND)
