"""A conversation as HTML, with each request and reply open to inspection."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from llmlab.chat.display import reply_facts
from llmlab.chat.history import addressee
from llmlab.client.records import Exchange
from llmlab.views.html import render

if TYPE_CHECKING:
    from llmlab.chat.chat import Chat

# Each request repeats the history, so showing them all would make a long chat's page grow with its square.
TURNS_WITH_BODIES = 10


def transcript_html(chat: "Chat", worded: Callable[[str], str] = str) -> str:
    """`worded` puts the notes in an interface's own terms."""
    turns, failed, following = chat.turns, chat.failed_turn, addressee(chat.client)
    shown: list[dict[str, Any]] = []
    first = last = next((turn.asked for turn in [*turns, failed] if turn and turn.asked), following)
    for index, turn in enumerate([*turns, failed] if failed else turns):
        shown.append(
            {
                "index": index,
                "turn": turn,
                "failed": turn is failed,
                "moved_to": turn.asked if turn.asked != last else None,
                "cut_off": bool(turn.exchanges) and turn.exchanges[-1].completion.finish_reason == "length",
                "rounds": [_round(exchange, index >= len(turns) - TURNS_WITH_BODIES) for exchange in turn.exchanges],
                "notes": [worded(note) for note in turn.notes],
            }
        )
        last = turn.asked or last
    moving_to = following if following != last else None
    return render("chat/transcript", model=first, system=chat.system, turns=shown, moving_to=moving_to)


def _round(exchange: Exchange, with_bodies: bool) -> dict[str, Any]:
    request, completion = exchange.request, exchange.completion
    facts = {"facts": reply_facts(completion, request.seed), "dropped": request.dropped}
    if not with_bodies:
        return facts | {"request": None}
    streamed = isinstance(completion.raw, list)
    reply = "\n".join(_json(chunk, None) for chunk in completion.raw) if streamed else _json(completion.raw, 2)
    return facts | {"request": _json(request.body, 2), "reply": reply}


def _json(value: object, indent: int | None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)
