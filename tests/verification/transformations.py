"""Problems written over an expression x, and changes of form that must not change a verdict."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

SIZE = 4


def build_family(name, seed):
    """A function from x and a row factor k to the objective and the constraints."""
    random = np.random.default_rng(seed)
    A, b, c = random.normal(size=(12, SIZE)), random.normal(size=12), random.normal(size=SIZE)
    y = np.sign(b)

    def build_distance(x):
        return cp.sum_squares(x - 2 * c)

    def build_matrix(x):
        return cp.bmat([[x[0], x[1]], [x[1], x[2] - 1 - 2 * abs(c[2])]])

    return {
        "least squares": lambda x, k: (cp.sum_squares(A @ x - b), []),
        "exact fit": lambda x, k: (cp.sum_squares(A @ x - A @ c), []),
        "lasso": lambda x, k: (cp.sum_squares(A @ x - b) + 3 * cp.norm1(x), []),
        "logistic": lambda x, k: (
            cp.sum(cp.logistic(-cp.multiply(y, A @ x))) + cp.sum_squares(x) / 4,
            [],
        ),
        "huber": lambda x, k: (cp.sum(cp.huber(A @ x - b, 0.5)), []),
        "hinge": lambda x, k: (cp.sum(cp.pos(1 - cp.multiply(y, A @ x))) + cp.sum_squares(x), []),
        "lp": lambda x, k: (c @ x, [k * (A @ x) <= k, x >= -2, x <= 2]),
        "simplex": lambda x, k: (build_distance(x), [k * cp.sum(x) == k, x >= 0]),
        "quad_form": lambda x, k: (cp.quad_form(x, A.T @ A) + 9 * c @ x, [k * x >= -k / 5]),
        "ball": lambda x, k: (c @ x, [k * cp.norm(x - 1) <= k]),
        "soc": lambda x, k: (build_distance(x), [cp.SOC(k * (x[0] - 3), k * x[1:])]),
        "psd": lambda x, k: (build_distance(x), [k * build_matrix(x) >> 0]),
        "exp": lambda x, k: (build_distance(x), [cp.ExpCone(k * (x[0] + 4), k, k * x[1])]),
        "power": lambda x, k: (
            build_distance(x),
            [cp.PowCone3D(k * x[0], k * x[1], k * (x[2] + 6), 0.3)],
        ),
        "entropy": lambda x, k: (c @ x / 2 - cp.sum(cp.entr(x)), [k * cp.sum(x) == k]),
    }[name]


FAMILIES = ["least squares", "exact fit", "lasso", "logistic", "huber", "hinge", "lp", "simplex"]
FAMILIES += ["quad_form", "ball", "soc", "psd", "exp", "power", "entropy"]


@dataclass(frozen=True)
class Transformation:
    """x = (u − shift) / unit. A nonzero `extra_value` is the optimum of one more entry of u."""

    shift: float = 0.0
    unit: tuple = (1.0,) * SIZE
    row_factor: float = 1.0
    objective_factor: float = 1.0
    constant: float = 0.0
    extra_value: float = 0.0
    extra_cost: float = 0.0

    def build_problem(self, family):
        u = cp.Variable(SIZE + 1 if self.extra_value else SIZE, name="u")
        objective, constraints = family(
            cp.multiply(1 / np.array(self.unit), u[:SIZE] - self.shift), self.row_factor
        )
        objective = self.objective_factor * objective + self.constant
        if self.extra_value:
            objective += self.extra_cost * cp.square(u[SIZE])
            constraints.append(u[SIZE] == self.extra_value)
        return cp.Problem(cp.Minimize(objective), constraints)

    def map_point(self, x):
        u = x * self.unit + self.shift
        return {"u": np.append(u, self.extra_value) if self.extra_value else u}


TRANSFORMATIONS = {
    "identity": Transformation(),
    "translated by 1e3": Transformation(shift=1e3),
    "translated by -1e6": Transformation(shift=-1e6),
    "variables times 1e6": Transformation(unit=(1e6,) * SIZE),
    "variables times 1e-6": Transformation(unit=(1e-6,) * SIZE),
    "mixed units": Transformation(unit=(1e-6, 1e6, 1.0, 1e3)),
    "rows times 1e6": Transformation(row_factor=1e6),
    "rows times 1e-6": Transformation(row_factor=1e-6),
    "objective times 1e6": Transformation(objective_factor=1e6),
    "objective times 1e-6": Transformation(objective_factor=1e-6),
    "large constant": Transformation(constant=1e12),
    "large variable": Transformation(extra_value=1e9),
    "large term, translated": Transformation(shift=1e4, extra_value=1e9, extra_cost=1.0),
}


def compute_optimum(family):
    problem = Transformation().build_problem(family)
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return problem.variables()[0].value
