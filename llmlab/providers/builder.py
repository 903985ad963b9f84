"""Settings and a prompt in, the request out, with a reason for everything that isn't sent as asked."""

from collections.abc import Mapping, Sequence
from typing import Any

from llmlab.errors import InputError
from llmlab.protocol import Options, Prompt, Raw, Request, TraceStep
from llmlab.protocol.history import check_messages
from llmlab.protocol.prompts import as_messages
from llmlab.providers.profile import OPTIONS, Rule
from llmlab.providers.target import Target, merged, providers_taking
from llmlab.settings import PARAMETERS, Settings, normalize, state_of
from llmlab.settings.catalogue import is_folded

_NO_OPTIONS = Options()


def build_request(target: Target, prompt: Prompt, settings: Settings, options: Options = _NO_OPTIONS) -> Request:
    profile = target.profile
    body: dict[str, Any] = {"model": target.model, **_what_to_say(target, prompt, options)}

    numbers = normalize(settings)
    greedy = numbers["temperature"] == 0
    steps = tuple(
        _step(target, name, getattr(settings, name), number, greedy)
        for name, number in numbers.items()
        if not is_folded(name) or _is_in_use(target, name, number, settings)
    )
    for step in steps:
        if step.field:
            body[step.field] = step.sent
            if also := target.rule(step.parameter).also:
                body[also] = step.sent

    asked = _option_fields(target, options, isinstance(prompt, Raw))
    extras = target.extra_body or {}
    if twice := sorted(asked.keys() & extras.keys()):
        raise InputError(f"{twice[0]} is given both to the call and in extra_body. Keep one.")
    body |= asked
    if options.stream:
        body["stream"] = True
        if profile.stream_usage:
            body["stream_options"] = {"include_usage": True}
    body |= merged(profile.body, extras)

    seed = target.rule("seed")
    takes_seed = not seed.drop and (seed.drawn or numbers["seed"] is not None)
    path = "completions" if isinstance(prompt, Raw) else "chat/completions"
    return Request(
        provider=profile.name,
        model=target.model,
        url=None if target.local else f"{target.url or 'BASE_URL'}/{path}",
        body=body,
        steps=steps,
        seed_field=(seed.wire or "seed") if takes_seed else None,
        key_variable=target.key_variable,
    )


def _is_in_use(target: Target, name: str, number: Any, settings: Settings) -> bool:
    """A setting that is folded away is in the trace only then."""
    is_set = number is not None or getattr(settings, name) is not None
    return is_set or target.rule(name).when_unset is not None or bool(target.extra_body and target.extra_field(name))


def _what_to_say(target: Target, prompt: Prompt, options: Options) -> dict[str, Any]:
    if isinstance(prompt, Raw):
        if not target.profile.completions:
            raise InputError(
                f"{target.profile.name} has no /completions that continues raw text. Give a plain prompt, "
                "or use local, http, llamacpp, vllm or lmstudio."
            )
        if options.system or options.tools:
            raise InputError("A raw prompt has no chat template, so it can't have a system prompt or tools.")
        if not isinstance(prompt.text, str) or not prompt.text:
            raise InputError(f"raw() needs some text to continue, not {prompt.text!r}.")
        return {"prompt": prompt.text}
    if not isinstance(prompt, Sequence) or isinstance(prompt, bytes):
        raise InputError(f"A prompt is a string, a list of messages or raw('text'), not a {type(prompt).__name__}.")
    messages = as_messages(prompt)
    check_messages(messages)
    if options.system:
        if not isinstance(options.system, str):
            raise InputError(f"system must be a string, not a {type(options.system).__name__}.")
        if messages[0]["role"] == "system":
            raise InputError("The messages start with a system message, and system= gives another. Keep one.")
        messages.insert(0, {"role": "system", "content": options.system})
    # Copies, so that the record of what was sent doesn't change with the caller's history.
    return {"messages": [dict(message) for message in messages]}


def _step(target: Target, name: str, stored: Any, number: Any, greedy: bool) -> TraceStep:
    rule = target.rule(name)
    if target.extra_body and (key := target.extra_field(name)):
        if number is not None:
            raise InputError(
                f"{name} is {number!r}, but extra_body would send {key}={target.extra_body[key]!r} in its place. "
                f"Take {key!r} out of extra_body{f', and use {_override(name, True)}' if rule.drop else ''}."
            )
        return TraceStep(name, stored, None, target.extra_body[key], key, "from extra_body")

    value, reason = number, ""
    if rule.fill is not None and target.profile.anti_repetition and _wants_fill(rule, name, stored, number):
        value, reason = rule.fill, f"{target.profile.name}'s anti-repetition default is {rule.fill:g}"
    if rule.drop and value is not None:
        return TraceStep(name, stored, number, None, None, f"{reason}, but {rule.drop}" if reason else rule.drop)
    if not rule.drop:
        value, reason = _adjusted(target, name, rule, value, greedy) or (value, reason)
    if value is None and (rule.drop or not rule.null):
        return TraceStep(name, stored, number, None, None, _left_out(target, rule))
    return TraceStep(name, stored, number, value, rule.wire or name, "sent as null" if value is None else reason)


def _wants_fill(rule: Rule, name: str, stored: Any, number: Any) -> bool:
    if name not in PARAMETERS:
        return number is None
    if rule.forced:
        return number in (None, PARAMETERS[name].default)
    return state_of(PARAMETERS[name], stored) in ("not set", "default")


def _adjusted(target: Target, name: str, rule: Rule, value: Any, greedy: bool) -> tuple[Any, str] | None:
    """What the provider needs in place of `value`, and why."""
    provider = target.profile.name
    if value is not None:
        _check_range(target, name, len(value) if isinstance(value, list) else value)
    if greedy and rule.when_greedy is not None and value != rule.when_greedy:
        return rule.when_greedy, f"{provider} needs {name} {rule.when_greedy:g} at temperature 0, where it does nothing"
    if value is None and rule.when_unset is not None:
        if rule.server_default is None:
            return rule.when_unset, f"{provider} always sends it"
        return rule.when_unset, f"neutral, in place of the server's default ({rule.server_default})"
    if rule.cap is not None and isinstance(value, int | float) and value > rule.cap:
        return rule.cap, f"{provider} caps {name} at {rule.cap}"
    return None


def _left_out(target: Target, rule: Rule) -> str:
    if target.local:
        return ""
    return "server default" if rule.server_default is None else f"server default ({rule.server_default})"


def _check_range(target: Target, name: str, number: float) -> None:
    rule = target.rule(name)
    if not rule.accepts(number):
        counted = {"stop": " strings", "logprobs": " alternatives", "tools": " of them"}.get(name, "")
        raise InputError(
            f"{target.profile.name} takes {name} {rule.allowed}{counted}, not {number!r}. Stay in that range, "
            "or override the profile's rule if the provider has changed."
        )


def _option_fields(target: Target, options: Options, is_raw: bool) -> dict[str, Any]:
    """Tools, formats and logprobs. Without one of them the reply would answer another question, so none is dropped."""
    fields: dict[str, Any] = {}
    on_completions = is_raw and not target.local
    for name in OPTIONS:
        value = getattr(options, name)
        if value is None or value == []:
            continue
        rule = target.rule(name)
        if rule.drop:
            raise InputError(
                f"{rule.drop}. These do: {', '.join(providers_taking(name))}. "
                f"If that has changed, use {_override(name, True)}."
            )
        if name == "logprobs":
            _check_range(target, name, value)
            if on_completions:
                fields[name] = max(value, 1)  # llama.cpp reads 0 as "none at all"
            else:
                fields |= {name: True, "top_logprobs": value} if value else {name: True}
            continue
        if name == "tools":
            _check_range(target, name, len(value))
        elif name == "tool_choice" and not options.tools and "tools" not in (target.extra_body or ()):
            raise InputError("tool_choice needs tools to choose from. Pass tools=[...].")
        elif name == "response_format" and on_completions:
            raise InputError("A server's /completions takes no response_format. Give a plain prompt, not a raw one.")
        elif rule.forms is not None and (form := _form(value)) not in rule.forms:
            raise InputError(
                f"{target.profile.name} would refuse or ignore a {name} of the kind {form!r}. "
                f"Use one of: {', '.join(rule.forms)}."
            )
        fields[rule.wire or name] = value
    return fields


def _form(value: str | Mapping[str, Any]) -> object:
    if isinstance(value, str):
        return value
    return "named" if "function" in value else value.get("type")


def _override(name: str, rule: object) -> str:
    return f"Lab(..., profile={{{name!r}: {rule!r}}})"
