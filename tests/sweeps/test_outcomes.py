"""What a row says of its reply: who gave it, why it failed, and whether its numbers can be true."""

import asyncio
import itertools
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmlab import Job, Lab, Run, Settings, raw
from llmlab.errors import ProviderUnusable
from llmlab.protocol.contradictions import contradictions, fewest_tokens
from tests.stub import Wire, chunk, reply_of, sse

pytestmark = pytest.mark.usefixtures("short_backoff")

SELF = {"id": "gen-1", "system_fingerprint": "fp_a", "provider": "Fireworks"}


def error(message="no", **more):
    return {"error": {"message": message, **more}}


@pytest.mark.parametrize("reply", [reply_of(**SELF), sse(chunk("o") | SELF, chunk("k", "stop"))], ids=["whole", "sse"])
def test_a_row_keeps_what_the_server_said_of_itself(stub, reply):
    stub.reply = lambda body: reply
    lab = Lab("openrouter/m", base_url=stub.url, api_key="k")
    lab.ask("a")
    for frame in (lab.sweep("a", "temperature", [1], samples=1).frame, lab.open_run(1).frame, lab.history):
        assert frame[["reply_id", "system_fingerprint", "upstream"]].to_numpy().tolist() == [list(SELF.values())]


def test_what_is_not_a_name_is_left_missing(stub):
    stub.reply = lambda body: reply_of(id=7, provider={"name": "x"}, system_fingerprint="fp\ud83d")
    row = Lab("vllm/m", base_url=stub.url).sweep("a", "temperature", [1], samples=1).frame.iloc[0]
    assert row[["reply_id", "upstream"]].isna().all()
    assert row.system_fingerprint == "fp?"


@pytest.mark.parametrize(
    ("reply", "kind", "text"),
    [
        ((400, error("Failed to generate JSON", code="json_validate_failed", failed_generation="{a")), "invalid", "{a"),
        ((400, error(code="tool_use_failed", failed_generation="context length\ud83d")), "invalid", "context length�"),
        (sse(error(code="tool_use_failed", failed_generation="<f>")), "invalid", "<f>"),
        ((500, {"error": "error parsing tool call: raw='ls'"}), "invalid", ""),
        ({"choices": [{"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]}, "invalid", ""),
        ((400, error("The response was filtered", code="content_filter", param="prompt")), "filtered", ""),
        ((400, error(code="data_inspection_failed")), "filtered", ""),
        ((403, error("Request blocked: prompt injection patterns detected", code=403)), "filtered", ""),
        ((403, error(metadata={"error_type": "content_policy_violation", "input": "context size"})), "filtered", ""),
        ((200, error("Your input was flagged", code=403)), "filtered", ""),
        ((424, error("Prompt blocked due to security configurations", code=2016)), "filtered", ""),
        ((446, error("The guardrail checks defined in the config failed")), "filtered", ""),
        ((500, error("ContentPolicyViolationError: no")), "filtered", ""),
        (sse(chunk("Well"), error(code="content_filter")), "filtered", "Well"),
        (reply_of("Well", finish_reason="content_filter"), "filtered", "Well"),
    ],
)
def test_an_error_that_the_reply_caused_is_a_finished_sample(stub, reply, kind, text):
    stub.reply = lambda body: reply if body["temperature"] else "ok"
    lab = Lab("http/m", base_url=stub.url)
    for _ in range(2):
        frame = lab.sweep("a", "temperature", [1, 0], samples=4).frame
        assert list(frame.error_kind.fillna("")) == [kind] * 4 + [""] * 4
        assert list(frame.text.fillna("")) == [text] * 4 + ["ok"] * 4
        assert list(frame.error.str.contains("key").fillna(True)) == [False] * 4 + [True] * 4
        assert len(stub.bodies) == 8
    assert frame.cached.all()


@pytest.mark.parametrize(
    "reply",
    [
        (500, error("oops")),
        (503, error("The moderation service is overloaded")),
        (500, error("Content filter unavailable", code="content_filter_error")),
        (504, error("timeout")),
        (400, error("bad image")),
        (400, error(code="context_length_exceeded")),
    ],
)
def test_any_other_error_has_no_kind_and_is_drawn_again(stub, reply):
    stub.reply = lambda body: reply if body["temperature"] else "ok"
    lab = Lab("http/m", base_url=stub.url)
    frame = lab.sweep("a", "temperature", [0, 1], samples=1).frame
    assert (frame.error.count(), frame.error_kind.count()) == (1, 0)
    assert lab.sweep("a", "temperature", [0, 1], samples=1, dry_run=True).requests == 1


@pytest.mark.parametrize(
    "reply",
    [
        (403, error("Your account has been flagged")),
        (403, error("Your request was blocked.")),
        (404, error("No endpoints match your guardrail restrictions")),
        (400, error("Unknown parameter: 'moderation'", param="moderation")),
    ],
)
def test_a_refusal_of_every_request_is_not_taken_for_a_filter(stub, reply):
    stub.reply = lambda body: reply
    with pytest.raises(ProviderUnusable):
        Lab("http/m", base_url=stub.url).sweep("a", "temperature", [0, 1])
    assert len(stub.bodies) == 1


def kinds(lab, **keywords):
    frame = lab.sweep(list("abc"), "temperature", [0, 1], **{"samples": 2} | keywords).frame
    return frame.assign(kind=frame.error_kind.fillna(frame.error.notna().map({True: "other", False: "ok"})))


@pytest.mark.parametrize(("provider", "concurrency"), [("vllm", 16), ("http", 16), ("vllm", 1)])
def test_a_reply_that_runs_past_the_timeout_stands_until_it_is_given_longer(stub, provider, concurrency):
    async def reply(body):
        rambles = body["temperature"] and body["messages"][0]["content"] == "c"
        return await asyncio.sleep(0.8 if rambles else 0, "ok")

    def lab(timeout):
        return Lab(f"{provider}/m", base_url=stub.url, timeout=timeout, concurrency=concurrency)

    stub.reply = reply
    for timeout in (0.5, 0.5, 0.4):
        assert list(kinds(lab(timeout)).kind) == ["ok"] * 10 + ["timeout"] * 2
        assert len(stub.bodies) == 12
    stub.reply = lambda body: "ok"
    assert set(kinds(lab(30)).kind) == {"ok"}
    assert len(stub.bodies) == 14


def test_so_do_the_last_rows_of_a_run_whose_high_values_all_ramble(stub):
    stub.reply = lambda body: asyncio.sleep(600 if body["temperature"] > 0.5 else 0, "ok")
    frame = Lab("vllm/m", base_url=stub.url, timeout=0.5).sweep("a", "temperature", [0, 1, 1.5, 2], samples=4).frame
    assert list(frame.error_kind.fillna("")) == [""] * 4 + ["timeout"] * 12


@pytest.mark.parametrize("seconds", [0.06, 0.15])
def test_a_request_that_only_waited_in_a_queue_is_not_blamed(stub, seconds):
    slot = asyncio.Lock()

    async def one_at_a_time(body):
        async with slot:
            return await asyncio.sleep(seconds, "ok")

    stub.reply = one_at_a_time
    assert set(kinds(Lab("vllm/m", base_url=stub.url, timeout=0.4)).kind) == {"ok", "other"}


@pytest.mark.parametrize("concurrency", [1, 4])
def test_nor_is_one_whose_server_hung(stub, concurrency):
    stub.reply = lambda body: "ok" if len(stub.bodies) < 6 else asyncio.sleep(600)
    lab = Lab("vllm/m", base_url=stub.url, timeout=0.2, concurrency=concurrency)
    with pytest.raises(ProviderUnusable, match="is the server up"):
        kinds(lab, samples=20)
    assert lab.last_run.frame.error.count() >= 2
    assert lab.last_run.frame.error_kind.isna().all()


@pytest.mark.parametrize(("then", "kind"), [(sse(chunk("la ")).pieces, "timeout"), ([b": wait\n\n"], "")])
def test_a_stream_is_blamed_only_if_it_was_still_writing(stub, then, kind):
    stub.reply = lambda body: Wire(itertools.chain(sse(chunk("la ")).pieces, itertools.cycle(then)), pause=0.02)
    run = Lab("vllm/m", base_url=stub.url, timeout=0.4).sweep("a", "temperature", [1], samples=1, stream=True)
    assert list(run.frame.error_kind.fillna("")) == [kind]
    assert run.frame.text[0].startswith("la ")


LONG = "word " * 15_000
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "AB,CD " * 5000}}


@pytest.mark.parametrize(
    ("prompt", "reply", "found"),
    [
        (LONG, reply_of("ok", 2050), "prompt cut"),
        (raw(LONG), reply_of("ok", 8192), "prompt cut"),
        ("".join(map(chr, range(0x4E00, 0x8E00))), reply_of("ok", 4096), "prompt cut"),
        ([{"role": "user", "content": [{"type": "text", "text": LONG}]}], reply_of("ok", 2050), "prompt cut"),
        (LONG, reply_of("ok", 15_020), ""),
        ([{"role": "user", "content": [IMAGE]}], reply_of("ok", 85), ""),
        ("a", reply_of("ok", 9, 500), "over max_tokens"),
        ("a", reply_of("word " * 500, usage=None), "over max_tokens"),
        ("a", reply_of("ok", 9, 201), ""),
        ("a", reply_of("word " * 100, 9, 0), "uncounted"),
        ("a", reply_of("word " * 100, 9, 3), "uncounted"),
        ("a", reply_of("ok", 9, 0), "uncounted"),
        ("a", reply_of("", 9, 0), ""),
        (LONG, reply_of("word " * 500, 2050, 0), "prompt cut, over max_tokens, uncounted"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_reply_whose_numbers_contradict_it_is_flagged_wherever_it_is_read(stub, tmp_path, prompt, reply, found):
    stub.reply = lambda body: reply
    lab = Lab("vllm/m", base_url=stub.url)
    drawn, stored = (lab.sweep(prompt, "temperature", [1], samples=1, max_tokens=200) for _ in range(2))
    lab.ask(prompt, max_tokens=200)
    loaded = Run.load(drawn.save(tmp_path / "rows.parquet")).frame
    for frame in (drawn.frame, stored.frame, lab.open_run(1).frame, loaded, lab.history):
        assert list(frame.contradiction.fillna("")) == [found]
    assert contradictions(loaded.drop(columns="contradiction")).equals(loaded.contradiction)


def test_a_single_ask_says_so_at_once(stub, capsys):
    stub.reply = lambda body: reply_of("ok", 2050)
    Lab("vllm/m", base_url=stub.url).ask("Hi", system=LONG)
    assert "probably cut the prompt" in capsys.readouterr().err


PIECES = [" ", ", ", "\n", "the", " of", "-", "。", "的", "哈哈", "です", "да", "1,000", "\xa0"]


@given(st.lists(st.sampled_from(PIECES), min_size=1))
def test_a_real_tokenizer_never_makes_fewer_than_the_fewest(pieces):
    text, client = "".join(pieces * 5), Lab(store=False).client
    request = client.request(raw(text), Settings())
    assert fewest_tokens(text) <= len(Job(partial(client.dispatcher.backend.encode, request)).result())


def test_replies_that_the_server_ended_for_looping_are_noted(stub):
    stub.reply = lambda body: reply_of("ha ha", finish_reason="repetition" if body["temperature"] < 1 else "stop")
    run = Lab("vllm/m", base_url=stub.url, store=False).sweep("Hi", "temperature", [0.5, 1], samples=2)
    (note,) = (note for note in run.notes if note.kind == "looped")
    assert "2 of 4 rows (2 at temperature 0.5)" in note
