"""Looking back at generated text with the model that wrote it: what else could each token have been?"""

import asyncio
import math
from collections import defaultdict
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
CHUNK = 256  # positions of one reply that are asked for at once
ROUNDING = 0.1  # the mean gap in logprob allowed between two passes, which is wide enough for 16-bit arithmetic

Text = tuple[tuple[int, ...], tuple[int, ...]]  # the tokens of a prompt and of its reply


async def token_statistics(
    clients: Sequence[Client], frame: "pd.DataFrame", info: RunInfo, emit: Emit
) -> "pd.DataFrame":
    """Per row, the mean over its tokens of the entropy (bits) and the size of the set that each was drawn from."""
    import pandas as pd

    authors = [await _required_author(clients, condition, emit) for condition in info.conditions]
    # Coupled samples are often the same text, whose logits are then worked out once.
    groups: dict[Inspectable, dict[Text, list[int]]] = {}
    conditions = [info.conditions[number] for number in frame["condition_id"]]
    means = np.full((len(frame), 2), np.nan)
    for index, (row, number) in enumerate(zip(frame.itertuples(), frame["condition_id"], strict=True)):
        if tokens := tokens_of(row):
            text = tuple(await authors[number].prompt_tokens(row, conditions[index])), tuple(tokens)
            groups.setdefault(authors[number].model, {}).setdefault(text, []).append(index)
            means[index] = 0
    states: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    done, total = 0, sum(map(len, groups.values()))
    for model, rows_of in groups.items():
        # Sorted, so that a prompt is read once for all its replies.
        async for (opening, generated), start, logits in _replay(model, sorted(rows_of)):
            indices = rows_of[opening, generated]
            logprobs = frame["logprobs"].iloc[indices[0]][start:]
            _require_same_model(logits, generated[start:], logprobs, conditions[indices[0]].model)
            for index in indices:
                order, seed = authors[frame["condition_id"].iloc[index]].order, int(frame["seed"].iloc[index])
                history = History(opening, generated, model, states[index])
                sums = await asyncio.to_thread(_sums, logits, conditions[index].sent, order, history, start, seed)
                means[index] += sums / len(generated)
            if start + len(logits) == len(generated):
                emit(Progress(done := done + 1, total, "text"))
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
    text = tuple(await model.encode(exchange.request, ignore)), tuple(completion.token_ids)
    async for _, _, logits in _replay(model, [text]):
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


async def _replay(model: Inspectable, texts: Sequence[Text]) -> AsyncIterator[tuple[Text, int, NDArray[np.float32]]]:
    """The logits that each generated token was drawn from, in chunks, with each chunk's text and first position."""
    chunks = [(text, at, min(at + CHUNK, len(text[1]))) for text in texts for at in range(0, len(text[1]), CHUNK)]
    read = model.logits_of_each(((*prompt, *reply[: end - 1]), end - start) for (prompt, reply), start, end in chunks)
    for text, start, _ in chunks:
        yield text, start, await anext(read)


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
