"""The prompts that a score fails, worst first."""

from collections import Counter

import numpy as np
import pandas as pd

from llmlab.analysis.samples import Samples
from llmlab.analysis.scoring.expected import question_of
from llmlab.analysis.summary import require
from llmlab.errors import InputError
from llmlab.protocol import ScoreInfo
from llmlab.protocol.prompts import readable_prompt

NO_ANSWER = "(no answer)"
_COLUMNS = ["prompt_id", "prompt", "expected", "score", "failing", "n", "read", "conditions", "replies"]


def failures(samples: Samples, name: str | None = None, most: int | None = None) -> pd.DataFrame:
    """A line for each prompt with a failing reply, or the `most` worst. `attrs` has their number and the score's name.

    Where the score is a number, a reply fails by being worse than the run's mean.
    """
    info, frame = samples.info, samples.frame
    if not (name := name or next((score for score in info.scores if has_failures(samples, score)), None)):
        raise InputError("The run has no score of single replies, so none of them fails. Add one with run.score().")
    metric = require(samples, name)
    if metric.tries:
        return failures(samples, metric.tries.score, most)
    if not has_failures(samples, name):
        raise InputError(f"{name} is not a score of single replies, so no reply fails it.")
    scoring, values = info.scorings.get(name, ScoreInfo()), metric.of(samples)
    merit = -values if metric.less_is_better else values
    is_rate = metric.scale is not None and metric.scale.rate
    fails = values == metric.less_is_better if is_rate else merit < np.nanmean(merit) - 1e-12
    rows = pd.DataFrame({"score": values, "merit": merit, "failing": fails}).groupby(samples.prompt)
    prompts = rows.agg(
        score=("score", "mean"), merit=("merit", "mean"), failing=("failing", "sum"), n=("score", "count")
    )
    failing = prompts[prompts["failing"] > 0].sort_values("merit", kind="stable")

    order = np.flatnonzero(fails)[np.argsort(merit[fails], kind="stable")]
    places = pd.Series(order).groupby(samples.prompt[order]).indices
    errors = "(failed: " + frame["error"].reset_index(drop=True) + ")"
    replies, labels = errors.fillna(samples.content).to_numpy(object), np.array(info.labels, object)[samples.group]
    read = frame[scoring.answer_column].fillna(NO_ANSWER).to_numpy(object) if scoring.answer_column else None
    expected = frame[scoring.expected_column].to_numpy(object) if scoring.expected_column in frame else None
    ids, texts, kinds = (frame[name].to_numpy(object) for name in ("prompt_id", "prompt", "prompt_kind"))
    lines = []
    for prompt, figures in failing.iloc[:most].to_dict("index").items():
        own = order[places[prompt]]
        lines.append(
            {
                "prompt_id": ids[own[0]],
                "prompt": readable_prompt(texts[own[0]], kinds[own[0]]),
                "expected": None if expected is None else " or ".join(question_of("", expected[own[0]]).answers),
                "read": None if read is None else dict(Counter(read[own]).most_common()),
                "conditions": dict(Counter(labels[np.sort(own)]).most_common()),
                "replies": [reply for reply, _ in Counter(replies[own]).most_common()],
            }
            | figures
        )
    absent = [column for column, source in (("expected", expected), ("read", read)) if source is None]
    table = pd.DataFrame(lines, columns=_COLUMNS).drop(columns=absent)
    table.attrs = {"score": name, "failing prompts": len(failing), "is_rate": is_rate}
    return table


def has_failures(samples: Samples, name: str) -> bool:
    """Whether it is a score, or a column of the user's, with a number of its own for each reply."""
    scoring = samples.info.scorings.get(name)
    return scoring.kind in ("row", "tries") if scoring else name in samples.frame
