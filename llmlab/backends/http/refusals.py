"""A server's error, in whichever shape it comes, as the llmlab error that says what to do about it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from llmlab.backends.failures import FieldRejected, NoAnswer
from llmlab.backends.http.credentials import Credentials
from llmlab.backends.http.hints import retry_after
from llmlab.backends.http.pieces import Text
from llmlab.errors import ContextExceeded, ProviderUnusable, RateLimited, RequestFailed, TransientFailure
from llmlab.providers import Target
from llmlab.providers.profile import field_names

_READ_CHARACTERS = 20_000
_QUOTED_CHARACTERS = 500
_CONTEXT = re.compile(
    r"context[ _](length|size|window)|exceed_context|max_model_len|maximum model length|prompt is too long"
    r"|range of input length|input token count",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"(invalid|incorrect)[ _]api[ _]key|api key not valid|authentication_error", re.IGNORECASE)
_NO_MODEL = re.compile(
    r"model_not_found|invalid[ _]model|model_decommissioned|not a valid model|unknown model"
    r"|\bmodel\b\W+\S{0,200} ?(does not exist|not found)",
    re.IGNORECASE,
)
# The server rejects what the model wrote: at Groq, Gemini, Ollama and llama.cpp.
_INVALID = re.compile(
    r"json_validate_failed|tool_use_failed|output_parse_failed|malformed_function_call|error parsing tool call"
    r"|failed to parse input at pos",
    re.IGNORECASE,
)
_FILTER_CODE = re.compile(r"content_?(filter|policy)|data_?inspection|invalid_prompt|policy_?violation", re.IGNORECASE)
_FILTER_WORDS = re.compile(
    r"content (management )?(filter|policy)|flagged|moderation|guardrail|prompt injection|prohibited_content"
    r"|request blocked|\b(prompt|input|content|response|output)( was)? blocked",
    re.IGNORECASE,
)
# These words make it a complaint about the account, the set-up or the filter itself, and not about this prompt.
_NOT_THIS_PROMPT = re.compile(
    r"\b(account|api.key|unknown|unrecognized|unsupported|not found|unavailable|timed out|extra_forbidden)\b",
    re.IGNORECASE,
)
_OF_THE_OUTPUT = re.compile(r"output|completion|response blocked|generated", re.IGNORECASE)
_NO_ROUTE = re.compile(r"no endpoints found that (can handle|support)", re.IGNORECASE)  # OpenRouter
_RATE = re.compile(r"rate[ _]limit|limit_requests|limit_burst_rate|insufficient_quota", re.IGNORECASE)
_SETTING_OF = {"top_logprobs": "logprobs", "max_completion_tokens": "max_tokens"}


@dataclass(frozen=True)
class _Complaint:
    message: str
    codes: list[str]  # its `code` and `type`
    param: str | None
    whole: str
    failed_generation: str | None = None


def refusal(
    target: Target,
    credentials: Credentials,
    body: Mapping[str, Any],
    status: int,
    headers: Mapping[str, str],
    data: object,
) -> RequestFailed:
    """`data` is the reply's JSON, or its text. With a status of 200, the error came inside a good reply."""
    complaint = _read(data)
    inside = status < 300
    if inside:
        status = next((int(code) for code in complaint.codes if re.fullmatch(r"[45]\d\d", code)), 0)
        status = status or (429 if _RATE.search(complaint.whole) else 0)
        status = status or (400 if "invalid_request_error" in complaint.codes else 0)
    words = " ".join(credentials.scrub(complaint.message).split())[:_QUOTED_CHARACTERS]
    words = "".join(filter(str.isprintable, words)).rstrip(".") or "no reason given"
    said = f"{target.profile.name} answered {status or 'with an error'}: {words}."
    should_retry = headers.get("x-should-retry")

    # First, since these may quote the prompt or the reply, in which any words can stand.
    if kind := _caused_by_reply(complaint, status):
        wrote = kind == "invalid" or inside or bool(_OF_THE_OUTPUT.search(complaint.message))
        return RequestFailed(said, partial_text=complaint.failed_generation or "", maybe_billed=wrote, kind=kind)
    if status == 402 or any(code.endswith(target.profile.quota_codes) for code in complaint.codes):
        return ProviderUnusable(f"{said} The account's quota or credit is spent. Top it up, or use another provider.")
    if status == 413 or (status == 429 and "request too large" in complaint.whole.lower()):
        return RequestFailed(f"{said} The request is too large ever to pass. Shorten the prompt, or lower max_tokens.")
    if status != 429 and _CONTEXT.search(complaint.whole):
        return ContextExceeded(f"{said} The prompt and the reply must fit together: shorten it, or lower max_tokens.")
    if should_retry != "true" and status not in target.profile.busy_statuses:
        if status == 404 and _NO_ROUTE.search(complaint.message):
            fields = [key for key in body if key not in ("model", "messages", "stream", *target.profile.body)]
            return FieldRejected(
                f"{said} No upstream of {target.model} takes all of: {', '.join(fields)}. One that would ignore a "
                "field is not used (require_parameters). Switch off what this model lacks, or use another model."
            )
        if status in (401, 403, 407) or (status < 429 and _BAD_KEY.search(complaint.whole)):
            return ProviderUnusable(f"{said} {credentials.advice}")
        if status != 429 and _NO_MODEL.search(complaint.whole):
            return ProviderUnusable(f"{said} Is {target.model!r} the model's name? lab.models() lists them.")
        if 300 <= status < 400:
            return ProviderUnusable(f"{said} A redirect is not followed. Give the final address as base_url.")
        if status in (404, 405, 410, 501):
            return ProviderUnusable(
                f"{said} Check the model's name, and base_url ({target.url}): {target.codec.address_hint}."
            )
        if status in (400, 422) and (field := _named_field(complaint, body)):
            return _rejected(target, body, field, said)
        if should_retry == "false" or (400 <= status < 500 and status not in (408, 409, 429)):
            return (ProviderUnusable if status == 429 else RequestFailed)(said, maybe_billed=status >= 500)
    failure = RateLimited if status == 429 else NoAnswer if status in (502, 503, 504) else TransientFailure
    hint = retry_after(headers, complaint.whole, rate_limited=status == 429)
    return failure(said, retry_after=hint, maybe_billed=status in (0, 504))


def _caused_by_reply(complaint: _Complaint, status: int) -> str | None:
    """The `kind` of an error that is this sample's outcome, which asking again must not be allowed to improve."""
    if status in (401, 402, 404, 407, 429):
        return None
    told = " ".join([*complaint.codes, complaint.message])
    if complaint.failed_generation is not None or _INVALID.search(told):
        return "invalid"
    if _NOT_THIS_PROMPT.search(complaint.message):
        return None
    # A filter that is down also fails with its name in the message.
    return "filtered" if _FILTER_CODE.search(told) or (status < 500 and _FILTER_WORDS.search(told)) else None


def _read(data: object) -> _Complaint:
    whole = (data if isinstance(data, str) else json.dumps(data, ensure_ascii=False))[:_READ_CHARACTERS]
    if isinstance(data, list) and data:  # Gemini
        data = data[0]
    error = data.get("error") or data if isinstance(data, dict) else data
    if not isinstance(error, dict):
        return _Complaint(re.sub(r"</?[!a-zA-Z][^<>]*>", " ", str(error)[:_READ_CHARACTERS]), [], None, whole)
    message = error.get("message") or error.get("detail") or error.get("code") or error or ""
    text = message if isinstance(message, str) else json.dumps(message, ensure_ascii=False)
    if isinstance(upstream := error.get("metadata"), dict) and upstream.get("raw"):  # OpenRouter
        text += f": {upstream['raw']}"
    param = error.get("param")
    if located := re.search(r"""loc["']: ?[\[(]["']body["'], ?["'](\w+)""", text[:_READ_CHARACTERS]):  # pydantic
        param = located[1]
    labels = [error.get("code"), error.get("type"), upstream.get("error_type") if isinstance(upstream, dict) else None]
    codes = [str(label) for label in labels if label is not None]
    written = error.get("failed_generation")
    if written is not None:
        written = Text().add(written if isinstance(written, str) else json.dumps(written), last=True)
    return _Complaint(text[:_READ_CHARACTERS], codes, param if isinstance(param, str) else None, whole, written)


def _named_field(complaint: _Complaint, body: Mapping[str, Any]) -> str | None:
    """The field that the server complains of, unless it is the prompt, which the next request may not share."""
    if complaint.param and (root := re.match(r"\w{1,64}", complaint.param)):
        return None if root[0] in ("messages", "prompt", "input") else root[0]
    words = re.findall(r"\w+", complaint.message)
    return next((word for word in words if word in body and word not in ("messages", "prompt", "model")), None)


def _rejected(target: Target, body: Mapping[str, Any], field: str, said: str) -> RequestFailed:
    wire_names = {wire: name for name, rule in target.profile.fields.items() for wire in (rule.wire, rule.also)}
    setting = wire_names.get(field) or _SETTING_OF.get(field, field)
    if field == "model":
        return ProviderUnusable(f"{said} Is {target.model!r} the model's name? lab.models() lists them.")
    if field not in body:
        return FieldRejected(f"{said} If the server needs that field, give it in extra_body.", setting)
    # A call's or a sweep's extra fields are not in this target, so they are known by having no other source.
    is_ours = setting in (*field_names(), "stream", "stream_options", *target.profile.body)
    if field in (target.extra_body or ()) or not is_ours:
        fix = "Change it in extra_body, or take it out"
    elif setting == "max_tokens":
        other = "max_tokens" if field == "max_completion_tokens" else "max_completion_tokens"
        fix = f"Lower max_tokens, or try its other name with Lab(..., profile={{'max_tokens': '{other}'}})"
    elif field == "stream_options":
        fix = "Use Lab(..., profile={'stream_usage': False})"
    elif setting in ("stream", "tools", "tool_choice", "response_format", "logprobs") or field in target.profile.body:
        fix = f"Change {setting}, or leave it out"
    else:
        off = "" if setting == "seed" else f"pass {setting}={'None' if setting == 'stop' else repr('off')}, "
        fix = f"Give it another value, {off}or stop sending it with Lab(..., profile={{'{setting}': False}})"
    return FieldRejected(f"{said} The field that it rejects is {field}. {fix}.", setting)
