"""Conversations against a real llama.cpp server."""

import pytest

from llmlab import Lab
from tests.llamacpp import find_binary, serve, write_gguf

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_binary(), reason="needs llama-server on PATH, or its path in LLMLAB_LLAMA_SERVER"),
]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with serve(find_binary(), write_gguf(tmp_path_factory.mktemp("gguf") / "model.gguf"), slots=1, threads=1) as url:
        yield Lab("llamacpp", base_url=url, store=False)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt", ["Describe the sea.", "List three colours."])
def test_a_continued_reply_is_the_uncut_one(lab, prompt, stream):
    whole = lab.ask(prompt, temperature=0, max_tokens=16)
    assert lab.ask(prompt, temperature=0, max_tokens=4, auto_continue=3, stream=stream).text == whole.text


def test_a_required_call_that_the_server_ignores_is_reported(lab):
    chat = lab.chat(tools=[{"name": "get_tide_time"}], tool_choice="required", temperature=0, max_tokens=60)
    assert not chat.say("Say hello.").tool_calls
    assert chat.turns[0].notes[0].startswith("A tool call was required")
