"""One whole reply: checked against the context, continued if it is cut off, and held to what was asked."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, replace
from typing import Any

from llmlab.client.client import Client
from llmlab.client.context import check_context
from llmlab.client.prices import total
from llmlab.client.records import Exchange
from llmlab.errors import BudgetExceeded, RequestFailed
from llmlab.protocol import Completion, Emit, Notice, Options, Prompt, Raw, Usage
from llmlab.protocol.prompts import as_messages
from llmlab.settings import Settings
from llmlab.settings.stored import read_count
from llmlab.tools.schemas import format_fault
from llmlab.tools.tools import forces_a_call

GO_ON = "Your reply was cut off. Go on from exactly where it stopped, with no repetition and no comment."
_HALF_A_CHARACTER = "\ufffd"


async def answer(
    client: Client, prompt: Prompt, settings: Settings, options: Options, emit: Emit, *, auto_continue: int = 0
) -> Exchange:
    """The reply as one exchange: the first request, the joined text and the summed usage."""
    return joined(await answer_in_parts(client, prompt, settings, options, emit, auto_continue=auto_continue))


async def answer_in_parts(
    client: Client, prompt: Prompt, settings: Settings, options: Options, emit: Emit, *, auto_continue: int = 0
) -> list[Exchange]:
    """The reply's first exchange, then up to `auto_continue` more for as long as it ends on `length`."""
    most_parts = 1 + read_count("auto_continue", auto_continue, minimum=0)
    client = await client.ready(emit)

    async def send(prompt: Prompt, settings: Settings) -> Exchange:
        await check_context(client, client.request(prompt, settings, options), emit)
        return await client.exchange(prompt, settings, options, emit)

    parts = [await send(prompt, settings)]
    seed = parts[0].request.seed
    while len(parts) < most_parts and parts[-1].completion.finish_reason == "length":
        if obstacle := _obstacle(parts[-1].completion, options):
            emit(Notice(f"The reply was cut off and can't be continued: {obstacle}. Raise max_tokens."))
            break
        so_far = "".join(part.completion.text.rstrip(_HALF_A_CHARACTER) for part in parts)
        # The same seed would replay the first part's random draws, and so tend to repeat its words.
        reseeded = settings if seed is None else settings.overridden(seed=(seed + len(parts)) % 2**31)
        try:
            parts.append(await send(_continuation(prompt, so_far, client.target.profile.continues_assistant), reseeded))
        except (RequestFailed, BudgetExceeded) as error:
            emit(Notice(f"The reply stays cut off, because continuing it failed: {error}"))
            break
    if ignored := _ignored(joined(parts).completion, options):
        emit(Notice(ignored))
    return parts


def joined(parts: Sequence[Exchange]) -> Exchange:
    """The parts of a continued reply as one. `raw` lists each part's JSON."""
    if len(parts) == 1:
        return parts[0]
    completions = [part.completion for part in parts]
    texts = [completion.text.rstrip(_HALF_A_CHARACTER) for completion in completions[:-1]]
    tokens_match = texts == [completion.text for completion in completions[:-1]]

    def per_token(name: str) -> Any:
        lists = [getattr(completion, name) for completion in completions]
        return [entry for entries in lists for entry in entries] if tokens_match and None not in lists else None

    whole = replace(
        completions[-1],
        text="".join(texts) + completions[-1].text,
        reasoning="".join(completion.reasoning or "" for completion in completions) or None,
        usage=total_usage(parts),
        raw=[completion.raw for completion in completions],
        **{name: per_token(name) for name in ("token_ids", "tokens", "logprobs", "alternatives")},
    )
    latency = sum(part.latency_s for part in parts)
    return replace(parts[0], completion=whole, latency_s=latency, cost=total(part.cost for part in parts))


def total_usage(exchanges: Iterable[Exchange]) -> Usage:
    return Usage(*map(total, zip(*(astuple(exchange.completion.usage) for exchange in exchanges), strict=True)))


def _obstacle(completion: Completion, options: Options) -> str | None:
    if completion.tool_calls or forces_a_call(options.tool_choice):
        return "a second request would start the tool call again"
    if options.response_format and options.response_format["type"] != "text":
        return "under a response_format a second request would start the JSON again"
    return None if completion.text else "the limit was used up before any text came"


def _continuation(prompt: Prompt, so_far: str, continues_assistant: bool) -> Prompt:
    if isinstance(prompt, Raw):
        return Raw(prompt.text + so_far)
    messages = as_messages(prompt)
    if not continues_assistant:
        return [*messages, {"role": "assistant", "content": so_far}, {"role": "user", "content": GO_ON}]
    if messages[-1]["role"] == "assistant" and isinstance(messages[-1]["content"], str):
        so_far = messages.pop()["content"] + so_far
    return [*messages, {"role": "assistant", "content": so_far}]


def _ignored(completion: Completion, options: Options) -> str | None:
    """What the request demanded and the reply lacks."""
    choice, called = options.tool_choice, {call.name for call in completion.tool_calls}
    if forces_a_call(choice) and not called:
        if completion.finish_reason == "length":
            return "A tool call was required, but the reply was cut off before one came. Raise max_tokens."
        return (
            "A tool call was required, but the reply has none: the server ignored tools or tool_choice. "
            "Servers do that when the model's chat template has no place for tools."
        )
    if isinstance(choice, dict) and choice["type"] == "function" and called != {choice["function"]["name"]}:
        return (
            f"The server ignored tool_choice: it named {choice['function']['name']}, not {', '.join(sorted(called))}."
        )
    finished = completion.finish_reason == "stop" and not called
    if finished and (fault := format_fault(completion.text, options.response_format)):
        return f"The reply does not keep to response_format: {fault}. The server ignored it, or a stop string cut it."
    return None
