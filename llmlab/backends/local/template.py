"""Messages to prompt text, through the model's own chat template. That is a stranger's code, so it is sandboxed."""

import datetime
import json
from collections.abc import Callable
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from llmlab.backends.local import tools as tool_text
from llmlab.errors import InputError, ModelError
from llmlab.protocol import Message
from llmlab.protocol.thoughts import THINK

CUT_HERE = "\ufdd1"  # a Unicode noncharacter


class ChatTemplate:
    def __init__(self, source: str, special_tokens: dict[str, str], escape_special: Callable[[str], str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        helpers = {"raise_exception": _raise, "strftime_now": lambda form: datetime.date.today().strftime(form)}
        try:
            self._template = environment.from_string(source, globals=special_tokens | helpers)
        except TemplateError as error:
            raise ModelError(f"The model's chat template is broken ({error}). Use raw(text) as the prompt.") from None
        self._escape_special = escape_special
        self.thinks = THINK in source
        self._knows_tools = self._shows_tools()

    def render(self, messages: list[Message], tools: list[dict[str, Any]] | None, *, think: bool = True) -> str:
        """The text up to where the model writes. A final assistant message is left open, to be continued."""
        messages = [_for_template(message) for message in messages]
        if not self._knows_tools:
            messages, tools = tool_text.as_plain_turns(messages, tools), None
        messages, tools = _map_strings([messages, tools], self._escape_special)
        switches = {} if think else {"enable_thinking": False}
        last = messages[-1]
        if last["role"] != "assistant":
            return self._render(messages=messages, tools=tools, add_generation_prompt=True, **switches)
        messages[-1] = last | {"content": last["content"] + CUT_HERE}
        text, found, _ = self._render(messages=messages, tools=tools, **switches).rpartition(CUT_HERE)
        if not found:
            raise InputError("This model's chat template can't continue an assistant message. End with a user message.")
        return text

    def _render(self, **variables: Any) -> str:
        try:
            return self._template.render({"add_generation_prompt": False} | variables)
        except Exception as error:  # a template can raise anything that an expression can
            raise InputError(f"The model's chat template refused these messages: {error}") from None

    def _shows_tools(self) -> bool:
        """Many templates drop tools, calls or results without a word, so each is looked for in a trial."""
        call = {"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {"x": "mark 1"}}}
        messages = [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "name": "f", "content": "mark 2"},
        ]
        parameters = {"type": "object", "properties": {"x": {"type": "string", "description": "x"}}}
        tool = {"type": "function", "function": {"name": "f", "description": "mark 3", "parameters": parameters}}
        try:
            text = self._render(messages=messages, tools=[tool], add_generation_prompt=True)
        except InputError:
            return False
        return all(f"mark {number}" in text for number in (1, 2, 3))


def _for_template(message: Message) -> Message:
    """Templates expect content as one string and a call's arguments as an object."""
    content = message.get("content") or ""
    if not isinstance(content, str):
        if not all(isinstance(part, dict) and part.get("type") == "text" for part in content):
            raise InputError("A local model reads only text, and this message has another kind of content.")
        content = "".join(part["text"] for part in content)
    shown = {key: value for key, value in message.items() if key != "tool_calls"} | {"content": content}
    if calls := message.get("tool_calls"):
        shown["tool_calls"] = [call | {"function": tool_text.with_parsed_arguments(call["function"])} for call in calls]
    return shown


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_map_strings(key, change): _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)
