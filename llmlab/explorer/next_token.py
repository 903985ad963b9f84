"""Where a next-token distribution comes from: a model in this process, a server's report, or made-up numbers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from llmlab.client.client import Client
from llmlab.errors import InputError
from llmlab.protocol import Emit, Inspectable, Options, Prompt, Raw
from llmlab.protocol.prompts import as_messages
from llmlab.sampling import History
from llmlab.settings import Settings

TOLERANCE = 1e-6  # probabilities this close to adding up to 1 leave nothing unseen
SERVER_ALTERNATIVES = 20  # the usual limit, for a profile that states none


@dataclass(frozen=True)
class ChosenToken:
    token_id: int
    text: str
    probability: float  # before any stage of the sampler


@dataclass(frozen=True)
class Candidates:
    """The tokens that could come next, before any sampler setting touches them."""

    logits: NDArray[np.float32]
    name: Callable[[int], str]
    origin: str  # a sentence on what these numbers are
    history: History = field(default_factory=History)
    unseen: float = 0.0  # the probability of all tokens that are not among the logits
    complete: bool = True  # false where only the likeliest tokens were reported


class Source(Protocol):
    is_whole: bool  # no token is unseen

    async def after(self, chosen: Sequence[ChosenToken], emit: Emit) -> Candidates | None:
        """What could follow the chosen tokens, or None if the reply has ended."""

    def join(self, chosen: Sequence[ChosenToken]) -> str: ...

    def ends_reply(self, token_id: int) -> bool:
        """As far as is known without asking."""
        return False


class LocalModel(Source):
    """The whole vocabulary, from the logits that the local engine samples from."""

    is_whole = True

    def __init__(self, client: Client, model: Inspectable, prompt: Prompt) -> None:
        self._model = model
        self._request = client.request(prompt, Settings())

    async def after(self, chosen: Sequence[ChosenToken], emit: Emit) -> Candidates | None:
        history = History(
            await self._model.encode(self._request, emit), [choice.token_id for choice in chosen], self._model
        )
        if chosen and self.ends_reply(chosen[-1].token_id):
            return None
        logits = (await self._model.logits([*history.prompt, *history.generated]))[-1]
        origin = f"The whole vocabulary of {self._request.model}."
        return Candidates(logits, self._model.token_text, origin, history)

    def join(self, chosen: Sequence[ChosenToken]) -> str:
        return self._model.decode([choice.token_id for choice in chosen])

    def ends_reply(self, token_id: int) -> bool:
        return self._model.ends_reply(token_id)


class Server(Source):
    """A server's `top_logprobs`. Each step is a request for one token."""

    is_whole = False

    def __init__(self, client: Client, prompt: Prompt) -> None:
        self._client = client
        self._prompt = prompt

    async def after(self, chosen: Sequence[ChosenToken], emit: Emit) -> Candidates | None:
        # Some servers report logprobs after temperature and top_p. At 1 and 1 that is the same as before them.
        neutral = Settings(temperature=1, top_p=1, max_tokens=1)
        options = Options(logprobs=int(self._client.target.rule("logprobs").maximum or SERVER_ALTERNATIVES))
        exchange = await self._client.exchange(self._continued(chosen), neutral, options, emit)
        request, completion = exchange.request, exchange.completion
        if not completion.alternatives or not completion.alternatives[0]:
            if chosen and completion.finish_reason == "stop":
                return None
            raise InputError(
                f"{request.provider}/{request.model} reported no top_logprobs, so there is no distribution to explore. "
                "Use a server that reports them, or the embedded model: Lab().explore(...)."
            )
        reported = [(token, math.exp(logprob)) for token, logprob in completion.alternatives[0]]
        asked = (
            "asked for at temperature 1, so none is applied twice"
            if request.sent.get("temperature") == 1
            else "at the server's own temperature, which they may already include"
        )
        kind = completion.logprobs_kind or "unknown"
        origin = f"The {len(reported)} likeliest tokens of {request.model} (kind of logprobs: {kind}), {asked}."
        return _listed(reported, origin, History((), [0] * len(chosen)), complete=False)

    def join(self, chosen: Sequence[ChosenToken]) -> str:
        return "".join(choice.text for choice in chosen)

    def _continued(self, chosen: Sequence[ChosenToken]) -> Prompt:
        if not chosen:
            return self._prompt
        if isinstance(self._prompt, Raw):
            return Raw(self._prompt.text + self.join(chosen))
        profile = self._client.target.profile
        if not profile.continues_assistant:
            raise InputError(
                f"The {profile.name} profile is not known to continue a reply that has begun, so only its first token "
                "can be explored. The embedded model goes on: Lab().explore(...)."
            )
        return [*as_messages(self._prompt), {"role": "assistant", "content": self.join(chosen)}]


class MadeUp(Source):
    """The same probabilities at every step, so that only the penalties tell the steps apart."""

    def __init__(self, probabilities: Mapping[str, float]) -> None:
        for token, share in probabilities.items():
            if not isinstance(token, str) or not isinstance(share, Real) or not 0 < share < math.inf:
                raise InputError(
                    f"Can't explore {token!r}: {share!r}. Map each token's text to a probability above 0, "
                    'as in {"a": 0.6, "b": 0.3, "c": 0.1}.'
                )
        total = math.fsum(probabilities.values())
        scale = 100 if math.isclose(total, 100, rel_tol=TOLERANCE) else 1
        if not 0 < total / scale <= 1 + TOLERANCE:
            raise InputError(f"These probabilities add up to {total:g}. Make that 1 or less, or 100 for percentages.")
        self.is_whole = 1 - total / scale <= TOLERANCE
        self._probabilities = [(token, share / scale) for token, share in probabilities.items()]

    async def after(self, chosen: Sequence[ChosenToken], emit: Emit) -> Candidates:
        history = History((), [choice.token_id for choice in chosen], self)
        origin = "Made-up probabilities, the same at every step. Their logarithms are the logits."
        return _listed(self._probabilities, origin, history)

    def join(self, chosen: Sequence[ChosenToken]) -> str:
        return " ".join(choice.text for choice in chosen)

    def token_text(self, token_id: int) -> str:
        return self._probabilities[token_id][0]

    def token_ids(self, text: str) -> list[int]:
        names = [name for name, _ in self._probabilities]
        if text not in names:
            raise InputError(f"{text!r} is not one of the made-up tokens.")
        return [names.index(text)]


def _listed(tokens: Sequence[tuple[str, float]], origin: str, history: History, complete: bool = True) -> Candidates:
    names, probabilities = zip(*((name, share) for name, share in tokens if share > 0), strict=True)
    unseen = 1 - math.fsum(probabilities)
    unseen = unseen if unseen > TOLERANCE else 0.0
    logits = np.log(probabilities).astype(np.float32)
    return Candidates(logits, names.__getitem__, origin, history, unseen, complete and not unseen)
