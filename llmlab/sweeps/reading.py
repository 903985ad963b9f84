"""A local model reads replies that came with no logprobs, to tell which of them fall apart."""

from dataclasses import replace

import numpy as np
import pandas as pd

from llmlab.analysis.coherence import READER_COLUMN, own_surprise, worst_stretch
from llmlab.analysis.samples import Samples
from llmlab.client.client import Client
from llmlab.errors import InputError
from llmlab.protocol import Emit, Inspectable, Note, Options, Progress, RunInfo, ignore, raw
from llmlab.protocol.runs import READER
from llmlab.sampling import Scores, log_sum_exp
from llmlab.settings import Settings

_PASSAGE = 128  # tokens that are read at once
_TEXTS = 128  # that are made into tokens at once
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
    for start in range(0, len(texts), _TEXTS):
        tokens = {
            text: await model.encode(reader.request(raw(text), Settings(), Options()), ignore)
            for text in texts[start : start + _TEXTS]
        }
        passages = {text: _passages(ids) for text, ids in tokens.items() if len(ids) >= _FEWEST_TOKENS}
        read = model.logits_of_each((ids[:-1], last) for parts in passages.values() for ids, last in parts)
        for done, text in enumerate(tokens, start + 1):
            logprobs = [p for ids, last in passages.get(text, ()) for p in _logprobs(await anext(read), ids[-last:])]
            found[text] = worst_stretch(logprobs) if logprobs else np.nan
            emit(Progress(done, len(texts), "text"))
    name = reader.name.rpartition("/")[2]
    fact = f"Coherence is as read by {name}, which did not write the replies and can misjudge a language or a notation."
    notes = [
        *(note for note in info.notes if note.kind != READER),
        Note(READER, fact, brief=f"coherence as read by {name}"),
    ]
    surprise = samples.content.map(found).where(wanted).to_numpy(float)
    return frame.assign(**{READER_COLUMN: surprise}), replace(info, notes=notes)


def _passages(tokens: list[int]) -> list[tuple[list[int], int]]:
    """Every token but the first, in passages, each after a little of the one before and with its own length.

    So no reply is too long for the reader.
    """
    return [
        (tokens[max(start - _PASSAGE // 4, 0) : start + _PASSAGE], min(_PASSAGE, len(tokens) - start))
        for start in range(1, len(tokens), _PASSAGE)
    ]


def _logprobs(logits: Scores, tokens: list[int]) -> list[float]:
    return [float(row[token]) - log_sum_exp(row) for row, token in zip(logits, tokens, strict=True)]
