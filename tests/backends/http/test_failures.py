"""Each way that a server fails, and the one attempt's error that says what to do."""

import asyncio
import gzip
import itertools
import json
import socketserver
import threading
import traceback
from contextlib import contextmanager

import httpx
import pytest
from aiohttp import web

from llmlab import Lab, Settings
from llmlab.backends.failures import FieldRejected, NoAnswer, TimedOut
from llmlab.backends.http import HttpBackend
from llmlab.backends.http.hints import retry_after
from llmlab.backends.http.listing import read_models
from llmlab.backends.http.transport import _proxy_for
from llmlab.errors import (
    ContextExceeded,
    InputError,
    LabError,
    ProviderUnusable,
    RateLimited,
    RequestFailed,
    TransientFailure,
)
from llmlab.protocol import ModelInfo, Options, ignore
from llmlab.providers import Target, build_request, get_profile
from tests.stub import Stub, Wire, chunk, sse

KEY = "sk-test-0123456789/abcdefghij"


def failure(url, profile="http", *, stream=False, timeout=None, **settings):
    target = Target(get_profile(profile), "m", url)
    backend = HttpBackend(target, api_key=KEY, timeout=timeout)

    async def attempt():
        try:
            await backend.complete(build_request(target, "Hi", Settings(**settings), Options(stream=stream)), ignore)
        finally:
            await backend.close()

    with pytest.raises(RequestFailed) as caught:
        asyncio.run(attempt())
    assert caught.value.__context__ is caught.value.__cause__ is None  # they would hold the request's headers
    assert KEY[:12] not in "".join(traceback.format_exception(caught.value)) + repr(caught.value)
    return caught.value


def error(message="no", **more):
    return {"error": {"message": message, **more}}


@contextmanager
def bare_server(answer):
    """A TCP server that gives each connection's socket to `answer`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda connection, *_: answer(connection)) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/v1"
        finally:
            server.shutdown()


def read_request(connection):
    received = b""
    while not received.endswith(b"}") and (more := connection.recv(65536)):
        received += more
    return received


@pytest.mark.parametrize(
    ("profile", "reply", "kind", "words"),
    [
        ("http", (401, error()), ProviderUnusable, "api_key"),
        ("http", (400, [error("API key not valid", code=400)]), ProviderUnusable, "api_key"),
        ("http", (404, error(code="model_not_found")), ProviderUnusable, "lab.models()"),
        ("mistral", (400, {"object": "error", "message": "Invalid model: m"}), ProviderUnusable, "lab.models()"),
        ("http", (404, {"detail": "Not Found"}), ProviderUnusable, "base_url"),
        ("http", (307, {}, {"Location": "/v2"}), ProviderUnusable, "redirect"),
        ("openai", (429, {"error": {"code": "insufficient_quota"}}), ProviderUnusable, "quota"),
        ("openai", (429, error(type="insufficient_quota", code="other")), ProviderUnusable, "quota"),
        ("openai", (429, error(code="project_spend_limit_exceeded")), ProviderUnusable, "quota"),
        ("openrouter", (200, error(code=402)), ProviderUnusable, "credit"),
        ("qwen", (400, error(code="Arrearage")), ProviderUnusable, "credit"),
        ("qwen", (403, error(code="AllocationQuota.FreeTierOnly")), ProviderUnusable, "credit"),
        ("qwen", (429, error(code="insufficient_quota")), RateLimited, "429"),
        ("openai", (429, error("Rate limit reached", code="rate_limit_exceeded")), RateLimited, "Rate limit reached"),
        ("openrouter", (200, error(code=429)), RateLimited, "429"),
        ("openai", (429, error("Request too large for m")), RequestFailed, "max_tokens"),
        ("groq", (413, error(code="rate_limit_exceeded")), RequestFailed, "max_tokens"),
        ("openai", (400, error(code="context_length_exceeded", param="messages")), ContextExceeded, "fit"),
        ("llamacpp", (400, error(type="exceed_context_size_error")), ContextExceeded, "fit"),
        ("vllm", (400, error("maximum context length is 9", param="max_tokens")), ContextExceeded, "fit"),
        ("qwen", (400, error(code="data_inspection_failed")), RequestFailed, "400"),
        ("openrouter", (403, error("Your input was flagged")), RequestFailed, "flagged"),
        ("groq", (400, error("Bad JSON at this temperature", failed_generation="{")), RequestFailed, "Bad JSON"),
        ("http", (400, error("bad image", param="messages[0].content")), RequestFailed, "bad image"),
        ("lmstudio", (400, {"error": "plain words"}), RequestFailed, "plain words"),
        ("http", (500, error("oops")), TransientFailure, "oops"),
        ("http", (408, error()), TransientFailure, "408"),
        ("http", (503, error("Loading model")), NoAnswer, "Loading model"),
        ("http", (500, error(), {"x-should-retry": "false"}), RequestFailed, "500"),
        ("http", (400, error(), {"x-should-retry": "true"}), TransientFailure, "400"),
        ("http", {"choices": []}, RequestFailed, "no choices"),
        ("http", {"choices": [{"message": {"content": 5}}]}, RequestFailed, "Can't read"),
        ("http", {"choices": "text"}, RequestFailed, "Can't read"),
        ("http", Wire([b'{"choices": ['], "application/json"), RequestFailed, "Can't read"),
        ("http", Wire([b"[" * 200_000], "application/json"), RequestFailed, "Can't read"),
        ("http", Wire([b"<html>Sign in</html>"], "text/html"), ProviderUnusable, "base_url"),
        ("http", Wire([], "application/json"), TransientFailure, "empty"),
    ],
)
def test_what_an_error_means(stub, profile, reply, kind, words):
    stub.reply = lambda body: reply
    for stream in (False, True):
        caught = failure(stub.url, profile, stream=stream)
        assert type(caught) is kind
        assert words in str(caught)


@pytest.mark.parametrize(
    ("profile", "reply", "setting", "fix"),
    [
        ("http", error(param="max_tokens", code="unsupported_parameter"), "max_tokens", "'max_completion_tokens'}"),
        ("openai", error("Unknown: 'max_completion_tokens'."), "max_tokens", "{'max_tokens': 'max_tokens'}"),
        ("http", error("property 'top_k' is unsupported"), "top_k", "top_k='off'"),
        ("http", {"detail": [{"loc": ["body", "top_k"], "input": {"temperature": 1}}]}, "top_k", "{'top_k': False}"),
        ("mistral", {"message": {"detail": [{"loc": ["body", "random_seed"]}]}}, "seed", "{'seed': False}"),
        ("http", [error('Unknown name "seed": Cannot find field.')], "seed", "{'seed': False}"),
        ("http", error("no stream_options here"), "stream_options", "{'stream_usage': False}"),
        ("qwen", error("must be false", param="enable_thinking"), "enable_thinking", "extra_body"),
    ],
)
def test_a_rejected_field_is_named_with_the_fix(stub, profile, reply, setting, fix):
    stub.reply = lambda body: (400, reply)
    caught = failure(stub.url, profile, stream=True, max_tokens=9, top_k=5, seed=1)
    assert (type(caught), caught.setting, caught.maybe_billed) == (FieldRejected, setting, False)
    assert fix in str(caught)


def test_a_rejected_field_is_not_retried_or_stripped_and_the_fix_works(stub):
    stub.reply = lambda body: (400, error(param="max_tokens")) if "max_tokens" in body else "ok"
    with pytest.raises(ProviderUnusable):
        Lab("http/m", base_url=stub.url, store=False, concurrency=1).sweep("Hi", "max_tokens", [4, 8])
    assert len(stub.bodies) == 1

    fixed = Lab("http/m", base_url=stub.url, store=False, profile={"max_tokens": "max_completion_tokens"})
    assert fixed.ask("Hi", max_tokens=4).text == "ok"


@pytest.mark.parametrize(
    "wire",
    [
        sse(chunk("Hal"), error("busy"), "[DONE]"),
        sse(chunk("Hal"), drop=True),
        sse(chunk("Hal"), "[DONE]"),
        sse(chunk("Hal"), "{not json"),
        sse(chunk("Hal"), {"x_groq": {"error": "over capacity"}} | chunk(finish_reason="stop")),
        sse(chunk("Ha"), chunk("l", "error")),
        Wire([*sse(chunk("Hal")).pieces, b"event: error\ndata: overloaded\n\n"]),
    ],
    ids=["error event", "dropped", "no finish_reason", "bad JSON", "x_groq", "finish_reason error", "event: error"],
)
def test_a_stream_that_fails_midway_is_an_error_row_with_the_partial_text(stub, wire):
    stub.reply = lambda body: wire
    caught = failure(stub.url, stream=True)
    assert (caught.partial_text, caught.maybe_billed) == ("Hal", True)

    run = Lab("http/m", base_url=stub.url, store=False).sweep("Hi", "temperature", [1], samples=1, stream=True)
    assert run.frame.text.tolist() == ["Hal"]
    assert run.frame.error.notna().all()
    assert run.frame.finish_reason.isna().all()


def test_an_empty_stream_has_failed(stub):
    stub.reply = lambda body: sse()
    assert "ended before" in str(failure(stub.url, stream=True))


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
def test_the_timeout_bounds_a_server_that_trickles(stub, monkeypatch, content_type):
    monkeypatch.setenv("LLM_REQUEST_TIMEOUT_SECONDS", "0.2")
    stub.reply = lambda body: Wire(itertools.repeat(b" "), content_type, pause=0.01)
    assert "within 0.2 s" in str(failure(stub.url))


def test_the_timeout_bounds_silence(stub):
    stub.reply = lambda body: asyncio.sleep(600)
    assert isinstance(failure(stub.url, timeout=0.1), TimedOut)


@pytest.mark.parametrize("seconds", ["soon", "0", "-1", "nan"])
def test_a_bad_timeout_is_named(stub, monkeypatch, seconds):
    monkeypatch.setenv("LLM_REQUEST_TIMEOUT_SECONDS", seconds)
    with pytest.raises(InputError, match="LLM_REQUEST_TIMEOUT_SECONDS"):
        Lab("http/m", base_url=stub.url, store=False).ask("Hi")


@pytest.mark.parametrize(
    "reply",
    [
        lambda body: Wire(itertools.repeat(b" " * 4096), "application/json"),
        lambda body: Wire(itertools.repeat(b"x" * 4096)),
        lambda body: web.Response(body=gzip.compress(b" " * 200_000), headers={"Content-Encoding": "gzip"}),
    ],
    ids=["endless JSON", "endless line", "compressed"],
)
def test_a_reply_past_the_size_limit_is_refused(stub, monkeypatch, reply):
    monkeypatch.setattr("llmlab.backends.http.transport.MAX_REPLY_BYTES", 100_000)
    stub.reply = reply
    assert "over 100,000 bytes" in str(failure(stub.url))


def test_a_server_that_is_not_there_or_speaks_no_tls_is_unusable_at_once(stub):
    assert "secure connection" in str(failure(stub.url.replace("http:", "https:")))
    stub.stop()
    caught = failure(stub.url)
    assert (type(caught), caught.maybe_billed) == (ProviderUnusable, False)
    assert stub.url in str(caught)


@pytest.mark.parametrize(
    "reply",
    [b"not HTTP at all\r\n\r\n", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", b""],
    ids=["status line", "chunk", "nothing"],
)
def test_malformed_http_does_not_leak_the_key(reply):
    with bare_server(lambda connection: read_request(connection) and connection.sendall(reply)) as url:
        assert url in str(failure(url, timeout=2))


def test_a_kept_alive_connection_that_the_server_closed_does_not_fail_the_next_request():
    def answer_once(connection):
        read_request(connection)
        body = b'{"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}'
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        read_request(connection)  # and hang up on it

    with bare_server(answer_once) as url:
        lab = Lab("openai/m", base_url=url, api_key="k", store=False)
        lab.client.known.models["m"] = ModelInfo("m")  # this server lists none
        assert [lab.ask("Hi").text for _ in range(2)] == ["ok", "ok"]


@pytest.mark.parametrize(
    "echo", [KEY, f"Bearer {KEY}", KEY[:20] + "...", KEY.replace("/", "%2F"), "x" * 490 + KEY, "sk-test-01******ghij"]
)
def test_a_key_that_the_server_echoes_is_scrubbed(stub, echo):
    for reply in ((401, error(f"Wrong: {echo}")), sse(error(echo)), web.Response(status=502, text=f"<p>{echo}</p>")):
        stub.reply = lambda body, reply=reply: reply
        assert "sk-test" not in str(failure(stub.url))


def test_keys_and_headers_reach_the_server_and_nothing_else(stub, tmp_path):
    stub.reply = lambda body: (400, error(f"{KEY} and team-secret-77")) if body["temperature"] else "ok"
    store = tmp_path / "runs.db"
    lab = Lab("http/m", base_url=stub.url, api_key=KEY + "\n", headers={"X-Team": "team-secret-77"}, store=store)
    run = lab.sweep("Hi", "temperature", [0, 1], samples=1)
    request = lab.preview("Hi")

    assert stub.requests[-1].headers["Authorization"] == f"Bearer {KEY}"
    assert stub.requests[-1].headers["X-Team"] == "team-secret-77"
    assert run.frame.error.notna().sum() == 1
    shown = [repr(lab), repr(lab.client.dispatcher), request.curl(), request.trace.to_csv(), run.frame.to_csv()]
    shown += [path.read_bytes().decode("latin-1") for path in tmp_path.glob("runs.db*")]
    assert not any(secret in text for secret in (KEY, "team-secret-77") for text in shown)


def test_a_request_names_its_host_and_its_length(stub):
    Lab("http/m", base_url=stub.url, store=False).ask("月")
    listing, asking = (request.headers for request in stub.requests)
    assert listing["Host"] == asking["Host"] == stub.url.split("/")[2]
    assert int(asking["Content-Length"]) == len(json.dumps(stub.bodies[0]))
    assert not any("Transfer-Encoding" in headers for headers in (listing, asking))


def test_a_providers_key_does_not_follow_base_url_or_a_redirect(stub, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("LLMLAB_API_KEY", "generic-key")
    stub.reply = lambda body: (401, error())
    with pytest.raises(ProviderUnusable, match="OPENAI_API_KEY is not sent to this address"):
        Lab("openai/m", base_url=stub.url, store=False).ask("Hi")
    assert not any("Authorization" in request.headers for request in stub.requests)

    with Stub() as elsewhere, pytest.raises(ProviderUnusable, match="redirect"):
        stub.reply = lambda body: (307, {}, {"Location": f"{elsewhere.url}/chat/completions"})
        Lab("http/m", base_url=stub.url, store=False).ask("Hi")
    assert stub.requests[-1].headers["Authorization"] == "Bearer generic-key"
    assert elsewhere.requests == []


def test_a_missing_key_names_its_variable_and_setting_it_is_enough(stub, monkeypatch):
    at_home = {"base_url": stub.url, "key_hosts": ["http://127.0.0.1"]}
    lab = Lab("groq/m", profile=at_home, store=False)
    with pytest.raises(ProviderUnusable, match="Set GROQ_API_KEY"):
        lab.ask("Hi")
    assert stub.requests == []

    monkeypatch.setenv("GROQ_API_KEY", KEY)
    lab.ask("Hi")
    assert stub.requests[-1].headers["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    "given", [{"api_key": "secret\u200b"}, {"headers": {"X-A": "secret\r\nX-B: 1"}}, {"headers": {"X: secret": ""}}]
)
def test_what_cannot_be_a_header_is_refused_without_being_repeated(stub, given):
    with pytest.raises(LabError) as caught:
        Lab("http/m", base_url=stub.url, store=False, **given).ask("Hi")
    assert "secret" not in str(caught.value)
    assert stub.requests == []


@pytest.fixture
def proxy(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with Stub() as server:
        for name in ("http_proxy", "HTTP_PROXY", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, server.url.removesuffix("/v1"))
        yield server


def test_the_proxy_variables_are_followed(proxy):
    Lab("http/m", base_url="http://llm.invalid/v1", store=False).ask("Hi")
    assert [request.headers["Host"] for request in proxy.requests if request.body] == ["llm.invalid"]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "LOCALHOST"])
def test_a_request_to_this_machine_and_its_key_never_go_to_a_proxy(stub, proxy, monkeypatch, host):
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    Lab("vllm/m", base_url=stub.url.replace("127.0.0.1", host), store=False).ask("Hi")
    assert stub.requests[-1].headers["Authorization"] == f"Bearer {KEY}"
    assert proxy.requests == []


@pytest.mark.parametrize(
    ("host", "is_direct"),
    [
        *[
            (host, True)
            for host in ("127.8.9.1", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0", "localhost.", "a.localhost")
        ],
        *[(host, False) for host in ("localhost.invalid", "127.0.0.1.invalid", "notlocalhost", "192.0.2.1")],
    ],
)
def test_which_hosts_are_this_machine(proxy, host, is_direct):
    assert (_proxy_for(httpx.URL(f"http://{host}:8000/v1")) is None) == is_direct


NOW = {"date": "Sat, 02 Jan 2027 08:00:00 GMT"}
RESETS = {"x-ratelimit-reset-requests": "6m0s", "x-ratelimit-reset-tokens": "1m26.4s"}


@pytest.mark.parametrize(
    ("headers", "text", "seconds"),
    [
        ({"retry-after": "2"}, "", 2),
        ({"retry-after": "0.5"}, "", 0.5),
        ({"retry-after": "9", "retry-after-ms": "250.5"}, "", 0.2505),
        ({"retry-after": "Sat, 02 Jan 2027 08:00:30 GMT", **NOW}, "", 30),
        ({"retry-after": "Sat, 02 Jan 2027 07:00:00 GMT", **NOW}, "", 0),
        ({"x-ratelimit-remaining-requests": "0", **RESETS}, "", 360),
        ({"x-ratelimit-remaining-requests": "900", "x-ratelimit-remaining-tokens": "12", **RESETS}, "", 86.4),
        ({"x-ratelimit-reset": "1798876805", **NOW}, "", 5),
        ({"x-ratelimit-reset": "1798876805000", **NOW}, "", 5),
        ({"x-ratelimit-reset": "2027-01-02T08:00:07Z", **NOW}, "", 7),
        (RESETS, "Please try again in 120ms.", 0.12),
        ({}, "Please try again in 1m2.5s. Need more?", 62.5),
        ({}, "Please retry after 3 seconds.", 3),
        ({}, '{"retryDelay": "17s"}', 17),
        ({"retry-after": "soon"}, "", None),
        ({"retry-after": "-1", "retry-after-ms": "nan"}, "", None),
    ],
)
def test_hints_in_every_form(headers, text, seconds):
    assert retry_after(headers, text, rate_limited=True) == pytest.approx(seconds)


def test_a_models_fingerprint_outlives_a_restart_but_not_a_change_of_model():
    def info(**entry):
        return read_models({"data": [{"id": "m", **entry}]})[0]

    small, large = {"n_params": 135, "n_ctx": 1024, "n_ctx_train": 8192}, {"n_params": 360}
    assert info(created=1, meta=small) == info(created=2, meta=small)
    assert info(meta=small).fingerprint != info(meta=large).fingerprint
    assert info(root="a", permission=[{"id": "1"}]) == info(root="a", permission=[{"id": "2"}]) != info(root="b")
    assert info(owned_by="library", created=1) != info(owned_by="library", created=2)
    assert [info(meta=small).context, info(max_model_len=4096).context, info().context] == [1024, 4096, None]
