"""Sweep frames written by hand or drawn at random, for testing what reads them."""

import numpy as np
import pandas as pd

from llmlab import Run, Settings
from llmlab.protocol import COLUMNS, ConditionInfo, RunInfo, ScoreInfo


def number_of(label):
    return None if label == "off" else float(label.removeprefix("default (").removesuffix(")"))


def sweep(
    reply,
    labels=("0.5", "1"),
    *,
    prompts=1,
    samples=4,
    parameter="temperature",
    scores=(),
    model_labelled=(),
    notes=(),
    held=None,
    settings=None,
    **about,
):
    """A run whose row for a label, prompt number and sample is `reply(...)`: its text, a dict of columns, or None."""
    about = {"provider": "http", "model": "m", "planned": prompts * samples, "parameter": parameter} | about
    conditions, rows = [], []
    for number, label in enumerate(labels):
        value = number_of(label)
        sent = ({"max_tokens": 48} if held is None else held) | ({} if value is None else {parameter: value})
        stored = Settings.from_dict(settings or {}).overridden(**{parameter: "off" if value is None else value})
        conditions.append(
            ConditionInfo(label=label, value=value, sent=sent, fields=sent, settings=stored.to_dict(), **about)
        )
        shared = {
            name: getattr(conditions[-1], name) for name in ("provider", "model", "parameter", "label", "value", "sent")
        }
        for prompt, sample in np.ndindex(prompts, samples):
            if (given := reply(label, prompt, sample)) is None:
                continue
            row = {"text": given} if isinstance(given, str) else {"text": "some words"} | given
            if "error" not in row:
                n = len(row["text"].split())
                row = {"finish_reason": "stop", "prompt_tokens": 9, "completion_tokens": n, "total_tokens": n + 9} | row
            place = {"prompt_id": f"p{prompt}", "prompt": f"Prompt {prompt}", "sample_id": sample, "cached": False}
            rows.append(shared | place | {"condition_id": number} | row)
    frame = pd.DataFrame(rows)
    frame = frame.reindex(columns=list(dict.fromkeys([*COLUMNS, *frame.columns]))).astype(COLUMNS)
    if "good" in frame and "good" not in scores:
        frame["good"] = frame["good"].astype("boolean")
    scorings = {name: ScoreInfo(model_labelled=name in model_labelled) for name in scores}
    return Run(frame, RunInfo(conditions=conditions, samples=samples, scorings=scorings, notes=list(notes)))


def story(label, prompt, sample, *, words=30):
    """Replies that part from a fixed one sooner, and score worse, as the value grows."""
    value = 2.0 if label == "off" else number_of(label)
    heat = value / (1 + value)
    random = np.random.default_rng([prompt, sample])
    length = int(random.integers(words * 2 // 3, words + 6))
    drawn = np.where(random.random(length) < heat**2 * 1.6, random.integers(0, 400, length), np.arange(length))[:words]
    return {
        "text": " ".join(f"w{word}" for word in drawn),
        "finish_reason": "length" if length > words else "stop",
        "good": float(random.random() > heat**2 * 2),
    }


def words_on(ax):
    """The title, subtitle and other writing on a plot, as one line."""
    return " ".join(" ".join([ax.get_title(), *(text.get_text() for text in ax.texts)]).split())
