"""Scorers for open-ended replies: another model's yes or no, its grade, or its choice of two."""

from dataclasses import dataclass
from numbers import Integral
from typing import Protocol

import pandas as pd

from llmlab.analysis.pairs import as_columns, check_pairable
from llmlab.analysis.preference import ABOUT
from llmlab.analysis.scoring import Scored, Scorer
from llmlab.analysis.words import Flags
from llmlab.client.client import Client
from llmlab.errors import InputError
from llmlab.sweeps.estimate import Estimate
from llmlab.sweeps.judging import A_OR_B, YES_OR_NO, Judging, out_of

LARGEST_SCALE = 100


class HasClient(Protocol):
    client: Client


@dataclass(frozen=True, repr=False)
class Judge(Scorer):
    judging: Judging
    low: int = 0
    high: int = 1
    model_labelled = True

    def score(self, name: str, frame: pd.DataFrame, answered: Flags) -> Scored:
        said = self.judging.of_each(frame[answered])
        if self.judging.form is YES_OR_NO:
            return Scored([None if verdict is None else verdict == "yes" for verdict in said], said)
        grades = [None if grade is None else float(grade) for grade in said]
        return Scored(grades, said, pass_or_fail=False, about={"unit": f"mean grade, from 1 to {self.high}"})

    def estimate(self, rows: int, row_tokens: int) -> Estimate:
        return self.judging.estimate(rows, row_tokens)

    def __repr__(self) -> str:
        scale = "" if self.judging.form is YES_OR_NO else f", scale={self.high}"
        return f"judge(<{self.judging.client.name}>, {self.judging.question!r}{scale})"


@dataclass(frozen=True, repr=False)
class Prefer(Scorer):
    judging: Judging
    reads_answers = False
    makes_pairs = True
    model_labelled = True

    def check(self, prompts: pd.DataFrame) -> None:
        if "condition_id" in prompts:
            check_pairable(prompts)

    def score(self, name: str, frame: pd.DataFrame, answered: Flags) -> Scored:
        shares, pairs = as_columns(self.judging.of_pairs(name, frame), len(frame))
        return Scored(shares.tolist(), pairs=pairs, pass_or_fail=False, about=ABOUT)

    def estimate(self, rows: int, row_tokens: int) -> Estimate:
        return self.judging.estimate(rows, 2 * row_tokens)

    def __repr__(self) -> str:
        return f"prefer(<{self.judging.client.name}>, {self.judging.question!r})"


def judge(lab: HasClient, rubric: str, *, scale: int | None = None, max_tokens: int = 256) -> Judge:
    """A scorer that has a model answer a question about each reply. Its scores are marked model-labelled.

    It takes at most a request per row.

    Args:
        lab: Whose model judges, and whose store and budget it uses.
        rubric: A yes-or-no question, or with `scale`, one of degree.
        scale: The highest grade, up to 100. The lowest is 1.
        max_tokens: For each verdict. A reasoning model may need more.

    Example:
        run.score(polite=judge(lab, "Is the reply polite?"), vivid=judge(lab, "How vivid is it?", scale=5))
    """
    if not _can_be_asked(lab, rubric):
        raise InputError('judge takes a Lab and a question, as in judge(lab, "Is the reply polite?").')
    if scale is None:
        return Judge(Judging(lab.client, rubric, YES_OR_NO, max_tokens))
    if not isinstance(scale, Integral) or not 2 <= int(scale) <= LARGEST_SCALE:
        raise InputError(f"scale can't be {scale!r:.40}: it is the highest grade, from 2 to {LARGEST_SCALE}.")
    return Judge(Judging(lab.client, rubric, out_of(int(scale)), max_tokens), low=1, high=int(scale))


def prefer(lab: HasClient, question: str = "Which reply is better?", *, max_tokens: int = 256) -> Prefer:
    """A scorer that has a model choose between pairs of replies, in both orders. Its scores are marked model-labelled.

    A condition's score is its chance of being preferred to one of the others. It takes at most a request per row.

    The model sees what `Run.rate` would show you, with each reply in at most one pair, and answers A, B or tie. If its
    answer changes with the order, the pair counts as a tie, and a note says how often that happened. From half of the
    pairs up, plots say so too.

    Args:
        lab: Whose model judges, and whose store and budget it uses.
        question: What to choose by.
        max_tokens: For each choice. A reasoning model may need more.

    Example:
        run.score(liked=prefer(lab, "Which is the better story?")).best("liked")
    """
    if not _can_be_asked(lab, question):
        raise InputError('prefer takes a Lab and a question, as in prefer(lab, "Which is the better story?").')
    return Prefer(Judging(lab.client, question, A_OR_B, max_tokens))


def _can_be_asked(lab: object, question: object) -> bool:
    return hasattr(lab, "client") and isinstance(question, str) and bool(question.strip())
