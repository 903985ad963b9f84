"""Whether a prompt and its reply fit the model's context together."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from llmlab.client.client import Client
from llmlab.errors import ContextExceeded, InputError
from llmlab.protocol import Emit, Inspectable, Message, Notice, Options, Request
from llmlab.settings import Settings

ROOM_WITHOUT_MAX_TOKENS = 256  # what trimming leaves for a reply of no stated length
TOKENS_PER_MESSAGE = 4  # a chat template's markers
TOKENS_PER_IMAGE = 768
ADVICE = (
    "max_tokens limits only the reply, and nothing was trimmed. "
    "Shorten the prompt or lower max_tokens; in a chat, undo() or pass trim=True."
)


@dataclass(frozen=True)
class Fit:
    prompt_tokens: int
    max_tokens: int | None
    limit: int
    source: str  # of the limit
    exact: bool

    @property
    def overflows(self) -> bool:
        return self.prompt_tokens + (self.max_tokens or 1) > self.limit

    def __str__(self) -> str:
        count = f"{self.prompt_tokens:,} tokens" if self.exact else f"about {self.prompt_tokens:,} tokens (an estimate)"
        reply = f"max_tokens is {self.max_tokens:,}" if self.max_tokens else "the reply needs room too"
        return f"The prompt is {count} and {reply}, but the context holds {self.limit:,} ({self.source})."


async def check_context(client: Client, request: Request, emit: Emit) -> None:
    """Refuse a request that is known not to fit. An estimate only warns, and leaves the verdict to the server."""
    fit = await measure(client, request, emit)
    if fit and fit.overflows:
        if fit.exact:
            raise ContextExceeded(f"{fit} {ADVICE}")
        emit(Notice(f"{fit} It is sent as it is; the server may refuse it or cut it."))


async def measure(client: Client, request: Request, emit: Emit) -> Fit | None:
    """The request against the context, or None where nobody has said how large that is."""
    profile = client.target.profile
    limits = {
        "your context=": client.context,
        f"your {profile.context_field}": client.target.extra_fields.get(profile.context_field or ""),
        "as the model reports": (await client.model_info(emit)).context,
        "from the provider's profile": profile.context,
    }
    source, limit = next(((source, limit) for source, limit in limits.items() if limit), ("", None))
    if limit is None:
        return None
    backend, max_tokens = client.dispatcher.backend, request.sent.get("max_tokens")
    if isinstance(backend, Inspectable):
        return Fit(len(await backend.encode(request, emit)), max_tokens, limit, source, exact=True)
    return Fit(estimate_tokens(request.asked), max_tokens, limit, source, exact=False)


def estimate_tokens(body: Mapping[str, Any]) -> int:
    """A guess with no tokenizer: a token per four ASCII characters, and one per other character."""
    messages = body.get("messages", ())
    parts = [body.get("prompt"), body.get("tools")]
    images = 0
    for message in messages:
        content = message.get("content")
        pieces = content if isinstance(content, list) else [{"text": content}]
        images += sum(piece.get("type") == "image_url" for piece in pieces) + len(message.get("images") or ())
        parts += [message.get("tool_calls"), *(piece.get("text") for piece in pieces)]
    text = "".join(part if isinstance(part, str) else json.dumps(part, ensure_ascii=False) for part in parts if part)
    ascii_count = len(text.encode("ascii", errors="ignore"))
    in_text = -(-ascii_count // 4) + len(text) - ascii_count
    return in_text + TOKENS_PER_MESSAGE * len(messages) + TOKENS_PER_IMAGE * images


async def _load_for_its_context(client: Client, settings: Settings, emit: Emit) -> None:
    hello = client.request("Hi", settings.overridden(max_tokens=None if client.target.extra_field("max_tokens") else 1))
    if await measure(client, hello, emit) is None:
        await client.send(hello, emit, kept=False)
        await client.model_info(emit, refresh=True)


async def trimmed(
    client: Client, messages: Sequence[Message], settings: Settings, options: Options, emit: Emit
) -> list[Message]:
    """The messages less as few of the oldest turns as must go. System messages and the last turn always stay."""
    # Cutting only at a user message keeps each tool call with its results.
    starts = [0, *[index for index, message in enumerate(messages) if message["role"] == "user"][1:]]

    def without(turns: int) -> list[Message]:
        return [m for index, m in enumerate(messages) if index >= starts[turns] or m["role"] == "system"]

    if client.target.profile.loads_on_demand:
        await _load_for_its_context(client, settings, emit)

    # Search for the fewest turns to leave out. If even the last alone is too long, check_context says so.
    too_few, enough, exact = -1, len(starts), True
    while enough - too_few > 1:
        turns = (too_few + enough) // 2
        fit = await measure(client, client.request(without(turns), settings, options), emit)
        if fit is None:
            raise InputError("trim=True needs the context's size, which this server doesn't give: Lab(context=...).")
        room, exact = fit.max_tokens or min(ROOM_WITHOUT_MAX_TOKENS, fit.limit // 4), fit.exact
        too_few, enough = (turns, enough) if fit.prompt_tokens + room > fit.limit else (too_few, turns)
    if left_out := min(enough, len(starts) - 1):
        oldest = "the oldest turn" if left_out == 1 else f"the {left_out} oldest turns"
        emit(Notice(f"To fit the context{'' if exact else ', by an estimate'}, the request left out {oldest}."))
    return without(left_out)
