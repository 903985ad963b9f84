"""Several runs measured as one, so that they share their prompts, length windows and sample counts."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import pandas as pd

from llmlab.analysis.samples import Samples
from llmlab.errors import InputError
from llmlab.protocol import RunInfo


class RunLike(Protocol):
    @property
    def frame(self) -> pd.DataFrame: ...

    @property
    def info(self) -> RunInfo: ...


class Pooled(Samples):
    """The rows of the prompts that every run has. Group `i` is run `places[i][0]` at the value `places[i][1]`."""

    def __init__(self, runs: Sequence[RunLike]) -> None:
        keys = [_prompt_keys(run.frame) for run in runs]
        common = set.intersection(*(set(key) for key in keys))
        if not common:
            raise InputError("These runs have no prompt in common, so they can't be compared. Sweep the same prompts.")
        self.unshared = len(set().union(*keys)) - len(common)
        self.places = [(number, label) for number, run in enumerate(runs) for label in run.info.labels]
        frames = [
            run.frame.assign(prompt_id=key, label=f"{number}:" + run.frame["label"])[key.isin(common)]
            for number, (run, key) in enumerate(zip(runs, keys, strict=True))
        ]
        super().__init__(pd.concat(frames, ignore_index=True), [f"{number}:{label}" for number, label in self.places])

    def differing_context(self) -> list[str]:
        """What else reached the model differently for one and the same prompt."""
        by_prompt = self.frame.groupby("prompt_id")
        columns = {"system": "system prompt", "prompt_kind": "kind of prompt"}
        return [name for column, name in columns.items() if by_prompt[column].nunique(dropna=False).max() > 1]


def differing_settings(infos: Sequence[RunInfo]) -> list[str]:
    """The names of what the runs did not hold fixed at the same value."""
    fixed: list[Mapping[str, object]] = [info.held | info.options for info in infos]
    names = dict.fromkeys(name for held in fixed for name in held if name != "seed")
    differing = [name for name in names if any(held.get(name) != fixed[0].get(name) for held in fixed)]
    return differing + ["sampler order"] * (len({info.order for info in infos} - {None}) > 1)


def _prompt_keys(frame: pd.DataFrame) -> "pd.Series[str]":
    """Prompts are matched by their text, since two runs may number them differently."""
    prompts = frame.drop_duplicates("prompt_id")
    repeat = prompts.groupby("prompt").cumcount()
    digest = pd.util.hash_pandas_object(prompts["prompt"], index=False)
    keys = {name: f"{text}.{n}" for name, text, n in zip(prompts["prompt_id"], digest, repeat, strict=True)}
    return frame["prompt_id"].map(keys)
