"""The table of conditions. A sweep, a comparison and a sensitivity study differ only in the table that they build."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

from llmlab.client.client import Client
from llmlab.client.keywords import OPTIONS, read_call, require_known
from llmlab.errors import InputError
from llmlab.protocol import Options, Request
from llmlab.providers import in_range
from llmlab.sampling.fingerprint import fingerprints
from llmlab.settings import MAX_TOKENS, OFF, Parameter, Settings, label_of, normalize, stored_as_written, sweepable
from llmlab.settings.catalogue import LISTINGS, sweepables
from llmlab.settings.extra import NOT_SENT, Extra, as_named, label_of_json
from llmlab.settings.model import setting_names
from llmlab.settings.stored import read_listing
from llmlab.sweeps.prompts import Worded, Wording

MAX_VALUES = 200
MAX_CONDITIONS = 1000
BASELINE = "baseline"

Variants = Mapping[str, Mapping[str, Any]] | Mapping[str, Iterable[Any]]


@dataclass(frozen=True)
class Condition:
    """Everything that makes a request but the prompt and the seed."""

    client: Client
    settings: Settings
    options: Options
    wording: Wording
    variant: str | None = None
    changed: tuple[str, ...] = ()  # what the variant sets
    parameter: str | None = None  # what is swept: a setting's name, or an Extra

    @property
    def varied(self) -> list[str]:
        """The settings and fields that its name stands for, which must therefore reach the model."""
        varying = (*sweepables(), *LISTINGS)
        return [
            name for name in (*self.changed, self.parameter) if name and (isinstance(name, Extra) or name in varying)
        ]

    @cached_property
    def stage_fingerprints(self) -> dict[str, str]:
        """Taken once, so that all its rows are stored under the same."""
        return (
            fingerprints(self.client.order, normalize(self.settings))
            if self.client.stages and self.client.order
            else {}
        )

    def request(self, worded: Worded) -> Request:
        prompt, system = worded
        capped = self.settings if self.settings.max_tokens else self.settings.overridden(max_tokens=MAX_TOKENS.default)
        return self.client.request(prompt, capped, replace(self.options, system=system))

    def given(self, name: str) -> Any:
        """What is asked for under this name, or None."""
        return (
            name.within(self.client.target.extra_body)
            if isinstance(name, Extra)
            else normalize(self.settings).get(name)
        )

    def label(self, name: str) -> str:
        return _label(name, self.given(name) if isinstance(name, Extra) else getattr(self.settings, name))

    def value(self, name: str) -> float | None:
        """Its place on an axis of numbers, if it has one."""
        given = self.given(name)
        return given if type(given) in (int, float) else None

    def at(self, name: str, value: object) -> "Condition":
        if isinstance(name, Extra):
            if self.given(name) is not None and value is None:
                raise InputError(f"{name} can't be left out, since extra_body sends it. Take it out of there.")
            return replace(self, client=self.client.with_extras(name.body(value)), parameter=name)
        settings = self.settings.overridden(**{name: OFF if value is None else value})
        if name == MAX_TOKENS.name and settings.max_tokens is None:
            raise InputError("A sweep's replies always have a cap, so max_tokens can't be off. Give a large number.")
        return replace(self, settings=settings, parameter=name)


def base_condition(client: Client, settings: Settings, keywords: Mapping[str, Any]) -> Condition:
    """What a call's own keywords ask for, before anything is varied."""
    call = {name: value for name, value in keywords.items() if name not in ("template", "extra_body")}
    settings, options = read_call(settings, call)
    wording = Wording(keywords.get("template"), options.system)
    return Condition(client.with_extras(keywords.get("extra_body")), settings, options, wording)


def variants_of(
    variants: Variants, settings: Settings, held: Mapping[str, Any], client_for: Callable[[Any], Client]
) -> list[Condition]:
    """A condition for each variant. `held` has the call's keywords, and `client_for(None)` is the Lab's own."""

    def condition(name: str, changes: Mapping[str, Any]) -> Condition:
        own = {key: value for key, value in changes.items() if not isinstance(key, Extra)}
        require_known(own, _changeable(), f"The variant {name!r} can't set")
        client = client_for(own.get("model")).with_extras(held.get("extra_body"))
        keywords = {**held, "extra_body": None, **own}
        keywords.pop("model", None)
        made = base_condition(client, settings, keywords)
        for field in (key for key in changes if isinstance(key, Extra)):
            made = replace(made.at(field, changes[field]), parameter=None)
        wording = replace(made.wording, replaces_system="system" in changes)
        return replace(made, wording=wording, variant=name, changed=tuple(changes))

    return [condition(name, changes) for name, changes in _named(variants, held, client_for).items()]


def numeric_factor(variants: Variants | None) -> str | None:
    """The parameter that the variants are the values of, if that is all they are."""
    if not variants or len(variants) > 1 or _are_named(variants):
        return None
    return next((name for name in variants if name in sweepables() and not isinstance(name, Extra)), None)


def swept(
    conditions: Sequence[Condition], parameter: str, values: Iterable[object] | None, held: Mapping[str, Any]
) -> list[Condition]:
    """Each condition at each value. `held` has the call's keywords."""
    name = as_named(parameter)
    numeric = None if isinstance(name, Extra) or name in list(LISTINGS) else sweepable(name)
    kept = name.within(held.get("extra_body")) if isinstance(name, Extra) else held.get(name)
    if kept is not None:
        raise InputError(f"{name} is being swept, so it can't also be held at {kept}.")
    for condition in conditions:
        if name in condition.changed:
            raise InputError(f"{name} is being swept, so the variant {condition.variant!r} can't set it.")
    if values is None:
        if numeric is None:
            raise InputError(f"{name} has no default grid. Give the values to try.")
        values = default_grid([condition.client for condition in conditions], numeric)
    values = _listed(name, values, list(numeric.grid[:3]) if numeric else ["..."])
    _refuse_too_many(len(conditions) * len(values))
    return [condition.at(name, value) for condition in conditions for value in values]


def one_at_a_time(base: Condition, names: Iterable[str]) -> list[Condition]:
    """The baseline, then each parameter in turn at the ends and the middle of its default grid."""
    sent = base.request(("any prompt", None)).sent
    table = [replace(base, variant=BASELINE)]
    for parameter in map(sweepable, dict.fromkeys(names)):
        grid = default_grid([base.client], parameter)
        values = {grid[0], grid[len(grid) // 2], grid[-1]} - {sent.get(parameter.name)}
        table += [base.at(parameter.name, value) for value in sorted(values)]
    return table


def default_grid(clients: Sequence[Client], parameter: Parameter) -> list[float]:
    """The catalogue's grid, cut to the providers' ranges. If none of it fits, the run's checks say why."""
    fitting = [
        value for value in parameter.grid if all(in_range(client.target, parameter.name, value) for client in clients)
    ]
    return fitting or list(parameter.grid)


def _changeable() -> list[str]:
    return ["model", "template", "extra_body", *OPTIONS, *setting_names()]


def _are_named(variants: Variants) -> bool:
    return all(isinstance(changes, Mapping) for changes in variants.values())


def _named(
    variants: Variants, held: Mapping[str, Any], client_for: Callable[[Any], Client]
) -> Mapping[str, Mapping[str, Any]]:
    """Named variants as they are, or a variant for each combination of the factors' levels."""
    if not isinstance(variants, Mapping) or not variants:
        raise InputError(
            f"The variants can't be {variants!r:.80}. Name each with what it changes, as in "
            '{"terse": {"system": "Be brief."}, "plain": {}}, or list levels, as in {"top_p": [0.9, 1]}.'
        )
    given: Mapping[str, Any] = variants
    if _are_named(given):
        _refuse_too_many(len(given))
        if unnamed := [name for name in given if not (isinstance(name, str) and name.strip())]:
            raise InputError(f"A variant can't be called {unnamed[0]!r}: its name must be some text.")
        return given
    given = {as_named(factor): levels for factor, levels in given.items()}
    require_known([factor for factor in given if not isinstance(factor, Extra)], _changeable(), "Can't vary")
    combined: dict[str, dict[str, Any]] = {"": {}}
    for factor, levels in given.items():
        if factor in held and factor != "extra_body":
            raise InputError(f"{factor} is being varied, so it can't also be held at {held[factor]!r:.60}.")
        named = _levels(factor, _listed(factor, levels, ["..."]), client_for)
        _refuse_too_many(len(combined) * len(named))
        combined = {
            ", ".join(filter(None, (start, name))): changes | {factor: level}
            for start, changes in combined.items()
            for name, level in named.items()
        }
    return combined


def _levels(factor: str, levels: list[Any], client_for: Callable[[Any], Client]) -> dict[str, Any]:
    """Each level by its name. Text is numbered and not quoted, since a name goes where prompts must not."""
    if isinstance(factor, Extra) or factor in LISTINGS:
        names = [f"{factor}={_label(factor, level)}" for level in levels]
    elif factor in sweepables():
        levels = [stored_as_written(sweepable(factor), OFF if level is None else level) for level in levels]
        names = [f"{factor}={_label(factor, level)}" for level in levels]
    else:
        names = [client_for(level).name if factor == "model" else factor for level in levels]
    copies = Counter(names)
    return {
        name if copies[name] == 1 else f"{name} #{number}": level
        for number, (name, level) in enumerate(zip(names, levels, strict=True), start=1)
    }


def _label(name: str, stored: Any) -> str:
    if isinstance(name, Extra):
        return NOT_SENT if stored is None else label_of_json(name.within(name.body(stored)))
    if name in LISTINGS:
        listed = stored and read_listing(LISTINGS[name], stored)
        return label_of_json(listed)[1:-1] if listed else OFF
    return label_of(sweepable(name), stored)


def _listed(name: str, given: object, example: list[Any]) -> list[Any]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InputError(f"The values of {name} must be a list, such as {example}, not {given!r:.60}.")
    values = list(islice(given, MAX_VALUES + 1))
    if not 1 <= len(values) <= MAX_VALUES:
        raise InputError(f"{name} takes from 1 to {MAX_VALUES} values. A swept parameter with none gets its grid.")
    return values


def _refuse_too_many(count: int) -> None:
    if count > MAX_CONDITIONS:
        raise InputError(f"That makes {count:,} conditions, and a run may have {MAX_CONDITIONS:,}. Split it.")
