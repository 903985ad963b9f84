"""Adding scores to a run's rows."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from llmlab.analysis.coherence import READER_COLUMN
from llmlab.analysis.metrics import METRICS
from llmlab.analysis.scoring.formats import valid_json, valid_tool_call
from llmlab.analysis.scoring.functions import Function, bounded, is_function
from llmlab.analysis.scoring.many import check_tries
from llmlab.analysis.scoring.matching import matches
from llmlab.analysis.scoring.scorer import Scored, Scorer
from llmlab.analysis.scoring.source import rule_of
from llmlab.analysis.tries import recounted
from llmlab.analysis.words import Flags
from llmlab.errors import InputError
from llmlab.files.plain_columns import plain_values
from llmlab.protocol import COLUMNS, RunInfo, ScoreInfo
from llmlab.protocol.rows import CAUSED_BY_REPLY
from llmlab.protocol.thoughts import without_thoughts

_TAKEN = {*COLUMNS, *METRICS, READER_COLUMN, "expected", "n", "failed", "empty", "all", "run", "finish_reasons"}


def apply_scorers(frame: pd.DataFrame, info: RunInfo, given: Mapping[str, object]) -> tuple[pd.DataFrame, RunInfo]:
    """A copy of the rows with each scorer's columns, and the info with their rules, scales and notes."""
    scorers = {name: _as_scorer(name, scorer) for name, scorer in given.items()}
    _check_names(scorers, frame, info)
    for scorer in list(scorers.values())[1:]:  # before the first, which may be a judge, has spent anything
        scorer.check(frame)
    answered, spoken = frame["error"].isna().to_numpy(), _without_thoughts(frame)
    for name, scorer in scorers.items():
        scored = scorer.score(name, frame.assign(**spoken, **_verdicts(frame, info)), answered)
        scoring = ScoreInfo(
            rule=rule_of(scorer),
            model_labelled=scorer.model_labelled,
            pass_or_fail=scored.pass_or_fail,
            low=0 if scored.pass_or_fail else scorer.low,
            high=1 if scored.pass_or_fail else scorer.high,
            answer_column=_answer_column(name) if scorer.reads_answers else None,
            pairs_column=None if scored.pairs is None else f"{name}_pairs",
            expected_column=scorer.expected_column,
        )
        scoring = replace(scoring, **scored.about)
        earlier = info.scorings.get(name, ScoreInfo()).columns(name)
        frame = frame.drop(
            columns=[column for column in earlier if column not in scoring.columns(name)], errors="ignore"
        )
        frame = frame.assign(**_columns(name, scored, frame, answered))
        notes = [*(note for note in info.notes if note.score != name), *scored.notes]
        info = replace(info, scorings=info.scorings | {name: scoring}, notes=notes)
        check_tries(frame, info)
        frame = recounted(frame, info)
    return frame, info


def check_scorer(scorer: object, prompts: pd.DataFrame) -> None:
    """Raise InputError, with the cause, if replies to these prompts could not be scored. It needs no replies."""
    _as_scorer("score", scorer).check(prompts)


def free_score_name(name: str, columns: Collection[str]) -> str:
    """`name`, or one like it if a score of that name would need one of these columns."""
    candidates = (name if number == 1 else f"{name}_{number}" for number in range(1, len(columns) + 3))
    return next(one for one in candidates if not {one, _answer_column(one)} & {*columns, *_TAKEN})


def _as_scorer(name: str, scorer: object) -> Scorer:
    if isinstance(scorer, Scorer):
        return scorer
    for maker in (matches, valid_json, valid_tool_call, bounded):
        if scorer is maker:
            raise InputError(f"Call it to get a scorer: {name}={maker.__name__}().")
    if not is_function(scorer):
        raise InputError(f"The scorer {name} must be a function of a row, such as lambda row: len(row.text) < 200.")
    return Function(scorer)


def _answer_column(name: str) -> str:
    return f"{name}_answer"


def _check_names(scorers: Mapping[str, Scorer], frame: pd.DataFrame, info: RunInfo) -> None:
    numeric = {*METRICS, *frame.select_dtypes(float).columns.difference(list(COLUMNS)), *scorers}
    for name, scorer in scorers.items():
        own = info.scorings[name].columns(name) if name in info.scorings else []
        if name in _TAKEN or (name in frame and name not in own):
            raise InputError(f"A score can't be called {name!r}: a column or a metric has that name. Choose another.")
        if scorer.reads_answers and (answers := _answer_column(name)) in {*frame, *scorers} - {*own}:
            raise InputError(
                f"A score can't be called {name!r}: what it reads would replace the column {answers!r}. Choose another."
            )
        if scorer.makes_pairs and (pairs := f"{name}_pairs") in {*frame, *scorers} - {*own}:
            raise InputError(
                f"A score can't be called {name!r}: it would replace the column {pairs!r}. Choose another."
            )
        # In a summary, a score called `right_low` would replace the lower end of the interval of `right`.
        for end in ("_low", "_high", "_n"):
            if clash := {name + end, name.removesuffix(end)} & numeric - {name}:
                raise InputError(
                    f"A score can't be called {name!r} beside {clash.pop()!r}: their summary columns would clash."
                )


def _without_thoughts(frame: pd.DataFrame) -> dict[str, "pd.Series[str]"]:
    """The columns `text` and `reasoning`, with every thought moved from the one to the other."""
    texts, reasonings = (np.array(plain_values(frame[name]), object) for name in ("text", "reasoning"))
    for place, text in enumerate(texts):
        if text and (parts := without_thoughts(text))[1] is not None:
            texts[place], reasonings[place] = parts[0], "\n".join(filter(None, (reasonings[place], parts[1])))
    unfinished = _ended_in_thought(frame, pd.notna(reasonings))
    reasonings[unfinished], texts[unfinished] = texts[unfinished], ""
    columns = {"text": texts, "reasoning": reasonings}
    return {name: pd.Series(column, frame.index, "string") for name, column in columns.items()}


def _ended_in_thought(frame: pd.DataFrame, has_thought: Flags) -> Flags:
    """A thought that the chat template opened and the token limit cut off has no mark at all.

    It shows by having no thought beside it, though every finished reply of its model and variant has one.
    """
    is_cut = frame["finish_reason"].isin(["length"]).to_numpy()
    finished = pd.Series(np.where(frame["error"].isna() & ~is_cut, has_thought, np.nan), frame.index)
    thinks = finished.groupby([frame["model"], frame["variant"]], dropna=False).transform("min").eq(1).to_numpy()
    return np.asarray(is_cut & ~has_thought & thinks)


def _verdicts(frame: pd.DataFrame, info: RunInfo) -> dict[str, "pd.Series[bool]"]:
    """Earlier pass-or-fail scores as True and False, so that `row.right and row.short` is one too."""
    names = [name for name, scoring in info.scorings.items() if scoring.pass_or_fail and name in frame]
    return {name: frame[name].astype(bool).astype(object).where(frame[name].notna()) for name in names}


def _columns(name: str, scored: Scored, frame: pd.DataFrame, answered: Flags) -> dict[str, "pd.Series[Any]"]:
    if scored.pairs is not None:
        pairs = pd.Series(np.array(scored.pairs, object), frame.index, "string")
        return {name: pd.Series(scored.scores, frame.index, float), f"{name}_pairs": pairs}
    scores, answers = np.full(len(frame), np.nan), np.full(len(frame), None)
    scores[answered] = np.array(scored.scores, float)
    answers[answered] = scored.answers
    if scored.pass_or_fail:
        spoiled = frame["error_kind"].isin(CAUSED_BY_REPLY) | frame["finish_reason"].isin(["content_filter"])
        scores[spoiled & ~frame["prompt_id"].isin(scored.exempt)] = 0
        answers[spoiled] = None
    columns = {name: pd.Series(scores, frame.index)}
    if scored.answers is not None:
        columns[_answer_column(name)] = pd.Series(answers, frame.index, "string")
    return columns
