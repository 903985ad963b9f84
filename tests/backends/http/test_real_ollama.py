"""A real Ollama, serving the embedded model on each of its two engines."""

import json

import pytest

from llmlab import Lab, raw
from llmlab.errors import ContextExceeded, ProviderUnusable, SweepRefused
from tests import ollama

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not ollama.find_binary(), reason="needs ollama, or $LLMLAB_OLLAMA")]

NAME = f"ollama/{ollama.MODEL}"
STORY = "Tell a story about a cat."
TOOL = {"type": "function", "function": {"name": "tide", "parameters": {"type": "object", "properties": {}}}}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("ollama")


@pytest.fixture(scope="module")
def url(home):
    with ollama.serve(ollama.find_binary(), home) as address:
        yield address


@pytest.fixture
def lab(url):
    return Lab(NAME, base_url=url, store=False)


def test_a_chat_is_trimmed_to_the_context_of_a_model_that_is_not_loaded_yet(lab):
    chat = lab.chat(trim=True, max_tokens=4)
    chat.add("user", "word " * 600)
    chat.add("assistant", "Yes?")
    assert chat.say("Hello").usage.prompt_tokens < 20
    assert chat.say("And again").usage.prompt_tokens > 20


def test_ask_and_stream_agree_at_an_address_that_ends_in_v1(url):
    lab = Lab(NAME, base_url=f"{url}/v1", store=False)
    asked = lab.ask(STORY, temperature=0, max_tokens=12, logprobs=2)
    streamed = lab.ask(STORY, temperature=0, max_tokens=12, logprobs=2, stream=True)
    assert (asked.text, asked.usage, asked.finish_reason) == (streamed.text, streamed.usage, "length")
    assert asked.usage.completion_tokens == len(streamed.completion.logprobs) == 12
    assert "".join(lab.stream(STORY, temperature=0, max_tokens=12)) == asked.text == "".join(asked.completion.tokens)
    word = asked.text.split()[3]
    assert lab.ask(STORY, temperature=0, max_tokens=12, stop=word).text == asked.text.partition(word)[0]


def test_raw_text_has_no_template_and_its_logprobs_are_the_models_own(lab):
    prompt = raw("The capital of France is")
    theirs = lab.ask(prompt, temperature=0.3, top_k=2, max_tokens=1, logprobs=3)
    ours = Lab(store=False).ask(prompt, max_tokens=1, logprobs=3)
    assert theirs.usage.prompt_tokens == ours.usage.prompt_tokens
    assert theirs.completion.logprobs_kind == "raw"
    assert dict(theirs.completion.alternatives[0]) == pytest.approx(dict(ours.completion.alternatives[0]), abs=0.05)


def test_a_schema_and_a_round_of_tools_reach_the_model(lab):
    schema = {"type": "object", "properties": {"pet": {"enum": ["cat", "dog"]}}, "required": ["pet"]}
    assert json.loads(lab.ask(STORY, response_format=schema, temperature=0, max_tokens=40).text)["pet"]

    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": '{"port": "Oslo"}'}}
    history = [
        {"role": "user", "content": "When?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "noon"},
    ]
    with_tools = lab.ask(history, tools=[TOOL], tool_choice="auto", max_tokens=1).usage.prompt_tokens
    assert with_tools > lab.ask(history, max_tokens=1).usage.prompt_tokens > 30


def test_the_explorer_follows_the_greedy_reply(lab):
    explorer = lab.explore(STORY, chat=True, temperature=0)
    explorer.sample(4)
    assert explorer.text == lab.ask(STORY, temperature=0, max_tokens=4).text
    assert lab.explore("The capital of France is", chat=False).frame["token"][0] == " Paris"


@pytest.mark.parametrize(
    ("name", "values", "temperature"),
    [("top_k", [1, "off"], 1.2), ("min_p", [0, 0.9], 1.2), ("repetition_penalty", [1, 2], 0)],
)
def test_a_sweep_moves_the_text(lab, name, values, temperature):
    run = lab.sweep([STORY, "Describe the sea."], name, values, temperature=temperature, samples=2, max_tokens=24)
    texts = run.frame.pivot(index=["prompt", "seed"], columns="label", values="text")
    assert (texts.nunique(axis=1) == 2).all()
    assert not {"server default", "inconclusive probe"} & {note.kind for note in run.notes}


def test_top_k_off_is_off(lab):
    run = lab.sweep(raw("The"), "top_k", ["off", 40], temperature=100, samples=56, max_tokens=1)
    different = run.frame.groupby("label").text.nunique()
    assert different["off"] > 40 >= different["40"]


@pytest.mark.parametrize("prompt", ["word " * 600, raw("word " * 600)], ids=["chat", "raw"])
def test_an_overlong_prompt_is_an_error(lab, prompt):
    with pytest.raises(ContextExceeded):
        lab.ask(prompt, max_tokens=4)


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_the_server_ends_for_repeating_one_token_is_kept(lab, stream):
    looping = {"temperature": 0, "repetition_penalty": 0.1, "logprobs": 0}
    reply = lab.ask(raw(" two" * 20), max_tokens=60, stream=stream, **looping)
    assert (reply.finish_reason, reply.usage.completion_tokens) == ("repetition", None)
    assert len(reply.completion.tokens) == 31
    assert "".join(reply.completion.tokens) == reply.text


def test_the_model_is_found_without_its_tag(url):
    assert Lab(NAME, base_url=url, fallback="other", store=False).ask("Hi", max_tokens=1).model == ollama.MODEL
    assert Lab("ollama", base_url=url).models() == ["smol:latest"]
    with pytest.raises(ProviderUnusable, match="the model's name"):
        Lab("ollama/other", base_url=url).ask("Hi")


def test_the_probe_finds_the_cuts_honoured(lab):
    assert set(lab.probe(["temperature", "top_k", "top_p", "min_p", "typical_p"]).verdicts.values()) == {"honoured"}


def test_through_v1_the_plot_names_the_defaults_that_apply(url):
    lab = Lab(f"http/{ollama.MODEL}", base_url=f"{url}/v1", store=False)
    run = lab.sweep(STORY, "temperature", [0.5, 1], samples=1, max_tokens=2)
    assert "server defaults: top_k (40), repetition_penalty" in "".join(note.brief for note in run.notes)


def test_a_penalty_sweep_is_refused_on_the_engine_that_ignores_penalties(home):
    with ollama.serve(ollama.find_binary(), home, go_engine=True) as url:
        lab = Lab(NAME, base_url=url, store=False)
        with pytest.raises(SweepRefused, match=r"ignored frequency_penalty.*0.30.*Here you can sweep temperature"):
            lab.sweep(STORY, "frequency_penalty", [0, 2], samples=2)
