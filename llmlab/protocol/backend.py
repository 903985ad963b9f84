"""What the rest of llmlab needs from whatever answers requests."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from llmlab.protocol.completion import Completion
from llmlab.protocol.events import Emit
from llmlab.protocol.request import Request

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True)
class ModelInfo:
    id: str
    context: int | None = None
    fingerprint: str = ""  # changes when the same name may answer differently; part of the store's key
    entry: Mapping[str, Any] = field(default_factory=dict, compare=False)  # as a server lists it


class Backend(Protocol):
    timeout: float  # seconds for one attempt
    headers_digest: str  # of the user's headers that may pick the model, or ""; part of the store's key

    async def complete(self, request: Request, emit: Emit) -> Completion:
        """Make one attempt. A streamed request emits Deltas whose texts join to the completion's."""

    async def models(self, emit: Emit) -> list[ModelInfo]:
        """What is served. A local backend loads its one model to answer."""

    async def close(self) -> None: ...


@runtime_checkable
class Inspectable(Protocol):
    """A backend whose model is in this process, so that its whole distribution can be seen."""

    async def encode(self, request: Request, emit: Emit) -> list[int]:
        """The prompt's tokens, chat template included."""

    async def logits(self, token_ids: Sequence[int], last: int = 1) -> "NDArray[np.float32]":
        """The next-token logits after each of the `last` final positions: [last, vocabulary]."""

    def logits_of_each(self, asked: Iterable[tuple[Sequence[int], int]]) -> AsyncIterator["NDArray[np.float32]"]:
        """What `logits` gives for each pair of arguments, in order. Many texts are far quicker to read this way."""

    def token_text(self, token_id: int) -> str:
        """One token for display; part of a character shows as escaped bytes. Needs the model loaded."""

    def token_ids(self, text: str) -> Sequence[int]: ...

    def decode(self, token_ids: Sequence[int]) -> str: ...

    def ends_reply(self, token_id: int) -> bool: ...


class Meter(Protocol):
    """Accounts for each attempt at one request."""

    async def reserve(self) -> None:
        """Set the worst case aside before an attempt, or raise BudgetExceeded."""

    def settle(self, billed: Completion | None) -> None:
        """End the attempt with as much of the reply as is known, or with None if nothing was billed."""
