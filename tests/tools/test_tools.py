import datetime
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Literal

import pytest
from openai.lib._parsing import type_to_response_format_param
from pydantic import BaseModel, Field

from llmlab import valid_tool_call
from llmlab.errors import InputError
from llmlab.tools.schemas import format_fault, schema_checker, subschemas
from llmlab.tools.tools import arguments_of, call_options, read_tools


class Berth(BaseModel):
    title: str
    metres: float | None = None


class Harbour(BaseModel):
    name: str
    berths: list[Berth]


def book(
    port: Annotated[str, Field(description="The port's name")],
    day: datetime.date,
    berth: Berth | None = None,
    schema: Literal["a", "b"] = "a",
    nights: int = 1,
):
    """Book a berth."""


def now():
    return "noon"


NAMED = {"type": "function", "function": {"name": "now"}}


def test_a_function_becomes_a_schema():
    (spec,) = call_options(tools=book).tools
    parameters = spec["function"].pop("parameters")
    assert spec == {"type": "function", "function": {"name": "book", "description": "Book a berth."}}
    assert parameters["required"] == ["port", "day"]
    assert parameters["properties"]["port"] == {"type": "string", "description": "The port's name"}
    assert parameters["properties"]["schema"] == {"type": "string", "enum": ["a", "b"], "default": "a"}
    assert list(parameters["$defs"]["Berth"]["properties"]) == ["title", "metres"]


def test_arguments_arrive_as_the_declared_types():
    text = '{"port": "青岛", "day": "2024-03-01", "berth": {"title": "A"}, "schema": "b"}'
    expected = {"port": "青岛", "day": datetime.date(2024, 3, 1), "berth": Berth(title="A"), "schema": "b"}
    assert arguments_of(read_tools([book]), "book", text) == expected


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "'port' is a required"),
        ('{"port": "a"', "not valid JSON"),
        ("[1]", "must be a JSON object"),
        ('{"port": 1, "day": "2024-03-01"}', r"\$.port, 1 is not of type 'string'"),
        ('{"port": "a", "day": "soon"}', "day: Input should be a valid date"),
        ('{"port": "a", "day": "2024-03-01", "nights": "3"}', "'3' is not of type 'integer'"),
        ('{"port": "a", "day": "2024-03-01", "nights": NaN}', "NaN"),
        ('{"port": "a", "day": "2024-03-01", "admin": true}', "'admin' was unexpected"),
    ],
)
def test_bad_arguments_are_named(text, fault):
    with pytest.raises(ValueError, match=fault):
        arguments_of(read_tools([book]), "book", text)


def test_what_a_partial_binds_is_out_of_the_models_reach():
    tools = read_tools([partial(book, port="Oslo")])
    assert "port" not in tools["book"].spec["function"]["parameters"]["properties"]
    with pytest.raises(ValueError, match="'port' was unexpected"):
        arguments_of(tools, "book", '{"port": "Bergen", "day": "2024-03-01"}')


@pytest.mark.parametrize(
    "given", [NAMED, {"name": "now"}, {"type": "function", "name": "now"}, [({"name": "now"}, now)], (NAMED, now)]
)
def test_schema_forms(given):
    assert call_options(tools=given).tools == [NAMED]


@pytest.mark.parametrize(
    ("choice", "wire"),
    [
        *[(word, word) for word in (None, "auto", "none", "required")],
        ("any", "required"),
        *[(form, NAMED) for form in ("now", now, {"name": "now"}, NAMED)],
    ],
)
def test_tool_choice_forms(choice, wire):
    assert call_options(tools=[book, now], tool_choice=choice).tool_choice == wire


def takes_a_socket(where: SimpleNamespace): ...


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"tools": [now, now]}, "Two tools"),
        ({"tools": [now()]}, "not its result"),
        ({"tools": [lambda: 1]}, "named function"),
        ({"tools": [takes_a_socket]}, "can't be described in JSON"),
        ({"tools": [{"name": "f", "input_schema": {}}]}, "unknown key 'input_schema'"),
        ({"tools": [{"name": "f", "parameters": {"type": "dict"}}]}, "not a valid JSON schema"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tools": [now], "tool_choice": "later"}, "auto, none, required, now"),
        ({"response_format": "yaml"}, "pydantic model"),
        ({"response_format": {"city": "string"}}, "would allow anything"),
        ({"response_format": {"type": "json_schema"}}, "needs"),
        ({"response_format": {"$ref": "#/$defs/gone"}}, "not inside it"),
        ({"logprobs": -1}, "whole number"),
        ({"system": ["a"]}, "must be text"),
    ],
)
def test_mistakes_are_explained(keywords, message):
    with pytest.raises(InputError, match=message):
        call_options(**keywords)


def test_a_pydantic_format_is_the_official_sdks_without_titles():
    official = type_to_response_format_param(Harbour)
    for part in subschemas(official["json_schema"]["schema"]):
        part.pop("title", None)
    assert call_options(response_format=Harbour).response_format == official


def test_a_schema_is_sent_unchanged_and_strict_only_if_openai_would_take_it():
    loose = {"type": "object", "properties": {"a": {"type": "string"}}}
    closed = loose | {"required": ["a"], "additionalProperties": False}
    for schema, strict in ((loose, False), (closed, True)):
        wire = call_options(response_format=schema).response_format
        assert wire == {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": strict}}
        assert call_options(response_format=wire).response_format == wire


def test_json_mode_means_an_object():
    wire = call_options(response_format="json").response_format
    assert wire == {"type": "json_object"}
    assert [format_fault(text, wire) is None for text in ("{}", "[]", "{")] == [True, False, False]


@pytest.mark.filterwarnings("error")
def test_no_reference_is_fetched(stub):
    with pytest.raises(InputError, match="fetches no schemas"):
        schema_checker({"properties": {"a": {"$ref": f"{stub.url}/models"}}})
    assert "can't be followed" in schema_checker({"$dynamicRef": f"{stub.url}/models"})({})
    assert stub.requests == []


@pytest.mark.parametrize(
    ("calls", "finish_reason", "valid"),
    [
        (None, "stop", False),
        ([("now", "")], "tool_calls", True),
        ([("now", "")], "length", False),
        ([("now", "{}"), ("book", "{}")], "tool_calls", False),
        ([("never", "{}")], "tool_calls", False),
    ],
)
def test_valid_tool_call(calls, finish_reason, valid):
    calls = calls and [{"id": "a", "name": name, "arguments": arguments} for name, arguments in calls]
    assert valid_tool_call([now, book])(SimpleNamespace(tool_calls=calls, finish_reason=finish_reason)) is valid
