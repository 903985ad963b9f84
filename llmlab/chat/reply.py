"""One answer, whole or as it arrives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from llmlab.chat.display import reply_html
from llmlab.client.client import Client
from llmlab.client.jobs import Job, wait
from llmlab.client.records import Exchange
from llmlab.errors import InputError
from llmlab.protocol import Completion, Delta, Request, ToolCall, Usage
from llmlab.views.console import Painter
from llmlab.views.html import Html


@dataclass(frozen=True, repr=False)
class Reply:
    """One answer, with the request that it answers.

    Example:
        reply = lab.ask("Name a colour.")
        reply.text, reply.finish_reason, reply.usage
    """

    exchange: Exchange
    client: Client | None = field(default=None, compare=False)

    @property
    def completion(self) -> Completion:
        """Everything that came back, token ids and logprobs included."""
        return self.exchange.completion

    @property
    def request(self) -> Request:
        """What was sent: `.body`, `.sent`, `.dropped` and `.trace`."""
        return self.exchange.request

    @property
    def text(self) -> str:
        """The answer, without any reasoning."""
        return self.completion.text

    @property
    def finish_reason(self) -> str | None:
        """Why it ended: "stop", "length" or "tool_calls". Check this first."""
        return self.completion.finish_reason

    @property
    def stopped_by(self) -> str | None:
        """For a finish_reason of `stop`: "end", "stop string", or "unknown" where the server doesn't say."""
        return self.completion.stopped_by

    @property
    def usage(self) -> Usage:
        """Its prompt, completion and total tokens."""
        return self.completion.usage

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The calls that it makes. Their arguments are JSON text, and may be invalid."""
        return self.completion.tool_calls

    @property
    def reasoning(self) -> str | None:
        """What a reasoning model thought first, if it says."""
        return self.completion.reasoning

    @property
    def seed(self) -> int | None:
        """The seed that was sent, if the provider takes one."""
        return self.request.seed

    @property
    def cost(self) -> float | None:
        """In US dollars, or None where the price or the usage is unknown."""
        return self.exchange.cost

    @property
    def id(self) -> str | None:
        """The server's name for this reply."""
        return self.completion.id

    @property
    def model(self) -> str | None:
        """The model that served it, as the server names it."""
        return self.completion.model

    @property
    def raw(self) -> Any:
        """The server's JSON; for a stream, the list of its chunks."""
        return self.completion.raw

    def coloured(self) -> Html:
        """The text coloured by each token's probability, with the alternatives on hover: `reply.coloured()`."""
        from llmlab.explorer.coloured import coloured
        from llmlab.explorer.inspection import with_alternatives

        client = self.client
        return coloured(wait(Job(lambda _: with_alternatives(client, self.exchange))) if client else self.completion)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        text = self.text if len(self.text) <= 200 else f"{self.text[:200]}…"
        calls = f", calls {', '.join(call.name for call in self.tool_calls)}" if self.tool_calls else ""
        return f"<Reply {text!r}{calls}, finish_reason={self.finish_reason!r}>"

    def _repr_html_(self) -> str:
        return reply_html(self.completion, self.seed, self.request.dropped)


class Stream:
    """A reply's pieces as they arrive. Afterwards, `reply` has the finish reason and the usage."""

    def __init__(self, start: Callable[[], Job[Reply]], *, chunks: bool) -> None:
        self._ended: list[Reply] = []
        self._pieces = _pieces(start, chunks, self._ended.append)

    @property
    def reply(self) -> Reply:
        if not self._ended:
            raise InputError("This stream has no whole reply yet. Read it to its end first: for piece in stream: ...")
        return self._ended[0]

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._pieces)

    def __repr__(self) -> str:
        return f"<Stream: {'ended' if self._ended else 'iterate over it to read the reply'}>"


def _pieces(start: Callable[[], Job[Reply]], chunks: bool, keep: Callable[[Reply], None]) -> Iterator[Any]:
    # Not a method: with no cycle through the Stream, leaving a loop early stops the request at once.
    job, painter = start(), Painter()
    try:
        for event in job:
            if not isinstance(event, Delta):
                painter(event)
            elif piece := event.chunk if chunks else event.text:
                yield piece
    except KeyboardInterrupt:
        job.stop(lambda event: None if isinstance(event, Delta) else painter(event))
        raise
    finally:
        job.stop(at_once=True)
        painter.close()
    keep(job.result())
