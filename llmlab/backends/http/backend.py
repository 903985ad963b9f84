"""One attempt at one request: bounded in time and size, and failing only with llmlab's own errors."""

import asyncio
import json
import os
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing
from functools import cache
from typing import Any, TypeVar

import aiohttp
import httpx
from httpx_aiohttp import HttpxAiohttpClient
from httpx_sse import EventSource

from llmlab.backends.failures import NoAnswer, TimedOut, Unreachable
from llmlab.backends.http.credentials import Credentials
from llmlab.backends.http.listing import read_models
from llmlab.backends.http.refusals import refusal
from llmlab.backends.http.replies import Reader, error_in
from llmlab.errors import InputError, LabError, ProviderUnusable, RequestFailed, TransientFailure
from llmlab.protocol import Completion, Emit, ModelInfo, Notice, Request
from llmlab.providers import Target
from llmlab.settings.stored import read_number

T = TypeVar("T")

MAX_REPLY_BYTES = 64_000_000
TIMEOUT_VARIABLE = "LLM_REQUEST_TIMEOUT_SECONDS"
DEFAULT_TIMEOUT_S = 300
_STALE_WITHIN_S = 1.0  # a connection that the server had already closed fails at once
_CONNECT_TIMEOUT = {"timeout": {"connect": 10}}
_HEADERS = {"content-type": "application/json", "accept": "*/*", "user-agent": "llmlab"}
_EVENT_STREAM = {"content-type": "text/event-stream"}
_UNEXPECTED_SHAPE = (AttributeError, LookupError, RecursionError, TypeError, ValueError)


class HttpBackend:
    def __init__(
        self,
        target: Target,
        *,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> None:
        if target.url is None:
            raise InputError(
                f"{target.profile.name} needs the server's address, as in base_url='http://localhost:8000/v1'."
            )
        self._target = target
        self._credentials = Credentials(target, api_key, headers)
        self._timeout = _timeout(timeout)
        self._client: httpx.AsyncClient | None = None
        self._has_answered = False
        self._told_of_logprobs = False

    async def complete(self, request: Request, emit: Emit) -> Completion:
        reader = Reader(request.body, self._target.profile.logprobs_kind)
        try:
            completion = await self._exchange(
                str(request.url), request.body, lambda response: self._read_reply(response, request.body, reader, emit)
            )
        except RequestFailed as failure:
            failure.partial_text = str(reader.text)
            failure.maybe_billed = failure.maybe_billed or reader.has_choice
            raise
        if request.body.get("logprobs") and completion.text and not (completion.logprobs or self._told_of_logprobs):
            self._told_of_logprobs = True
            emit(Notice(f"{request.provider} was asked for logprobs and sent none."))
        return completion

    async def models(self, emit: Emit) -> list[ModelInfo]:
        async def read(response: httpx.Response) -> list[ModelInfo]:
            return read_models(json.loads(await _whole(response)), self._target.profile.name)

        return await self._exchange(f"{self._target.url}/models", None, read)

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()

    async def _exchange(
        self, url: str, body: Mapping[str, Any] | None, read: Callable[[httpx.Response], Awaitable[T]]
    ) -> T:
        request = self._http_request(url, body)
        response, started = None, time.monotonic()
        try:
            # httpx's own timeouts restart with every byte, so a trickle would outlast them.
            async with asyncio.timeout(self._timeout):
                response = await self._open(request)
                self._has_answered = True
                try:
                    if not response.is_success:
                        raise self._refusal(response, body, _json_or_text(await _whole(response)))
                    return await read(response)
                finally:
                    await response.aclose()
        except LabError as error:
            failure = error
        except (httpx.HTTPError, aiohttp.ClientError, OSError, *_UNEXPECTED_SHAPE) as error:
            failure = self._translated(error, response, time.monotonic() - started)
        # Raised out here and unchained: the errors of aiohttp and httpx hold the request's headers.
        failure.__context__ = None
        raise failure

    def _http_request(self, url: str, body: Mapping[str, Any] | None) -> httpx.Request:
        headers = _HEADERS | self._credentials.headers()
        try:
            content = None if body is None else json.dumps(body, allow_nan=False).encode()
            method = "GET" if body is None else "POST"
            return httpx.Request(method, _parsed(url), headers=headers, content=content, extensions=_CONNECT_TIMEOUT)
        except (TypeError, ValueError, httpx.InvalidURL) as error:
            raise InputError(f"The request can't be sent: {error}") from None

    async def _open(self, request: httpx.Request) -> httpx.Response:
        if self._client is None:
            # Not `transport=`, which would turn off the proxy variables. The dispatcher limits the connections.
            try:
                self._client = HttpxAiohttpClient(limits=httpx.Limits(max_connections=None, keepalive_expiry=15))
            except (OSError, ValueError) as error:
                raise InputError(f"Check the proxy and SSL_CERT variables: {type(error).__name__}.") from None
        client, started = self._client, time.monotonic()
        try:
            return await client.send(request, stream=True)
        except httpx.ConnectError as error:
            refused = isinstance(error.__cause__, aiohttp.ClientConnectorError)
            if refused or time.monotonic() - started > _STALE_WITHIN_S:
                raise
        return await client.send(request, stream=True)

    async def _read_reply(
        self, response: httpx.Response, body: Mapping[str, Any], reader: Reader, emit: Emit
    ) -> Completion:
        def take(data: Any, *, whole: bool = False) -> None:
            error = error_in(data)
            if not error or (isinstance(data, dict) and data.get("choices")):
                delta = reader.read(data, whole=whole)
                if body.get("stream") and not error:
                    emit(delta)
            if error:
                raise self._refusal(response, body, error)

        # The reply's own type decides: some servers answer a request for a stream with plain JSON.
        if "text/event-stream" not in response.headers.get("content-type", ""):
            content = await _whole(response)
            if not content.strip():
                raise TransientFailure(f"{self._target.profile.name} sent an empty reply.", maybe_billed=True)
            take(data := json.loads(content.decode("utf-8-sig", "replace")), whole=True)
            if not reader.has_choice:
                raise ValueError("it has no choices")
            return reader.completion(data)

        chunks: list[Any] = []
        bounded = httpx.Response(200, headers=_EVENT_STREAM, content=_events(response), default_encoding="utf-8-sig")
        try:
            async with aclosing(EventSource(bounded).aiter_sse()) as events:
                async for event in events:
                    if event.event == "error":
                        raise self._refusal(response, body, _json_or_text(event.data.encode()))
                    if event.data.strip() == "[DONE]":
                        break
                    if event.data.strip() and event.event != "ping":
                        chunks.append(json.loads(event.data))
                        take(chunks[-1])
        except httpx.TransportError:
            if reader.finish_reason is None:  # after it, only the usage can have been lost
                raise
        if reader.finish_reason is None:
            raise TransientFailure(
                f"{self._target.profile.name}'s stream ended before the reply was finished.", maybe_billed=True
            )
        return reader.completion(chunks)

    def _refusal(self, response: httpx.Response, body: Mapping[str, Any] | None, data: object) -> RequestFailed:
        return refusal(self._target, self._credentials, body or {}, response.status_code, response.headers, data)

    def _translated(self, error: Exception, response: httpx.Response | None, elapsed: float) -> RequestFailed:
        """Drops, refusals and TLS failures all arrive as ConnectError, and their causes tell them apart."""
        url, cause = self._target.url, error.__cause__
        detail = "" if isinstance(cause or error, aiohttp.ClientResponseError) else str(error)[:2000]
        detail = self._credentials.scrub(detail)[:200] or type(error).__name__
        if isinstance(error, TimeoutError):
            return (TimedOut if response is None else RequestFailed)(
                f"{url} didn't finish within {self._timeout:g} s. Raise timeout= or {TIMEOUT_VARIABLE}, "
                "or lower max_tokens or concurrency.",
                maybe_billed=True,
            )
        if isinstance(cause, ssl.SSLError | aiohttp.ClientSSLError):
            return ProviderUnusable(
                f"No secure connection to {url}: {detail}. Is it http rather than https? "
                "For a private certificate authority, set SSL_CERT_FILE."
            )
        if isinstance(error, httpx.ProxyError):
            return ProviderUnusable(f"The proxy won't connect to {url}. Check HTTPS_PROXY, HTTP_PROXY and NO_PROXY.")
        if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            kind = Unreachable if self._has_answered else ProviderUnusable
            return kind(f"Can't reach {url}: {detail}. Is the server running, and is base_url right?")
        if isinstance(error, httpx.TransportError):
            if response is None:
                return NoAnswer(f"{url} closed the connection without a reply.", maybe_billed=elapsed > _STALE_WITHIN_S)
            return TransientFailure(f"The connection to {url} broke during the reply.", maybe_billed=True)
        if response is None or "html" in response.headers.get("content-type", ""):
            return ProviderUnusable(f"{url} doesn't answer like an OpenAI-style API. Check base_url: most end in /v1.")
        return RequestFailed(f"Can't read the reply from {url}: {detail}.", maybe_billed=True)


@cache
def _parsed(url: str) -> httpx.URL:
    return httpx.URL(url)


def _timeout(given: float | None) -> float:
    name, value = ("timeout", given) if given is not None else (TIMEOUT_VARIABLE, os.environ.get(TIMEOUT_VARIABLE))
    seconds = DEFAULT_TIMEOUT_S if value in (None, "") else read_number(name, value, float, "a number of seconds")
    if seconds <= 0:
        raise InputError(f"{name} can't be {value!r}: it must be a number of seconds above 0.")
    return seconds


async def _bounded(response: httpx.Response) -> AsyncIterator[bytes]:
    size = 0
    async for piece in response.aiter_bytes():
        size += len(piece)
        if size > MAX_REPLY_BYTES:
            raise RequestFailed(
                f"The reply is over {MAX_REPLY_BYTES:,} bytes, so it was refused. Lower max_tokens or logprobs.",
                maybe_billed=True,
            )
        yield piece


async def _events(response: httpx.Response) -> AsyncIterator[bytes]:
    async for piece in _bounded(response):
        yield piece
    yield b"\n\n"  # not every server ends its last event


async def _whole(response: httpx.Response) -> bytes:
    return b"".join([piece async for piece in _bounded(response)])


def _json_or_text(content: bytes) -> object:
    text = content.decode("utf-8", "replace")
    try:
        return json.loads(text)
    except ValueError:
        return text
