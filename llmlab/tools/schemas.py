"""JSON as models write it, the schemas that it must fit, and the `response_format` that asks for it."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from llmlab.errors import InputError

Schema = dict[str, Any]

# OpenAI refuses a "strict" schema that has one of these.
_NOT_STRICT = {"allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas", "patternProperties"}
_NOT_STRICT |= {"prefixItems", "uniqueItems", "contains", "propertyNames", "minProperties", "maxProperties"}


def parse_json(text: str) -> Any:
    """Parse standard JSON, which has no NaN or Infinity, or raise ValueError."""
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def schema_checker(schema: Mapping[str, Any]) -> Callable[[object], str | None]:
    """A function that says how a value breaks the schema, or gives None. It never fetches anything."""
    from jsonschema import Draft202012Validator, SchemaError, exceptions, validators
    from referencing import Registry

    validator_class = validators.validator_for(schema, default=Draft202012Validator)
    try:
        validator_class.check_schema(schema)
    except SchemaError as error:
        raise InputError(f"That is not a valid JSON schema: at {error.json_path}, {error.message}.") from None
    _check_references(schema)
    validator = validator_class(schema, registry=Registry())  # the default registry would download a $ref

    def fault(value: object) -> str | None:
        from referencing.exceptions import Unresolvable

        try:
            error = exceptions.best_match(validator.iter_errors(value))
        except (RecursionError, Unresolvable):
            return "the schema's references can't be followed to an end"
        return None if error is None else f"at {error.json_path}, {error.message}"

    return fault


def is_model(value: object) -> bool:
    """Whether this is a pydantic model class, told without importing pydantic."""
    return isinstance(value, type) and hasattr(value, "model_json_schema")


def model_schema(model: Any) -> Schema:
    """A pydantic model's schema with its objects closed, so that a model can't make fields up."""
    from pydantic import PydanticUserError

    try:
        schema: Schema = model.model_json_schema()
    except PydanticUserError as error:
        raise InputError(f"{model.__name__} can't be described in JSON: {error.message.splitlines()[0]}") from None
    for part in subschemas(schema):
        part.pop("title", None)  # they repeat the names, and cost tokens
        if "properties" in part:
            part.setdefault("additionalProperties", False)
    return schema


def wire_format(wanted: object) -> dict[str, Any] | None:
    """The `response_format` for "json", a JSON schema, a pydantic model, or one already in OpenAI's form."""
    if wanted is None:
        return None
    if is_model(wanted):
        schema = model_schema(wanted)
        for part in subschemas(schema):
            part.pop("default", None)
            if "properties" in part:
                part["required"] = list(part["properties"])  # OpenAI enforces no schema with optional fields
        return _schema_format(re.sub(r"[^\w-]", "_", getattr(wanted, "__name__", ""), flags=re.ASCII)[:64], schema)
    if isinstance(wanted, str) and wanted in ("json", "json_object", "text"):
        return {"type": "text" if wanted == "text" else "json_object"}
    if not isinstance(wanted, Mapping):
        raise InputError(f'response_format can\'t be {wanted!r}. Give "json", a JSON schema or a pydantic model class.')
    given: Schema = json_copy(wanted, "response_format")
    if given.get("type") in ("text", "json_object"):
        return given
    if given.get("type") != "json_schema":
        if not given.keys() & {"type", "properties", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}:
            raise InputError(
                f"response_format {wanted!r} would allow anything. Give a JSON schema, such as "
                '{"type": "object", "properties": {"city": {"type": "string"}}}, or "json".'
            )
        return _schema_format("reply", given)
    if not isinstance(inner := given.get("json_schema"), dict) or not isinstance(inner.get("schema"), dict):
        raise InputError('This response_format needs "json_schema": {"name": ..., "schema": ...}. Or give the schema.')
    schema_checker(inner["schema"])
    return given


def format_fault(text: str, response_format: Mapping[str, Any] | None) -> str | None:
    """How a reply breaks the `response_format` that was sent, or None."""
    if response_format is None or response_format["type"] == "text":
        return None
    try:
        value = parse_json(text)
    except ValueError as error:
        return f"it is not JSON ({error})"
    return schema_checker(response_format.get("json_schema", {}).get("schema", {"type": "object"}))(value)


def json_copy(value: Mapping[str, Any], name: str) -> Schema:
    """A copy that later edits to the user's dict can't reach."""
    try:
        copy: Schema = json.loads(json.dumps(dict(value), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be plain JSON data: {error}.") from None
    return copy


def subschemas(schema: Any) -> Iterator[Schema]:
    """The schema and each one inside it. A property that is merely called "title" or "$ref" is not mistaken."""
    from referencing.jsonschema import DRAFT202012

    if isinstance(schema, dict):
        yield schema
        for inner in DRAFT202012.subresources_of(schema):
            yield from subschemas(inner)


def _schema_format(name: str, schema: Schema) -> dict[str, Any]:
    schema_checker(schema)
    strict = schema.get("type") == "object" and all(map(_can_be_strict, subschemas(schema)))
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema, "strict": strict}}


def _can_be_strict(part: Schema) -> bool:
    if "$ref" in part:
        return len(part) == 1
    if part.get("type") == "object" or "properties" in part:
        all_required = set(part.get("required", ())) == set(part.get("properties", ()))
        if part.get("additionalProperties") is not False or not all_required:
            return False
    return bool(part.keys() & {"type", "anyOf"}) and not part.keys() & _NOT_STRICT


def _check_references(schema: Mapping[str, Any]) -> None:
    """Refuse a $ref that leads outside the schema, which a server might fetch even though we don't."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    def follow(resource: Any, outer: Any) -> None:
        resolver = outer.in_subresource(resource)
        if isinstance(resource.contents, dict) and (reference := resource.contents.get("$ref")):
            try:
                resolver.lookup(reference)
            except Unresolvable:
                raise InputError(
                    f"The schema's $ref {reference!r} is not inside it, and llmlab fetches no schemas. "
                    'Copy that part under "$defs" and refer to it as "#/$defs/name".'
                ) from None
        for inner in resource.subresources():
            follow(inner, resolver)

    root = DRAFT202012.detect(schema).create_resource(schema)
    follow(root, Registry().resolver_with_root(root))


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")
