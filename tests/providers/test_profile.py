from dataclasses import replace

import pytest

from llmlab import Lab, Profile, Settings
from llmlab.errors import InputError
from llmlab.providers import Target, build_request, get_profile, in_range, profile_names, providers_taking
from llmlab.settings import PARAMETERS

OWN = """
extends = "endpoint"
base_url = "https://llm.example.com/v1"
key_variable = "ACME_API_KEY"

[fields]
top_k = { wire = "topK", maximum = 64 }
presence_penalty = false
"""


def body(profile, model="m", **settings):
    return build_request(Target(profile, model), "Hi", Settings(**settings)).body


def test_an_override_changes_one_rule_and_keeps_the_rest():
    groq = Profile.named("groq")
    changed = groq.override(top_k=True, max_tokens="max_tokens", top_p=False, temperature={"minimum": 0.1})

    assert body(changed, top_k=5, max_tokens=9, top_p=0.5).keys() == {
        *("model", "messages", "temperature", "top_k", "max_tokens")
    }
    assert [in_range(Target(changed, "m"), "temperature", value) for value in (0, 1, 3)] == [False, True, False]
    assert "top_k" not in body(groq, top_k=5)


def test_an_override_lifts_a_per_model_rule():
    changed = Profile.named("openai").override(temperature=True)
    assert body(changed, "o3", temperature=0.5, top_p=0.5).keys() == {"model", "messages", "temperature"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_profile_of_ones_own(tmp_path, encoding):
    path = tmp_path / "acme.toml"
    path.write_text(OWN, encoding=encoding, newline="\r\n")
    request = Lab("acme/m", profile=path, store=False).preview("Hi", top_k=5, presence_penalty=1, top_p=0.5)

    assert request.url == "https://llm.example.com/v1/chat/completions"
    assert (request.body["topK"], request.body["top_p"], list(request.dropped)) == (5, 0.5, ["presence_penalty"])
    assert "$ACME_API_KEY" in request.curl()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[fields]\ntopk = true", "Did you mean 'top_k'"),
        ("[fields]\ntop_k = { maximun = 3 }", "Did you mean 'maximum'"),
        ("[fields]\ntop_k = 40", "fields.top_k"),
        ("[fields]\ntop_k = 'top_p'\ntop_p = true", "already"),
        ("[fields]\ntop_k = 'model'", "already"),
        ("[fields]\ntop_k = { maximum = nan }", "finite"),
        ("body = { temperature = 1 }", "body can't hold temperature"),
        ("extends = 'grok'", "Did you mean 'groq'"),
        ("baseurl = 'http://localhost'", "Did you mean 'base_url'"),
        ("key_variable = 'sk-pasted-by-mistake'", "key_variable"),
        ("[[models]]\npattern = '('\ndrops = []\nreason = ''", "regular expression"),
        ('{"name": "json"}', "TOML"),
        ("", "no fields"),
    ],
)
def test_a_bad_profile_file_names_its_fault(tmp_path, text, complaint):
    path = tmp_path / "bad.toml"
    path.write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=complaint) as caught:
        Profile.load(path)
    assert "bad.toml" in str(caught.value)
    assert "sk-pasted" not in str(caught.value)


def test_a_new_parameter_needs_only_its_name_in_a_profile(monkeypatch):
    monkeypatch.setitem(PARAMETERS, "typical_p", replace(PARAMETERS["top_p"], name="typical_p", initial=None))

    assert body(get_profile("http").override(typical_p=True), typical_p=0.7)["typical_p"] == 0.7
    elsewhere = build_request(Target(get_profile("groq"), "m"), "Hi", Settings(typical_p=0.7))
    assert list(elsewhere.dropped) == ["typical_p"]


def test_who_takes_a_parameter():
    assert providers_taking("no_repeat_ngram_size") == ["local", "transformers"]


def test_every_live_server_profile_says_where_its_facts_are_from():
    live = [get_profile(name) for name in profile_names() if not name.startswith("reference-")]
    assert all(profile.source for profile in live if profile.engine == "http")


@pytest.mark.parametrize("typed", ["http://h:1/v1", " http://h:1/v1/ ", "http://h:1/v1/chat/completions"])
def test_a_base_url_is_taken_as_people_paste_it(typed):
    assert Target(get_profile("http"), "m", typed).url == "http://h:1/v1"


@pytest.mark.parametrize(
    "typed",
    ["localhost:8000", "ftp://h", "http://", "http://h:port", "http://a b", "http://u:secret@h", "http://h?key=secret"],
)
def test_a_bad_base_url_is_refused_without_being_repeated(typed):
    with pytest.raises(InputError, match="base_url") as caught:
        Target(get_profile("http"), "m", typed)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("profile", "base_url", "variable"),
    [
        ("openai", None, "OPENAI_API_KEY"),
        ("openai", "http://api.openai.com/v1", None),
        ("openai", "https://api.openai.com.example.com/v1", None),
        ("openai", "https://api.groq.com/openai/v1", None),
        ("qwen", "https://dashscope.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY"),
        ("qwen", "https://team.eu.maas.aliyuncs.com/v1", "DASHSCOPE_API_KEY"),
        ("qwen", "https://example.com/x.maas.aliyuncs.com", None),
        ("llamacpp", "http://127.0.0.1:9000/v1", "LLAMA_API_KEY"),
        ("llamacpp", "http://example.com/v1", None),
        ("http", "https://example.com/v1", "LLMLAB_API_KEY"),
    ],
)
def test_which_addresses_may_see_a_providers_key(profile, base_url, variable):
    assert Target(get_profile(profile), "m", base_url).key_variable == variable


def test_a_profile_that_moves_the_address_does_not_take_the_key_along():
    moved = get_profile("openai").override(base_url="https://example.com/v1")
    assert Target(moved, "m").key_variable is None
