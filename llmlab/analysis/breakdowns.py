"""The conditions under which the text falls apart or loops, in flags and in words."""

from collections.abc import Iterator

import numpy as np

from llmlab.analysis.conditions import in_display_order
from llmlab.analysis.metrics import NONSENSE, loops
from llmlab.analysis.samples import Samples
from llmlab.analysis.words import Flags
from llmlab.protocol import Note
from llmlab.protocol.notes import listed

FALLS_APART, LOOPS, UNCHECKED = "falls apart", "loops", "coherence unknown"
_TELLING_SHARE = 0.2  # of a condition's replies, and never one alone among several
_READABLE_WORDS = 12
_MOST_NAMED = 6
_QUOTED = 100  # characters


def broken_rows(samples: Samples) -> dict[str, Flags]:
    return {FALLS_APART: NONSENSE.of(samples) == 1, LOOPS: loops(samples)}


def breakdowns(samples: Samples) -> dict[str, Flags]:
    """For each way to break down, the conditions where enough replies do."""
    replies = samples.count(samples.has_text)
    enough = np.maximum(_TELLING_SHARE * replies, np.clip(replies, 1, 2))
    return {kind: samples.count(rows) >= enough for kind, rows in broken_rows(samples).items()}


def troubles(samples: Samples) -> list[str]:
    """For each condition, how its text breaks down, or nothing."""
    found = breakdowns(samples)
    return [listed([kind for kind in found if found[kind][number]]) for number in range(samples.groups)]


def breakdown_notes(samples: Samples) -> Iterator[Note]:
    info, rows, replies = samples.info, broken_rows(samples), samples.count(samples.has_text)
    place = f"at {info.parameter} " if info.is_plain else "under "
    meanings = {
        FALLS_APART: "Such replies read as nonsense, so their variety is worth nothing.",
        LOOPS: "Such replies repeat a phrase until they are cut off.",
    }
    for kind, flags in breakdowns(samples).items():
        if numbers := [number for number in in_display_order(info) if flags[number]]:
            counts, labels = samples.count(rows[kind]), info.labels
            named = [f"{labels[n]} ({counts[n]:,} of {replies[n]:,} replies)" for n in numbers]
            example = samples.content[int(np.argmax(rows[kind] & flags[samples.group]))]
            yield Note(
                kind,
                f"The text {kind} {place}{_some(named)}. {meanings[kind]}",
                quote=f"One ends: {example[-_QUOTED:]!r}",
                brief=f"the text {kind} {place}{_some([labels[n] for n in numbers])}",
            )
    unread = samples.has_text & np.isnan(NONSENSE.of(samples)) & (samples.corpus.lengths >= _READABLE_WORDS)
    if (samples.count(unread) > _TELLING_SHARE * replies).any():
        fact = f"Nothing has checked that {unread.sum():,} of the replies make sense, since they came with no logprobs."
        yield Note(UNCHECKED, fact, fix="run.read() has the embedded model read them.")


def _some(names: list[str]) -> str:
    return listed(names if len(names) <= _MOST_NAMED else [*names[:4], f"{len(names) - 4} more"])
