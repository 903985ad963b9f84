"""Where requests go: a profile, a model and an address, with the rules that hold there."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, reduce
from typing import Any
from urllib.parse import urlsplit

from llmlab.bodies import at, merged
from llmlab.errors import InputError
from llmlab.providers.codecs import CODECS, Codec
from llmlab.providers.profile import WIRE_OPTIONS, ModelRule, Profile, Rule, get_profile, profile_names

# Other names under which servers take a setting. Given beside it, one of these could win.
_ALIASES = {
    "max_tokens": ("max_completion_tokens", "n_predict"),
    "repetition_penalty": ("repeat_penalty",),
    "seed": ("random_seed",),
}
_NOT_EXTRA = {
    "model": "Name it as in Lab('provider/model').",
    "messages": "Give them as the prompt.",
    "prompt": "Give it as raw('text').",
    "stream": "Use stream=True or lab.stream().",
    "n": "Use a sweep's samples=.",
}
_ABSENT = object()
_MOST_ROWS = 8  # of the trace, for one table in extra_body. A larger one, such as a schema, stays whole


@dataclass(frozen=True, repr=False)
class Target:
    profile: Profile
    model: str
    base_url: str | None = None
    extra_body: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.base_url is not None and self.local:
            raise InputError(
                f"{self.profile.name} models run in this process and take no base_url. For a server, use 'http/MODEL'."
            )
        _ = self.url
        if self.extra_body is not None:
            object.__setattr__(self, "extra_body", self._checked_extras())

    @property
    def local(self) -> bool:
        """Whether the model runs in this process."""
        return self.profile.engine != "http"

    @property
    def codec(self) -> Codec:
        return CODECS[self.profile.codec]

    @cached_property
    def url(self) -> str | None:
        """The base URL in effect."""
        given = (self.profile.base_url or None) if self.base_url is None else self.base_url
        return None if given is None else _base_url(given, self.codec)

    @cached_property
    def key_variable(self) -> str | None:
        """The variable whose key may go to this address. A provider's key stays with that provider."""
        own = [_origin(self.profile.base_url)] if self.profile.base_url else ["*"]
        trusted = self.profile.key_hosts or own
        at_home = self.url is None or any(
            origin == _origin(self.url) or fnmatchcase(_origin(self.url), origin) for origin in trusted
        )
        return self.profile.key_variable if at_home else None

    def rule(self, name: str) -> Rule:
        """How a field is sent to this model. Its `drop` is a whole sentence."""
        if name not in self._rules:
            self._rules[name] = self._find_rule(name)
        return self._rules[name]

    def path_of(self, name: str) -> str:
        """Where a setting goes in the body."""
        return self.codec.settings_in + (self.rule(name).wire or name)

    def why_not_extra(self, path: str) -> str | None:
        """Why this field of the provider's own would not reach the model, as a sentence like a rule's `drop`."""
        for special in self._model_rules:
            if path in special.drops_extras:
                return f"{self.profile.name}/{self.model} doesn't take {path}: {special.reason}"
        known = [
            *self.profile.extras,
            *(self.path_of(name) for name in self.profile.fields if name not in WIRE_OPTIONS),
        ]
        is_known = any(f"{path}.".startswith(f"{one}.") or one.startswith(f"{path}.") for one in known)
        why = self.profile.extras.get(path, Rule()).drop or (None if is_known else self.profile.other_extras)
        return why and f"{self.profile.name} doesn't take {path}: {why}"

    @cached_property
    def extra_fields(self) -> dict[str, Any]:
        """The values in `extra_body`, by path."""
        fields: dict[str, Any] = {}
        for key, value in (self.extra_body or {}).items():
            inner = self._leaves(key, value)
            fields |= inner if len(inner) <= _MOST_ROWS or f"{key}." == self.codec.settings_in else {key: value}
        return fields

    def with_extras(self, extra_body: Any) -> "Target":
        added = replace(self, extra_body=extra_body).extra_body or {}
        return replace(self, extra_body=merged(self.extra_body or {}, added))

    def extra_field(self, name: str) -> str | None:
        """The path in `extra_body` that stands for this setting, if any."""
        spellings = (name, self.rule(name).wire or name, *_ALIASES.get(name, ()))
        paths = (self.codec.settings_in + spelling for spelling in spellings)
        return next((path for path in paths if at(self.extra_body or {}, path, _ABSENT) is not _ABSENT), None)

    def __repr__(self) -> str:
        return f"<Target {self.profile.name}/{self.model}{f' at {self.url}' if self.url else ''}>"

    @cached_property
    def _rules(self) -> dict[str, Rule]:
        return {}

    @property
    def _model_rules(self) -> list[ModelRule]:
        return [special for special in self.profile.models if special.applies(self.model, self.extra_body or {})]

    def _leaves(self, path: str, value: object) -> dict[str, Any]:
        if not (isinstance(value, dict) and value) or path in self.profile.extras or path in self.profile.fields:
            return {path: value}
        return {leaf: one for key, inner in value.items() for leaf, one in self._leaves(f"{path}.{key}", inner).items()}

    def _find_rule(self, name: str) -> Rule:
        rule = self.profile.fields.get(name, Rule(drop=self.profile.absent))
        who, why = self.profile.name, rule.drop
        for special in self._model_rules:
            if name in special.changes:
                rule = rule.model_copy(update=special.changes[name].model_dump(exclude_unset=True))
            if name in special.drops:
                who, why = f"{self.profile.name}/{self.model}", special.reason
        return rule.model_copy(update={"drop": f"{who} doesn't take {name}: {why}"}) if why else rule

    def _checked_extras(self) -> dict[str, Any]:
        try:
            if not isinstance(self.extra_body, Mapping):
                raise TypeError(f"it is a {type(self.extra_body).__name__}")
            extras: dict[str, Any] = json.loads(json.dumps(dict(self.extra_body), allow_nan=False))
        except (TypeError, ValueError) as error:
            raise InputError(f"extra_body must be a dict of JSON data: {error}.") from None
        if seed := self.extra_field("seed"):
            raise InputError(f"extra_body can't hold {seed!r}: every sample would be the same. Use seed=.")
        for key, value in extras.items():
            if key in _NOT_EXTRA:
                raise InputError(f"extra_body can't hold {key!r}. {_NOT_EXTRA[key]}")
            if f"{key}." == self.codec.settings_in and not isinstance(value, dict):
                raise InputError(f"extra_body's {key} must be a dict, since the settings go there too.")
        for path, rule in self.profile.extras.items():
            if (value := at(extras, path)) is not None and not rule.takes(value):
                raise InputError(
                    f"{self.profile.name} takes {path} {rule.allowed}, not {value!r:.80}. "
                    f"If that has changed, use Lab(..., profile={{'extras': {{{path!r}: True}}}})."
                )
        return extras


def drop_reason(target: Target, parameter: str) -> str | None:
    """Why this parameter would not reach the model, or None if it would."""
    return target.rule(parameter).drop


def in_range(target: Target, parameter: str, number: float) -> bool:
    """Whether the provider takes this number as it stands."""
    rule = target.rule(parameter)
    return rule.accepts(number) and (rule.cap is None or number <= rule.cap)


def providers_taking(parameter: str) -> list[str]:
    """The providers that send a field. The reference profiles are for teaching, so they are left out."""
    live = (name for name in profile_names() if not name.startswith("reference-"))
    return [name for name in live if not drop_reason(Target(get_profile(name), ""), parameter)]


def _base_url(given: str, codec: Codec) -> str:
    # No message repeats the URL, since a wrong one may hold a key.
    try:
        parts = urlsplit(str(given).strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or any(character.isspace() or not character.isprintable() for character in parts.geturl()):
        raise InputError("base_url must be an http or https address, such as 'http://localhost:8000/v1'.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(
            "base_url can't hold a user, a password, a ?query or a #fragment, since it is shown and stored. "
            "Give credentials as api_key= or headers=."
        )
    return parts._replace(path=reduce(str.removesuffix, codec.endings, parts.path.rstrip("/"))).geturl()


def _origin(url: str) -> str:
    parts = urlsplit(url.strip())
    return f"{parts.scheme}://{parts.hostname}"
