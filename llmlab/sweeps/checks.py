"""Refuse a sweep whose curve would mean nothing, and note what could mislead in one that goes ahead."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import combinations
from typing import Any

from llmlab.client.context import measure
from llmlab.errors import ContextExceeded, SweepRefused
from llmlab.probe.trials import probe
from llmlab.protocol import Emit, Notice, Request
from llmlab.providers import providers_taking
from llmlab.settings import MAX_TOKENS, PARAMETERS
from llmlab.sweeps.plan import Plan

LOW_TEMPERATURE = 0.5


def refuse_if_meaningless(plan: Plan) -> None:
    """Needs no request: it reads the bodies that would be sent."""
    for requests in plan.requests_by_kind().values():
        _require_values_as_labelled(plan, requests)
        _require_distinct_bodies(plan, requests)
        _require_room_to_act(plan, requests[0].sent)


def notes_before(plan: Plan) -> Iterator[str]:
    name, first = plan.parameter.name, plan.cell_request(0)
    if plan.capped:
        yield f"No max_tokens was set, so replies are capped at {MAX_TOKENS.default:g} tokens."
    requests = [request for group in plan.requests_by_kind().values() for request in group]
    for held, reason in {held: why for request in requests for held, why in request.dropped.items()}.items():
        yield f"{held} was not sent as set: {reason.rstrip('.')}."
    temperature = first.sent.get("temperature")
    if plan.parameter.truncates and temperature is not None and temperature < LOW_TEMPERATURE:
        yield (
            f"At temperature {temperature:g} the likeliest token nearly always wins, so {name} may do little. "
            "Try temperature=1."
        )
    if first.url and any(name not in request.sent for request in requests):
        yield f'"off" leaves {name} out of the request, so the server\'s own default applies there.'


async def confirm_fit(plan: Plan, emit: Emit) -> list[str]:
    """Refuse a prompt that is known not to fit the context. An estimate only gives a note."""
    count = len(plan.points)
    longest = max(range(count), key=lambda point: plan.points[point].settings.max_tokens)
    for number, case in enumerate(plan.cases):
        fit = await measure(plan.client, plan.cell_request(number * count + longest), emit)
        if fit is None:
            break
        if fit.overflows and fit.exact:
            raise ContextExceeded(f"Prompt {case.id} does not fit. {fit} Shorten it or lower max_tokens.")
        if fit.overflows:
            return [f"Prompt {case.id}, and perhaps others, may not fit. {fit} The server may refuse it or cut it."]
    return []


async def confirm_honoured(plan: Plan, place: str, emit: Emit, *, check: bool, stored_will_do: bool) -> list[str]:
    """Probe a field that this kind of server may accept and ignore, once per server. Gives notes, or refuses."""
    client, name = plan.client, plan.parameter.name
    if name not in client.target.profile.unverified:
        return []
    if not check:
        return [f"Servers of this kind may accept {name} and ignore it, and this one was not checked."]
    key = json.dumps([place, client.target.profile.name, client.target.model, client.target.extra_body, name])
    finding = client.known.findings.get(key)
    if finding is None and stored_will_do and client.store:
        finding = client.store.finding(key)
    if finding is None:
        emit(Notice(f"Checking that this server honours {name}."))
        finding = client.known.findings[key] = asdict((await probe(client, [name], emit))[0])
        if client.store:
            client.store.add_finding(key, finding)
    evidence = finding["evidence"].rstrip(".")
    if finding["verdict"] in ("ignored", "rejected"):
        raise SweepRefused(
            f"The server {finding['verdict']} {name} when probed through the {client.target.profile.name} profile: "
            f"{evidence}. Its own profile may know another name for it. {_takers(plan)} "
            "check=False sweeps without this probe."
        )
    if finding["verdict"] == "inconclusive":
        return [f"A probe could not tell whether the server honours {name}: {evidence}."]
    return []


def _require_values_as_labelled(plan: Plan, requests: list[Request]) -> None:
    parameter = plan.parameter
    for point, request in zip(plan.points, requests, strict=True):
        step = next(step for step in request.steps if step.parameter == parameter.name)
        if point.value is None:
            # Some servers are told "off" with the neutral value, or with a number outside the parameter's range.
            as_labelled = step.sent in (None, parameter.neutral) or not parameter.accepts(step.sent)
        else:
            as_labelled = step.sent == point.value
        if not as_labelled:
            fate = "would not be sent" if step.sent is None else f"would be sent as {step.sent}"
            advice = _takers(plan) if step.sent is None else "Leave that value out."
            raise SweepRefused(
                f"{parameter.name}={point.label} {fate} to {plan.client.name}: {step.reason.rstrip('.')}. {advice}"
            )


def _require_distinct_bodies(plan: Plan, requests: list[Request]) -> None:
    for (first, one), (second, other) in combinations(zip(plan.points, requests, strict=True), 2):
        if one.body == other.body:
            raise SweepRefused(
                f"The {plan.parameter.name} values {first.label} and {second.label} would send the same request to "
                f"{plan.client.name}, so any difference between them would be chance. Keep one."
            )


def _require_room_to_act(plan: Plan, sent: Mapping[str, Any]) -> None:
    """Greedy decoding leaves temperature and truncation nothing to change."""
    name = plan.parameter.name
    if not (plan.parameter.truncates or name == "temperature"):
        return
    for held, greedy in (("temperature", 0), ("top_k", 1), ("min_p", 1)):
        if held != name and sent.get(held) == greedy:
            freed = PARAMETERS[held].neutral or "off"
            raise SweepRefused(
                f"With {held}={greedy} the likeliest token always wins, so {name} can change nothing. "
                f"Sweep it with {held}={freed!r}."
            )


def _takers(plan: Plan) -> str:
    others = [name for name in providers_taking(plan.parameter.name) if name != plan.client.target.profile.name]
    return f"These providers take it: {', '.join(others)}."
