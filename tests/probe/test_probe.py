"""The probe against servers whose behaviour is known: a toy language model that heeds only some fields."""

import math
import random
from collections import Counter

import pytest

from llmlab import Lab
from llmlab.errors import InputError, ProviderUnusable, SweepRefused
from llmlab.probe.report import ProbeReport
from llmlab.probe.trials import Finding

PROBED = ["temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty"]
PLAIN = ["max_tokens", "stop", "seed"]
WORDS = ["the", *(f"w{number}" for number in range(59))]


def toy_model(ignoring=(), noise=0.0):
    """`noise` shakes the logits differently in each request, as batched arithmetic does."""
    chance = random.Random(0)

    def reply(body):
        asked = {key: value for key, value in body.items() if key not in ignoring}
        draws, said = random.Random(asked.get("seed", chance.random())), []
        for _ in range(asked.get("max_tokens", 60)):
            context, counts = random.Random(f"{body['messages']} {len(said)} {said[-1:]}"), Counter(said)
            logits = {word: context.uniform(3, 6) + (word == "the") + chance.uniform(0, noise) for word in WORDS}
            for word, count in counts.items():
                logits[word] /= asked.get("repetition_penalty", 1)
                logits[word] -= asked.get("presence_penalty", 0) + count * asked.get("frequency_penalty", 0)
            best, temperature = max(logits, key=logits.get), asked.get("temperature", 1)
            if temperature == 0 or asked.get("top_k") == 1 or asked.get("min_p") == 1 or asked.get("top_p", 1) < 0.01:
                said.append(best)
            else:
                said += draws.choices(WORDS, [math.exp((logits[word] - logits[best]) / temperature) for word in WORDS])
        return " ".join(said).split(asked.get("stop", ["\0"])[0])[0]

    return reply


@pytest.fixture
def lab(stub):
    return Lab("http/m", base_url=stub.url, store=False, concurrency=1)


def test_a_server_that_honours_everything(stub, lab):
    stub.reply = toy_model()
    report = lab.probe()
    lacking = dict.fromkeys(["typical_p", "top_n_sigma", "xtc_probability", "dry_multiplier", "logit_bias"], "ignored")
    assert report.verdicts == dict.fromkeys(PROBED, "honoured") | {"no_repeat_ngram_size": "not sent"} | lacking
    assert report.requests == len(stub.bodies) <= 100
    assert max(body["max_tokens"] for body in stub.bodies) <= 40
    assert lab.probe(PLAIN).verdicts == dict.fromkeys(PLAIN, "honoured")


@pytest.mark.parametrize("name", PROBED + PLAIN)
def test_an_ignored_field_is_found(stub, lab, name):
    stub.reply = toy_model(ignoring=[name])
    finding = lab.probe([name])[name]
    assert finding.verdict == "ignored"
    assert "sent, no effect seen" in finding.evidence


@pytest.mark.parametrize("noise", [0.001, 0.01, 0.05])
def test_noisy_arithmetic_never_gives_the_opposite_verdict_on_a_penalty(stub, lab, noise):
    penalties = PROBED[-3:]
    stub.reply = toy_model(noise=noise)
    assert "ignored" not in lab.probe(penalties).verdicts.values()
    stub.reply = toy_model(ignoring=penalties, noise=noise)
    assert "honoured" not in lab.probe(penalties).verdicts.values()


@pytest.mark.parametrize("text", ["The capital of France is Paris.", ""], ids=["sure of itself", "silent"])
def test_one_fixed_reply_proves_nothing(stub, lab, text):
    stub.reply = lambda body: text
    report = lab.probe(PROBED)
    assert set(report.verdicts.values()) == {"inconclusive"}
    if text:
        assert "sent, no effect seen: 1 different of 6" in report["temperature"].evidence


def test_a_server_that_reads_temperature_0_as_unset_still_honours_temperature(stub, lab):
    stub.reply = lambda body: "cold" if body["temperature"] == 0.01 else f"draw {body['seed']}"
    finding = lab.probe("temperature")["temperature"]
    assert finding.verdict == "honoured"
    assert "0 itself is not greedy" in finding.evidence


@pytest.mark.parametrize("message", ["top_k is unsupported", "bad request"])
def test_a_rejected_field_is_found_cheaply(stub, lab, message):
    model = toy_model()
    stub.reply = lambda body: (400, {"error": {"message": message}}) if "top_k" in body else model(body)
    report = lab.probe(["top_k", "top_p"])
    assert report.verdicts == {"top_k": "rejected", "top_p": "honoured"}
    assert message in report["top_k"].evidence
    assert report["top_k"].requests <= 3


def test_a_server_that_only_refuses_the_probes_extremes_has_not_rejected_the_field(stub, lab):
    def narrow(body, model=toy_model()):  # noqa: B008
        for name, outside in (("temperature", body["temperature"] > 1), ("top_p", body.get("top_p", 1) < 0.01)):
            if outside:
                return 400, {"error": {"message": "out of range", "param": name}}
        return model(body)

    stub.reply = narrow
    assert lab.probe(["top_k", "top_p"]).verdicts == {"top_k": "honoured", "top_p": "inconclusive"}


def test_a_bad_key_is_an_error_not_a_verdict(stub, lab):
    stub.reply = lambda body: (401, {"error": {"message": "no"}})
    with pytest.raises(ProviderUnusable):
        lab.probe()
    assert len(stub.bodies) == 1


def test_an_unknown_name_is_refused(lab):
    with pytest.raises(InputError, match="Did you mean 'top_k'"):
        lab.probe(["topk"])


def test_a_sweep_of_an_ignored_extension_is_refused(stub, lab):
    stub.reply = toy_model(ignoring=["min_p"])
    with pytest.raises(SweepRefused, match="ignored"):
        lab.sweep("Hi", "min_p", [0.1, 0.5], temperature=1)
    assert len(lab.sweep("Hi", "top_k", [1, 5], samples=2, temperature=1, max_tokens=4).frame) == 4


def test_the_report_shows_a_servers_words_as_text():
    report = ProbeReport([Finding("top_k", "rejected", "<script>no</script>", 2)], "http/<b>")
    assert "<script>" not in report._repr_html_()
    assert "&lt;script&gt;no" in report._repr_html_()
    assert "top_k  rejected" in repr(report)
    assert report.frame.loc["top_k"].tolist() == ["rejected", "<script>no</script>", 2]
