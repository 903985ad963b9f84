"""Tools as users give them and as they go on the wire, and the check of a model's call. Nothing here runs one."""

import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from llmlab.errors import InputError
from llmlab.protocol import Options
from llmlab.settings.stored import read_count
from llmlab.tools.schemas import is_model, json_copy, model_schema, parse_json, schema_checker, wire_format

CHOICES = ("auto", "none", "required")


@dataclass(frozen=True)
class Tool:
    spec: dict[str, Any]  # in OpenAI's form
    read: Callable[[dict[str, Any]], dict[str, Any]]  # a call's JSON to keyword arguments, or ValueError
    function: Callable[..., object] | None = None

    @property
    def name(self) -> str:
        return str(self.spec["function"]["name"])


def call_options(
    *,
    system: str | None = None,
    stream: bool = False,
    tools: object = None,
    tool_choice: object = None,
    response_format: object = None,
    logprobs: int | None = None,
) -> Options:
    """A call's keywords in their wire forms."""
    if not isinstance(system, str | None):
        raise InputError(f"system can't be {system!r}: it must be text.")
    if isinstance(logprobs, bool):
        logprobs = 0 if logprobs else None
    known = read_tools(tools)
    return Options(
        system=system,
        stream=stream,
        tools=[tool.spec for tool in known.values()] or None,
        tool_choice=_wire_choice(tool_choice, list(known)),
        response_format=wire_format(response_format),
        logprobs=None if logprobs is None else read_count("logprobs", logprobs, minimum=0),
    )


def read_tools(tools: object) -> dict[str, Tool]:
    """Tools by name, from functions, JSON schemas, pydantic models or (schema, function) pairs."""
    if tools is None:
        return {}
    by_name: dict[str, Tool] = {}
    is_pair = isinstance(tools, tuple) and len(tools) == 2 and isinstance(tools[0], Mapping) and callable(tools[1])
    for tool in map(_read_tool, tools if isinstance(tools, list | tuple) and not is_pair else [tools]):
        if by_name.setdefault(tool.name, tool) is not tool:
            raise InputError(f"Two tools are called {tool.name}, so a call can't say which is meant. Rename one.")
    return by_name


def arguments_of(tools: Mapping[str, Tool], name: str, text: str, *, cut_off: bool = False) -> dict[str, Any]:
    """The keyword arguments of a valid call. Otherwise ValueError, in words meant for the model."""
    if name not in tools:
        raise ValueError(f"there is no tool called {name!r}. The tools are: {', '.join(tools) or 'none'}")
    try:
        # Servers write "" for a call with no arguments, but in a cut-off reply it is a call that never got to them.
        arguments = parse_json(text if text.strip() or cut_off else "{}")
    except ValueError as error:
        cause = "were cut off by the token limit" if cut_off else f"are not valid JSON ({error})"
        raise ValueError(f"the arguments {cause}: {text}") from None
    if not isinstance(arguments, dict):
        raise ValueError(f"the arguments must be a JSON object, not {text}")
    return tools[name].read(arguments)


def forces_a_call(choice: str | Mapping[str, Any] | None) -> bool:
    if isinstance(choice, Mapping):
        return "function" in choice or "required" in choice.get("allowed_tools", {}).values()
    return choice == "required"


def _wire_choice(choice: object, names: Sequence[str]) -> str | dict[str, Any] | None:
    if choice is None or (not names and choice in ("auto", "none")):
        return None  # OpenAI refuses a tool_choice that comes with no tools
    if not names:
        raise InputError(f"tool_choice={choice!r} asks for a call, but there are no tools. Pass tools=[...] too.")
    if choice in CHOICES or (choice == "any" and choice not in names):  # "any" is Mistral's word for "required"
        return "required" if choice == "any" else str(choice)
    match choice:
        case {"type": "allowed_tools", "allowed_tools": {"mode": "auto" | "required", "tools": list()} as allowed}:
            named = [_named_choice(entry, names) for entry in allowed["tools"]]
            return {"type": "allowed_tools", "allowed_tools": {"mode": allowed["mode"], "tools": named}}
    return _named_choice(choice, names)


def _named_choice(choice: object, names: Sequence[str]) -> dict[str, Any]:
    match choice:
        case {"function": {"name": name}} | {"name": name}:
            pass
        case _:
            name = choice if isinstance(choice, str) else _name_of(choice)
    if name not in names:
        raise InputError(f"tool_choice can't be {choice!r}. Use one of: {', '.join([*CHOICES, *names])}.")
    return {"type": "function", "function": {"name": name}}


def _read_tool(given: object) -> Tool:
    match given:
        case Tool():
            return given
        case (Mapping() as schema, function) if callable(function):
            return _from_schema(schema, function)
        case Mapping():
            return _from_schema(given, None)
        case _ if is_model(given):
            return _from_model(given, given, None)
        case _ if callable(given):
            return _from_model(_signature_model(given), given, given)
    raise InputError(
        f"{given!r} can't be a tool. Give a function (not its result), a JSON schema with a name and parameters, "
        "a (schema, function) pair or a pydantic model class."
    )


def _from_schema(given: Mapping[str, Any], function: Callable[..., object] | None) -> Tool:
    spec = json_copy(given, "A tool's schema")
    declared = spec["function"] if isinstance(spec.get("function"), dict) else spec
    if declared.get("type") == "function":
        del declared["type"]
    name = declared.get("name")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise InputError(
            f"A tool can't be called {name!r}: providers take 1 to 64 ASCII letters, digits, _ or -. Use a named "
            'function, or a schema such as {"name": "get_time", "description": "...", "parameters": {...}}.'
        )
    if unknown := declared.keys() - {"name", "description", "parameters", "strict"}:
        raise InputError(f'The tool {name} has the unknown key {min(unknown)!r}. Its schema goes under "parameters".')
    if not isinstance(parameters := declared.get("parameters", {"additionalProperties": False}), dict):
        raise InputError(f'The "parameters" of {name} must be a JSON schema, such as {{"type": "object", ...}}.')
    fault_of = schema_checker(parameters)

    def read(arguments: dict[str, Any]) -> dict[str, Any]:
        if fault := fault_of(arguments):
            raise ValueError(f"the arguments don't fit {name}: {fault}")
        return arguments

    return Tool({"type": "function", "function": declared}, read, function)


def _from_model(model: Any, described: object, function: Callable[..., object] | None) -> Tool:
    from pydantic import ValidationError

    parameters = model_schema(model)
    parameters.pop("description", None)
    documented = described.func if isinstance(described, partial) else described
    description = {"description": inspect.cleandoc(documented.__doc__)} if documented.__doc__ else {}
    plain = _from_schema({"name": _name_of(described), **description, "parameters": parameters}, None)

    def read(arguments: dict[str, Any]) -> dict[str, Any]:
        # The schema goes first because pydantic alone would let "3" pass for 3. Pydantic then builds dates and enums.
        try:
            built = model.model_validate_json(json.dumps(plain.read(arguments)))
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            raise ValueError(f"the arguments don't fit {plain.name}: {faults}") from None
        given = built.model_fields_set & model.model_fields.keys()
        return {model.model_fields[name].alias or name: getattr(built, name) for name in given}

    return Tool(plain.spec, read, function)


def _signature_model(function: Callable[..., object]) -> Any:
    from pydantic import Field, PydanticUserError, create_model

    name = _name_of(function)
    bound = function.keywords if isinstance(function, partial) else {}  # the model must not see or replace these
    fields: dict[str, Any] = {}
    try:
        for parameter in inspect.signature(function, eval_str=True).parameters.values():
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise TypeError(f"{parameter.name} can't be passed by name")
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or parameter.name in bound:
                continue
            annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
            default = ... if parameter.default is parameter.empty else parameter.default
            # Aliases let a parameter have a name that pydantic keeps for itself, such as "schema" or "copy".
            fields[f"p{len(fields)}"] = (Annotated[annotation, Field(alias=parameter.name)], default)
        return create_model(name, **fields)
    except (PydanticUserError, NameError, TypeError, ValueError) as error:
        raise InputError(
            f"The parameters of {name} can't be described in JSON: {str(error).split('. ')[0]}. "
            "Use types such as str, int, list and Literal, or give a (schema, function) pair."
        ) from None


def _name_of(function: object) -> str:
    function = function.func if isinstance(function, partial) else function
    return getattr(function, "__name__", type(function).__name__)
