"""`duality course`. `.ci/run` also runs it from the wheel."""

import re
import stat
from pathlib import Path

import pytest

from duality.cli import course

ROOT = Path(__file__).parents[2]


def test_copy_has_every_notebook_and_every_linked_file(run_cli, tmp_path):
    output_directory = tmp_path / "new" / "course"
    assert run_cli("course", output_directory).status == 0
    notebooks = list(ROOT.glob("notebooks/*.ipynb"))
    assert notebooks
    for notebook in notebooks:
        assert (output_directory / notebook.relative_to(ROOT)).read_bytes() == notebook.read_bytes()
    for page in [*output_directory.rglob("*.md"), *output_directory.rglob("*.ipynb")]:
        for link in re.findall(r"\]\(([\w./-]+\.(?:md|ipynb|png))", page.read_text("utf-8")):
            assert (page.parent / link).is_file(), (page, link)


def test_copy_of_a_read_only_wheel_install_is_writable(run_cli, tmp_path, monkeypatch):
    source = tmp_path / "duality/_course/notebooks/a.ipynb"
    source.parent.mkdir(parents=True)
    source.write_text("{}")
    source.chmod(0o444)
    monkeypatch.setattr(course, "PACKAGE_DIRECTORY", tmp_path / "duality")
    (output_directory := tmp_path / "empty").mkdir()
    assert run_cli("course", output_directory).status == 0
    assert (output_directory / "notebooks/a.ipynb").stat().st_mode & stat.S_IWUSR


@pytest.mark.parametrize("argument", [".", "notebooks/01-margins.ipynb"])
def test_existing_work_is_not_replaced(run_cli, tmp_path, argument):
    answers = tmp_path / "notebooks/01-margins.ipynb"
    answers.parent.mkdir()
    answers.write_text("my answers")
    result = run_cli("course", tmp_path / argument)
    assert result.status == 2 and "is not an empty directory" in result.stderr
    assert answers.read_text() == "my answers" and not (tmp_path / "docs").exists()
