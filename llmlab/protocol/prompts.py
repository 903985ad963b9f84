"""What to say: a string, a list of messages, or raw text to continue."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llmlab.errors import InputError

Message = dict[str, Any]


@dataclass(frozen=True)
class Raw:
    text: str

    def __repr__(self) -> str:
        return f"raw({self.text!r})"


Prompt = str | Raw | Sequence[Message]


def raw(text: str) -> Raw:
    """A `text` that the model continues as it stands, with no chat template: `lab.ask(raw("Once upon"))`."""
    return Raw(text)


def as_messages(prompt: str | Sequence[Message]) -> list[Message]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)


def check_sendable(what: str, data: object) -> None:
    """Refuse what JSON in UTF-8 can't carry, and so neither a server nor a frame."""
    try:
        json.dumps(data, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end]
        raise InputError(
            f"{what} has half a character at the end of {near!r}. The text was cut or wrongly decoded: mend it."
        ) from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} may hold only JSON data: {error}.") from None


def prompt_columns(prompt: Prompt) -> dict[str, Any]:
    """A prompt as the two text columns that a row keeps."""
    if isinstance(prompt, str):
        return {"prompt": prompt, "prompt_kind": "chat"}
    if isinstance(prompt, Raw):
        return {"prompt": prompt.text, "prompt_kind": "raw"}
    return {"prompt": json.dumps(list(prompt), ensure_ascii=False), "prompt_kind": "messages"}


def prompt_from_columns(text: str, kind: str) -> Prompt:
    return json.loads(text) if kind == "messages" else Raw(text) if kind == "raw" else text


def readable_prompt(text: str, kind: object) -> str:
    """A row's prompt for a person, with a conversation as a line for each turn."""
    return as_dialogue(json.loads(text)) if str(kind) == "messages" else text


def as_dialogue(messages: Sequence[Message]) -> str:
    return "\n".join(f"{message.get('role')}: {content_of(message)}" for message in messages)


def content_of(message: Message) -> str:
    content = message.get("content") or message.get("tool_calls") or ""
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
