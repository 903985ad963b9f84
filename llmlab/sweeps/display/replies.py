"""Replies that stand for a run: a typical one for each condition, and those that failed."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from llmlab.analysis.breakdowns import breakdowns, broken_rows, troubles
from llmlab.analysis.conditions import in_display_order
from llmlab.analysis.failures import failures
from llmlab.analysis.samples import Samples
from llmlab.protocol.notes import counted
from llmlab.sweeps.display.captions import number
from llmlab.views.html import render

_MOST_CONDITIONS = 24
_MOST_PROMPTS = 10
_MOST_OF_A_PROMPT = 3


def typical_replies(samples: Samples, characters: int = 300) -> list[tuple[str, str, str]]:
    """Each condition's name, how its text breaks down if it does, and its first reply that agrees with that."""
    unlike = np.zeros(len(samples), int)
    for rows, flags in zip(broken_rows(samples).values(), breakdowns(samples).values(), strict=True):
        unlike += rows != flags[samples.group]
    order = np.lexsort((samples.sample, samples.prompt, unlike))
    order = order[samples.has_text[order]]
    groups, first = np.unique(samples.group[order], return_index=True)
    chosen, labels, trouble = dict(zip(groups, order[first], strict=True)), samples.info.labels, troubles(samples)
    numbers = [number for number in in_display_order(samples.info) if number in chosen]
    step = max(-(-len(numbers) // _MOST_CONDITIONS), 1)
    return [(labels[n], trouble[n], _brief(samples.content[chosen[n]], characters)) for n in numbers[::step]]


def failures_html(samples: Samples, score: str | None = None) -> str:
    """The worst prompts, as the report shows them."""
    return render("sweeps/failures", failed=failures_of(samples, score))


def failures_of(samples: Samples, score: str | None) -> dict[str, Any]:
    table = failures(samples, score, _MOST_PROMPTS)
    name, total = samples.info.marked(table.attrs["score"]), table.attrs["failing prompts"]
    what = f"fails {name}" if table.attrs["is_rate"] else f"is worse than the mean on {name}"
    extent = f"{total:,} of {counted(samples.prompts, 'prompt')} had a reply that {what}"
    lines = [
        {
            "prompt": _brief(row["prompt"], 300),
            "expected": _brief(row.get("expected", ""), 120),
            "failing": f"{row['failing']:,} of {row['n']:,}",
            "mean": "" if table.attrs["is_rate"] else f"mean {number(row['score'])}",
            "read": _readings(row.get("read", {}), row["replies"]),
            "replies": [_brief(reply, 240) or "(empty)" for reply in row["replies"][:_MOST_OF_A_PROMPT]],
        }
        for row in table.to_dict("records")
    ]
    more = f". These are the {len(table)} worst." if total > len(table) else "."
    return {"extent": extent + more, "lines": lines, "has_expected": "expected" in table, "has_read": "read" in table}


def _readings(read: dict[str, int], replies: list[str]) -> list[str]:
    """A rule that looks through the whole reply would only show it twice."""
    whole = {tuple(reply.casefold().split()) for reply in replies}
    counts: Counter[str] = Counter()
    for answer, count in read.items():
        is_whole = " " in answer and tuple(answer.casefold().split()) in whole
        counts["the whole reply" if is_whole else _brief(answer, 60)] += count
    return [f"{answer} ({count:,})" for answer, count in counts.most_common(_MOST_OF_A_PROMPT)]


def _brief(text: str, characters: int) -> str:
    """On one line. A long text keeps both its ends, since answers and breakdowns come last."""
    text = "" if pd.isna(text) else " ".join(text.split())
    return text if len(text) <= characters else f"{text[: characters // 2]} … {text[-(characters // 2) :]}"
