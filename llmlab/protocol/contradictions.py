"""Replies whose own numbers contradict them. The checks need no tokenizer, so they only see gross gaps."""

import re
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from llmlab.protocol.prompts import Message, prompt_from_columns

if TYPE_CHECKING:
    import pandas as pd

# What the column `contradiction` can list, and what each means.
CONTRADICTIONS = {
    "prompt cut": "The server counted far fewer tokens than the prompt has words, so it probably cut the prompt",
    "over max_tokens": "The server wrote more tokens than max_tokens allows",
    "uncounted": "The server counted too few tokens for the text, so its counts are wrong",
}
END_TOKENS = 2  # some servers count an end marker on top of max_tokens
SHORTEST_CUT = 64  # no context is so small that a shorter prompt would be cut
TOKENS_PER_WORD = 0.8  # at the least: a few tokenizers have tokens of several words
TOKENS_PER_CHARACTER = 1 / 3  # at the least, in Chinese and Japanese, where a repeated character counts once
_UNSPACED = re.compile(r"([\u3040-\u30ff\u4e00-\u9fff])\1*")


def fewest_tokens(text: str) -> int:
    """No tokenizer makes fewer of this text."""
    words = len(text.replace(",", " ").split())
    characters = 0 if text.isascii() else len(_UNSPACED.findall(text))
    return int(max(words * TOKENS_PER_WORD, characters * TOKENS_PER_CHARACTER))


def is_undercount(tokens: int, text: str) -> bool:
    return bool(text.strip()) if tokens == 0 else tokens + END_TOKENS < fewest_tokens(text)


def contradiction(
    fewest_in_prompt: int,
    max_tokens: int | None,
    text: str | None,
    prompt_tokens: int | None,
    completion_tokens: int | None,
    reasoning_tokens: int | None,
) -> str | None:
    """The keys of CONTRADICTIONS that hold for one reply, with commas between them."""
    found = []
    if prompt_tokens and fewest_in_prompt > max(prompt_tokens, SHORTEST_CUT):
        found.append("prompt cut")
    uncounted = completion_tokens is not None and is_undercount(completion_tokens, text or "")
    if completion_tokens is None or uncounted:
        written = fewest_tokens(text or "")
    else:
        written = completion_tokens - (reasoning_tokens or 0)  # some providers' max_tokens leaves thinking out
    if max_tokens and written > max_tokens + END_TOKENS:
        found.append("over max_tokens")
    if uncounted or (prompt_tokens == 0 and fewest_in_prompt):
        found.append("uncounted")
    return ", ".join(found) or None


def contradictions(frame: "pd.DataFrame") -> "pd.Series[str]":
    """The column `contradiction`. It follows from the others, so rows that were kept without it get it too."""
    import pandas as pd

    fewest = cache(fewest_in_prompt)
    names = ("prompt", "prompt_kind", "system", "sent", "text", "prompt_tokens", "completion_tokens")
    missing: Any = None
    columns = [frame[name].to_numpy(object, na_value=missing) for name in (*names, "reasoning_tokens")]
    found = [
        contradiction(fewest(prompt, kind, system), (sent or {}).get("max_tokens"), *reply)
        for prompt, kind, system, sent, *reply in zip(*columns, strict=True)
    ]
    return pd.Series(found, frame.index, "string")


def fewest_in_prompt(prompt: str, kind: str, system: str | None) -> int:
    """From a row's columns."""
    asked: Any = prompt_from_columns(prompt, kind)
    return fewest_tokens(" ".join([system or "", *(_texts(asked) if kind == "messages" else [prompt])]))


def _texts(messages: Iterable[Message]) -> Iterable[str]:
    for message in messages:
        content = message.get("content") or ""
        parts = [content] if isinstance(content, str) else [str(part.get("text", "")) for part in content]
        # Chat templates drop the thoughts of earlier turns.
        yield from (part.rpartition("</think>")[2] if message["role"] == "assistant" else part for part in parts)
