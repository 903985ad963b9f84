"""A sweep's frame as the arrays that metrics are computed from."""

from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from llmlab.analysis.intervals import Over, combined
from llmlab.analysis.words import Corpus, Flags, Floats, Ints
from llmlab.errors import InputError
from llmlab.protocol import RunInfo
from llmlab.settings.catalogue import is_certain

_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")
FEWEST_PROMPTS = 20  # to speak of other prompts like them


class Samples:
    """Rows, each in a group (its condition) and a cell (that with one prompt). Texts are split only once.

    `over` is what intervals are about: these prompts ("samples") or others like them ("prompts").
    """

    _latest: ClassVar[tuple["pd.Series[str]", Corpus] | None] = None

    def __init__(self, frame: pd.DataFrame, info: RunInfo, over: str | None = None) -> None:
        self.frame, self.info = frame, info
        self.groups = len(info.conditions)
        self.group: Ints = frame["condition_id"].to_numpy(int)
        self.prompt: Ints = pd.factorize(frame["prompt_id"], use_na_sentinel=False)[0]
        self.sample: Ints = frame["sample_id"].to_numpy(int)
        self.over = scope_of(over, self.prompts)
        self.measured: dict[str, Floats] = {}

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def prompts(self) -> int:
        return int(self.prompt.max(initial=-1)) + 1

    @cached_property
    def cell(self) -> Ints:
        return combined(self.group, self.prompt)

    @cached_property
    def answered(self) -> Flags:
        return self.frame["error"].isna().to_numpy()

    @cached_property
    def cut(self) -> Flags:
        return self.answered & self.frame["finish_reason"].isin(["length"]).to_numpy()

    @cached_property
    def content(self) -> "pd.Series[str]":
        """What each reply said, its tool calls included. A failed row said nothing."""
        content = content_of(self.frame)
        return content if self.answered.all() else content.where(self.answered, "")

    @cached_property
    def empty(self) -> Flags:
        blank: Flags = np.array([not text.strip() for text in self.content], bool)
        return self.answered & blank

    @cached_property
    def has_text(self) -> Flags:
        return self.answered & ~self.empty

    @cached_property
    def corpus(self) -> Corpus:
        """Views of one run share it. A frame can be edited, so only the texts can tell that it is still right."""
        latest = Samples._latest
        if latest is None or not self.content.equals(latest[0]):
            latest = Samples._latest = self.content, Corpus.of(self.content)
        return latest[1]

    @cached_property
    def planned(self) -> Ints:
        """How many rows each group should have."""
        planned = [condition.planned for condition in self.info.conditions]
        return np.maximum(planned, np.bincount(self.group, minlength=self.groups))

    @cached_property
    def limit(self) -> Floats:
        """Each row's max_tokens, or NaN."""
        limits = np.array([condition.sent.get("max_tokens") for condition in self.info.conditions], dtype=float)
        return np.asarray(limits[self.frame["condition_id"].to_numpy(int)])

    @cached_property
    def reply(self) -> Ints:
        """A number for each different content."""
        return pd.factorize(self.content)[0]

    @cached_property
    def greedy(self) -> Flags:
        """For each group, whether it was decoded without chance, so that more samples would show nothing new."""
        # A server's greedy replies can vary.
        certain = np.array([bool(one.order and is_certain(one.sent)) for one in self.info.conditions])
        return np.asarray(self.count(~certain[self.frame["condition_id"].to_numpy(int)]) == 0)

    def numbers(self, column: str) -> Floats:
        """A numeric column, missing where the frame lacks it, and for failed rows unless it is a score."""
        if column not in self.frame:
            return np.full(len(self), np.nan)
        numbers = self.frame[column].to_numpy(float, na_value=np.nan)
        if column in _COUNTS:
            numbers = np.where(self.contradicted("uncounted"), np.nan, numbers)
        return np.where((self.answered | (column in self.info.scorings)) & np.isfinite(numbers), numbers, np.nan)

    def contradicted(self, key: str) -> Flags:
        return self.frame["contradiction"].str.contains(key, regex=False).to_numpy(bool, na_value=False)

    def count(self, flags: Flags) -> Ints:
        """How many rows of each group are flagged."""
        return np.bincount(self.group[flags], minlength=self.groups)

    def largest(self, values: Floats) -> Floats:
        """Each group's largest value, or NaN."""
        largest = np.full(self.groups, np.nan)
        np.fmax.at(largest, self.group, values)
        return largest

    def take(self, rows: Ints, group: Ints | None = None, groups: int = 0) -> "Samples":
        """Some of the rows, perhaps grouped anew. Rows that were never drawn are missing from it in proportion."""
        part = Samples(self.frame.iloc[rows], self.info)
        part.over = self.over
        if group is None:
            drawn = np.bincount(self.group, minlength=self.groups)
            kept = np.bincount(part.group, minlength=self.groups)
            part.planned = np.ceil(kept * self.planned / np.maximum(drawn, 1)).astype(int)
        else:
            part.group, part.groups, part.planned = group, groups, np.bincount(group, minlength=groups)
        if "corpus" in vars(self):
            part.corpus = self.corpus.take(rows)
        return part

    def comparable(self, least: int, most: float = np.inf) -> Flags:
        """The non-empty replies of the cells that have `least`, up to the fewest samples that any condition planned."""
        planned = np.ceil(self.planned.min() / max(self.prompts, 1))
        place = pd.Series(self.sample).groupby(self.cell).rank(method="first").to_numpy()
        usable = self.has_text & (place <= min(planned, most))
        return np.asarray(usable & (np.bincount(self.cell, usable)[self.cell] >= least))

    def over_texts(
        self, measure: Callable[[Corpus, Ints], Floats], corpus: Corpus, usable: Flags, sets: Ints | None = None
    ) -> Floats:
        """Apply a measure of `variety` to the usable rows, taking each cell as a set unless `sets` says otherwise."""
        rows = np.flatnonzero(usable)
        chosen, sets = corpus.take(rows), (self.cell if sets is None else sets)[rows]
        values = np.full(len(self), np.nan)
        for batch in chosen.batches(sets):
            values[rows[batch]] = measure(chosen.take(batch), pd.factorize(sets[batch])[0])
        return values


def content_of(frame: pd.DataFrame) -> "pd.Series[str]":
    content = frame["text"].fillna("").reset_index(drop=True)
    calls = frame["tool_calls"].reset_index(drop=True).dropna()
    if len(calls):
        content[calls.index] += ["".join(f" {c['name']} {c['arguments']}" for c in made) for made in calls]
    return content


def scope_of(over: str | None, prompts: int) -> Over:
    if over not in (None, "samples", "prompts"):
        raise InputError(
            f"over can't be {over!r}: it must be 'samples' (these prompts) or 'prompts' (others like them)."
        )
    if over == "prompts" and prompts < FEWEST_PROMPTS:
        raise InputError(
            f"over='prompts' needs {FEWEST_PROMPTS} or more prompts to generalise from, and this run has {prompts}. "
            "Add prompts, or leave it out for intervals that describe these prompts."
        )
    return "prompts" if over != "samples" and prompts >= FEWEST_PROMPTS else "samples"
