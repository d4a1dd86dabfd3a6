"""A CVXPY expression as one line, with its constants named after the data that they equal."""

from collections.abc import Iterator, Mapping

import cvxpy as cp
import numpy as np

from duality.expressions import cvxpy_adapter
from duality.expressions.cvxpy_adapter import Node, get_constant_value, get_given_exponent
from duality.expressions.problem_inspection import to_dense_array
from formulations.arrays import Array

MULTIPLES = {"{}": 1, "-{}": -1, "2*{}": 2, "4*{}": 4, "({}/2)": 0.5, "({}/4)": 0.25}
OPERATORS = {cp.multiply: "*", cp.MulExpression: " @ ", cvxpy_adapter.DivExpression: "/"}
RELATIONS = {cp.constraints.Equality: "==", cp.constraints.Inequality: "<="}
FUNCTION_NAMES = {"diag_vec": "diag", "diag_mat": "diag", "QuadForm": "quad_form"}
TRANSPARENT_ATOMS = (cvxpy_adapter.Promote, cvxpy_adapter.Wrap, cp.reshape)


def get_stable_names(problem: cp.Problem) -> dict[int, str]:
    """Names by variable id. CVXPY's default names differ on each build, so they become var1, ..."""
    return {
        v.id: f"var{index}" if v.name() == f"var{v.id}" else v.name()
        for index, v in enumerate(problem.variables(), start=1)
    }


class ExpressionFormatter:
    """`arrays` are the data by name."""

    def __init__(self, problem: cp.Problem, arrays: Mapping[str, Array]) -> None:
        self.arrays = arrays
        self.names = get_stable_names(problem)

    def format_node(self, node: Node) -> str:
        if isinstance(node, cp.Variable):
            return self.names[node.id]
        if isinstance(node, cp.Parameter):
            return node.name()
        if isinstance(node, cp.Constant):
            return self._format_constant(to_dense_array(get_constant_value(node)))
        if isinstance(node, TRANSPARENT_ATOMS):
            return self.format_node(node.args[0])
        if operator := OPERATORS.get(type(node)):
            left, right = node.args
            return self._format_operand(left) + operator + self._format_operand(right, True)
        if isinstance(node, cvxpy_adapter.NegExpression):
            return "-" + self._format_operand(node.args[0])
        texts = [self.format_node(argument) for argument in getattr(node, "args", ())]
        if isinstance(node, cp.AddExpression):
            return " + ".join(text for text in texts if text != "-0").replace("+ -", "- ")
        if relation := RELATIONS.get(type(node)):
            is_reflected = node.args[0].is_constant() and relation == "<="
            return " >= ".join(texts[::-1]) if is_reflected else f" {relation} ".join(texts)
        if isinstance(node, cp.PSD):
            return f"{texts[0]} >> 0"
        if isinstance(node, cp.quad_over_lin) and texts[1] == "1":
            return f"sum_squares({texts[0]})"
        if isinstance(node, cp.Pnorm | cp.Power):
            function = "norm" if isinstance(node, cp.Pnorm) else "power"
            return f"{function}({texts[0]}, {float(get_given_exponent(node)):g})"
        name = type(node).__name__
        return f"{FUNCTION_NAMES.get(name, name[0].lower() + name[1:])}({', '.join(texts)})"

    def _format_operand(self, node: Node, is_right: bool = False) -> str:
        text = self.format_node(node)
        is_product = is_right and (type(node) in OPERATORS or text[1:2] == "*")
        return f"({text})" if isinstance(node, cp.AddExpression) or is_product else text

    def _format_constant(self, value: Array) -> str:
        is_uniform = value.size > 0 and np.isrealobj(value) and np.ptp(value) == 0
        if is_uniform and value.flat[0] in (-1, 0, 1):
            return f"{value.flat[0] + 0:g}"
        for name, array in self._generate_named_arrays():
            if array.shape == value.shape and np.allclose(array, value, rtol=1e-12, atol=0):
                return name
        return (
            f"{value.flat[0]:.4g}" if is_uniform else f"[{'×'.join(map(str, value.shape))} array]"
        )

    def _generate_named_arrays(self) -> Iterator[tuple[str, Array]]:
        for template, factor in MULTIPLES.items():
            for name, array in self.arrays.items():
                yield template.format(name), factor * array
                if array.ndim == 2:
                    yield template.format(f"{name}.T"), factor * array.T
        for name, array in self.arrays.items():
            if array.ndim == 2 and array.shape[0] == array.shape[1]:
                yield f"inv({name})", np.linalg.pinv(array)
            elif not array.ndim:
                yield from {f"(1 - {name})": 1 - array, f"({name} - 1)": array - 1}.items()
                vectors = ((key, a) for key, a in self.arrays.items() if a.ndim == 1)
                yield from ((f"({name}/len({key}))", array / len(a)) for key, a in vectors)
