"""The value and the Jacobian of one atom.

`inputs` concatenates the non-constant arguments of the atom, each in column-major order.
"""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from duality.expressions import cvxpy_adapter as adapter
from duality.expressions.atoms import get_atom_entry
from duality.expressions.cones import compute_flat_indices
from duality.expressions.problem_inspection import flatten_array
from formulations.arrays import Array


def get_varying_arguments(atom: cp.Expression) -> list[cp.Expression]:
    return [argument for argument in atom.args if not argument.is_constant()]


def evaluate_atom(atom: cp.Expression, inputs: Array) -> Array:
    """The entries of `atom` at `inputs`, in column-major order."""
    varying = iter(_split_inputs(atom, inputs))
    values = [
        adapter.get_constant_value(a) if a.is_constant() else next(varying) for a in atom.args
    ]
    return flatten_array(adapter.apply_atom(atom, values))


def compute_jacobian(atom: cp.Expression, inputs: Array) -> sp.csr_array | None:
    """The derivative of `evaluate_atom` at `inputs`, or None where there is none."""
    entry = get_atom_entry(atom)
    if (jacobian := entry.jacobian(atom, inputs)) is not None:
        return jacobian
    if not entry.has_valid_gradient(atom):
        return None
    variables = []
    for value in _split_inputs(atom, inputs):
        variables.append(cp.Variable(value.shape))
        adapter.set_leaf_value(variables[-1], value)
    varying = iter(variables)
    arguments = [a if a.is_constant() else next(varying) for a in atom.args]
    gradients = adapter.replace_arguments(atom, arguments).grad
    blocks = []
    for variable in variables:
        if (gradient := gradients[variable]) is None:
            return None
        if not sp.issparse(gradient):
            gradient = np.reshape(gradient, (variable.size, atom.size))
        blocks.append(sp.csr_array(gradient))
    return stack_rows(blocks).T.tocsr()


def stack_rows(blocks: list[sp.csr_array]) -> sp.csr_array:
    return blocks[0] if len(blocks) == 1 else sp.vstack(blocks, format="csr")


def _split_inputs(atom: cp.Expression, inputs: Array) -> list[Array]:
    shapes = [argument.shape for argument in get_varying_arguments(atom)]
    return [np.asarray(inputs[indices]) for indices in compute_flat_indices(shapes)]
