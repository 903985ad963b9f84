"""How an error looks in a notebook, by a real kernel."""

import nbformat
import pytest

from llmlab import Lab
from llmlab.cli.lessons import execute

CELLS = {
    "refusal": "from llmlab import *\nLab('groq/m', api_key='unused').sweep('Hi', 'top_k')",
    "setting": "def helper():\n    return Settings(top_p=2)\nhelper()",
    "stage": (
        "from llmlab.sampling import stage\n"
        "@stage(grid=[1, 2])\ndef broken(scores, value, history):\n    return scores[10**9]\n"
        "Lab(stages=[broken]).explore({'a': 0.6, 'b': 0.4}, broken=1)"
    ),
    "own": "def divide():\n    return 1 / 0\ndivide()",
}


@pytest.fixture(scope="module")
def tracebacks(tmp_path_factory):
    path = tmp_path_factory.mktemp("errors") / "errors.ipynb"
    cells = [nbformat.v4.new_code_cell(code, metadata={"tags": ["raises-exception"]}) for code in CELLS.values()]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    return {name: cell.outputs[-1].traceback for name, cell in zip(CELLS, execute(path).cells, strict=True)}


def test_a_refusal_is_its_sentence(tracebacks):
    (refusal,), (setting,) = tracebacks["refusal"], tracebacks["setting"]
    assert refusal.startswith("SweepRefused: ") and "top_k" in refusal
    assert setting == "InputError: top_p can't be 2: it must be a number above 0 up to 1."


def test_a_fault_in_the_user_s_code_shows_where_it_arose(tracebacks):
    where, sentence = tracebacks["stage"]
    assert "line 4, in broken" in where and "return scores[10**9]" in where
    assert "raised IndexError" in sentence
    assert "Traceback" in "".join(tracebacks["own"])


def test_a_scorer_s_fault_says_where_it_arose(stub):
    def picky(row):
        return 1 / (row.value - 1)

    run = Lab("vllm/m", base_url=stub.url).sweep("Hi", "temperature", [1, 2], samples=2).score(picky=picky)
    (note,) = [note for note in run.notes if note.kind == "scorer raised"]
    assert f"(in picky, line {picky.__code__.co_firstlineno + 1})" in note
