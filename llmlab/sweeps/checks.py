"""Refuse a run whose result would mean nothing, and note what could mislead in one that goes ahead."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from llmlab.client.client import Client
from llmlab.client.context import measure
from llmlab.errors import ContextExceeded, SweepRefused
from llmlab.protocol import Emit, Note, Request
from llmlab.protocol.notes import listed
from llmlab.providers import providers_taking
from llmlab.settings import MAX_TOKENS, PARAMETERS, sweepable
from llmlab.settings.catalogue import greedy_settings
from llmlab.sweeps.conditions import Condition
from llmlab.sweeps.plan import Plan

LOW_TEMPERATURE = 0.5


def refuse_if_meaningless(plan: Plan) -> None:
    """Needs no request: it reads the bodies that would be sent."""
    for condition, request in _first_requests(plan):
        for name in condition.varied:
            _require_as_labelled(condition, request, name)
    for name, variants in _silenced(plan).items():
        if all(variants.values()):
            held = next(iter(variants.values()))
            raise SweepRefused(
                f"With {held}={PARAMETERS[held].greedy:g} the likeliest token always wins, so {name} can change "
                f"nothing. Sweep it with {held}={PARAMETERS[held].neutral or 'off'!r}.",
                name,
            )
    refuse_twins(plan, [str(id(condition.client.dispatcher)) for condition in plan.conditions])


def refuse_twins(plan: Plan, origins: list[str]) -> None:
    """Conditions that one model can't tell apart would differ by chance alone. `origins` says who answers each."""

    def identity(number: int, fields: Mapping[str, Any]) -> str:
        condition = plan.conditions[number]
        asked = [origins[number], condition.client.name, plan.wording_number(number), condition.settings.seed or 0]
        numbers = {name: float(value) for name, value in fields.items() if type(value) is int}  # 1 is 1.0
        return json.dumps([*asked, {**fields, **numbers}], sort_keys=True)

    exact: dict[str, Condition] = {}
    curves: dict[str | None, list[str]] = {}
    for number, (condition, request) in enumerate(_first_requests(plan)):
        if (twin := exact.setdefault(identity(number, request.fields), condition)) is not condition:
            raise SweepRefused(
                f"{_pair(twin, condition)} would send the same request to {condition.client.name}, so any "
                "difference between them would be chance. Keep one.",
                condition.parameter,
            )
        curves.setdefault(condition.variant, []).append(identity(number, _acting(request)))
    seen: dict[tuple[str, ...], str] = {}
    for variant, curve in curves.items():
        if variant and (other := seen.setdefault(tuple(curve), variant)) != variant:
            raise SweepRefused(
                f"{other} and {variant} both decode greedily, where the likeliest token always wins, so the settings "
                "that they differ in can change nothing. Compare them at a temperature above 0."
            )


def notes_before(plan: Plan) -> Iterator[Note]:
    if any(condition.settings.max_tokens is None for condition in plan.conditions):
        yield Note("capped", f"No max_tokens was set, so replies are capped at {MAX_TOKENS.default:g} tokens.")
    for name, variants in _silenced(plan).items():
        if greedy := [variant for variant, held in variants.items() if held]:
            yield Note(
                "greedy", f"Under {listed(greedy)} the likeliest token always wins, so {name} does nothing there."
            )
    for condition, request in _first_requests(plan):
        for held, reason in request.dropped.items():
            yield Note("dropped", f"{held} was not sent as set: {reason.rstrip('.')}.")
        for name, parameter in PARAMETERS.items():
            if (
                parameter.follows_rule
                and getattr(condition.settings, name) == 0
                and name in request.sent
                and name not in condition.varied
            ):
                fact = f"The settings have {name} 0, which stands for the default, so {request.sent[name]:g} was sent."
                yield Note("stored zero", fact, fix='To switch it off, store "off".')
        temperature = request.sent.get("temperature")
        for name in condition.varied:
            is_cold = "temperature" not in condition.varied and 0 < (temperature or 0) < LOW_TEMPERATURE
            if sweepable(name).truncates and is_cold:
                fact = (
                    f"At temperature {temperature:g} the likeliest token nearly always wins, so {name} may do little."
                )
                yield Note("cold", fact, fix="Try temperature=1.")
            if not condition.client.target.local and name not in request.sent:
                fact = f'"off" leaves {name} out of the request, so the server\'s own default applies there.'
                yield Note("server default", fact)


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
    parameter, value = sweepable(name), condition.value(name)
    step = next(step for step in request.steps if step.parameter == name)
    if value is None:
        # Some servers are told "off" with the neutral value, or with a number outside the parameter's range.
        as_labelled = (
            parameter is MAX_TOKENS or step.sent in (None, parameter.neutral) or not parameter.accepts(step.sent)
        )
    else:
        as_labelled = step.sent == value
    if not as_labelled:
        fate = "would not be sent" if step.sent is None else f"would be sent as {step.sent}"
        advice = takers(condition.client, name) if step.sent is None else "Leave that value out."
        raise SweepRefused(
            f"{name}={condition.label(name)} {fate} to {condition.client.name}: {step.reason.rstrip('.')}. {advice}",
            name,
        )


def _silenced(plan: Plan) -> dict[str, dict[str, str]]:
    """For each swept parameter and each variant: the setting that makes its decoding greedy, or ""."""
    found: dict[str, dict[str, str]] = {}
    for condition, request in _first_requests(plan):
        if (name := condition.parameter) and name in _idle_when_greedy():
            held = next((other for other in greedy_settings(request.sent) if other != name), "")
            found.setdefault(name, {})[condition.variant or ""] = held
    return found


def _idle_when_greedy() -> list[str]:
    return [name for name, entry in PARAMETERS.items() if entry.truncates or entry.greedy is not None]


def _acting(request: Request) -> dict[str, Any]:
    """The fields that can change the reply."""
    if not greedy_settings(request.sent):
        return request.fields
    idle = [step.field for step in request.steps if step.parameter in _idle_when_greedy()]
    return {name: value for name, value in request.fields.items() if name not in idle} | {"greedy": True}


def _pair(one: Condition, other: Condition) -> str:
    if one.variant == other.variant and (name := one.parameter) and name == other.parameter:
        return f"The {name} values {one.label(name)} and {other.label(name)}"
    return " and ".join(str(condition.variant or condition.parameter) for condition in (one, other))


def takers(client: Client, name: str) -> str:
    others = [provider for provider in providers_taking(name) if provider != client.target.profile.name]
    return f"These providers take it: {', '.join(others)}."
