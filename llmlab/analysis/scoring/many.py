"""Scorers of many tries at one prompt."""

from dataclasses import asdict
from numbers import Integral

import pandas as pd

from llmlab.analysis.scoring.scorer import Scored, Scorer
from llmlab.analysis.tries import Tries
from llmlab.analysis.words import Flags
from llmlab.errors import InputError
from llmlab.protocol import RunInfo
from llmlab.settings.catalogue import suggest

_LONGEST_ANSWER = 12  # words. Longer ones are whole replies, which never agree


def pass_at(k: int, score: str) -> Scorer:
    """The chance that at least one of `k` replies to a prompt passes, by the unbiased estimate of Chen et al. (2021).

    With c of n samples passing, that is 1 - C(n - c, k) / C(n, k).

    Args:
        k: The number of tries, up to the run's samples.
        score: The name of a pass-or-fail score.

    Example:
        run.score(right=matches("number"), p8=pass_at(8, "right")).plot("p8", against="k")
    """
    return _Many(k, score, vote=False)


def majority(k: int, score: str) -> Scorer:
    """The chance that the commonest answer of `k` replies to a prompt is right.

    It is the exact mean over every choice of k samples. A tie is drawn by lot, and a reply with no answer to read casts
    no vote.

    Args:
        k: The number of votes, up to the run's samples.
        score: The name of a pass-or-fail score that reads an answer: `matches` with "number", "choice", "label" or
            `field=`. With "exact" or "contains", each wording is its own answer, and long replies are refused.

    Example:
        run.score(right=matches("number"), vote=majority(5, "right")).best("vote")
    """
    return _Many(k, score, vote=True)


class _Many(Scorer):
    reads_answers = False

    def __init__(self, k: int, score: str, *, vote: bool) -> None:
        self._maker = "majority" if vote else "pass_at"
        if isinstance(k, bool) or not isinstance(k, Integral) or int(k) < 1 or not isinstance(score, str):
            raise InputError(
                f'{self._maker} takes a number of tries and the name of a score, as in {self._maker}(8, "right").'
            )
        self._tries: Tries = Tries(int(k), score, f"{score}_answer" if vote else None)
        self.name = f"{score}_{'vote' if vote else 'pass'}@{k}"

    def __repr__(self) -> str:
        return f"{self._maker}({self._tries.k}, {self._tries.score!r})"

    def score(self, name: str, frame: pd.DataFrame, answered: Flags) -> Scored:
        """It only declares the column. `recounted` fills it, now and whenever the rows or their score change."""
        if (most := frame.groupby(["condition_id", "prompt_id"]).size().max()) < self._tries.k:
            raise InputError(
                f"{self} needs {self._tries.k} or more samples of a prompt, and this run has {most}. "
                "Lower k, or sweep again with more samples."
            )
        about = {"kind": "tries", "details": asdict(self._tries)}
        return Scored([None] * int(answered.sum()), pass_or_fail=False, about=about)


def check_tries(frame: pd.DataFrame, info: RunInfo) -> None:
    """Raise InputError if a score that counts tries has nothing fit to count."""
    for scoring in info.scorings.values():
        if (tries := Tries.of(scoring)) is None:
            continue
        if (counted := info.scorings.get(tries.score)) is None:
            hint = suggest(tries.score, info.scores)
            raise InputError(f"{scoring.rule} needs the score {tries.score!r} first. {hint}")
        if counted.pass_or_fail is False or not frame[tries.score].dropna().isin([0, 1]).all():
            raise InputError(f"{scoring.rule} needs a score that is True or False for each reply.")
        if tries.answers and (
            tries.answers != counted.answer_column
            or (frame[tries.answers].str.count(" ") >= _LONGEST_ANSWER).sum() * 2 > len(frame)
        ):
            raise InputError(
                f"{scoring.rule} votes on the answers that {tries.score} read, and it picks none out of a reply. "
                'Score with matches("number"), "choice", "label" or field=.'
            )
