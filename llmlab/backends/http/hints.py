"""How long a server asks us to wait, in each form that the hint comes in."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
_DURATION = rf"(?:{_NUMBER}(?:ms|s|m|h)){{1,4}}"
_IN_WORDS = re.compile(
    rf"(?:(?:try again|retry) (?:in|after)|retryDelay\W+) ?(?:({_NUMBER}) ?(sec|min)|({_DURATION}))", re.IGNORECASE
)


def retry_after(headers: Mapping[str, str], text: str, *, rate_limited: bool) -> float | None:
    """Seconds to wait, from the most exact hint that there is. Header names are in lower case."""
    milliseconds = _duration(headers.get("retry-after-ms", ""))
    hints = [None if milliseconds is None else milliseconds / 1000, _from_now(headers.get("retry-after", ""), headers)]
    if said := _IN_WORDS.search(text):
        number, unit, duration = said.groups()
        hints.append(_duration((duration or number + unit[0]).lower()))
    if rate_limited:
        # A reset comes with every limit, but only a limit that is used up is the one to wait for.
        resets = [
            _from_now(headers.get(f"x-ratelimit-reset{kind}", ""), headers)
            for kind in ("-requests", "-tokens", "")
            if headers.get(f"x-ratelimit-remaining{kind}", "0" if not kind else "") == "0"
        ]
        hints.append(max((reset for reset in resets if reset is not None), default=None))
        hints.append(_from_now(headers.get("x-ratelimit-reset-tokens", ""), headers))  # some left, but too few
    return next((max(hint, 0) for hint in hints if hint is not None), None)


def _duration(text: str) -> float | None:
    """`2`, `0.5`, `250ms` or `1m26.4s`."""
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(_DURATION, text):
        return None
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in re.findall(rf"({_NUMBER})(ms|s|m|h)", text))


def _from_now(text: str, headers: Mapping[str, str]) -> float | None:
    """A duration, or a moment: a date, or seconds or milliseconds since 1970."""
    number = _duration(text)
    if number is not None and number < 1e9:
        return number
    moment = _moment(text) if number is None else number / (1000 if number > 1e11 else 1)
    # By the server's clock where it tells it, since ours may be off.
    return None if moment is None else moment - (_moment(headers.get("date", "")) or time.time())


def _moment(text: str) -> float | None:
    try:
        date = datetime.fromisoformat(text) if text[:4].isdigit() else parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
