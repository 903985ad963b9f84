"""Real errors, as the panel shows them."""

import re

import pytest

from llmlab import Budget, Lab, Note, Settings
from llmlab.widgets.wording import in_widget_terms
from tests.widgets.driving import panel_for, press, text_of

PYTHON = re.compile(r"\w=|base_url|Lab\(|lab\.| at 0x|<Budget")


def test_a_missing_address_or_key_names_no_keyword():
    for model, remedy in [("endpoint/m", "in the Base URL box"), ("groq/m", "Set GROQ_API_KEY.")]:
        ask = Lab(model, store=False).panel().ask
        message = press(ask.run_button, ask)
        assert remedy in message and not PYTHON.search(message)


@pytest.mark.parametrize("status", [301, 401, 404])
def test_a_server_s_refusal_names_no_keyword(stub, status):
    stub.reply = lambda _: (status, {"error": {"message": "The model m does not exist."}})
    ask = panel_for(stub).ask
    message = press(ask.run_button, ask)
    assert str(status) in message and not PYTHON.search(message)


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [("a.csv", "prompt\ncafé\n".encode("cp1252"), "Save it as UTF-8"), ("a.csv", b"x,y\none,two\n", "the column box")],
)
def test_a_file_s_fault_names_no_keyword(stub, tmp_path, name, content, remedy):
    (tmp_path / name).write_bytes(content)
    tab = panel_for(stub).sweep
    tab.form.source.value, tab.form.path.value = "from a file", str(tmp_path / name)
    message = press(tab.run_button, tab)
    assert remedy in message and not PYTHON.search(message)


def test_an_ignored_parameter_names_no_keyword(stub):
    stub.reply = lambda body: f"reply {body.get('seed')}"
    tab = panel_for(stub, "http", temperature=1).sweep
    tab.form.parameter.value = "top_k"
    press(tab.run_button, tab)
    message = press(tab.confirm_button, tab)
    assert "Only a sweep in a cell can skip this probe" in message and "check=" not in message


def test_a_remedy_that_needs_python_says_so(stub):
    panel = Lab("vllm/m", base_url=stub.url, budget=Budget(tokens=5), settings=Settings(max_tokens=50)).panel()
    assert "In a cell: Give a larger budget" in press(panel.ask.run_button, panel.ask)
    panel.picker.url.value = "nowhere"
    assert "Nothing yet. The Base URL must be" in text_of(panel.ask.request)


def test_what_a_note_quotes_is_left_as_it_is():
    note = Note("any", "One row failed.", fix="Name it with column=.", quote="Use base_url, or pass column=.")
    assert in_widget_terms(note) == "One row failed. Name it with the column box. Use base_url, or pass column=."
