"""What a run will send: every prompt, under every condition, a number of times."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from llmlab.backends.identity import without_credentials
from llmlab.client.client import Client
from llmlab.errors import InputError
from llmlab.protocol import ConditionInfo, Note, Request, RowKey, RunInfo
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


class Plan:
    """A design whose models are decided."""

    def __init__(self, design: Design) -> None:
        self.design, self.conditions, self.prompts = design, design.conditions, design.prompts
        self.samples = read_count("samples", design.samples)
        if not isinstance(design.name, str | None):
            raise InputError(f"name can't be {design.name!r:.60}: it must be text.")
        self.size = len(self.prompts) * len(self.conditions) * self.samples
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

    def rows(self) -> Iterator[RowKey]:
        """Sample by sample across all conditions, so that drift or an early stop can't pass for an effect."""
        for sample in range(self.samples):
            for prompt in range(len(self.prompts)):
                for condition in range(len(self.conditions)):
                    yield prompt, condition, sample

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

    def keys(self, origins: list[str]) -> Iterator[tuple[RowKey, bytes]]:
        """Each row's key in the store: who answers its condition, the exact body, and which sample it is."""
        code = [list(condition.stage_fingerprints.values()) for condition in self.conditions]
        for prompt in range(len(self.prompts)):
            for condition, origin in enumerate(origins):
                request = self.unseeded(prompt, condition)
                body = json.dumps([origin, request.url, request.with_seed(0).body, *code[condition]])
                digest = hashlib.sha256(body.encode()).hexdigest()
                for sample in range(self.samples):
                    row = prompt, condition, sample
                    # The seed counts even where it isn't sent, so that a new seed draws anew.
                    yield row, hashlib.sha256(f"{digest} {self._seed(row)} {sample}".encode()).digest()[:16]

    def layout(self) -> Layout:
        starts = [self.wording_number(condition) * len(self.prompts) for condition in range(len(self.conditions))]
        return Layout(self.prompts.columns(self._worded), starts)

    def info(self, notes: list[Note]) -> RunInfo:
        return RunInfo(
            conditions=[self._condition_info(number) for number in range(len(self.conditions))],
            samples=self.samples,
            seed=self.design.base.settings.seed or 0,
            name=self.design.name,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            source=self.prompts.source,
            factor=self.design.factor,
            notes=[*self.design.notes, *self.prompts.notes, *notes],
        )

    def _condition_info(self, number: int) -> ConditionInfo:
        condition, request, factor = self.conditions[number], self.unseeded(0, number), self.design.factor
        client, parameter = condition.client, condition.parameter
        options = {name: getattr(condition.options, name) for name in ("tools", "tool_choice", "response_format")}
        extras = client.target.extra_body or {}
        added = {name: request.body[name] for name in extras}  # merged with the profile's own
        return ConditionInfo(
            provider=request.provider,
            model=request.model,
            planned=len(self.prompts) * self.samples,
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
