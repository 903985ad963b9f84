"""What a sweep will send: every prompt, at every value, a number of times."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from llmlab.client.client import Client
from llmlab.errors import InputError
from llmlab.protocol import Options, Request, RunInfo
from llmlab.providers import in_range
from llmlab.settings import MAX_TOKENS, OFF, Parameter, Settings, label_of, normalize, stored_as_written, sweepable
from llmlab.settings.stored import read_count
from llmlab.sweeps.cases import Prompts, cases_of
from llmlab.sweeps.frames import Layout

MAX_ROWS = 1_000_000
MAX_VALUES = 200


@dataclass(frozen=True)
class Design:
    """A sweep as the user asked for it."""

    prompts: Prompts
    parameter: str
    values: Iterable[object] | None
    samples: int
    settings: Settings
    options: Options


@dataclass(frozen=True)
class Point:
    """One value of the swept parameter."""

    label: str
    value: float | None
    settings: Settings


class Plan:
    """A design laid out for one model. A position numbers a row: by prompt, then value, then sample."""

    def __init__(self, client: Client, design: Design) -> None:
        self.client = client
        self.parameter = sweepable(design.parameter)
        self.settings = design.settings
        self.options = design.options
        self.seed: int = design.settings.seed or 0
        self.samples = read_count("samples", design.samples)
        self.capped = design.settings.max_tokens is None and self.parameter is not MAX_TOKENS
        base = design.settings.overridden(max_tokens=design.settings.max_tokens or MAX_TOKENS.default)
        self.points = [self._point(base, value) for value in self._values(design.values)]
        self.cases, self._prompt_columns = cases_of(design.prompts, design.options.system)
        self.size = len(self.cases) * len(self.points) * self.samples
        if self.size > MAX_ROWS:
            raise InputError(
                f"{len(self.cases):,} prompts x {len(self.points)} values x {self.samples:,} samples make "
                f"{self.size:,} rows, and a sweep may have {MAX_ROWS:,}. Split it into several."
            )
        self._requests: dict[int, Request] = {}

    @property
    def cells(self) -> range:
        """A cell is a prompt at a value."""
        return range(len(self.cases) * len(self.points))

    def sending_order(self) -> Iterator[int]:
        """Sample by sample across all values, so that drift or an early stop can't pass for an effect."""
        return (cell * self.samples + sample for sample in range(self.samples) for cell in self.cells)

    def cell_request(self, cell: int) -> Request:
        if cell not in self._requests:
            number, place = divmod(cell, len(self.points))
            case, point = self.cases[number], self.points[place]
            request = self.client.request(case.prompt, point.settings, replace(self.options, system=case.system))
            # The trace is most of a request's memory, and it is the same for every prompt.
            self._requests[cell] = replace(request, steps=self.cell_request(place).steps) if number else request
        return self._requests[cell]

    def request(self, position: int) -> Request:
        return self.cell_request(position // self.samples).with_seed(self._seed(position))

    def keys(self, place: str) -> Iterator[bytes]:
        """Each position's key in the store: where it goes, the exact body, and which sample it is."""
        for cell in self.cells:
            request = self.cell_request(cell)
            body = json.dumps([place, request.url, request.with_seed(0).body])
            digest = hashlib.sha256(body.encode()).hexdigest()
            for sample in range(self.samples):
                # The seed counts even where it isn't sent, so that a new seed draws anew.
                seed = self._seed(cell * self.samples + sample)
                yield hashlib.sha256(f"{digest} {seed} {sample}".encode()).digest()[:16]

    def requests_by_kind(self) -> dict[str, list[Request]]:
        """A request at each value for each kind of prompt, since raw text goes to another endpoint."""
        firsts = self._prompt_columns["prompt_kind"].drop_duplicates()
        count = len(self.points)
        return {
            kind: [self.cell_request(case * count + point) for point in range(count)]
            for case, kind in zip(firsts.index, firsts, strict=True)
        }

    def layout(self) -> Layout:
        accounts = {
            kind: [{"sent": _but_seed(request.sent), "dropped": request.dropped} for request in requests]
            for kind, requests in self.requests_by_kind().items()
        }
        values = [point.value for point in self.points]
        return Layout(self._prompt_columns, values, accounts, self.client.fallback_for)

    def info(self, notes: list[str]) -> RunInfo:
        # A provider may change another field at one value, as Mistral's top_p at temperature 0. That isn't held.
        sent = [_but_seed(self.cell_request(point).sent) for point in range(len(self.points))]
        held = {name: value for name, value in sent[-1].items() if all(other.get(name) == value for other in sent)}
        held.pop(self.parameter.name, None)
        options = {name: getattr(self.options, name) for name in ("tools", "tool_choice", "response_format")}
        return RunInfo(
            provider=self.client.target.profile.name,
            model=self.client.target.model,
            parameter=self.parameter.name,
            labels=[point.label for point in self.points],
            samples=self.samples,
            planned=self.size,
            seed=self.seed,
            settings=self.settings.overridden(seed=None).to_dict(),
            held=held,
            options={name: option for name, option in options.items() if option is not None},
            notes=notes,
            order=getattr(self.client.dispatcher.backend, "order", None),
        )

    def _values(self, given: Iterable[object] | None) -> list[object]:
        if given is None:
            return list(default_grid(self.client, self.parameter))
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise InputError(f"The values must be a list, such as {list(self.parameter.grid[:3])}, not {given!r}.")
        values = [value for value, _ in zip(given, range(MAX_VALUES + 1), strict=False)]
        if not 1 <= len(values) <= MAX_VALUES:
            raise InputError(f"A sweep takes from 1 to {MAX_VALUES} values. Give none for the default grid.")
        return values

    def _point(self, base: Settings, value: object) -> Point:
        stored = stored_as_written(self.parameter, OFF if value is None else value)
        settings = base.overridden(**{self.parameter.name: stored})
        number = normalize(settings)[self.parameter.name]
        if number is None and self.parameter is MAX_TOKENS:
            raise InputError("A sweep's replies always have a cap, so max_tokens can't be off. Give a large number.")
        return Point(label_of(self.parameter, stored), number, settings)

    def _seed(self, position: int) -> int:
        """The same at every value, so that comparisons are paired."""
        case = self.cases[position // self.samples // len(self.points)]
        digest = hashlib.sha256(f"{self.seed} {position % self.samples} {case.identity}".encode()).digest()
        return int.from_bytes(digest[:4]) >> 1


def default_grid(client: Client, parameter: Parameter) -> list[float]:
    """The catalogue's grid, cut to the provider's range. If none of it fits, the sweep's checks say why."""
    fitting = [value for value in parameter.grid if in_range(client.target, parameter.name, value)]
    return fitting or list(parameter.grid)


def _but_seed(sent: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in sent.items() if name != "seed"}
