"""Settings and a prompt in, the request out, with a reason for everything that isn't sent as asked."""

from collections.abc import Mapping, Sequence
from typing import Any

from llmlab.bodies import merged, with_field
from llmlab.errors import InputError
from llmlab.protocol import Options, Prompt, Raw, Request, TraceStep
from llmlab.protocol.history import check_messages
from llmlab.protocol.prompts import as_messages
from llmlab.providers.profile import WIRE_OPTIONS
from llmlab.providers.steps import FROM_EXTRA_BODY, check_range, override_code, step_of
from llmlab.providers.target import Target, providers_taking
from llmlab.settings import Settings, normalize
from llmlab.settings.catalogue import is_folded, suggest

_NO_OPTIONS = Options()


def build_request(target: Target, prompt: Prompt, settings: Settings, options: Options = _NO_OPTIONS) -> Request:
    profile, codec, is_raw = target.profile, target.codec, isinstance(prompt, Raw)
    said = _what_to_say(target, prompt, options)
    numbers = normalize(settings)
    steps = tuple(
        step_of(target, name, getattr(settings, name), numbers, is_raw)
        for name, number in numbers.items()
        if not is_folded(name) or _is_in_use(target, name, number, settings)
    )

    # The order of the fields is part of a stored sample's key.
    body: dict[str, Any] = {"model": target.model, **codec.written(said)}
    for step in steps:
        if step.field and not (step.reason == FROM_EXTRA_BODY and is_folded(step.parameter)):
            body = with_field(body, step.field, step.sent)
            if also := target.rule(step.parameter).also:
                body[also] = step.sent
    asked = _option_fields(target, options, is_raw)
    written, extras = codec.written(asked), target.extra_body or {}
    if twice := sorted(written.keys() & extras.keys()):
        raise InputError(f"{twice[0]} is given both to the call and in extra_body. Keep one.")
    body |= written
    body |= {"stream": True} if options.stream else codec.unstreamed
    if options.stream and profile.stream_usage:
        body["stream_options"] = {"include_usage": True}
    body = merged(body, merged(profile.body, extras))

    seed = target.rule("seed")
    takes_seed = not seed.drop and (seed.drawn or numbers["seed"] is not None)
    stop = {step.parameter: step.sent for step in steps if step.parameter == "stop"}
    return Request(
        provider=profile.name,
        model=target.model,
        url=None if target.local else f"{target.url or 'BASE_URL'}/{codec.raw_path if is_raw else codec.chat_path}",
        body=body,
        steps=steps,
        seed_field=target.path_of("seed") if takes_seed else None,
        key_variable=target.key_variable,
        extras=_extra_steps(target, steps),
        standard=None if profile.codec == "openai" else {**extras, **said, **asked, **stop},
        thinking_room=_thinking_room(target),
    )


def _extra_steps(target: Target, steps: Sequence[TraceStep]) -> tuple[TraceStep, ...]:
    """A field that would do nothing is refused: two runs that differ only in it would differ by chance."""
    for path in target.extra_fields:
        if why := target.why_not_extra(path):
            known = [name for name in target.profile.extras if not target.why_not_extra(name)]
            raise InputError(
                f"{why}. Take it out of extra_body. {suggest(path, known) + ' ' if known else ''}"
                f"If that has changed, use {override_code('extras', {path: True})}."
            )
    taken = {step.field for step in steps}
    return tuple(
        TraceStep(path, None, None, value, path, FROM_EXTRA_BODY)
        for path, value in target.extra_fields.items()
        if path not in taken
    )


def _thinking_room(target: Target) -> int | None:
    budget = target.extra_fields.get("thinking_budget")
    if isinstance(budget, int | float) and budget > 0:
        return int(budget)
    return None if target.rule("max_tokens").spares_thinking else 0


def _is_in_use(target: Target, name: str, number: Any, settings: Settings) -> bool:
    """A setting that is folded away is in the trace only then."""
    is_set = number is not None or getattr(settings, name) is not None
    return is_set or target.rule(name).when_unset is not None or bool(target.extra_body and target.extra_field(name))


def _what_to_say(target: Target, prompt: Prompt, options: Options) -> dict[str, Any]:
    if isinstance(prompt, Raw):
        if not target.profile.completions:
            raise InputError(
                f"{target.profile.name} has no /completions that continues raw text. Give a plain prompt, "
                "or use local, http, llamacpp, ollama, vllm or lmstudio."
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


def _option_fields(target: Target, options: Options, is_raw: bool) -> dict[str, Any]:
    """Tools, formats and logprobs. Without one of them the reply would answer another question, so none is dropped."""
    fields: dict[str, Any] = {}
    on_completions = is_raw and not target.local and target.codec.raw_is_limited
    for name in WIRE_OPTIONS:
        value = getattr(options, name)
        if value is None or value == []:
            continue
        rule = target.rule(name)
        if rule.drop:
            raise InputError(
                f"{rule.drop}. These do: {', '.join(providers_taking(name))}. "
                f"If that has changed, use {override_code(name, True)}."
            )
        if name == "logprobs":
            check_range(target, name, value)
            if on_completions or rule.as_count:
                fields[name] = max(value, 1)  # llama.cpp reads 0 as "none at all"
            else:
                fields |= {name: True, "top_logprobs": value} if value else {name: True}
            continue
        if name == "tools":
            check_range(target, name, len(value))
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
