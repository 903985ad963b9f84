"""Runs that were drawn apart, as the variants of one."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from llmlab.analysis.lookup import metric_named
from llmlab.analysis.samples import Samples
from llmlab.analysis.tries import Tries
from llmlab.errors import InputError
from llmlab.files.plain_columns import plain_values
from llmlab.files.templates import as_text
from llmlab.protocol import ConditionInfo, Note, RunInfo, ScoreInfo
from llmlab.protocol.notes import counted, listed
from llmlab.settings import OFF
from llmlab.settings.catalogue import sweepables
from llmlab.sweeps.display.provenance import differing
from llmlab.sweeps.pairing import shared_prompts
from llmlab.sweeps.run import Run
from llmlab.sweeps.subsets import planned_for


def compare(*runs: Run, names: Sequence[str] | None = None, on: str | None = None) -> Run:
    """Set finished runs side by side, on the prompts that they share. It sends nothing.

    A score stays only if every run has it by the same rule and against the same expected answers. Any other difference
    between the runs, such as a held setting or a system prompt, is written on the plot and in the notes.

    Args:
        runs: Two or more, of any models and parameters. Each becomes a variant of the Run that is returned.
        names: A name for each. By default a run's own `name`, or what tells it from the others.
        on: The column that identifies a prompt, such as "prompt_id". By default prompts are matched by their text, or
            by the cells that each run worded in its own way.

    Example:
        both = compare(old_run, new_run, names=["old", "new"])
        both.best("right")
    """
    if len(runs) == 1 and isinstance(runs[0], list | tuple):
        runs = tuple(runs[0])
    if len(runs) < 2 or not all(isinstance(run, Run) for run in runs):
        raise InputError("compare() takes two or more runs, as in compare(run_a, run_b).")
    if names is not None and (isinstance(names, str) or not len(set(names)) == len(names) == len(runs)):
        raise InputError(f"names must be a list of {len(runs)} different names, one for each run.")
    by_name = dict(zip(map(str, names or _names(runs)), runs, strict=True))
    common_ids, unshared = shared_prompts([run.frame.drop(columns=_scored(run)) for run in runs], on)

    scorings, apart = _common_scorings(by_name, common_ids)
    frames, conditions = [], list[ConditionInfo]()
    for (name, run), ids in zip(by_name.items(), common_ids, strict=True):
        frame = run.frame[run.frame["prompt_id"].isin(ids)].drop(columns=_scored(run, but=scorings))
        numbers = frame["condition_id"] + len(conditions)
        frames.append(frame.assign(prompt_id=frame["prompt_id"].map(ids).astype("string"), condition_id=numbers))
        for condition in planned_for(run.frame, run.info, frame):
            conditions.append(
                replace(condition, variant=": ".join(filter(None, (name, condition.variant))), level=None)
            )
    frame = pd.concat(frames, ignore_index=True)
    frame["variant"] = pd.array([conditions[number].variant for number in frame["condition_id"]], "string")

    infos = [run.info for run in runs]
    info = RunInfo(
        conditions=conditions,
        samples=max(info.samples for info in infos),
        seed=infos[0].seed,
        created=max((info.created for info in infos if info.created), default=None),
        source={key: fact for key, fact in infos[0].source.items() if all(i.source.get(key) == fact for i in infos)},
        queries=list(dict.fromkeys(query for info in infos for query in info.queries)),
        scorings=scorings,
        tuning=next((replace(info.tuning, score="") for info in infos if info.tuning), None),
    )
    own = [_about(name, note) for name, run in by_name.items() for note in run.info.notes]
    info = replace(info, notes=[*_unlike(info, frame, unshared), *apart, *own])
    store = next((run.store for run in runs if run.store is not True), True)
    return Run(frame, info, tuple(client for run in runs for client in run.clients), store)


def _scored(run: Run, but: Container[str] = ()) -> list[str]:
    """The columns that its scores added."""
    scorings = {name: scoring for name, scoring in run.info.scorings.items() if name not in but}
    return [column for name, scoring in scorings.items() for column in scoring.columns(name)]


def _about(run: str, note: Note) -> Note:
    return Note(**vars(note) | {"fact": f"{run}: {note.fact}".strip()})


def _common_scorings(runs: dict[str, Run], common_ids: list[dict[str, str]]) -> tuple[dict[str, ScoreInfo], list[Note]]:
    """The scores that every run has by one rule, and a note for each of the others."""
    common, notes = {}, []
    for score, scoring in {score: s for run in runs.values() for score, s in run.info.scorings.items()}.items():
        lacking = [name for name, run in runs.items() if score not in run.info.scorings]
        if lacking:
            cause = f"{listed(lacking)} was not scored with it"
        elif (tries := Tries.of(scoring)) and tries.score not in common:
            cause = f"{tries.score} is"
        elif _is_relative(next(iter(runs.values())), score):
            cause = "it only ranks the conditions of one run"
        elif len({run.info.scorings[score].rule for run in runs.values()}) > 1:
            cause = "the runs were scored by different rules, or by one that was not recorded"
        elif scoring.expected_column and _answers_differ(runs.values(), common_ids, scoring.expected_column):
            cause = "the runs expect different answers to the same prompts"
        else:
            common[score] = scoring
            continue
        fix = f"Score them together: compare(...).score({score}=...)."
        notes.append(Note("score left out", f"{score} is left out, since {cause}.", fix=fix, score=score))
    return common, notes


def _is_relative(run: Run, score: str) -> bool:
    estimator = metric_named(score, Samples(run.frame, run.info)).estimator
    return estimator is not None and estimator.relative


def _answers_differ(runs: Iterable[Run], common_ids: list[dict[str, str]], column: str) -> bool:
    keys = []
    for run, ids in zip(runs, common_ids, strict=True):
        prompts = run.frame.drop_duplicates("prompt_id")
        cells = zip(prompts["prompt_id"], plain_values(prompts[column]), strict=True)
        keys.append({ids[prompt]: as_text(cell) for prompt, cell in cells if prompt in ids})
    return any(key != keys[0] for key in keys)


def _unlike(info: RunInfo, frame: pd.DataFrame, unshared: int) -> Iterator[Note]:
    swept = {condition.parameter for condition in info.conditions}
    names = [name for name in differing(info) if name not in (*swept, "model")]
    by_prompt = frame.groupby("prompt_id")
    for column, name in {"prompt": "template", "system": "system prompt", "prompt_kind": "kind of prompt"}.items():
        if name not in names and by_prompt[column].nunique(dropna=False).max() > 1:
            names.append("wording" if column == "prompt" else name)
    if names:
        yield Note(
            "unlike", f"The runs also differ in {listed(names)}.", brief=f"the runs also differ in {listed(names)}"
        )
    if unshared:
        left_out = f"{counted(unshared, 'prompt')} that not every run has"
        yield Note("unshared prompts", f"Left out: {left_out}.", brief=f"left out: {left_out}")


def _names(runs: Sequence[Run]) -> list[str]:
    """Each run's own name, or else what tells it from the others, or else its place in the list."""
    facts = [_facts(run.info) for run in runs]
    swept = {condition.parameter for run in runs for condition in run.info.conditions}
    keys = dict.fromkeys(key for own in facts for key in own if key not in swept)
    telling = [key for key in keys if any(own.get(key) != facts[0].get(key) for own in facts)]
    if len({own["model"] for own in facts}) == len(runs):
        telling = ["model"]
    names = [
        run.info.name or ", ".join(own["model"] if key == "model" else f"{key}={own.get(key, OFF)}" for key in telling)
        for run, own in zip(runs, facts, strict=True)
    ]
    if len({run.info.parameter for run in runs}) == len(runs):
        names = [name or run.info.parameter or "" for name, run in zip(names, runs, strict=True)]
    copies = Counter(names)
    return [name if name and copies[name] == 1 else f"{name} run {n}".strip() for n, name in enumerate(names, start=1)]


def _facts(info: RunInfo) -> dict[str, Any]:
    """What a name may be made of: never text, which could be private."""
    held = {name: value for name, value in info.held.items() if name in sweepables()}
    extras = {name: value for name, value in info.conditions[0].extra_body.items() if isinstance(value, int | float)}
    return {"model": ", ".join(info.models)} | {name: f"{value:g}" for name, value in (held | extras).items()}
