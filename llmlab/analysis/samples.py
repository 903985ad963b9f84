"""A sweep's frame as the arrays that metrics are computed from."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from llmlab.analysis.words import Corpus, Flags, Floats, Ints
from llmlab.protocol import RunInfo
from llmlab.settings.catalogue import greedy_settings

_SHORTEST_WINDOW = 5


class Samples:
    """Rows, each in a group (its condition) and a cell (that with one prompt). Texts are split only once."""

    def __init__(self, frame: pd.DataFrame, info: RunInfo) -> None:
        self.frame, self.info = frame, info
        self.groups = len(info.conditions)
        self.group: Ints = frame["condition_id"].to_numpy(int)
        self.prompt: Ints = pd.factorize(frame["prompt_id"], use_na_sentinel=False)[0]
        self.sample: Ints = frame["sample_id"].to_numpy(int)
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
        content = self.frame["text"].fillna("").reset_index(drop=True)
        calls = self.frame["tool_calls"].reset_index(drop=True).dropna()
        if len(calls):
            content[calls.index] += ["".join(f" {c['name']} {c['arguments']}" for c in made) for made in calls]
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
        return Corpus.of(self.content)

    @cached_property
    def window(self) -> Ints:
        """How many words of each reply to compare: its prompt's median length at the value where that is least."""
        lengths = pd.Series(np.where(self.has_text, self.corpus.lengths, np.nan))
        least = lengths.groupby(self.cell).transform("median").groupby(self.prompt).transform("min")
        return np.asarray(least.fillna(0).to_numpy().clip(min=_SHORTEST_WINDOW), dtype=int)

    @cached_property
    def greedy(self) -> Flags:
        """For each group, whether it was decoded without chance, so that more samples would show nothing new."""
        # A server's greedy replies can vary.
        certain = np.array([bool(one.order and greedy_settings(one.sent)) for one in self.info.conditions])
        return np.asarray(self.count(~certain[self.frame["condition_id"].to_numpy(int)]) == 0)

    def numbers(self, column: str) -> Floats:
        """A numeric column, missing for failed rows and where the frame lacks it."""
        if column not in self.frame:
            return np.full(len(self), np.nan)
        numbers = self.frame[column].to_numpy(float, na_value=np.nan)
        return np.where(self.answered & np.isfinite(numbers), numbers, np.nan)

    def count(self, flags: Flags) -> Ints:
        """How many rows of each group are flagged."""
        return np.bincount(self.group[flags], minlength=self.groups)

    def largest(self, values: Floats) -> Floats:
        """Each group's largest value, or NaN."""
        largest = np.full(self.groups, np.nan)
        np.fmax.at(largest, self.group, values)
        return largest

    def take(self, rows: Ints, group: Ints | None = None, groups: int = 0) -> "Samples":
        """Some of the rows, perhaps grouped anew, measured over the same windows."""
        part = Samples(self.frame.iloc[rows], self.info)
        if group is not None:
            part.group, part.groups = group, groups
        if "window" in vars(self):
            part.corpus, part.window = self.corpus.take(rows), self.window[rows]
        return part

    def shared(self, usable: Flags) -> Flags:
        """The usable rows of the prompts that every value has, since a curve over changing prompts is false.

        A value that has under half as many prompts as another is left out, or it would empty the rest.
        """
        firsts = np.flatnonzero(usable)[np.unique(self.cell[usable], return_index=True)[1]]
        prompts = np.bincount(self.group[firsts], minlength=self.groups)
        kept = prompts * 2 >= prompts.max(initial=1)
        values = np.bincount(self.prompt[firsts[kept[self.group[firsts]]]], minlength=len(self))
        return np.asarray(usable & kept[self.group] & (values[self.prompt] == kept.sum()))

    def equally_many(self, least: int, most: float = np.inf) -> Flags:
        """The first non-empty replies of each cell, as many for one prompt at every value."""
        sizes = np.bincount(self.cell, self.has_text)[self.cell]
        usable = self.shared(self.has_text & (sizes >= least))
        fewest = pd.Series(np.where(usable, sizes, np.nan)).groupby(self.prompt).transform("min").to_numpy()
        place = pd.Series(np.where(usable, self.sample, np.nan)).groupby(self.cell).rank(method="first").to_numpy()
        return np.asarray(place <= np.minimum(fewest, most))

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


def combined(first: Ints, second: Ints) -> Ints:
    """A number from 0 for each different pair."""
    return pd.factorize(first.astype(np.int64) * (int(second.max(initial=0)) + 1) + second)[0]
