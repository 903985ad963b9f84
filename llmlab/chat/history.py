"""A conversation's history, turn by turn."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from llmlab.chat.turn import total_usage
from llmlab.client.client import Client
from llmlab.client.prices import total
from llmlab.client.records import Exchange
from llmlab.errors import InputError
from llmlab.protocol import COLUMNS, Message, ToolCall
from llmlab.protocol.history import check_messages

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class ToolResult:
    call: ToolCall  # as the model wrote it
    content: str  # as the model was told
    valid: bool  # an invalid call is never run
    error: BaseException | None = None  # why it was invalid, or what the function raised


@dataclass(repr=False)
class Turn:
    """What one step added to a conversation. A written message is a turn with no exchanges."""

    messages: list[Message]
    exchanges: list[Exchange] = field(default_factory=list)  # every request and its reply, in order
    results: list[ToolResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    asked: str | None = None  # the model that it went to, with the server's address
    broken_off: bool = False  # its last message is as much of a reply as had come

    @property
    def text(self) -> str:
        """The reply that it ends with, whole or not, and otherwise nothing."""
        last = self.messages[-1]
        return (last.get("content") or "") if last["role"] == "assistant" and not last.get("tool_calls") else ""

    def __repr__(self) -> str:
        return f"<Turn: {', '.join(message['role'] for message in self.messages)}; requests: {len(self.exchanges)}>"


def addressee(client: Client) -> str:
    return f"{client.name} at {client.target.url}" if client.target.url else client.name


def turns_of(messages: Sequence[Message]) -> list[Turn]:
    """A written history as turns: one per message, with tool results kept beside their calls."""
    if not isinstance(messages, list | tuple):
        raise InputError(f'messages must be a list of {{"role": ..., "content": ...}}, not {messages!r:.60}.')
    if messages:
        check_messages(messages)
    turns: list[Turn] = []
    for message in copy.deepcopy(messages):
        if message["role"] != "tool":
            turns.append(Turn([]))
        turns[-1].messages.append(message)
    return turns


def usage_frame(turns: Sequence[Turn]) -> "pd.DataFrame":
    import pandas as pd

    counts = ("prompt_tokens", "completion_tokens", "total_tokens")
    rows = [
        {"turn": index, "requests": len(turn.exchanges)}
        | asdict(total_usage(turn.exchanges))
        | {"cost": total(exchange.cost for exchange in turn.exchanges)}
        | {"finish_reason": turn.exchanges[-1].completion.finish_reason}
        for index, turn in enumerate(turns)
        if turn.exchanges
    ]
    dtypes = {"turn": "int64", "requests": "int64"} | {
        name: COLUMNS[name] for name in (*counts, "cost", "finish_reason")
    }
    return pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes).set_index("turn")


def waiting_calls(messages: Sequence[Message]) -> list[ToolCall]:
    """The last assistant message's calls that have no result yet."""
    answered = set()
    for message in reversed(messages):
        if message["role"] != "tool":
            calls = [call for call in message.get("tool_calls") or () if call["id"] not in answered]
            return [ToolCall(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in calls]
        answered.add(message["tool_call_id"])
    return []
