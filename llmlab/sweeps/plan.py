"""What a run will send: every prompt, under every condition, a number of times, or a part of that."""

import hashlib
import inspect
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from typing import Any

from llmlab.analysis.scoring.source import rule_of
from llmlab.backends.identity import without_credentials
from llmlab.client.client import Client
from llmlab.errors import InputError
from llmlab.protocol import ConditionInfo, Note, Request, RowKey, RunInfo
from llmlab.protocol.tunings import TuningInfo
from llmlab.settings.stored import read_count
from llmlab.sweeps.conditions import Condition
from llmlab.sweeps.frames import Layout
from llmlab.sweeps.prompts import PromptTable

MAX_ROWS = 1_000_000


@dataclass(frozen=True)
class Design:
    """A run as the user asked for it."""

    prompts: PromptTable
    base: Condition  # the call before anything is varied. Its Lab's store and budget hold for the whole run
    conditions: list[Condition]
    samples: int
    name: str | None = None
    factor: str | None = None
    notes: tuple[Note, ...] = ()
    counts: list[int] | None = None  # each condition's rows in a first round, in place of `samples`
    tuning: TuningInfo | None = None


class Plan:
    """A design whose models are decided.

    All conditions go through the same draws: each prompt in `order` with its first seed, then with its second, and so
    on. `counts` says how far each one goes.
    """

    def __init__(self, design: Design) -> None:
        self.design, self.conditions, self.prompts = design, design.conditions, design.prompts
        self.counts = design.counts or [len(self.prompts) * read_count("samples", design.samples)] * len(
            self.conditions
        )
        if not isinstance(design.name, str | None):
            raise InputError(f"name can't be {design.name!r:.60}: it must be text.")
        if self.size > MAX_ROWS:
            raise InputError(
                f"{len(self.prompts):,} prompts x {len(self.conditions)} conditions x {self.samples:,} samples make "
                f"{self.size:,} rows, and a run may have {MAX_ROWS:,}. Split it into several."
            )
        wordings = dict.fromkeys(condition.wording for condition in self.conditions)
        self._worded = {wording: self.prompts.worded(wording) for wording in wordings}
        texts = list(self._worded.values())
        self._wording_numbers = {wording: texts.index(worded) for wording, worded in self._worded.items()}
        self._identities = self.prompts.identities(design.base.wording)
        self._seeds = [condition.settings.seed or 0 for condition in self.conditions]
        self._requests: dict[tuple[int, int], Request] = {}
        self.order = list(range(len(self.prompts)))
        if design.tuning:  # shuffled by content, so that a sorted file gives the same rounds as any other
            seed = design.base.settings.seed or 0
            self.order.sort(
                key=lambda prompt: hashlib.sha256(f"{seed} order {self._identities[prompt]}".encode()).digest()
            )

    @property
    def size(self) -> int:
        return sum(self.counts)

    @property
    def samples(self) -> int:
        """The most that a prompt has under one condition."""
        return math.ceil(max(self.counts) / len(self.prompts))

    def rows(self, since: Sequence[int] | None = None) -> Iterator[RowKey]:
        """Draw by draw across all conditions, so that drift or an early stop can't pass for an effect.

        With `since`, only those beyond these earlier counts.
        """
        spans = list(map(range, since or [0] * len(self.counts), self.counts))
        for draw in range(max(self.counts)):
            sample, place = divmod(draw, len(self.prompts))
            for condition, span in enumerate(spans):
                if draw in span:
                    yield self.order[place], condition, sample

    def client(self, row: RowKey) -> Client:
        return self.conditions[row[1]].client

    def unseeded(self, prompt: int, condition: int) -> Request:
        """The request that the samples of one prompt under one condition share."""
        if (prompt, condition) not in self._requests:
            under = self.conditions[condition]
            request = under.request(self._worded[under.wording][prompt])
            # The trace is most of a request's memory, and it is the same for every prompt.
            shared = replace(request, steps=self.unseeded(0, condition).steps) if prompt else request
            self._requests[prompt, condition] = shared
        return self._requests[prompt, condition]

    def wording_number(self, condition: int) -> int:
        """Conditions that send the same prompts have the same number, however they came to word them."""
        return self._wording_numbers[self.conditions[condition].wording]

    def request(self, row: RowKey) -> Request:
        return self.unseeded(*row[:2]).with_seed(self._seed(row))

    def keys(self, origins: list[str], rows: Iterable[RowKey]) -> Iterator[tuple[RowKey, bytes]]:
        """Each row's key in the store: who answers its condition, the exact body, and which sample it is."""
        code = [list(condition.stage_fingerprints.values()) for condition in self.conditions]

        @cache
        def digest(prompt: int, condition: int) -> str:
            request = self.unseeded(prompt, condition)
            body = json.dumps([origins[condition], request.url, request.with_seed(0).body, *code[condition]])
            return hashlib.sha256(body.encode()).hexdigest()

        for row in rows:
            # The seed counts even where it isn't sent, so that a new seed draws anew.
            yield row, hashlib.sha256(f"{digest(*row[:2])} {self._seed(row)} {row[2]}".encode()).digest()[:16]

    def layout(self) -> Layout:
        starts = [self.wording_number(condition) * len(self.prompts) for condition in range(len(self.conditions))]
        return Layout(self.prompts.columns(self._worded), starts)

    def info(self, notes: list[Note]) -> RunInfo:
        info = RunInfo(
            conditions=[self._condition_info(number) for number in range(len(self.conditions))],
            samples=self.samples,
            seed=self.design.base.settings.seed or 0,
            name=self.design.name,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            source=self.prompts.source,
            factor=self.design.factor,
            notes=[*self.design.notes, *self.prompts.notes, *notes],
            tuning=self.design.tuning,
        )
        return self.recounted(info)

    def recounted(self, info: RunInfo, **tuned: Any) -> RunInfo:
        """The info with the present counts, and with these facts about its tuning."""
        conditions = [replace(one, planned=count) for one, count in zip(info.conditions, self.counts, strict=True)]
        untried = max(len(self.prompts) - max(self.counts), 0)
        tuning = info.tuning and replace(info.tuning, untried=untried, **tuned)
        return replace(info, conditions=conditions, samples=self.samples, tuning=tuning)

    def _condition_info(self, number: int) -> ConditionInfo:
        condition, request, factor = self.conditions[number], self.unseeded(0, number), self.design.factor
        client, parameter = condition.client, condition.parameter
        options = {name: getattr(condition.options, name) for name in ("tools", "tool_choice", "response_format")}
        extras = client.target.extra_body or {}
        added = {name: request.fields[name] for name in extras}  # merged with the profile's own
        return ConditionInfo(
            provider=request.provider,
            model=request.model,
            planned=self.counts[number],
            variant=condition.variant,
            level=condition.value(factor) if factor else None,
            parameter=parameter and str(parameter),
            label=condition.label(parameter) if parameter else None,
            value=condition.value(parameter) if parameter else None,
            settings=condition.settings.overridden(seed=None).to_dict(),
            sent={name: value for name, value in request.sent.items() if name != "seed"},
            dropped=request.dropped,
            fields={name: value for name, value in request.fields.items() if name not in extras}
            | without_credentials(added),
            options={name: option for name, option in options.items() if option is not None},
            extra_body=without_credentials(extras),
            system=condition.wording.system,
            template=condition.wording.template or self.prompts.source.get("template"),
            order=client.order.name if client.order and client.target.local else None,
            stages={
                stage.name: {"fingerprint": digest, "source": rule_of(inspect.unwrap(stage.function))}
                for stage in client.stages
                if (digest := condition.stage_fingerprints.get(stage.name))
            },
            server=_server_of(client),
            fallback_for=client.fallback_for,
        )

    def _seed(self, row: RowKey) -> int:
        """The same under every condition, so that comparisons are paired."""
        prompt, condition, sample = row
        digest = hashlib.sha256(f"{self._seeds[condition]} {sample} {self._identities[prompt]}".encode()).digest()
        return int.from_bytes(digest[:4]) >> 1


def _server_of(client: Client) -> str:
    if client.target.local:
        return ""
    return hashlib.sha256(f"{client.target.url} {client.dispatcher.backend.headers_digest}".encode()).hexdigest()[:6]
