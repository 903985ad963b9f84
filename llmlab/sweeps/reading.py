"""A local model reads replies that came with no logprobs, to tell which of them fall apart."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from llmlab.analysis.coherence import READER_COLUMN, own_surprise, worst_stretch
from llmlab.analysis.samples import Samples
from llmlab.client.client import Client
from llmlab.errors import InputError
from llmlab.protocol import Emit, Inspectable, Note, Options, Progress, RunInfo, ignore, raw
from llmlab.protocol.runs import READER
from llmlab.settings import Settings

_PASSAGE = 128  # tokens that are read at once
_FEWEST_TOKENS = 8  # out of its context, a shorter answer can't be told from noise


async def read(reader: Client, frame: pd.DataFrame, info: RunInfo, emit: Emit) -> tuple[pd.DataFrame, RunInfo]:
    """The rows with the reader's column, and the info with a note that names it."""
    if not isinstance(model := reader.dispatcher.backend, Inspectable):
        raise InputError(f"The reader must be a local model, not {reader.name}. Leave it out for the embedded one.")
    samples = Samples(frame, info)
    wanted = samples.has_text & np.isnan(own_surprise(samples))
    if not wanted.any():
        return frame, info
    await reader.model_info(emit)
    texts, found = samples.content[wanted].unique(), {}
    for done, text in enumerate(texts, 1):
        tokens = await model.encode(reader.request(raw(text), Settings(), Options()), ignore)
        found[text] = worst_stretch(await _logprobs(model, tokens)) if len(tokens) >= _FEWEST_TOKENS else np.nan
        emit(Progress(done, len(texts), "text"))
    name = reader.name.rpartition("/")[2]
    fact = f"Coherence is as read by {name}, which did not write the replies and can misjudge a language or a notation."
    notes = [
        *(note for note in info.notes if note.kind != READER),
        Note(READER, fact, brief=f"coherence as read by {name}"),
    ]
    surprise = samples.content.map(found).where(wanted).to_numpy(float)
    return frame.assign(**{READER_COLUMN: surprise}), replace(info, notes=notes)


async def _logprobs(model: Inspectable, tokens: list[int]) -> list[float]:
    """Of every token but the first. Each passage is read after a little of the one before, so no reply is too long."""
    logprobs: list[float] = []
    for start in range(1, len(tokens), _PASSAGE):
        passage = tokens[start : start + _PASSAGE]
        context = tokens[max(start - _PASSAGE // 4, 0) : start]
        logits = await model.logits([*context, *passage[:-1]], last=len(passage))
        logprobs += list(logits[np.arange(len(passage)), passage] - special.logsumexp(logits, axis=1))
    return logprobs
