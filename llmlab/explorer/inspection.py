"""Looking back at generated text with the model that wrote it: what else could each token have been?"""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from llmlab.analysis.constraints import is_constrained
from llmlab.client.client import Client
from llmlab.client.records import Exchange
from llmlab.errors import InputError
from llmlab.protocol import Completion, ConditionInfo, Emit, Inspectable, Options, Progress, RunInfo, ignore
from llmlab.protocol.prompts import prompt_from_columns
from llmlab.sampling import History, Order, explain, log_sum_exp, order_of
from llmlab.sampling.fingerprint import fingerprints
from llmlab.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

ALTERNATIVES = 5
CHUNK = 256  # positions whose logits are held at once: 50 MB for the embedded model
ROUNDING = 0.1  # the mean gap in logprob allowed between two passes, which is wide enough for 16-bit arithmetic


async def token_statistics(
    clients: Sequence[Client], frame: "pd.DataFrame", info: RunInfo, emit: Emit
) -> "pd.DataFrame":
    """Per row, the mean over its tokens of the entropy (bits) and the size of the set that each was drawn from."""
    import pandas as pd

    authors = [await _required_author(clients, condition, emit) for condition in info.conditions]
    # Coupled samples are often the same text, whose logits are then worked out once.
    groups: dict[tuple[Inspectable, tuple[int, ...], tuple[int, ...]], list[int]] = {}
    conditions = [info.conditions[number] for number in frame["condition_id"]]
    for index, (row, number) in enumerate(zip(frame.itertuples(), frame["condition_id"], strict=True)):
        if tokens := tokens_of(row):
            prompt = await authors[number].prompt_tokens(row, conditions[index])
            groups.setdefault((authors[number].model, tuple(prompt), tuple(tokens)), []).append(index)
    means = np.full((len(frame), 2), np.nan)
    for done, ((model, opening, generated), indices) in enumerate(groups.items(), 1):
        means[indices] = 0
        states: dict[int, dict[str, Any]] = {index: {} for index in indices}
        async for start, logits in _replay(model, opening, generated):
            logprobs = frame["logprobs"].iloc[indices[0]][start:]
            _require_same_model(logits, generated[start:], logprobs, conditions[indices[0]].model)
            for index in indices:
                order, seed = authors[frame["condition_id"].iloc[index]].order, int(frame["seed"].iloc[index])
                history = History(opening, generated, model, states[index])
                sums = await asyncio.to_thread(_sums, logits, conditions[index].sent, order, history, start, seed)
                means[index] += sums / len(generated)
        emit(Progress(done, len(groups), "text"))
    return pd.DataFrame(means, columns=["entropy", "kept"], index=frame.index)


async def with_alternatives(client: Client | None, exchange: Exchange) -> Completion:
    """The completion, with each token's likeliest rivals added if they are missing and its model is at hand."""
    completion = exchange.completion
    if completion.alternatives and any(completion.alternatives):
        return completion
    model = client.dispatcher.backend if client else None
    if not isinstance(model, Inspectable) or not completion.token_ids:
        return completion
    alternatives = []
    async for _, logits in _replay(model, await model.encode(exchange.request, ignore), completion.token_ids):
        for position in logits:
            raw = explain(position, {}).raw
            best = np.argpartition(-raw, min(ALTERNATIVES, len(raw) - 1))[:ALTERNATIVES]
            ranked = sorted(((float(raw[i]), int(i)) for i in best if raw[i] > 0), reverse=True)
            alternatives.append([(model.token_text(i), math.log(share)) for share, i in ranked])
    return replace(completion, alternatives=alternatives)


@dataclass(frozen=True)
class Author:
    """The loaded model that wrote some rows."""

    client: Client
    model: Inspectable
    order: Order  # in which the rows were drawn

    async def prompt_tokens(self, row: Any, condition: ConditionInfo) -> list[int]:
        """The tokens that it read before writing this row."""
        prompt = prompt_from_columns(row.prompt, row.prompt_kind)
        options = Options(system=row.system if isinstance(row.system, str) else None, **condition.options)
        return await self.model.encode(self.client.request(prompt, Settings(), options), ignore)


async def author_of(clients: Sequence[Client], condition: ConditionInfo, emit: Emit) -> Author | None:
    """None if these clients have other models, or it is a server's."""
    for client in clients:
        if client.name == condition.model_name and isinstance(backend := client.dispatcher.backend, Inspectable):
            await client.model_info(emit)
            return Author(client, backend, _order_of(condition, clients))
    return None


def _order_of(condition: ConditionInfo, clients: Sequence[Client]) -> Order:
    """With those of the user's stages that ran, which must be at hand as they were."""
    own = {stage.name: stage for client in clients for stage in client.stages}
    order = order_of(condition.order or "transformers", own.values())
    now = fingerprints(order, condition.sent)
    for name, ran in condition.stages.items():
        if now.get(name) != ran["fingerprint"]:
            raise InputError(
                f"These rows were drawn with the stage {name}, which this Lab lacks or has changed since. "
                "Sweep again, and look into that run."
            )
    return order


async def _required_author(clients: Sequence[Client], condition: ConditionInfo, emit: Emit) -> Author:
    if (author := await author_of(clients, condition, emit)) is None:
        raise InputError(
            f"Entropy and kept-set size need the whole distribution of {condition.model_name}, in this process. "
            "Inspect a run of a local model, made or opened by a Lab that uses that model."
        )
    if is_constrained(condition):
        raise InputError(
            "A response_format or a required tool call also cut tokens in this run, so the sampler's own figures "
            "would be too high. Sweep without them to inspect."
        )
    return author


def tokens_of(row: Any) -> list[int]:
    """A row's generated tokens: none if it failed, or its backend doesn't give them."""
    return list(row.token_ids) if isinstance(row.token_ids, list | np.ndarray) else []


async def _replay(
    model: Inspectable, prompt: Sequence[int], generated: Sequence[int]
) -> AsyncIterator[tuple[int, NDArray[np.float32]]]:
    """The logits that each generated token was drawn from, in chunks, with each chunk's first position."""
    for start in range(0, len(generated), CHUNK):
        end = min(start + CHUNK, len(generated))
        yield start, await model.logits([*prompt, *generated[: end - 1]], last=end - start)


def _require_same_model(
    logits: NDArray[np.float32], tokens: Sequence[int], logprobs: Sequence[float], name: str
) -> None:
    """A name can outlive its weights, but the rows' own logprobs show which weights wrote them."""
    gaps = [row[token] - log_sum_exp(row) - then for row, token, then in zip(logits, tokens, logprobs, strict=False)]
    if np.abs(gaps).mean() > ROUNDING:
        raise InputError(f"{name} has changed since it wrote these rows. Sweep again, and inspect that run.")


def _sums(
    logits: NDArray[np.float32], params: Mapping[str, Any], order: Order, whole: History, start: int, seed: int
) -> NDArray[np.float64]:
    histories = (replace(whole, generated=whole.generated[:at]) for at in range(start, start + len(logits)))
    steps = (explain(row, params, history, order, seed) for row, history in zip(logits, histories, strict=True))
    return np.asarray(np.sum([(step.entropy, step.kept) for step in steps], axis=0))
