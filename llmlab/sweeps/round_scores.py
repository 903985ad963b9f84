"""The score of a run that grows in rounds."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from llmlab.analysis.scoring import Scorer, apply_scorers, check_scorer, free_score_name
from llmlab.analysis.scoring.functions import Function
from llmlab.analysis.scoring.matching import Matches
from llmlab.client.client import ready_together
from llmlab.errors import InputError
from llmlab.protocol import Emit, Note, Record, RowKey, RunInfo, ScoreInfo
from llmlab.sweeps.judge import Judge
from llmlab.sweeps.metric import Metric
from llmlab.sweeps.runner import Runner

FIT_SCORES = "tune takes a score of single replies that is True or False, or has both bounds, as bounded() gives it."


class RoundScores:
    """A function may be slow and a judge may charge, so they see each reply once."""

    def __init__(self, score: Any, prompts: pd.DataFrame) -> None:
        if isinstance(score, Mapping) and len(score) == 1:
            ((self.name, self.scorer),) = score.items()
        else:
            self.name, self.scorer = free_score_name(getattr(score, "name", "") or "score", prompts.columns), score
        if isinstance(self.scorer, str | Mapping | None) or not isinstance(self.name, str):
            raise InputError(f'score can\'t be {score!r:.60}. Give a scorer, such as matches("number"). {FIT_SCORES}')
        if free_score_name(self.name, prompts.columns) != self.name:
            raise InputError(f"A score can't be called {self.name!r}: a column or a metric has that name.")
        check_scorer(self.scorer, prompts)
        if not _may_fit(self.scorer):
            raise InputError(f"Can't tune by {self.scorer}. {FIT_SCORES}")
        self._records: dict[RowKey, Record] = {}
        self._columns = pd.DataFrame()
        self._scorings: dict[str, ScoreInfo] = {}
        self._notes: dict[str, Note] = {}

    @property
    def rows(self) -> Collection[RowKey]:
        return self._records.keys()

    @property
    def declared_width(self) -> float:
        low, high = getattr(self.scorer, "low", None), getattr(self.scorer, "high", None)
        return math.inf if low is None or high is None else float(high - low)

    async def share_budget(self, emit: Emit) -> None:
        """A judge would otherwise have the default budget anew in each round."""
        if isinstance(judge := self.scorer, Judge):
            (client,) = await ready_together([judge.judging.client], judge.judging.client, emit)
            self.scorer = replace(judge, judging=replace(judge.judging, client=client))

    def update(self, runner: Runner) -> tuple[pd.DataFrame, RunInfo]:
        """Score the runner's new rows, and give all of its rows with their scores."""
        frame, rows = runner.frame(), sorted(runner.records)
        scores_all = isinstance(self.scorer, Matches)  # it is quick, and its notes count all the rows
        is_new = [scores_all or self._records.get(row) is not runner.records[row] for row in rows]
        if any(is_new):
            scored, info = apply_scorers(frame[is_new].reset_index(drop=True), runner.info, {self.name: self.scorer})
            new = scored[info.scorings[self.name].columns(self.name)].set_axis(pd.MultiIndex.from_tuples(rows)[is_new])
            earlier = [self._columns.drop(new.index, errors="ignore")] if self._records else []
            self._columns = pd.concat([*earlier, new]).loc[rows]
            if new[self.name].count() or not self._scorings:  # with no score, a function shows nothing of its kind
                self._scorings = info.scorings
            notes = {note.kind: note for note in info.notes if note.score}
            self._notes = notes if scores_all else {kind: _of_round(note) for kind, note in notes.items()} | self._notes
            self._records = dict(runner.records)
        return self.added_to(frame, runner.info)

    def added_to(self, frame: pd.DataFrame, info: RunInfo) -> tuple[pd.DataFrame, RunInfo]:
        """The frame must have the rows that were last scored."""
        scored = frame.assign(**{str(name): column.array for name, column in self._columns.items()})
        picks = {name: scoring for name, scoring in info.scorings.items() if name != self.name}
        return scored, replace(info, scorings=self._scorings | picks, notes=[*info.notes, *self._notes.values()])


def _may_fit(scorer: object) -> bool:
    """Whether a function with no bounds gives True or False is known only from its first scores."""
    if isinstance(scorer, Function | Metric):
        return getattr(scorer, "level", "row") == "row" and (scorer.low is None) == (scorer.high is None)
    return not isinstance(scorer, Scorer) or scorer.reads_answers  # the others score sets of replies


def _of_round(note: Note) -> Note:
    return Note(**vars(note) | {"fact": f"In the first round where it happened: {note.fact}"})
