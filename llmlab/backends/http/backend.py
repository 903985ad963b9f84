"""One attempt at one request: bounded in time and size, and failing only with llmlab's own errors."""

import asyncio
import json
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

import aiohttp
import httpx
from httpx_sse import EventSource

from llmlab.backends.failures import NoAnswer, TimedOut, Unreachable
from llmlab.backends.http.credentials import Credentials
from llmlab.backends.http.listing import listed_models
from llmlab.backends.http.ollama import OllamaReader, ollama_models
from llmlab.backends.http.refusals import refusal
from llmlab.backends.http.replies import Reader, error_in
from llmlab.backends.http.transport import Transport, lines_of, pieces_of, text_of
from llmlab.errors import InputError, LabError, ProviderUnusable, RequestFailed, TransientFailure
from llmlab.protocol import Completion, Emit, ModelInfo, Notice, Request
from llmlab.protocol.completion import LOOPED
from llmlab.providers import Target
from llmlab.settings.stored import read_number

T = TypeVar("T")

TIMEOUT_VARIABLE = "LLM_REQUEST_TIMEOUT_SECONDS"
DEFAULT_TIMEOUT_S = 300
_EVENT_STREAM = {"content-type": "text/event-stream"}
_CODECS = {"openai": (Reader, listed_models), "ollama": (OllamaReader, ollama_models)}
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
                f"{target.profile.name} needs the server's address, as in base_url={target.profile.example_url!r}."
            )
        self._target = target
        self._reader, self._list = _CODECS[target.profile.codec]
        self._credentials = Credentials(target, api_key, headers)
        self.headers_digest = self._credentials.headers_digest
        self.timeout = _timeout(timeout)
        self._transport = Transport(target.url)
        self._has_answered = False
        self._told_of_logprobs = self._told_of_loops = False

    async def complete(self, request: Request, emit: Emit) -> Completion:
        reader = self._reader(request.asked, self._target.profile.logprobs_kind)
        try:
            completion = await self._exchange(
                str(request.url), request.body, lambda response: self._read_reply(response, request, reader, emit)
            )
        except RequestFailed as failure:
            failure.partial_text = failure.partial_text or str(reader.text)
            failure.maybe_billed = failure.maybe_billed or reader.has_choice
            raise
        if request.asked.get("logprobs") and completion.text and not (completion.logprobs or self._told_of_logprobs):
            self._told_of_logprobs = True
            emit(Notice(f"{request.provider} was asked for logprobs and sent none."))
        if completion.finish_reason == LOOPED and not self._told_of_loops:
            self._told_of_loops = True
            emit(Notice(f"{request.provider} ends a reply that keeps repeating itself, with finish_reason {LOOPED!r}."))
        return completion

    async def models(self, emit: Emit) -> list[ModelInfo]:
        async def read(response: httpx.Response) -> Any:
            return json.loads(await text_of(response))

        async def fetch(path: str) -> Any:
            return await self._exchange(f"{self._target.url}/{path}", None, read)

        try:
            return await self._list(fetch, self._target.profile)
        except LabError:
            raise
        except _UNEXPECTED_SHAPE:
            raise RequestFailed(f"Can't read the list of models from {self._target.url}. Check base_url.") from None

    async def close(self) -> None:
        await self._transport.close()

    async def _exchange(
        self, url: str, body: Mapping[str, Any] | None, read: Callable[[httpx.Response], Awaitable[T]]
    ) -> T:
        response = None
        try:
            # httpx's own timeouts restart with every byte, so a trickle would outlast them.
            async with asyncio.timeout(self.timeout):
                own = self._target.profile.listing_headers if body is None else {}
                response = await self._transport.open(url, body, own | self._credentials.headers())
                self._has_answered = True
                try:
                    if not response.is_success:
                        raise self._refusal(response, body, _json_or_text(await text_of(response)))
                    return await read(response)
                finally:
                    await response.aclose()
        except LabError as error:
            failure = error
        except (httpx.HTTPError, aiohttp.ClientError, OSError, *_UNEXPECTED_SHAPE) as error:
            failure = self._translated(error, response)
        # Raised out here and unchained: the errors of aiohttp and httpx hold the request's headers.
        failure.__context__ = None
        raise failure

    async def _read_reply(self, response: httpx.Response, request: Request, reader: Reader, emit: Emit) -> Completion:
        body, kind = request.body, response.headers.get("content-type", "")

        def take(data: Any, *, whole: bool = False) -> None:
            error = error_in(data)
            if not error or (isinstance(data, dict) and data.get("choices")):
                delta = reader.read(data, whole=whole)
                if request.streamed and not error:
                    emit(delta)
            if error:
                raise self._refusal(response, body, error)

        # The reply's own type decides: some servers answer a request for a stream with plain JSON.
        if "text/event-stream" not in kind and "ndjson" not in kind:
            content = await text_of(response)
            if not content.strip():
                raise TransientFailure(f"{self._target.profile.name} sent an empty reply.", maybe_billed=True)
            take(data := json.loads(content), whole=True)
            if not reader.has_choice:
                raise ValueError("it has no choices")
            return reader.completion(data, response.headers.raw)

        chunks: list[Any] = []
        try:
            async with aclosing(self._chunks(response, body)) as stream:
                async for chunk in stream:
                    chunks.append(chunk)
                    take(chunk)
            if reader.finish_reason is None and (closing := reader.closing_chunk()):
                take(closing)
        except httpx.TransportError:
            if reader.finish_reason is None:  # after it, only the usage can have been lost
                raise
        if reader.finish_reason is None:
            raise TransientFailure(
                f"{self._target.profile.name}'s stream ended before the reply was finished.", maybe_billed=True
            )
        return reader.completion(chunks, response.headers.raw)

    async def _chunks(self, response: httpx.Response, body: Mapping[str, Any]) -> AsyncGenerator[Any]:
        """Of a stream of JSON lines, or of server-sent events."""
        if "ndjson" in response.headers["content-type"]:
            async for line in lines_of(response):
                if line.strip():
                    yield json.loads(line.decode("utf-8-sig", "replace"))
            return
        bounded = httpx.Response(200, headers=_EVENT_STREAM, content=_events(response), default_encoding="utf-8-sig")
        async with aclosing(EventSource(bounded).aiter_sse()) as events:
            async for event in events:
                if event.event == "error":
                    raise self._refusal(response, body, _json_or_text(event.data))
                if event.data.strip() == "[DONE]":
                    break
                if event.data.strip() and event.event != "ping":
                    yield json.loads(event.data)

    def _refusal(self, response: httpx.Response, body: Mapping[str, Any] | None, data: object) -> RequestFailed:
        return refusal(self._target, self._credentials, body or {}, response.status_code, response.headers, data)

    def _translated(self, error: Exception, response: httpx.Response | None) -> RequestFailed:
        """Drops, refusals and TLS failures all arrive as ConnectError, and their causes tell them apart."""
        url, cause = self._target.url, error.__cause__
        told = cause.os_error if isinstance(cause, aiohttp.ClientConnectorError) else error  # its own text has a repr
        detail = "" if isinstance(cause or error, aiohttp.ClientResponseError) else str(told)[:2000]
        detail = self._credentials.scrub(detail)[:200] or type(error).__name__
        if isinstance(error, TimeoutError):
            return TimedOut(
                f"{url} didn't finish within {self.timeout:g} s. Raise timeout= or {TIMEOUT_VARIABLE}, "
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
                return NoAnswer(f"{url} closed the connection without a reply.", maybe_billed=True)
            return TransientFailure(f"The connection to {url} broke during the reply.", maybe_billed=True)
        if response is None or "html" in response.headers.get("content-type", ""):
            hint = self._target.codec.address_hint
            return ProviderUnusable(f"{url} doesn't answer like a model's API. Check base_url: {hint}.")
        return RequestFailed(f"Can't read the reply from {url}: {detail}.", maybe_billed=True)


def _timeout(given: float | None) -> float:
    name, value = ("timeout", given) if given is not None else (TIMEOUT_VARIABLE, os.environ.get(TIMEOUT_VARIABLE))
    seconds = DEFAULT_TIMEOUT_S if value in (None, "") else read_number(name, value, float, "a number of seconds")
    if seconds <= 0:
        raise InputError(f"{name} can't be {value!r}: it must be a number of seconds above 0.")
    return seconds


async def _events(response: httpx.Response) -> AsyncIterator[bytes]:
    async for piece in pieces_of(response):
        yield piece
    yield b"\n\n"  # not every server ends its last event


def _json_or_text(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text
