"""A request as it goes on the wire, with the account of how it got that way."""

import json
import shlex
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from llmlab.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Options:
    """The parts of a call that are not settings. Tools and formats are in OpenAI's wire form."""

    system: str | None = None
    stream: bool = False
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None
    logprobs: int | None = None  # how many alternatives per token; 0 asks for the chosen token's alone


@dataclass(frozen=True, slots=True)
class TraceStep:
    """One setting's way from storage to the wire."""

    parameter: str
    stored: Any
    normalized: Any
    sent: Any  # None if the field is left out
    field: str | None  # its name on the wire
    reason: str = ""  # why these differ


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    """What would be sent. It never holds a key."""

    provider: str
    model: str
    url: str | None  # None for a model in this process
    body: dict[str, Any]
    steps: tuple[TraceStep, ...] = ()
    seed_field: str | None = None  # where this provider takes a seed, if it is known to
    key_variable: str | None = None  # the environment variable that `curl` names

    @property
    def sent(self) -> dict[str, Any]:
        """The settings in the body, under llmlab's names."""
        return {step.parameter: step.sent for step in self.steps if step.sent is not None}

    @property
    def dropped(self) -> dict[str, str]:
        """The reason for each setting that has a value but is left out, or is sent as another."""
        return {s.parameter: s.reason for s in self.steps if s.normalized is not None and s.sent != s.normalized}

    @property
    def fields(self) -> dict[str, Any]:
        """The body under the provider's own names, less the model, the prompt, the seed and the way of delivery."""
        others = ("model", "messages", "prompt", "stream", "stream_options", self.seed_field)
        return {name: value for name, value in self.body.items() if name not in others}

    @property
    def seed(self) -> int | None:
        return self.body.get(self.seed_field) if self.seed_field else None

    def with_seed(self, seed: int) -> "Request":
        """This request with a seed that llmlab drew, if the provider takes one. `seed` tells; the steps stay."""
        return replace(self, body={**self.body, self.seed_field: seed}) if self.seed_field else self

    @property
    def trace(self) -> "pd.DataFrame":
        """A row per setting: stored, normalized, sent, its wire name, and the reason for any difference."""
        import pandas as pd

        steps = [
            replace(step, sent=self.seed, field=self.seed_field, reason="drawn by llmlab")
            if step.parameter == "seed" and self.seed not in (None, step.sent)
            else step
            for step in self.steps
        ]
        columns = ["parameter", "stored", "normalized", "sent", "field", "reason"]
        rows = [[getattr(step, column) for column in columns] for step in steps]
        return pd.DataFrame(rows, columns=columns, dtype=object).set_index("parameter")

    def curl(self) -> str:
        """A POSIX shell command that sends this request, with the key read from its variable."""
        if self.url is None:
            raise InputError(f"{self.provider}/{self.model} runs in this process, so there is no URL. See .body.")
        words = ["curl", shlex.quote(self.url), "-H 'Content-Type: application/json'"]
        if self.key_variable:
            words.append(f'-H "Authorization: Bearer ${self.key_variable}"')
        return " ".join([*words, "-d", shlex.quote(json.dumps(self.body, ensure_ascii=False))])

    def __repr__(self) -> str:
        return f"<Request to {self.provider}/{self.model}: {self.sent}>"
