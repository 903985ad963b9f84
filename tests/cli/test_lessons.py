import importlib.util
import json
import re

import nbformat
import pytest

from llmlab.cli import lessons as course
from llmlab.errors import InputError, LabError

NAMES = [path.name for path in course.lessons()]


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def complaints(notebook):
    return [out for out in outputs_of(notebook) if out.output_type == "error" or out.get("name") == "stderr"]


def write_notebook(path, *sources):
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources]), path)
    return path


def test_copies_have_the_cells_but_no_outputs(tmp_path):
    copies = course.copy_lessons(tmp_path / "class" / "课程")
    assert [path.name for path in copies] == NAMES
    assert [name[:2] for name in NAMES] == [f"{number:02}" for number in range(10)]
    for copy, original in zip(copies, course.lessons(), strict=True):
        copied, shipped = nbformat.read(copy, 4), nbformat.read(original, 4)
        assert [cell.source for cell in copied.cells] == [cell.source for cell in shipped.cells]
        assert outputs_of(copied) == []


def test_a_students_work_is_never_overwritten(tmp_path):
    first, second, *_ = course.copy_lessons(tmp_path)
    first.write_text("my notes", encoding="utf-8")
    second.unlink()
    assert course.copy_lessons(tmp_path) == [second]
    assert first.read_text(encoding="utf-8") == "my notes"


def test_a_folder_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(InputError, match="Can't copy the lessons"):
        course.copy_lessons(tmp_path / "taken")


def test_a_missing_jupyterlab_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(LabError, match="pip install jupyterlab"):
        course.open_lessons(tmp_path)


def test_a_run_reports_each_failure_and_touches_no_file(tmp_path, monkeypatch, capsys):
    shipped, folder = tmp_path / "shipped", tmp_path / "mine"
    for path in (shipped, folder):
        path.mkdir()
    paths = [write_notebook(shipped / f"{name}.ipynb", "open('report.html', 'w').close()") for name in "abc"]
    monkeypatch.setattr(course, "lessons", lambda: paths)
    write_notebook(folder / "a.ipynb", "1 / 0")
    (folder / "b.ipynb").write_text("{", encoding="utf-8")
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    with pytest.raises(LabError, match=r"failed: a\.ipynb, b\.ipynb\."):
        course.run_lessons(folder)
    said = capsys.readouterr().out
    assert "a.ipynb: ZeroDivisionError" in said and "b.ipynb can't be read" in said and "ok      c.ipynb" in said
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before


@pytest.mark.parametrize("path", course.lessons()[1:], ids=NAMES[1:])
def test_committed_lessons_read_well_without_a_kernel(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert "widgets" not in notebook.metadata
    assert not any("execution" in cell.metadata for cell in notebook.cells)
    assert complaints(notebook) == []
    shown = [output.get("data", output) | {"image/png": ""} for output in outputs_of(notebook)]
    assert not re.search(r"widget-view|/(tmp|home|Users|root)/", json.dumps(shown))
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert all(part in prose for part in ("**Predict", "## What it showed", "## Exercise"))


def test_the_index_links_every_lesson_and_its_route_takes_90_minutes():
    index = "\n".join(cell.source for cell in nbformat.read(course.lessons()[0], 4).cells)
    assert set(re.findall(r"\]\((\d\d-[\w-]+\.ipynb)", index)) == set(NAMES[1:])
    assert sum(map(int, re.findall(r"^\| \d:\d\d \| (\d+) \|", index, re.MULTILINE))) == 90


@pytest.mark.parametrize(
    "path",
    [pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem > "02")) for path in course.lessons()[1:9]],
)
def test_a_lesson_runs_cleanly(path):
    notebook = course.execute(path)
    assert outputs_of(notebook)
    assert complaints(notebook) == []


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_last_lesson_gets_the_papers_order(tmp_path):
    notebook = nbformat.read(course.lessons()[9], 4)
    notebook.cells.append(nbformat.v4.new_code_cell("print(ours.join(long.add_prefix('long_')).to_json())"))
    nbformat.write(notebook, tmp_path / "lesson.ipynb")
    notebook = course.execute(tmp_path / "lesson.ipynb")
    assert complaints(notebook) == []
    ours = json.loads(outputs_of(notebook)[-1].text)
    order = ["greedy", "top_k 40, temperature 0.7", "top_k 40", "temperature 0.9", "top_p 0.95", "pure sampling"]
    assert sorted(ours["perplexity"], key=ours["perplexity"].get) == order
    for metric in ("repetition", "long_repetition", "long_end_loop"):
        assert ours[metric].pop("greedy") > max(value for value in ours[metric].values() if value is not None)
