"""Connections to one server: httpx's requests and responses, on aiohttp's pool."""

import asyncio
import ipaddress
import json
import urllib.request
from collections.abc import AsyncIterator, Mapping
from functools import cache, cached_property
from typing import Any

import httpx
from httpx_aiohttp import AiohttpTransport

from llmlab.errors import InputError, RequestFailed

MAX_REPLY_BYTES = 64_000_000
_STARTS_PER_TURN = 8
_ENCODER = json.JSONEncoder(allow_nan=False)
_EXTENSIONS = {"timeout": {"connect": 10}}
_HEADERS = {"content-type": "application/json", "accept": "*/*", "user-agent": "llmlab", "cache-control": "no-cache"}


class Transport:
    """Used without an httpx client, whose cookies and redirects are unwanted here and slow every request."""

    def __init__(self, base_url: str) -> None:
        self._base_url = base_url
        self._starting = asyncio.Semaphore(_STARTS_PER_TURN)

    async def open(self, url: str, body: Mapping[str, Any] | None, headers: dict[str, str]) -> httpx.Response:
        """POST the body, or GET without one, once. The caller reads the response and closes it."""
        # Hundreds that start in one turn of the loop all wait for the last to be prepared, and return as a convoy.
        async with self._starting:
            await asyncio.sleep(0)
        try:
            method, content = ("GET", b"") if body is None else ("POST", _ENCODER.encode(body).encode())
            # Given a stream, httpx leaves Host and Content-Length to aiohttp, which works them out anyway.
            stream, headers = httpx.ByteStream(content), _HEADERS | headers
            request = httpx.Request(method, _parsed(url), headers=headers, stream=stream, extensions=_EXTENSIONS)
            request.read()
        except (TypeError, ValueError, httpx.InvalidURL) as error:
            raise InputError(f"The request can't be sent: {error}") from None
        return await self._pool.handle_async_request(request)

    async def close(self) -> None:
        if pool := vars(self).pop("_pool", None):
            await pool.aclose()

    @cached_property
    def _pool(self) -> AiohttpTransport:
        limits = httpx.Limits(max_connections=None, keepalive_expiry=15)  # the dispatcher limits the connections
        try:
            return AiohttpTransport(limits=limits, proxy=_proxy_for(_parsed(self._base_url)))
        except (OSError, ValueError, httpx.InvalidURL) as error:  # its text could hold the proxy's password
            raise InputError(f"Check the proxy variables and SSL_CERT_FILE ({type(error).__name__}).") from None


async def pieces_of(response: httpx.Response) -> AsyncIterator[bytes]:
    """The body as it arrives, up to the limit."""
    size = 0
    plain = response.stream if "content-encoding" not in response.headers else None  # spares httpx's decoding layers
    async for piece in plain if isinstance(plain, httpx.AsyncByteStream) else response.aiter_bytes():
        size += len(piece)
        if size > MAX_REPLY_BYTES:
            raise RequestFailed(
                f"The reply is over {MAX_REPLY_BYTES:,} bytes, so it was refused. Lower max_tokens or logprobs.",
                maybe_billed=True,
            )
        yield piece


async def lines_of(response: httpx.Response) -> AsyncIterator[bytes]:
    """httpx's own would also end a line at characters that JSON leaves as they are."""
    begun: list[bytes] = []
    async for piece in pieces_of(response):
        *ends, rest = piece.split(b"\n")
        for end in ends:
            yield b"".join([*begun, end])
            begun = []
        begun.append(rest)
    yield b"".join(begun)


async def text_of(response: httpx.Response) -> str:
    return b"".join([piece async for piece in pieces_of(response)]).decode("utf-8-sig", "replace")


def _proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or _is_this_machine(url.host) or urllib.request.proxy_bypass(url.netloc.decode("ascii")):
        return None
    return httpx.Proxy(address if "://" in address else f"http://{address}")


def _is_this_machine(host: str) -> bool:
    """A proxy would see the key in clear, and could only reach its own machine under such a name."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


@cache
def _parsed(url: str) -> httpx.URL:
    return httpx.URL(url)
