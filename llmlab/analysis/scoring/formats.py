"""Scorers for whether a reply has the form that was asked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from llmlab.analysis.answers.fields import as_canonical_json, canonical_json, unfenced
from llmlab.analysis.scoring.scorer import Scored, Scorer, answer_text
from llmlab.analysis.words import Flags
from llmlab.errors import InputError
from llmlab.files.plain_columns import plain_values
from llmlab.protocol import Note, ToolCall
from llmlab.tools.schemas import is_model, parse_json, schema_checker
from llmlab.tools.tools import Tool, arguments_of, read_tools


def valid_json(schema: Any = None) -> "ValidJson":
    """A scorer: is the whole reply JSON, and does it fit `schema`, a JSON Schema or a pydantic model?

    A code fence fails, and a note counts the replies that failed only by that.

    Example:
        run.score(parses=valid_json())
    """
    if not (schema is None or is_model(schema) or isinstance(schema, Mapping)):
        raise InputError(f"A schema is a dict in JSON Schema form or a pydantic model, not {schema!r}.")
    return ValidJson(schema, schema_checker(schema) if isinstance(schema, Mapping) else None)


@dataclass(frozen=True, repr=False)
class ValidJson(Scorer):
    schema: Any
    fault: Callable[[object], str | None] | None

    def __repr__(self) -> str:
        return f"valid_json({'' if self.schema is None else getattr(self.schema, '__name__', self.schema)})"

    def __call__(self, row: Any) -> bool:
        return self._read(answer_text(row))[0]

    def score(self, name: str, frame: pd.DataFrame, answered: Flags) -> Scored:
        texts = [text or "" for text in plain_values(frame["text"][answered])]
        read = {text: self._read(text) for text in set(texts)}
        only_fenced = {text for text in read if (inner := unfenced(text)) != text and self._read(inner)[0]}
        notes = []
        if fenced := sum(text in only_fenced for text in texts):
            fact = f"{fenced:,} of {len(texts):,} replies fail {name} only because their JSON is in a code fence."
            fix = 'Ask for bare JSON, or pass response_format="json".'
            notes.append(Note("fenced", fact, fix=fix, brief=f"{fenced:,} failed only by a code fence", score=name))
        return Scored([read[text][0] for text in texts], [read[text][1] for text in texts], notes)

    def _read(self, text: str) -> tuple[bool, str | None]:
        answer = None
        try:
            value = parse_json(text)
            answer = as_canonical_json(value)
            if is_model(self.schema):
                self.schema.model_validate_json(text, strict=True)
        except (ValueError, RecursionError):
            return False, answer
        return self.fault is None or self.fault(value) is None, answer


def valid_tool_call(tools: object) -> "ValidToolCall":
    """A scorer: did the reply call a tool, with each call naming one of `tools` and fitting its parameters?

    Example:
        run.score(calls=valid_tool_call([get_tide_time]))
    """
    if not (known := read_tools(tools)):
        raise InputError("valid_tool_call needs the tools that the sweep was given.")
    return ValidToolCall(known)


@dataclass(frozen=True, repr=False)
class ValidToolCall(Scorer):
    tools: Mapping[str, Tool]

    def __repr__(self) -> str:
        return f"valid_tool_call([{', '.join(self.tools)}])"

    def __call__(self, row: Any) -> bool:
        return self._is_valid(calls_in(row.tool_calls), str(row.finish_reason) == "length")

    def score(self, name: str, frame: pd.DataFrame, answered: Flags) -> Scored:
        calls = map(calls_in, plain_values(frame["tool_calls"][answered]))
        replies = list(zip(calls, frame["finish_reason"][answered].isin(["length"]), strict=True))
        read = {(made, cut): (self._is_valid(made, cut), written_calls(made)) for made, cut in set(replies)}
        return Scored([read[reply][0] for reply in replies], [read[reply][1] for reply in replies])

    def _is_valid(self, calls: "Calls", cut_off: bool) -> bool:
        try:
            for number, (name, arguments) in enumerate(calls, start=1):
                arguments_of(self.tools, name, arguments, cut_off=cut_off and number == len(calls))
        except ValueError:
            return False
        return bool(calls)


Calls = tuple[tuple[str, str], ...]  # each one's name and arguments. An id differs between equal calls


def calls_in(cell: object) -> Calls:
    """From a row's `tool_calls` or a Reply's."""
    given = cell if isinstance(cell, list | tuple) else ()
    return tuple(
        (call.name, call.arguments) if isinstance(call, ToolCall) else (call["name"], call["arguments"])
        for call in given
    )


def written_calls(calls: Calls) -> str | None:
    return "; ".join(f"{name}({canonical_json(arguments) or arguments})" for name, arguments in calls) or None
