"""What a real llama.cpp server leaves after its stages, given the very body that llmlab would send it."""

import asyncio

import httpx
import numpy as np
import pytest

from llmlab import Lab, Settings, normalize, raw
from llmlab.protocol import ignore
from llmlab.sampling import History, explain
from tests.llamacpp import find_binary, serve, write_gguf

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_binary(), reason="needs llama-server on PATH, or its path in LLMLAB_LLAMA_SERVER"),
]

PROMPTS = [
    "Once upon a time, there was a",
    "def mean(numbers):\n    return",
    "The cat sat on the mat. The dog sat on the log. The cat sat on the",
    'Tom: "I like tea and cake"\nAnn: "I like tea and jam"\nTom: "I like tea and',
    "la la la la la la la la la la la la",
    "one, two, three; one, two, four; one, two, three; one, two,",
]
SETTINGS = [
    {"typical_p": 0.2},
    {"typical_p": 0.9},
    {"top_n_sigma": 0.7},
    {"top_n_sigma": 2, "temperature": 1.5},
    {"xtc_probability": 1, "top_k": 50},
    {"xtc_probability": 1, "xtc_threshold": 0.02, "top_k": 50},
    {"dry_multiplier": 0.8, "top_k": 50},
    {"dry_multiplier": 2, "dry_base": 1.2, "dry_allowed_length": 1, "top_k": 50},
    {"dry_multiplier": 2, "dry_allowed_length": 3, "dry_penalty_last_n": 9, "top_k": 50},
    {"dry_multiplier": 2, "dry_sequence_breakers": [";", "like tea", " dog"], "top_k": 50},
    {"logit_bias": {" mat": False, " little girl": 2, 30: -1.5, " la": -3}, "top_k": 50},
    {"dry_multiplier": 1, "top_n_sigma": 3, "top_k": 40, "typical_p": 0.95, "top_p": 0.9, "min_p": 0.01}
    | {"xtc_probability": 1, "temperature": 1.4},
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    gguf = write_gguf(tmp_path_factory.mktemp("gguf") / "model.gguf")
    with serve(find_binary(), gguf, slots=1, threads=1) as url:
        yield Lab("llamacpp/smollm2", base_url=url, store=False)


def next_token(server, prompt, settings, **fields):
    body = server.preview(raw(prompt), max_tokens=1, **{"temperature": 1} | settings).body | {"cache_prompt": False}
    url = server.client.target.url.removesuffix("v1") + "completion"
    return httpx.post(url, json=body | fields, trust_env=False, timeout=120).json()["completion_probabilities"][0]


@pytest.fixture(scope="module", params=PROMPTS)
def step(request, server):
    """A prompt, its history, and the logits that follow it here and on the server."""
    prompt, lab = request.param, Lab(store=False)
    model = lab.client.dispatcher.backend
    tokens = asyncio.run(model.encode(lab.client.request(raw(prompt), Settings()), ignore))
    ours = asyncio.run(model.logits(tokens))[-1]
    theirs = np.full_like(ours, np.nan)
    for entry in next_token(server, prompt, {}, n_probs=len(ours))["top_logprobs"]:
        theirs[entry["id"]] = entry["logprob"]
    yield prompt, History(tokens, (), model), ours, theirs


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_the_same_tokens_are_kept_with_the_same_probabilities(server, step, settings):
    prompt, history, ours, theirs = step
    expected = np.zeros_like(ours)
    for entry in next_token(server, prompt, settings, n_probs=len(ours), post_sampling_probs=True)["top_probs"]:
        expected[entry["id"]] = entry["prob"]
    params = normalize(Settings(temperature=1).overridden(**settings))

    # The server adds up 49,152 probabilities in float32, which can leave out the last of several hundred tokens.
    assert_close(explain(theirs, params, history, "llamacpp").final, expected, tokens=0, share=0.005, gap=3e-4)
    # Its 16-bit weights move a logit by about 0.01, which carries a token at the very edge over it.
    # After "la la la" they move one by 0.18.
    error = np.ptp(ours - theirs) / 2
    assert error < 0.3
    assert_close(explain(ours, params, history, "llamacpp").final, expected, tokens=3, share=error, gap=2 * error)


def assert_close(found, expected, tokens, share, gap):
    assert np.count_nonzero((found > 0) != (expected > 0)) <= tokens + share * np.count_nonzero(expected)
    assert np.abs(found - expected).max() < gap


def test_the_probe_finds_each_of_them_honoured(server):
    names = ["typical_p", "top_n_sigma", "xtc_probability", "dry_multiplier", "dry_base", "logit_bias"]
    assert server.probe(names).verdicts == dict.fromkeys(names, "honoured")
