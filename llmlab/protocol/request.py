"""A request as it goes on the wire, with the account of how it got that way."""

import json
import shlex
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from llmlab.bodies import at, with_field, without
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
    field: str | None  # its path on the wire
    reason: str = ""  # why these differ
    default: float | str | None = None  # what applies in its place, if it is left out and that may not be neutral
    is_code: bool = False  # the number sent is the provider's code for "off", and would mislead as a value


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
    extras: tuple[TraceStep, ...] = ()  # the fields of extra_body that stand for no setting
    standard: dict[str, Any] | None = None  # the prompt and the options in OpenAI's form, if the body is in another
    thinking_room: int | None = 0  # the tokens that thinking may take on top of max_tokens; None is any number

    @property
    def asked(self) -> dict[str, Any]:
        """The prompt, the options and the stop strings in OpenAI's form, whatever the wire format."""
        return self.standard or self.body

    @property
    def streamed(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def sent(self) -> dict[str, Any]:
        """The settings in the body, under llmlab's names. One that is sent as a code for "off" is left out."""
        return {step.parameter: step.sent for step in self.steps if step.sent is not None and not step.is_code}

    @property
    def dropped(self) -> dict[str, str]:
        """The reason for each setting that has a value but is left out, or is sent as another."""
        changed = (step for step in self.steps if step.normalized is not None and step.sent != step.normalized)
        return {step.parameter: step.reason for step in changed if step.reason}

    @property
    def defaults(self) -> dict[str, float | str]:
        """What the server applies for each setting that is off here, but can't be switched off there."""
        return {step.parameter: step.default for step in self.steps if step.default is not None}

    @property
    def fields(self) -> dict[str, Any]:
        """The body under the provider's own names, less the model, the prompt, the seed and the way of delivery."""
        return without(self.body, ("model", "messages", "prompt", "stream", "stream_options", self.seed_field))

    @property
    def seed(self) -> int | None:
        return at(self.body, self.seed_field) if self.seed_field else None

    def with_seed(self, seed: int) -> "Request":
        """This request with a seed that llmlab drew, if the provider takes one. `seed` tells; the steps stay."""
        return replace(self, body=with_field(self.body, self.seed_field, seed)) if self.seed_field else self

    @property
    def trace(self) -> "pd.DataFrame":
        """A row per setting and extra field: stored, normalized, sent, its wire name, and why these differ."""
        import pandas as pd

        steps = [
            replace(step, sent=self.seed, field=self.seed_field, reason="drawn by llmlab")
            if step.parameter == "seed" and self.seed not in (None, step.sent)
            else step
            for step in (*self.steps, *self.extras)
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
