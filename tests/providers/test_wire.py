"""What each profile puts on the wire, held against tables that owe nothing to the profiles' files."""

import pytest

from llmlab import DEFAULT, OFF, Lab, Settings, raw
from llmlab.errors import InputError, SweepRefused
from llmlab.providers import profile_names

MESSAGES = [{"role": "user", "content": "Hi"}]
VALUES = {
    "temperature": 0.7,
    "top_p": 0.8,
    "top_k": 20,
    "min_p": 0.1,
    "frequency_penalty": 0.4,
    "presence_penalty": 0.6,
    "repetition_penalty": 1.1,
    "no_repeat_ngram_size": 2,
    "max_tokens": 33,
    "stop": ["END"],
    "seed": 5,
}
ALL_OFF = dict.fromkeys(list(VALUES)[:8], OFF)

# "=" is sent under its own name and "-" is not sent.
TABLE = """
profile            temp top_p top_k min_p freq pres repetition     ngram max_tokens                       stop seed
http               =    =     =     =     =    =    =              -     =                                =    =
endpoint           =    =     -     -     =    =    -              -     =                                =    =
openai             =    =     -     -     =    =    -              -     max_completion_tokens            =    =
groq               =    =     -     -     -    -    -              -     max_completion_tokens            =    =
mistral            =    =     -     -     =    =    -              -     =                                =    random_seed
qwen               =    =     =     -     -    =    =              -     =                                =    =
llamacpp           =    =     =     =     =    =    repeat_penalty -     =                                =    =
vllm               =    =     =     =     =    =    =              -     =                                =    =
ollama             =    =     =     =     =    =    repeat_penalty -     num_predict                      =    =
anthropic          =    =     -     -     -    -    -              -     =                                =    -
gemini             =    =     -     -     -    =    -              -     =                                =    =
deepseek           -    -     -     -     -    -    -              -     =                                =    -
together           =    =     =     =     =    =    =              -     =                                =    =
azure              =    =     -     -     =    =    -              -     max_completion_tokens            =    =
lmstudio           =    =     =     =     =    =    repeat_penalty -     =                                =    =
openrouter         =    =     =     =     =    =    =              -     =                                =    =
reference-groq     =    =     -     -     =    -    -              -     max_completion_tokens            -    -
reference-endpoint =    =     -     -     =    -    -              -     max_completion_tokens            -    -
reference-http     =    -     =     -     =    =    -              -     max_tokens,max_completion_tokens -    -
reference-qwen     =    -     =     -     =    =    -              -     max_tokens,max_completion_tokens -    -
reference-mistral  =    -     =     -     =    =    -              -     =                                -    -
reference-openai   =    -     -     -     -    -    -              -     max_completion_tokens            -    -
"""  # noqa: E501
WIRE = {name: dict(zip(VALUES, cells, strict=True)) for name, *cells in map(str.split, TABLE.splitlines()[2:])}

NEUTRAL = {"temperature": 1, "top_p": 1, "top_k": 0, "min_p": 0, "frequency_penalty": 0, "presence_penalty": 0}
WITH_ALL_OFF = {
    "llamacpp": {**NEUTRAL, "repeat_penalty": 1},
    "vllm": {**NEUTRAL, "repetition_penalty": 1},
    "ollama": {**NEUTRAL, "repeat_penalty": 1},
    "lmstudio": {**NEUTRAL, "repeat_penalty": 1},
    "qwen": {"temperature": 1, "top_p": 1, "top_k": 101, "presence_penalty": 0, "repetition_penalty": 1},
    "together": {name: value for name, value in NEUTRAL.items() if name != "top_k"} | {"repetition_penalty": 1},
    "mistral": {"temperature": 1},
    "gemini": {"top_p": 1},
    "openrouter": {"provider": {"require_parameters": True}},
    "reference-groq": {"temperature": 0.15},
    "reference-endpoint": {"temperature": 0.15},
    "reference-http": {"temperature": 0.15, "max_tokens": None, "max_completion_tokens": None},
    "reference-qwen": {"temperature": 0.15, "max_tokens": None, "max_completion_tokens": None},
    "reference-mistral": {"temperature": 0.15, "frequency_penalty": 0.9},
    "reference-openai": {"temperature": 0.15, "max_completion_tokens": None},
}
DRAWN_SEED = {"mistral": "random_seed"} | dict.fromkeys(
    ["http", "openai", "groq", "qwen", "llamacpp", "vllm", "ollama", "lmstudio", "together", "azure"], "seed"
)
IN_ITS_OWN_FORM = {("ollama", "response_format"): {"format": "json"}, ("together", "logprobs"): {"logprobs": 3}}
TOOL = {"type": "function", "function": {"name": "tide", "parameters": {"type": "object", "properties": {}}}}


def preview(name, prompt="Hi", *, lab=None, **keywords):
    return Lab(name if "/" in name else f"{name}/m", store=False, **lab or {}).preview(prompt, **keywords)


def test_the_table_covers_every_profile():
    assert set(profile_names()) == {*WIRE, "local", "transformers"}


@pytest.mark.parametrize("profile", WIRE)
def test_each_setting_alone_reaches_the_server_as_the_table_says(stub, profile):
    lab = Lab(f"{profile}/m", base_url=stub.url, settings=Settings(**ALL_OFF), store=False)
    for name, value in VALUES.items():
        reply = lab.ask("Hi", **{name: value})

        wire = WIRE[profile][name]
        expected = dict(WITH_ALL_OFF.get(profile, {}))
        if profile in DRAWN_SEED:
            assert isinstance(reply.seed, int)
            expected[DRAWN_SEED[profile]] = reply.seed
        expected |= {"-": {}, "=": {name: value}}.get(wire, dict.fromkeys(wire.split(","), value))
        if profile == "ollama":
            expected = {"options": expected, "stream": False, "truncate": False, "shift": False}
        assert stub.bodies[-1] == {"model": "m", "messages": MESSAGES, **expected}, name
        assert (name in reply.request.dropped) == (wire == "-"), name
        assert all(reply.request.dropped.values())
    paths = {request.path for request in stub.requests if request.body}
    assert paths == {"/api/chat" if profile == "ollama" else "/v1/chat/completions"}


@pytest.mark.parametrize("profile", ["local", "transformers"])
def test_a_model_in_this_process_gets_every_setting(profile):
    assert preview(profile, **VALUES).body == {"model": "m", "messages": MESSAGES, **VALUES}


def test_zeros_are_sent(stub):
    Lab("http/m", base_url=stub.url, store=False).ask("Hi", temperature=0, seed=0, frequency_penalty=0)
    assert stub.bodies == [{"model": "m", "messages": MESSAGES, "temperature": 0, "seed": 0, "frequency_penalty": 0}]


def test_a_parameter_that_would_be_dropped_refuses_a_sweep_and_is_recorded_if_only_held(stub):
    lab = Lab("groq/m", base_url=stub.url, store=False)
    with pytest.raises(SweepRefused, match=r"groq doesn't take top_k.*llamacpp"):
        lab.sweep("Hi", "top_k", [1, 10, 100], temperature=1)
    assert stub.bodies == []

    run = lab.sweep("Hi", "temperature", [0.5, 1], samples=1, top_k=10)
    assert [list(dropped) for dropped in run.frame.dropped] == [["top_k"], ["top_k"]]


def test_an_unset_parameter_is_the_servers_default_not_off():
    assert preview("http").trace.reason["top_k"] == "server default"
    assert "40" in preview("ollama").trace.reason["top_k"]
    assert preview("llamacpp").trace.loc["min_p", ["normalized", "sent"]].tolist() == [None, 0]
    assert "0.05" in preview("llamacpp").trace.reason["min_p"]


@pytest.mark.parametrize(
    ("stored", "live", "reference"),
    [(None, 0.9, 0.9), (0, 0.9, 0.9), (DEFAULT, 0.9, 0.9), (-1, None, 0.9), (0.3, 0.3, 0.9), (0.5, 0.5, 0.5)],
)
def test_mistrals_anti_repetition_default(stored, live, reference):
    lab = {"settings": Settings(frequency_penalty=stored)}
    for profile, expected in (("mistral", live), ("reference-mistral", reference)):
        request = preview(profile, lab=lab)
        assert request.body.get("frequency_penalty") == expected
        assert not {"repetition_penalty", "no_repeat_ngram_size"} & set(request.body)
        assert "1.2" in request.trace.reason["repetition_penalty"]


def test_mistrals_anti_repetition_switch():
    lab = {"settings": Settings(frequency_penalty=0), "profile": {"anti_repetition": False}}
    assert preview("mistral", lab=lab).body["frequency_penalty"] == 0.3


def test_mistral_takes_only_top_p_1_when_greedy():
    request = preview("mistral", temperature=0, top_p=0.5)
    assert request.body["top_p"] == 1
    assert "temperature 0" in request.dropped["top_p"]


@pytest.mark.parametrize("profile", ["qwen", "reference-qwen"])
def test_qwen_caps_the_length_and_takes_a_thinking_budget(profile):
    request = preview(profile, lab={"extra_body": {"enable_thinking": True, "thinking_budget": 64}}, max_tokens=50_000)
    assert [request.body[key] for key in ("max_tokens", "enable_thinking", "thinking_budget")] == [32768, True, 64]
    assert "32768" in request.dropped["max_tokens"]
    with pytest.raises(InputError, match="thinking_budget from 1"):
        preview(profile, lab={"extra_body": {"thinking_budget": 0}})


@pytest.mark.parametrize(
    ("model", "effort", "sent"),
    [
        ("gpt-4o-mini", None, "temperature presence_penalty stop"),
        ("gpt-5-chat-latest", None, "temperature presence_penalty stop"),
        ("omni-custom", None, "temperature presence_penalty stop"),
        ("o1", None, "stop"),
        ("o3", None, ""),
        ("ft:o4-mini-2025-04-16:team::id", None, ""),
        ("gpt-5-mini", None, ""),
        ("gpt-5.2", None, "temperature"),
        ("gpt-5.2", "high", ""),
        ("gpt-5.5", None, ""),
        ("gpt-5.5", "none", "temperature"),
        ("gpt-6-luna", None, ""),
    ],
)
def test_openais_reasoning_models_refuse_sampling_fields(model, effort, sent):
    lab = {"extra_body": {"reasoning_effort": effort}} if effort else {}
    request = preview(f"openai/{model}", lab=lab, temperature=0.5, presence_penalty=1, stop="x")
    assert list(request.sent) == sent.split()
    assert all(model in reason for reason in request.dropped.values())


@pytest.mark.parametrize(
    ("profile", "name", "highest", "beyond"),
    [
        ("openai", "temperature", 2, 2.1),
        ("mistral", "temperature", 1.5, 1.6),
        ("qwen", "temperature", 1.99, 2),
        ("qwen", "top_k", 100, 101),
        ("qwen", "seed", 2**31 - 1, 2**31),
        ("vllm", "presence_penalty", -2, -2.5),
        ("groq", "stop", list("abcd"), list("abcde")),
        ("qwen", "logprobs", 5, 6),
        ("vllm", "logprobs", 20, 21),
        ("vllm", "stop", list("abcd"), list("abcde")),
        ("anthropic", "temperature", 1, 1.1),
        ("lmstudio", "top_k", 500, 501),
    ],
)
def test_a_value_out_of_range_is_an_error_before_sending(stub, profile, name, highest, beyond):
    lab = Lab(f"{profile}/m", base_url=stub.url, store=False)
    with pytest.raises(InputError, match=f"{profile} takes {name}"):
        lab.ask("Hi", **{name: beyond})
    assert stub.bodies == []
    lab.ask("Hi", **{name: highest})
    assert highest in stub.bodies[0].values()


@pytest.mark.parametrize("profile", WIRE)
def test_raw_text_goes_to_completions_or_is_refused(stub, profile):
    lab = Lab(f"{profile}/m", base_url=stub.url, store=False)
    stub.reply = lambda body: " a time"
    if profile in ("http", "llamacpp", "vllm", "lmstudio", "ollama"):
        assert lab.ask(raw("Once upon")).text == " a time"
        path = "/api/generate" if profile == "ollama" else "/v1/completions"
        assert (stub.requests[-1].path, stub.bodies[0]["prompt"]) == (path, "Once upon")
    else:
        with pytest.raises(InputError, match="/completions"):
            lab.ask(raw("Once upon"))


@pytest.mark.parametrize(
    ("keywords", "on_the_wire", "refused_by"),
    [
        ({"tools": [TOOL]}, {"tools": [TOOL]}, ""),
        ({"tools": [TOOL], "tool_choice": "required"}, {"tool_choice": "required"}, "ollama qwen deepseek"),
        (
            {"tools": [TOOL], "tool_choice": "tide"},
            {"tool_choice": {"type": "function", "function": {"name": "tide"}}},
            "ollama llamacpp lmstudio deepseek",
        ),
        ({"response_format": "json"}, {"response_format": {"type": "json_object"}}, "lmstudio anthropic reference"),
        ({"logprobs": 3}, {"logprobs": True, "top_logprobs": 3}, "groq mistral lmstudio anthropic reference"),
    ],
)
def test_an_option_is_sent_or_refused_and_never_dropped(keywords, on_the_wire, refused_by):
    for profile in WIRE:
        if profile.split("-")[0] in refused_by.split():
            with pytest.raises(InputError, match=profile):
                preview(profile, **keywords)
        else:
            expected = IN_ITS_OWN_FORM.get((profile, *keywords), on_the_wire)
            assert expected.items() <= preview(profile, **keywords).body.items(), profile


def test_usage_is_asked_for_in_a_stream_only_where_the_field_exists():
    asking = {profile for profile in WIRE if "stream_options" in preview(profile, stream=True).body}
    hosted = {"openai", "qwen", "anthropic", "gemini", "deepseek", "azure"}
    assert asking == {"http", "endpoint", "llamacpp", "vllm", "lmstudio", *hosted}
    assert not any("stream_options" in preview(profile).body for profile in WIRE)


@pytest.mark.parametrize(
    ("extra_body", "keywords"),
    [
        ({"temperature": 1}, {}),
        ({"top_k": 5}, {"top_k": 7}),
        ({"max_completion_tokens": 5}, {"max_tokens": 9}),
        ({"repeat_penalty": 1.5}, {"repetition_penalty": 1.1}),
        ({"response_format": {"type": "text"}}, {"response_format": "json"}),
        ({"seed": 1}, {}),
        ({"model": "other"}, {}),
        ({"n": 2}, {}),
        ({"stream": True}, {}),
        ({"bias": float("nan")}, {}),
    ],
)
def test_extra_body_never_overrides_what_was_asked(extra_body, keywords):
    with pytest.raises(InputError, match="extra_body"):
        preview("http", lab={"extra_body": extra_body}, **keywords)


def test_extra_body_is_sent_and_traced():
    request = preview("endpoint", lab={"extra_body": {"top_k": 5, "mirostat": 2}})
    assert (request.body["top_k"], request.body["mirostat"]) == (5, 2)
    assert request.trace.loc["top_k", ["sent", "reason"]].tolist() == [5, "from extra_body"]

    routed = preview("openrouter", lab={"extra_body": {"provider": {"sort": "price"}}})
    assert routed.body["provider"] == {"require_parameters": True, "sort": "price"}


def test_a_service_with_one_model_needs_only_a_url_and_a_key(stub):
    lab = Lab("endpoint", base_url=stub.url, api_key="service-key-1", context=100_000, store=False)
    reply = lab.ask("你好", system="Be brief.", temperature=0.7, top_p=0.9, max_tokens=200)

    assert stub.requests[-1].headers["Authorization"] == "Bearer service-key-1"
    assert stub.bodies == [
        {
            "model": "m",
            "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "你好"}],
            "temperature": 0.7,
            "top_p": 0.9,
            "max_tokens": 200,
        }
    ]
    assert (reply.id, reply.model, reply.raw["object"]) == ("stub-1", "m", "chat.completion")
