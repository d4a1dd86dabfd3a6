"""Each notebook runs in a fresh kernel, with right, wrong and mistyped answers to each exercise."""

import ast
import re
import symtable
import tomllib
from collections import Counter
from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOK_DIRECTORY = Path(__file__).parents[2] / "notebooks"
ANSWERS = tomllib.loads(Path(__file__).with_name("answers.toml").read_text(encoding="utf-8"))
INVALID_VALUES = [
    "'1/2'",
    "None",
    "False",
    "1j",
    "[]",
    "[1, [2, 3]]",
    "['1', '2']",
    "{'a': 1}",
    "float('nan')",
    "float('inf')",
    "[float('inf')] * 2",
]
for_each_notebook = pytest.mark.parametrize(
    "path", sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb")), ids=lambda p: p.stem
)


def get_outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def get_answer_names(exercise):
    """The variables to which `exercise` assigns a placeholder."""
    return re.findall(r"^(\w+) = .*\.\.\.", exercise.source, re.MULTILINE)


def build_answer_cell(exercise, answers):
    """A cell that reruns the check, the last statement of `exercise`, on each of `answers`."""
    check = ast.unparse(ast.parse(exercise.source).body[-1])
    trials = [(answers["right"], "feedback.ok"), (answers["wrong"], "feedback.verdict == 'fail'")]
    for answer, text in answers.get("feedback", ()):
        trials.append((answer, f"{text!r} in ' '.join(repr(feedback).split())"))
    for name in get_answer_names(exercise):
        for value in INVALID_VALUES:
            trials.append((f"{answers['right']}\n{name} = {value}", "feedback.verdict == 'fail'"))
    return nbformat.v4.new_code_cell(
        "\n".join(
            f"{answer}\nfeedback = {check}\nassert {condition}, ({answer!r}, feedback)"
            for answer, condition in trials
        )
    )


def find_global_names(cell):
    """The global names that `cell` assigns, and those that it reads."""
    module = symtable.symtable(cell.source, cell.id, "exec")
    assigned = {s.get_name() for s in module.get_symbols() if s.is_assigned() or s.is_imported()}
    tables, read = [module], set()
    for table in tables:
        tables += table.get_children()
        read |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return assigned, read


@for_each_notebook
def test_notebook_runs_and_exercises_grade_answers(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook, cells = nbformat.read(path, 4), []
    exercises = {cell.id: cell for cell in notebook.cells if cell.id.startswith("exercise")}
    assert exercises.keys() == ANSWERS[path.stem].keys()
    for cell in notebook.cells:
        cells.append(cell)
        if cell.id in exercises:
            cells.append(build_answer_cell(cell, ANSWERS[path.stem][cell.id]))
    notebook.cells = cells
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    assert all(
        cell.outputs[-1].data["text/plain"].startswith("Open") for cell in exercises.values()
    )
    assert not any("Warning" in output.get("text", "") for output in get_outputs(notebook))
    assert any("image/png" in output.get("data", ()) for output in get_outputs(notebook))


@for_each_notebook
def test_stored_outputs_and_links_are_valid(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    for output in get_outputs(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr"
    assert path.stat().st_size < 400_000
    assert f"({path.name})" in (NOTEBOOK_DIRECTORY / "README.md").read_text(encoding="utf-8")
    for cell in notebook.cells:
        for link in re.findall(r"\]\(([\w./-]+\.(?:ipynb|md))\)", cell.source):
            assert (NOTEBOOK_DIRECTORY / link).exists()


@for_each_notebook
def test_cells_can_be_rerun_in_any_order(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    names = {cell.id: find_global_names(cell) for cell in cells}
    assignment_counts = Counter(name for assigned, _ in names.values() for name in assigned)
    for cell_id, (assigned, read) in names.items():
        inherited = read - assigned
        assert not [name for name in inherited if assignment_counts[name] > 1], cell_id
        assert "rng" not in inherited, cell_id  # each use changes its state
