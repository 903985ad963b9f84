"""A conversation as HTML, with each request and reply open to inspection."""

import json
from collections.abc import Sequence
from typing import Any

from llmlab.chat.display import reply_facts
from llmlab.chat.history import Turn
from llmlab.client.records import Exchange
from llmlab.views.html import render

# Each request repeats the history, so showing them all would make a long chat's page grow with its square.
TURNS_WITH_BODIES = 10


def transcript_html(model: str, system: str | None, turns: Sequence[Turn], failed: Turn | None = None) -> str:
    shown = [
        {
            "index": index,
            "turn": turn,
            "failed": turn is failed,
            "cut_off": bool(turn.exchanges) and turn.exchanges[-1].completion.finish_reason == "length",
            "rounds": [_round(exchange, index >= len(turns) - TURNS_WITH_BODIES) for exchange in turn.exchanges],
        }
        for index, turn in enumerate([*turns, failed] if failed else turns)
    ]
    return render("chat/transcript", model=model, system=system, turns=shown)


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
