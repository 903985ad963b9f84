"""Finds out whether a server honours what it is sent, with values so extreme that an effect can't hide.

"Ignored" refuses a sweep, so it is said only where honouring the field would have changed the replies.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from llmlab.backends.failures import FieldRejected
from llmlab.client.client import Client
from llmlab.errors import InputError, ProviderUnusable, RequestFailed, TransientFailure
from llmlab.protocol import Emit, Progress, Request, ignore
from llmlab.providers import drop_reason, in_range
from llmlab.sampling.orders import SHIPPED
from llmlab.settings import OFF, PARAMETERS, Settings, sweepable
from llmlab.settings.catalogue import LISTINGS, main_parameters, stage_of, suggest
from llmlab.settings.model import setting_names

Verdict = Literal["honoured", "ignored", "rejected", "inconclusive", "not sent"]
Outcome = tuple[Verdict, str]
Check = Callable[["_Trials", str], Awaitable[Outcome]]

SAMPLES = 6
_OPEN_PROMPT = "Write one surprising sentence about anything at all."
_WORDY_PROMPTS = (
    "Tell a story about a cat and a dog, starting at once.",
    "Describe the sea to a child in plain words.",
    "Write a song about rain, with a chorus that repeats.",
    "Explain how to make tea, step by step.",
)
_ENOUGH_REPEATS = 10
_ALL_OFF = Settings(**{name: OFF for name, parameter in PARAMETERS.items() if not parameter.folded})


@dataclass(frozen=True)
class Finding:
    parameter: str
    verdict: Verdict
    evidence: str
    requests: int  # sent for this finding; a baseline that several share counts for the first


class _Blank(Exception):
    """A reply without text, which shows nothing."""


class _Trials:
    """Sends the probe's requests, each set once, with every setting off but those given."""

    def __init__(self, client: Client, emit: Emit) -> None:
        self.target = client.target
        self.sent = 0
        self.hot = next((t for t in (1.5, 1.2) if in_range(client.target, "temperature", t)), 1)
        self._client, self._emit = client, emit
        self._done: dict[str, list[str]] = {}

    async def samples(self, attempt: str = "", **settings: Any) -> list[str]:
        """Short replies to one open prompt, each with its own seed unless one is given."""
        return await self._texts(self.sampled_requests(**settings), attempt)

    async def greedy(self, attempt: str = "", **settings: Any) -> list[str]:
        """A greedy reply to each wordy prompt."""
        return await self._texts(self.greedy_requests(**settings), attempt)

    def sampled_requests(self, **settings: Any) -> list[Request]:
        settings = {"temperature": self.hot, "max_tokens": 16} | settings
        return [self._request(_OPEN_PROMPT, n + 1, settings) for n in range(SAMPLES)]

    def greedy_requests(self, **settings: Any) -> list[Request]:
        settings = {"temperature": 0, "max_tokens": 40} | settings
        return [self._request(prompt, 1, settings) for prompt in _WORDY_PROMPTS]

    async def accepts(self, **settings: Any) -> bool:
        try:
            await self._send(self._request(_OPEN_PROMPT, 1, {"temperature": 1, "max_tokens": 16} | settings))
        except RequestFailed:
            return False
        return True

    def _request(self, prompt: str, seed: int, settings: dict[str, Any]) -> Request:
        rivals = {rival: OFF for name in settings if (rival := self.target.rule(name).not_beside)}
        request = self._client.request(prompt, _ALL_OFF.overridden(**settings | rivals))
        return request if "seed" in settings else request.with_seed(seed)

    async def _texts(self, requests: list[Request], attempt: str) -> list[str]:
        key = repr([attempt, *(request.body for request in requests)])
        if key not in self._done:
            first = await self._send(requests[0])  # alone, so that a refusal costs one request
            rest = [asyncio.ensure_future(self._send(request)) for request in requests[1:]]
            try:
                self._done[key] = [first, *await asyncio.gather(*rest)]
            finally:
                for task in rest:
                    task.cancel()
        if not all(text.strip() for text in self._done[key]):
            raise _Blank
        return self._done[key]

    async def _send(self, request: Request) -> str:
        self.sent += 1
        completion = await self._client.send(request, self._emit, kept=False)
        return (completion.reasoning or "") + completion.text


async def probe(client: Client, parameters: Sequence[str] | None, emit: Emit) -> list[Finding]:
    """A finding for each name. By default those are the everyday parameters, and each other stage that is sent."""
    sent = [stage.name for stage in (*SHIPPED, *client.stages) if not drop_reason(client.target, stage.name)]
    names = list(dict.fromkeys([*main_parameters((), {}), *sent] if parameters is None else parameters))
    known = setting_names()
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"Can't probe {unknown[0]!r}. {suggest(unknown[0], known)}")
    trials, findings = _Trials(client, emit), list[Finding]()
    for name in names:
        before = trials.sent
        verdict, evidence = await _examine(trials, name)
        findings.append(Finding(name, verdict, evidence, trials.sent - before))
        if len(names) > 1:
            emit(Progress(len(findings), len(names), "parameter"))
    return findings


def most_requests(client: Client, name: str) -> list[Request]:
    """As many requests, and as large, as the probe of one field sends to a server that answers them all."""
    trials = _Trials(client, ignore)
    sampled, greedy = _MOST_SETS[_check_of(stage.name if (stage := stage_of(name)) else name)]
    return trials.sampled_requests() * sampled + trials.greedy_requests() * greedy


def _check_of(name: str) -> Check:
    stage = stage_of(name)
    if stage and name != stage.name:
        return _knob
    if stage and stage.leaves_one is not None:
        return _truncation
    return _seeded if stage and stage.needs_tail else _CHECKS.get(name, _penalty)


def _extremes(name: str) -> list[dict[str, Any]]:
    """The settings to try it with: those that its stage declares, or else the ends of its grid."""
    if (stage := stage_of(name)) and stage.extremes:
        return [dict(settings) for settings in stage.extremes]
    return [{name: value} for value in (sweepable(name).grid[-1], sweepable(name).grid[0])]


def _within_range(trials: _Trials, name: str) -> list[dict[str, Any]]:
    return [one for one in _extremes(name) if name in LISTINGS or in_range(trials.target, name, one[name])]


def _written(name: str, settings: dict[str, Any]) -> str:
    return f"{settings[name]}" if name in LISTINGS else f"{settings[name]:g}"


async def _examine(trials: _Trials, name: str) -> Outcome:
    if reason := drop_reason(trials.target, name):
        return "not sent", reason
    try:
        return await _check_of(name)(trials, name)
    except _Blank:
        return "inconclusive", "some replies were empty, as when hidden reasoning uses up max_tokens"
    except RequestFailed as failure:
        if isinstance(failure, ProviderUnusable) and not isinstance(failure, FieldRejected):
            raise
        if isinstance(failure, FieldRejected) and failure.setting == "temperature" and trials.hot > 1:
            trials.hot = 1  # many services stop there
            return await _examine(trials, name)
        # The field is to blame only if an everyday value fails too, and the same request passes without it.
        plain = {"stop": ["END"], "seed": 1}.get(name)
        everyday = plain or (
            LISTINGS[name].default or _extremes(name)[0][name] if name in LISTINGS else sweepable(name).default or 0.5
        )
        if isinstance(failure, FieldRejected):
            suspect = failure.setting == name
        else:
            suspect = not (isinstance(failure, TransientFailure) or failure.maybe_billed) and await trials.accepts()
        if suspect and not await trials.accepts(**{name: everyday}):
            return "rejected", str(failure)
        return "inconclusive", f"the probe's own request failed. {failure}"


async def _truncation(trials: _Trials, name: str) -> Outcome:
    value = next(stage.leaves_one for stage in SHIPPED if stage.name == name and stage.leaves_one is not None)
    if not in_range(trials.target, name, value):
        return "inconclusive", f"the profile's range rules out {name}={value:g}, which the probe needs"
    cut = len(set(await trials.samples("", **{name: value})))
    seen = f"{cut} different of {SAMPLES} replies at {name}={value:g} and temperature {trials.hot:g}"
    if _varied(cut):
        return "ignored", f"sent, no effect seen: {seen}, which leaves only one possible"
    free = len(set(await trials.samples()))
    return _by_collapse(cut, free, f"{seen}, against {free} without it")


async def _temperature(trials: _Trials, name: str) -> Outcome:
    cold = 0.0
    if _varied(len(set(await trials.samples(temperature=cold)))):
        cold = 0.01  # some servers read 0 as "not set"
    low, high = len(set(await trials.samples(temperature=cold))), len(set(await trials.samples()))
    seen = f"{low} different of {SAMPLES} replies at temperature {cold:g}, against {high} at {trials.hot:g}"
    if _varied(low):
        return "ignored", f"sent, no effect seen: {seen}"
    return _by_collapse(low, high, seen + ("; 0 itself is not greedy here" if cold else ""))


async def _seed(trials: _Trials, name: str) -> Outcome:
    same = len(set(await trials.samples(seed=1)))
    free = len(set(await trials.samples()))
    seen = f"{same} different of {SAMPLES} replies with one seed, against {free} without"
    return ("ignored", f"sent, no effect seen: {seen}") if _varied(same) else _by_collapse(same, free, seen)


async def _penalty(trials: _Trials, name: str) -> Outcome:
    """Also the check for a parameter that the probe knows nothing of, which it never calls ignored."""
    values = _within_range(trials, name)
    plain, again = await trials.greedy(), await trials.greedy("again")
    unsteady = sum(first != second for first, second in zip(plain, again, strict=True))
    changes, count, repeats = 0, len(plain), _repeats(plain)
    for value in values:
        texts = await trials.greedy("", **value)
        changed = sum(text not in pair for text, *pair in zip(texts, plain, again, strict=True))
        seen = f"{name}={_written(name, value)} changed {changed} of {count} greedy replies"
        if changed >= count - 1 and not unsteady:
            return "honoured", f"{seen}; asking again without it changed none"
        if changed >= count - 1 and min(repeats, _repeats(again)) >= max(_ENOUGH_REPEATS, 4 * _repeats(texts)):
            return "honoured", f"{seen}, and cut their repeated words from {repeats} to {_repeats(texts)}"
        changes += changed
    tried = " and ".join(_written(name, value) for value in values)
    seen = f"{name} at {tried} changed {changes} of {count * len(values)} greedy replies"
    # One change is allowed for: batched arithmetic can tip a near tie.
    if changes > 1 or unsteady > 1:
        return "inconclusive", f"{seen}, and asking again without it changed {unsteady} of {count}"
    stage = stage_of(name)
    # A penalty that doesn't grow can't break a single loop that the model is sure of.
    too_sure = stage and stage.is_slight and len(set(plain)) < count
    if not stage or len(values) < len(stage.extremes) or repeats < _ENOUGH_REPEATS or too_sure:
        return "inconclusive", f"sent, no effect seen: {seen}, but these replies gave it little to act on"
    return "ignored", f"sent, no effect seen: {seen}, though they repeat {repeats} words"


async def _seeded(trials: _Trials, name: str) -> Outcome:
    """For a stage that may do nothing to greedy decoding: do the same seeds give other replies with it?"""
    if not (values := _within_range(trials, name)):
        return "inconclusive", "the profile's range rules out the values that the probe needs"
    plain, again = await trials.samples(temperature=1), await trials.samples("again", temperature=1)
    if sum(first != second for first, second in zip(plain, again, strict=True)) > 1:
        return "inconclusive", "the same seeds gave other replies, so a change would show nothing"
    texts = await trials.samples(temperature=1, **values[0])
    changed = sum(text not in pair for text, *pair in zip(texts, plain, again, strict=True))
    seen = f"{name}={_written(name, values[0])} changed {changed} of {SAMPLES} replies with the same seeds"
    if changed >= SAMPLES - 2:
        return "honoured", seen
    is_sure = changed <= 1 and (stage := stage_of(name)) and stage.extremes
    return ("ignored", f"sent, no effect seen: {seen}") if is_sure else ("inconclusive", seen)


async def _knob(trials: _Trials, name: str) -> Outcome:
    """A knob is as good as its stage."""
    stage = stage_of(name)
    assert stage is not None
    verdict, evidence = await _examine(trials, stage.name)
    return verdict, f"it is a knob of {stage.name}, and that was probed: {evidence}"


async def _max_tokens(trials: _Trials, name: str) -> Outcome:
    short, long = [max(len(text.split()) for text in await trials.greedy(max_tokens=limit)) for limit in (16, 40)]
    seen = f"the longest of {len(_WORDY_PROMPTS)} replies had {short} words at max_tokens=16, and {long} at 40"
    if short > 32:
        return "ignored", f"sent, no effect seen: {seen}"
    return ("honoured" if short <= 16 < long else "inconclusive"), seen


async def _stop(trials: _Trials, name: str) -> Outcome:
    before = sum(" the " in text for text in await trials.greedy())
    after = sum(" the " in text for text in await trials.greedy(stop=[" the "]))
    seen = f"' the ' is in {after} of {len(_WORDY_PROMPTS)} replies that should stop at it, and in {before} otherwise"
    if after:
        return "ignored", f"sent, no effect seen: {seen}"
    return ("honoured" if before else "inconclusive"), seen


_CHECKS: dict[str, Check] = {
    "temperature": _temperature,
    "seed": _seed,
    "max_tokens": _max_tokens,
    "stop": _stop,
}
# How many sets of sampled replies, and of greedy ones, each check may ask for.
_MOST_SETS: dict[Check, tuple[int, int]] = {
    _truncation: (2, 0),
    _temperature: (3, 0),
    _seed: (2, 0),
    _seeded: (3, 0),
    _penalty: (0, 4),
    _max_tokens: (0, 2),
    _stop: (0, 2),
}


def _varied(different: int) -> bool:
    return different >= SAMPLES - 1


def _by_collapse(held: int, free: int, seen: str) -> Outcome:
    # Two are allowed for: even greedy decoding doesn't repeat exactly on a busy server.
    if held <= 2 and free - held >= 3:
        return "honoured", seen
    if free == 1:
        return "inconclusive", f"sent, no effect seen: {seen}. The model may be sure of its reply, or always greedy"
    return "inconclusive", seen


def _repeats(texts: list[str]) -> int:
    """How many words, in all, had come earlier in their own text."""
    return sum(len(words) - len(set(words)) for words in (re.findall(r"\w+|[^\w\s]", text) for text in set(texts)))
