"""A scripted server on loopback, with OpenAI's paths and Ollama's.

Set `stub.reply` to a function of the request's body, plain or async, that returns one of:

    "text"                      a proper reply with usage, streamed if that was asked for
    {...}                       this JSON
    (status, {...})             this JSON with this status; a third item gives headers
    Wire(...) or sse(...)       these very bytes
    HANG_UP                     nothing: the connection is closed
    an aiohttp response

`python -m tests.stub [--delay SECONDS]` serves in its own process and prints its URL.
"""

import argparse
import asyncio
import inspect
import json
import re
import threading
import time
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pytest
from aiohttp import web

HANG_UP = object()
_POSTS = ("/v1/chat/completions", "/v1/completions", "/api/chat", "/api/generate")


@dataclass
class Recorded:
    method: str
    path: str
    headers: Mapping[str, str]
    body: dict | None


@dataclass
class Wire:
    """Bytes written piece by piece. With `drop`, the connection is cut before the reply is complete."""

    pieces: Iterable[bytes]
    content_type: str = "text/event-stream"
    pause: float = 0
    drop: bool = False


def sse(*events, **options):
    """A stream with one event per item: JSON data, or a string such as "[DONE]" as it stands."""
    texts = [event if isinstance(event, str) else json.dumps(event, ensure_ascii=False) for event in events]
    return Wire([f"data: {text}\n\n".encode() for text in texts], **options)


def json_lines(*chunks, **options):
    """A stream as Ollama sends it."""
    lines = [f"{json.dumps(one, ensure_ascii=False)}\n".encode() for one in chunks]
    return Wire(lines, "application/x-ndjson", **options)


def chunk(content=None, finish_reason=None, **delta):
    """One chunk of a streamed chat reply."""
    fields = delta if content is None else {"content": content, **delta}
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def reply_of(text="ok", prompt_tokens=10, completion_tokens=1, finish_reason="stop", cost=None, **fields):
    """A whole chat reply with these counts, and `fields` such as its id."""
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, "cost": cost}
    return {"choices": [{"message": {"content": text}, "finish_reason": finish_reason}], "usage": usage, **fields}


def text_for(body):
    """A reply that changes with everything in the body but how it is delivered."""
    asked = {key: value for key, value in body.items() if key not in ("stream", "stream_options")}
    return f"reply number {zlib.crc32(json.dumps(asked, sort_keys=True).encode())}"


def _wrapped(text, body):
    """`text` as a server would deliver it. A word counts as a token."""
    words = re.findall(r"\s*\S+|\s+", text)
    messages = body.get("messages") or [{"content": body.get("prompt")}]
    prompt_tokens = sum(len(str(message.get("content") or "").split()) for message in messages)
    usage = {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": len(words),
        "total_tokens": prompt_tokens + len(words),
    }
    head = {"id": "stub-1", "created": 1, "model": body.get("model")}

    if "options" in body and "truncate" in body:
        return _for_ollama(words, prompt_tokens, body)

    def choices(piece, finish_reason, field):
        said = {"text": piece} if "prompt" in body else {field: {"role": "assistant", "content": piece}}
        return {"choices": [{"index": 0, **said, "finish_reason": finish_reason}]}

    if not body.get("stream"):
        return {**head, "object": "chat.completion", **choices(text, "stop", "message"), "usage": usage}
    chunks = [*(choices(word, None, "delta") for word in words), choices("", "stop", "delta")]
    chunks.append({"choices": [], "usage": usage})
    return sse(*({**head, "object": "chat.completion.chunk", **part} for part in chunks), "[DONE]")


def _for_ollama(words, prompt_tokens, body):
    def said(piece):
        form = {"response": piece} if "prompt" in body else {"message": {"role": "assistant", "content": piece}}
        return {"model": body["model"], **form, "done": False}

    end = {"done": True, "done_reason": "stop", "prompt_eval_count": prompt_tokens, "eval_count": len(words)}
    return json_lines(*map(said, words), said("") | end) if body["stream"] else said("".join(words)) | end


class Stub:
    """`models` lists ids or whole entries; a function there answers GET /models as `reply` answers a POST."""

    def __init__(self, record=True, port=0):
        self.reply = text_for
        self.models = ["m"]
        self.requests = []
        self.url = None
        self._record = record
        self._port = port

    @property
    def bodies(self):
        return [request.body for request in self.requests if request.body is not None]

    def wait_for(self, posts):
        """Block until that many have arrived."""
        deadline = time.monotonic() + 60
        while len(self.bodies) < posts:
            assert time.monotonic() < deadline, f"Only {len(self.bodies)} of {posts} requests came."
            time.sleep(0.002)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """Stop listening, so that the URL is a dead server's."""
        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _start(self):
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, request):
        body = json.loads(await request.content.read()) if request.method == "POST" else None
        if self._record:
            self.requests.append(Recorded(request.method, request.path, request.headers.copy(), body))
        if request.method == "POST" and request.path in _POSTS:
            answer = self.reply(body)
        elif request.path == "/api/tags":
            answer = {"models": [{"name": model} if isinstance(model, str) else model for model in self.models]}
        elif request.path != "/v1/models":
            answer = (404, {"error": {"message": "File Not Found"}})
        elif callable(self.models):
            answer = self.models()
        else:
            answer = {"data": [{"id": model} if isinstance(model, str) else model for model in self.models]}
        if inspect.isawaitable(answer):
            answer = await answer
        return await _deliver(_wrapped(answer, body) if isinstance(answer, str) else answer, request)


async def _deliver(answer, request):
    if answer is HANG_UP:
        request.transport.close()
        return web.Response()
    if isinstance(answer, web.StreamResponse):
        return answer
    if isinstance(answer, tuple):
        status, data, *headers = answer
        return web.json_response(data, status=status, headers=dict(*headers))
    if not isinstance(answer, Wire):
        return web.json_response(answer)
    response = web.StreamResponse(headers={"Content-Type": answer.content_type})
    await response.prepare(request)
    for piece in answer.pieces:
        await response.write(piece)
        await asyncio.sleep(answer.pause)
    if answer.drop:
        request.transport.close()
    return response


@pytest.fixture
def stub():
    with Stub() as server:
        yield server


def main():
    parser = argparse.ArgumentParser(description="Serve until killed.")
    parser.add_argument("--delay", type=float, default=0, help="seconds before each reply")
    delay = parser.parse_args().delay

    async def reply(body):
        if delay:
            await asyncio.sleep(delay)
        return f"reply for seed {body.get('seed')}"

    with Stub(record=False) as server:
        server.reply = reply
        print(server.url, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
