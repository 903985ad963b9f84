"""Refuse a run whose result would mean nothing, and note what could mislead in one that goes ahead."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from llmlab.bodies import without
from llmlab.client.client import Client
from llmlab.client.context import measure
from llmlab.errors import ContextExceeded, SweepRefused
from llmlab.protocol import Emit, Note, Request
from llmlab.protocol.notes import listed
from llmlab.providers import Profile, get_profile, profile_names, providers_taking
from llmlab.providers.steps import default_of
from llmlab.sampling import ORDERS, order_of
from llmlab.sampling.orders import SHIPPED
from llmlab.settings import MAX_TOKENS, OFF, PARAMETERS, sweepable
from llmlab.settings.catalogue import LISTINGS, stage_of, stages
from llmlab.settings.extra import Extra
from llmlab.sweeps.conditions import Condition
from llmlab.sweeps.plan import Plan

LOW_TEMPERATURE = 0.5


@dataclass(frozen=True)
class _Idle:
    """Why a setting can't change the reply."""

    fact: str
    fix: str


def refuse_if_meaningless(plan: Plan) -> None:
    """Needs no request: it reads the bodies that would be sent."""
    for condition in plan.conditions:
        for name in condition.varied:
            if isinstance(name, Extra):
                _require_field(condition.client, name)
    for condition, request in _first_requests(plan):
        for name in condition.varied:
            if not isinstance(name, Extra):
                _require_as_labelled(condition, request, name)
    for name, variants in _silenced(plan).items():
        if all(variants.values()):
            why = next(iter(variants.values()))
            assert why is not None
            raise SweepRefused(f"{why.fact}, so {name} can change nothing. Sweep it with {why.fix}.", name)
    refuse_twins(plan, [str(id(condition.client.dispatcher)) for condition in plan.conditions])


def refuse_twins(plan: Plan, origins: list[str]) -> None:
    """Conditions that one model can't tell apart would differ by chance alone. `origins` says who answers each."""

    def identity(number: int, fields: Mapping[str, Any]) -> str:
        condition = plan.conditions[number]
        asked = [origins[number], condition.client.name, plan.wording_number(number), condition.settings.seed or 0]
        return json.dumps([*asked, json.loads(json.dumps(fields), parse_int=float)], sort_keys=True)  # 1 is 1.0

    exact: dict[str, Condition] = {}
    curves: dict[str | None, list[str]] = {}
    for number, (condition, request) in enumerate(_first_requests(plan)):
        if (twin := exact.setdefault(identity(number, request.fields), condition)) is not condition:
            raise SweepRefused(
                f"{_pair(twin, condition)} would send the same request to {condition.client.name}, so any "
                "difference between them would be chance. Keep one.",
                condition.parameter,
            )
        curves.setdefault(condition.variant, []).append(identity(number, _acting(condition, request)))
    seen: dict[tuple[str, ...], str] = {}
    for variant, curve in curves.items():
        if variant and (other := seen.setdefault(tuple(curve), variant)) != variant:
            raise SweepRefused(
                f"{other} and {variant} differ only in settings that can change nothing: both decode greedily, where "
                "the likeliest token always wins, or a knob's stage is off. Compare them at a temperature above 0, "
                "and with that stage on."
            )


def notes_before(plan: Plan) -> Iterator[Note]:
    if any(condition.settings.max_tokens is None for condition in plan.conditions):
        yield Note("capped", f"No max_tokens was set, so replies are capped at {MAX_TOKENS.default:g} tokens.")
    for name, variants in _silenced(plan).items():
        if idle := {variant: why for variant, why in variants.items() if why}:
            fact = next(iter(idle.values())).fact
            yield Note("greedy", f"Under {listed(list(idle))}, {name} does nothing. {fact}.")
    yield from _defaults(plan)
    for condition, request in _first_requests(plan):
        if request.thinking_room is None:
            fact = f"On {condition.client.name}, max_tokens doesn't count thinking, so nothing caps a reply's cost."
            yield Note("uncapped", fact, fix="Give extra_body a thinking_budget, or set enable_thinking to False.")
        for held, reason in request.dropped.items():
            yield Note("dropped", f"{held} was not sent as set: {reason.rstrip('.')}.")
        for name, parameter in PARAMETERS.items():
            if (
                parameter.follows_rule
                and getattr(condition.settings, name) == 0
                and request.sent.get(name)
                and name not in condition.varied
            ):
                fact = f"The settings have {name} 0, which stands for the default, so {request.sent[name]:g} was sent."
                yield Note("stored zero", fact, fix='To switch it off, store "off".')
        temperature = request.sent.get("temperature")
        for name in condition.varied:
            is_cold = "temperature" not in condition.varied and 0 < (temperature or 0) < LOW_TEMPERATURE
            if isinstance(name, Extra):
                if not condition.client.target.local:
                    yield Note("unchecked", f"A server may accept {name} and ignore it, and this one was not checked.")
                continue
            if (
                (stage := stage_of(name))
                and stage.truncates
                and is_cold
                and name in _idle(condition, request.sent | {"temperature": 0})
            ):
                fact = (
                    f"At temperature {temperature:g} the likeliest token nearly always wins, so {name} may do little."
                )
                yield Note("cold", fact, fix="Try temperature=1.")
            is_unknown = condition.client.target.rule(name).server_default is None and name not in LISTINGS
            if not condition.client.target.local and name not in request.sent and is_unknown:
                fact = f'"off" leaves {name} out of the request, so the server\'s own default applies there.'
                yield Note("server default", fact, brief=f"{name} off is the server's default")


def _defaults(plan: Plan) -> Iterator[Note]:
    """What servers apply where a setting is off and can't be switched off."""
    found: dict[tuple[str, str], dict[str, float | str]] = {}
    for condition, request in _first_requests(plan):
        client, idle = condition.client, _idle(condition, request.sent)
        defaults, fix = request.defaults, ""
        if client.target.profile.self_hosted and (own := _own_profile(client)):
            # A server with a format of its own has an OpenAI-style layer, which sets the standard fields and no others.
            standard = [name for name, rule in get_profile("endpoint").fields.items() if not rule.drop]
            reached = request.sent if own.codec == "openai" else standard
            left_out = (name for name in own.fields if name not in reached)
            defaults = {name: value for name in left_out if (value := default_of(name, own.fields[name])) is not None}
            fix = f"Its list of models looks like {own.name}'s, whose profile switches them off: Lab('{own.name}/...')."
        if acting := {name: value for name, value in defaults.items() if name not in idle}:
            found.setdefault((client.name, fix), {}).update(acting)
    for (model, fix), defaults in found.items():
        alike = {value: [name for name in defaults if defaults[name] == value] for value in defaults.values()}
        applied = ", ".join(f"{listed(names)} ({value})" for value, names in alike.items())
        fact = f"Not everything can be switched off on {model}, so the server's defaults apply: {applied}."
        where = f" on {model}" if len({condition.client.name for condition in plan.conditions}) > 1 else ""
        yield Note("server default", fact, fix=fix, brief=f"server defaults{where}: {applied}")


def _own_profile(client: Client) -> Profile | None:
    """That of the kind of server which signed this model, if it is reached through a general profile."""
    info, used = client.known.models.get(client.target.model), client.target.profile
    if info is None or used.owned_by or not (signature := info.entry.get("owned_by")):
        return None
    return next((profile for profile in map(get_profile, profile_names()) if profile.owned_by == signature), None)


async def confirm_fit(plan: Plan, emit: Emit) -> list[Note]:
    """Refuse a prompt that is known not to fit the context. An estimate only gives a note."""
    by_length = sorted(range(len(plan.conditions)), key=lambda n: plan.unseeded(0, n).sent.get("max_tokens", 0))
    longest = {plan.conditions[number].variant: number for number in by_length}
    notes = []
    for number in longest.values():
        for prompt, prompt_id in enumerate(plan.prompts.ids):
            fit = await measure(plan.conditions[number].client, plan.unseeded(prompt, number), emit)
            if fit is None:
                break
            if fit.overflows and fit.exact:
                raise ContextExceeded(f"Prompt {prompt_id} does not fit. {fit} Shorten it or lower max_tokens.")
            if fit.overflows:
                fact = f"A prompt may not fit. {fit} The server may refuse it or cut it."
                notes.append(Note("overlong", fact, quote=f"The first is prompt {prompt_id}."))
                break
    return notes


def _first_requests(plan: Plan) -> Iterator[tuple[Condition, Request]]:
    """Settings are sent alike for every prompt, so the first stands for all."""
    return ((condition, plan.unseeded(0, number)) for number, condition in enumerate(plan.conditions))


def _require_as_labelled(condition: Condition, request: Request, name: str) -> None:
    value = condition.given(name)
    step = next((step for step in request.steps if step.parameter == name), None)
    if step is None:
        return
    if name in LISTINGS:
        as_labelled = value is None or step.sent is not None
    elif condition.label(name) == OFF:
        # Some servers are told "off" with the neutral value, or with a number outside the parameter's range.
        parameter = sweepable(name)
        is_off = step.is_code or step.sent in (None, parameter.neutral) or not parameter.accepts(step.sent)
        as_labelled = parameter is MAX_TOKENS or is_off
    else:
        as_labelled = step.sent == value
    if not as_labelled:
        fate = "would not be sent" if step.sent is None else f"would be sent as {step.sent}"
        advice = alternatives(condition.client, name) if step.sent is None else "Leave that value out."
        reason = step.reason.rstrip(".")
        raise SweepRefused(
            f"{name}={condition.label(name)} {fate} to {condition.client.name}: {reason}. {advice}",
            name,
        )


def _require_field(client: Client, name: Extra) -> None:
    if client.target.local:
        raise SweepRefused(
            f"{client.name} runs in this process, and its requests have no field {name}. Sweep a parameter by its "
            "name, or write a sampler of your own with @stage.",
            name,
        )
    if why := client.target.why_not_extra(name):
        raise SweepRefused(f"{why}. {_instead(client, name)}", name)


def _silenced(plan: Plan) -> dict[str, dict[str, _Idle | None]]:
    """For each swept parameter and each variant: why no value of it can change the reply, if that is so."""
    found: dict[str, dict[str, _Idle | None]] = {}
    for condition, request in _first_requests(plan):
        if name := condition.parameter:
            why, variants = _idle(condition, request.sent).get(name), found.setdefault(name, {})
            variants[condition.variant or ""] = variants.get(condition.variant or "", why) and why
    return found


def _idle(condition: Condition, sent: Mapping[str, Any]) -> dict[str, _Idle]:
    """The settings that can't change the reply, in any order that the stages may run in."""
    known = condition.client.order
    orders = [known] if known else [order_of(name) for name in ORDERS]
    first, *others = [order.idle(sent) for order in orders]
    idle: dict[str, _Idle] = {}
    for stage in orders[0].stages:
        if (greedy := first.get(stage.name)) and all(stage.name in other for other in others):
            why = _Idle(
                f"With {greedy.name}={greedy.greedy:g} the likeliest token always wins",
                f"{greedy.name}={sweepable(greedy.name).neutral or OFF!r}",
            )
            idle |= {setting.name: why for setting in stage.settings}
        elif stage.knobs and not stage.is_on(sent):
            grid = sweepable(stage.name).grid
            why = _Idle(f"{stage.name} is off", f"{stage.name}={grid[len(grid) // 2]:g}")
            idle |= {knob.name: why for knob in stage.knobs}
    return idle


def _acting(condition: Condition, request: Request) -> dict[str, Any]:
    """The fields that can change the reply."""
    idle = _idle(condition, request.sent)
    greedy = [stage.name for stage in SHIPPED if stage.is_greedy(request.sent)]
    # All the ways to be greedy come to the same, unless a stage between them may pick another token.
    is_plain = not any(stage.needs_tail and stage.moves_best and stage.is_on(request.sent) for stage in stages())
    alike = greedy if is_plain else []
    unused = [step.field for step in request.steps if step.parameter in (*idle, *alike)]
    return without(request.fields, unused) | {"greedy": bool(greedy)}


def _pair(one: Condition, other: Condition) -> str:
    if one.variant == other.variant and (name := one.parameter) and name == other.parameter:
        return f"The {name} values {one.label(name)} and {other.label(name)}"
    return " and ".join(str(condition.variant or condition.parameter) for condition in (one, other))


def alternatives(client: Client, name: str) -> str:
    """For a refusal: what can be swept here, and where this can."""
    others = [provider for provider in providers_taking(name) if provider != client.target.profile.name]
    elsewhere = f"These providers take it: {', '.join(others)}." if others else "It needs a local Lab(stages=[...])."
    return f"{elsewhere} {_instead(client, name)}"


def _instead(client: Client, refused: str) -> str:
    target = client.target
    stage_names = [stage.name for stage in (*SHIPPED, *client.stages)]
    names = [name for name in (*stage_names, MAX_TOKENS.name) if name != refused and not target.rule(name).drop]
    extras = [path for path, rule in target.profile.extras.items() if rule.suggested and not target.why_not_extra(path)]
    names += [f'extra("{path}")' for path in extras]
    return f"Here you can sweep {listed(names)}."
