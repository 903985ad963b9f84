"""Gateways that answer from a cache, and honest servers that look as if they did."""

import itertools
import json

import pytest

from llmlab import Lab
from tests.stub import reply_of

HEADERS = ["X-OpenRouter-Cache-Status", "cf-aig-cache-status"]


class Gateway:
    """Draws once for each body, less the fields that it is `blind_to`."""

    def __init__(self, stub, blind_to=(), refuses=(), header=None):
        self.drawn, self._blind_to, self._refuses, self._header = {}, blind_to, refuses, header
        self._hits = itertools.count()
        stub.reply = self._answer

    def _answer(self, body):
        if refused := [field for field in self._refuses if field in body]:
            return (400, {"error": {"message": f"property '{refused[0]}' is unsupported"}})
        key = json.dumps({name: body[name] for name in body if name not in self._blind_to}, sort_keys=True)
        if key in self.drawn and self._header:
            own_id = {"id": f"hit-{next(self._hits)}"} if "OpenRouter" in self._header else {}
            return (200, self.drawn[key] | own_id, {self._header: "HIT"})
        return self.drawn.setdefault(key, reply_of(f"draw{len(self.drawn)}", id=f"id-{len(self.drawn)}"))


def sweep(stub, values=(0.5, 1), provider="endpoint", concurrency=16, **keywords):
    lab = Lab(f"{provider}/m", base_url=stub.url, concurrency=concurrency)
    return lab.sweep("a", "temperature", values, **keywords).frame


@pytest.mark.parametrize(("values", "concurrency"), [([0.5, 1], 16), ([1], 16), ([0, 1], 1)])
@pytest.mark.parametrize(
    "kind", [{}, {"blind_to": ["user"]}, {"refuses": ["user"]}, *({"header": header} for header in HEADERS)], ids=str
)
def test_each_row_gets_a_draw_of_its_own(stub, kind, values, concurrency):
    gateway = Gateway(stub, **kind)
    frame = sweep(stub, values, concurrency=concurrency)
    assert frame.text.nunique() == len(frame) == len(gateway.drawn) == 8 * len(values)
    assert {json.dumps(body["messages"]) for body in stub.bodies} == {'[{"role": "user", "content": "a"}]'}
    sent = len(stub.bodies)
    assert sweep(stub, values).text.equals(frame.text)
    assert len(stub.bodies) == sent


def test_a_replay_of_a_stored_reply_is_none_either(stub):
    gateway = Gateway(stub)
    first = sweep(stub, samples=1)
    more = sweep(stub, samples=2)
    anew = sweep(stub, samples=2, fresh=True)
    assert len({*first.text, *more.text, *anew.text}) == len(gateway.drawn) == 8


def test_fresh_gets_past_the_cache_where_seeds_make_the_same_requests_again(stub):
    Gateway(stub)
    assert set(sweep(stub, provider="vllm").text).isdisjoint(sweep(stub, provider="vllm", fresh=True).text)


@pytest.mark.parametrize("provider", ["endpoint", "vllm"])
def test_where_nothing_gets_past_it_the_rows_fail_and_say_why(stub, provider):
    Gateway(stub, blind_to=["user", "seed"])
    frame = sweep(stub, provider=provider)
    assert sorted(frame.text.dropna()) == ["draw0", "draw1"]
    assert frame.error.str.contains("replayed").sum() == 14
    assert frame.error_kind.isna().all()
    assert Lab().open_run(1).frame.equals(frame)
    stub.reply = lambda body: reply_of(id=f"new-{len(stub.bodies)}")
    assert sweep(stub, provider=provider).cached.sum() == 2


@pytest.mark.parametrize("values", [[0], [0, 1]])
@pytest.mark.parametrize(
    "reply",
    [
        lambda n, body: reply_of("Paris", id=f"id-{n}"),
        lambda n, body: reply_of("Paris", id="constant"),
        lambda n, body: reply_of(f"Paris{body['temperature']}", id="constant"),
        lambda n, body: reply_of("Paris"),
        lambda n, body: reply_of("Paris", id=f"chatcmpl-{n % 3}", system_fingerprint="fp_ollama"),
    ],
    ids=["equal texts", "one id and one text", "one id", "no id", "few ids"],
)
def test_an_honest_server_is_asked_once_for_each_row_and_as_it_was_told(stub, reply, values):
    stub.reply = lambda body: reply(len(stub.bodies), body)
    for _ in range(2):
        assert sweep(stub, values).error.isna().all()
    assert len(stub.bodies) == 8 * len(values)
    assert {name for body in stub.bodies for name in body} == {"model", "messages", "temperature", "max_tokens"}


def test_two_more_requests_show_that_a_lone_id_is_a_constant_one(stub):
    stub.reply = lambda body: reply_of("Paris", id="constant")
    for _ in range(2):
        assert list(sweep(stub, [1]).text) == ["Paris"] * 8
    assert len(stub.bodies) == 10


def test_a_single_ask_says_that_it_was_replayed(stub, capsys):
    Gateway(stub, header="cf-aig-cache-status")
    lab = Lab("endpoint/m", base_url=stub.url)
    assert [lab.ask("a").completion.replayed for _ in range(2)] == [False, True]
    assert capsys.readouterr().err.count("replayed") == 1
