"""One turn of a conversation: ask, run the tools that the model calls, and ask again until it answers."""

import asyncio
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llmlab.chat.history import ToolResult, Turn, waiting_calls
from llmlab.chat.turn import answer_in_parts, joined
from llmlab.client.client import Client
from llmlab.client.context import trimmed
from llmlab.client.records import Exchange
from llmlab.errors import RequestFailed
from llmlab.protocol import Completion, Delta, Emit, Event, Message, Notice, Options, ToolCall
from llmlab.settings import Settings
from llmlab.tools.schemas import parse_json
from llmlab.tools.tools import Tool, arguments_of, forces_a_call


@dataclass(frozen=True)
class Rules:
    """How a turn is taken."""

    options: Options
    tools: Mapping[str, Tool]
    auto_continue: int
    max_rounds: int
    trim: bool


async def take_turn(
    client: Client, history: Sequence[Message], turn: Turn, settings: Settings, rules: Rules, emit: Emit
) -> Exchange:
    """Fill `turn` in as it goes, so that a failure can be inspected too. Gives the last round's exchange."""
    arrived: list[str] = []

    def noting(event: Event) -> None:
        if isinstance(event, Delta):
            arrived.append(event.text)
        if isinstance(event, Notice):
            if event.text in turn.notes:
                return
            turn.notes.append(event.text)
        emit(event)

    options = rules.options
    if turn.messages[0]["role"] == "tool":  # results given by hand go on with a turn whose first round is over
        options = replace(options, tool_choice=_released(options.tool_choice))
    await client.model_info(emit)  # so that news of loading a model is no note on this turn
    rounds = 0
    while True:
        messages = [*history, *turn.messages]
        if rules.trim:
            messages = await trimmed(client, messages, settings, options, noting)
        arrived.clear()
        try:
            parts = await answer_in_parts(
                client, messages, settings, options, noting, auto_continue=rules.auto_continue
            )
        except BaseException:
            if text := "".join(arrived):
                turn.messages.append({"role": "assistant", "content": text})
                turn.broken_off = True
            raise
        turn.exchanges += parts
        rounds += 1
        exchange = joined(parts)
        completion = replace(exchange.completion, tool_calls=_with_distinct_ids(exchange.completion.tool_calls))
        turn.messages.append(_assistant_message(completion, client.target.profile.thinking_field))
        if not completion.tool_calls:
            return exchange
        _refuse_unwanted_calls(completion, rules, rounds)
        await _run_calls(completion, _allowed(rules.tools, options.tool_choice), turn)
        if waiting_calls(turn.messages):
            return exchange
        options = replace(options, tool_choice=_released(options.tool_choice))


def tool_message(call: ToolCall, result: object) -> Message:
    """A result as the model gets it: text as it stands, anything else as JSON."""
    from pydantic_core import to_jsonable_python

    data = to_jsonable_python(result, fallback=_plain)
    content = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return {"role": "tool", "tool_call_id": call.id, "content": content}


def _plain(value: Any) -> object:
    """NumPy's values as numbers, and a pandas table in full, where `str` would shorten them."""
    if hasattr(value, "to_dict"):
        return value.to_dict()
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _refuse_unwanted_calls(completion: Completion, rules: Rules, rounds: int) -> None:
    names = ", ".join(dict.fromkeys(call.name for call in completion.tool_calls))
    if rules.options.tool_choice == "none":
        raise RequestFailed(f'The server ignored tool_choice="none" and called {names}. Nothing ran. Pass tools=[].')
    by_hand = any(call.name in rules.tools and not rules.tools[call.name].function for call in completion.tool_calls)
    if rounds >= rules.max_rounds and not by_hand:
        raise RequestFailed(
            f"The model was still calling {names} in round {rounds}, so those calls were not run and the history is "
            "as it was. See chat.failed_turn for what happened, or raise max_rounds."
        )


async def _run_calls(completion: Completion, tools: Mapping[str, Tool], turn: Turn) -> None:
    """Check every call, then run the valid ones. They run in order, as users' functions may not be thread-safe."""
    checked: list[dict[str, Any] | Exception] = []
    for call in completion.tool_calls:
        cut_off = completion.finish_reason == "length" and call is completion.tool_calls[-1]
        try:
            # In a thread, since a pydantic model's validators are the user's code too.
            checked.append(await asyncio.to_thread(arguments_of, tools, call.name, call.arguments, cut_off=cut_off))
        except Exception as fault:
            checked.append(fault)
    for call, arguments in zip(completion.tool_calls, checked, strict=True):
        if isinstance(arguments, Exception):
            result = ToolResult(call, f"Error: {arguments}", valid=False, error=arguments)
        elif function := tools[call.name].function:
            result = await asyncio.to_thread(_run, call, function, arguments)
        else:
            continue  # a bare schema: the user gives the result
        turn.results.append(result)
        turn.messages.append(tool_message(call, result.content))


def _run(call: ToolCall, function: Callable[..., object], arguments: dict[str, Any]) -> ToolResult:
    try:
        value = function(**arguments)
        if inspect.iscoroutine(value):
            value = asyncio.run(value)
        return ToolResult(call, tool_message(call, value)["content"], valid=True)
    except BaseException as error:  # a tool's sys.exit() would otherwise stop the event loop
        return ToolResult(call, f"Error: {call.name} raised {type(error).__name__}: {error}", valid=True, error=error)


def _assistant_message(completion: Completion, thinking_field: str | None) -> Message:
    """Only the standard fields are replayed: some providers refuse their own extras. Some need the thinking."""
    if not completion.tool_calls:
        return {"role": "assistant", "content": completion.text}
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _replayable(call.arguments)}}
        for call in completion.tool_calls
    ]
    thinking = {thinking_field: completion.reasoning} if thinking_field and completion.reasoning else {}
    return {"role": "assistant", "content": completion.text or None, "tool_calls": calls, **thinking}


def _replayable(arguments: str) -> str:
    """Servers parse the calls in a history, and refuse it for a broken one. The call's result quotes the original."""
    try:
        return arguments if isinstance(parse_json(arguments), dict) else "{}"
    except ValueError:
        return "{}"


def _with_distinct_ids(calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
    if len({call.id for call in calls if call.id}) == len(calls):
        return calls
    return tuple(replace(call, id=f"call{number:05}") for number, call in enumerate(calls))


def _allowed(tools: Mapping[str, Tool], choice: str | dict[str, Any] | None) -> Mapping[str, Tool]:
    """The tools that this round's choice lets run, whatever the server made of it."""
    if not isinstance(choice, dict):
        return tools
    named = choice["allowed_tools"]["tools"] if "allowed_tools" in choice else [choice]
    return {name: tools[name] for name in (entry["function"]["name"] for entry in named)}


def _released(choice: str | dict[str, Any] | None) -> str | dict[str, Any] | None:
    """The choice for later rounds. A call that stayed forced would never let the turn end."""
    if isinstance(choice, dict) and choice["type"] == "allowed_tools":
        return {**choice, "allowed_tools": {**choice["allowed_tools"], "mode": "auto"}}
    return None if forces_a_call(choice) else choice
