"""A server's error, in whichever shape it comes, as the llmlab error that says what to do about it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from llmlab.backends.failures import FieldRejected, NoAnswer
from llmlab.backends.http.credentials import Credentials
from llmlab.backends.http.hints import retry_after
from llmlab.errors import ContextExceeded, ProviderUnusable, RateLimited, RequestFailed, TransientFailure
from llmlab.providers import Target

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
# These are about one prompt or one draw, and the next may pass.
_THIS_SAMPLE = re.compile(
    r"content_filter|content_policy|data_inspection|flagged|moderation|invalid_prompt|failed_generation", re.IGNORECASE
)
_RATE = re.compile(r"rate[ _]limit|limit_requests|limit_burst_rate|insufficient_quota", re.IGNORECASE)
_SETTING_OF = {"top_logprobs": "logprobs", "max_completion_tokens": "max_tokens"}


@dataclass(frozen=True)
class _Complaint:
    message: str
    codes: list[str]  # its `code` and `type`
    param: str | None
    whole: str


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

    if status == 402 or any(code.endswith(target.profile.quota_codes) for code in complaint.codes):
        return ProviderUnusable(f"{said} The account's quota or credit is spent. Top it up, or use another provider.")
    if status == 413 or (status == 429 and "request too large" in complaint.whole.lower()):
        return RequestFailed(f"{said} The request is too large ever to pass. Shorten the prompt, or lower max_tokens.")
    if status != 429 and _CONTEXT.search(complaint.whole):
        return ContextExceeded(f"{said} The prompt and the reply must fit together: shorten it, or lower max_tokens.")
    if status in (0, 400, 403) and _THIS_SAMPLE.search(complaint.whole):
        return RequestFailed(said, maybe_billed="failed_generation" in complaint.whole)
    if should_retry != "true":
        if status in (401, 403, 407) or (status < 429 and _BAD_KEY.search(complaint.whole)):
            return ProviderUnusable(f"{said} {credentials.advice}")
        if status != 429 and _NO_MODEL.search(complaint.whole):
            return ProviderUnusable(f"{said} Is {target.model!r} the model's name? lab.models() lists them.")
        if 300 <= status < 400:
            return ProviderUnusable(f"{said} A redirect is not followed. Give the final address as base_url.")
        if status in (404, 405, 410, 501):
            return ProviderUnusable(f"{said} Check the model's name, and base_url ({target.url}): most end in /v1.")
        if status in (400, 422) and (field := _named_field(complaint, body)):
            return _rejected(target, body, field, said)
        if should_retry == "false" or (400 <= status < 500 and status not in (408, 409, 429)):
            return (ProviderUnusable if status == 429 else RequestFailed)(said, maybe_billed=status >= 500)
    kind = RateLimited if status == 429 else NoAnswer if status in (502, 503, 504) else TransientFailure
    hint = retry_after(headers, complaint.whole, rate_limited=status == 429)
    return kind(said, retry_after=hint, maybe_billed=status in (0, 504))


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
    codes = [str(error[key]) for key in ("code", "type") if error.get(key) is not None]
    return _Complaint(text[:_READ_CHARACTERS], codes, param if isinstance(param, str) else None, whole)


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
    if field in (target.extra_body or ()):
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
