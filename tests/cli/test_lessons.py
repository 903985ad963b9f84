import ast
import importlib.util
import itertools
import json
import re

import nbformat
import pytest

from llmlab.cli import lessons as course
from llmlab.errors import InputError, LabError

NAMES = [path.name for path in course.lessons()]
each_lesson = pytest.mark.parametrize("path", course.lessons()[1:], ids=NAMES[1:])


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def complaints(notebook):
    return [out for out in outputs_of(notebook) if out.output_type == "error" or out.get("name") == "stderr"]


def sources(notebook, kind, *, solutions):
    cells = [cell for cell in notebook.cells if cell.cell_type == kind]
    return [cell.source for cell in cells if (course.SOLUTION in cell.metadata.get("tags", ())) == solutions]


def assigned(source):
    """What a cell's own statements assign to or define, as written: `run`, `lab.settings`."""
    targets = set()
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            targets.add(statement.name)
            continue
        nodes = [node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store)]
        inner = [loop.target for loop in ast.walk(statement) if isinstance(loop, ast.comprehension)]
        private = {node for target in inner for node in ast.walk(target)}
        targets |= {ast.unparse(node) for node in nodes if node not in private}
    return targets - {"_"}


def write_notebook(path, *sources):
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources]), path)
    return path


def test_copies_have_the_cells_but_no_outputs_or_solutions(tmp_path):
    copies = course.copy_lessons(tmp_path / "class" / "课程")
    assert [path.name for path in copies] == NAMES
    assert [name[:2] for name in NAMES] == [f"{number:02}" for number in range(13)]
    for copy, original in zip(copies, course.lessons(), strict=True):
        copied, shipped = nbformat.read(copy, 4), nbformat.read(original, 4)
        before_solutions = itertools.takewhile(lambda cell: not cell.source.startswith("## Solutions"), shipped.cells)
        assert [cell.source for cell in copied.cells] == [cell.source for cell in before_solutions]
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


def test_solutions_run_only_when_asked_for_and_in_the_lessons_kernel(tmp_path):
    solution = nbformat.v4.new_code_cell("print(answer + 1)", metadata={"tags": [course.SOLUTION]})
    path = tmp_path / "lesson.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("answer = 41"), solution]), path)
    assert outputs_of(course.execute(path)) == []
    assert [output.text for output in outputs_of(course.execute(path, solutions=True))] == ["42\n"]


@each_lesson
def test_every_exercise_has_a_solution(path):
    notebook = nbformat.read(path, 4)
    exercises = sources(notebook, "markdown", solutions=False)[-1].partition("## Exercise")[2]
    solutions = "\n".join(sources(notebook, "markdown", solutions=True))
    numbers = re.findall(r"^(\d+)\. ", exercises, re.MULTILINE)
    assert numbers and re.findall(r"^\*\*(\d+)\.\*\*", solutions, re.MULTILINE) == numbers
    assert len(sources(notebook, "code", solutions=True)) >= len(numbers)


@each_lesson
def test_no_cell_replaces_or_alters_what_an_earlier_one_made(path):
    made = set()
    for cell in nbformat.read(path, 4).cells:
        if cell.cell_type == "code":
            names = {re.match(r"\w*", target)[0] for target in assigned(cell.source)} - {""}
            assert not names & made, cell.source
            made |= names


@pytest.mark.parametrize("path", course.lessons(), ids=NAMES)
def test_a_notebook_says_how_to_install_on_colab(path):
    assert "%pip install -q llmlab-*.whl" in nbformat.read(path, 4).cells[0].source


@each_lesson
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


# What a lesson's conclusions rest on, in its own names.
FINDINGS = {
    "09": """
assert ours["perplexity"].is_monotonic_increasing
assert ours["repetition"].idxmax() == long["repetition"].idxmax() == long["end_loop"].idxmax() == "greedy"
""",
    "10": """
assert tree.frame["greedy"].any() and not tree.frame["greedy"].iloc[0]
""",
    "11": """
assert mine.frame["text"].equals(built_in.frame["text"])
right = ours.loc[:, 3]
assert max(right["temperature only"], right["top_p 0.9"]) < right["min_p 0.1"] < right["top_n_sigma 1"]
""",
    "12": """
assert table["any_of_16"].idxmax() > table["right"].idxmax()
""",
}


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    "path",
    [pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem > "02")) for path in course.lessons()[1:]],
)
def test_a_lesson_and_then_its_solutions_run_cleanly(path, tmp_path):
    notebook = nbformat.read(path, 4)
    notebook.cells.append(nbformat.v4.new_code_cell(FINDINGS.get(path.name[:2], "")))
    nbformat.write(notebook, tmp_path / path.name)
    notebook = course.execute(tmp_path / path.name, solutions=True)
    assert outputs_of(notebook)
    assert complaints(notebook) == []
