"""Replies that a gateway gives again from its cache, and the harmless changes of request that get past it."""

import secrets
from dataclasses import replace

from llmlab.protocol import Record, Request, RowKey
from llmlab.providers import Target
from llmlab.settings.catalogue import is_certain
from llmlab.sweeps.plan import Plan

REPLAYED = (
    "A gateway replayed an earlier reply from its cache, even for a changed request, so this is no new sample. "
    "Switch its cache off."
)
_FEW_IDS = "fp_ollama"  # the system_fingerprint of a server that draws its ids from under a thousand


class Replays:
    """Knows a replay by its id. Equal texts show nothing, and nor does the id of a server that has only one."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._first: dict[str, tuple[RowKey, int]] = {}  # by id: its row, and a hash of what it said
        self._repeats: list[RowKey] = []
        self._ids_are_reused = False

    def see(self, row: RowKey, record: Record) -> None:
        reply_id = record.get("reply_id")
        if reply_id is None or self._ids_are_reused or record.get("system_fingerprint") == _FEW_IDS:
            return
        said = hash((record.get("text"), record.get("reasoning"), repr(record.get("tool_calls"))))
        if reply_id not in self._first:
            self._first[reply_id] = row, said
            return
        first_row, first_said = self._first[reply_id]
        if said == first_said and self._prompt(row) == self._prompt(first_row):
            self._repeats.append(row)
        else:
            self._ids_are_reused, self._repeats = True, []

    def take_confirmed(self) -> list[RowKey]:
        """The rows that repeat an id, once the server has shown that it has others."""
        if len(self._first) < 2 or not self._repeats:
            return []
        confirmed, self._repeats = self._repeats, []
        return confirmed

    def take_undecided(self) -> RowKey | None:
        """A row to ask for again, where the server has had only one request to answer, so its one id shows nothing."""
        cells = {row[:2] for row in self._repeats} | {row[:2] for row, _ in self._first.values()}
        if not self._repeats or len(cells) > 1:
            return None
        request = self._plan.request(self._repeats[-1])
        return self._repeats.pop() if request.seed is None and not is_certain(request.sent) else None

    def forget_repeats(self) -> None:
        self._repeats = []

    def _prompt(self, row: RowKey) -> object:
        body = self._plan.unseeded(*row[:2]).asked
        return body.get("messages") or body.get("prompt")


class Disguises:
    """Fields that make a request new to a cache without changing what is asked. They are tried in turn."""

    def __init__(self, target: Target, request: Request) -> None:
        seed = target.rule("seed")
        user = [] if "user" in request.body else ["user"]
        unused_seed = [] if request.seed_field or seed.drop else [target.path_of("seed")]
        self._fields: list[str | None] = [None, *user, *unused_seed, None]
        self.stage = 0

    @property
    def field(self) -> str | None:
        return self._fields[self.stage]

    @property
    def has_another(self) -> bool:
        return any(self._fields[self.stage + 1 :])

    def applied_to(self, request: Request) -> Request:
        if self.field is None:
            return request
        if self.field == "user":
            return replace(request, body={**request.body, "user": f"llmlab-{secrets.token_hex(8)}"})
        return replace(request, seed_field=self.field).with_seed(secrets.randbits(31))

    def move_past(self, stage: int) -> bool:
        """After that stage has failed. False if it was the last."""
        if stage + 1 == len(self._fields):
            return False
        self.stage = max(self.stage, stage + 1)
        return True
