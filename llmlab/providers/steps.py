"""One setting's way from its stored value to the wire, by the provider's rule for it."""

from collections.abc import Mapping, Sequence
from typing import Any

from llmlab.bodies import at
from llmlab.errors import InputError
from llmlab.protocol import TraceStep
from llmlab.providers.profile import Rule
from llmlab.providers.target import Target
from llmlab.settings import PARAMETERS, state_of
from llmlab.settings.catalogue import parameters

FROM_EXTRA_BODY = "from extra_body"
LOWEST_BIAS = -100  # in OpenAI's API, where it amounts to a ban
_WITHOUT = {
    "max_tokens": "the reply goes on until it ends or the context is full",
    "stop": "no text ends the reply early",
    "seed": "each reply gets a fresh one",
}


def step_of(target: Target, name: str, stored: Any, numbers: Mapping[str, Any], is_raw: bool) -> TraceStep:
    rule, number = target.rule(name), numbers[name]
    if target.extra_body and (path := target.extra_field(name)):
        given = at(target.extra_body, path)
        if number is not None:
            raise InputError(
                f"{name} is {number!r}, but extra_body would send {path}={given!r} in its place. "
                f"Take {path!r} out of extra_body{f', and use {override_code(name, True)}' if rule.drop else ''}."
            )
        return TraceStep(name, stored, None, given, path, FROM_EXTRA_BODY)
    if (rival := rule.not_beside) and numbers.get(rival) is not None and not target.rule(rival).drop:
        why = f"{target.profile.name}/{target.model} refuses {name} beside {rival}, so pass {rival}='off' with it"
        rule = rule.model_copy(update={"drop": rule.drop or why})

    value, reason = number, ""
    if rule.fill is not None and target.profile.anti_repetition and _wants_fill(rule, name, stored, number):
        value, reason = rule.fill, f"{target.profile.name}'s anti-repetition default is {rule.fill:g}"
    if rule.drop and value is not None:
        reason = f"{reason}, but {rule.drop}" if reason else rule.drop
        return TraceStep(name, stored, number, None, None, reason, default_of(name, rule))
    if value is None and not rule.drop:
        value, reason = _stand_in(target, rule, is_off=stored is not None, is_raw=is_raw)
    elif not rule.drop:
        value, reason = _as_taken(target, name, value) or (value, reason)
    if numbers["temperature"] == 0 and not rule.drop and rule.when_greedy not in (None, value):
        value = rule.when_greedy
        reason = f"{target.profile.name} needs {name} {value:g} at temperature 0, where it does nothing"
    if value is None and (rule.drop or not rule.null):
        return TraceStep(name, stored, number, None, None, _left_out(target, name, stored), default_of(name, rule))
    reason = "sent as null" if value is None else reason or _why_default(name, stored)
    is_code = number is None and value is not None and not rule.accepts(value)  # as Qwen's top_k of 101
    return TraceStep(name, stored, number, value, target.path_of(name), reason, is_code=is_code)


def default_of(name: str, rule: Rule) -> float | str | None:
    """What a server applies to a parameter that is left out, unless that is known to change nothing."""
    return rule.server_default if name in PARAMETERS and rule.server_default != PARAMETERS[name].neutral else None


def _wants_fill(rule: Rule, name: str, stored: Any, number: Any) -> bool:
    if name not in PARAMETERS:
        return number is None
    if rule.forced:
        return number in (None, PARAMETERS[name].default)
    return state_of(PARAMETERS[name], stored) in ("not set", "default")


def _stand_in(target: Target, rule: Rule, *, is_off: bool, is_raw: bool) -> tuple[Any, str]:
    """What is sent for a setting that has no value, and why."""
    provider = target.profile.name
    if rule.when_unset is not None and rule.server_default is None:
        return rule.when_unset, f"{provider} always sends it"
    if rule.when_unset is not None:
        return rule.when_unset, f"neutral, in place of the server's default ({rule.server_default})"
    if is_off and rule.when_off is not None:
        return rule.when_off, "neutral, in place of the server's default"
    if is_raw and rule.when_raw is not None:
        return rule.when_raw, f"{provider}'s own default for a raw prompt is far too low"
    return None, ""


def _as_taken(target: Target, name: str, value: Any) -> tuple[Any, str] | None:
    """What the provider needs in place of `value`, and why."""
    rule, provider = target.rule(name), target.profile.name
    if rule.as_map:
        return _bias_map(target, name, value)
    check_range(target, name, len(value) if isinstance(value, list) else value)
    if rule.needs_text and not all(text.strip() for text in value):
        raise InputError(f"{provider} ignores a stop string that is only white space. Give it some text too.")
    if rule.cap is not None and isinstance(value, int | float) and value > rule.cap:
        return rule.cap, f"{provider} caps {name} at {rule.cap}"
    return None


def _bias_map(target: Target, name: str, pairs: Sequence[Sequence[Any]]) -> tuple[dict[str, float], str]:
    provider, lowest = target.profile.name, target.rule(name).minimum or LOWEST_BIAS
    biases: dict[str, float] = {}
    for token, bias in pairs:
        if isinstance(token, str):
            raise InputError(
                f"{provider} takes {name} by token id only, and llmlab lacks its tokenizer, so {token!r:.40} can't "
                "be sent. Give ids, as in {1234: -5}. Text works on local, transformers and llamacpp."
            )
        biases[str(token)] = biases.get(str(token), 0) + bias
    bans = {str(token): lowest for token, bias in pairs if bias is False}
    for bias in (biases | bans).values():
        check_range(target, name, bias)
    return biases | bans, f"{provider} has no ban, so that goes as its lowest bias, {lowest:g}" if bans else ""


def _why_default(name: str, stored: Any) -> str:
    parameter = parameters().get(name)
    state = state_of(parameter, stored) if parameter else "not set" if stored is None else "custom"
    return {
        "not set": "not set, so llmlab's default applies",
        "default": f"{'0' if stored == 0 else 'this'} stands for llmlab's default",
        "disabled": "a knob has no off, and takes its default",
    }.get(state, "")


def _left_out(target: Target, name: str, stored: Any) -> str:
    if target.local:
        state = "not set" if stored is None else "switched off" if stored != 0 else "0 stands for the default, off"
        return f"{state}, so {_WITHOUT.get(name, 'the sampler skips this step')}"
    default = target.rule(name).server_default
    return "server default" if default is None else f"server default ({default})"


def check_range(target: Target, name: str, number: float) -> None:
    rule = target.rule(name)
    if not rule.accepts(number):
        counted = {"stop": " strings", "logprobs": " alternatives", "tools": " of them"}.get(name, "")
        raise InputError(
            f"{target.profile.name} takes {name} {rule.allowed}{counted}, not {number!r}. Stay in that range, "
            "or override the profile's rule if the provider has changed."
        )


def override_code(name: str, rule: object) -> str:
    return f"Lab(..., profile={{{name!r}: {rule!r}}})"
