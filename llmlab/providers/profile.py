"""What a provider takes, under which name and in which range."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, field_validator, model_validator

from llmlab.bodies import at
from llmlab.errors import InputError
from llmlab.resources import shipped
from llmlab.settings import PARAMETERS
from llmlab.settings.catalogue import LISTINGS, PLAIN, suggest
from llmlab.settings.model import MAX_FILE_BYTES

WIRE_OPTIONS = ("tools", "tool_choice", "response_format", "logprobs")  # those of a call that need a rule
ANY_OTHER = "For any other OpenAI-style service, use Lab('endpoint/MODEL', base_url=..., api_key=...)."


def field_names() -> list[str]:
    """Everything that a profile can have a rule for."""
    return [*PARAMETERS, *LISTINGS, *PLAIN, *WIRE_OPTIONS]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Rule(_Table):
    """How one field is sent. `true` is short for "as it is", `false` for "never", and a string for `wire`."""

    wire: str | None = Field(default=None, min_length=1)  # its name on the wire, if not llmlab's
    also: str | None = None  # a second name that carries the same value
    drop: str | None = None  # why it is never sent
    not_beside: str | None = None  # a setting that can't be sent with it, and wins
    # The range. For `stop` and `logprobs` it bounds a count, and for `logit_bias` each bias.
    minimum: float | None = None
    above: float | None = None
    maximum: float | None = None
    below: float | None = None
    cap: int | None = None  # a larger value is sent as this
    forms: tuple[str, ...] | None = None  # the kinds of tool_choice or response_format that work
    words: tuple[str | bool, ...] | None = None  # the values that an extra field takes
    suggested: bool = True  # an extra field is named where a refusal says what can be swept
    as_map: bool = False  # logit_bias goes as a map from token id to number, and a ban as `minimum`
    as_count: bool = False  # logprobs goes as the number of alternatives
    needs_text: bool = False  # a stop string of white space alone does nothing
    spares_thinking: bool = False  # max_tokens doesn't count the thinking, which is on
    server_default: int | float | str | None = None  # what applies when the field is left out
    when_unset: int | float | None = None  # sent in place of nothing
    when_off: int | float | None = None  # sent for "off", though not for "not set"
    when_raw: int | None = None  # sent in place of nothing with a raw prompt
    when_greedy: int | float | None = None  # the only value taken at temperature 0
    null: bool = False  # sent as null in place of nothing
    fill: int | float | None = None  # the anti-repetition default
    forced: bool = False  # `fill` also replaces "disabled" and the system default's own number
    drawn: bool = True  # a seed is sent even if the user set none
    source: str = ""

    def accepts(self, number: float) -> bool:
        return not (
            (self.minimum is not None and number < self.minimum)
            or (self.above is not None and number <= self.above)
            or (self.maximum is not None and number > self.maximum)
            or (self.below is not None and number >= self.below)
        )

    def takes(self, value: object) -> bool:
        """Whether an extra field may have this value."""
        if self.words is not None:
            return isinstance(value, str | bool) and value in self.words
        return not self.allowed or (isinstance(value, int | float) and self.accepts(value))

    @property
    def allowed(self) -> str:
        if self.words is not None:
            return f"as one of {', '.join(map(repr, self.words))}"
        bounds = {"from": self.minimum, "above": self.above, "up to": self.maximum, "to below": self.below}
        return " ".join(f"{word} {bound:.12g}" for word, bound in bounds.items() if bound is not None)


class ModelRule(_Table):
    """Fields that some of a provider's models refuse, ignore, or take in another way."""

    pattern: re.Pattern[str]  # matches the model's whole name
    drops: tuple[str, ...] = ()
    drops_extras: tuple[str, ...] = ()
    reason: str = Field(default="this model refuses or ignores it", min_length=1)
    changes: dict[str, Rule] = {}  # by field, the parts of its rule that differ
    when: dict[str, JsonValue] = {}  # the rule holds only where `extra_body` says this
    unless: dict[str, JsonValue] = {}  # it is lifted where `extra_body` says any of this
    lifted_by_default: bool = False  # saying nothing amounts to `unless`
    source: str = ""

    @model_validator(mode="after")
    def _known(self) -> "ModelRule":
        for name in (*self.drops, *self.changes):
            _check_name(name)
        return self

    def applies(self, model: str, extra_body: Mapping[str, Any]) -> bool:
        said = {path: value for path in self.unless if (value := at(extra_body, path)) is not None}
        lifted = any(said[path] == self.unless[path] for path in said) if said else self.lifted_by_default
        holds = all(at(extra_body, path) == value for path, value in self.when.items())
        return holds and not lifted and self.pattern.fullmatch(model) is not None


class Profile(_Table):
    """One provider. Start from `Profile.named("groq")` or `Profile.load("mine.toml")`, and `override` what has aged."""

    name: str = Field(pattern=r"^[\w.-]+$")
    summary: str = ""
    source: str = ""  # of every rule that names no other
    engine: Literal["http", "onnx", "transformers"] = "http"
    codec: Literal["openai", "ollama"] = "openai"
    base_url: str | None = None
    example_url: str = "http://localhost:8000/v1"  # for the error, where there is no base_url
    listing_path: str = "models"
    listing_headers: dict[str, str] = {}
    owned_by: str | None = None  # how this kind of server signs the models that it lists
    key_variable: str | None = Field(default=None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    key_hosts: tuple[str, ...] = ()  # `scheme://host` patterns that may see the key; by default, base_url's alone
    needs_key: bool = False
    paid: bool = False
    price_provider: str | None = None  # its id in genai-prices
    self_hosted: bool = False  # the same URL and name may be another model tomorrow
    context: int | None = Field(default=None, gt=0)
    context_field: str | None = None  # the extra field that sets the context
    loads_on_demand: bool = False  # it knows a model's context only once that has answered
    completions: bool = False  # it continues raw text
    continues_assistant: bool = False
    stream_usage: bool = False  # a stream reports usage only if asked
    thinking_field: str | None = None  # a message that calls tools must bring its thinking back under this name
    logprobs_kind: Literal["raw", "processed", "unknown"] = "unknown"
    order: Literal["transformers", "vllm", "llamacpp"] | None = None  # of a server's stages, where it is known
    anti_repetition: bool = True  # the switch for the rules' `fill`
    unverified: tuple[str, ...] = ()  # sent, but perhaps ignored, so probed before a sweep
    if_ignored: str = ""  # advice for when the probe finds that one is
    # An error whose type or code ends in one of these means that the money is gone, not that we are too fast.
    quota_codes: tuple[str, ...] = ("insufficient_quota", "credit_balance_exhausted", "spend_limit_exceeded")
    busy_statuses: tuple[int, ...] = ()  # its own ways to say 503
    body: dict[str, JsonValue] = {}  # sent with every request
    fields: dict[str, Rule] = {}
    absent: str = Field(default="its API has no such field", min_length=1)  # why a field with no rule is never sent
    extras: dict[str, Rule] = {}  # the provider's own fields, by path, which users give in `extra_body`
    other_extras: str | None = None  # why no others may be given, if the list is complete
    models: tuple[ModelRule, ...] = ()

    @field_validator("fields", mode="before")
    @classmethod
    def _spelled_out(cls, fields: object) -> object:
        if not isinstance(fields, Mapping):
            return fields
        return {_check_name(name): _rule_table(rule) for name, rule in fields.items()}

    @model_validator(mode="after")
    def _consistent(self) -> "Profile":
        for name in self.unverified:
            _check_name(name)
        taken = ["model", "messages", "prompt", "stream", *self.body]
        for name, rule in self.fields.items():
            for wire in () if rule.drop else filter(None, (rule.wire or name, rule.also)):
                if wire in taken:
                    raise ValueError(f"{name} would be sent as {wire!r}, which something else already is")
                taken.append(wire)
        if fixed := sorted(self.body.keys() & {"model", "messages", "prompt", "stream", "n", *field_names()}):
            raise ValueError(f"body can't hold {fixed[0]}, which llmlab sets itself")
        if not self.fields:
            raise ValueError('it has no fields. Add a [fields] table, or start from another with extends = "http"')
        return self

    @staticmethod
    def named(name: str) -> "Profile":
        """A profile that ships with llmlab."""
        return get_profile(name)

    @staticmethod
    def load(path: str | PathLike[str]) -> "Profile":
        """Read a TOML file. With `extends = "http"` it need only say what differs from that profile."""
        file = Path(path).expanduser()
        try:
            if file.stat().st_size > MAX_FILE_BYTES:
                raise InputError(f"it is over {MAX_FILE_BYTES:,} bytes, too large for a profile.")
            table = {"name": re.sub(r"[^\w.-]+", "-", file.stem), **tomllib.loads(file.read_text(encoding="utf-8-sig"))}
            if "extends" in table:
                return get_profile(str(table.pop("extends"))).override(**table)
            return _validated(table)
        except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
            raise InputError(f"Can't read the profile {path}, which must be TOML saved as UTF-8: {error}") from None
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"Can't read the profile {path}: {error}") from None

    def override(self, /, **changes: Any) -> "Profile":
        """A copy with some rules changed: `override(top_k=True, max_tokens="max_completion_tokens", seed=False)`.

        A keyword is a field's name or any key of the profile. Overriding a field also lifts the per-model rules for it.
        """
        table = self.model_dump(exclude_unset=True)
        rules = {name: changes.pop(name) for name in field_names() if name in changes}
        if isinstance(changes.get("fields"), Mapping):
            rules |= changes.pop("fields")
        for name, rule in rules.items():
            change = _rule_table(rule)
            known = table["fields"].get(name, {}) | {"drop": None, "source": "the user's override"}
            table["fields"][name] = known | change if isinstance(change, Mapping) else change
        extras = changes.pop("extras") if isinstance(changes.get("extras"), Mapping) else {}
        table["extras"] = table.get("extras", {}) | {path: _rule_table(rule) for path, rule in extras.items()}
        for model in table.get("models", ()):
            model["drops"] = [name for name in model.get("drops", ()) if name not in rules]
            model["drops_extras"] = [path for path in model.get("drops_extras", ()) if path not in extras]
            model["changes"] = {name: rule for name, rule in model.get("changes", {}).items() if name not in rules}
        if "key_variable" in changes:
            table["key_hosts"] = ()
        return _validated(table | changes)

    def taking(self, names: Iterable[str]) -> "Profile":
        """A copy that also sends these settings as they are. They may be those of the user's own stages."""
        return self.model_copy(update={"fields": dict.fromkeys(names, Rule()) | self.fields})

    def __repr__(self) -> str:
        sent = (name for name, rule in self.fields.items() if not rule.drop)
        return f"<Profile {self.name}: sends {', '.join(sent)}>"

    __str__ = __repr__


def profile_names() -> list[str]:
    """The shipped profiles, the reference ones last."""
    return sorted(_files(), key=lambda name: (name.startswith("reference-"), name))


@cache
def get_profile(name: str) -> Profile:
    if name not in _files():
        raise InputError(f"There is no provider {name!r}. {suggest(name, profile_names())} {ANY_OTHER}")
    return Profile.load(_files()[name])


@cache
def _files() -> dict[str, Path]:
    return {path.stem: path for path in (shipped("data") / "profiles").glob("*.toml")}


def _check_name(name: str) -> str:
    if name not in field_names():
        raise ValueError(f"there is no field {name!r}. {suggest(name, field_names())}")
    return name


def _rule_table(rule: object) -> object:
    if isinstance(rule, bool):
        return {} if rule else {"drop": "its profile switches it off"}
    return {"wire": rule} if isinstance(rule, str) else rule


def _validated(table: Mapping[str, Any]) -> Profile:
    try:
        return Profile.model_validate(table)
    except ValidationError as invalid:
        # Pydantic's own text repeats the input, which could be a key pasted in by mistake.
        first = invalid.errors()[0]
        place = [str(part) for part in first["loc"]]
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            kind = Profile if len(place) == 1 else ModelRule if place[0] == "models" else Rule
            problem = f"no such key. {suggest(place[-1], [*kind.model_fields, *(field_names() * (kind is Profile))])}"
        raise InputError(f"{'.'.join(place)}: {problem}" if place else problem) from None
