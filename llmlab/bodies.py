"""Fields of a JSON body by their paths, in which a dot goes into a table: "options.top_k"."""

from collections.abc import Collection, Mapping
from typing import Any


def at(body: Mapping[str, Any], path: str, missing: object = None) -> Any:
    found: Any = body
    for key in path.split("."):
        if not isinstance(found, Mapping) or key not in found:
            return missing
        found = found[key]
    return found


def with_field(body: Mapping[str, Any], path: str, value: object) -> dict[str, Any]:
    key, _, rest = path.partition(".")
    return {**body, key: with_field(body.get(key) or {}, rest, value) if rest else value}


def without(body: Mapping[str, Any], paths: Collection[str | None], inside: str = "") -> dict[str, Any]:
    return {
        key: without(value, paths, f"{inside}{key}.") if isinstance(value, dict) else value
        for key, value in body.items()
        if f"{inside}{key}" not in paths
    }


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Table by table, so that a user's routing preferences don't undo the profile's."""
    both = [key for key in over if isinstance(over[key], dict) and isinstance(under.get(key), dict)]
    return {**under, **over, **{key: merged(under[key], over[key]) for key in both}}
