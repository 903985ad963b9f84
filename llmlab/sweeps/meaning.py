"""Variety of meaning: how far apart the embeddings of a prompt's replies are."""

import re
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd

from llmlab.analysis.lookup import SEMANTIC_DIVERSITY
from llmlab.analysis.samples import content_of
from llmlab.analysis.scoring import Scored, Scorer
from llmlab.analysis.scoring.source import rule_of
from llmlab.analysis.words import Flags, Floats
from llmlab.errors import InputError
from llmlab.protocol import Emit, Progress
from llmlab.views.console import Painter

Embed = Callable[[list[str]], Any]

_LATIN = "0-9A-Za-z\u00c0-\u024f\u1e00-\u1eff"
_READABLE, _UNREADABLE = re.compile(f"[{_LATIN}]"), re.compile(rf"[^\W_{_LATIN}]|[\u2600-\u27bf\U0001f000-\U0001faff]")
_TEXTS_AT_ONCE = 256


def semantic_diversity(embed: Embed | None = None) -> Scorer:
    """The mean cosine distance between the embeddings of two replies to one prompt. Paraphrases are close.

    The name "semantic_diversity" stands for this with no argument.

    Args:
        embed: A function from a list of texts to a vector for each. By default it is all-MiniLM-L6-v2, which reads
            English, and is downloaded on first use (90 MB).

    Example:
        run.score(meaning=semantic_diversity()).tradeoff("perplexity", "meaning")
    """
    if embed is not None and not callable(embed):
        raise InputError(f"embed can't be {embed!r:.80}: give a function from a list of texts to their vectors.")
    return _SemanticDiversity(embed)


class _SemanticDiversity(Scorer):
    name = SEMANTIC_DIVERSITY
    reads_answers = False

    def __init__(self, embed: Embed | None) -> None:
        self._embed = embed

    def __repr__(self) -> str:
        return f"semantic_diversity({rule_of(self._embed) if self._embed else ''})"

    def score(self, name: str, frame: pd.DataFrame, answered: Flags) -> Scored:
        """Each reply's mean distance to the others of its prompt and condition."""
        rows = frame[answered].reset_index(drop=True)
        rows = rows[["condition_id", "prompt_id"]].assign(text=content_of(rows))
        rows = rows[rows["text"].str.strip() != ""]
        if self._embed is None:
            rows = _readable(rows)
        cells = rows.groupby(["condition_id", "prompt_id"], dropna=False).indices.values()
        compared = [places for places in cells if len(places) > 1]
        distances = np.full(int(answered.sum()), np.nan)
        if compared:
            numbers, texts = pd.factorize(rows["text"])
            with closing(Painter()) as painter:
                vectors = _vectors(list(texts), self._embed or _DEFAULT.ready(painter), painter)
            for places in compared:
                own = vectors[numbers[places]].astype(float)
                own /= np.linalg.norm(own, axis=1, keepdims=True)
                distances[rows.index[places]] = 1 - (own @ own.sum(axis=0) - 1) / (len(own) - 1)
        about = {"kind": "distance", "title": "Semantic diversity", "unit": "distance between meanings"}
        return Scored(list(distances.round(9) + 0.0), pass_or_fail=False, about=about)


class _DefaultModel:
    """It remembers what it has embedded, since a table, a plot and a verdict each ask for the same texts."""

    _MOST_REMEMBERED = 120_000

    def __init__(self) -> None:
        self._embed: Embed | None = None
        self._known: dict[str, Floats] = {}

    def ready(self, emit: Emit) -> Embed:
        from llmlab.backends.local.embedder import Embedder

        embed = self._embed = self._embed or Embedder(emit)

        def remembering(texts: list[str]) -> list[Floats]:
            if len(self._known) > self._MOST_REMEMBERED:
                self._known.clear()
            new = [text for text in texts if text not in self._known]
            self._known.update(zip(new, embed(new), strict=True))
            return [self._known[text] for text in texts]

        return remembering


_DEFAULT = _DefaultModel()


def _readable(rows: pd.DataFrame) -> pd.DataFrame:
    """The model takes all text in other scripts for much the same. A stray reply in one is left without a figure."""
    unreadable = np.array([_is_unreadable(text) for text in rows["text"]], bool)
    usual = pd.Series(unreadable).groupby(rows["prompt_id"].to_numpy()).transform("mean").to_numpy() > 0.25
    if (refused := rows[unreadable & usual]).size:
        raise InputError(
            f"The embedding model reads English, and the replies to the prompt {refused['prompt_id'].iloc[0]!r} are in "
            "a script that it can't read. Give a model that can, as in semantic_diversity(model.encode), or use "
            "'diversity'."
        )
    return rows[~unreadable]


def _is_unreadable(text: str) -> bool:
    return not text.isascii() and 3 * len(_UNREADABLE.findall(text)) > len(_READABLE.findall(text))


def _vectors(texts: list[str], embed: Embed, emit: Emit) -> Floats:
    parts: list[Floats] = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        batch = texts[start : start + _TEXTS_AT_ONCE]
        returned = embed(batch)
        try:
            part = np.asarray(returned, np.float32)
        except (TypeError, ValueError):
            part = np.empty(0, np.float32)
        if part.ndim != 2 or len(part) != len(batch) or (parts and part.shape[1] != parts[0].shape[1]):
            raise InputError("embed must return a vector of numbers for each text that it is given, all of one length.")
        if not (np.isfinite(part).all() and part.any(axis=1).all()):
            raise InputError("embed returned a vector that is all zeros or is not finite, which has no direction.")
        parts.append(part)
        emit(Progress(start + len(batch), len(texts), "text"))
    return np.concatenate(parts)
