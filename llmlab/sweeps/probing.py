"""Before a run, probe what it varies, where a server might accept that and ignore it."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from llmlab.backends.dispatcher import Dispatcher
from llmlab.client.client import Client
from llmlab.client.origin import Origin
from llmlab.errors import SweepRefused
from llmlab.probe.trials import most_requests, probe
from llmlab.protocol import Emit, Note, Notice, Request
from llmlab.settings.extra import Extra
from llmlab.sweeps.checks import alternatives
from llmlab.sweeps.plan import Plan


@dataclass(frozen=True)
class _Doubt:
    client: Client
    name: str
    origin: Origin
    stored_will_do: bool  # the server is to be sent nothing else

    def key(self, *, with_headers: bool = True) -> str:
        target, headers = self.client.target, [self.origin.headers] if with_headers and self.origin.headers else []
        return json.dumps([self.origin.key, target.profile.name, target.model, target.extra_body, self.name, *headers])

    def finding(self) -> Mapping[str, Any] | None:
        finding, store = self.client.known.findings.get(self.key()), self.client.store
        if finding is None and self.stored_will_do and store:
            # Store format 1 has findings without their headers.
            return store.finding(self.key()) or store.finding(self.key(with_headers=False))
        return finding


class Probes:
    """Each is made once per server."""

    def __init__(self, plan: Plan, origins: list[Origin], waiting: Collection[Dispatcher]) -> None:
        doubts = (
            _Doubt(condition.client, name, origin, condition.client.dispatcher not in waiting)
            for condition, origin in zip(plan.conditions, origins, strict=True)
            for name in condition.varied
            if name in condition.client.target.profile.unverified and not isinstance(name, Extra)
        )
        self._doubts = list({doubt.key(): doubt for doubt in doubts}.values())

    def requests(self) -> list[tuple[Client, Request]]:
        """The most that `confirm` will send."""
        unsettled = [doubt for doubt in self._doubts if doubt.finding() is None]
        return [(doubt.client, request) for doubt in unsettled for request in most_requests(doubt.client, doubt.name)]

    def unchecked(self) -> list[Note]:
        return [
            Note("unchecked", f"Servers of this kind may accept {name} and ignore it, and this one was not checked.")
            for name in dict.fromkeys(doubt.name for doubt in self._doubts)
        ]

    async def confirm(self, emit: Emit) -> list[Note]:
        """Gives notes, or refuses the run."""
        notes = []
        for doubt in self._doubts:
            client, name = doubt.client, doubt.name
            if (finding := doubt.finding()) is None:
                emit(Notice(f"Checking that this server honours {name}."))
                finding = client.known.findings[doubt.key()] = asdict((await probe(client, [name], emit))[0])
                if client.store:
                    client.store.add_finding(doubt.key(), finding)
            evidence = finding["evidence"].rstrip(".")
            if finding["verdict"] in ("ignored", "rejected"):
                profile = client.target.profile
                seen = f"The server {finding['verdict']} {name} when probed through the {profile.name} profile"
                advice = [profile.if_ignored, alternatives(client, name), "check=False sweeps without this probe."]
                raise SweepRefused(f"{seen}: {evidence}. {' '.join(filter(None, advice))}", name)
            if finding["verdict"] == "inconclusive":
                fact = f"A probe could not tell whether the server honours {name}."
                notes.append(Note("inconclusive probe", fact, quote=f"What it saw: {evidence}."))
        return list(dict.fromkeys(notes))
