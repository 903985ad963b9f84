"""Response formats and forced tool calls, as a stage that cuts every token that would break them."""

import json
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from llmlab.backends.local.tools import CLOSE, OPEN
from llmlab.errors import InputError, RequestFailed
from llmlab.sampling import Scores

# Given a choice of white space, a small model can write it for ever.
LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def grammar_for(response_format: Any, tools: list[dict[str, Any]], *, forced: bool) -> str | None:
    """A grammar in llguidance's Lark form, or None if the reply is free."""
    schema = _schema_of(response_format)
    if not forced and schema is None:
        return None
    rules = []
    for n, tool in enumerate(tools):
        function = tool["function"]
        opening = f'{{"name": {json.dumps(function["name"], ensure_ascii=False)}, "arguments": '
        rules.append(f'call_{n}: {json.dumps(opening)} arguments_{n} "}}"')
        rules.append(f"arguments_{n}: {_json_rule(function.get('parameters') or {'type': 'object', 'properties': {}})}")
    call = " | ".join(f"call_{n}" for n in range(len(tools)))
    if forced:
        return "\n".join([f"start: {call}", *rules])
    start = f'start: reply | "{OPEN}" ({call}) "{CLOSE}"' if tools else "start: reply"
    return "\n".join([start, f"reply: {_json_rule(schema)}", *rules])


def compile_grammar(guide: LLTokenizer, grammar: str) -> LLMatcher:
    matcher = LLMatcher(guide, LLMatcher.grammar_from_lark(grammar), log_level=0)
    if matcher.is_error():
        raise InputError(f"A local model can't enforce this schema: {_reason(matcher)}. Simplify it.")
    return matcher


def constrain(logits: Scores, matcher: LLMatcher) -> Scores:
    allowed = np.frombuffer(matcher.compute_logit_bias(), dtype=np.uint8)[: len(logits)] > 0
    if matcher.is_error():  # it would allow the end token, and a broken reply would pass for a finished one
        raise RequestFailed(f"The schema could not be enforced any further: {_reason(matcher)}. Simplify it.")
    return np.where(allowed, logits, np.float32(-np.inf))


def _schema_of(response_format: Any) -> Any:
    match response_format:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
    raise InputError(f"response_format can't be {response_format!r}: it must be text, json_object or json_schema.")


def _json_rule(schema: dict[str, Any]) -> str:
    # Closing the parts of an allOf one by one could leave nothing that satisfies them all.
    closed = schema if '"allOf"' in json.dumps(schema) else _closed(schema)
    return f"%json {json.dumps(closed | {'x-guidance': LAYOUT})}"


def _closed(schema: Any) -> Any:
    """An object that lists its properties gets no others unless it asks, or a small model invents them endlessly."""
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    for key in ("properties", "$defs", "definitions"):
        if isinstance(schema.get(key), dict):
            schema[key] = {name: _closed(part) for name, part in schema[key].items()}
    if "items" in schema:
        schema["items"] = _closed(schema["items"])
    listed = schema.get("properties")
    if listed is None and isinstance(schema.get("anyOf"), list):
        schema["anyOf"] = [_closed(part) for part in schema["anyOf"]]
    open_ended = schema.keys() & {"anyOf", "oneOf", "$ref", "patternProperties", "minProperties"}
    if isinstance(listed, dict) and not open_ended and all(name in listed for name in schema.get("required", ())):
        schema.setdefault("additionalProperties", False)
    return schema


def _reason(matcher: LLMatcher) -> str:
    return matcher.get_error().partition("\n")[0].rstrip(".")
