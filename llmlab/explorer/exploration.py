"""Writing a text one token at a time, with the distribution in view. Only a step calls the model."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from llmlab.client.client import Client
from llmlab.errors import InputError
from llmlab.explorer.next_token import ChosenToken, LocalModel, MadeUp, Server, Source
from llmlab.explorer.outlook import Forecaster, Outlook
from llmlab.protocol import Emit, Inspectable, Prompt
from llmlab.sampling import History, Order, sample
from llmlab.sampling.sampler import caught_up
from llmlab.settings import Settings, normalize
from llmlab.settings.catalogue import LISTINGS, parameters, stage_of

ROWS = 12


class Exploration:
    """The tokens chosen so far, and what `settings` make of the next one in this order of stages."""

    def __init__(self, settings: Settings, order: Order) -> None:
        self.settings = settings
        self.order = order
        self.chosen: list[ChosenToken] = []
        self._source: Source
        self._steps: list[Forecaster | None] = []  # one more than `chosen`; None once the reply has ended

    async def begin(self, source: Source, emit: Emit, chosen: Sequence[ChosenToken] = ()) -> None:
        """Start from `source`, with these tokens already chosen."""
        self._steps = [await _step(source, list(chosen[:count]), emit) for count in range(len(chosen) + 1)]
        self._source, self.chosen = source, list(chosen)

    @property
    def text(self) -> str:
        return self._source.join(self.chosen)

    @property
    def ended(self) -> bool:
        return self._steps[-1] is None

    def outlook(self) -> Outlook:
        """The next token under the present settings. After the end, the step at which the end was chosen."""
        step = self._steps[-1] or self._steps[-2]
        assert step is not None
        params = normalize(self.settings)
        return step.outlook(params, self.order, self._history(step, params))

    async def pick(self, token: int | str, emit: Emit) -> None:
        """Go on with a token, given by its id or its text, even one that the settings cut."""
        step = self._open_step()
        name, known = step.candidates.name, range(len(step.raw))
        token_id = next((i for i in known if name(i) == token), None) if isinstance(token, str) else token
        if token_id is None or token_id not in known:
            likeliest = ", ".join(repr(bar.text) for bar in self.outlook().bars[:5])
            raise InputError(f"{token!r} is not one token here. Mind leading spaces: the likeliest are {likeliest}.")
        chosen = [*self.chosen, ChosenToken(token_id, name(token_id), float(step.raw[token_id]))]
        following = await _step(self._source, chosen, emit)
        self.chosen = chosen
        self._steps.append(following)

    async def sample(self, emit: Emit) -> None:
        """Go on with a drawn token. With a seed in the settings, it is the one that the local model would draw."""
        step, params = self._open_step(), normalize(self.settings)
        seed = secrets.randbits(31) if params["seed"] is None else params["seed"]
        token_id = sample(step.logits, params, self._history(step, params), seed, self.order)
        if token_id >= len(step.raw):
            raise InputError("The draw fell among the unseen tokens, whose text is unknown. Draw again, or pick one.")
        await self.pick(token_id, emit)

    def back(self) -> None:
        if self.chosen:
            self.chosen.pop()
            self._steps.pop()

    def _history(self, step: Forecaster, params: Mapping[str, Any]) -> History:
        """A stage that keeps a state goes through the earlier steps again, since the settings may have moved."""
        history = step.candidates.history
        earlier = [one.logits for one in self._steps[: len(history.generated)] if one]
        return caught_up(history, earlier, params, self.order, params["seed"] or 0)

    def _open_step(self) -> Forecaster:
        if (step := self._steps[-1]) is None:
            raise InputError("The reply has ended. Step back to try another token.")
        return step


async def source_of(client: Client, subject: Prompt | Mapping[str, float], emit: Emit) -> Source:
    if isinstance(subject, Mapping):
        return MadeUp(subject)
    client = await client.ready(emit)
    backend = client.dispatcher.backend
    return LocalModel(client, backend, subject) if isinstance(backend, Inspectable) else Server(client, subject)


def parameters_of(client: Client, subject: Prompt | Mapping[str, float]) -> list[str]:
    """The parameters whose effect can be worked out for this subject."""
    has_tokens = isinstance(subject, Mapping) or client.target.local  # a server keeps its token ids to itself
    has_tail = MadeUp(subject).is_whole if isinstance(subject, Mapping) else client.target.local
    return [
        name
        for name in (*parameters(client.stages), *LISTINGS)
        if (stage := stage_of(name)) and (has_tokens or not stage.penalises) and (has_tail or not stage.needs_tail)
    ]


async def _step(source: Source, chosen: list[ChosenToken], emit: Emit) -> Forecaster | None:
    candidates = await source.after(chosen, emit)
    return None if candidates is None else Forecaster(candidates, ROWS)
