"""Problems across CVXPY's atoms, cones and attributes. Each entry builds a new problem."""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.transforms.partial_optimize import partial_optimize

random = np.random.default_rng(0)
A, b, c = random.normal(size=(7, 4)), random.normal(size=7), random.normal(size=4)
M = random.normal(size=(3, 3))
S = M @ M.T + np.eye(3)
y = np.sign(b)
Min, Max = cp.Minimize, cp.Maximize


def define_vector(build, **attributes):
    return lambda: _build_problem(build(cp.Variable(4, name="x", **attributes)))


def define_matrix(build, shape=(3, 3), **attributes):
    return lambda: _build_problem(build(cp.Variable(shape, name="X", **attributes)))


def _build_problem(definition):
    """`definition` is an objective, or a tuple of an objective and constraints."""
    objective, *constraints = definition if isinstance(definition, tuple) else [definition]
    return cp.Problem(objective, constraints)


def build_distance(x):
    return cp.sum_squares(x - c)


def build_hinge(x):
    return cp.pos(1 - cp.multiply(y, A @ x))


def build_partial_optimisation(x):
    t = cp.Variable(4)
    inner = partial_optimize(cp.Problem(Min(cp.sum(t)), [t >= x, t >= -x]), opt_vars=[t])
    return Min(build_distance(x)), inner <= 0.5


def build_duplicate_constraint(x):
    bound = cp.sum(x) >= 3
    return Min(build_distance(x)), bound, bound


SOLVABLE = {
    "lp": define_vector(lambda x: (Min(c @ x + 3), A @ x <= 1, x >= -2, x <= 2)),
    "lp maximised": define_vector(lambda x: (Max(c @ x - 7), cp.sum(x) == 1, x >= 0)),
    "constant on the left": define_vector(
        lambda x: (Min(build_distance(x)), cp.Constant(1) == cp.sum(x))
    ),
    "explicit cones": define_vector(
        lambda x: (Min(build_distance(x)), cp.Zero(x[0] - 1), cp.NonNeg(x[1:] - 1))
    ),
    "infinite bound": define_vector(
        lambda x: (Min(build_distance(x)), x <= np.array([np.inf, -3, np.inf, 0]))
    ),
    "listed twice": define_vector(build_duplicate_constraint),
    "feasibility": define_vector(lambda x: (Min(0), A @ x <= 1, cp.sum(x) == 0.5)),
    "least squares": define_vector(lambda x: Min(cp.sum_squares(A @ x - b))),
    "exact fit": define_vector(lambda x: Min(cp.sum_squares(A @ x - A @ c))),
    "quad_form": define_vector(lambda x: (Min(cp.quad_form(x, A.T @ A) + c @ x + 1), x >= 0.1)),
    "singular qp": define_vector(lambda x: (Min(cp.square(x[0] - x[1]) + c @ x), cp.abs(x) <= 1)),
    "concave qp": define_vector(lambda x: (Max(5 - build_distance(x)), cp.sum(x) >= 4)),
    "sparse data": define_vector(
        lambda x: (Min(build_distance(x)), sp.csr_array(A * (A > 0)) @ (x + 2) <= 0.1)
    ),
    "lasso": define_vector(lambda x: Min(cp.sum_squares(A @ x - b) / 2 + 1.5 * cp.norm1(x))),
    "hinge": define_vector(lambda x: Min(cp.sum_squares(x) / 2 + 3 * cp.sum(build_hinge(x)))),
    "squared hinge": define_vector(
        lambda x: Min(cp.sum_squares(x) / 2 + cp.sum_squares(build_hinge(x)))
    ),
    "l1 svm": define_vector(lambda x: Min(cp.norm1(x) + cp.sum(build_hinge(x)))),
    "least deviations": define_vector(lambda x: Min(cp.sum(cp.abs(A @ x - b)))),
    "chebyshev": define_vector(lambda x: Min(cp.norm_inf(A @ x - b))),
    "max": define_vector(lambda x: (Min(cp.max(A @ x - b)), cp.norm1(x) <= 1)),
    "min": define_vector(lambda x: (Max(cp.min(A @ x) + cp.sum(cp.minimum(x, 0.1))), x <= 1)),
    "total variation": define_vector(lambda x: Min(build_distance(x) + cp.tv(x))),
    "cumsum": define_vector(lambda x: (Min(build_distance(x)), cp.cumsum(x) >= 1)),
    "sum_largest": define_vector(
        lambda x: Min(cp.sum_largest(A @ x - b, 3) + build_distance(x) / 10)
    ),
    "huber": define_vector(lambda x: Min(cp.sum(cp.huber(A @ x - b, 0.3)))),
    "norm2": define_vector(lambda x: (Min(c @ x), cp.norm(A @ x - b) <= 4)),
    "group lasso": define_vector(
        lambda x: Min(build_distance(x) + 9 * cp.norm(x[:2]) + cp.norm(x[2:]) / 9)
    ),
    "pnorm": define_vector(lambda x: Min(cp.pnorm(A @ x - b, 3))),
    "qcqp": define_vector(lambda x: (Min(c @ x), cp.sum_squares(x) <= 2, cp.square(x) <= 0.8)),
    "quad_over_lin": define_vector(
        lambda x: Min(cp.quad_over_lin(x[1:] - 1, x[0]) + x[0] + build_distance(x))
    ),
    "soc": define_vector(lambda x: (Min(c @ x), cp.SOC(x[0] + 4, A @ x - b), x <= 3)),
    "rsoc": define_vector(
        lambda x: (Min(x[0] + 2 * x[1] + build_distance(x)), cp.RSOC(x[0], x[1], x[2:] - 3))
    ),
    "logistic": define_vector(
        lambda x: Min(cp.sum(cp.logistic(-cp.multiply(y, A @ x))) + cp.norm1(x) / 5)
    ),
    "log_sum_exp": define_vector(lambda x: Min(cp.log_sum_exp(A @ x) + build_distance(x))),
    "entropy": define_vector(lambda x: (Max(cp.sum(cp.entr(x))), cp.sum(x) == 1, x[0] >= 0.4)),
    "water filling": define_vector(
        lambda x: (Max(cp.sum(cp.log(x + c**2))), cp.sum(x) == 1, x >= 0)
    ),
    "kl_div": define_vector(lambda x: (Min(cp.sum(cp.kl_div(x, 1 + c**2))), cp.sum(x) <= 2)),
    "exp": define_vector(lambda x: (Min(cp.sum(cp.exp(x)) - cp.sum(x) * 2), x[0] <= 0)),
    "exp cone": define_vector(
        lambda x: (Min(build_distance(x)), cp.ExpCone(x[:2], np.ones(2), x[2:] - 1))
    ),
    "sqrt": define_vector(lambda x: (Max(c**2 @ cp.sqrt(x)), cp.sum(x) <= 1)),
    "boundary of a domain": define_vector(
        lambda x: Min(cp.sum(cp.power(x, 1.5)) + x @ [1, -1, 2, -2])
    ),
    "xexp": define_vector(lambda x: Min(cp.sum(cp.xexp(cp.pos(x))) + build_distance(x))),
    "powers 0 and 1": define_vector(lambda x: (Min(build_distance(x)), x[0] ** 0 + x**1 >= 2)),
    "inv_pos": define_vector(lambda x: Min(cp.sum(cp.inv_pos(x)) + build_distance(x))),
    "geo_mean": define_vector(lambda x: (Max(cp.geo_mean(x)), (1 + c**2) @ x <= 1)),
    "exact power": define_vector(lambda x: Min(cp.sum(cp.power(x, 2.7, approx=False)) - cp.sum(x))),
    "power cone": define_vector(
        lambda x: (Min(build_distance(x)), cp.PowCone3D(x[0], x[1], x[2] + 3, 0.3))
    ),
    "power cone nd": define_vector(
        lambda x: (Min(build_distance(x)), cp.PowConeND(x[:3], x[3] + 4, np.array([0.2, 0.3, 0.5])))
    ),
    "partial_optimize": define_vector(build_partial_optimisation),
    "nonneg": define_vector(lambda x: Min(cp.sum_squares(A @ x - b)), nonneg=True),
    "nonpos": define_vector(lambda x: Min(cp.sum_squares(A @ x - b)), nonpos=True),
    "sign makes it dcp": define_vector(
        lambda x: Min(cp.square(cp.max(x)) + build_distance(x)), nonneg=True
    ),
    "bounds": define_vector(lambda x: Min(c @ x), bounds=[-1, np.arange(1.0, 5)]),
    "transport": define_matrix(
        lambda X: (Min(cp.sum(cp.multiply(A[:2, :3], X))), X.sum(0) == 2, X.sum(1) == 3, X >= 0),
        shape=(2, 3),
    ),
    "matrix product": define_matrix(
        lambda X: (Min(cp.sum_squares(M @ X.T @ S - 1)), X[0] <= c[:3] - 1)
    ),
    "axis atoms": define_matrix(
        lambda X: Min(cp.sum(cp.max(X, axis=0) + cp.norm1(X - M, axis=1)) + cp.sum_squares(X))
    ),
    "soc by row": define_matrix(
        lambda X: (Min(cp.sum_squares(X - A[:2])), cp.SOC(np.array([0.3, 0.5]), X, axis=1)), (2, 4)
    ),
    "soc by column": define_matrix(
        lambda X: (Min(cp.sum_squares(X - A[:2])), cp.SOC(np.full(4, 0.2), X)), (2, 4)
    ),
    "three axes": define_matrix(
        lambda X: (Min(cp.sum_squares(X - A[:3].reshape(2, 3, 2))), X.sum(axis=1) >= 1), (2, 3, 2)
    ),
    "sdp": define_matrix(
        lambda X: (Min(cp.trace(S @ X)), cp.trace(X) == 1, X >> 0), symmetric=True
    ),
    "psd attribute": define_matrix(lambda X: (Max(cp.trace(-S @ X)), cp.diag(X) == 1), PSD=True),
    "nsd attribute": define_matrix(lambda X: Min(cp.sum_squares(X - M)), NSD=True),
    "unsymmetric lmi": define_matrix(lambda X: (Min(cp.sum_squares(X - M)), X >> np.eye(3))),
    "diagonal": define_matrix(lambda X: (Min(cp.trace(X)), X >> S), diag=True),
    "sparsity": define_matrix(
        lambda X: Min(cp.sum_squares(X - M)), sparsity=([0, 1, 2], [1, 1, 0])
    ),
    "lambda_max": define_matrix(lambda X: (Min(cp.lambda_max(S + X)), cp.trace(X) == 0), diag=True),
    "log_det": define_matrix(lambda X: Max(cp.log_det(X) - cp.trace(S @ X)), symmetric=True),
    "unsymmetric log_det": define_matrix(
        lambda X: Min(cp.sum_squares(X - 3 * M) - cp.log_det(X + S))
    ),
    "unsymmetric matrix_frac": define_matrix(
        lambda X: Min(cp.sum_squares(X - M) + cp.matrix_frac(c[:3], X + 3 * S))
    ),
    "nuclear norm": define_matrix(lambda X: Min(cp.normNuc(X) + cp.sum_squares(X - M) / 2)),
    "sigma_max": define_matrix(lambda X: (Min(cp.sum_squares(X - M)), cp.sigma_max(X) <= 1)),
    "matrix_frac": define_matrix(
        lambda X: Min(cp.matrix_frac(c[:3], X) + cp.trace(X @ S) - cp.log_det(X)), PSD=True
    ),
}
INFEASIBLE = {
    "infeasible lp": define_vector(lambda x: (Min(c @ x), x >= 1, cp.sum(x) <= 1)),
    "overdetermined": define_vector(lambda x: (Min(build_distance(x)), A @ x == b)),
    "infeasible ball": define_vector(lambda x: (Max(c @ x), cp.norm(x) <= 1, x[0] >= 2)),
    "infeasible sdp": define_matrix(lambda X: (Min(cp.trace(X)), X[0, 0] == -1), PSD=True),
}
UNBOUNDED = {
    "unbounded lp": define_vector(lambda x: (Min(cp.sum(x)), x <= 1)),
    "unbounded qp": define_vector(lambda x: (Max(x[0] - cp.square(x[1])), x >= 0)),
    "no constraints": define_vector(lambda x: Min(c @ x)),
}
NO_SLATER = {
    "point": define_vector(lambda x: (Min(x[0] + cp.sum_squares(x[1:])), cp.square(x[0]) <= 0)),
    "touching balls": define_vector(
        lambda x: (Min(x[0]), cp.norm(x - 1) <= 2, cp.norm(x + 1) <= 2)
    ),
    # The optimum is 0 and the dual's is −1.
    "duality gap": define_matrix(
        lambda X: (Min(X[0, 1]), X[0, 0] == 0, X[2, 2] == X[0, 1] + 1, X >> 0), symmetric=True
    ),
}
