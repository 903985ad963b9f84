"""Replies side by side: a column for each condition, and a row for each sample of each prompt."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from llmlab.analysis.conditions import in_display_order
from llmlab.analysis.samples import Samples
from llmlab.analysis.scoring.expected import question_of
from llmlab.analysis.words import split
from llmlab.errors import InputError
from llmlab.protocol import RunInfo
from llmlab.protocol.notes import counted
from llmlab.protocol.prompts import readable_prompt
from llmlab.settings.stored import read_count
from llmlab.sweeps.display.captions import joined
from llmlab.views.html import Html, render

_MOST_CELLS = 5000
_MOST_COLUMNS = 24
_LONGEST_EXPECTED = 200
_LONGEST_ANSWER = 48


def output_grid(
    frame: pd.DataFrame, info: RunInfo, *, prompts: int | str | Sequence[str], samples: int, characters: int
) -> Html:
    """The first `samples` replies to the first `prompts` prompts, or to those with the given ids."""
    grid = grid_of(frame, info, prompts=prompts, samples=samples, characters=characters)
    return Html(render("sweeps/grid", grid=grid), f"Grid of replies by {info.parameter or 'variant'}: {grid['extent']}")


def grid_of(
    frame: pd.DataFrame, info: RunInfo, *, prompts: int | str | Sequence[str], samples: int, characters: int
) -> dict[str, Any]:
    samples, characters = read_count("samples", samples), read_count("characters", characters)
    known = list(frame["prompt_id"].unique())
    ids = _chosen(prompts, known)
    columns = in_display_order(info)
    columns = columns[:: -(-len(columns) // _MOST_COLUMNS)]
    first = sorted(frame["sample_id"].unique())[:samples]
    if (cells := len(ids) * len(first) * len(columns)) > _MOST_CELLS:
        raise InputError(f"A grid holds up to {_MOST_CELLS:,} replies, not {cells:,}. Ask for fewer, or use save().")
    shown = frame[frame["prompt_id"].isin(ids) & frame["sample_id"].isin(first) & frame["condition_id"].isin(columns)]
    blocks = []
    for _, rows in shown.groupby("prompt_id", sort=False):
        lines = [_line(line, columns, info, characters) for _, line in rows.groupby("sample_id")]
        wordings = dict(
            zip(rows["condition_id"], map(readable_prompt, rows["prompt"], rows["prompt_kind"]), strict=True)
        )
        distinct = set(wordings.values())
        prompts_shown = [wordings.get(number, "") for number in columns] if len(distinct) > 1 else distinct
        headings = [_shortened(prompt, characters) for prompt in prompts_shown]
        blocks.append({"prompts": headings, "expected": _expected(rows.iloc[0], info, characters), "lines": lines})
    labels = info.labels
    extent = joined(
        f"{len(ids):,} of {counted(len(known), 'prompt')}",
        f"{len(first):,} of {counted(info.samples, 'sample')}",
        f"{len(columns)} of {len(labels):,} {'values' if info.is_plain else 'conditions'}"
        if len(columns) < len(labels)
        else "",
    )
    headers = [labels[number] for number in columns]
    return {"parameter": info.parameter if info.is_plain else "", "labels": headers, "blocks": blocks, "extent": extent}


def _chosen(prompts: int | str | Sequence[str], known: list[str]) -> list[str]:
    if not isinstance(prompts, Iterable):
        return known[: read_count("prompts", prompts)]
    ids = [prompts] if isinstance(prompts, str) else [str(name) for name in prompts]
    if unknown := set(ids) - set(known):
        raise InputError(f"No prompt has the id {min(unknown)!r}. The ids begin: {', '.join(known[:8])}.")
    return ids


def _line(rows: pd.DataFrame, columns: list[int], info: RunInfo, characters: int) -> list[dict[str, Any] | None]:
    """One sample's cells. Each marks how much of its opening it shares with the cell to its left."""
    replies = Samples(rows.assign(error=None), info).content  # a failed row shows what had arrived
    by_condition = {
        row["condition_id"]: (row, text) for row, text in zip(rows.to_dict("records"), replies, strict=True)
    }
    cells: list[dict[str, Any] | None] = []
    previous = ""
    for number in columns:
        if number not in by_condition:
            cells.append(None)
            previous = ""
            continue
        row, text = by_condition[number]
        text = _shortened(text, characters)
        same = _shared_words(previous, text)
        scores = [_score(name, row, info) for name in info.scores if pd.notna(row[name])]
        cells.append({"same": text[:same], "new": text[same:], "flag": _flag(row, text), "scores": scores})
        previous = text
    return cells


def _expected(row: "pd.Series[Any]", info: RunInfo, characters: int) -> list[str]:
    """What the scores compare with. A worked solution has its answer at the end, so a long one loses its start."""
    columns = dict.fromkeys(scoring.expected_column for scoring in info.scorings.values())
    answers = {name: " or ".join(question_of("", row[name]).answers) for name in columns if name and name in row}
    most = min(characters, _LONGEST_EXPECTED)
    return [f"{name}: {text if len(text) <= most else f'… {text[-most:]}'}" for name, text in answers.items() if text]


def _score(name: str, row: dict[Any, Any], info: RunInfo) -> str:
    """Such as `right 0 · read: 17`."""
    score, column = info.marked(name, f"{name} {row[name]:.3g}"), info.scorings[name].answer_column
    if column not in row or pd.notna(row["error"]):
        return score
    if pd.isna(answer := row[column]):
        return joined(score, "read no answer")
    if " " in answer and answer.casefold().split() == row["text"].casefold().split():
        return joined(score, "read whole")
    return joined(score, f"read: {answer if len(answer) <= _LONGEST_ANSWER else f'{answer[:_LONGEST_ANSWER]}…'}")


def _shared_words(one: str, other: str) -> int:
    """How many characters of whole words the two open with."""
    if one == other:
        return len(one)
    end = 0
    for word, theirs in zip(split(one), split(other), strict=False):
        if word != theirs:
            break
        end = other.index(word, end) + len(word)
    return end


def _flag(row: dict[Any, Any], text: str) -> str:
    if pd.notna(row["error"]):
        return f"failed: {_shortened(row['error'], 200)}"
    reason = "" if pd.isna(row["finish_reason"]) else row["finish_reason"]
    return joined(
        "" if text.strip() else "empty", {"length": "cut off", "stop": "", "tool_calls": ""}.get(reason, reason)
    )


def _shortened(text: str, characters: int) -> str:
    """The end stays, since that is where a loop or an answer is."""
    if (extra := len(text) - characters) <= 0:
        return text
    head = characters - characters // 2
    return f"{text[:head]} … [{extra:,} more characters] … {text[head + extra :]}"
