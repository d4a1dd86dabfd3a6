"""`duality derive` on a problem in the user's own file."""

import pytest

SOURCE = """
import cvxpy as cp

x = cp.Variable(name="x")
problem = cp.Problem(cp.Minimize(cp.square(x)), [(x >= 1).set_label("lambda")])
"""


@pytest.fixture
def target(tmp_path):
    path = tmp_path / f"derived_{tmp_path.name}.py"
    path.write_text(SOURCE)
    return f"{path}:problem"


def test_problem_in_a_file_is_derived(run_cli, target):
    result = run_cli("derive", target, "--latex")
    assert result.status == 0
    assert r"\lambda" in result.stdout


@pytest.mark.parametrize("command", ["derive", "verify"])
def test_function_of_data_is_refused_with_its_arguments(run_cli, write_data_file, command):
    path = write_data_file("def primal(A, b): ...", f"primal_for_{command}.py")
    result = run_cli(command, f"{path}:primal")
    assert result.status == 2
    assert "takes the arguments A, b. Call it with your data" in result.stderr


def test_option_of_a_formulation_is_refused_for_a_problem(run_cli, target):
    result = run_cli("derive", target, "--kernel")
    assert result.status == 2
    assert "has no --kernel" in result.stderr
