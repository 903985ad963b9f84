"""Looking back at generated text with the model that wrote it: what else could each token have been?"""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from llmlab.client.client import Client, Exchange
from llmlab.errors import InputError
from llmlab.protocol import Completion, Emit, Inspectable, Options, Progress, RunInfo, ignore
from llmlab.protocol.prompts import prompt_from_columns
from llmlab.sampling import History, explain, log_sum_exp
from llmlab.settings import Settings
from llmlab.tools.tools import forces_a_call

if TYPE_CHECKING:
    import pandas as pd

ALTERNATIVES = 5
CHUNK = 256  # positions whose logits are held at once: 50 MB for the embedded model
ROUNDING = 0.1  # the mean gap in logprob allowed between two passes, which is wide enough for 16-bit arithmetic


async def token_statistics(client: Client, frame: "pd.DataFrame", info: RunInfo, emit: Emit) -> "pd.DataFrame":
    """Per row, the mean over its tokens of the entropy (bits) and the size of the set that each was drawn from."""
    import pandas as pd

    model = await author_of(client, info, emit)
    if model is None:
        raise InputError(
            f"Entropy and kept-set size need the whole distribution of {info.provider}/{info.model}, in this process. "
            "Inspect a run of a local model, made or opened by a Lab that uses that model."
        )
    if is_constrained(info):
        raise InputError(
            "A response_format or a required tool call also cut tokens in this run, so the sampler's own figures "
            "would be too high. Sweep without them to inspect."
        )
    # Coupled samples are often the same text, whose logits are then worked out once.
    groups: dict[tuple[tuple[int, ...], tuple[int, ...]], list[int]] = {}
    for index, row in enumerate(frame.itertuples()):
        if tokens := tokens_of(row):
            groups.setdefault((tuple(await prompt_tokens(client, model, row, info)), tuple(tokens)), []).append(index)
    means = np.full((len(frame), 2), np.nan)
    for done, ((prompt, generated), indices) in enumerate(groups.items(), 1):
        means[indices] = 0
        async for start, logits in _replay(model, prompt, generated):
            _require_same_model(logits, generated[start:], frame["logprobs"].iloc[indices[0]][start:], info)
            for index in indices:
                params, order = frame["sent"].iloc[index], info.order or model.order
                sums = await asyncio.to_thread(_sums, logits, params, order, prompt, generated, start)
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


async def author_of(client: Client | None, info: RunInfo, emit: Emit) -> Inspectable | None:
    """The loaded model that wrote these rows, or None if the client has another, or a server."""
    if client is None or (client.target.profile.name, client.target.model) != (info.provider, info.model):
        return None
    backend = client.dispatcher.backend
    if not isinstance(backend, Inspectable):
        return None
    await client.model_info(emit)
    return backend


async def prompt_tokens(client: Client, model: Inspectable, row: Any, info: RunInfo) -> list[int]:
    """The tokens that the model read before writing this row."""
    prompt = prompt_from_columns(row.prompt, row.prompt_kind)
    options = Options(system=row.system if isinstance(row.system, str) else None, **info.options)
    return await model.encode(client.request(prompt, Settings(), options), ignore)


def tokens_of(row: Any) -> list[int]:
    """A row's generated tokens: none if it failed, or its backend doesn't give them."""
    return list(row.token_ids) if isinstance(row.token_ids, list | np.ndarray) else []


def is_constrained(info: RunInfo) -> bool:
    """Whether a grammar had a say in the tokens, beside the sampler."""
    formatted = (info.options.get("response_format") or {}).get("type", "text") != "text"
    return formatted or forces_a_call(info.options.get("tool_choice"))


async def _replay(
    model: Inspectable, prompt: Sequence[int], generated: Sequence[int]
) -> AsyncIterator[tuple[int, NDArray[np.float32]]]:
    """The logits that each generated token was drawn from, in chunks, with each chunk's first position."""
    for start in range(0, len(generated), CHUNK):
        end = min(start + CHUNK, len(generated))
        yield start, await model.logits([*prompt, *generated[: end - 1]], last=end - start)


def _require_same_model(
    logits: NDArray[np.float32], tokens: Sequence[int], logprobs: Sequence[float], info: RunInfo
) -> None:
    """A name can outlive its weights, but the rows' own logprobs show which weights wrote them."""
    gaps = [row[token] - log_sum_exp(row) - then for row, token, then in zip(logits, tokens, logprobs, strict=False)]
    if np.abs(gaps).mean() > ROUNDING:
        raise InputError(f"{info.model} has changed since it wrote these rows. Sweep again, and inspect that run.")


def _sums(
    logits: NDArray[np.float32],
    params: Mapping[str, Any],
    order: str,
    prompt: Sequence[int],
    generated: Sequence[int],
    start: int,
) -> NDArray[np.float64]:
    steps = (explain(row, params, History(prompt, generated[:at]), order) for at, row in enumerate(logits, start))
    return np.asarray(np.sum([(step.entropy, step.kept) for step in steps], axis=0))
