"""Explain a problem that CVXPY calls non-convex only because a parameter lacks an attribute."""

from collections.abc import Mapping

import cvxpy as cp
import numpy as np

from duality.derivation.symbol_table import has_default_name
from duality.expressions.cvxpy_adapter import substitute_nodes
from duality.expressions.problem_inspection import EIGENVALUE_TOLERANCE, walk_expression
from formulations import InputError


def require_parameter_attributes(problem: cp.Problem) -> None:
    """Raise InputError if `nonneg=True` or `PSD=True` on some parameters makes `problem` DCP."""
    nodes = [problem.objective, *problem.constraints]
    form_matrices = {
        parameter.id
        for node in nodes
        for atom in walk_expression(node)
        if isinstance(atom, cp.QuadForm)
        for parameter in atom.args[1].parameters()
        if parameter.ndim == 2 and parameter.shape == atom.args[1].shape
    }
    attributes = {
        parameter: "PSD" if parameter.id in form_matrices else "nonneg"
        for parameter in problem.parameters()
        if not (parameter.is_nonneg() or parameter.is_nonpos() or parameter.attributes["PSD"])
    }
    attributes = {p: name for p, name in attributes.items() if _allows_attribute(p, name)}

    def is_dcp_with(attributes: Mapping[cp.Parameter, str]) -> bool:
        copies = {id(p): cp.Parameter(p.shape, **{name: True}) for p, name in attributes.items()}
        return all(substitute_nodes(node, copies).is_dcp() for node in nodes)

    if not is_dcp_with(attributes):
        return
    for parameter in list(attributes):
        others = {p: name for p, name in attributes.items() if p is not parameter}
        if is_dcp_with(others):
            attributes = others
    if attributes:
        fixes = (f"{_describe_parameter(p)} needs {name}=True" for p, name in attributes.items())
        raise InputError(f"CVXPY's rules (DCP) cannot show convexity: {', and '.join(fixes)}")


def _describe_parameter(parameter: cp.Parameter) -> str:
    if has_default_name(parameter):
        return f"the unnamed parameter of shape {parameter.shape}"
    return f"the parameter {parameter.name()}"


def _allows_attribute(parameter: cp.Parameter, attribute: str) -> bool:
    if parameter.is_complex():
        return False
    if (value := parameter.value) is None:
        return True
    if attribute == "nonneg":
        return bool(np.min(value) >= 0)
    eigenvalues = np.linalg.eigvalsh(value)
    return bool(eigenvalues[0] >= -EIGENVALUE_TOLERANCE * abs(eigenvalues[-1]))
