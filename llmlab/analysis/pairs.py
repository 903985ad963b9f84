"""Pairs of replies to one prompt: which rows meet, and how a frame keeps what came of it."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from llmlab.analysis.intervals import combined
from llmlab.analysis.words import Floats
from llmlab.errors import InputError

Pair = tuple[int, int]  # the places of two rows in their frame, the lower first
Outcomes = dict[Pair, str]  # each told from the side of the first row, in the order that they were decided

WON, LOST, TIED = "won", "lost", "tied"
ORDER = "order"  # a model's answer changed when the replies changed places
SAME = "same"  # the replies are alike, so nobody was asked
WALKOVER, FORFEIT = "walkover", "forfeit"  # one reply was invalid, filtered or too slow
OPEN = "open"  # a request failed, or the model gave no answer
CHOSEN = (WON, LOST, TIED, ORDER)
SHARES = {WON: 1, WALKOVER: 1, LOST: 0, FORFEIT: 0, TIED: 0.5, ORDER: 0.5, SAME: 0.5, OPEN: math.nan}
_OPPOSITES = {WON: LOST, LOST: WON, WALKOVER: FORFEIT, FORFEIT: WALKOVER}


def opposite(outcome: str) -> str:
    """The same outcome, from the other side."""
    return _OPPOSITES.get(outcome, outcome)


def check_pairable(frame: pd.DataFrame) -> None:
    if not count_pairs(frame):
        raise InputError(
            "A preference needs replies to one prompt under two or more conditions, and this run has none."
        )


def rounds(frame: pd.DataFrame) -> Iterator[Iterator[Pair]]:
    """A round robin among the rows of each prompt and sample. No row is in two pairs of one round.

    Each prompt and sample starts at another round, and the prompts are shuffled, so that from the first few pairs on
    every condition meets every other about equally often. More samples leave the earlier ones' pairs as they were.
    """
    check_pairable(frame)
    condition, conditions = pd.factorize(frame["condition_id"], sort=True)
    prompt, prompts = pd.factorize(frame["prompt_id"], sort=True, use_na_sentinel=False)
    sample = pd.factorize(frame["sample_id"], sort=True)[0]
    seats = len(conditions) + len(conditions) % 2  # whoever faces the spare seat sits the round out
    random = np.random.default_rng(zlib.crc32(ascii([frame["prompt"].iloc[0], frame["seed"].iloc[0]]).encode()))
    seat, place = random.permutation(seats)[condition], random.permutation(len(prompts))[prompt]
    draws, draw = np.unique(sample * len(prompts) + place, return_inverse=True)
    seated = np.full((len(draws), seats), -1)
    seated[draw, seat] = np.arange(len(frame))
    # The circle method: the last seat stays, and the others turn past it.
    circle, steps = seats - 1, np.arange(seats // 2)
    start = (draws % len(prompts) * max(circle // len(prompts), 1) + draws // len(prompts))[:, None]
    for turn in range(circle):
        sides = (start + turn + steps) % circle, np.where(steps == 0, circle, (start + turn - steps) % circle)
        pairs = np.sort(np.column_stack([np.take_along_axis(seated, side, 1).ravel() for side in sides]))
        # Shuffled within each stretch in which all meet once, so that a pair's place says nothing of its conditions.
        order = np.argsort(np.arange(len(pairs)) // (circle * len(steps)) + random.random(len(pairs)))
        yield ((first, second) for first, second in pairs[order].tolist() if first >= 0)


def count_pairs(frame: pd.DataFrame) -> int:
    """How many there are in all the rounds."""
    rows = np.bincount(combined(pd.factorize(frame["prompt_id"])[0], frame["sample_id"].to_numpy(int)))
    return int((rows * (rows - 1) // 2).sum())


def as_columns(outcomes: Outcomes, rows: int) -> tuple[Floats, list[str | None]]:
    """For each row, the share of its pairs that it won, and those pairs by number, as in "3:won 17:tied".

    The two rows of a pair have its number, so that no query, sort or file can part them.
    """
    entries, points, decided = defaultdict[int, list[str]](list), [0.0] * rows, [0] * rows
    for number, (pair, outcome) in enumerate(outcomes.items(), start=1):
        for row, own in zip(pair, (outcome, opposite(outcome)), strict=True):
            entries[row].append(f"{number}:{own}")
            if own != OPEN:
                points[row] += SHARES[own]
                decided[row] += 1
    cells: list[str | None] = [None] * rows
    for row, own_entries in entries.items():
        cells[row] = " ".join(own_entries)
    return np.array(points) / np.where(decided, decided, np.nan), cells


def outcomes_in(column: "pd.Series[str]") -> Outcomes:
    """The pairs that `as_columns` wrote and that still have both their rows."""
    sides, paired = defaultdict[int, list[tuple[int, str]]](list), column.notna().to_numpy()
    for row, cell in zip(np.flatnonzero(paired).tolist(), column[paired].tolist(), strict=True):
        for entry in str(cell).split():
            number, _, outcome = entry.partition(":")
            if not number.isdecimal() or outcome not in SHARES or len(sides[int(number)]) == 2:
                raise InputError(f"{column.name} was edited, or holds two runs' pairs: {entry!r:.40} is out of place.")
            sides[int(number)].append((row, outcome))
    whole = (sides[number] for number in sorted(sides) if len(sides[number]) == 2)
    return {(first, second): outcome for (first, outcome), (second, _) in whole}
