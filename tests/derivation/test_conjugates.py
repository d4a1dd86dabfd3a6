"""The Fenchel-Young equality for each entry of the table, with slopes by finite differences."""

import cvxpy as cp
import numpy as np
import pytest

from duality import derive
from duality.expressions.atoms import ATOMS
from duality.expressions.problem_inspection import walk_expression
from tests.derivation.evaluation import compute_violation, evaluate_poly

a = np.array([0.7, 1.9, 0.4])
x, v = cp.Variable(3, name="x"), cp.Variable(3, name="v")
t, F = cp.Variable(name="t"), cp.Variable((3, 2), name="F")
Y = cp.Variable((3, 3), name="Y", symmetric=True)
ANY_SIGN = [
    *(cp.pos(x), cp.maximum(x, a), cp.maximum(x, v), cp.maximum(a, x, v, 0.5), cp.abs(x)),
    *(cp.square(x), x**4, cp.huber(x, 0.8), cp.logistic(x), cp.exp(x)),
    cp.power(x, 8.0, approx=False),  # CVXPY lists x ≥ 0 as its domain
    *(cp.pos(x) ** 2, cp.pos(x) ** 3, cp.abs(x) ** 1.5, cp.norm(cp.pos(x))),
    *(cp.log_sum_exp(x), cp.max(x), cp.max(F, axis=0), cp.sum_largest(x, 2), cp.cvar(x, 0.5)),
    *(cp.norm1(x), cp.norm_inf(x), cp.norm(x), cp.pnorm(x, 3), cp.pnorm(x, 1.5, approx=False)),
    *(cp.norm(F, "fro"), cp.norm(F, 2, axis=1), cp.normNuc(F), cp.sigma_max(F), cp.lambda_max(Y)),
]
POSITIVE = [
    *(cp.log(x), cp.entr(x), x**3, cp.sqrt(x), cp.inv_pos(x), cp.power(x, 0.3, approx=False)),
    *(cp.rel_entr(x, v), cp.rel_entr(x, a), cp.rel_entr(a, x)),
    *(cp.kl_div(x, v), cp.kl_div(x, a), cp.kl_div(a, x)),
    *(cp.pnorm(x, 0.5), cp.pnorm(x, -1), cp.quad_over_lin(x, t), cp.log_det(Y)),
]
WEIGHT, STEP, TOLERANCE = 1.7, 1e-6, 1e-5


def draw_value(variable, is_positive, rng):
    if variable is Y:
        root = rng.normal(size=Y.shape)
        return root @ root.T + np.eye(3) if is_positive else root + root.T
    return rng.uniform(0.3, 2, variable.shape) if is_positive else rng.normal(size=variable.shape)


def compute_gradient(function, variable):
    point, gradient = variable.value, np.zeros(variable.shape)
    for entry in np.ndindex(variable.shape):
        step = np.zeros(variable.shape)
        step[entry] = STEP
        for sign in (1, -1):
            variable.value = point + sign * ((step + step.T) / 2 if variable is Y else step)
            gradient[entry] += sign * function.value / (2 * STEP)
    variable.value = point
    return gradient


@pytest.mark.parametrize("is_constraint", [False, True], ids=["objective", "constraint"])
@pytest.mark.parametrize("atom", ANY_SIGN + POSITIVE, ids=str)
def test_fenchel_young_equality_holds_only_at_the_gradient(atom, is_constraint):
    rng, is_positive = np.random.default_rng(0), any(atom is other for other in POSITIVE)
    psi = cp.sum(atom) if atom.is_convex() else -cp.sum(atom)
    slopes = {z: cp.Parameter(z.shape, symmetric=z is Y) for z in atom.variables()}
    linear = sum(cp.sum(cp.multiply(y, z)) for z, y in slopes.items())
    # exp(s) keeps a quadratic problem from being derived without conjugates.
    objective = cp.exp(cp.Variable()) - linear + (0 if is_constraint else WEIGHT * psi)
    lagrangian = derive(cp.Problem(cp.Minimize(objective), [psi <= 0][:is_constraint])).lagrangian
    _, conjugation = lagrangian.conjugations
    values = {c.multiplier: WEIGHT for c in lagrangian.primal.constraints}

    def measure_gap():
        """wψ(z) + (wψ)*(y) − ⟨y, z⟩, or ∞ outside the domain."""
        if any(compute_violation(r, values) > TOLERANCE for r in conjugation.domain):
            return np.inf
        conjugate = -evaluate_poly(conjugation.value, conjugation.indices, values).sum()
        return WEIGHT * psi.value + conjugate - linear.value

    for z in slopes:
        z.value = values[lagrangian.table.get_symbol(z)] = draw_value(z, is_positive, rng)
    for z, y in slopes.items():
        y.value = WEIGHT * compute_gradient(psi, z)
    assert measure_gap() == pytest.approx(0, abs=TOLERANCE)
    for relation in filter(None, [conjugation.optimality, conjugation.recovery]):
        assert compute_violation(relation, values) < TOLERANCE
    for y in slopes.values():
        y.value = 1.3 * y.value + 0.01
    assert measure_gap() > 10 * TOLERANCE


def test_every_entry_of_the_table_is_tested():
    tested = {type(node) for atom in ANY_SIGN + POSITIVE for node in walk_expression(atom)}
    listed = {atom_type for atom_type, entry in ATOMS.items() if entry.conjugate}
    assert listed - tested == {cp.log1p}  # log(1 + z): see "analytic centre"
