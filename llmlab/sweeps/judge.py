"""A scorer for open-ended replies: another model's yes or no."""

from dataclasses import dataclass
from functools import partial
from typing import Protocol

import pandas as pd

from llmlab.analysis.scoring import Scored, Scorer
from llmlab.analysis.words import Flags
from llmlab.client.client import Client
from llmlab.client.jobs import Job
from llmlab.errors import InputError
from llmlab.sweeps.estimate import Estimate
from llmlab.sweeps.judging import cost_of_verdicts, verdicts
from llmlab.views.console import watch


class HasClient(Protocol):
    client: Client


@dataclass(frozen=True, repr=False)
class Judge(Scorer):
    client: Client
    rubric: str
    max_tokens: int
    model_labelled = True

    def score(self, name: str, frame: pd.DataFrame, answered: Flags) -> Scored:
        said = watch(Job(partial(verdicts, self.client, frame[answered], self.rubric, self.max_tokens)))
        return Scored([None if verdict is None else verdict == "yes" for verdict in said], said)

    def estimate(self, rows: int, row_tokens: int) -> Estimate:
        return cost_of_verdicts(self.client, rows, row_tokens, self.rubric, self.max_tokens)

    def __repr__(self) -> str:
        return f"judge(<{self.client.name}>, {self.rubric!r})"


def judge(lab: HasClient, rubric: str, *, max_tokens: int = 256) -> Judge:
    """A scorer that has a model answer a yes-or-no question about each reply. Its scores are marked model-labelled.

    Args:
        lab: Whose model judges, and whose store and budget it uses.
        rubric: The question.
        max_tokens: For each verdict. A reasoning model may need more.

    Example:
        run.score(polite=judge(lab, "Is the reply polite?"))
    """
    if not hasattr(lab, "client") or not isinstance(rubric, str) or not rubric.strip():
        raise InputError('judge takes a Lab and a yes-or-no question, as in judge(lab, "Is the reply polite?").')
    return Judge(lab.client, rubric, max_tokens)
